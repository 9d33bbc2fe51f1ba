//! Remembers the files whose tables views read, and attaches them again for as long as a refresh needs them.
//!
//! Only a path that is a file is stored, so never a connection string or a key.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use compiler::sql::{identifier, literal};
use db::{Connection, DbResult, Queryable, params};

use crate::bind::ObjectName;
use crate::catalog::{Catalog, Property, View, anchored, anchored_file, database_type, located};
use crate::error::{Error, ErrorKind, Result};
use crate::transaction::{AnyTransaction, ReadTransaction, WriteTransaction};

/// The other databases that a view reads.
pub fn catalogs_of(view: &View) -> impl Iterator<Item = &String> {
    view.definition.inputs.names().filter_map(|name| name.catalog.as_ref()).filter(|catalog| *catalog != "temp")
}

pub fn remember_attachments(tx: &mut WriteTransaction, view: &View) -> Result<()> {
    for catalog in catalogs_of(view).collect::<BTreeSet<&String>>() {
        // Without its options, such a lake could not be attached again.
        let query = "SELECT path, type FROM duckdb_databases() WHERE options['metadata_schema'] IS NULL AND database_name = $1 AND NOT encrypted AND path IS NOT NULL";
        let file = tx
            .connection()
            .first::<(String, String)>(query, &params![catalog])?
            .filter(|(path, _)| Path::new(path).is_file());
        let stored = file
            .map(|(path, kind)| anchored_file(tx.connection(), &path, &view.home).map(|path| format!("{kind} {path}")))
            .transpose()?;
        if stored.is_none()
            && view.definition.sources.iter().any(|source| source.name.catalog.as_ref() == Some(catalog))
        {
            tx.note(format!(
                "{catalog} is not a plain file, so refresh and watch need an --init script that attaches it"
            ));
        }
        tx.store()?.set_property(&view.home, Property::AttachmentOf(catalog), stored.as_deref())?;
        // A lake takes a relative path of its data from the working folder of whoever attaches it.
        let query = "SELECT tags['data_path'] FROM duckdb_databases() WHERE database_name = $1 AND type = 'ducklake'";
        let data = tx.connection().first::<Option<String>>(query, &params![catalog])?.flatten();
        let data = data.filter(|path| stored.is_some() && Path::new(path).is_relative() && !path.contains("://"));
        if let Some(data) = data.map(|path| anchored(tx.connection(), &path, &view.home)).transpose()? {
            tx.store()?.set_property(&view.home, Property::DataOf(catalog), Some(&data))?;
        }
    }
    Ok(())
}

/// The options of the `ATTACH` for a file that was remembered.
pub fn attach_options(catalog: &Catalog, connection: &Connection, [home, name, kind]: [&str; 3]) -> DbResult<String> {
    let data = catalog.property(home, Property::DataOf(name)).filter(|_| kind == "ducklake");
    let data = data.map(|path| located(connection, path, home)).transpose()?;
    let data = data.map(|path| format!(", DATA_PATH {}, OVERRIDE_DATA_PATH true", literal(&path.to_string_lossy())));
    Ok(format!("(TYPE {}, READ_ONLY{})", literal(kind), data.unwrap_or_default()))
}

/// False if it is attached already, or was not remembered.
fn attach(tx: &mut ReadTransaction, home: &str, name: &str) -> Result<bool> {
    let (connection, is_in_transaction, catalog) = (tx.connection(), tx.in_transaction(), tx.catalog()?);
    let stored = catalog.property(home, Property::AttachmentOf(name)).and_then(|stored| stored.split_once(' '));
    let Some((kind, path)) = stored.filter(|_| !is_in_transaction) else { return Ok(false) };
    if database_type(connection, name)?.is_some() {
        return Ok(false);
    }
    let path = located(connection, path, home)?;
    // An extension could read anything else as a server's address, and send a password there.
    if !["duckdb", "ducklake", "sqlite"].contains(&kind) || !path.is_file() {
        return Err(Error::new(format!("{} is not a database file", path.display())));
    }
    let (path, options) = (literal(&path.to_string_lossy()), attach_options(catalog, connection, [home, name, kind])?);
    let attached = connection.execute(&format!("ATTACH {path} AS {} {options}", identifier(name)));
    attached.map(|_| true).map_err(|error| match Error::from(error).without_position() {
        error if error.to_string().contains("Could not set lock") => Error::locked(error.first_line().to_owned()),
        error => error,
    })
}

/// For a table that a view reads, and that is not to be found.
pub fn why_missing(tx: &mut ReadTransaction, home: &str, name: &ObjectName) -> Result<String> {
    let catalog = name.catalog(home);
    Ok(match database_type(tx.connection(), catalog)? {
        Some(_) => format!("{name} no longer exists"),
        None => format!("the database {catalog} is not attached"),
    })
}

/// Runs `work` with what `views` read attached. Nothing can be detached inside a transaction, so none gets this.
pub fn with_attachments<'s, Tx: AnyTransaction<'s>, T>(
    outer: &mut Tx,
    views: &[Arc<View>],
    work: impl FnOnce(&mut Tx) -> Result<T>,
) -> Result<T> {
    let tx = &mut outer.reader();
    let (mut attached, known) = (Vec::new(), tx.client.unattached.clone());
    let wanted: BTreeSet<(&String, &String)> =
        views.iter().flat_map(|view| catalogs_of(view).map(|catalog| (&view.home, catalog))).collect();
    for (home, catalog) in wanted.into_iter().filter(|(_, catalog)| !known.contains_key(*catalog)) {
        match attach(tx, home, catalog) {
            Ok(is_attached) => attached.extend(is_attached.then_some(catalog)),
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(error) => {
                let error = error.context(format_args!("cannot attach {catalog}")).of_input();
                tx.client.unattached.insert(catalog.clone(), error);
            }
        }
    }
    if !attached.is_empty() {
        tx.forget_databases();
    }
    let result = work(outer);
    let tx = &mut outer.reader();
    tx.client.unattached = known;
    if !attached.is_empty() {
        tx.forget_databases();
    }
    let detach = |catalog: &&String| tx.connection().execute(&format!("DETACH {}", identifier(catalog))).map(drop);
    // The first try may use up an interrupt.
    attached.iter().try_for_each(|catalog| detach(catalog).or_else(|_| detach(catalog)))?;
    result
}
