//! Capture by comparing a table with a kept copy of the columns that views use. It asks nothing of other clients.
//!
//! One scan hashes the table by runs of row ids, and rows are compared only where a run's hash is not the copy's.
//! Writes through openivm are logged as they happen, and need no scan.

mod compare;
mod copy;
mod hash;
mod layout;
mod survey;
mod watch;
mod without_copy;

pub use copy::{POSITION, copy_name, has_row_ids, hash_copy, renamed_columns};
pub use survey::Survey;

use db::{Connection, DbResult, Queryable, SharedRows};

use self::compare::Comparison;
use self::copy::{TableCopy, hashes_name};
use self::layout::layout_name;
use super::batches::open_rows;
use super::capture::{Capture, IsTable, Polled};
use crate::catalog::{Reading, TrackedTable, own_place};
use crate::source::Tracker;

pub struct BySnapshot;

/// In how many rows a table differs from its copy, without trusting the stored hashes. No batch may be open.
pub fn rows_unlike_copy(connection: &Connection, table: &TrackedTable) -> DbResult<u64> {
    let copy = TableCopy::of(connection, table)?;
    Ok(Comparison::of_all_rows(&copy)?.size()?.changes.max(copy.rows_under_wrong_hashes()?))
}

impl Capture for BySnapshot {
    fn describe(&self) -> &'static str {
        "changes logged, or found by comparing with a snapshot"
    }

    fn own_tables(&self, table: &TrackedTable) -> Vec<String> {
        vec![copy_name(table), hashes_name(table), layout_name(table)]
    }

    fn start(&self, tracker: &mut Tracker, table: &TrackedTable) -> DbResult<()> {
        TableCopy::take(tracker.connection, table)?;
        let layout = TableCopy::of(tracker.connection, table)?.layout(tracker.file, None)?;
        layout.map_or(Ok(()), |layout| layout.store(tracker.connection, table))
    }

    fn is_polled(&self) -> bool {
        true
    }

    fn poll(&self, tracker: &mut Tracker, table: &TrackedTable) -> DbResult<Polled> {
        match tracker.store.has_no_copy(table) {
            true if tracker.store.is_watched(table) => tracker.poll_watched(table),
            true => tracker.poll_without_copy(table),
            false => Survey::of(tracker.connection, tracker.file, table)?.log_changes(),
        }
    }

    fn unclosed(&self, tracker: &mut Tracker<Reading>, table: &TrackedTable) -> DbResult<u64> {
        if let Some(changes) = tracker.known.unclosed.get(&table.id()) {
            return Ok(*changes);
        }
        // The survey is not kept for a refresh to come, since any checkpoint may move rows.
        let changes = match tracker.store.is_watched(table) {
            true => tracker.unclosed_of_watched(table)?,
            false => Survey::of(tracker.connection, tracker.file, table)?.count_changes()?,
        };
        if table.name.catalog.is_none() {
            let any_logged = format!("SELECT count(*) > 0 FROM {}", open_rows(table));
            match changes.is_none()
                && tracker.held.open(table).is_empty()
                && !tracker.connection.one::<bool>(&any_logged, &[])?
            {
                true => tracker.known.note_polled(table.id()),
                false => drop(tracker.known.unclosed.insert(table.id(), changes.unwrap_or(0))),
            }
        }
        Ok(changes.unwrap_or(0))
    }

    fn absorb(
        &self,
        tracker: &mut Tracker,
        [before, closed]: [&TrackedTable; 2],
        held: Option<&SharedRows>,
    ) -> DbResult<()> {
        if tracker.store.has_no_copy(closed) {
            Ok(())
        } else if TableCopy::is_bloated_by_batch(tracker.connection, before, closed)? {
            tracker.drop_or_retake_copy(closed)
        } else {
            TableCopy::add_batch(tracker.connection, before, closed, held)
        }
    }

    fn keeps_checksum(&self, _: u64) -> bool {
        false
    }

    fn fault(&self, tracker: &Tracker<Reading>, table: &TrackedTable, is_table: IsTable) -> DbResult<Option<String>> {
        let name = &table.name;
        if !tracker.store.has_no_copy(table) && !is_table(&own_place(&copy_name(table)))? {
            return Ok(Some(format!("the copy of {name} was dropped")));
        }
        Ok((name.catalog.is_none() && !is_table(name)?).then(|| format!("{name} was replaced by a view")))
    }
}
