//! What can be tested without a DuckLake extension for DuckDB 2.0: the statements of a view over a lake, and in one, go to a
//! real DuckLake under DuckDB 1.5.5, in the Python that `OPENIVM_TEST_PYTHON` names. `.ci/run` sets that up.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use compiler::delta::{self, Options, Profile};
use compiler::ir::Table;
use compiler::plan::{Plan, rewrite};
use compiler::sql;
use db::{DbError, DbResult, Queryable, Row, Value};

use super::history::Lake;
use crate::bind::{Binder, Inputs, ObjectName, TableColumn, TableCopy};
use crate::catalog::marks::Marks;
use crate::catalog::{definitions_of_tables, with_constants};
use crate::source::Changes;
use crate::source::follower::Follower;

/// Runs a line's statement on one of two connections, and answers with a line.
const BRIDGE: &str = r#"
import duckdb, duckdb_extension_ducklake, glob, json, sys
first = duckdb.connect()
first.load_extension(glob.glob(duckdb_extension_ducklake.__path__[0] + "/**/*.duckdb_extension", recursive=True)[0])
connections = [first, first.cursor()]
for line in sys.stdin:
    which, sql = json.loads(line)
    try:
        answer = [[value if value is None or isinstance(value, int) else str(value) for value in row] for row in connections[which].execute(sql).fetchall()]
    except duckdb.Error as error:
        answer = str(error)
    print(json.dumps(answer), flush=True)
"#;

struct Python(RefCell<(Child, BufReader<ChildStdout>)>);

impl Python {
    fn on(&self, connection: usize, sql: &str) -> DbResult<Vec<Row>> {
        let ((child, answers), mut line) = (&mut *self.0.borrow_mut(), String::new());
        writeln!(child.stdin.as_mut().unwrap(), "{}", serde_json::json!([connection, sql])).unwrap();
        answers.read_line(&mut line).unwrap();
        let rows: Vec<Vec<serde_json::Value>> =
            serde_json::from_str(&line).map_err(|_| DbError::other(format!("{line}{sql}")))?;
        let value = |json: &serde_json::Value| json.as_i64().map_or_else(|| json.as_str().into(), Value::from);
        Ok(rows.iter().map(|row| Row(row.iter().map(value).collect())).collect())
    }
}

impl Queryable for Python {
    fn query(&self, sql: &str, parameters: &[Value]) -> DbResult<Vec<Row>> {
        self.on(0, &with_constants(sql, parameters))
    }
}

const QUERY: &str = "SELECT a.k, sum(a.v) AS total, max(b.v) AS most FROM t AS a JOIN t AS b USING (k) GROUP BY 1 ORDER BY 2, 1 LIMIT 30";

struct View {
    db: Python,
    /// The database that holds its state.
    home: &'static str,
    table: ObjectName,
    columns: Vec<TableColumn>,
    plan: Plan,
    /// The writes so far, to explain a failure.
    history: Vec<String>,
    _folder: tempfile::TempDir,
}

impl View {
    fn new(home: &'static str, options: &str) -> Self {
        let python = std::env::var("OPENIVM_TEST_PYTHON").expect("OPENIVM_TEST_PYTHON names a Python");
        let mut child =
            Command::new(python).args(["-c", BRIDGE]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (answers, folder) = (BufReader::new(child.stdout.take().unwrap()), tempfile::tempdir().unwrap());
        let db = Python(RefCell::new((child, answers)));
        db.on(0, &format!("ATTACH 'ducklake:{}/lake.db' AS lake {options}", folder.path().display())).unwrap();
        db.on(0, "CREATE TABLE lake.t AS SELECT (n % 5)::INT AS k, n::INT AS v FROM range(40) AS r(n)").unwrap();
        definitions_of_tables(home, home == "lake").for_each(|statement| drop(db.on(0, &statement).unwrap()));

        let column = |name: &str| TableColumn {
            name: name.into(),
            type_name: "INTEGER".into(),
            collation: None,
            collated_type: None,
        };
        let columns = vec![column("k"), column("v")];
        let copy =
            TableCopy { name: ObjectName::new("db", "db", "main", "t"), columns: columns.clone(), stands_for: None };
        let inputs = Inputs { home: "db".into(), tables: vec![copy], ..Inputs::default() };
        let mut bound = Binder::new(&inputs, &Default::default()).unwrap().bind(QUERY).unwrap();
        let relation = rewrite(bound.relation, &bound.outputs, &bound.order, &mut bound.ids, &|_, _| false);
        let outputs = ["k", "total", "most"].map(String::from).into_iter().zip(bound.outputs).collect();
        let plan = Plan::new(relation, outputs, bound.order, bound.ids, (&[], false));
        Self {
            db,
            home,
            table: ObjectName::new(home, "lake", "main", "t"),
            columns,
            plan,
            history: Vec::new(),
            _folder: folder,
        }
    }

    fn lake(&self) -> Lake<'_> {
        let marks = Marks { home: self.home, view: "v", source: 0 };
        Lake::of_table(Follower { marks, columns: self.columns.clone() }, &self.table)
    }

    fn tables(&self, found: &Changes, table: Table) -> String {
        match table {
            Table::Source(_) => found.rows.clone(),
            Table::Pending(_) => found.changed_rows.clone(),
            Table::State(stage) => format!("{}.state_{stage}", self.home),
            Table::Temp(temp) => sql::temp_name(temp),
            Table::Sorted(_) => unreachable!("no sorted copy is kept here"),
        }
    }

    /// Another client commits `meanwhile` after the changes were read.
    fn refresh(&self, is_first: bool, meanwhile: &str) -> Changes {
        self.db.on(0, "BEGIN").unwrap();
        let found = self.lake().poll(&self.db).unwrap();
        self.db.on(1, meanwhile).unwrap();
        let options = Options { without_merge: self.home == "lake", ..Options::default() };
        let program = match is_first || found.reason.is_some() {
            true => delta::recompute(&self.plan),
            false => delta::incremental(&self.plan, &[(found.count > 0).then(Profile::default)], options),
        };
        let steps =
            program.steps.iter().filter_map(|step| sql::statement(step, &|table| self.tables(&found, table), &[]));
        for statement in steps.chain(found.cleanup.clone()).chain(["COMMIT".to_owned()]) {
            self.db.on(0, &statement).unwrap();
        }
        let held = sql::query(&self.plan.published(), &self.plan.outputs, &self.plan.order, &|table| {
            self.tables(&found, table)
        });
        let rows = |query: &str| self.db.on(0, query).unwrap().into_iter().map(|row| row.0).collect::<Vec<_>>();
        assert_eq!(rows(&held), rows(&format!("WITH t AS {} {QUERY}", found.rows)), "{:#?}", self.history);
        found
    }
}

#[test]
#[ignore = "needs DuckLake"]
fn a_view_follows_a_lake_from_outside_and_from_within() {
    for home in ["memory", "lake"] {
        let mut view = View::new(home, "");
        let write = |view: &View, sql: &str| drop(view.db.on(0, sql).unwrap());
        view.refresh(true, "SELECT 1");
        write(
            &view,
            "INSERT INTO lake.t SELECT 7, 1 FROM range(30); DELETE FROM lake.t WHERE v > 35; UPDATE lake.t SET v = -v WHERE k = 0",
        );
        assert_eq!(view.lake().moved(&view.db).unwrap(), Ok(50));
        assert_eq!(view.refresh(false, "INSERT INTO lake.t VALUES (9, -999)").count, 50);
        assert_eq!([0, 1].map(|_| view.refresh(false, "SELECT 1").count), [1, 0]);

        write(
            &view,
            "DELETE FROM lake.t WHERE k = 9; ALTER TABLE lake.t RENAME TO u; INSERT INTO lake.u VALUES (7, 2)",
        );
        view.table.name = view.lake().renamed_to(&view.db).unwrap().unwrap();
        assert_eq!(view.refresh(false, "SELECT 1").count, 2);

        write(
            &view,
            "DELETE FROM lake.u WHERE k = 7; DELETE FROM lake.u WHERE k = 0; CALL ducklake_expire_snapshots('lake', older_than => now())",
        );
        assert!(view.refresh(false, "SELECT 1").reason.unwrap().to_string().contains("expired"));
        write(&view, "CREATE OR REPLACE TABLE lake.u AS SELECT 1 AS k, 1 AS v");
        assert!(view.refresh(false, "SELECT 1").reason.unwrap().to_string().contains("replaced"));
    }
}

#[test]
#[ignore = "needs DuckLake"]
fn a_column_that_another_has_taken_the_name_of_means_a_recompute() {
    let view = View::new("memory", "(METADATA_CATALOG 'meta', METADATA_SCHEMA 'own')");
    view.refresh(true, "SELECT 1");
    for (alterations, is_gap) in [
        (&["RENAME k TO swap", "RENAME v TO k", "RENAME swap TO v"][..], true),
        (&["ADD unused INT", "ALTER v SET DEFAULT 1"], false),
        (&["DROP v", "ADD v INT DEFAULT 7"], true),
    ] {
        alterations.iter().for_each(|change| drop(view.db.on(0, &format!("ALTER TABLE lake.t {change}")).unwrap()));
        assert_eq!(view.refresh(false, "SELECT 1").reason.is_some(), is_gap, "{alterations:?}");
    }
}

#[test]
#[ignore = "needs DuckLake"]
fn random_histories_with_maintenance_keep_the_view_equal_to_its_query() {
    let (mut from_changes, histories) =
        (0, std::env::var("OPENIVM_LAKE_HISTORIES").map_or(6, |own| own.parse().unwrap()));
    for seed in 0..histories {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut view = View::new("memory", &format!("(DATA_INLINING_ROW_LIMIT {})", [0, 10][seed as usize % 2]));
        view.refresh(true, "SELECT 1");
        let write = |random: &mut fastrand::Rng| match (random.u8(..8), random.u8(..5), random.u8(1..30)) {
            (0..3, k, rows) => {
                format!("INSERT INTO lake.t SELECT (n + {k}) % 5, n * {rows} FROM range({rows}) AS r(n)")
            }
            (3..5, k, _) => format!("DELETE FROM lake.t WHERE v % 5 = {k}"),
            (5..7, k, step) => format!("UPDATE lake.t SET v = v + {step} WHERE k = {k}"),
            _ => "DELETE FROM lake.t".to_owned(),
        };
        for _ in 0..12 {
            for _ in 0..random.u8(1..4) {
                let statement = match random.u8(..9) {
                    0 => "CALL ducklake_rewrite_data_files('lake', delete_threshold => 0)".to_owned(),
                    1 => "CALL ducklake_merge_adjacent_files('lake')".to_owned(),
                    2 => "CALL ducklake_flush_inlined_data('lake')".to_owned(),
                    3 | 4 => format!("BEGIN; {}; {}; COMMIT", write(&mut random), write(&mut random)),
                    _ => write(&mut random),
                };
                view.db.on(0, &statement).unwrap();
                view.history.push(statement);
            }
            from_changes += u64::from(view.refresh(false, "SELECT 1").reason.is_none());
            view.history.push("refresh".to_owned());
        }
    }
    assert!(from_changes > 6 * histories, "only {from_changes} refreshes worked from the changes");
}
