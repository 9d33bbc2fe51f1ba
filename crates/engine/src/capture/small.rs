//! Tells the writes that change a few rows by their text and their table's keys.

use compiler::syntax::{Reach, Target, Token, Write, tokens};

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
    let version = tx.caches().schema_version;
    if tx.caches().findings.unique_keys.get(&place).is_none_or(|(then, _)| *then != version) {
        let keys = unique_keys(tx.connection(), &place[0], &ObjectName::at(&place[0], &place))?;
        tx.findings().unique_keys.insert(place.clone(), (version, keys.unwrap_or_default()));
    }
    let (_, keys) = &tx.caches().findings.unique_keys[&place];
    Ok(keys.iter().any(|key| key.iter().all(|column| fixed.contains(&column.to_lowercase()))))
}

/// Whether it reads no other table, gives no rows, and does the same in any session with the same settings.
pub fn is_simple(sql: &str, write: &Write) -> bool {
    let [target] = write.targets.as_slice() else { return false };
    let rest: Vec<Token> = tokens(sql).skip_while(|token| !token.is_any(&["values", "set", "where"])).collect();
    let is_call = |pair: &[Token]| pair[1].is("(") && pair[0].name().is_some() && !pair[0].is_any(&BEFORE_BRACKETS);
    let lists_rows = |source: &str| tokens(source).next().is_some_and(|first| first.is("values"));
    tokens(sql).next().is_some_and(|first| first.is_any(&["insert", "update", "delete"]))
        && !target.table.last().to_ascii_lowercase().starts_with("openivm_")
        && target.inserted.as_ref().is_none_or(|inserted| lists_rows(&sql[inserted.source.clone()]))
        && !rest.iter().any(|token| token.is_any(&["select", "from", "table", "with", "returning", "pivot", "unpivot"]))
        && !rest.windows(2).any(is_call)
}
