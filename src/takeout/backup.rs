//! Copies the files of a database that is open read-only, and that no process can therefore write.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use crate::catalog::{Property, database_path};
use crate::database::Transaction;
use crate::error::{Error, Result};
use crate::view::catalogs_of;

/// Copies the file, and the log that a killed process left, to a new path. Nothing is there unless all of it is.
pub fn copy_files(tx: &mut Transaction, target: &Path) -> Result<()> {
    let (Some(mut file), Some(path)) = (tx.database.file(), database_path(tx.connection, &tx.database.name)?) else {
        return Err(Error::new("a database in memory cannot be backed up"));
    };
    let log = format!("{}.wal", target.display());
    if let Some(taken) = [target, Path::new(&log)].into_iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(Error::new(format!("{} already exists", taken.display()))
            .with_hint("a backup overwrites nothing: name a new file"));
    }
    let copy = |mut from: &File, to: &Path| {
        let folder = std::path::absolute(to)?.parent().map(Path::to_owned).unwrap_or_default();
        let mut partial = tempfile::Builder::new()
            .prefix(".openivm-")
            .permissions(from.metadata()?.permissions())
            .tempfile_in(folder)?;
        io::copy(&mut from, partial.as_file_mut())?;
        partial.as_file().sync_all()?;
        partial.persist_noclobber(to).map(drop).map_err(|failed| failed.error)
    };
    let mut copy_all = || {
        match File::open(format!("{path}.wal")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            opened => copy(&opened?, Path::new(&log))?,
        }
        // Opening the file again would give up this process's lock on it.
        file.rewind().and_then(|()| copy(file, target))
    };
    copy_all().map_err(|error| {
        // There may be none.
        std::fs::remove_file(&log).ok();
        let cause = if error.kind() == io::ErrorKind::NotFound {
            "its folder does not exist".into()
        } else {
            error.to_string()
        };
        Error::new(format!("cannot write {}: {cause}", target.display()))
    })
}

/// The keys of the tracked tables that have no snapshot copy, and no change that is not logged.
pub fn unchanged_without_copy(tx: &mut Transaction) -> Result<Vec<String>> {
    let tracker = tx.tracker()?;
    let tables = tracker.store.tables.iter();
    let unchanged = tables.filter(|table| tracker.store.has_no_copy(table) && tracker.is_all_logged(table));
    Ok(unchanged.map(|table| table.key.clone()).collect())
}

/// The views that find files or other databases by paths which are relative to the database's folder.
pub fn needs_own_folder(tx: &mut Transaction) -> Result<Vec<String>> {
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
