//! A pass over a topic, a batch at a time, up to the offsets at which it ended when the pass began.

use std::ops::Range;
use std::time::{Duration, Instant};

use db::DbResult;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::{Interrupted, PATIENCE, PATIENCE_WITH_REFUSALS, Reader, Record, Records};

#[derive(Clone, Copy, Default)]
struct Amount {
    records: usize,
    bytes: usize,
}

impl Amount {
    fn of(records: &Records) -> Self {
        Self { records: records.count(), bytes: records.size() }
    }

    fn add(&mut self, record: &Record) {
        (self.records, self.bytes) = (self.records + 1, self.bytes + record.size());
    }

    fn reaches(self, limit: Self) -> bool {
        self.records >= limit.records || self.bytes >= limit.bytes
    }
}

/// With the 32 MB that librdkafka fetches ahead, this bounds the memory that a backlog takes.
const BATCH: Amount = Amount { records: 2 * 122_880, bytes: 32 << 20 };

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// Only the records of one partition are in order.
    WithinPartitions,
    /// The partitions are also merged by their records' times. A key moves to another partition when some are added, so
    /// only time tells which of its records is the last.
    ByTime,
}

struct Partition {
    number: usize,
    /// The offsets that are yet to be fetched.
    wanted: Range<i64>,
    is_open: bool,
    is_assigned: bool,
    /// What it has in the batch that is being filled.
    fetched: Amount,
    /// The latest time among its records so far.
    latest: i64,
}

pub struct Reading<'a> {
    reader: &'a Reader,
    topic: &'a str,
    order: Order,
    batch: Amount,
    partitions: Vec<Partition>,
    /// Fetched, but too late for the batches so far.
    held: Records,
    silent_since: Option<Instant>,
    /// Whether an offset had no record for us. Compaction removed that, or it belongs to a transaction's bookkeeping.
    pub has_gaps: bool,
}

impl<'a> Reading<'a> {
    pub fn new(reader: &'a Reader, topic: &'a str, wanted: &[Range<i64>], order: Order) -> Self {
        let partition = |(number, wanted): (usize, &Range<i64>)| Partition {
            number,
            latest: i64::MIN,
            wanted: wanted.clone(),
            is_open: !wanted.is_empty(),
            is_assigned: false,
            fetched: Amount::default(),
        };
        let partitions = wanted.iter().enumerate().map(partition).collect();
        reader.is_reading.set(true);
        Self {
            reader,
            topic,
            order,
            batch: BATCH,
            partitions,
            held: Records::default(),
            silent_since: None,
            has_gaps: false,
        }
    }

    /// For each partition, the offset after the batches so far.
    pub fn offsets(&self) -> Vec<i64> {
        let mut offsets: Vec<i64> = self.partitions.iter().map(|own| own.wanted.start).collect();
        self.held.iter().rev().for_each(|record| offsets[record.partition as usize] = record.offset);
        offsets
    }

    pub fn is_done(&self) -> bool {
        self.partitions.iter().all(|own| !own.is_open)
    }

    /// A batch may be empty, if only the marks of transactions were left. `None` is the end.
    pub fn next_batch(&mut self, interrupted: Interrupted) -> DbResult<Option<Records>> {
        let open = self.partitions.iter().filter(|own| own.is_open).count();
        if open == 0 {
            return Ok(None);
        }
        let mut records = std::mem::take(&mut self.held);
        self.silent_since = None;
        self.partitions.iter_mut().for_each(|own| own.fetched = Amount::default());
        records.iter().for_each(|record| self.partitions[record.partition as usize].fetched.add(&record));
        // A merge stops where the first partition runs out, so each must have its share of a full batch.
        let [least_records, least_bytes] = [self.batch.records, self.batch.bytes].map(|all| (all / 2 / open).max(1));
        let share = Amount { records: least_records, bytes: least_bytes };
        let lacks_share = |own: &Partition| own.is_open && !own.fetched.reaches(share);
        self.assign(|own| own.is_assigned || lacks_share(own))?;
        while self.partitions.iter().any(|own| own.is_assigned) {
            if Amount::of(&records).reaches(self.batch) {
                if self.order == Order::WithinPartitions || !self.partitions.iter().any(lacks_share) {
                    break;
                }
                self.assign(lacks_share)?;
            }
            self.fetch(&mut records, interrupted)?;
        }
        if self.order == Order::ByTime && self.partitions.len() > 1 {
            self.fetch_earliest(&mut records, share, interrupted)?;
            self.held = records.merge_by_time(&self.partitions.iter().map(|own| own.is_open).collect::<Vec<bool>>());
        }
        Ok(Some(records))
    }

    /// Where partitions were written at different times or rates, their shares let the merge pass on few records. This
    /// reads on in whichever partition holds the merge up, until that has three quarters of a batch.
    fn fetch_earliest(&mut self, records: &mut Records, share: Amount, interrupted: Interrupted) -> DbResult<()> {
        let by_time = |own: &Self| {
            let open = own.partitions.iter().filter(|own| own.is_open);
            let mut open: Vec<(i64, usize)> = open.map(|own| (own.latest, own.number)).collect();
            open.sort_unstable();
            open
        };
        let Some(earliest) = by_time(self).first().copied() else { return Ok(()) };
        let passing = records.iter().filter(|record| (record.time, record.partition as usize) <= earliest).count();
        let enough = Amount {
            records: records.count() + (self.batch.records * 3 / 4).saturating_sub(passing),
            bytes: records.size() + self.batch.bytes * 3 / 4,
        };
        while let (&[(_, number), ref others @ ..], false) = (&by_time(self)[..], Amount::of(records).reaches(enough)) {
            let until = others.first().map_or(i64::MAX, |(time, _)| *time);
            let is_behind = |own: &Partition| own.is_open && (own.latest <= until || !own.fetched.reaches(share));
            self.partitions[number].fetched = Amount::default();
            self.assign(|own| own.number == number)?;
            while is_behind(&self.partitions[number]) && !Amount::of(records).reaches(enough) {
                self.fetch(records, interrupted)?;
            }
        }
        Ok(())
    }

    /// Waits a moment for one record.
    fn fetch(&mut self, records: &mut Records, interrupted: Interrupted) -> DbResult<()> {
        match self.reader.consumer.poll(Duration::from_millis(100)) {
            Some(Ok(message)) => {
                let (partition, offset) = (message.partition(), message.offset());
                let time = message.timestamp().to_millis().unwrap_or_default();
                let record = Record { partition, offset, time, key: message.key(), value: message.payload() };
                // What came after the pass began is left for the next one.
                if let Some(own) = self.partitions.get_mut(partition as usize).filter(|own| own.is_assigned) {
                    self.has_gaps |= offset > own.wanted.start;
                    (own.wanted.start, own.latest, self.silent_since) = (offset + 1, own.latest.max(time), None);
                    own.fetched.add(&record);
                    records.push(record);
                    if own.wanted.is_empty() {
                        self.close(partition)?;
                    }
                }
            }
            Some(Err(KafkaError::PartitionEOF(partition))) if self.is_assigned(partition) => {
                self.has_gaps = true;
                self.pass_marks_of_transactions(partition);
                self.close(partition)?;
            }
            Some(Err(error)) if is_lasting(&error) => {
                let reason = self.reader.consumer.context().take().reason.unwrap_or_else(|| error.to_string());
                return Err(self.reader.cluster.refusal("read", self.topic, reason));
            }
            Some(Err(_)) | None => {
                interrupted()?;
                let silence = self.silent_since.get_or_insert_with(Instant::now).elapsed();
                self.check_patience(silence)?;
            }
        }
        Ok(())
    }

    fn is_assigned(&self, partition: i32) -> bool {
        self.partitions.get(partition as usize).is_some_and(|own| own.is_assigned)
    }

    /// Has the consumer fetch just the partitions that pass a test.
    fn assign(&mut self, is_wanted: impl Fn(&Partition) -> bool) -> DbResult<()> {
        let Reader { cluster, consumer, .. } = self.reader;
        let refusal = |error: KafkaError| cluster.refusal("read", self.topic, error);
        let (mut gained, mut lost) = (TopicPartitionList::new(), TopicPartitionList::new());
        for (number, own) in (0..).zip(&mut self.partitions).filter(|(_, own)| own.is_assigned != is_wanted(own)) {
            own.is_assigned = !own.is_assigned;
            let changed = if own.is_assigned { &mut gained } else { &mut lost };
            changed.add_partition_offset(self.topic, number, Offset::Offset(own.wanted.start)).map_err(refusal)?;
        }
        if lost.count() > 0 {
            consumer.incremental_unassign(&lost).map_err(refusal)?;
        }
        if gained.count() > 0 {
            consumer.incremental_assign(&gained).map_err(refusal)?;
        }
        Ok(())
    }

    fn close(&mut self, partition: i32) -> DbResult<()> {
        self.partitions[partition as usize].is_open = false;
        self.assign(|own| own.is_assigned && own.is_open)
    }

    /// The consumer's position also counts those, and the records of aborted transactions.
    fn pass_marks_of_transactions(&mut self, partition: i32) {
        let positions = self.reader.consumer.position().ok();
        let own = positions.as_ref().and_then(|all| all.find_partition(self.topic, partition));
        if let Some(Offset::Offset(position)) = own.map(|own| own.offset()) {
            let next = &mut self.partitions[partition as usize].wanted.start;
            *next = position.max(*next);
        }
    }

    fn check_patience(&self, silence: Duration) -> DbResult<()> {
        let Reader { cluster, consumer, .. } = self.reader;
        if silence < PATIENCE_WITH_REFUSALS {
            return Ok(());
        }
        let heard = consumer.context().take();
        match silence >= PATIENCE || heard.is_refused {
            true => Err(cluster.failure(heard.reason.unwrap_or_else(|| format!("no record of {} came", self.topic)))),
            false => Ok(()),
        }
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        // If this fails, so does the next pass, and its reader is then replaced.
        self.reader.consumer.unassign().ok();
        self.reader.is_reading.set(false);
    }
}

/// librdkafka itself tries again after a lost connection. The group is never used, so its errors do not count.
fn is_lasting(error: &KafkaError) -> bool {
    let passing = [
        Code::AllBrokersDown,
        Code::BrokerTransportFailure,
        Code::Resolve,
        Code::OperationTimedOut,
        Code::GroupAuthorizationFailed,
        Code::CoordinatorNotAvailable,
    ];
    !matches!(error, KafkaError::PartitionEOF(_))
        && error.rdkafka_error_code().is_none_or(|code| !passing.contains(&code))
}

#[cfg(test)]
mod tests {
    use rdkafka::ClientConfig;
    use rdkafka::mocking::MockCluster;
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

    use super::*;
    use crate::kafka::client::Cluster;

    #[test]
    fn batches_follow_time_across_partitions_and_a_pass_can_resume_after_any() {
        let brokers = MockCluster::new(1).unwrap();
        brokers.create_topic("t", 4, 1).unwrap();
        let servers = brokers.bootstrap_servers();
        let producer: BaseProducer = ClientConfig::new().set("bootstrap.servers", &servers).create().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for time in 1..=600 {
            let partition = if time < 200 { 2 } else { random.i32(0..3) };
            producer.send(BaseRecord::<(), _>::to("t").payload("x").partition(partition).timestamp(time)).unwrap();
        }
        producer.flush(Duration::from_secs(20)).unwrap();
        let reader = Reader::new(&Cluster { name: "kafka".into(), servers, ..Cluster::default() }).unwrap();
        let (mut wanted, mut times) = (reader.extent("t", &|| Ok(())).unwrap().unwrap().offsets, Vec::new());
        while wanted.iter().any(|range| !range.is_empty()) {
            let mut reading = Reading::new(&reader, "t", &wanted, Order::ByTime);
            reading.batch.records = 60;
            for records in std::iter::from_fn(|| reading.next_batch(&|| Ok(())).unwrap()).take(4) {
                assert!((45..=135).contains(&records.count()) || times.len() + records.count() == 600);
                // As an intake does, which must not cost it the records that were fetched ahead.
                reader.describe("t", &|| Ok(())).unwrap().unwrap();
                times.extend(records.iter().map(|record| record.time));
            }
            assert!(!reading.has_gaps);
            wanted.iter_mut().zip(reading.offsets()).for_each(|(range, next)| range.start = next);
        }
        assert_eq!(times, (1..=600).collect::<Vec<i64>>());
    }
}
