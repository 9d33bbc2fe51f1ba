//! What another system implements to be a source or a sink. The engine knows none of them by name.

mod placement;
mod remote;
mod server;

pub use placement::{move_registry, place_registry_of_first_view, reread_registries, under_lease};
pub use remote::{
    Backlog, Backlogs, Remote, RemoteSource, Watcher, Words, backlogs, releasing_sources, remote_source_written_by,
    remote_sources_named,
};
pub use server::{Lease, Server, ServerAddress, parse_address};

use std::sync::Arc;

use compiler::syntax::CreateObject;
use db::DbResult;

use crate::bind::ObjectName;
use crate::catalog::{Catalog, View};
use crate::error::Result;
use crate::sink::Sink;
use crate::transaction::{Action, Caller, ReadTransaction, WriteTransaction, Writer};

pub type Connectors = &'static [&'static dyn Connector];

/// A system that was attached to a database, as one of its schemas.
pub struct System {
    pub home: String,
    pub name: String,
    /// The statement that attaches it.
    pub statement: String,
    /// What is left once it is detached, in a few words.
    pub remains: &'static str,
    /// Whether a view in its schema writes to it.
    pub can_be_written: bool,
}

pub trait Connector: Sync + std::fmt::Debug {
    fn sinks(&self) -> &'static [&'static dyn Sink];

    /// Runs an `ATTACH` or a `DETACH`, if it is of one of its systems.
    fn attach_or_detach(&self, _: &mut Writer, _sql: &str) -> Result<Option<Vec<Action>>> {
        Ok(None)
    }

    /// Runs a `CREATE`, if it is of a table in one of its systems.
    fn create(&self, _: &mut Writer, _sql: &str, _: &CreateObject) -> Result<Option<Vec<Action>>> {
        Ok(None)
    }

    /// Due before a statement is bound, since that may name tables which it has yet to make.
    fn before_naming(&self, _: &mut Caller, _sql: &str) -> Result<()> {
        Ok(())
    }

    /// What the scheduler takes in at the start of each round, whether or not a view waits for it.
    fn kept_up(&self, _: &mut ReadTransaction) -> Result<Vec<Remote>> {
        Ok(Vec::new())
    }

    /// Removes what it keeps in other systems for the database `home`.
    fn before_eject(&self, _: &mut Writer, _home: &str) -> Result<()> {
        Ok(())
    }

    /// Has a backup let go of what belongs to its original, and gives what the user should know of that.
    fn part_backup(&self, _copy: &mut WriteTransaction) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn systems(&self, _: &Catalog) -> DbResult<Vec<System>> {
        Ok(Vec::new())
    }

    fn sources(&self, _: &Catalog) -> DbResult<Vec<Remote>> {
        Ok(Vec::new())
    }

    /// The one behind what `name` means in the database `home`.
    fn source(&self, _: &Catalog, _home: &str, _name: &ObjectName) -> DbResult<Option<Remote>> {
        Ok(None)
    }

    /// `None` unless the text looks like the address of one of its servers.
    fn address(&self, _text: &str) -> Option<DbResult<Arc<dyn ServerAddress>>> {
        None
    }
}

impl Catalog {
    fn of_each_connector<T>(&self, ask: impl Fn(&dyn Connector) -> DbResult<Vec<T>>) -> DbResult<Vec<T>> {
        let mut all = Vec::new();
        for connector in self.connectors {
            all.extend(ask(*connector)?);
        }
        Ok(all)
    }

    pub fn systems(&self) -> DbResult<Vec<System>> {
        self.of_each_connector(|connector| connector.systems(self))
    }

    pub fn remote_sources(&self) -> DbResult<Vec<Remote>> {
        self.of_each_connector(|connector| connector.sources(self))
    }

    pub fn remote_source(&self, home: &str, name: &ObjectName) -> DbResult<Option<Remote>> {
        self.connectors.iter().find_map(|connector| connector.source(self, home, name).transpose()).transpose()
    }

    /// Those that a view reads.
    pub fn remote_sources_of(&self, view: &View) -> DbResult<Vec<Remote>> {
        let found = view.table_names().filter_map(|name| self.remote_source(&view.home, name).transpose());
        found.filter(|source| source.as_ref().map_or(true, |source| source.has_table())).collect()
    }
}

/// Offers a statement to each connector, until one runs it.
pub fn offer(
    tx: &mut Writer,
    run: impl Fn(&dyn Connector, &mut Writer) -> Result<Option<Vec<Action>>>,
) -> Result<Option<Vec<Action>>> {
    tx.database.connectors.iter().find_map(|connector| run(*connector, tx).transpose()).transpose()
}

/// See [`Connector::before_naming`].
pub fn before_naming(tx: &mut Caller, sql: &str) -> Result<()> {
    tx.database.connectors.iter().try_for_each(|connector| connector.before_naming(tx, sql))
}

/// See [`Connector::kept_up`].
pub fn kept_up(tx: &mut ReadTransaction) -> Result<Vec<Remote>> {
    let each = tx.database.connectors.iter().map(|connector| connector.kept_up(tx));
    Ok(each.collect::<Result<Vec<_>>>()?.concat())
}
