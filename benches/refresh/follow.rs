//! A table of a real PostgreSQL, on this machine, into a grouped view: its first copy, and backlogs of changes.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::command::timed_command;
use crate::measure::{print_heading, print_row};
use crate::postgres_server::{Server, programs};

const VIEW: &str = "CREATE MATERIALIZED VIEW totals AS SELECT store, count(*) AS n, sum(amount) AS total FROM app.sales GROUP BY store";

fn insert(first: u64, count: u64) -> String {
    format!(
        "INSERT INTO sales SELECT n, n % 997, n % 9973, TIMESTAMPTZ '2030-01-01' + n * INTERVAL '1 second', 'order ' || n
         FROM generate_series({first}, {}) AS n",
        first + count - 1
    )
}

pub fn run(scale: f64, folder: &Path) -> Result<()> {
    if programs().is_none() {
        println!("This needs PostgreSQL's programs: install them, or name their folder in OPENIVM_TEST_POSTGRES.");
        return Ok(());
    }
    let (server, million) = (Server::new(), (scale * 1e6) as u64);
    let mut client = server.client();
    client.batch_execute(
        "CREATE TABLE sales (id BIGINT PRIMARY KEY, store INT, amount NUMERIC(10, 2), sold TIMESTAMPTZ, note TEXT)",
    )?;
    let mixed = format!(
        "DO $$BEGIN FOR n IN 1..{} LOOP
            INSERT INTO sales VALUES (-n, n % 997, 1, now(), 'new'); UPDATE sales SET amount = amount + 1 WHERE id = n * 7919::BIGINT % {million} + 1;
            UPDATE sales SET store = 0 WHERE id = {million} + n; DELETE FROM sales WHERE id = 2 * {million} + n; COMMIT;
        END LOOP; END$$",
        million / 4
    );
    print_heading(&["Job", "Rows or changes", "A second", "Peak memory, MB"]);
    for (job, count, writes, script) in [
        ("The first copy, and the view", 5 * million, insert(1, 5 * million), VIEW),
        ("Transactions of an insert, two updates and a delete", million, mixed, "REFRESH ALL"),
        ("One transaction of inserts", 10 * million, insert(5 * million + 1, 10 * million), "REFRESH ALL"),
        (
            "One transaction of updates",
            2 * million,
            format!("UPDATE sales SET amount = 2 WHERE id BETWEEN 1 AND {}", 2 * million),
            "REFRESH ALL",
        ),
    ] {
        client.batch_execute(&writes)?;
        client.batch_execute("VACUUM sales")?;
        let attach = format!("ATTACH '{}' AS app (TYPE postgres_cdc)", server.address());
        let script = format!("{attach}; {script}; SELECT sum(total * (store + 1) + n)::BIGINT FROM totals");
        let (sum, seconds, memory) = timed_command(&folder.join("follow.db"), &script)?;
        ensure!(
            sum as i64 == server.number("SELECT sum(amount * (store + 1) + 1)::BIGINT FROM sales"),
            "the view is wrong"
        );
        let rate = format!("{:.0},000", count as f64 / seconds / 1000.0);
        print_row(&[job.to_owned(), format!("{}M", count as f64 / 1e6), rate, memory]);
    }
    Ok(())
}
