//! Where a database's registry is, and the way to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use compiler::sql::{identifier, literal, qualified};
use compiler::syntax::may_hold_secret;
use db::{Connection, DbError, DbResult, Queryable, Row, Value, params};
use serde::{Deserialize, Serialize};

use crate::catalog::databases::folder_of;
use crate::catalog::view::View;
use crate::catalog::{Store, unique_name};
use crate::connector::{Connectors, Lease, Server, ServerAddress, parse_address};

/// What our own attachments of a registry's file are called, before a number.
const ATTACHED_AS: &str = "openivm_registry_";

const SETTING: &str = "openivm_metadata_catalog";

/// What the setting said before a server took the password out of it. A process has one server.
static SERVERS_ADDRESS: Mutex<Option<Arc<dyn ServerAddress>>> = Mutex::new(None);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Host {
    /// The views' own database.
    Home,
    /// A DuckDB file; if relative, then to the database's folder.
    File(String),
    /// An address without its password.
    #[serde(rename = "Postgres")]
    Server(String),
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
            Host::File(name) | Host::Server(name) => write!(f, "the schema {} of {name}", self.schema),
        }
    }
}

/// What one session keeps of the registries that are elsewhere.
#[derive(Default)]
pub struct Registries {
    /// By address.
    servers: BTreeMap<String, Box<dyn Server>>,
    /// The databases whose outbox may hold something.
    pub undelivered: BTreeSet<String>,
}

/// A registry that is ready for statements.
pub struct Registry<'a> {
    connection: &'a Connection,
    /// Its schema, as SQL.
    pub schema: String,
    server: Option<&'a dyn Server>,
}

/// The stored address, or the one in the setting if that is the same but for its password.
fn connect(connection: &Connection, connectors: Connectors, stored: &str) -> DbResult<Box<dyn Server>> {
    let of_server = SERVERS_ADDRESS.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let given = of_server.or(parse_address(connectors, &connection.setting(SETTING)?).ok().flatten());
    let address = given.filter(|given| given.is_stored_as(stored)).or(parse_address(connectors, stored)?);
    address.ok_or_else(|| DbError::other("the stored address of the registry is damaged"))?.connect()
}

impl<Access> Store<'_, Access> {
    /// Takes a view's lease in a registry on a server. The inner error names the worker that has it instead.
    pub fn claim(
        &self,
        view: &View,
        [address, schema]: [&str; 2],
        seconds: u32,
    ) -> DbResult<Result<Box<dyn Lease>, String>> {
        connect(self.connection, self.connectors, address).map_err(unreachable)?.claim(schema, view, seconds)
    }

    /// Leaves the setting without the registry's password, for every session. Connections to the registry still use it.
    pub fn take_password_from_setting(&self) -> DbResult<()> {
        let given = self.connection.setting(SETTING)?;
        let shown = match parse_address(self.connectors, &given)? {
            Some(address) => {
                let shown = address.without_password();
                *SERVERS_ADDRESS.lock().unwrap_or_else(PoisonError::into_inner) = Some(address);
                shown
            }
            None if given.contains(['=', '@']) && may_hold_secret(&given) => {
                return Err(DbError::other(format!("{SETTING} must name a DuckDB file or a PostgreSQL server")));
            }
            None => given,
        };
        let set = |scope: &str| self.connection.execute(&format!("SET {scope} {SETTING} = {}", literal(&shown)));
        set("GLOBAL").and_then(|_| set("SESSION")).map(drop)
    }
}

pub(super) fn unreachable(error: DbError) -> DbError {
    error.context("cannot reach the registry")
}

impl Queryable for Registry<'_> {
    fn query(&self, sql: &str, parameters: &[Value]) -> DbResult<Vec<Row>> {
        self.server.map_or_else(|| self.connection.query(sql, parameters), |server| server.query(sql, parameters))
    }
}

impl Registry<'_> {
    pub fn table(&self, name: &str) -> String {
        format!("{}.{name}", self.schema)
    }

    /// All or none. For a registry in another database, while no transaction is open.
    pub fn commit(&self, statements: &[String]) -> DbResult<()> {
        if let Some(server) = self.server {
            return server.run(&statements.join(";\n"));
        }
        self.connection.begin_or_commit("BEGIN")?;
        let written = statements.iter().try_for_each(|statement| self.connection.execute(statement).map(drop));
        // A failed commit has already ended the transaction.
        written
            .and_then(|()| self.connection.begin_or_commit("COMMIT"))
            .inspect_err(|_| drop(self.connection.roll_back("ROLLBACK")))
    }

    /// PostgreSQL refuses `CREATE SCHEMA IF NOT EXISTS` to a role that may not create one, even if the schema exists.
    pub fn schema_creation(&self) -> DbResult<Option<String>> {
        let exists = self.server.map_or(Ok(false), |server| server.has_schema(&self.schema))?;
        Ok((!exists).then(|| format!("CREATE SCHEMA IF NOT EXISTS {}", self.schema)))
    }

    pub fn has_table(&self, table: &str) -> DbResult<bool> {
        let name = self.table(table);
        match self.server {
            Some(server) => server.has_table(&name),
            None => Ok(self.connection.describe(&format!("FROM {name}")).is_ok()),
        }
    }
}

/// The name under which a registry's file is attached, by the user or else by us.
fn attach(connection: &Connection, home: &str, file: &str, may_create: bool) -> DbResult<String> {
    let path = folder_of(connection, home)?.unwrap_or_default().join(file);
    let real = path.canonicalize().ok();
    let attached: Vec<(String, Option<String>)> =
        connection.all("SELECT database_name, path FROM duckdb_databases()", &[])?;
    let is_it =
        |own: &Option<String>| real.is_some() && own.as_ref().and_then(|own| std::fs::canonicalize(own).ok()) == real;
    if let Some((name, _)) = attached.iter().find(|(_, own)| is_it(own)) {
        return Ok(name.clone());
    }
    if real.is_none() && !may_create {
        return Err(DbError::other(format!("{} does not exist", path.display())));
    }
    let name = unique_name(&format!("{ATTACHED_AS}1"), |name| attached.iter().any(|(taken, _)| taken == name));
    connection.execute(&format!(
        "ATTACH {} AS {} (TYPE duckdb)",
        literal(&path.to_string_lossy()),
        identifier(&name)
    ))?;
    Ok(name)
}

/// Lets go of the registries' files, since DuckDB attaches a file only once.
pub fn detach_registries(connection: &Connection) -> DbResult<()> {
    let ours = "SELECT database_name FROM duckdb_databases() WHERE starts_with(database_name, $1)";
    let detach = |name: &String| connection.execute(&format!("DETACH {}", identifier(name))).map(drop);
    connection.all::<String>(ours, &params![ATTACHED_AS])?.iter().try_for_each(detach)
}

impl Registries {
    /// Only with `may_create` is a missing file no error.
    pub(in crate::catalog) fn open<'a>(
        &'a mut self,
        (connection, connectors): (&'a Connection, Connectors),
        home: &str,
        place: &Placement,
        may_create: bool,
    ) -> DbResult<Registry<'a>> {
        let database = match &place.host {
            Host::Home => home.to_owned(),
            Host::File(file) => attach(connection, home, file, may_create)?,
            Host::Server(address) => {
                // The server may have been restarted since.
                if self.servers.get(address).is_none_or(|server| server.run("").is_err()) {
                    self.servers.insert(address.clone(), connect(connection, connectors, address)?);
                }
                return Ok(Registry {
                    connection,
                    schema: identifier(&place.schema),
                    server: self.servers.get(address).map(Box::as_ref),
                });
            }
        };
        Ok(Registry { connection, schema: qualified(&[&database, &place.schema]), server: None })
    }
}
