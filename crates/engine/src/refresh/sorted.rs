//! Keeps a narrow, sorted copy of a source that a view's joins keep scanning for a few keys.
//!
//! A copy is made once those scans have cost as much as making it does. At worst, that doubles their cost. Where
//! writers wait, it starts empty and takes the changes, while the rows from before them are added in the background.

use compiler::delta::{BUCKET, MULTIPLICITY, bucket, change_column};
use compiler::sql::{self, identifier, list};
use db::{Planning, Queryable, ROW_HASH};

use super::pending_changes::PendingChanges;
use super::view::is_known_idle;
use crate::catalog::{SortedCopy, TrackedTable, View};
use crate::error::Result;
use crate::transaction::{AnyTransaction, ReadTransaction, WriteTransaction, Writer};

/// Sorting and storing a column costs as much as so many scans of one.
const SCANS_PER_COLUMN: u64 = 8;

/// Every probe reads all that was appended, so a copy goes once that is more than one row for so many.
const ROWS_PER_APPENDED: u64 = 16;

/// The copy's columns, each once, and its weight and bucket, from rows that have the names of `name` and `weight`.
fn copied(view: &View, copy: &SortedCopy, name: fn(&str) -> String, weight: &str) -> String {
    let mut columns = view.definition.sources[copy.source].columns.clone();
    columns.sort();
    columns.dedup();
    let bucket = sql::applied_to(&identifier(&name(&copy.column)), bucket);
    let columns =
        list(&columns, |column| format!("{} AS {}", identifier(&name(column)), identifier(&change_column(column))));
    format!("{columns}, {weight} AS {MULTIPLICITY}, {bucket} AS {BUCKET}")
}

/// What a copy would hold if it were made now.
fn present_rows(view: &View, copy: &SortedCopy, changes: &PendingChanges) -> String {
    format!("SELECT {} FROM {}", copied(view, copy, str::to_owned, "1::BIGINT"), changes.0[copy.source].rows)
}

fn last_batch(copy: &SortedCopy, changes: &PendingChanges) -> u64 {
    changes.0[copy.source].tracked.as_ref().map_or(0, TrackedTable::changes_so_far)
}

/// Brings the copies up to their sources' present rows. Due before each refresh from `changes`.
pub fn update_sorted_copies(tx: &mut WriteTransaction, view: &View, changes: &PendingChanges) -> Result<()> {
    let mut copies = tx.catalog()?.sorted_copies(view)?;
    for (number, copy) in copies.iter_mut().enumerate().filter(|(_, copy)| changes.0[copy.source].count > 0) {
        let (Some(sorted_at), source) = (copy.sorted_at, &changes.0[copy.source]) else { continue };
        let table = view.sorted_table(number);
        if last_batch(copy, changes).abs_diff(sorted_at) > source.size / ROWS_PER_APPENDED {
            tx.connection().execute(&format!("DROP TABLE IF EXISTS {table}"))?;
            (copy.sorted_at, copy.scans, copy.is_filling) = (None, 0, false);
            continue;
        }
        let (scope, rows) = source.reading(tx.connection());
        let append =
            format!("INSERT INTO {table} SELECT {} FROM {rows}", copied(view, copy, change_column, MULTIPLICITY));
        tx.as_defined(&view.definition, false, |_| Ok(scope.repeated(Planning::EachTime).execute(&append)?))?;
    }
    Ok(tx.store()?.set_sorted_copies(view, &copies)?)
}

fn is_paid_for(view: &View, copy: &SortedCopy) -> bool {
    copy.scans >= SCANS_PER_COLUMN * (view.definition.sources[copy.source].columns.len() as u64 + 1)
}

/// Starts to fill a copy that a refresh has put off, or finds out what became of one. Due after the commit.
pub fn tend_sorted_copies(tx: &mut Writer) -> Result<()> {
    for id in std::mem::take(&mut tx.client.to_sort) {
        let Some(view) = tx.catalog()?.views.iter().find(|view| view.id() == id).cloned() else { continue };
        if tx.database.has_background_work() || !is_known_idle(tx, &view)? {
            continue;
        }
        let mut copies = tx.catalog()?.sorted_copies(&view)?;
        let Some(number) = copies.iter().position(|copy| !copy.is_ready() && is_paid_for(&view, copy)) else {
            continue;
        };
        let (table, copy) = (view.sorted_table(number), &mut copies[number]);
        let rows = present_rows(&view, copy, &PendingChanges::outline(tx, &view)?);
        let statement = if std::mem::take(&mut copy.is_filling) {
            // The rows from before came all or not at all.
            let is_whole = format!(
                "SELECT (SELECT coalesce(sum({MULTIPLICITY}), 0) FROM {table}) = (SELECT count(*) FROM ({rows}))"
            );
            let is_whole: bool = tx.connection().one(&is_whole, &[])?;
            (!is_whole).then(|| {
                (copy.sorted_at, copy.scans) = (None, 0);
                format!("DROP TABLE {table}")
            })
        } else {
            let source = tx.catalog()?.table(&view.home, &view.definition.sources[copy.source].name);
            (copy.sorted_at, copy.is_filling) = (Some(source.map_or(0, TrackedTable::changes_so_far)), true);
            Some(format!("CREATE OR REPLACE TABLE {table} AS {rows} LIMIT 0"))
        };
        tx.atomically(|tx| {
            statement.iter().try_for_each(|statement| tx.connection().execute(statement).map(drop))?;
            Ok(tx.store()?.set_sorted_copies(&view, &copies)?)
        })?;
        if copies[number].is_filling {
            tx.database.run_in_background(&table, format!("INSERT INTO {table} {rows} ORDER BY {BUCKET}"))?;
        }
    }
    Ok(())
}

/// Counts the scans that a refresh made for want of a copy, and makes the copies that they have paid for.
pub fn count_scans(
    tx: &mut WriteTransaction,
    view: &View,
    changes: &PendingChanges,
    missed: &[(usize, String)],
) -> Result<()> {
    let mut copies = tx.catalog()?.sorted_copies(view)?;
    for (source, column) in missed {
        let number =
            copies.iter().position(|own| (&own.source, &own.column) == (source, column)).unwrap_or_else(|| {
                copies.push(SortedCopy {
                    source: *source,
                    column: column.clone(),
                    scans: 0,
                    sorted_at: None,
                    is_filling: false,
                });
                copies.len() - 1
            });
        let copy = &mut copies[number];
        copy.scans += u64::from(!is_paid_for(view, copy));
        if is_paid_for(view, copy) && (copy.is_filling || tx.client.keeps_writers_waiting) {
            tx.client.to_sort.push(view.id());
        } else if is_paid_for(view, copy) && copy.sorted_at.is_none() {
            let (table, rows) = (view.sorted_table(number), present_rows(view, copy, changes));
            tx.client
                .activity
                .set(format!("{}: sorting a copy of {}", view.name, view.definition.sources[*source].name));
            let create = format!("CREATE OR REPLACE TABLE {table} AS {rows} ORDER BY {BUCKET}");
            tx.as_defined(&view.definition, false, |tx| Ok(tx.connection().execute(&create)?))?;
            copy.sorted_at = Some(last_batch(copy, changes));
        }
    }
    Ok(tx.store()?.set_sorted_copies(view, &copies)?)
}

/// The name of a copy that differs from its source, and in about how many rows. No change may be pending.
pub fn damaged_sorted_copy(
    tx: &mut ReadTransaction,
    view: &View,
    changes: &PendingChanges,
) -> Result<Option<(String, u64)>> {
    for (number, copy) in tx.catalog()?.sorted_copies(view)?.iter().enumerate().filter(|(_, own)| own.is_ready()) {
        let (stored, present) = (view.sorted_table(number), present_rows(view, copy, changes));
        let query = format!(
            "SELECT coalesce(sum(abs(net)), 0) FROM (
                SELECT {ROW_HASH}(*COLUMNS(* EXCLUDE ({MULTIPLICITY}))), sum({MULTIPLICITY}) AS net
                FROM (FROM {stored} UNION ALL SELECT * REPLACE (-1 AS {MULTIPLICITY}) FROM ({present})) GROUP BY 1)"
        );
        if let rows @ 1.. = tx.connection().one(&query, &[])? {
            return Ok(Some((view.sorted_name(number), rows)));
        }
    }
    Ok(None)
}
