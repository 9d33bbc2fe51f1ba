//! The part of a dump that is DuckDB's own: schemas, types, sequences, tables, macros, plain views, indexes and triggers.

use std::collections::HashMap;

use compiler::sql::literal;
use compiler::syntax::{Cursor, Name, Objects, Role, quoted_if_needed, references};
use db::{ErrorClass, Queryable, params};

use crate::bind::ObjectName;
use crate::catalog::Property;
use crate::error::{Error, Result};
use crate::inspect::{typed_name, with_clause};
use crate::transaction::{AnyTransaction, ReadTransaction};

/// In the order in which they are tried, which dependencies then change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Kind {
    Type,
    Sequence,
    Table,
    Macro,
    TableMacro,
    View,
    Index,
    Trigger,
}

impl Kind {
    /// As `COMMENT ON` names it.
    fn word(self) -> &'static str {
        ["TYPE", "SEQUENCE", "TABLE", "MACRO", "MACRO TABLE", "VIEW", "INDEX", "TRIGGER"][self as usize]
    }
}

struct Object {
    kind: Kind,
    name: ObjectName,
    /// A `CREATE` with `IF NOT EXISTS`.
    statement: String,
    comment: Option<String>,
}

pub struct PlainObjects {
    home: String,
    /// Without `main`.
    schemas: Vec<String>,
    objects: Vec<Object>,
    /// Of those that a statement can name.
    names: Objects,
}

fn in_home(schema: String, name: String) -> ObjectName {
    ObjectName { catalog: None, schema, name }
}

fn schemas(tx: &ReadTransaction, home: &str) -> Result<Vec<String>> {
    let query = "SELECT schema_name, parent_schema FROM duckdb_schemas()
        WHERE database_name = $1 AND schema_name <> 'main' AND schema_name <> 'openivm_internal' ORDER BY 1";
    let plain = |(schema, parent): (String, Option<String>)| match parent {
        Some(parent) => {
            Err(Error::new(format!("cannot dump the schema {schema}, because it is inside the schema {parent}"))
                .with_hint("openivm backup copies any database"))
        }
        None => Ok(schema),
    };
    tx.connection().all(query, &params![home])?.into_iter().map(plain).collect()
}

/// The objects for which DuckDB has a statement that runs.
fn listed(tx: &ReadTransaction, home: &str) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for (kind, listing, name, owner, comment) in [
        (Kind::Table, "duckdb_tables()", "table_name", "table_name", "comment"),
        (Kind::View, "(FROM duckdb_views() WHERE NOT internal)", "view_name", "view_name", "comment"),
        (Kind::Index, "duckdb_indexes()", "index_name", "table_name", "comment"),
        (Kind::Trigger, "duckdb_triggers()", "trigger_name", "trigger_name", "NULL::VARCHAR"),
    ] {
        let query = format!(
            "SELECT schema_name, {name}, sql, {comment} FROM {listing} WHERE database_name = $1 AND NOT starts_with({owner}, 'openivm_')"
        );
        for (schema, name, sql, comment) in
            tx.connection().all::<(String, String, String, _)>(&query, &params![home])?
        {
            let mut cursor = Cursor::new(&sql);
            cursor.skip_to(&[&kind.word().to_lowercase()]);
            cursor.at += 1;
            let statement = format!("{}IF NOT EXISTS {}", &sql[..cursor.offset()], &sql[cursor.offset()..cursor.end()]);
            objects.push(Object { kind, name: in_home(schema, name), statement, comment });
        }
    }
    Ok(objects)
}

/// DuckDB's statement has no schema, leaves the name without quotes, and may start a used-up sequence past its end.
fn sequences(tx: &mut ReadTransaction, home: &str) -> Result<Vec<Object>> {
    let query = r"SELECT schema_name, sequence_name, comment, next NOT BETWEEN min_value AND max_value,
            format('INCREMENT BY {} MINVALUE {} MAXVALUE {} START {} {}', increment_by, min_value, max_value,
                least(greatest(next, min_value), max_value), if(cycle, 'CYCLE', 'NO CYCLE'))
        FROM (SELECT *, regexp_extract(sql, ' START (-?\d+) [A-Z ]+;$', 1)::BIGINT AS next FROM duckdb_sequences())
        WHERE database_name = $1 AND NOT starts_with(sequence_name, 'openivm_')";
    let mut objects = Vec::new();
    for (schema, name, comment, is_used_up, options) in
        tx.connection().all::<(String, String, Option<String>, bool, String)>(query, &params![home])?
    {
        let name = in_home(schema, name);
        if is_used_up {
            tx.warn(format!("the sequence {name} is used up, and the script starts it at its end"));
        }
        let statement = format!("CREATE SEQUENCE IF NOT EXISTS {} {options}", typed_name(&name));
        objects.push(Object { kind: Kind::Sequence, name, statement, comment });
    }
    Ok(objects)
}

fn types_and_macros(tx: &mut ReadTransaction, home: &str) -> Result<Vec<Object>> {
    let query = "SELECT kind, schema_name, name, comment FROM (
            SELECT 'TYPE' AS kind, database_name, schema_name, type_name AS name, comment FROM duckdb_types()
            UNION ALL SELECT if(function_type = 'macro', 'MACRO', 'MACRO TABLE'), database_name, schema_name, function_name, comment
            FROM duckdb_functions()) WHERE database_name = $1 AND comment NOTNULL";
    let connection = tx.connection();
    let comments = connection.all::<(String, String, String, String)>(query, &params![home])?.into_iter();
    let mut comments: HashMap<(String, ObjectName), String> =
        comments.map(|(kind, schema, name, text)| ((kind, in_home(schema, name)), text)).collect();
    let mut objects = Vec::new();
    for own in tx.schema().routines_in(connection, home)? {
        let mut cursor = Cursor::new(&own.rest);
        cursor.skip_to(&["as"]);
        let kind = match own.kind.as_str() {
            "TYPE" => Kind::Type,
            _ if cursor.sees("as table") => Kind::TableMacro,
            _ => Kind::Macro,
        };
        let statement = format!("CREATE {} IF NOT EXISTS {} {}", own.kind, typed_name(&own.name), own.rest);
        let comment = comments.remove(&(kind.word().to_owned(), own.name.clone()));
        objects.push(Object { kind, name: own.name, statement, comment });
    }
    Ok(objects)
}

impl PlainObjects {
    pub fn of(tx: &mut ReadTransaction, home: &str) -> Result<Self> {
        let mut objects: Vec<Object> =
            [listed(tx, home)?, sequences(tx, home)?, types_and_macros(tx, home)?].into_iter().flatten().collect();
        objects.sort_by(|a, b| (a.kind, &a.name, &a.statement).cmp(&(b.kind, &b.name, &b.statement)));
        let named = objects.iter().filter(|object| object.kind < Kind::Index);
        let names = Objects::new(named.map(|object| (&object.name.schema, &object.name.name)));
        let catalog = tx.catalog()?;
        objects.retain(|object| object.kind != Kind::View || catalog.view_at(home, &object.name).is_none());
        Ok(Self { home: home.to_owned(), schemas: schemas(tx, home)?, objects, names })
    }

    pub fn has_schema(&self, schema: &str) -> bool {
        schema == "main" || self.schemas.iter().any(|own| own.eq_ignore_ascii_case(schema))
    }

    /// The text without the database's name, so that it runs in a database of another one.
    pub fn portable(&self, sql: &str) -> String {
        self.names.without_database(sql, &self.home, &["main"])
    }

    /// Each is a statement, or several that belong together.
    pub fn scripts(&self, tx: &mut ReadTransaction) -> Result<Vec<String>> {
        let schema = |name: &String| format!("CREATE SCHEMA IF NOT EXISTS {}", quoted_if_needed(name));
        let mut scripts: Vec<String> = self.schemas.iter().map(schema).collect();
        for object in &self.objects {
            let (typed, mut statement) = (typed_name(&object.name), self.portable(&object.statement));
            let mut path = self.search_path(object, &statement);
            if matches!(object.kind, Kind::Macro | Kind::TableMacro) {
                match self.working_path(tx, object, path)? {
                    Ok(working) => path = working,
                    Err(error) => {
                        let cause = error.first_line();
                        tx.warn(format!(
                            "the script leaves out the broken macro {} ({cause}): {statement}",
                            object.name
                        ));
                        continue;
                    }
                }
            }
            if object.kind == Kind::View && !self.binds(tx, &object.name) {
                let mut cursor = Cursor::new(&statement);
                cursor.skip_to(&["as"]);
                statement.insert_str(cursor.offset(), "WITH (defer_binding) ");
            }
            let catalog = tx.catalog()?;
            let stored = |property| catalog.property(&self.home, property).filter(|_| object.kind == Kind::Table);
            if let Some(options) = stored(Property::OptionsOf(&object.name)) {
                let options: Vec<(String, String)> = serde_json::from_str(options).unwrap_or_default();
                statement += &with_clause(options.iter().map(|(key, value)| (key, value)));
            }
            scripts.push(match path {
                Some(path) => format!("SET search_path = {};\n{statement};\nRESET search_path", literal(&path)),
                None => statement,
            });
            let capture = stored(Property::CaptureOf(&object.name));
            scripts.extend(capture.map(|how| format!("ALTER TABLE {typed} SET CAPTURE {}", how.to_uppercase())));
            let comment = object.comment.as_ref();
            scripts
                .extend(comment.map(|text| format!("COMMENT ON {} {typed} IS {}", object.kind.word(), literal(text))));
        }
        scripts.extend(self.column_comments(tx)?);
        Ok(scripts)
    }

    /// DuckDB keeps a plain view whose tables are gone, but creates one only if it is told not to look for them.
    fn binds(&self, tx: &ReadTransaction, view: &ObjectName) -> bool {
        tx.connection().as_user(|user| user.describe(&format!("FROM {}", view.sql(&self.home)))).is_ok()
    }

    /// DuckDB keeps the bare names in an object that was created after `USE`, and needs that search path to find them.
    fn search_path(&self, object: &Object, statement: &str) -> Option<String> {
        let own = &object.name.schema;
        let mut path = vec![own.as_str()];
        let mut is_needed = false;
        for (.., name) in references(statement).iter().filter(|_| object.kind != Kind::View) {
            let has_name = |schema: &&String| self.names.has(schema, name.last());
            if name.0.len() == 1
                && !self.names.has("main", name.last())
                && let Some(schema) = [own].into_iter().chain(&self.schemas).find(has_name)
            {
                path.extend((!path.contains(&schema.as_str())).then_some(schema.as_str()));
                is_needed = true;
            }
        }
        is_needed.then(|| path.into_iter().map(quoted_if_needed).collect::<Vec<String>>().join(","))
    }

    /// The search path under which DuckDB accepts a macro: none, the `expected` one, or that of the macro's schema.
    /// DuckDB keeps a macro whose tables or columns are gone, but does not create one, and then this gives the cause.
    fn working_path(
        &self,
        tx: &mut ReadTransaction,
        own: &Object,
        expected: Option<String>,
    ) -> Result<Result<Option<String>>> {
        let mut cursor = Cursor::new(&own.statement);
        cursor.skip_to(&["("]);
        let trial = format!("CREATE TEMP MACRO openivm_trial {}", &own.statement[cursor.offset()..]);
        let mut fault_under = |path: Option<&str>| {
            tx.searching(path.unwrap_or("main"), |tx| Ok(tx.connection().as_user(|user| user.describe(&trial)).err()))
        };
        let Some(fault) = fault_under(None)? else { return Ok(Ok(None)) };
        for path in expected.iter().cloned().chain([quoted_if_needed(&own.name.schema)]) {
            if fault_under(Some(&path))?.is_none() {
                return Ok(Ok(Some(path)));
            }
        }
        // Another database or an extension may well be there when the script runs.
        let is_elsewhere = |name: &Name| name.qualifiers().first().is_some_and(|first| !self.has_schema(first));
        let is_broken = matches!(fault.class, ErrorClass::Binder | ErrorClass::Catalog)
            && !fault.message.contains("extension")
            && !references(&self.portable(&own.statement))
                .iter()
                .any(|(role, _, name)| *role != Role::Function && is_elsewhere(name));
        Ok(if is_broken { Err(fault.into()) } else { Ok(expected) })
    }

    fn column_comments(&self, tx: &mut ReadTransaction) -> Result<Vec<String>> {
        let query = "SELECT schema_name, table_name, column_name, comment FROM duckdb_columns()
            WHERE database_name = $1 AND comment NOTNULL ORDER BY schema_name, table_name, column_index";
        let mut statements = Vec::new();
        for (schema, name, column, text) in
            tx.connection().all::<(String, String, String, String)>(query, &params![&self.home])?
        {
            let name = in_home(schema, name);
            if tx.catalog()?.view_at(&self.home, &name).is_some() {
                continue;
            }
            if tx.connection().as_user(|user| user.describe(&format!("FROM {}", name.sql(&self.home)))).is_err() {
                tx.warn(format!(
                    "the script leaves out the comment on {name}.{column}, since that view is broken: {text}"
                ));
            } else {
                let column = format!("{}.{}", typed_name(&name), quoted_if_needed(&column));
                statements.push(format!("COMMENT ON COLUMN {column} IS {}", literal(&text)));
            }
        }
        Ok(statements)
    }
}
