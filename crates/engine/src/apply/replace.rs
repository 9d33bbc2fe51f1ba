//! `CREATE OR REPLACE MATERIALIZED VIEW`, which keeps all the state that it can.

use std::sync::Arc;

use compiler::syntax::{CreateView, IfExists};

use crate::bind::ObjectName;
use crate::catalog::View;
use crate::error::Result;
use crate::refresh::{RefreshOptions, Refreshed, refresh_beside_sessions, refresh_one, refresh_views_or_fail};
use crate::schedule::writing;
use crate::settings::{self, Cascade, Mode};
use crate::transaction::{Caller, ReadTransaction, Writer};
use crate::view::{Defined, Detail, define_view, in_place_of, schedule_for, with_definition};

/// Creates a view, or builds it in place of one with other stages.
pub fn define(tx: &mut Writer, sql: &str, create: &CreateView, if_exists: IfExists) -> Result<Option<Defined>> {
    define_view(tx, sql, create, if_exists, |tx, old| refresh_one(tx, old, Mode::Auto, Detail::Nothing).map(drop))
}

/// The view that a statement replaces and the one that takes its place, if both have the same stages.
pub(super) fn old_and_new(tx: &mut ReadTransaction, sql: &str, create: &CreateView) -> Result<Option<[Arc<View>; 2]>> {
    if tx.catalog()?.views.is_empty() || settings::REFRESH_MODE.get(tx.link())? == Mode::Full {
        return Ok(None);
    }
    let place = tx.place_for_new(&create.name)?;
    let Some(old) = tx.catalog()?.view_at(&place[0], &ObjectName::at(&place[0], &place)).cloned() else {
        return Ok(None);
    };
    if schedule_for(tx, create.timing.as_ref(), &old)? != tx.store()?.schedule(&old)? {
        return Ok(None);
    }
    Ok(with_definition(tx, &old, sql, create)?.map(|new| [old, new]))
}

/// Replaces a view by refreshing it, if only its constants, comments or layout differ. The caller need not hold the
/// write lock.
pub fn replace_by_refresh(
    tx: &mut Caller,
    sql: &str,
    create: &CreateView,
    detail: Detail,
) -> Result<Option<Refreshed>> {
    let Some([old, new]) = tx.reading(|tx| old_and_new(tx, sql, create))? else { return Ok(None) };
    if let Some(refreshed) = refresh_beside_sessions(tx, (&old, &new), detail)? {
        let sets_off_more = |tx: &mut ReadTransaction| {
            Ok(tx.catalog().map(|catalog| catalog.has_occasions() || !catalog.triggers.is_empty())?)
        };
        return if tx.reading(sets_off_more)? { writing(tx, |_| Ok(Some(refreshed))) } else { Ok(Some(refreshed)) };
    }
    let options = RefreshOptions { cascade: Some(Cascade::Off), detail, ..RefreshOptions::default() };
    let refresh = |tx: &mut Writer| refresh_views_or_fail(tx, vec![new.clone()], &options);
    writing(tx, |tx| Ok(in_place_of(tx, (&old, &new), refresh)?.and_then(|mut all| all.pop())))
}
