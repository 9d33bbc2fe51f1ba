//! Materialized views for DuckDB that refresh from what changed. Open a [`Database`], and run statements in a
//! [`Session`]. `examples/embed.rs` shows parameters, typed rows and Arrow.
//!
//! # One view, through the code
//!
//! Take `CREATE MATERIALIZED VIEW by_region AS SELECT region, sum(amount) FROM sales GROUP BY region`.
//!
//! 1. [`syntax`] splits it off its script, and [`session`] routes it to [`view`]. What is not ours goes to DuckDB
//!    through [`db`], as typed.
//! 2. [`bind`] has DuckDB bind the query against empty copies of its tables, and reads the plan as an
//!    [`ir::Relation`].
//! 3. [`plan`] rewrites that, and cuts it into stages. Here there is one: an aggregate, kept by merging.
//! 4. [`source`] keeps a copy of `region` and `amount`, and a log of their changes. Our writes go to the log as
//!    they happen, and a scan finds those of other clients.
//! 5. [`catalog`] stores the plan, and the view's cursor in that log.
//!
//! After `INSERT INTO sales ...`, [`refresh`] works in one [`database::Transaction`]:
//!
//! 6. [`delta`] turns the plan into steps: group the change, pair it with the stored groups, write those back.
//! 7. [`execute`] runs each step that has rows to work on, as [`sql`] prints it.
//! 8. Each [`sink`] of the view takes its change. The cursor moves on, and changes that no view needs are deleted.
//!
//! [`cli`] and [`shell`] drive a session for people, and [`render`] draws what it returns.

#![warn(missing_docs)]
#![allow(rustdoc::private_intra_doc_links, reason = "the tour above is for maintainers")]

mod apply;
mod bind;
mod catalog;
mod cli;
mod database;
mod db;
#[doc(hidden)]
pub mod driver;
mod error;
mod execute;
mod inspect;
mod refresh;
mod render;
#[cfg(test)]
mod rewrite_tests;
mod schedule;
mod server;
mod session;
mod settings;
mod shell;
mod sink;
mod source;
#[cfg(test)]
mod spark_tests;
mod takeout;
mod upgrade;
mod view;

use openivm_compiler::{delta, ir, plan, quote, sql, standalone, syntax, threshold};

pub use cli::main;
pub use database::Database;
pub use db::{ErrorClass, FromValue, Interrupter, Value};
/// The release of Arrow whose batches [`Session::append`] takes and [`Session::query_arrow`] gives.
pub use duckdb::arrow;
pub use error::{Error, ErrorKind, Result};
pub use refresh::{Method, Refreshed};
pub use session::{Batches, Column, Row, Rows, Session, Table};
