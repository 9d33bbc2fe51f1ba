//! Turns a view into its bare query. A rebuild gives it its stages back.

use compiler::syntax::Occasion;
use db::Author;

use super::comments::publish;
use super::compile::{new_view, query_for_today};
use super::inputs::inputs_of;
use crate::catalog::{Definition, Follow, Note, View, WithoutState};
use crate::error::Result;
use crate::sink;
use crate::transaction::{ReadTransaction, WriteTransaction};

/// Whether nothing needs the view's state but its own refreshes, and its query's text still means what its plan does.
pub fn may_give_up_state(tx: &mut ReadTransaction, view: &View) -> Result<bool> {
    let (definition, catalog) = (&view.definition, tx.catalog()?);
    let is_plain = !definition.runs_query()
        && view.rebuild_reason.is_none()
        && definition.author() != Author::User
        && !definition.unique_index
        && !definition.is_in_lake
        && definition.sources.iter().all(|used| used.follow == Follow::Capture && used.pin.is_none())
        && catalog.remote_sources_of(view)?.is_empty()
        && catalog.occasion(view) != Some(Occasion::Commit)
        && catalog.note(view, Note::UserIndexes).is_none()
        && sink::of(catalog, view).is_empty();
    Ok(is_plain && view.plan()?.without_stages().is_some() && !may_mean_otherwise(tx, view)?)
}

/// Whether the query's text may mean something else than when it was bound: a new column can widen a `*`, and a new or
/// temporary object can take a name.
pub fn may_mean_otherwise(tx: &mut ReadTransaction, view: &View) -> Result<bool> {
    let recorded = &view.definition.inputs;
    let present = inputs_of(tx, &view.home, &query_for_today(view), true, Some(recorded))?;
    Ok((&present.tables, &present.definitions) != (&recorded.tables, &recorded.definitions))
}

/// The view as its bare query. It is not stored yet.
pub fn without_state(view: &View, known: WithoutState) -> Result<Option<View>> {
    let definition = Definition { without_state: Some(known), ..view.definition.clone() };
    let plan = view.plan()?.without_stages();
    Ok(plan.map(|plan| new_view(&view.home, &view.key, view.name.clone(), definition, plan)))
}

/// Puts `bare`, whose rows are in place, in the place of `view`, and drops what only that needed.
pub fn store_without_state(tx: &mut WriteTransaction, view: &View, bare: &View) -> Result<()> {
    for table in view.definition.state_tables.iter().filter(|table| !bare.definition.state_tables.contains(table)) {
        tx.connection().execute(&format!("DROP TABLE IF EXISTS {}", view.own_table(table)))?;
    }
    let published = publish(tx, bare, Some(view))?;
    tx.store()?.save_view(bare.clone(), &[("published_query", published.into())])?;
    let mut tracker = tx.tracker()?;
    Ok(tracker.store.followed_by(&view.id()).iter().try_for_each(|table| tracker.watch_if_enough(table))?)
}
