//! A dump restores any schema, `eject` keeps any view's rows, and a backup leaves its original's targets alone.

use std::io::ErrorKind;
use std::net::TcpListener;

use fastrand::Rng;
use openivm::Session;

use crate::support::*;

#[track_caller]
fn printed(sandbox: &Sandbox, arguments: &[&str]) -> String {
    let output = sandbox.command(arguments).output().unwrap();
    let script = std::fs::read_to_string(sandbox.path("dump.sql")).unwrap_or_default();
    assert!(output.status.success(), "{arguments:?}: {}\n{script}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Dumps `shop.db` into `new.db`, and gives the script.
#[track_caller]
fn restore(sandbox: &Sandbox) -> String {
    let script = printed(sandbox, &["dump", "--db", "shop.db"]);
    std::fs::write(sandbox.path("dump.sql"), &script).unwrap();
    printed(sandbox, &["run", "--apply", "dump.sql", "--db", "new.db"]);
    script
}

/// The columns and comments of a database, and the rows of each table and view that can be read.
fn contents(session: &mut Session) -> Vec<(String, Option<Rows>)> {
    let columns =
        "SELECT format('\"{}\".\"{}\"', schema_name, table_name), column_name, data_type, comment FROM duckdb_columns()
        WHERE NOT internal AND NOT starts_with(table_name, 'openivm_') ORDER BY 1, column_index";
    let mut names: Vec<String> = run(session, columns).into_iter().filter_map(|mut row| row.swap_remove(0)).collect();
    names.dedup();
    let comments = "SELECT * FROM (SELECT type_name, comment FROM duckdb_types() UNION ALL SELECT index_name, comment FROM duckdb_indexes()
        UNION ALL SELECT function_name, comment FROM duckdb_functions() UNION ALL SELECT sequence_name, comment FROM duckdb_sequences()
        UNION ALL SELECT table_name, comment FROM duckdb_tables()) WHERE comment LIKE 'it''s%' ORDER BY ALL";
    let queries = names.iter().flat_map(|name| {
        [format!("SELECT column_name, column_type FROM (DESCRIBE {name})"), format!("FROM {name} ORDER BY ALL")]
    });
    let all = queries.chain([comments.to_owned()]);
    all.map(|query| (query.clone(), session.query(&query).ok().map(|table| table.rows))).collect()
}

/// Runs `load` in the original and in the restored database, and compares the two. Then it ejects the original.
#[track_caller]
fn assert_restored(sandbox: &Sandbox, load: &str, context: &str) {
    let script = restore(sandbox);
    let [old, new] = ["shop.db", "new.db"].map(|file| {
        let mut session = Session::open(sandbox.path(file)).unwrap();
        run(&mut session, &format!("{load}; REFRESH ALL"));
        contents(&mut session)
    });
    assert_eq!(old.len(), new.len(), "{context}\n{script}");
    old.iter().zip(&new).for_each(|(old, new)| assert_eq!(old, new, "{context}\n{script}"));
    let again = printed(sandbox, &["run", "--apply", "dump.sql", "--db", "new.db"]);
    assert!(!again.contains("rebuilt"), "{context}\n{script}\n{again}");
    printed(sandbox, &["eject", "--db", "shop.db"]);
    old.iter().zip(&contents(&mut sandbox.open())).for_each(|(old, new)| assert_eq!(old, new, "ejected: {context}"));
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Type,
    Sequence,
    Macro,
    TableMacro,
    Table,
    View,
    Materialized,
}

/// What macros read. A dump cannot keep a `*` beneath a macro from seeing an added column, and warns of that.
const STORED: [Kind; 2] = [Kind::Table, Kind::Materialized];

const SCHEMAS: [&str; 3] = ["main", "lib", "\"z z\""];

/// Few, so that objects of different kinds and schemas share them, also with columns and with the database.
const NAMES: [&str; 8] = ["a", "b", "c", "k", "n", "shop", "\"x.y\"", "\"Or der\""];

/// Writes statements over the objects that earlier ones made. Each relation has the column `n`.
struct Tangle {
    rng: Rng,
    used_schema: &'static str,
    objects: Vec<(Kind, &'static str, &'static str)>,
}

impl Tangle {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// An object's name, in any of the ways to write it.
    fn mention(&mut self, kinds: &[Kind]) -> Option<String> {
        let fitting: Vec<_> = self.objects.iter().filter(|object| kinds.contains(&object.0)).collect();
        let (kind, schema, name) = **self.rng.choice(&fitting)?;
        let call = if kind == Kind::TableMacro { "(1)" } else { "" };
        Some(match self.rng.u8(..4) {
            0 => format!("shop.{schema}.{name}{call}"),
            1 | 2 if schema == self.used_schema => format!("{name}{call}"),
            _ => format!("{schema}.{name}{call}"),
        })
    }

    fn query(&mut self) -> Option<String> {
        let relations = [Kind::Table, Kind::View, Kind::Materialized];
        let (first, second) = (self.mention(&relations)?, self.mention(&relations)?);
        Some(match self.rng.u8(..9) {
            0 => format!("SELECT DISTINCT * FROM {first}"),
            1 => format!("FROM {first} AS one WHERE n IN (SELECT n FROM {second})"),
            2 => format!("SELECT n, count(*) FROM {first} NATURAL JOIN {second} AS two GROUP BY n"),
            3 => format!("SELECT n, k, sum(k + 1) FROM {} GROUP BY ALL", self.mention(&[Kind::Table])?),
            4 => format!("SELECT {}(n) AS n FROM {first}", self.mention(&[Kind::Macro])?),
            5 => format!("SELECT n, 'up'::{} AS mood FROM {first}", self.mention(&[Kind::Type])?),
            6 => format!("SELECT n FROM {}", self.mention(&[Kind::TableMacro])?),
            7 => format!("WITH a AS (FROM {first}) FROM a UNION FROM {first}"),
            _ => format!("FROM {first}"),
        })
    }

    fn definition(&mut self, kind: Kind, name: &str) -> Option<String> {
        Some(match kind {
            Kind::Type => format!("CREATE TYPE {name} AS ENUM ('up', 'it''s down')"),
            Kind::Sequence => format!("CREATE SEQUENCE {name} {}", self.pick(&["", "START 7 INCREMENT -2 MAXVALUE 9"])),
            Kind::Macro => match self.rng.u8(..3) {
                0 => format!("CREATE MACRO {name}(x) AS x * 2"),
                1 => format!("CREATE MACRO {name}(x) AS {}(x) + 1", self.mention(&[Kind::Macro])?),
                _ => format!("CREATE MACRO {name}(x) AS x + (SELECT min(n) FROM {})", self.mention(&STORED)?),
            },
            Kind::TableMacro => {
                format!("CREATE MACRO {name}(x) AS TABLE SELECT n + x AS n FROM {}", self.mention(&STORED)?)
            }
            Kind::Table => {
                let third = match self.rng.u8(..5) {
                    0 => format!(", id BIGINT DEFAULT nextval('{}')", self.mention(&[Kind::Sequence])?),
                    1 => format!(", mood {} DEFAULT 'up'", self.mention(&[Kind::Type])?),
                    2 => ", twice AS (n * 2)".to_owned(),
                    _ => String::new(),
                };
                format!("CREATE TABLE {name} (n INTEGER, k INTEGER DEFAULT 4{third})")
            }
            Kind::View => format!("CREATE VIEW {name} AS {}", self.query()?),
            Kind::Materialized => format!("CREATE MATERIALIZED VIEW {name} AS {}", self.query()?),
        })
    }

    fn alteration(&mut self) -> Option<String> {
        let (table, name) = (self.mention(&[Kind::Table])?, self.pick(&NAMES));
        Some(match self.rng.u8(..8) {
            0..3 => format!("ALTER TABLE {table} ADD COLUMN later INTEGER"),
            3 | 4 => format!("ALTER TABLE {table} RENAME k TO renamed"),
            5 => format!("COMMENT ON MACRO {} IS 'it''s a macro'", self.mention(&[Kind::Macro])?),
            6 => format!("COMMENT ON TYPE {} IS 'it''s a type'", self.mention(&[Kind::Type])?),
            _ => format!("CREATE INDEX {name} ON {table} (n)"),
        })
    }

    /// Tries one statement, and gives it if it ran. A name may be taken, or a change would break a view.
    fn step(&mut self, session: &mut Session, alters: bool) -> Option<String> {
        use Kind::*;
        let kind = self.pick(&[
            Type,
            Sequence,
            Macro,
            Macro,
            TableMacro,
            Table,
            Table,
            View,
            View,
            Materialized,
            Materialized,
            Materialized,
        ]);
        let (schema, name) = (self.pick(&SCHEMAS), self.pick(&NAMES));
        self.used_schema = self.pick(&["main", schema]);
        let statement = if alters { self.alteration() } else { self.definition(kind, &format!("{schema}.{name}")) }?;
        let script = format!("USE shop.{}; {statement};", self.used_schema);
        session.execute(&script).ok()?;
        self.objects.extend((!alters).then_some((kind, schema, name)));
        Some(script)
    }
}

#[test]
fn random_schemas_are_restored_by_their_dumps() {
    let mut views = 0;
    for seed in seeds(0..2) {
        let sandbox = Sandbox::with("CREATE SCHEMA lib; CREATE SCHEMA \"z z\"; CREATE TABLE t (n INTEGER, k INTEGER)");
        let mut tangle =
            Tangle { rng: Rng::with_seed(seed), used_schema: "main", objects: vec![(Kind::Table, "main", "t")] };
        let mut session = sandbox.open();
        let steps: Vec<String> = (0..44).filter_map(|turn| tangle.step(&mut session, turn >= 36)).collect();
        // The added column tells apart rows that are otherwise equal.
        let mut load = Vec::new();
        for (_, schema, name) in tangle.objects.iter().filter(|object| object.0 == Kind::Table) {
            load.push(match session.query(&format!("SELECT later FROM shop.{schema}.{name}")) {
                Ok(_) => {
                    format!("INSERT INTO {schema}.{name} (n, later) VALUES (1, 1), (2, 2), (2, {})", load.len() + 3)
                }
                Err(_) => format!("INSERT INTO {schema}.{name} (n) VALUES (1), (2), (2)"),
            });
        }
        drop(session);
        views += tangle.objects.iter().filter(|object| object.0 == Kind::Materialized).count();
        assert_restored(&sandbox, &load.join(";"), &format!("seed {seed}\n{}", steps.join("\n")));
    }
    assert!(views >= 2 * seeds(0..2).count(), "only {views} views were created");
}

#[test]
fn a_dump_keeps_the_columns_that_views_were_created_over() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (n INT, k INT); CREATE TABLE u (n INT);
         CREATE VIEW plain AS FROM t; CREATE VIEW once (a, b) AS SELECT DISTINCT * FROM t; CREATE MACRO rows_of() AS TABLE FROM t;
         CREATE MATERIALIZED VIEW star AS SELECT DISTINCT * FROM shop.t ORDER BY n DESC;
         CREATE MATERIALIZED VIEW joined AS SELECT count(*) FROM t NATURAL JOIN u;
         CREATE MATERIALIZED VIEW over_plain AS SELECT DISTINCT * FROM plain AS p;
         CREATE MATERIALIZED VIEW over_once AS SELECT count(*) FROM once;
         CREATE MATERIALIZED VIEW over_macro AS FROM rows_of();
         CREATE MATERIALIZED VIEW recomputed AS FROM u WHERE random() < 2;
         CREATE MATERIALIZED VIEW untouched AS SELECT sum(n) FROM t;
         CREATE TABLE r (old INT); CREATE MATERIALIZED VIEW renamed AS SELECT old, max(old) FROM r GROUP BY old;
         ALTER TABLE t ADD later INT; ALTER TABLE u ADD later INT; ALTER TABLE r RENAME old TO new",
    );
    let script = printed(&sandbox, &["dump", "--db", "shop.db"]);
    assert_has(&script, "untouched AS SELECT sum(n) FROM t;");
    assert_has(&script, "(SELECT n, k FROM plain) AS p");
    assert_has(&run(&mut sandbox.open(), "SHOW CREATE MATERIALIZED VIEW renamed")[0][1].clone().unwrap(), "max_old)");
    std::fs::write(sandbox.path("dump.sql"), &script).unwrap();
    let applied = printed(&sandbox, &["run", "--apply", "dump.sql", "--db", "shop.db"]);
    assert!(!applied.contains("rebuilt"), "{applied}");
    let load =
        "INSERT INTO t VALUES (1, 1, 1), (1, 1, 2), (2, 1, 3); INSERT INTO u VALUES (1, 9); INSERT INTO r VALUES (5)";
    assert_restored(&sandbox, load, "");
}

#[test]
fn a_dump_restores_what_duckdb_prints_wrongly_or_would_not_create_again() {
    let sandbox = Sandbox::with(
        "CREATE SCHEMA lib; CREATE SEQUENCE lib.\"row ids\"; CREATE SEQUENCE spent MAXVALUE 2; SELECT nextval('spent') FROM range(2);
         CREATE TABLE t (n INT, id BIGINT DEFAULT nextval('shop.lib.\"row ids\"')); CREATE TABLE log (n INT);
         CREATE MACRO twice(x) AS x * 2; CREATE TABLE computed (n INT, m AS (twice(n)));
         CREATE INDEX by_n ON t (n); COMMENT ON INDEX by_n IS 'it''s an index';
         CREATE TABLE gone (n INT); CREATE VIEW broken AS FROM gone; CREATE MACRO lost() AS TABLE FROM gone; DROP TABLE gone;
         USE lib; CREATE VIEW z AS FROM main.t; CREATE VIEW a AS FROM z; CREATE MACRO a() AS TABLE FROM a;
         COMMENT ON MACRO TABLE a IS 'it''s a macro'; CREATE MATERIALIZED VIEW v AS FROM a(); USE main;
         CREATE VIEW asked AS FROM query_table('lib.v');
         INSERT INTO openivm_refresh_hooks VALUES ('lib.v', 'INSERT INTO shop.main.log VALUES (1)', 'after')",
    );
    assert_has(&outcome(&mut sandbox.command(&["dump", "--db", "shop.db"])).1, "leaves out the broken macro lost");
    assert_restored(&sandbox, "INSERT INTO t (n) VALUES (7)", "");
}

#[test]
fn a_backup_publishes_to_its_originals_file_only_once_it_is_told_to() {
    let sandbox = Sandbox::with("CREATE TABLE t AS SELECT 1 AS n");
    let in_database = |file: &str, sql: &str| outcome(&mut sandbox.command(&["run", "--db", file, "-c", sql]));
    let published = |file: &str| std::fs::read_to_string(sandbox.path(file)).unwrap();
    in_database("shop.db", "CREATE MATERIALIZED VIEW v WITH (publish = 'v.csv') AS SELECT sum(n) AS n FROM t");
    printed(&sandbox, &["backup", "copy.db", "--db", "shop.db"]);
    printed(&sandbox, &["backup", "idle.db", "--db", "copy.db"]);

    let (has_run, said) = in_database("copy.db", "INSERT INTO t VALUES (10); REFRESH ALL; SELECT 'sum ' || n FROM v");
    assert!(has_run && said.contains("sum 11") && said.contains("publishing to the file v.csv is paused"), "{said}");
    in_database("copy.db", "CREATE MATERIALIZED VIEW own WITH (publish = 'own.csv') AS FROM v");
    assert_eq!([published("v.csv"), published("own.csv")], ["n\n1\n", "n\n11\n"]);
    in_database("shop.db", "INSERT INTO t VALUES (2); REFRESH ALL");
    assert_eq!(published("v.csv"), "n\n3\n");

    // This copy has no change to publish, but the file is no longer what it left.
    assert_has(&in_database("idle.db", "RESUME PUBLISHING").1, "publishing  resumed  to the file v.csv");
    assert_eq!(published("v.csv"), "n\n1\n");
    in_database("idle.db", "INSERT INTO t VALUES (4); REFRESH ALL");
    assert_eq!(published("v.csv"), "n\n5\n");
}

#[test]
fn a_backup_does_not_contact_its_originals_server() {
    let (sandbox, port) = (Sandbox::new(), free_port());
    let create = format!(
        "CREATE TABLE t (n INT); CREATE MATERIALIZED VIEW v WITH (publish = 'postgresql://etl@127.0.0.1:{port}/db') AS FROM t"
    );
    run(&mut sandbox.open(), &create);
    printed(&sandbox, &["backup", "copy.db", "--db", "shop.db"]);
    let server = TcpListener::bind(("127.0.0.1", port)).unwrap();
    server.set_nonblocking(true).unwrap();
    printed(&sandbox, &["run", "--db", "copy.db", "-c", "INSERT INTO t VALUES (1); REFRESH ALL"]);
    printed(&sandbox, &["watch", "--once", "--db", "copy.db"]);
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_has(&outcome(&mut sandbox.command(&["status", "--db", "copy.db"])).1, "publishing is paused");

    let _resuming =
        Running(sandbox.command(&["run", "--db", "copy.db", "-c", "RESUME PUBLISHING", "--quiet"]).spawn().unwrap());
    eventually(|| server.accept().is_ok());
}

#[test]
fn a_view_whose_star_has_lost_a_column_is_dumped_without_it() {
    let sandbox = Sandbox::with("CREATE TABLE t (a INT, b INT); CREATE MATERIALIZED VIEW v AS FROM t");
    outside(&sandbox, "ALTER TABLE t DROP b");
    assert_has(&outcome(&mut sandbox.command(&["dump", "--db", "shop.db"])).1, "may give other rows");
    assert_has(&restore(&sandbox), "VIEW v AS FROM t");
}
