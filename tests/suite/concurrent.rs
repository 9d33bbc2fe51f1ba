//! Several sessions, or clients of a server, take random steps in a random order. No view may go wrong.

use std::io::Write;
use std::process::Stdio;

use fastrand::Rng;

use crate::support::*;

const CLIENTS: usize = 4;

/// Each with how it is refreshed.
const VIEWS: [(&str, &str, &str); 5] = [
    ("spend", "REFRESH ON COMMIT", "SELECT id, sum(n * cost) AS spent FROM click JOIN ad ON id = ad GROUP BY id"),
    ("large", "", "SELECT ad, n FROM click WHERE n > 2"),
    ("peaks", "REFRESH ON COMMIT", "SELECT ad, max(n) AS n FROM large GROUP BY ad"),
    ("costs", "", "SELECT cost, count(*) AS ads FROM ad GROUP BY cost"),
    ("notes", "REFRESH ON COMMIT", "SELECT count(*) AS n FROM note"),
];

fn schema(capture: &str) -> String {
    let views: String =
        VIEWS.iter().map(|(name, when, query)| format!("CREATE MATERIALIZED VIEW {name} {when} AS {query};")).collect();
    format!(
        "SET openivm_capture = '{capture}'; CREATE TABLE click (ad INT, n INT); CREATE TABLE note (n INT);
         CREATE TABLE ad (id INT PRIMARY KEY, cost INT); INSERT INTO ad SELECT id, 1 FROM range(5) AS r(id); {views}"
    )
}

/// An error is its message.
trait Client: Send {
    /// Gives the first value, if there is one.
    fn run(&mut self, sql: &str) -> Result<String, String>;
    fn run_with(&mut self, sql: &str, value: i32) -> Result<(), String>;
    fn describe(&mut self, sql: &str) -> Result<(), String>;
    fn copy_note(&mut self) -> Result<(), String>;
}

impl Client for openivm::Session {
    fn run(&mut self, sql: &str) -> Result<String, String> {
        let rows = self.query(sql).map_err(|error| error.to_string())?;
        Ok(rows.rows.into_iter().flatten().next().flatten().unwrap_or_default())
    }

    fn run_with(&mut self, sql: &str, value: i32) -> Result<(), String> {
        self.execute_with(sql, &[i64::from(value).into()]).map(drop).map_err(|error| error.to_string())
    }

    fn describe(&mut self, sql: &str) -> Result<(), String> {
        self.run(&format!("PREPARE described AS {sql}")).map(drop)
    }

    fn copy_note(&mut self) -> Result<(), String> {
        self.run("INSERT INTO note FROM range(1)").map(drop)
    }
}

fn message(error: postgres::Error) -> String {
    error.as_db_error().map_or_else(|| error.to_string(), |error| error.message().to_owned())
}

impl Client for postgres::Client {
    fn run(&mut self, sql: &str) -> Result<String, String> {
        let first = |message| match message {
            postgres::SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
            _ => None,
        };
        Ok(self.simple_query(sql).map_err(message)?.into_iter().find_map(first).unwrap_or_default())
    }

    fn run_with(&mut self, sql: &str, value: i32) -> Result<(), String> {
        let statement = self.prepare_typed(sql, &[postgres::types::Type::INT4]).map_err(message)?;
        self.execute(&statement, &[&value]).map(drop).map_err(message)
    }

    fn describe(&mut self, sql: &str) -> Result<(), String> {
        self.prepare(sql).map(drop).map_err(message)
    }

    fn copy_note(&mut self) -> Result<(), String> {
        let mut rows = self.copy_in("COPY note FROM STDIN").map_err(message)?;
        rows.write_all(b"1\n").unwrap();
        rows.finish().map(drop).map_err(message)
    }
}

struct Player {
    client: Box<dyn Client>,
    random: Rng,
    /// How many notes its open transaction has written.
    uncommitted: Option<u64>,
    notes: u64,
    commits_after_read: u64,
    has_read_first: bool,
}

impl Player {
    fn new(client: impl Client + 'static, seed: u64) -> Self {
        let (client, random) = (Box::new(client), Rng::with_seed(seed));
        Self { client, random, uncommitted: None, notes: 0, commits_after_read: 0, has_read_first: false }
    }

    fn step(&mut self) {
        let Err(error) = self.try_step() else { return };
        let is_expected = ["onflict", "write lock"].iter().any(|words| error.contains(words));
        assert!(is_expected, "{error}");
        if self.uncommitted.take().is_some() {
            // A COMMIT that failed has ended the transaction already.
            self.client.run("ROLLBACK").ok();
        }
    }

    fn try_step(&mut self) -> Result<(), String> {
        let (id, n) = (self.random.i32(0..6), self.random.i32(0..6));
        let (name, when, query) = VIEWS[self.random.usize(..VIEWS.len())];
        let sql = match (self.random.u8(..20), self.uncommitted) {
            (0..=4, None) => {
                self.client.run("BEGIN")?;
                (self.uncommitted, self.has_read_first) = (Some(0), self.random.bool());
                if self.has_read_first { "SELECT count(*) FROM ad" } else { "SELECT 1 WHERE false" }.to_owned()
            }
            (0..=3, Some(_)) => return self.commit(),
            (4, Some(_)) => return self.client.run("ROLLBACK").map(|_| self.uncommitted = None),
            (5 | 6, _) => format!("INSERT INTO click VALUES ({id}, {n})"),
            (7, _) => return self.client.run_with("INSERT INTO click VALUES ($1, 3)", id),
            (8, _) => format!("UPDATE click SET n = {n} WHERE ad = {id}"),
            (9, _) => return self.client.run_with("DELETE FROM click WHERE ad = $1 AND n < 2", id),
            (10, _) => format!("UPDATE ad SET cost = {n} WHERE id = {id}"),
            (11, _) => format!("INSERT OR REPLACE INTO ad VALUES ({}, {n})", id % 5),
            (12 | 13, _) => {
                self.client.copy_note()?;
                *self.uncommitted.as_mut().unwrap_or(&mut self.notes) += 1;
                return Ok(());
            }
            (14, _) => return self.client.describe(&format!("FROM {name}")),
            (15, _) => return self.client.describe("SELECT n FROM click"),
            (16, _) => format!("REFRESH MATERIALIZED VIEW {name}"),
            (17, None) if n == 0 => format!("CREATE OR REPLACE MATERIALIZED VIEW extra REFRESH ON COMMIT AS {query}"),
            _ if when.is_empty() => format!("FROM {name}"),
            _ => {
                let query = query.replace("FROM large", "FROM click WHERE n > 2");
                let unlike = format!("(FROM {name} EXCEPT ALL {query}) UNION ALL ({query} EXCEPT ALL FROM {name})");
                assert_eq!(self.client.run(&format!("SELECT count(*) FROM ({unlike})"))?, "0", "{name} is stale");
                return Ok(());
            }
        };
        self.client.run(&sql).map(drop)
    }

    fn commit(&mut self) -> Result<(), String> {
        self.client.run("COMMIT")?;
        self.notes += self.uncommitted.take().unwrap_or(0);
        self.commits_after_read += u64::from(self.has_read_first);
        Ok(())
    }

    /// Writes that can share a commit with those of others. Some have a duplicate key.
    fn small_write(&mut self) {
        let (id, n) = (self.random.i32(0..8), self.random.i32(0..6));
        let result = match self.random.u8(..7) {
            0 => self.client.run_with("INSERT INTO note VALUES ($1)", n).map(|()| self.notes += 1),
            1 => self.client.run(&format!("INSERT INTO note VALUES ({n}), (0)")).map(|_| self.notes += 2),
            2 => self.client.run_with("INSERT INTO click VALUES ($1, 4)", id),
            3 => self.client.run_with("UPDATE ad SET cost = cost + 1 WHERE id = $1", id),
            4 => self.client.run_with("DELETE FROM ad WHERE id = $1", id),
            5 => self.client.run(&format!("INSERT OR REPLACE INTO ad VALUES ({id}, {n})")).map(drop),
            _ => self
                .client
                .run_with("INSERT INTO ad VALUES ($1, 1)", id)
                .or_else(|error| if error.contains("uplicate key") { Ok(()) } else { Err(error) }),
        };
        result.unwrap();
    }

    fn finish(&mut self) {
        if self.uncommitted.take().is_some() {
            self.client.run("ROLLBACK").unwrap();
        }
    }
}

/// First in an order that the seed fixes, in which no one waits for the lock, and then all at once, and last
/// with nothing but small writes.
fn play(mut players: Vec<Player>, seed: u64) {
    let mut order = Rng::with_seed(seed);
    players.iter_mut().for_each(|own| drop(own.client.run("SET openivm_lock_timeout_ms = 1").unwrap()));
    (0..300).for_each(|_| players[order.usize(..CLIENTS)].step());
    players.iter_mut().for_each(Player::finish);
    std::thread::scope(|scope| {
        for player in &mut players {
            scope.spawn(|| {
                player.client.run("RESET openivm_lock_timeout_ms").unwrap();
                (0..40).for_each(|_| player.step());
                player.finish();
            });
        }
    });
    std::thread::scope(|scope| {
        for player in &mut players {
            scope.spawn(|| (0..25).for_each(|_| player.small_write()));
        }
    });
    let notes = players.iter().map(|own| own.notes).sum::<u64>().to_string();
    for query in ["SELECT count(*) FROM note", "SELECT n FROM openivm_data_notes"] {
        assert_eq!(players[0].client.run(query).unwrap(), notes, "seed {seed}: {query}");
    }
    assert!(players.iter().any(|own| own.commits_after_read > 0), "seed {seed}");
}

fn with_sandbox(work: impl Fn(&Sandbox, u64)) {
    for seed in seeds(0..2) {
        let sandbox = Sandbox::with(&schema(if seed % 4 == 1 { "triggers" } else { "snapshot" }));
        work(&sandbox, seed);
        let (is_right, report) = outcome(&mut sandbox.command(&["verify", "--db", "shop.db"]));
        assert!(is_right, "seed {seed}: {report}");
    }
}

#[test]
fn random_steps_of_sessions_leave_every_view_right() {
    with_sandbox(|sandbox, seed| {
        play((0..CLIENTS as u64).map(|number| Player::new(sandbox.open(), seed * 10 + number)).collect(), seed)
    });
}

#[test]
fn random_steps_of_a_servers_clients_leave_every_view_right() {
    with_sandbox(|sandbox, seed| {
        let listen = format!("127.0.0.1:{}", free_port());
        let mut serve = sandbox.command(&["serve", "--db", "shop.db", "--listen", &listen, "--quiet"]);
        let _server = Running(serve.env("OPENIVM_PASSWORD", "trial").stdout(Stdio::null()).spawn().unwrap());
        let connect =
            || postgres::Client::connect(&format!("postgresql://openivm:trial@{listen}/shop"), postgres::NoTls);
        eventually(|| connect().is_ok());
        play((0..CLIENTS as u64).map(|number| Player::new(connect().unwrap(), seed * 10 + number)).collect(), seed)
    });
}
