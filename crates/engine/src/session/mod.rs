//! A session routes statements to the modules that run them, and returns values. It never prints.

mod catch_up;
mod library;
mod outcome;
mod route;
mod set;
mod views;

pub use library::{APPENDED, Runner, check_is_query};
pub use outcome::{Batches, Column, Created, Outcome, Row, Rows, Table, discard};
pub use route::{run, run_and_discard};
pub use views::{Replaced, create_or_replace, refresh_views};

use db::{Connection, DbResult, FindFrame, Link, Scope};

use self::set::load_stored_settings;
use crate::database::Database;
use crate::error::Result;
use crate::transaction::{Caller, Client, TransactionState, TransactionStatus};

/// A connection to a [`Database`], with its own transaction and settings.
pub struct Session {
    // The connection goes first: its transaction must have ended before the write lock is free.
    connection: Connection,
    state: TransactionState,
    client: Client,
    database: Database,
}

impl Database {
    /// A new session.
    pub fn connect(&self) -> Result<Session> {
        let (connection, database) = (Connection::new(&self.0.instance)?, self.clone());
        let mut session =
            Session { connection, state: TransactionState::default(), client: Client::default(), database };
        session.caller().reading(load_stored_settings)?;
        session.client.notices.extend(self.0.take_opening_notices());
        Ok(session)
    }
}

/// What the shell and the commands need beyond the library.
impl Session {
    pub fn caller(&mut self) -> Caller<'_> {
        Caller::new(Scope::plain(&self.connection), &self.database.0, &mut self.state, &mut self.client)
    }

    pub fn status(&self) -> TransactionStatus {
        self.state.status()
    }

    pub fn client(&mut self) -> &mut Client {
        &mut self.client
    }

    /// The connection's settings and interrupts.
    pub fn link(&self) -> &Link {
        &self.connection
    }

    #[cfg(test)]
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// As the user set it.
    pub fn user_search_path(&self) -> DbResult<String> {
        self.connection.user_search_path()
    }

    /// See [`Connection::offer_frames`].
    pub fn offer_frames(&self, find: Option<FindFrame>) -> DbResult<()> {
        self.connection.offer_frames(find)
    }

    /// See [`Connection::forget_frames`].
    pub fn forget_frames(&mut self) {
        self.connection.forget_frames();
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    /// That of the database in which a bare name is created.
    pub fn database_name(&mut self) -> String {
        self.caller().looking(|tx| tx.database_name())
    }

    /// Runs one statement.
    pub fn run(&mut self, sql: &str) -> Result<Outcome<'_>> {
        run(&mut self.caller(), sql)
    }

    /// Has DuckDB keep track of how far a statement has come.
    pub fn track_progress(&self) -> Result<()> {
        self.connection.set("enable_progress_bar_print", "false")?;
        Ok(self.connection.set("enable_progress_bar", "true")?)
    }

    /// Runs a query of the shell's own, such as a listing. It leaves a failed transaction as it is.
    pub fn look_up(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.connection.forget_interrupt();
        let rows = self.caller().looking(|tx| {
            tx.connection().describe(sql)?;
            Table::of(tx.connection().start(sql)?)
        })?;
        Ok(rows.rows.into_iter().map(|row| row.into_iter().map(Option::unwrap_or_default).collect()).collect())
    }
}
