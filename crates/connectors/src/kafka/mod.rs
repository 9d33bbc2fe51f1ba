//! Kafka. A cluster is a schema, and a topic's records are taken into a table of it, with their offsets in the same
//! transaction. So a view can be built again, or checked, after the topic has forgotten its records.

mod catalog;
mod client;
mod insert;
mod intake;
mod output;
mod provision;
mod records;
mod sending;
mod sink;
mod source;
mod statements;
mod tombstones;
mod watcher;

pub use records::Origin;

use compiler::sql::literal;
use compiler::syntax::{CreateObject, attach_of_type, detached_name, quoted_if_needed};
use db::{DbError, DbResult};
use engine::bind::ObjectName;
use engine::catalog::Catalog;
use engine::connector::{Connector, Remote, System};
use engine::error::Result;
use engine::sink::Sink;
use engine::transaction::{Action, Writer};

use self::catalog::KafkaCatalog;
use self::client::{Cluster, Reader, TopicWriter};
use self::sink::TopicSink;
use self::source::{TopicSource, WORDS};
use self::statements::{attach_cluster, create_topic, creates_topic, detach_cluster};
use crate::pool::Idle;

#[derive(Debug)]
pub struct Kafka;

impl Connector for Kafka {
    fn sinks(&self) -> &'static [&'static dyn Sink] {
        &[&TopicSink]
    }

    fn attach_or_detach(&self, tx: &mut Writer, sql: &str) -> Result<Option<Vec<Action>>> {
        let Some(name) = detached_name(sql) else {
            let attach = attach_of_type(sql, WORDS.kind, "the brokers in quotes, such as 'localhost:9092'")?;
            return attach.map(|attach| attach_cluster(tx, &attach)).transpose();
        };
        let home = tx.database_name();
        let is_cluster = tx.catalog().is_ok_and(|catalog| catalog.cluster(&home, &name).is_ok_and(|own| own.is_some()));
        is_cluster.then(|| detach_cluster(tx, &name)).transpose()
    }

    fn create(&self, tx: &mut Writer, sql: &str, object: &CreateObject) -> Result<Option<Vec<Action>>> {
        creates_topic(tx, object)?.then(|| create_topic(tx, sql, object)).transpose()
    }

    fn systems(&self, catalog: &Catalog) -> DbResult<Vec<System>> {
        let system = |(home, Cluster { name, servers, options, .. }): (String, Cluster)| {
            let options: String =
                options.iter().map(|(option, value)| format!(", {option} {}", literal(value))).collect();
            let statement =
                format!("ATTACH {} AS {} (TYPE kafka{options})", literal(&servers), quoted_if_needed(&name));
            System {
                home,
                name,
                statement,
                remains: "its topics stay, and its tables keep their rows",
                can_be_written: true,
            }
        };
        Ok(catalog.clusters()?.into_iter().map(system).collect())
    }

    fn sources(&self, catalog: &Catalog) -> DbResult<Vec<Remote>> {
        catalog.topics()?.into_iter().map(|topic| TopicSource::of(catalog, topic)).collect()
    }

    fn source(&self, catalog: &Catalog, home: &str, name: &ObjectName) -> DbResult<Option<Remote>> {
        catalog.topic(home, name)?.map(|topic| TopicSource::of(catalog, topic)).transpose()
    }
}

/// The clients that a database keeps between uses.
#[derive(Default)]
pub struct Clients {
    readers: Idle<Reader>,
    writers: Idle<TopicWriter>,
}

impl Clients {
    pub fn with_reader<R, E: From<DbError>>(
        &self,
        cluster: &Cluster,
        work: impl FnOnce(&Reader) -> std::result::Result<R, E>,
    ) -> std::result::Result<R, E> {
        let idle = self.readers.take(|idle| idle.cluster.is_reached_as(cluster));
        self.readers.lend(idle.map_or_else(|| Reader::new(cluster), Ok)?, work)
    }

    pub fn with_writer<R>(&self, cluster: &Cluster, work: impl FnOnce(&TopicWriter) -> DbResult<R>) -> DbResult<R> {
        let idle = self.writers.take(|idle| idle.cluster.is_reached_as(cluster));
        let mut writer = idle.unwrap_or_else(|| TopicWriter::new(cluster));
        writer.cluster.topics.clone_from(&cluster.topics);
        self.writers.lend(writer, work)
    }
}
