//! The checks and messages of opening a database file.

use std::path::Path;

use db::{DbError, file_lock};

use crate::error::{Error, Result};

/// DuckDB would open a CSV or Parquet file as a database in memory, where views would be lost without a word.
pub fn check_file(path: &Path, read_only: bool) -> Result<()> {
    use std::io::Read;
    let (name, mut header) = (path.display(), [0; 12]);
    if file_lock::is_locked_by_this_process(path) {
        let error = Error::locked(format!("{name} is open through another DuckDB library in this process"));
        return Err(error.with_hint("close that connection first: two openings of one file would corrupt it"));
    }
    match std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut header)) {
        Ok(()) if header.ends_with(b"DUCK") => Ok(()),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound && read_only => {
            Err(Error::new(format!("the database {name} does not exist")))
        }
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("sql" | "csv" | "tsv" | "json" | "parquet") => Err(Error::new(format!(
                    "{name} does not exist, and its name is that of a script or a data file: no database was created"
                ))),
                _ => Ok(()),
            }
        }
        Err(error) if error.kind() != std::io::ErrorKind::UnexpectedEof => {
            Err(Error::new(format!("cannot open {name}: {error}")))
        }
        _ => Err(Error::new(format!("{name} is not a DuckDB database"))),
    }
}

/// An instance starts without its file, so DuckDB would spill into the working folder, which other processes share.
pub fn spilling_beside(file: &Path, options: &[(String, String)]) -> Vec<(String, String)> {
    const SETTING: &str = "temp_directory";
    let is_chosen = options.iter().any(|(name, _)| name.eq_ignore_ascii_case(SETTING));
    let folder = std::path::absolute(file).ok().filter(|_| !is_chosen).map(|file| format!("{}.tmp", file.display()));
    options.iter().cloned().chain(folder.map(|folder| (SETTING.to_owned(), folder))).collect()
}

/// Where a server that holds a database says how to reach it.
pub fn address_file(database: &Path) -> std::path::PathBuf {
    format!("{}.serve", database.canonicalize().unwrap_or_else(|_| database.to_owned()).display()).into()
}

/// The address of the server that holds a database, if one does.
pub fn served_at(database: &Path) -> Option<String> {
    // A server that was killed leaves the file, but not its lock on it.
    let file = address_file(database);
    std::fs::File::open(&file).ok()?.try_lock_shared().err()?;
    Some(std::fs::read_to_string(file).unwrap_or_default().trim().to_owned())
}

pub fn opening_error(path: &Path, error: DbError) -> Error {
    let name = path.display();
    if !error.message.contains("Could not set lock") {
        return Error::from(error).context(format_args!("cannot open {name}"));
    }
    if let Some(address) = served_at(path) {
        return Error::locked(format!("{name} is locked by openivm serve: connect to it at {address}"));
    }
    let holder = error.message.split_once("is held in ").and_then(|(_, rest)| rest.split_inclusive(')').next());
    Error::locked(format!("{name} is locked by {}", holder.unwrap_or("another process")))
}
