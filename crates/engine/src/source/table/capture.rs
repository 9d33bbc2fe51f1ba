//! The ways of filling a table of changes, and the checks that notice what another client did behind their back.

use std::time::Duration;

use db::{Connection, DbResult, SharedRows};

use super::batches::Open;
use super::snapshot::BySnapshot;
use super::triggers::ByTriggers;
use super::view::ByRefresh;
use crate::bind::{ObjectName, TableColumn, column_changes, columns_of};
use crate::catalog::{CaptureKind, Reading, TrackedTable, own_place};
use crate::source::Tracker;

/// Whether there is a table, and no view, of a name in a tracked table's database.
pub type IsTable<'a> = &'a mut dyn FnMut(&ObjectName) -> DbResult<bool>;

/// What a poll found.
#[derive(Default)]
pub struct Polled {
    pub(super) open: Open,
    /// Whether it wrote the tables that the capture keeps.
    pub(super) has_written: bool,
    pub(super) duration: Duration,
}

/// Each kind has one line in [`capture`].
pub trait Capture {
    fn describe(&self) -> &'static str;

    /// The names of the tables that it keeps beside the table of changes.
    fn own_tables(&self, _: &TrackedTable) -> Vec<String> {
        Vec::new()
    }

    /// Fills those tables.
    fn start(&self, _: &mut Tracker, _: &TrackedTable) -> DbResult<()> {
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

    /// Whether a write may go unlogged until [`Self::poll`] finds it.
    fn is_polled(&self) -> bool {
        false
    }

    /// Makes the open batch hold all that changed since the last closed one.
    fn poll(&self, _: &mut Tracker, _: &TrackedTable) -> DbResult<Polled> {
        Ok(Polled::default())
    }

    /// How many rows the open batch would have after [`Self::poll`]. It writes nothing.
    fn unclosed(&self, _: &mut Tracker<Reading>, _: &TrackedTable) -> DbResult<u64> {
        Ok(0)
    }

    /// Hears of a batch that was closed without a poll: the table before and after, and its rows if they are in memory.
    fn absorb(&self, _: &mut Tracker, _: [&TrackedTable; 2], _: Option<&SharedRows>) -> DbResult<()> {
        Ok(())
    }

    /// Whether the table's checksum is kept up through a batch of so many changes.
    fn keeps_checksum(&self, changes: u64) -> bool;

    /// Why the logged changes cannot be trusted, if they cannot. It writes nothing.
    fn fault(&self, _: &Tracker<Reading>, _: &TrackedTable, _: IsTable) -> DbResult<Option<String>> {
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

fn lost_record(table: &TrackedTable) -> String {
    format!("the record of changes to {} was dropped", table.name)
}

impl<Access> Tracker<'_, Access> {
    /// What is wrong with a source's columns, or with its table of changes.
    pub fn misshapen(&self, source: &TrackedTable) -> Option<String> {
        let is_lost = || columns_of(self.connection, &source.delta_table()).is_err();
        self.changed_columns(source).or_else(|| is_lost().then(|| lost_record(source)))
    }

    fn changed_columns(&self, source: &TrackedTable) -> Option<String> {
        let name = &source.name;
        let Ok(present) = columns_of(self.connection, &source.sql_name()) else {
            return Some(format!("{name} was dropped or renamed"));
        };
        let as_now = |column: &TableColumn| {
            let now = present.iter().find(|now| now.name.eq_ignore_ascii_case(&column.name))?;
            Some(TableColumn { name: column.name.clone(), ..now.clone() })
        };
        let changes = column_changes(&source.columns, &source.columns.iter().filter_map(as_now).collect::<Vec<_>>())?;
        Some(format!("the columns of {name} changed: {changes}"))
    }

    /// Why a table's pending changes cannot be trusted, if they cannot. It writes nothing.
    pub fn fault(&mut self, table: &TrackedTable, is_table: IsTable) -> DbResult<Option<String>> {
        match self.changed_columns(table) {
            None if !is_table(&own_place(&table.key))? => Ok(Some(lost_record(table))),
            None => capture(table.capture).fault(&self.reading(), table, is_table),
            fault => Ok(fault),
        }
    }
}

impl Tracker<'_> {
    pub fn resume(&self, table: &TrackedTable) -> DbResult<()> {
        capture(table.capture).resume(self.connection, table)
    }

    /// DuckDB demands this for MERGE and for most of ALTER TABLE.
    pub fn suspend(&self, table: &TrackedTable) -> DbResult<()> {
        capture(table.capture).suspend(self.connection, table)
    }
}
