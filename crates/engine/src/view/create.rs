//! `CREATE MATERIALIZED VIEW`: what must hold before a view is built, and what its author is told.

use std::sync::Arc;

use compiler::sql::identifier;
use compiler::syntax::{CreateView, IfExists, Name, normalise};

use super::audit::{diagnose, refuse_if_displaced};
use super::build::{Done, build_or_fall_back};
use super::compile::{Compiled, compile_new, new_view};
use super::diff::Detail;
use super::freshness::{Freshness, own_freshness};
use super::graph::refuse_cycle;
use super::no_data::{failing_query, leave_without_data};
use super::options::{KNOWN_OPTIONS, schedule_for};
use super::restamp::with_other_literals;
use super::reuse::Reuse;
use super::shared_table::create_sink_if_missing;
use crate::bind::ObjectName;
use crate::catalog::{CaptureKind, TrackedTable, View, unique_name};
use crate::connector::place_registry_of_first_view;
use crate::error::{Error, Result};
use crate::refresh::{owe_deliveries, refresh_sql};
use crate::settings::{self, Mode};
use crate::sink;
use crate::transaction::{ReadTransaction, WriteTransaction, Writer};

/// A view that was created or replaced.
pub struct Defined {
    pub view: Arc<View>,
    /// For one that was replaced: why that took a build, and how much of its state it kept.
    pub reason: Option<String>,
}

/// `refresh` brings the view that is replaced up to date, if the new one can keep some of its state.
pub fn define_view(
    tx: &mut Writer,
    sql: &str,
    create: &CreateView,
    if_exists: IfExists,
    refresh: fn(&mut Writer, &Arc<View>) -> Result<()>,
) -> Result<Option<Defined>> {
    let place = tx.place_for_new(&create.name)?;
    let (home, name) = (&place[0], ObjectName::at(&place[0], &place));
    let previous = tx.catalog()?.view_at(home, &name).cloned();
    previous.iter().filter(|_| if_exists != IfExists::Keep).try_for_each(|view| refuse_if_displaced(tx, view))?;
    let occupant = tx.resolve(&Name(place.to_vec()))?;
    match (&previous, occupant) {
        (Some(_), _) | (None, Some(_)) if if_exists == IfExists::Keep => {
            tx.note(format!("{name} already exists, and stays as it is"));
            return Ok(None);
        }
        (Some(_), _) if if_exists == IfExists::Fail => {
            return Err(Error::catalog(format!("the materialized view {name} already exists"))
                .with_hint("use CREATE OR REPLACE MATERIALIZED VIEW"));
        }
        (None, Some((_, is_table))) => {
            if let Some(source) = tx.catalog()?.remote_source(home, &name)? {
                return Err(Error::catalog(format!("{name} already exists, as a {}", source.words().noun)).with_hint(
                    format!("a view that writes it needs a name such as {}.\"{}$1\"", name.schema, name.name),
                ));
            }
            let (kind, word) = if is_table { ("table", "TABLE") } else { ("plain view", "VIEW") };
            return Err(Error::catalog(format!("{name} already exists, as a {kind}"))
                .with_hint(format!("to put a materialized view in its place, first use DROP {word}")));
        }
        _ => refuse_reserved(&name.name)?,
    }
    let mut compiled = compile_new(tx, sql, create, home)?;
    place_registry_of_first_view(tx, home)?;
    let key = previous.as_ref().map_or_else(|| free_key(tx, home, &name, None), |view| Ok(view.key.clone()))?;
    let draft = new_view(home, &key, name, compiled.definition.clone(), compiled.plan.clone());
    refuse_cycle(tx, &draft)?;
    let sinks = sink::of(tx.catalog()?, &draft);
    sinks.iter().try_for_each(|sink| sink.check_new(tx, &draft))?;
    let schedule = schedule_for(tx, create.timing.as_ref(), &draft)?;
    if tx.is_rehearsing() {
        // DuckDB has no view whose columns depend on the rows.
        let query = if draft.definition.has_columns_from_data {
            failing_query(&draft)?
        } else {
            draft.definition.named_query()
        };
        let create = format!("CREATE OR REPLACE VIEW {} AS {query}", draft.sql_name());
        tx.connection().as_user(|user| user.execute(&create))?;
        tx.caches().forget_relations();
        return tx
            .atomically(|tx| create_sink_if_missing(tx, &draft, &draft.sql_name()))
            .map(|()| Some(Defined { view: Arc::new(draft), reason: None }));
    }
    let finish = |tx: &mut WriteTransaction, view: &View, _: &Done| {
        owe_deliveries(tx, view)?;
        Ok(tx.store()?.set_schedule(view, schedule.clone())?)
    };
    let mut reason = previous.as_ref().map(|previous| reason_to_build(tx, previous, &draft)).transpose()?;
    if let Some(previous) = previous.as_ref().filter(|_| !create.has_no_data) {
        compiled.reuse = reuse_of(tx, previous, &mut compiled, refresh)?;
    }
    if let Some((reason, reuse)) = reason.as_mut().zip(compiled.reuse.as_ref()) {
        *reason += &format!("; {} of {} stages kept their rows", reuse.kept(), reuse.stages);
    }
    let tracked = tx.catalog()?.tables.clone();
    let view = match create.has_no_data {
        true => tx.atomically(|tx| {
            let view = leave_without_data(tx, &draft, Some(&compiled.label))?;
            Ok(tx.store()?.set_schedule(&view, schedule.clone()).map(|()| view)?)
        })?,
        false => build_or_fall_back(tx, &draft, compiled, Detail::Nothing, &finish)?.0,
    };
    free_replaced_copies(tx, &tracked)?;
    if let Some(reason) = &view.definition.full_refresh {
        tx.warn(format!("{} is recomputed on every refresh, because {reason}", view.name));
    }
    if let Some(boundary) = view.plan()?.boundaries_over_all_rows().first() {
        let value = compiler::sql::describe(boundary.value, &|column| column.name.to_string());
        tx.warn(format!(
            "{} is recomputed whenever {value} changes, because that can change any of its rows",
            view.name
        ));
    }
    for (source, pin) in view.definition.sources.iter().filter_map(|source| Some((&source.name, source.pin.as_ref()?)))
    {
        if !pin.has_history {
            let warning = format!("{source} has no history here, so its present rows stand in for {}", pin.clause());
            tx.warn(warning);
        }
    }
    let unused = sinks.iter().map(|sink| sink.unused_options(&create.options)).collect::<Result<Vec<_>>>()?;
    let is_unused = |option: &&str| !KNOWN_OPTIONS.contains(option) && unused.iter().all(|own| own.contains(option));
    for option in create.options.iter().map(|(option, _)| option.as_str()).filter(is_unused) {
        tx.note(format!("the option {option} has no effect; it is stored in openivm_views.options_json"));
    }
    write_compiled_sql(tx, &view).map(|()| Some(Defined { view, reason }))
}

fn reason_to_build(tx: &mut ReadTransaction, old: &View, new: &View) -> Result<String> {
    let (before, after) = (&old.definition, &new.definition);
    let is_other_query = normalise(&before.query) != normalise(&after.query);
    let other_cause = if is_other_query { "its query changed" } else { "the columns of its tables changed" };
    Ok(match () {
        _ if settings::REFRESH_MODE.get(tx.link())? == Mode::Full => "a full refresh was asked for".to_owned(),
        _ if is_other_query && !matches!(with_other_literals(old, &after.query), Ok(Some(_))) => {
            "its query changed".to_owned()
        }
        _ if before.options != after.options => "its options changed".to_owned(),
        _ if before.settings != after.settings => "a setting that its results depend on changed".to_owned(),
        _ => diagnose(tx, old)?.or(after.full_refresh.clone()).unwrap_or(other_cause.to_owned()),
    })
}

/// What a new view can take from the one that it replaces, which is refreshed for that.
fn reuse_of(
    tx: &mut Writer,
    old: &Arc<View>,
    Compiled { definition, plan, .. }: &mut Compiled,
    refresh: fn(&mut Writer, &Arc<View>) -> Result<()>,
) -> Result<Option<Reuse>> {
    if settings::REFRESH_MODE.get(tx.link())? == Mode::Full || diagnose(tx, old)?.is_some() {
        return Ok(None);
    }
    let Some(reuse) = Reuse::of(old, definition, plan)? else { return Ok(None) };
    // The old query may fail on the new rows, and a failure would end the user's transaction.
    let is_fresh = match tx.in_transaction() {
        true => own_freshness(tx, old)?.0 == Freshness::Fresh,
        false => {
            refresh(tx, old).map(|()| true).or_else(|error| if error.is_final() { Err(error) } else { Ok(false) })?
        }
    };
    let is_unchanged = tx.catalog()?.current(old).is_some_and(|now| now.stamp == old.stamp);
    Ok((is_fresh && is_unchanged).then_some(reuse))
}

pub(super) fn refuse_reserved(name: &str) -> Result<()> {
    match name.to_ascii_lowercase().starts_with("openivm_") {
        true => Err(Error::new("names that start with openivm_ are reserved")),
        false => Ok(()),
    }
}

/// A view that needs another column has its table copied anew. Only a checkpoint lets the next copy use the old one's
/// blocks, and without it the file would grow by a copy for each such view.
fn free_replaced_copies(tx: &mut ReadTransaction, before: &[TrackedTable]) -> Result<()> {
    const LARGE_TABLE: u64 = 100_000;
    let catalog = tx.catalog()?;
    let was_copied = |old: &&TrackedTable| {
        (old.capture, old.row_count >= LARGE_TABLE) == (CaptureKind::Snapshot, true)
            && catalog.table(&old.home, &old.name).is_some_and(|new| new.columns != old.columns)
    };
    if let Some(table) = before.iter().find(was_copied).filter(|_| !tx.in_transaction()) {
        // Another session's transaction can stand in its way, which costs only space.
        tx.connection().execute(&format!("CHECKPOINT {}", identifier(&table.home))).ok();
    }
    Ok(())
}

/// A view that is being renamed gives up its own key.
pub fn free_key(tx: &mut ReadTransaction, home: &str, name: &ObjectName, renamed: Option<&View>) -> Result<String> {
    let others = tx.catalog()?.views.iter().filter(|view| renamed.is_none_or(|renamed| !view.is(renamed)));
    let views: Vec<&Arc<View>> = others.collect();
    let wanted = if name.schema == "main" { name.name.clone() } else { format!("{}_{}", name.schema, name.name) };
    Ok(unique_name(&wanted, |key| views.iter().any(|view| view.home == home && view.key.eq_ignore_ascii_case(key))))
}

fn write_compiled_sql(tx: &mut ReadTransaction, view: &View) -> Result<()> {
    let folder = std::path::PathBuf::from(settings::FILES_PATH.get(tx.link())?);
    if !folder.as_os_str().is_empty() {
        let stem: String = view.key.chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
        let (path, program) =
            (folder.join(format!("openivm_refresh_{stem}.sql")), refresh_sql(tx, view)?.join(";\n\n") + ";\n");
        if let Err(error) = std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&path, program)) {
            tx.warn(format!("cannot write {}: {error}", path.display()));
        }
    }
    Ok(())
}
