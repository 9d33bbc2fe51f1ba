//! A transaction that reads first and writes later does not see what others committed in between.
//!
//! The log of its write is then wrong if the table's capture or batch changed, or if both sides update or delete its
//! rows. Under snapshot capture a scan takes the log's place; under triggers the write must fail. Work on views needs
//! all of the catalog and the tracked tables.

use std::sync::Arc;

use db::ErrorClass;

use super::caches::Snapshot;
use crate::catalog::{CaptureKind, Catalog, Id, TrackedTable};
use crate::error::{Error, Result};
use crate::transaction::Transaction;

/// What other sessions committed between a transaction's first read and its first write.
pub struct Missed {
    latest: Snapshot,
    /// Of the catalog that the transaction sees.
    revision: Option<u64>,
    /// [`Writes::total`] as the transaction sees it.
    writes: u64,
}

fn revision(snapshot: &Snapshot) -> Option<u64> {
    snapshot.catalog.as_ref().map(|catalog| catalog.revision)
}

impl Missed {
    /// `own` goes on counting from the latest write.
    pub fn between(own: &mut Snapshot, latest: &Snapshot) -> Option<Self> {
        let writes = std::mem::replace(&mut own.writes, latest.writes.clone()).total;
        (own.version != latest.version).then(|| Self { latest: latest.clone(), revision: revision(own), writes })
    }

    /// Makes the snapshot of a transaction that has committed hold for both sides' work.
    pub fn merge_into(self, own: &mut Snapshot) {
        let Snapshot { catalog, mut caches, .. } = self.latest;
        caches.forget_schema();
        let findings = Arc::make_mut(&mut caches.findings);
        findings.tables.keep_polled(|id| own.caches.findings.tables.is_polled(id));
        findings.fresh.clear();
        findings.current.retain(|id| own.caches.findings.current.contains(id));
        findings.audited.retain(|id| own.caches.findings.audited.contains(id));
        let is_unchanged = self.revision.is_some() && revision(own) == self.revision;
        (own.catalog, own.caches) = (catalog.filter(|_| is_unchanged), caches);
    }
}

fn conflict(cause: &str) -> Error {
    let message = format!("transaction conflict: after this transaction first read, another session {cause}");
    Error::of_class(ErrorClass::Transaction, message).with_hint("roll back and try again")
}

impl Transaction<'_> {
    /// Whether its catalog may be behind that of other sessions.
    pub fn has_missed_commits(&self) -> bool {
        self.state.missed.is_some()
    }

    pub(crate) fn check_nothing_missed(&self) -> Result<()> {
        let is_harmless = |missed: &Missed| {
            missed.revision.is_some()
                && missed.revision == revision(&missed.latest)
                && missed.writes == missed.latest.writes.total
        };
        match self.state.missed.as_ref().is_none_or(is_harmless) {
            true => Ok(()),
            false => Err(conflict("changed materialized views or their sources")),
        }
    }

    /// Due before any write to a table, by its bare name. Says whether a log of the write would be right and whole. If
    /// not, the table will be scanned, or under triggers the write fails.
    pub fn note_write(&mut self, name: &str, only_appends: bool) -> Result<bool> {
        let connection = self.connection;
        if self.catalog()?.has_occasions() || !self.caches().findings.current.is_empty() {
            let written = self.tables_reached(name)?;
            self.note_outdated(|view| view.names_any(&written))?;
        }
        if self.catalog()?.tables.is_empty() && self.state.missed.is_none() {
            return Ok(true);
        }
        let links = self.schema().links(connection)?;
        let is_in_trigger = |name: &str| links.names_in_triggers.contains(&name.to_ascii_lowercase());
        let fires_trigger = is_in_trigger(name);
        let written = |catalog: &Catalog| -> Vec<TrackedTable> {
            let is_written = |own: &str| own.eq_ignore_ascii_case(name) || (fires_trigger && is_in_trigger(own));
            catalog.tables.iter().filter(|table| is_written(&table.name.name)).cloned().collect()
        };
        let (tables, only_appends) = (written(self.catalog()?), only_appends && !fires_trigger);
        let harm = |kind: CaptureKind| {
            let missed = self.state.missed.as_ref()?;
            let latest = missed.latest.catalog.as_deref().map(written);
            latest.map_or(Some("changed the system tables".to_owned()), |latest| {
                missed.harm(kind, &tables, &latest, only_appends)
            })
        };
        let can_be_logged = !fires_trigger && harm(CaptureKind::Snapshot).is_none();
        if let Some(cause) = harm(CaptureKind::Triggers) {
            self.fail();
            return Err(conflict(&cause));
        }
        tables.iter().for_each(|table| self.note_change(&table.id(), only_appends));
        Ok(can_be_logged)
    }

    /// For a tracked table or a view whose rows are about to change.
    pub fn note_change(&mut self, id: &Id, only_appends: bool) {
        self.findings().tables.forget(id);
        self.findings().fresh.clear();
        let writes = Arc::make_mut(&mut self.state.snapshot.writes);
        writes.total += 1;
        writes.of_old_rows.extend((!only_appends).then(|| (id.clone(), writes.total)));
    }
}

impl Missed {
    /// Why a write cannot be captured, if it cannot. `seen` and `latest` are its tables in the two catalogs.
    fn harm(
        &self,
        kind: CaptureKind,
        seen: &[TrackedTable],
        latest: &[TrackedTable],
        only_appends: bool,
    ) -> Option<String> {
        let is_of_kind = |table: &&TrackedTable| table.capture == kind;
        let is_among = |table: &TrackedTable, others: &[TrackedTable]| {
            let same = others.iter().filter(is_of_kind).find(|other| other.id() == table.id());
            same.is_some_and(|same| (same.last_batch, &same.columns) == (table.last_batch, &table.columns))
        };
        let mut all = seen.iter().chain(latest).filter(is_of_kind);
        all.find_map(|table| {
            let were_rows_changed =
                self.latest.writes.of_old_rows.get(&table.id()).is_some_and(|write| *write > self.writes);
            match is_among(table, seen) && is_among(table, latest) {
                false => Some(format!("refreshed, created or dropped a view of {}", table.name)),
                true => {
                    (were_rows_changed && !only_appends).then(|| format!("updated or deleted rows of {}", table.name))
                }
            }
        })
    }
}
