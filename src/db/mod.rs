//! The only code that talks to DuckDB, or to PostgreSQL.
//!
//! The user's database is driven through the second C API of `libduckdb-sys`, the lower half of the `duckdb`
//! crate. The upper half cannot bind a statement without running it, spell a value as DuckDB does, or register
//! a setting. [`Scratch`] needs none of that, and uses the upper half.

mod collection;
mod connection;
mod error;
mod handle;
mod instance;
mod postgres;
mod resolution;
mod result;
mod scratch;
mod types;

pub use collection::{Collection, Scope};
pub use connection::{Connection, Interrupter, ROW_ID_OPTIMIZERS, Row};
pub use error::{DbError, DbResult};
pub use instance::{Instance, library_version};
pub use postgres::{Address, Postgres};
pub use resolution::{Author, TemporaryMacro};
pub use result::{Batch, Field, Produces, Results};
pub use scratch::Scratch;
