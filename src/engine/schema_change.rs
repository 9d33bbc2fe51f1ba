//! DuckDB's own `CREATE`, `ALTER` and `DROP`, where they touch something that a view uses.
//!
//! The statement runs, and then each view that it may concern is checked, all in one transaction. So no kind of
//! statement needs a rule of its own, except the renames, which views follow.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::dispatch::Ran;
use super::names::{Place, object_name};
use super::{Error, Outcome, Result, Session, Transaction};
use crate::catalog::{Capture, Id, Source, View, options_property};
use crate::syntax::{Alteration, IfExists, Name, SchemaChange, mentioned_names};

const MEND_FIRST: &str = "drop or replace the views first, or add CASCADE to a DROP";

fn concerns(view: &View, mentioned: &BTreeSet<String>) -> bool {
    let definition = &view.definition;
    let former = definition.sources.iter().flat_map(|source| &source.former_names);
    let names = definition
        .inputs
        .names()
        .chain([&view.name])
        .flat_map(|name| [&name.name].into_iter().chain(Some(&name.schema).filter(|schema| *schema != "main")));
    names.chain(former).any(|name| mentioned.contains(&name.to_ascii_lowercase()))
}

impl Session {
    pub(super) fn change_schema(&mut self, sql: &str, change: &SchemaChange) -> Result<Ran> {
        let mentioned = mentioned_names(&sql[..change.subject_end.unwrap_or(sql.len())]);
        let writes_it =
            |view: &&Arc<View>| view.sink().is_some_and(|sink| mentioned.contains(&sink.name.to_ascii_lowercase()));
        let writers: Vec<Arc<View>> = self.registry()?.views.iter().filter(writes_it).cloned().collect();
        let ran = match writers.is_empty() {
            true => self.change_among_views(sql, change, &mentioned)?,
            false => self.atomically(|session| session.change_sinks(sql, change, &mentioned, writers))?,
        };
        self.forget_options_of_lost_tables(&mentioned).map(|()| ran)
    }

    /// Tells the connection of the temporary macros that would capture our calls. Due after any may have come or gone.
    pub(super) fn hide_temporary_macros(&mut self) -> Result<()> {
        if self.may_have_temporary_macros {
            self.connection.hide_temporary_macros(Vec::new())?;
            self.memory.schema = Default::default();
            let macros = self.memory.schema.temporary_macros(&self.connection)?;
            self.connection.hide_temporary_macros(macros)?;
        }
        Ok(())
    }

    /// A statement that may take a sink, or its columns, from the partial views that write it.
    fn change_sinks(
        &mut self,
        sql: &str,
        change: &SchemaChange,
        mentioned: &BTreeSet<String>,
        mut writers: Vec<Arc<View>>,
    ) -> Result<Ran> {
        writers.retain(|view| self.sink_of(view).is_ok());
        let replaced = change.created.as_ref().filter(|new| new.kind == "table" && new.if_exists == IfExists::Replace);
        let replaced = replaced.map(|new| self.place_for_new(&new.name)).transpose()?;
        let (ran, mut broken) = (self.change_among_views(sql, change, mentioned)?, Vec::new());
        for view in writers {
            if replaced
                .as_ref()
                .is_some_and(|place| view.sink().is_some_and(|sink| sink.is(&object_name(&view.home, place))))
            {
                broken.push((view, "its sink would lose its rows".to_owned()));
            } else if self.registry()?.current(&view).is_some() {
                broken.extend(self.sink_of(&view).err().map(|error| (view, error.to_string())));
            }
        }
        match broken.is_empty() {
            true => Ok(ran),
            false if change.cascade => self.drop_broken(broken),
            false => Err(self.refusal("this would break", &broken).with_hint(MEND_FIRST)),
        }
    }

    fn forget_options_of_lost_tables(&mut self, mentioned: &BTreeSet<String>) -> Result<()> {
        if mentioned.contains("drop") || mentioned.contains("rename") {
            for (home, table) in self.registry()?.tables_with_options() {
                if !self.exists(&home, &table)? {
                    self.catalog(|registry, db| registry.set_property(db, &home, &options_property(&table), None))?;
                }
            }
        }
        Ok(())
    }

    fn drop_broken(&mut self, broken: Vec<(Arc<View>, String)>) -> Result<Ran> {
        let doomed = self.with_dependants(broken.into_iter().map(|(view, _)| view).collect())?;
        let names = doomed.iter().map(|view| self.display(view)).collect();
        self.drop_views(&doomed).map(|()| Ran::Other(Outcome::Dropped(names)))
    }

    fn change_among_views(&mut self, sql: &str, change: &SchemaChange, mentioned: &BTreeSet<String>) -> Result<Ran> {
        let concerned: Vec<Arc<View>> =
            self.registry()?.views.iter().filter(|view| concerns(view, mentioned)).cloned().collect();
        // A table that only our triggers follow has no view.
        let is_named = |source: &Source| mentioned.contains(&source.name.name.to_ascii_lowercase());
        let named: Vec<Id> =
            self.registry()?.sources.iter().filter(|source| is_named(source)).map(Source::id).collect();
        if concerned.is_empty() && named.is_empty() {
            let results = self.run_as_typed(sql);
            return results.and_then(|results| self.forget_schema(mentioned).map(|()| Ran::Results(results)));
        }
        let has_views = !concerned.is_empty();
        let ran = self.atomically(|session| session.change_beneath(sql, change, mentioned, concerned));
        self.memory.audited.retain(|id| has_views || !named.contains(id));
        ran
    }

    fn forget_schema(&mut self, mentioned: &BTreeSet<String>) -> Result<()> {
        self.memory.schema.forget_relations();
        let mentions = |words: &[&str]| words.iter().any(|word| mentioned.contains(*word));
        if mentions(&["macro", "function", "type", "schema"]) {
            self.memory.schema = Default::default();
            // Any view's query may mean something else now.
            let views: Vec<Id> =
                self.memory.registry.iter().flat_map(|known| &known.views).map(|view| view.id()).collect();
            self.memory.audited.retain(|id| !views.contains(id));
        }
        if mentions(&["macro", "function"]) {
            self.may_have_temporary_macros |= mentions(&["temp", "temporary"]);
            self.hide_temporary_macros()?;
        }
        if mentions(&["import", "database"]) || mentioned.iter().any(|name| name.starts_with("openivm_")) {
            self.memory.forget_contents();
            self.memory.audited.clear();
        }
        self.memory.forget_writes();
        Ok(())
    }

    fn change_beneath(
        &mut self,
        sql: &str,
        change: &SchemaChange,
        mentioned: &BTreeSet<String>,
        concerned: Vec<Arc<View>>,
    ) -> Result<Ran> {
        // A view that is broken already must not block the statement that would mend it.
        let mut working = Vec::new();
        for view in &concerned {
            if self.is_broken(view)?.is_none() || self.must_check_at_commit.contains(&view.id()) {
                working.push(view.clone());
            }
        }
        let bodies = concerned.iter().map(|view| self.body_of(view)).collect::<Result<Vec<Option<String>>>>()?;
        let altered = match &change.altered {
            Some((name, alteration)) => self.resolve(name)?.map(|(place, is_table)| (place, is_table, alteration)),
            None => None,
        };
        // A table in the place of a materialized view is not what the readers of that view follow.
        let is_view =
            |place: &Place| concerned.iter().any(|view| view.is_at(&place[0], &object_name(&place[0], place)));
        let altered = altered.filter(|(place, is_table, _)| !(*is_table && is_view(place)));
        let altered = altered.map(|(place, _, alteration)| (place, alteration));
        let paused = altered.as_ref().map(|(place, _)| self.pause_capture(place)).transpose()?.unwrap_or_default();

        let results = self.run_as_typed(sql)?;
        self.forget_schema(mentioned)?;
        if let Some((place, alteration)) = &altered {
            self.follow_alteration(place, alteration, &paused)?;
        }
        let mut broken = Vec::new();
        for (view, body) in concerned.iter().zip(bodies) {
            let Some(view) = self.registry()?.current(view) else { continue };
            let sources = self.registry()?.sources_of(&view);
            for key in sources
                .iter()
                .filter(|source| mentioned.contains(&source.name.name.to_ascii_lowercase()))
                .map(|source| &source.key)
                .chain([&view.key])
            {
                self.memory.audited.remove(&(view.home.clone(), key.clone()));
            }
            if self.body_of(&view)? != body {
                if !change.cascade {
                    let error = Error::new(format!("this would replace or rename the materialized view {}", view.name));
                    return Err(error.with_hint("use CREATE OR REPLACE MATERIALIZED VIEW, or drop the view first"));
                }
                broken.push((view, String::new()));
            } else if let Some(cause) =
                self.is_broken(&view)?.filter(|_| change.cascade || working.iter().any(|known| known.is(&view)))
            {
                broken.push((view, cause));
            }
        }
        if broken.is_empty() {
            return Ok(Ran::Results(results));
        }
        if change.cascade {
            return self.drop_broken(broken);
        }
        if self.transaction == Transaction::None {
            return Err(self.refusal("this would break", &broken).with_hint(MEND_FIRST));
        }
        // A loader may be about to create the table again.
        self.must_check_at_commit.extend(broken.iter().map(|(view, _)| view.id()));
        Ok(Ran::Results(results))
    }

    /// The text of the plain view through which a materialized one is read.
    pub(super) fn body_of(&mut self, view: &View) -> Result<Option<String>> {
        Ok(self
            .memory
            .schema
            .view_sql(&self.connection, &[view.home.clone(), view.name.schema.clone(), view.name.name.clone()])?)
    }

    /// Why a view cannot be bound any more, if it cannot.
    fn is_broken(&mut self, view: &Arc<View>) -> Result<Option<String>> {
        let view = self.registry()?.current(view).unwrap_or_else(|| view.clone());
        let view = self.audit(&view)?;
        // A view that it reads may have lost its name to a table, or to nothing. The next refresh restores that one.
        for upstream in self.registry()?.upstream(&view) {
            if self.body_of(&upstream)?.is_none() {
                return Ok(None);
            }
        }
        Ok(view.rebuild_reason.clone().filter(|_| self.recompile(&view, None).is_err()))
    }

    fn refusal(&mut self, verb: &str, broken: &[(Arc<View>, String)]) -> Error {
        let names: Vec<String> = broken.iter().map(|(view, _)| self.display(view)).collect();
        let cause = broken.first().map_or("", |(_, cause)| cause);
        Error::new(format!(
            "{verb} the materialized view{} {} ({cause})",
            if names.len() == 1 { "" } else { "s" },
            names.join(", ")
        ))
    }

    pub(super) fn check_before_commit(&mut self) -> Result<()> {
        let (suspects, mut broken) = (std::mem::take(&mut self.must_check_at_commit), Vec::new());
        if suspects.is_empty() {
            return Ok(());
        }
        for view in self.registry()?.views.clone().iter().filter(|view| suspects.contains(&view.id())) {
            broken.extend(self.is_broken(view)?.map(|cause| (view.clone(), cause)));
        }
        match broken.is_empty() {
            true => Ok(()),
            false => Err(self.refusal("the transaction was rolled back, because it would break", &broken)),
        }
    }

    /// Readies a table for `ALTER TABLE`: numbers its changes, and drops its triggers.
    fn pause_capture(&mut self, place: &Place) -> Result<Vec<Source>> {
        if let Some(view) = self.view_named(&Name(place.to_vec()))? {
            return Err(Error::new(format!("{} is a materialized view, and cannot be altered", view.name))
                .with_hint("use CREATE OR REPLACE MATERIALIZED VIEW"));
        }
        let Some(source) = self.registry()?.source(&place[0], &object_name(&place[0], place)).cloned() else {
            return Ok(Vec::new());
        };
        if !self.audit_source(&source)? {
            return Ok(Vec::new());
        }
        let mut tracker = self.tracker()?;
        let source = tracker.bring_up_to_date(&source)?;
        tracker.suspend(&source)?;
        Ok(vec![source])
    }

    fn follow_alteration(&mut self, place: &Place, alteration: &Alteration, paused: &[Source]) -> Result<()> {
        match alteration {
            Alteration::RenameTo(name) => return self.follow_table_rename(place, name, paused),
            Alteration::RenameColumn { from, to } => return self.follow_column_rename(place, from, to, paused),
            _ => {}
        }
        for source in paused {
            let rewritten = |name: &String| source.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
            let fault = match alteration {
                Alteration::Retype(column) if rewritten(column) && source.capture == Capture::Triggers => {
                    Some(format!("the column {column} of {} was altered", source.name))
                }
                _ => self.tracker()?.misshapen(source),
            };
            match fault {
                Some(fault) => self.abandon(source, &fault)?,
                None if *alteration == Alteration::NewTrigger && self.give_up_triggers_if_need_be(source)? => {}
                None => self.tracker()?.resume(source)?,
            }
        }
        Ok(())
    }
}
