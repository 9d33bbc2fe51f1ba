//! A connection to a database, and what it remembers between statements.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use super::apply::Applying;
use super::database::{Database, Gate};
use super::names::SearchPath;
use super::statistics::Statistics;
use super::{Error, Interrupter, Notice, Outcome, RefreshOptions, Refreshed, Result, Splitter, Table, Transaction};
use crate::bind::Schema;
use crate::capture::Tracker;
use crate::catalog::{Id, Lease, Registry};
use crate::db::{Connection, DbResult, Row};
use crate::execute::Sizes;
use crate::syntax::{Name, Write};

/// Plans are trees, walked by recursion, and as deep as the user's query.
const STACK_NEEDED: usize = 48 << 20;

/// A connection to a DuckDB database that has materialized views.
///
/// For several threads, give each its own with [`Session::try_clone`]. Their writes and refreshes take turns, and
/// a transaction keeps its turn from its first write to its end. Reads never wait.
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
pub struct Session {
    // The connection goes first: its transaction must have ended before the gate opens.
    pub(super) connection: Connection,
    pub(super) gate: Option<Gate>,
    pub(super) database: Arc<Database>,
    pub(super) transaction: Transaction,
    /// Whether a transaction of our own is open.
    pub(super) in_own_transaction: bool,
    /// The gate's count when the user's transaction first read.
    pub(super) first_read: Option<u64>,
    /// Whether the user's transaction broke views, which it must mend before it commits.
    pub(super) must_check_at_commit: Vec<Id>,
    pub(super) memory: Memory,
    /// The prepared statements that write, by name.
    pub(super) prepared: HashMap<String, Write>,
    pub(super) notices: Vec<Notice>,
    pub(super) activity: Activity,
    /// Whether anyone will see a refresh's diff, or a notice about a stale view.
    pub(super) has_audience: bool,
    pub(super) may_have_temporary_macros: bool,
    pub(super) refreshes: u64,
    /// How many statements are under way behind the gate: a hook's or a job's run inside another.
    pub(super) depth: u32,
    /// The views whose hooks are running. They can refresh their view without setting themselves off.
    pub(super) hooked: Vec<Id>,
    /// The program and arguments that get the jobs which are not SQL.
    pub(super) job_runner: Vec<String>,
    /// The views that changed in a transaction, and are published when it commits.
    pub(super) to_publish: Vec<Id>,
    pub(super) applying: Applying,
    /// Those that every commit of ours needs.
    pub(super) leases: Vec<Lease>,
    /// What the clock says to all the views of the refresh under way.
    pub(super) cascade_instant: Option<crate::catalog::Time>,
}

/// What a session need not look up again.
#[derive(Default)]
pub(super) struct Memory {
    /// The gate's count as of which the rest holds.
    pub passes: u64,
    pub registry: Option<Registry>,
    pub schema: Schema,
    pub search_path: Option<SearchPath>,
    /// The views and sources that the audit found sound, by database and key.
    pub audited: HashSet<Id>,
    /// The snapshot sources that nothing has written since they were compared.
    pub polled: HashSet<Id>,
    /// The sources that nothing has written since their open batch was found empty, or closed.
    pub closed: HashSet<Id>,
    /// The views that nothing has made stale since they answered a query.
    pub fresh: HashSet<Id>,
    pub workbench: Option<super::answer::Workbench>,
    pub sizes: Sizes,
    pub statistics: Statistics,
    /// The settings of the extension that the user was told do nothing.
    pub told_of_switches: bool,
}

/// What a session is busy with, for another thread to show.
#[derive(Clone, Default)]
pub(crate) struct Activity(Arc<Mutex<String>>);

impl Activity {
    pub(super) fn set(&self, text: String) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = text;
    }

    pub fn get(&self) -> String {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

pub(super) fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_NEEDED, 4 * STACK_NEEDED, work)
}

impl Session {
    /// Opens a database file, which is created if it does not exist.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::connect(Database::open(path.as_ref(), false)?)
    }

    /// Opens a database file for queries only. Other processes may read it too.
    pub fn open_read_only(path: impl AsRef<Path>) -> Result<Self> {
        Self::connect(Database::open(path.as_ref(), true)?)
    }

    /// Opens a database that lasts as long as its sessions.
    pub fn open_in_memory() -> Result<Self> {
        Self::connect(Database::in_memory()?)
    }

    /// Another session on the same database, with its own transaction and settings.
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { job_runner: self.job_runner.clone(), ..Self::connect(self.database.clone())? })
    }

    fn connect(database: Arc<Database>) -> Result<Self> {
        let mut session = Self {
            connection: Connection::new(&database.instance)?,
            gate: None,
            memory: Memory { passes: database.passes(), ..Memory::default() },
            database,
            transaction: Transaction::None,
            in_own_transaction: false,
            first_read: None,
            must_check_at_commit: Vec::new(),

            prepared: HashMap::new(),
            notices: Vec::new(),
            activity: Activity::default(),
            has_audience: false,
            may_have_temporary_macros: false,
            refreshes: 0,
            depth: 0,
            hooked: Vec::new(),
            job_runner: Vec::new(),
            to_publish: Vec::new(),
            applying: Applying::default(),
            leases: Vec::new(),
            cascade_instant: None,
        };
        // This also refuses a file that a newer release wrote, before anything can write to it.
        session.load_stored_settings()?;
        Ok(session)
    }

    /// Runs a script of DuckDB's statements and openivm's, and stops at the first error.
    pub fn execute(&mut self, script: &str) -> Result<()> {
        self.query(script).map(drop)
    }

    /// Runs a script, and gives the rows of its last statement.
    pub fn query(&mut self, script: &str) -> Result<Table> {
        let (mut splitter, mut last) = (Splitter::default(), Table::default());
        splitter.push(script);
        splitter.finish();
        while let Some(piece) = splitter.next_in(&|| self.reads_spark()) {
            let result = self.run(&piece.text).and_then(|outcome| match outcome {
                Outcome::Rows(rows) => rows.into_table(),
                _ => Ok(Table::default()),
            });
            self.notices.clear();
            last = result.inspect_err(|_| self.after_error())?;
        }
        Ok(last)
    }

    /// Refreshes a view, and those that `openivm_cascade_refresh` adds, in order. The name is as in SQL.
    pub fn refresh(&mut self, view: &str) -> Result<Vec<Refreshed>> {
        self.writing(|session| session.refresh_all_or_fail(&[Name::parse(view)], &RefreshOptions::default()))
    }

    pub(crate) fn interrupter(&self) -> Interrupter {
        self.connection.interrupter()
    }

    pub(crate) fn activity(&self) -> Activity {
        self.activity.clone()
    }

    pub(crate) fn set_job_runner(&mut self, command: Vec<String>) {
        self.job_runner = command;
    }

    pub(crate) fn set_audience(&mut self, has_audience: bool) {
        self.has_audience = has_audience;
    }

    /// Has DuckDB keep track of how far a statement has come, for [`Interrupter::percent_done`].
    pub(crate) fn track_progress(&self) -> Result<()> {
        self.connection.set("enable_progress_bar_print", "false")?;
        Ok(self.connection.set("enable_progress_bar", "true")?)
    }

    pub(crate) fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub(super) fn note(&mut self, text: String) {
        self.notices.push(Notice::Note(text));
    }

    /// Runs a query of the shell's own, such as a listing. It leaves a failed transaction as it is.
    pub(crate) fn look_up(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.connection.forget_interrupt();
        self.connection.describe(sql)?;
        let texts = |row: Row| row.0.into_iter().map(Option::unwrap_or_default).collect();
        Ok(self.connection.query(sql)?.into_iter().map(texts).collect())
    }

    /// Forgets what another session may have changed.
    pub(super) fn catch_up(&mut self) {
        let passes = self.database.passes();
        if passes != self.memory.passes && self.first_read.is_none() {
            self.memory.forget_contents();
            self.memory.passes = passes;
        }
    }

    pub(super) fn registry(&mut self) -> Result<&mut Registry> {
        Ok(self.tracker()?.registry)
    }

    /// For the methods of the registry that talk to the database.
    pub(super) fn catalog<T>(&mut self, work: impl FnOnce(&mut Registry, &Connection) -> DbResult<T>) -> Result<T> {
        let tracker = self.tracker()?;
        Ok(work(tracker.registry, tracker.connection)?)
    }

    pub(super) fn tracker(&mut self) -> Result<Tracker<'_>> {
        if self.memory.registry.is_none() {
            self.memory.registry = Some(with_stack(|| Registry::load(&self.connection))?);
        }
        let registry =
            self.memory.registry.as_mut().ok_or_else(|| Error::new("the system tables could not be read"))?;
        Ok(Tracker { connection: &self.connection, registry })
    }
}

impl Memory {
    /// After a rollback, or a commit by another session.
    pub fn forget_contents(&mut self) {
        (self.registry, self.schema) = (None, Schema::default());
        self.forget_writes();
    }

    /// Before anything that may write a source.
    pub fn forget_writes(&mut self) {
        self.polled.clear();
        self.fresh.clear();
        self.closed.clear();
    }
}
