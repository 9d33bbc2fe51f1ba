//! `run --apply` and `run --dry-run`: whole scripts and folders, in the order of their dependencies.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use compiler::syntax::{in_dependency_order, pieces_of};
use engine::session::Runner;

use super::console::{Console, decoded, open_script};

/// The path itself, or for a folder, the `.sql` files in and beneath it by their names. Hidden ones are left out.
fn scripts_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_shown =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
    let entries = walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_shown);
    let mut found = entries.map(|entry| Ok(entry?.into_path())).collect::<Result<Vec<PathBuf>>>()?;
    found.retain(|file| {
        !file.is_dir() && file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql"))
    });
    if found.is_empty() {
        bail!("the folder {} has no .sql file", path.display());
    }
    Ok(found)
}

impl Console {
    /// Runs `work`, and only says what it would do if that is to be a rehearsal.
    pub fn applying(&mut self, rehearses: bool, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if rehearses {
            self.session.start_rehearsal()?;
        }
        let worked = work(self);
        if worked.as_ref().is_err_and(super::console::ends_run) {
            return worked;
        }
        // The views that a script left behind follow also if it stopped halfway.
        let is_partial = worked.is_err() || self.had_error;
        let finished = self.busy(|console| Ok(console.session.finish_applying(is_partial)?));
        worked.and(finished.and_then(|actions| Ok(self.output.actions(&actions)?)))
    }

    /// Runs files, folders and then `texts` in apply mode.
    pub fn apply(&mut self, paths: &[PathBuf], texts: &[String]) -> Result<()> {
        let mut scripts = Vec::new();
        for path in paths.iter().map(|path| scripts_at(path)).collect::<Result<Vec<_>>>()?.concat() {
            let ((name, file), mut text) = (open_script(&path)?, String::new());
            decoded(file)
                .read_to_string(&mut text)
                .with_context(|| format!("cannot read {name} as UTF-8, or UTF-16 with a byte order mark"))?;
            scripts.push((name, text));
        }
        scripts.extend(texts.iter().map(|text| ("-c".to_owned(), text.clone())));
        self.session.execute("SET openivm_create_mode = 'apply'")?;
        let pieces = scripts.iter().map(|(_, text)| pieces_of(text, self.session.reads_spark())).collect();
        let pieces = in_dependency_order(pieces, &self.session.database_name()?);
        self.session.start_script(pieces.iter().map(|(_, piece)| piece.text.clone()).collect())?;
        for (script, piece) in pieces {
            if self.quit.is_none() {
                self.run_piece(Some(&scripts[script].0), piece)?;
            }
        }
        Ok(())
    }
}
