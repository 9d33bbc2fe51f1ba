//! What a view reads outside its own database, where no write of ours announces a change.

use std::path::{Path, PathBuf};

use super::attachments::catalogs_of;
use crate::bind::{FileScan, StandsFor};
use crate::catalog::{Catalog, Property, View, located};
use crate::error::Result;
use crate::transaction::ReadTransaction;

/// Files whose changes the operating system can report.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LocalFiles {
    pub folder: PathBuf,
    pub has_subfolders: bool,
    /// How their names start and end.
    pub prefix: String,
    pub suffix: String,
}

fn file_scans(view: &View) -> impl Iterator<Item = &FileScan> {
    view.definition.inputs.tables.iter().filter_map(|table| match &table.stands_for {
        Some(StandsFor::Files(scan)) => Some(scan),
        _ => None,
    })
}

/// One such source, in words.
pub fn outside_source(catalog: &Catalog, view: &View) -> Option<String> {
    let files = file_scans(view).flat_map(|scan| &scan.patterns).next().map(|pattern| format!("'{pattern}'"));
    let lake = Some(&view.home).filter(|_| view.definition.is_in_lake);
    let remote = catalog.remote_sources_of(view).unwrap_or_default();
    let remote = remote.first().map(|source| format!("the {} {}", source.words().noun, source.name()));
    files.or(remote).or(catalogs_of(view).chain(lake).next().map(|database| format!("the database {database}")))
}

/// Where those sources are; `None` for one that must be looked at again and again.
pub fn outside_files(tx: &mut ReadTransaction, view: &View) -> Result<Vec<Option<LocalFiles>>> {
    let patterns = file_scans(view).flat_map(|scan| scan.patterns_from(view.definition.inputs.base.as_deref()));
    let mut found: Vec<Option<LocalFiles>> = patterns.map(|pattern| matching(&pattern)).collect();
    found.extend(view.definition.is_in_lake.then_some(None));
    for catalog in catalogs_of(view) {
        let stored = tx.catalog()?.property(&view.home, Property::AttachmentOf(catalog)).map(String::from);
        let file =
            stored.as_ref().and_then(|stored| stored.strip_prefix("duckdb ").or(stored.strip_prefix("ducklake ")));
        let file = file.map(|path| located(tx.connection(), path, &view.home)).transpose()?;
        // The star takes in its log.
        found.push(file.and_then(|path| matching(&format!("{}*", path.display()))));
    }
    Ok(found)
}

fn matching(pattern: &str) -> Option<LocalFiles> {
    const WILDCARDS: [char; 4] = ['*', '?', '[', ']'];
    let path = std::path::absolute(pattern.strip_prefix("file://").unwrap_or(pattern)).ok()?;
    let is_plain = |folder: &&Path| !folder.to_string_lossy().contains(WILDCARDS) && folder.is_dir();
    let folder =
        path.ancestors().find(is_plain).filter(|_| !pattern.contains("://") || pattern.starts_with("file://"))?;
    // DuckDB takes a folder for all the files in it.
    let name = if folder == path { "*".into() } else { path.file_name()?.to_string_lossy() };
    Some(LocalFiles {
        folder: folder.to_owned(),
        has_subfolders: Some(folder) != path.parent() || name.contains("**"),
        prefix: name.split(WILDCARDS).next()?.to_owned(),
        suffix: name.rsplit(WILDCARDS).next()?.to_owned(),
    })
}
