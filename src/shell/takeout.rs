//! The commands `dump`, `backup` and `eject`.

use std::path::Path;

use anyhow::Result;
use engine::catalog::{Host, Placement};
use engine::error::Notice;
use engine::takeout::{Draft, dump, eject, needs_own_folder, unchanged_without_copy};

use super::Console;
use crate::render::{Format, Grid};

impl Console {
    pub fn dump(&mut self) -> Result<()> {
        let statements = self.busy(|console| Ok(dump(&mut console.session.caller())?))?;
        match self.output.format {
            Format::Json | Format::Jsonl => {
                let rows = statements.into_iter().map(|sql| vec![Some(sql)]).collect();
                Ok(self.output.grid(&Grid { rows, ..Grid::new("sql") })?)
            }
            _ => Ok(statements.iter().try_for_each(|sql| self.output.line(&format!("{sql};")))?),
        }
    }

    pub fn eject(&mut self, names: &[String], is_dry_run: bool) -> Result<()> {
        let actions = self.busy(|console| Ok(eject(&mut console.session.caller(), names, is_dry_run)?))?;
        if self.output.format != Format::Box {
            let rows = actions.into_iter().map(|own| vec![Some(own.subject), Some(own.verb), own.detail]).collect();
            return Ok(self.output.grid(&Grid { rows, ..Grid::new("name, action, detail") })?);
        }
        Ok(if actions.is_empty() {
            self.output.line("openivm has nothing in this database")
        } else {
            self.output.actions(&actions)
        }?)
    }

    /// The database must be open read-only, at `source`.
    pub fn backup(&mut self, source: &Path, target: &Path) -> Result<()> {
        let actions = self.busy(|console| {
            console.session.caller().looking(|tx| {
                let home = tx.database.name.clone();
                let is_elsewhere = tx.catalog()?.placement(&home)?.host != Host::Home;
                let registry = is_elsewhere.then(|| tx.store()?.registry_rows(&home)).transpose()?;
                let draft = Draft::copy(tx, target)?;
                let targets = tx.catalog()?.targets_of(&home)?;
                if !targets.is_empty() {
                    draft.pause(&targets)?;
                }
                // Otherwise the copy would share its schedules, hooks and history with the original.
                if let Some(rows) = registry {
                    crate::Session::open(&draft.path)?.0.caller().exclusively(|copy| {
                        let home = copy.database_name();
                        copy.atomically(|copy| {
                            Ok(copy.store()?.switch_registry(&home, &Placement::default(), Some(&rows))?)
                        })
                    })?;
                }
                // The copy is another file, in which these would count as changed, with nothing to compare them with.
                let unchanged = unchanged_without_copy(tx)?;
                if !unchanged.is_empty() {
                    crate::Session::open(&draft.path)?.0.caller().exclusively(|copy| {
                        let home = copy.database_name();
                        unchanged.into_iter().for_each(|key| copy.findings().tables.note_polled((home.clone(), key)));
                        Ok(())
                    })?;
                }
                draft.finish()?;
                let (views, folder) =
                    (needs_own_folder(tx)?, |path: &Path| Some(path.canonicalize().ok()?.parent()?.to_owned()));
                if !views.is_empty() && folder(source) != folder(target) {
                    let note = format!(
                        "{} will look for files beside the copy: restore it to the original's folder",
                        views.join(", ")
                    );
                    tx.client.notices.push(Notice::Note(note));
                }
                if !targets.is_empty() {
                    let targets: Vec<String> = targets.into_iter().map(|target| target.0).collect();
                    tx.note(format!(
                        "the copy does not publish to {} until you run RESUME PUBLISHING in it",
                        targets.join(", ")
                    ));
                }
                Ok(tx.acted(home, "backed up", Some(format!("to {}", target.display()))))
            })
        })?;
        Ok(self.output.actions(&actions)?)
    }
}
