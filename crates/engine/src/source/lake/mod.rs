//! A DuckLake table, which keeps its own history. The cursor is a snapshot id.
//!
//! A refresh reads the table at one snapshot, and its changes up to that same one. So what another client commits
//! meanwhile is neither seen now nor missed later.

mod history;
#[cfg(test)]
mod tests;

use db::Connection;

use self::history::Lake;
use super::follower::{Follower, outline};
use super::{Changes, Pending, Source, Tracker};
use crate::bind::{ObjectName, columns_of};
use crate::catalog::{Catalog, Reading, Reason, View, database_type};
use crate::error::{Error, Result};

pub struct LakeSource<'a> {
    pub view: &'a View,
    pub position: usize,
}

impl LakeSource<'_> {
    fn name(&self) -> &ObjectName {
        &self.view.definition.sources[self.position].name
    }

    fn lake(&self) -> Lake<'_> {
        Lake { follower: Follower::of(self.view, self.position), table: self.name() }
    }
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
        let moved = self.lake().moved(tracker.connection)?;
        Ok(Pending { changes: *moved.as_ref().unwrap_or(&0), reason: moved.err(), age: None })
    }

    fn outline(&self, _: &mut Tracker<Reading>) -> Result<Changes> {
        Ok(outline(self.name().sql(&self.view.home), self.name()))
    }

    fn changes(&self, tracker: &mut Tracker, _: bool) -> Result<Changes> {
        let (lake, name, connection) = (self.lake(), self.name(), tracker.connection);
        let poll = || match lake.follower.misfit(&columns_of(connection, &name.sql(&self.view.home))?) {
            Some(how) => Ok(Changes {
                reason: Some(Reason::Unfit(format!("the columns of {name} changed: {how}"))),
                ..Changes::default()
            }),
            None => lake.poll(connection),
        };
        poll().map_err(|error| Error::from(error).of_input())
    }

    fn table(&self) -> Option<&ObjectName> {
        Some(self.name())
    }

    fn renamed_to(&self, connection: &Connection) -> Result<Option<String>> {
        let is_attached = database_type(connection, self.name().catalog(&self.view.home))?.is_some();
        Ok(if is_attached { self.lake().renamed_to(connection)? } else { None })
    }
}
