//! Creates or adopts the topic behind a table or a view, and deletes it with them if openivm created it.

use std::collections::BTreeMap;
use std::time::Duration;

use compiler::syntax::Name;
use db::DbResult;
use engine::bind::ObjectName;
use engine::catalog::{Outgoing, View, now};
use engine::error::{Error, Result};
use engine::transaction::{Caller, ReadTransaction, WriteTransaction};

use super::Clients;
use super::catalog::{Envelope, KafkaCatalog, KafkaStore, Topic};
use super::output::follow_written_topic;
use super::records::Origin;
use crate::kafka::client::{Admin, Extent, Reader, TopicConfig, TopicSettings};

/// The options of `CREATE TABLE` in a cluster's schema.
#[derive(Default)]
pub struct TopicOptions {
    /// The topic's, where it is not the table's.
    name: Option<String>,
    envelope: Option<Envelope>,
    pub error_table: Option<Name>,
    epoch_unit: Option<f64>,
    column_units: BTreeMap<String, f64>,
    decimals_in_base64: Option<bool>,
    skips_lost: bool,
    settings: TopicSettings,
}

fn one_of<T: Copy>(option: &str, value: &str, known: &[(&str, T)]) -> Result<T> {
    let found = known.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
    let words: Vec<&str> = known.iter().map(|(word, _)| *word).collect();
    let refusal =
        || Error::new(format!("the option {option} cannot be '{value}': the values are {}", words.join(", ")));
    found.map(|(_, meaning)| *meaning).ok_or_else(refusal)
}

impl TopicOptions {
    /// Also gives the names of the options that mean nothing to a topic.
    pub fn parse(options: &[(String, String)]) -> Result<(Self, Vec<&str>)> {
        use Envelope::{Append, Debezium, Upsert};
        const MOST: i32 = 100_000;
        const UNITS: [(&str, f64); 4] =
            [("seconds", 1e6), ("milliseconds", 1e3), ("microseconds", 1.0), ("nanoseconds", 1e-3)];
        let (mut own, mut others) = (Self::default(), Vec::new());
        for (option, value) in options {
            let count = || {
                let refusal =
                    || Error::new(format!("the option {option} must be a number from 1 to {MOST}, not '{value}'"));
                value.parse().ok().filter(|count| (1..=MOST).contains(count)).ok_or_else(refusal).map(Some)
            };
            match option.as_str() {
                "topic" => own.name = Some(value.clone()),
                "error_table" => own.error_table = Some(Name::parse(value)),
                "envelope" => {
                    own.envelope =
                        Some(one_of(option, value, &[("append", Append), ("upsert", Upsert), ("debezium", Debezium)])?)
                }
                "epoch_unit" => own.epoch_unit = Some(one_of(option, value, &UNITS)?),
                "decimal_encoding" => {
                    own.decimals_in_base64 = Some(one_of(option, value, &[("text", false), ("base64", true)])?)
                }
                "lost_records" => own.skips_lost = one_of(option, value, &[("fail", false), ("skip", true)])?,
                "kafka.partitions" => own.settings.partitions = count()?,
                "kafka.replication.factor" => own.settings.replicas = count()?,
                "cast_mode" => {}
                _ => match option.split_once('.') {
                    Some(("kafka", name)) => drop(own.settings.config.insert(name.to_owned(), value.clone())),
                    Some(("epoch_unit", column)) => {
                        own.column_units.insert(column.to_ascii_lowercase(), one_of(option, value, &UNITS)?);
                    }
                    _ => others.push(option.as_str()),
                },
            }
        }
        Ok((own, others))
    }

    /// What they make of a table's topic, which was `known` before.
    pub fn topic(&self, home: &str, table: &ObjectName, known: Option<&Topic>) -> Result<Topic> {
        let (name, envelope) = (self.name.as_ref().unwrap_or(&table.name), self.envelope.unwrap_or(Envelope::Append));
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !name.chars().all(is_legal) || !(1..250).contains(&name.len()) || [".", ".."].contains(&name.as_str()) {
            return Err(Error::new(format!("'{name}' cannot be the name of a Kafka topic")).with_hint(
                "use up to 249 ASCII letters, digits, dots, hyphens and underscores, or add WITH ('topic' '...')",
            ));
        }
        if known.is_some_and(|known| {
            known.name != *name || (known.envelope != envelope && known.offsets.iter().any(|next| *next > 0))
        }) {
            return Err(Error::new(format!(
                "{table} was read from another topic or with another envelope, which cannot change"
            ))
            .with_hint("create a second table, and name the topic with the option topic"));
        }
        Ok(Topic {
            home: home.to_owned(),
            table: table.clone(),
            has_table: true,
            name: name.clone(),
            id: known.and_then(|known| known.id.clone()),
            envelope,
            error_table: None,
            epoch_unit: self.epoch_unit,
            column_units: self.column_units.clone(),
            decimals_in_base64: self.decimals_in_base64,
            skips_lost: self.skips_lost,
            read_at: known.and_then(|known| known.read_at),
            may_lack_tombstones: known.is_some_and(|known| known.may_lack_tombstones),
            offsets: known.map(|known| known.offsets.clone()).unwrap_or_default(),
        })
    }
}

/// Has the cluster hold the topic, and stores it. Says what was done. With `converges`, a topic that exists gets the
/// partitions and the configuration that the options ask for. A rehearsal only asks the cluster.
pub fn provision(
    tx: &mut WriteTransaction,
    mut topic: Topic,
    options: &TopicOptions,
    converges: bool,
) -> Result<Vec<String>> {
    let (cluster, clients) = (tx.catalog()?.cluster_of(&topic)?, tx.database.state::<Clients>());
    tx.store()?.forget_unused_topics(&topic.home, &topic.table.schema)?;
    // A loader may drop a table and create it again in one transaction.
    if let Some(doomed) = tx.catalog()?.outgoing(&topic.home, &topic.destination())?.filter(|own| own.deletes) {
        tx.store()?.remove_outgoing(&doomed)?;
    }
    let done = clients.with_reader(&cluster, |reader| {
        let done = match reader.extent(&topic.name, &|| tx.link().check_interrupt())? {
            None => create(tx, reader, &mut topic, options),
            Some(extent) => adopt(tx, reader, (&mut topic, &extent), &options.settings, converges),
        }?;
        let config = reader.config(&topic.name).or(TopicConfig::of(&options.settings.config));
        tx.store()?.learn(&topic, |known| known.config = config.or(known.config.clone()))?;
        Ok::<_, Error>(done)
    })?;
    Ok(tx.store()?.save_topic(&topic).map(|()| done)?)
}

fn create(
    tx: &mut WriteTransaction,
    reader: &Reader,
    topic: &mut Topic,
    options: &TopicOptions,
) -> Result<Vec<String>> {
    let TopicSettings { partitions, replicas, config } = &options.settings;
    let mut settings = TopicSettings { partitions: *partitions, replicas: *replicas, config: config.clone() };
    if topic.envelope != Envelope::Append {
        settings.config.entry("cleanup.policy".to_owned()).or_insert("compact".to_owned());
    }
    if std::mem::take(&mut topic.offsets).iter().any(|next| *next > 0) {
        tx.warn(format!("the topic {} was gone, and {} keeps the rows that it had read", topic.name, topic.table));
    }
    if !tx.is_rehearsing() {
        let is_ours = Admin::new(&reader.cluster)?.create(&topic.name, &settings)?;
        topic.id = await_partitions(tx, reader, &topic.name, 1)?.map(|extent| extent.id);
        topic.read_at = Some(now(tx.link()).timestamp_millis());
        tx.store()?.learn(topic, |known| known.created = topic.id.clone().filter(|_| is_ours))?;
    }
    Ok(vec![format!("new topic {}", topic.name)])
}

/// The brokers hear of a change a moment after the controller has made it.
fn await_partitions(tx: &Caller, reader: &Reader, topic: &str, count: usize) -> DbResult<Option<Extent>> {
    for _ in 0..100 {
        let extent = reader.extent(topic, &|| tx.link().check_interrupt())?;
        if extent.as_ref().is_some_and(|extent| extent.offsets.len() >= count) {
            return Ok(extent);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(None)
}

fn adopt(
    tx: &mut ReadTransaction,
    reader: &Reader,
    (topic, extent): (&mut Topic, &Extent),
    settings: &TopicSettings,
    converges: bool,
) -> Result<Vec<String>> {
    let (name, partitions, mut done) = (&topic.name, extent.offsets.len(), Vec::new());
    if tx.catalog()?.topic(&topic.home, &topic.table)?.is_none() {
        topic.offsets = extent.offsets.iter().map(|range| range.start).collect();
        topic.id = Some(extent.id.clone());
        done.push(format!("existing topic {name}"));
    }
    match settings.partitions.map(|count| count as usize).filter(|wanted| *wanted != partitions) {
        Some(wanted) if converges && wanted > partitions => {
            if !tx.is_rehearsing() {
                Admin::new(&reader.cluster)?.grow(name, wanted)?;
                await_partitions(tx, reader, name, wanted)?;
            }
            if let Some(written) = tx.catalog()?.cluster_of(topic)?.known(name).written {
                let kept = written.partitions;
                tx.note(format!("the keys that openivm writes to {name} stay in its first {kept} partitions"));
            }
            done.push(format!("{wanted} partitions"));
        }
        Some(wanted) => {
            let why = if wanted < partitions { "Kafka removes none" } else { "only apply mode and OR REPLACE add any" };
            tx.warn(format!("the topic {name} keeps its {partitions} partitions and does not get {wanted}: {why}"));
        }
        None => {}
    }
    if converges && !settings.config.is_empty() {
        let changed = Admin::new(&reader.cluster)?.configure(name, &settings.config, tx.is_rehearsing())?;
        done.extend(changed.iter().map(|entry| format!("{entry} = {}", settings.config[entry])));
    }
    Ok(done)
}

/// For a new view, if it writes a topic.
pub fn provision_for_view(tx: &mut WriteTransaction, view: &View) -> Result<()> {
    let Some(name) = view.written_remote() else { return Ok(()) };
    if tx.catalog()?.topic(&view.home, &name)?.is_none() {
        provision_undeclared(tx, view, &name)?;
    }
    tx.catalog()?.topic(&view.home, &name)?.map_or(Ok(()), |topic| follow_written_topic(tx, &topic, Some(view)))
}

fn provision_undeclared(tx: &mut WriteTransaction, view: &View, name: &ObjectName) -> Result<()> {
    let (mut options, _) = TopicOptions::parse(&view.definition.options)?;
    let has_key = view.definition.columns.iter().any(|column| Origin::of(column) != Origin::Field);
    options.envelope.get_or_insert(if has_key { Envelope::Upsert } else { Envelope::Append });
    let topic = Topic { has_table: view.sink().is_some(), ..options.topic(&view.home, name, None)? };
    provision(tx, topic, &options, false).map(drop)
}

/// Forgets a topic whose table or view is gone. If it is ours, it is deleted after the commit.
pub fn release(tx: &mut WriteTransaction, topic: &Topic) -> Result<()> {
    tx.store()?.remove_topic(topic)?;
    let is_shared = |other: &Topic| other.home == topic.home && other.destination() == topic.destination();
    let (cluster, name) = (tx.catalog()?.cluster_of(topic)?, &topic.name);
    let Some(created) = cluster.known(name).created else {
        tx.note(format!("the topic {name} stays, because openivm has no record of creating it"));
        return Ok(());
    };
    if tx.catalog()?.topics()?.iter().any(is_shared) {
        return Ok(());
    }
    // The deletion itself checks again, so it can wait for a cluster that is down.
    match tx
        .database
        .state::<Clients>()
        .with_reader(&cluster, |reader| reader.describe(name, &|| tx.link().check_interrupt()))
    {
        Err(error) if error.is_interrupt() => return Err(error.into()),
        Ok(Some(found)) if !found.id.is(&created) => {
            tx.note(format!("the topic {name} stays, because it is not the one that openivm created"));
            // The tombstones of a dropped view would delete its owner's records.
            let was_written = cluster.known(name).written.is_some_and(|own| own.id.is(&found.id));
            let waiting = tx.catalog()?.outgoing(&topic.home, &topic.destination())?.filter(|_| !was_written);
            waiting.iter().try_for_each(|outgoing| tx.store()?.remove_outgoing(outgoing))?
        }
        _ => {
            let mut store = tx.store()?;
            let next = store.next_batch(&topic.home, &topic.destination())?;
            store.save_outgoing(&Outgoing { deletes: true, failure: None, ..next })?
        }
    }
    Ok(())
}
