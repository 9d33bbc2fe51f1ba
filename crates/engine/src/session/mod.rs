//! A session routes statements to the modules that run them, and returns values. It never prints.

mod catch_up;
mod library;
mod outcome;
mod route;
mod set;
mod views;

pub use library::APPENDED;
pub use outcome::{Batches, Column, Created, Outcome, Row, Rows, Table};
pub use route::run;
pub use views::{Replaced, create_or_replace, refresh_views};

use db::{Connection, Scope};

use self::route::run_and_discard;
use self::set::load_stored_settings;
use crate::database::Database;
use crate::error::Result;
use crate::transaction::{Client, Transaction, TransactionState, TransactionStatus};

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
        session.transaction().reading(load_stored_settings)?;
        session.client.notices.extend(self.0.take_opening_notices());
        Ok(session)
    }
}

/// What the shell and the commands need beyond the library.
impl Session {
    pub fn transaction(&mut self) -> Transaction<'_> {
        transaction(Scope::plain(&self.connection), &self.database, &mut self.state, &mut self.client)
    }

    pub fn status(&self) -> TransactionStatus {
        self.state.status
    }

    pub fn client(&mut self) -> &mut Client {
        &mut self.client
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    pub fn connection_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    pub fn reads_spark(&self) -> bool {
        self.client.reads_spark(&self.connection)
    }

    /// Runs one statement.
    pub fn run(&mut self, sql: &str) -> Result<Outcome<'_>> {
        run(&mut self.transaction(), sql)
    }

    /// Has DuckDB keep track of how far a statement has come.
    pub fn track_progress(&self) -> Result<()> {
        self.connection.set("enable_progress_bar_print", "false")?;
        Ok(self.connection.set("enable_progress_bar", "true")?)
    }

    /// Runs a query of the shell's own, such as a listing. It leaves a failed transaction as it is.
    pub fn look_up(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.connection.forget_interrupt();
        self.connection.describe(sql)?;
        let rows = Table::of(self.connection.start(sql)?)?.rows;
        Ok(rows.into_iter().map(|row| row.into_iter().map(Option::unwrap_or_default).collect()).collect())
    }
}

fn transaction<'s>(
    given: Scope<'s>,
    database: &'s Database,
    state: &'s mut TransactionState,
    client: &'s mut Client,
) -> Transaction<'s> {
    Transaction { connection: given.connection, database: &database.0, state, client, given, router: run_and_discard }
}
