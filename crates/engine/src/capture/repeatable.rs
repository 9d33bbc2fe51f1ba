//! Which parts of a write may be evaluated a second time, to log it, without changing what it does.

use compiler::sql::{identifier, list};
use compiler::syntax::{Name, Reach, Token, Write, table_references, tokens};
use db::{Queryable, params};

use crate::bind::{columns_of, mentions_volatile};
use crate::catalog::{CaptureKind, TrackedTable};
use crate::error::Result;
use crate::source::Repeatable;
use crate::transaction::ReadTransaction;

/// Words that stand before a bracket and call no function.
const BEFORE_BRACKETS: [&str; 13] =
    ["in", "and", "or", "not", "between", "when", "then", "else", "cast", "coalesce", "decimal", "enum", "exists"];

fn has_subquery(text: &str) -> bool {
    let words: Vec<Token> = tokens(text).collect();
    let starts_query = |pair: &[Token]| {
        pair[1].is_any(&["select", "table", "pivot", "unpivot", "pivot_wider", "pivot_longer"])
            || (pair[1].is_any(&["from", "values", "with"]) && pair[0].is("("))
    };
    words.windows(2).any(starts_query)
}

/// Whether an expression reads no table, and calls only functions that give the same result twice. It may read rows
/// that came with the statement.
pub(super) fn is_repeatable(tx: &mut ReadTransaction, expression: &str) -> Result<bool> {
    let (words, connection): (Vec<Token>, _) = (tokens(expression).collect(), tx.connection());
    // These call a function without brackets, and a macro can take its place.
    let is_bare_call = |word: &Token| {
        word.text.to_ascii_lowercase().starts_with("current_")
            || word.is_any(&["user", "session_user", "localtime", "localtimestamp"])
    };
    let reads_only_given = || {
        let (given, named) = (tx.given().tables, table_references(expression));
        let is_given = |name: &Name| name.0.len() == 1 && given.iter().any(|(own, _)| own == name.last());
        !named.is_empty() && named.iter().all(|(_, name)| is_given(name))
    };
    if (has_subquery(expression) && !reads_only_given())
        || mentions_volatile(expression)
        || (words.iter().any(is_bare_call) && tx.schema().has_macros(connection)?)
    {
        return Ok(false);
    }
    let calls = words.windows(2).filter(|pair| pair[1].is("(") && !pair[0].is_any(&BEFORE_BRACKETS));
    for name in calls.filter_map(|pair| pair[0].name()) {
        if !tx.schema().stable_functions(connection)?.contains(&name.to_lowercase()) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A generated column may call anything, and follows the others. DuckDB refuses to assign one.
fn has_generated_column(tx: &ReadTransaction, table: &TrackedTable) -> Result<bool> {
    let same =
        list(columns_of(tx.connection(), &table.sql_name())?, |column| format!("{0} = {0}", identifier(&column.name)));
    Ok(tx.connection().describe(&format!("UPDATE {} SET {same}", table.sql_name())).is_err())
}

/// Whether copying all of a MERGE's source cannot fail where the statement, which may skip rows and columns, would not.
fn is_harmless_source(tx: &mut ReadTransaction, source: &str) -> Result<bool> {
    let words: Vec<Token> = tokens(source).collect();
    if words.first().is_some_and(|first| first.is("(")) {
        return Ok(!words.iter().any(|word| word.is_any(&["from", "table"])));
    }
    let length = words.chunks(2).take_while(|pair| pair.get(1).is_some_and(|dot| dot.is("."))).count() * 2 + 1;
    let name = Name(words.iter().take(length).step_by(2).filter_map(Token::name).collect());
    Ok(name.0.len() * 2 > length && tx.resolve(&name)?.is_some_and(|(_, is_table)| is_table))
}

/// The reach by which a write to `table` can be logged, and what of the write is repeatable.
pub fn safe_reach(
    tx: &mut ReadTransaction,
    sql: &str,
    write: &Write,
    table: &TrackedTable,
    reach: Reach,
) -> Result<(Reach, Repeatable)> {
    let (evaluated_once, condition) = match &reach {
        Reach::Appends | Reach::AnyRow => return Ok((reach, Repeatable::Nothing)),
        Reach::Filtered(filter) => (&filter.clauses, filter.condition.clone()),
        Reach::Joined { source, condition, .. } => (source, Some(condition.clone())),
        Reach::Conflicting(inserted) => (&inserted.source, None),
    };
    let rest = format!("{} {}", &sql[write.prefix.end..evaluated_once.start], &sql[evaluated_once.end..]);
    let is_plain = matches!(reach, Reach::Conflicting(_)) || !has_generated_column(tx, table)?;
    let condition = condition.map_or("", |range| &sql[range]);
    let repeats_condition = is_repeatable(tx, condition)? && (is_plain || !reads_unstable_column(tx, table)?);
    // Its WITH clause would run both for the rows that we save and for the rest of the statement.
    let shares_prefix = !write.prefix.is_empty() && has_subquery(&rest);
    Ok(match &reach {
        _ if shares_prefix => (Reach::AnyRow, Repeatable::Nothing),
        Reach::Filtered(filter) if repeats_condition && filter.others.is_none() => {
            let values = list(&filter.assignments, |(_, value)| sql[value.clone()].to_owned());
            let repeats_all = (is_plain || filter.deletes) && is_repeatable(tx, &values)?;
            (reach, if repeats_all { Repeatable::All } else { Repeatable::Condition })
        }
        // Fixing its rows by a join would change the order in which they draw numbers.
        Reach::Filtered(_) if tokens(&rest).any(|word| word.is("nextval")) => (Reach::AnyRow, Repeatable::Nothing),
        Reach::Joined { .. } if !repeats_condition => (Reach::AnyRow, Repeatable::Nothing),
        // Outside a transaction, a statement whose source could not be copied can still be run as typed.
        Reach::Joined { source, .. }
            if table.capture == CaptureKind::Snapshot
                && tx.in_transaction()
                && !(write.prefix.is_empty() && is_harmless_source(tx, &sql[source.clone()])?) =>
        {
            (Reach::AnyRow, Repeatable::Nothing)
        }
        _ => (reach, Repeatable::Nothing),
    })
}

fn reads_unstable_column(tx: &mut ReadTransaction, TrackedTable { home, name, .. }: &TrackedTable) -> Result<bool> {
    let query = "SELECT generation_expression FROM duckdb_columns()
        WHERE database_name = $1 AND schema_name = $2 AND table_name = $3 AND is_generated";
    let expressions: Vec<String> = tx.connection().all(query, &params![home, &name.schema, &name.name])?;
    is_repeatable(tx, &expressions.join(", ")).map(|repeats| !repeats)
}
