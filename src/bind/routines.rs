//! Reads the definitions of a database's macros and types.

use std::collections::BTreeSet;

use super::inputs::{Definition, ObjectName};
use crate::db::{Connection, DbResult, Row};
use crate::sql::{identifier, list, qualified};
use crate::syntax::{Token, tokens};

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

fn placed(row: &Row, kind: &str, rest: String, bodies: Vec<String>) -> Routine {
    let name = ObjectName { catalog: None, schema: String::new(), name: String::new() };
    let (place, definition) =
        ([0, 1, 2].map(|n| row.text(n).to_owned()), Definition { name, kind: kind.into(), rest, bodies });
    Routine { place, definition, is_namesake: false, is_implied: false }
}

fn macros(connection: &Connection) -> DbResult<Vec<Routine>> {
    // A new temporary macro is not hidden yet, so each function here has its full name.
    let rows = connection.query(
        "SELECT database_name, schema_name, function_name, function_type = 'table_macro', macro_definition,
                system.main.to_json(parameters), system.main.to_json(parameter_types)
         FROM system.main.duckdb_functions() WHERE NOT internal AND macro_definition IS NOT NULL",
    )?;
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let built_in = connection
        .query("SELECT DISTINCT function_name, macro_definition FROM system.main.duckdb_functions() WHERE internal")?;
    let called_by_built_in: BTreeSet<String> = built_in.iter().flat_map(|row| called_names(row.text(1))).collect();
    let routine = |overloads: &[Row]| {
        let first = &overloads[0];
        let (table, select) = if first.flag(3) { ("TABLE ", "") } else { ("", "SELECT ") };
        let defaults = defaults(connection, &qualified(&[first.text(0), first.text(1), first.text(2)]), first.flag(3));
        let rest = list(overloads.iter().enumerate(), |(overload, row)| {
            let [names, types] =
                [5, 6].map(|column| serde_json::from_str::<Vec<Option<String>>>(row.text(column)).unwrap_or_default());
            let parameters = list(names.iter().flatten().enumerate(), |(position, name)| {
                let ty = types.get(position).cloned().flatten().filter(|ty| ty != "UNKNOWN").unwrap_or_default();
                let default = defaults.iter().find(|(place, _)| *place == (overload, position));
                format!(
                    "{} {ty}{}",
                    identifier(name),
                    default.map_or(String::new(), |(_, value)| format!(":= {value}"))
                )
            });
            format!("({parameters}) AS {table}{}", row.text(4))
        });
        let bodies = overloads.iter().map(|row| format!("{select}{}", row.text(4)));
        let bodies = bodies.chain(defaults.iter().map(|(_, value)| format!("SELECT {value}"))).collect();
        let name = first.text(2).to_lowercase();
        let is_built_in = built_in.iter().any(|row| row.text(0) == name);
        let is_operator = !name.contains(char::is_alphabetic);
        let is_interval_unit = name.starts_with("to_") && name.ends_with('s');
        Routine {
            is_namesake: is_built_in
                || rows.iter().any(|row| row.text(2).eq_ignore_ascii_case(&name) && row.0[..2] != first.0[..2]),
            is_implied: is_built_in
                && (is_operator || is_interval_unit || IMPLIED.contains(&&*name) || called_by_built_in.contains(&name)),
            ..placed(first, "MACRO", rest, bodies)
        }
    };
    let mut sorted = rows.clone();
    // A stable sort, which keeps a macro's overloads in their order.
    sorted.sort_by(|a, b| a.0[..4].cmp(&b.0[..4]));
    Ok(sorted.chunk_by(|a, b| a.0[..4] == b.0[..4]).map(routine).collect())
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
    for row in connection
        .query("SELECT database_name, schema_name, type_name FROM system.main.duckdb_types() WHERE NOT internal")?
    {
        let name = qualified(&[row.text(0), row.text(1), row.text(2)]);
        for field in connection.describe(&format!("SELECT CAST(NULL AS {name})")).unwrap_or_default() {
            found.push(placed(&row, "TYPE", format!("AS {}", field.type_name), Vec::new()));
        }
    }
    Ok(found)
}
