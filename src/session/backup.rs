//! A consistent copy of a database, which goes on refreshing incrementally.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use engine::catalog::{Host, Placement};
use engine::connector::kept_up;
use engine::database::{Database, LOGS, with_suffix};
use engine::error::{Error, Result};
use engine::session::Session as Local;
use engine::takeout::{Draft, copy_files, needs_own_folder, pause_publishing, unchanged_without_copy};
use engine::transaction::{Action, Writer};

use super::Session;

fn change_copy(path: &Path, change: impl FnOnce(&mut Writer, String) -> Result<()>) -> Result<()> {
    Database::open(Some(path), false, &[], connectors::ALL)?.connect()?.caller().exclusively(|copy| {
        let home = copy.database_name();
        change(copy, home)
    })
}

/// Gives the name of the database. Writers wait only while its files are copied.
pub fn copy(session: &mut Local, target: &Path, is_beside: bool) -> Result<String> {
    let mut tx = session.caller();
    let home = tx.database.name.clone();
    let is_lent = tx.client.visitor.as_ref().is_none_or(|visitor| target.starts_with(&visitor.folder));
    is_lent.then_some(()).ok_or_else(|| Error::new("the server writes a backup only to its client's folder"))?;
    tx.check_path("write", &target.to_string_lossy())?;
    let (registry, targets, unchanged, views) = tx.exclusively(|tx| {
        let is_elsewhere = tx.catalog()?.placement(&home)?.host != Host::Home;
        let registry = is_elsewhere.then(|| tx.store()?.registry_rows(&home)).transpose()?;
        copy_files(tx, target)?;
        Ok((registry, tx.catalog()?.targets_of(&home)?, unchanged_without_copy(tx)?, needs_own_folder(tx)?))
    })?;
    if !targets.is_empty() {
        pause_publishing(target, &targets)?;
    }
    // Otherwise the copy would share its schedules, hooks and history with the original.
    if let Some(rows) = registry {
        change_copy(target, |copy, home| {
            copy.atomically(|copy| Ok(copy.store()?.switch_registry(&home, &Placement::default(), Some(&rows))?))
        })?;
    }
    if tx.reading(|tx| kept_up(tx))?.iter().any(|source| source.home() == home) {
        change_copy(target, |copy, _| {
            let notes = connectors::ALL.iter().map(|connector| copy.atomically(|copy| connector.part_backup(copy)));
            notes.collect::<Result<Vec<_>>>().map(|notes| notes.concat().into_iter().for_each(|note| tx.note(note)))
        })?;
    }
    // The copy is another file, in which these would count as changed, with nothing to compare them with.
    if !unchanged.is_empty() {
        change_copy(target, |copy, home| {
            unchanged.into_iter().for_each(|key| copy.findings().tables.note_polled((home.clone(), key)));
            Ok(())
        })?;
    }
    // A server's latest commits are in its log, and whoever moves a backup takes one file.
    if tx.client.visitor.is_some() && LOGS.iter().any(|suffix| with_suffix(target, suffix).exists()) {
        change_copy(target, |copy, _| Ok(copy.connection().as_user(|user| user.execute("CHECKPOINT")).map(drop)?))?;
    }
    if !views.is_empty() && !is_beside {
        tx.note(format!(
            "{} will look for files beside the copy: restore it to the original's folder",
            views.join(", ")
        ));
    }
    if !targets.is_empty() {
        let targets: Vec<String> = targets.into_iter().map(|target| target.0).collect();
        tx.note(format!("the copy does not publish to {} until you run RESUME PUBLISHING in it", targets.join(", ")));
    }
    Ok(home)
}

impl Session {
    /// `source` is the path of its database.
    pub fn backup(&mut self, source: &Path, target: &Path) -> Result<Action> {
        let draft = Draft::beside(target)?;
        let folder = |path: &Path| Some(path.parent()?.to_owned());
        let is_beside = source.canonicalize().ok().and_then(|real| folder(&real))
            == folder(&draft.path).and_then(|hidden| folder(&hidden.canonicalize().ok()?));
        let subject = self.writing_files(&draft.path, |own, path| own.copy_database(path, is_beside))?;
        // A copy is no more open to others than its original.
        let permissions = source.metadata().map(|found| found.permissions().mode() | 0o200).map(Permissions::from_mode);
        for path in
            LOGS.into_iter().chain([""]).map(|suffix| with_suffix(&draft.path, suffix)).filter(|own| own.exists())
        {
            permissions
                .iter()
                .try_for_each(|own| set_permissions(&path, own.clone()))
                .map_err(|error| Error::new(error.to_string()))?;
        }
        draft.finish()?;
        Ok(Action { subject, verb: "backed up".to_owned(), detail: Some(format!("to {}", target.display())) })
    }
}
