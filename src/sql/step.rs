//! Prints the steps of a refresh as statements.

use super::{Tables, identifier, list, query};
use crate::ir::{Column, Merge, Relation, SortKey, Step, Table, TempId};

/// How a statement may compare row ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowIds {
    /// The table holds no row that this transaction wrote.
    Committed,
    /// It may. DuckDB 2.0.0 loses rows when it joins on a mix of both kinds, unless they are widened.
    Mixed,
}

impl RowIds {
    pub fn operand(self, row_id: &str) -> String {
        match self {
            Self::Committed => row_id.to_owned(),
            Self::Mixed => format!("{row_id}::HUGEINT"),
        }
    }
}

pub fn temp_name(id: TempId) -> String {
    format!("openivm_step_{id}")
}

/// A query for a step's rows, under the names by which later steps read them.
pub fn step_query(rows: &Relation, tables: Tables) -> String {
    let query = query(rows, &all_columns(rows), &[], tables);
    // A WITH clause of the statement itself could not see the rows of earlier steps.
    let has_with = |operator: &&Relation| matches!(operator, Relation::Let { .. } | Relation::Recursive(_));
    if rows.operators().iter().any(has_with) { format!("FROM ({query})") } else { query }
}

fn all_columns(rows: &Relation) -> Vec<(String, Column)> {
    rows.columns().into_iter().map(|column| (column.label(), column)).collect()
}

/// The statement for a step; `None` for the steps that only steer.
pub fn statement(step: &Step, tables: Tables, row_ids: RowIds) -> Option<String> {
    Some(match step {
        Step::Compute { temp, rows, .. } => {
            format!("CREATE OR REPLACE TEMP TABLE {} AS\n{}", temp_name(*temp), step_query(rows, tables))
        }
        Step::Load { stage, columns, rows, sorted_by } => {
            let order: Vec<SortKey> = sorted_by.iter().map(SortKey::ascending).collect();
            format!(
                "CREATE OR REPLACE TABLE {} AS\n{}",
                tables(Table::State(*stage)),
                query(rows, columns, &order, tables)
            )
        }
        Step::Insert { stage, columns, rows } => {
            let names = list(columns, |(name, _)| identifier(name));
            format!("INSERT INTO {} ({names})\n{}", tables(Table::State(*stage)), query(rows, columns, &[], tables))
        }
        Step::Delete { stage, row_ids: rows } => format!(
            "DELETE FROM {} WHERE {} IN (SELECT {} FROM (\n{}\n) AS gone(id))",
            tables(Table::State(*stage)),
            row_ids.operand("rowid"),
            row_ids.operand("id"),
            query(rows, &all_columns(rows), &[], tables)
        ),
        Step::Merge(merge) => self::merge(merge, tables, row_ids),
        Step::Branch { .. } | Step::RereadsEverything => return None,
    })
}

fn merge(merge: &Merge, tables: Tables, row_ids: RowIds) -> String {
    let value = |column: &Column| format!("next.{}", column.label());
    let source = match &merge.rows {
        Relation::Scan { table, .. } => tables(*table),
        rows => format!("(\n{}\n)", step_query(rows, tables)),
    };
    let inserted = || merge.fixed.iter().chain(&merge.updated);
    format!(
        "MERGE INTO {} AS state USING {} AS next ON {} = {}\n\
         WHEN MATCHED AND NOT {alive} THEN DELETE\n\
         WHEN MATCHED THEN UPDATE SET {}\n\
         WHEN NOT MATCHED AND {alive} THEN INSERT ({}) VALUES ({})",
        tables(Table::State(merge.stage)),
        source,
        row_ids.operand("state.rowid"),
        row_ids.operand(&value(&merge.row_id)),
        list(&merge.updated, |(name, column)| format!("{} = {}", identifier(name), value(column))),
        list(inserted(), |(name, _)| identifier(name)),
        list(inserted(), |(_, column)| value(column)),
        alive = value(&merge.alive),
    )
}
