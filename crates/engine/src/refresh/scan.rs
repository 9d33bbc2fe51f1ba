//! Finds other clients' changes to a table, in a transaction of their own. A refresh that fails or starts again then
//! does not repeat the scan, and its history does not count it.

use super::bet::may_all_give_up_state;
use super::cost::is_change_worth_finding;
use super::report::Request;
use crate::catalog::{Reason, TrackedTable};
use crate::error::Result;
use crate::settings::Mode;
use crate::source::Survey;
use crate::transaction::{AnyTransaction, Writer};
use crate::view::Detail;

/// Finding up to this many changes, or one for every so many rows, costs less than copying the table anew.
const FEW_CHANGES: u64 = 100_000;
const ROWS_PER_CHANGE: u64 = 10;

pub(super) fn scan(tx: &mut Writer, table: &TrackedTable, request: Request) -> Result<()> {
    tx.client.activity.set(format!("scanning {}", table.name));
    if tx.catalog()?.has_no_copy(table) {
        return tx.atomically(|tx| Ok(tx.tracker()?.bring_up_to_date(table).map(drop)?));
    }
    let (connection, file) = (tx.connection(), tx.database.file());
    let is_along = |reader: &String| request.along.contains(&(table.home.clone(), reader.clone()));
    let may_skip = request.mode != Mode::Incremental
        && matches!(request.detail, Detail::Nothing | Detail::CheapCounts)
        && table.cursors.keys().all(is_along);
    tx.atomically(|tx| {
        let (survey, many) = tx.beside_others(|_| {
            let (survey, few) =
                (Survey::of(connection, file, table)?, FEW_CHANGES.max(table.row_count / ROWS_PER_CHANGE));
            let many = if may_skip { survey.changes_beyond(few)? } else { None };
            Ok((survey, many))
        })?;
        let skips = match many {
            Some(changes) => request.mode == Mode::Full || !is_change_worth_finding(tx, table, changes)?,
            None => false,
        };
        let reason = Reason::Flood(format!("that is cheaper than working through so many changes of {}", table.name));
        if skips && request.mode == Mode::Auto && may_all_give_up_state(tx, table)? {
            return Ok(tx.tracker()?.skip_flood(table, &reason)?);
        }
        let polled = tx.beside_others(|_| Ok(if skips { survey.skip_changes() } else { survey.log_changes() }?))?;
        let mut tracker = tx.tracker()?;
        tracker.close_after_poll(table, polled)?;
        if skips {
            tracker.store.mark_readers_for_recompute(table, &reason)?;
        }
        Ok(())
    })
}
