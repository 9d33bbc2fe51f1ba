//! A registry that is kept elsewhere: in another DuckDB file, or in PostgreSQL.

mod constants;
mod link;
mod outbox;
mod placement;

pub use constants::with_constants;
pub use link::{Host, Placement, Registries, detach_registries};
