//! Each value arrives exactly, by the copy and by the log.

use super::*;

/// PostgreSQL's type, a value of it, and the type and the text that DuckDB gives for that.
const VALUES: &[[&str; 4]] = &[
    ["boolean", "false", "BOOLEAN", "false"],
    ["smallint", "-32768", "SMALLINT", "-32768"],
    ["bigint", "-9223372036854775808", "BIGINT", "-9223372036854775808"],
    ["real", "1.1754942e-38", "FLOAT", "1.1754942e-38"],
    ["float8", "0.30000000000000004", "DOUBLE", "0.30000000000000004"],
    ["float8", "-Infinity", "DOUBLE", "-inf"],
    ["float8", "NaN", "DOUBLE", "nan"],
    [
        "numeric(38, 38)",
        "-0.99999999999999999999999999999999999999",
        "DECIMAL(38,38)",
        "-.99999999999999999999999999999999999999",
    ],
    ["numeric", "1.5", "DECIMAL(38,9)", "1.500000000"],
    ["numeric", "0.12345678901234567891", "DECIMAL(38,20)", "0.12345678901234567891"],
    ["numeric(60)", "12345678901234567890123456789012345", "DECIMAL(38,3)", "12345678901234567890123456789012345.000"],
    ["numeric", "1234567890123456789012345678901234567890.5", "VARCHAR", "1234567890123456789012345678901234567890.5"],
    ["numeric(5, 2)", "NaN", "VARCHAR", "NaN"],
    ["text", "tab\t, line\n, \\N and ü", "VARCHAR", "tab\t, line\n, \\N and ü"],
    ["text", "", "VARCHAR", ""],
    ["char(5)", "ab", "VARCHAR", "ab"],
    ["date", "infinity", "DATE", "infinity"],
    ["date", "0001-02-29 BC", "DATE", "0001-02-29 (BC)"],
    ["date", "12345-06-07", "DATE", "12345-06-07"],
    ["time", "24:00:00", "TIME", "24:00:00"],
    ["timetz", "01:02:03.000004-05:30", "TIME WITH TIME ZONE", "01:02:03.000004-05:30"],
    ["timestamp", "-infinity", "TIMESTAMP", "-infinity"],
    ["timestamp", "1969-12-31 23:59:59.999999", "TIMESTAMP", "1969-12-31 23:59:59.999999"],
    ["timestamp", "294276-01-01 00:00:00", "VARCHAR", "294276-01-01 00:00:00"],
    ["timestamptz", "2030-01-01 12:00:00.5+02", "TIMESTAMP WITH TIME ZONE", "2030-01-01 19:00:00.5+09"],
    ["timestamptz", "infinity", "TIMESTAMP WITH TIME ZONE", "infinity"],
    ["interval", "-14 months +3 days -00:00:00.000001", "INTERVAL", "-1 year -2 months 3 days -00:00:00.000001"],
    ["interval", "2562047788 hours", "INTERVAL", "2562047788:00:00"],
    ["interval", "0", "INTERVAL", "00:00:00"],
    ["uuid", "ffffffff-0000-4000-8000-000000000001", "UUID", "ffffffff-0000-4000-8000-000000000001"],
    ["json", r#"{"b": 1e999,  "a": "\ud83d\ude00"}"#, "JSON", r#"{"b": 1e999,  "a": "\ud83d\ude00"}"#],
    ["json", r#""\ud83d""#, "VARCHAR", r#""\ud83d""#],
    ["jsonb", "[1,null]", "JSON", "[1, null]"],
    ["bytea", r"\x005cff", "BLOB", r"\x00\x5C\xFF"],
    ["mood", "it's ok", "ENUM('sad', 'it''s ok')", "it's ok"],
    ["cents", "1.5", "DECIMAL(7,2)", "1.50"],
    ["cents[]", "{1.5,NULL}", "DECIMAL(7,2)[]", "[1.50, NULL]"],
    ["mood[]", "{sad}", "ENUM('sad', 'it''s ok')[]", "[sad]"],
    ["text[]", r#"{"a,b","NULL",NULL,"{\"\\",""}"#, "VARCHAR[]", r#"['a,b', 'NULL', NULL, '{"\\', '']"#],
    ["bytea[]", r#"{"\\x01"}"#, "BLOB[]", r"['\\x01']"],
    ["timestamp[]", r#"{"2030-01-01 00:00:00",infinity}"#, "TIMESTAMP[]", "['2030-01-01 00:00:00', infinity]"],
    ["int[]", "{}", "INTEGER[]", "[]"],
    ["int[][]", "{{1,2},{3,NULL}}", "INTEGER[][]", "[[1, 2], [3, NULL]]"],
    ["int[]", "{{1},{2}}", "VARCHAR", "{{1},{2}}"],
    ["int[]", "[0:1]={1,2}", "VARCHAR", "[0:1]={1,2}"],
    ["box[]", "{(1,1),(0,0);(2,2),(0,0)}", "VARCHAR", "{(1,1),(0,0);(2,2),(0,0)}"],
    ["inet", "10.0.0.0/8", "VARCHAR", "10.0.0.0/8"],
    ["int4range", "[1,3)", "VARCHAR", "[1,3)"],
];

#[test]
#[ignore = "needs PostgreSQL"]
fn values_are_exact_and_keep_their_types() {
    let each = |item: &dyn Fn(usize, &[&str; 4]) -> String| {
        VALUES.iter().enumerate().map(|(n, value)| item(n, value)).collect::<Vec<String>>().join(", ")
    };
    let row = each(&|_, [_, value, ..]| format!("'{}'", value.replace('\'', "''")));
    let shop = Shop::new(&format!(
        "CREATE TYPE mood AS ENUM ('sad', 'it''s ok'); CREATE DOMAIN cents AS NUMERIC(7, 2);
         CREATE TABLE kinds (id INT, {}); ALTER TABLE kinds REPLICA IDENTITY FULL; INSERT INTO kinds VALUES (1, {row});
         ALTER DATABASE postgres SET DateStyle = German; ALTER DATABASE postgres SET TimeZone = 'Asia/Kolkata'",
        each(&|n, [ty, ..]| format!("c{n} {ty}"))
    ));
    let mut session = shop.open();
    let query = format!("SELECT {} FROM app.kinds WHERE id = ", each(&|n, _| format!("typeof(c{n}), c{n}::VARCHAR")));
    let check = |session: &mut Session, id: u32| {
        let rows = run(session, &format!("SET TimeZone = 'Asia/Tokyo'; {query} {id}"));
        assert_eq!(rows.len(), 1);
        let found = rows[0].chunks(2).map(|pair| pair.iter().flatten().cloned().collect::<Vec<String>>());
        let wrong: Vec<_> = found.zip(VALUES).filter(|(found, wanted)| *found != wanted[2..]).collect();
        assert!(wrong.is_empty(), "{wrong:#?}");
    };
    check(&mut session, 1);
    assert_has(&notices(&mut session), "of app.kinds has the value NaN, which DuckDB's DECIMAL(5,2) cannot hold");
    shop.sql("UPDATE kinds SET id = 2; INSERT INTO kinds (id) VALUES (3)");
    check(&mut session, 2);
    shop.sql("DELETE FROM kinds");
    assert_eq!(value(&mut session, "SELECT count(*) FROM app.kinds"), "0");
    assert!(!notices(&mut session).contains("copied"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_number_with_more_decimals_widens_its_column() {
    let shop = Shop::new(
        "CREATE TABLE t (id INT PRIMARY KEY, n NUMERIC, twice INT GENERATED ALWAYS AS (id * 2) STORED); INSERT INTO t VALUES (1, 1)",
    );
    let mut session = shop.open();
    run(&mut session, "CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM app.t");
    assert_has(&notices(&mut session), "lacks the generated column twice");
    shop.sql("INSERT INTO t VALUES (2, 1 / 3.0)");
    assert_eq!(value(&mut session, "REFRESH ALL; FROM v"), "1.33333333333333333333");
    shop.sql("INSERT INTO t VALUES (3, 1e30)");
    assert_has(&refusal(&mut session, "REFRESH ALL"), "the column n of app.t has the value");
    assert_has(&refusal(&mut session, "FROM app.t"), "the column n of app.t has the value");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn names_stay_text() {
    let shop = Shop::new(
        r#"CREATE SCHEMA "it's"; CREATE TABLE "it's"."Odd ""T""; --" ("a'b" INT PRIMARY KEY, "select" TEXT, "c0" INT);
           INSERT INTO "it's"."Odd ""T""; --" VALUES (1, 'x', 1)"#,
    );
    let mut session = shop.sandbox.open();
    run(
        &mut session,
        &format!(r#"ATTACH '{}' AS "My App" (TYPE postgres_cdc, SCHEMA 'it''s')"#, shop.server.address()),
    );
    run(&mut session, r#"CREATE MATERIALIZED VIEW v AS FROM "my app"."odd ""t""; --""#);
    shop.sql(r#"UPDATE "it's"."Odd ""T""; --" SET "a'b" = 2"#);
    assert_eq!(value(&mut session, "REFRESH ALL; FROM v"), "2");
}
