//! Materialized views for DuckDB that refresh from what changed. Open a [`Database`], and run statements in a
//! [`Session`]. `examples/embed.rs` shows parameters, typed rows and Arrow.

#![warn(missing_docs)]

mod cli;
#[doc(hidden)]
pub mod driver;
mod library;
mod render;
mod session;
mod shell;

pub use cli::main;
pub use db::{ErrorClass, FromValue, Interrupter, Value};
/// The release of Arrow whose batches [`Session::append`] takes and [`Session::query_arrow`] gives.
pub use duckdb::arrow;
pub use engine::error::{Error, ErrorKind, Notice, Result};
pub use engine::refresh::{Method, Refreshed};
pub use engine::session::{Batches, Column, Row, Rows, Table};
pub use library::{Database, Session};
