//! A file of an older format that may not be written is read through an upgraded copy.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use db::{Connection, Instance};
use tempfile::TempDir;

use super::upgrade;
use crate::catalog::Catalog;
use crate::database::copy_with_logs;
use crate::error::{Error, Result};
use crate::transaction::with_stack;

pub struct UpgradedCopy {
    path: PathBuf,
    _folder: TempDir,
}

impl UpgradedCopy {
    /// Makes the copy of `file`, which is at `original`, and has `open` open it for reading.
    pub fn open<T>(file: &File, original: &Path, open: impl FnOnce(&str) -> Result<T>) -> Result<(Self, T)> {
        let failure = |error: std::io::Error| {
            Error::new(format!("{} has an older format, and cannot be copied: {error}", original.display()))
                .with_hint("open it once for writing, which upgrades it")
        };
        let folder = tempfile::Builder::new().prefix("openivm-").tempdir().map_err(failure)?;
        let copy = Self { path: folder.path().join(original.file_name().unwrap_or_default()), _folder: folder };
        copy_with_logs(file, original, &copy.path).map_err(failure)?;
        copy.upgrade()?;
        let opened = open(&copy.path.to_string_lossy())?;
        // DuckDB keeps the copy open. Stored paths are relative to the original's folder, to which this link leads.
        std::fs::remove_file(&copy.path).map_err(failure)?;
        original.canonicalize().and_then(|real| std::os::unix::fs::symlink(real, &copy.path)).map_err(failure)?;
        Ok((copy, opened))
    }

    fn upgrade(&self) -> Result<()> {
        let connection = Connection::new(&Arc::new(Instance::open(&self.path.to_string_lossy(), false, &[])?))?;
        for (home, properties) in with_stack(|| Catalog::load(&connection, &[]))?.outdated {
            upgrade(&connection, &home, &properties)?;
        }
        Ok(())
    }
}
