//! A table whose changes are captured.

use std::collections::BTreeMap;

use super::Id;
use super::layout::own_table;
use crate::bind::{ObjectName, TableColumn};

/// How a table's changes are found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CaptureKind {
    Triggers,
    Snapshot,
    /// A materialized view in the same database, whose refresh logs its change.
    View,
}

impl CaptureKind {
    /// As it is stored and shown.
    pub fn word(self) -> &'static str {
        match self {
            Self::Triggers => "triggers",
            Self::Snapshot => "snapshot",
            Self::View => "view",
        }
    }

    pub fn parse(word: &str) -> Option<Self> {
        [Self::Triggers, Self::Snapshot, Self::View].into_iter().find(|kind| kind.word() == word)
    }
}

#[derive(Debug, Clone)]
pub struct TrackedTable {
    /// The database of the views that read it.
    pub home: String,
    /// The name of its table of pending changes.
    pub key: String,
    pub name: ObjectName,
    pub capture: CaptureKind,
    /// Those that some view uses.
    pub columns: Vec<TableColumn>,
    /// How many changes were closed into batches so far.
    pub last_batch: u64,
    /// How many more were applied in batches that gave their numbers back. It is not stored.
    pub unnumbered: u64,
    /// As of `last_batch`.
    pub row_count: u64,
    /// Of the captured columns, as of `last_batch`. It is given up after a very large batch.
    pub checksum: Option<i128>,
    /// What `last_batch` was when each view last applied the changes, by the view's key.
    pub cursors: BTreeMap<String, u64>,
    /// Differs between any two states of it whose closed batches may differ. It is not stored.
    pub stamp: u64,
}

impl TrackedTable {
    pub fn sql_name(&self) -> String {
        self.name.sql(&self.home)
    }

    pub fn delta_table(&self) -> String {
        self.own_table(&self.key)
    }

    /// One of our tables in its database, as SQL.
    pub fn own_table(&self, name: &str) -> String {
        own_table(&self.home, name)
    }

    /// For measures of wear.
    pub fn changes_so_far(&self) -> u64 {
        self.last_batch + self.unnumbered
    }

    pub fn slowest_cursor(&self) -> u64 {
        self.cursors.values().min().copied().unwrap_or(self.last_batch)
    }

    /// How many changes in closed batches a reader has not applied.
    pub fn ahead_of(&self, reader: &str) -> u64 {
        self.cursors.get(reader).map_or(0, |cursor| self.last_batch - cursor)
    }

    /// Whether both states of it have the same closed batches and cursors.
    pub fn is_as_far_as(&self, other: &Self) -> bool {
        (self.stamp, &self.cursors) == (other.stamp, &other.cursors)
    }

    pub fn id(&self) -> Id {
        (self.home.clone(), self.key.clone())
    }

    /// The name of another object that belongs to this table.
    pub fn companion(&self, role: &str) -> String {
        format!("openivm_{role}_{}", self.key.strip_prefix("openivm_delta_").unwrap_or(&self.key))
    }
}
