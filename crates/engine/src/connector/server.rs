//! A database server elsewhere, which can hold a registry or a view's published rows.

use std::sync::Arc;

use db::{DbError, DbResult, Queryable, Row, Value};

use super::Connectors;
use crate::catalog::{Id, View};
use crate::database::Shared;
use crate::transaction::{Caller, locked};

pub trait ServerAddress: std::any::Any + Send + Sync {
    /// Fit to be stored and shown. [`parse_address`] reads it.
    fn without_password(&self) -> String;

    fn has_password(&self) -> bool;

    /// Whether `stored` stands for this address.
    fn is_stored_as(&self, stored: &str) -> bool;

    /// For an address that the user gave, and not a file: its servers may get the password in the environment.
    fn allow_password(&self);

    /// How later runs get the password, in a few words.
    fn password_source(&self) -> &'static str;

    fn connect(&self) -> DbResult<Box<dyn Server>>;
}

/// After any failure it is of no more use.
pub trait Server: Send {
    /// See [`Queryable`].
    fn rows(&self, sql: &str, parameters: &[Value]) -> DbResult<Vec<Row>>;

    /// The statements of a script are one transaction, unless they say otherwise.
    fn run(&self, script: &str) -> DbResult<()>;

    /// Both take a name as SQL.
    fn has_table(&self, name: &str) -> DbResult<bool>;
    fn has_schema(&self, name: &str) -> DbResult<bool>;

    /// Takes a view's lease in the registry in `schema`. The inner error names the worker that has it instead.
    fn claim(self: Box<Self>, schema: &str, view: &View, seconds: u32) -> DbResult<Result<Box<dyn Lease>, String>>;

    /// Has it wait for statements that write many rows.
    fn allow_long_statements(&mut self);
}

/// The right to refresh one view, among workers that share a registry. Dropping it gives it back.
pub trait Lease: Send {
    fn view(&self) -> &Id;

    /// Runs `commit` only if the lease is still ours, and keeps it so meanwhile.
    fn guarding(&self, commit: &dyn Fn() -> DbResult<()>) -> DbResult<()>;
}

impl Queryable for dyn Server + '_ {
    fn query(&self, sql: &str, parameters: &[Value]) -> DbResult<Vec<Row>> {
        self.rows(sql, parameters)
    }
}

/// `None` unless the text looks like a server's address.
pub fn parse_address(connectors: Connectors, text: &str) -> DbResult<Option<Arc<dyn ServerAddress>>> {
    connectors.iter().find_map(|connector| connector.address(text)).transpose()
}

impl Shared {
    /// Keeps an address's password until the database closes, and gives the form to store.
    pub fn remember(&self, address: Arc<dyn ServerAddress>) -> String {
        let stored = address.without_password();
        locked(&self.typed_addresses).insert(stored.clone(), address);
        stored
    }

    /// A stored address, with its password if that was typed.
    pub fn address(&self, stored: &str) -> DbResult<Arc<dyn ServerAddress>> {
        let typed = locked(&self.typed_addresses).get(stored).cloned();
        typed
            .or(parse_address(self.connectors, stored)?)
            .ok_or_else(|| DbError::other("the stored address of a server is damaged"))
    }
}

impl Caller<'_> {
    /// Whether an address in this statement is the user's word. A hook or a job comes from the file, and a client of
    /// the server is not the owner of its environment.
    pub fn may_direct_passwords(&self) -> bool {
        self.client.running.is_empty() && self.check_may_publish_to_server().is_ok()
    }

    /// If the text is the address of a server, that server may get the password in the environment.
    pub fn allow_password_for(&self, text: &str) {
        if let (Ok(Some(address)), true) = (parse_address(self.database.connectors, text), self.may_direct_passwords())
        {
            address.allow_password();
        }
    }
}
