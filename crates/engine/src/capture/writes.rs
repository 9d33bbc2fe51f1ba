//! The user's writes, and how each reaches the tables of changes: by a log of ours, by triggers, or by a later scan.

use std::sync::Arc;

use compiler::syntax::{Filter, Name, Occasion, Reach, Target, Write, tokens};
use compiler::threshold::Threshold;
use db::{DbError, Planning, Results};

use super::group::settings_of;
use super::repeatable::safe_reach;
use super::small::{is_by_key, upserted_row};
use crate::bind::ObjectName;
use crate::catalog::{CaptureKind, TrackedTable, View};
use crate::connector::remote_source_written_by;
use crate::error::{Error, Result};
use crate::settings::{self, Mode};
use crate::source::{Repeatable, Written, has_row_ids};
use crate::transaction::{AnyTransaction, ReadTransaction, WriteTransaction, Writer};
use crate::view::{audit_table, check_inserts_into_sinks};

/// Emptying a table of more rows is left to a scan, since it is usually about to get most of them back.
const MOST_ROWS_LOGGED_AS_EMPTIED: Threshold = Threshold::of(100_000);

/// What a write gives.
pub enum Wrote<'s> {
    Results(Results<'s>),
    Rows(u64),
}

pub fn write<'s>(tx: &mut Writer<'_, 's>, sql: &str, write: &Write) -> Result<Wrote<'s>> {
    check_inserts_into_sinks(tx, sql, write)?;
    match remote_source_written_by(tx, write)? {
        Some(source) => source.write(tx, sql, write).map(Wrote::Rows),
        None => write_table(tx, sql, write),
    }
}

pub fn write_table<'s>(tx: &mut Writer<'_, 's>, sql: &str, write: &Write) -> Result<Wrote<'s>> {
    tx.without_new_macros(|tx| write_and_capture(tx, sql, write))
}

fn write_and_capture<'s>(tx: &mut Writer<'_, 's>, sql: &str, write: &Write) -> Result<Wrote<'s>> {
    // The audit may switch a table to snapshot capture, which must be settled before the write is noted.
    write.targets.iter().try_for_each(|target| tracked(tx, &target.table, CaptureKind::Triggers).map(drop))?;
    let logged = table_to_log(tx, write)?;
    let mut is_logged = false;
    for target in &write.targets {
        is_logged =
            tx.note_write(target.table.last(), target.only_appends(), logged.as_ref().map(|(table, _)| table))?;
    }
    let tables = match logged.filter(|_| is_logged) {
        Some((table, reach)) => {
            if let Some(insert) = insert_of_values(sql, write) {
                let (mut given, holds) = (tx.given(), is_read_before_commit(tx, &table)?);
                // With parameters it is likely to come again.
                let settings = settings_of(tx, sql, write)?.filter(|_| !given.parameters.is_empty());
                given.keeping = settings.map_or(given.keeping, |settings| (Planning::Once, settings));
                let insert = |tx: &mut WriteTransaction| {
                    tx.tracker()?.insert_values(&given, insert, &table, holds).map_err(Error::typed_at(0))
                };
                return tx.for_statement(insert).map(Wrote::Rows);
            }
            vec![(table, Some(reach))]
        }
        None => tables_with_triggers_in_the_way(tx, sql, write)?,
    };
    if tables.is_empty() { write_as_typed(tx, sql, write) } else { write_and_log(tx, sql, write, tables) }
        .map(Wrote::Results)
}

/// Whether a view on commit is likely to take a table's changes in this transaction.
fn is_read_before_commit(tx: &mut Writer, table: &TrackedTable) -> Result<bool> {
    let may_hold = table.capture == CaptureKind::Snapshot && table.home == tx.database.name && !tx.has_missed_commits();
    let catalog = tx.catalog()?;
    let leads_there = |view: &Arc<View>| {
        catalog.occasion(view) == Some(Occasion::Commit) || catalog.table(&view.home, &view.name).is_some()
    };
    Ok(may_hold && catalog.has_occasions() && catalog.readers(table).iter().any(leads_there))
}

/// The statement up to its last row, if it is a plain `INSERT INTO ... VALUES`.
fn insert_of_values<'a>(sql: &'a str, write: &Write) -> Option<&'a str> {
    let source = write.targets.first()?.inserted.as_ref()?.source.clone();
    let is_plain = tokens(sql).nth(1)?.is("into")
        && tokens(&sql[source.clone()]).next()?.is("values")
        && tokens(&sql[source.end..]).all(|token| token.is(";"));
    is_plain.then(|| &sql[..source.end])
}

fn write_as_typed<'s>(tx: &mut Writer<'_, 's>, sql: &str, write: &Write) -> Result<Results<'s>> {
    let results = tx.run_as_typed(sql);
    // A statement whose tables we cannot name may have written any.
    let mut is_known = |target: &Target| {
        tx.catalog().is_ok_and(|catalog| catalog.tables.is_empty()) || matches!(tx.resolve(&target.table), Ok(Some(_)))
    };
    if results.is_ok() && (write.targets.is_empty() || !write.targets.iter().all(&mut is_known)) {
        tx.note_unknown_write()?;
    }
    if write.targets.iter().any(|target| target.table.last().to_ascii_lowercase().starts_with("openivm_")) {
        tx.forget_catalog();
    }
    results
}

fn write_and_log<'s>(
    tx: &mut Writer<'_, 's>,
    sql: &str,
    write: &Write,
    mut tables: Vec<(TrackedTable, Option<Reach>)>,
) -> Result<Results<'s>> {
    let mut repeatable = Repeatable::Nothing;
    for (table, reach) in &mut tables {
        if let Some(given) = reach.take() {
            (*reach, repeatable) =
                safe_reach(tx, sql, write, table, given).map(|(reach, repeatable)| (Some(reach), repeatable))?;
        }
    }
    let given = tx.given();
    // An older catalog may not show all the views that would have to be recomputed.
    let may_skip_log = !tx.has_missed_commits() && settings::REFRESH_MODE.get(tx.link())? != Mode::Incremental;
    let holds = matches!(tables.as_slice(), [(table, _)] if is_read_before_commit(tx, table)?);
    let is_by_key = matches!(write.targets.as_slice(), [target] if is_by_key(tx, sql, target)?);
    let upserted = match write.targets.as_slice() {
        [target] if holds && write.prefix.is_empty() => upserted_row(tx, sql, target)?,
        _ => None,
    };
    let prefix = write.prefix.clone();
    let written = Written { sql, given: &given, prefix, tables, repeatable, may_skip_log, holds, is_by_key, upserted };
    let run = |tx: &mut Writer<'_, 's>, written: &Written<'_, 's>| {
        tx.for_statement(|tx| tx.tracker()?.write(written).map_err(Error::typed_at(0)))
    };
    match (run(tx, &written), written.tables.as_slice()) {
        // The copy of its source may have failed on a value that the statement itself never computes.
        (Err(error), [(table, Some(Reach::Joined { .. }))]) if error.is_about_values() && !tx.in_transaction() => {
            run(tx, &Written { tables: vec![(table.clone(), Some(Reach::AnyRow))], ..written })
        }
        (result, _) => result,
    }
}

/// The table under snapshot capture that a statement writes, if we can tell which of its rows.
fn table_to_log(tx: &mut Writer, write: &Write) -> Result<Option<(TrackedTable, Reach)>> {
    let [Target { table, reach: Some(reach), .. }] = write.targets.as_slice() else { return Ok(None) };
    let Some(table) = tracked(tx, table, CaptureKind::Snapshot)? else { return Ok(None) };
    let empties = matches!(reach, Reach::Filtered(Filter { deletes: true, condition: None, .. }));
    let is_left_to_scan =
        (empties && table.row_count > MOST_ROWS_LOGGED_AS_EMPTIED.get()) || !is_found_by_row_id(tx, &table)?;
    Ok(tx.table_for_log(table).filter(|_| !is_left_to_scan).map(|table| (table, reach.clone())))
}

fn is_found_by_row_id(tx: &mut ReadTransaction, table: &TrackedTable) -> Result<bool> {
    let version = tx.caches().schema_version;
    if tx.caches().findings.with_row_ids.get(&table.id()) == Some(&version) {
        return Ok(true);
    }
    let has_them = has_row_ids(tx.connection(), table)?;
    tx.findings().with_row_ids.extend(has_them.then(|| (table.id(), version)));
    Ok(has_them)
}

/// The table that a name means, if it is captured in this way for views in its own database, and passes the audit.
fn tracked(tx: &mut Writer, name: &Name, kind: CaptureKind) -> Result<Option<TrackedTable>> {
    let could_be = |table: &TrackedTable| table.capture == kind && table.name.name.eq_ignore_ascii_case(name.last());
    if !tx.catalog()?.tables.iter().any(could_be) {
        return Ok(None);
    }
    let Some((place, _)) = tx.resolve(name)? else { return Ok(None) };
    let (home, name) = (&place[0], ObjectName::at(&place[0], &place));
    audit_table(tx, home, &name)?;
    Ok(tx.catalog()?.table(home, &name).filter(|table| table.capture == kind).cloned())
}

/// The written tables whose triggers cannot stay as they are for this statement.
pub(super) fn tables_with_triggers_in_the_way(
    tx: &mut Writer,
    sql: &str,
    write: &Write,
) -> Result<Vec<(TrackedTable, Option<Reach>)>> {
    let mut found: Vec<(TrackedTable, Option<Reach>)> = Vec::new();
    for target in &write.targets {
        if !tx.catalog()?.tables.iter().any(|table| table.capture == CaptureKind::Triggers) {
            break;
        }
        let reach = match is_large_update(tx, sql, write, target)? {
            true => Some(target.reach.clone().unwrap_or(Reach::AnyRow)),
            false => target.reach.clone().filter(Reach::defeats_triggers),
        };
        if reach.is_none() && is_in_default_database(tx, &target.table)? {
            continue;
        }
        // Making the triggers anew would hide it if they had been lost, so this audits them first.
        let Some(source) = tracked(tx, &target.table, CaptureKind::Triggers)? else { continue };
        match found.iter_mut().find(|(known, _)| known.key == source.key) {
            Some((_, reach)) => *reach = Some(Reach::AnyRow),
            None => found.push((tx.table_for_log(source.clone()).unwrap_or(source), reach)),
        }
    }
    Ok(found)
}

/// Whether the target is captured by triggers, and is updated in more rows than those can take.
fn is_large_update(tx: &mut Writer, sql: &str, write: &Write, target: &Target) -> Result<bool> {
    if !target.is_update || target.reach.as_ref().is_some_and(Reach::defeats_triggers) {
        return Ok(false);
    }
    let Some(table) = tracked(tx, &target.table, CaptureKind::Triggers)? else { return Ok(false) };
    let reach = target.reach.clone().map(|reach| safe_reach(tx, sql, write, &table, reach)).transpose()?;
    let filter = match &reach {
        Some((Reach::Filtered(filter), Repeatable::Condition | Repeatable::All)) => Some(filter),
        _ => None,
    };
    let given = tx.given();
    Ok(tx.tracker()?.may_overrun_triggers((&given, sql), &table, filter).map_err(DbError::without_position)?)
}

fn is_in_default_database(tx: &mut ReadTransaction, table: &Name) -> Result<bool> {
    Ok(tx.resolve(table)?.is_none_or(|([database, ..], _)| database == tx.database_name()))
}
