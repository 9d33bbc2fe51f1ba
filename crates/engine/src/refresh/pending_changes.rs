//! What all of a view's sources have for one refresh.

use std::collections::{HashMap, HashSet};

use db::Collection;

use super::estimate::Input;
use crate::catalog::{Reason, View};
use crate::error::Result;
use crate::source::{self, Changes, Tick};
use crate::transaction::{ReadTransaction, WriteTransaction};

/// In the order of [`source::followed`].
pub struct PendingChanges(pub Vec<Changes>);

impl PendingChanges {
    /// The caller's transaction must apply them, and then call [`Self::finish`].
    pub fn take(tx: &mut WriteTransaction, view: &View, is_first_load: bool) -> Result<Self> {
        let mut tracker = tx.tracker()?;
        source::followed(view)
            .iter()
            .map(|source| source.changes(&mut tracker, is_first_load))
            .collect::<Result<_>>()
            .map(Self)
    }

    /// See [`Source::outline`](crate::source::Source::outline).
    pub fn outline(tx: &mut ReadTransaction, view: &View) -> Result<Self> {
        let mut tracker = tx.tracker()?;
        source::followed(view).iter().map(|source| source.outline(&mut tracker)).collect::<Result<_>>().map(Self)
    }

    pub fn finish(&self, tx: &mut WriteTransaction, view: &View, were_applied: bool) -> Result<()> {
        let mut tracker = tx.tracker()?;
        source::followed(view)
            .iter()
            .zip(&self.0)
            .try_for_each(|(source, changes)| source.trim(&mut tracker, changes, were_applied))
    }

    /// How many changes there are. A table that is two sources counts once.
    pub fn total(&self) -> u64 {
        let mut seen = HashSet::new();
        let once = self.0.iter().filter(|changes| changes.tracked.as_ref().is_none_or(|table| seen.insert(&table.key)));
        once.map(|changes| changes.count).sum()
    }

    /// The changes that are in memory, by the positions of their sources.
    pub fn in_memory(&self) -> HashMap<usize, &Collection<'_>> {
        self.0.iter().enumerate().filter_map(|(position, own)| Some((position, own.held.as_ref()?.get()))).collect()
    }

    /// About what part of the view's rows they change, where an update counts twice.
    pub fn share(&self) -> f64 {
        let of = |own: &Changes| if own.reason.is_some() { 1.0 } else { own.count as f64 / own.size.max(1) as f64 };
        self.0.iter().map(of).sum::<f64>().min(2.0)
    }

    pub fn inputs(&self) -> Vec<Input> {
        self.0.iter().map(|source| Input { changes: source.count, rows: source.size }).collect()
    }

    pub fn tick(&self) -> Option<&Tick> {
        self.0.iter().find_map(|changes| changes.tick.as_ref())
    }

    /// Why they cannot be applied, if they cannot. A reason to rebuild goes first.
    pub fn reason(&self) -> Option<Reason> {
        self.0.iter().filter_map(|changes| changes.reason.clone()).min_by_key(|reason| !reason.needs_rebuild())
    }
}
