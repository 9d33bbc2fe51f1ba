//! Keeps the columns of a view that are the same in every row, in a table of one row.
//!
//! When one gets a new value, a view that only passes it on takes that value at its next refresh. One whose rows
//! depend on it is recomputed.

use std::sync::Arc;

use compiler::ir::{Column, Relation, Scalar, Table};
use compiler::plan::Inherited;
use compiler::sql::{self, identifier, list};
use db::{Queryable, ROW_HASH, Scope};

use crate::catalog::{Catalog, Note, Reason, View};
use crate::error::Result;
use crate::refresh::PendingChanges;
use crate::sink::check_unique;
use crate::source::instant;
use crate::transaction::{AnyTransaction, ReadTransaction, WriteTransaction};

/// The view that has an inherited column as a constant, if it still does.
fn owner<'c>(catalog: &'c Catalog, view: &View, inherited: &Inherited) -> Option<&'c Arc<View>> {
    let owner = catalog.view_at(&view.home, &view.definition.sources[inherited.source].name)?;
    let has_it = |(name, column): &(String, Column)| {
        name.eq_ignore_ascii_case(&inherited.name) && sql::type_name(&column.ty) == sql::type_name(&inherited.column.ty)
    };
    owner.plan().is_ok_and(|plan| plan.constant_outputs().iter().any(has_it)).then_some(owner)
}

/// Why a view must be built again, if a column that it takes to be constant no longer is.
pub fn lost_constant(tx: &mut ReadTransaction, view: &View) -> Result<Option<String>> {
    if view.definition.sources.iter().all(|source| source.inherited.is_empty()) {
        return Ok(None);
    }
    let (plan, catalog) = (view.plan()?, tx.catalog()?);
    let lost = plan.constants.inherited.iter().find(|inherited| owner(catalog, view, inherited).is_none());
    Ok(lost.map(|lost| format!("the column {} of {} changed", lost.name, view.definition.sources[lost.source].name)))
}

/// A query for the values that a view's constants should have now.
fn present_values(tx: &mut ReadTransaction, view: &View, changes: &PendingChanges) -> Result<String> {
    let (plan, catalog) = (view.plan()?, tx.catalog()?);
    // DuckDB allows no subquery in a lambda or in TRY, so each owner's one row is joined.
    let read = Scalar::columns_of(plan.constants.values.iter().map(|(_, value)| value));
    let inherited: Vec<&Inherited> =
        plan.constants.inherited.iter().filter(|own| read.contains(&own.column.id)).collect();
    let row_of = |(position, own): (usize, &&Inherited)| Relation::Scan {
        table: Table::Source(position),
        columns: vec![(own.name.clone(), own.column.clone())],
    };
    let table_name = |table: Table| match table {
        Table::Source(position) => owner(catalog, view, inherited[position]).map(|owner| owner.constants_table()),
        _ => None,
    };
    let now = changes.tick().map_or_else(Scalar::now, |tick| instant(tick.now));
    let values = plan.constants.values.iter().map(|(column, value)| (column.clone(), value.at(&now)));
    let row = Relation::inner_join(inherited.iter().enumerate().map(row_of).collect(), Vec::new()).project(values);
    Ok(sql::query(&row, &plan.constant_outputs(), &[], &|table| table_name(table).unwrap_or_default()))
}

/// For a view that is being built.
pub fn load_constants(tx: &mut ReadTransaction, view: &View, changes: &PendingChanges) -> Result<()> {
    if view.definition.constants.is_empty() {
        return Ok(());
    }
    let create =
        format!("CREATE OR REPLACE TABLE {} AS {}", view.constants_table(), present_values(tx, view, changes)?);
    tx.as_defined(&view.definition, false, |tx| Ok(tx.connection().execute(&create).map(drop)?))
}

/// New values for some of a view's constants.
pub struct NewValues {
    query: String,
    names: Vec<String>,
    had_null: bool,
}

impl NewValues {
    /// `None` if the stored values are right.
    pub fn of(tx: &mut ReadTransaction, view: &View, changes: &PendingChanges) -> Result<Option<Self>> {
        let constants = &view.definition.constants;
        let is_owed = tx.catalog()?.note(view, Note::ConstantsOwed).is_some();
        if constants.is_empty() || !(is_owed || view.plan()?.constants.reads_clock()) {
            return Ok(None);
        }
        let query = present_values(tx, view, changes)?;
        let differs = |name: &String| format!("{ROW_HASH}(old.{0}) <> {ROW_HASH}(new.{0})", identifier(name));
        let compare = format!(
            "SELECT [{}], true IN ({}) FROM {} AS old, ({query}) AS new",
            list(constants, differs),
            list(constants, |name| format!("old.{} IS NULL", identifier(name))),
            view.constants_table()
        );
        let (differ, had_null): (Vec<bool>, bool) =
            tx.as_defined(&view.definition, false, |tx| Ok(tx.connection().one(&compare, &[])?))?;
        let names: Vec<String> =
            constants.iter().zip(differ).filter(|(_, differs)| *differs).map(|(name, _)| name.clone()).collect();
        Ok((!names.is_empty()).then_some(Self { query, names, had_null }))
    }

    pub fn store(&self, tx: &mut ReadTransaction, view: &View) -> Result<()> {
        // DuckDB skips an update to a value that compares equal.
        let table = view.constants_table();
        tx.connection().execute(&format!("DELETE FROM {table}"))?;
        let insert = format!("INSERT INTO {table} {}", self.query);
        tx.as_defined(&view.definition, false, |tx| Ok(tx.connection().execute(&insert).map(drop)?))
    }

    /// For when the view's rows are up to date.
    pub fn finish(&self, tx: &mut WriteTransaction, view: &View) -> Result<()> {
        // A unique index lets rows repeat while one of its columns is NULL.
        if self.had_null {
            let scope = Scope::plain(tx.connection());
            check_unique(tx.catalog()?, &scope, view, None)?;
        }
        let is_new = |name: &&String| self.names.iter().any(|own| own.eq_ignore_ascii_case(name));
        for reader in readers_of(tx, view)? {
            let uses = reader.definition.sources.iter().filter(|used| view.is_at(&reader.home, &used.name));
            if let Some(name) = uses.flat_map(|used| &used.columns).find(is_new) {
                let reason = format!("its rows depend on {}.{name}, which has a new value in every row", view.name);
                tx.store()?.set_gap(&reader, &Reason::Flood(reason))?;
            }
        }
        owe_constants(tx, view, |name| is_new(&name))
    }
}

fn readers_of(tx: &mut ReadTransaction, view: &View) -> Result<Vec<Arc<View>>> {
    let catalog = tx.catalog()?;
    Ok(catalog.table(&view.home, &view.name).map(|log| catalog.readers(log)).unwrap_or_default())
}

/// Has the views that pass on some of a view's constants take their values again.
pub fn owe_constants(tx: &mut WriteTransaction, view: &View, is_new: impl Fn(&String) -> bool) -> Result<()> {
    for reader in readers_of(tx, view)? {
        let uses = reader.definition.sources.iter().filter(|used| view.is_at(&reader.home, &used.name));
        if let Some(name) = uses.flat_map(|used| &used.inherited).find(|name| is_new(name)) {
            tx.store()?.set_note(
                &reader,
                Note::ConstantsOwed,
                Some(&format!("{}.{name} has a new value", view.name)),
            )?;
        }
    }
    Ok(())
}
