//! Refreshing a graph of views: side by side, and by the way that is cheapest for all of them.

use openivm::{Method, Session};

use crate::random_query::Dice;
use crate::support::*;

/// Two chains that share a table, and meet again.
const VIEWS: [(&str, &str); 7] = [
    ("a", "SELECT k, v, s FROM t0 WHERE v > 0"),
    ("b", "SELECT k, sum(v)::INT AS v, min(s) AS s FROM t0 GROUP BY k"),
    ("c", "SELECT k, t1.v, t2.s FROM t1 LEFT JOIN t2 USING (k)"),
    ("d", "SELECT k, v, rank() OVER (PARTITION BY k ORDER BY v) AS r FROM a"),
    ("e", "SELECT k, a.v, b.s FROM a JOIN b USING (k)"),
    ("f", "SELECT s, count(*) AS n FROM (FROM c UNION ALL FROM e) GROUP BY s"),
    ("g", "SELECT max(r) AS r FROM d"),
];

fn create(views: &[(&str, &str)]) -> String {
    views.iter().map(|(name, query)| format!("CREATE MATERIALIZED VIEW {name} AS {query};")).collect()
}

#[track_caller]
fn assert_all_equal(session: &mut Session, views: &[(&str, &str)], context: &str) {
    for (name, query) in views {
        let differing =
            format!("(FROM {name} EXCEPT ALL ({query})) UNION ALL (({query}) EXCEPT ALL FROM {name}) LIMIT 5");
        assert_eq!(run(session, &differing), Rows::new(), "{name}: {context}");
    }
}

fn refresh_all(sandbox: &Sandbox, options: &[&str]) -> String {
    let output = sandbox.openivm(&[&["refresh", "--all", "--db", "shop.db"], options].concat()).output().unwrap();
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[test]
fn random_changes_reach_every_view_once_when_views_go_side_by_side() {
    for seed in seeds(0..3) {
        let mut dice = Dice::new(seed);
        let sandbox = Sandbox::with(&(dice.tables() + &create(&VIEWS)));
        for round in 0..5 {
            let changes: String = (0..3).map(|_| dice.change()).collect();
            if round % 2 == 0 {
                plain_duckdb(&sandbox.path("shop.db")).execute_batch(&changes).unwrap();
            }
            let mut session = sandbox.open();
            // One reader of a table gets ahead of the others.
            let ahead =
                format!("SET openivm_cascade_refresh = 'off'; PRAGMA refresh('{}');", dice.pick(&["a", "b", "c", "e"]));
            run(&mut session, &format!("SET threads = 4; {ahead} {changes} PRAGMA refresh_pipeline('f', 'g')"));
            assert_all_equal(&mut session, &VIEWS, &format!("seed {seed}, round {round}"));
            let left = "SELECT (SELECT count(*) FROM openivm_delta_t0) + (SELECT count(*) FROM openivm_delta_a)
                + (SELECT count(*) FROM openivm_refresh_history WHERE method = 'full' OR error IS NOT NULL)";
            assert_eq!(value(&mut session, left), "0");
        }
    }
}

#[test]
fn views_use_several_connections_but_are_reported_in_order() {
    let mut session = session(&format!("SET threads = 2; {} {}", Dice::new(1).tables(), create(&VIEWS)));
    run(
        &mut session,
        "INSERT INTO t0 VALUES (1, 9, 'z'); SET openivm_cascade_refresh = 'both'; CALL enable_logging('QueryLog', storage = 'memory')",
    );
    let names: Vec<String> = session.refresh("a").unwrap().into_iter().map(|refreshed| refreshed.view).collect();
    assert_eq!(names, ["a", "e", "f", "d", "g"]);
    let writers =
        "SELECT count(DISTINCT connection_id) FROM duckdb_logs WHERE message LIKE 'INSERT%openivm_refresh_history%'";
    assert_eq!(value(&mut session, writers), "2");
}

#[test]
fn a_view_that_fails_beside_others_holds_up_only_its_readers() {
    let views = [
        ("good", "SELECT s FROM t"),
        ("bad", "SELECT s::INT AS n FROM t"),
        ("after_bad", "FROM bad"),
        ("after_good", "FROM good"),
    ];
    let sandbox = Sandbox::with(&format!("CREATE TABLE t (s VARCHAR); {} INSERT INTO t VALUES ('x')", create(&views)));
    let report = refresh_all(&sandbox, &["--cmd", "SET threads = 2"]);
    assert!(report.contains("after_bad  skipped") && report.contains("after_good  refreshed"), "{report}");
    let mut session = sandbox.open();
    assert_eq!(value(&mut session, "SELECT count(*) FROM openivm_refresh_history WHERE error IS NOT NULL"), "1");
    run(&mut session, "UPDATE t SET s = '1'; PRAGMA refresh_pipeline('good', 'bad')");
    assert_all_equal(&mut session, &views, "");
}

const LARGE: [(&str, &str); 3] = [
    ("latest", "SELECT k, v FROM t QUALIFY row_number() OVER (PARTITION BY k ORDER BY v DESC) = 1"),
    ("doubled", "SELECT k, v * 2 AS v FROM latest"),
    ("total", "SELECT k % 3 AS k, sum(v) AS v FROM doubled GROUP BY 1"),
];

fn restated() -> Sandbox {
    let sandbox = Sandbox::with(&format!(
        "CREATE TABLE t AS SELECT k, k % 99 AS v FROM range(150000) AS r(k); {}",
        create(&LARGE)
    ));
    plain_duckdb(&sandbox.path("shop.db")).execute_batch("UPDATE t SET v = v + 100 WHERE k % 10 > 0").unwrap();
    sandbox
}

#[test]
fn no_change_is_worked_out_for_views_that_all_recompute() {
    for mode in ["auto", "full"] {
        let sandbox = restated();
        assert_eq!(refresh_all(&sandbox, &["--mode", mode]).matches("refreshed  full").count(), 3);
        let mut session = sandbox.open();
        // The sizes that the readers were told are those of whole views, and no row was compared to find them.
        let told = "SELECT list(DISTINCT last_batch) FROM openivm_internal.openivm_sources WHERE capture = 'view'";
        assert_eq!(value(&mut session, told), "[150000]", "{mode}");
        assert_all_equal(&mut session, &LARGE, mode);
        run(&mut session, "SET openivm_refresh_mode = 'incremental'; REFRESH ALL; DELETE FROM t WHERE k = 7");
        assert!(session.refresh("latest").unwrap().iter().all(|refreshed| refreshed.method == Method::Incremental));
        assert_all_equal(&mut session, &LARGE, mode);
    }
}

#[test]
fn output_for_programs_always_has_the_row_counts() {
    let report = refresh_all(&restated(), &["--mode", "full", "--format", "csv"]);
    assert!(report.contains("latest,refreshed,full,135000,0,135000,"), "{report}");
}

#[test]
fn a_view_that_is_left_out_gets_the_change_and_one_that_fails_stays_stale() {
    let sandbox = restated();
    let mut session = sandbox.open();
    run(
        &mut session,
        "SET openivm_cascade_refresh = 'off'; PRAGMA refresh('latest'); SET openivm_refresh_mode = 'incremental'",
    );
    assert_eq!(session.refresh("doubled").unwrap()[0].method, Method::Incremental);

    let sandbox = restated();
    run(&mut sandbox.open(), "INSERT INTO openivm_refresh_hooks VALUES ('doubled', 'SELECT error(''no'')', 'before')");
    assert!(refresh_all(&sandbox, &["--mode", "full"]).contains("total  skipped"));
    sandbox.openivm(&["status", "doubled", "--check", "--db", "shop.db"]).assert().failure();
    let mut session = sandbox.open();
    run(&mut session, "DELETE FROM openivm_refresh_hooks; SET openivm_refresh_mode = 'incremental'");
    assert_eq!(session.refresh("doubled").unwrap()[0].reason.as_deref(), Some("latest was recomputed"));
    assert_all_equal(&mut session, &LARGE, "");
}

#[test]
fn rows_that_only_moved_are_no_reason_to_recompute() {
    let sandbox = restated();
    refresh_all(&sandbox, &["--mode", "full"]);
    plain_duckdb(&sandbox.path("shop.db"))
        .execute_batch("CREATE OR REPLACE TABLE t AS FROM t WHERE k > 0 ORDER BY hash(k)")
        .unwrap();
    assert_eq!(refresh_all(&sandbox, &[]).matches("refreshed  incremental").count(), 3);
}

#[test]
fn stages_behind_one_that_was_mostly_rewritten_are_built_anew() {
    let views = [
        ("v", "SELECT n % 5 AS k, max(n) AS n FROM (SELECT sum(x) OVER (ORDER BY k) AS n FROM t) GROUP BY 1"),
        ("w", "SELECT sum(n) AS n FROM v"),
    ];
    let mut session =
        session(&format!("CREATE TABLE t AS SELECT k, 1 AS x FROM range(60000) AS r(k); {}", create(&views)));
    run(&mut session, "SET openivm_profile_refresh = true; UPDATE t SET x = 2 WHERE k = 1; PRAGMA refresh('v')");
    let built = "SELECT string_agg(view_name) FROM openivm_refresh_profile WHERE step_name = 'build stage'";
    assert_eq!(value(&mut session, built), "v");
    assert_all_equal(&mut session, &views, "");
}

#[test]
fn a_wide_join_of_small_tables_is_recomputed_when_many_of_them_change() {
    let each = |statement: &str| (0..40).map(|n| statement.replace('#', &n.to_string())).collect::<String>();
    let query = format!("SELECT k, t39.v FROM t{}", each(" JOIN t# USING (k)"));
    let tables = each("CREATE TABLE t# AS SELECT k, 0 AS v FROM range(9) AS r(k);");
    let mut session =
        session(&format!("CREATE TABLE t AS FROM range(9) AS r(k); {tables} CREATE MATERIALIZED VIEW v AS {query}"));
    for (change, decision) in
        [("DELETE FROM t3 WHERE k = 1".to_owned(), "incremental"), (each("DELETE FROM t# WHERE k = 2;"), "full")]
    {
        run(&mut session, &change);
        assert_eq!(value(&mut session, "PRAGMA refresh_cost('v')"), decision);
    }
}

#[test]
fn state_that_has_drifted_out_of_order_is_sorted_again() {
    let query = "SELECT k, count(*) AS n FROM t GROUP BY k";
    let rows = |from: u32, to: u32| format!("SELECT md5(n::VARCHAR)::UUID AS k FROM range({from}, {to}) AS r(n)");
    let mut session = session(&format!(
        "SET openivm_refresh_mode = 'incremental'; CREATE TABLE t AS {}; {}",
        rows(0, 380_000),
        create(&[("v", query)])
    ));
    let out_of_order = "SELECT count(*) FILTER (k < before) FROM (SELECT k, lag(k) OVER (ORDER BY rowid) AS before FROM openivm_data_v)";
    assert_eq!(value(&mut session, out_of_order), "0");
    run(&mut session, &format!("INSERT INTO t {}; PRAGMA refresh('v')", rows(380_000, 380_100)));
    assert_ne!(value(&mut session, out_of_order), "0");
    run(&mut session, &format!("INSERT INTO t {}; PRAGMA refresh('v')", rows(380_100, 600_000)));
    assert_eq!(value(&mut session, out_of_order), "0");
    assert_eq!(value(&mut session, "SELECT count(*) FROM v WHERE n = 1"), "600000");
}

/// DuckDB has one default collation for all its connections.
#[test]
fn a_view_with_another_collation_is_refreshed_and_verified_by_itself() {
    let query = "SELECT count(DISTINCT s) AS n FROM t";
    let sandbox = Sandbox::with(&format!(
        "CREATE TABLE t (s VARCHAR); {} SET default_collation = 'nocase'; {}",
        create(&[("exact", query), ("also_exact", query)]),
        create(&[("loose", query)])
    ));
    run(&mut sandbox.open(), "INSERT INTO t VALUES ('a'), ('A')");
    refresh_all(&sandbox, &["--cmd", "SET threads = 3"]);
    sandbox.openivm(&["verify", "--db", "shop.db"]).assert().success();
    assert_eq!(
        value(&mut sandbox.open(), "SELECT [exact.n, also_exact.n, loose.n] FROM exact, also_exact, loose"),
        "[2, 2, 1]"
    );
}

#[test]
fn recomputing_again_and_again_reuses_the_space_of_replaced_tables() {
    // Each view takes 16 MB that cannot be compressed, and that DuckDB writes past its log.
    let views = ["a", "b"].map(|name| {
        format!("CREATE MATERIALIZED VIEW {name} AS SELECT hash(k, 1), hash(k, 2), hash(k, 3), hash(k, 4) FROM t;")
    });
    let sandbox = Sandbox::with(&format!("CREATE TABLE t AS FROM range(500000) AS r(k); {}", views.concat()));
    let mut session = sandbox.open();
    run(&mut session, "SET openivm_refresh_mode = 'full'");
    for refreshes in ["REFRESH ALL;".repeat(12), "PRAGMA refresh('a');".repeat(24)] {
        run(&mut session, &refreshes);
        let size = sandbox.path("shop.db").metadata().unwrap().len();
        assert!(size < 260 << 20, "the file has {size} bytes");
    }
}
