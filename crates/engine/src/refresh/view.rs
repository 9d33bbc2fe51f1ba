//! Refreshes one view, in one transaction in which its state, its cursors and its history move together.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use compiler::delta::Tried;
use db::ErrorClass;

use super::bet::{after_slow_refresh, is_state_due, needs_state};
use super::cost::{Choice, Constraints, choose, is_large};
use super::intake::take_in_for;
use super::observers::{Observers, WaitingSinks};
use super::pending_changes::PendingChanges;
use super::report::{Method, Refreshed, Request};
use super::scan::scan;
use super::trial::fails_on;
use super::ways::{recompute_or_give_up, recompute_without_state, work_from_changes};
use crate::bind::Unsupported;
use crate::catalog::{HistoryEntry, Note, Reason, TrackedTable, View, WithoutState};
use crate::error::{Error, Result};
use crate::execute::Work;
use crate::inspect::TimedStep;
use crate::settings::{self, Mode};
use crate::source;
use crate::transaction::{AnyTransaction, ReadTransaction, TransactionStatus, WriteTransaction, Writer, conflict};
use crate::view::{
    Detail, Done, NewValues, audit, build_or_fall_back, fails_in_stages, may_mean_otherwise, mend_index, new_view,
    recompile, refuse_cycle, refuse_if_displaced, without_state,
};

/// The history is trimmed at the first refresh after opening, and then after this many.
const TRIM_EVERY: u64 = 500;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Fast,
    Careful,
    Recompute,
}

/// Refreshes a view, and none of those that read it.
pub fn refresh_one(tx: &mut Writer, view: &Arc<View>, mode: Mode, detail: Detail) -> Result<Refreshed> {
    refresh_as_asked(tx, view, Request { mode, detail, along: &[] })
}

pub(super) fn refresh_as_asked(tx: &mut Writer, view: &Arc<View>, request: Request) -> Result<Refreshed> {
    let (started, Request { mode, detail, .. }) = (Instant::now(), request);
    take_in_for(tx, view).inspect_err(|error| record_failure(tx, view, false, error, started))?;
    // A hook or another session may have replaced or dropped it.
    let view = tx.catalog()?.current(view).ok_or_else(|| Error::catalog(format!("{} was dropped", view.name)))?;
    let name = tx.display(&view);
    tx.client.activity.set(format!("refreshing {name}"));
    let result = audit(tx, &view).and_then(|view| match reason_to_rebuild(tx, &view, mode)? {
        Some(reason) => rebuild(tx, &view, reason, None, detail, started),
        None if mode != Mode::Full && is_known_idle(tx, &view)? => {
            Ok(Refreshed::without_work(String::new(), Method::Idle, started))
        }
        None => {
            let scans = scan_sources(tx, &view, request)?;
            let refreshed = update(tx, &view, request, Instant::now())?;
            Ok(Refreshed { scans, ..give_up_slow_state(tx, refreshed, request)? })
        }
    });
    let result = result.inspect_err(|error| record_failure(tx, &view, mode == Mode::Full, error, started));
    let refreshed =
        result.map_err(|error| match error.class() == ErrorClass::Transaction && !tx.can_refresh(&view) {
            true => conflict(&format!("changed {name} or its sources")),
            false => error,
        })?;
    tx.note_current(&view)?;
    Ok(Refreshed { view: name, duration: started.elapsed(), ..refreshed })
}

pub(super) fn scan_sources(tx: &mut Writer, view: &View, request: Request) -> Result<Vec<TimedStep>> {
    let tracker = tx.tracker()?;
    let mut tables = tracker.store.followed_by(&view.id());
    tables.retain(|table| table.name.catalog.is_none() && !tracker.is_all_logged(table));
    let timed = |table: &TrackedTable| {
        let started = Instant::now();
        scan(tx, table, request)?;
        let found = tx.tracker()?.latest(table).last_batch - table.last_batch;
        Ok(TimedStep::scan(table.name.to_string(), started.elapsed(), found))
    };
    tables.iter().map(timed).collect()
}

/// Whether a view has nothing pending, by what is known without a query.
pub(super) fn is_known_idle(tx: &mut ReadTransaction, view: &View) -> Result<bool> {
    let tracker = tx.tracker()?;
    Ok(view.definition.full_refresh.is_none()
        && tracker.store.note(view, Note::ConstantsOwed).is_none()
        && source::followed(view).iter().all(|source| source.is_known_idle(&tracker)))
}

fn reason_to_rebuild(tx: &mut Writer, view: &View, mode: Mode) -> Result<Option<Reason>> {
    if view.rebuild_reason.is_some() {
        return Ok(view.rebuild_reason.clone());
    }
    // The audit holds for all sessions, and so knows nothing of this one's temporary objects.
    let is_unfit = view.definition.without_state.is_some()
        && (mode == Mode::Incremental || (tx.client.has_temporary_objects && may_mean_otherwise(tx, view)?));
    if is_unfit || (needs_state(tx.catalog()?, view) && !tx.in_transaction()) {
        return Ok(Some(Reason::StateIsDue));
    }
    match mend_index(tx, view) {
        Err(error) if !error.is_final() && !tx.in_transaction() => {
            Ok(Some(Reason::Unfit("its stored groups are damaged".into())))
        }
        mended => mended.map(|()| None),
    }
}

pub fn record_failure(tx: &mut Writer, view: &View, is_full: bool, error: &Error, started: Instant) {
    // What fails in a helper is tried again by its session.
    if !tx.in_transaction() && !error.is_final() && !tx.is_helper() {
        let message = error.to_string();
        let entry = HistoryEntry { is_full, duration: started.elapsed(), error: Some(&message), ..Default::default() };
        // The refresh's own error is the one to report.
        let _ = tx.atomically(|tx| Ok(tx.store()?.record_history(view, &entry)?));
    }
}

/// Binds the view again and builds it from nothing.
pub fn rebuild(
    tx: &mut Writer,
    view: &View,
    reason: Reason,
    unsupported: Option<Unsupported>,
    detail: Detail,
    started: Instant,
) -> Result<Refreshed> {
    if tx.is_helper() {
        return Err(Error::new("a view is not built again beside others"));
    }
    refuse_if_displaced(tx, view)?;
    let compiled =
        recompile(tx, view, unsupported).map_err(|error| error.context(format_args!("it is broken ({reason})")))?;
    refuse_cycle(
        tx,
        &new_view(&view.home, &view.key, view.name.clone(), compiled.definition.clone(), compiled.plan.clone()),
    )?;
    let record = |tx: &mut WriteTransaction, view: &View, done: &Done| {
        record(tx, view, done, Some(&reason), 0, started).map(drop)
    };
    let (view, done) = build_or_fall_back(tx, view, compiled, detail, &record)?;
    Ok(Refreshed::of(view, done, Some(reason), 0))
}

fn update(tx: &mut Writer, view: &View, request: Request, started: Instant) -> Result<Refreshed> {
    let Request { mode, detail, .. } = request;
    // After an error, only a transaction of our own can start again.
    let can_retry = !tx.in_transaction();
    let mut way = if can_retry { Way::Fast } else { Way::Careful };
    let mut reason =
        view.definition.full_refresh.clone().map(Reason::NoPlan).or((mode == Mode::Full).then_some(Reason::Asked));
    loop {
        let error = match tx.atomically(|tx| {
            tx.without_new_macros(|tx| apply_changes(tx, view, (&mut way, &mut reason, can_retry), request, started))
        }) {
            Err(error) if can_retry && !tx.is_helper() && !error.is_final() && !error.is_about_input => error,
            result => return result.map(|refreshed| Refreshed { duration: started.elapsed(), ..refreshed }),
        };

        match way {
            Way::Fast if error.is_about_values() => way = Way::Careful,
            Way::Fast | Way::Careful => {
                way = Way::Recompute;
                reason.get_or_insert(Reason::Failed(error.first_line().to_owned()));
            }
            Way::Recompute if !view.definition.runs_query() && error.is_about_values() => {
                let unsupported = fails_in_stages(&error);
                return rebuild(tx, view, Reason::NoPlan(unsupported.0.clone()), Some(unsupported), detail, started)
                    .map_err(|_| error);
            }
            Way::Recompute => return Err(error),
        }
    }
}

/// For a view that has just been refreshed.
fn give_up_slow_state(tx: &mut Writer, refreshed: Refreshed, request: Request) -> Result<Refreshed> {
    let is_free = request.mode == Mode::Auto && !tx.in_transaction() && refreshed.changes_read > 0;
    let Some((view, _)) = refreshed.steps.as_ref().filter(|_| is_free) else { return Ok(refreshed) };

    let refresh_ms = refreshed.duration.as_secs_f64() * 1000.0;
    let known =
        if refreshed.used_changes { after_slow_refresh(tx, view, refreshed.changes_read, refresh_ms)? } else { None };
    let Some(bare) = known.map(|known| without_state(view, known)).transpose()?.flatten() else { return Ok(refreshed) };
    let given_up = tx.atomically(|tx| {
        let (changes, observers) =
            (PendingChanges::outline(tx, view)?, Observers::of_refresh(tx, view, Detail::Nothing)?);
        // Floats that were added in another order may differ, and its readers must hear of that.
        recompute_without_state(tx, [view, &bare], &changes, false, observers)
    });
    match given_up {
        Err(error) if error.is_final() => Err(error),
        // The view is right either way.
        _ => Ok(refreshed),
    }
}

/// Recomputes if there is a `reason` to, or if that is cheaper. `way` is left as the one that was taken.
fn apply_changes(
    tx: &mut WriteTransaction,
    view: &View,
    (way, reason, can_retry): (&mut Way, &mut Option<Reason>, bool),
    request: Request,
    started: Instant,
) -> Result<Refreshed> {
    let changes = PendingChanges::take(tx, view, false)?;
    let view = &tx.catalog()?.current(view).unwrap_or_else(|| Arc::new(view.clone()));

    let new_columns =
        || view.definition.full_refresh.clone().filter(|_| view.definition.has_columns_from_data).map(Reason::NoPlan);
    if let Some(reason) =
        view.rebuild_reason.clone().or_else(|| changes.reason().filter(Reason::needs_rebuild)).or_else(new_columns)
    {
        return rebuild(tx, view, reason, None, request.detail, started).map_err(Error::of_input);
    }
    *reason = reason.take().or_else(|| changes.reason());
    let (changes_read, knows_changes) = (changes.total(), reason.is_none());

    let new_values = NewValues::of(tx, view, &changes)?;
    let is_still = changes_read == 0 && changes.tick().is_none_or(|tick| !tick.matters);
    if reason.is_none() && is_still && new_values.is_none() {
        changes.finish(tx, view, false)?;
        tx.set_note(view, Note::ConstantsOwed, None)?;
        return Ok(Refreshed::without_work(String::new(), Method::Idle, started));
    }
    if let Some(WithoutState { why, .. }) = &view.definition.without_state {
        if request.mode == Mode::Auto && tx.status() == TransactionStatus::None && is_state_due(tx, view, &changes)? {
            return rebuild(tx, view, Reason::StateIsDue, None, request.detail, started);
        }
        if !is_still || reason.is_some() {
            reason.get_or_insert_with(|| Reason::NoState(why.clone()));
        }
    }
    if !can_retry && !view.definition.runs_query() && fails_on(tx, view, &changes, Tried::Skippable)? {
        // The query decides: if it fails too, nothing of this stands.
        let unsupported = Unsupported("its incremental plan fails on values that its query accepts".to_owned());
        let reason = Reason::NoPlan(unsupported.0.clone());
        return rebuild(tx, view, reason, Some(unsupported), request.detail, started).map_err(Error::of_input);
    }
    let mut observers = Observers::of_refresh(tx, view, request.detail)?;
    let mut waiting = None;
    if let Some(values) = &new_values {
        waiting = WaitingSinks::take_from(&mut observers, tx, view)?;
        values.store(tx, view)?;
    }
    let constraints = Constraints {
        must_recompute: reason.is_some(),
        knows_changes,
        all_recompute: request.mode == Mode::Full,
        wants_change: observers.wants_change(),
        can_do_without: request.mode != Mode::Incremental && observers.can_do_without_change(view, request.along),
    };

    let choice = match reason.is_none() && (is_still || request.mode == Mode::Incremental) {
        true => Choice::Incremental,
        false if view.definition.without_state.is_some() && observers.needs_only_size(tx.catalog()?) => {
            Choice::RecomputeWithoutChange
        }
        false => choose(tx, view, &changes.inputs(), constraints)?,
    };
    let worked = match choice {
        Choice::Incremental => work_from_changes(tx, view, &changes, (request, *way == Way::Careful), observers)?,
        _ => Err(observers),
    };
    let done = worked.or_else(|observers| {
        *way = Way::Recompute;
        let skips_change = match choice {
            Choice::Incremental => constraints.can_do_without && is_large(tx, view)?,
            _ => choice == Choice::RecomputeWithoutChange,
        };
        let is_flood = matches!(reason.get_or_insert(Reason::Cheaper), Reason::Cheaper | Reason::Flood(_));
        let may_give_up = is_flood && request.mode == Mode::Auto && !tx.has_missed_commits();
        recompute_or_give_up(tx, view, &changes, (may_give_up, skips_change), observers)
    })?;
    waiting.into_iter().try_for_each(|sinks| sinks.finish(tx, view))?;
    new_values.iter().try_for_each(|values| values.finish(tx, view))?;
    tx.set_note(view, Note::ConstantsOwed, None)?;
    changes.finish(tx, view, true)?;
    let view = &tx.catalog()?.current(view).unwrap_or_else(|| view.clone());
    let reason = reason.clone().or(done.work.reread_everything.then_some(Reason::ReachesAllRows));

    record(tx, view, &done, reason.as_ref(), changes_read, started)?;
    Ok(Refreshed::of(view.clone(), done, reason, changes_read))
}

/// Counts a refresh that went into the history, and trims that after every so many.
pub(super) fn trim_history_if_due(tx: &mut Writer, view: &View) -> Result<()> {
    if tx.database.refreshes.fetch_add(1, Ordering::Relaxed).is_multiple_of(TRIM_EVERY) {
        tx.atomically(|tx| Ok(tx.store()?.trim_history(&view.home)?))?;
    }
    Ok(())
}

fn record(
    tx: &mut WriteTransaction,
    view: &View,
    done: &Done,
    reason: Option<&Reason>,
    changes_read: u64,
    started: Instant,
) -> Result<()> {
    let Work { rows_recomputed, rows_written, ref steps, .. } = done.work;
    let duration = started.elapsed();
    let (is_full, reason) = (reason.is_some(), reason.map(Reason::to_string));
    let reason = reason.as_deref();
    let entry = HistoryEntry { is_full, duration, changes_read, rows_recomputed, rows_written, reason, error: None };
    tx.store()?.record_history(view, &entry)?;
    if !tx.store()?.hooks(view, "after")?.is_empty() {
        tx.set_note(view, Note::AfterHookOwed, Some("true"))?;
    }
    if !tx.is_helper() && !tx.has_missed_commits() {
        trim_history_if_due(tx, view)?;
    }
    if settings::PROFILE_REFRESH.get(tx.link())? {
        let rest = duration.saturating_sub(steps.iter().map(|step| step.duration).sum());
        let steps: Vec<(&str, Duration, u64)> = steps
            .iter()
            .map(|step| (step.name, step.duration, step.rows))
            .chain([("bookkeeping", rest, changes_read)])
            .collect();
        let days = settings::PROFILE_RETENTION_DAYS.get(tx.link())?;
        tx.store()?.record_profile(view, &steps, days)?;
    }
    Ok(())
}
