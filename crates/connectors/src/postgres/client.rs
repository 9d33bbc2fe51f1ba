//! A connection to PostgreSQL, for a registry that is kept there or a view that is published there.
//!
//! The client has a thread of its own, so that a server which stops answering costs a wait and not a hang.

use std::cell::RefCell;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use db::{DbError, DbResult, ErrorClass, Row, Value, params};
use engine::catalog::{View, with_constants};
use engine::connector::{Lease, Server, ServerAddress};
use postgres::Client;
use postgres::types::{FromSql, Type};

use super::address::{Address, WITHHELD};
use super::lease::claim;

const PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn cause(error: &postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(reported), _) => reported.message().to_owned(),
        (_, Some(source)) => format!("{error}: {source}"),
        _ => error.to_string(),
    }
}

struct Cell(Value);

impl<'a> FromSql<'a> for Cell {
    fn from_sql(ty: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        /// PostgreSQL counts microseconds from 2000-01-01.
        const EPOCH: i64 = 946_684_800_000_000;
        Ok(Self(match *ty {
            Type::BOOL => bool::from_sql(ty, raw)?.into(),
            Type::INT2 => i16::from_sql(ty, raw)?.into(),
            Type::INT4 => i32::from_sql(ty, raw)?.into(),
            Type::INT8 => i64::from_sql(ty, raw)?.into(),
            Type::FLOAT8 => f64::from_sql(ty, raw)?.into(),
            Type::TIMESTAMP => Value::Timestamp(i64::from_sql(ty, raw)?.saturating_add(EPOCH)),
            Type::TEXT | Type::VARCHAR => String::from_sql(ty, raw)?.into(),
            _ => return Err(format!("a registry has no column of type {ty}").into()),
        }))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(Value::Null))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

enum Request {
    Script(String),
    Query(String),
}

#[derive(Debug)]
pub struct Postgres {
    name: String,
    patience: Duration,
    requests: RefCell<Option<Sender<Request>>>,
    answers: Receiver<DbResult<Vec<Row>>>,
}

fn answer(client: &mut Client, request: Request) -> DbResult<Vec<Row>> {
    let row = |row: &postgres::Row| {
        (0..row.len()).map(|column| row.try_get(column).map(|Cell(value)| value)).collect::<Result<_, _>>().map(Row)
    };
    let rows = match request {
        Request::Script(script) => client.batch_execute(&script).map(|()| Vec::new()),
        Request::Query(query) => client.query_typed(&query, &[]).and_then(|rows| rows.iter().map(row).collect()),
    };
    // These classes of SQLSTATE are about the values in a statement, which no second try will mend.
    let is_about_values =
        |error: &postgres::Error| error.code().is_some_and(|state| ["22", "23", "54"].contains(&&state.code()[..2]));
    rows.map_err(|error| {
        DbError::new(if is_about_values(&error) { ErrorClass::Constraint } else { ErrorClass::Other }, cause(&error))
    })
}

impl Server for Postgres {
    fn rows(&self, sql: &str, parameters: &[Value]) -> DbResult<Vec<Row>> {
        self.ask(Request::Query(with_constants(sql, parameters)))
    }

    fn run(&self, script: &str) -> DbResult<()> {
        self.ask(Request::Script(script.to_owned())).map(drop)
    }

    fn has_table(&self, name: &str) -> DbResult<bool> {
        Ok(!self.rows("SELECT 1 WHERE to_regclass($1) IS NOT NULL", &params![name])?.is_empty())
    }

    fn has_schema(&self, name: &str) -> DbResult<bool> {
        Ok(!self.rows("SELECT 1 WHERE to_regnamespace($1) IS NOT NULL", &params![name])?.is_empty())
    }

    fn claim(self: Box<Self>, schema: &str, view: &View, seconds: u32) -> DbResult<Result<Box<dyn Lease>, String>> {
        claim(self, schema, view, seconds)
    }

    fn allow_long_statements(&mut self) {
        self.patience = PATIENCE * 12;
    }
}

impl Postgres {
    pub fn connect(address: &Address) -> DbResult<Self> {
        let (config, is_withheld) = address.completed();
        let tls = address
            .tls()
            .map_err(|error| DbError::other(format!("{}: cannot set up TLS: {error}", address.without_password())))?;
        let ((requests, asked), (reply, answers)) = (channel::<Request>(), channel());
        std::thread::spawn(move || match config.connect(tls) {
            Ok(mut client) => drop(asked.iter().try_for_each(|request| reply.send(answer(&mut client, request)))),
            Err(error) if is_withheld && cause(&error).ends_with("password missing") => {
                drop(reply.send(Err(DbError::other(WITHHELD))))
            }
            Err(error) => drop(reply.send(Err(DbError::other(cause(&error))))),
        });
        let server = Self {
            name: address.without_password(),
            patience: PATIENCE,
            requests: RefCell::new(Some(requests)),
            answers,
        };
        server.run("SET DateStyle = ISO; SET standard_conforming_strings = on; SET client_min_messages = error")?;
        Ok(server)
    }

    fn ask(&self, request: Request) -> DbResult<Vec<Row>> {
        let mut requests = self.requests.borrow_mut();
        let answer = match &*requests {
            Some(requests) => {
                // A thread that could not connect has ended, and left its answer.
                let _ = requests.send(request);
                let late = |_| Err(DbError::other(format!("no answer in {} seconds", self.patience.as_secs())));
                self.answers.recv_timeout(self.patience).unwrap_or_else(late)
            }
            None => Err(DbError::other("the connection was lost")),
        };
        requests.take_if(|_| answer.is_err());
        answer.map_err(|error| error.context(&self.name))
    }
}
