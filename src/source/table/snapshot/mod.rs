//! Capture by comparing a table with a kept copy of the columns that views use. It asks nothing of other clients.
//!
//! One scan hashes the table by runs of row ids, and rows are compared only where a run's hash is not the copy's.
//! Writes through openivm are logged as they happen, and need no scan.

mod compare;
mod copy;
mod hash;

pub use copy::has_row_ids;

use std::sync::Arc;
use std::time::{Duration, Instant};

use self::compare::{Comparison, Run};
use self::copy::{TableCopy, copy_name, hashes_name};
use super::batches::open_rows;
use super::capture::Capture;
use crate::catalog::{TrackedTable, system_table};
use crate::db::{Connection, DbResult, Queryable};
use crate::source::Tracker;

pub struct BySnapshot;

/// What a scan found, for a refresh that comes before the next write.
#[derive(Debug, Clone)]
pub struct Scan {
    runs: Arc<[Run]>,
    /// How many rows differ from the closed batches.
    changes: u64,
    duration: Duration,
}

/// In how many rows a table differs from its copy, without trusting the stored hashes. No batch may be open.
pub fn rows_unlike_copy(connection: &Connection, table: &TrackedTable) -> DbResult<u64> {
    let copy = TableCopy::of(connection, table)?;
    Ok(Comparison::of_all_rows(&copy)?.changed_rows()?.max(copy.rows_under_wrong_hashes()?))
}

impl Capture for BySnapshot {
    fn describe(&self) -> &'static str {
        "changes captured by snapshot"
    }

    fn own_tables(&self, table: &TrackedTable) -> Vec<String> {
        vec![copy_name(table), hashes_name(table)]
    }

    fn start(&self, tracker: &mut Tracker, table: &TrackedTable) -> DbResult<()> {
        tracker.store.raise_format(&table.home)?;
        TableCopy::take(tracker.connection, table)
    }

    fn is_polled(&self) -> bool {
        true
    }

    fn poll(&self, tracker: &mut Tracker, table: &TrackedTable) -> DbResult<()> {
        let (started, copy) = (Instant::now(), TableCopy::of(tracker.connection, table)?);
        let earlier = tracker.known.scans.remove(&table.id());
        let runs = earlier.as_ref().map_or_else(|| copy.differing_runs(), |scan| Ok(scan.runs.clone()))?;
        // The comparison finds the logged writes again, together with whatever undid them.
        tracker.connection.execute(&format!("DELETE FROM {}", open_rows(table)))?;
        if let Some(comparison) = Comparison::of(&copy, &runs)? {
            tracker.store.raise_format(&table.home)?;
            comparison.apply()?;
        }
        let duration = started.elapsed() + earlier.map_or(Duration::ZERO, |scan| scan.duration);
        tracker.store.record_scan(table, duration)
    }

    fn unclosed(&self, tracker: &mut Tracker, table: &TrackedTable) -> DbResult<u64> {
        if let Some(scan) = tracker.known.scans.get(&table.id()) {
            return Ok(scan.changes);
        }
        let (started, copy) = (Instant::now(), TableCopy::of(tracker.connection, table)?);
        let (runs, duration) = (copy.differing_runs()?, started.elapsed());
        let changes = Comparison::of(&copy, &runs)?.map(|comparison| comparison.changed_rows()).transpose()?;
        if table.name.catalog.is_none() {
            let any_logged = format!("SELECT count(*) > 0 FROM {}", open_rows(table));
            match changes.is_none() && !tracker.connection.one::<bool>(&any_logged, &[])? {
                true => tracker.known.note_polled(table.id()),
                false => {
                    drop(tracker.known.scans.insert(table.id(), Scan { runs, changes: changes.unwrap_or(0), duration }))
                }
            }
        }
        Ok(changes.unwrap_or(0))
    }

    fn absorb(&self, connection: &Connection, before: &TrackedTable, closed: &TrackedTable) -> DbResult<()> {
        TableCopy::add_logged(connection, before, closed)
    }

    fn keeps_checksum(&self, _: u64) -> bool {
        false
    }

    fn fault(&self, connection: &Connection, table: &TrackedTable) -> DbResult<Option<String>> {
        let name = &table.name;
        if connection.describe(&format!("FROM {}", system_table(&table.home, &copy_name(table)))).is_err() {
            return Ok(Some(format!("the copy of {name} was dropped")));
        }
        let is_table =
            name.catalog.is_some() || connection.describe(&format!("SELECT rowid FROM {}", table.sql_name())).is_ok();
        Ok((!is_table).then(|| format!("{name} was replaced by a view")))
    }
}
