//! What a refresh is asked for, and what it reports.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::catalog::{Id, Reason, View};
use crate::error::Error;
use crate::execute::Timed;
use crate::inspect::TimedStep;
use crate::settings::{Cascade, Mode};
use crate::view::{Detail, Diff, Done};

/// How a refresh went about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Method {
    /// Nothing was pending.
    Idle,
    /// It worked from the changes.
    Incremental,
    /// It read all the view's input again.
    Full,
    /// A `replace` hook ran in its place.
    Hook,
}

/// The report of one view's refresh.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Refreshed {
    /// The view's name.
    pub view: String,
    /// How it was refreshed.
    pub method: Method,
    /// Why it was recomputed, if it was.
    pub reason: Option<String>,
    /// Why it still differs from its query over the tables, if it does: a view that it reads is behind.
    pub stale_because: Option<String>,
    /// How many changed rows of its sources it took in.
    pub changes_read: u64,
    /// How long it took.
    pub duration: Duration,
    #[doc(hidden)]
    pub diff: Option<Diff>,
    /// With the view whose plan they came from.
    #[doc(hidden)]
    #[serde(skip)]
    pub steps: Option<(Arc<View>, Vec<Timed>)>,
    #[doc(hidden)]
    pub scans: Vec<TimedStep>,
    /// Whether it went by its changes, even if those reached all its rows.
    pub(super) used_changes: bool,
}

impl Refreshed {
    /// Where its time went. It is empty if there was nothing to do, and no table was scanned to learn that.
    #[doc(hidden)]
    pub fn profile(&self) -> Vec<TimedStep> {
        let mut all = self.scans.clone();
        all.extend(self.steps.iter().flat_map(|(view, steps)| steps.iter().map(|step| TimedStep::of(view, step))));
        let rest = TimedStep::rest(&all, self.duration, self.changes_read);
        all.extend((!all.is_empty()).then_some(rest));
        all
    }

    /// Describes its steps, so that its profile outlasts a way to another process.
    #[doc(hidden)]
    pub fn describe_steps(&mut self) {
        let steps = self.steps.take();
        self.scans.extend(steps.iter().flat_map(|(view, steps)| steps.iter().map(|step| TimedStep::of(view, step))));
    }

    pub(super) fn without_work(view: String, method: Method, started: Instant) -> Self {
        let (reason, stale_because, duration) = (None, None, started.elapsed());
        Self {
            view,
            method,
            reason,
            stale_because,
            changes_read: 0,
            duration,
            diff: None,
            steps: None,
            scans: Vec::new(),
            used_changes: false,
        }
    }

    /// Without its name and duration.
    pub(super) fn of(planned: Arc<View>, done: Done, reason: Option<Reason>, changes_read: u64) -> Self {
        let (view, duration) = (String::new(), Duration::ZERO);
        Self {
            used_changes: matches!(reason, None | Some(Reason::ReachesAllRows)),
            view,
            method: if reason.is_some() { Method::Full } else { Method::Incremental },
            reason: reason.as_ref().map(Reason::to_string),
            stale_because: None,
            changes_read,
            duration,
            diff: done.diff,
            steps: Some((planned, done.work.steps)),
            scans: Vec::new(),
        }
    }
}

impl std::fmt::Debug for Refreshed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Refreshed")
            .field("view", &self.view)
            .field("method", &self.method)
            .field("reason", &self.reason)
            .field("stale_because", &self.stale_because)
            .field("changes_read", &self.changes_read)
            .field("duration", &self.duration)
            .finish_non_exhaustive()
    }
}

/// `None` leaves a choice to the settings.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RefreshOptions {
    pub mode: Option<Mode>,
    pub cascade: Option<Cascade>,
    pub detail: Detail,
    /// Undo it all afterwards.
    pub dry_run: bool,
    pub pace: Pace,
}

/// How the views of a run go together, where they can.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Pace {
    #[default]
    SideBySide,
    /// Each step's time is then its own.
    OneAtATime,
    /// No reader sees some of them ahead of the others.
    InOneCommit,
}

/// What one view's refresh is asked for.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub mode: Mode,
    pub detail: Detail,
    /// The views that are refreshed with it.
    pub along: &'a [Id],
}

#[derive(Serialize, Deserialize)]
pub enum Attempt {
    Refreshed(Refreshed),
    Failed {
        view: String,
        error: Error,
    },
    /// A view that it reads failed.
    Skipped {
        view: String,
        because_of: String,
    },
    Paused {
        view: String,
    },
}
