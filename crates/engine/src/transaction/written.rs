//! What a write is about to change. The caches that go and the views that fall behind both follow from that.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::write::Writer;
use crate::catalog::{Id, TrackedTable, View};
use crate::error::Result;

/// What the transaction under way may have written. A lake shows such rows as part of its latest snapshot.
#[derive(Default)]
pub struct Uncommitted {
    /// Of tables, and the keys of views, in lower case.
    names: BTreeSet<String>,
    is_anything: bool,
}

impl Uncommitted {
    pub fn has(&self, name: &str) -> bool {
        self.is_anything || self.names.contains(&name.to_ascii_lowercase())
    }
}

impl Writer<'_, '_> {
    pub fn note_uncommitted(&mut self, name: &str) {
        if self.in_transaction() {
            self.client.uncommitted.names.insert(name.to_ascii_lowercase());
        }
    }

    /// The names, in lower case, of the tables that a write to `table` can reach.
    pub fn tables_reached(&mut self, table: &str) -> Result<BTreeSet<String>> {
        let (connection, own) = (self.connection(), table.to_ascii_lowercase());
        let by_triggers = &self.schema().links(connection)?.names_in_triggers;
        Ok(if by_triggers.contains(&own) { by_triggers.clone() } else { BTreeSet::from([own]) })
    }

    /// For a write to the tables of this bare name. `logged` is one of them whose change the caller is going to log:
    /// the answer says whether it should. Any other table under snapshot capture will be scanned.
    pub fn note_write(&mut self, name: &str, only_appends: bool, logged: Option<&TrackedTable>) -> Result<bool> {
        self.note_uncommitted(name);
        let is_followed = !self.catalog()?.views.is_empty() || !self.catalog()?.tables.is_empty();
        if !is_followed && !self.has_missed_commits() {
            return Ok(false);
        }
        let connection = self.connection();
        let fires_trigger = self.schema().links(connection)?.names_in_triggers.contains(&name.to_ascii_lowercase());
        let (names, only_appends) = (self.tables_reached(name)?, only_appends && !fires_trigger);
        let is_written = |table: &TrackedTable| names.contains(&table.name.name.to_ascii_lowercase());
        self.note_outdated(|view| view.names_any(&names))?;
        self.check_triggers(is_written, only_appends)?;
        self.state.missed.iter_mut().flat_map(|missed| &mut missed.written).for_each(|all| all.extend(names.clone()));

        let logged = logged.filter(|_| !fires_trigger);
        let exact = logged.filter(|table| !self.may_share_rows(table, only_appends)).map(TrackedTable::id);
        if !self.has_missed_commits() {
            self.take_owed_copies(|table| is_written(table) && Some(table.id()) != exact)?;
        }
        for id in
            self.catalog()?.tables.iter().filter(|table| is_written(table)).map(TrackedTable::id).collect::<Vec<Id>>()
        {
            match Some(&id) == exact.as_ref() {
                true => self.findings().tables.expect_logged_write(&id),
                false => self.findings().tables.forget(&id),
            }
            self.count_write(&id, only_appends);
        }
        Ok(logged.is_some())
    }

    /// Due before the tables for which `is_wanted` holds may change unlogged.
    pub fn take_owed_copies(&mut self, is_wanted: impl Fn(&TrackedTable) -> bool) -> Result<()> {
        for table in self.tracker()?.tables_that_owe_a_copy(is_wanted) {
            self.atomically(|tx| {
                let mut tracker = tx.tracker()?;
                let table = tracker.bring_up_to_date(&table)?;
                Ok(tracker.retake_copy(&table)?)
            })?;
        }
        Ok(())
    }

    /// For a view, or a tracked table, whose rows are about to change by anything but a write of the user's.
    pub fn note_change(&mut self, id: &Id) {
        self.note_uncommitted(&id.1);
        self.findings().tables.forget(id);
        self.count_write(id, false);
    }

    fn count_write(&mut self, id: &Id, only_appends: bool) {
        self.findings().fresh.clear();
        let writes = Arc::make_mut(&mut self.state.snapshot.writes);
        writes.total += 1;
        let last = writes.last.entry(id.clone()).or_default();
        (last.any, last.of_old_rows) = (writes.total, if only_appends { last.of_old_rows } else { writes.total });
    }

    /// After a statement that may have written any table.
    pub fn note_unknown_write(&mut self) -> Result<()> {
        let tables: Vec<Id> = self.catalog()?.tables.iter().map(TrackedTable::id).collect();
        tables.iter().for_each(|id| self.count_write(id, false));
        self.client.uncommitted.is_anything = self.in_transaction();
        self.caches().forget_rows();
        self.state.missed.iter_mut().for_each(|missed| missed.written = None);
        self.note_outdated(|_| true)
    }

    /// For the views whose inputs are about to change. This is kept only while some view is refreshed on commit or on
    /// change.
    pub fn note_outdated(&mut self, is_outdated: impl Fn(&View) -> bool) -> Result<()> {
        if !self.catalog()?.has_occasions() && self.caches().findings.current.is_empty() {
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
