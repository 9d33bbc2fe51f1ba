//! Refreshes and reports for a driver. They come as lines of JSON, with the fields that the commands print.

use std::sync::Arc;

use compiler::syntax::{Statement, route_in};
use db::{FromValue, Value};
use engine::apply::{Difference, difference};
use engine::catalog::View;
use engine::error::{Error, Result};
use engine::inspect::{Explanation, Subscription, explain_views, read_feed, status, verify};
use engine::refresh::{Attempt, Pace, RefreshOptions};
use engine::session::refresh_views;
use engine::settings::{self, Declaration};
use engine::transaction::Caller;
use engine::view::{Detail, Translated};

use super::{Driver, invalid};
use crate::render::{Format, Output};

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
    pub(super) fn caller(&mut self) -> Caller<'_> {
        self.end_statement();
        self.session.caller()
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
        refresh_views(&mut self.caller(), &request.views, &options, &mut |attempt| attempts.push(attempt))?;
        for attempt in &attempts {
            if let Attempt::Failed { view, error } = attempt {
                return Err(error.clone().context(format_args!("cannot refresh {view}")));
            }
        }
        printed(Format::Jsonl, |output| Ok(output.attempts(&attempts, true, false)?))
    }

    /// Of the named views, or of all.
    pub fn status(&mut self, views: &[String]) -> Result<String> {
        let views = status(&mut self.caller(), views)?;
        printed(Format::Jsonl, |output| Ok(output.status(&views)?))
    }

    /// As JSON, and as text for people.
    pub fn explain(&mut self, view: &str) -> Result<(String, String)> {
        let mut found = explain_views(&mut self.caller(), &[view.to_owned()], true)?;
        let json = printed(Format::Jsonl, |output| Ok(output.explanations(&found)?))?;
        Ok((json, explanation_text(Explanation { sql: Vec::new(), ..found.remove(0) })?))
    }

    /// Of the named views, or of all.
    pub fn verify(&mut self, views: &[String], repair: bool) -> Result<String> {
        let views = verify(&mut self.caller(), views, repair)?;
        printed(Format::Jsonl, |output| Ok(output.verified(&views)?))
    }

    /// The changes in a view's feed that `consumer` has not had.
    pub fn changes(&mut self, view: &str, consumer: Option<String>, snapshot: bool) -> Result<String> {
        printed(Format::Jsonl, |output| {
            read_feed(&mut self.caller(), view, &Subscription { consumer, snapshot, after: None }, |rows| {
                output.rows(rows, &|| Ok(()))
            })
            .map(drop)
        })
    }

    /// The database, the schema and the name of each materialized view.
    pub fn view_places(&mut self) -> Result<Vec<(String, String, String)>> {
        let place = |view: &Arc<View>| (view.home.clone(), view.name.schema.clone(), view.name.name.clone());
        self.caller().reading(|tx| Ok(tx.catalog()?.views.iter().map(place).collect()))
    }

    /// How a `CREATE MATERIALIZED VIEW` differs from the view of its name: by `query`, `options` or `schedule`.
    pub fn difference(&mut self, sql: &str) -> Result<Option<&'static str>> {
        let mut tx = self.caller();
        let Statement::CreateView(create) = route_in(sql, &|| tx.reads_spark())? else {
            return Err(invalid("expected CREATE MATERIALIZED VIEW".to_owned()));
        };
        Ok(tx.reading(|tx| Translated::of(tx, sql, create)?.run(|sql, create| difference(tx, sql, create)))?.map(
            |difference| match difference {
                Difference::Query => "query",
                Difference::Options => "options",
                Difference::Schedule => "schedule",
            },
        ))
    }
}
