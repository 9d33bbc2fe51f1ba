//! The ways into a database. Each type can do all that the one before it can.
//!
//! | Type | It has | It can |
//! |---|---|---|
//! | [`Caller`] | A session's settings and notices | Start any of the others. It cannot bind or run a statement. |
//! | [`ReadTransaction`] | The connection, and a snapshot of the catalog and the caches | Bind and query |
//! | [`Writer`] | The write lock | Start write transactions, one after another |
//! | [`WriteTransaction`] | A transaction of DuckDB's | Change the catalog and the logs, and commit |
//!
//! DuckDB has no savepoints, and any error aborts a transaction. So a write transaction either has one of DuckDB's to
//! itself, or joins the one that is open and takes that down with it if it fails.
//!
//! The holder of the write lock changes its own copy of the snapshot, and publishes that whenever it agrees with what
//! is committed. A rollback goes back to the published one. A reader hands back what it has looked up, unless a newer
//! version was published meanwhile.

mod caches;
mod caller;
mod client;
mod company;
mod conflict;
mod helpers;
mod lock;
mod names;
mod read;
mod script;
mod write;
mod written;

pub use caches::Snapshot;
pub use caller::{Caller, TransactionState};
pub use client::{Action, Activity, Applying, Client, PreparedWrite, Visitor};
pub use company::{Claim, Company};
pub use conflict::conflict;
pub use helpers::Agenda;
pub(crate) use lock::POLL;
pub use lock::{LockWaits, WriteLock, locked};
pub use names::{Place, search_path_of};
pub use read::{AnyTransaction, ReadTransaction};
pub use script::{run_stored_script, statements};
pub use write::{WriteTransaction, Writer};
pub use written::Uncommitted;

/// Plans are trees, walked by recursion, and as deep as the user's query.
const STACK_NEEDED: usize = 48 << 20;

pub fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_NEEDED, 4 * STACK_NEEDED, work)
}

/// The state of the user's transaction.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum TransactionStatus {
    #[default]
    None,
    Open,
    Failed,
}
