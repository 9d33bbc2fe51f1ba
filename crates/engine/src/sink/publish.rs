//! Keeps a file equal to a view, for readers that must not lock the database.

use std::fs::File;
use std::path::Path;

use compiler::sql::literal;
use db::{Connection, DbResult, Queryable, params};

use super::{Change, Sink, owe_delivery};
use crate::bind::StandsFor;
use crate::catalog::{Catalog, Note, Store, Target, View, located};
use crate::error::{Error, Result};
use crate::refresh::owe_deliveries;
use crate::settings::with_settings;
use crate::transaction::{ReadTransaction, WriteTransaction};

pub struct PublishedFile;

/// Fails if a view would read the file that it publishes.
fn refuse_publishing_over_input(connection: &Connection, view: &View, file: &str) -> Result<()> {
    let inputs = &view.definition.inputs;
    let absolute = |path: &Path| std::path::absolute(path).unwrap_or_default().to_string_lossy().into_owned();
    let target = absolute(&located(connection, file, &view.home)?);
    for table in &inputs.tables {
        let Some(StandsFor::Files(scan)) = &table.stands_for else { continue };
        for pattern in scan.patterns_from(inputs.base.as_deref()).iter().map(|pattern| absolute(Path::new(pattern))) {
            // The operator's star, unlike a path's, reaches into folders.
            let is_as_deep = pattern.contains("**") || pattern.matches('/').count() == target.matches('/').count();
            if is_as_deep && connection.one("SELECT $1 GLOB $2", &params![&target, pattern.replace("**/", "*")])? {
                return Err(Error::new(format!(
                    "{} cannot publish to {file}, because it would read that file through {}",
                    view.name, table.name
                )));
            }
        }
    }
    Ok(())
}

impl Sink for PublishedFile {
    fn describe(&self, _: &Catalog, view: &View) -> Option<String> {
        view.definition.delivery.publish.as_ref().map(|file| format!("is published to {file}"))
    }

    fn name(&self, view: &View) -> Option<String> {
        view.definition.delivery.publish.clone()
    }

    fn check_new(&self, tx: &mut ReadTransaction, view: &View) -> Result<()> {
        let store = tx.store()?;
        let Some(file) = &view.definition.delivery.publish else { return Ok(()) };
        let mut others = store.views.iter().filter(|other| !other.is(view) && other.home == view.home);
        match others.find(|other| other.definition.delivery.publish.as_ref() == Some(file)) {
            Some(other) => Err(Error::new(format!("the materialized view {} already publishes to {file}", other.name))),
            None => refuse_publishing_over_input(store.connection, view, file),
        }
    }

    fn take(&self, store: &mut Store, view: &View, _: &Change) -> DbResult<()> {
        owe_delivery(store, view, Note::PublicationOwed)
    }

    fn owed_note(&self) -> Option<Note> {
        Some(Note::PublicationOwed)
    }

    fn resume(&self, tx: &mut WriteTransaction, view: &View) -> Result<()> {
        owe_deliveries(tx, view)
    }

    fn target(&self, view: &View) -> Option<Target> {
        view.definition.delivery.publish.as_ref().map(|file| Target(format!("the file {file}")))
    }

    fn deliver(&self, connection: &Connection, view: &View, is_owed: bool) -> Result<()> {
        let Some(file) = &view.definition.delivery.publish else { return Ok(()) };
        let path = located(connection, file, &view.home)?;
        if path.exists() && !is_owed {
            return Ok(());
        }
        // Hidden, and without the extension, so that no glob of a reader matches it.
        let partial = path.with_file_name(format!(".{}.partial", path.file_name().unwrap_or_default().display()));
        let format = if file.to_ascii_lowercase().ends_with(".csv") { "csv, HEADER" } else { "parquet" };
        let target = literal(&partial.to_string_lossy());
        let copy = format!("COPY (FROM {}) TO {target} (FORMAT {format}, USE_TMP_FILE false)", view.sql_name());
        let moved = with_settings(connection, &view.definition.settings, || {
            connection.execute(&copy)?;
            let moved =
                File::open(&partial).and_then(|file| file.sync_all()).and_then(|()| std::fs::rename(&partial, &path));
            moved.map_err(|error| Error::new(error.to_string()))
        });
        moved.map_err(|error| {
            // There may be nothing to remove.
            let _ = std::fs::remove_file(&partial);
            error.context(format_args!("{} is up to date, but {} is not", view.name, path.display()))
        })
    }
}
