//! A view's change feed: its inserts, deletes and updates, in order.

use compiler::delta::change_column;
use compiler::plan::Plan;
use compiler::sql::{identifier, list, type_name};
use db::DbResult;

use super::pairs::{NEW_WEIGHT, OLD_WEIGHT, paired, row_order};
use super::{Change, Sink};
use crate::catalog::feed::{with_text_for, with_texts};
use crate::catalog::{Catalog, Store, View};

pub struct Feed;

/// A row as JSON.
pub fn image(plan: &Plan, value: impl Fn(&str) -> String) -> String {
    format!(
        "to_json(struct_pack({}))",
        list(&plan.outputs, |(name, _)| format!("{} := {}", identifier(name), value(name)))
    )
}

/// A row as the feed stores it.
fn stored(plan: &Plan, value: impl Fn(&str) -> String) -> String {
    let as_text = |name: &str| {
        let own = type_name(&plan.outputs.iter().find(|(own, _)| own == name)?.1.ty);
        let text = with_text_for(&["json"], &own);
        (text != own).then(|| format!("CAST({} AS {text})", value(name)))
    };
    match plan.outputs.iter().any(|(name, _)| as_text(name).is_some()) {
        true => with_texts(&image(plan, &value), &image(plan, |name| as_text(name).unwrap_or_else(|| value(name)))),
        false => image(plan, &value),
    }
}

impl Sink for Feed {
    fn describe(&self, _: &Catalog, view: &View) -> Option<String> {
        view.definition.delivery.feed_rows.map(|kept| format!("keeps its last {kept} changes in a feed"))
    }

    fn name(&self, view: &View) -> Option<String> {
        Some(format!("change feed of {}", view.name))
    }

    /// Deletes come first, so that a consumer with a key of its own does not lose the row that takes their place.
    fn take(&self, store: &mut Store, view: &View, Change { scope, plan, rows }: &Change) -> DbResult<()> {
        let [before, after] = [("old", OLD_WEIGHT), ("new", NEW_WEIGHT)].map(|(side, weight)| {
            let row = stored(plan, |name| format!("{side}.{}", identifier(&change_column(name))));
            format!("CASE WHEN {weight} IS NOT NULL THEN {row} END")
        });
        let select = format!(
            "row_number() OVER (ORDER BY {NEW_WEIGHT} IS NOT NULL, {}),
             CASE WHEN {OLD_WEIGHT} IS NULL THEN 'insert' WHEN {NEW_WEIGHT} IS NULL THEN 'delete' ELSE 'update' END,
             {before}, {after}",
            row_order(plan),
        );
        let copies = format!(", unnest(range(coalesce({NEW_WEIGHT}, -{OLD_WEIGHT}))) AS openivm_copies(openivm_copy)");
        let position = store.feed_position(view)?;
        let added = crate::catalog::feed::append(scope, view, position, &paired(plan, rows, &select, &copies))?;
        store.end_feed_at(view, position + added, view.definition.delivery.feed_rows.unwrap_or(0))
    }
}
