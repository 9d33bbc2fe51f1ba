//! Builds the stages of a replaced view from those of the view before it, where they have the rows.

use std::collections::HashMap;
use std::sync::Arc;

use compiler::delta;
use compiler::ir::{Relation, Scalar, SharedId, Step, Table};
use compiler::plan::{Origin, Plan, Rule, Stage, origins};

use super::index::create_indexes;
use crate::catalog::{Definition, View};
use crate::error::Result;
use crate::execute::Work;
use crate::refresh::{PendingChanges, run_program};
use crate::source::{self, Changes, instant};
use crate::transaction::WriteTransaction;

/// What a new view takes from the one that it replaces, which must have no change pending.
pub struct Reuse {
    old: Arc<View>,
    /// The stages whose tables stay as they are.
    in_place: Vec<SharedId>,
    /// The stages that are made from old tables.
    derived: HashMap<SharedId, Relation>,
    /// How many stages the new view stores.
    pub stages: usize,
}

fn source_names(definition: &Definition) -> Vec<String> {
    definition.sources.iter().map(|source| format!("{:?}", (&source.name, &source.pin))).collect()
}

impl Reuse {
    /// `None` if nothing can be kept. `plan` may get the old names for its hidden columns.
    pub fn of(old: &Arc<View>, definition: &Definition, plan: &mut Plan) -> Result<Option<Self>> {
        let before = &old.definition;
        // Files and other databases can change between the old view's refresh and this build.
        let is_local = |source: Box<dyn source::Source + '_>| {
            source.is_tracked() && source.table().is_some_and(|table| table.catalog.is_none())
        };
        if before.runs_query()
            || definition.full_refresh.is_some()
            || old.rebuild_reason.is_some()
            || !source::all(old).all(is_local)
            || (&before.settings, &before.duckdb_version) != (&definition.settings, &definition.duckdb_version)
            || before.unique_index
            || definition.unique_index
        {
            return Ok(None);
        }
        let old_plan = old.plan()?;
        let mut found = origins((&old_plan, &source_names(before)), (plan, &source_names(definition)));
        let stages = plan.stages.iter().filter(|stage| stage.rule != Rule::Share).count();
        let mut reuse = Self { old: old.clone(), in_place: Vec::new(), derived: HashMap::new(), stages };
        for position in 0..plan.stages.len() {
            let id = plan.stages[position].id;
            let rows = match found.remove(&id) {
                Some(Origin::Derived(rows)) => rows,
                Some(Origin::Same(same)) => {
                    let Some(same) = old_plan.stage(same) else { continue };
                    let has_its_table = old.state_name(plan, id) == old.state_name(&old_plan, same.id);
                    let stage = &mut plan.stages[position];
                    if has_its_table && take_names(stage, same) {
                        reuse.in_place.push(id);
                        continue;
                    }
                    let columns =
                        same.stored.iter().map(|(name, _)| name.clone()).zip(stage.stored_columns()).collect();
                    Relation::Scan { table: Table::State(same.id), columns }
                }
                None => continue,
            };
            reuse.derived.insert(id, rows);
        }
        Ok((reuse.kept() > 0).then_some(reuse))
    }

    /// How many stages need not read their input.
    pub fn kept(&self) -> usize {
        self.in_place.len() + self.derived.len()
    }

    /// Builds the new view's stages, and drops the old tables that are left.
    pub fn load(mut self, tx: &mut WriteTransaction, view: &View, changes: &PendingChanges) -> Result<Work> {
        let (plan, old_plan) = (view.plan()?, self.old.plan()?);
        let at = changes.tick().map_or_else(Scalar::now, |tick| instant(tick.now));
        let (mut program, mut with_old_tables) =
            (delta::recompute_at(&plan, at, None), PendingChanges::outline(tx, view)?);
        program.steps.retain(|step| !matches!(step, Step::Load { stage, .. } if self.in_place.contains(stage)));
        for (outline, own) in with_old_tables.0.iter_mut().zip(&changes.0) {
            (outline.rows, outline.size) = (own.rows.clone(), own.size);
        }
        let (mut replaced, mut set_aside) = (Vec::new(), Vec::new());
        for step in &mut program.steps {
            let Step::Load { stage, rows, .. } = step else { continue };
            // An old table is read as one more source. One that an earlier step replaces is copied first.
            let mut as_source = |operator: Relation| match operator {
                Relation::Scan { table: Table::State(old), columns } => {
                    let mut rows = self.old.state_rows(&old_plan, old);
                    if replaced.contains(&self.old.state_table(&old_plan, old)) {
                        let copy = format!("temp.main.openivm_old_stage_{}", set_aside.len());
                        set_aside.push((copy.clone(), std::mem::replace(&mut rows, copy)));
                    }
                    with_old_tables.0.push(Changes { rows, ..Changes::default() });
                    Relation::Scan { table: Table::Source(with_old_tables.0.len() - 1), columns }
                }
                other => other,
            };
            if let Some(derived) = self.derived.remove(stage) {
                *rows = derived.transform(&mut as_source);
            }
            replaced.push(view.state_table(&plan, *stage));
        }
        for (copy, table) in &set_aside {
            tx.connection().execute(&format!("CREATE OR REPLACE TEMP TABLE {copy} AS FROM {table}"))?;
        }
        let work = run_program(tx, view, &with_old_tables, (program, &[]), |_, _, _| Ok(()))?;
        let left = self.old.definition.state_tables.iter().filter(|name| !view.definition.state_tables.contains(name));
        for table in left.map(|name| view.own_table(name)).chain(set_aside.into_iter().map(|(copy, _)| copy)) {
            tx.connection().execute(&format!("DROP TABLE IF EXISTS {table}"))?;
        }
        create_indexes(tx, view, |stage| !self.in_place.contains(&stage)).map(|()| work)
    }
}

/// Gives a stage the column names of one with the same rows, unless users would see the difference.
fn take_names(stage: &mut Stage, same: &Stage) -> bool {
    let is_hidden = |name: &String| name.starts_with("openivm_");
    let can = stage.stored.iter().zip(&same.stored).all(|((a, _), (b, _))| a == b || (is_hidden(a) && is_hidden(b)));
    for ((name, _), (old, _)) in stage.stored.iter_mut().zip(&same.stored).filter(|_| can) {
        name.clone_from(old);
    }
    can
}
