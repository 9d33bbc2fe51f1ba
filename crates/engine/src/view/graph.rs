//! The dependencies among views, and the order in which they are refreshed.

use std::collections::HashSet;
use std::sync::Arc;

use crate::catalog::{Catalog, Id, View};
use crate::error::{Error, Result};
use crate::settings::Cascade;
use crate::transaction::ReadTransaction;

/// `start`, and all that can be reached from there by `next`.
fn closure(start: Vec<Arc<View>>, next: impl Fn(&View) -> Vec<Arc<View>>) -> Vec<Arc<View>> {
    let (mut found, mut waiting): (Vec<Arc<View>>, Vec<Arc<View>>) = (Vec::new(), start.into_iter().rev().collect());
    let mut seen = HashSet::new();
    while let Some(view) = waiting.pop() {
        if seen.insert(view.id()) {
            waiting.extend(next(&view));
            found.push(view);
        }
    }
    found
}

/// Each view after all that it reads, directly or not, and otherwise in the order given.
pub fn in_order(catalog: &Catalog, views: Vec<Arc<View>>) -> Vec<Arc<View>> {
    fn visit(catalog: &Catalog, view: &Arc<View>, seen: &mut HashSet<Id>, ordered: &mut Vec<Arc<View>>) {
        if seen.insert(view.id()) {
            catalog.feeding(view).iter().for_each(|parent| visit(catalog, parent, seen, ordered));
            ordered.push(view.clone());
        }
    }
    let (mut seen, mut ordered) = (HashSet::new(), Vec::new());
    views.iter().for_each(|view| visit(catalog, view, &mut seen, &mut ordered));
    let wanted: HashSet<Id> = views.iter().map(|view| view.id()).collect();
    ordered.retain(|view| wanted.contains(&view.id()));
    ordered
}

/// The views that a refresh of `views` takes in, in order.
pub fn cascading(tx: &mut ReadTransaction, mut views: Vec<Arc<View>>, cascade: Cascade) -> Result<Vec<Arc<View>>> {
    let catalog = tx.catalog()?;
    let named = views.clone();
    if matches!(cascade, Cascade::Upstream | Cascade::Both) {
        views = closure(views, |view| catalog.feeding(view));
    }
    if matches!(cascade, Cascade::Downstream | Cascade::Both) {
        views.extend(closure(named, |view| catalog.fed_by(view)));
    }
    Ok(in_order(catalog, views))
}

/// The views, and those that cannot do without them.
pub fn with_dependants(tx: &mut ReadTransaction, views: Vec<Arc<View>>) -> Result<Vec<Arc<View>>> {
    let catalog = tx.catalog()?;
    Ok(in_order(catalog, closure(views, |view| catalog.dependants(view))))
}

/// `draft` is about to be created, or to replace the view of its name.
pub fn refuse_cycle(tx: &mut ReadTransaction, draft: &View) -> Result<()> {
    let catalog = tx.catalog()?;
    let upstream =
        closure(catalog.feeding(draft), |view| if view.is(draft) { Vec::new() } else { catalog.feeding(view) });
    match upstream.iter().find(|view| !view.is(draft) && view.is_fed_by(draft)) {
        _ if draft.is_fed_by(draft) => Err(Error::new(format!("{} cannot read its own rows", draft.name))),
        Some(reader) => Err(Error::new(format!(
            "{0} would form a cycle: it depends on {1}, which reads {0}",
            draft.name, reader.name
        ))),
        None => Ok(()),
    }
}
