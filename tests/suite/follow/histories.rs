//! Random transactions and changes of the schema, while either side is killed again and again.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;

use super::*;

const KILLS: usize = 100;

const TABLES: &str = "
    CREATE TABLE accounts (id INT PRIMARY KEY, branch INT, balance BIGINT, note TEXT);
    INSERT INTO accounts SELECT n, n % 4, 0, (SELECT string_agg(md5(n || ' ' || m), '') FROM generate_series(1, n * 9) AS m)
    FROM generate_series(0, 19) AS n;
    CREATE TABLE entries (id BIGSERIAL, account INT, amount BIGINT, PRIMARY KEY (id, account)) PARTITION BY HASH (account);
    CREATE TABLE even PARTITION OF entries FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE odd PARTITION OF entries FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE TABLE visits (page INT, seconds INT); ALTER TABLE visits REPLICA IDENTITY FULL";

/// The first is 0 at each commit.
const VIEWS: [&str; 5] = [
    "SELECT (SELECT sum(balance) FROM app.accounts) - (SELECT coalesce(sum(amount), 0) FROM app.entries) AS unbalanced",
    "SELECT branch, sum(amount) AS total, count(*) AS n FROM app.accounts JOIN app.entries ON accounts.id = account GROUP BY branch",
    "SELECT id, md5(note) AS note, rank() OVER (PARTITION BY branch ORDER BY balance) AS place FROM app.accounts",
    "SELECT page, seconds, count(*) AS n FROM app.visits GROUP BY page, seconds",
    "SELECT id, account, amount FROM app.entries",
];

fn transaction(random: &mut Rng) -> String {
    let (account, n) = (random.u32(..20), random.i32(-9..99));
    let book = format!(
        "UPDATE accounts SET balance = balance + {n} WHERE id = {account}; SELECT pg_sleep(0.002);
         INSERT INTO entries (account, amount) VALUES ({account}, {n});"
    );
    match random.u32(..400) {
        0 => "ALTER TABLE accounts ADD IF NOT EXISTS extra INT DEFAULT 1".to_owned(),
        1 => "ALTER TABLE accounts DROP IF EXISTS extra".to_owned(),
        2 => format!(
            "ALTER TABLE visits ALTER seconds TYPE {} USING seconds + 1",
            random.choice(["INT", "BIGINT"]).unwrap()
        ),
        3 => "LOCK accounts, entries; TRUNCATE entries; UPDATE accounts SET balance = 0".to_owned(),
        4..8 => "TRUNCATE visits".to_owned(),
        8..30 => format!("BEGIN; {book} ROLLBACK"),
        30..50 => {
            format!("BEGIN; {book} SAVEPOINT s; DELETE FROM entries WHERE account = {account}; ROLLBACK TO s; COMMIT")
        }
        50..90 => format!(
            "WITH gone AS (DELETE FROM entries WHERE account = {account} AND id % 2 = 0 RETURNING amount)
             UPDATE accounts SET balance = balance - (SELECT coalesce(sum(amount), 0) FROM gone) WHERE id = {account}"
        ),
        90..120 => format!("UPDATE entries SET account = (account + 1) % 20 WHERE account = {account} AND id % 3 = 0"),
        120..150 => format!("UPDATE accounts SET branch = {} WHERE id = {account}", n % 4),
        150..200 => format!("INSERT INTO visits SELECT n % 3, nullif({n} % 4, 0) FROM generate_series(1, 5) AS n"),
        200..230 => {
            format!("DELETE FROM visits WHERE ctid IN (SELECT ctid FROM visits WHERE page = {} LIMIT 3)", account % 3)
        }
        230..250 => format!("UPDATE visits SET page = {} WHERE seconds = {}", account % 3, n % 4),
        _ => book,
    }
}

/// Its transactions fail when the server is killed, and when they deadlock.
fn keep_writing(shop: &Shop, mut random: Rng, is_done: &AtomicBool) {
    while !is_done.load(Ordering::Relaxed) {
        std::thread::sleep(Duration::from_millis(20));
        let Ok(mut client) = postgres::Client::connect(&shop.server.address(), postgres::NoTls) else { continue };
        while !is_done.load(Ordering::Relaxed) && client.batch_execute(&transaction(&mut random)).is_ok() {
            std::thread::sleep(Duration::from_millis(25));
        }
    }
}

/// Kills so many times, while a process refreshes in a loop and prints the first view.
fn kill_again_and_again(shop: &Shop, random: &mut Rng, mut kills: usize) {
    while kills > 0 {
        let mut command = shop.command(&["run", "loop.sql", "--keep-going", "--format", "csv"]);
        let log = std::fs::File::options().append(true).create(true).open(shop.sandbox.path("log")).unwrap();
        let mut process = Running(command.stdout(Stdio::piped()).stderr(log).spawn().unwrap());
        let mut printed = BufReader::new(process.0.stdout.take().unwrap())
            .lines()
            .map(Result::unwrap)
            .filter(|line| line != "unbalanced");
        loop {
            assert_eq!(printed.next().as_deref(), Some("0"));
            std::thread::sleep(Duration::from_millis(random.u64(..150)));
            kills -= 1;
            match random.u32(..10) {
                _ if kills == 0 => break,
                0 => drop((shop.server.stop(), shop.server.start())),
                1..5 => {
                    drop(shop.sql(
                        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'openivm'",
                    ))
                }
                _ => break,
            }
        }
        process.0.kill().unwrap();
        printed.for_each(|line| assert_eq!(line, "0"));
    }
}

fn play(seed: u64) {
    let (shop, mut random) = (Shop::new(TABLES), Rng::with_seed(seed));
    let create = |(n, query)| format!("CREATE MATERIALIZED VIEW v{n} AS {query};");
    run(&mut shop.open(), &VIEWS.into_iter().enumerate().map(create).collect::<String>());
    let script = "SET openivm_refresh_mode = 'incremental';".to_owned() + &"REFRESH ALL; FROM v0;\n".repeat(1000);
    std::fs::write(shop.sandbox.path("loop.sql"), script).unwrap();
    for _ in 0..4 {
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for random in [random.fork(), random.fork(), random.fork()] {
                scope.spawn(|| keep_writing(&shop, random, &is_done));
            }
            let killed = scope.spawn(|| kill_again_and_again(&shop, &mut random, KILLS / 4)).join();
            is_done.store(true, Ordering::Relaxed);
            assert!(killed.is_ok(), "seed {seed}");
        });
        let mut session = shop.open();
        run(&mut session, "REFRESH ALL");
        VIEWS.iter().enumerate().for_each(|(n, query)| shop.assert_same(&mut session, &format!("FROM v{n}"), query));
        // A new copy would hide a change that was lost or applied twice.
        let told = notices(&mut session) + &std::fs::read_to_string(shop.sandbox.path("log")).unwrap();
        assert_eq!(
            told.lines().find(|line| ["do not fit", "its slot", "panicked"].iter().any(|part| line.contains(part))),
            None
        );
    }
    assert_eq!(shop.slots_and_publications(), "1 1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn views_equal_postgresqls_answers_through_a_hundred_kills() {
    seeds(0..1).for_each(|seed| play(2 * seed));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn and_through_another_hundred() {
    seeds(0..1).for_each(|seed| play(2 * seed + 1));
}
