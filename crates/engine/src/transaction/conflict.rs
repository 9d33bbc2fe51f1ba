//! A transaction that reads first and writes later does not see what others committed in between.
//!
//! Its writes are logged all the same, and where both sides updated or deleted rows of a table, a scan corrects the
//! log. It can refresh the views that the others left alone. Its catalog is merged with theirs when it commits.

use std::collections::BTreeSet;
use std::sync::Arc;

use db::{Connection, ErrorClass};

use super::caches::Snapshot;
use super::write::Writer;
use crate::catalog::{CaptureKind, Catalog, Id, Note, Property, Reading, Store, TrackedTable, View};
use crate::error::{Error, Result};

/// What other sessions committed between a transaction's first read and its first write.
pub struct Missed {
    /// The catalog at that read.
    seen: Option<Arc<Catalog>>,
    latest: Snapshot,
    /// [`Writes::total`](super::caches::Writes::total) at that read.
    writes: u64,
    /// The names, in lower case, of the tables that the transaction has written since. `None` stands for any.
    pub(super) written: Option<BTreeSet<String>>,
}

impl Missed {
    /// `own` goes on counting from the latest write.
    pub fn between(own: &mut Snapshot, latest: &Snapshot) -> Option<Self> {
        let writes = std::mem::replace(&mut own.writes, latest.writes.clone()).total;
        (own.version != latest.version).then(|| {
            own.held = Default::default();
            Self { seen: own.catalog.clone(), latest: latest.clone(), writes, written: Some(BTreeSet::new()) }
        })
    }

    /// Both catalogs, if they have the same views and tracked tables.
    fn alike(&self) -> Option<(&Catalog, &Catalog)> {
        let (seen, latest) = (self.seen.as_deref()?, self.latest.catalog.as_deref()?);
        let has_same = |note: Note| {
            let start = Property::Note(note, "").key();
            seen.properties_starting(&start).eq(latest.properties_starting(&start))
        };
        (seen.definitions == latest.definitions && has_same(Note::RefreshOn) && has_same(Note::UserIndexes))
            .then_some((seen, latest))
    }

    fn was_written(&self, id: &Id) -> bool {
        self.latest.writes.last.get(id).is_some_and(|last| last.any > self.writes)
    }

    fn were_old_rows_written(&self, id: &Id) -> bool {
        self.latest.writes.last.get(id).is_some_and(|last| last.of_old_rows > self.writes)
    }

    fn left_alone(&self, view: &View) -> bool {
        self.alike().is_some_and(|(seen, latest)| {
            let is_its = |table: &TrackedTable| {
                table.home == view.home && (table.cursors.contains_key(&view.key) || table.name.is(&view.name))
            };
            let mut tables = seen.tables.iter().zip(&latest.tables).filter(|(table, _)| is_its(table));
            !self.was_written(&view.id())
                && tables.all(|(old, new)| old.is_as_far_as(new) && !self.was_written(&old.id()))
        })
    }

    /// The catalog with the work of both sides; `None` if that overlaps.
    fn merged(&self, own: &Arc<Catalog>) -> Option<Arc<Catalog>> {
        let (seen, latest) = (self.seen.as_ref()?, self.latest.catalog.as_ref()?);
        if own.revision == seen.revision {
            return Some(latest.clone());
        }
        if latest.revision == seen.revision && self.latest.writes.total == self.writes {
            return Some(own.clone());
        }
        latest.with_progress(seen, own, |table| self.was_written(&table.id())).map(Arc::new)
    }

    /// Makes the snapshot of a transaction that has committed hold for both sides' work.
    pub fn merge_into(self, own: &mut Snapshot) {
        let catalog = own.catalog.as_ref().and_then(|catalog| self.merged(catalog));
        let (Snapshot { mut caches, held, .. }, ours) = (self.latest, &own.caches.findings);
        if caches.schema_version != own.caches.schema_version {
            caches.forget_schema();
        }
        let findings = Arc::make_mut(&mut caches.findings);
        findings.tables.keep_polled(|id| ours.tables.is_polled(id));
        (findings.fresh, findings.failing) = Default::default();
        findings.current.retain(|id| ours.current.contains(id));
        findings.audited.retain(|id| ours.audited.contains(id));
        (own.catalog, own.caches, own.held) = (catalog, caches, held);
    }

    /// The table as the others left it, if rows that this transaction logs will count as its next batch.
    fn with_same_log(&self, table: &TrackedTable) -> Option<&TrackedTable> {
        let latest = self.latest.catalog.as_ref()?.table(&table.home, &table.name)?;
        let is_same = latest.stamp == table.stamp || self.alike().is_some();
        (is_same && latest.continues_log_of(table)).then_some(latest)
    }
}

pub fn conflict(cause: &str) -> Error {
    let message = format!("transaction conflict: after this transaction first read, another session {cause}");
    Error::of_class(ErrorClass::Transaction, message).with_hint("roll back and try again")
}

impl Writer<'_, '_> {
    /// Whether its catalog may be behind that of other sessions.
    pub fn has_missed_commits(&self) -> bool {
        self.state.missed.is_some()
    }

    /// Whether other sessions may have views that it does not know.
    pub fn has_missed_definitions(&self) -> bool {
        self.state.missed.as_ref().is_some_and(|missed| missed.alike().is_none())
    }

    /// Looks at the catalog and the registry as other sessions have left them, with the views there that name a table
    /// which this transaction has written.
    pub fn as_others_left_it<T>(
        &mut self,
        work: impl FnOnce(&mut Store<Reading>, Vec<Arc<View>>) -> Result<T>,
    ) -> Result<T> {
        let (connection, missed) = (Connection::new(&self.database.instance)?, self.state.missed.as_ref());
        let load = || Catalog::load(&connection, self.database.connectors).map(Arc::new);
        let mut catalog = missed.and_then(|missed| missed.latest.catalog.clone()).map_or_else(load, Ok)?;
        let written = missed.and_then(|missed| missed.written.as_ref());
        let views =
            catalog.views.iter().filter(|view| written.is_none_or(|names| view.names_any(names))).cloned().collect();
        work(&mut Store::new(&connection, &mut catalog, &mut self.client.remote), views)
    }

    /// Whether it sees the view and its sources as they are now.
    pub fn can_refresh(&self, view: &View) -> bool {
        self.state.missed.as_ref().is_none_or(|missed| missed.left_alone(view))
    }

    /// For work on views that began when the catalog had this revision.
    pub(super) fn check_for_conflict(&mut self, revision: Option<u64>) -> Result<()> {
        let (Some(missed), Snapshot { catalog, .. }) = (&self.state.missed, &self.state.snapshot) else {
            return Ok(());
        };
        let can_merge = || catalog.as_ref().is_some_and(|own| missed.merged(own).is_some());
        match self.state.snapshot.revision() == revision || can_merge() {
            true => Ok(()),
            false => Err(conflict("changed materialized views or their sources")),
        }
    }

    /// The table under which to log a write, unless only a scan can find that.
    pub fn table_for_log(&self, table: TrackedTable) -> Option<TrackedTable> {
        let Some(missed) = &self.state.missed else { return Some(table) };
        missed.with_same_log(&table).map(|latest| TrackedTable { last_batch: latest.last_batch, ..table })
    }

    /// DuckDB lets both sides change one row, if one deletes it or they set different columns. Neither log is right then.
    pub(super) fn may_share_rows(&self, table: &TrackedTable, only_appends: bool) -> bool {
        !only_appends && self.state.missed.as_ref().is_some_and(|missed| missed.were_old_rows_written(&table.id()))
    }

    /// Fails if triggers capture a table that is about to be written, and would log the write wrongly.
    pub(super) fn check_triggers(
        &mut self,
        is_written: impl Fn(&TrackedTable) -> bool,
        only_appends: bool,
    ) -> Result<()> {
        let (Some(missed), Some(own)) = (&self.state.missed, &self.state.snapshot.catalog) else { return Ok(()) };
        let with_triggers = |catalog: &'_ Catalog| -> Vec<TrackedTable> {
            catalog
                .tables
                .iter()
                .filter(|table| table.capture == CaptureKind::Triggers && is_written(table))
                .cloned()
                .collect()
        };
        let (seen, latest) = (with_triggers(own), missed.latest.catalog.as_deref().map(with_triggers));
        let harm = |table: &TrackedTable| match seen.iter().find(|own| own.id() == table.id()) {
            Some(own) if missed.with_same_log(own).is_some() => {
                self.may_share_rows(own, only_appends).then(|| format!("updated or deleted rows of {}", table.name))
            }
            _ => Some(format!("created, dropped or rebuilt a view of {}", table.name)),
        };
        let cause = match &latest {
            Some(latest) => seen.iter().chain(latest).find_map(harm),
            None => Some("changed the system tables".to_owned()),
        };
        cause.map_or(Ok(()), |cause| {
            self.fail();
            Err(conflict(&cause))
        })
    }
}
