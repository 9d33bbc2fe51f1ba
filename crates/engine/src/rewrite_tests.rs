//! For each rewrite, a query that it changes and one that it must leave alone.

use compiler::ir::{JoinKind, Origin, Relation, Table};

use crate::bind::{Binder, Inputs, ObjectName, TableColumn, TableCopy};

/// The operators of the rewritten query, without its projections.
fn shape_if(has_own_index: bool, query: &str) -> String {
    let table = |name: &str, columns: [&str; 2]| {
        let column = |name: &str| TableColumn {
            name: name.into(),
            type_name: "INTEGER".into(),
            collation: None,
            collated_type: None,
        };
        TableCopy {
            name: ObjectName::new("db", "db", "main", name),
            columns: columns.map(column).into(),
            stands_for: None,
        }
    };
    let tables = vec![table("a", ["k", "v"]), table("b", ["j", "w"]), table("c", ["i", "x"])];
    let inputs = Inputs { home: "db".into(), tables, ..Inputs::default() };
    let mut bound = Binder::new(&inputs, &Default::default()).unwrap().bind(query).unwrap();
    let rewritten = compiler::plan::rewrite(bound.relation, &bound.outputs, &[], &mut bound.ids, &|_, _| has_own_index);
    describe(&rewritten, &|source| inputs.tables[bound.sources[source]].name.name.clone())
}

fn shape(query: &str) -> String {
    shape_if(false, query)
}

fn describe(relation: &Relation, name: &dyn Fn(usize) -> String) -> String {
    let inputs = relation.inputs().into_iter().map(|input| describe(input, name)).collect::<Vec<_>>().join(" ");
    let operator = match relation {
        Relation::Scan { table: Table::Source(source), columns } => {
            return format!("{}.{}", name(*source), columns.iter().map(|(name, _)| name.as_str()).collect::<String>());
        }
        Relation::Project { .. } => return inputs,
        Relation::Get { .. } => return "shared".into(),
        Relation::Values { .. } => return "values".into(),
        Relation::Filter { .. } => "filter".into(),
        Relation::InnerJoin { on, .. } => format!("join{}", on.len()),
        Relation::Join(join) if matches!(join.kind, JoinKind::Exists(_)) => "exists".into(),
        Relation::Join(join) => format!("{:?}", join.kind).to_lowercase(),
        Relation::Aggregate { origin: Origin::MatchCount, .. } => "matches".into(),
        Relation::Aggregate { origin: Origin::Domain, .. } => "domain".into(),
        Relation::Aggregate { .. } => "group".into(),
        Relation::Window { calls, .. } => format!("window{}by{}", calls.len(), calls[0].1.order.len()),
        Relation::Let { .. } => "let".into(),
        Relation::Union { .. } => "union".into(),
        _ => "other".into(),
    };
    format!("{operator}({inputs})")
}

#[test]
fn a_key_common_to_all_branches_leaves_its_or() {
    assert_eq!(shape("FROM a, b WHERE (k = j AND v < w) OR (k = j AND v > w + 1)"), "join2(a.kv b.jw)");
    assert_eq!(shape("FROM a, b WHERE (k = j AND v < w) OR v > w + 1"), "join1(a.kv b.jw)");
}

#[test]
fn filters_sink_unless_they_can_fail() {
    assert_eq!(shape("FROM a, b WHERE k = j AND v > 0"), "join1(filter(a.kv) b.jw)");
    assert_eq!(shape("FROM a, b WHERE k = j AND v + 1 > 0"), "join2(a.kv b.jw)");
}

#[test]
fn filters_sink_only_into_the_preserved_side() {
    assert_eq!(shape("FROM a LEFT JOIN b ON k = j WHERE v > 0"), "left(filter(a.kv) b.jw)");
    assert_eq!(shape("FROM a LEFT JOIN b ON k = j WHERE w IS NULL"), "filter(left(a.kv b.jw))");
}

#[test]
fn inner_joins_become_one() {
    assert_eq!(shape("FROM (FROM a JOIN b ON k = j) JOIN c ON i = w"), "join2(a.kv b.jw c.ix)");
    assert_eq!(shape("FROM (FROM a LEFT JOIN b ON k = j) JOIN c ON i = w"), "join1(left(a.kv b.jw) c.ix)");
}

#[test]
fn unread_columns_go_but_not_group_keys() {
    assert_eq!(shape("SELECT k FROM (FROM a)"), "a.k");
    assert_eq!(shape("SELECT k FROM (SELECT k, v FROM a GROUP BY k, v)"), "group(a.kv)");
}

#[test]
fn a_cte_is_shared_only_if_it_is_read_twice() {
    assert_eq!(shape("WITH s AS (FROM a) FROM s"), "a.kv");
    assert_eq!(shape("WITH s AS (FROM a) FROM s UNION ALL FROM s"), "let(a.kv union(shared shared))");
}

#[test]
fn matches_are_counted_where_the_keys_decide_and_counts_pay() {
    let by_key = "FROM a WHERE EXISTS (FROM b WHERE j = k)";
    assert_eq!(shape(by_key), "join1(a.kv matches(b.j))");
    assert_eq!(shape_if(true, by_key), "semi(a.kv b.j)");
    assert_eq!(shape("FROM a WHERE EXISTS (FROM b WHERE j = k AND w < v)"), "semi(a.kv b.jw)");
}

#[test]
fn not_in_asks_about_nulls_and_not_exists_does_not() {
    let not_in = "let(b.j anti(anti(anti(a.kv matches(shared)) matches(shared)) matches(filter(shared))))";
    assert_eq!(shape("FROM a WHERE k NOT IN (SELECT j FROM b)"), not_in);
    assert_eq!(shape("FROM a WHERE NOT EXISTS (FROM b WHERE j = k)"), "anti(a.kv matches(b.j))");
}

#[test]
fn only_a_subquery_with_state_keeps_its_domain() {
    assert!(shape("SELECT (SELECT sum(w) FROM b WHERE j < k) FROM a").contains("domain("));
    assert_eq!(shape("FROM a, LATERAL (SELECT w FROM b WHERE j < k)"), "join1(b.jw a.kv)");
}

#[test]
fn a_subquery_of_one_row_is_not_counted() {
    assert_eq!(shape("SELECT k, (SELECT max(w) FROM b) FROM a"), "join0(a.k group(b.w))");
    assert_eq!(shape("SELECT k, (SELECT max(w) FROM b GROUP BY j) FROM a"), "join0(a.k group(group(b.jw)))");
}

#[test]
fn one_row_that_is_only_compared_is_a_semi_join() {
    assert_eq!(shape("FROM a WHERE v > (SELECT max(w) FROM b)"), "semi(a.vk group(b.w))");
    assert_eq!(shape("FROM a, (SELECT max(w) AS m FROM b) WHERE v > m"), "join1(a.vk group(b.w))");
}

#[test]
fn distinct_arguments_are_counted_if_the_rest_can_be_merged() {
    assert_eq!(shape("SELECT k, count(DISTINCT v) FROM a GROUP BY k"), "group(group(a.kv))");
    assert_eq!(shape("SELECT k, count(DISTINCT v), median(v) FROM a GROUP BY k"), "group(a.kv)");
}

#[test]
fn the_right_side_of_a_left_join_is_aggregated_first() {
    assert_eq!(shape("SELECT k, count(w) FROM a LEFT JOIN b ON k = j GROUP BY k"), "group(left(a.k group(b.jw)))");
    assert_eq!(shape("SELECT k, sum(coalesce(w, 1)) FROM a LEFT JOIN b ON k = j GROUP BY k"), "group(left(a.k b.jw))");
}

#[test]
fn an_average_of_decimals_rounds_as_duckdbs_does() {
    let mut session = crate::database::Database::open(None, false, &[], &[]).unwrap().connect().unwrap();
    session.execute("CREATE TABLE t (k INT, x DECIMAL(6, 2))").unwrap();
    let queries = [
        "avg(x) FROM t",
        "avg(x) FROM t GROUP BY k",
        "avg(x), sum(x) FROM t GROUP BY k",
        "avg(x), count(*) FROM t GROUP BY k",
        "avg(x), avg(k) FROM t GROUP BY k",
        "avg(x), count(DISTINCT k) FROM t GROUP BY k",
    ];
    for (n, query) in queries.iter().enumerate() {
        session.execute(&format!("CREATE MATERIALIZED VIEW v{n} AS SELECT {query}")).unwrap();
    }
    session.execute("INSERT INTO t SELECT 1, if(range = 0, 1609.6, 0.01) FROM range(6)").unwrap();
    for (n, query) in queries.iter().enumerate() {
        let held = session.query(&format!("PRAGMA refresh('v{n}'); FROM v{n}")).unwrap().rows;
        assert_eq!(held, session.query(&format!("SELECT {query}")).unwrap().rows, "{query}");
    }
}

#[test]
fn a_later_window_breaks_its_ties_unless_it_asks_for_peers() {
    let after_lag =
        |call: &str| shape(&format!("SELECT lag(k) OVER (PARTITION BY k ORDER BY v), {call} OVER (ORDER BY v) FROM a"));
    assert_eq!(after_lag("ntile(4)"), "window1by2(window3by1(a.kv))");
    assert_eq!(after_lag("sum(k)"), "window1by1(window1by1(a.kv))");
}
