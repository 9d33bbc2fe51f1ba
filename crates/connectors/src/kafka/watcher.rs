//! Notices new records, for triggers and for the views on change.

use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use engine::connector::{Remote, Watcher};
use engine::transaction::locked;

use super::catalog::Topic;
use super::source::TopicSource;
use crate::kafka::client::{Cluster, Reader, TopicId};

/// How often a cluster is asked where its topics end, and how often while it does not answer.
const POLL: Duration = Duration::from_millis(100);
const POLL_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// Asks each cluster again and again whether its topics have grown, on a thread of its own. It needs no open database.
#[derive(Default)]
pub struct TopicWatcher {
    /// A cluster's thread ends when its list is dropped.
    clusters: Vec<(Cluster, Arc<Mutex<Vec<Topic>>>)>,
    has_seen_change: Arc<AtomicBool>,
}

impl Watcher for TopicWatcher {
    fn watch(&mut self, sources: &[Remote]) {
        let own = sources.iter().filter_map(|source| (&**source as &dyn Any).downcast_ref());
        let topics: Vec<_> = own.map(|TopicSource { cluster, topic }| (cluster.clone(), topic.clone())).collect();
        self.clusters.retain(|(known, _)| topics.iter().any(|(cluster, _)| cluster == known));
        for (cluster, _) in &topics {
            if !self.clusters.iter().any(|(known, _)| known == cluster) {
                let (list, own, seen) = (Arc::default(), cluster.clone(), self.has_seen_change.clone());
                let watched = Arc::downgrade(&list);
                std::thread::spawn(move || keep_asking(&own, &watched, &seen));
                self.clusters.push((cluster.clone(), list));
            }
        }
        for (known, list) in &self.clusters {
            *locked(list) =
                topics.iter().filter(|(cluster, _)| cluster == known).map(|(_, topic)| topic.clone()).collect();
        }
    }

    fn has_seen_change(&self) -> bool {
        self.has_seen_change.swap(false, Ordering::SeqCst)
    }
}

fn keep_asking(cluster: &Cluster, topics: &Weak<Mutex<Vec<Topic>>>, has_seen_change: &AtomicBool) {
    // Meanwhile a refresh fails, and says why. The user may yet attach the cluster, and so allow it the password.
    let reader = loop {
        match Reader::new(cluster) {
            Ok(reader) => break reader,
            Err(_) if topics.strong_count() == 0 => return,
            Err(_) => std::thread::sleep(POLL_AFTER_FAILURE),
        }
    };
    // A table that stays behind, at a record that does not fit, is not read again until its topic grows.
    let mut reported: HashMap<String, (TopicId, Vec<i64>)> = HashMap::new();
    while let Some(topics) = topics.upgrade().map(|list| locked(&list).clone()) {
        let mut pause = POLL;
        for topic in topics {
            let Ok(Some(extent)) = reader.extent(&topic.name, &|| Ok(())) else {
                reported.remove(&topic.table.name);
                pause = POLL_AFTER_FAILURE;
                continue;
            };
            let ends: Vec<i64> = extent.offsets.iter().map(|range| range.end).collect();
            let is_behind = ends.iter().enumerate().any(|(n, end)| *end != topic.offsets.get(n).copied().unwrap_or(0));
            let is_another = topic.id.is_some_and(|id| !id.is(&extent.id));
            let seen = (extent.id, ends);
            if (is_behind || is_another) && reported.insert(topic.table.name, seen.clone()) != Some(seen) {
                has_seen_change.store(true, Ordering::SeqCst);
            }
        }
        std::thread::sleep(pause);
    }
}
