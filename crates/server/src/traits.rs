//! What the server must know of a statement that it hands on: whether it writes, whether it gives rows, and its tag.

use compiler::syntax::{self, Statement, route};
use engine::database::innermost;

use crate::failure::Served;

const QUERIES: [&str; 14] = [
    "select",
    "with",
    "from",
    "values",
    "table",
    "(",
    "describe",
    "desc",
    "show",
    "summarize",
    "pivot",
    "unpivot",
    "pivot_wider",
    "pivot_longer",
];
const WRITES: [&str; 4] = ["insert", "update", "delete", "merge"];

pub struct Traits {
    /// Whether it may change a database or a file.
    pub writes: bool,
    pub gives_rows: bool,
    /// Its tag, without a number of rows.
    pub tag: String,
}

pub fn traits(sql: &str) -> Served<Traits> {
    let (statement, outer) = (route(sql)?, syntax::Cursor::new(sql));
    let is_explained = outer.sees("explain");
    let mut inner = innermost(syntax::Cursor::new(sql));
    let is_query = inner.peek().is_some_and(|first| first.is_any(&QUERIES));
    let names_copy = outer.tokens.iter().any(|token| token.is("copy"));
    let has_effect = |pair: &[syntax::Token]| match pair[0].name().unwrap_or_default().to_ascii_lowercase().as_str() {
        "checkpoint" | "force_checkpoint" => pair[1].is("("),
        // A `COPY` inside a `WITH` clause.
        "to" => names_copy,
        _ => false,
    };
    let writes = match &statement {
        Statement::Read | Statement::Prepare { write: None, .. } => {
            !is_query || outer.tokens.windows(2).any(has_effect)
        }
        Statement::Set { name, .. } => name == "capture",
        Statement::Empty | Statement::ShowTables { .. } | Statement::Report { .. } | Statement::Execute(_) => false,
        Statement::ExplainView(_) | Statement::ExplainCreate(_) | Statement::Environment { .. } => false,
        Statement::ShowViews | Statement::ShowCreate(_) => false,
        _ => true,
    };
    if matches!(statement, Statement::Write(_)) && inner.sees("with") {
        inner.skip_to(&WRITES);
    }
    let mut words =
        inner.tokens[inner.at.min(inner.tokens.len())..].iter().map(|token| token.text.to_ascii_uppercase());
    let tag = match words.next().unwrap_or_default().as_str() {
        _ if is_explained => "EXPLAIN".to_owned(),
        _ if outer.sees("prepare") => "PREPARE".to_owned(),
        "INSERT" => "INSERT 0".to_owned(),
        "REFRESH" => "REFRESH MATERIALIZED VIEW".to_owned(),
        verb @ ("CREATE" | "DROP" | "ALTER") => {
            let kind = words
                .find(|word| !["OR", "REPLACE", "TEMP", "TEMPORARY", "UNIQUE"].contains(&word.as_str()))
                .unwrap_or_default();
            format!("{verb} {}", kind.replace("MATERIALIZED", "MATERIALIZED VIEW"))
        }
        _ if is_query && (inner.sees("with") || !inner.peek().is_some_and(|first| first.is_any(&WRITES))) => {
            "SELECT".to_owned()
        }
        verb => verb.to_owned(),
    };
    inner.skip_to(&["returning"]);
    let gives_rows = match statement {
        _ if is_explained => true,
        Statement::Read => is_query || outer.sees("call"),
        Statement::Write(_) => inner.sees("returning") || tag == "SELECT",
        Statement::ShowTables { .. } | Statement::Report { .. } | Statement::Execute(_) => true,
        Statement::ShowViews | Statement::ShowCreate(_) => true,
        _ => outer.sees("pragma") && !writes,
    };
    Ok(Traits { writes, gives_rows, tag })
}

/// Whether a statement is closed to a reader.
pub fn may_write(sql: &str) -> bool {
    traits(sql).is_ok_and(|traits| traits.writes)
}
