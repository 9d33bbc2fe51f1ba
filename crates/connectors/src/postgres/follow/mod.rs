//! Follows a PostgreSQL database by its replication log. One of its schemas is a schema of ours, an *origin*, and each
//! table that a statement names gets a copy there, which views follow as they follow any table.
//!
//! [`statements`] attaches an origin and starts to follow a table. [`intake`] then keeps all its tables at one position
//! in the log: [`replay`] nets the changes that [`log`] decodes in a [`batch`], and [`copy`] takes over wherever a table's
//! [`shape`] says that the log does not tell all.

mod backlog;
mod batch;
mod copy;
mod intake;
mod links;
mod log;
mod replay;
mod shape;
mod slot;
mod source;
mod state;
mod statements;
mod values;
mod watcher;
mod wire;

use compiler::syntax::{CreateObject, Cursor, IfExists, attach_of_type};
use db::DbResult;
use engine::bind::ObjectName;
use engine::catalog::Catalog;
use engine::connector::{Connector, Remote, System};
use engine::error::{Error, Result};
use engine::sink::Sink;
use engine::transaction::{Action, Caller, ReadTransaction, WriteTransaction, Writer};

use self::links::address_of;
use self::source::{FollowedSource, WORDS};
use self::state::{FollowCatalog, FollowStore, Origin};
use self::statements::{attach, detach, follow_named, statement_of};

#[derive(Debug)]
pub struct Follow;

/// The name in a `DETACH`, and whether `FORCE` follows it.
fn detached(sql: &str) -> Option<(String, bool)> {
    let mut cursor = Cursor::new(sql);
    cursor.eat("detach").then_some(())?;
    cursor.eat("database");
    cursor.eat("if exists");
    let (name, is_forced) = (cursor.identifier()?, cursor.eat("force"));
    cursor.peek().is_none().then_some((name, is_forced))
}

impl Connector for Follow {
    fn sinks(&self) -> &'static [&'static dyn Sink] {
        &[]
    }

    fn attach_or_detach(&self, tx: &mut Writer, sql: &str) -> Result<Option<Vec<Action>>> {
        let Some((name, is_forced)) = detached(sql) else {
            let given =
                attach_of_type(sql, WORDS.kind, "an address in quotes, such as 'postgresql://user@host/database'")?;
            return given.map(|given| attach(tx, &given)).transpose();
        };
        let home = tx.database_name();
        let origin = tx.catalog().map_or(Ok(None), |catalog| catalog.origin(&home, &name))?;
        origin.map(|origin| detach(tx, &origin, is_forced)).transpose()
    }

    fn create(&self, tx: &mut Writer, sql: &str, object: &CreateObject) -> Result<Option<Vec<Action>>> {
        if ["table", "view"].contains(&object.kind)
            && tx.catalog().is_ok_and(|catalog| catalog.origins().is_ok_and(|all| !all.is_empty()))
            && let Ok([home, schema, name]) = tx.place_for_new(&object.name)
            && tx.catalog()?.origin(&home, &schema)?.is_some()
        {
            // A dump says so of each table that is followed.
            let table = ObjectName::new(&home, &home, &schema, &name);
            if object.kind == "table" && object.if_exists == IfExists::Keep {
                follow_named(tx, sql)?;
                if tx.exists(&home, &table)? {
                    return Ok(Some(tx.acted(table.to_string(), "unchanged", None)));
                }
            }
            return Err(Error::new(format!("the schema {schema} has only the tables that it follows in PostgreSQL")));
        }
        Ok(None)
    }

    fn before_naming(&self, tx: &mut Caller, sql: &str) -> Result<()> {
        follow_named(tx, sql)
    }

    fn systems(&self, catalog: &Catalog) -> DbResult<Vec<System>> {
        let system = |origin: Origin| System {
            statement: statement_of(&origin),
            home: origin.home,
            name: origin.name,
            remains: "its slot goes, and its tables keep their rows",
            can_be_written: false,
        };
        Ok(catalog.origins()?.into_iter().map(system).collect())
    }

    fn sources(&self, catalog: &Catalog) -> DbResult<Vec<Remote>> {
        let mut sources = Vec::new();
        for origin in catalog.origins()? {
            let tables = catalog.followed_from(&origin)?.into_iter();
            sources.extend(tables.map(|own| FollowedSource::table(origin.clone(), own.table)));
        }
        Ok(sources)
    }

    fn source(&self, catalog: &Catalog, home: &str, name: &ObjectName) -> DbResult<Option<Remote>> {
        let home = name.catalog(home);
        let origin = catalog.is_followed(home, name).then(|| catalog.origin(home, &name.schema)).transpose()?.flatten();
        Ok(origin.map(|origin| FollowedSource::table(origin, ObjectName::new(home, home, &name.schema, &name.name))))
    }

    fn kept_up(&self, tx: &mut ReadTransaction) -> Result<Vec<Remote>> {
        let origins = tx.catalog()?.origins()?.into_iter();
        origins.map(|origin| Ok(FollowedSource::whole(origin.clone(), address_of(tx, &origin)?))).collect()
    }

    fn before_eject(&self, tx: &mut Writer, home: &str) -> Result<()> {
        let origins = tx.catalog()?.origins()?.into_iter().filter(|origin| origin.home == home);
        origins.collect::<Vec<Origin>>().iter().try_for_each(|origin| detach(tx, origin, false).map(drop))
    }

    fn part_backup(&self, copy: &mut WriteTransaction) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        for origin in copy.catalog()?.origins()?.into_iter().filter(|origin| origin.slot.is_some()) {
            notes.push(format!(
                "once it is used, the copy makes a slot of its own for {}, and copies its tables again",
                origin.name
            ));
            copy.store()?.save_origin(&Origin { slot: None, position: None, ..origin })?;
        }
        Ok(notes)
    }
}
