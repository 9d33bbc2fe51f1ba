//! Notices that PostgreSQL's log has grown. It leaves the slot to the intakes, and needs no open database.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use engine::connector::{Remote, Watcher};
use engine::transaction::locked;

use super::log::Position;
use super::source::FollowedSource;
use super::wire::Wire;
use crate::postgres::address::Address;

const POLL: Duration = Duration::from_millis(25);

/// How often an intake is asked for while our position stays behind, or the server does not answer.
const REMIND: Duration = Duration::from_secs(1);

type Stored = Mutex<Option<Position>>;

#[derive(Default)]
pub struct LogWatcher {
    /// Each with its home and name. Its thread ends when its position is dropped.
    origins: Vec<([String; 2], Address, Arc<Stored>)>,
    has_seen_change: Arc<AtomicBool>,
}

impl Watcher for LogWatcher {
    fn watch(&mut self, sources: &[Remote]) {
        let mut before = std::mem::take(&mut self.origins);
        for source in sources.iter().filter_map(|source| (&**source as &dyn Any).downcast_ref::<FollowedSource>()) {
            let (key, Some(address)) = ([source.origin.home.clone(), source.origin.name.clone()], &source.address)
            else {
                continue;
            };
            let known = before.extract_if(.., |(own, at, _)| *own == key && at == address).next();
            let stored = known.map(|(.., stored)| stored).unwrap_or_else(|| {
                let (stored, address, seen) = (Arc::default(), address.clone(), self.has_seen_change.clone());
                let watched = Arc::downgrade(&stored);
                std::thread::spawn(move || keep_asking(&address, &watched, &seen));
                stored
            });
            *locked(&stored) = source.origin.position;
            self.origins.push((key, address.clone(), stored));
        }
    }

    fn has_seen_change(&self) -> bool {
        self.has_seen_change.swap(false, Ordering::SeqCst)
    }
}

fn keep_asking(address: &Address, stored: &Weak<Stored>, has_seen_change: &AtomicBool) {
    let (mut wire, mut reported, mut reported_at) = (None, None, Instant::now());
    while let Some(stored) = stored.upgrade().map(|position| *locked(&position)) {
        let asked = wire.take().map_or_else(|| Wire::connect(address, false, &|| Ok(())), Ok).and_then(|mut own| {
            let end = Position::parse(own.value("SELECT pg_current_wal_flush_lsn()", &|| Ok(()))?.as_deref());
            wire = Some(own);
            end
        });
        let end = asked.ok();
        if end != reported || ((end.is_none() || stored < end) && reported_at.elapsed() >= REMIND) {
            (reported, reported_at) = (end, Instant::now());
            has_seen_change.store(true, Ordering::SeqCst);
        }
        std::thread::sleep(if end.is_some() { POLL } else { REMIND });
    }
}
