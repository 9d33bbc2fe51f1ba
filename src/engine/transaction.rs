//! Transactions, ours and the user's, and the gate that they hold.
//!
//! DuckDB has no savepoints, and any error aborts a transaction. So work of ours either has a transaction to
//! itself, or joins the user's and takes that down with it if it fails.

use super::session::with_stack;
use super::{Error, Result, Session};
use crate::catalog::Lease;
use crate::db::{Connection, DbResult};
use crate::sql::identifier;

/// The state of the user's transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transaction {
    None,
    Open,
    Failed,
}

fn guarded(leases: &[Lease], commit: &dyn Fn() -> DbResult<()>) -> DbResult<()> {
    leases.split_first().map_or_else(commit, |(first, rest)| first.guarding(|| guarded(rest, commit)))
}

impl Session {
    pub(crate) fn transaction(&self) -> Transaction {
        self.transaction
    }

    pub(super) fn in_transaction(&self) -> bool {
        self.transaction != Transaction::None || self.in_own_transaction
    }

    /// Runs something that may write, behind the gate. The user's transaction then keeps the gate.
    pub(super) fn exclusively<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.forget_old_interrupt();
        if self.gate.is_none() {
            self.gate = Some(self.database.enter());
            self.catch_up();
        }
        self.depth += 1;
        let result = self.check_snapshot().and_then(|()| with_stack(|| work(self)));
        self.depth -= 1;
        if result.is_err() {
            self.after_error();
        }
        if self.transaction == Transaction::None {
            self.deliver_outbox();
            self.leave_gate();
        }
        result
    }

    /// The same, followed by what the writes set off.
    pub(super) fn writing<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.exclusively(|session| work(session).inspect(|_| session.follow_up()))
    }

    /// One that came while a hook or a job ran is meant for the statement around that.
    fn forget_old_interrupt(&self) {
        if self.depth == 0 {
            self.connection.forget_interrupt();
        }
    }

    /// Runs something that only reads.
    pub(super) fn reading<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.forget_old_interrupt();
        self.catch_up();
        if self.transaction != Transaction::None && self.gate.is_none() {
            self.first_read.get_or_insert(self.memory.passes);
        }
        with_stack(|| work(self)).inspect_err(|_| self.after_error())
    }

    /// A transaction that read before another session wrote would log old values that are no longer true.
    fn check_snapshot(&mut self) -> Result<()> {
        if self.first_read.take().is_none_or(|passes| passes == self.database.passes()) {
            return Ok(());
        }
        self.fail_transaction();
        Err(Error::new("transaction conflict: another session wrote after this transaction first read")
            .with_hint("roll back and try again"))
    }

    fn leave_gate(&mut self) {
        if let Some(gate) = self.gate.take_if(|_| self.depth == 0) {
            // Our own pass changes nothing that we do not know of.
            self.memory.passes += 1;
            drop(gate);
        }
    }

    /// Runs `work` all or not at all. The caller holds the gate.
    pub(super) fn atomically<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.in_own_transaction {
            return work(self);
        }
        if self.transaction != Transaction::None {
            return work(self).inspect_err(|_| self.fail_transaction());
        }
        self.own_transaction(|session| {
            let value = work(session)?;
            session.commit().map(|()| value)
        })
    }

    /// Whichever commit takes the write-ahead log past a threshold checkpoints the whole database, and the log is
    /// mostly others'. Ours do so only for what they log themselves, until the log is four times that long.
    fn commit(&mut self) -> Result<()> {
        const SETTING: &str = "checkpoint_threshold";
        let is_default = self.connection.setting(SETTING)? == "16.0 MiB";
        let logged_before = self.database.logged_bytes();
        let threshold = 16 + (logged_before >> 20).min(48);
        let raised = is_default && self.connection.set(SETTING, &format!("{threshold} MiB")).is_ok();
        let committed = guarded(&self.leases, &|| self.connection.begin_or_commit("COMMIT"));
        if raised {
            self.connection.set(SETTING, "16 MiB")?;
        }
        committed?;
        // DuckDB sizes a commit without its long strings, and would leave their checkpoint to the next one.
        if is_default && self.database.logged_bytes() >= logged_before + (16 << 20) {
            // Another transaction can stand in its way. The commit holds either way.
            self.checkpoint().ok();
        }
        Ok(())
    }

    /// Of the file that was opened, whichever database is in use.
    fn checkpoint(&self) -> DbResult<u64> {
        let first = "SELECT arg_min(database_name, database_oid) FROM duckdb_databases() WHERE NOT internal";
        self.connection.execute(&format!("CHECKPOINT {}", identifier(self.connection.query_row(first)?.text(0))))
    }

    /// Runs `work`, and undoes it.
    pub(super) fn tentatively<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.in_transaction() {
            return Err(Error::new("this tries a refresh and undoes it, which cannot be done inside a transaction"));
        }
        let (notices, audited) = (self.notices.len(), self.memory.audited.clone());
        let result = self.own_transaction(|session| work(session).inspect(|_| session.roll_back()));
        self.notices.truncate(notices);
        self.memory.audited = audited;
        result
    }

    fn own_transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.connection.begin_or_commit("BEGIN")?;
        self.in_own_transaction = true;
        let notices = self.notices.len();
        let result = work(self).inspect_err(|_| {
            self.roll_back();
            self.notices.truncate(notices);
        });
        self.in_own_transaction = false;
        result
    }

    fn roll_back(&mut self) {
        // An interrupt may strike the rollback too. Any other failure means that a failed commit already ended it.
        while self.connection.roll_back("ROLLBACK").is_err_and(|error| error.is_interrupt()) {}
        self.memory.forget_contents();
    }

    /// Part of a statement's work stands and cannot be undone alone, so the transaction must not commit.
    fn fail_transaction(&mut self) {
        while self
            .connection
            .execute("SELECT error('a statement of openivm failed')")
            .is_err_and(|error| error.is_interrupt())
        {}
        self.transaction = Transaction::Failed;
    }

    /// Finds out whether an error left the user's transaction usable.
    pub(crate) fn after_error(&mut self) {
        self.connection.forget_interrupt();
        if self.transaction == Transaction::Open && self.connection.query("SELECT 1").is_err() {
            self.transaction = Transaction::Failed;
        }
    }

    pub(super) fn begin(&mut self, sql: &str) -> Result<()> {
        self.reading(|session| session.connection.begin_or_commit(sql).map_err(Error::typed_at(0)))?;
        self.transaction = Transaction::Open;
        Ok(())
    }

    pub(super) fn end_transaction(&mut self, sql: &str, commits: bool) -> Result<()> {
        self.connection.forget_interrupt();
        // A mistyped COMMIT ends nothing.
        if let Some(error) = self.connection.check_syntax(sql).err() {
            return Err(Error::typed_at(0)(error));
        }
        let keeps_work = commits && self.transaction == Transaction::Open;
        let checked = if keeps_work { with_stack(|| self.check_before_commit()) } else { Ok(()) };
        let end = if keeps_work { Connection::begin_or_commit } else { Connection::roll_back };
        let ended = checked.and_then(|()| end(&self.connection, sql).map_err(Error::typed_at(0)));
        if ended.is_err() || !keeps_work {
            self.roll_back();
            self.memory.audited.clear();
            self.hide_temporary_macros()?;
        }
        (self.transaction, self.first_read) = (Transaction::None, None);
        self.must_check_at_commit.clear();
        if keeps_work && ended.is_ok() && self.gate.is_some() {
            return self.writing(|_| Ok(()));
        }
        self.leave_gate();
        ended
    }
}
