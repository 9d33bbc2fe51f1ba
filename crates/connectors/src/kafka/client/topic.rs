//! What tells a topic from another of the same name, and the parts of its configuration that openivm heeds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicId {
    pub cluster: Option<String>,
    /// Brokers before Kafka 2.8 give none.
    pub topic: Option<String>,
}

impl TopicId {
    /// A topic's own id is unique among all clusters, so the cluster's counts only in its absence.
    pub fn is(&self, other: &Self) -> bool {
        let agree = |own: &Option<String>, other: &Option<String>| Some(own.as_ref()? == other.as_ref()?);
        agree(&self.topic, &other.topic).or(agree(&self.cluster, &other.cluster)).unwrap_or(true)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicConfig {
    /// `max.message.bytes`, which limits a whole batch of records.
    pub largest_batch: Option<u64>,
    /// `delete.retention.ms`
    tombstone_millis: Option<i64>,
    /// `cleanup.policy`
    policy: Option<String>,
}

impl TopicConfig {
    pub fn of(entries: &BTreeMap<String, String>) -> Self {
        Self {
            largest_batch: entries.get("max.message.bytes").and_then(|text| text.parse().ok()),
            tombstone_millis: entries.get("delete.retention.ms").and_then(|text| text.parse().ok()),
            policy: entries.get("cleanup.policy").cloned(),
        }
    }

    /// With what `other` says where this says nothing.
    pub fn or(self, other: Self) -> Self {
        Self {
            largest_batch: self.largest_batch.or(other.largest_batch),
            tombstone_millis: self.tombstone_millis.or(other.tombstone_millis),
            policy: self.policy.or(other.policy),
        }
    }

    /// Whether compaction may have removed a tombstone that is so many milliseconds old.
    pub fn may_drop_tombstone_after(&self, millis: i64) -> bool {
        const KAFKAS_DEFAULT: i64 = 86_400_000;
        self.policy.as_ref().is_none_or(|policy| policy.contains("compact"))
            && millis >= self.tombstone_millis.unwrap_or(KAFKAS_DEFAULT)
    }

    /// Whether the last record of a key stays, however old it is.
    pub fn keeps_every_key(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| !policy.contains("delete"))
    }
}

/// A topic as its cluster describes it now.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub id: TopicId,
    pub partitions: usize,
}

/// What a database remembers of a topic, whichever tables and views use it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KnownTopic {
    /// The topic that openivm created under this name. It deletes no other.
    pub created: Option<TopicId>,
    /// The topic as it was when openivm began to write it. Keys stay in the partitions that it had then.
    pub written: Option<Description>,
    /// As declared or last described, for a cluster that is down or does not tell.
    pub config: TopicConfig,
}
