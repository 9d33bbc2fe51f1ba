//! Takes the changes out of a stream, and writes them to the followed tables a batch at a time.

use db::DbError;
use engine::transaction::Writer;

use super::batch::{Batch, Halt};
use super::links::Links;
use super::log::{Event, Position};
use super::state::{Followed, Origin};
use super::wire::Meanwhile;

/// So many changes or bytes are netted and written at a time, also in the middle of a transaction.
const MOST_CHANGES: usize = 250_000;
const MOST_BYTES: usize = 32 << 20;

/// Applies the transactions that commit before `end`. With `may_stop` it stops after one that filled a batch. Gives
/// the position that it reached, and whether any of our tables changed.
pub fn replay(
    tx: &mut Writer,
    links: &mut Links,
    (origin, tables): (&Origin, &[Followed]),
    end: Position,
    may_stop: bool,
) -> Result<(Position, bool), Halt> {
    let (connection, home) = (tx.connection(), origin.home.clone());
    let meanwhile: Meanwhile = &|| connection.check_interrupt();
    let mut batches: Vec<Batch> = tables.iter().enumerate().filter_map(|(n, own)| Batch::new(n, own)).collect();
    let (mut changes, mut bytes, mut written, mut is_hastened) = (0, 0, 0, false);
    links.stream.iter_mut().try_for_each(|stream| stream.resume())?;
    let reached = loop {
        let stream = links.stream.as_mut().ok_or_else(|| DbError::other("the stream of the log is closed"))?;
        match stream.take_before(end) {
            None if stream.taken >= end => break stream.taken,
            None => links.receive(&mut is_hastened, meanwhile)?,
            Some((Event::Reached(position), _)) if may_stop && written > 0 => break position,
            Some((Event::Change(relation, change), size)) => {
                for batch in batches.iter_mut().filter(|batch| batch.is_for(&relation)) {
                    batch.add(&relation, &change)?;
                    changes += 1;
                }
                bytes += size;
            }
            Some(_) => {}
        }
        if changes >= MOST_CHANGES || bytes >= MOST_BYTES {
            batches.iter_mut().try_for_each(|batch| batch.apply(tx, &home))?;
            (written, changes, bytes) = (written + changes, 0, 0);
            tx.client.activity.set(format!("reading the log of {}: {written} changes", origin.name));
            links.stream.iter_mut().try_for_each(|stream| stream.resume())?;
        }
    };
    batches.iter_mut().try_for_each(|batch| batch.apply(tx, &home))?;
    Ok((reached, written + changes > 0))
}
