//! What changed in a source since a view's cursor.
//!
//! Files and lakes have [`outside`] to themselves. Every other kind of capture fills a table of changes, which all
//! the source's views share. Its rows are numbered by batch, and go once every view is past theirs. Timestamps could
//! not serve as cursors: a long transaction commits rows that are older than a refresh which never saw them.

mod audit;
mod batches;
mod choice;
mod files;
mod lake;
mod outside;
mod rewritten_write;
mod snapshot;
mod tracking;
mod triggers;

pub use batches::{Open, rows_after};
pub use choice::{primary_key, request_property};
pub use files::Files;
pub use lake::Lake;
pub use outside::{Follower, Found};
pub use rewritten_write::Written;
pub use triggers::in_schema;

use crate::bind::TableColumn;
use crate::catalog::{Registry, Source};
use crate::db::{Connection, DbResult, Scope};
use crate::delta::{self, MULTIPLICITY, change_column};
use crate::execute::{Executor, Sizes};
use crate::ir::Table;
use crate::plan::Plan;
use crate::sql::{identifier, list, spelling};

/// Works on the sources of a registry, inside the caller's transaction.
pub struct Tracker<'a> {
    pub connection: &'a Connection,
    pub registry: &'a mut Registry,
}

/// `"a", "b", ` for a source's captured columns: as the source names them, or as its table of changes does.
fn column_list(source: &Source, as_change: bool) -> String {
    let name =
        |column: &TableColumn| identifier(&if as_change { change_column(&column.name) } else { column.name.clone() });
    source.columns.iter().map(|column| name(column) + ", ").collect()
}

/// Adds to a source's pending changes. `change` is a table or subquery with the columns of a table of changes.
pub fn log(scope: &Scope, source: &Source, change: &str) -> DbResult<()> {
    let columns = column_list(source, true) + MULTIPLICITY;
    scope.execute(&format!("INSERT INTO {} ({columns}) SELECT {columns} FROM {change}", source.delta_table())).map(drop)
}

/// Hands `on_change` a query for the change from the rows `before` to the rows `after`, unless there is none.
pub fn difference(
    connection: &Connection,
    columns: &[TableColumn],
    [before, after]: [&str; 2],
    on_change: impl FnOnce(&Scope, &str) -> DbResult<()>,
) -> DbResult<()> {
    let plan = Plan::opaque(columns.iter().map(|column| (column.name.clone(), column.ty())));
    let tables = |table: Table| match table {
        Table::Source(0) => after.to_owned(),
        _ => before.to_owned(),
    };
    Executor::new(connection, &tables, &mut Sizes::new())
        .run(&delta::change_columns(&plan), delta::difference(&plan), on_change)
        .map(drop)
}

/// A hash of a row's captured columns. Its sum over a table does not depend on the order of the rows.
fn row_hash(source: &Source, as_change: bool) -> String {
    let value = |column: &TableColumn| {
        let name = identifier(&if as_change { change_column(&column.name) } else { column.name.clone() });
        match spelling(&name, column.ty()) {
            Some(sign) if column.ty().is_float() => format!("{name}, {sign}"),
            spelling => spelling.unwrap_or(name),
        }
    };
    // Halved, so that it can be given a sign.
    if source.columns.is_empty() {
        "1".to_owned()
    } else {
        format!("(hash(hash({})) >> 1)::BIGINT", list(&source.columns, value))
    }
}

/// The row count and checksum of a source's present rows.
fn fingerprint(connection: &Connection, source: &Source) -> DbResult<(u64, Option<i128>)> {
    let row =
        connection.query_row(&format!("SELECT count(*), sum({}) FROM {}", row_hash(source, false), source.table()))?;
    Ok((row.number(0), Some(row.number(1))))
}
