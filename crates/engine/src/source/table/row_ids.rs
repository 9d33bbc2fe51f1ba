//! Conditions on row ids by which DuckDB skips most of a table.

use compiler::sql::{in_ranges, list};

use crate::execute::cover;

/// A run is 256 consecutive row ids.
pub const RUN_BITS: u32 = 8;

/// The rows that a transaction has added have ids above this until it commits.
pub const LAST_COMMITTED_ROW_ID: i64 = 1 << 54;

fn ranges(runs: &[i64]) -> Vec<(i64, i64)> {
    let mut sorted = runs.to_vec();
    sorted.sort_unstable();
    let stretches = sorted.chunk_by(|a, b| b - a <= 1);
    cover(stretches.map(|runs| (runs[0] << RUN_BITS, ((runs[runs.len() - 1] + 1) << RUN_BITS) - 1)).collect())
}

/// A condition that holds for the row ids in some runs, and maybe for others between them.
pub fn around_runs(row_id: &str, runs: &[i64]) -> String {
    // Together, the far higher ids of a transaction's own rows would make one range of all the others.
    let (committed, own): (Vec<i64>, Vec<i64>) =
        runs.iter().partition(|run| **run <= LAST_COMMITTED_ROW_ID >> RUN_BITS);
    in_ranges(row_id, &[ranges(&committed), ranges(&own)].concat()).unwrap_or("false".to_owned())
}

/// A condition that holds for just the row ids in some runs.
pub fn within_runs(row_id: &str, runs: &[i64]) -> String {
    // DuckDB reads one string much faster than a list of constants.
    let listed = format!("({row_id} >> {RUN_BITS}) IN (SELECT unnest('[{}]'::BIGINT[]))", list(runs, i64::to_string));
    format!("({} AND {listed})", around_runs(row_id, runs))
}
