//! The work that refreshes on commit and on change put off, because writers wait for them.
//!
//! What is long is done when no one writes, and gives way to whoever starts to. Closing the file does what is left.

use std::time::Duration;

use compiler::syntax::{Statement, tokens};

use crate::error::Result;
use crate::refresh::recluster_what_was_put_off;
use crate::transaction::{Caller, ReadTransaction, Writer};

/// How often the scheduler looks for a pause in the writes, and how long that must be.
pub(super) const LOOK_EVERY: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(50);

/// Stores the totals and the history that wait in memory.
pub fn save_progress(tx: &mut Writer) -> Result<()> {
    match !tx.in_transaction() && tx.catalog()?.has_unsaved_progress() {
        true => tx.atomically(|tx| Ok(tx.tracker()?.save_progress()?)),
        false => Ok(()),
    }
}

/// Saves what a statement could find missing, and stops what could be in its way.
pub fn make_way_for(tx: &mut Caller, sql: &str, statement: &Statement) -> Result<()> {
    use Statement::*;
    let mentions = |part: &str| tokens(sql).any(|token| token.text.to_ascii_lowercase().contains(part));
    let is_write = matches!(statement, Write(_) | Execute(_) | Commit | Rollback);
    let changes_objects = matches!(
        statement,
        Schema(_) | CreateView(_) | DropView { .. } | ChangeView(_) | SetCapture { .. } | MoveRegistry { .. }
    ) || matches!(statement, Environment { attaches: true });
    if tx.database.has_background_work() && (changes_objects || (!is_write && mentions("checkpoint"))) {
        tx.database.stop_background_work();
    }
    let unsaved = |tx: &mut ReadTransaction| {
        tx.catalog().ok().filter(|catalog| catalog.has_unsaved_progress()).map(|catalog| catalog.is_saving_due())
    };
    let Some(is_due) = tx.is_by_itself().then(|| tx.looking(unsaved)).flatten() else { return Ok(()) };
    let is_wanted = (is_due && !is_write) || matches!(statement, Report { .. }) || mentions("openivm_");
    // A query never waits for the lock. Whoever has that saves within a second.
    if changes_objects || (is_wanted && tx.try_lock()?) { tx.exclusively(save_progress) } else { Ok(()) }
}

pub(super) fn has_put_off_work(tx: &mut ReadTransaction) -> Result<bool> {
    let owes_copy = tx.catalog()?.has_occasions() && !tx.tracker()?.tables_that_owe_a_copy(|_| true).is_empty();
    Ok(owes_copy || !tx.caches().findings.to_recluster.is_empty())
}

pub fn do_what_was_put_off(tx: &mut Writer) -> Result<()> {
    save_progress(tx)?;
    tx.take_owed_copies(|_| true)?;
    recluster_what_was_put_off(tx)
}

pub(super) fn use_pause(tx: &mut Caller) -> Result<()> {
    match tx.reading(has_put_off_work)? && tx.database.stays_unwritten_for(PAUSE) {
        true => tx.exclusively(|tx| tx.giving_way(do_what_was_put_off)),
        false => Ok(()),
    }
}
