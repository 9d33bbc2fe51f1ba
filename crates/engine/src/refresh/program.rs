//! Runs a program of steps on a view's tables, or prints it.

use std::collections::HashSet;

use compiler::delta::{self, Options, Profile, Program};
use compiler::ir::{Column, ColumnIds, Scalar, Step, Table};
use compiler::plan::{Plan, Rule};
use compiler::sql;
use db::{Author, DbResult, Queryable, Scope, params};

use super::pending_changes::PendingChanges;
use crate::catalog::{Definition, View};
use crate::error::Result;
use crate::execute::{Executor, MOST_MERGED_AS_WRITTEN, Reuse, Sizes, Work};
use crate::source::{instant, recorded_instant};
use crate::transaction::{AnyTransaction, ReadTransaction};
use crate::view::query_for_today;

/// How a view's SQL names its tables.
fn table_names<'a>(view: &'a View, plan: &'a Plan, changes: &'a PendingChanges) -> impl Fn(Table) -> String + 'a {
    move |table| match table {
        Table::Source(_) if view.definition.runs_query() => {
            Definition { query: query_for_today(view), ..view.definition.clone() }.named_query()
        }
        Table::Source(source) => changes.0[source].rows.clone(),
        Table::Pending(source) => changes.0[source].changed_rows.clone(),
        Table::State(stage) => view.state_rows(plan, stage),
        Table::Temp(temp) => sql::temp_name(temp),
        Table::Sorted(number) => view.sorted_table(number),
    }
}

/// Has the tables that the steps make take the types in which a lake loses nothing.
fn keep_exact_in_parquet(steps: &mut [Step]) {
    for step in steps {
        match step {
            Step::Branch { if_any, if_none, .. } => {
                [if_any, if_none].into_iter().for_each(|own| keep_exact_in_parquet(own))
            }
            Step::Load { columns, rows, .. } => {
                let (mut ids, mut casts) = (ColumnIds::after(rows), Vec::new());
                for (_, column) in columns.iter_mut().filter(|(_, column)| column.ty.exact_in_parquet() != column.ty) {
                    let (exact, value) = ids.holding("exact", column.scalar().cast(column.ty.exact_in_parquet()));
                    *column = exact.clone();
                    casts.push((exact, value));
                }
                *rows = rows.take().extend(casts);
            }
            _ => {}
        }
    }
}

/// About how many rows each of a view's stages has. A lake does not say.
pub fn stage_sizes(tx: &mut ReadTransaction, view: &View) -> Result<Sizes> {
    let (plan, connection, sizes) = (view.plan()?, tx.connection(), &mut tx.findings().sizes);
    let stored = plan.stages.iter().filter(|stage| stage.rule != Rule::Share);
    let tables: Vec<String> = stored.map(|stage| view.state_table(&plan, stage.id)).collect();
    if !view.definition.is_in_lake && tables.iter().any(|table| !sizes.contains_key(table)) {
        // One look at the catalog costs less than counting the rows of one table.
        let query =
            "SELECT table_name, estimated_size FROM duckdb_tables() WHERE database_name = $1 AND schema_name IN ('main', 'openivm_internal')
            AND starts_with(table_name, 'openivm_')";
        for (table, rows) in connection.all::<(String, u64)>(query, &params![&view.home])? {
            sizes.entry(view.own_table(&table)).or_insert(rows);
        }
    }
    Ok(tables.into_iter().filter_map(|table| sizes.get(&table).map(|rows| (table, *rows))).collect())
}

/// The tables that hold just the rows that they are known to have, in the opened database.
fn plain_tables(tx: &mut ReadTransaction, view: &View, changes: &PendingChanges) -> Result<HashSet<Table>> {
    let mut plain = HashSet::new();
    if view.home != tx.database.name || view.definition.is_in_lake {
        return Ok(plain);
    }
    plain.extend(view.plan()?.stages.iter().map(|stage| Table::State(stage.id)));
    for (position, source) in changes.0.iter().enumerate() {
        let Some(table) = source.tracked.as_ref().filter(|table| table.name.catalog.is_none()) else { continue };
        let upstream = tx.catalog()?.view_at(&view.home, &table.name).map(|other| other.plan()).transpose()?;
        plain.extend(upstream.is_none_or(|plan| plan.root().shown().is_none()).then_some(Table::Source(position)));
    }
    Ok(plain)
}

/// If the program reports a change, `on_change` gets a subquery for it that has the names `columns`.
pub fn run_program<'s, Tx: AnyTransaction<'s>>(
    caller: &mut Tx,
    view: &View,
    changes: &PendingChanges,
    (mut program, columns): (Program, &[(String, Column)]),
    on_change: impl FnOnce(&mut Tx, &Scope, &str) -> DbResult<()>,
) -> Result<Work> {
    let tx = &mut caller.reader();
    let (plan, name, activity, connection) =
        (view.plan()?, tx.display(view), tx.client.activity.clone(), tx.connection());
    let (tables, watcher) = (table_names(view, &plan, changes), |step: &str| activity.set(format!("{name}: {step}")));
    let mut sizes = if changes.total() > 0 || changes.tick().is_some() { stage_sizes(tx, view)? } else { Sizes::new() };
    for source in &changes.0 {
        let size =
            Some(source.size).filter(|size| *size > 0).or_else(|| tx.findings().sizes.get(&source.rows).copied());
        sizes.extend(size.map(|size| (source.rows.clone(), size)));
    }
    // The only step of a FULL_REFRESH view is its query.
    let runs_query = view.definition.runs_query();
    let author = if runs_query { view.definition.author() } else { Author::Openivm };
    let is_plain = plain_tables(tx, view, changes)?;
    if view.definition.is_in_lake {
        keep_exact_in_parquet(&mut program.steps);
    }
    let targets =
        |table: Table| if let Table::State(stage) = table { view.state_table(&plan, stage) } else { tables(table) };
    let is_load = program.steps.iter().any(|step| matches!(step, Step::Load { .. }));
    let copies = tx.catalog()?.sorted_copies(view)?.into_iter().enumerate();
    let sorted =
        copies.filter(|(_, own)| own.is_ready()).map(|(number, own)| (number, (own.source, own.column))).collect();
    let (mut surveyed, before) = (tx.findings().statistics.surveyed.clone(), sizes.clone());
    let run = |tx: &mut Tx| {
        let is_plain = &|table: Table| is_plain.contains(&table);
        let reuse = match is_load {
            true => None,
            false => Some(Reuse {
                context: view.stamp,
                is_plain,
                pending: changes.in_memory(),
                sorted,
                surveyed: &mut surveyed,
            }),
        };
        let executor =
            Executor::new(connection, &tables, &mut sizes).writing(&targets).watched_by(&watcher).reusing(reuse);
        Ok(connection
            .written_by(author, |_| executor.run(columns, program, |scope, change| on_change(tx, scope, change)))?)
    };
    let work = caller.as_defined(&view.definition, runs_query, |tx| tx.beside_others(run))?;
    let tx = &mut caller.reader();
    for (table, rows) in sizes {
        // Updated rows count as new ones, so a table that seems to have outgrown its kept plans is measured again.
        let has_passed = |limit: u64| before.get(&table).is_some_and(|old| (*old..rows).contains(&limit));
        match !is_load && [MOST_MERGED_AS_WRITTEN.get(), delta::LARGE.get() - 1].into_iter().any(has_passed) {
            true => tx.findings().sizes.remove(&table),
            false => tx.findings().sizes.insert(table, rows),
        };
    }
    tx.findings().statistics.surveyed.extend(surveyed);
    Ok(work)
}

fn print_steps(steps: &[Step], tables: sql::Tables, condition: &str, statements: &mut Vec<String>) {
    for step in steps {
        if let Step::Branch { temp, if_any, if_none } = step {
            print_steps(if_any, tables, &format!("-- only if {} has a row\n", sql::temp_name(*temp)), statements);
            print_steps(if_none, tables, &format!("-- only if {} is empty\n", sql::temp_name(*temp)), statements);
        }
        let purpose = if let Step::Compute { purpose, .. } = step { format!("-- {purpose}\n") } else { String::new() };
        statements
            .extend(sql::statement(step, tables, &[]).map(|statement| format!("{condition}{purpose}{statement}")));
    }
}

/// The statements of a refresh in which every source changed. A real one leaves out those over empty changes.
pub fn refresh_sql(tx: &mut ReadTransaction, view: &View) -> Result<Vec<String>> {
    let (plan, changes, mut statements) = (view.plan()?, PendingChanges::outline(tx, view)?, Vec::new());
    let instants = recorded_instant(tx.catalog()?, view).map(|before| [instant(before), Scalar::now()]);
    let all_changed = vec![Some(Profile::default()); view.definition.sources.len()];
    let program = match view.definition.runs_query() {
        true => delta::recompute(&plan),
        false => delta::incremental(&plan, &all_changed, Options { instants, ..Options::default() }),
    };
    print_steps(&program.steps, &table_names(view, &plan, &changes), "", &mut statements);
    Ok(statements)
}
