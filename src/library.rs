//! The Rust API: the engine with all the connectors.

use std::path::Path;

use db::{Interrupter, Value};
use duckdb::arrow::array::RecordBatch;
use engine::error::{Notice, Result};
use engine::refresh::Refreshed;
use engine::session::{Batches, Rows, Runner, Table};

use crate::session::{self, Frame};

/// A DuckDB database that can have materialized views. It stays open until its last clone and session are dropped.
///
/// Give each thread its own session, with [`Database::connect`]. Their writes and refreshes take turns, and a
/// transaction keeps its turn from its first write to its end. If `openivm serve` holds the file, the sessions go
/// through that server.
#[derive(Clone)]
pub struct Database(pub(crate) session::Database);

impl Database {
    /// Opens a database file, which is created if it does not exist.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(Some(path.as_ref()), false, &[])
    }

    /// Opens a database file for queries only. Other processes may read it too.
    pub fn open_read_only(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(Some(path.as_ref()), true, &[])
    }

    /// Opens a database that is lost when it closes.
    pub fn open_in_memory() -> Result<Self> {
        Self::open_with(None, false, &[])
    }

    pub(crate) fn open_with(path: Option<&Path>, read_only: bool, options: &[(String, String)]) -> Result<Self> {
        session::Database::open(path, read_only, options).map(Self)
    }

    /// A new session.
    pub fn connect(&self) -> Result<Session> {
        self.0.connect().map(Session)
    }
}

/// A connection to a [`Database`], with its own transaction and settings.
///
/// ```
/// use openivm::Session;
///
/// let mut session = Session::open_in_memory()?;
/// session.execute(
///     "CREATE TABLE clicks (page VARCHAR);
///      CREATE MATERIALIZED VIEW popular AS SELECT page, count(*) AS n FROM clicks GROUP BY page",
/// )?;
/// std::thread::scope(|scope| {
///     for _ in 0..4 {
///         let mut writer = session.try_clone().unwrap();
///         scope.spawn(move || writer.execute("INSERT INTO clicks VALUES ('home')").unwrap());
///     }
/// });
/// let refreshed = session.refresh("popular")?;
/// assert_eq!(refreshed[0].changes_read, 4);
/// assert_eq!(session.query("SELECT n FROM popular")?.rows, [[Some("4".to_owned())]]);
/// # Ok::<(), openivm::Error>(())
/// ```
pub struct Session(session::Session);

impl Session {
    /// The first session of [`Database::open`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Database::open(path)?.connect()
    }

    /// The first session of [`Database::open_read_only`].
    pub fn open_read_only(path: impl AsRef<Path>) -> Result<Self> {
        Database::open_read_only(path)?.connect()
    }

    /// The first session of [`Database::open_in_memory`].
    pub fn open_in_memory() -> Result<Self> {
        Database::open_in_memory()?.connect()
    }

    /// Another session on the same database.
    pub fn try_clone(&self) -> Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Runs a script of DuckDB's statements and openivm's, and stops at the first error.
    pub fn execute(&mut self, script: &str) -> Result<()> {
        self.0.execute(script)
    }

    /// Runs a script, and gives the rows of its last statement as text.
    pub fn query(&mut self, script: &str) -> Result<Table> {
        self.0.run_script(script, Table::of)
    }

    /// Runs one statement, in which `?` or `$1`, `$2` and so on stand for `parameters`. Gives the number of rows that
    /// it inserted, updated or deleted.
    pub fn execute_with(&mut self, statement: &str, parameters: &[Value]) -> Result<u64> {
        self.0.execute_with(statement, parameters)
    }

    /// The same, and streams the statement's rows as typed values.
    pub fn query_with(&mut self, statement: &str, parameters: &[Value]) -> Result<Rows<'_>> {
        self.0.query_with(statement, parameters)
    }

    /// Streams the rows of one query as Arrow batches.
    pub fn query_arrow(&mut self, query: &str, parameters: &[Value]) -> Result<Batches<'_>> {
        self.0.query_arrow(query, parameters)
    }

    /// Inserts a batch into a table, whose name is as in SQL. Columns are matched by name, and cast as by `INSERT`.
    pub fn append(&mut self, table: &str, batch: &RecordBatch) -> Result<u64> {
        self.0.append(table.to_owned(), Frame(batch.schema(), vec![batch.clone()]))
    }

    /// Refreshes a view, and those that `openivm_cascade_refresh` adds, in order. The name is as in SQL.
    pub fn refresh(&mut self, view: &str) -> Result<Vec<Refreshed>> {
        self.0.refresh(view.to_owned())
    }

    /// The notes and warnings that the shell would have printed, since this was last called. Of those from before the
    /// last call of another method, it keeps a hundred.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(self.0.notices())
    }

    /// A handle by which another thread can cancel this session's statements.
    pub fn interrupter(&self) -> Interrupter {
        self.0.link().interrupter()
    }
}
