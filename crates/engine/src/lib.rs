//! Sessions, transactions, views and their refreshes. Only openivm uses this crate, so any release may change it.
//!
//! # One view, through the code
//!
//! Take `CREATE MATERIALIZED VIEW by_region AS SELECT region, sum(amount) FROM sales GROUP BY region`.
//!
//! 1. [`compiler::syntax`] splits it off its script, and [`session`] routes it to [`view`]. What is not ours goes to
//!    DuckDB through [`db`], as typed.
//! 2. [`bind`] has DuckDB bind the query against empty copies of its tables, and reads the plan as a
//!    [`compiler::ir::Relation`].
//! 3. [`compiler::plan`] rewrites that, and cuts it into stages. Here there is one: an aggregate, kept by merging.
//! 4. [`source`] keeps a copy of `region` and `amount`, and a log of their changes. [`capture`] finds the changes of
//!    our writes as they happen, and a scan finds those of other clients.
//! 5. [`catalog`] stores the plan, and the view's cursor in that log.
//!
//! After `INSERT INTO sales ...`, [`refresh`] works in one [`transaction::WriteTransaction`]:
//!
//! 6. [`compiler::delta`] turns the plan into steps: group the change, pair it with the stored groups, write those back.
//! 7. [`execute`] runs each step that has rows to work on, as [`compiler::sql`] prints it.
//! 8. Each [`sink`] of the view takes its change. The cursor moves on, and changes that no view needs are deleted.
//!
//! Other systems come in through [`connector`].

pub mod apply;
pub mod bind;
pub mod capture;
pub mod catalog;
pub mod connector;
pub mod database;
pub mod error;
pub mod execute;
pub mod inspect;
pub mod refresh;
#[cfg(test)]
mod rewrite_tests;
pub mod schedule;
pub mod session;
pub mod settings;
pub mod sink;
pub mod source;
#[cfg(test)]
mod spark_tests;
pub mod takeout;
pub mod transaction;
pub mod upgrade;
pub mod view;
