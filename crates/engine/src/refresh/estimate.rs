//! What one view's refresh would take each way. The constants are checked by `cargo bench -- modes`; the view's own
//! history overrules them where it has a refresh of about the same size.

use compiler::ir::{Relation, Table};
use compiler::plan::{Plan, Rule, Stage};

use super::program::stage_sizes;
use crate::catalog::{Catalog, Note, Past, View};
use crate::error::Result;
use crate::transaction::ReadTransaction;

/// What any refresh costs in bookkeeping and its commit, and what each stage adds in statements.
const FIXED_MS: f64 = 10.0;
const STAGE_MS: f64 = 12.0;
/// What each table in a term of a join takes to plan and to start.
const JOINED_TABLE_MS: f64 = 2.0;
/// The same for each column of each branch of a union, as where many `DISTINCT` aggregates come together.
const UNITED_COLUMN_MS: f64 = 0.4;
/// What a stored value takes at the least to write, and to compare with its old one.
const WRITE_MS: f64 = 2e-5;
const COMPARE_MS: f64 = 6e-5;
/// What a source's row takes at the least to read.
const READ_MS: f64 = 4e-6;
/// So many changed rows are enough for a probe to meet every part of a table.
const SCATTERED: f64 = 20_000.0;

/// How many past refreshes are looked at.
const REMEMBERED: u64 = 100;

/// One source of a view.
#[derive(Debug, Clone, Copy, Default)]
pub struct Input {
    pub changes: u64,
    pub rows: u64,
}

#[derive(Debug, Clone, Default)]
pub struct Estimate {
    pub incremental_ms: f64,
    pub recompute_ms: f64,
    /// What a recompute takes besides, if it must work out how the view changed.
    pub compare_ms: f64,
    /// How many changes the view hands on.
    pub changes: u64,
    /// Whether `incremental_ms` rests on a refresh of about this size.
    pub calibrated: bool,
}

/// What the statements take when the changes are few. A join has a term for each changed input, with all the others.
pub fn fixed_ms(plan: &Plan, inputs: &[Input]) -> f64 {
    let has_changed = |input: &&Relation| {
        input.operators().iter().any(|operator| match operator {
            Relation::Scan { table: Table::Source(source), .. } => {
                inputs.get(*source).is_some_and(|own| own.changes > 0)
            }
            _ => matches!(operator, Relation::Get { .. }),
        })
    };
    let joined = |operator: &Relation| match operator {
        Relation::InnerJoin { .. } | Relation::Join(_) => {
            operator.inputs().len() * operator.inputs().into_iter().filter(has_changed).count()
        }
        _ => 0,
    };
    let tables: usize = plan.stages.iter().flat_map(|stage| stage.relation.operators()).map(joined).sum();
    let united = |operator: &Relation| match operator {
        Relation::Union { inputs, columns } => inputs.iter().filter(has_changed).count() * columns.len(),
        _ => 0,
    };
    let columns: usize = plan.stages.iter().flat_map(|stage| stage.relation.operators()).map(united).sum();
    FIXED_MS + STAGE_MS * plan.stages.len() as f64 + JOINED_TABLE_MS * tables as f64 + UNITED_COLUMN_MS * columns as f64
}

/// How many times as much a changed row costs a stage as a row of its recompute.
fn weight_of(stage: &Stage) -> f64 {
    match &stage.rule {
        Rule::Share => 0.0,
        Rule::Merge(_) | Rule::Store | Rule::TopK { .. } | Rule::TopN(_) => 5.0,
        Rule::Recompute { .. } if stage.first_row().is_some() => 6.0,
        // A change takes its neighbours along.
        Rule::Recompute { .. } | Rule::Recurse { .. } => 12.0,
    }
}

/// How long all its stages last took to build.
pub fn load_ms(catalog: &Catalog, view: &View) -> f64 {
    catalog.note(view, Note::LoadMillis).and_then(|millis| millis.parse().ok()).unwrap_or(view.definition.build_ms)
}

/// `inputs` are in the order of the view's sources.
pub fn estimate(tx: &mut ReadTransaction, view: &View, inputs: &[Input]) -> Result<Estimate> {
    let (plan, sizes) = (view.plan()?, stage_sizes(tx, view)?);
    let rows_of = |stage: &Stage| sizes.get(&view.state_table(&plan, stage.id)).copied().unwrap_or(0);
    let stored_values: u64 = plan.stages.iter().map(|stage| rows_of(stage) * stage.stored.len() as u64).sum();
    let (changes, all_rows): (u64, u64) =
        (inputs.iter().map(|own| own.changes).sum(), inputs.iter().map(|own| own.rows).sum());

    // The tables may have grown since.
    let least_load = stored_values as f64 * WRITE_MS + all_rows as f64 * READ_MS;
    let load_ms = load_ms(tx.catalog()?, view).max(least_load);

    // A change of a tenth of any input reaches about a tenth of a join.
    let share: f64 = inputs.iter().map(|own| own.changes as f64 / own.rows.max(1) as f64).sum::<f64>().min(2.0);
    let weight = plan.stages.iter().map(weight_of).fold(0.0, f64::max);
    // Each changed input of a join reads the others, the more of them the more its keys are scattered.
    let read_by =
        |own: &Input| (own.changes as f64 / SCATTERED).min(1.0) * (all_rows - own.rows) as f64 / all_rows.max(1) as f64;
    let probes = inputs.iter().map(read_by).sum::<f64>() * 0.4;
    let fixed = fixed_ms(&plan, inputs);
    let (view_rows, largest) = (rows_of(plan.root()), inputs.iter().map(|own| own.rows).max().unwrap_or(0));
    let mut estimate = Estimate {
        incremental_ms: fixed + load_ms * (weight * share + probes),
        recompute_ms: FIXED_MS + STAGE_MS * plan.stages.len() as f64 + load_ms,
        compare_ms: STAGE_MS + (view_rows * plan.outputs.len() as u64) as f64 * COMPARE_MS,
        changes: ((share * largest as f64) as u64).min(2 * view_rows),
        calibrated: false,
    };
    let mut alike = tx.store()?.past_refreshes(view, REMEMBERED)?;
    alike.retain(|past| {
        !past.is_full && (changes / 3..=changes * 3).contains(&past.changes_read) && past.changes_read > 0
    });
    let scale = |past: &Past| changes as f64 / past.changes_read as f64;
    let scaled_ms = |past: &Past| past.millis.min(fixed) + (past.millis - fixed).max(0.0) * scale(past);
    alike.sort_by(|a, b| scaled_ms(a).total_cmp(&scaled_ms(b)));
    if let Some(middle) = alike.get(alike.len().saturating_sub(1) / 2) {
        let handed_on = (middle.rows_written as f64 * scale(middle) * 2.0) as u64;
        estimate = Estimate {
            incremental_ms: scaled_ms(middle),
            changes: estimate.changes.min(handed_on),
            calibrated: true,
            ..estimate
        };
    }
    Ok(estimate)
}
