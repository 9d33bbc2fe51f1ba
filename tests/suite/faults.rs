//! Whatever stops the binary, each view is at an old or a new state, and the next refresh makes it right.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::support::*;

const VIEWS: [(&str, &str); 3] = [
    ("totals", "SELECT k, count(*) AS n, max(round) AS round FROM t GROUP BY k"),
    ("ranked", "SELECT k, round, rank() OVER (PARTITION BY k ORDER BY round) AS place FROM t JOIN latest USING (k)"),
    ("summary", "SELECT sum(n) AS n, min(round) AS least, max(round) AS most FROM totals"),
];

/// Every round takes groups out of its unique index, and puts others in.
const KEYED: &str = "SELECT k, count(*) AS n FROM moving GROUP BY k";
const MOVE_KEYS: &str = "UPDATE moving SET k = k + 20000 WHERE k < (SELECT min(k) + 300 FROM moving);";

/// What another client does right after the kill.
const LOADS: [&str; 4] = [
    MOVE_KEYS,
    "MERGE INTO moving USING range(19990, 60000, 999) AS r(k) USING (k) WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT",
    "CREATE TABLE next AS FROM moving WHERE k % 100 > 0 ORDER BY -k; DROP TABLE moving; ALTER TABLE next RENAME TO moving",
    "ALTER TABLE moving ADD COLUMN note TEXT; DELETE FROM moving WHERE k % 7 = 0; CHECKPOINT; UPDATE moving SET k = -k WHERE k % 99 = 0",
];

fn prepared() -> Sandbox {
    let views: String =
        VIEWS.iter().map(|(name, query)| format!("CREATE MATERIALIZED VIEW {name} AS {query};")).collect();
    Sandbox::with(&format!(
        "CREATE TABLE t AS SELECT n AS k, 1 AS round FROM range(50) AS r(n);
         CREATE TABLE latest (k INT PRIMARY KEY, seen INT); SET openivm_unique_index = true; {views}
         CREATE TABLE moving AS SELECT n AS k FROM range(20000) AS r(n); CREATE MATERIALIZED VIEW keyed AS {KEYED}"
    ))
}

/// Every round adds one row for each of 50 keys, so a view that took in part of a round shows it.
fn rounds() -> String {
    let round = |n: usize| {
        let extra = [
            "INSERT OR REPLACE INTO latest SELECT max(round) % 50, max(round) FROM t;",
            "ALTER TABLE latest SET CAPTURE SNAPSHOT; DELETE FROM latest WHERE k % 3 = 0;",
            "CHECKPOINT;",
            &format!("CREATE OR REPLACE MATERIALIZED VIEW totals AS {};", VIEWS[0].1),
            "ALTER TABLE latest SET CAPTURE TRIGGERS;",
        ][n % 5]
            .to_owned();
        format!(
            "INSERT INTO t SELECT n, (SELECT max(round) + 1 FROM t) FROM range(50) AS r(n); {extra}
             PRAGMA refresh('totals'); PRAGMA refresh('ranked'); {MOVE_KEYS} PRAGMA refresh('keyed');\n"
        )
    };
    format!("SET openivm_unique_index = true;\n.print started\n{}", (0..2000).map(round).collect::<String>())
}

fn assert_sound(sandbox: &Sandbox, context: &str) {
    let mut session = sandbox.open();
    let whole_rounds = "SELECT (SELECT count(DISTINCT round) = 1 AND bool_and(n = round) FROM totals)
        AND (SELECT least = most AND n = 50 * most FROM summary) AND (SELECT count(*) = 0 FROM ranked WHERE place <> round)";
    assert_eq!(value(&mut session, whole_rounds), "true", "{context}");
    for (name, query) in VIEWS {
        for refreshed in session.refresh(name).unwrap() {
            // A kill between two views of a run loses the change that the first had for the second.
            let is_lost = |reason: &String| refreshed.view == "summary" && reason.contains("not in its log");
            assert_eq!(refreshed.reason.clone().filter(|reason| !is_lost(reason)), None, "{context}");
        }
        assert_equals_query(&mut session, name, query, context);
    }
    run(&mut session, "DELETE FROM moving WHERE k % 2 = 0; SET openivm_refresh_mode = 'incremental'");
    assert_eq!(session.refresh("keyed").unwrap()[0].reason, None, "{context}");
    let differing =
        format!("SELECT count(*) FROM keyed FULL JOIN ({KEYED}) AS q USING (k) WHERE keyed.n IS DISTINCT FROM q.n");
    assert_eq!(value(&mut session, &differing), "0", "{context}");
}

/// Plain DuckDB, which needs openivm to have opened the file first if the kill tore a block.
fn another_client(sandbox: &Sandbox) -> duckdb::Connection {
    duckdb::Connection::open(sandbox.path("shop.db")).unwrap_or_else(|error| {
        assert_has(&error.to_string(), "does not match stored checksum");
        drop(sandbox.open());
        plain_duckdb(&sandbox.path("shop.db"))
    })
}

/// Gives the exit code.
fn stop_at_random(seed: u64, signal: &str) -> Option<i32> {
    let sandbox = prepared();
    std::fs::write(sandbox.path("rounds.sql"), rounds()).unwrap();
    let mut command = sandbox.command(&["run", "rounds.sql", "--db", "shop.db", "--quiet"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    std::thread::sleep(Duration::from_millis(fastrand::Rng::with_seed(seed).u64(..900)));
    Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
    let code = child.wait().unwrap().code();
    if let Some(load) = LOADS.get(seed as usize % (LOADS.len() + 1)) {
        another_client(&sandbox).execute_batch(load).unwrap();
    }
    assert_sound(&sandbox, &format!("seed {seed}"));
    code
}

#[test]
fn kill_at_any_moment() {
    for seed in seeds(0..6) {
        assert_eq!(stop_at_random(seed, "KILL"), None);
    }
}

#[test]
fn a_kill_loses_no_write_that_was_acknowledged_in_a_group() {
    const CLIENTS: i64 = 8;
    const SUMS: &str = "SELECT client, count(*) AS n, sum(id) AS total FROM t GROUP BY client";
    for seed in seeds(0..3) {
        let sandbox = Sandbox::with(&format!(
            "CREATE TABLE t (id BIGINT PRIMARY KEY, client BIGINT);
             CREATE MATERIALIZED VIEW sums REFRESH ON COMMIT AS {SUMS};
             {}",
            ["", "CREATE MATERIALIZED VIEW later AS SELECT sum(id) FROM t"][seed as usize % 2]
        ));
        let listen = format!("127.0.0.1:{}", free_port());
        let mut serve = sandbox.command(&["serve", "--db", "shop.db", "--listen", &listen, "--quiet"]);
        let server = Running(serve.env("OPENIVM_PASSWORD", "trial").stdout(Stdio::null()).spawn().unwrap());
        let connect =
            || postgres::Client::connect(&format!("postgresql://openivm:trial@{listen}/shop"), postgres::NoTls);
        eventually(|| connect().is_ok());
        let (written, enough) = (&AtomicU64::new(0), fastrand::Rng::with_seed(seed).u64(40..400));
        let acknowledged: Vec<usize> = std::thread::scope(|scope| {
            let start = |number: i64| {
                let mut client = connect().unwrap();
                let insert = client.prepare("INSERT INTO t VALUES ($1, $2)").unwrap();
                let is_written = move |id: &i64| client.execute(&insert, &[id, &number]).is_ok();
                let ids = (number..).step_by(CLIENTS as usize).take_while(is_written);
                scope.spawn(move || ids.inspect(|_| _ = written.fetch_add(1, Ordering::Relaxed)).count())
            };
            // The server is killed here, also by a panic.
            let server = server;
            let clients: Vec<_> = (0..CLIENTS).map(start).collect();
            eventually(|| written.load(Ordering::Relaxed) >= enough);
            drop(server);
            clients.into_iter().map(|client| client.join().unwrap()).collect()
        });
        let mut session = sandbox.open();
        for (number, count) in acknowledged.into_iter().enumerate() {
            let kept = format!("SELECT count(*) FROM t WHERE client = {number} AND id < {count} * {CLIENTS}");
            assert_eq!(value(&mut session, &kept), count.to_string(), "seed {seed}");
        }
        assert_equals_query(&mut session, "(SELECT client, n, total FROM openivm_data_sums)", SUMS, "after the kill");
        run(&mut session, "DELETE FROM t WHERE id % 3 = 0; REFRESH ALL");
        drop(session);
        let (is_right, report) = outcome(&mut sandbox.command(&["verify", "--db", "shop.db"]));
        assert!(is_right, "seed {seed}: {report}");
    }
}

/// Copies a database as a kill would leave it, with its latest changes in the log alone.
fn as_if_killed(script: &str) -> Sandbox {
    let (running, killed) = (prepared(), Sandbox::new());
    let mut session = running.open();
    run(&mut session, script);
    for file in ["shop.db", "shop.db.wal"] {
        std::fs::copy(running.path(file), killed.path(file)).unwrap();
    }
    killed
}

#[test]
fn an_index_that_another_client_left_behind_its_table_is_built_again() {
    // Format 1 had no note of the index.
    for forget in ["", "DELETE FROM openivm_internal.openivm_properties WHERE name LIKE 'Index of %'"] {
        let sandbox = as_if_killed(&format!("{MOVE_KEYS} PRAGMA refresh('keyed'); {forget}"));
        plain_duckdb(&sandbox.path("shop.db")).execute_batch("DELETE FROM moving WHERE k > 20100").unwrap();
        assert_sound(&sandbox, forget);
        let notes = "SELECT DISTINCT value FROM openivm_internal.openivm_properties WHERE name LIKE 'Index of %'";
        assert_eq!(run(&mut sandbox.open(), notes), [[Some("checkpointed".to_owned())]]);
    }
}

#[test]
fn a_users_index_on_a_view_is_built_again_too() {
    let sandbox = as_if_killed(
        "CREATE TABLE u (n INT); CREATE MATERIALIZED VIEW w AS FROM u; CREATE INDEX ON w (n); CHECKPOINT;
         INSERT INTO u FROM range(99); PRAGMA refresh('w')",
    );
    plain_duckdb(&sandbox.path("shop.db")).execute_batch("DELETE FROM u WHERE n % 2 = 0").unwrap();
    let mut session = sandbox.open();
    run(&mut session, "SET openivm_refresh_mode = 'incremental'; PRAGMA refresh('w')");
    assert_equals_query(&mut session, "w", "FROM u", "after a kill");
    assert_eq!(value(&mut session, "SELECT count(*) FROM w WHERE n = 51"), "1");
}

#[test]
fn a_backup_has_what_a_killed_process_left_in_the_log() {
    let sandbox = as_if_killed(
        "CREATE TABLE u AS FROM range(7); CREATE MATERIALIZED VIEW w AS FROM u; DELETE FROM u WHERE range < 2",
    );
    sandbox.openivm(&["backup", "copy.db", "--db", "shop.db"]).assert().success();
    let mut copy = openivm::Session::open(sandbox.path("copy.db")).unwrap();
    assert_eq!(copy.refresh("w").unwrap()[0].changes_read, 2);
    assert_eq!(value(&mut copy, "SELECT count(*) FROM w"), "5");
}

#[test]
fn a_backup_has_the_commits_that_were_made_during_a_checkpoint() {
    let (running, killed) =
        (Sandbox::with("CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v AS FROM t"), Sandbox::new());
    let checkpointer = plain_duckdb(&running.path("shop.db"));
    let (writer, reader) = (checkpointer.try_clone().unwrap(), checkpointer.try_clone().unwrap());
    // Only a checkpoint that has to respect a reader lets others write.
    reader.execute_batch("BEGIN; FROM t").unwrap();
    checkpointer.execute_batch("INSERT INTO t VALUES (0); SET debug_checkpoint_sleep_ms = 2000").unwrap();
    let checkpoint = std::thread::spawn(move || checkpointer.execute_batch("CHECKPOINT").unwrap());
    let mut rows = 1;
    eventually(|| {
        rows += writer.execute("INSERT INTO t VALUES (1)", []).unwrap();
        running.path("shop.db.wal.checkpoint").exists()
    });
    for file in ["shop.db.wal.checkpoint", "shop.db.wal", "shop.db"] {
        std::fs::copy(running.path(file), killed.path(file)).unwrap();
    }
    checkpoint.join().unwrap();

    std::fs::write(killed.path("taken.db.wal.checkpoint"), "").unwrap();
    let refusal = outcome(&mut killed.command(&["backup", "taken.db", "--db", "shop.db"])).1;
    assert_has(&refusal, "taken.db.wal.checkpoint already exists");
    killed.openivm(&["backup", "copy.db", "--db", "shop.db"]).assert().success();
    let mut copy = openivm::Session::open(killed.path("copy.db")).unwrap();
    assert_eq!(value(&mut copy, "REFRESH ALL; SELECT count(*) FROM v"), rows.to_string());
}

const FIRST_BLOCK: usize = 3 * 4096;
const BLOCK: usize = 1 << 18;

/// A database whose checkpoint wrote all but its header. For each metadata block that this changed, it also gives the
/// place, and the file as a kill in the middle of that write would have left it.
fn with_unfinished_checkpoint() -> (Sandbox, Vec<(usize, Vec<u8>)>) {
    let sandbox = Sandbox::with(
        "CREATE TABLE t AS FROM range(1000) AS r(n); CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n FROM t",
    );
    outside(&sandbox, "INSERT INTO t VALUES (1)");
    let (before, client) = (std::fs::read(sandbox.path("shop.db")).unwrap(), plain_duckdb(&sandbox.path("shop.db")));
    let blocks: Vec<usize> = {
        let mut listing = client.prepare("SELECT block_id FROM pragma_metadata_info()").unwrap();
        listing.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    client.execute_batch("INSERT INTO t VALUES (2); SET debug_checkpoint_abort = 'after_free_list_write'").unwrap();
    client.execute_batch("CHECKPOINT").unwrap_err();
    drop(client);
    let after = std::fs::read(sandbox.path("shop.db")).unwrap();
    let tear = |start: usize| {
        let last_change = (start + 4096..start + BLOCK).rfind(|at| before[*at] != after[*at])?;
        let (mut torn, unwritten) = (after.clone(), last_change / 4096 * 4096..start + BLOCK);
        torn[unwritten.clone()].copy_from_slice(&before[unwritten]);
        Some((start, torn))
    };
    let torn: Vec<_> = blocks.into_iter().filter_map(|block| tear(FIRST_BLOCK + block * BLOCK)).collect();
    assert!(!torn.is_empty());
    (sandbox, torn)
}

fn kept_blocks(sandbox: &Sandbox) -> Vec<Vec<u8>> {
    let files = std::fs::read_dir(sandbox.path("")).unwrap().map(|entry| entry.unwrap().path());
    files
        .filter(|path| path.to_string_lossy().contains("shop.db.torn-"))
        .map(|path| std::fs::read(path).unwrap())
        .collect()
}

#[test]
fn a_metadata_block_that_a_kill_tore_is_repaired() {
    let (original, tears) = with_unfinished_checkpoint();
    for (start, torn) in &tears {
        for command in [&["refresh", "--all"][..], &["status"]] {
            let sandbox = Sandbox::new();
            std::fs::write(sandbox.path("shop.db"), torn).unwrap();
            std::fs::copy(original.path("shop.db.wal"), sandbox.path("shop.db.wal")).unwrap();
            let with =
                |options: &[&str]| outcome(&mut sandbox.command(&[command, &["--db", "shop.db"], options].concat()));
            assert_has(&with(&["--readonly"]).1, "open it for writing once");
            assert!(std::fs::read(sandbox.path("shop.db")).unwrap() == *torn);

            let (has_run, said) = with(&["--quiet"]);
            assert!(has_run && said.contains("warning: repaired shop.db"), "{said}");
            assert!(kept_blocks(&sandbox) == [&torn[*start..start + BLOCK]]);
            assert_eq!(value(&mut sandbox.open(), "REFRESH ALL; FROM v"), "1002");
        }
    }
}

#[test]
fn damage_that_no_kill_explains_is_left_as_it_is() {
    let (sandbox, tears) = with_unfinished_checkpoint();
    let (path, log) = (sandbox.path("shop.db"), std::fs::read(sandbox.path("shop.db.wal")).unwrap());
    let mut in_data = std::fs::read(&path).unwrap();
    std::fs::remove_file(sandbox.path("shop.db.wal")).unwrap();
    let data = "SELECT block_id FROM pragma_storage_info('t') WHERE block_id >= 0";
    let block: usize = plain_duckdb(&path).query_row(data, [], |row| row.get(0)).unwrap();
    in_data[FIRST_BLOCK + block * BLOCK + 100] ^= 1;
    // The log ends with the note of its checkpoint, and the entry that completes that.
    let before_checkpoint = &log[..log.windows(3).rposition(|bytes| bytes == [100, 0, 99]).unwrap() - 16];
    for (damaged, log) in [(&tears[0].1, None), (&tears[0].1, Some(before_checkpoint)), (&in_data, Some(&log[..]))] {
        std::fs::write(&path, damaged).unwrap();
        log.into_iter().for_each(|log| std::fs::write(sandbox.path("shop.db.wal"), log).unwrap());
        let reading = "SELECT sum(n) FROM t; FROM v; INSERT INTO t VALUES (3); CHECKPOINT";
        assert_has(&outcome(&mut sandbox.command(&["shop.db", "-c", reading])).1, "does not match stored checksum");
        assert!(kept_blocks(&sandbox).is_empty());
    }
}

#[test]
fn a_block_that_another_process_may_be_writing_is_not_repaired() {
    use std::os::unix::fs::FileExt;
    let (sandbox, tears) = with_unfinished_checkpoint();
    // Closing this handle would drop the client's lock, so it outlives the command.
    let file = std::fs::File::options().write(true).open(sandbox.path("shop.db")).unwrap();
    let _client = plain_duckdb(&sandbox.path("shop.db"));
    let (start, torn) = &tears[0];
    file.write_all_at(&torn[*start..start + BLOCK], *start as u64).unwrap();
    sandbox.openivm(&["refresh", "--all", "--db", "shop.db"]).assert().code(75);
    assert!(kept_blocks(&sandbox).is_empty());
}

#[test]
fn opening_after_a_kill_keeps_the_users_own_index_whole() {
    let sandbox =
        as_if_killed("CREATE TABLE u (n INT); CREATE INDEX by_n ON u (n); CHECKPOINT; INSERT INTO u FROM range(99)");
    drop(sandbox.open());
    assert_eq!(plain_duckdb(&sandbox.path("shop.db")).execute("DELETE FROM u WHERE n % 2 = 0", []), Ok(50));
}

#[test]
fn kill_while_closing() {
    let sandbox = Sandbox::with("CREATE TABLE t AS SELECT 0 AS n; CREATE MATERIALIZED VIEW v AS FROM t");
    for (rows, seed) in (2..).zip(seeds(0..12)) {
        let mut command =
            sandbox.command(&["shop.db", "-c", "INSERT INTO t VALUES (1)", "-c", ".print closing", "--quiet"]);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        std::thread::sleep(Duration::from_micros(fastrand::Rng::with_seed(seed).u64(..20_000)));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(another_client(&sandbox).execute("UPDATE t SET n = n + 1", []), Ok(rows), "seed {seed}");
        let mut session = sandbox.open();
        session.refresh("v").unwrap();
        assert_equals_query(&mut session, "v", "FROM t", &format!("seed {seed}"));
    }
}

#[test]
fn ctrl_c_at_any_moment() {
    for seed in seeds(0..3) {
        assert_eq!(stop_at_random(seed, "INT"), Some(130));
    }
}

/// A limit on the size of files makes writes fail as a full disk does.
#[test]
fn a_file_that_cannot_grow() {
    for spare_blocks in [0, 600, 1200] {
        let sandbox = prepared();
        let script = "INSERT INTO t SELECT n, (SELECT max(round) + 1 FROM t) FROM range(50) AS r(n); PRAGMA refresh('totals');
            CREATE OR REPLACE MATERIALIZED VIEW big AS SELECT md5(k || '-' || round || '-' || n) FROM t, range(300) AS r(n);";
        std::fs::write(sandbox.path("rounds.sql"), script.repeat(50)).unwrap();
        let blocks = std::fs::metadata(sandbox.path("shop.db")).unwrap().len() / 512 + spare_blocks;
        let limited = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" run rounds.sql --db shop.db --quiet");
        let output = Command::new("sh")
            .args(["-c", &limited, env!("CARGO_BIN_EXE_openivm")])
            .current_dir(sandbox.path(""))
            .output()
            .unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && complaint.contains("File too large"), "{complaint}");
        assert_sound(&sandbox, &complaint);
    }
}

#[test]
fn the_memory_limit() {
    let query = "SELECT k % 2 AS k, len(list(repeat('x', 200) || k)) AS n FROM t GROUP BY 1";
    let sandbox = Sandbox::with(&format!("CREATE TABLE t AS SELECT 1 AS k; CREATE MATERIALIZED VIEW v AS {query}"));
    let mut session = sandbox.open();
    run(&mut session, "INSERT INTO t FROM range(300000); CHECKPOINT; SET memory_limit = '24MB'");
    let failure = session.refresh("v").unwrap_err();
    assert!(failure.to_string().contains("Out of Memory"), "{failure}");
    run(&mut session, "SET memory_limit = '2GB'");
    assert_eq!(value(&mut session, "SELECT sum(n) FROM v"), "1");
    session.refresh("v").unwrap();
    assert_equals_query(&mut session, "v", query, "");
}
