//! Refreshes views in one transaction, so that no reader sees some of them ahead of the others.

use std::sync::Arc;
use std::time::Instant;

use super::hooks::{follow_refresh, refresh_or_replace, run_hooks};
use super::intake::take_in_for;
use super::report::{Attempt, Refreshed, Request};
use super::view::scan_sources;
use crate::catalog::{Id, View};
use crate::connector::under_lease;
use crate::error::{Error, Result};
use crate::transaction::Writer;
use crate::view::{audit, with_attachments};

/// `views` are in order, and of one database. One that fails is left out and not reported, as are those that read it.
pub fn refresh_in_one_commit(
    tx: &mut Writer,
    views: &[Arc<View>],
    request: Request,
    report: &mut dyn FnMut(&Arc<View>, Attempt),
) -> Result<()> {
    with_attachments(tx, views, |tx| with_leases(tx, views, &mut |tx| commit_together(tx, views, request, report)))
        .map(drop)
}

/// `None` if another worker has one of them.
fn with_leases<T>(
    tx: &mut Writer,
    views: &[Arc<View>],
    work: &mut dyn FnMut(&mut Writer) -> Result<T>,
) -> Result<Option<T>> {
    let Some((first, rest)) = views.split_first() else { return work(tx).map(Some) };
    Ok(under_lease(tx, first, |tx| with_leases(tx, rest, work))?.ok().flatten())
}

fn commit_together(
    tx: &mut Writer,
    views: &[Arc<View>],
    request: Request,
    report: &mut dyn FnMut(&Arc<View>, Attempt),
) -> Result<()> {
    let (started, mut joint, mut left) = (Instant::now(), views.to_vec(), Vec::new());
    for view in views {
        let request = Request { along: &[], ..request };
        let ready = run_hooks(tx, view, "before")
            .and_then(|_| take_in_for(tx, view))
            .and_then(|()| audit(tx, view))
            .and_then(|view| match view.rebuild_reason {
                None => scan_sources(tx, &view, request).map(drop),
                Some(_) => Ok(()),
            });
        ready.or_else(|error| leave_out(view, error, &mut joint, &mut left))?;
    }
    loop {
        let along: Vec<Id> = joint.iter().map(|view| view.id()).collect();
        let (request, mut done) = (Request { along: &along, ..request }, Vec::<Refreshed>::new());
        let committed = tx.atomically(|tx| {
            joint
                .iter()
                .try_for_each(|view| refresh_or_replace(tx, view, request, Instant::now()).map(|own| done.push(own)))
        });
        if let Err(error) = committed {
            let Some(failed) = joint.get(done.len()).cloned() else { return Err(error) };
            leave_out(&failed, error, &mut joint, &mut left)?;
            continue;
        }
        for (view, refreshed) in joint.iter().zip(done) {
            report(
                view,
                match follow_refresh(tx, view, &refreshed, started) {
                    Ok(()) => Attempt::Refreshed(refreshed),
                    Err(error) => Attempt::Failed { view: refreshed.view, error },
                },
            );
        }
        return Ok(());
    }
}

fn leave_out(failed: &View, error: Error, joint: &mut Vec<Arc<View>>, left: &mut Vec<Arc<View>>) -> Result<()> {
    if error.is_final() {
        return Err(error);
    }
    joint.retain(|view| {
        let stays = !view.is(failed) && !left.iter().any(|other| view.is_fed_by(other));
        left.extend((!stays).then(|| view.clone()));
        stays
    });
    Ok(())
}
