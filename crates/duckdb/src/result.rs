//! A statement's results, streamed.

use std::collections::VecDeque;

use libduckdb_sys::v2 as c;
use openivm_quote::list;

use super::connection::Connection;
use super::error::DbResult;
use super::handle::{Chunk, Factory, Owned, Schema, output};
use super::packed::unpack;
use super::row::Row;
use super::text::TextBatch;
use super::types::Field;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Produces {
    Rows,
    ChangedRows,
    Nothing,
}

/// Gives the next chunk that [`Cursor::next_packed`](super::Cursor::next_packed) made, if there is one.
pub type NextPacked = Box<dyn FnMut() -> DbResult<Option<Vec<u8>>> + Send>;

/// What gives the chunks that are still to come.
type Running<'a> = Box<dyn FnMut() -> DbResult<Option<Chunk<'a>>> + 'a>;

pub struct Results<'a> {
    /// `None` once the statement has ended.
    handle: Option<Running<'a>>,
    pub(super) fetched: VecDeque<Chunk<'a>>,
    pub(super) factory: Factory<'a>,
    pub(super) schema: Schema<'a>,
    pub fields: Vec<Field>,
    pub produces: Produces,
}

fn fetch<'a>(result: &Owned<'a, c::_duckdb_v2_result>) -> DbResult<Option<Chunk<'a>>> {
    // SAFETY: the result is live.
    let chunk = Owned::new(c::duckdb_v2_data_chunk_destroy, |out, error| unsafe {
        c::duckdb_v2_result_fetch_chunk(result.raw, out, error)
    })?;
    Ok((!chunk.raw.is_null()).then_some(chunk))
}

fn next_chunk<'a>(fetched: &mut VecDeque<Chunk<'a>>, running: Option<&mut Running<'a>>) -> DbResult<Option<Chunk<'a>>> {
    match (fetched.pop_front(), running) {
        (None, Some(fetch)) => fetch(),
        (chunk, _) => Ok(chunk),
    }
}

impl Connection {
    /// The rows of a statement that ran in another process. This connection spells and converts their values.
    pub fn unpacked(&self, fields: Vec<Field>, mut next: NextPacked) -> DbResult<Results<'_>> {
        let nulls = format!("SELECT {}", list(&fields, |field| format!("NULL::{}", field.type_name)));
        let statement = self.parse(&nulls)?;
        let (factory, schema, types) = (self.factory()?, self.schema_of(&statement)?, self.schema_of(&statement)?);
        let fetch = move || next()?.map(|bytes| unpack(factory, &types.types()?, &bytes)).transpose();
        let handle: Option<Running> = Some(Box::new(fetch));
        Ok(Results { handle, fetched: VecDeque::new(), factory, schema, fields, produces: Produces::Rows })
    }
}

impl<'a> Results<'a> {
    pub(super) fn new(handle: Owned<'a, c::_duckdb_v2_result>, factory: Factory<'a>) -> DbResult<Self> {
        use c::DUCKDB_V2_RESULT_TYPE::*;
        // A statement that expands into several, such as PIVOT, knows its columns only once it runs.
        let first = fetch(&handle)?;
        // SAFETY: the result is live.
        let produces = match output(DUCKDB_V2_RESULT_TYPE_NOTHING, |out, error| unsafe {
            c::duckdb_v2_result_get_result_type(handle.raw, out, error)
        })? {
            DUCKDB_V2_RESULT_TYPE_QUERY_RESULT => Produces::Rows,
            DUCKDB_V2_RESULT_TYPE_CHANGED_ROWS => Produces::ChangedRows,
            _ => Produces::Nothing,
        };
        // SAFETY: the result is live, and hands over a copy of its schema.
        let schema = Owned::new(c::duckdb_v2_schema_destroy, |out, error| unsafe {
            c::duckdb_v2_result_get_schema(handle.raw, out, error)
        })?;
        let running: Running = Box::new(move || fetch(&handle));
        let (handle, fields) = (first.is_some().then_some(running), schema.fields()?);
        Ok(Self { handle, fetched: first.into_iter().collect(), factory, schema, fields, produces })
    }

    pub(super) fn next_chunk(&mut self) -> DbResult<Option<Chunk<'a>>> {
        next_chunk(&mut self.fetched, self.handle.as_mut())
    }

    /// Its factory, its schema, and a function that gives its chunks.
    pub(super) fn into_chunks(self) -> (Factory<'a>, Schema<'a>, impl FnMut() -> DbResult<Option<Chunk<'a>>>) {
        let Self { mut handle, mut fetched, factory, schema, .. } = self;
        (factory, schema, move || next_chunk(&mut fetched, handle.as_mut()))
    }

    /// The next few thousand rows.
    pub fn next_rows(&mut self) -> DbResult<Option<Vec<Row>>> {
        let Some(chunk) = self.next_chunk()? else { return Ok(None) };
        let mut rows = vec![Row::default(); chunk.rows()?];
        for (column, ty) in self.schema.types()?.into_iter().enumerate() {
            let vector = chunk.vector(column)?;
            for (position, row) in rows.iter_mut().enumerate() {
                row.0.push(vector.value(position, ty)?);
            }
        }
        Ok(Some(rows))
    }

    /// The same as text, for people and files. A column is cast to JSON where `as_json` says so.
    pub fn next_text(&mut self, as_json: &[bool]) -> DbResult<Option<TextBatch<'a>>> {
        let chunk = self.next_chunk()?;
        chunk.map(|chunk| TextBatch::cast(self.factory, chunk, self.fields.len(), as_json)).transpose()
    }

    pub fn into_rows(mut self) -> DbResult<Vec<Row>> {
        let mut all = Vec::new();
        while let Some(rows) = self.next_rows()? {
            all.extend(rows);
        }
        Ok(all)
    }

    /// Runs the statement to its end and keeps its rows, which frees the connection.
    pub fn finish(mut self) -> DbResult<Self> {
        self.fetch_ahead(usize::MAX).map(|()| self)
    }

    /// How many rows a finished write changed.
    pub fn written(&self) -> DbResult<u64> {
        match (self.produces, self.fetched.front(), self.schema.types()?.first()) {
            (Produces::Rows, ..) => self.fetched.iter().map(|chunk| chunk.rows().map(|rows| rows as u64)).sum(),
            (_, Some(chunk), Some(ty)) => Row(vec![chunk.vector(0)?.value(0, *ty)?]).get(0),
            _ => Ok(0),
        }
    }

    /// Fetches until it holds so many chunks, or the statement ends.
    pub(super) fn fetch_ahead(&mut self, chunks: usize) -> DbResult<()> {
        while let Some(mut handle) = self.handle.take_if(|_| self.fetched.len() < chunks) {
            if let Some(chunk) = handle()? {
                self.fetched.push_back(chunk);
                self.handle = Some(handle);
            }
        }
        Ok(())
    }

    /// Runs the statement to its end, and gives the count that a write reports.
    pub fn count(mut self) -> DbResult<u64> {
        // CREATE TABLE AS reports a count too, though it claims to produce nothing.
        if self.produces == Produces::Rows || self.fields.len() != 1 || self.fields[0].type_name != "BIGINT" {
            while self.next_chunk()?.is_some() {}
            return Ok(0);
        }
        self.into_rows()?.first().map_or(Ok(0), |row| Ok(row.get::<Option<u64>>(0)?.unwrap_or(0)))
    }
}
