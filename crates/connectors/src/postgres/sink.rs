//! A table in PostgreSQL that is kept equal to a view. A refresh leaves its change as a batch, and `table.rs` applies it.

use compiler::delta::change_column;
use compiler::plan::Plan;
use compiler::sql::{identifier, type_name};
use db::DbResult;
use engine::catalog::{Catalog, Destination, Store, Target, View};
use engine::error::{Error, Result};
use engine::sink::{Change, NEW_WEIGHT, OLD_WEIGHT, Recipient, Sink, paired};
use engine::transaction::{ReadTransaction, WriteTransaction};

use super::sending::{TableOf, refuse_taken_table};
use super::types::as_json;
use crate::kafka::Origin;

/// PostgreSQL cuts longer names short.
const LONGEST_NAME: usize = 63;

pub struct PublishedTable;

fn destination(view: &View) -> Destination {
    TableOf { view: view.key.clone() }.destination()
}

/// The positions of the columns that tell rows apart: those named as a key, or else those that the query makes unique.
pub fn key_of(plan: &Plan) -> Vec<usize> {
    let is_named =
        |n: &usize| plan.outputs[*n].0.starts_with("KEY") && Origin::of(&plan.outputs[*n].0) != Origin::Field;
    let named: Vec<usize> = (0..plan.outputs.len()).filter(is_named).collect();
    if named.is_empty() { plan.key.clone().unwrap_or_default() } else { named }
}

/// The name and type of each column.
pub fn columns_of_plan(plan: &Plan) -> Vec<(String, String)> {
    plan.outputs.iter().map(|(name, column)| (name.clone(), type_name(&column.ty).to_string())).collect()
}

/// A token that no batch leads to has the table loaded anew.
fn start_again(store: &mut Store, view: &View) -> DbResult<()> {
    let next = store.next_batch(&view.home, &destination(view))?;
    store.save_outgoing(&next)
}

impl Sink for PublishedTable {
    fn describe(&self, _: &Catalog, view: &View) -> Option<String> {
        self.name(view).map(|name| format!("is published to {name}"))
    }

    fn name(&self, view: &View) -> Option<String> {
        view.definition.delivery.to_server.as_ref().map(|(server, table)| format!("{} in {server}", table.join(".")))
    }

    fn check_new(&self, tx: &mut ReadTransaction, view: &View) -> Result<()> {
        let store = tx.store()?;
        let Some(target @ (_, table)) = &view.definition.delivery.to_server else { return Ok(()) };
        if let Some(name) = view.definition.columns.iter().chain(table).find(|name| name.len() > LONGEST_NAME) {
            return Err(Error::new(format!(
                "the name {name} is longer than the {LONGEST_NAME} bytes that PostgreSQL keeps"
            )));
        }
        let mut others = store.views.iter().filter(|other| !other.is(view));
        match others.find(|other| other.definition.delivery.to_server.as_ref() == Some(target)) {
            None => refuse_taken_table(tx.database, view),
            Some(other) => Err(Error::new(format!(
                "the materialized view {} already publishes to {}",
                other.name,
                table.join(".")
            ))),
        }
    }

    fn take(&self, store: &mut Store, view: &View, Change { scope, plan, rows }: &Change) -> DbResult<()> {
        let (columns, key) = (columns_of_plan(plan), key_of(plan));
        if columns != columns_of_plan(&*view.plan()?) {
            return start_again(store, view);
        }
        let value = |side: &str, name: &str| format!("{side}.{}", identifier(&change_column(name)));
        let [old, new] = ["old", "new"].map(|side| as_json(&columns, |name| value(side, name)));
        let key_columns: Vec<(String, String)> = key.iter().map(|position| columns[*position].clone()).collect();
        let old_key = as_json(&key_columns, |name| value("old", name));
        // PostgreSQL finds no NULL by an equality, so such a row is looked for by all its values.
        let has_key = key_columns.iter().map(|(name, _)| format!(" AND {} IS NOT NULL", value("old", name)));
        let has_key = format!("{}{}", !key.is_empty(), has_key.collect::<String>());
        let select = format!(
            "CASE WHEN {OLD_WEIGHT} IS NULL THEN [('insert', NULL, {new})]
                  WHEN {has_key} THEN [(if({NEW_WEIGHT} IS NULL, 'delete', 'update'), {old_key}, if({NEW_WEIGHT} IS NULL, NULL, {new}))]
                  WHEN {NEW_WEIGHT} IS NULL THEN [('remove', {old}, NULL)]
                  ELSE [('remove', {old}, NULL), ('insert', NULL, {new})]
             END::STRUCT(op VARCHAR, key VARCHAR, value VARCHAR)[] AS openivm_steps"
        );
        let copies = format!(", unnest(range(coalesce({NEW_WEIGHT}, -{OLD_WEIGHT}))) AS openivm_copies(openivm_copy)");
        let keyed = Plan { key: Some(key).filter(|key| !key.is_empty()), ..(*plan).clone() };
        let steps = format!(
            "SELECT row_number() OVER (ORDER BY op = 'insert', op), op, key, value
             FROM (SELECT unnest(openivm_steps, recursive := true) {})",
            paired(&keyed, rows, &select, &copies)
        );
        store.add_batch(scope, &view.home, &destination(view), &steps).map(drop)
    }

    fn destination(&self, _: &Catalog, view: &View) -> Option<Destination> {
        Some(destination(view))
    }

    fn start(&self, store: &mut Store, view: &View) -> Result<()> {
        Ok(start_again(store, view)?)
    }

    fn recipient(&self, to: &Destination) -> Option<Box<dyn Recipient>> {
        Some(Box::new(TableOf::of(to)?))
    }

    fn target(&self, view: &View) -> Option<Target> {
        let (server, table) = view.definition.delivery.to_server.as_ref()?;
        Some(Target(format!("the table {} in {server}", table.join("."))))
    }

    fn resume(&self, tx: &mut WriteTransaction, view: &View) -> Result<()> {
        Ok(start_again(&mut tx.store()?, view)?)
    }

    /// The table stays, as a published file does.
    fn stop(&self, store: &mut Store, view: &View) -> Result<()> {
        let outgoing = store.outgoing(&view.home, &destination(view))?;
        Ok(outgoing.iter().try_for_each(|outgoing| store.remove_outgoing(outgoing))?)
    }
}
