//! `GROUPING SETS`, `ROLLUP` and `CUBE`, as a union of aggregates.
//!
//! Each aggregate becomes a stage with statements of its own. So many sets share one, which takes each row once for
//! each set, with NULL for the keys that the set leaves out.

use compiler::ir::{AggregateCall, Column, ColumnIds, Comparison, Origin, Relation, Scalar, Type};

/// Up to this many sets stay apart, where a group that must be evaluated afresh can be found by its keys.
const MOST_APART: usize = 8;

/// Past this many sets, a view is recomputed.
pub const MOST_SETS: usize = 4096;

/// A set's number has a bit for each key, and above those its position, since a set may be listed twice.
const KEY_BITS: usize = 40;

pub struct GroupingSets {
    pub keys: Vec<(Column, Scalar)>,
    pub calls: Vec<(Column, AggregateCall)>,
    /// Each with the positions of its keys.
    pub sets: Vec<Vec<usize>>,
    /// The calls of `GROUPING`, likewise.
    pub groupings: Vec<(Column, Vec<usize>)>,
}

impl GroupingSets {
    pub fn columns(&self) -> Vec<Column> {
        let (keys, calls) = (self.keys.iter().map(|(key, _)| key), self.calls.iter().map(|(call, _)| call));
        keys.chain(calls).chain(self.groupings.iter().map(|(grouping, _)| grouping)).cloned().collect()
    }

    pub fn over(&self, input: Relation, ids: &mut ColumnIds) -> Relation {
        let can_share = self.sets.len() > MOST_APART
            && self.keys.len() <= KEY_BITS
            && self.keys.iter().all(|(key, _)| !key.ty.is_nested())
            && self.calls.iter().all(|(_, call)| !call.leans_on_order());
        // The empty set has a row even where the input has none.
        let (shared, apart): (Vec<&Vec<usize>>, _) = self.sets.iter().partition(|set| can_share && !set.is_empty());
        let id = ids.next_id();
        let rows = Relation::read_all(id, &input);
        let mut branches: Vec<Relation> = apart.into_iter().map(|set| self.one_set(rows.clone(), set)).collect();
        branches.extend((!shared.is_empty()).then(|| self.many_sets(rows, &shared, ids)));
        Relation::union(branches, &self.columns()).defining(id, input, false)
    }

    fn one_set(&self, rows: Relation, set: &[usize]) -> Relation {
        let (present, absent): (Vec<_>, Vec<_>) =
            self.keys.iter().enumerate().partition(|(position, _)| set.contains(position));
        let nulls = absent.into_iter().map(|(_, (column, _))| (column.clone(), Scalar::null(column.ty.clone())));
        let bits = |asked: &[usize]| {
            Scalar::bigint(asked.iter().fold(0, |bits, key| bits << 1 | i64::from(!set.contains(key))))
        };
        let levels = self.groupings.iter().map(|(column, asked)| (column.clone(), bits(asked)));
        let present = present.into_iter().map(|(_, key)| key.clone()).collect();
        rows.aggregate(present, self.calls.clone(), Origin::GroupingSet).extend(nulls.chain(levels))
    }

    fn many_sets(&self, rows: Relation, sets: &[&Vec<usize>], ids: &mut ColumnIds) -> Relation {
        let number = |(position, set): (i64, &&Vec<usize>)| {
            Scalar::bigint(set.iter().fold(position << KEY_BITS, |number, key| number | 1 << key))
        };
        let numbers = Scalar::call("list_value", (0..).zip(sets).map(number), Type::BigInt.list());
        let (each, set) = (ids.fresh("grouping_set", Type::BigInt), ids.fresh("grouping_set", Type::BigInt));
        let has = |set: &Column, key: usize| {
            let bit = Scalar::call("&", [set.scalar(), Scalar::bigint(1 << key)], Type::BigInt);
            bit.compare(Comparison::NotEqual, Scalar::bigint(0))
        };
        let keys =
            self.keys.iter().enumerate().map(|(n, (column, key))| (column.clone(), key.clone().only_if(has(&each, n))));
        let keys = [(set.clone(), each.scalar())].into_iter().chain(keys).collect();
        let level = |asked: &[usize]| {
            let bits = asked
                .iter()
                .rev()
                .enumerate()
                .map(|(place, key)| has(&set, *key).choose(Scalar::bigint(0), Scalar::bigint(1 << place)));
            bits.reduce(|sum, bit| sum + bit).unwrap_or(Scalar::bigint(0))
        };
        Relation::Unnest { input: Box::new(rows), lists: vec![(each.clone(), numbers)] }
            .aggregate(keys, self.calls.clone(), Origin::GroupingSet)
            .extend(self.groupings.iter().map(|(column, asked)| (column.clone(), level(asked))))
    }
}
