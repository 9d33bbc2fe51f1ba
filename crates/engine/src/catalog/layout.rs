//! The schema in which each of our tables is.

use compiler::sql::qualified;
use db::{Connection, DbResult, Queryable, params};

use super::format::{FORMAT_VERSION, OUTGOING, REGISTRY_TABLES, TABLES};
use super::remote::Host;
use super::snapshot::Catalog;
use crate::bind::ObjectName;

/// Holds the tables that users have no need to see.
pub const INTERNAL_SCHEMA: &str = "openivm_internal";
/// The database in memory that holds what a server shows as PostgreSQL's catalog.
pub const SERVERS_CATALOG: &str = "openivm_postgres";

/// The tables that are kept for one view or one source start with `openivm_` and one of these.
const HIDDEN_STATE: [&str; 7] = ["state_", "constants_", "sorted_", "files_", "snapshot_", "hashes_", "layout_"];

/// The cursors are the only table beside the data that is documented as a part of `main`.
pub(super) const CURSORS: &str = "openivm_delta_tables";

/// Whether a table of this name belongs in [`INTERNAL_SCHEMA`].
pub fn is_internal(name: &str) -> bool {
    let is_state = |rest: &str| HIDDEN_STATE.iter().any(|start| rest.starts_with(start));
    name.strip_prefix("openivm_").is_some_and(is_state)
        || (name != CURSORS && TABLES.iter().chain([&OUTGOING]).any(|(own, _)| *own == name))
}

/// One of our tables, within its database.
pub fn own_place(name: &str) -> ObjectName {
    let schema = if is_internal(name) { INTERNAL_SCHEMA } else { "main" };
    ObjectName { catalog: None, schema: schema.to_owned(), name: name.to_owned() }
}

/// One of our tables in the database `home`, as SQL.
pub fn own_table(home: &str, name: &str) -> String {
    own_place(name).sql(home)
}

/// An earlier release finds no views in an upgraded database. This column makes it fail to create one, which would
/// overwrite the tables of changes.
const GUARD_COLUMN: &str = "format_version INTEGER";

pub fn add_guard(connection: &Connection, home: &str) -> DbResult<()> {
    let cursors = qualified(&[home, "main", CURSORS]);
    connection.execute(&format!("ALTER TABLE {cursors} ADD COLUMN {GUARD_COLUMN} DEFAULT {FORMAT_VERSION}")).map(drop)
}

impl Catalog {
    /// The kind and place of all the system tables in a database, and of the views that an upgrade left for them.
    pub fn system_objects(&self, connection: &Connection, home: &str) -> DbResult<Vec<(String, ObjectName)>> {
        let query = "SELECT 'VIEW', schema_name, view_name FROM duckdb_views() WHERE database_name = $1
            UNION ALL SELECT 'TABLE', schema_name, table_name FROM duckdb_tables() WHERE database_name = $1 ORDER BY 1 DESC, 2, 3";
        let registry = self.placement(home)?;
        let is_ours = |place: &ObjectName| match REGISTRY_TABLES.iter().any(|(own, _)| *own == place.name) {
            true => registry.host == Host::Home && registry.schema == place.schema,
            false => {
                ["main", INTERNAL_SCHEMA].contains(&place.schema.as_str())
                    && (is_internal(&place.name) || place.name == CURSORS)
            }
        };
        let all = connection.all::<(String, String, String)>(query, &params![home])?.into_iter();
        let all = all.map(|(kind, schema, name)| (kind, ObjectName { catalog: None, schema, name }));
        Ok(all.filter(|(_, place)| is_ours(place)).collect())
    }
}
