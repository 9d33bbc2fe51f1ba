//! Columns that are the same in every row: they are always right, and a new value for one rewrites no row.

use crate::random_query::Dice;
use crate::support::*;

const WORK: &str =
    "SELECT string_agg(DISTINCT method), sum(rows_written + rows_recomputed) FROM openivm_refresh_history";

/// The table `t0` with a stamp for one of its columns. `{}` is a digit that changes with each round.
const STAMPED: [&str; 4] = [
    "SELECT k, v, 'run {}' AS s FROM t0",
    "SELECT k, v, strftime(now(), '%-d') AS s FROM t0",
    "SELECT CAST('{}' AS INT) AS k, v, s FROM t0",
    "SELECT k, day(current_date)::INT AS v, 'a' AS s FROM t0",
];

#[test]
fn random_views_over_stamps_equal_their_queries() {
    let (mut drawn, mut judged, mut lifted) = (0, 0, 0);
    for seed in seeds(0..12) {
        let mut dice = Dice::new(seed);
        let mut script = dice.tables();
        let (mut session, mut judge) = (session(&script), session(&format!("PRAGMA disable_optimizer; {script}")));
        let stamped = |round: u64| STAMPED[seed as usize % 4].replace("{}", &round.to_string());
        // The stamp reaches some views through another one, and stands in the others' own text.
        let mut queries: Vec<String> = (0..4).map(|n| dice.view(1 + n % 2).replace("t1", "t0")).collect();
        drawn += queries.len();
        queries.retain(|query| judge.query(query).is_ok());
        judged += queries.len();
        for round in 1..5 {
            let changes: String = (0..dice.below(4)).map(|_| dice.change()).collect();
            let day = format!("TIMESTAMPTZ '2030-01-0{round} 12:00+00'");
            let mut steps = format!(
                "{changes} SET openivm_clock = '2030-01-0{round} 12:00+00'; CREATE OR REPLACE MATERIALIZED VIEW stamped AS {};",
                stamped(round)
            );
            for (n, query) in queries.iter().enumerate() {
                // A recursion that reads the clock has no rule.
                let input = if n < 2 || query.contains("RECURSIVE") {
                    "stamped".to_owned()
                } else {
                    format!("({})", stamped(round))
                };
                steps += &format!("CREATE OR REPLACE MATERIALIZED VIEW v{n} AS {};\n", query.replace("t0", &input));
            }
            script += &steps;
            run(&mut judge, &changes);
            session.execute(&steps).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{script}"));
            let input = stamped(round).replace("now()", &day).replace("current_date", &day);
            for (n, query) in queries.iter().enumerate() {
                let query = query.replace("t0", &format!("({input})"));
                let (held, wanted) = (run(&mut session, &format!("FROM v{n}")), run(&mut judge, &query));
                let is_same = same_rows_but_rounding(&held, &wanted, &floats_of(&mut judge, &query));
                assert!(is_same, "seed {seed}\n{script}v{n}\n view: {held:?}\nquery: {wanted:?}");
            }
        }
        assert_eq!(run(&mut session, "SELECT full_refresh_reason FROM openivm_views WHERE type = 3"), Rows::new());
        lifted += run(&mut session, "FROM duckdb_tables() WHERE starts_with(table_name, 'openivm_constants_v')").len();
    }
    assert_most_were_judged(judged, drawn);
    assert!(lifted * 4 >= judged, "only {lifted} of {judged} views have a constant");
}

#[test]
fn a_new_stamp_reaches_every_reader_without_a_row_being_written() {
    let readers = [
        "SELECT * FROM base",
        "SELECT base.*, w FROM base LEFT JOIN d USING (k)",
        "SELECT * FROM d JOIN base USING (k) ORDER BY ALL",
        "SELECT k, loaded, id, count(DISTINCT n), sum(n) FROM base GROUP BY ALL",
        "SELECT k, max(loaded), min(id) || '!' FROM base GROUP BY k",
        "FROM base WHERE k = 0 UNION FROM base WHERE k = 1",
        "FROM base QUALIFY row_number() OVER (PARTITION BY id, k ORDER BY loaded DESC, n) = 1",
        "SELECT DISTINCT id, loaded::DATE FROM base",
        "WITH twice AS (FROM base) SELECT a.id, b.loaded, a.n FROM twice AS a JOIN twice AS b USING (n)",
        "FROM base ORDER BY loaded, n LIMIT 3",
    ];
    let base = |id: &str| {
        format!("CREATE OR REPLACE MATERIALIZED VIEW base AS SELECT *, now() AS loaded, '{id}' AS id FROM t")
    };
    let sandbox = Sandbox::with(&format!(
        "CREATE TABLE t AS SELECT n, n % 3 AS k FROM range(100) AS r(n); CREATE TABLE d AS SELECT 1 AS k, 2 AS w; {}",
        base("first")
    ));
    let mut session = sandbox.open();
    for (n, query) in readers.iter().enumerate() {
        run(&mut session, &format!("CREATE MATERIALIZED VIEW v{n} AS {query}"));
    }
    let before = value(&mut session, "SELECT loaded FROM v0");
    run(&mut session, &format!("{}; REFRESH ALL", base("it''s second")));
    assert_eq!(run(&mut session, WORK), [[Some("incremental".to_owned()), Some("0".to_owned())]]);
    assert_eq!(value(&mut session, &format!("SELECT DISTINCT id FROM v0 WHERE loaded > '{before}'")), "it's second");
    run(&mut session, "ALTER MATERIALIZED VIEW v0 RENAME TO away; ALTER MATERIALIZED VIEW away RENAME TO v0");
    run(
        &mut session,
        "CREATE INDEX ON v0 (id); CREATE UNIQUE INDEX ON v0 (id, n); INSERT INTO t VALUES (-1, 1); REFRESH ALL",
    );
    for (n, query) in readers.iter().enumerate() {
        assert_equals_query(&mut session, &format!("v{n}"), query, "");
    }
    drop(session);
    for command in [&["status", "--check"][..], &["verify"], &["compile", "v3", "--target", "duckdb"]] {
        sandbox.openivm(command).args(["--db", "shop.db"]).assert().success();
    }
    let plain = duckdb::Connection::open_in_memory().unwrap();
    plain.execute_batch(&format!("ATTACH '{}' AS other", sandbox.path("shop.db").display())).unwrap();
    assert_eq!(plain.query_row("SELECT id FROM other.v1", [], |row| row.get::<_, String>(0)).unwrap(), "it's second");
}

#[test]
fn a_reader_whose_rows_depend_on_a_stamp_follows_it() {
    let base = |id: &str| format!("CREATE OR REPLACE MATERIALIZED VIEW base AS SELECT n, {id} AS id FROM t;");
    let readers =
        ["FROM base WHERE n < id", "SELECT id FROM t LEFT JOIN base ON t.n = base.n + 2", "SELECT id + 1 FROM base"];
    let mut session = session(&format!("CREATE TABLE t AS FROM range(5) AS r(n); {}", base("1")));
    for (n, query) in readers.iter().enumerate() {
        run(&mut session, &format!("CREATE MATERIALIZED VIEW v{n} AS {query}"));
    }
    // It gets another value, another type, stops being the same in every row, and is that again.
    for id in ["3", "4::BIGINT", "n % 2", "2::BIGINT", "5::BIGINT"] {
        run(&mut session, &format!("INSERT INTO t VALUES (1); {} REFRESH ALL", base(id)));
        for (n, query) in readers.iter().enumerate() {
            assert_equals_query(&mut session, &format!("v{n}"), query, id);
        }
    }
    let without = "CREATE OR REPLACE MATERIALIZED VIEW base AS FROM t";
    run(&mut session, "DROP VIEW v0; DROP VIEW v1; CREATE OR REPLACE MATERIALIZED VIEW v2 AS SELECT id FROM base");
    assert_has(&failure(&mut session, without), "v2 would no longer work");
}

#[test]
fn a_feed_gets_every_row_with_the_new_stamp_and_no_row_that_never_was() {
    let view = |id: &str| {
        format!("CREATE OR REPLACE MATERIALIZED VIEW v WITH (change_feed = true) AS SELECT n, '{id}' AS id FROM t")
    };
    let mut session = session(&format!("CREATE TABLE t AS FROM range(2) AS r(n); {}", view("a")));
    let start = value(&mut session, "SELECT coalesce(max(position), 0) FROM openivm_internal.openivm_changes");
    run(&mut session, &format!("INSERT INTO t VALUES (7); DELETE FROM t WHERE n = 0; {}", view("b")));
    let rows = |side: &str| {
        format!(
            "SELECT string_agg(({side} ->> 'n') || ({side} ->> 'id'), ' ' ORDER BY 1 + ({side} ->> 'n')::INT) FROM openivm_internal.openivm_changes WHERE position > {start}"
        )
    };
    assert_eq!([value(&mut session, &rows("before")), value(&mut session, &rows("after"))], ["0a 1a", "1b 7b"]);
}

#[test]
fn a_stamp_in_a_plain_view_beneath_rebuilds_nothing() {
    let staging = |id: &str| format!("CREATE OR REPLACE VIEW staging AS SELECT n, '{id}' AS id FROM t;");
    let sandbox = Sandbox::with(&format!(
        "CREATE TABLE t AS FROM range(9) AS r(n); {} CREATE MATERIALIZED VIEW v AS SELECT id, sum(n) FROM staging GROUP BY id",
        staging("a")
    ));
    outside(&sandbox, &staging("b"));
    sandbox.openivm(&["status", "--check", "--db", "shop.db"]).assert().failure();
    let mut session = sandbox.open();
    assert_eq!(value(&mut session, "REFRESH ALL; SELECT id FROM v"), "b");
    assert_eq!(value(&mut session, &format!("{} REFRESH ALL; SELECT id FROM v", staging("c"))), "c");
    assert_eq!(run(&mut session, WORK), [[Some("incremental".to_owned()), Some("0".to_owned())]]);
}

#[test]
fn a_string_that_does_more_than_stamp_a_row_is_bound_again() {
    let mut session = session("CREATE TABLE t AS SELECT 'a' AS a, 'b' AS b, {'a': 1, 'b': 2} AS s");
    for query in [
        "SELECT '#' AS id, a FROM t WHERE a = '#'",
        "SELECT '#' AS id, a FROM t WHERE a = id",
        "SELECT '#' AS id, s['#'] AS field FROM t",
        "SELECT '#' AS id, COLUMNS('#') AS picked FROM t",
        "SELECT '#' AS id FROM t UNION ALL SELECT 'a' AS id FROM t",
        "SELECT id, id || '!' AS loud FROM (SELECT '#' AS id FROM t)",
        "SELECT '#' AS id, s[id] AS field FROM t",
        r"SELECT E'#\n' AS id FROM t",
    ] {
        for text in ["a", "b", "a"] {
            let query = query.replace('#', text);
            run(&mut session, &format!("CREATE OR REPLACE MATERIALIZED VIEW v AS {query}"));
            assert_equals_query(&mut session, "v", &query, "");
        }
    }
}

#[test]
fn a_new_string_leaves_other_constants_that_were_spelled_alike() {
    let mut session = session("CREATE TABLE t AS SELECT 1 AS n, DATE '2020-05-05' AS d");
    for (query, texts) in [
        ("SELECT n, '#' AS id, 1 AS one FROM t", ["1", "2"]),
        ("SELECT '#' AS id, typeof(n) AS kind FROM t", ["INTEGER", "other"]),
        ("SELECT '#' AS id FROM t UNION ALL SELECT typeof(n) FROM t", ["INTEGER", "other"]),
        ("SELECT '#' AS part, date_part(part, d) AS taken FROM t", ["year", "month"]),
    ] {
        for query in texts.map(|text| query.replace('#', text)) {
            run(&mut session, &format!("CREATE OR REPLACE MATERIALIZED VIEW v AS {query}"));
            assert_equals_query(&mut session, "v", &query, "");
        }
    }
}

#[test]
fn a_reader_that_only_groups_or_sorts_by_a_constant_notices_when_it_varies() {
    let base = |id: &str| format!("CREATE OR REPLACE MATERIALIZED VIEW base AS SELECT n, {id} AS id FROM t;");
    let readers = [
        "SELECT sum(n) FROM base GROUP BY id",
        "SELECT n, row_number() OVER (PARTITION BY id ORDER BY n) FROM base",
        "SELECT count(*) FROM (SELECT DISTINCT id FROM base)",
        "SELECT n FROM base ORDER BY id DESC, n LIMIT 1",
        "SELECT n, TRY(id::INT), [id || part FOR part IN ['!']] FROM base",
    ];
    let mut session = session(&format!("CREATE TABLE t AS FROM range(5) AS r(n); {}", base("'a'")));
    for (n, query) in readers.iter().enumerate() {
        run(&mut session, &format!("CREATE MATERIALIZED VIEW v{n} AS {query}"));
    }
    for id in ["'7'", "(n % 2)::VARCHAR", "'b'"] {
        run(&mut session, &format!("{} REFRESH ALL", base(id)));
        for (n, query) in readers.iter().enumerate() {
            assert_equals_query(&mut session, &format!("v{n}"), query, id);
        }
    }
}

#[test]
fn a_unique_index_is_checked_when_a_constant_stops_being_null() {
    let view =
        |id: &str| format!("CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT k, TRY_CAST('{id}' AS INT) AS id FROM t");
    let mut session = session("CREATE TABLE t AS FROM (VALUES (1), (1)) AS r(k)");
    run(&mut session, &format!("{}; CREATE UNIQUE INDEX once ON v (k, id)", view("a")));
    assert_has(&failure(&mut session, &view("1")), "the unique index once allows one row");
    assert_eq!(value(&mut session, "SELECT count(id) FROM v"), "0");
}
