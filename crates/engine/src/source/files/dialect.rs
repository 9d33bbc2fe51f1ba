//! The dialect of a CSV scan.
//!
//! DuckDB sniffs the first file, and reads all the others with its skipped lines, header, quotes, comment sign and
//! date formats. So a change of that one file can change the rows of every other.

use db::{Connection, DbResult, Queryable, params};
use serde::{Deserialize, Serialize};

use super::listing::{Listed, Listing};
use crate::bind::FileScan;

/// Whether the way in which the scan reads one file depends on another.
pub fn is_shared(scan: &FileScan) -> bool {
    scan.function.contains("csv") && scan.flag("auto_detect") != Some(false) && scan.flag("union_by_name") != Some(true)
}

/// What DuckDB finds in one file. An empty file has the default.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Dialect {
    skipped: u64,
    comment: String,
    has_header: bool,
    /// The settings that cannot make DuckDB drop rows.
    others: Vec<Option<String>>,
}

/// Whether it applies to the first file, whether another file differs in it, and what it is.
type Cause<'a> = (bool, &'a dyn Fn(&Dialect) -> bool, String);

impl Dialect {
    pub fn of(connection: &Connection, scan: &FileScan, file: &Listed) -> DbResult<Self> {
        if file.bytes == 0 {
            return Ok(Self::default());
        }
        let query = format!(
            "SELECT SkipRows, coalesce(Comment, ''), HasHeader, [Delimiter, Quote, Escape, NewLineDelimiter, DateFormat, TimestampFormat]
             FROM sniff_csv($1{}\n, force_match = false)",
            scan.options_for_one_file()
        );
        let (skipped, comment, has_header, others) = connection.one(&query, &params![&file.path])?;
        Ok(Self { skipped, comment, has_header, others })
    }

    pub fn stamp(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn from_stamp(stamp: &str) -> Option<Self> {
        serde_json::from_str(stamp).ok()
    }

    /// A warning for each way in which it makes DuckDB drop rows of the files called `names`.
    pub fn warnings<'n>(
        &self,
        connection: &Connection,
        scan: &FileScan,
        listing: &Listing,
        names: impl Iterator<Item = &'n String>,
    ) -> DbResult<Vec<String>> {
        let (first_name, skipped, comment) = (&listing.order[0], self.skipped, self.comment.as_str());
        // Without names of the user's, a file that lacks the header is an error.
        let has_given_names = ["names", "column_names", "columns"].iter().any(|option| scan.has_option(option));
        let causes: [Cause; 3] = [
            (
                skipped > 0 && !scan.has_option("skip"),
                &|own| own.skipped < skipped,
                format!(
                    "has {skipped} line{} above its header, so DuckDB skips as many",
                    if skipped == 1 { "" } else { "s" }
                ),
            ),
            (
                !["", "(empty)"].contains(&comment) && !scan.has_option("comment"),
                &|own| own.comment != comment,
                format!("has comments that start with {comment}, so DuckDB drops whatever follows that sign"),
            ),
            (
                self.has_header && has_given_names && !scan.has_option("header"),
                &|own| !own.has_header,
                "has a header, so DuckDB drops the first row".to_owned(),
            ),
        ];
        let (mut open, mut warnings): (Vec<_>, _) =
            (causes.iter().filter(|(applies, ..)| *applies).collect(), Vec::new());
        for name in names.filter(|name| *name != first_name) {
            if open.is_empty() {
                break;
            }
            let own = Self::of(connection, scan, &listing.files[name])?;
            warnings.extend(open.extract_if(.., |(_, differs, _)| own != Self::default() && differs(&own)).map(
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
