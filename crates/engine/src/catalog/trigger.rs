//! Our triggers, which run jobs, and the templates of those jobs.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Time;
use crate::bind::ObjectName;

#[derive(Debug, Clone, PartialEq)]
pub struct Trigger {
    pub home: String,
    pub name: String,
    /// A table or a materialized view in `home`.
    pub table: ObjectName,
    /// The job itself, or a template's name.
    pub job: String,
    pub namespace: Option<String>,
    pub schedule: Option<String>,
    pub options: BTreeMap<String, String>,
    pub paused: bool,
    /// Its table changed, or its job failed, since the job last ran to its end.
    pub owes_run: bool,
    /// By its schedule, or to try again.
    pub next_run: Option<Time>,
    pub failures: u32,
    /// How often its table or view changed since the catalog was read. It is not stored.
    pub times_owed: u64,
}

impl Trigger {
    /// After its table or view changed.
    pub fn owing_run(self) -> Self {
        Self { owes_run: true, times_owed: self.times_owed + 1, ..self }
    }

    /// Under this it holds a cursor in its table's changes, as a view would. No view's key starts so.
    pub fn reader(&self) -> (String, String) {
        (self.home.clone(), format!("openivm_trigger {}", self.name.to_lowercase()))
    }
}

/// One run of a trigger's job.
pub struct Run<'a> {
    pub started: Time,
    pub cause: &'a str,
    pub duration: Duration,
    pub error: Option<&'a str>,
}
