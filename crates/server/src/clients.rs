//! What each client is doing, so that other threads can cancel its statement, or end it at a limit.

use std::mem::MaybeUninit;
use std::net::{Shutdown, TcpStream};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use db::Interrupter;
use engine::transaction::locked;

use crate::failure::{CANCELLED, DISCONNECTED, Failure, PROTOCOL_VIOLATION, Served};

/// A statement that has run for this long is stopped if its client has gone.
const BEFORE_LOOKING: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    LoggingIn,
    Idle,
    IdleInTransaction,
    Running,
    Subscribed,
}

struct Activity {
    phase: Phase,
    since: Instant,
    /// Zero is none.
    limit: Duration,
    interrupter: Option<Interrupter>,
    /// Why the statement must stop, or if it is fatal, the connection.
    verdict: Option<Failure>,
}

pub struct Client {
    pub id: i32,
    /// A cancel request must know it.
    pub key: i32,
    pub socket: TcpStream,
    activity: Mutex<Activity>,
}

impl Client {
    pub fn new(id: i32, key: i32, socket: TcpStream, login_limit: Duration) -> Self {
        let activity = Activity {
            phase: Phase::LoggingIn,
            since: Instant::now(),
            limit: login_limit,
            interrupter: None,
            verdict: None,
        };
        Self { id, key, socket, activity: Mutex::new(activity) }
    }

    pub fn phase(&self) -> Phase {
        locked(&self.activity).phase
    }

    pub fn enter(&self, phase: Phase, limit: Duration) {
        let mut activity = locked(&self.activity);
        (activity.phase, activity.since, activity.limit) = (phase, Instant::now(), limit);
    }

    /// A cancel request that came too late for the last statement must not strike this one.
    pub fn start_statement(&self, limit: Duration) {
        locked(&self.activity).verdict.take_if(|verdict| !verdict.is_fatal);
        self.enter(Phase::Running, limit);
    }

    /// Runs a wait for the client in the middle of a statement, whose own time goes on.
    pub fn waiting<T>(&self, phase: Phase, limit: Duration, wait: impl FnOnce() -> T) -> T {
        let before = {
            let activity = locked(&self.activity);
            (activity.phase, activity.since, activity.limit)
        };
        self.enter(phase, limit);
        let (value, mut activity) = (wait(), locked(&self.activity));
        (activity.phase, activity.since, activity.limit) = before;
        value
    }

    pub fn attach(&self, interrupter: Interrupter) {
        locked(&self.activity).interrupter = Some(interrupter);
    }

    /// Fails if the statement or the connection must stop.
    pub fn check(&self) -> Served<()> {
        locked(&self.activity).verdict.clone().map_or(Ok(()), Err)
    }

    pub fn check_not_ended(&self) -> Served<()> {
        self.check().or_else(|verdict| if verdict.is_fatal { Err(verdict) } else { Ok(()) })
    }

    pub fn stop(&self, verdict: Failure) {
        // The thread that is woken waits for this lock, and so finds the reason.
        let mut activity = locked(&self.activity);
        if verdict.is_fatal {
            // This wakes its thread, which can still send the reason. It fails if the client has gone already.
            self.socket.shutdown(Shutdown::Read).ok();
        }
        if !activity.verdict.as_ref().is_some_and(|earlier| earlier.is_fatal) {
            activity.verdict = Some(verdict);
        }
        activity.interrupt();
    }

    fn has_hung_up(&self) -> bool {
        let peeked = socket2::SockRef::from(&self.socket)
            .recv_with_flags(&mut [MaybeUninit::uninit()], libc::MSG_PEEK | libc::MSG_DONTWAIT);
        peeked.map_or_else(|error| error.kind() != std::io::ErrorKind::WouldBlock, |bytes| bytes == 0)
    }

    /// Due several times a second. An interrupt is lost if it comes between two statements, so it is sent again.
    pub fn enforce_limits(&self) {
        let activity = locked(&self.activity);
        if activity.verdict.is_some() && activity.phase == Phase::Running {
            return activity.interrupt();
        }
        let (phase, elapsed) = (activity.phase, activity.since.elapsed());
        let (is_late, limit) =
            (!activity.limit.is_zero() && elapsed > activity.limit, humantime::format_duration(activity.limit));
        drop(activity);
        self.stop(match phase {
            Phase::LoggingIn if is_late => {
                Failure::fatal(PROTOCOL_VIOLATION, format!("the login took longer than {limit}"))
            }
            Phase::IdleInTransaction if is_late => Failure::fatal(
                "25P03",
                format!("the transaction was idle for longer than {limit}, and was rolled back"),
            ),
            Phase::Running if is_late => {
                Failure::new(CANCELLED, format!("the statement ran for longer than {limit}, and was cancelled"))
            }
            Phase::Running if elapsed > BEFORE_LOOKING && self.has_hung_up() => {
                Failure::fatal(DISCONNECTED, "the client has gone")
            }
            _ => return,
        });
    }
}

impl Activity {
    fn interrupt(&self) {
        self.interrupter.iter().filter(|_| self.phase == Phase::Running).for_each(Interrupter::interrupt);
    }
}
