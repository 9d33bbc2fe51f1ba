//! Logs a plain UPDATE or DELETE before it runs, by one scan with its own condition and values.

use compiler::delta::MULTIPLICITY;
use compiler::sql::identifier;
use compiler::syntax::Filter;
use db::{DbResult, Queryable, Scope};

use super::{Repeatable, Written, aliased};
use crate::bind::TableColumn;
use crate::catalog::TrackedTable;
use crate::source::Tracker;
use crate::source::table::batches::BATCH;
use crate::source::table::changes::{TIMESTAMP, column_list};

/// Logging a row costs many times what writing it does. Past one row in so many, the views recompute anyway.
const ROWS_PER_LOGGED: u64 = 4;

fn changes_captured_column(table: &TrackedTable, filter: &Filter) -> bool {
    let is_captured = |name: &String| table.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
    filter.deletes || filter.assignments.iter().any(|(name, _)| is_captured(name))
}

/// Whether the statement changes too much of a large table to be worth logging.
pub fn is_flood(written: &Written, table: &TrackedTable, filter: &Filter) -> DbResult<bool> {
    if written.repeatable == Repeatable::Nothing || !changes_captured_column(table, filter) {
        return Ok(false);
    }
    if filter.condition.is_none() {
        return Ok(true);
    }
    // Rows that come with the statement are most likely the keys of those that it changes.
    let given: u64 = written.given.tables.iter().map(|(_, rows)| rows.rows).sum();
    if given > 0 && given * ROWS_PER_LOGGED <= table.row_count {
        return Ok(false);
    }
    let reached = rows_reached(written.given, written.sql, table, filter)?;
    Ok(reached.is_some_and(|rows| rows * ROWS_PER_LOGGED > table.row_count))
}

/// How many rows a statement with a repeatable condition picks, if that can be asked apart from it.
pub fn rows_reached(given: &Scope, sql: &str, table: &TrackedTable, filter: &Filter) -> DbResult<Option<u64>> {
    let condition = filter.condition.clone().map_or("true", |range| &sql[range]);
    // Under a sample, DuckDB would evaluate the condition for rows that the statement skips, and might fail on them.
    let count =
        format!("SELECT system.main.count(*) FROM {} WHERE {condition}", aliased(table, &identifier(&filter.alias)));
    given.connection.as_user(|_| given.describe(&count).ok().map(|_| given.one(&count, &given.parameters)).transpose())
}

impl Tracker<'_> {
    /// Gives the number of changes, and what they add to the row count; `None` if it could not log them.
    pub(super) fn log_directly(
        &mut self,
        written: &Written,
        table: &TrackedTable,
        filter: &Filter,
    ) -> DbResult<Option<(u64, i64)>> {
        let (sql, alias) = (written.sql, identifier(&filter.alias));
        if written.repeatable != Repeatable::All || (!filter.deletes && filter.assignments.is_empty()) {
            return Ok(None);
        }
        if !changes_captured_column(table, filter) {
            return Ok(Some((0, 0)));
        }
        let assigned =
            |column: &TableColumn| filter.assignments.iter().find(|(own, _)| own.eq_ignore_ascii_case(&column.name));
        let (mut values, mut old, mut new) = (String::new(), String::new(), String::new());
        for (n, column) in table.columns.iter().enumerate() {
            values += &format!("{alias}.{} AS openivm_old_{n}, ", identifier(&column.name));
            old += &format!("openivm_old_{n}, ");
            new += &format!("openivm_{}_{n}, ", if assigned(column).is_some() { "new" } else { "old" });
            if let Some((_, value)) = assigned(column) {
                values += &format!("CAST(({}) AS {}) AS openivm_new_{n}, ", &sql[value.clone()], column.type_name);
            }
        }
        let condition = filter.condition.clone().map_or("true", |range| &sql[range]);
        let batch_and_time = format!(", {}, system.main.now()", table.last_batch + 1);
        let [removed, added] = [-1, 1].map(|weight| {
            format!("{weight}::BIGINT AS {MULTIPLICITY}{}", if written.holds { "" } else { &batch_and_time })
        });
        let picked = format!("SELECT {values}{removed} FROM {} WHERE {condition}", aliased(table, &alias));
        let rows = match filter.deletes {
            true => picked,
            false => format!(
                "WITH openivm_picked AS MATERIALIZED ({picked}) SELECT {old}{removed} FROM openivm_picked UNION ALL SELECT {new}{added} FROM openivm_picked"
            ),
        };
        let (log, columns) = (table.delta_table(), column_list(table, true));
        let statement = if written.holds {
            rows
        } else {
            format!("INSERT INTO {log} ({columns}{MULTIPLICITY}, {BATCH}, {TIMESTAMP}) {rows}")
        };
        if !written.binds(&statement) {
            return Ok(None);
        }
        let changes = if written.holds {
            let rows = self.connection.as_user(|_| written.given.collect(self.connection, &statement))?;
            self.add_changes(table, &rows, true).map(|()| rows.rows)?
        } else {
            self.connection.as_user(|_| written.given.execute(&statement))?
        };
        Ok(Some((changes, if filter.deletes { -(changes as i64) } else { 0 })))
    }
}
