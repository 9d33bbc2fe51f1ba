//! A 30-day aggregate that moves on by a minute.

use std::path::Path;

use anyhow::Result;
use openivm::Session;

use crate::large::events;
use crate::measure::{check, medians, print_heading, print_speed_up, refresh, time, time_recompute};

/// There are 1,000 a minute, so these span 35 days.
const ROWS: usize = 50_000_000;
const QUERY: &str =
    "SELECT site, count(*), sum(reading) FROM events WHERE seen > now() - INTERVAL 30 DAY GROUP BY site";

pub fn run(folder: &Path) -> Result<()> {
    let mut session = Session::open(folder.join("windows.db"))?;
    let rows = |from: usize, to: usize| {
        format!("SELECT site, reading, timezone('UTC', seen) AS seen FROM ({})", events(from, to))
    };
    let instant = |minute: usize| format!("(TIMESTAMPTZ '2024-01-01 00:00+00' + to_minutes({}))", ROWS / 1000 + minute);
    session.execute(&format!(
        "CREATE TABLE events AS {}; SET openivm_clock = {}::VARCHAR",
        rows(0, ROWS),
        instant(0)
    ))?;
    session.execute(&format!("CREATE MATERIALIZED VIEW month AS {QUERY}; CHECKPOINT"))?;
    print_heading(&["30 days of 50M events", "Refresh, ms", "Recompute, ms", "Speed-up"]);
    for (number, (name, arrivals)) in [("One minute on", 0), ("With 1,000 new events", 1000)].into_iter().enumerate() {
        let [refreshed, recomputed] = medians(9, |round| {
            let (first, now) = (ROWS + round * arrivals, instant(number * 9 + round + 1));
            session.execute(&format!(
                "INSERT INTO events {}; SET openivm_clock = {now}::VARCHAR",
                rows(first, first + arrivals)
            ))?;
            Ok([time(&mut session, &refresh("month"))?, time_recompute(&mut session, &QUERY.replace("now()", &now))?])
        })?;
        check(&mut session, "month")?;
        print_speed_up(name, refreshed, recomputed);
    }
    Ok(())
}
