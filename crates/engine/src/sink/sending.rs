//! Sends what committed refreshes left for other systems. A system that is down costs a warning and a later try.

use std::time::{Duration, Instant};

use super::Sink;
use crate::catalog::{Outgoing, Target, View, now};
use crate::error::{Error, ErrorKind, Notice, Result};
use crate::sink;
use crate::transaction::{Action, Caller, ReadTransaction, Writer, locked};

/// The pause after a failure is so many times as long as the attempt, so that attempts take little from other work.
const PAUSE_PER_ATTEMPT: u32 = 5;
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// Sends to every destination whose time has come.
pub fn send_due(tx: &mut Writer) -> Result<()> {
    for outgoing in tx.catalog()?.all_outgoing()? {
        let now = now(tx.link());
        if outgoing.due(now).is_some_and(|due| due <= now) {
            send(tx, &outgoing)?;
        }
    }
    Ok(())
}

/// The state of each of a view's sinks that sends to another system, with the sink's name.
pub fn outgoing_of(tx: &mut ReadTransaction, view: &View) -> Result<Vec<(String, Outgoing)>> {
    let (catalog, mut found) = (tx.catalog()?, Vec::new());
    for sink in sink::of(catalog, view) {
        if let Some((name, to)) = sink.name(view).zip(sink.destination(catalog, view)) {
            found.extend(catalog.outgoing(&view.home, &to)?.map(|outgoing| (name, outgoing)));
        }
    }
    Ok(found)
}

/// After a view's refresh. One that someone asked for does not wait out the pause after a failure.
pub fn send_for(tx: &mut Writer, view: &View) -> Result<()> {
    for (_, outgoing) in outgoing_of(tx, view)? {
        let now = now(tx.link());
        if outgoing.due(now).is_some_and(|due| due <= now || !tx.client.is_scheduling) {
            send(tx, &outgoing)?;
        } else if outgoing.is_paused && outgoing.is_owed {
            tx.catalog()?.target(&outgoing.home, &outgoing.to).iter().for_each(|target| warn_of_pause(tx, target));
        }
    }
    Ok(())
}

/// A schedule would repeat it at every refresh.
pub fn warn_of_pause(tx: &mut Caller, target: &Target) {
    let text =
        format!("publishing to {} is paused, because this database is a backup: RESUME PUBLISHING starts it", target.0);
    let is_told = tx.client.notices.iter().any(|told| matches!(told, Notice::Warning(own) if *own == text));
    if !is_told && !tx.client.is_scheduling {
        tx.warn(text);
    }
}

/// Lets a backup take over its original's targets. The original may have written them since, so files and tables get
/// all their rows anew.
pub fn resume_publishing(tx: &mut Writer) -> Result<Vec<Action>> {
    let home = tx.database_name();
    let paused = tx.catalog()?.paused_targets(&home);
    if paused.is_empty() {
        return Ok(tx.acted("publishing".to_owned(), "unchanged", None));
    }
    tx.atomically(|tx| {
        paused.iter().try_for_each(|target| Ok::<_, Error>(tx.store()?.set_paused(&home, target, false)?))?;
        // The pause after the original's last failure says nothing of today.
        for outgoing in tx.catalog()?.all_outgoing()?.into_iter().filter(|outgoing| outgoing.home == home) {
            tx.store()?.save_outgoing(&Outgoing { failure: None, ..outgoing })?;
        }
        for view in tx.catalog()?.views.clone().iter().filter(|view| view.home == home && !view.has_no_data()) {
            let was_paused = |sink: &&dyn Sink| sink.target(view).is_some_and(|target| paused.contains(&target));
            sink::of(tx.catalog()?, view).into_iter().filter(was_paused).try_for_each(|sink| sink.resume(tx, view))?;
        }
        Ok(paused
            .iter()
            .map(|target| tx.action("publishing".to_owned(), "resumed", Some(format!("to {}", target.0))))
            .collect())
    })
}

fn send(tx: &mut Writer, outgoing: &Outgoing) -> Result<()> {
    if tx.in_transaction() || tx.database.is_read_only() {
        return Ok(());
    }
    let (started, recipient) = (Instant::now(), sink::recipient(tx.catalog()?, &outgoing.to)?);
    let sent = tx.unlocked(|tx| {
        let _turn = locked(&tx.database.sending);
        Ok(recipient.send(tx, outgoing))
    })?;
    // Another session may have added a batch meanwhile, or dropped the view.
    let Some(latest) = tx.catalog()?.outgoing(&outgoing.home, &outgoing.to)? else { return Ok(()) };
    let is_done = latest.token == outgoing.token;
    let next = match sent {
        Ok(()) if is_done && latest.deletes => return tx.atomically(|tx| Ok(tx.store()?.remove_outgoing(&latest)?)),
        Ok(()) => Outgoing { is_owed: latest.is_owed && !is_done, failure: None, ..latest },
        Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
        Err(error) => {
            tx.warn(format!("{}: {error}", recipient.postponed(outgoing)));
            let pause = (started.elapsed() * PAUSE_PER_ATTEMPT).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            Outgoing { failure: Some((error.to_string(), (now(tx.link()) + pause).timestamp_micros())), ..latest }
        }
    };
    tx.atomically(|tx| Ok(tx.store()?.save_outgoing(&next)?))
}
