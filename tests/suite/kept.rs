//! A session keeps its views' statements from one refresh to the next, and never runs one that has gone stale.

use openivm::Session;

use crate::support::*;

const TABLES: &str = "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE MACRO fee(x) AS x + 1;
    CREATE TABLE t (k INT, n INT, s VARCHAR, seen TIMESTAMPTZ); CREATE TABLE d AS SELECT range::INT AS k, 'g' || range % 3 AS g FROM range(6);
    CREATE TABLE other (n INT);";

const VIEWS: [(&str, &str); 6] = [
    ("sums", "SELECT k, sum(fee(n)) AS total, min(s) AS least FROM t GROUP BY k"),
    ("joined", "SELECT g, count(*) AS n, sum(n / 2) AS halves FROM t JOIN d USING (k) GROUP BY g"),
    ("days", "SELECT seen::DATE AS day, count(DISTINCT s) AS spellings FROM t GROUP BY 1"),
    ("moods", "SELECT if(n % 2 = 0, 'sad', 'glad')::mood < 'glad'::mood AS is_first, count(*) AS n FROM t GROUP BY 1"),
    ("lonely", "SELECT k, g FROM d WHERE k NOT IN (SELECT k FROM t WHERE n > 5)"),
    ("on_sums", "SELECT total % 3 AS rest, count(*) AS n FROM sums GROUP BY 1"),
];

/// Each with the statement that undoes it.
const SETTINGS: [[&str; 2]; 5] = [
    ["SET TimeZone = 'Asia/Tokyo'", "SET TimeZone = 'UTC'"],
    ["SET default_collation = 'nocase'", "RESET default_collation"],
    ["SET integer_division = true", "RESET integer_division"],
    ["SET enable_optimizer = false", "RESET enable_optimizer"],
    ["CREATE MACRO \"coalesce\"(a, b) AS 7; CREATE MACRO abs(a) AS 7", "DROP MACRO \"coalesce\"; DROP MACRO abs"],
];

fn write(random: &mut fastrand::Rng) -> String {
    let (k, n, s) = (random.u32(0..8), random.u32(0..10), ["a", "A", "b"][random.usize(0..3)]);
    match random.u32(0..6) {
        0 => format!("DELETE FROM t WHERE k = {k} AND n < {n}"),
        1 => format!("UPDATE t SET n = n + 1 WHERE k = {k} AND s = '{s}'"),
        2 => format!("UPDATE d SET g = 'g{n}' WHERE k = {k}"),
        _ => format!("INSERT INTO t (k, n, s, seen) VALUES ({k}, {n}, '{s}', '2030-01-01 {}:00:00+00')", 2 * n + 3),
    }
}

fn upheaval(random: &mut fastrand::Rng) -> String {
    let labels = if random.bool() { "'sad', 'glad'" } else { "'glad', 'sad'" };
    match random.u32(0..9) {
        0 => "CREATE OR REPLACE TABLE other AS FROM other".to_owned(),
        1 => format!("ALTER TABLE t ALTER n TYPE {}", ["INT", "BIGINT", "DECIMAL(9, 1)"][random.usize(0..3)]),
        2 => format!("CREATE OR REPLACE MACRO fee(x) AS x + {}", random.u32(0..5)),
        3 => format!("CREATE OR REPLACE TYPE mood AS ENUM ({labels})"),
        4 => "CREATE OR REPLACE TABLE d AS SELECT g, (k + 1) % 7 AS k FROM d".to_owned(),
        5 => format!("ALTER TABLE d SET CAPTURE {}", if random.bool() { "TRIGGERS" } else { "SNAPSHOT" }),
        6 => "INSERT INTO t (k, n, s) SELECT 8 + range, 1, 'c' FROM range(12000)".to_owned(),
        7 => "DELETE FROM t WHERE k >= 8".to_owned(),
        _ => format!("BEGIN; {}; PRAGMA refresh('sums'); PRAGMA refresh('joined'); ROLLBACK", write(random)),
    }
}

#[test]
fn random_schema_changes_settings_and_growth_leave_no_stale_plan() {
    for seed in seeds(0..3) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut first = session(&format!("SET TimeZone = 'UTC'; {TABLES}"));
        VIEWS
            .iter()
            .for_each(|(name, query)| drop(run(&mut first, &format!("CREATE MATERIALIZED VIEW {name} AS {query}"))));
        let mut sessions = [first.try_clone().unwrap(), first];
        run(&mut sessions[0], "SET TimeZone = 'UTC'");
        let mut script = format!("seed {seed}");
        for _ in 0..25 {
            let mut statements = vec![write(&mut random), write(&mut random)];
            statements.extend((random.u32(0..3) == 0).then(|| upheaval(&mut random)));
            for statement in statements {
                run(&mut sessions[random.usize(0..2)], &statement);
                script += &format!(";\n{statement}");
            }
            let session = &mut sessions[usize::from(random.u32(0..4) == 0)];
            let [change, undo] = SETTINGS.get(random.usize(0..10)).copied().unwrap_or(["", ""]);
            run(session, change);
            for (name, _) in VIEWS {
                session.refresh(name).unwrap_or_else(|error| panic!("{error}\n{script}"));
            }
            run(session, undo);
            script += &format!(";\n{change}; -- refresh");
            VIEWS.iter().for_each(|(name, query)| assert_equals_query(session, name, query, &script));
        }
    }
}

/// The statements that DuckDB runs for `script`.
fn statements_of(session: &mut Session, script: &str) -> Vec<String> {
    run(session, &format!("CALL enable_logging('QueryLog', storage = 'memory'); {script}; CALL disable_logging()"));
    let logged = run(session, "SELECT message FROM duckdb_logs WHERE message NOT LIKE '%able_logging%'");
    run(session, "CALL truncate_duckdb_logs()");
    logged.into_iter().flatten().flatten().collect()
}

#[test]
fn a_small_refresh_runs_no_ddl_and_plans_nothing_again() {
    for capture in ["snapshot", "triggers"] {
        let mut session = session(&format!(
            "SET openivm_capture = '{capture}'; CREATE TABLE t (k INT, n INT);
             CREATE MATERIALIZED VIEW first AS SELECT count(*) FROM t;
             CREATE MATERIALIZED VIEW second AS SELECT k, sum(n) FROM t GROUP BY k;
             CREATE MATERIALIZED VIEW last AS FROM t"
        ));
        for round in 0..4 {
            run(&mut session, "INSERT INTO t VALUES (1, 1)");
            let [first, second, last] = ["first", "second", "last"]
                .map(|view| statements_of(&mut session, &format!("PRAGMA refresh('{view}')")));
            let all = [first, second.clone(), last].concat();
            let is_ddl =
                |statement: &String| ["ALTER", "CREATE", "DROP"].iter().any(|word| statement.starts_with(word));
            assert!(!all.iter().any(is_ddl), "{all:#?}");
            // BEGIN, one step, the cursor, the history and COMMIT. DuckDB logs planning as a statement too.
            assert!(round < 2 || second.len() == 5, "{second:#?}");
        }
    }
}

#[test]
fn rows_of_triggers_keep_their_batches_across_a_move_of_the_default() {
    let mut session = session(
        "SET openivm_capture = 'triggers'; SET openivm_refresh_mode = 'incremental'; CREATE TABLE t (n INT);
         CREATE MATERIALIZED VIEW eager AS SELECT sum(n) FROM t; CREATE MATERIALIZED VIEW late AS SELECT sum(n) FROM t",
    );
    for (round, rows) in [3, 65_532, 1, 1, 70_000, 2, 2].into_iter().enumerate() {
        run(&mut session, &format!("INSERT INTO t FROM range(1, {rows} + 1)"));
        for view in ["eager", "late"].into_iter().take(1 + round % 2) {
            refresh_expecting(&mut session, view, &[], view).unwrap();
            assert_equals_query(&mut session, view, "SELECT sum(n) FROM t", &format!("round {round}"));
        }
    }
}
