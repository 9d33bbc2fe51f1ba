//! `openivm watch`: runs a file's schedules, and holds the file only while it works.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use engine::error::{Error, ErrorKind};
use engine::inspect::Subscription;
use engine::schedule::{Event, Host, Outlook, Seen, keep_running, outlook, run_due, standstill};

use super::{Console, Reported, interrupt};
use crate::render::{event_json, log_line};

const POLL: Duration = Duration::from_millis(200);

pub struct Watch<'a> {
    pub path: &'a Path,
    pub once: bool,
    /// How long `once` waits for a locked file; `None` is for ever.
    pub patience: Option<Duration>,
    pub open: &'a dyn Fn() -> Result<Console>,
    /// Says something that is not a result.
    pub say: &'a dyn Fn(&str),
}

fn kind(error: &anyhow::Error) -> Option<ErrorKind> {
    error.downcast_ref::<Error>().map(Error::kind)
}

impl Watch<'_> {
    /// SIGTERM ends it without an error. A refresh that is cut short rolls back, and stays due.
    pub fn run(&self) -> Result<()> {
        interrupt::also_on_termination()?;
        self.rounds().or_else(|error| if interrupt::was_terminated() { Ok(()) } else { Err(error) })
    }

    /// Prints a view's changes whenever the file has changed. It refreshes nothing.
    pub fn follow(&self, view: &str, subscription: Subscription) -> Result<()> {
        interrupt::also_on_termination()?;
        self.print_changes(view, subscription)
            .or_else(|error| if interrupt::was_terminated() { Ok(()) } else { Err(error) })
    }

    fn print_changes(&self, view: &str, mut subscription: Subscription) -> Result<()> {
        loop {
            let mut console = self.open_when_free()?;
            // Nobody else can write while it is open. Its own write of a consumer's position leads to one idle round.
            let mut watching = Watching { watch: self, seen: self.versions() };
            subscription.after = Some(console.changes(view, &subscription)?);
            subscription.snapshot = false;
            drop(console);
            while matches!(watching.pause(POLL)?, Seen::Nothing) {}
            while matches!(watching.pause(POLL)?, Seen::Change) {}
        }
    }

    fn rounds(&self) -> Result<()> {
        let mut console = self.open_when_free()?;
        if let Some(reason) = console.session.local().map(|own| standstill(&own.caller())).transpose()?.flatten() {
            (self.say)(&format!("nothing runs, because {reason}"));
            return Ok(());
        }
        let is_served = console.session.local().is_none();
        if is_served {
            (self.say)("openivm serve holds the file, and runs its schedules for as long as it does");
        }
        let (outlook, failed) = console.run_due()?;
        drop(console);
        if self.once {
            return if failed { Err(Reported.into()) } else { Ok(()) };
        }
        if outlook.is_idle() && !outlook.watches_tables && !is_served {
            (self.say)("nothing is scheduled yet");
        }
        keep_running(&mut Watching { watch: self, seen: self.versions() }, outlook)
    }

    fn open_when_free(&self) -> Result<Console> {
        let (started, mut has_said) = (Instant::now(), false);
        loop {
            match (self.open)() {
                Err(error) if kind(&error) == Some(ErrorKind::Locked) => {
                    if self.once && self.patience.is_some_and(|patience| started.elapsed() >= patience) {
                        return Err(error);
                    }
                    if !std::mem::replace(&mut has_said, true) {
                        (self.say)(&format!("waiting, because {error}"));
                    }
                }
                opened => return opened,
            }
            std::thread::sleep(POLL);
            interrupt::check()?;
        }
    }

    fn versions(&self) -> Versions {
        let log = PathBuf::from(format!("{}.wal", self.path.display()));
        [self.path, &log].map(|file| file.metadata().and_then(|found| Ok((found.modified()?, found.len()))).ok())
    }
}

/// The time and size of the file and of its log.
type Versions = [Option<(SystemTime, u64)>; 2];

struct Watching<'a> {
    watch: &'a Watch<'a>,
    seen: Versions,
}

impl Host for Watching<'_> {
    type Error = anyhow::Error;
    const QUIET: Duration = Duration::from_secs(2);
    const BRIEF_QUIET: Duration = Duration::from_millis(300);
    const ROUND_LOCKS_FILE: bool = true;

    /// Each opening looks at everything.
    fn round(&mut self, _: bool) -> Result<Outlook> {
        let round = self.watch.open_when_free().and_then(|mut console| console.run_due());
        self.seen = self.watch.versions();
        Ok(round?.0)
    }

    fn pause(&mut self, longest: Duration) -> Result<Seen> {
        std::thread::sleep(longest);
        interrupt::check()?;
        let before = std::mem::replace(&mut self.seen, self.watch.versions());
        Ok(if before == self.seen { Seen::Nothing } else { Seen::Change })
    }

    fn failed(&mut self, error: anyhow::Error) -> Result<()> {
        if super::console::ends_run(&error) {
            return Err(error);
        }
        (self.watch.say)(&format!("{error:#}; trying again in a minute"));
        Ok(())
    }
}

impl Console {
    /// Also says whether anything failed.
    fn run_due(&mut self) -> Result<(Outlook, bool)> {
        let (mut failed, mut printed) = (false, Ok(()));
        // The file is looked at again now and then, since the server may stop.
        let while_served = Outlook { next: Some(Duration::from_secs(5)), ..Outlook::default() };
        self.busy(|Self { session, output, .. }| {
            let Some(session) = session.local() else { return Ok(()) };
            Ok(run_due(&mut session.caller(), &mut |event: Event| {
                failed |= event.is_failure();
                let line = if output.format.is_json() {
                    event_json(&event).to_string()
                } else {
                    log_line(&event, output.palette())
                };
                if printed.is_ok() && (event.is_failure() || !output.quiet) {
                    printed = output.line(&line);
                }
            })?)
        })?;
        printed?;
        interrupt::check()?;
        Ok((self.session.local().map_or(Ok(while_served), |own| outlook(&mut own.caller()))?, failed))
    }
}
