//! A statement's rows that are kept beside their connection, for a caller that cannot hold a borrow.

use duckdb::arrow::array::RecordBatch;
use duckdb::arrow::datatypes::SchemaRef;

use super::arrow::export;
use super::cells::{Builder, Reader};
use super::connection::Connection;
use super::error::DbResult;
use super::link::{KeptAlive, Link};
use super::packed::pack;
use super::result::Results;
use super::text::TextBatch;
use super::types::Field;

/// The results of a connection's last statement. They keep its handles alive, but must be fetched to their end or
/// dropped before the connection runs another statement, and dropped before it forgets its frames.
pub struct Cursor {
    // The results go before the connection that they point into.
    results: Results<'static>,
    _connection: KeptAlive,
}

// SAFETY: DuckDB ties neither a result nor its chunks to a thread.
unsafe impl Send for Cursor {}

impl Cursor {
    pub fn new(connection: &Link, results: Results) -> Self {
        Self::beside(connection.keep_alive(), results)
    }

    /// `connection` is the one that gave the results.
    pub fn beside(connection: KeptAlive, results: Results) -> Self {
        // SAFETY: the results borrow only the connection's handle, which is kept alive with them.
        let results = unsafe { std::mem::transmute::<Results<'_>, Results<'static>>(results) };
        Self { results, _connection: connection }
    }

    /// Takes the next chunk, as bytes for [`Connection::unpacked`].
    pub fn next_packed(&mut self) -> DbResult<Option<Vec<u8>>> {
        let (factory, width) = (self.results.factory, self.results.fields.len());
        self.results.next_chunk()?.map(|chunk| pack(factory, &chunk, width)).transpose()
    }

    /// Waits until there is a chunk to read, or with `all` until there is every one.
    pub fn wait(&mut self, all: bool) -> DbResult<()> {
        self.results.fetch_ahead(if all { usize::MAX } else { 1 })
    }

    /// The number of rows in each chunk that is there to be read.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        self.results.fetched.iter().map(|chunk| chunk.rows().unwrap_or(0))
    }

    /// The values of one column in the chunk at `position`, which is there to be read.
    pub fn cells<B: Builder>(&self, builder: &B, position: usize, column: usize) -> Result<Vec<B::Cell>, B::Error> {
        let (reader, chunk) = (Reader { builder, factory: self.results.factory }, &self.results.fetched[position]);
        let rows: Vec<usize> = (0..reader.checked(chunk.rows())?).collect();
        reader.cells(reader.checked(chunk.vector(column))?, &rows)
    }

    /// One column of the first chunk as DuckDB spells it, or as JSON.
    pub fn texts(&self, column: usize, as_json: bool) -> DbResult<TextBatch<'_>> {
        TextBatch::of_columns(self.results.factory, &self.results.fetched[0], column..column + 1, &[as_json])
    }

    pub fn fields(&self) -> &[Field] {
        &self.results.fields
    }

    /// Fetches until it holds so many chunks, and says whether the statement has ended.
    pub fn fetch_rest(&mut self, most_chunks: usize) -> DbResult<bool> {
        self.results.fetch_ahead(most_chunks).map(|()| self.results.fetched.len() < most_chunks)
    }

    pub fn drop_first_chunk(&mut self) {
        self.results.fetched.pop_front();
    }

    pub fn into_arrow(mut self, connection: &Connection) -> DbResult<(SchemaRef, Vec<RecordBatch>)> {
        self.wait(true)?;
        connection.frames.with_context(connection, |context| export(context, &mut self.results))
    }
}
