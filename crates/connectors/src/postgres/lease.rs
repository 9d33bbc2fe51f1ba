//! The right to refresh one view, among workers that share a registry in PostgreSQL.
//!
//! All times are the server's. A commit happens while the holder has its row locked there, so no other worker can
//! take the lease between the check and the commit.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use compiler::sql::{identifier, literal};
use db::{DbError, DbResult, ErrorClass, Queryable, params};
use engine::catalog::{Id, View};
use engine::connector::{Lease, Server};
use engine::transaction::locked;

struct RowLease {
    view: Id,
    server: Arc<Mutex<Box<dyn Server>>>,
    /// Gives a row if the lease is still ours.
    renewal: String,
    release: String,
    /// Dropping it ends the thread that renews.
    _renewer: Sender<()>,
}

/// The inner error names the worker that has the lease instead.
pub fn claim(
    server: Box<dyn Server>,
    schema: &str,
    view: &View,
    seconds: u32,
) -> DbResult<Result<Box<dyn Lease>, String>> {
    let (table, key) = (format!("{}.openivm_leases", identifier(schema)), literal(&view.key));
    let worker: String =
        server.one("SELECT concat(' at ' || host(inet_client_addr()), ' #', pg_backend_pid())", &[])?;
    let name = format!("process {}{worker}", std::process::id());
    let (holder, expiry) = (literal(&name), format!("clock_timestamp() + {seconds} * INTERVAL '1 second'"));
    server.run(&format!(
            "DELETE FROM {table} WHERE view_name IN (
                 SELECT view_name FROM {table} WHERE view_name = {key} AND expires_at < clock_timestamp() FOR UPDATE SKIP LOCKED);
             INSERT INTO {table} SELECT {key}, {holder}, {expiry} WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE view_name = {key})
             ON CONFLICT DO NOTHING"
        ))?;
    match server.first::<String>(&format!("SELECT holder FROM {table} WHERE view_name = $1"), &params![&view.key])? {
        Some(found) if found == name => {}
        other => return Ok(Err(other.unwrap_or_else(|| "another worker".to_owned()))),
    }
    let ours = format!("view_name = {key} AND holder = {holder}");
    let renewal = format!("UPDATE {table} SET expires_at = {expiry} WHERE {ours} RETURNING 1");
    let (server, (renewer, ended)) = (Arc::new(Mutex::new(server)), channel::<()>());
    let (shared, statement) = (server.clone(), renewal.clone());
    std::thread::spawn(move || {
        let is_time = || ended.recv_timeout(Duration::from_secs(seconds.into()) / 3) == Err(RecvTimeoutError::Timeout);
        while is_time() && locked(&shared).run(&statement).is_ok() {}
    });
    let release = format!("DELETE FROM {table} WHERE {ours}");
    Ok(Ok(Box::new(RowLease { view: view.id(), server, renewal, release, _renewer: renewer })))
}

impl Lease for RowLease {
    fn view(&self) -> &Id {
        &self.view
    }

    fn guarding(&self, commit: &dyn Fn() -> DbResult<()>) -> DbResult<()> {
        let server = locked(&self.server);
        let lost = |cause: &str| {
            DbError::new(
                ErrorClass::Io,
                format!("the lease on {} was lost, so nothing was committed ({cause})", self.view.1),
            )
        };
        let result = match server.run("BEGIN").and_then(|()| server.query(&self.renewal, &[])) {
            Ok(rows) if rows.is_empty() => Err(lost("it ran out, and another worker took it")),
            Ok(_) => commit(),
            Err(error) => Err(lost(&error.message)),
        };
        // The row lock has done its work, whatever becomes of the renewal.
        let _ = server.run("COMMIT");
        result
    }
}

impl Drop for RowLease {
    fn drop(&mut self) {
        // One that cannot be given back runs out.
        let _ = locked(&self.server).run(&self.release);
    }
}
