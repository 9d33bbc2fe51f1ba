//! Numbering, counting and clearing the rows of the tables of changes.
//!
//! A source's `last_batch` counts all the changes that were ever closed, and a cursor is an earlier value of it.
//! A batch's rows have any number above the `last_batch` before it, and up to the one after it. Our own statements give
//! them `last_batch + 1`. Those of triggers take the column's default, which is further ahead so that it seldom moves.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use compiler::delta::{MULTIPLICITY, change_column};
use compiler::ir::Type;
use compiler::sql::identifier;
use compiler::threshold::Threshold;
use db::{Collection, Connection, DbResult, Planning, Queryable, SharedRows, params};

use super::capture::{Polled, capture};
use super::changes::{fingerprint, row_hash};
use super::held::reading_changes;
use crate::catalog::{CaptureKind, Id, TrackedTable};
use crate::source::Tracker;

pub const BATCH: &str = "openivm_batch";

/// More rows than this are dropped with their table, which neither scans nor logs them.
const MOST_DELETED: Threshold = Threshold::of(200_000);

/// The default moves once in so many changes. Moving it is DDL, after which DuckDB plans every statement anew.
const DEFAULT_STEP: u64 = 1 << 16;

const QUICK_SCAN: Duration = Duration::from_millis(20);

/// Up to this many closed changes, a table of changes is quicker to scan than to plan for.
const FEW_KEPT: Threshold = Threshold::of(10_000);

/// An open batch whose size is not known is counted at its table's first write, and then once in so many.
const WRITES_PER_COUNT: u32 = 64;

/// The number that triggers give their rows.
pub fn default_batch(source: &TrackedTable) -> u64 {
    (source.last_batch / DEFAULT_STEP + 1) * DEFAULT_STEP
}

impl TrackedTable {
    /// Whether a row that is logged as for an `earlier` state of it is still in its open batch.
    pub fn continues_log_of(&self, earlier: &Self) -> bool {
        let was_made_anew = self.slowest_cursor().abs_diff(earlier.slowest_cursor()) > MOST_DELETED.get();
        !was_made_anew && (self.capture != CaptureKind::Triggers || default_batch(self) == default_batch(earlier))
    }
}

/// For statements that read a table of changes, which has those after `cursor`.
pub fn planning(source: &TrackedTable, cursor: u64) -> Planning {
    if source.last_batch - cursor <= FEW_KEPT.get() { Planning::Once } else { Planning::EachTime }
}

/// The changes that are in no closed batch yet, for use in FROM.
pub fn open_rows(source: &TrackedTable) -> String {
    format!("{} WHERE {BATCH} > {}", source.delta_table(), source.last_batch)
}

/// A subquery with a source's changes after `cursor`.
pub fn rows_after(source: &TrackedTable, cursor: u64) -> String {
    format!("(FROM {} WHERE {BATCH} > {cursor})", source.delta_table())
}

/// The size of an open batch.
#[derive(Debug, Clone, Copy, Default)]
pub struct Open {
    pub changes: u64,
    /// What it adds to the source's row count.
    pub growth: i64,
}

impl Open {
    /// `rows` have the columns of a table of changes.
    fn add(&mut self, rows: &Collection) -> DbResult<()> {
        self.changes += rows.rows;
        rows.each_value(MULTIPLICITY, |weight| self.growth += weight.unwrap_or(0))
    }

    /// For each of `sources`, in few statements.
    fn count(connection: &Connection, sources: &[TrackedTable]) -> DbResult<Vec<Self>> {
        let mut open = vec![Self::default(); sources.len()];
        for (chunk, counted) in sources.chunks(100).zip(open.chunks_mut(100)) {
            let count = |(position, source): (usize, &TrackedTable)| {
                format!("SELECT {position}, count(*), coalesce(sum({MULTIPLICITY}), 0) FROM {}", open_rows(source))
            };
            let counts: Vec<String> = chunk.iter().enumerate().map(count).collect();
            for (position, changes, growth) in connection.all::<(u32, _, _)>(&counts.join(" UNION ALL "), &[])? {
                counted[position as usize] = Self { changes, growth };
            }
        }
        Ok(open)
    }
}

/// What a query's check of a view found.
#[derive(Debug, Clone)]
pub struct Staleness {
    /// The revision of the catalog and the version of the schema that it holds for.
    pub versions: [u64; 2],
    /// Set if others may change the view's sources at any time.
    pub expires: Option<Instant>,
    /// Such as `stale (2 changes pending)`; `None` if no change is known.
    pub complaint: Option<String>,
}

/// What is known of tracked tables until they are next written.
#[derive(Debug, Clone, Default)]
pub struct Known {
    /// The tables that have no change which is not logged.
    polled: HashSet<Id>,
    open: HashMap<Id, Open>,
    /// How many rows differ from the closed batches, by a scan that wrote nothing.
    pub(super) unclosed: HashMap<Id, u64>,
    /// For each table that was written, in how many writes its open batch is due to be counted.
    writes_until_count: HashMap<Id, u32>,
    /// By view.
    pub staleness: HashMap<Id, Staleness>,
    /// Whether the views whose schemas are gone were looked for.
    pub are_schemas_checked: bool,
}

impl Known {
    pub fn forget(&mut self, table: &Id) {
        self.polled.remove(table);
        self.open.remove(table);
        self.expect_logged_write(table);
    }

    /// Such a write leaves nothing more for a scan to find, and adds to the size of the open batch.
    pub fn expect_logged_write(&mut self, table: &Id) {
        self.unclosed.remove(table);
        self.staleness.clear();
        let writes = self.writes_until_count.entry(table.clone()).or_default();
        *writes = writes.saturating_sub(1);
    }

    /// The size of a table's open batch, if that is known.
    pub fn open(&self, table: &Id) -> Option<Open> {
        self.open.get(table).copied()
    }

    pub(super) fn count_logged(&mut self, table: &TrackedTable, changes: u64, growth: i64) {
        if let Some(open) = self.open.get_mut(&table.id()) {
            *open = Open { changes: open.changes + changes, growth: open.growth + growth };
        }
    }

    fn has_no_open_batch(&self, table: &TrackedTable) -> bool {
        closes_at_once(table) || self.open.get(&table.id()).is_some_and(|open| open.changes == 0)
    }

    pub fn is_polled(&self, table: &Id) -> bool {
        self.polled.contains(table)
    }

    pub fn note_polled(&mut self, table: Id) {
        self.polled.insert(table);
    }

    /// Keeps only that some tables have no unlogged change.
    pub fn keep_polled(&mut self, is_kept: impl Fn(&Id) -> bool) {
        *self = Self { polled: self.polled.drain().filter(is_kept).collect(), ..Self::default() };
    }
}

fn checksum_of_changes(source: &TrackedTable) -> String {
    format!("coalesce(sum({}::HUGEINT * {MULTIPLICITY}), 0)", row_hash(source, true, None))
}

/// The row count and checksum that a source has if all its changes were captured.
pub fn expected(connection: &Connection, source: &TrackedTable) -> DbResult<(u64, Option<i128>)> {
    let sums =
        format!("SELECT coalesce(sum({MULTIPLICITY}), 0), {} FROM {}", checksum_of_changes(source), open_rows(source));
    let (growth, sum): (i64, i128) = connection.one(&sums, &[])?;
    let checksum = source.checksum.map(|closed| closed + sum);
    Ok((source.row_count.wrapping_add_signed(growth), checksum))
}

/// For each column whose values can be spelled in two ways, a test whether some changes do so.
fn respelling_tests(source: &TrackedTable) -> Vec<String> {
    // By the type's name, which has no collation: an update from 'a' to 'A' is carried out.
    let tests = source.columns.iter().filter(|column| Type::named(&column.type_name).has_spellings()).map(|column| {
        let name = identifier(&change_column(&column.name));
        match column.ty().is_float() {
            true => format!("count(DISTINCT signbit({name})) FILTER ({name} = 0 OR isnan({name})) > 1"),
            false => format!("count(DISTINCT {name}) < count(DISTINCT {name}::VARCHAR)"),
        }
    });
    tests.collect()
}

/// A view closes each batch as it logs it.
fn closes_at_once(table: &TrackedTable) -> bool {
    table.capture == CaptureKind::View
}

impl<Access> Tracker<'_, Access> {
    /// Finds the sizes that are not known yet.
    pub fn count_open_batches(&mut self, tables: &[TrackedTable]) -> DbResult<()> {
        let is_unknown = |table: &&TrackedTable| !self.known.open.contains_key(&table.id()) && !closes_at_once(table);
        let unknown: Vec<TrackedTable> = tables.iter().filter(is_unknown).cloned().collect();
        for (table, mut open) in unknown.iter().zip(Open::count(self.connection, &unknown)?) {
            self.held.open(table).iter().try_for_each(|rows| open.add(rows.get()))?;
            self.known.open.insert(table.id(), open);
        }
        Ok(())
    }

    /// The written tables whose open batches may have grown unnoticed. Each is given once.
    pub fn tables_due_for_count(&mut self) -> Vec<TrackedTable> {
        let mut due = Vec::new();
        for (id, writes) in self.known.writes_until_count.iter_mut().filter(|(_, writes)| **writes == 0) {
            *writes = WRITES_PER_COUNT;
            if !self.known.open.contains_key(id) {
                due.extend(self.store.tables.iter().find(|table| (&table.home, &table.key) == (&id.0, &id.1)).cloned());
            }
        }
        due.retain(|table| !closes_at_once(table));
        due
    }

    /// The tables whose logs are that long, by what is known without a query.
    pub fn tables_with_more_changes_than(&self, changes: u64) -> Vec<TrackedTable> {
        let is_long = |table: &&TrackedTable| {
            let open = self.known.open(&table.id()).unwrap_or_default();
            table.last_batch - table.slowest_cursor() + open.changes > changes
        };
        self.store.tables.iter().filter(is_long).cloned().collect()
    }

    /// A table's open batch. Those of the reader's other tables are counted by the same statement.
    pub(super) fn open_batch(&mut self, reader: &Id, table: &TrackedTable) -> DbResult<Open> {
        if closes_at_once(table) {
            return Ok(Open::default());
        }
        if !self.known.open.contains_key(&table.id()) {
            let mut tables = self.store.followed_by(reader);
            tables.retain(|other| other.key != table.key);
            tables.push(table.clone());
            self.count_open_batches(&tables)?;
        }
        Ok(self.known.open[&table.id()])
    }

    /// How many logged changes a reader has not applied. It writes nothing.
    pub fn logged_for(&mut self, reader: &Id, table: &TrackedTable) -> DbResult<u64> {
        Ok(table.ahead_of(&reader.1) + self.open_batch(reader, table)?.changes)
    }

    /// Whether the table needs no poll.
    pub fn is_all_logged(&self, table: &TrackedTable) -> bool {
        // Another database may be written from elsewhere at any time.
        !capture(table.capture).is_polled() || (table.name.catalog.is_none() && self.known.polled.contains(&table.id()))
    }

    /// The same, with the changes that only a poll finds.
    pub fn pending_for(&mut self, reader: &Id, table: &TrackedTable) -> DbResult<u64> {
        match self.is_all_logged(table) {
            true => self.logged_for(reader, table),
            false => Ok(table.ahead_of(&reader.1) + capture(table.capture).unclosed(&mut self.reading(), table)?),
        }
    }

    pub fn is_known_idle(&self, reader: &str, table: &TrackedTable) -> bool {
        self.known.has_no_open_batch(table) && self.is_all_logged(table) && table.ahead_of(reader) == 0
    }
}

impl Tracker<'_> {
    /// See [`Store::postpone_progress`](crate::catalog::Store::postpone_progress).
    pub fn end_postponing(&mut self) -> DbResult<()> {
        self.store.end_postponing(|table| self.known.has_no_open_batch(table))
    }

    pub fn save_progress(&mut self) -> DbResult<()> {
        self.store.save_progress(|table| self.known.has_no_open_batch(table))
    }

    /// Puts all that has happened to one of a reader's tables into closed batches, and gives the table as it is then.
    pub fn close_batch_for(&mut self, reader: &Id, table: &TrackedTable) -> DbResult<TrackedTable> {
        let kind = capture(table.capture);
        if !self.is_all_logged(table) || (kind.is_polled() && self.may_log_skipped_update(reader, table)?) {
            let polled = kind.poll(self, table)?;
            return self.close_after_poll(table, polled);
        }
        let open = self.open_batch(reader, table)?;
        if open.changes > 0 {
            let held = self.close(reader, table, open)?;
            let closed = self.latest(table);
            kind.absorb(self, [table, &closed], held.as_deref())?;
        }
        Ok(self.latest(table))
    }

    /// DuckDB skips an update in place from 0.0 to -0.0, or from a month to 30 days, which is logged all the same.
    fn may_log_skipped_update(&mut self, reader: &Id, table: &TrackedTable) -> DbResult<bool> {
        let (open, tests) = (self.open_batch(reader, table)?, respelling_tests(table));
        if open.growth.unsigned_abs() == open.changes || tests.is_empty() {
            return Ok(false);
        }
        let (held, logged) = (self.open_in_memory(table, open.changes)?, open_rows(table));
        let (scope, rows) = reading_changes(self.connection, held.as_deref(), &logged);
        scope.one(&format!("SELECT {} FROM {rows}", tests.join(" OR ")), &[])
    }

    /// Closes the batches of those of `tables` that need no poll.
    pub fn close_logged_batches(&mut self, tables: &[TrackedTable]) -> DbResult<()> {
        let mut tables: Vec<TrackedTable> = tables.iter().map(|table| self.latest(table)).collect();
        tables.retain(|table| self.is_all_logged(table) && !closes_at_once(table));
        self.count_open_batches(&tables)?;
        tables.iter().try_for_each(|table| self.bring_up_to_date(table).map(drop))
    }

    /// Closes the batch that a poll filled, and gives the table as it is then.
    pub fn close_after_poll(&mut self, table: &TrackedTable, polled: Polled) -> DbResult<TrackedTable> {
        // Noting a quick scan that found nothing would cost more than the scan, since its commit would then write.
        if polled.has_written
            || polled.duration > QUICK_SCAN
            || self.store.last_scan(table).is_none_or(|before| before > QUICK_SCAN.as_millis() as f64)
        {
            self.store.record_scan(table, polled.duration)?;
        }
        self.held.forget_open(table);
        self.known.forget(&table.id());
        self.known.note_polled(table.id());
        self.known.open.insert(table.id(), polled.open);
        if (polled.open.changes, polled.open.growth) != (0, 0) {
            self.close(&Id::default(), &self.latest(table), polled.open)?;
        }
        Ok(self.latest(table))
    }

    /// Closes a batch of so many changes, which add `growth` to the table's rows. They have just been logged, unless no
    /// reader has state.
    pub fn close_logged(&mut self, table: &TrackedTable, changes: u64, growth: i64) -> DbResult<()> {
        self.close(&Id::default(), &self.latest(table), Open { changes, growth }).map(drop)
    }

    /// Closes the open batch, whichever view will read it.
    pub fn bring_up_to_date(&mut self, table: &TrackedTable) -> DbResult<TrackedTable> {
        self.close_batch_for(&Id::default(), table)
    }

    /// Gives the batch's rows, if they are in memory.
    fn close(&mut self, reader: &Id, source: &TrackedTable, open: Open) -> DbResult<Option<Arc<SharedRows>>> {
        let held = self.open_in_memory(source, open.changes)?;
        let is_hashed = source.checksum.is_some() && capture(source.capture).keeps_checksum(open.changes);
        let is_respelled = source.capture == CaptureKind::Triggers && self.may_log_skipped_update(reader, source)?;
        let sum = format!("SELECT {} FROM {}", checksum_of_changes(source), open_rows(source));
        let sum: i128 = if is_hashed { self.connection.one(&sum, &[])? } else { 0 };
        let mut closed = TrackedTable {
            last_batch: source.last_batch + open.changes,
            row_count: source.row_count.saturating_add_signed(open.growth),
            checksum: source.checksum.filter(|_| is_hashed).map(|checksum| checksum + sum),
            ..source.clone()
        };
        if is_respelled {
            let (_, found) = fingerprint(self.connection, source)?;
            if std::mem::replace(&mut closed.checksum, found) != found {
                let reason = format!("an update of {} changed only how a value is spelled", source.name);
                self.store.mark_readers_for_rebuild(source, &reason)?;
            }
        }
        if source.capture == CaptureKind::Triggers {
            self.number_rows_of_triggers(source, &closed)?;
        }
        self.known.open.insert(source.id(), Open::default());
        self.close_held(source, &closed)?;
        self.store.save_totals(&closed).map(|()| held)
    }

    fn number_rows_of_triggers(&self, source: &TrackedTable, closed: &TrackedTable) -> DbResult<()> {
        let (table, repeated) =
            (source.delta_table(), self.connection.repeated(planning(closed, source.slowest_cursor())));
        if closed.last_batch >= default_batch(source) {
            self.connection
                .execute(&format!("ALTER TABLE {table} ALTER {BATCH} SET DEFAULT {}", default_batch(closed)))?;
        } else {
            let renumber = format!("UPDATE {table} SET {BATCH} = $1 WHERE {BATCH} > $1");
            repeated.write(&renumber, &params![source.last_batch + 1])?;
        }
        Ok(())
    }

    /// Moves a reader past all its sources' closed batches, and deletes the changes that no view needs any more.
    pub fn consume(&mut self, reader: &Id) -> DbResult<()> {
        let before = self.store.followed_by(reader);
        self.store.advance_cursors(reader)?;
        for (before, source) in before.iter().zip(self.store.followed_by(reader)) {
            match source.slowest_cursor() - before.slowest_cursor() {
                0 => {}
                _ if self.held.release(&source, [before.slowest_cursor(), source.slowest_cursor()]) => {}
                applied if applied > MOST_DELETED.get() && source.slowest_cursor() == source.last_batch => {
                    self.suspend(&source)?;
                    self.create_delta_table(&source)?;
                    self.resume(&source)?;
                }
                // Rows of earlier batches may still show, if a helper deleted them after this transaction began.
                _ => self.forget_batches(&source, before.slowest_cursor())?,
            }
        }
        Ok(())
    }

    /// Deletes the changes that every view is past.
    pub fn forget_applied(&self, source: &TrackedTable) -> DbResult<()> {
        self.forget_batches(source, 0)
    }

    fn forget_batches(&self, source: &TrackedTable, after: u64) -> DbResult<()> {
        let delete = format!("DELETE FROM {} WHERE {BATCH} > $1 AND {BATCH} <= $2", source.delta_table());
        self.connection
            .repeated(planning(source, after))
            .write(&delete, &params![after, source.slowest_cursor()])
            .map(drop)
    }
}
