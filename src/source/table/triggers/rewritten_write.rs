//! The writes that a table's triggers get in the way of.
//!
//! With triggers, DuckDB refuses MERGE and upserts, and may log an `UPDATE ... FROM` several times. So we save the
//! rows that the statement can reach, run it without the triggers, and log the difference. The source of the
//! statement is evaluated once, into a temporary table, so that the rows we save are those that it meets.

use std::ops::Range;

use super::create;
use crate::bind::mentions_volatile;
use crate::catalog::TrackedTable;
use crate::db::{Author, DbError, DbResult, Queryable, Results, Scope};
use crate::source::Tracker;
use crate::source::table::changes::{column_list, difference, log};
use crate::source::table::choice::unique_keys;
use crate::sql::{identifier, joinable_row_id, list};
use crate::syntax::{Inserted, Reach};

const STAGED: &str = "temp.main.openivm_staged_source";

/// A statement that writes sources, each with its reach; `None` where triggers can capture the write.
pub struct Written<'a, 's> {
    pub sql: &'a str,
    /// What it refers to.
    pub given: &'a Scope<'s>,
    pub prefix: Range<usize>,
    pub sources: Vec<(TrackedTable, Option<Reach>)>,
}

/// A statement over its staged source, and what follows the table's name in a query for the rows that it reaches.
struct Narrowed {
    statement: String,
    alias: String,
    reached: String,
}

impl Tracker<'_> {
    /// Runs the statement. An error has a position only if that is a place in `written.sql`.
    pub fn write<'s>(&self, written: &Written<'_, 's>) -> DbResult<Results<'s>> {
        for (source, reach) in &written.sources {
            self.suspend(source).map_err(DbError::without_position)?;
            if reach.is_none() {
                // These resolve from any database, and must not be committed.
                create(self.connection, source, &source.delta_table()).map_err(DbError::without_position)?;
            }
        }
        self.connection
            .as_user(|user| written.given.describe(written.sql).map_err(|error| user.located(written.sql, error)))?;
        self.write_and_log(written).map_err(DbError::without_position)
    }

    fn write_and_log<'s>(&self, written: &Written<'_, 's>) -> DbResult<Results<'s>> {
        let mut statement = written.sql.to_owned();
        let mut saved = Vec::new();
        for (source, reach) in written.sources.iter().filter_map(|(source, reach)| Some((source, reach.as_ref()?))) {
            let narrowed = self.connection.as_user(|_| self.narrow(written, source, reach))?;
            let (table, copy) = (source.sql_name(), format!("temp.main.openivm_reached_{}", saved.len()));
            let save = |alias: &str, reached: &str| {
                let columns: String =
                    source.columns.iter().map(|column| format!("{alias}.{}, ", identifier(&column.name))).collect();
                format!(
                    "CREATE OR REPLACE TEMP TABLE {copy} AS {} SELECT {columns}{alias}.rowid AS rowid FROM {table} AS {alias} {reached}",
                    &written.sql[written.prefix.clone()]
                )
            };
            let binds = |narrowed: &Narrowed| {
                [&narrowed.statement, &save(&narrowed.alias, &narrowed.reached)]
                    .iter()
                    .all(|sql| self.connection.as_user(|_| written.given.describe(sql)).is_ok())
            };
            match narrowed.filter(binds) {
                Some(narrowed) => {
                    self.connection.as_user(|_| written.given.execute(&save(&narrowed.alias, &narrowed.reached)))?;
                    statement = narrowed.statement;
                }
                None => drop(self.connection.execute(&format!(
                    "CREATE OR REPLACE TEMP TABLE {copy} AS SELECT {}rowid AS rowid FROM {table}",
                    column_list(source, false)
                ))?),
            }
            saved.push((
                source,
                copy,
                self.connection.one::<i64>(&format!("SELECT coalesce(max(rowid), -1) FROM {table}"), &[])?,
            ));
        }
        let results = self.connection.as_user(|_| written.given.start(&statement)?.finish())?;
        for (source, copy, last_row_id) in saved {
            let (rows, row_id) = (
                format!("SELECT {}rowid FROM {}", column_list(source, false), source.sql_name()),
                joinable_row_id("rowid"),
            );
            let after = format!(
                "({rows} WHERE {row_id} IN (SELECT {row_id} FROM {copy}) UNION ALL {rows} WHERE rowid > {last_row_id})"
            );
            difference(self.connection, &source.columns, [&copy, &after], |scope, change| log(scope, source, change))?;
            self.connection.execute(&format!("DROP TABLE {copy}"))?;
        }
        self.connection.execute(&format!("DROP TABLE IF EXISTS {STAGED}"))?;
        for (source, _) in &written.sources {
            self.suspend(source)?;
            self.resume(source)?;
        }
        Ok(results)
    }

    /// `None` where the statement can reach any row.
    fn narrow(&self, written: &Written, source: &TrackedTable, reach: &Reach) -> DbResult<Option<Narrowed>> {
        let (sql, prefix) = (written.sql, &written.sql[written.prefix.clone()]);
        let replacing =
            |range: &Range<usize>, text: &str| format!("{} {text} {}", &sql[..range.start], &sql[range.end..]);
        let stage = |query: &str| {
            let create = format!("CREATE OR REPLACE TEMP TABLE {STAGED} AS {query}");
            written
                .given
                .describe(&create)
                .is_ok()
                .then(|| written.given.execute(&create))
                .transpose()
                .map(|staged| staged.is_some())
        };
        match reach {
            Reach::Joined { alias, source: rows, source_alias, using, condition }
                if !mentions_volatile(&sql[condition.clone()]) =>
            {
                let staged = format!("{STAGED} AS {}", identifier(source_alias));
                let on = if using.is_empty() {
                    format!("ON {}", &sql[condition.clone()])
                } else {
                    format!("USING ({})", list(using, |name| identifier(name)))
                };
                let narrowed = Narrowed {
                    statement: replacing(rows, &staged),
                    alias: identifier(alias),
                    reached: format!("SEMI JOIN {staged} {on}"),
                };
                Ok(stage(&format!("{prefix} SELECT * FROM {}", &sql[rows.clone()]))?.then_some(narrowed))
            }
            Reach::Conflicting(Inserted { columns, by_name, source: rows }) => {
                let query = &sql[rows.clone()];
                let names = |relation: &str| {
                    written
                        .given
                        .describe(&format!("FROM {relation}"))
                        .map(|found| found.into_iter().map(|column| column.name).collect())
                };
                let given: Vec<String> = match (*by_name, columns.is_empty()) {
                    (true, _) => names(&format!("({prefix} FROM ({query}))")).unwrap_or_default(),
                    (false, true) => names(&source.sql_name())?,
                    (false, false) => columns.clone(),
                };
                let is_given = |part: &String| given.iter().any(|name| name.eq_ignore_ascii_case(part));
                let keys = self
                    .connection
                    .written_by(Author::Openivm, |own| unique_keys(own, &source.home, &source.name))?
                    .filter(|keys| !keys.is_empty() && keys.iter().flatten().all(is_given));
                // The rows are staged by an INSERT, which casts them just as the statement would.
                let fill = format!("{prefix} INSERT INTO {STAGED} {query}");
                let Some(keys) = keys else { return Ok(None) };
                if !stage(&format!(
                    "SELECT {} FROM {} LIMIT 0",
                    list(&given, |name| identifier(name)),
                    source.sql_name()
                ))? || written.given.describe(&fill).is_err()
                {
                    return Ok(None);
                }
                written.given.execute(&fill)?;
                let conflicts = keys.iter().map(|key| {
                    let same = key.iter().map(|part| format!("staged.{0} = target.{0}", identifier(part)));
                    format!("EXISTS (FROM {STAGED} AS staged WHERE {})", same.collect::<Vec<String>>().join(" AND "))
                });
                let reached = format!("WHERE {}", conflicts.collect::<Vec<String>>().join(" OR "));
                Ok(Some(Narrowed {
                    statement: replacing(rows, &format!("SELECT * FROM {STAGED}")),
                    alias: "target".into(),
                    reached,
                }))
            }
            _ => Ok(None),
        }
    }
}
