//! Sends a statement to the code that runs it.

use compiler::syntax::{Pipeline, SchemaChange, Statement, Verb, Write, mentioned_names, route_in, tokens};

use super::catch_up::catch_up;
use super::outcome::{Outcome, discard};
use super::set::{note_setting, set, store_default_capture};
use super::views::{change_index, change_view, create_view, refresh};
use crate::apply::{apply_object, apply_table, apply_view, hooks_written, passed_over, rehearsed, write_hooks};
use crate::capture::{Wrote, prepare, set_capture, write, write_in_group, written_out};
use crate::catalog::{Schedule, detach_registries};
use crate::connector::{move_registry, offer};
use crate::error::{Error, Result};
use crate::inspect::{
    answered_from_view, explain, explain_create, report, show_create, show_views, with_exported_rows,
    with_pipeline_tables,
};
use crate::schedule::{
    changing, control_trigger, create_template, create_trigger, drop_template, drop_trigger, fire_triggers_on,
    make_way_for, reschedule, writing,
};
use crate::settings::{self, Cascade};
use crate::transaction::{Caller, ReadTransaction, Writer};
use crate::upgrade::upgrade_attached;
use crate::view::{
    Changed, Translated, change_schema, drop_view, schedule_for, warn_of_stale_views, without_passwords,
};

/// Runs one statement.
pub fn run<'s>(tx: &mut Caller<'s>, sql: &str) -> Result<Outcome<'s>> {
    for expand in [with_exported_rows, with_pipeline_tables] {
        if let Some(expanded) = expand(tx, sql)? {
            return run(tx, &expanded).map_err(Error::without_position);
        }
    }
    let statement = match route_in(sql, &|| tx.reads_spark())? {
        // This pragma runs whatever statement it is given.
        Statement::Environment { .. }
            if tokens(sql).any(|token| {
                token.name().is_some_and(|name| name.eq_ignore_ascii_case("json_execute_serialized_sql"))
            }) =>
        {
            Statement::Write(Write { targets: Vec::new(), prefix: 0..0 })
        }
        statement => statement,
    };
    tx.check_confinement(sql, &statement)?;
    make_way_for(tx, sql, &statement)?;
    if matches!(statement, Statement::Set { .. } | Statement::Environment { .. }) {
        note_setting(tx, sql);
    }
    let outcome = match passed_over(tx, sql, &statement) {
        Some(actions) => Ok(actions.into()),
        None => catch_up(tx, sql, &statement).and_then(|()| dispatch(tx, sql, statement)),
    };
    tx.client.activity.set(String::new());
    outcome
}

pub fn run_and_discard(tx: &mut Caller, sql: &str) -> Result<()> {
    run(tx, sql)?.rows().map_or(Ok(()), discard)
}

fn dispatch<'s>(tx: &mut Caller<'s>, sql: &str, statement: Statement) -> Result<Outcome<'s>> {
    let done = |()| Outcome::Done;
    match statement {
        Statement::Empty => Ok(Outcome::Done),
        // DuckDB refuses it beside a writer, and a backup must not meet it.
        Statement::Read if tokens(sql).take(2).any(|word| word.is_any(&["checkpoint", "force_checkpoint"])) => {
            Outcome::of(tx.exclusively(|tx| tx.run_as_typed(sql))?)
        }
        Statement::Read => read(tx, sql),
        Statement::ShowTables { all } => read(
            tx,
            &format!(
                "FROM (SHOW {}TABLES) WHERE NOT system.main.starts_with(name, 'openivm_')",
                if all { "ALL " } else { "" }
            ),
        ),
        Statement::Begin => tx.begin(sql).map(done),
        Statement::Commit => tx.commit(sql).map(done),
        Statement::Rollback => tx.roll_back(sql).map(done),
        Statement::Write(statement) => run_write(tx, sql, &statement),
        Statement::Prepare { name, write } => Outcome::of(tx.exclusively(|tx| prepare(tx, sql, name, write))?),
        Statement::Execute(name) => match tx.client.prepared.get(&name).cloned() {
            Some(prepared) => match tx.looking(|tx| written_out(tx, sql, &prepared))? {
                Some((sql, write)) => run_write(tx, &sql, &write).map_err(Error::without_position),
                None => run_write(tx, sql, &prepared.write),
            },
            None => read(tx, sql),
        },
        Statement::Schema(change) if tokens(sql).next().is_some_and(|first| first.is("comment")) => {
            writing(tx, |tx| run_schema_statement(tx, sql, &change))
        }
        Statement::Schema(change) => {
            let subject = &sql[..change.subject_end.unwrap_or(sql.len())];
            changing(tx, |_| Ok(Some(mentioned_names(subject))), |tx| run_schema_statement(tx, sql, &change))
        }
        Statement::Pipeline(statement) => writing(tx, |tx| run_pipeline_statement(tx, statement)),
        Statement::Environment { attaches: true } => tx.exclusively(|tx| {
            if let Some(actions) = offer(tx, |connector, tx| connector.attach_or_detach(tx, sql))? {
                return Ok(actions.into());
            }
            if !tx.in_transaction() {
                detach_registries(tx.connection())?;
            }
            let outcome = change_environment(tx, sql).inspect(|_| tx.forget_databases())?;
            upgrade_attached(tx).map(|()| outcome)
        }),
        Statement::Environment { attaches: false } => tx.reading(|tx| change_environment(tx, sql)),
        Statement::Set { name, position } if name == settings::CAPTURE.0.name => {
            tx.exclusively(|tx| set(tx, sql, &name, position).and_then(|()| store_default_capture(tx))).map(done)
        }
        Statement::Set { name, position } => tx.reading(|tx| set(tx, sql, &name, position)).map(done),
        Statement::LoadExtension => {
            tx.note("openivm is built in; there is no extension to install or load".into());
            Ok(Outcome::Done)
        }
        Statement::CreateView(create) if tx.applies()? || tx.is_rehearsing() => {
            let create = without_passwords(tx, create)?;
            writing(tx, |tx| Translated::of(tx, sql, create)?.run(|sql, create| apply_view(tx, sql, create)))
                .map(Outcome::from)
        }
        Statement::CreateView(create) => {
            let create = without_passwords(tx, create)?;
            Translated::of(tx, sql, create)?.run(|sql, create| create_view(tx, sql, create))
        }
        Statement::ChangeView(change) => writing(tx, |tx| change_view(tx, sql, change)).map(Outcome::from),
        Statement::ShowViews => Outcome::of(tx.reading(show_views)?),
        Statement::ShowCreate(name) => Outcome::of(tx.reading(|tx| show_create(tx, &name))?),
        Statement::DropView { name, if_exists, cascade, materialized } => {
            writing(tx, |tx| match tx.view_named(&name)? {
                None if !materialized => {
                    changed(change_schema(tx, sql, &SchemaChange { cascade, ..SchemaChange::default() })?)
                }
                None if if_exists && tx.resolve(&name)?.is_none() => Ok(Outcome::Done),
                found => {
                    let view = found.map_or_else(|| tx.find_view(&name), Ok)?;
                    let names = drop_view(tx, &view, cascade)?;
                    Ok(if tx.is_rehearsing() { rehearsed(tx, sql).into() } else { Outcome::Dropped(names) })
                }
            })
        }
        Statement::Refresh { views, shows_diff, pipeline } => {
            writing(tx, |tx| refresh(tx, &views, shows_diff, pipeline.then_some(Cascade::Both)))
        }
        Statement::Report { pragma, view } => Outcome::of(tx.reading(|tx| report(tx, &pragma, &view))?),
        Statement::ExplainView(name) => {
            tx.reading(|tx| tx.find_view(&name).and_then(|view| explain(tx, &view, false))).map(Outcome::Explained)
        }
        Statement::ExplainCreate(create) => {
            tx.reading(|tx| explain_create(tx, sql, create, false)).map(Outcome::Explained)
        }
        Statement::MoveRegistry { catalog, schema, is_lost } => {
            Ok(vec![move_registry(tx, &catalog, &schema, is_lost)?].into())
        }
        Statement::SetCapture { table, capture } => tx.exclusively(|tx| set_capture(tx, &table, &capture)).map(done),
    }
}

/// DuckDB refuses a write to a view in words that do not say so.
fn naming_written_view(tx: &mut Caller, statement: &Write, error: Error) -> Error {
    if !["is not an table", "base table"].iter().any(|words| error.to_string().contains(words)) {
        return error;
    }
    let mut targets = statement.targets.iter();
    let Some(view) = targets.find_map(|target| tx.looking(|tx| tx.view_named(&target.table)).ok()?) else {
        return error;
    };
    Error::of_class(error.class(), format!("{} is a materialized view, and cannot be written", view.name))
        .with_hint("write the tables that it reads, and refresh it")
}

fn run_write<'s>(tx: &mut Caller<'s>, sql: &str, statement: &Write) -> Result<Outcome<'s>> {
    if let Some(rows) = write_in_group(tx, sql, statement)? {
        return Ok(Outcome::Written(rows));
    }
    let written = |tx: &mut Writer| {
        let each = statement.targets.iter().map(|target| tx.tables_reached(target.table.last()));
        Ok(each.collect::<Result<Vec<_>>>()?.into_iter().reduce(|all, next| &all | &next))
    };
    let write = |tx: &mut Writer<'_, 's>| match hooks_written(tx, statement)? {
        Some(hooks) => write_hooks(tx, sql, statement, &hooks),
        None => Ok((write(tx, sql, statement)?, Vec::new())),
    };
    match changing(tx, written, write).map_err(|error| naming_written_view(tx, statement, error))? {
        (_, actions) if !actions.is_empty() && tx.client.applying.is_script => Ok(actions.into()),
        (Wrote::Results(results), _) => Outcome::of(results),
        (Wrote::Rows(rows), _) => Ok(Outcome::Written(rows)),
    }
}

fn read<'s>(tx: &mut Caller<'s>, sql: &str) -> Result<Outcome<'s>> {
    tx.reading(|tx| {
        if tx.client.has_audience {
            warn_of_stale_views(tx, sql)?;
        }
        let answer = if tx.given().parameters.is_empty() { answered_from_view(tx, sql)? } else { None };
        Outcome::of(
            answer
                .map_or_else(|| tx.connection().as_user(|_| tx.given().start(sql)), Ok)
                .map_err(Error::typed_at(0))?,
        )
    })
}

fn change_environment<'s>(tx: &mut ReadTransaction<'_, 's>, sql: &str) -> Result<Outcome<'s>> {
    tx.client.search_path = None;
    let results = tx.run_as_typed(sql)?;
    tx.connection().avoid_row_id_joins()?;
    Outcome::of(results)
}

fn changed(changed: Changed) -> Result<Outcome> {
    match changed {
        Changed::Ran(results) => Outcome::of(results),
        Changed::Dropped(names) => Ok(Outcome::Dropped(names)),
    }
}

fn run_schema_statement<'s>(tx: &mut Writer<'_, 's>, sql: &str, change: &SchemaChange) -> Result<Outcome<'s>> {
    if let Some(actions) = change_index(tx, sql, change)? {
        return Ok(actions.into());
    }
    if let Some(object) = &change.created
        && let Some(actions) = offer(tx, |connector, tx| connector.create(tx, sql, object))?
    {
        return Ok(actions.into());
    }
    let home = tx.database_name();
    let actions = match (&change.created, &change.dropped_function) {
        (Some(object), _) if tx.applies()? => apply_object(tx, sql, object)?,
        (Some(object), _) if object.options.is_some() || (object.kind == "table" && tx.is_rehearsing()) => {
            apply_table(tx, sql, object)?
        }
        (_, Some(name)) if tx.catalog()?.template(&home, name).is_some() => drop_template(tx, name)?,
        _ if tx.is_rehearsing() => change_schema(tx, sql, change).map(|_| rehearsed(tx, sql))?,
        _ => return changed(change_schema(tx, sql, change)?),
    };
    Ok(actions.into())
}

fn run_pipeline_statement<'s>(tx: &mut Writer<'_, 's>, statement: Pipeline) -> Result<Outcome<'s>> {
    let actions = match statement {
        Pipeline::Schedule { view, timing } => {
            let view = tx.find_view(&view)?;
            let schedule = schedule_for(tx, timing.as_ref(), &view)?;
            reschedule(tx, &view, schedule)
        }
        Pipeline::ControlView(Verb::Fire, name) => return refresh(tx, &[name], true, None),
        Pipeline::ControlView(verb, name) => {
            let view = tx.find_view(&name)?;
            let schedule = Schedule { paused: verb == Verb::Pause, ..tx.store()?.schedule(&view)? };
            reschedule(tx, &view, schedule)
        }
        Pipeline::ControlTrigger(verb, name) => control_trigger(tx, verb, &name),
        Pipeline::FireOn(table) => fire_triggers_on(tx, &table),
        Pipeline::CreateTrigger(create) => create_trigger(tx, create),
        Pipeline::DropTrigger { name, if_exists } => drop_trigger(tx, &name, if_exists),
        Pipeline::CreateTemplate { name, if_exists, job } => create_template(tx, &name, if_exists, &job),
    };
    actions.map(Outcome::from)
}
