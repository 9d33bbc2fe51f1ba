//! `COPY` between a client and a table or a query, a batch at a time.

use std::sync::Arc;
use std::time::Duration;

use compiler::sql::{identifier, list};
use db::Field;
use duckdb::arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use engine::session::{APPENDED, Session};
use pgwire::messages::PgWireFrontendMessage as Request;
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse};
use postgres::types::Type;

use crate::clients::Phase;
use crate::copy::{BINARY_HEADER, BINARY_TRAILER, Format, Reader, Record, Style, values};
use crate::decode::decoded;
use crate::encode::Encoding;
use crate::failure::{BAD_COPY_DATA, CANCELLED, Failure, INTERNAL, PROTOCOL_VIOLATION, Served};
use crate::portal::Rows;
use crate::types::postgres_type;
use crate::wire::Wire;

/// One row group of DuckDB's, which it can write to the file before the commit.
const ROWS_AT_ONCE: u64 = 122_880;
const BYTES_AT_ONCE: usize = 32 << 20;

pub fn copy_out(wire: &mut Wire, rows: &mut Rows, format: &Format) -> Served<u64> {
    let (is_binary, width) = (format.style == Style::Binary, rows.columns.len());
    let encodings = Encoding::of(&rows.columns, &rows.columns, |_| is_binary)?;
    wire.send(CopyOutResponse::new(is_binary.into(), width as i16, vec![is_binary.into(); width]))?;
    // Clients expect the binary header in one message with the first row.
    let mut line = if is_binary { BINARY_HEADER.to_vec() } else { Vec::new() };
    if format.has_header && !is_binary {
        format.write(rows.columns.iter().map(|column| Some(column.name.as_bytes())), &mut line);
        wire.send_data(b'd', &std::mem::take(&mut line))?;
    }
    let (sent, _) = rows.send(wire, &encodings, None, &mut |wire, row| {
        if is_binary {
            line.extend(row)
        } else {
            format.write(values(row), &mut line)
        }
        wire.send_data(b'd', &line).map(|()| line.clear())
    })?;
    if is_binary {
        wire.send_data(b'd', &[&line, BINARY_TRAILER].concat())?;
    }
    wire.send(CopyDone::new()).map(|()| sent)
}

/// Gathers rows as text, and has DuckDB cast and insert them.
struct Loader<'s> {
    session: &'s mut Session,
    insert: String,
    columns: Vec<(Field, Type, StringBuilder)>,
    is_binary: bool,
    inserted: u64,
    gathered: u64,
    bytes: usize,
}

impl Loader<'_> {
    fn add(&mut self, record: &Record) -> Served<()> {
        let (given, wanted) = (record.values().len(), self.columns.len());
        if given != wanted {
            return Err(Failure::new(BAD_COPY_DATA, format!("it has {given} values for {wanted} columns")));
        }
        for (value, (field, ty, texts)) in record.values().zip(&mut self.columns) {
            let text = value.map(|value| decoded(ty, value, self.is_binary)).transpose();
            let text = text.map_err(|failure| Failure {
                message: format!("column {}: {}", field.name, failure.message),
                ..failure
            })?;
            self.bytes += text.as_ref().map_or(0, |text| text.len()) + 4;
            texts.append_option(text);
        }
        self.gathered += 1;
        Ok(())
    }

    fn insert(&mut self) -> Served<()> {
        let columns =
            self.columns.iter_mut().map(|(field, _, texts)| (&field.name, Arc::new(texts.finish()) as ArrayRef));
        let batch = RecordBatch::try_from_iter(columns).map_err(|error| Failure::new(INTERNAL, error.to_string()))?;
        let (first, last) = (self.inserted + 1, self.inserted + self.gathered);
        self.session
            .run_on_batch(&self.insert, &batch)
            .map_err(|error| error.context(format_args!("COPY, rows {first} to {last}")))?;
        (self.inserted, self.gathered, self.bytes) = (last, 0, 0);
        Ok(())
    }
}

/// The session must be in a transaction. `idle_limit` is for each wait for the client.
pub fn copy_in(
    wire: &mut Wire,
    session: &mut Session,
    [table, columns]: [&str; 2],
    format: &Format,
    idle_limit: Duration,
) -> Served<u64> {
    let query = format!("SELECT {columns} FROM {table}");
    let fields = session.caller().looking(|tx| tx.connection().as_user(|user| user.describe(&query)));
    let (fields, is_binary) =
        (fields.map_err(|error| Failure::from(error).without_position())?, format.style == Style::Binary);
    let is_json = |field: &Field| postgres_type(&field.type_name) == Type::JSON;
    let selected = list(&fields, |field| {
        format!("{0}{1} AS {0}", identifier(&field.name), if is_json(field) { "::JSON" } else { "" })
    });
    wire.send(CopyInResponse::new(is_binary.into(), fields.len() as i16, vec![is_binary.into(); fields.len()]))?;
    wire.flush()?;
    let columns = fields
        .into_iter()
        .map(|field| (field.clone(), postgres_type(&field.type_name), StringBuilder::new()))
        .collect();
    let insert = format!("INSERT INTO {table} BY NAME SELECT {selected} FROM {APPENDED}");
    let (mut loader, mut reader) =
        (Loader { session, insert, columns, is_binary, inserted: 0, gathered: 0, bytes: 0 }, Reader::new(format));
    loop {
        let data = match wire.client.waiting(Phase::IdleInTransaction, idle_limit, || wire.read())? {
            Request::CopyData(message) => Some(message.data),
            Request::CopyDone(_) => None,
            Request::CopyFail(message) => {
                return Err(Failure::new(CANCELLED, format!("the client gave up the COPY: {}", message.message)));
            }
            Request::Flush(_) | Request::Sync(_) => continue,
            _ => return Err(Failure::fatal(PROTOCOL_VIOLATION, "a COPY got a message that is not data")),
        };
        wire.client.check()?;
        let mut not_inserted = Ok(());
        let read = reader.read(data.as_deref(), &mut |record| {
            loader.add(record)?;
            if loader.gathered >= ROWS_AT_ONCE || loader.bytes >= BYTES_AT_ONCE {
                not_inserted = loader.insert();
            }
            not_inserted.clone()
        });
        not_inserted?;
        let row = loader.inserted + loader.gathered + 1;
        read.map_err(|failure| Failure { message: format!("COPY, row {row}: {}", failure.message), ..failure })?;
        if data.is_none() {
            return loader.insert().map(|()| loader.inserted);
        }
    }
}
