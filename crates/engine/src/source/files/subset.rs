//! Reads new CSV and JSON files as the whole scan would, without sniffing the old ones again.
//!
//! DuckDB takes a scan's columns from its first few files, or under `union_by_name` from all. A scan of fewer files that
//! has the same columns reads each of them in the same way. Without `union_by_name` it must start with the same file,
//! whose dialect holds for all.

use std::collections::HashSet;

use compiler::sql::identifier;
use db::{Connection, DbResult, Queryable};

use super::listing::Listing;
use super::{Files, hive_keys};
use crate::catalog::Note;
use crate::catalog::marks::Mark;
use crate::source::Tracker;

impl Files<'_> {
    /// A scan that has the `fresh` files, if it shows that the whole scan still has its columns.
    pub(super) fn shorter_scan(
        &self,
        tracker: &mut Tracker,
        listing: &Listing,
        fresh: &[Mark],
        gone: &[&Mark],
    ) -> DbResult<Option<String>> {
        let (Some((_, sampled)), Some(first)) = (self.scan.sampled_files(), listing.order.first()) else {
            return Ok(None);
        };
        // In an address, a question mark can be neither escaped nor left.
        if listing.files.values().any(|file| file.path.contains("://") && file.path.contains(['*', '?', '['])) {
            return Ok(None);
        }
        let fresh: HashSet<&String> = fresh.iter().map(|mark| &mark.name).collect();
        let scan_of = |leading: usize, sampled: Option<usize>| {
            let names =
                listing.order.iter().enumerate().filter(|(place, name)| *place < leading || fresh.contains(name));
            self.scan.call_for(&names.map(|(_, name)| &listing.files[name].path).collect::<Vec<&String>>(), sampled)
        };
        let connection = tracker.connection;
        let fits = |scan: &String| self.column_changes(connection, scan).is_ok_and(|changes| changes.is_none());
        let first_alone = self.scan.call_for(&[&listing.files[first].path], None);
        let mut first_fits = || {
            let (entry, note) =
                (format!("{} {first} {}", self.follower.marks.source, listing.files[first].stamp), Note::FirstFiles);
            let mut entries: Vec<String> = tracker
                .store
                .note(self.view, note)
                .and_then(|json| serde_json::from_str(json).ok())
                .unwrap_or_default();
            if !entries.contains(&entry) && fits(&first_alone) && self.shows_its_types(connection, &first_alone)? {
                entries.retain(|known| !known.starts_with(&format!("{} ", self.follower.marks.source)));
                entries.push(entry.clone());
                tracker.store.set_note(self.view, note, serde_json::to_string(&entries).ok().as_deref())?;
            }
            DbResult::Ok(entries.contains(&entry))
        };
        if self.scan.flag("union_by_name") == Some(true) {
            let is_appended =
                listing.order.iter().skip_while(|name| !fresh.contains(name)).all(|name| fresh.contains(name));
            return Ok(match Some(scan_of(0, None)).filter(|scan| gone.is_empty() && is_appended && fits(scan)) {
                // A first file with all the columns fixes their order.
                None if first_fits()? => Some(scan_of(1, None)).filter(fits),
                alone => alone,
            });
        }
        let with_sampled = scan_of(sampled, None);
        let may_differ = gone.iter().any(|mark| !listing.files.contains_key(&mark.name))
            || listing.order.iter().take(sampled).any(|name| fresh.contains(name));
        if may_differ && !fits(&with_sampled) {
            return Ok(None);
        }
        let scan = if first_fits()? { scan_of(1, Some(1)) } else { with_sampled };
        // The type of a hive partition's column depends on the folders of all the files.
        let has_partitions = hive_keys(listing.files.keys()).iter().any(|keys| !keys.is_empty());
        Ok(Some(scan).filter(|scan| !has_partitions || fits(scan)))
    }

    /// Whether the columns of a scan of one file rest on its values. Without any rows it has no dialect either. A column
    /// without values is text by itself, but under `union_by_name` takes its type from the other files.
    fn shows_its_types(&self, connection: &Connection, scan: &str) -> DbResult<bool> {
        let by_name = self.scan.flag("union_by_name") == Some(true);
        let columns =
            self.view.definition.inputs.table(self.name).filter(|_| by_name).map_or(&[][..], |table| &table.columns);
        let texts = columns.iter().filter(|column| column.type_name == "VARCHAR" && !self.scan.is_path(column));
        let has_values: String = texts.map(|column| format!(" AND count({}) > 0", identifier(&column.name))).collect();
        let query = format!("SELECT count(*) > 0{has_values} FROM (FROM {scan} LIMIT 2048)");
        Ok(!columns.iter().any(|column| column.type_name.contains("JSON")) && connection.one(&query, &[])?)
    }
}
