//! One session, which any Python thread may use, one at a time.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use openivm::driver::{Docs, Driver, Executed, Materialized, ModelRequest, RefreshRequest};
use openivm::{Database, Interrupter};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::{PyList, PyTuple};

use crate::arrow::{ArrowRows, frames};
use crate::errors::{exception, raised};
use crate::parameters::parameters;
use crate::values::Objects;
use crate::worker::interruptibly;

/// The columns of a statement's rows, if it gave any, and the number of rows that it wrote.
type Outcome = (Option<Vec<(String, String)>>, Option<u64>);

/// A database, a schema and a name.
type Place = [String; 3];

/// The description of a view, and for each column its name, whether the case of that matters, and its description.
type Descriptions = (Option<String>, Vec<(String, bool, String)>);

/// The code, the message and the number of rows for dbt's log, and the described columns that the view lacks.
type ModelOutcome = (String, String, Option<u64>, Vec<String>);

fn docs((view, columns): Descriptions) -> Docs {
    Docs { view, columns }
}

#[pyclass(frozen, module = "openivm._native")]
pub struct Session {
    /// `None` once it is closed.
    driver: Arc<Mutex<Option<Driver>>>,
    /// Apart from the driver, so that a cursor can be made while another thread runs a statement.
    database: Mutex<Option<Database>>,
    interrupter: Interrupter,
    unread: Mutex<Unread>,
    process: u32,
}

/// The rows of the driver's first chunk that were converted, but not fetched yet.
#[derive(Default)]
struct Unread {
    rows: VecDeque<Py<PyTuple>>,
    width: usize,
}

fn closed() -> PyErr {
    raised("ConnectionException", "the connection is closed".to_owned())
}

fn locked<'m, T>(py: Python, mutex: &'m Mutex<T>) -> MutexGuard<'m, T> {
    mutex.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
}

impl Session {
    fn of(driver: Driver) -> Self {
        Self {
            database: Mutex::new(Some(driver.database())),
            interrupter: driver.interrupter(),
            driver: Arc::new(Mutex::new(Some(driver))),
            unread: Mutex::default(),
            process: std::process::id(),
        }
    }

    /// DuckDB's threads and locks stay with the parent.
    fn refuse_after_fork(&self) -> PyResult<()> {
        match self.process == std::process::id() {
            true => Ok(()),
            false => Err(raised("ConnectionException", "a connection cannot be used after a fork".to_owned())),
        }
    }

    /// Runs work that may take long.
    fn run<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Driver) -> openivm::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        self.refuse_after_fork()?;
        let driver = self.driver.clone();
        let work = move || driver.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map(work);
        interruptibly(py, &self.interrupter, work)?.ok_or_else(closed)?.map_err(exception)
    }

    /// The same for work that ends the last statement.
    fn run_next<T: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Driver) -> openivm::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        *locked(py, &self.unread) = Unread::default();
        self.run(py, work)
    }

    fn with<T>(&self, py: Python, work: impl FnOnce(&mut Driver) -> PyResult<T>) -> PyResult<T> {
        self.refuse_after_fork()?;
        work(locked(py, &self.driver).as_mut().ok_or_else(closed)?)
    }

    fn started(&self, py: Python, Executed { columns, written }: Executed) -> Outcome {
        locked(py, &self.unread).width = columns.as_ref().map_or(0, Vec::len);
        (columns, written)
    }

    /// Converts the next chunk, and says whether there was one.
    fn refill(&self, py: Python, unread: &mut Unread, wants_all: bool) -> PyResult<bool> {
        if self.with(py, |driver| Ok(driver.chunk_lengths().next().is_none()))? {
            self.run(py, move |driver| driver.wait(wants_all))?;
        }
        py.check_signals()?;
        self.with(py, |driver| {
            let Some(length) = driver.chunk_lengths().next() else { return Ok(false) };
            let objects = Objects::new(py, driver.time_zone().map_err(exception)?)?;
            let column = |column: usize| driver.cells(&objects, 0, column).map(Vec::into_iter);
            let mut columns = (0..unread.width).map(column).collect::<PyResult<Vec<_>>>()?;
            for _ in 0..length {
                unread.rows.push_back(PyTuple::new(py, columns.iter_mut().map(Iterator::next))?.unbind());
            }
            if length == 0 {
                driver.drop_first_chunk();
            }
            Ok(true)
        })
    }

    /// How many rows of the first chunk were fetched.
    fn fetched(driver: &Driver, unread: &Unread) -> usize {
        driver
            .chunk_lengths()
            .next()
            .filter(|_| !unread.rows.is_empty())
            .map_or(0, |all| all.saturating_sub(unread.rows.len()))
    }
}

#[pymethods]
impl Session {
    #[new]
    fn open(py: Python, path: Option<PathBuf>, read_only: bool, options: Vec<(String, String)>) -> PyResult<Self> {
        py.detach(|| Driver::open(path.as_deref(), read_only, &options)).map(Self::of).map_err(exception)
    }

    fn another(&self, py: Python) -> PyResult<Self> {
        self.refuse_after_fork()?;
        let database = locked(py, &self.database).clone().ok_or_else(closed)?;
        py.detach(move || Driver::connect(&database)).map(Self::of).map_err(exception)
    }

    fn execute(&self, py: Python, script: String, given: &Bound<PyAny>, find: Py<PyAny>) -> PyResult<Outcome> {
        let (given, find) = (parameters(given)?, Arc::new(find));
        let shared = find.clone();
        let executed = self.run_next(py, move |driver| driver.execute(&script, given, &|| frames(shared.clone())))?;
        Ok(self.started(py, executed))
    }

    fn execute_many(&self, py: Python, sql: String, sets: Vec<Bound<PyAny>>, find: Py<PyAny>) -> PyResult<Option<u64>> {
        let (sets, find) = (sets.iter().map(parameters).collect::<PyResult<_>>()?, Arc::new(find));
        let shared = find.clone();
        let executed = self.run_next(py, move |driver| driver.execute_many(&sql, sets, &|| frames(shared.clone())))?;
        Ok(executed.written)
    }

    fn query_arrow(&self, py: Python, query: String, given: &Bound<PyAny>, find: Py<PyAny>) -> PyResult<ArrowRows> {
        let (given, find) = (parameters(given)?, Arc::new(find));
        let shared = find.clone();
        let (schema, batches) = self.run_next(py, move |driver| driver.query_arrow(&query, given, frames(shared)))?;
        Ok(ArrowRows(schema, batches))
    }

    /// At most `most` rows, or all that are left.
    fn fetch<'py>(&self, py: Python<'py>, most: Option<usize>) -> PyResult<Bound<'py, PyList>> {
        let (rows, mut unread) = (PyList::empty(py), locked(py, &self.unread));
        while most.is_none_or(|most| rows.len() < most) {
            match unread.rows.pop_front() {
                Some(row) if unread.rows.is_empty() => {
                    self.with(py, |driver| rows.append(row).map(|()| driver.drop_first_chunk()))?
                }
                Some(row) => rows.append(row)?,
                None if self.refill(py, &mut unread, most.is_none())? => {}
                None => break,
            }
        }
        Ok(rows)
    }

    /// One column of the rows that are left, which stay to be fetched.
    fn peek_column<'py>(&self, py: Python<'py>, column: usize) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let unread = locked(py, &self.unread);
        self.run(py, |driver| driver.wait(true))?;
        self.with(py, |driver| {
            let (objects, mut values) = (Objects::new(py, driver.time_zone().map_err(exception)?)?, Vec::new());
            for chunk in 0..driver.chunk_lengths().count() {
                values.extend(driver.cells(&objects, chunk, column)?);
            }
            Ok(values.split_off(Self::fetched(driver, &unread)))
        })
    }

    fn fetch_arrow(&self, py: Python) -> PyResult<Option<ArrowRows>> {
        let unread = std::mem::take(&mut *locked(py, &self.unread));
        let skipped = self.with(py, |driver| Ok(Self::fetched(driver, &unread)))?;
        Ok(self.run(py, move |driver| driver.take_arrow(skipped))?.map(|(schema, batches)| ArrowRows(schema, batches)))
    }

    fn refresh(
        &self,
        py: Python,
        views: Vec<String>,
        mode: Option<String>,
        cascade: Option<String>,
        with_diff: bool,
    ) -> PyResult<String> {
        self.run_next(py, move |driver| driver.refresh(&RefreshRequest { views, mode, cascade, with_diff }))
    }

    fn status(&self, py: Python, views: Vec<String>) -> PyResult<String> {
        self.run_next(py, move |driver| driver.status(&views))
    }

    fn explain(&self, py: Python, view: String) -> PyResult<(String, String)> {
        self.run_next(py, move |driver| driver.explain(&view))
    }

    fn verify(&self, py: Python, views: Vec<String>, repair: bool) -> PyResult<String> {
        self.run_next(py, move |driver| driver.verify(&views, repair))
    }

    fn changes(&self, py: Python, view: String, consumer: Option<String>, snapshot: bool) -> PyResult<String> {
        self.run_next(py, move |driver| driver.changes(&view, consumer, snapshot))
    }

    fn view_places(&self, py: Python) -> PyResult<Vec<Place>> {
        self.run_next(py, Driver::view_places)
    }

    fn difference(&self, py: Python, definition: String) -> PyResult<Option<String>> {
        self.run_next(py, move |driver| driver.difference(&definition))
    }

    fn list_macros(&self, py: Python) -> PyResult<()> {
        self.run_next(py, Driver::list_macros)
    }

    fn look_up(&self, py: Python, place: Place) -> PyResult<(Option<String>, Vec<String>)> {
        self.run_next(py, move |driver| driver.look_up(place))
    }

    fn keep_plain_view(
        &self,
        py: Python,
        place: Place,
        query: String,
        descriptions: Option<Descriptions>,
    ) -> PyResult<Option<Vec<String>>> {
        self.run_next(py, move |driver| driver.keep_plain_view(place, &query, descriptions.map(docs)))
    }

    fn materialize(
        &self,
        py: Python,
        definition: String,
        label: String,
        how: (bool, bool),
        descriptions: Option<Descriptions>,
    ) -> PyResult<ModelOutcome> {
        let (from_nothing, keeps_definition) = how;
        let request = ModelRequest { definition, label, from_nothing, keeps_definition, docs: descriptions.map(docs) };
        let Materialized { code, summary, rows, missing_columns } =
            self.run_next(py, move |driver| driver.materialize(request))?;
        Ok((code, summary, rows, missing_columns))
    }

    fn views_to_prune(&self, py: Python, label: String, kept: Vec<Place>) -> PyResult<Vec<(Place, Option<String>)>> {
        self.run_next(py, move |driver| driver.views_to_prune(label, kept))
    }

    fn in_transaction(&self, py: Python) -> PyResult<bool> {
        self.with(py, |driver| Ok(driver.in_transaction()))
    }

    fn take_notices(&self, py: Python) -> Vec<(bool, String)> {
        self.with(py, |driver| Ok(driver.take_notices())).unwrap_or_default()
    }

    fn interrupt(&self) {
        self.interrupter.interrupt();
    }

    /// Ends what another thread is running in it. The database closes with its last session.
    fn close(&self, py: Python) {
        if self.refuse_after_fork().is_ok() {
            if self.driver.try_lock().is_err() {
                self.interrupter.interrupt();
            }
            *locked(py, &self.unread) = Unread::default();
            let parts = (locked(py, &self.driver).take(), locked(py, &self.database).take());
            py.detach(|| drop(parts));
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Closing the database in a child would write to the parent's file.
        if self.process != std::process::id() {
            std::mem::forget(self.driver.clone());
        }
    }
}
