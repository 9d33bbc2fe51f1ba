//! `CREATE INDEX` and `DROP INDEX` on a view. The index is on the table of its rows, and is made again with that.

use std::sync::Arc;

use compiler::ir::Column;
use compiler::plan::Plan;
use compiler::sql::{identifier, list, qualified, type_name};
use compiler::syntax::{CreateIndex, Name};
use db::{Queryable, Scope, params};

use super::index::{mend_index, note_index_change};
use crate::catalog::{UserIndex, View, own_place, unique_name};
use crate::error::{Error, Result};
use crate::sink::check_unique;
use crate::transaction::{Action, ReadTransaction, WriteTransaction, Writer};

/// All views' tables are in `main`, so the indexes of other schemas carry that in their names.
fn stored_name(view: &View, index: &UserIndex) -> String {
    if view.name.schema == "main" { index.name.clone() } else { format!("{}.{}", view.name.schema, index.name) }
}

fn output<'a>(plan: &'a Plan, name: &str) -> Option<&'a (String, Column)> {
    plan.outputs.iter().find(|(own, _)| own.eq_ignore_ascii_case(name))
}

/// Why a view with this plan cannot have an index on these columns, if it cannot.
fn obstacle(plan: &Plan, columns: &[String]) -> Option<String> {
    columns.iter().find_map(|name| match output(plan, name) {
        None => Some(format!("it has no column {name}")),
        Some((_, column)) => compiler::sql::is_nested(&type_name(&column.ty))
            .then(|| format!("DuckDB cannot index its column {name}, of type {}", type_name(&column.ty))),
    })
}

fn build(tx: &mut ReadTransaction, view: &View, index: &UserIndex) -> Result<()> {
    let plan = view.plan()?;
    let (root, outputs) = (plan.root(), index.columns.iter().filter_map(|name| output(&plan, name)));
    // A column that is the same in every row is not stored, and would narrow nothing down.
    let outputs: Vec<_> = outputs.filter(|(_, column)| !plan.constants.has(column)).collect();
    if outputs.is_empty() {
        return Ok(());
    }
    let columns = list(outputs, |(_, column)| identifier(root.stored_name(root.holder(column))));
    let (name, table) = (identifier(&stored_name(view, index)), view.state_table(&plan, root.id));
    Ok(tx.connection().execute(&format!("CREATE INDEX {name} ON {table} ({columns})")).map(drop)?)
}

/// For a view whose table of rows was just made. An index that no longer fits it is given up.
pub(super) fn build_user_indexes(tx: &mut WriteTransaction, view: &View) -> Result<()> {
    let mut kept = Vec::new();
    for index in tx.catalog()?.user_indexes(view)? {
        match obstacle(&*view.plan()?, &index.columns) {
            Some(cause) => tx.warn(format!("the index {} on {} was dropped, because {cause}", index.name, view.name)),
            None => build(tx, view, &index).map(|()| kept.push(index))?,
        }
    }
    tx.store()?.set_user_indexes(view, &kept)?;
    let scope = Scope::plain(tx.connection());
    Ok(check_unique(tx.catalog()?, &scope, view, None)?)
}

pub(super) fn drop_stored_index(tx: &mut ReadTransaction, view: &View, index: &UserIndex) -> Result<()> {
    let name = qualified(&[&view.home, "main", &stored_name(view, index)]);
    Ok(tx.connection().execute(&format!("DROP INDEX IF EXISTS {name}")).map(drop)?)
}

/// The view that has the index which a name means, and that index.
pub fn index_named(tx: &mut ReadTransaction, name: &Name) -> Result<Option<(Arc<View>, UserIndex)>> {
    for view in tx.catalog()?.views.clone() {
        let own = tx.catalog()?.user_indexes(&view)?.into_iter().find(|own| own.name.eq_ignore_ascii_case(name.last()));
        let beside = Name([name.qualifiers(), std::slice::from_ref(&view.name.name)].concat());
        if own.is_some() && tx.view_named(&beside)?.is_some_and(|found| found.is(&view)) {
            return Ok(own.map(|own| (view, own)));
        }
    }
    Ok(None)
}

pub fn drop_index(tx: &mut Writer, view: &View, index: &UserIndex) -> Result<Vec<Action>> {
    tx.atomically(|tx| {
        let mut indexes = tx.catalog()?.user_indexes(view)?;
        indexes.retain(|own| own != index);
        drop_stored_index(tx, view, index)?;
        Ok(tx.store()?.set_user_indexes(view, &indexes)?)
    })?;
    Ok(tx.acted(index.name.clone(), "dropped", Some(format!("index on {}", view.name))))
}

/// In apply mode an index of the same name is brought in line with the statement.
pub fn create_user_index(tx: &mut Writer, view: &View, create: &CreateIndex) -> Result<Vec<Action>> {
    let refusal = |cause: &str| Error::new(format!("cannot create an index on {}, because {cause}", view.name));
    let columns = create.columns.clone().ok_or_else(|| {
        refusal("a materialized view takes indexes only on a plain list of its columns")
            .with_hint("make the expression a column of the view, and leave out any WHERE")
    })?;
    let in_lake = view.definition.is_in_lake.then(|| "a DuckLake has no indexes".to_owned());
    let plan = view.plan()?;
    // A rehearsal has not stored the view's new columns.
    if let Some(cause) = in_lake.or_else(|| obstacle(&plan, &columns).filter(|_| !tx.is_rehearsing())) {
        return Err(refusal(&cause));
    }
    let columns = columns.iter().map(|name| output(&plan, name).map_or(name, |(own, _)| own).clone()).collect();
    let (mut indexes, applies) = (tx.catalog()?.user_indexes(view)?, tx.applies()?);
    let mut index = UserIndex { name: create.name.clone().unwrap_or_default(), columns, is_unique: create.is_unique };
    let taken = names_of_indexes(tx, view)?;
    let is_taken = |name: &str| taken.iter().any(|own| own.eq_ignore_ascii_case(name));
    if create.name.is_none() {
        let twin =
            indexes.iter().find(|own| applies && (&own.columns, own.is_unique) == (&index.columns, index.is_unique));
        let usual = format!("{}_{}_idx", view.name.name, index.columns.join("_"));
        index.name = twin.map_or_else(|| unique_name(&usual, is_taken), |twin| twin.name.clone());
    }
    let replaced = indexes.extract_if(.., |own| applies && own.name.eq_ignore_ascii_case(&index.name)).next();
    let (name, detail) = (index.name.clone(), Some(format!("index on {}", view.name)));
    match &replaced {
        Some(old) if *old == index => return Ok(tx.acted(name, "unchanged", detail)),
        None if is_taken(&name) && create.if_not_exists => return Ok(tx.acted(name, "unchanged", detail)),
        None if is_taken(&name) => return Err(Error::catalog(format!("an index called {name} already exists"))),
        _ => {}
    }
    if !tx.is_rehearsing() {
        let has_table = tx.exists(&view.home, &own_place(&view.state_name(&plan, plan.root().id)))?;
        has_table.then(|| mend_index(tx, view)).transpose()?;
        tx.atomically(|tx| {
            replaced.iter().try_for_each(|old| drop_stored_index(tx, view, old))?;
            tx.store()?.set_user_indexes(view, &[indexes, vec![index.clone()]].concat())?;
            if has_table {
                let scope = Scope::plain(tx.connection());
                check_unique(tx.catalog()?, &scope, view, None)?;
                build(tx, view, &index)?;
            }
            note_index_change(tx, view)
        })?;
    }
    Ok(tx.acted(name, if replaced.is_some() { "replaced" } else { "created" }, detail))
}

/// Those on the tables and on the views of a view's schema.
fn names_of_indexes(tx: &mut ReadTransaction, view: &View) -> Result<Vec<String>> {
    let query = "SELECT index_name FROM duckdb_indexes() WHERE database_name = $1 AND schema_name = $2";
    let mut names: Vec<String> = tx.connection().all(query, &params![&view.home, &view.name.schema])?;
    let catalog = tx.catalog()?;
    for other in
        catalog.views.iter().filter(|other| (&other.home, &other.name.schema) == (&view.home, &view.name.schema))
    {
        names.extend(catalog.user_indexes(other)?.into_iter().map(|index| index.name));
    }
    Ok(names)
}
