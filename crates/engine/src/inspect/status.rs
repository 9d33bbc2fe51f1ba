//! The state of each view. Nothing here writes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use compiler::plan::RefreshType;
use compiler::sql::identifier;
use db::Queryable;
use serde::{Deserialize, Serialize};

use super::lag::{Lag, lags};
use crate::catalog::{Id, Latest, TrackedTable, View, own_place};
use crate::connector::{Backlogs, backlogs};
use crate::error::Result;
use crate::settings::Cascade;
use crate::sink::outgoing_of;
use crate::source;
use crate::transaction::{Caller, ReadTransaction};
use crate::view::{Freshness, cascading, freshness, in_order, with_attachments};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    pub name: String,
    pub refresh_type: RefreshType,
    /// Why it runs as its bare query, if it has given up its state.
    pub without_state: Option<String>,
    pub freshness: Freshness,
    pub pending: u64,
    /// In UTC; when it was built, if it was never refreshed.
    pub last_refresh: String,
    /// The same, in microseconds since 1970, and how long that refresh took.
    pub last_success: Option<(i64, f64)>,
    /// The first line of the last refresh's error if that failed, and how many have failed in a row.
    pub last_error: Option<String>,
    pub failures: u64,
    pub schedule: Option<String>,
    pub rows: Option<u64>,
    /// Those of all its stages.
    pub state_rows: Option<u64>,
    /// Each with its capture, if it has one.
    pub sources: Vec<(String, Option<String>)>,
    /// For those of them that were scanned.
    pub scans: Vec<LastScan>,
    /// Whether it is broken, or behind because its last refresh failed.
    pub has_failed: bool,
    pub undelivered: Vec<Undelivered>,
    /// For those of its sources that are read from another system's log.
    pub logs: Vec<SourceLog>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SourceLog {
    pub source: String,
    /// The age of the oldest change that its table lacks, if that is known.
    pub lag_seconds: Option<f64>,
    /// What that system keeps of its log only for us.
    pub held_bytes: u64,
}

/// What another system has not had yet of a view's committed changes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Undelivered {
    pub sink: String,
    /// Zero also where all its rows are to be loaded.
    pub changes: u64,
    pub error: Option<String>,
    pub is_paused: bool,
}

impl std::fmt::Display for Undelivered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.changes {
            0 => write!(f, "its rows are waiting for {}", self.sink),
            1 => write!(f, "1 change is waiting for {}", self.sink),
            changes => write!(f, "{changes} changes are waiting for {}", self.sink),
        }?;
        if self.is_paused {
            return write!(f, ": publishing is paused in this backup");
        }
        self.error.iter().try_for_each(|error| write!(f, ": {error}"))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LastScan {
    pub source: String,
    pub millis: f64,
    /// Whether it took longer than refreshing the table's views, and triggers could take its place.
    pub suggests_triggers: bool,
}

/// A shorter scan is not worth what triggers cost other clients.
const SLOW_SCAN_MS: f64 = 250.0;

fn last_scan(tx: &mut ReadTransaction, table: &TrackedTable, latest: &HashMap<Id, Latest>) -> Result<Option<LastScan>> {
    let Some(millis) = tx.catalog()?.last_scan(table) else { return Ok(None) };
    let mut suggests_triggers = millis >= SLOW_SCAN_MS && tx.exists(&table.home, &table.name)?;
    if suggests_triggers {
        let (readers, mut refreshing) = (tx.catalog()?.readers(table), 0.0);
        for view in cascading(tx, readers, Cascade::Downstream)? {
            refreshing += latest.get(&view.id()).map_or(0.0, |own| own.millis);
        }
        suggests_triggers =
            millis > refreshing && tx.tracker()?.obstacle_to_triggers(&table.home, &table.name)?.is_none();
    }
    Ok(Some(LastScan { source: tx.display_object(&table.home, &table.name), millis, suggests_triggers }))
}

/// Of the named views or of all, each after those that it reads.
pub fn status(tx: &mut Caller, names: &[String]) -> Result<Vec<Status>> {
    tx.reading(|tx| {
        source::look_at_lakes(tx)?;
        let views = tx.find_views(names)?;
        let all = cascading(tx, views.clone(), Cascade::Upstream)?;
        let backlogs = backlogs_of(tx, &all)?;
        status_given(tx, views, backlogs)
    })
}

/// As [`status`], with how far each view is behind.
pub fn status_with_lags(tx: &mut Caller, names: &[String]) -> Result<(Vec<Status>, Vec<Lag>)> {
    survey(tx, names).map(|Survey { views, lags, .. }| (views, lags))
}

pub struct Survey {
    pub views: Vec<Status>,
    /// One for each of the views.
    pub lags: Vec<Lag>,
    pub backlogs: Backlogs,
}

pub fn survey(tx: &mut Caller, names: &[String]) -> Result<Survey> {
    tx.reading(|tx| {
        source::look_at_lakes(tx)?;
        let views = tx.find_views(names)?;
        let all = cascading(tx, views.clone(), Cascade::Upstream)?;
        let backlogs = backlogs_of(tx, &all)?;
        let statuses = status_given(tx, views.clone(), backlogs.clone())?;
        tx.client.backlogs = backlogs;
        let found = with_attachments(tx, &all, |tx| lags(tx, &all));
        let (backlogs, found) = (std::mem::take(&mut tx.client.backlogs), found?);
        let lag_of = |view: &Arc<View>| found.get(&view.id()).copied().unwrap_or(Lag::Unknown);
        Ok(Survey { views: statuses, lags: in_order(tx.catalog()?, views).iter().map(lag_of).collect(), backlogs })
    })
}

fn backlogs_of(tx: &mut ReadTransaction, views: &[Arc<View>]) -> Result<Backlogs> {
    let mut sources = Vec::new();
    for view in views {
        sources.extend(tx.catalog()?.remote_sources_of(view)?);
    }
    backlogs(tx, sources)
}

pub(super) fn status_given(tx: &mut ReadTransaction, views: Vec<Arc<View>>, backlogs: Backlogs) -> Result<Vec<Status>> {
    let views = in_order(tx.catalog()?, views);
    let all = cascading(tx, views.clone(), Cascade::Upstream)?;
    tx.client.backlogs = backlogs;
    let freshness = with_attachments(tx, &all, |tx| freshness(tx, &views));
    let backlogs = std::mem::take(&mut tx.client.backlogs);
    let mut latest = HashMap::new();
    for home in views.iter().map(|view| &view.home).collect::<BTreeSet<&String>>() {
        latest.extend(tx.store()?.latest_refreshes(home)?.into_iter().map(|(key, own)| ((home.clone(), key), own)));
    }
    let each = views.iter().zip(freshness?).zip(sizes(tx, &views)?);
    each.map(|((view, freshness), sizes)| status_of(tx, view, freshness, sizes, (&latest, &backlogs))).collect()
}

/// The rows that each view shows, and those of all its state; `None` where some of that is missing.
fn sizes(tx: &mut ReadTransaction, views: &[Arc<View>]) -> Result<Vec<Option<[u64; 2]>>> {
    let mut counts = Vec::new();
    for (position, view) in views.iter().enumerate() {
        let (plan, tables) = (view.plan()?, &view.definition.state_tables);
        let (root, first) = (view.state_name(&plan, plan.root().id), counts.len());
        for name in tables {
            if !tx.exists(&view.home, &own_place(name))? {
                counts.truncate(first);
                break;
            }
            let shown = match plan.root().shown() {
                _ if *name != root => "0".to_owned(),
                Some(flag) => format!("count(*) FILTER ({})", identifier(plan.root().stored_name(flag))),
                None => "NULL".to_owned(),
            };
            counts.push(format!("SELECT {position}, count(*), {shown} FROM {}", view.own_table(name)));
        }
    }
    let mut sizes = vec![None; views.len()];
    for chunk in counts.chunks(50) {
        for (position, rows, shown) in
            tx.connection().all::<(u32, u64, Option<u64>)>(&chunk.join(" UNION ALL "), &[])?
        {
            let [all_shown, all_rows] = sizes[position as usize].get_or_insert([0, 0]);
            (*all_shown, *all_rows) = (*all_shown + shown.unwrap_or(rows), *all_rows + rows);
        }
    }
    Ok(sizes)
}

fn status_of(
    tx: &mut ReadTransaction,
    view: &View,
    (freshness, pending): (Freshness, u64),
    sizes: Option<[u64; 2]>,
    (latest, backlogs): (&HashMap<Id, Latest>, &Backlogs),
) -> Result<Status> {
    let Latest { time: last_refresh, millis, error, failures } = latest.get(&view.id()).cloned().unwrap_or_default();
    let last_error = error.clone();
    let has_failed = matches!(freshness, Freshness::Broken(_)) || (error.is_some() && freshness != Freshness::Fresh);
    let mut undelivered = Vec::new();
    for (sink, outgoing) in outgoing_of(tx, view)?.into_iter().filter(|(_, outgoing)| outgoing.is_owed) {
        let (.., changes) = outgoing.waiting(tx.connection())?;
        let error = outgoing.failure.filter(|_| !outgoing.is_paused).map(|(error, _)| error);
        undelivered.push(Undelivered { sink, changes, error, is_paused: outgoing.is_paused });
    }
    let freshness = match (freshness, error) {
        (Freshness::Stale(Some(own)), _) if own.starts_with("cannot attach ") => Freshness::Stale(Some(own)),
        (Freshness::Stale(_) | Freshness::Aged(_) | Freshness::Untracked, Some(error)) => {
            Freshness::Stale(Some(format!("its last refresh failed: {error}")))
        }
        (freshness, _) => freshness,
    };
    let mut sources = Vec::new();
    for (used, source) in view.definition.sources.iter().zip(source::all(view)) {
        let capture = source.kind(tx.catalog()?).filter(|_| view.definition.full_refresh.is_none()).map(String::from);
        sources.push((tx.display_object(&view.home, &used.name), capture));
    }
    let tables = tx.catalog()?.followed_by(&view.id());
    let scans = tables.iter().filter_map(|table| last_scan(tx, table, latest).transpose()).collect::<Result<_>>()?;
    let mut logs = Vec::new();
    for name in view.table_names() {
        if let Some((_, Ok(backlog))) = backlogs.iter().find(|(own, _)| own.home() == view.home && own.name().is(name))
        {
            let (source, lag_seconds) = (tx.display_object(&view.home, name), backlog.lag());
            logs.extend(backlog.held_bytes.map(|held_bytes| SourceLog { source, lag_seconds, held_bytes }));
        }
    }
    Ok(Status {
        logs,
        scans,
        has_failed,
        last_success: last_refresh.map(|time| (time.timestamp_micros(), millis)),
        last_error,
        failures,
        undelivered,
        name: tx.display(view),
        refresh_type: view.definition.refresh_type,
        without_state: view.definition.without_state.as_ref().map(|known| known.why.clone()),
        freshness,
        pending,
        last_refresh: last_refresh.map(|time| time.format("%Y-%m-%d %H:%M:%S").to_string()).unwrap_or_default(),
        schedule: tx.store()?.schedule(view)?.describe(),
        rows: sizes.map(|[rows, _]| rows),
        state_rows: sizes.map(|[_, rows]| rows),
        sources,
    })
}
