//! The ways of filling a table of changes, and the checks that notice what another client did behind their back.

use super::snapshot::BySnapshot;
use super::triggers::ByTriggers;
use super::view::ByRefresh;
use crate::bind::{TableColumn, column_changes, columns_of};
use crate::catalog::{CaptureKind, TrackedTable};
use crate::db::{Connection, DbResult};
use crate::source::Tracker;

/// Each kind has one line in [`capture`].
pub trait Capture {
    fn describe(&self) -> &'static str;

    /// A table that it keeps beside the table of changes.
    fn own_table(&self, _: &TrackedTable) -> Option<String> {
        None
    }

    /// Fills that table.
    fn start(&self, _: &Connection, _: &TrackedTable) -> DbResult<()> {
        Ok(())
    }

    /// Puts on the user's table whatever it needs there.
    fn resume(&self, _: &Connection, _: &TrackedTable) -> DbResult<()> {
        Ok(())
    }

    /// Takes that off again.
    fn suspend(&self, _: &Connection, _: &TrackedTable) -> DbResult<()> {
        Ok(())
    }

    /// Whether changes reach the table of changes only through [`Self::poll`].
    fn is_polled(&self) -> bool {
        false
    }

    /// Logs the changes that are not logged yet.
    fn poll(&self, _: &Connection, _: &TrackedTable) -> DbResult<()> {
        Ok(())
    }

    /// How many rows [`Self::poll`] would log. It writes nothing.
    fn unlogged(&self, _: &Connection, _: &TrackedTable) -> DbResult<u64> {
        Ok(0)
    }

    /// Whether the table's checksum is kept up through a batch of so many changes.
    fn keeps_checksum(&self, changes: u64) -> bool;

    /// Why the logged changes cannot be trusted, if they cannot. It writes nothing.
    fn fault(&self, _: &Connection, _: &TrackedTable) -> DbResult<Option<String>> {
        Ok(None)
    }
}

pub fn capture(kind: CaptureKind) -> &'static dyn Capture {
    match kind {
        CaptureKind::Triggers => &ByTriggers,
        CaptureKind::Snapshot => &BySnapshot,
        CaptureKind::View => &ByRefresh,
    }
}

impl Tracker<'_> {
    /// What is wrong with a source's columns, or with the tables that we keep for it.
    pub fn misshapen(&self, source: &TrackedTable) -> Option<String> {
        let name = &source.name;
        let Ok(present) = columns_of(self.connection, &source.sql_name()) else {
            return Some(format!("{name} was dropped or renamed"));
        };
        let as_now = |column: &TableColumn| {
            let now = present.iter().find(|now| now.name.eq_ignore_ascii_case(&column.name))?;
            Some(TableColumn { name: column.name.clone(), ..now.clone() })
        };
        if let Some(changes) =
            column_changes(&source.columns, &source.columns.iter().filter_map(as_now).collect::<Vec<_>>())
        {
            return Some(format!("the columns of {name} changed: {changes}"));
        }
        let mut ours = std::iter::once(source.delta_table()).chain(capture(source.capture).own_table(source));
        ours.any(|table| columns_of(self.connection, &table).is_err())
            .then(|| format!("the record of changes to {name} was dropped"))
    }

    /// Why a table's pending changes cannot be trusted, if they cannot. It writes nothing.
    pub fn fault(&self, table: &TrackedTable) -> DbResult<Option<String>> {
        self.misshapen(table)
            .map_or_else(|| capture(table.capture).fault(self.connection, table), |fault| Ok(Some(fault)))
    }

    pub fn resume(&self, table: &TrackedTable) -> DbResult<()> {
        capture(table.capture).resume(self.connection, table)
    }

    /// DuckDB demands this for MERGE and for most of ALTER TABLE.
    pub fn suspend(&self, table: &TrackedTable) -> DbResult<()> {
        capture(table.capture).suspend(self.connection, table)
    }
}
