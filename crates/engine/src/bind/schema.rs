//! A listing of the databases' objects, each part of which is read when first needed.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use compiler::sql::identifier;
use compiler::syntax::{Token, mentioned_names, tokens};
use db::{Author, Connection, DbResult, Queryable, TemporaryMacro};

use super::inputs::{Inputs, TableCopy};
use super::object::{Definition, ObjectName, columns_of};
use super::routines::Routine;

#[derive(Debug)]
struct Listed {
    /// Its name in lower case, by which the listing is sorted.
    key: String,
    place: [String; 3],
    /// `None` for a table.
    view_sql: Option<String>,
}

fn called<'a>(listing: &'a [Listed], name: &str) -> impl Iterator<Item = &'a Listed> + use<'a> {
    let key = name.to_ascii_lowercase();
    listing[listing.partition_point(|listed| listed.key < key)..].iter().take_while(move |listed| listed.key == key)
}

/// What ties tables to each other.
#[derive(Debug)]
pub struct Links {
    pub has_foreign_keys: bool,
    /// In lower case, of the triggers that are not ours. Any write may reach a table that they name.
    pub names_in_triggers: BTreeSet<String>,
    /// The statements of those triggers.
    triggers: String,
}

impl Links {
    pub fn exist(&self) -> bool {
        self.has_foreign_keys || !self.names_in_triggers.is_empty()
    }
}

/// Macros and types take long to list, so the copies of a [`Schema`] list them once between them.
#[derive(Debug, Default)]
struct Routines {
    listed: OnceLock<Arc<[Routine]>>,
    turn: Mutex<()>,
}

/// What DuckDB stores about a view beside its query.
#[derive(Debug, Default)]
pub struct ViewDescription {
    pub comment: Option<String>,
    /// The name, type and comment of each.
    pub columns: Vec<(String, String, Option<String>)>,
}

/// A copy shares what was read so far.
#[derive(Debug, Clone, Default)]
pub struct Schema {
    relations: Option<Arc<[Listed]>>,
    /// It may lack the views that a statement has named since it was read.
    descriptions: Arc<HashMap<[String; 3], Arc<ViewDescription>>>,
    routines: Arc<Routines>,
    links: Option<Arc<Links>>,
    stable_functions: Option<Arc<BTreeSet<String>>>,
}

impl Schema {
    pub fn forget_relations(&mut self) {
        (self.relations, self.links, self.descriptions) = Default::default();
    }

    /// Forgets the columns and comments of the views with these names, which are in lower case.
    pub fn forget_descriptions(&mut self, names: &BTreeSet<String>) {
        Arc::make_mut(&mut self.descriptions).retain(|place, _| !names.contains(&place[2].to_ascii_lowercase()));
    }

    pub fn take_descriptions_of(&mut self, other: Self) {
        self.descriptions = other.descriptions;
    }

    /// DuckDB takes as long to describe one view as all of them, so the others are kept.
    pub fn description(&mut self, connection: &Connection, place: &[String; 3]) -> DbResult<Arc<ViewDescription>> {
        if !self.descriptions.contains_key(place) {
            let query =
                "SELECT [database_name, schema_name, view_name], views.comment, column_name, data_type, columns.comment
                FROM duckdb_views() AS views JOIN duckdb_columns() AS columns USING (database_name, schema_name)
                WHERE view_name = table_name AND NOT views.internal ORDER BY column_index";
            let mut all: HashMap<[String; 3], ViewDescription> = HashMap::new();
            for row in connection.query(query, &[])? {
                let Ok(place) = <[String; 3]>::try_from(row.get::<Vec<String>>(0)?) else { continue };
                let view = all.entry(place).or_default();
                view.comment = row.get(1)?;
                let (name, type_name): (Option<String>, Option<String>) = (row.get(2)?, row.get(3)?);
                let comment = row.get(4)?;
                view.columns.extend(name.map(|name| (name, type_name.unwrap_or_default(), comment)));
            }
            self.descriptions = Arc::new(all.into_iter().map(|(place, view)| (place, Arc::new(view))).collect());
        }
        Ok(self.descriptions.get(place).cloned().unwrap_or_default())
    }

    pub fn links(&mut self, connection: &Connection) -> DbResult<Arc<Links>> {
        let query = "SELECT EXISTS (FROM duckdb_constraints() WHERE constraint_type = 'FOREIGN KEY'),
            (SELECT string_agg(sql, chr(10)) FROM duckdb_triggers() WHERE NOT starts_with(trigger_name, 'openivm_'))";
        let read = || {
            let (has_foreign_keys, triggers): (bool, Option<String>) = connection.one(query, &[])?;
            let triggers = triggers.unwrap_or_default();
            DbResult::Ok(Arc::new(Links { has_foreign_keys, names_in_triggers: mentioned_names(&triggers), triggers }))
        };
        let known = self.links.clone().map_or_else(read, Ok)?;
        Ok(self.links.insert(known).clone())
    }

    /// The names of the built-in functions that give the same result twice in one transaction.
    pub fn stable_functions(&mut self, connection: &Connection) -> DbResult<Arc<BTreeSet<String>>> {
        let query = "SELECT list(name) FROM (SELECT lower(function_name) AS name FROM duckdb_functions()
            GROUP BY 1 HAVING bool_and(internal AND stability IS DISTINCT FROM 'VOLATILE'))";
        let read = || connection.written_by(Author::Listing, |own| own.one::<Vec<String>>(query, &[]));
        let known = self
            .stable_functions
            .clone()
            .map_or_else(|| read().map(|names| Arc::new(names.into_iter().collect())), Ok)?;
        Ok(self.stable_functions.insert(known).clone())
    }

    fn relations(&mut self, connection: &Connection) -> DbResult<Arc<[Listed]>> {
        if let Some(known) = &self.relations {
            return Ok(known.clone());
        }
        let rows: Vec<(String, String, String, Option<String>)> = connection.all(
            "SELECT database_name, schema_name, table_name, NULL FROM duckdb_tables()
             WHERE NOT internal AND NOT (temporary AND starts_with(table_name, 'openivm_'))
             UNION ALL SELECT database_name, schema_name, view_name, sql FROM duckdb_views() WHERE NOT internal",
            &[],
        )?;
        let mut listed: Vec<Listed> = rows
            .into_iter()
            .map(|(database, schema, name, view_sql)| Listed {
                key: name.to_ascii_lowercase(),
                place: [database, schema, name],
                view_sql,
            })
            .collect();
        listed.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(self.relations.insert(listed.into()).clone())
    }

    fn routines(&mut self, connection: &Connection) -> DbResult<Arc<[Routine]>> {
        let _turn = self.routines.turn.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = self.routines.listed.get() {
            return Ok(known.clone());
        }
        let all = connection.written_by(Author::Listing, super::routines::all)?;
        Ok(self.routines.listed.get_or_init(|| all.into()).clone())
    }

    /// The macros and types of a database.
    pub fn routines_in(&mut self, connection: &Connection, home: &str) -> DbResult<Vec<Definition>> {
        let placed = |own: &Routine| Definition { name: ObjectName::at(home, &own.place), ..own.definition.clone() };
        Ok(self.routines(connection)?.iter().filter(|own| own.place[0] == home).map(placed).collect())
    }

    pub fn has_listed_routines(&self) -> bool {
        self.routines.listed.get().is_some()
    }

    /// Whether, by what is listed already, no macro or type could take the place of a built-in one.
    pub fn is_known_to_hide_nothing(&self) -> bool {
        self.routines
            .listed
            .get()
            .is_some_and(|all| all.iter().all(|routine| routine.definition.kind == "MACRO" && !routine.is_namesake))
    }

    pub fn is_known_to_have_no_routines(&self) -> bool {
        self.routines.listed.get().is_some_and(|all| all.is_empty())
    }

    pub fn note_no_routines(&mut self) {
        self.routines.listed.get_or_init(Arc::default);
    }

    pub fn take_routines_of(&mut self, other: Self) {
        self.routines = other.routines;
    }

    /// The database, schema and name of every table and view called `name`, and whether it is a table.
    pub fn named(&mut self, connection: &Connection, name: &str) -> DbResult<Vec<([String; 3], bool)>> {
        let all = self.relations(connection)?;
        Ok(called(&all, name).map(|listed| (listed.place.clone(), listed.view_sql.is_none())).collect())
    }

    pub fn view_sql(&mut self, connection: &Connection, place: &[String; 3]) -> DbResult<Option<String>> {
        Ok(called(&self.relations(connection)?, &place[2])
            .find(|listed| listed.place == *place)
            .and_then(|listed| listed.view_sql.clone()))
    }

    pub fn has_macros(&mut self, connection: &Connection) -> DbResult<bool> {
        Ok(self.routines(connection)?.iter().any(|routine| routine.definition.kind == "MACRO"))
    }

    /// The names, in lower case, that a macro shares with another function.
    pub fn shared_macro_names(&mut self, connection: &Connection) -> DbResult<Vec<String>> {
        let all = self.routines(connection)?;
        Ok(all.iter().filter(|routine| routine.is_namesake).map(|routine| routine.place[2].to_lowercase()).collect())
    }

    /// Those that hide another function.
    pub fn temporary_macros(&mut self, connection: &Connection) -> DbResult<Vec<TemporaryMacro>> {
        let statements = |Routine { place, definition, .. }: &Routine| {
            let name = identifier(&place[2]);
            TemporaryMacro {
                drop: format!("DROP {} IF EXISTS temp.main.{name}", definition.kind_to_drop()),
                create: format!("CREATE OR REPLACE TEMP MACRO {name}{}", definition.rest),
            }
        };
        let all = self.routines(connection)?;
        Ok(all.iter().filter(|routine| routine.is_namesake && routine.place[0] == "temp").map(statements).collect())
    }

    /// `names`, and those in the plain views and macros that they name, and so on. All are in lower case.
    pub fn names_reached(
        &mut self,
        connection: &Connection,
        mut names: BTreeSet<String>,
    ) -> DbResult<BTreeSet<String>> {
        let (relations, routines) = (self.relations(connection)?, self.routines(connection)?);
        let views = relations.iter().filter_map(|listed| Some((&listed.place[2], listed.view_sql.as_ref()?)));
        let mut unread: Vec<_> =
            views.chain(routines.iter().map(|own| (&own.place[2], &own.definition.rest))).collect();
        while let Some(next) = unread.iter().position(|(name, _)| names.contains(&name.to_ascii_lowercase())) {
            names.extend(mentioned_names(unread.swap_remove(next).1));
        }
        Ok(names)
    }

    /// The names, in lower case, of all that a statement may read: through plain views and macros, and if it `writes`,
    /// through the triggers that it sets off. `None` if some name is computed.
    pub fn names_read(
        &mut self,
        connection: &Connection,
        sql: &str,
        writes: bool,
    ) -> DbResult<Option<BTreeSet<String>>> {
        let (mut names, mut is_computed) = (mentioned_names(sql), computes_names(sql));
        if writes {
            let links = self.links(connection)?;
            let sets_off = |name: &String| links.names_in_triggers.contains(name);
            let tables = self.relations(connection)?;
            if names.iter().any(|name| sets_off(name) && called(&tables, name).next().is_some()) {
                names.extend(links.names_in_triggers.iter().cloned());
                is_computed |= computes_names(&links.triggers);
            }
        }
        let (relations, routines) = (self.relations(connection)?, self.routines(connection)?);
        let names = self.names_reached(connection, names)?;
        let views = relations.iter().filter_map(|listed| Some((&listed.place[2], listed.view_sql.as_ref()?)));
        let mut bodies = views.chain(routines.iter().map(|own| (&own.place[2], &own.definition.rest)));
        is_computed |= bodies.any(|(name, body)| names.contains(&name.to_ascii_lowercase()) && computes_names(body));
        Ok((!is_computed).then_some(names))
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
        let routines = if routines { self.routines(connection)? } else { Arc::default() };
        while !wanted.is_empty() {
            let first_new = inputs.definitions.len();
            let is_wanted = |place: &[String; 3]| wanted.contains(&place[2].to_ascii_lowercase());
            for listed in self.relations(connection)?.iter().filter(|listed| is_wanted(&listed.place)) {
                let name = ObjectName::at(home, &listed.place);
                match listed.view_sql.as_ref().filter(|_| !is_materialized(&listed.place)) {
                    Some(sql) => inputs.definitions.push(view(name, sql)),
                    None => inputs.tables.push(TableCopy {
                        columns: columns_of(connection, &name.sql(home))?,
                        name,
                        stands_for: None,
                    }),
                }
            }
            let is_due =
                |routine: &&Routine| if routine.is_implied { seen.is_empty() } else { is_wanted(&routine.place) };
            let placed =
                |found: &Routine| Definition { name: ObjectName::at(home, &found.place), ..found.definition.clone() };
            inputs.definitions.extend(routines.iter().filter(is_due).map(placed));
            seen.append(&mut wanted);
            let mentioned = inputs.definitions[first_new..].iter().flat_map(|found| mentioned_names(&found.rest));
            wanted = mentioned.filter(|name| !seen.contains(name)).collect();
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

/// Whether the text calls a function that takes the name of a table, or a whole query, as a value.
pub fn computes_names(sql: &str) -> bool {
    let all: Vec<Token> = tokens(sql).collect();
    let is_called = |name: &str, before: &Token| match name {
        "query" | "query_table" | "histogram_values" => true,
        // It is an aggregate too.
        "histogram" => before.is_any(&["from", "join", "call", ",", "."]),
        _ => false,
    };
    all.windows(3).any(|three| {
        three[2].is("(") && three[1].name().is_some_and(|name| is_called(&name.to_ascii_lowercase(), &three[0]))
    })
}
