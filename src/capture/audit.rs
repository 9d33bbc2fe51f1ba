//! Notices what another client did to a source behind the back of its capture.

use super::batches::{expected, open_rows};
use super::{Tracker, fingerprint, row_hash, snapshot, triggers};
use crate::bind::{TableColumn, column_changes, columns_of};
use crate::catalog::{Capture, Source};
use crate::db::DbResult;
use crate::delta::MULTIPLICITY;

impl Tracker<'_> {
    /// What is wrong with a source's columns, or with the tables that we keep for it.
    pub fn misshapen(&self, source: &Source) -> Option<String> {
        let name = &source.name;
        let Ok(present) = columns_of(self.connection, &source.table()) else {
            return Some(format!("{name} was dropped or renamed"));
        };
        let as_now = |column: &TableColumn| {
            let now = present.iter().find(|now| now.name.eq_ignore_ascii_case(&column.name))?;
            Some(TableColumn { name: column.name.clone(), ..now.clone() })
        };
        if let Some(changes) =
            column_changes(&source.columns, &source.columns.iter().filter_map(as_now).collect::<Vec<_>>())
        {
            return Some(format!("the columns of {name} changed: {changes}"));
        }
        let mut ours = std::iter::once(source.delta_table())
            .chain((source.capture == Capture::Snapshot).then(|| snapshot::copy_table(source)));
        ours.any(|table| columns_of(self.connection, &table).is_err())
            .then(|| format!("the record of changes to {name} was dropped"))
    }

    /// Why a source's pending changes cannot be trusted, if they cannot. It writes nothing.
    pub fn fault(&self, source: &Source) -> DbResult<Option<String>> {
        let name = &source.name;
        if let Some(fault) = self.misshapen(source) {
            return Ok(Some(fault));
        }
        if source.capture != Capture::Triggers {
            return Ok(None);
        }
        if !triggers::are_intact(self.connection, source)? {
            return Ok(Some(format!("{name} was replaced or imported, or lost its triggers")));
        }
        // DuckDB 2.0.1 logs a row once for each match of an `UPDATE ... FROM`, which leaves the row count alone.
        let counts = self.connection.query_row(&format!(
            "SELECT (SELECT count(*) FROM {}) - coalesce(sum({MULTIPLICITY}), 0),
                    count(*) FILTER ({MULTIPLICITY} < 0) > count(DISTINCT {}) FILTER ({MULTIPLICITY} < 0) FROM {}",
            source.table(),
            row_hash(source, true),
            open_rows(source)
        ))?;
        let agrees = counts.number::<i64>(0) == source.row_count as i64
            && (!counts.flag(1) || fingerprint(self.connection, source)? == expected(self.connection, source)?);
        Ok((!agrees).then(|| format!("the rows of {name} do not agree with its captured changes")))
    }
}
