//! Follows a table whose views all run as their bare queries. They need to know only whether it changed, and about how
//! much, so it has no copy and nothing is logged: its `last_batch` just grows by that much.

use std::collections::BTreeSet;
use std::time::Instant;

use compiler::threshold::Threshold;
use db::{DbError, DbResult, Queryable};
use serde::{Deserialize, Serialize};

use super::layout::Layout;
use crate::catalog::{CaptureKind, Property, TrackedTable};
use crate::source::Tracker;
use crate::source::table::batches::{Open, open_rows};
use crate::source::table::capture::Polled;
use crate::source::table::changes::row_hash;

/// A smaller table is hashed in a moment.
const LARGE_TABLE: Threshold = Threshold::of(400_000);

const SAMPLE: usize = 256;

/// A table as it was when its `last_batch` had some value.
#[derive(Default, Serialize, Deserialize)]
struct Glimpse {
    last_batch: u64,
    hashes: Option<Hashes>,
    layout: Option<Layout>,
}

#[derive(Serialize, Deserialize)]
struct Hashes {
    /// Of all its rows, as text.
    sum: String,
    /// The lowest, which sample the same rows wherever those are.
    lowest: BTreeSet<i64>,
}

impl Hashes {
    /// About how many changes lie between them, in a table of so many rows.
    fn changes_to(&self, now: &Self, rows: u64) -> u64 {
        let end = [self, now].iter().filter_map(|own| own.lowest.iter().nth(SAMPLE - 1)).min().unwrap_or(&i64::MAX);
        let differing = self.lowest.symmetric_difference(&now.lowest).filter(|hash| *hash <= end).count() as u64;
        let sampled = now.lowest.range(..=end).count().max(1) as u64;
        // So few that the sample has none of them may still be many.
        (differing * rows / sampled).max(rows / (4 * sampled)).max(1)
    }
}

fn to_json(glimpse: &Glimpse) -> DbResult<String> {
    serde_json::to_string(glimpse).map_err(|error| DbError::other(error.to_string()))
}

impl<Access> Tracker<'_, Access> {
    fn hashes(&self, table: &TrackedTable) -> DbResult<Hashes> {
        let rows = format!("SELECT {} AS hash FROM {}", row_hash(table, false, None), table.sql_name());
        let query = format!("SELECT coalesce(sum(hash), 0)::VARCHAR, coalesce(min(hash, {SAMPLE}), []) FROM ({rows})");
        let (sum, lowest): (String, Vec<i64>) = self.connection.one(&query, &[])?;
        Ok(Hashes { sum, lowest: lowest.into_iter().collect() })
    }

    /// About how a watched table has changed since its last closed batch, and what to keep of it. It writes nothing.
    fn look_at(&self, table: &TrackedTable) -> DbResult<(Open, Glimpse)> {
        let kept = self.store.property(&table.home, Property::NoCopyOf(&table.key));
        let before = kept.and_then(|json| serde_json::from_str::<Glimpse>(json).ok());
        let before = before.filter(|before| before.last_batch == table.last_batch).unwrap_or_default();
        let rows: u64 = self.connection.one(&format!("SELECT count(*) FROM {}", table.sql_name()), &[])?;
        let growth = rows as i64 - table.row_count as i64;
        let measure = |file| Layout::measure(self.connection, file, table, before.layout.as_ref());
        let layout = self.file.map(measure).transpose()?.flatten();
        let moved = before.layout.as_ref().zip(layout.as_ref()).map(|(before, now)| now.rows_unlike(before));
        let (changes, hashes) = match moved {
            Some(0) if growth == 0 => (0, before.hashes),
            // Hashing all its rows could take longer than its views do.
            Some(moved) if growth != 0 && moved < rows / 2 => (2 * growth.unsigned_abs(), None),
            _ => {
                let now = self.hashes(table)?;
                let changes = match &before.hashes {
                    Some(before) if before.sum == now.sum && growth == 0 => 0,
                    Some(before) => before.changes_to(&now, rows).max(growth.unsigned_abs()),
                    None => moved.unwrap_or(rows).max(1),
                };
                (changes, Some(now))
            }
        };
        Ok((Open { changes, growth }, Glimpse { last_batch: table.last_batch + changes, hashes, layout }))
    }

    pub(super) fn unclosed_of_watched(&self, table: &TrackedTable) -> DbResult<Option<u64>> {
        self.look_at(table).map(|(open, _)| Some(open.changes).filter(|changes| *changes > 0))
    }
}

impl Tracker<'_> {
    /// Drops a table's copy if none of its readers has state. Says nothing of what changed before.
    pub fn watch_if_enough(&mut self, table: &TrackedTable) -> DbResult<()> {
        let (table, store) = (&self.latest(table), &self.store);
        let without_state = store.readers(table).iter().filter(|view| view.definition.without_state.is_some()).count();
        let is_enough = without_state == table.cursors.len() && table.name.catalog.is_none();
        if !is_enough || table.capture != CaptureKind::Snapshot || store.is_watched(table) {
            return Ok(());
        }
        let table = &self.bring_up_to_date(table)?;
        let hashes = (table.row_count < LARGE_TABLE.get()).then(|| self.hashes(table)).transpose()?;
        self.drop_copy(table, &to_json(&Glimpse { last_batch: table.last_batch, hashes, layout: None })?)
    }

    /// Takes the place of a scan.
    pub(super) fn poll_watched(&mut self, table: &TrackedTable) -> DbResult<Polled> {
        let started = Instant::now();
        self.connection.execute(&format!("DELETE FROM {}", open_rows(table)))?;
        let (open, glimpse) = self.look_at(table)?;
        self.store.set_property(&table.home, Property::NoCopyOf(&table.key), Some(&to_json(&glimpse)?))?;
        Ok(Polled { open, has_written: open.changes > 0, duration: started.elapsed() })
    }

    /// For a watched table that gets a reader with state. No batch may be open.
    pub(in super::super) fn stop_watching(&mut self, table: &TrackedTable) -> DbResult<TrackedTable> {
        let row_count = self.connection.one(&format!("SELECT count(*) FROM {}", table.sql_name()), &[])?;
        let table = TrackedTable { row_count, ..table.clone() };
        self.store.save_totals(&table)?;
        self.retake_copy(&table).map(|()| self.latest(&table))
    }
}
