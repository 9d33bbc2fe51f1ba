//! Small writes that wait at the same time share a commit, and the bookkeeping of small commits is put off.

use std::sync::Barrier;
use std::time::Duration;

use openivm::{ErrorKind, Session, Value};

use crate::support::*;

const SHOP: &str = "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR); INSERT INTO t SELECT n, '1' FROM range(10) AS r(n);
    CREATE MATERIALIZED VIEW total REFRESH ON COMMIT AS SELECT sum(s::INT) AS n FROM t;";
const TOTAL: &str = "SELECT sum(s::INT) FROM t";
const INSERT: &str = "INSERT INTO t VALUES ($1, $2)";

fn clones(session: &Session, count: usize) -> Vec<Session> {
    (0..count).map(|_| session.try_clone().unwrap()).collect()
}

/// Runs `work` in all `writers` at once, each with its number, while `holder` keeps them waiting with an open `write`.
fn behind<T: Send>(
    (holder, write): (&mut Session, &str),
    writers: &mut [Session],
    work: impl Fn(usize, &mut Session) -> T + Sync,
) -> Vec<T> {
    run(holder, &format!("BEGIN; {write}"));
    let (started, work) = (&Barrier::new(writers.len() + 1), &work);
    std::thread::scope(|scope| {
        let start = |(number, writer)| {
            scope.spawn(move || {
                started.wait();
                work(number, writer)
            })
        };
        let threads: Vec<_> = writers.iter_mut().enumerate().map(start).collect();
        started.wait();
        // A writer that comes later than this only misses the group.
        std::thread::sleep(Duration::from_millis(200));
        run(holder, "COMMIT");
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn together<T: Send>(
    holder: &mut Session,
    writers: &mut [Session],
    work: impl Fn(usize, &mut Session) -> T + Sync,
) -> Vec<T> {
    behind((holder, "DELETE FROM t WHERE false"), writers, work)
}

fn insert(session: &mut Session, id: usize, text: &str) -> openivm::Result<u64> {
    session.execute_with(INSERT, &[Value::from(id as i64), text.to_owned().into()])
}

fn refreshes(session: &mut Session) -> u64 {
    value(session, "SELECT count(*) FROM openivm_refresh_history").parse().unwrap()
}

#[test]
fn writers_share_a_commit_and_each_gets_its_own_result() {
    // Each with the rows that it changes, and what its session must see next.
    let writes = [
        ("INSERT INTO t VALUES (20, '2'), (21, '2'), (22, '2')", 3, "count(*) FILTER (s = '2') = 3"),
        ("UPDATE t SET s = '30' WHERE id = 1", 1, "count(*) FILTER (s = '30') = 1"),
        ("UPDATE t SET s = '40' WHERE id = 99", 0, "count(*) FILTER (s = '40') = 0"),
        ("DELETE FROM t WHERE id = 2", 1, "count(*) FILTER (id = 2) = 0"),
        ("INSERT OR REPLACE INTO t VALUES (3, '50'), (30, '50')", 2, "count(*) FILTER (s = '50') = 2"),
        ("INSERT INTO t VALUES (4, '60') ON CONFLICT DO NOTHING", 0, "count(*) FILTER (s = '60') = 0"),
    ];
    eventually(|| {
        let mut holder = session(SHOP);
        let (mut writers, before) = (clones(&holder, writes.len() + 3), refreshes(&mut holder));
        together(&mut holder, &mut writers, |number, own| {
            let (rows, wanted, seen) = match writes.get(number) {
                Some((sql, wanted, seen)) => (own.execute_with(sql, &[]), *wanted, (*seen).to_owned()),
                None => (insert(own, 100 + number, "7"), 1, format!("count(*) FILTER (id = 100 + {number}) = 1")),
            };
            assert_eq!(rows.unwrap(), wanted, "writer {number}");
            let check = format!("SELECT {seen} AND sum(s::INT) = (FROM total) FROM t");
            assert_eq!(value(own, &check), "true", "writer {number}");
        });
        assert_eq!(value(&mut holder, "FROM total"), "164");
        refreshes(&mut holder) == before + 1
    });
}

#[test]
fn a_member_that_fails_takes_no_other_down() {
    for (id, text, message) in [(5, "1", "uplicate key"), (50, "x", "cannot refresh total")] {
        let mut holder = session(SHOP);
        let mut writers = clones(&holder, 6);
        let results = together(&mut holder, &mut writers, |number, own| match number {
            0 => own.execute_with("UPDATE t SET s = '101' WHERE id = 1", &[]),
            1 => own.execute_with(&format!("INSERT INTO t VALUES ({id}, '{text}')"), &[]),
            2 => insert(own, id, text),
            _ => insert(own, 20 + number, "10"),
        });
        for (number, result) in results.into_iter().enumerate() {
            match number {
                1 | 2 => assert_has(&result.unwrap_err().to_string(), message),
                _ => assert_eq!(result.unwrap(), 1),
            }
        }
        assert_eq!([value(&mut holder, "FROM total"), value(&mut holder, TOTAL)], ["140", "140"], "{message}");
    }
}

#[test]
fn of_members_with_the_same_key_one_succeeds() {
    let mut holder = session(SHOP);
    let mut writers = clones(&holder, 4);
    let results = together(&mut holder, &mut writers, |number, own| insert(own, 20, &number.to_string()).is_ok());
    let winners: Vec<usize> = (0..4).filter(|number| results[*number]).collect();
    assert_eq!(winners, [value(&mut holder, "SELECT s FROM t WHERE id = 20").parse::<usize>().unwrap()]);
    assert_equals_query(&mut holder, "total", TOTAL, "");
}

#[test]
fn each_write_runs_under_the_settings_of_its_session() {
    let mut holder = session(&format!("{SHOP} CREATE SCHEMA other; CREATE TABLE other.t (id INT, s VARCHAR)"));
    let mut writers = clones(&holder, 8);
    let setups = ["", "SET integer_division = true", "USE other", "CREATE TEMP TABLE t (id INT, s VARCHAR)"];
    writers.iter_mut().zip(setups.iter().cycle()).for_each(|(own, setup)| drop(run(own, setup)));
    together(&mut holder, &mut writers, |number, own| {
        run(own, &format!("INSERT INTO t VALUES (20 + {number}, 7 / 2)"));
    });
    let added = |table: &str| format!("SELECT string_agg(id || '=' || s, ' ' ORDER BY id) FROM {table} WHERE id >= 20");
    assert_eq!(value(&mut holder, &added("t")), "20=3.5 21=3 24=3.5 25=3");
    assert_eq!(value(&mut holder, &added("other.t")), "22=3.5 26=3.5");
    assert_eq!(value(&mut writers[7], &added("t")), "27=3.5");
}

#[test]
fn what_a_table_computes_comes_from_the_session_that_writes() {
    for change in [
        "ALTER TABLE visits ALTER who SET DEFAULT current_connection_id()",
        "CREATE MACRO me() AS current_connection_id(); ALTER TABLE visits ALTER who SET DEFAULT me()",
        "CREATE TRIGGER sign AFTER INSERT ON visits FOR EACH STATEMENT INSERT INTO signed SELECT current_connection_id()",
    ] {
        let mut holder =
            session(&format!("{SHOP} CREATE TABLE visits (id INT, who UBIGINT); CREATE TABLE signed (who UBIGINT)"));
        let mut writers = clones(&holder, 4);
        together(&mut holder, &mut writers, |_, own| run(own, "INSERT INTO visits VALUES (-1, 0)"));
        behind((&mut holder, change), &mut writers, |number, own| {
            own.execute_with("INSERT INTO visits (id) VALUES ($1)", &[Value::from(number as i64)]).unwrap();
            let own_rows = "SELECT count(*) FROM (SELECT who FROM visits UNION ALL FROM signed) WHERE who = current_connection_id()";
            assert_eq!(value(own, own_rows), "1", "{change}");
        });
    }
}

#[test]
fn a_members_wait_does_not_start_again_when_its_leader_gives_up() {
    let mut holder = session(SHOP);
    let mut writers = clones(&holder, 3);
    writers.iter_mut().for_each(|own| drop(run(own, "SET openivm_lock_timeout_ms = 2000")));
    run(&mut holder, "BEGIN; DELETE FROM t WHERE false");
    std::thread::scope(|scope| {
        let start = |(number, own)| scope.spawn(move || insert(own, 20 + number, "1"));
        let threads: Vec<_> = writers.iter_mut().enumerate().map(start).collect();
        eventually(|| threads.iter().any(|thread| thread.is_finished()));
        // A second wait would still be under way, and would get the lock.
        std::thread::sleep(Duration::from_millis(1500));
        run(&mut holder, "COMMIT");
        for thread in threads {
            assert_eq!(thread.join().unwrap().unwrap_err().kind(), ErrorKind::Locked);
        }
    });
}

#[test]
fn history_and_status_are_whole_after_a_burst_and_after_reopening() {
    let sandbox = Sandbox::with(SHOP);
    let mut session = sandbox.open();
    let before = refreshes(&mut session);
    (20..50).for_each(|id| assert_eq!(insert(&mut session, id, "1").unwrap(), 1));
    assert_eq!(refreshes(&mut session), before + 30);
    // Nothing asks for these before the file is closed.
    (50..60).for_each(|id| assert_eq!(insert(&mut session, id, "1").unwrap(), 1));
    drop(session);

    let stored =
        "SELECT (SELECT count(*) FROM openivm_refresh_history), row_count FROM openivm_internal.openivm_sources";
    let read = |row: &duckdb::Row| Ok((row.get::<_, u64>(0)?, row.get::<_, u64>(1)?));
    let (is_fresh, status) = outcome(&mut sandbox.command(&["status", "--check", "--db", "shop.db"]));
    assert!(is_fresh, "{status}");
    assert_eq!(plain_duckdb(&sandbox.path("shop.db")).query_row(stored, [], read).unwrap(), (before + 40, 50));
    let mut session = sandbox.open();
    insert(&mut session, 60, "1").unwrap();
    let read_once = "SELECT sum(changes_read) FROM openivm_refresh_history WHERE method = 'incremental'";
    assert_eq!([value(&mut session, read_once), value(&mut session, "FROM total")], ["41", "51"]);
}

#[test]
fn a_prepared_write_is_logged() {
    let mut session = session(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t SELECT n, 1 FROM range(10) AS r(n);
         CREATE MATERIALIZED VIEW total AS SELECT sum(v) FROM t",
    );
    for (statement, arguments, changes) in [
        ("UPDATE t SET v = v + $2 WHERE id = $1", "1, 5", "2"),
        ("DELETE FROM t WHERE id = $id", "id := 2", "1"),
        ("INSERT INTO t VALUES (?, ?) ON CONFLICT DO UPDATE SET v = excluded.v", "3, 7", "2"),
        ("INSERT OR REPLACE INTO t VALUES ($1, $2)", "30, 7", "1"),
    ] {
        run(&mut session, &format!("PREPARE p AS {statement}; EXECUTE p({arguments})"));
        // A write that is left to a scan has nothing in the log until the next refresh.
        assert_eq!(value(&mut session, "SELECT count(*) FROM openivm_delta_t"), changes, "{statement}");
        refresh_expecting(&mut session, "total", &[], statement).unwrap();
        assert_equals_query(&mut session, "total", "SELECT sum(v) FROM t", statement);
    }
}

const NUMBERS: &str = "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 10), (2, 20);
    CREATE MATERIALIZED VIEW total REFRESH ON COMMIT AS SELECT sum(v) FROM t;";

#[test]
fn a_prepared_write_keeps_the_settings_that_it_was_prepared_under() {
    let mut session = session(NUMBERS);
    run(&mut session, "PREPARE p AS UPDATE t SET v = 7 / 2 + $1; SET integer_division = true; EXECUTE p(0)");
    assert_eq!([value(&mut session, "SELECT min(v) FROM t"), value(&mut session, "FROM total")], ["4", "8"]);
}

#[test]
fn a_write_with_a_syntax_error_logs_nothing() {
    let mut session = session(&format!("{NUMBERS} BEGIN"));
    assert_has(&failure(&mut session, "DELETE FROM t WHERE id = 2 LIMIT 1"), "syntax error");
    run(&mut session, "COMMIT");
    assert_eq!(value(&mut session, "FROM total"), "30");
}

/// Random small writes under views on commit, each of which must equal its query after every write.
fn follow_random_writes(queries: &[&str]) {
    let columns: [&[&str]; 6] = [
        &["1", "2", "3", "NULL"],
        &["1", "2", "NULL"],
        &["'a'", "'b'", "NULL"],
        &["[]", "[1]", "NULL"],
        &["[1, 2]", "[2, 1]", "NULL"],
        &["[[1, 2]]", "[]", "NULL"],
    ];
    for seed in seeds(0..1) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut session = session(
            "CREATE TABLE t (id INT PRIMARY KEY, g INT, i INT, s VARCHAR, list INT[], pair INT[2], pairs INT[2][]);
             SET openivm_refresh_mode = 'incremental'",
        );
        for (number, query) in queries.iter().enumerate() {
            run(&mut session, &format!("CREATE MATERIALIZED VIEW v{number} REFRESH ON COMMIT AS {query}"));
        }
        for round in 0..16 {
            let (id, mut row) = (random.u32(0..=round * 2), |id: u32| {
                format!("({id}, {})", columns.map(|values| values[random.usize(..values.len())]).join(", "))
            });
            let write = match round % 4 {
                2 => format!("UPDATE t SET g = {round} WHERE id = {id}"),
                3 => format!("DELETE FROM t WHERE id = {id}"),
                _ => format!("INSERT INTO t VALUES {}", [0, 1, 2, 3].map(|n| row(round * 4 + n)).join(", ")),
            };
            run(&mut session, &write);
            for (number, query) in queries.iter().enumerate() {
                assert_equals_query(&mut session, &format!("v{number}"), query, &format!("seed {seed}: {write}"));
            }
        }
        let recomputed = "SELECT count(*) FROM openivm_refresh_history WHERE reason LIKE '%failed%'";
        assert_eq!(value(&mut session, recomputed), "0", "seed {seed}");
    }
}

#[test]
fn an_unsigned_count_can_fall() {
    let query = "SELECT g, regr_count(i, id) FROM t GROUP BY g";
    let mut session = session(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, g INT, i INT); INSERT INTO t VALUES (1, 1, 1), (2, 1, 2), (3, 2, 3);
         CREATE MATERIALIZED VIEW v REFRESH ON COMMIT AS {query}"
    ));
    for id in 1..=3 {
        run(&mut session, &format!("DELETE FROM t WHERE id = {id}"));
        assert_equals_query(&mut session, "v", query, "");
    }
}

#[test]
fn several_distinct_aggregates_follow_small_writes() {
    follow_random_writes(&[
        "SELECT g, count(DISTINCT i), count(DISTINCT s), sum(DISTINCT id % 3), count(*) FROM t GROUP BY g",
        "SELECT count(DISTINCT i) FILTER (s = 'a'), count(DISTINCT i), avg(DISTINCT g), count(DISTINCT list) FROM t",
    ]);
}

#[test]
fn groups_that_store_fixed_size_arrays_follow_small_writes() {
    follow_random_writes(&[
        "SELECT g, count(DISTINCT list), count(DISTINCT pair) FROM t GROUP BY g",
        "SELECT g, max(pair), min(pairs) FROM t GROUP BY g",
        "SELECT pair, pairs, {'p': pair} AS boxed, max(id) FROM t GROUP BY ALL",
    ]);
}

#[test]
fn an_upsert_of_one_row_is_followed_exactly_and_needs_no_temporary_table() {
    let mut session = session(
        "CREATE TABLE t (v INT, id INT UNIQUE); INSERT INTO t VALUES (10, 1), (20, 2), (5, NULL);
         CREATE TABLE pairs (a VARCHAR, b DATE, v INT, PRIMARY KEY (b, a));
         CREATE MATERIALIZED VIEW rows REFRESH ON COMMIT AS FROM t;
         CREATE MATERIALIZED VIEW sums REFRESH ON COMMIT AS SELECT a, sum(v) FROM pairs GROUP BY a;
         CALL enable_logging('QueryLog', storage = 'memory')",
    );
    let check = |session: &mut Session, write: &str| {
        assert_equals_query(session, "rows", "FROM t", write);
        assert_equals_query(session, "sums", "SELECT a, sum(v) FROM pairs GROUP BY a", write);
    };
    for write in [
        "INSERT OR REPLACE INTO t VALUES (11, 1)",
        "INSERT OR REPLACE INTO t VALUES (30, 3)",
        "INSERT OR REPLACE INTO t VALUES (31, 2.6)",
        "INSERT OR REPLACE INTO t VALUES (6, NULL)",
        "INSERT INTO t (id, v) VALUES ('2', 1) ON CONFLICT (id) DO UPDATE SET v = v + excluded.v RETURNING v",
        "INSERT INTO t VALUES (0, 2) ON CONFLICT DO UPDATE SET v = 0 WHERE v < 0",
        "BEGIN; INSERT OR REPLACE INTO t VALUES (1, 4); INSERT OR REPLACE INTO t VALUES (2, 4); COMMIT",
        "INSERT OR REPLACE INTO pairs VALUES (1, '2030-01-01', 1)",
        "INSERT OR REPLACE INTO pairs VALUES ('1', '2030-01-01 12:00', 2)",
    ] {
        run(&mut session, write);
        check(&mut session, write);
    }
    for write in ["INSERT OR REPLACE INTO t VALUES (?, ?)", "INSERT OR REPLACE INTO t VALUES ($2, $1)"] {
        assert_eq!(session.execute_with(write, &[Value::from(1i64), Value::from(2i64)]).unwrap(), 1);
        check(&mut session, write);
    }
    assert_eq!(value(&mut session, "SELECT count(*) FROM duckdb_logs WHERE message LIKE 'CREATE%staged%'"), "0");
    for write in [
        "INSERT INTO t VALUES (0, 1) ON CONFLICT DO UPDATE SET id = 50",
        "INSERT INTO t VALUES (0, 50) ON CONFLICT DO UPDATE SET (v, \"ID\") = (1, 51)",
        "INSERT OR REPLACE INTO t VALUES (7, 2), (8, 60)",
        "CREATE SEQUENCE ids START 2; INSERT OR REPLACE INTO t VALUES (9, nextval('ids'))",
    ] {
        run(&mut session, write);
        check(&mut session, write);
    }
    assert_has(&failure(&mut session, "INSERT OR REPLACE INTO t VALUES (1, 'x')"), "Could not convert string 'x'");
    run(&mut session, "BEGIN");
    failure(&mut session, "INSERT INTO t VALUES (1, 2) ON CONFLICT DO UPDATE SET missing = 1");
    run(&mut session, "COMMIT");
    check(&mut session, "after failures");
}
