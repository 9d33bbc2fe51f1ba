//! Checks, before a view's first use, that no other client changed its tables or definitions in a way that we missed.
//!
//! One process holds a file at a time, so other clients write only between our openings, and once per opening is
//! enough. Whatever is found has one remedy: the view is bound again, and built again from its sources.

use std::sync::Arc;

use db::{Author, Connection, library_version};

use super::attachments::{catalogs_of, why_missing};
use super::bare::may_mean_otherwise;
use super::compile::{query_for_today, recompile};
use super::constants::lost_constant;
use super::inputs::inputs_of;
use super::redefine::{store_definition, with_same_stages};
use super::rename::{follow_former_names, follow_lake_renames, taken_former_name};
use crate::bind::{ObjectName, columns_of};
use crate::capture::switch_capture;
use crate::catalog::{CaptureKind, Reason, TrackedTable, View, own_place};
use crate::error::{Error, Result};
use crate::source;
use crate::transaction::{AnyTransaction, ReadTransaction, WriteTransaction, Writer};

/// Audits the table of this name, if it is tracked.
pub fn audit_table(tx: &mut Writer, home: &str, name: &ObjectName) -> Result<()> {
    tx.catalog()?.table(home, name).cloned().map_or(Ok(()), |table| audit_source(tx, &table).map(drop))
}

/// What the audit would find wrong with a source. It writes nothing.
pub fn fault_of(tx: &mut ReadTransaction, source: &TrackedTable) -> Result<Option<String>> {
    if tx.caches().findings.audited.contains(&source.id()) {
        return Ok(None);
    }
    let (connection, mut schema) = (tx.connection(), std::mem::take(tx.schema()));
    let mut is_table = |name: &ObjectName| {
        let found = schema.named(connection, &name.name)?;
        // Ours may be newer than the listing.
        Ok(found.iter().any(|(place, is_table)| *is_table && ObjectName::at(&source.home, place).is(name))
            || connection.describe(&format!("SELECT rowid FROM {}", name.sql(&source.home))).is_ok())
    };
    let fault = tx.tracker().and_then(|mut tracker| tracker.fault(source, &mut is_table));
    *tx.schema() = schema;
    // Under triggers the audit has more to do.
    let is_settled =
        matches!(fault, Ok(None)) && source.capture != CaptureKind::Triggers && !source.name.is_temporary();
    tx.findings().audited.extend(is_settled.then(|| source.id()));
    Ok(fault?)
}

/// Whether a source is sound. If not, its capture is given up, and its views are marked for a rebuild.
pub fn audit_source(tx: &mut Writer, source: &TrackedTable) -> Result<bool> {
    let connection = tx.connection();
    let id = source.id();
    if tx.findings().audited.contains(&id) {
        return Ok(true);
    }
    if let Some(fault) = fault_of(tx, source)? {
        // A database that is not attached now may be later, and a dropped table may be created again. A copy then
        // still tells what changed.
        if source.capture != CaptureKind::Snapshot || tx.exists(&source.home, &source.name)? {
            tx.atomically(|tx| abandon(tx, source, &fault))?;
        }
        return Ok(false);
    }
    // Another session has other temporary tables.
    tx.findings().audited.extend((!source.name.is_temporary()).then_some(id));
    // Another client may have added a foreign key, a trigger or a column.
    if source.capture == CaptureKind::Triggers
        && (tx.schema().links(connection)?.exist()
            || source::column_against_triggers(&columns_of(connection, &source.sql_name())?).is_some())
    {
        give_up_triggers_if_need_be(tx, source)?;
    }
    Ok(true)
}

/// Says whether it did. The source must have passed the audit.
pub fn give_up_triggers_if_need_be(tx: &mut Writer, source: &TrackedTable) -> Result<bool> {
    if source.capture != CaptureKind::Triggers {
        return Ok(false);
    }
    let Some(obstacle) = tx.tracker()?.obstacle_to_triggers(&source.home, &source.name)? else {
        return Ok(false);
    };
    tx.atomically(|tx| switch_capture(tx, &source.home, &source.name, CaptureKind::Snapshot))?;
    let name = &source.name;
    tx.note(format!("{name} is now captured by snapshot and not by triggers, because {obstacle}"));
    Ok(true)
}

/// Ends a source's capture, whose changes cannot be trusted. Each of its views starts it again as it is rebuilt.
pub fn abandon(tx: &mut WriteTransaction, source: &TrackedTable, reason: &str) -> Result<()> {
    let mut tracker = tx.tracker()?;
    tracker.store.mark_readers_for_rebuild(source, reason)?;
    tracker.stop(source)?;
    tx.caches().forget_relations();
    Ok(())
}

/// The view as it is afterwards, with a reason to rebuild it if there is one.
pub fn audit(tx: &mut Writer, view: &Arc<View>) -> Result<Arc<View>> {
    catalogs_of(view).find_map(|catalog| tx.client.unattached.get(catalog)).cloned().map_or(Ok(()), Err)?;
    // Other clients write a lake at any time.
    let (id, view) = (view.id(), follow_lake_renames(tx, view)?);
    if tx.findings().audited.contains(&id) {
        return Ok(view);
    }
    let view = follow_former_names(tx, &view)?;
    for source in tx.catalog()?.followed_by(&view.id()) {
        audit_source(tx, &source)?;
    }
    let mut view = tx.catalog()?.current(&view).unwrap_or(view);
    match own_fault(tx, &view)?.filter(|_| view.rebuild_reason.is_none()) {
        Some(Fault { redefined: Some(new), .. }) if !tx.database.is_read_only() => {
            store_definition(tx, &view, &new)?;
            view = new;
        }
        // Not stored: what is missing may come back, as a database does when it is attached again.
        Some(Fault { reason: Some(reason), .. }) => {
            Arc::make_mut(&mut view).rebuild_reason = Some(Reason::Unfit(reason))
        }
        _ => {}
    }
    if view.rebuild_reason.is_none() && view.definition.author() != Author::User {
        tx.findings().audited.insert(id);
    }
    Ok(view)
}

/// Why a view needs a rebuild, if it does. It writes nothing.
pub fn diagnose(tx: &mut ReadTransaction, view: &View) -> Result<Option<String>> {
    if view.rebuild_reason.is_some() || tx.findings().audited.contains(&view.id()) {
        return Ok(view.rebuild_reason.as_ref().map(Reason::to_string));
    }
    if let Some(error) = catalogs_of(view).find_map(|catalog| tx.client.unattached.get(catalog)) {
        return Ok(Some(error.to_string()));
    }
    for source in tx.catalog()?.followed_by(&view.id()) {
        if let Some(fault) = fault_of(tx, &source)? {
            return Ok(Some(fault));
        }
    }
    match taken_former_name(tx, view)? {
        Some((_, taken)) => Ok(Some(format!("another table took the name {taken}"))),
        None => Ok(own_fault(tx, view)?.and_then(|fault| fault.reason)),
    }
}

/// Whether another client put a table in the place of a view.
pub fn is_displaced(tx: &mut ReadTransaction, view: &View) -> Result<bool> {
    Ok(tx.exists(&view.home, &view.name)? && tx.body_of(view)?.is_none())
}

/// Nothing is built over such a table, which may hold rows that exist nowhere else.
pub fn refuse_if_displaced(tx: &mut ReadTransaction, view: &View) -> Result<()> {
    if !is_displaced(tx, view)? {
        return Ok(());
    }
    let name = tx.name_to_type(view);
    Err(Error::new(format!("another client replaced the materialized view {} with a table", view.name)).with_hint(
        format!(
            "DROP MATERIALIZED VIEW {name} keeps the table; after DROP TABLE {name}, a refresh brings the view back"
        ),
    ))
}

/// What changed, other than the capture of a view's sources.
struct Fault {
    /// Why the view is not right any more, unless it is.
    reason: Option<String>,
    /// The view as it binds now, if that needs no other state.
    redefined: Option<Arc<View>>,
}

fn own_fault(tx: &mut ReadTransaction, view: &View) -> Result<Option<Fault>> {
    match damage(tx, view)? {
        None if view.definition.full_refresh.is_none() => changed_definition(tx, view),
        reason => Ok(reason.map(|reason| Fault { reason: Some(reason), redefined: None })),
    }
}

/// What only a rebuild can mend.
fn damage(tx: &mut ReadTransaction, view: &View) -> Result<Option<String>> {
    let definition = &view.definition;
    if definition.duckdb_version != library_version() {
        return Ok(Some(format!(
            "it was built with DuckDB {}, and this is {}",
            definition.duckdb_version,
            library_version()
        )));
    }
    let own_tables = definition.state_tables.iter().map(|table| own_place(table));
    for name in own_tables.chain([view.name.clone()]).chain(view.sink()) {
        if !tx.exists(&view.home, &name)? {
            return Ok(Some(format!("{name} no longer exists")));
        }
    }
    for source in source::all(view) {
        let (Some(name), connection) = (source.table(), tx.connection()) else { continue };
        let fault = match tx.exists(&view.home, name)? {
            true => source.misfit(connection)?,
            false if source.renamed_to(connection)?.is_some() => None,
            false => Some(why_missing(tx, &view.home, name)?),
        };
        if fault.is_some() {
            return Ok(fault);
        }
    }
    if is_displaced(tx, view)? {
        return Ok(Some(format!("another client replaced {} with a table", view.name)));
    }
    let body = tx.body_of(view)?.map(|body| compiler::syntax::mentioned_names(&body)).unwrap_or_default();
    if !definition.state_tables.iter().any(|table| body.contains(&table.to_ascii_lowercase())) {
        return Ok(Some(format!("another client replaced {}", view.name)));
    }
    let sources = tx.catalog()?.followed_by(&view.id());
    if definition.has_columns_from_data {
        return Ok(None);
    }
    if definition.full_refresh.is_some() {
        // Its table takes whatever types the query has now, so those are all that matters.
        let present = tx.as_defined(definition, true, |tx| {
            let describe = |connection: &Connection| columns_of(connection, &definition.named_query());
            Ok(tx.connection().written_by(definition.author(), describe).ok())
        })?;
        let Some(present) = present else { return Ok(Some("its query no longer binds".to_owned())) };
        let outputs = &view.plan()?.outputs;
        let retyped = present.iter().zip(outputs).find(|(now, (_, column))| now.ty() != column.ty);
        return Ok(retyped.map(|(now, (_, column))| {
            format!(
                "its column {} changed from {} to {}",
                now.name,
                compiler::sql::type_name(&column.ty),
                now.type_name
            )
        }));
    }
    if let Some(lost) =
        source::tracked_names(view).iter().find(|name| !sources.iter().any(|source| source.name.is(name)))
    {
        return Ok(Some(format!("the changes of {lost} were not captured")));
    }
    if definition.without_state.is_some() && may_mean_otherwise(tx, view)? {
        return Ok(Some("the objects that its query names have changed".to_owned()));
    }
    lost_constant(tx, view)
}

/// The plain view, macro or type that gives a view's query another meaning than it had, if one does.
fn changed_definition(tx: &mut ReadTransaction, view: &View) -> Result<Option<Fault>> {
    let connection = tx.connection();
    let (definition, recorded) = (&view.definition, &view.definition.inputs.definitions);
    if recorded.is_empty() && !tx.schema().has_macros(connection)? {
        return Ok(None);
    }
    let present = inputs_of(tx, &view.home, &query_for_today(view), true, Some(&definition.inputs))?;
    let is_new = |found: &&crate::bind::Definition| {
        found.kind == "MACRO" && !found.name.is_temporary() && !recorded.contains(found)
    };
    let (changed, fate) = match recorded.iter().find(|recorded| !present.definitions.contains(recorded)) {
        Some(old) if present.names().any(|name| name.is(&old.name)) => (old, "replaced"),
        Some(old) => (old, "dropped"),
        None => match present.definitions.iter().find(is_new) {
            Some(new) => (new, "created"),
            None => return Ok(None),
        },
    };
    // Inputs are matched by name alone, so this one may have nothing to do with the view.
    let redefined = recompile(tx, view, None).map_or(Ok(None), |compiled| with_same_stages(view, compiled))?;
    let is_unaffected = redefined.as_ref().map(View::plan).transpose()? == Some(view.plan()?);
    let reason = (!is_unaffected).then(|| format!("the {} {} was {fate}", changed.kind.to_lowercase(), changed.name));
    Ok(Some(Fault { reason, redefined: redefined.map(Arc::new) }))
}
