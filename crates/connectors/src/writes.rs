//! Writes the table of a remote source as a user would, so that views and triggers hear of it.

use compiler::syntax::{Statement, route};
use db::{Collection, Scope};
use engine::capture::{Wrote, write_table};
use engine::error::{Error, Result};
use engine::transaction::Writer;

/// What a statement calls the rows that come with it.
pub const RECORDS: &str = "openivm_records";

/// Gives the number of rows that it changed.
pub fn write_rows(tx: &mut Writer, sql: &str, rows: &Collection) -> Result<u64> {
    if rows.rows == 0 { Ok(0) } else { write(tx, sql, vec![(RECORDS.to_owned(), rows)]) }
}

pub fn write(tx: &mut Writer, sql: &str, tables: Vec<(String, &Collection)>) -> Result<u64> {
    let Statement::Write(write) = route(sql)? else { return Ok(0) };
    let given = Scope { tables, ..Scope::plain(tx.connection()) };
    let written = tx.with_given(given, |tx| match write_table(tx, sql, &write)? {
        Wrote::Rows(rows) => Ok(rows),
        Wrote::Results(results) => Ok(results.written()?),
    });
    written.map_err(Error::without_position)
}
