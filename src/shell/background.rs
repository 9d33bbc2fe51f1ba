//! Runs the schedules while a person sits at the prompt, on a session of its own.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use db::Interrupter;
use engine::error::Notice;
use engine::schedule::{Host, Outlook, Seen, keep_running, note_outside_change, outlook, run_due};
use engine::session::Session;
use engine::settings::adopt_settings;
use engine::transaction::locked;

use crate::render::{Output, Palette, event_line, printable};

/// Puts a line above the prompt.
pub type Printer = Arc<Mutex<dyn FnMut(String) + Send>>;
/// Our settings as the user has them; `None` while a statement or a transaction of theirs is under way.
type Turn = Option<Vec<(String, String)>>;

pub struct Background {
    turns: Option<Sender<Turn>>,
    interrupter: Interrupter,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    pub fn start(user: &Session, outlook: Outlook, printer: Printer, output: &Output) -> Result<Self> {
        let (session, (turns, given)) = (user.try_clone()?, channel::<Turn>());
        let interrupter = session.interrupter();
        let (palette, is_quiet) = (output.palette(), output.quiet);
        let mut host = AtPrompt { session, given, turn: None, printer, palette, is_quiet, last_failure: None };
        // `AtPrompt` reports every failure itself.
        let thread = std::thread::spawn(move || drop(keep_running(&mut host, outlook)));
        Ok(Self { turns: Some(turns), interrupter, thread: Some(thread) })
    }

    pub fn hand_over(&self, turn: Turn) {
        // The thread ends only when this is dropped.
        let _ = self.turns.as_ref().map(|turns| turns.send(turn));
    }
}

struct AtPrompt {
    session: Session,
    given: Receiver<Turn>,
    turn: Turn,
    printer: Printer,
    palette: Palette,
    is_quiet: bool,
    last_failure: Option<String>,
}

impl Host for AtPrompt {
    type Error = anyhow::Error;
    const QUIET: Duration = Duration::from_secs(1);
    const BRIEF_QUIET: Duration = Duration::from_millis(10);
    const ROUND_LOCKS_FILE: bool = false;

    fn round(&mut self, looks_outside: bool) -> Result<Outlook> {
        adopt_settings(self.session.link(), self.turn.as_deref().unwrap_or_default())?;
        let tx = &mut self.session.caller();
        if looks_outside {
            note_outside_change(tx)?;
        }
        if outlook(tx)?.has_work(looks_outside) {
            run_due(tx, &mut |event| {
                if event.is_failure() || !(event.is_idle() || self.is_quiet) {
                    locked(&self.printer)(event_line(&event, self.palette));
                }
            })?;
            for notice in tx.client.notices.drain(..) {
                if let Notice::Warning(text) = notice {
                    locked(&self.printer)(format!("{} {}", self.palette.changed("warning:"), printable(&text)));
                }
            }
        }
        self.last_failure = None;
        Ok(outlook(tx)?)
    }

    fn pause(&mut self, longest: Duration) -> Result<Seen> {
        match self.given.recv_timeout(longest) {
            Ok(turn) => self.turn = turn,
            Err(RecvTimeoutError::Disconnected) => return Ok(Seen::Stop),
            Err(RecvTimeoutError::Timeout) if self.turn.is_some() => return Ok(Seen::Nothing),
            Err(RecvTimeoutError::Timeout) => {}
        }
        Ok(if self.turn.is_some() { Seen::Change } else { Seen::Busy })
    }

    fn failed(&mut self, error: anyhow::Error) -> Result<()> {
        let failure = error.to_string();
        if !super::console::ends_run(&error) && self.last_failure.replace(failure.clone()).as_ref() != Some(&failure) {
            locked(&self.printer)(format!("the schedules failed: {failure}"));
        }
        Ok(())
    }
}

impl Drop for Background {
    /// A refresh that is cut short rolls back, and stays due.
    fn drop(&mut self) {
        self.turns = None;
        while self.thread.as_ref().is_some_and(|thread| !thread.is_finished()) {
            self.interrupter.interrupt();
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
