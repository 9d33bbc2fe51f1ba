//! DuckDB's C API made safe. It knows nothing of views. Only openivm uses this crate, so any release may change it.
//!
//! The user's database is driven through the second C API of `libduckdb-sys`, the lower half of the `duckdb`
//! crate. The upper half cannot bind a statement without running it, spell a value as DuckDB does, or register
//! a setting. [`Scratch`] needs none of that, and uses the upper half.
//!
//! A [`Link`] makes the C calls of one connection. A [`Connection`] adds what function names mean to each statement,
//! and a [`Scope`] adds parameters and collections. [`Repeated`] keeps the statements that run again and again.

#![deny(clippy::undocumented_unsafe_blocks)]

mod arrow;
mod cells;
mod collection;
mod connection;
mod convert;
mod cursor;
mod error;
pub mod file_lock;
mod frames;
mod handle;
mod instance;
mod link;
mod packed;
mod repeated;
mod resolution;
mod result;
mod row;
mod row_hash;
mod scope;
mod scratch;
mod side_door;
mod text;
mod types;
mod value;

pub use arrow::ArrowResults;
pub use cells::{Builder, Scalar};
pub use collection::{Collection, SharedRows};
pub use connection::Connection;
pub use cursor::Cursor;
pub use error::{DbError, DbResult, ErrorClass};
pub use frames::FindFrame;
pub use instance::{Instance, library_version};
pub use link::{Interrupter, KeptAlive, Link, ROW_ID_OPTIMIZERS};
pub use repeated::{Planning, Repeated};
pub use resolution::{Author, TemporaryMacro};
pub use result::{NextPacked, Produces, Results};
pub use row::{FromRow, Queryable, Row};
pub use row_hash::ROW_HASH;
pub use scope::Scope;
pub use scratch::{Scratch, SpareScratch};
pub use types::Field;
pub use value::{FromValue, Value};
