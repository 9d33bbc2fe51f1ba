//! Has the command do the work, so that its memory can be told apart.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::measure::megabytes_of;

/// Runs a script that ends in a query for one number. Gives that, the seconds, and the peak memory.
pub fn timed_command(file: &Path, script: &str) -> Result<(u64, f64, String)> {
    let (started, mut command) = (Instant::now(), Command::new(env!("CARGO_BIN_EXE_openivm")));
    command.args(["run", "-", "--quiet", "--format", "csv", "--db"]).arg(file);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    writeln!(child.stdin.as_mut().context("no input")?, "{script};")?;
    let number = BufReader::new(child.stdout.take().context("no output")?).lines().nth(1).context("no result")??;
    let memory = megabytes_of(child.id(), "VmHWM")?;
    ensure!(child.wait()?.success(), "the command failed");
    Ok((number.parse()?, started.elapsed().as_secs_f64(), memory))
}
