//! What the tests share.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use openivm::{Method, Session};

pub type Rows = Vec<Vec<Option<String>>>;

/// `OPENIVM_SEEDS=100..900` takes the place of a property test's own seeds.
pub fn seeds(own: Range<u64>) -> Range<u64> {
    let Ok(given) = std::env::var("OPENIVM_SEEDS") else { return own };
    let (from, to) = given.split_once("..").expect("OPENIVM_SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

/// A random test leaves out the queries that DuckDB itself refuses, and must not pass by leaving out all.
#[track_caller]
pub fn assert_most_were_judged(judged: usize, drawn: usize) {
    assert!(judged > 0 && judged * 4 >= drawn * 3, "only {judged} of {drawn} queries were judged");
}

pub fn session(script: &str) -> Session {
    let mut session = Session::open_in_memory().unwrap();
    run(&mut session, script);
    session
}

#[track_caller]
pub fn run(session: &mut Session, script: &str) -> Rows {
    match session.query(script) {
        Ok(table) => table.rows,
        Err(error) => panic!("{error}\n{script}"),
    }
}

#[track_caller]
pub fn value(session: &mut Session, query: &str) -> String {
    run(session, query)[0][0].clone().unwrap_or("NULL".into())
}

/// Whether two results are the same bag of rows, to the letter.
pub fn same_rows(a: &Rows, b: &Rows) -> bool {
    same_rows_but_rounding(a, b, &[])
}

/// Which of a query's columns are floats.
#[track_caller]
pub fn floats_of(session: &mut Session, query: &str) -> Vec<bool> {
    let described =
        run(session, &format!("SELECT column_type IN ('FLOAT', 'DOUBLE') FROM (DESCRIBE FROM ({query}\n))"));
    described.iter().map(|row| row[0].as_deref() == Some("true")).collect()
}

/// The same, where the columns that are `floats` may differ by their order of summing.
pub fn same_rows_but_rounding(a: &Rows, b: &Rows, floats: &[bool]) -> bool {
    let close = |(column, (a, b)): (usize, (&Option<String>, &Option<String>))| {
        let float =
            |cell: &Option<String>| cell.as_ref().filter(|_| floats.get(column) == Some(&true))?.parse::<f64>().ok();
        a == b || float(a).zip(float(b)).is_some_and(|(a, b)| (a - b).abs() <= 1e-9 * a.abs().max(b.abs()) + 1e-12)
    };
    let (mut a, mut b) = (a.clone(), b.clone());
    a.sort();
    b.sort();
    a.len() == b.len()
        && a.iter().all(|row| {
            let is_twin = |other: &Vec<_>| row.len() == other.len() && row.iter().zip(other).enumerate().all(close);
            b.iter().position(is_twin).map(|position| b.remove(position)).is_some()
        })
}

#[test]
fn only_floats_may_differ_by_rounding() {
    let mut session = session("");
    for (ty, is_same) in [("DOUBLE", true), ("DECIMAL(18, 2)", false), ("VARCHAR", false)] {
        let [a, b] = ["1000000000000.01", "1000000000000.02"].map(|number| format!("SELECT '{number}'::{ty}"));
        let floats = floats_of(&mut session, &a);
        assert_eq!(same_rows_but_rounding(&run(&mut session, &a), &run(&mut session, &b), &floats), is_same, "{ty}");
    }
}

#[track_caller]
pub fn assert_equals_query(session: &mut Session, view: &str, query: &str, context: &str) {
    let (held, wanted) = (run(session, &format!("FROM {view}")), run(session, query));
    let is_same = same_rows(&held, &wanted)
        || same_rows_but_rounding(&held, &wanted, &floats_of(session, &format!("FROM {view}")));
    assert!(is_same, "{context}\n{query}\n view: {held:?}\nquery: {wanted:?}");
}

/// Refreshes a view. It may be recomputed only for a reason that holds one of `expected`, since a recompute would
/// hide a broken rule.
#[track_caller]
pub fn refresh_expecting(session: &mut Session, view: &str, expected: &[&str], context: &str) -> openivm::Result<()> {
    for refreshed in session.refresh(view)? {
        let reason = refreshed.reason.unwrap_or_default();
        // A table that counts as large may go without its log or its copy, and its views without their state.
        let is_for_size = std::env::var_os("OPENIVM_SIZE_DIVISOR").is_some()
            && [
                "to be worth logging",
                "kept no copy",
                "keeps no state",
                "takes up state",
                "its query names",
                "is cheaper",
            ]
            .iter()
            .any(|part| reason.contains(part));
        let is_expected =
            refreshed.method != Method::Full || is_for_size || expected.iter().any(|part| reason.contains(part));
        assert!(is_expected, "{} was recomputed, because {reason}\n{context}", refreshed.view);
    }
    Ok(())
}

/// The reason of a view whose rule is to read all its input again.
pub const REREADS: &str = "a change reaches all its rows";

/// Has DuckDB log each join that it runs, for [`assert_no_join_on_row_ids`].
pub const LOG_JOINS: &str = "CALL enable_logging('PhysicalOperator', storage = 'memory');";

/// DuckDB 2.0.0 corrupts memory when it filters a scan by a join on `rowid`, which a plus sign or a shift prevents.
#[track_caller]
pub fn assert_no_join_on_row_ids(session: &mut Session, context: &str) {
    let joins = r"SELECT DISTINCT regexp_extract(message, 'Conditions=[^}]*') AS conditions FROM duckdb_logs
        WHERE version() = 'v2.0.0' AND regexp_matches(replace(conditions, '+(rowid)', ''), 'rowid(?: [^>]|[^ ]|$)')";
    assert_eq!(run(session, joins), Rows::new(), "{context}");
}

/// A folder with a database in it.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn with(script: &str) -> Self {
        let sandbox = Self::new();
        run(&mut sandbox.open(), script);
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn open(&self) -> Session {
        Session::open(self.path("shop.db")).unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_openivm"));
        command.current_dir(self.0.path()).args(arguments).env("OPENIVM_HISTORY", self.path("history"));
        command.env_remove("OPENIVM_DB").env_remove("NO_COLOR").env("TERM", "xterm");
        command
    }

    pub fn openivm(&self, arguments: &[&str]) -> assert_cmd::Command {
        self.command(arguments).into()
    }
}

/// A client that knows nothing of openivm.
pub fn plain_duckdb(path: &Path) -> duckdb::Connection {
    duckdb::Connection::open(path).unwrap()
}

/// Runs a script as another client.
#[track_caller]
pub fn outside(sandbox: &Sandbox, script: &str) {
    plain_duckdb(&sandbox.path("shop.db")).execute_batch(script).unwrap();
}

/// What a script or a command printed, with its errors and notices, and whether it succeeded.
pub fn outcome(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// The message of a script that must fail.
#[track_caller]
pub fn failure(session: &mut Session, script: &str) -> String {
    session.execute(script).expect_err(script).to_string()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part}\nis not in\n{text}");
}

/// Waits up to a minute for something that another process does.
#[track_caller]
pub fn eventually(mut has_happened: impl FnMut() -> bool) {
    let started = std::time::Instant::now();
    while !has_happened() {
        assert!(started.elapsed().as_secs() < 60, "it did not happen");
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}

/// A child that ends with the test, however that ends.
pub struct Running(pub std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
