//! One new file beside many.

use std::path::Path;

use anyhow::Result;
use openivm::Session;

use crate::large::events;
use crate::measure::{check, medians, print_heading, print_speed_up, refresh, time, time_recompute};

const FILES: usize = 200;
const ROWS_PER_FILE: usize = 250_000;
const ROUNDS: usize = 5;

pub fn run(folder: &Path) -> Result<()> {
    let mut session = Session::open(folder.join("files.db"))?;
    let write = |file: usize| {
        let rows = events(file * ROWS_PER_FILE, (file + 1) * ROWS_PER_FILE);
        format!("COPY (SELECT * EXCLUDE (note) FROM ({rows})) TO '{}/{file:03}.parquet'", folder.display())
    };
    (0..FILES).try_for_each(|file| session.execute(&write(file)))?;
    let query = format!(
        "SELECT site, seen::DATE AS day, count(*), sum(reading) FROM '{}/*.parquet' GROUP BY ALL",
        folder.display()
    );
    print_heading(&["One file beside 200", "Refresh, ms", "Recompute, ms", "Speed-up"]);
    for (number, (name, append_only)) in [("rows_kept", false), ("append_only", true)].into_iter().enumerate() {
        session.execute(&format!(
            "CREATE MATERIALIZED VIEW {name} WITH (append_only = {append_only}) AS {query}; CHECKPOINT"
        ))?;
        let [refreshed, recomputed] = medians(ROUNDS, |round| {
            session.execute(&write(FILES + number * ROUNDS + round))?;
            Ok([time(&mut session, &refresh(name))?, time_recompute(&mut session, &query)?])
        })?;
        check(&mut session, name)?;
        print_speed_up(name, refreshed, recomputed);
    }
    Ok(())
}

/// DuckDB sniffs these, which costs more than reading them.
pub fn text_files(folder: &Path) -> Result<()> {
    const FILES: usize = 60;
    let mut session = Session::open(folder.join("files.db"))?;
    print_heading(&["One file beside 60", "Refresh, ms", "Recompute, ms", "Speed-up"]);
    for (name, format, options) in
        [("csv", "csv", ""), ("csv_by_name", "csv", ", union_by_name = true"), ("json", "json", "")]
    {
        let write = |file: usize| {
            format!(
                "COPY ({}) TO '{}/{name}-{file:03}.{format}'",
                events(file * 50_000, (file + 1) * 50_000),
                folder.display()
            )
        };
        (0..FILES).try_for_each(|file| session.execute(&write(file)))?;
        let scan = format!("read_{format}('{}/{name}-*.{format}'{options})", folder.display());
        let query = format!("SELECT site, seen::DATE AS day, count(*), max(reading) FROM {scan} GROUP BY ALL");
        session.execute(&format!("CREATE MATERIALIZED VIEW {name} AS {query}"))?;
        let [refreshed, recomputed] = medians(3, |round| {
            session.execute(&write(FILES + round))?;
            Ok([time(&mut session, &refresh(name))?, time_recompute(&mut session, &query)?])
        })?;
        check(&mut session, name)?;
        print_speed_up(name, refreshed, recomputed);
    }
    Ok(())
}
