//! How far a window's calls look from each row, and so how far a change spreads within its partition.

use crate::ir::{Bound, Column, Relation, Scalar, SortKey, Type, WindowCall};

/// A distance along a window's order: the furthest of these offsets, and then these rows.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reach {
    /// Each with how often it is added.
    pub offsets: Vec<(Scalar, usize)>,
    pub rows: u64,
    /// Whether rows with one value count once.
    pub counts_groups: bool,
}

/// For a window whose calls are all ordered by the same first key, and bounded on at least one side.
#[derive(Debug, Clone)]
pub struct Frames {
    pub order: SortKey,
    /// How far before its row a call reads, other than those of `running`. `None` is to the partition's start.
    pub back: Option<Reach>,
    pub ahead: Option<Reach>,
    /// The calls over all rows up to their own that can go on from a stored result.
    pub running: Vec<(Column, WindowCall)>,
}

const RANKS: [&str; 4] = ["row_number", "rank", "dense_rank", "rank_dense"];
/// These read every row of the partition, whatever their frame.
const OVER_ALL_ROWS: [&str; 4] = ["ntile", "percent_rank", "cume_dist", "fill"];
/// DuckDB finds the nearest rows with a heap, of at most this size.
const MOST_ROWS: u64 = 100_000;

impl Frames {
    /// `relation` is a window, with the filters and projections above it.
    pub fn of(relation: &Relation) -> Option<Self> {
        let Relation::Window { calls, .. } = relation.core() else { return None };
        let order = calls.first()?.1.order.first()?.clone();
        if !order.value.ty().is_indexable() || calls.iter().any(|(_, call)| call.order.first() != Some(&order)) {
            return None;
        }
        let mut frames =
            Self { order, back: Some(Reach::default()), ahead: Some(Reach::default()), running: Vec::new() };
        for (column, call) in calls.iter().filter(|(column, _)| !only_counts_peers(relation, column)) {
            // A filter above may drop the result to go on from.
            match is_running(call, &column.ty) && !relation.filters_its_core() {
                true => frames.running.push((column.clone(), call.clone())),
                false => frames.widen_for(call),
            }
        }
        if frames.back.is_none() {
            frames.running.clear();
        }
        (frames.ahead.is_some() || (frames.back.is_some() && frames.running.is_empty())).then_some(frames)
    }

    /// What must be stored beside the partition's keys.
    pub fn needed(&self) -> Vec<Scalar> {
        let sums = self.running.iter().filter(|(_, window)| window.call.function == "sum");
        let order = sums.flat_map(|(_, window)| &window.order).chain([&self.order]).map(|key| key.value.clone());
        order.chain(self.running.iter().map(|(column, _)| column.scalar())).collect()
    }

    fn widen_for(&mut self, window: &WindowCall) {
        let (function, is_reordered) = (window.call.function.as_str(), !window.call.order.is_empty());
        match (function, &window.frame) {
            _ if OVER_ALL_ROWS.contains(&function) => (self.back, self.ahead) = (None, None),
            ("lag" | "lead", _) => match window.call.arguments.get(1).map_or(Some(1), Scalar::as_integer) {
                Some(offset) if !is_reordered => {
                    let side = if (function == "lag") == (offset >= 0) { &mut self.back } else { &mut self.ahead };
                    widen(side, Some(offset.unsigned_abs()).filter(|_| !window.ignore_nulls), false);
                }
                _ => (self.back, self.ahead) = (None, None),
            },
            _ if RANKS.contains(&function) && is_reordered => (self.back, self.ahead) = (None, None),
            (_, Some((units, start, end))) if !RANKS.contains(&function) => {
                [start, end].into_iter().for_each(|bound| self.widen_to(units, bound))
            }
            _ => self.back = None,
        }
    }

    fn widen_to(&mut self, units: &str, bound: &Bound) {
        let (side, offset) = match bound {
            Bound::CurrentRow => return,
            Bound::UnboundedPreceding => return self.back = None,
            Bound::UnboundedFollowing => return self.ahead = None,
            Bound::Preceding(offset) => (&mut self.back, offset),
            Bound::Following(offset) => (&mut self.ahead, offset),
        };
        let is_signed = |part: &Scalar| matches!(part, Scalar::Literal(Some(text), _) | Scalar::Call { function: text, .. } if text.contains('-'));
        let is_rounded = self.order.value.ty().is_float() || offset.ty().is_float();
        match (units, offset.as_integer()) {
            ("RANGE", _) if offset.columns().is_empty() && !offset.any(&is_signed) && !is_rounded => {
                // Months and days differ in length, so adding one does not undo taking it away. Adding two does.
                let varies = offset.ty().is_named("INTERVAL") && !has_fixed_length(offset, &self.order.value.ty());
                let offset = (offset.clone(), if varies { 2 } else { 1 });
                if let Some(reach) = side.as_mut().filter(|reach| !reach.offsets.contains(&offset)) {
                    reach.offsets.push(offset);
                }
            }
            ("ROWS" | "GROUPS", Some(rows @ 0..)) => widen(side, Some(rows.unsigned_abs()), units == "GROUPS"),
            // An offset that may be negative reaches either way.
            _ => (self.back, self.ahead) = (None, None),
        }
    }
}

/// Whether an interval moves every value of a type equally far. A day in a time zone may have 23 hours.
fn has_fixed_length(interval: &Scalar, ty: &Type) -> bool {
    let units = ["week", "day", "hour", "minute", "second"];
    let is_in_days = match interval {
        Scalar::Call { function, .. } => units.iter().any(|unit| *function == format!("to_{unit}s")),
        Scalar::Literal(Some(text), _) => text.split_whitespace().all(|word| {
            !word.contains(char::is_alphabetic) || units.contains(&word.to_lowercase().trim_end_matches('s'))
        }),
        Scalar::Cast { value, .. } => has_fixed_length(value, ty),
        _ => false,
    };
    is_in_days && (ty.is_named("DATE") || ty.is_named("TIMESTAMP"))
}

/// Whether a result is read only in `row_number() - rank()`, which depends on no row but its peers.
fn only_counts_peers(relation: &Relation, result: &Column) -> bool {
    let Relation::Window { calls, .. } = relation.core() else { return false };
    let order_of = |value: &Scalar, function: &str| {
        let found =
            calls.iter().find(|(column, window)| value.as_column() == Some(column) && window.call.function == function);
        found.filter(|(_, window)| window.call.order.is_empty()).map(|(_, window)| &window.order)
    };
    let counts_peers = |value: &Scalar| {
        matches!(value, Scalar::Call { function, arguments, .. } if function == "-" && matches!(arguments.as_slice(),
            [number, rank] if order_of(number, "row_number").is_some_and(|order| Some(order) == order_of(rank, "rank"))))
    };
    let mut operators =
        relation.operators().into_iter().take_while(|operator| !std::ptr::eq(*operator, relation.core()));
    let reads_otherwise = |value: &Scalar| value.columns().contains(&result.id) && !counts_peers(value);
    let is_read = |operator: &Relation| match operator {
        Relation::Project { columns, .. } => {
            columns.iter().any(|(column, value)| column != result && reads_otherwise(value))
        }
        _ => operator.scalars().into_iter().any(reads_otherwise),
    };
    !relation.columns().contains(result) && !operators.any(is_read)
}

/// `rows` is `None` for all that there are.
fn widen(side: &mut Option<Reach>, rows: Option<u64>, counts_groups: bool) {
    *side = side.take().zip(rows.filter(|rows| *rows <= MOST_ROWS)).map(|(reach, rows)| Reach {
        rows: reach.rows.max(rows),
        counts_groups: reach.counts_groups || counts_groups,
        ..reach
    });
}

fn is_running(WindowCall { call, frame, exclude, order, .. }: &WindowCall, ty: &Type) -> bool {
    let is_up_to_its_row = matches!(frame, None | Some((_, Bound::UnboundedPreceding, Bound::CurrentRow)));
    let goes_on = match call.function.as_str() {
        "count" | "count_star" => true,
        "sum" => {
            matches!(ty, Type::HugeInt | Type::Double | Type::Decimal(..))
                && order.iter().all(|key| key.value.ty().is_indexable())
        }
        "min" | "max" => call.arguments.len() == 1 && ty.is_indexable() && !matches!(ty, Type::Enum(_)),
        function => RANKS.contains(&function),
    };
    goes_on && is_up_to_its_row && exclude.is_none() && !call.distinct && call.order.is_empty()
}
