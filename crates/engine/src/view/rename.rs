//! Has views follow a renamed table or column, and a table that takes a source's former name.
//!
//! A stored query is text, in which the same word may name other things too. So candidates for the new text are
//! bound against the renamed tables, and one is taken only if DuckDB gives the very plan that the old text had.

use std::sync::Arc;

use compiler::sql::{identifier, list, qualified};
use compiler::syntax::{Token, mentioned_names, quoted_if_needed, replace_tokens, table_references, tokens};

use super::compile::{binding_settings, new_view, query_for_today};
use crate::bind::{Binder, Bound, Inputs, ObjectName};
use crate::capture::unsubscribe;
use crate::catalog::{CaptureKind, Definition, Property, TrackedTable, View, unique_name};
use crate::error::{Error, Result};
use crate::source;
use crate::transaction::{Place, ReadTransaction, WriteTransaction, Writer};

/// With more mentions of the old name than this, not every choice of them is tried.
const MOST_MENTIONS: usize = 8;

struct Rename<'a> {
    table: &'a ObjectName,
    from: &'a str,
    to: &'a str,
    is_column: bool,
}

impl Rename<'_> {
    fn applied_to(&self, inputs: &Inputs) -> Inputs {
        let mut inputs = inputs.clone();
        if !self.is_column {
            inputs.tables.retain(|table| {
                !table.name.is(&ObjectName { name: self.to.to_owned(), ..self.table.clone() })
                    || table.name.is(self.table)
            });
        }
        for table in inputs.tables.iter_mut().filter(|table| table.name.is(self.table)) {
            let columns = table
                .columns
                .iter_mut()
                .map(|column| &mut column.name)
                .filter(|name| name.eq_ignore_ascii_case(self.from));
            let names: Vec<&mut String> = if self.is_column { columns.collect() } else { vec![&mut table.name.name] };
            names.into_iter().for_each(|name| *name = self.to.to_owned());
        }
        inputs
    }

    /// The view's definition after the rename; `None` if no text can be found for it.
    fn definition(&self, view: &View) -> Result<Option<Definition>> {
        let (old, query) = (&view.definition, query_for_today(view));
        let (inputs, settings) = (self.applied_to(&old.inputs), binding_settings(old));
        let (before, after) = (Binder::new(&old.inputs, &settings)?, Binder::new(&inputs, &settings)?);
        let types = |binder: &Binder, query: &str| {
            binder.describe(query).ok().map(|columns| columns.into_iter().map(|(_, ty)| ty).collect::<Vec<String>>())
        };
        let (old_types, old_plan) =
            (types(&before, &query), before.bind(&query).ok().map(|bound| self.in_plan(bound, &old.inputs)));
        let same_types = |text: &str| old_types.is_some() && types(&after, text) == old_types;
        let same_plan = |text: &str| match &old_plan {
            Some(old) => after.bind(text).is_ok_and(|new| {
                (&new.relation, &new.outputs, &new.order) == (&old.relation, &old.outputs, &old.order)
            }),
            None if old.has_columns_from_data => self.renames_only_tables(&query, text, old),
            None => !self.may_be_captured(&query, old) && same_types(text),
        };
        let mentions: Vec<Token> = tokens(&query)
            .filter(|token| token.name().is_some_and(|name| name.eq_ignore_ascii_case(self.from)))
            .collect();
        let subsets: Vec<Vec<Token>> = match mentions.len() {
            count @ ..=MOST_MENTIONS => {
                let mut masks: Vec<u32> = (0..1 << count).collect();
                masks.sort_by_key(|mask| mask.count_ones());
                masks
                    .iter()
                    .map(|mask| {
                        mentions
                            .iter()
                            .enumerate()
                            .filter(|(n, _)| mask >> n & 1 == 1)
                            .map(|(_, token)| *token)
                            .collect()
                    })
                    .collect()
            }
            _ => {
                let is_table = |token: &&Token| {
                    let starts_name = query[token.end()..].trim_start().starts_with('.');
                    starts_name || table_references(&query).iter().any(|(place, _)| place.end == token.end())
                };
                vec![Vec::new(), mentions.iter().filter(is_table).copied().collect(), mentions]
            }
        };
        let rewritten = subsets
            .iter()
            .map(|subset| replace_tokens(&query, subset, &quoted_if_needed(self.to)))
            .find(|text| same_plan(text))
            .or_else(|| {
                let renamed = (!self.is_column).then(|| self.in_schema(self.to))?;
                self.under_aliases(&before, &query, &renamed).filter(|text| same_plan(text))
            });
        let beneath_cte = |cte: &str, body: &str| {
            let text = self.under_old_names(old, cte, body);
            (same_types(&text) && self.is_replaced_by_cte(old, cte, body)).then_some(text)
        };
        let rewritten = rewritten.or_else(|| beneath_cte(&self.table.name, &query)).or_else(|| {
            let taken = mentioned_names(&query);
            let cte =
                unique_name(&format!("{}_before", self.table.name), |name| taken.contains(&name.to_ascii_lowercase()));
            beneath_cte(&cte, &self.under_aliases(&before, &query, &quoted_if_needed(&cte))?)
        });
        let Some(new_query) = rewritten else { return Ok(None) };

        let mut definition = Definition { typed_in: view.home.clone(), ..old.clone() };
        if let (Ok(was), Ok(is)) = (before.describe(&query), after.describe(&new_query)) {
            for name in &mut definition.query_columns {
                *name =
                    was.iter().zip(&is).find(|(was, _)| was.0 == *name).map_or(name.clone(), |(_, is)| is.0.clone());
            }
        }
        for source in definition.sources.iter_mut().filter(|source| source.name.is(self.table)) {
            if self.is_column {
                source
                    .columns
                    .iter_mut()
                    .filter(|name| name.eq_ignore_ascii_case(self.from))
                    .for_each(|name| *name = self.to.to_owned());
            } else {
                source.former_names.push(std::mem::replace(&mut source.name.name, self.to.to_owned()));
                source.former_names.retain(|name| !name.eq_ignore_ascii_case(self.to));
            }
        }
        definition.spark_query = old.spark_query_for(&new_query);
        Ok(Some(Definition { query: new_query, inputs: inputs.clone(), ..definition }))
    }

    /// A name in the table's schema, as SQL.
    fn in_schema(&self, name: &str) -> String {
        let parts = self.table.catalog.iter().map(String::as_str).chain([&*self.table.schema, name]);
        parts.map(quoted_if_needed).collect::<Vec<String>>().join(".")
    }

    /// The query with `other` in each place of the table, and the table's name as its alias. All other mentions then
    /// keep their meaning. A mention is of the table, and not of a CTE, if its schema before it changes nothing.
    fn under_aliases(&self, before: &Binder, query: &str, other: &str) -> Option<String> {
        let plan = |text: &str| {
            before.bind(text).ok().map(|bound| (bound.relation, bound.outputs, bound.order, bound.sources))
        };
        let (old_plan, mut text) = (plan(query)?, query.to_owned());
        for (place, name) in table_references(query).into_iter().rev() {
            let (start, end) = (&query[..place.start], &query[place.end..]);
            let is_table = name.last().eq_ignore_ascii_case(&self.table.name)
                && plan(&format!("{start}{}{end}", self.in_schema(&self.table.name))).as_ref() == Some(&old_plan);
            if is_table {
                // A second alias is a syntax error.
                let alias = format!(" AS {}", quoted_if_needed(name.last()));
                let needs_alias = plan(&format!("{}{alias}{end}", &query[..place.end])).is_some();
                text.replace_range(place, &format!("{other}{}", if needs_alias { &alias } else { "" }));
            }
        }
        Some(text)
    }

    /// Whether a CTE takes the place of the table, and of no other, all through `query`. It does not where the table
    /// is named with its schema or is beneath a plain view, and there the query would fail if the table were elsewhere.
    fn is_replaced_by_cte(&self, definition: &Definition, cte: &str, query: &str) -> bool {
        let away = Rename { table: self.table, from: &self.table.name, to: "openivm_elsewhere", is_column: false };
        let (inputs, settings) = (away.applied_to(&definition.inputs), binding_settings(definition));
        Binder::new(&inputs, &settings).is_ok_and(|binder| {
            binder.describe(&format!("FROM {}", identifier(cte))).is_err()
                && binder.describe(&away.under_old_names(definition, cte, query)).is_ok()
        })
    }

    /// Whether the new name may already mean something in a query. Without a plan to compare, that would go unnoticed.
    fn may_be_captured(&self, query: &str, definition: &Definition) -> bool {
        let mut columns = definition.inputs.tables.iter().flat_map(|table| &table.columns);
        !self.to.eq_ignore_ascii_case(self.from)
            && (mentioned_names(query).contains(&self.to.to_ascii_lowercase())
                || columns.any(|column| column.name.eq_ignore_ascii_case(self.to)))
    }

    /// For a query that binds only to real rows: whether each mention of the old name stands for the table, and `text` has none left.
    fn renames_only_tables(&self, query: &str, text: &str, definition: &Definition) -> bool {
        let is_old = |token: &Token| token.name().is_some_and(|name| name.eq_ignore_ascii_case(self.from));
        let is_table = |token: &Token| {
            table_references(query).iter().any(|(place, name)| {
                place.end == token.end()
                    && name.qualifiers().last().is_none_or(|own| own.eq_ignore_ascii_case(&self.table.schema))
            })
        };
        !self.is_column
            && !self.may_be_captured(query, definition)
            && tokens(query).filter(is_old).all(|token| is_table(&token) || query[token.end()..].starts_with('.'))
            && !tokens(text).any(|token| is_old(&token))
    }

    fn in_plan(&self, mut bound: Bound, inputs: &Inputs) -> Bound {
        if let Some(source) =
            bound.sources.iter().position(|table| inputs.tables[*table].name.is(self.table)).filter(|_| self.is_column)
        {
            bound.relation.rename_source_column(source, self.from, self.to);
        }
        bound
    }

    /// The query as it was, beneath a CTE that shows the table as it was. `USING (column)` needs this.
    fn under_old_names(&self, definition: &Definition, cte: &str, query: &str) -> String {
        let column = |name: &str| {
            if self.is_column && name.eq_ignore_ascii_case(self.from) {
                format!("{} AS {}", quoted_if_needed(self.to), quoted_if_needed(name))
            } else {
                quoted_if_needed(name)
            }
        };
        let columns = definition
            .inputs
            .table(self.table)
            .map(|table| list(&table.columns, |known| column(&known.name)))
            .unwrap_or_default();
        let table = qualified(&[&self.table.schema, if self.is_column { &self.table.name } else { self.to }]);
        let catalog = self.table.catalog.as_deref().map(|catalog| identifier(catalog) + ".").unwrap_or_default();
        format!(
            "WITH {} AS (SELECT {columns} FROM {catalog}{table})\nSELECT * FROM (\n{query}\n)",
            quoted_if_needed(cte)
        )
    }
}

fn rewrite_view(tx: &mut WriteTransaction, view: &View, rename: &Rename) -> Result<Arc<View>> {
    let refusal =
        || Error::new(format!("the query of the materialized view {} cannot be rewritten for this rename", view.name));
    let definition = rename
        .definition(view)?
        .ok_or_else(|| refusal().with_hint("replace or drop the view first, or a plain view beneath it"))?;
    let mut plan = (*view.plan()?).clone();
    if let Some(source) = definition
        .sources
        .iter()
        .position(|source| source.name.is(rename.table))
        .filter(|_| rename.is_column && !definition.runs_query())
    {
        plan.rename_source_column(source, rename.from, rename.to);
    }
    let mut renamed = new_view(&view.home, &view.key, view.name.clone(), definition, plan);
    renamed.rebuild_reason = view.rebuild_reason.clone();
    Ok(tx.store()?.save_view(renamed, &[])?)
}

fn follow_rename(tx: &mut WriteTransaction, view: &View, table: &ObjectName, to: &str) -> Result<Arc<View>> {
    tx.caches().forget_relations();
    rewrite_view(tx, view, &Rename { table, from: &table.name, to, is_column: false })
}

/// The views in a table's own database that read it.
fn readers_at(tx: &mut ReadTransaction, place: &Place) -> Result<Vec<Arc<View>>> {
    let table = ObjectName::at(&place[0], place);
    let reads = |view: &&Arc<View>| {
        view.home == place[0] && view.definition.sources.iter().any(|source| source.name.is(&table))
    };
    Ok(tx.catalog()?.views.iter().filter(reads).cloned().collect())
}

pub fn follow_column_rename(
    tx: &mut WriteTransaction,
    place: &Place,
    from: &str,
    to: &str,
    paused: &[TrackedTable],
) -> Result<()> {
    let table = ObjectName::at(&place[0], place);
    let knows_column = |view: &&Arc<View>| {
        view.definition
            .inputs
            .table(&table)
            .is_some_and(|copy| copy.columns.iter().any(|column| column.name.eq_ignore_ascii_case(from)))
    };
    for view in readers_at(tx, place)?.iter().filter(knows_column) {
        rewrite_view(tx, view, &Rename { table: &table, from, to, is_column: true })?;
    }
    for source in paused {
        let mut renamed = source.clone();
        renamed
            .columns
            .iter_mut()
            .filter(|column| column.name.eq_ignore_ascii_case(from))
            .for_each(|column| column.name = to.to_owned());
        tx.tracker()?.reshape(source, renamed, Some((from, to)))?;
    }
    Ok(())
}

pub fn follow_table_rename(tx: &mut WriteTransaction, place: &Place, to: &str, paused: &[TrackedTable]) -> Result<()> {
    let (home, table) = (&place[0], ObjectName::at(&place[0], place));
    let mut left_behind = Vec::new();
    for view in readers_at(tx, place)? {
        // A plain view beneath keeps the old name, as DuckDB's views do. The view then waits for that name.
        if view.definition.inputs.bodies().any(|body| mentioned_names(body).contains(&table.name.to_ascii_lowercase()))
        {
            left_behind.push(view);
        } else {
            rewrite_view(tx, &view, &Rename { table: &table, from: &table.name, to, is_column: false })?;
        }
    }
    let name = ObjectName { name: to.to_owned(), ..table.clone() };
    for source in paused {
        let mut tracker = tx.tracker()?;
        tracker.rename(source, name.clone())?;
        // What was asked for the old name stays too, for the table that a loader swaps in.
        let asked = tracker.store.property(home, Property::CaptureOf(&table)).map(String::from);
        tracker.store.set_property(home, Property::CaptureOf(&name), asked.as_deref())?;
    }
    left_behind.iter().try_for_each(|view| detach(tx, view, &format!("{table} was renamed")).map(drop))
}

/// Marks a view for a rebuild, and stops capturing for it until then.
fn detach(tx: &mut WriteTransaction, view: &View, reason: &str) -> Result<Arc<View>> {
    let view = tx.store()?.mark_for_rebuild(view, reason)?;
    unsubscribe(tx, &view.id()).map(|()| view)
}

/// A source of the view, and a former name of it that a table has now.
pub fn taken_former_name(tx: &mut ReadTransaction, view: &View) -> Result<Option<(ObjectName, String)>> {
    for source in &view.definition.sources {
        for name in &source.former_names {
            if tx.exists(&view.home, &ObjectName { name: name.clone(), ..source.name.clone() })? {
                return Ok(Some((source.name.clone(), name.clone())));
            }
        }
    }
    Ok(None)
}

/// If all the table's readers go back, they take its copy along, and get only the rows in which the two tables differ.
fn go_back_to_name(tx: &mut WriteTransaction, view: &View, table: &ObjectName, name: &str) -> Result<Arc<View>> {
    let go_back = |tx: &mut WriteTransaction, view: &View| -> Result<Arc<View>> {
        let mut back =
            (*rewrite_view(tx, view, &Rename { table, from: &table.name, to: name, is_column: false })?).clone();
        back.definition
            .sources
            .iter_mut()
            .filter(|source| source.name.name == name)
            .for_each(|source| source.former_names.clear());
        Ok(tx.store()?.save_view(back, &[])?)
    };
    let (catalog, taken) = (tx.catalog()?, ObjectName { name: name.to_owned(), ..table.clone() });
    let had_name = |reader: &Arc<View>| {
        reader
            .definition
            .sources
            .iter()
            .any(|source| source.name.is(table) && source.former_names.iter().any(|former| former == name))
    };
    let movable = catalog.table(&view.home, table).filter(|tracked| {
        let readers = catalog.readers(tracked);
        tracked.capture == CaptureKind::Snapshot
            && catalog.table(&view.home, &taken).is_none()
            && tracked.cursors.contains_key(&view.key)
            && readers.len() == tracked.cursors.len()
            && readers.iter().all(had_name)
    });
    let Some((readers, tracked)) = movable.map(|tracked| (catalog.readers(tracked), tracked.clone())) else {
        let back = go_back(tx, view)?;
        return detach(tx, &back, &format!("another table took the name {name}"));
    };
    let moved = tx.tracker()?.rename(&tracked, taken)?;
    tx.findings().audited.retain(|id| *id != moved.id() && readers.iter().all(|reader| reader.id() != *id));
    readers.iter().try_for_each(|reader| go_back(tx, reader).map(drop))?;
    Ok(tx.catalog()?.current(view).unwrap_or_else(|| Arc::new(view.clone())))
}

/// Loaders swap a table by renaming it away and another in. The view then goes back to the name.
pub fn follow_former_names(tx: &mut Writer, view: &Arc<View>) -> Result<Arc<View>> {
    // It may have gone back already, with another reader of the table.
    let mut view = tx.catalog()?.current(view).unwrap_or_else(|| view.clone());
    while let Some((table, name)) = taken_former_name(tx, &view)? {
        view = tx.atomically(|tx| go_back_to_name(tx, &view, &table, &name))?;
    }
    Ok(view)
}

/// Has a view follow the tables that another client renamed, where their sources can tell.
pub fn follow_lake_renames(tx: &mut Writer, view: &Arc<View>) -> Result<Arc<View>> {
    let mut followed = view.clone();
    for source in source::followed(view) {
        if let Some((table, name)) = source.table().zip(source.renamed_to(tx.connection())?) {
            followed = tx.atomically(|tx| follow_rename(tx, &followed, table, &name))?;
        }
    }
    Ok(followed)
}
