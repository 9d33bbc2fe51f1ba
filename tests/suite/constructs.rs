//! Rare constructs that the random queries leave out. Each must have a rule, and equal its query after every change.

use crate::support::*;

const TABLES: &str = "
    CREATE TABLE t (id INT, s VARCHAR COLLATE NOCASE, l INT[], x UNION(n INT, t VARCHAR), day DATE);
    CREATE TABLE u (i INT, j INT, w VARCHAR COLLATE NOCASE);
    INSERT INTO t VALUES (1, 'a', [5, 2, 9], 1, '2030-01-01'), (2, 'A', [], union_value(t := NULL::VARCHAR), '2030-03-09');
    INSERT INTO u VALUES (1, 1, 'a'), (3, NULL, 'B'), (NULL, NULL, NULL);";

const CHANGES: [&str; 3] = [
    "INSERT INTO t VALUES (3, 'b', [1, 7, 3, 8], NULL, '2029-11-30'), (4, NULL, NULL, 2, NULL);
     INSERT INTO u VALUES (2, 1, 'A'), (4, 2, 'b'), (1, NULL, 'b')",
    "DELETE FROM t WHERE id = 2; UPDATE t SET s = 'B', l = [4, 6, 2] WHERE id = 1; UPDATE u SET i = 0 WHERE i = 3",
    "DELETE FROM u WHERE j = 1",
];

fn check(queries: &[&str]) {
    let mut session = session(TABLES);
    for (n, query) in queries.iter().enumerate() {
        run(&mut session, &format!("CREATE MATERIALIZED VIEW v{n} AS {query}"));
    }
    for change in [""].into_iter().chain(CHANGES) {
        run(&mut session, change);
        for (n, query) in queries.iter().enumerate() {
            refresh_expecting(&mut session, &format!("v{n}"), &[REREADS], query).unwrap();
            assert_equals_query(&mut session, &format!("v{n}"), query, change);
        }
    }
    assert_eq!(run(&mut session, "SELECT sql_as_typed FROM openivm_views WHERE type = 3"), Rows::new());
}

#[test]
fn a_subquery_tells_apart_outer_values_that_collate_alike() {
    check(&[
        "SELECT s, (SELECT max(ascii(s) + i) FROM u), (SELECT count(*) FROM u WHERE w = s) FROM t",
        "SELECT s, (SELECT count(*) FROM (SELECT DISTINCT w FROM u WHERE ascii(s) > 90)) FROM t",
        "SELECT s, n FROM t, LATERAL (SELECT ascii(s) + i AS n FROM u ORDER BY i LIMIT 2)",
        "SELECT s, (SELECT count(*) FROM (SELECT s INTERSECT SELECT w FROM u)) FROM t",
    ]);
}

#[test]
fn the_items_of_one_row_keep_their_order() {
    let items = "(SELECT unnest(list(i ORDER BY i DESC)) AS item FROM u)";
    check(&[
        &format!("SELECT item, row_number() OVER (), lag(item) OVER () FROM {items}"),
        &format!("SELECT list(item) FROM {items}"),
        &format!("FROM {items} LIMIT 2 OFFSET 1"),
        "SELECT id, (SELECT item FROM unnest(l) AS z(item) WHERE item > 1 LIMIT 1) FROM t",
        "SELECT bin, count FROM histogram(u, i)",
        "SELECT id, (SELECT string_agg(value) FROM json_each(to_json(l))) FROM t",
        "SELECT list(item) FROM unnest((SELECT l FROM t WHERE id = 1)) WITH ORDINALITY AS z(item, n)",
        "SELECT list(item) FROM t, unnest(l) AS z(item) WHERE id = 1",
        "SELECT item, ntile(2) OVER () FROM (SELECT unnest(l) AS item FROM t WHERE id = 1)",
    ]);
}

#[test]
fn a_window_without_an_order_takes_its_subquerys() {
    check(&[
        "SELECT id, last_value(id) OVER (), sum(id) OVER (ROWS UNBOUNDED PRECEDING), sum(id) OVER (), list(id) OVER ()
        FROM (FROM t ORDER BY id DESC)",
    ]);
}

#[test]
fn table_functions_take_subqueries_and_ordinality() {
    check(&[
        "FROM generate_series((SELECT min(day) FROM t), (SELECT max(day) FROM t), INTERVAL 1 MONTH)",
        "FROM range((SELECT max(n) FROM (SELECT rank() OVER (ORDER BY j) AS n FROM u WHERE i IN (SELECT unnest(l) FROM t))))",
        "FROM u JOIN unnest([3, 1, 2]) WITH ORDINALITY AS z(i, n) USING (i)",
        "FROM unnest((SELECT list(i ORDER BY i DESC) FROM u)) WITH ORDINALITY",
    ]);
}

#[test]
fn a_query_may_stand_in_a_string() {
    check(&[
        "FROM query('SELECT j, sum(i) FROM u GROUP BY j')",
        "FROM query('SELECT id FROM query_table(''t'')') JOIN query($$FROM query('FROM u')$$) ON id = i",
    ]);
}

#[test]
fn rare_joins() {
    check(&[
        "SELECT id, i FROM t FULL JOIN u ON EXISTS (FROM u AS v WHERE v.i = u.i AND v.j = id)",
        "SELECT u.* FROM t JOIN BY (TYPE RIGHT_SEMI) u ON id = i",
        "SELECT u.* FROM t JOIN BY (TYPE RIGHT_ANTI) u ON id = i",
    ]);
}

#[test]
fn rare_values() {
    check(&[
        "SELECT i, j, (i, j) <> ANY (SELECT i, j FROM u WHERE i = 1), (i, row(j)) = ALL (SELECT 1, row(1)) FROM u",
        "FROM u WHERE (i, j) <> ANY (SELECT i, j FROM u WHERE i = 1)",
        "FROM u WHERE (i, j) = ALL (SELECT i, j FROM u WHERE i = 1)",
        "SELECT id % 2, union_tag(max(x)), count(x) FROM t GROUP BY 1",
        "SELECT day + '01:00:00.5+01:30'::TIMETZ, day + '23:00:00-11:15:10'::TIMETZ FROM t",
        "SELECT equi_width_bins(min(id), max(id), 3, true), equi_width_bins(min(day), max(day), 2, false) FROM t",
        "SELECT unnest(equi_width_bins(0::TINYINT, id::TINYINT, 2, false)) FROM t",
    ]);
}
