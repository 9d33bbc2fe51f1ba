//! `CREATE TABLE` where it is ours: with options, `LIKE` another, in apply mode, or in a rehearsal.

use compiler::sql::{identifier, qualified};
use compiler::syntax::{Body, CreateObject, IfExists, Statement, route};
use db::{Queryable, params};

use super::rehearsal::excerpt;
use crate::bind::{ObjectName, TableColumn, columns_of};
use crate::catalog::Property;
use crate::error::{Error, Result};
use crate::sink::is_lossless;
use crate::transaction::{Action, Place, ReadTransaction, Writer};
use crate::view::{cast_mode, change_schema};

/// The name of an empty table that is made to learn what a definition means.
const WANTED: &str = "openivm_wanted";

#[derive(PartialEq)]
struct Shape {
    /// Each with its default, and whether it may be NULL.
    columns: Vec<(TableColumn, Option<String>, bool)>,
    constraints: Vec<String>,
}

/// What follows the table's name in DuckDB's own statement, and where the user's text in it starts on both sides.
fn body(sql: &str, body: &Body, with_rows: bool) -> (String, [usize; 2]) {
    match body {
        Body::Declared(text) => (sql[text.clone()].to_owned(), [0, text.start]),
        Body::Like(table) => {
            let parts: Vec<&str> = table.0.iter().map(String::as_str).collect();
            (format!("AS FROM {} LIMIT 0", qualified(&parts)), [usize::MAX / 2, 0])
        }
        Body::Query(columns, query) => {
            let start = format!("{} AS {}", &sql[columns.clone()], if with_rows { "" } else { "FROM (" });
            let (text, end) = if with_rows { (&sql[query.start..], "") } else { (&sql[query.clone()], "\n) LIMIT 0") };
            (format!("{start}{text}{end}"), [start.len(), query.start])
        }
    }
}

pub fn apply_table(tx: &mut Writer, sql: &str, object: &CreateObject) -> Result<Vec<Action>> {
    define_table(tx, sql, object, tx.applies()?)
}

/// With `applies`, a table that exists is altered to fit.
pub fn define_table(tx: &mut Writer, sql: &str, object: &CreateObject, applies: bool) -> Result<Vec<Action>> {
    let place = tx.place_for_new(&object.name)?;
    let (home, name) = (&place[0], ObjectName::at(&place[0], &place));
    object.options.iter().try_for_each(|options| cast_mode(options).map(drop))?;
    let exists = tx.exists(home, &name)?;
    let shown = tx.display_object(home, &name);
    if exists && !applies && object.if_exists == IfExists::Keep {
        return Ok(tx.acted(shown, "unchanged", None));
    }
    tx.atomically(|tx| {
        let (verb, detail) = if exists && applies {
            let changes = converge_table(tx, sql, object, &place)?;
            if changes.is_empty() { ("unchanged", None) } else { ("altered", Some(changes.join(", "))) }
        } else {
            let or_replace = if object.if_exists == IfExists::Replace { "OR REPLACE " } else { "" };
            let start = format!("CREATE {or_replace}TABLE {} ", name.sql(home));
            let (body, [from, to]) = body(sql, &object.body, !tx.is_rehearsing());
            let created = change_schema_as_given(tx, &format!("{start}{body}"));
            created.map_err(|error| error.shifted(start.len() + from, to))?;
            (if exists { "replaced" } else { "created" }, Some("table".to_owned()))
        };
        let options = object.options.as_ref().map(|options| serde_json::to_string(options).unwrap_or_default());
        let property = Property::OptionsOf(&name);
        let is_same = tx.catalog()?.property(home, property) == options.as_deref();
        tx.store()?.set_property(home, property, options.as_deref())?;
        Ok(match verb {
            "unchanged" if !is_same => tx.acted(shown, "altered", Some("its options".to_owned())),
            _ => tx.acted(shown, verb, detail),
        })
    })
}

fn shape(tx: &ReadTransaction, [database, schema, table]: [&str; 3]) -> Result<Shape> {
    let (of, place) =
        ("(database_name, schema_name, lower(table_name)) = ($1, $2, lower($3))", params![database, schema, table]);
    let details = format!("SELECT column_default, is_nullable FROM duckdb_columns() WHERE {of} ORDER BY column_index");
    let constraints = format!(
        "SELECT constraint_text FROM duckdb_constraints() WHERE {of} AND constraint_type <> 'NOT NULL' ORDER BY 1"
    );
    let columns = columns_of(tx.connection(), &qualified(&[database, schema, table]))?;
    let columns = columns.into_iter().zip(tx.connection().all::<(Option<String>, bool)>(&details, &place)?);
    Ok(Shape {
        columns: columns.map(|(column, (default, nullable))| (column, default, nullable)).collect(),
        constraints: tx.connection().all(&constraints, &place)?,
    })
}

fn wanted_shape(tx: &mut ReadTransaction, sql: &str, object: &CreateObject, place: &Place) -> Result<Shape> {
    let (body, [from, to]) = body(sql, &object.body, false);
    // A temporary table leaves the file alone, but can have no foreign key into it.
    let is_temporary =
        tx.connection().as_user(|user| user.describe(&format!("CREATE TEMP TABLE {WANTED} {body}"))).is_ok();
    let probe = if is_temporary { ["temp", "main", WANTED] } else { [&place[0], &place[1], WANTED] };
    let start = format!("CREATE {}TABLE {} ", if is_temporary { "TEMP " } else { "" }, qualified(&probe));
    let created = tx.connection().as_user(|user| user.execute(&format!("{start}{body}"))).map_err(Error::typed_at(0));
    created.map_err(|error| error.shifted(start.len() + from, to))?;
    let shape = shape(tx, probe)?;
    tx.connection().execute(&format!("DROP TABLE {}", qualified(&probe)))?;
    Ok(shape)
}

/// Alters a table to fit its definition, if that loses nothing, and says how.
fn converge_table(tx: &mut Writer, sql: &str, object: &CreateObject, place: &Place) -> Result<Vec<String>> {
    let name = ObjectName::at(&place[0], place);
    if !tx.resolve(&object.name)?.is_some_and(|(_, is_table)| is_table) {
        return Err(Error::new(format!("{name} already exists, as a view")));
    }
    let (present, wanted) = (shape(tx, [&place[0], &place[1], &place[2]])?, wanted_shape(tx, sql, object, place)?);
    let refusal = |what: String| {
        Error::new(format!("apply mode will not {what}")).with_hint("if that is meant, do it by hand with ALTER TABLE")
    };
    let is_named = |column: &TableColumn, other: &TableColumn| column.name.eq_ignore_ascii_case(&other.name);
    if let Some((lost, ..)) =
        present.columns.iter().find(|(old, ..)| wanted.columns.iter().all(|(new, ..)| !is_named(old, new)))
    {
        return Err(refusal(format!("drop the column {} of {name}, which would delete its data", lost.name)));
    }
    let is_declared = matches!(object.body, Body::Declared(_));
    if is_declared && present.constraints != wanted.constraints {
        let (old, new) = (present.constraints.join(", "), wanted.constraints.join(", "));
        return Err(refusal(format!(
            "change the constraints of {name} from ({old}) to ({new}), which takes a new table"
        )));
    }
    let mut changes = Vec::new();
    for (column, default, nullable) in &wanted.columns {
        let (quoted, set_default) =
            (identifier(&column.name), default.as_ref().map(|value| format!("DEFAULT {value}")));
        let old = present.columns.iter().find(|(old, ..)| is_named(old, column));
        match old {
            None => {
                changes.push(format!("ADD COLUMN {} {}", column.definition(), set_default.clone().unwrap_or_default()))
            }
            Some((old, ..)) if old.ty() == column.ty() => {}
            Some((old, ..)) if is_lossless(&old.type_name, &column.type_name) => {
                changes.push(format!("ALTER {quoted} TYPE{}", &column.definition()[quoted.len()..]));
            }
            Some((old, ..)) => {
                let (from, to) = (&old.type_name, &column.type_name);
                return Err(refusal(format!(
                    "change the column {} of {name} from {from} to {to}, which could lose data",
                    old.name
                )));
            }
        }
        if is_declared && old.is_some_and(|(_, old, _)| old != default) {
            changes.push(format!(
                "ALTER {quoted} {}",
                set_default.map_or("DROP DEFAULT".to_owned(), |set| format!("SET {set}"))
            ));
        }
        if is_declared && old.is_none_or(|(.., old)| *old) != *nullable {
            changes.push(format!("ALTER {quoted} {} NOT NULL", if *nullable { "DROP" } else { "SET" }));
        }
    }
    let names =
        |shape: &Shape| shape.columns.iter().map(|(column, ..)| column.name.to_lowercase()).collect::<Vec<String>>();
    if !names(&wanted).starts_with(&names(&present)) {
        tx.warn(format!("{name} keeps the order of its columns, with new ones last, so an INSERT should name them"));
    }
    for change in &mut changes {
        change.truncate(change.trim_end().len());
        let altered = change_schema_as_given(tx, &format!("ALTER TABLE {} {change}", name.sql(&place[0])));
        altered.map_err(|error| {
            error.without_position().context(format_args!("cannot bring {name} up to date with {change}"))
        })?;
    }
    Ok(changes)
}

pub fn change_schema_as_given(tx: &mut Writer, sql: &str) -> Result<()> {
    match route(sql)? {
        Statement::Schema(change) => change_schema(tx, sql, &change).map(drop),
        _ => Err(Error::new(format!("apply mode cannot run {}", excerpt(sql)))),
    }
}

/// The same as another client would: the views that it concerns are built again, or are broken.
pub fn change_schema_unprotected(tx: &mut Writer, sql: &str) -> Result<()> {
    tx.client.is_unprotected = true;
    let result = change_schema_as_given(tx, sql);
    tx.client.is_unprotected = false;
    result
}
