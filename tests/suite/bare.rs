//! A view gives up its state where that does not pay, stays right as its bare query, and takes the state up again.

use openivm::{Method, Session};

use crate::support::*;

const SUMS: &str = "SELECT k, sum(n) AS n, count(DISTINCT n % 7) AS kinds, 'today' AS stamp FROM t GROUP BY k";
const TOP: &str = "SELECT k, n, stamp FROM sums ORDER BY n DESC, k LIMIT 3";
const FLOOD: &str = "UPDATE t SET n = n + 1 WHERE k % 2 = 0;";

fn flooded() -> Sandbox {
    Sandbox::with(&format!(
        "CREATE TABLE t AS SELECT i % 1000 AS k, i AS n FROM range(100000) AS r(i);
         CREATE MATERIALIZED VIEW sums AS {SUMS}; CREATE MATERIALIZED VIEW top AS {TOP}; {FLOOD} REFRESH ALL"
    ))
}

/// How many tables are kept for stages, and as copies of `t`.
fn kept(session: &mut Session) -> String {
    value(
        session,
        "SELECT count(*) FROM duckdb_tables() WHERE regexp_matches(table_name, '^openivm_(state_sums|snapshot_t)')",
    )
}

#[track_caller]
fn refreshed(session: &mut Session) -> Method {
    let method = session.refresh("sums").unwrap()[0].method;
    assert_equals_query(session, "sums", SUMS, "");
    assert_equals_query(session, "top", TOP, "");
    method
}

#[test]
fn a_flood_leaves_a_view_without_stages_and_its_table_without_a_copy() {
    let sandbox = flooded();
    let mut session = sandbox.open();
    assert_eq!((kept(&mut session).as_str(), refreshed(&mut session)), ("0", Method::Idle));
    drop(session);
    for command in [&["status"][..], &["explain-view", "sums"]] {
        let (_, report) = outcome(sandbox.command(command).args(["--db", "shop.db"]));
        assert_has(&report, "since a change reached too many of its rows");
    }
    let (is_right, report) = outcome(&mut sandbox.command(&["verify", "--db", "shop.db"]));
    assert!(is_right, "{report}");
}

#[test]
fn a_view_without_state_follows_every_write_and_only_writes() {
    let sandbox = flooded();
    for (is_ours, write, is_change) in [
        (false, "CREATE TABLE other AS SELECT 1", false),
        (false, FLOOD, true),
        (true, "UPDATE t SET n = -n WHERE k < 500", true),
        (false, "UPDATE t SET n = -n WHERE k < 500", true),
        (false, "CREATE OR REPLACE TABLE t AS FROM t ORDER BY n DESC", false),
        (true, "DELETE FROM t WHERE k < 0", false),
        (true, "BEGIN; DELETE FROM t; ROLLBACK", false),
        (true, "INSERT INTO t VALUES (1, 1); DELETE FROM t WHERE k % 2 = 1 RETURNING n", true),
        (true, "PREPARE more AS INSERT INTO t FROM t WHERE k >= $1; EXECUTE more(0)", true),
        (true, "ALTER TABLE t RENAME TO u; UPDATE u SET n = n + 1; ALTER TABLE u RENAME TO t", true),
        (false, "TRUNCATE t", true),
    ] {
        if is_ours {
            drop(run(&mut sandbox.open(), write))
        } else {
            outside(&sandbox, write)
        }
        let mut session = sandbox.open();
        assert_eq!(refreshed(&mut session), if is_change { Method::Full } else { Method::Idle }, "{write}");
        assert_eq!(kept(&mut session), "0", "{write}");
    }
}

#[test]
fn incremental_takes_the_state_up_at_once_and_never_gives_it_up() {
    let sandbox = flooded();
    let mut session = sandbox.open();
    run(&mut session, "SET openivm_refresh_mode = 'incremental'; INSERT INTO t VALUES (1, 1)");
    assert_eq!(refreshed(&mut session), Method::Full);
    run(&mut session, FLOOD);
    assert_eq!(refreshed(&mut session), Method::Incremental);
    drop(session);
    outside(&sandbox, "DELETE FROM t WHERE n = 77");
    assert_eq!(refreshed(&mut sandbox.open()), Method::Incremental);
}

#[test]
fn small_changes_earn_a_costly_view_its_state_back() {
    let query = "SELECT k, max(sha256(repeat(n::VARCHAR, 300))) AS most FROM t GROUP BY k";
    let mut session = session(&format!(
        "CREATE TABLE t AS SELECT i % 1000 AS k, i AS n FROM range(100000) AS r(i);
         CREATE MATERIALIZED VIEW v AS {query}; {FLOOD} REFRESH ALL"
    ));
    let mut method = |round: i32| {
        run(&mut session, &format!("INSERT INTO t VALUES (1, {round})"));
        session.refresh("v").unwrap()[0].method
    };
    assert_eq!(method(0), Method::Full);
    assert!((1..30).any(|round| method(round) == Method::Incremental));
    assert_equals_query(&mut session, "v", query, "");
}

#[test]
fn whatever_needs_its_state_or_its_plan_gets_that() {
    for (statement, view, query) in [
        ("CREATE MATERIALIZED VIEW more AS SELECT max(n) FROM t", "more", "SELECT max(n) FROM t"),
        ("ALTER MATERIALIZED VIEW sums SET REFRESH ON COMMIT", "sums", SUMS),
        ("ALTER TABLE t ADD COLUMN note TEXT; REFRESH ALL; ALTER TABLE t DROP COLUMN note", "sums", SUMS),
        (
            "CREATE OR REPLACE MATERIALIZED VIEW sums AS SELECT k, sum(-n) AS n, count(n) AS kinds, 'today' AS stamp FROM t GROUP BY k",
            "(SELECT sum(n) FROM sums)",
            "SELECT -sum(n) FROM t",
        ),
    ] {
        let sandbox = flooded();
        run(&mut sandbox.open(), statement);
        outside(&sandbox, "UPDATE t SET n = 1000000 WHERE n = 1");
        let (mut session, refreshed) = (sandbox.open(), if view == "more" { "more" } else { "sums" });
        assert!(session.refresh(refreshed).unwrap()[0].method == Method::Incremental, "{statement}");
        assert_equals_query(&mut session, view, query, statement);
    }
}

#[test]
fn a_new_stamp_leaves_a_view_without_state() {
    let sandbox = flooded();
    let (mut session, query) = (sandbox.open(), SUMS.replace("today", "tomorrow"));
    run(&mut session, &format!("CREATE OR REPLACE MATERIALIZED VIEW sums AS {query}; REFRESH ALL"));
    assert_equals_query(&mut session, "sums", &query, "");
    assert_eq!([kept(&mut session), value(&mut session, "SELECT DISTINCT stamp FROM top")], ["0", "tomorrow"]);
}

#[test]
fn a_change_that_reaches_most_of_a_window_is_a_flood_however_few_its_rows() {
    let query = "SELECT k, i, sum(n) OVER (PARTITION BY k ORDER BY i) AS so_far FROM t";
    let mut session = session(&format!(
        "CREATE TABLE t AS SELECT i % 100 AS k, i, 1 AS n FROM range(300000) AS r(i); CREATE MATERIALIZED VIEW v AS {query}"
    ));
    for (rows, method) in [("i >= 297000", Method::Incremental), ("i % 101 = 0", Method::Full)] {
        run(&mut session, &format!("UPDATE t SET n = n + 1 WHERE {rows}"));
        assert_eq!(session.refresh("v").unwrap()[0].method, method, "{rows}");
        assert_equals_query(&mut session, "v", query, rows);
    }
}

#[test]
fn the_first_rows_of_a_large_table_are_picked_from_a_small_buffer() {
    let query = "SELECT i, n FROM t JOIN one ON n >= least ORDER BY n DESC, i LIMIT 5 OFFSET 2";
    let mut session = session(&format!(
        "SET openivm_refresh_mode = 'incremental'; CREATE TABLE t AS SELECT i, i % 100003 AS n FROM range(400000) AS r(i);
         CREATE TABLE one AS SELECT 0 AS least; CREATE MATERIALIZED VIEW v AS {query}"
    ));
    for (write, method) in [
        ("INSERT INTO t VALUES (-1, 200000), (-2, NULL), (-3, 0)", Method::Incremental),
        ("DELETE FROM t WHERE n BETWEEN 99990 AND 100001", Method::Incremental),
        ("DELETE FROM t WHERE n > 99000", Method::Full),
        ("UPDATE t SET n = 99001 WHERE i = 7", Method::Incremental),
    ] {
        run(&mut session, write);
        assert_eq!(session.refresh("v").unwrap()[0].method, method, "{write}");
        assert_eq!(run(&mut session, "FROM v"), run(&mut session, query), "{write}");
        assert_eq!(value(&mut session, "SELECT count(*) <= 400 FROM openivm_data_v"), "true");
    }
}

#[test]
fn no_other_object_takes_the_place_of_a_source() {
    for other in ["TEMP TABLE t", "TEMP VIEW t", "TABLE first.t"] {
        let mut session = session(&format!(
            "CREATE SCHEMA first; CREATE TABLE t AS SELECT i % 1000 AS k, i AS n FROM range(100000) AS r(i);
             SET search_path = 'first,main'; CREATE MATERIALIZED VIEW main.sums AS {SUMS}; {FLOOD} REFRESH ALL;
             {FLOOD} CREATE {other} AS SELECT 1 AS k, 1 AS n; REFRESH ALL"
        ));
        // A view that is built again reads what its query's names mean then, and follows that.
        let source = if other.starts_with("TEMP") { "memory.main.t" } else { "first.t" };
        run(&mut session, &format!("INSERT INTO {source} VALUES (2, 2); REFRESH ALL"));
        assert_equals_query(&mut session, "sums", &SUMS.replace("FROM t", &format!("FROM {source}")), other);
    }
}

#[test]
fn a_view_without_state_is_read_in_its_order() {
    let mut session = session(&format!(
        "CREATE TABLE t AS SELECT i % 1000 AS k, i AS n FROM range(100000) AS r(i);
         CREATE MATERIALIZED VIEW sums AS {SUMS} ORDER BY n DESC; {FLOOD} REFRESH ALL"
    ));
    assert_eq!(kept(&mut session), "0");
    assert_has(&value(&mut session, "SELECT sql FROM duckdb_views() WHERE view_name = 'sums'"), "ORDER BY");
}
