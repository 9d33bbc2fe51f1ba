//! Programs that maintain a view without openivm, from the same [`Plan`] and the same rules. Pure.
//!
//! Spark has no transaction over several tables. So each run has a number, writes state that no reader of an earlier
//! run sees, and commits by one last write: its number and its cursors. A run that failed is simply done again.
//! [`state`] has the two ways to keep state so.

mod changes;
mod state;

use std::collections::BTreeSet;

use crate::delta::{self, Options, Profile};
use crate::ir::{Column, JoinKind, Need, Relation, Scalar, SharedId, SortKey, Step, Table, TempId, Type};
use crate::plan::{Plan, Rule};
use crate::sql::{self, Dialect, DuckDb, Spark, list};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    DuckDb,
    /// With its state in plain Parquet.
    SparkParquet,
    SparkDelta,
}

/// A table's qualifiers, and then its name.
pub type Path = Vec<String>;

pub enum Input {
    /// With all its columns, which a table of changes for any view must have.
    Signed { table: Path, columns: Vec<String> },
    /// A Delta Lake table.
    Feed(Path),
    /// Another compiled view, which logs its changes.
    View(Path),
    /// `VERSION` and a whole number, or `TIMESTAMP` and a time.
    Pinned { table: Path, unit: String, value: String },
    /// The whole query of a view that has no rules, in DuckDB's SQL.
    Query(String),
}

pub struct Request<'a> {
    pub plan: &'a Plan,
    pub view: Path,
    /// In the order of the plan's sources.
    pub inputs: Vec<Input>,
    pub target: Target,
    /// Whether other views read this one.
    pub logs_changes: bool,
    /// DuckDB's, that results depend on.
    pub settings: Vec<(String, String)>,
}

/// The statements of the set-up, of the first load, and of a refresh; or what the target has no words for.
pub fn compile(request: &Request) -> Result<[Vec<String>; 3], String> {
    let spark = Spark::default();
    let dialect: &dyn Dialect = if request.target == Target::DuckDb { &DuckDb } else { &spark };
    let writer = || Writer {
        request,
        dialect,
        run: Run::Load,
        statements: Vec::new(),
        written: BTreeSet::new(),
        steps: Vec::new(),
    };
    let (mut setup, mut load, mut refresh) = (writer(), writer(), writer());
    let instants = INSTANTS.map(|name| {
        Scalar::call(
            "make_timestamptz",
            [Scalar::call("getvariable", [Scalar::text(name)], Type::BigInt)],
            Scalar::now().ty(),
        )
    });
    let now = instants[1].clone();
    let recompute = || delta::recompute_at(request.plan, now.clone(), None);
    load.run(recompute(), Run::Load);
    let changed = |input: &Input| (!matches!(input, Input::Pinned { .. })).then(Profile::default);
    // There is no second try, so nothing may fail on a row that never was.
    let options = Options {
        careful: true,
        report_change: request.logs_changes,
        without_merge: true,

        whole_partitions: true,
        instants: Some(instants),
        ..Options::default()
    };
    let program = match request.inputs.as_slice() {
        [Input::Query(_)] => delta::synchronise(request.plan),
        inputs => {
            delta::incremental(request.plan, &inputs.iter().map(changed).collect::<Vec<Option<Profile>>>(), options)
        }
    };
    if request.inputs.iter().any(|input| matches!(input, Input::Feed(_))) {
        refresh.run(recompute(), Run::Reload);
    }
    refresh.run(program, Run::Refresh);
    setup.set_up(&refresh.steps);
    dialect.refusal().map_or(Ok([setup.statements, load.statements, refresh.statements]), Err)
}

/// The variable with the number of the run under way.
const RUN: &str = "openivm_run";

/// The variables with the instants of the last run and of this one, in microseconds.
const INSTANTS: [&str; 2] = ["openivm_from_clock", "openivm_to_clock"];

/// The variable that says whether a [`Run::Reload`] has work to do.
const RELOADS: &str = "openivm_reloads";

#[derive(Clone, Copy, PartialEq)]
enum Run {
    Load,
    Refresh,
    /// Goes before each refresh from Delta Lake's feeds. It writes nothing unless a feed may have lost changes that the
    /// view has not had, and then it recomputes the view.
    Reload,
}

struct Writer<'a> {
    run: Run,
    request: &'a Request<'a>,
    dialect: &'a dyn Dialect,
    statements: Vec<String>,
    /// The stages that this run has written so far.
    written: BTreeSet<SharedId>,
    /// The tables that its steps need.
    steps: Vec<(TempId, Vec<Column>)>,
}

fn labelled(columns: &[Column]) -> Vec<(String, Column)> {
    columns.iter().map(|column| (column.label(), column.clone())).collect()
}

/// No program here can branch, so a step of a branch yields rows only if its condition holds.
fn without_branches(steps: Vec<Step>) -> Vec<Step> {
    let guarded = |steps: Vec<Step>, kind: JoinKind, by: TempId| {
        without_branches(steps).into_iter().map(move |mut step| {
            if let Step::Compute { rows, .. } = &mut step {
                *rows = rows.take().join(kind.clone(), Relation::temp(by, &[]), Vec::new());
            }
            step
        })
    };
    let flat = |step: Step| match step {
        Step::Branch { temp, if_any, if_none } => {
            guarded(if_any, JoinKind::Semi, temp).chain(guarded(if_none, JoinKind::Anti, temp)).collect()
        }
        step => vec![step],
    };
    steps.into_iter().flat_map(flat).collect()
}

impl Writer<'_> {
    fn is_spark(&self) -> bool {
        self.request.target != Target::DuckDb
    }

    fn add(&mut self, statement: impl Into<String>) {
        self.statements.push(statement.into());
    }

    /// `path`, with `prefix` and `suffix` around its last part.
    fn name(&self, path: &Path, prefix: &str, suffix: &str) -> String {
        let part = |(position, part): (usize, &String)| match position + 1 == path.len() {
            true => self.dialect.identifier(&format!("{prefix}{part}{suffix}")),
            false => self.dialect.identifier(part),
        };
        path.iter().enumerate().map(part).collect::<Vec<String>>().join(".")
    }

    /// One of the view's own tables.
    fn own(&self, role: &str, suffix: &str) -> String {
        self.name(&self.request.view, &format!("openivm_{role}_"), suffix)
    }

    fn variable(&self, name: &str) -> String {
        if self.is_spark() { name.to_owned() } else { format!("getvariable('{name}')") }
    }

    fn set(&mut self, name: &str, number: &str) {
        if self.is_spark() {
            self.add(format!("DECLARE OR REPLACE VARIABLE {name} BIGINT"));
        }
        self.add(format!("SET VARIABLE {name} = CAST({number} AS BIGINT)"));
    }

    /// For a statement that needs a variable's value as a constant. `parts` are text and variables in turn.
    fn execute_with_values(&mut self, parts: &[&str]) {
        let part = |(position, part): (usize, &&str)| {
            if position % 2 == 0 { self.dialect.literal(part) } else { (*part).to_owned() }
        };
        let text = list(parts.iter().enumerate(), part);
        self.add("DECLARE OR REPLACE VARIABLE openivm_statement STRING");
        self.add(format!("SET VARIABLE openivm_statement = concat({text})"));
        self.add("EXECUTE IMMEDIATE openivm_statement");
    }

    fn format(&self) -> &'static str {
        match self.request.target {
            Target::DuckDb => "",
            Target::SparkParquet => " USING parquet",
            Target::SparkDelta => " USING delta",
        }
    }

    /// Delta Lake refuses these characters in a column's name, unless the table maps its names to ids.
    fn column_mapping<'n>(&self, mut names: impl Iterator<Item = &'n String>) -> &'static str {
        let is_refused = |name: &String| name.contains([' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '=']);
        let is_needed = self.request.target == Target::SparkDelta && names.any(is_refused);
        if is_needed { " TBLPROPERTIES ('delta.columnMapping.mode' = 'name')" } else { "" }
    }

    fn create(&mut self, table: &str, columns: &[(String, Column)], numbers: &[&str], rest: &str) {
        let own = columns.iter().map(|(name, column)| self.dialect.column_definition(name, &column.ty));
        let mut all: Vec<String> = own.chain(numbers.iter().map(|name| format!("{name} BIGINT"))).collect();
        all.extend(all.is_empty().then(|| self.dialect.column_definition("present", &Type::Boolean)));
        let mapping = self.column_mapping(columns.iter().map(|(name, _)| name));
        self.add(format!("CREATE TABLE IF NOT EXISTS {table} ({}){}{rest}{mapping}", all.join(", "), self.format()));
    }

    fn overwrite(&mut self, table: &str, query: &str) {
        if !self.is_spark() {
            self.add(format!("DELETE FROM {table}"));
        }
        self.add(format!("INSERT {} {table}\n{query}", if self.is_spark() { "OVERWRITE" } else { "INTO" }));
    }

    fn step_table(&self, temp: TempId) -> String {
        self.own("step", &format!("_{temp}"))
    }

    fn query(
        &self,
        rows: Relation,
        columns: &[(String, Column)],
        order: &[SortKey],
        state: &dyn Fn(SharedId) -> String,
    ) -> String {
        // Whether a hint pays depends on sizes that are not known now.
        let rows = rows.transform(&mut |operator| match operator {
            Relation::Probe(probe) if probe.need == Need::Hint => probe.input,
            operator => operator,
        });
        let tables = |table: Table| match table {
            // Only the executor brings these in.
            Table::Sorted(_) => String::new(),
            Table::Source(source) => self.rows_of(source),
            Table::Pending(source) => self.changes_of(source),
            Table::State(stage) => state(stage),
            Table::Temp(temp) => self.step_table(temp),
        };
        sql::query_in(self.dialect, &self.dialect.lowered(rows), columns, order, &tables)
    }

    /// Over the state as this run has it so far.
    fn select(&self, rows: Relation, columns: &[(String, Column)]) -> String {
        self.query(rows, columns, &[], &|stage| self.present_state(stage))
    }

    fn stored_stages(&self) -> Vec<SharedId> {
        self.request.plan.stages.iter().filter(|stage| stage.rule != Rule::Share).map(|stage| stage.id).collect()
    }

    fn apply_settings(&mut self) {
        if self.is_spark() {
            self.add("SET spark.sql.ansi.enabled = true");
            self.add("SET spark.sql.decimalOperations.allowPrecisionLoss = false");
        }
        for (name, value) in &self.request.settings {
            match self.is_spark() {
                true if name == "TimeZone" => self.add(format!("SET TIME ZONE {}", self.dialect.literal(value))),
                true => {}
                false => self.add(format!("SET {name} = {}", self.dialect.literal(value))),
            }
        }
    }

    fn set_up(&mut self, steps: &[(TempId, Vec<Column>)]) {
        self.apply_settings();
        if let [schema, _] = self.request.view.as_slice() {
            self.add(format!("CREATE SCHEMA IF NOT EXISTS {}", self.dialect.identifier(schema)));
        }
        self.create_runs();
        self.create_tables_of_changes();
        self.stored_stages().into_iter().for_each(|stage| self.create_state(stage));
        for (temp, columns) in steps {
            self.create(&self.step_table(*temp), &labelled(columns), &[], "");
        }
        let plan = self.request.plan;
        let published = self.query(plan.published(), &plan.outputs, &plan.order, &|stage| self.committed_state(stage));
        self.add(format!("CREATE OR REPLACE VIEW {} AS\n{published}", self.name(&self.request.view, "", "")));
    }

    /// A clause that keeps a statement from writing where the run has nothing to do. No program here can branch.
    fn only_if_due(&self) -> String {
        if self.run == Run::Reload { format!(" WHERE {RELOADS} = 1") } else { String::new() }
    }

    fn run(&mut self, program: delta::Program, run: Run) {
        (self.run, self.written) = (run, BTreeSet::new());
        self.apply_settings();
        self.statements.extend((!self.is_spark()).then(|| "BEGIN".to_owned()));
        self.start_run();
        self.find_changes();
        let mut removed = None;
        for step in without_branches(program.steps) {
            match step {
                Step::Compute { temp, rows, .. } => {
                    let columns = rows.columns();
                    self.overwrite(&self.step_table(temp), &self.select(rows, &labelled(&columns)));
                    self.steps.push((temp, columns));
                }
                Step::Load { stage, columns, rows, .. } => self.load(stage, &self.select(rows, &columns)),
                // The rules always follow a deletion with an insertion, and the two are one write.
                Step::Delete { row_ids, .. } => removed = Some(row_ids),
                Step::Insert { stage, columns, rows } => self.change(stage, &columns, removed.take(), rows),
                Step::Merge(_)
                | Step::Accumulate(_)
                | Step::Branch { .. }
                | Step::RereadsEverything
                | Step::StopIfFlooded(_)
                | Step::StopIfReaching { .. } => {}
            }
        }
        self.log_change(program.change.map(|(_, rows)| rows));
        self.commit_run();
        self.statements.extend((!self.is_spark()).then(|| "COMMIT".to_owned()));
    }
}
