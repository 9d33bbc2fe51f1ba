//! PostgreSQL's rules for transactions, on top of DuckDB's.
//!
//! Any error aborts a transaction. The statements of one message, or up to one `Sync`, commit together. DuckDB has no
//! savepoints, so a client can roll back to one only where that undoes no write, or every write.

use engine::transaction::TransactionStatus;

use crate::backend::Backend;
use crate::command::Control;
use crate::failure::{ABORTED, Failure, NOT_SUPPORTED, READ_ONLY, Served};
use crate::login::User;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Block {
    #[default]
    None,
    /// We began it, for statements that came together.
    Implicit,
    Explicit,
    Failed,
}

#[derive(Default)]
pub struct Progress {
    pub block: Block,
    /// How many of its statements may have written.
    pub writes: u64,
    /// `None` leaves it to the session's default.
    is_read_only: Option<bool>,
    /// Each with the number of writes before it.
    savepoints: Vec<(String, u64)>,
}

impl Backend<'_> {
    pub fn is_read_only(&self) -> bool {
        self.user == User::Reader || self.transaction.is_read_only.unwrap_or(self.settings.is_read_only())
    }

    fn begin(&mut self, block: Block) -> Served<()> {
        self.park_portals();
        // DuckDB then also refuses what a query can write, such as a sequence's next value.
        self.session.execute(if self.is_read_only() { "BEGIN TRANSACTION READ ONLY" } else { "BEGIN" })?;
        self.transaction.block = block;
        Ok(())
    }

    pub fn end_transaction(&mut self, commits: bool) -> Served<()> {
        self.portals.retain(|_, portal| portal.is_held && (commits || portal.has_been_committed));
        self.portals.values_mut().for_each(|portal| portal.has_been_committed = true);
        self.park_portals();
        self.transaction = Progress::default();
        if self.session.status() != TransactionStatus::None {
            self.session.execute(if commits && self.user != User::Reader { "COMMIT" } else { "ROLLBACK" })?;
        }
        self.settings.end_transaction(&mut self.session, commits)
    }

    /// Due at a `Sync`, and at the end of a simple query.
    pub fn end_implicit_transaction(&mut self) -> Served<()> {
        if matches!(self.transaction.block, Block::None | Block::Implicit) {
            self.end_transaction(true)
        } else {
            Ok(())
        }
    }

    pub fn after_failure(&mut self) -> Served<()> {
        match self.transaction.block {
            Block::None | Block::Implicit => return self.end_transaction(false),
            Block::Explicit | Block::Failed => self.transaction.block = Block::Failed,
        }
        self.park_portals();
        self.session.caller().after_error();
        Ok(())
    }

    pub fn check_not_failed(&self) -> Served<()> {
        match self.transaction.block {
            Block::Failed => Err(Failure::new(ABORTED, "the transaction has failed, and runs no more statements")
                .with_hint("ROLLBACK ends it")),
            _ => Ok(()),
        }
    }

    pub fn before_reading(&mut self) -> Served<()> {
        if self.is_read_only() && self.transaction.block == Block::None { self.begin(Block::Implicit) } else { Ok(()) }
    }

    /// `is_alone` says that no other statement is to commit with it.
    pub fn before_writing(&mut self, is_alone: bool) -> Served<()> {
        if self.user == User::Reader {
            return Err(Failure::new(crate::failure::NOT_ALLOWED, "the user reader can only run queries"));
        }
        if self.is_read_only() {
            return Err(Failure::new(READ_ONLY, "the transaction is read-only"));
        }
        if self.transaction.block == Block::None && !is_alone {
            self.begin(Block::Implicit)?;
        }
        self.transaction.writes += 1;
        Ok(())
    }

    fn savepoint(&self, name: &str) -> Served<usize> {
        let found = self.transaction.savepoints.iter().rposition(|(own, _)| own == name);
        found.ok_or_else(|| Failure::new("3B001", format!("there is no savepoint {name}")))
    }

    fn roll_back_to(&mut self, name: &str) -> Served<()> {
        let position = self.savepoint(name)?;
        let writes = self.transaction.savepoints[position].1;
        if writes != self.transaction.writes || self.session.status() == TransactionStatus::Failed {
            if writes > 0 {
                let message =
                    format!("cannot roll back to {name}: DuckDB cannot undo only a part of a transaction's writes");
                return Err(Failure::new(NOT_SUPPORTED, message).with_hint("roll back the whole transaction"));
            }
            self.park_portals();
            self.session.execute("ROLLBACK")?;
            self.begin(Block::Explicit)?;
        }
        self.transaction.savepoints.truncate(position + 1);
        (self.transaction.block, self.transaction.writes) = (Block::Explicit, writes);
        Ok(())
    }

    /// Gives the command's tag.
    pub fn control(&mut self, control: &Control) -> Served<&'static str> {
        let block = self.transaction.block;
        if !matches!(control, Control::Commit | Control::Rollback | Control::RollbackTo(_)) {
            self.check_not_failed()?;
        }
        match control {
            Control::Begin { is_read_only } => {
                self.transaction.is_read_only = is_read_only.or(self.transaction.is_read_only);
                match block {
                    Block::None => self.begin(Block::Explicit)?,
                    Block::Implicit => self.transaction.block = Block::Explicit,
                    _ => self.warn("a transaction is open already"),
                }
                Ok("BEGIN")
            }
            Control::SetTransaction { is_read_only } => {
                self.transaction.is_read_only = is_read_only.or(self.transaction.is_read_only);
                Ok("SET")
            }
            Control::Commit | Control::Rollback => {
                if block == Block::None {
                    self.warn("no transaction is open");
                }
                let commits = matches!(control, Control::Commit) && block != Block::Failed;
                self.end_transaction(commits).map(|()| if commits { "COMMIT" } else { "ROLLBACK" })
            }
            _ if matches!(block, Block::None | Block::Implicit) => {
                Err(Failure::new("25P01", "a savepoint needs a transaction"))
            }
            Control::Savepoint(name) => {
                self.transaction.savepoints.push((name.clone(), self.transaction.writes));
                Ok("SAVEPOINT")
            }
            Control::Release(name) => {
                self.savepoint(name).map(|position| self.transaction.savepoints.truncate(position)).map(|()| "RELEASE")
            }
            Control::RollbackTo(name) => self.roll_back_to(name).map(|()| "ROLLBACK"),
        }
    }
}
