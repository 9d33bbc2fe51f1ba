//! Kafka clusters and their topics. A cluster is a schema, and a topic's records are the rows of a table in it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::format::{from_json, to_json};
use super::outgoing::Destination;
use super::property::{CLUSTER_OF, Property, TOPIC_OF};
use super::snapshot::Catalog;
use super::store::Store;
use crate::bind::ObjectName;
use crate::db::kafka::{Cluster, KnownTopic, TopicId};
use crate::db::{DbError, DbResult};

/// What a record means for the topic's table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Envelope {
    Append,
    Upsert,
    Debezium,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    #[serde(skip)]
    pub home: String,
    /// Its table, or the view that writes it alone.
    pub table: ObjectName,
    /// False for the topic of such a view, which is never read.
    pub has_table: bool,
    /// As Kafka knows it.
    pub name: String,
    /// The topic that the offsets are of. A table that lacks it learns it when it next reads.
    pub id: Option<TopicId>,
    pub envelope: Envelope,
    /// Takes the records that do not fit, which otherwise stop the reading.
    pub error_table: Option<ObjectName>,
    /// How many microseconds one unit is, where a number stands for a timestamp.
    pub epoch_unit: Option<f64>,
    /// The same for single columns, by their names in lower case.
    #[serde(default)]
    pub column_units: BTreeMap<String, f64>,
    /// Whether Debezium's decimals are in base64 or in digits, where no schema says. `None` tells by each value.
    pub decimals_in_base64: Option<bool>,
    /// Whether reading goes on after records that were deleted unread.
    pub skips_lost: bool,
    /// For each partition, the first offset that the table does not have. They commit with its rows.
    pub offsets: Vec<i64>,
    /// The milliseconds since 1970 at which the last complete reading began. No unread record is older.
    pub read_at: Option<i64>,
    /// Whether the table may have rows whose tombstones Kafka removed before they were read.
    #[serde(default)]
    pub may_lack_tombstones: bool,
}

impl Topic {
    pub fn destination(&self) -> Destination {
        Destination::Topic { cluster: self.table.schema.to_ascii_lowercase(), name: self.name.clone() }
    }

    pub fn is(&self, other: &Topic) -> bool {
        self.home == other.home && self.table.is(&other.table)
    }
}

fn parsed(home: &str, json: &str) -> DbResult<Topic> {
    Ok(Topic { home: home.to_owned(), ..from_json(json, "description of a topic")? })
}

impl Catalog {
    pub fn has_clusters(&self) -> bool {
        self.properties_starting(CLUSTER_OF).next().is_some()
    }

    pub fn clusters_in(&self, home: &str) -> DbResult<Vec<Cluster>> {
        let own = self.properties_starting(CLUSTER_OF).filter(|(own, _)| *own == home);
        own.map(|(_, json)| from_json(json, "address of a Kafka cluster")).collect()
    }

    pub fn cluster(&self, home: &str, schema: &str) -> DbResult<Option<Cluster>> {
        let stored = self.property(home, Property::ClusterOf(schema));
        stored.map(|json| from_json(json, "address of a Kafka cluster")).transpose()
    }

    pub fn attached_cluster(&self, home: &str, schema: &str) -> DbResult<Cluster> {
        self.cluster(home, schema)?.ok_or_else(|| DbError::other(format!("the Kafka cluster {schema} is not attached")))
    }

    pub fn cluster_of(&self, topic: &Topic) -> DbResult<Cluster> {
        self.attached_cluster(&topic.home, &topic.table.schema)
    }

    /// The topic behind what `name` means in the database `home`.
    pub fn topic(&self, home: &str, name: &ObjectName) -> DbResult<Option<Topic>> {
        let home = name.catalog(home);
        self.property(home, Property::TopicOf(name)).map(|json| parsed(home, json)).transpose()
    }

    pub fn topics(&self) -> DbResult<Vec<Topic>> {
        self.properties_starting(TOPIC_OF).map(|(home, json)| parsed(home, json)).collect()
    }
}

impl Store<'_> {
    /// `None` forgets it.
    pub fn set_cluster(&mut self, home: &str, schema: &str, cluster: Option<&Cluster>) -> DbResult<()> {
        self.set_property(home, Property::ClusterOf(schema), cluster.map(to_json).as_deref())
    }

    /// Changes what is known of the topic behind a table, whichever tables share it.
    pub fn learn(&mut self, topic: &Topic, change: impl FnOnce(&mut KnownTopic)) -> DbResult<()> {
        let mut cluster = self.cluster_of(topic)?;
        change(cluster.topics.entry(topic.name.clone()).or_default());
        self.set_cluster(&topic.home, &topic.table.schema, Some(&cluster))
    }

    /// Forgets the topics of a cluster that nothing uses, and for which nothing waits.
    pub fn forget_unused_topics(&mut self, home: &str, schema: &str) -> DbResult<()> {
        let Some(mut cluster) = self.cluster(home, schema)? else { return Ok(()) };
        let of_tables = self.topics()?.into_iter().filter(|own| own.home == home).map(|own| own.destination());
        let waiting = self.all_outgoing()?.into_iter().filter(|own| own.home == home && own.is_owed);
        let used: Vec<Destination> = of_tables.chain(waiting.map(|own| own.to)).collect();
        let is_used = |name: &String| {
            used.contains(&Destination::Topic { cluster: schema.to_ascii_lowercase(), name: name.clone() })
        };
        cluster.topics.retain(|name, _| is_used(name));
        self.set_cluster(home, schema, Some(&cluster))
    }

    pub fn save_topic(&mut self, topic: &Topic) -> DbResult<()> {
        self.set_property(&topic.home, Property::TopicOf(&topic.table), Some(&to_json(topic)))
    }

    pub fn remove_topic(&mut self, topic: &Topic) -> DbResult<()> {
        self.set_property(&topic.home, Property::TopicOf(&topic.table), None)
    }
}
