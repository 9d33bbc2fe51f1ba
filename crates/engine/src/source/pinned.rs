//! A table that is pinned to a snapshot, and so never changes.

use super::follower::outline;
use super::{Changes, Pending, Source, Tracker};
use crate::bind::{ObjectName, Pin};
use crate::catalog::{Catalog, Reading, SourceUse, View};
use crate::error::Result;

pub struct Pinned<'a> {
    pub view: &'a View,
    pub used: &'a SourceUse,
}

impl Source for Pinned<'_> {
    fn kind(&self, _: &Catalog) -> Option<&'static str> {
        Some("pinned")
    }

    fn describe(&self, _: &mut Tracker<Reading>) -> Result<String> {
        Ok("never changes".to_owned())
    }

    fn start(&self, tracker: &mut Tracker) -> Result<()> {
        let (view, name) = (self.view, &self.used.name);
        Ok(tracker.store.list_source(view, name, "ducklake", Some([name.catalog(&view.home), &name.schema]))?)
    }

    fn pending(&self, _: &mut Tracker<Reading>) -> Result<Pending> {
        Ok(Pending::default())
    }

    fn outline(&self, _: &mut Tracker<Reading>) -> Result<Changes> {
        let (name, pin) = (&self.used.name, self.used.pin.as_ref().map(Pin::clause).unwrap_or_default());
        Ok(outline(format!("(FROM {} {pin})", name.sql(&self.view.home)), name))
    }

    fn changes(&self, tracker: &mut Tracker, _: bool) -> Result<Changes> {
        self.outline(&mut tracker.reading())
    }

    fn table(&self) -> Option<&ObjectName> {
        Some(&self.used.name)
    }
}
