//! Takes in the remote sources of the views that are being refreshed.

use std::sync::Arc;

use compiler::syntax::mentioned_names;

use super::{RefreshOptions, refresh_views_or_fail};
use crate::catalog::{Id, View};
use crate::connector::{Remote, remote_sources_named};
use crate::error::Result;
use crate::schedule::writing;
use crate::settings::Cascade;
use crate::sink;
use crate::transaction::{Caller, ReadTransaction, Writer};
use crate::view::{cascading, in_order};

fn has_transactions(sources: &[Remote]) -> bool {
    sources.iter().any(|source| source.words().has_transactions)
}

/// The views that depend on a system with transactions, each with whether it reads that directly.
fn following(tx: &mut ReadTransaction) -> Result<Vec<(Arc<View>, bool)>> {
    let (catalog, mut found) = (tx.catalog()?, Vec::<(Arc<View>, bool)>::new());
    if catalog.systems()?.is_empty() {
        return Ok(found);
    }
    for view in in_order(catalog, catalog.views.clone()) {
        let is_direct = has_transactions(&catalog.remote_sources_of(&view)?);
        if is_direct || found.iter().any(|(other, _)| view.is_fed_by(other)) {
            found.push((view, is_direct));
        }
    }
    Ok(found)
}

/// Some views in order, with those that must be refreshed beside them. A view that sees such a system in two ways would
/// otherwise join two of its states.
pub fn with_views_for_one_state(tx: &mut ReadTransaction, mut views: Vec<Arc<View>>) -> Result<Vec<Arc<View>>> {
    let following = following(tx)?;
    let has_two_ways = |(view, is_direct): &&(Arc<View>, bool)| {
        following.iter().filter(|(other, _)| view.is_fed_by(other)).count() + usize::from(*is_direct) > 1
    };
    let joining = following.iter().filter(|(view, _)| views.iter().any(|own| own.is(view))).filter(has_two_ways);
    let joining: Vec<Arc<View>> = joining.map(|(view, _)| view.clone()).collect();
    if joining.is_empty() {
        return Ok(views);
    }
    let (known, beneath): (Vec<Id>, _) =
        (views.iter().map(|view| view.id()).collect(), cascading(tx, joining, Cascade::Upstream)?);
    let is_missing =
        |view: &Arc<View>| !known.contains(&view.id()) && following.iter().any(|(other, _)| other.is(view));
    views.extend(beneath.into_iter().filter(is_missing));
    Ok(in_order(tx.catalog()?, views))
}

/// The same before a view of `query` is built.
pub fn refresh_for_one_state(tx: &mut Caller, query: &str) -> Result<()> {
    let views = tx.looking(|tx| {
        let following = if tx.catalog().is_ok() && !tx.is_rehearsing() { following(tx)? } else { Vec::new() };
        if following.is_empty() {
            return Ok(Vec::new());
        }
        let connection = tx.connection();
        let names = tx.schema().names_reached(connection, mentioned_names(query))?;
        let mut named: Vec<Arc<View>> = following.iter().map(|(view, _)| view.clone()).collect();
        named.retain(|view| names.contains(&view.name.name.to_ascii_lowercase()));
        if named.len() + usize::from(has_transactions(&remote_sources_named(tx, query)?)) < 2 {
            return Ok(Vec::new());
        }
        let beneath = cascading(tx, named, Cascade::Upstream)?.into_iter();
        Ok::<_, crate::error::Error>(beneath.filter(|view| following.iter().any(|(own, _)| own.is(view))).collect())
    })?;
    let options = RefreshOptions { cascade: Some(Cascade::Off), ..RefreshOptions::default() };
    if views.is_empty() { Ok(()) } else { writing(tx, |tx| refresh_views_or_fail(tx, views, &options)).map(drop) }
}

/// Outside a run, as when a view is verified, it keeps to the rows that its tables have.
pub fn take_in_for(tx: &mut Writer, view: &View) -> Result<()> {
    if tx.client.taken_in.is_none() {
        return Ok(());
    }
    sink::of(tx.catalog()?, view).iter().try_for_each(|sink| sink.before_refresh(tx, view))?;
    for source in tx.catalog()?.remote_sources_of(view)? {
        match tx.client.taken_in.iter().flatten().find(|(known, _)| known.is_taken_in_with(&*source)) {
            Some((_, outcome)) => outcome.clone()?,
            None => {
                let outcome = source.take_in(tx);
                tx.client.taken_in.iter_mut().for_each(|all| all.push((source.clone(), outcome.clone())));
                outcome?
            }
        }
        source.check(tx)?;
    }
    Ok(())
}
