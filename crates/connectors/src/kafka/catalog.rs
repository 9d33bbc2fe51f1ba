//! Kafka clusters and their topics. A cluster is a schema, and a topic's records are the rows of a table in it.

use std::collections::BTreeMap;

use compiler::sql::qualified;
use db::{DbError, DbResult};
use easy_ext::ext;
use engine::bind::ObjectName;
use engine::catalog::{Catalog, Destination, Property, Store, from_json, to_json};
use serde::{Deserialize, Serialize};

use super::sending::TopicName;
use crate::kafka::client::{Cluster, KnownTopic, TopicId};

/// How the keys of their properties start. These are part of the format.
const CLUSTER_OF: &str = "cluster of ";
const TOPIC_OF: &str = "topic of ";

fn cluster_key(schema: &str) -> String {
    format!("{CLUSTER_OF}{}", schema.to_ascii_lowercase())
}

fn topic_key(name: &ObjectName) -> String {
    format!("{TOPIC_OF}{}", qualified(&[&name.schema, &name.name]).to_ascii_lowercase())
}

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
        TopicName { cluster: self.table.schema.to_ascii_lowercase(), name: self.name.clone() }.destination()
    }
}

fn parsed(home: &str, json: &str) -> DbResult<Topic> {
    Ok(Topic { home: home.to_owned(), ..from_json(json, "description of a topic")? })
}

#[ext(KafkaCatalog)]
pub impl Catalog {
    /// Each with its database.
    fn clusters(&self) -> DbResult<Vec<(String, Cluster)>> {
        let parse = |(home, json): (&str, &str)| Ok((home.to_owned(), from_json(json, "address of a Kafka cluster")?));
        self.properties_starting(CLUSTER_OF).map(parse).collect()
    }

    fn cluster(&self, home: &str, schema: &str) -> DbResult<Option<Cluster>> {
        let stored = self.property(home, Property::OfConnector(&cluster_key(schema)));
        stored.map(|json| from_json(json, "address of a Kafka cluster")).transpose()
    }

    fn attached_cluster(&self, home: &str, schema: &str) -> DbResult<Cluster> {
        self.cluster(home, schema)?.ok_or_else(|| DbError::other(format!("the Kafka cluster {schema} is not attached")))
    }

    fn cluster_of(&self, topic: &Topic) -> DbResult<Cluster> {
        self.attached_cluster(&topic.home, &topic.table.schema)
    }

    /// The topic behind what `name` means in the database `home`.
    fn topic(&self, home: &str, name: &ObjectName) -> DbResult<Option<Topic>> {
        let home = name.catalog(home);
        self.property(home, Property::OfConnector(&topic_key(name))).map(|json| parsed(home, json)).transpose()
    }

    fn topics(&self) -> DbResult<Vec<Topic>> {
        self.properties_starting(TOPIC_OF).map(|(home, json)| parsed(home, json)).collect()
    }
}

#[ext(KafkaStore)]
pub impl Store<'_> {
    /// `None` forgets it.
    fn set_cluster(&mut self, home: &str, schema: &str, cluster: Option<&Cluster>) -> DbResult<()> {
        self.set_property(home, Property::OfConnector(&cluster_key(schema)), cluster.map(to_json).as_deref())
    }

    /// Changes what is known of the topic behind a table, whichever tables share it.
    fn learn(&mut self, topic: &Topic, change: impl FnOnce(&mut KnownTopic)) -> DbResult<()> {
        let mut cluster = self.cluster_of(topic)?;
        change(cluster.topics.entry(topic.name.clone()).or_default());
        self.set_cluster(&topic.home, &topic.table.schema, Some(&cluster))
    }

    /// Forgets the topics of a cluster that nothing uses, and for which nothing waits.
    fn forget_unused_topics(&mut self, home: &str, schema: &str) -> DbResult<()> {
        let Some(mut cluster) = self.cluster(home, schema)? else { return Ok(()) };
        let of_tables = self.topics()?.into_iter().filter(|own| own.home == home).map(|own| own.destination());
        let waiting = self.all_outgoing()?.into_iter().filter(|own| own.home == home && own.is_owed);
        let used: Vec<Destination> = of_tables.chain(waiting.map(|own| own.to)).collect();
        let is_used = |name: &String| {
            used.contains(&TopicName { cluster: schema.to_ascii_lowercase(), name: name.clone() }.destination())
        };
        cluster.topics.retain(|name, _| is_used(name));
        self.set_cluster(home, schema, Some(&cluster))
    }

    fn save_topic(&mut self, topic: &Topic) -> DbResult<()> {
        self.set_property(&topic.home, Property::OfConnector(&topic_key(&topic.table)), Some(&to_json(topic)))
    }

    fn remove_topic(&mut self, topic: &Topic) -> DbResult<()> {
        self.set_property(&topic.home, Property::OfConnector(&topic_key(&topic.table)), None)
    }
}
