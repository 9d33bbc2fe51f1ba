//! A session between statements: the user's transaction, the write lock, and the snapshot.
//!
//! A snapshot must never be newer than what DuckDB shows, or a write would log rows that others have since changed. So
//! DuckDB is sent the user's `BEGIN` only when the snapshot is taken.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use db::{DbResult, Link, Scope};

use super::caches::Snapshot;
use super::client::Client;
use super::conflict::Missed;
use super::lock::{Ticket, WriteLock, locked};
use super::{TransactionStatus, with_stack};
use crate::catalog::own_table;
use crate::database::Shared;
use crate::error::{Error, Result};
use crate::schedule::writing;
use crate::settings;
use crate::transaction::{ReadTransaction, WriteTransaction, Writer};

/// What lasts from one statement of a session to the next.
#[derive(Default)]
pub struct TransactionState {
    pub(super) status: TransactionStatus,
    pub(super) in_own_transaction: bool,
    /// For a helper, what stands in for the write lock.
    pub(super) turns: Option<Arc<WriteLock>>,
    pub(super) ticket: Option<Ticket>,
    /// How many calls of [`Caller::exclusively`] need the lock now.
    pub(super) holds: u32,
    /// How many statements that may write are under way: a hook's or a job's run inside another.
    depth: u32,
    pub(super) snapshot: Snapshot,
    /// The user's `BEGIN`, until its transaction first reads or writes.
    deferred_begin: Option<String>,
    pub(super) missed: Option<Missed>,
    /// How many of the snapshot's writes were by other sessions.
    writes_by_others: u64,
}

impl TransactionState {
    pub(super) fn of_helper(turns: Arc<WriteLock>) -> Self {
        Self { turns: Some(turns), ..Self::default() }
    }

    pub fn status(&self) -> TransactionStatus {
        self.status
    }

    /// Whether it neither holds a lock nor is a helper.
    pub(super) fn is_idle(&self) -> bool {
        self.ticket.is_none() && self.turns.is_none()
    }

    /// Whether the user's transaction has read or written, and so keeps its snapshot.
    fn is_pinned(&self) -> bool {
        self.status != TransactionStatus::None && self.deferred_begin.is_none()
    }
}

pub struct Caller<'s> {
    /// The connection, with the parameters and tables that came with the user's statement.
    pub(super) given: Scope<'s>,
    pub(super) state: &'s mut TransactionState,
    pub database: &'s Shared,
    pub client: &'s mut Client,
}

impl<'s> Caller<'s> {
    pub fn new(
        given: Scope<'s>,
        database: &'s Shared,
        state: &'s mut TransactionState,
        client: &'s mut Client,
    ) -> Self {
        Self { given, state, database, client }
    }

    /// The connection's settings and interrupts.
    pub fn link(&self) -> &'s Link {
        self.given.connection
    }

    /// As the user set it.
    pub fn user_search_path(&self) -> DbResult<String> {
        self.given.connection.user_search_path()
    }

    /// Runs `work` with other values of some settings.
    pub fn with_settings<T>(
        &mut self,
        values: &BTreeMap<String, String>,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        settings::with_settings(self.given.connection, values, || work(self))
    }

    pub fn status(&self) -> TransactionStatus {
        self.state.status
    }

    /// The user's or ours.
    pub fn in_transaction(&self) -> bool {
        self.state.status != TransactionStatus::None || self.state.in_own_transaction
    }

    /// Whether the statement under way is the user's own, and a transaction by itself.
    pub fn is_by_itself(&self) -> bool {
        !self.in_transaction() && self.state.is_idle() && self.state.depth == 0
    }

    pub fn is_helper(&self) -> bool {
        self.state.turns.is_some()
    }

    /// Whether this statement is part of a hook or a job.
    pub fn is_nested(&self) -> bool {
        self.state.depth > 1
    }

    /// It grows with every write of another session that this one has come to see.
    pub fn writes_by_others(&self) -> u64 {
        self.state.writes_by_others
    }

    /// Runs something that only reads. The user's transaction starts here, unless it has.
    pub fn reading<T>(&mut self, work: impl FnOnce(&mut ReadTransaction<'_, 's>) -> Result<T>) -> Result<T> {
        self.forget_old_interrupt();
        self.pin()?;
        self.looking(|tx| with_stack(|| work(tx)).inspect_err(|_| tx.after_error()))
    }

    /// The same for a look at names and types. A transaction that has not started yet stays so.
    pub fn looking<T>(&mut self, work: impl FnOnce(&mut ReadTransaction<'_, 's>) -> T) -> T {
        if self.state.ticket.is_none() && !self.state.is_pinned() {
            self.adopt_latest();
        }
        let value = work(&mut ReadTransaction(self));
        self.hand_back();
        value
    }

    /// Runs something that may write, with the write lock. The user's transaction then keeps the lock.
    pub fn exclusively<T>(&mut self, work: impl FnOnce(&mut Writer<'_, 's>) -> Result<T>) -> Result<T> {
        self.forget_old_interrupt();
        self.lock()?;
        (self.state.holds, self.state.depth) = (self.state.holds + 1, self.state.depth + 1);
        let result = with_stack(|| work(&mut Writer(ReadTransaction(self)))).inspect_err(|_| self.after_error());
        (self.state.holds, self.state.depth) = (self.state.holds - 1, self.state.depth - 1);
        if self.state.holds == 0 && !self.in_transaction() {
            self.unlock();
            ReadTransaction(self).deliver_outbox();
        }
        result
    }

    /// Takes the write lock if that needs no wait, for a call of [`Self::exclusively`] that follows at once.
    pub fn try_lock(&mut self) -> Result<bool> {
        self.hand_back();
        self.lock_within(Duration::ZERO)
    }

    /// The same, after any wait.
    pub(crate) fn lock(&mut self) -> Result<()> {
        self.within_lock_timeout(|tx, patience| Ok(tx.lock_within(patience)?.then_some(())))
    }

    /// The same for a session that has been waiting since `started`, which counts towards its timeout.
    pub(crate) fn lock_counting_from(&mut self, started: Instant) -> Result<()> {
        self.within_lock_timeout(|tx, patience| {
            Ok(tx.lock_within(patience.saturating_sub(started.elapsed()))?.then_some(()))
        })
    }

    /// `acquire` gives `None` if its patience runs out.
    pub(super) fn within_lock_timeout<T>(
        &mut self,
        acquire: impl FnOnce(&mut Self, Duration) -> Result<Option<T>>,
    ) -> Result<T> {
        let millis = settings::LOCK_TIMEOUT_MS.get(self.given.connection)?;
        let patience =
            if millis == 0 || self.is_helper() { Duration::MAX } else { Duration::from_millis(millis.into()) };
        if let Some(acquired) = acquire(self, patience)? {
            return Ok(acquired);
        }
        let error = Error::locked(format!("waited {millis} ms for the write lock, which another session still holds"));
        Err(error.with_hint("end that session's transaction, or raise openivm_lock_timeout_ms"))
    }

    pub(super) fn lock_within(&mut self, patience: Duration) -> Result<bool> {
        if self.state.ticket.is_none() {
            let lock = self.state.turns.as_ref().unwrap_or(&self.database.write_lock);
            let Some(ticket) = lock.acquire(false, patience, || self.given.connection.check_interrupt())? else {
                return Ok(false);
            };
            self.state.ticket = Some(ticket);
            match self.state.is_pinned() {
                true => self.state.missed = Missed::between(&mut self.state.snapshot, &locked(&self.database.latest)),
                false => self.adopt_latest(),
            }
        }
        self.pin().map(|()| true)
    }

    /// Takes our snapshot and DuckDB's for the user's transaction, unless that is done or none is open.
    pub(super) fn pin(&mut self) -> Result<()> {
        let Some(begin) = self.state.deferred_begin.clone() else { return Ok(()) };
        let connection = self.given.connection;
        connection.between_commits(|| {
            if self.state.ticket.is_some() {
                return connection.begin_or_commit(&begin);
            }
            self.adopt_latest();
            connection.begin_or_commit(&begin)?;
            // DuckDB fixes its view of a database when a statement first names that. The name need not bind.
            let catalog = self.state.snapshot.catalog.as_deref();
            for home in catalog.iter().flat_map(|catalog| catalog.homes_with_occasions()) {
                connection.describe(&format!("FROM {}", own_table(home, "openivm_properties"))).ok();
            }
            Ok(())
        })?;
        self.state.deferred_begin = None;
        Ok(())
    }

    pub(super) fn unlock(&mut self) {
        self.publish();
        self.state.ticket = None;
    }

    pub(super) fn adopt_latest(&mut self) {
        let own = std::mem::replace(&mut self.state.snapshot, locked(&self.database.latest).clone());
        self.state.writes_by_others += self.state.snapshot.writes.total.saturating_sub(own.writes.total);
        if self.client.has_temporary_objects {
            self.state.snapshot.caches.take_schema_of(&own.caches);
        }
    }

    pub(super) fn adopt_work_of_helpers(&mut self) {
        let writes_by_others = self.state.writes_by_others;
        self.adopt_latest();
        self.state.writes_by_others = writes_by_others;
    }

    fn share(&self, latest: &mut Snapshot) {
        let old = std::mem::replace(latest, self.state.snapshot.clone());
        if self.client.has_temporary_objects {
            latest.caches.take_schema_of(&old.caches);
        }
        latest.caches.trim();
    }

    /// For the holder of the lock, while nothing of its work is uncommitted.
    pub(super) fn publish(&mut self) {
        if self.state.ticket.is_some() {
            let mut latest = locked(&self.database.latest);
            self.state.snapshot.version = latest.version + 1;
            self.share(&mut latest);
            self.database.published.notify_all();
        }
    }

    pub(super) fn hand_back(&self) {
        let mut latest = locked(&self.database.latest);
        if self.state.ticket.is_none() && latest.version == self.state.snapshot.version {
            self.share(&mut latest);
        }
    }

    /// One that came while a hook or a job ran is meant for the statement around that.
    fn forget_old_interrupt(&self) {
        if self.state.depth == 0 {
            self.given.connection.forget_interrupt();
        }
    }

    /// Part of a statement's work stands and cannot be undone alone, so the user's transaction must not commit.
    pub(super) fn fail(&mut self) {
        while self
            .given
            .connection
            .execute("SELECT error('a statement of openivm failed')")
            .is_err_and(|error| error.is_interrupt())
        {}
        self.state.status = TransactionStatus::Failed;
    }

    /// Finds out whether an error left the user's transaction usable.
    pub fn after_error(&mut self) {
        self.given.connection.forget_interrupt();
        if self.state.status == TransactionStatus::Open && self.given.connection.execute("SELECT 1").is_err() {
            self.state.status = TransactionStatus::Failed;
        }
    }

    /// Starts the user's transaction.
    pub fn begin(&mut self, sql: &str) -> Result<()> {
        // Inside another transaction DuckDB refuses it. Under the lock no one can commit, so nothing is gained by waiting.
        let starts_now = self.in_transaction()
            || self.state.ticket.is_some()
            || self.given.connection.setting("immediate_transaction_mode")? == "true";
        self.reading(|tx| {
            let connection = tx.connection();
            if starts_now { connection.begin_or_commit(sql) } else { connection.check_syntax(sql) }
                .map_err(Error::typed_at(0))
        })?;
        self.publish();
        self.client.uncommitted = Default::default();
        (self.state.status, self.state.deferred_begin) =
            (TransactionStatus::Open, (!starts_now).then(|| sql.to_owned()));
        Ok(())
    }

    /// Ends it by the statement `sql`, and then does what its writes set off.
    pub fn commit(&mut self, sql: &str) -> Result<()> {
        // Reading the rows of a query may have failed since.
        self.after_error();
        // A mistyped COMMIT ends nothing.
        self.link().check_syntax(sql).map_err(Error::typed_at(0))?;
        match self.state.status {
            TransactionStatus::Open if self.state.ticket.is_some() => {
                writing(self, |writer| WriteTransaction::of_user(writer, sql).commit())
            }
            TransactionStatus::Open if self.state.is_pinned() => {
                // It may have drawn from a sequence.
                let ended = self.given.connection.begin_or_commit(sql).map_err(Error::typed_at(0));
                self.note_end();
                ended.or_else(|error| self.undo().and(Err(error)))
            }
            _ => self.roll_back(sql),
        }
    }

    /// Ends it by the statement `sql`, and keeps nothing of it.
    pub fn roll_back(&mut self, sql: &str) -> Result<()> {
        self.link().check_syntax(sql).map_err(Error::typed_at(0))?;
        let ended = match self.state.deferred_begin {
            Some(_) => Ok(()),
            None => self.given.connection.roll_back(sql).map_err(Error::typed_at(0)),
        };
        self.note_end();
        self.undo().and(ended)
    }

    /// For when DuckDB has ended the user's transaction. Gives what that had missed.
    pub(super) fn note_end(&mut self) -> Option<Missed> {
        (self.state.status, self.state.deferred_begin) = (TransactionStatus::None, None);
        self.client.must_check_at_commit.clear();
        self.state.missed.take()
    }

    /// Forgets all that the user's transaction did.
    pub(super) fn undo(&mut self) -> Result<()> {
        self.discard();
        self.client.to_fire.clear();
        self.client.outdated.clear();
        let hidden = ReadTransaction(self).hide_temporary_macros();
        if self.state.holds == 0 {
            self.unlock();
        }
        hidden
    }

    pub(super) fn discard(&mut self) {
        // A failure means that the transaction has ended already.
        self.given.connection.roll_back("ROLLBACK").ok();
        self.adopt_latest();
    }
}
