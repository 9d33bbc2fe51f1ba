//! Keeps a narrow, sorted copy of a source that a view's joins keep scanning for a few keys.
//!
//! A copy is made once those scans have cost as much as making it does. At worst, that doubles their cost.

use compiler::delta::{BUCKET, MULTIPLICITY, bucket, change_column};
use compiler::sql::{self, identifier, list};
use db::{Planning, Queryable, ROW_HASH};

use super::pending_changes::PendingChanges;
use crate::catalog::{SortedCopy, View};
use crate::error::Result;
use crate::transaction::{AnyTransaction, ReadTransaction, WriteTransaction};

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
    changes.0[copy.source].tracked.as_ref().map_or(0, |table| table.last_batch)
}

/// Brings the copies up to their sources' present rows. Due before each refresh from `changes`.
pub fn update_sorted_copies(tx: &mut WriteTransaction, view: &View, changes: &PendingChanges) -> Result<()> {
    let mut copies = tx.catalog()?.sorted_copies(view)?;
    for (number, copy) in copies.iter_mut().enumerate().filter(|(_, copy)| changes.0[copy.source].count > 0) {
        let (Some(sorted_at), source) = (copy.sorted_at, &changes.0[copy.source]) else { continue };
        let table = view.sorted_table(number);
        if last_batch(copy, changes).abs_diff(sorted_at) > source.size / ROWS_PER_APPENDED {
            tx.connection().execute(&format!("DROP TABLE IF EXISTS {table}"))?;
            (copy.sorted_at, copy.scans) = (None, 0);
            continue;
        }
        let (scope, rows) = source.reading(tx.connection());
        let append =
            format!("INSERT INTO {table} SELECT {} FROM {rows}", copied(view, copy, change_column, MULTIPLICITY));
        tx.as_defined(&view.definition, false, |_| Ok(scope.repeated(Planning::EachTime).execute(&append)?))?;
    }
    Ok(tx.store()?.set_sorted_copies(view, &copies)?)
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
                copies.push(SortedCopy { source: *source, column: column.clone(), scans: 0, sorted_at: None });
                copies.len() - 1
            });
        let copy = &mut copies[number];
        copy.scans += 1;
        let columns = view.definition.sources[*source].columns.len() as u64 + 1;
        if copy.sorted_at.is_none() && copy.scans >= SCANS_PER_COLUMN * columns {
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
    for (number, copy) in
        tx.catalog()?.sorted_copies(view)?.iter().enumerate().filter(|(_, own)| own.sorted_at.is_some())
    {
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
