//! IR to the SQL of DuckDB or of Spark.

mod block;
mod dialect;
mod query;
mod scalar;
mod spark;
mod step;

pub use crate::quote::{identifier, list, literal, qualified};
pub use dialect::{Dialect, DuckDb};
pub use query::{Tables, query, query_in};
pub use scalar::{applied_to, column_definition, describe, describe_call, is_nested, spelling, type_name};
pub use spark::Spark;
pub use step::{in_ranges, joinable_row_id, statement, statement_into, step_query, temp_name};
