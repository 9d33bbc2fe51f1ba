//! A real PostgreSQL of one's own, for a test or a benchmark.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

const NOBODY: u32 = 65534;

/// The folder that `OPENIVM_TEST_POSTGRES` names, or that of Debian's newest PostgreSQL.
pub fn programs() -> Option<PathBuf> {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest = versions.map(|version| version.path().join("bin")).filter(|own| own.join("initdb").exists()).max();
    std::env::var_os("OPENIVM_TEST_POSTGRES").map(PathBuf::from).or(newest)
}

pub struct Server(pub tempfile::TempDir);

impl Server {
    pub fn new() -> Self {
        let server = Self(tempfile::tempdir().unwrap());
        std::fs::write(server.0.path().join("password"), "hunter2").unwrap();
        if server.0.path().metadata().unwrap().uid() == 0 {
            std::os::unix::fs::chown(server.0.path(), Some(NOBODY), None).unwrap();
        }
        server.program(
            "initdb",
            &["-D", "data", "-E", "UTF8", "-U", "worker", "-A", "scram-sha-256", "--pwfile=password", "--no-sync"],
        );
        server.start();
        server
    }

    pub fn program(&self, name: &str, arguments: &[&str]) -> bool {
        let mut command = Command::new(programs().expect("PostgreSQL is not installed").join(name));
        command.uid(self.0.path().metadata().unwrap().uid()).current_dir(self.0.path());
        command.args(arguments).stdout(Stdio::null()).status().unwrap().success()
    }

    pub fn start(&self) {
        let options = format!("-c listen_addresses= -c fsync=off -c wal_level=logical -k {}", self.0.path().display());
        assert!(self.program("pg_ctl", &["start", "-D", "data", "-l", "log", "-o", &options]));
    }

    pub fn stop(&self) -> bool {
        self.program("pg_ctl", &["stop", "-D", "data", "-m", "immediate"])
    }

    pub fn address(&self) -> String {
        format!("host={} user=worker dbname=postgres password=hunter2", self.0.path().display())
    }

    /// For `PGHOST`.
    pub fn host(&self) -> &std::path::Path {
        self.0.path()
    }

    pub fn client(&self) -> postgres::Client {
        postgres::Client::connect(&self.address(), postgres::NoTls).unwrap()
    }

    pub fn number(&self, query: &str) -> i64 {
        self.client().query_one(query, &[]).unwrap().get(0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}
