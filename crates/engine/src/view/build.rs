//! Builds a view's state from its sources' present rows.

use std::sync::Arc;

use compiler::ir::{Column, Scalar, SharedId};
use compiler::plan::Label;
use compiler::sql;
use db::Value;

use super::attachments::remember_attachments;
use super::audit::{audit, audit_table};
use super::comments::publish;
use super::compile::{Compiled, complete, new_view, recompile};
use super::constants::{load_constants, owe_constants};
use super::diff::{Detail, Diff};
use super::index::create_indexes;
use super::shared_table::{deposit, withdraw};
use crate::bind::Unsupported;
use crate::capture::shrink;
use crate::catalog::{Note, Reason, View};
use crate::error::{Error, Result};
use crate::execute::Work;
use crate::refresh::{
    Observers, PendingChanges, keep_rows_before, owe_deliveries, report_rows_since, run_program, switch_sinks,
};
use crate::source::{self, instant};
use crate::transaction::{WriteTransaction, Writer};

/// What bringing a view's state up to date did.
pub struct Done {
    pub work: Work,
    pub diff: Option<Diff>,
}

/// Why a view goes without a plan, after a step of that failed on some row's values.
pub fn fails_in_stages(error: &Error) -> Unsupported {
    Unsupported(format!("its incremental plan fails on values that its query accepts ({})", error.first_line()))
}

/// Builds a view in one transaction, which `finish` may add to. A stage may evaluate an expression for rows
/// that DuckDB's own plan skips; if that fails where the query does not, the query itself serves as the plan.
pub fn build_or_fall_back(
    tx: &mut Writer,
    draft: &View,
    compiled: Compiled,
    detail: Detail,
    finish: &dyn Fn(&mut WriteTransaction, &View, &Done) -> Result<()>,
) -> Result<(Arc<View>, Done)> {
    let build = |tx: &mut Writer, compiled: Compiled| {
        tx.atomically(|tx| {
            build(tx, draft, compiled, detail).and_then(|(view, done)| finish(tx, &view, &done).map(|()| (view, done)))
        })
    };
    let definition = compiled.definition.clone();
    match build(tx, compiled) {
        Err(error) if definition.full_refresh.is_none() && error.is_about_values() && !tx.in_transaction() => {
            let reason = fails_in_stages(&error);
            let compiled = complete(tx, definition, Some(reason))?;
            build(tx, compiled)
        }
        result => result,
    }
}

/// Gives the view that `draft` names a new plan, and builds its state from its sources' present rows.
fn build(tx: &mut WriteTransaction, draft: &View, compiled: Compiled, detail: Detail) -> Result<(Arc<View>, Done)> {
    let Compiled { definition, plan, label, reuse } = compiled;
    let mut view = new_view(&draft.home, &draft.key, draft.name.clone(), definition, plan);
    let previous = tx.catalog()?.current(draft);
    tx.store()?.prepare_home(&view.home)?;
    [Note::Gap, Note::LoadMillis, Note::Spared, Note::FirstFiles, Note::ConstantsOwed]
        .into_iter()
        .try_for_each(|note| tx.set_note(&view, note, None))?;
    let left_behind = tx.catalog()?.followed_by(&view.id());
    let observers = Observers::of_build(tx, &view, detail)?;
    let before = previous.as_ref().map(|previous| keep_rows_before(tx, previous, &observers)).transpose()?.flatten();
    if let Some(previous) = &previous {
        if reuse.is_some() { disconnect(tx, previous) } else { demolish(tx, previous) }?;
    }
    source::tracked_names(&view).iter().try_for_each(|name| audit_table(tx, &view.home, name))?;
    let mut tracker = tx.tracker()?;
    source::followed(&view).iter().try_for_each(|source| source.start(&mut tracker))?;
    remember_attachments(tx, &view)?;
    let changes = PendingChanges::take(tx, &view, true)?;
    if let Some(misfit) = changes.reason().filter(Reason::needs_rebuild) {
        return Err(Error::new(format!("its sources changed while it was being built: {misfit}")));
    }
    load_constants(tx, &view, &changes)?;
    if previous.as_ref().is_some_and(|old| old.definition.query != view.definition.query) {
        tx.set_note(&view, Note::QueryMillis, None)?;
    }
    let is_whole = reuse.is_none();
    let work = match reuse {
        Some(reuse) => reuse.load(tx, &view, &changes)?,
        None => load_state(tx, &view, &changes, None)?,
    };
    changes.finish(tx, &view, true)?;
    view.definition.build_ms =
        work.millis().max(previous.as_ref().filter(|_| !is_whole).map_or(0.0, |old| old.definition.build_ms));

    let published = publish(tx, &view, previous.as_deref())?;
    let view = tx.store()?.save_view(view, &label_columns(&label, &published))?;
    left_behind.iter().try_for_each(|source| shrink(tx, source))?;

    deposit(tx, &view)?;
    if previous.as_ref().is_some_and(|previous| previous.has_no_data()) {
        owe_deliveries(tx, &view)?;
    }
    let previous = previous.filter(|previous| !previous.has_no_data());
    let known_before = previous.as_deref().filter(|_| before.is_some() || !observers.wants_change());
    let diff = report_rows_since(tx, &view, before, observers)?;
    switch_sinks(tx, known_before, &view)?;
    let has_feed = |view: &View| view.definition.delivery.feed_rows.is_some();
    if previous.as_deref().is_some_and(has_feed) && !has_feed(&view) {
        // The feed skips a position, so that a consumer learns of the gap should it come back.
        let position = tx.catalog()?.feed_position(&view)? + 1;
        tx.store()?.end_feed_at(&view, position, 0)?;
    }
    if previous.is_some() {
        owe_constants(tx, &view, |_| true)?;
        mend_dependants(tx, &view)?;
    }
    Ok((view, Done { work, diff }))
}

/// Rebuilds the views that read columns which `view` no longer has, or has with another type.
fn mend_dependants(tx: &mut WriteTransaction, view: &View) -> Result<()> {
    for dependant in tx.catalog()?.dependants(view).into_iter().filter(|dependant| dependant.home == view.home) {
        tx.findings().audited.remove(&dependant.id());
        let audited = audit(tx, &dependant)?;
        // A script may still have a new definition for it, and otherwise rebuilds it at its end.
        let can_wait = audited.has_no_data() || (tx.applies()? && tx.client.applying.is_script);
        if audited.rebuild_reason.is_some() && !can_wait {
            let name = tx.display(&dependant);
            let refusal =
                |error: Error| error.context(format_args!("the materialized view {name} would no longer work"));
            let compiled = match recompile(tx, &audited, None) {
                Err(_) if !crate::settings::PROTECT_VIEWS.get(tx.link())? => continue,
                Err(_) if tx.applies()? => {
                    tx.client.applying.left_broken.push(audited.id());
                    continue;
                }
                compiled => compiled.map_err(refusal)?,
            };
            build(tx, &audited, compiled, Detail::Nothing).map_err(refusal)?;
        }
    }
    Ok(())
}

/// Builds the tables of a view's stages from their present inputs: all of them, or those `after` one.
pub fn load_state(
    tx: &mut WriteTransaction,
    view: &View,
    changes: &PendingChanges,
    after: Option<SharedId>,
) -> Result<Work> {
    let plan = view.plan()?;
    let at = changes.tick().map_or_else(Scalar::now, |tick| instant(tick.now));
    let work =
        run_program(tx, view, changes, (compiler::delta::recompute_at(&plan, at, after), &[]), |_, _, _| Ok(()))?;
    let has_loaded_data = after.is_none_or(|after| after != plan.data_stage().id);
    create_indexes(tx, view, |stage| has_loaded_data || stage != plan.data_stage().id).map(|()| work)
}

/// Drops a view's state and its cursors, and takes its rows out of its sink.
pub fn demolish(tx: &mut WriteTransaction, view: &View) -> Result<()> {
    disconnect(tx, view)?;
    for table in &view.definition.state_tables {
        tx.connection().execute(&format!("DROP TABLE IF EXISTS {}", view.own_table(table)))?;
    }
    Ok(())
}

/// The same, but leaves its tables.
fn disconnect(tx: &mut WriteTransaction, view: &View) -> Result<()> {
    if !view.has_no_data() {
        withdraw(tx, view)?;
    }
    Ok(tx.store()?.remove_cursors(&view.id())?)
}

pub(super) fn label_columns(label: &Label, published: &str) -> Vec<(&'static str, Value)> {
    let name = |column: &Column| match label.calls.iter().find(|(result, _)| result == column) {
        Some((_, call)) => sql::describe_call(call, &|column| column.name.to_string()),
        None => column.name.to_string(),
    };
    let joined = |scalars: &[Scalar], separator: &str| {
        scalars.iter().map(|scalar| sql::describe(scalar, &name)).collect::<Vec<String>>().join(separator)
    };
    let unless_empty = |text: String| Value::from(Some(text).filter(|text| !text.is_empty()));
    vec![
        ("group_columns", unless_empty(joined(&label.group_keys, ","))),
        (
            "aggregate_types",
            unless_empty(label.calls.iter().map(|(_, call)| call.function.as_str()).collect::<Vec<&str>>().join(",")),
        ),
        ("having_predicate", unless_empty(joined(&label.having, " AND "))),
        (
            "has_minmax",
            label
                .calls
                .iter()
                .any(|(_, call)| ["min", "max", "arg_min", "arg_max"].contains(&call.function.as_str()))
                .into(),
        ),
        ("has_join", label.has_join.into()),
        ("has_left_join", label.has_left_join.into()),
        ("has_full_outer", label.has_full_join.into()),
        ("published_query", published.into()),
    ]
}
