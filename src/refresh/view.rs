//! Refreshes one view, in one transaction in which its state, its cursors and its history move together.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cost::prefers_recompute;
use super::report::{Method, Refreshed};
use crate::bind::Unsupported;
use crate::catalog::{HistoryEntry, Note, View};
use crate::database::Transaction;
use crate::delta::{self, Options};
use crate::error::{Error, Result};
use crate::execute::Work;
use crate::settings::{self, Mode};
use crate::sink::Change;
use crate::source::{self, Tick};
use crate::view::{
    Detail, Done, Observers, PendingChanges, audit, build_or_fall_back, fails_in_stages, keep_rows_before, load_state,
    mend_index, new_view, note_index_change, profiles, recompile, refuse_cycle, refuse_if_displaced, report_rows_since,
    run_program,
};

/// The history is trimmed at a session's first refresh, and then after this many.
const TRIM_EVERY: u64 = 500;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Fast,
    Careful,
    Recompute,
}

pub fn refresh_one(tx: &mut Transaction, view: &Arc<View>, mode: Mode, detail: Detail) -> Result<Refreshed> {
    let started = Instant::now();
    // A hook or another session may have replaced or dropped it.
    let view = tx.catalog()?.current(view).ok_or_else(|| Error::catalog(format!("{} was dropped", view.name)))?;
    let name = tx.display(&view);
    tx.client.activity.set(format!("refreshing {name}"));
    let result = audit(tx, &view).and_then(|view| match reason_to_rebuild(tx, &view)? {
        Some(reason) => rebuild(tx, &view, reason, None, detail, started),
        None if mode != Mode::Full && is_known_idle(tx, &view)? => {
            Ok(Refreshed::without_work(String::new(), Method::Idle, started))
        }
        None => scan_sources(tx, &view).and_then(|()| update(tx, &view, mode, detail, Instant::now())),
    });
    let result = result.inspect_err(|error| record_failure(tx, &view, mode == Mode::Full, error, started));
    result.map(|refreshed| Refreshed { view: name, duration: started.elapsed(), ..refreshed })
}

/// Finds other clients' changes in a transaction of their own, so that a refresh which fails or starts again does not
/// repeat the scan, and its history does not count it.
fn scan_sources(tx: &mut Transaction, view: &View) -> Result<()> {
    let (tracker, reader) = (tx.tracker()?, view.id());
    let mut tables = tracker.store.followed_by(&reader);
    tables.retain(|table| table.name.catalog.is_none() && !tracker.is_all_logged(table));
    if tables.is_empty() {
        return Ok(());
    }
    tx.atomically(|tx| {
        tables.iter().try_for_each(|table| {
            tx.client.activity.set(format!("scanning {}", table.name));
            Ok(tx.tracker()?.close_batch_for(&reader, table).map(drop)?)
        })
    })
}

/// Whether a view has nothing pending, by what is known without a query.
fn is_known_idle(tx: &mut Transaction, view: &View) -> Result<bool> {
    let tracker = tx.tracker()?;
    Ok(view.definition.full_refresh.is_none()
        && source::followed(view).iter().all(|source| source.is_known_idle(&tracker)))
}

fn reason_to_rebuild(tx: &mut Transaction, view: &View) -> Result<Option<String>> {
    if view.rebuild_reason.is_some() {
        return Ok(view.rebuild_reason.clone());
    }
    match mend_index(tx, view) {
        Err(error) if !error.is_final() && !tx.in_transaction() => Ok(Some("its stored groups are damaged".into())),
        mended => mended.map(|()| None),
    }
}

pub fn record_failure(tx: &mut Transaction, view: &View, is_full: bool, error: &Error, started: Instant) {
    if !tx.in_transaction() && !error.is_final() {
        let message = error.to_string();
        let entry = HistoryEntry { is_full, duration: started.elapsed(), error: Some(&message), ..Default::default() };
        // The refresh's own error is the one to report.
        let _ = tx.atomically(|tx| Ok(tx.store()?.record_history(view, &entry)?));
    }
}

/// Binds the view again and builds it from nothing.
pub fn rebuild(
    tx: &mut Transaction,
    view: &View,
    reason: String,
    unsupported: Option<Unsupported>,
    detail: Detail,
    started: Instant,
) -> Result<Refreshed> {
    refuse_if_displaced(tx, view)?;
    let compiled =
        recompile(tx, view, unsupported).map_err(|error| error.context(format_args!("it is broken ({reason})")))?;
    refuse_cycle(
        tx,
        &new_view(&view.home, &view.key, view.name.clone(), compiled.definition.clone(), compiled.plan.clone()),
    )?;
    let record = |tx: &mut Transaction, view: &View, done: &Done| {
        record(tx, view, done, Method::Full, Some(&reason), 0, started).map(drop)
    };
    let (_, done) = build_or_fall_back(tx, view, compiled, detail, &record)?;
    Ok(Refreshed::of(done, Method::Full, Some(reason), 0))
}

fn update(tx: &mut Transaction, view: &View, mode: Mode, detail: Detail, started: Instant) -> Result<Refreshed> {
    // After an error, only a transaction of our own can start again.
    let can_retry = !tx.in_transaction();
    let mut way = if can_retry { Way::Fast } else { Way::Careful };
    let mut reason = view
        .definition
        .full_refresh
        .clone()
        .or((mode == Mode::Full).then(|| "a full refresh was asked for".to_owned()));
    loop {
        let error = match tx.atomically(|tx| apply_changes(tx, view, (mode, &mut way, &mut reason), detail, started)) {
            Err(error) if can_retry && !error.is_final() && !error.is_about_input => error,
            result => return result,
        };

        match way {
            Way::Fast if error.is_about_values() => way = Way::Careful,
            Way::Fast | Way::Careful => {
                way = Way::Recompute;
                reason.get_or_insert(format!("working from its changes failed ({})", error.first_line()));
            }
            Way::Recompute if view.definition.full_refresh.is_none() && error.is_about_values() => {
                let unsupported = fails_in_stages(&error);
                return rebuild(tx, view, unsupported.0.clone(), Some(unsupported), detail, started).map_err(|_| error);
            }
            Way::Recompute => return Err(error),
        }
    }
}

/// Recomputes if there is a `reason` to, or if that is cheaper. `way` is left as the one that was taken.
fn apply_changes(
    tx: &mut Transaction,
    view: &View,
    (mode, way, reason): (Mode, &mut Way, &mut Option<String>),
    detail: Detail,
    started: Instant,
) -> Result<Refreshed> {
    let changes = PendingChanges::take(tx, view, false)?;
    let view = &*tx.catalog()?.current(view).unwrap_or_else(|| Arc::new(view.clone()));

    let new_columns = || view.definition.full_refresh.clone().filter(|_| view.definition.has_columns_from_data);
    if let Some(reason) = view.rebuild_reason.clone().or_else(|| changes.misfit()).or_else(new_columns) {
        return rebuild(tx, view, reason, None, detail, started).map_err(Error::of_input);
    }
    *reason = reason.take().or_else(|| changes.gap());
    let changes_read = changes.total();

    if reason.is_none() && changes_read == 0 && changes.tick().is_none_or(|tick| !tick.matters) {
        changes.finish(tx, view, false)?;
        return Ok(Refreshed::without_work(String::new(), Method::Idle, started));
    }
    if reason.is_none() && mode == Mode::Auto && prefers_recompute(tx, view, &changes.sizes())? {
        *reason = Some("that is cheaper than working through so many changes".to_owned());
    }
    let observers = Observers::of_refresh(tx, view, detail)?;
    let done = if reason.is_some() {
        *way = Way::Recompute;
        let before = keep_rows_before(tx, view, &observers)?;
        let work = load_state(tx, view, &changes)?;
        Done { work, diff: report_rows_since(tx, view, before, observers)? }
    } else {
        work_from_changes(tx, view, &changes, *way == Way::Careful, observers)?
    };
    changes.finish(tx, view, true)?;
    let reason = reason.clone().or(done.work.reread_everything.then(|| "every change reaches all its rows".to_owned()));
    let method = if reason.is_some() { Method::Full } else { Method::Incremental };
    record(tx, view, &done, method, reason.as_deref(), changes_read, started)?;
    Ok(Refreshed::of(done, method, reason, changes_read))
}

fn work_from_changes(
    tx: &mut Transaction,
    view: &View,
    changes: &PendingChanges,
    careful: bool,
    mut observers: Observers,
) -> Result<Done> {
    let plan = view.plan()?;
    note_index_change(tx, view)?;
    let changed = profiles(tx, view, &plan, changes)?;
    let program = delta::incremental(
        &plan,
        &changed,
        Options {
            careful,
            report_change: observers.wants_change(),
            without_merge: view.definition.is_in_lake,
            instants: changes.tick().map(Tick::instants),
        },
    );
    let work = run_program(tx, view, changes, (program, &delta::change_columns(&plan)), |tx, scope, rows| {
        observers.hand_on(tx, view, &Change { scope, plan: &plan, rows })
    })?;
    Ok(Done { work, diff: observers.diff })
}

fn record(
    tx: &mut Transaction,
    view: &View,
    done: &Done,
    method: Method,
    reason: Option<&str>,
    changes_read: u64,
    started: Instant,
) -> Result<()> {
    let Work { rows_recomputed, rows_written, ref steps, .. } = done.work;
    let duration = started.elapsed();
    let is_full = method == Method::Full;
    let entry = HistoryEntry { is_full, duration, changes_read, rows_recomputed, rows_written, reason, error: None };
    tx.store()?.record_history(view, &entry)?;
    if !tx.store()?.hooks(view, "after")?.is_empty() {
        tx.set_note(view, Note::AfterHookOwed, Some("true"))?;
    }
    if tx.client.refreshes.is_multiple_of(TRIM_EVERY) {
        tx.store()?.trim_history(&view.home)?;
    }
    tx.client.refreshes += 1;
    if settings::PROFILE_REFRESH.get(tx.connection)? {
        let rest = duration.saturating_sub(steps.iter().map(|step| step.duration).sum());
        let steps: Vec<(&str, Duration, u64)> = steps
            .iter()
            .map(|step| (step.name.as_str(), step.duration, step.rows))
            .chain([("bookkeeping", rest, changes_read)])
            .collect();
        let days = settings::PROFILE_RETENTION_DAYS.get(tx.connection)?;
        tx.store()?.record_profile(view, &steps, days)?;
    }
    Ok(())
}
