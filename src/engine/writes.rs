//! The user's writes. Most go to DuckDB as typed, and the triggers do the rest.

use super::names::object_name;
use super::{Error, Result, Session};
use crate::capture::Written;
use crate::catalog::{Capture, Source};
use crate::db::Results;
use crate::syntax::{Reach, Write};

impl Session {
    pub(super) fn write(&mut self, sql: &str, write: &Write) -> Result<Results> {
        self.check_inserts_into_sinks(sql, write)?;
        self.memory.forget_writes();
        let sources = self.sources_in_the_way(write)?;
        if sources.is_empty() {
            let results = self.run_as_typed(sql);
            if write.targets.iter().any(|target| target.table.last().to_ascii_lowercase().starts_with("openivm_")) {
                self.memory.forget_contents();
                self.memory.audited.clear();
            }
            return results;
        }
        let written = Written { sql, prefix: write.prefix.clone(), sources };
        self.atomically(|session| session.tracker()?.write(&written).map_err(Error::typed_at(0)))
    }

    pub(super) fn prepare(&mut self, sql: &str, name: String, write: Option<Write>) -> Result<Results> {
        let sources = write.as_ref().map(|write| self.sources_in_the_way(write)).transpose()?.unwrap_or_default();
        // DuckDB binds the statement now, and would refuse it as it refuses to run it.
        let results = match sources.is_empty() {
            true => self.run_as_typed(sql)?,
            false => self.atomically(|session| {
                sources.iter().try_for_each(|(source, _)| Ok::<(), Error>(session.tracker()?.suspend(source)?))?;
                let results = session.run_as_typed(sql)?;
                sources.iter().try_for_each(|(source, _)| Ok(session.tracker()?.resume(source)?)).map(|()| results)
            })?,
        };
        self.prepared.remove(&name);
        self.prepared.extend(write.map(|write| (name, write)));
        Ok(results)
    }

    /// The written tables whose triggers cannot stay as they are for this statement.
    fn sources_in_the_way(&mut self, write: &Write) -> Result<Vec<(Source, Option<Reach>)>> {
        let mut found: Vec<(Source, Option<Reach>)> = Vec::new();
        for target in &write.targets {
            let could_be = |source: &Source| source.name.name.eq_ignore_ascii_case(target.table.last());
            if !self.registry()?.sources.iter().any(could_be) {
                continue;
            }
            let Some((place, _)) = self.resolve(&target.table)? else { continue };
            let (home, name) = (&place[0], object_name(&place[0], &place));
            if target.reach.is_none() && *home == self.database_name() {
                continue;
            }
            // Making the triggers anew would hide it if they had been lost.
            if let Some(source) = self.registry()?.source(home, &name).cloned() {
                self.audit_source(&source)?;
            }
            let Some(source) =
                self.registry()?.source(home, &name).filter(|source| source.capture == Capture::Triggers).cloned()
            else {
                continue;
            };
            match found.iter_mut().find(|(known, _)| known.key == source.key) {
                Some((_, reach)) => *reach = Some(Reach::AnyRow),
                None => found.push((source, target.reach.clone())),
            }
        }
        Ok(found)
    }
}
