//! The loop that keeps schedules and triggers running. The shell, `watch` and the server differ only in their [`Host`].

use std::time::{Duration, Instant, SystemTime};

use super::due::Outlook;
use super::remote::RemoteWatchers;
use super::watcher::FileWatcher;

/// How long a failed round waits, and how long a change may go unseen that can set off no trigger.
const MINUTE: Duration = Duration::from_secs(60);

/// How long the host pauses at a time, and how long while a refresh on change is about to start.
const PAUSE: Duration = Duration::from_millis(200);
const SHORT_PAUSE: Duration = Duration::from_millis(10);

/// A file that has not changed for this long is taken to be whole.
const FILES_QUIET: Duration = Duration::from_millis(300);

/// Changes that keep coming hold up a refresh on change for at most this long.
const LONGEST_BURST: Duration = Duration::from_secs(3);

/// While another system keeps changing, a round is followed by a rest of half its time, but no longer than this. Much of
/// a round's cost is the same for more changes, and that system may share the machine.
const LONGEST_REST: Duration = Duration::from_millis(200);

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
    /// The same where a view is refreshed on change.
    const BRIEF_QUIET: Duration;
    /// Whether a round keeps other clients out, and so should not follow every change.
    const ROUND_LOCKS_FILE: bool;
    /// Busy writers get so many times as long as the last round took, before the next one.
    const WRITERS_SHARE: u32 = 1;

    /// Runs what is due, and says what comes next. With `looks_outside`, files and other databases may have changed.
    fn round(&mut self, looks_outside: bool) -> Result<Outlook, Self::Error>;

    fn pause(&mut self, longest: Duration) -> Result<Seen, Self::Error>;

    /// Whether it is known that no writer would be held up by a round now.
    fn are_writers_idle(&self) -> bool {
        false
    }

    /// Reports the failure of a round, or gives it back to end the loop.
    fn failed(&mut self, error: Self::Error) -> Result<(), Self::Error>;
}

/// Runs rounds until the host says to stop.
pub fn keep_running<H: Host>(host: &mut H, mut outlook: Outlook) -> Result<(), H::Error> {
    let (mut watcher, mut remote, mut last_round) = (FileWatcher::default(), RemoteWatchers::default(), Duration::ZERO);
    loop {
        watcher.watch(&outlook.files);
        remote.watch(&outlook.remote);
        let Some(looks_outside) = wait(host, (&outlook, &watcher, &remote), last_round)? else { return Ok(()) };
        let started = Instant::now();
        outlook = host
            .round(looks_outside)
            .or_else(|error| host.failed(error).map(|()| Outlook { next: Some(MINUTE), ..outlook }))?;
        last_round = started.elapsed();
        watcher.note_look(looks_outside);
    }
}

/// Changes that follow each other closely.
#[derive(Default)]
struct Burst(Option<[Instant; 2]>);

impl Burst {
    fn add(&mut self) {
        self.0 = Some([self.0.map_or_else(Instant::now, |[first, _]| first), Instant::now()]);
    }

    /// Whether it has been `quiet` for so long, or has gone on for `longest`.
    fn is_over(&self, quiet: Duration, longest: Duration) -> bool {
        self.0.is_some_and(|[first, last]| last.elapsed() >= quiet || first.elapsed() >= longest)
    }
}

/// Until something is due, or a change may have made it so. Says whether files or remote sources may have changed; `None` is to stop.
fn wait<H: Host>(
    host: &mut H,
    (outlook, watcher, remote): (&Outlook, &FileWatcher, &RemoteWatchers),
    last_round: Duration,
) -> Result<Option<bool>, H::Error> {
    // The wall clock goes on while a machine is suspended.
    let (started, mut writes, mut files) = (SystemTime::now(), Burst::default(), Burst::default());
    let is_urgent = !H::ROUND_LOCKS_FILE || outlook.watches_tables || outlook.next.is_none();
    let mut has_new_records = false;
    loop {
        let is_soon =
            !outlook.remote.is_empty() || (outlook.follows_changes && (writes.0.is_some() || files.0.is_some()));
        match host.pause(if is_soon { SHORT_PAUSE } else { PAUSE })? {
            Seen::Stop => return Ok(None),
            Seen::Busy => continue,
            Seen::Change => writes.add(),
            Seen::Nothing => {}
        }
        if watcher.has_seen_change() {
            files.add();
        }
        let waited = started.elapsed().unwrap_or(Duration::MAX);
        has_new_records |= remote.has_seen_change();
        let looks_outside =
            has_new_records || files.is_over(FILES_QUIET, LONGEST_BURST) || watcher.is_unheard_for(MINUTE);
        let has_changed = match () {
            _ if has_new_records && waited < LONGEST_REST.min(last_round / 2) => false,
            _ if outlook.follows_changes || has_new_records => {
                (looks_outside || writes.is_over(H::BRIEF_QUIET, LONGEST_BURST))
                    && (waited >= last_round * H::WRITERS_SHARE || host.are_writers_idle())
            }
            _ if is_urgent => writes.is_over(H::QUIET, Duration::MAX),
            _ => writes.0.is_some() && waited >= MINUTE,
        };
        if has_changed || outlook.next.is_some_and(|next| waited >= next.max(Duration::from_secs(1))) {
            return Ok(Some(looks_outside || files.0.is_some()));
        }
    }
}
