//! Puts a stage's table back in the order of the key that probes it, once new rows have spoiled that.
//!
//! Rows that a refresh writes go to the table's end, into row groups that hold any keys, which no probe can skip.

use compiler::ir::SharedId;
use compiler::sql::{identifier, list};
use compiler::threshold::Threshold;
use db::Queryable;

use super::program::stage_sizes;
use crate::catalog::View;
use crate::error::{ErrorKind, Result};
use crate::transaction::{AnyTransaction, WriteTransaction, Writer};
use crate::view::{create_indexes, note_index_change};

/// In a smaller table there are too few row groups to skip.
const LARGE_TABLE: Threshold = Threshold::of(500_000);
/// About a row group.
const PART_BITS: u32 = 17;

/// `grown` are the stages to look at.
pub fn recluster(tx: &mut WriteTransaction, view: &View, grown: &[SharedId]) -> Result<()> {
    let plan = view.plan()?;
    for stage in grown.iter().filter_map(|stage| plan.stage(*stage)).filter(|_| !view.definition.is_in_lake) {
        let table = view.state_table(&plan, stage.id);
        let keys: Vec<String> = stage.clustered_by().iter().map(|key| identifier(stage.stored_name(key))).collect();
        let is_large = tx.findings().sizes.get(&table).is_some_and(|rows| *rows >= LARGE_TABLE.get());
        let Some(key) = keys.first().filter(|_| is_large) else { continue };
        if tx.client.keeps_writers_waiting {
            tx.findings().to_recluster.insert((view.id(), stage.id));
            continue;
        }
        // In key order no two parts overlap. With a quarter of them out of order, four pairs in ten do.
        let has_drifted = format!(
            "WITH parts AS (SELECT rowid >> {PART_BITS} AS part, min({key}) AS low, max({key}) AS high FROM {table} GROUP BY 1)
             SELECT coalesce(avg((a.low < b.high AND b.low < a.high)::INT) > 0.4, false)
             FROM parts AS a JOIN parts AS b ON a.part < b.part"
        );
        if tx.connection().one(&has_drifted, &[])? {
            tx.client.activity.set(format!("sorting the state of {}", view.name));
            let sort =
                format!("CREATE OR REPLACE TABLE {table} AS FROM {table} ORDER BY {}", list(&keys, String::clone));
            let rows = tx.connection().execute(&sort)?;
            tx.findings().sizes.insert(table, rows);
            tx.note_change(&view.id());
            create_indexes(tx, view, |own| own == stage.id)?;
        }
    }
    Ok(())
}

pub fn recluster_what_was_put_off(tx: &mut Writer) -> Result<()> {
    for owed @ (id, stage) in &tx.caches().findings.to_recluster.clone() {
        let view = tx.catalog()?.views.iter().find(|view| view.id() == *id).cloned();
        let sorted = view.map_or(Ok(()), |view| {
            tx.atomically(|tx| {
                note_index_change(tx, &view)?;
                stage_sizes(tx, &view)?;
                tx.as_defined(&view.definition, false, |tx| recluster(tx, &view, &[*stage]))
            })
        });
        if !sorted.as_ref().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {
            tx.findings().to_recluster.remove(owed);
        }
        sorted?;
    }
    Ok(())
}
