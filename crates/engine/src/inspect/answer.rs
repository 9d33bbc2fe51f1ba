//! Answers a plain query from a view, under `openivm_rewrite_queries`. Whatever does not fit runs as typed.

use std::collections::BTreeMap;
use std::sync::Arc;

use compiler::ir::{Column, ColumnIds, Relation, Scalar, Table};
use compiler::plan::{answer, rewrite};
use compiler::sql;
use compiler::syntax::{Token, mentioned_names, scans, tokens};
use db::{DbResult, Field, Queryable, Results};

use crate::bind::{Binder, Bound, Inputs, ObjectName};
use crate::catalog::View;
use crate::connector::under_lease;
use crate::database::Workbench;
use crate::error::{Error, ErrorKind, Result};
use crate::refresh::{cost_now, refresh_one};
use crate::schedule::writing;
use crate::settings::{self, Mode, result_settings};
use crate::source;
use crate::transaction::{Caller, ReadTransaction, TransactionStatus, Writer, locked};
use crate::view::{Detail, Freshness, catalogs_of, diagnose, inputs_of, own_freshness};

fn source_name(name: &ObjectName, home: &str) -> String {
    name.sql(home).to_lowercase()
}

/// The results of a query, or of its `EXPLAIN`, if a view gives them.
pub fn answered_from_view<'s>(tx: &mut ReadTransaction<'_, 's>, statement: &str) -> Result<Option<Results<'s>>> {
    if !settings::REWRITE_QUERIES.get(tx.link())? || tx.status() == TransactionStatus::Failed {
        return Ok(None);
    }
    let words: Vec<Token> = tokens(statement).take(12).collect();
    let starts_query = |n: &usize| {
        words[*n].is_any(&["select", "with", "from"])
            || (words[*n].is("(")
                && (*n != 1 || words.get(2).is_some_and(|next| next.is_any(&["select", "with", "from", "("]))))
    };
    let start = (0..words.len()).find(starts_query).filter(|start| *start == 0 || words[0].is("explain"));
    let Some(first) = start.map(|start| words[start]) else { return Ok(None) };
    let end = tokens(statement).filter(|token| !token.is(";")).last().map_or(0, |token| token.end());
    let (explain, query) = (&statement[..first.start], &statement[first.start..end]);
    let only_explains =
        tokens(explain).next().is_some() && !tokens(explain).any(|word| word.is_any(&["analyze", "analyse"]));
    let Some(Ok(fields)) = may_read_sources(tx, query)?.then(|| tx.connection().as_user(|user| user.describe(query)))
    else {
        return Ok(None);
    };
    // Where an error does no harm, starting the answer shows its types as well as binding it first would.
    let may_fail = !tx.in_transaction() && tokens(explain).next().is_none();
    for (view, answer) in answers(tx, query, &fields)? {
        if !may_fail && !tx.connection().describe(&answer).is_ok_and(|own| own == fields) {
            continue;
        }
        let name = tx.display(&view);
        let note = match readiness(tx, &view)? {
            Some(true) => format!("answered from {name}"),
            Some(false) if only_explains => format!("answered from {name}, which would be refreshed first"),
            Some(false) if refreshed_for_query(tx, &view)? => {
                format!("answered from {name}, which was refreshed first")
            }
            _ => continue,
        };
        match tx.connection().start(&format!("{explain}{answer}")) {
            Ok(results) if !may_fail || results.fields == fields => {
                tx.note(note);
                return Ok(Some(results));
            }
            Err(error) if !may_fail || error.class.is_environmental() => return Err(error.into()),
            _ => {}
        }
    }
    Ok(None)
}

/// Whether a query could read a source of some view. It asks nothing of DuckDB that is not remembered.
fn may_read_sources(tx: &mut ReadTransaction, query: &str) -> Result<bool> {
    let connection = tx.connection();
    let (mentioned, views) = (mentioned_names(query), tx.catalog()?.views.clone());
    let sources = || views.iter().flat_map(|view| &view.definition.sources);
    if sources().any(|source| mentioned.contains(&source.name.name.to_ascii_lowercase())) {
        return Ok(true);
    }
    let reads_files = views.iter().flat_map(|view| source::all(view)).any(|source| source.table().is_none())
        && !scans(query).is_empty();
    let is_plain_view = |([catalog, schema, name], is_table): &([String; 3], bool)| {
        !is_table && views.iter().all(|view| !view.is_at(catalog, &ObjectName::new(catalog, catalog, schema, name)))
    };
    for name in mentioned.iter().filter(|_| !views.is_empty()) {
        if tx.schema().named(connection, name)?.iter().any(is_plain_view) {
            return Ok(true);
        }
    }
    Ok(reads_files)
}

/// Each view that could answer, with the query over its state; the simplest first.
fn answers(tx: &mut ReadTransaction, query: &str, fields: &[Field]) -> Result<Vec<(Arc<View>, String)>> {
    let (home, mut settings) = (tx.database_name(), result_settings(tx.link())?);
    let inputs = inputs_of(tx, &home, query, true, None)?;
    let names: Vec<ObjectName> = inputs.tables.iter().map(|table| table.name.clone()).collect();
    let known: Vec<String> = names.iter().map(|name| source_name(name, &home)).collect();
    let mut views = tx.catalog()?.views.clone();
    views.retain(|view| {
        let definition = &view.definition;
        !definition.runs_query()
            && definition.settings == settings
            && definition.sources.iter().all(|source| source.pin.is_none())
            && (definition.inputs.base.is_none() || definition.inputs.base == inputs.base)
            && definition.sources.iter().any(|source| known.contains(&source_name(&source.name, &view.home)))
    });
    settings.insert("search_path".to_owned(), tx.search_path()?.text());
    let Some(bound) = (!views.is_empty()).then(|| bind_query(tx, query, inputs, settings)).flatten() else {
        return Ok(Vec::new());
    };
    // Read as a table, a view's rows would lose their order.
    for table in bound.sources.iter().filter(|_| bound.order.is_empty()) {
        if let Some(read) = tx.catalog()?.view_at(&home, &names[*table])
            && !read.plan()?.order.is_empty()
        {
            return Ok(Vec::new());
        }
    }
    let read: Vec<String> = bound.sources.iter().map(|table| known[*table].clone()).collect();
    let outputs: Vec<(String, Column)> =
        fields.iter().map(|field| field.name.clone()).zip(bound.outputs.clone()).collect();
    // A view may or may not count the matches of a semi join.
    let mut spellings = [false, true]
        .map(|has_index| {
            rewrite(bound.relation.clone(), &bound.outputs, &bound.order, &mut bound.ids.clone(), &|_, _| has_index)
        })
        .to_vec();
    spellings.dedup();
    let mut found = Vec::new();
    for view in views {
        let (plan, used) = (view.plan_over_sources()?, view.definition.sources.iter());
        let sources: Vec<String> = used.map(|source| source_name(&source.name, &view.home)).collect();
        let holds = |condition: &Scalar| holds(tx, condition);
        let Some(rows) = spellings.iter().find_map(|rows| answer((rows, &read), (&plan, &sources), &holds)) else {
            continue;
        };
        let state = |table: Table| {
            if let Table::State(stage) = table { view.state_rows(&plan, stage) } else { String::new() }
        };
        let answer = sql::query(&rows, &outputs, &bound.order, &state);
        found.push((rows.operators().len(), view, answer));
    }
    found.sort_by_key(|(operators, ..)| *operators);
    Ok(found.into_iter().map(|(_, view, answer)| (view, answer)).collect())
}

fn bind_query(tx: &mut Caller, query: &str, inputs: Inputs, settings: BTreeMap<String, String>) -> Option<Bound> {
    let kept = locked(&tx.database.workbench).take();
    let binder = match kept.filter(|kept| kept.0 == inputs && kept.1 == settings) {
        Some(Workbench(.., scratch)) => Binder::resume(scratch, &inputs, &settings),
        None => Binder::new(&inputs, &settings).ok()?,
    };
    let bound = binder.bind(query).ok();
    let scratch = binder.into_scratch();
    *locked(&tx.database.workbench) = Some(Workbench(inputs, settings, scratch));
    bound
}

/// An error would end the user's transaction, so the condition is only tried.
fn holds(tx: &ReadTransaction, condition: &Scalar) -> bool {
    let (column, value) = ColumnIds::default().holding("holds", Scalar::Try(Box::new(condition.clone())));
    let query =
        sql::query(&Relation::unit().project([(column.clone(), value)]), &[(column.label(), column)], &[], &|_| {
            String::new()
        });
    tx.connection()
        .describe(&query)
        .and_then(|_| tx.connection().one(&query, &[]))
        .is_ok_and(|holds: Option<bool>| holds == Some(true))
}

/// `true` if the view is fresh, `false` if a refresh should come first, and `None` if it must not be used.
fn readiness(tx: &mut ReadTransaction, view: &Arc<View>) -> Result<Option<bool>> {
    if tx.findings().fresh.contains(&view.id()) {
        return Ok(Some(true));
    }
    match own_freshness(tx, view)?.0 {
        Freshness::Fresh | Freshness::Aged(_) => {
            // Other processes write files and other databases at any time.
            let is_captured = source::all(view).all(|source| source.is_tracked());
            tx.findings().fresh.extend((is_captured && catalogs_of(view).next().is_none()).then(|| view.id()));
            Ok(Some(true))
        }
        Freshness::Stale(_) if !tx.database.is_read_only() && !tx.in_transaction() && diagnose(tx, view)?.is_none() => {
            // A query must not set off a hook, or overrule a pause.
            let is_free = |tx: &mut ReadTransaction| {
                let hooks = ["before", "after", "replace"].map(|mode| tx.store()?.hooks(view, mode));
                let has_no_hook = hooks.into_iter().collect::<DbResult<Vec<Vec<String>>>>()?.concat().is_empty();
                let cost = cost_now(tx, view)?;
                Ok::<bool, Error>(
                    has_no_hook && !tx.store()?.schedule(view)?.paused && cost.incremental_ms < cost.recompute_ms,
                )
            };
            // Nor may it fail because the registry is out of reach.
            Ok(is_free(tx).unwrap_or(false).then_some(false))
        }
        _ => Ok(None),
    }
}

/// Whether the view is now up to date under the plan that was matched. Reads never wait for the write lock.
fn refreshed_for_query(tx: &mut ReadTransaction, view: &Arc<View>) -> Result<bool> {
    if !tx.try_lock()? {
        return Ok(false);
    }
    let refresh = |tx: &mut Writer| refresh_one(tx, view, Mode::Incremental, Detail::Nothing);
    match writing(tx, |tx| under_lease(tx, view, refresh)?) {
        Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
        refreshed => {
            Ok(refreshed.is_ok() && tx.catalog()?.current(view).is_some_and(|now| now.plan().ok() == view.plan().ok()))
        }
    }
}
