//! A registry that is kept elsewhere: in another DuckDB file, or in PostgreSQL.

mod lease;
mod link;
mod outbox;
mod placement;

pub use lease::{Claim, Lease};
pub use link::{Host, Placement, Remote, detach_registries};
