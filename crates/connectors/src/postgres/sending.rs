//! Publishes the batches that wait for a view's table, after their commit.

use std::sync::Arc;

use db::{Connection, DbError, DbResult};
use engine::catalog::outgoing::{Destination, Outgoing};
use engine::catalog::{Catalog, Target, View};
use engine::connector::Server;
use engine::database::Shared;
use engine::error::{Error, Result};
use engine::sink::{Recipient, Sink};
use engine::transaction::ReadTransaction;
use serde::{Deserialize, Serialize};

use super::sink::PublishedTable;
use super::table::Table;
use crate::pool::Idle;

/// The table to which the view with this key is published.
#[derive(Serialize, Deserialize)]
pub struct TableOf {
    pub view: String,
}

impl TableOf {
    pub fn of(to: &Destination) -> Option<Self> {
        Self::deserialize(to.address.get("Postgres")?).ok()
    }

    pub fn destination(&self) -> Destination {
        Destination { key: format!("table of {}", self.view), address: serde_json::json!({ "Postgres": self }) }
    }

    fn view(&self, catalog: &Catalog, home: &str) -> Option<Arc<View>> {
        catalog.views.iter().find(|own| own.home == home && own.key == self.view).cloned()
    }
}

impl Recipient for TableOf {
    fn target(&self, catalog: &Catalog, home: &str) -> Option<Target> {
        PublishedTable.target(&*self.view(catalog, home)?)
    }

    fn ends_with_view(&self) -> bool {
        true
    }

    fn send(&self, tx: &mut ReadTransaction, outgoing: &Outgoing) -> Result<()> {
        let Some(view) = self.view(tx.catalog()?, &outgoing.home) else { return Ok(()) };
        let Some((address, name)) = &view.definition.delivery.to_server else { return Ok(()) };
        tx.client.activity.set(format!("publishing {}", view.name));
        let publish = |way: fn(&Table, &Connection, &Outgoing) -> DbResult<bool>| {
            with_server(tx.database, address, |server| {
                at_one_moment(tx.connection(), outgoing, |latest| {
                    way(&Table::of(server, &view, name)?, tx.connection(), latest)
                })
            })
        };
        // Loading it anew also gets past a batch that the server refuses, once the view has lost that row.
        match publish(|table, connection, latest| table.catch_up(connection, latest)) {
            Ok(true) => Ok(()),
            Err(error) if error.is_interrupt() => Err(error.into()),
            _ => Ok(publish(|table, connection, latest| table.load(connection, latest).map(|()| true)).map(drop)?),
        }
    }

    fn postponed(&self, _: &Outgoing) -> String {
        format!("the changes of {} will be published later", self.view)
    }
}

fn with_server<R>(database: &Shared, stored: &str, work: impl FnOnce(&dyn Server) -> DbResult<R>) -> DbResult<R> {
    let servers = database.state::<Idle<(String, Box<dyn Server>)>>();
    let idle = servers.take(|(address, _)| address == stored).filter(|(_, idle)| idle.run("SELECT").is_ok());
    let connect = || {
        let mut server = database.address(stored)?.connect()?;
        server.allow_long_statements();
        Ok::<_, DbError>((stored.to_owned(), server))
    };
    servers.lend(idle.map_or_else(connect, Ok)?, |(_, server)| work(&**server))
}

/// Has `work` see the view's rows and its batches as of one commit. If it gives true, those batches are forgotten.
fn at_one_moment(
    connection: &Connection,
    outgoing: &Outgoing,
    work: impl FnOnce(&Outgoing) -> DbResult<bool>,
) -> DbResult<bool> {
    connection.begin_or_commit("BEGIN")?;
    let outcome =
        outgoing.reread(connection).and_then(|latest| latest.map(|latest| Ok((work(&latest)?, latest))).transpose());
    connection.roll_back("ROLLBACK")?;
    match outcome? {
        Some((true, latest)) => latest.forget_up_to(connection, latest.position).map(|()| true),
        Some((false, _)) => Ok(false),
        None => Ok(true),
    }
}

/// Fails if a new view would be published over someone else's rows. A server that is down is found out later.
pub fn refuse_taken_table(database: &Shared, view: &View) -> Result<()> {
    let Some((address, name)) = &view.definition.delivery.to_server else { return Ok(()) };
    match with_server(database, address, |server| Table::of(server, view, name)?.obstacle()) {
        Ok(Some(obstacle)) => {
            Err(Error::new(obstacle).with_hint("empty or drop it, or name another with publish_table"))
        }
        _ => Ok(()),
    }
}
