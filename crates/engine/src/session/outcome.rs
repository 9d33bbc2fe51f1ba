//! What a statement gives back.

use std::time::Duration;

use db::{ArrowResults, FromValue, Produces, Results, Value};
use duckdb::arrow::array::RecordBatch;
use duckdb::arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::inspect::Explanation;
use crate::refresh::Refreshed;
use crate::transaction::Action;

#[derive(Serialize, Deserialize)]
pub enum Outcome<'a> {
    Done,
    /// The number of rows that a write changed.
    Written(u64),
    #[serde(skip)]
    Rows(Results<'a>),
    Created(Created),
    /// `shown` is false for the pragmas, which say nothing.
    Refreshed {
        views: Vec<Refreshed>,
        shown: bool,
    },
    Explained(Explanation),
    Dropped(Vec<String>),
    Acted(Vec<Action>),
}

#[derive(Serialize, Deserialize)]
pub struct Created {
    pub explanation: Explanation,
    pub replaced: bool,
    /// `None` for a view `WITH NO DATA`.
    pub rows: Option<u64>,
    pub duration: Duration,
}

impl<'a> Outcome<'a> {
    pub fn of(results: Results<'a>) -> Result<Self> {
        Ok(match results.produces {
            Produces::Rows => Self::Rows(results),
            Produces::ChangedRows => Self::Written(results.count()?),
            Produces::Nothing => results.finish().map(|_| Self::Done)?,
        })
    }

    /// The same outcome, which borrows nothing. Any rows are dropped.
    pub fn without_rows<'b>(self) -> Outcome<'b> {
        match self {
            Self::Done | Self::Rows(_) => Outcome::Done,
            Self::Written(rows) => Outcome::Written(rows),
            Self::Created(created) => Outcome::Created(created),
            Self::Refreshed { views, shown } => Outcome::Refreshed { views, shown },
            Self::Explained(explanation) => Outcome::Explained(explanation),
            Self::Dropped(names) => Outcome::Dropped(names),
            Self::Acted(actions) => Outcome::Acted(actions),
        }
    }

    pub fn rows(self) -> Option<Results<'a>> {
        if let Self::Rows(results) = self { Some(results) } else { None }
    }
}

impl From<Vec<Action>> for Outcome<'_> {
    fn from(actions: Vec<Action>) -> Self {
        if actions.is_empty() { Self::Done } else { Self::Acted(actions) }
    }
}

/// Runs a statement to its end.
pub fn discard(results: Results) -> Result<()> {
    results.count().map(drop).map_err(Error::typed_at(0))
}

/// A query's whole result.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Table {
    /// The names of the columns.
    pub columns: Vec<String>,
    /// Each value as DuckDB spells it; `None` is NULL.
    pub rows: Vec<Vec<Option<String>>>,
}

impl Table {
    #[doc(hidden)]
    pub fn of(mut results: Results) -> Result<Self> {
        let mut table =
            Self { columns: results.fields.iter().map(|field| field.name.clone()).collect(), rows: Vec::new() };
        while let Some(batch) = results.next_text(&[]).map_err(Error::typed_at(0))? {
            table.rows.extend((0..batch.len()).map(|row| batch.row(row)));
        }
        Ok(table)
    }
}

/// A column of a result.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    /// Its name, which need not be unique.
    pub name: String,
    /// Its type, as in SQL.
    pub type_name: String,
}

/// A row of typed values.
#[derive(Debug, Clone, PartialEq)]
pub struct Row(db::Row);

impl Row {
    /// The value in a column, counted from 0. It fails if that does not fit `T`; only an `Option` takes NULL.
    pub fn get<T: FromValue>(&self, column: usize) -> Result<T> {
        Ok(self.0.get(column)?)
    }

    /// All its values.
    pub fn values(&self) -> &[Value] {
        &self.0.0
    }
}

/// A statement's rows, which are fetched as they are read. Nothing follows an error.
pub struct Rows<'a> {
    columns: Vec<Column>,
    results: Option<Results<'a>>,
    fetched: std::vec::IntoIter<db::Row>,
}

impl<'a> Rows<'a> {
    pub(super) fn new(results: Option<Results<'a>>) -> Self {
        let fields = results.iter().flat_map(|results| &results.fields);
        let columns =
            fields.map(|field| Column { name: field.name.clone(), type_name: field.type_name.clone() }).collect();
        Self { columns, results, fetched: Vec::new().into_iter() }
    }

    /// Empty for a statement that gives no rows.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }
}

impl Iterator for Rows<'_> {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        while self.fetched.len() == 0 {
            let mut results = self.results.take()?;
            match results.next_rows().transpose()? {
                Ok(rows) => (self.results, self.fetched) = (Some(results), rows.into_iter()),
                Err(error) => return Some(Err(error.into())),
            }
        }
        self.fetched.next().map(Row).map(Ok)
    }
}

/// A query's rows as Arrow batches, which are fetched as they are read. Nothing follows an error.
pub struct Batches<'a> {
    schema: SchemaRef,
    results: Option<ArrowResults<'a>>,
}

impl<'a> Batches<'a> {
    #[doc(hidden)]
    pub fn new(results: ArrowResults<'a>) -> Self {
        Self { schema: results.schema.clone(), results: Some(results) }
    }

    /// That of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Iterator for Batches<'_> {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Result<RecordBatch>> {
        let mut results = self.results.take()?;
        let batch = results.next_batch().transpose()?;
        self.results = batch.is_ok().then_some(results);
        Some(batch.map_err(Error::from))
    }
}
