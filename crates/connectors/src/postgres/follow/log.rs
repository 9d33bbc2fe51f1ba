//! The stream of a slot, in the messages of PostgreSQL's plugin `pgoutput`.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes, TryGetError};
use compiler::sql::{identifier, literal};
use db::{DbError, DbResult};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend::CopyData;
use serde::{Deserialize, Serialize};

use super::wire::{Meanwhile, Received, Wire};

/// PostgreSQL counts microseconds from 2000-01-01.
const EPOCH: i64 = 946_684_800_000_000;

/// How often a busy stream tells the server that it is still there.
const REPORT_EVERY: Duration = Duration::from_secs(1);

/// A place in the log. We have the transactions whose commit starts before ours.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub u64);

impl Position {
    pub fn parse(text: Option<&str>) -> DbResult<Self> {
        let half = |half| u64::from_str_radix(half, 16).ok();
        let halves = text.and_then(|text| text.split_once('/')).and_then(|(high, low)| half(high).zip(half(low)));
        halves.map(|(high, low)| Self(high << 32 | low)).ok_or_else(|| DbError::other("PostgreSQL gave no position"))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Cell {
    Null,
    /// A large value that an update left as it was.
    Unchanged,
    Text(Bytes),
}

pub type Tuple = Vec<Cell>;

/// A table's columns, as its next changes have them.
#[derive(Debug)]
pub struct Relation {
    pub oid: u32,
    pub columns: Vec<SentColumn>,
}

#[derive(Debug)]
pub struct SentColumn {
    pub name: String,
    /// Its type and that type's modifier.
    pub declared: (u32, i32),
    /// Whether an old row has it.
    pub is_identity: bool,
}

pub enum Change {
    Insert(Tuple),
    /// Without an old row, its key stayed.
    Update(Option<Tuple>, Tuple),
    Delete(Tuple),
    Truncate,
}

pub enum Event {
    /// With where its commit starts, and the microseconds since 1970 at which that was.
    Begin(Position, i64),
    Change(Arc<Relation>, Change),
    /// A transaction has ended, or the server has nothing to send before this position.
    Reached(Position),
}

fn name_in(bytes: &mut Bytes) -> Result<String, TryGetError> {
    let name = bytes.split_to(bytes.iter().position(|byte| *byte == 0).unwrap_or(bytes.len()));
    bytes.try_get_u8().map(|_| String::from_utf8_lossy(&name).into_owned())
}

fn tuple_in(bytes: &mut Bytes) -> Result<Tuple, TryGetError> {
    let cells = (0..bytes.try_get_u16()?).map(|_| match bytes.try_get_u8()? {
        b'n' => Ok(Cell::Null),
        b'u' => Ok(Cell::Unchanged),
        _ => match (bytes.try_get_u32()? as usize, bytes.len()) {
            (requested, available) if requested > available => Err(TryGetError { requested, available }),
            (length, _) => Ok(Cell::Text(bytes.split_to(length))),
        },
    });
    cells.collect()
}

fn relation_in(bytes: &mut Bytes) -> Result<Relation, TryGetError> {
    let (oid, _schema, _name, _identity) =
        (bytes.try_get_u32()?, name_in(bytes)?, name_in(bytes)?, bytes.try_get_u8()?);
    let columns = (0..bytes.try_get_u16()?).map(|_| {
        let (is_identity, name) = (bytes.try_get_u8()? & 1 == 1, name_in(bytes)?);
        Ok(SentColumn { name, declared: (bytes.try_get_u32()?, bytes.try_get_i32()?), is_identity })
    });
    Ok(Relation { oid, columns: columns.collect::<Result<_, TryGetError>>()? })
}

pub struct Stream {
    wire: Wire,
    pub slot: String,
    /// The position that the database had when this was last used. With another one, it is of no more use.
    pub stored: Position,
    /// The server may forget the log before it.
    pub confirmed: Position,
    /// What was received and not yet taken, each with its size.
    pub ahead: VecDeque<(Event, usize)>,
    /// All transactions before it were received.
    pub received: Position,
    /// All transactions before it were taken.
    pub taken: Position,
    is_in_transaction: bool,
    relations: Vec<Arc<Relation>>,
    reported_at: Instant,
}

impl Stream {
    pub fn start(
        mut wire: Wire,
        [slot, publication]: [&str; 2],
        from: Position,
        meanwhile: Meanwhile,
    ) -> DbResult<Self> {
        let (name, publication) = (identifier(slot), literal(&identifier(publication)));
        let start = format!(
            "START_REPLICATION SLOT {name} LOGICAL {from} (proto_version '1', publication_names {publication})"
        );
        wire.query(&start, meanwhile)?;
        Ok(Self {
            wire,
            slot: slot.to_owned(),
            stored: from,
            confirmed: Position::default(),
            ahead: VecDeque::new(),
            received: from,
            taken: from,
            is_in_transaction: false,
            relations: Vec::new(),
            reported_at: Instant::now(),
        })
    }

    /// Whether the last error says that the slot's log can never be read: it is gone, or older than the publication.
    pub fn is_unreadable(&self) -> bool {
        ["42704", "58P01"].contains(&self.wire.state.as_str())
    }

    /// Due only once the database has durably stored the position.
    pub fn confirm(&mut self, position: Position) -> DbResult<()> {
        if std::mem::replace(&mut self.confirmed, position) == position { Ok(()) } else { self.report(false) }
    }

    fn report(&mut self, wants_reply: bool) -> DbResult<()> {
        let mut status = vec![b'r'];
        [self.received.max(self.confirmed), self.confirmed, self.confirmed]
            .iter()
            .for_each(|own| status.put_u64(own.0));
        status.put_i64(chrono::Utc::now().timestamp_micros() - EPOCH);
        status.put_u8(wants_reply.into());
        self.reported_at = Instant::now();
        self.wire.send(|bytes| CopyData::new(&status[..]).map(|message| message.write(bytes)))
    }

    /// Due before a series of [`Self::receive`].
    pub fn resume(&mut self) -> DbResult<()> {
        self.wire.start_waiting();
        self.report(true)
    }

    /// Adds what the next message says to [`Self::ahead`]. False if the server is silent for a moment.
    pub fn receive(&mut self, meanwhile: Meanwhile) -> DbResult<bool> {
        match self.wire.poll(meanwhile)? {
            None => return self.report(true).map(|()| false),
            Some(Received::Message(Message::CopyData(body))) => {
                let wants_reply = self.decode(body.into_bytes()).map_err(|_| self.wire.confused())?;
                if wants_reply || self.reported_at.elapsed() > REPORT_EVERY {
                    self.report(false)?;
                }
            }
            Some(Received::Message(Message::ErrorResponse(body))) => return Err(self.wire.reported(&body)),
            Some(Received::Message(Message::NoticeResponse(_) | Message::ParameterStatus(_))) => {}
            Some(_) => return Err(self.wire.lost("the server ended the stream of its log")),
        }
        Ok(true)
    }

    /// The next event, unless none has come yet or its transaction commits at `end` or later.
    pub fn take_before(&mut self, end: Position) -> Option<(Event, usize)> {
        match self.ahead.front()?.0 {
            Event::Begin(commit, _) if commit >= end => {
                self.taken = self.taken.max(end);
                return None;
            }

            Event::Reached(position) => self.taken = self.taken.max(position),
            _ => {}
        }
        self.ahead.pop_front()
    }

    fn reach(&mut self, position: Position) {
        if self.is_in_transaction || position > self.received {
            (self.received, self.is_in_transaction) = (position.max(self.received), false);
            self.ahead.push_back((Event::Reached(self.received), 0));
        }
    }

    /// Says whether the server wants a report at once.
    fn decode(&mut self, mut bytes: Bytes) -> Result<bool, TryGetError> {
        let (size, bytes) = (bytes.len(), &mut bytes);
        let (is_keepalive, position) = (bytes.try_get_u8()? == b'k', Position(bytes.try_get_u64()?));
        if is_keepalive {
            if !self.is_in_transaction {
                self.reach(position);
            }
            return Ok(bytes.try_get_i64().and(bytes.try_get_u8())? == 1);
        }
        let (_end, _time, kind) = (bytes.try_get_u64()?, bytes.try_get_i64()?, bytes.try_get_u8()?);
        let mut changes = Vec::new();
        match kind {
            b'B' => {
                self.is_in_transaction = true;
                let begin = Event::Begin(Position(bytes.try_get_u64()?), bytes.try_get_i64()?.saturating_add(EPOCH));
                self.ahead.push_back((begin, size));
            }
            b'C' => {
                let (_flags, _start, end) = (bytes.try_get_u8()?, bytes.try_get_u64()?, bytes.try_get_u64()?);
                self.reach(Position(end));
            }
            b'R' => {
                let relation = relation_in(bytes)?;
                self.relations.retain(|known| known.oid != relation.oid);
                self.relations.push(Arc::new(relation));
            }
            b'I' | b'U' | b'D' => {
                let (oid, is_new, first) = (bytes.try_get_u32()?, bytes.try_get_u8()? == b'N', tuple_in(bytes)?);
                let change = match kind {
                    b'I' => Change::Insert(first),
                    b'D' => Change::Delete(first),
                    _ if is_new => Change::Update(None, first),
                    _ => Change::Update(Some(first), bytes.try_get_u8().and_then(|_| tuple_in(bytes))?),
                };
                changes.push((oid, change));
            }
            b'T' => {
                let (count, _options) = (bytes.try_get_u32()?, bytes.try_get_u8()?);
                for _ in 0..count {
                    changes.push((bytes.try_get_u32()?, Change::Truncate));
                }
            }
            // Types and origins.
            _ => {}
        }
        for (oid, change) in changes {
            let relation = self.relations.iter().rfind(|known| known.oid == oid);
            let relation = relation.ok_or(TryGetError { requested: 1, available: 0 })?;
            self.ahead.push_back((Event::Change(relation.clone(), change), size));
        }
        Ok(false)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.wire.close();
    }
}
