//! A client that reads topics. It sees only committed records, joins no group and commits no offset.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use db::DbResult;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::describe::config_of;
use super::{Cluster, Description, Interrupted, Listener, TopicConfig, TopicId};

/// What can be read of a topic.
pub struct Extent {
    pub id: TopicId,
    /// For each partition.
    pub offsets: Vec<Range<i64>>,
}

impl ConsumerContext for Listener {}

pub struct Reader {
    pub cluster: Cluster,
    pub(super) consumer: BaseConsumer<Listener>,
    /// While a pass over a topic lasts, only that may poll the consumer.
    pub(super) is_reading: Cell<bool>,
}

impl Reader {
    pub fn new(cluster: &Cluster) -> DbResult<Self> {
        let consumer = cluster.client(&[
            // librdkafka assigns no partition without one.
            ("group.id", "openivm"),
            ("enable.auto.commit", "false"),
            ("isolation.level", "read_committed"),
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", "true"),
            // A fetch that waits for more records holds up the next request.
            ("fetch.wait.max.ms", "10"),
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.error.backoff.ms", "50"),
            ("queued.min.messages", "150000"),
            ("queued.max.messages.kbytes", "32768"),
            ("fetch.max.bytes", "8388608"),
        ])?;
        Ok(Self { cluster: cluster.clone(), consumer, is_reading: Cell::new(false) })
    }

    /// Events share a queue with the records that were fetched ahead.
    fn serve_events(&self) {
        while !self.is_reading.get() && self.consumer.poll(Duration::ZERO).is_some() {}
    }

    /// Fails unless the cluster answers.
    pub fn greet(&self, interrupted: Interrupted) -> DbResult<()> {
        let events = (&**self.consumer.context(), &(|| self.serve_events()) as &dyn Fn());
        self.cluster.ask(events, interrupted, |wait| self.consumer.fetch_metadata(None, wait).map(drop))
    }

    /// `None` if there is no such topic.
    pub fn describe(&self, topic: &str, interrupted: Interrupted) -> DbResult<Option<Description>> {
        self.cluster.describe((self.consumer.client(), &|| self.serve_events()), topic, interrupted)
    }

    /// As much of it as the cluster tells.
    pub fn config(&self, topic: &str) -> TopicConfig {
        config_of(self.consumer.client(), topic)
    }

    /// It ends where the first transaction that is still open begins. `None` if there is no such topic.
    pub fn extent(&self, topic: &str, interrupted: Interrupted) -> DbResult<Option<Extent>> {
        let serve_events = || self.serve_events();
        let Some(Description { id, partitions: count }) = self.describe(topic, interrupted)? else { return Ok(None) };
        let offsets_at = |place: Offset| {
            let request = |wait: Duration| -> KafkaResult<Vec<i64>> {
                let mut asked = TopicPartitionList::new();
                (0..count as i32).try_for_each(|partition| asked.add_partition_offset(topic, partition, place))?;
                let answer = self.consumer.offsets_for_times(asked, wait)?;
                let mut offsets = vec![0; count];
                for found in answer.elements() {
                    found.error()?;
                    let Offset::Offset(offset) = found.offset() else {
                        return Err(KafkaError::OffsetFetch(Code::OffsetNotAvailable));
                    };
                    offsets[found.partition() as usize] = offset;
                }
                Ok(offsets)
            };
            self.cluster.ask((self.consumer.context(), &serve_events), interrupted, request)
        };
        let (starts, ends) = (offsets_at(Offset::Beginning)?, offsets_at(Offset::End)?);
        let offsets = starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start)).collect();
        Ok(Some(Extent { id, offsets }))
    }
}

impl Drop for Reader {
    /// The consumer's own wait for this has steps of 100 ms.
    fn drop(&mut self) {
        if self.consumer.close_queue().is_ok() {
            while !self.consumer.closed() {
                self.consumer.poll(Duration::from_millis(1));
            }
        }
    }
}
