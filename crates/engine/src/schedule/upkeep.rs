//! Keeps the views that no one refreshes from filling the file. It runs around writes, in transactions of its own.

use std::collections::BTreeSet;
use std::sync::Arc;

use compiler::delta::MULTIPLICITY;
use compiler::threshold::Threshold;
use db::{Queryable, params};

use crate::catalog::{Note, Reason, TrackedTable, View};
use crate::error::Result;
use crate::settings::{self, Mode};
use crate::transaction::{ReadTransaction, WriteTransaction, Writer};
use crate::view::{audit_source, drop_alone, in_order};

/// So many changes are kept for a view, however small its sources are.
const ALWAYS_KEPT: Threshold = Threshold::of(100_000);

/// An update logs two changes, so this leaves room for a load that updates every row and does more.
const CHANGES_PER_ROW: u64 = 4;

fn may_write(tx: &mut ReadTransaction) -> bool {
    !tx.in_transaction()
        && !tx.is_nested()
        && !tx.is_helper()
        && !tx.is_rehearsing()
        && !tx.client.is_for_query
        && !tx.database.is_read_only()
        && tx.catalog().is_ok_and(|catalog| !catalog.views.is_empty())
}

/// Drops what is left of the views whose schemas are gone. A failure must not stop the user's statement.
pub fn forget_views_without_schema(tx: &mut Writer) {
    if !may_write(tx) || std::mem::replace(&mut tx.findings().tables.are_schemas_checked, true) {
        return;
    }
    let forgotten = views_without_schema(tx).and_then(|views| match views.is_empty() {
        true => Ok(()),
        false => tx.atomically(|tx| forget(tx, &views)),
    });
    if let Err(error) = forgotten {
        tx.warn(format!("cannot forget the materialized views whose schemas were dropped: {error}"));
    }
}

/// In dependency order.
fn views_without_schema(tx: &mut ReadTransaction) -> Result<Vec<Arc<View>>> {
    // Dropping a view that writes a remote source may delete that, which is for the user to ask.
    let is_candidate = |view: &&Arc<View>| view.name.schema != "main" && !view.definition.delivery.to_remote;
    let views: Vec<Arc<View>> = tx.catalog()?.views.iter().filter(is_candidate).cloned().collect();
    let mut lost = Vec::new();
    for home in views.iter().map(|view| &view.home).collect::<BTreeSet<&String>>() {
        let query = "SELECT schema_name FROM duckdb_schemas() WHERE database_name = $1";
        let schemas: Vec<String> = tx.connection().all(query, &params![home])?;
        for view in views.iter().filter(|view| view.home == *home && !schemas.is_empty()) {
            let has_schema = schemas.iter().any(|schema| schema.eq_ignore_ascii_case(&view.name.schema));
            if !has_schema && !tx.exists(home, &view.name)? {
                lost.push(view.clone());
            }
        }
    }
    Ok(in_order(tx.catalog()?, lost))
}

fn forget(tx: &mut WriteTransaction, views: &[Arc<View>]) -> Result<()> {
    for view in views.iter().rev() {
        let (name, readers) = (tx.display(view), tx.catalog()?.dependants(view));
        let view = tx.catalog()?.current(view).unwrap_or_else(|| view.clone());
        drop_alone(tx, &view, &format!("the materialized view {} was dropped with its schema", view.name))?;
        tx.note(format!("forgot the materialized view {name}, because its schema was dropped"));
        for reader in readers {
            let reader = tx.display(&reader);
            tx.warn(format!(
                "{reader} reads {name}, whose schema was dropped: it keeps its rows, and is broken until {name} exists again"
            ));
        }
    }
    Ok(())
}

/// Deletes the changes that wait for views which are better off recomputing. Triggers keep theirs.
pub fn bound_logs(tx: &mut Writer) -> Result<()> {
    if !may_write(tx) {
        return Ok(());
    }
    for table in tx.tracker()?.tables_due_for_count() {
        if audit_source(tx, &table)? {
            let mut tracker = tx.tracker()?;
            let table = tracker.latest(&table);
            tracker.count_open_batches(&[table])?;
        }
    }
    let long = tx.tracker()?.tables_with_more_changes_than(ALWAYS_KEPT.get());
    if long.is_empty() || settings::REFRESH_MODE.get(tx.link())? == Mode::Incremental {
        return Ok(());
    }
    for table in long {
        for view in tx.catalog()?.readers(&table) {
            // A hook that takes the place of the refresh may read the changes itself.
            if is_too_far_behind(tx, &view, &table)? && tx.store()?.hooks(&view, "replace")?.is_empty() {
                leave_to_recompute(tx, &view, &table)?;
            }
        }
    }
    Ok(())
}

fn is_too_far_behind(tx: &mut ReadTransaction, view: &View, table: &TrackedTable) -> Result<bool> {
    let connection = tx.connection();
    let tracker = tx.tracker()?;
    let open = |table: &TrackedTable| tracker.known.open(&table.id()).unwrap_or_default();
    let rows = |table: &TrackedTable| table.row_count.saturating_add_signed(open(table).growth.max(0));
    // A recompute reads all the view's sources. One that is due anyway has no use for changes.
    let is_due = tracker.store.note(view, Note::Gap).is_some() || view.rebuild_reason.is_some();
    let rows_to_read = match is_due {
        true => 0,
        false => tracker.store.followed_by(&view.id()).iter().map(rows).sum(),
    };
    let changes = tracker.latest(table).ahead_of(&view.key) + open(table).changes;
    let is_too_many = changes > ALWAYS_KEPT.get().max(CHANGES_PER_ROW * rows_to_read);
    if is_due || !is_too_many {
        return Ok(is_too_many);
    }
    // One load that empties a table is no lag, so the rows that the table has lost still count.
    let lost = format!("SELECT greatest(-sum({MULTIPLICITY}), 0)::BIGINT FROM {}", table.delta_table());
    Ok(changes > CHANGES_PER_ROW * (rows_to_read + connection.one::<u64>(&lost, &[])?))
}

fn leave_to_recompute(tx: &mut Writer, view: &View, table: &TrackedTable) -> Result<()> {
    let sources = tx.catalog()?.followed_by(&view.id());
    for source in &sources {
        if !audit_source(tx, source)? {
            return Ok(());
        }
    }
    let reason = format!("it fell too far behind {} for the changes to be worth logging", table.name);
    tx.atomically(|tx| {
        let mut tracker = tx.tracker()?;
        // Moving the cursors may empty a table of changes, which must then have no open batch.
        for source in &sources {
            let source = tracker.latest(source);
            tracker.bring_up_to_date(&source)?;
        }
        if tracker.store.note(view, Note::Gap).is_none() {
            tracker.store.set_gap(view, &Reason::Flood(reason))?;
        }
        Ok(tracker.consume(&view.id())?)
    })
}
