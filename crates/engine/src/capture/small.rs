//! Tells the writes that change a few rows by their text and their table's keys.

use compiler::sql::identifier;
use compiler::syntax::{Inserted, Reach, Target, Token, Write, tokens};
use db::{Queryable, params};

use super::repeatable::is_repeatable;
use crate::bind::ObjectName;
use crate::error::Result;
use crate::source::table::unique_keys;
use crate::transaction::ReadTransaction;

/// What may stand before a bracket in a simple write: its own words, and quick functions that keep nothing by session.
const BEFORE_BRACKETS: [&str; 22] = [
    "values",
    "conflict",
    "where",
    "and",
    "or",
    "not",
    "in",
    "cast",
    "decimal",
    "numeric",
    "varchar",
    "coalesce",
    "nullif",
    "greatest",
    "least",
    "lower",
    "upper",
    "now",
    "nextval",
    "uuid",
    "uuidv7",
    "gen_random_uuid",
];

/// Whether it is an UPDATE or a DELETE that picks its row by a unique key.
pub fn is_by_key(tx: &mut ReadTransaction, sql: &str, target: &Target) -> Result<bool> {
    let Some(Reach::Filtered(filter)) = &target.reach else { return Ok(false) };
    let fixed = filter.fixed_columns(sql);
    if fixed.is_empty() {
        return Ok(false);
    }
    let Some((place, true)) = tx.resolve(&target.table)? else { return Ok(false) };
    Ok(keys_of(tx, &place)?.iter().any(|key| key.iter().all(|column| fixed.contains(&column.to_lowercase()))))
}

/// The unique keys of a table, or an empty list if they are not all known.
fn keys_of(tx: &mut ReadTransaction, place: &[String; 3]) -> Result<Vec<Vec<String>>> {
    let version = tx.caches().schema_version;
    if tx.caches().findings.unique_keys.get(place).is_none_or(|(then, _)| *then != version) {
        let keys = unique_keys(tx.connection(), &place[0], &ObjectName::at(&place[0], place))?;
        tx.findings().unique_keys.insert(place.clone(), (version, keys.unwrap_or_default()));
    }
    Ok(tx.caches().findings.unique_keys[place].1.clone())
}

/// For an upsert of one listed row into a table with one key: a condition that picks the row, before and after.
pub fn upserted_row(tx: &mut ReadTransaction, sql: &str, target: &Target) -> Result<Option<String>> {
    let Some(Reach::Conflicting(Inserted { columns, by_name: false, source })) = &target.reach else { return Ok(None) };
    let Some(values) = values_of_one_row(&sql[source.clone()]) else { return Ok(None) };
    let Some((place, true)) = tx.resolve(&target.table)? else { return Ok(None) };
    let Ok([key]) = <[Vec<String>; 1]>::try_from(keys_of(tx, &place)?) else { return Ok(None) };
    let columns = match columns.is_empty() {
        true => {
            let query = format!("FROM {}", ObjectName::at(&place[0], &place).sql(&place[0]));
            tx.connection().describe(&query)?.into_iter().map(|column| column.name).collect()
        }
        false => columns.clone(),
    };
    // The update may move the row to another key only by naming that.
    let update = tokens(&sql[source.end..]).skip_while(|token| !token.is("do"));
    let updated: Vec<String> = update.filter_map(|token| token.name()).collect();
    let mut tests = Vec::new();
    for part in &key {
        let is_part = |name: &String| name.eq_ignore_ascii_case(part);
        let Some(position) = columns.iter().position(is_part).filter(|_| columns.len() == values.len()) else {
            return Ok(None);
        };
        if updated.iter().any(is_part) || !is_repeatable(tx, values[position])? {
            return Ok(None);
        }
        let column = identifier(part);
        let value = format!("system.main.cast_to_type({}, {column})", values[position]);
        tests.push(format!("({column} = {value} OR ({value} IS NULL AND {column} IS NULL))"));
    }
    Ok(Some(tests.join(" AND ")))
}

/// The expressions of `VALUES (...)`, if each is a plain value: one without brackets, and so without commas.
fn values_of_one_row(source: &str) -> Option<Vec<&str>> {
    let words: Vec<Token> = tokens(source).collect();
    let [first, open, row @ .., close] = words.as_slice() else { return None };
    let is_plain = first.is("values") && open.is("(") && close.is(")");
    if !is_plain || row.iter().any(|word| word.is_any(&["(", ")", "[", "{"])) {
        return None;
    }
    row.split(|word| word.is(",")).map(|value| Some(&source[value.first()?.start..value.last()?.end()])).collect()
}

/// Whether a write to the table runs nothing that could tell which session's connection it is on: no trigger of the
/// user's, and no such default, generated column or check.
pub fn is_same_in_any_session(tx: &mut ReadTransaction, target: &Target) -> Result<bool> {
    let Some((place, true)) = tx.resolve(&target.table)? else { return Ok(false) };
    let (connection, version) = (tx.connection(), tx.caches().schema_version);
    if tx.schema().links(connection)?.names_in_triggers.contains(&place[2].to_ascii_lowercase()) {
        return Ok(false);
    }
    if tx.caches().findings.called_by_tables.get(&place).is_none_or(|(then, _)| *then != version) {
        let query = "SELECT expression FROM (
                SELECT database_name, schema_name, table_name, coalesce(generation_expression, column_default) AS expression
                FROM duckdb_columns()
                UNION ALL SELECT database_name, schema_name, table_name, expression FROM duckdb_constraints())
            WHERE database_name = $1 AND schema_name = $2 AND table_name = $3 AND expression IS NOT NULL";
        let expressions: Vec<String> = connection.all(query, &params![&place[0], &place[1], &place[2]])?;
        let called = functions_called(&tokens(&expressions.join(", ")).collect::<Vec<Token>>());
        tx.findings().called_by_tables.insert(place.clone(), (version, called));
    }
    for name in tx.caches().findings.called_by_tables[&place].1.clone() {
        let reads_session = name.starts_with("current_") || ["getvariable", "txid_current"].contains(&name.as_str());
        if reads_session || !tx.schema().stable_functions(connection)?.contains(&name) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// In lower case, and without [`BEFORE_BRACKETS`].
fn functions_called(words: &[Token]) -> Vec<String> {
    let calls = words.windows(2).filter(|pair| pair[1].is("(") && !pair[0].is_any(&BEFORE_BRACKETS));
    calls.filter_map(|pair| pair[0].name()).map(|name| name.to_lowercase()).collect()
}

/// Whether it reads no other table, gives no rows, and does the same in any session with the same settings.
pub fn is_simple(sql: &str, write: &Write) -> bool {
    let [target] = write.targets.as_slice() else { return false };
    let rest: Vec<Token> = tokens(sql).skip_while(|token| !token.is_any(&["values", "set", "where"])).collect();
    let lists_rows = |source: &str| tokens(source).next().is_some_and(|first| first.is("values"));
    tokens(sql).next().is_some_and(|first| first.is_any(&["insert", "update", "delete"]))
        && !target.table.last().to_ascii_lowercase().starts_with("openivm_")
        && target.inserted.as_ref().is_none_or(|inserted| lists_rows(&sql[inserted.source.clone()]))
        && !rest.iter().any(|token| token.is_any(&["select", "from", "table", "with", "returning", "pivot", "unpivot"]))
        && functions_called(&rest).is_empty()
}
