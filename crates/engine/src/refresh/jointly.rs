//! Refreshes views in one transaction, so that no reader sees some of them ahead of the others.

use std::sync::Arc;
use std::time::Instant;

use super::cascade::refresh_in_order;
use super::hooks::{follow_refresh, refresh_or_replace, run_hooks};
use super::intake::{take_in_for, taking_in_once};
use super::report::{Attempt, RefreshOptions, Refreshed, Request};
use super::view::scan_sources;
use crate::catalog::{Id, View};
use crate::connector::under_lease;
use crate::error::{Error, Result};
use crate::settings::{self, Cascade};
use crate::transaction::Writer;
use crate::view::{Detail, audit, in_order, with_attachments};

/// `views` are in order, and none is paused. One that fails is tried by itself afterwards, with those that read it.
pub fn refresh_jointly(tx: &mut Writer, views: Vec<Arc<View>>, report: &mut dyn FnMut(Attempt)) -> Result<()> {
    taking_in_once(tx, |tx| refresh_by_database(tx, views, report))
}

fn refresh_by_database(tx: &mut Writer, mut views: Vec<Arc<View>>, report: &mut dyn FnMut(Attempt)) -> Result<()> {
    // A transaction writes one database.
    while let Some(home) = views.first().map(|view| view.home.clone()) {
        let group: Vec<Arc<View>> = views.extract_if(.., |view| view.home == home).collect();
        let left = match group.len() {
            1 => group,
            _ => with_attachments(tx, &group, |tx| {
                with_leases(tx, &group, &mut |tx| commit_together(tx, &group, report))
            })?
            .unwrap_or_else(|| group.clone()),
        };
        let (left, options) = (
            in_order(tx.catalog()?, left),
            RefreshOptions { cascade: Some(Cascade::Off), ..RefreshOptions::default() },
        );
        refresh_in_order(tx, left, false, &options, report)?;
    }
    Ok(())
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

/// Gives the views that it left out.
fn commit_together(tx: &mut Writer, views: &[Arc<View>], report: &mut dyn FnMut(Attempt)) -> Result<Vec<Arc<View>>> {
    let (started, mode) = (Instant::now(), settings::REFRESH_MODE.get(tx.link())?);
    let (mut joint, mut left) = (views.to_vec(), Vec::new());
    for view in views {
        let request = Request { mode, detail: Detail::Nothing, along: &[] };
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
        let (request, mut done) = (Request { mode, detail: Detail::Nothing, along: &along }, Vec::<Refreshed>::new());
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
            report(match follow_refresh(tx, view, &refreshed, started) {
                Ok(()) => Attempt::Refreshed(refreshed),
                Err(error) => Attempt::Failed { view: refreshed.view, error },
            });
        }
        return Ok(left);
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
