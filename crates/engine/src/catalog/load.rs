//! Reads the catalog from the system tables.

use std::sync::{Arc, OnceLock};

use compiler::sql::qualified;
use db::{Connection, DbError, DbResult, FromRow, Queryable, Row, params};

use super::databases::folder_of;
use super::format::{FORMAT_VERSION, from_json, properties};
use super::layout::{CURSORS, INTERNAL_SCHEMA, own_table};
use super::property::Property;
use super::reason::Reason;
use super::snapshot::{Catalog, next_revision};
use super::table::{CaptureKind, TrackedTable};
use super::trigger::Trigger;
use super::view::{Definition, View};
use crate::bind::ObjectName;
use crate::connector::Connectors;

impl Catalog {
    pub fn load(connection: &Connection, connectors: Connectors) -> DbResult<Self> {
        let mut catalog =
            Self { revision: next_revision(), definitions: next_revision(), connectors, ..Self::default() };
        let homes = format!(
            "SELECT database_name, max(schema_name) FILTER (table_name = 'openivm_properties') FROM duckdb_tables()
             WHERE schema_name IN ('main', '{INTERNAL_SCHEMA}') AND table_name IN ('openivm_properties', '{CURSORS}') AND NOT temporary
             GROUP BY 1 ORDER BY 1"
        );
        for (home, schema) in connection.all::<(String, Option<String>)>(&homes, &[])? {
            let Some(schema) = schema else {
                check_has_no_views(connection, &home)?;
                continue;
            };
            let table = qualified(&[&home, &schema, "openivm_properties"]);
            let (properties, version) = properties(connection, &home, &table)?;
            if version < FORMAT_VERSION {
                catalog.outdated.insert(home, table);
                continue;
            }
            catalog.homes.insert(home.clone(), properties);
            let system = SystemTables { connection, home: &home };
            catalog.views.extend(system.views()?);
            catalog.tables.extend(system.tracked_tables()?);
            if catalog.property(&home, Property::HasJobs).is_some() {
                catalog.triggers.extend(system.triggers()?);
                let templates = system.read::<(String, String)>("*", "openivm_job_templates")?;
                catalog
                    .templates
                    .extend(templates.into_iter().map(|(name, job)| ((home.clone(), name.to_lowercase()), job)));
            }
        }
        Ok(catalog)
    }
}

/// For a database that has lost its system tables. Its views would pass for plain ones, and never change again.
fn check_has_no_views(connection: &Connection, home: &str) -> DbResult<()> {
    // The OpenIVM extension has tables of the same names, but no batches.
    let query = "SELECT count(*) FILTER (table_name = $2 AND column_name = 'last_batch') > 0
            AND count(*) FILTER (starts_with(table_name, 'openivm_data_')) > 0
        FROM duckdb_columns() WHERE database_name = $1 AND schema_name = 'main'";
    match connection.one(query, &params![home, CURSORS])? {
        false => Ok(()),
        true => Err(DbError::other(format!(
            "the materialized views of {home} are damaged, because {INTERNAL_SCHEMA}.openivm_properties was dropped: \
             restore a backup, or use DuckDB to drop the views and all tables named openivm_..., and create the views again"
        ))),
    }
}

struct SystemTables<'a> {
    connection: &'a Connection,
    home: &'a str,
}

impl SystemTables<'_> {
    fn read<T: FromRow>(&self, columns: &str, table: &str) -> DbResult<Vec<T>> {
        let rows =
            self.connection.all(&format!("SELECT {columns} FROM {} ORDER BY 1", own_table(self.home, table)), &[]);
        rows.map_err(|error| error.context(format_args!("cannot read {table} of {}", self.home)))
    }

    fn views(&self) -> DbResult<Vec<Arc<View>>> {
        let view = |(key, schema, name, rebuild_reason, definition, plan): (
            String,
            String,
            String,
            Option<String>,
            String,
            String,
        )| {
            let mut definition: Definition = from_json(&definition, &format!("definition of {name}"))?;
            definition.inputs.home = self.home.to_owned();
            if let Some(directory) = &definition.inputs.directory {
                let folder = folder_of(self.connection, self.home)?.unwrap_or_default();
                definition.inputs.base = Some(folder.join(directory).components().collect());
            }
            let (home, name) = (self.home.to_owned(), ObjectName { catalog: None, schema, name });
            Ok(Arc::new(View {
                home,
                key,
                name,
                definition,
                rebuild_reason: rebuild_reason.map(Reason::from_stored),
                plan_json: plan.into(),
                plan: OnceLock::new(),
                stamp: next_revision(),
            }))
        };
        let columns = "view_name, view_schema, view_sql_name, rebuild_reason, definition_json, plan_json";
        self.read(columns, "openivm_plans")?.into_iter().map(view).collect()
    }

    fn tracked_tables(&self) -> DbResult<Vec<TrackedTable>> {
        let cursors: Vec<(String, String, Option<u64>)> =
            self.read("table_name, view_name, last_batch", "openivm_delta_tables")?;
        let table = |row: Row| {
            let (key, name, capture): (String, String, String) = (row.get(0)?, row.get(3)?, row.get(4)?);
            let unknown = || DbError::other(format!("openivm_sources holds the unknown capture {capture}"));
            let own = cursors.iter().filter(|(table, ..)| *table == key);
            Ok(TrackedTable {
                home: self.home.to_owned(),
                cursors: own.filter_map(|(_, reader, batch)| Some((reader.clone(), (*batch)?))).collect(),
                key,
                capture: CaptureKind::parse(&capture).ok_or_else(unknown)?,
                columns: from_json(&row.get::<String>(5)?, &format!("column list of {name}"))?,
                name: ObjectName::at(
                    self.home,
                    &[row.get::<Option<String>>(1)?.unwrap_or(self.home.into()), row.get(2)?, name],
                ),
                last_batch: row.get(6)?,
                unnumbered: 0,
                row_count: row.get(7)?,
                checksum: row.get(8)?,
                stamp: next_revision(),
            })
        };
        let columns = "table_name, source_catalog, source_schema, source_table, capture, columns_json, last_batch, row_count, checksum";
        self.read(columns, "openivm_sources")?.into_iter().map(table).collect()
    }

    fn triggers(&self) -> DbResult<Vec<Trigger>> {
        let trigger = |row: Row| {
            let name: String = row.get(0)?;
            Ok(Trigger {
                home: self.home.to_owned(),
                table: ObjectName { catalog: None, schema: row.get(1)?, name: row.get(2)? },
                job: row.get(3)?,
                namespace: row.get(4)?,
                schedule: row.get(5)?,
                options: from_json(&row.get::<String>(6)?, &format!("option list of the trigger {name}"))?,
                paused: row.get(7)?,
                owes_run: row.get(8)?,
                next_run: row.get(9)?,
                failures: row.get(10)?,
                times_owed: 0,
                name,
            })
        };
        self.read("*", "openivm_triggers")?.into_iter().map(trigger).collect()
    }
}
