//! Keeps totals, cursors and history out of commits that follow each other closely.
//!
//! A batch that all its readers applied in the commit that made it leaves nothing in the log. So it gives its numbers
//! back, and the stored cursors stay right without a write. Only a table's row count, which is an estimate unless
//! triggers capture it, and the rows of the history wait in memory. A kill loses at most [`LONGEST_WAIT`] of those.

use std::sync::Arc;
use std::time::{Duration, Instant};

use db::{DbResult, Value};

use super::snapshot::{Catalog, next_revision};
use super::store::Store;
use super::table::{CaptureKind, TrackedTable};

const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// The bookkeeping of a larger batch is a small part of its cost.
const MOST_CHANGES: u64 = 2048;

#[derive(Debug, Clone, Default)]
pub(super) struct Unsaved {
    /// Set while a commit's refreshes run: the tables that they moved on, as those are stored.
    pub stored: Option<Vec<TrackedTable>>,
    /// Each row with its database and its view's key.
    pub history: Vec<Arc<(String, String, Vec<Value>)>>,
    saved_at: Option<Instant>,
}

impl TrackedTable {
    fn is_caught_up(&self) -> bool {
        self.capture != CaptureKind::Triggers && self.slowest_cursor() == self.last_batch
    }

    /// With all its readers at `last_batch`.
    fn numbered(&self, last_batch: u64) -> Self {
        let cursors = self.cursors.keys().map(|reader| (reader.clone(), last_batch)).collect();
        let unnumbered = self.changes_so_far() - last_batch;
        Self { last_batch, cursors, unnumbered, stamp: next_revision(), ..self.clone() }
    }
}

impl Catalog {
    pub fn has_unsaved_progress(&self) -> bool {
        !self.unsaved.history.is_empty()
    }

    pub fn is_saving_due(&self) -> bool {
        self.unsaved.saved_at.is_none_or(|time| time.elapsed() >= LONGEST_WAIT)
    }
}

impl Store<'_> {
    /// From now on totals, cursors and history change only in memory. [`Self::end_postponing`] must follow before the
    /// commit, and no hook may run in between.
    pub fn postpone_progress(&mut self) {
        self.note_progress().unsaved.stored = Some(Vec::new());
    }

    /// Says whether the change that is about to be made to `table` is postponed.
    pub(super) fn postpones(&mut self, table: &TrackedTable) -> bool {
        let (id, catalog) = (table.id(), self.note_progress());
        let Some(stored) = &mut catalog.unsaved.stored else { return false };
        if stored.iter().all(|known| known.id() != id) {
            stored.extend(catalog.tables.iter().find(|known| known.id() == id).cloned());
        }
        true
    }

    /// Stores what a crash must not lose, and the rest if that is due. `has_no_open_batch` must be sure.
    pub fn end_postponing(&mut self, has_no_open_batch: impl Fn(&TrackedTable) -> bool) -> DbResult<()> {
        let stored = self.note_progress().unsaved.stored.take().unwrap_or_default();
        for old in &stored {
            let Some(new) = self.tables.iter().find(|table| table.id() == old.id()).cloned() else { continue };
            let is_small = new.last_batch.checked_sub(old.last_batch).is_some_and(|changes| changes <= MOST_CHANGES);
            let has_same_readers = old.cursors.keys().eq(new.cursors.keys());
            match is_small && has_same_readers && old.is_caught_up() && new.is_caught_up() && has_no_open_batch(&new) {
                true => self.edit_table(&new, |known| *known = new.numbered(old.last_batch)),
                false => self.save_table(&new)?,
            }
        }
        if !stored.is_empty() && self.is_saving_due() { self.save_progress(has_no_open_batch) } else { Ok(()) }
    }

    /// Stores all that waits in memory.
    pub fn save_progress(&mut self, has_no_open_batch: impl Fn(&TrackedTable) -> bool) -> DbResult<()> {
        for table in self.tables.iter().filter(|table| table.unnumbered > 0).cloned().collect::<Vec<_>>() {
            let can_number = table.is_caught_up() && has_no_open_batch(&table);
            self.save_table(&if can_number { table.numbered(table.changes_so_far()) } else { table })?;
        }
        let unsaved = &mut self.note_progress().unsaved;
        unsaved.saved_at = Some(Instant::now());
        let history = std::mem::take(&mut unsaved.history);
        self.append_to_history(&history)
    }

    fn save_table(&mut self, table: &TrackedTable) -> DbResult<()> {
        self.save_totals(table).and_then(|()| self.save_cursors(table))
    }
}
