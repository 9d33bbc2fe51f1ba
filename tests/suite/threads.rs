//! Several sessions in one process.

use std::sync::atomic::{AtomicUsize, Ordering};

use openivm::{ErrorClass, ErrorKind, Method};

use crate::support::*;

const QUERY: &str = "SELECT branch, sum(balance) AS total, min(balance) FROM accounts GROUP BY branch";

#[test]
fn no_change_is_lost_or_applied_twice() {
    let sandbox = Sandbox::with(&format!(
        "CREATE TABLE accounts AS SELECT n AS id, n % 4 AS branch, 100 AS balance FROM range(20) AS r(n);
         CREATE MATERIALIZED VIEW branches AS {QUERY};
         CREATE MATERIALIZED VIEW bank AS SELECT sum(total) AS total FROM branches"
    ));
    let (mut session, writing) = (sandbox.open(), AtomicUsize::new(3));
    std::thread::scope(|scope| {
        for writer in 0..3 {
            let (mut session, writing) = (session.try_clone().unwrap(), &writing);
            scope.spawn(move || {
                // Each moves money about, so the total never changes.
                let result = (0..30).try_for_each(|round| {
                    let (from, to) = ((round * 7 + writer) % 20, (round * 3 + 2 * writer) % 20);
                    session.execute(&format!(
                        "BEGIN; UPDATE accounts SET balance = balance - 5 WHERE id = {from};
                         MERGE INTO accounts USING (SELECT {to} AS id) USING (id) WHEN MATCHED THEN UPDATE SET balance = balance + 5;
                         {}",
                        if round % 5 == 0 { "ROLLBACK" } else { "COMMIT" }
                    ))
                });
                writing.fetch_sub(1, Ordering::SeqCst);
                result.unwrap();
            });
        }
        for _ in 0..2 {
            let (mut session, writing) = (session.try_clone().unwrap(), &writing);
            scope.spawn(move || {
                while writing.load(Ordering::SeqCst) > 0 {
                    session.refresh("branches").unwrap();
                    assert_eq!(value(&mut session, "SELECT sum(total) FROM branches"), "2000");
                    assert_eq!(value(&mut session, "FROM bank"), "2000");
                }
            });
        }
    });
    session.refresh("branches").unwrap();
    assert_equals_query(&mut session, "branches", QUERY, "");
    assert_eq!(value(&mut session, "SELECT count(*) FROM openivm_delta_accounts"), "0");
}

#[test]
fn a_read_does_not_wait_for_an_open_write() {
    let mut writer = session("CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t");
    let mut reader = writer.try_clone().unwrap();
    run(&mut writer, "BEGIN; INSERT INTO t VALUES (2); PRAGMA refresh('v')");
    assert_eq!(value(&mut reader, "FROM v"), "1");
    run(&mut writer, "COMMIT");
    assert_eq!(value(&mut reader, "FROM v"), "3");
}

#[test]
fn a_transaction_that_began_before_the_triggers_cannot_write_past_them() {
    let mut early = session("SET openivm_capture = 'triggers'; CREATE TABLE t AS SELECT 1 AS n");
    let mut other = early.try_clone().unwrap();
    run(&mut early, "BEGIN; FROM t");
    run(&mut other, "CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t");
    let refusal = early.execute("INSERT INTO t VALUES (2)").unwrap_err();
    assert!(refusal.to_string().contains("transaction conflict"), "{refusal}");
    run(&mut early, "ROLLBACK; INSERT INTO t VALUES (2); PRAGMA refresh('v')");
    assert_eq!(value(&mut other, "FROM v"), "3");
}

#[test]
fn the_refresh_that_logs_much_text_checkpoints_beside_a_reader() {
    let query = "SELECT n, repeat('x', 1000) || n AS text FROM t";
    let sandbox = Sandbox::with(&format!("CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS {query}"));
    let logged = || sandbox.path("shop.db.wal").metadata().map_or(0, |log| log.len());
    let (mut writer, mut reader) = (sandbox.open(), sandbox.open());
    run(&mut writer, "ATTACH ':memory:' AS other; USE other; INSERT INTO shop.t VALUES (-1)");
    run(&mut writer, "REFRESH MATERIALIZED VIEW shop.v");
    assert!(logged() > 0);

    run(&mut writer, "INSERT INTO shop.t FROM range(70000); REFRESH MATERIALIZED VIEW shop.v");
    assert!(logged() < 1 << 20, "{} bytes are left to the next commit", logged());

    assert_eq!(value(&mut reader, "BEGIN; SELECT count(*) FROM v"), "70001");
    run(&mut writer, "INSERT INTO shop.t FROM range(70000); REFRESH MATERIALIZED VIEW shop.v");
    assert_eq!(value(&mut reader, "SELECT count(*) FROM v"), "70001");
    assert_eq!(value(&mut reader, "COMMIT; SELECT count(*) FROM v"), "140001");
}

#[test]
fn a_transaction_that_starts_with_a_write_misses_nothing_while_it_waits() {
    let mut session = session("CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM t");
    std::thread::scope(|scope| {
        for _ in 0..3 {
            let mut session = session.try_clone().unwrap();
            let script = "BEGIN; INSERT INTO t VALUES (1); REFRESH MATERIALIZED VIEW v; COMMIT";
            scope.spawn(move || (0..10).for_each(|_| drop(run(&mut session, script))));
        }
    });
    assert_eq!(value(&mut session, "FROM v"), "30");
}

#[test]
fn a_transaction_that_read_first_conflicts_only_where_its_capture_would_be_wrong() {
    const UPSERT: &str = "INSERT OR REPLACE INTO t VALUES (1, 50)";
    let cases = [
        ("INSERT INTO plain VALUES (1); CREATE TABLE other (n INT)", "UPDATE t SET n = 7; PRAGMA refresh('v')", false),
        ("UPDATE u SET n = 9; PRAGMA refresh('w')", "DELETE FROM t WHERE id = 1", false),
        ("UPDATE u SET n = 9; PRAGMA refresh('w')", UPSERT, false),
        ("INSERT INTO t VALUES (3, 3)", "UPDATE t SET n = 7", false),
        ("INSERT INTO t VALUES (3, 3)", UPSERT, false),
        ("UPDATE t SET n = 9", "INSERT INTO t VALUES (4, 4)", false),
        ("BEGIN; UPDATE t SET n = 9; ROLLBACK", "DELETE FROM t", false),
        ("UPDATE t SET n = 9; PRAGMA refresh('v')", "INSERT INTO plain VALUES (1)", false),
        ("ALTER TABLE t SET CAPTURE SNAPSHOT", "INSERT INTO u VALUES (4, 4)", false),
        ("UPDATE t SET n = 9", "DELETE FROM t WHERE id = 1", true),
        ("UPDATE t SET n = 9", "INSERT INTO plain VALUES (1); DELETE FROM t", true),
        ("INSERT INTO t VALUES (3, 3); PRAGMA refresh('v')", "INSERT INTO t VALUES (4, 4)", false),
        ("INSERT INTO t VALUES (3, 3)", "INSERT INTO t VALUES (4, 4); PRAGMA refresh('v')", true),
    ];
    for (capture, (theirs, ours, conflicts)) in
        ["triggers", "snapshot"].iter().flat_map(|capture| cases.map(|case| (capture, case)))
    {
        // A scan finds what a log would get wrong.
        let conflicts = conflicts && (*capture == "triggers" || ours.contains("refresh"));
        let mut early = session(&format!(
            "SET openivm_capture = '{capture}'; CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1), (2, 2);
             CREATE TABLE u AS FROM t; CREATE TABLE plain (n INT);
             CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t; CREATE MATERIALIZED VIEW w AS SELECT sum(n) FROM u"
));
        let (mut other, context) = (early.try_clone().unwrap(), format!("{capture}: {theirs} / {ours}"));
        run(&mut early, "BEGIN; FROM t");
        run(&mut other, theirs);
        let result = early.execute(ours);
        assert_eq!(
            result.as_ref().err().map(|error| error.class()),
            conflicts.then_some(ErrorClass::Transaction),
            "{context}: {result:?}"
        );
        run(&mut early, "COMMIT");
        for (session, view, table) in [(&mut early, "v", "t"), (&mut other, "w", "u")] {
            assert_ne!(session.refresh(view).unwrap()[0].method, Method::Full, "{context}");
            assert_equals_query(session, view, &format!("SELECT sum(n) FROM {table}"), &context);
        }
    }
}

#[test]
fn a_transaction_has_one_snapshot_whenever_duckdb_starts_its_own() {
    for (is_immediate, seen) in [(true, "1"), (false, "9")] {
        let mut early = session("CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t");
        let mut other = early.try_clone().unwrap();
        run(&mut early, &format!("SET immediate_transaction_mode = {is_immediate}; BEGIN"));
        run(&mut other, "UPDATE t SET n = 9");
        assert_eq!(value(&mut early, "FROM t"), seen);
        run(&mut early, "DELETE FROM t; COMMIT; PRAGMA refresh('v')");
        assert_equals_query(&mut early, "v", "SELECT sum(n) FROM t", seen);
    }
}

#[test]
fn the_wait_for_the_write_lock_times_out_and_can_be_cancelled() {
    let holder = session("CREATE TABLE t (n INT); BEGIN; INSERT INTO t VALUES (1)");
    let mut waiter = holder.try_clone().unwrap();
    let error = waiter.execute("SET openivm_lock_timeout_ms = 20; INSERT INTO t VALUES (2)").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Locked, "{error}");

    let interrupter = waiter.interrupter();
    run(&mut waiter, "SET openivm_lock_timeout_ms = 0");
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| waiter.execute("INSERT INTO t VALUES (3)"));
        while !waiting.is_finished() {
            interrupter.interrupt();
            std::thread::yield_now();
        }
        assert_eq!(waiting.join().unwrap().unwrap_err().kind(), ErrorKind::Interrupted);
    });
    drop(holder);
    assert_eq!(value(&mut waiter, "INSERT INTO t VALUES (4); SELECT list(n) FROM t"), "[4]");
}

/// The job reads a pipe, and so lasts until the test closes that.
#[test]
fn others_write_while_a_job_or_a_hook_runs_and_the_job_runs_again_for_them() {
    let sandbox = Sandbox::new();
    let pipe = sandbox.path("pipe");
    let script = format!(
        "INSERT INTO seen SELECT count(*) FROM t;
         FROM read_csv(if(getvariable('waited') IS NULL, '{}', '/dev/null'), columns = {{n: INT}}, auto_detect = false);
         SET VARIABLE waited = true",
        pipe.display()
    );
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    for (setup, seen) in [
        (format!("CREATE TRIGGER job ON t AS $${script}$$"), "[1, 2]"),
        (format!("CREATE TRIGGER job ON v AS $${script}$$"), "[1, 2]"),
        (format!("INSERT INTO openivm_refresh_hooks VALUES ('v', $${script}$$, 'before')"), "[1, 2]"),
    ] {
        let mut first =
            session("CREATE TABLE t (n INT); CREATE TABLE seen (n INT); CREATE MATERIALIZED VIEW v AS FROM t");
        let (mut second, write) = (first.try_clone().unwrap(), "INSERT INTO t VALUES (1); PRAGMA refresh('v')");
        run(&mut second, &format!("SET openivm_lock_timeout_ms = 20000; SET VARIABLE waited = true; {setup}"));
        std::thread::scope(|scope| {
            scope.spawn(|| run(&mut first, write));
            let open_pipe = std::fs::File::options().write(true).open(&pipe).unwrap();
            let written = second.execute(write);
            drop(open_pipe);
            written.unwrap();
        });
        assert_eq!(value(&mut second, "SELECT list(n ORDER BY n) FROM seen"), seen, "{setup}");
    }
}

#[test]
fn a_session_sees_the_objects_of_others_but_not_their_temporary_ones() {
    let mut one = session("CREATE TABLE t AS SELECT 1 AS n; CREATE TEMP TABLE u AS SELECT 2 AS n");
    let mut other = one.try_clone().unwrap();
    run(&mut one, "CREATE MATERIALIZED VIEW a AS FROM t");
    run(
        &mut other,
        "CREATE TABLE u AS SELECT 3 AS n; CREATE MATERIALIZED VIEW b AS FROM u; CREATE TABLE late AS SELECT 4 AS n",
    );
    run(
        &mut one,
        "CREATE MATERIALIZED VIEW c AS FROM late; INSERT INTO memory.main.u VALUES (5); INSERT INTO u VALUES (6)",
    );
    assert_eq!(
        value(
            &mut other,
            "PRAGMA refresh('b'); SELECT list(n ORDER BY n) FROM (FROM a UNION ALL FROM b UNION ALL FROM c)"
        ),
        "[1, 3, 4, 5]"
    );
    assert_eq!(value(&mut other, "SELECT count(*) FROM openivm_views WHERE type = 3"), "0");
}

#[test]
fn a_refresh_keeps_the_settings_of_its_view_to_itself() {
    const SHOWN: &str = "SELECT concat_ws(' ', current_setting('default_collation'), current_setting('default_null_order'), current_setting('TimeZone'))";
    let mut first = session(
        "CREATE TABLE t (s VARCHAR); CREATE TABLE seen (settings VARCHAR);
         SET default_collation = 'nocase'; SET default_null_order = 'nulls_first'; SET GLOBAL TimeZone = 'Asia/Tokyo';
         CREATE MATERIALIZED VIEW v AS SELECT count(DISTINCT s), count(sleep_ms(300)) FROM t;
         RESET default_collation; RESET default_null_order; SET GLOBAL TimeZone = 'Europe/Paris'; INSERT INTO t VALUES ('a'), ('A')",
    );
    let mut second = first.try_clone().unwrap();
    let usual = value(&mut second, SHOWN);
    std::thread::scope(|scope| {
        let refresh = scope.spawn(|| run(&mut first, "REFRESH ALL"));
        while !refresh.is_finished() {
            assert_eq!(value(&mut second, SHOWN), usual);
        }
    });
    assert_eq!((value(&mut first, "FROM v"), value(&mut first, SHOWN)), ("1".to_owned(), usual));
    run(&mut second, "SET default_collation = 'noaccent'; SET default_null_order = 'nulls_first'");
    assert_eq!(value(&mut first, SHOWN), value(&mut second, SHOWN));
}

#[test]
fn transactions_that_read_first_refresh_unrelated_views() {
    let mut first = session(
        "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t;
         CREATE TABLE u (n INT); CREATE MATERIALIZED VIEW w AS SELECT sum(n) FROM u;
         INSERT INTO t VALUES (1); INSERT INTO u VALUES (2); BEGIN; FROM v",
    );
    let mut second = first.try_clone().unwrap();
    run(&mut second, "BEGIN; FROM w; REFRESH MATERIALIZED VIEW w; COMMIT");
    run(&mut first, "REFRESH MATERIALIZED VIEW v; COMMIT; INSERT INTO t VALUES (10); INSERT INTO u VALUES (20)");
    for (view, sum) in [("v", "11"), ("w", "22")] {
        assert_eq!(second.refresh(view).unwrap()[0].method, Method::Incremental);
        assert_eq!(value(&mut first, &format!("FROM {view}")), sum);
    }
}
