//! A DuckLake table, which keeps its own history. The cursor is a snapshot id.
//!
//! A refresh reads the table at one snapshot, and its changes up to that same one. So what another client commits
//! meanwhile is neither seen now nor missed later.

mod history;
#[cfg(test)]
mod tests;

use compiler::sql::{literal, query};
use db::{Connection, Queryable};

use self::history::Lake;
use super::follower::{Follower, outline};
use super::{Changes, Pending, Source, Tracker};
use crate::bind::{ObjectName, columns_of};
use crate::catalog::{Catalog, Reading, Reason, View, database_type, own_place};
use crate::error::{Error, Result};
use crate::transaction::ReadTransaction;

pub struct LakeSource<'a> {
    pub view: &'a View,
    pub position: usize,
}

impl LakeSource<'_> {
    fn name(&self) -> &ObjectName {
        &self.view.definition.sources[self.position].name
    }

    fn table_as_named(&self) -> Lake<'_> {
        Lake::of_table(Follower::of(self.view, self.position), self.name())
    }

    /// A materialized view has no history, but the table of its rows does.
    fn lake<Access>(&self, tracker: &Tracker<Access>) -> Result<Lake<'_>> {
        let (mut lake, name) = (self.table_as_named(), self.name());
        lake.has_uncommitted = tracker.uncommitted.has(&name.name);
        if let Some(view) = tracker.store.view_at(&self.view.home, name).cloned() {
            if view.has_no_data() {
                return Err(Error::new(format!("{name} has no data, and must be refreshed first")).of_input());
            }
            let plan = view.plan()?;
            let stored = own_place(&view.state_name(&plan, plan.root().id));
            lake.table = ObjectName { catalog: name.catalog.clone(), ..stored };
            lake.has_uncommitted |= tracker.uncommitted.has(&view.key);
            let shown = move |rows: &str| {
                let rows = view.with_own_types(&plan, plan.root().id, rows.to_owned(), "");
                query(&plan.published(), &plan.outputs, &[], &|_| rows.clone())
            };
            lake.shown = Some(Box::new(shown));
        } else if let Some(new) = self.renamed_to(tracker.connection)? {
            lake.table.name = new;
        }
        Ok(lake)
    }

    fn is_there(&self, connection: &Connection) -> bool {
        columns_of(connection, &self.name().sql(&self.view.home)).is_ok()
    }
}

/// Other processes may write a lake while it is attached. Once they have changed its schema, or anything in a lake that
/// holds views, what is known of it is read again.
pub fn look_at_lakes(tx: &mut ReadTransaction) -> Result<()> {
    let (known, connection) = (tx.caches().findings.lakes.clone(), tx.connection());
    if tx.in_transaction() || known.as_ref().is_some_and(Vec::is_empty) {
        return Ok(());
    }
    let mut lakes = Vec::new();
    for name in connection.all::<String>("SELECT database_name FROM duckdb_databases() WHERE type = 'ducklake'", &[])? {
        let latest =
            format!("SELECT max(snapshot_id), max(schema_version) FROM ducklake_snapshots({})", literal(&name));
        let (snapshot, schema): (u64, u64) = connection.one(&latest, &[])?;
        let has_views = tx.catalog()?.views.iter().any(|view| view.home == name);
        lakes.push((name, [if has_views { snapshot } else { 0 }, schema]));
    }
    if known.unwrap_or_default() != lakes {
        tx.forget_databases();
    }
    tx.findings().lakes = Some(lakes);
    Ok(())
}

impl Source for LakeSource<'_> {
    fn kind(&self, _: &Catalog) -> Option<&'static str> {
        Some("ducklake")
    }

    fn describe(&self, _: &mut Tracker<Reading>) -> Result<String> {
        Ok("changes read from the lake's snapshots".to_owned())
    }

    fn start(&self, tracker: &mut Tracker) -> Result<()> {
        let (view, name) = (self.view, self.name());
        Ok(tracker.store.list_source(view, name, "ducklake", Some([name.catalog(&view.home), &name.schema]))?)
    }

    fn pending(&self, tracker: &mut Tracker<Reading>) -> Result<Pending> {
        let moved = self.lake(tracker)?.moved(tracker.connection)?;
        Ok(Pending { changes: *moved.as_ref().unwrap_or(&0), reason: moved.err(), age: None })
    }

    fn outline(&self, _: &mut Tracker<Reading>) -> Result<Changes> {
        Ok(outline(self.name().sql(&self.view.home), self.name()))
    }

    fn changes(&self, tracker: &mut Tracker, _: bool) -> Result<Changes> {
        let poll = || match self.misfit(tracker.connection)? {
            Some(how) => Ok(Changes { reason: Some(Reason::Unfit(how)), ..Changes::default() }),
            None => Ok(self.lake(tracker)?.poll(tracker.connection)?),
        };
        poll().map_err(Error::of_input)
    }

    fn table(&self) -> Option<&ObjectName> {
        Some(self.name())
    }

    fn renamed_to(&self, connection: &Connection) -> Result<Option<String>> {
        let is_attached = database_type(connection, self.name().catalog(&self.view.home))?.is_some();
        Ok(if is_attached && !self.is_there(connection) { self.table_as_named().renamed_to(connection)? } else { None })
    }

    fn misfit(&self, connection: &Connection) -> Result<Option<String>> {
        let (name, present) = (self.name(), columns_of(connection, &self.name().sql(&self.view.home))?);
        let how = Follower::of(self.view, self.position).misfit(&present);
        Ok(how.map(|how| format!("the columns of {name} changed: {how}")))
    }
}
