//! Views whose query is written in Spark SQL.

use std::borrow::Cow;

use compiler::syntax::{CreateView, scans, spark};
use db::{Queryable, params};

use super::inputs::inputs_of;
use crate::error::{Error, Result};
use crate::transaction::{AnyTransaction, Caller, ReadTransaction, with_stack};

/// A statement that defines a view, with its query in DuckDB's SQL.
pub struct Translated<'q> {
    sql: Cow<'q, str>,
    create: CreateView,
}

impl<'q> Translated<'q> {
    pub fn of(tx: &mut Caller, sql: &'q str, create: CreateView) -> Result<Self> {
        if !tx.reads_spark() {
            return Ok(Self { sql: sql.into(), create });
        }
        let typed = &sql[create.query.clone()];
        let query = tx.looking(|tx| {
            let [home, ..] = tx.place_for_new(&create.name)?;
            let query = with_stack(|| spark::translate(typed, &mut Lookup { tx: tx.reader(), home }));
            query.map_err(|error| Error::from(error).shifted(0, create.query.start))
        })?;
        let create = CreateView { query: 0..query.len(), spark_query: Some(typed.to_owned()), ..create };
        Ok(Self { sql: query.into(), create })
    }

    /// An error keeps its position only in text that the user typed.
    pub fn run<T>(&self, work: impl FnOnce(&str, &CreateView) -> Result<T>) -> Result<T> {
        let is_typed = matches!(self.sql, Cow::Borrowed(_));
        work(&self.sql, &self.create).map_err(|error| if is_typed { error } else { error.without_position() })
    }
}

struct Lookup<'a, 's> {
    tx: ReadTransaction<'a, 's>,
    home: String,
}

impl spark::Catalog for Lookup<'_, '_> {
    fn describe(&mut self, query: &str) -> std::result::Result<Vec<(String, String)>, String> {
        let mut describe = || -> Result<_> {
            // A table without a history binds only once its pin is taken off.
            let runnable = match scans(query).is_empty() {
                true => query.to_owned(),
                false => inputs_of(&mut self.tx, &self.home, query, false, None)?.runnable(query),
            };
            Ok(self.tx.connection().as_user(|user| user.describe(&runnable))?)
        };
        let fields = describe().map_err(|error| error.to_string())?;
        Ok(fields.into_iter().map(|field| (field.name, field.type_name)).collect())
    }

    fn has_macro(&mut self, name: &[String]) -> bool {
        let Some((last, qualifiers)) = name.split_last() else { return false };
        // Out of its reach, the name might mean a function of DuckDB's own.
        let is_reached = match qualifiers.last() {
            Some(_) => "lower($2) IN (lower(schema_name), lower(database_name))",
            None => "(database_name = 'temp' OR in_search_path(database_name, schema_name))",
        };
        let query = format!(
            "SELECT 1 FROM duckdb_functions() WHERE NOT internal AND macro_definition IS NOT NULL
             AND lower(function_name) = lower($1) AND {is_reached}"
        );
        self.tx
            .connection()
            .as_user(|user| user.query(&query, &params![last, qualifiers.last()]))
            .is_ok_and(|rows| !rows.is_empty())
    }
}

/// A statement that creates a view from Spark SQL, as a script that runs under the default dialect.
pub fn in_spark_dialect(statement: &str) -> String {
    format!("SET openivm_input_dialect = 'spark';\n{statement}\nRESET openivm_input_dialect;")
}
