//! Clients of a Kafka cluster, through librdkafka: to read topics, to write them, and to create and delete them.

mod admin;
mod describe;
mod login;
mod reader;
mod reading;
mod records;
mod topic;
mod writer;

pub use admin::{Admin, TopicSettings};
pub use reader::{Extent, Reader};
pub use reading::{Order, Reading};
pub use records::{Record, Records};
pub use topic::{Description, KnownTopic, TopicConfig, TopicId};
pub use writer::TopicWriter;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use db::{DbError, DbResult, ErrorClass};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};
use serde::{Deserialize, Serialize};

/// How long a cluster may give no answer.
const PATIENCE: Duration = Duration::from_secs(15);

/// How long it may refuse every connection. A name such as `localhost` has several addresses to try.
const PATIENCE_WITH_REFUSALS: Duration = Duration::from_millis(1500);

/// The librdkafka properties that a database may store. Others, such as a plugin's path, could start a program.
pub const STORED_OPTIONS: [&str; 9] = [
    "security_protocol",
    "sasl_mechanism",
    "sasl_username",
    "ssl_ca_location",
    "ssl_certificate_location",
    "ssl_key_location",
    "ssl_endpoint_identification_algorithm",
    "group_id",
    "message_max_bytes",
];

/// Those that only the environment gives.
pub const SECRET_OPTIONS: [&str; 2] = ["sasl_password", "ssl_key_password"];

/// How to reach a cluster, without any secret, and what a database knows of its topics.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    /// What it was attached as.
    pub name: String,
    /// Addresses, with commas between them.
    pub servers: String,
    pub options: BTreeMap<String, String>,
    /// By name.
    #[serde(default)]
    pub topics: BTreeMap<String, KnownTopic>,
}

/// What a batch of one record takes beside its key and value, at most.
pub const FRAMING: u64 = 100;

/// Is asked again and again during a wait, and fails to end it.
pub type Interrupted<'a> = &'a dyn Fn() -> DbResult<()>;

impl Cluster {
    /// Whether a client of one serves for the other.
    pub fn is_reached_as(&self, other: &Self) -> bool {
        (&self.name, &self.servers, &self.options) == (&other.name, &other.servers, &other.options)
    }

    pub fn known(&self, topic: &str) -> KnownTopic {
        self.topics.get(topic).cloned().unwrap_or_default()
    }

    /// The environment variable that gives an option, in place of the stored value.
    pub fn variable(&self, option: &str) -> String {
        let name: String = self.name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        format!("openivm_{name}_{option}").to_ascii_uppercase()
    }

    fn option(&self, option: &str) -> Option<String> {
        std::env::var(self.variable(option)).ok().or_else(|| self.options.get(option).cloned())
    }

    /// The most bytes that a client sends in one batch, whatever the topic.
    pub fn largest_batch(&self) -> u64 {
        self.option("message_max_bytes").and_then(|text| text.parse().ok()).unwrap_or(1_000_000)
    }

    /// Fails if librdkafka does not take the value of an option.
    pub fn check_options(&self) -> DbResult<()> {
        self.config(&[]).create_native_config().map(drop).map_err(|error| self.misconfigured(error))
    }

    fn config(&self, own: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Emerg);
        config.set("bootstrap.servers", &self.servers).set("client.id", "openivm").set("socket.nagle.disable", "true");
        config.set("allow.auto.create.topics", "false").set("reconnect.backoff.max.ms", "500");
        config.set("enable.metrics.push", "false");
        config.extend(own.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        let all = STORED_OPTIONS.iter().chain(&SECRET_OPTIONS);
        config.extend(all.filter_map(|option| Some((option.replace('_', "."), self.option(option)?))));
        config
    }

    fn client<T: FromClientConfigAndContext<Listener>>(&self, own: &[(&str, &str)]) -> DbResult<T> {
        self.check_login()?;
        self.config(own).create_with_context(Listener::default()).map_err(|error| self.misconfigured(error))
    }

    /// The error's own text would show the value, which may be a password.
    fn misconfigured(&self, error: KafkaError) -> DbError {
        let cause = match error {
            KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => cause,
            other => other.to_string(),
        };
        DbError::other(format!("the options of the Kafka cluster {} are not valid: {cause}", self.name))
    }

    /// Its class tells a cluster that cannot be used at present from a fault in a topic.
    fn failure(&self, cause: impl std::fmt::Display) -> DbError {
        DbError::new(
            ErrorClass::Io,
            format!("cannot reach the Kafka cluster {} at {}: {cause}", self.name, self.servers),
        )
    }

    pub fn missing_topic(&self, topic: &str) -> DbError {
        DbError::other(format!("the Kafka cluster {} has no topic {topic}", self.name))
    }

    /// Makes a request until it is answered. `serve_events` lets the client's listener hear of failed connections.
    fn ask<T>(
        &self,
        (listener, serve_events): (&Listener, &dyn Fn()),
        interrupted: Interrupted,
        request: impl Fn(Duration) -> KafkaResult<T>,
    ) -> DbResult<T> {
        serve_events();
        listener.take();
        let (started, mut wait, mut heard) = (Instant::now(), Duration::from_millis(250), Heard::default());
        loop {
            let attempt = Instant::now();
            let error = match request(wait) {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            std::thread::sleep(Duration::from_millis(50).saturating_sub(attempt.elapsed()));
            serve_events();
            interrupted()?;
            let latest = listener.take();
            heard = Heard { reason: latest.reason.or(heard.reason), is_refused: latest.is_refused || heard.is_refused };
            if started.elapsed() >= if heard.is_refused { PATIENCE_WITH_REFUSALS } else { PATIENCE } {
                return Err(self.failure(heard.reason.unwrap_or_else(|| error.to_string())));
            }
            wait = (wait * 2).min(Duration::from_secs(4));
        }
    }

    fn refusal(&self, verb: &str, topic: &str, cause: impl std::fmt::Display) -> DbError {
        DbError::other(format!("the Kafka cluster {} did not {verb} the topic {topic}: {cause}", self.name))
    }
}

#[derive(Default)]
struct Heard {
    /// Why a connection or a record last failed.
    reason: Option<String>,
    /// Whether waiting is unlikely to help.
    is_refused: bool,
}

/// Hears what librdkafka reports beside the answers to our calls. It logs nothing.
#[derive(Default)]
struct Listener {
    heard: Mutex<Heard>,
    /// Why a record was not delivered.
    undelivered: Mutex<Option<KafkaError>>,
}

impl Listener {
    fn take(&self) -> Heard {
        std::mem::take(&mut self.heard.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        let (code, mut heard) = (error.rdkafka_error_code(), self.heard.lock().unwrap_or_else(PoisonError::into_inner));
        heard.is_refused |= matches!(code, Some(Code::AllBrokersDown | Code::Authentication | Code::SSL));
        if !matches!(code, Some(Code::AllBrokersDown | Code::PartitionEOF)) {
            // Before it stands the broker's address, and after it a time that would make each message differ.
            let reason = reason.split_once(": ").filter(|(broker, _)| broker.contains('/')).map_or(reason, |own| own.1);
            heard.reason = reason.split(" (after ").next().map(String::from);
        }
    }
}
