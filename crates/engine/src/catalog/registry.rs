//! The registry: the tables that people read and edit. Definitions, schedules, hooks and history are there.
//!
//! No view's rows depend on it. Its statements keep to what DuckDB and PostgreSQL both understand, and in each of them
//! `#` stands for the table.

use std::sync::Arc;

use compiler::sql::{list, qualified};
use compiler::syntax::{HOOKS_TABLE, Occasion};
use db::{DbResult, FromRow, Planning, Queryable, Row, Value, params};

use super::history::HISTORY;
use super::property::Note;
use super::remote::{Host, Placement};
use super::schedule::Schedule;
use super::snapshot::Controls;
use super::store::Store;
use super::view::View;

impl<Access> Store<'_, Access> {
    pub(super) fn read_registry<T: FromRow>(
        &mut self,
        home: &str,
        table: &str,
        query: &str,
        parameters: &[Value],
    ) -> DbResult<Vec<T>> {
        let registry = self.registry(home)?;
        registry.all(&query.replace('#', &registry.table(table)), parameters)
    }

    fn controls(&mut self, home: &str) -> DbResult<&Controls> {
        if !self.controls.contains_key(home) {
            let query = format!("SELECT view_name, {} FROM #", Schedule::COLUMNS.join(", "));
            let schedules = self.read_registry::<Row>(home, "openivm_views", &query, &[])?;
            let schedules =
                schedules.iter().map(|row| Ok((row.get(0)?, Schedule::read(row)?))).collect::<DbResult<_>>()?;
            let hooks = self.read_registry(
                home,
                "openivm_refresh_hooks",
                "SELECT view_name, lower(mode), hook_sql FROM #",
                &[],
            )?;
            Arc::make_mut(self.catalog).controls.insert(home.to_owned(), Controls { schedules, hooks });
        }
        Ok(&self.catalog.controls[home])
    }

    /// Reads the schedules and hooks of a registry now, so that no later step has to wait for it.
    pub fn read_controls(&mut self, home: &str) -> DbResult<()> {
        self.controls(home).map(drop)
    }

    /// The scripts of a view's hooks of one mode. A row that was inserted twice counts once.
    pub fn hooks(&mut self, view: &View, mode: &str) -> DbResult<Vec<String>> {
        let (mut scripts, name) = (Vec::new(), view.name.to_string());
        for (of, own_mode, script) in &self.controls(&view.home)?.hooks {
            let is_its = of.eq_ignore_ascii_case(&view.key) || of.eq_ignore_ascii_case(&name);
            if is_its && own_mode == mode && !scripts.contains(script) {
                scripts.push(script.clone());
            }
        }
        Ok(scripts)
    }

    /// The mode and the script of each of a view's hooks.
    pub fn all_hooks(&mut self, view: &View) -> DbResult<Vec<(&'static str, String)>> {
        let mut all = Vec::new();
        for mode in ["before", "replace", "after"] {
            all.extend(self.hooks(view, mode)?.into_iter().map(|script| (mode, script)));
        }
        Ok(all)
    }

    pub fn schedule(&mut self, view: &View) -> DbResult<Schedule> {
        let stored = self.controls(&view.home)?.schedules.get(&view.key).cloned().unwrap_or_default();
        Ok(Schedule { on: self.occasion(view), ..stored })
    }
}

impl Store<'_> {
    pub(super) fn write_registry(
        &mut self,
        home: &str,
        table: &str,
        statement: &str,
        parameters: &[Value],
    ) -> DbResult<()> {
        match self.placement(home)? {
            Placement { host: Host::Home, schema } => self
                .connection
                .repeated(if table == HISTORY { Planning::Once } else { Planning::Anew })
                .write(&statement.replace('#', &qualified(&[home, &schema, table])), parameters)
                .map(drop),
            _ => self.add_to_outbox(home, table, statement, parameters),
        }
    }

    pub fn save_published_query(&mut self, view: &View, query: &str) -> DbResult<()> {
        let update = "UPDATE # SET published_query = $2 WHERE view_name = $1";
        self.write_registry(&view.home, "openivm_views", update, &params![&view.key, query])
    }

    /// Deletes a view's hooks of one mode and script.
    pub fn remove_hook(&mut self, view: &View, mode: &str, script: &str) -> DbResult<()> {
        let delete =
            "DELETE FROM # WHERE lower(view_name) IN (lower($1), lower($2)) AND lower(mode) = $3 AND hook_sql = $4";
        self.write_registry(&view.home, HOOKS_TABLE, delete, &params![&view.key, view.name.to_string(), mode, script])?;
        self.edit().controls.remove(&view.home);
        Ok(())
    }

    pub fn add_hook(&mut self, view: &View, mode: &str, script: &str) -> DbResult<()> {
        self.write_registry(
            &view.home,
            HOOKS_TABLE,
            "INSERT INTO # VALUES ($1, $2, $3)",
            &params![&view.key, script, mode],
        )?;
        self.edit().controls.remove(&view.home);
        Ok(())
    }

    pub fn set_schedule(&mut self, view: &View, schedule: Schedule) -> DbResult<()> {
        if self.schedule(view)? == schedule {
            return Ok(());
        }
        let Schedule { interval, ref cron, on, paused, next, effective_interval, failures } = schedule;
        self.set_note(view, Note::RefreshOn, on.map(Occasion::word))?;
        let values = params![&view.key, interval, cron.as_ref(), paused, next, effective_interval, failures];
        let assignments = list((2..).zip(Schedule::COLUMNS), |(n, column)| format!("{column} = ${n}"));
        self.write_registry(
            &view.home,
            "openivm_views",
            &format!("UPDATE # SET {assignments} WHERE view_name = $1"),
            &values,
        )?;
        self.edit().controls.entry(view.home.clone()).or_default().schedules.insert(view.key.clone(), schedule);
        Ok(())
    }
}
