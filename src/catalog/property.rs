//! The keys of `openivm_properties`. Their spellings are part of the format.

use super::format::system_table;
use crate::bind::ObjectName;
use crate::db::{Connection, DbResult, Queryable, params};
use crate::sql::qualified;

#[derive(Debug, Clone, Copy)]
pub enum Property<'a> {
    /// The capture of newly tracked tables.
    DefaultCapture,
    /// The capture that the user asked for a table.
    CaptureOf(&'a ObjectName),
    /// A table's options, which mark it as a sink.
    OptionsOf(&'a ObjectName),
    /// The type and path of another database that views read.
    AttachmentOf(&'a str),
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
}

pub(super) const NOTES: [(Note, &str); 5] = [
    (Note::AfterHookOwed, "AfterHookOwed"),
    (Note::PublicationOwed, "PublicationOwed"),
    (Note::FeedPosition, "FeedPosition"),
    (Note::Instant, "Instant"),
    (Note::Index, "Index"),
];

pub(super) const OPTIONS_OF: &str = "options of ";

impl Property<'_> {
    pub(super) fn key(self) -> String {
        let table = |name: &ObjectName| qualified(&[&name.schema, &name.name]).to_ascii_lowercase();
        match self {
            Self::DefaultCapture => "capture".to_owned(),
            Self::CaptureOf(name) => format!("capture of {}", table(name)),
            Self::OptionsOf(name) => format!("{OPTIONS_OF}{}", table(name)),
            Self::AttachmentOf(database) => format!("attachment of {}", database.to_lowercase()),
            Self::Note(note, view) => format!("{} of {view}", NOTES[note as usize].1),
            Self::Id => "id".to_owned(),
            Self::PlaceOfRegistry => "ledger".to_owned(),
            Self::HasJobs => "has_jobs".to_owned(),
            Self::ToldOfTriggers => "told_of_triggers".to_owned(),
        }
    }
}

/// For a database that is about to close, whose catalog no one reads any more.
pub fn replace_property_values(connection: &Connection, home: &str, old: &str, new: &str) -> DbResult<()> {
    let update = format!("UPDATE {} SET value = $2 WHERE value = $1", system_table(home, "openivm_properties"));
    connection.write(&update, &params![old, new]).map(drop)
}
