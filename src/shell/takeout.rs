//! The commands `dump`, `backup` and `eject`.

use std::path::Path;

use anyhow::Result;

use super::Console;
use crate::render::{Format, Grid};

impl Console {
    pub fn dump(&mut self) -> Result<()> {
        let statements = self.busy(|console| Ok(console.session.dump()?))?;
        match self.output.format {
            Format::Json | Format::Jsonl => {
                let rows = statements.into_iter().map(|sql| vec![Some(sql)]).collect();
                Ok(self.output.grid(&Grid { rows, ..Grid::new("sql") })?)
            }
            _ => Ok(statements.iter().try_for_each(|sql| self.output.line(&format!("{sql};")))?),
        }
    }

    pub fn eject(&mut self, names: &[String], is_dry_run: bool) -> Result<()> {
        let actions = self.busy(|console| Ok(console.session.eject(names.to_vec(), is_dry_run)?))?;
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

    /// `source` is the path of the database.
    pub fn backup(&mut self, source: &Path, target: &Path) -> Result<()> {
        let action = self.busy(|console| Ok(console.session.backup(source, target)?))?;
        Ok(self.output.actions(&[action])?)
    }
}
