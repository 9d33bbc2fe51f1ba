//! What the sessions of one database share: the DuckDB instance, and the gate.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};

use super::index::CHECKPOINTED;
use super::{Error, Result, settings};
use crate::catalog::system_table;
use crate::db::{Connection, DbError, DbResult, Instance};
use crate::sql::{identifier, literal};

/// A file's lock does not keep out its own process, so a second opening must share the first one's instance.
static OPEN_FILES: Mutex<Vec<(PathBuf, Weak<Database>)>> = Mutex::new(Vec::new());

pub struct Database {
    pub instance: Arc<Instance>,
    pub read_only: bool,
    path: Option<PathBuf>,
    /// Tells this opening from every other one.
    pub opening: String,
    /// The databases in which an index changed.
    changed_indexes: Mutex<BTreeSet<String>>,
    gate_is_taken: Mutex<bool>,
    gate_opened: Condvar,
    /// How many times the gate was left. Whatever a session remembers holds while no one else passed it.
    passes: AtomicU64,
}

/// The gate orders writes, lifecycle statements and refreshes. Without it, DuckDB lets an UPDATE and a DELETE of
/// one row both commit, and a transaction that began before a trigger write past it. Reads never take it.
pub struct Gate(Arc<Database>);

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.passes.fetch_add(1, Ordering::SeqCst);
        *self.0.gate_is_taken.lock().unwrap_or_else(PoisonError::into_inner) = false;
        self.0.gate_opened.notify_one();
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        for home in std::mem::take(self.changed_indexes.get_mut().unwrap_or_else(PoisonError::into_inner)) {
            // After a failure the indexes are built again, which costs only time.
            self.note_indexes_checkpointed(&home).ok();
        }
    }
}

impl Database {
    pub fn in_memory() -> Result<Arc<Self>> {
        Self::start(Instance::open(":memory:", false)?, None, false)
    }

    pub fn open(path: &Path, read_only: bool) -> Result<Arc<Self>> {
        let mut open = OPEN_FILES.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|(_, database)| database.strong_count() > 0);
        let canonical = || path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let name = path.display();
        if let Some(database) =
            open.iter().find(|(known, _)| *known == canonical()).and_then(|(_, database)| database.upgrade())
        {
            return match database.read_only == read_only {
                true => Ok(database),
                false => Err(Error::new(format!("{name} is already open in this process, with another access mode"))),
            };
        }
        check_file(path, read_only)?;
        let text = path.to_str().ok_or_else(|| Error::new(format!("the path {name} is not valid Unicode")))?;
        let database = Self::start(
            Instance::open(text, read_only).map_err(|error| opening_error(path, error))?,
            Some(path),
            read_only,
        )?;
        open.push((canonical(), Arc::downgrade(&database)));
        Ok(database)
    }

    fn start(instance: Instance, path: Option<&Path>, read_only: bool) -> Result<Arc<Self>> {
        let instance = Arc::new(instance);
        let connection = Connection::new(&instance)?;
        settings::register(&connection)?;
        connection.avoid_row_id_joins()?;
        let database = Self {
            opening: connection.query_row("SELECT uuid()")?.text(0).to_owned(),
            changed_indexes: Mutex::default(),
            instance,
            read_only,
            path: path.map(Path::to_owned),
            gate_is_taken: Mutex::new(false),
            gate_opened: Condvar::new(),
            passes: AtomicU64::new(0),
        };
        // A log is left only by a process that was killed. Unlike the checkpoint on closing, this one keeps its
        // entries for the user's own indexes.
        if !read_only && database.logged_bytes() > 0 {
            connection.as_user(|user| user.execute("CHECKPOINT"))?;
        }
        Ok(Arc::new(database))
    }

    pub fn checkpoint_on_close(&self, home: &str) {
        self.changed_indexes.lock().unwrap_or_else(PoisonError::into_inner).insert(home.to_owned());
    }

    fn note_indexes_checkpointed(&self, home: &str) -> DbResult<u64> {
        let connection = Connection::new(&self.instance)?;
        connection.execute(&format!("CHECKPOINT {}", identifier(home)))?;
        let (properties, opening) = (system_table(home, "openivm_properties"), literal(&self.opening));
        connection.execute(&format!("UPDATE {properties} SET value = '{CHECKPOINTED}' WHERE value = {opening}"))
    }

    /// The size of the write-ahead log.
    pub fn logged_bytes(&self) -> u64 {
        self.path
            .as_ref()
            .and_then(|path| std::fs::metadata(format!("{}.wal", path.display())).ok())
            .map_or(0, |log| log.len())
    }

    pub fn passes(&self) -> u64 {
        self.passes.load(Ordering::SeqCst)
    }

    pub fn try_enter(self: &Arc<Self>) -> Option<Gate> {
        let was_taken =
            std::mem::replace(&mut *self.gate_is_taken.lock().unwrap_or_else(PoisonError::into_inner), true);
        (!was_taken).then(|| Gate(self.clone()))
    }

    pub fn enter(self: &Arc<Self>) -> Gate {
        let taken = self.gate_is_taken.lock().unwrap_or_else(PoisonError::into_inner);
        *self.gate_opened.wait_while(taken, |taken| *taken).unwrap_or_else(PoisonError::into_inner) = true;
        Gate(self.clone())
    }
}

/// DuckDB would open a CSV or Parquet file as a database in memory, where views would be lost without a word.
fn check_file(path: &Path, read_only: bool) -> Result<()> {
    use std::io::Read;
    let (name, mut header) = (path.display(), [0; 12]);
    match std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut header)) {
        Ok(()) if header.ends_with(b"DUCK") => Ok(()),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound && read_only => {
            Err(Error::new(format!("the database {name} does not exist")))
        }
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("sql" | "csv" | "tsv" | "json" | "parquet") => {
                    Err(Error::new(format!("{name} does not exist, and is no name for a new database")))
                }
                _ => Ok(()),
            }
        }
        Err(error) if error.kind() != std::io::ErrorKind::UnexpectedEof => {
            Err(Error::new(format!("cannot open {name}: {error}")))
        }
        _ => Err(Error::new(format!("{name} is not a DuckDB database"))),
    }
}

fn opening_error(path: &Path, error: DbError) -> Error {
    let name = path.display();
    if !error.message.contains("Could not set lock") {
        return Error::from(error).context(format_args!("cannot open {name}"));
    }
    let holder = error.message.split_once("is held in ").and_then(|(_, rest)| rest.split_inclusive(')').next());
    Error::locked(format!("{name} is locked by {}", holder.unwrap_or("another process")))
}
