//! Where a view's changes go, other than to the views that read it. Each kind implements [`Sink`], and is listed
//! in [`KINDS`] or by its connector.

mod casts;
mod feed;
mod pairs;
mod publish;
mod sending;
mod shared_table;
mod trigger;
mod unique;

pub use casts::{check_cast, checks_range, is_lossless, parse_cast_mode};
pub use feed::image;
pub use pairs::{NEW_WEIGHT, OLD_WEIGHT, changed_names, paired, row_order};
pub use sending::{outgoing_of, resume_publishing, send_due, send_for, warn_of_pause};
pub use shared_table::TableWriter;
pub use unique::check_unique;

use compiler::delta::{MULTIPLICITY, change_column};
use compiler::plan::Plan;
use compiler::sql::{identifier, list};
use db::{Connection, DbError, DbResult, Queryable, Scope};

use self::feed::Feed;
use self::publish::PublishedFile;
use self::shared_table::SharedTable;
use self::trigger::TriggerSink;
use self::unique::UniqueIndexes;
use crate::bind::ObjectName;
use crate::catalog::outgoing::Outgoing;
use crate::catalog::{Catalog, Destination, Note, Store, Target, View};
use crate::error::Result;
use crate::transaction::{ReadTransaction, WriteTransaction, Writer};

/// A change of a view's rows that is not empty.
pub struct Change<'a> {
    /// Where `rows` can be read.
    pub scope: &'a Scope<'a>,
    /// Its outputs are the columns of `rows`.
    pub plan: &'a Plan,
    /// A subquery with the columns of a table of changes.
    pub rows: &'a str,
}

pub trait Sink {
    /// What it does with a view's changes, in a few words; `None` if the view has no sink of this kind.
    fn describe(&self, catalog: &Catalog, view: &View) -> Option<String>;

    /// The table, topic, file or feed that it is, in a few words.
    fn name(&self, _: &View) -> Option<String> {
        None
    }

    /// Whether it must get every row again when a column that is the same in all of them has a new value.
    fn needs_new_constants(&self) -> bool {
        true
    }

    /// Fails if a view that is about to be created cannot have this sink.
    fn check_new(&self, _: &mut ReadTransaction, _: &View) -> Result<()> {
        Ok(())
    }

    /// The names of those of a view's options that mean nothing to it.
    fn unused_options<'o>(&self, options: &'o [(String, String)]) -> Result<Vec<&'o str>> {
        Ok(options.iter().map(|(option, _)| option.as_str()).collect())
    }

    /// What creating the view would make of it, in a few words. It asks no other system.
    fn provisions(&self, _: &mut ReadTransaction, _: &View) -> Result<Option<&'static str>> {
        Ok(None)
    }

    /// Makes what it needs in another system, for a view that is being built.
    fn provision(&self, _: &mut WriteTransaction, _: &View) -> Result<()> {
        Ok(())
    }

    /// Runs before the transaction of a refresh.
    fn before_refresh(&self, _: &mut Writer, _: &View) -> Result<()> {
        Ok(())
    }

    /// Fails if the view no longer fits it.
    fn check(&self, _: &Connection, _: &View) -> Result<()> {
        Ok(())
    }

    /// The table that holds the view's rows, if it is one. A build takes them all out of that, and puts them all in.
    fn table(&self, _: &View) -> Option<ObjectName> {
        None
    }

    /// Whether it may fail a refresh because of the view's rows.
    fn may_refuse(&self) -> bool {
        false
    }

    /// Takes a change, in the transaction of the refresh.
    fn take(&self, store: &mut Store, view: &View, change: &Change) -> DbResult<()>;

    /// Runs in the same transaction, once the view has all its new rows.
    fn settle(&self, _: &Store, _: &View) -> Result<()> {
        Ok(())
    }

    /// Where [`Self::take`] leaves changes for another system to get after the commit.
    fn destination(&self, _: &Catalog, _: &View) -> Option<Destination> {
        None
    }

    /// What sends the changes that wait for a destination, if that is one of its kind.
    fn recipient(&self, _: &Destination) -> Option<Box<dyn Recipient>> {
        None
    }

    /// For a view that has just been built, and did not have this sink before.
    fn start(&self, _: &mut Store, _: &View) -> Result<()> {
        Ok(())
    }

    /// For a view that is about to be dropped, or to lose this sink.
    fn stop(&self, _: &mut Store, _: &View) -> Result<()> {
        Ok(())
    }

    /// The note by which [`Self::take`] leaves work for [`Self::deliver`]. Each change gives it a new value.
    fn owed_note(&self) -> Option<Note> {
        None
    }

    /// For a backup that takes over [`Self::target`], which its original may have written since.
    fn resume(&self, _: &mut WriteTransaction, _: &View) -> Result<()> {
        Ok(())
    }

    /// The place outside the database that it keeps equal to the view.
    fn target(&self, _: &View) -> Option<Target> {
        None
    }

    /// Runs after the commit, without the write lock. The note stays until it succeeds, so it runs at least once.
    fn deliver(&self, _: &Connection, _: &View, _is_owed: bool) -> Result<()> {
        Ok(())
    }
}

/// A place in another system that gets changes after their commit.
pub trait Recipient {
    fn target(&self, catalog: &Catalog, home: &str) -> Option<Target>;

    /// Whether it belongs to one view, so that nothing is sent once that is gone.
    fn ends_with_view(&self) -> bool;

    /// Sends all that waits. It runs without the write lock.
    fn send(&self, tx: &mut ReadTransaction, outgoing: &Outgoing) -> Result<()>;

    /// Says what a failure has put off.
    fn postponed(&self, outgoing: &Outgoing) -> String;
}

const KINDS: [&dyn Sink; 5] = [&UniqueIndexes, &Feed, &SharedTable, &PublishedFile, &TriggerSink];

fn kinds(catalog: &Catalog) -> impl Iterator<Item = &'static dyn Sink> {
    KINDS.into_iter().chain(catalog.connectors.iter().flat_map(|connector| connector.sinks()).copied())
}

pub fn of(catalog: &Catalog, view: &View) -> Vec<&'static dyn Sink> {
    kinds(catalog).filter(|sink| sink.describe(catalog, view).is_some()).collect()
}

pub fn recipient(catalog: &Catalog, to: &Destination) -> DbResult<Box<dyn Recipient>> {
    let unknown = || DbError::other(format!("the stored destination {} is damaged", to.key));
    kinds(catalog).find_map(|sink| sink.recipient(to)).ok_or_else(unknown)
}

/// Has a sink deliver after the commit.
pub fn owe_delivery(store: &mut Store, view: &View, note: Note) -> DbResult<()> {
    let value: String = store.connection.one("SELECT uuid()::VARCHAR", &[])?;
    store.set_note(view, note, Some(&value))
}

/// All the rows of a view, as a change that adds or removes them.
pub fn as_change(columns: &[String], rows: &str, weight: i8) -> String {
    let columns = list(columns, |name| format!("{} AS {}", identifier(name), identifier(&change_column(name))));
    format!("(SELECT {columns}, {weight} AS {MULTIPLICITY} FROM {rows})")
}
