//! What is due, and one round of running it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use compiler::syntax::Occasion;

use super::behind::refreshed_on;
use super::on_change::{changed_views, files_to_watch, refresh_changed};
use super::on_commit::refresh_outdated;
use super::put_off::{LOOK_EVERY, has_put_off_work, use_pause};
use super::remote::{keep_up, remote_sources_to_watch, take_in_for_triggers};
use super::triggers::{JobRun, due, run_triggers};
use crate::catalog::{View, now};
use crate::connector::{Remote, reread_registries, under_lease};
use crate::error::Result;
use crate::refresh::{Attempt, Method, RefreshOptions, refresh_in_order, tend_sorted_copies};
use crate::settings;
use crate::sink::send_due;
use crate::transaction::{Caller, ReadTransaction, Writer};
use crate::view::{LocalFiles, in_order};

/// Something that was due.
pub enum Event {
    Refresh(Attempt),
    Job(JobRun),
}

impl Event {
    pub fn is_failure(&self) -> bool {
        matches!(
            self,
            Self::Refresh(Attempt::Failed { .. } | Attempt::Skipped { .. }) | Self::Job(JobRun { error: Some(_), .. })
        )
    }

    /// Whether there was nothing to do.
    pub fn is_idle(&self) -> bool {
        match self {
            Self::Refresh(Attempt::Refreshed(refreshed)) => refreshed.method == Method::Idle,
            event => matches!(event, Self::Refresh(Attempt::Paused { .. })),
        }
    }
}

/// What a database is waiting for.
#[derive(Debug, Default)]
pub struct Outlook {
    /// How long it is until something is due.
    pub next: Option<Duration>,
    /// Whether there is work for a pause in the writes.
    pub has_put_off_work: bool,
    /// Whether a write by another client could set off a trigger.
    pub watches_tables: bool,
    /// Whether any view is refreshed on change.
    pub follows_changes: bool,
    /// What those read outside the database: see [`outside_files`](crate::view::outside_files).
    pub files: BTreeSet<Option<LocalFiles>>,
    /// The remote sources that those views and the triggers read.
    pub remote: Vec<Remote>,
}

impl Outlook {
    /// Whether [`run_due`] has anything to do. With `looks_outside`, the remote source of a trigger may have grown.
    pub fn has_work(&self, looks_outside: bool) -> bool {
        self.next == Some(Duration::ZERO) || self.has_put_off_work || (looks_outside && !self.remote.is_empty())
    }

    pub fn is_idle(&self) -> bool {
        self.next.is_none() && !self.follows_changes
    }
}

/// Why schedules and triggers stand still, if they do.
pub fn standstill(tx: &Caller) -> Result<Option<&'static str>> {
    Ok(match tx.database.is_read_only() {
        true => Some("the database is open read-only"),
        false => (settings::DISABLE_DAEMON.get(tx.link())?).then_some("openivm_disable_daemon is set"),
    })
}

pub fn outlook(tx: &mut Caller) -> Result<Outlook> {
    if standstill(tx)?.is_some() {
        return Ok(Outlook::default());
    }
    tx.reading(|tx| {
        reread_registries(tx)?;
        let (mut times, mut triggers) = (Vec::new(), tx.catalog()?.triggers.clone());
        for view in tx.catalog()?.views.clone() {
            times.extend(tx.store()?.schedule(&view)?.due());
        }
        triggers.retain(|trigger| !trigger.paused);
        let now = now(tx.link());
        times.extend(triggers.iter().filter_map(|trigger| due(trigger, now)));
        times.extend((!changed_views(tx)?.is_empty()).then_some(now));
        let has_put_off_work = has_put_off_work(tx)?;
        times.extend(has_put_off_work.then(|| now + LOOK_EVERY));
        let (follows_changes, files) = (!refreshed_on(tx, Occasion::Change)?.is_empty(), files_to_watch(tx)?);
        let (remote, registry) = (remote_sources_to_watch(tx)?, tx.catalog()?);
        times.extend(registry.all_outgoing()?.iter().filter_map(|outgoing| outgoing.due(now)));
        times.extend((!registry.homes_with_remote_registry().is_empty()).then(|| now + chrono::TimeDelta::minutes(1)));
        Ok(Outlook {
            has_put_off_work,
            follows_changes,
            files,
            remote,
            next: times.into_iter().min().map(|next| (next - now).to_std().unwrap_or_default()),
            watches_tables: triggers.iter().any(|trigger| registry.view_at(&trigger.home, &trigger.table).is_none()),
        })
    })
}

/// Refreshes the views that are due, and runs the triggers. One that fails holds up no other.
pub fn run_due(tx: &mut Caller, report: &mut dyn FnMut(Event)) -> Result<()> {
    if standstill(tx)?.is_some() {
        return Ok(());
    }
    tx.client.is_scheduling = true;
    let result = tx.exclusively(|tx| {
        reread_registries(tx)?;
        keep_up(tx)?;
        refresh_changed(tx, &mut |attempt| report(Event::Refresh(attempt)))?;
        let views = tx.catalog()?.views.clone();
        for view in in_order(tx.catalog()?, views) {
            if is_due(tx, &view)? {
                // The worker that holds the lease takes this turn.
                under_lease(tx, &view, |tx| refresh_if_due(tx, &view, report)).map(drop)?;
            }
        }
        take_in_for_triggers(tx)?;
        run_triggers(tx, true, &mut |run| report(Event::Job(run)))?;
        refresh_outdated(tx)?;
        tend_sorted_copies(tx)?;
        send_due(tx)
    });
    let result = result.and_then(|()| use_pause(tx));
    tx.client.is_scheduling = false;
    tx.client.activity.set(String::new());
    result
}

fn is_due(tx: &mut ReadTransaction, view: &View) -> Result<bool> {
    Ok(tx.store()?.schedule(view)?.due().is_some_and(|due| due <= now(tx.link())))
}

fn refresh_if_due(tx: &mut Writer, view: &Arc<View>, report: &mut dyn FnMut(Event)) -> Result<()> {
    let (started, name, mut failed) = (now(tx.link()), tx.display(view), false);
    if !is_due(tx, view)? {
        return Ok(());
    }
    refresh_in_order(tx, vec![view.clone()], true, &RefreshOptions::default(), &mut |attempt| {
        failed |= matches!(&attempt, Attempt::Failed { view, .. } | Attempt::Skipped { view, .. } if *view == name);
        report(Event::Refresh(attempt));
    })?;
    let backs_off = settings::ADAPTIVE_BACKOFF.get(tx.link())?;
    let schedule = tx.store()?.schedule(view)?.after_refresh([started, now(tx.link())], failed, backs_off);
    tx.atomically(|tx| Ok(tx.store()?.set_schedule(view, schedule)?))
}
