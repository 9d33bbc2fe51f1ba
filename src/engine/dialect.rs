//! Views whose query is written in Spark SQL.

use super::session::with_stack;
use super::{Error, Result, Session};
use crate::sql::literal;
use crate::syntax::{CreateView, scans, spark};

impl Session {
    /// A hook is DuckDB's SQL, whichever session sets it off.
    pub(crate) fn reads_spark(&self) -> bool {
        self.hooked.is_empty() && self.setting("input_dialect").is_ok_and(|dialect| dialect == "spark")
    }

    /// Runs `work` on a statement that defines a view, with its query in DuckDB's SQL.
    pub(super) fn translated<T>(
        &mut self,
        sql: &str,
        create: CreateView,
        work: impl FnOnce(&mut Self, &str, &CreateView) -> Result<T>,
    ) -> Result<T> {
        if !self.reads_spark() {
            return work(self, sql, &create);
        }
        let (typed, [home, ..]) = (&sql[create.query.clone()], self.place_for_new(&create.name)?);
        let query = with_stack(|| spark::translate(typed, &mut Lookup { session: self, home }));
        let query = query.map_err(|error| Error::from(error).shifted(0, create.query.start))?;
        let create = CreateView { query: 0..query.len(), spark_query: Some(typed.to_owned()), ..create };
        work(self, &query, &create).map_err(Error::without_position)
    }
}

struct Lookup<'a> {
    session: &'a mut Session,
    home: String,
}

impl spark::Catalog for Lookup<'_> {
    fn describe(&mut self, query: &str) -> std::result::Result<Vec<(String, String)>, String> {
        let mut describe = || -> Result<_> {
            // A table without a history binds only once its pin is taken off.
            let runnable = match scans(query).is_empty() {
                true => query.to_owned(),
                false => self.session.inputs_of(&self.home, query, false, None)?.runnable(query),
            };
            Ok(self.session.connection.as_user(|user| user.describe(&runnable))?)
        };
        let fields = describe().map_err(|error| error.to_string())?;
        Ok(fields.into_iter().map(|field| (field.name, field.type_name)).collect())
    }

    fn has_macro(&mut self, name: &[String]) -> bool {
        let Some((last, qualifiers)) = name.split_last() else { return false };
        // Out of its reach, the name might mean a function of DuckDB's own.
        let is_reached = match qualifiers.last() {
            Some(place) => format!("lower({}) IN (lower(schema_name), lower(database_name))", literal(place)),
            None => "(database_name = 'temp' OR in_search_path(database_name, schema_name))".to_owned(),
        };
        let query = format!(
            "SELECT 1 FROM duckdb_functions() WHERE NOT internal AND macro_definition IS NOT NULL
             AND lower(function_name) = lower({}) AND {is_reached}",
            literal(last)
        );
        self.session.connection.as_user(|user| user.query(&query)).is_ok_and(|rows| !rows.is_empty())
    }
}

/// A statement that creates a view from Spark SQL, as a script that runs under the default dialect.
pub fn in_spark_dialect(statement: &str) -> String {
    format!("SET openivm_input_dialect = 'spark';\n{statement}\nRESET openivm_input_dialect;")
}
