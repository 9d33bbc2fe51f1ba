//! Capture by statement triggers. They live in the file, so they see the writes of every client.

use compiler::delta::MULTIPLICITY;
use compiler::sql::{identifier, qualified};
use compiler::syntax::{Statement, route, tokens};
use compiler::threshold::Threshold;
use db::{Connection, DbResult, Queryable, params};

use super::batches::{expected, open_rows};
use super::capture::{Capture, IsTable};
use super::changes::{column_list, fingerprint, row_hash};
use crate::catalog::{CaptureKind, Reading, TrackedTable};
use crate::source::Tracker;

pub struct ByTriggers;

/// Hashing more changes than this costs more than the rebuild that a checksum seldom saves.
const MOST_HASHED: Threshold = Threshold::of(2_000_000);

/// Each event, with the transition tables that it has and the sign of their rows.
const EVENTS: [(&str, &[(&str, i8)]); 3] =
    [("insert", &[("NEW", 1)]), ("delete", &[("OLD", -1)]), ("update", &[("OLD", -1), ("NEW", 1)])];

/// `delta_table` is how the triggers' bodies name the table of changes.
pub fn create(connection: &Connection, source: &TrackedTable, delta_table: &str) -> DbResult<()> {
    for (event, transitions) in EVENTS {
        let referencing: String = transitions.iter().map(|(age, _)| format!(" {age} TABLE AS openivm_{age}")).collect();
        let rows: Vec<String> = transitions
            .iter()
            .map(|(age, sign)| format!("SELECT {}{sign} FROM openivm_{age}", column_list(source, false)))
            .collect();
        connection.execute(&format!(
            "CREATE TRIGGER {} AFTER {event} ON {} REFERENCING{referencing} FOR EACH STATEMENT INSERT INTO {delta_table} ({}{MULTIPLICITY}) {}",
            identifier(&source.companion(event)),
            source.sql_name(),
            column_list(source, true),
            rows.join(" UNION ALL ")
        ))?;
    }
    Ok(())
}

/// The schema, table and name of those of a source's triggers that exist. They follow their table through a rename.
fn existing(connection: &Connection, source: &TrackedTable) -> DbResult<Vec<[String; 3]>> {
    let query = "SELECT schema_name, table_name, trigger_name FROM duckdb_triggers() WHERE database_name = $1 AND trigger_name IN ($2, $3, $4)";
    let [insert, delete, update] = EVENTS.map(|(event, _)| source.companion(event));
    let rows = connection.all::<(String, String, String)>(query, &params![&source.home, insert, delete, update])?;
    Ok(rows.into_iter().map(Into::into).collect())
}

fn are_intact(connection: &Connection, source: &TrackedTable) -> DbResult<bool> {
    let on_its_table = |[schema, table, _]: &&[String; 3]| {
        schema.eq_ignore_ascii_case(&source.name.schema) && table.eq_ignore_ascii_case(&source.name.name)
    };
    Ok(existing(connection, source)?.iter().filter(on_its_table).count() == EVENTS.len())
}

impl Capture for ByTriggers {
    fn describe(&self) -> &'static str {
        "changes logged by triggers"
    }

    /// The triggers' bodies name no database, so that they survive a rename of the file. They resolve only for a
    /// writer whose default database this is.
    fn resume(&self, connection: &Connection, table: &TrackedTable) -> DbResult<()> {
        connection.in_schema([&table.home, "main"], || create(connection, table, &qualified(&["main", &table.key])))
    }

    fn suspend(&self, connection: &Connection, table: &TrackedTable) -> DbResult<()> {
        for [schema, on, trigger] in existing(connection, table)? {
            connection.execute(&format!(
                "DROP TRIGGER {} ON {}",
                identifier(&trigger),
                qualified(&[&table.home, &schema, &on])
            ))?;
        }
        Ok(())
    }

    fn keeps_checksum(&self, changes: u64) -> bool {
        changes <= MOST_HASHED.get()
    }

    fn fault(&self, tracker: &Tracker<Reading>, table: &TrackedTable, _: IsTable) -> DbResult<Option<String>> {
        let (connection, name) = (tracker.connection, &table.name);
        if !are_intact(connection, table)? {
            return Ok(Some(format!("{name} was replaced or imported, or lost its triggers")));
        }
        // DuckDB 2.0.1 logs a row once for each match of an `UPDATE ... FROM`, which leaves the row count alone.
        let query = format!(
            "SELECT (SELECT count(*) FROM {}) - coalesce(sum({MULTIPLICITY}), 0),
                    count(*) FILTER ({MULTIPLICITY} < 0) > count(DISTINCT {}) FILTER ({MULTIPLICITY} < 0) FROM {}",
            table.sql_name(),
            row_hash(table, true, None),
            open_rows(table)
        );
        let (rows_before, has_repeats): (i128, bool) = connection.one(&query, &[])?;
        let agrees = rows_before == table.row_count.into()
            && (!has_repeats || fingerprint(connection, table)? == expected(connection, table)?);
        Ok((!agrees).then(|| format!("the rows of {name} do not agree with its captured changes")))
    }
}

/// Whether the body of a `CREATE TRIGGER` statement writes a table called `table`.
pub fn trigger_writes(definition: &str, table: &str) -> bool {
    let body =
        tokens(definition).skip_while(|token| !token.is("each")).nth(2).map_or("", |token| &definition[token.start..]);
    matches!(route(body), Ok(Statement::Write(write)) if write.targets.iter().any(|target| target.table.last().eq_ignore_ascii_case(table)))
}

/// A user's trigger that writes a captured table comes to depend on the table of changes, and so do those that set it
/// off. Drops them, and gives the schema and statement of each.
pub fn set_user_triggers_aside(connection: &Connection, table: &TrackedTable) -> DbResult<Vec<(String, String)>> {
    let query = "SELECT schema_name, table_name, trigger_name, sql FROM duckdb_triggers()
        WHERE database_name = $1 AND NOT starts_with(trigger_name, 'openivm_')";
    let mut others: Vec<(String, String, String, String)> = connection.all(query, &params![&table.home])?;
    others.retain(|_| table.capture == CaptureKind::Triggers);
    let (mut written, mut dropped) = (vec![table.name.name.clone()], Vec::new());
    while let Some(target) = written.pop() {
        for (schema, on, name, sql) in others.extract_if(.., |(.., sql)| trigger_writes(sql, &target)) {
            connection.execute(&format!(
                "DROP TRIGGER {} ON {}",
                identifier(&name),
                qualified(&[&table.home, &schema, &on])
            ))?;
            written.push(on);
            dropped.push((schema, sql));
        }
    }
    Ok(dropped)
}
