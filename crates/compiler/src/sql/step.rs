//! Prints the steps of a refresh as statements.

use std::fmt::Display;

use super::scalar::{Binding, Sql};
use super::{Dialect, DuckDb, Tables, identifier, list, query};
use crate::ir::{Accumulate, Column, Merge, Relation, Scalar, SortKey, Step, Table, TempId};

/// A row id as one side of a join or an `IN` subquery.
///
/// DuckDB 2.0.0 corrupts memory, or loses rows, when a join hands its keys to a scan as a filter on `rowid`. It sees
/// through some casts and through `+ 0`, but not through a plus sign in front.
pub fn joinable_row_id(row_id: &str) -> String {
    format!("+{row_id}")
}

/// A test that a row id lies in one of some closed ranges, which lets DuckDB skip the rest of the table.
pub fn in_ranges<T: Display>(row_id: &str, ranges: &[(T, T)]) -> Option<String> {
    let tests: Vec<String> = ranges.iter().map(|(low, high)| format!("{row_id} BETWEEN {low} AND {high}")).collect();
    (!tests.is_empty()).then(|| format!("({})", tests.join(" OR ")))
}

fn and_within(row_id: &str, ranges: &[(String, String)]) -> String {
    in_ranges(row_id, ranges).map(|test| format!(" AND {test}")).unwrap_or_default()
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

/// The statement for a step; `None` for the steps that only steer. `row_ids` are ranges, as SQL, that hold all the rows which
/// the step updates or deletes, or empty if none are known.
pub fn statement(step: &Step, tables: Tables, row_ids: &[(String, String)]) -> Option<String> {
    statement_into(step, tables, tables, row_ids)
}

/// The same where a stage is loaded, inserted into and deleted from under another name than it is read by.
pub fn statement_into(step: &Step, tables: Tables, targets: Tables, row_ids: &[(String, String)]) -> Option<String> {
    Some(match step {
        Step::Compute { temp, rows, .. } => {
            format!("CREATE OR REPLACE TEMP TABLE {} AS\n{}", temp_name(*temp), step_query(rows, tables))
        }
        Step::Load { stage, columns, rows, sorted_by } => {
            let order: Vec<SortKey> = sorted_by.iter().map(SortKey::ascending).collect();
            format!(
                "CREATE OR REPLACE TABLE {} AS\n{}",
                targets(Table::State(*stage)),
                query(rows, columns, &order, tables)
            )
        }
        Step::Insert { stage, columns, rows } => {
            let names = list(columns, |(name, _)| identifier(name));
            format!("INSERT INTO {} ({names})\n{}", targets(Table::State(*stage)), query(rows, columns, &[], tables))
        }
        // Over a large table, a plain join is quicker than `IN`.
        Step::Delete { stage, row_ids: rows, .. } if !row_ids.is_empty() => format!(
            "DELETE FROM {} AS state USING (\n{}\n) AS gone(row_id) WHERE {} = gone.row_id{}",
            targets(Table::State(*stage)),
            query(rows, &all_columns(rows), &[], tables),
            joinable_row_id("state.rowid"),
            and_within("state.rowid", row_ids)
        ),
        Step::Delete { stage, row_ids: rows, .. } => format!(
            "DELETE FROM {} WHERE {} IN (\n{}\n)",
            targets(Table::State(*stage)),
            joinable_row_id("rowid"),
            query(rows, &all_columns(rows), &[], tables)
        ),
        Step::Merge(merge) => self::merge(merge, tables, row_ids),
        Step::Accumulate(step) => accumulate(step, tables),
        Step::Branch { .. } | Step::RereadsEverything | Step::StopIfFlooded(_) | Step::StopIfReaching { .. } => {
            return None;
        }
    })
}

fn merge(merge: &Merge, tables: Tables, row_ids: &[(String, String)]) -> String {
    let value = |column: &Column| format!("next.{}", column.label());
    let source = match &merge.rows {
        Relation::Scan { table, .. } => tables(*table),
        rows => format!("(\n{}\n)", step_query(rows, tables)),
    };
    let inserted = || merge.fixed.iter().chain(&merge.updated);
    format!(
        "MERGE INTO {} AS state USING {} AS next ON {} = {}{}\n\
         WHEN MATCHED AND NOT {alive} THEN DELETE\n\
         WHEN MATCHED THEN UPDATE SET {}\n\
         WHEN NOT MATCHED AND {alive} THEN INSERT ({}) VALUES ({})",
        tables(Table::State(merge.stage)),
        source,
        joinable_row_id("state.rowid"),
        value(&merge.row_id),
        and_within("state.rowid", row_ids),
        list(&merge.updated, |(name, column)| format!("{} = {}", identifier(name), value(column))),
        list(inserted(), |(name, _)| identifier(name)),
        list(inserted(), |(_, column)| value(column)),
        alive = value(&merge.alive),
    )
}

fn accumulate(step: &Accumulate, tables: Tables) -> String {
    let column = |column: &Column| match step.old.iter().find(|(_, old)| old == column) {
        Some((name, _)) => Sql::new(format!("state.{}", identifier(name)), Binding::Name),
        None => Sql::new(format!("change.{}", column.label()), Binding::Name),
    };
    let sql = |value: &Scalar| DuckDb.scalar(value, &column).text;
    let ((stays, updated), (comes, inserted)) = (&step.updated, &step.inserted);
    format!(
        "MERGE INTO {} AS state USING (\n{}\n) AS change ON {}\n\
         WHEN MATCHED AND ({}) THEN UPDATE SET {}\n\
         WHEN MATCHED THEN DELETE\n\
         WHEN NOT MATCHED AND ({}) THEN INSERT ({}) VALUES ({})",
        tables(Table::State(step.stage)),
        step_query(&step.rows, tables),
        sql(&step.on),
        sql(stays),
        list(updated, |(name, value)| format!("{} = {}", identifier(name), sql(value))),
        sql(comes),
        list(inserted, |(name, _)| identifier(name)),
        list(inserted, |(_, value)| sql(value)),
    )
}
