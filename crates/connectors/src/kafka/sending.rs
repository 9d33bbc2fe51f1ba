//! Sends the records that wait for a topic, after their commit.

use db::{Connection, DbResult};
use engine::catalog::outgoing::{Destination, Outgoing};
use engine::catalog::{Catalog, Target};
use engine::error::Result;
use engine::sink::Recipient;
use engine::transaction::ReadTransaction;
use serde::{Deserialize, Serialize};

use super::Clients;
use super::catalog::KafkaCatalog;
use super::client::{Admin, TopicWriter};

/// Progress is stored after so many records.
const RECORDS_AT_ONCE: u64 = 100_000;

#[derive(Serialize, Deserialize)]
pub struct TopicName {
    /// In lower case.
    pub cluster: String,
    pub name: String,
}

impl TopicName {
    pub fn of(to: &Destination) -> Option<Self> {
        Self::deserialize(to.address.get("Topic")?).ok()
    }

    pub fn destination(&self) -> Destination {
        let key = format!("topic {} of {}", self.name, self.cluster);
        Destination { key, address: serde_json::json!({ "Topic": self }) }
    }
}

impl Recipient for TopicName {
    fn target(&self, _: &Catalog, _: &str) -> Option<Target> {
        Some(Target(format!("the topic {} of {}", self.name, self.cluster.to_lowercase())))
    }

    fn ends_with_view(&self) -> bool {
        false
    }

    fn send(&self, tx: &mut ReadTransaction, outgoing: &Outgoing) -> Result<()> {
        let (connection, clients, name) = (tx.connection(), tx.database.state::<Clients>(), &self.name);
        tx.client.activity.set(format!("sending to {name}"));
        let cluster = tx.catalog()?.attached_cluster(&outgoing.home, &self.cluster)?;
        match outgoing.reread(connection)? {
            Some(Outgoing { deletes: true, .. }) => {
                clients.with_reader(&cluster, |reader| reader.extent(name, &|| connection.check_interrupt()))?;
                Admin::new(&cluster)?.delete(name)?
            }
            Some(_) => clients.with_writer(&cluster, |writer| send_records(connection, writer, name, outgoing))?,
            None => {}
        }
        Ok(())
    }

    fn postponed(&self, outgoing: &Outgoing) -> String {
        match outgoing.deletes {
            true => format!("the topic {} will be deleted later", self.name),
            false => format!("the changes for the topic {} will be sent later", self.name),
        }
    }
}

/// What was sent before a failure may be sent again, in the same order.
fn send_records(connection: &Connection, writer: &TopicWriter, topic: &str, outgoing: &Outgoing) -> DbResult<()> {
    let (interrupted, (first, last, _)) = (&|| connection.check_interrupt(), outgoing.waiting(connection)?);
    let mut sending = writer.open(topic, interrupted)?;
    for start in (first..=last).step_by(RECORDS_AT_ONCE as usize) {
        let end = last.min(start + RECORDS_AT_ONCE - 1);
        writer.deliver(&mut sending, |sending| {
            let mut records = outgoing.read(connection, start, end)?;
            while let Some(rows) = records.next_text(&[])? {
                (0..rows.len()).try_for_each(|row| sending.send([3, 4].map(|part| rows.get(row, part))))?;
            }
            Ok(())
        })?;
        outgoing.forget_up_to(connection, end)?;
    }
    Ok(())
}
