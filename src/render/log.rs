//! A line for each thing that a schedule did.

use engine::refresh::Attempt;
use engine::schedule::{Event, JobRun};
use serde_json::{Value, json};

use super::report::{method_name, status_and_reason};
use super::{Palette, duration, printable};

fn timestamp() -> String {
    humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()
}

pub fn event_line(event: &Event, palette: Palette) -> String {
    let (name, rest) = match event {
        Event::Refresh(Attempt::Refreshed(refreshed)) => {
            return super::report::refresh_line(refreshed, false, palette);
        }
        Event::Refresh(Attempt::Paused { view }) => (view, palette.dim("paused")),
        Event::Refresh(Attempt::Skipped { view, because_of }) => {
            (view, format!("{}  {} failed", palette.changed("skipped"), printable(because_of)))
        }
        Event::Refresh(Attempt::Failed { view: name, error })
        | Event::Job(JobRun { trigger: name, error: Some(error), .. }) => {
            (name, format!("{}  {}", palette.bad("failed"), printable(&error.to_string().replace('\n', " "))))
        }
        Event::Job(run) => (
            &run.trigger,
            format!("{}  on {}  {}", palette.good("ran"), run.cause, palette.dim(&duration(run.duration))),
        ),
    };
    format!("{}  {rest}", palette.bold(&printable(name)))
}

pub fn log_line(event: &Event, palette: Palette) -> String {
    format!("{}  {}", palette.dim(&timestamp()), event_line(event, palette))
}

pub fn event_json(event: &Event) -> Value {
    let (time, millis) = (timestamp(), |took: &std::time::Duration| took.as_micros() as f64 / 1000.0);
    match event {
        Event::Refresh(Attempt::Refreshed(done)) => json!({
            "time": time, "view": done.view, "status": status_and_reason(done).0,
            "method": method_name(done.method), "changes_read": done.changes_read,
            "duration_ms": millis(&done.duration), "reason": status_and_reason(done).1,
        }),
        Event::Refresh(Attempt::Paused { view }) => json!({"time": time, "view": view, "status": "paused"}),
        Event::Refresh(Attempt::Skipped { view, because_of }) => {
            json!({"time": time, "view": view, "status": "skipped", "reason": format!("{because_of} failed")})
        }
        Event::Refresh(Attempt::Failed { view, error }) => {
            json!({"time": time, "view": view, "status": "failed", "reason": error.to_string()})
        }
        Event::Job(JobRun { trigger, cause, duration, error, .. }) => json!({
            "time": time, "trigger": trigger, "status": if error.is_some() { "failed" } else { "ran" }, "cause": cause,
            "duration_ms": millis(duration), "reason": error.as_ref().map(|error| error.to_string()),
        }),
    }
}
