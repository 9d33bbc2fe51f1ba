//! Changes that are kept in memory, so that their readers need not find them in the log.
//!
//! Rows of an open batch are held only until their transaction commits. A closed batch may wait unlogged past its
//! commit, for views that the run under way is going to reach. If the process dies then, those views find too few rows
//! in the log, and are recomputed.

use std::collections::HashMap;
use std::sync::Arc;

use compiler::delta::MULTIPLICITY;
use compiler::threshold::Threshold;
use db::{Collection, Connection, DbResult, Planning, Queryable, Scope, SharedRows, params};

use super::batches::{BATCH, planning};
use super::changes::{column_list, log_in_batch};
use crate::catalog::{Id, TrackedTable};
use crate::source::Tracker;

/// For one table, and for all together. More go to the log, which is compressed.
pub const MOST_HELD_VALUES: Threshold = Threshold::of(1_000_000);
const MOST_VALUES_IN_ALL: u64 = 8_000_000;

/// Each takes a block of memory, however few its rows.
const MOST_OPEN_PARTS: usize = 64;

/// So many logged changes are read into memory, where statements that keep their plans can use them.
const FEW_CHANGES: Threshold = Threshold::of(2048);

/// By tracked table.
#[derive(Clone, Default)]
pub struct Held(Arc<HashMap<Id, HeldChanges>>);

#[derive(Clone, Default)]
struct HeldChanges {
    /// No rows, with the columns of the changes.
    shape: Option<Arc<SharedRows>>,
    /// Rows of the open batch that are not in the log.
    open: Vec<Arc<SharedRows>>,
    closed: Option<Batch>,
    /// No change after this cursor is missing.
    whole_after: Option<u64>,
}

#[derive(Clone)]
struct Batch {
    /// The table's `last_batch` before it, and after it.
    range: [u64; 2],
    rows: Arc<SharedRows>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Uncommitted,
    /// Committed, but not logged.
    Waiting,
    Logged,
}

/// Where a reader finds its changes.
pub enum Found {
    InMemory(Arc<SharedRows>),
    InLog,
    Lost,
}

const HELD: &str = "openivm_held";

/// Lets a statement read changes that are in memory if `held` is given, and else in `logged`.
pub fn reading_changes<'a>(
    connection: &'a Connection,
    held: Option<&'a SharedRows>,
    logged: &'a str,
) -> (Scope<'a>, &'a str) {
    let tables = Vec::from_iter(held.map(|rows| (HELD.to_owned(), rows.get())));
    (Scope { tables, ..Scope::plain(connection) }, if held.is_some() { HELD } else { logged })
}

impl HeldChanges {
    fn unlogged(&self) -> Option<&Batch> {
        self.closed.as_ref().filter(|batch| batch.state != State::Logged)
    }

    fn values(&self) -> u64 {
        self.open.iter().chain(self.closed.iter().map(|batch| &batch.rows)).map(|rows| rows.get().values()).sum()
    }
}

impl Held {
    fn of(&mut self, table: &TrackedTable) -> &mut HeldChanges {
        Arc::make_mut(&mut self.0).entry(table.id()).or_default()
    }

    /// After the catalog was forgotten. Only what cannot be read again stays, and only for the opened database.
    pub fn keep_only(&mut self, opened: Option<&String>) {
        let is_kept = |(home, _): &Id, own: &mut HeldChanges| {
            Some(home) == opened && (own.unlogged().is_some() || !own.open.is_empty())
        };
        Arc::make_mut(&mut self.0).retain(is_kept);
    }

    pub fn has_unlogged(&self) -> bool {
        self.0.values().any(|own| own.unlogged().is_some() || !own.open.is_empty())
    }

    pub(super) fn forget(&mut self, table: &TrackedTable) {
        Arc::make_mut(&mut self.0).remove(&table.id());
    }

    pub(super) fn open(&self, table: &TrackedTable) -> &[Arc<SharedRows>] {
        self.0.get(&table.id()).map_or(&[], |own| &own.open)
    }

    /// For when a scan finds those changes again, or no one needs them.
    pub(super) fn forget_open(&mut self, table: &TrackedTable) {
        self.of(table).open.clear();
    }

    /// Lets go of the batch that every reader is past. Says whether the log has none of the changes that were applied.
    pub(super) fn release(&mut self, table: &TrackedTable, applied: [u64; 2]) -> bool {
        let batch = self.of(table).closed.take_if(|batch| batch.range[1] <= applied[1]);
        batch.is_some_and(|batch| batch.range == applied && batch.state != State::Logged)
    }
}

impl Tracker<'_> {
    /// No rows, with the columns of a table's changes; `None` if too much is held already.
    pub fn shape_to_hold(&mut self, table: &TrackedTable) -> DbResult<Option<Arc<SharedRows>>> {
        let has_room = self.held.0.values().map(HeldChanges::values).sum::<u64>() < MOST_VALUES_IN_ALL;
        has_room.then(|| self.shape(table)).transpose()
    }

    fn shape(&mut self, table: &TrackedTable) -> DbResult<Arc<SharedRows>> {
        match &mut self.held.of(table).shape {
            Some(shape) => Ok(shape.clone()),
            unknown => Ok(unknown.insert(Arc::new(SharedRows::none_of(self.connection, &all_changes(table))?)).clone()),
        }
    }

    /// Adds rows that [`hold_or_log`] gave to a table's open batch.
    pub fn hold(&mut self, table: &TrackedTable, rows: Arc<SharedRows>) -> DbResult<()> {
        let own = self.held.of(table);
        own.open.push(rows);
        let values: u64 = own.open.iter().map(|rows| rows.get().values()).sum();
        if own.open.len() > MOST_OPEN_PARTS || values > MOST_HELD_VALUES.get() { self.log_open(table) } else { Ok(()) }
    }

    /// A table's open batch of so many changes, if all of it is in memory. Otherwise all of it is then in the log.
    pub(super) fn open_in_memory(&mut self, table: &TrackedTable, changes: u64) -> DbResult<Option<Arc<SharedRows>>> {
        match self.held.open(table).iter().map(|rows| rows.get().rows).sum::<u64>() == changes {
            true => self.joined_open(table),
            false => self.log_open(table).map(|()| None),
        }
    }

    fn joined_open(&mut self, table: &TrackedTable) -> DbResult<Option<Arc<SharedRows>>> {
        if let parts @ [first, _, ..] = self.held.open(table) {
            self.held.of(table).open = vec![Arc::new(first.filled_with(parts.iter().map(|rows| rows.get()))?)];
        }
        Ok(self.held.open(table).first().cloned())
    }

    fn log_open(&mut self, table: &TrackedTable) -> DbResult<()> {
        let Some(rows) = self.joined_open(table)? else { return Ok(()) };
        self.held.forget_open(table);
        log_collection(self.connection, table, rows.get(), table.last_batch + 1)
    }

    fn log_closed(&mut self, table: &TrackedTable) -> DbResult<()> {
        let Some(batch) = self.held.0.get(&table.id()).and_then(HeldChanges::unlogged).cloned() else { return Ok(()) };
        if table.slowest_cursor() < batch.range[1] {
            log_collection(self.connection, table, batch.rows.get(), batch.range[1])?;
        }
        self.held.of(table).closed = Some(Batch { state: State::Logged, ..batch });
        Ok(())
    }

    /// Leaves none of a table's changes in memory alone.
    pub(super) fn log_held(&mut self, table: &TrackedTable) -> DbResult<()> {
        self.log_closed(table).and_then(|()| self.log_open(table))
    }

    /// Due when the open batch of `table` is closed, which gives `closed`.
    pub(super) fn close_held(&mut self, table: &TrackedTable, closed: &TrackedTable) -> DbResult<()> {
        if closed.last_batch > table.last_batch {
            self.log_closed(table)?;
            let (rows, range) = (self.joined_open(table)?, [table.last_batch, closed.last_batch]);
            let own = self.held.of(table);
            (own.open, own.closed) = (Vec::new(), rows.map(|rows| Batch { range, rows, state: State::Uncommitted }));
            own.whole_after.get_or_insert(table.last_batch);
        }
        Ok(())
    }

    /// Finds the closed changes after `cursor`.
    pub(super) fn find_changes(&mut self, table: &TrackedTable, cursor: u64) -> DbResult<Found> {
        let (range, count) = ([cursor, table.last_batch], table.last_batch - cursor);
        if count == 0 {
            return Ok(Found::InLog);
        }
        if let Some(batch) = self.held.of(table).closed.as_ref().filter(|batch| batch.range == range) {
            return Ok(Found::InMemory(batch.rows.clone()));
        }
        self.log_closed(table)?;
        let connection = self.connection;
        if count <= FEW_CHANGES.get() {
            let scope = connection.with(params![cursor]).repeated(planning(table, table.slowest_cursor()));
            let rows = scope.collect(connection, &format!("{} WHERE {BATCH} > $1", all_changes(table)))?;
            if rows.rows != count {
                return Ok(Found::Lost);
            }
            let rows = Arc::new(SharedRows::of(connection, &rows)?);
            self.held.of(table).closed = Some(Batch { range, rows: rows.clone(), state: State::Logged });
            return Ok(Found::InMemory(rows));
        }
        if self.held.of(table).whole_after.is_none_or(|whole_after| whole_after > cursor) {
            let logged = format!("SELECT count(*) FROM {} WHERE {BATCH} > {cursor}", table.delta_table());
            if connection.one::<u64>(&logged, &[])? != count {
                return Ok(Found::Lost);
            }
            self.held.of(table).whole_after = Some(cursor);
        }
        Ok(Found::InLog)
    }

    /// Logs what this transaction holds, but for the batches that only views among `coming` still need.
    pub fn log_before_commit(&mut self, coming: &[Id]) -> DbResult<()> {
        for table in self.tables_with_unlogged_changes() {
            self.log_open(&table)?;
            let own = self.held.of(&table).closed.as_mut();
            let Some(batch) = own.filter(|batch| batch.state == State::Uncommitted) else { continue };
            let can_wait = |(reader, cursor): (&String, &u64)| {
                *cursor == batch.range[1]
                    || (*cursor == batch.range[0] && coming.contains(&(table.home.clone(), reader.clone())))
            };
            match table.cursors.iter().all(can_wait) {
                true => batch.state = State::Waiting,
                false => self.log_closed(&table)?,
            }
        }
        Ok(())
    }

    pub fn log_all_held(&mut self) -> DbResult<()> {
        self.tables_with_unlogged_changes().iter().try_for_each(|table| self.log_held(table))
    }

    fn tables_with_unlogged_changes(&self) -> Vec<TrackedTable> {
        let unlogged = self.held.0.iter().filter(|(_, own)| own.unlogged().is_some() || !own.open.is_empty());
        let table =
            |((home, key), _): (&Id, _)| self.store.tables.iter().find(|own| (&own.home, &own.key) == (home, key));
        unlogged.filter_map(table).cloned().collect()
    }
}

fn all_changes(table: &TrackedTable) -> String {
    format!("SELECT {}{MULTIPLICITY} FROM {}", column_list(table, true), table.delta_table())
}

/// Takes new changes of a table: its captured columns, and a weight. It gives those that are to be held, which needs a
/// `shape`, and logs any others.
pub fn hold_or_log(
    connection: &Connection,
    table: &TrackedTable,
    shape: Option<&SharedRows>,
    rows: &Collection,
) -> DbResult<Option<Arc<SharedRows>>> {
    match shape.filter(|shape| shape.has_types_of(rows) && rows.values() <= MOST_HELD_VALUES.get()) {
        _ if rows.rows == 0 => Ok(None),
        Some(shape) => Ok(Some(Arc::new(shape.filled_with([rows])?))),
        None => log_collection(connection, table, rows, table.last_batch + 1).map(|()| None),
    }
}

fn log_collection(connection: &Connection, table: &TrackedTable, rows: &Collection, batch: u64) -> DbResult<()> {
    let (tables, keeping) = (vec![(HELD.to_owned(), rows)], (Planning::Once, 0));
    log_in_batch(&Scope { tables, keeping, ..Scope::plain(connection) }, table, ["*", HELD], batch).map(drop)
}
