//! Files, whose changes are found by file: new, changed and gone.
//!
//! New files are read through the query's own scan or a [shorter one](subset), with a filter on the path.
//! So they are sniffed and typed just as the query would have them. A file's old rows are gone with it, and so the
//! columns that the view uses are kept, or a [`Digest`] of them, unless the view is append-only.

mod dialect;
mod listing;
mod subset;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use compiler::delta::{MULTIPLICITY, change_column};
use compiler::plan::Digest;
use compiler::sql::{self, identifier, list, literal};
use db::{Connection, DbError, DbResult, Queryable};

use self::dialect::Dialect;
use self::listing::{Listing, list_files};
use super::follower::{Follower, outline};
use super::{Changes, Pending, Source, Tracker};
use crate::bind::{FileScan, ObjectName, TableColumn, column_changes, columns_of};
use crate::catalog::marks::Mark;
use crate::catalog::{Catalog, Reading, Reason, View};
use crate::error::{Error, Notice, Result};
use crate::settings::with_settings;

/// The id of the mark for the [`Dialect`] of a CSV scan. Its name is that of the first file, with its stamp.
const DIALECT: u64 = 0;

/// In the kept rows, the id of the mark for their file.
const FILE: &str = "openivm_file";

const BYTES_PER_ROW: u64 = 20;

pub struct Files<'a> {
    view: &'a View,
    name: &'a ObjectName,
    follower: Follower<'a>,
    scan: &'a FileScan,
    /// Where relative patterns start.
    base: Option<&'a Path>,
    keeps_rows: bool,
    digest: Option<&'a Digest>,
}

/// Some files, and a scan that has them.
#[derive(Clone, Copy)]
struct Picked<'a> {
    scan: &'a str,
    paths: &'a [&'a String],
}

/// An error of DuckDB's counts as the files' fault, unless it is known to come from the view's own expressions.
struct Failure(Error);

impl From<DbError> for Failure {
    fn from(error: DbError) -> Self {
        Self(Error::from(error).of_input())
    }
}

impl Source for Files<'_> {
    fn kind(&self, _: &Catalog) -> Option<&'static str> {
        Some("files")
    }

    fn describe(&self, _: &mut Tracker<Reading>) -> Result<String> {
        let kept = match self.digest {
            _ if !self.keeps_rows => return Ok("new files are read; no rows are kept".to_owned()),
            Some(digest) if digest.is_aggregate() => "a row per file and group is",
            Some(_) => "the used columns of the rows that pass are",
            None => "the used columns are",
        };
        Ok(format!("changes found by file; {kept} kept"))
    }

    fn start(&self, tracker: &mut Tracker) -> Result<()> {
        Ok(tracker.store.list_source(self.view, self.name, "files", None)?)
    }

    fn pending(&self, tracker: &mut Tracker<Reading>) -> Result<Pending> {
        let changes = self.moved(tracker.connection).map_err(|error| Error::from(error).of_input())?;
        Ok(Pending {
            changes,
            reason: (changes > 0).then(|| format!("{changes} of its files came, changed or went")),
            age: None,
        })
    }

    fn outline(&self, _: &mut Tracker<Reading>) -> Result<Changes> {
        let all = format!("(SELECT {}true FROM {})", self.as_changes(), self.scan.call(self.base));
        Ok(outline(self.as_source(&if self.keeps_rows { self.copy() } else { all }), self.name))
    }

    fn changes(&self, tracker: &mut Tracker, is_first_load: bool) -> Result<Changes> {
        let settings = &self.view.definition.settings;
        with_settings(tracker.connection, settings, || self.poll(tracker, is_first_load))
            .map_err(|Failure(error)| error)
    }

    fn state_table(&self) -> Option<String> {
        self.keeps_rows.then(|| self.copy_name())
    }
}

fn some_of<'n>(names: impl ExactSizeIterator<Item = &'n String>) -> String {
    let more = names.len().checked_sub(3).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    list(names.take(3), String::clone) + &more.unwrap_or_default()
}

/// The keys of the `key=value` folders, which DuckDB reads as columns only if all the files have the same.
fn hive_keys<'n>(names: impl Iterator<Item = &'n String>) -> BTreeSet<BTreeSet<&'n str>> {
    names.map(|name| name.rsplit('/').skip(1).filter_map(|folder| Some(folder.split_once('=')?.0)).collect()).collect()
}

impl<'a> Files<'a> {
    pub fn new(view: &'a View, position: usize, scan: &'a FileScan) -> Self {
        let (definition, used) = (&view.definition, &view.definition.sources[position]);
        Self {
            view,
            name: &used.name,
            follower: Follower::of(view, position),
            scan,
            base: definition.inputs.base.as_deref(),
            keeps_rows: definition.full_refresh.is_none() && !definition.is_append_only(),
            digest: used.digest.as_ref(),
        }
    }

    /// How many files came, changed or went. It writes nothing.
    fn moved(&self, connection: &Connection) -> DbResult<u64> {
        let marks = self.follower.marks.read(connection)?;
        let mut files = list_files(connection, self.scan, self.base, &marks)?.files;
        let differs =
            |mark: &&Mark| mark.id != DIALECT && files.remove(&mark.name).is_none_or(|file| !file.matches(&mark.stamp));
        Ok((marks.iter().filter(differs).count() + files.len()) as u64)
    }

    /// Reads what is new, and moves the marks.
    fn poll(&self, tracker: &mut Tracker, is_first_load: bool) -> std::result::Result<Changes, Failure> {
        let connection = tracker.connection;
        let marks = self.follower.marks.read(connection)?;
        let listing = list_files(connection, self.scan, self.base, &marks)?;
        let (dialects, known): (Vec<&Mark>, Vec<&Mark>) = marks.iter().partition(|mark| mark.id == DIALECT);
        let files = &listing.files;
        let stamps: HashMap<&String, &String> = known.iter().map(|mark| (&mark.name, &mark.stamp)).collect();
        let mut gone = known.clone();
        gone.retain(|mark| files.get(&mark.name).is_none_or(|file| !file.matches(&mark.stamp)));
        let first_id = marks.iter().map(|mark| mark.id).max().unwrap_or(0) + 1;
        let fresh = files.iter().filter(|(name, file)| stamps.get(name).is_none_or(|stamp| !file.matches(stamp)));
        let fresh: Vec<Mark> = fresh
            .zip(first_id..)
            .map(|((name, file), id)| Mark { id, name: name.clone(), stamp: file.stamp.clone() })
            .collect();
        let moved = match fresh.is_empty() {
            true => some_of(gone.iter().map(|mark| &mark.name)),
            false => some_of(fresh.iter().map(|mark| &mark.name)),
        };
        let names_file = |error: &DbError| fresh.iter().any(|mark| error.message.contains(&mark.name));
        let by_name = |error: DbError| match names_file(&error) {
            true => error,
            false => DbError { message: format!("reading {moved}: {}", error.message), ..error },
        };
        let mut scan = self.scan.call(self.base);
        if !fresh.is_empty() || !gone.is_empty() {
            let misfit = |what: &str| Changes {
                reason: Some(Reason::Unfit(format!("with {moved}, {what}"))),
                ..Changes::default()
            };
            if let Some(shorter) = self.shorter_scan(tracker, &listing, &fresh, &gone).map_err(by_name)? {
                scan = if is_first_load { scan } else { shorter };
            } else if let Some(changes) = self.column_changes(connection, &scan).map_err(by_name)? {
                return Ok(misfit(&format!("the columns of its files changed: {changes}")));
            }
            let has_both = !known.is_empty() && !files.is_empty();
            if has_both && hive_keys(known.iter().map(|mark| &mark.name)) != hive_keys(files.keys()) {
                return Ok(misfit("its files' hive partitions changed"));
            }
            if let Some(first) = listing.order.first().filter(|_| dialect::is_shared(self.scan)) {
                let name = format!("{first} {}", files[first].stamp);
                let stored =
                    dialects.first().filter(|mark| mark.name == name).and_then(|mark| Dialect::from_stamp(&mark.stamp));
                let dialect =
                    stored.map_or_else(|| Dialect::of(connection, self.scan, &files[first]), Ok).map_err(by_name)?;
                let is_same = dialects.first().is_some_and(|mark| mark.stamp == dialect.stamp());
                if !is_same && known.len() > gone.len() {
                    return Ok(misfit(&format!("DuckDB reads all its files in another dialect, that of {first}")));
                }
                let names = fresh.iter().map(|mark| &mark.name);
                let warnings = dialect.warnings(connection, self.scan, &listing, names).map_err(by_name)?;
                tracker
                    .notices
                    .extend(warnings.iter().map(|text| Notice::Warning(format!("{}: {text}", self.view.name))));
                self.follower.marks.replace(
                    connection,
                    &dialects,
                    &[Mark { id: DIALECT, name, stamp: dialect.stamp() }],
                )?;
            }
        }
        self.follower.marks.replace(connection, &gone, &fresh)?;
        self.renew_stamps(connection, &listing, &known)?;
        let paths: Vec<&String> = fresh.iter().map(|mark| &files[&mark.name].path).collect();
        let found = match self.keeps_rows {
            true => self.take_into_copy(connection, Picked { scan: &scan, paths: &paths }, first_id, &gone),
            false => self.take_unkept(
                connection,
                Picked { scan: &scan, paths: if is_first_load { &[] } else { &paths } },
                &listing,
                &gone,
            ),
        };
        let size = files.values().map(|file| file.bytes).sum::<u64>() / BYTES_PER_ROW;
        match found {
            Err(error) if self.digest.is_some() && error.class.is_about_values() && !names_file(&error) => {
                Err(Failure(by_name(error).into()))
            }
            found => Ok(Changes { size, has_grown: gone.is_empty(), ..found.map_err(by_name)? }),
        }
    }

    /// An unchanged file that is no longer recent gets a stamp without a hash, and so is not hashed again.
    fn renew_stamps(&self, connection: &Connection, listing: &Listing, known: &[&Mark]) -> DbResult<()> {
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for &mark in known {
            let file = listing.files.get(&mark.name);
            if let Some(file) = file.filter(|file| file.stamp != mark.stamp && file.matches(&mark.stamp)) {
                old.push(mark);
                new.push(Mark { stamp: file.stamp.clone(), ..mark.clone() });
            }
        }
        self.follower.marks.replace(connection, &old, &new)
    }

    /// Even a column that the view does not use may matter, to a `DISTINCT *` for one.
    fn column_changes(&self, connection: &Connection, scan: &str) -> DbResult<Option<String>> {
        let data = |columns: &[TableColumn]| {
            columns.iter().filter(|column| !self.scan.is_path(column)).cloned().collect::<Vec<_>>()
        };
        let bound_to = self.view.definition.inputs.table(self.name).map_or(&[][..], |table| &table.columns);
        Ok(column_changes(&data(bound_to), &data(&columns_of(connection, scan)?)))
    }

    fn copy_name(&self) -> String {
        format!("openivm_files_{}_{}", self.view.key, self.follower.marks.source + 1)
    }

    fn copy(&self) -> String {
        self.view.own_table(&self.copy_name())
    }

    fn as_changes(&self) -> String {
        self.follower.as_changes(|name| self.scan.value(name, self.base))
    }

    /// The rows of some files, as a query with the columns of a table of changes and then `last`.
    fn read(&self, Picked { scan, paths }: Picked, last: &str) -> String {
        // A scan of no file may have no column for the path.
        let is_wanted = match paths {
            [] => "false".to_owned(),
            _ => format!("openivm_files.{} IN ({})", self.scan.path(), list(paths, |path| literal(path))),
        };
        format!("SELECT {}{last} FROM {scan} AS openivm_files WHERE {is_wanted}", self.as_changes())
    }

    /// What is kept of some files, whose marks are numbered from `first_id`.
    fn to_keep(&self, picked: Picked, first_id: u64) -> String {
        let paths = picked.paths;
        let place = match paths {
            [] | [_] => "1".to_owned(),
            _ => format!("list_position([{}], openivm_files.{})", list(paths, |path| literal(path)), self.scan.path()),
        };
        let rows = self.read(picked, &format!("{}::BIGINT + {place} AS {FILE}", first_id - 1));
        let Some(digest) = self.digest else { return rows };
        let (digests, columns) = digest.by_file(change_column, FILE);
        let names = digest.names().map(|name| change_column(name)).chain([FILE.to_owned()]);
        sql::query(&digests, &names.zip(columns).collect::<Vec<_>>(), &[], &|_| format!("({rows})"))
    }

    /// Rows with the columns of a table of changes, under the names that the plan knows.
    fn as_source(&self, rows: &str) -> String {
        let item = |name: &String| format!("{} AS {}, ", identifier(&change_column(name)), identifier(name));
        let items: String = match self.digest {
            Some(digest) => digest.names().map(item).collect(),
            None => self.follower.columns.iter().map(|column| item(&column.name)).collect(),
        };
        format!("(SELECT {items}true AS openivm_present FROM {rows})")
    }

    fn take_into_copy(
        &self,
        connection: &Connection,
        picked: Picked,
        first_id: u64,
        gone: &[&Mark],
    ) -> DbResult<Changes> {
        let copy = self.copy();
        let mut found = Changes { rows: self.as_source(&copy), ..Changes::default() };
        let with_weight = |weight: i8, test: &str| {
            format!("SELECT *, {weight}::BIGINT AS {MULTIPLICITY} FROM {copy} WHERE {FILE} {test}")
        };
        let mut parts = Vec::new();
        if !picked.paths.is_empty() || columns_of(connection, &copy).is_err() {
            let rows = self.to_keep(picked, first_id);
            let write = if first_id == 1 {
                format!("CREATE OR REPLACE TABLE {copy} AS")
            } else {
                format!("INSERT INTO {copy}")
            };
            found.count = connection.execute(&format!("{write} {rows}"))?;
            parts.push(with_weight(1, &format!(">= {first_id}")));
        }
        if !gone.is_empty() {
            let among = format!("IN ({})", list(gone, |mark| mark.id.to_string()));
            found.count += connection.one::<u64>(&format!("SELECT count(*) FROM {copy} WHERE {FILE} {among}"), &[])?;
            found.rows = self.as_source(&format!("{copy} WHERE {FILE} NOT {among}"));
            found.cleanup.push(format!("DELETE FROM {copy} WHERE {FILE} {among}"));
            parts.push(with_weight(-1, &among));
        }
        Ok(Changes { changed_rows: format!("({})", parts.join(" UNION ALL ")), ..found })
    }

    fn take_unkept(
        &self,
        connection: &Connection,
        picked: Picked,
        listing: &Listing,
        gone: &[&Mark],
    ) -> DbResult<Changes> {
        let paths: Vec<&String> = listing.files.values().map(|file| &file.path).collect();
        let all = self.read(Picked { scan: &self.scan.call(self.base), paths: &paths }, "true");
        let mut found = Changes { rows: self.as_source(&format!("({all})")), ..Changes::default() };
        if !gone.is_empty() {
            found.reason = Some(Reason::Gap(format!(
                "it is append-only, and {} changed or went",
                some_of(gone.iter().map(|mark| &mark.name))
            )));
        } else if !picked.paths.is_empty() {
            let (table, rows) =
                (self.follower.scratch_table(), self.read(picked, &format!("1::BIGINT AS {MULTIPLICITY}")));
            // Parquet is quicker to read again than to copy, and knows its row count.
            if self.scan.function.contains("parquet") {
                (found.count, found.changed_rows) =
                    (connection.one(&format!("SELECT count(*) FROM ({rows})"), &[])?, format!("({rows})"));
            } else {
                found.count = connection.execute(&format!("CREATE OR REPLACE TEMP TABLE {table} AS {rows}"))?;
                (found.cleanup, found.changed_rows) = (vec![format!("DROP TABLE {table}")], table);
            }
        }
        Ok(found)
    }
}
