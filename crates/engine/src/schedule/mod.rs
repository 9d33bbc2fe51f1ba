//! Runs things when they are due: refreshes by the clock, on commit and on change, and the jobs of triggers.

mod behind;
mod definitions;
mod due;
mod job;
mod manifest;
mod on_change;
mod on_commit;
mod put_off;
mod remote;
mod runner;
mod scheduler;
mod statements;
mod triggers;
mod upkeep;
mod watcher;

pub use definitions::{create_template, create_trigger, drop_template, drop_trigger};
pub use due::{Event, Outlook, outlook, run_due, standstill};
pub use on_change::note_outside_change;
pub use on_commit::{
    Reads, before_reading, before_transaction, changing, refresh_after_commit, refresh_before_commit, refresh_outdated,
};
pub use put_off::{do_what_was_put_off, make_way_for, save_progress};
pub use remote::{before_beginning_remote, before_reading_remote};
pub use scheduler::{Host, Seen, keep_running};
pub use statements::{control_trigger, fire_triggers_on, reschedule};
pub use triggers::{JobRun, follow_up, writing};
pub use upkeep::forget_views_without_schema;
