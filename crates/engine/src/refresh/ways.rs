//! The two ways of bringing a view's state up to date: from its changes, or from its sources' present rows.

use compiler::delta::{self, Options};
use compiler::ir::SharedId;
use compiler::threshold::Threshold;

use super::bet::{after_flood, count_spared};
use super::cluster::recluster;
use super::cost::is_large;
use super::observers::{Before, Observers, keep_rows_before, report_rows_since};
use super::pending_changes::PendingChanges;
use super::program::{run_program, stage_sizes};
use super::report::Request;
use super::sorted::{count_scans, update_sorted_copies};
use super::statistics::profiles;
use crate::catalog::{Note, View};
use crate::error::Result;
use crate::execute::{MOST_MERGED_AS_WRITTEN, Work};
use crate::settings::Mode;
use crate::sink::Change;
use crate::source::Tick;
use crate::transaction::WriteTransaction;
use crate::view::{Diff, Done, load_state, may_give_up_state, note_index_change, store_without_state, without_state};

/// Over smaller sources, recomputing a window's partitions is quicker than the statements that would avoid it.
const LARGE_SOURCE: Threshold = Threshold::of(10_000);

/// Gives `observers` back if the view is better recomputed after all. Its own rows are then as they were.
pub fn work_from_changes(
    tx: &mut WriteTransaction,
    view: &View,
    changes: &PendingChanges,
    (request, careful): (Request, bool),
    mut observers: Observers,
) -> Result<std::result::Result<Done, Observers>> {
    let (plan, goes_by_cost) = (view.plan()?, request.mode == Mode::Auto);
    note_index_change(tx, view)?;
    let is_small = changes.0.iter().all(|source| source.size < LARGE_SOURCE.get());
    let groups = stage_sizes(tx, view)?.get(&view.state_table(&plan, plan.root().id)).copied();
    let options = Options {
        has_few_groups: groups.is_some_and(|groups| groups <= MOST_MERGED_AS_WRITTEN.get()),
        careful,
        report_change: observers.wants_change(),
        without_merge: view.definition.is_in_lake,
        has_unique_index: view.definition.unique_index,
        whole_partitions: goes_by_cost && is_small && !plan.sources_feed_only_whole_stages(),
        may_stop: goes_by_cost,
        instants: changes.tick().map(Tick::instants),
    };
    update_sorted_copies(tx, view, changes)?;
    let profiles = profiles(tx, view, &plan, changes)?;
    let mut program = tx.client.programs.incremental(view.stamp, &plan, profiles, options);
    if let Some((_, rows)) = &mut program.change {
        *rows = rows.take().extend(plan.read_constants(&view.constants_table(), |name| observers.reads(name)));
    }
    let work = run_program(tx, view, changes, (program, &delta::change_columns(&plan)), |tx, scope, rows| {
        observers.hand_on(tx, view, &Change { scope, plan: &plan, rows })
    })?;
    if work.is_flooded {
        return Ok(Err(observers));
    }
    recluster(tx, view, &work.grown)?;
    count_scans(tx, view, changes, &work.missed_copies)?;
    if work.stopped_after.is_none() {
        return Ok(Ok(Done { diff: observers.finish(tx, view, work.reported)?, work }));
    }
    let skips_change = observers.can_do_without_change(view, &[]) && is_large(tx, view)?;
    let Done { work: rest, diff } = recompute(tx, view, changes, (work.stopped_after, skips_change), observers)?;
    let (rows_recomputed, rows_written) =
        (work.rows_recomputed + rest.rows_recomputed, work.rows_written + rest.rows_written);
    Ok(Ok(Done {
        work: Work { rows_recomputed, rows_written, steps: [work.steps, rest.steps].concat(), ..work },
        diff,
    }))
}

/// Builds anew all the view's stages, or those `after` one. With `skips_change`, its change is not worked out.
pub fn recompute(
    tx: &mut WriteTransaction,
    view: &View,
    changes: &PendingChanges,
    (after, skips_change): (Option<SharedId>, bool),
    observers: Observers,
) -> Result<Done> {
    if after.is_none() {
        tx.store()?.drop_sorted_copies(view)?;
    }
    let before = if skips_change { None } else { keep_rows_before(tx, view, &observers)? };
    let work = load_state(tx, view, changes, after)?;
    if after.is_none() && !view.definition.runs_query() {
        tx.set_note(view, Note::LoadMillis, Some(&format!("{:.0}", work.millis())))?;
    }
    Ok(Done { diff: report_recompute(tx, view, changes, (before, skips_change), observers)?, work })
}

/// Recomputes a view: as its bare query from now on, if it `may_give_up` its state and nothing else needs that.
pub fn recompute_or_give_up(
    tx: &mut WriteTransaction,
    view: &View,
    changes: &PendingChanges,
    (may_give_up, skips_change): (bool, bool),
    observers: Observers,
) -> Result<Done> {
    let gives_up = may_give_up && may_give_up_state(tx, view)?;
    let bare = gives_up.then(|| without_state(view, after_flood(tx, view, changes)?)).transpose()?.flatten();
    let done = match &bare {
        Some(bare) => recompute_without_state(tx, [view, bare], changes, skips_change, observers)?,
        None => recompute(tx, view, changes, (None, skips_change), observers)?,
    };
    count_spared(tx, [view, bare.as_ref().unwrap_or(view)], changes, &done.work).map(|()| done)
}

/// Recomputes a view that gives up its state, and becomes `bare`.
pub fn recompute_without_state(
    tx: &mut WriteTransaction,
    [view, bare]: [&View; 2],
    changes: &PendingChanges,
    skips_change: bool,
    observers: Observers,
) -> Result<Done> {
    let before = if skips_change { None } else { keep_rows_before(tx, view, &observers)? };
    let work = load_state(tx, bare, changes, None)?;
    let diff = report_recompute(tx, bare, changes, (before, skips_change), observers)?;
    store_without_state(tx, view, bare).map(|()| Done { work, diff })
}

fn report_recompute(
    tx: &mut WriteTransaction,
    view: &View,
    changes: &PendingChanges,
    (before, skips_change): (Option<Before>, bool),
    observers: Observers,
) -> Result<Option<Diff>> {
    if !skips_change {
        return report_rows_since(tx, view, before, observers);
    }
    let plan = view.plan()?;
    let rows = tx.findings().sizes.get(&view.state_table(&plan, plan.root().id)).copied();
    observers.skip_change(tx, view, rows.unwrap_or(0), changes.share()).map(|()| None)
}
