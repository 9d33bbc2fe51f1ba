//! Databases that earlier releases wrote. Every later release must keep these tests passing, with the files unchanged.

use crate::support::*;

fn unpacked(archive: &[u8]) -> Sandbox {
    let sandbox = Sandbox::new();
    tar::Archive::new(flate2::read::GzDecoder::new(archive)).unpack(sandbox.path("")).unwrap();
    sandbox
}

fn printed_by(sandbox: &Sandbox, arguments: &[&str]) -> String {
    let common = ["--format", "csv", "--cmd", "SET openivm_clock = '2030-01-10 12:00:00+00'"];
    let mut command = sandbox.openivm(arguments);
    String::from_utf8(command.args(common).env("OPENIVM_DB", "shop.db").assert().success().get_output().stdout.clone())
        .unwrap()
}

const FORMAT_1: &[u8] = include_bytes!("../data/format_1.tar.gz");

const OURS_IN_MAIN: &str = "SELECT string_agg(table_name, ' ') FILTER (NOT regexp_matches(table_name, '^openivm_(data|delta|visible)_')),
    count(*) FROM duckdb_tables() WHERE database_name = 'shop' AND schema_name = 'main' AND starts_with(table_name, 'openivm_')";

#[test]
fn format_1_is_read_as_it_is_and_upgraded_for_writing() {
    let sandbox = unpacked(FORMAT_1);
    let own_view = "CREATE VIEW my_triggers AS SELECT trigger_name FROM openivm_triggers";
    plain_duckdb(&sandbox.path("shop.db")).execute_batch(own_view).unwrap();
    let bytes = std::fs::read(sandbox.path("shop.db")).unwrap();
    assert_eq!(printed_by(&sandbox, &["status", "--readonly"]).matches(",stale,").count(), 21);
    assert_has(&printed_by(&sandbox, &["changes", "grouped", "--readonly"]), ",insert,");
    assert_has(&printed_by(&sandbox, &["dump", "--readonly"]), "CREATE TRIGGER noticed");
    printed_by(&sandbox, &["backup", "copy.db"]);
    assert!(bytes == std::fs::read(sandbox.path("shop.db")).unwrap());

    let mut session = session(&format!("ATTACH '{}'", sandbox.path("shop.db").display()));
    assert_eq!(run(&mut session, OURS_IN_MAIN)[0][0], None);
    assert_eq!(value(&mut session, "FROM shop.my_triggers"), "noticed");
    drop(session);

    let cursor_of_format_1 = "INSERT INTO openivm_delta_tables VALUES ('v', 't', NULL, NULL, NULL, NULL, NULL, 0)";
    assert!(plain_duckdb(&sandbox.path("shop.db")).execute_batch(cursor_of_format_1).is_err());
    printed_by(&sandbox, &["eject"]);
    assert_eq!(run(&mut sandbox.open(), OURS_IN_MAIN), [[None, Some("0".to_owned())]]);
}

#[test]
fn format_2_opens_refreshes_and_verifies() {
    let sandbox = unpacked(include_bytes!("../data/format_2.tar.gz"));
    let script = printed_by(&sandbox, &["dump"]);
    for part in [
        "REFRESH ON CHANGE",
        "WITH NO DATA",
        "UNIQUE INDEX by_sum",
        "'Cents so far'",
        "(TYPE kafka)",
        "'envelope' 'upsert'",
    ] {
        assert_has(&script, part);
    }
    let refreshed = printed_by(&sandbox, &["refresh", "--all", "--mode", "incremental"])
        + &printed_by(&sandbox, &["refresh", "overall"]);
    let is_same_duckdb = value(&mut session(""), "SELECT version()") == "v2.0.0";
    assert_eq!(refreshed.matches(",incremental,").count(), if is_same_duckdb { 21 } else { 0 }, "{refreshed}");
    assert_eq!(printed_by(&sandbox, &["verify"]).matches(",ok,").count(), 25);
    assert_eq!(value(&mut sandbox.open(), "INSERT INTO visits VALUES (1); FROM visitors"), "1");
}

#[test]
fn format_1_opens_refreshes_and_verifies() {
    let sandbox = unpacked(FORMAT_1);
    let printed = |arguments: &[&str]| printed_by(&sandbox, arguments);
    let status = printed(&["status"]);
    assert_eq!(status.matches(",stale,").count(), 21, "{status}");
    assert!(status.contains("every 5 minutes") && status.contains("@daily, paused"), "{status}");

    let refreshed = printed(&["refresh", "--all", "--mode", "incremental"]) + &printed(&["refresh", "overall"]);
    // The files were written with DuckDB 2.0.0, and any other release builds every view again. Otherwise only the
    // append-only view, whose file the unpacking changed, and the FULL_REFRESH one are recomputed.
    let is_same_duckdb = value(&mut session(""), "SELECT version()") == "v2.0.0";
    let counts = [",incremental,", "it was built with DuckDB"].map(|text| refreshed.matches(text).count());
    assert_eq!(counts, if is_same_duckdb { [19, 0] } else { [0, 21] }, "{refreshed}");
    assert_eq!(printed(&["verify"]).matches(",ok,").count(), 21);

    assert!(printed(&["changes", "grouped"]).contains(",delete,"));
    assert_eq!(std::fs::read_to_string(sandbox.path("grouped.csv")).unwrap().lines().count(), 6);
    let facts = "SELECT (SELECT string_agg(entry, ' ' ORDER BY entry) FROM log) || ' ' || count(*) FROM everything";
    assert_eq!(value(&mut sandbox.open(), facts), "hook noticed 38");

    // Its tables keep their capture, and its copies now have the present layout.
    let captures = "SELECT string_agg(source_table || ' ' || capture, ', ' ORDER BY source_table) FROM openivm_internal.openivm_sources";
    assert_eq!(value(&mut sandbox.open(), captures), "grouped view, owners snapshot, sales triggers, shops snapshot");
    assert_eq!(
        value(
            &mut sandbox.open(),
            "SELECT value FROM openivm_internal.openivm_properties WHERE name = 'format_version'"
        ),
        "3"
    );
    plain_duckdb(&sandbox.path("shop.db")).execute_batch("DELETE FROM shops WHERE rowid = 0").unwrap();
    assert!(printed(&["refresh", "--all"]).contains(",incremental,"));
    assert_eq!(printed(&["verify"]).matches(",ok,").count(), 21);
}

/// Its weak hashes may have missed a change, which then stands in the table and not in the copy.
#[test]
fn format_2_has_its_tables_compared_again_and_is_sound_when_only_read() {
    let sandbox = unpacked(include_bytes!("../data/format_2.tar.gz"));
    assert!(!printed_by(&sandbox, &["verify", "--readonly"]).contains("differ"));
    printed_by(&sandbox, &["refresh", "--all"]);
    let weak = "SELECT count(*) FROM duckdb_columns() WHERE starts_with(table_name, 'openivm_hashes_') AND column_name = 'hashes'";
    assert_eq!(value(&mut sandbox.open(), weak), "0");
}

#[test]
fn format_3_opens_refreshes_and_verifies() {
    let sandbox = unpacked(include_bytes!("../data/format_3.tar.gz"));
    let status = printed_by(&sandbox, &["status"]);
    assert!(status.contains("a change reached too many of its rows") && status.contains("(postgres_cdc)"), "{status}");
    assert_has(&printed_by(&sandbox, &["dump"]), "AS app (TYPE postgres_cdc)");
    let refreshed = printed_by(&sandbox, &["refresh", "--all", "--mode", "incremental"]);
    let is_same_duckdb = value(&mut session(""), "SELECT version()") == "v2.0.0";
    assert_eq!(refreshed.matches(",incremental,").count(), if is_same_duckdb { 22 } else { 0 }, "{refreshed}");
    assert_eq!(printed_by(&sandbox, &["verify"]).matches(",ok,").count(), 27);
    let facts = "SELECT worth || ' ' || (SELECT max(id) FROM latest) || ' ' || (SELECT sum(n) FROM flooded) FROM worth";
    assert_eq!(value(&mut sandbox.open(), facts), "3.500000000 600000 1200001");
}
