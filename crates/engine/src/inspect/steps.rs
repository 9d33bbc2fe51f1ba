//! The steps of a refresh in the user's terms, for `refresh --profile`.

use std::time::Duration;

use compiler::ir::Table;
use serde::{Deserialize, Serialize};

use super::tree::stage_title;
use crate::catalog::View;
use crate::execute::Timed;

/// What a step spent its time on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    /// Looking for other clients' changes in this table.
    Scanning(String),
    /// Building a stage from all its input.
    Building,
    /// Evaluating the touched groups or partitions again.
    Reevaluating,
    /// Finding the rows of these tables that match the change.
    LookingUp(Vec<String>),
    Writing,
    WorkingOnChanges,
    Bookkeeping,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TimedStep {
    pub name: String,
    /// The stage or table that it worked on.
    pub subject: String,
    /// The tables, and the changes of tables, that it read.
    pub reads: Vec<String>,
    pub activity: Activity,
    pub duration: Duration,
    pub rows: u64,
}

impl TimedStep {
    /// `view` must have the plan that the step came from.
    pub fn of(view: &View, step: &Timed) -> Self {
        let (sources, is_query) = (&view.definition.sources, view.definition.runs_query());
        let (mut reads, mut tables) = (Vec::new(), Vec::new());
        for input in &step.inputs {
            match input {
                Table::Source(_) if is_query => tables.extend(sources.iter().map(|source| source.name.to_string())),
                Table::Source(source) => tables.extend(sources.get(*source).map(|source| source.name.to_string())),
                Table::Pending(source) => {
                    reads.extend(sources.get(*source).map(|source| format!("the changes of {}", source.name)))
                }
                _ => {}
            }
        }
        for names in [&mut reads, &mut tables] {
            names.sort();
            names.dedup();
        }
        reads.extend(tables.iter().cloned());
        let activity = match (step.recomputes, step.writes) {
            (true, true) => Activity::Building,
            (true, false) => Activity::Reevaluating,
            _ if !tables.is_empty() => Activity::LookingUp(tables),
            (false, true) => Activity::Writing,
            (false, false) => Activity::WorkingOnChanges,
        };
        let title = view.plan().ok().and_then(|plan| Some(stage_title(&plan, plan.stage(step.stage)?)));
        Self {
            name: step.name.to_owned(),
            subject: title.unwrap_or_default(),
            reads,
            activity,
            duration: step.duration,
            rows: step.rows,
        }
    }

    /// `rows` are the changes that it found.
    pub fn scan(table: String, duration: Duration, rows: u64) -> Self {
        let (name, activity) = ("scan for other clients' changes".to_owned(), Activity::Scanning(table.clone()));
        Self { name, subject: table, reads: Vec::new(), activity, duration, rows }
    }

    /// What is left of a refresh's `duration` after its `steps`.
    pub fn rest(steps: &[Self], duration: Duration, rows: u64) -> Self {
        let duration = duration.saturating_sub(steps.iter().map(|step| step.duration).sum());
        Self {
            name: "bookkeeping".to_owned(),
            subject: "all stages".to_owned(),
            reads: Vec::new(),
            activity: Activity::Bookkeeping,
            duration,
            rows,
        }
    }

    pub fn describe(&self) -> String {
        let reads = if self.reads.is_empty() { String::new() } else { format!(", from {}", self.reads.join(", ")) };
        format!("{}: {}{reads}", self.subject, self.name)
    }
}
