//! `CREATE` of DuckDB's own objects in apply mode.

use compiler::syntax::{Body, CreateObject};
use db::{Queryable, Value, params};

use super::tables::{apply_table, change_schema_as_given};
use crate::bind::ObjectName;
use crate::error::{Error, Result};
use crate::transaction::{Action, ReadTransaction, Writer};

/// Any of DuckDB's own objects.
pub fn apply_object(tx: &mut Writer, sql: &str, object: &CreateObject) -> Result<Vec<Action>> {
    if object.kind == "table" {
        return apply_table(tx, sql, object);
    }
    // DuckDB refuses to replace a macro that a table's column calls, even by the same one.
    if ["macro", "function"].contains(&object.kind) && is_stored_macro(tx, sql, object)? {
        return Ok(tx.acted(object.name.to_string(), "unchanged", Some(object.kind.to_owned())));
    }
    // Replacing a schema, a sequence or a type would take data with it.
    let is_replaced = ["view", "recursive view", "macro", "function", "trigger"].contains(&object.kind);
    let (kind, rest) = (object.kind, &sql[object.rest.clone()]);
    let start =
        if is_replaced { format!("CREATE OR REPLACE {kind} ") } else { format!("CREATE {kind} IF NOT EXISTS ") };
    let before = catalog_entries(tx, object)?;
    let shift = |error: Error| error.shifted(start.len(), object.rest.start);
    change_schema_as_given(tx, &format!("{start}{rest}")).map_err(shift)?;
    let verb = match catalog_entries(tx, object)? {
        after if after == before => "unchanged",
        after if after.len() > before.len() => "created",
        _ => "replaced",
    };
    Ok(tx.acted(object.name.to_string(), verb, Some(kind.to_owned())))
}

/// Whether the statement defines a macro that exists, in the words in which DuckDB shows it.
fn is_stored_macro(tx: &mut ReadTransaction, sql: &str, object: &CreateObject) -> Result<bool> {
    let (Ok(place), Body::Declared(rest)) = (tx.place_for_new(&object.name), &object.body) else { return Ok(false) };
    let (connection, name) = (tx.connection(), ObjectName::at(&place[0], &place));
    let stored = tx.schema().routines_in(connection, &place[0])?;
    Ok(stored.iter().any(|own| own.kind == "MACRO" && own.name.is(&name) && own.rest == sql[rest.clone()]))
}

/// The definitions of all the objects of this kind and bare name.
fn catalog_entries(tx: &ReadTransaction, object: &CreateObject) -> Result<Vec<Value>> {
    let (listing, name, definition) = match object.kind {
        "view" | "recursive view" => ("views", "view", "sql"),
        "macro" | "function" => ("functions", "function", "(parameters, macro_definition)::VARCHAR"),
        "index" | "unique index" => ("indexes", "index", "sql"),
        "trigger" => ("triggers", "trigger", "sql"),
        "schema" => ("schemas", "schema", "database_name"),
        "sequence" => ("sequences", "sequence", "schema_name"),
        _ => ("types", "type", "schema_name"),
    };
    let query = format!("SELECT {definition} FROM duckdb_{listing}() WHERE lower({name}_name) = lower($1) ORDER BY 1");
    Ok(tx.connection().all(&query, &params![object.name.last()])?)
}
