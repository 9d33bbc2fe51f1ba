//! A connection to PostgreSQL, for a registry that is kept there.
//!
//! The client has a thread of its own, so that a server which stops answering costs a wait and not a hang.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use postgres::config::Host;
use postgres::{Client, Config, NoTls, SimpleQueryMessage};

use super::{DbError, DbResult, Row};

const PATIENCE: Duration = Duration::from_secs(10);

const SCHEMES: [&str; 2] = ["postgres", "postgresql"];

/// Whether the text starts as `host=...` does. A folder like `day=1/` in a path is no keyword of libpq's.
fn starts_with_keyword(text: &str) -> bool {
    let keyword = text.split_once('=').map_or("", |(keyword, _)| keyword.trim_end()).to_ascii_lowercase();
    let stems = [
        "host",
        "port",
        "dbname",
        "user",
        "pass",
        "ssl",
        "connect_",
        "client_",
        "options",
        "application_",
        "fallback_",
        "keepalives",
        "tcp_",
        "service",
        "target_",
        "channel_",
        "require",
        "gss",
        "krb",
        "load_",
        "replication",
    ];
    keyword.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        && stems.iter().any(|stem| keyword.starts_with(stem))
}

/// A server, a user and a database, and perhaps a password.
#[derive(Clone)]
pub struct Address(Config);

impl Address {
    /// `None` unless the text is a URL, or keywords with their values, which `postgres:` may stand before.
    pub fn parse(text: &str) -> Option<DbResult<Self>> {
        let text = text.trim_start();
        let text =
            match text.split_once(':').filter(|(scheme, _)| SCHEMES.contains(&scheme.to_ascii_lowercase().as_str())) {
                Some((_, rest)) if rest.starts_with("//") => format!("postgres:{rest}"),
                Some((_, rest)) => rest.to_owned(),
                None => Some(text).filter(|text| starts_with_keyword(text))?.to_owned(),
            };
        let refusal =
            |error| DbError::new("", format!("the address of the PostgreSQL server is not valid ({})", cause(&error)));
        Some(text.parse().map(Self).map_err(refusal))
    }

    /// Fit to be stored and shown. [`Self::parse`] reads it.
    pub fn without_password(&self) -> String {
        let name = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.to_string_lossy().into_owned(),
        };
        let hosts: Vec<String> = self.0.get_hosts().iter().map(name).collect();
        let ports: Vec<String> = self.0.get_ports().iter().map(u16::to_string).collect();
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        let (database, user) = (self.0.get_dbname().unwrap_or_default(), self.0.get_user().unwrap_or_default());
        let pair = |(key, value): (&str, &str)| match value.contains([' ', '\'', '\\']) {
            true => format!("{key}='{}'", value.replace('\\', "\\\\").replace('\'', "\\'")),
            false => format!("{key}={value}"),
        };
        let pairs = [("host", &*hosts), ("port", &*ports), ("dbname", database), ("user", user)];
        let pairs: Vec<String> = pairs.into_iter().filter(|(_, value)| !value.is_empty()).map(pair).collect();
        format!("postgres:{}", pairs.join(" "))
    }
}

fn cause(error: &postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(reported), _) => reported.message().to_owned(),
        (_, Some(source)) => format!("{error}: {source}"),
        _ => error.to_string(),
    }
}

/// After any failure it is of no more use.
#[derive(Debug)]
pub struct Postgres {
    name: String,
    scripts: Option<Sender<String>>,
    answers: Receiver<Result<Vec<Row>, String>>,
}

fn rows_of(client: &mut Client, script: &str) -> Result<Vec<Row>, String> {
    let row = |message: SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => Some(Row((0..row.len()).map(|n| row.get(n).map(String::from)).collect())),
        _ => None,
    };
    Ok(client.simple_query(script).map_err(|error| cause(&error))?.into_iter().filter_map(row).collect())
}

impl Postgres {
    /// Without a password in the address, `PGPASSWORD` gives it.
    pub fn connect(address: &Address) -> DbResult<Self> {
        let mut config = address.0.clone();
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        config.application_name("openivm").connect_timeout(PATIENCE);
        let ((scripts, asked), (answer, answers)) = (channel::<String>(), channel());
        std::thread::spawn(move || match config.connect(NoTls) {
            Ok(mut client) => drop(asked.iter().try_for_each(|script| answer.send(rows_of(&mut client, &script)))),
            Err(error) => drop(answer.send(Err(cause(&error)))),
        });
        let mut server = Self { name: address.without_password(), scripts: Some(scripts), answers };
        server.run("SET DateStyle = ISO; SET standard_conforming_strings = on; SET client_min_messages = error")?;
        Ok(server)
    }

    /// The statements of a script are one transaction, unless they say otherwise.
    pub fn run(&mut self, script: &str) -> DbResult<Vec<Row>> {
        let answer = match &self.scripts {
            Some(scripts) => {
                // A thread that could not connect has ended, and left its answer.
                let _ = scripts.send(script.to_owned());
                self.answers.recv_timeout(PATIENCE).unwrap_or_else(|_| Err(format!("no answer in {PATIENCE:?}")))
            }
            None => Err("the connection was lost".to_owned()),
        };
        self.scripts.take_if(|_| answer.is_err());
        answer.map_err(|cause| DbError::new("", format!("{}: {cause}", self.name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_has_no_password_and_reads_back() {
        let stored = |text: &str| Address::parse(text).unwrap().unwrap().without_password();
        let once = stored("postgresql://o%27neil:secret@db.example:5433/my%20db");
        assert_eq!(once, r"postgres:host=db.example port=5433 dbname='my db' user='o\'neil'");
        assert_eq!(stored(&once), once);
        for given in
            ["host=db.example password=secret", " password = 'a/b' host=db.example", "POSTGRES://:secret@db.example"]
        {
            assert!(stored(given).starts_with("postgres:host=db.example"), "{given}");
        }
        assert!(Address::parse("day=1/meta.db").is_none());
    }
}
