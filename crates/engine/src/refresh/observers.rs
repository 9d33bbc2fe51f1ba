//! Hands the change of a view's own rows to all who follow it: the views that read it, its sinks, and the person at
//! the prompt.

use std::sync::Arc;

use compiler::delta::MULTIPLICITY;
use compiler::plan::Plan;
use db::{DbResult, Scope, SharedRows};

use crate::bind::{TableColumn, columns_of};
use crate::catalog::{Catalog, Id, Reason, TrackedTable, View};
use crate::error::Result;
use crate::sink::{self, Change, Sink, as_change, owe_delivery, send_for, warn_of_pause};
use crate::source::table::{MOST_HELD_VALUES, column_list, hold_or_log};
use crate::source::{difference, log};
use crate::transaction::{AnyTransaction, ReadTransaction, WriteTransaction, Writer, locked};
use crate::view::{Detail, Diff, abandon, summarise};

const ROWS_BEFORE: &str = "temp.main.openivm_rows_before";

pub struct Observers {
    /// The table by which other views follow this one.
    log: Option<TrackedTable>,
    sinks: Vec<&'static dyn Sink>,
    /// How many rows went to `log`.
    logged: u64,
    /// Given if its change is to stay in memory for a reader that comes soon.
    shape: Option<Arc<SharedRows>>,
    held: Vec<Arc<SharedRows>>,
    has_changed: bool,
    detail: Detail,
    pub diff: Option<Diff>,
}

/// A view's plan and columns from before it was built again. Its rows are in a temporary table.
pub struct Before(Plan, Vec<TableColumn>);

/// Fails unless the view fits its sinks.
pub fn check_sinks(tx: &mut ReadTransaction, view: &View) -> Result<()> {
    sink::of(tx.catalog()?, view).iter().try_for_each(|sink| sink.check(tx.connection(), view))
}

impl Observers {
    /// Without the sinks that hold the view's rows, which a build empties and fills by itself.
    pub fn of_build(tx: &mut Writer, view: &View, detail: Detail) -> Result<Self> {
        tx.note_change(&view.id());
        tx.note_outdated(|other| other.reads(view))?;
        let catalog = tx.catalog()?;
        let sinks = sink::of(catalog, view).into_iter().filter(|sink| sink.table(view).is_none()).collect();
        let diff = (detail != Detail::Nothing).then(Diff::default);
        Ok(Self {
            log: catalog.table(&view.home, &view.name).cloned(),
            sinks,
            logged: 0,
            shape: None,
            held: Vec::new(),
            has_changed: false,
            detail,
            diff,
        })
    }

    pub fn of_refresh(tx: &mut WriteTransaction, view: &View, detail: Detail) -> Result<Self> {
        check_sinks(tx, view)?;
        let sinks = sink::of(tx.catalog()?, view);
        sinks
            .iter()
            .filter_map(|sink| sink.table(view))
            .try_for_each(|table| tx.note_write(&table.name, false, None).map(drop))?;
        let observers = Self::of_build(tx, view, detail)?;
        let is_coming = |reader: &String| tx.client.coming.contains(&(view.home.clone(), reader.clone()));
        let shape = match &observers.log {
            Some(log) if view.home == tx.database.name && log.cursors.keys().any(is_coming) => {
                tx.tracker()?.shape_to_hold(log)?
            }
            _ => None,
        };
        Ok(Self { sinks, shape, ..observers })
    }

    pub fn wants_change(&self) -> bool {
        self.log.is_some() || self.wants_whole_rows()
    }

    /// Whether its change goes only to `views` and into a line of counts, so that a recompute need not work it out.
    pub fn can_do_without_change(&self, view: &View, views: &[Id]) -> bool {
        let mut readers = self.log.iter().flat_map(|log| log.cursors.keys());
        self.sinks.is_empty()
            && matches!(self.detail, Detail::Nothing | Detail::CheapCounts)
            && readers.all(|reader| views.contains(&(view.home.clone(), reader.clone())))
    }

    /// Whether all who follow it need to know only about how much it changed.
    pub fn needs_only_size(&self, catalog: &Catalog) -> bool {
        let has_no_state = |log: &TrackedTable| {
            catalog.readers(log).iter().filter(|view| view.definition.without_state.is_some()).count()
                == log.cursors.len()
        };
        self.sinks.is_empty() && self.detail == Detail::Nothing && self.log.as_ref().is_none_or(has_no_state)
    }

    /// Has the views that read this one recomputed too. It now has `rows` rows, of which about `share` changed.
    pub fn skip_change(self, tx: &mut WriteTransaction, view: &View, rows: u64, share: f64) -> Result<()> {
        let Some(log) = &self.log else { return Ok(()) };
        tx.note_change(&log.id());
        let (reason, mut tracker) = (Reason::Flood(format!("{} was recomputed", tx.display(view))), tx.tracker()?);
        let log = tracker.bring_up_to_date(log)?;
        let readers = tracker.store.readers(&log);
        for reader in readers.iter().filter(|reader| reader.definition.without_state.is_none()) {
            tracker.store.set_gap(reader, &reason)?;
        }
        let changes = ((rows as f64 * share) as u64).max(1);
        Ok(tracker.close_logged(&log, changes, rows as i64 - log.row_count as i64)?)
    }

    /// Closes the batch that a program logged, and gives the diff. The change adds and removes so many rows.
    pub fn finish(
        mut self,
        tx: &mut WriteTransaction,
        view: &View,
        [added, removed]: [u64; 2],
    ) -> Result<Option<Diff>> {
        self.sinks.iter().filter(|_| self.has_changed).try_for_each(|sink| sink.settle(&tx.store()?, view))?;
        let plan = view.plan()?;
        if let Some(log) = self.log.as_ref().filter(|_| self.logged > 0) {
            tx.note_change(&log.id());
            let mut tracker = tx.tracker()?;
            self.held.into_iter().try_for_each(|rows| tracker.hold(&tracker.latest(log), rows))?;
            tracker.close_logged(log, self.logged, added as i64 - removed as i64)?;
        }
        if let Some(diff) = self.diff.as_mut().filter(|_| self.detail != Detail::Rows && plan.key.is_none()) {
            (diff.added, diff.removed) = (added, removed);
        }
        Ok(self.diff)
    }

    /// Whether any of them looks at a column of the view.
    pub fn reads(&self, name: &str) -> bool {
        let is_logged = |log: &TrackedTable| log.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
        !self.sinks.is_empty() || self.detail == Detail::Rows || self.log.as_ref().is_some_and(is_logged)
    }

    fn wants_whole_rows(&self) -> bool {
        !self.sinks.is_empty() || self.detail != Detail::Nothing
    }

    pub fn hand_on(&mut self, tx: &mut WriteTransaction, view: &View, change: &Change) -> DbResult<()> {
        self.log(change.scope, change.rows)?;
        self.hand_to_sinks(tx, view, change)?;
        // Without a key no row counts as changed, and the sums of the weights say all.
        if self.detail == Detail::Rows || (self.detail != Detail::Nothing && change.plan.key.is_some()) {
            self.diff = Some(summarise(change.scope, change.plan, change.rows, self.detail == Detail::Rows)?);
        }
        Ok(())
    }

    fn log(&mut self, scope: &Scope, rows: &str) -> DbResult<()> {
        let Some(table) = &self.log else { return Ok(()) };
        let (connection, (planning, context)) = (scope.connection, scope.keeping);
        let is_small =
            scope.tables.iter().all(|(_, rows)| rows.rows * table.columns.len() as u64 <= MOST_HELD_VALUES.get());
        if self.shape.is_none() || !is_small {
            return log(scope, table, rows).map(|logged| self.logged += logged);
        }
        let query = format!("SELECT {}{MULTIPLICITY}::BIGINT FROM {rows}", column_list(table, true));
        let rows = scope.clone().repeated(planning).under(context).collect(connection, &query)?;
        self.held.extend(hold_or_log(connection, table, self.shape.as_deref(), &rows)?);
        self.logged += rows.rows;
        Ok(())
    }

    fn hand_to_sinks(&mut self, tx: &mut WriteTransaction, view: &View, change: &Change) -> DbResult<()> {
        self.has_changed = true;
        tx.client.to_deliver.extend(self.sinks.iter().any(|sink| sink.owed_note().is_some()).then(|| view.id()));
        self.sinks.iter().try_for_each(|sink| sink.take(&mut tx.store()?, view, change))
    }
}

/// The sinks of a view whose constants are about to get new values. They get all its rows once it is refreshed, and
/// its other observers only the rows that changed otherwise.
pub struct WaitingSinks(Observers);

impl WaitingSinks {
    const ROWS: &str = "temp.main.openivm_rows_for_sinks";

    pub fn take_from(observers: &mut Observers, tx: &mut ReadTransaction, view: &View) -> Result<Option<Self>> {
        let sinks: Vec<_> = observers.sinks.extract_if(.., |sink| sink.needs_new_constants()).collect();
        if sinks.is_empty() {
            return Ok(None);
        }
        tx.connection().execute(&format!(
            "CREATE OR REPLACE TEMP TABLE {} AS FROM {}",
            Self::ROWS,
            view.rows(&*view.plan()?)
        ))?;
        let (detail, diff) = (Detail::Nothing, None);
        Ok(Some(Self(Observers {
            log: None,
            sinks,
            logged: 0,
            shape: None,
            held: Vec::new(),
            has_changed: false,
            detail,
            diff,
        })))
    }

    pub fn finish(mut self, tx: &mut WriteTransaction, view: &View) -> Result<()> {
        let (plan, connection) = (&*view.plan()?, tx.connection());
        let rows = view.rows(plan);
        let reported = difference(connection, &columns_of(connection, &rows)?, [Self::ROWS, &rows], |scope, rows| {
            self.0.hand_to_sinks(tx, view, &Change { scope, plan, rows })
        })?;
        connection.execute(&format!("DROP TABLE {}", Self::ROWS))?;
        self.0.finish(tx, view, reported).map(drop)
    }
}

/// Copies a view's rows, if anyone will want to know how a rebuild changes them.
pub fn keep_rows_before(tx: &mut ReadTransaction, view: &View, observers: &Observers) -> Result<Option<Before>> {
    if !observers.wants_change() {
        return Ok(None);
    }
    let plan = view.plan()?;
    let rows = view.rows(&plan);
    // Its table may have been dropped.
    let Ok(columns) = columns_of(tx.connection(), &rows) else { return Ok(None) };
    tx.beside_others(|tx| {
        Ok(tx.connection().execute(&format!("CREATE OR REPLACE TEMP TABLE {ROWS_BEFORE} AS FROM {rows}"))?)
    })?;
    Ok(Some(Before((*plan).clone(), columns)))
}

/// Hands on just the rows that a rebuild really changed.
pub fn report_rows_since(
    tx: &mut WriteTransaction,
    view: &View,
    before: Option<Before>,
    mut observers: Observers,
) -> Result<Option<Diff>> {
    let is_comparable = |columns: &[TableColumn]| {
        before.as_ref().is_some_and(|Before(_, old)| columns.iter().all(|column| old.contains(column)))
    };
    observers.log = tx.catalog()?.table(&view.home, &view.name).cloned();
    if let Some(log) = &observers.log {
        let fault = tx.tracker()?.misshapen(log);
        if let Some(reason) =
            fault.or_else(|| (!is_comparable(&log.columns)).then(|| format!("{} was built again", view.name)))
        {
            abandon(tx, log, &reason)?;
            observers.log = None;
        }
    }
    let Some(Before(old_plan, old_columns)) = before else { return Ok(None) };
    let (plan, connection) = (&*view.plan()?, tx.connection());
    let rows = view.rows(plan);
    let columns = columns_of(connection, &rows)?;
    let mut reported = [0, 0];
    if columns == old_columns && observers.wants_whole_rows() {
        reported = tx.beside_others(|tx| {
            Ok(difference(connection, &columns, [ROWS_BEFORE, &rows], |scope, rows| {
                observers.hand_on(tx, view, &Change { scope, plan, rows })
            })?)
        })?;
    } else {
        if let Some(log) = observers.log.clone() {
            reported = tx.beside_others(|_| {
                Ok(difference(connection, &log.columns, [ROWS_BEFORE, &rows], |scope, change| {
                    observers.log(scope, change)
                })?)
            })?;
        }
        // No row of other columns is the same as it was.
        for (plan, rows, weight) in [(&old_plan, ROWS_BEFORE, -1), (plan, &rows, 1)] {
            let names: Vec<String> = plan.outputs.iter().map(|(name, _)| name.clone()).collect();
            observers.hand_to_sinks(
                tx,
                view,
                &Change { scope: &Scope::plain(connection), plan, rows: &as_change(&names, rows, weight) },
            )?;
        }
        observers.diff = None;
    }
    connection.execute(&format!("DROP TABLE {ROWS_BEFORE}"))?;
    observers.finish(tx, view, reported)
}

/// Starts the sinks that a view has gained over what it was, and stops those that it has lost. A view that is new, or
/// whose rows from before are not known, starts them all.
pub fn switch_sinks(tx: &mut WriteTransaction, previous: Option<&View>, view: &View) -> Result<()> {
    let mut store = tx.store()?;
    for sink in previous.iter().flat_map(|previous| sink::of(&store, previous)).collect::<Vec<_>>() {
        previous.filter(|_| sink.name(view).is_none()).map_or(Ok(()), |previous| sink.stop(&mut store, previous))?;
    }
    let is_new = |sink: &&dyn Sink| previous.is_none_or(|previous| sink.name(previous) != sink.name(view));
    sink::of(&store, view).into_iter().filter(is_new).try_for_each(|sink| sink.start(&mut store, view))
}

/// For a new view, whose sinks have had nothing yet.
pub fn owe_deliveries(tx: &mut WriteTransaction, view: &View) -> Result<()> {
    for note in sink::of(tx.catalog()?, view).iter().filter_map(|sink| sink.owed_note()) {
        owe_delivery(&mut tx.store()?, view, note)?;
        tx.client.to_deliver.push(view.id());
    }
    Ok(())
}

/// Does what a view's sinks leave for after the commit. Inside a transaction it waits for that.
pub fn deliver(tx: &mut Writer, view: &View) -> Result<()> {
    if tx.in_transaction() {
        return Ok(());
    }
    tx.client.to_deliver.retain(|id| *id != view.id());
    for (sink, note) in sink::of(tx.catalog()?, view).into_iter().filter_map(|sink| Some((sink, sink.owed_note()?))) {
        let owed = tx.catalog()?.note(view, note).map(String::from);
        let catalog = tx.catalog()?;
        if let Some(target) = sink.target(view).filter(|target| catalog.is_paused(&view.home, target)) {
            owed.iter().for_each(|_| warn_of_pause(tx, &target));
            continue;
        }
        tx.client.activity.set(format!("publishing {}", view.name));
        tx.unlocked(|tx| {
            let _turn = locked(&tx.database.delivery);
            sink.deliver(tx.connection(), view, owed.is_some())
        })?;
        // Another session may have changed the view meanwhile.
        if tx.catalog()?.note(view, note) == owed.as_deref() {
            tx.set_note(view, note, None)?;
        }
    }
    send_for(tx, view)
}
