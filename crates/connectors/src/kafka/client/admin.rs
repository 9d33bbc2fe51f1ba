//! Creates, alters and deletes topics.

use std::collections::BTreeMap;

use db::DbResult;
use futures_executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, ConfigSource, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
    TopicResult,
};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};

use super::{Cluster, Listener, PATIENCE};

/// What a topic is asked to be. The cluster's defaults stand for the rest.
#[derive(Debug, Default)]
pub struct TopicSettings {
    pub partitions: Option<i32>,
    pub replicas: Option<i32>,
    /// Kafka's own, such as `retention.ms`.
    pub config: BTreeMap<String, String>,
}

/// Its calls wait long for a cluster that is down, so ask a [`Reader`](super::Reader) first.
pub struct Admin<'a> {
    cluster: &'a Cluster,
    client: AdminClient<Listener>,
    options: AdminOptions,
}

impl<'a> Admin<'a> {
    pub fn new(cluster: &'a Cluster) -> DbResult<Self> {
        let options = AdminOptions::new().request_timeout(Some(PATIENCE * 2)).operation_timeout(Some(PATIENCE));
        Ok(Self { cluster, client: cluster.client(&[])?, options })
    }

    /// False if the answer is `harmless`.
    fn outcome(
        &self,
        verb: &str,
        topic: &str,
        answer: KafkaResult<Vec<TopicResult>>,
        harmless: Code,
    ) -> DbResult<bool> {
        match answer.map_err(|error| self.cluster.refusal(verb, topic, error))?.pop() {
            Some(Err((_, code))) if code == harmless => Ok(false),
            Some(Err((_, code))) => Err(self.cluster.refusal(verb, topic, code)),
            _ => Ok(true),
        }
    }

    /// False if someone else has just created it.
    pub fn create(&self, topic: &str, settings: &TopicSettings) -> DbResult<bool> {
        const DEFAULT: i32 = -1;
        let replicas = TopicReplication::Fixed(settings.replicas.unwrap_or(DEFAULT));
        let new = NewTopic::new(topic, settings.partitions.unwrap_or(DEFAULT), replicas);
        let new = settings.config.iter().fold(new, |new, (name, value)| new.set(name, value));
        let answer = block_on(self.client.create_topics([&new], &self.options));
        self.outcome("create", topic, answer, Code::TopicAlreadyExists)
    }

    /// Leaves alone any topic but the very one that openivm created under this name.
    pub fn delete(&self, topic: &str) -> DbResult<()> {
        let found = self.cluster.describe((self.client.inner(), &|| ()), topic, &|| Ok(()))?;
        if !found.zip(self.cluster.known(topic).created).is_some_and(|(found, created)| found.id.is(&created)) {
            return Ok(());
        }
        let answer = block_on(self.client.delete_topics(&[topic], &self.options));
        self.outcome("delete", topic, answer, Code::UnknownTopicOrPartition).map(drop)
    }

    pub fn grow(&self, topic: &str, partitions: usize) -> DbResult<()> {
        let answer = block_on(self.client.create_partitions([&NewPartitions::new(topic, partitions)], &self.options));
        self.outcome("add partitions to", topic, answer, Code::NoError).map(drop)
    }

    /// Gives the names of the entries that differed. The topic keeps its other ones.
    pub fn configure(&self, topic: &str, wanted: &BTreeMap<String, String>, is_dry_run: bool) -> DbResult<Vec<String>> {
        let refusal = |cause: String| self.cluster.refusal("configure", topic, cause);
        let described = block_on(self.client.describe_configs([&ResourceSpecifier::Topic(topic)], &self.options));
        let described = described.map_err(|error| refusal(error.to_string()))?.pop().transpose();
        let entries = described.map_err(|code| refusal(code.to_string()))?.map(|own| own.entries).unwrap_or_default();
        let is_so =
            |name: &String| entries.iter().any(|own| own.name == *name && own.value.as_ref() == wanted.get(name));
        let changed: Vec<String> = wanted.keys().filter(|name| !is_so(name)).cloned().collect();
        if changed.is_empty() || is_dry_run {
            return Ok(changed);
        }
        // This request resets whatever it does not name.
        let kept = entries.iter().filter(|own| own.source == ConfigSource::DynamicTopic);
        let all = kept.filter_map(|own| Some((&own.name, own.value.as_ref()?))).chain(wanted);
        let alter =
            all.fold(AlterConfig::new(ResourceSpecifier::Topic(topic)), |all, (name, value)| all.set(name, value));
        let answer = block_on(self.client.alter_configs([&alter], &self.options));
        match answer.map_err(|error| refusal(error.to_string()))?.pop() {
            Some(Err((_, code))) => Err(refusal(code.to_string())),
            _ => Ok(changed),
        }
    }
}
