//! A connection that can copy a table as of a slot's snapshot, and stream that slot's log. The `postgres` crate cannot
//! ask for replication, so this uses the crate beneath it, which has the messages and the logins.

mod login;

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use db::{DbError, DbResult, ErrorClass};
use fallible_iterator::FallibleIterator;
use postgres::config::SslMode;
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend;

use crate::postgres::address::{Address, Endpoint, servers_of};

/// How long one read waits, before the connection looks for an interrupt.
const POLL: Duration = Duration::from_millis(20);

/// A server that says nothing for so long counts as gone.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// They fix how values are spelled, and lift the limits that are meant for an application.
const SETTINGS: [(&str, &str); 13] = [
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO"),
    ("TimeZone", "UTC"),
    ("IntervalStyle", "iso_8601"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("standard_conforming_strings", "on"),
    ("search_path", "pg_catalog"),
    // The log has all rows, so a copy that a policy would filter must fail.
    ("row_security", "off"),
    ("jit", "off"),
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("default_transaction_isolation", "read committed"),
];

/// Is called while a connection waits. Its error ends the wait.
pub type Meanwhile<'a> = &'a dyn Fn() -> DbResult<()>;

pub type Rows = Vec<Vec<Option<String>>>;

trait Socket: Read + Write + Send {}

impl<T: Read + Write + Send> Socket for T {}

pub enum Received {
    Message(Message),
    /// The start of a stream.
    CopyBoth,
}

pub struct Wire {
    /// What messages call the server.
    name: String,
    socket: Box<dyn Socket>,
    /// What one read fills.
    piece: Vec<u8>,
    unread: BytesMut,
    heard_at: Instant,
    pub patience: Duration,
    /// The SQLSTATE of the last error that the server reported.
    pub state: String,
    endpoint: Endpoint,
    /// The process and the secret with which a statement is cancelled.
    key: (i32, i32),
    is_standby: bool,
}

fn open_socket((host, numeric, port): &Endpoint, patience: Duration) -> io::Result<(Box<dyn Socket>, bool)> {
    let host = numeric.map(|address| address.to_string()).or(host.clone()).unwrap_or_default();
    if host.starts_with('/') {
        let socket = UnixStream::connect(format!("{host}/.s.PGSQL.{port}"))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        return socket.set_read_timeout(Some(POLL)).map(|()| (Box::new(socket) as _, false));
    }
    let mut socket = Err(ErrorKind::NotFound.into());
    for address in (host, *port).to_socket_addrs()? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&address, patience));
    }
    let socket = socket?;
    socket.set_nodelay(true)?;
    socket.set_write_timeout(Some(PATIENCE))?;
    socket.set_read_timeout(Some(POLL)).map(|()| (Box::new(socket) as _, true))
}

fn is_silence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

impl Wire {
    /// To the first of its servers that is no standby, or else the last.
    pub fn connect(address: &Address, replicates: bool, meanwhile: Meanwhile) -> DbResult<Self> {
        let mut found = Err(DbError::other("the address of the PostgreSQL server names no host"));
        for endpoint in servers_of(&address.config) {
            found = Self::connect_to(address, endpoint, replicates, meanwhile);
            if found.as_ref().map_or_else(DbError::is_interrupt, |wire| !wire.is_standby) {
                break;
            }
        }
        found
    }

    fn connect_to(address: &Address, endpoint: Endpoint, replicates: bool, meanwhile: Meanwhile) -> DbResult<Self> {
        let ((config, is_withheld), name) = (address.completed(), address.name());
        let patience = config.get_connect_timeout().copied().unwrap_or(PATIENCE);
        let (socket, is_tcp) = open_socket(&endpoint, patience)
            .map_err(|error| DbError::new(ErrorClass::Io, format!("{name}: cannot connect: {error}")))?;
        let (unread, heard_at, state) = (BytesMut::new(), Instant::now(), String::new());
        let mut own = Self {
            name,
            socket,
            piece: vec![0; 1 << 17],
            unread,
            heard_at,
            patience,
            state,
            endpoint,
            key: (0, 0),
            is_standby: false,
        };
        let tries_tls = is_tcp && config.get_ssl_mode() != SslMode::Disable;
        let end_point = if tries_tls { own.start_tls(address, meanwhile)? } else { None };
        let user = config.get_user().map(String::from).or_else(|| whoami::username().ok()).unwrap_or_default();
        let given = [
            ("user", Some(user.as_str())),
            ("database", config.get_dbname()),
            ("application_name", config.get_application_name()),
            ("options", config.get_options()),
            ("replication", replicates.then_some("database")),
        ];
        let given = given.into_iter().filter_map(|(name, value)| Some((name, value?)));
        own.send(|bytes| frontend::startup_message(given.chain(SETTINGS), bytes))?;
        own.log_in((&config, &user, is_withheld), end_point, meanwhile)?;
        own.patience = PATIENCE;
        Ok(own)
    }

    fn refused(&self, cause: impl std::fmt::Display) -> DbError {
        DbError::other(format!("{}: {cause}", self.name))
    }

    pub fn lost(&self, cause: impl std::fmt::Display) -> DbError {
        DbError::new(ErrorClass::Io, format!("{}: {cause}", self.name))
    }

    pub fn confused(&self) -> DbError {
        self.refused("the server sent a message that was not expected")
    }

    pub fn reported(&mut self, body: &ErrorResponseBody) -> DbError {
        let field = |code: u8| {
            let found = body.fields().find(|field| Ok(field.type_() == code)).ok().flatten();
            found.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned()).unwrap_or_default()
        };
        self.state = field(b'C');
        // The connection failed, the server is stopping or starting, or another connection still has the slot.
        match ["08", "57P", "53300", "55006"].iter().any(|class| self.state.starts_with(class)) {
            true => self.lost(field(b'M')),
            false => self.refused(field(b'M')),
        }
    }

    pub fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> DbResult<()> {
        let mut bytes = BytesMut::new();
        write(&mut bytes).map_err(|error| self.refused(error))?;
        self.socket.write_all(&bytes).map_err(|error| self.lost(error))
    }

    /// Says whether anything came.
    fn read_more(&mut self, meanwhile: Meanwhile) -> DbResult<bool> {
        meanwhile()?;
        match self.socket.read(&mut self.piece) {
            Ok(0) => Err(self.lost("the server closed the connection")),
            Ok(length) => {
                self.unread.extend_from_slice(&self.piece[..length]);
                self.heard_at = Instant::now();
                Ok(true)
            }
            Err(error) if !is_silence(&error) => Err(self.lost(error)),
            Err(_) if self.heard_at.elapsed() < self.patience => Ok(false),
            Err(_) => Err(self.lost(format_args!("no answer in {} seconds", self.patience.as_secs()))),
        }
    }

    /// The time in which nothing was asked of the server does not count against it.
    pub fn start_waiting(&mut self) {
        self.heard_at = Instant::now();
    }

    /// `None` if the server is silent for a moment.
    pub fn poll(&mut self, meanwhile: Meanwhile) -> DbResult<Option<Received>> {
        loop {
            match self.unread.first_chunk::<5>() {
                Some([b'W', length @ ..]) => {
                    let length = u32::from_be_bytes(*length) as usize + 1;
                    if self.unread.len() >= length {
                        self.unread.advance(length);
                        return Ok(Some(Received::CopyBoth));
                    }
                }
                _ => {
                    if let Some(message) = Message::parse(&mut self.unread).map_err(|error| self.refused(error))? {
                        return Ok(Some(Received::Message(message)));
                    }
                }
            }
            if !self.read_more(meanwhile)? {
                return Ok(None);
            }
        }
    }

    fn receive(&mut self, meanwhile: Meanwhile) -> DbResult<Received> {
        loop {
            if let Some(received) = self.poll(meanwhile)? {
                return Ok(received);
            }
        }
    }

    /// Gives the rows of all the statements of a script. After one that starts a `COPY` or a stream, it gives none.
    pub fn query(&mut self, script: &str, meanwhile: Meanwhile) -> DbResult<Rows> {
        self.start_waiting();
        self.send(|bytes| frontend::query(script, bytes))?;
        let mut rows = Ok(Rows::new());
        loop {
            let received = self.receive(meanwhile).inspect_err(|_| self.cancel());
            match received.map_err(|error| rows.clone().err().unwrap_or(error))? {
                Received::CopyBoth | Received::Message(Message::ReadyForQuery(_) | Message::CopyOutResponse(_)) => {
                    return rows;
                }
                Received::Message(Message::ErrorResponse(body)) => rows = Err(self.reported(&body)),
                Received::Message(Message::DataRow(body)) => {
                    let text = |range| String::from_utf8_lossy(&body.buffer()[range]).into_owned();
                    let row = body.ranges().map(|range| Ok(range.map(text))).collect::<Vec<_>>();
                    let row = row.map_err(|error| self.refused(error))?;
                    rows.iter_mut().for_each(|rows| rows.push(row.clone()));
                }
                Received::Message(_) => {}
            }
        }
    }

    /// The first value of the last row.
    pub fn value(&mut self, script: &str, meanwhile: Meanwhile) -> DbResult<Option<String>> {
        Ok(self.query(script, meanwhile)?.pop().and_then(|row| row.into_iter().next()?))
    }

    /// The next line of the `COPY` under way.
    pub fn next_line(&mut self, meanwhile: Meanwhile) -> DbResult<Option<Bytes>> {
        loop {
            match self.receive(meanwhile)? {
                Received::Message(Message::CopyData(body)) => return Ok(Some(body.into_bytes())),
                Received::Message(Message::ErrorResponse(body)) => return Err(self.reported(&body)),
                Received::Message(Message::ReadyForQuery(_)) => return Ok(None),
                _ => {}
            }
        }
    }

    /// A server goes on with a statement whose client has left, and might then make a slot that no one knows of.
    fn cancel(&self) {
        let mut request = BytesMut::new();
        frontend::cancel_request(self.key.0, self.key.1, &mut request);
        open_socket(&self.endpoint, Duration::from_secs(1)).and_then(|(mut socket, _)| socket.write_all(&request)).ok();
    }

    /// Waits a moment for the server to end the connection, by when it has read all that we sent and freed any slot.
    pub fn close(&mut self) {
        let started = Instant::now();
        let mut goes_on = self.say_goodbye().is_ok();
        while goes_on && started.elapsed() < Duration::from_secs(1) {
            self.unread.clear();
            goes_on = self.read_more(&|| Ok(())).is_ok();
        }
    }

    fn say_goodbye(&mut self) -> DbResult<()> {
        self.start_waiting();
        self.send(|bytes| {
            frontend::terminate(bytes);
            Ok(())
        })
    }
}

impl std::fmt::Display for Wire {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Drop for Wire {
    /// Or the server would log a broken connection.
    fn drop(&mut self) {
        self.say_goodbye().ok();
    }
}
