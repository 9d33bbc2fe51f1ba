//! Runs the user's writes so that views learn of them, and starts and ends the tracking of tables.

mod group;
mod prepared;
mod repeatable;
mod small;
mod tracking;
mod writes;

pub use group::{Groups, write_in_group};
pub use prepared::{prepare, written_out};
pub use tracking::{remove_trigger, set_capture, shrink, subscribe, switch_capture, unsubscribe};
pub use writes::{Wrote, write, write_table};
