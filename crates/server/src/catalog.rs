//! PostgreSQL's system catalog, as far as drivers and tools read it.
//!
//! DuckDB has a `pg_catalog` too, but it lacks much of that, and shows openivm's own tables. So `catalog.sql` defines
//! views and macros in a database in memory, and a query that names one of PostgreSQL's is sent to ours.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use compiler::sql::{list, literal};
use compiler::syntax::{Token, TokenKind, tokens};
use db::{Value, library_version};
use engine::catalog::View;
use engine::session::Session;
use engine::transaction::statements;
use postgres::types::Type;

use crate::decode::decoded;
use crate::failure::Served;
use crate::settings::{SERVER_VERSION, Settings};
use crate::types::{CATALOG_CHAR, TYPES, size};

const DEFINITIONS: &str = include_str!("catalog.sql");
const DATABASE: &str = "openivm_postgres";
/// Before the name of each macro, which would otherwise count as hiding DuckDB's function of that name.
const MACRO: &str = "postgres_";
/// psql asks about these features in SQL that DuckDB cannot bind. There are none of any.
const ABSENT: [&str; 3] = ["pg_policy", "pg_statistic_ext", "pg_publication"];

/// The names of the views and of the macros in `catalog.sql`.
static DEFINED: LazyLock<[BTreeSet<String>; 2]> = LazyLock::new(|| {
    let all: Vec<Token> = tokens(DEFINITIONS).collect();
    ["view", "macro"].map(|kind| {
        all.windows(3)
            .filter(|words| words[0].is("create") && words[1].is(kind))
            .map(|words| words[2].text.to_owned())
            .collect()
    })
});

pub struct Translated {
    pub sql: String,
    /// Or it only calls a function such as `version()`.
    pub reads_catalog: bool,
}

/// Due before the database is confined.
pub fn install(session: &mut Session) -> engine::error::Result<()> {
    let types = list(&TYPES, |(ty, array, spelled, names)| {
        format!("({}, '{ty}', {}, {}, '{spelled}', string_split('{names}', ','))", ty.oid(), size(ty), array.oid())
    });
    let version =
        format!("PostgreSQL {SERVER_VERSION} (openivm {}, DuckDB {})", env!("CARGO_PKG_VERSION"), library_version());
    let script = DEFINITIONS.replace("{types}", &types).replace("{char}", CATALOG_CHAR).replace("{version}", &version);
    session.caller().exclusively(|tx| {
        let connection = tx.connection();
        connection.execute(&format!("ATTACH ':memory:' AS {DATABASE} (READ_WRITE)"))?;
        connection.execute(&format!("CREATE SCHEMA {DATABASE}.standard"))?;
        for definition in statements(&script) {
            connection.execute(&rewritten(&definition.text, None, true))?;
        }
        tx.forget_databases();
        Ok(())
    })
}

/// Hands the catalog's views what DuckDB does not know.
pub fn inform(session: &mut Session, settings: &Settings) -> Served<()> {
    let views = session.caller().reading(|tx| {
        let catalog = tx.catalog()?;
        let facts = |view: &std::sync::Arc<View>| {
            Ok(serde_json::json!({"place": view.place(), "query": view.definition.query, "indexes": catalog.user_indexes(view)?}))
        };
        catalog.views.iter().map(facts).collect::<engine::error::Result<Vec<_>>>()
    })?;
    let facts = serde_json::json!({"views": views, "settings": settings.values});
    let shape = "STRUCT(views STRUCT(place VARCHAR[], query VARCHAR, indexes STRUCT(name VARCHAR, columns VARCHAR[], is_unique BOOLEAN)[])[],
        settings MAP(VARCHAR, VARCHAR))";
    let (facts, set) = (vec![Value::Text(facts.to_string())], format!("SET VARIABLE {DATABASE} = $1::JSON::{shape}"));
    Ok(session.caller().looking(|tx| tx.connection().with(facts).execute(&set)).map(drop)?)
}

/// `None` if the query has nothing of PostgreSQL's.
pub fn translate(sql: &str, settings: &Settings) -> Option<Translated> {
    let all: Vec<Token> = tokens(sql).collect();
    let is_catalog = |name: String| {
        DEFINED[0].contains(&name) && name.starts_with("pg_")
            || ["pg_catalog", "information_schema", "regclass"].contains(&name.as_str())
    };
    let reads_catalog = all.iter().filter_map(lower).any(is_catalog);
    if reads_catalog && all.iter().filter_map(lower).any(|name| ABSENT.contains(&name.as_str())) {
        return Some(Translated { sql: "SELECT NULL AS nothing WHERE false".to_owned(), reads_catalog: false });
    }
    let new = rewritten(sql, Some(settings), reads_catalog);
    (new != sql).then(|| Translated { reads_catalog: reads_catalog || new.contains(DATABASE), sql: new })
}

fn lower(token: &Token) -> Option<String> {
    token.name().map(|name| name.to_ascii_lowercase())
}

fn starts_with(tokens: &[Token], words: &[&str]) -> bool {
    tokens.len() >= words.len() && tokens.iter().zip(words).all(|(token, word)| *word == "_" || token.is(word))
}

fn rewritten(sql: &str, settings: Option<&Settings>, reads_catalog: bool) -> String {
    let all: Vec<Token> = tokens(sql).collect();
    let (mut text, mut copied, mut at) = (String::new(), 0, 0);
    while at < all.len() {
        // Every rule looks past the schema's name.
        let is_qualified = starts_with(&all[at..], &["pg_catalog", ".", "_"]);
        let (before, rest) = (at.checked_sub(1).map(|at| &all[at]), &all[at + 2 * usize::from(is_qualified)..]);
        let found = match before {
            Some(before) if before.is(".") => None,
            _ => function(rest, before, settings, reads_catalog)
                .or_else(|| reads_catalog.then(|| dialect(rest, before)).flatten()),
        };
        let Some((count, new)) = found.or_else(|| is_qualified.then(|| (1, rest[0].text.to_owned()))) else {
            at += 1;
            continue;
        };
        text.extend([&sql[copied..all[at].start], &new]);
        (copied, at) = (rest[count - 1].end(), all.len() - rest.len() + count);
    }
    text + &sql[copied..]
}

fn call(name: &str) -> String {
    format!("{DATABASE}.main.{MACRO}{name}")
}

/// How many of the tokens to replace, and by what, if they start with a function of PostgreSQL's.
fn function(
    rest: &[Token],
    before: Option<&Token>,
    settings: Option<&Settings>,
    reads_catalog: bool,
) -> Option<(usize, String)> {
    let (name, is_call) = (lower(&rest[0])?, starts_with(rest, &["_", "("]));
    // Where a constant is a whole column, that keeps the function's name.
    let constant = |count: usize, value: String| {
        let is_column = before.is_some_and(|before| before.is("select"))
            && rest.get(count).is_none_or(|next| next.is_any(&[",", ";", "from"]));
        Some((count, if is_column { format!("{value} AS \"{name}\"") } else { value }))
    };
    match name.as_str() {
        "current_user" | "session_user" if !is_call && rest[0].kind == TokenKind::Word => {
            constant(1, literal(settings?.values.get("session_authorization")?))
        }
        "version" if starts_with(rest, &["_", "(", ")"]) && settings.is_some() => constant(3, call("version()")),
        "current_setting" if is_call && settings.is_some() => {
            let value =
                rest.get(2).and_then(Token::string).and_then(|name| settings?.values.get(&name.to_ascii_lowercase()));
            match value.filter(|_| starts_with(rest, &["_", "(", "_", ")"])) {
                Some(value) => constant(4, literal(value)),
                None => reads_catalog.then(|| (1, call(&name))),
            }
        }
        "json_build_object" if is_call && reads_catalog => Some((1, "json_object".to_owned())),
        _ => (is_call
            && DEFINED[1].contains(&name)
            && (reads_catalog || name.starts_with("pg_") || name == "set_config"))
            .then(|| (1, call(&name))),
    }
}

/// The same for the catalog's tables, and for the syntax that queries of them use.
fn dialect(rest: &[Token], before: Option<&Token>) -> Option<(usize, String)> {
    let found = |count: usize, new: &str| Some((count, new.to_owned()));
    let as_oid = |count: usize, name: &str| Some((count, format!("{}({name})", call("to_regclass"))));
    let (name, follows_cast) = (
        lower(&rest[0]).unwrap_or_default(),
        before.is_some_and(|before| before.is(":") || (before.is("as") && starts_with(rest, &["_", ")"]))),
    );
    if starts_with(rest, &["information_schema", ".", "_"]) {
        let name = format!("standard_{}", lower(&rest[2])?.trim_start_matches('_'));
        return if DEFINED[0].contains(&name) {
            found(3, &format!("{DATABASE}.standard.{}", rest[2].text))
        } else {
            DEFINED[1].contains(&name).then(|| (3, call(&name)))
        };
    }
    match rest[0].string() {
        Some(_) if starts_with(rest, &["_", ":", ":", "regclass"]) => as_oid(4, rest[0].text),
        Some(_) if starts_with(rest, &["_", ":", ":", "pg_catalog", ".", "regclass"]) => as_oid(6, rest[0].text),
        Some(text) if text.starts_with('{') && starts_with(rest, &["_", ":", ":", "text", "["]) => {
            found(1, &literal(&decoded(&Type::TEXT_ARRAY, text.as_bytes(), false).ok()?))
        }
        _ if starts_with(rest, &["$", "_", ":", ":", "regclass"]) => as_oid(5, &format!("${}", rest[1].text)),
        _ if starts_with(rest, &["cast", "(", "$", "_", "as", "regclass", ")"]) => {
            as_oid(7, &format!("${}", rest[3].text))
        }
        _ if starts_with(rest, &["operator", "(", "pg_catalog", "."]) => {
            let close = rest.iter().take(8).position(|token| token.is(")"))?;
            found(close + 1, &rest.get(4..close)?.iter().map(|token| token.text).collect::<String>())
        }
        _ if starts_with(rest, &["collate", "pg_catalog", ".", "_"]) => found(4, ""),
        _ if follows_cast && ["regclass", "regtype", "regnamespace"].contains(&name.as_str()) => found(1, "BIGINT"),
        _ if before.is_some_and(|before| before.is(":")) && ["regproc", "name", "char"].contains(&name.as_str()) => {
            found(1, "VARCHAR")
        }
        _ if name.starts_with("standard_") && DEFINED[0].contains(&name) => {
            found(1, &format!("{DATABASE}.standard.{}", &name["standard_".len()..]))
        }
        _ if name.starts_with("pg_")
            && DEFINED[0].contains(&name)
            && !before.is_some_and(|before| before.is("as"))
            && !starts_with(rest, &["_", "."]) =>
        {
            found(1, &format!("{DATABASE}.main.{name}"))
        }
        _ => None,
    }
}
