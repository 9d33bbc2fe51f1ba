//! The table of a [remote source](crate::connector::RemoteSource), which may be behind that source.

use super::table::TableSource;
use super::{Changes, Pending, Source, Tracker};
use crate::bind::ObjectName;
use crate::catalog::{Catalog, Reading};
use crate::connector::Words;
use crate::error::Result;

pub struct RemoteTable<'a>(pub(super) TableSource<'a>);

impl RemoteTable<'_> {
    fn words(&self, catalog: &Catalog) -> Option<&'static Words> {
        Some(catalog.remote_source(&self.0.view.home, &self.0.used.name).ok()??.words())
    }
}

impl Source for RemoteTable<'_> {
    fn kind(&self, catalog: &Catalog) -> Option<&'static str> {
        self.0.kind(catalog).and(self.words(catalog)).map(|words| words.kind)
    }

    fn describe(&self, tracker: &mut Tracker<Reading>) -> Result<String> {
        self.words(&tracker.store).map_or_else(|| self.0.describe(tracker), |words| Ok(words.capture.to_owned()))
    }

    fn start(&self, tracker: &mut Tracker) -> Result<()> {
        self.0.start(tracker)
    }

    fn pending(&self, tracker: &mut Tracker<Reading>) -> Result<Pending> {
        let (taken, TableSource { view, used }) = (self.0.pending(tracker)?, &self.0);
        let own = tracker.store.remote_source(&view.home, &used.name)?;
        Ok(match tracker.backlogs.iter().find(|(other, _)| own.as_ref().is_some_and(|own| own.is(&**other))) {
            Some((_, Ok(unread))) => Pending { changes: taken.changes + unread, ..taken },
            Some((_, Err(error))) => Pending { reason: Some(error.to_string()), ..taken },
            None => taken,
        })
    }

    fn is_known_idle(&self, tracker: &Tracker<Reading>) -> bool {
        self.0.is_known_idle(tracker)
    }

    fn outline(&self, tracker: &mut Tracker<Reading>) -> Result<Changes> {
        self.0.outline(tracker)
    }

    fn changes(&self, tracker: &mut Tracker, is_first_load: bool) -> Result<Changes> {
        self.0.changes(tracker, is_first_load)
    }

    fn trim(&self, tracker: &mut Tracker, changes: &Changes, were_applied: bool) -> Result<()> {
        self.0.trim(tracker, changes, were_applied)
    }

    fn table(&self) -> Option<&ObjectName> {
        self.0.table()
    }

    fn is_tracked(&self) -> bool {
        true
    }
}
