//! Refreshes and reports for a driver. They come as lines of JSON, with the fields that the commands print.

use db::{FromValue, Value};
use engine::error::{Error, Result};
use engine::inspect::{Explanation, Subscription};
use engine::refresh::{Attempt, Pace, RefreshOptions};
use engine::settings::{self, Declaration};
use engine::view::Detail;

use super::{Driver, invalid};
use crate::render::{Format, Output};
use crate::session::Session;

/// `None` leaves a choice to the settings.
pub struct RefreshRequest {
    /// As in SQL. None stands for all.
    pub views: Vec<String>,
    /// A value of `openivm_refresh_mode`.
    pub mode: Option<String>,
    /// A value of `openivm_cascade_refresh`.
    pub cascade: Option<String>,
    /// Whether the report has the first rows that changed.
    pub with_diff: bool,
}

/// What `write` writes.
fn printed(format: Format, write: impl FnOnce(&mut Output) -> anyhow::Result<()>) -> Result<String> {
    Output::to_text(format, write)
        .map_err(|error| error.downcast().unwrap_or_else(|other| Error::new(other.to_string())))
}

pub(super) fn explanation_text(explanation: Explanation) -> Result<String> {
    printed(Format::Box, |output| Ok(output.explanations(&[explanation])?))
}

fn choice<T: FromValue>(argument: &str, setting: &Declaration, word: Option<&str>) -> Result<Option<T>> {
    let read = |word: &str| {
        let refusal = || invalid(format!("{argument} cannot be '{word}': {}", setting.expected()));
        T::from_value(&Value::from(word)).ok_or_else(refusal)
    };
    word.map(read).transpose()
}

impl Driver {
    /// Its session, for a call that ends the last statement.
    pub(super) fn session(&mut self) -> &mut Session {
        self.end_statement();
        &mut self.session
    }

    /// A failure is reported once the views that do not depend on the failed one are refreshed.
    pub fn refresh(&mut self, request: &RefreshRequest) -> Result<String> {
        let options = RefreshOptions {
            pace: Pace::SideBySide,
            mode: choice("mode", &settings::REFRESH_MODE.0, request.mode.as_deref())?,
            cascade: choice("cascade", &settings::CASCADE_REFRESH.0, request.cascade.as_deref())?,
            detail: if request.with_diff { Detail::Rows } else { Detail::Counts },
            dry_run: false,
        };
        let mut attempts = Vec::new();
        self.session().refresh_views(&request.views, &options, &mut |attempt| attempts.push(attempt))?;
        for attempt in &attempts {
            if let Attempt::Failed { view, error } = attempt {
                return Err(error.clone().context(format_args!("cannot refresh {view}")));
            }
        }
        printed(Format::Jsonl, |output| Ok(output.attempts(&attempts, true, false)?))
    }

    /// Of the named views, or of all.
    pub fn status(&mut self, views: &[String]) -> Result<String> {
        let views = self.session().status(views.to_vec())?;
        printed(Format::Jsonl, |output| Ok(output.status(&views)?))
    }

    /// As JSON, and as text for people.
    pub fn explain(&mut self, view: &str) -> Result<(String, String)> {
        let mut found = self.session().explain_views(vec![view.to_owned()], true)?;
        let json = printed(Format::Jsonl, |output| Ok(output.explanations(&found)?))?;
        Ok((json, explanation_text(Explanation { sql: Vec::new(), ..found.remove(0) })?))
    }

    /// Of the named views, or of all.
    pub fn verify(&mut self, views: &[String], repair: bool) -> Result<String> {
        let views = self.session().verify(views.to_vec(), repair)?;
        printed(Format::Jsonl, |output| Ok(output.verified(&views)?))
    }

    /// The changes in a view's feed that `consumer` has not had.
    pub fn changes(&mut self, view: &str, consumer: Option<String>, snapshot: bool) -> Result<String> {
        printed(Format::Jsonl, |output| {
            self.session()
                .read_feed(view, &Subscription { consumer, snapshot, after: None }, |rows| {
                    output.rows(rows, &|| Ok(()))
                })
                .map(drop)
        })
    }
}
