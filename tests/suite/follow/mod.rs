//! Views that follow a real PostgreSQL by its log.

mod changes;
mod histories;
mod running;
mod setup;
mod values;

use std::process::Command;

use openivm::Session;
use postgres::SimpleQueryMessage;

use crate::postgres_server::Server;
use crate::support::*;

/// A server, and a file that has it attached as `app`.
struct Shop {
    server: Server,
    sandbox: Sandbox,
}

const SALES: &str = "CREATE TABLE sales (id INT PRIMARY KEY, store INT, amount NUMERIC(9, 2), note TEXT);
    INSERT INTO sales SELECT n, n % 3, n, 'new' FROM generate_series(1, 9) AS n;";
const TOTALS: &str = "SELECT store, sum(amount) AS total, count(*) AS n FROM app.sales GROUP BY store";

fn rows_of(client: &mut postgres::Client, query: &str) -> Rows {
    let row = |message| match message {
        SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|n| row.get(n).map(String::from)).collect()),
        _ => None,
    };
    client
        .simple_query(query)
        .unwrap_or_else(|error| panic!("{error:?}\n{query}"))
        .into_iter()
        .filter_map(row)
        .collect()
}

impl Shop {
    fn new(in_postgres: &str) -> Self {
        let shop = Self { server: Server::new(), sandbox: Sandbox::new() };
        shop.sql(in_postgres);
        shop
    }

    fn attach(&self) -> String {
        format!("ATTACH '{}' AS app (TYPE postgres_cdc)", self.server.address())
    }

    fn open(&self) -> Session {
        let mut session = self.sandbox.open();
        run(&mut session, &self.attach());
        session
    }

    /// With [`SALES`], and the view `totals`.
    fn with_totals(more: &str) -> (Self, Session) {
        let shop = Self::new(&format!("{SALES} {more}"));
        let mut session = shop.open();
        run(
            &mut session,
            &format!("SET openivm_refresh_mode = 'incremental'; CREATE MATERIALIZED VIEW totals AS {TOTALS}"),
        );
        (shop, session)
    }

    #[track_caller]
    fn sql(&self, script: &str) -> Rows {
        rows_of(&mut self.server.client(), script)
    }

    fn value(&self, query: &str) -> String {
        self.sql(query)[0][0].clone().unwrap_or_default()
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.sandbox.command(arguments);
        command.env("OPENIVM_DB", "shop.db").env("PGHOST", self.server.host()).env("PGPASSWORD", "hunter2");
        command
    }

    #[track_caller]
    fn printed(&self, arguments: &[&str]) -> String {
        let (is_done, printed) = outcome(&mut self.command(arguments));
        assert!(is_done, "{arguments:?}: {printed}");
        printed
    }

    /// `ours` gives what PostgreSQL answers to `query`.
    #[track_caller]
    fn assert_same(&self, session: &mut Session, ours: &str, query: &str) {
        let (held, wanted) = (run(session, ours), self.sql(&query.replace("app.", "")));
        assert!(same_rows(&held, &wanted), "{query}\n  openivm: {held:?}\nPostgreSQL: {wanted:?}");
    }

    #[track_caller]
    fn assert_totals(&self, session: &mut Session) {
        self.assert_same(session, "REFRESH MATERIALIZED VIEW totals; FROM totals", TOTALS);
    }

    fn slots_and_publications(&self) -> String {
        self.value("SELECT (SELECT count(*) FROM pg_replication_slots) || ' ' || (SELECT count(*) FROM pg_publication)")
    }
}

fn notices(session: &mut Session) -> String {
    format!("{:?}", session.take_notices())
}

/// With its hint.
#[track_caller]
fn refusal(session: &mut Session, script: &str) -> String {
    let error = session.execute(script).expect_err(script);
    format!("{error}\n{}", error.hint().unwrap_or_default())
}
