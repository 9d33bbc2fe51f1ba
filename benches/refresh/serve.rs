//! `openivm serve` under load. The clients are threads of this process, and share the machine with the server.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use postgres::fallible_iterator::FallibleIterator;
use postgres::{Client, NoTls};

use crate::measure::{megabytes_of, print_heading, print_row};

const BETWEEN_COMMITS: Duration = Duration::from_millis(10);
const READERS: usize = 16;
const BETWEEN_READS: Duration = Duration::from_millis(100);
const ROWS: u64 = 1_000_000;

const TABLES: &str = "
    CREATE TABLE stores AS SELECT n::INT AS store, 'region ' || n % 10 AS region FROM range(200) AS r(n);
    CREATE TABLE orders AS SELECT n AS id, (n % 200)::INT AS store, (hash(n) % 1000)::INT AS item, (hash(n, 1) % 500)::INT AS cents
    FROM range(-100000, 0) AS r(n)";
const VIEWS: [(&str, &str); 5] = [
    ("latest", "SELECT max(id) AS id, count(*) AS orders FROM orders"),
    ("by_store", "SELECT store, count(*) AS orders, sum(cents) AS cents FROM orders GROUP BY store"),
    ("by_region", "SELECT region, avg(cents) AS cents FROM orders JOIN stores USING (store) GROUP BY region"),
    ("best_items", "SELECT item, sum(cents) AS cents FROM orders GROUP BY item ORDER BY cents DESC, item LIMIT 10"),
    ("large", "SELECT id, store, cents FROM orders WHERE cents >= 499"),
];

pub struct Server {
    process: Child,
    url: String,
    file: PathBuf,
}

impl Server {
    pub fn start(folder: &Path, threads: Option<u32>) -> Result<Self> {
        let (file, mut command) = (folder.join("served.db"), Command::new(env!("CARGO_BIN_EXE_openivm")));
        command.args(["serve", "--quiet", "--listen", "127.0.0.1:0", "--db"]).arg(&file).env_remove("OPENIVM_PASSWORD");
        command.args(threads.map(|threads| format!("--cmd=SET threads = {threads}")));
        let (mut process, mut url) = (command.stdout(Stdio::piped()).spawn()?, String::new());
        BufReader::new(process.stdout.take().context("no output")?).read_line(&mut url)?;
        Ok(Self { process, url, file })
    }

    pub fn connect(&self) -> Result<Client> {
        Ok(Client::connect(self.url.trim(), NoTls)?)
    }

    pub fn megabytes(&self, kind: &str) -> Result<String> {
        megabytes_of(self.process.id(), kind)
    }

    pub fn file_megabytes(&self) -> String {
        let size = |path: &Path| path.metadata().map_or(0, |found| found.len());
        format!("{:.1}", (size(&self.file) + size(&self.file.with_extension("db.wal"))) as f64 / 1e6)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

/// When each of so many orders was acknowledged.
fn write(server: &Server, orders: u32) -> Result<Vec<Instant>> {
    let (mut client, started) = (server.connect()?, Instant::now());
    let insert = client.prepare("INSERT INTO orders VALUES ($1, $2, $3, $4)")?;
    let commit = |id: u32| {
        sleep((started + BETWEEN_COMMITS * id).saturating_duration_since(Instant::now()));
        client.execute(
            &insert,
            &[&i64::from(id), &fastrand::i32(0..200), &fastrand::i32(0..1000), &fastrand::i32(0..500)],
        )?;
        Ok(Instant::now())
    };
    (0..orders).map(commit).collect()
}

/// When each order was first seen. The five views commit together, so one speaks for all.
fn follow(server: &Server, orders: u32) -> Result<Vec<Instant>> {
    let (mut client, mut seen) = (server.connect()?, Vec::new());
    let canceller = client.cancel_token();
    let mut lines = client.copy_out("COPY (SUBSCRIBE latest) TO STDOUT")?.lines();
    while seen.len() < orders as usize {
        let id: i64 = lines.next().context("the subscription ended")??.split('\t').nth(2).context("no id")?.parse()?;
        seen.resize(seen.len().max((id + 1) as usize), Instant::now());
    }
    // Closing the client would wait for the subscription to end.
    canceller.cancel_query(NoTls)?;
    Ok(seen)
}

fn read(server: &Server, first: usize, reads: &AtomicU64, has_ended: &AtomicBool) -> Result<()> {
    let mut client = server.connect()?;
    sleep(BETWEEN_READS * first as u32 / READERS as u32);
    for (view, _) in VIEWS.iter().cycle().skip(first).take_while(|_| !has_ended.load(Ordering::Relaxed)) {
        ensure!(client.simple_query(&format!("SELECT * FROM {view}"))?.len() > 2, "{view} has no rows");
        reads.fetch_add(1, Ordering::Relaxed);
        sleep(BETWEEN_READS);
    }
    Ok(())
}

/// Any request that fails ends it.
pub fn live(folder: &Path, seconds: u32, threads: Option<u32>) -> Result<()> {
    let (server, orders) = (Server::start(folder, threads)?, seconds * 100);
    let mut client = server.connect()?;
    client.batch_execute(TABLES)?;
    for (name, query) in VIEWS {
        let feed = if name == "latest" { "WITH (change_feed = true, change_feed_rows = 1000)" } else { "" };
        client.batch_execute(&format!("CREATE MATERIALIZED VIEW {name} REFRESH ON CHANGE {feed} AS {query}"))?;
    }
    let (reads, has_ended, started) = (AtomicU64::new(0), AtomicBool::new(false), Instant::now());
    let (written, seen) = std::thread::scope(|scope| {
        let (server, reads, has_ended) = (&server, &reads, &has_ended);
        let readers: Vec<_> =
            (0..READERS).map(|first| scope.spawn(move || read(server, first, reads, has_ended))).collect();
        let (follower, writer) =
            (scope.spawn(move || follow(server, orders)), scope.spawn(move || write(server, orders)));
        print_heading(&["After, s", "Memory, MB", "File and log, MB"]);
        for _ in 0..10 {
            sleep(Duration::from_secs(seconds.into()) / 10);
            print_row(&[started.elapsed().as_secs().to_string(), server.megabytes("VmRSS")?, server.file_megabytes()]);
        }
        let times = (writer.join().unwrap()?, follower.join().unwrap()?);
        has_ended.store(true, Ordering::Relaxed);
        readers.into_iter().try_for_each(|reader| reader.join().unwrap()).map(|()| times)
    })?;
    let mut delays: Vec<Duration> =
        written.iter().zip(seen).map(|(written, seen)| seen.saturating_duration_since(*written)).collect();
    delays.sort();
    let elapsed = (written[written.len() - 1] - started).as_secs_f64();
    let [median, slowest] = [50, 99].map(|percent| delays[delays.len() * percent / 100].as_millis().to_string());
    println!();
    print_heading(&["Commits a second", "Reads a second", "Commit to visible, median, ms", "99th percentile, ms"]);
    let [commits, reads] =
        [f64::from(orders), reads.into_inner() as f64].map(|count| format!("{:.0}", count / elapsed));
    print_row(&[commits, reads, median, slowest]);
    for (name, query) in VIEWS {
        let differing = format!(
            "SELECT count(*) FROM ((FROM {name} EXCEPT ALL ({query})) UNION ALL (({query}) EXCEPT ALL FROM {name}))"
        );
        ensure!(client.query_one(&differing, &[])?.get::<_, i64>(0) == 0, "{name} differs from its query");
    }
    Ok(())
}

/// Each way with a million rows and then with five, to show that memory does not grow with them.
pub fn transfers(folder: &Path) -> Result<()> {
    type Transfer = fn(&mut Client, u64) -> Result<u64>;
    fn query(rows: u64) -> String {
        format!(
            "SELECT n, 'customer ' || n % 5000, n / 7, TIMESTAMP '2030-01-01' + to_seconds(n) FROM range({rows}) AS r(n)"
        )
    }
    let copy_in: Transfer = |client, rows| {
        client.batch_execute("CREATE OR REPLACE TABLE copied (id BIGINT, name TEXT, amount DOUBLE, seen TIMESTAMP)")?;
        let mut writer = client.copy_in("COPY copied FROM STDIN CSV")?;
        (0..rows).try_for_each(|n| {
            writeln!(writer, "{n},customer {},{}.25,2030-01-01 12:{:02}:00", n % 5000, n % 977, n % 60)
        })?;
        Ok(writer.finish()?)
    };
    let copy_out: Transfer =
        |client, rows| Ok(client.copy_out(&format!("COPY ({}) TO STDOUT", query(rows)))?.lines().count() as u64);
    let result: Transfer = |client, rows| Ok(client.query_raw(&query(rows), [0; 0])?.count()? as u64);
    print_heading(&["Transfer", "Rows", "Rows a second", "Peak memory, MB"]);
    for (name, transfer) in
        [("`COPY` in, as CSV", copy_in), ("`COPY` out, as text", copy_out), ("A result, in binary", result)]
    {
        for rows in [ROWS, 5 * ROWS] {
            let server = Server::start(tempfile::tempdir_in(folder)?.keep().as_path(), None)?;
            let (mut client, started) = (server.connect()?, Instant::now());
            ensure!(transfer(&mut client, rows)? == rows, "rows were lost");
            let rate = format!("{:.1}M", rows as f64 / started.elapsed().as_secs_f64() / 1e6);
            print_row(&[name.to_owned(), format!("{}M", rows / ROWS), rate, server.megabytes("VmHWM")?]);
        }
    }
    Ok(())
}
