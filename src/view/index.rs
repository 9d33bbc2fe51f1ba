//! The unique index on a grouped view's keys, and keeping it in step with its table.
//!
//! When DuckDB replays the log of a killed process and closes without using an index, it loses the log's entries for
//! that index. The next delete from the table is then a fatal error. We cannot see that from outside, so each view
//! notes whether its index was checkpointed after its last change. One that was not is built again before any use.

use crate::catalog::{Note, View};
use crate::database::{CHECKPOINTED, Transaction};
use crate::error::Result;
use crate::ir::Relation;
use crate::plan::{Plan, RefreshType, Rule};
use crate::sql::{identifier, list};

/// The stored names of the group keys, if the view is one that gets a unique index on them.
fn indexed_keys<'a>(view: &View, plan: &'a Plan) -> Option<Vec<&'a str>> {
    let data = plan.data_stage();
    let (Relation::Aggregate { keys, .. }, Rule::Merge(_)) = (data.relation.core(), &data.rule) else { return None };
    (may_have_index(view) && !keys.is_empty() && keys.iter().all(|(column, _)| column.ty.is_indexable()))
        .then(|| keys.iter().map(|(column, _)| data.stored_name(column)).collect())
}

fn may_have_index(view: &View) -> bool {
    let definition = &view.definition;
    let is_grouped = matches!(definition.refresh_type, RefreshType::AggregateGroup | RefreshType::AggregateHaving);
    definition.unique_index && !definition.is_in_lake && is_grouped && view.name.schema == "main"
}

/// For a view whose tables were just made.
pub fn create_index(tx: &mut Transaction, view: &View) -> Result<()> {
    let plan = view.plan()?;
    if let Some(keys) = indexed_keys(view, &plan) {
        let data = plan.data_stage().id;
        let index = identifier(&format!("{}openivm_index", view.state_name(&plan, data)));
        let (table, keys) = (view.state_table(&plan, data), list(keys, identifier));
        tx.connection.execute(&format!("CREATE UNIQUE INDEX {index} ON {table} ({keys})"))?;
    }
    note_index_change(tx, view)
}

/// Due in every transaction that writes the view's state.
pub fn note_index_change(tx: &mut Transaction, view: &View) -> Result<()> {
    if !may_have_index(view) {
        return Ok(());
    }
    tx.database.checkpoint_on_close(&view.home);
    let opening = tx.database.opening.clone();
    tx.set_note(view, Note::Index, Some(&opening))
}

/// Builds a view's index again, unless it is known to agree with its table.
pub fn mend_index(tx: &mut Transaction, view: &View) -> Result<()> {
    let opening = tx.database.opening.clone();
    let is_sound = tx.catalog()?.note(view, Note::Index).is_some_and(|note| [CHECKPOINTED, &opening].contains(&note));
    if is_sound || !may_have_index(view) {
        return Ok(());
    }
    let plan = view.plan()?;
    tx.atomically(|tx| {
        // A dropped index would still take this transaction's deletes, so the table is replaced with it.
        if indexed_keys(view, &plan).is_some() {
            let table = view.state_table(&plan, plan.data_stage().id);
            tx.connection.execute(&format!("CREATE OR REPLACE TABLE {table} AS FROM {table}"))?;
        }
        create_index(tx, view)
    })
}
