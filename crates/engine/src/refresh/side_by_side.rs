//! Refreshes views side by side, each in a transaction of its own. Most statements of a small refresh keep only one
//! core busy.
//!
//! Whatever is out of the ordinary is left to the session: a view with hooks or sinks, a rebuild, and any failure.

use std::collections::HashMap;
use std::sync::Arc;

use db::Author;

use super::report::{Attempt, Method, Refreshed, Request};
use super::scan::scan;
use super::view::{refresh_as_asked, trim_history_if_due};
use crate::bind::Schema;
use crate::catalog::{Id, Note, TrackedTable, View};
use crate::error::Result;
use crate::transaction::{Agenda, AnyTransaction, ReadTransaction, Writer};
use crate::view::{audit, audit_source, catalogs_of, stale_upstream};
use crate::{sink, source};

/// Whether a view's refresh touches nothing but its own state and its sources in the opened database.
pub fn is_self_contained(tx: &mut ReadTransaction, view: &View) -> Result<bool> {
    let (definition, is_in_opened, mut store) = (&view.definition, view.home == tx.database.name, tx.store()?);
    let is_plain = is_in_opened
        && definition.full_refresh.is_none()
        && definition.author() != Author::User
        && !definition.unique_index
        && source::all(view).all(|source| source.is_tracked())
        && store.remote_sources_of(view)?.is_empty()
        && catalogs_of(view).next().is_none()
        && !store.homes_with_remote_registry().contains(&view.home)
        && sink::of(&store, view).is_empty()
        && store.note(view, Note::AfterHookOwed).is_none();
    Ok(is_plain && store.all_hooks(view).is_ok_and(|hooks| hooks.is_empty()))
}

/// What must be known before any of the views can start.
enum Preparation {
    Scan(Box<TrackedTable>),
    ListMacros,
}

struct Preparations(Vec<Preparation>);

impl Agenda for Preparations {
    type Task = Preparation;
    type Outcome = ();

    fn next(&mut self) -> Option<Preparation> {
        self.0.pop()
    }

    /// What failed here fails again in the refresh that needs it.
    fn done(&mut self, _: Result<()>) {}
}

fn prepare(tx: &mut Writer, task: Preparation, request: Request) -> Result<()> {
    match task {
        Preparation::Scan(table) => scan(tx, &table, request),
        Preparation::ListMacros => {
            let mut listing = Schema::default();
            tx.beside_others(|tx| Ok(listing.has_macros(tx.connection())?))?;
            tx.schema().take_routines_of(listing);
            Ok(())
        }
    }
}

/// Finds the changes of all the tables that `views` read, once, and closes their batches.
fn close_batches(tx: &mut Writer, views: &[Arc<View>], request: Request) -> Result<()> {
    let mut tables = tx.catalog()?.tables.clone();
    tables.retain(|table| views.iter().any(|view| view.home == table.home && table.cursors.contains_key(&view.key)));
    tables.sort_by_key(|table| table.row_count);
    let mut tasks = Vec::new();
    for table in &tables {
        if audit_source(tx, table)? && !tx.tracker()?.is_all_logged(table) {
            tasks.push(Preparation::Scan(Box::new(tx.tracker()?.latest(table))));
        }
    }
    if !tasks.is_empty() {
        let lists_macros = !tx.client.has_temporary_objects && !tx.schema().has_listed_routines();
        tasks.splice(tasks.len() - 1..tasks.len() - 1, lists_macros.then_some(Preparation::ListMacros));
        tx.with_helpers(tx.available_helpers().min(tasks.len()), &mut Preparations(tasks), |tx, task| {
            prepare(tx, task, request)
        })?;
    }
    tables.retain(|table| tx.findings().audited.contains(&table.id()));
    tx.atomically(|tx| Ok(tx.tracker()?.close_logged_batches(&tables)?))
}

struct Refreshes<'a> {
    views: &'a [Arc<View>],
    /// For each view, the positions of those that it reads.
    upstream: Vec<Vec<usize>>,
    /// The positions of those that have not started, the most urgent last.
    waiting: Vec<usize>,
    /// For those that are done, whether they are fresh.
    done: HashMap<usize, bool>,
    caught_up: &'a [Id],
    report: &'a mut dyn FnMut(&Arc<View>, Refreshed),
}

impl Agenda for Refreshes<'_> {
    /// A view's position, and the views that are known to be fresh.
    type Task = (usize, Vec<Id>);
    type Outcome = (usize, Refreshed);

    fn next(&mut self) -> Option<Self::Task> {
        let is_ready = |view: &usize| self.upstream[*view].iter().all(|other| self.done.contains_key(other));
        let view = self.waiting.remove(self.waiting.iter().rposition(is_ready)?);
        let fresh = self.upstream[view].iter().filter(|other| self.done[other]).map(|other| self.views[*other].id());
        Some((view, fresh.chain(self.caught_up.iter().cloned()).collect()))
    }

    fn done(&mut self, outcome: Result<Self::Outcome>) {
        if let Ok((view, refreshed)) = outcome {
            self.done.insert(view, refreshed.stale_because.is_none());
            (self.report)(&self.views[view], refreshed);
        }
    }
}

/// Refreshes those of `views` that it can, and reports each. They are in order, and each [`is_self_contained`].
pub fn refresh_side_by_side(
    tx: &mut Writer,
    views: &[Arc<View>],
    request: Request,
    caught_up: &[Id],
    report: &mut dyn FnMut(&Arc<View>, Attempt),
) -> Result<()> {
    let upstream_of = |view: &Arc<View>| (0..views.len()).filter(|other| view.is_fed_by(&views[*other])).collect();
    let upstream: Vec<Vec<usize>> = views.iter().map(upstream_of).collect();
    let is_chain = (1..views.len()).all(|view| upstream[view].contains(&(view - 1)));
    if is_chain || tx.available_helpers() == 0 {
        return Ok(());
    }
    close_batches(tx, views, request)?;
    let (mut waiting, mut ahead_ms) = (Vec::new(), vec![0.0; views.len()]);
    for (position, view) in views.iter().enumerate().rev() {
        ahead_ms[position] += view.definition.build_ms;
        upstream[position].iter().for_each(|other| ahead_ms[*other] = f64::max(ahead_ms[*other], ahead_ms[position]));
    }
    for (position, view) in views.iter().enumerate() {
        let is_sound = audit(tx, view)?.rebuild_reason.is_none();
        // A scan that failed above must not be tried again by two helpers at once.
        let tracker = tx.tracker()?;
        let is_scanned = tracker.store.followed_by(&view.id()).iter().all(|table| tracker.is_all_logged(table));
        waiting.extend((is_sound && is_scanned).then_some(position));
    }
    // The longest chain of views goes first.
    waiting.sort_by(|a, b| ahead_ms[*a].total_cmp(&ahead_ms[*b]));
    let mut worked = Vec::new();
    let report = &mut |view: &Arc<View>, refreshed: Refreshed| {
        worked.extend((refreshed.method != Method::Idle).then(|| view.clone()));
        report(view, Attempt::Refreshed(refreshed))
    };
    let mut agenda = Refreshes { views, upstream, waiting, done: HashMap::new(), caught_up, report };
    let names: Vec<String> = views.iter().map(|view| tx.display(view)).collect();
    let refresh = |tx: &mut Writer, (position, mut fresh): (usize, Vec<Id>)| {
        let stale_because = stale_upstream(tx, &views[position], &mut fresh)?;
        let refreshed = refresh_as_asked(tx, &views[position], request)?;
        Ok((position, Refreshed { view: names[position].clone(), stale_because, ..refreshed }))
    };
    tx.with_helpers(tx.available_helpers(), &mut agenda, refresh)?;
    worked.iter().try_for_each(|view| trim_history_if_due(tx, view))
}
