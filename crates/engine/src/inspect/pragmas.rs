//! The pragmas that report on a view.

use compiler::sql::list;
use compiler::syntax::Name;
use db::{Results, Value};

use crate::catalog::{Schedule, View};
use crate::error::Result;
use crate::refresh::{Cost, cost_now};
use crate::transaction::ReadTransaction;

pub fn report<'s>(tx: &mut ReadTransaction<'_, 's>, pragma: &str, name: &Name) -> Result<Results<'s>> {
    let view = tx.find_view(name)?;
    let (query, parameters) = match pragma {
        "refresh_history" => tx.store()?.history_query(&view)?,
        "refresh_cost" => one_row(cost_columns(&cost_now(tx, &view)?)),
        _ => one_row(status_columns(tx, &view)?),
    };
    Ok(tx.connection().with(parameters).start(&query)?)
}

/// Each with its name and its type.
type Columns = Vec<(&'static str, &'static str, Value)>;

fn one_row(columns: Columns) -> (String, Vec<Value>) {
    let items = list((1..).zip(&columns), |(n, (name, ty, _))| format!("${n}::{ty} AS {name}"));
    (format!("SELECT {items}"), columns.into_iter().map(|(.., value)| value).collect())
}

fn cost_columns(cost: &Cost) -> Columns {
    vec![
        ("decision", "VARCHAR", cost.decision().into()),
        ("incremental_cost", "DOUBLE", cost.incremental_rows.into()),
        ("recompute_cost", "DOUBLE", cost.recompute_rows.into()),
        ("incremental_predicted_ms", "DOUBLE", cost.incremental_ms.into()),
        ("recompute_predicted_ms", "DOUBLE", cost.recompute_ms.into()),
        ("calibrated", "BOOLEAN", cost.calibrated.into()),
    ]
}

fn status_columns(tx: &mut ReadTransaction, view: &View) -> Result<Columns> {
    let schedule = tx.store()?.schedule(view)?;
    let status = match schedule {
        Schedule { paused: true, .. } => "paused",
        Schedule { failures: 1.., .. } => "failed",
        _ => "idle",
    };
    Ok(vec![
        ("view_name", "VARCHAR", (&view.key).into()),
        ("refresh_interval", "BIGINT", schedule.interval.into()),
        (
            "last_refresh",
            "TIMESTAMP",
            tx.store()?.latest_refreshes(&view.home)?.remove(&view.key).and_then(|latest| latest.time).into(),
        ),
        ("next_refresh", "TIMESTAMP", schedule.due().and(schedule.next).into()),
        ("status", "VARCHAR", status.into()),
        ("effective_interval", "BIGINT", schedule.effective_interval.or(schedule.interval).into()),
        ("refresh_strategy", "VARCHAR", view.definition.refresh_type.to_string().to_lowercase().into()),
    ])
}
