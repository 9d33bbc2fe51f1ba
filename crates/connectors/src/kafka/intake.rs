//! Takes the new records of a topic into its table, a batch at a time. Each batch commits with its offsets, so a record
//! counts once wherever the process is killed. Other sessions can write while a batch is fetched.

use compiler::sql::identifier;
use db::{Collection, Queryable};
use engine::catalog::now;
use engine::error::{Error, Result};
use engine::transaction::{Caller, ReadTransaction, Writer};

use super::Clients;
use super::catalog::{Envelope, KafkaCatalog, KafkaStore, Topic};
use super::records::{Layout, TableChange, misfits_as_rows, table_change, unread};
use super::tombstones::{check_for_missed_tombstones, remove_rows_without_records};
use crate::kafka::client::{Cluster, Extent, Order, Reader, Reading, Records};
use crate::writes::{write, write_rows};

pub(super) fn extent_of(tx: &Caller, reader: &Reader, topic: &Topic) -> Result<Extent> {
    let extent = reader.extent(&topic.name, &|| tx.link().check_interrupt())?;
    Ok(extent.ok_or_else(|| reader.cluster.missing_topic(&topic.name))?)
}

/// Asks the cluster how many offsets a topic's table is behind. It writes nothing.
pub fn backlog(tx: &mut ReadTransaction, topic: &Topic) -> Result<u64> {
    let cluster = tx.catalog()?.cluster_of(topic)?;
    let extent = tx.database.state::<Clients>().with_reader(&cluster, |reader| extent_of(tx, reader, topic))?;
    let offsets: u64 = unread(topic, &extent)?.0.iter().map(|range| (range.end - range.start) as u64).sum();
    Ok(offsets.max(topic.may_lack_tombstones.into()))
}

/// Up to the offsets at which the topic ends now. It needs the write lock.
pub fn take_in(tx: &mut Writer, topic: &Topic) -> Result<()> {
    let (cluster, clients): (Cluster, _) = (tx.catalog()?.cluster_of(topic)?, tx.database.state::<Clients>());
    tx.client.activity.set(format!("reading {}", topic.table));
    let read = |reader: &Reader| {
        while let Some(latest) = tx.catalog()?.topic(&topic.home, &topic.table)? {
            if read_to_end(tx, reader, latest)? {
                break;
            }
        }
        Ok(())
    };
    clients.with_reader(&cluster, read).map_err(Error::of_input)
}

/// Whether no other session has changed a topic's table, or read into it, since `topic` was looked up.
pub(super) fn is_current(tx: &mut ReadTransaction, topic: &Topic) -> Result<bool> {
    Ok(tx.catalog()?.topic(&topic.home, &topic.table)?.as_ref() == Some(topic))
}

/// Whether the cluster still has the topic that a reading began with. A fetch does not tell.
pub(super) fn is_same_topic(tx: &Caller, reader: &Reader, name: &str, extent: &Extent) -> Result<bool> {
    Ok(reader.describe(name, &|| tx.link().check_interrupt())?.is_some_and(|found| found.id.is(&extent.id)))
}

/// False if the topic or its table changed meanwhile, so that the reading must start again.
fn read_to_end(tx: &mut Writer, reader: &Reader, mut topic: Topic) -> Result<bool> {
    let (name, began) = (topic.name.clone(), now(tx.link()).timestamp_millis());
    let extent = tx.unlocked(|tx| extent_of(tx, reader, &topic))?;
    if !is_current(tx, &topic)? {
        return Ok(false);
    }
    let (wanted, mut lost) = unread(&topic, &extent)?;
    let is_keyed = topic.envelope != Envelope::Append;
    if lost.is_empty() && wanted.iter().all(|range| range.is_empty()) {
        const RENEWED_AFTER_MILLIS: i64 = 3_600_000;
        let is_old = is_keyed && topic.read_at.is_none_or(|time| began - time > RENEWED_AFTER_MILLIS);
        if is_old || topic.id.is_none() {
            topic = Topic { id: Some(extent.id), read_at: Some(began), ..topic };
            tx.atomically(|tx| Ok(tx.store()?.save_topic(&topic)?))?;
        }
        return remove_rows_without_records(tx, reader, topic);
    }
    let any_row = format!("SELECT 1 FROM {} LIMIT 1", topic.table.sql(&topic.home));
    let is_empty = is_keyed && tx.connection().first::<i32>(&any_row, &[])?.is_none();
    // A tombstone that went before the table had any row is no loss.
    let mut since = if is_empty { Some(began) } else { topic.read_at };
    let mut reading =
        Reading::new(reader, &name, &wanted, if is_keyed { Order::ByTime } else { Order::WithinPartitions });
    loop {
        let fetch = |tx: &mut ReadTransaction| {
            let records = reading.next_batch(&|| tx.link().check_interrupt())?;
            Ok((records.is_none() || is_same_topic(tx, reader, &name, &extent)?, records))
        };
        let (is_same, records) = tx.unlocked(fetch)?;
        if !is_same || !is_current(tx, &topic)? {
            return Ok(false);
        }
        if records.is_some() || !lost.is_empty() {
            if is_keyed && reading.has_gaps && !topic.may_lack_tombstones {
                let loss = check_for_missed_tombstones(tx, reader, &mut topic, (&extent, since))?;
                since = if loss.is_some() { Some(began) } else { since };
                lost.extend(loss);
            }
            let read_at = if reading.is_done() { Some(began) } else { since };
            topic = Topic { id: Some(extent.id.clone()), offsets: reading.offsets(), read_at, ..topic };
            tx.atomically(|tx| {
                records.filter(|records| records.count() > 0).map_or(Ok(()), |records| apply(tx, &topic, &records))?;
                Ok(tx.store()?.save_topic(&topic)?)
            })?;
        }
        lost.drain(..).for_each(|loss| tx.warn(loss));
        if reading.is_done() {
            drop(reading);
            return remove_rows_without_records(tx, reader, topic);
        }
    }
}

fn apply(tx: &mut Writer, topic: &Topic, records: &Records) -> Result<()> {
    let (connection, table) = (tx.connection(), topic.table.sql(&topic.home));
    let TableChange { empties, removed, added, misfits } =
        table_change(connection, (topic, &Layout::of(connection, topic)?), records)?;
    if empties {
        write(tx, &format!("DELETE FROM {table}"), Vec::new())?;
    }
    if let Some((keys, columns)) = &removed {
        remove_rows(tx, topic, keys, columns)?;
    }
    write_rows(tx, &format!("INSERT INTO {table} FROM openivm_records"), &added)?;
    if let Some(errors) = topic.error_table.as_ref().filter(|_| !misfits.is_empty()) {
        let insert = format!("INSERT INTO {} BY NAME FROM openivm_records", errors.sql(&topic.home));
        write_rows(tx, &insert, &connection.import(&misfits_as_rows(topic, records, &misfits)?)?)?;
        let records = if misfits.len() == 1 { "1 record".to_owned() } else { format!("{} records", misfits.len()) };
        tx.warn(format!("{records} of the topic {} did not fit, and went to {errors}", topic.name));
    }
    Ok(())
}

/// Deletes the rows that agree with one of `keys` in these columns.
pub(super) fn remove_rows(tx: &mut Writer, topic: &Topic, keys: &Collection, columns: &[String]) -> Result<()> {
    let (table, same) = (topic.table.sql(&topic.home), same_key(columns));
    write_rows(
        tx,
        &format!("DELETE FROM {table} AS own WHERE EXISTS (SELECT 1 FROM openivm_records AS other WHERE {same})"),
        keys,
    )
    .map(drop)
}

/// The condition that the rows `own` and `other` agree in these columns.
pub(super) fn same_key(columns: &[String]) -> String {
    let same = |name: &String| format!("own.{0} IS NOT DISTINCT FROM other.{0}", identifier(name));
    columns.iter().map(same).collect::<Vec<String>>().join(" AND ")
}
