//! A source in another system. Its connector takes its rows into a table, which views follow as they follow any other.

use std::any::Any;
use std::sync::Arc;

use compiler::syntax::{Cursor, Write, mentioned_names, tokens};
use db::{DbResult, ErrorClass};

use crate::bind::ObjectName;
use crate::catalog::outgoing::Destination;
use crate::catalog::{Catalog, Store, Time};
use crate::error::{Error, Result};
use crate::transaction::{ReadTransaction, WriteTransaction, Writer};

pub type Remote = Arc<dyn RemoteSource>;

/// For some remote sources, how far their tables are behind, or why that is not known.
pub type Backlogs = Vec<(Remote, Result<Backlog>)>;

#[derive(Debug, Clone, Copy)]
pub struct Backlog {
    pub changes: u64,
    /// When the oldest of them was made, if that is known.
    pub since: Option<Time>,
    /// What the other system keeps of its log only for us.
    pub held_bytes: Option<u64>,
}

impl Backlog {
    pub fn of(changes: u64) -> Self {
        Self { changes, since: None, held_bytes: None }
    }

    /// In seconds.
    pub fn lag(&self) -> Option<f64> {
        let since = self.since.map(|since| (chrono::Utc::now() - since).as_seconds_f64().max(0.0));
        since.or((self.changes == 0).then_some(0.0))
    }
}

/// What messages call a kind of remote source.
pub struct Words {
    /// As the `TYPE` of an `ATTACH`.
    pub kind: &'static str,
    /// Such as `topic`, and the same with its system's name.
    pub noun: &'static str,
    pub full_noun: &'static str,
    /// How its changes are found.
    pub capture: &'static str,
    /// Whether the columns of its table are the user's to change.
    pub can_be_altered: bool,
    /// Whether a view must see all such tables as they were at one commit of their system.
    pub has_transactions: bool,
}

pub trait RemoteSource: Any + Send + Sync + std::fmt::Debug {
    fn words(&self) -> &'static Words;

    fn home(&self) -> &str;

    /// That of its table, or of the view that alone writes it.
    fn name(&self) -> &ObjectName;

    /// For messages.
    fn title(&self) -> String {
        self.name().to_string()
    }

    /// Without a table it is never read.
    fn has_table(&self) -> bool;

    /// Where the rows go that are written to it.
    fn destination(&self) -> Option<Destination>;

    /// Asks its system how far its table is behind. It writes nothing.
    fn backlog(&self, tx: &mut ReadTransaction) -> Result<Backlog>;

    /// Brings its table up to date, by ordinary writes.
    fn take_in(&self, tx: &mut Writer) -> Result<()>;

    /// Whether taking in either takes in both.
    fn is_taken_in_with(&self, other: &dyn RemoteSource) -> bool {
        self.home() == other.home() && self.name().is(other.name())
    }

    /// Fails if its table was left out of the last intake.
    fn check(&self, _: &mut ReadTransaction) -> Result<()> {
        Ok(())
    }

    /// Runs the user's write to its table, and gives the number of rows.
    fn write(&self, tx: &mut Writer, sql: &str, write: &Write) -> Result<u64>;

    /// Forgets it, and leaves its system as it is.
    fn forget(&self, store: &mut Store) -> DbResult<()>;

    /// For one whose table or view was dropped. What openivm made for it goes too.
    fn release(&self, tx: &mut WriteTransaction) -> Result<()>;

    /// One watcher serves all the sources of a kind.
    fn new_watcher(&self) -> Box<dyn Watcher>;
}

/// Notices new changes in another system. It needs no open database.
pub trait Watcher {
    /// It passes over sources of other kinds.
    fn watch(&mut self, sources: &[Remote]);

    /// Since this was last asked.
    fn has_seen_change(&self) -> bool;
}

impl dyn RemoteSource {
    pub fn is(&self, other: &dyn RemoteSource) -> bool {
        self.home() == other.home() && self.name().is(other.name())
    }
}

/// Those that some SQL may read, also through plain views and macros.
pub fn remote_sources_named(tx: &mut ReadTransaction, sql: &str) -> Result<Vec<Remote>> {
    let (mut sources, connection) = (tx.catalog()?.remote_sources()?, tx.connection());
    sources.retain(|source| source.has_table());
    // Where a name is computed, it may be that of any source.
    if !sources.is_empty() && tx.schema().names_read(connection, sql, false)?.is_some() {
        let named = tokens(sql).filter_map(|token| Some(token.name()?.to_ascii_lowercase())).collect();
        let mut names = tx.schema().names_reached(connection, named)?;
        names.extend(tx.search_path()?.0.into_iter().map(|(_, schema)| schema.to_ascii_lowercase()));
        let is_named = |name: &String| names.contains(&name.to_ascii_lowercase());
        sources.retain(|source| is_named(&source.name().name) && is_named(&source.name().schema));
    }
    Ok(sources)
}

pub fn remote_source_written_by(tx: &mut ReadTransaction, write: &Write) -> Result<Option<Remote>> {
    if !tx.catalog()?.systems()?.is_empty() {
        for target in &write.targets {
            if let Some((place, true)) = tx.resolve(&target.table)?
                && let Some(source) = tx.catalog()?.remote_source(&place[0], &ObjectName::at(&place[0], &place))?
            {
                return Ok(Some(source));
            }
        }
    }
    Ok(None)
}

/// A system that is down is asked once.
pub fn backlogs(tx: &mut ReadTransaction, sources: Vec<Remote>) -> Result<Backlogs> {
    let mut found = Backlogs::new();
    for source in sources {
        let has_answer = |(other, answer): &&(Remote, Result<Backlog>)| {
            let is_down = answer.as_ref().is_err_and(|error| error.class() == ErrorClass::Io);
            other.is(&*source) || (is_down && other.name().schema == source.name().schema)
        };
        let known = found.iter().find(has_answer).map(|(_, answer)| answer.clone());
        let answer = known.unwrap_or_else(|| source.backlog(tx));
        tx.link().check_interrupt()?;
        found.push((source, answer));
    }
    Ok(found)
}

/// Runs a statement of DuckDB's. If that drops the tables of remote sources, they are released in the same transaction.
pub fn releasing_sources<'s, T>(
    tx: &mut Writer<'_, 's>,
    sql: &str,
    work: impl FnOnce(&mut Writer<'_, 's>) -> Result<T>,
) -> Result<T> {
    if Cursor::new(sql).sees("drop schema") {
        let (systems, names) = (tx.catalog().map_or(Ok(Vec::new()), Catalog::systems)?, mentioned_names(sql));
        if let Some(own) =
            systems.iter().find(|own| !own.can_be_written && names.contains(&own.name.to_ascii_lowercase()))
        {
            return Err(Error::new(format!("the schema {} is attached", own.name)).with_hint("DETACH it first"));
        }
    }
    let mut named = Vec::new();
    for source in tx.catalog().map_or(Ok(Vec::new()), Catalog::remote_sources)? {
        let (names, ObjectName { schema, name, .. }) = (mentioned_names(sql), source.name());
        let is_named = source.has_table() && [name, schema].iter().any(|own| names.contains(&own.to_ascii_lowercase()));
        named.extend((is_named && tx.exists(source.home(), source.name())?).then_some(source));
    }
    if named.is_empty() || tx.client.is_unprotected {
        return work(tx);
    }
    let is_fixed = |source: &&Remote| {
        !source.words().can_be_altered && mentioned_names(sql).contains(&source.name().name.to_ascii_lowercase())
    };
    if let Some(source) = named
        .iter()
        .find(is_fixed)
        .filter(|_| ["alter", "create unique index"].iter().any(|words| Cursor::new(sql).sees(words)))
    {
        return Err(Error::new(format!("{} is a {}, and cannot be altered", source.name(), source.words().full_noun)));
    }
    tx.atomically(|tx| {
        let value = work(tx)?;
        for source in &named {
            match tx.exists(source.home(), source.name())? {
                true => {}
                false if tokens(sql).next().is_some_and(|first| first.is("drop")) => source.release(tx)?,
                false => {
                    let (name, noun) = (source.name(), source.words().full_noun);
                    return Err(Error::new(format!("{name} is a {noun}, and cannot be renamed")));
                }
            }
        }
        Ok(value)
    })
}
