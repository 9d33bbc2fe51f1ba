//! A followed table, and an origin as a whole, as the engine sees them.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use compiler::syntax::Write;
use db::{DbResult, ErrorClass};
use engine::bind::ObjectName;
use engine::catalog::{Destination, Store};
use engine::connector::{Backlog, Remote, RemoteSource, Watcher, Words};
use engine::error::{Error, ErrorKind, Result};
use engine::transaction::{ReadTransaction, WriteTransaction, Writer};

use super::backlog::backlog;
use super::intake::{Intake, take_in};
use super::links::SharedLinks;
use super::state::{FollowCatalog, FollowStore, Origin};
use super::statements::unpublish_others;
use super::watcher::LogWatcher;
use crate::postgres::address::Address;

pub const WORDS: Words = Words {
    kind: "postgres_cdc",
    noun: "followed table",
    full_noun: "table that follows PostgreSQL",
    capture: "changes read from PostgreSQL's log",
    can_be_altered: false,
    has_transactions: true,
};

pub struct FollowedSource {
    pub origin: Origin,
    /// For a whole origin, its last part is empty.
    table: ObjectName,
    /// Only a whole origin has it, for its watcher.
    pub address: Option<Address>,
}

impl std::fmt::Debug for FollowedSource {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.table.fmt(f)
    }
}

impl FollowedSource {
    pub fn table(origin: Origin, table: ObjectName) -> Remote {
        Arc::new(Self { origin, table, address: None })
    }

    /// What the scheduler keeps up with, so that the slot holds little of the log.
    pub fn whole(origin: Origin, address: Address) -> Remote {
        let table = ObjectName::new(&origin.home, &origin.home, &origin.name, "");
        Arc::new(Self { origin, table, address: Some(address) })
    }

    /// Reports a failure only if it is a new one. The views' refreshes in this round fail with it.
    fn keep_up(&self, tx: &mut Writer) -> Result<()> {
        let (shared, started) = (SharedLinks::of(tx, &self.origin), Instant::now());
        let links = &mut *shared.wait_for(tx, &self.origin)?;
        if links.failure.as_ref().is_some_and(|(_, next)| started < *next) {
            return Ok(());
        }
        let (result, before) = (Intake::new(links, &self.origin).run(tx), links.failure.take());
        let Err(error) = result else { return Ok(()) };
        if error.kind() == ErrorKind::Failed {
            links.failure =
                Some((error.clone(), Instant::now() + (started.elapsed() * 5).min(Duration::from_secs(30))));
        }
        if before.is_some_and(|(known, _)| known.to_string() == error.to_string()) { Ok(()) } else { Err(error) }
    }
}

impl RemoteSource for FollowedSource {
    fn words(&self) -> &'static Words {
        &WORDS
    }

    fn home(&self) -> &str {
        &self.origin.home
    }

    fn name(&self) -> &ObjectName {
        &self.table
    }

    fn title(&self) -> String {
        if self.address.is_some() { self.origin.name.clone() } else { self.table.to_string() }
    }

    fn has_table(&self) -> bool {
        true
    }

    fn destination(&self) -> Option<Destination> {
        None
    }

    fn backlog(&self, tx: &mut ReadTransaction) -> Result<Backlog> {
        backlog(tx, &self.origin, self.address.is_none().then_some(&self.table))
    }

    fn is_taken_in_with(&self, other: &dyn RemoteSource) -> bool {
        let other: Option<&Self> = (other as &dyn Any).downcast_ref();
        other.is_some_and(|other| (other.home(), &other.origin.name) == (self.home(), &self.origin.name))
    }

    fn take_in(&self, tx: &mut Writer) -> Result<()> {
        match (tx.client.is_scheduling, &self.address) {
            (true, Some(_)) => self.keep_up(tx),
            // The round began with that.
            (true, None) => {
                let failure = SharedLinks::of(tx, &self.origin).wait_for(tx, &self.origin)?.failure.clone();
                failure.map_or(Ok(()), |(error, _)| Err(error))
            }
            // A transaction that others have overtaken keeps to its snapshot.
            _ if tx.has_missed_commits() || tx.is_rehearsing() => Ok(()),
            _ => take_in(tx, &self.origin, Some(&self.table)),
        }
    }

    fn check(&self, tx: &mut ReadTransaction) -> Result<()> {
        tx.catalog()?.followed(self.home(), &self.table)?.map_or(Ok(()), |own| own.check())
    }

    fn write(&self, _: &mut Writer, _: &str, _: &Write) -> Result<u64> {
        let error = Error::of_class(
            ErrorClass::Permission,
            format!("{} follows PostgreSQL, and cannot be written", self.table),
        );
        Err(error.with_hint("write the table in PostgreSQL"))
    }

    fn forget(&self, store: &mut Store) -> DbResult<()> {
        store.remove_followed(self.home(), &self.table)
    }

    /// If this is rolled back, the table is found to have left the publication, and is copied again.
    fn release(&self, tx: &mut WriteTransaction) -> Result<()> {
        self.forget(&mut tx.store()?)?;
        if let Some(Err(error)) = (!tx.is_rehearsing()).then(|| unpublish_others(tx, &self.origin)) {
            tx.warn(format!("{} stays in the publication {}: {error}", self.table, self.origin.publication()));
        }
        Ok(())
    }

    fn new_watcher(&self) -> Box<dyn Watcher> {
        Box::<LogWatcher>::default()
    }
}
