//! Rewrites that prepare a bound query for being cut into stages. Each keeps its rows and its columns.
//!
//! DuckDB's optimiser cannot do this for us: its plans depend on the data of the moment.

mod any;
mod average;
mod bytewise;
mod clock;
mod conjuncts;
mod decorrelate;
mod distinct_arguments;
mod flatten;
mod inline;
mod match_counts;
mod one_row;
mod outer_aggregate;
mod projections;
mod prune;
mod pushdown;
mod scalar_subquery;
#[cfg(test)]
mod tests;
mod ties;

pub use flatten::is_connected;
pub use prune::rewrite as prune;

use crate::ir::{Column, ColumnIds, Relation, Scalar, SortKey, column_set};

/// Whether some rows of a source can be found by a key as quickly as in a table made for it.
pub type IsOwnIndex<'a> = &'a dyn Fn(&Relation, &Column) -> bool;

/// The query with only `outputs` and the columns that `order` reads.
pub fn rewrite(
    query: Relation,
    outputs: &[Column],
    order: &[SortKey],
    ids: &mut ColumnIds,
    is_own_index: IsOwnIndex,
) -> Relation {
    let mut needed = column_set(outputs);
    needed.extend(Scalar::columns_of(order.iter().map(|key| &key.value)));
    let tidy = |query: Relation| pushdown::rewrite(inline::rewrite(prune::rewrite(pushdown::rewrite(query), &needed)));

    let query = scalar_subquery::rewrite(inline::rewrite(query), ids);
    let query = decorrelate::rewrite(pushdown::rewrite(query), ids);
    let query = average::rewrite(query, ids);
    let query = tidy(any::rewrite(query, ids));
    let query = outer_aggregate::rewrite(distinct_arguments::rewrite(query, ids), ids);
    let query = tidy(match_counts::rewrite(query, ids, is_own_index));
    let query = one_row::rewrite(projections::rewrite(prune::rewrite(query, &needed)));
    let query = ties::rewrite(query, ids);
    clock::mark(projections::rewrite(prune::rewrite(clock::hoist(query, ids), &needed)))
}
