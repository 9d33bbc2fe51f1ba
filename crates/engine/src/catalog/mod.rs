//! What openivm stores about views, sources, schedules and triggers. No other code writes SQL for the system tables.
//!
//! A [`Catalog`] is a copy of them in memory, which never changes once it is shared. A [`Store`] changes the system
//! tables and its own copy together. Each database file has its own system tables from the moment that it has a view.
//! Five of them are the *registry*, which people read and edit, and which can be kept elsewhere. [`own_place`] says in
//! which schema each table is.

mod clock;
mod databases;
pub mod feed;
mod format;
mod history;
mod index;
mod jobs;
mod layout;
mod load;
pub mod marks;
pub mod outgoing;
mod paused;
mod property;
mod reason;
mod registry;
mod remote;
mod schedule;
mod snapshot;
mod sorted;
mod store;
mod table;
mod trigger;
mod unsaved;
mod user_index;
mod view;
mod views;

pub use clock::{Time, now, parse_time};
pub use databases::{anchored, anchored_file, database_path, database_type, located};
pub use format::{FORMAT_VERSION, OUTGOING, TABLES, definition, from_json, to_json};
pub use history::{HistoryEntry, Latest, Past};
pub use layout::{INTERNAL_SCHEMA, SERVERS_CATALOG, add_guard, is_internal, own_place, own_table};
pub use outgoing::{Destination, Outgoing};
pub use paused::Target;
pub use property::{Note, Property, Seal, replace_property_values};
pub use reason::Reason;
pub use remote::{Host, Placement, Registries, detach_registries, with_constants};
pub use schedule::{Schedule, next_by_cron, retry_time};
pub use snapshot::Catalog;
pub use sorted::SortedCopy;
pub use store::{Reading, Store, Writing};
pub use table::{CaptureKind, TrackedTable};
pub use trigger::{Run, Trigger};
pub use user_index::UserIndex;
pub use view::{Definition, Delivery, Follow, Id, SourceUse, View, WithoutState};

#[cfg(test)]
pub use format::definitions_of_tables;

/// `wanted`, or else the first of `wanted_2`, `wanted_3` and so on that is not taken.
pub fn unique_name(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let candidates = std::iter::once(wanted.to_owned()).chain((2u64..).map(|n| format!("{wanted}_{n}")));
    candidates.into_iter().find(|name| !is_taken(name)).unwrap_or_default()
}
