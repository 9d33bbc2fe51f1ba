//! What tracking costs writers, and how refreshes fare with many rows, many views and many cycles.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use openivm::Session;

use crate::measure::{
    check, median, medians, print_heading, print_row, recompute, refresh, time, time_recompute, times,
};

pub fn events(from: usize, to: usize) -> String {
    format!(
        "SELECT n AS id, n // 100 AS device, (hash(n) % 10000)::INTEGER AS reading, 'site ' || hash(n, 1) % 50 AS site,
                TIMESTAMP '2024-01-01' + to_milliseconds(n * 60) AS seen, 'note ' || n AS note FROM range({from}, {to}) AS r(n)"
    )
}

pub fn writes(folder: &Path) -> Result<()> {
    const ROWS: usize = 100_000;
    let mut session = Session::open(folder.join("writes.db"))?;
    let tables = ["plain", "three_used", "all_used", "triggered"];
    for table in tables {
        session.execute(&format!("CREATE TABLE {table} AS {}", events(0, 20 * ROWS)))?;
    }
    session.execute(
        "CREATE MATERIALIZED VIEW three AS SELECT site, sum(reading), count(seen) FROM three_used GROUP BY ALL;
         CREATE MATERIALIZED VIEW six AS SELECT bit_xor(hash(id, device, reading, site, seen, note)) FROM all_used;
         ALTER TABLE triggered SET CAPTURE TRIGGERS;
         CREATE MATERIALIZED VIEW third AS SELECT site, sum(reading), count(seen) FROM triggered GROUP BY ALL",
    )?;
    print_heading(&["100,000 rows", "Untracked, ms", "3 of 6 columns used", "All used", "3 of 6, by triggers"]);
    for (name, write) in [
        ("INSERT", "INSERT INTO {} FROM arrivals"),
        (
            "UPDATE",
            "UPDATE {} SET reading = reading + 1 WHERE id < getvariable('bound') AND id >= getvariable('bound') - 100000",
        ),
        ("DELETE", "DELETE FROM {} WHERE id < getvariable('bound')"),
    ] {
        let [plain, three, all, triggered] = medians(7, |round| {
            let (bound, arrivals) = ((round + 1) * ROWS, events((20 + round) * ROWS, (21 + round) * ROWS));
            session.execute(&format!(
                "SET VARIABLE bound = {bound}; CREATE OR REPLACE TEMP TABLE arrivals AS {arrivals}"
            ))?;
            let mut took = [0.0; 4];
            for (table, took) in tables.iter().zip(&mut took) {
                session.execute("PRAGMA refresh_pipeline('three', 'six', 'third'); CHECKPOINT")?;
                *took = time(&mut session, &write.replace("{}", table))?;
            }
            Ok(took)
        })?;
        print_row(&[
            name.to_owned(),
            format!("{plain:.0}"),
            times(three / plain),
            times(all / plain),
            times(triggered / plain),
        ]);
    }
    Ok(())
}

/// What it takes to find another client's changes.
pub fn scans(folder: &Path) -> Result<()> {
    const ROWS: usize = 6_000_000;
    const VIEW: &str = "SELECT site, sum(reading), count(seen) FROM events GROUP BY ALL";
    let path = folder.join("scans.db");
    Session::open(&path)?
        .execute(&format!("CREATE TABLE events AS {}; CREATE MATERIALIZED VIEW v AS {VIEW}", events(0, ROWS)))?;
    print_heading(&["Another client, in 6M rows", "Scan, ms"]);
    let oldest = |rows: usize| format!("DELETE FROM events WHERE id < (SELECT min(id) + {rows} FROM events)");
    for (name, load) in [
        ("Writes another table", "CREATE OR REPLACE TABLE other AS SELECT 1".to_owned()),
        (
            "Deletes 0.1% at one end, and appends as many",
            format!("{}; INSERT INTO events {}", oldest(6000), events(ROWS, ROWS + 6000)),
        ),
        ("Updates 0.1%, scattered", "UPDATE events SET reading = reading + 1 WHERE hash(id) % 1000 = 0".to_owned()),
        (
            "Replaces the table, which moves every row",
            "CREATE OR REPLACE TABLE events AS FROM events OFFSET 1".to_owned(),
        ),
    ] {
        let [scan] = medians(3, |_| {
            duckdb::Connection::open(&path)?.execute_batch(&load)?;
            let mut session = Session::open(&path)?;
            session.refresh("v")?;
            ensure!(session.query(&format!("FROM v EXCEPT ALL {VIEW}"))?.rows.is_empty(), "the view is wrong");
            let mut took = session.query_with(
                "SELECT value::DOUBLE FROM openivm_internal.openivm_properties WHERE name LIKE 'scan of %'",
                &[],
            )?;
            Ok([took.next().context("no scan was recorded")??.get(0)?])
        })?;
        print_row(&[name.to_owned(), format!("{scan:.0}")]);
    }
    Ok(())
}

pub fn wide_views(folder: &Path) -> Result<()> {
    const ROWS: usize = 10_000_000;
    const VIEWS: [(&str, &str); 2] = [
        ("projection", "SELECT id, upper(site) AS site, reading * 2 AS doubled, seen FROM events"),
        ("running_sum", "SELECT id, device, sum(reading) OVER (PARTITION BY device ORDER BY id) AS so_far FROM events"),
    ];
    let mut session = Session::open(folder.join("wide.db"))?;
    session.execute(&format!("CREATE TABLE events AS {}", events(0, ROWS)))?;
    print_heading(&["View of 10M rows", "Refresh of 100 rows, ms", "Rebuild, ms", "Speed-up"]);
    for (number, (name, query)) in VIEWS.into_iter().enumerate() {
        session.execute(&format!("CREATE MATERIALIZED VIEW {name} AS {query}"))?;
        let [refreshed, rebuilt] = medians(7, |round| {
            let first = (number * 7 + round) * 50;
            let arrivals = events(ROWS + first, ROWS + first + 50);
            session.execute(&format!("INSERT INTO events {arrivals}; DELETE FROM events WHERE id < {}", first + 50))?;
            Ok([time(&mut session, &refresh(name))?, time_recompute(&mut session, query)?])
        })?;
        check(&mut session, name)?;
        print_row(&[name.to_owned(), format!("{refreshed:.0}"), format!("{rebuilt:.0}"), times(rebuilt / refreshed)]);
    }
    Ok(())
}

pub fn idle_views(folder: &Path) -> Result<()> {
    print_heading(&["Idle views, ten to a table", "Opening the file, ms", "`refresh --all`, ms", "`status`, ms"]);
    for tables in [3, 30] {
        let file = folder.join(format!("idle_{tables}.db"));
        let mut session = Session::open(&file)?;
        for table in 0..tables {
            session.execute(&format!("CREATE TABLE t{table} AS {}", events(0, 10_000)))?;
            for view in 0..10 {
                let query = format!("SELECT site, sum(reading + {view}) FROM t{table} GROUP BY ALL");
                session.execute(&format!("CREATE MATERIALIZED VIEW v{table}_{view} AS {query}"))?;
            }
        }
        drop(session);
        let run = |arguments: &[&str]| -> Result<f64> {
            let started = Instant::now();
            let output = Command::new(env!("CARGO_BIN_EXE_openivm")).args(arguments).arg("--db").arg(&file).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(started.elapsed().as_secs_f64() * 1000.0)
        };
        let took =
            medians(7, |_| Ok([run(&["run", "-c", "SELECT 1"])?, run(&["refresh", "--all"])?, run(&["status"])?]))?;
        print_row(&[vec![(tables * 10).to_string()], took.map(|millis| format!("{millis:.0}")).into()].concat());
    }
    Ok(())
}

pub fn cycles(folder: &Path) -> Result<()> {
    const ROWS: usize = 1_000_000;
    let (file, query) = (folder.join("cycles.db"), "SELECT device, sum(reading), count(*) FROM events GROUP BY ALL");
    let mut session = Session::open(&file)?;
    session.execute(&format!("CREATE TABLE events AS {}; CREATE MATERIALIZED VIEW v AS {query}", events(0, ROWS)))?;
    print_heading(&["After cycle", "Refresh, ms", "File, MB"]);
    for block in 0..5 {
        let mut took = Vec::new();
        for first in (block * 200..(block + 1) * 200).map(|cycle| cycle * 100) {
            let arrivals = events(ROWS + first, ROWS + first + 100);
            session
                .execute(&format!("INSERT INTO events {arrivals}; DELETE FROM events WHERE id < {}", first + 100))?;
            took.push(time(&mut session, &refresh("v"))?);
        }
        session.execute("CHECKPOINT")?;
        let megabytes = file.metadata()?.len() as f64 / 1e6;
        print_row(&[(block * 200 + 200).to_string(), format!("{:.1}", median(took)), format!("{megabytes:.1}")]);
    }
    session.execute(&recompute(query))?;
    check(&mut session, "v")
}
