//! Runs statements and dot commands, at a prompt or from a file.

mod apply;
mod background;
mod complete;
mod console;
mod dot;
mod editor;
pub mod import;
pub mod interrupt;
mod programs;
mod progress;
mod reports;
mod takeout;
mod watch;

pub use console::{Console, Database, Reported};
pub use editor::interact;
pub use reports::Refresh;
pub use watch::Watch;
