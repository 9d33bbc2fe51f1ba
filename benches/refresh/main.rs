//! Refresh beside recompute, with the results checked: `cargo bench -- [--scale N] [SECTION...]`.
//! It prints the tables of `docs/performance.md`, and `--chart FILE` draws its chart.

mod answers;
mod chart;
mod command;
mod data;
mod files;
mod follow;
mod job;
mod kafka;
mod lake;
mod large;
mod measure;
#[path = "../../tests/suite/postgres_server.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod postgres_server;
mod serve;
mod small;
mod sweep;
mod transactions;
mod windows;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;

/// As in the command.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    /// The TPC-H scale factor, and a factor for the rows of `job`, `modes`, `clients`, `by-key` and `long-load`
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Where to draw speed-up against the size of the change, as SVG
    #[arg(long)]
    chart: Option<PathBuf>,
    /// How long `serve` and `long-load` keep up their load; `clients` and `by-key` take a tenth of it for each figure
    #[arg(long, default_value_t = 30)]
    seconds: u32,
    /// How many clients write in `long-load`
    #[arg(long, default_value_t = 1)]
    writers: usize,
    /// DuckDB's `threads` for `serve`
    #[arg(long)]
    threads: Option<u32>,
    /// The sections to run; all if none is named
    #[arg(value_parser = SECTIONS.map(|(name, _)| name))]
    sections: Vec<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// A section gets an empty folder.
type Section = fn(&Arguments, &Path) -> Result<()>;

const SECTIONS: [(&str, Section); 23] = [
    ("job", |arguments, folder| job::whole_jobs(arguments.scale, folder)),
    ("modes", |arguments, folder| job::modes(arguments.scale, folder)),
    ("sweep", |arguments, folder| sweep::run(arguments.scale, folder, arguments.chart.as_deref())),
    ("on-commit", |_, folder| small::on_commit(folder)),
    ("clients", |arguments, folder| transactions::clients(folder, arguments.scale, arguments.seconds)),
    ("by-key", |arguments, folder| transactions::by_key(folder, arguments.scale, arguments.seconds)),
    ("long-load", |arguments, folder| {
        transactions::long_load(folder, arguments.scale, arguments.seconds, arguments.writers)
    }),
    ("scattered", |_, folder| small::scattered_keys(folder)),
    ("shapes", |_, _| small::shapes()),
    ("writes", |_, folder| large::writes(folder)),
    ("scans", |_, folder| large::scans(folder)),
    ("wide", |_, folder| large::wide_views(folder)),
    ("files", |_, folder| files::run(folder)),
    ("text-files", |_, folder| files::text_files(folder)),
    ("windows", |_, folder| windows::run(folder)),
    ("answers", |arguments, folder| answers::run(arguments.scale, folder)),
    ("idle", |_, folder| large::idle_views(folder)),
    ("cycles", |_, folder| large::cycles(folder)),
    ("serve", |arguments, folder| serve::live(folder, arguments.seconds, arguments.threads)),
    ("transfers", |_, folder| serve::transfers(folder)),
    ("lake", |arguments, folder| lake::run(arguments.scale, folder)),
    ("follow", |arguments, folder| follow::run(arguments.scale, folder)),
    ("kafka", |_, folder| kafka::run(folder)),
];

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    for (name, section) in SECTIONS {
        if arguments.sections.is_empty() || arguments.sections.iter().any(|wanted| wanted == name) {
            println!("\n## {name}\n");
            section(&arguments, tempfile::tempdir()?.path())?;
        }
    }
    Ok(())
}
