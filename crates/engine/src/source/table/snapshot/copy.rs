//! The copy of a table, and the hashes of its runs.
//!
//! The copy is a bag of signed rows that adds up to the table as of its last closed batch, so a logged write is an append.
//! Each row has the row id at which it was found, or none if it comes from a write that openivm logged. The hashes
//! add up in the same way, to those of the rows that have a row id.

use std::fs::File;

use compiler::delta::{MULTIPLICITY, change_column};
use compiler::sql::identifier;
use db::{Connection, DbResult, Planning, Queryable, SharedRows, Value, params};

use super::compare::Run;
use super::hash::Key;
use super::layout::{CHUNK_BITS, Layout};
use crate::bind::columns_of;
use crate::catalog::{TrackedTable, database_type};
use crate::source::table::batches::{BATCH, planning};
use crate::source::table::changes::column_list;
use crate::source::table::held::reading_changes;
use crate::source::table::row_ids::{RUN_BITS, around_runs};

/// The column with a row's id.
pub const POSITION: &str = "openivm_rowid";

pub fn copy_name(table: &TrackedTable) -> String {
    table.companion("snapshot")
}

pub fn hashes_name(table: &TrackedTable) -> String {
    table.companion("hashes")
}

/// Not in a database of another kind, or if a column has that name.
pub fn has_row_ids(connection: &Connection, table: &TrackedTable) -> DbResult<bool> {
    let is_hidden =
        columns_of(connection, &table.sql_name())?.iter().any(|column| column.name.eq_ignore_ascii_case("rowid"));
    let Some(database) = &table.name.catalog else { return Ok(!is_hidden) };
    let is_native = database_type(connection, database)?.is_some_and(|kind| kind == "duckdb");
    Ok(!is_hidden && is_native && connection.describe(&format!("SELECT rowid FROM {}", table.sql_name())).is_ok())
}

/// `"a" AS "a", ` for each captured column, under its name in a table of changes.
pub fn renamed_columns(table: &TrackedTable) -> String {
    table
        .columns
        .iter()
        .map(|column| format!("{} AS {}, ", identifier(&column.name), identifier(&change_column(&column.name))))
        .collect()
}

/// Whether so many rows of a copy cancel each other that it should be made anew.
pub fn is_bloated(copy_rows: u64, table_rows: u64) -> bool {
    copy_rows > table_rows + table_rows / 4 + 10_000
}

fn run_hashes(table: &TrackedTable, rows: &str) -> String {
    Key { table, position: Some(POSITION) }.sums(rows, &format!("{POSITION} >> {RUN_BITS}"))
}

/// Hashes a table's copy anew.
pub fn hash_copy(connection: &Connection, table: &TrackedTable) -> DbResult<()> {
    let [copy, hashes] = [copy_name(table), hashes_name(table)].map(|name| table.own_table(&name));
    Layout::forget(connection, table)?;
    let sums = run_hashes(table, &format!("{copy} WHERE {POSITION} IS NOT NULL"));
    connection.execute(&format!("CREATE OR REPLACE TABLE {hashes} AS {sums}")).map(drop)
}

pub struct TableCopy<'a> {
    pub connection: &'a Connection,
    pub table: &'a TrackedTable,
    /// Without them, every row is at position 0.
    pub has_row_ids: bool,
    pub name: String,
    pub hashes: String,
}

impl<'a> TableCopy<'a> {
    pub fn of(connection: &'a Connection, table: &'a TrackedTable) -> DbResult<Self> {
        let [name, hashes] = [copy_name(table), hashes_name(table)].map(|name| table.own_table(&name));
        Ok(Self { connection, table, has_row_ids: has_row_ids(connection, table)?, name, hashes })
    }

    /// Makes the copy anew from the table's present rows.
    pub fn take(connection: &Connection, table: &TrackedTable) -> DbResult<()> {
        let copy = TableCopy::of(connection, table)?;
        connection.execute(&format!("CREATE OR REPLACE TABLE {} AS FROM {}", copy.name, copy.present_rows()))?;
        hash_copy(connection, table)
    }

    /// The same, where the table's hashes are known to differ from the stored ones by `runs`.
    pub fn retake(&self, runs: &[Run]) -> DbResult<()> {
        let Self { connection, table, name, hashes, .. } = self;
        Layout::forget(connection, table)?;
        connection.execute(&format!("CREATE OR REPLACE TABLE {name} AS FROM {}", self.present_rows()))?;
        self.add_hashes(runs)?;
        let sums =
            format!("SELECT bucket, sum(hash_sum) AS hash_sum FROM {hashes} GROUP BY 1 HAVING sum(hash_sum) <> 0");
        connection.execute(&format!("CREATE OR REPLACE TABLE {hashes} AS {sums}")).map(drop)
    }

    pub fn add_hashes(&self, runs: &[Run]) -> DbResult<()> {
        let (numbers, sums): (Vec<Value>, Vec<Value>) =
            runs.iter().map(|(run, sum)| ((*run).into(), (*sum).into())).unzip();
        let insert = format!("INSERT INTO {} SELECT unnest($1), unnest($2)", self.hashes);
        self.connection.write(&insert, &[Value::List(numbers), Value::List(sums)]).map(drop)
    }

    /// The table's rows, with the columns of the copy.
    pub fn present_rows(&self) -> String {
        let (position, columns) = (if self.has_row_ids { "rowid" } else { "0::BIGINT" }, renamed_columns(self.table));
        format!(
            "(SELECT {position} AS {POSITION}, {columns}1::BIGINT AS {MULTIPLICITY} FROM {})",
            self.table.sql_name()
        )
    }

    pub fn by_position(&self) -> Key<'a> {
        Key { table: self.table, position: Some(POSITION) }
    }

    /// The runs in which the hashes of `rows` are not the stored ones, among those that meet a condition on [`POSITION`].
    fn runs_unlike(&self, rows: &str, within: &str) -> DbResult<Vec<Run>> {
        let query = format!(
            "SELECT bucket, sum(hash_sum) FROM (FROM ({}) UNION ALL
                SELECT bucket, -hash_sum FROM (SELECT *, bucket << {RUN_BITS} AS {POSITION} FROM {}) WHERE {within})
             GROUP BY 1 HAVING sum(hash_sum) <> 0 ORDER BY 1",
            run_hashes(self.table, &format!("{rows} WHERE {within}")),
            self.hashes
        );
        self.connection.all(&query, &[])
    }

    /// How the table is stored in `file`, if that is worth knowing.
    pub fn layout(&self, file: Option<&File>, before: Option<&Layout>) -> DbResult<Option<Layout>> {
        file.filter(|_| self.has_row_ids)
            .map_or(Ok(None), |file| Layout::measure(self.connection, file, self.table, before))
    }

    /// Scans the table, but for the parts in which its layout is the one from `before`.
    pub fn differing_runs(&self, before: Option<&Layout>, now: Option<&Layout>) -> DbResult<Vec<Run>> {
        if let Some((before, now)) = before.zip(now) {
            let (unlike, shift) = (now.chunks_unlike(before), CHUNK_BITS - RUN_BITS);
            let chunks = unlike.iter().copied().chain(now.samples(&unlike));
            let runs: Vec<i64> = chunks.flat_map(|chunk| chunk << shift..(chunk + 1) << shift).collect();
            let found = self.runs_unlike(&self.present_rows(), &around_runs(POSITION, &runs))?;
            if found.iter().all(|(run, _)| unlike.contains(&(run >> shift))) {
                return Ok(found);
            }
        }
        self.runs_unlike(&self.present_rows(), "true")
    }

    pub fn rows_under_wrong_hashes(&self) -> DbResult<u64> {
        let runs = self.runs_unlike(&self.name, &format!("{POSITION} IS NOT NULL"))?;
        Ok((runs.len() as u64) << RUN_BITS)
    }

    /// Whether the copy should be made anew, and not take in the batch that turned `before` into `closed`.
    pub fn is_bloated_by_batch(
        connection: &Connection,
        before: &TrackedTable,
        closed: &TrackedTable,
    ) -> DbResult<bool> {
        // Counting its rows is worth a statement only now and then.
        let step = (closed.row_count / 16).max(4096).next_power_of_two();
        if closed.changes_so_far() / step == before.changes_so_far() / step {
            return Ok(false);
        }
        let rows: u64 =
            connection.one(&format!("SELECT count(*) FROM {}", closed.own_table(&copy_name(closed))), &[])?;
        Ok(is_bloated(rows + closed.last_batch - before.last_batch, closed.row_count))
    }

    /// Takes in the writes of that batch, which are `held` or else logged.
    pub fn add_batch(
        connection: &Connection,
        before: &TrackedTable,
        closed: &TrackedTable,
        held: Option<&SharedRows>,
    ) -> DbResult<()> {
        let (copy, columns) = (closed.own_table(&copy_name(closed)), column_list(closed, true));
        let logged = format!("{} WHERE {BATCH} > $1", closed.delta_table());
        let (scope, rows) = reading_changes(connection, held, &logged);
        let (planning, parameters) = match held {
            Some(_) => (Planning::Once, Vec::new()),
            None => (planning(closed, before.slowest_cursor()), params![before.last_batch]),
        };
        let insert = format!("INSERT INTO {copy} SELECT NULL, {columns}{MULTIPLICITY} FROM {rows}");
        scope.repeated(planning).write(&insert, &parameters).map(drop)
    }
}
