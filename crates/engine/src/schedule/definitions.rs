//! Creates and drops triggers, and the templates of their jobs.

use compiler::syntax::{CreateTrigger, IfExists};

use super::job::{Job, job_of};
use super::triggers::table_changed;
use crate::bind::ObjectName;
use crate::capture::remove_trigger;
use crate::catalog::{Trigger, now};
use crate::error::{Error, Result};
use crate::transaction::{Action, Caller, ReadTransaction, Writer};
use crate::view::first_by_cron;

pub fn find_trigger(tx: &mut ReadTransaction, name: &str) -> Result<Trigger> {
    let catalog = tx.catalog()?;
    let known = catalog.triggers.iter().map(|trigger| trigger.name.as_str());
    catalog
        .trigger(name)
        .cloned()
        .ok_or_else(|| Error::catalog(format!("there is no trigger {name}")).suggesting(name, known))
}

/// What became of an object that exists, unless it is to be replaced.
fn stays(tx: &mut Caller, what: &str, name: &str, if_exists: IfExists, is_same: bool) -> Result<Option<Vec<Action>>> {
    match if_exists {
        IfExists::Fail if !tx.applies()? => Err(Error::new(format!("the {what} {name} already exists"))
            .with_hint(format!("use CREATE OR REPLACE {}", what.to_uppercase()))),
        _ if is_same || (if_exists == IfExists::Keep && !tx.applies()?) => {
            Ok(Some(tx.acted(name.to_owned(), "unchanged", None)))
        }
        _ => Ok(None),
    }
}

pub fn create_template(tx: &mut Writer, name: &str, if_exists: IfExists, job: &str) -> Result<Vec<Action>> {
    let home = tx.database_name();
    let previous = tx.catalog()?.template(&home, name).map(String::from);
    if let Some(previous) = &previous
        && let Some(outcome) = stays(tx, "function", name, if_exists, previous == job)?
    {
        return Ok(outcome);
    }
    tx.atomically(|tx| Ok(tx.store()?.set_template(&home, name, Some(job))?))?;
    Ok(tx.acted(name.to_owned(), if previous.is_some() { "replaced" } else { "created" }, None))
}

pub fn drop_template(tx: &mut Writer, name: &str) -> Result<Vec<Action>> {
    let home = tx.database_name();
    let uses_it = |trigger: &Trigger| trigger.home == home && trigger.job.trim().eq_ignore_ascii_case(name);
    if let Some(user) = tx.catalog()?.triggers.clone().into_iter().find(uses_it) {
        return Err(Error::new(format!("cannot drop {name}, because it is the job of the trigger {}", user.name)));
    }
    tx.atomically(|tx| Ok(tx.store()?.set_template(&home, name, None)?))?;
    Ok(tx.acted(name.to_owned(), "dropped", None))
}

pub fn create_trigger(tx: &mut Writer, create: CreateTrigger) -> Result<Vec<Action>> {
    let CreateTrigger { name, if_exists, table, job, namespace, schedule, options } = create;
    let is_view = tx.view_named(&table)?.is_some() || tx.is_rehearsing();
    let found = tx.resolve(&table)?.filter(|(place, is_table)| (*is_table || is_view) && place[0] != "temp");
    let (place, _) = found.ok_or_else(|| Error::new(format!("there is no table or materialized view {table}")))?;
    let mut trigger = Trigger {
        table: ObjectName::at(&place[0], &place),
        home: place[0].clone(),
        name: name.clone(),
        job: job.text,
        namespace,
        options: options.into_iter().collect(),
        next_run: schedule.as_ref().map(|cron| first_by_cron(cron, now(tx.link()))).transpose()?,
        schedule: schedule.map(|cron| cron.text),
        paused: false,
        owes_run: false,
        failures: 0,
        times_owed: 0,
    };
    let filled = job_of(tx, &trigger).map_err(|error| error.at(job.position))?;
    let previous = tx.catalog()?.trigger(&name).cloned();
    if let Some(previous) = &previous {
        (trigger.paused, trigger.owes_run, trigger.times_owed) =
            (previous.paused, previous.owes_run, previous.times_owed);
        let is_same =
            *previous == Trigger { next_run: previous.next_run, failures: previous.failures, ..trigger.clone() };
        if let Some(outcome) = stays(tx, "trigger", &name, if_exists, is_same)? {
            return Ok(outcome);
        }
    }
    tx.atomically(|tx| {
        if let Some(moved) = previous.as_ref().filter(|previous| previous.home != trigger.home) {
            remove_trigger(tx, moved)?;
        }
        tx.store()?.save_trigger(trigger.clone())?;
        let is_on_same_table = previous.as_ref().is_some_and(|previous| previous.table.is(&trigger.table));
        if !is_on_same_table && !tx.is_rehearsing() { table_changed(tx, &trigger).map(drop) } else { Ok(()) }
    })?;
    if let Job::Other { reason, .. } = filled {
        tx.note(format!("the job of {name} is not SQL ({reason}), so it goes to the command that --job-runner names"));
    }
    Ok(tx.acted(name, if previous.is_some() { "replaced" } else { "created" }, Some(format!("trigger on {table}"))))
}

pub fn drop_trigger(tx: &mut Writer, name: &str, if_exists: bool) -> Result<Vec<Action>> {
    if if_exists && tx.catalog()?.trigger(name).cloned().is_none() {
        return Ok(Vec::new());
    }
    let trigger = find_trigger(tx, name)?;
    tx.atomically(|tx| remove_trigger(tx, &trigger))?;
    Ok(tx.acted(trigger.name, "dropped", None))
}
