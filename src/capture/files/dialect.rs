//! The dialect of a CSV scan.
//!
//! DuckDB sniffs the first file, and reads all the others with its skipped lines, header, quotes, comment sign and
//! date formats. So a change of that one file can change the rows of every other.

use super::listing::{Listed, Listing};
use crate::bind::FileScan;
use crate::db::{Connection, DbResult, Row};
use crate::sql::literal;

/// The first three can make DuckDB drop rows.
const SETTINGS: &str =
    "SkipRows, Comment, HasHeader, Delimiter, Quote, Escape, NewLineDelimiter, DateFormat, TimestampFormat";

/// Whether the way in which the scan reads one file depends on another.
pub fn is_shared(scan: &FileScan) -> bool {
    scan.function.contains("csv") && scan.flag("auto_detect") != Some(false) && scan.flag("union_by_name") != Some(true)
}

fn sniff(connection: &Connection, scan: &FileScan, file: &Listed) -> DbResult<Row> {
    if file.bytes == 0 {
        return Ok(Row::default());
    }
    let (path, options) = (literal(&file.path), scan.options_for_one_file());
    connection.query_row(&format!("SELECT {SETTINGS} FROM sniff_csv({path}{options}\n, force_match = false)"))
}

/// The dialect that the first file gives the scan.
pub struct Dialect(Row);

impl Dialect {
    pub fn of(connection: &Connection, scan: &FileScan, first: &Listed) -> DbResult<Self> {
        sniff(connection, scan, first).map(Self)
    }

    pub fn stamp(&self) -> String {
        serde_json::to_string(&self.0.0).unwrap_or_default()
    }

    pub fn from_stamp(stamp: &str) -> Option<Self> {
        serde_json::from_str(stamp).ok().map(|settings| Self(Row(settings)))
    }

    /// A warning for each way in which it makes DuckDB drop rows of the files called `names`.
    pub fn warnings<'n>(
        &self,
        connection: &Connection,
        scan: &FileScan,
        listing: &Listing,
        names: impl Iterator<Item = &'n String>,
    ) -> DbResult<Vec<String>> {
        let (Self(first), first_name) = (self, &listing.order[0]);
        let (skipped, comment) = (first.number::<u64>(0), first.text(1));
        // Without names of the user's, a file that lacks the header is an error.
        let has_given_names = ["names", "column_names", "columns"].iter().any(|option| scan.has_option(option));
        let causes: [(bool, &dyn Fn(&Row) -> bool, String); 3] = [
            (
                skipped > 0 && !scan.has_option("skip"),
                &|own| own.number::<u64>(0) < skipped,
                format!(
                    "has {skipped} line{} above its header, so DuckDB skips as many",
                    if skipped == 1 { "" } else { "s" }
                ),
            ),
            (
                !["", "(empty)"].contains(&comment) && !scan.has_option("comment"),
                &|own| own.text(1) != comment,
                format!("has comments that start with {comment}, so DuckDB drops whatever follows that sign"),
            ),
            (
                first.flag(2) && has_given_names && !scan.has_option("header"),
                &|own| own.text(2) == "false",
                "has a header, so DuckDB drops the first row".to_owned(),
            ),
        ];
        let (mut open, mut warnings): (Vec<_>, _) =
            (causes.iter().filter(|(applies, ..)| *applies).collect(), Vec::new());
        for name in names.filter(|name| *name != first_name) {
            if open.is_empty() {
                break;
            }
            let own = sniff(connection, scan, &listing.files[name])?;
            warnings.extend(open.extract_if(.., |(_, differs, _)| !own.0.is_empty() && differs(&own)).map(
                |(.., cause)| {
                    format!(
                        "{first_name} {cause} in every file, also in {name}, which may lose rows; \
                     union_by_name = true sniffs each file by itself"
                    )
                },
            ));
        }
        Ok(warnings)
    }
}
