//! The connections to an attached PostgreSQL, which the sessions of a database use in turn.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError, Weak};
use std::time::{Duration, Instant};

use db::{DbError, DbResult};
use engine::error::Error;
use engine::transaction::{Caller, locked};

use super::log::{Position, Stream};
use super::shape::{self, Shape};
use super::slot;
use super::state::Origin;
use super::wire::{Meanwhile, Wire};
use crate::postgres::address::Address;

/// A stream that no one reads keeps PostgreSQL from shutting down, so it is closed after this time.
const IDLE_STREAM: Duration = Duration::from_secs(3);

/// How long the slot may still be taken by a connection that has just ended.
const SLOT_PATIENCE: Duration = Duration::from_secs(5);

/// Those of a database, by its home and its name.
#[derive(Default)]
struct AllLinks(Mutex<HashMap<[String; 2], Arc<SharedLinks>>>);

#[derive(Default)]
pub struct SharedLinks(Mutex<Links>);

#[derive(Default)]
pub struct Links {
    address: Option<Address>,
    control: Option<Wire>,
    pub stream: Option<Stream>,
    used_at: Option<Instant>,
    /// Whether our publication was compared with the followed tables since the stream was opened.
    pub is_publication_checked: bool,
    /// How long the scheduler waits for PostgreSQL's open transactions before a copy, beyond its first second.
    pub more_patience: Duration,
    /// When our position was last stored.
    pub stored_at: Option<Instant>,
    /// The last failure of an intake that the scheduler made, and when that is to try again.
    pub failure: Option<(Error, Instant)>,
    /// For each table whose copy failed, when the next attempt is due and whether an attempt takes long.
    pub retries: HashMap<String, (Instant, bool)>,
    /// A database in memory takes its slot with it.
    pub ends_with_process: Option<Origin>,
}

/// Where PostgreSQL's log ends, and what its catalog said just after that.
pub struct Sight {
    pub written: Position,
    pub flushed: Position,
    pub held_bytes: Option<u64>,
    pub shapes: Vec<Shape>,
}

impl Sight {
    pub fn shape(&self, name: &str) -> Option<&Shape> {
        self.shapes.iter().find(|shape| shape.name == name)
    }
}

/// With its password, if that was typed.
pub fn address_of(tx: &Caller, origin: &Origin) -> DbResult<Address> {
    let address: Arc<dyn std::any::Any + Send + Sync> = tx.database.address(&origin.address)?;
    address.downcast_ref().cloned().ok_or_else(|| DbError::other("the stored address of a server is damaged"))
}

impl SharedLinks {
    pub fn of(tx: &Caller, origin: &Origin) -> Arc<Self> {
        let (all, key) = (tx.database.state::<AllLinks>(), [origin.home.clone(), origin.name.to_ascii_lowercase()]);
        let made = || {
            let links = Arc::<Self>::default();
            let watched = Arc::downgrade(&links);
            std::thread::spawn(move || close_idle_streams(&watched));
            links
        };
        locked(&all.0).entry(key).or_insert_with(made).clone()
    }

    fn try_take(&self) -> Option<MutexGuard<'_, Links>> {
        match self.0.try_lock() {
            Err(TryLockError::WouldBlock) => None,
            Err(TryLockError::Poisoned(left)) => Some(left.into_inner()),
            Ok(links) => Some(links),
        }
    }

    /// `None` if another session has them for all of `patience`. Whoever has them must not wait for the write lock.
    pub fn take(&self, tx: &Caller, origin: &Origin, patience: Duration) -> DbResult<Option<MutexGuard<'_, Links>>> {
        let (started, address) = (Instant::now(), address_of(tx, origin)?);
        while started.elapsed() < patience {
            if let Some(mut links) = self.try_take() {
                if links.address.replace(address.clone()).is_some_and(|known| known != address) {
                    links.disconnect();
                }
                return Ok(Some(links));
            }
            tx.link().check_interrupt()?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(None)
    }

    pub fn wait_for(&self, tx: &Caller, origin: &Origin) -> DbResult<MutexGuard<'_, Links>> {
        self.take(tx, origin, Duration::MAX)?.ok_or_else(DbError::interrupted)
    }
}

fn close_idle_streams(links: &Weak<SharedLinks>) {
    while let Some(shared) = links.upgrade() {
        if let Some(mut links) =
            shared.try_take().filter(|own| own.used_at.is_some_and(|at| at.elapsed() > IDLE_STREAM))
        {
            links.stream = None;
        }
        drop(shared);
        std::thread::sleep(IDLE_STREAM / 6);
    }
}

impl Links {
    pub fn disconnect(&mut self) {
        (self.control, self.stream) = (None, None);
    }

    pub fn is_connected(&self) -> bool {
        self.control.is_some()
    }

    pub fn note_use(&mut self) {
        self.used_at = Some(Instant::now());
    }

    pub fn connect(&self, replicates: bool, meanwhile: Meanwhile) -> DbResult<Wire> {
        Wire::connect(
            self.address.as_ref().ok_or_else(|| DbError::other("there is no address"))?,
            replicates,
            meanwhile,
        )
    }

    /// Lends the connection for plain statements, which is kept only if all goes well.
    pub fn asking<T, E: From<DbError>>(
        &mut self,
        meanwhile: Meanwhile,
        work: impl FnOnce(&mut Wire) -> Result<T, E>,
    ) -> Result<T, E> {
        // The server may have ended it long ago.
        let kept = self.control.take().and_then(|mut wire| wire.query("", meanwhile).is_ok().then_some(wire));
        let mut wire = match kept {
            Some(wire) => wire,
            None => {
                self.connect(false, meanwhile).and_then(|mut new| new.query(shape::PREPARE, meanwhile).map(|_| new))?
            }
        };
        work(&mut wire).inspect(|_| self.control = Some(wire))
    }

    pub fn look<'a>(
        &mut self,
        origin: &Origin,
        names: impl IntoIterator<Item = &'a str>,
        meanwhile: Meanwhile,
    ) -> DbResult<Sight> {
        let (held, shapes) = (slot::held_bytes(origin), shape::statement(origin.scope(), names));
        let script = format!("SELECT pg_current_wal_flush_lsn(), pg_current_wal_insert_lsn(), {held}; {shapes}");
        let mut rows = self.asking(meanwhile, |wire| wire.query(&script, meanwhile))?.into_iter();
        let ends = rows.next().unwrap_or_default();
        let value = |column: usize| ends.get(column)?.as_deref();
        let (flushed, written) = (Position::parse(value(0))?, Position::parse(value(1))?);
        Ok(Sight {
            written,
            flushed,
            held_bytes: value(2).and_then(|bytes| bytes.parse().ok()),
            shapes: shape::parsed(rows)?,
        })
    }

    /// The stream has only what is on disk. A commit has PostgreSQL write out all before it within a moment. This one writes
    /// nothing else, so it waits for no standby.
    pub fn hasten(&mut self, meanwhile: Meanwhile) -> DbResult<()> {
        self.asking(meanwhile, |wire| wire.query("SELECT pg_current_xact_id()", meanwhile)).map(drop)
    }

    /// Makes sure of a stream from the position of `origin`, or says why there can be none.
    pub fn open(&mut self, origin: &Origin, meanwhile: Meanwhile) -> DbResult<Result<(), String>> {
        self.stream.take_if(|own| (Some(&own.slot), Some(own.stored)) != (origin.slot.as_ref(), origin.position));
        self.note_use();
        if self.stream.is_some() {
            return Ok(Ok(()));
        }
        let started = Instant::now();
        self.is_publication_checked = false;
        self.asking(meanwhile, |wire| slot::check_is_not_waited_for(wire, meanwhile))?;
        loop {
            let loss = self.asking(meanwhile, |wire| slot::loss(wire, origin, meanwhile))?;
            let (Some(slot), Some(position), None) = (&origin.slot, origin.position, &loss) else {
                return Ok(Err(loss.unwrap_or_default()));
            };
            match Stream::start(self.connect(true, meanwhile)?, [slot, origin.publication()], position, meanwhile) {
                Err(error) if error.class == db::ErrorClass::Io && started.elapsed() < SLOT_PATIENCE => {
                    std::thread::sleep(Duration::from_millis(50))
                }
                stream => self.stream = Some(stream?),
            }
            if self.stream.is_some() {
                // Now that the slot is ours, no other reader can move it.
                let loss = self.asking(meanwhile, |wire| slot::loss(wire, origin, meanwhile));
                self.stream.take_if(|_| !matches!(loss, Ok(None)));
                return Ok(loss?.map_or(Ok(()), Err));
            }
        }
    }

    /// Has the stream receive something more, unless the server stays silent for a moment. `is_hastened` is false at first.
    pub fn receive(&mut self, is_hastened: &mut bool, meanwhile: Meanwhile) -> DbResult<()> {
        let stream = self.stream.as_mut().ok_or_else(|| DbError::other("the stream of the log is closed"))?;
        let has_received = stream.receive(meanwhile)?;
        if has_received || std::mem::replace(is_hastened, true) { Ok(()) } else { self.hasten(meanwhile) }
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.stream = None;
        if let Some(origin) = self.ends_with_process.take() {
            // Nothing can report a failure any more.
            self.asking(&|| Ok(()), |wire| slot::remove(wire, &origin, &|| Ok(()))).ok();
        }
    }
}
