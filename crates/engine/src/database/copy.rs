//! Copies the files of a database that no process is writing.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// What DuckDB adds to a database's name for its logs. The second has the commits that were made during a checkpoint.
pub const LOGS: [&str; 2] = [".wal", ".wal.checkpoint"];

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut text = path.as_os_str().to_owned();
    text.push(suffix);
    text.into()
}

fn copy_file(mut from: &File, to: &Path) -> io::Result<()> {
    let mode = from.metadata()?.permissions().mode();
    let mut copy = File::options().write(true).create_new(true).mode(mode | 0o200).open(to)?;
    from.rewind()?;
    io::copy(&mut from, &mut copy)?;
    copy.sync_all()
}

/// Copies `file`, which is at `source`, with the logs that a killed process left. Opening it again would give up this
/// process's lock on it.
pub fn copy_with_logs(file: &File, source: &Path, target: &Path) -> io::Result<()> {
    let source = source.canonicalize()?;
    for suffix in LOGS {
        match File::open(with_suffix(&source, suffix)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            log => copy_file(&log?, &with_suffix(target, suffix))?,
        }
    }
    copy_file(file, target)
}
