//! Chooses between working from the changes and recomputing.

use crate::catalog::View;
use crate::database::Transaction;
use crate::error::Result;

/// Up to this many changes, both ways are quick, and the changes leave more of the state untouched.
const FEW_CHANGES: u64 = 20_000;

/// A changed row costs about as much as this many rows of a recompute.
const ROWS_PER_CHANGE: f64 = 8.0;

/// How many past refreshes are looked at.
const REMEMBERED: u64 = 100;

/// What any refresh costs in statements and its commit.
const FIXED_MS: f64 = 10.0;

#[derive(Debug, Clone)]
pub struct Cost {
    /// In rows read.
    pub incremental_rows: f64,
    pub recompute_rows: f64,
    pub incremental_ms: f64,
    pub recompute_ms: f64,
    /// Whether `incremental_ms` rests on a refresh of about this size.
    pub calibrated: bool,
    pub recomputes: bool,
}

impl Cost {
    pub fn decision(&self) -> &'static str {
        if self.recomputes { "full" } else { "incremental" }
    }
}

/// Whether a recompute could be the cheaper way: some source changed by more than one row in 200.
fn is_sizeable(sizes: &[(u64, u64)]) -> bool {
    sizes.iter().map(|(pending, _)| pending).sum::<u64>() > FEW_CHANGES
        && sizes.iter().any(|(pending, rows)| pending * 200 > *rows)
}

/// `sizes` are the changes and the rows of each source.
pub fn prefers_recompute(tx: &mut Transaction, view: &View, sizes: &[(u64, u64)]) -> Result<bool> {
    Ok(is_sizeable(sizes) && cost(tx, view, sizes)?.recomputes)
}

/// Without the rows of new files, which only a refresh reads.
pub fn cost_now(tx: &mut Transaction, view: &View) -> Result<Cost> {
    let (mut tracker, mut sizes) = (tx.tracker()?, Vec::new());
    for table in tracker.store.followed_by(&view.id()) {
        sizes.push((tracker.logged_for(&view.id(), &table)?, table.row_count));
    }
    cost(tx, view, &sizes)
}

fn cost(tx: &mut Transaction, view: &View, sizes: &[(u64, u64)]) -> Result<Cost> {
    let pending: u64 = sizes.iter().map(|(pending, _)| pending).sum();
    let incremental_rows = pending as f64 * ROWS_PER_CHANGE;
    let recompute_rows = sizes.iter().map(|(_, rows)| *rows as f64).sum::<f64>();
    let past = tx.store()?.past_refreshes(view, REMEMBERED)?;
    let recompute_ms =
        past.iter().find(|past| past.is_full).map_or(FIXED_MS + view.definition.build_ms, |past| past.millis);
    let alike = past.iter().filter(|past| !past.is_full && (pending / 2..=pending * 2).contains(&past.changes_read));
    let mut scaled: Vec<f64> =
        alike.map(|past| past.millis * pending as f64 / past.changes_read.max(1) as f64).collect();
    scaled.sort_by(f64::total_cmp);
    let by_size = FIXED_MS + (recompute_ms - FIXED_MS).max(0.0) * incremental_rows / recompute_rows.max(1.0);
    let (calibrated, incremental_ms) = (!scaled.is_empty(), scaled.get(scaled.len() / 2).copied().unwrap_or(by_size));
    let recomputes = view.definition.full_refresh.is_some() || (is_sizeable(sizes) && incremental_ms > recompute_ms);
    Ok(Cost { incremental_rows, recompute_rows, incremental_ms, recompute_ms, calibrated, recomputes })
}
