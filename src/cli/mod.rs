//! The `openivm` program: arguments in, an exit code out.

mod args;
#[cfg(test)]
mod generated;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use args::{Arguments, CascadeMode, Command, Common, RefreshMode, Serve, Shell};
use clap::error::ErrorKind as Usage;
use clap::{CommandFactory, Parser};
use engine::database::{repair_torn_block, served_at};
use engine::error::{Error, ErrorKind, Notice, suggestion};
use engine::inspect::Subscription;
use engine::refresh::RefreshOptions;
use engine::settings::{Cascade, Mode};
use engine::view::Detail;
use server::{Limits, Options, Program, serve};

use crate::render::{ColorChoice, Format, Located, Output, Palette, event_line, refresh_line};
use crate::shell::{Console, Database, Refresh, Reported, Watch, interact, interrupt};

/// Runs the `openivm` program on this process's arguments.
#[doc(hidden)]
pub fn main() -> ExitCode {
    ExitCode::from(main_with(std::env::args_os().collect()))
}

/// The same on these arguments, of which the first is the program's name. Gives the exit code.
pub fn main_with(arguments: Vec<std::ffi::OsString>) -> u8 {
    let Arguments { command, shell, common } = Arguments::parse_from(args::translate(arguments));
    let result = match command {
        Some(Command::Completions { shell }) => {
            io::stdout().write_all(&completion_script(shell)).map(|()| 0).map_err(Into::into)
        }
        Some(command) => run(command, shell.database, &common),
        None => run(Command::Shell(shell), None, &common),
    };
    result.unwrap_or_else(|error| {
        let code = exit_code(&error);
        if code != 0 && !error.is::<Reported>() {
            Output::new(common.format, common.color, false, Box::new(|| {})).error(&error);
        }
        code
    })
}

fn completion_script(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "openivm", &mut script);
    script
}

fn exit_code(error: &anyhow::Error) -> u8 {
    let error = error.downcast_ref::<Located>().map_or(error, |located| &located.error);
    match error.downcast_ref::<Error>().map(Error::kind) {
        Some(ErrorKind::Locked) => 75,
        Some(ErrorKind::Interrupted) => 130,
        // Whoever read the output has all that they wanted.
        _ => u8::from(error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)),
    }
}

fn usage_error(kind: Usage, message: String) -> ! {
    Arguments::command().error(kind, message).exit()
}

/// A mistyped command must not become a new database.
fn refuse_mistyped_command(path: &Path) {
    let (definition, word) = (Arguments::command(), path.to_string_lossy());
    if !path.exists() && word.chars().all(|c| c.is_ascii_alphabetic() || c == '-') && !word.is_empty() {
        let commands = || definition.get_subcommands().map(|command| command.get_name());
        let close = suggestion(&word, commands())
            .or_else(|| commands().find(|name| word.len() > 3 && name.starts_with(&*word)));
        let advice = close.map_or_else(
            || format!("to create a database, write ./{word} or {word}.db"),
            |close| format!("did you mean '{close}'?"),
        );
        usage_error(Usage::InvalidSubcommand, format!("'{word}' is neither a command nor a file; {advice}"));
    }
}

fn open(command: &Command, named: Option<PathBuf>, common: &Common) -> Result<Console> {
    named.iter().for_each(|path| refuse_mistyped_command(path));
    let mut path = named.or_else(|| common.db.clone());
    // A rehearsal must not create the file.
    path.take_if(|path| matches!(command, Command::Run { dry_run: true, .. }) && !path.exists());
    let mut read_only = common.readonly;
    match (command, &path) {
        (Command::Run { scripts: files, .. } | Command::Shell(Shell { file: files, .. }), _) => {
            if let Some(missing) =
                files.iter().chain(&common.init).find(|file| *file != Path::new("-") && !file.exists())
            {
                anyhow::bail!("cannot read {}: there is no such file", missing.display());
            }
        }
        (Command::ExplainView { query: Some(_), .. }, None) | (Command::Serve(_), Some(_)) => {}
        (Command::Compile { .. }, None) if common.init.is_some() || !common.cmd.is_empty() => {}
        (_, None) => usage_error(
            Usage::MissingRequiredArgument,
            "this command needs a database: pass --db FILE, or set OPENIVM_DB".into(),
        ),
        (_, Some(path)) if !path.exists() => anyhow::bail!("the database {} does not exist", path.display()),
        (Command::Backup { .. }, _) => read_only = true,
        // These only look, so they can run beside other readers.
        (
            Command::Status { .. }
            | Command::Graph { .. }
            | Command::ExplainView { .. }
            | Command::Compile { .. }
            | Command::Dump
            | Command::Eject { dry_run: true, .. }
            | Command::Changes { follow: true, consumer: None, .. },
            _,
        ) => read_only |= common.init.is_none() && common.cmd.is_empty(),
        _ => {}
    }
    let wait = common.wait.filter(|_| !matches!(command, Command::Watch { .. })).unwrap_or_default();
    let warn = |notices| Output::new(common.format, common.color, false, Box::new(|| {})).notices(notices);
    // A command that only looks repairs the file too, unless it was told not to write.
    if let Some(path) = path.as_ref().filter(|path| read_only && !common.readonly && served_at(path).is_none()) {
        warn(repair_torn_block(path)?.map(Notice::Warning).into_iter().collect());
    }
    let (must_hold, allows_unsigned) = (matches!(command, Command::Serve(_)), common.unsigned);
    let session = Database { path, read_only, wait, must_hold, allows_unsigned }.open()?;
    let mut console = Console::new(session, common.format, common.color, common.quiet)?;
    console.set_job_runner(common.job_runner.clone().map(|words| words.0).unwrap_or_default())?;
    // Its output is a program, and nothing else.
    let is_quiet = console.output.quiet;
    console.output.quiet |= matches!(command, Command::Compile { .. } | Command::Dump);
    common.init.iter().try_for_each(|path| console.run_file(path))?;
    common.cmd.iter().try_for_each(|sql| console.run_script(Some("--cmd"), &mut sql.as_bytes()))?;
    console.output.quiet = is_quiet;
    Ok(console)
}

fn run_scripts(console: &mut Console, files: &[PathBuf], texts: &[String], keep_going: bool) -> Result<()> {
    console.keep_going |= keep_going;
    files.iter().try_for_each(|path| if console.quit.is_some() { Ok(()) } else { console.run_file(path) })?;
    texts.iter().try_for_each(|sql| {
        if console.quit.is_some() { Ok(()) } else { console.run_script(Some("-c"), &mut sql.as_bytes()) }
    })
}

fn run(command: Command, named: Option<PathBuf>, common: &Common) -> Result<u8> {
    let named = if let Command::Shell(shell) = &command { shell.database.clone().or(named) } else { named };
    if let Some(path) = named.as_ref().or(common.db.as_ref()) {
        let output = Output::new(common.format, common.color, common.quiet, Box::new(|| {}));
        let say = |text: &str| output.notices(vec![Notice::Note(text.to_owned())]);
        let open = || open(&command, named.clone(), common);
        let watch = |once: bool| Watch { path, once, patience: common.wait, open: &open, say: &say };
        match &command {
            Command::Watch { once } => return watch(*once).run().map(|()| 0),
            Command::Changes { name, consumer, snapshot, follow: true } => {
                let subscription = Subscription { consumer: consumer.clone(), snapshot: *snapshot, after: None };
                return watch(false).follow(name, subscription).map(|()| 0);
            }
            Command::Serve(given) => {
                interrupt::also_on_termination()?;
                return serve(&server_options(given, path, common), &|| open()?.into_session()).map(|()| 0);
            }
            _ => {}
        }
    }
    let path = named.clone().or_else(|| common.db.clone());
    let mut console = open(&command, named, common)?;
    match command {
        Command::Shell(Shell { statements, sql, file, keep_going, .. }) => {
            match (file.as_slice(), [sql, statements].concat().as_slice()) {
                ([], []) if io::stdin().is_terminal() => interact(&mut console)?,
                ([], []) => run_scripts(&mut console, &["-".into()], &[], keep_going)?,
                (files, texts) => run_scripts(&mut console, files, texts, keep_going)?,
            }
        }
        Command::Run { scripts, sql, keep_going, apply, dry_run } => {
            console.keep_going |= keep_going;
            let run = |console: &mut Console| {
                if apply { console.apply(&scripts, &sql) } else { run_scripts(console, &scripts, &sql, keep_going) }
            };
            console.applying(dry_run, run)?
        }
        Command::Dump => console.dump()?,
        Command::Backup { file } => console.backup(&path.unwrap_or_default(), &file)?,
        Command::Eject { names, dry_run } => console.eject(&names, dry_run)?,
        Command::Changes { name, consumer, snapshot, .. } => {
            console.changes(&name, &Subscription { consumer, snapshot, after: None }).map(drop)?
        }
        Command::ExplainView { query: Some(query), sql, .. } => console.explain_query(&query, sql)?,
        Command::ExplainView { names, sql, .. } => console.explain_views(&names, sql)?,
        Command::Refresh { names, mode, cascade, diff, dry_run, profile, .. } => {
            let detail = if diff && !common.quiet { Detail::Rows } else { Detail::Counts };
            let options = RefreshOptions {
                mode: mode.map(Mode::from),
                cascade: cascade.map(Cascade::from),
                detail,
                dry_run,
                ..RefreshOptions::default()
            };
            console.refresh(&names, &Refresh { options, shows_steps: profile })?;
        }
        Command::Status { names, max_lag: Some(limit), .. } => console.check_lags(&names, limit)?,
        Command::Status { names, check, max_lag: None } => console.status(&names, check)?,
        Command::Verify { names, repair } => console.verify(&names, repair)?,
        Command::MoveRegistry { target, schema, lost } => {
            console.move_registry(&target.unwrap_or_default(), &schema, lost)?
        }
        Command::Compile { name, target, changes, table_format, part } => {
            let facts = [("target_dialect", Some(target)), ("changes", Some(changes)), ("table_format", table_format)];
            let facts = facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
            console.compile(&name, &facts.collect(), part.as_deref())?
        }
        Command::Graph { mermaid } => console.graph(mermaid)?,
        Command::Completions { .. } | Command::Watch { .. } | Command::Serve(_) => {}
    }
    Ok(console.quit.filter(|code| *code != 0).unwrap_or(u8::from(console.had_error)))
}

fn server_options(given: &Serve, path: &Path, common: &Common) -> Options {
    let Serve { max_connections, statement_timeout, idle_timeout, .. } = *given;
    let program = Program {
        attend: crate::session::attend,
        must_stop: || interrupt::check().is_err(),
        explanation: |explanation| Output::to_text(Format::Box, |output| Ok(output.explanations(&[explanation])?)),
        refreshed: |view| refresh_line(view, false, Palette::new(ColorChoice::Never, false)),
        event: |event| event_line(event, Palette::new(ColorChoice::Never, false)),
    };
    Options {
        program,
        path: path.to_owned(),
        listen: given.listen.clone(),
        metrics: given.metrics.clone(),
        tls: given.tls_cert.clone().zip(given.tls_key.clone()),
        folders: given.allow_path.clone(),
        limits: Limits { connections: max_connections.into(), statement: statement_timeout, idle: idle_timeout },
        logs_json: common.format.is_json(),
        is_quiet: common.quiet,
    }
}

impl From<RefreshMode> for Mode {
    fn from(mode: RefreshMode) -> Self {
        match mode {
            RefreshMode::Auto => Self::Auto,
            RefreshMode::Incremental => Self::Incremental,
            RefreshMode::Full => Self::Full,
        }
    }
}

impl From<CascadeMode> for Cascade {
    fn from(mode: CascadeMode) -> Self {
        match mode {
            CascadeMode::Off => Self::Off,
            CascadeMode::Downstream => Self::Downstream,
            CascadeMode::Upstream => Self::Upstream,
            CascadeMode::Both => Self::Both,
        }
    }
}
