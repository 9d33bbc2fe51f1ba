//! What DuckDB knows of the attached databases, and paths that are stored in one of them.

use std::path::{Path, PathBuf};

use db::{Connection, DbError, DbResult, Queryable, params};

/// Such as `duckdb` or `ducklake`; `None` if it is not attached.
pub fn database_type(connection: &Connection, name: &str) -> DbResult<Option<String>> {
    connection.first("SELECT type FROM duckdb_databases() WHERE lower(database_name) = lower($1)", &params![name])
}

/// As it was attached; `None` also for one in memory.
pub fn database_path(connection: &Connection, name: &str) -> DbResult<Option<String>> {
    let query = "SELECT path FROM duckdb_databases() WHERE lower(database_name) = lower($1)";
    Ok(connection.first(query, &params![name])?.flatten())
}

/// The folder of a database's file.
pub fn folder_of(connection: &Connection, home: &str) -> DbResult<Option<PathBuf>> {
    let file = database_path(connection, home)?.and_then(|path| std::fs::canonicalize(path).ok());
    Ok(file.and_then(|file| Some(file.parent()?.to_owned())))
}

/// A path that keeps its meaning from another working directory. A relative one within the database's folder
/// stays relative, to that folder, so that the two can move together.
pub fn anchored(connection: &Connection, given: &str, home: &str) -> DbResult<String> {
    let absolute =
        std::path::absolute(given).map_err(|error| DbError::other(format!("bad path '{given}': {error}")))?;
    let folder = folder_of(connection, home)?.filter(|_| Path::new(given).is_relative());
    let within = folder.and_then(|folder| absolute.strip_prefix(folder).ok());
    Ok(within.unwrap_or(&absolute).to_string_lossy().into_owned())
}

/// The same for the path of a database, which DuckDB may have made absolute.
pub fn anchored_file(connection: &Connection, path: &str, home: &str) -> DbResult<String> {
    let absolute = std::fs::canonicalize(path)
        .or_else(|_| std::path::absolute(path))
        .map_err(|error| DbError::other(format!("bad path '{path}': {error}")))?;
    let within = folder_of(connection, home)?.and_then(|folder| absolute.strip_prefix(folder).ok());
    Ok(within.unwrap_or(&absolute).to_string_lossy().into_owned())
}

/// Where a path from [`anchored`] is now.
pub fn located(connection: &Connection, anchored: &str, home: &str) -> DbResult<PathBuf> {
    Ok(folder_of(connection, home)?.unwrap_or_default().join(anchored))
}
