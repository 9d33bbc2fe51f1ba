//! A process that keeps running follows the log by itself.

use std::process::Stdio;

use super::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn changes_wake_views_which_publish_back_and_idle_tables_free_the_log() {
    let shop = Shop::new(SALES);
    let view = format!(
        "{}; CREATE MATERIALIZED VIEW totals REFRESH ON CHANGE WITH (publish = '{}', publish_table = 'totals') AS {TOTALS}",
        shop.attach(),
        shop.server.address()
    );
    shop.printed(&["-c", &view]);
    for host in [&["serve", "--listen", "127.0.0.1:0"][..], &["watch"]] {
        let _running = Running(shop.command(host).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let follows = || {
            shop.sql("UPDATE sales SET amount = amount + 1 WHERE id < 5");
            eventually(|| same_rows(&shop.sql("SELECT * FROM totals"), &shop.sql(&TOTALS.replace("app.", ""))));
        };
        follows();
        let end = shop.value("DROP TABLE IF EXISTS other; CREATE TABLE other AS SELECT 1; SELECT pg_current_wal_lsn()");
        eventually(|| shop.value(&format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots")) == "t");
        // This kind of stop waits for the readers of slots.
        assert!(shop.server.program("pg_ctl", &["stop", "-D", "data", "-m", "fast", "-t", "30"]));
        shop.server.start();
        follows();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_client_of_the_server_can_name_a_table_first() {
    let (shop, port) = (Shop::new(SALES), free_port());
    let mut serve =
        shop.command(&["serve", "--quiet", "--listen", &format!("127.0.0.1:{port}"), "--cmd", &shop.attach()]);
    let _running = Running(serve.env("OPENIVM_PASSWORD", "secret").spawn().unwrap());
    let connect = || {
        postgres::Client::connect(&format!("host=127.0.0.1 port={port} user=openivm password=secret"), postgres::NoTls)
    };
    eventually(|| connect().is_ok());
    let mut client = connect().unwrap();
    assert_eq!(client.query_one("SELECT store FROM app.sales WHERE id = $1", &[&5]).unwrap().get::<_, i32>(0), 2);
    client.batch_execute("CREATE MATERIALIZED VIEW sold REFRESH ON CHANGE AS SELECT count(*) FROM app.sales").unwrap();
    shop.sql("DELETE FROM sales WHERE id = 1");
    eventually(|| client.query_one("FROM sold", &[]).unwrap().get::<_, i64>(0) == 8);

    // The new copy of another table waits for this transaction, and holds up no view meanwhile.
    shop.sql("CREATE TABLE stock (id INT PRIMARY KEY)");
    client.batch_execute("CREATE MATERIALIZED VIEW held REFRESH ON CHANGE AS SELECT count(*) FROM app.stock").unwrap();
    let mut open = shop.server.client();
    rows_of(&mut open, "BEGIN; SELECT pg_current_xact_id()");
    shop.sql("ALTER TABLE stock ADD n INT; INSERT INTO stock VALUES (1); DELETE FROM sales WHERE id = 2");
    eventually(|| client.query_one("FROM sold", &[]).unwrap().get::<_, i64>(0) == 7);
    drop(open);
    eventually(|| client.query_one("FROM held", &[]).unwrap().get::<_, i64>(0) == 1);
    assert!(client.batch_execute("DETACH app").is_err());
}
