//! Hears from the operating system when files change, so that waiting for them costs nothing.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};

use crate::view::LocalFiles;

#[derive(Default)]
pub struct FileWatcher {
    files: BTreeSet<Option<LocalFiles>>,
    /// `None` if there is nothing to watch, or the system refused.
    watcher: Option<RecommendedWatcher>,
    has_seen_change: Arc<AtomicBool>,
    last_look: Option<Instant>,
}

fn may_hold(files: &LocalFiles, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // A folder may come or go with files in it.
    let may_be_folder = files.has_subfolders && !path.is_file();
    path.starts_with(&files.folder)
        && (may_be_folder || (name.starts_with(&files.prefix) && name.ends_with(&files.suffix)))
}

impl FileWatcher {
    /// Other files count as a change, since they may have changed before they were watched.
    pub fn watch(&mut self, files: &BTreeSet<Option<LocalFiles>>) {
        if *files == self.files {
            return;
        }
        let (local, seen): (Vec<LocalFiles>, _) =
            (files.iter().flatten().cloned().collect(), self.has_seen_change.clone());
        let hear = move |event: notify::Result<Event>| {
            let is_watched = |path: &std::path::PathBuf| local.iter().any(|files| may_hold(files, path));
            let matters =
                |event: Event| event.need_rescan() || (!event.kind.is_access() && event.paths.iter().any(is_watched));
            seen.fetch_or(event.map_or(true, matters), Ordering::SeqCst);
        };
        let start = || {
            let mut watcher = notify::recommended_watcher(hear).ok()?;
            for own in files.iter().flatten() {
                let mode = if own.has_subfolders { RecursiveMode::Recursive } else { RecursiveMode::NonRecursive };
                watcher.watch(&own.folder, mode).ok()?;
            }
            Some(watcher)
        };
        (self.files, self.watcher) = (files.clone(), files.iter().any(Option::is_some).then(start).flatten());
        self.has_seen_change.store(self.watcher.is_some(), Ordering::SeqCst);
    }

    /// Whether some of the files can change unheard, and were not looked at for so long.
    pub fn is_unheard_for(&self, time: Duration) -> bool {
        let misses_some = self.files.contains(&None) || (self.watcher.is_none() && !self.files.is_empty());
        misses_some && self.last_look.is_none_or(|look| look.elapsed() >= time)
    }

    pub fn note_look(&mut self, has_looked: bool) {
        self.last_look = has_looked.then(Instant::now).or(self.last_look);
    }

    /// Since this was last asked.
    pub fn has_seen_change(&self) -> bool {
        self.has_seen_change.swap(false, Ordering::SeqCst)
    }
}
