//! Refreshes several views in order. A failure holds up only the views that read the one that failed.

use std::sync::Arc;

use super::hooks::refresh_with_hooks;
use super::report::{Attempt, RefreshOptions, Refreshed};
use super::view::refresh_one;
use crate::catalog::View;
use crate::database::Transaction;
use crate::db::ErrorClass;
use crate::error::{Error, ErrorKind, Result};
use crate::settings;
use crate::source::present_instant;
use crate::syntax::Name;
use crate::view::{cascading, reread_registries, stale_upstream, under_lease, with_attachments};

/// The same for a statement, which has one result.
pub fn refresh_all_or_fail(tx: &mut Transaction, names: &[Name], options: &RefreshOptions) -> Result<Vec<Refreshed>> {
    let views = names.iter().map(|name| tx.find_view(name)).collect::<Result<_>>()?;
    let (mut refreshed, mut failure) = (Vec::new(), None);
    refresh_in_order(tx, views, true, options, &mut |attempt| match attempt {
        Attempt::Refreshed(view) => refreshed.push(view),
        Attempt::Failed { view, error } => {
            failure.get_or_insert(error.context(format_args!("cannot refresh {view}")));
        }
        Attempt::Skipped { .. } | Attempt::Paused { .. } => {}
    })?;
    failure.map_or(Ok(refreshed), Err)
}

/// A paused view is left out, unless it is one of `views` and those `are_named`.
pub fn refresh_in_order(
    tx: &mut Transaction,
    views: Vec<Arc<View>>,
    are_named: bool,
    options: &RefreshOptions,
    report: &mut dyn FnMut(Attempt),
) -> Result<()> {
    // All the views see one instant.
    let reads_clock = tx.catalog()?.views.iter().any(|view| view.definition.reads_clock);
    let instant = reads_clock.then(|| present_instant(tx.connection, tx.client.instant)).transpose()?;
    let outer = std::mem::replace(&mut tx.client.instant, instant);
    let result = refresh_each(tx, &views, (are_named, options), report);
    tx.client.instant = outer;
    result
}

fn refresh_each(
    tx: &mut Transaction,
    views: &[Arc<View>],
    (are_named, options): (bool, &RefreshOptions),
    report: &mut dyn FnMut(Attempt),
) -> Result<()> {
    let cascade = options.cascade.unwrap_or(settings::CASCADE_REFRESH.get(tx.connection)?);
    let mode = options.mode.unwrap_or(settings::REFRESH_MODE.get(tx.connection)?);
    if tx.database.is_read_only() {
        return Err(Error::of_class(ErrorClass::Permission, "a database that is open read-only cannot be refreshed"));
    }
    reread_registries(tx)?;
    // Each view that is not refreshed, with the failure that it goes back to.
    let mut held_up: Vec<(Arc<View>, String)> = Vec::new();
    let (reached, mut caught_up) = (cascading(tx, views.to_vec(), cascade)?, Vec::new());
    for view in reached {
        let name = tx.display(&view);
        if !(are_named && views.iter().any(|named| named.is(&view))) && tx.store()?.schedule(&view)?.paused {
            report(Attempt::Paused { view: name });
            continue;
        }
        if let Some((_, cause)) = held_up.iter().find(|(other, _)| view.is_fed_by(other)).cloned() {
            report(Attempt::Skipped { view: name, because_of: cause.clone() });
            held_up.push((view, cause));
            continue;
        }
        let refresh = if options.dry_run { refresh_one } else { refresh_with_hooks };
        let attached = |tx: &mut Transaction| {
            with_attachments(tx, std::slice::from_ref(&view), |tx| refresh(tx, &view, mode, options.detail))
        };
        match if options.dry_run { attached(tx) } else { under_lease(tx, &view, attached).and_then(|leased| leased) } {
            Ok(refreshed) => {
                let stale_because = stale_upstream(tx, &view, &mut caught_up)?;
                caught_up.extend(stale_because.is_none().then(|| view.id()));
                report(Attempt::Refreshed(Refreshed { stale_because, ..refreshed }));
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            // The transaction is lost, and with it all that was reported so far.
            Err(error) if tx.in_transaction() => return Err(error.context(format_args!("cannot refresh {name}"))),
            Err(error) => {
                report(Attempt::Failed { view: name.clone(), error });
                held_up.push((view, name));
            }
        }
    }
    Ok(())
}
