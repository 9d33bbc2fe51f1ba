//! The catalog objects that a query may use, and their copies in a scratch database.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::routines::{self, Routine};
use super::stand_in::{self, StandsFor};
use crate::db::{Author, Connection, DbResult, Field, Scratch, TemporaryMacro};
use crate::ir::Type;
use crate::sql::{column_definition, identifier, list, literal, qualified};
use crate::syntax::{mentioned_names, tokens};

/// The place of a table, view, macro or type.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectName {
    /// `None` for the view's own database, whose name changes with its file's.
    pub catalog: Option<String>,
    pub schema: String,
    pub name: String,
}

impl ObjectName {
    pub fn new(home: &str, catalog: &str, schema: &str, name: &str) -> Self {
        let catalog = (!catalog.eq_ignore_ascii_case(home)).then(|| catalog.to_owned());
        Self { catalog, schema: schema.to_owned(), name: name.to_owned() }
    }

    pub fn catalog<'a>(&'a self, home: &'a str) -> &'a str {
        self.catalog.as_deref().unwrap_or(home)
    }

    pub fn sql(&self, home: &str) -> String {
        qualified(&[self.catalog(home), &self.schema, &self.name])
    }

    pub fn is_temporary(&self) -> bool {
        self.catalog.as_deref() == Some("temp")
    }

    /// Equal as DuckDB sees names, which is without their case.
    pub fn is(&self, other: &Self) -> bool {
        let parts = |name: &Self| [name.catalog(""), &name.schema, &name.name].map(str::to_ascii_lowercase);
        parts(self) == parts(other)
    }
}

impl std::fmt::Display for ObjectName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let schema = Some(&self.schema).filter(|schema| !["main", stand_in::SCHEMA].contains(&schema.as_str()));
        self.catalog.iter().chain(schema).try_for_each(|part| write!(f, "{part}."))?;
        f.write_str(
            self.name
                .rsplit_once('\n')
                .filter(|_| self.schema == stand_in::SCHEMA)
                .map_or(&self.name, |(label, _)| label),
        )
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableColumn {
    pub name: String,
    pub type_name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// See [`Field::collated_type`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collated_type: Option<String>,
}

impl TableColumn {
    /// Enough of its type to compare its values exactly.
    pub fn ty(&self) -> Type {
        self.collation
            .as_ref()
            .map_or_else(|| Type::named(self.full_type()), |collation| Type::Collated(collation.as_str().into()))
    }

    pub fn definition(&self) -> String {
        column_definition(&self.name, self.full_type(), self.collation.as_deref())
    }

    fn full_type(&self) -> &str {
        self.collated_type.as_ref().unwrap_or(&self.type_name)
    }
}

pub fn columns_of(connection: &Connection, relation: &str) -> DbResult<Vec<TableColumn>> {
    Ok(connection.describe(&format!("FROM {relation}"))?.into_iter().map(TableColumn::from).collect())
}

/// How some columns differ from what they were, in words; `None` if they do not.
pub fn column_changes(before: &[TableColumn], now: &[TableColumn]) -> Option<String> {
    const MOST_NAMED: usize = 5;
    let named = |columns: &[TableColumn], name: &str| columns.iter().find(|column| column.name == name).cloned();
    let type_of = |column: &TableColumn| column.definition()[identifier(&column.name).len() + 1..].to_owned();
    let old = before.iter().filter_map(|old| match named(now, &old.name) {
        None => Some(format!("{} is gone", old.name)),
        Some(new) => (new != *old).then(|| format!("{} went from {} to {}", old.name, type_of(old), type_of(&new))),
    });
    let new = now.iter().filter(|new| named(before, &new.name).is_none()).map(|new| format!("{} is new", new.name));
    let mut changes: Vec<String> = old.chain(new).collect();
    if changes.len() > MOST_NAMED {
        let more = changes.split_off(MOST_NAMED).len();
        changes.push(format!("and {more} more"));
    }
    match changes.is_empty() {
        true => (before != now).then(|| format!("their order is now {}", list(now, |column| column.name.clone()))),
        false => Some(changes.join(", ")),
    }
}

impl From<Field> for TableColumn {
    fn from(Field { name, type_name, collation, collated_type }: Field) -> Self {
        Self { name, type_name, collation, collated_type }
    }
}

/// A table, or a materialized view, which its readers see as one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableCopy {
    pub name: ObjectName,
    pub columns: Vec<TableColumn>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stands_for: Option<StandsFor>,
}

/// A plain view, a macro or a type.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: ObjectName,
    /// `VIEW`, `MACRO` or `TYPE`.
    pub kind: String,
    /// What follows the name in its `CREATE` statement.
    pub rest: String,
    /// Its expressions, each as a query.
    pub bodies: Vec<String>,
}

impl Definition {
    /// Its kind, as `DROP` names it.
    pub(super) fn kind_to_drop(&self) -> &str {
        let is_table_macro = self.kind == "MACRO"
            && self.bodies.first().is_some_and(|body| self.rest.contains(&format!(") AS TABLE {body}")));
        if is_table_macro { "MACRO TABLE" } else { &self.kind }
    }
}

/// Everything that a query names, and that those things name. Names are matched as words, so it may hold more.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    #[serde(skip)]
    pub home: String,
    pub tables: Vec<TableCopy>,
    pub definitions: Vec<Definition>,
    /// Where the query's relative paths start; if relative itself, then to the database's folder.
    pub directory: Option<String>,
    /// Where that is now.
    #[serde(skip)]
    pub base: Option<PathBuf>,
}

#[derive(Debug, Clone)]
struct Listed {
    place: [String; 3],
    /// `None` for a table.
    view_sql: Option<String>,
}

/// A listing of the databases' objects. The slow parts are read when first needed.
#[derive(Default)]
pub struct Schema {
    relations: Option<Vec<Listed>>,
    routines: Option<Vec<Routine>>,
    has_links: Option<bool>,
}

impl Schema {
    pub fn forget_relations(&mut self) {
        (self.relations, self.has_links) = (None, None);
    }

    /// Whether any table has a foreign key, or a trigger that is not ours.
    pub fn has_links(&mut self, connection: &Connection) -> DbResult<bool> {
        let query = "SELECT EXISTS (FROM duckdb_constraints() WHERE constraint_type = 'FOREIGN KEY')
            OR EXISTS (FROM duckdb_triggers() WHERE NOT starts_with(trigger_name, 'openivm_'))";
        let has_links = self.has_links.map_or_else(|| connection.query_row(query).map(|row| row.flag(0)), Ok)?;
        Ok(*self.has_links.insert(has_links))
    }

    fn relations(&mut self, connection: &Connection) -> DbResult<&[Listed]> {
        if self.relations.is_none() {
            let rows = connection.query(
                "SELECT database_name, schema_name, table_name, NULL FROM duckdb_tables() WHERE NOT internal
                 UNION ALL SELECT database_name, schema_name, view_name, sql FROM duckdb_views() WHERE NOT internal",
            )?;
            let listed = rows.iter().map(|row| Listed {
                place: [0, 1, 2].map(|n| row.text(n).to_owned()),
                view_sql: row.optional(3).map(String::from),
            });
            self.relations = Some(listed.collect());
        }
        Ok(self.relations.as_deref().unwrap_or_default())
    }

    /// The catalog, schema and name of every table and view called `name`, and whether it is a table.
    pub fn named(&mut self, connection: &Connection, name: &str) -> DbResult<Vec<([String; 3], bool)>> {
        let matching = self.relations(connection)?.iter().filter(|listed| listed.place[2].eq_ignore_ascii_case(name));
        Ok(matching.map(|listed| (listed.place.clone(), listed.view_sql.is_none())).collect())
    }

    pub fn view_sql(&mut self, connection: &Connection, place: &[String; 3]) -> DbResult<Option<String>> {
        Ok(self
            .relations(connection)?
            .iter()
            .find(|listed| listed.place == *place)
            .and_then(|listed| listed.view_sql.clone()))
    }

    fn routines(&mut self, connection: &Connection) -> DbResult<&[Routine]> {
        if self.routines.is_none() {
            self.routines = Some(connection.written_by(Author::Listing, routines::all)?);
        }
        Ok(self.routines.as_deref().unwrap_or_default())
    }

    pub fn has_macros(&mut self, connection: &Connection) -> DbResult<bool> {
        Ok(self.routines(connection)?.iter().any(|routine| routine.definition.kind == "MACRO"))
    }

    /// The names, in lower case, that a macro shares with another function.
    pub fn shared_macro_names(&mut self, connection: &Connection) -> DbResult<Vec<String>> {
        let macros = self.routines(connection)?.iter().filter(|routine| routine.is_namesake);
        Ok(macros.map(|routine| routine.place[2].to_lowercase()).collect())
    }

    /// Those that hide another function.
    pub fn temporary_macros(&mut self, connection: &Connection) -> DbResult<Vec<TemporaryMacro>> {
        let hiding =
            self.routines(connection)?.iter().filter(|routine| routine.is_namesake && routine.place[0] == "temp");
        let statements = |Routine { place, definition, .. }: &Routine| {
            let name = identifier(&place[2]);
            TemporaryMacro {
                drop: format!("DROP {} IF EXISTS temp.main.{name}", definition.kind_to_drop()),
                create: format!("CREATE OR REPLACE TEMP MACRO {name}{}", definition.rest),
            }
        };
        Ok(hiding.map(statements).collect())
    }

    /// What `query` may use. `is_materialized` picks the views that count as tables. Macros and types, which take
    /// long to list, are looked for only with `routines`.
    pub fn inputs(
        &mut self,
        connection: &Connection,
        home: &str,
        query: &str,
        routines: bool,
        is_materialized: &dyn Fn(&[String; 3]) -> bool,
    ) -> DbResult<Inputs> {
        let mut inputs = Inputs { home: home.to_owned(), ..Inputs::default() };
        let (mut wanted, mut seen) = (mentioned_names(query), BTreeSet::new());
        while !wanted.is_empty() {
            let first_new = inputs.definitions.len();
            let is_wanted = |place: &[String; 3]| wanted.contains(&place[2].to_ascii_lowercase());
            let name = |place: &[String; 3]| ObjectName::new(home, &place[0], &place[1], &place[2]);
            for listed in self.relations(connection)?.iter().filter(|listed| is_wanted(&listed.place)) {
                let name = name(&listed.place);
                match listed.view_sql.as_ref().filter(|_| !is_materialized(&listed.place)) {
                    Some(sql) => inputs.definitions.push(view(name, sql)),
                    None => inputs.tables.push(TableCopy {
                        columns: columns_of(connection, &name.sql(home))?,
                        name,
                        stands_for: None,
                    }),
                }
            }
            if routines {
                let is_due =
                    |routine: &&Routine| if routine.is_implied { seen.is_empty() } else { is_wanted(&routine.place) };
                let found = self.routines(connection)?.iter().filter(is_due);
                inputs
                    .definitions
                    .extend(found.map(|found| Definition { name: name(&found.place), ..found.definition.clone() }));
            }
            seen.append(&mut wanted);
            wanted = inputs.definitions[first_new..]
                .iter()
                .flat_map(|found| mentioned_names(&found.rest))
                .filter(|name| !seen.contains(name))
                .collect();
        }
        inputs.tables.sort_by(|a, b| a.name.cmp(&b.name));
        inputs.definitions.sort_by(|a, b| (&a.kind, &a.name).cmp(&(&b.kind, &b.name)));
        Ok(inputs)
    }
}

/// Takes `CREATE VIEW name (columns) AS query;` apart.
fn view(name: ObjectName, sql: &str) -> Definition {
    let sql = sql.trim_end().trim_end_matches(';');
    let after = |words: &[&str]| tokens(sql).find(|token| token.is_any(words));
    let rest = after(&["(", "as"]).map_or("", |token| &sql[token.start..]);
    let body = after(&["as"]).map_or("", |token| &sql[token.end()..]);
    Definition { name, kind: "VIEW".into(), rest: rest.to_owned(), bodies: vec![body.to_owned()] }
}

impl Inputs {
    pub fn position_of(&self, catalog: &str, schema: &str, name: &str) -> Option<usize> {
        let wanted = ObjectName::new(&self.home, catalog, schema, name);
        self.tables.iter().position(|table| table.name.is(&wanted))
    }

    pub fn bodies(&self) -> impl Iterator<Item = &str> {
        self.definitions.iter().flat_map(|definition| &definition.bodies).map(String::as_str)
    }

    pub fn table(&self, name: &ObjectName) -> Option<&TableCopy> {
        self.tables.iter().find(|table| table.name.is(name))
    }

    pub fn names(&self) -> impl Iterator<Item = &ObjectName> {
        self.tables.iter().map(|table| &table.name).chain(self.definitions.iter().map(|definition| &definition.name))
    }

    pub(super) fn copy_to_scratch(&self, settings: &BTreeMap<String, String>) -> DbResult<Scratch> {
        let scratch = Scratch::new()?;
        let home = identifier(&self.home);
        let places = self.names().map(|name| (name.catalog(&self.home), name.schema.as_str()));
        for (catalog, schema) in
            places.chain([(self.home.as_str(), "main")]).filter(|place| place.0 != "temp").collect::<BTreeSet<_>>()
        {
            let schema = qualified(&[catalog, schema]);
            scratch.execute(&format!(
                "ATTACH IF NOT EXISTS ':memory:' AS {}; CREATE SCHEMA IF NOT EXISTS {schema}",
                identifier(catalog)
            ))?;
        }
        scratch.execute(&format!("USE {home}.main"))?;
        for (name, value) in settings {
            // The search path may list places that hold nothing of this query's.
            if let Some(value) =
                if name == "search_path" { existing_places(&scratch, value) } else { Some(value.clone()) }
            {
                scratch.execute(&format!("SET {} = {}", identifier(name), literal(&value)))?;
            }
        }
        let create = |kind: &str, name: &ObjectName, rest: &str| {
            let temporary = if name.is_temporary() { "TEMP " } else { "" };
            format!("CREATE {temporary}{kind} {} {rest}", name.sql(&self.home))
        };
        let tables = self
            .tables
            .iter()
            .map(|table| create("TABLE", &table.name, &format!("({})", list(&table.columns, TableColumn::definition))));
        let mut waiting: Vec<String> = tables
            .chain(
                self.definitions
                    .iter()
                    .map(|found| create(&found.kind, &found.name, &self.with_stand_ins(&found.rest))),
            )
            .collect();
        // Each round creates what the last one made possible. What never binds is missed only if the query needs it.
        loop {
            let before = waiting.len();
            waiting.retain(|statement| scratch.execute(statement).is_err());
            if waiting.len() == before {
                return Ok(scratch);
            }
        }
    }
}

fn existing_places(scratch: &Scratch, search_path: &str) -> Option<String> {
    let commas: Vec<usize> =
        tokens(search_path).filter(|token| token.is(",")).map(|token| token.start).chain([search_path.len()]).collect();
    let starts = std::iter::once(0).chain(commas.iter().map(|comma| comma + 1));
    let places = starts.zip(&commas).map(|(start, end)| &search_path[start..*end]);
    let existing: Vec<&str> =
        places.filter(|place| scratch.execute(&format!("SET search_path = {}", literal(place))).is_ok()).collect();
    (!existing.is_empty()).then(|| existing.join(","))
}
