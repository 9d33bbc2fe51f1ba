//! The state and the definition of each view. Nothing here writes.

use std::sync::Arc;

use crate::catalog::{TrackedTable, View, system_table};
use crate::database::Transaction;
use crate::db::Queryable;
use crate::error::Result;
use crate::plan::RefreshType;
use crate::settings::Cascade;
use crate::source;
use crate::sql::{list, literal};
use crate::syntax::quoted_if_needed;
use crate::view::{Freshness, cascading, freshness, in_order, in_spark_dialect, with_attachments};

#[derive(Debug, Clone)]
pub struct Status {
    pub name: String,
    pub refresh_type: RefreshType,
    pub freshness: Freshness,
    pub pending: u64,
    /// In UTC; when it was built, if it was never refreshed.
    pub last_refresh: String,
    pub schedule: Option<String>,
    pub rows: Option<u64>,
    /// Those of all its stages.
    pub state_rows: Option<u64>,
    /// Each with its capture, if it has one.
    pub sources: Vec<(String, Option<String>)>,
    /// For those of them that were scanned.
    pub scans: Vec<LastScan>,
}

#[derive(Debug, Clone)]
pub struct LastScan {
    pub source: String,
    pub millis: f64,
    /// Whether it took longer than refreshing the table's views, and triggers could take its place.
    pub suggests_triggers: bool,
}

/// A shorter scan is not worth what triggers cost other clients.
const SLOW_SCAN_MS: f64 = 250.0;

fn last_scan(tx: &mut Transaction, table: &TrackedTable) -> Result<Option<LastScan>> {
    let Some(millis) = tx.catalog()?.last_scan(table) else { return Ok(None) };
    let mut suggests_triggers = millis >= SLOW_SCAN_MS && tx.exists(&table.home, &table.name)?;
    if suggests_triggers {
        let (readers, mut refreshing) = (tx.catalog()?.readers(table), 0.0);
        for view in cascading(tx, readers, Cascade::Downstream)? {
            refreshing += tx.store()?.past_refreshes(&view, 1)?.pop().map_or(0.0, |past| past.millis);
        }
        suggests_triggers =
            millis > refreshing && tx.tracker()?.obstacle_to_triggers(&table.home, &table.name)?.is_none();
    }
    Ok(Some(LastScan { source: tx.display_object(&table.home, &table.name), millis, suggests_triggers }))
}

/// Of the named views or of all, each after those that it reads.
pub fn status(tx: &mut Transaction, names: &[String]) -> Result<Vec<Status>> {
    tx.reading(|tx| {
        let views = tx.find_views(names)?;
        let views = in_order(tx.catalog()?, views);
        let all = cascading(tx, views.clone(), Cascade::Upstream)?;
        let freshness = with_attachments(tx, &all, |tx| freshness(tx, &views))?;
        views
            .iter()
            .zip(freshness)
            .map(|(view, (freshness, pending))| status_of(tx, view, freshness, pending))
            .collect()
    })
}

fn status_of(tx: &mut Transaction, view: &View, freshness: Freshness, pending: u64) -> Result<Status> {
    let table = |name: &str| system_table(&view.home, name);
    let freshness = match (freshness, tx.store()?.last_error(view)?) {
        (Freshness::Stale(_) | Freshness::Aged(_) | Freshness::Untracked, Some(error)) => {
            Freshness::Stale(Some(format!("its last refresh failed: {error}")))
        }
        (freshness, _) => freshness,
    };
    let last_refresh = tx.store()?.last_refresh(view)?;
    let state = list(&view.definition.state_tables, |name| format!("(SELECT count(*) FROM {})", table(name)));
    let sizes = format!("SELECT count(*), list_sum([{state}]) FROM {}", view.rows(&*view.plan()?));
    let sizes =
        tx.connection.describe(&sizes).is_ok().then(|| tx.connection.one::<(u64, u64)>(&sizes, &[])).transpose()?;
    let mut sources = Vec::new();
    for (used, source) in view.definition.sources.iter().zip(source::all(view)) {
        let capture = source.kind(tx.catalog()?).filter(|_| view.definition.full_refresh.is_none()).map(String::from);
        sources.push((tx.display_object(&view.home, &used.name), capture));
    }
    let tables = tx.catalog()?.followed_by(&view.id());
    let scans = tables.iter().filter_map(|table| last_scan(tx, table).transpose()).collect::<Result<_>>()?;
    Ok(Status {
        scans,
        name: tx.display(view),
        refresh_type: view.definition.refresh_type,
        freshness,
        pending,
        last_refresh: last_refresh.map(|time| time.format("%Y-%m-%d %H:%M:%S").to_string()).unwrap_or_default(),
        schedule: tx.store()?.schedule(view)?.describe(),
        rows: sizes.map(|(rows, _)| rows),
        state_rows: sizes.map(|(_, rows)| rows),
        sources,
    })
}

/// The schema and name of each view, with the statement that would create it.
pub fn definitions(tx: &mut Transaction) -> Result<Vec<([String; 3], String)>> {
    tx.reading(|tx| {
        let views = tx.catalog()?.views.clone();
        let views = in_order(tx.catalog()?, views);
        let statement = |view: &Arc<View>| {
            let schedule = tx.store()?.schedule(view)?.clause().map(|clause| format!(" {clause}")).unwrap_or_default();
            let (definition, name) = (&view.definition, &view.name);
            let schema = if name.schema == "main" { String::new() } else { quoted_if_needed(&name.schema) + "." };
            let columns = if definition.has_column_list {
                format!(" ({})", list(&definition.columns, |name| quoted_if_needed(name)))
            } else {
                String::new()
            };
            let options = list(&definition.options, |(key, value)| format!("{} {}", literal(key), literal(value)));
            let options = if options.is_empty() { options } else { format!(" WITH ({options})") };
            let sql = format!(
                "CREATE MATERIALIZED VIEW {schema}{}{columns}{schedule}{options} AS {};",
                quoted_if_needed(&name.name),
                definition.as_typed()
            );
            let sql = if definition.spark_query.is_some() { in_spark_dialect(&sql) } else { sql };
            Ok(([view.home.clone(), name.schema.clone(), name.name.clone()], sql))
        };
        views.iter().map(statement).collect()
    })
}
