//! Which views have taken in every write so far. It is kept only while some view is refreshed on commit or on change.

use std::collections::BTreeSet;

use crate::catalog::{Id, View};
use crate::error::Result;
use crate::transaction::Transaction;

impl Transaction<'_> {
    /// The names, in lower case, of the tables that a write to `table` can reach.
    pub fn tables_reached(&mut self, table: &str) -> Result<BTreeSet<String>> {
        let (connection, own) = (self.connection, table.to_ascii_lowercase());
        let by_triggers = &self.schema().links(connection)?.names_in_triggers;
        Ok(if by_triggers.contains(&own) { by_triggers.clone() } else { BTreeSet::from([own]) })
    }

    /// For the views whose inputs are about to change.
    pub fn note_outdated(&mut self, is_outdated: impl Fn(&View) -> bool) -> Result<()> {
        let catalog = self.catalog()?;
        if !catalog.has_occasions() && self.caches().findings.current.is_empty() {
            return Ok(());
        }
        let views = self.catalog()?.views.iter().filter(|view| is_outdated(view));
        for id in views.map(|view| view.id()).collect::<Vec<Id>>() {
            self.findings().current.remove(&id);
            self.findings().failing.remove(&id);
            self.client.outdated.insert(id);
        }
        Ok(())
    }

    /// For a view that has just been refreshed.
    pub fn note_current(&mut self, view: &View) -> Result<()> {
        if self.catalog()?.has_occasions() {
            self.findings().current.insert(view.id());
        }
        Ok(())
    }
}
