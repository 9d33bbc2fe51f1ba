//! A line for each thing that a schedule did.

use serde_json::{Value, json};

use super::report::{method_name, status_and_reason};
use super::{Palette, duration, printable};
use crate::refresh::{Attempt, Method};
use crate::schedule::{Event, JobRun};

fn timestamp() -> String {
    humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()
}

impl Event {
    pub fn is_failure(&self) -> bool {
        matches!(
            self,
            Self::Refresh(Attempt::Failed { .. } | Attempt::Skipped { .. }) | Self::Job(JobRun { error: Some(_), .. })
        )
    }

    /// Whether there was nothing to do.
    pub fn is_idle(&self) -> bool {
        match self {
            Self::Refresh(Attempt::Refreshed(refreshed)) => refreshed.method == Method::Idle,
            event => matches!(event, Self::Refresh(Attempt::Paused { .. })),
        }
    }

    pub fn line(&self, palette: Palette) -> String {
        let (name, rest) = match self {
            Self::Refresh(Attempt::Refreshed(refreshed)) => {
                return super::report::refresh_line(refreshed, false, palette);
            }
            Self::Refresh(Attempt::Paused { view }) => (view, palette.dim("paused")),
            Self::Refresh(Attempt::Skipped { view, because_of }) => {
                (view, format!("{}  {} failed", palette.changed("skipped"), printable(because_of)))
            }
            Self::Refresh(Attempt::Failed { view: name, error })
            | Self::Job(JobRun { trigger: name, error: Some(error), .. }) => {
                (name, format!("{}  {}", palette.bad("failed"), printable(&error.to_string().replace('\n', " "))))
            }
            Self::Job(run) => (
                &run.trigger,
                format!("{}  on {}  {}", palette.good("ran"), run.cause, palette.dim(&duration(run.duration))),
            ),
        };
        format!("{}  {rest}", palette.bold(&printable(name)))
    }

    pub fn log_line(&self, palette: Palette) -> String {
        format!("{}  {}", palette.dim(&timestamp()), self.line(palette))
    }

    pub fn as_json(&self) -> Value {
        let (time, millis) = (timestamp(), |took: &std::time::Duration| took.as_micros() as f64 / 1000.0);
        match self {
            Self::Refresh(Attempt::Refreshed(done)) => json!({
                "time": time, "view": done.view, "status": status_and_reason(done).0,
                "method": method_name(done.method), "changes_read": done.changes_read,
                "duration_ms": millis(&done.duration), "reason": status_and_reason(done).1,
            }),
            Self::Refresh(Attempt::Paused { view }) => json!({"time": time, "view": view, "status": "paused"}),
            Self::Refresh(Attempt::Skipped { view, because_of }) => {
                json!({"time": time, "view": view, "status": "skipped", "reason": format!("{because_of} failed")})
            }
            Self::Refresh(Attempt::Failed { view, error }) => {
                json!({"time": time, "view": view, "status": "failed", "reason": error.to_string()})
            }
            Self::Job(JobRun { trigger, cause, duration, error, .. }) => json!({
                "time": time, "trigger": trigger, "status": if error.is_some() { "failed" } else { "ran" }, "cause": cause,
                "duration_ms": millis(duration), "reason": error.as_ref().map(|error| error.to_string()),
            }),
        }
    }
}
