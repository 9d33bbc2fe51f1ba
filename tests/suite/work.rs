//! With 1,000 keys of five rows and one key changed, a refresh recomputes and writes only about that key's rows.

use crate::support::*;

const TABLES: &str = "
    CREATE TABLE a AS SELECT n // 5 AS k, n % 5 AS v FROM range(5000) AS r(n);
    CREATE TABLE b AS SELECT n AS k, n % 3 AS w FROM range(0, 1000, 2) AS r(n);";
const INSERT: &str = "INSERT INTO a VALUES (500, 9)";
const DELETE: &str = "DELETE FROM a WHERE k = 500 AND v = 4";
const MATCH: &str = "INSERT INTO b VALUES (501, 1)";
const UNMATCH: &str = "DELETE FROM b WHERE k = 500";

/// `most` are the rows recomputed and the rows written, over all stages.
fn check(query: &str, change: &str, most: [u64; 2]) {
    let mut session = session(&format!(
        "SET openivm_refresh_mode = 'incremental'; {TABLES} CREATE MATERIALIZED VIEW v AS {query}; {change}"
    ));
    assert_eq!(session.refresh("v").unwrap()[0].method, openivm::Method::Incremental);
    assert_equals_query(&mut session, "v", query, change);
    let work = run(&mut session, "SELECT rows_recomputed, rows_written FROM openivm_refresh_history");
    let [recomputed, written] = [0, 1].map(|column| work[0][column].as_ref().unwrap().parse::<u64>().unwrap());
    assert!(recomputed <= most[0] && (1..=most[1]).contains(&written), "recomputed {recomputed}, wrote {written}");
}

macro_rules! bounded {
    ($($name:ident: $query:literal, $change:expr, $most:expr;)*) => {$(
        #[test]
        fn $name() {
            check($query, $change, $most);
        }
    )*};
}

bounded! {
    projection: "SELECT k, v + 1 FROM a WHERE v > 0", DELETE, [0, 1];
    union_all: "FROM a UNION ALL FROM b", INSERT, [0, 1];
    unnest: "SELECT k, unnest([v, v]) FROM a", INSERT, [0, 2];
    inner_join: "FROM a JOIN b USING (k)", MATCH, [0, 5];
    self_join: "SELECT x.k, x.v, y.v FROM a AS x JOIN a AS y USING (k)", INSERT, [0, 11];
    left_join: "FROM a LEFT JOIN b USING (k)", MATCH, [0, 10];
    aggregate_over_left_join: "SELECT b.k, count(*), sum(v), max(v) FROM b LEFT JOIN a USING (k) GROUP BY ALL", INSERT, [0, 2];
    full_join: "FROM a FULL JOIN b USING (k)", UNMATCH, [0, 10];
    semi_join: "FROM a WHERE k IN (SELECT k FROM b)", UNMATCH, [0, 6];
    anti_join: "FROM a WHERE NOT EXISTS (FROM b WHERE b.k = a.k AND w < v)", MATCH, [0, 3];
    not_in: "FROM a WHERE k NOT IN (SELECT k FROM b)", MATCH, [0, 8];
    exists_under_or: "FROM a WHERE v = 0 OR EXISTS (FROM b WHERE b.k = a.k)", MATCH, [0, 5];
    asof_join: "SELECT a.k, v, w FROM a ASOF JOIN b ON a.k = b.k AND v >= w", MATCH, [1, 5];
    asof_full_join: "SELECT a.k, v, w FROM a ASOF FULL JOIN b ON a.k = b.k AND v >= w", MATCH, [1, 9];
    asof_with_tolerance: "SELECT a.k, v, w FROM a ASOF JOIN b ON a.k = b.k AND v >= w AND v - w < 2", MATCH, [2, 4];
    correlated_scalar: "SELECT k, w, (SELECT sum(v) FROM a WHERE a.k = b.k) FROM b", INSERT, [0, 3];
    lateral_top_k: "FROM b, LATERAL (SELECT v FROM a WHERE a.k = b.k ORDER BY v DESC LIMIT 2)", INSERT, [0, 10];
    one_row_comparison: "FROM a WHERE k >= (SELECT count(*) FROM b)", MATCH, [0, 6];
    count_and_sum: "SELECT k, count(*), sum(v), avg(v) FROM a GROUP BY k HAVING sum(v) > 8", DELETE, [0, 1];
    new_extreme: "SELECT k, max(v), arg_min(k, v) FROM a GROUP BY k", INSERT, [0, 1];
    extreme_that_left: "SELECT k, max(v) FROM a GROUP BY k", DELETE, [1, 1];
    variance: "SELECT k, var_samp(v), regr_slope(v * v, v) FROM a GROUP BY k", DELETE, [0, 1];
    distinct: "SELECT DISTINCT k, v // 2 FROM a", DELETE, [0, 1];
    distinct_aggregates: "SELECT k, count(DISTINCT v), sum(DISTINCT v % 2) FROM a GROUP BY k", INSERT, [0, 3];
    grouping_sets: "SELECT k, v, count(*) FROM a GROUP BY CUBE (k, v)", DELETE, [0, 11];
    holistic_aggregate: "SELECT k, median(v) FROM a GROUP BY k", INSERT, [1, 2];
    window: "SELECT v, sum(v) OVER (PARTITION BY k ORDER BY v DESC) FROM a", INSERT, [6, 11];
    two_partitionings: "SELECT lag(v) OVER (PARTITION BY k ORDER BY v), lead(v) OVER (PARTITION BY k * 5 + v ORDER BY k) FROM a", "INSERT INTO a VALUES (500, -1000000)", [8, 6];
    distinct_on: "SELECT DISTINCT ON (k) k, v FROM a ORDER BY k, v DESC", DELETE, [1, 2];
    intersect: "SELECT k FROM a INTERSECT SELECT k FROM b", MATCH, [0, 2];
    except_all: "SELECT k FROM a EXCEPT ALL SELECT k FROM b", MATCH, [0, 2];
    shared_cte: "WITH s AS (SELECT k, sum(v) AS n FROM a GROUP BY k) FROM s AS x JOIN s AS y ON x.k = y.k + 1", INSERT, [0, 5];
    top_k_out_of_reach: "FROM a ORDER BY k, v LIMIT 10", INSERT, [0, 1];
    top_k_reached: "FROM a ORDER BY v DESC, k LIMIT 10", INSERT, [10, 3];
    recursion: "WITH RECURSIVE r AS (SELECT k, w FROM b UNION SELECT k, v FROM r JOIN a USING (k) WHERE v = w + 1) FROM r", MATCH, [4, 8];
}

#[test]
fn new_orders_meet_their_new_lines_once() {
    // Some orders are there twice, and some rows have no key.
    let load = |from: u32, to: u32| {
        format!(
            "INSERT INTO orders SELECT nullif(n - (n % 100 = 1)::INT, {to} - 7), n % 5 FROM range({from}, {to}) AS r(n);
             INSERT INTO lines SELECT nullif(n // 2 - 3, {to} - 9), n % 7 FROM range({from} * 2, {to} * 2) AS r(n);"
        )
    };
    let queries = [
        "SELECT shop, sum(n), count(*) FROM orders JOIN lines USING (k) GROUP BY shop",
        "SELECT name, sum(n), count(*) FROM lines JOIN orders USING (k) JOIN shops USING (shop) GROUP BY name",
        "SELECT name, sum(n) FROM lines JOIN orders USING (k) JOIN shops USING (shop) WHERE n > 0 GROUP BY name",
        "SELECT x.shop, y.shop, count(*) FROM orders AS x JOIN orders AS y USING (k) GROUP BY ALL",
    ];
    let mut session = session(&format!(
        "SET openivm_refresh_mode = 'incremental'; CREATE TABLE orders (k INT, shop INT); CREATE TABLE lines (k INT, n INT);
         CREATE TABLE shops AS SELECT range AS shop, 's' || range AS name FROM range(4); {}",
        load(0, 120_000)
    ));
    for (number, query) in queries.iter().enumerate() {
        run(&mut session, &format!("CREATE MATERIALIZED VIEW v{number} AS {query}"));
    }
    run(&mut session, "SET openivm_profile_refresh = true");
    let earlier_rows =
        "SELECT regexp_extract(detail, '[0-9]+') FROM openivm_refresh_profile WHERE step_name LIKE 'earlier rows%'";
    let turn_over = load(126_000, 132_000) + "DELETE FROM orders WHERE k < 6000; DELETE FROM lines WHERE k < 5990";
    for (change, most_earlier_rows) in [(load(120_000, 126_000), 20), (turn_over, 6020)] {
        run(&mut session, &change);
        for (number, query) in queries.iter().enumerate() {
            run(&mut session, &format!("DELETE FROM openivm_refresh_profile; PRAGMA refresh('v{number}')"));
            let earlier: u64 = value(&mut session, earlier_rows).parse().unwrap();
            assert!(earlier <= most_earlier_rows, "{earlier} rows in {query}");
            assert_equals_query(&mut session, &format!("v{number}"), query, &change);
        }
    }
}

#[test]
fn a_refresh_with_nothing_pending_writes_nothing() {
    let sandbox = Sandbox::with(&format!("{TABLES} CREATE MATERIALIZED VIEW v AS FROM a JOIN b USING (k)"));
    let before = std::fs::read(sandbox.path("shop.db")).unwrap();
    assert_eq!(sandbox.open().refresh("v").unwrap()[0].method, openivm::Method::Idle);
    assert!(std::fs::read(sandbox.path("shop.db")).unwrap() == before);
}

/// Large tables are probed by the ranges of a change's keys, which small ones never are.
#[test]
fn keys_are_found_in_large_tables() {
    let queries = [
        "SELECT k, max(v), median(v) FROM a GROUP BY k",
        "SELECT k, max(v) FROM a GROUP BY k",
        "SELECT k, v FROM a WHERE v % 2 = 0",
        "SELECT w, sum(v), count(*) FROM b LEFT JOIN a ON a.k IS NOT DISTINCT FROM b.k GROUP BY w",
        "SELECT w, sum(v) FROM a JOIN b USING (k) JOIN c USING (w) WHERE day > '2020-02-01' GROUP BY w",
    ];
    let mut session = session(
        "SET openivm_refresh_mode = 'incremental';
         CREATE TABLE a AS SELECT nullif(n // 2, 7) AS k, n % 5 AS v FROM range(460000) AS r(n);
         CREATE TABLE b AS SELECT nullif(n, 9) AS k, n % 300 AS w FROM range(230000) AS r(n);
         CREATE TABLE c AS SELECT n AS w, DATE '2020-01-01' + n::INT AS day FROM range(300) AS r(n)",
    );
    for (n, query) in queries.iter().enumerate() {
        run(&mut session, &format!("CREATE MATERIALIZED VIEW v{n} AS {query}"));
    }
    for change in [
        "DELETE FROM a WHERE k IN (3, 229000); INSERT INTO a VALUES (NULL, 8), (100, 8)",
        "UPDATE a SET v = v + 2 WHERE k < 900 OR k > 229000; DELETE FROM b WHERE k < 500",
        "UPDATE b SET w = w + 1 WHERE k % 97 = 0 OR k IS NULL; UPDATE c SET day = day - 9 WHERE w < 40",
        "UPDATE a SET v = 0 WHERE k % 3 = 0; UPDATE b SET k = k + 1 WHERE k % 4 = 0",
    ] {
        run(&mut session, change);
        for (n, query) in queries.iter().enumerate() {
            assert_eq!(session.refresh(&format!("v{n}")).unwrap()[0].reason, None);
            let differing = format!("(FROM v{n} EXCEPT ALL {query}) UNION ALL ({query} EXCEPT ALL FROM v{n}) LIMIT 5");
            assert_eq!(run(&mut session, &differing), Rows::new(), "{query} after {change}");
        }
    }
}

/// Literal ranges are made for times and UUIDs too, and rows to remove are found by a few of their columns.
#[test]
fn keys_of_every_sortable_type_are_found_in_large_tables() {
    let keys = ["day", "seen", "zoned", "id", "label", "day, label"];
    let mut queries: Vec<String> =
        keys.iter().map(|key| format!("SELECT {key}, max(n), count(*) FROM t GROUP BY ALL")).collect();
    queries.extend([
        "FROM t".to_owned(),
        "SELECT day, n % 2 AS a, n % 3 AS b, label[:7] AS c, n % 5 AS d FROM t".to_owned(),
    ]);
    let mut session = session(
        "SET openivm_refresh_mode = 'incremental'; SET TimeZone = 'Asia/Kolkata';
         CREATE TABLE t AS SELECT n, DATE '1500-01-01' + n::INT AS day, TIMESTAMP '1969-12-01' + to_seconds(n * 61) AS seen,
            seen::TIMESTAMPTZ AS zoned, md5(n::VARCHAR)::UUID AS id, 'label ' || n AS label FROM range(210000) AS r(n)",
    );
    for (n, query) in queries.iter().enumerate() {
        run(&mut session, &format!("CREATE MATERIALIZED VIEW v{n} AS {query}"));
    }
    for change in [
        "DELETE FROM t WHERE n IN (3, 209000); INSERT INTO t FROM t WHERE n IN (5, 6, 100000)",
        "UPDATE t SET n = -n WHERE n < 300 OR n > 209500; INSERT INTO t (n, day, seen) VALUES (1, 'infinity', '-infinity')",
        "DELETE FROM t WHERE rowid IN (SELECT max(rowid) FROM t WHERE n = 100000) OR day = 'infinity' OR n % 1001 = 7",
    ] {
        run(&mut session, change);
        for (n, query) in queries.iter().enumerate() {
            assert_eq!(session.refresh(&format!("v{n}")).unwrap()[0].reason, None);
            let sum = |rows: &str| format!("SELECT count(*), sum(hash(concat_ws('|', *COLUMNS(*)))) FROM ({rows})");
            assert_eq!(
                run(&mut session, &sum(&format!("FROM v{n}"))),
                run(&mut session, &sum(query)),
                "{query} after {change}"
            );
        }
    }
}

/// Keys at both ends of a wide range are probed in yet another way, and changed inputs are joined first.
#[test]
fn orders_turn_over() {
    let queries = [
        "SELECT c.w, sum(l.v), count(*) FROM c JOIN o USING (c) JOIN l USING (k) WHERE o.v > 0 GROUP BY ALL",
        "SELECT v, count(*) FROM o WHERE NOT EXISTS (FROM l WHERE l.k = o.k AND l.v > 3) GROUP BY v",
        "SELECT count(*) FROM o JOIN c USING (c) WHERE EXISTS (FROM l WHERE l.k = o.k AND l.v > o.v)",
        "SELECT l.v, count(o.c), avg(o.c) FROM l LEFT JOIN o ON (l.k, l.v) = (o.k, o.v) GROUP BY ALL",
        "SELECT k, sum(v) FROM l GROUP BY k HAVING sum(v) > 6",
    ];
    let mut session = session(
        "SET openivm_refresh_mode = 'incremental';
         CREATE TABLE c AS SELECT n AS c, n % 7 AS w FROM range(120000) AS r(n);
         CREATE TABLE o AS SELECT n * 32 AS k, n * 7 % 120000 AS c, n % 4 AS v FROM range(220000) AS r(n);
         CREATE TABLE l AS SELECT n // 2 * 32 AS k, n % 5 AS v FROM range(440000) AS r(n)",
    );
    for (n, query) in queries.iter().enumerate() {
        run(&mut session, &format!("CREATE MATERIALIZED VIEW v{n} AS {query}"));
    }
    let turn_over = |below: u32| {
        format!(
            "INSERT INTO o SELECT k + 8000000, c, v FROM o WHERE k < {below}; DELETE FROM o WHERE k < {below} - 64;
             INSERT INTO l SELECT k + 8000000, v + 1 FROM l WHERE k < {below} + 64; DELETE FROM l WHERE k < {below}"
        )
    };
    let scattered = "UPDATE c SET w = 0 WHERE c % 999 = 0; UPDATE o SET v = 3 - v WHERE k % 997 = 0; DELETE FROM l WHERE k % 991 = 0";
    for change in [&turn_over(400), &turn_over(100_000), scattered] {
        run(&mut session, change);
        for (n, query) in queries.iter().enumerate() {
            assert_eq!(session.refresh(&format!("v{n}")).unwrap()[0].reason, None);
            let differing = format!("(FROM v{n} EXCEPT ALL {query}) UNION ALL ({query} EXCEPT ALL FROM v{n}) LIMIT 5");
            assert_eq!(run(&mut session, &differing), Rows::new(), "{query} after {change}");
        }
    }
}

/// A very large batch is dropped with its table, and numbering must carry on from there, in prepared writes too.
#[test]
fn capture_carries_on_after_a_large_batch() {
    let query = "SELECT count(*), sum(v) FROM a";
    let mut session = session(&format!(
        "{TABLES} CREATE MATERIALIZED VIEW v AS {query}; CREATE MATERIALIZED VIEW w AS {query};
         PREPARE add AS INSERT INTO a VALUES (1, $1)"
    ));
    for change in ["EXECUTE add(1)", "INSERT INTO a SELECT 1, 2 FROM range(250000)", "EXECUTE add(3)", "EXECUTE add(4)"]
    {
        for view in ["v", "w"] {
            run(&mut session, change);
            session.refresh(view).unwrap();
            assert_equals_query(&mut session, view, query, change);
        }
        session.refresh("v").unwrap();
        assert_eq!(value(&mut session, "SELECT count(*) FROM openivm_delta_a"), "0");
    }
}

#[test]
fn a_wide_join_goes_in_steps() {
    let chain: String = (1..12).map(|n| format!(" JOIN b AS b{n} ON b{n}.k = a.k + {}", n % 2 * 2)).collect();
    check(&format!("SELECT a.v, b1.w FROM a{chain} WHERE b2.w <= b11.w + 9 AND b7.w >= 0"), UNMATCH, [0, 10]);
}

#[test]
fn a_group_by_a_period_is_recomputed_from_all_its_rows() {
    for period in ["date_trunc('month', at_time)", "at_time::DATE", "date_trunc('week', at_time::DATE)::DATE"] {
        let query = format!("SELECT k, {period} AS period, median(n) AS middle FROM t GROUP BY ALL");
        let mut session = session(&format!(
            "CREATE TABLE t AS SELECT n % 3 AS k, TIMESTAMP '2020-01-01' + to_minutes(n) AS at_time, n FROM range(210000) AS r(n);
             CREATE MATERIALIZED VIEW v AS {query}"
        ));
        for time in ["'2020-05-20 13:00'", "NULL", "'-infinity'", "'2020-02-01'"] {
            run(&mut session, &format!("INSERT INTO t VALUES (1, {time}, -1), (2, '2020-05-02 09:00', -1)"));
            refresh_expecting(&mut session, "v", &[], time).unwrap();
            assert_equals_query(&mut session, "v", &query, time);
        }
    }
}
