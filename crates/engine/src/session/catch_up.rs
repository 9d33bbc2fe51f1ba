//! Brings the remote sources and the views on commit up to date before a statement reads them.

use compiler::syntax::{SchemaChange, Statement, Target, tokens};

use crate::apply::catch_up_named;
use crate::bind::computes_names;
use crate::catalog::View;
use crate::connector::before_naming;
use crate::error::Result;
use crate::refresh::refresh_for_one_state;
use crate::schedule::{Reads, before_beginning_remote, before_reading, before_reading_remote, before_transaction};
use crate::settings;
use crate::source::look_at_lakes;
use crate::transaction::{Caller, ReadTransaction};
use crate::view::warn_of_stale_views;

pub fn catch_up(tx: &mut Caller, sql: &str, statement: &Statement) -> Result<()> {
    use Statement::{ChangeView, CreateView, DropView, Refresh, Report, Schema, ShowCreate, ShowViews};
    let is_about_views = matches!(
        statement,
        ChangeView(_)
            | CreateView(_)
            | DropView { .. }
            | Refresh { .. }
            | Report { .. }
            | Schema(_)
            | ShowCreate(_)
            | ShowViews
    );
    if is_about_views && !tx.in_transaction() {
        tx.reading(look_at_lakes)?;
    }
    let only_reads = match statement {
        Statement::Read | Statement::Begin | Statement::Environment { .. } => true,
        Statement::Execute(name) => !tx.client.prepared.contains_key(name),
        _ => false,
    };
    // The hooks that a transaction's own writes set off are due at the latest when it commits.
    let is_for_query = only_reads && tx.client.outdated.is_empty() && tx.client.running.is_empty();
    let outer = std::mem::replace(&mut tx.client.is_for_query, is_for_query);
    let result = take_in_remote_for(tx, sql, statement).and_then(|()| refresh_views_for(tx, sql, statement));
    tx.client.is_for_query = outer;
    result.and_then(|()| warn_if_asked(tx, sql, statement))
}

/// A session with an audience gets notices instead.
fn warn_if_asked(tx: &mut Caller, sql: &str, statement: &Statement) -> Result<()> {
    let is_own_query = matches!(statement, Statement::Read) && tx.client.running.is_empty();
    if !is_own_query || tx.client.has_audience || !settings::WARN_STALE.get(tx.link())? {
        return Ok(());
    }
    match tx.reading(|tx| warn_of_stale_views(tx, sql)) {
        // The view's rows can be read even if its sources cannot.
        Err(error) if !error.is_final() && !tx.in_transaction() => Ok(()),
        result => result,
    }
}

/// Has the tables of the remote sources that the statement may read take in their new rows.
fn take_in_remote_for(tx: &mut Caller, sql: &str, statement: &Statement) -> Result<()> {
    match statement {
        Statement::Read | Statement::Write(_) | Statement::Prepare { .. } | Statement::Pipeline(_) => {
            before_naming(tx, sql)?
        }
        Statement::Schema(SchemaChange { subject_end: Some(start), .. }) => before_naming(tx, &sql[*start..])?,
        Statement::CreateView(create) => before_naming(tx, &sql[create.query.clone()])?,
        Statement::Report { .. } if tokens(sql).any(|token| token.is("create")) => before_naming(tx, sql)?,
        _ => {}
    }
    let read = match statement {
        Statement::Begin => return before_beginning_remote(tx, sql),
        Statement::Read
            if tokens(sql).next().is_some_and(|first| first.is_any(&["describe", "desc", "show", "explain"])) =>
        {
            return Ok(());
        }
        Statement::Read => sql,
        Statement::Write(write) => match write.targets.as_slice() {
            [Target { inserted: Some(inserted), .. }] if write.prefix.is_empty() => &sql[inserted.source.clone()],
            _ => sql,
        },
        Statement::Schema(SchemaChange { subject_end: Some(start), created, .. })
            if created.as_ref().is_none_or(|new| new.kind == "table") =>
        {
            &sql[*start..]
        }
        Statement::CreateView(create) => {
            let query = &sql[create.query.clone()];
            return before_reading_remote(tx, query).and_then(|()| refresh_for_one_state(tx, query));
        }
        Statement::Prepare { name, .. } => {
            tx.client.prepared_texts.insert(name.clone(), sql.to_owned());
            return Ok(());
        }
        Statement::Execute(name) => &tx.client.prepared_texts.get(name).cloned().unwrap_or_default(),
        _ => return Ok(()),
    };
    before_reading_remote(tx, read)
}

/// Refreshes the views that the statement may read, if they are refreshed on commit or apply mode has put them off.
fn refresh_views_for(tx: &mut Caller, sql: &str, statement: &Statement) -> Result<()> {
    let fills_table = |change: &SchemaChange| change.created.as_ref().is_some_and(|new| new.kind == "table");
    if matches!(statement, Statement::Read | Statement::Write(_))
        || matches!(statement, Statement::Schema(change) if fills_table(change))
    {
        catch_up_named(tx, sql)?;
    }
    let starts_with = |words: &[&str]| tokens(sql).next().is_some_and(|first| first.is_any(words));
    match statement {
        Statement::Begin => before_transaction(tx),
        Statement::Execute(_) => before_reading(tx, Reads::Anything),
        Statement::Read if starts_with(&["export"]) => before_reading(tx, Reads::Anything),
        Statement::Read | Statement::Environment { attaches: false } => before_reading(tx, Reads::Query(sql)),
        Statement::Write(write) if write.targets.is_empty() => before_writing(tx, Reads::Anything),
        Statement::Write(_) => before_writing(tx, Reads::Write(sql)),
        Statement::Schema(SchemaChange { subject_end: Some(start), .. }) => {
            before_writing(tx, Reads::Write(&sql[*start..]))
        }
        // These run statements that they do not show.
        Statement::Schema(_) if starts_with(&["copy", "explain", "import", "pragma"]) => {
            before_writing(tx, Reads::Anything)
        }
        Statement::CreateView(create) => before_writing(tx, Reads::Query(&sql[create.query.clone()])),
        Statement::Refresh { .. } if tx.reading(has_view_with_unknown_sources)? => before_writing(tx, Reads::Anything),
        _ => Ok(()),
    }
}

fn has_view_with_unknown_sources(tx: &mut ReadTransaction) -> Result<bool> {
    let is_unknown = |view: &View| {
        let definition = &view.definition;
        definition.full_refresh.is_some() && definition.inputs.bodies().chain([&*definition.query]).any(computes_names)
    };
    Ok(tx.catalog().is_ok_and(|catalog| catalog.has_occasions() && catalog.views.iter().any(|view| is_unknown(view))))
}

/// A transaction takes the write lock first. A look before that would fix its snapshot while it waits for its turn.
fn before_writing(tx: &mut Caller, reads: Reads) -> Result<()> {
    match tx.in_transaction() {
        true => tx.exclusively(|tx| before_reading(tx, reads)),
        false => before_reading(tx, reads),
    }
}
