//! Changes on their way to another system. They commit with the refresh that made them, and
//! wait in `openivm_outgoing` until the other system has them.
//!
//! The changes of one refresh are a *batch*. Each batch has a random token, and names that of the batch before it. A
//! system that stores the last token can thus tell which batches it lacks, or that it must start again.

use compiler::sql::literal;
use db::{Connection, DbResult, Queryable, Results, Scope, params};
use serde::{Deserialize, Serialize};

use super::clock::Time;
use super::format::{OUTGOING, definition, from_json, to_json};
use super::layout::own_table;
use super::property::{OUTGOING_TO, Property};
use super::snapshot::Catalog;
use super::store::Store;

/// A place in another system. Only the sink that made it can read `address`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub key: String,
    pub address: serde_json::Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outgoing {
    #[serde(skip)]
    pub home: String,
    /// Whether nothing may be sent, because this database is a backup of the one that the destination belongs to.
    #[serde(skip)]
    pub is_paused: bool,
    pub to: Destination,
    /// That of the last change.
    pub position: u64,
    /// That of the last batch.
    pub token: String,
    /// Whether there is anything to do.
    pub is_owed: bool,
    /// Whether the destination itself is to be deleted.
    pub deletes: bool,
    /// Why the last attempt failed, and the microseconds since 1970 at which the next is due.
    pub failure: Option<(String, i64)>,
}

fn parsed(home: &str, json: &str) -> DbResult<Outgoing> {
    Ok(Outgoing { home: home.to_owned(), ..from_json(json, "state of a delivery")? })
}

impl Outgoing {
    /// When to send what is waiting; `None` if nothing is, or nothing may be sent.
    pub fn due(&self, now: Time) -> Option<Time> {
        let retry = self.failure.as_ref().and_then(|(_, micros)| Time::from_timestamp_micros(*micros));
        (self.is_owed && !self.is_paused).then(|| retry.unwrap_or(now))
    }

    /// Its waiting changes, for use in FROM: `position, follows, token, op, key, value`.
    pub fn rows(&self) -> String {
        let (table, key) = (own_table(&self.home, OUTGOING.0), literal(&self.to.key));
        format!("(SELECT * EXCLUDE (destination) FROM {table} WHERE destination = {key})")
    }

    /// The first and the last position that wait, and how many changes that is.
    pub fn waiting(&self, connection: &Connection) -> DbResult<(u64, u64, u64)> {
        let rows = self.rows();
        connection
            .one(&format!("SELECT coalesce(min(position), 1), coalesce(max(position), 0), count(*) FROM {rows}"), &[])
    }

    /// The columns `follows, token, op, key, value` of the changes from one position up to another, in order.
    pub fn read<'c>(&self, connection: &'c Connection, first: u64, last: u64) -> DbResult<Results<'c>> {
        let rows = self.rows();
        connection.start(&format!(
            "SELECT * EXCLUDE (position) FROM {rows} WHERE position BETWEEN {first} AND {last} ORDER BY position"
        ))
    }

    /// Forgets the changes up to a position. Refreshes only append, so this needs no write lock.
    pub fn forget_up_to(&self, connection: &Connection, position: u64) -> DbResult<()> {
        let table = own_table(&self.home, OUTGOING.0);
        let delete = format!("DELETE FROM {table} WHERE destination = $1 AND position <= $2");
        connection.write(&delete, &params![&self.to.key, position]).map(drop)
    }

    /// As the connection's transaction sees it, which may be ahead of the catalog.
    pub fn reread(&self, connection: &Connection) -> DbResult<Option<Self>> {
        let query = format!("SELECT value FROM {} WHERE name = $1", own_table(&self.home, "openivm_properties"));
        let json: Option<String> = connection.first(&query, &params![Property::OutgoingTo(&self.to.key).key()])?;
        json.map(|json| parsed(&self.home, &json)).transpose()
    }
}

impl Catalog {
    fn is_destination_paused(&self, home: &str, to: &Destination) -> bool {
        self.target(home, to).is_some_and(|target| self.is_paused(home, &target))
    }

    fn parsed_outgoing(&self, home: &str, json: &str) -> DbResult<Outgoing> {
        let stored = parsed(home, json)?;
        Ok(Outgoing { is_paused: self.is_destination_paused(home, &stored.to), ..stored })
    }

    pub fn outgoing(&self, home: &str, to: &Destination) -> DbResult<Option<Outgoing>> {
        self.property(home, Property::OutgoingTo(&to.key)).map(|json| self.parsed_outgoing(home, json)).transpose()
    }

    pub fn all_outgoing(&self) -> DbResult<Vec<Outgoing>> {
        self.properties_starting(OUTGOING_TO).map(|(home, json)| self.parsed_outgoing(home, json)).collect()
    }
}

impl<Access> Store<'_, Access> {
    /// A destination's state once it has a new token, and is owed a delivery. It is not stored yet.
    pub fn next_batch(&mut self, home: &str, to: &Destination) -> DbResult<Outgoing> {
        let token = self.connection.one("SELECT uuid()::VARCHAR", &[])?;
        if let Some(known) = self.outgoing(home, to)? {
            return Ok(Outgoing { token, is_owed: true, ..known });
        }
        self.connection.execute(&definition(&OUTGOING, &own_table(home, OUTGOING.0), false))?;
        let is_paused = self.is_destination_paused(home, to);
        let (home, to) = (home.to_owned(), to.clone());
        Ok(Outgoing { home, is_paused, to, position: 0, token, is_owed: true, deletes: false, failure: None })
    }
}

impl Store<'_> {
    /// Adds a batch, and gives its changes for use in FROM. `rows` is a query for them, whose columns are a number from
    /// 1, the operation, the key and the value.
    pub fn add_batch(&mut self, scope: &Scope, home: &str, to: &Destination, rows: &str) -> DbResult<String> {
        let follows = self.outgoing(home, to)?.map(|known| known.token);
        let next = self.next_batch(home, to)?;
        let insert = format!(
            "INSERT INTO {} SELECT $1::VARCHAR, $2::BIGINT + n, $3::VARCHAR, $4::VARCHAR, op, key, value
             FROM ({rows}) AS rows(n, op, key, value)",
            own_table(home, OUTGOING.0)
        );
        let added = scope.write(&insert, &params![&to.key, next.position, follows, &next.token])?;
        let batch = format!("(FROM {} WHERE position > {})", next.rows(), next.position);
        if added > 0 {
            self.save_outgoing(&Outgoing { position: next.position + added, ..next })?;
        }
        Ok(batch)
    }

    pub fn save_outgoing(&mut self, outgoing: &Outgoing) -> DbResult<()> {
        self.set_property(&outgoing.home, Property::OutgoingTo(&outgoing.to.key), Some(&to_json(outgoing)))
    }

    /// For a destination that has got another key.
    pub fn redirect_outgoing(&mut self, home: &str, from: &Destination, to: Destination) -> DbResult<()> {
        let Some(outgoing) = self.outgoing(home, from)? else { return Ok(()) };
        self.write(
            home,
            OUTGOING.0,
            "UPDATE # SET destination = $2 WHERE destination = $1",
            &params![&from.key, &to.key],
        )?;
        self.set_property(home, Property::OutgoingTo(&from.key), None)?;
        self.save_outgoing(&Outgoing { to, ..outgoing })
    }

    /// With all that waits for it.
    pub fn remove_outgoing(&mut self, outgoing: &Outgoing) -> DbResult<()> {
        outgoing.forget_up_to(self.connection, outgoing.position)?;
        self.set_property(&outgoing.home, Property::OutgoingTo(&outgoing.to.key), None)
    }
}
