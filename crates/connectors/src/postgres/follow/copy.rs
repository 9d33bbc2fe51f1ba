//! Copies tables as they were at one position in the log.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use compiler::sql::{identifier, list, qualified};
use db::{DbError, DbResult, ErrorClass};
use engine::apply::change_schema_unprotected;
use engine::bind::{ObjectName, columns_of};
use engine::error::{Error, Result};
use engine::transaction::{ReadTransaction, Writer};

use super::batch::as_records;
use super::log::Position;
use super::shape::{self, Shape};
use super::slot::{check_room_for_slot, new_name};
use super::state::{Followed, Origin};
use super::values::{ColumnBuilder, Kind, Seen};
use super::wire::{Meanwhile, Wire};
use crate::writes::{RECORDS, write, write_rows};

/// So many rows, which fill one of DuckDB's row groups, or bytes are written at a time.
const MOST_ROWS: u64 = 122_880;
const MOST_BYTES: usize = 32 << 20;

/// A transaction in PostgreSQL that sees exactly the commits before a position.
pub struct Snapshot {
    wire: Wire,
    pub position: Position,
}

impl Snapshot {
    /// `wire` replicates. It waits until the transactions that are under way have ended; `None` if that outlasts `patience`.
    pub fn take(mut wire: Wire, patience: Option<Duration>, meanwhile: Meanwhile) -> Result<Option<Self>> {
        check_room_for_slot(&mut wire, meanwhile)?;
        wire.query(shape::PREPARE, meanwhile)?;
        wire.query("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ", meanwhile)?;
        let started = Instant::now();
        wire.patience = patience.unwrap_or(Duration::MAX);
        let name = new_name();
        let slot =
            wire.query(&format!("CREATE_REPLICATION_SLOT {name} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT"), meanwhile);
        let slot = match slot {
            Err(error) if error.class == ErrorClass::Io && started.elapsed() >= wire.patience => return Ok(None),
            slot => slot?,
        };
        let position = Position::parse(slot.first().and_then(|row| row.get(1)?.as_deref()))?;
        wire.query(&format!("DROP_REPLICATION_SLOT {name}"), meanwhile)?;
        wire.patience = super::wire::PATIENCE * 20;
        Ok(Some(Self { wire, position }))
    }

    /// Keeps the tables from being altered, and gives their shapes as of the snapshot. A table that was rewritten since
    /// would look empty, so the caller must check that they are still the same.
    pub fn hold(&mut self, origin: &Origin, names: &[&str], meanwhile: Meanwhile) -> DbResult<Vec<Shape>> {
        // Unlike `LOCK`, this needs no right to the columns that are not published.
        let locks: String =
            names.iter().map(|name| format!("SELECT FROM {} LIMIT 0;", qualified(&[&origin.schema, name]))).collect();
        let script = format!("{locks} {}", shape::statement(origin.scope(), names.iter().copied()));
        match self.wire.query(&script, meanwhile) {
            Err(_) if self.wire.state == "42P01" => Ok(Vec::new()),
            rows => shape::parsed(rows?),
        }
    }

    /// Makes or fills the table of `before`, and gives what is to be stored of it, and its number of rows.
    pub fn copy(
        &mut self,
        tx: &mut Writer,
        origin: &Origin,
        before: &Followed,
        shape: &Shape,
    ) -> Result<(Followed, u64)> {
        let kept: Vec<_> = before.shape.iter().flat_map(Shape::sent_columns).zip(&before.kinds).collect();
        let kind =
            |column| kept.iter().find(|(own, _)| *own == column).map_or_else(|| Kind::of(column), |own| own.1.clone());
        let kinds = shape.sent_columns().map(kind).collect();
        let mut own =
            Followed { table: before.table.clone(), shape: Some(shape.clone()), kinds, owes_copy: None, fault: None };
        let (mut rows, seen) = self.fill(tx, origin, &own)?;
        if seen.iter().any(|column| column.misfit.is_some()) {
            own.kinds = own
                .columns()
                .zip(&seen)
                .map(|(column, seen)| refitted(tx, origin, &own.table, column, seen))
                .collect::<Result<_>>()?;
            let seen;
            (rows, seen) = self.fill(tx, origin, &own)?;
            if let Some(((name, _), _)) = own.columns().zip(seen).find(|(_, seen)| seen.misfit.is_some()) {
                return Err(Error::new(format!("the column {name} of {} has text that is not UTF-8", own.table)));
            }
        }
        let known = before.shape.iter().flat_map(|shape| &shape.columns).collect::<Vec<_>>();
        for column in shape.columns.iter().filter(|column| column.is_generated && !known.contains(column)) {
            tx.warn(format!(
                "{} lacks the generated column {}, which is not in PostgreSQL's log",
                own.table, column.name
            ));
        }
        Ok((own, rows))
    }

    /// After a value that does not fit, it only looks at the rest.
    fn fill(&mut self, tx: &mut Writer, origin: &Origin, own: &Followed) -> Result<(u64, Vec<Seen>)> {
        let (connection, table) = (tx.connection(), own.table.sql(&origin.home));
        let meanwhile = &|| connection.check_interrupt();
        match has_its_columns(tx, origin, own)? {
            true => write(tx, &format!("DELETE FROM {table}"), Vec::new()).map(drop)?,
            false => change_schema_unprotected(tx, &format!("CREATE OR REPLACE TABLE {table} ({})", own.definition()))?,
        }
        let shape = own.shape.as_ref().ok_or_else(|| DbError::other("a table to copy has no shape"))?;
        let oids = list(&shape.parts, |part| part.oid.to_string());
        let guess =
            format!("SELECT sum(reltuples)::int8 FROM pg_class WHERE reltuples > 0 AND oid = ANY ('{{{oids}}}')");
        let guess = self.wire.value(&guess, meanwhile)?.map(|rows| format!(" of about {rows}")).unwrap_or_default();
        let (names, source) =
            (list(own.columns(), |(name, _)| identifier(name)), qualified(&[&origin.schema, &shape.name]));
        let start = match (shape.filter(), shape.is_partitioned()) {
            (None, false) => format!("COPY {source} ({names}) TO STDOUT"),
            (filter, _) => format!("COPY (SELECT {names} FROM {source} WHERE {}) TO STDOUT", filter.unwrap_or("true")),
        };
        self.wire.query(&start, meanwhile)?;
        let (mut builders, mut copied) = (own.kinds.iter().map(ColumnBuilder::new).collect::<Vec<_>>(), 0);
        loop {
            tx.client.activity.set(format!("copying {}: {copied}{guess} rows", own.table));
            let (mut rows, mut bytes, mut is_over) = (0, 0, false);
            self.wire.start_waiting();
            while rows < MOST_ROWS && bytes < MOST_BYTES {
                let Some(line) = self.wire.next_line(meanwhile)? else {
                    is_over = true;
                    break;
                };
                let fields = line.strip_suffix(b"\n").unwrap_or(&line).split(|byte| *byte == b'\t');
                builders.iter_mut().zip(fields).for_each(|(builder, field)| builder.push(unescaped(field).as_deref()));
                (rows, bytes) = (rows + 1, bytes + line.len());
            }
            let columns: Vec<_> = builders.iter_mut().map(ColumnBuilder::finish).collect();
            if builders.iter().all(|builder| builder.seen.misfit.is_none()) {
                write_rows(
                    tx,
                    &format!("INSERT INTO {table} FROM {RECORDS}"),
                    &connection.import(&as_records(columns)?)?,
                )?;
            }
            copied += rows;
            if is_over {
                return Ok((copied, builders.into_iter().map(|builder| builder.seen).collect()));
            }
        }
    }
}

/// Whether our table exists, and is as it would be made.
pub fn has_its_columns(tx: &mut ReadTransaction, origin: &Origin, own: &Followed) -> Result<bool> {
    if !tx.exists(&origin.home, &own.table)? {
        return Ok(false);
    }
    let wanted = list(own.columns(), |(name, kind)| format!("NULL::{} AS {}", kind.sql(), identifier(name)));
    let connection = tx.connection();
    Ok(columns_of(connection, &own.table.sql(&origin.home))? == columns_of(connection, &format!("(SELECT {wanted})"))?)
}

/// A kind for all the values of a column. As text, a column would mean something else to the views that use it.
fn refitted(
    tx: &mut Writer,
    origin: &Origin,
    table: &ObjectName,
    (name, kind): (&str, &Kind),
    seen: &Seen,
) -> Result<Kind> {
    let Some(value) = &seen.misfit else { return Ok(kind.clone()) };
    let cause =
        format!("the column {name} of {table} has the value {value}, which DuckDB's {} cannot hold", kind.sql());
    let widened = kind.widened(seen);
    if widened != Kind::Text {
        return Ok(widened);
    }
    let views = tx.catalog()?.views.iter().filter(|view| view.home == origin.home).filter(|view| {
        let uses_all = view.definition.full_refresh.is_some();
        let mut sources = view.definition.sources.iter().filter(|used| used.name.is(table));
        sources.any(|used| uses_all || used.columns.iter().any(|own| own.eq_ignore_ascii_case(name)))
    });
    let views: Vec<String> = views.map(|view| view.name.to_string()).collect();
    if !views.is_empty() {
        let views = views.join(", ");
        return Err(Error::new(cause).with_hint(format!(
            "correct it in PostgreSQL, or drop the views that use the column, which then becomes text: {views}"
        )));
    }
    tx.warn(format!("{cause}, so the column is text"));
    Ok(widened)
}

/// A field of `COPY`'s text format. `None` is NULL.
fn unescaped(field: &[u8]) -> Option<Cow<'_, [u8]>> {
    if !field.contains(&b'\\') {
        return Some(field.into());
    }
    let (mut plain, mut bytes) = (Vec::with_capacity(field.len()), field.iter().copied());
    while let Some(byte) = bytes.next() {
        plain.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            Some(b'N') => return None,
            Some(b'b') => 8,
            Some(b't') => b'\t',
            Some(b'n') => b'\n',
            Some(b'v') => 11,
            Some(b'f') => 12,
            Some(b'r') => b'\r',
            escaped => escaped.unwrap_or(byte),
        });
    }
    Some(plain.into())
}
