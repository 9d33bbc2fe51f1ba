//! What all of a view's sources have for one refresh.

use std::collections::{HashMap, HashSet};

use db::{Collection, Connection, DbResult};

use crate::catalog::View;
use crate::error::Result;
use crate::source::{self, Changes, Tick, few_changes};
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

    /// The changes of the sources that have few, by their positions.
    pub fn in_memory<'c>(&self, connection: &'c Connection, view: &View) -> DbResult<HashMap<usize, Collection<'c>>> {
        let mut found = HashMap::new();
        for (position, table) in self.0.iter().enumerate().filter_map(|(n, own)| Some((n, own.tracked.as_ref()?))) {
            found.extend(few_changes(connection, table, &view.key)?.map(|rows| (position, rows)));
        }
        Ok(found)
    }

    pub fn tick(&self) -> Option<&Tick> {
        self.0.iter().find_map(|changes| changes.tick.as_ref())
    }

    pub fn misfit(&self) -> Option<String> {
        self.0.iter().find_map(|changes| changes.misfit.clone())
    }

    pub fn gap(&self) -> Option<String> {
        self.0.iter().find_map(|changes| changes.gap.clone())
    }
}
