//! The user's writes. Most go to DuckDB as typed, and the triggers do the rest.

use super::audit::audit_table;
use super::shared_table::check_inserts_into_sinks;
use crate::bind::ObjectName;
use crate::catalog::{CaptureKind, TrackedTable};
use crate::database::Transaction;
use crate::db::Results;
use crate::error::{Error, Result};
use crate::source::Written;
use crate::syntax::{Reach, Write};

pub fn write<'s>(tx: &mut Transaction<'s>, sql: &str, write: &Write) -> Result<Results<'s>> {
    check_inserts_into_sinks(tx, sql, write)?;
    for target in &write.targets {
        tx.note_write(target.table.last(), target.only_appends)?;
    }
    let sources = sources_in_the_way(tx, write)?;
    if sources.is_empty() {
        let results = tx.run_as_typed(sql);
        if write.targets.iter().any(|target| target.table.last().to_ascii_lowercase().starts_with("openivm_")) {
            tx.forget_catalog();
        }
        return results;
    }
    let given = tx.given.clone();
    let written = Written { sql, given: &given, prefix: write.prefix.clone(), sources };
    tx.all_or_nothing(|tx| tx.tracker()?.write(&written).map_err(Error::typed_at(0)))
}

pub fn prepare<'s>(tx: &mut Transaction<'s>, sql: &str, name: String, write: Option<Write>) -> Result<Results<'s>> {
    let sources = write.as_ref().map(|write| sources_in_the_way(tx, write)).transpose()?.unwrap_or_default();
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
fn sources_in_the_way(tx: &mut Transaction, write: &Write) -> Result<Vec<(TrackedTable, Option<Reach>)>> {
    let mut found: Vec<(TrackedTable, Option<Reach>)> = Vec::new();
    for target in &write.targets {
        let could_be = |source: &TrackedTable| source.name.name.eq_ignore_ascii_case(target.table.last());
        if !tx.catalog()?.tables.iter().any(could_be) {
            continue;
        }
        let Some((place, _)) = tx.resolve(&target.table)? else { continue };
        let (home, name) = (&place[0], ObjectName::at(&place[0], &place));
        if target.reach.is_none() && *home == tx.database_name() {
            continue;
        }
        // Making the triggers anew would hide it if they had been lost.
        audit_table(tx, home, &name)?;
        let Some(source) =
            tx.catalog()?.table(home, &name).filter(|source| source.capture == CaptureKind::Triggers).cloned()
        else {
            continue;
        };
        match found.iter_mut().find(|(known, _)| known.key == source.key) {
            Some((_, reach)) => *reach = Some(Reach::AnyRow),
            None => found.push((source, target.reach.clone())),
        }
    }
    Ok(found)
}
