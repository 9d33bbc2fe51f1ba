//! The binary, where a golden script cannot say it: exit codes, locks, pipes, encodings.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::*;

const SHOP: &str = "CREATE TABLE sales AS SELECT 'east' AS region, 5 AS amount;
    CREATE MATERIALIZED VIEW by_region AS SELECT region, sum(amount) FROM sales GROUP BY region";

fn stdout(command: &mut assert_cmd::Command) -> String {
    String::from_utf8(command.assert().success().get_output().stdout.clone()).unwrap()
}

#[track_caller]
fn assert_fails(command: &mut assert_cmd::Command, code: i32, complaint: &str) {
    let stderr = String::from_utf8(command.assert().code(code).get_output().stderr.clone()).unwrap();
    assert!(stderr.contains(complaint), "{stderr}");
}

#[test]
fn the_readme_example_shows_its_diff() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/quickstart.sql");
    let printed = stdout(&mut Sandbox::new().openivm(&["run", example]));
    assert!(printed.contains("incremental  +1 ~1 -1 rows") && printed.contains("250.00 → 300.00"), "{printed}");
}

#[test]
fn no_command_creates_a_file_by_mistake() {
    let sandbox = Sandbox::new();
    assert_fails(&mut sandbox.openivm(&["refesh"]), 2, "did you mean 'refresh'?");
    assert_fails(&mut sandbox.openivm(&["status"]), 2, "--db FILE");
    assert_fails(&mut sandbox.openivm(&["refresh", "--all", "--db", "no.db"]), 1, "no.db does not exist");
    assert_fails(&mut sandbox.openivm(&["run", "no.sql", "--db", "new.db"]), 1, "no.sql");
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 0);
}

#[test]
fn a_file_that_is_no_database_stays_as_it_is() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("data.csv"), "a,b\n1,2\n3,4\n5,6\n").unwrap();
    assert_fails(&mut sandbox.openivm(&["data.csv", "-c", "SELECT 1"]), 1, "not a DuckDB database");
    assert_eq!(std::fs::read_to_string(sandbox.path("data.csv")).unwrap(), "a,b\n1,2\n3,4\n5,6\n");
}

#[test]
fn a_locked_file_names_its_holder_and_can_be_waited_for() {
    let sandbox = Sandbox::with(SHOP);
    let holder = sandbox.open();
    assert_fails(&mut sandbox.openivm(&["status", "--db", "shop.db"]), 75, &format!("PID {}", std::process::id()));
    let mut waiting =
        sandbox.command(&["status", "--db", "shop.db", "--wait", "5m"]).stdout(Stdio::null()).spawn().unwrap();
    std::thread::sleep(std::time::Duration::from_millis(300));
    drop(holder);
    assert!(waiting.wait().unwrap().success());
}

#[test]
fn a_newer_format_is_refused() {
    let sandbox = Sandbox::with(SHOP);
    let raise = "UPDATE openivm_internal.openivm_properties SET value = '999' WHERE name = 'format_version'";
    plain_duckdb(&sandbox.path("shop.db")).execute_batch(raise).unwrap();
    assert_fails(&mut sandbox.openivm(&["shop.db", "-c", "SELECT 1"]), 1, "format version 999");
}

#[test]
fn a_database_without_views_gets_nothing_of_ours() {
    let sandbox = Sandbox::with("CREATE TABLE t (n INT PRIMARY KEY); INSERT OR REPLACE INTO t VALUES (1)");
    assert_fails(
        &mut sandbox.openivm(&["shop.db", "-c", "CREATE MATERIALIZED VIEW v AS SELECT (n || 'x')::INT FROM t"]),
        1,
        "1x",
    );
    stdout(&mut sandbox.openivm(&["refresh", "--all", "--db", "shop.db"]));
    assert_eq!(value(&mut sandbox.open(), "SELECT list(table_name) FROM duckdb_tables()"), "[t]");
}

#[test]
fn a_renamed_file_still_captures_and_refreshes() {
    let sandbox = Sandbox::with(SHOP);
    std::fs::rename(sandbox.path("shop.db"), sandbox.path("sales.db")).unwrap();
    plain_duckdb(&sandbox.path("sales.db")).execute_batch("INSERT INTO sales VALUES ('east', 1)").unwrap();
    let report = stdout(sandbox.openivm(&["refresh", "--all"]).env("OPENIVM_DB", "sales.db"));
    assert!(report.contains("incremental"), "{report}");
    assert_eq!(stdout(&mut sandbox.openivm(&["-csv", "-noheader", "sales.db", "FROM by_region"])), "east,6\n");
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&["-csv", "-c", "FROM range(100000000000)"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn scripts_run_as_people_save_them() {
    let script = "-- é\r\n.MODE csv\r\ncreate TABLE t AS select 'ü;' AS s;\r\nCreate /* a /* b */ */ Materialized View v As From t;\r\nFROM v";
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{script}").encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    for bytes in [script.into(), format!("\u{feff}{script}").into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(stdout(Sandbox::new().openivm(&["run", "-"]).write_stdin(bytes)), "s\nü;\n");
    }
    assert_fails(
        Sandbox::new().openivm(&["run", "-"]).write_stdin(b"SELECT 1;\nSELECT '\xe9';".as_slice()),
        1,
        "<stdin>:2",
    );
}

#[test]
fn absurd_nesting_is_refused_at_a_stated_limit() {
    let script = format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000));
    assert_fails(Sandbox::new().openivm(&["run", "-"]).write_stdin(script), 1, "limit of 500");
}

#[test]
fn json_is_valid_for_every_type() {
    let printed = stdout(&mut Sandbox::new().openivm(&["-json", "-c", "FROM test_all_types()"]));
    let rows: serde_json::Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(rows[1]["int"], i32::MAX);
    assert_eq!(rows[1]["struct"]["a"], 42);
    assert_eq!(rows[1]["double_array"][1], "NaN");
    assert!(rows[2]["varchar"].is_null());
}

#[test]
fn colour_is_for_terminals_unless_asked_for() {
    let has_colour = |arguments: &[&str]| stdout(&mut Sandbox::new().openivm(arguments)).contains('\x1b');
    assert!(!has_colour(&["-c", "SELECT NULL, chr(27) || '[31m'"]));
    assert!(has_colour(&["--color", "always", "-c", "SELECT NULL"]));
}

#[test]
fn a_profile_names_tables_and_stages_and_ends_with_advice() {
    let sandbox = Sandbox::with(
        "CREATE TABLE sales AS SELECT 1 AS shop, 5 AS amount; CREATE TABLE shops AS SELECT 1 AS shop, 'Oslo' AS city;
         CREATE MATERIALIZED VIEW paid AS SELECT city, sum(amount) FROM sales JOIN shops USING (shop) GROUP BY city",
    );
    plain_duckdb(&sandbox.path("shop.db")).execute_batch("INSERT INTO sales VALUES (1, 7)").unwrap();
    let (succeeded, report) = outcome(&mut sandbox.command(&["refresh", "--all", "--profile", "--db", "shop.db"]));
    assert!(succeeded && !report.contains("openivm_"), "{report}");
    for step in
        ["1 row   sales: scan for other", "aggregate by city: write groups", "from the changes of sales", "from shops"]
    {
        assert_has(&report, step);
    }
    let ending: Vec<&str> = report.lines().rev().take(2).collect();
    assert!(ending[1].starts_with("slowest: ") && ending[0].starts_with("advice: "), "{report}");
}

/// What `.import` and then `query` print for a file, with the table's `columns` if it exists.
fn imported(name: &str, text: &str, columns: Option<&str>, options: &str, query: &str) -> String {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path(name), text).unwrap();
    let create = columns.map(|columns| format!("CREATE TABLE t ({columns});")).unwrap_or_default();
    let script = format!("{create}\n.import {name} t {options}\n{query}");
    outcome(&mut sandbox.command(&["run", "--quiet", "--keep-going", "--format", "csv", "-noheader", "-c", &script])).1
}

const ORDERS: &str = "id BIGINT, unit_price DOUBLE, day DATE";

#[test]
fn a_file_as_people_save_it_is_imported_like_a_clean_one() {
    for (text, options) in [
        ("id,unit_price,day\n1,1234.5,2024-03-05\n2,4,2024-03-16\n", ""),
        ("Sales, March\n\nid;unit_price;day\n1;1.234,5;05.03.2024\n;;\n2;4,0;16.03.2024\n", ""),
        ("Sales,,\n,,\nid,unit_price,day,\r\n1,\"1,234.5\",3/5/2024,\n   \n2,4,3/16/2024,\r\n", ""),
        ("sep=|\nid|unit_price|day\n1|1234.5|5 Mar 2024\n2|4|16/03/2024", ""),
        ("ID, Unit Price, Day\n1, 1234.5, 2024/03/05\n2, 4, \"March 16, 2024\"\n", ""),
        ("Exported,today\nid,unit_price,day\n1,1234.5,2024-03-05\n# checked\n2,4,2024-03-16\n", ""),
        ("1\t1234.5\t2024-03-05\n2\t4\t2024-03-16\n", ""),
        (
            "a;b;c\n#1\n1;1234,5;240305\n2;4;240316\n",
            "--skip 1 --header false --comment '#' --dateformat %y%m%d --delim ;",
        ),
    ] {
        for columns in [Some(ORDERS), None] {
            let printed = imported("a.csv", text, columns, options, "FROM t");
            assert_eq!(printed, "1,1234.5,2024-03-05\n2,4.0,2024-03-16\n", "{text:?} into {columns:?}");
        }
    }
}

#[test]
fn an_import_that_is_in_doubt_names_the_place_and_loads_nothing() {
    for (name, text, complaint) in [
        ("a.csv", "id,day\n\n1,3/3/2024\n2,3/5/2024\n", "line 4, column day: '3/5/2024' does not show which part"),
        ("a.json", r#"{"day": "05-03-2024"}"#, "record 1, column day: '05-03-2024' does not show which part"),
        ("a.csv", "day\n13/5/2024\n5/13/2024\n", "line 3, column day: '5/13/2024' is not a date"),
        ("a.csv", "id;unit_price\n1;1.234\n", "'1.234' may have decimals or thousands"),
        ("a.csv", "id,unit_price\n2.5,1\n", "'2.5' does not fit the type BIGINT"),
        ("a.csv", "day\n2024-03-05 10:30:00\n", "'2024-03-05 10:30:00' does not fit the type DATE"),
        ("a.csv", "day\n5.3.2024 10:30\n", "'5.3.2024 10:30' does not fit the type DATE"),
        ("a.csv", "cost,number,date\n2,1,2024-03-05\n", "t has no column cost, number, date"),
        ("a.csv", "id,ID\n1,2\n", "has the column id twice"),
        ("a.csv", "cost,2023,2024\n1,2,3\n", "line 1 may be a header or a row"),
        ("a.csv", "id,unit_price\n1,2\n2,4,5\n3,4,5\n", "line 3 has 3 fields instead of 2"),
        ("a.csv", "id,unit_price\n1,\"2\n\"\n2\n", "line 4 has 1 field instead of 2"),
        ("a.csv", "id,unit_price\n1,2\n\"2,4\n3,4\n", "a quote in line 3"),
    ] {
        let printed = imported(name, text, Some(ORDERS), "", "SELECT count(*) FROM t");
        assert!(printed.starts_with("0\n") && printed.contains(complaint), "{text:?}: {printed}");
    }
}

#[test]
fn an_import_reads_a_column_by_what_the_others_show_and_keeps_codes_as_text() {
    assert_eq!(imported("a.csv", "day\n2024-03-05 00:00:00\n", Some("day DATE"), "", "FROM t"), "2024-03-05\n");
    let text =
        "n;m;day;at;zip;ip;odd\n1.234;2,5;3/5/2024;25/4/2024 1:05 PM;007;192.168.100.200;1\n;;;;;;2\n;;;;;;n/a\n";
    let printed = imported("a.csv", text, None, "", "FROM t LIMIT 1");
    assert_has(&printed, "1234,2.5,2024-05-03,2024-04-25 13:05:00,007,192.168.100.200,1\n");
    assert_has(&printed, "warning: a.csv: line 4, column odd: 'n/a' is not a number");
}

#[test]
fn a_backslash_or_a_quote_in_the_text_for_null_stays_as_typed() {
    let printed =
        stdout(&mut Sandbox::new().openivm(&["-csv", "-noheader", "-nullvalue", r"\N'#", "-c", "SELECT NULL"]));
    assert_eq!(printed, "\\N'#\n");
}

#[test]
fn an_empty_line_in_a_file_of_one_column_is_a_null() {
    assert_eq!(imported("one.csv", "n\n1\n\n2\n", None, "", "SELECT count(*), sum(n) FROM t"), "3,3\n");
}

fn check_lag(sandbox: &Sandbox, view: &str, limit: &str) -> assert_cmd::Command {
    sandbox.openivm(&["status", view, "--db", "shop.db", "--check", "--max-lag", limit])
}

/// Runs a script as if some hours ago.
fn hours_ago(hours: i64, script: &str) -> String {
    let time = chrono::Utc::now() - chrono::TimeDelta::hours(hours);
    format!("SET openivm_clock = '{}+00'; {script}; RESET openivm_clock;", time.naive_utc())
}

#[test]
fn lag_counts_from_a_logged_write_and_else_from_the_last_refresh() {
    let sandbox = Sandbox::with(&hours_ago(5, SHOP));
    check_lag(&sandbox, "by_region", "0").assert().success();
    run(&mut sandbox.open(), "INSERT INTO sales VALUES ('west', 1)");
    check_lag(&sandbox, "by_region", "1h").assert().success();
    assert_fails(&mut check_lag(&sandbox, "by_region", "1ms"), 1, "by_region is behind by up to");
    outside(&sandbox, "INSERT INTO sales VALUES ('north', 1)");
    assert_fails(&mut check_lag(&sandbox, "by_region", "4h"), 1, "behind by up to 5h");
    check_lag(&sandbox, "by_region", "6h").assert().success();
    run(&mut sandbox.open(), "ALTER MATERIALIZED VIEW by_region RENAME TO totals");
    assert_fails(&mut check_lag(&sandbox, "totals", "4h"), 1, "behind by up to 5h");
    outside(&sandbox, "DROP TABLE sales");
    assert_fails(&mut check_lag(&sandbox, "totals", "1year"), 1, "totals is broken");
    assert_fails(&mut sandbox.openivm(&["status", "--db", "shop.db", "--max-lag", "1h"]), 2, "--check");
}

#[test]
fn views_that_age_or_are_not_tracked_pass_their_lag_on_to_their_readers() {
    let views = "CREATE TABLE events AS SELECT now() AS seen;
        CREATE MATERIALIZED VIEW aging AS FROM events WHERE seen > now() - INTERVAL 1 DAY;
        CREATE MATERIALIZED VIEW dice AS SELECT random() AS r";
    let readers = "CREATE MATERIALIZED VIEW of_aging AS SELECT count(*) AS n FROM aging;
        CREATE MATERIALIZED VIEW of_dice AS SELECT count(*) AS n FROM dice";
    let sandbox = Sandbox::with(&(hours_ago(5, views) + readers));
    for view in ["aging", "dice", "of_aging", "of_dice"] {
        assert_fails(&mut check_lag(&sandbox, view, "4h"), 1, "behind by up to 5h");
        check_lag(&sandbox, view, "6h").assert().success();
    }
    let (_, printed) = outcome(&mut sandbox.command(&["shop.db", "-c", "FROM of_aging, of_dice"]));
    assert!(!printed.contains("stale"), "{printed}");
}

#[test]
fn a_refresh_over_a_stale_view_does_not_reset_the_lag() {
    let sandbox = Sandbox::with(&hours_ago(5, SHOP));
    outside(&sandbox, "INSERT INTO sales VALUES ('north', 1)");
    run(
        &mut sandbox.open(),
        "CREATE MATERIALIZED VIEW regions AS SELECT count(*) AS n FROM by_region;
         SET openivm_cascade_refresh = 'off'; REFRESH MATERIALIZED VIEW by_region",
    );
    assert_fails(&mut check_lag(&sandbox, "regions", "4h"), 1, "behind by up to 5h");
}

#[test]
fn a_view_that_falls_far_behind_recomputes_and_frees_the_log() {
    for capture in ["snapshot", "triggers"] {
        let mut session = session(&format!(
            "SET openivm_capture = '{capture}'; SET openivm_cascade_refresh = 'off';
             CREATE TABLE t AS SELECT range AS k, 0 AS n FROM range(20000);
             CREATE MATERIALIZED VIEW kept AS FROM t;
             CREATE MATERIALIZED VIEW of_table AS SELECT sum(n) AS n FROM t;
             CREATE MATERIALIZED VIEW of_view AS SELECT sum(n) AS n, sum(k) AS k FROM kept"
        ));
        let logged =
            "SELECT (SELECT count(*) FROM openivm_delta_t) || ' ' || (SELECT count(*) FROM openivm_delta_kept)";
        for expected in ["40000 40000", "80000 80000", "0 0", "40000 40000"] {
            run(&mut session, "UPDATE t SET n = n + 1; REFRESH MATERIALIZED VIEW kept");
            assert_eq!(value(&mut session, logged), expected, "{capture}");
        }
        for view in ["of_table", "of_view"] {
            assert_has(session.refresh(view).unwrap()[0].reason.as_ref().unwrap(), "fell too far behind");
            assert_eq!(value(&mut session, &format!("FROM {view}")), "80000");
        }
    }
}

#[test]
fn one_load_that_empties_a_table_is_no_lag() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t AS FROM range(120000) AS r(n); CREATE MATERIALIZED VIEW total AS SELECT count(n) FROM t;
         CREATE MATERIALIZED VIEW other AS SELECT sum(n) FROM t",
    );
    let mut session = sandbox.open();
    run(&mut session, "DELETE FROM t; REFRESH MATERIALIZED VIEW other; INSERT INTO t VALUES (1)");
    run(&mut session, "SET openivm_refresh_mode = 'incremental'");
    assert_eq!(session.refresh("total").unwrap()[0].reason, None);
    assert_eq!(value(&mut session, "FROM total"), "1");
}

#[test]
fn a_log_that_no_refresh_reads_is_bounded_but_a_trigger_keeps_its_changes() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t AS SELECT 0 AS n FROM range(20000); CREATE TABLE runs (n INTEGER);
         CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM t",
    );
    (0..3).for_each(|_| drop(run(&mut sandbox.open(), "UPDATE t SET n = n + 1")));
    assert_eq!(value(&mut sandbox.open(), "SELECT count(*) FROM openivm_delta_t"), "0");
    let (is_fresh, printed) = outcome(&mut sandbox.command(&["status", "--check", "--db", "shop.db"]));
    assert!(!is_fresh && printed.contains("fell too far behind"), "{printed}");

    let mut session = sandbox.open();
    run(&mut session, "CREATE TRIGGER note ON t AS 'INSERT INTO runs VALUES (1)'; SET openivm_disable_daemon = true");
    run(&mut session, &"UPDATE t SET n = n + 1;".repeat(3));
    run(&mut session, "DELETE FROM runs; RESET openivm_disable_daemon; REFRESH MATERIALIZED VIEW total");
    assert_eq!(value(&mut session, "SELECT count(*) FROM runs"), "1");
    assert_eq!(value(&mut session, "FROM total"), "120000");
}

#[test]
fn views_are_forgotten_with_their_schema_and_their_readers_are_named() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t AS SELECT 1 AS n; CREATE SCHEMA dev; CREATE TABLE dev.own AS SELECT 2 AS m;
         CREATE MATERIALIZED VIEW dev.a AS FROM t, dev.own; CREATE MATERIALIZED VIEW dev.b AS FROM dev.a;
         CREATE MATERIALIZED VIEW reader AS SELECT n FROM dev.b",
    );
    outside(&sandbox, "DROP SCHEMA dev CASCADE");
    let (_, printed) = outcome(&mut sandbox.command(&["refresh", "--all", "--db", "shop.db"]));
    for part in ["forgot the materialized view dev.a", "forgot the materialized view dev.b", "reader reads dev.b"] {
        assert_has(&printed, part);
    }
    let mut session = sandbox.open();
    assert_eq!(value(&mut session, "SELECT string_agg(view_name) FROM openivm_views"), "reader");
    let left = "SELECT string_agg(table_name) FROM duckdb_tables() WHERE regexp_matches(table_name, 'dev|_t$')";
    assert_eq!(value(&mut session, left), "NULL");
    assert_eq!(value(&mut session, "FROM reader"), "1");
    run(&mut session, "CREATE SCHEMA dev; CREATE TABLE dev.b AS SELECT 7 AS n; REFRESH MATERIALIZED VIEW reader");
    assert_eq!(value(&mut session, "FROM reader"), "7");
}

#[test]
fn without_protection_dropping_a_schema_keeps_the_readers_of_its_views() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t AS SELECT 1 AS n; CREATE SCHEMA dev; CREATE MATERIALIZED VIEW dev.a AS FROM t;
         CREATE MATERIALIZED VIEW dev.b AS FROM dev.a; CREATE MATERIALIZED VIEW reader AS FROM dev.b",
    );
    let mut session = sandbox.open();
    run(&mut session, "SET openivm_protect_views = false; DROP SCHEMA dev CASCADE");
    assert_eq!(value(&mut session, "SELECT string_agg(view_name) FROM openivm_views"), "reader");
    run(&mut session, "CREATE SCHEMA dev; CREATE TABLE dev.b AS SELECT 7 AS n; REFRESH MATERIALIZED VIEW reader");
    assert_eq!(value(&mut session, "FROM reader"), "7");
}
