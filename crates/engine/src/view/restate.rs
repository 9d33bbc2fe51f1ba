//! The text that would create a view as it is now, which is not always the text that did.
//!
//! A view keeps the names of its columns when a source's are renamed, and a `*` keeps the columns that it stood for.

use std::ops::Range;

use compiler::ir::{Relation, Table};
use compiler::plan::rewrite;
use compiler::sql::{identifier, list, qualified};
use compiler::syntax::{
    Name, Objects, has_alias, mentioned_names, quoted_if_needed, replace_ranges, tables_read, tokens,
};

use super::compile::{binding_settings, query_for_today};
use crate::bind::{Binder, Inputs, ObjectName, TableColumn, columns_of};
use crate::catalog::{Definition, View};
use crate::error::Result;
use crate::transaction::{AnyTransaction, ReadTransaction};

pub struct Restated {
    /// In DuckDB's SQL.
    pub query: String,
    /// Empty where the query's own names will do.
    pub columns: Vec<String>,
    /// False if no text was found that ignores the columns which its tables have gained.
    pub is_exact: bool,
}

/// With `is_portable`, the text does not name the view's database.
pub fn restate(tx: &mut ReadTransaction, view: &View, is_portable: bool) -> Result<Restated> {
    let definition = &view.definition;
    let (mut query, mut is_exact) = (query_for_today(view), true);
    if !definition.has_columns_from_data && definition.full_refresh.is_none() {
        let narrowed = over_former_columns(tx, view, &query)?;
        is_exact = narrowed.is_some();
        query = narrowed.unwrap_or(query);
    }
    if is_portable {
        let own = definition.inputs.names().filter(|name| name.catalog.is_none());
        let objects = Objects::new(own.map(|name| (&name.schema, &name.name)));
        let path: Vec<&str> = own_search_path(definition).collect();
        query = objects.without_database(&query, &view.home, &path);
        query = objects.without_database(&query, &definition.typed_in, &path);
    }
    if definition.has_columns_from_data {
        return Ok(Restated { query, columns: Vec::new(), is_exact });
    }
    let mut names = present_names(tx, definition, &query).unwrap_or_else(|| definition.query_columns.clone());
    if names != definition.query_columns
        && definition.query_columns.iter().all(|shown| names.iter().any(|name| name.eq_ignore_ascii_case(shown)))
    {
        query = only_columns(&definition.query_columns, &query);
        names.clone_from(&definition.query_columns);
    }
    // A column that its `*` stood for is gone.
    if names.len() < definition.columns.len() {
        return Ok(Restated { query, columns: Vec::new(), is_exact: false });
    }
    let is_named_alike = names.len() == definition.columns.len()
        && names.iter().zip(&definition.columns).all(|(name, column)| gives_name(definition, name, column));
    let lists_columns = definition.has_column_list || !is_named_alike;
    Ok(Restated { query, columns: if lists_columns { definition.columns.clone() } else { Vec::new() }, is_exact })
}

/// The schemas of its search path that are in its own database.
fn own_search_path(definition: &Definition) -> impl Iterator<Item = &str> {
    definition.search_path.iter().filter(|(database, _)| database.is_none()).map(|(_, schema)| schema.as_str())
}

/// Of the query's columns; `None` if it does not bind, as when a database that it reads is not attached.
fn present_names(tx: &mut ReadTransaction, definition: &Definition, query: &str) -> Option<Vec<String>> {
    let subquery = format!("FROM ({}\n)", definition.inputs.runnable(query));
    let describe = |tx: &mut ReadTransaction| {
        Ok(tx.connection().written_by(definition.author(), |own| own.describe(&subquery))?)
    };
    Some(tx.as_defined(definition, true, describe).ok()?.into_iter().map(|field| field.name).collect())
}

fn only_columns(names: &[String], query: &str) -> String {
    format!("SELECT {} FROM (\n{query}\n)", list(names, |name| quoted_if_needed(name)))
}

/// Whether a query's column is sure to get the name `column` in a view without a column list.
fn gives_name(definition: &Definition, name: &str, column: &str) -> bool {
    let words = |text: &str| -> Vec<String> {
        text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(String::from).collect()
    };
    let is_chosen = || {
        let mut columns = definition.inputs.tables.iter().flat_map(|table| &table.columns);
        columns.any(|own| own.name == name) || mentioned_names(&definition.query).contains(&name.to_ascii_lowercase())
    };
    // A name that an earlier column has gets a number.
    let earlier = || definition.columns.iter().take_while(|own| *own != column);
    let is_repeat = |(stem, number): &(&str, &str)| number.parse::<u32>().is_ok() && earlier().any(|own| own == stem);
    let stem = column.rsplit_once('_').filter(is_repeat).map_or(column, |(stem, _)| stem);
    let has_words = words(name) == words(column) || words(name) == words(stem);
    name == column || (name.contains(['(', '\'', '[']) && has_words && !is_chosen())
}

/// The query, rewritten if need be so that it ignores the columns which its tables have gained.
fn over_former_columns(tx: &ReadTransaction, view: &View, query: &str) -> Result<Option<String>> {
    let (mut before, mut now) = (view.definition.inputs.clone(), view.definition.inputs.clone());
    for (old, new) in before.tables.iter_mut().zip(&mut now.tables).filter(|(old, _)| old.stands_for.is_none()) {
        // A table that is gone, or not attached, is taken to be as it was.
        if let Ok(present) = columns_of(tx.connection(), &old.name.sql(&view.home)) {
            let same = |old: &TableColumn| present.iter().find(|own| own.name.eq_ignore_ascii_case(&old.name)).cloned();
            old.columns = old.columns.iter().filter_map(same).collect();
            new.columns = present;
        }
    }
    if before == now {
        return Ok(Some(query.to_owned()));
    }
    let settings = binding_settings(&view.definition);
    let (as_before, as_now) = (Binder::new(&before, &settings)?, Binder::new(&now, &settings)?);
    let Ok(wanted) = as_before.describe(query) else { return Ok(None) };
    let growth = Growth { before: &before, now: &now, as_before: &as_before, as_now: &as_now };
    let path = &view.definition.search_path;
    let keeps_order = before.tables.iter().zip(&now.tables).all(|(old, new)| new.columns.starts_with(&old.columns));
    let names: Vec<String> = wanted.iter().map(|(name, _)| name.clone()).collect();
    let candidates = [
        keeps_order.then(|| query.to_owned()),
        Some(growth.narrowed(query, path, 0)),
        Some(growth.narrowed(query, path, before.definitions.len())),
        Some(only_columns(&names, query)),
    ];
    let has_wanted_types = |text: &String| {
        as_now.describe(text).is_ok_and(|found| found.iter().map(|(_, ty)| ty).eq(wanted.iter().map(|(_, ty)| ty)))
    };
    Ok(candidates.into_iter().flatten().find(|text| has_wanted_types(text) && growth.is_ignored_by(text)))
}

/// A query's inputs with the columns that it knew, and with all that they have now.
struct Growth<'a> {
    before: &'a Inputs,
    now: &'a Inputs,
    as_before: &'a Binder<'a>,
    as_now: &'a Binder<'a>,
}

impl Growth<'_> {
    /// Whether the plan of a query, once pruned, reads none of the new columns.
    fn is_ignored_by(&self, query: &str) -> bool {
        let Ok(mut bound) = self.as_now.bind(query) else { return false };
        let pruned = rewrite(bound.relation, &bound.outputs, &bound.order, &mut bound.ids, &|_, _| false);
        pruned.operators().iter().all(|operator| match operator {
            Relation::Scan { table: Table::Source(source), columns } => {
                let position = bound.sources[*source];
                let has =
                    |inputs: &Inputs, name: &str| inputs.tables[position].columns.iter().any(|own| own.name == name);
                columns.iter().all(|(name, _)| has(self.before, name) || !has(self.now, name))
            }
            _ => true,
        })
    }

    /// The table or plain view that a name means under a search path.
    fn resolve(&self, name: &Name, path: &[(Option<String>, String)]) -> Option<&ObjectName> {
        let home = &self.now.home;
        let searched =
            path.iter().map(|(database, schema)| (database.as_ref().unwrap_or(home).as_str(), schema.as_str()));
        let places: Vec<(&str, &str)> = match name.qualifiers() {
            [] => searched.collect(),
            [one] => {
                let as_schema = searched.clone().map(|(database, _)| (database, one.as_str()));
                let as_database = searched.filter(|(database, _)| database.eq_ignore_ascii_case(one));
                as_schema.chain(as_database).chain([(one.as_str(), "main")]).collect()
            }
            [database, schema, ..] => vec![(database, schema)],
        };
        let views = self.now.definitions.iter().filter(|own| own.kind == "VIEW").map(|own| &own.name);
        let relations = views.chain(self.now.tables.iter().map(|table| &table.name));
        places.into_iter().find_map(|(database, schema)| {
            let wanted = ObjectName::new(home, database, schema, name.last());
            relations.clone().find(|known| known.is(&wanted))
        })
    }

    /// Puts a subquery in the place of each table and plain view that has other columns than before. Down to `depth`,
    /// a plain view that depends on the new ones is replaced by its own query.
    fn narrowed(&self, query: &str, path: &[(Option<String>, String)], depth: usize) -> String {
        let replacement = |(range, name): (Range<usize>, Name)| {
            let object = self
                .resolve(&name, path)
                .filter(|_| tokens(&query[range.end..]).next().is_none_or(|next| !next.is("(")))?;
            let all = format!("FROM {}", object.sql(&self.now.home));
            let (old, new) = (self.as_before.describe(&all).ok()?, self.as_now.describe(&all).ok()?);
            let columns = list(&old, |(column, _)| quoted_if_needed(column));
            let view = self.now.definitions.iter().find(|own| own.kind == "VIEW" && own.name == *object);
            let rows = match view.filter(|_| depth > 0 && !self.is_ignored_by(&format!("SELECT {columns} {all}"))) {
                Some(view) => {
                    let own_path = [&[(object.catalog.clone(), object.schema.clone())], path].concat();
                    let body = self.with_schemas(view.bodies.first()?.trim(), &own_path);
                    let body = self.narrowed(&body, &own_path, depth - 1);
                    format!("(FROM ({body}) AS {}({columns}))", identifier(&object.name))
                }
                None if old == new => return None,
                None => format!("(SELECT {columns} FROM {})", &query[range.clone()]),
            };
            let alias = if has_alias(query, range.end) {
                String::new()
            } else {
                format!(" AS {}", quoted_if_needed(name.last()))
            };
            Some((range, rows + &alias))
        };
        replace_ranges(query, tables_read(query).into_iter().filter_map(replacement))
    }

    /// A plain view's query, in a form that finds the same tables from within another query.
    fn with_schemas(&self, query: &str, path: &[(Option<String>, String)]) -> String {
        let full_name = |(range, name): (Range<usize>, Name)| {
            let object = self.resolve(&name, path)?;
            let parts: Vec<&str> =
                object.catalog.iter().chain([&object.schema, &object.name]).map(String::as_str).collect();
            Some((range, qualified(&parts)))
        };
        replace_ranges(query, tables_read(query).into_iter().filter_map(full_name))
    }
}
