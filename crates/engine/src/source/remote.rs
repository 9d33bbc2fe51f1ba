//! A table, with what it still lacks of the [remote source](crate::connector::RemoteSource) that fills it, if one does.

use super::table::TableSource;
use super::{Changes, Pending, Source, Tracker};
use crate::bind::ObjectName;
use crate::catalog::{Catalog, Reading, Time};
use crate::connector::{Backlog, Words};
use crate::error::Result;

pub struct MaybeRemote<'a>(pub(super) TableSource<'a>);

impl MaybeRemote<'_> {
    fn words(&self, catalog: &Catalog) -> Option<&'static Words> {
        let source = catalog.remote_source(&self.0.view.home, &self.0.used.name).ok()??;
        source.has_table().then(|| source.words())
    }

    /// `None` unless its system was asked.
    fn backlog(&self, tracker: &Tracker<Reading>) -> Result<Option<Result<Backlog>>> {
        if tracker.backlogs.is_empty() {
            return Ok(None);
        }
        let own = tracker.store.remote_source(&self.0.view.home, &self.0.used.name)?;
        let found = tracker.backlogs.iter().find(|(other, _)| own.as_ref().is_some_and(|own| own.is(&**other)));
        Ok(found.map(|(_, backlog)| backlog.clone()))
    }
}

impl Source for MaybeRemote<'_> {
    fn kind(&self, catalog: &Catalog) -> Option<&'static str> {
        self.0.kind(catalog).map(|own| self.words(catalog).map_or(own, |words| words.kind))
    }

    fn describe(&self, tracker: &mut Tracker<Reading>) -> Result<String> {
        self.words(&tracker.store).map_or_else(|| self.0.describe(tracker), |words| Ok(words.capture.to_owned()))
    }

    fn start(&self, tracker: &mut Tracker) -> Result<()> {
        self.0.start(tracker)
    }

    fn pending(&self, tracker: &mut Tracker<Reading>) -> Result<Pending> {
        let taken = self.0.pending(tracker)?;
        Ok(match self.backlog(tracker)? {
            Some(Ok(backlog)) => Pending { changes: taken.changes + backlog.changes, ..taken },
            Some(Err(error)) => Pending { reason: Some(error.to_string()), ..taken },
            None => taken,
        })
    }

    fn behind_since(&self, tracker: &mut Tracker<Reading>) -> Result<Option<Time>> {
        if self.words(&tracker.store).is_none() {
            return self.0.behind_since(tracker);
        }
        let is_applied = matches!(self.0.pending(tracker)?, Pending { changes: 0, reason: None, age: None });
        Ok(self.backlog(tracker)?.and_then(|backlog| backlog.ok()?.since).filter(|_| is_applied))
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
