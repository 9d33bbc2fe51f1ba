//! `REFRESH ON COMMIT`: no reader sees the view stale, and a write stands or falls with its refresh.

use crate::support::*;

const SHOP: &str = "CREATE TABLE sales (id INT PRIMARY KEY, region VARCHAR, amount INT);
    CREATE MATERIALIZED VIEW paid AS FROM sales WHERE amount > 0;
    CREATE MATERIALIZED VIEW totals REFRESH ON COMMIT AS SELECT region, sum(amount) AS total FROM paid GROUP BY region;";
const TOTALS: &str = "SELECT region, sum(amount) FROM sales WHERE amount > 0 GROUP BY region";

/// Reads the stored rows, which no catching up can have mended.
fn stored(session: &mut openivm::Session, view: &str, column: &str) -> String {
    value(session, &format!("SELECT sum({column}) FROM openivm_data_{view}"))
}

#[test]
fn every_kind_of_write_commits_with_its_refresh() {
    let sandbox = Sandbox::with(SHOP);
    std::fs::write(sandbox.path("more.csv"), "7,north,70\n").unwrap();
    let mut session = sandbox.open();
    for write in [
        "INSERT INTO sales VALUES (1, 'east', 10), (2, 'west', 20)",
        "INSERT INTO sales SELECT id + 2, region, amount FROM sales RETURNING id",
        "UPDATE sales SET amount = amount + 1 WHERE id = 1",
        "INSERT OR REPLACE INTO sales VALUES (2, 'east', 25)",
        "MERGE INTO sales USING (SELECT id, 5 AS more FROM sales) USING (id) WHEN MATCHED THEN UPDATE SET amount = amount + more",
        "DELETE FROM sales WHERE id = 3",
        &format!("COPY sales FROM '{}'", sandbox.path("more.csv").display()),
        "PREPARE add AS INSERT INTO sales VALUES ($1, 'south', 3); EXECUTE add(8)",
        "CREATE OR REPLACE TABLE sales AS SELECT id, region, amount * 2 AS amount FROM sales",
        "ALTER TABLE sales ALTER amount TYPE BIGINT USING amount + 1",
        "BEGIN; DROP TABLE sales; CREATE TABLE sales AS SELECT 1 AS id, 'east' AS region, 4 AS amount; COMMIT",
        "CREATE TABLE feed (n INT); CREATE TRIGGER on_feed AFTER INSERT ON feed FOR EACH STATEMENT INSERT INTO sales VALUES (9, 'far', 9);
         INSERT INTO feed VALUES (1)",
        "TRUNCATE sales",
    ] {
        run(&mut session, write);
        assert_eq!(stored(&mut session, "totals", "total"), value(&mut session, "SELECT sum(amount) FROM sales"), "{write}");
    }
}

#[test]
fn a_transaction_reads_its_own_writes_and_shares_one_refresh() {
    let mut session = session(&format!(
        "{SHOP} CREATE VIEW shown AS FROM totals; CREATE MACRO all_sales() AS (SELECT sum(total) FROM shown)"
    ));
    let mut reader = session.try_clone().unwrap();
    run(&mut session, "BEGIN; INSERT INTO sales VALUES (1, 'east', 10); INSERT INTO sales VALUES (2, 'east', 5)");
    assert_eq!(value(&mut session, "SELECT all_sales()"), "15");
    assert_eq!(value(&mut reader, "SELECT all_sales()"), "NULL");
    run(
        &mut session,
        "INSERT INTO sales VALUES (3, 'west', 1); INSERT INTO sales SELECT 4, 'sum', sum(total) FROM totals; COMMIT",
    );
    assert_eq!(stored(&mut reader, "totals", "total"), "32");
    assert_eq!(value(&mut reader, "SELECT count(*) FROM openivm_refresh_history WHERE view_name = 'totals'"), "3");
    run(&mut session, "BEGIN; DELETE FROM sales; FROM totals; ROLLBACK");
    assert_equals_query(&mut session, "totals", TOTALS, "after a rollback");
}

#[test]
fn a_refresh_that_fails_takes_the_write_with_it() {
    let mut session = session(
        "CREATE TABLE t (s VARCHAR); CREATE MATERIALIZED VIEW numbers REFRESH ON COMMIT AS SELECT sum(s::INT) AS n FROM t",
    );
    for script in
        ["INSERT INTO t VALUES ('1'), ('x')", "BEGIN; INSERT INTO t VALUES ('1'); INSERT INTO t VALUES ('x'); COMMIT"]
    {
        let error = session.execute(script).unwrap_err().to_string();
        assert!(error.contains("cannot refresh numbers") && error.contains("'x'"), "{error}");
        assert_eq!(value(&mut session, "SELECT count(*) FROM t"), "0");
    }
    run(&mut session, "BEGIN; INSERT INTO t VALUES ('x'), ('2'); DELETE FROM t WHERE s = 'x'; COMMIT");
    assert_eq!(stored(&mut session, "numbers", "n"), "2");
}

#[test]
fn another_clients_writes_are_caught_up_before_the_first_read() {
    let sandbox = Sandbox::with(&format!(
        "{SHOP} CREATE TABLE t (s VARCHAR); CREATE MATERIALIZED VIEW numbers REFRESH ON COMMIT AS SELECT sum(s::INT) AS n FROM t"
    ));
    plain_duckdb(&sandbox.path("shop.db"))
        .execute_batch("INSERT INTO sales VALUES (1, 'east', 10); INSERT INTO t VALUES ('x')")
        .unwrap();
    let read_only = sandbox
        .openivm(&["run", "--readonly", "--format", "csv", "--db", "shop.db", "-c", "FROM totals"])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&read_only.stderr).contains("totals is stale"), "{read_only:?}");
    let mut session = sandbox.open();
    assert_eq!(value(&mut session, "SELECT total FROM totals"), "10");
    assert!(session.query("FROM numbers").unwrap_err().to_string().contains("cannot refresh numbers"));
    // The view that fails holds up neither other writes nor the one that mends it.
    run(&mut session, "BEGIN; INSERT INTO sales VALUES (2, 'east', 1); COMMIT; UPDATE t SET s = '5'");
    assert_eq!([stored(&mut session, "totals", "total"), stored(&mut session, "numbers", "n")], ["11", "5"]);
}

#[test]
fn a_view_that_is_always_recomputed_follows_only_its_own_tables() {
    let mut session = session(
        "CREATE TABLE t (n INT); CREATE TABLE other (n INT);
         CREATE MATERIALIZED VIEW v REFRESH ON COMMIT AS SELECT n, random() AS luck FROM t; INSERT INTO t VALUES (3)",
    );
    let luck = stored(&mut session, "v", "luck");
    run(&mut session, "INSERT INTO other VALUES (1)");
    assert_eq!(run(&mut session, "FROM v"), [[Some("3".to_owned()), Some(luck)]]);
}

#[test]
fn readers_never_see_the_view_apart_from_its_table() {
    let mut reader = session(SHOP);
    std::thread::scope(|scope| {
        let write = |first: u32| {
            let mut writer = reader.try_clone().unwrap();
            scope.spawn(move || {
                (first..first + 30).for_each(|id| {
                    drop(run(&mut writer, &format!("INSERT INTO sales VALUES ({id}, 'r{}', {id})", id % 3)))
                })
            })
        };
        let writers = [1, 100].map(write);
        while writers.iter().any(|writer| !writer.is_finished()) {
            let agree = "SELECT (SELECT sum(total) FROM totals) IS NOT DISTINCT FROM (SELECT sum(amount) FROM sales)";
            assert_eq!(value(&mut reader, agree), "true");
        }
    });
    assert_equals_query(&mut reader, "totals", TOTALS, "at the end");
}

#[test]
fn a_view_is_fresh_for_sql_that_does_not_name_it() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (n INT); CREATE TABLE bell (n INT); CREATE TABLE seen (n INT);
         CREATE MATERIALIZED VIEW total REFRESH ON COMMIT AS SELECT count(*) AS n FROM t;
         CREATE MACRO named(part) AS TABLE FROM query_table('to' || part);
         CREATE VIEW indirect AS FROM query('FROM to' || 'tal');
         CREATE TRIGGER look AFTER INSERT ON bell FOR EACH STATEMENT INSERT INTO seen FROM total",
    );
    for (rows, script) in (1..).zip([
        "FROM query_table('to' || 'tal')",
        "FROM named('tal')",
        "FROM indirect",
        "INSERT INTO bell VALUES (1); FROM seen",
        "EXPLAIN ANALYZE CREATE TABLE copied AS FROM total; FROM copied",
        "ATTACH ':memory:' AS other; COPY FROM DATABASE shop TO other; FROM other.openivm_data_total SELECT max(COLUMNS(*))",
    ]) {
        outside(&sandbox, "INSERT INTO t VALUES (1)");
        assert_eq!(value(&mut sandbox.open(), script), rows.to_string(), "{script}");
    }
}

#[test]
fn a_query_runs_no_hook_or_job_and_publishes_nothing_until_a_refresh() {
    let sandbox = Sandbox::new();
    let [hooked, published] = ["hooked.csv", "published.csv"].map(|name| sandbox.path(name));
    run(
        &mut sandbox.open(),
        &format!(
            "CREATE TABLE t (n INT); CREATE TABLE log (entry VARCHAR);
             CREATE MATERIALIZED VIEW v REFRESH ON COMMIT WITH (publish = '{}') AS FROM t;
             CREATE TRIGGER noticed ON v AS 'INSERT INTO log VALUES (''job'')';
             INSERT INTO openivm_refresh_hooks VALUES ('v', 'COPY (SELECT 1) TO ''{}''', 'before'),
                 ('v', 'INSERT INTO log VALUES (''after'')', 'after')",
            published.display(),
            hooked.display()
        ),
    );
    std::fs::write(&published, "mine").unwrap();
    const LOG: &str = "SELECT string_agg(entry, ' ' ORDER BY entry) FROM log";
    for (rows, read) in (1..).zip(["SELECT count(*) FROM v", "BEGIN; SELECT count(*) FROM v"]) {
        outside(&sandbox, "INSERT INTO t VALUES (1); DELETE FROM log");
        let mut session = sandbox.open();
        assert_eq!(value(&mut session, read), rows.to_string());
        assert_eq!(value(&mut session, LOG), "NULL");
        assert!(!hooked.exists() && std::fs::read_to_string(&published).unwrap() == "mine");
    }
    assert_eq!(value(&mut sandbox.open(), &format!("REFRESH ALL; {LOG}")), "after job");
    assert_eq!(std::fs::read_to_string(&published).unwrap(), "n\n1\n1\n");
}

#[test]
fn a_write_that_the_query_accepts_is_accepted_though_a_stage_would_fail_on_it() {
    for inner in [
        "SELECT k, sum(s::INT) AS n FROM t GROUP BY k",
        "SELECT k, max(CASE WHEN s = 'x' THEN error('no number') ELSE 1 END) AS n FROM t GROUP BY k",
        "SELECT k, sum(k * 2000000000) AS n FROM t GROUP BY k",
        "SELECT k, sum((s || zero)::INT) AS n FROM t JOIN digit ON k >= zero GROUP BY k",
    ] {
        let query = format!("SELECT k, n FROM ({inner}) JOIN d USING (k)");
        for write in ["INSERT INTO t VALUES (2, 'x')", "BEGIN; INSERT INTO t FROM (VALUES (2, 'x'), (1, '7')); COMMIT"]
        {
            let tables = "CREATE TABLE t AS SELECT 1 AS k, '5' AS s; CREATE TABLE d AS SELECT 1 AS k; CREATE TABLE digit AS SELECT 0 AS zero";
            let mut plain = session(&format!("{tables}; {write}"));
            let mut session = session(&format!("{tables}; CREATE MATERIALIZED VIEW v REFRESH ON COMMIT AS {query}"));
            assert_eq!(session.execute(write).is_ok(), plain.query(&query).is_ok(), "{inner}: {write}");
            assert_equals_query(&mut session, "v", &query, write);
        }
    }
}

#[test]
fn a_value_that_no_stage_evaluates_leaves_the_view_incremental() {
    let mut session = session(
        "CREATE TABLE t AS SELECT 1 AS k, '5' AS s; CREATE TABLE d AS SELECT 1 AS k;
         CREATE MATERIALIZED VIEW v REFRESH ON COMMIT AS FROM (SELECT k, sum(s::INT) FROM t WHERE k < 9 GROUP BY k) JOIN d USING (k);
         INSERT INTO t VALUES (9, 'x'); BEGIN; INSERT INTO t VALUES (1, 'x'), (1, '1'); DELETE FROM t WHERE k = 1 AND s = 'x'; COMMIT",
    );
    assert_has(&failure(&mut session, "INSERT INTO t VALUES (1, 'x')"), "'x'");
    run(&mut session, "INSERT INTO t VALUES (1, '2')");
    assert_eq!(value(&mut session, "SELECT count(*) FROM openivm_refresh_history WHERE method = 'full'"), "0");
}

#[test]
fn a_transaction_that_read_first_commits_with_its_views_unless_they_might_refuse_it() {
    const NUMBERS: &str = "CREATE MATERIALIZED VIEW v REFRESH ON COMMIT AS SELECT sum(s::INT) AS n FROM t";
    const LENGTHS: &str = "CREATE MATERIALIZED VIEW v REFRESH ON COMMIT AS SELECT sum(ascii(s) - 48) AS n FROM t";
    const ALL: &str = "CREATE MATERIALIZED VIEW every REFRESH ON COMMIT AS FROM t";
    const PAIRS: &str = "CREATE MATERIALIZED VIEW pairs REFRESH ON COMMIT AS SELECT (s || n)::INT FROM t, other";
    let theirs = "INSERT INTO t VALUES ('1')";
    for (before, theirs, ours, conflicts) in [
        (NUMBERS, theirs, "INSERT INTO t VALUES ('2')", false),
        (NUMBERS, theirs, "UPDATE t SET s = '2' WHERE s = '0'", false),
        (NUMBERS, theirs, "INSERT INTO t VALUES ('x')", true),
        (NUMBERS, "INSERT INTO other VALUES (1)", "INSERT INTO t VALUES ('2'); FROM v", false),
        ("SELECT 1", LENGTHS, "INSERT INTO t VALUES ('2')", false),
        ("SELECT 1", NUMBERS, "INSERT INTO t VALUES ('x')", true),
        (
            LENGTHS,
            "CREATE MATERIALIZED VIEW apart AS SELECT sum(n::TINYINT) FROM other",
            "INSERT INTO t VALUES ('2')",
            false,
        ),
        (
            LENGTHS,
            "INSERT INTO openivm_refresh_hooks VALUES ('v', 'SELECT 1', 'after')",
            "INSERT INTO t VALUES ('2')",
            true,
        ),
        (&format!("{LENGTHS}; {ALL}"), "CREATE UNIQUE INDEX once ON every (s)", "INSERT INTO t VALUES ('0')", true),
        (&format!("{LENGTHS}; {PAIRS}"), "INSERT INTO other VALUES (1)", "INSERT INTO t VALUES ('x')", true),
        (
            &format!("{NUMBERS}; INSERT INTO openivm_refresh_hooks VALUES ('v', 'SELECT 1', 'after')"),
            theirs,
            "INSERT INTO t VALUES ('2')",
            true,
        ),
    ] {
        let mut early = session(&format!(
            "CREATE TABLE t AS SELECT '0' AS s; CREATE TABLE other (n INT); {before};
             CREATE MATERIALIZED VIEW others REFRESH ON COMMIT AS SELECT count(*) FROM other; BEGIN; FROM t"
        ));
        let mut other = early.try_clone().unwrap();
        run(&mut other, theirs);
        let result = early.execute(&format!("{ours}; COMMIT"));
        let class = result.as_ref().err().map(|error| error.class());
        assert_eq!(class, conflicts.then_some(openivm::ErrorClass::Transaction), "{theirs} / {ours}: {result:?}");
        assert_eq!(stored(&mut other, "v", "n"), value(&mut other, "SELECT sum(s::INT) FROM t"), "{theirs} / {ours}");
    }
}

#[test]
fn trying_a_views_expressions_refuses_no_write_and_gives_up_no_plan() {
    for (query, write, is_incremental) in [
        ("SELECT k + 1, count(*) FROM t, u GROUP BY 1 HAVING count(*) > 0", "(2, '2')", true),
        ("SELECT u.id + 1, count(*) FROM t, u GROUP BY 1 HAVING count(*) > 0", "(2, '2')", true),
        ("SELECT k FROM t WHERE CASE WHEN year(now()) < 2000 THEN error('clock') ELSE true END", "(2, '2')", true),
        ("SELECT k FROM t JOIN u ON k = id AND s::INT = w::INT", "(2, 'x')", false),
        ("SELECT k FROM t WHERE EXISTS (FROM u WHERE id = k AND s::INT > id - 5)", "(2, 'x')", false),
    ] {
        let mut session = session(&format!(
            "CREATE TABLE t AS SELECT 1 AS k, '1' AS s; CREATE TABLE u AS SELECT 1 AS id, '1' AS w;
             CREATE MATERIALIZED VIEW v REFRESH ON COMMIT AS {query}; INSERT INTO t VALUES {write}"
        ));
        assert_equals_query(&mut session, "v", query, "");
        let has_plan = value(&mut session, "SELECT full_refresh_reason IS NULL FROM openivm_views");
        assert_eq!(has_plan, is_incremental.to_string(), "{query}");
    }
}
