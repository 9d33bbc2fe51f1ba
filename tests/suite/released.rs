//! Databases that earlier releases wrote. Every later release must keep these tests passing, with the files unchanged.

use crate::support::*;

#[test]
fn format_1_opens_refreshes_and_verifies() {
    let sandbox = Sandbox::new();
    tar::Archive::new(flate2::read::GzDecoder::new(&include_bytes!("../data/format_1.tar.gz")[..]))
        .unpack(sandbox.path(""))
        .unwrap();
    let printed = |arguments: &[&str]| {
        let common = ["--db", "shop.db", "--format", "csv", "--cmd", "SET openivm_clock = '2030-01-10 12:00:00+00'"];
        String::from_utf8(sandbox.openivm(arguments).args(common).assert().success().get_output().stdout.clone())
            .unwrap()
    };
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

    // Its tables keep their capture, and its copies now have the layout of format 2.
    let captures = "SELECT string_agg(source_table || ' ' || capture, ', ' ORDER BY source_table) FROM openivm_sources";
    assert_eq!(value(&mut sandbox.open(), captures), "grouped view, owners snapshot, sales triggers, shops snapshot");
    assert_eq!(value(&mut sandbox.open(), "SELECT value FROM openivm_properties WHERE name = 'format_version'"), "2");
    plain_duckdb(&sandbox.path("shop.db")).execute_batch("DELETE FROM shops WHERE rowid = 0").unwrap();
    assert!(printed(&["refresh", "--all"]).contains(",incremental,"));
    assert_eq!(printed(&["verify"]).matches(",ok,").count(), 21);
}
