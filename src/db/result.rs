//! A statement's results, streamed in batches of text that DuckDB itself spells.

use std::collections::VecDeque;
use std::ptr::null_mut;

use libduckdb_sys::v2 as c;

use super::handle::{Owned, call, copy_text, output};
use super::{Connection, DbResult, Row, types};

pub(super) type Chunk = Owned<c::_duckdb_v2_data_chunk>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub type_name: String,
    pub collation: Option<String>,
    /// A nested type with the collations inside it, if it has any. `type_name` leaves them out.
    pub collated_type: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Produces {
    Rows,
    ChangedRows,
    Nothing,
}

pub struct Results {
    handle: Option<Owned<c::_duckdb_v2_result>>,
    fetched: VecDeque<Chunk>,
    pub(super) schema: Owned<c::_duckdb_v2_schema>,
    pub fields: Vec<Field>,
    pub produces: Produces,
}

// SAFETY, for every block in this file that says no more: the handles passed are live.
impl Results {
    pub(super) fn new(handle: Owned<c::_duckdb_v2_result>) -> DbResult<Self> {
        use c::DUCKDB_V2_RESULT_TYPE::*;
        // A statement that expands into several, such as PIVOT, knows its columns only once it runs.
        let first = fetch(&handle)?;
        let produces = match output(DUCKDB_V2_RESULT_TYPE_NOTHING, |out, error| unsafe {
            c::duckdb_v2_result_get_result_type(handle.raw, out, error)
        })? {
            DUCKDB_V2_RESULT_TYPE_QUERY_RESULT => Produces::Rows,
            DUCKDB_V2_RESULT_TYPE_CHANGED_ROWS => Produces::ChangedRows,
            _ => Produces::Nothing,
        };
        let schema = Owned::new(c::duckdb_v2_schema_destroy, |out, error| unsafe {
            c::duckdb_v2_result_get_schema(handle.raw, out, error)
        })?;
        let (handle, fields) = (first.is_some().then_some(handle), fields(&schema)?);
        Ok(Self { handle, fetched: first.into_iter().collect(), schema, fields, produces })
    }

    pub(super) fn into_rows(mut self, connection: &Connection) -> DbResult<Vec<Row>> {
        let mut rows = Vec::new();
        while let Some(batch) = self.next_batch(connection, &[])? {
            rows.extend((0..batch.len()).map(|row| Row(batch.row(row))));
        }
        Ok(rows)
    }

    pub(super) fn next_chunk(&mut self) -> DbResult<Option<Chunk>> {
        match (self.fetched.pop_front(), &self.handle) {
            (None, Some(handle)) => fetch(handle),
            (chunk, _) => Ok(chunk),
        }
    }

    /// Runs the statement to its end and keeps its rows, which frees the connection.
    pub fn finish(mut self) -> DbResult<Self> {
        if let Some(handle) = self.handle.take() {
            while let Some(chunk) = fetch(&handle)? {
                self.fetched.push_back(chunk);
            }
        }
        Ok(self)
    }

    /// Runs the statement to its end, and gives the count that a write reports.
    pub fn count(self, connection: &Connection) -> DbResult<u64> {
        let mut finished = self.finish()?;
        // CREATE TABLE AS reports a count too, though it claims to produce nothing.
        if finished.produces == Produces::Rows || finished.fields.len() != 1 {
            return Ok(0);
        }
        let batch = finished.next_batch(connection, &[])?;
        Ok(batch.and_then(|batch| batch.get(0, 0)?.parse().ok()).unwrap_or(0))
    }

    /// The next rows. A column is cast to JSON where `as_json` says so, and else to text.
    pub fn next_batch(&mut self, connection: &Connection, as_json: &[bool]) -> DbResult<Option<Batch>> {
        let chunk = self.next_chunk()?;
        chunk.map(|chunk| Batch::cast(connection, chunk, self.fields.len(), as_json)).transpose()
    }
}

fn fetch(result: &Owned<c::_duckdb_v2_result>) -> DbResult<Option<Chunk>> {
    let chunk = Owned::new(c::duckdb_v2_data_chunk_destroy, |out, error| unsafe {
        c::duckdb_v2_result_fetch_chunk(result.raw, out, error)
    })?;
    Ok((!chunk.raw.is_null()).then_some(chunk))
}

pub(super) fn vector_of(chunk: &Chunk, index: usize) -> DbResult<c::duckdb_v2_vector_handle> {
    output(null_mut(), |out, error| unsafe { c::duckdb_v2_data_chunk_get_vector(chunk.raw, index as u64, out, error) })
}

/// # Safety
/// `vector` must be live.
pub(super) unsafe fn flat_view(vector: c::duckdb_v2_vector_handle) -> DbResult<c::duckdb_v2_vector_view> {
    unsafe {
        call(|error| c::duckdb_v2_vector_flatten(vector, error))?;
        output(std::mem::zeroed(), |view, error| c::duckdb_v2_vector_get_view(vector, view, error))
    }
}

/// Whether a value is not NULL.
///
/// # Safety
/// `view` must be of a live, flat vector that has this row.
pub(super) unsafe fn is_valid(view: &c::duckdb_v2_vector_view, row: usize) -> bool {
    view.validity.is_null() || unsafe { *view.validity.add(row / 64) } & (1 << (row % 64)) != 0
}

/// The handles are borrowed from `schema`.
pub(super) fn field_types(schema: &Owned<c::_duckdb_v2_schema>) -> DbResult<Vec<c::duckdb_v2_logical_type_handle>> {
    let count = output(0, |out, error| unsafe { c::duckdb_v2_schema_get_count(schema.raw, out, error) })?;
    let mut name = c::duckdb_v2_str::default();
    let ty = |index: u64| {
        output(null_mut(), |ty, error| unsafe {
            c::duckdb_v2_schema_get_field(schema.raw, index, &mut name, ty, error)
        })
    };
    (0..count).map(ty).collect()
}

pub(super) fn fields(schema: &Owned<c::_duckdb_v2_schema>) -> DbResult<Vec<Field>> {
    let count = output(0, |out, error| unsafe { c::duckdb_v2_schema_get_count(schema.raw, out, error) })?;
    let field = |index: u64| unsafe {
        let mut name = c::duckdb_v2_str::default();
        let ty =
            output(null_mut(), |ty, error| c::duckdb_v2_schema_get_field(schema.raw, index, &mut name, ty, error))?;
        let type_name = types::name(ty)?;
        let (collation, collated_type) = match type_name.as_str() {
            "VARCHAR" => (types::collation(ty)?, None),
            name if name.contains("VARCHAR") => (None, types::with_collations(ty)?),
            _ => (None, None),
        };
        Ok(Field { name: copy_text(name), type_name, collation, collated_type })
    };
    (0..count).map(field).collect()
}

/// Up to a few thousand rows of text.
pub struct Batch {
    rows: usize,
    columns: Vec<c::duckdb_v2_vector_view>,
    /// The views point into the cast chunk, which may share strings with the original.
    _chunks: [Chunk; 2],
}

impl Batch {
    fn cast(connection: &Connection, source: Chunk, width: usize, as_json: &[bool]) -> DbResult<Self> {
        let (factory, varchar) = (connection.factory()?, connection.varchar()?);
        let json = as_json.contains(&true).then(|| connection.logical_type("JSON")).transpose()?;
        let target_type = |column: usize| json.as_ref().filter(|_| as_json[column]).unwrap_or(&varchar).raw;
        let types: Vec<c::duckdb_v2_logical_type_handle> = (0..width).map(target_type).collect();
        unsafe {
            let rows = output(0, |out, error| c::duckdb_v2_data_chunk_get_size(source.raw, out, error))? as usize;
            let target = Owned::new(c::duckdb_v2_data_chunk_destroy, |out, error| {
                c::duckdb_v2_data_chunk_create(factory, types.as_ptr(), width as u64, out, error)
            })?;
            let mut columns = Vec::with_capacity(width);
            for index in 0..width {
                let (from, to) = (vector_of(&source, index)?, vector_of(&target, index)?);
                let mode = c::DUCKDB_V2_CAST_MODE::DUCKDB_V2_CAST_MODE_NORMAL;
                call(|error| c::duckdb_v2_vector_cast(factory, from, to, mode, null_mut(), null_mut(), error))?;
                columns.push(flat_view(to)?);
            }
            Ok(Self { rows, columns, _chunks: [target, source] })
        }
    }

    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn row(&self, row: usize) -> Vec<Option<String>> {
        (0..self.columns.len()).map(|column| self.get(row, column).map(String::from)).collect()
    }

    /// A cell's text; `None` for NULL, and outside the batch.
    pub fn get(&self, row: usize, column: usize) -> Option<&str> {
        const LONGEST_INLINED: usize = 12;
        let view = self.columns.get(column).filter(|_| row < self.rows)?;
        // SAFETY: the view is of a flat VARCHAR vector of `self.rows` rows, which `self` keeps alive.
        let bytes = unsafe {
            if !is_valid(view, row) {
                return None;
            }
            let text = &(*view.data.cast::<c::duckdb_v2_bytes>().add(row)).value;
            let length = text.inlined.length as usize;
            let start = if length <= LONGEST_INLINED { text.inlined.inlined.as_ptr() } else { text.pointer.ptr };
            std::slice::from_raw_parts(start.cast::<u8>(), length)
        };
        Some(std::str::from_utf8(bytes).unwrap_or("\u{fffd}"))
    }
}
