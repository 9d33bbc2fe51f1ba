//! Runs things when they are due: scheduled refreshes, and the jobs of triggers.

mod definitions;
mod due;
mod job;
mod scheduler;
mod statements;
mod triggers;

pub use definitions::{create_template, create_trigger, drop_template, drop_trigger};
pub use due::{Event, Outlook, outlook, run_due, standstill};
pub use scheduler::{Host, Seen, keep_running};
pub use statements::{control_trigger, fire_triggers_on, reschedule};
pub use triggers::{JobRun, follow_up, writing};
