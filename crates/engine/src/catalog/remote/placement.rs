//! Finds a database's registry, and moves it.

use std::collections::BTreeSet;
use std::sync::Arc;

use compiler::sql::{list, qualified};
use db::{DbError, DbResult, Queryable, Row, params};

use super::constants::with_constants;
use super::link::{Host, Placement, Registry, unreachable};
use crate::catalog::databases::database_type;
use crate::catalog::format::{REGISTRY_TABLES, definition, from_json, to_json};
use crate::catalog::own_table;
use crate::catalog::property::Property;
use crate::catalog::snapshot::Catalog;
use crate::catalog::store::Store;

/// Beside a registry in another database: whose it is, which statements of the outbox it has had, and the leases.
const OUTSIDE_TABLES: [(&str, &str); 3] = [
    ("openivm_owner", "database_id VARCHAR NOT NULL"),
    ("openivm_delivered", "id VARCHAR PRIMARY KEY, delivered_at TIMESTAMP"),
    ("openivm_leases", "view_name VARCHAR PRIMARY KEY, holder VARCHAR, expires_at TIMESTAMPTZ"),
];

/// The statements that make a registry hold just `rows`, which are by table.
fn filled_with(registry: &Registry, rows: Option<&[Vec<Row>]>, is_lake: bool) -> DbResult<Vec<String>> {
    let mut statements = Vec::from_iter(registry.schema_creation()?);
    for (position, table) in REGISTRY_TABLES.iter().enumerate() {
        let (name, rows) = (registry.table(table.0), rows.map_or(&[][..], |rows| &rows[position]));
        statements.extend([definition(table, &name, is_lake), format!("DELETE FROM {name}")]);
        let values = |row: &Row| with_constants(&format!("({})", list(1..=row.0.len(), |n| format!("${n}"))), &row.0);
        statements.extend(rows.chunks(500).map(|rows| format!("INSERT INTO {name} VALUES {}", list(rows, values))));
    }
    Ok(statements)
}

impl Catalog {
    pub fn placement(&self, home: &str) -> DbResult<Placement> {
        let stored = self.property(home, Property::PlaceOfRegistry);
        stored.map_or_else(|| Ok(Placement::default()), |json| from_json(json, "place of the registry"))
    }

    /// The databases whose registry is elsewhere, where other processes may edit it at any time.
    pub fn homes_with_remote_registry(&self) -> BTreeSet<String> {
        let is_remote = |home: &&str| self.placement(home).is_ok_and(|place| place.host != Host::Home);
        self.homes().filter(is_remote).map(String::from).collect()
    }
}

impl<Access> Store<'_, Access> {
    pub(in crate::catalog) fn registry(&mut self, home: &str) -> DbResult<Registry<'_>> {
        let place = self.placement(home)?;
        self.remote.open((self.connection, self.catalog.connectors), home, &place, false).map_err(unreachable)
    }

    /// Has the schedules and hooks of the registries elsewhere read again, and their outboxes looked at.
    pub fn forget_remote_registries(&mut self) {
        for home in self.homes_with_remote_registry() {
            Arc::make_mut(self.catalog).controls.remove(&home);
            self.remote.undelivered.insert(home);
        }
    }

    /// All the registry's rows, by table.
    pub fn registry_rows(&mut self, home: &str) -> DbResult<Vec<Vec<Row>>> {
        REGISTRY_TABLES.iter().map(|(table, _)| self.read_registry(home, table, "SELECT * FROM #", &[])).collect()
    }

    /// Copies a registry's rows to another database, in a transaction there. Without `rows`, a copy that is there
    /// already stays. Says whether the registry there now lists the views.
    pub fn copy_registry(&mut self, home: &str, to: &Placement, rows: Option<&[Vec<Row>]>) -> DbResult<bool> {
        let id = params![self.property(home, Property::Id)];
        let registry = self.remote.open((self.connection, self.catalog.connectors), home, to, true)?;
        let owners = registry.table("openivm_owner");
        let is_ours = registry.has_table("openivm_owner")?
            && registry.one(&format!("SELECT count(*) > 0 FROM {owners} WHERE database_id = $1"), &id)?;
        if !is_ours && registry.has_table("openivm_views")? {
            return Err(DbError::other(format!("{to} holds the registry of another database; name another schema")));
        }
        if is_ours && rows.is_none() {
            return Ok(true);
        }
        let mut statements = filled_with(&registry, rows, false)?;
        statements.extend(OUTSIDE_TABLES.iter().map(|table| definition(table, &registry.table(table.0), false)));
        statements.extend((!is_ours).then(|| with_constants(&format!("INSERT INTO {owners} VALUES ($1)"), &id)));
        registry.commit(&statements).map(|()| rows.is_some())
    }
}

impl Store<'_> {
    /// Gives a database an id, by which a registry elsewhere knows it.
    pub fn identify(&mut self, home: &str) -> DbResult<()> {
        if self.property(home, Property::Id).is_some() {
            return Ok(());
        }
        self.set_property(home, Property::Id, Some(&self.connection.one::<String>("SELECT uuid()::VARCHAR", &[])?))
    }

    /// Makes `to` the place of the registry, in the caller's transaction. A place at home gets `rows`.
    pub fn switch_registry(&mut self, home: &str, to: &Placement, rows: Option<&[Vec<Row>]>) -> DbResult<()> {
        let from = self.placement(home)?;
        let mut statements = vec![format!("DELETE FROM {}", own_table(home, "openivm_outbox"))];
        if from.host == Host::Home {
            let drop =
                |(table, _): &(&str, &str)| format!("DROP TABLE IF EXISTS {}", qualified(&[home, &from.schema, table]));
            statements.extend(REGISTRY_TABLES.iter().map(drop));
        }
        if to.host == Host::Home {
            let is_lake = database_type(self.connection, home)?.is_some_and(|kind| kind == "ducklake");
            statements.extend(filled_with(
                &self.remote.open((self.connection, self.catalog.connectors), home, to, true)?,
                rows,
                is_lake,
            )?);
        }
        statements.iter().try_for_each(|statement| self.connection.execute(statement).map(drop))?;
        self.edit().controls.remove(home);
        self.set_property(
            home,
            Property::PlaceOfRegistry,
            (*to != Placement::default()).then(|| to_json(to)).as_deref(),
        )
    }
}
