//! Each kind of change, to rows and to tables.

use openivm::Method;

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn changes_are_netted_and_applied_without_a_new_copy() {
    let large = "(SELECT string_agg(md5(n::TEXT), '') FROM generate_series(1, 400) AS n)";
    let (shop, mut session) = Shop::with_totals(&format!(
        "UPDATE sales SET note = {large} || id; CREATE TABLE pairs (a TEXT, b INT, c INT, PRIMARY KEY (b, a));
         CREATE TABLE heap (n INT, span INTERVAL, note TEXT); ALTER TABLE heap REPLICA IDENTITY FULL;
         INSERT INTO heap SELECT n % 2, '1 month', {large} FROM generate_series(1, 6) AS n; INSERT INTO heap VALUES (0, '30 days', {large})"
    ));
    let queries = [
        "SELECT id, store, md5(note) FROM app.sales",
        "SELECT * FROM app.pairs",
        "SELECT n, extract(day FROM span)::INT, md5(note) FROM app.heap",
    ];
    queries.iter().for_each(|query| shop.assert_same(&mut session, query, query));
    notices(&mut session);
    for change in [
        "UPDATE sales SET store = 7 WHERE id < 3",
        "UPDATE sales SET id = 20 WHERE id = 1; UPDATE sales SET id = 1 WHERE id = 2; UPDATE sales SET id = 2, store = 0 WHERE id = 20",
        "DELETE FROM sales WHERE id = 3; INSERT INTO sales VALUES (3, 1, 1, NULL); UPDATE sales SET amount = 2 WHERE id = 3",
        &format!("INSERT INTO sales VALUES (30, 1, 1, {large}); UPDATE sales SET id = 31 WHERE id = 30"),
        "INSERT INTO pairs VALUES ('a', 1, 1), ('b', 1, 2), ('', 2, NULL)",
        "UPDATE pairs SET a = a || 'x' WHERE c = 1; DELETE FROM pairs WHERE b = 2",
        "DELETE FROM heap WHERE extract(day FROM span) = 30; UPDATE heap SET n = NULL WHERE ctid IN (SELECT ctid FROM heap LIMIT 3)",
        "DELETE FROM heap WHERE ctid = (SELECT min(ctid) FROM heap WHERE n IS NULL)",
        "BEGIN; DELETE FROM sales; ROLLBACK",
        "VACUUM FULL sales",
        "INSERT INTO pairs VALUES ('gone', 0, 0); TRUNCATE pairs, heap; INSERT INTO pairs VALUES ('b', 1, 3)",
    ] {
        shop.sql(change);
        refresh_expecting(&mut session, "totals", &[], change).unwrap();
        shop.assert_same(&mut session, "FROM totals", TOTALS);
        queries.iter().for_each(|query| shop.assert_same(&mut session, query, query));
        assert!(!notices(&mut session).contains("copied"), "{change}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_transaction_of_several_batches_counts_once() {
    let (shop, mut session) = Shop::with_totals("");
    shop.sql(
        "INSERT INTO sales SELECT n, n % 5, 1 FROM generate_series(10, 270000) AS n;
         UPDATE sales SET amount = 3 WHERE id % 1000 = 0; DELETE FROM sales WHERE id % 999 = 0",
    );
    shop.sql("DELETE FROM sales WHERE id = 1000");
    shop.assert_totals(&mut session);
    assert!(!notices(&mut session).contains("again"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_large_table_is_stored_once_until_another_client_writes_the_file() {
    const COPIES: &str = "SELECT count(*) FROM duckdb_tables() WHERE starts_with(table_name, 'openivm_snapshot_')";
    let (shop, mut session) = Shop::with_totals(
        "ALTER TABLE sales DROP CONSTRAINT sales_pkey, REPLICA IDENTITY FULL;
         INSERT INTO sales SELECT n, n % 5, 1 FROM generate_series(10, 1000000) AS n",
    );
    run(&mut session, "CREATE MATERIALIZED VIEW newest AS SELECT max(id) FROM app.sales");
    let follow = |mut session: Session, id: u32, method: Method, copies: &str| {
        shop.sql(&format!("DELETE FROM sales WHERE id = {id}"));
        assert_eq!(session.refresh("totals").unwrap()[0].method, method);
        assert_eq!(value(&mut session, COPIES), copies);
        shop.assert_same(&mut session, "FROM totals", TOTALS);
    };
    follow(session, 1, Method::Incremental, "0");
    follow(shop.open(), 2, Method::Incremental, "0");
    outside(&shop.sandbox, "CREATE TABLE notes AS SELECT 1");
    follow(shop.open(), 3, Method::Full, "1");
    follow(shop.open(), 4, Method::Incremental, "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn partitions_are_followed_as_one_table() {
    let shop = Shop::new(
        "CREATE TABLE events (day INT, id INT, n INT, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
         CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (10);
         CREATE TABLE late (n INT, id INT NOT NULL, day INT NOT NULL); ALTER TABLE events ATTACH PARTITION late FOR VALUES FROM (10) TO (20);
         INSERT INTO events SELECT n, n, n FROM generate_series(0, 19) AS n",
    );
    let mut session = shop.open();
    run(&mut session, "CREATE MATERIALIZED VIEW v AS FROM app.events");
    for change in [
        "UPDATE events SET day = day + 10, id = -id WHERE day BETWEEN 1 AND 3; UPDATE late SET n = 0",
        "CREATE TABLE later PARTITION OF events FOR VALUES FROM (20) TO (30); INSERT INTO events VALUES (25, 1, 1)",
        "UPDATE events SET n = 9",
        "TRUNCATE early",
        "ALTER TABLE events DETACH PARTITION late",
        "ALTER TABLE events ATTACH PARTITION late FOR VALUES FROM (10) TO (20)",
        "DROP TABLE later",
    ] {
        shop.sql(change);
        shop.assert_same(&mut session, "REFRESH ALL; FROM v", "SELECT * FROM events");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_the_log_does_not_tell_is_found_in_the_catalog() {
    let (shop, mut session) =
        Shop::with_totals("CREATE TYPE mood AS ENUM ('sad', 'glad'); ALTER TABLE sales ADD mood mood DEFAULT 'sad'");

    for change in [
        "ALTER TABLE sales ADD extra INT DEFAULT 4",
        "ALTER TABLE sales ALTER amount TYPE NUMERIC(9, 2) USING amount * 2",
        "ALTER TABLE sales ALTER amount TYPE NUMERIC(12, 4)",
        "ALTER TABLE sales DROP extra; ALTER TABLE sales ADD extra INT DEFAULT 5",
        "ALTER TABLE sales RENAME note TO remark",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'low'",
        "ALTER TABLE sales ADD brief INT; UPDATE sales SET brief = 1, store = 9 WHERE id = 1; ALTER TABLE sales DROP brief",
        "ALTER TABLE sales DROP CONSTRAINT sales_pkey, ADD PRIMARY KEY (store, id); DELETE FROM sales WHERE id = 2",
        "CREATE TABLE twin (LIKE sales INCLUDING ALL); INSERT INTO twin SELECT * FROM sales LIMIT 3; DROP TABLE sales; ALTER TABLE twin RENAME TO sales",
        "UPDATE sales SET store = 5",
    ] {
        shop.sql(change);
        shop.assert_totals(&mut session);
        shop.assert_same(&mut session, "FROM app.sales", "SELECT * FROM sales");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_that_breaks_holds_up_no_other() {
    let (shop, mut session) = Shop::with_totals(
        "CREATE TABLE stock (id INT PRIMARY KEY, n NUMERIC(5), spare INT); INSERT INTO stock VALUES (1, 1, 1)",
    );
    run(&mut session, "CREATE MATERIALIZED VIEW held AS SELECT sum(n) FROM app.stock");
    for (breaking, complaint, mending) in [
        ("ALTER TABLE stock DROP n", "n", "ALTER TABLE stock ADD n NUMERIC(5) DEFAULT 2"),
        ("UPDATE stock SET n = 'NaN'", "the column n of app.stock has the value NaN", "UPDATE stock SET n = 3"),
        (
            "ALTER TABLE stock RENAME TO away",
            "app.stock no longer exists",
            "UPDATE away SET n = 4; ALTER TABLE away RENAME TO stock",
        ),
        // The application's updates work again as soon as that is noticed.
        (
            "ALTER TABLE stock DROP CONSTRAINT stock_pkey",
            "REPLICA IDENTITY FULL",
            "UPDATE stock SET n = 5; ALTER TABLE stock ADD PRIMARY KEY (id)",
        ),
    ] {
        shop.sql(&format!("{breaking}; UPDATE sales SET amount = amount + 1"));
        assert_has(&refusal(&mut session, "REFRESH MATERIALIZED VIEW held"), complaint);
        shop.assert_totals(&mut session);
        shop.sql(mending);
        shop.assert_same(&mut session, "REFRESH ALL; FROM held", "SELECT sum(n) FROM stock");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_transaction_that_is_rolled_back_loses_no_change() {
    let (shop, mut session) =
        Shop::with_totals("CREATE TABLE stock (id INT PRIMARY KEY); INSERT INTO stock VALUES (1)");
    run(&mut session, "BEGIN");
    shop.sql("DELETE FROM sales WHERE id < 4");
    shop.assert_totals(&mut session);
    assert_eq!(value(&mut session, "FROM app.stock"), "1");
    run(&mut session, "ROLLBACK");
    shop.sql("UPDATE stock SET id = 2");
    shop.assert_totals(&mut session);
    assert_eq!(value(&mut session, "FROM app.stock"), "2");

    shop.sql("DELETE FROM sales WHERE id = 4");
    assert_eq!(value(&mut session, "BEGIN; SELECT count(*) FROM app.sales"), "5");
    assert!(!notices(&mut session).contains("again"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_view_of_several_views_shows_one_state() {
    let shop = Shop::new(
        "CREATE TABLE a (n INT PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL); INSERT INTO a VALUES (0); INSERT INTO b VALUES (0)",
    );
    let mut session = shop.open();
    run(&mut session, "CREATE MATERIALIZED VIEW va AS FROM app.a; CREATE MATERIALIZED VIEW vb AS FROM app.b");
    run(&mut session, "PREPARE both_tables AS SELECT a.n + b.n FROM app.a, app.b");
    for (step, script) in [
        "CREATE MATERIALIZED VIEW of_views AS SELECT va.n + vb.n FROM va, vb; FROM of_views",
        "REFRESH MATERIALIZED VIEW va; FROM of_views",
        "CREATE MATERIALIZED VIEW mixed AS SELECT a.n + vb.n FROM app.a, vb; FROM mixed",
        "REFRESH MATERIALIZED VIEW mixed; FROM mixed",
        "EXECUTE both_tables",
    ]
    .into_iter()
    .enumerate()
    {
        shop.sql("UPDATE a SET n = n + 1; UPDATE b SET n = n + 1");
        assert_eq!(value(&mut session, script), (2 * step + 2).to_string(), "{script}");
    }
    shop.sql("DROP TABLE b");
    assert_has(&refusal(&mut session, "EXECUTE both_tables"), "app.b no longer exists");
    assert_has(&refusal(&mut session, "BEGIN; FROM app.a, app.b"), "app.b no longer exists");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_that_differ_in_postgresql_differ_here() {
    let shop = Shop::new(
        "CREATE TYPE pair AS (a INT, b INT); CREATE TABLE t (s TEXT, p pair); ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t VALUES ('a', '(1,2)'), ('A', '(1,2)')",
    );
    let mut session = shop.open();
    for change in ["", "DELETE FROM t WHERE s = 'A'", "ALTER TYPE pair DROP ATTRIBUTE a"] {
        shop.sql(change);
        shop.assert_same(&mut session, "SET default_collation = 'nocase'; FROM app.t", "SELECT * FROM t");
    }
}
