//! The places that a backup would publish to, were they not those of its original.

use db::DbResult;

use super::outgoing::Destination;
use super::property::{PAUSED_TARGET, Property};
use super::snapshot::Catalog;
use super::store::Store;

/// A file or a place in another system, in words. Their spellings are part of the format.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target(pub String);

impl Catalog {
    pub fn target(&self, home: &str, to: &Destination) -> Option<Target> {
        crate::sink::recipient(self, to).ok()?.target(self, home)
    }

    /// All that a database may write to. That includes each remote source that an `INSERT` or a `DROP` reaches.
    pub fn targets_of(&self, home: &str) -> DbResult<Vec<Target>> {
        let sources = self.remote_sources()?.into_iter().filter(|source| source.home() == home);
        let waiting = self.all_outgoing()?.into_iter().filter(|own| own.home == home).map(|own| own.to);
        let destinations = sources.filter_map(|source| source.destination()).chain(waiting);
        let mut targets: Vec<Target> = destinations.filter_map(|to| self.target(home, &to)).collect();
        for view in self.views.iter().filter(|view| view.home == home) {
            targets.extend(crate::sink::of(self, view).iter().filter_map(|sink| sink.target(view)));
        }
        targets.sort();
        targets.dedup();
        Ok(targets)
    }

    pub fn is_paused(&self, home: &str, target: &Target) -> bool {
        self.property(home, Property::Paused(&target.0)).is_some()
    }

    pub fn paused_targets(&self, home: &str) -> Vec<Target> {
        let all = self.properties_starting(PAUSED_TARGET);
        all.filter(|(own, _)| *own == home).map(|(_, target)| Target(target.to_owned())).collect()
    }
}

impl Store<'_> {
    pub fn set_paused(&mut self, home: &str, target: &Target, is_paused: bool) -> DbResult<()> {
        self.set_property(home, Property::Paused(&target.0), is_paused.then_some(&target.0))
    }
}
