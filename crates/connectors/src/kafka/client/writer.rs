//! Writes records to a topic, in order, and waits until the cluster has them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ptr::{null, null_mut};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use db::DbResult;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use super::describe::config_of;
use super::{Cluster, Interrupted, Listener, PATIENCE, PATIENCE_WITH_REFUSALS};

impl ProducerContext for Listener {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result {
            self.undelivered.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(|| error.clone());
        }
    }
}

type Client = Arc<BaseProducer<Listener>>;

/// After any failure it is of no more use. Dropping it discards what it has not sent.
pub struct TopicWriter {
    pub cluster: Cluster,
    /// By the most bytes that they put in a batch, which librdkafka cannot set for one topic.
    producers: RefCell<HashMap<u64, Client>>,
    /// The batch sizes that were found by trial, by topic.
    reduced: RefCell<HashMap<String, u64>>,
}

/// Records on their way to one topic.
pub struct Sending<'a> {
    cluster: &'a Cluster,
    topic: &'a str,
    producer: Client,
    batch_bytes: u64,
    /// How many partitions the keys are spread over.
    partitions: i32,
    interrupted: Interrupted<'a>,
}

impl TopicWriter {
    pub fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), producers: RefCell::default(), reduced: RefCell::default() }
    }

    fn producer(&self, batch_bytes: u64) -> DbResult<Client> {
        if let Some(known) = self.producers.borrow().get(&batch_bytes) {
            return Ok(known.clone());
        }
        let producer: Client = Arc::new(self.cluster.client(&[
            // A record that is sent again then cannot overtake a later one.
            ("enable.idempotence", "true"),
            ("batch.size", &batch_bytes.to_string()),
            ("linger.ms", "2"),
            ("queue.buffering.max.kbytes", "65536"),
        ])?);
        self.producers.borrow_mut().insert(batch_bytes, producer.clone());
        Ok(producer)
    }

    /// Fails soon if the cluster is down, or has no such topic.
    pub fn open<'a>(&'a self, topic: &'a str, interrupted: Interrupted<'a>) -> DbResult<Sending<'a>> {
        let (cluster, known) = (&self.cluster, self.cluster.known(topic));
        let asker = self.producer(cluster.largest_batch())?;
        let found = cluster.describe((asker.client(), &|| asker.poll(Duration::from_millis(1))), topic, interrupted)?;
        let found = found.ok_or_else(|| cluster.missing_topic(topic))?;
        // A key that moved to an added partition would leave its old record behind, out of its tombstone's reach.
        let written = known.written.filter(|own| own.id.is(&found.id));
        let partitions = written.map_or(found.partitions, |own| own.partitions.min(found.partitions)).max(1) as i32;
        let stated = config_of(asker.client(), topic).or(known.config).largest_batch;
        let limits = [stated, self.reduced.borrow().get(topic).copied()];
        let batch_bytes = limits.into_iter().flatten().fold(cluster.largest_batch(), u64::min).max(1);
        Ok(Sending { cluster, topic, producer: self.producer(batch_bytes)?, batch_bytes, partitions, interrupted })
    }

    /// Has `records` send some, and waits until the cluster has them. If a topic whose limit is not known refuses a
    /// batch for its size, they are all sent again in smaller ones.
    pub fn deliver<'a>(
        &'a self,
        sending: &mut Sending<'a>,
        records: impl Fn(&Sending) -> DbResult<()>,
    ) -> DbResult<()> {
        const SMALLEST: u64 = 256;
        loop {
            let Err(error) = records(sending).and_then(|()| sending.flush()) else { return Ok(()) };
            let too_large = sending.undelivered().is_some_and(|own| is_about_size(&own));
            if !too_large || sending.batch_bytes <= SMALLEST {
                return Err(error);
            }
            // Nothing of this attempt may arrive after the records of the next.
            sending.wait(|| false)?;
            self.producers.borrow_mut().remove(&sending.batch_bytes);
            sending.batch_bytes /= 4;
            sending.producer = self.producer(sending.batch_bytes)?;
            self.reduced.borrow_mut().insert(sending.topic.to_owned(), sending.batch_bytes);
        }
    }
}

fn is_about_size(error: &KafkaError) -> bool {
    matches!(error.rdkafka_error_code(), Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge))
}

/// As Java's clients choose it, so that a key has one partition whoever writes it.
fn partition_of(key: &str, partitions: i32) -> i32 {
    use rdkafka::bindings::rd_kafka_msg_partitioner_murmur2 as murmur2;
    // SAFETY: this partitioner reads only the key's bytes.
    unsafe { murmur2(null(), key.as_ptr().cast(), key.len(), partitions, null_mut(), null_mut()) }
}

impl Sending<'_> {
    pub fn send(&self, [key, value]: [Option<&str>; 2]) -> DbResult<()> {
        let partition = key.map(|key| partition_of(key, self.partitions));
        let mut record = BaseRecord::<str, str> { key, payload: value, partition, ..BaseRecord::to(self.topic) };
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), unsent)) => record = unsent,
                Err((error, _)) => return Err(self.cluster.refusal("take a record for", self.topic, error)),
            }
            self.flush()?;
        }
    }

    fn undelivered(&self) -> Option<KafkaError> {
        self.producer.context().undelivered.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Waits until all that was sent is acknowledged.
    fn flush(&self) -> DbResult<()> {
        self.wait(|| self.undelivered().is_some())?;
        let Some(error) = self.undelivered() else { return Ok(()) };
        let advice = if is_about_size(&error) { "; raise the topic's max.message.bytes" } else { "" };
        Err(self.cluster.refusal("take a record for", self.topic, format_args!("{error}{advice}")))
    }

    /// Waits until the cluster has answered for every record, or `is_enough` says so.
    fn wait(&self, is_enough: impl Fn() -> bool) -> DbResult<()> {
        let (listener, mut progress) = (self.producer.context(), (i32::MAX, Instant::now()));
        loop {
            self.producer.poll(Duration::from_millis(1));
            let waiting = self.producer.in_flight_count();
            if waiting == 0 || is_enough() {
                return Ok(());
            }
            (self.interrupted)()?;
            if waiting < progress.0 {
                progress = (waiting, Instant::now());
            } else if progress.1.elapsed() >= PATIENCE_WITH_REFUSALS {
                let heard = listener.take();
                if heard.is_refused || progress.1.elapsed() >= PATIENCE {
                    return Err(self.cluster.failure(heard.reason.unwrap_or("it acknowledged no record".to_owned())));
                }
            }
        }
    }
}
