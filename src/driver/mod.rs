//! A session for a driver in another language: it keeps the last statement's rows, and reads the program's data frames.
//!
//! The Python package is built on this. It is no part of the Rust API, and may change in any release.

pub(crate) mod models;
mod reports;

use std::path::Path;

use compiler::sql::{identifier, literal};
use compiler::syntax::{Piece, Statement, insert_of_parameters, number_named_parameters, route};
use db::{Cursor, ErrorClass, Interrupter, Value, file_lock, params};
use duckdb::arrow::array::RecordBatch;
use duckdb::arrow::datatypes::SchemaRef;
use engine::error::{Error, Notice, Result};
use engine::session::{Outcome, Runner, discard};
use engine::transaction::{TransactionStatus, statements};

use crate::Database;
use crate::render::{Location, error_text};
use crate::session::Session;

pub use crate::cli::main_with;
pub use db::{Builder, FindFrame, Scalar};
pub use models::{Docs, Materialized, ModelRequest};
pub use reports::RefreshRequest;

/// So many values at most go into one `INSERT` of several rows.
const VALUES_PER_INSERT: usize = 1000;

/// The values of a statement's parameters.
pub enum Parameters {
    /// For `?`, or for `$1`, `$2` and so on.
    InOrder(Vec<Value>),
    /// For `$name`.
    Named(Vec<(String, Value)>),
}

/// What a statement gave, other than its rows.
#[derive(Default)]
pub struct Executed {
    /// The name and type of each column, if it gave rows.
    pub columns: Option<Vec<(String, String)>>,
    /// How many rows it wrote, if it is a write.
    pub written: Option<u64>,
}

/// A session, with the rows of its last statement.
pub struct Driver {
    // It goes before the session, whose frames it may read.
    cursor: Option<Cursor>,
    session: Session,
    notices: Vec<Notice>,
}

/// Whether a script is one query, and nothing else.
pub fn is_query(script: &str) -> bool {
    let mut pieces = statements(script);
    let reads = |sql: &str| {
        matches!(route(sql), Ok(Statement::Read))
            && compiler::syntax::tokens(sql)
                .next()
                .is_some_and(|first| first.is_any(&["select", "from", "with", "values", "("]))
    };
    pieces.next().is_some_and(|piece| reads(&piece.text)) && pieces.is_exhausted()
}

fn invalid(message: String) -> Error {
    Error::of_class(ErrorClass::InvalidInput, message)
}

/// Whether a script holds nothing but queries and changes of settings.
pub fn only_reads(script: &str) -> bool {
    statements(script).all(|piece| {
        matches!(
            route(&piece.text),
            Ok(Statement::Empty
                | Statement::Read
                | Statement::ShowTables { .. }
                | Statement::ShowViews
                | Statement::ShowCreate(_)
                | Statement::Environment { attaches: false }
                | Statement::Set { .. })
        )
    })
}

/// The statement with numbered parameters, and their values.
fn in_order(sql: &str, parameters: Parameters) -> Result<(String, Vec<Value>)> {
    let given = match parameters {
        Parameters::InOrder(values) => return Ok((sql.to_owned(), values)),
        Parameters::Named(given) => given,
    };
    let (numbered, names) = number_named_parameters(sql);
    if let Some((extra, _)) = given.iter().find(|(key, _)| !names.iter().any(|name| name.eq_ignore_ascii_case(key))) {
        return Err(invalid(format!("the statement has no parameter ${extra}")));
    }
    let value = |name: &String| {
        let found = given.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.clone());
        found.ok_or_else(|| invalid(format!("no value was given for the parameter ${name}")))
    };
    Ok((numbered, names.iter().map(value).collect::<Result<_>>()?))
}

/// These outlive the statement, and so cannot read a frame.
fn refusing_frames(find: FindFrame, sql: &str) -> FindFrame {
    let reader = match route(sql) {
        Ok(Statement::CreateView(_) | Statement::ExplainCreate(_) | Statement::Refresh { .. }) => "a materialized view",
        Ok(Statement::Prepare { .. }) => "a prepared statement",
        _ => return find,
    };
    Box::new(move |name| match find(name)? {
        Some(_) => Err(format!("{reader} cannot read a data frame: insert its rows into a table first")),
        None => Ok(None),
    })
}

impl Driver {
    /// Without a path the database is in memory. `options` are settings of DuckDB's.
    pub fn open(path: Option<&Path>, read_only: bool, options: &[(String, String)]) -> Result<Self> {
        file_lock::guard_attached_files();
        let mut driver = Self::connect(&Database::open_with(path, read_only, options)?)?;
        // A server's database is open already, so they can only be this session's.
        for (name, value) in options.iter().filter(|_| driver.session.local().is_none()).collect::<Vec<_>>() {
            driver.session.execute(&format!("SET SESSION {} = {}", identifier(name), literal(value)))?;
        }
        Ok(driver)
    }

    fn of(session: Session) -> Self {
        Self { cursor: None, session, notices: Vec::new() }
    }

    /// Makes more drivers on the same database, also while this one is busy.
    pub fn database(&self) -> Database {
        Database(self.session.database())
    }

    /// Another session on an open database.
    pub fn connect(database: &Database) -> Result<Self> {
        database.0.connect().map(Self::of)
    }

    /// See [`crate::Session::interrupter`].
    pub fn interrupter(&self) -> Interrupter {
        self.session.link().interrupter()
    }

    /// Whether the user's transaction is open, or has failed.
    pub fn in_transaction(&self) -> bool {
        self.session.transaction() != TransactionStatus::None
    }

    /// The session's `TimeZone`.
    pub fn time_zone(&self) -> Result<String> {
        Ok(self.session.link().setting("TimeZone")?)
    }

    /// The texts of the notices since the last call, each with whether it is a warning.
    pub fn take_notices(&mut self) -> Vec<(bool, String)> {
        let all = self.notices.drain(..).chain(self.session.notices().drain(..));
        all.map(|notice| match notice {
            Notice::Note(text) => (false, text),
            Notice::Warning(text) => (true, text),
        })
        .collect()
    }

    /// Drops the rows that were not read.
    fn end_statement(&mut self) {
        self.cursor = None;
        self.session.forget_frames();
        self.notices.append(self.session.notices());
    }

    /// Runs a script. Its last statement takes the parameters, and gives the rows. `frames` makes a way to find them.
    pub fn execute(
        &mut self,
        script: &str,
        parameters: Parameters,
        frames: &dyn Fn() -> FindFrame,
    ) -> Result<Executed> {
        self.end_statement();
        let (mut splitter, mut parameters, mut executed) = (statements(script), Some(parameters), Executed::default());
        let mut next = splitter.next_in(&|| self.session.reads_spark());
        while let Some(Piece { text, line }) = next {
            let is_last = splitter.is_exhausted();
            let (sql, values) =
                in_order(&text, parameters.take_if(|_| is_last).unwrap_or(Parameters::InOrder(Vec::new())))?;
            self.session.offer_frames(Some(refusing_frames(frames(), &sql)))?;
            let result = self.run(&sql, &values, is_last);
            self.session.offer_frames(None)?;
            // With parameters, a position is one in another text.
            let location = values.is_empty().then_some(Location { script: None, line, text });
            executed = result.map_err(|error| self.failed(error, location))?;
            if self.cursor.is_none() {
                self.end_statement();
            }
            next = splitter.next_in(&|| self.session.reads_spark());
        }
        Ok(executed)
    }

    fn run(&mut self, sql: &str, values: &[Value], keeps_rows: bool) -> Result<Executed> {
        let connection = self.session.link().keep_alive();
        let explanation = match self.session.run_with(sql, (!values.is_empty()).then_some(values))? {
            Outcome::Written(rows) => return Ok(Executed { columns: None, written: Some(rows) }),
            Outcome::Rows(results) if !keeps_rows => return discard(results).map(|()| Executed::default()),
            Outcome::Rows(results) => {
                let columns =
                    results.fields.iter().map(|field| (field.name.clone(), field.type_name.clone())).collect();
                self.cursor = Some(Cursor::beside(connection, results));
                return Ok(Executed { columns: Some(columns), written: None });
            }
            Outcome::Explained(explanation) => reports::explanation_text(explanation)?,
            _ => return Ok(Executed::default()),
        };
        self.end_statement();
        self.run("SELECT $1 AS explanation", &params![explanation], keeps_rows)
    }

    /// The error with the place in the statement in its message.
    fn failed(&mut self, error: Error, location: Option<Location>) -> Error {
        self.end_statement();
        self.session.after_error();
        match location.filter(|_| error.position.is_some()) {
            Some(location) => error.clone().reworded(error_text(error, location)),
            None => error,
        }
    }

    /// Runs one statement for each set of parameters, and gives the number of rows written. A plain `INSERT` of one row
    /// takes many at a time.
    pub fn execute_many(
        &mut self,
        sql: &str,
        sets: Vec<Parameters>,
        frames: &dyn Fn() -> FindFrame,
    ) -> Result<Executed> {
        // A row may refer to the one before it, which DuckDB finds only if that came in an earlier statement.
        let has_foreign_keys = self.session().has_foreign_keys()?;
        let plain = insert_of_parameters(sql).filter(|_| !has_foreign_keys);
        let is_row = |set: &Parameters| matches!((set, plain), (Parameters::InOrder(row), Some((_, width))) if row.len() == width);
        let (mut sets, mut written) = (sets.into_iter().peekable(), None);
        while let Some(first) = sets.next() {
            let executed = match (plain.filter(|_| is_row(&first)), first) {
                (Some((head, width)), Parameters::InOrder(mut values)) => {
                    while let Some(Parameters::InOrder(row)) =
                        sets.next_if(|set| is_row(set) && values.len() < VALUES_PER_INSERT)
                    {
                        values.extend(row);
                    }
                    let rows = vec![format!("({})", vec!["?"; width].join(", ")); values.len() / width].join(", ");
                    self.execute(&format!("{head}{rows}"), Parameters::InOrder(values), frames)?
                }
                (_, first) => self.execute(sql, first, frames)?,
            };
            self.wait(true)?;
            written = executed.written.map(|rows| rows + written.unwrap_or(0));
        }
        self.end_statement();
        Ok(Executed { columns: None, written })
    }

    /// All the rows of one query. DuckDB makes the batches on all its threads, which it does not for [`Self::take_arrow`].
    pub fn query_arrow(
        &mut self,
        query: &str,
        parameters: Parameters,
        frames: FindFrame,
    ) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        self.end_statement();
        let (sql, values) = in_order(query, parameters)?;
        self.session.offer_frames(Some(frames))?;
        let all = self
            .session
            .query_arrow(&sql, &values)
            .and_then(|batches| Ok((batches.schema(), batches.collect::<Result<_>>()?)));
        self.session.offer_frames(None)?;
        self.end_statement();
        all.map_err(|error| self.failed(error, None))
    }

    /// Waits until a chunk of rows is there to be read, or with `all` every one.
    pub fn wait(&mut self, all: bool) -> Result<()> {
        let waited = self.cursor.as_mut().map_or(Ok(()), |cursor| cursor.wait(all));
        waited.map_err(|error| self.failed(error.into(), None))
    }

    /// The number of rows in each chunk that is there to be read.
    pub fn chunk_lengths(&self) -> impl Iterator<Item = usize> {
        self.cursor.iter().flat_map(Cursor::lengths)
    }

    /// The values of one column in one of those chunks.
    pub fn cells<B: Builder>(
        &self,
        builder: &B,
        chunk: usize,
        column: usize,
    ) -> std::result::Result<Vec<B::Cell>, B::Error> {
        self.cursor.as_ref().map_or_else(|| Ok(Vec::new()), |cursor| cursor.cells(builder, chunk, column))
    }

    /// Due once all its rows are read.
    pub fn drop_first_chunk(&mut self) {
        self.cursor.iter_mut().for_each(Cursor::drop_first_chunk);
    }

    /// The rows that are left, but for the first `skipped`. `None` if the statement gave none, or they were taken.
    pub fn take_arrow(&mut self, skipped: usize) -> Result<Option<(SchemaRef, Vec<RecordBatch>)>> {
        let Some(cursor) = self.cursor.take() else { return Ok(None) };
        let (schema, mut batches) = self.session.take_arrow(cursor).map_err(|error| self.failed(error.into(), None))?;
        batches.iter_mut().take(1).for_each(|first| *first = first.slice(skipped, first.num_rows() - skipped));
        self.end_statement();
        Ok(Some((schema, batches)))
    }
}
