//! The user's writes, and how each reaches the tables of changes: by a log of ours, by triggers, or by a later scan.

use super::audit::audit_table;
use super::shared_table::check_inserts_into_sinks;
use crate::bind::{ObjectName, mentions_volatile};
use crate::catalog::{CaptureKind, TrackedTable};
use crate::database::Transaction;
use crate::db::Results;
use crate::error::{Error, Result};
use crate::source::{Written, has_row_ids};
use crate::syntax::{Filter, Name, Reach, Target, Token, Write, tokens};

/// Emptying a table of more rows is left to a scan, since it is usually about to get most of them back.
const MOST_ROWS_LOGGED_AS_EMPTIED: u64 = 100_000;

pub fn write<'s>(tx: &mut Transaction<'s>, sql: &str, write: &Write) -> Result<Results<'s>> {
    check_inserts_into_sinks(tx, sql, write)?;
    let logged = table_to_log(tx, write)?;
    let polled = logged.as_ref().map(|(table, _)| table.id()).filter(|id| tx.findings().tables.is_polled(id));
    let mut can_be_logged = true;
    for target in &write.targets {
        can_be_logged &= tx.note_write(target.table.last(), target.only_appends())?;
    }
    if write.targets.is_empty() {
        tx.caches().forget_rows();
    }
    let tables = match logged.filter(|_| can_be_logged) {
        Some((table, reach)) => {
            polled.into_iter().for_each(|id| tx.findings().tables.note_polled(id));
            vec![(table, Some(reach))]
        }
        None => tables_with_triggers_in_the_way(tx, write)?,
    };
    if tables.is_empty() {
        let results = tx.run_as_typed(sql);
        if write.targets.iter().any(|target| target.table.last().to_ascii_lowercase().starts_with("openivm_")) {
            tx.forget_catalog();
        }
        return results;
    }
    let is_repeatable = matches!(tables[0].1, Some(Reach::Filtered(_))) && is_repeatable(tx, sql)?;
    let given = tx.given.clone();
    let written = Written { sql, given: &given, prefix: write.prefix.clone(), tables, is_repeatable };
    tx.all_or_nothing(|tx| tx.tracker()?.write(&written).map_err(Error::typed_at(0)))
}

/// The table under snapshot capture that a statement writes, if we can tell which of its rows.
fn table_to_log(tx: &mut Transaction, write: &Write) -> Result<Option<(TrackedTable, Reach)>> {
    let [Target { table, reach: Some(reach), .. }] = write.targets.as_slice() else { return Ok(None) };
    let Some(table) = tracked(tx, table, CaptureKind::Snapshot)? else { return Ok(None) };
    let empties = matches!(reach, Reach::Filtered(Filter { deletes: true, condition: None, .. }));
    let is_left_to_scan =
        (empties && table.row_count > MOST_ROWS_LOGGED_AS_EMPTIED) || !has_row_ids(tx.connection, &table)?;
    Ok((!is_left_to_scan).then(|| (table, reach.clone())))
}

/// The table that a name means, if it is captured in this way for views in its own database, and passes the audit.
fn tracked(tx: &mut Transaction, name: &Name, kind: CaptureKind) -> Result<Option<TrackedTable>> {
    let could_be = |table: &TrackedTable| table.capture == kind && table.name.name.eq_ignore_ascii_case(name.last());
    if !tx.catalog()?.tables.iter().any(could_be) {
        return Ok(None);
    }
    let Some((place, _)) = tx.resolve(name)? else { return Ok(None) };
    let (home, name) = (&place[0], ObjectName::at(&place[0], &place));
    audit_table(tx, home, &name)?;
    Ok(tx.catalog()?.table(home, &name).filter(|table| table.capture == kind).cloned())
}

/// Whether an UPDATE or a DELETE has no subquery, and calls only functions that give the same result twice.
fn is_repeatable(tx: &mut Transaction, sql: &str) -> Result<bool> {
    const BEFORE_BRACKETS: [&str; 12] =
        ["in", "and", "or", "not", "where", "between", "when", "then", "else", "cast", "coalesce", "decimal"];
    let (words, connection): (Vec<Token>, _) = (tokens(sql).collect(), tx.connection);
    let starts_query = |pair: &[Token]| {
        pair[1].is_any(&["select", "from", "table", "values", "pivot", "unpivot"])
            && !pair[0].is_any(&["delete", "truncate", "distinct"])
    };
    if words[0].is("with") || words.windows(2).any(starts_query) || mentions_volatile(sql) {
        return Ok(false);
    }
    let calls = words.windows(2).filter(|pair| pair[1].is("(") && !pair[0].is_any(&BEFORE_BRACKETS));
    for name in calls.filter_map(|pair| pair[0].name()) {
        if !tx.schema().stable_functions(connection)?.contains(&name.to_lowercase()) {
            return Ok(false);
        }
    }
    Ok(true)
}

pub fn prepare<'s>(tx: &mut Transaction<'s>, sql: &str, name: String, write: Option<Write>) -> Result<Results<'s>> {
    let sources =
        write.as_ref().map(|write| tables_with_triggers_in_the_way(tx, write)).transpose()?.unwrap_or_default();
    // DuckDB binds the statement now, and would refuse it as it refuses to run it.
    let results = match sources.is_empty() {
        true => tx.run_as_typed(sql)?,
        false => tx.all_or_nothing(|tx| {
            sources.iter().try_for_each(|(source, _)| Ok::<(), Error>(tx.tracker()?.suspend(source)?))?;
            let results = tx.run_as_typed(sql)?;
            sources.iter().try_for_each(|(source, _)| Ok(tx.tracker()?.resume(source)?)).map(|()| results)
        })?,
    };
    tx.client.prepared.remove(&name);
    tx.client.prepared.extend(write.map(|write| (name, write)));
    Ok(results)
}

/// The written tables whose triggers cannot stay as they are for this statement.
fn tables_with_triggers_in_the_way(tx: &mut Transaction, write: &Write) -> Result<Vec<(TrackedTable, Option<Reach>)>> {
    let mut found: Vec<(TrackedTable, Option<Reach>)> = Vec::new();
    for target in &write.targets {
        let reach = target.reach.clone().filter(Reach::defeats_triggers);
        let is_by_triggers = |table: &TrackedTable| table.capture == CaptureKind::Triggers;
        if reach.is_none()
            && (!tx.catalog()?.tables.iter().any(is_by_triggers) || is_in_default_database(tx, &target.table)?)
        {
            continue;
        }
        // Making the triggers anew would hide it if they had been lost, so this audits them first.
        let Some(source) = tracked(tx, &target.table, CaptureKind::Triggers)? else { continue };
        match found.iter_mut().find(|(known, _)| known.key == source.key) {
            Some((_, reach)) => *reach = Some(Reach::AnyRow),
            None => found.push((source, reach)),
        }
    }
    Ok(found)
}

fn is_in_default_database(tx: &mut Transaction, table: &Name) -> Result<bool> {
    Ok(tx.resolve(table)?.is_none_or(|([database, ..], _)| database == tx.database_name()))
}
