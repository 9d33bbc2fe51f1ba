//! Capture by comparing a table with a kept copy of the columns that views use. It asks nothing of writers, and
//! costs a scan to learn that nothing changed.

use super::batches::expected;
use super::capture::Capture;
use super::changes::{difference, fingerprint, log};
use crate::bind::TableColumn;
use crate::catalog::{TrackedTable, system_table};
use crate::db::{Connection, DbResult, Queryable};
use crate::delta::{self, MULTIPLICITY};
use crate::execute::{Executor, Sizes};
use crate::ir::Table;
use crate::plan::Plan;
use crate::sql;

pub struct BySnapshot;

fn copy_table(table: &TrackedTable) -> String {
    system_table(&table.home, &table.companion("snapshot"))
}

/// The copy is maintained as the view `SELECT columns FROM source` would be.
fn plan(source: &TrackedTable) -> Plan {
    Plan::opaque(source.columns.iter().map(|column: &TableColumn| (column.name.clone(), column.ty())))
}

fn run_on_copy(connection: &Connection, source: &TrackedTable, program: fn(&Plan) -> delta::Program) -> DbResult<()> {
    let tables = |table: Table| match table {
        Table::State(_) => copy_table(source),
        _ => source.sql_name(),
    };
    let (plan, mut sizes) = (plan(source), Sizes::new());
    let executor = Executor::new(connection, &tables, &mut sizes);
    executor.run(&delta::change_columns(&plan), program(&plan), |scope, change| log(scope, source, change)).map(drop)
}

/// Whether the table differs from its copy, by their checksums.
pub fn differs_from_copy(connection: &Connection, table: &TrackedTable) -> DbResult<bool> {
    Ok(fingerprint(connection, table)? != expected(connection, table)?)
}

/// In how many rows it does, without trusting the checksums.
pub fn rows_unlike_copy(connection: &Connection, table: &TrackedTable) -> DbResult<u64> {
    let (plan, mut rows) = (plan(table), 0);
    let copy = format!("({})", sql::query(&plan.published(), &plan.outputs, &[], &|_| copy_table(table)));
    difference(connection, &table.columns, [&copy, &table.sql_name()], |scope, change| {
        scope.one(&format!("SELECT sum(abs({MULTIPLICITY})) FROM {change}"), &[]).map(|sum| rows = sum)
    })?;
    Ok(rows)
}

impl Capture for BySnapshot {
    fn describe(&self) -> &'static str {
        "changes captured by snapshot"
    }

    fn own_table(&self, table: &TrackedTable) -> Option<String> {
        Some(copy_table(table))
    }

    fn start(&self, connection: &Connection, table: &TrackedTable) -> DbResult<()> {
        run_on_copy(connection, table, delta::recompute)
    }

    fn is_polled(&self) -> bool {
        true
    }

    fn poll(&self, connection: &Connection, table: &TrackedTable) -> DbResult<()> {
        if differs_from_copy(connection, table)? { run_on_copy(connection, table, delta::synchronise) } else { Ok(()) }
    }

    fn unlogged(&self, connection: &Connection, table: &TrackedTable) -> DbResult<u64> {
        if differs_from_copy(connection, table)? { rows_unlike_copy(connection, table) } else { Ok(0) }
    }

    fn keeps_checksum(&self, _: u64) -> bool {
        true
    }
}
