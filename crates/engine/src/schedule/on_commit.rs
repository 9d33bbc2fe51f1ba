//! `REFRESH ON COMMIT`: a view is refreshed in the transaction that writes its sources, and before it is read.
//!
//! Inside the user's transaction that waits until the view is read or the transaction commits, so many writes share
//! one refresh.

use std::collections::BTreeSet;
use std::sync::Arc;

use compiler::syntax::Occasion;

use super::behind::{behind, refreshed_on};
use super::triggers::writing;
use crate::catalog::{Catalog, View};
use crate::error::{Error, Result};
use crate::refresh::{RefreshOptions, is_self_contained, may_fail, may_refuse_rows, refresh_views_or_fail};
use crate::settings::{self, Cascade};
use crate::sink;
use crate::transaction::{Caller, ReadTransaction, TransactionStatus, WriteTransaction, Writer, conflict};
use crate::view::{Freshness, cascading, freshness, in_order};

/// How often a view is refreshed for one commit, if hooks keep writing its sources.
const MOST_ROUNDS: usize = 8;

fn catch_up(tx: &mut Writer, views: Vec<Arc<View>>) -> Result<()> {
    let options = RefreshOptions { cascade: Some(Cascade::Off), ..RefreshOptions::default() };
    match behind(tx, views)? {
        views if views.is_empty() => Ok(()),
        views => tx.with_writers_waiting(|tx| refresh_views_or_fail(tx, views, &options).map(drop)),
    }
}

/// The views on commit that are, or come after, one for which `is_reached` holds.
fn following(tx: &mut ReadTransaction, is_reached: impl Fn(&View) -> bool) -> Result<Vec<Arc<View>>> {
    let mut views = refreshed_on(tx, Occasion::Commit)?;
    if !views.is_empty() {
        let reached = tx.catalog()?.views.iter().filter(|view| is_reached(view)).cloned().collect();
        let reached = cascading(tx, reached, Cascade::Downstream)?;
        views.retain(|view| reached.iter().any(|other| other.is(view)));
    }
    Ok(views)
}

/// Refreshes the views on commit whose inputs this session has changed.
pub fn refresh_outdated(tx: &mut Writer) -> Result<()> {
    for _ in 0..MOST_ROUNDS {
        let outdated = std::mem::take(&mut tx.client.outdated);
        if outdated.is_empty() || tx.is_rehearsing() {
            return Ok(());
        }
        let views = following(tx, |view| outdated.contains(&view.id()))?;
        catch_up(tx, views)?;
    }
    let names: Vec<String> = std::mem::take(&mut tx.client.outdated).into_iter().map(|(_, key)| key).collect();
    Err(Error::new(format!(
        "cannot refresh {} on commit, because each refresh has a hook write its sources again",
        names.join(", ")
    )))
}

/// Says whether it has left no view behind. A transaction cannot refresh a view that others have changed since it
/// first read, so that is left to [`refresh_after_commit`].
pub fn refresh_before_commit(tx: &mut WriteTransaction) -> Result<bool> {
    if tx.has_missed_commits() && !tx.is_rehearsing() {
        let outdated = tx.client.outdated.clone();
        let views = following(tx, |view| outdated.contains(&view.id()))?;
        let views = behind(tx, views)?;
        if !views.iter().all(|view| tx.can_refresh(view)) || tx.has_missed_definitions() {
            return check_can_wait(tx, &views).map(|()| false);
        }
    }
    let postpones = can_postpone_progress(tx)?;
    if postpones {
        tx.store()?.postpone_progress();
    }
    refresh_outdated(tx)?;
    if postpones {
        tx.tracker()?.end_postponing()?;
    }
    Ok(true)
}

/// Whether nothing that the refreshes of this commit run can look at the system tables, or read the catalog again.
fn can_postpone_progress(tx: &mut WriteTransaction) -> Result<bool> {
    if tx.client.outdated.is_empty() || tx.has_missed_commits() || tx.is_rehearsing() || tx.is_helper() {
        return Ok(false);
    }
    let outdated = tx.client.outdated.clone();
    let views = following(tx, |view| outdated.contains(&view.id()))?;
    let views = behind(tx, views)?;
    let mut can = !views.is_empty() && tx.catalog()?.homes_with_remote_registry().is_empty();
    for view in views {
        can = can && is_self_contained(tx, &view)?;
    }
    Ok(can)
}

/// Fails if a refresh might refuse the transaction's writes, which it could not do after their commit. `views` are
/// those that the transaction itself finds behind.
fn check_can_wait(tx: &mut WriteTransaction, views: &[Arc<View>]) -> Result<()> {
    let mut refusing = tx.as_others_left_it(|store, written| {
        for view in on_the_way_to_commit(store, written) {
            let has_hooks = !store.all_hooks(&view)?.is_empty();
            let is_known = views.iter().any(|own| own.is(&view) && own.definition == view.definition);
            if has_hooks
                || sink::of(store, &view).iter().any(|sink| sink.may_refuse())
                || (!is_known && may_refuse_rows(&view)?)
            {
                return Ok(Some(view));
            }
        }
        Ok(None)
    })?;
    for view in views {
        if refusing.is_none() && may_fail(tx, view)? {
            refusing = Some(view.clone());
        }
    }
    refusing.map_or(Ok(()), |view| Err(conflict(&format!("changed {} or its sources", view.name))))
}

/// Those of `views`, and of the views behind them, that are refreshed on commit or for one that is.
fn on_the_way_to_commit(catalog: &Catalog, mut views: Vec<Arc<View>>) -> Vec<Arc<View>> {
    let is_next = |views: &[Arc<View>], other: &View| {
        !views.iter().any(|own| own.is(other)) && views.iter().any(|own| other.is_fed_by(own))
    };
    while let Some(next) = catalog.views.iter().find(|other| is_next(&views, other)) {
        views.push(next.clone());
    }
    let mut kept: Vec<Arc<View>> = Vec::new();
    for view in in_order(catalog, views).into_iter().rev() {
        if catalog.occasion(&view) == Some(Occasion::Commit) || kept.iter().any(|other| other.is_fed_by(&view)) {
            kept.push(view);
        }
    }
    kept
}

/// It runs under the same lock as the commit, before any other session can read. After a failure the views stay
/// outdated, and [`follow_up`](super::follow_up) reports it.
pub fn refresh_after_commit(tx: &mut Writer) {
    let outdated = std::mem::take(&mut tx.client.outdated);
    // The transaction may not have known them all.
    let refreshed = tx.atomically(|tx| {
        let views = refreshed_on(tx, Occasion::Commit)?;
        catch_up(tx, views).and_then(|()| refresh_outdated(tx))
    });
    if refreshed.is_err() {
        let views = refreshed_on(tx, Occasion::Commit).unwrap_or_default();
        tx.client.outdated = outdated.into_iter().chain(views.iter().map(|view| view.id())).collect();
    }
}

/// Runs a statement that changes objects of these names, in lower case, or without `names` any. Outside a transaction,
/// the views on commit that it reaches commit with it.
pub fn changing<'s, T>(
    tx: &mut Caller<'s>,
    names: impl FnOnce(&mut Writer) -> Result<Option<BTreeSet<String>>>,
    work: impl FnOnce(&mut Writer<'_, 's>) -> Result<T>,
) -> Result<T> {
    writing(tx, |tx| {
        if tx.in_transaction() || !tx.catalog().is_ok_and(|catalog| catalog.has_occasions()) {
            return work(tx);
        }
        let names = names(tx)?;
        let views = following(tx, |view| names.as_ref().is_none_or(|names| view.names_any(names)))?;
        if views.is_empty() {
            return work(tx);
        }
        // Other clients' writes are quicker to take in apart. The statement may be the one that mends a failing view.
        catch_up(tx, views).or_else(|error| if error.is_final() { Err(error) } else { Ok(()) })?;
        tx.for_statement(|tx| work(tx))
    })
}

/// What a statement may read.
#[derive(Clone, Copy)]
pub enum Reads<'a> {
    Anything,
    /// What this query reaches.
    Query(&'a str),
    /// What this part of a write reaches, also through the triggers that it sets off.
    Write(&'a str),
}

/// The views on commit that are behind, and that a statement may read.
fn behind_for(tx: &mut ReadTransaction, reads: Reads) -> Result<Vec<Arc<View>>> {
    if tx.status() == TransactionStatus::Failed
        || tx.is_rehearsing()
        || !tx.catalog().is_ok_and(|catalog| catalog.has_occasions())
    {
        return Ok(Vec::new());
    }
    let views = refreshed_on(tx, Occasion::Commit)?;
    let mut found = behind(tx, views.clone())?;
    found.retain(|view| views.iter().any(|own| own.is(view)));
    let connection = tx.connection();
    let names = match reads {
        Reads::Query(sql) if !found.is_empty() => tx.schema().names_read(connection, sql, false)?,
        Reads::Write(sql) if !found.is_empty() => tx.schema().names_read(connection, sql, true)?,
        _ => None,
    };
    if let Some(names) = names {
        let is_read = |name: &String| names.contains(&name.to_ascii_lowercase());
        let is_named = |view: &Arc<View>| {
            let sink = view.definition.delivery.sink.as_ref().map(|(table, _)| table);
            view.definition.state_tables.iter().chain([&view.name.name]).chain(sink).any(is_read)
        };
        found.retain(is_named);
    }
    Ok(found)
}

/// Due before a statement that may read views.
pub fn before_reading(tx: &mut Caller, reads: Reads) -> Result<()> {
    let views = tx.reading(|tx| behind_for(tx, reads))?;
    if views.is_empty() {
        return Ok(());
    }
    if !tx.database.is_read_only() {
        return writing(tx, |tx| catch_up(tx, views)).map_err(Error::without_position);
    }
    // With an audience or with this setting, any query says which of its views are stale.
    let is_told = tx.client.has_audience || settings::WARN_STALE.get(tx.link())?;
    for (view, (freshness, _)) in views.iter().zip(tx.reading(|tx| freshness(tx, &views))?) {
        if !is_told && !matches!(freshness, Freshness::Fresh | Freshness::Aged(_)) {
            tx.warn(format!("{} is stale, and cannot be refreshed because the database is open read-only", view.name));
        }
    }
    Ok(())
}

/// A transaction that had to catch up later would hold the write lock to its end, though it may only read.
pub fn before_transaction(tx: &mut Caller) -> Result<()> {
    match tx.in_transaction() || tx.database.is_read_only() {
        true => Ok(()),
        // Whoever reads a view that fails will meet its error.
        false => {
            before_reading(tx, Reads::Anything).or_else(|error| if error.is_final() { Err(error) } else { Ok(()) })
        }
    }
}
