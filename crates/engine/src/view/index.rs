//! The unique index on a grouped view's keys, and keeping all a view's indexes in step with its tables.
//!
//! When DuckDB replays the log of a killed process and closes without using an index, it loses the log's entries for
//! that index. The next delete from the table is then a fatal error. We cannot see that from outside, so each view
//! notes whether its index was checkpointed after its last change. One that was not is built again before any use.

use compiler::ir::{Relation, SharedId};
use compiler::plan::{Plan, RefreshType, Rule};
use compiler::sql::{identifier, list, qualified};

use super::user_index::{build_user_indexes, drop_stored_index};
use crate::catalog::{Note, View};
use crate::database::CHECKPOINTED;
use crate::error::Result;
use crate::transaction::{ReadTransaction, WriteTransaction, Writer};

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

fn has_index(tx: &mut ReadTransaction, view: &View) -> Result<bool> {
    Ok(may_have_index(view) || tx.catalog()?.note(view, Note::UserIndexes).is_some())
}

fn key_index_name(view: &View, plan: &Plan) -> String {
    format!("{}openivm_index", view.state_name(plan, plan.data_stage().id))
}

/// For the stages whose tables were just made.
pub fn create_indexes(tx: &mut WriteTransaction, view: &View, is_new: impl Fn(SharedId) -> bool) -> Result<()> {
    let plan = view.plan()?;
    let data = plan.data_stage().id;
    if let Some(keys) = indexed_keys(view, &plan).filter(|_| is_new(data)) {
        let (index, table) = (identifier(&key_index_name(view, &plan)), view.state_table(&plan, data));
        tx.connection().execute(&format!("CREATE UNIQUE INDEX {index} ON {table} ({})", list(keys, identifier)))?;
    }
    if is_new(plan.root().id) {
        build_user_indexes(tx, view)?;
    }
    note_index_change(tx, view)
}

/// DuckDB renames no table that has one.
pub fn drop_indexes(tx: &mut ReadTransaction, view: &View) -> Result<()> {
    let index = qualified(&[&view.home, "main", &key_index_name(view, &*view.plan()?)]);
    tx.connection().execute(&format!("DROP INDEX IF EXISTS {index}"))?;
    tx.catalog()?.user_indexes(view)?.iter().try_for_each(|index| drop_stored_index(tx, view, index))
}

/// Due in every transaction that writes the view's state.
pub fn note_index_change(tx: &mut Writer, view: &View) -> Result<()> {
    if !has_index(tx, view)? {
        return Ok(());
    }
    tx.database.checkpoint_on_close(&view.home);
    let opening = tx.database.opening.clone();
    tx.set_note(view, Note::Index, Some(&opening))
}

/// Builds a view's indexes again, unless they are known to agree with its tables.
pub fn mend_index(tx: &mut Writer, view: &View) -> Result<()> {
    let opening = tx.database.opening.clone();
    let is_sound = tx.catalog()?.note(view, Note::Index).is_some_and(|note| [CHECKPOINTED, &opening].contains(&note));
    if is_sound || !has_index(tx, view)? {
        return Ok(());
    }
    let plan = view.plan()?;
    tx.atomically(|tx| {
        // A dropped index would still take this transaction's deletes, so the table is replaced with it.
        let mut indexed = Vec::from_iter(indexed_keys(view, &plan).map(|_| plan.data_stage().id));
        indexed.extend(tx.catalog()?.note(view, Note::UserIndexes).map(|_| plan.root().id));
        indexed.dedup();
        for table in indexed.iter().map(|stage| view.state_table(&plan, *stage)) {
            tx.connection().execute(&format!("CREATE OR REPLACE TABLE {table} AS FROM {table}"))?;
        }
        create_indexes(tx, view, |stage| indexed.contains(&stage))
    })
}
