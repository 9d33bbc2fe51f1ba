//! Refreshes several views in order. A failure holds up only the views that read the one that failed.
//!
//! Some may first go side by side, or in one commit. Whatever that leaves undone is then tried by itself.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use compiler::syntax::Name;
use db::ErrorClass;

use super::hooks::refresh_with_hooks;
use super::intake::with_views_for_one_state;
use super::one_commit::refresh_in_one_commit;
use super::report::{Attempt, Pace, RefreshOptions, Refreshed, Request};
use super::side_by_side::{is_self_contained, refresh_side_by_side};
use super::view::refresh_as_asked;
use crate::catalog::{Id, View};
use crate::connector::{reread_registries, under_lease};
use crate::error::{Error, ErrorKind, Result};
use crate::settings;
use crate::source::present_instant;
use crate::transaction::{ReadTransaction, Writer};
use crate::view::{cascading, stale_upstream, with_attachments};

/// Refreshes the named views, or all, for a statement, which has one result: the first failure, if there is any.
pub fn refresh_all_or_fail(tx: &mut Writer, names: &[Name], options: &RefreshOptions) -> Result<Vec<Refreshed>> {
    if names.is_empty() {
        let all = tx.catalog()?.views.clone();
        return first_failure(tx, all, false, options);
    }
    let views = names.iter().map(|name| tx.find_view(name)).collect::<Result<_>>()?;
    refresh_views_or_fail(tx, views, options)
}

pub fn refresh_views_or_fail(
    tx: &mut Writer,
    views: Vec<Arc<View>>,
    options: &RefreshOptions,
) -> Result<Vec<Refreshed>> {
    first_failure(tx, views, true, options)
}

fn first_failure(
    tx: &mut Writer,
    views: Vec<Arc<View>>,
    are_named: bool,
    options: &RefreshOptions,
) -> Result<Vec<Refreshed>> {
    let (mut refreshed, mut failure) = (Vec::new(), None);
    refresh_in_order(tx, views, are_named, options, &mut |attempt| match attempt {
        Attempt::Refreshed(view) => refreshed.push(view),
        Attempt::Failed { view, error } => {
            failure.get_or_insert(error.context(format_args!("cannot refresh {view}")));
        }
        Attempt::Skipped { .. } | Attempt::Paused { .. } => {}
    })?;
    failure.map_or(Ok(refreshed), Err)
}

/// A paused view is left out, unless it is one of `views` and those `are_named`.
pub fn refresh_in_order(
    tx: &mut Writer,
    views: Vec<Arc<View>>,
    are_named: bool,
    options: &RefreshOptions,
    report: &mut dyn FnMut(Attempt),
) -> Result<()> {
    // All the views see one instant.
    let reads_clock = tx.catalog()?.views.iter().any(|view| view.definition.reads_clock);
    let instant = reads_clock.then(|| present_instant(tx.connection(), tx.client.instant)).transpose()?;
    let outer = std::mem::replace(&mut tx.client.instant, instant);
    let (coming, is_outermost) = (tx.client.coming.clone(), tx.client.taken_in.is_none());
    // They all see each remote source at one point, too.
    tx.client.taken_in.get_or_insert_default();
    let result = refresh_each(tx, &views, (are_named, options), report);
    (tx.client.instant, tx.client.coming) = (outer, coming);
    tx.client.taken_in.take_if(|_| is_outermost);
    // Views that failed or were not reached still need their changes.
    let logged = if tx.in_transaction() { Ok(()) } else { tx.log_held_changes() };
    result.and(logged)
}

fn refresh_each(
    tx: &mut Writer,
    views: &[Arc<View>],
    (are_named, options): (bool, &RefreshOptions),
    report: &mut dyn FnMut(Attempt),
) -> Result<()> {
    let cascade = options.cascade.unwrap_or(settings::CASCADE_REFRESH.get(tx.link())?);
    let mode = options.mode.unwrap_or(settings::REFRESH_MODE.get(tx.link())?);
    if tx.database.is_read_only() {
        return Err(Error::of_class(ErrorClass::Permission, "a database that is open read-only cannot be refreshed"));
    }
    reread_registries(tx)?;
    let reached = cascading(tx, views.to_vec(), cascade)?;
    // A write does not wait for another system.
    let is_for_write = tx.client.keeps_writers_waiting && !tx.client.is_scheduling;
    let reached = if is_for_write { reached } else { with_views_for_one_state(tx, reached)? };
    if let Some(other) = reached.iter().find(|view| options.dry_run && view.home != reached[0].home) {
        let error = Error::new(format!(
            "a dry run is one transaction, and cannot write both {} and {}",
            reached[0].home, other.home
        ));
        return Err(error.with_hint("name the views of one database, with --cascade=off"));
    }
    let is_paused = |tx: &mut ReadTransaction, view: &View| -> Result<bool> {
        Ok(!(are_named && views.iter().any(|named| named.is(view))) && tx.store()?.schedule(view)?.paused)
    };
    let along: Vec<Id> =
        reached.iter().filter(|view| is_paused(tx, view).is_ok_and(|paused| !paused)).map(|view| view.id()).collect();
    tx.client.coming.clone_from(&along);
    let request = Request { mode, detail: options.detail, along: &along };
    let mut run =
        Run { views: &reached, held_up: Vec::new(), caught_up: Vec::new(), ahead: HashMap::new(), reported: 0, report };
    // Those that have had their chance to go with others.
    let mut offered: HashSet<Id> = HashSet::new();
    for (position, view) in reached.iter().enumerate() {
        if !options.dry_run && !offered.contains(&view.id()) {
            let is_due = |view: &&Arc<View>| along.contains(&view.id()) && run.cause_of_hold_up(view).is_none();
            let rest = reached[position..].iter();
            let group: Vec<Arc<View>> = match options.pace {
                Pace::OneAtATime => Vec::new(),
                Pace::SideBySide => rest
                    .take_while(|view| is_due(view) && is_self_contained(tx, view).unwrap_or(false))
                    .cloned()
                    .collect(),
                // A lake has the history of a view only once that is committed.
                Pace::InOneCommit if view.definition.is_in_lake => Vec::new(),
                // A transaction writes one database.
                Pace::InOneCommit => rest.filter(|other| other.home == view.home && is_due(other)).cloned().collect(),
            };
            offered.extend(group.iter().map(|view| view.id()));
            let caught_up = run.caught_up.clone();
            let report = &mut |view: &Arc<View>, attempt: Attempt| run.add(view, attempt);
            let result = match options.pace {
                _ if group.len() < 2 => Ok(()),
                Pace::InOneCommit => refresh_in_one_commit(tx, &group, request, report),
                _ => refresh_side_by_side(tx, &group, request, &caught_up, report),
            };
            // The views meet any other failure again by themselves.
            if let Some(error) = result.err().filter(|error| error.kind() == ErrorKind::Interrupted) {
                return Err(run.end_with(error));
            }
        }
        if position < run.reported {
            continue;
        }
        let attempt = is_paused(tx, view).and_then(|paused| match run.cause_of_hold_up(view) {
            _ if paused => Ok(Attempt::Paused { view: tx.display(view) }),
            Some(because_of) => Ok(Attempt::Skipped { view: tx.display(view), because_of }),
            None => attempt(tx, view, (request, options.dry_run), &mut run.caught_up),
        });
        match attempt {
            Ok(attempt) => run.add(view, attempt),
            Err(error) => return Err(run.end_with(error)),
        }
    }
    Ok(())
}

/// What has become of the views so far. They are reported in their order, whichever was done first.
struct Run<'a> {
    views: &'a [Arc<View>],
    /// Each view that is not refreshed, with the failure that it goes back to.
    held_up: Vec<(Arc<View>, String)>,
    caught_up: Vec<Id>,
    /// Those that are done before their turn to be reported.
    ahead: HashMap<Id, Attempt>,
    reported: usize,
    report: &'a mut dyn FnMut(Attempt),
}

impl Run<'_> {
    fn cause_of_hold_up(&self, view: &View) -> Option<String> {
        self.held_up.iter().find(|(other, _)| view.is_fed_by(other)).map(|(_, cause)| cause.clone())
    }

    fn add(&mut self, view: &Arc<View>, attempt: Attempt) {
        match &attempt {
            Attempt::Refreshed(refreshed) => {
                self.caught_up.extend(refreshed.stale_because.is_none().then(|| view.id()))
            }
            Attempt::Failed { view: cause, .. } | Attempt::Skipped { because_of: cause, .. } => {
                self.held_up.push((view.clone(), cause.clone()))
            }
            Attempt::Paused { .. } => {}
        }
        self.ahead.insert(view.id(), attempt);
        while let Some(next) = self.views.get(self.reported).and_then(|view| self.ahead.remove(&view.id())) {
            (self.report)(next);
            self.reported += 1;
        }
    }

    /// Reports what is committed but has not had its turn.
    fn end_with(&mut self, error: Error) -> Error {
        self.views.iter().filter_map(|view| self.ahead.remove(&view.id())).for_each(&mut self.report);
        error
    }
}

/// It fails only where no other view can be refreshed either.
fn attempt(
    tx: &mut Writer,
    view: &Arc<View>,
    (request, dry_run): (Request, bool),
    caught_up: &mut Vec<Id>,
) -> Result<Attempt> {
    let (name, refresh) = (tx.display(view), if dry_run { refresh_as_asked } else { refresh_with_hooks });
    let attached = |tx: &mut Writer| with_attachments(tx, std::slice::from_ref(view), |tx| refresh(tx, view, request));
    match if dry_run { attached(tx) } else { under_lease(tx, view, attached).and_then(|leased| leased) } {
        Ok(refreshed) => {
            Ok(Attempt::Refreshed(Refreshed { stale_because: stale_upstream(tx, view, caught_up)?, ..refreshed }))
        }
        Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
        // The transaction is lost, and with it all that was reported so far.
        Err(error) if tx.in_transaction() => Err(error.context(format_args!("cannot refresh {name}"))),
        Err(error) => Ok(Attempt::Failed { view: name, error }),
    }
}
