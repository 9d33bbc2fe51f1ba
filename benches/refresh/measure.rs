//! Timing and checking.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use openivm::Session;

/// In milliseconds.
pub fn time(session: &mut Session, script: &str) -> Result<f64> {
    let started = Instant::now();
    session.execute(script)?;
    Ok(started.elapsed().as_secs_f64() * 1000.0)
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Of each of the times that a round gives.
pub fn medians<const N: usize>(rounds: usize, round: impl FnMut(usize) -> Result<[f64; N]>) -> Result<[f64; N]> {
    let times: Vec<[f64; N]> = (0..rounds).map(round).collect::<Result<_>>()?;
    Ok(std::array::from_fn(|position| median(times.iter().map(|round| round[position]).collect())))
}

pub fn geomean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

pub fn refresh(view: &str) -> String {
    format!("PRAGMA refresh('{view}')")
}

pub fn recompute(query: &str) -> String {
    format!("CREATE OR REPLACE TABLE again AS {query}")
}

/// The faster of two, since one may pay for a checkpoint of what the views wrote before it.
pub fn time_recompute(session: &mut Session, query: &str) -> Result<f64> {
    Ok(time(session, &recompute(query))?.min(time(session, &recompute(query))?))
}

/// Fails unless the view holds the rows of the last recompute.
pub fn check(session: &mut Session, view: &str) -> Result<()> {
    let differing =
        format!("(FROM {view} EXCEPT ALL FROM again) UNION ALL (FROM again EXCEPT ALL FROM {view}) LIMIT 3");
    let rows = session.query(&differing)?.rows;
    ensure!(rows.is_empty(), "{view} differs from its query: {rows:?}");
    Ok(())
}

/// A process's memory: `VmRSS` is what it holds now, and `VmHWM` the most so far.
pub fn megabytes_of(process: u32, kind: &str) -> Result<String> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix(kind)?.split_whitespace().nth(1)?.parse::<u64>().ok());
    Ok((kilobytes.context("no memory figure")? / 1000).to_string())
}

pub fn times(ratio: f64) -> String {
    if ratio < 10.0 { format!("{ratio:.1}x") } else { format!("{ratio:.0}x") }
}

pub fn print_row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

pub fn print_heading(cells: &[&str]) {
    println!("| {} |\n|---|{}", cells.join(" | "), "---:|".repeat(cells.len() - 1));
}

/// A row with two times in milliseconds, and their ratio.
pub fn print_speed_up(name: &str, refreshed: f64, recomputed: f64) {
    print_row(&[name.to_owned(), format!("{refreshed:.0}"), format!("{recomputed:.0}"), times(recomputed / refreshed)]);
}
