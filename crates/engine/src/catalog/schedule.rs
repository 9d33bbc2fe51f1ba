//! When a view is next due.

use chrono::TimeDelta;
use compiler::sql::literal;
use compiler::syntax::Occasion;
use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use db::{DbResult, Row};

use super::Time;

const MINUTE: i64 = 60;
const DAY: i64 = 86_400;

/// Intervals are in seconds. Without one, a cron expression or an occasion, the view is refreshed by hand.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Schedule {
    pub interval: Option<i64>,
    pub cron: Option<String>,
    pub on: Option<Occasion>,
    pub paused: bool,
    pub next: Option<Time>,
    /// Longer than `interval` while the view is slow.
    pub effective_interval: Option<i64>,
    /// Of the latest scheduled refreshes, in a row.
    pub failures: u32,
}

/// The first time after `after`, in UTC, that a cron expression of five fields or a name like `@hourly` matches.
///
/// As in Vixie cron, either the day or the weekday must match, but both if one of them starts with a star.
pub fn next_by_cron(expression: &str, after: Time) -> Result<Time, String> {
    let needs_both =
        [2, 4].iter().any(|field| expression.split_whitespace().nth(*field).is_some_and(|own| own.starts_with('*')));
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
    let parser = parser.dom_and_dow(needs_both).build();
    let next = parser.parse(expression).and_then(|cron: Cron| cron.find_next_occurrence(&after, false));
    next.map_err(|error| error.to_string())
}

/// When to try again after so many failures in a row: in a minute, then in two, and so on up to a day.
pub fn retry_time(failures: u32, now: Time) -> Time {
    now + TimeDelta::seconds((MINUTE << failures.saturating_sub(1).min(20)).min(DAY))
}

impl Schedule {
    pub(super) const COLUMNS: [&str; 6] =
        ["refresh_interval", "refresh_cron", "paused", "next_refresh", "effective_interval", "failures"];

    /// From a row with a view's key and then [`Self::COLUMNS`].
    pub(super) fn read(row: &Row) -> DbResult<Self> {
        Ok(Self {
            interval: row.get(1)?,
            cron: row.get(2)?,
            on: None,
            paused: row.get::<Option<bool>>(3)?.unwrap_or(false),
            next: row.get(4)?,
            effective_interval: row.get(5)?,
            failures: row.get::<Option<u32>>(6)?.unwrap_or(0),
        })
    }

    /// The same schedule, counted from `now`.
    pub fn starting(self, now: Time) -> Self {
        let restarted = Self { effective_interval: self.interval, failures: 0, ..self };
        Self { next: restarted.after(now), ..restarted }
    }

    fn after(&self, time: Time) -> Option<Time> {
        match &self.cron {
            Some(cron) => next_by_cron(cron, time).ok(),
            None => time.checked_add_signed(TimeDelta::try_seconds(self.effective_interval.or(self.interval)?)?),
        }
    }

    /// `None` while it will not run. One that was set by hand in the registry is due at once.
    pub fn due(&self) -> Option<Time> {
        match (self.interval, &self.cron) {
            _ if self.paused => None,
            // Only a retry is due by the clock.
            (None, None) => self.next.filter(|_| self.on.is_some()),
            _ => Some(self.next.unwrap_or(Time::UNIX_EPOCH)),
        }
    }

    /// The schedule after a refresh. One that took longer than its interval doubles that, if it `backs_off`.
    pub fn after_refresh(mut self, [started, ended]: [Time; 2], failed: bool, backs_off: bool) -> Self {
        let took = (ended - started).num_seconds();
        self.effective_interval = self.interval.map(|interval| match self.effective_interval.unwrap_or(interval) {
            _ if !backs_off || took <= interval => interval,
            effective if took > effective => (effective * 2).min(DAY).max(interval),
            effective => effective,
        });
        self.failures = if failed { self.failures + 1 } else { 0 };
        let retry = failed.then(|| retry_time(self.failures, ended));
        Self { next: self.after(ended).into_iter().chain(retry).min(), ..self }
    }

    /// As it would be written in `CREATE MATERIALIZED VIEW`.
    pub fn clause(&self) -> Option<String> {
        let every = self.interval.map(|seconds| format!("REFRESH EVERY '{}'", spelled(seconds)));
        let on = self.on.map(|occasion| format!("REFRESH ON {}", occasion.word().to_uppercase()));
        on.or(every).or_else(|| Some(format!("REFRESHED {}", literal(self.cron.as_ref()?))))
    }

    /// For people; `None` if there is nothing to say.
    pub fn describe(&self) -> Option<String> {
        let on = self.on.map(|occasion| format!("on {}", occasion.word()));
        let timing = on.or(self.cron.clone()).or_else(|| Some(format!("every {}", spelled(self.interval?))));
        match self.paused {
            true => Some(timing.map_or_else(|| "paused".to_owned(), |timing| format!("{timing}, paused"))),
            false => timing,
        }
    }
}

fn spelled(seconds: i64) -> String {
    let units = [(DAY, "day"), (3600, "hour"), (MINUTE, "minute")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds % length == 0).unwrap_or((1, "second"));
    format!("{} {unit}{}", seconds / length, if seconds == length { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Time {
        Time::from_timestamp(seconds, 0).unwrap()
    }

    #[test]
    fn a_slow_view_backs_off_up_to_a_day_and_recovers() {
        let mut schedule = Schedule { interval: Some(3600), ..Schedule::default() }.starting(at(0));
        let mut after = |took: i64| {
            schedule = schedule.clone().after_refresh([at(0), at(took)], false, true);
            schedule.effective_interval.unwrap() / 3600
        };
        assert_eq!([4000, 4000, DAY, DAY, DAY, DAY, 2 * DAY, 5].map(&mut after), [2, 2, 4, 8, 16, 24, 24, 1]);
    }

    #[test]
    fn a_failure_is_retried_ever_later_but_not_after_the_next_turn() {
        let mut schedule = Schedule { cron: Some("*/5 * * * *".into()), ..Schedule::default() };
        let mut after = |failed: bool| {
            schedule = schedule.clone().after_refresh([at(0), at(0)], failed, true);
            schedule.next.unwrap().timestamp()
        };
        assert_eq!([true, true, true, true, false, true].map(&mut after), [60, 120, 240, 300, 300, 60]);
    }
}
