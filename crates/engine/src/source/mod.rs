//! Where a view's changes come from. Each kind of source implements [`Source`], and has one line in [`of`].
//!
//! A source keeps its place, a cursor or some marks, in the transaction of the refresh. So a change is applied once.

mod clock;
mod files;
mod follower;
mod lake;
mod pinned;
mod remote;
pub mod table;

pub use clock::{Tick, instant, present_instant, recorded_instant};
pub use table::{
    Known, Repeatable, Staleness, Survey, Written, column_against_triggers, difference, has_row_ids, log, primary_key,
    rows_after, rows_unlike_copy,
};

use std::sync::Arc;

use db::{Connection, DbResult, Scope, SharedRows};

use self::clock::Clock;
use self::files::Files;
use self::lake::LakeSource;
pub use self::lake::look_at_lakes;
use self::pinned::Pinned;
use self::remote::MaybeRemote;
use self::table::{Held, TableSource, reading_changes};
use crate::bind::{ObjectName, Pin, StandsFor, TableCopy};
use crate::catalog::{Catalog, Follow, Reading, Reason, Store, Time, TrackedTable, View, Writing, database_type};
use crate::connector::Backlogs;
use crate::error::{Notice, Result};
use crate::transaction::Uncommitted;

/// One input of one view.
pub trait Source {
    /// One word for how its changes are found; `None` if they are not found at present.
    fn kind(&self, catalog: &Catalog) -> Option<&'static str>;

    /// The same in a few words, also for a view that does not exist yet.
    fn describe(&self, tracker: &mut Tracker<Reading>) -> Result<String>;

    /// Starts tracking, for a view that is about to be built. Tracking ends when the view's cursors and marks go.
    fn start(&self, tracker: &mut Tracker) -> Result<()>;

    /// What the view has not applied. It writes nothing.
    fn pending(&self, tracker: &mut Tracker<Reading>) -> Result<Pending>;

    /// For a source that has something pending: a time before which all that happened to it has reached the view, if
    /// it can tell. It writes nothing.
    fn behind_since(&self, _: &mut Tracker<Reading>) -> Result<Option<Time>> {
        Ok(None)
    }

    /// Whether nothing is pending, by what is known without a query.
    fn is_known_idle(&self, _: &Tracker<Reading>) -> bool {
        false
    }

    /// How SQL names the rows that the view was last made from, and their changes. It reads neither.
    fn outline(&self, tracker: &mut Tracker<Reading>) -> Result<Changes>;

    /// What changed since the view's last refresh, which the caller's transaction must apply. A first load needs only
    /// the rows.
    fn changes(&self, tracker: &mut Tracker, is_first_load: bool) -> Result<Changes>;

    /// Moves the view past `changes`, and deletes what no one needs any more. A refresh that found nothing to do has
    /// not applied them.
    fn trim(&self, tracker: &mut Tracker, changes: &Changes, _were_applied: bool) -> Result<()> {
        changes.cleanup.iter().try_for_each(|statement| Ok(tracker.connection.execute(statement).map(drop)?))
    }

    /// The table or view that it is, if it is one.
    fn table(&self) -> Option<&ObjectName> {
        None
    }

    /// Whether it is read through a [`TrackedTable`].
    fn is_tracked(&self) -> bool {
        false
    }

    /// The name of a table that it keeps for this view alone.
    fn state_table(&self) -> Option<String> {
        None
    }

    /// Its table's new name, if another client renamed that and the source can tell.
    fn renamed_to(&self, _: &Connection) -> Result<Option<String>> {
        Ok(None)
    }

    /// What became of the columns that the view uses, where no capture would notice.
    fn misfit(&self, _: &Connection) -> Result<Option<String>> {
        Ok(None)
    }
}

/// What sources work with, inside the caller's transaction.
pub struct Tracker<'a, Access = Writing> {
    pub connection: &'a Connection,
    /// The name of the opened database, and its file.
    pub opened: &'a str,
    pub file: Option<&'a std::fs::File>,
    pub store: Store<'a, Access>,
    pub known: &'a mut Known,
    pub held: &'a mut Held,
    pub notices: &'a mut Vec<Notice>,
    /// What the clock says to all the views of the refresh under way.
    pub instant: Option<Time>,
    /// What other systems said of their sources, if they were just asked.
    pub backlogs: &'a Backlogs,
    pub uncommitted: &'a Uncommitted,
}

impl<Access> Tracker<'_, Access> {
    pub fn reading(&mut self) -> Tracker<'_, Reading> {
        let Self { connection, opened, file, store, known, held, notices, instant, backlogs, uncommitted } = self;
        Tracker {
            connection,
            opened,
            file: *file,
            store: store.reading(),
            known,
            held,
            notices,
            instant: *instant,
            backlogs,
            uncommitted,
        }
    }
}

/// What a view has not applied of one source.
#[derive(Debug, Default)]
pub struct Pending {
    /// A file counts as one.
    pub changes: u64,
    /// Why the view is stale, where the number does not say it.
    pub reason: Option<String>,
    /// Says that the view is right for an earlier time.
    pub age: Option<String>,
}

/// What a source has for a refresh.
#[derive(Debug, Default)]
pub struct Changes {
    /// Its present rows, for use in FROM.
    pub rows: String,
    /// Its changed rows, with the columns of a table of changes.
    pub changed_rows: String,
    /// The same rows, if they are in memory. Then they need not be anywhere else.
    pub held: Option<Arc<SharedRows>>,
    pub count: u64,
    /// An estimate of its rows.
    pub size: u64,
    /// Whether it only gained rows.
    pub has_grown: bool,
    /// Why the view must be recomputed, if it must.
    pub reason: Option<Reason>,
    pub tracked: Option<TrackedTable>,
    pub tick: Option<Tick>,
    /// Statements for [`Source::trim`].
    pub cleanup: Vec<String>,
}

impl Changes {
    /// A scope in which to read its changed rows, and their name in it.
    pub fn reading<'a>(&'a self, connection: &'a Connection) -> (Scope<'a>, &'a str) {
        reading_changes(connection, self.held.as_deref(), &self.changed_rows)
    }
}

/// The source at a position of a view's definition.
pub fn of(view: &View, position: usize) -> Box<dyn Source + '_> {
    let used = &view.definition.sources[position];
    match &used.follow {
        Follow::Capture | Follow::Remote => Box::new(MaybeRemote(TableSource { view, used })),
        Follow::Files(scan) => Box::new(Files::new(view, position, scan)),
        Follow::Lake => Box::new(LakeSource { view, position }),
        Follow::Never => Box::new(Pinned { view, used }),
    }
}

/// All those of a view's definition.
pub fn all(view: &View) -> impl Iterator<Item = Box<dyn Source + '_>> {
    (0..view.definition.sources.len()).map(|position| of(view, position))
}

/// Those whose changes a view follows, in the order of its plan, and then the clock if it reads that.
pub fn followed(view: &View) -> Vec<Box<dyn Source + '_>> {
    let clock = view.definition.reads_clock.then(|| Box::new(Clock { view }) as Box<dyn Source>);
    all(view).filter(|_| view.definition.full_refresh.is_none()).chain(clock).collect()
}

/// The names of those that are read through a [`TrackedTable`].
pub fn tracked_names(view: &View) -> Vec<ObjectName> {
    followed(view).iter().filter(|source| source.is_tracked()).filter_map(|source| source.table().cloned()).collect()
}

/// Which source one of a query's tables is: its name, its kind and its pin.
pub fn classify(store: &Store<Reading>, table: &TableCopy, home: &str) -> DbResult<(ObjectName, Follow, Option<Pin>)> {
    let connection = store.connection;
    Ok(match &table.stands_for {
        Some(StandsFor::Files(scan)) => (table.name.clone(), Follow::Files(scan.clone()), None),
        Some(StandsFor::Pinned(name, pin)) => {
            (name.clone(), if pin.has_history { Follow::Never } else { Follow::Capture }, Some(pin.clone()))
        }
        None if store.remote_source(home, &table.name)?.is_some_and(|source| source.has_table()) => {
            (table.name.clone(), Follow::Remote, None)
        }
        None if database_type(connection, table.name.catalog(home))?.is_some_and(|kind| kind == "ducklake") => {
            (table.name.clone(), Follow::Lake, None)
        }
        None => (table.name.clone(), Follow::Capture, None),
    })
}
