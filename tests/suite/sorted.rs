//! A join that keeps scanning a large table for a few keys gets a sorted copy of it.

use crate::support::*;

const QUERY: &str =
    "SELECT label, sum(n) AS total, count(*) AS lines FROM items JOIN facts USING (item) GROUP BY label";

fn copies(session: &mut openivm::Session) -> String {
    value(session, "SELECT count(*) FROM duckdb_tables() WHERE starts_with(table_name, 'openivm_sorted_')")
}

fn relabel(session: &mut openivm::Session, round: u32) {
    run(session, &format!("UPDATE items SET label = label + 1 WHERE id IN ({round}, 7, 9000 + {round})"));
    refresh_expecting(session, "v", &[], "relabel").unwrap();
}

/// `item` is a key in terms of `id`, and `fact_id` says which of them a fact has.
fn shop(item: &str, fact_id: &str) -> Sandbox {
    Sandbox::with(&format!(
        "CREATE TABLE items AS SELECT id, {item} AS item, id % 5 AS label FROM range(10000) AS r(id);
         CREATE TABLE facts AS SELECT {item} AS item, n FROM (SELECT {fact_id} AS id, range % 3 AS n FROM range(2100000));
         CREATE MATERIALIZED VIEW v AS {QUERY}"
    ))
}

#[test]
fn a_copy_comes_once_it_has_paid_and_follows_every_change() {
    let sandbox = shop("'item ' || id", "range % 10000");
    let mut session = sandbox.open();
    (0..20).for_each(|round| relabel(&mut session, round));
    assert_eq!(copies(&mut session), "0");
    (20..25).for_each(|round| relabel(&mut session, round));
    for change in [
        "INSERT INTO facts VALUES ('item 7', 5), ('item 7', 5), (NULL, 1)",
        "DELETE FROM facts WHERE item = 'item 7' AND n = 1",
    ] {
        run(&mut session, change);
        relabel(&mut session, 30);
        assert_equals_query(&mut session, "v", QUERY, change);
    }
    run(&mut session, "CALL enable_logging('QueryLog', storage = 'memory')");
    relabel(&mut session, 31);
    let reads = |table: &str| format!("SELECT count(*) FROM duckdb_logs WHERE message LIKE '%SELECT t%{table}\" AS%'");
    assert_eq!([value(&mut session, &reads("\"facts")), value(&mut session, &reads("sorted_1_v"))], ["0", "1"]);
    drop(session);

    plain_duckdb(&sandbox.path("shop.db")).execute_batch("UPDATE facts SET n = 9 WHERE item = 'item 7'").unwrap();
    let explained = sandbox.openivm(&["explain-view", "v", "--db", "shop.db"]).output().unwrap().stdout;
    assert!(String::from_utf8_lossy(&explained).contains("a copy sorted by item is kept in openivm_sorted_1_v"));
    let mut session = sandbox.open();
    relabel(&mut session, 32);
    assert_equals_query(&mut session, "v", QUERY, "after another client's update");
    run(&mut session, "DELETE FROM openivm_internal.openivm_sorted_1_v WHERE item = 'item 8'");
    drop(session);
    let verified = sandbox.openivm(&["verify", "--db", "shop.db"]).assert().failure().get_output().stdout.clone();
    assert!(String::from_utf8_lossy(&verified).contains("openivm_sorted_1_v differs from its input in 210 rows"));

    let mut session = sandbox.open();
    run(&mut session, "SET openivm_refresh_mode = 'full'; PRAGMA refresh('v')");
    assert_eq!(copies(&mut session), "0");
}

#[test]
fn a_table_that_is_stored_by_the_key_gets_no_copy() {
    let sandbox = shop("id", "range // 210");
    let mut session = sandbox.open();
    (0..26).for_each(|round| relabel(&mut session, round));
    assert_eq!(copies(&mut session), "0");
    assert_equals_query(&mut session, "v", QUERY, "at the end");
}

#[test]
fn under_on_commit_a_copy_is_filled_beside_the_writers() {
    let sandbox = shop("'item ' || id", "range % 10000");
    let mut session = sandbox.open();
    run(
        &mut session,
        "ALTER MATERIALIZED VIEW v SET REFRESH ON COMMIT; CALL enable_logging('QueryLog', storage = 'memory')",
    );
    let logged = |pattern: &str| format!("SELECT count(*) > 0 FROM duckdb_logs WHERE message LIKE '{pattern}'");
    let mut round = 0;
    eventually(|| {
        round += 1;
        run(&mut session, &format!("INSERT INTO facts VALUES ('item 7', {round})"));
        run(&mut session, &format!("UPDATE items SET label = label + 1 WHERE id IN ({round}, 7, 9000 + {round})"));
        value(&mut session, &logged("SELECT t%sorted_1_v\" AS%")) == "true"
    });
    let sorts = ["INSERT INTO%sorted_1_v%ORDER BY%", "CREATE%sorted_1_v%ORDER BY%"];
    assert_eq!(sorts.map(|pattern| value(&mut session, &logged(pattern))), ["true", "false"]);
    assert_equals_query(&mut session, "v", QUERY, "with the copy");
    drop(session);
    sandbox.openivm(&["verify", "--db", "shop.db"]).assert().success();
}
