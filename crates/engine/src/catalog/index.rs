//! Finds a view, and its neighbours in the graph, without going through all the others.

use std::collections::HashMap;
use std::sync::Arc;

use super::snapshot::Catalog;
use super::view::{Id, View};
use crate::bind::ObjectName;

/// A database, a schema and a name, in lower case.
type Place = [String; 3];

/// It has positions in [`Catalog::views`].
#[derive(Debug, Default)]
pub(super) struct Index {
    by_id: HashMap<Id, usize>,
    by_place: HashMap<Place, usize>,
    /// The views that read each place, and the partial views that write it.
    readers: HashMap<Place, Vec<usize>>,
    writers: HashMap<Place, Vec<usize>>,
}

fn place(home: &str, name: &ObjectName) -> Place {
    [name.catalog(home), &name.schema, &name.name].map(str::to_ascii_lowercase)
}

fn sources(view: &View) -> impl Iterator<Item = Place> {
    view.definition.sources.iter().map(|source| place(&view.home, &source.name))
}

impl Index {
    fn of(views: &[Arc<View>]) -> Self {
        let mut index = Self::default();
        for (position, view) in views.iter().enumerate() {
            index.by_id.insert(view.id(), position);
            index.by_place.entry(place(&view.home, &view.name)).or_insert(position);
            sources(view).for_each(|source| index.readers.entry(source).or_default().push(position));
            view.sink()
                .iter()
                .for_each(|sink| index.writers.entry(place(&view.home, sink)).or_default().push(position));
        }
        index
    }
}

impl Catalog {
    fn index(&self) -> &Index {
        self.index.get_or_init(|| Index::of(&self.views))
    }

    /// The views at `positions` that pass `test`, each once and in the catalog's order.
    fn picked<'a>(
        &self,
        positions: impl IntoIterator<Item = &'a usize>,
        test: impl Fn(&View) -> bool,
    ) -> Vec<Arc<View>> {
        let mut positions: Vec<usize> = positions.into_iter().copied().collect();
        positions.sort_unstable();
        positions.dedup();
        positions.into_iter().map(|position| &self.views[position]).filter(|view| test(view)).cloned().collect()
    }

    /// The view that `name` means to a view in the database `home`.
    pub fn view_at(&self, home: &str, name: &ObjectName) -> Option<&Arc<View>> {
        self.index().by_place.get(&place(home, name)).map(|position| &self.views[*position])
    }

    /// The same view, as it is now.
    pub fn current(&self, view: &View) -> Option<Arc<View>> {
        self.index().by_id.get(&view.id()).map(|position| self.views[*position].clone())
    }

    pub fn dependants(&self, view: &View) -> Vec<Arc<View>> {
        self.picked(self.index().readers.get(&place(&view.home, &view.name)).into_iter().flatten(), |_| true)
    }

    /// The views that must be refreshed before this one: those that it reads, and those that write a sink that it reads.
    pub fn feeding(&self, view: &View) -> Vec<Arc<View>> {
        let Index { by_place, writers, .. } = self.index();
        let found = sources(view)
            .flat_map(|source| by_place.get(&source).into_iter().chain(writers.get(&source).into_iter().flatten()));
        self.picked(found, |other| view.is_fed_by(other))
    }

    pub fn fed_by(&self, view: &View) -> Vec<Arc<View>> {
        let own = [view.name.clone()].into_iter().chain(view.sink());
        let found = own.filter_map(|name| self.index().readers.get(&place(&view.home, &name))).flatten();
        self.picked(found, |other| other.is_fed_by(view))
    }
}
