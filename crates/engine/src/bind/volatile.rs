//! Finds what makes a query's result change while its tables do not.
//!
//! DuckDB folds the clock and the session's state into constants as it binds, so the parse tree is searched
//! too: that of the query, and of every view and macro beneath it.

use compiler::syntax;
use serde_json::Value;

use super::clock::is_shadowed;
use super::json::Json;
use super::{Binder, Binding, unsupported};

const CLOCK: [&str; 12] = [
    "now",
    "today",
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
    "get_current_time",
    "get_current_timestamp",
    "transaction_timestamp",
    "current_localtime",
    "current_localtimestamp",
];

/// Built-in macros over the clock.
const CLOCK_MACROS: [&str; 3] = ["ago", "pg_postmaster_start_time", "pg_conf_load_time"];

const VOLATILE: [&str; 14] = [
    "random",
    "uuid",
    "uuidv4",
    "uuidv7",
    "gen_random_uuid",
    "nextval",
    "currval",
    "setval",
    "setseed",
    "sleep_ms",
    "stats",
    "vector_type",
    "write_log",
    "reservoir_quantile",
];

const SESSION: [&str; 12] = [
    "getvariable",
    "current_setting",
    "current_database",
    "current_catalog",
    "current_schema",
    "current_schemas",
    "in_search_path",
    "current_query",
    "current_query_id",
    "current_connection_id",
    "current_transaction_id",
    "txid_current",
];

/// Functions that are written without parentheses, and so parse as columns.
const BARE: [&str; 7] = [
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
    "current_catalog",
    "current_schema",
];

pub fn check_call(function: &str, arguments: usize) -> Binding<()> {
    match function {
        "age" if arguments == 1 => unsupported("the clock (age)"),
        "alias" if arguments == 1 => unsupported("alias, which reads the query's text"),
        "bitstring_agg" if arguments == 1 => {
            unsupported("bitstring_agg without bounds, which reads a table's statistics")
        }
        _ if CLOCK.contains(&function) || CLOCK_MACROS.contains(&function) => {
            unsupported(format!("the clock ({function})"))
        }
        _ if VOLATILE.contains(&function) => unsupported(format!("the volatile function {function}")),
        _ if SESSION.contains(&function) => unsupported(format!("the session's state ({function})")),
        _ => Ok(()),
    }
}

/// Whether evaluating the text twice in one transaction could give two answers.
pub fn mentions_volatile(text: &str) -> bool {
    syntax::tokens(text).any(|token| token.is_any(&VOLATILE))
}

/// Whether it could give another answer at another time.
pub fn mentions_unstable(text: &str) -> bool {
    syntax::mentioned_names(text).iter().any(|name| check_call(name, 0).is_err())
}

/// Says whether the query reads the clock, which it may do by the functions that we can stand in for.
pub fn check(binder: &Binder, query: &str) -> Binding<bool> {
    let has_row_id_column = binder
        .inputs
        .tables
        .iter()
        .flat_map(|table| &table.columns)
        .any(|column| column.name.eq_ignore_ascii_case("rowid"));
    let mut clock = None;
    let mut texts: Vec<String> = [query].into_iter().chain(binder.inputs.bodies()).map(String::from).collect();
    while let Some(text) = texts.pop() {
        check_tree(&binder.parse_tree(&text)?, has_row_id_column, &mut clock, &mut texts)?;
    }
    match clock {
        Some(name) if binder.inputs.definitions.iter().any(|own| is_shadowed(&own.name.name.to_ascii_lowercase())) => {
            check_call(&name, 0).map(|()| true)
        }
        clock => Ok(clock.is_some()),
    }
}

/// Adds to `texts` the queries that stand in strings.
fn check_tree(
    json: &Value,
    has_row_id_column: bool,
    clock: &mut Option<String>,
    texts: &mut Vec<String>,
) -> Binding<()> {
    if let Value::Array(items) = json {
        return items.iter().try_for_each(|item| check_tree(item, has_row_id_column, clock, texts));
    }
    let Value::Object(fields) = json else { return Ok(()) };
    let column = json.items("column_names").last().and_then(Value::as_str).unwrap_or_default().to_ascii_lowercase();
    let function = json.text("function_name").to_ascii_lowercase();
    // A name with a schema or a database before it would get past the stand-in.
    let is_bare = json.items("column_names").len() < 2 && json.text("schema").is_empty();
    match json.text("class") {
        "FUNCTION" if is_bare && is_shadowed(&function) => *clock = Some(function),
        "COLUMN_REF" if is_bare && is_shadowed(&column) && BARE.contains(&column.as_str()) => *clock = Some(column),
        "FUNCTION" => check_call(&function, json.items("arguments").len())?,
        "COLUMN_REF" if column == "rowid" && !has_row_id_column => {
            return unsupported("row ids, which DuckDB reassigns");
        }
        "COLUMN_REF" if json.items("column_names").len() == 1 && BARE.contains(&column.as_str()) => {
            check_call(&column, 0)?
        }
        // DuckDB fails to serialise the plan of one.
        _ if !json.items("key_targets").is_empty() => return unsupported("a recursive CTE with USING KEY"),
        _ if json["sample"].is_object() => return unsupported("sampling"),
        _ if json.text("type") == "TABLE_FUNCTION"
            && json["function"].text("function_name").eq_ignore_ascii_case("query") =>
        {
            match json["function"]["arguments"][0]["expression"]["literal"]["text"].as_str() {
                Some(text) => texts.push(text.to_owned()),
                None => return unsupported("the table function query with a computed text, which cannot be checked"),
            }
        }
        _ => {}
    }
    fields.values().try_for_each(|value| check_tree(value, has_row_id_column, clock, texts))
}

#[cfg(test)]
mod tests {
    use super::*;
    use db::Scratch;

    #[test]
    fn every_function_that_duckdb_calls_unstable_is_known() {
        let unstable = "SELECT DISTINCT function_name FROM duckdb_functions() WHERE stability <> 'CONSISTENT'";
        let rows = Scratch::new().unwrap().texts(unstable).unwrap();
        let mut names: Vec<_> = rows.iter().map(|[name]| name.as_deref().unwrap()).collect();
        assert!(names.len() > 20);
        names.retain(|name| check_call(name, 0).is_ok());
        assert_eq!(names, ["error"]);
    }
}
