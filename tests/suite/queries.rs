//! A view equals its query: for random queries under random changes, and for every kind of value.

use std::ops::Range;

use crate::random_query::Dice;
use crate::support::*;

const FULL_REFRESHES: &str = "SELECT view_name, reason FROM openivm_refresh_history
    WHERE method = 'full' AND reason <> 'a change reaches all its rows'";

/// The reasons of a table that counts as large. See [`small_tables_pass_through_the_code_for_large_ones`].
const FOR_SIZE: &str = "to be worth logging|kept no copy";

/// Neither may change a result, or cost a recompute.
fn index_and_rename(session: &mut openivm::Session, views: usize) {
    for n in 0..views {
        let columns = run(
            session,
            &format!(
                "SELECT column_name FROM (DESCRIBE v{n}) WHERE column_type IN ('INTEGER', 'BIGINT', 'HUGEINT', 'VARCHAR')"
            ),
        );
        for column in columns.concat().into_iter().flatten() {
            run(session, &format!("CREATE INDEX ON v{n} (\"{column}\")"));
        }
        run(
            session,
            &format!("ALTER MATERIALIZED VIEW v{n} RENAME TO away; ALTER MATERIALIZED VIEW away RENAME TO v{n}"),
        );
    }
}

fn check_random_views(own_seeds: Range<u64>, depth: u32) {
    let (mut drawn, mut judged) = (0, 0);
    for seed in seeds(own_seeds) {
        let mut dice = Dice::new(seed);
        let mut script = dice.tables();
        // DuckDB's optimiser has faults of its own, so the judge goes without it.
        // On one thread, its ASOF RIGHT JOIN of an empty table never ends.
        let judge_settings = "PRAGMA disable_optimizer; SET threads = 2;";
        let (mut session, mut judge) =
            (session(&format!("{LOG_JOINS} {script}")), session(&format!("{judge_settings} {script}")));
        // Left to itself, a refresh of so few rows recomputes whole partitions.
        run(&mut session, &format!("SET openivm_refresh_mode = '{}'", ["incremental", "auto"][seed as usize % 4 / 3]));
        let mut queries: Vec<String> = (0..4).map(|_| dice.view(depth)).collect();
        drawn += queries.len();
        queries.retain(|query| judge.query(query).is_ok());
        judged += queries.len();
        let floats: Vec<Vec<bool>> = queries.iter().map(|query| floats_of(&mut judge, query)).collect();
        for (n, query) in queries.iter().enumerate() {
            run(&mut session, &format!("CREATE MATERIALIZED VIEW v{n} AS {query}"));
        }
        if seed % 3 == 1 {
            index_and_rename(&mut session, queries.len());
        }
        let recomputed =
            run(&mut session, "SELECT sql_as_typed, full_refresh_reason FROM openivm_views WHERE type = 3");
        assert!(recomputed.is_empty(), "seed {seed}: {recomputed:?}");
        for round in 0..5 {
            let changes: String = (0..1 + dice.below(5)).map(|_| dice.change()).collect();
            script += &format!("-- round {round}\n{changes}");
            run(&mut judge, &changes);
            // Inside a user's transaction, a refresh takes another path.
            let (begin, commit) = if round == 3 { ("BEGIN;", "COMMIT") } else { ("", "") };
            let refreshes: String = (0..queries.len()).map(|n| format!("PRAGMA refresh('v{n}');")).collect();
            // The changes have joins of their own.
            assert_no_join_on_row_ids(&mut session, &format!("seed {seed}: {queries:#?}"));
            let forget_joins = "CALL truncate_duckdb_logs();";
            if let Err(error) = session.execute(&format!("{begin}{changes}{forget_joins}{refreshes}{commit}")) {
                panic!("seed {seed}: {error}\n{script}{queries:#?}");
            }
            for (n, query) in queries.iter().enumerate() {
                let (held, wanted) = (run(&mut session, &format!("FROM v{n}")), run(&mut judge, query));
                let is_same = same_rows_but_rounding(&held, &wanted, &floats[n]);
                assert!(is_same, "seed {seed}\n{script}{query}\n view: {held:?}\nquery: {wanted:?}");
            }
        }
        let full = run(&mut session, &format!("{FULL_REFRESHES} AND NOT regexp_matches(reason, '{FOR_SIZE}')"));
        assert!(full.is_empty(), "seed {seed}: {full:?}\n{script}{queries:#?}");
        assert_no_join_on_row_ids(&mut session, &format!("seed {seed}: {queries:#?}"));
    }
    assert_most_were_judged(judged, drawn);
}

#[test]
fn random_single_operators() {
    check_random_views(0..25, 1);
}

#[test]
fn random_nested_operators() {
    check_random_views(100..115, 2);
}

#[test]
fn random_deeply_nested_operators() {
    check_random_views(200..206, 4);
}

/// DuckDB joins on row ids by itself for these, once the table is large and wide enough.
#[test]
fn no_refresh_of_a_large_table_joins_on_row_ids() {
    let queries = [
        "FROM t ORDER BY v, k LIMIT 20",
        "FROM t QUALIFY row_number() OVER (PARTITION BY g ORDER BY v, k) = 1",
        "SELECT few.k, t.s FROM few ASOF JOIN t ON few.k >= t.k",
        "SELECT k, sum(v) FROM t GROUP BY k",
    ];
    let mut session = session(&format!(
        "CREATE TABLE t AS SELECT n AS k, n % 9 AS g, hash(n) % 9999 AS v, 's' || n AS s FROM range(210000) AS r(n);
         CREATE TABLE few AS SELECT 70000 * n AS k FROM range(3) AS r(n);
         SET disabled_optimizers = ''; RESET asof_loop_join_threshold; {LOG_JOINS}"
    ));
    for (n, query) in queries.iter().enumerate() {
        run(&mut session, &format!("CREATE MATERIALIZED VIEW v{n} AS {query}"));
    }
    let refreshes: String = (0..queries.len()).map(|n| format!("PRAGMA refresh('v{n}');")).collect();
    // The second round changes rows that its own transaction wrote.
    run(
        &mut session,
        &format!(
            "DELETE FROM t WHERE k < 900 OR k > 209000; INSERT INTO few VALUES (5000); {refreshes}
             BEGIN; INSERT INTO t SELECT -k, g, v, s FROM t WHERE k < 2000; {refreshes}
             UPDATE t SET v = 0 WHERE k % 500 = 0; DELETE FROM t WHERE k % 1001 = 0; {refreshes} COMMIT"
        ),
    );
    assert_no_join_on_row_ids(&mut session, "");
    for (n, query) in queries.iter().enumerate() {
        let differing = format!(
            "SELECT count(*) FROM ((FROM v{n} EXCEPT ALL ({query})) UNION ALL (({query}) EXCEPT ALL FROM v{n}))"
        );
        assert_eq!(value(&mut session, &differing), "0", "{query}");
    }
    assert_eq!(run(&mut session, FULL_REFRESHES), Rows::new());
}

/// Each with three values, of which the first two may compare equal.
const TYPES: [(&str, [&str; 3]); 19] = [
    ("VARIANT", ["1::VARIANT", "1::BIGINT::VARIANT", "'1'::VARIANT"]),
    ("VARIANT[]", ["[{'a': 1}::VARIANT]", "[{'a': 1::UTINYINT}::VARIANT]", "[]"]),
    ("DOUBLE", ["0.0", "-0.0::DOUBLE", "'NaN'"]),
    ("INTERVAL", ["'1 month'", "'30 days'", "'1 hour'"]),
    ("VARCHAR COLLATE NOCASE", ["'a'", "'A'", "'it''s'"]),
    ("\"varchar\"('nocase')[1]", ["['a']", "['A']", "[NULL]"]),
    ("STRUCT(\"b c\" \"varchar\"('nocase')[], d DECIMAL(3, 1))", ["(['a'], 1)", "(['A'], 1)", "(NULL, 1)"]),
    ("MAP(INT, \"varchar\"('nocase'))", ["MAP {1: 'a'}", "MAP {1: 'A'}", "MAP {}"]),
    ("TIMESTAMPTZ", ["'2024-01-01 01:00+01'", "'2024-01-01 00:00+00'", "'infinity'"]),
    ("INT[]", ["[1, NULL]", "[]", "[1]"]),
    ("INT[2]", ["[1, NULL]", "[1, 2]", "[0, 0]"]),
    ("STRUCT(a INT, \"b c\" VARCHAR[])", ["(1, ['x'])", "(NULL, NULL)", "(1, [])"]),
    ("MAP(VARCHAR, INT)", ["MAP {'a': 1}", "MAP {}", "MAP {'a': NULL}"]),
    ("UNION(n INT, t VARCHAR)", ["1", "'1'::VARCHAR", "2"]),
    ("JSON", ["'{\"a\": 1}'", "'{\"a\":1}'", "'null'"]),
    ("ENUM('low', 'it''s', 'high')", ["'low'", "'it''s'", "'high'"]),
    ("BLOB", ["'\\x00\\xff'", "''", "'a'"]),
    ("UUID", ["'00000000-0000-0000-0000-000000000001'", "'ffffffff-0000-0000-0000-000000000001'", "uuid()"]),
    ("DECIMAL(38, 10)", ["1.5", "1.50", "-1e20"]),
];

#[test]
fn every_type_serves_as_key_and_as_payload() {
    let queries = [
        "SELECT x, n FROM t",
        "SELECT x, sum(n) FROM t GROUP BY x",
        "SELECT a.n, b.x FROM t AS a LEFT JOIN t AS b ON a.x = b.x AND a.n < b.n",
        "SELECT x, n, rank() OVER (PARTITION BY x ORDER BY n) FROM t",
        "SELECT n % 2, arg_max(x, n) FROM t GROUP BY 1",
    ];
    for (ty, [a, b, c]) in TYPES {
        let mut session = session(&format!(
            "CREATE TABLE t (x {ty}, n INT); INSERT INTO t VALUES ({a}, 1); INSERT INTO t VALUES (NULL, 2)"
        ));
        for (n, query) in queries.iter().enumerate() {
            run(&mut session, &format!("CREATE MATERIALIZED VIEW v{n} AS {query}"));
        }
        assert_eq!(value(&mut session, "SELECT count(*) FROM openivm_views WHERE type = 3"), "0", "{ty}");
        for change in [
            format!("INSERT INTO t VALUES ({c}, 3); INSERT INTO t VALUES ({a}, 4)"),
            format!("DELETE FROM t WHERE n IN (1, 4); INSERT INTO t VALUES ({b}, 1), ({b}, 4)"),
            format!("UPDATE t SET x = {a} WHERE n IN (1, 4)"),
            "DELETE FROM t WHERE n < 4".to_owned(),
        ] {
            run(&mut session, &change);
            for (n, query) in queries.iter().enumerate() {
                session.refresh(&format!("v{n}")).unwrap();
                assert_equals_query(&mut session, &format!("v{n}"), query, &format!("{ty}: {change}"));
            }
        }
        // DuckDB skips the update for the first two types, though it tells the trigger of it.
        let unexpected = format!("{FULL_REFRESHES} AND reason NOT LIKE '%how a value is spelled'");
        assert_eq!(run(&mut session, &unexpected), Rows::new(), "{ty}");
    }
}

#[test]
fn a_variant_that_changes_only_its_width_is_updated() {
    for capture in ["triggers", "snapshot"] {
        let mut session = session(&format!(
            "SET openivm_capture = '{capture}'; CREATE TABLE t AS SELECT {{'a': [1]}}::VARIANT AS x;
             CREATE MATERIALIZED VIEW v AS FROM t; UPDATE t SET x = {{'a': [1::BIGINT]}}::VARIANT; PRAGMA refresh('v')"
        ));
        assert_eq!(value(&mut session, "SELECT variant_typeof(x.a[1]) FROM v"), "INT64", "{capture}");
    }
}

#[test]
fn group_by_all_treats_a_collation_as_duckdb_does() {
    let mut session = session("CREATE TABLE t (n INT, s VARCHAR COLLATE NOCASE); INSERT INTO t VALUES (1, 'a')");
    for keys in ["ALL", "s"] {
        let query = format!("SELECT total FROM (SELECT s, sum(n) AS total FROM t GROUP BY {keys})");
        run(&mut session, &format!("CREATE OR REPLACE MATERIALIZED VIEW v AS {query}"));
        run(&mut session, "INSERT INTO t VALUES (2, 'A'); REFRESH ALL");
        assert_equals_query(&mut session, "v", &query, keys);
    }
    assert_eq!(
        value(&mut session, "SELECT arg_max(method, refresh_timestamp) FROM openivm_refresh_history"),
        "incremental"
    );
}

#[test]
fn a_view_hands_on_the_collation_inside_a_list() {
    let mut session = session(
        "CREATE TABLE t (k INT, s VARCHAR COLLATE NOCASE); INSERT INTO t VALUES (1, 'a'), (2, 'b');
        CREATE MATERIALIZED VIEW lists AS SELECT k, list(s ORDER BY s) AS l FROM t GROUP BY k;
        CREATE MATERIALIZED VIEW found AS FROM lists WHERE l[1] = 'a';",
    );
    run(&mut session, "UPDATE t SET s = 'A'; PRAGMA refresh('lists')");
    assert_eq!(value(&mut session, "SELECT string_agg(k || l::VARCHAR, ' ' ORDER BY k) FROM found"), "1[A] 2[A]");
    assert_eq!(run(&mut session, FULL_REFRESHES), Rows::new());
}

/// Whichever way the rows are ordered, a row that is first by one window is first by the others.
#[test]
fn windows_agree_on_the_order_of_equal_rows() {
    let place = |partition: &str| format!("row_number() OVER (PARTITION BY {partition} ORDER BY v DESC)");
    let (fine, coarse, crossing) = (place("a, b"), place("a"), place("b"));
    let queries = [
        format!("SELECT a, b, v, {fine} AS x, {coarse} AS y, {crossing} AS z FROM t"),
        format!("SELECT *, {crossing} AS z FROM (SELECT *, {coarse} AS y FROM (SELECT *, {fine} AS x FROM t))"),
    ];
    for query in queries {
        let rows = |count: u32| format!("SELECT n % 2 AS a, n % 3 AS b, hash(n) % 20 AS v FROM range({count}) AS r(n)");
        let mut session = session(&format!("CREATE TABLE t AS {}; CREATE MATERIALIZED VIEW v AS {query}", rows(900)));
        for change in ["", &format!("INSERT INTO t {}", rows(100)), "DELETE FROM t WHERE rowid % 7 = 0"] {
            run(&mut session, &format!("{change}; PRAGMA refresh('v')"));
            let crossed = "SELECT count(*) FROM v AS p JOIN v AS q USING (a, b, v)
                WHERE p.x < q.x AND (p.y > q.y OR p.z > q.z)";
            assert_eq!(value(&mut session, crossed), "0", "{query}: {change}");
            for column in ["x", "y", "z"] {
                let [held, wanted] = ["v", &format!("({query})")].map(|from| format!("SELECT v, {column} FROM {from}"));
                assert!(same_rows(&run(&mut session, &held), &run(&mut session, &wanted)), "{column}: {change}");
            }
        }
    }
}

#[test]
fn floats_that_left_leave_no_trace() {
    let query = "SELECT sum(x), avg(x), covar_pop(x, n), max(x) FROM t";
    for outlier in ["1e100", "'NaN'", "'infinity'", "-1e17"] {
        let mut session = session(&format!(
            "CREATE TABLE t AS SELECT n / 7 AS x, n FROM range(5) AS r(n); CREATE MATERIALIZED VIEW v AS {query}"
        ));
        for change in [
            &format!("INSERT INTO t VALUES ({outlier}, 9)"),
            "INSERT INTO t VALUES (0.25, 5)",
            "DELETE FROM t WHERE n = 9",
        ] {
            run(&mut session, &format!("{change}; PRAGMA refresh('v')"));
        }
        assert_equals_query(&mut session, "v", query, outlier);
        assert_eq!(run(&mut session, FULL_REFRESHES), Rows::new(), "{outlier}");
    }
}

/// Each is bound, stored, printed again, and run as a part of a refresh.
const EXPRESSIONS: [&str; 31] = [
    "d * d * 1.05, d / 3, d::INT, round(d, 1), -d",
    "n BETWEEN 1 AND 2, n NOT IN (1, NULL), n IS DISTINCT FROM 2, nullif(n, 1)",
    "CASE n WHEN 1 THEN 'one' WHEN 2 THEN s END, if(n > 1, d, NULL), coalesce(s, 'none')",
    "TRY_CAST(s AS INT), TRY(s::INT), n // 2, n % 2, n ** 2, n << 1, ~n, n & 1, @n",
    "s LIKE 'a%', s ILIKE 'A!%%' ESCAPE '!', s SIMILAR TO 'a.*', s GLOB 'a*', s ^@ 'a', s || n",
    "s[1], s[2:], s[:-2], substring(s FROM 2 FOR 1), trim(BOTH 'a' FROM s), position('b' IN s), left(s, 1)",
    "l[1], l[2:], l[1:3:2], l || [n], n IN l, len(l), list_sum(l), list_sort(l, 'DESC')",
    "[x + n FOR x IN l IF x > 1], list_reduce([n, 1], lambda a, b: a - b), list_transform(l, lambda x, i: x * i)",
    "list_transform(l, lambda x: list_filter(l, lambda y: y > x + n))",
    "{'a': n, 'b c': s}, (n, s), struct_insert({'a': n}, z := s), {'a': n}.a, MAP {s || '': n}",
    "j.Kind, j -> '$.a', j ->> 'Kind', json_object('n', n), j::VARCHAR",
    "day + 1, day + INTERVAL 1 MONTH, day - DATE '2020-02-29', date_trunc('month', day), extract(dow FROM day)",
    "strftime(day, '%Y'), day::TIMESTAMPTZ AT TIME ZONE 'Asia/Tokyo', time_bucket(INTERVAL 2 DAY, day), INTERVAL (n) HOUR",
    "'NaN'::DOUBLE + n, '-inf'::FLOAT, 1e308, 0.1::FLOAT, 170141183460469231731687303715884105727, -9223372036854775808",
    "DATE '0001-01-01 (BC)', DATE 'infinity', TIME '23:59:59.5', TIMESTAMP_NS '2020-01-01 00:00:00.123456789'",
    "'it''s', E'tab\\t', 'a' || chr(0), '\\xAA'::BLOB, '101'::BIT, NULL::INT[], []::VARCHAR[]",
    "s COLLATE NOCASE = 'AB', greatest(n, d), typeof(d), hash(s), regexp_extract(s, '(a)(.)', ['x', 'y'])",
    "union_value(a := n), 'b'::ENUM('a', 'b') > 'a', array_value(n, 2), n::UHUGEINT",
    "n, (SELECT sum(x) FROM (SELECT unnest([1, 2]) + row_number() OVER () AS x WHERE true))",
    "* EXCLUDE (j) REPLACE (n + 1 AS n)",
    "COLUMNS('^[nd]$') * 2",
    "n, unnest(l), unnest([s, s, s]), generate_subscripts(l, 1)",
    "unnest({'a': n, 'b': [d]}, recursive := true)",
    "sum(d) OVER (ORDER BY day RANGE BETWEEN INTERVAL 3 DAY PRECEDING AND CURRENT ROW EXCLUDE TIES)",
    "lead(s, 1, 'x') OVER w, nth_value(s, 2 IGNORE NULLS) OVER w, ntile(2) OVER w, cume_dist() OVER w",
    "count(DISTINCT s) FILTER (n > 1) OVER w, list(n ORDER BY n DESC) OVER w, fill(d) OVER w",
    "quantile_cont(d, [0.25, 0.5]), percentile_disc(0.5) WITHIN GROUP (ORDER BY n DESC), mad(d)",
    "string_agg(s, ';' ORDER BY n), max(n, 2), arg_min(s, n, 2), approx_count_distinct(s), product(n)",
    "count_if(n > 1), geomean(n), kurtosis(d), first(s ORDER BY n), bitstring_agg(n, 0, 9)",
    "(SELECT s FROM t WHERE n = o.n + 1), ARRAY(SELECT n FROM t ORDER BY n), (n, s) IN (SELECT n, 'ab' FROM t)",
    "n, EXISTS (FROM t WHERE n > 3), (SELECT max(x) FROM unnest(o.l) AS u(x))",
];

#[test]
fn expressions_keep_their_types_and_values() {
    let mut session = session(
        "CREATE TABLE t (n INT, d DECIMAL(9, 2), s VARCHAR, l INT[], day DATE, j JSON);
         INSERT INTO t VALUES (1, 1.25, 'ab', [1, 2, 3], '2024-01-31', '{\"Kind\": 1}'), (2, 7, '12', [], '2024-02-01', '{\"a\": [2]}')",
    );
    let query = |select: &str| {
        let window = if select.contains("OVER w") { "WINDOW w AS (ORDER BY n)" } else { "" };
        format!("SELECT {select} FROM t AS o {window}")
    };
    for (n, select) in EXPRESSIONS.iter().enumerate() {
        run(&mut session, &format!("CREATE MATERIALIZED VIEW v{n} AS {}", query(select)));
    }
    let recomputed = "SELECT sql_as_typed, full_refresh_reason FROM openivm_views WHERE type = 3";
    assert_eq!(run(&mut session, recomputed), Rows::new());
    run(
        &mut session,
        "INSERT INTO t VALUES (3, NULL, 'a%', NULL, NULL, NULL), (4, -2.5, '', [5], '2024-02-03', 'null'); DELETE FROM t WHERE n = 2",
    );
    for (n, select) in EXPRESSIONS.iter().enumerate() {
        session.refresh(&format!("v{n}")).unwrap();
        assert_equals_query(&mut session, &format!("v{n}"), &query(select), "");
        let mut types = |relation: &str| run(&mut session, &format!("SELECT column_type FROM (DESCRIBE {relation})"));
        assert_eq!(types(&format!("v{n}")), types(&query(select)), "{select}");
    }
    assert_eq!(run(&mut session, FULL_REFRESHES), Rows::new());
}

#[test]
fn a_sum_takes_in_products_beyond_64_bits() {
    let query = "SELECT sum(n), sum(d) FROM a, b";
    let mut session = session(&format!(
        "CREATE TABLE a (n BIGINT, d DECIMAL(18, 2)); CREATE TABLE b AS FROM range(3); CREATE MATERIALIZED VIEW v AS {query};
         INSERT INTO a SELECT -9223372036854775808, 9999999999999999.99 FROM range(2); PRAGMA refresh('v')"
    ));
    assert_equals_query(&mut session, "v", query, "");
    assert_eq!(run(&mut session, FULL_REFRESHES), Rows::new());
}

#[test]
fn an_outer_join_that_pads_a_struct_with_an_array_is_recomputed() {
    let mut session =
        session("CREATE TABLE a (k INT); CREATE TABLE b (k INT, plain INT[2], nested STRUCT(pair INT[2])[])");
    for (query, is_recomputed) in [
        ("SELECT nested FROM a LEFT JOIN b USING (k)", true),
        ("SELECT nested FROM b FULL JOIN a USING (k)", true),
        ("SELECT (SELECT first({'pair': plain}) FROM b WHERE b.k = a.k) FROM a", true),
        ("SELECT nested FROM b LEFT JOIN a USING (k)", false),
        ("SELECT plain FROM a LEFT JOIN b USING (k)", false),
    ] {
        run(&mut session, &format!("CREATE OR REPLACE MATERIALIZED VIEW v AS {query}"));
        assert_eq!(value(&mut session, "SELECT type = 3 FROM openivm_views"), is_recomputed.to_string(), "{query}");
    }
}

/// Runs random tests again, in a process in which a few rows count as a large table.
#[test]
fn small_tables_pass_through_the_code_for_large_ones() {
    let tests = ["queries::random_", "windows::random_", "model::", "verify::random_"];
    for (divisor, seeds) in [("1000000", "300..302"), ("30000", "302..304")] {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        again.args(tests).env("OPENIVM_SIZE_DIVISOR", divisor).env("OPENIVM_SEEDS", seeds);
        let (has_passed, printed) = outcome(&mut again);
        assert!(has_passed && !printed.contains(" 0 passed"), "{printed}");
    }
}
