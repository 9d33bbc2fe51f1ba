//! Lets sessions refresh views side by side, as the helpers of one session do.
//!
//! They share the write lock, so nothing else is written meanwhile, and take turns for the catalog and for their
//! commits. Claims keep two of them from working on the same rows.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::lock::{POLL, WriteLock, locked};
use crate::catalog::Id;
use crate::error::Result;
use crate::transaction::{Caller, Writer};

#[derive(Default)]
pub struct Company {
    turns: Arc<WriteLock>,
    claims: Mutex<Vec<Claim>>,
    released: Condvar,
}

/// On a view or a tracked table.
#[derive(Clone, PartialEq)]
pub enum Claim {
    Reads(Id),
    Writes(Id),
}

impl Claim {
    fn excludes(&self, other: &Self) -> bool {
        let (Self::Reads(own) | Self::Writes(own), Self::Reads(theirs) | Self::Writes(theirs)) = (self, other);
        own == theirs && !matches!((self, other), (Self::Reads(_), Self::Reads(_)))
    }
}

struct Held<'a>(&'a Company, &'a [Claim]);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let mut all = locked(&self.0.claims);
        for claim in self.1 {
            all.extract_if(.., |other| other == claim).next();
        }
        self.0.released.notify_all();
    }
}

impl<'s> Caller<'s> {
    /// Runs `work` as a helper would, which writes only inside [`Self::claiming`]. `None` inside a transaction, a hook
    /// or a job.
    pub fn in_company<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if self.in_transaction() || !self.state.is_idle() || !self.client.running.is_empty() {
            return Ok(None);
        }
        let (lock, connection) = (&self.database.write_lock, self.link());
        let _shared =
            self.within_lock_timeout(|_, patience| Ok(lock.acquire(true, patience, || connection.check_interrupt())?))?;
        self.state.turns = Some(self.database.company.turns.clone());
        let result = work(self);
        self.state.turns = None;
        result.map(Some)
    }

    /// Waits until no other session has a claim in the way, and then for its turn.
    pub fn claiming<T>(&mut self, claims: &[Claim], work: impl FnOnce(&mut Writer<'_, 's>) -> Result<T>) -> Result<T> {
        let company = &self.database.company;
        let mut all = locked(&company.claims);
        while all.iter().any(|other| claims.iter().any(|own| own.excludes(other))) {
            self.link().check_interrupt()?;
            all = company.released.wait_timeout(all, POLL).unwrap_or_else(PoisonError::into_inner).0;
        }
        all.extend_from_slice(claims);
        drop(all);
        let _held = Held(company, claims);
        self.exclusively(work)
    }
}
