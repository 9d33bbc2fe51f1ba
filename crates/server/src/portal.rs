//! A statement's rows on their way to the client.

use std::sync::Arc;

use db::{Cursor, Value};

use crate::encode::{Batch, Encoding, encode};
use crate::failure::{Failure, PAST_LIMIT, Served};
use crate::signature::{Prepared, Signature};
use crate::subscribe::Subscriber;
use crate::types::Column;
use crate::wire::Wire;

/// A session streams one result at a time. Another statement makes it keep the rest, of at most about a million rows.
const MOST_PARKED_CHUNKS: usize = 500;

pub struct Rows {
    pub columns: Vec<Column>,
    /// It goes before the subscriber, whose session it may read.
    cursor: Option<Cursor>,
    subscriber: Option<Subscriber>,
    batch: Batch,
    /// Why the rows after the batch cannot be had.
    failure: Option<Failure>,
}

impl Rows {
    pub fn of(cursor: Cursor, is_of_catalog: bool) -> Self {
        let columns = cursor.fields().iter().map(|field| Column::of(field, is_of_catalog)).collect();
        Self { columns, cursor: Some(cursor), subscriber: None, batch: Batch::default(), failure: None }
    }

    /// `first` has the rows that come before the changes.
    pub fn of_subscriber(first: Cursor, subscriber: Subscriber) -> Self {
        Self { subscriber: Some(subscriber), ..Self::of(first, false) }
    }

    /// Frees the session for another statement.
    pub fn park(&mut self) {
        self.park_at_most(MOST_PARKED_CHUNKS);
    }

    /// Whether no rows were lost.
    pub fn is_whole(&self) -> bool {
        self.failure.as_ref().is_none_or(|failure| failure.code != PAST_LIMIT)
    }

    pub fn park_at_most(&mut self, chunks: usize) {
        let Some(cursor) = self.cursor.as_mut().filter(|_| self.subscriber.is_none()) else { return };
        let failure = match cursor.fetch_rest(chunks) {
            Ok(true) => return,
            Ok(false) => {
                Failure::new(PAST_LIMIT, "the cursor was closed: it had too many rows left when another statement ran")
                    .with_hint("read a large result to its end first, or give it a connection of its own")
            }
            Err(error) => error.into(),
        };
        (self.cursor, self.failure) = (None, Some(failure));
    }

    /// Says whether there are more.
    fn refill(&mut self, encodings: &[Encoding]) -> Served<bool> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let Some(cursor) = &mut self.cursor else { return Ok(false) };
        cursor.wait(false)?;
        let Some(rows) = cursor.lengths().next() else {
            self.cursor = None;
            return Ok(false);
        };
        self.batch = encode(cursor, rows, encodings)?;
        cursor.drop_first_chunk();
        Ok(true)
    }

    /// Hands `send` at most `most` rows. Gives their number, and whether they were the last. With a limit, a
    /// subscription gives what it has, and waits only if that is nothing.
    pub fn send(
        &mut self,
        wire: &mut Wire,
        encodings: &[Encoding],
        most: Option<u64>,
        send: &mut dyn FnMut(&mut Wire, &[u8]) -> Served<()>,
    ) -> Served<(u64, bool)> {
        let mut sent = 0;
        self.subscriber.iter().for_each(|_| wire.client.enter(super::clients::Phase::Subscribed, Default::default()));
        while most.is_none_or(|most| sent < most) {
            if let Some(row) = self.batch.take_row() {
                send(wire, row)?;
                sent += 1;
                continue;
            }
            wire.client.check()?;
            if !self.refill(encodings).inspect_err(|failure| self.failure = Some(failure.clone()))? {
                let Some(subscriber) = &mut self.subscriber else { return Ok((sent, true)) };
                self.cursor = subscriber.next_changes(wire, most.is_none() || sent == 0)?;
                if self.cursor.is_none() {
                    break;
                }
            }
        }
        Ok((sent, false))
    }
}

/// What a statement gave.
pub enum Reply {
    /// With the command's tag.
    Done(String),
    /// With the words of the tag that come before the number of rows.
    Rows(Box<Rows>, String),
    /// So many rows, or all, of the cursor of this name.
    Fetch(String, Option<u64>),
    Empty,
}

/// What the client is told of a portal's columns, if it was not told those of the statement.
pub enum Description {
    None,
    BeforeRun(Signature),
    AfterRun,
}

/// A statement with its parameters, or a cursor.
pub struct Portal {
    pub statement: Arc<Prepared>,
    pub parameters: Vec<Value>,
    /// None stands for text, and one for all columns.
    pub formats: Vec<i16>,
    pub description: Description,
    /// `None` until it has run.
    pub reply: Option<Reply>,
    /// Whether it outlives its transaction.
    pub is_held: bool,
    pub has_been_committed: bool,
}

pub fn is_binary(formats: &[i16], position: usize) -> bool {
    formats.get(if formats.len() == 1 { 0 } else { position }) == Some(&1)
}

impl Portal {
    pub fn new(statement: Arc<Prepared>, parameters: Vec<Value>, formats: Vec<i16>) -> Self {
        Self {
            statement,
            parameters,
            formats,
            description: Description::None,
            reply: None,
            is_held: false,
            has_been_committed: false,
        }
    }

    pub fn rows(&mut self) -> Option<&mut Rows> {
        if let Some(Reply::Rows(rows, _)) = &mut self.reply { Some(rows) } else { None }
    }
}
