//! The write lock, and the transactions that are made under it.

use std::ops::{Deref, DerefMut};
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use db::{DbResult, ErrorClass, Scope};

use super::TransactionStatus;
use super::caller::Caller;
use super::read::{AnyTransaction, ReadTransaction};
use crate::catalog::{Note, Store, View};
use crate::connector::Lease;
use crate::error::{Error, ErrorKind, Result};
use crate::schedule::{refresh_after_commit, refresh_before_commit};
use crate::source::Tracker;
use crate::view::check_before_commit;

/// It holds the write lock. Outside the user's transaction, it can commit any number of its own.
pub struct Writer<'t, 's>(pub(super) ReadTransaction<'t, 's>);

/// Its work stands only after [`Self::commit`].
pub struct WriteTransaction<'t, 's> {
    writer: Writer<'t, 's>,
    /// Whether it has the user's writes, which take the views on commit along.
    is_users: bool,
    extent: Extent<'t>,
}

enum Extent<'t> {
    /// It began DuckDB's transaction, when the session had so many notices.
    Own { notices: usize },
    /// It is a part of a transaction that goes on, whose catalog had this revision.
    Joined { revision: Option<u64> },
    /// It is all of the user's transaction, which this statement ends.
    Whole(&'t str),
}

macro_rules! extends {
    ($kind:ident.$field:tt: $inner:ident) => {
        impl<'t, 's> Deref for $kind<'t, 's> {
            type Target = $inner<'t, 's>;

            fn deref(&self) -> &Self::Target {
                &self.$field
            }
        }

        impl DerefMut for $kind<'_, '_> {
            fn deref_mut(&mut self) -> &mut Self::Target {
                &mut self.$field
            }
        }

        impl<'s> AnyTransaction<'s> for $kind<'_, 's> {
            fn reader(&mut self) -> ReadTransaction<'_, 's> {
                self.$field.reader()
            }
        }
    };
}

extends!(Writer.0: ReadTransaction);
extends!(WriteTransaction.writer: Writer);

impl<'s> Writer<'_, 's> {
    /// Runs work on views all or not at all.
    pub fn atomically<T>(&mut self, work: impl FnOnce(&mut WriteTransaction<'_, 's>) -> Result<T>) -> Result<T> {
        WriteTransaction::begin(self, false)?.run(work)
    }

    /// The same for a statement of the user's, with which the views on commit are refreshed.
    pub fn for_statement<T>(&mut self, work: impl FnOnce(&mut WriteTransaction<'_, 's>) -> Result<T>) -> Result<T> {
        WriteTransaction::begin(self, true)?.run(work)
    }

    /// Runs `work`, and undoes it.
    pub fn tentatively<T>(&mut self, work: impl FnOnce(&mut WriteTransaction<'_, 's>) -> Result<T>) -> Result<T> {
        if self.in_transaction() {
            return Err(Error::new("a dry run cannot be inside a transaction, because it rolls its refresh back"));
        }
        let mut tx = WriteTransaction::begin(self, false)?;
        let result = work(&mut tx);
        tx.abort(None);
        result
    }

    /// Runs statements that come with other parameters and tables.
    pub fn with_given<T>(&mut self, given: Scope, work: impl FnOnce(&mut Writer) -> T) -> T {
        let Caller { database, state, client, .. } = &mut *self.0.0;
        work(&mut Writer(ReadTransaction(&mut Caller::new(given, database, state, client))))
    }

    /// Runs refreshes on commit or on change, which put off what takes long.
    pub fn with_writers_waiting<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.client.keeps_writers_waiting, true);
        let value = work(self);
        self.client.keeps_writers_waiting = outer;
        value
    }

    /// Runs `work`, and interrupts it as soon as another session asks for the write lock.
    pub fn giving_way(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (lock, interrupter) = (&self.database.write_lock, self.link().interrupter());
        let (done, watching) = std::sync::mpsc::channel::<()>();
        let result = std::thread::scope(|scope| {
            scope.spawn(move || {
                while watching.recv_timeout(Duration::from_millis(1)) == Err(RecvTimeoutError::Timeout) {
                    if lock.is_wanted() {
                        return interrupter.interrupt();
                    }
                }
            });
            let _done = done;
            work(self)
        });
        self.link().forget_interrupt();
        result.or_else(|error| if error.kind() == ErrorKind::Interrupted { Ok(()) } else { Err(error) })
    }

    /// Leaves no change in memory alone.
    pub fn log_held_changes(&mut self) -> Result<()> {
        match self.state.snapshot.held.has_unlogged() {
            true => self.atomically(|tx| Ok(tx.tracker()?.log_all_held()?)),
            false => Ok(()),
        }
    }

    pub fn set_note(&mut self, view: &View, note: Note, value: Option<&str>) -> Result<()> {
        match self.catalog()?.note(view, note) == value {
            true => Ok(()),
            false => self.atomically(|tx| Ok(tx.store()?.set_note(view, note, value)?)),
        }
    }
}

impl<'t, 's> WriteTransaction<'t, 's> {
    fn begin(writer: &'t mut Writer<'_, 's>, is_users: bool) -> Result<Self> {
        // The wait at the end of `unlocked` may have failed.
        writer.lock()?;
        let extent = if writer.in_transaction() {
            Extent::Joined { revision: writer.state.snapshot.revision() }
        } else {
            writer.publish();
            writer.connection().begin_or_commit("BEGIN")?;
            (writer.state.in_own_transaction, writer.client.uncommitted) = (true, Default::default());
            Extent::Own { notices: writer.client.notices.len() }
        };
        Ok(Self { writer: Writer(writer.reader()), is_users, extent })
    }

    pub(super) fn of_user(writer: &'t mut Writer<'_, 's>, commit: &'t str) -> Self {
        Self { writer: Writer(writer.reader()), is_users: true, extent: Extent::Whole(commit) }
    }

    pub fn store(&mut self) -> DbResult<Store<'_>> {
        self.store_for()
    }

    pub fn tracker(&mut self) -> DbResult<Tracker<'_>> {
        self.tracker_for()
    }

    fn run<T>(mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        match work(&mut self) {
            Ok(value) => self.commit().map(|()| value),
            Err(error) => {
                self.abort(Some(&error));
                Err(error)
            }
        }
    }

    /// Refreshes the views on commit, logs the changes that a reader still needs, commits, and publishes the snapshot.
    /// A part of a longer transaction leaves to its end what can wait. After a failure, nothing of it stands.
    pub fn commit(mut self) -> Result<()> {
        let result = match self.extent {
            Extent::Joined { revision } => self.check_for_conflict(revision),
            Extent::Own { .. } | Extent::Whole(_) => self.commit_whole(),
        };
        result.inspect_err(|error| self.abort(Some(error)))
    }

    fn commit_whole(&mut self) -> Result<()> {
        if matches!(self.extent, Extent::Whole(_)) {
            check_before_commit(self)?;
        }
        let are_views_owed = self.is_users && !refresh_before_commit(self)?;
        if self.state.snapshot.held.has_unlogged() {
            let coming = self.client.coming.clone();
            self.tracker()?.log_before_commit(&coming)?;
        }
        match are_views_owed {
            true => self.connection().as_one_commit(|| self.end().map(|()| refresh_after_commit(&mut self.writer))),
            false => self.end(),
        }
    }

    fn end(&mut self) -> Result<()> {
        let connection = self.connection();
        if let Extent::Whole(sql) = self.extent {
            connection.begin_or_commit(sql).map_err(Error::typed_at(0))?;
            self.note_end().into_iter().for_each(|missed| missed.merge_into(&mut self.state.snapshot));
        } else {
            let commit = || guarded(&self.client.leases, &|| connection.begin_or_commit("COMMIT"));
            if self.is_users { commit() } else { self.database.sparing_checkpoints(connection, commit) }?;
            self.state.in_own_transaction = false;
        }
        self.publish();
        Ok(())
    }

    fn abort(mut self, error: Option<&Error>) {
        match self.extent {
            Extent::Own { notices } => {
                self.discard();
                self.client.notices.truncate(notices);
                self.state.in_own_transaction = false;
                if self.is_users {
                    self.client.outdated.clear();
                }
            }
            Extent::Whole(_) => {
                self.note_end();
                // The error that ended it is the one to report.
                self.undo().ok();
            }
            // A statement that cannot be parsed has done nothing, and DuckDB lets the transaction go on.
            Extent::Joined { .. } if self.is_users && error.is_some_and(|own| own.class() == ErrorClass::Parser) => {}
            Extent::Joined { .. } if self.status() != TransactionStatus::None => self.fail(),
            Extent::Joined { .. } => {}
        }
    }
}

fn guarded(leases: &[Box<dyn Lease>], commit: &dyn Fn() -> DbResult<()>) -> DbResult<()> {
    leases.split_first().map_or_else(commit, |(first, rest)| first.guarding(&|| guarded(rest, commit)))
}
