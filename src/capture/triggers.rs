//! Capture by statement triggers. They live in the file, so they see the writes of every client.

use super::choice::trigger_writes;
use super::{Tracker, column_list};
use crate::catalog::{Capture, Source};
use crate::db::{Connection, DbResult};
use crate::delta::MULTIPLICITY;
use crate::sql::{identifier, list, literal, qualified};

/// Each event, with the transition tables that it has and the sign of their rows.
const EVENTS: [(&str, &[(&str, i8)]); 3] =
    [("insert", &[("NEW", 1)]), ("delete", &[("OLD", -1)]), ("update", &[("OLD", -1), ("NEW", 1)])];

/// `delta_table` is how the triggers' bodies name the table of changes.
fn create(connection: &Connection, source: &Source, delta_table: &str) -> DbResult<()> {
    for (event, transitions) in EVENTS {
        let referencing: String = transitions.iter().map(|(age, _)| format!(" {age} TABLE AS openivm_{age}")).collect();
        let rows: Vec<String> = transitions
            .iter()
            .map(|(age, sign)| format!("SELECT {}{sign} FROM openivm_{age}", column_list(source, false)))
            .collect();
        connection.execute(&format!(
            "CREATE TRIGGER {} AFTER {event} ON {} REFERENCING{referencing} FOR EACH STATEMENT INSERT INTO {delta_table} ({}{MULTIPLICITY}) {}",
            identifier(&source.companion(event)),
            source.table(),
            column_list(source, true),
            rows.join(" UNION ALL ")
        ))?;
    }
    Ok(())
}

/// The schema, table and name of those of a source's triggers that exist. They follow their table through a rename.
pub fn existing(connection: &Connection, source: &Source) -> DbResult<Vec<[String; 3]>> {
    let rows = connection.query(&format!(
        "SELECT schema_name, table_name, trigger_name FROM duckdb_triggers() WHERE database_name = {} AND trigger_name IN ({})",
        literal(&source.home),
        list(EVENTS, |(event, _)| literal(&source.companion(event)))
    ))?;
    Ok(rows.iter().map(|row| [0, 1, 2].map(|column| row.text(column).to_owned())).collect())
}

pub fn are_intact(connection: &Connection, source: &Source) -> DbResult<bool> {
    let on_its_table = |[schema, table, _]: &&[String; 3]| {
        schema.eq_ignore_ascii_case(&source.name.schema) && table.eq_ignore_ascii_case(&source.name.name)
    };
    Ok(existing(connection, source)?.iter().filter(on_its_table).count() == EVENTS.len())
}

/// Runs `work` with a database and schema on the search path, by which the names in triggers are resolved.
pub fn in_schema<T>(connection: &Connection, place: [&str; 2], work: impl FnOnce() -> DbResult<T>) -> DbResult<T> {
    connection.in_schema(qualified(&place), work)
}

impl Tracker<'_> {
    /// Starts a source's triggers, if it is captured by them. Their bodies name no database, so that they
    /// survive a rename of the file; they resolve only for a writer whose default database this is.
    pub fn resume(&self, source: &Source) -> DbResult<()> {
        match source.capture {
            Capture::Triggers => in_schema(self.connection, [&source.home, "main"], || {
                create(self.connection, source, &qualified(&["main", &source.key]))
            }),
            _ => Ok(()),
        }
    }

    /// A user's trigger that writes a source comes to depend on the table of changes, and so do those that set it
    /// off. Drops them, and gives the schema and statement of each.
    pub(super) fn set_their_triggers_aside(&self, source: &Source) -> DbResult<Vec<(String, String)>> {
        let mut others = self.connection.query(&format!(
            "SELECT schema_name, table_name, trigger_name, sql FROM duckdb_triggers()
             WHERE database_name = {} AND NOT starts_with(trigger_name, 'openivm_') ",
            literal(&source.home)
        ))?;
        others.retain(|_| source.capture == Capture::Triggers);
        let (mut written, mut dropped) = (vec![source.name.name.clone()], Vec::new());
        while let Some(table) = written.pop() {
            for row in others.extract_if(.., |row| trigger_writes(row.text(3), &table)) {
                let on = qualified(&[&source.home, row.text(0), row.text(1)]);
                self.connection.execute(&format!("DROP TRIGGER {} ON {on}", identifier(row.text(2))))?;
                written.push(row.text(1).to_owned());
                dropped.push((row.text(0).to_owned(), row.text(3).to_owned()));
            }
        }
        Ok(dropped)
    }

    /// Starts triggers that resolve from any database. They must not be committed.
    pub(super) fn resume_from_elsewhere(&self, source: &Source) -> DbResult<()> {
        create(self.connection, source, &source.delta_table())
    }

    /// Drops a source's triggers, which DuckDB demands for MERGE and for most of ALTER TABLE.
    pub fn suspend(&self, source: &Source) -> DbResult<()> {
        if source.capture == Capture::Triggers {
            for [schema, table, trigger] in existing(self.connection, source)? {
                self.connection.execute(&format!(
                    "DROP TRIGGER {} ON {}",
                    identifier(&trigger),
                    qualified(&[&source.home, &schema, &table])
                ))?;
            }
        }
        Ok(())
    }
}
