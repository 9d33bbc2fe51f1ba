//! State is a bet on small changes to come. This decides when a view gives it up, and when it takes it up again.

use std::collections::BTreeMap;
use std::time::Instant;

use compiler::ir::Relation;
use compiler::plan::Plan;
use compiler::syntax::Occasion;
use db::Scope;

use super::estimate::{Input, estimate, fixed_ms, load_ms};
use super::pending_changes::PendingChanges;
use crate::catalog::{CaptureKind, Catalog, Definition, Note, TrackedTable, View, WithoutState};
use crate::error::{ErrorKind, Result};
use crate::execute::Work;
use crate::settings::with_settings;
use crate::transaction::{AnyTransaction, ReadTransaction, WriteTransaction, Writer};
use crate::view::{may_give_up_state, query_for_today};

/// The other way must save this long at each refresh, and be this many times as quick. An unoptimised build takes far
/// longer over its own steps than over a query.
const NOTICEABLE_MS: f64 = if cfg!(debug_assertions) { 500.0 } else { 20.0 };
const LEAST_SPEED_UP: f64 = 1.15;

/// Over fewer rows, no one waits for a refresh.
const FEW_ROWS: u64 = 5000;

/// A first refresh that is slow may be chance. It settles the matter only if it loses this long.
const CLEAR_LOSS_MS: f64 = 2.5 * NOTICEABLE_MS;

/// What a refresh takes besides its query, and what a value takes to store, and to copy with its hash.
const BOOKKEEPING_MS: f64 = 4.0;
const STORE_MS: f64 = 3e-5;
const COPY_MS: f64 = 4e-5;

/// So many refreshes that were twice as quick as a recompute show that a flood was an exception.
const PROOFS: usize = 2;

fn numbers(text: Option<&str>) -> Option<[f64; 2]> {
    let (first, second) = text?.split_once(' ')?;
    Some([first.parse().ok()?, second.parse().ok()?])
}

fn is_noticeably_quicker(quick_ms: f64, slow_ms: f64) -> bool {
    quick_ms * LEAST_SPEED_UP + NOTICEABLE_MS < slow_ms
}

/// How long refreshes are sure to take, by the last and the one before it. One that stands out may have sorted a copy, or
/// met a checkpoint.
fn sure_ms(before_ms: Option<f64>, last_ms: f64) -> f64 {
    before_ms.map_or(last_ms - (CLEAR_LOSS_MS - NOTICEABLE_MS), |before_ms| before_ms.min(last_ms))
}

/// How many times as quick as the build of a plan's stages its query can be. Beneath a join, a stage holds many rows
/// that DuckDB's own plan never computes.
fn most_times_quicker(plan: &Plan) -> f64 {
    let is_join = |operator: &&Relation| matches!(operator, Relation::InnerJoin { .. } | Relation::Join(_));
    let joins = plan.stages.iter().flat_map(|stage| stage.relation.operators()).filter(is_join);
    let joins_stage = joins.flat_map(Relation::operators).any(|input| matches!(input, Relation::Get { .. }));
    if joins_stage { 25.0 } else { 1.0 + plan.stages.len() as f64 / 2.0 }
}

pub fn may_all_give_up_state(tx: &mut ReadTransaction, table: &TrackedTable) -> Result<bool> {
    let readers = tx.catalog()?.readers(table);
    let mut may = readers.len() == table.cursors.len();
    for view in readers {
        may = may && (view.definition.without_state.is_some() || may_give_up_state(tx, &view)?);
    }
    Ok(may)
}

/// What to remember of a view's state, which so many changes have made useless.
pub fn after_flood(tx: &mut ReadTransaction, view: &View, changes: &PendingChanges) -> Result<WithoutState> {
    let is_known = changes.reason().is_none();
    let as_flood =
        |input: Input| if is_known { input } else { Input { changes: input.changes.max(input.rows / 2), ..input } };
    let inputs: Vec<Input> = changes.inputs().into_iter().map(as_flood).collect();
    let (all, fixed_ms) = (estimate(tx, view, &inputs)?, fixed_ms(&*view.plan()?, &inputs));
    let all_ms = all.incremental_ms.max(2.0 * all.recompute_ms);
    let changes = inputs.iter().map(|input| input.changes).sum::<u64>().max(1);
    let ms_per_change = (all_ms - fixed_ms).max(0.0) / changes as f64;
    Ok(WithoutState { why: "a change reached too many of its rows".to_owned(), fixed_ms, ms_per_change })
}

/// After a refresh from `changes` that took `refresh_ms`: what to remember of the view's state, if its bare query is
/// quicker. It tries that query for no longer than the refresh took, and again only when its tables have doubled.
pub fn after_slow_refresh(tx: &mut Writer, view: &View, changes: u64, refresh_ms: f64) -> Result<Option<WithoutState>> {
    let tables = tx.catalog()?.followed_by(&view.id());
    let rows: u64 = tables.iter().map(|table| table.row_count).sum();
    let is_read = tx.catalog()?.table(&view.home, &view.name).is_some();
    let is_alike = |[_, then]: &[f64; 2]| (then / 2.0..=then * 2.0).contains(&(rows as f64));
    let known = numbers(tx.catalog()?.note(view, Note::QueryMillis)).filter(is_alike).map(|[query_ms, _]| query_ms);
    // Noise alone should not have the query tried again.
    let least_ms = known.map_or(load_ms(tx.catalog()?, view) / most_times_quicker(&*view.plan()?), |known| 2.0 * known);
    if rows < FEW_ROWS || !is_noticeably_quicker(least_ms, refresh_ms) {
        return Ok(None);
    }
    let before = tx.store()?.past_refreshes(view, 2)?.get(1).filter(|past| !past.is_full).map(|past| past.millis);
    let sure_ms = sure_ms(before, refresh_ms);
    if !is_noticeably_quicker(least_ms, sure_ms) || !may_give_up_state(tx, view)? {
        return Ok(None);
    }
    let inputs: Vec<Input> = tables.iter().map(|table| Input { changes: 1, rows: table.row_count }).collect();
    let compare_ms = if is_read { estimate(tx, view, &inputs)?.compare_ms } else { 0.0 };
    let patience_ms = (sure_ms - NOTICEABLE_MS) / LEAST_SPEED_UP - BOOKKEEPING_MS - compare_ms;
    if patience_ms < least_ms.max(1.0) {
        return Ok(None);
    }
    let query_ms = time_query(tx, view, patience_ms)?.unwrap_or(patience_ms);
    tx.set_note(view, Note::QueryMillis, Some(&format!("{query_ms:.1} {rows}")))?;
    // How much of the time went with the number of changes is not known.
    let fixed_ms = fixed_ms(&*view.plan()?, &inputs).min(refresh_ms);
    let fixed_ms = if changes * 1000 < rows || changes < FEW_ROWS { sure_ms } else { fixed_ms };
    let why = format!("its query takes {query_ms:.0} ms, and a refresh from its changes took {refresh_ms:.0} ms");
    let ms_per_change = (sure_ms - fixed_ms).max(0.0) / changes.max(1) as f64;
    Ok((query_ms < patience_ms).then_some(WithoutState { why, fixed_ms, ms_per_change }))
}

/// With the time to store its rows. `None` if it fails, or takes longer than `patience_ms`.
fn time_query(tx: &mut Writer, view: &View, patience_ms: f64) -> Result<Option<f64>> {
    let definition = Definition { query: query_for_today(view), ..view.definition.clone() };
    let (connection, query) = (tx.connection(), format!("FROM {}", definition.named_query()));
    let limit = BTreeMap::from([("max_execution_time".to_owned(), patience_ms.ceil().to_string())]);
    let mut millis = 0.0;
    let values = tx.as_defined(&definition, true, |tx| {
        tx.beside_others(|_| {
            with_settings(connection, &limit, || {
                let started = Instant::now();
                let rows = connection.written_by(definition.author(), |own| Scope::plain(own).collect(own, &query));
                millis = started.elapsed().as_secs_f64() * 1000.0;
                Ok(rows?.values())
            })
        })
    });
    match values {
        Err(error) if error.kind() == ErrorKind::Interrupted && millis < patience_ms => Err(error),
        values => Ok(values.ok().map(|values| millis + values as f64 * STORE_MS)),
    }
}

/// What building a view's state takes beyond its query, with the copies that its tables lack.
fn stake_ms(tx: &mut ReadTransaction, view: &View, query_ms: f64) -> Result<f64> {
    let catalog = tx.catalog()?;
    let lacks_copy = |table: &TrackedTable| table.capture == CaptureKind::Snapshot && catalog.has_no_copy(table);
    // The other views of a table share its copy.
    let share =
        |table: TrackedTable| (table.row_count * table.columns.len() as u64 / table.cursors.len() as u64) as f64;
    let copied: f64 = catalog.followed_by(&view.id()).into_iter().filter(lacks_copy).map(share).sum();
    Ok((load_ms(catalog, view) - query_ms).max(0.0) + copied * COPY_MS)
}

/// What the state would save over a refresh that takes `query_ms`, if it is clearly quicker.
fn saving_ms(known: &WithoutState, changes: &PendingChanges, query_ms: f64) -> Option<f64> {
    let with_state_ms = known.fixed_ms + known.ms_per_change * changes.total() as f64;
    (changes.reason().is_none() && with_state_ms * LEAST_SPEED_UP < query_ms).then_some(query_ms - with_state_ms)
}

/// Whether the refreshes that its state would have spared a view have cost as much as building that.
pub fn is_state_due(tx: &mut ReadTransaction, view: &View, changes: &PendingChanges) -> Result<bool> {
    let (Some(known), catalog) = (&view.definition.without_state, tx.catalog()?) else { return Ok(false) };
    let Some([spared_ms, query_ms]) = numbers(catalog.note(view, Note::Spared)) else { return Ok(false) };
    let Some(saving_ms) = saving_ms(known, changes, query_ms) else { return Ok(false) };
    Ok(spared_ms + saving_ms >= stake_ms(tx, view, query_ms)?)
}

/// Due after each refresh of a view without state. One that has just given it up is `old`.
pub fn count_spared(
    tx: &mut WriteTransaction,
    [old, view]: [&View; 2],
    changes: &PendingChanges,
    work: &Work,
) -> Result<()> {
    let Some(known) = &view.definition.without_state else { return Ok(()) };
    let query_ms = work.millis() + BOOKKEEPING_MS;
    let before = numbers(tx.catalog()?.note(view, Note::Spared)).map_or(0.0, |[spared_ms, _]| spared_ms);
    let spared_ms = match old.definition.without_state {
        Some(_) => saving_ms(known, changes, query_ms).map(|saving_ms| before + saving_ms),
        None => {
            let past = tx.store()?.past_refreshes(view, 10)?;
            let has_paid = past.iter().filter(|past| !past.is_full && 2.0 * past.millis < query_ms).count() >= PROOFS;
            has_paid.then(|| stake_ms(tx, view, query_ms)).transpose()?
        }
    };
    tx.set_note(view, Note::Spared, spared_ms.map(|spared_ms| format!("{spared_ms:.0} {query_ms:.0}")).as_deref())
}

/// Whether a view without state has come to need it for something else than its speed.
pub fn needs_state(catalog: &Catalog, view: &View) -> bool {
    view.definition.without_state.is_some() && catalog.occasion(view) == Some(Occasion::Commit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_refresh_after_a_quick_one_costs_no_state() {
        let loses = |before_ms| is_noticeably_quicker(2000.0, sure_ms(before_ms, 13_000.0));
        assert_eq!([Some(120.0), Some(12_000.0), None].map(loses), [false, true, true]);
    }
}
