//! Runs the statements that create, alter and refresh a view.

use std::time::Instant;

use compiler::syntax::{CreateView, IfExists, Name, SchemaChange, ViewChange};
use db::Queryable;

use super::outcome::{Created, Outcome};
use crate::apply::{define, rehearsed, replace_by_refresh};
use crate::error::{Error, Result};
use crate::inspect::describe;
use crate::refresh::{Attempt, RefreshOptions, Refreshed, refresh_all_or_fail, refresh_in_order};
use crate::schedule::{follow_up, forget_views_without_schema, writing};
use crate::settings::Cascade;
use crate::sink::resume_publishing;
use crate::transaction::{Action, Caller, Writer};
use crate::view::{
    Defined, Detail, cascading, comment_on, create_user_index, drop_index, index_named, leave_without_data,
    rename_view, with_attachments,
};

/// How a view came to have its definition.
pub enum Replaced {
    /// It kept its stages.
    Refreshed(Box<Refreshed>),
    Built(Defined),
}

/// Runs a `CREATE MATERIALIZED VIEW` in DuckDB's dialect. `None` if the view exists and is to stay as it is.
pub fn create_or_replace(tx: &mut Caller, sql: &str, create: &CreateView, detail: Detail) -> Result<Option<Replaced>> {
    if create.if_exists == IfExists::Replace
        && let Some(refreshed) = replace_by_refresh(tx, sql, create, detail)?
    {
        return Ok(Some(Replaced::Refreshed(Box::new(refreshed))));
    }
    Ok(writing(tx, |tx| define(tx, sql, create, create.if_exists))?.map(Replaced::Built))
}

pub fn create_view<'s>(tx: &mut Caller, sql: &str, create: &CreateView) -> Result<Outcome<'s>> {
    let started = Instant::now();
    let (view, replaced) = match create_or_replace(tx, sql, create, Detail::Nothing)? {
        None => return Ok(Outcome::Done),
        Some(Replaced::Built(Defined { view, reason })) => (Some(view), reason.is_some()),
        Some(Replaced::Refreshed(_)) => (None, true),
    };
    tx.reading(|tx| {
        let view = view.map_or_else(|| tx.find_view(&create.name), Ok)?;
        let count = format!("SELECT count(*) FROM {}", view.rows_for(&*view.plan()?, |_| false));
        let rows = (!view.has_no_data()).then(|| tx.connection().one(&count, &[])).transpose()?;
        let duration = started.elapsed();
        Ok(Outcome::Created(Created { explanation: describe(tx, &view, false)?, replaced, rows, duration }))
    })
}

pub fn change_view(tx: &mut Writer, sql: &str, change: ViewChange) -> Result<Vec<Action>> {
    match change {
        ViewChange::Empty(names) => {
            let views = names.iter().map(|name| tx.find_view(name)).collect::<Result<Vec<_>>>()?;
            let empty = |tx: &mut Writer, view| {
                let view = tx.catalog()?.current(view).unwrap_or_else(|| std::sync::Arc::new(view.clone()));
                let name = leave_without_data(tx, &view, None).map(|view| tx.display(&view))?;
                Ok(tx.action(name, "emptied", Some("it cannot be read until its next refresh".to_owned())))
            };
            tx.atomically(|tx| views.iter().map(|view| empty(tx, view)).collect())
        }
        ViewChange::Rename { view, if_exists: true, .. } if tx.resolve(&view)?.is_none() => Ok(Vec::new()),
        ViewChange::Rename { view, to, .. } => {
            let view = tx.find_view(&view)?;
            let name = tx.display(&view);
            let readers = cascading(tx, vec![view.clone()], Cascade::Downstream)?;
            with_attachments(tx, &readers, |tx| rename_view(tx, &view, &to))?;
            Ok(tx.acted(name, "renamed", Some(format!("to {to}"))))
        }
        ViewChange::Comment { view, comment } => {
            tx.find_view(&view).and_then(|view| comment_on(tx, &view, &sql[comment])).map(|()| Vec::new())
        }
        ViewChange::ResumePublishing => resume_publishing(tx),
    }
}

/// `None` unless the statement creates or drops an index of a materialized view.
pub fn change_index(tx: &mut Writer, sql: &str, change: &SchemaChange) -> Result<Option<Vec<Action>>> {
    if let Some(create) = &change.created_index {
        return match tx.view_named(&create.on)? {
            Some(view) => create_user_index(tx, &view, create).map(Some),
            // In a rehearsal, a plain view stands for a new materialized one.
            None if tx.is_rehearsing() && matches!(tx.resolve(&create.on)?, Some((_, false))) => {
                Ok(Some(rehearsed(tx, sql)))
            }
            None => {
                let beside = |name: &String| Name([create.on.qualifiers(), std::slice::from_ref(name)].concat());
                match create.name.as_ref().map(|name| index_named(tx, &beside(name))).transpose()?.flatten() {
                    Some(_) if create.if_not_exists => Ok(Some(Vec::new())),
                    Some((view, index)) => {
                        Err(Error::catalog(format!("an index called {} already exists, on {}", index.name, view.name)))
                    }
                    None => Ok(None),
                }
            }
        };
    }
    let dropped = change.dropped_index.as_ref().map(|name| index_named(tx, name)).transpose()?.flatten();
    dropped.map(|(view, index)| drop_index(tx, &view, &index)).transpose()
}

/// No `names` stand for all views. `shown` is false for the pragmas, which print nothing.
pub fn refresh<'s>(
    tx: &mut Writer<'_, 's>,
    names: &[Name],
    shown: bool,
    cascade: Option<Cascade>,
) -> Result<Outcome<'s>> {
    let detail = if shown && tx.client.has_audience { Detail::Rows } else { Detail::Nothing };
    let views = refresh_all_or_fail(tx, names, &RefreshOptions { detail, cascade, ..RefreshOptions::default() })?;
    for view in views.iter().filter(|_| !shown) {
        view.stale_because.iter().for_each(|reason| tx.warn(format!("{} is still stale, because {reason}", view.view)));
    }
    Ok(Outcome::Refreshed { views, shown })
}

/// Refreshes the named views, or all, and tells `report` of each. A failure skips only its dependants.
pub fn refresh_views(
    tx: &mut Caller,
    names: &[String],
    options: &RefreshOptions,
    report: &mut dyn FnMut(Attempt),
) -> Result<()> {
    let result = tx.exclusively(|tx| {
        if !options.dry_run {
            forget_views_without_schema(tx);
        }
        let (views, are_named) = (tx.find_views(names)?, !names.is_empty());
        match options.dry_run {
            true => {
                let all = cascading(tx, views.clone(), Cascade::Both)?;
                with_attachments(tx, &all, |tx| {
                    tx.tentatively(|tx| refresh_in_order(tx, views, are_named, options, report))
                })
            }
            false => refresh_in_order(tx, views, are_named, options, report).map(|()| follow_up(tx)),
        }
    });
    tx.client.activity.set(String::new());
    result
}
