//! Repairs a file in which a kill cut a checkpoint's write of a metadata block short.
//!
//! A checkpoint fills the free parts of a metadata block, and writes the whole block over the old one. Half of that
//! write leaves a checksum that fits neither version, so DuckDB refuses the file. But the parts that the last finished
//! checkpoint uses are the same in both versions, and the log has every commit since. Only the checksum is wrong.
//!
//! The blocks are checked before DuckDB opens the file, because it reads some of them only when a query needs them.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, fcntl_lock};

use super::blocks::{Block, Checkpoint};
use crate::error::{Error, Result};

fn log_of(path: &Path) -> PathBuf {
    let mut log = path.as_os_str().to_owned();
    log.push(".wal");
    log.into()
}

/// `None` also for damage that no kill explains: outside a checkpoint, in several blocks, or in one that no checkpoint
/// writes.
fn torn_block(path: &Path) -> Option<Block> {
    logs(path).next()?;
    find_in(&File::open(path).ok()?).filter(|_| was_in_checkpoint(path))
}

fn logs(path: &Path) -> impl Iterator<Item = PathBuf> {
    [path.to_owned()].into_iter().chain(path.canonicalize()).map(|path| log_of(&path)).filter(|log| log.exists())
}

/// Any killed writer leaves a log. A checkpoint first notes in it that it has begun, and [`with_log`] leaves it empty.
fn was_in_checkpoint(path: &Path) -> bool {
    // An entry has its size, a checksum, and then its kind as the field 100.
    let is_note = |entry: &[u8]| matches!(entry, [1..64, 0, 0, 0, 0, 0, 0, 0, .., 100, 0, 99]);
    logs(path).filter_map(|log| std::fs::read(log).ok()).any(|log| log.is_empty() || log.windows(19).any(is_note))
}

fn find_in(file: &File) -> Option<Block> {
    let (checkpoint, mut torn) = (Checkpoint::last_of(file)?, None);
    for listed in checkpoint.metadata_blocks()? {
        let block = checkpoint.block(listed.number)?;
        if !block.is_intact() && (!listed.has_free_parts || torn.replace(block).is_some()) {
            return None;
        }
    }
    torn
}

/// The file, locked as DuckDB locks it; `None` if another process has it open, and may be writing the block right now.
fn lock(path: &Path, to_write: bool) -> io::Result<Option<File>> {
    let file = File::options().read(true).write(to_write).open(path)?;
    let kind = if to_write { FlockOperation::NonBlockingLockExclusive } else { FlockOperation::NonBlockingLockShared };
    Ok(fcntl_lock(&file, kind).is_ok().then_some(file))
}

/// Says what it did, if the file needed it. This process must not have the file open.
pub fn repair_torn_block(path: &Path) -> Result<Option<String>> {
    let name = path.display();
    let repair = || -> io::Result<Option<String>> {
        let Some(file) = lock(path, true)? else { return Ok(None) };
        let Some(block) = find_in(&file).filter(|_| was_in_checkpoint(path)) else { return Ok(None) };
        let kept = keep(path, &file, &block)?;
        file.write_all_at(&block.computed_checksum().to_le_bytes(), block.location)?;
        file.sync_all()?;
        Ok(Some(format!(
            "repaired {name}: a process was killed while it wrote the metadata block at byte {}, which now has the \
             right checksum; the block as it was is kept in {}",
            block.location,
            kept.display()
        )))
    };
    match torn_block(path) {
        Some(_) => {
            repair().map_err(|error| Error::new(format!("cannot repair a half-written block of {name}: {error}")))
        }
        None => Ok(None),
    }
}

/// Stores the block in a new file beside the database, which those can read who can read that.
fn keep(path: &Path, database: &File, block: &Block) -> io::Result<PathBuf> {
    let prefix = format!("{}.torn-{}-", path.file_name().unwrap_or_default().display(), block.location);
    let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
    let mut kept =
        tempfile::Builder::new().prefix(&prefix).permissions(database.metadata()?.permissions()).tempfile_in(folder)?;
    kept.write_all(&block.bytes)?;
    kept.as_file().sync_all()?;
    Ok(kept.keep()?.1)
}

/// For a file that must not be written.
pub fn refuse_torn_block(path: &Path) -> Result<()> {
    let file = torn_block(path).and_then(|_| lock(path, false).ok()?);
    match file.and_then(|file| find_in(&file)) {
        Some(_) => Err(Error::new(format!(
            "cannot open {} read-only, because a process was killed while it wrote one of the file's metadata blocks",
            path.display()
        ))
        .with_hint("open it for writing once, which repairs it")),
        None => Ok(()),
    }
}

/// Runs a checkpoint that may have nothing in the log. An empty log then shows that a kill cut it short.
pub fn with_log<T>(path: &Path, checkpoint: impl FnOnce() -> T) -> T {
    let log = log_of(path);
    let is_new = File::create_new(&log).is_ok();
    let outcome = checkpoint();
    if is_new && log.metadata().is_ok_and(|found| found.len() == 0) {
        // DuckDB removes an empty log too, when it next opens the file.
        std::fs::remove_file(&log).ok();
    }
    outcome
}
