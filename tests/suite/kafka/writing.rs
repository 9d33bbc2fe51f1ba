//! Views into topics.

use super::*;

const MEMBERS: &str = "CREATE SCHEMA PROFILE; CREATE TABLE PROFILE.MEMBERS (MEMBER_URN VARCHAR, FIRST_NAME VARCHAR, LAST_NAME VARCHAR);
    INSERT INTO PROFILE.MEMBERS VALUES ('u1', 'Ann', 'A'), ('u2', 'Bob', 'B');
    CREATE TABLE KAFKA.audience (KEY VARCHAR, FIRST_NAME VARCHAR, LAST_NAME VARCHAR) WITH ('kafka.partitions' '8');
    CREATE MATERIALIZED VIEW KAFKA.\"audience$members\" AS SELECT MEMBER_URN AS KEY, FIRST_NAME, LAST_NAME FROM PROFILE.MEMBERS;";
const REFRESH: &str = "REFRESH MATERIALIZED VIEW kafka.\"audience$members\"";

#[test]
#[ignore = "needs kcat"]
fn a_refresh_sends_only_its_change_and_only_once_it_has_committed() {
    let (_cluster, kcat) = test_cluster(&[("audience", 8)]);
    let sandbox = kcat.sandbox(MEMBERS);
    let mut session = sandbox.open();
    assert_eq!(
        kcat.compacted("audience"),
        [r#"u1|{"FIRST_NAME":"Ann","LAST_NAME":"A"}"#, r#"u2|{"FIRST_NAME":"Bob","LAST_NAME":"B"}"#]
    );
    let change = format!(
        "BEGIN; UPDATE profile.members SET last_name = NULL; DELETE FROM profile.members WHERE member_urn = 'u2'; {REFRESH}"
    );
    run(&mut session, &format!("{change}; ROLLBACK; {REFRESH}; {change}"));
    assert_eq!(kcat.records("audience").len(), 2);
    run(&mut session, "COMMIT");
    assert_eq!(kcat.compacted("audience"), [r#"u1|{"FIRST_NAME":"Ann","LAST_NAME":null}"#]);
    run(&mut session, &format!("SET openivm_refresh_mode = 'full'; {REFRESH}"));
    assert_eq!(kcat.records("audience").len(), 4);
    assert_eq!(value(&mut session, "SELECT count(*) FROM openivm_internal.openivm_outgoing"), "0");
    run(&mut session, "DROP MATERIALIZED VIEW kafka.\"audience$members\"");
    assert_eq!(kcat.compacted("audience"), [""; 0]);
}

#[test]
#[ignore = "needs kcat"]
fn a_row_that_moves_between_the_views_of_a_topic_stays_in_it() {
    let (_cluster, kcat) = test_cluster(&[("sized", 2)]);
    let sandbox = kcat.sandbox(
        r#"CREATE TABLE t AS SELECT 1 AS id, 'x' AS part, 5 AS n;
           CREATE MATERIALIZED VIEW kafka."sized$small" AS SELECT id AS KEY_id, part AS KEY_part, n FROM t WHERE n < 10;
           CREATE MATERIALIZED VIEW kafka."sized$large" AS SELECT n, part AS KEY_part, id AS KEY_id FROM t WHERE n >= 10;
           CREATE MATERIALIZED VIEW back AS SELECT sum(n) FROM kafka.sized"#,
    );
    let mut session = sandbox.open();
    for (n, order) in [(50, ["large", "small"]), (6, ["large", "small"]), (60, ["small", "large"])] {
        run(&mut session, &format!("UPDATE t SET n = {n}"));
        order.iter().for_each(|suffix| drop(session.refresh(&format!("kafka.\"sized${suffix}\"")).unwrap()));
        assert_eq!(kcat.compacted("sized"), [format!(r#"{{"id":1,"part":"x"}}|{{"n":{n}}}"#)]);
        assert_eq!(value(&mut session, "FROM back"), n.to_string());
    }
}

#[test]
#[ignore = "needs kcat"]
fn what_a_topic_cannot_hold_is_refused_and_nothing_is_sent() {
    let (_cluster, kcat) = test_cluster(&[("audience", 8), ("typed", 1), ("log", 1)]);
    let sandbox = kcat.sandbox(MEMBERS);
    let mut session = sandbox.open();
    for (row, cause) in [
        ("'u1', 'Twin', 'A'", "several rows with the key 'u1'"),
        ("NULL, 'Nobody', 'N'", "its KEY is NULL"),
        ("'u3', repeat('x', 2000000), 'L'", "message_max_bytes"),
    ] {
        run(&mut session, &format!("INSERT INTO profile.members VALUES ({row})"));
        assert_has(&failure(&mut session, REFRESH), cause);
        run(&mut session, &format!("DELETE FROM profile.members WHERE first_name NOT IN ('Ann', 'Bob'); {REFRESH}"));
    }
    assert_eq!(kcat.records("audience").len(), 2);

    run(&mut session, "CREATE TABLE kafka.typed (KEY_member_id BIGINT, n BIGINT)");
    let create =
        |options: &str, query: &str| format!("CREATE MATERIALIZED VIEW kafka.\"typed$1\" {options} AS {query}");
    assert_has(
        &failure(&mut session, &create("", "SELECT '7' AS KEY_member_id")),
        "cast mode strict does not let it take VARCHAR",
    );
    assert_has(&failure(&mut session, &create("", "SELECT 1 AS n")), "no column KEY_member_id");
    run(&mut session, &create("WITH (cast_mode = 'assign')", "SELECT '7' AS KEY_member_id, 1 AS n"));
    assert_eq!(kcat.records("typed"), [r#"{"member_id":7}|{"n":1}"#]);

    run(
        &mut session,
        "CREATE MATERIALIZED VIEW kafka.log AS SELECT 1 AS n FROM profile.members; DELETE FROM profile.members",
    );
    assert_eq!(kcat.records("log"), [r#"NULL|{"n":1}"#; 2]);
    assert_has(&failure(&mut session, "PRAGMA refresh('kafka.log')"), "only a view with a KEY column can send that");
}

#[test]
#[ignore = "needs kcat"]
fn a_broker_that_is_down_only_delays_delivery() {
    let (cluster, kcat) = test_cluster(&[("audience", 8)]);
    let sandbox = kcat.sandbox(MEMBERS);
    cluster.broker_down(1).unwrap();
    for name in ["Second", "Third"] {
        let script = format!("UPDATE profile.members SET first_name = '{name}' WHERE member_urn = 'u1'; {REFRESH}");
        let (is_done, printed) = cli(&sandbox, &["run", "-c", &script]);
        assert!(is_done && printed.contains("will be sent later: cannot reach the Kafka cluster kafka"), "{printed}");
    }
    assert_has(&cli(&sandbox, &["status"]).1, "2 changes are waiting for kafka.audience: cannot reach");
    let elements = lines(&mut sandbox.open(), r#"SELECT name, ready, failed FROM "k8s".pipeline_elements"#);
    assert_eq!(
        elements,
        ["PROFILE.MEMBERS|true|false", "kafka.audience$members|true|false", "kafka.audience|false|true"]
    );
    cluster.broker_up(1).unwrap();
    let _watch = Running(sandbox.command(&["watch", "--db", "shop.db", "--quiet"]).spawn().unwrap());
    let names = || {
        kcat.records("audience")
            .iter()
            .filter(|own| own.starts_with("u1"))
            .map(|own| own.split('"').nth(3).unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    eventually(|| names() == ["Ann", "Second", "Third"]);
}
