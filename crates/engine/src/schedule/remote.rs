//! When remote sources are read apart from a refresh: before a query, for their triggers, and to wake views on change.

use std::collections::HashMap;

use compiler::syntax::tokens;
use db::ErrorClass;

use super::on_change::followed;
use super::triggers::writing;
use crate::connector::{Remote, Watcher, kept_up, remote_sources_named};
use crate::error::{ErrorKind, Result};
use crate::transaction::{Caller, ReadTransaction, TransactionStatus, Writer};

/// Due before a statement that may read some. A transaction keeps to the rows that its snapshot has. If the other
/// system is down, so does any statement.
pub fn before_reading_remote(tx: &mut Caller, sql: &str) -> Result<()> {
    if tx.status() == TransactionStatus::Failed {
        return Ok(());
    }
    let named =
        |tx: &mut ReadTransaction| if tx.catalog().is_ok() { remote_sources_named(tx, sql) } else { Ok(Vec::new()) };
    let sources = if tx.in_transaction() { tx.looking(named)? } else { tx.reading(named)? };
    if !tx.in_transaction() {
        take_in_if_behind(tx, &sources)?;
    }
    sources.iter().try_for_each(|source| tx.looking(|tx| source.check(tx)))
}

/// A transaction is to see what other systems had committed when it began. A server keeps up by itself, and its
/// PostgreSQL clients, and all who only read, begin too many to wait for that.
pub fn before_beginning_remote(tx: &mut Caller, sql: &str) -> Result<()> {
    let is_of_server = tx.database.confinement.get().is_some() && tx.client.visitor.is_none();
    if tx.in_transaction() || is_of_server || tokens(sql).any(|token| token.is("only")) {
        return Ok(());
    }
    let sources = tx.looking(|tx| if tx.catalog().is_ok() { kept_up(tx) } else { Ok(Vec::new()) })?;
    take_in_if_behind(tx, &sources)
}

fn take_in_if_behind(tx: &mut Caller, sources: &[Remote]) -> Result<()> {
    for source in sources {
        let (name, noun) = (source.title(), source.words().noun);
        let taken = tx.reading(|tx| source.backlog(tx)).and_then(|backlog| match backlog.changes {
            0 => Ok(()),
            _ if tx.database.is_read_only() => {
                tx.warn(format!("{name} lacks the {noun}'s newest records, because the database is open read-only"));
                Ok(())
            }
            _ => writing(tx, |tx| source.take_in(tx)),
        });
        match taken {
            Err(error) if error.class() == ErrorClass::Io => tx.warn(format!("{name} may lack records: {error}")),
            taken => taken?,
        }
    }
    Ok(())
}

fn add_new(all: &mut Vec<Remote>, more: impl IntoIterator<Item = Remote>) {
    for source in more {
        if source.has_table() && !all.iter().any(|known| known.is(&*source)) {
            all.push(source);
        }
    }
}

fn sources_with_triggers(tx: &mut ReadTransaction) -> Result<Vec<Remote>> {
    let (catalog, mut sources) = (tx.catalog()?, Vec::new());
    for trigger in catalog.triggers.iter().filter(|trigger| !trigger.paused) {
        add_new(&mut sources, catalog.remote_source(&trigger.home, &trigger.table)?);
    }
    Ok(sources)
}

pub fn take_in_for_triggers(tx: &mut Writer) -> Result<()> {
    sources_with_triggers(tx).and_then(|sources| take_in_or_warn(tx, &sources, " for its triggers"))
}

pub fn keep_up(tx: &mut Writer) -> Result<()> {
    kept_up(tx).and_then(|sources| take_in_or_warn(tx, &sources, ""))
}

fn take_in_or_warn(tx: &mut Writer, sources: &[Remote], purpose: &str) -> Result<()> {
    for source in sources {
        match source.take_in(tx) {
            Err(error) if error.kind() == ErrorKind::Failed => {
                tx.warn(format!("cannot read {}{purpose}: {error}", source.title()))
            }
            taken => taken?,
        }
    }
    Ok(())
}

/// Those that triggers and views on change wait for, and those that are always kept up with.
pub fn remote_sources_to_watch(tx: &mut ReadTransaction) -> Result<Vec<Remote>> {
    let mut sources = [kept_up(tx)?, sources_with_triggers(tx)?].concat();
    for view in followed(tx)? {
        add_new(&mut sources, tx.catalog()?.remote_sources_of(&view)?);
    }
    Ok(sources)
}

/// A watcher for each kind of remote source.
#[derive(Default)]
pub struct RemoteWatchers(HashMap<&'static str, Box<dyn Watcher>>);

impl RemoteWatchers {
    pub fn watch(&mut self, sources: &[Remote]) {
        for source in sources {
            self.0.entry(source.words().kind).or_insert_with(|| source.new_watcher());
        }
        self.0.values_mut().for_each(|watcher| watcher.watch(sources));
    }

    /// Since this was last asked.
    pub fn has_seen_change(&self) -> bool {
        self.0.values().filter(|watcher| watcher.has_seen_change()).count() > 0
    }
}
