//! Lists the files that a scan reads, each with a stamp that changes when the file does.
//!
//! A server gives a file's time in whole seconds, so a file that was just written can be written again under the same
//! size and time. The stamp of such a file also has a hash of its content, which the next listing checks.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use chrono::Utc;
use db::{Connection, DbError, DbResult, Queryable, params};

use crate::bind::{FileScan, columns_of, prefix};
use crate::catalog::marks::Mark;

/// Stands between the rest of a stamp and the file's inode.
const INODE: &str = " inode ";

/// Stands between the rest of a stamp and the hash of the file's content.
const CONTENT: &str = " content ";

/// A remote file is recent for so many microseconds: a tick of the server's clock, and what that may lag behind ours.
const RECENT: i64 = 10_000_000;

/// DuckDB holds a file in memory to hash it. A larger one that was recent counts as changed.
const MOST_HASHED_BYTES: u64 = 1 << 28;

pub struct Listed {
    /// As DuckDB opens it.
    pub path: String,
    pub stamp: String,
    pub bytes: u64,
    /// Whether a change may still leave its size and time as they are.
    is_recent: bool,
    /// The hash of its content, where a stamp needs it.
    content: Option<String>,
}

#[derive(Default)]
pub struct Listing {
    /// By name, as the query sees it.
    pub files: BTreeMap<String, Listed>,
    /// Their names, in the order in which the scan reads them.
    pub order: Vec<String>,
}

impl Listed {
    /// Whether it is as it was when it had `stamp`.
    pub fn matches(&self, stamp: &str) -> bool {
        let ((own, _), (stamp, content)) = (split_content(&self.stamp), split_content(stamp));
        own == stamp && (content.is_none() || content == self.content.as_deref())
    }

    /// Hashes the file if it is recent, or was so when it got the stamp `known`.
    fn hash_content(&mut self, connection: &Connection, known: Option<&str>) -> DbResult<()> {
        let was_recent =
            known.map(split_content).is_some_and(|(rest, content)| rest == self.stamp && content.is_some());
        if (self.is_recent || was_recent) && self.bytes <= MOST_HASHED_BYTES {
            let hash = "SELECT md5(content) FROM read_blob($1) WHERE filename = $1";
            self.content = connection.first(hash, &params![&self.path])?;
        }
        if self.is_recent {
            // Without a hash, the stamp must differ from every other one.
            let content = self.content.clone().unwrap_or_else(|| Utc::now().to_rfc3339());
            self.stamp = format!("{}{CONTENT}{content}", self.stamp);
        }
        Ok(())
    }
}

fn split_content(stamp: &str) -> (&str, Option<&str>) {
    stamp.split_once(CONTENT).map_or((stamp, None), |(rest, content)| (rest, Some(content)))
}

/// Tools that keep a file's time of modification cannot keep that of its last change of any kind. The inode tells
/// when a link, or a renamed folder, leads to another file.
fn local_file(path: &str) -> DbResult<Listed> {
    let found = std::fs::metadata(path).map_err(|error| DbError::other(format!("cannot read {path}: {error}")))?;
    let times = [(found.mtime(), found.mtime_nsec()), (found.ctime(), found.ctime_nsec())];
    let times = times.map(|(seconds, nanos)| format!("{seconds}.{nanos:09}")).join(" ");
    let stamp = format!("{} {times}{INODE}{}", found.len(), found.ino());
    Ok(Listed { path: path.to_owned(), stamp, bytes: found.len(), is_recent: false, content: None })
}

fn matching(connection: &Connection, pattern: &str) -> DbResult<Vec<Listed>> {
    let is_remote = pattern.contains("://") && !pattern.starts_with("file://");
    if !is_remote {
        let paths: Vec<String> = connection.all("FROM glob($1)", &params![pattern])?;
        return paths.iter().map(|path| local_file(path)).collect();
    }
    let now = Utc::now().timestamp_micros();
    let listed = |(path, bytes, time): (String, u64, Option<i64>)| Listed {
        path,
        stamp: time.map(|time| format!("{bytes} {time}")).unwrap_or_default(),
        bytes,
        // A server that tells no time says nothing about changes either.
        is_recent: time.is_none_or(|time| time <= 0 || time > now - RECENT),
        content: None,
    };
    let listing = "SELECT filename, size, epoch_us(last_modified) FROM read_blob($1)";
    Ok(connection.all(listing, &params![pattern])?.into_iter().map(listed).collect())
}

/// `base` is where relative patterns start. `marks` are the files as the view last saw them.
pub fn list_files(connection: &Connection, scan: &FileScan, base: Option<&Path>, marks: &[Mark]) -> DbResult<Listing> {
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
    let known: HashMap<&String, &str> = marks.iter().map(|mark| (&mark.name, mark.stamp.as_str())).collect();
    for (name, file) in &mut listing.files {
        file.hash_content(connection, known.get(name).copied())?;
    }
    Ok(listing)
}
