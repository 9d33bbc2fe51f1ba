//! Finds where the keys of a change, or of a table, lie.
//!
//! DuckDB derives one range from a join's keys. Changes tend to sit at both ends of a table, where rows come and
//! go, and one range over both covers everything.

use std::collections::{HashMap, HashSet};

use compiler::delta::{Extent, Spread, is_ranged};
use compiler::ir::Column;
use compiler::sql::identifier;
use db::{Collection, Connection, DbResult, Queryable};

/// Up to this many distinct keys are listed one by one.
const MOST_POINTS: usize = 8;
const MOST_RANGES: usize = 8;
/// Keys that make more runs than this are scattered.
const MOST_RUNS: usize = 4096;
/// A key this close to the run before it extends that.
const NEAR: u64 = 1024;

/// Distinct values are counted among about this many.
const SAMPLED: u64 = 2048;

/// With at most so many rows, all the columns are measured in one scan.
const FEW_ROWS: u64 = 64;

/// That of `column`, and of others where that saves scans. They go by their names.
pub fn extents(rows: &Collection, column: &Column) -> DbResult<HashMap<String, Extent>> {
    let widen = |extent: &mut Extent, value: Option<i64>| match (value, extent.bounds) {
        (None, _) => extent.has_null = true,
        (Some(value), None) => extent.bounds = Some((value, value)),
        (Some(value), Some((low, high))) => extent.bounds = Some((value.min(low), value.max(high))),
    };
    let (mut found, mut own) = (HashMap::new(), Extent::default());
    if rows.rows <= FEW_ROWS || rows.width() as u64 > FEW_ROWS {
        rows.each_value_of_all(|name, value| match found.get_mut(name) {
            Some(extent) => widen(extent, value),
            None => widen(found.entry(name.to_owned()).or_default(), value),
        })?;
    } else {
        rows.each_value(&column.label(), |value| widen(&mut own, value))?;
    }
    found.entry(column.label()).or_insert(own);
    Ok(found)
}

pub fn sample(rows: &Collection, column: &Column) -> DbResult<Vec<i64>> {
    let mut values = Vec::new();
    let keep = |value: Option<i64>| values.extend((values.len() < 2 * SAMPLED as usize).then(|| value.unwrap_or(0)));
    rows.each_value(&column.label(), keep).map(|()| values)
}

pub fn measure(rows: &Collection, column: &Column) -> DbResult<Spread> {
    let near = match () {
        _ if column.ty.is_integer() => NEAR,
        _ if column.ty.is_named("DATE") => 1,
        // A minute, of a timestamp.
        _ => 60_000_000,
    };
    let (is_ranged, stride) = (is_ranged(&column.ty), rows.rows / SAMPLED + 1);
    let (mut runs, mut is_scattered, mut sample, mut seen) = (Vec::<(i64, i64)>::new(), false, HashSet::new(), 0u64);
    rows.each_value(&column.label(), |value| {
        let Some(key) = value else { return };
        sample.extend(seen.is_multiple_of(stride).then_some(key));
        seen += 1;
        if !is_ranged {
            return;
        }
        let is_near = |(low, high): (i64, i64)| key.abs_diff(key.clamp(low, high)) <= near;
        match runs.iter_mut().rev().take(MOST_RANGES).find(|run| is_scattered || is_near(**run)) {
            Some((low, high)) => (*low, *high) = (key.min(*low), key.max(*high)),
            None => runs.push((key, key)),
        }
        if runs.len() > MOST_RUNS {
            runs = cover(std::mem::take(&mut runs));
            is_scattered = runs.len() == 1;
        }
    })?;
    Ok(Spread { ranges: cover(runs), variety: sample.len() as u64 })
}

/// Whether two stretches of a table, far apart, have values from the same range. A view's rows have no such stretches.
pub fn is_scattered(connection: &Connection, table: &str, rows: u64, column: &str) -> DbResult<bool> {
    let [early, late] = [rows / 4, rows / 4 * 3].map(|start| {
        format!(
            "(SELECT min({0}), max({0}) FROM {table} WHERE rowid BETWEEN {start} AND {start} + 20000)",
            identifier(column)
        )
    });
    let query = format!("SELECT coalesce(a < d AND c < b, false) FROM {early} AS early(a, b), {late} AS late(c, d)");
    Ok(connection.describe(&query).is_ok() && connection.one(&query, &[])?)
}

/// A few ranges that hold all of `parts`; one, if more would leave out too little.
pub fn cover(mut parts: Vec<(i64, i64)>) -> Vec<(i64, i64)> {
    parts.sort_unstable();
    parts.dedup_by(|next, range| {
        let overlaps = next.0 <= range.1;
        range.1 = if overlaps { range.1.max(next.1) } else { range.1 };
        overlaps
    });
    if parts.len() > MOST_POINTS || parts.iter().any(|(low, high)| low != high) {
        let span = parts[parts.len() - 1].1.abs_diff(parts[0].0);
        let mut gaps: Vec<u64> = parts.windows(2).map(|pair| pair[1].0.abs_diff(pair[0].1)).collect();
        gaps.sort_unstable_by(|a, b| b.cmp(a));
        let widest_kept = gaps.get(MOST_RANGES - 1).copied().unwrap_or(0).max(span / 50);
        parts.dedup_by(|next, range| {
            let joins = next.0.abs_diff(range.1) <= widest_kept;
            range.1 = if joins { next.1 } else { range.1 };
            joins
        });
        if parts.iter().map(|(low, high)| high.abs_diff(*low)).sum::<u64>() > span / 2 {
            parts = vec![(parts[0].0, parts[parts.len() - 1].1)];
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn covered(points: impl Iterator<Item = i64>) -> Vec<(i64, i64)> {
        cover(points.map(|point| (point, point)).collect())
    }

    #[test]
    fn the_two_ends_of_a_table_stay_apart() {
        assert_eq!(covered((1..=100).chain(9_000_000..=9_000_100)), [(1, 100), (9_000_000, 9_000_100)]);
    }

    #[test]
    fn few_keys_are_listed_and_scattered_ones_are_one_range() {
        assert_eq!(covered([7, 3, 7].into_iter()), [(3, 3), (7, 7)]);
        assert_eq!(covered((0..500).map(|n| n * 1000)), [(0, 499_000)]);
    }
}
