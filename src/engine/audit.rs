//! Checks, before a view's first use, that nothing changed beneath it unseen.
//!
//! One process holds a file at a time, so other clients write only between our openings, and once per opening is
//! enough. Whatever is found has one remedy: the view is bound again, and built again from its sources.

use std::sync::Arc;

use super::compile::query_for_today;
use super::{Error, Result, Session};
use crate::bind::{ObjectName, TableColumn, columns_of};
use crate::catalog::{Capture, Follow, Source, View};
use crate::db::{Connection, library_version};

impl Session {
    /// Whether a source is sound. If not, its capture is given up, and its views are marked for a rebuild.
    pub(super) fn audit_source(&mut self, source: &Source) -> Result<bool> {
        let id = source.id();
        if self.memory.audited.contains(&id) {
            return Ok(true);
        }
        if let Some(fault) = self.tracker()?.fault(source)? {
            // A database that is not attached now may be later, with its changes still to be found.
            if source.name.catalog.is_none() || self.exists(&source.home, &source.name)? {
                self.atomically(|session| session.abandon(source, &fault))?;
            }
            return Ok(false);
        }
        self.memory.audited.insert(id);
        // Another client may have added a foreign key, a trigger or a column.
        let hides_row_ids = |column: &TableColumn| column.name.eq_ignore_ascii_case("rowid");
        if self.memory.schema.has_links(&self.connection)?
            || columns_of(&self.connection, &source.table())?.iter().any(hides_row_ids)
        {
            self.give_up_triggers_if_need_be(source)?;
        }
        Ok(true)
    }

    /// Says whether it did. The source must have passed the audit.
    pub(super) fn give_up_triggers_if_need_be(&mut self, source: &Source) -> Result<bool> {
        if source.capture != Capture::Triggers {
            return Ok(false);
        }
        let Some(obstacle) = self.tracker()?.obstacle_to_triggers(&source.home, &source.name)? else {
            return Ok(false);
        };
        self.atomically(|session| session.switch_capture(&source.home, &source.name, Capture::Snapshot))?;
        let name = &source.name;
        self.note(format!("{name} is now captured by snapshot, which costs a scan per refresh, because {obstacle}"));
        Ok(true)
    }

    pub(super) fn exists(&mut self, home: &str, name: &ObjectName) -> Result<bool> {
        let named = self.memory.schema.named(&self.connection, &name.name)?;
        Ok(named.iter().any(|(place, _)| super::names::object_name(home, place).is(name)))
    }

    /// Ends a source's capture, whose changes cannot be trusted. Each of its views starts it again as it is rebuilt.
    pub(super) fn abandon(&mut self, source: &Source, reason: &str) -> Result<()> {
        let mut tracker = self.tracker()?;
        tracker.registry.mark_readers_for_rebuild(tracker.connection, source, reason)?;
        tracker.stop(source)?;
        self.memory.schema.forget_relations();
        Ok(())
    }

    pub(super) fn mark_for_rebuild(&mut self, view: &View, reason: &str) -> Result<Arc<View>> {
        let tracker = self.tracker()?;
        Ok(tracker.registry.mark_for_rebuild(tracker.connection, view, reason)?)
    }

    /// The view as it is afterwards, with a reason to rebuild it if there is one.
    pub(super) fn audit(&mut self, view: &Arc<View>) -> Result<Arc<View>> {
        // Other clients write a lake at any time.
        let (id, view) = (view.id(), self.follow_lake_renames(view)?);
        if self.memory.audited.contains(&id) {
            return Ok(view);
        }
        let view = self.follow_former_names(&view)?;
        for source in self.registry()?.sources_of(&view) {
            self.audit_source(&source)?;
        }
        let mut view = self.registry()?.current(&view).unwrap_or(view);
        match self.own_fault(&view)?.filter(|_| view.rebuild_reason.is_none()) {
            // Not stored: what is missing may come back, as a database does when it is attached again.
            Some(fault) => Arc::make_mut(&mut view).rebuild_reason = Some(fault),
            None if view.rebuild_reason.is_none() => drop(self.memory.audited.insert(id)),
            None => {}
        }
        Ok(view)
    }

    /// Why a view needs a rebuild, if it does. It writes nothing.
    pub(super) fn diagnose(&mut self, view: &View) -> Result<Option<String>> {
        if view.rebuild_reason.is_some() || self.memory.audited.contains(&view.id()) {
            return Ok(view.rebuild_reason.clone());
        }
        for source in self.registry()?.sources_of(view) {
            let id = source.id();
            if !self.memory.audited.contains(&id)
                && let Some(fault) = self.tracker()?.fault(&source)?
            {
                return Ok(Some(fault));
            }
        }
        match self.taken_former_name(view)? {
            Some((_, taken)) => Ok(Some(format!("another table took the name {taken}"))),
            None => self.own_fault(view),
        }
    }

    /// Whether another client put a table in the place of a view.
    pub(super) fn is_displaced(&mut self, view: &View) -> Result<bool> {
        Ok(self.exists(&view.home, &view.name)? && self.body_of(view)?.is_none())
    }

    /// Nothing is built over such a table, which may hold rows that exist nowhere else.
    pub(super) fn refuse_if_displaced(&mut self, view: &View) -> Result<()> {
        if !self.is_displaced(view)? {
            return Ok(());
        }
        let name = self.name_to_type(view);
        Err(Error::new(format!("another client replaced the materialized view {} with a table", view.name)).with_hint(
            format!(
                "DROP MATERIALIZED VIEW {name} keeps the table; after DROP TABLE {name}, a refresh brings the view back"
            ),
        ))
    }

    /// What changed, other than the capture of its sources.
    fn own_fault(&mut self, view: &View) -> Result<Option<String>> {
        let definition = &view.definition;
        if definition.duckdb_version != library_version() {
            return Ok(Some(format!(
                "it was built with DuckDB {}, and this is {}",
                definition.duckdb_version,
                library_version()
            )));
        }
        let own_tables =
            definition.state_tables.iter().map(|table| ObjectName::new(&view.home, &view.home, "main", table));
        for name in own_tables.chain([view.name.clone()]).chain(view.sink()).chain(
            definition
                .sources
                .iter()
                .filter(|source| !matches!(source.follow, Follow::Files(_)))
                .map(|source| source.name.clone()),
        ) {
            if !self.exists(&view.home, &name)? {
                return Ok(Some(format!("{name} no longer exists")));
            }
        }
        if self.is_displaced(view)? {
            return Ok(Some(format!("another client replaced {} with a table", view.name)));
        }
        let body = self.body_of(view)?.map(|body| crate::syntax::mentioned_names(&body)).unwrap_or_default();
        if !definition.state_tables.iter().any(|table| body.contains(&table.to_ascii_lowercase())) {
            return Ok(Some(format!("another client replaced {}", view.name)));
        }
        let sources = self.registry()?.sources_of(view);
        if definition.has_columns_from_data {
            return Ok(None);
        }
        if definition.full_refresh.is_some() {
            // Its table takes whatever types the query has now, so those are all that matters.
            let present = self.as_defined(definition, true, |session| {
                let describe = |connection: &Connection| columns_of(connection, &definition.named_query());
                Ok(session.connection.written_by(definition.author(), describe).ok())
            })?;
            let Some(present) = present else { return Ok(Some("its query no longer binds".to_owned())) };
            let outputs = &view.plan()?.outputs;
            let retyped = present.iter().zip(outputs).find(|(now, (_, column))| now.ty() != column.ty);
            return Ok(retyped.map(|(now, (_, column))| {
                format!(
                    "its column {} changed from {} to {}",
                    now.name,
                    crate::sql::type_name(&column.ty),
                    now.type_name
                )
            }));
        }
        if let Some(lost) =
            view.captured_sources().find(|used| !sources.iter().any(|source| source.name.is(&used.name)))
        {
            return Ok(Some(format!("the changes of {} were not captured", lost.name)));
        }
        self.changed_definition(view)
    }

    /// The plain view, macro or type that gives a view's query another meaning than it had, if one does.
    fn changed_definition(&mut self, view: &View) -> Result<Option<String>> {
        let (definition, recorded) = (&view.definition, &view.definition.inputs.definitions);
        if recorded.is_empty() && !self.memory.schema.has_macros(&self.connection)? {
            return Ok(None);
        }
        let present = self.inputs_of(&view.home, &query_for_today(view), true, Some(&definition.inputs))?;
        let is_new = |found: &&crate::bind::Definition| {
            found.kind == "MACRO" && !found.name.is_temporary() && !recorded.contains(found)
        };
        let (changed, fate) = match recorded.iter().find(|recorded| !present.definitions.contains(recorded)) {
            Some(old) if present.names().any(|name| name.is(&old.name)) => (old, "replaced"),
            Some(old) => (old, "dropped"),
            None => match present.definitions.iter().find(is_new) {
                Some(new) => (new, "created"),
                None => return Ok(None),
            },
        };
        // Inputs are matched by name alone, so this one may have nothing to do with the view.
        let is_unaffected = self.recompile(view, None).is_ok_and(|compiled| {
            compiled.definition.sources == definition.sources && view.plan().is_ok_and(|plan| *plan == compiled.plan)
        });
        Ok((!is_unaffected).then(|| format!("the {} {} was {fate}", changed.kind.to_lowercase(), changed.name)))
    }
}
