//! Runs the user's writes so that views learn of them, and starts and ends the tracking of tables.

mod repeatable;
mod tracking;
mod writes;

pub use tracking::{remove_trigger, set_capture, shrink, subscribe, switch_capture, unsubscribe};
pub use writes::{Wrote, prepare, write, write_table};
