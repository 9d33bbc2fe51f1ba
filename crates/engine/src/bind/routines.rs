//! Reads the definitions of a database's macros and types.

use std::collections::BTreeSet;

use compiler::sql::{identifier, list, qualified};
use compiler::syntax::{Token, tokens};
use db::{Connection, DbResult, FromRow, Queryable, Row};

use super::object::{Definition, ObjectName};

/// Functions that DuckDB calls for a piece of syntax, such as `count(*)`, `[1]` or `EXTRACT`. Operators are others.
const IMPLIED: [&str; 25] = [
    "count_star",
    "list_value",
    "struct_pack",
    "row",
    "map",
    "array_extract",
    "array_slice",
    "struct_extract",
    "json_extract",
    "list_apply",
    "list_filter",
    "contains",
    "date_part",
    "timezone",
    "like_escape",
    "ilike_escape",
    "not_like_escape",
    "not_ilike_escape",
    "regexp_full_match",
    "regexp_matches",
    "ltrim",
    "rtrim",
    "trunc",
    "quantile_cont",
    "quantile_disc",
];

/// A macro or a type.
#[derive(Debug, Clone)]
pub struct Routine {
    /// Its database, schema and name.
    pub place: [String; 3],
    pub definition: Definition,
    /// Whether another function has its name.
    pub is_namesake: bool,
    /// Whether a query can call it without naming it.
    pub is_implied: bool,
}

pub fn all(connection: &Connection) -> DbResult<Vec<Routine>> {
    Ok([macros(connection)?, types(connection)?].concat())
}

fn placed(place: [String; 3], kind: &str, rest: String, bodies: Vec<String>) -> Routine {
    let name = ObjectName { catalog: None, schema: String::new(), name: String::new() };
    Routine {
        place,
        definition: Definition { name, kind: kind.into(), rest, bodies },
        is_namesake: false,
        is_implied: false,
    }
}

/// One form of a macro.
struct Overload {
    place: [String; 3],
    is_table: bool,
    body: String,
    parameters: Vec<(String, Option<String>)>,
}

impl FromRow for Overload {
    fn from_row(row: Row) -> DbResult<Self> {
        let (names, types): (Vec<String>, Vec<Option<String>>) = (row.get(5)?, row.get(6)?);
        let types = types.into_iter().map(|ty| ty.filter(|ty| ty != "UNKNOWN")).chain(std::iter::repeat(None));
        let place = [row.get(0)?, row.get(1)?, row.get(2)?];
        Ok(Self { place, is_table: row.get(3)?, body: row.get(4)?, parameters: names.into_iter().zip(types).collect() })
    }
}

fn macros(connection: &Connection) -> DbResult<Vec<Routine>> {
    // A new temporary macro is not hidden yet, so each function here has its full name.
    let mut all: Vec<Overload> = connection.all(
        "SELECT database_name, schema_name, function_name, function_type = 'table_macro', macro_definition, parameters,
                parameter_types FROM system.main.duckdb_functions() WHERE NOT internal AND macro_definition IS NOT NULL",
        &[],
    )?;
    if all.is_empty() {
        return Ok(Vec::new());
    }
    // A stable sort, which keeps a macro's overloads in their order.
    all.sort_by_key(|overload| (overload.place.clone(), overload.is_table));
    let built_in: Vec<(String, Option<String>)> = connection.all(
        "SELECT DISTINCT function_name, macro_definition FROM system.main.duckdb_functions() WHERE internal",
        &[],
    )?;
    let called_by_built_in: BTreeSet<String> =
        built_in.iter().flat_map(|(_, body)| body).flat_map(|body| called_names(body)).collect();
    let routine = |overloads: &[Overload]| {
        let Overload { place, is_table, .. } = &overloads[0];
        let (table, select) = if *is_table { ("TABLE ", "") } else { ("", "SELECT ") };
        let defaults = defaults(connection, &qualified(&place.each_ref().map(String::as_str)), *is_table);
        let rest = list(overloads.iter().enumerate(), |(number, overload)| {
            let parameters = list(overload.parameters.iter().enumerate(), |(position, (name, ty))| {
                let default = defaults.iter().find(|(place, _)| *place == (number, position));
                let default = default.map_or(String::new(), |(_, value)| format!(":= {value}"));
                format!("{} {}{default}", identifier(name), ty.as_deref().unwrap_or_default())
            });
            format!("({parameters}) AS {table}{}", overload.body)
        });
        let bodies = overloads.iter().map(|overload| format!("{select}{}", overload.body));
        let bodies = bodies.chain(defaults.iter().map(|(_, value)| format!("SELECT {value}"))).collect();
        let name = place[2].to_lowercase();
        let is_built_in = built_in.iter().any(|(known, _)| *known == name);
        let is_operator = !name.contains(char::is_alphabetic);
        let is_interval_unit = name.starts_with("to_") && name.ends_with('s');
        Routine {
            is_namesake: is_built_in
                || all.iter().any(|other| other.place[2].eq_ignore_ascii_case(&name) && other.place[..2] != place[..2]),
            is_implied: is_built_in
                && (is_operator || is_interval_unit || IMPLIED.contains(&&*name) || called_by_built_in.contains(&name)),
            ..placed(place.clone(), "MACRO", rest, bodies)
        }
    };
    Ok(all.chunk_by(|a, b| (&a.place, a.is_table) == (&b.place, b.is_table)).map(routine).collect())
}

/// The names that stand before a bracket, in lower case.
fn called_names(sql: &str) -> Vec<String> {
    let all: Vec<Token> = tokens(sql).collect();
    all.windows(2).filter(|pair| pair[1].is("(")).filter_map(|pair| Some(pair[0].name()?.to_lowercase())).collect()
}

/// A macro's default arguments, by overload and position. DuckDB shows them only when a call does not bind.
fn defaults(connection: &Connection, name: &str, is_table: bool) -> Vec<((usize, usize), String)> {
    let call = format!("{} {name}(openivm_no_such_parameter := 1)", if is_table { "FROM" } else { "SELECT" });
    let message = connection.describe(&call).err().map(|error| error.message).unwrap_or_default();
    let candidates = message.split_once("Candidate macros:").map_or("", |(_, candidates)| candidates);
    let (mut found, mut depth, mut place, mut start) = (Vec::new(), 0usize, (0, 0), None);
    for token in tokens(candidates) {
        if depth == 1 && token.is_any(&[",", ")"]) {
            found.extend(start.take().map(|start| (place, candidates[start..token.start].trim().to_owned())));
            place = if token.is(",") { (place.0, place.1 + 1) } else { (place.0 + 1, 0) };
        } else if depth == 1 && token.is("=") && candidates[..token.start].ends_with(':') {
            start.get_or_insert(token.end());
        }
        depth += usize::from(token.is_any(&["(", "[", "{"]));
        depth = depth.saturating_sub(usize::from(token.is_any(&[")", "]", "}"])));
    }
    found
}

fn types(connection: &Connection) -> DbResult<Vec<Routine>> {
    let mut found = Vec::new();
    let types = "SELECT database_name, schema_name, type_name FROM system.main.duckdb_types() WHERE NOT internal";
    for (database, schema, name) in connection.all::<(String, String, String)>(types, &[])? {
        let cast = format!("SELECT CAST(NULL AS {})", qualified(&[&database, &schema, &name]));
        if let Some(field) = connection.describe(&cast).unwrap_or_default().pop() {
            found.push(placed([database, schema, name], "TYPE", format!("AS {}", field.type_name), Vec::new()));
        }
    }
    Ok(found)
}
