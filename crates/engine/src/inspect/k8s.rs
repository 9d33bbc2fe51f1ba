//! The read-only tables `k8s.pipelines`, `k8s.pipeline_elements` and `k8s.views`. They are not in the file: their rows
//! are worked out for each statement, and take the place of their names.

use compiler::sql::{list, literal};
use compiler::syntax::{Name, Statement, Token, TokenKind, is_common_name, is_keyword, route, tokens};
use db::{ErrorClass, Queryable};

use super::elements::{Element, Health, elements, pipeline_name};
use crate::error::{Error, Result};
use crate::transaction::{Caller, ReadTransaction};

const TABLES: [&str; 3] = ["pipelines", "pipeline_elements", "views"];

const HEALTH: &str = "name VARCHAR, ready BOOLEAN, failed BOOLEAN, message VARCHAR";

/// The statement with the rows of the first such table in place of its name, if it names one.
pub fn with_pipeline_tables(tx: &mut Caller, sql: &str) -> Result<Option<String>> {
    // Most statements are not worth a second lexing.
    if !sql.contains("k8s") && !sql.contains("K8S") && !sql.contains("K8s") {
        return Ok(None);
    }
    let all: Vec<Token> = tokens(sql).collect();
    let is_named = |token: &Token, name: &str| token.name().is_some_and(|own| own.eq_ignore_ascii_case(name));
    let table_at = |at: usize| match &all[at..] {
        [schema, dot, name, rest @ ..]
            if is_named(schema, "k8s") && dot.is(".") && !rest.first().is_some_and(|next| next.is(".")) =>
        {
            TABLES.into_iter().find(|table| is_named(name, table)).map(|table| (at, table))
        }
        _ => None,
    };
    let Some((at, table)) = (0..all.len()).find_map(table_at) else { return Ok(None) };
    // A schema of the user's own may have that name.
    let is_own = tx.reading(|tx| Ok(tx.resolve(&Name(vec!["k8s".to_owned(), table.to_owned()]))?.is_some()))?;
    let refusal =
        |cause: &str| Err(Error::of_class(ErrorClass::Permission, format!("k8s.{table} {cause}")).at(all[at].start));
    match route(sql)? {
        _ if is_own => return Ok(None),
        Statement::Schema(change)
            if change.created.as_ref().is_some_and(|new| new.name.last().eq_ignore_ascii_case(table))
                && change.subject_end.is_none_or(|end| all[at].start < end) =>
        {
            return Ok(None);
        }
        Statement::Write(write)
            if write.targets.iter().any(|own| own.table.to_string().eq_ignore_ascii_case(&format!("k8s.{table}"))) =>
        {
            return refusal("is read-only");
        }
        Statement::Schema(change) if change.subject_end.is_none() => return refusal("is read-only"),
        Statement::Schema(change) if change.created.as_ref().is_none_or(|new| new.kind == "table") => {}
        Statement::Read | Statement::Write(_) => {}
        _ => return refusal("can be read by a query, but not by a view, a macro or a prepared statement"),
    }
    let rows = tx.reading(|tx| rows_of(tx, table))?;
    let is_alias = |next: &Token| {
        next.is("as")
            || (next.name().is_some()
                && (next.kind != TokenKind::Word || !is_keyword(next.text) || is_common_name(next.text)))
    };
    let is_described = at > 0 && all[at - 1].is_any(&["describe", "desc", "summarize", "show"]);
    let alias = if is_described || all.get(at + 3).is_some_and(is_alias) { "" } else { table };
    Ok(Some(format!("{}({rows}) {alias}{}", &sql[..all[at].start], &sql[all[at + 2].end()..])))
}

/// A query for rows of constants. `columns` are names with their types.
fn constants(columns: &str, rows: Vec<String>) -> String {
    let typed =
        |column: &str| column.split_once(' ').map(|(name, ty)| format!("NULL::{ty} AS \"{name}\"")).unwrap_or_default();
    let no_rows = format!("SELECT {} WHERE false", list(columns.split(", "), typed));
    if rows.is_empty() {
        no_rows
    } else {
        format!("{no_rows} UNION ALL VALUES {}", list(rows, |row| format!("({row})")))
    }
}

fn health_row(name: &str, health: &Health) -> String {
    let (Health::Ready(message) | Health::Waiting(message) | Health::Failed(message)) = health;
    let (is_ready, has_failed) = (matches!(health, Health::Ready(_)), matches!(health, Health::Failed(_)));
    format!("{}, {is_ready}, {has_failed}, {}", literal(name), literal(message))
}

/// That of its worst part.
fn health_of_pipeline(view: &Element, all: &[Element]) -> Health {
    let parts = || all.iter().filter(|part| view.pipelines.iter().any(|own| part.pipelines.contains(own)));
    let about = |part: &Element, message: &str| format!("{} {}: {message}", part.kind, part.name);
    let failed = parts().find_map(|part| {
        if let Health::Failed(why) = &part.health { Some(Health::Failed(about(part, why))) } else { None }
    });
    let waiting = parts().find_map(|part| {
        if let Health::Waiting(why) = &part.health { Some(Health::Waiting(about(part, why))) } else { None }
    });
    failed.or(waiting).unwrap_or_else(|| view.health.clone())
}

fn rows_of(tx: &mut ReadTransaction, table: &str) -> Result<String> {
    if table == "views" {
        return views(tx);
    }
    let all = elements(tx)?;
    if table == "pipelines" {
        let row = |view: &Element| health_row(&view.pipelines.concat(), &health_of_pipeline(view, &all));
        return Ok(constants(HEALTH, all.iter().filter(|own| own.kind == "view").map(row).collect()));
    }
    let row = |own: &Element| {
        format!(
            "{}, '{}', [{}]",
            health_row(&own.name, &own.health),
            own.kind,
            list(&own.pipelines, |name| literal(name))
        )
    };
    Ok(constants(&format!("{HEALTH}, kind VARCHAR, pipelines VARCHAR[]"), all.iter().map(row).collect()))
}

/// Plain views too. Names compare without their case, as they do in SQL.
fn views(tx: &mut ReadTransaction) -> Result<String> {
    let listing = "SELECT database_name, schema_name, view_name, sql FROM duckdb_views() WHERE NOT internal AND NOT temporary ORDER BY ALL";
    let mut rows = Vec::new();
    for (database, schema, name, sql) in tx.connection().all::<(String, String, String, String)>(listing, &[])? {
        let ours = tx.view_named(&Name(vec![database.clone(), schema.clone(), name.clone()]))?;
        let query = tokens(&sql)
            .find(|token| token.is("as"))
            .map_or(&*sql, |word| sql[word.end()..].trim().trim_end_matches(';'));
        let query = ours.as_ref().map_or(query, |view| view.definition.as_typed());
        let texts = [&*pipeline_name(&schema, &name), &database, &schema, &name, query];
        rows.push(format!("{}, {}", list(texts, literal), ours.is_some()));
    }
    let rows = constants(
        "name VARCHAR, catalog VARCHAR, schema VARCHAR, view VARCHAR, sql VARCHAR, materialized BOOLEAN",
        rows,
    );
    Ok(format!(
        "SELECT * REPLACE ({}) FROM ({rows})",
        list(["catalog", "schema", "view"], |name| format!("\"{name}\" COLLATE NOCASE AS \"{name}\""))
    ))
}
