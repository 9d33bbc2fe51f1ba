//! The rows of a table of changes: finding, logging and hashing them.

use chrono::Utc;

use super::batches::BATCH;
use crate::bind::TableColumn;
use crate::catalog::TrackedTable;
use crate::db::{Connection, DbResult, Queryable, Scope, Value};
use crate::delta::{self, MULTIPLICITY, change_column};
use crate::execute::{Executor, Sizes};
use crate::ir::Table;
use crate::plan::Plan;
use crate::sql::{identifier, list, spelling};

pub const TIMESTAMP: &str = "openivm_timestamp";

/// `"a", "b", ` for a source's captured columns: as the source names them, or as its table of changes does.
pub fn column_list(source: &TrackedTable, as_change: bool) -> String {
    let name =
        |column: &TableColumn| identifier(&if as_change { change_column(&column.name) } else { column.name.clone() });
    source.columns.iter().map(|column| name(column) + ", ").collect()
}

/// Adds to a source's pending changes. `change` is a table or subquery with the columns of a table of changes.
/// It gives the number of rows.
pub fn log(scope: &Scope, source: &TrackedTable, change: &str) -> DbResult<u64> {
    log_values(scope, source, &(column_list(source, true) + MULTIPLICITY), change)
}

/// The same for `rows` in which `values` are the captured columns and the weight.
pub fn log_values(scope: &Scope, source: &TrackedTable, values: &str, rows: &str) -> DbResult<u64> {
    let ((planning, context), columns) = (scope.keeping, column_list(source, true));
    let insert = format!(
        "INSERT INTO {} ({columns}{MULTIPLICITY}, {BATCH}, {TIMESTAMP}) SELECT {values}, $1::BIGINT, $2::TIMESTAMPTZ FROM {rows}",
        source.delta_table()
    );
    let now = Value::TimestampTz(Utc::now().timestamp_micros());
    scope.clone().repeated(planning).under(context).write(&insert, &[(source.last_batch + 1).into(), now])
}

/// Hands `on_change` a query for the change from the rows `before` to the rows `after`, unless there is none.
/// It gives how many rows that adds, and how many it removes.
pub fn difference(
    connection: &Connection,
    columns: &[TableColumn],
    [before, after]: [&str; 2],
    on_change: impl FnOnce(&Scope, &str) -> DbResult<()>,
) -> DbResult<[u64; 2]> {
    let plan = Plan::opaque(columns.iter().map(|column| (column.name.clone(), column.ty())));
    let tables = |table: Table| match table {
        Table::Source(0) => after.to_owned(),
        _ => before.to_owned(),
    };
    Executor::new(connection, &tables, &mut Sizes::new())
        .run(&delta::change_columns(&plan), delta::difference(&plan), on_change)
        .map(|work| work.reported)
}

/// A hash of a row's captured columns. Its sum over a table does not depend on the order of the rows.
pub fn row_hash(source: &TrackedTable, as_change: bool) -> String {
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
pub fn fingerprint(connection: &Connection, source: &TrackedTable) -> DbResult<(u64, Option<i128>)> {
    connection
        .one(&format!("SELECT count(*), coalesce(sum({}), 0) FROM {}", row_hash(source, false), source.sql_name()), &[])
}
