//! The views, tracked tables and triggers of all attached databases, at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use compiler::syntax::{Name, Occasion};

use super::format::from_json;
use super::index::Index;
use super::property::{Note, OPTIONS_OF, Property};
use super::schedule::Schedule;
use super::table::TrackedTable;
use super::trigger::Trigger;
use super::unsaved::Unsaved;
use super::view::{Id, View};
use crate::bind::ObjectName;
use crate::connector::Connectors;

/// What a registry says of how its views are to be refreshed.
#[derive(Debug, Clone, Default)]
pub(super) struct Controls {
    pub schedules: BTreeMap<String, Schedule>,
    /// A view's key, a mode and a script.
    pub hooks: Vec<(String, String, String)>,
}

#[derive(Debug, Clone, Default)]
pub struct Catalog {
    /// Differs between any two catalogs whose contents may differ.
    pub revision: u64,
    /// The same, but for how far the views have come: their cursors, the totals of their tables, and the properties.
    pub definitions: u64,
    pub connectors: Connectors,
    /// The databases that have system tables, with their properties.
    pub(super) homes: BTreeMap<String, BTreeMap<String, String>>,
    /// The databases of an older format, each with its table of properties. Nothing else of them is read.
    pub outdated: BTreeMap<String, String>,
    pub views: Vec<Arc<View>>,
    /// Made when first needed, and anew after any change of `views`.
    pub(super) index: Arc<OnceLock<Index>>,
    pub tables: Vec<TrackedTable>,
    pub triggers: Vec<Trigger>,
    /// The templates of jobs, by database and name in lower case.
    pub(super) templates: BTreeMap<Id, String>,
    /// By database. They are read when first needed, since a registry elsewhere may be out of reach.
    pub(super) controls: BTreeMap<String, Controls>,
    pub(super) unsaved: Unsaved,
}

pub(super) fn next_revision() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

impl Catalog {
    pub fn homes(&self) -> impl Iterator<Item = &str> {
        self.homes.keys().map(String::as_str)
    }

    pub fn property(&self, home: &str, property: Property) -> Option<&str> {
        self.homes.get(home)?.get(&property.key()).map(String::as_str)
    }

    pub fn note(&self, view: &View, note: Note) -> Option<&str> {
        self.property(&view.home, Property::Note(note, &view.key))
    }

    pub fn occasion(&self, view: &View) -> Option<Occasion> {
        let word = self.note(view, Note::RefreshOn)?;
        Occasion::all().into_iter().find(|occasion| occasion.word() == word)
    }

    /// Whether any view is refreshed on commit or on change.
    pub fn has_occasions(&self) -> bool {
        self.properties_starting(&Property::Note(Note::RefreshOn, "").key()).next().is_some()
    }

    /// The databases that have such views.
    pub fn homes_with_occasions(&self) -> BTreeSet<&str> {
        let start = Property::Note(Note::RefreshOn, "").key();
        self.homes().filter(|home| self.properties_starting(&start).any(|(own, _)| own == *home)).collect()
    }

    /// This catalog, which came from `base`, with the progress that led from there to `other`. `None` if either has
    /// other definitions, or if both moved a property or a table on. A table that `is_taken` counts as moved on here.
    pub fn with_progress(&self, base: &Self, other: &Self, is_taken: impl Fn(&TrackedTable) -> bool) -> Option<Self> {
        if [self.definitions, other.definitions] != [base.definitions; 2] {
            return None;
        }
        let mut merged = Self { revision: next_revision(), ..self.clone() };
        for ((own, old), new) in merged.tables.iter_mut().zip(&base.tables).zip(&other.tables) {
            if !old.is_as_far_as(new) {
                *own = (old.is_as_far_as(own) && !is_taken(old)).then(|| new.clone())?;
            }
        }
        for ((own, old), new) in merged.homes.values_mut().zip(base.homes.values()).zip(other.homes.values()) {
            for key in BTreeSet::from_iter(old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key))) {
                (own.remove(key).as_ref() == old.get(key)).then_some(())?;
                own.extend(new.get(key).map(|value| (key.clone(), value.clone())));
            }
        }
        Some(merged)
    }

    /// The values of the properties whose keys start so, each with its database.
    pub fn properties_starting<'a>(&'a self, start: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.homes.iter().flat_map(move |(home, properties)| {
            let from = properties.range::<str, _>((Bound::Included(start), Bound::Unbounded));
            from.take_while(move |(key, _)| key.starts_with(start)).map(|(_, value)| (home.as_str(), value.as_str()))
        })
    }

    /// Each with its database.
    pub fn tables_with_options(&self) -> Vec<(String, ObjectName)> {
        let all = self.homes.iter().flat_map(|(home, properties)| properties.keys().map(move |key| (home, key)));
        let table = |(home, key): (&String, &String)| {
            let name = Name::parse(key.strip_prefix(OPTIONS_OF)?);
            Some((home.clone(), ObjectName::new(home, home, name.qualifiers().first()?, name.last())))
        };
        all.filter_map(table).collect()
    }

    pub fn template(&self, home: &str, name: &str) -> Option<&str> {
        self.templates.get(&(home.to_owned(), name.trim().to_lowercase())).map(String::as_str)
    }

    /// The name and the job of each.
    pub fn templates_in<'a>(&'a self, home: &'a str) -> impl Iterator<Item = (&'a String, &'a String)> {
        self.templates.iter().filter(move |((own, _), _)| own == home).map(|((_, name), job)| (name, job))
    }

    pub fn trigger(&self, name: &str) -> Option<&Trigger> {
        self.triggers.iter().find(|trigger| trigger.name.eq_ignore_ascii_case(name))
    }

    pub fn triggers_on(&self, view: &View) -> Vec<Trigger> {
        self.triggers.iter().filter(|trigger| view.is_at(&trigger.home, &trigger.table)).cloned().collect()
    }

    fn views_where(&self, test: impl Fn(&View) -> bool) -> Vec<Arc<View>> {
        self.views.iter().filter(|view| test(view)).cloned().collect()
    }

    pub fn table(&self, home: &str, name: &ObjectName) -> Option<&TrackedTable> {
        self.tables.iter().find(|table| table.home == home && table.name.is(name))
    }

    /// The tables in whose changes a view or a trigger has a cursor.
    pub fn followed_by(&self, (home, key): &Id) -> Vec<TrackedTable> {
        self.tables.iter().filter(|table| table.home == *home && table.cursors.contains_key(key)).cloned().collect()
    }

    /// How many milliseconds the table's last scan took.
    pub fn last_scan(&self, table: &TrackedTable) -> Option<f64> {
        from_json(self.property(&table.home, Property::ScanOf(&table.key))?, "time of a scan").ok()
    }

    /// Whether only the sizes of a table's changes are found, because no reader has state.
    pub fn is_watched(&self, table: &TrackedTable) -> bool {
        self.property(&table.home, Property::NoCopyOf(&table.key)).is_some_and(|kept| kept.starts_with('{'))
    }

    pub fn has_no_copy(&self, table: &TrackedTable) -> bool {
        self.property(&table.home, Property::NoCopyOf(&table.key)).is_some()
    }

    pub fn readers(&self, table: &TrackedTable) -> Vec<Arc<View>> {
        self.views_where(|view| view.home == table.home && table.cursors.contains_key(&view.key))
    }

    /// The partial views that share a table.
    pub fn writers(&self, home: &str, table: &ObjectName) -> Vec<Arc<View>> {
        self.views_where(|view| view.home == home && view.sink().is_some_and(|sink| sink.is(table)))
    }

    pub fn upstream(&self, view: &View) -> Vec<Arc<View>> {
        view.definition.sources.iter().filter_map(|source| self.view_at(&view.home, &source.name)).cloned().collect()
    }
}
