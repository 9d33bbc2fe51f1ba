//! Keyed recompute: Δf(R) = f(R_new where key ∈ K) - stored where key ∈ K, for the keys K of ΔR.
//!
//! It is right for any operator whose output for one key depends only on that key's input: windows, DISTINCT ON,
//! and the aggregates that cannot be merged. A top-k has no key, but can tell when a change cannot reach it.

use super::{Builder, Change, core_input, probe};
use crate::ir::{AggregateCall, Column, Comparison, Origin, Relation, Scalar, Step, TempId, Type};
use crate::plan::Stage;

impl Builder<'_> {
    pub(super) fn recompute_keys(&mut self, stage: &Stage, keys: &[(Column, Scalar)]) -> Change {
        let change = self.change(core_input(stage));
        if change.is_none() {
            return Change::none(&stage.stored_columns());
        }
        let changed = self.consolidate(change);
        let touched = self.group(changed, keys.to_vec(), Vec::new());
        let (touched, _) = self.compute("touched keys", touched);
        if keys.is_empty() {
            let change = self.recompute_whole(stage, touched);
            return self.apply(stage, change);
        }
        let mut fresh = self.present(&stage.relation);
        for input in fresh.core_mut().inputs_mut() {
            *input = probe::restrict(
                input.take(),
                touched,
                &probe::keys(keys.iter().map(|(column, key)| (key.clone(), column))),
            );
        }
        let fresh = self.evaluate("touched keys, afresh", fresh);
        let own_keys = probe::keys(keys.iter().map(|(column, _)| (column.scalar(), column)));
        self.replace(stage, |stored| probe::restrict(stored, touched, &own_keys), fresh)
    }

    /// The difference between the stage's query and its rows, if the table `trigger` has a row.
    pub(super) fn recompute_whole(&mut self, stage: &Stage, trigger: TempId) -> Change {
        if self.plan.sources_feed_only_whole_stages() && stage.reads_source() {
            self.steps.push(Step::Branch { temp: trigger, if_any: vec![Step::RereadsEverything], if_none: Vec::new() });
        }
        let fresh = probe::restrict(self.present(&stage.relation), trigger, &[]);
        let fresh = self.evaluate("whole stage, afresh", fresh);
        Change::between(probe::restrict(stage.scan(), trigger, &[]), fresh)
    }

    pub(super) fn top_k(&mut self, stage: &Stage, (place, place_of_row): &(Column, Scalar)) -> Change {
        let change = self.change(core_input(stage));
        let (Relation::Limit { limit, .. }, false) = (stage.relation.core(), change.is_none()) else {
            return Change::none(&stage.stored_columns());
        };
        let (last, count) = (self.ids.like(place), self.ids.fresh("published", Type::BigInt));
        let calls = vec![
            (last.clone(), AggregateCall::new("max", [place.scalar()])),
            (count.clone(), AggregateCall::new("count_star", [])),
        ];
        let boundary = stage.scan().aggregate(Vec::new(), calls, Origin::GroupBy);
        let has_room = limit.map_or(Scalar::boolean(true), |limit| {
            count.scalar().compare(Comparison::Less, Scalar::bigint(limit as i64))
        });
        let reaches = Scalar::Or(vec![has_room, place_of_row.clone().compare(Comparison::LessOrEqual, last.scalar())]);
        let reaching =
            self.group(Relation::inner_join(vec![change.rows, boundary], vec![reaches]), Vec::new(), Vec::new());
        let (trigger, _) = self.compute("whether a change reaches the first rows", reaching);
        let change = self.recompute_whole(stage, trigger);
        self.apply(stage, change)
    }
}
