//! Snapshot capture: what other clients did is found exactly, and a table is scanned only if they may have written it.

use openivm::{Method, Session};

use crate::support::*;

const QUERY: &str = "SELECT k % 10 AS k, count(*), sum(n), bit_xor(hash(k, n, s)) FROM t GROUP BY 1";

/// It spans three row groups, so that a checkpoint can move its rows.
fn large() -> Sandbox {
    Sandbox::with(&format!(
        "CREATE TABLE t AS SELECT k, k % 1000 AS n, 's' || k % 7 AS s, 0 AS unused FROM range(300000) AS r(k);
         SET openivm_refresh_mode = 'incremental'; CREATE MATERIALIZED VIEW v AS {QUERY}"
    ))
}

/// Refreshes `v` without a recompute, and gives the number of changes that it took in.
#[track_caller]
fn changes(session: &mut Session, query: &str) -> u64 {
    run(session, "SET openivm_refresh_mode = 'incremental'");
    let refreshed = session.refresh("v").unwrap().remove(0);
    assert_ne!(refreshed.method, Method::Full, "{:?}", refreshed.reason);
    assert_equals_query(session, "v", query, "");
    refreshed.changes_read
}

/// It differs after every scan.
fn last_scan(session: &mut Session) -> String {
    value(
        session,
        "SELECT any_value(value) FROM openivm_internal.openivm_properties WHERE name = 'scan of openivm_delta_t'",
    )
}

#[test]
fn only_the_rows_that_differ_are_a_change() {
    let sandbox = large();
    for (script, expected) in [
        ("UPDATE t SET unused = 1", 0),
        ("UPDATE t SET n = -1 WHERE k = 5", 2),
        ("UPDATE t SET n = n + 1 WHERE k % 500 = 0", 1200),
        ("UPDATE t SET n = n + 1 WHERE k BETWEEN 100000 AND 129999", 60_000),
        ("INSERT INTO t FROM t WHERE k < 3; DELETE FROM t WHERE k = 299999", 4),
        ("DELETE FROM t WHERE k BETWEEN 10 AND 130009; CHECKPOINT", 130_000),
        ("CREATE OR REPLACE TABLE t AS FROM t WHERE k <> 200000 ORDER BY hash(k)", 1),
        ("CREATE TABLE u AS SELECT s, n, k FROM t; ALTER TABLE t RENAME TO old; ALTER TABLE u RENAME TO t", 0),
        ("ALTER TABLE t ADD COLUMN rowid INT DEFAULT 7; DELETE FROM t WHERE k = 200001", 1),
        ("UPDATE t SET s = NULL WHERE k = 200002", 2),
        ("ALTER TABLE t DROP COLUMN rowid; DELETE FROM t WHERE k = 299998", 1),
    ] {
        outside(&sandbox, script);
        assert_eq!(changes(&mut sandbox.open(), QUERY), expected, "{script}");
    }
    sandbox.openivm(&["verify", "--db", "shop.db"]).assert().success();
    let sizes = "SELECT (SELECT count(*) FROM openivm_internal.openivm_snapshot_t) < 1.4 * count(*) FROM t";
    assert_eq!(value(&mut sandbox.open(), sizes), "true");
}

#[test]
fn no_two_rows_look_alike_to_the_hash() {
    let sandbox = Sandbox::new();
    let pairs = [
        ("INT", "0", "NULL"),
        ("HUGEINT", "0", "-1"),
        ("HUGEINT", "1", "18446744073709551616"),
        ("DECIMAL(38, 2)", "0", "-0.01"),
        ("UUID", "'00000000-0000-0001-0000-000000000002'", "'00000000-0000-0002-0000-000000000001'"),
        ("DOUBLE", "0", "'-0.0'"),
        ("VARCHAR", "''", "NULL"),
        ("VARCHAR COLLATE NOCASE", "'a'", "'A'"),
        ("INTERVAL", "'1 month'", "'30 days'"),
        ("INT[]", "[]", "NULL"),
        ("INT[]", "[NULL]", "NULL"),
        ("INT[][]", "[[1], [2]]", "[[1, 2]]"),
        ("HUGEINT[]", "[0]", "[-1]"),
        ("STRUCT(a INT)", "{'a': NULL}", "NULL"),
        ("UNION(a INT, b INT)", "union_value(a := 1)", "union_value(b := 1)"),
    ];
    let tables = |side: usize| -> String {
        let table = |(n, (ty, a, b)): (usize, &(&str, &str, &str))| {
            format!("CREATE OR REPLACE TABLE t{n} (x {ty}); INSERT INTO t{n} VALUES ({});", [a, b][side])
        };
        pairs.iter().enumerate().map(table).collect()
    };
    let views: String = (0..pairs.len()).map(|n| format!("CREATE MATERIALIZED VIEW v{n} AS FROM t{n};")).collect();
    run(&mut sandbox.open(), &(tables(0) + &views));
    outside(&sandbox, &tables(1));
    let mut session = sandbox.open();
    for (n, pair) in pairs.iter().enumerate() {
        assert_eq!(session.refresh(&format!("v{n}")).unwrap()[0].changes_read, 2, "{pair:?}");
        assert_eq!(run(&mut session, &format!("FROM v{n}")), run(&mut session, &format!("FROM t{n}")), "{pair:?}");
    }
}

#[test]
fn swapped_values_copies_and_rows_of_zeros_are_found() {
    let sandbox = Sandbox::with("CREATE TABLE t (a INT, b INT); CREATE MATERIALIZED VIEW v AS FROM t");
    for (script, expected) in [
        ("INSERT INTO t VALUES (0, 0)", 1),
        ("INSERT INTO t VALUES (1, 2), (3, 4)", 2),
        ("UPDATE t SET a = b, b = a WHERE a = 1", 2),
        ("UPDATE t SET b = 5 - b WHERE a > 0", 4),
        ("INSERT INTO t VALUES (7, NULL), (7, NULL)", 2),
        ("UPDATE t SET a = b, b = a WHERE a = 7", 4),
        ("UPDATE t SET a = 5 - a, b = 5 - b WHERE a IN (2, 3)", 0),
    ] {
        outside(&sandbox, script);
        assert_eq!(changes(&mut sandbox.open(), "FROM t"), expected, "{script}");
    }
}

#[test]
fn writes_through_openivm_are_logged_and_need_no_scan() {
    let sandbox = Sandbox::with(&format!(
        "CREATE TABLE t (k INT PRIMARY KEY, n INT, s VARCHAR); INSERT INTO t SELECT k, k, 's' FROM range(1000) AS r(k);
         CREATE TABLE keys AS SELECT k * 7 % 50 AS k FROM range(100) AS r(k); CREATE MACRO coin() AS random() < 0.5;
         CREATE MATERIALIZED VIEW v AS {QUERY}"
    ));
    for write in [
        "INSERT INTO t VALUES (1000, 1, 'a'), (1001, NULL, NULL) RETURNING k",
        "INSERT OR IGNORE INTO t VALUES (1000, 2, 'b'), (1002, 2, 'b')",
        "UPDATE t AS x SET n = x.n * 1.5, s = upper(s) WHERE k % 3 = 0",
        "UPDATE t SET k = k + 5000, s = n IS DISTINCT FROM 4 WHERE k < 5",
        "UPDATE t SET (n, s) = (1, 'pair') WHERE k = 7",
        "UPDATE t SET n = DEFAULT WHERE k = 8",
        "UPDATE t SET n = 1000 * random() WHERE random() < 0.5",
        "UPDATE t SET n = -n WHERE coin() RETURNING n",
        "UPDATE t SET n = (SELECT max(k) FROM keys) WHERE hash(rowid) % 9 = 0",
        "UPDATE t SET n = n + 1 FROM keys WHERE keys.k = t.k",
        "INSERT OR REPLACE INTO t VALUES (9, 0, 'new'), (2000, 0, 'new')",
        "MERGE INTO t USING (SELECT 3000 AS k UNION SELECT 10) USING (k) WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (k) VALUES (k)",
        "DELETE FROM t USING keys WHERE keys.k = t.k",
        "DELETE FROM main.t WHERE main.t.k = 60",
        "WITH few AS (FROM t USING SAMPLE 5) DELETE FROM t WHERE k IN (SELECT k FROM few)",
        "DELETE FROM t WHERE coin()",
        "BEGIN; INSERT INTO t VALUES (6000, 1, 'a'); INSERT INTO t VALUES (6001, 1, 'a'); DELETE FROM t WHERE k = 6001;
         INSERT INTO t VALUES (6002, 1, 'a'); UPDATE t SET n = 9 WHERE k IN (SELECT max(k) FROM t UNION SELECT min(k) FROM t); COMMIT",
        "PREPARE put AS INSERT INTO t VALUES ($1, 1, 'a'); EXECUTE put(7000); CREATE TABLE other AS FROM t",
        "TRUNCATE t",
    ] {
        let mut session = sandbox.open();
        assert!(session.execute("INSERT INTO t VALUES (NULL, 1, 'a')").is_err());
        run(&mut session, write);
        assert_ne!(value(&mut session, "SELECT count(*) FROM openivm_delta_t"), "0", "{write}");
        drop(session);
        let mut session = sandbox.open();
        assert!(changes(&mut session, QUERY) > 0, "{write}");
        assert_eq!(last_scan(&mut session), "NULL", "{write}");
    }
    sandbox.openivm(&["verify", "--db", "shop.db"]).assert().success();
}

#[test]
fn writes_in_any_form_reach_the_view() {
    let query = "SELECT k, n::VARCHAR, twice FROM t";
    for write in [
        "PREPARE p AS DELETE FROM t WHERE k = $1; EXECUTE p(1)",
        "WITH gone AS (DELETE FROM t WHERE k = 1 RETURNING *) FROM gone",
        "CREATE TABLE gone AS WITH gone AS (DELETE FROM t WHERE k = 1 RETURNING *) FROM gone",
        "EXPLAIN ANALYZE UPDATE t SET k = k + 1",
        "EXPLAIN ANALYSE INSERT INTO t VALUES (7, 7)",
        "EXPLAIN ANALYZE CREATE OR REPLACE TABLE t AS FROM t WHERE k > 0",
        "PREPARE p AS DELETE FROM t WHERE k = 1; EXPLAIN (ANALYZE, FORMAT json) EXECUTE p",
        "PREPARE p AS TRUNCATE t; EXECUTE p",
        "WITH gone AS (TRUNCATE t) SELECT 1 AS truncate FROM u",
        "MERGE INTO t USING (SELECT 1 AS k) USING (k) WHEN NOT MATCHED BY SOURCE THEN DELETE",
        "CREATE TRIGGER tidy AFTER INSERT ON u FOR EACH STATEMENT DELETE FROM t WHERE k = 1; PRAGMA refresh('v'); INSERT INTO u VALUES (1)",
        "UPDATE t SET k = 9, n = '-0.0' WHERE k = 0",
    ] {
        let mut session = session(&format!(
            "CREATE TABLE t (k INT, n DOUBLE, twice AS (k * 2)); INSERT INTO t SELECT k, k FROM range(3) AS r(k);
             CREATE TABLE u (k INT); CREATE MATERIALIZED VIEW v AS {query}; {write}"
        ));
        assert!(changes(&mut session, query) > 0, "{write}");
    }
}

#[test]
fn a_table_is_scanned_once_after_another_client_wrote_the_file() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t AS SELECT 1 AS k; CREATE TABLE u AS SELECT 1 AS k;
         CREATE MATERIALIZED VIEW v AS FROM t; CREATE MATERIALIZED VIEW w AS FROM t; CREATE MATERIALIZED VIEW x AS FROM u",
    );
    run(&mut sandbox.open(), "INSERT INTO t VALUES (2)");
    outside(&sandbox, "DELETE FROM t WHERE k = 2; INSERT INTO t VALUES (3); INSERT INTO u VALUES (4)");
    let mut session = sandbox.open();
    assert_eq!(changes(&mut session, "FROM t"), 1);
    let first = last_scan(&mut session);
    run(&mut session, "ATTACH ':memory:' AS other; CREATE TABLE later (n INT); PRAGMA refresh('w')");
    drop(session);
    plain_duckdb(&sandbox.path("shop.db")).execute_batch("FROM t").unwrap();
    let mut session = sandbox.open();
    assert_eq!((changes(&mut session, "FROM t"), last_scan(&mut session)), (0, first));
    // No opening so far has looked at this table.
    assert_eq!(session.refresh("x").unwrap()[0].changes_read, 1);
}

#[test]
fn a_write_that_is_only_in_the_log_or_in_a_copy_of_the_file_is_found() {
    let sandbox = Sandbox::with("CREATE TABLE t AS SELECT 1 AS k; CREATE MATERIALIZED VIEW v AS FROM t");
    outside(&sandbox, "PRAGMA disable_checkpoint_on_shutdown; INSERT INTO t VALUES (2)");
    assert_eq!(changes(&mut sandbox.open(), "FROM t"), 1);

    // The seal is copied with the tables, and the new file passes through each early checkpoint.
    let copy = Sandbox::new();
    let (from, to) = (sandbox.path("shop.db"), "COPY FROM DATABASE old TO shop");
    outside(&copy, &format!("ATTACH '{}' AS old (READ_ONLY); {to}; INSERT INTO t VALUES (3)", from.display()));
    for round in 0..8 {
        let stale = copy.openivm(&["status", "--check", "--readonly", "--db", "shop.db"]).assert().failure();
        assert!(String::from_utf8_lossy(&stale.get_output().stdout).contains("stale"));
        outside(&copy, &format!("CREATE TABLE other_{round} (n INT)"));
    }
}

#[test]
fn a_table_that_is_replaced_through_openivm_gives_only_its_differences() {
    let mut session = session(&format!(
        "CREATE TABLE t AS SELECT k, k AS n, 's' AS s FROM range(1000) AS r(k);
         CREATE MATERIALIZED VIEW v AS {QUERY}; CREATE MATERIALIZED VIEW w AS SELECT max(n) FROM t"
    ));
    let next = "SELECT k, n + (k = 1)::INT AS n, s FROM t ORDER BY hash(n)";
    for script in [
        format!("CREATE OR REPLACE TABLE t AS {next}"),
        format!("CREATE TABLE u AS {next}; ALTER TABLE t RENAME TO old; ALTER TABLE u RENAME TO t; DROP TABLE old"),
        format!("BEGIN; CREATE TABLE u AS {next}; DROP TABLE t; ALTER TABLE u RENAME TO t; COMMIT"),
        format!(
            "BEGIN; CREATE TABLE u AS {next}; ALTER TABLE t RENAME TO old; ALTER TABLE u RENAME TO t; DROP TABLE old; COMMIT"
        ),
    ] {
        run(&mut session, &script);
        assert_eq!(changes(&mut session, QUERY), 2, "{script}");
        assert_eq!(session.refresh("w").unwrap()[0].method, Method::Incremental, "{script}");
    }
}

#[test]
fn a_recomputed_view_hands_on_only_its_differences() {
    let mut session = session(
        "CREATE TABLE t AS FROM range(1000) AS r(k); CREATE MATERIALIZED VIEW whole AS FROM t WHERE random() < 2;
         CREATE MATERIALIZED VIEW v AS SELECT sum(k) FROM whole; DELETE FROM t WHERE k = 5",
    );
    let refreshed = session.refresh("whole").unwrap();
    assert_eq!(
        (refreshed[0].method, refreshed[1].method, refreshed[1].changes_read),
        (Method::Full, Method::Incremental, 1)
    );
}

#[test]
fn status_suggests_triggers_where_the_scan_is_most_of_a_refresh() {
    let sandbox = Sandbox::with("CREATE TABLE t AS SELECT 1 AS k; CREATE MATERIALIZED VIEW v AS FROM t");
    let status =
        || String::from_utf8(sandbox.openivm(&["status", "--db", "shop.db"]).output().unwrap().stdout).unwrap();
    outside(&sandbox, "INSERT INTO openivm_internal.openivm_properties VALUES ('scan of openivm_delta_t', '12.0')");
    assert!(status().contains("t (snapshot, last scan 12 ms)") && !status().contains("TRIGGERS"), "{}", status());
    outside(&sandbox, "UPDATE openivm_internal.openivm_properties SET value = '9000' WHERE name LIKE 'scan of %'");
    assert!(status().contains("ALTER TABLE t SET CAPTURE TRIGGERS"), "{}", status());
}

#[test]
fn a_feed_stays_whole_when_a_replaced_table_has_lost_its_key() {
    let mut session = session(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1);
         CREATE MATERIALIZED VIEW v WITH (change_feed = true) AS FROM t;
         CREATE OR REPLACE TABLE t AS FROM (VALUES (1, 2), (1, 2), (1, 3)) AS rows(id, n)",
    );
    changes(&mut session, "FROM t");
    assert_eq!(
        value(&mut session, "SELECT list(op ORDER BY op) FROM openivm_internal.openivm_changes"),
        "[insert, insert, update]"
    );
}

#[test]
fn a_write_that_is_not_repeatable_is_evaluated_once() {
    let tables = "CREATE TABLE t AS SELECT k::INT AS k, 0 AS n FROM range(200) AS r(k); CREATE SEQUENCE q;
        CREATE TABLE g (k INT, n INT, dice AS (random())); INSERT INTO g FROM t; CREATE MACRO coin() AS random() < 0.5;
        CREATE TABLE u AS FROM (VALUES (1, '5'), (999, 'x')) AS rows(id, text); CREATE MACRO current_user() AS random() * 1000;";
    let (query, dirty) = ("FROM t UNION ALL SELECT k, n FROM g", "(SELECT id, text::INT AS w FROM u) AS s");
    // Each with a query that must give what it gives without views.
    for (write, outcome) in [
        (
            "UPDATE t SET n = 1 FROM (SELECT 1) AS s WHERE k IN (SELECT k FROM t USING SAMPLE 10)",
            "SELECT sum(n) FROM t",
        ),
        ("MERGE INTO t USING (SELECT 1) AS s ON coin() WHEN MATCHED THEN UPDATE SET n = 1", "SELECT count(*) FROM t"),
        (
            "WITH a AS MATERIALIZED (SELECT nextval('q')) MERGE INTO t USING (SELECT 1) AS s ON k IN (FROM a) WHEN MATCHED THEN DELETE",
            "FROM t",
        ),
        ("WITH a AS MATERIALIZED (SELECT nextval('q')) UPDATE t SET n = (FROM a) WHERE k IN (FROM a)", "FROM t"),
        ("UPDATE t SET n = nextval('q') WHERE k > 3", "FROM t"),
        ("UPDATE t SET n = current_user", "SELECT count(*) FROM t"),
        ("DELETE FROM g WHERE dice < 0.5", "FROM t"),
        (&format!("UPDATE t SET n = w FROM {dirty} WHERE k = id AND id < 50"), "FROM t"),
        (&format!("BEGIN; MERGE INTO t USING {dirty} ON k = id WHEN MATCHED THEN UPDATE SET n = w; COMMIT"), "FROM t"),
    ] {
        let mut plain = session(&format!("{tables} {write}"));
        let mut ours = session(&format!("{tables} CREATE MATERIALIZED VIEW v AS {query}; {write}"));
        assert!(same_rows(&run(&mut ours, outcome), &run(&mut plain, outcome)), "{write}");
        assert!(changes(&mut ours, query) > 0, "{write}");
    }
}

#[test]
fn a_write_while_the_file_is_detached_is_found() {
    let sandbox = Sandbox::with("CREATE TABLE t AS SELECT 1 AS k; CREATE MATERIALIZED VIEW v AS FROM t");
    let mut session = sandbox.open();
    run(&mut session, "ATTACH ':memory:' AS other; USE other; DETACH shop");
    outside(&sandbox, "INSERT INTO t VALUES (2)");
    run(&mut session, &format!("ATTACH '{}' AS shop; USE shop", sandbox.path("shop.db").display()));
    assert_eq!(changes(&mut session, "FROM t"), 1);
}

type Lookalike = (&'static str, &'static str, &'static str);

/// Pairs that differ, though DuckDB's `hash` or `=` takes them to be the same, or their parts are.
const LOOKALIKES: [Lookalike; 16] = [
    ("VARCHAR", "'Gate 4 A, Seat 1'", "'Gate 4 B, Seat 2'"),
    ("VARCHAR COLLATE NOCASE", "'a'", "'A'"),
    ("BLOB", "''", "NULL"),
    ("HUGEINT", "0", "-1"),
    ("DECIMAL(38, 0)", "0", "-1"),
    ("UUID", "'00000000-0000-0000-0000-000000000000'", "'ffffffff-ffff-ffff-ffff-ffffffffffff'"),
    ("DOUBLE", "0.0", "-0.0::DOUBLE"),
    ("INTERVAL", "'1 month'", "'30 days'"),
    ("TIMETZ", "'01:00:00+01'", "'00:00:00+00'"),
    ("INT[][]", "[[1], [2]]", "[[1, 2], []]"),
    ("INT[2]", "[1, NULL]", "[NULL, 1]"),
    ("STRUCT(a INT, b INT)", "(NULL, NULL)", "NULL"),
    ("MAP(INT, ENUM('x', 'y'))", "MAP {1: 'x'}", "MAP {1: 'y'}"),
    ("UNION(a INT, b INT)", "union_value(a := 1)", "union_value(b := 1)"),
    ("VARIANT", "1::VARIANT", "1::BIGINT::VARIANT"),
    ("VARIANT[]", "[{'a': 1}::VARIANT]", "[{'a': '1'}::VARIANT]"),
];

#[test]
fn a_value_that_is_replaced_by_its_lookalike_is_found() {
    let each = |statement: &dyn Fn(usize, Lookalike) -> String| -> String {
        LOOKALIKES.into_iter().enumerate().map(|(n, pair)| statement(n, pair)).collect()
    };
    let sandbox = Sandbox::with(&each(&|n, (ty, before, _)| {
        format!(
            "CREATE TABLE t{n} (x {ty}); INSERT INTO t{n} VALUES ({before}); CREATE MATERIALIZED VIEW v{n} AS FROM t{n};"
        )
    }));
    outside(
        &sandbox,
        &each(&|n, (ty, _, after)| {
            format!("CREATE OR REPLACE TABLE t{n} (x {ty}); INSERT INTO t{n} VALUES ({after});")
        }),
    );
    let mut session = sandbox.open();
    for (n, (ty, ..)) in LOOKALIKES.iter().enumerate() {
        assert_eq!(session.refresh(&format!("v{n}")).unwrap()[0].changes_read, 2, "{ty}");
        assert_equals_query(&mut session, &format!("v{n}"), &format!("FROM t{n}"), ty);
    }
}

#[test]
fn strings_that_differ_in_every_eighth_byte_all_hash_differently() {
    let texts = "SELECT 'Gate 4 ' || chr(a::INT) || ', Seat ' || chr(b::INT) AS text FROM range(32, 127) AS r(a), range(32, 127) AS s(b)";
    let counts = format!(
        "SELECT count(DISTINCT hash(text)) <= 256, count(DISTINCT openivm_hash(text)), count(DISTINCT openivm_hash([text])) FROM ({texts})"
    );
    assert_eq!(run(&mut session(""), &counts).concat(), ["true", "9025", "9025"].map(|text| Some(text.to_owned())));
}

#[test]
fn a_hash_does_not_depend_on_how_a_value_is_stored_or_shown() {
    let columns =
        "n::TINYINT, 's' || n % 3, NULLIF(n % 4, 0), [to_timestamp(n)], {'at': to_timestamp(n)}::VARIANT, 'same'";
    let rows = format!("SELECT {columns} FROM (SELECT k % 100 AS n FROM range(5000) AS r(k))");
    let sandbox = Sandbox::with(&format!("CREATE TABLE t AS {rows}; CHECKPOINT"));
    let mut session = sandbox.open();
    let mut sum = |zone: &str, from: &str| {
        value(&mut session, &format!("SET TimeZone = '{zone}'; SELECT sum(openivm_hash(*COLUMNS(*))) FROM {from}"))
    };
    assert_eq!(sum("UTC", &format!("({rows})")), sum("Asia/Tokyo", "t"));
}

#[test]
fn a_compacted_file_at_the_same_checkpoint_is_scanned() {
    for version in ["v1.0.0", "latest"] {
        let sandbox = Sandbox::new();
        let [file, compact] = ["shop.db", "compact.db"].map(|name| sandbox.path(name).display().to_string());
        let plain = |script: &str| duckdb::Connection::open_in_memory().unwrap().execute_batch(script).unwrap();
        let checkpoints = || {
            let bytes = std::fs::read(&file).unwrap();
            [4104, 8200].map(|at| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap())).into_iter().max()
        };
        plain(&format!("ATTACH '{file}' (STORAGE_VERSION '{version}'); CREATE TABLE shop.t AS SELECT 1 AS n"));
        outside(&sandbox, "UPDATE t SET n = 2");
        run(&mut sandbox.open(), "CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t");
        let sealed_at = checkpoints();
        plain(&format!(
            "ATTACH '{file}'; ATTACH '{compact}' (STORAGE_VERSION '{version}'); COPY FROM DATABASE shop TO compact"
        ));
        std::fs::write(&file, std::fs::read(&compact).unwrap()).unwrap();
        while checkpoints() < sealed_at {
            outside(&sandbox, "UPDATE t SET n = n + 1");
        }
        assert_eq!(checkpoints(), sealed_at);
        assert_eq!(changes(&mut sandbox.open(), "SELECT sum(n) FROM t"), 2, "{version}");
    }
}

#[test]
fn no_write_hides_in_a_function_or_in_the_query_of_another_statement() {
    let mut session =
        session("CREATE TABLE t AS FROM range(9) AS r(n); CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t");
    let delete = |n: u32| format!("WITH gone AS (DELETE FROM t WHERE n = {n} RETURNING n) FROM gone");
    let call = format!("json_execute_serialized_sql(json_serialize_sql('{}'))", delete(1));
    let computed = format!("FROM query('FROM json_' || '{}')", call[5..].replace('\'', "''"));
    for refused in [format!("FROM {call}"), format!("CREATE VIEW w AS FROM {call}"), computed] {
        assert_has(&failure(&mut session, &refused), "use query(json_deserialize_sql(...)) instead");
    }
    let serialised = value(&mut session, &format!("SELECT json_serialize_sql('{}')", delete(4)));
    for write in [
        format!("CREATE TABLE kept AS {}", delete(2)),
        format!("COPY ({}) TO '/dev/null'", delete(3)),
        format!("PRAGMA json_execute_serialized_sql('{serialised}')"),
    ] {
        run(&mut session, &write);
        assert_eq!(changes(&mut session, "SELECT sum(n) FROM t"), 1, "{write}");
    }
}

#[test]
fn an_update_of_a_row_group_or_more_works_under_triggers() {
    const SUM: &str = "SELECT sum(n) FROM t";
    for (columns, capture) in [("k INT PRIMARY KEY, n INT", "triggers"), ("k INT, n INT, tags INT[]", "snapshot")] {
        let mut session = session(&format!(
            "SET openivm_capture = 'triggers'; CREATE TABLE t ({columns}); INSERT INTO t (k, n) SELECT k, k FROM range(130000) AS r(k);
             CREATE MATERIALIZED VIEW v AS {SUM}"
        ));
        assert_eq!(value(&mut session, "SELECT capture FROM openivm_internal.openivm_sources"), capture);
        let part = "UPDATE t SET n = n + 1 WHERE k % 13 < 4;";
        for write in ["UPDATE t SET n = n + 1 WHERE k > 2000", &format!("BEGIN; {} COMMIT", part.repeat(4))] {
            run(&mut session, write);
            changes(&mut session, SUM);
        }
    }
}

#[test]
fn the_write_that_finds_a_table_unfit_for_triggers_is_not_lost() {
    let sandbox = Sandbox::with(
        "SET openivm_capture = 'triggers'; CREATE TABLE t AS FROM range(5) AS r(n);
         CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t",
    );
    outside(&sandbox, "ALTER TABLE t ADD COLUMN tags INT[]");
    let mut session = sandbox.open();
    run(&mut session, "UPDATE t SET n = 100 WHERE n = 1");
    assert_eq!(changes(&mut session, "SELECT sum(n) FROM t"), 2);
}

#[test]
fn the_words_of_a_statement_about_another_object_cause_no_scan() {
    let mut session =
        session("CREATE TABLE t AS FROM range(9) AS r(n); CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM t");
    for statement in [
        "CREATE TABLE a (id INT PRIMARY KEY, schema VARCHAR, type VARCHAR, temp INT, \"update\" INT)",
        "CREATE TABLE b (id INT REFERENCES a (id) ON DELETE RESTRICT ON UPDATE RESTRICT)",
        "CREATE TABLE c AS SELECT schema, type FROM a; CREATE INDEX by_schema ON c (schema, type)",
        "DROP TABLE b CASCADE",
    ] {
        run(&mut session, &format!("{statement}; INSERT INTO t VALUES (1)"));
        assert_eq!(changes(&mut session, "SELECT sum(n) FROM t"), 1);
        assert_eq!(last_scan(&mut session), "NULL", "{statement}");
    }
}
