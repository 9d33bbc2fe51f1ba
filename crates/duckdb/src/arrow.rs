//! Rows in and out as Arrow batches, through Arrow's C data interface.

use std::sync::Arc;

use duckdb::arrow::array::{Array, RecordBatch, RecordBatchOptions, RecordBatchReader, StructArray};
use duckdb::arrow::datatypes::{DataType, Schema, SchemaRef};
use duckdb::arrow::error::ArrowError;
use duckdb::arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use libduckdb_sys::v2 as c;

use super::collection::Collection;
use super::connection::Connection;
use super::error::{DbError, DbResult, ErrorClass};
use super::frames::Context;
use super::handle::{Factory, Owned, Statement, call};
use super::link::Link;
use super::result::Results;
use super::value::Value;

/// One row group of DuckDB's.
const BATCH_ROWS: u64 = 122_880;
const CHUNK_ROWS: u64 = 2048;

impl From<ArrowError> for DbError {
    fn from(error: ArrowError) -> Self {
        Self::new(ErrorClass::Conversion, error.to_string())
    }
}

/// A query's results, streamed.
pub struct ArrowResults<'a> {
    source: Source<'a>,
    pub schema: SchemaRef,
}

enum Source<'a> {
    Statement(Owned<'a, c::_duckdb_v2_arrow_result>),
    /// With an idle connection that converts them, and the batches that were not taken yet.
    Rows(&'a Connection, Results<'a>, std::vec::IntoIter<RecordBatch>),
}

pub(super) fn start<'a>(link: &'a Link, statement: &Statement<'a>, parameters: &[Value]) -> DbResult<ArrowResults<'a>> {
    link.check_interrupt()?;
    let (arguments, mut schema) = (link.arguments(statement, parameters)?, FFI_ArrowSchema::empty());
    // SAFETY: every handle is live, DuckDB copies the arguments, and both sides lay out `schema` as Arrow specifies.
    unsafe {
        let handle = link.between_commits(|| {
            Owned::new(c::duckdb_v2_arrow_result_destroy, |out, error| {
                arguments.pass(|names, values, count| {
                    c::duckdb_v2_statement_execute_arrow(
                        link.raw(),
                        statement.raw,
                        names,
                        values,
                        count,
                        BATCH_ROWS,
                        out,
                        error,
                    )
                })
            })
        })?;
        call(|error| c::duckdb_v2_arrow_result_get_schema(handle.raw, (&raw mut schema).cast(), error))?;
        Ok(ArrowResults { source: Source::Statement(handle), schema: Arc::new(Schema::try_from(&schema)?) })
    }
}

impl<'a> ArrowResults<'a> {
    /// For the results of [`Connection::unpacked`].
    pub fn of_unpacked(connection: &'a Connection, mut results: Results<'a>) -> DbResult<Self> {
        let (schema, batches) = connection.frames.with_context(connection, |context| export(context, &mut results))?;
        Ok(Self { source: Source::Rows(connection, results, batches.into_iter()), schema })
    }

    pub fn next_batch(&mut self) -> DbResult<Option<RecordBatch>> {
        let handle = match &mut self.source {
            Source::Statement(handle) => handle,
            Source::Rows(connection, results, batches) => {
                if batches.len() == 0 {
                    results.fetch_ahead((BATCH_ROWS / CHUNK_ROWS) as usize)?;
                    *batches = connection.frames.with_context(connection, |own| export(own, results))?.1.into_iter();
                }
                return Ok(batches.next());
            }
        };
        let mut array = FFI_ArrowArray::empty();
        // SAFETY: the result is live, and both sides lay out `array` as Arrow specifies.
        call(|error| unsafe { c::duckdb_v2_arrow_result_fetch_array(handle.raw, (&raw mut array).cast(), error) })?;
        batch_of(&self.schema, array)
    }
}

/// `None` for the released array that stands for the end.
fn batch_of(schema: &SchemaRef, array: FFI_ArrowArray) -> DbResult<Option<RecordBatch>> {
    if array.is_released() {
        return Ok(None);
    }
    // SAFETY: every array that DuckDB exports is a struct of the columns that its schema names.
    let rows = StructArray::from(unsafe { from_ffi_and_data_type(array, DataType::Struct(schema.fields().clone())) }?);
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    Ok(Some(RecordBatch::try_new_with_options(schema.clone(), rows.into_parts().1, &options)?))
}

/// Takes the chunks that `results` has fetched.
pub(super) fn export(context: Context, results: &mut Results) -> DbResult<(SchemaRef, Vec<RecordBatch>)> {
    let types: Vec<_> = results.schema.types()?.iter().map(|ty| ty.raw).collect();
    let names: Vec<c::duckdb_v2_str> = results.fields.iter().map(|field| field.name.as_str().into()).collect();
    let (count, mut schema, mut batches) = (types.len() as u64, FFI_ArrowSchema::empty(), Vec::new());
    // SAFETY: every handle is live, the chunks have these types, and both sides lay out schemas and arrays alike.
    unsafe {
        let exporter = Owned::new(c::duckdb_v2_arrow_exporter_destroy, |out, error| {
            c::duckdb_v2_arrow_exporter_create(
                context.raw,
                types.as_ptr(),
                names.as_ptr(),
                count,
                BATCH_ROWS,
                out,
                error,
            )
        })?;
        call(|error| c::duckdb_v2_arrow_exporter_get_schema(exporter.raw, (&raw mut schema).cast(), error))?;
        let schema = Arc::new(Schema::try_from(&schema)?);
        while let Some(mut chunk) = results.fetched.pop_front() {
            let is_last = results.fetched.is_empty();
            call(|error| c::duckdb_v2_arrow_exporter_append(exporter.raw, &mut chunk.raw, false, is_last, error))?;
            loop {
                let mut array = FFI_ArrowArray::empty();
                call(|error| c::duckdb_v2_arrow_exporter_next_array(exporter.raw, (&raw mut array).cast(), error))?;
                let Some(batch) = batch_of(&schema, array)? else { break };
                batches.push(batch);
            }
        }
        Ok((schema, batches))
    }
}

/// Copies the batches, a few thousand values of a column at a time. `factory` is of the context's connection.
pub(super) fn import<'a>(
    context: Context,
    factory: Factory<'a>,
    mut batches: impl RecordBatchReader,
) -> DbResult<Collection<'a>> {
    let mut schema = FFI_ArrowSchema::try_from(&*batches.schema())?;
    // SAFETY: the importer ends before the context does. It takes each array over, and its chunks keep that alive.
    unsafe {
        let importer = Owned::new(c::duckdb_v2_arrow_importer_destroy, |out, error| {
            c::duckdb_v2_arrow_importer_create(context.raw, (&raw mut schema).cast(), CHUNK_ROWS, out, error)
        })?;
        let columns = Owned::new(c::duckdb_v2_schema_destroy, |out, error| {
            c::duckdb_v2_arrow_importer_get_schema(importer.raw, out, error)
        })?;
        Collection::fill(factory, (&columns, columns.fields()?), || {
            loop {
                let chunk = Owned::new(c::duckdb_v2_data_chunk_destroy, |out, error| {
                    c::duckdb_v2_arrow_importer_next_chunk(importer.raw, out, error)
                })?;
                if !chunk.raw.is_null() {
                    return Ok(Some(chunk));
                }
                let Some(batch) = batches.next().transpose()? else { return Ok(None) };
                let mut array = FFI_ArrowArray::new(&StructArray::from(batch).into_data());
                call(|error| {
                    c::duckdb_v2_arrow_importer_append(importer.raw, (&raw mut array).cast(), true, true, error)
                })?;
            }
        })
    }
}
