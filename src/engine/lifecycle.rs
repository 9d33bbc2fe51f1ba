//! Creating, building and dropping views.

use std::sync::Arc;
use std::time::Instant;

use super::compile::Compiled;
use super::intake::Intake;
use super::names::object_name;
use super::options::KNOWN_OPTIONS;
use super::refresh::Done;
use super::{Created, Detail, Error, Notice, Result, Session};
use crate::bind::{ObjectName, Unsupported};
use crate::capture::request_property;
use crate::catalog::{Capture, Id, Source, View, system_table, unique_name};
use crate::ir::{Column, Scalar};
use crate::plan::Label;
use crate::sql::{self, list, literal, optional_literal};
use crate::syntax::quoted_if_needed;
use crate::syntax::{CreateView, IfExists, Name};

impl Session {
    /// `None` if the view exists and that is allowed.
    pub(super) fn create_view(&mut self, sql: &str, create: &CreateView) -> Result<Option<Created>> {
        let (started, known) = (Instant::now(), self.registry()?.views.len());
        let Some(view) = self.define_view(sql, create, create.if_exists)? else { return Ok(None) };
        let rows = self.connection.query_row(&format!("SELECT count(*) FROM {}", view.rows(&*view.plan()?)))?.number(0);
        let (duration, replaced) = (started.elapsed(), self.registry()?.views.len() == known);
        Ok(Some(Created { explanation: self.describe(&view, false)?, replaced, rows, duration }))
    }

    pub(super) fn define_view(
        &mut self,
        sql: &str,
        create: &CreateView,
        if_exists: IfExists,
    ) -> Result<Option<Arc<View>>> {
        let place = self.place_for_new(&create.name)?;
        let (home, name) = (&place[0], object_name(&place[0], &place));
        let previous = self.registry()?.view_at(home, &name).cloned();
        previous.iter().filter(|_| if_exists != IfExists::Keep).try_for_each(|view| self.refuse_if_displaced(view))?;
        let occupant = self.resolve(&Name(place.to_vec()))?;
        match (&previous, occupant) {
            (Some(_), _) | (None, Some(_)) if if_exists == IfExists::Keep => {
                self.note(format!("{name} already exists, and stays as it is"));
                return Ok(None);
            }
            (Some(_), _) if if_exists == IfExists::Fail => {
                return Err(Error::new(format!("the materialized view {name} already exists"))
                    .with_hint("use CREATE OR REPLACE MATERIALIZED VIEW"));
            }
            (None, Some((_, is_table))) => {
                return Err(Error::new(format!(
                    "{name} already exists, as a {}",
                    if is_table { "table" } else { "plain view" }
                )));
            }
            _ if name.name.to_ascii_lowercase().starts_with("openivm_") => {
                return Err(Error::new("names that start with openivm_ are reserved"));
            }
            _ => {}
        }
        let compiled = self.compile_new(sql, create, home)?;
        self.place_ledger_of_first_view(home)?;
        let key = previous.as_ref().map_or_else(|| self.free_key(home, &name), |view| Ok(view.key.clone()))?;
        let draft = View::new(home, &key, name, compiled.definition.clone(), compiled.plan.clone());
        self.refuse_cycle(&draft)?;
        let publishes_there = |other: &&Arc<View>| {
            !other.is(&draft)
                && other.home == *home
                && other.definition.delivery.publish == draft.definition.delivery.publish
        };
        if let (Some(file), Some(other)) =
            (&draft.definition.delivery.publish, self.registry()?.views.iter().find(publishes_there))
        {
            return Err(Error::new(format!("the materialized view {} already publishes to {file}", other.name)));
        }
        self.refuse_publishing_over_input(&draft)?;
        let schedule = self.schedule_for(create.timing.as_ref(), previous.as_deref())?;
        if self.is_rehearsing() {
            let query = draft.definition.named_query();
            let create = format!("CREATE OR REPLACE VIEW {} AS {query}", draft.sql_name());
            self.connection.as_user(|user| user.execute(&create))?;
            self.memory.schema.forget_relations();
            return self.create_sink_if_missing(&draft, &draft.sql_name()).map(|()| Some(Arc::new(draft)));
        }
        let finish = |session: &mut Self, view: &View, _: &Done| {
            session.owe_publication(view).and_then(|()| session.set_schedule(view, schedule.clone()))
        };
        let (view, _) = self.build_or_fall_back(&draft, compiled, Detail::Nothing, &finish)?;
        if let Some(reason) = &view.definition.full_refresh {
            self.notices
                .push(Notice::Warning(format!("{} is recomputed on every refresh, because {reason}", view.name)));
        }
        for (source, pin) in
            view.definition.sources.iter().filter_map(|source| Some((&source.name, source.pin.as_ref()?)))
        {
            if !pin.has_history {
                let warning =
                    format!("{source} has no history here, so its present rows stand in for {}", pin.clause());
                self.notices.push(Notice::Warning(warning));
            }
        }
        for (option, _) in create.options.iter().filter(|(option, _)| !KNOWN_OPTIONS.contains(&option.as_str())) {
            self.note(format!("the option {option} has no effect; it is stored in openivm_views.options_json"));
        }
        self.write_compiled_sql(&view).map(|()| Some(view))
    }

    pub(super) fn free_key(&mut self, home: &str, name: &ObjectName) -> Result<String> {
        let views = &self.registry()?.views;
        let wanted = if name.schema == "main" { name.name.clone() } else { format!("{}_{}", name.schema, name.name) };
        Ok(unique_name(&wanted, |key| views.iter().any(|view| view.home == home && view.key.eq_ignore_ascii_case(key))))
    }

    fn write_compiled_sql(&mut self, view: &View) -> Result<()> {
        let folder = std::path::PathBuf::from(self.setting("files_path")?);
        if !folder.as_os_str().is_empty() {
            let stem: String = view.key.chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
            let (path, program) =
                (folder.join(format!("openivm_refresh_{stem}.sql")), self.refresh_sql(view)?.join(";\n\n") + ";\n");
            if let Err(error) = std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&path, program)) {
                self.notices.push(Notice::Warning(format!("cannot write {}: {error}", path.display())));
            }
        }
        Ok(())
    }

    /// Builds a view in one transaction, which `finish` may add to. A stage may evaluate an expression for rows
    /// that DuckDB's own plan skips; if that fails where the query does not, the query itself serves as the plan.
    pub(super) fn build_or_fall_back(
        &mut self,
        draft: &View,
        compiled: Compiled,
        detail: Detail,
        finish: &dyn Fn(&mut Self, &View, &Done) -> Result<()>,
    ) -> Result<(Arc<View>, Done)> {
        let build = |session: &mut Self, compiled: Compiled| {
            session.atomically(|session| {
                session
                    .build(draft, compiled, detail)
                    .and_then(|(view, done)| finish(session, &view, &done).map(|()| (view, done)))
            })
        };
        let definition = compiled.definition.clone();
        match build(self, compiled) {
            Err(error) if definition.full_refresh.is_none() && error.is_about_values() && !self.in_transaction() => {
                let reason = Unsupported(format!(
                    "its stages fail where its query does not ({})",
                    error.to_string().lines().next().unwrap_or_default()
                ));
                let compiled = self.plan(definition, Some(reason))?;
                build(self, compiled)
            }
            result => result,
        }
    }

    /// Gives the view that `draft` names a new plan, and builds its state from its sources' present rows.
    fn build(&mut self, draft: &View, compiled: Compiled, detail: Detail) -> Result<(Arc<View>, Done)> {
        let (started, Compiled { definition, plan, label }) = (Instant::now(), compiled);
        let mut view = View::new(&draft.home, &draft.key, draft.name.clone(), definition, plan);
        let (plan, previous) = (view.plan()?, self.registry()?.current(draft));
        let tracker = self.tracker()?;
        tracker.registry.prepare_home(tracker.connection, &view.home)?;
        let left_behind = self.registry()?.sources_of(&view);
        let audience = self.audience(&view, detail)?;
        let before =
            previous.as_ref().map(|previous| self.keep_rows_before(previous, &audience)).transpose()?.flatten();
        if let Some(previous) = &previous {
            self.demolish(previous)?;
        }
        for used in view.captured_sources() {
            self.subscribe(&view.id(), &used.name, &used.columns)?;
        }
        self.remember_attachments(&view)?;
        self.catalog(|registry, connection| registry.list_outside_sources(connection, &view))?;
        let intake = self.outside_intake(&view, true)?;
        if let Some(misfit) = intake.found.values().find_map(|found| found.misfit.as_ref()) {
            return Err(Error::new(format!("its sources changed while it was being built: {misfit}")));
        }
        let work = self.load_state(&view, &intake)?;
        self.record_instant(&view, intake.tick.as_ref())?;
        view.definition.build_ms = work
            .steps
            .iter()
            .map(|step| step.duration)
            .sum::<std::time::Duration>()
            .min(started.elapsed())
            .as_secs_f64()
            * 1000.0;
        let published = view.published_query(&plan);
        self.connection.execute(&format!("CREATE OR REPLACE VIEW {} AS\n{published}", view.sql_name()))?;
        let tracker = self.tracker()?;
        let view = tracker.registry.save_view(tracker.connection, view, &label_columns(&label, &published))?;
        self.memory.schema.forget_relations();
        left_behind.iter().try_for_each(|source| self.shrink(source))?;

        self.deposit(&view)?;
        let diff = self.report_rows_since(&view, before, audience)?;
        if previous.as_ref().is_some_and(|old| old.definition.delivery.feed_rows.is_some()) {
            self.close_feed_if_unwanted(&view)?;
        }
        if previous.is_some() {
            self.mend_dependants(&view)?;
        }
        Ok((view, Done { work, diff }))
    }

    /// Rebuilds the views that read columns which `view` no longer has, or has with another type.
    fn mend_dependants(&mut self, view: &View) -> Result<()> {
        for dependant in self.registry()?.dependants(view).into_iter().filter(|dependant| dependant.home == view.home) {
            self.memory.audited.remove(&dependant.id());
            let audited = self.audit(&dependant)?;
            if audited.rebuild_reason.is_some() {
                let name = self.display(&dependant);
                let refusal =
                    |error: Error| error.context(format_args!("the materialized view {name} would no longer work"));
                let compiled = match self.recompile(&audited, None) {
                    Err(_) if self.applies()? => {
                        self.applying.left_broken.push(audited.id());
                        continue;
                    }
                    compiled => compiled.map_err(refusal)?,
                };
                self.build(&audited, compiled, Detail::Nothing).map_err(refusal)?;
            }
        }
        Ok(())
    }

    /// The capture for a table that nothing was asked for.
    pub(super) fn default_capture(&mut self, home: &str) -> Result<Capture> {
        let (asked, stored) = (self.setting("capture")?, self.registry()?.property(home, "capture").map(String::from));
        Ok(Capture::parse(&asked).or_else(|| Capture::parse(&stored?)).unwrap_or(Capture::Triggers))
    }

    pub(super) fn unsubscribe(&mut self, reader: &Id) -> Result<()> {
        let sources = self.registry()?.followed_by(reader);
        self.catalog(|registry, connection| registry.remove_cursors(connection, reader))?;
        sources.iter().try_for_each(|source| self.shrink(source))
    }

    pub(super) fn subscribe(&mut self, reader: &Id, name: &ObjectName, columns: &[String]) -> Result<()> {
        let home = &reader.0;
        if let Some(source) = self.registry()?.source(home, name).cloned() {
            self.audit_source(&source)?;
        }
        let default = self.default_capture(home)?;
        let mut tracker = self.tracker()?;
        let is_new = tracker.registry.source(home, name).is_none();
        let (capture, obstacle) = if is_new { tracker.choose(home, name, default)? } else { (default, None) };
        tracker.subscribe(reader, name, columns, capture)?;
        let tells_of_triggers =
            is_new && capture == Capture::Triggers && tracker.registry.property(home, "told_of_triggers").is_none();
        if tells_of_triggers {
            tracker.registry.set_property(tracker.connection, home, "told_of_triggers", Some("true"))?;
            let table =
                list(Some(&name.schema).filter(|schema| *schema != "main"), |schema| quoted_if_needed(schema) + ".")
                    + &quoted_if_needed(&name.name);
            self.note(format!(
                "triggers now capture {name}, so other clients cannot MERGE into, upsert or rename it; \
                 ALTER TABLE {table} SET CAPTURE SNAPSHOT allows that, at the cost of a scan per refresh"
            ));
        }
        if let Some(obstacle) = obstacle {
            self.note(format!("{name} is captured by snapshot, which costs a scan per refresh, because {obstacle}"));
        }
        Ok(())
    }

    /// Runs `ALTER TABLE ... SET CAPTURE`.
    pub(super) fn set_capture(&mut self, table: &Name, asked: &str) -> Result<()> {
        let Some((place, true)) = self.resolve(table)? else {
            return Err(Error::new(format!("there is no table {table}")));
        };
        let (home, name) = (&place[0], object_name(&place[0], &place));
        if let Some(obstacle) = self.tracker()?.obstacle_to_triggers(home, &name)?.filter(|_| asked == "triggers") {
            return Err(Error::new(format!("triggers cannot capture {name}, because {obstacle}")));
        }
        self.atomically(|session| {
            let tracker = session.tracker()?;
            tracker.registry.set_property(
                tracker.connection,
                home,
                &request_property(&name),
                Some(asked).filter(|asked| *asked != "auto"),
            )?;
            let default = session.default_capture(home)?;
            let (capture, _) = session.tracker()?.choose(home, &name, default)?;
            session.switch_capture(home, &name, capture)?;
            session.note(match capture {
                Capture::Snapshot => format!(
                    "{name} is captured by snapshot: any client may write it in any way, and a refresh scans it"
                ),
                _ => format!("{name} is captured by triggers: other clients cannot MERGE into, upsert or rename it"),
            });
            Ok(())
        })
    }

    pub(super) fn switch_capture(&mut self, home: &str, name: &ObjectName, capture: Capture) -> Result<()> {
        let Some(source) = self.registry()?.source(home, name).filter(|source| source.capture != capture).cloned()
        else {
            return Ok(());
        };
        if self.audit_source(&source)? {
            let mut tracker = self.tracker()?;
            let source = tracker.bring_up_to_date(&source)?;
            tracker.reshape(&source, Source { capture, ..source.clone() }, None)?;
        }
        Ok(())
    }

    /// Builds the tables of all a view's stages from its sources' present rows.
    pub(super) fn load_state(&mut self, view: &View, intake: &Intake) -> Result<crate::execute::Work> {
        let plan = view.plan()?;
        let instant = intake.tick.as_ref().map_or_else(Scalar::now, |tick| super::clock::instant(tick.now));
        let work = self.run_program(view, intake, (crate::delta::recompute_at(&plan, instant), &[]), |_, _| Ok(()))?;
        self.create_index(view).map(|()| work)
    }

    /// Drops a view's state and its cursors, and takes its rows out of its sink.
    fn demolish(&mut self, view: &View) -> Result<()> {
        self.withdraw(view)?;
        for table in &view.definition.state_tables {
            self.connection.execute(&format!("DROP TABLE IF EXISTS {}", system_table(&view.home, table)))?;
        }
        let tracker = self.tracker()?;
        Ok(tracker.registry.remove_cursors(tracker.connection, &view.id())?)
    }

    /// Stops capturing what no view reads any more.
    pub(super) fn shrink(&mut self, source: &Source) -> Result<()> {
        let Some(source) = self.registry()?.source(&source.home, &source.name).cloned() else { return Ok(()) };
        if source.cursors.is_empty() || self.audit_source(&source)? {
            self.tracker()?.shrink(&source)?;
        }
        Ok(())
    }

    /// Gives the names of the views that were dropped.
    pub(super) fn drop_view(&mut self, view: &Arc<View>, cascade: bool) -> Result<Vec<String>> {
        if self.is_displaced(view)? && !cascade {
            return self.atomically(|session| session.leave_name_to_table(view)).map(|()| vec![self.display(view)]);
        }
        let doomed = self.with_dependants(vec![view.clone()])?;
        let names: Vec<String> = doomed.iter().map(|view| self.display(view)).collect();
        if doomed.len() > 1 && !cascade {
            let error = Error::new(format!(
                "cannot drop {}, because other materialized views read it: {}",
                names[0],
                names[1..].join(", ")
            ));
            return Err(error.with_hint("add CASCADE to drop them too"));
        }
        self.atomically(|session| session.drop_views(&doomed)).map(|()| names)
    }

    /// Drops a view that a table has replaced. The views that read it will read that table.
    fn leave_name_to_table(&mut self, view: &Arc<View>) -> Result<()> {
        let reason = format!("{} is a table now", view.name);
        for dependant in self.registry()?.dependants(view).iter().filter(|dependant| dependant.home == view.home) {
            self.mark_for_rebuild(dependant, &reason)?;
        }
        if let Some(log) = self.registry()?.source(&view.home, &view.name).cloned() {
            self.abandon(&log, &reason)?;
        }
        self.note(format!("the table {} stays", view.name));
        self.drop_views(std::slice::from_ref(view))
    }

    /// `views` are in dependency order, and include all their dependants.
    pub(super) fn drop_views(&mut self, views: &[Arc<View>]) -> Result<()> {
        let mut left_behind = Vec::new();
        for view in views.iter().rev() {
            left_behind.extend(self.registry()?.sources_of(view));
            self.demolish(view)?;
            self.memory.schema.forget_relations();
            if let Some((_, false)) =
                self.resolve(&Name(vec![view.home.clone(), view.name.schema.clone(), view.name.name.clone()]))?
            {
                self.connection.execute(&format!("DROP VIEW {}", view.sql_name()))?;
            }
            self.triggers_on(view)?.iter().try_for_each(|trigger| self.remove_trigger(trigger))?;
            self.catalog(|registry, connection| registry.remove_view(connection, view))?;
        }
        left_behind.iter().try_for_each(|source| self.shrink(source))?;
        self.memory.schema.forget_relations();
        Ok(())
    }
}

fn label_columns(label: &Label, published: &str) -> Vec<(&'static str, String)> {
    let name = |column: &Column| match label.calls.iter().find(|(result, _)| result == column) {
        Some((_, call)) => sql::describe_call(call, &|column| column.name.to_string()),
        None => column.name.to_string(),
    };
    let joined = |scalars: &[Scalar], separator: &str| {
        scalars.iter().map(|scalar| sql::describe(scalar, &name)).collect::<Vec<String>>().join(separator)
    };
    let unless_empty = |text: String| optional_literal(Some(text.as_str()).filter(|text| !text.is_empty()));
    vec![
        ("group_columns", unless_empty(joined(&label.group_keys, ","))),
        (
            "aggregate_types",
            unless_empty(label.calls.iter().map(|(_, call)| call.function.as_str()).collect::<Vec<&str>>().join(",")),
        ),
        ("having_predicate", unless_empty(joined(&label.having, " AND "))),
        (
            "has_minmax",
            label
                .calls
                .iter()
                .any(|(_, call)| ["min", "max", "arg_min", "arg_max"].contains(&call.function.as_str()))
                .to_string(),
        ),
        ("has_join", label.has_join.to_string()),
        ("has_left_join", label.has_left_join.to_string()),
        ("has_full_outer", label.has_full_join.to_string()),
        ("published_query", literal(published)),
    ]
}
