//! The record of past refreshes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use compiler::sql::list;
use db::{DbResult, FromValue, Row, Value, params};

use super::format::REGISTRY_TABLES;
use super::store::Store;
use super::{Time, View, now};

/// How many refreshes of a view, or runs of a trigger, are kept.
pub(super) const KEPT: u64 = 1000;

#[derive(Debug, Default)]
pub struct HistoryEntry<'a> {
    pub is_full: bool,
    pub duration: Duration,
    pub changes_read: u64,
    pub rows_recomputed: u64,
    pub rows_written: u64,
    pub reason: Option<&'a str>,
    pub error: Option<&'a str>,
}

/// A refresh that succeeded.
pub struct Past {
    pub is_full: bool,
    pub millis: f64,
    pub changes_read: u64,
    pub rows_written: u64,
}

/// How a view's latest refreshes went.
#[derive(Debug, Clone, Default)]
pub struct Latest {
    /// Of the last that succeeded, or else of its build.
    pub time: Option<Time>,
    pub millis: f64,
    /// The first line of the last one's error, if that failed.
    pub error: Option<String>,
    /// How many have failed since the last that succeeded.
    pub failures: u64,
}

pub(super) const HISTORY: &str = "openivm_refresh_history";

pub(super) fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

/// A query for some rows of the history, and its parameters.
fn rows_query<'a>(rows: impl Iterator<Item = &'a Vec<Value>> + Clone) -> (String, Vec<Value>) {
    let columns = REGISTRY_TABLES.iter().filter(|(name, _)| *name == HISTORY).flat_map(|(_, own)| own.split(','));
    let columns: Vec<(&str, &str)> =
        columns.filter_map(|column| column.trim().trim_end_matches(" NOT NULL").split_once(' ')).collect();
    let lists = (0..columns.len()).map(|column| Value::List(rows.clone().map(|row| row[column].clone()).collect()));
    let items = list((1..).zip(&columns), |(n, (name, ty))| format!("unnest(${n}::{ty}[]) AS {name}"));
    (format!("SELECT {items}"), lists.collect())
}

impl<Access> Store<'_, Access> {
    /// A query for a view's rows of the history, wherever that is, and its parameters.
    pub fn history_query(&mut self, view: &View) -> DbResult<(String, Vec<Value>)> {
        let rows: Vec<Row> =
            self.read_registry(&view.home, HISTORY, "SELECT * FROM # WHERE view_name = $1", &params![&view.key])?;
        let (query, lists) = rows_query(rows.iter().map(|row| &row.0));
        Ok((format!("FROM ({query}) ORDER BY refresh_timestamp"), lists))
    }

    /// When each of the refreshes of a database that are not stored yet ended, and how long it took, with its view's key.
    fn unsaved_refreshes(&self, home: &str) -> impl Iterator<Item = (String, Option<Time>, Option<f64>)> {
        let rows = self.unsaved.history.iter().filter(move |row| row.0 == home);
        rows.map(|row| (row.1.clone(), Time::from_value(&row.2[1]), f64::from_value(&row.2[3])))
    }

    /// The latest first.
    pub fn past_refreshes(&mut self, view: &View, most: u64) -> DbResult<Vec<Past>> {
        let query = "SELECT method = 'full', actual_duration_ms, changes_read, rows_written FROM #
            WHERE view_name = $1 AND error IS NULL ORDER BY refresh_timestamp DESC LIMIT $2";
        let rows = self.read_registry(&view.home, HISTORY, query, &params![&view.key, most])?;
        Ok(rows
            .into_iter()
            .map(|(is_full, millis, changes_read, rows_written)| Past { is_full, millis, changes_read, rows_written })
            .collect())
    }

    /// For each view of a database, by its key.
    pub fn latest_refreshes(&mut self, home: &str) -> DbResult<HashMap<String, Latest>> {
        let built = self.read_registry::<(String, Option<Time>)>(
            home,
            "openivm_views",
            "SELECT view_name, last_update FROM #",
            &[],
        )?;
        let mut all: HashMap<String, Latest> =
            built.into_iter().map(|(key, time)| (key, Latest { time, ..Latest::default() })).collect();
        // The last failure and the last success of each, in the order in which they count.
        let query = "SELECT DISTINCT ON (view_name, error IS NULL) view_name, refresh_timestamp, actual_duration_ms, error FROM #
            ORDER BY view_name, error IS NULL, refresh_timestamp DESC";
        let mut last =
            self.read_registry::<(String, Option<Time>, Option<f64>, Option<String>)>(home, HISTORY, query, &[])?;
        last.extend(self.unsaved_refreshes(home).map(|(key, time, millis)| (key, time, millis, None)));
        last.sort_by_key(|(_, time, _, error)| (*time, error.is_none()));
        for (key, time, millis, error) in last {
            let latest = all.entry(key).or_default();
            if error.is_none() {
                (latest.time, latest.millis) = (latest.time.max(time), millis.unwrap_or(0.0));
            }
            latest.error = error.and_then(|error| Some(error.lines().next()?.to_owned()));
        }
        let query = "SELECT count(*) FROM # WHERE view_name = $1 AND error IS NOT NULL AND refresh_timestamp >= $2";
        for (key, latest) in all.iter_mut().filter(|(_, latest)| latest.error.is_some()) {
            let since = params![key, latest.time.unwrap_or_default()];
            latest.failures = self.read_registry::<u64>(home, HISTORY, query, &since)?.into_iter().sum();
        }
        Ok(all)
    }

    /// When a view's last build and its successful refreshes started and ended, in the order of their ends.
    pub fn refresh_times(&mut self, view: &View) -> DbResult<Vec<(Time, Time)>> {
        let (home, key) = (&view.home, params![&view.key]);
        let query = "SELECT refresh_timestamp, actual_duration_ms FROM # WHERE view_name = $1 AND error IS NULL";
        let mut all = self.read_registry::<(Option<Time>, Option<f64>)>(home, HISTORY, query, &key)?;
        all.extend(self.unsaved_refreshes(home).filter(|(own, ..)| *own == view.key).map(|(_, end, took)| (end, took)));
        let query = "SELECT last_update FROM # WHERE view_name = $1";
        let built = self.read_registry::<Option<Time>>(home, "openivm_views", query, &key)?;
        all.extend(built.into_iter().map(|end| (end, Some(view.definition.build_ms))));
        let span = |(end, millis): (Option<Time>, Option<f64>)| {
            let duration = TimeDelta::microseconds((millis.unwrap_or(0.0) * 1000.0) as i64);
            Some((end?.checked_sub_signed(duration)?, end?))
        };
        let mut times: Vec<(Time, Time)> = all.into_iter().filter_map(span).collect();
        times.sort_by_key(|(_, end)| *end);
        Ok(times)
    }
}

impl Store<'_> {
    pub fn record_history(&mut self, view: &View, entry: &HistoryEntry) -> DbResult<()> {
        let HistoryEntry { is_full, duration, changes_read, rows_recomputed, rows_written, reason, error } = *entry;
        let (time, method) = (now(self.connection), if is_full { "full" } else { "incremental" });
        let row = params![
            &view.key,
            time,
            method,
            millis(duration),
            changes_read,
            rows_recomputed,
            rows_written,
            reason,
            error
        ];
        if self.unsaved.stored.is_some() && error.is_none() {
            self.note_progress().unsaved.history.push(Arc::new((view.home.clone(), view.key.clone(), row)));
            return Ok(());
        }
        self.add_to_history(&view.home, &row)
    }

    fn add_to_history(&mut self, home: &str, row: &[Value]) -> DbResult<()> {
        // A parameter that is NULL would have the statement planned anew.
        let values =
            list((1..).zip(row), |(n, value)| if *value == Value::Null { "NULL".to_owned() } else { format!("${n}") });
        self.write_registry(home, HISTORY, &format!("INSERT INTO # VALUES ({values})"), row)
    }

    /// The rows are of one database, which has its registry. Those of views that are gone are left out.
    pub(super) fn append_to_history(&mut self, rows: &[Arc<(String, String, Vec<Value>)>]) -> DbResult<()> {
        let exists = |home: &String, key: &String| self.views.iter().any(|own| (&own.home, &own.key) == (home, key));
        match rows.iter().filter(|row| exists(&row.0, &row.1)).collect::<Vec<_>>().as_slice() {
            [] => Ok(()),
            [only] => self.add_to_history(&only.0, &only.2),
            rows @ [first, ..] => {
                let (query, lists) = rows_query(rows.iter().map(|row| &row.2));
                self.write_registry(&first.0, HISTORY, &format!("INSERT INTO # {query}"), &lists)
            }
        }
    }

    /// Forgets all but each view's latest refreshes.
    pub fn trim_history(&mut self, home: &str) -> DbResult<()> {
        let too_long = "SELECT view_name FROM # GROUP BY 1 HAVING count(*) > $1";
        let delete = "DELETE FROM # WHERE view_name = $1 AND refresh_timestamp <
            (SELECT refresh_timestamp FROM # WHERE view_name = $1 ORDER BY 1 DESC LIMIT 1 OFFSET $2)";
        let views = self.read_registry::<String>(home, HISTORY, too_long, &params![KEPT])?;
        views.iter().try_for_each(|view| self.write_registry(home, HISTORY, delete, &params![view, KEPT - 1]))
    }

    /// `steps` are each a name, a duration and a row count.
    pub fn record_profile(
        &mut self,
        view: &View,
        steps: &[(&str, Duration, u64)],
        retention_days: u32,
    ) -> DbResult<()> {
        let (table, now) = ("openivm_refresh_profile", now(self.connection));
        let oldest = now - TimeDelta::days(retention_days.min(100_000).into());
        self.write_registry(&view.home, table, "DELETE FROM # WHERE profile_timestamp < $1", &params![oldest])?;
        let mut values = params![format!("{}_{}", view.key, now.timestamp_micros()), &view.key, now];
        let rows = list(steps.iter().enumerate(), |(order, (name, duration, rows))| {
            values.extend(params![*name, millis(*duration), format!("{rows} rows")]);
            format!("($1, $2, $3, {order}, ${}, ${}, ${})", values.len() - 2, values.len() - 1, values.len())
        });
        self.write_registry(&view.home, table, &format!("INSERT INTO # VALUES {rows}"), &values)
    }
}
