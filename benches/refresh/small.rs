//! The smallest changes: one row under `REFRESH ON COMMIT`, a few scattered keys, and a few rows under a very wide view.

use std::path::Path;

use anyhow::Result;
use openivm::{Session, Value};

use crate::measure::{
    check, median, medians, print_heading, print_row, recompute, refresh, time, time_recompute, times,
};

const SHOP: &str = "CREATE TABLE stores AS SELECT range AS store, 'region ' || range % 10 AS region FROM range(100);
    CREATE TABLE products AS SELECT range AS product, 'aisle ' || range % 50 AS aisle FROM range(10000);
    CREATE TABLE sales AS SELECT range AS id, range % 100 AS store, range * 7 % 10000 AS product, range % 997 AS amount
    FROM range(1000000)";

pub fn on_commit(folder: &Path) -> Result<()> {
    print_heading(&["One-row insert into 1M rows", "Median, ms", "99th percentile, ms", "Over the bare insert"]);
    let mut bare = None;
    for (name, query) in [
        ("No view", None),
        ("A sum by store", Some("SELECT store, sum(amount) FROM sales GROUP BY ALL")),
        (
            "A three-way join",
            Some("SELECT id, region, aisle, amount FROM sales JOIN stores USING (store) JOIN products USING (product)"),
        ),
        (
            "A sum over that join",
            Some(
                "SELECT region, aisle, sum(amount) FROM sales JOIN stores USING (store) JOIN products USING (product) GROUP BY ALL",
            ),
        ),
    ] {
        let mut session = Session::open(folder.join(format!("{name}.db")))?;
        session.execute(SHOP)?;
        query.iter().try_for_each(|query| {
            session.execute(&format!("CREATE MATERIALIZED VIEW v REFRESH ON COMMIT AS {query}"))
        })?;
        let mut took = Vec::new();
        for id in 1_000_000..1_001_000i64 {
            let (row, started) =
                ([id, id % 100, id * 7 % 10_000, id % 997].map(Value::from), std::time::Instant::now());
            session.execute_with("INSERT INTO sales VALUES (?, ?, ?, ?)", &row)?;
            took.push(started.elapsed().as_secs_f64() * 1000.0);
        }
        if let Some(query) = query {
            session.execute(&recompute(query))?;
            check(&mut session, "v")?;
        }
        took.sort_by(f64::total_cmp);
        let (slow, usual) = (took[took.len() * 99 / 100], median(took));
        print_row(&[
            name.to_owned(),
            format!("{usual:.1}"),
            format!("{slow:.1}"),
            times(usual / *bare.get_or_insert(usual)),
        ]);
    }
    Ok(())
}

pub fn scattered_keys(folder: &Path) -> Result<()> {
    let query = "SELECT aisle, sum(amount) FROM sales JOIN products USING (product) GROUP BY ALL";
    let mut session = Session::open(folder.join("scattered.db"))?;
    session.execute(&format!(
        "CREATE TABLE products AS SELECT range AS product, range % 50 AS aisle FROM range(2000000);
         CREATE TABLE sales AS SELECT (hash(range) % 2000000)::BIGINT AS product, range % 997 AS amount FROM range(60000000);
         CREATE MATERIALIZED VIEW v AS {query}; CHECKPOINT"
    ))?;
    let mut took = Vec::new();
    for round in 0..40 {
        session.execute(&format!("UPDATE products SET aisle = aisle + 1 WHERE product % 400000 = {round} * 9973"))?;
        took.push(time(&mut session, &refresh("v"))?);
    }
    session.execute(&recompute(query))?;
    check(&mut session, "v")?;
    let sorting = (0..took.len()).max_by(|a, b| took[*a].total_cmp(&took[*b])).unwrap_or(0);
    println!(
        "Five products of 2M change, under a join with 60M sales. A refresh takes {:.0} ms. Refresh {} makes a sorted copy, in {:.1} s, and later ones take {:.0} ms.",
        median(took[..sorting.max(1)].to_vec()),
        sorting + 1,
        took[sorting] / 1000.0,
        median(took[sorting..].to_vec())
    );
    Ok(())
}

pub fn shapes() -> Result<()> {
    let each = |count: usize, item: fn(usize) -> String| (0..count).map(item).collect::<Vec<String>>().join(", ");
    let sums = |count: usize| format!("SELECT k, {} FROM t GROUP BY k", each(count, |n| format!("sum(n + {n})")));
    let pivot = |count: usize| {
        format!(
            "PIVOT (SELECT k, day, n FROM t) ON day IN ({}) USING sum(n) GROUP BY k",
            each(count, |n| n.to_string())
        )
    };
    let cube = |count: usize| {
        format!("SELECT {0}, sum(n) FROM t GROUP BY CUBE ({0})", each(count, |n| format!("n % {}", n + 2)))
    };
    print_heading(&["Five rows more than 1,000", "Query, ms", "First refresh, ms", "Later ones, ms"]);
    for (name, query) in [
        ("100 sums", sums(100)),
        ("1,000 sums", sums(1000)),
        ("A `PIVOT` to 36 columns", pivot(36)),
        ("A `PIVOT` to 365 columns", pivot(365)),
        ("A `CUBE` of 6 keys", cube(6)),
        ("A `CUBE` of 9 keys", cube(9)),
    ] {
        let mut session = Session::open_in_memory()?;
        session.execute(&format!(
            "SET openivm_refresh_mode = 'incremental';
             CREATE TABLE t AS SELECT range % 10 AS k, range % 365 AS day, range AS n FROM range(1000);
             CREATE MATERIALIZED VIEW v AS {query}"
        ))?;
        let mut round = |_| {
            session.execute("INSERT INTO t FROM t LIMIT 5")?;
            Ok([time(&mut session, &refresh("v"))?])
        };
        let ([first], [later]) = (round(0)?, medians(3, round)?);
        let plain = time_recompute(&mut session, &query)?;
        check(&mut session, "v")?;
        print_row(&[name.to_owned(), format!("{plain:.0}"), format!("{first:.0}"), format!("{later:.0}")]);
    }
    Ok(())
}
