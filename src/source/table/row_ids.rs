//! Conditions on row ids by which DuckDB skips most of a table.

use crate::execute::cover;
use crate::sql::list;

/// A run is 256 consecutive row ids.
pub const RUN_BITS: u32 = 8;

/// The rows that a transaction has added have ids above this until it commits.
pub const LAST_COMMITTED_ROW_ID: i64 = 1 << 54;

fn ranges(runs: &[i64]) -> Vec<(i64, i64)> {
    cover(runs.iter().map(|run| (run << RUN_BITS, ((run + 1) << RUN_BITS) - 1)).collect())
}

/// A condition that holds for the row ids in some runs, and maybe for others between them.
pub fn around_runs(row_id: &str, runs: &[i64]) -> String {
    // Together, the far higher ids of a transaction's own rows would make one range of all the others.
    let (committed, own): (Vec<i64>, Vec<i64>) =
        runs.iter().partition(|run| **run <= LAST_COMMITTED_ROW_ID >> RUN_BITS);
    let tests: Vec<String> = [committed, own]
        .iter()
        .flat_map(|runs| ranges(runs))
        .map(|(low, high)| format!("{row_id} BETWEEN {low} AND {high}"))
        .collect();
    if tests.is_empty() { "false".to_owned() } else { format!("({})", tests.join(" OR ")) }
}

/// A condition that holds for just the row ids in some runs.
pub fn within_runs(row_id: &str, runs: &[i64]) -> String {
    // DuckDB reads one string much faster than a list of constants.
    let listed = format!("({row_id} >> {RUN_BITS}) IN (SELECT unnest('[{}]'::BIGINT[]))", list(runs, i64::to_string));
    format!("({} AND {listed})", around_runs(row_id, runs))
}
