//! The statements that pause, resume, fire and reschedule.

use compiler::syntax::{Name, Verb};

use super::definitions::find_trigger;
use super::triggers::fire;
use crate::bind::ObjectName;
use crate::catalog::{Schedule, Trigger, View};
use crate::error::{Error, Result};
use crate::transaction::{Action, Writer};

pub fn control_trigger(tx: &mut Writer, verb: Verb, name: &str) -> Result<Vec<Action>> {
    let trigger = find_trigger(tx, name)?;
    if verb == Verb::Fire {
        return fire(tx, vec![trigger]);
    }
    tx.atomically(|tx| Ok(tx.store()?.save_trigger(Trigger { paused: verb == Verb::Pause, ..trigger.clone() })?))?;
    Ok(tx.acted(trigger.name, if verb == Verb::Pause { "paused" } else { "resumed" }, None))
}

pub fn fire_triggers_on(tx: &mut Writer, table: &Name) -> Result<Vec<Action>> {
    let (place, _) = tx.resolve(table)?.ok_or_else(|| Error::new(format!("there is no table or view {table}")))?;
    let mut triggers = tx.catalog()?.triggers.clone();
    triggers.retain(|own| own.home == place[0] && own.table.is(&ObjectName::at(&place[0], &place)) && !own.paused);
    if triggers.is_empty() {
        tx.note(format!("{table} has no trigger that is not paused"));
    }
    fire(tx, triggers)
}

pub fn reschedule(tx: &mut Writer, view: &View, schedule: Schedule) -> Result<Vec<Action>> {
    let described = schedule.describe().unwrap_or_else(|| "manual".to_owned());
    tx.atomically(|tx| Ok(tx.store()?.set_schedule(view, schedule)?))?;
    // If it is now refreshed on commit, it catches up at once.
    tx.client.outdated.insert(view.id());
    let name = tx.display(view);
    Ok(tx.acted(name, "scheduled", Some(described)))
}
