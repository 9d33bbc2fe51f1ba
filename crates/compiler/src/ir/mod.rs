//! The intermediate representation: what a query computes, and the steps of a refresh. Data only.

mod relation;
mod scalar;
mod step;
mod types;

pub use relation::{
    AggregateCall, Bound, Domain, Join, JoinKey, JoinKind, Need, Origin, Probe, ProbeKey, Recursive, Relation,
    SharedId, Table, TableFunction, TempId, WindowCall,
};
pub use scalar::{Column, ColumnId, ColumnIds, ColumnSet, Comparison, Scalar, SortKey, column_set};
pub use step::{Accumulate, Merge, Removed, Step};
pub use types::Type;
