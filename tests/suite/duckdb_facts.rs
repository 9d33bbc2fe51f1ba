//! What openivm relies on DuckDB to do. When one of these fails under a new release, see the code that it names.

use duckdb::Connection;

use crate::support::*;

fn triggered() -> Connection {
    let db = Connection::open_in_memory().unwrap();
    db.execute_batch(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT); CREATE TABLE log (id INT);
         CREATE TRIGGER added AFTER INSERT ON t REFERENCING NEW TABLE AS new FOR EACH STATEMENT INSERT INTO log SELECT id FROM new;
         CREATE TRIGGER changed AFTER UPDATE ON t REFERENCING NEW TABLE AS new FOR EACH STATEMENT INSERT INTO log SELECT id FROM new",
    )
    .unwrap();
    db
}

fn count(db: &Connection, rows: &str) -> i64 {
    db.query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0)).unwrap()
}

/// `source/table/triggers.rs`
#[test]
fn triggers_see_the_appender() {
    let db = triggered();
    db.appender("t").unwrap().append_rows([[1, 1], [2, 2]]).unwrap();
    assert_eq!(count(&db, "log"), 2);
}

/// `source/table/logged_write/` and `view/schema_change.rs`
#[test]
fn triggers_forbid_merges_upserts_and_renames() {
    for statement in [
        "MERGE INTO t USING (SELECT 1 AS id) USING (id) WHEN MATCHED THEN UPDATE SET n = 0",
        "INSERT OR REPLACE INTO t VALUES (1, 1)",
        "ALTER TABLE t RENAME TO u",
    ] {
        let db = triggered();
        assert!(db.execute_batch(statement).is_err(), "{statement}");
        db.execute_batch(&format!("DROP TRIGGER added ON t; DROP TRIGGER changed ON t; {statement}")).unwrap();
    }
}

/// `capture::audit`
#[test]
fn replacing_a_table_drops_its_triggers() {
    let db = triggered();
    db.execute_batch("CREATE OR REPLACE TABLE t AS FROM t").unwrap();
    assert_eq!(count(&db, "duckdb_triggers()"), 0);
}

/// `database/transaction.rs`
#[test]
fn an_error_aborts_the_whole_transaction() {
    let db = triggered();
    assert!(db.execute_batch("BEGIN; INSERT INTO t VALUES (1, 1); SELECT 'x'::INT").is_err());
    assert!(db.execute_batch("SELECT 1").is_err());
}

/// `bind`: a plan must not lean on the statistics of the moment.
#[test]
fn a_view_bound_on_data_without_nulls_handles_them_later() {
    let query = "FROM a WHERE NOT EXISTS (FROM b WHERE b.k = a.k) AND k NOT IN (SELECT k + 9 FROM b) OR k IS NULL";
    let mut session = session(&format!(
        "CREATE TABLE a AS FROM range(3) AS r(k); CREATE TABLE b AS SELECT 1 AS k; CREATE MATERIALIZED VIEW v AS {query};
         INSERT INTO a VALUES (NULL); INSERT INTO b VALUES (NULL); PRAGMA refresh('v')"
    ));
    assert_eq!(run(&mut session, "FROM v"), [[None]]);
}

/// `sql::joinable_row_id`
#[test]
fn only_a_plus_sign_in_front_keeps_a_join_filter_off_the_row_id() {
    let db = Connection::open_in_memory().unwrap();
    db.execute_batch("CREATE TABLE t AS FROM range(300000); CREATE TABLE ids AS SELECT range * 7 AS id FROM range(99)")
        .unwrap();
    for (operand, is_filtered) in [("rowid", true), ("rowid + 0", true), ("+rowid", false)] {
        let explain = format!("EXPLAIN (ANALYZE, FORMAT json) SELECT sum(range) FROM t WHERE {operand} IN (FROM ids)");
        let plan: String = db.query_row(&explain, [], |row| row.get(1)).unwrap();
        assert_eq!(plan.contains("Dynamic Filters"), is_filtered, "{operand}");
    }
}

/// `support::assert_no_join_on_row_ids` must be able to fail.
#[test]
fn the_log_shows_the_conditions_of_a_join() {
    let mut session = session(&format!("{LOG_JOINS} CREATE TABLE t AS FROM range(9); FROM t WHERE rowid IN (FROM t)"));
    assert_ne!(
        value(&mut session, "SELECT count(*) FROM duckdb_logs WHERE message LIKE '%Conditions=''rowid = %'"),
        "0"
    );
}

/// `sql::joinable_row_id`: 2.0.0 loses rows in a join on row ids that mix committed rows with the transaction's own.
#[test]
fn rows_written_earlier_in_the_transaction_are_found_by_id() {
    let queries = ["SELECT k, v FROM t", "SELECT k, sum(v) FROM t GROUP BY k"];
    let mut session = session(&format!(
        "CREATE TABLE t AS SELECT n AS k, n AS v FROM range(3000) AS r(n);
         CREATE MATERIALIZED VIEW v0 AS {}; CREATE MATERIALIZED VIEW v1 AS {}; BEGIN",
        queries[0], queries[1]
    ));
    for change in [
        "INSERT INTO t SELECT n, n FROM range(3000, 3100) AS r(n)",
        "UPDATE t SET v = 0 WHERE k % 50 = 0",
        "DELETE FROM t WHERE k % 25 = 0",
    ] {
        run(&mut session, &format!("{change}; PRAGMA refresh('v0'); PRAGMA refresh('v1')"));
    }
    run(&mut session, "COMMIT");
    assert_equals_query(&mut session, "v0", queries[0], "");
    assert_equals_query(&mut session, "v1", queries[1], "");
}

/// `database/seal.rs`
#[test]
fn a_commit_that_skips_the_log_is_lost_with_its_checkpoint() {
    let sandbox = Sandbox::new();
    let db = plain_duckdb(&sandbox.path("shop.db"));
    db.execute_batch(
        "CREATE TABLE t AS SELECT 1 AS n; PRAGMA disable_checkpoint_on_shutdown; SET debug_checkpoint_abort = 'before_header';
         SET checkpoint_threshold = '0B'; SET auto_checkpoint_skip_wal_threshold = 0",
    )
    .unwrap();
    assert!(db.execute_batch("BEGIN; DELETE FROM t; INSERT INTO t VALUES (2); COMMIT").is_err());
    drop(db);
    assert_eq!(count(&plain_duckdb(&sandbox.path("shop.db")), "t WHERE n = 1"), 1);
}

/// `source/table/row_ids.rs`
#[test]
fn a_transactions_own_rows_have_the_highest_ids() {
    let db = Connection::open_in_memory().unwrap();
    db.execute_batch("CREATE TABLE t AS FROM range(9); BEGIN; INSERT INTO t FROM range(500000)").unwrap();
    assert_eq!(count(&db, "t WHERE rowid > 1::BIGINT << 54"), 500_000);
}
