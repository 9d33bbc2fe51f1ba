//! A view that is recomputed has no plan to name its sources, and must still know them: all, and no others.

use crate::support::*;

const TABLES: &str = "
    CREATE TABLE t (k VARCHAR, n INT); INSERT INTO t VALUES ('x', 1);
    CREATE SEQUENCE numbers;
    CREATE MATERIALIZED VIEW y AS FROM t;
    CREATE MATERIALIZED VIEW z AS FROM y;
    CREATE MACRO rows_of(name) AS TABLE FROM query_table(name);
    CREATE MACRO sum_of(name) AS (SELECT sum(n) FROM query_table(name));";

#[test]
fn it_is_refreshed_after_the_views_that_it_reads() {
    let queries = [
        "FROM query('FROM z WHERE random() < 2')",
        "FROM query('FROM ' || 'z')",
        "FROM query_table('z') WHERE random() < 2",
        "FROM rows_of(z) WHERE random() < 2",
        "PIVOT z ON k USING sum(n)",
        "SELECT sum_of('z') WHERE random() < 2",
        "SELECT sum(count) FROM histogram(z, n) WHERE random() < 2",
        "SELECT n FROM t WHERE nextval('numbers') < 0 UNION ALL SELECT n FROM rows_of('z')",
        "SELECT x FROM (PIVOT t ON k USING min(n)) UNION ALL SELECT n FROM (z JOIN y USING (k, n))",
    ];
    let mut session = session(TABLES);
    for (n, query) in queries.iter().enumerate() {
        run(&mut session, &format!("CREATE MATERIALIZED VIEW a{n} AS {query}"));
    }
    assert_eq!(value(&mut session, "SELECT count(*) FROM openivm_views WHERE type = 3"), queries.len().to_string());
    run(&mut session, "INSERT INTO t VALUES ('x', 2); PRAGMA refresh_pipeline('z')");
    for (n, query) in queries.iter().enumerate() {
        assert_equals_query(&mut session, &format!("a{n}"), query, "");
    }
}

#[test]
fn a_name_that_it_only_shares_is_not_a_source() {
    for query in [
        "PIVOT t ON k USING sum(n) AS v, max(n) AS z",
        "SELECT x AS v, 1 AS z FROM (PIVOT t ON k USING sum(n))",
        "WITH v AS (FROM t), z AS (FROM v) FROM z WHERE random() < 2",
        "FROM staging.v, staging.z WHERE random() < 2",
    ] {
        let mut session = session(TABLES);
        run(
            &mut session,
            "CREATE SCHEMA staging; CREATE TABLE staging.v AS SELECT 1 a; CREATE TABLE staging.z AS SELECT 2 b",
        );
        let create = format!("CREATE OR REPLACE MATERIALIZED VIEW v AS {query};");
        run(&mut session, &format!("{create} {create} DROP MATERIALIZED VIEW main.z; INSERT INTO t VALUES ('x', 2)"));
        session.refresh("v").unwrap();
        assert_equals_query(&mut session, "main.v", query, "");
    }
}

#[test]
fn it_cannot_read_itself_through_a_string() {
    let replace = "CREATE OR REPLACE MATERIALIZED VIEW z AS FROM query_table('z') WHERE random() < 2";
    let error = session(TABLES).query(replace).unwrap_err().to_string();
    assert!(error.contains("z cannot read its own rows"), "{error}");
}
