//! The rules that recompute less than a window's partition: by frames, the first row, and the first N rows.

use openivm::Session;

use crate::random_query::Dice;
use crate::support::*;

const INCREMENTAL: &str = "SET openivm_refresh_mode = 'incremental';";

/// `id` tells rows apart, `n` has few values, and `day` runs over the ends of months.
fn rows(dice: &mut Dice, count: u32, next_id: &mut u32) -> String {
    let row = |_| {
        *next_id += 1;
        let p = dice.pick(&["0", "0", "0", "1", "NULL"]);
        let n = if dice.below(15) == 0 { "NULL".to_owned() } else { dice.below(25).to_string() };
        let x = dice.pick(&["1", "2", "3", "-4", "50", "NULL"]);
        format!("({next_id}, {p}, {n}, DATE '2024-01-25' + {n} * 3, 't' || {n}, {x}, {x} / 3)")
    };
    (0..count).map(row).collect::<Vec<_>>().join(", ")
}

fn change(dice: &mut Dice, next_id: &mut u32) -> String {
    let (n, id, count) = (dice.below(25), dice.below(*next_id), 1 + dice.below(3));
    match dice.below(9) {
        0..=2 => format!("INSERT INTO t VALUES {};", rows(dice, count, next_id)),
        3 => format!("DELETE FROM t WHERE id = {id};"),
        4 => format!("DELETE FROM t WHERE n BETWEEN {n} AND {n} + {count};"),
        5 => format!("DELETE FROM t WHERE n {} {n} AND id % 3 > 0;", dice.pick(&["<", ">"])),
        6 => format!("UPDATE t SET x = x + 1, f = f * 2 WHERE n = {n};"),
        7 => format!("UPDATE t SET p = 1 - p WHERE id = {id};"),
        _ => format!("UPDATE t SET n = {n}, day = DATE '2024-01-25' + {n} * 3, label = 't{n}' WHERE id = {id};"),
    }
}

fn window_query(dice: &mut Dice) -> String {
    let partition = dice.pick(&["PARTITION BY p", "PARTITION BY p", "PARTITION BY p, id % 2", ""]);
    let key = dice.pick(&["n", "n", "day", "label", "n // 3"]);
    let first = format!("{key} {}", dice.pick(&["", "", "DESC", "NULLS FIRST", "DESC NULLS FIRST"]));
    let total = format!("{partition} ORDER BY {first}, id");
    if dice.below(4) == 0 {
        let (shown, test) =
            (dice.pick(&["x", "x, r", "x + r"]), dice.pick(&["= 1", "= 1", "<= 2", "< 4", "= 3", "<= 5"]));
        let also = dice.pick(&["", "", "AND x > 1"]);
        return format!(
            "SELECT id, {shown} FROM (SELECT *, row_number() OVER ({total}) AS r FROM t) WHERE r {test} {also}"
        );
    }
    let call = |dice: &mut Dice| {
        let function = dice.pick(&[
            "sum(x)",
            "sum(f)",
            "count(x)",
            "count(*)",
            "min(x)",
            "max(f)",
            "avg(x)",
            "sum(x) FILTER (x > 1)",
        ]);
        let bounds = dice.pick(&[
            "UNBOUNDED PRECEDING AND CURRENT ROW",
            "UNBOUNDED PRECEDING AND CURRENT ROW",
            "# PRECEDING AND CURRENT ROW",
            "# PRECEDING AND # FOLLOWING",
            "# FOLLOWING AND UNBOUNDED FOLLOWING",
            "UNBOUNDED PRECEDING AND # PRECEDING",
            "CURRENT ROW AND # FOLLOWING EXCLUDE CURRENT ROW",
        ]);
        let rows = bounds.replace('#', dice.pick(&["1", "3"]));
        match (dice.below(8), key) {
            (0, _) => {
                format!("{} OVER ({partition} ORDER BY {first})", dice.pick(&[function, "rank()", "dense_rank()"]))
            }
            (1, _) => format!("{function} OVER ({partition} ORDER BY {first} GROUPS BETWEEN {rows})"),
            (2 | 3, "n" | "day") => {
                let offset = dice.pick(if key == "n" { &["2", "5"] } else { &["INTERVAL 4 DAY", "INTERVAL 1 MONTH"] });
                format!("{function} OVER ({partition} ORDER BY {first} RANGE BETWEEN {})", bounds.replace('#', offset))
            }
            (4 | 5, _) => {
                let calls = [
                    "lag(x)",
                    "lag(id, 3, -1)",
                    "lead(x, 2)",
                    "lag(x, -1)",
                    "lag(x IGNORE NULLS)",
                    "row_number()",
                    function,
                ];
                format!("{} OVER ({total})", dice.pick(&calls))
            }
            _ => format!("{function} OVER ({total} ROWS BETWEEN {rows})"),
        }
    };
    let more = if dice.below(2) == 0 { format!(", {}", call(dice)) } else { String::new() };
    format!("SELECT id, {} AS r{more} FROM t {}", call(dice), dice.pick(&["", "", "", "QUALIFY r > 2"]))
}

#[track_caller]
fn assert_state_is_sound(sandbox: &Sandbox, context: &str) {
    let output = sandbox.openivm(&["verify", "--db", "shop.db"]).output().unwrap();
    assert!(output.status.success(), "{}\n{context}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn random_windows_equal_their_queries() {
    for seed in seeds(0..10) {
        let (mut dice, mut next_id) = (Dice::new(seed), 0);
        let mut script = format!(
            "CREATE TABLE t (id INT, p INT, n INT, day DATE, label VARCHAR, x INT, f DOUBLE); INSERT INTO t VALUES {};\n",
            rows(&mut dice, 60, &mut next_id)
        );
        let sandbox = Sandbox::with(&script);
        let (mut session, queries) = (sandbox.open(), [(); 6].map(|()| window_query(&mut dice)));
        for (n, query) in queries.iter().enumerate() {
            run(&mut session, &format!("{INCREMENTAL} CREATE MATERIALIZED VIEW v{n} AS {query}"));
        }
        for _ in 0..6 {
            let changes: String = (0..1 + dice.below(2)).map(|_| change(&mut dice, &mut next_id)).collect();
            script += &format!("{changes}\n");
            run(&mut session, &changes);
            for (n, query) in queries.iter().enumerate() {
                let context = format!("seed {seed}\n{script}{query}");
                refresh_expecting(&mut session, &format!("v{n}"), &[REREADS], &context).unwrap();
                assert_equals_query(&mut session, &format!("v{n}"), query, &context);
            }
        }
        drop(session);
        assert_state_is_sound(&sandbox, &format!("seed {seed}\n{script}{queries:#?}"));
    }
}

/// Three partitions of 10,000 rows.
fn series(query: &str) -> Session {
    session(&format!(
        "CREATE TABLE t AS SELECT n % 3 AS p, n, DATE '2000-01-01' + (n // 3)::INT AS day, n % 7 AS x FROM range(30000) AS r(n);
         CREATE MATERIALIZED VIEW v AS {query}"
    ))
}

/// Applies a change, and gives the rows that the refresh evaluated afresh.
#[track_caller]
fn recomputed(session: &mut Session, query: &str, change: &str) -> u64 {
    run(session, change);
    refresh_expecting(session, "v", &[], query).unwrap();
    let differing = format!("(FROM v EXCEPT ALL ({query})) UNION ALL (({query}) EXCEPT ALL FROM v) LIMIT 5");
    assert_eq!(run(session, &differing), Rows::new(), "{query} after {change}");
    value(session, "SELECT arg_max(rows_recomputed, refresh_timestamp) FROM openivm_refresh_history").parse().unwrap()
}

#[test]
fn a_running_call_is_evaluated_from_the_change_on() {
    for call in ["sum(x)", "sum(x / 4)", "count(*)", "max(x)", "row_number()", "dense_rank()"] {
        for partition in ["PARTITION BY p", ""] {
            let query = format!("SELECT n, {call} OVER ({partition} ORDER BY n) FROM t");
            let mut session = series(&query);
            assert_eq!(recomputed(&mut session, &query, "INSERT INTO t VALUES (0, 30000, NULL, 5)"), 1, "{query}");
            assert!(recomputed(&mut session, &query, "DELETE FROM t WHERE n = 29970") <= 30, "{query}");
        }
    }
}

#[test]
fn a_bounded_frame_is_evaluated_within_its_reach() {
    for (call, most) in [
        ("lag(x) OVER (PARTITION BY p ORDER BY n)", 2),
        ("lead(x, 3) OVER (ORDER BY n DESC)", 4),
        ("avg(x) OVER (ORDER BY n ROWS BETWEEN 5 PRECEDING AND 2 FOLLOWING)", 8),
        ("sum(x) OVER (PARTITION BY p ORDER BY day RANGE INTERVAL 6 DAY PRECEDING)", 7),
    ] {
        let query = format!("SELECT n, {call} FROM t");
        let rows = recomputed(&mut series(&query), &query, "UPDATE t SET x = 100 WHERE n = 900");
        assert!((1..=most).contains(&rows), "{call}: {rows}");
    }
}

#[test]
fn several_frames_reach_as_far_as_the_widest() {
    let over = |days: u32| format!("OVER (PARTITION BY p ORDER BY day RANGE INTERVAL {days} DAY PRECEDING)");
    let query =
        format!("SELECT n, sum(x) {}, max(x) {}, min(x) {}, avg(x) {} FROM t", over(6), over(27), over(27), over(13));
    assert_eq!(recomputed(&mut series(&query), &query, "UPDATE t SET x = 100 WHERE n = 900"), 28);
}

#[test]
fn a_running_call_goes_on_from_before_the_frame_of_another() {
    for call in ["max(x)", "min(-x)", "sum(x)", "count(x)", "rank()"] {
        let query = format!(
            "SELECT n, avg(x) OVER (w RANGE INTERVAL 30 DAY PRECEDING), {call} OVER w FROM t WINDOW w AS (PARTITION BY p ORDER BY day)"
        );
        let mut session = series(&query);
        recomputed(&mut session, &query, "UPDATE t SET x = 100 WHERE n = 29400");
        let appended =
            "INSERT INTO t VALUES (0, 30000, DATE '2000-01-01' + 10000, 5), (1, 30001, DATE '2040-01-01', NULL)";
        assert_eq!(recomputed(&mut session, &query, appended), 2, "{call}");
    }
}

#[test]
fn the_widest_frame_may_pass_the_end_of_its_type() {
    let over = |offset: u32| format!("OVER (ORDER BY n RANGE BETWEEN {offset} PRECEDING AND CURRENT ROW)");
    let query = format!("SELECT n, sum(x) {}, max(x) {} FROM t", over(1), over(20));
    let mut session = session(&format!(
        "{INCREMENTAL} CREATE TABLE t AS SELECT (2147483600 + i)::INT AS n, i AS x FROM range(48) AS r(i);
         CREATE MATERIALIZED VIEW v AS {query}"
    ));
    assert_eq!(recomputed(&mut session, &query, "UPDATE t SET x = 100 WHERE x = 40"), 8);
}

#[test]
fn calls_with_and_without_an_offset_share_their_rule_for_every_type_of_key() {
    for (key, offset) in [
        ("day", Some("INTERVAL 6 DAY")),
        ("day", Some("INTERVAL 1 MONTH")),
        ("day", Some("6")),
        ("day::TIMESTAMP", Some("INTERVAL 6 DAY")),
        ("day::TIMESTAMPTZ", Some("INTERVAL 6 DAY")),
        ("n", Some("18")),
        ("n::INT", Some("18::BIGINT")),
        ("n::SMALLINT", Some("18")),
        ("n::DECIMAL(9, 1)", Some("18.5")),
        ("TIME '00:00' + to_seconds(n)", None),
        ("n / 2", None),
        ("lpad(n::VARCHAR, 5, '0')", None),
        ("lpad(n::VARCHAR, 32, '0')::UUID", None),
    ] {
        let frame = offset.map_or("ROWS 6 PRECEDING".to_owned(), |offset| format!("RANGE {offset} PRECEDING"));
        for beside in ["lag(x)", "max(x)"] {
            let query = format!(
                "SELECT n, sum(x) OVER (w {frame}) AS near, {beside} OVER w AS other FROM keyed WINDOW w AS (PARTITION BY p ORDER BY key)"
            );
            let mut session = series(&format!("SELECT p, n, x, {key} AS key FROM t"));
            run(
                &mut session,
                &format!("CREATE TABLE keyed AS FROM v; CREATE OR REPLACE MATERIALIZED VIEW v AS {query}"),
            );
            let rows = recomputed(&mut session, &query, "UPDATE keyed SET x = 100 WHERE n = 29700");
            assert!((1..=100).contains(&rows), "{key}, {frame}, {beside}: {rows}");
        }
    }
}

#[test]
fn each_offset_of_a_frame_is_added_in_its_own_type() {
    for (key, frame) in [
        ("(i / 10)::DECIMAL(3, 1)", "0.1 PRECEDING AND 0.3e0 FOLLOWING"),
        ("(i / 10)::DECIMAL(3, 1)", "0.3e0 PRECEDING AND 0.1 FOLLOWING"),
        ("i::INT", "2 PRECEDING AND 1.5 FOLLOWING"),
        ("DATE '2024-01-01' + i::INT", "2 PRECEDING AND INTERVAL 1 DAY FOLLOWING"),
    ] {
        let query = format!("SELECT i, sum(x) OVER (PARTITION BY i < 50 ORDER BY key RANGE BETWEEN {frame}) FROM t");
        let mut session = session(&format!(
            "{INCREMENTAL} CREATE TABLE t AS SELECT i, i AS x, {key} AS key FROM range(60) AS r(i);
             CREATE MATERIALIZED VIEW v AS {query}"
        ));
        assert_equals_query(&mut session, "v", &query, frame);
        recomputed(&mut session, &query, "UPDATE t SET x = 100 WHERE i = 30");
    }
}

#[test]
fn a_month_and_thirty_days_on_one_value_give_what_the_query_gives() {
    let frame = "sum(x) OVER (ORDER BY day RANGE INTERVAL # PRECEDING)";
    for column in [frame, "day - INTERVAL #"] {
        for (days, is_recomputed) in [("30 DAY", "version() = 'v2.0.0'"), ("31 DAY", "false")] {
            let query =
                format!("SELECT x, {} AS a, {} AS b FROM t", column.replace('#', "1 MONTH"), column.replace('#', days));
            let mut session = session(&format!(
                "{INCREMENTAL} CREATE TABLE t AS FROM (VALUES (1, DATE '2024-01-29'), (2, DATE '2024-02-29')) AS r(x, day);
                 CREATE MATERIALIZED VIEW v AS {query}; UPDATE t SET x = 4 WHERE x = 2; REFRESH MATERIALIZED VIEW v"
            ));
            assert_equals_query(&mut session, "v", &query, days);
            let is_full =
                value(&mut session, "SELECT count(*) = 1 FROM openivm_refresh_history WHERE reason LIKE '%30 days%'");
            assert_eq!(is_full, value(&mut session, &format!("SELECT {is_recomputed}")), "{query}");
        }
    }
}

#[test]
fn session_numbers_go_on_from_the_last_session() {
    let query = "SELECT p, session, count(*) FROM (SELECT p, sum(is_new) OVER (PARTITION BY p ORDER BY n) AS session
        FROM (SELECT p, n, (x < lag(x) OVER (PARTITION BY p ORDER BY n))::INT AS is_new FROM t)) GROUP BY ALL";
    assert_eq!(recomputed(&mut series(query), query, "INSERT INTO t VALUES (1, 30001, NULL, 0)"), 2);
}

#[test]
fn the_first_row_is_looked_for_only_when_it_leaves_for_good() {
    let query = "SELECT p, x FROM t QUALIFY row_number() OVER (PARTITION BY p ORDER BY n DESC) = 1";
    let mut session = series(query);
    for (change, expected) in [
        ("INSERT INTO t VALUES (0, 30000, NULL, 50), (7, 1, NULL, 1)", 0),
        ("UPDATE t SET x = 51 WHERE n = 30000", 0),
        ("DELETE FROM t WHERE n BETWEEN 10 AND 99", 0),
        ("DELETE FROM t WHERE n = 30000", 1),
    ] {
        assert_eq!(recomputed(&mut session, query, change), expected, "{change}");
    }
}

#[test]
fn the_first_rows_move_up_from_a_bounded_buffer() {
    let query = "SELECT p, n, row_number() OVER (PARTITION BY p ORDER BY n DESC) AS r FROM t QUALIFY r <= 5";
    let mut session = series(query);
    for (change, expected, stored) in [
        ("INSERT INTO t SELECT 0, 30000 + n, NULL, 1 FROM range(50) AS r(n)", 0, "30"),
        ("DELETE FROM t WHERE n >= 30045", 0, "25"),
        ("INSERT INTO t VALUES (0, 5, NULL, 1)", 0, "25"),
        ("DELETE FROM t WHERE n = 30044", 10, "30"),
    ] {
        assert_eq!(recomputed(&mut session, query, change), expected, "{change}");
        assert_eq!(value(&mut session, "SELECT count(*) FROM openivm_data_v"), stored, "{change}");
    }
}

/// Whatever the order of rows that tie, each row but one is the one before exactly one other.
#[test]
fn rows_that_tie_stay_in_one_order() {
    let mut session = session(&format!(
        "{INCREMENTAL} CREATE TABLE t AS SELECT n AS id, hash(n) % 30 AS n FROM range(300) AS r(n);
         CREATE MATERIALIZED VIEW v AS
         SELECT id, lag(id) OVER w AS before, sum(id) OVER (w ROWS UNBOUNDED PRECEDING) AS so_far FROM t WINDOW w AS (ORDER BY n)"
    ));
    for n in 0..12 {
        run(
            &mut session,
            &format!(
                "DELETE FROM t WHERE id = {n}; INSERT INTO t VALUES (1000 + {n}, {n} * 7 % 30); PRAGMA refresh('v')"
            ),
        );
        let linked =
            "SELECT count(DISTINCT a.id) FROM v AS a JOIN v AS b ON b.before = a.id AND b.so_far = a.so_far + b.id";
        assert_eq!(value(&mut session, linked), "299");
    }
}

#[test]
fn a_running_float_sum_that_cancels_is_added_up_as_the_query_does() {
    let query = "SELECT n, sum(f) OVER (ORDER BY n) FROM t";
    for (first, later) in
        [("1e20", "(2, -1e20), (3, 1)"), ("1", "(2, 1e20), (3, -1e20)"), ("'inf'", "(2, 1), (3, '-inf')")]
    {
        let mut session = session(&format!(
            "{INCREMENTAL} CREATE TABLE t (n INT, f DOUBLE); INSERT INTO t VALUES (1, {first}); CREATE MATERIALIZED VIEW v AS {query};
             INSERT INTO t VALUES {later}; PRAGMA refresh('v')"
        ));
        assert_equals_query(&mut session, "v", query, first);
    }
}

#[test]
fn a_key_that_the_query_widens_stays_wide() {
    let query = "SELECT n, sum(n) OVER (ORDER BY a::INT RANGE BETWEEN 5 PRECEDING AND 5 FOLLOWING) FROM t";
    let mut session =
        session(&format!("CREATE TABLE t AS SELECT 1 AS n, 1::TINYINT AS a; CREATE MATERIALIZED VIEW v AS {query}"));
    recomputed(&mut session, query, "INSERT INTO t VALUES (2, 126), (3, -126)");
    assert_eq!(value(&mut session, "SELECT full_refresh_reason FROM openivm_views"), "NULL");
}
