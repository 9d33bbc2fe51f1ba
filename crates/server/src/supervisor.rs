//! The server's life: opening the database, accepting clients, opening it again after a fatal error, and draining.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{Builder, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use engine::database::{Database, address_file};
use engine::error::Notice;
use engine::inspect::Explanation;
use engine::refresh::Refreshed;
use engine::schedule::{Event, before_transaction};
use engine::session::Session;
use engine::settings::{adopt_settings, own_settings};
use engine::transaction::locked;

use crate::clients::{Client, Phase};
use crate::conversation::converse;
use crate::failure::{CANCELLED, CRASHED, DISCONNECTED, Failure, SHUTTING_DOWN, Served};
use crate::local::{Sockets, Visit};
use crate::login::{Access, Greeting, User, random_password};
use crate::schedules::run_schedules;
use crate::wire::Wire;

pub const TICK: Duration = Duration::from_millis(50);
const LOGIN_LIMIT: Duration = Duration::from_secs(10);
/// So many connections beyond the limit may be logging in, so that a full server can still be sent a cancel request.
const WAITING_ROOM: usize = 64;
/// How long statements and transactions get to end after SIGTERM.
pub const GRACE: Duration = Duration::from_secs(10);
/// How long a client that was cut off gets to come for the reason.
const LAST_WORDS: Duration = Duration::from_secs(600);
/// More than openivm asks for, so that no statement has to map a stack of its own.
pub const STACK_BYTES: usize = 96 << 20;

/// A duration of zero is no limit.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    pub statement: Duration,
    pub idle: Duration,
}

/// What the program around the server does for it.
#[derive(Clone, Copy)]
pub struct Program {
    pub must_stop: fn() -> bool,
    /// These word a report as plain text.
    pub explanation: fn(Explanation) -> Result<String>,
    pub refreshed: fn(&Refreshed) -> String,
    pub event: fn(&Event) -> String,
    /// Works for a program that came by a local socket, until that leaves or the server stops.
    pub attend: fn(Visit),
}

pub struct Options {
    pub program: Program,
    pub path: PathBuf,
    pub listen: String,
    /// Where to serve the metrics.
    pub metrics: Option<String>,
    /// The certificate and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub folders: Vec<PathBuf>,
    pub limits: Limits,
    pub logs_json: bool,
    pub is_quiet: bool,
}

/// The database, from when it is opened until the server stops or DuckDB fails.
pub struct Opening {
    database: Database,
    pub program: Program,
    /// Those of openivm's that the operator's scripts left.
    settings: Vec<(String, String)>,
    job_runner: Vec<String>,
    pub ended_at: OnceLock<Instant>,
}

impl Opening {
    fn of(mut first: Session, folders: &[PathBuf], sockets: Option<&Sockets>, program: Program) -> Result<Self> {
        let job_runner = first.client().job_runner.clone();
        crate::catalog::install(&mut first)?;
        let tx = &mut first.caller();
        tx.looking(|tx| tx.confine(folders, sockets.map(|own| &own.files), !job_runner.is_empty()))?;
        for notice in tx.client.notices.drain(..) {
            if let Notice::Warning(text) = notice {
                tracing::warn!("{text}");
            }
        }
        // The first reader of a view on commit would otherwise wait for this.
        before_transaction(tx)?;
        let (database, settings) = (first.database().clone(), own_settings(first.link()));
        Ok(Self { database, program, settings, job_runner, ended_at: OnceLock::new() })
    }

    pub fn connect(&self) -> engine::error::Result<Session> {
        let mut session = self.database.connect()?;
        session.client().job_runner.clone_from(&self.job_runner);
        adopt_settings(session.link(), &self.settings)?;
        Ok(session)
    }

    pub fn has_ended(&self) -> bool {
        self.ended_at.get().is_some()
    }

    /// Says whether DuckDB refuses all work since this failure, and if so ends the opening.
    pub fn is_broken_by(&self, failure: &Failure) -> bool {
        let probe = || Ok(self.database.connect()?.execute("SHOW TABLES")?);
        let is_broken = failure.may_be_fatal() && probe().is_err_and(|failure: Failure| failure.may_be_fatal());
        if is_broken && self.ended_at.set(Instant::now()).is_ok() {
            tracing::error!("DuckDB has failed: {}", failure.message);
        }
        is_broken
    }
}

pub struct Server {
    pub program: Program,
    access: Access,
    pub limits: Limits,
    pub folders: Vec<PathBuf>,
    pub clients: Mutex<BTreeMap<i32, Arc<Client>>>,
    /// How many programs are connected by a local socket.
    pub visitors: AtomicUsize,
    /// `None` while it is not open for new clients.
    opening: Mutex<Option<Arc<Opening>>>,
}

fn start_logging(options: &Options) {
    let level = if options.is_quiet { tracing::Level::WARN } else { tracing::Level::INFO };
    let logger = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_max_level(level);
    if options.logs_json { logger.json().flatten_event(true).init() } else { logger.init() }
}

/// Says where the server is, for as long as it lives.
struct AddressFile(PathBuf, File);

impl AddressFile {
    fn write(path: PathBuf, address: SocketAddr) -> std::io::Result<Self> {
        let mut own = Self(path.clone(), File::create(path)?);
        own.1.lock()?;
        writeln!(own.1, "postgresql://openivm@{address}/openivm").map(|()| own)
    }
}

impl Drop for AddressFile {
    fn drop(&mut self) {
        // One that is left is not locked, and so is ignored.
        std::fs::remove_file(&self.0).ok();
    }
}

/// Runs until the program must stop. `open` gives the first session of an opening, after the operator's scripts.
pub fn serve(options: &Options, open: &dyn Fn() -> Result<Session>) -> Result<()> {
    let listen = &options.listen;
    let address = listen.to_socket_addrs().ok().and_then(|mut found| found.next());
    let address = address
        .with_context(|| format!("--listen takes an address and a port such as 127.0.0.1:5433, not {listen}"))?;
    let real = |folder: &PathBuf| {
        folder
            .canonicalize()
            .ok()
            .filter(|real| real.is_dir())
            .with_context(|| format!("--allow-path {} is not a folder", folder.display()))
    };
    let folders = options.folders.iter().map(real).collect::<Result<Vec<PathBuf>>>()?;
    let given = |variable: &str| std::env::var(variable).ok().filter(|password| !password.is_empty());
    let made = given("OPENIVM_PASSWORD").is_none().then(random_password);
    let passwords =
        [(User::Openivm, given("OPENIVM_PASSWORD").or(made.clone())), (User::Reader, given("OPENIVM_READER_PASSWORD"))];
    let passwords: Vec<(User, String)> =
        passwords.into_iter().filter_map(|(user, password)| Some((user, password?))).collect();
    let access = Access::new(&passwords, options.tls.as_ref(), address.ip().is_loopback())?;
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let address = listener.local_addr()?;

    let monitors = options.metrics.as_deref().map(crate::metrics::listen).transpose()?;

    start_logging(options);
    let server = Arc::new(Server {
        program: options.program,
        access,
        limits: options.limits,
        folders,
        clients: Mutex::default(),
        visitors: AtomicUsize::default(),
        opening: Mutex::default(),
    });
    if let Some((monitors, server)) = monitors.zip(Some(server.clone())) {
        tracing::info!(address = %monitors.local_addr()?, "serving metrics");
        Builder::new().spawn(move || server.accept_monitors(monitors))?;
    }
    let first = open()?;
    // Several servers can hold a file read-only, and so can any other program beside them.
    let holds_file = options.path.exists() && !first.database().0.is_read_only();
    let local = holds_file.then(|| Sockets::listen(&options.path)).transpose();
    // The server works without them, as in a folder that is read-only.
    let local = local.inspect_err(|error| tracing::warn!("local programs cannot use the file: {error}")).ok().flatten();
    let (sockets, listeners) = local.unzip();
    for (rights, listener) in listeners.into_iter().flatten() {
        let (server, files) = (server.clone(), sockets.as_ref().map_or(Path::new(""), |own| &own.files).into());
        Builder::new().spawn(move || server.accept_visitors(listener, rights, files))?;
    }
    let _address_file = holds_file.then(|| AddressFile::write(address_file(&options.path), address).ok());
    let opening_of = |first: Session| Opening::of(first, &server.folders, sockets.as_ref(), options.program);
    let mut opening = opening_of(first)?;
    let accepting = server.clone();
    Builder::new().spawn(move || accepting.accept(listener))?;
    tracing::info!(%address, database = %options.path.display(), "listening");
    if let Some(password) = made {
        writeln!(std::io::stdout(), "postgresql://openivm:{password}@{address}/openivm")?;
    }
    loop {
        server.run(opening, sockets.as_ref())?;
        if (options.program.must_stop)() {
            tracing::info!("stopped");
            return Ok(());
        }
        opening = open().and_then(opening_of).context("cannot open the database again")?;
        tracing::info!("the database was opened again");
    }
}

impl Server {
    pub fn open_for_clients(&self) -> Option<Arc<Opening>> {
        locked(&self.opening).clone().filter(|opening| !opening.has_ended())
    }

    fn each_client(&self, visit: impl Fn(&Client)) {
        locked(&self.clients).values().for_each(|client| visit(client));
    }

    /// Serves one opening, and closes it.
    fn run(&self, opening: Opening, sockets: Option<&Sockets>) -> Result<()> {
        let (opening, session) = opening.connect().map(|session| (Arc::new(opening), session))?;
        let (scheduled, scheduler) = (opening.clone(), session.interrupter());
        Builder::new().stack_size(STACK_BYTES).spawn(move || run_schedules(session, &scheduled))?;
        *locked(&self.opening) = Some(opening.clone());
        let mut followed_at = Instant::now();
        while !(self.program.must_stop)() && !opening.has_ended() {
            self.each_client(Client::enforce_limits);
            if followed_at.elapsed() >= 10 * TICK {
                // They keep the permissions that they have.
                sockets.map(Sockets::follow_permissions);
                followed_at = Instant::now();
            }
            sleep(TICK);
        }
        *locked(&self.opening) = None;
        let has_crashed = opening.ended_at.set(Instant::now()).is_err();
        let (reason, grace) = match has_crashed {
            true => (
                Failure::fatal(CRASHED, "the server opens its database again after a fatal error")
                    .with_hint("connect again"),
                Duration::ZERO,
            ),
            false => (Failure::fatal(SHUTTING_DOWN, "the server is shutting down"), GRACE),
        };
        let started = Instant::now();
        // Each session holds the opening.
        while Arc::strong_count(&opening) > 1 {
            // A refresh that is cut short rolls back, and stays due.
            scheduler.interrupt();
            self.each_client(|client| match client.phase() {
                Phase::Running | Phase::IdleInTransaction if started.elapsed() < grace => client.enforce_limits(),
                Phase::LoggingIn => client.enforce_limits(),
                _ => client.stop(reason.clone()),
            });
            sleep(TICK / 5);
        }
        if !has_crashed && !opening.database.0.is_read_only() {
            opening.database.0.stop_background_work();
            let checkpoint = format!("CHECKPOINT {}", compiler::sql::identifier(&opening.database.0.name));
            opening.connect()?.caller().looking(|tx| tx.connection().execute(&checkpoint))?;
        }
        Ok(())
    }

    fn accept(self: Arc<Self>, listener: TcpListener) {
        for id in (1..i32::MAX).cycle() {
            if let Err(error) = listener.accept().and_then(|(socket, peer)| self.admit(id, socket, peer)) {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(TICK);
            }
        }
    }

    fn too_many(&self) -> Failure {
        let message = format!("too many connections: the limit is {}", self.limits.connections);
        Failure::fatal("53300", message).with_hint("close one, or start the server with a higher --max-connections")
    }

    fn admit(self: &Arc<Self>, id: i32, socket: TcpStream, peer: SocketAddr) -> std::io::Result<()> {
        let key = twox_hash::XxHash3_64::oneshot(random_password().as_bytes()) as i32;
        let client = Arc::new(Client::new(id, key, socket, LOGIN_LIMIT));
        if locked(&self.clients).len() >= self.limits.connections + WAITING_ROOM {
            let mut wire = Wire::new(&client, TICK)?;
            wire.send_failure(&self.too_many()).and_then(|()| wire.flush()).ok();
            return Ok(());
        }
        locked(&self.clients).insert(id, client.clone());
        let server = self.clone();
        let work = move || {
            // A panic ends this connection only.
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| server.attend(&client, peer))).ok();
            locked(&server.clients).remove(&id);
        };
        Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(work)
            .map(drop)
            .inspect_err(|_| drop(locked(&self.clients).remove(&id)))
    }

    fn attend(&self, client: &Client, peer: SocketAddr) {
        let Ok(mut wire) = Wire::new(client, self.limits.idle) else { return };
        let Err(failure) = self.log_in_and_converse(&mut wire, peer) else { return };
        if failure.code != DISCONNECTED {
            tracing::warn!(client = client.id, %peer, code = failure.code, "the connection was ended: {}", failure.message);
            // Its session is gone, so it holds up no one. It no longer counts as connected either.
            client.enter(Phase::LoggingIn, LAST_WORDS);
            wire.patience = LAST_WORDS;
            wire.send_failure(&Failure { is_fatal: true, ..failure }).and_then(|()| wire.flush()).ok();
        }
    }

    fn log_in_and_converse(&self, wire: &mut Wire, peer: SocketAddr) -> Served<()> {
        let (user, parameters) = match self.access.greet(wire)? {
            Greeting::Login(user, parameters) => (user, parameters),
            Greeting::Cancel { id, key } => {
                let target = locked(&self.clients).get(&id).filter(|client| Some(client.key) == key).cloned();
                target.inspect(|client| {
                    client.stop(Failure::new(CANCELLED, "the statement was cancelled at the client's request"))
                });
                return Ok(());
            }
        };
        let opening = loop {
            match self.open_for_clients() {
                Some(opening) => break opening,
                _ if (self.program.must_stop)() => return Err(Failure::fatal("57P03", "the server is shutting down")),
                _ => wire.client.check_not_ended()?,
            }
            sleep(TICK / 5);
        };
        let clients = locked(&self.clients);
        if clients.values().filter(|other| other.phase() != Phase::LoggingIn).count() >= self.limits.connections {
            return Err(self.too_many());
        }
        wire.client.enter(Phase::Idle, Duration::ZERO);
        drop(clients);
        tracing::info!(client = wire.client.id, %peer, user = user.name(), tls = wire.is_encrypted(), "connected");
        let ended = converse(wire, &opening, user, &parameters, self.limits)
            .inspect_err(|failure| _ = opening.is_broken_by(failure));
        tracing::info!(client = wire.client.id, "disconnected");
        ended
    }
}
