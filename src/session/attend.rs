//! Works inside the server for a program that came by a local socket.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::net::UnixStream;
use std::path::{Component, Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use compiler::sql::literal;
use compiler::syntax::{Cursor as Words, PathPlace, PathUse, Statement, paths_in, route, tokens};
use db::{Cursor, ErrorClass, FindFrame, Value};
use duckdb::arrow::array::RecordBatchIterator;
use engine::error::{Error, Notice, Result};
use engine::inspect::read_feed;
use engine::refresh::Attempt;
use engine::session::{Outcome, Runner, refresh_views};
use engine::transaction::{TransactionStatus, locked};
use serde_bytes::ByteBuf;
use server::local::{Rights, Visit};
use server::{GRACE, may_write};

use super::attachments::Attachments;
use super::channel::{
    Chunks, Frame, Inbox, PIECE, POLL, Ran, Request, Response, Rows, State, Welcome, encoded, send, version,
};

/// Settings of the whole server that change no result. Profiles and scripts set them for the process that they expect.
const SERVERS_SETTINGS: [&str; 21] = [
    "autoinstall_known_extensions",
    "autoload_known_extensions",
    "allow_unsigned_extensions",
    "allow_community_extensions",
    "extension_directory",
    "checkpoint_threshold",
    "wal_autocheckpoint",
    "custom_user_agent",
    "enable_object_cache",
    "threads",
    "worker_threads",
    "memory_limit",
    "max_memory",
    "temp_directory",
    "max_temp_directory_size",
    "external_threads",
    "allocator_flush_threshold",
    "enable_http_metadata_cache",
    "enable_progress_bar",
    "disable_progress_bar",
    "enable_progress_bar_print",
];

struct Attendant<'a> {
    // It goes before the session whose rows it holds.
    cursor: Option<Cursor>,
    visit: Visit<'a>,
    requests: Arc<Mutex<Receiver<Request>>>,
    /// Whether a reader's statement has a transaction that we began.
    is_in_own_transaction: bool,
    has_attached: bool,
}

impl Drop for Attendant<'_> {
    fn drop(&mut self) {
        self.cursor = None;
        if self.has_attached {
            self.attachments().leave(&mut self.visit.session);
        }
    }
}

/// Until the program leaves, or the server stops.
pub fn attend(visit: Visit) {
    // It fails only if the program has gone.
    converse(visit).ok();
}

fn converse(mut visit: Visit) -> io::Result<()> {
    let (stopping_for, mut inbox, stream) = (visit.stopping_for, Inbox::of(&visit.stream)?, visit.stream.try_clone()?);
    let past = |time: Duration| stopping_for().is_some_and(|stopping| stopping >= time);
    let end_if = |is_over: bool| if is_over { Err(io::Error::other("the server is stopping")) } else { Ok(()) };
    send(&stream, &version())?;
    if inbox.receive::<String>(&mut || end_if(past(Duration::ZERO)))? != version() {
        return Ok(());
    }
    let (folder, allowed_folders) = (visit.folder.clone(), visit.allowed_folders.to_vec());
    let (working_folder, readers) =
        (std::env::current_dir().unwrap_or_default(), visit.session.caller().file_readers());
    send(&stream, &Welcome { folder, allowed_folders, working_folder, readers })?;
    let ((pass_on, requests), interrupter) = (channel(), visit.session.interrupter());
    let mut attendant = Attendant {
        cursor: None,
        visit,
        requests: Arc::new(Mutex::new(requests)),
        is_in_own_transaction: false,
        has_attached: false,
    };
    std::thread::scope(|scope| {
        let (is_attended, attending) = channel::<()>();
        let stream = &stream;
        // It listens while a statement runs.
        scope.spawn(move || {
            while let Ok(request) = inbox.receive(&mut || end_if(past(GRACE))) {
                match request {
                    Request::Cancel => interrupter.interrupt(),
                    request => drop(pass_on.send(request)),
                }
            }
            drop(pass_on);
            while attending.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                interrupter.interrupt();
                // Its client may have stopped reading.
                past(GRACE * 2).then(|| stream.shutdown(std::net::Shutdown::Both));
            }
        });
        let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(move || attendant.answer_all()));
        drop(is_attended);
        stream.shutdown(std::net::Shutdown::Both).and(ended.unwrap_or(Ok(())))
    })
}

fn file_error(error: io::Error) -> Error {
    Error::of_class(ErrorClass::Io, format!("the server cannot keep a copy of a file: {error}"))
}

impl Attendant<'_> {
    fn answer_all(&mut self) -> io::Result<()> {
        let mut idle_since = Instant::now();
        loop {
            let received = locked(&self.requests).recv_timeout(POLL);
            let reason = match received {
                Ok(request) => {
                    let value = self.answer(request).inspect_err(self.visit.on_failure).map(ByteBuf::from);
                    let state = self.state();
                    send(&self.visit.stream, &Response::Done(value, state))?;
                    idle_since = Instant::now();
                    continue;
                }
                Err(RecvTimeoutError::Timeout) => self.reason_to_end(idle_since.elapsed()),
                Err(RecvTimeoutError::Disconnected) if (self.visit.stopping_for)().is_none() => return Ok(()),
                Err(RecvTimeoutError::Disconnected) => Some("the server is shutting down".to_owned()),
            };
            if let Some(reason) = reason {
                let error = Error::of_class(ErrorClass::Io, reason).with_hint("open the file again");
                return send(&self.visit.stream, &Response::Ended(error));
            }
        }
    }

    fn attachments(&self) -> Arc<Attachments> {
        self.visit.session.database().0.state()
    }

    fn transaction(&self) -> TransactionStatus {
        if self.is_in_own_transaction { TransactionStatus::None } else { self.visit.session.status() }
    }

    fn reason_to_end(&self, idle_for: Duration) -> Option<String> {
        let (limit, is_in_transaction) = (self.visit.idle_limit, self.transaction() != TransactionStatus::None);
        if is_in_transaction && !limit.is_zero() && idle_for > limit {
            let limit = humantime::format_duration(limit);
            return Some(format!("the transaction was idle for longer than the server's {limit}, and was rolled back"));
        }
        let is_busy = is_in_transaction || self.cursor.is_some();
        (self.visit.stopping_for)().filter(|_| !is_busy).map(|_| "the server is shutting down".to_owned())
    }

    fn state(&mut self) -> State {
        let notices = std::mem::take(self.visit.session.notices());
        State { transaction: self.transaction(), reads_spark: self.visit.session.reads_spark(), notices }
    }

    fn require(&self, needed: Rights) -> Result<()> {
        let refusal = match needed {
            _ if self.visit.rights >= needed => return Ok(()),
            Rights::Operate => "only the user that runs the server can do this, and not read-only",
            _ => "the database is open read-only",
        };
        Err(Error::of_class(ErrorClass::Permission, refusal))
    }

    fn end_statement(&mut self) -> Result<()> {
        self.cursor = None;
        self.visit.session.forget_frames();
        match std::mem::take(&mut self.is_in_own_transaction) {
            true => self.visit.session.run("ROLLBACK").map(drop),
            false => Ok(()),
        }
    }

    fn answer(&mut self, request: Request) -> Result<Vec<u8>> {
        if matches!(request, Request::Call(_) | Request::Run { .. } | Request::Refresh(..) | Request::ReadFeed(..)) {
            self.end_statement()?;
        }
        match request {
            Request::Call(call) => self.require(call.needs()).and_then(|()| call.make(&mut self.visit.session)),
            Request::Run { sql, parameters, has_frames, is_whole } => {
                self.visit.session.offer_frames(has_frames.then(|| self.frames()).transpose()?)?;
                let ran = self.run(&sql, parameters.as_deref(), is_whole);
                self.visit.session.offer_frames(None)?;
                encoded(&ran.inspect_err(|_| drop(self.end_statement()))?)
            }
            Request::Fetch => encoded(&self.next_chunks()?),
            Request::Refresh(names, options) => {
                self.require(Rights::Write)?;
                let Visit { session, stream, .. } = &mut self.visit;
                encoded(&refresh_views(&mut session.caller(), &names, &options, &mut |mut attempt| {
                    if let Attempt::Refreshed(refreshed) = &mut attempt {
                        refreshed.describe_steps();
                    }
                    // The refresh is interrupted if its client has gone.
                    send(stream, &Response::Attempt(Box::new(attempt))).ok();
                })?)
            }
            Request::ReadFeed(view, subscription) => {
                self.require(if subscription.consumer.is_some() { Rights::Write } else { Rights::Read })?;
                let mut tx = self.visit.session.caller();
                let (rows, end) = read_feed(&mut tx, &view, &subscription)?;
                let cursor = Cursor::new(tx.link(), rows);
                encoded(&(self.rows(cursor)?, end))
            }
            Request::Upload(path, bytes) => encoded(&append(&self.own_file(&path)?, &bytes).map_err(file_error)?),
            Request::List(path) => {
                let found = walkdir::WalkDir::new(self.own_file(&path)?).into_iter().flatten();
                let files = found.filter(|entry| entry.file_type().is_file());
                let relative =
                    |entry: walkdir::DirEntry| Some(entry.path().strip_prefix(&self.visit.folder).ok()?.into());
                encoded(&files.filter_map(relative).collect::<Vec<PathBuf>>())
            }
            Request::Download(path, offset) => encoded(&piece_of(&self.own_file(&path)?, offset).map_err(file_error)?),
            Request::RemoveFiles => encoded(&drop(fs::remove_dir_all(&self.visit.folder))),
            Request::Frame(_) | Request::Cancel => Err(Error::new("the server did not expect this message")),
        }
    }

    /// Also makes the folders above it.
    fn own_file(&self, relative: &Path) -> Result<PathBuf> {
        if !relative.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::of_class(ErrorClass::Permission, format!("{} is not a plain path", relative.display())));
        }
        let path = self.visit.folder.join(relative);
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(file_error).map(|()| path)
    }

    /// Asks the client for each table that DuckDB cannot find.
    fn frames(&self) -> Result<FindFrame> {
        let stream: UnixStream = self.visit.stream.try_clone().map_err(|error| Error::new(error.to_string()))?;
        let requests = self.requests.clone();
        Ok(Box::new(move |name| {
            send(&stream, &Response::NeedsFrame(name.to_owned())).map_err(|error| error.to_string())?;
            let Ok(Request::Frame(found)) = locked(&requests).recv() else { return Err("the client has gone".into()) };
            Ok(found?.map(|Frame(schema, batches)| {
                Box::new(RecordBatchIterator::new(batches.into_iter().map(Ok), schema)) as _
            }))
        }))
    }

    fn run(&mut self, sql: &str, parameters: Option<&[Value]>, is_whole: bool) -> Result<Ran> {
        if let Some(name) = setting_in(sql).filter(|name| SERVERS_SETTINGS.contains(&name.as_str())) {
            let note = format!("{name} was left as it is, because the server that holds the file has its own");
            self.visit.session.notices().push(Notice::Note(note));
            return Ok(Ran::Other(Box::new(Outcome::Done)));
        }
        let for_session = for_session(sql);
        let mut sql = for_session.as_deref().unwrap_or(sql);
        if self.visit.rights == Rights::Read {
            // DuckDB then also refuses what a query can write, such as a sequence's next value.
            const BEGIN: &str = "BEGIN TRANSACTION READ ONLY";
            match route(sql)? {
                Statement::Begin => sql = BEGIN,
                Statement::Commit | Statement::Rollback => {}
                _ if may_write(sql) && !self.only_writes_own_files(sql) => self.require(Rights::Write)?,
                Statement::Environment { .. } | Statement::Set { .. } if !sql.contains('(') => {}
                _ if self.visit.session.status() != TransactionStatus::None => {}
                _ => self.visit.session.run(BEGIN).map(drop).map(|()| self.is_in_own_transaction = true)?,
            }
        }
        if Words::new(sql).sees("attach") {
            let (is_first, mut outcome) = (!std::mem::replace(&mut self.has_attached, true), Outcome::Done);
            self.attachments().attach(is_first, &mut self.visit.session, |session| {
                outcome = session.run_with(sql, parameters).map_err(with_advice)?.without_rows();
                Ok(())
            })?;
            return Ok(Ran::Other(Box::new(outcome)));
        }
        let connection = self.visit.session.link().keep_alive();
        let mut cursor = match self.visit.session.run_with(sql, parameters).map_err(with_advice)? {
            Outcome::Rows(rows) => Ok(Cursor::beside(connection, rows)),
            other => Err(Ran::Other(Box::new(other.without_rows()))),
        };
        cursor.iter_mut().filter(|_| is_whole).try_for_each(|cursor| cursor.wait(true))?;
        match cursor {
            Ok(cursor) => self.rows(cursor).map(Ran::Rows),
            Err(ran) => self.end_statement().map(|()| ran),
        }
    }

    fn only_writes_own_files(&self, sql: &str) -> bool {
        let own = literal(&format!("{}/", self.visit.folder.display()));
        let targets: Vec<_> = paths_in(sql, &[]).into_iter().filter(|place| place.usage == PathUse::Write).collect();
        let is_own = |place: &PathPlace| sql[place.range.clone()].starts_with(&own[..own.len() - 1]);
        ["copy", "export"].iter().any(|word| Words::new(sql).sees(word))
            && !targets.is_empty()
            && targets.iter().all(is_own)
    }

    fn rows(&mut self, cursor: Cursor) -> Result<Rows> {
        let (fields, link) = (cursor.fields().to_vec(), self.visit.session.link());
        let setting = |name: &str| Ok((name.to_owned(), link.setting(name)?));
        let has_zones = fields.iter().any(|field| ["ZONE", "TZ"].iter().any(|part| field.type_name.contains(part)));
        let settings =
            ["TimeZone", "Calendar"].into_iter().filter(|_| has_zones).map(setting).collect::<Result<_>>()?;
        self.cursor = Some(cursor);
        Ok(Rows { fields, settings, first: self.next_chunks()? })
    }

    fn next_chunks(&mut self) -> Result<Chunks> {
        let cursor = self.cursor.as_mut().ok_or_else(|| Error::new("another statement has closed these rows"))?;
        let (mut packed, mut size, started) = (Vec::new(), 0, Instant::now());
        let rest = loop {
            match cursor.next_packed() {
                Ok(Some(chunk)) => {
                    size += chunk.len();
                    packed.push(ByteBuf::from(chunk));
                }
                end => break end.map(|_| false),
            }
            if size >= PIECE || started.elapsed() >= POLL {
                break Ok(true);
            }
        };
        if !matches!(rest, Ok(true)) {
            self.end_statement()?;
        }
        Ok(Chunks { packed, rest })
    }
}

/// The name of the setting that a statement changes, in lower case.
pub(super) fn setting_in(sql: &str) -> Option<String> {
    tokens(sql).next().filter(|first| first.is_any(&["set", "reset", "pragma"]))?;
    let mut words = Words::new(sql);
    ["set", "reset", "pragma"].iter().find(|verb| words.eat(verb));
    ["global", "session"].iter().find(|scope| words.eat(scope));
    words.identifier().map(|name| name.to_ascii_lowercase())
}

/// A statement that changes a setting, for the session alone. On the file, no setting would outlast the program.
fn for_session(sql: &str) -> Option<String> {
    let mut words = Words::new(sql);
    let verb = ["set", "reset", "pragma"].into_iter().find(|verb| words.eat(verb))?;
    let is_global = words.eat("global");
    let (start, name) = (words.offset(), words.identifier()?.to_ascii_lowercase());
    let is_scoped = ["session", "local", "variable", "time", "schema", "search_path"].contains(&name.as_str());
    let is_own = is_scoped || (name.starts_with("openivm_") && !is_global) || (verb == "pragma" && !words.sees("="));
    (!is_own).then(|| format!("{} SESSION {}", if verb == "reset" { "RESET" } else { "SET" }, &sql[start..]))
}

/// Says why DuckDB refuses through the server what it would do on the file.
fn with_advice(error: Error) -> Error {
    let text = error.to_string();
    let is_locked_out = ["configuration has been locked", "by configuration", "through configuration"];
    match error.hint().is_none() && is_locked_out.iter().any(|part| text.contains(part)) {
        true => {
            error.with_hint("openivm serve holds the file: start it with --allow-path, or do this in its --init script")
        }
        false => error,
    }
}

fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    File::options().append(true).create(true).open(path)?.write_all(bytes)
}

fn piece_of(path: &Path, offset: u64) -> io::Result<ByteBuf> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(offset))?;
    file.take(PIECE as u64).read_to_end(&mut bytes).map(|_| ByteBuf::from(bytes))
}
