//! Capture by comparing a table with a kept copy of the columns that views use. It asks nothing of writers, and
//! costs a scan to learn that nothing changed.

use super::{Tracker, batches, difference, fingerprint, log};
use crate::bind::TableColumn;
use crate::catalog::{Source, system_table};
use crate::db::DbResult;
use crate::delta::{self, MULTIPLICITY};
use crate::execute::{Executor, Sizes};
use crate::ir::Table;
use crate::plan::Plan;
use crate::sql;

pub fn copy_name(source: &Source) -> String {
    source.companion("snapshot")
}

pub fn copy_table(source: &Source) -> String {
    system_table(&source.home, &copy_name(source))
}

/// The copy is maintained as the view `SELECT columns FROM source` would be.
fn plan(source: &Source) -> Plan {
    Plan::opaque(source.columns.iter().map(|column: &TableColumn| (column.name.clone(), column.ty())))
}

impl Tracker<'_> {
    fn run_on_copy(&self, source: &Source, program: fn(&Plan) -> delta::Program) -> DbResult<()> {
        let tables = |table: Table| match table {
            Table::State(_) => copy_table(source),
            _ => source.table(),
        };
        let (plan, mut sizes) = (plan(source), Sizes::new());
        let executor = Executor::new(self.connection, &tables, &mut sizes);
        executor
            .run(&delta::change_columns(&plan), program(&plan), |scope, change| log(scope, source, change))
            .map(drop)
    }

    pub fn take_snapshot(&self, source: &Source) -> DbResult<()> {
        self.run_on_copy(source, delta::recompute)
    }

    /// Whether the table differs from its copy, by their checksums.
    pub fn has_moved(&self, source: &Source) -> DbResult<bool> {
        Ok(fingerprint(self.connection, source)? != batches::expected(self.connection, source)?)
    }

    /// Logs what changed since the copy was last brought up to date.
    pub fn poll(&self, source: &Source) -> DbResult<()> {
        if self.has_moved(source)? { self.run_on_copy(source, delta::synchronise) } else { Ok(()) }
    }

    /// How many rows [`Self::poll`] would log. It writes nothing.
    pub fn unpolled_rows(&self, source: &Source) -> DbResult<u64> {
        if self.has_moved(source)? { self.rows_unlike_copy(source) } else { Ok(0) }
    }

    /// The same, without trusting the checksum.
    pub fn rows_unlike_copy(&self, source: &Source) -> DbResult<u64> {
        let mut rows = 0;
        let plan = plan(source);
        let copy = format!("({})", sql::query(&plan.published(), &plan.outputs, &[], &|_| copy_table(source)));
        difference(self.connection, &source.columns, [&copy, &source.table()], |scope, change| {
            rows = scope.query_row(&format!("SELECT sum(abs({MULTIPLICITY})) FROM {change}"))?.number(0);
            Ok(())
        })?;
        Ok(rows)
    }
}
