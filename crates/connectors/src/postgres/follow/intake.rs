//! Brings all the followed tables of one origin up to one position in its log.
//!
//! Their rows commit with that position, and only then does the server hear of it. So each change counts once wherever
//! either side is killed, and the tables together always show a state that PostgreSQL had at a commit.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use db::{DbError, ErrorClass};
use engine::bind::ObjectName;
use engine::error::{Error, ErrorKind, Result};
use engine::transaction::{WriteTransaction, Writer};

use super::batch::Halt;
use super::copy::{Snapshot, has_its_columns};
use super::links::{Links, SharedLinks, Sight};
use super::log::Position;
use super::replay::replay;
use super::shape::Shape;
use super::slot;
use super::state::{FollowCatalog, FollowStore, Followed, Origin};
use super::wire::Meanwhile;

/// How often a position is stored and confirmed while our tables are idle.
const IDLE_STORES: Duration = Duration::from_millis(900);

/// What keeps changing in PostgreSQL is given up on after so many attempts in a row.
const MOST_ATTEMPTS: usize = 12;

pub struct Intake<'a> {
    links: &'a mut Links,
    pub origin: Origin,
    /// It is copied even if that failed a moment ago, and takes long.
    asked_for: Option<&'a ObjectName>,
    /// The tables whose copies have failed in this intake.
    has_failed: Vec<ObjectName>,
}

enum Progress {
    Done,
    /// Some of the changes are committed.
    Partly,
    /// What is stored has changed, or must be looked at again.
    Again,
}

/// Up to the commits of now.
pub fn take_in(tx: &mut Writer, origin: &Origin, asked_for: Option<&ObjectName>) -> Result<()> {
    let shared = SharedLinks::of(tx, origin);
    let links = &mut *shared.wait_for(tx, origin)?;
    Intake { asked_for, ..Intake::new(links, origin) }.run(tx)
}

impl<'a> Intake<'a> {
    pub fn new(links: &'a mut Links, origin: &Origin) -> Self {
        Self { links, origin: origin.clone(), asked_for: None, has_failed: Vec::new() }
    }

    pub fn run(&mut self, tx: &mut Writer) -> Result<()> {
        // Rows that differ in PostgreSQL must not count as equal.
        let exact = BTreeMap::from([("default_collation".to_owned(), String::new())]);
        engine::settings::with_settings(tx.connection(), &exact, || self.keep_trying(tx))
    }

    fn keep_trying(&mut self, tx: &mut Writer) -> Result<()> {
        let (mut target, mut attempts) = (None, 0);
        while attempts < MOST_ATTEMPTS {
            let was_connected = self.links.is_connected();
            let progress = self.attempt(tx, &mut target).inspect_err(|_| self.links.disconnect());
            self.links.note_use();
            match progress {
                Ok(Progress::Done) => return Ok(()),
                Ok(Progress::Partly) => attempts = 0,
                Ok(Progress::Again) => attempts += 1,
                Err(error) if error.class() == ErrorClass::Io && was_connected && !tx.in_transaction() => {}
                Err(error) => return Err(error.of_input()),
            }
        }
        Err(Error::new(format!("cannot follow {}, because its tables keep being altered", self.origin.name)))
    }

    fn attempt(&mut self, tx: &mut Writer, target: &mut Option<Position>) -> Result<Progress> {
        let connection = tx.connection();
        let meanwhile: Meanwhile = &|| connection.check_interrupt();
        self.origin = tx.catalog()?.latest(&self.origin)?;
        tx.client.activity.set(format!("reading the log of {}", self.origin.name));
        if let Err(loss) = self.links.open(&self.origin, meanwhile)? {
            return self.renew_slot(tx, Some(&loss)).map(|()| Progress::Again);
        }
        self.confirm(tx)?;
        let mut tables = tx.catalog()?.followed_from(&self.origin)?;
        let mut sight = self.look(&tables, meanwhile)?;
        self.note_breaks(tx, &mut tables, &sight)?;
        let mut end = *target.get_or_insert(if tx.client.is_scheduling { sight.flushed } else { sight.written });
        let (due, started, mut snapshot) = (self.prepare_copies(tx, &mut tables, &sight)?, Instant::now(), None);
        if !due.is_empty() {
            tx.client.activity.set(format!("waiting for the open transactions of {} to end", self.origin.name));
            // The other tables' views wait meanwhile.
            let patience = tx.client.is_scheduling.then(|| Duration::from_secs(1) + self.links.more_patience);
            let Some(taken) = Snapshot::take(self.links.connect(true, meanwhile)?, patience, meanwhile)? else {
                self.links.more_patience = patience.unwrap_or_default().min(Duration::from_secs(60));
                for n in due {
                    let error = Error::new(format!(
                        "{} must be copied again, which waits for a transaction that is open in PostgreSQL",
                        tables[n].table
                    ));
                    self.note_fault(tx, &mut tables[n], &error, Instant::now())?;
                }
                return Ok(Progress::Again);
            };
            self.links.more_patience = Duration::ZERO;
            let snapshot = snapshot.insert(taken);
            let names: Vec<&str> = due.iter().map(|n| tables[*n].table.name.as_str()).collect();
            let (held, before) = (snapshot.hold(&self.origin, &names, meanwhile)?, sight);
            (sight, end) = (self.look(&tables, meanwhile)?, snapshot.position);
            let is_as_it_was = |name: &&str| {
                let shapes = (held.iter().find(|own| own.name == *name), sight.shape(name), before.shape(name));
                matches!(shapes, (Some(held), Some(now), Some(before)) if held == now && now.is_same_but_for_listing(before))
            };
            if !names.iter().all(is_as_it_was) || self.note_breaks(tx, &mut tables, &sight)? {
                return Ok(Progress::Again);
            }
        }
        let mut copying = None;
        let outcome = self.atomically(tx, |own, tx| {
            let (reached, has_changes) = replay(tx, own.links, (&own.origin, &tables), end, snapshot.is_none())?;
            let mut notes = Vec::new();
            for n in &due {
                let (before, Some(snapshot)) = (&tables[*n], snapshot.as_mut()) else { break };
                let Some(shape) = sight.shape(&before.table.name) else { continue };
                copying = Some(*n);
                let (after, rows) = snapshot.copy(tx, &own.origin, before, shape)?;
                tx.store()?.save_followed(&own.origin.home, &after)?;
                notes.push((before, rows));
            }
            copying = None;
            let is_stored =
                has_changes || !due.is_empty() || own.links.stored_at.is_none_or(|at| at.elapsed() >= IDLE_STORES);
            if (is_stored || !tx.client.is_scheduling) && own.origin.position < Some(reached) {
                (own.origin.position, own.links.stored_at) = (Some(reached), Some(Instant::now()));
                tx.store()?.save_origin(&own.origin)?;
            }
            Ok((reached, notes))
        });
        match outcome {
            Ok((reached, copies)) => {
                copies.into_iter().for_each(|(before, rows)| tell_of_copy(tx, before, rows));
                self.links.stream.iter_mut().for_each(|own| own.stored = self.origin.position.unwrap_or_default());
                self.confirm(tx)?;
                Ok(if reached >= end { Progress::Done } else { Progress::Partly })
            }
            Err(halt) => self.recover(tx, &mut tables, halt, copying.map(|n| (n, started))).map(|()| Progress::Again),
        }
    }

    fn atomically<T>(
        &mut self,
        tx: &mut Writer,
        work: impl FnOnce(&mut Self, &mut WriteTransaction) -> std::result::Result<T, Halt>,
    ) -> std::result::Result<T, Halt> {
        let mut owed = None;
        let result = tx.atomically(|tx| {
            work(self, tx).map_err(|halt| match halt {
                Halt::Failed(error) => error,
                Halt::OwesCopy(table, cause) => Error::new(owed.insert((table, cause)).1.clone()),
            })
        });
        result.map_err(|error| owed.map_or(Halt::Failed(error), |(table, cause)| Halt::OwesCopy(table, cause)))
    }

    /// After an intake was rolled back, stores what the next attempt must know. `copy` is the one that failed.
    fn recover(
        &mut self,
        tx: &mut Writer,
        tables: &mut [Followed],
        halt: Halt,
        copy: Option<(usize, Instant)>,
    ) -> Result<()> {
        let is_unreadable = self.links.stream.take().is_some_and(|stream| stream.is_unreadable());
        self.origin = tx.catalog()?.latest(&self.origin)?;
        match (halt, copy) {
            (Halt::OwesCopy(n, cause), _) if tx.in_transaction() => {
                Err(Error::new(format!("{} must be copied again, because {cause}", tables[n].table)).with_hint(OUTSIDE))
            }
            (Halt::OwesCopy(n, cause), _) => {
                tables[n].owes_copy = Some(cause);
                self.save(tx, &tables[n])
            }
            (Halt::Failed(error), _) if is_unreadable => {
                self.renew_slot(tx, Some(&format!("its log cannot be read ({error})")))
            }
            (Halt::Failed(error), Some((n, started))) if is_about_table(&error) && !tx.in_transaction() => {
                self.note_fault(tx, &mut tables[n], &error, started)
            }
            (Halt::Failed(error), _) => Err(error),
        }
    }

    fn save(&self, tx: &mut Writer, table: &Followed) -> Result<()> {
        tx.atomically(|tx| Ok(tx.store()?.save_followed(&self.origin.home, table)?))
    }

    /// A transaction may yet be rolled back.
    fn confirm(&mut self, tx: &Writer) -> Result<()> {
        let stream = self.links.stream.as_mut().filter(|_| !tx.in_transaction());
        Ok(stream.map_or(Ok(()), |stream| stream.confirm(stream.stored))?)
    }

    fn look(&mut self, tables: &[Followed], meanwhile: Meanwhile) -> Result<Sight> {
        Ok(self.links.look(&self.origin, tables.iter().map(|own| own.table.name.as_str()), meanwhile)?)
    }

    /// Makes a slot in the place of any that it had. `loss` says what was wrong with that.
    pub fn renew_slot(&mut self, tx: &mut Writer, loss: Option<&str>) -> Result<()> {
        let (connection, name) = (tx.connection(), self.origin.name.clone());
        let meanwhile: Meanwhile = &|| connection.check_interrupt();
        if tx.in_transaction() {
            let cause = loss.unwrap_or("it has none");
            return Err(Error::new(format!("{name} needs a new slot, because {cause}")).with_hint(OUTSIDE));
        }
        let origin = &mut self.origin;
        self.links.stream = None;
        self.links.asking(meanwhile, |wire| {
            slot::remove(wire, origin, meanwhile)?;
            slot::check_server(wire, origin, meanwhile)
        })?;
        (origin.slot, origin.position) = (Some(slot::new_name()), None);
        tx.atomically(|tx| {
            for table in tx.catalog()?.followed_from(origin)? {
                let owes_copy = table.owes_copy.clone().or(loss.map(String::from));
                tx.store()?.save_followed(&origin.home, &Followed { owes_copy, ..table })?;
            }
            Ok(tx.store()?.save_origin(origin)?)
        })?;
        self.links.ends_with_process = tx.database.file().is_none().then(|| origin.clone());
        tx.client.activity.set(format!("waiting for the open transactions of {name} to end"));
        origin.position = Some(self.links.asking(meanwhile, |wire| slot::create(wire, origin, meanwhile))?);
        tx.atomically(|tx| Ok(tx.store()?.save_origin(origin)?))
    }

    /// Finds the tables that the log no longer keeps up to date, and says whether there were any.
    fn note_breaks(&mut self, tx: &mut Writer, tables: &mut [Followed], sight: &Sight) -> Result<bool> {
        let mut has_found = false;
        for table in tables {
            let (Some(before), now) = (table.live_shape(), sight.shape(&table.table.name)) else { continue };
            let mut cause = now.map_or(Some("it was dropped"), |now| now.break_since(before));
            if cause.is_none() && self.links.stored_at.is_none() && !has_its_columns(tx, &self.origin, table)? {
                cause = Some("another client changed its copy");
            }
            match cause {
                Some(cause) => (table.owes_copy, has_found) = (Some(cause.to_owned()), true),
                None if now == Some(before) => continue,
                None => table.shape = now.cloned(),
            }
            self.save(tx, table)?;
        }
        Ok(has_found)
    }

    fn is_due(&self, tx: &Writer, table: &Followed) -> bool {
        let may_try = |(at, is_slow): &(Instant, bool)| {
            Instant::now() >= *at || (!tx.client.is_scheduling && (!is_slow || self.asked_for == Some(&table.table)))
        };
        table.live_shape().is_none() && self.links.retries.get(&table.table.name).is_none_or(may_try)
    }

    /// Publishes the tables that are to be copied now, and gives their positions.
    fn prepare_copies(&mut self, tx: &mut Writer, tables: &mut [Followed], sight: &Sight) -> Result<Vec<usize>> {
        let is_due =
            |(_, table): &(usize, &Followed)| self.is_due(tx, table) && !self.has_failed.contains(&table.table);
        let mut due: Vec<usize> = tables.iter().enumerate().filter(is_due).map(|(n, _)| n).collect();
        // A transaction that began to follow a table may have been rolled back.
        if std::mem::replace(&mut self.links.is_publication_checked, true) && due.is_empty() {
            return Ok(due);
        }
        let (connection, started, origin) = (tx.connection(), Instant::now(), self.origin.clone());
        let meanwhile: Meanwhile = &|| connection.check_interrupt();
        for n in std::mem::take(&mut due) {
            let (name, shape) = (tables[n].table.to_string(), sight.shape(&tables[n].table.name));
            let checked =
                shape.ok_or_else(|| Error::new(format!("{name} no longer exists in PostgreSQL"))).and_then(|shape| {
                    shape.check_can_be_published(&name)?;
                    origin
                        .given_publication
                        .iter()
                        .try_for_each(|_| shape.check_is_published(&name, origin.scope()))?;
                    self.links.asking(meanwhile, |wire| {
                        Ok::<_, DbError>(slot::check_rights(wire, &origin, shape, meanwhile))
                    })?
                });
            match checked {
                Err(error) if is_about_table(&error) => self.note_fault(tx, &mut tables[n], &error, started)?,
                checked => checked.map(|()| due.push(n))?,
            }
        }
        let wanted = tables.iter().enumerate().filter(|(n, own)| due.contains(n) || own.live_shape().is_some());
        let wanted: Vec<&Shape> = wanted.filter_map(|(_, own)| sight.shape(&own.table.name)).collect();
        self.links.asking(meanwhile, |wire| slot::publish_only(wire, &origin, wanted.into_iter(), meanwhile))?;
        Ok(due)
    }

    fn note_fault(&mut self, tx: &mut Writer, table: &mut Followed, error: &Error, started: Instant) -> Result<()> {
        let (taken, fault) = (started.elapsed(), Some((error.to_string(), error.hint().map(String::from))));
        let next = Instant::now() + (taken * 20).max(Duration::from_secs(2));
        self.links.retries.insert(table.table.name.clone(), (next, taken > Duration::from_secs(1)));
        self.has_failed.push(table.table.clone());
        if std::mem::replace(&mut table.fault, fault.clone()) == fault { Ok(()) } else { self.save(tx, table) }
    }
}

const OUTSIDE: &str = "refresh outside a transaction first";

/// Whether trying again at once would fail the same way, and the other tables need not share that.
fn is_about_table(error: &Error) -> bool {
    error.kind() == ErrorKind::Failed && !error.class().is_environmental()
}

fn tell_of_copy(tx: &mut Writer, before: &Followed, rows: u64) {
    let (table, rows) = (&before.table, if rows == 1 { "1 row".to_owned() } else { format!("{rows} rows") });
    match before.owes_copy.as_ref().filter(|_| before.shape.is_some()) {
        Some(cause) if cause.starts_with("its slot") => {
            tx.warn(format!("{table} was copied again, with {rows}, because {cause}"))
        }
        Some(cause) => tx.note(format!("{table} was copied again, with {rows}, because {cause}")),
        None => tx.note(format!("{table} is followed now, and was copied with {rows}")),
    }
}
