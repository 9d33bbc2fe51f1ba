//! `refresh`, `status`, `verify` and the other reports, for both the command line and the dot commands.

use std::time::Duration;

use anyhow::Result;
use engine::error::Notice;
use engine::inspect::{Facts, Lag, Subscription};
use engine::refresh::{Attempt, Pace, RefreshOptions};
use engine::view::{Detail, Freshness};
use humantime::format_duration;

use super::{Console, Reported};
use crate::render::{Format, Located, Location};

#[derive(Debug, Clone, Default)]
pub struct Refresh {
    pub options: RefreshOptions,
    pub shows_steps: bool,
}

fn failed_if(failed: bool) -> Result<()> {
    if failed { Err(Reported.into()) } else { Ok(()) }
}

/// In each, no names stand for all views.
impl Console {
    pub fn refresh(&mut self, names: &[String], Refresh { options, shows_steps }: &Refresh) -> Result<()> {
        let (mut attempts, mut printed) = (Vec::new(), Ok(()));
        // Programs rely on the counts in the other formats.
        let is_for_people = self.output.format == Format::Box && options.detail == Detail::Counts && !options.dry_run;
        let options = &RefreshOptions {
            detail: if is_for_people { Detail::CheapCounts } else { options.detail },
            pace: if *shows_steps { Pace::OneAtATime } else { Pace::SideBySide },
            ..options.clone()
        };
        self.busy(|Self { session, output, progress, .. }| {
            Ok(session.refresh_views(names, options, &mut |attempt| {
                // A closed pipe does not stop the refresh: the work matters more than the report.
                if printed.is_ok() {
                    printed = output.attempt(&attempt, options.dry_run, *shows_steps);
                }
                attempts.push(attempt);
                progress.start();
            })?)
        })?;
        let printed =
            printed.and_then(|()| self.output.attempts(&attempts, options.detail == Detail::Rows, *shows_steps));
        if attempts.iter().any(|attempt| matches!(attempt, Attempt::Refreshed(view) if view.stale_because.is_some())) {
            self.output
                .notices(vec![Notice::Note("refresh --cascade also refreshes the views that a view reads".into())]);
        }
        failed_if(attempts.iter().any(|attempt| matches!(attempt, Attempt::Failed { .. } | Attempt::Skipped { .. })))?;
        Ok(printed?)
    }

    pub fn explain_views(&mut self, names: &[String], with_sql: bool) -> Result<()> {
        let explanations = self.busy(|console| Ok(console.session.explain_views(names.to_vec(), with_sql)?))?;
        Ok(self.output.explanations(&explanations)?)
    }

    pub fn explain_query(&mut self, query: &str, with_sql: bool) -> Result<()> {
        let location = Location { script: None, line: 1, text: query.to_owned() };
        let explanation = self
            .session
            .anchored(query)
            .and_then(|query| self.session.explain_query(query, with_sql))
            .map_err(|error| Located { error: error.into(), location })?;
        Ok(self.output.explanations(&[explanation])?)
    }

    pub fn status(&mut self, names: &[String], must_be_fresh: bool) -> Result<()> {
        let views = self.busy(|console| Ok(console.session.status(names.to_vec())?))?;
        self.output.status(&views)?;
        failed_if(must_be_fresh && views.iter().any(|view| view.freshness != Freshness::Fresh))
    }

    /// Prints the status, and fails unless each view is fresh or behind by less than `limit`.
    pub fn check_lags(&mut self, names: &[String], limit: Duration) -> Result<()> {
        let (views, lags) = self.busy(|console| Ok(console.session.status_with_lags(names.to_vec())?))?;
        self.output.status(&views)?;
        let mut warnings = Vec::new();
        for (view, lag) in views.iter().zip(lags).filter(|(_, lag)| !lag.is_within(limit)) {
            let (name, state) = (&view.name, view.freshness.word());
            warnings.push(Notice::Warning(match lag {
                Lag::AtMost(lag) => {
                    let lag = format_duration(Duration::from_secs(lag.as_secs() + 1));
                    format!("{name} is behind by up to {lag}, and --max-lag is {}", format_duration(limit))
                }
                _ => format!("{name} is {state}, and how far it is behind is not known"),
            }));
        }
        let has_failed = !warnings.is_empty();
        self.output.notices(warnings);
        failed_if(has_failed)
    }

    pub fn changes(&mut self, view: &str, subscription: &Subscription) -> Result<u64> {
        if self.output.format == Format::Box {
            self.output.format = Format::Jsonl;
        }
        self.busy(|Self { session, output, .. }| {
            session.read_feed(view, subscription, |rows| output.rows(rows, &super::interrupt::check))
        })
    }

    pub fn compile(&mut self, view: &str, facts: &Facts, only: Option<&str>) -> Result<()> {
        let mut exported = self.session.export(view.to_owned(), facts.clone())?;
        exported.statements.retain(|(part, _)| only.is_none_or(|only| only == *part));
        if self.output.format != Format::Box {
            return self.statement(&exported.as_query());
        }
        for part in exported.statements.chunk_by(|a, b| a.0 == b.0) {
            self.output.line(&format!("-- {}\n", part[0].0))?;
            part.iter().try_for_each(|(_, sql)| self.output.line(&format!("{sql};\n")))?;
        }
        Ok(())
    }

    pub fn graph(&mut self, as_mermaid: bool) -> Result<()> {
        let views = self.busy(|console| Ok(console.session.status(Vec::new())?))?;
        Ok(self.output.graph(&views, as_mermaid)?)
    }

    pub fn verify(&mut self, names: &[String], repair: bool) -> Result<()> {
        let views = self.busy(|console| Ok(console.session.verify(names.to_vec(), repair)?))?;
        self.output.verified(&views)?;
        failed_if(views.iter().any(|view| view.verdict.is_fault()))
    }
}
