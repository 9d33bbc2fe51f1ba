//! Each partition's first N rows. It stores up to 2N, and the last of them is marked if the partition may have more.
//!
//! The stored rows and the change are ranked together. What then comes up to the mark is known to be the start of the
//! partition. The input is read only for a partition in which that is fewer than N rows.

use super::recompute::KeyTable;
use super::{Builder, Change, core_input, weigh, weight};
use crate::ir::{AggregateCall, Column, Comparison, Relation, Scalar, SortKey, Type, WindowCall};
use crate::plan::{Stage, TopN};

/// The rows to store of `ranked`, which are known up to the rank `last` in each partition.
fn kept(stage: &Stage, top_n: &TopN, ranked: Relation, last: Scalar) -> Relation {
    let rank_is = |comparison: Comparison| top_n.rank.scalar().compare(comparison, last.clone());
    let marked = ranked
        .filter([rank_is(Comparison::LessOrEqual)])
        .extend([(top_n.is_last_kept.clone(), rank_is(Comparison::Equal))]);
    top_n.finish.iter().cloned().fold(marked, Relation::extend).keep(&stage.stored_columns())
}

impl Builder<'_> {
    pub(super) fn load_top_n(&self, stage: &Stage, top_n: &TopN) -> Relation {
        let mut ranked = self.present(stage.relation.core());
        if let Relation::Window { input, partition, calls } = &mut ranked {
            calls.truncate(1);
            // DuckDB then keeps only so many rows as it reads.
            if partition.is_empty() {
                let (order, limit) = (calls[0].1.order.clone(), Some(top_n.room().unsigned_abs()));
                **input = Relation::Limit { input: Box::new(input.take()), order, limit, offset: 0 };
            }
        }
        kept(stage, top_n, ranked, Scalar::bigint(top_n.room()))
    }

    pub(super) fn top_n(&mut self, stage: &Stage, top_n: &TopN) -> Change {
        let keys: Vec<(Column, Scalar)> = top_n.keys.iter().map(Column::kept).collect();
        let change = match self.whole_partitions {
            true => self.recompute_keys(stage, &keys),
            false => self.rank_again(stage, top_n, &keys),
        };
        let outputs: Vec<Column> = stage.outputs.iter().map(|(output, _)| output.clone()).collect();
        let shown =
            stage.outputs.iter().map(|(output, holder)| (output.clone(), holder.scalar())).chain([weight().kept()]);
        change.map(&outputs, |rows| rows.filter(stage.shown().map(Column::scalar)).project(shown))
    }

    fn rank_again(&mut self, stage: &Stage, top_n: &TopN, keys: &[(Column, Scalar)]) -> Change {
        let change = self.change(core_input(stage));
        let change = self.keep(change, "change of the ranked rows");
        let (Relation::Window { input, partition, calls }, Some(changed)) = (stage.relation.core(), change.kept) else {
            return Change::none(&stage.stored_columns());
        };
        let (stored, row_id) = self.stored_with_id(stage);
        let stored = KeyTable::new((changed, change.rows.clone()), top_n.keys.clone(), keys).among(stored);
        let (_, stored) = self.compute("first rows of the touched partitions", stored);

        // A removed row that was not stored is left with a negative weight.
        let (columns, copy) = (input.columns(), self.ids.like(&weight()));
        let left = self.consolidate(Change::sum(&columns, [weigh(stored.clone().keep(&columns), 1), change.rows]));
        let is_mark = self.ids.fresh("is_mark", Type::Boolean);
        let tagged =
            |rows: Relation, mark: bool| rows.keep(&columns).extend([(is_mark.clone(), Scalar::boolean(mark))]);
        let marks = tagged(stored.clone().filter([top_n.is_last_kept.scalar()]), true);
        let with_mark = marks.columns();
        let rows = Relation::union([tagged(left.repeat(weight().scalar(), copy), false), marks], &with_mark);

        let order = [calls[0].1.order.as_slice(), &[SortKey::ascending(&is_mark)]].concat();
        let (rank, mark_rank) = (&top_n.rank, self.ids.like(&top_n.rank));
        let of_mark = AggregateCall::new("min", [rank.scalar()]).filtered(Some(is_mark.scalar()));
        let last = [mark_rank.scalar() - Scalar::bigint(1), Scalar::bigint(top_n.room())];
        let last = self.ids.holding("last", Scalar::call("least", last, Type::BigInt));
        let is_short = last.0.scalar().compare(Comparison::Less, Scalar::bigint(top_n.wanted));
        let is_stale = self.ids.holding("stale", is_short);
        let ranked = rows
            .window(partition.clone(), vec![(rank.clone(), WindowCall::row_number(order))])
            .filter([rank.scalar().compare(Comparison::LessOrEqual, Scalar::bigint(top_n.room()))])
            .window(
                partition.clone(),
                vec![(mark_rank, WindowCall { call: of_mark, ..WindowCall::row_number(Vec::new()) })],
            )
            .extend([last.clone()])
            .extend([is_stale.clone()]);
        let (_, ranked) = self.compute("first rows after the change", ranked);

        let stale =
            self.key_table("partitions with too few rows left", ranked.clone().filter([is_stale.0.scalar()]), keys);
        let known = kept(stage, top_n, ranked.filter([!is_stale.0.scalar()]), last.0.scalar());
        let fresh = Relation::union([known, self.afresh(stage, keys, &stale)], &stage.stored_columns());
        self.replace(stage, stored, &row_id, fresh)
    }
}
