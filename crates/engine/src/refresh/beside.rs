//! Refreshes one view while other sessions refresh theirs.

use std::sync::Arc;

use super::report::{Method, Refreshed, Request};
use super::scan::scan;
use super::side_by_side::is_self_contained;
use super::view::{refresh_as_asked, trim_history_if_due};
use crate::catalog::{CaptureKind, Id, View};
use crate::error::Result;
use crate::settings;
use crate::transaction::{Caller, Claim, ReadTransaction};
use crate::view::{Detail, audit_source, in_place_of};

/// Refreshes `old` under the definition `new`, which has the same stages. `None` if that is for the session to do
/// alone: the view has hooks or sinks, or its refresh failed.
pub fn refresh_beside_sessions(
    tx: &mut Caller,
    (old, new): (&Arc<View>, &Arc<View>),
    detail: Detail,
) -> Result<Option<Refreshed>> {
    let may_join = |tx: &mut ReadTransaction| Ok(!tx.database.is_read_only() && is_self_contained(tx, old)?);
    if tx.in_transaction() || !tx.reading(may_join)? {
        return Ok(None);
    }
    let refreshed = tx.in_company(|tx| {
        // From here on, no definition changes but by a claim.
        let (all, tables) = tx.reading(|tx| {
            let catalog = tx.catalog()?;
            Ok((catalog.views.iter().map(|view| view.id()).collect::<Vec<Id>>(), catalog.followed_by(&old.id())))
        })?;
        // The views that read it are about to be refreshed too, so it need not work out a change that is too large.
        let request = Request { mode: settings::REFRESH_MODE.get(tx.link())?, detail, along: &all };
        for table in tables.iter().filter(|table| table.capture != CaptureKind::View) {
            tx.claiming(&[Claim::Writes(table.id())], |tx| {
                if audit_source(tx, table)? {
                    let table = tx.tracker()?.latest(table);
                    match tx.tracker()?.is_all_logged(&table) {
                        true => tx.atomically(|tx| Ok(tx.tracker()?.close_logged_batches(&[table])?))?,
                        false => scan(tx, &table, request)?,
                    }
                }
                Ok(())
            })?;
        }
        let upstream = tx.reading(|tx| Ok(tx.catalog()?.upstream(old)))?;
        let claims =
            Vec::from_iter(upstream.iter().map(|view| Claim::Reads(view.id())).chain([Claim::Writes(old.id())]));
        tx.claiming(&claims, |tx| {
            if !is_self_contained(tx, old)? {
                return Ok(None);
            }
            let refreshed = in_place_of(tx, (old, new), |tx| refresh_as_asked(tx, new, request))?;
            if refreshed.as_ref().is_some_and(|own| own.method != Method::Idle) {
                trim_history_if_due(tx, new)?;
            }
            Ok(refreshed)
        })
    });
    match refreshed {
        Err(error) if !error.is_final() => Ok(None),
        refreshed => refreshed.map(Option::flatten),
    }
}
