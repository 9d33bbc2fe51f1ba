//! A session on a file that a server holds, as its client sees it.

use std::collections::VecDeque;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use compiler::sql::literal;
use compiler::syntax::Cursor;
use db::{ArrowResults, Connection, DbError, ErrorClass, FindFrame, Instance, KeptAlive, Queryable, Results, Value};
use engine::database::served_at;
use engine::error::{Error, Notice, Result};
use engine::inspect::{FeedEnd, Subscription};
use engine::refresh::{Attempt, RefreshOptions};
use engine::session::{Batches, Outcome, check_is_query};
use engine::transaction::locked;
use serde::de::DeserializeOwned;
use server::local::{Rights, connect};

use super::Database;
use super::attend::setting_in;
use super::calls::Call;
use super::channel::{Chunks, Frame, Inbox, Ran, Request, Response, Rows, State, Welcome, decoded, send, version};

pub struct Served {
    pub(super) database: Database,
    /// To a database in memory, which unpacks the rows and lists this program's files.
    pub(super) connection: Connection,
    pub(super) state: State,
    pub(super) frames: Option<FindFrame>,
    pub(super) server: Welcome,
    /// On the file itself, this program would have its own zone.
    set_own_zone: String,
    line: Arc<Mutex<Line>>,
}

/// It is shared with the rows of the last statement.
struct Line {
    stream: UnixStream,
    inbox: Inbox,
    /// An interrupt of this connection cancels the request under way.
    connection: KeptAlive,
    /// What to call the server in messages.
    server: String,
    /// Set once the session is over.
    end: Option<Error>,
}

impl Line {
    /// Sends a request, and hands `hear` what comes before its answer. `hear` may reply.
    fn ask<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        state: &mut State,
        hear: &mut dyn FnMut(Response) -> Option<Request>,
    ) -> Result<T> {
        self.end.clone().map_or(Ok(()), Err)?;
        // A server that has ended the session has left the reason to be read.
        let mut sent = send(&self.stream, request);
        let mut is_cancelled = false;
        let end = loop {
            if let Some(error) = sent.as_ref().err().filter(|error| error.kind() == io::ErrorKind::Other) {
                return Err(Error::of_class(ErrorClass::InvalidInput, error.to_string()));
            }
            // An interrupt is lost if it comes between two of the server's statements, so it is sent again.
            let mut cancel = || {
                is_cancelled |= self.connection.take_interrupt();
                if is_cancelled { send(&self.stream, &Request::Cancel) } else { Ok(()) }
            };
            match self.inbox.receive(&mut cancel) {
                Ok(Response::Done(value, mut next)) => {
                    next.notices.splice(0..0, state.notices.drain(..));
                    *state = next;
                    return decoded(&value?);
                }
                Ok(Response::Ended(reason)) => break reason,
                Ok(other) => sent = hear(other).map_or(Ok(()), |reply| send(&self.stream, &reply)),
                Err(_) => {
                    let error = Error::of_class(ErrorClass::Io, format!("{} has stopped", self.server));
                    break error.with_hint("open the file again, and check whether the last statement took effect");
                }
            }
        };
        state.transaction = Default::default();
        Err(self.end.insert(end).clone())
    }
}

/// With the most rights that this user has, or only a reader's.
fn connect_to(path: &Path, read_only: bool) -> Result<UnixStream> {
    let mut wanted = Rights::ALL.into_iter().filter(|rights| (*rights == Rights::Read) == read_only);
    let mut refusal = io::ErrorKind::NotFound;
    let stream = wanted.find_map(|rights| connect(path, rights).inspect_err(|error| refusal = error.kind()).ok());
    let (name, verb) = (path.display(), if read_only { "read" } else { "write" });
    stream.ok_or_else(|| match refusal {
        io::ErrorKind::PermissionDenied => {
            Error::of_class(ErrorClass::Permission, format!("cannot open {name}: this user may not {verb} it"))
        }
        _ => {
            let address = served_at(path).unwrap_or_default();
            Error::locked(format!("{name} is locked by openivm serve at {address}, whose local socket does not answer"))
                .with_hint("start the server again, with this release of openivm")
        }
    })
}

impl Served {
    pub fn connect(path: &Path, read_only: bool) -> Result<Self> {
        let (stream, server) = (connect_to(path, read_only)?, format!("the server that holds {}", path.display()));
        let stopping = |_| Error::locked(format!("{server} is stopping"));
        let mut inbox = Inbox::of(&stream).and_then(|own| send(&stream, &version()).map(|()| own)).map_err(stopping)?;
        let options = [("threads".to_owned(), "1".to_owned())];
        let connection = Connection::new(&Arc::new(Instance::open(":memory:", false, &options)?))?;
        let theirs: String = inbox.receive(&mut || Ok(())).map_err(stopping)?;
        if theirs != version() {
            let error = Error::new(format!("{server} is {theirs}, and this is {}", version()));
            return Err(error.with_hint("use the same release for both"));
        }
        let welcome = inbox.receive(&mut || Ok(())).map_err(stopping)?;
        let line = Line { stream, inbox, connection: connection.keep_alive(), server, end: None };
        let mut own = Self {
            database: Database::Served { path: path.to_owned(), read_only },
            connection,
            state: State::default(),
            frames: None,
            set_own_zone: String::new(),
            server: welcome,
            line: Arc::new(Mutex::new(line)),
        };
        own.set_own_zone = format!("SET SESSION TimeZone = {}", literal(&own.connection.setting("TimeZone")?));
        own.run(&own.set_own_zone.clone(), None)?;
        Ok(own)
    }

    pub(super) fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        self.ask_and_hear(request, &mut |_| {})
    }

    fn ask_and_hear<T: DeserializeOwned>(&mut self, request: &Request, report: &mut dyn FnMut(Attempt)) -> Result<T> {
        let find = |name: &str| {
            let batches = self.frames.as_ref().map_or(Ok(None), |find| find(name))?;
            batches.map(Frame::read).transpose().map_err(|error| format!("cannot read a data frame: {error}"))
        };
        let answer = locked(&self.line).ask(request, &mut self.state, &mut |response| match response {
            Response::NeedsFrame(name) => Some(Request::Frame(find(&name))),
            Response::Attempt(attempt) => {
                report(*attempt);
                None
            }
            _ => None,
        });
        // Messages name the client's files, and not their copies.
        let folder = self.server.folder.to_string_lossy();
        for Notice::Note(text) | Notice::Warning(text) in &mut self.state.notices {
            *text = text.replace(&*folder, "");
        }
        answer.map_err(|error| error.replacing(&folder, ""))
    }

    pub(super) fn call<T: DeserializeOwned>(&mut self, call: Call) -> Result<T> {
        self.connection.forget_interrupt();
        self.ask(&Request::Call(call))
    }

    pub(super) fn run(&mut self, sql: &str, parameters: Option<&[Value]>) -> Result<Outcome<'_>> {
        match self.start(sql, parameters)? {
            Ran::Rows(rows) => self.unpacked(rows).map(Outcome::Rows),
            Ran::Other(outcome) => Ok(outcome.without_rows()),
        }
    }

    pub(super) fn start(&mut self, sql: &str, parameters: Option<&[Value]>) -> Result<Ran> {
        self.connection.forget_interrupt();
        // Rows become Arrow here, and not in the server.
        if setting_in(sql).is_some_and(|name| name.contains("arrow_")) {
            return Ok(self
                .connection
                .write(sql, parameters.unwrap_or_default())
                .map(|_| Ran::Other(Box::new(Outcome::Done)))?);
        }
        let resets_zone = ["reset timezone", "reset session timezone", "reset global timezone", "reset time zone"];
        let own_zone = (sql.len() < 200 && resets_zone.iter().any(|words| Cursor::new(sql).sees(words)))
            .then(|| self.set_own_zone.clone());
        let sql = own_zone.as_deref().unwrap_or(sql);
        self.with_own_files(sql, parameters, |own, sql, parameters, is_whole| {
            own.ask(&Request::Run { sql, parameters, has_frames: own.frames.is_some(), is_whole })
        })
    }

    fn unpacked(&self, Rows { fields, settings, first }: Rows) -> Result<Results<'_>> {
        settings.iter().try_for_each(|(name, value)| self.connection.set(name, value))?;
        let (line, mut chunks, mut rest) = (self.line.clone(), VecDeque::from(first.packed), first.rest);
        let next = move || {
            while chunks.is_empty() && rest.clone()? {
                let mut line = locked(&line);
                if line.connection.take_interrupt() {
                    return Err(DbError::interrupted());
                }
                let fetched = line.ask::<Chunks>(&Request::Fetch, &mut State::default(), &mut |_| None);
                let fetched = fetched.map_err(|error| DbError::new(error.class(), error.to_string()))?;
                (chunks, rest) = (fetched.packed.into(), fetched.rest);
            }
            Ok(chunks.pop_front().map(|chunk| chunk.into_vec()))
        };
        Ok(self.connection.unpacked(fields, Box::new(next))?)
    }

    pub(super) fn query_arrow(&mut self, query: &str, parameters: &[Value]) -> Result<Batches<'_>> {
        check_is_query(query)?;
        let Ran::Rows(rows) = self.start(query, Some(parameters))? else {
            return Err(Error::of_class(ErrorClass::InvalidInput, "the statement gave no rows"));
        };
        Ok(Batches::new(ArrowResults::of_unpacked(&self.connection, self.unpacked(rows)?)?))
    }

    pub(super) fn refresh_views(
        &mut self,
        names: &[String],
        options: &RefreshOptions,
        report: &mut dyn FnMut(Attempt),
    ) -> Result<()> {
        self.connection.forget_interrupt();
        self.ask_and_hear(&Request::Refresh(names.to_vec(), options.clone()), report)
    }

    pub(super) fn read_feed(&mut self, view: &str, subscription: &Subscription) -> Result<(Results<'_>, FeedEnd)> {
        self.connection.forget_interrupt();
        let (rows, end) = self.ask(&Request::ReadFeed(view.to_owned(), subscription.clone()))?;
        Ok((self.unpacked(rows)?, end))
    }
}

impl Drop for Served {
    /// Waits until the server has ended the session, and so let go of what that held.
    fn drop(&mut self) {
        const PATIENCE: Duration = Duration::from_secs(10);
        let (line, started) = (&mut *locked(&self.line), Instant::now());
        let meanwhile = &mut || if started.elapsed() < PATIENCE { Ok(()) } else { Err(io::ErrorKind::TimedOut.into()) };
        if line.stream.shutdown(std::net::Shutdown::Write).is_ok() {
            line.inbox.receive::<Response>(meanwhile).ok();
        }
    }
}
