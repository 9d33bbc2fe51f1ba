//! Views over a DuckLake and in one. These need an extension for DuckDB 2.0, in the
//! file that `OPENIVM_TEST_DUCKLAKE` names.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::support::*;

struct Lake(Sandbox);

fn load() -> String {
    format!("LOAD '{}'", std::env::var("OPENIVM_TEST_DUCKLAKE").expect("OPENIVM_TEST_DUCKLAKE names an extension file"))
}

const ATTACH: &str = "ATTACH 'ducklake:lake.db' AS lake";

impl Lake {
    /// With the table `m`.
    fn new(options: &str) -> Self {
        let lake = Self(Sandbox::new());
        std::fs::write(lake.0.path("load.sql"), load()).unwrap();
        let create = "CREATE TABLE lake.m AS SELECT * FROM (VALUES (1, 10), (2, 20)) AS t(id, v)";
        lake.printed(&["-c", &format!("{ATTACH} (DATA_PATH 'data/'{options}); {create}")]);
        lake
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.0.command(arguments);
        command
            .env("OPENIVM_DB", self.0.path("shop.db"))
            .args(["--unsigned", "--format", "csv", "--init"])
            .arg(self.0.path("load.sql"));
        command
    }

    #[track_caller]
    fn printed(&self, arguments: &[&str]) -> String {
        let (is_done, printed) = outcome(&mut self.command(arguments));
        assert!(is_done, "{arguments:?}: {printed}");
        printed
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        self.printed(&["-c", &format!("{ATTACH}; SET openivm_refresh_mode = 'incremental'; {script}")])
    }

    /// As a process that knows nothing of the views outside the lake.
    #[track_caller]
    fn write(&self, script: &str) {
        self.printed(&["--db", ":memory:", "-c", &format!("{ATTACH}; {script}")]);
    }

    /// Each view equals its query, without a refresh.
    #[track_caller]
    fn verify(&self) {
        self.printed(&["status", "--check", "--cmd", ATTACH]);
        self.printed(&["verify", "--cmd", ATTACH]);
    }
}

#[test]
fn only_unsigned_allows_an_extension_that_is_not_signed() {
    let (sandbox, query) = (Sandbox::new(), "SELECT current_setting('allow_unsigned_extensions') AS allows");
    for (flag, allows) in [("--unsigned", "true"), ("-unsigned", "true"), ("--quiet", "false")] {
        let (_, printed) =
            outcome(&mut sandbox.command(&[flag, "-csv", "-c", query, "-c", ".open shop.db", "-c", query]));
        assert_eq!(printed, format!("allows\n{allows}\n").repeat(2));
    }
}

#[test]
#[ignore = "needs DuckLake"]
fn a_refresh_beside_uncommitted_writes_counts_them_once() {
    let lake = Lake::new("");
    let (create, refresh) = ("CREATE MATERIALIZED VIEW lake.mv AS SELECT sum(v) AS total FROM lake.m", "REFRESH ALL");
    let above = "CREATE MATERIALIZED VIEW lake.above AS SELECT sum(total) + 1 AS more FROM lake.mv";
    for (script, wanted) in [
        (format!("UPDATE lake.m SET v = 110 WHERE id = 1; {create}; {above}"), 131),
        (format!("UPDATE lake.m SET v = 210 WHERE id = 1; {refresh}"), 231),
        (
            format!(
                "{refresh}; INSERT INTO lake.m VALUES (3, 1); {refresh}; DELETE FROM lake.m WHERE id = 2; {refresh}"
            ),
            212,
        ),
        (format!("CREATE OR REPLACE TABLE lake.m AS SELECT 1 AS id, 7 AS v; {refresh}"), 8),
    ] {
        let printed = lake.run(&format!("BEGIN; {script}; FROM lake.above; COMMIT; {refresh}; FROM lake.above"));
        assert_has(&printed, &format!("more\n{wanted}\n").repeat(2));
        lake.verify();
    }
    lake.write("INSERT INTO lake.m VALUES (2, 1)");
    lake.run(&format!("BEGIN; {refresh}; COMMIT; {refresh}; BEGIN; DELETE FROM lake.m; {refresh}; ROLLBACK"));
    lake.verify();
}

#[test]
#[ignore = "needs DuckLake"]
fn chains_lead_into_a_lake_through_it_and_out_through_random_histories() {
    for seed in seeds(0..4) {
        let (lake, mut random) =
            (Lake::new(&format!(", DATA_INLINING_ROW_LIMIT {}", seed % 2 * 10)), fastrand::Rng::with_seed(seed));
        let queries = [
            ("weights", "SELECT id, count(*) AS weight FROM shop.main.own GROUP BY id"),
            (
                "lake.sums",
                "SELECT id, sum(v * weight) AS total FROM lake.m JOIN shop.main.weights USING (id) GROUP BY id HAVING total > 0",
            ),
            (
                "lake.best",
                "SELECT id, total, rank() OVER (PARTITION BY id % 2 ORDER BY total) AS place FROM lake.sums ORDER BY total, id LIMIT 4",
            ),
            (
                "outside",
                "SELECT place, max(total) AS most, count(*) AS n FROM lake.best JOIN lake.m USING (id) GROUP BY place",
            ),
        ];
        let mut script = "CREATE TABLE own AS SELECT range::INT % 6 AS id FROM range(9);".to_owned();
        queries.iter().for_each(|(name, query)| script += &format!("CREATE MATERIALIZED VIEW {name} AS {query};"));
        let write = |random: &mut fastrand::Rng| match (random.u8(..7), random.u8(..6), random.u8(1..30)) {
            (0..3, id, rows) => {
                format!("INSERT INTO lake.m SELECT (n + {id}) % 6, n * {rows} FROM range({rows}) AS r(n);")
            }
            (3..5, id, _) => format!("DELETE FROM lake.m WHERE v % 6 = {id};"),
            (_, id, step) => format!("UPDATE lake.m SET v = v - {step} WHERE id = {id};"),
        };
        for _ in 0..8 {
            for _ in 0..random.u8(1..4) {
                script += &match random.u8(..12) {
                    0 => "CALL ducklake_rewrite_data_files('lake', delete_threshold => 0);".to_owned(),
                    1 => "CALL ducklake_merge_adjacent_files('lake');".to_owned(),
                    2 => "CALL ducklake_flush_inlined_data('lake');".to_owned(),
                    3 => "CALL ducklake_expire_snapshots('lake', older_than => now());".to_owned(),
                    4 => format!("INSERT INTO own VALUES ({});", random.u8(..6)),
                    5 | 6 => format!("BEGIN; {} {} COMMIT;", write(&mut random), write(&mut random)),
                    _ => write(&mut random),
                };
            }
            script += "REFRESH ALL;\n";
            for (name, query) in queries {
                let differs =
                    format!("(FROM {name} EXCEPT ALL ({query})) UNION ALL (({query}) EXCEPT ALL FROM {name})");
                script += &format!("SELECT error('{name} is wrong') FROM ({differs});\n");
            }
        }
        let printed = lake.run(&script);
        for (name, _) in &queries[1..] {
            assert!(printed.matches(&format!("{name}  refreshed  incremental")).count() >= 2, "seed {seed}: {printed}");
        }
        lake.verify();
    }
}

#[test]
#[ignore = "needs DuckLake"]
fn views_follow_a_rename_and_keep_their_columns() {
    let lake = Lake::new("");
    lake.run("CREATE MATERIALIZED VIEW outside AS SELECT sum(v) FROM lake.m; CREATE MATERIALIZED VIEW lake.inside AS SELECT max(v) FROM lake.m");
    let printed = lake.run("ALTER TABLE lake.m RENAME TO n; INSERT INTO lake.n VALUES (3, 30); REFRESH ALL");
    assert_eq!(printed.matches("refreshed  incremental").count(), 2, "{printed}");
    lake.write("ALTER TABLE lake.n RENAME TO o; INSERT INTO lake.o VALUES (4, 40)");
    assert_has(&lake.printed(&["status", "outside"]), "outside,SIMPLE_AGGREGATE,stale,1,");
    assert_has(&lake.printed(&["refresh", "outside"]), "incremental");

    let (is_done, printed) = outcome(&mut lake.command(&["-c", &format!("{ATTACH}; ALTER TABLE lake.o DROP v")]));
    assert!(!is_done && printed.contains("this would break") && printed.contains("v is gone"), "{printed}");
    lake.run("ALTER TABLE lake.o DROP id; REFRESH ALL");
    lake.verify();
    lake.write("DROP MATERIALIZED VIEW lake.inside; ALTER TABLE lake.o ADD w INT; ALTER TABLE lake.o DROP v");
    assert_has(&lake.printed(&["status", "outside"]), "v is gone");
}

#[test]
#[ignore = "needs DuckLake"]
fn a_lake_is_attached_again_from_any_folder_or_the_cause_is_named() {
    let lake = Lake::new(", DATA_INLINING_ROW_LIMIT 0");
    lake.run(
        "CREATE MATERIALIZED VIEW outside AS SELECT sum(v) FROM lake.m; INSERT INTO lake.m FROM range(100), (SELECT 1)",
    );
    let elsewhere = Sandbox::new();
    assert_has(&outcome(lake.command(&["refresh", "--all"]).current_dir(elsewhere.path(""))).1, "incremental");

    let no_extension = ["--db", "shop.db", "--cmd", "SET autoinstall_known_extensions = false"];
    let (is_done, printed) = outcome(lake.0.command(&["refresh", "--all"]).args(no_extension));
    assert!(!is_done && printed.contains("cannot attach lake") && !printed.contains("no longer"), "{printed}");

    let mut holder = lake.command(&["run", "-", "--db", ":memory:"]);
    let mut holder = Running(holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    writeln!(holder.0.stdin.as_mut().unwrap(), "{ATTACH}; SELECT 1;").unwrap();
    BufReader::new(holder.0.stdout.as_mut().unwrap()).lines().next();
    for command in [&["refresh", "--all"][..], &["status"]] {
        let (_, printed) = outcome(&mut lake.command(command));
        assert!(
            printed.contains("cannot attach lake") && printed.contains("lock") && !printed.contains("broken"),
            "{printed}"
        );
    }
}

#[test]
#[ignore = "needs DuckLake"]
fn watch_refreshes_on_change_and_two_workers_share_the_schedules_of_a_lake() {
    let lake = Lake::new("");
    lake.run(
        "CREATE MATERIALIZED VIEW live REFRESH ON CHANGE WITH (publish = 'live.csv') AS SELECT sum(v) AS total FROM lake.m;
         CREATE MATERIALIZED VIEW lake.hourly REFRESH EVERY '1 hour' AS SELECT sum(v) AS total FROM lake.m;
         CREATE MATERIALIZED VIEW lake.above AS SELECT total + 1 AS more FROM lake.hourly",
    );
    let watch = Running(lake.command(&["watch"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    for total in [31, 32] {
        let insert = format!("{ATTACH}; INSERT INTO lake.m VALUES (3, 1)");
        eventually(|| outcome(&mut lake.command(&["--db", ":memory:", "-c", &insert])).0);
        eventually(|| std::fs::read_to_string(lake.0.path("live.csv")).unwrap() == format!("total\n{total}\n"));
    }
    drop(watch);

    let worker = |name: &str| {
        lake.printed(&["--db", name, "-c", ""]);
        lake.printed(&["watch", "--once", "--db", name, "--cmd", ATTACH, "--cmd", "SET openivm_clock = '2999-01-01'"])
    };
    assert_has(&worker("first.db"), "lake.above");
    assert!(!worker("second.db").contains("hourly"));
    assert_has(&lake.run("FROM lake.above"), "more\n33\n");
}

#[test]
#[ignore = "needs DuckLake"]
fn a_view_in_a_lake_keeps_the_values_that_parquet_would_round() {
    let lake = Lake::new(", DATA_INLINING_ROW_LIMIT 0");
    let span = "to_microseconds(id * 1001)";
    let views = [
        ("lake.sums", "SELECT id, sum(v) AS total, avg(v) AS mean FROM lake.big GROUP BY id".to_owned()),
        (
            "lake.spans",
            format!(
                "SELECT {span} AS span, [{{'n': v::HUGEINT}}] AS nested, ('01:00:0' || id || '+02')::TIMETZ AS at_time FROM lake.big"
            ),
        ),
        (
            "lake.by_span",
            "SELECT span, count(*) AS n, max(span) OVER () AS longest FROM lake.spans GROUP BY span".to_owned(),
        ),
        ("lake.whole", format!("SELECT {span} AS span FROM lake.big WHERE random() < 2")),
        ("outside", "SELECT id, total + 1 AS more FROM lake.sums".to_owned()),
        ("lake.back", "SELECT more FROM shop.main.outside".to_owned()),
    ];
    let mut script = "CREATE TABLE lake.big AS SELECT range AS id, 1::BIGINT AS v FROM range(9);".to_owned();
    views.iter().for_each(|(name, query)| script += &format!("CREATE MATERIALIZED VIEW {name} AS {query};"));
    for change in [
        "INSERT INTO lake.big SELECT range, 100000000000000001 FROM range(9)",
        "CREATE OR REPLACE MATERIALIZED VIEW lake.sums AS SELECT id, sum(v) AS total, avg(v) AS mean FROM lake.big GROUP BY id ORDER BY id",
        "DELETE FROM lake.big WHERE v > 1 AND id < 5",
    ] {
        script += &format!("{change}; REFRESH ALL;");
        for (name, query) in &views {
            let [held, wanted] = [format!("FROM {name}"), query.clone()]
                .map(|rows| format!("SELECT own::VARCHAR, typeof(own) FROM ({rows}) AS own"));
            script += &format!(
                "SELECT error('{name} is wrong') FROM (({held} EXCEPT ALL {wanted}) UNION ALL ({wanted} EXCEPT ALL {held}));\n"
            );
        }
    }
    assert_has(&lake.run(&script), "lake.spans  refreshed  incremental");
    lake.printed(&["verify", "lake.sums", "lake.spans", "lake.by_span", "outside", "--cmd", ATTACH]);

    let printed = |arguments: &[&str]| outcome(lake.command(arguments).args(["--cmd", ATTACH])).1;
    assert_has(&printed(&["refresh", "--all", "--dry-run"]), "cannot write both");
    lake.run("REFRESH MATERIALIZED VIEW lake.sums WITH NO DATA");
    assert_has(&printed(&["refresh", "outside"]), "has no data");
    assert_has(
        &lake.run("DROP MATERIALIZED VIEW lake.sums CASCADE; SELECT count(*) AS left_over FROM openivm_views"),
        "left_over\n0\n",
    );
}
