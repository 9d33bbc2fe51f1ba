//! Keyed recompute: Δf(R) = f(R_new where key ∈ K) - stored where key ∈ K, for the keys K of ΔR.
//!
//! It is right for any operator whose output for one key depends only on that key's input: windows, DISTINCT ON,
//! and the aggregates that cannot be merged. The finer rules for windows leave to it the keys that they cannot settle.
//! A top-k has no key, but can tell when a change cannot reach it.

use super::{Builder, Change, Overlap, core_input, probe, same_keys};
use crate::ir::{AggregateCall, Column, Comparison, JoinKind, Origin, Relation, Scalar, Step, TempId, Type};
use crate::plan::Stage;

/// Each is a stored column, with its value in terms of the core's input.
pub(super) type Keys<'a> = &'a [(Column, Scalar)];

/// Some keys of a stage, in a temporary table.
pub(super) struct KeyTable {
    pub temp: TempId,
    pub rows: Relation,
    /// The table's column for each key.
    pub columns: Vec<Column>,
    stored: Vec<Column>,
}

impl KeyTable {
    pub fn new((temp, rows): (TempId, Relation), columns: Vec<Column>, keys: Keys) -> Self {
        Self { temp, rows, columns, stored: keys.iter().map(|(column, _)| column.clone()).collect() }
    }

    /// Those of some stored rows that have one of these keys.
    pub fn among(&self, stored: Relation) -> Relation {
        probe::restrict(stored, self.temp, &probe::keys(self.stored.iter().map(Column::scalar).zip(&self.columns)))
    }

    /// The others.
    pub fn without(&self, stored: Relation) -> Relation {
        stored.join(JoinKind::Anti, self.rows.clone(), same_keys(&self.stored, &self.columns))
    }
}

impl Builder<'_> {
    pub(super) fn recompute_keys(&mut self, stage: &Stage, keys: Keys) -> Change {
        let change = self.change(core_input(stage));
        if change.is_none() {
            return Change::none(&stage.stored_columns());
        }
        let touched = self.without_cancelled(change);
        let touched = self.key_table("touched keys", touched, keys);
        if !keys.is_empty() && matches!(stage.relation.core(), Relation::Window { .. }) {
            self.stop_if_reaching(stage, touched.among(stage.scan()));
        }
        let fresh = self.afresh(stage, keys, &touched);
        let (stored, row_id) = self.stored_with_id(stage);
        self.replace(stage, touched.among(stored), &row_id, fresh)
    }

    /// `reached` are the stored rows that the change is about to replace.
    pub(super) fn stop_if_reaching(&mut self, stage: &Stage, reached: Relation) {
        if self.weighs_reach {
            let column = self.ids.fresh("reached", Type::BigInt);
            let counted = self.group(reached, Vec::new(), vec![(column.clone(), AggregateCall::new("count_star", []))]);
            let (count, _) = self.compute("how many rows the change reaches", counted);
            self.steps.push(Step::StopIfReaching { stage: stage.id, count, column });
        }
    }

    pub(super) fn without_cancelled(&mut self, change: Change) -> Relation {
        if change.overlap == Overlap::Possible || self.careful { self.consolidate(change) } else { change.rows }
    }

    /// The keys of some rows of the core's input.
    pub(super) fn key_table(&mut self, purpose: &'static str, rows: Relation, keys: Keys) -> KeyTable {
        let own: Vec<(Column, Scalar)> =
            keys.iter().map(|(column, key)| (self.ids.like(column), key.clone())).collect();
        let distinct = self.group(rows, own.clone(), Vec::new());
        KeyTable::new(self.compute(purpose, distinct), own.into_iter().map(|(column, _)| column).collect(), keys)
    }

    /// The rows that the stage should store for some keys.
    pub(super) fn afresh(&mut self, stage: &Stage, keys: Keys, wanted: &KeyTable) -> Relation {
        if keys.is_empty() {
            self.note_reread(stage, wanted.temp);
        }
        let mut fresh = self.rows_to_store(stage);
        let by_key = probe::keys(keys.iter().map(|(_, key)| key.clone()).zip(&wanted.columns));
        for input in fresh.core_mut().inputs_mut() {
            *input = probe::restrict(input.take(), wanted.temp, &by_key);
        }
        match keys {
            // An aggregate without keys has a row even so.
            [] => self.evaluate("recompute the whole stage", probe::restrict(fresh, wanted.temp, &[])),
            _ => self.evaluate("recompute the touched groups or partitions", fresh),
        }
    }

    /// For a stage that reads all its input if the table `trigger` has a row.
    pub(super) fn note_reread(&mut self, stage: &Stage, trigger: TempId) {
        if self.plan.sources_feed_only_whole_stages() && stage.reads_source() {
            self.steps.push(Step::Branch { temp: trigger, if_any: vec![Step::RereadsEverything], if_none: Vec::new() });
        }
    }

    /// The difference between the stage's query and its rows, if the table `trigger` has a row.
    pub(super) fn recompute_whole(&mut self, stage: &Stage, trigger: TempId) -> Change {
        self.note_reread(stage, trigger);
        let fresh = probe::restrict(self.present(&stage.relation), trigger, &[]);
        let fresh = self.evaluate("recompute the whole stage", fresh);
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
