//! Tells whether a file is as openivm left it, in which case its tables need no scan.
//!
//! Any commit by any client either leaves a write-ahead log, or raises the number of the checkpoint in the file's
//! header. So as it closes, openivm stores the number that the header is about to have. That commit skips the log, and
//! becomes durable only by the checkpoint itself: a kill cannot leave it for another client's checkpoint to confirm.
//!
//! The number alone can come round again: a compacted copy of the file has the seal too, and counts from 0. So the seal
//! also has a time, which openivm then gives the file as that of its last change. Any later write sets another.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use db::{Connection, DbResult, file_lock};

use crate::catalog::{Catalog, Seal};

/// Where the file's two headers have their checkpoint's number. The higher one counts.
const CHECKPOINT_NUMBERS: [u64; 2] = [4096 + 8, 8192 + 8];

/// Must outlive the DuckDB instance: closing any handle of a file gives up all the process's locks on it.
pub struct DatabaseFile {
    pub file: File,
    /// Where its log may be, by the path as given and by the real one.
    logs: Vec<PathBuf>,
}

impl Drop for DatabaseFile {
    fn drop(&mut self) {
        file_lock::unlock(&self.file);
    }
}

impl DatabaseFile {
    pub fn open(path: &Path, read_only: bool) -> std::io::Result<Self> {
        let logs = [path.to_owned(), path.canonicalize()?].map(|path| format!("{}.wal", path.display()).into());
        // Nothing writes through it, but the lock needs the right to.
        let file = File::options().read(true).write(!read_only).open(path)?;
        file_lock::lock_against_this_process(&file, read_only);
        Ok(Self { file, logs: logs.into() })
    }

    /// The size of the write-ahead log.
    pub fn logged_bytes(&self) -> u64 {
        self.logs.iter().filter_map(|log| log.metadata().ok()).map(|log| log.len()).max().unwrap_or(0)
    }

    /// A seal without tables for the file as it is, or as it will be once it has the time `modified`. `None` where the
    /// file system does not say when it was created.
    fn blank_seal(&self, modified: Option<SystemTime>) -> Option<Seal> {
        let number = |offset: u64| {
            let mut bytes = [0; 8];
            self.file.read_exact_at(&mut bytes, offset).ok().map(|()| u64::from_le_bytes(bytes))
        };
        let (found, [first, second]) = (self.file.metadata().ok()?, CHECKPOINT_NUMBERS.map(number));
        let nanos = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok().map(|age| age.as_nanos());
        let (created, modified) = (nanos(found.created().ok()?)?, nanos(modified.or(found.modified().ok())?)?);
        Some(Seal {
            file: format!("{} {created} {modified}", found.ino()),
            checkpoint: first?.max(second?),
            tables: BTreeSet::new(),
            has_no_routines: false,
        })
    }

    /// The stored seal, if it still holds.
    pub fn unbroken_seal(&self, catalog: &Catalog, home: &str) -> Option<Seal> {
        let (stored, now) = Seal::read(catalog, home).zip(self.blank_seal(None))?;
        ((&stored.file, stored.checkpoint, self.logged_bytes()) == (&now.file, now.checkpoint, 0)).then_some(stored)
    }

    /// For the last connection, just before the database closes.
    pub fn seal(
        &self,
        connection: &Connection,
        home: &str,
        tables: BTreeSet<String>,
        has_no_routines: bool,
    ) -> DbResult<()> {
        // Whole microseconds, which is all that some file systems keep.
        let age = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let modified = SystemTime::UNIX_EPOCH + Duration::new(age.as_secs(), age.subsec_micros() * 1000);
        let Some(now) = self.blank_seal(Some(modified)) else { return Ok(()) };
        connection.set("checkpoint_threshold", "0B")?;
        connection.set("auto_checkpoint_skip_wal_threshold", "0")?;
        connection.begin_or_commit("BEGIN")?;
        Seal { checkpoint: now.checkpoint + 1, tables, has_no_routines, ..now }.write(connection, home)?;
        connection.begin_or_commit("COMMIT")?;
        // Only the file's owner may do this. For others the seal does not hold, which costs a scan.
        self.file.set_modified(modified).ok();
        Ok(())
    }
}
