//! `ATTACH` and `DETACH` of a system that DuckDB does not know.

use super::clauses::{IfExists, if_exists, options};
use super::cursor::{Cursor, Parsed};

#[derive(Debug)]
pub struct Attach {
    pub address: String,
    pub name: String,
    pub if_exists: IfExists,
    /// Without `TYPE`.
    pub options: Vec<(String, String)>,
}

/// `None` unless the statement has `TYPE kind`. `address` says what its string should be.
pub fn attach_of_type(sql: &str, kind: &str, address: &str) -> Parsed<Option<Attach>> {
    let cursor = &mut Cursor::new(sql);
    let words: Vec<String> = cursor.tokens.iter().filter_map(|token| token.name().or_else(|| token.string())).collect();
    if !words.windows(2).any(|pair| pair[0].eq_ignore_ascii_case("type") && pair[1].eq_ignore_ascii_case(kind)) {
        return Ok(None);
    }
    cursor.expect("attach")?;
    let or_replace = cursor.eat("or replace");
    let if_exists = if_exists(cursor, or_replace)?;
    cursor.eat("database");
    let given = cursor.take(|token| token.string().filter(|given| !given.trim().is_empty()));
    let address = given.ok_or_else(|| cursor.expected(address))?;
    let name = if cursor.eat("as") { cursor.identifier() } else { Some(kind.to_owned()) };
    let name = name.ok_or_else(|| cursor.expected("a name"))?;
    let mut options = options(cursor)?;
    options.retain(|(option, _)| option != "type");
    cursor.expect_end().map(|()| Some(Attach { address, name, if_exists, options }))
}

/// The name that a `DETACH` statement gives.
pub fn detached_name(sql: &str) -> Option<String> {
    let mut cursor = Cursor::new(sql);
    cursor.eat("detach").then_some(())?;
    cursor.eat("database");
    cursor.eat("if exists");
    cursor.identifier().filter(|_| cursor.peek().is_none())
}

/// The name under which a statement attaches something of a `TYPE` that is no database of DuckDB's.
pub(super) fn attached_system(sql: &str) -> Option<String> {
    let tokens = Cursor::new(sql).tokens;
    let kind =
        tokens.windows(2).find(|pair| pair[0].is("type")).and_then(|pair| pair[1].name().or(pair[1].string()))?;
    let is_database = ["duckdb", "ducklake", "sqlite", "postgres", "mysql", "iceberg"].contains(&&*kind.to_lowercase());
    Some(attach_of_type(sql, &kind, "").ok().filter(|_| !is_database)??.name)
}
