//! Runs schedules, triggers and refreshes on change inside the server, on a session of its own.

use std::time::Duration;

use engine::error::{Error, Result};
use engine::schedule::{Event, Host, Outlook, Seen, keep_running, note_outside_change, outlook, run_due};
use engine::session::Session;

use crate::failure::Failure;
use crate::supervisor::{Opening, Program};

/// A client that has more to write sends it within this time of its last answer.
const BETWEEN_WRITES: Duration = Duration::from_millis(1);

struct InServer<'o> {
    session: Session,
    opening: &'o Opening,
    version: u64,
}

/// Until the opening ends.
pub fn run_schedules(session: Session, opening: &Opening) {
    let mut host = InServer { session, opening, version: 0 };
    let first = host.round(true).or_else(|error| host.failed(error).map(|()| Outlook::default()));
    // `failed` reports every failure, and gives none back.
    first.and_then(|outlook| keep_running(&mut host, outlook)).ok();
}

fn log(program: Program, event: Event) {
    let line = (program.event)(&event);
    match &event {
        _ if event.is_failure() => tracing::warn!("{line}"),
        Event::Job(_) => tracing::info!("{line}"),
        // There can be many a second, and `openivm_refresh_history` has them.
        Event::Refresh(_) => {}
    }
}

impl Host for InServer<'_> {
    type Error = Error;
    const QUIET: Duration = Duration::ZERO;
    const BRIEF_QUIET: Duration = Duration::ZERO;
    const ROUND_LOCKS_FILE: bool = false;
    /// The next round starts as soon as they have caught up, so this delays views only when the server is overloaded.
    const WRITERS_SHARE: u32 = 4;

    fn round(&mut self, looks_outside: bool) -> Result<Outlook> {
        let tx = &mut self.session.caller();
        if looks_outside && !tx.database.is_read_only() {
            note_outside_change(tx)?;
        }
        if outlook(tx)?.has_work(looks_outside) {
            run_due(tx, &mut |event| log(self.opening.program, event))?;
        }
        for notice in tx.client.notices.drain(..) {
            if let engine::error::Notice::Warning(text) = notice {
                tracing::warn!("{text}");
            }
        }
        outlook(tx)
    }

    fn pause(&mut self, longest: Duration) -> Result<Seen> {
        let seen = self.version;
        self.version = self.session.database().0.next_version(seen, longest);
        Ok(match self.version == seen {
            _ if self.opening.has_ended() => Seen::Stop,
            true => Seen::Nothing,
            false => Seen::Change,
        })
    }

    fn are_writers_idle(&self) -> bool {
        self.session.database().0.stays_unwritten_for(BETWEEN_WRITES)
    }

    fn failed(&mut self, error: Error) -> Result<()> {
        if !self.opening.has_ended() {
            tracing::warn!("the schedules failed: {error}");
            self.opening.is_broken_by(&Failure::from(error));
        }
        Ok(())
    }
}
