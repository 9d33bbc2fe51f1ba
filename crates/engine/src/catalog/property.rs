//! The keys of `openivm_properties`. Their spellings are part of the format.

use std::collections::BTreeSet;

use compiler::sql::qualified;
use db::{Connection, DbResult, Queryable, params};
use serde::{Deserialize, Serialize};

use super::format::{from_json, to_json};
use super::layout::own_table;
use super::snapshot::Catalog;
use crate::bind::ObjectName;

#[derive(Debug, Clone, Copy)]
pub enum Property<'a> {
    FormatVersion,
    /// How many milliseconds the last scan of the tracked table with this key took.
    ScanOf(&'a str),
    /// Set while the tracked table with this key is captured by snapshot, but has no copy.
    NoCopyOf(&'a str),
    /// See [`Seal`].
    Seal,
    /// The capture of newly tracked tables.
    DefaultCapture,
    /// The capture that the user asked for a table.
    CaptureOf(&'a ObjectName),
    /// A table's options, which mark it as a sink.
    OptionsOf(&'a ObjectName),
    /// The type and path of another database that views read.
    AttachmentOf(&'a str),
    /// The folder of such a lake's data, if the lake has it as a relative path.
    DataOf(&'a str),
    /// One of a connector, by its whole key.
    OfConnector(&'a str),
    /// What is on its way to the destination with this key.
    OutgoingTo(&'a str),
    /// Set in a backup for each [`Target`](super::Target) of its original, until `RESUME PUBLISHING`.
    Paused(&'a str),
    /// Of the view with this key.
    Note(Note, &'a str),
    /// By which a registry elsewhere knows the database.
    Id,
    PlaceOfRegistry,
    HasJobs,
    ToldOfTriggers,
}

/// What is kept about a view between refreshes.
#[derive(Debug, Clone, Copy)]
pub enum Note {
    AfterHookOwed,
    PublicationOwed,
    /// That of the last change in its feed.
    FeedPosition,
    /// The time, in UTC, at which its rows are those of its query.
    Instant,
    /// Whether its unique index can be trusted.
    Index,
    /// Why it must be recomputed: the change of one of its sources was not worked out.
    Gap,
    /// How long its stages last took to recompute, if they were since it was built.
    LoadMillis,
    /// The scans whose first file has all their columns by itself, each with that file and its stamp.
    FirstFiles,
    /// The [`Occasion`](compiler::syntax::Occasion) of its refreshes. Every write asks for it, so it is not in the registry.
    RefreshOn,
    /// A list of [`SortedCopy`](super::SortedCopy).
    SortedCopies,
    /// A list of [`UserIndex`](super::UserIndex).
    UserIndexes,
    /// Why its constant columns may need other values.
    ConstantsOwed,
    /// How long its bare query took, or at least would take, and over how many rows.
    QueryMillis,
    /// For a view without state: how much time the state would have saved, and what its last refresh took.
    Spared,
}

pub(super) const NOTES: [(Note, &str); 14] = [
    (Note::AfterHookOwed, "AfterHookOwed"),
    (Note::PublicationOwed, "PublicationOwed"),
    (Note::FeedPosition, "FeedPosition"),
    (Note::Instant, "Instant"),
    (Note::Index, "Index"),
    (Note::Gap, "Gap"),
    (Note::LoadMillis, "LoadMillis"),
    (Note::FirstFiles, "FirstFiles"),
    (Note::RefreshOn, "RefreshOn"),
    (Note::SortedCopies, "SortedCopies"),
    (Note::UserIndexes, "UserIndexes"),
    (Note::ConstantsOwed, "ConstantsOwed"),
    (Note::QueryMillis, "QueryMillis"),
    (Note::Spared, "Spared"),
];

pub(super) const OPTIONS_OF: &str = "options of ";

pub(super) const OUTGOING_TO: &str = "outgoing to ";
pub(super) const PAUSED_TARGET: &str = "paused publishing to ";

impl Property<'_> {
    pub fn key(self) -> String {
        let table = |name: &ObjectName| qualified(&[&name.schema, &name.name]).to_ascii_lowercase();
        match self {
            Self::FormatVersion => "format_version".to_owned(),
            Self::ScanOf(table) => format!("scan of {table}"),
            Self::NoCopyOf(table) => format!("no copy of {table}"),
            Self::Seal => "seal".to_owned(),
            Self::DefaultCapture => "capture".to_owned(),
            Self::CaptureOf(name) => format!("capture of {}", table(name)),
            Self::OptionsOf(name) => format!("{OPTIONS_OF}{}", table(name)),
            Self::DataOf(database) => format!("data of {}", database.to_lowercase()),
            Self::AttachmentOf(database) => format!("attachment of {}", database.to_lowercase()),
            Self::OfConnector(key) => key.to_owned(),
            Self::OutgoingTo(destination) => format!("{OUTGOING_TO}{destination}"),
            Self::Paused(target) => format!("{PAUSED_TARGET}{target}"),
            Self::Note(note, view) => format!("{} of {view}", NOTES[note as usize].1),
            Self::Id => "id".to_owned(),
            Self::PlaceOfRegistry => "ledger".to_owned(),
            Self::HasJobs => "has_jobs".to_owned(),
            Self::ToldOfTriggers => "told_of_triggers".to_owned(),
        }
    }
}

/// What openivm leaves in a file as it closes it. It holds for as long as the file is at this checkpoint.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Seal {
    /// Tells the file from a copy, and from another file at the same path.
    pub file: String,
    pub checkpoint: u64,
    /// The keys of the tracked tables whose changes were all logged.
    pub tables: BTreeSet<String>,
    /// Whether the database is known to have no macro and no type, which take long to list.
    #[serde(default)]
    pub has_no_routines: bool,
}

impl Seal {
    pub fn read(catalog: &Catalog, home: &str) -> Option<Self> {
        from_json(catalog.property(home, Property::Seal)?, "seal").ok()
    }

    /// Stores it in the caller's transaction.
    pub fn write(&self, connection: &Connection, home: &str) -> DbResult<()> {
        let (table, row) = (own_table(home, "openivm_properties"), params![Property::Seal.key(), to_json(self)]);
        connection.write(&format!("DELETE FROM {table} WHERE name = $1"), &row)?;
        connection.write(&format!("INSERT INTO {table} VALUES ($1, $2)"), &row).map(drop)
    }
}

/// For a database that is about to close, whose catalog no one reads any more.
pub fn replace_property_values(connection: &Connection, home: &str, old: &str, new: &str) -> DbResult<()> {
    let update = format!("UPDATE {} SET value = $2 WHERE value = $1", own_table(home, "openivm_properties"));
    connection.write(&update, &params![old, new]).map(drop)
}
