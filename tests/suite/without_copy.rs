//! A write to most of a large table is not logged, and the table keeps no copy until a scan needs one.

use openivm::{Method, Session};

use crate::support::*;

const QUERY: &str = "SELECT k % 5 AS part, count(*) AS size, sum(n) AS total FROM t GROUP BY 1";
const COPIES: &str = "SELECT count(*) FROM duckdb_tables() WHERE starts_with(table_name, 'openivm_snapshot_')";
const LOGGED: &str = "SELECT count(openivm_timestamp) FROM openivm_delta_t";
const FLOOD: &str = "UPDATE t AS own SET n = own.n + 1 WHERE k % 2 = 0";
const SO_MANY: &str = "to be worth logging";

/// The index has the view keep its state through a flood.
fn shop() -> Sandbox {
    Sandbox::with(&format!(
        "CREATE TABLE t AS SELECT k, k % 7 AS n, 0 AS unused FROM range(1100000) AS r(k);
         CREATE MATERIALIZED VIEW v AS {QUERY}; CREATE INDEX by_part ON v (part)"
    ))
}

/// Runs `write`, and refreshes `v`: from its changes, or else for the given reason.
#[track_caller]
fn follow(session: &mut Session, write: &str, reason: Option<&str>) {
    run(session, write);
    let refreshed = session.refresh("v").unwrap().remove(0);
    assert_eq!(refreshed.method, if reason.is_some() { Method::Full } else { Method::Incremental }, "{write}");
    assert_has(&refreshed.reason.unwrap_or_default(), reason.unwrap_or_default());
    assert_equals_query(session, "v", QUERY, write);
}

#[test]
fn only_a_write_that_changes_much_of_what_views_use_goes_unlogged() {
    let sandbox = shop();
    let mut session = sandbox.open();
    run(
        &mut session,
        &format!("UPDATE t SET unused = 1; UPDATE t SET n = 0 WHERE k % 100 = 0; BEGIN; {FLOOD}; ROLLBACK"),
    );
    assert_eq!([LOGGED, COPIES].map(|query| value(&mut session, query)), ["22000", "1"]);
    follow(&mut session, "SELECT 1", None);

    run(&mut session, &format!("INSERT INTO t VALUES (1, 1, 1); {FLOOD}; DELETE FROM t WHERE k = 9"));
    assert_eq!([LOGGED, COPIES].map(|query| value(&mut session, query)), ["1", "0"]);
    follow(&mut session, "SELECT 1", Some(SO_MANY));
    follow(&mut session, "DELETE FROM t WHERE k < 10", None);
    follow(&mut session, "DELETE FROM t WHERE k > 500000", Some(SO_MANY));
    follow(&mut session, "DELETE FROM t WHERE k < 20", None);
}

#[test]
fn a_scan_without_a_copy_recomputes_once() {
    let sandbox = shop();
    follow(&mut sandbox.open(), FLOOD, Some(SO_MANY));
    follow(&mut sandbox.open(), "INSERT INTO t VALUES (1, 1, 1)", None);
    sandbox.openivm(&["verify", "--db", "shop.db"]).assert().success();

    outside(&sandbox, "DELETE FROM t WHERE k = 3");
    assert_has(&outcome(&mut sandbox.command(&["status", "--db", "shop.db"])).1, "stale");
    follow(&mut sandbox.open(), "DELETE FROM t WHERE k = 4", Some("kept no copy"));
    run(&mut sandbox.open(), "CREATE MATERIALIZED VIEW wider AS SELECT sum(unused) FROM t");
    follow(&mut sandbox.open(), FLOOD, Some(SO_MANY));
    outside(&sandbox, "DELETE FROM t WHERE k = 5");
    follow(&mut sandbox.open(), "SELECT 1", None);
    sandbox.openivm(&["verify", "--db", "shop.db"]).assert().success();
}

#[test]
fn incremental_mode_logs_every_write() {
    let sandbox = shop();
    let mut session = sandbox.open();
    follow(&mut session, &format!("SET openivm_refresh_mode = 'incremental'; {FLOOD}"), None);
    assert_eq!(value(&mut session, COPIES), "0");
    follow(&mut session, "ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME TO t", Some("kept no copy"));
}

#[test]
fn views_on_commit_and_those_behind_them_follow_an_unlogged_write() {
    let sandbox = shop();
    let mut session = sandbox.open();
    let total = "SELECT sum(total) FROM v";
    run(&mut session, "ALTER MATERIALIZED VIEW v SET REFRESH ON COMMIT");
    run(&mut session, &format!("CREATE MATERIALIZED VIEW w REFRESH ON COMMIT AS {total}; BEGIN; {FLOOD}"));
    assert_equals_query(&mut session, "v", QUERY, "inside the transaction");
    run(&mut session, &format!("{FLOOD}; COMMIT"));
    assert_equals_query(&mut session, "w", "SELECT sum(n) FROM t", "after it");
}

#[test]
fn a_transaction_that_missed_a_refresh_or_a_new_view_logs_its_write() {
    let sandbox = shop();
    let (mut late, mut other, total) = (sandbox.open(), sandbox.open(), "SELECT sum(n) FROM t");
    for missed in [format!("CREATE MATERIALIZED VIEW w AS {total}"), "REFRESH ALL".to_owned()] {
        run(&mut late, &format!("{FLOOD}; BEGIN; SELECT count(*) FROM t"));
        run(&mut other, &missed);
        run(&mut late, &format!("{FLOOD}; COMMIT; REFRESH ALL"));
        assert_equals_query(&mut other, "v", QUERY, &missed);
        assert_equals_query(&mut other, "w", total, &missed);
    }
}

#[test]
fn sizing_a_write_meets_no_row_that_the_write_skips() {
    let sandbox = shop();
    let delete = "DELETE FROM t WHERE (CASE WHEN k = 200 THEN '1' ELSE 'x' || k END)::INT = 1 AND k = 200";
    follow(&mut sandbox.open(), delete, None);
}

#[test]
fn a_backup_needs_no_copy_and_a_trigger_does() {
    let sandbox = shop();
    follow(&mut sandbox.open(), FLOOD, Some(SO_MANY));
    sandbox.openivm(&["backup", "kept.db", "--db", "shop.db"]).assert().success();
    let mut restored = Session::open(sandbox.path("kept.db")).unwrap();
    follow(&mut restored, "DELETE FROM t WHERE k = 3", None);
    assert_eq!(value(&mut restored, COPIES), "0");
    run(&mut restored, "CREATE TRIGGER watching ON t AS 'SELECT 1'; INSERT INTO t VALUES (1, 1, 1)");
    assert_eq!(value(&mut restored, COPIES), "1");
}

#[test]
fn verify_does_not_vouch_for_rows_that_await_a_recompute() {
    let sandbox = shop();
    follow(&mut sandbox.open(), FLOOD, Some(SO_MANY));
    let verdict = || outcome(&mut sandbox.command(&["verify", "--db", "shop.db"])).1;
    outside(&sandbox, "CREATE TABLE other (x INT)");
    assert_has(&verdict(), "ok");
    outside(&sandbox, "UPDATE openivm_data_v SET size = 0");
    assert_has(&verdict(), "not checked");
}

#[test]
fn a_wider_copy_is_made_only_when_the_table_may_change_unlogged() {
    let wider = "CREATE MATERIALIZED VIEW wider AS SELECT sum(unused) FROM t; DELETE FROM t WHERE k = 1";
    for unlogged in [None, Some("PREPARE gone AS DELETE FROM t WHERE k = $1; EXECUTE gone(2)")] {
        let sandbox = shop();
        let mut session = sandbox.open();
        follow(&mut session, wider, None);
        assert_eq!(value(&mut session, COPIES), "0");
        unlogged.into_iter().for_each(|write| follow(&mut session, write, None));
        drop(session);
        outside(&sandbox, "DELETE FROM t WHERE k = 3");
        follow(&mut sandbox.open(), "SELECT 1", None);
    }
}
