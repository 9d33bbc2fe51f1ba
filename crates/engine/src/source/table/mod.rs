//! A table or a materialized view, whose changes go to a table of changes that all its readers share.
//!
//! A [`Capture`] fills that table. Its rows are numbered by batch, and go once every reader is past theirs. Timestamps
//! could not serve as cursors: a long transaction commits rows that are older than a refresh which never saw them.

pub mod batches;
mod capture;
mod changes;
mod choice;
mod held;
mod logged_write;
mod row_ids;
pub mod snapshot;
mod tracking;
mod triggers;
mod view;

pub use batches::{Known, Staleness, rows_after};
pub use changes::{TIMESTAMP, column_list, difference, log};
pub use choice::{column_against_triggers, primary_key, unique_keys};
pub use held::{Held, MOST_HELD_VALUES, hold_or_log, reading_changes};
pub use logged_write::{Repeatable, Written};
pub use snapshot::{Survey, has_row_ids, rows_unlike_copy};

use db::Queryable;

use self::batches::BATCH;
use self::capture::capture;
use self::held::Found;
use super::{Changes, Pending, Source, Tracker};
use crate::bind::ObjectName;
use crate::catalog::{CaptureKind, Catalog, Note, Reading, Reason, SourceUse, Time, TrackedTable, View};
use crate::error::Result;

pub struct TableSource<'a> {
    pub view: &'a View,
    pub used: &'a SourceUse,
}

impl TableSource<'_> {
    fn tracked<'c>(&self, catalog: &'c Catalog) -> Option<&'c TrackedTable> {
        catalog.table(&self.view.home, &self.used.name).filter(|table| table.cursors.contains_key(&self.view.key))
    }

    fn gap(&self, catalog: &Catalog) -> Option<Reason> {
        catalog.gap(self.view)
    }
}

impl Source for TableSource<'_> {
    fn kind(&self, catalog: &Catalog) -> Option<&'static str> {
        self.tracked(catalog).map(|table| table.capture.word())
    }

    fn describe(&self, tracker: &mut Tracker<Reading>) -> Result<String> {
        let (home, name) = (&self.view.home, &self.used.name);
        let kind = match tracker.store.table(home, name) {
            Some(table) => table.capture,
            // A table that is gone cannot be asked.
            None => tracker.choose(home, name).map_or(tracker.default_capture(home)?, |(kind, _)| kind),
        };
        Ok(capture(kind).describe().to_owned())
    }

    fn start(&self, tracker: &mut Tracker) -> Result<()> {
        Ok(tracker.subscribe(&self.view.id(), &self.used.name, &self.used.columns)?)
    }

    fn pending(&self, tracker: &mut Tracker<Reading>) -> Result<Pending> {
        let Some(table) = self.tracked(&tracker.store).cloned() else { return Ok(Pending::default()) };
        if let Some(reason) = tracker.reason_change_is_unknown(&table) {
            return Ok(Pending { reason: Some(reason), ..Pending::default() });
        }
        let changes = tracker.pending_for(&self.view.id(), &table)?;
        Ok(Pending { changes, reason: self.gap(&tracker.store).as_ref().map(Reason::to_string), age: None })
    }

    fn behind_since(&self, tracker: &mut Tracker<Reading>) -> Result<Option<Time>> {
        let Some(table) = self.tracked(&tracker.store) else { return Ok(None) };
        // What a scan or a view's refresh logs is older than its row in the log.
        let is_logged_as_written = match table.capture {
            CaptureKind::Triggers => true,
            CaptureKind::Snapshot => {
                tracker.is_all_logged(table)
                    && (table.ahead_of(&self.view.key) == 0 || tracker.store.last_scan(table).is_none())
            }
            CaptureKind::View => false,
        };
        if !is_logged_as_written || tracker.store.is_watched(table) || self.gap(&tracker.store).is_some() {
            return Ok(None);
        }
        let (log, cursor) = (table.delta_table(), table.cursors[&self.view.key]);
        let oldest = format!("CASE WHEN count({TIMESTAMP}) = count(*) THEN min({TIMESTAMP}) END");
        Ok(tracker.connection.one(&format!("SELECT {oldest} FROM {log} WHERE {BATCH} > {cursor}"), &[])?)
    }

    fn is_known_idle(&self, tracker: &Tracker<Reading>) -> bool {
        self.gap(&tracker.store).is_none()
            && self.tracked(&tracker.store).is_some_and(|table| tracker.is_known_idle(&self.view.key, table))
    }

    fn outline(&self, tracker: &mut Tracker<Reading>) -> Result<Changes> {
        let (home, name) = (&self.view.home, &self.used.name);
        // A view is read beneath its ORDER BY.
        let is_read = |name: &str| self.used.columns.iter().any(|used| used.eq_ignore_ascii_case(name));
        let upstream = tracker.store.view_at(home, name);
        let rows = upstream.map(|view| view.plan().map(|plan| view.rows_for(&plan, is_read))).transpose()?;
        let key =
            tracker.store.table(home, name).map_or_else(|| tracker.delta_name(home, name), |table| table.key.clone());
        Ok(Changes {
            rows: rows.unwrap_or_else(|| name.sql(home)),
            changed_rows: self.view.own_table(&key),
            ..Changes::default()
        })
    }

    fn changes(&self, tracker: &mut Tracker, is_first_load: bool) -> Result<Changes> {
        let outline = self.outline(&mut tracker.reading())?;
        let Some(table) = self.tracked(&tracker.store).filter(|_| !is_first_load).cloned() else { return Ok(outline) };
        let table = tracker.close_batch_for(&self.view.id(), &table)?;
        let cursor = table.cursors[&self.view.key];
        let (held, gap) = match self.gap(&tracker.store) {
            Some(gap) => (None, Some(gap)),
            None if self.view.definition.without_state.is_some() => (None, None),
            None => match tracker.find_changes(&table, cursor)? {
                Found::InMemory(rows) => (Some(rows), None),
                Found::InLog => (None, None),
                Found::Lost => (None, Some(Reason::Gap(format!("some changes of {} are not in its log", table.name)))),
            },
        };
        Ok(Changes {
            changed_rows: rows_after(&table, cursor),
            held,
            count: table.last_batch - cursor,
            size: table.row_count,
            reason: gap,
            tracked: Some(table),
            ..outline
        })
    }

    fn trim(&self, tracker: &mut Tracker, changes: &Changes, _: bool) -> Result<()> {
        if changes.reason.is_some() && self.gap(&tracker.store).is_some() {
            tracker.store.set_note(self.view, Note::Gap, None)?;
        }
        // This moves all the view's cursors with one statement, which leaves nothing to do for its other tables.
        Ok(tracker.consume(&self.view.id())?)
    }

    fn table(&self) -> Option<&ObjectName> {
        Some(&self.used.name)
    }

    fn is_tracked(&self) -> bool {
        true
    }
}
