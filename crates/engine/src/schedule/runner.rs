//! Hands a job to the program that the operator named, and waits for it.
//!
//! Its input and its complaints are files, not pipes. So a child that it leaves running holds up nothing.

use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use chrono::Utc;
use db::Connection;
use rustix::process::{Pid, Signal, kill_process_group};

use super::manifest::for_one_run;
use crate::catalog::Trigger;
use crate::error::{Error, Result};
use crate::settings;

/// How long a runner has to end after SIGTERM, before it is killed.
const GRACE: Duration = Duration::from_secs(2);

/// `runner` is the program and its arguments.
pub fn hand_over(
    connection: &Connection,
    (program, arguments): (&String, &[String]),
    trigger: &Trigger,
    job: &str,
) -> Result<()> {
    let is_kubectl = arguments.iter().chain([program]).any(|word| word.contains("kubectl"));
    let run = Utc::now().format("%Y%m%d-%H%M%S-%3f").to_string();
    let job =
        if is_kubectl { for_one_run(job, &trigger.name, trigger.namespace.as_deref(), &run) } else { job.to_owned() };
    let mut command = Command::new(program);
    // In a group of its own, its children can be stopped with it.
    command.args(arguments).process_group(0).stdout(Stdio::null());
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("OPENIVM_") && name.ends_with("_PASSWORD")) {
            command.env_remove(name);
        }
    }
    command.env("OPENIVM_TRIGGER", &trigger.name).env("OPENIVM_TABLE", trigger.table.to_string());
    command.envs(trigger.namespace.iter().map(|namespace| ("OPENIVM_NAMESPACE", namespace)));
    let mut start = || {
        let (mut input, complaints) = (tempfile::tempfile()?, tempfile::tempfile()?);
        input.write_all(job.as_bytes()).and_then(|()| input.rewind())?;
        Ok((command.stdin(input).stderr(complaints.try_clone()?).spawn()?, complaints))
    };
    let (mut child, complaints) = start()
        .map_err(|error: std::io::Error| Error::new(format!("cannot start the job runner {program}: {error}")))?;
    let status = wait(connection, program, &mut child).inspect_err(|_| stop(&mut child))?;
    if status.success() {
        return Ok(());
    }
    // kubectl gives each of the server's reasons a line.
    let complaint = last_lines(complaints, if is_kubectl { 10 } else { 1 }).ok().filter(|lines| !lines.is_empty());
    let complaint = complaint.map(|lines| format!(": {lines}")).unwrap_or_default();
    Err(Error::new(format!("the job runner {program} ended with {status}{complaint}")))
}

fn wait(connection: &Connection, program: &str, child: &mut Child) -> Result<ExitStatus> {
    let (started, seconds) = (Instant::now(), settings::JOB_TIMEOUT_SECONDS.get(connection)?);
    loop {
        if let Some(status) =
            child.try_wait().map_err(|error| Error::new(format!("cannot wait for {program}: {error}")))?
        {
            return Ok(status);
        }
        connection.check_interrupt()?;
        if seconds > 0 && started.elapsed().as_secs() >= seconds.into() {
            return Err(Error::new(format!(
                "the job runner {program} was stopped, because it took more than {seconds} s"
            ))
            .with_hint("raise openivm_job_timeout_seconds"));
        }
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}

/// A signal fails only where the processes have ended already.
fn stop(child: &mut Child) {
    let (group, started) = (Pid::from_child(child), Instant::now());
    kill_process_group(group, Signal::TERM).ok();
    while started.elapsed() < GRACE && child.try_wait().is_ok_and(|status| status.is_none()) {
        std::thread::sleep(Duration::from_millis(10));
    }
    kill_process_group(group, Signal::KILL).ok();
    child.wait().ok();
}

fn last_lines(mut file: std::fs::File, count: usize) -> std::io::Result<String> {
    const MOST_BYTES: u64 = 4096;
    let mut bytes = Vec::new();
    file.seek(std::io::SeekFrom::Start(file.metadata()?.len().saturating_sub(MOST_BYTES)))?;
    file.take(MOST_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.trim().lines().map(str::trim).collect();
    Ok(lines[lines.len().saturating_sub(count)..].join(" "))
}
