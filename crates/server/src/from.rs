//! The calls that PostgreSQL takes in a `FROM` clause and DuckDB does not. They become subqueries.

use compiler::sql::identifier;
use compiler::syntax::{Token, TokenKind};

use crate::outline::{CLAUSES, Outline};

/// To DuckDB these are scalar functions.
const SCALARS: [&str; 15] = [
    "string_to_array",
    "regexp_split_to_array",
    "regexp_split_to_table",
    "generate_subscripts",
    "array_to_string",
    "parse_ident",
    "quote_ident",
    "current_setting",
    "current_schema",
    "current_schemas",
    "current_database",
    "version",
    "now",
    "pg_backend_pid",
    "pg_is_in_recovery",
];
/// After a table, neither these nor the start of a clause are its alias.
const OF_JOINS: [&str; 12] =
    ["on", "using", "join", "inner", "left", "right", "full", "cross", "natural", "select", "positional", "asof"];

fn alias<'o>(outline: &'o Outline, at: usize) -> Option<&'o Token<'o>> {
    let token = outline.tokens.get(at + usize::from(outline.sees(at, &["as"])))?;
    (matches!(token.kind, TokenKind::Word | TokenKind::QuotedName)
        && !token.is_any(&OF_JOINS)
        && !token.is_any(&CLAUSES))
    .then_some(token)
}

pub fn with_subqueries(sql: &str, all: &[Token]) -> Option<String> {
    let is_candidate = |pair: &[Token]| pair[1].is("(") && (pair[0].is("unnest") || pair[0].is_any(&SCALARS));
    let outline = all.windows(2).any(is_candidate).then(|| Outline::new(sql))?;
    let mut edits = outline.edits();
    for first in (0..outline.tokens.len()).filter(|at| outline.starts_table(*at)) {
        let at = outline.past(first, "pg_catalog");
        let Some(end) = outline.end_of_call(at).filter(|end| !outline.sees(end + 1, &["with"])) else { continue };
        let (name, commas) = (outline.name(at), outline.commas(at));
        // DuckDB's own further arguments have names, as in `recursive := true`.
        let is_named = |comma: &usize| outline.sees(comma + 2, &[":", "="]) || outline.sees(comma + 2, &["="]);
        if name == "unnest" && !commas.is_empty() && !commas.iter().any(is_named) {
            commas.into_iter().for_each(|comma| edits.set(comma, ") AS unnest, unnest("));
            edits.wrap(first, end, "(SELECT ", " AS unnest)");
        } else if SCALARS.contains(&name.as_str()) {
            // The one column has the name of the table.
            let column = alias(&outline, end + 1).map_or_else(|| identifier(&name), |alias| alias.text.to_owned());
            edits.wrap(first, end, "(SELECT ", &format!(" AS {column})"));
        }
    }
    Some(edits.applied())
}
