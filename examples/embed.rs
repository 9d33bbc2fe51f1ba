//! openivm inside a program: `cargo run --example embed`.

use std::sync::Arc;

use openivm::arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use openivm::{Database, ErrorKind};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let database = Database::open_in_memory()?;
    let mut session = database.connect()?;
    session.execute(
        "CREATE TABLE sales (region VARCHAR, amount INTEGER);
         CREATE MATERIALIZED VIEW by_region AS SELECT region, sum(amount) AS total FROM sales GROUP BY region",
    )?;

    // Write with parameters, or append an Arrow batch.
    session.execute_with("INSERT INTO sales VALUES (?, ?)", &["east".into(), 50.into()])?;
    let regions: ArrayRef = Arc::new(StringArray::from(vec!["east", "north"]));
    let amounts: ArrayRef = Arc::new(Int32Array::from(vec![25, 300]));
    session.append("sales", &RecordBatch::try_from_iter([("region", regions), ("amount", amounts)])?)?;

    for refreshed in session.refresh("by_region")? {
        println!("{} took in {} changes", refreshed.view, refreshed.changes_read);
    }

    // Read typed rows, or Arrow batches. Both are streamed.
    for row in session.query_with("FROM by_region WHERE total > $1 ORDER BY region", &[10.into()])? {
        let row = row?;
        println!("{}: {}", row.get::<String>(0)?, row.get::<i64>(1)?);
    }
    for batch in session.query_arrow("FROM by_region", &[])? {
        println!("a batch of {} rows", batch?.num_rows());
    }

    // Each thread has a session of its own, and any thread can cancel its statement.
    let mut other = database.connect()?;
    let interrupter = other.interrupter();
    let worker = std::thread::spawn(move || other.execute("SELECT sum(hash(n)) FROM range(1000000000000) AS r(n)"));
    while !worker.is_finished() {
        interrupter.interrupt();
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    let was_cancelled =
        worker.join().is_ok_and(|result| result.is_err_and(|error| error.kind() == ErrorKind::Interrupted));
    println!("cancelled: {was_cancelled}");
    Ok(())
}
