//! Which records of a batch a `TRUNCATE` from Debezium undoes.

use serde::Deserialize;

use super::fields::Object;
use crate::kafka::client::{Record, Records};

/// A place in the source's log: PostgreSQL gives `lsn`, and MySQL `file` and `pos`.
#[derive(Deserialize, PartialEq, PartialOrd)]
struct Position {
    lsn: Option<u64>,
    file: Option<String>,
    pos: Option<u64>,
}

fn position(record: &Record) -> Option<Position> {
    let mut change = Object::parse(record.value?, "").ok()?;
    if change.is_with_schema() {
        change = Object::parse(change.get("payload")?.get().as_bytes(), "").ok()?;
    }
    serde_json::from_str(change.get("source")?.get()).ok().filter(|own: &Position| own.lsn.or(own.pos).is_some())
}

/// For each record, whether it comes after the truncate with this number. That is in just one partition, and Kafka's
/// times are too coarse to place the records of the others, so the source's log does where it can.
pub fn survivors(records: &Records, truncate: usize) -> Vec<bool> {
    let last = records.get(truncate);
    let end = position(&last);
    let survives = |(number, record): (usize, Record)| {
        let end = end.as_ref().filter(|_| record.partition != last.partition);
        let by_log = end.and_then(|end| position(&record).filter(|own| own != end).map(|own| own > *end));
        by_log.unwrap_or(number > truncate)
    };
    records.iter().enumerate().map(survives).collect()
}
