//! Chooses between working from the changes and recomputing, for a view together with those that read it.
//!
//! A recompute can hand on its change, which takes a comparison of all its rows. Or it hands on nothing, and then all
//! the views behind it recompute too.

use std::collections::HashMap;

use super::estimate::{Estimate, Input, estimate, fixed_ms};
use super::program::stage_sizes;
use crate::bind::ObjectName;
use crate::catalog::{Id, Note, TrackedTable, View};
use crate::error::Result;
use crate::transaction::ReadTransaction;
use crate::view::with_dependants;

/// Up to this many changes, both ways are mostly quick, and the changes leave more of the state untouched.
const FEW_CHANGES: u64 = 20_000;

/// A recompute for so few must save this long, and be this many times as quick.
const LEAST_SAVING_MS: f64 = 1000.0;
const LEAST_SPEED_UP: f64 = 1.5;

/// Comparing so few rows costs too little to go without their change.
const FEW_ROWS: u64 = 50_000;

/// What a changed value of a table takes to find and to log, beyond copying the table anew.
const FIND_MS: f64 = 1.2e-4;

/// In `refresh_cost`, a changed row counts as this many rows of a recompute.
const ROWS_PER_CHANGE: f64 = 8.0;

#[derive(Debug, Clone)]
pub struct Cost {
    /// In rows read.
    pub incremental_rows: f64,
    pub recompute_rows: f64,
    pub incremental_ms: f64,
    pub recompute_ms: f64,
    /// Whether `incremental_ms` rests on a refresh of about this size.
    pub calibrated: bool,
    pub recomputes: bool,
}

impl Cost {
    pub fn decision(&self) -> &'static str {
        if self.recomputes { "full" } else { "incremental" }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    Incremental,
    Recompute,
    /// Without working out its change.
    RecomputeWithoutChange,
}

/// What is settled before the costs are weighed.
#[derive(Clone, Copy)]
pub struct Constraints {
    pub must_recompute: bool,
    /// Whether the inputs say how much changed.
    pub knows_changes: bool,
    /// Whether the views that read it are recomputed anyway.
    pub all_recompute: bool,
    /// Whether anyone takes the view's change, and whether they can do without.
    pub wants_change: bool,
    pub can_do_without: bool,
}

pub fn is_large(tx: &mut ReadTransaction, view: &View) -> Result<bool> {
    let plan = view.plan()?;
    Ok(stage_sizes(tx, view)?.get(&view.state_table(&plan, plan.root().id)).is_some_and(|rows| *rows > FEW_ROWS))
}

pub fn choose(tx: &mut ReadTransaction, view: &View, inputs: &[Input], constraints: Constraints) -> Result<Choice> {
    let changes: u64 = inputs.iter().map(|input| input.changes).sum();
    let is_sizeable = inputs.iter().any(|input| input.changes * 200 > input.rows);
    let is_worth_weighing = match changes > FEW_CHANGES {
        true => is_sizeable,
        false => {
            (is_sizeable && view.definition.build_ms > LEAST_SAVING_MS)
                || fixed_ms(&*view.plan()?, inputs) > LEAST_SAVING_MS
        }
    };
    if !constraints.must_recompute && !is_worth_weighing {
        return Ok(Choice::Incremental);
    }
    let may_skip_change = constraints.wants_change && constraints.can_do_without && is_large(tx, view)?;
    if constraints.must_recompute && (constraints.all_recompute || !may_skip_change) {
        return Ok(if may_skip_change { Choice::RecomputeWithoutChange } else { Choice::Recompute });
    }
    let own = estimate(tx, view, inputs)?;
    // After a gap, the size of the change is not known, only that it was not worth finding.
    let own = if constraints.knows_changes { own } else { Estimate { changes: u64::MAX / 8, ..own } };
    let [with_change, without] =
        if may_skip_change { downstream_ms(tx, &view.home, &view.name, own.changes)? } else { [0.0, f64::INFINITY] };
    let compare_ms = if constraints.wants_change { own.compare_ms } else { 0.0 };
    let recomputes = [
        (own.recompute_ms + without, Choice::RecomputeWithoutChange),
        (own.recompute_ms + compare_ms + with_change, Choice::Recompute),
    ];
    let (recompute_ms, way) = if recomputes[0].0 <= recomputes[1].0 { recomputes[0] } else { recomputes[1] };
    let incremental_ms = own.incremental_ms + with_change;
    let is_cheaper = match changes > FEW_CHANGES {
        true => recompute_ms < incremental_ms,
        false => recompute_ms + LEAST_SAVING_MS < incremental_ms && recompute_ms * LEAST_SPEED_UP < incremental_ms,
    };
    Ok(if constraints.must_recompute || is_cheaper { way } else { Choice::Incremental })
}

/// Whether finding about so many changes of a table is quicker than recomputing all the views behind it.
pub fn is_change_worth_finding(tx: &mut ReadTransaction, table: &TrackedTable, changes: u64) -> Result<bool> {
    let [with_change, without] = downstream_ms(tx, &table.home, &table.name, changes)?;
    Ok(with_change + (changes * table.columns.len() as u64) as f64 * FIND_MS < without)
}

/// What the views behind a table or a view take if it hands on so many changes, and if they all recompute.
fn downstream_ms(tx: &mut ReadTransaction, home: &str, name: &ObjectName, changes: u64) -> Result<[f64; 2]> {
    let catalog = tx.catalog()?;
    let Some(table) = catalog.table(home, name) else { return Ok([0.0, 0.0]) };
    let (mut handed_on, readers, mut costs) =
        (HashMap::from([(table.id(), changes)]), catalog.readers(table), [0.0, 0.0]);
    for reader in &with_dependants(tx, readers)? {
        let inputs = inputs_of(tx, reader, &handed_on)?;
        let theirs = estimate(tx, reader, &inputs)?;
        let must_recompute = reader.definition.runs_query() || tx.catalog()?.note(reader, Note::Gap).is_some();
        let compare_ms = if tx.catalog()?.dependants(reader).is_empty() { 0.0 } else { theirs.compare_ms };
        let incremental_ms = if must_recompute { f64::INFINITY } else { theirs.incremental_ms };
        costs = [costs[0] + incremental_ms.min(theirs.recompute_ms + compare_ms), costs[1] + theirs.recompute_ms];
        handed_on.extend(tx.catalog()?.table(&reader.home, &reader.name).map(|table| (table.id(), theirs.changes)));
    }
    Ok(costs)
}

/// With the changes that are logged, and those that some tracked tables are about to get. New files count as none.
fn inputs_of(tx: &mut ReadTransaction, view: &View, handed_on: &HashMap<Id, u64>) -> Result<Vec<Input>> {
    let (mut tracker, mut inputs) = (tx.tracker()?, Vec::new());
    for source in &view.definition.sources {
        let Some(table) = tracker
            .store
            .table(&view.home, &source.name)
            .filter(|table| table.cursors.contains_key(&view.key))
            .cloned()
        else {
            inputs.push(Input::default());
            continue;
        };
        let coming = handed_on.get(&table.id()).map_or(0, |changes| (*changes).min(2 * table.row_count));
        inputs.push(Input { changes: coming + tracker.logged_for(&view.id(), &table)?, rows: table.row_count });
    }
    Ok(inputs)
}

/// For a refresh that takes along the views that read this one.
pub fn cost_now(tx: &mut ReadTransaction, view: &View) -> Result<Cost> {
    let inputs = inputs_of(tx, view, &HashMap::new())?;
    let Estimate { incremental_ms, recompute_ms, calibrated, .. } = estimate(tx, view, &inputs)?;
    let catalog = tx.catalog()?;
    let must_recompute = view.definition.runs_query() || catalog.note(view, Note::Gap).is_some();
    let (has_sinks, is_read) = (!crate::sink::of(catalog, view).is_empty(), !catalog.dependants(view).is_empty());
    let constraints = Constraints {
        must_recompute,
        knows_changes: !must_recompute,
        all_recompute: false,
        wants_change: has_sinks || is_read,
        can_do_without: !has_sinks,
    };
    Ok(Cost {
        incremental_rows: inputs.iter().map(|input| input.changes as f64 * ROWS_PER_CHANGE).sum(),
        recompute_rows: inputs.iter().map(|input| input.rows as f64).sum(),
        incremental_ms,
        recompute_ms,
        calibrated,
        recomputes: choose(tx, view, &inputs, constraints)? != Choice::Incremental,
    })
}
