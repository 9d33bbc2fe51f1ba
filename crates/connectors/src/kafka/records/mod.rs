//! Turns the records of a topic into the rows of its table.

mod encodings;
mod fields;
mod layout;
mod rows;
mod truncate;
mod unchanged;

use std::ops::Range;

use engine::error::{Error, Result};

use super::catalog::Topic;
use crate::kafka::client::Extent;

pub use layout::{Layout, Origin};
pub use rows::{TableChange, keys_of, misfits_as_rows, table_change};

/// The offsets that a topic's table lacks, of those that the topic has. Also says which can no longer be read, unless
/// that is an error. A partition that was added is read from its first offset.
pub fn unread(topic: &Topic, extent: &Extent) -> Result<(Vec<Range<i64>>, Vec<String>)> {
    let (name, mut wanted, mut lost) = (&topic.name, extent.offsets.clone(), Vec::new());
    let is_another = topic.id.as_ref().is_some_and(|id| !id.is(&extent.id)) || topic.offsets.len() > wanted.len();
    if is_another {
        lost.push(format!(
            "the topic {name} is not the one that {} was reading: it was deleted and created again, or the cluster is \
             another, so unread records may be lost",
            topic.table
        ));
    }
    for (partition, range) in wanted.iter_mut().enumerate().filter(|_| !is_another) {
        match topic.offsets.get(partition).copied().unwrap_or(0) {
            next if next < range.start => lost.push(format!(
                "offsets {next} to {} of partition {partition} of the topic {name} were deleted before they were read",
                range.start - 1
            )),
            next if next > range.end => lost.push(format!(
                "partition {partition} of the topic {name} was read up to offset {next} but now ends at {}, so it was \
                 cut short, or deleted and created again",
                range.end
            )),
            next => range.start = next,
        }
    }
    lost.first().map_or(Ok(()), |first| check_may_skip(topic, first)).map(|()| (wanted, lost))
}

/// Fails with a loss of records, unless the table may go on after one.
pub fn check_may_skip(topic: &Topic, loss: &str) -> Result<()> {
    match topic.skips_lost {
        true => Ok(()),
        false => Err(Error::new(loss).with_hint(format!(
            "to go on with what the topic has now, run CREATE OR REPLACE TABLE {} again, WITH ('lost_records' 'skip')",
            topic.table
        ))),
    }
}
