//! A macro may take the name of any built-in function. The user's SQL sees it, and ours does not.

use crate::support::*;

const TABLES: &str =
    "CREATE TABLE t (k INT PRIMARY KEY, s VARCHAR, x DOUBLE); INSERT INTO t VALUES (1, 'ab', 1), (2, 'cd', 2);
    CREATE TABLE u AS FROM t; ALTER TABLE u SET CAPTURE SNAPSHOT;";

/// They call no function but `max` and `rank`, so no other macro changes what they mean.
const QUERIES: [&str; 4] = [
    "SELECT s, x FROM t",
    "SELECT s, max(x) AS x FROM u GROUP BY s",
    "SELECT t.k, rank() OVER (PARTITION BY t.s ORDER BY u.x) AS x FROM t LEFT JOIN u USING (k)",
    "SELECT DISTINCT s FROM t ORDER BY s LIMIT 2",
];

/// A macro for each other built-in function and operator, which fails any call.
fn shadows(temporary: &str) -> String {
    let functions = "SELECT DISTINCT function_name, function_type LIKE 'table%' FROM duckdb_functions()
        WHERE function_name NOT IN ('max', 'rank') AND function_type <> 'pragma'";
    let sources = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap();
    let mut waiting: Vec<_> = sources.map(|entry| entry.unwrap().path()).collect();
    let mut code = String::new();
    while let Some(path) = waiting.pop() {
        match std::fs::read_dir(&path) {
            Ok(folder) if !path.ends_with("spark") => waiting.extend(folder.map(|entry| entry.unwrap().path())),
            Ok(_) => {}
            Err(_) => code += &std::fs::read_to_string(path).unwrap(),
        }
    }
    let shadow = |row: &Vec<Option<String>>| {
        let (name, is_table) = (row[0].as_ref().unwrap(), row[1].as_deref() == Some("true"));
        // Only those that our code could call, which keeps the test quick.
        let is_used = !name.contains(char::is_alphabetic)
            || code.contains(&format!("{name}("))
            || code.contains(&format!("\"{name}\""));
        let body = if is_table { "TABLE SELECT 1" } else { "1" };
        is_used.then(|| format!("CREATE {temporary} MACRO IF NOT EXISTS \"{name}\"(a, b, c, d, e, f, g) AS {body};"))
    };
    run(&mut session(""), functions).iter().filter_map(shadow).collect()
}

const CHANGES: &str =
    "INSERT INTO t VALUES (3, 'ab', 5); INSERT OR REPLACE INTO t VALUES (2, 'aa', 7); DELETE FROM t WHERE k = 1;
    INSERT INTO u FROM t; DELETE FROM u WHERE x = 1;";

#[test]
fn our_statements_reach_the_built_in_functions() {
    let views = |first: usize| -> String {
        let create =
            |(n, query)| format!("CREATE MATERIALIZED VIEW v{} WITH (change_feed = true) AS {query};", first + n);
        QUERIES.iter().enumerate().map(create).collect()
    };
    // DuckDB's own triggers call count_star, so the plain writes of `t` come before the macros.
    let sandbox = Sandbox::with(&format!("{TABLES} {} {CHANGES}", views(0)));
    plain_duckdb(&sandbox.path("shop.db")).execute_batch(&shadows("")).unwrap();
    let mut session = sandbox.open();
    run(
        &mut session,
        &format!("{} INSERT OR REPLACE INTO t VALUES (2, 'b', 0), (4, 'b', 1); DELETE FROM u WHERE k = 3", views(4)),
    );
    for n in 0..8 {
        assert_eq!(session.refresh(&format!("v{n}")).unwrap()[0].reason, None, "v{n}");
        assert_equals_query(&mut session, &format!("v{n}"), QUERIES[n % 4], "");
    }
    drop(session);
    for command in [&["verify"][..], &["status", "--check"], &["explain-view"], &["changes", "v1"]] {
        sandbox.openivm(command).args(["--db", "shop.db"]).assert().success();
    }
}

#[test]
fn a_temporary_macro_is_the_users_alone() {
    let mut session = session(&format!(
        "{TABLES} CREATE MATERIALIZED VIEW v AS SELECT reverse(s) AS s, sum(k + 1) AS n FROM u GROUP BY 1;
         CREATE MATERIALIZED VIEW whole AS SELECT reverse(s) AS s FROM t WHERE random() < 2;
         CREATE TEMP MACRO reverse(s, mark := '!') AS s || mark; CREATE TEMP MACRO \"+\"(a, b) AS 0;
         CREATE TEMP MACRO hash(x) AS 0; CREATE TEMP MACRO duckdb_tables() AS TABLE SELECT 7"
    ));
    let (refreshes, held) =
        ("PRAGMA refresh('v'); PRAGMA refresh('whole');", "SELECT list(s || n ORDER BY s) FROM v JOIN whole USING (s)");
    for (script, wanted) in [
        (format!("BEGIN; {CHANGES} {refreshes} DROP MACRO reverse; ROLLBACK; {refreshes}"), "[ba2, dc3]"),
        (format!("BEGIN; {CHANGES} {refreshes} COMMIT"), "[aa3, ba4]"),
        (format!("UPDATE u SET k = 9; {refreshes}"), "[aa10, ba10]"),
    ] {
        run(&mut session, &script);
        assert_eq!(value(&mut session, held), wanted);
        assert_eq!(value(&mut session, "SELECT reverse('a') || (1 + 1) || (FROM duckdb_tables())"), "a!07");
    }
}

#[test]
fn a_view_follows_a_macro_that_takes_the_name_of_a_function_it_calls() {
    for (query, name, body) in [
        ("SELECT reverse(s) FROM t", "reverse(s)", "upper(s)"),
        ("SELECT k + 1 FROM t", "\"+\"(a, b)", "a * 10"),
        ("SELECT s, count(*) FROM t GROUP BY s", "count_star()", "max(7::BIGINT)"),
        ("SELECT list_sum([k]) FROM t", "list_aggr(a, b)", "5::HUGEINT"),
    ] {
        let sandbox = Sandbox::with(&format!("{TABLES} CREATE MATERIALIZED VIEW v AS {query}"));
        plain_duckdb(&sandbox.path("shop.db")).execute_batch(&format!("CREATE MACRO {name} AS {body}")).unwrap();
        let mut session = sandbox.open();
        let drop = format!("DROP MACRO {}", name.split('(').next().unwrap());
        for change in ["DELETE FROM t WHERE k = 1", &drop, &format!("CREATE MACRO {name} AS {body}")] {
            run(&mut session, &format!("{change}; PRAGMA refresh('v')"));
            assert_equals_query(&mut session, "v", query, change);
        }
    }
}

#[test]
fn a_generated_column_keeps_the_macro_that_it_calls() {
    let mut session = session(
        "CREATE MACRO fee() AS 1; CREATE MACRO abs(n) AS 7;
         CREATE TABLE t (n INT, total AS (n + fee())); CREATE TABLE u (n INT, total AS (abs(n)));
         CREATE MATERIALIZED VIEW v AS SELECT total FROM t; CREATE MATERIALIZED VIEW w AS SELECT total FROM u;
         INSERT INTO t VALUES (1); INSERT INTO u VALUES (1); PRAGMA refresh('v'); PRAGMA refresh('w')",
    );
    assert_eq!(value(&mut session, "SELECT (FROM v) || ' ' || (FROM w)"), "2 7");
}

#[test]
fn the_users_search_path_outlasts_our_statements() {
    let mut session = session(
        "CREATE SCHEMA s; CREATE SCHEMA later; CREATE MATERIALIZED VIEW v AS SELECT 1; SET search_path = 's,later';
         BEGIN; DROP SCHEMA later; PRAGMA refresh('v'); CREATE SCHEMA later; CREATE TABLE later.u AS SELECT 5; COMMIT",
    );
    assert_eq!(value(&mut session, "FROM u"), "5");
    assert_eq!(value(&mut session, "PRAGMA refresh('v'); SELECT current_setting('search_path')"), "s,later");
}
