//! A topic, as the engine sees it.

use std::sync::Arc;

use compiler::syntax::Write;
use db::DbResult;
use engine::bind::ObjectName;
use engine::catalog::outgoing::Destination;
use engine::catalog::{Catalog, Store};
use engine::connector::{Backlog, Remote, RemoteSource, Watcher, Words};
use engine::error::Result;
use engine::transaction::{ReadTransaction, WriteTransaction, Writer};

use super::catalog::{KafkaCatalog, KafkaStore, Topic};
use super::client::Cluster;
use super::insert::insert_into_topic;
use super::intake::{backlog, take_in};
use super::provision::release;
use super::watcher::TopicWatcher;

pub const WORDS: Words = Words {
    kind: "kafka",
    noun: "topic",
    full_noun: "Kafka topic",
    capture: "new records read from Kafka",
    can_be_altered: true,
    has_transactions: false,
};

#[derive(Debug)]
pub struct TopicSource {
    pub cluster: Cluster,
    pub topic: Topic,
}

impl TopicSource {
    pub fn of(catalog: &Catalog, topic: Topic) -> DbResult<Remote> {
        Ok(Arc::new(Self { cluster: catalog.cluster_of(&topic)?, topic }))
    }
}

impl RemoteSource for TopicSource {
    fn words(&self) -> &'static Words {
        &WORDS
    }

    fn home(&self) -> &str {
        &self.topic.home
    }

    fn name(&self) -> &ObjectName {
        &self.topic.table
    }

    fn has_table(&self) -> bool {
        self.topic.has_table
    }

    fn destination(&self) -> Option<Destination> {
        Some(self.topic.destination())
    }

    fn backlog(&self, tx: &mut ReadTransaction) -> Result<Backlog> {
        backlog(tx, &self.topic).map(Backlog::of)
    }

    fn take_in(&self, tx: &mut Writer) -> Result<()> {
        take_in(tx, &self.topic)
    }

    fn write(&self, tx: &mut Writer, sql: &str, write: &Write) -> Result<u64> {
        insert_into_topic(tx, sql, write, &self.topic)
    }

    fn forget(&self, store: &mut Store) -> DbResult<()> {
        store.remove_topic(&self.topic)
    }

    fn release(&self, tx: &mut WriteTransaction) -> Result<()> {
        release(tx, &self.topic)
    }

    fn new_watcher(&self) -> Box<dyn Watcher> {
        Box::<TopicWatcher>::default()
    }
}
