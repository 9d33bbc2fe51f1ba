//! PostgreSQL's default schema is `public`, and DuckDB's is `main`. Unless the database has a real `public`, a client may
//! use that name for `main`, and the catalog shows it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use compiler::sql::{identifier, literal};
use compiler::syntax::{TokenKind, is_keyword};
use db::Queryable;
use engine::session::Session;

use crate::failure::Served;
use crate::outline::Outline;

/// What comes before the name of an object, outside a `FROM` clause.
const BEFORE_OBJECT: [&str; 22] = [
    "table",
    "view",
    "index",
    "sequence",
    "type",
    "macro",
    "function",
    "column",
    "exists",
    "into",
    "update",
    "truncate",
    "references",
    "copy",
    "subscribe",
    "describe",
    "desc",
    "summarize",
    "show",
    "analyze",
    "pivot",
    "unpivot",
];

/// Whether `public` names no schema of the current database, and no database.
pub fn is_free(session: &mut Session) -> Served<bool> {
    let query = "SELECT NOT EXISTS (FROM system.main.duckdb_schemas() WHERE lower(database_name) = 'public'
        OR (lower(schema_name) = 'public' AND database_name = system.main.current_database()))";
    Ok(session.caller().looking(|tx| tx.connection().as_user(|user| user.one(query, &[])))?)
}

/// A quick test that spares most statements the rewrite.
pub fn is_mentioned(sql: &str) -> bool {
    sql.as_bytes().windows("public".len()).any(|word| word.eq_ignore_ascii_case(b"public"))
}

/// Whether the dotted name from `first` to `last` is that of a table, a type or a function. In an expression,
/// `public.x` is a column of a table called `public`, or a field of such a column.
fn names_object(outline: &Outline, first: usize, last: usize) -> bool {
    let has_word = |words: &[&str]| outline.tokens[..first].iter().take(6).any(|token| token.is_any(words));
    let follows_column = first > 1
        && outline.follows(first - 1, &["(", ",", "add", "column", "exists"])
        && has_word(&["table"])
        && match outline.tokens[first - 1].kind {
            TokenKind::Word => !is_keyword(outline.tokens[first - 1].text) || !has_query(outline, first),
            kind => kind == TokenKind::QuotedName,
        };
    outline.starts_table(first)
        || outline.follows(first, &BEFORE_OBJECT)
        || outline.sees(last + 1, &["("])
        || (first > 1 && outline.sees(first - 2, &[":", ":"]))
        || (outline.follows(first, &["as"]) && outline.sees(last + 1, &[")"]))
        || (outline.follows(first, &["on"]) && has_word(&["index", "trigger"]))
        || (outline.follows(first, &["to"]) && has_word(&["subscribe"]))
        || (outline.follows(first, &["using"]) && has_word(&["merge"]))
        || (outline.follows(first, &[","]) && outline.tokens[0].is_any(&["drop", "truncate", "refresh"]))
        || follows_column
}

fn has_query(outline: &Outline, before: usize) -> bool {
    outline.tokens[..before].iter().any(|token| token.is_any(&["select", "check"]))
}

/// The statement with `main` wherever `public` stands for a schema of `database`. Spaces keep the positions of errors,
/// except in a definition, whose text is stored. With `has_temporary_objects`, `main` alone could also mean theirs.
pub fn as_main<'s>(sql: &'s str, database: &str, has_temporary_objects: bool) -> Cow<'s, str> {
    let outline = Outline::new(sql);
    let (mut edits, mut objects, mut columns) = (outline.edits(), BTreeSet::new(), Vec::new());
    let width = |at: usize| if outline.sees(0, &["create"]) { 0 } else { outline.tokens[at].text.len() };
    let padded = |at: usize, new: &str| format!("{new:>0$}", width(at));
    for (at, token) in outline.tokens.iter().enumerate() {
        if at > 1 && outline.follows(at, &["("]) && outline.follows(at - 1, &["nextval", "currval"]) {
            let name = token.string().unwrap_or_default();
            if let Some(rest) = name.strip_prefix("public.").or_else(|| name.strip_prefix("\"public\".")) {
                edits.set(at, padded(at, &literal(&format!("main.{rest}"))));
            }
        }
        if outline.name(at) != "public" {
            continue;
        }
        let is_qualified = outline.follows(at, &["."]);
        if is_qualified && (at < 2 || !outline.name(at - 2).eq_ignore_ascii_case(database)) {
            continue;
        }
        let first = if is_qualified { at - 2 } else { at };
        if !outline.sees(at, &["_", ".", "_"]) {
            let is_schema = (first == 1 && outline.sees(0, &["use"]))
                || (first == 5 && outline.sees(0, &["create", "schema", "if", "not", "exists"]));
            if is_schema {
                edits.set(at, padded(at, "main"));
            }
        } else if names_object(&outline, first, at + 2) {
            objects.insert(outline.name(at + 2));
            let is_stored = outline.sees(0, &["create"]) && !outline.tokens.iter().take(5).any(|own| own.is("table"));
            let is_whole = has_temporary_objects && !is_qualified && !is_stored;
            edits.set(at, if is_whole { format!("{}.main", identifier(database)) } else { padded(at, "main") });
        } else if outline.sees(at + 3, &["."]) {
            columns.push(at);
        }
    }
    for at in columns.into_iter().filter(|at| objects.contains(&outline.name(at + 2))) {
        match outline.sees(at + 4, &["*"]) {
            // DuckDB takes only a table's name before a star.
            true => (at..at + 2).for_each(|at| edits.set(at, padded(at, ""))),
            false => edits.set(at, padded(at, "main")),
        }
    }
    Some(edits.applied()).filter(|new| new != sql).map_or(sql.into(), Cow::from)
}

/// DuckDB's search path as the catalog shows it, where the schema `main` of `database` is called `default`.
pub fn shown_path(path: &str, database: &str, default: &str) -> String {
    let shown = |entry: &str| {
        let own = [format!("{database}."), format!("\"{database}\".")];
        match own.iter().find_map(|prefix| entry.strip_prefix(prefix)).unwrap_or(entry) {
            "" | "main" => default.to_owned(),
            schema => schema.to_owned(),
        }
    };
    path.split(',').map(str::trim).map(shown).collect::<Vec<String>>().join(", ")
}
