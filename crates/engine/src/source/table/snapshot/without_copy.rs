//! Lets a large table go without its copy for as long as only openivm writes the file.
//!
//! Only a scan reads the copy, and making it anew after a large change takes longer than recomputing most views. So a
//! table that never needed a scan loses its copy instead. If it needs one after all, its views are recomputed once,
//! and from then on it keeps its copy.

use std::time::Instant;

use compiler::threshold::Threshold;
use db::{DbResult, Queryable};

use super::BySnapshot;
use crate::catalog::{CaptureKind, Property, Reason, TrackedTable, Trigger};
use crate::source::Tracker;
use crate::source::table::batches::{Open, open_rows};
use crate::source::table::capture::{Capture, Polled};

/// Stands in the place of a copy that is still to be made.
const OWED: &str = "owed";

/// A smaller table is copied, or logged wholly, in a moment.
const LARGE_TABLE: Threshold = Threshold::of(1_000_000);

impl<Access> Tracker<'_, Access> {
    /// Whether recomputing a table's readers can be worth more than knowing its change.
    pub(in super::super) fn may_lose_change(&self, table: &TrackedTable) -> bool {
        // A trigger's job must not run for a change that may not have happened.
        table.row_count >= LARGE_TABLE.get() && self.store.readers(table).len() == table.cursors.len()
    }

    /// Views tend to be created several at a time, and each may need more columns. So a wider copy of a large table waits
    /// until the table may change unlogged: until such a write, or until the file is closed.
    pub(in super::super) fn may_owe_copy(&self, table: &TrackedTable) -> bool {
        let is_in_file = self.file.is_some() && table.home == self.opened && table.name.catalog.is_none();
        table.capture == CaptureKind::Snapshot && is_in_file && self.may_lose_change(table)
    }

    /// Only openivm fills a topic's table, or a followed one, so a large one starts without a copy.
    pub(in super::super) fn starts_without_copy(&self, table: &TrackedTable) -> DbResult<bool> {
        let watches = |trigger: &Trigger| trigger.home == table.home && table.cursors.contains_key(&trigger.reader().1);
        Ok(table.capture == CaptureKind::Snapshot
            && table.row_count >= LARGE_TABLE.get()
            && self.store.last_scan(table).is_none()
            && !self.store.triggers.iter().any(watches)
            && self.store.remote_source(&table.home, &table.name)?.is_some())
    }

    /// Those for which `is_wanted` holds, and whose copy can still be made.
    pub fn tables_that_owe_a_copy(&self, is_wanted: impl Fn(&TrackedTable) -> bool) -> Vec<TrackedTable> {
        let owes =
            |table: &&TrackedTable| self.store.property(&table.home, Property::NoCopyOf(&table.key)) == Some(OWED);
        self.store
            .tables
            .iter()
            .filter(|table| is_wanted(table) && owes(table) && self.is_all_logged(table))
            .cloned()
            .collect()
    }

    /// Why a table's views must be recomputed, if it needs a scan and has no copy.
    pub fn reason_change_is_unknown(&self, table: &TrackedTable) -> Option<String> {
        (self.store.has_no_copy(table) && !self.store.is_watched(table) && !self.is_all_logged(table))
            .then(|| cannot_compare(table))
    }
}

impl Tracker<'_> {
    /// For a copy that is not worth bringing up to date. No batch may be open.
    pub(super) fn drop_or_retake_copy(&mut self, table: &TrackedTable) -> DbResult<()> {
        match () {
            _ if self.may_lose_change(table) && self.store.last_scan(table).is_none() => self.go_without_copy(table),
            // Writers may be waiting for this refresh.
            _ if self.may_owe_copy(table) && self.store.has_occasions() => self.drop_copy(table, OWED),
            _ => self.retake_copy(table),
        }
    }

    /// `in_its_place` is what is kept of the table instead.
    pub(super) fn drop_copy(&mut self, table: &TrackedTable, in_its_place: &str) -> DbResult<()> {
        for name in BySnapshot.own_tables(table) {
            self.connection.execute(&format!("DROP TABLE IF EXISTS {}", table.own_table(&name)))?;
        }
        self.store.set_property(&table.home, Property::NoCopyOf(&table.key), Some(in_its_place))
    }

    pub(in super::super) fn owe_copy(&mut self, table: &TrackedTable) -> DbResult<()> {
        self.store.set_property(&table.home, Property::NoCopyOf(&table.key), Some(OWED))
    }

    pub(in super::super) fn go_without_copy(&mut self, table: &TrackedTable) -> DbResult<()> {
        self.drop_copy(table, "true")
    }

    /// No batch may be open.
    pub fn retake_copy(&mut self, table: &TrackedTable) -> DbResult<()> {
        BySnapshot.start(self, table)?;
        self.store.set_property(&table.home, Property::NoCopyOf(&table.key), None)
    }

    /// Takes the place of a scan.
    pub(super) fn poll_without_copy(&mut self, table: &TrackedTable) -> DbResult<Polled> {
        let started = Instant::now();
        let present = self.lose_change(table, &Reason::Gap(cannot_compare(table)))?;
        self.retake_copy(&present)?;
        Ok(Polled { open: Open::default(), has_written: true, duration: started.elapsed() })
    }

    /// Due after a write that was too large to log.
    pub(in super::super) fn skip_write(&mut self, table: &TrackedTable) -> DbResult<()> {
        let reason = Reason::Flood(format!("a write changed too much of {} to be worth logging", table.name));
        let present = self.lose_change(table, &reason)?;
        self.known.forget(&table.id());
        self.known.note_polled(table.id());
        self.drop_or_retake_copy(&present)
    }

    /// For a flood that a scan found, after which no reader will need the copy.
    pub fn skip_flood(&mut self, table: &TrackedTable, reason: &Reason) -> DbResult<()> {
        let present = self.lose_change(table, reason)?;
        self.known.forget(&table.id());
        self.known.note_polled(table.id());
        self.go_without_copy(&present)
    }

    /// Has the views recomputed, forgets the open batch, and gives the table as it is now.
    fn lose_change(&mut self, table: &TrackedTable, reason: &Reason) -> DbResult<TrackedTable> {
        self.store.mark_readers_for_recompute(table, reason)?;
        self.held.forget_open(table);
        self.connection.execute(&format!("DELETE FROM {}", open_rows(table)))?;
        let row_count = self.connection.one(&format!("SELECT count(*) FROM {}", table.sql_name()), &[])?;
        let present = TrackedTable { row_count, ..self.latest(table) };
        self.store.save_totals(&present).map(|()| present)
    }
}

fn cannot_compare(table: &TrackedTable) -> String {
    format!("{} may have changed, and openivm has kept no copy of it to compare with", table.name)
}
