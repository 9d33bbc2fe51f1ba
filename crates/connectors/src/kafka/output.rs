//! Keeps track of which topic the views write, so that one that was made anew gets all their rows again.

use engine::catalog::View;
use engine::error::{ErrorKind, Result};
use engine::sink::Sink;
use engine::transaction::{ReadTransaction, Writer};

use super::Clients;
use super::catalog::{KafkaCatalog, KafkaStore, Topic};
use super::sink::TopicSink;

/// Due before records are left for a topic. A `newcomer` is about to send all its rows anyway.
pub(super) fn follow_written_topic(tx: &mut Writer, topic: &Topic, newcomer: Option<&View>) -> Result<()> {
    let (cluster, name, clients) = (tx.catalog()?.cluster_of(topic)?, &topic.name, tx.database.state::<Clients>());
    // Other writers would wait while a transaction asks, and a cluster that is down is the sender's to find out about.
    let is_down = tx.catalog()?.outgoing(&topic.home, &topic.destination())?.is_some_and(|own| own.failure.is_some());
    if is_down || (tx.in_transaction() && cluster.known(name).written.is_some()) {
        return Ok(());
    }
    let describe = |tx: &mut ReadTransaction| {
        Ok(clients.with_reader(&cluster, |reader| reader.describe(name, &|| tx.link().check_interrupt()))?)
    };
    let found = match tx.unlocked(describe) {
        Ok(Some(found)) => found,
        Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
        _ => return Ok(()),
    };
    let Some(cluster) = tx.catalog()?.cluster(&topic.home, &topic.table.schema)? else { return Ok(()) };
    let written = cluster.known(name).written;
    if written.as_ref().is_some_and(|own| own.id.is(&found.id)) {
        return Ok(());
    }
    tx.atomically(|tx| {
        tx.store()?.learn(topic, |known| known.written = Some(found))?;
        for view in tx.catalog()?.views.clone().iter().filter(|view| written.is_some() && view.home == topic.home) {
            let writes_it = TopicSink.destination(tx.catalog()?, view) == Some(topic.destination());
            if writes_it && !newcomer.is_some_and(|new| new.is(view)) && TopicSink.send_again(&mut tx.store()?, view)? {
                tx.warn(format!("the topic {name} is not the one that {} wrote, so it gets all rows again", view.name));
            }
        }
        Ok(())
    })
}
