//! Recognises a window of which only each partition's first rows are wanted, as in `QUALIFY row_number() ... <= 10`.

use serde::{Deserialize, Serialize};

use crate::ir::{Column, Comparison, Relation, Scalar, SortKey};

/// For more rows than this, a partition is no larger than its buffer would be.
pub(super) const MOST_ROWS: i64 = 10_000;

/// A stage that shows each partition's first N rows. It stores up to 2N, so that one can move up when another goes.
/// They are always the first of their partition, but deletes may leave fewer than there is room for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TopN {
    /// The partition's columns.
    pub keys: Vec<Column>,
    pub wanted: i64,
    /// A row's number in its partition.
    pub rank: Column,
    /// Marks the last stored row of a partition that may have more.
    pub is_last_kept: Column,
    /// Layers of columns that lead from the window's rows to the outputs.
    pub finish: Vec<Vec<(Column, Scalar)>>,
    /// The flag for the rows that pass the filters above the window.
    pub shown: Option<Column>,
}

impl TopN {
    /// How many rows of a partition there is room for.
    pub fn room(&self) -> i64 {
        self.wanted * 2
    }
}

/// What the filters above a window make of its row numbers.
pub struct FirstRows<'a> {
    pub order: &'a [SortKey],
    /// No later row of a partition passes.
    pub count: i64,
    /// Whether they may also drop a first row.
    pub is_filtered: bool,
}

impl<'a> FirstRows<'a> {
    /// `relation` is a window, with the filters and projections above it.
    pub fn of(relation: &'a Relation) -> Option<Self> {
        let Relation::Window { calls, .. } = relation.core() else { return None };
        let order = &calls.first()?.1.order;
        let numbers_rows = calls.iter().all(|(_, window)| {
            window.call.function == "row_number" && window.call.order.is_empty() && window.order == *order
        });
        let is_rank = |value: &Scalar| calls.iter().any(|(column, _)| value.as_column() == Some(column));
        let bound = |test: &Scalar| {
            let Scalar::Compare(comparison, a, b) = test else { return None };
            let (comparison, limit) =
                if is_rank(a) { (*comparison, b) } else { is_rank(b).then(|| (comparison.turned(), a))? };
            match comparison {
                Comparison::Equal | Comparison::LessOrEqual => limit.as_integer(),
                Comparison::Less => limit.as_integer()?.checked_sub(1),
                _ => None,
            }
        };
        let tests = tests_of_core(relation);
        let count =
            tests.iter().filter_map(bound).min().filter(|count| numbers_rows && (1..=MOST_ROWS).contains(count))?;
        Some(Self { order, count, is_filtered: tests.iter().any(|test| bound(test) != Some(count)) })
    }
}

/// The predicates of the filters above the core, in terms of the core's columns.
fn tests_of_core(relation: &Relation) -> Vec<Scalar> {
    let (mut tests, mut operator) = (Vec::new(), relation);
    loop {
        operator = match operator {
            Relation::Filter { input, predicates } => {
                tests.extend(predicates.iter().cloned());
                input
            }
            Relation::Project { input, columns } => {
                tests = tests.iter().map(|test: &Scalar| test.substitute(columns)).collect();
                input
            }
            _ => return tests,
        }
    }
}
