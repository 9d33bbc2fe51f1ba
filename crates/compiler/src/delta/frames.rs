//! A window by its frames: only the rows within reach of a partition's change are evaluated again.
//!
//! Along the first key of the order, three ranges nest in each touched partition: that of the changed rows, that of the
//! rows whose frames reach those, and that of the rows which these frames read. A NULL bound is an open end. A running
//! call reaches every later row, but reads no earlier one: it goes on from the result that is stored before the range.
//!
//! A partition is recomputed wholly where that could show: rows that tie at a range's edge may have been in another
//! order before, and a float sum that cancels shows the order in which it was added up.

use super::accumulate::MOST_ERROR;
use super::recompute::{KeyTable, Keys};
use super::{Builder, Change, core_input, probe, same_keys};
use crate::ir::{AggregateCall, Column, Comparison, JoinKind, Relation, Scalar, SortKey, Type, WindowCall};
use crate::plan::{Frames, Reach, Stage, place_in};

/// One end of the three ranges.
struct End {
    is_high: bool,
    /// Whether rows without a value sort at this end.
    has_nulls: bool,
    changed: Column,
    affected: Column,
    read: Column,
}

impl End {
    /// For a value that is not NULL.
    fn admits(&self, bound: &Column, value: &Column) -> Scalar {
        let comparison = if self.is_high { Comparison::LessOrEqual } else { Comparison::GreaterOrEqual };
        Scalar::Or(vec![bound.scalar().is_null(), value.scalar().compare(comparison, bound.scalar())])
    }

    /// For any value.
    fn covers(&self, bound: &Column, value: &Column) -> Scalar {
        self.admits(bound, value).or_else(Scalar::boolean(!self.has_nulls))
    }
}

/// Some rows with their partition's keys, and the first key of their order.
struct Ordered {
    rows: Relation,
    keys: Vec<Column>,
    order: Column,
}

impl Ordered {
    fn near(&self, ranges: &KeyTable) -> Relation {
        probe::hint(
            self.rows.clone(),
            ranges.temp,
            &probe::keys(self.keys.iter().map(Column::scalar).zip(&ranges.columns)),
        )
    }

    /// The rows between two bounds, each with the ranges of its partition.
    fn between(&self, ranges: &KeyTable, bounds: [(&End, &Column); 2]) -> Relation {
        let joined = |has_value: bool, on: Vec<Scalar>| {
            let is_null = self.order.scalar().is_null();
            let rows = self.near(ranges).filter([if has_value { !is_null } else { is_null }]);
            Relation::inner_join(vec![rows, ranges.rows.clone()], [same_keys(&self.keys, &ranges.columns), on].concat())
        };
        // Apart, the rows with a value have plain comparisons, by which DuckDB skips row groups.
        let valued = joined(true, bounds.iter().map(|(end, bound)| end.admits(bound, &self.order)).collect());
        let open = bounds.iter().filter(|(end, _)| end.has_nulls).map(|(_, bound)| bound.scalar().is_null());
        let columns = valued.columns();
        Relation::union([valued, joined(false, open.collect())], &columns)
    }
}

impl Builder<'_> {
    pub(super) fn by_frames(&mut self, stage: &Stage, keys: Keys, frames: &Frames) -> Option<Change> {
        let held = |value: &Scalar| stage.relation.showing(value.as_column()?);
        let Relation::Window { partition, calls, .. } = stage.relation.core() else { return None };
        let input = Ordered {
            rows: self.present(core_input(stage)),
            keys: keys.iter().map(|(_, key)| key.as_column().cloned()).collect::<Option<_>>()?,
            order: frames.order.value.as_column()?.clone(),
        };
        let (rows, row_id) = self.stored_with_id(stage);
        let state = Ordered {
            rows,
            keys: keys.iter().map(|(key, _)| key.clone()).collect(),
            order: held(&frames.order.value)?,
        };
        let change = self.change(core_input(stage));
        if change.is_none() {
            return Some(Change::none(&stage.stored_columns()));
        }
        let neighbours = if stage.relation.filters_its_core() { &input } else { &state };
        let (ranges, [start, end]) = self.ranges(change, keys, frames, &input.order, neighbours);
        if keys.is_empty() && (frames.back.is_none() || frames.ahead.is_none()) {
            self.note_reread(stage, ranges.temp);
        }
        let is_affected = self.ids.fresh("affected", Type::Boolean);
        let flagged = |side: &Ordered, from: &Column, to: &Column| {
            let is_within = Scalar::all([&start, &end].map(|end| end.covers(&end.affected, &side.order)));
            side.between(&ranges, [(&start, from), (&end, to)]).extend([(is_affected.clone(), is_within)])
        };
        if frames.back.is_none() || frames.ahead.is_none() || !frames.running.is_empty() {
            self.stop_if_reaching(stage, flagged(&state, &start.affected, &end.affected));
        }
        let [mut stored, mut earlier] = [&start.affected, &start.read].map(|from| flagged(&state, from, &end.affected));
        // One scan finds both, unless the long frame of another call would have it keep many rows that are not replaced.
        if !frames.running.is_empty() && frames.back.as_ref().is_some_and(|back| back.offsets.is_empty()) {
            stored = self.compute("stored rows near the change", earlier).1;
            earlier = stored.clone();
        }

        let (mut calls, mut doubts) = (calls.clone(), Vec::new());
        let ties = self.ties(&mut calls);
        let is_at_an_edge = [
            !start.covers(&start.changed, &input.order),
            Scalar::all([!end.affected.scalar().is_null(), !end.covers(&end.changed, &input.order)]),
        ];
        doubts.extend(ties.map(|ties| Scalar::all([ties, Scalar::either(is_at_an_edge)])));
        let (mut carried, mut results) = (Vec::new(), Vec::new());
        for (column, call) in calls.iter_mut().filter(|(column, _)| frames.running.iter().any(|(own, _)| own == column))
        {
            let (result, carry) = (std::mem::replace(column, self.ids.like(column)), self.ids.like(column));
            let order = call.order.iter().filter_map(|key| Some(SortKey { value: held(&key.value)?.scalar(), ..*key }));
            let (from_stored, value) =
                resume_running_call(&call.call, &held(&result.scalar())?, order.collect(), &carry, column);
            if ["sum", "count", "count_star", "min", "max"].contains(&call.call.function.as_str()) {
                call.call = call.call.clone().filtered(Some(is_affected.scalar()));
            }
            doubts.extend((call.call.function == "sum" && result.ty.is_float()).then(|| cancels(&carry, column)));
            carried.push((carry, from_stored));
            results.push((result, value));
        }
        // The rows that are only read need no frame of their own. Other engines take only constant offsets.
        let ranged =
            calls.iter_mut().filter_map(|(_, call)| call.frame.as_mut()).filter(|(units, ..)| units == "RANGE");
        for bound in ranged.flat_map(|(_, start, end)| [start, end]).filter(|_| !self.careful) {
            if let Some(offset) = bound.offset_mut() {
                let none = Scalar::call("-", [offset.clone(), offset.clone()], offset.ty()).cast(offset.ty());
                *offset = is_affected.scalar().choose(offset.clone(), none);
            }
        }
        let mut evaluated = flagged(&input, &start.read, &end.read).window(partition.clone(), calls);
        if !carried.is_empty() {
            let own: Vec<(Column, Scalar)> = state.keys.iter().map(|key| (self.ids.like(key), key.scalar())).collect();
            let on = same_keys(&input.keys, &own.iter().map(|(key, _)| key.clone()).collect::<Vec<Column>>());
            let before = self.group(earlier.filter([!is_affected.scalar()]), own, carried);
            evaluated = evaluated.join(JoinKind::Left, before, on).extend(results);
        }
        let is_doubtful = self.ids.holding("doubtful", Scalar::either(doubts).is_true());
        let matters = Scalar::Or(vec![is_affected.scalar(), is_doubtful.0.scalar()]);
        let evaluated = self
            .evaluate("recompute the rows near the change", evaluated.extend([is_doubtful.clone()]).filter([matters]));

        let doubtful = self.key_table("partitions in doubt", evaluated.clone().filter([is_doubtful.0.scalar()]), keys);
        let fresh = stage.relation.clone().with_core(evaluated.filter([!is_doubtful.0.scalar()]));
        let fresh =
            Relation::union([doubtful.without(fresh), self.afresh(stage, keys, &doubtful)], &stage.stored_columns());
        let replaced = [doubtful.without(stored.filter([is_affected.scalar()])), doubtful.among(state.rows.clone())];
        Some(self.replace(stage, Relation::union(replaced, &state.rows.columns()), &row_id, fresh))
    }

    /// A row for each touched partition, and its two ends in the window's order.
    fn ranges(
        &mut self,
        change: Change,
        keys: Keys,
        frames: &Frames,
        order: &Column,
        neighbours: &Ordered,
    ) -> (KeyTable, [End; 2]) {
        let SortKey { descending, nulls_first, .. } = frames.order;
        let ends = [(descending, nulls_first), (!descending, !nulls_first)].map(|(is_high, has_nulls)| {
            let [changed, affected, read] =
                ["changed", "affected", "read"].map(|name| self.ids.fresh(name, order.ty.clone()));
            End { is_high, has_nulls, changed, affected, read }
        });
        let has_null = self.ids.fresh("has_null", Type::Boolean);
        let extremes = ends.iter().map(|end| {
            (end.changed.clone(), AggregateCall::new(if end.is_high { "max" } else { "min" }, [order.scalar()]))
        });
        let calls = extremes.chain([(has_null.clone(), AggregateCall::new("bool_or", [order.scalar().is_null()]))]);
        let own: Vec<(Column, Scalar)> =
            keys.iter().map(|(column, key)| (self.ids.like(column), key.clone())).collect();
        let columns: Vec<Column> = own.iter().map(|(column, _)| column.clone()).collect();
        let changed = self.without_cancelled(change);
        let bounds = ends.iter().map(|end| (end.changed.clone(), end.changed.scalar().only_if(!has_null.scalar())));
        let mut rows = self.group(changed, own, calls.collect()).extend(bounds);

        // A running call reads one value further back, for a stored result to go on from.
        let is_running = !frames.running.is_empty();
        let reads_back = frames.back.clone().map(|back| Reach { rows: back.rows.max(is_running.into()), ..back });
        let reaches =
            [[frames.ahead.clone(), reads_back], [frames.back.clone().filter(|_| !is_running), frames.ahead.clone()]];
        let mut moves: [Vec<(&Column, &Column, Option<Reach>)>; 2] = [0, 1].map(|side| {
            let ([first, second], End { changed, affected, read, .. }) = (reaches[side].clone(), &ends[side]);
            vec![(affected, read, second.filter(|_| first.is_some())), (changed, affected, first)]
        });
        // Both ends move as far as they can by themselves, and then look for their nearest rows together.
        loop {
            let mut nearest = Vec::new();
            for (end, moves) in ends.iter().zip(&mut moves) {
                while let Some((from, to, reach)) = moves.pop() {
                    let shifted =
                        reach.as_ref().map_or(Scalar::null(to.ty.clone()), |reach| shifted(from, reach, end.is_high));
                    rows = rows.extend([(to.clone(), shifted)]);
                    if let Some(reach) = reach.filter(|reach| reach.rows > 0) {
                        nearest.push((to, reach, end.is_high));
                        break;
                    }
                }
            }
            let ranges = KeyTable::new(self.compute("ranges that the change reaches", rows), columns.clone(), keys);
            if nearest.is_empty() {
                return (ranges, ends);
            }
            rows = self.moved_by_rows(&ranges, neighbours, nearest);
        }
    }

    /// `ranges`, with each of some bounds moved out over so many rows. It opens where there are fewer.
    fn moved_by_rows(
        &mut self,
        ranges: &KeyTable,
        neighbours: &Ordered,
        moves: Vec<(&Column, Reach, bool)>,
    ) -> Relation {
        let (value, mut calls, mut moved) = (neighbours.order.scalar(), Vec::new(), Vec::new());
        for (bound, reach, is_high) in moves {
            let (function, comparison) = if is_high { ("min", Comparison::Greater) } else { ("max", Comparison::Less) };
            let (count, is_beyond) =
                (Scalar::bigint(reach.rows as i64), value.clone().compare(comparison, bound.scalar()));
            let (call, ty) = match reach.rows {
                1 => (AggregateCall::new(function, [value.clone()]), bound.ty.clone()),
                _ => (AggregateCall::new(function, [value.clone(), count.clone()]), bound.ty.clone().list()),
            };
            let nearest = self.ids.fresh("nearest", ty);
            let furthest = Scalar::call("list_extract", [nearest.scalar(), count], bound.ty.clone());
            moved.push((bound.clone(), if reach.rows == 1 { nearest.scalar() } else { furthest }));
            calls.push((nearest, AggregateCall { distinct: reach.counts_groups, ..call }.filtered(Some(is_beyond))));
        }
        let own: Vec<(Column, Scalar)> = ranges.columns.iter().map(|key| (self.ids.like(key), key.scalar())).collect();
        let on = same_keys(&ranges.columns, &own.iter().map(|(key, _)| key.clone()).collect::<Vec<Column>>());
        let joined = Relation::inner_join(
            vec![neighbours.near(ranges), ranges.rows.clone()],
            same_keys(&neighbours.keys, &ranges.columns),
        );
        let found = self.group(joined, own, calls);
        ranges.rows.clone().join(JoinKind::Left, found, on).extend(moved).keep(&ranges.rows.columns())
    }

    /// Adds the calls for a test whether a row ties with the one before it, if any call can show their order.
    fn ties(&mut self, calls: &mut Vec<(Column, WindowCall)>) -> Option<Scalar> {
        let (mut orders, mut tests): (Vec<Vec<SortKey>>, Vec<Scalar>) = Default::default();
        for (_, window) in calls.clone() {
            let shows_ties = window.counts_rows() && window.call.function != "row_number";
            if shows_ties && !orders.contains(&window.order) {
                let [number, rank] = ["row_number", "rank"].map(|function| {
                    let call = WindowCall {
                        call: AggregateCall::new(function, []),
                        ..WindowCall::row_number(window.order.clone())
                    };
                    calls.push((self.ids.fresh(function, Type::BigInt), call));
                    calls[calls.len() - 1].0.scalar()
                });
                tests.push(number.compare(Comparison::NotEqual, rank));
                orders.push(window.order);
            }
        }
        (!tests.is_empty()).then(|| Scalar::either(tests))
    }
}

/// A bound moved out by the furthest offset of the `RANGE` frames. It opens where one overflows.
fn shifted(bound: &Column, reach: &Reach, is_high: bool) -> Scalar {
    let (sign, furthest) = if is_high { ("+", "greatest") } else { ("-", "least") };
    // The sum's type is DuckDB's to choose, and the cast brings it back.
    let add = |value: Scalar, offset: &Scalar| Scalar::call(sign, [value, offset.clone()], Type::Null);
    let by = |(offset, times): &(Scalar, usize)| {
        Scalar::Try(Box::new(std::iter::repeat_n(offset, *times).fold(bound.scalar(), add).cast(bound.ty.clone())))
    };
    match reach.offsets.as_slice() {
        [] => bound.scalar(),
        [offset] => by(offset),
        offsets => Scalar::call(furthest, offsets.iter().map(by), bound.ty.clone())
            .only_if(Scalar::all(offsets.iter().map(|offset| !by(offset).is_null()))),
    }
}

/// How a running call finds its `carry` among the `stored` results before a range, and the result that follows from
/// that and from the call's value `within` the range.
fn resume_running_call(
    call: &AggregateCall,
    stored: &Column,
    order: Vec<SortKey>,
    carry: &Column,
    within: &Column,
) -> (AggregateCall, Scalar) {
    let (of_stored, carry, within) =
        (|function: &str| AggregateCall::new(function, [stored.scalar()]), carry.scalar(), within.scalar());
    match call.function.as_str() {
        "sum" => (
            AggregateCall::new("arg_max", [stored.scalar(), place_in(&order)]),
            Scalar::Coalesce(vec![carry.clone() + within.clone(), carry, within]),
        ),
        "count" | "count_star" => (of_stored("max"), carry.or_zero() + within),
        "min" => (of_stored("min"), Scalar::call("least", [carry, within], stored.ty.clone())),
        "max" => (of_stored("max"), Scalar::call("greatest", [carry, within], stored.ty.clone())),
        // A rank counts from the first row that was read.
        _ => (of_stored("min"), (carry - Scalar::bigint(1)).or_zero() + within),
    }
}

/// Whether adding up a float sum in two parts may lose other digits than adding it up in one.
fn cancels(carry: &Column, within: &Column) -> Scalar {
    let size = |value: Scalar| Scalar::call("abs", [value], Type::Double);
    let dwarfs =
        |a: Scalar, b: Scalar, times: f64| (size(a) / Scalar::double(times)).compare(Comparison::Greater, size(b));
    let is_drowned =
        [size(carry.scalar()).is_positive(), dwarfs(within.scalar(), carry.scalar(), MOST_ERROR * MOST_ERROR)];
    Scalar::Or(vec![dwarfs(carry.scalar(), carry.scalar() + within.scalar(), MOST_ERROR), Scalar::all(is_drowned)])
}
