//! Which kind of capture a table gets.

use compiler::syntax::quoted_if_needed;
use db::{Connection, DbResult, Queryable, Value, params};

use super::triggers::trigger_writes;
use crate::bind::{ObjectName, TableColumn, columns_of};
use crate::catalog::{CaptureKind, Property};
use crate::error::Notice;
use crate::settings::{self, WantedCapture};
use crate::source::Tracker;

/// Picks a table's rows of DuckDB's listings, given its [`place`].
const OF_TABLE: &str = "database_name = $1 AND schema_name = $2 AND table_name = $3";

fn place(home: &str, name: &ObjectName) -> Vec<Value> {
    params![name.catalog(home), &name.schema, &name.name]
}

/// The column lists of a table's constraints of the given kinds, which are SQL text.
fn constraints(connection: &Connection, home: &str, name: &ObjectName, kinds: &str) -> DbResult<Vec<Vec<String>>> {
    let query = format!(
        "SELECT constraint_column_names FROM duckdb_constraints() WHERE {OF_TABLE} AND constraint_type IN ({kinds}) ORDER BY constraint_index"
    );
    connection.all(&query, &place(home, name))
}

pub fn primary_key(connection: &Connection, home: &str, name: &ObjectName) -> DbResult<Vec<String>> {
    Ok(constraints(connection, home, name, "'PRIMARY KEY'")?.concat())
}

/// Every key that an upsert can conflict on; `None` if a unique index, which may be over expressions, adds to them.
pub fn unique_keys(connection: &Connection, home: &str, name: &ObjectName) -> DbResult<Option<Vec<Vec<String>>>> {
    let indexes = connection
        .query(&format!("SELECT 1 FROM duckdb_indexes() WHERE is_unique AND {OF_TABLE}"), &place(home, name))?;
    indexes.is_empty().then(|| constraints(connection, home, name, "'PRIMARY KEY', 'UNIQUE'")).transpose()
}

/// Why triggers cannot capture a table with these columns, if they cannot.
pub fn column_against_triggers(columns: &[TableColumn]) -> Option<&'static str> {
    // DuckDB updates such a row by deleting and inserting it, and a trigger that asks for the old rows can then make
    // it fail fatally.
    let is_never_updated_in_place = |column: &TableColumn| {
        ["]", "MAP(", "VARIANT", "UNION(", "GEOMETRY"].iter().any(|part| column.type_name.contains(part))
    };
    if columns.iter().any(|column| column.name.eq_ignore_ascii_case("rowid")) {
        Some("it has a column named rowid")
    } else if columns.iter().any(is_never_updated_in_place) {
        Some("it has a list, array, map, union, variant or geometry, and DuckDB's triggers can fail on updating those")
    } else {
        None
    }
}

impl<Access> Tracker<'_, Access> {
    /// The capture for a table that nothing was asked for.
    pub fn default_capture(&self, home: &str) -> DbResult<CaptureKind> {
        let stored = self.store.property(home, Property::DefaultCapture).and_then(CaptureKind::parse);
        Ok(match settings::CAPTURE.get(self.connection)? {
            WantedCapture::Auto => stored.unwrap_or(CaptureKind::Snapshot),
            WantedCapture::Triggers => CaptureKind::Triggers,
            WantedCapture::Snapshot => CaptureKind::Snapshot,
        })
    }

    /// Why triggers cannot capture a table, if they cannot.
    pub fn obstacle_to_triggers(&self, home: &str, name: &ObjectName) -> DbResult<Option<&'static str>> {
        if name.catalog.is_some() {
            return Ok(Some("it is in another database"));
        }
        let (is_old, is_referenced, is_foreign): (Option<bool>, bool, bool) = self.connection.one(
            "SELECT (SELECT tags['storage_version'] < 'v2' FROM duckdb_databases() WHERE database_name = $1 AND path IS NOT NULL),
                    EXISTS (FROM duckdb_constraints() WHERE database_name = $1 AND schema_name = $2
                            AND constraint_type = 'FOREIGN KEY' AND lower(referenced_table) = lower($3)),
                    EXISTS (FROM duckdb_databases() WHERE database_name = $1 AND type <> 'duckdb')",
            &place(home, name),
        )?;
        let query = format!(
            "SELECT sql, for_each = 'ROW' AND {OF_TABLE} FROM duckdb_triggers() WHERE NOT starts_with(trigger_name, 'openivm_')"
        );
        let their_triggers: Vec<(String, bool)> = self.connection.all(&query, &place(home, name))?;
        let columns = columns_of(self.connection, &name.sql(home))?;
        Ok(match () {
            _ if is_foreign => Some("its database is not one of DuckDB's own"),
            _ if is_old == Some(true) => Some("the file has the format of DuckDB 1.x, which has no triggers"),
            _ if is_referenced => Some("a foreign key references it, and triggers would make its updates fail"),
            _ if their_triggers.iter().any(|(sql, _)| trigger_writes(sql, &name.name)) => {
                Some("one of your triggers writes it")
            }
            _ if their_triggers.iter().any(|(_, is_for_each_row)| *is_for_each_row) => {
                Some("it has a trigger FOR EACH ROW, which DuckDB does not mix with those for each statement")
            }
            _ => column_against_triggers(&columns),
        })
    }

    /// The capture that a source should have now, and the reason if that is not what was asked for.
    pub fn choose(&self, home: &str, name: &ObjectName) -> DbResult<(CaptureKind, Option<&'static str>)> {
        if name.catalog.is_none() && self.store.view_at(home, name).is_some() {
            return Ok((CaptureKind::View, None));
        }
        if self
            .store
            .property(home, Property::CaptureOf(name))
            .and_then(CaptureKind::parse)
            .unwrap_or(self.default_capture(home)?)
            == CaptureKind::Snapshot
        {
            return Ok((CaptureKind::Snapshot, None));
        }
        let obstacle = self.obstacle_to_triggers(home, name)?;
        Ok((if obstacle.is_some() { CaptureKind::Snapshot } else { CaptureKind::Triggers }, obstacle))
    }
}

impl Tracker<'_> {
    /// Chooses for a table that is about to be tracked, and tells the user what follows from the choice.
    pub fn choose_for_new(&mut self, home: &str, name: &ObjectName) -> DbResult<CaptureKind> {
        let (kind, obstacle) = self.choose(home, name)?;
        if kind == CaptureKind::Triggers && self.store.property(home, Property::ToldOfTriggers).is_none() {
            self.store.set_property(home, Property::ToldOfTriggers, Some("true"))?;
            let schema = if name.schema == "main" { String::new() } else { quoted_if_needed(&name.schema) + "." };
            let table = schema + &quoted_if_needed(&name.name);
            self.notices.push(Notice::Note(format!(
                "triggers now capture {name}, so other clients cannot MERGE into, upsert or rename it; \
                 ALTER TABLE {table} SET CAPTURE SNAPSHOT allows that, at the cost of a scan after their writes"
            )));
        }
        let note = |why| format!("{name} is captured by snapshot and not by triggers, because {why}");
        self.notices.extend(obstacle.map(note).map(Notice::Note));
        Ok(kind)
    }
}
