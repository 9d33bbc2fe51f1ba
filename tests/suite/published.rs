//! Views that are published to a table in a real PostgreSQL.

use openivm::Session;

use crate::postgres_server::Server;
use crate::support::*;

fn create(server: &Server, name: &str, query: &str) -> String {
    format!("CREATE OR REPLACE MATERIALIZED VIEW {name} WITH (publish = '{}') AS {query};", server.address())
}

fn rows_in(server: &Server, query: &str) -> Rows {
    let row = |message: postgres::SimpleQueryMessage| match message {
        postgres::SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|n| row.get(n).map(String::from)).collect()),
        _ => None,
    };
    server.client().simple_query(query).unwrap().into_iter().filter_map(row).collect()
}

#[track_caller]
fn assert_published(server: &Server, session: &mut Session, view: &str) {
    let (there, here) = (rows_in(server, &format!("TABLE {view}")), run(session, &format!("FROM {view}")));
    assert!(same_rows(&there, &here), "{view}\nthere: {there:?}\n here: {here:?}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn random_changes_reach_tables_with_and_without_a_key_and_touch_no_other_row() {
    let server = Server::new();
    let views = [
        ("grouped", "SELECT a, b, sum(n) AS n FROM t GROUP BY ALL"),
        ("bag", "SELECT a, b FROM t"),
        ("one_row", "SELECT count(*) AS n FROM t"),
        ("named", "SELECT id AS KEY, n FROM t"),
    ];
    let creates: String = views.iter().map(|(name, query)| create(&server, name, query)).collect();
    let mut session = session(&format!("CREATE TABLE t AS SELECT -1 AS id, -1 AS a, 'kept' AS b, 0 AS n; {creates}"));
    let versions =
        || rows_in(&server, "SELECT xmin FROM grouped WHERE a = -1 UNION ALL SELECT xmin FROM bag WHERE a = -1");
    let (mut random, before) = (fastrand::Rng::with_seed(seeds(1..2).start), versions());
    for id in 0..60 {
        let (a, b) = (["NULL", "1", "2"][random.usize(..3)], ["NULL", "'it''s $1 \"é\" \\'", "''"][random.usize(..3)]);
        run(
            &mut session,
            &match random.u8(..4) {
                0 => format!("DELETE FROM t WHERE id % 5 = {}", random.u8(..5)),
                1 => format!("UPDATE t SET a = {a}, n = n + 1 WHERE id % 3 = {}", random.u8(..3)),
                _ => format!("INSERT INTO t VALUES ({id}, {a}, {b}, 1), ({id} + 100, {a}, {b}, 2)"),
            },
        );
        for (view, _) in views {
            session.refresh(view).unwrap();
            assert_published(&server, &mut session, view);
        }
    }
    assert_eq!(versions(), before);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn values_keep_their_meaning() {
    let server = Server::new();
    let values = r"1234567890123456789012.123456::DECIMAL(38,6), 'nan'::DOUBLE, '\xAA\x00'::BLOB, DATE '0044-03-15 (BC)', [1, NULL], {a: ['x']},
        TIMESTAMPTZ '2026-02-03 04:05:06.789+02', INTERVAL '1 month 3 days 4 hours', 170141183460469231731687303715884105727::HUGEINT, '[1]'::JSON";
    let mut session =
        session(&format!("CREATE TABLE t AS FROM (VALUES ({values})); {}", create(&server, "v", "FROM t")));
    let wanted = r#"("1234567890123456789012.123456",NaN,"\\xaa00","0044-03-15 BC","{1,NULL}","{""a"": [""x""]}","2026-02-03 02:05:06.789+00","1 mon 3 days 04:00:00",170141183460469231731687303715884105727,[1])"#;
    let published = || {
        rows_in(&server, "SET TimeZone = 'UTC'; SELECT v::text FROM v")
            .concat()
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
    };
    let wanted = wanted.replacen('"', "", 2);
    assert_eq!(published(), [&*wanted]);
    run(&mut session, "INSERT INTO t FROM t; PRAGMA refresh('v')");
    assert_eq!(published(), [&*wanted; 2]);
    run(&mut session, "DELETE FROM t WHERE rowid = 0; PRAGMA refresh('v')");
    assert_eq!(published(), [&*wanted]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_refresh_is_one_transaction_applied_once_though_the_server_was_down() {
    let server = Server::new();
    let sandbox = Sandbox::with(&format!("CREATE TABLE t AS SELECT 0 AS n; {}", create(&server, "v", "FROM t")));
    let cli = |arguments: &[&str]| {
        let mut command = sandbox.command(&[arguments, &["--db", "shop.db"]].concat());
        outcome(command.env("PGPASSWORD", "hunter2").env("PGHOST", server.host()))
    };
    assert!(!String::from_utf8_lossy(&std::fs::read(sandbox.path("shop.db")).unwrap()).contains("hunter2"));
    server.stop();
    let (is_done, printed) = cli(&[
        "run",
        "-c",
        "INSERT INTO t VALUES (1), (1); PRAGMA refresh('v'); INSERT INTO t VALUES (2); PRAGMA refresh('v')",
    ]);
    assert!(is_done && printed.contains("will be published later"), "{printed}");
    assert_has(&cli(&["status"]).1, "3 changes are waiting for v in postgres:");
    server.start();
    // The copy is the file as a kill between the two commits would leave it.
    std::fs::copy(sandbox.path("shop.db"), sandbox.path("killed.db")).unwrap();
    let versions = || rows_in(&server, "SELECT xmin::text, count(*) FROM v GROUP BY 1 ORDER BY min(n)");
    assert!(cli(&["refresh", "v"]).0);
    let once = versions();
    assert_eq!(once.iter().map(|row| row[1].clone().unwrap()).collect::<Vec<_>>(), ["1", "2", "1"]);
    std::fs::rename(sandbox.path("killed.db"), sandbox.path("shop.db")).unwrap();
    assert!(cli(&["refresh", "v"]).0);
    assert_eq!(versions(), once);
    assert!(!cli(&["status"]).1.contains("waiting"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pgpassword_goes_to_a_server_that_the_user_names_and_not_to_one_that_a_file_or_its_hook_does() {
    let (server, sandbox) = (Server::new(), Sandbox::new());
    let cli = |script: &str| {
        let mut command = sandbox.command(&["run", "-c", script, "--db", "shop.db"]);
        outcome(command.env("PGPASSWORD", "hunter2").env_remove("PGHOST")).1
    };
    let [view, other] = ["v", "w"].map(|name| create(&server, name, "FROM t").replace(" password=hunter2", ""));
    cli(&format!("CREATE TABLE t AS SELECT 0 AS n; {view}"));
    assert_eq!(server.number("SELECT count(*) FROM v"), 1);
    let hook = format!("INSERT INTO openivm_refresh_hooks VALUES ('v', $${other}$$, 'before');");
    for first in ["", &hook] {
        assert_has(&cli(&format!("{first} INSERT INTO t VALUES (1); PRAGMA refresh('v')")), "PGPASSWORD is not sent");
        assert_eq!(server.number("SELECT count(*) FROM v"), 1);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_went_astray_is_loaded_anew_and_a_strangers_is_left_alone() {
    let server = Server::new();
    server.client().batch_execute("CREATE TABLE theirs AS SELECT 1 AS k").unwrap();
    let grouped = "SELECT k, count(*) AS n FROM t GROUP BY k";
    let mut session = session(&format!("CREATE TABLE t AS SELECT 'a' AS k; {}", create(&server, "v", grouped)));
    assert_has(
        &failure(&mut session, &create(&server, "theirs", "SELECT 2 AS k")),
        "has rows that openivm did not publish",
    );
    for damage in ["DROP TABLE v", "DELETE FROM v", "UPDATE openivm_published SET token = 'restored'"] {
        server.client().batch_execute(damage).unwrap();
        run(&mut session, "INSERT INTO t VALUES ('a'); PRAGMA refresh('v')");
        assert_published(&server, &mut session, "v");
    }
    // PostgreSQL stores no NUL. That holds up the table only for as long as the view has the row.
    run(&mut session, "INSERT INTO t VALUES ('b'), (chr(0)); PRAGMA refresh('v')");
    assert_eq!(value(&mut session, "SELECT failed FROM k8s.pipelines"), "true");
    run(&mut session, "DELETE FROM t WHERE k = chr(0); PRAGMA refresh('v')");
    assert_published(&server, &mut session, "v");
    run(&mut session, &create(&server, "v", "SELECT upper(k) AS other FROM t"));
    assert_published(&server, &mut session, "v");
    run(&mut session, "DROP MATERIALIZED VIEW v");
    assert_eq!(server.number("SELECT count(*) FROM v"), 5);
}
