//! What a program does with a session. The root crate's `Session` documents each method.

use compiler::sql::qualified;
use compiler::syntax::{Name, Statement, number_parameters, route};
use db::{ErrorClass, Interrupter, Results, Scope, Value};
use duckdb::arrow::array::RecordBatch;

use super::Session;
use super::catch_up::catch_up;
use super::outcome::{Batches, Outcome, Rows, Table, discard};
use super::route::run;
use crate::error::{Error, Notice, Result};
use crate::refresh::{RefreshOptions, Refreshed, refresh_all_or_fail};
use crate::schedule::writing;
use crate::transaction::{Caller, statements};

/// Under this name a statement reads the batch that is being appended.
pub const APPENDED: &str = "openivm_appended";

/// What runs statements, here or in a server.
pub trait Runner {
    fn reads_spark(&self) -> bool;

    /// With `parameters`, `sql` must be exactly one statement.
    fn run_with(&mut self, sql: &str, parameters: Option<&[Value]>) -> Result<Outcome<'_>>;

    fn notices(&mut self) -> &mut Vec<Notice>;

    /// A program may never take them.
    fn drop_old_notices(&mut self) {
        const MOST_KEPT: usize = 100;
        let notices = self.notices();
        notices.drain(..notices.len().saturating_sub(MOST_KEPT));
    }

    /// Due after reading a statement's rows has failed.
    fn after_error(&mut self);

    /// Gives what `read` makes of the last statement's rows.
    fn run_script<T: Default>(&mut self, script: &str, read: fn(Results) -> Result<T>) -> Result<T> {
        let (mut splitter, mut last) = (statements(script), T::default());
        while let Some(piece) = splitter.next_in(&|| self.reads_spark()) {
            self.drop_old_notices();
            let rows = self.run_with(&piece.text, None).map(Outcome::rows);
            let result = rows.and_then(|rows| rows.map_or_else(|| Ok(T::default()), read));
            last = result.inspect_err(|_| self.after_error())?;
        }
        Ok(last)
    }

    fn execute_with(&mut self, statement: &str, parameters: &[Value]) -> Result<u64> {
        let written = match self.run_with(statement, Some(parameters))? {
            Outcome::Written(rows) => Ok(rows),
            other => other.rows().map_or(Ok(()), discard).map(|()| 0),
        };
        written.inspect_err(|_| self.after_error())
    }

    fn query_with(&mut self, statement: &str, parameters: &[Value]) -> Result<Rows<'_>> {
        Ok(Rows::new(self.run_with(statement, Some(parameters))?.rows()))
    }
}

impl Runner for Session {
    fn reads_spark(&self) -> bool {
        self.client.reads_spark(&self.connection)
    }

    fn run_with(&mut self, sql: &str, parameters: Option<&[Value]>) -> Result<Outcome<'_>> {
        let Some(parameters) = parameters else { return self.run(sql) };
        let (mut tx, sql) = self.with_parameters(sql, parameters)?;
        run(&mut tx, &sql)
    }

    fn notices(&mut self) -> &mut Vec<Notice> {
        &mut self.client.notices
    }

    fn after_error(&mut self) {
        self.caller().after_error();
    }
}

pub fn check_is_query(sql: &str) -> Result<()> {
    let refusal = "query_arrow takes a query; use execute_with for other statements";
    matches!(route(sql)?, Statement::Read)
        .then_some(())
        .ok_or_else(|| Error::of_class(ErrorClass::InvalidInput, refusal))
}

impl Session {
    /// Another session on the same database.
    pub fn try_clone(&self) -> Result<Self> {
        let mut other = self.database.connect()?;
        other.client.job_runner.clone_from(&self.client.job_runner);
        Ok(other)
    }

    pub fn execute(&mut self, script: &str) -> Result<()> {
        self.run_script(script, discard)
    }

    pub fn query(&mut self, script: &str) -> Result<Table> {
        self.run_script(script, Table::of)
    }

    pub fn query_arrow(&mut self, query: &str, parameters: &[Value]) -> Result<Batches<'_>> {
        let (mut tx, query) = self.with_parameters(query, parameters)?;
        check_is_query(&query)?;
        catch_up(&mut tx, &query, &Statement::Read)?;
        tx.reading(|tx| tx.connection().as_user(|_| tx.given().start_arrow(&query)).map_err(Error::typed_at(0)))
            .map(Batches::new)
    }

    pub fn append(&mut self, table: &str, batch: &RecordBatch) -> Result<u64> {
        let name = Name::parse(table);
        let table = qualified(&name.0.iter().map(String::as_str).collect::<Vec<&str>>());
        self.run_on_batch(&format!("INSERT INTO {table} BY NAME SELECT * FROM {APPENDED}"), batch)
    }

    /// Runs a statement that reads the batch as [`APPENDED`], and gives the batch's number of rows.
    pub fn run_on_batch(&mut self, sql: &str, batch: &RecordBatch) -> Result<u64> {
        self.connection.forget_interrupt();
        let rows = self.connection.import(batch)?;
        let given = Scope { tables: vec![(APPENDED.to_owned(), &rows)], ..Scope::plain(&self.connection) };
        let mut tx = Caller::new(given, &self.database.0, &mut self.state, &mut self.client);
        let appended = run(&mut tx, sql);
        appended.map(|_| rows.rows).map_err(Error::without_position)
    }

    pub fn refresh(&mut self, view: &str) -> Result<Vec<Refreshed>> {
        self.drop_old_notices();
        writing(&mut self.caller(), |tx| refresh_all_or_fail(tx, &[Name::parse(view)], &RefreshOptions::default()))
    }

    pub fn interrupter(&self) -> Interrupter {
        self.connection.interrupter()
    }

    /// Also gives the statement with its parameters numbered.
    pub fn with_parameters(&mut self, statement: &str, parameters: &[Value]) -> Result<(Caller<'_>, String)> {
        self.drop_old_notices();
        let refusal = |message: String| Err(Error::of_class(ErrorClass::InvalidInput, message));
        let mut pieces = statements(statement);
        let (Some(piece), None) = (pieces.next_in(&|| self.reads_spark()), pieces.next_in(&|| self.reads_spark()))
        else {
            return refusal("expected exactly one statement; execute and query take scripts".to_owned());
        };
        let numbered = if parameters.is_empty() { piece.text } else { number_parameters(&piece.text) };
        // One of our own statements, which DuckDB cannot parse, has no parameters.
        let wanted = match self.connection.count_parameters(&numbered) {
            Err(error) if matches!(route(&numbered)?, Statement::Read | Statement::Write(_)) => {
                return Err(Error::typed_at(0)(error));
            }
            counted => counted.unwrap_or(0),
        };
        if wanted != parameters.len() {
            return refusal(format!("the statement takes {wanted} parameters, and was given {}", parameters.len()));
        }
        let given = self.connection.with(parameters.to_vec());
        Ok((Caller::new(given, &self.database.0, &mut self.state, &mut self.client), numbered))
    }
}
