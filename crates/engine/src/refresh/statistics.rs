//! What the planner and the rules are told about the data. Only `has_one_sign` must be exact: the rest can change
//! no more than a cost.

use std::collections::BTreeSet;

use compiler::delta::{MULTIPLICITY, Profile, change_column};
use compiler::ir::{AggregateCall, Column, ColumnIds, Origin, Relation, Scalar, Table, Type};
use compiler::plan::Plan;
use compiler::sql::{self, identifier, list};
use compiler::threshold::Threshold;
use db::{Queryable, Row};

use super::pending_changes::PendingChanges;
use crate::bind::TableColumn;
use crate::catalog::{CaptureKind, TrackedTable, View};
use crate::error::Result;
use crate::source::Changes;
use crate::transaction::ReadTransaction;

/// Up to this many changes, letting them cancel costs less than finding out whether they can.
const FEW_CHANGES: Threshold = Threshold::of(5000);

/// Reading a smaller table once more costs less than a statement about it.
const LARGE_TABLE: Threshold = Threshold::of(100_000);

const MOST_ROWS_PER_SELECTIVE_VALUE: u64 = 64;

const SAMPLED_ROWS: u64 = 20_000;

const MANY_GROUPS: u64 = 1_000_000;

fn integer_columns(source: &TrackedTable) -> Vec<&TableColumn> {
    source.columns.iter().filter(|column| column.ty().is_integer()).collect()
}

/// For each of a view's sources, if it has changes pending.
pub fn profiles(
    tx: &mut ReadTransaction,
    view: &View,
    plan: &Plan,
    changes: &PendingChanges,
) -> Result<Vec<Option<Profile>>> {
    let operators = || plan.stages.iter().flat_map(|stage| stage.relation.operators());
    let joins_many = operators().any(|join| matches!(join, Relation::InnerJoin { inputs, .. } if inputs.len() > 2));
    let changed = changes.0.iter().filter(|own| own.tracked.is_some() && own.count > 0).count();
    let mut profiles = Vec::new();
    for own in changes.0.iter().take(view.definition.sources.len()) {
        let (Some(source), count @ 1..) = (&own.tracked, own.count) else {
            profiles.push((own.count > 0).then(|| Profile {
                rows: own.size.next_power_of_two(),
                is_apart: own.has_grown,
                ..Profile::default()
            }));
            continue;
        };
        let mut profile = if count > FEW_CHANGES.get() { signs(tx, source, own)? } else { signs_of_few(own)? };
        if joins_many && changed > 1 && source.row_count >= LARGE_TABLE.get() && source.capture != CaptureKind::View {
            profile.selective = selective_columns(tx, source)?;
        }
        profiles.push(Some(Profile { rows: source.row_count.next_power_of_two(), ..profile }));
    }
    Ok(profiles)
}

fn with_signs(count: usize) -> Profile {
    Profile { has_one_sign: count == 1, is_apart: count == 1, ..Profile::default() }
}

/// It takes no statement that the refresh would not run anyway.
fn signs_of_few(changes: &Changes) -> Result<Profile> {
    let mut signs = BTreeSet::new();
    if let Some(rows) = &changes.held {
        rows.get().each_value(MULTIPLICITY, |weight| signs.extend(weight.map(i64::signum)))?;
    }
    Ok(with_signs(signs.len()))
}

fn signs(tx: &mut ReadTransaction, source: &TrackedTable, own: &Changes) -> Result<Profile> {
    let (changes, range) = (own.count, [own.count, source.stamp]);
    if let Some((_, known)) = tx.findings().statistics.signs.get(&source.id()).filter(|(own, _)| *own == range) {
        return Ok(known.clone());
    }
    let columns = integer_columns(source);
    let bounds = |function: &str| {
        list(&columns, |column| format!("{function}({})::DOUBLE", identifier(&change_column(&column.name))))
    };
    let (scope, rows) = own.reading(tx.connection());
    let query = format!("SELECT [{}], [{}] FROM {rows} GROUP BY {MULTIPLICITY} > 0", bounds("min"), bounds("max"));
    let signs = scope.all::<(Vec<Option<f64>>, Vec<Option<f64>>)>(&query, &[])?;
    let mut profile = Profile { changes: changes.next_power_of_two(), ..with_signs(signs.len()) };
    if let [a, b] = signs.as_slice() {
        for (n, column) in columns.iter().enumerate() {
            let [a_min, a_max, b_min, b_max] = [&a.0, &a.1, &b.0, &b.1].map(|bounds| bounds[n].unwrap_or(0.0));
            let is_apart = a_max < b_min || b_max < a_min;
            profile.apart.extend(is_apart.then(|| column.name.clone()));
            // With so many values it is a key: these are other rows, and not the same ones under a new load's id.
            profile.is_apart |= is_apart && (a_max - a_min) * MOST_ROWS_PER_SELECTIVE_VALUE as f64 > changes as f64;
        }
    }
    tx.findings().statistics.signs.insert(source.id(), (range, profile.clone()));
    Ok(profile)
}

/// By the estimates of distinct values that DuckDB keeps.
fn selective_columns(tx: &mut ReadTransaction, source: &TrackedTable) -> Result<Vec<String>> {
    let holds = |(rows, _): &&(u64, Vec<String>)| source.row_count < rows * 2;
    if let Some((_, known)) = tx.findings().statistics.selective.get(&source.id()).filter(holds) {
        return Ok(known.clone());
    }
    let (columns, mut selective) = (integer_columns(source), Vec::new());
    let distinct = list(&columns, |column| format!("stats({}).approx_unique::BIGINT", identifier(&column.name)));
    let query = format!("SELECT [{distinct}] FROM {} LIMIT 1", source.sql_name());
    if tx.connection().describe(&query).is_ok() {
        let counts: Vec<Option<u64>> = tx.connection().first(&query, &[])?.unwrap_or_default();
        let is_selective =
            |position: usize| counts[position].unwrap_or(0) * MOST_ROWS_PER_SELECTIVE_VALUE > source.row_count;
        selective.extend((0..counts.len()).filter(|n| is_selective(*n)).map(|n| columns[n].name.clone()));
    }
    tx.findings().statistics.selective.insert(source.id(), (source.row_count, selective.clone()));
    Ok(selective)
}

/// Whether `rows`, some filtered rows of a source, have very many values of `key` and are stored in its order.
/// Counts for them would be a large table, and no quicker to probe than the source. `tables` names the sources.
pub fn is_own_index(tx: &ReadTransaction, rows: &Relation, key: &Column, tables: &[String]) -> bool {
    let Relation::Scan { table: Table::Source(source), columns } = rows.core() else { return false };
    let Some((name, _)) = columns.iter().find(|(_, column)| column == key && key.ty.is_integer()) else {
        return false;
    };
    let (table, name) = (&tables[*source], identifier(name));
    let ask =
        |query: String| tx.connection().describe(&query).and_then(|_| tx.connection().one::<Row>(&query, &[])).ok();
    let can_fail = rows.operators().iter().flat_map(|operator| operator.scalars()).any(Scalar::can_fail);
    let is_table = tx.connection().describe(&format!("SELECT rowid FROM {table}")).is_ok();
    let size = (is_table && !can_fail).then(|| ask(format!("SELECT count(*) FROM {table}"))).flatten();
    let Some(size) = size.and_then(|row| row.get::<u64>(0).ok()).filter(|size| *size > MANY_GROUPS) else {
        return false;
    };

    let mut ids = ColumnIds::after(rows);
    let distinct = AggregateCall { distinct: true, ..AggregateCall::new("count", [key.scalar()]) };
    let [min, max] = ["min", "max"].map(|function| AggregateCall::new(function, [key.scalar()]));
    let calls: Vec<(Column, AggregateCall)> =
        [distinct, min, max].into_iter().map(|call| (ids.fresh("sampled", Type::BigInt), call)).collect();
    let outputs: Vec<(String, Column)> = calls.iter().map(|(column, _)| (column.label(), column.clone())).collect();
    let sample = format!("(FROM {table} WHERE rowid BETWEEN {0} AND {0} + {SAMPLED_ROWS})", size / 2);
    let summary = rows.clone().aggregate(Vec::new(), calls, Origin::GroupBy);
    let sampled = ask(sql::query(&summary, &outputs, &[], &|_| sample.clone()));
    let whole = ask(format!("SELECT stats({name}).min::HUGEINT, stats({name}).max::HUGEINT FROM {table} LIMIT 1"));
    let span = |row: &Row, low: usize| Some(row.get::<i128>(low + 1).ok()?.abs_diff(row.get(low).ok()?));
    sampled.zip(whole).is_some_and(|(sampled, whole)| {
        let is_narrow = span(&sampled, 1).zip(span(&whole, 0)).is_some_and(|(part, all)| part < all / 20);
        is_narrow && sampled.get::<u64>(0).is_ok_and(|values| values * (size / SAMPLED_ROWS) > MANY_GROUPS)
    })
}

/// `table` is SQL, and may name no table at all.
pub fn is_large_table(tx: &ReadTransaction, table: &str) -> bool {
    const MANY_ROWS: Threshold = Threshold::of(400_000);
    let count = format!("SELECT count(*) FROM (SELECT true FROM {table} LIMIT {})", MANY_ROWS.get());
    tx.connection()
        .describe(&count)
        .and_then(|_| tx.connection().one::<u64>(&count, &[]))
        .is_ok_and(|rows| rows >= MANY_ROWS.get())
}
