//! Drops the columns of a step that no later step reads, and the steps that nothing reads at all.
//!
//! A small refresh costs what DuckDB takes to parse and plan its statements, which grows with their length.

use std::collections::HashMap;

use crate::ir::{Column, ColumnSet, Relation, Step, Table, TempId, column_set};
use crate::plan::prune;

/// The columns that are read from each step's rows.
#[derive(Default)]
struct Reads(HashMap<TempId, ColumnSet>);

/// `result` is read after all of `steps`.
pub fn trim(steps: Vec<Step>, result: Option<&Relation>) -> Vec<Step> {
    let mut reads = Reads::default();
    result.into_iter().for_each(|rows| reads.note(rows));
    reads.steps(steps)
}

impl Reads {
    fn note(&mut self, rows: &Relation) {
        for operator in rows.operators() {
            let (temp, read) = match operator {
                Relation::Scan { table: Table::Temp(temp), .. } => (*temp, operator.column_set()),
                Relation::Probe(probe) => (probe.by, column_set(probe.keys.iter().map(|key| &key.among))),
                _ => continue,
            };
            self.0.entry(temp).or_default().extend(read);
        }
    }

    fn steps(&mut self, steps: Vec<Step>) -> Vec<Step> {
        let mut kept: Vec<Step> = steps.into_iter().rev().filter_map(|step| self.step(step)).collect();
        kept.reverse();
        kept
    }

    fn step(&mut self, mut step: Step) -> Option<Step> {
        let stored = |columns: &[(String, Column)]| column_set(columns.iter().map(|(_, column)| column));
        let (needed, rows) = match &mut step {
            Step::Compute { temp, rows, .. } => (self.0.remove(temp)?, rows),
            Step::Load { columns, rows, .. } | Step::Insert { columns, rows, .. } => (stored(columns), rows),
            Step::Delete { row_ids, .. } => (row_ids.column_set(), row_ids),
            Step::Accumulate(step) => (step.rows.column_set(), &mut step.rows),
            Step::Merge(merge) => {
                let steering = column_set([&merge.row_id, &merge.alive]);
                (&(&stored(&merge.fixed) | &stored(&merge.updated)) | &steering, &mut merge.rows)
            }
            Step::Branch { temp, if_any, if_none } => {
                (*if_none, *if_any) = (self.steps(std::mem::take(if_none)), self.steps(std::mem::take(if_any)));
                self.0.entry(*temp).or_default();
                return Some(step);
            }
            Step::StopIfReaching { count, column, .. } => {
                self.0.entry(*count).or_default().insert(column.id);
                return Some(step);
            }
            Step::RereadsEverything | Step::StopIfFlooded(_) => return Some(step),
        };
        *rows = prune(rows.take(), &needed);
        self.note(rows);
        Some(step)
    }
}
