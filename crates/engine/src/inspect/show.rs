//! The statements that would create views, and `SHOW MATERIALIZED VIEWS` and `SHOW CREATE MATERIALIZED VIEW`.

use std::collections::HashMap;
use std::sync::Arc;

use compiler::sql::{list, literal};
use compiler::syntax::{Name, quoted_if_needed};
use db::{Queryable, Results, Value, params};

use super::lag::Lag;
use super::status::status_with_lags;
use crate::bind::ObjectName;
use crate::catalog::View;
use crate::error::Result;
use crate::settings::Cascade;
use crate::transaction::{Caller, ReadTransaction};
use crate::view::{Restated, cascading, in_order, in_spark_dialect, restate};

/// The columns of `SHOW CREATE MATERIALIZED VIEW`.
pub const SHOW_CREATE_COLUMNS: [&str; 2] = ["name", "create_statement"];

/// A name as one would type it in its own database.
pub fn typed_name(name: &ObjectName) -> String {
    let schema = if name.schema == "main" { String::new() } else { quoted_if_needed(&name.schema) + "." };
    schema + &quoted_if_needed(&name.name)
}

/// ` WITH (...)`, or nothing if there are no options.
pub fn with_clause<'a>(options: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    match list(options, |(key, value)| format!("{} {}", literal(key), literal(value))) {
        none if none.is_empty() => none,
        options => format!(" WITH ({options})"),
    }
}

/// With its semicolon, and `name` for the view's. For a view in Spark SQL, it comes between two that set the dialect.
/// With `is_portable`, it also runs in a database of another name.
pub fn create_statement(tx: &mut ReadTransaction, view: &View, name: &str, is_portable: bool) -> Result<String> {
    // A view over one without data could not be built.
    let has_no_data =
        cascading(tx, vec![Arc::new(view.clone())], Cascade::Upstream)?.iter().any(|own| own.has_no_data());
    let schedule = tx.store()?.schedule(view)?.clause().map(|clause| format!(" {clause}")).unwrap_or_default();
    let definition = &view.definition;
    let Restated { query, columns, is_exact } = restate(tx, view, is_portable)?;
    if !is_exact {
        tx.warn(format!(
            "the statement for {} may give other rows, because its tables' columns have changed",
            view.name
        ));
    }
    let spark_query = definition.spark_query_for(&query);
    let columns = match columns.is_empty() {
        true => String::new(),
        false => format!(" ({})", list(&columns, |name| quoted_if_needed(name))),
    };
    let sql = format!(
        "CREATE MATERIALIZED VIEW {name}{columns}{schedule}{} AS {}{};",
        with_clause(definition.options.iter().map(|(key, value)| (key, value))),
        spark_query.as_ref().unwrap_or(&query),
        if has_no_data { " WITH NO DATA" } else { "" }
    );
    Ok(if spark_query.is_some() { in_spark_dialect(&sql) } else { sql })
}

/// The place of each view with its statement, each after those that it reads.
pub fn definitions(tx: &mut Caller) -> Result<Vec<([String; 3], String)>> {
    tx.reading(|tx| {
        let views = tx.catalog()?.views.clone();
        let views = in_order(tx.catalog()?, views);
        views
            .iter()
            .map(|view: &Arc<View>| Ok((view.place(), create_statement(tx, view, &typed_name(&view.name), false)?)))
            .collect()
    })
}

pub fn show_create<'s>(tx: &mut ReadTransaction<'_, 's>, name: &Name) -> Result<Results<'s>> {
    let view = tx.find_view(name)?;
    let typed = tx.name_to_type(&view);
    let (row, [name, statement]) =
        (params![tx.display(&view), create_statement(tx, &view, &typed, false)?], SHOW_CREATE_COLUMNS);
    Ok(tx.connection().with(row).start(&format!("SELECT $1::VARCHAR AS {name}, $2::VARCHAR AS {statement}"))?)
}

pub fn show_views<'s>(tx: &mut ReadTransaction<'_, 's>) -> Result<Results<'s>> {
    let query = "SELECT database_name, schema_name, view_name, comment FROM duckdb_views() WHERE NOT internal AND comment NOTNULL";
    let mut comments = HashMap::new();
    for (database, schema, name, comment) in tx.connection().all::<(String, String, String, String)>(query, &[])? {
        comments.insert(tx.display_object(&database, &ObjectName { catalog: None, schema, name }), comment);
    }
    let (views, lags) = status_with_lags(tx, &[])?;
    let lag = |lag: Lag| match lag {
        Lag::Fresh => Some(0),
        Lag::AtMost(lag) => Some(lag.as_micros() as i64),
        Lag::Unknown => None,
    };
    let interval = |micros: i64| Value::Interval { months: 0, days: 0, micros };
    let column = |value: &dyn Fn(&super::Status) -> Value| Value::List(views.iter().map(value).collect());
    let columns = [
        ("name", "VARCHAR", column(&|view| (&view.name).into())),
        ("type", "VARCHAR", column(&|view| view.refresh_type.to_string().into())),
        ("state", "VARCHAR", column(&|view| view.freshness.word().into())),
        ("pending", "BIGINT", column(&|view| view.pending.into())),
        ("rows", "BIGINT", column(&|view| view.rows.into())),
        ("schedule", "VARCHAR", column(&|view| view.schedule.as_ref().into())),
        ("comment", "VARCHAR", column(&|view| comments.get(&view.name).into())),
        ("last_refresh", "TIMESTAMPTZ", column(&|view| view.last_success.map(|(at, _)| Value::TimestampTz(at)).into())),
        ("lag", "INTERVAL", Value::List(lags.into_iter().map(|own| lag(own).map(interval).into()).collect())),
        ("last_error", "VARCHAR", column(&|view| view.last_error.as_ref().into())),
    ];
    let items = list((1..).zip(&columns), |(n, (name, ty, _))| format!("unnest(${n}::{ty}[]) AS \"{name}\""));
    Ok(tx.connection().with(columns.map(|(.., values)| values).into()).start(&format!("SELECT {items} ORDER BY 1"))?)
}
