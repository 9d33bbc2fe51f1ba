//! Remembers the files whose tables views read, and attaches them again for as long as a refresh needs them.
//!
//! Only a path that is a file is stored, so never a connection string or a key.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use compiler::sql::{identifier, literal};
use db::{Queryable, params};

use crate::catalog::{Property, View, anchored_file, database_type, located};
use crate::error::{Error, Result};
use crate::transaction::{AnyTransaction, WriteTransaction};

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
    }
    Ok(())
}

/// Runs `work` with what `views` read attached. Nothing can be detached inside a transaction, so none gets this.
pub fn with_attachments<'s, Tx: AnyTransaction<'s>, T>(
    outer: &mut Tx,
    views: &[Arc<View>],
    work: impl FnOnce(&mut Tx) -> Result<T>,
) -> Result<T> {
    let tx = &mut outer.reader();
    let mut attached = Vec::new();
    let wanted: BTreeSet<(&String, &String)> =
        views.iter().flat_map(|view| catalogs_of(view).map(|catalog| (&view.home, catalog))).collect();
    for (home, catalog) in wanted {
        let stored = tx.catalog()?.property(home, Property::AttachmentOf(catalog)).map(String::from);
        if let Some((kind, path)) = stored.as_ref().and_then(|stored| stored.split_once(' '))
            && !tx.in_transaction()
            && database_type(tx.connection(), catalog)?.is_none()
        {
            let path = located(tx.connection(), path, home)?;
            // An extension could read anything else as a server's address, and send a password there.
            if !["duckdb", "ducklake", "sqlite"].contains(&kind) || !path.is_file() {
                tx.warn(format!("cannot attach {catalog}: {} is not a database file", path.display()));
                continue;
            }
            let path = literal(&path.to_string_lossy());
            match tx.connection().execute(&format!(
                "ATTACH {path} AS {} (TYPE {}, READ_ONLY)",
                identifier(catalog),
                literal(kind)
            )) {
                Ok(_) => attached.push(catalog),
                Err(error) => tx.warn(format!("cannot attach {catalog}: {}", Error::from(error))),
            }
        }
    }
    if attached.is_empty() {
        return work(outer);
    }
    tx.forget_databases();
    let result = work(outer);
    let tx = &mut outer.reader();
    tx.forget_databases();
    let detach = |catalog: &&String| tx.connection().execute(&format!("DETACH {}", identifier(catalog))).map(drop);
    // The first try may use up an interrupt.
    attached.iter().try_for_each(|catalog| detach(catalog).or_else(|_| detach(catalog)))?;
    result
}
