//! Changes go from a write to its views, and from view to view, without the log. No reader may miss one by that.

use openivm::{Method, Session};

use crate::support::*;

const CHAIN: &str = "CREATE TABLE t (k INT, s VARCHAR COLLATE NOCASE); INSERT INTO t VALUES (0, '0');
    CREATE MATERIALIZED VIEW kept AS FROM t WHERE k >= 0;
    CREATE MATERIALIZED VIEW groups AS SELECT s, count(*) AS n FROM kept GROUP BY s;";

/// DuckDB's estimate counts deleted rows too.
fn ever_logged(session: &mut Session, table: &str) -> String {
    value(session, &format!("SELECT estimated_size FROM duckdb_tables() WHERE table_name = 'openivm_delta_{table}'"))
}

#[test]
fn a_commit_logs_nothing_that_only_its_views_need() {
    let mut session = session(&format!("{CHAIN} ALTER MATERIALIZED VIEW groups SET REFRESH ON COMMIT; FROM groups"));
    for write in [
        "INSERT INTO t VALUES (1, 'a'), (2, 'A')",
        "INSERT INTO t SELECT n, 'b' FROM range(3000) AS r(n)",
        "UPDATE t SET s = 'B' WHERE k = 1",
        "BEGIN; INSERT INTO t VALUES (3, 'c'); DELETE FROM t WHERE k = 2; FROM groups; INSERT INTO t VALUES (4, 'C'); COMMIT",
    ] {
        run(&mut session, write);
        assert_equals_query(
            &mut session,
            "(SELECT lower(s), n FROM groups)",
            "SELECT lower(s), count(*) FROM t GROUP BY ALL",
            write,
        );
        assert_eq!([ever_logged(&mut session, "t"), ever_logged(&mut session, "kept")], ["0", "0"], "{write}");
    }
}

#[test]
fn a_reader_that_comes_later_finds_the_change_in_the_log() {
    let sandbox = Sandbox::with(&format!(
        "{CHAIN} ALTER MATERIALIZED VIEW groups SET REFRESH ON COMMIT;
         CREATE MATERIALIZED VIEW of_table AS SELECT sum(k) FROM t; CREATE MATERIALIZED VIEW of_view AS SELECT sum(k) FROM kept;
         BEGIN; INSERT INTO t VALUES (1, 'a'); FROM groups; INSERT INTO t VALUES (2, 'b'); COMMIT;
         BEGIN; {} COMMIT",
        "INSERT INTO t VALUES (1, 'c');".repeat(70)
    ));
    let mut session = sandbox.open();
    for view in ["of_table", "of_view"] {
        assert_eq!(session.refresh(view).unwrap()[0].method, Method::Incremental);
        assert_eq!(value(&mut session, &format!("FROM {view}")), "73");
    }
}

#[test]
fn a_run_logs_a_views_change_only_for_a_reader_that_failed() {
    let sandbox = Sandbox::with(&format!("{CHAIN} CREATE MATERIALIZED VIEW numbers AS SELECT sum(s::INT) FROM kept"));
    let mut session = sandbox.open();
    run(&mut session, "INSERT INTO t VALUES (1, '1'); REFRESH MATERIALIZED VIEW kept");
    assert_eq!(ever_logged(&mut session, "kept"), "0");
    assert_has(
        &failure(&mut session, "INSERT INTO t VALUES (2, 'x'), (3, '3'); REFRESH MATERIALIZED VIEW kept"),
        "'x'",
    );
    drop(session);
    let mut session = sandbox.open();
    assert_eq!(value(&mut session, "SELECT count(*) FROM openivm_delta_kept"), "2");
    run(&mut session, "DELETE FROM t WHERE k = 2");
    assert!(session.refresh("kept").unwrap().iter().all(|view| view.method == Method::Incremental));
    assert_eq!(value(&mut session, "FROM numbers"), "4");
}

#[test]
fn a_view_whose_changes_never_reached_the_log_is_recomputed() {
    for rows in [3, 3000] {
        let sandbox = Sandbox::with(&format!(
            "{CHAIN} INSERT INTO t SELECT n, 'a' FROM range({rows}) AS r(n);
             SET openivm_cascade_refresh = 'off'; REFRESH MATERIALIZED VIEW kept"
        ));
        // As after a kill between the two refreshes of a run.
        outside(&sandbox, "DELETE FROM openivm_delta_kept");
        let mut session = sandbox.open();
        run(&mut session, "SET openivm_refresh_mode = 'incremental'");
        assert_eq!(session.refresh("groups").unwrap()[0].method, Method::Full);
        assert_equals_query(&mut session, "groups", "SELECT s, count(*) FROM t GROUP BY s", "");
    }
}
