//! PostgreSQL's system catalog, as far as drivers and tools read it.
//!
//! DuckDB has a `pg_catalog` too, but it lacks much of that, and shows openivm's own tables. So `catalog.sql` defines
//! views and macros in a database in memory, and [`crate::dialect`] sends queries to them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use compiler::sql::{list, literal};
use compiler::syntax::{Token, tokens};
use db::{Queryable, Value, library_version};
use engine::catalog::View;
use engine::session::Session;
use engine::transaction::statements;

use crate::dialect::translate_definition;
use crate::failure::Served;
use crate::public;
use crate::settings::{SERVER_VERSION, Settings};
use crate::types::{CATALOG_CHAR, TYPES, size};

const DEFINITIONS: &str = include_str!("catalog.sql");
pub const DATABASE: &str = engine::catalog::SERVERS_CATALOG;
/// Before the name of each macro, which would otherwise count as hiding DuckDB's function of that name.
const MACRO: &str = "postgres_";
/// The words that a name must be quoted to be.
const KEYWORDS: &str =
    "SELECT string_agg(keyword_name, ' ') || ' user' FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'";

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

pub fn has_view(name: &str) -> bool {
    DEFINED[0].contains(name)
}

pub fn has_macro(name: &str) -> bool {
    DEFINED[1].contains(name)
}

/// The full name of a macro of `catalog.sql`.
pub fn call(name: &str) -> String {
    format!("{DATABASE}.main.{MACRO}{name}")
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
        let keywords: String = connection.one(KEYWORDS, &[])?;
        for definition in statements(&script.replace("{keywords}", &literal(&keywords))) {
            connection.execute(&translate_definition(&definition.text))?;
        }
        tx.forget_databases();
        Ok(())
    })
}

/// The strings that a query has or is given.
fn strings_in(sql: &str, parameters: &[Value]) -> BTreeSet<String> {
    let given = parameters.iter().filter_map(|value| match value {
        Value::Text(text) | Value::Other { text, .. } => Some(text.clone()),
        _ => None,
    });
    tokens(sql).filter_map(|token| token.string()).chain(given).collect()
}

/// Hands the catalog's views what DuckDB does not know, before the client's query `sql` reads them.
pub fn inform(session: &mut Session, settings: &Settings, sql: &str, parameters: &[Value]) -> Served<()> {
    let views = session.caller().reading(|tx| {
        let catalog = tx.catalog()?;
        let facts = |view: &std::sync::Arc<View>| {
            Ok(serde_json::json!({"place": view.place(), "query": view.definition.query, "indexes": catalog.user_indexes(view)?}))
        };
        catalog.views.iter().map(facts).collect::<engine::error::Result<Vec<_>>>()
    })?;
    let strings = strings_in(sql, parameters);
    // A query written for DuckDB finds `main` under that name. The second form is psql's pattern.
    let asks_for = |schema: &str| strings.contains(schema) || strings.contains(&format!("^({schema})$"));
    let has_word = |word: &str| tokens(sql).any(|token| token.name().is_some_and(|own| own.eq_ignore_ascii_case(word)));
    let asks_for_main = asks_for("main") && !asks_for("public");
    let default_schema = if !asks_for_main && public::is_free(session)? { "public" } else { "main" };
    // PostgreSQL leaves materialized views out of `information_schema`, so some tools add them from `pg_catalog`.
    let adds_materialized =
        has_word("union") && (has_word("pg_matviews") || (has_word("relkind") && strings.contains("m")));
    let mut values = settings.values.clone();
    let path = public::shown_path(&session.user_search_path()?, &session.database_name(), default_schema);
    values.insert("search_path".to_owned(), path);
    let facts = serde_json::json!({
        "views": views, "settings": values, "default_schema": default_schema, "adds_materialized": adds_materialized,
    });
    let shape = "STRUCT(views STRUCT(place VARCHAR[], query VARCHAR, indexes STRUCT(name VARCHAR, columns VARCHAR[], is_unique BOOLEAN)[])[],
        settings MAP(VARCHAR, VARCHAR), default_schema VARCHAR, adds_materialized BOOLEAN)";
    let (facts, set) = (vec![Value::Text(facts.to_string())], format!("SET VARIABLE {DATABASE} = $1::JSON::{shape}"));
    Ok(session.caller().looking(|tx| tx.connection().with(facts).execute(&set)).map(drop)?)
}
