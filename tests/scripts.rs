//! Runs each file of `tests/scripts/` through the real binary, and compares what it prints with what is recorded.
//!
//! A file is blocks with a blank line between them: input, a line `---`, and the output. The input is a script for
//! `openivm run`; or `$` and the arguments of another command; or, after a line `$ duckdb`, a script for a plain
//! DuckDB client. Each block opens `shop.db` anew. `OPENIVM_RECORD=1 cargo test` records; read what it wrote.
//!
//! Each file runs again while `openivm serve` holds `shop.db`, and must print the same. The server stops for a plain
//! client, for `watch`, and for a block with the line [`ALONE`].

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use regex::Regex;

/// Marks a block that does what a server refuses, or says in other words.
const ALONE: &str = "-- Without a server.";

struct Server(Child);

impl Server {
    fn start(folder: &Path) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_openivm"));
        command.args(["serve", "--db", "shop.db", "--listen", "127.0.0.1:0", "--allow-path", ".", "--quiet"]);
        // Views are refreshed only where the script says so.
        command.args(["--cmd", "SET openivm_disable_daemon = true"]).current_dir(folder).env("TZ", "UTC");
        command.env("OPENIVM", env!("CARGO_BIN_EXE_openivm")).env_remove("OPENIVM_PASSWORD");
        let mut server = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut address = String::new();
        BufReader::new(server.stdout.take().unwrap()).read_line(&mut address).unwrap();
        assert!(address.starts_with("postgresql://"), "the server did not start");
        Self(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        Command::new("kill").arg(self.0.id().to_string()).status().unwrap();
        assert!(self.0.wait().unwrap().success() || std::thread::panicking());
    }
}

fn output_of(input: &str, folder: &Path, is_served: bool) -> String {
    let command = input.lines().skip_while(|line| line.starts_with("--")).collect::<Vec<_>>().join("\n");
    if let Some(script) = command.strip_prefix("$ duckdb\n") {
        let client = duckdb::Connection::open(folder.join("shop.db")).unwrap();
        let result = client.execute_batch(&script.replace("$FOLDER", folder.to_str().unwrap()));
        return result
            .err()
            .map(|error| format!("{}\n", error.to_string().lines().next().unwrap()))
            .unwrap_or_default();
    }
    std::fs::write(folder.join("script.sql"), input).unwrap();
    let arguments = shlex::split(command.strip_prefix("$ ").unwrap_or("run --keep-going script.sql")).unwrap();
    let printed = File::create(folder.join("printed")).unwrap();
    let mut openivm = Command::new(env!("CARGO_BIN_EXE_openivm"));
    openivm.args(arguments).current_dir(folder).env("OPENIVM_DB", "shop.db").env("TZ", "UTC");
    openivm.env("OPENIVM", env!("CARGO_BIN_EXE_openivm"));
    if is_served {
        openivm.args(["--cmd", "SET openivm_disable_daemon = false"]);
    }
    let status = openivm.stdout(printed.try_clone().unwrap()).stderr(printed).status().unwrap();
    let mut output =
        std::fs::read_to_string(folder.join("printed")).unwrap().replace(folder.to_str().unwrap(), "$FOLDER");
    for (varying, stand_in) in [
        (r"\b\d+(\.\d+)? m?s\b", "# ms"),
        (r"20[2-9]\d-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?", "YYYY-MM-DD hh:mm:ss"),
        (r"20[2-9]\d-\d\d-\d\dT\d\d:\d\d:\d\dZ", "YYYY-MM-DDThh:mm:ssZ"),
        (r"\+00,00:\d\d:\d\d\.\d+", "+00,hh:mm:ss"),
        (r#""duration_ms":[\d.]+"#, r#""duration_ms":#"#),
        (r"(?m) +$", ""),
        (r"\n\n", "\n~\n"),
    ] {
        output = Regex::new(varying).unwrap().replace_all(&output, stand_in).into_owned();
    }
    if status.success() { output } else { format!("{output}[{status}]\n") }
}

fn check(recorded: &str, is_served: bool) -> datatest_stable::Result<String> {
    let folder = tempfile::tempdir()?;
    let (folder, mut server) = (folder.path().canonicalize()?, None);
    let block = |block: &str| {
        let input = block.split("\n---").next().unwrap().trim_end();
        let needs_file = input.lines().any(|line| line == ALONE || line == "$ duckdb" || line.starts_with("$ watch"));
        server = (is_served && !needs_file).then(|| server.take().unwrap_or_else(|| Server::start(&folder)));
        format!("{input}\n---\n{}", output_of(input, &folder, server.is_some()))
    };
    let actual = recorded.trim_end().split("\n\n").map(block).collect::<Vec<_>>().join("\n");
    for (actual, recorded) in actual.split("\n\n").zip(recorded.split("\n\n")) {
        // Views that do not depend on each other come in another order once the file has been opened again.
        let is_same = actual == recorded || (is_served && sorted_lines(actual) == sorted_lines(recorded));
        assert!(is_same || is_recording(), "recorded:\n{recorded}\n\nnow:\n{actual}");
    }
    Ok(actual)
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort();
    lines
}

fn is_recording() -> bool {
    std::env::var_os("OPENIVM_RECORD").is_some()
}

fn on_the_file(path: &Path, recorded: String) -> datatest_stable::Result<()> {
    let actual = check(&recorded, false)?;
    if is_recording() {
        std::fs::write(path, actual)?;
    }
    Ok(())
}

fn through_a_server(_: &Path, recorded: String) -> datatest_stable::Result<()> {
    if is_recording() { Ok(()) } else { check(&recorded, true).map(drop) }
}

datatest_stable::harness! {
    { test = on_the_file, root = "tests/scripts" },
    { test = through_a_server, root = "tests/scripts" },
}
