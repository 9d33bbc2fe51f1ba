//! Attaching and detaching, and what becomes of the slot.

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn each_obstacle_comes_with_the_command_that_removes_it() {
    let shop = Shop::new(
        "CREATE ROLE etl LOGIN PASSWORD 'hunter2'; CREATE ROLE shop; CREATE UNLOGGED TABLE t (n INT);
         ALTER TABLE t OWNER TO shop, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE VIEW plain AS SELECT 1",
    );
    let (mut session, attach) = (shop.sandbox.open(), shop.attach().replace("worker", "etl"));
    shop.server.stop();
    assert_has(&refusal(&mut session, &attach), "cannot connect");
    let options = format!("-c listen_addresses= -k {}", shop.server.host().display());
    assert!(shop.server.program("pg_ctl", &["start", "-D", "data", "-l", "log", "-o", &options]));
    assert_has(&refusal(&mut session, &attach), "ALTER SYSTEM SET wal_level = logical");
    shop.server.stop();
    shop.server.start();
    assert_has(&refusal(&mut session, &attach.replace("hunter2", "wrong")), "password authentication failed");
    assert_has(
        &refusal(&mut session, &attach.replace("cdc", "cdc, SLOT 'a'")),
        "its options are SCHEMA and PUBLICATION",
    );
    shop.sql("INSERT INTO t VALUES (1)");
    let mut commands = Vec::new();
    while let Err(error) = session.execute(&format!("{attach}; FROM app.t")) {
        let command =
            error.hint().and_then(|hint| hint.strip_prefix("run in PostgreSQL: ").or(hint.split(": ").nth(1)));
        let command = command.unwrap_or_else(|| panic!("{error}")).split(", or ").next().unwrap().to_owned();
        // Nothing that we did may have made it fail.
        shop.sql(&format!("UPDATE t SET n = n + 1; {command}"));
        assert!(!commands.contains(&command), "{command}");
        commands.push(command);
    }
    assert_eq!((commands.len(), value(&mut session, "FROM app.t")), (7, "8".to_owned()), "{commands:#?}");
    assert_has(&refusal(&mut session, "FROM app.plain"), "it is no table in PostgreSQL");
    assert_has(&refusal(&mut session, "FROM app.missing"), "does not exist");
    for (statement, complaint) in [
        ("DELETE FROM app.t", "cannot be written"),
        ("ALTER TABLE app.t ALTER n TYPE BIGINT", "cannot be altered"),
        ("CREATE OR REPLACE TABLE app.t (n INT)", "has only the tables that it follows"),
        ("CREATE MATERIALIZED VIEW app.v AS FROM app.t", "has only the tables that it follows"),
    ] {
        assert_has(&refusal(&mut session, statement), complaint);
    }
    shop.sql("CREATE TABLE theirs (id INT PRIMARY KEY); GRANT SELECT ON theirs TO etl");
    assert_has(&refusal(&mut session, "FROM app.theirs"), "CREATE PUBLICATION followed FOR TABLE public.theirs");
    run(&mut session, "DROP TABLE app.t");
    assert_eq!(shop.value("SELECT count(*) FROM pg_publication_tables"), "0");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_administrators_publication_is_used_as_it_is() {
    let shop = Shop::new(&format!(
        "{SALES} CREATE TABLE stock (id INT PRIMARY KEY); CREATE ROLE etl LOGIN REPLICATION PASSWORD 'hunter2';
         GRANT SELECT (id, store, amount) ON sales TO etl; CREATE PUBLICATION \"Given\" FOR TABLE sales (id, store, amount) WHERE (id > 2)"
    ));
    let mut session = shop.sandbox.open();
    run(&mut session, &shop.attach().replace("worker", "etl").replace("cdc", "cdc, PUBLICATION 'Given'"));
    assert_has(&refusal(&mut session, "FROM app.stock"), r#"ALTER PUBLICATION "Given" ADD TABLE "public"."stock""#);
    for change in [
        "",
        "UPDATE sales SET id = -id WHERE id = 5; UPDATE sales SET id = 50 WHERE id = 1",
        r#"ALTER PUBLICATION "Given" DROP TABLE sales; DELETE FROM sales WHERE id = 6; ALTER PUBLICATION "Given" ADD TABLE sales (id, store, amount) WHERE (id > 2)"#,
    ] {
        shop.sql(change);
        shop.assert_same(&mut session, "FROM app.sales", "SELECT id, store, amount FROM sales WHERE id > 2");
    }
    run(&mut session, "DETACH app");
    assert_eq!(shop.slots_and_publications(), "0 1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_password_is_stored_and_the_environment_gives_it_only_to_a_named_server() {
    let (shop, session) = Shop::with_totals("");
    drop(session);
    let file = std::fs::read(shop.sandbox.path("shop.db")).unwrap();
    assert!(!file.windows(7).any(|bytes| bytes == b"hunter2"));
    let dumped = shop.printed(&["dump"]);
    assert!(dumped.contains("(TYPE postgres_cdc)") && !dumped.contains("hunter2"), "{dumped}");
    assert_has(&outcome(shop.command(&["refresh", "--all"]).env_remove("PGHOST")).1, "PGPASSWORD is not sent");

    shop.sql("DELETE FROM sales WHERE id < 3");
    let status = shop.printed(&["status", "--readonly", "--format", "json"]);
    assert!(status.contains(r#""pending":2"#) && status.contains("held_log_bytes"), "{status}");
    assert_has(&shop.printed(&["refresh", "--all"]), "from 2 changes");
    shop.sql("CREATE TABLE other AS SELECT 1");
    shop.printed(&["status", "--check"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_slot_that_cannot_give_all_changes_leads_to_a_new_copy() {
    let (shop, session) = Shop::with_totals("CREATE TABLE filler (n INT)");
    drop(session);
    let slots = "FROM pg_replication_slots";
    let invalidate = [
        "ALTER SYSTEM SET max_slot_wal_keep_size = 0",
        "SELECT pg_reload_conf(), pg_sleep(0.2)",
        "INSERT INTO filler VALUES (1); SELECT pg_switch_wal(); INSERT INTO filler VALUES (1); SELECT pg_switch_wal(); CHECKPOINT",
        "ALTER SYSTEM RESET max_slot_wal_keep_size",
        "SELECT pg_reload_conf()",
    ];
    for (damage, cause) in [
        (&[&*format!("SELECT pg_drop_replication_slot(slot_name) {slots}")][..], "was dropped"),
        (
            &[&format!("SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) {slots}")],
            "was read further",
        ),
        (&invalidate, "was invalidated"),
        (
            &["DO $$BEGIN EXECUTE 'DROP PUBLICATION ' || (SELECT pubname FROM pg_publication); END$$"],
            "lost its publication",
        ),
    ] {
        shop.sql("UPDATE sales SET amount = amount + 1");
        damage.iter().for_each(|script| drop(shop.sql(script)));
        assert_has(&shop.printed(&["refresh", "--all"]), cause);
        shop.assert_same(&mut shop.open(), "FROM totals", TOTALS);
        assert_eq!(shop.slots_and_publications(), "1 1");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_backup_gets_its_own_slot_and_leaving_drops_what_was_made() {
    let (shop, session) = Shop::with_totals("");
    drop(session);
    assert_has(&shop.printed(&["backup", "copy.db"]), "makes a slot of its own");
    shop.sql("DELETE FROM sales WHERE id = 1");
    assert_has(&shop.printed(&["refresh", "--all", "--db", "copy.db"]), "copied again");
    assert_eq!(shop.slots_and_publications(), "2 2");
    assert!(!shop.printed(&["refresh", "--all"]).contains("copied"));
    shop.printed(&["eject", "--db", "copy.db"]);
    assert_eq!(shop.slots_and_publications(), "1 1");

    let mut session = shop.open();
    assert_eq!(value(&mut session, "DETACH app; REFRESH ALL; SELECT sum(n) FROM totals"), "8");
    assert_eq!(shop.slots_and_publications(), "0 0");
    shop.sql("DELETE FROM sales WHERE id = 2");
    run(&mut session, &format!("CREATE MATERIALIZED VIEW meanwhile AS {TOTALS}; {}", shop.attach()));
    for id in [3, 4] {
        shop.sql(&format!("DELETE FROM sales WHERE id = {id}"));
        shop.assert_same(&mut session, "REFRESH MATERIALIZED VIEW meanwhile; FROM meanwhile", TOTALS);
    }
    shop.assert_totals(&mut session);

    drop(crate::support::session(&format!("{}; FROM app.sales", shop.attach())));
    eventually(|| shop.slots_and_publications() == "1 1");
    shop.server.stop();
    assert_has(&refusal(&mut session, "DETACH app"), "DETACH app FORCE");
    run(&mut session, "DETACH app FORCE");
    assert_has(&notices(&mut session), "pg_drop_replication_slot");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_first_copy_can_be_interrupted() {
    let (shop, mut session) = Shop::with_totals("CREATE TABLE stock (id INT PRIMARY KEY)");
    let mut open = shop.server.client();
    rows_of(&mut open, "BEGIN; INSERT INTO stock VALUES (1)");
    let interrupter = session.interrupter();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            eventually(|| shop.value("SELECT count(*) FROM pg_replication_slots") == "2");
            interrupter.interrupt();
        });
        assert_eq!(session.execute("FROM app.stock").unwrap_err().kind(), openivm::ErrorKind::Interrupted);
    });
    eventually(|| shop.slots_and_publications() == "1 1");
    assert_eq!(shop.value("SELECT count(*) FROM pg_publication_tables"), "1");
    shop.assert_totals(&mut session);
    rows_of(&mut open, "COMMIT");
    assert_eq!(value(&mut session, "FROM app.stock"), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_a_wide_publication_misses_leads_to_a_new_copy() {
    let shop = Shop::new(
        "CREATE SCHEMA away; CREATE TABLE t (n INT PRIMARY KEY); CREATE TABLE parts (n INT PRIMARY KEY) PARTITION BY RANGE (n);
         CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (9); CREATE PUBLICATION wide FOR TABLES IN SCHEMA public",
    );
    let mut session = shop.sandbox.open();
    run(&mut session, &shop.attach().replace("cdc", "cdc, PUBLICATION 'wide'"));
    for [before, write, after] in [
        ["", "INSERT INTO t VALUES (0)", ""],
        ["ALTER TABLE t SET UNLOGGED", "INSERT INTO t VALUES (1)", "ALTER TABLE t SET LOGGED"],
        ["ALTER TABLE t SET SCHEMA away", "INSERT INTO away.t VALUES (2)", "ALTER TABLE away.t SET SCHEMA public"],
        [
            "ALTER PUBLICATION wide DROP TABLES IN SCHEMA public",
            "INSERT INTO t VALUES (3)",
            "ALTER PUBLICATION wide ADD TABLES IN SCHEMA public",
        ],
        ["ALTER PUBLICATION wide SET TABLE t, parts", "", ""],
        [
            "ALTER TABLE parts DETACH PARTITION low",
            "INSERT INTO low VALUES (4)",
            "ALTER TABLE parts ATTACH PARTITION low FOR VALUES FROM (0) TO (9)",
        ],
    ] {
        [before, write, after].iter().for_each(|script| drop(shop.sql(script)));
        let both = "SELECT * FROM app.t UNION ALL SELECT * FROM app.parts";
        shop.assert_same(&mut session, both, both);
    }
    shop.sql("ALTER PUBLICATION wide SET (publish_via_partition_root)");
    assert_has(&refusal(&mut session, "FROM app.parts"), "publish_via_partition_root = false");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_application_is_not_harmed_and_a_dump_follows_again() {
    let (shop, mut session) = Shop::with_totals(
        r#"CREATE TABLE stock (id INT PRIMARY KEY); CREATE TABLE twin (n INT); CREATE TABLE "Twin" (n INT)"#,
    );
    run(&mut session, "BEGIN; FROM app.stock; ROLLBACK; REFRESH ALL");
    shop.sql("ALTER TABLE stock DROP CONSTRAINT stock_pkey; DELETE FROM stock");
    for (statement, complaint) in [
        ("FROM app.twin", "cannot tell apart"),
        ("DROP SCHEMA app CASCADE", "DETACH it first"),
        ("CREATE UNIQUE INDEX by_id ON app.sales (amount)", "cannot be altered"),
    ] {
        assert_has(&refusal(&mut session, statement), complaint);
    }
    drop(session);
    std::fs::write(shop.sandbox.path("dump.sql"), shop.printed(&["dump"])).unwrap();
    shop.printed(&["run", "dump.sql", "--db", "again.db"]);
    assert_has(&shop.printed(&["--db", "again.db", "-csv", "-c", "SELECT sum(n) FROM totals"]), "\n9\n");

    shop.sql("ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (*)'");
    shop.sql("SELECT pg_reload_conf()");
    eventually(|| outcome(&mut shop.command(&["refresh", "--all"])).1.contains("synchronous standby"));
}
