//! SQL that runs before, after or in place of a refresh.
//!
//! A refresh that did work notes, in its own transaction, that the after hooks are owed. So they run at least once.

use std::sync::Arc;
use std::time::Instant;

use super::observers::deliver;
use super::report::{Method, Refreshed, Request};
use super::view::{record_failure, refresh_as_asked};
use crate::catalog::{Note, View};
use crate::error::Result;
use crate::transaction::{Writer, run_stored_script};

pub(super) fn refresh_with_hooks(tx: &mut Writer, view: &Arc<View>, request: Request) -> Result<Refreshed> {
    if tx.client.running.contains(&view.id()) || tx.client.is_for_query {
        return refresh_as_asked(tx, view, request);
    }
    let started = Instant::now();
    run_hooks(tx, view, "before")?;
    let refreshed = refresh_or_replace(tx, view, request, started)?;
    follow_refresh(tx, view, &refreshed, started).map(|()| refreshed)
}

pub(super) fn refresh_or_replace(
    tx: &mut Writer,
    view: &Arc<View>,
    request: Request,
    started: Instant,
) -> Result<Refreshed> {
    match run_hooks(tx, view, "replace")? {
        true => tx.note_current(view).map(|()| Refreshed::without_work(tx.display(view), Method::Hook, started)),
        false => refresh_as_asked(tx, view, request),
    }
}

/// Delivers what the view's sinks are owed, and runs its after hooks.
pub(super) fn follow_refresh(tx: &mut Writer, view: &View, refreshed: &Refreshed, started: Instant) -> Result<()> {
    deliver(tx, view).inspect_err(|error| record_failure(tx, view, false, error, started))?;
    if refreshed.method == Method::Hook || tx.catalog()?.note(view, Note::AfterHookOwed).is_some() {
        run_hooks(tx, view, "after")?;
        tx.set_note(view, Note::AfterHookOwed, None)?;
    }
    Ok(())
}

/// Says whether there are any.
pub(super) fn run_hooks(tx: &mut Writer, view: &View, mode: &str) -> Result<bool> {
    let (scripts, started) = (tx.store()?.hooks(view, mode)?, Instant::now());
    if !scripts.is_empty() {
        // A hook may read the logs, or write another database.
        tx.log_held_changes()?;
    }
    tx.client.running.push(view.id());
    let result = scripts.iter().try_for_each(|script| run_stored_script(tx, &view.home, script));
    tx.client.running.pop();
    let result = result.map_err(|error| error.context(format_args!("its {mode} hook failed")));
    result.inspect_err(|error| record_failure(tx, view, false, error, started)).map(|()| !scripts.is_empty())
}
