//! Lists the files that a scan reads, each with a stamp that changes when the file does.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::bind::{FileScan, columns_of, prefix};
use crate::db::{Connection, DbError, DbResult, Queryable, params};

/// Stands between the rest of a stamp and the file's inode.
const INODE: &str = " inode ";

pub struct Listed {
    /// As DuckDB opens it.
    pub path: String,
    pub stamp: String,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Listing {
    /// By name, as the query sees it.
    pub files: BTreeMap<String, Listed>,
    /// Their names, in the order in which the scan reads them.
    pub order: Vec<String>,
}

impl Listed {
    /// Whether it is as it was when it had `stamp`. Format 1 stored stamps without the inode.
    pub fn matches(&self, stamp: &str) -> bool {
        self.stamp == stamp || self.stamp.split_once(INODE).is_some_and(|(rest, _)| rest == stamp)
    }
}

/// Tools that keep a file's time of modification cannot keep that of its last change of any kind. The inode tells
/// when a link, or a renamed folder, leads to another file.
fn local_file(path: &str) -> DbResult<Listed> {
    let found = std::fs::metadata(path).map_err(|error| DbError::other(format!("cannot read {path}: {error}")))?;
    let times = [(found.mtime(), found.mtime_nsec()), (found.ctime(), found.ctime_nsec())];
    let times = times.map(|(seconds, nanos)| format!("{seconds}.{nanos:09}")).join(" ");
    let stamp = format!("{} {times}{INODE}{}", found.len(), found.ino());
    Ok(Listed { path: path.to_owned(), stamp, bytes: found.len() })
}

fn matching(connection: &Connection, pattern: &str) -> DbResult<Vec<Listed>> {
    let is_remote = pattern.contains("://") && !pattern.starts_with("file://");
    if !is_remote {
        let paths: Vec<String> = connection.all("FROM glob($1)", &params![pattern])?;
        return paths.iter().map(|path| local_file(path)).collect();
    }
    let listing = "SELECT filename, coalesce(size || ' ' || epoch_us(last_modified), ''), size FROM read_blob($1)";
    Ok(connection
        .all(listing, &params![pattern])?
        .into_iter()
        .map(|(path, stamp, bytes)| Listed { path, stamp, bytes })
        .collect())
}

/// `base` is where relative patterns start.
pub fn list_files(connection: &Connection, scan: &FileScan, base: Option<&Path>) -> DbResult<Listing> {
    let (mut listing, prefix) = (Listing::default(), prefix(base).unwrap_or_default());
    let format = ["parquet", "csv", "json"].into_iter().find(|format| scan.function.contains(format));
    for (pattern, given) in scan.patterns_from(base).into_iter().zip(&scan.patterns) {
        let mut found = matching(connection, &pattern)?;
        // DuckDB takes a path that is no file for a folder.
        if let Some(format) = format.filter(|_| found.is_empty() && !given.contains(['*', '?', '['])) {
            found = matching(connection, &format!("{}/**/*.{format}", pattern.trim_end_matches('/')))?;
        }
        // Whether that is allowed is for the scan to say.
        if found.is_empty() && columns_of(connection, &scan.call(base)).is_err() {
            return Err(DbError::other(format!("no file matches '{given}'")));
        }
        for file in found {
            let name = file.path.strip_prefix(&prefix).unwrap_or(&file.path).to_owned();
            listing.order.push(name.clone());
            // Two patterns that match a file read it twice.
            let again = |known: &mut Listed| {
                let end = known.stamp.find(INODE).unwrap_or(known.stamp.len());
                known.stamp.insert_str(end, " again");
            };
            listing.files.entry(name).and_modify(again).or_insert(file);
        }
    }
    Ok(listing)
}
