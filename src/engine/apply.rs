//! Apply mode, in which `CREATE` converges an object to its definition, and rehearsals, which only say what a
//! script would do.
//!
//! A rehearsal is a transaction that is rolled back. It makes empty tables, and plain views in place of
//! materialized ones, so that later statements bind.

use std::sync::Arc;

use super::names::object_name;
use super::{Action, Cascade, Detail, Error, Mode, Outcome, Result, Session};
use crate::bind::columns_of;
use crate::catalog::{Id, View};
use crate::syntax::{CreateObject, CreateView, IfExists, Pipeline, Statement, Verb, normalise, route, tokens};

#[derive(Default)]
pub struct Applying {
    is_rehearsal: bool,
    /// Views that no longer fit a replaced one. Their own new definitions may be still to come.
    pub left_broken: Vec<Id>,
    /// Those that were reported as rebuilt with a view that they read.
    taken_along: Vec<Id>,
}

/// The start of a statement, to name it by.
fn excerpt(sql: &str) -> String {
    let words = sql.split_whitespace().take(20).collect::<Vec<&str>>().join(" ");
    if words.chars().count() > 60 { words.chars().take(59).chain(['…']).collect() } else { words }
}

impl Session {
    /// A hook's or a job's statements mean what they say.
    pub(super) fn applies(&self) -> Result<bool> {
        Ok(self.hooked.is_empty() && self.setting("create_mode")? == "apply")
    }

    pub(super) fn is_rehearsing(&self) -> bool {
        self.applying.is_rehearsal
    }

    pub(crate) fn start_rehearsal(&mut self) -> Result<()> {
        self.begin("BEGIN").map(|()| self.applying.is_rehearsal = true)
    }

    pub(super) fn action(&self, subject: String, verb: &str, detail: Option<String>) -> Action {
        let verb =
            if self.is_rehearsing() && verb != "unchanged" { format!("would be {verb}") } else { verb.to_owned() };
        Action { subject, verb, detail }
    }

    pub(super) fn acted(&self, subject: String, verb: &str, detail: Option<String>) -> Outcome<'static> {
        Outcome::Acted(vec![self.action(subject, verb, detail)])
    }

    /// What a rehearsal says in place of running a statement, if it does not run it.
    pub(super) fn passed_over(&self, sql: &str, statement: &Statement) -> Option<Outcome<'static>> {
        match statement {
            _ if !self.is_rehearsing() => None,
            Statement::Begin | Statement::Commit | Statement::Rollback => Some(Outcome::Done),
            Statement::Read if !tokens(sql).next().is_some_and(|first| first.is_any(&["copy", "export", "call"])) => {
                Some(Outcome::Done)
            }
            Statement::Pipeline(
                Pipeline::Schedule { .. }
                | Pipeline::ControlView(..)
                | Pipeline::FireOn(_)
                | Pipeline::ControlTrigger(Verb::Fire, _),
            )
            | Statement::Read
            | Statement::Write(_)
            | Statement::Execute(_)
            | Statement::Refresh { .. }
            | Statement::MoveRegistry { .. }
            | Statement::SetCapture { .. } => Some(self.acted(excerpt(sql), "run", None)),
            _ => None,
        }
    }

    /// Reports a statement that a rehearsal has run.
    pub(super) fn rehearsed(&self, sql: &str) -> Outcome<'static> {
        self.acted(excerpt(sql), "run", None)
    }

    /// Fails if a replaced view left others broken, and the script did not mend them.
    pub(crate) fn finish_applying(&mut self) -> Result<()> {
        if std::mem::take(&mut self.applying.is_rehearsal) {
            return self.end_transaction("ROLLBACK", false);
        }
        let suspects = std::mem::take(&mut self.applying.left_broken);
        if suspects.is_empty() {
            return Ok(());
        }
        self.writing(|session| {
            let mut views = session.registry()?.views.clone();
            views.retain(|view| suspects.contains(&view.id()));
            for view in session.cascading(views, Cascade::Downstream)? {
                let refreshed = session.refresh_one(&view, Mode::Auto, Detail::Nothing);
                refreshed.map_err(|error| error.context(format_args!("cannot refresh {}", view.name)))?;
            }
            Ok(())
        })
    }

    pub(super) fn apply_view(&mut self, sql: &str, create: &CreateView) -> Result<Outcome<'static>> {
        let place = self.place_for_new(&create.name)?;
        let (home, name) = (&place[0], object_name(&place[0], &place));
        let (shown, applies) = (self.display_object(home, &name), self.applies()?);
        let previous = self.registry()?.view_at(home, &name).cloned();
        if let Some(view) = previous.as_ref().filter(|_| applies)
            && self.is_as_defined(view, sql, create)?
        {
            let schedule = self.schedule_for(create.timing.as_ref(), Some(view))?;
            if schedule == self.schedule_of(view)? {
                let was_reported = self.applying.taken_along.extract_if(.., |id| *id == view.id()).count() > 0;
                return Ok(if was_reported { Outcome::Done } else { self.acted(shown, "unchanged", None) });
            }
            let described = schedule.describe().unwrap_or_else(|| "manual".to_owned());
            self.atomically(|session| session.set_schedule(view, schedule))?;
            return Ok(self.acted(shown, "scheduled", Some(described)));
        }
        let if_exists = if applies { IfExists::Replace } else { create.if_exists };
        let Some(view) = self.define_view(sql, create, if_exists)? else {
            return Ok(self.acted(shown, "unchanged", None));
        };
        // In a rehearsal, a plain view beneath may stand for a materialized one.
        let is_known =
            !self.is_rehearsing() || view.definition.inputs.definitions.iter().all(|beneath| beneath.kind != "VIEW");
        let kind = is_known.then(|| view.definition.refresh_type.to_string());
        let mut actions =
            vec![self.action(shown.clone(), if previous.is_some() { "rebuilt" } else { "created" }, kind)];
        for dependant in self.cascading(previous.into_iter().collect(), Cascade::Downstream)?.iter().skip(1) {
            if self.applying.left_broken.contains(&dependant.id()) {
                continue;
            }
            if !self.is_rehearsing() {
                self.refresh_one(dependant, Mode::Auto, Detail::Nothing)?;
            }
            if !self.applying.taken_along.contains(&dependant.id()) {
                self.applying.taken_along.push(dependant.id());
                let name = self.display(dependant);
                actions.push(self.action(name, "rebuilt", Some(format!("it depends on {shown}"))));
            }
        }
        Ok(Outcome::Acted(actions))
    }

    fn is_as_defined(&mut self, view: &Arc<View>, sql: &str, create: &CreateView) -> Result<bool> {
        let (old, query) = (&view.definition, &sql[create.query.clone()]);
        let sorted = |options: &[(String, String)]| {
            options.iter().cloned().collect::<std::collections::BTreeMap<String, String>>()
        };
        let width = self
            .connection
            .as_user(|user| columns_of(user, &format!("({}\n)", old.inputs.runnable(query))))
            .map(|columns| columns.len());
        let is_alike = self.diagnose(view)?.is_none()
            && normalise(query) == normalise(&old.query)
            && sorted(&create.options) == sorted(&old.options)
            && old.has_column_list != create.columns.is_empty()
            && old.columns.starts_with(&create.columns)
            && old.settings == self.result_settings()?
            && width.is_ok_and(|width| width == old.columns.len());
        if !is_alike || tokens(query).map(|token| token.text).eq(tokens(&old.query).map(|token| token.text)) {
            return Ok(is_alike);
        }
        // The case of a word matters where it names an output, or a field of a JSON value.
        let compiled = self.compile_new(sql, create, &view.home)?;
        Ok(old.full_refresh.is_none() && compiled.plan == *view.plan()?)
    }

    /// Any of DuckDB's own objects.
    pub(super) fn apply_object(&mut self, sql: &str, object: &CreateObject) -> Result<Outcome<'static>> {
        if object.kind == "table" {
            return self.apply_table(sql, object);
        }
        // Replacing a schema, a sequence or a type would take data with it.
        let is_replaced = ["view", "recursive view", "macro", "function", "trigger"].contains(&object.kind);
        let (kind, rest) = (object.kind, &sql[object.rest.clone()]);
        let start =
            if is_replaced { format!("CREATE OR REPLACE {kind} ") } else { format!("CREATE {kind} IF NOT EXISTS ") };
        let before = self.catalog_entries(object)?;
        let shift = |error: Error| error.shifted(start.len(), object.rest.start);
        self.change_schema_as_given(&format!("{start}{rest}")).map_err(shift)?;
        let verb = match self.catalog_entries(object)? {
            after if after == before => "unchanged",
            after if after.len() > before.len() => "created",
            _ => "replaced",
        };
        Ok(self.acted(object.name.to_string(), verb, Some(kind.to_owned())))
    }

    pub(super) fn change_schema_as_given(&mut self, sql: &str) -> Result<()> {
        match route(sql)? {
            Statement::Schema(change) => self.change_schema(sql, &change).map(drop),
            _ => Err(Error::new(format!("cannot converge on {}", excerpt(sql)))),
        }
    }

    /// The definitions of all the objects of this kind and bare name.
    fn catalog_entries(&self, object: &CreateObject) -> Result<Vec<String>> {
        let (listing, name, definition) = match object.kind {
            "view" | "recursive view" => ("views", "view", "sql"),
            "macro" | "function" => ("functions", "function", "(parameters, macro_definition)::VARCHAR"),
            "index" | "unique index" => ("indexes", "index", "sql"),
            "trigger" => ("triggers", "trigger", "sql"),
            "schema" => ("schemas", "schema", "database_name"),
            "sequence" => ("sequences", "sequence", "schema_name"),
            _ => ("types", "type", "schema_name"),
        };
        let wanted = crate::sql::literal(object.name.last());
        let query = format!(
            "SELECT {definition} FROM duckdb_{listing}() WHERE lower({name}_name) = lower({wanted}) ORDER BY 1"
        );
        Ok(self.connection.query(&query)?.iter().map(|row| row.text(0).to_owned()).collect())
    }
}
