//! The write lock, which orders writes, changes of the schema and refreshes. Reads never take it.
//!
//! Without it, DuckDB lets an UPDATE and a DELETE of one row both commit, and lets a transaction write past a trigger
//! that is newer than itself.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use db::DbResult;

/// How often a session that waits looks for an interrupt.
pub(crate) const POLL: Duration = Duration::from_millis(10);

/// Sessions get it in the order in which they asked.
#[derive(Default)]
pub struct WriteLock {
    /// The tickets of the holders and of those that wait, each with whether it shares, and the last that was given out.
    queue: Mutex<(VecDeque<(u64, bool)>, u64)>,
    moved: Condvar,
    waits: Mutex<LockWaits>,
}

/// How often sessions found the lock taken, how long they waited in all, and how many wait now.
#[derive(Debug, Clone, Copy, Default)]
pub struct LockWaits {
    pub count: u64,
    pub time: Duration,
    pub waiting: usize,
}

/// A place in the queue, which is the lock itself once it is the first, or once it and all before it share.
pub struct Ticket(Arc<WriteLock>, u64);

/// No mutex of ours guards anything that a panic could leave half changed.
pub fn locked<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl WriteLock {
    /// `None` if it is not free within `patience`. An error of `check_interrupt` ends the wait.
    pub fn acquire(
        self: &Arc<Self>,
        shares: bool,
        patience: Duration,
        check_interrupt: impl Fn() -> DbResult<()>,
    ) -> DbResult<Option<Ticket>> {
        let (started, ticket) = (Instant::now(), self.join_queue(shares));
        // Declared after the ticket, so that it is let go before the ticket leaves the queue.
        let mut queue = locked(&self.queue);
        let is_in_the_way = |(_, also_shares): &(u64, bool)| !(shares && *also_shares);
        let mut counted_until = None;
        while queue.0.iter().take_while(|(other, _)| *other != ticket.1).any(is_in_the_way) {
            check_interrupt()?;
            let Some(left) = patience.checked_sub(started.elapsed()) else { return Ok(None) };
            queue = self.moved.wait_timeout(queue, left.min(POLL)).unwrap_or_else(PoisonError::into_inner).0;
            let mut waits = locked(&self.waits);
            waits.count += u64::from(counted_until.is_none());
            waits.time += counted_until.replace(Instant::now()).unwrap_or(started).elapsed();
        }
        Ok(Some(ticket))
    }

    pub fn waits(&self) -> LockWaits {
        let waiting = locked(&self.queue).0.len().saturating_sub(1);
        LockWaits { waiting, ..*locked(&self.waits) }
    }

    /// Waits, and says whether nobody held it or asked for it meanwhile.
    pub fn stays_free_for(&self, time: Duration) -> bool {
        let last_ticket = || Some(locked(&self.queue)).filter(|queue| queue.0.is_empty()).map(|queue| queue.1);
        last_ticket().is_some_and(|before| {
            std::thread::sleep(time);
            last_ticket() == Some(before)
        })
    }

    /// Whether anyone waits behind its holder.
    pub fn is_wanted(&self) -> bool {
        locked(&self.queue).0.len() > 1
    }

    fn join_queue(self: &Arc<Self>, shares: bool) -> Ticket {
        let (queue, last) = &mut *locked(&self.queue);
        *last += 1;
        queue.push_back((*last, shares));
        Ticket(self.clone(), *last)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        locked(&self.0.queue).0.retain(|(ticket, _)| *ticket != self.1);
        self.0.moved.notify_all();
    }
}
