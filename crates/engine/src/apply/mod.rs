//! Apply mode, in which `CREATE` brings an object up to date with its definition, and rehearsals, which only say what a
//! script would do.
//!
//! A rehearsal is a transaction that is rolled back. It makes empty tables, and plain views in place of
//! materialized ones, so that later statements bind.

mod hooks;
mod objects;
mod rehearsal;
mod replace;
mod tables;
mod views;

pub use hooks::{hooks_written, write_hooks};
pub use objects::apply_object;
pub use rehearsal::{passed_over, rehearsed, start_rehearsal};
pub use replace::{define, replace_by_refresh};
pub use tables::{apply_table, change_schema_as_given, change_schema_unprotected, define_table};
pub use views::{Difference, apply_view, catch_up_named, difference, finish_applying};
