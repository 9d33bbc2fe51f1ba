//! Aggregate: group the change, and merge each group's partial result into its stored accumulators.
//!
//! A group is *stale* where that cannot give the answer: its extreme left, or a float sum lost too many digits.
//! Only those groups are evaluated afresh. A group goes when its row count reaches zero, unless it is the only one.

use super::accumulate::{Calls, Merging, initial};
use super::{Builder, Change, Overlap, core_input, probe, same_keys, weigh, weight};
use crate::ir::{Accumulate, AggregateCall, Column, Comparison, JoinKind, Merge, Origin, Relation, Scalar, Step, Type};
use crate::plan::{Accumulator, Merged, Stage};

type Definitions = Vec<(Column, Scalar)>;

fn keys_of(stage: &Stage) -> &[(Column, Scalar)] {
    match stage.relation.core() {
        Relation::Aggregate { keys, .. } => keys,
        _ => &[],
    }
}

fn key_columns(stage: &Stage) -> Vec<Column> {
    keys_of(stage).iter().map(|(column, _)| column.clone()).collect()
}

fn finished(groups: Relation, merged: &Merged) -> Relation {
    merged.finish.iter().cloned().fold(groups, Relation::extend)
}

/// DuckDB computes what a MERGE would insert for the groups that match too, and so from a change that takes rows away.
fn fails_on_removals(part: &Scalar) -> bool {
    let is_arithmetic = matches!(part, Scalar::Call { function, .. } if ["+", "-", "*", "/"].contains(&&**function));
    part.can_fail_itself() && !is_arithmetic
}

/// The step that merges `partials` into the stored groups, which `layers` read as `old`. `None` if an expression has a
/// part into which no computed value may move, or that must not be computed in vain.
fn in_one_pass(
    (stage, merged): (&Stage, &Merged),
    partials: &Relation,
    old: &[Column],
    layers: &[Definitions],
) -> Option<Accumulate> {
    let layers = || layers.iter().chain(&merged.finish);
    let is_in_the_way = |part: &Scalar| matches!(part, Scalar::Lambda(..) | Scalar::Try(_)) || fails_on_removals(part);
    if layers().flatten().any(|(_, value)| value.any(&is_in_the_way)) {
        return None;
    }
    let keys = key_columns(stage);
    let alive = if keys.is_empty() { Scalar::boolean(true) } else { merged.rows.scalar().is_positive() };
    let inlined = |value: Scalar| layers().rev().fold(value, |value, layer| value.substitute(layer));
    let absent: Definitions = old.iter().map(|column| (column.clone(), Scalar::null(column.ty.clone()))).collect();
    let values = stage.stored.iter().map(|(name, column)| (name.clone(), inlined(column.scalar())));
    let inserted = values.clone().map(|(name, value)| (name, value.substitute(&absent)));
    Some(Accumulate {
        stage: stage.id,
        rows: partials.clone(),
        old: stage.stored.iter().map(|(name, _)| name.clone()).zip(old.iter().cloned()).collect(),
        on: if keys.is_empty() { Scalar::boolean(true) } else { Scalar::all(same_keys(&keys, &old[..keys.len()])) },
        inserted: (inlined(alive.clone()).substitute(&absent), inserted.collect()),
        updated: (inlined(alive), values.skip(keys.len()).collect()),
    })
}

impl Builder<'_> {
    /// A left join. DuckDB 2.0.0 garbles the fixed-size arrays of its right side, so those pass through it as lists.
    fn with_stored_groups(&mut self, partials: Relation, stored: Relation, on: Vec<Scalar>) -> Relation {
        let (mut as_lists, mut as_arrays) = (Definitions::new(), Definitions::new());
        for column in stored.columns() {
            let ty = column.ty.with_lists_for_arrays();
            // A cast would lose the collation.
            if ty == column.ty || ty.has_collation() {
                as_lists.push(column.kept());
                continue;
            }
            let (list, value) = self.ids.holding("list", column.scalar().cast(ty));
            as_arrays.push((column.clone(), list.scalar().cast(column.ty)));
            as_lists.push((list, value));
        }
        if as_arrays.is_empty() {
            return partials.join(JoinKind::Left, stored, on);
        }
        let on = on.iter().map(|test| test.substitute(&as_arrays)).collect();
        partials.join(JoinKind::Left, stored.project(as_lists), on).extend(as_arrays)
    }

    pub(super) fn load_groups(&mut self, stage: &Stage, merged: &Merged) -> Relation {
        finished(self.accumulated(self.present(core_input(stage)), stage, merged), merged)
    }

    fn accumulated(&mut self, rows: Relation, stage: &Stage, merged: &Merged) -> Relation {
        let mut calls = Calls::new(&mut self.ids);
        let values: Definitions =
            merged.accumulators.iter().flat_map(|accumulator| initial(accumulator, &mut calls)).collect();
        rows.aggregate(keys_of(stage).to_vec(), calls.finish(), Origin::GroupBy)
            .project(key_columns(stage).iter().map(Column::kept).chain(values))
    }

    pub(super) fn merge(&mut self, stage: &Stage, merged: &Merged) -> Change {
        let outputs: Vec<Column> = stage.outputs.iter().map(|(output, _)| output.clone()).collect();
        let mut change = self.change(core_input(stage));
        if change.is_none() {
            return Change::none(&outputs);
        }
        let mut is_consolidated = change.overlap == Overlap::None;
        // A row that left and came back unchanged must not make its group stale.
        if merged.accumulators.iter().any(|accumulator| matches!(accumulator, Accumulator::Extreme { .. }))
            && change.overlap == Overlap::Possible
        {
            (change, is_consolidated) = (Change::of(self.consolidate(change)), true);
        }
        if merged
            .accumulators
            .iter()
            .any(|accumulator| matches!(accumulator, Accumulator::Statistic { .. } | Accumulator::Bits { .. }))
        {
            let copies = Scalar::call("abs", [weight().scalar()], Type::BigInt);
            let sign = weight().scalar().is_positive().choose(Scalar::bigint(1), Scalar::bigint(-1));
            change = Change::of(change.rows.repeat(copies, self.ids.like(&weight())).extend([(weight(), sign)]));
        }

        let (keys, stored_columns) = (key_columns(stage), stage.stored_columns());
        let (stored, old, row_id) = self.stored_with_ids(stage);
        let old_of: Definitions = stored_columns.iter().cloned().zip(old.iter().map(Column::scalar)).collect();
        let mut merging = Merging::new(&mut self.ids, &old_of);
        (merging.may_overflow, merging.is_consolidated) = (!self.careful, is_consolidated);
        merged.accumulators.iter().for_each(|accumulator| merging.add(accumulator));
        // The spelling of a key that a group shows must be one that its rows still have.
        for key in keys.iter().filter(|key| key.ty.has_spellings()) {
            let removed =
                merging.calls.call(AggregateCall::new("bool_or", [weight().scalar().is_negative()]), Type::Boolean);
            let has_two_spellings =
                key.ty.is_float().then(|| key.scalar().compare(Comparison::Equal, Scalar::double(0.0)));
            merging.stale_if.push(Scalar::all(has_two_spellings.into_iter().chain([removed])));
        }
        let Merging { calls, layers, stale_if, .. } = merging;
        let calls = calls.finish();
        // Where all is exact sums, a group whose changes cancel needs no more thought.
        let moves = |(partial, _): &(Column, AggregateCall)| {
            partial.scalar().compare(Comparison::NotEqual, Scalar::Literal(Some("0".into()), partial.ty.clone()))
        };
        let may_cancel = stale_if.is_empty()
            && !keys.is_empty()
            && calls.iter().all(|(_, call)| call.function == "sum")
            && change.overlap == Overlap::Possible;
        let matters = may_cancel.then(|| Scalar::either(calls.iter().map(moves)));
        let partials = self.group(change.rows, keys_of(stage).to_vec(), calls).filter(matters);
        if self.in_one_pass
            && stage.id == self.plan.root().id
            && stale_if.is_empty()
            && let Some(step) = in_one_pass((stage, merged), &partials, &old, &layers)
        {
            self.steps.push(Step::Accumulate(step));
            return Change::none(&outputs);
        }
        let (touched, partials) = self.compute("change by group", partials);

        let old_keys = &old[..keys.len()];
        let stored = probe::hint(stored, touched, &probe::keys(old_keys.iter().map(Column::scalar).zip(&keys)));
        let paired = self.with_stored_groups(partials, stored, same_keys(&keys, old_keys));
        let alive = self
            .ids
            .holding("alive", if keys.is_empty() { Scalar::boolean(true) } else { merged.rows.scalar().is_positive() });
        // An existing group keeps its key as it is stored.
        let spelled = keys
            .iter()
            .zip(old_keys)
            .filter(|(key, _)| key.ty.has_spellings())
            .map(|(key, old)| (key.clone(), old.scalar().or_else(key.scalar())));
        let mut groups = layers.into_iter().fold(paired, Relation::extend).extend(spelled.chain([alive.clone()]));
        let shown_before = merged.shown.iter().map(|shown| shown.scalar().substitute(&old_of));
        let outputs_before: Definitions = stage
            .outputs
            .iter()
            .map(|(output, holder)| (output.clone(), holder.scalar().substitute(&old_of)))
            .collect();
        let was_shown = Scalar::all(shown_before.chain([!row_id.scalar().is_null()])).is_true();
        let read_later = Scalar::columns_of(outputs_before.iter().map(|(_, value)| value).chain([&was_shown]));
        let carried: Vec<Column> = old
            .iter()
            .chain([&row_id])
            .filter(|column| read_later.contains(&column.id))
            .chain([&alive.0])
            .cloned()
            .collect();
        if !stale_if.is_empty() {
            groups =
                self.repair(groups, Scalar::all([alive.0.scalar(), Scalar::either(stale_if)]), &carried, stage, merged);
        }
        let (_, next) =
            self.compute("groups after the change", finished(groups, merged).keep(&[stored_columns, carried].concat()));

        let (fixed, updated) =
            stage.stored.iter().cloned().partition(|(_, column)| keys.contains(column) && !column.ty.has_spellings());
        let (rows, keeps_row_ids) = (next.clone(), self.has_unique_index);
        let merge = Merge { stage: stage.id, rows, row_id, alive: alive.0.clone(), fixed, updated, keeps_row_ids };
        self.steps.extend(if self.without_merge {
            merge.delete_and_insert(stage.stored.clone()).into()
        } else {
            vec![Step::Merge(merge)]
        });

        let is_shown = Scalar::all(merged.shown.iter().chain([&alive.0]).map(Column::scalar));
        let outputs_after: Definitions =
            stage.outputs.iter().map(|(output, holder)| (output.clone(), holder.scalar())).collect();
        let unchanged = outputs_before
            .iter()
            .zip(&outputs_after)
            .flat_map(|((_, before), (_, after))| before.clone().identical(after.clone()));
        let differing = next.filter([!Scalar::all([was_shown.clone(), is_shown.clone()].into_iter().chain(unchanged))]);
        let version = |shown: Scalar, values: Definitions, sign: i64| {
            weigh(differing.clone().filter([shown]).project(values), sign)
        };
        let change =
            Change::sum(&outputs, [version(was_shown, outputs_before, -1), version(is_shown, outputs_after, 1)]);
        // Rows that show all their group's keys differ from those of every other group.
        let shows_keys = keys.iter().all(|key| stage.outputs.iter().any(|(_, holder)| holder == key));
        Change { overlap: if shows_keys { Overlap::None } else { Overlap::Possible }, ..change }
    }

    /// `groups`, with the accumulators of the stale ones evaluated afresh.
    fn repair(
        &mut self,
        groups: Relation,
        is_stale: Scalar,
        carried: &[Column],
        stage: &Stage,
        merged: &Merged,
    ) -> Relation {
        let keys = key_columns(stage);
        let columns: Vec<Column> = keys
            .iter()
            .cloned()
            .chain(merged.accumulators.iter().flat_map(Accumulator::columns))
            .chain(carried.to_vec())
            .collect();
        let stale = self.ids.holding("stale", is_stale.is_true());
        let (_, groups) = self
            .compute("groups after merging", groups.project(columns.iter().map(Column::kept).chain([stale.clone()])));
        let stale_keys: Vec<Column> = keys.iter().map(|key| self.ids.like(key)).collect();
        let renamed =
            stale_keys.iter().cloned().zip(keys.iter().map(Column::scalar)).chain(carried.iter().map(Column::kept));
        let (temp, stale_groups) =
            self.compute("groups that must be recomputed", groups.clone().filter([stale.0.scalar()]).project(renamed));
        let by_key = probe::keys(keys_of(stage).iter().map(|(_, key)| key.clone()).zip(&stale_keys));
        let fresh = self.accumulated(probe::restrict(self.present(core_input(stage)), temp, &by_key), stage, merged);
        let fresh = self.evaluate(
            "recompute those groups",
            Relation::inner_join(vec![fresh, stale_groups], same_keys(&keys, &stale_keys)).keep(&columns),
        );
        Relation::union([groups.filter([!stale.0.scalar()]), fresh], &columns)
    }
}
