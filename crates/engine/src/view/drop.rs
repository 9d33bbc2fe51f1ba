//! Drops views, with all that was kept for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use compiler::syntax::Name;
use db::ErrorClass;

use super::audit::{abandon, is_displaced};
use super::build::demolish;
use super::graph::with_dependants;
use crate::capture::{remove_trigger, shrink};
use crate::catalog::View;
use crate::error::{Error, Result};
use crate::transaction::{WriteTransaction, Writer};
use crate::{settings, sink};

/// Gives the names of the views that were dropped.
pub fn drop_view(tx: &mut Writer, view: &Arc<View>, cascade: bool) -> Result<Vec<String>> {
    if is_displaced(tx, view)? && !cascade {
        tx.atomically(|tx| drop_alone(tx, view, &format!("{} is a table now", view.name)))?;
        tx.note(format!("the table {} stays", view.name));
        return Ok(vec![tx.display(view)]);
    }
    if !cascade && !settings::PROTECT_VIEWS.get(tx.link())? {
        tx.atomically(|tx| drop_alone(tx, view, &format!("the materialized view {} was dropped", view.name)))?;
        return Ok(vec![tx.display(view)]);
    }
    let doomed = with_dependants(tx, vec![view.clone()])?;
    let names: Vec<String> = doomed.iter().map(|view| tx.display(view)).collect();
    if doomed.len() > 1 && !cascade {
        let error = Error::of_class(
            ErrorClass::Dependency,
            format!("cannot drop {}, because other materialized views read it: {}", names[0], names[1..].join(", ")),
        );
        return Err(error.with_hint("add CASCADE to drop them too"));
    }
    // A transaction writes one database. Readers go first, so that a failure leaves none without its source.
    let mut by_database = doomed.chunk_by(|a, b| a.home == b.home).rev();
    by_database.try_for_each(|views| tx.atomically(|tx| drop_views(tx, views))).map(|()| names)
}

/// The views that read it will read whatever has its name when they are next refreshed.
pub fn drop_alone(tx: &mut WriteTransaction, view: &Arc<View>, reason: &str) -> Result<()> {
    for dependant in tx.catalog()?.dependants(view).iter().filter(|dependant| dependant.home == view.home) {
        tx.store()?.mark_for_rebuild(dependant, reason)?;
    }
    if let Some(log) = tx.catalog()?.table(&view.home, &view.name).cloned() {
        abandon(tx, &log, reason)?;
    }
    drop_views(tx, std::slice::from_ref(view))
}

/// `views` are in dependency order, and include all their dependants.
pub fn drop_views(tx: &mut WriteTransaction, views: &[Arc<View>]) -> Result<()> {
    let mut left_behind = BTreeMap::new();
    tx.caches().forget_relations();
    let is_plain_view = |view: &Arc<View>| Ok(matches!(tx.resolve(&Name(view.place().to_vec()))?, Some((_, false))));
    let are_plain_views = views.iter().map(is_plain_view).collect::<Result<Vec<bool>>>()?;
    for (view, is_plain_view) in views.iter().zip(are_plain_views).rev() {
        let catalog = tx.catalog()?;
        for table in
            catalog.tables.iter().filter(|table| table.home == view.home && table.cursors.contains_key(&view.key))
        {
            left_behind.entry(table.id()).or_insert_with(|| table.clone());
        }
        let mut store = tx.store()?;
        sink::of(&store, view).iter().try_for_each(|sink| sink.stop(&mut store, view))?;
        store.remote_source(&view.home, &view.name)?.map_or(Ok(()), |own| own.release(tx))?;
        demolish(tx, view)?;
        if is_plain_view {
            tx.connection().execute(&format!("DROP VIEW IF EXISTS {}", view.sql_name()))?;
        }
        tx.catalog()?.triggers_on(view).iter().try_for_each(|trigger| remove_trigger(tx, trigger))?;
        tx.store()?.remove_view(view)?;
    }
    tx.caches().forget_relations();
    left_behind.values().try_for_each(|source| shrink(tx, source))?;
    tx.caches().forget_relations();
    Ok(())
}
