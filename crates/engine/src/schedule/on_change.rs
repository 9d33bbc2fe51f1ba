//! `REFRESH ON CHANGE`: the scheduler refreshes a view as soon as its sources were written.

use std::collections::BTreeSet;
use std::sync::Arc;

use compiler::syntax::Occasion;

use super::behind::{behind, not_paused, refreshed_on};
use crate::catalog::{View, now};
use crate::error::Result;
use crate::refresh::{Attempt, Method, Pace, RefreshOptions, refresh_in_order};
use crate::settings::{self, Cascade};
use crate::transaction::{Caller, ReadTransaction, Writer};
use crate::view::{LocalFiles, cascading, outside_files, outside_source};

/// The views on change that are behind, but for those that failed and have seen no write since.
pub fn changed_views(tx: &mut ReadTransaction) -> Result<Vec<Arc<View>>> {
    let (views, mut waiting) = (refreshed_on(tx, Occasion::Change)?, Vec::<Arc<View>>::new());
    for view in behind(tx, views.clone())? {
        if !tx.caches().findings.failing.contains(&view.id()) || waiting.iter().any(|other| view.is_fed_by(other)) {
            waiting.push(view);
        }
    }
    waiting.retain(|view| views.iter().any(|own| own.is(view)));
    Ok(waiting)
}

/// The views on change, and those beneath them.
pub(super) fn followed(tx: &mut ReadTransaction) -> Result<Vec<Arc<View>>> {
    let views = refreshed_on(tx, Occasion::Change)?;
    cascading(tx, views, Cascade::Upstream)
}

/// See [`outside_files`].
pub fn files_to_watch(tx: &mut ReadTransaction) -> Result<BTreeSet<Option<LocalFiles>>> {
    let mut files = BTreeSet::new();
    for view in followed(tx)? {
        files.extend(outside_files(tx, &view)?);
    }
    Ok(files)
}

/// After something outside the database may have changed.
pub fn note_outside_change(tx: &mut Caller) -> Result<()> {
    tx.exclusively(|tx| {
        let (mut views, catalog) = (followed(tx)?, tx.catalog()?);
        views.retain(|view| outside_source(catalog, view).is_some());
        tx.note_outdated(|view| views.iter().any(|own| own.is(view)))
    })
}

/// It reports only the views that had work to do.
pub fn refresh_changed(tx: &mut Writer, report: &mut dyn FnMut(Attempt)) -> Result<()> {
    let (changed, started) = (changed_views(tx)?, now(tx.link()));
    let mut views = behind(tx, changed.clone())?;
    if matches!(settings::CASCADE_REFRESH.get(tx.link())?, Cascade::Downstream | Cascade::Both) {
        views.extend(cascading(tx, changed.clone(), Cascade::Downstream)?);
    }
    let (views, mut failed) = (cascading(tx, views, Cascade::Off)?, Vec::new());
    let views = not_paused(tx, views)?;
    let options = RefreshOptions { cascade: Some(Cascade::Off), pace: Pace::InOneCommit, ..RefreshOptions::default() };
    let report = &mut |attempt: Attempt| match &attempt {
        Attempt::Refreshed(refreshed) if refreshed.method == Method::Idle => {}
        Attempt::Failed { view, .. } | Attempt::Skipped { view, .. } => {
            failed.push(view.clone());
            report(attempt)
        }
        _ => report(attempt),
    };
    tx.with_writers_waiting(|tx| refresh_in_order(tx, views.clone(), false, &options, report))?;
    for view in views {
        let has_failed = failed.contains(&tx.display(&view));
        tx.findings().failing.extend(has_failed.then(|| view.id()));
        let before = tx.store()?.schedule(&view)?;
        if before.on == Some(Occasion::Change) && (has_failed || before.failures > 0) {
            let schedule = before.after_refresh([started, now(tx.link())], has_failed, false);
            tx.atomically(|tx| Ok(tx.store()?.set_schedule(&view, schedule)?))?;
        }
    }
    Ok(())
}
