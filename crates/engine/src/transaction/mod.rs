//! A session's way into the database: its transaction, the write lock, and its snapshot.
//!
//! DuckDB has no savepoints, and any error aborts a transaction. So work of ours either has a transaction to itself,
//! or joins the user's and takes that down with it if it fails.
//!
//! The holder of the write lock changes its own copy of the snapshot, and publishes that whenever it agrees with what
//! is committed. A rollback goes back to the published one. A reader hands back what it has looked up, unless a newer
//! version was published meanwhile.
//!
//! A transaction's snapshot must never be newer than what DuckDB shows it, or it would log rows that others have since
//! changed. DuckDB fixes its view at the first statement that it binds, so it is sent the user's `BEGIN` only when the
//! snapshot is taken. Whatever uses the connection before that runs outside the transaction, and fixes nothing.

mod caches;
mod client;
mod company;
mod conflict;
mod currency;
mod helpers;
mod lock;
mod names;
mod script;

pub use caches::Snapshot;
pub use client::{Action, Activity, Applying, Client};
pub use company::{Claim, Company};
pub use helpers::Agenda;
pub use lock::{WriteLock, locked};
pub use names::{Place, search_path_of};
pub use script::{run_stored_script, statements};

use std::sync::Arc;
use std::time::Duration;

use db::{Connection, DbResult, ErrorClass, Results, Scope, file_lock};

use self::caches::{Caches, Findings};
use self::conflict::Missed;
use self::lock::Ticket;
use crate::bind::Schema;
use crate::catalog::{Catalog, Note, Store, View, database_type};
use crate::connector::Lease;
use crate::database::Shared;
use crate::error::{Error, Result};
use crate::settings;
use crate::source::Tracker;

/// Plans are trees, walked by recursion, and as deep as the user's query.
const STACK_NEEDED: usize = 48 << 20;

pub fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_NEEDED, 4 * STACK_NEEDED, work)
}

/// The state of the user's transaction.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TransactionStatus {
    #[default]
    None,
    Open,
    Failed,
}

/// What lasts from one statement of a session to the next.
#[derive(Default)]
pub struct TransactionState {
    pub status: TransactionStatus,
    in_own_transaction: bool,
    /// For a helper, what stands in for the write lock.
    pub(crate) turns: Option<Arc<WriteLock>>,
    ticket: Option<Ticket>,
    /// How many calls of [`Transaction::exclusively`] need the lock now.
    holds: u32,
    /// How many statements that may write are under way: a hook's or a job's run inside another.
    depth: u32,
    pub(crate) snapshot: Snapshot,
    /// The user's `BEGIN`, until its transaction first reads or writes.
    deferred_begin: Option<String>,
    pub(crate) missed: Option<Missed>,
    /// How many of the snapshot's writes were by other sessions.
    writes_by_others: u64,
}

impl TransactionState {
    pub(crate) fn of_helper(turns: Arc<WriteLock>) -> Self {
        Self { turns: Some(turns), ..Self::default() }
    }

    /// Whether it neither holds a lock nor is a helper.
    pub(crate) fn is_idle(&self) -> bool {
        self.ticket.is_none() && self.turns.is_none()
    }

    /// Whether the user's transaction has read or written, and so keeps its snapshot.
    fn is_pinned(&self) -> bool {
        self.status != TransactionStatus::None && self.deferred_begin.is_none()
    }
}

/// Runs one statement of any kind, and discards its rows.
pub type Router = fn(&mut Transaction, &str) -> Result<()>;

/// It stands for the user's transaction if one is open. Otherwise [`Self::atomically`] starts one of ours.
pub struct Transaction<'s> {
    pub connection: &'s Connection,
    pub database: &'s Shared,
    pub state: &'s mut TransactionState,
    pub client: &'s mut Client,
    /// The parameters and tables that came with the user's statement.
    pub given: Scope<'s>,
    pub router: Router,
}

fn guarded(leases: &[Box<dyn Lease>], commit: &dyn Fn() -> DbResult<()>) -> DbResult<()> {
    leases.split_first().map_or_else(commit, |(first, rest)| first.guarding(&|| guarded(rest, commit)))
}

impl<'s> Transaction<'s> {
    pub fn status(&self) -> TransactionStatus {
        self.state.status
    }

    /// The user's or ours.
    pub fn in_transaction(&self) -> bool {
        self.state.status != TransactionStatus::None || self.state.in_own_transaction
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

    pub fn catalog(&mut self) -> DbResult<&Catalog> {
        Ok(loaded(&mut self.state.snapshot.catalog, self.connection, self.database)?)
    }

    pub fn store(&mut self) -> DbResult<Store<'_>> {
        Ok(Store::new(
            self.connection,
            loaded(&mut self.state.snapshot.catalog, self.connection, self.database)?,
            &mut self.client.remote,
        ))
    }

    pub fn tracker(&mut self) -> DbResult<Tracker<'_>> {
        let (Snapshot { catalog, caches, .. }, connection) = (&mut self.state.snapshot, self.connection);
        let Client { remote, notices, instant, backlogs, .. } = &mut *self.client;
        let (store, known) = (
            Store::new(connection, loaded(catalog, connection, self.database)?, remote),
            &mut Arc::make_mut(&mut caches.findings).tables,
        );
        Ok(Tracker {
            connection,
            file: self.database.file_in_use(),
            store,
            known,
            notices,
            instant: *instant,
            backlogs,
        })
    }

    pub fn caches(&mut self) -> &mut Caches {
        &mut self.state.snapshot.caches
    }

    pub fn schema(&mut self) -> &mut Schema {
        &mut self.caches().schema
    }

    pub fn findings(&mut self) -> &mut Findings {
        Arc::make_mut(&mut self.caches().findings)
    }

    /// After the system tables may have changed behind the catalog's back.
    pub fn forget_catalog(&mut self) {
        self.forget_databases();
        self.caches().forget_rows();
    }

    /// After a database came or went, which leaves the tables of the opened one as they were.
    pub fn forget_databases(&mut self) {
        // While it is detached, others can write it.
        let name = &self.database.name;
        let opened = database_type(self.connection, name).ok().flatten().map(|_| name);
        self.database.file().filter(|_| opened.is_none()).into_iter().for_each(file_lock::unlock);
        self.state.snapshot.catalog = None;
        self.caches().forget_schema();
        self.findings().tables.keep_polled(|(home, _)| Some(home) == opened);
        self.findings().fresh.clear();
        self.findings().audited.clear();
        // A refresh attaches and detaches what it needs, which must not have every view refreshed again.
        self.findings().current.retain(|(home, _)| Some(home) == opened);
    }

    /// Runs work that holds the write lock, and creates no macro or type, with fewer changes of the search path.
    pub fn without_new_macros<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (connection, has_none) = (self.connection, self.schema().is_known_to_hide_nothing());
        connection.knowing_macros(has_none, || work(self))
    }

    /// The same transaction, for statements that come with other parameters and tables.
    pub fn given<'t>(&'t mut self, given: Scope<'t>) -> Transaction<'t> {
        let Self { connection, database, state, client, router, .. } = self;
        Transaction { connection, database, state, client, given, router: *router }
    }

    /// Runs the user's own text to its end.
    pub fn run_as_typed(&self, sql: &str) -> Result<Results<'s>> {
        self.connection.as_user(|_| self.given.start(sql)?.finish()).map_err(Error::typed_at(0))
    }

    pub fn set_note(&mut self, view: &View, note: Note, value: Option<&str>) -> Result<()> {
        match self.catalog()?.note(view, note) == value {
            true => Ok(()),
            false => self.atomically(|tx| Ok(tx.store()?.set_note(view, note, value)?)),
        }
    }

    /// Runs something that only reads.
    pub fn reading<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.forget_old_interrupt();
        if self.state.ticket.is_none() && self.state.status == TransactionStatus::None {
            self.adopt_latest();
        }
        self.pin()?;
        let result = with_stack(|| work(self)).inspect_err(|_| self.after_error());
        self.hand_back();
        result
    }

    /// Runs something that may write, with the write lock. The user's transaction then keeps the lock.
    pub fn exclusively<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.forget_old_interrupt();
        self.lock()?;
        (self.state.holds, self.state.depth) = (self.state.holds + 1, self.state.depth + 1);
        let result = with_stack(|| work(self)).inspect_err(|_| self.after_error());
        (self.state.holds, self.state.depth) = (self.state.holds - 1, self.state.depth - 1);
        if self.state.holds == 0 && !self.in_transaction() {
            self.unlock();
            self.deliver_outbox();
        }
        result
    }

    /// Lets other sessions write while `work` waits for a job or an outside system. Inside a transaction they cannot.
    pub fn unlocked<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.in_transaction() || self.state.ticket.is_none() {
            return work(self);
        }
        self.unlock();
        let holds = std::mem::take(&mut self.state.holds);
        let result = work(self);
        self.state.holds = holds;
        self.hand_back();
        let locked = self.lock();
        result.and_then(|value| locked.map(|()| value))
    }

    /// Takes the write lock if that needs no wait, for a call of [`Self::exclusively`] that follows at once.
    pub fn try_lock(&mut self) -> Result<bool> {
        self.hand_back();
        self.lock_within(Duration::ZERO)
    }

    fn lock(&mut self) -> Result<()> {
        self.within_lock_timeout(|tx, patience| Ok(tx.lock_within(patience)?.then_some(())))
    }

    /// `acquire` gives `None` if its patience runs out.
    pub(crate) fn within_lock_timeout<T>(
        &mut self,
        acquire: impl FnOnce(&mut Self, Duration) -> Result<Option<T>>,
    ) -> Result<T> {
        let millis = settings::LOCK_TIMEOUT_MS.get(self.connection)?;
        let patience =
            if millis == 0 || self.is_helper() { Duration::MAX } else { Duration::from_millis(millis.into()) };
        if let Some(acquired) = acquire(self, patience)? {
            return Ok(acquired);
        }
        let error = Error::locked(format!("waited {millis} ms for the write lock, which another session still holds"));
        Err(error.with_hint("end that session's transaction, or raise openivm_lock_timeout_ms"))
    }

    pub(crate) fn lock_within(&mut self, patience: Duration) -> Result<bool> {
        if self.state.ticket.is_none() {
            let lock = self.state.turns.as_ref().unwrap_or(&self.database.write_lock);
            let Some(ticket) = lock.acquire(false, patience, || self.connection.check_interrupt())? else {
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

    /// Takes the snapshot of the user's transaction and then starts DuckDB's, unless that is done or none is open.
    fn pin(&mut self) -> Result<()> {
        let Some(begin) = self.state.deferred_begin.clone() else { return Ok(()) };
        if self.state.ticket.is_none() {
            self.adopt_latest();
        }
        self.connection.begin_or_commit(&begin)?;
        self.state.deferred_begin = None;
        Ok(())
    }

    pub(crate) fn unlock(&mut self) {
        self.publish();
        self.state.ticket = None;
    }

    fn adopt_latest(&mut self) {
        let own = std::mem::replace(&mut self.state.snapshot, locked(&self.database.latest).clone());
        self.state.writes_by_others += self.state.snapshot.writes.total.saturating_sub(own.writes.total);
        if self.client.has_temporary_objects {
            self.caches().take_schema_of(&own.caches);
        }
    }

    pub(crate) fn adopt_work_of_helpers(&mut self) {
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
    pub(crate) fn publish(&mut self) {
        if self.state.ticket.is_some() {
            let mut latest = locked(&self.database.latest);
            self.state.snapshot.version = latest.version + 1;
            self.share(&mut latest);
            self.database.published.notify_all();
        }
    }

    fn hand_back(&self) {
        let mut latest = locked(&self.database.latest);
        if self.state.ticket.is_none() && latest.version == self.state.snapshot.version {
            self.share(&mut latest);
        }
    }

    /// One that came while a hook or a job ran is meant for the statement around that.
    fn forget_old_interrupt(&self) {
        if self.state.depth == 0 {
            self.connection.forget_interrupt();
        }
    }

    /// Sends what waits for the registries elsewhere. The views' rows stand either way, so a failure is a warning.
    pub fn deliver_outbox(&mut self) {
        if self.in_transaction() || self.database.is_read_only() {
            return;
        }
        for home in std::mem::take(&mut self.client.remote.undelivered) {
            let delivered = self.unlocked(|tx| {
                let _turn = locked(&tx.database.delivery);
                Ok(tx.store()?.deliver(&home)?)
            });
            let behind = |error: Error| vec![format!("the registry is behind, and will catch up later: {error}")];
            delivered.unwrap_or_else(behind).into_iter().for_each(|warning| self.warn(warning));
        }
    }

    /// Runs work on views all or not at all, inside [`Self::exclusively`].
    pub fn atomically<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.committing(true, |tx| tx.check_nothing_missed().and_then(|()| work(tx)))
    }

    /// The same for a write of the user's, which [`Self::note_write`] has checked for conflicts.
    pub fn all_or_nothing<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.committing(false, work)
    }

    fn committing<T>(&mut self, is_ours: bool, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.state.in_own_transaction {
            return work(self);
        }
        if self.state.status != TransactionStatus::None {
            self.pin()?;
            // A statement that cannot be parsed has done nothing, and DuckDB lets the transaction go on.
            return work(self).inspect_err(|error| {
                if is_ours || error.class() != ErrorClass::Parser {
                    self.fail()
                }
            });
        }
        let value = self.own_transaction(|tx| {
            let (value, connection) = (work(tx)?, tx.connection);
            let commit = || guarded(&tx.client.leases, &|| connection.begin_or_commit("COMMIT"));
            if is_ours { tx.database.sparing_checkpoints(connection, commit) } else { commit() }?;
            Ok(value)
        })?;
        self.publish();
        Ok(value)
    }

    /// Runs `work`, and undoes it.
    pub fn tentatively<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.in_transaction() {
            return Err(Error::new("a dry run cannot be inside a transaction, because it rolls its refresh back"));
        }
        let notices = self.client.notices.len();
        let result = self.own_transaction(|tx| work(tx).inspect(|_| tx.roll_back()));
        self.client.notices.truncate(notices);
        result
    }

    fn own_transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        // The wait at the end of `unlocked` may have failed.
        self.lock()?;
        self.publish();
        self.connection.begin_or_commit("BEGIN")?;
        self.state.in_own_transaction = true;
        let notices = self.client.notices.len();
        let result = work(self).inspect_err(|_| {
            self.roll_back();
            self.client.notices.truncate(notices);
        });
        self.state.in_own_transaction = false;
        result
    }

    fn roll_back(&mut self) {
        // A failure means that a failed commit has already ended it.
        self.connection.roll_back("ROLLBACK").ok();
        self.adopt_latest();
    }

    /// Part of a statement's work stands and cannot be undone alone, so the user's transaction must not commit.
    pub(crate) fn fail(&mut self) {
        while self
            .connection
            .execute("SELECT error('a statement of openivm failed')")
            .is_err_and(|error| error.is_interrupt())
        {}
        self.state.status = TransactionStatus::Failed;
    }

    /// Finds out whether an error left the user's transaction usable.
    pub fn after_error(&mut self) {
        self.connection.forget_interrupt();
        if self.state.status == TransactionStatus::Open && self.connection.execute("SELECT 1").is_err() {
            self.state.status = TransactionStatus::Failed;
        }
    }

    /// Starts the user's transaction.
    pub fn begin(&mut self, sql: &str) -> Result<()> {
        // Inside another transaction DuckDB refuses it. Under the lock no one can commit, so nothing is gained by waiting.
        let starts_now = self.in_transaction()
            || self.state.ticket.is_some()
            || self.connection.setting("immediate_transaction_mode")? == "true";
        self.reading(|Self { connection, .. }| {
            if starts_now { connection.begin_or_commit(sql) } else { connection.check_syntax(sql) }
                .map_err(Error::typed_at(0))
        })?;
        self.publish();
        (self.state.status, self.state.deferred_begin) =
            (TransactionStatus::Open, (!starts_now).then(|| sql.to_owned()));
        Ok(())
    }

    /// Ends it: by a commit if there is a `check` and that passes. Says whether it committed a write, in which case a
    /// call of [`Self::exclusively`] must follow.
    pub fn end(&mut self, sql: &str, check: Option<fn(&mut Self) -> Result<()>>) -> Result<bool> {
        // Reading the rows of a query may have failed since.
        self.after_error();
        // A mistyped COMMIT ends nothing.
        self.connection.check_syntax(sql).map_err(Error::typed_at(0))?;
        let check = check.filter(|_| self.state.status == TransactionStatus::Open);
        let ended = match check {
            Some(check) => self
                .pin()
                .and_then(|()| with_stack(|| check(self)))
                .and_then(|()| self.connection.begin_or_commit(sql).map_err(Error::typed_at(0))),
            None if self.state.deferred_begin.is_some() => Ok(()),
            None => self.connection.roll_back(sql).map_err(Error::typed_at(0)),
        };
        (self.state.status, self.state.deferred_begin) = (TransactionStatus::None, None);
        self.client.must_check_at_commit.clear();
        let missed = self.state.missed.take();
        if check.is_some() && ended.is_ok() {
            missed.into_iter().for_each(|missed| missed.merge_into(&mut self.state.snapshot));
            self.publish();
            return Ok(self.state.ticket.is_some());
        }
        self.roll_back();
        self.client.to_fire.clear();
        self.client.outdated.clear();
        let hidden = self.hide_temporary_macros();
        if self.state.holds == 0 {
            self.unlock();
        }
        hidden.and(ended).map(|()| false)
    }

    /// Tells the connection of the temporary macros that would capture our calls. Due after any may have come or gone.
    pub fn hide_temporary_macros(&mut self) -> Result<()> {
        if self.client.may_have_temporary_macros {
            let connection = self.connection;
            connection.hide_temporary_macros(Vec::new())?;
            *self.schema() = Schema::default();
            connection.hide_temporary_macros(self.schema().temporary_macros(connection)?)?;
        }
        Ok(())
    }
}

fn loaded<'c>(
    catalog: &'c mut Option<Arc<Catalog>>,
    connection: &Connection,
    database: &Shared,
) -> DbResult<&'c mut Arc<Catalog>> {
    match catalog {
        Some(catalog) => Ok(catalog),
        None => Ok(catalog.insert(Arc::new(with_stack(|| Catalog::load(connection, database.connectors))?))),
    }
}
