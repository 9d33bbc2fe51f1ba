//! How fresh each view is. Nothing here writes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use compiler::syntax::tokens;
use serde::{Deserialize, Serialize};

use super::attachments::{catalogs_of, with_attachments};
use super::audit::{diagnose, fault_of, is_displaced};
use super::compile::recompile;
use super::graph::cascading;
use crate::catalog::{Id, Note, TrackedTable, View, database_type};
use crate::error::Result;
use crate::settings::Cascade;
use crate::source::{self, Pending, Staleness};
use crate::transaction::{ReadTransaction, TransactionStatus};

/// For how long a program's queries go by one look at files, lakes and other databases.
const OUTSIDE_SOURCES_TRUSTED: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Freshness {
    Fresh,
    /// With what makes it so, unless that is its own pending changes.
    Stale(Option<String>),
    /// No change is known, but time has passed: for its own rows, or for those of a view that it reads.
    Aged(String),
    Broken(String),
    /// What it reads is not captured, so only a refresh can tell.
    Untracked,
}

impl Freshness {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Fresh => "fresh",
            Self::Stale(_) | Self::Aged(_) | Self::Untracked => "stale",
            Self::Broken(_) => "broken",
        }
    }

    fn lacks_known_change(&self) -> bool {
        matches!(self, Self::Stale(_) | Self::Broken(_))
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Stale(Some(reason)) | Self::Aged(reason) | Self::Broken(reason) => Some(reason),
            Self::Untracked => Some("its changes are not tracked"),
            _ => None,
        }
    }
}

/// For each view, also how many changes it has pending. A view is no fresher than those that it reads.
pub fn freshness(tx: &mut ReadTransaction, views: &[Arc<View>]) -> Result<Vec<(Freshness, u64)>> {
    let (mut known, all) = (HashMap::<Id, (Freshness, u64)>::new(), cascading(tx, views.to_vec(), Cascade::Upstream)?);
    count_open_batches(tx, &all)?;
    for view in all {
        let (mut freshness, pending) = own_freshness(tx, &view)?;
        for other in tx.catalog()?.feeding(&view) {
            let Some((theirs, _)) = known.get(&other.id()) else { continue };
            let reason = || format!("{} is {}", other.name, theirs.word());
            match freshness {
                Freshness::Fresh | Freshness::Aged(_) if theirs.lacks_known_change() => {
                    freshness = Freshness::Stale(Some(reason()));
                }
                Freshness::Fresh if *theirs != Freshness::Fresh => freshness = Freshness::Aged(reason()),
                _ => {}
            }
        }
        known.insert(view.id(), (freshness, pending));
    }
    Ok(views.iter().filter_map(|view| known.get(&view.id()).cloned()).collect())
}

/// In few statements, which saves each view its own.
fn count_open_batches(tx: &mut ReadTransaction, views: &[Arc<View>]) -> Result<()> {
    let (keys, mut sound): (HashSet<Id>, _) = (views.iter().map(|view| view.id()).collect(), Vec::new());
    let is_read =
        |table: &&TrackedTable| table.cursors.keys().any(|key| keys.contains(&(table.home.clone(), key.clone())));
    for table in tx.catalog()?.tables.iter().filter(is_read).cloned().collect::<Vec<TrackedTable>>() {
        sound.extend(fault_of(tx, &table)?.is_none().then_some(table));
    }
    Ok(tx.tracker()?.count_open_batches(&sound)?)
}

pub fn own_freshness(tx: &mut ReadTransaction, view: &View) -> Result<(Freshness, u64)> {
    if let Some(reason) = diagnose(tx, view)? {
        let is_out_of_reach = catalogs_of(view).any(|catalog| tx.client.unattached.contains_key(catalog));
        let freshness = match () {
            _ if is_out_of_reach => Freshness::Stale(Some(reason)),
            _ if is_displaced(tx, view)? => Freshness::Broken(reason),
            _ => match recompile(tx, view, None) {
                Ok(_) => Freshness::Stale(Some(reason)),
                // What is stored is an earlier cause, which a rebuild alone might have mended.
                Err(error) if view.rebuild_reason.is_some() => {
                    Freshness::Broken(format!("{reason}; {}", error.to_string().lines().next().unwrap_or_default()))
                }
                Err(_) => Freshness::Broken(reason),
            },
        };
        return Ok((freshness, 0));
    }
    let (mut tracker, mut all, mut counted) = (tx.tracker()?, Pending::default(), Vec::new());
    for source in source::followed(view) {
        // A table may be two sources, of which one is pinned.
        if let Some(table) = source.table().filter(|_| source.is_tracked()) {
            if counted.contains(table) {
                continue;
            }
            counted.push(table.clone());
        }
        let own = match source.pending(&mut tracker) {
            Err(error) if error.is_about_input && !error.is_final() => {
                return Ok((Freshness::Broken(error.to_string()), all.changes));
            }
            own => own?,
        };
        all =
            Pending { changes: all.changes + own.changes, reason: all.reason.or(own.reason), age: all.age.or(own.age) };
    }
    all.reason = all.reason.or(tracker.store.note(view, Note::ConstantsOwed).map(String::from));
    let freshness = match all {
        _ if view.definition.full_refresh.is_some() => Freshness::Untracked,
        Pending { changes: 0, reason: None, age } => age.map_or(Freshness::Fresh, Freshness::Aged),
        Pending { reason, .. } => Freshness::Stale(reason),
    };
    Ok((freshness, all.changes))
}

/// Tells of each view that a query names, and that is known to be behind: by a notice if there is an audience, and
/// else by a warning.
pub fn warn_of_stale_views(tx: &mut ReadTransaction, sql: &str) -> Result<()> {
    if tx.status() == TransactionStatus::Failed || tx.catalog()?.views.is_empty() {
        return Ok(());
    }
    let mentioned: Vec<String> = tokens(sql).filter_map(|token| Some(token.name()?.to_ascii_lowercase())).collect();
    let is_named = |view: &&Arc<View>| mentioned.iter().any(|name| name.eq_ignore_ascii_case(&view.name.name));
    let mut views: Vec<Arc<View>> = tx.catalog()?.views.iter().filter(is_named).cloned().collect();
    // A mere query attaches nothing.
    views.retain(|view| {
        catalogs_of(view).all(|catalog| database_type(tx.connection(), catalog).is_ok_and(|kind| kind.is_some()))
    });
    if tx.client.has_audience {
        for (view, found) in views.iter().zip(freshness(tx, &views)?) {
            let name = tx.display(view);
            complaint(found).into_iter().for_each(|complaint| tx.note(format!("{name} is {complaint}")));
        }
        return Ok(());
    }
    for view in views {
        if let Some(complaint) = remembered_complaint(tx, &view)? {
            let name = tx.display(&view);
            tx.warn(format!("{name} is {complaint}"));
        }
    }
    Ok(())
}

fn complaint((freshness, pending): (Freshness, u64)) -> Option<String> {
    let own_changes = || format!("{pending} change{} pending", if pending == 1 { "" } else { "s" });
    let cause = freshness.reason().map_or_else(own_changes, String::from);
    freshness.lacks_known_change().then(|| format!("{} ({cause})", freshness.word()))
}

/// A program may run thousands of small queries between two writes, and only the first of them checks the view.
fn remembered_complaint(tx: &mut ReadTransaction, view: &Arc<View>) -> Result<Option<String>> {
    let versions = [tx.catalog()?.revision, tx.caches().schema_version];
    let holds = |known: &&Staleness| known.versions == versions && known.expires.is_none_or(|end| Instant::now() < end);
    if let Some(known) = tx.caches().findings.tables.staleness.get(&view.id()).filter(holds) {
        return Ok(known.complaint.clone());
    }
    let complaint = freshness(tx, std::slice::from_ref(view))?.pop().and_then(complaint);
    let reads_outside =
        |view: &Arc<View>| catalogs_of(view).next().is_some() || source::all(view).any(|source| !source.is_tracked());
    let may_change = cascading(tx, vec![view.clone()], Cascade::Upstream)?.iter().any(reads_outside);
    let expires = may_change.then(|| Instant::now() + OUTSIDE_SOURCES_TRUSTED);
    tx.findings().tables.staleness.insert(view.id(), Staleness { versions, expires, complaint: complaint.clone() });
    Ok(complaint)
}

/// Why a view that was just refreshed is still stale, if it is. `caught_up` are the views that are known to be
/// fresh, or were refreshed with it, and gains those that turn out to be fresh.
pub fn stale_upstream(tx: &mut ReadTransaction, view: &View, caught_up: &mut Vec<Id>) -> Result<Option<String>> {
    for other in tx.catalog()?.feeding(view) {
        if caught_up.contains(&other.id()) {
            continue;
        }
        if let Some(reason) = stale_upstream(tx, &other, caught_up)? {
            return Ok(Some(reason));
        }
        let own = with_attachments(tx, std::slice::from_ref(&other), |tx| own_freshness(tx, &other))?;
        let name = tx.display(&other);
        match own {
            (Freshness::Fresh, _) => caught_up.push(other.id()),
            (Freshness::Stale(None), 1) => return Ok(Some(format!("{name} has 1 change pending"))),
            (Freshness::Stale(None), pending) => return Ok(Some(format!("{name} has {pending} changes pending"))),
            (behind, _) => {
                return Ok(Some(format!("{name} is {} ({})", behind.word(), behind.reason().unwrap_or_default())));
            }
        }
    }
    Ok(None)
}
