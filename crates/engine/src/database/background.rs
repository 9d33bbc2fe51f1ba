//! One long statement that runs beside the writers, in a transaction and on a thread of its own.

use std::thread::JoinHandle;
use std::time::Duration;

use db::{Connection, DbResult, Interrupter};

use super::shared::Shared;
use crate::transaction::locked;

pub(crate) struct Background {
    interrupter: Interrupter,
    thread: JoinHandle<()>,
}

impl Shared {
    pub(crate) fn has_background_work(&self) -> bool {
        locked(&self.background).as_ref().is_some_and(|work| !work.thread.is_finished())
    }

    /// Starts `statement`, which sees the database of `table` as it is now. Only its effect shows that it succeeded.
    pub(crate) fn run_in_background(&self, table: &str, statement: String) -> DbResult<()> {
        let connection = Connection::new(&self.instance)?;
        connection.begin_or_commit("BEGIN")?;
        connection.execute(&format!("FROM {table} LIMIT 0"))?;
        let interrupter = connection.interrupter();
        let thread = std::thread::spawn(move || {
            connection.execute(&statement).and_then(|_| connection.begin_or_commit("COMMIT")).ok();
        });
        *locked(&self.background) = Some(Background { interrupter, thread });
        Ok(())
    }

    /// DuckDB refuses a checkpoint while it runs.
    pub fn stop_background_work(&self) {
        while self.has_background_work() {
            locked(&self.background).iter().for_each(|work| work.interrupter.interrupt());
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub(super) fn finish_background_work(&self) {
        locked(&self.background).take().and_then(|work| work.thread.join().ok());
    }
}
