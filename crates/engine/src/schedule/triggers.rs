//! Triggers: a job that runs when its table or view changed, on a schedule, or when it is fired.
//!
//! A change is first noted as a run that is owed, and that note goes only when the job has run. So a job runs at
//! least once, and changes that come while it waits share one run.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::definitions::find_trigger;
use super::due::standstill;
use super::job::{Job, job_of, run_job};
use super::on_commit::refresh_outdated;
use super::upkeep::{bound_logs, forget_views_without_schema};
use crate::bind::columns_of;
use crate::capture::{subscribe, unsubscribe};
use crate::catalog::{CaptureKind, Run, Time, Trigger, View, next_by_cron, now, retry_time};
use crate::error::{Error, ErrorKind, Notice, Result};
use crate::refresh::{deliver, tend_sorted_copies};
use crate::sink::send_due;
use crate::transaction::{Action, Caller, WriteTransaction, Writer, locked};
use crate::view::audit_source;

/// How often one statement runs a trigger whose table other sessions keep changing. A later statement goes on.
const MOST_RUNS: u32 = 3;

pub struct JobRun {
    pub trigger: String,
    /// `change`, `schedule`, `retry` or `fire`.
    pub cause: &'static str,
    pub duration: Duration,
    pub error: Option<Error>,
    /// Another session changed its table while it ran.
    is_owed_again: bool,
}

pub fn due(trigger: &Trigger, now: Time) -> Option<Time> {
    if trigger.owes_run && trigger.failures == 0 { Some(now) } else { trigger.next_run }
}

pub fn fire(tx: &mut Writer, triggers: Vec<Trigger>) -> Result<Vec<Action>> {
    if tx.database.is_read_only() {
        return Err(Error::new("cannot fire a trigger, because the database is open read-only"));
    }
    let mut actions = Vec::new();
    for trigger in triggers {
        // The transaction may hold the write lock, which is not kept while a program runs.
        if tx.in_transaction() && matches!(job_of(tx, &trigger)?, Job::Other { .. }) {
            tx.client.to_fire.push(trigger.name.clone());
            actions.push(tx.action(trigger.name, "fired", Some("its job runs after the commit".to_owned())));
            continue;
        }
        if let Some(error) = run_trigger(tx, &trigger, "fire")?.error {
            return Err(error.context(format_args!("the trigger {} failed", trigger.name)));
        }
        actions.push(tx.action(trigger.name, "fired", None));
    }
    Ok(actions)
}

/// Whether a trigger's table changed since this was last asked. A trigger follows a name, whichever table has
/// it. A view tells its triggers itself.
pub fn table_changed(tx: &mut WriteTransaction, trigger: &Trigger) -> Result<bool> {
    let (reader, Trigger { home, table, .. }) = (trigger.reader(), trigger);
    for source in tx.catalog()?.followed_by(&reader) {
        let is_idle = tx.tracker()?.is_known_idle(&reader.1, &source);
        if source.name.is(table) && audit_source(tx, &source)? {
            return Ok(!is_idle && take_changes(tx, trigger)?);
        }
    }
    if !tx.catalog()?.followed_by(&reader).is_empty() {
        unsubscribe(tx, &reader)?;
    }
    if tx.catalog()?.view_at(home, table).is_some() || !tx.exists(home, table)? {
        return Ok(false);
    }
    subscribe(tx, &reader, table, &[]).and_then(|()| take_changes(tx, trigger)).map(|_| true)
}

fn take_changes(tx: &mut WriteTransaction, trigger: &Trigger) -> Result<bool> {
    let reader = trigger.reader();
    let (mut tracker, mut changed) = (tx.tracker()?, false);
    for table in tracker.store.followed_by(&reader) {
        changed |= tracker.close_batch_for(&reader, &table)?.ahead_of(&reader.1) > 0;
    }
    tracker.consume(&reader)?;
    for source in tx.catalog()?.followed_by(&reader).iter().filter(|source| source.capture == CaptureKind::Snapshot) {
        let all: Vec<String> =
            columns_of(tx.connection(), &source.sql_name())?.into_iter().map(|own| own.name).collect();
        if source.columns.len() < all.len() {
            tx.store()?.remove_cursors(&reader)?;
            subscribe(tx, &reader, &source.name, &all)?;
        }
    }
    Ok(changed)
}

/// Runs each trigger that is owed a run, once; with `by_clock`, also those whose time has come.
pub fn run_triggers(tx: &mut Writer, by_clock: bool, report: &mut dyn FnMut(JobRun)) -> Result<()> {
    let mut runs: HashMap<String, u32> = HashMap::new();
    // A job may change the table of a trigger that was looked at already.
    loop {
        let mut has_run = false;
        for name in tx.catalog()?.triggers.clone().into_iter().map(|trigger| trigger.name) {
            let Some(trigger) = tx.catalog()?.trigger(&name).cloned().filter(|_| runs.get(&name) != Some(&MOST_RUNS))
            else {
                continue;
            };
            let trigger = tx.atomically(|tx| {
                if !table_changed(tx, &trigger)? {
                    return Ok(trigger);
                }
                let owing = trigger.owing_run();
                Ok(tx.store()?.save_trigger(owing.clone()).map(|()| owing)?)
            })?;
            let is_time = by_clock && trigger.next_run.is_some_and(|next| next <= now(tx.link()));
            let cause = match trigger {
                Trigger { paused: true, .. } => continue,
                _ if locked(&tx.database.running_triggers).contains(&trigger.reader()) => continue,
                Trigger { owes_run: true, failures: 0, .. } => "change",
                _ if !is_time => continue,
                Trigger { failures: 0, .. } => "schedule",
                _ => "retry",
            };
            let run = run_trigger(tx, &trigger, cause)?;
            // Only another session's write earns it a second run. Two jobs must not set each other off for ever.
            let earlier = runs.get(&name).copied().unwrap_or(0);
            runs.insert(name, if run.is_owed_again { earlier + 1 } else { MOST_RUNS });
            report(run);
            has_run = true;
        }
        if !has_run {
            return Ok(());
        }
    }
}

fn run_trigger(tx: &mut Writer, trigger: &Trigger, cause: &'static str) -> Result<JobRun> {
    if tx.client.running.contains(&trigger.reader()) {
        return Err(Error::new(format!("the trigger {} fires itself", trigger.name)));
    }
    let (started, timer) = (now(tx.link()), Instant::now());
    tx.client.activity.set(format!("running {}", trigger.name));
    let writes_before = tx.writes_by_others();
    locked(&tx.database.running_triggers).push(trigger.reader());
    tx.client.running.push(trigger.reader());
    let error = job_of(tx, trigger).and_then(|job| run_job(tx, trigger, &job)).err();
    tx.client.running.pop();
    locked(&tx.database.running_triggers).extract_if(.., |id| *id == trigger.reader()).next();
    if let Some(error) = error.as_ref().filter(|error| error.kind() == ErrorKind::Interrupted || tx.in_transaction()) {
        return Err(error.clone().context(format_args!("the trigger {} failed", trigger.name)));
    }
    let (duration, message) = (timer.elapsed(), error.as_ref().map(Error::to_string));
    let times_owed = trigger.times_owed;
    let is_owed_again = tx.atomically(|tx| {
        let Some(mut trigger) = tx.catalog()?.trigger(&trigger.name).cloned() else { return Ok(false) };
        tx.store()?.record_run(&trigger, &Run { started, cause, duration, error: message.as_deref() })?;
        // What the job alone did to its own table must not set it off again.
        let has_changed = table_changed(tx, &trigger)? || trigger.times_owed != times_owed;
        let is_owed_again = has_changed && tx.writes_by_others() != writes_before;
        if error.is_none() || cause != "fire" {
            let ended = now(tx.link());
            trigger.owes_run = error.is_some();
            trigger.failures = if error.is_some() { trigger.failures + 1 } else { 0 };
            let by_schedule = trigger.schedule.as_ref().and_then(|cron| next_by_cron(cron, ended).ok());
            trigger.next_run =
                by_schedule.into_iter().chain(error.as_ref().map(|_| retry_time(trigger.failures, ended))).min();
        }
        trigger.owes_run |= is_owed_again;
        Ok(tx.store()?.save_trigger(trigger).map(|()| is_owed_again)?)
    })?;
    Ok(JobRun { trigger: trigger.name.clone(), cause, duration, error, is_owed_again })
}

/// What committed writes set off. They stand whatever becomes of it, so a failure is a warning.
pub fn follow_up(tx: &mut Writer) {
    if tx.is_nested() || tx.in_transaction() {
        return;
    }
    let mut warnings: Vec<String> = refresh_outdated(tx).err().map(|error| error.to_string()).into_iter().collect();
    if tx.client.is_for_query {
        return tx.client.notices.extend(warnings.into_iter().map(Notice::Warning));
    }
    for name in std::mem::take(&mut tx.client.to_fire) {
        warnings.extend(
            find_trigger(tx, &name).and_then(|trigger| fire(tx, vec![trigger])).err().map(|error| error.to_string()),
        );
    }
    if tx.catalog().is_ok_and(|catalog| !catalog.triggers.is_empty()) && standstill(tx).is_ok_and(|why| why.is_none()) {
        let result = run_triggers(tx, false, &mut |run| {
            warnings.extend(run.error.map(|error| format!("the trigger {} failed: {error}", run.trigger)));
        });
        warnings.extend(result.err().map(|error| error.to_string()));
    }
    for id in std::mem::take(&mut tx.client.to_deliver) {
        let view: Option<Arc<View>> =
            tx.catalog().ok().and_then(|known| known.views.iter().find(|view| view.id() == id).cloned());
        warnings.extend(view.and_then(|view| deliver(tx, &view).err()).map(|error| error.to_string()));
    }
    warnings.extend(send_due(tx).err().map(|error| error.to_string()));
    forget_views_without_schema(tx);
    warnings.extend(tend_sorted_copies(tx).err().map(|error| format!("cannot sort a copy of a source: {error}")));
    warnings.extend(bound_logs(tx).err().map(|error| format!("cannot shorten the logs of changes: {error}")));
    tx.client.notices.extend(warnings.into_iter().map(Notice::Warning));
}

/// Runs something that may write, and then what its writes set off.
pub fn writing<'s, T>(tx: &mut Caller<'s>, work: impl FnOnce(&mut Writer<'_, 's>) -> Result<T>) -> Result<T> {
    tx.exclusively(|tx| {
        forget_views_without_schema(tx);
        work(tx).inspect(|_| follow_up(tx))
    })
}
