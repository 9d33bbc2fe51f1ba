//! How far a followed table is behind. It reads ahead in the log, and neither writes nor confirms anything.

use std::time::Duration;

use db::DbResult;
use engine::bind::ObjectName;
use engine::connector::Backlog;
use engine::error::Result;
use engine::transaction::ReadTransaction;

use super::links::{Links, SharedLinks};
use super::log::{Event, Position};
use super::state::{FollowCatalog, Followed, Origin};
use super::wire::Meanwhile;

/// It counts no further, since it keeps what it reads for the next intake.
const MOST_EVENTS: usize = 100_000;
const MOST_BYTES: usize = 32 << 20;

/// An intake that takes longer has something to take in.
const PATIENCE: Duration = Duration::from_secs(1);

/// Of one table, or of all.
pub fn backlog(tx: &mut ReadTransaction, origin: &Origin, only: Option<&ObjectName>) -> Result<Backlog> {
    let mut tables = tx.catalog()?.followed_from(origin)?;
    tables.retain(|own| only.is_none_or(|name| name.is(&own.table)));
    let (shared, connection) = (SharedLinks::of(tx, origin), tx.connection());
    let Some(mut links) = shared.take(tx, origin, PATIENCE)? else { return Ok(Backlog::of(1)) };
    let was_connected = links.is_connected();
    let mut measure =
        || measure(&mut links, origin, &tables, &|| connection.check_interrupt()).inspect_err(|_| links.disconnect());
    measure()
        .or_else(|error| if was_connected && !error.is_interrupt() { measure() } else { Err(error) })
        .map_err(Into::into)
}

fn measure(links: &mut Links, origin: &Origin, tables: &[Followed], meanwhile: Meanwhile) -> DbResult<Backlog> {
    let sight = links.look(origin, tables.iter().map(|own| own.table.name.as_str()), meanwhile)?;
    let is_live = |own: &Followed| {
        own.live_shape()
            .zip(sight.shape(&own.table.name))
            .is_some_and(|(before, now)| now.break_since(before).is_none())
    };
    let unknown = Backlog { held_bytes: sight.held_bytes, ..Backlog::of(1) };
    // An intake may have committed since this session's snapshot.
    let is_overtaken =
        links.stream.as_ref().is_some_and(|own| own.confirmed == own.stored && Some(own.stored) > origin.position);
    if !tables.iter().all(is_live) || (!is_overtaken && links.open(origin, meanwhile)?.is_err()) {
        return Ok(unknown);
    }
    let is_whole = match read_ahead(links, sight.written, meanwhile) {
        Err(_) if links.stream.take_if(|stream| stream.is_unreadable()).is_some() => return Ok(unknown),
        is_whole => is_whole?,
    };
    let (mut changes, mut since, mut committed) = (0, None, 0);
    for (event, _) in links.stream.iter().flat_map(|stream| &stream.ahead) {
        match event {
            Event::Begin(_, time) => committed = *time,
            Event::Change(relation, _)
                if tables.iter().flat_map(&Followed::live_shape).any(|own| own.has_relation(relation.oid)) =>
            {
                (changes, since) = (changes + 1, since.or(Some(committed)))
            }
            _ => {}
        }
    }
    let since = since.or((!is_whole).then_some(committed)).and_then(chrono::DateTime::from_timestamp_micros);
    Ok(Backlog { changes: changes.max((!is_whole).into()), since, ..unknown })
}

/// Says whether it got as far as `end`.
fn read_ahead(links: &mut Links, end: Position, meanwhile: Meanwhile) -> DbResult<bool> {
    let (mut counted, mut bytes, mut is_hastened) = (0, 0, false);
    links.note_use();
    links.stream.iter_mut().try_for_each(|stream| stream.resume())?;
    while let Some(stream) = links.stream.as_ref().filter(|stream| stream.received < end) {
        bytes += stream.ahead.range(counted..).map(|(_, size)| size).sum::<usize>();
        counted = stream.ahead.len();
        if counted > MOST_EVENTS || bytes > MOST_BYTES {
            return Ok(false);
        }
        links.receive(&mut is_hastened, meanwhile)?;
    }
    Ok(true)
}
