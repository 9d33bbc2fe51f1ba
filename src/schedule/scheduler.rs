//! The loop that keeps schedules and triggers running. The shell and `watch` differ only in their [`Host`].

use std::time::{Duration, Instant, SystemTime};

use super::due::Outlook;

/// How long a failed round waits, and how long a change may go unseen that can set off no trigger.
const MINUTE: Duration = Duration::from_secs(60);

/// What a host saw while it paused.
pub enum Seen {
    Nothing,
    /// Something that may have changed what is due.
    Change,
    /// The user is at work, and no round should start.
    Busy,
    Stop,
}

pub trait Host {
    type Error;
    /// After a change, how long to wait in case more follow.
    const QUIET: Duration;
    /// Whether a round keeps other clients out, and so should not follow every change.
    const ROUND_LOCKS_FILE: bool;

    /// Runs what is due, and says what comes next.
    fn round(&mut self) -> std::result::Result<Outlook, Self::Error>;

    /// Waits for a fraction of a second.
    fn pause(&mut self) -> std::result::Result<Seen, Self::Error>;

    /// Reports the failure of a round, or gives it back to end the loop.
    fn failed(&mut self, error: Self::Error) -> std::result::Result<(), Self::Error>;
}

/// Runs rounds until the host says to stop.
pub fn keep_running<H: Host>(host: &mut H, mut outlook: Outlook) -> std::result::Result<(), H::Error> {
    while wait(host, &outlook)? {
        outlook =
            host.round().or_else(|error| host.failed(error).map(|()| Outlook { next: Some(MINUTE), ..outlook }))?;
    }
    Ok(())
}

/// Until something is due, or a change may have made it so. Says whether to go on.
fn wait<H: Host>(host: &mut H, outlook: &Outlook) -> std::result::Result<bool, H::Error> {
    // The wall clock goes on while a machine is suspended.
    let (started, mut changed) = (SystemTime::now(), None);
    let is_urgent = !H::ROUND_LOCKS_FILE || outlook.watches_tables || outlook.next.is_none();
    loop {
        match host.pause()? {
            Seen::Stop => return Ok(false),
            Seen::Busy => continue,
            Seen::Change => changed = Some(Instant::now()),
            Seen::Nothing => {}
        }
        let waited = started.elapsed().unwrap_or(Duration::MAX);
        let is_due = outlook.next.is_some_and(|next| waited >= next.max(Duration::from_secs(1)));
        if is_due || changed.is_some_and(|at| if is_urgent { at.elapsed() >= H::QUIET } else { waited >= MINUTE }) {
            return Ok(true);
        }
    }
}
