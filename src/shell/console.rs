//! A session with its output: runs statements, dot commands and scripts, and reports their errors.

use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use compiler::syntax::{Piece, Splitter};
use engine::error::{Error, ErrorKind};
use engine::session::Runner;

use super::background::Background;
use super::interrupt;
use super::progress::Progress;
use crate::render::{ColorChoice, Format, Located, Location, Output, Target, duration};
use crate::session::{self, Session};

const DEEPEST_READ: usize = 32;

/// A failure whose details were printed already.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
pub struct Reported;

/// Which database to open, and how.
#[derive(Debug, Clone, Default)]
pub struct Database {
    /// `None` for one in memory.
    pub path: Option<PathBuf>,
    pub read_only: bool,
    /// How long to wait for another process to let go of it.
    pub wait: Duration,
    /// Whether this process must hold the file itself, and cannot go through a server.
    pub must_hold: bool,
    pub allows_unsigned: bool,
}

impl Database {
    pub fn open(&self) -> Result<Session> {
        let options = Vec::from_iter(self.allows_unsigned.then(|| ("allow_unsigned_extensions".into(), "true".into())));
        let Some(path) = self.path.as_ref().filter(|path| !["", ":memory:"].contains(&&*path.to_string_lossy())) else {
            return if self.read_only {
                Err(anyhow!("a database in memory cannot be read-only; name a file"))
            } else {
                Ok(session::Database::open_here(None, false, &options)?.connect()?)
            };
        };
        let started = Instant::now();
        loop {
            let open = if self.must_hold { session::Database::open_here } else { session::Database::open };
            match open(Some(path), self.read_only, &options).and_then(|database| database.connect()) {
                Err(error) if error.kind() == ErrorKind::Locked && started.elapsed() < self.wait => {
                    std::thread::sleep(Duration::from_millis(50))
                }
                Err(error) if error.kind() == ErrorKind::Locked => {
                    return Err(error.with_hint("--wait 30s waits for it").into());
                }
                result => return Ok(result?),
            }
            interrupt::check()?;
        }
    }
}

pub struct Console {
    pub(super) session: Session,
    pub output: Output,
    pub keep_going: bool,
    /// Whether a statement failed, and the script went on.
    pub had_error: bool,
    /// Set by `.quit`, with the exit code.
    pub quit: Option<u8>,
    pub(super) shows_time: bool,
    /// Whether the output goes back to the terminal after the next result.
    pub(super) redirected_once: bool,
    pub(super) progress: Progress,
    /// The program and arguments that get the jobs which are not SQL.
    job_runner: Vec<String>,
    /// Set at a prompt.
    pub(super) background: Option<Background>,
    open_scripts: usize,
    /// The last SQL that was typed at the prompt, and what the next prompt starts with.
    pub(super) last_input: String,
    pub(super) next_input: String,
}

/// Whether an error ends everything, also under `--keep-going`.
pub(super) fn ends_run(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<Located>().map_or(error, |located| &located.error);
    error.downcast_ref::<Error>().is_some_and(|error| error.kind() == ErrorKind::Interrupted)
        || error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

impl Console {
    pub fn new(session: Session, format: Format, color: ColorChoice, quiet: bool) -> Result<Self> {
        let progress = Progress::default();
        let clear = progress.clone();
        let output = Output::new(format, color, quiet, Box::new(move || clear.stop()));
        let mut console = Self {
            session,
            output,
            keep_going: false,
            had_error: false,
            quit: None,
            shows_time: false,
            redirected_once: false,
            progress,
            job_runner: Vec::new(),
            background: None,
            open_scripts: 0,
            last_input: String::new(),
            next_input: String::new(),
        };
        console.adopt_session()?;
        Ok(console)
    }

    /// For a database that this process holds.
    pub fn into_session(self) -> Result<engine::session::Session> {
        let Session::Local(own) = self.session else { bail!("another server holds the database") };
        Ok(*own)
    }

    pub fn set_job_runner(&mut self, command: Vec<String>) -> Result<()> {
        self.job_runner = command;
        self.hand_on_job_runner()
    }

    /// Without one, a served session has the server's.
    fn hand_on_job_runner(&mut self) -> Result<()> {
        Ok(if self.job_runner.is_empty() { Ok(()) } else { self.session.set_job_runner(self.job_runner.clone()) }?)
    }

    pub(super) fn adopt_session(&mut self) -> Result<()> {
        self.hand_on_job_runner()?;
        self.session.set_audience(!self.output.quiet)?;
        let interrupter = self.session.link().interrupter();
        interrupt::direct_to(interrupter.clone());
        if io::stderr().is_terminal() && !self.output.quiet {
            let activity = self.session.local().map(|own| own.track_progress().map(|()| own.client().activity.clone()));
            self.progress.watch(interrupter, activity.transpose()?.unwrap_or_default());
        }
        Ok(())
    }

    /// `-` is standard input.
    pub fn run_file(&mut self, path: &Path) -> Result<()> {
        let (name, mut file) = open_script(path)?;
        self.run_script(Some(&name), &mut file)
    }

    /// Runs each statement as soon as it has been read. `name` is `None` for text typed at the prompt.
    pub fn run_script(&mut self, name: Option<&str>, script: &mut dyn Read) -> Result<()> {
        if self.open_scripts == DEEPEST_READ {
            bail!("scripts read each other more than {DEEPEST_READ} deep");
        }
        self.open_scripts += 1;
        let result = self.run_lines(name, BufReader::with_capacity(1 << 16, decoded(script)));
        self.open_scripts -= 1;
        result
    }

    fn run_lines(&mut self, name: Option<&str>, mut lines: impl BufRead) -> Result<()> {
        let (mut splitter, mut line) = (Splitter::default(), String::new());
        for number in 1u64.. {
            line.clear();
            let length = lines.read_line(&mut line).with_context(|| {
                format!("cannot read {}:{number} as UTF-8, or UTF-16 with a byte order mark", name.unwrap_or("line"))
            })?;
            splitter.push(&line);
            if length == 0 {
                splitter.finish();
            }
            while let Some(piece) = splitter.next_in(&|| self.session.reads_spark()) {
                self.run_piece(name, piece)?;
                if self.quit.is_some() {
                    return Ok(());
                }
            }
            if length == 0 {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn run_piece(&mut self, script: Option<&str>, piece: Piece) -> Result<()> {
        let (started, ends_redirection) = (Instant::now(), self.redirected_once);
        interrupt::check()?;
        let result = if piece.is_dot_command() {
            self.dot_command(&piece.text)
        } else {
            self.busy(|console| console.statement(&piece.text))
        };
        if ends_redirection && !piece.text.starts_with(".mode") && !piece.text.starts_with(".header") {
            self.redirected_once = false;
            self.output.redirect(Target::standard())?;
        }
        if self.shows_time && !piece.is_dot_command() {
            self.output.error_line(&self.output.error_palette().dim(&format!("time: {}", duration(started.elapsed()))));
        }
        let Err(error) = result else { return Ok(()) };
        let location = Location { script: script.map(String::from), line: piece.line, text: piece.text };
        let error =
            if error.is::<Located>() || error.is::<Reported>() { error } else { Located { error, location }.into() };
        if !self.keep_going || ends_run(&error) {
            return Err(error);
        }
        self.had_error = true;
        self.report(&error);
        Ok(())
    }

    pub fn report(&self, error: &anyhow::Error) {
        if !error.is::<Reported>() {
            self.output.error(error);
        }
    }

    /// Runs work that may take long, and then prints the notices that it left.
    pub(super) fn busy<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.progress.start();
        let result = work(self);
        self.progress.stop();
        self.output.notices(std::mem::take(self.session.notices()));
        result
    }

    pub fn move_registry(&mut self, catalog: &str, schema: &str, is_lost: bool) -> Result<()> {
        let actions =
            self.busy(|console| Ok(console.session.move_registry(catalog.to_owned(), schema.to_owned(), is_lost)?))?;
        Ok(self.output.actions(&[actions])?)
    }

    pub(super) fn statement(&mut self, sql: &str) -> Result<()> {
        let printed = self.output.outcome(self.session.run_with(sql, None)?, &interrupt::check);
        printed.inspect_err(|_| self.session.after_error())
    }
}

/// What to call a script in messages, and its bytes.
pub(super) fn open_script(path: &Path) -> Result<(String, Box<dyn Read>)> {
    let name = path.display().to_string();
    match path {
        _ if path == Path::new("-") => Ok(("<stdin>".to_owned(), Box::new(WaitingStdin))),
        _ if path.is_dir() => {
            Err(Error::new(format!("{name} is a folder")).with_hint("run --apply takes the scripts in a folder").into())
        }
        _ => Ok((name.clone(), Box::new(std::fs::File::open(path).with_context(|| format!("cannot read {name}"))?))),
    }
}

pub(super) fn decoded(script: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(script)
}

struct WaitingStdin;

impl Read for WaitingStdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        interrupt::while_waiting(|| io::stdin().read(buffer))
    }
}
