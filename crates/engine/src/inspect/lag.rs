//! How far each view is behind. Nothing here writes.
//!
//! A view's lag is the age of the oldest change that its rows lack. Where no log has the time of that change, the lag
//! counts from the last moment at which the view is known to have lacked nothing. So it errs on the long side.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::catalog::{Id, Note, Time, View, now};
use crate::error::Result;
use crate::source::{self, Pending};
use crate::transaction::ReadTransaction;
use crate::view::{Freshness, diagnose, own_freshness};

/// From the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lag {
    Fresh,
    AtMost(Duration),
    /// The view, or one that it reads, is broken or has no data, or the history does not reach back far enough.
    Unknown,
}

impl Lag {
    pub fn is_within(self, limit: Duration) -> bool {
        self < Self::AtMost(limit)
    }
}

/// When a view's build and its refreshes started and ended, by their ends.
type Refreshes = Vec<(Time, Time)>;

struct Lags {
    now: Time,
    refreshes: HashMap<Id, Refreshes>,
    present: HashMap<Id, Lag>,
    /// Of the rows that a view had after the refresh that ended at a time.
    past: HashMap<(Id, Time), Lag>,
}

/// `views` are in dependency order, and include all the views that they read.
pub(super) fn lags(tx: &mut ReadTransaction, views: &[Arc<View>]) -> Result<HashMap<Id, Lag>> {
    let mut lags =
        Lags { now: now(tx.link()), refreshes: HashMap::new(), present: HashMap::new(), past: HashMap::new() };
    for view in views {
        lags.refreshes.insert(view.id(), tx.store()?.refresh_times(view)?);
        let mut lag = lags.own(tx, view)?;
        for other in tx.catalog()?.feeding(view) {
            lag = lag.max(lags.present.get(&other.id()).copied().unwrap_or(Lag::Unknown));
        }
        lags.present.insert(view.id(), lag);
    }
    Ok(lags.present)
}

impl Lags {
    fn since(&self, time: Time) -> Lag {
        // A view that was refreshed for a later `openivm_clock` is off by as much.
        (self.now - time).abs().to_std().map_or(Lag::Unknown, Lag::AtMost)
    }

    /// Without what the views that it reads still lack.
    fn own(&mut self, tx: &mut ReadTransaction, view: &View) -> Result<Lag> {
        match own_freshness(tx, view)?.0 {
            Freshness::Fresh => return Ok(Lag::Fresh),
            Freshness::Broken(_) => return Ok(Lag::Unknown),
            _ if view.has_no_data() => return Ok(Lag::Unknown),
            _ => {}
        }
        let is_sound = diagnose(tx, view)?.is_none();
        let mut tracker = tx.tracker()?;
        let mut is_all_timed = is_sound
            && view.definition.full_refresh.is_none()
            && tracker.store.note(view, Note::ConstantsOwed).is_none();
        let mut lag = Lag::Fresh;
        for source in source::followed(view).iter().filter(|_| is_sound) {
            if matches!(source.pending(&mut tracker)?, Pending { changes: 0, reason: None, age: None }) {
                continue;
            }
            match source.behind_since(&mut tracker)? {
                Some(time) => lag = lag.max(self.since(time)),
                None => is_all_timed = false,
            }
        }
        if is_all_timed {
            return Ok(lag);
        }
        let last = self.refreshes.get(&view.id()).and_then(|all| all.last()).copied();
        Ok(lag.max(last.map_or(Ok(Lag::Unknown), |last| self.after_refresh(tx, view, last))?))
    }

    /// The lag by now of the rows that a refresh gave a view. The views that it read then may have been behind.
    fn after_refresh(&mut self, tx: &mut ReadTransaction, view: &View, (start, end): (Time, Time)) -> Result<Lag> {
        if let Some(lag) = self.past.get(&(view.id(), end)) {
            return Ok(*lag);
        }
        let mut lag = self.since(start);
        for other in tx.catalog()?.feeding(view) {
            let theirs = self.refreshes.get(&other.id()).map_or(&[][..], Vec::as_slice);
            lag = lag.max(match theirs.partition_point(|(_, ended)| *ended <= end) {
                0 => Lag::Unknown,
                seen if seen == theirs.len() => self.present.get(&other.id()).copied().unwrap_or(Lag::Unknown),
                seen => {
                    let read = theirs[seen - 1];
                    self.after_refresh(tx, &other, read)?
                }
            });
        }
        self.past.insert((view.id(), end), lag);
        Ok(lag)
    }
}
