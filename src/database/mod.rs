//! What the sessions of a database share, and the [`Transaction`] through which each of them works.

mod blocks;
mod caches;
mod checkpoints;
mod client;
mod company;
mod confinement;
mod conflict;
mod copy;
mod currency;
mod helpers;
mod lock;
mod names;
mod open;
mod remotes;
mod script;
mod seal;
mod shared;
mod torn;
mod transaction;

pub use client::{Action, Activity, Applying, Client};
pub use company::Claim;
pub use confinement::{Confinement, innermost};
pub use copy::{LOGS, copy_with_logs, with_suffix};
pub use helpers::Agenda;
pub use lock::locked;
pub use names::{Place, search_path_of};
pub use open::address_file;
pub use script::{run_stored_script, statements};
pub use shared::{CHECKPOINTED, Database, Workbench};
pub use torn::repair_torn_block;
pub use transaction::{Transaction, TransactionState, TransactionStatus, with_stack};
