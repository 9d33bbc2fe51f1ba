//! A day's load on a DuckLake, and then a process that refreshes three views, against one that builds them anew.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::measure::{print_heading, print_row};

const DAYS: u64 = 500;
const MODELS: [(&str, &str); 3] = [
    ("daily", "SELECT day, store, count(*) AS n, sum(cents) AS cents FROM lake.sales GROUP BY ALL"),
    (
        "segments",
        "SELECT region, day // 30 AS month, sum(cents) AS cents FROM lake.sales JOIN lake.customers USING (customer) GROUP BY ALL",
    ),
    ("buyers", "SELECT day, count(DISTINCT customer) AS buyers FROM lake.sales GROUP BY ALL"),
];

pub fn run(scale: f64, folder: &Path) -> Result<()> {
    let Ok(extension) = std::env::var("OPENIVM_TEST_DUCKLAKE") else {
        println!("This needs a DuckLake extension: name its file in OPENIVM_TEST_DUCKLAKE.");
        return Ok(());
    };
    let seconds = |script: &str| -> Result<f64> {
        let script = format!("LOAD '{extension}'; ATTACH 'ducklake:lake.db' AS lake; {script}");
        let (started, mut command) = (Instant::now(), Command::new(env!("CARGO_BIN_EXE_openivm")));
        let ran = command.current_dir(folder).args(["--unsigned", "--db", "views.db", "-c", &script]).output()?;
        ensure!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
        Ok(started.elapsed().as_secs_f64())
    };
    let each = |statement: &dyn Fn(&str, &str) -> String| MODELS.map(|(name, query)| statement(name, query)).join(";");
    let a_day = (scale * 100_000.0) as u64;
    let sales = |from: u64, to: u64| {
        format!(
            "SELECT n AS id, (n // {a_day})::INT AS day, (hash(n) % 200)::INT AS store, (hash(n, 1) % 100000)::INT AS customer,
                (hash(n, 2) % 9000)::INT AS cents FROM range({}, {}) AS r(n)",
            from * a_day,
            to * a_day
        )
    };
    seconds(&format!(
        "CREATE TABLE lake.sales AS {}; CREATE TABLE lake.customers AS SELECT n::INT AS customer, n % 25 AS region FROM range(100000) AS r(n)",
        sales(0, DAYS)
    ))?;
    print_heading(&["The views are", "Refresh, s", "Rebuild, s", "Speed-up"]);
    let mut day = DAYS;
    for (place, home) in [("In a DuckDB file", "views"), ("In the lake", "lake")] {
        seconds(&each(&|name, query| format!("CREATE MATERIALIZED VIEW {home}.main.{name} AS {query}")))?;
        let mut rounds = Vec::new();
        for _ in 0..3 {
            seconds(&format!("INSERT INTO lake.sales {}", sales(day, day + 1)))?;
            let rebuild = each(&|name, query| format!("CREATE OR REPLACE TABLE {home}.main.built_{name} AS {query}"));
            rounds.push((seconds("REFRESH ALL")?, seconds(&rebuild)?));
            day += 1;
        }
        seconds(&each(&|name, _| {
            let (view, table) = (format!("{home}.main.{name}"), format!("{home}.main.built_{name}"));
            let differing =
                format!("(FROM {view} EXCEPT ALL FROM {table}) UNION ALL (FROM {table} EXCEPT ALL FROM {view})");
            format!("SELECT error('{name} is wrong') FROM ({differing}); DROP MATERIALIZED VIEW {view}")
        }))?;
        rounds.sort_by(|a, b| (a.1 / a.0).total_cmp(&(b.1 / b.0)));
        let (refresh, rebuild) = rounds[1];
        print_row(&[
            place.to_owned(),
            format!("{refresh:.2}"),
            format!("{rebuild:.2}"),
            format!("{:.1}x", rebuild / refresh),
        ]);
    }
    Ok(())
}
