//! A database that is open: the DuckDB instance, the write lock, and the latest snapshot.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use compiler::sql::identifier;
use db::{Connection, DbResult, Instance, Queryable, Scope, Scratch, SpareScratch};

use super::background::Background;
use super::checkpoints::UsedSpace;
use super::confinement::Confinement;
use super::open::{check_file, opening_error, spilling_beside};
use super::seal::DatabaseFile;
use super::torn::{refuse_torn_block, repair_torn_block, with_log};
use crate::bind::Inputs;
use crate::capture::Groups;
use crate::catalog::{CaptureKind, Catalog, Id, TrackedTable, database_path, replace_property_values};
use crate::connector::{Connectors, ServerAddress};
use crate::error::{Error, Notice, Result};
use crate::schedule::do_what_was_put_off;
use crate::settings;
use crate::transaction::{
    Caller, Client, Company, LockWaits, Snapshot, TransactionState, WriteLock, locked, with_stack,
};
use crate::upgrade::{UpgradedCopy, upgrade};

/// A file's lock does not keep out its own process, so a second opening must share the first one's instance.
static OPEN_FILES: Mutex<Vec<(PathBuf, Weak<Shared>)>> = Mutex::new(Vec::new());

/// The value of [`Note::Index`](crate::catalog::Note::Index) once the log holds no change of the index.
pub const CHECKPOINTED: &str = "checkpointed";

/// It stays open until its last clone and session are dropped.
#[derive(Clone)]
pub struct Database(pub Arc<Shared>);

/// The scratch database of the last query that was matched with views, which takes longer to start than the match.
pub struct Workbench(pub Inputs, pub BTreeMap<String, String>, pub Scratch);

pub struct Shared {
    pub instance: Arc<Instance>,
    read_only: bool,
    options: Vec<(String, String)>,
    /// What the opened database is called in SQL.
    pub name: String,
    /// Tells this opening from every other one.
    pub opening: String,
    /// The databases in which an index changed.
    changed_indexes: Mutex<BTreeSet<String>>,
    pub(crate) used_space: Mutex<UsedSpace>,
    pub(crate) write_lock: Arc<WriteLock>,
    pub(crate) company: Company,
    pub(crate) groups: Groups,
    pub(super) background: Mutex<Option<Background>>,
    /// How many refreshes went into the history.
    pub refreshes: std::sync::atomic::AtomicU64,
    /// Only the holder of the write lock gives it a new version.
    pub(crate) latest: Mutex<Snapshot>,
    pub workbench: Mutex<Option<Workbench>>,
    /// For the next view to be created.
    pub spare_scratch: Mutex<SpareScratch>,
    /// Wakes those who wait for a new version of `latest`.
    pub(crate) published: std::sync::Condvar,
    /// Set once, by a server.
    pub(crate) confinement: std::sync::OnceLock<Confinement>,
    /// The triggers whose jobs are running, in any session.
    pub running_triggers: Mutex<Vec<Id>>,
    /// Keeps deliveries to files and registries in order. Its holder must not wait for the write lock.
    pub delivery: Mutex<()>,
    /// The same for what is sent to other systems.
    pub sending: Mutex<()>,
    pub connectors: Connectors,
    /// What they keep between statements, by its type.
    connector_state: Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>,
    /// Addresses as they were typed, by their stored form, which has no password.
    pub(crate) typed_addresses: Mutex<HashMap<String, Arc<dyn ServerAddress>>>,
    /// What opening the file did that its user should know.
    opening_notices: Mutex<Vec<Notice>>,
    /// For the read-only files of an older format.
    pub upgraded_copies: Mutex<Vec<UpgradedCopy>>,
    /// Keeps the lock on the opened file, if that is read through such a copy.
    original: Option<Arc<Instance>>,
    /// It is dropped last.
    file: Option<DatabaseFile>,
}

impl Database {
    /// Without a path it is in memory. `options` are settings of DuckDB's, among them those that it takes only at its start.
    pub fn open(
        path: Option<&Path>,
        read_only: bool,
        options: &[(String, String)],
        connectors: Connectors,
    ) -> Result<Self> {
        let Some(path) = path else {
            return Self::start(Instance::open(":memory:", read_only, options)?, None, read_only, options, connectors);
        };
        let mut open = locked(&OPEN_FILES);
        open.retain(|(_, shared)| shared.strong_count() > 0);
        let (name, canonical) = (path.display(), || path.canonicalize().unwrap_or_else(|_| path.to_owned()));
        if let Some(shared) =
            open.iter().find(|(known, _)| *known == canonical()).and_then(|(_, shared)| shared.upgrade())
        {
            let refusal = |what: &str| Err(Error::new(format!("{name} is already open in this process, with {what}")));
            return match (shared.read_only == read_only, options.is_empty() || shared.options == options) {
                (true, true) => Ok(Self(shared)),
                (false, _) => refusal("another access mode"),
                (_, false) => refusal("another configuration"),
            };
        }
        check_file(path, read_only)?;
        let text = path.to_str().ok_or_else(|| Error::new(format!("the path {name} is not valid Unicode")))?;
        let repaired = if read_only { refuse_torn_block(path).map(|()| None) } else { repair_torn_block(path) }?;
        let settings = spilling_beside(path, options);
        let instance = Instance::open(text, read_only, &settings).map_err(|error| opening_error(path, error))?;
        let database = Self::start(instance, Some(path), read_only, options, connectors)?;
        locked(&database.0.opening_notices).extend(repaired.map(Notice::Warning));
        open.push((canonical(), Arc::downgrade(&database.0)));
        Ok(database)
    }

    fn start(
        instance: Instance,
        path: Option<&Path>,
        read_only: bool,
        options: &[(String, String)],
        connectors: Connectors,
    ) -> Result<Self> {
        let file = |path: &Path| {
            DatabaseFile::open(path, read_only)
                .map_err(|error| Error::new(format!("cannot read {}: {error}", path.display())))
        };
        let (file, mut instance) = (path.map(file).transpose()?, Arc::new(instance));
        // This refuses a file that a newer release wrote, before anything can write to it.
        let (mut connection, mut catalog) = first_connection(&instance, connectors)?;
        let (mut original, mut copies) = (None, Vec::new());
        if let Some(((home, properties), (file, path))) = catalog.outdated.pop_first().zip(file.as_ref().zip(path)) {
            if read_only {
                let open = |copy: &str| Ok(Instance::open(copy, true, options)?);
                let (copy, upgraded) = UpgradedCopy::open(&file.file, path, open)?;
                copies.push(copy);
                original = Some(std::mem::replace(&mut instance, Arc::new(upgraded)));
                (connection, catalog) = first_connection(&instance, connectors)?;
            } else {
                upgrade(&connection, &home, &properties)?;
                catalog = with_stack(|| Catalog::load(&connection, connectors))?;
            }
        }
        let (opening, name): (String, String) = connection
            .as_user(|user| user.one("SELECT system.main.uuid()::VARCHAR, system.main.current_database()", &[]))?;
        let mut latest = Snapshot::default();
        let seal = file.as_ref().and_then(|file| file.unbroken_seal(&catalog, &name));
        if seal.as_ref().is_some_and(|seal| seal.has_no_routines) {
            latest.caches.schema.note_no_routines();
        }
        for key in seal.into_iter().flat_map(|seal| seal.tables) {
            Arc::make_mut(&mut latest.caches.findings).tables.note_polled((name.clone(), key));
        }
        let shared = Shared {
            opening,
            name,
            file,
            changed_indexes: Mutex::default(),
            instance,
            read_only,
            options: options.to_vec(),
            used_space: Mutex::default(),
            write_lock: Arc::default(),
            company: Default::default(),
            groups: Default::default(),
            background: Mutex::default(),
            refreshes: Default::default(),
            latest: Mutex::new(Snapshot { catalog: Some(Arc::new(catalog)), ..latest }),
            workbench: Mutex::default(),
            spare_scratch: Mutex::default(),
            published: Default::default(),
            confinement: Default::default(),
            running_triggers: Mutex::default(),
            delivery: Mutex::default(),
            sending: Mutex::default(),
            connectors,
            connector_state: Mutex::default(),
            typed_addresses: Mutex::default(),
            opening_notices: Mutex::default(),
            upgraded_copies: Mutex::new(copies),
            original,
        };
        // A log is left only by a process that was killed. Unlike the checkpoint on closing, this one keeps its
        // entries for the user's own indexes.
        if !read_only && shared.logged_bytes() > 0 {
            connection.as_user(|user| user.execute("CHECKPOINT"))?;
        }
        Ok(Self(Arc::new(shared)))
    }
}

fn first_connection(instance: &Arc<Instance>, connectors: Connectors) -> DbResult<(Connection, Catalog)> {
    let connection = Connection::new(instance)?;
    settings::register(&connection)?;
    connection.avoid_row_id_joins()?;
    with_stack(|| Catalog::load(&connection, connectors)).map(|catalog| (connection, catalog))
}

impl Shared {
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// What a connector keeps for as long as the database is open.
    pub fn state<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let state =
            locked(&self.connector_state).entry(TypeId::of::<T>()).or_insert_with(|| Arc::<T>::default()).clone();
        state.downcast().unwrap_or_default()
    }

    /// The first caller gets them.
    pub fn take_opening_notices(&self) -> Vec<Notice> {
        std::mem::take(&mut locked(&self.opening_notices))
    }

    /// Waits at most `patience` for a version other than `seen`, and gives the present one. Each write makes a new one.
    pub fn next_version(&self, seen: u64, patience: std::time::Duration) -> u64 {
        let waited = self.published.wait_timeout_while(locked(&self.latest), patience, |latest| latest.version == seen);
        waited.unwrap_or_else(std::sync::PoisonError::into_inner).0.version
    }

    /// Waits, and says whether no session wrote meanwhile.
    pub fn stays_unwritten_for(&self, time: std::time::Duration) -> bool {
        self.write_lock.stays_free_for(time)
    }

    pub fn lock_waits(&self) -> LockWaits {
        self.write_lock.waits()
    }

    /// The opened file, for reading only.
    pub fn file(&self) -> Option<&std::fs::File> {
        self.file.as_ref().map(|opened| &opened.file)
    }

    /// The same, if DuckDB reads its blocks and not those of a copy.
    pub fn file_in_use(&self) -> Option<&std::fs::File> {
        self.file().filter(|_| self.original.is_none())
    }

    pub fn checkpoint_on_close(&self, home: &str) {
        locked(&self.changed_indexes).insert(home.to_owned());
    }

    fn note_indexes_checkpointed(&self, home: &str) -> DbResult<()> {
        let connection = Connection::new(&self.instance)?;
        connection.execute(&format!("CHECKPOINT {}", identifier(home)))?;
        replace_property_values(&connection, home, &self.opening, CHECKPOINTED)
    }

    /// The size of the write-ahead log.
    pub fn logged_bytes(&self) -> u64 {
        self.file.as_ref().map_or(0, DatabaseFile::logged_bytes)
    }

    /// Other clients may write the file once it is closed. Without its copy, a table's views would then be recomputed.
    fn do_what_was_put_off(&self) -> Result<()> {
        let is_owed = |catalog: &Arc<Catalog>| {
            catalog.has_unsaved_progress() || catalog.tables.iter().any(|table| catalog.has_no_copy(table))
        };
        let latest = locked(&self.latest).clone();
        if self.read_only
            || (!latest.catalog.as_ref().is_none_or(is_owed) && latest.caches.findings.to_recluster.is_empty())
        {
            return Ok(());
        }
        let (connection, mut state, mut client) =
            (Connection::new(&self.instance)?, TransactionState::default(), Client::default());
        Caller::new(Scope::plain(&connection), self, &mut state, &mut client).exclusively(do_what_was_put_off)
    }

    /// Notes in the file which of its tables have no unlogged change, unless it says so already.
    fn seal(&self) -> DbResult<()> {
        let Some(file) = self.file.as_ref().filter(|_| !self.read_only) else { return Ok(()) };
        let (latest, connection) = (locked(&self.latest), Connection::new(&self.instance)?);
        let catalog =
            latest.catalog.clone().map_or_else(|| with_stack(|| Catalog::load(&connection, &[])).map(Arc::new), Ok)?;
        let is_sealed = |table: &&TrackedTable| {
            (table.capture, &table.home, &table.name.catalog) == (CaptureKind::Snapshot, &self.name, &None)
                && latest.caches.findings.tables.is_polled(&table.id())
        };
        let tables: BTreeSet<String> = catalog.tables.iter().filter(is_sealed).map(|table| table.key.clone()).collect();
        let has_no_routines = latest.caches.schema.is_known_to_have_no_routines() && !catalog.views.is_empty();
        let sealed = file.unbroken_seal(&catalog, &self.name);
        if sealed.map_or(tables.is_empty() && !has_no_routines, |seal| seal.tables == tables) {
            return Ok(());
        }
        let Some(path) = database_path(&connection, &self.name)? else { return Ok(()) };
        with_log(path.as_ref(), || file.seal(&connection, &self.name, tables, has_no_routines))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.finish_background_work();
        for home in locked(&self.changed_indexes).iter() {
            // After a failure the indexes are built again, which costs only time.
            self.note_indexes_checkpointed(home).ok();
        }
        // Without a seal the tables are scanned. After a panic, what is known of them may be behind.
        if !std::thread::panicking() {
            self.do_what_was_put_off().ok();
            self.seal().ok();
        }
    }
}
