//! Copies the files of a database.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use db::{Connection, Instance, Queryable, params};
use tempfile::{TempDir, TempPath};

use crate::catalog::{Catalog, Property, Target, database_path, own_table};
use crate::database::{LOGS, copy_with_logs, with_suffix};
use crate::error::{Error, Result};
use crate::schedule::save_progress;
use crate::transaction::{ReadTransaction, Writer, with_stack};
use crate::view::catalogs_of;

fn cannot_write(target: &Path, error: &io::Error) -> Error {
    let cause = match error.kind() {
        io::ErrorKind::NotFound => "its folder does not exist".to_owned(),
        _ => error.to_string(),
    };
    Error::new(format!("cannot write {}: {cause}", target.display()))
}

/// A backup in the making. It is in a hidden folder beside its target, so that no kill leaves half of one there.
pub struct Draft {
    pub path: PathBuf,
    target: PathBuf,
    _folder: TempDir,
}

impl Draft {
    /// Nothing is at its path yet.
    pub fn beside(target: &Path) -> Result<Self> {
        let mut needed = [""].into_iter().chain(LOGS).map(|suffix| with_suffix(target, suffix));
        if let Some(taken) = needed.find(|path| path.symlink_metadata().is_ok()) {
            return Err(Error::new(format!("{} already exists", taken.display()))
                .with_hint("a backup overwrites nothing: name a new file"));
        }
        let make = || {
            let beside = std::path::absolute(target)?.parent().map(Path::to_owned).unwrap_or_default();
            let folder = tempfile::Builder::new().prefix(".openivm-").tempdir_in(beside)?;
            let path = folder.path().join(target.file_name().unwrap_or_default());
            Ok(Self { path, target: target.to_owned(), _folder: folder })
        };
        make().map_err(|error| cannot_write(target, &error))
    }

    /// Moves the files to their place, the database's own last. Nothing is there unless all of them are.
    pub fn finish(self) -> Result<()> {
        let mut moved = Vec::new();
        for suffix in LOGS.into_iter().chain([""]) {
            let (from, to) = (with_suffix(&self.path, suffix), with_suffix(&self.target, suffix));
            if !suffix.is_empty() && !from.exists() {
                continue;
            }
            match TempPath::try_from_path(from).and_then(|from| Ok(from.persist_noclobber(&to)?)) {
                Ok(()) => moved.push(to),
                Err(error) => {
                    moved.iter().for_each(|log| drop(std::fs::remove_file(log)));
                    return Err(cannot_write(&self.target, &error));
                }
            }
        }
        Ok(())
    }
}

/// Copies the file and its logs, which no one writes while the write lock is held.
pub fn copy_files(tx: &mut Writer, target: &Path) -> Result<()> {
    let (Some(file), Some(source)) = (tx.database.file(), database_path(tx.connection(), &tx.database.name)?) else {
        return Err(Error::new("a database in memory cannot be backed up"));
    };
    tx.database.stop_background_work();
    save_progress(tx)?;
    copy_with_logs(file, source.as_ref(), target).map_err(|error| cannot_write(target, &error))
}

/// Keeps the copy from writing to `targets`. It uses no session, which would upgrade the copy's format.
pub fn pause_publishing(copy: &Path, targets: &[Target]) -> Result<()> {
    let connection = Connection::new(&Arc::new(Instance::open(&copy.to_string_lossy(), false, &[])?))?;
    let home: String = connection.as_user(|user| user.one("SELECT system.main.current_database()", &[]))?;
    let outdated = with_stack(|| Catalog::load(&connection, &[]))?.outdated.remove(&home);
    let properties = outdated.unwrap_or_else(|| own_table(&home, "openivm_properties"));
    for Target(target) in targets {
        let insert = format!("INSERT INTO {properties} SELECT $1, $2 WHERE $1 NOT IN (SELECT name FROM {properties})");
        connection.write(&insert, &params![Property::Paused(target).key(), target])?;
    }
    // The checkpoint on closing would lose what a copied log has for the user's indexes.
    Ok(connection.as_user(|user| user.execute("CHECKPOINT")).map(drop)?)
}

/// The keys of the tracked tables that have no snapshot copy, and no change that is not logged.
pub fn unchanged_without_copy(tx: &mut ReadTransaction) -> Result<Vec<String>> {
    let tracker = tx.tracker()?;
    let tables = tracker.store.tables.iter();
    let unchanged = tables.filter(|table| tracker.store.has_no_copy(table) && tracker.is_all_logged(table));
    Ok(unchanged.map(|table| table.key.clone()).collect())
}

/// The views that find files or other databases by paths which are relative to the database's folder.
pub fn needs_own_folder(tx: &mut ReadTransaction) -> Result<Vec<String>> {
    let catalog = tx.catalog()?;
    let is_relative = |path: &str| Path::new(path).is_relative();
    let views = catalog.views.iter().filter(|view| {
        let stored = |other: &String| catalog.property(&view.home, Property::AttachmentOf(other))?.split_once(' ');
        view.definition.inputs.directory.as_ref().is_some_and(|folder| Path::new(folder).is_relative())
            || view.definition.delivery.publish.as_deref().is_some_and(is_relative)
            || catalogs_of(view).filter_map(stored).any(|(_, path)| is_relative(path))
    });
    Ok(views.map(|view| view.name.to_string()).collect())
}
