//! IR to the SQL of DuckDB or of Spark, and all quoting.

mod block;
mod dialect;
mod query;
mod quote;
mod scalar;
mod spark;
mod step;

pub use dialect::{Dialect, DuckDb};
pub use query::{Tables, query, query_in};
pub use quote::{identifier, list, literal, optional_literal, optional_number, qualified};
pub use scalar::{column_definition, describe, describe_call, spelling, type_name};
pub use spark::Spark;
pub use step::{joinable_row_id, statement, step_query, temp_name};
