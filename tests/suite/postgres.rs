//! A registry in a real PostgreSQL. Each test starts its own server.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::postgres_server::Server;
use crate::support::{Sandbox, free_port, outcome, session, value};

impl Server {
    fn await_leases(&self, count: i64) {
        let is_so = |_| {
            std::thread::sleep(Duration::from_millis(20));
            self.number("SELECT count(*) FROM main.openivm_leases WHERE expires_at > now()") == count
        };
        assert!((0..1500).any(is_so));
    }
}

/// Two copies of a database with a change pending, which share a registry. A refresh waits for the pipe `gate`,
/// while that exists.
fn workers(server: &Server) -> Sandbox {
    let sandbox = Sandbox::with(&format!(
        "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v REFRESH EVERY '1 hour' AS SELECT count(*) AS n FROM t;
         INSERT INTO openivm_refresh_hooks VALUES ('v', 'FROM read_csv(getvariable(''gate''), columns = {{n: INT}}, auto_detect = false)', 'before');
         INSERT INTO t VALUES (1); PRAGMA move_registry('postgres:{}')",
        server.address()
    ));
    note_place(&sandbox, &server.address());
    std::fs::copy(sandbox.path("shop.db"), sandbox.path("twin.db")).unwrap();
    std::fs::write(sandbox.path("open"), "1\n").unwrap();
    assert!(Command::new("mkfifo").arg(sandbox.path("gate")).status().unwrap().success());
    sandbox
}

/// Keeps an address for the environment of later runs.
fn note_place(sandbox: &Sandbox, address: &str) {
    std::fs::write(sandbox.path("address"), address).unwrap();
}

fn place_of_registry(sandbox: &Sandbox) -> Vec<(String, String)> {
    let address = std::fs::read_to_string(sandbox.path("address")).unwrap_or_default();
    let pairs = address.split(' ').filter_map(|pair| pair.split_once('='));
    let place = pairs.filter(|(key, _)| ["host", "hostaddr", "port"].contains(key));
    place.map(|(key, value)| (format!("PG{}", key.to_uppercase()), value.to_owned())).collect()
}

fn worker(sandbox: &Sandbox, database: &str, gate: &str, arguments: &[&str]) -> Command {
    let settings = format!(
        "SET VARIABLE gate = '{gate}'; SET openivm_metadata_lease_seconds = 2; SET openivm_clock = '2099-01-01'"
    );
    let mut command = sandbox.command(&[arguments, &["--db", database, "--cmd", &settings]].concat());
    command.env("PGPASSWORD", "hunter2").envs(place_of_registry(sandbox)).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn stalled(sandbox: &Sandbox, server: &Server) -> Child {
    let child = worker(sandbox, "shop.db", "gate", &["refresh", "v"]).spawn().unwrap();
    server.await_leases(1);
    child
}

fn released(sandbox: &Sandbox, child: Child) -> (bool, String) {
    std::fs::write(sandbox.path("gate"), "1\n").unwrap();
    let output = child.wait_with_output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn run(sandbox: &Sandbox, database: &str, arguments: &[&str]) -> (bool, String) {
    let output = worker(sandbox, database, "open", arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn signal(child: &Child, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success());
}

const REFRESHES: &str = "SELECT count(*) FROM main.openivm_refresh_history WHERE error IS NULL";

#[test]
#[ignore = "needs PostgreSQL"]
fn a_renewed_lease_keeps_out_a_second_worker_and_the_password_is_not_stored() {
    let server = Server::new();
    let sandbox = workers(&server);
    let first = stalled(&sandbox, &server);
    std::thread::sleep(Duration::from_secs(3));
    let (succeeded, said) = run(&sandbox, "twin.db", &["refresh", "v"]);
    assert!(!succeeded && said.contains(&format!("process {}", first.id())), "{said}");
    assert_eq!(run(&sandbox, "twin.db", &["watch", "--once"]), (true, String::new()));
    assert!(released(&sandbox, first).0);
    assert_eq!([REFRESHES, "SELECT count(*) FROM main.openivm_leases"].map(|query| server.number(query)), [1, 0]);

    // One worker takes a turn of the schedule, and the other finds it taken.
    assert!(run(&sandbox, "twin.db", &["watch", "--once"]).1.contains("incremental"));
    assert_eq!(run(&sandbox, "shop.db", &["watch", "--once"]), (true, String::new()));
    assert!(run(&sandbox, "shop.db", &["move-registry"]).0);
    assert_eq!(value(&mut sandbox.open(), "SELECT count(*) FROM openivm_refresh_history"), "2");
    assert!(!std::fs::read(sandbox.path("twin.db")).unwrap().windows(7).any(|bytes| bytes == b"hunter2"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_lease_of_a_killed_worker_runs_out() {
    let server = Server::new();
    let sandbox = workers(&server);
    let mut first = stalled(&sandbox, &server);
    first.kill().and_then(|()| first.wait()).unwrap();
    server.await_leases(0);
    assert!(run(&sandbox, "shop.db", &["refresh", "v"]).1.contains("incremental"));
    assert_eq!(value(&mut sandbox.open(), "FROM v"), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_worker_that_lost_its_lease_commits_nothing() {
    let server = Server::new();
    let sandbox = workers(&server);
    let first = stalled(&sandbox, &server);
    signal(&first, "STOP");
    server.await_leases(0);
    assert!(run(&sandbox, "twin.db", &["refresh", "v"]).0);
    signal(&first, "CONT");
    let (succeeded, said) = released(&sandbox, first);
    assert!(!succeeded && said.contains("another worker took it"), "{said}");
    assert_eq!((value(&mut sandbox.open(), "FROM v"), server.number(REFRESHES)), ("0".into(), 1));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stopped_server_stops_refreshes_and_loses_nothing() {
    let server = Server::new();
    let sandbox = workers(&server);
    let first = stalled(&sandbox, &server);
    // The hook must have been read before the server goes.
    let gate = std::fs::File::options().write(true).open(sandbox.path("gate")).unwrap();
    assert!(server.stop());
    drop(gate);
    assert!(!first.wait_with_output().unwrap().status.success());
    let (succeeded, said) =
        run(&sandbox, "shop.db", &["run", "-c", "INSERT INTO t VALUES (2); FROM v; PRAGMA refresh('v')"]);
    assert!(!succeeded && said.contains("2 changes pending") && said.contains("cannot reach the registry"), "{said}");
    server.start();
    server.await_leases(0);
    assert!(run(&sandbox, "shop.db", &["refresh", "v"]).1.contains("incremental"));
    assert_eq!((value(&mut sandbox.open(), "FROM v"), server.number(REFRESHES)), ("2".into(), 1));
}

/// Moves the registry of a new database with one view to an address, and refreshes that view in a later run.
fn registry_at(address: &str, schema: &str) -> (Sandbox, bool, String) {
    let sandbox =
        Sandbox::with("CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS FROM t; INSERT INTO t VALUES (1)");
    let moved = run(&sandbox, "shop.db", &["move-registry", address, "--schema", schema]);
    note_place(&sandbox, address);
    let (is_done, printed) = if moved.0 { run(&sandbox, "shop.db", &["refresh", "v"]) } else { moved };
    (sandbox, is_done, printed)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_whole_address_counts_and_tls_is_checked_as_its_mode_says() {
    let (server, port) = (Server::new(), free_port());
    let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=db -addext subjectAltName=DNS:db.invalid -keyout data/server.key -out data/server.crt";
    let mut openssl = Command::new("openssl");
    assert!(
        outcome(
            openssl
                .args(request.split(' '))
                .current_dir(server.0.path())
                .uid(server.0.path().metadata().unwrap().uid())
        )
        .0
    );
    server.client().batch_execute("CREATE DATABASE standby").unwrap();
    server.client().batch_execute("ALTER DATABASE standby SET default_transaction_read_only = on").unwrap();
    std::fs::write(server.0.path().join("data/pg_hba.conf"), "hostssl all all 127.0.0.1/32 scram-sha-256").unwrap();
    server.stop();
    let options = format!(
        "-c listen_addresses=127.0.0.1 -c ssl=on -c fsync=off -c wal_level=logical -p {port} -k {}",
        server.0.path().display()
    );
    assert!(server.program("pg_ctl", &["start", "-D", "data", "-l", "log", "-o", &options]));
    let root = format!("sslrootcert={}/data/server.crt", server.0.path().display());
    let cases = [
        (format!("host=db.invalid sslmode=verify-full {root}"), ""),
        (format!("host=other.invalid sslmode=verify-ca {root}"), ""),
        ("sslmode=require channel_binding=require".to_owned(), ""),
        (format!("host=other.invalid sslmode=verify-full {root}"), "hostname mismatch"),
        ("host=db.invalid sslmode=verify-full".to_owned(), "certificate verify failed"),
        ("sslmode=disable".to_owned(), "no encryption"),
        ("dbname=standby target_session_attrs=read-write".to_owned(), "does not allow writes"),
    ];
    for (number, (settings, complaint)) in cases.iter().enumerate() {
        let address = format!("hostaddr=127.0.0.1 port={port} user=worker dbname=postgres {settings}");
        let (_sandbox, is_done, printed) = registry_at(&address, &format!("case_{number}"));
        assert!(is_done == complaint.is_empty() && printed.contains(complaint), "{settings}: {printed}");
        // Following has a connection of its own making.
        let attach = format!("ATTACH '{address} password=hunter2' AS app (TYPE postgres_cdc); DETACH app");
        let printed = session("").execute(&attach).err().map(|error| error.to_string()).unwrap_or_default();
        let complaint = if settings.contains("standby") { "read-only transaction" } else { complaint };
        assert!(printed.is_empty() == complaint.is_empty() && printed.contains(complaint), "{settings}: {printed}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pgpassword_goes_to_a_registry_only_if_the_environment_names_it_too() {
    let server = Server::new();
    let address = server.address().replace(" password=hunter2", "");
    let (sandbox, is_done, printed) = registry_at(&address, "main");
    assert!(is_done, "{printed}");
    for other in ["", "host=/elsewhere", &format!("{address} port=5433")] {
        note_place(&sandbox, other);
        let (is_done, printed) = run(&sandbox, "shop.db", &["refresh", "v"]);
        assert!(!is_done && printed.contains("PGPASSWORD is not sent"), "{other}: {printed}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pgpassword_goes_to_a_registry_that_the_setting_names() {
    let server = Server::new();
    let address = server.address().replace(" password=hunter2", "");
    let (sandbox, ..) = registry_at(&address, "main");
    note_place(&sandbox, "");
    let script = format!("SET openivm_metadata_catalog = '{address}'; PRAGMA refresh('v')");
    let (is_done, printed) = run(&sandbox, "shop.db", &["run", "-c", &script]);
    assert!(is_done, "{printed}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_role_that_only_owns_its_schema_can_keep_a_registry() {
    let server = Server::new();
    server
        .client()
        .batch_execute("CREATE ROLE modest LOGIN PASSWORD 'hunter2'; CREATE SCHEMA main AUTHORIZATION modest")
        .unwrap();
    let (_sandbox, is_done, printed) = registry_at(&server.address().replace("worker", "modest"), "main");
    assert!(is_done && server.number(REFRESHES) == 1, "{printed}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_statement_that_the_server_refuses_holds_up_no_other() {
    let server = Server::new();
    server.client().batch_execute("CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0").unwrap();
    let address = server.address().replace("dbname=postgres", "dbname=latin");
    let (sandbox, ..) = registry_at(&address, "main");
    let mut client = postgres::Client::connect(&address, postgres::NoTls).unwrap();
    client.batch_execute("ALTER TABLE main.openivm_refresh_history ADD CHECK (changes_read <> 2)").unwrap();
    let script =
        "CREATE MATERIALIZED VIEW price AS SELECT 'é €' AS sign; INSERT INTO t VALUES (2), (3); PRAGMA refresh('v');
                  INSERT INTO t VALUES (4); PRAGMA refresh('v')";
    let (is_done, printed) = run(&sandbox, "shop.db", &["run", "-c", script]);
    assert!(is_done && printed.contains("has ? in place of") && printed.contains("goes on without it"), "{printed}");
    let stored = client
        .query_one(
            &format!("SELECT sql_as_typed, ({REFRESHES}) FROM main.openivm_views WHERE view_name = 'price'"),
            &[],
        )
        .unwrap();
    assert_eq!((stored.get(0), stored.get(1)), ("SELECT 'é ?' AS sign", 2i64));
}

#[test]
fn a_file_cannot_have_a_server_attached_in_place_of_a_file_that_its_views_read() {
    let sandbox = Sandbox::new();
    let script = "ATTACH 'other.db'; CREATE TABLE other.t (n INT); CREATE MATERIALIZED VIEW v AS FROM other.t";
    assert!(run(&sandbox, "shop.db", &["run", "-c", script]).0);
    crate::support::outside(
        &sandbox,
        "UPDATE openivm_internal.openivm_properties SET value = 'postgres other.db' WHERE value = 'duckdb other.db'",
    );
    crate::support::assert_has(&run(&sandbox, "shop.db", &["refresh", "v"]).1, "is not a database file");
}
