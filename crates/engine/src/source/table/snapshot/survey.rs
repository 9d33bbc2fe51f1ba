//! One scan of a table: first where it differs from its copy, and then either the change or just a new copy.

use std::fs::File;
use std::time::Instant;

use db::{Connection, DbResult, Queryable};

use super::compare::{Comparison, Run};
use super::copy::TableCopy;
use super::layout::Layout;
use crate::catalog::TrackedTable;
use crate::source::table::batches::{Open, open_rows};
use crate::source::table::capture::Polled;

/// It needs no catalog, so several can run at once. [`Tracker::close_after_poll`](crate::source::Tracker) must follow in
/// the same transaction.
pub struct Survey<'a> {
    copy: TableCopy<'a>,
    stored_layout: Option<Layout>,
    layout: Option<Layout>,
    runs: Vec<Run>,
    started: Instant,
}

impl<'a> Survey<'a> {
    /// It writes nothing. `file` is that of the opened database.
    pub fn of(connection: &'a Connection, file: Option<&File>, table: &'a TrackedTable) -> DbResult<Self> {
        let (started, copy, stored_layout) =
            (Instant::now(), TableCopy::of(connection, table)?, Layout::stored(connection, table)?);
        let layout = copy.layout(file, stored_layout.as_ref())?;
        let runs = copy.differing_runs(stored_layout.as_ref(), layout.as_ref())?;
        Ok(Self { copy, stored_layout, layout, runs, started })
    }

    /// About how many changes there are, by a sample, if there may be more than `few`.
    pub fn changes_beyond(&self, few: u64) -> DbResult<Option<u64>> {
        Ok(self.copy.sampled_changes(&self.runs, few)?.filter(|changes| *changes > few))
    }

    /// How many rows differ from the closed batches; `None` if the copy is as it should be. It writes nothing.
    pub fn count_changes(&self) -> DbResult<Option<u64>> {
        Comparison::of(&self.copy, &self.runs)?.map(|found| found.size().map(|size| size.changes)).transpose()
    }

    /// Makes the open batch hold all that changed since the last closed one.
    pub fn log_changes(self) -> DbResult<Polled> {
        self.forget_logged()?;
        let comparison = Comparison::of(&self.copy, &self.runs)?;
        let open =
            comparison.as_ref().map_or(Ok(Open::default()), |found| found.apply().and_then(|()| found.size()))?;
        self.finish(open, comparison.is_some() || self.layout != self.stored_layout)
    }

    /// Copies the table anew, and logs nothing: all its readers must be recomputed.
    pub fn skip_changes(self) -> DbResult<Polled> {
        let TableCopy { connection, table, .. } = self.copy;
        self.forget_logged()?;
        self.copy.retake(&self.runs)?;
        let rows: i64 = connection.one(&format!("SELECT count(*) FROM {}", self.copy.name), &[])?;
        self.finish(Open { changes: 0, growth: rows - table.row_count as i64 }, true)
    }

    /// The comparison finds the logged writes again, together with whatever undid them.
    fn forget_logged(&self) -> DbResult<()> {
        self.copy.connection.execute(&format!("DELETE FROM {}", open_rows(self.copy.table))).map(drop)
    }

    fn finish(&self, open: Open, has_written: bool) -> DbResult<Polled> {
        let TableCopy { connection, table, .. } = self.copy;
        match &self.layout {
            _ if !has_written => {}
            Some(layout) => layout.store(connection, table)?,
            None => Layout::forget(connection, table)?,
        }
        Ok(Polled { open, has_written, duration: self.started.elapsed() })
    }
}
