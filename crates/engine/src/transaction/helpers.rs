//! Lets the holder of the write lock spread its work over helpers, each with a thread and a connection of its own.
//!
//! A helper is a session whose write lock is a turn among the helpers. It has the turn whenever it changes the catalog
//! or commits, so all of that happens in order, as it does among sessions. It gives the turn up only for statements on
//! tables that no other helper writes.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use db::{Connection, DbResult, Scope};

use super::client::Client;
use super::lock::{WriteLock, locked};
use crate::error::{Error, Result};
use crate::settings;
use crate::transaction::{Caller, TransactionState, Writer};

/// Each may hold as much memory as a query, and DuckDB spreads a large statement over the cores by itself.
const MOST_HELPERS: usize = 4;

/// How often the waiting session looks for an interrupt.
const POLL: Duration = Duration::from_millis(10);

/// Says what helpers are to do. It stays on the thread of their session.
pub trait Agenda {
    type Task: Send;
    type Outcome: Send;

    /// A task that can start now.
    fn next(&mut self) -> Option<Self::Task>;

    fn done(&mut self, outcome: Result<Self::Outcome>);
}

impl Writer<'_, '_> {
    /// How many helpers it may have. Inside a transaction they would not see its writes.
    pub fn available_helpers(&self) -> usize {
        let threads = self.connection().setting("threads").ok().and_then(|threads| threads.parse().ok()).unwrap_or(1);
        if self.in_transaction() || self.is_helper() || threads < 2 { 0 } else { MOST_HELPERS.min(threads) }
    }

    /// Has `count` helpers do `work` for each task, until none is under way and the agenda has no more.
    pub fn with_helpers<A: Agenda>(
        &mut self,
        count: usize,
        agenda: &mut A,
        work: impl Fn(&mut Writer, A::Task) -> Result<A::Outcome> + Sync,
    ) -> Result<()> {
        let (database, own_settings) = (self.database, settings::own_settings(self.connection()));
        let connections =
            (0..count).map(|_| Connection::new(&database.instance)).collect::<DbResult<Vec<Connection>>>()?;
        connections.iter().try_for_each(|connection| settings::adopt_settings(connection, &own_settings))?;
        let interrupters: Vec<_> = connections.iter().map(|connection| connection.interrupter()).collect();
        let (turns, (assign, tasks), (hand_in, outcomes)) =
            (Arc::<WriteLock>::default(), mpsc::channel(), mpsc::channel());
        let tasks = Mutex::new(tasks);
        let help = |connection: Connection, mut client: Client, hand_in: mpsc::Sender<_>| {
            let mut state = TransactionState::of_helper(turns.clone());
            let mut caller = Caller::new(Scope::plain(&connection), database, &mut state, &mut client);
            // The queue's mutex must be free again before the task starts.
            let next_task = || locked(&tasks).recv().ok();
            while let Some(task) = next_task() {
                hand_in.send(caller.exclusively(|tx| work(tx, task))).ok();
            }
            client.notices
        };
        self.publish();
        let interrupt = database.without_checkpoints(self.connection(), || {
            std::thread::scope(|scope| {
                let spawn = |connection: Connection| {
                    let Client { activity, instant, coming, .. } = &*self.client;
                    let (client, hand_in) = (
                        Client {
                            activity: activity.clone(),
                            instant: *instant,
                            coming: coming.clone(),
                            ..Client::default()
                        },
                        hand_in.clone(),
                    );
                    scope.spawn(move || help(connection, client, hand_in))
                };
                let helpers: Vec<_> = connections.into_iter().map(spawn).collect();
                let (mut busy, mut interrupt) = (0, None);
                loop {
                    while let Some(task) = (busy < count && interrupt.is_none()).then(|| agenda.next()).flatten() {
                        busy += usize::from(assign.send(task).is_ok());
                    }
                    // A helper ends early only by a panic, which joining it passes on.
                    if busy == 0 || helpers.iter().any(|helper| helper.is_finished()) {
                        break;
                    }
                    if let Ok(outcome) = outcomes.recv_timeout(POLL) {
                        busy -= 1;
                        agenda.done(outcome);
                    }
                    interrupt = interrupt.or(self.connection().check_interrupt().err());
                    interrupters.iter().filter(|_| interrupt.is_some()).for_each(|helper| helper.interrupt());
                }
                drop(assign);
                for helper in helpers {
                    self.client.notices.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
                }
                interrupt
            })
        });
        self.adopt_work_of_helpers();
        interrupt?.map_or(Ok(()), |interrupt| Err(Error::from(interrupt)))
    }
}

impl Caller<'_> {
    /// Says whether it did. A change of the catalog that is not committed yet must not be published.
    pub(super) fn give_up_turn(&mut self) -> bool {
        let is_free = self.is_helper() && self.state.snapshot.revision() == locked(&self.database.latest).revision();
        is_free.then(|| self.unlock()).is_some()
    }

    /// An interrupt is reported only afterwards: without the turn, a transaction can neither commit nor roll back.
    pub(super) fn take_turn(&mut self) -> Result<()> {
        let mut interrupt = Ok(());
        while let Err(error) = self.lock_within(Duration::MAX) {
            interrupt = Err(error);
        }
        interrupt
    }
}
