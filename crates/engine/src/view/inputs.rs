//! Gathers what a query reads, with a stand-in for each of its file scans and pinned tables.

use std::path::PathBuf;

use compiler::syntax::{Scan, ScanKind, scans, tokens};

use crate::bind::{FileScan, Inputs, ObjectName, Pin, StandsFor, TableCopy, columns_of};
use crate::catalog::{anchored, database_type};
use crate::error::Result;
use crate::transaction::ReadTransaction;

/// `before` are the inputs of a view that exists, whose relative paths keep their meaning.
pub fn inputs_of(
    tx: &mut ReadTransaction,
    home: &str,
    query: &str,
    routines: bool,
    before: Option<&Inputs>,
) -> Result<Inputs> {
    let connection = tx.connection();
    let views = tx.catalog()?.views.clone();
    let is_materialized =
        |place: &[String; 3]| views.iter().any(|view| view.is_at(&place[0], &ObjectName::at(&place[0], place)));
    let mut inputs = tx.schema().inputs(connection, home, query, routines, &is_materialized)?;
    if let Some(before) = before {
        (inputs.directory, inputs.base) = (before.directory.clone(), before.base.clone());
    }
    let texts: Vec<String> =
        inputs.definitions.iter().map(|found| found.rest.clone()).chain([query.to_owned()]).collect();
    let wants_filename = texts
        .iter()
        .flat_map(|text| tokens(text))
        .any(|token| token.name().is_some_and(|name| name.eq_ignore_ascii_case("filename")));
    for scan in texts.iter().flat_map(|text| scans(text)) {
        if inputs.table(&ObjectName::of_scan(&scan)).is_none() {
            let stand_in = stand_in(tx, &scan, &mut inputs, before, wants_filename)?;
            inputs.tables.extend(stand_in);
        }
    }
    Ok(inputs)
}

/// `None` if it does not bind, which is for the query to report if it matters.
fn stand_in(
    tx: &mut ReadTransaction,
    scan: &Scan,
    inputs: &mut Inputs,
    before: Option<&Inputs>,
    wants_filename: bool,
) -> Result<Option<TableCopy>> {
    let name = ObjectName::of_scan(scan);
    let (columns, stands_for) = match &scan.kind {
        ScanKind::Files { function, patterns, options } => {
            let is_table = inputs.names().any(|known| patterns.contains(&known.name));
            let Some(mut files) = FileScan::new(function, patterns, options).filter(|_| !is_table) else {
                return Ok(None);
            };
            // Made absolute, a path would get past that setting, or take a folder above it for a hive partition.
            let start = inputs.base.clone().or_else(|| std::env::current_dir().ok()).unwrap_or_default();
            let is_searched = before.is_none() && !tx.link().setting("file_search_path")?.is_empty();
            if files.has_relative_pattern() && (is_searched || start.to_string_lossy().contains('=')) {
                return Ok(None);
            }
            if files.has_relative_pattern() && inputs.directory.is_none() {
                inputs.directory = Some(anchored(tx.connection(), ".", &inputs.home)?);
                inputs.base = std::env::current_dir().ok().or(Some(PathBuf::new()));
            }
            let Ok(mut columns) = columns_of(tx.connection(), &files.call(inputs.base.as_deref())) else {
                return Ok(None);
            };
            files.settle_columns(&mut columns, wants_filename);
            (columns, StandsFor::Files(files))
        }
        ScanKind::Pinned { table, unit, value, .. } => {
            let table = match before.and_then(|before| before.table(&name)?.stands_for.as_ref()) {
                Some(StandsFor::Pinned(table, _)) => table.clone(),
                _ => match tx.resolve(table)? {
                    Some((place, _)) => ObjectName::at(&inputs.home, &place),
                    None => return Ok(None),
                },
            };
            let has_history = database_type(tx.connection(), table.catalog(&inputs.home))?
                .is_some_and(|kind| !["duckdb", "sqlite", "postgres", "mysql"].contains(&&*kind));
            let (pin, sql) = (Pin { unit: unit.clone(), value: value.clone(), has_history }, table.sql(&inputs.home));
            let rows = if has_history { format!("{sql} {}", pin.clause()) } else { sql };
            let columns = columns_of(tx.connection(), &rows).ok().filter(|_| inputs.table(&table).is_some());
            let Some(columns) = columns else { return Ok(None) };
            (columns, StandsFor::Pinned(table, pin))
        }
    };
    Ok(Some(TableCopy { name, columns, stands_for: Some(stands_for) }))
}
