//! The rows of a table of changes: finding, logging and hashing them.

use chrono::Utc;
use compiler::delta::{self, MULTIPLICITY, change_column};
use compiler::ir::Table;
use compiler::plan::Plan;
use compiler::sql::identifier;
use db::{Connection, DbResult, Queryable, ROW_HASH, Scope, Value};

use super::batches::BATCH;
use crate::bind::TableColumn;
use crate::catalog::TrackedTable;
use crate::execute::{Executor, Sizes};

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
    log_in_batch(scope, source, [&(column_list(source, true) + MULTIPLICITY), change], source.last_batch + 1)
}

/// The same for `rows` in which `values` are the captured columns and the weight.
pub fn log_in_batch(scope: &Scope, source: &TrackedTable, [values, rows]: [&str; 2], batch: u64) -> DbResult<u64> {
    let ((planning, context), columns) = (scope.keeping, column_list(source, true));
    let insert = format!(
        "INSERT INTO {} ({columns}{MULTIPLICITY}, {BATCH}, {TIMESTAMP}) SELECT {values}, $1::BIGINT, $2::TIMESTAMPTZ FROM {rows}",
        source.delta_table()
    );
    let now = Value::TimestampTz(Utc::now().timestamp_micros());
    scope.clone().repeated(planning).under(context).write(&insert, &[batch.into(), now])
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

/// 63 bits of a hash of a row's captured columns, and of its `position` if that is given. No setting changes it.
pub fn row_hash(source: &TrackedTable, as_change: bool, position: Option<&str>) -> String {
    let mut parts = vec![position.unwrap_or("0").to_owned()];
    for column in &source.columns {
        let name = identifier(&if as_change { change_column(&column.name) } else { column.name.clone() });
        // A variant is hashed by its text, which leaves out the types of its values.
        let types = format!("create_sort_key(variant_normalize({name}::VARIANT), 'ASC NULLS LAST')");
        parts.extend(column.ty().has_variant().then_some(types));
        parts.push(name);
    }
    // Halved, so that it can be given a sign.
    format!("({ROW_HASH}({}) >> 1)::BIGINT", parts.join(", "))
}

/// The row count and checksum of a source's present rows.
pub fn fingerprint(connection: &Connection, source: &TrackedTable) -> DbResult<(u64, Option<i128>)> {
    connection.one(
        &format!("SELECT count(*), coalesce(sum({}), 0) FROM {}", row_hash(source, false, None), source.sql_name()),
        &[],
    )
}
