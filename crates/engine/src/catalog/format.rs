//! The layout of the system tables, and its version.

use std::collections::BTreeMap;

use compiler::sql::qualified;
use db::{Connection, DbError, DbResult, Queryable, params};
use serde::Serialize;

use super::databases::database_type;
use super::layout::{INTERNAL_SCHEMA, add_guard, own_table};

/// Covers the system tables, the JSON in them, and the tables that are kept for views and sources.
///
/// `docs/architecture.md` lists what each format added. A file is upgraded when it is opened for writing.
pub const FORMAT_VERSION: u32 = 3;

/// The tables that stay beside the data, since they must commit with it.
pub const TABLES: [(&str, &str); 11] = [
    ("openivm_properties", "name VARCHAR NOT NULL, value VARCHAR NOT NULL"),
    (
        "openivm_plans",
        "view_name VARCHAR NOT NULL, view_schema VARCHAR, view_sql_name VARCHAR, rebuild_reason VARCHAR,
         definition_json VARCHAR, plan_json VARCHAR",
    ),
    (
        "openivm_sources",
        "table_name VARCHAR NOT NULL, source_catalog VARCHAR, source_schema VARCHAR, source_table VARCHAR,
         capture VARCHAR, columns_json VARCHAR, last_batch BIGINT, row_count BIGINT, checksum HUGEINT",
    ),
    (
        "openivm_delta_tables",
        "view_name VARCHAR NOT NULL, table_name VARCHAR NOT NULL, last_update TIMESTAMP, catalog_type VARCHAR,
         last_snapshot_id BIGINT, source_catalog VARCHAR, source_schema VARCHAR, last_batch BIGINT",
    ),
    (
        "openivm_triggers",
        "trigger_name VARCHAR NOT NULL, table_schema VARCHAR, table_name VARCHAR, job VARCHAR, namespace VARCHAR,
         schedule VARCHAR, options_json VARCHAR, paused BOOLEAN, owes_run BOOLEAN, next_run TIMESTAMP, failures INTEGER",
    ),
    (
        "openivm_trigger_runs",
        "trigger_name VARCHAR NOT NULL, run_timestamp TIMESTAMP, cause VARCHAR, duration_ms DOUBLE, error VARCHAR",
    ),
    ("openivm_job_templates", "template_name VARCHAR NOT NULL, job VARCHAR"),
    (
        "openivm_changes",
        "view_name VARCHAR NOT NULL, position BIGINT, change_timestamp TIMESTAMP, op VARCHAR, before JSON, after JSON",
    ),
    ("openivm_marks", "view_name VARCHAR NOT NULL, source INTEGER, id BIGINT, name VARCHAR, stamp VARCHAR"),
    ("openivm_outbox", "position BIGINT, id VARCHAR, statement VARCHAR"),
    ("openivm_consumers", "view_name VARCHAR NOT NULL, consumer VARCHAR NOT NULL, position BIGINT"),
];

/// Made when a database first has something to send. See [`outgoing`](super::outgoing).
pub const OUTGOING: (&str, &str) = (
    "openivm_outgoing",
    "destination VARCHAR NOT NULL, position BIGINT, follows VARCHAR, token VARCHAR, op VARCHAR, key VARCHAR, value VARCHAR",
);

/// The tables of the registry, in types that PostgreSQL has too.
pub(super) const REGISTRY_TABLES: [(&str, &str); 5] = [
    (
        "openivm_views",
        "view_name VARCHAR NOT NULL, view_sql_name VARCHAR, view_catalog VARCHAR, view_schema VARCHAR, sql_string VARCHAR,
         type SMALLINT, last_update TIMESTAMP, refresh_interval BIGINT, refresh_in_progress BOOLEAN DEFAULT false,
         group_columns VARCHAR, aggregate_types VARCHAR, having_predicate VARCHAR, has_minmax BOOLEAN, has_join BOOLEAN,
         has_left_join BOOLEAN, has_full_outer BOOLEAN, source_tables_json VARCHAR, published_query VARCHAR,
         sql_as_typed VARCHAR, options_json VARCHAR, full_refresh_reason VARCHAR, refresh_cron VARCHAR,
         paused BOOLEAN DEFAULT false, next_refresh TIMESTAMP, effective_interval BIGINT, failures INTEGER DEFAULT 0",
    ),
    ("openivm_mv_dependencies", "parent_view VARCHAR NOT NULL, child_view VARCHAR NOT NULL"),
    (
        "openivm_refresh_hooks",
        "view_name VARCHAR NOT NULL, hook_sql VARCHAR NOT NULL,
         mode VARCHAR NOT NULL",
    ),
    (
        "openivm_refresh_history",
        "view_name VARCHAR NOT NULL, refresh_timestamp TIMESTAMP, method VARCHAR, actual_duration_ms FLOAT8,
         changes_read BIGINT, rows_recomputed BIGINT, rows_written BIGINT, reason VARCHAR, error VARCHAR",
    ),
    (
        "openivm_refresh_profile",
        "refresh_id VARCHAR, view_name VARCHAR NOT NULL, profile_timestamp TIMESTAMP, step_order INTEGER,
         step_name VARCHAR, duration_ms FLOAT8, detail VARCHAR",
    ),
];

/// The statement that creates a table of ours at `place`. A lake has no CHECK constraints.
pub fn definition((name, columns): &(&str, &str), place: &str, is_lake: bool) -> String {
    let is_checked = *name == "openivm_refresh_hooks" && !is_lake;
    let check = if is_checked { " CHECK (lower(mode) IN ('before', 'after', 'replace'))" } else { "" };
    format!("CREATE TABLE IF NOT EXISTS {place} ({columns}{check})")
}

pub fn definitions_of_tables(home: &str, is_lake: bool) -> impl Iterator<Item = String> {
    let schema = format!("CREATE SCHEMA IF NOT EXISTS {}", qualified(&[home, INTERNAL_SCHEMA]));
    let tables = TABLES.iter().chain(&REGISTRY_TABLES);
    std::iter::once(schema).chain(tables.map(move |table| definition(table, &own_table(home, table.0), is_lake)))
}

/// Creates the system tables of a database that has none.
pub(super) fn create_tables(connection: &Connection, home: &str) -> DbResult<()> {
    let kind = database_type(connection, home)?.unwrap_or_default();
    if !["duckdb", "ducklake"].contains(&kind.as_str()) {
        return Err(DbError::other(format!(
            "cannot keep views in {home}, a {kind} database: it must be a DuckDB file or a DuckLake"
        )));
    }
    definitions_of_tables(home, kind == "ducklake")
        .try_for_each(|statement| connection.execute(&statement).map(drop))?;
    add_guard(connection, home)?;
    let insert = format!("INSERT INTO {} VALUES ('format_version', $1)", own_table(home, "openivm_properties"));
    connection.write(&insert, &params![FORMAT_VERSION.to_string()]).map(drop)
}

/// The settings and notes that the database `home` keeps in `table`, and its format. Fails if a newer release wrote it.
pub(super) fn properties(
    connection: &Connection,
    home: &str,
    table: &str,
) -> DbResult<(BTreeMap<String, String>, u32)> {
    let query = format!("SELECT name, value FROM {table}");
    let properties: BTreeMap<String, String> = connection.all(&query, &[])?.into_iter().collect();
    match properties.get("format_version").and_then(|version| version.parse::<u32>().ok()) {
        Some(version @ 1..=FORMAT_VERSION) => Ok((properties, version)),
        Some(version) if version > FORMAT_VERSION => Err(DbError::other(format!(
            "the database {home} has format version {version}, and this openivm reads up to {FORMAT_VERSION}: upgrade openivm"
        ))),
        _ => Err(DbError::other(format!("the database {home} has no valid format_version in openivm_properties"))),
    }
}

pub fn from_json<T: serde::de::DeserializeOwned>(json: &str, what: &str) -> DbResult<T> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    deserializer.disable_recursion_limit();
    T::deserialize(&mut deserializer).map_err(|error| DbError::other(format!("the stored {what} is damaged: {error}")))
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
