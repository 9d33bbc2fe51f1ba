//! Triggers: a job that runs when its table or view changed, on a schedule, or when it is fired.
//!
//! A change is first noted as a run that is owed, and that note goes only when the job has run. So a job runs at
//! least once, and changes that come while it waits share one run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::job::Job;
use super::names::object_name;
use super::options::first_by_cron;
use super::{Error, ErrorKind, Notice, Outcome, Result, Session, suggestion};
use crate::bind::columns_of;
use crate::catalog::{Capture, Run, Time, Trigger, View, next_by_cron, now, record_run, retry_time};
use crate::syntax::{CreateTrigger, IfExists, Name, Verb};

pub(crate) struct JobRun {
    pub trigger: String,
    /// `change`, `schedule`, `retry` or `fire`.
    pub cause: &'static str,
    pub duration: Duration,
    pub error: Option<Error>,
}

pub fn due(trigger: &Trigger, now: Time) -> Option<Time> {
    if trigger.owes_run && trigger.failures == 0 { Some(now) } else { trigger.next_run }
}

impl Session {
    pub(super) fn triggers(&mut self) -> Result<Vec<Trigger>> {
        self.catalog(|registry, connection| Ok(registry.jobs(connection)?.triggers.clone()))
    }

    pub(super) fn triggers_on(&mut self, view: &View) -> Result<Vec<Trigger>> {
        Ok(self.triggers()?.into_iter().filter(|trigger| view.is_at(&trigger.home, &trigger.table)).collect())
    }

    pub(super) fn save_trigger(&mut self, trigger: Trigger) -> Result<()> {
        self.catalog(|registry, connection| registry.save_trigger(connection, trigger))
    }

    fn trigger_named(&mut self, name: &str) -> Result<Option<Trigger>> {
        Ok(self.triggers()?.into_iter().find(|trigger| trigger.name.eq_ignore_ascii_case(name)))
    }

    fn find_trigger(&mut self, name: &str) -> Result<Trigger> {
        let (known, error) = (self.triggers()?, Error::new(format!("there is no trigger {name}")));
        let close = suggestion(name, known.iter().map(|trigger| trigger.name.as_str()));
        let error = close.into_iter().fold(error, |error, close| error.with_hint(format!("did you mean {close}?")));
        self.trigger_named(name)?.ok_or(error)
    }

    pub(super) fn template(&mut self, home: &str, name: &str) -> Result<Option<String>> {
        let id = (home.to_owned(), name.trim().to_lowercase());
        self.catalog(|registry, connection| Ok(registry.jobs(connection)?.templates.get(&id).cloned()))
    }

    fn job_of(&mut self, trigger: &Trigger) -> Result<Job> {
        let template = self.template(&trigger.home, &trigger.job)?;
        self.fill(template.as_ref().unwrap_or(&trigger.job), trigger)
    }

    /// What became of an object that exists, unless it is to be replaced.
    fn stays(
        &mut self,
        what: &str,
        name: &str,
        if_exists: IfExists,
        is_same: bool,
    ) -> Result<Option<Outcome<'static>>> {
        match if_exists {
            IfExists::Fail if !self.applies()? => Err(Error::new(format!("the {what} {name} already exists"))
                .with_hint(format!("use CREATE OR REPLACE {}", what.to_uppercase()))),
            _ if is_same || (if_exists == IfExists::Keep && !self.applies()?) => {
                Ok(Some(self.acted(name.to_owned(), "unchanged", None)))
            }
            _ => Ok(None),
        }
    }

    pub(super) fn create_template(&mut self, name: &str, if_exists: IfExists, job: &str) -> Result<Outcome<'static>> {
        let home = self.database_name();
        let previous = self.template(&home, name)?;
        if let Some(previous) = &previous
            && let Some(outcome) = self.stays("function", name, if_exists, previous == job)?
        {
            return Ok(outcome);
        }
        self.atomically(|session| session.catalog(|registry, db| registry.set_template(db, &home, name, Some(job))))?;
        Ok(self.acted(name.to_owned(), if previous.is_some() { "replaced" } else { "created" }, None))
    }

    pub(super) fn drop_template(&mut self, name: &str) -> Result<Outcome<'static>> {
        let home = self.database_name();
        let uses_it = |trigger: &Trigger| trigger.home == home && trigger.job.trim().eq_ignore_ascii_case(name);
        if let Some(user) = self.triggers()?.into_iter().find(uses_it) {
            return Err(Error::new(format!("cannot drop {name}, because it is the job of the trigger {}", user.name)));
        }
        self.atomically(|session| session.catalog(|registry, db| registry.set_template(db, &home, name, None)))?;
        Ok(self.acted(name.to_owned(), "dropped", None))
    }

    pub(super) fn create_trigger(&mut self, create: CreateTrigger) -> Result<Outcome<'static>> {
        let CreateTrigger { name, if_exists, table, job, namespace, schedule, options } = create;
        let is_view = self.view_named(&table)?.is_some() || self.is_rehearsing();
        let found = self.resolve(&table)?.filter(|(place, is_table)| (*is_table || is_view) && place[0] != "temp");
        let (place, _) = found.ok_or_else(|| Error::new(format!("there is no table or materialized view {table}")))?;
        let mut trigger = Trigger {
            table: object_name(&place[0], &place),
            home: place[0].clone(),
            name: name.clone(),
            job: job.text,
            namespace,
            options: options.into_iter().collect(),
            next_run: schedule.as_ref().map(|cron| first_by_cron(cron, now(&self.connection))).transpose()?,
            schedule: schedule.map(|cron| cron.text),
            paused: false,
            owes_run: false,
            failures: 0,
        };
        let filled = self.job_of(&trigger).map_err(|error| error.at(job.position))?;
        let previous = self.trigger_named(&name)?;
        if let Some(previous) = &previous {
            (trigger.paused, trigger.owes_run) = (previous.paused, previous.owes_run);
            let is_same =
                *previous == Trigger { next_run: previous.next_run, failures: previous.failures, ..trigger.clone() };
            if let Some(outcome) = self.stays("trigger", &name, if_exists, is_same)? {
                return Ok(outcome);
            }
        }
        self.atomically(|session| {
            if let Some(moved) = previous.as_ref().filter(|previous| previous.home != trigger.home) {
                session.remove_trigger(moved)?;
            }
            session.save_trigger(trigger.clone())?;
            let is_on_same_table = previous.as_ref().is_some_and(|previous| previous.table.is(&trigger.table));
            if !is_on_same_table && !session.is_rehearsing() {
                session.table_changed(&trigger).map(drop)
            } else {
                Ok(())
            }
        })?;
        if let Job::Other { reason, .. } = filled {
            self.note(format!(
                "the job of {name} is not SQL ({reason}), so it goes to the command that --job-runner names"
            ));
        }
        Ok(self.acted(
            name,
            if previous.is_some() { "replaced" } else { "created" },
            Some(format!("trigger on {table}")),
        ))
    }

    pub(super) fn remove_trigger(&mut self, trigger: &Trigger) -> Result<()> {
        self.unsubscribe(&trigger.reader())?;
        self.catalog(|registry, connection| registry.remove_trigger(connection, trigger))
    }

    pub(super) fn drop_trigger(&mut self, name: &str, if_exists: bool) -> Result<Outcome<'static>> {
        if if_exists && self.trigger_named(name)?.is_none() {
            return Ok(Outcome::Done);
        }
        let trigger = self.find_trigger(name)?;
        self.atomically(|session| session.remove_trigger(&trigger))?;
        Ok(self.acted(trigger.name, "dropped", None))
    }

    pub(super) fn control_trigger(&mut self, verb: Verb, name: &str) -> Result<Outcome<'static>> {
        let trigger = self.find_trigger(name)?;
        if verb == Verb::Fire {
            return self.fire(vec![trigger]);
        }
        self.atomically(|session| session.save_trigger(Trigger { paused: verb == Verb::Pause, ..trigger.clone() }))?;
        Ok(self.acted(trigger.name, if verb == Verb::Pause { "paused" } else { "resumed" }, None))
    }

    pub(super) fn fire_triggers_on(&mut self, table: &Name) -> Result<Outcome<'static>> {
        let (place, _) =
            self.resolve(table)?.ok_or_else(|| Error::new(format!("there is no table or view {table}")))?;
        let mut triggers = self.triggers()?;
        triggers.retain(|own| own.home == place[0] && own.table.is(&object_name(&place[0], &place)) && !own.paused);
        if triggers.is_empty() {
            self.note(format!("{table} has no trigger that is not paused"));
        }
        self.fire(triggers)
    }

    fn fire(&mut self, triggers: Vec<Trigger>) -> Result<Outcome<'static>> {
        if self.database.read_only {
            return Err(Error::new("a database that is open read-only runs no job"));
        }
        let mut actions = Vec::new();
        for trigger in triggers {
            if let Some(error) = self.run_trigger(&trigger, "fire")?.error {
                return Err(error.context(format_args!("the trigger {} failed", trigger.name)));
            }
            actions.push(self.action(trigger.name, "fired", None));
        }
        Ok(Outcome::Acted(actions))
    }

    /// Whether a trigger's table changed since this was last asked. A trigger follows a name, whichever table has
    /// it. A view tells its triggers itself.
    fn table_changed(&mut self, trigger: &Trigger) -> Result<bool> {
        let (reader, Trigger { home, table, .. }) = (trigger.reader(), trigger);
        for source in self.registry()?.followed_by(&reader) {
            let is_idle = self.memory.closed.contains(&source.id()) && source.ahead_of(&reader.1) == 0;
            if source.name.is(table) && self.audit_source(&source)? {
                return Ok(!is_idle && self.take_changes(trigger)?);
            }
        }
        if !self.registry()?.followed_by(&reader).is_empty() {
            self.unsubscribe(&reader)?;
        }
        if self.registry()?.view_at(home, table).is_some() || !self.exists(home, table)? {
            return Ok(false);
        }
        self.subscribe(&reader, table, &[]).and_then(|()| self.take_changes(trigger)).map(|_| true)
    }

    fn take_changes(&mut self, trigger: &Trigger) -> Result<bool> {
        let reader = trigger.reader();
        let changed = self.close_pending(&reader)?.iter().any(|(_, changes)| *changes > 0);
        self.tracker()?.consume(&reader)?;
        for source in self.registry()?.followed_by(&reader).iter().filter(|source| source.capture == Capture::Snapshot)
        {
            let all: Vec<String> =
                columns_of(&self.connection, &source.table())?.into_iter().map(|own| own.name).collect();
            if source.columns.len() < all.len() {
                self.catalog(|registry, connection| registry.remove_cursors(connection, &reader))?;
                self.subscribe(&reader, &source.name, &all)?;
            }
        }
        Ok(changed)
    }

    /// Runs each trigger that is owed a run, once; with `by_clock`, also those whose time has come.
    pub(super) fn run_triggers(&mut self, by_clock: bool, report: &mut dyn FnMut(JobRun)) -> Result<()> {
        let mut done: Vec<String> = Vec::new();
        // A job may change the table of a trigger that was looked at already.
        loop {
            let before = done.len();
            for name in self.triggers()?.into_iter().map(|trigger| trigger.name) {
                let Some(trigger) = self.trigger_named(&name)?.filter(|_| !done.contains(&name)) else { continue };
                let trigger = self.atomically(|session| {
                    let owing =
                        Trigger { owes_run: session.table_changed(&trigger)? || trigger.owes_run, ..trigger.clone() };
                    if owing != trigger { session.save_trigger(owing.clone()).map(|()| owing) } else { Ok(owing) }
                })?;
                let is_time = by_clock && trigger.next_run.is_some_and(|next| next <= now(&self.connection));
                let cause = match trigger {
                    Trigger { paused: true, .. } => continue,
                    Trigger { owes_run: true, failures: 0, .. } => "change",
                    _ if !is_time => continue,
                    Trigger { failures: 0, .. } => "schedule",
                    _ => "retry",
                };
                report(self.run_trigger(&trigger, cause)?);
                done.push(name);
            }
            if done.len() == before {
                return Ok(());
            }
        }
    }

    fn run_trigger(&mut self, trigger: &Trigger, cause: &'static str) -> Result<JobRun> {
        if self.hooked.contains(&trigger.reader()) {
            return Err(Error::new(format!("the trigger {} fires itself", trigger.name)));
        }
        let (started, timer) = (now(&self.connection), Instant::now());
        self.activity.set(format!("running {}", trigger.name));
        self.hooked.push(trigger.reader());
        let error = self.job_of(trigger).and_then(|job| self.run_job(trigger, &job)).err();
        self.hooked.pop();
        if let Some(error) =
            error.as_ref().filter(|error| error.kind() == ErrorKind::Interrupted || self.in_transaction())
        {
            return Err(error.clone().context(format_args!("the trigger {} failed", trigger.name)));
        }
        let (duration, message) = (timer.elapsed(), error.as_ref().map(Error::to_string));
        self.atomically(|session| {
            let Some(mut trigger) = session.trigger_named(&trigger.name)? else { return Ok(()) };
            record_run(&session.connection, &trigger, &Run { started, cause, duration, error: message.as_deref() })?;
            // What the job did to its own table must not set it off again.
            session.table_changed(&trigger)?;
            if error.is_none() || cause != "fire" {
                let ended = now(&session.connection);
                trigger.owes_run = error.is_some();
                trigger.failures = if error.is_some() { trigger.failures + 1 } else { 0 };
                let by_schedule = trigger.schedule.as_ref().and_then(|cron| next_by_cron(cron, ended).ok());
                trigger.next_run =
                    by_schedule.into_iter().chain(error.as_ref().map(|_| retry_time(trigger.failures, ended))).min();
            }
            session.save_trigger(trigger)
        })?;
        Ok(JobRun { trigger: trigger.name.clone(), cause, duration, error })
    }

    /// What committed writes set off. They stand whatever becomes of it, so a failure is a warning.
    pub(super) fn follow_up(&mut self) {
        if self.depth > 1 || self.in_transaction() {
            return;
        }
        let mut warnings = Vec::new();
        if self.triggers().is_ok_and(|triggers| !triggers.is_empty())
            && self.standstill().is_ok_and(|why| why.is_none())
        {
            let result = self.run_triggers(false, &mut |run| {
                warnings.extend(run.error.map(|error| format!("the trigger {} failed: {error}", run.trigger)));
            });
            warnings.extend(result.err().map(|error| error.to_string()));
        }
        for id in std::mem::take(&mut self.to_publish) {
            let view: Option<Arc<View>> =
                self.registry().ok().and_then(|known| known.views.iter().find(|view| view.id() == id).cloned());
            warnings.extend(view.and_then(|view| self.publish_if_owed(&view).err()).map(|error| error.to_string()));
        }
        self.notices.extend(warnings.into_iter().map(Notice::Warning));
    }
}
