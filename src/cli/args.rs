//! The command line. Help, the manual page and the completion scripts all come from this definition.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use engine::inspect::PARTS;

use crate::render::{ColorChoice, Format};

const AFTER_HELP: &str = "\
DuckDB's spellings work too: -csv, -json, -jsonlines, -markdown, -line, -box, -readonly, -unsigned, -init FILE, -cmd SQL, -noheader.

Exit codes: 0 success, 1 failure, 2 wrong usage, 75 the file is locked, 130 interrupted.";

/// A DuckDB shell with materialized views that refresh from what changed
#[derive(Debug, Parser)]
#[command(name = "openivm", version, after_help = AFTER_HELP, args_override_self = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub shell: Shell,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Common {
    /// The database file
    #[arg(long, global = true, env = "OPENIVM_DB", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub db: Option<PathBuf>,
    /// The format of results and reports
    #[arg(long, global = true, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// When to use colour
    #[arg(long, global = true, value_enum, default_value_t, value_name = "WHEN")]
    pub color: ColorChoice,
    /// Print no plans, diffs or notices
    #[arg(short, long, global = true)]
    pub quiet: bool,
    /// Open the database for reading only
    #[arg(long, global = true)]
    pub readonly: bool,
    /// Allow extensions that DuckDB has not signed, such as one that you built
    #[arg(long, global = true)]
    pub unsigned: bool,
    /// How long to wait for a locked file, such as 30s or 2m
    #[arg(long, global = true, value_name = "DURATION", value_parser = duration)]
    pub wait: Option<Duration>,
    /// A script to run first, for instance to attach databases
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub init: Option<PathBuf>,
    /// A statement or dot command to run first
    #[arg(long, global = true, value_name = "SQL", allow_hyphen_values = true)]
    pub cmd: Vec<String>,
    /// The command that gets, on its standard input, each trigger's job that is not SQL
    #[arg(long, global = true, value_name = "COMMAND", value_parser = words, value_hint = ValueHint::CommandString)]
    pub job_runner: Option<Words>,
}

#[derive(Debug, Default, Args)]
pub struct Shell {
    /// The database file; without one, a database in memory
    #[arg(value_name = "DB", value_hint = ValueHint::FilePath)]
    pub database: Option<PathBuf>,
    /// Statements to run in place of the prompt
    #[arg(value_name = "SQL")]
    pub statements: Vec<String>,
    /// Run these statements in place of the prompt
    #[arg(short = 'c', short_alias = 's', value_name = "SQL", allow_hyphen_values = true)]
    pub sql: Vec<String>,
    /// Run this script in place of the prompt
    #[arg(short = 'f', value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub file: Vec<PathBuf>,
    /// Go on after an error, and fail at the end
    #[arg(long)]
    pub keep_going: bool,
}

#[derive(Debug, clap::Args)]
pub struct Serve {
    /// The address and port; any address but loopback needs TLS
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:5433")]
    pub listen: String,
    /// The server's certificate chain, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key", value_hint = ValueHint::FilePath)]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert", value_hint = ValueHint::FilePath)]
    pub tls_key: Option<PathBuf>,
    /// A folder whose files clients and views may read and write
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub allow_path: Vec<PathBuf>,
    /// Serve /metrics for Prometheus, and /health; a port alone is one on loopback
    #[arg(long, value_name = "ADDRESS")]
    pub metrics: Option<String>,
    /// How many clients may be connected at once
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    pub max_connections: u16,
    /// How long a statement may run; 0 is no limit
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    pub statement_timeout: Duration,
    /// How long a client may sit in a transaction, or leave its rows unread; 0 is no limit
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    pub idle_timeout: Duration,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Open the interactive shell; with piped input, run that
    Shell(Shell),
    /// Run scripts, and stop at the first error
    Run {
        /// A file, or - for standard input; with --apply, also a folder of .sql files
        #[arg(value_name = "SCRIPT", required_unless_present = "sql", value_hint = ValueHint::FilePath)]
        scripts: Vec<PathBuf>,
        /// Run these statements, after any scripts
        #[arg(short = 'c', value_name = "SQL", allow_hyphen_values = true)]
        sql: Vec<String>,
        /// Go on after an error, and fail at the end
        #[arg(long)]
        keep_going: bool,
        /// Make tables, views, triggers and hooks match their definitions, in the order of their dependencies
        #[arg(long)]
        apply: bool,
        /// Print what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Show how views are maintained: their stages, rules, keys and state
    ExplainView {
        /// The views; all if none is named
        #[arg(value_name = "NAME", conflicts_with = "query")]
        names: Vec<String>,
        /// Explain the view that this query would be
        #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
        query: Option<String>,
        /// Add the SQL of a refresh
        #[arg(long)]
        sql: bool,
    },
    /// Refresh views, in dependency order
    Refresh {
        /// The views
        #[arg(value_name = "NAME", required_unless_present = "all", conflicts_with = "all")]
        names: Vec<String>,
        /// Refresh every view
        #[arg(long)]
        all: bool,
        /// Work from the changes, recompute, or choose by cost [default: auto]
        #[arg(long, value_enum)]
        mode: Option<RefreshMode>,
        /// Which other views to take along; both, if no value is given [default: downstream]
        #[arg(long, value_enum, require_equals = true, num_args = 0..=1, default_missing_value = "both")]
        cascade: Option<CascadeMode>,
        /// Show the rows that change
        #[arg(long)]
        diff: bool,
        /// Report what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Refresh one view at a time, show each step with its time and rows, and say what to do about the slowest
        #[arg(long)]
        profile: bool,
    },
    /// Show each view's type, freshness, pending changes and size
    Status {
        /// The views; all if none is named
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// Fail unless all are fresh
        #[arg(long)]
        check: bool,
        /// With --check, also accept the views that are behind by less than this, such as 15m or 1day
        #[arg(long, value_name = "DURATION", value_parser = duration, requires = "check")]
        max_lag: Option<Duration>,
    },
    /// Compare views with their queries; pending changes are no fault
    Verify {
        /// The views; all if none is named
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// Rebuild the views that differ
        #[arg(long)]
        repair: bool,
    },
    /// Run the schedules and triggers, and hold the file only while there is work
    Watch {
        /// Run what is due now, and end
        #[arg(long)]
        once: bool,
    },
    /// Print a view's change feed, as JSON Lines
    Changes {
        /// A view that was created WITH (change_feed = true)
        #[arg(value_name = "NAME")]
        name: String,
        /// Print only what this consumer has not had, and remember that it has
        #[arg(long, value_name = "NAME")]
        consumer: Option<String>,
        /// Print the view's present rows as inserts, in place of earlier changes
        #[arg(long)]
        snapshot: bool,
        /// Go on printing changes as refreshes make them, and hold the file only while reading them
        #[arg(long)]
        follow: bool,
    },
    /// Hold the file, keep its views fresh, and serve it over PostgreSQL's protocol
    ///
    /// The users are openivm and reader, with the passwords in OPENIVM_PASSWORD and OPENIVM_READER_PASSWORD. Without the
    /// first, one is made and printed. Without the second, there is no reader.
    Serve(Serve),
    /// Show which views read which sources: as a tree, as Mermaid, or with --format as JSON
    Graph {
        /// Print a Mermaid flowchart
        #[arg(long)]
        mermaid: bool,
    },
    /// Print standalone SQL that sets up, loads and refreshes a view; with --format, as rows
    Compile {
        /// The view
        #[arg(value_name = "NAME")]
        name: String,
        /// The engine that will run it
        #[arg(long, value_parser = ["duckdb", "spark"], default_value = "duckdb")]
        target: String,
        /// Where changes come from: signed tables, or Delta Lake's change feed
        #[arg(long, value_parser = ["delta-table", "cdf"], default_value = "delta-table")]
        changes: String,
        /// The format of the state on Spark [default: parquet; with cdf, delta]
        #[arg(long, value_parser = ["parquet", "delta"], value_name = "FORMAT")]
        table_format: Option<String>,
        /// Print only this part
        #[arg(long, value_parser = PARTS)]
        part: Option<String>,
    },
    /// Move the definitions, schedules, hooks and history to another schema, file or PostgreSQL server
    MoveRegistry {
        /// A DuckDB file, or a URL such as postgresql://user@host/db; without one, the database itself
        #[arg(value_name = "TARGET", value_hint = ValueHint::FilePath)]
        target: Option<String>,
        /// The schema there
        #[arg(long, default_value = "main")]
        schema: String,
        /// Do without the old registry, and what only that holds
        #[arg(long)]
        lost: bool,
    },
    /// Print a script that recreates the tables, views, schedules, hooks, triggers and stored settings, without rows
    Dump,
    /// Make a consistent copy of the database, whose views go on refreshing incrementally
    Backup {
        /// Where the copy goes; it must not exist
        #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
        file: PathBuf,
    },
    /// Refresh views one last time, and turn them into plain tables
    Eject {
        /// The views; if none is named, all of them, and nothing of openivm's stays in the file
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// List what would go, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Print a completion script
    Completions {
        /// The shell that it is for
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum RefreshMode {
    Auto,
    Incremental,
    Full,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum CascadeMode {
    Off,
    Downstream,
    Upstream,
    Both,
}

#[derive(Debug, Clone)]
pub struct Words(pub Vec<String>);

fn words(command: &str) -> Result<Words, &'static str> {
    shlex::split(command).filter(|words| !words.is_empty()).map(Words).ok_or("it is empty, or has an open quote")
}

/// A bare number is seconds.
fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .map_or_else(|| humantime::parse_duration(text), Ok)
}

/// Puts the spellings of DuckDB's own shell into ours.
pub fn translate(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut translated: Vec<OsString> = Vec::new();
    for argument in arguments {
        let (text, previous) = (
            argument.to_string_lossy(),
            translated.last().map(|last| last.to_string_lossy().into_owned()).unwrap_or_default(),
        );
        let spelling = match (previous.as_str(), &*text) {
            ("-c" | "-s" | "--cmd" | "--query", _) => None,
            ("--cascade", mode) if CascadeMode::from_str(mode, false).is_ok() => {
                translated.pop().map(|_| format!("--cascade={mode}"))
            }
            ("-nullvalue", null) => {
                translated.pop().map(|_| format!("--cmd=.nullvalue '{}'", null.replace('\'', r#"'"'"'"#)))
            }
            (_, "-csv" | "-json" | "-jsonlines" | "-markdown" | "-line" | "-box" | "-table") => {
                Some(format!("--format={}", &text[1..]))
            }
            (_, "-readonly" | "-unsigned" | "-init" | "-cmd" | "-version" | "-help") => Some(format!("-{text}")),
            (_, "-header") => Some("--cmd=.headers on".to_owned()),
            (_, "-noheader") => Some("--cmd=.headers off".to_owned()),
            // This is how we behave anyway.
            (_, "-bail" | "-batch" | "-no-init") => continue,
            _ => None,
        };
        translated.push(spelling.map_or(argument, OsString::from));
    }
    translated
}
