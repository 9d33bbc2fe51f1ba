//! A new definition of a view that leaves its stages as they are: only constants, comments or layout differ.

use std::sync::Arc;

use compiler::plan::Plan;
use compiler::syntax::CreateView;

use super::audit::diagnose;
use super::compile::{Compiled, compile_new, new_view, search_path_for};
use super::restamp::with_other_literals;
use crate::bind::columns_of;
use crate::catalog::{Definition, Note, SourceUse, View};
use crate::error::Result;
use crate::settings::{self, result_settings};
use crate::transaction::{ReadTransaction, Writer};

/// `view` with the definition of `create`, if that keeps all its state. It writes nothing.
pub fn with_definition(
    tx: &mut ReadTransaction,
    view: &Arc<View>,
    sql: &str,
    create: &CreateView,
) -> Result<Option<Arc<View>>> {
    let old = &view.definition;
    if old.full_refresh.is_some() || create.has_no_data || view.rebuild_reason.is_some() {
        return Ok(None);
    }
    let query = &sql[create.query.clone()];
    let plan = with_other_literals(view, query)?;
    if let Some(plan) = plan
        && means_the_same(tx, view, query, create)?
    {
        let definition = Definition { query: query.to_owned(), spark_query: create.spark_query.clone(), ..old.clone() };
        return Ok(Some(if definition == *old { view.clone() } else { Arc::new(redefined(view, definition, plan)) }));
    }
    // Whatever else is wrong with the view, its refresh finds.
    let compiled = compile_new(tx, sql, create, &view.home)?;
    Ok(with_same_stages(view, compiled)?.map(Arc::new))
}

/// `view` as it was compiled again, if that needs no other state.
pub(super) fn with_same_stages(view: &View, Compiled { definition: new, plan, .. }: Compiled) -> Result<Option<View>> {
    let old = &view.definition;
    let sources = |all: &[SourceUse]| -> Vec<SourceUse> {
        all.iter().map(|source| SourceUse { former_names: Vec::new(), ..source.clone() }).collect()
    };
    let is_same = !new.runs_query()
        && !old.runs_query()
        && view.plan()?.has_state_of(&plan)
        && sources(&old.sources) == sources(&new.sources)
        && (&old.options, &old.delivery, &old.settings) == (&new.options, &new.delivery, &new.settings)
        && (old.unique_index, old.refresh_type) == (new.unique_index, new.refresh_type)
        && (&old.duckdb_version, &old.inputs.directory) == (&new.duckdb_version, &new.inputs.directory);
    Ok(is_same.then(|| redefined(view, Definition { build_ms: old.build_ms, ..new }, plan)))
}

fn redefined(view: &View, definition: Definition, plan: Plan) -> View {
    new_view(&view.home, &view.key, view.name.clone(), definition, plan)
}

/// Has `new` take the place of `old`, and runs its `refresh`. If that fails, the old definition is back. `None` if
/// another session has replaced the view meanwhile.
pub fn in_place_of<'s, T>(
    tx: &mut Writer<'_, 's>,
    (old, new): (&Arc<View>, &Arc<View>),
    refresh: impl FnOnce(&mut Writer<'_, 's>) -> Result<T>,
) -> Result<Option<T>> {
    let is_stored = |tx: &mut ReadTransaction, view: &View| {
        tx.catalog().map(|catalog| {
            catalog.current(view).is_some_and(|now| now.stamp == view.stamp && now.rebuild_reason.is_none())
        })
    };
    if !is_stored(tx, old)? {
        return Ok(None);
    }
    if Arc::ptr_eq(old, new) {
        return refresh(tx).map(Some);
    }
    store_definition(tx, old, new)?;
    refresh(tx).map(Some).or_else(|error| {
        if !tx.in_transaction() && is_stored(tx, new)? {
            store_definition(tx, new, old)?;
        }
        Err(error)
    })
}

/// Stores a view in place of one with the same stages. Its next refresh gives its constants their values.
pub(super) fn store_definition(tx: &mut Writer, old: &View, new: &Arc<View>) -> Result<()> {
    let has_other_constants = old.plan()?.constants != new.plan()?.constants;
    tx.atomically(|tx| {
        tx.store()?.save_definition(new)?;
        if has_other_constants {
            tx.store()?.set_note(new, Note::ConstantsOwed, Some("its definition has other constants"))?;
            tx.note_change(&new.id());
            tx.note_outdated(|other| other.is(new))?;
        }
        Ok(())
    })
}

/// Whether the words of a view's query, typed again now, would bind as they did.
fn means_the_same(tx: &mut ReadTransaction, view: &View, query: &str, create: &CreateView) -> Result<bool> {
    let old = &view.definition;
    let is_typed_alike = old.has_column_list != create.columns.is_empty()
        && (create.columns.is_empty() || old.columns == create.columns)
        && old.options == create.options
        && old.typed_in == view.home
        && old.inputs.directory.is_none()
        && !tx.client.has_temporary_objects
        && old.unique_index == (settings::UNIQUE_INDEX.get(tx.link())? && create.name.qualifiers().is_empty())
        && old.settings == result_settings(tx.link())?
        && old.search_path == search_path_for(tx, &view.home)?
        && (old.query == query || old.inputs.runnable(query) == query);
    if !is_typed_alike || diagnose(tx, view)?.is_some() {
        return Ok(false);
    }
    // A new column may widen a star, and a new table may take a name.
    let connection = tx.connection();
    for table in &old.inputs.tables {
        let is_alone =
            |found: Vec<_>| found.len() == old.inputs.names().filter(|name| name.name == table.name.name).count();
        if table.stands_for.is_some()
            || !is_alone(tx.schema().named(connection, &table.name.name)?)
            || !columns_of(connection, &table.name.sql(&view.home)).is_ok_and(|columns| columns == table.columns)
        {
            return Ok(false);
        }
    }
    Ok(true)
}
