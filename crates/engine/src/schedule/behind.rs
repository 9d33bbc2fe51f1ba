//! Finds the views that a write has left behind.

use std::sync::Arc;

use compiler::syntax::Occasion;

use crate::catalog::View;
use crate::error::Result;
use crate::settings::Cascade;
use crate::transaction::ReadTransaction;
use crate::view::cascading;

/// The views that are refreshed on `occasion`, and are not paused.
pub fn refreshed_on(tx: &mut ReadTransaction, occasion: Occasion) -> Result<Vec<Arc<View>>> {
    let catalog = tx.catalog()?;
    let all = catalog.views.iter().filter(|view| catalog.has_occasions() && catalog.occasion(view) == Some(occasion));
    let all = all.cloned().collect();
    not_paused(tx, all)
}

pub fn not_paused(tx: &mut ReadTransaction, views: Vec<Arc<View>>) -> Result<Vec<Arc<View>>> {
    let mut found = Vec::new();
    for view in views {
        found.extend((!tx.store()?.schedule(&view)?.paused).then_some(view));
    }
    Ok(found)
}

/// What it takes to bring `views` up to date, in order: those of them and of the views beneath that are behind.
pub fn behind(tx: &mut ReadTransaction, views: Vec<Arc<View>>) -> Result<Vec<Arc<View>>> {
    let (all, mut found) = (cascading(tx, views, Cascade::Upstream)?, Vec::<Arc<View>>::new());
    for view in not_paused(tx, all)? {
        if !tx.caches().findings.current.contains(&view.id()) || found.iter().any(|other| view.is_fed_by(other)) {
            found.push(view);
        }
    }
    Ok(found)
}
