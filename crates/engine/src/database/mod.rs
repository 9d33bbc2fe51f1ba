//! An open database: its file, and what its sessions share.

mod background;
mod blocks;
mod checkpoints;
mod confinement;
mod copy;
mod open;
mod seal;
mod shared;
mod torn;

pub use confinement::{Confinement, innermost};
pub use copy::{LOGS, copy_with_logs, with_suffix};
pub use open::{address_file, served_at};
pub use shared::{CHECKPOINTED, Database, Shared, Workbench};
pub use torn::repair_torn_block;
