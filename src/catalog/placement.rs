//! Where a database's ledger is, and moving it.

use serde::{Deserialize, Serialize};

use super::Registry;
use super::format::{LEDGER_TABLES, definition, folder_of};
use super::view::{from_json, to_json};
use crate::db::{Address, Connection, DbError, DbResult, Postgres, Row};
use crate::sql::{identifier, list, literal, optional_literal, qualified};

/// What our own attachments of a ledger's file are called, before a number.
const ATTACHED_AS: &str = "openivm_registry_";

/// Beside a ledger in another database: whose it is, which statements of the outbox it has had, and the leases.
const OUTSIDE_TABLES: [(&str, &str); 3] = [
    ("openivm_owner", "database_id VARCHAR NOT NULL"),
    ("openivm_delivered", "id VARCHAR PRIMARY KEY, delivered_at TIMESTAMP"),
    ("openivm_leases", "view_name VARCHAR PRIMARY KEY, holder VARCHAR, expires_at TIMESTAMPTZ"),
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Host {
    /// The views' own database.
    Home,
    /// A DuckDB file; if relative, then to the database's folder.
    File(String),
    /// An address without its password.
    Postgres(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub host: Host,
    pub schema: String,
}

impl Default for Placement {
    fn default() -> Self {
        Self { host: Host::Home, schema: "main".to_owned() }
    }
}

impl std::fmt::Display for Placement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.host {
            Host::Home => write!(f, "the schema {}", self.schema),
            Host::File(name) | Host::Postgres(name) => write!(f, "the schema {} of {name}", self.schema),
        }
    }
}

/// A ledger that is ready for statements.
pub(super) struct Ledger<'a> {
    connection: &'a Connection,
    /// Its schema, as SQL.
    schema: String,
    /// Holds the connection to PostgreSQL, for as long as that works.
    server: Option<&'a mut Option<Postgres>>,
}

/// The stored address, or the one in the setting if that is the same but for its password.
pub(super) fn connect(connection: &Connection, stored: &str) -> DbResult<Postgres> {
    let given = Address::parse(&connection.setting("openivm_metadata_catalog")?).and_then(Result::ok);
    let given = given.filter(|given| given.without_password() == stored).map(Ok);
    let damaged = || DbError::new("", "the stored address of the registry is damaged");
    Postgres::connect(&given.or_else(|| Address::parse(stored)).ok_or_else(damaged)??)
}

pub(super) fn unreachable(error: DbError) -> DbError {
    DbError { message: format!("cannot reach the registry: {}", error.message), ..error }
}

impl Ledger<'_> {
    pub fn table(&self, name: &str) -> String {
        format!("{}.{name}", self.schema)
    }

    pub fn query(&mut self, sql: &str) -> DbResult<Vec<Row>> {
        let Some(slot) = &mut self.server else { return self.connection.query(sql) };
        let mut server = slot.take().ok_or_else(|| DbError::new("", "the connection to the registry was lost"))?;
        server.run(sql).inspect(|_| **slot = Some(server))
    }

    /// All or none. For a ledger in another database, while no transaction is open.
    pub fn commit(&mut self, statements: &[String]) -> DbResult<()> {
        if self.server.is_some() {
            return self.query(&statements.join(";\n")).map(drop);
        }
        self.connection.begin_or_commit("BEGIN")?;
        let written = statements.iter().try_for_each(|statement| self.connection.execute(statement).map(drop));
        written
            .and_then(|()| self.connection.begin_or_commit("COMMIT"))
            .inspect_err(|_| while self.connection.roll_back("ROLLBACK").is_err_and(|error| error.is_interrupt()) {})
    }

    /// The statements that make this ledger hold just `rows`, which are by table.
    fn filled_with(&self, rows: &[Vec<Row>], is_lake: bool) -> Vec<String> {
        let mut statements = vec![format!("CREATE SCHEMA IF NOT EXISTS {}", self.schema)];
        for (table, rows) in LEDGER_TABLES.iter().zip(rows) {
            let name = self.table(table.0);
            statements.extend([definition(table, &name, is_lake), format!("DELETE FROM {name}")]);
            let values = |row: &Row| format!("({})", list(&row.0, |cell| optional_literal(cell.as_deref())));
            statements.extend(rows.chunks(500).map(|rows| format!("INSERT INTO {name} VALUES {}", list(rows, values))));
        }
        statements
    }

    /// Whether it has a table of this name.
    fn has(&mut self, table: &str) -> DbResult<bool> {
        let name = self.table(table);
        match self.server {
            Some(_) => {
                Ok(!self.query(&format!("SELECT 1 WHERE to_regclass({}) IS NOT NULL", literal(&name)))?.is_empty())
            }
            None => Ok(self.connection.describe(&format!("FROM {name}")).is_ok()),
        }
    }
}

/// The name under which a ledger's file is attached, by the user or else by us.
fn attach(connection: &Connection, home: &str, file: &str, may_create: bool) -> DbResult<String> {
    let path = folder_of(connection, home)?.unwrap_or_default().join(file);
    let real = path.canonicalize().ok();
    let attached = connection.query("SELECT database_name, path FROM duckdb_databases()")?;
    let is_it = |row: &&Row| real.is_some() && row.optional(1).and_then(|own| std::fs::canonicalize(own).ok()) == real;
    if let Some(row) = attached.iter().find(is_it) {
        return Ok(row.text(0).to_owned());
    }
    if real.is_none() && !may_create {
        return Err(DbError::new("", format!("{} does not exist", path.display())));
    }
    let name = super::unique_name(&format!("{ATTACHED_AS}1"), |name| attached.iter().any(|row| row.text(0) == name));
    connection.execute(&format!(
        "ATTACH {} AS {} (TYPE duckdb)",
        literal(&path.to_string_lossy()),
        identifier(&name)
    ))?;
    Ok(name)
}

/// Lets go of the ledgers' files, since DuckDB attaches a file only once.
pub fn detach_ledgers(connection: &Connection) -> DbResult<()> {
    let ours =
        format!("SELECT database_name FROM duckdb_databases() WHERE starts_with(database_name, '{ATTACHED_AS}')");
    let detach = |row: &Row| connection.execute(&format!("DETACH {}", identifier(row.text(0)))).map(drop);
    connection.query(&ours)?.iter().try_for_each(detach)
}

impl Registry {
    pub fn placement(&self, home: &str) -> DbResult<Placement> {
        self.property(home, "ledger")
            .map_or_else(|| Ok(Placement::default()), |json| from_json(json, "place of the registry"))
    }

    pub(super) fn ledger<'a>(&'a mut self, connection: &'a Connection, home: &str) -> DbResult<Ledger<'a>> {
        self.ledger_at(connection, home, &self.placement(home)?, false).map_err(unreachable)
    }

    fn ledger_at<'a>(
        &'a mut self,
        connection: &'a Connection,
        home: &str,
        place: &Placement,
        is_new: bool,
    ) -> DbResult<Ledger<'a>> {
        let database = match &place.host {
            Host::Home => home.to_owned(),
            Host::File(file) => attach(connection, home, file, is_new)?,
            Host::Postgres(address) => {
                let slot = self.servers.entry(address.clone()).or_default();
                // The server may have been restarted since.
                if slot.as_mut().is_none_or(|server| server.run("").is_err()) {
                    *slot = Some(connect(connection, address)?);
                }
                return Ok(Ledger { connection, schema: identifier(&place.schema), server: Some(slot) });
            }
        };
        Ok(Ledger { connection, schema: qualified(&[&database, &place.schema]), server: None })
    }

    /// All the ledger's rows, by table.
    pub fn ledger_rows(&mut self, connection: &Connection, home: &str) -> DbResult<Vec<Vec<Row>>> {
        let mut ledger = self.ledger(connection, home)?;
        LEDGER_TABLES.iter().map(|(table, _)| ledger.query(&format!("SELECT * FROM {}", ledger.table(table)))).collect()
    }

    /// Copies a ledger's rows to another database, in a transaction there. Without `rows`, a copy that is there
    /// already stays. Says whether the ledger there now lists the views.
    pub fn copy_ledger(
        &mut self,
        connection: &Connection,
        home: &str,
        to: &Placement,
        rows: Option<&[Vec<Row>]>,
    ) -> DbResult<bool> {
        let id = self.property(home, "id").unwrap_or_default().to_owned();
        let mut ledger = self.ledger_at(connection, home, to, true)?;
        let owners = ledger.table("openivm_owner");
        let owner =
            ledger.has("openivm_owner")?.then(|| ledger.query(&format!("SELECT * FROM {owners}"))).transpose()?;
        let is_ours = owner.is_some_and(|rows| rows.iter().any(|row| row.text(0) == id));
        if !is_ours && ledger.has("openivm_views")? {
            return Err(DbError::new("", format!("{to} holds the registry of another database; name another schema")));
        }
        if is_ours && rows.is_none() {
            return Ok(true);
        }
        let mut statements = ledger.filled_with(rows.unwrap_or(&LEDGER_TABLES.map(|_| Vec::new())), false);
        statements.extend(OUTSIDE_TABLES.iter().map(|table| definition(table, &ledger.table(table.0), false)));
        statements.extend((!is_ours).then(|| format!("INSERT INTO {owners} VALUES ({})", literal(&id))));
        ledger.commit(&statements).map(|()| rows.is_some())
    }

    /// Makes `to` the place of the ledger, in the caller's transaction. A place at home gets `rows`.
    pub fn switch_ledger(
        &mut self,
        connection: &Connection,
        home: &str,
        to: &Placement,
        rows: Option<&[Vec<Row>]>,
        is_lake: bool,
    ) -> DbResult<()> {
        let from = self.placement(home)?;
        let mut statements = vec![format!("DELETE FROM {}", super::system_table(home, "openivm_outbox"))];
        if from.host == Host::Home {
            let drop =
                |(table, _): &(&str, &str)| format!("DROP TABLE IF EXISTS {}", qualified(&[home, &from.schema, table]));
            statements.extend(LEDGER_TABLES.iter().map(drop));
        }
        if to.host == Host::Home {
            let ledger = self.ledger_at(connection, home, to, true)?;
            statements.extend(ledger.filled_with(rows.unwrap_or(&LEDGER_TABLES.map(|_| Vec::new())), is_lake));
        }
        statements.iter().try_for_each(|statement| connection.execute(statement).map(drop))?;
        self.controls.remove(home);
        self.set_property(connection, home, "ledger", (*to != Placement::default()).then(|| to_json(to)).as_deref())
    }
}
