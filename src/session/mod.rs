//! A session on a database in this process, or on one that `openivm serve` holds. The shell, the commands, the library
//! and the drivers are written against this, and cannot tell the two apart.
//!
//! [`calls`] declares all that a session does beside running statements. For a served file, [`served`] sends each call
//! in the messages of [`channel`], and [`attend`] makes it inside the server. [`files`] gets the client's files there.

mod attachments;
mod attend;
mod backup;
mod calls;
mod channel;
mod files;
mod served;

use std::path::{Path, PathBuf};

use db::{Cursor, DbResult, FindFrame, Link, Results, Value};
use duckdb::arrow::array::RecordBatch;
use duckdb::arrow::datatypes::SchemaRef;
use engine::database::served_at;
use engine::error::{Error, Notice, Result};
use engine::inspect::{Subscription, read_feed};
use engine::refresh::{Attempt, RefreshOptions};
use engine::session::{Batches, Outcome, Runner, Session as Local, discard, refresh_views};
use engine::transaction::TransactionStatus;

pub use self::attend::attend;
pub use self::channel::Frame;
use self::served::Served;

#[derive(Clone)]
pub enum Database {
    Local(engine::database::Database),
    Served { path: PathBuf, read_only: bool },
}

impl Database {
    /// Without a path it is in memory. `options` are settings of DuckDB's.
    pub fn open(path: Option<&Path>, read_only: bool, options: &[(String, String)]) -> Result<Self> {
        match path.filter(|path| served_at(path).is_some()).and_then(|path| path.canonicalize().ok()) {
            Some(path) => Ok(Self::Served { path, read_only }),
            None => Self::open_here(path, read_only, options),
        }
    }

    /// The same, but a server counts as any other process that locks the file.
    pub fn open_here(path: Option<&Path>, read_only: bool, options: &[(String, String)]) -> Result<Self> {
        engine::database::Database::open(path, read_only, options, connectors::ALL).map(Self::Local)
    }

    pub fn connect(&self) -> Result<Session> {
        match self {
            Self::Local(database) => database.connect().map(Box::new).map(Session::Local),
            Self::Served { path, read_only } => Served::connect(path, *read_only).map(Box::new).map(Session::Served),
        }
    }
}

pub enum Session {
    Local(Box<Local>),
    Served(Box<Served>),
}

impl Runner for Session {
    fn reads_spark(&self) -> bool {
        match self {
            Self::Local(own) => own.reads_spark(),
            Self::Served(own) => own.state.reads_spark,
        }
    }

    fn run_with(&mut self, sql: &str, parameters: Option<&[Value]>) -> Result<Outcome<'_>> {
        if parameters.is_some() {
            self.drop_old_notices();
        }
        match self {
            Self::Local(own) => own.run_with(sql, parameters),
            Self::Served(own) => own.run(sql, parameters),
        }
    }

    fn notices(&mut self) -> &mut Vec<Notice> {
        match self {
            Self::Local(own) => own.notices(),
            Self::Served(own) => &mut own.state.notices,
        }
    }

    fn after_error(&mut self) {
        // If the server has gone, so has the transaction.
        self.check_transaction().ok();
    }
}

impl Session {
    pub fn in_memory() -> Result<Self> {
        Database::open_here(None, false, &[])?.connect()
    }

    pub fn database(&self) -> Database {
        match self {
            Self::Local(own) => Database::Local(own.database().clone()),
            Self::Served(own) => own.database.clone(),
        }
    }

    pub fn try_clone(&self) -> Result<Self> {
        match self {
            Self::Local(own) => own.try_clone().map(Box::new).map(Self::Local),
            Self::Served(own) => own.database.connect(),
        }
    }

    /// For what a server does by itself, such as running the schedules.
    pub fn local(&mut self) -> Option<&mut Local> {
        if let Self::Local(own) = self { Some(own) } else { None }
    }

    pub fn transaction(&self) -> TransactionStatus {
        match self {
            Self::Local(own) => own.status(),
            Self::Served(own) => own.state.transaction,
        }
    }

    /// The connection that gives this session's rows, spells their values, and is the one to interrupt.
    pub fn link(&self) -> &Link {
        match self {
            Self::Local(own) => own.link(),
            Self::Served(own) => &own.connection,
        }
    }

    pub fn execute(&mut self, script: &str) -> Result<()> {
        self.run_script(script, discard)
    }

    pub fn query_arrow(&mut self, query: &str, parameters: &[Value]) -> Result<Batches<'_>> {
        match self {
            Self::Local(own) => own.query_arrow(query, parameters),
            Self::Served(own) => own.query_arrow(query, parameters),
        }
    }

    /// The rest of a statement's rows.
    pub fn take_arrow(&mut self, cursor: Cursor) -> DbResult<(SchemaRef, Vec<RecordBatch>)> {
        match self {
            Self::Local(own) => own.caller().looking(|tx| cursor.into_arrow(tx.connection())),
            Self::Served(own) => cursor.into_arrow(&own.connection),
        }
    }

    /// Has `find` asked for the tables that DuckDB cannot find, from now on.
    pub fn offer_frames(&mut self, find: Option<FindFrame>) -> Result<()> {
        match self {
            Self::Local(own) => own.offer_frames(find)?,
            Self::Served(own) => own.frames = find,
        }
        Ok(())
    }

    /// Frees the frames that were read. No cursor over one may be left.
    pub fn forget_frames(&mut self) {
        self.local().into_iter().for_each(Local::forget_frames);
    }

    /// Refreshes the named views or all, and reports each as it is done.
    pub fn refresh_views(
        &mut self,
        names: &[String],
        options: &RefreshOptions,
        report: &mut dyn FnMut(Attempt),
    ) -> Result<()> {
        match self {
            Self::Local(own) => refresh_views(&mut own.caller(), names, options, report),
            Self::Served(own) => own.refresh_views(names, options, report),
        }
    }

    /// Hands `deliver` the changes that a consumer has not had. It counts as having had them only if that succeeds.
    /// Gives the position of the last, as subscribers count it.
    pub fn read_feed<E: From<Error>>(
        &mut self,
        view: &str,
        subscription: &Subscription,
        deliver: impl FnOnce(Results) -> std::result::Result<(), E>,
    ) -> std::result::Result<u64, E> {
        let (rows, end) = match self {
            Self::Local(own) => read_feed(&mut own.caller(), view, subscription),
            Self::Served(own) => own.read_feed(view, subscription),
        }?;
        deliver(rows)?;
        if let Some(consumer) = subscription.consumer.clone().filter(|_| subscription.after != Some(end.reached)) {
            self.confirm_feed(view.to_owned(), consumer, end)?;
        }
        Ok(end.reached)
    }
}
