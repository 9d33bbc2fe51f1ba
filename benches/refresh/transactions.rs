//! Small transactions under views that are always fresh: from many clients, on large tables, and for a long time.

use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use openivm::{Session, Value};

use crate::measure::{median, print_heading, print_row, times};
use crate::serve::Server;

const ROWS: f64 = 2e6;
const STORES: i64 = 997;
const PRODUCTS: i64 = 100_000;

/// There is a customer for so many sales.
const SALES_PER_CUSTOMER: i64 = 20;

/// A name and a query.
type View = (&'static str, &'static str);

const BY_STORE: View = ("by_store", "SELECT store, count(*) AS n, sum(amount) AS total FROM sales GROUP BY store");
const BY_CUSTOMER: View =
    ("by_customer", "SELECT customer, count(*) AS n, sum(amount) AS total FROM sales GROUP BY customer");
const BY_SEGMENT: View = (
    "by_segment",
    "SELECT region, category, count(*) AS n, sum(amount) AS total
     FROM sales JOIN customers USING (customer) JOIN products USING (product) GROUP BY region, category",
);

/// Statements have whole numbers for parameters.
trait Client: Send {
    fn script(&mut self, sql: &str) -> Result<()>;
    /// Gives the number of rows that it changed or returned.
    fn run(&mut self, sql: &'static str, values: &[i64]) -> Result<u64>;
    fn count(&mut self, query: &str) -> Result<i64>;
}

impl Client for Session {
    fn script(&mut self, sql: &str) -> Result<()> {
        Ok(self.execute(sql)?)
    }

    fn run(&mut self, sql: &'static str, values: &[i64]) -> Result<u64> {
        Ok(self.execute_with(sql, &values.iter().copied().map(Value::from).collect::<Vec<Value>>())?)
    }

    fn count(&mut self, query: &str) -> Result<i64> {
        Ok(self.query(query)?.rows[0][0].as_deref().unwrap_or_default().parse()?)
    }
}

/// A client of the server, which prepares each statement once.
struct Remote(postgres::Client, std::collections::HashMap<&'static str, postgres::Statement>);

impl Client for Remote {
    fn script(&mut self, sql: &str) -> Result<()> {
        Ok(self.0.batch_execute(sql)?)
    }

    fn run(&mut self, sql: &'static str, values: &[i64]) -> Result<u64> {
        if !self.1.contains_key(sql) {
            self.1.insert(sql, self.0.prepare_typed(sql, &vec![postgres::types::Type::INT8; values.len()])?);
        }
        let values: Vec<_> = values.iter().map(|value| value as &(dyn postgres::types::ToSql + Sync)).collect();
        Ok(self.0.execute(&self.1[sql], &values)?)
    }

    fn count(&mut self, query: &str) -> Result<i64> {
        Ok(self.0.query_one(query, &[])?.get(0))
    }
}

fn connect(server: &Server, count: usize) -> Result<Vec<Remote>> {
    (0..count).map(|_| Ok(Remote(server.connect()?, Default::default()))).collect()
}

struct Shop {
    /// How many sales there were at first.
    rows: i64,
    next_id: AtomicI64,
}

/// One transaction, or one read.
type Action = fn(&Shop, &mut dyn Client, &mut Rng) -> Result<u64>;

impl Shop {
    fn create(client: &mut dyn Client, scale: f64) -> Result<Self> {
        let rows = ((ROWS * scale) as i64).max(SALES_PER_CUSTOMER);
        let customers = rows / SALES_PER_CUSTOMER;
        client.script(&format!(
            "CREATE TABLE customers (customer BIGINT PRIMARY KEY, region BIGINT);
             CREATE TABLE products (product BIGINT PRIMARY KEY, category TEXT);
             CREATE TABLE sales (id BIGINT PRIMARY KEY, store BIGINT, customer BIGINT, product BIGINT, amount BIGINT);
             INSERT INTO customers SELECT n, n % 25 FROM range({customers}) AS r(n);
             INSERT INTO products SELECT n, 'c' || n % 40 FROM range({PRODUCTS}) AS r(n);
             INSERT INTO sales SELECT n, n % {STORES}, n * 7919 % {customers}, n * 104729 % {PRODUCTS}, n % 9973
             FROM range({rows}) AS r(n)"
        ))?;
        Ok(Self { rows, next_id: AtomicI64::new(rows) })
    }

    fn customer(&self, random: &mut Rng) -> i64 {
        random.i64(0..self.rows / SALES_PER_CUSTOMER)
    }

    fn sale(&self, id: i64, random: &mut Rng) -> [i64; 5] {
        [id, random.i64(0..STORES), self.customer(random), random.i64(0..PRODUCTS), random.i64(0..10_000)]
    }

    fn insert(&self, client: &mut dyn Client, random: &mut Rng) -> Result<u64> {
        let sale = self.sale(self.next_id.fetch_add(1, Ordering::Relaxed), random);
        client.run("INSERT INTO sales VALUES ($1, $2, $3, $4, $5)", &sale)
    }

    fn update(&self, client: &mut dyn Client, random: &mut Rng) -> Result<u64> {
        client.run("UPDATE sales SET amount = $1 WHERE id = $2", &[random.i64(0..10_000), random.i64(0..self.rows)])
    }

    fn delete(&self, client: &mut dyn Client, random: &mut Rng) -> Result<u64> {
        client.run("DELETE FROM sales WHERE id = $1", &[random.i64(0..self.rows)])
    }

    fn upsert(&self, client: &mut dyn Client, random: &mut Rng) -> Result<u64> {
        let sql =
            "INSERT INTO sales VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO UPDATE SET amount = excluded.amount";
        client.run(sql, &self.sale(random.i64(0..self.rows), random))
    }

    fn read(&self, client: &mut dyn Client, random: &mut Rng) -> Result<u64> {
        client.run("SELECT * FROM by_customer WHERE customer = $1", &[self.customer(random)])
    }

    /// Inserts and deletes are as frequent, so the table keeps about its size.
    fn any_write(&self, client: &mut dyn Client, random: &mut Rng) -> Result<u64> {
        [Self::insert, Self::update, Self::update, Self::delete][random.usize(..4)](self, client, random)
    }

    /// Has all clients repeat `action` for so long. Gives each time in milliseconds.
    fn load(&self, clients: &mut [impl Client], action: Action, length: Duration) -> Result<Vec<f64>> {
        let end = Instant::now() + length;
        let repeat = |client: &mut dyn Client| {
            let (mut random, mut took) = (Rng::new(), Vec::new());
            while took.is_empty() || Instant::now() < end {
                let started = Instant::now();
                action(self, client, &mut random)?;
                took.push(started.elapsed().as_secs_f64() * 1000.0);
            }
            Ok(took)
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = clients.iter_mut().map(|client| scope.spawn(|| repeat(client))).collect();
            let each: Result<Vec<Vec<f64>>> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
            Ok(each?.concat())
        })
    }

    /// The same after a warm-up, with how many there were in a second.
    fn rate(&self, clients: &mut [impl Client], action: Action, length: Duration) -> Result<(f64, Vec<f64>)> {
        self.load(clients, action, length / 5)?;
        let started = Instant::now();
        let took = self.load(clients, action, length)?;
        Ok((took.len() as f64 / started.elapsed().as_secs_f64(), took))
    }
}

fn create_views(client: &mut dyn Client, views: &[View], occasion: &str) -> Result<()> {
    for (name, query) in views {
        client.script(&format!("CREATE MATERIALIZED VIEW {name} REFRESH ON {occasion} AS {query}"))?;
    }
    client.script("CHECKPOINT")
}

/// Fails unless each view holds the rows of its query.
fn check_and_drop(client: &mut dyn Client, views: &[View], occasion: &str) -> Result<()> {
    for (name, query) in views {
        if occasion == "CHANGE" {
            client.script(&format!("REFRESH MATERIALIZED VIEW {name}"))?;
        }
        let differing = format!("(FROM {name} EXCEPT ALL ({query})) UNION ALL (({query}) EXCEPT ALL FROM {name})");
        ensure!(client.count(&format!("SELECT count(*) FROM ({differing})"))? == 0, "{name} differs from its query");
        client.script(&format!("DROP MATERIALIZED VIEW {name}"))?;
    }
    Ok(())
}

/// A row for each kind of view, with the inserts a second and their median time for 1, 8 and 32 of `clients`.
fn insert_rates(
    way: &str,
    clients: &mut [impl Client],
    occasions: &[&str],
    scale: f64,
    length: Duration,
) -> Result<()> {
    let shop = Shop::create(&mut clients[0], scale)?;
    let mut cases = vec![("no view".to_owned(), None, "")];
    for occasion in occasions {
        cases.push((format!("a sum `ON {occasion}`"), Some(BY_STORE), occasion));
        cases.push((format!("a sum over a join `ON {occasion}`"), Some(BY_SEGMENT), occasion));
    }
    for (name, view, occasion) in cases {
        create_views(&mut clients[0], view.as_slice(), occasion)?;
        let mut cells = vec![format!("{way}, {name}")];
        for count in [1, 8, 32] {
            let (rate, took) = shop.rate(&mut clients[..count], Shop::insert, length)?;
            cells.push(format!("{rate:.0} ({:.1})", median(took)));
        }
        check_and_drop(&mut clients[0], view.as_slice(), occasion)?;
        print_row(&cells);
    }
    Ok(())
}

/// Each figure takes a tenth of `seconds`.
pub fn clients(folder: &Path, scale: f64, seconds: u32) -> Result<()> {
    let length = Duration::from_secs(seconds.into()) / 10;
    print_heading(&["One-row inserts a second (median, ms)", "1 client", "8 clients", "32 clients"]);
    let server = Server::start(folder, None)?;
    insert_rates("Server", &mut connect(&server, 32)?, &["COMMIT", "CHANGE"], scale, length)?;
    drop(server);
    let first = Session::open(folder.join("library.db"))?;
    let mut sessions = (0..32).map(|_| first.try_clone()).collect::<openivm::Result<Vec<Session>>>()?;
    insert_rates("Library", &mut sessions, &["COMMIT"], scale, length)
}

/// Each figure takes a tenth of `seconds`.
pub fn by_key(folder: &Path, scale: f64, seconds: u32) -> Result<()> {
    let cases: [(&str, View, Action); 6] = [
        ("`UPDATE` by key, under a sum", BY_STORE, Shop::update),
        ("`DELETE` by key, under a sum", BY_STORE, Shop::delete),
        ("Upsert, under a sum", BY_STORE, Shop::upsert),
        ("`INSERT`, under a sum over a join with keyed tables", BY_SEGMENT, Shop::insert),
        ("`INSERT`, under a sum by customer", BY_CUSTOMER, Shop::insert),
        ("Reading one row of that sum", BY_CUSTOMER, Shop::read),
    ];
    let measure = |scale: f64| {
        let own_folder = tempfile::tempdir_in(folder)?;
        let server = Server::start(own_folder.path(), None)?;
        let mut clients = connect(&server, 1)?;
        let (shop, mut medians) = (Shop::create(&mut clients[0], scale)?, Vec::new());
        for (_, view, action) in cases {
            create_views(&mut clients[0], &[view], "COMMIT")?;
            medians.push(median(shop.rate(&mut clients, action, Duration::from_secs(seconds.into()) / 10)?.1));
            check_and_drop(&mut clients[0], &[view], "COMMIT")?;
        }
        anyhow::Ok((format!("{}M rows, ms", shop.rows as f64 / 1e6), medians))
    };
    let ((few, small), (many, large)) = (measure(scale)?, measure(scale * 10.0)?);
    print_heading(&["Median", &few, &many, "Ratio"]);
    for ((name, ..), (small, large)) in cases.into_iter().zip(small.into_iter().zip(large)) {
        print_row(&[name.to_owned(), format!("{small:.2}"), format!("{large:.2}"), times(large / small)]);
    }
    Ok(())
}

/// A row for each tenth of `seconds`, and one for the whole.
pub fn long_load(folder: &Path, scale: f64, seconds: u32, clients: usize) -> Result<()> {
    let (server, views) = (Server::start(folder, None)?, [BY_STORE, BY_SEGMENT]);
    let mut clients = connect(&server, clients.max(1))?;
    let shop = Shop::create(&mut clients[0], scale)?;
    create_views(&mut clients[0], &views, "COMMIT")?;
    let report = |name: String, mut took: Vec<f64>, since: Instant| {
        let rate = took.len() as f64 / since.elapsed().as_secs_f64();
        took.sort_by(f64::total_cmp);
        let mut cells = vec![name, format!("{rate:.0}")];
        cells.extend([500, 999, 1000].map(|part| format!("{:.1}", took[(took.len() - 1) * part / 1000])));
        cells.extend([server.megabytes("VmRSS")?, server.file_megabytes()]);
        print_row(&cells);
        anyhow::Ok(())
    };
    print_heading(&[
        "After, s",
        "Commits a second",
        "Median, ms",
        "99.9th percentile, ms",
        "Slowest, ms",
        "Memory, MB",
        "File and log, MB",
    ]);
    let (started, mut all) = (Instant::now(), Vec::new());
    for _ in 0..10 {
        let since = Instant::now();
        let took = shop.load(&mut clients, Shop::any_write, Duration::from_secs(seconds.into()) / 10)?;
        all.extend(&took);
        report(started.elapsed().as_secs().to_string(), took, since)?;
    }
    report("All".to_owned(), all, started)?;
    check_and_drop(&mut clients[0], &views, "COMMIT")
}
