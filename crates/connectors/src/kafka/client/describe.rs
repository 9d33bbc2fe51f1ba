//! Asks for a topic's id and configuration, through librdkafka's C API. The `rdkafka` crate has no call for the id, and
//! its call for the configuration needs a client of its own.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::time::Duration;

use db::DbResult;
use rdkafka::bindings as c;
use rdkafka::bindings::rd_kafka_admin_op_t as Operation;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::types::RDKafkaRespErr;

use super::{Cluster, Description, Interrupted, Listener, TopicConfig, TopicId};

/// A client, and the way to let its listener hear of failed connections.
pub(super) type Asker<'a> = (&'a Client<Listener>, &'a dyn Fn());

/// An object of librdkafka's, with the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: nothing else frees it.
            unsafe { self.1(self.0) }
        }
    }
}

/// # Safety
/// The pointer is null, or points to a C string.
unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: by the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// # Safety
/// `list` gives an array, and stores its length.
unsafe fn items<T>(list: impl FnOnce(*mut usize) -> *mut *const T) -> Vec<*const T> {
    let mut count = 0;
    let first = list(&mut count);
    // SAFETY: `n` is below the array's length.
    (0..count).map(|n| unsafe { *first.add(n) }).collect()
}

fn checked(error: RDKafkaRespErr) -> KafkaResult<()> {
    match Code::from(error) {
        Code::NoError => Ok(()),
        code => Err(KafkaError::AdminOp(code)),
    }
}

/// Where a request about a topic goes. By default that would be the controller, which not every cluster names.
struct Request<'a> {
    client: &'a Client<Listener>,
    topic: CString,
    broker: i32,
    wait: Duration,
}

impl<'a> Request<'a> {
    fn new(client: &'a Client<Listener>, topic: &str, metadata: &Metadata, wait: Duration) -> KafkaResult<Self> {
        let leaders = metadata.topics().iter().flat_map(|own| own.partitions()).map(|own| own.leader());
        let broker = leaders.chain(metadata.brokers().iter().map(|own| own.id())).find(|id| *id >= 0);
        let broker = broker.ok_or(KafkaError::MetadataFetch(Code::BrokerNotAvailable))?;
        Ok(Self { client, topic: CString::new(topic)?, broker, wait })
    }

    fn answer(
        &self,
        operation: Operation,
        send: impl FnOnce(*mut c::rd_kafka_t, *const c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
    ) -> KafkaResult<Owned<c::rd_kafka_event_t>> {
        let (client, millis, mut complaint) = (self.client.native_ptr(), self.wait.as_millis() as c_int, [0; 256]);
        // SAFETY: the client outlives the queue and the options, and a late answer keeps the queue alive.
        unsafe {
            let queue = Owned(c::rd_kafka_queue_new(client), c::rd_kafka_queue_destroy);
            let options = Owned(c::rd_kafka_AdminOptions_new(client, operation), c::rd_kafka_AdminOptions_destroy);
            let (room, complaint) = (complaint.len(), complaint.as_mut_ptr());
            checked(c::rd_kafka_AdminOptions_set_request_timeout(options.0, millis, complaint, room))?;
            checked(c::rd_kafka_AdminOptions_set_broker(options.0, self.broker, complaint, room))?;
            send(client, options.0, queue.0);
            let event = Owned(c::rd_kafka_queue_poll(queue.0, millis * 2), c::rd_kafka_event_destroy);
            if event.0.is_null() {
                return Err(KafkaError::AdminOp(Code::OperationTimedOut));
            }
            checked(c::rd_kafka_event_error(event.0)).map(|()| event)
        }
    }

    fn id(&self) -> KafkaResult<TopicId> {
        // SAFETY: librdkafka copies the name, and all that is read of the answer is copied while its event lives.
        unsafe {
            let names = c::rd_kafka_TopicCollection_of_topic_names([self.topic.as_ptr()].as_mut_ptr(), 1);
            let names = Owned(names, c::rd_kafka_TopicCollection_destroy);
            let event = self.answer(Operation::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, |client, options, queue| {
                c::rd_kafka_DescribeTopics(client, names.0, options, queue)
            })?;
            let result = c::rd_kafka_event_DescribeTopics_result(event.0);
            let found = items(|count| c::rd_kafka_DescribeTopics_result_topics(result, count)).pop();
            let found = found.filter(|own| c::rd_kafka_TopicDescription_error(*own).is_null());
            let found = found.ok_or(KafkaError::AdminOp(Code::UnknownTopicOrPartition))?;
            let id = c::rd_kafka_TopicDescription_topic_id(found);
            let bits = [c::rd_kafka_Uuid_most_significant_bits(id), c::rd_kafka_Uuid_least_significant_bits(id)];
            let of_cluster = c::rd_kafka_clusterid(self.client.native_ptr(), 0);
            let cluster = text(of_cluster);
            if cluster.is_some() {
                c::rd_kafka_mem_free(self.client.native_ptr(), of_cluster.cast());
            }
            Ok(TopicId { cluster, topic: (bits != [0, 0]).then(|| format!("{:016x}{:016x}", bits[0], bits[1])) })
        }
    }

    fn config(&self) -> KafkaResult<BTreeMap<String, String>> {
        // SAFETY: as in `id`.
        unsafe {
            let kind = c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
            let asked = c::rd_kafka_ConfigResource_new(kind, self.topic.as_ptr());
            if asked.is_null() {
                return Err(KafkaError::AdminOp(Code::InvalidTopic));
            }
            let asked = Owned(asked, c::rd_kafka_ConfigResource_destroy);
            let event = self.answer(Operation::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, |client, options, queue| {
                c::rd_kafka_DescribeConfigs(client, [asked.0].as_mut_ptr(), 1, options, queue)
            })?;
            let (result, mut entries) = (c::rd_kafka_event_DescribeConfigs_result(event.0), BTreeMap::new());
            for found in items(|count| c::rd_kafka_DescribeConfigs_result_resources(result, count)) {
                checked(c::rd_kafka_ConfigResource_error(found))?;
                for entry in items(|count| c::rd_kafka_ConfigResource_configs(found, count)) {
                    let name = text(c::rd_kafka_ConfigEntry_name(entry));
                    entries.extend(name.zip(text(c::rd_kafka_ConfigEntry_value(entry))));
                }
            }
            Ok(entries)
        }
    }
}

impl Cluster {
    /// `None` if there is no such topic.
    pub(super) fn describe(
        &self,
        (client, serve_events): Asker,
        topic: &str,
        interrupted: Interrupted,
    ) -> DbResult<Option<Description>> {
        let request = |wait: Duration| {
            let metadata = client.fetch_metadata(Some(topic), wait)?;
            let Some(found) = metadata.topics().first() else { return Ok(Ok(None)) };
            match found.error().map(Code::from) {
                None => {
                    let id = Request::new(client, topic, &metadata, wait)?.id()?;
                    Ok(Ok(Some(Description { id, partitions: found.partitions().len() })))
                }
                Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => Ok(Ok(None)),
                Some(code @ Code::LeaderNotAvailable) => Err(KafkaError::MetadataFetch(code)),
                Some(code) => Ok(Err(self.refusal("describe", topic, code))),
            }
        };
        self.ask((client.context(), serve_events), interrupted, request)?
    }
}

/// It says nothing if the cluster does not, as when the user may use the topic but not see its configuration.
pub(super) fn config_of(client: &Client<Listener>, topic: &str) -> TopicConfig {
    const WAIT: Duration = Duration::from_secs(2);
    let metadata = client.fetch_metadata(Some(topic), WAIT);
    let entries = metadata.and_then(|metadata| Request::new(client, topic, &metadata, WAIT)?.config());
    TopicConfig::of(&entries.unwrap_or_default())
}
