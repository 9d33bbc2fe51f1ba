//! A batch of records, and their order across partitions.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

pub struct Record<'a> {
    pub partition: i32,
    pub offset: i64,
    /// In milliseconds since 1970.
    pub time: i64,
    pub key: Option<&'a [u8]>,
    /// `None` for a tombstone.
    pub value: Option<&'a [u8]>,
}

impl Record<'_> {
    pub(super) fn size(&self) -> usize {
        [self.key, self.value].iter().flatten().map(|part| part.len()).sum()
    }
}

#[derive(Clone)]
struct Place {
    partition: i32,
    offset: i64,
    time: i64,
    /// Where the key and the value are among the bytes.
    parts: [Option<Range<usize>>; 2],
}

/// Those of one partition are in order.
#[derive(Default)]
pub struct Records {
    bytes: Vec<u8>,
    places: Vec<Place>,
}

impl Records {
    pub fn count(&self) -> usize {
        self.places.len()
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn get(&self, number: usize) -> Record<'_> {
        let Place { partition, offset, time, parts } = self.places[number].clone();
        let [key, value] = parts.map(|part| part.map(|range| &self.bytes[range]));
        Record { partition, offset, time, key, value }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Record<'_>> + ExactSizeIterator {
        (0..self.count()).map(|number| self.get(number))
    }

    pub fn push(&mut self, Record { partition, offset, time, key, value }: Record) {
        let mut keep = |part: &[u8]| {
            self.bytes.extend_from_slice(part);
            self.bytes.len() - part.len()..self.bytes.len()
        };
        self.places.push(Place { partition, offset, time, parts: [key.map(&mut keep), value.map(&mut keep)] });
    }

    /// Merges the partitions by time. `has_more` says which of them go on after this batch. Once such a partition runs
    /// out, its next record may come before any that is left, so those are taken out and returned.
    pub(super) fn merge_by_time(&mut self, has_more: &[bool]) -> Records {
        let mut queues = vec![VecDeque::new(); has_more.len()];
        self.places.iter().enumerate().for_each(|(number, own)| queues[own.partition as usize].push_back(number));
        let head = |queue: &mut VecDeque<usize>| {
            queue.pop_front().map(|number| Reverse((self.places[number].time, self.places[number].partition, number)))
        };
        let mut heads: BinaryHeap<_> = queues.iter_mut().filter_map(head).collect();
        let mut merged = Vec::with_capacity(self.count());
        while let Some(Reverse((_, partition, number))) = heads.pop() {
            merged.push(self.places[number].clone());
            match head(&mut queues[partition as usize]) {
                Some(next) => heads.push(next),
                None if has_more[partition as usize] => break,
                None => {}
            }
        }
        let mut left = Records::default();
        let heads = heads.into_iter().map(|Reverse((_, _, number))| number);
        heads.chain(queues.into_iter().flatten()).for_each(|number| left.push(self.get(number)));
        self.places = merged;
        left
    }
}
