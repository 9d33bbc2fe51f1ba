//! Ways to take one's work out of a database, or openivm out of it. Each concerns the default database.

mod backup;
mod dump;
mod eject;
mod plain;

pub use backup::{Draft, copy_files, needs_own_folder, pause_publishing, unchanged_without_copy};
pub use dump::dump;
pub use eject::eject;
