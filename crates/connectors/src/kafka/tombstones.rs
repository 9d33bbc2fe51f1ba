//! Compaction removes a tombstone after `delete.retention.ms`, so a table that read nothing for that long may never see
//! it. By then the key's other records are gone too, and the rows to delete are those whose keys the topic lacks.

use compiler::sql::{identifier, list};
use db::{Collection, Scope};
use engine::catalog::now;
use engine::error::Result;
use engine::transaction::{ReadTransaction, Writer};

use super::catalog::{KafkaCatalog, KafkaStore, Topic};
use super::intake::{extent_of, is_current, is_same_topic, remove_rows, same_key};
use super::records::{Layout, check_may_skip, keys_of};
use crate::kafka::client::{Extent, Order, Reader, Reading};

/// For a reading that met offsets without records, none of which is older than `since`. Marks the topic if its table
/// must be compared with it. Gives the warning if that cannot be done, and the table may go on regardless.
pub(super) fn check_for_missed_tombstones(
    tx: &mut ReadTransaction,
    reader: &Reader,
    topic: &mut Topic,
    (extent, since): (&Extent, Option<i64>),
) -> Result<Option<String>> {
    let config = reader.config(&topic.name).or(tx.catalog()?.cluster_of(topic)?.known(&topic.name).config);
    let age = since.map_or(i64::MAX, |time| now(tx.link()).timestamp_millis().saturating_sub(time));
    if !config.may_drop_tombstone_after(age) || Layout::of(tx.connection(), topic)?.key_columns().is_empty() {
        return Ok(None);
    }
    topic.may_lack_tombstones = config.keeps_every_key() || extent.offsets.iter().all(|range| range.start == 0);
    if topic.may_lack_tombstones || since.is_none() {
        return Ok(None);
    }
    let loss = format!(
        "{} may keep deleted rows: the topic {} went unread for longer than its delete.retention.ms, and retention has \
         also removed its oldest records",
        topic.table, topic.name
    );
    check_may_skip(topic, &loss).map(|()| Some(loss))
}

/// Does nothing unless the topic is marked. False if the topic or its table changed meanwhile.
pub(super) fn remove_rows_without_records(tx: &mut Writer, reader: &Reader, topic: Topic) -> Result<bool> {
    if !topic.may_lack_tombstones {
        return Ok(true);
    }
    let (connection, layout) = (tx.connection(), Layout::of(tx.connection(), &topic)?);
    let read_keys = |tx: &mut ReadTransaction| {
        let (mut batches, mut ends) = (Vec::<Collection>::new(), Vec::new());
        // A record may be compacted away under the first pass, in favour of a newer one that the second then finds.
        for _ in 0..2 {
            let mut extent = extent_of(tx, reader, &topic)?;
            extent.offsets.iter_mut().zip(ends).for_each(|(range, end)| range.start = range.start.max(end));
            let mut reading = Reading::new(reader, &topic.name, &extent.offsets, Order::WithinPartitions);
            while let Some(records) = reading.next_batch(&|| connection.check_interrupt())? {
                batches.push(keys_of(connection, &layout, &records)?);
            }
            ends = reading.offsets();
            if !topic.id.as_ref().is_some_and(|id| id.is(&extent.id))
                || !is_same_topic(tx, reader, &topic.name, &extent)?
            {
                return Ok(None);
            }
        }
        Ok(Some(batches))
    };
    let Some(batches) = tx.unlocked(read_keys)? else { return Ok(false) };
    if !is_current(tx, &topic)? {
        return Ok(false);
    }
    let (table, columns) = (topic.table.sql(&topic.home), layout.key_columns());
    let names = list(&columns, |name| identifier(name));
    let tables: Vec<_> = batches.iter().enumerate().map(|(n, keys)| (format!("openivm_keys_{n}"), keys)).collect();
    let present: String = tables.iter().map(|(name, _)| format!(" UNION ALL FROM {name}")).collect();
    let gone = format!(
        "SELECT {names} FROM {table} AS own ANTI JOIN (SELECT {names} FROM {table} WHERE false{present}) AS other ON {}",
        same_key(&columns)
    );
    tx.atomically(|tx| {
        let gone = Scope { tables, ..Scope::plain(connection) }.collect(connection, &gone)?;
        remove_rows(tx, &topic, &gone, &columns)?;
        Ok(tx.store()?.save_topic(&Topic { may_lack_tombstones: false, ..topic.clone() })?)
    })?;
    Ok(true)
}
