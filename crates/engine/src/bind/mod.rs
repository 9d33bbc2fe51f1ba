//! Lets DuckDB bind a query, and reads its plan as a [`Relation`].
//!
//! Binding happens in a scratch database that holds empty copies of what the query mentions, because the
//! statistics of real tables leak even into an unoptimised plan.

mod asof;
mod clock;
mod expression;
mod grouping_sets;
mod inputs;
mod intervals;
mod join;
mod json;
mod literal;
mod object;
mod operator;
mod order;
mod reads;
mod routines;
mod scan;
mod schema;
mod set_operation;
mod stand_in;
mod volatile;

use std::collections::{BTreeMap, HashMap};

use compiler::ir::{Column, ColumnIds, Relation, SharedId, SortKey, Table};
use compiler::sql;
use db::{DbResult, Scratch};
use serde_json::Value;

pub use clock::stopped_clock;
pub use inputs::{Inputs, TableCopy};
pub use object::{Definition, ObjectName, TableColumn, column_changes, columns_of};
pub use scan::{FileScan, Pin, StandsFor, prefix};
pub use schema::{Schema, computes_names};
pub use volatile::{mentions_unstable, mentions_volatile};

/// Why a query has no [`Relation`], in words that complete "recomputed on every refresh, because ...".
#[derive(Debug, Clone, PartialEq)]
pub struct Unsupported(pub String);

type Binding<T> = Result<T, Unsupported>;

fn unsupported<T>(construct: impl std::fmt::Display) -> Binding<T> {
    Err(Unsupported(format!("it uses {construct}")))
}

/// A query as operators.
#[derive(Debug, Clone, PartialEq)]
pub struct Bound {
    /// It has `outputs`, and whatever `order` reads.
    pub relation: Relation,
    pub outputs: Vec<Column>,
    pub order: Vec<SortKey>,
    /// For each `Table::Source`, its position in [`Inputs::tables`].
    pub sources: Vec<usize>,
    pub ids: ColumnIds,
}

/// The scratch database for one query.
pub struct Binder<'a> {
    scratch: Scratch,
    inputs: &'a Inputs,
    default_collation: Option<String>,
}

/// What reading one plan keeps track of.
struct Reader<'a> {
    binder: &'a Binder<'a>,
    ids: ColumnIds,
    sources: Vec<usize>,
    /// By DuckDB's index of the CTE.
    ctes: HashMap<u64, (SharedId, Vec<Column>)>,
    /// Of the correlated subqueries that enclose the operator at hand.
    domains: Vec<(SharedId, Vec<Column>)>,
    /// The columns of each of DuckDB's table indexes, for the references that it leaves unresolved.
    by_table_index: HashMap<u64, Vec<Column>>,
}

impl<'a> Binder<'a> {
    pub fn new(inputs: &'a Inputs, settings: &BTreeMap<String, String>) -> Result<Self, db::DbError> {
        Self::within(Scratch::new()?, inputs, settings)
    }

    /// `scratch` is still empty.
    pub fn within(scratch: Scratch, inputs: &'a Inputs, settings: &BTreeMap<String, String>) -> DbResult<Self> {
        let scratch = inputs.copy_to(scratch, settings)?;
        // Both give plainer plans for the same query: a correlated subquery as one join, a PIVOT as aggregates.
        scratch.execute("SET delim_join_as_cte = false; SET pivot_filter_threshold = 1000000")?;
        Ok(Self::resume(scratch, inputs, settings))
    }

    /// `scratch` is that of an earlier binder for the same inputs and settings.
    pub fn resume(scratch: Scratch, inputs: &'a Inputs, settings: &BTreeMap<String, String>) -> Self {
        let default_collation = settings.get("default_collation").filter(|name| !name.is_empty()).cloned();
        Self { scratch, inputs, default_collation }
    }

    pub fn into_scratch(self) -> Scratch {
        self.scratch
    }

    /// The names and types of a query's columns, over the copies.
    pub fn describe(&self, query: &str) -> Result<Vec<(String, String)>, db::DbError> {
        let query = self.inputs.with_stand_ins(query);
        let rows = self.scratch.texts(&format!("SELECT column_name, column_type FROM (DESCRIBE FROM ({query}\n))"))?;
        Ok(rows.into_iter().filter_map(|[name, ty]| name.zip(ty)).collect())
    }

    pub fn bind(&self, query: &str) -> Binding<Bound> {
        if volatile::check(self, query)? {
            self.scratch.execute(&clock::marking_script()).map_err(|error| Unsupported(error.to_string()))?;
        }
        let plan = self.plan(query)?;
        let mut reader = Reader {
            binder: self,
            ids: ColumnIds::default(),
            sources: Vec::new(),
            ctes: HashMap::new(),
            domains: Vec::new(),
            by_table_index: HashMap::new(),
        };
        let node = reader.operator(&plan["plans"][0])?;
        let reads_clock = |operator: &&Relation| operator.scalars().iter().any(|value| value.reads_clock());
        let mut recursions =
            node.relation.operators().into_iter().filter(|operator| matches!(operator, Relation::Recursive(_)));
        if recursions.any(|recursion| recursion.operators().iter().any(reads_clock)) {
            return unsupported("the clock inside a recursion");
        }
        intervals::check(self, &node.relation)?;
        Ok(Bound {
            relation: node.relation,
            outputs: node.columns,
            order: node.order,
            sources: reader.sources,
            ids: reader.ids,
        })
    }

    /// Checks that a query prints as SQL which DuckDB accepts, and whose columns have the given types.
    pub fn check_round_trip<'t>(&self, bound: &Bound, types: impl Iterator<Item = &'t str>) -> Binding<()> {
        let tables = |table: Table| match table {
            Table::Source(source) => self.inputs.tables[bound.sources[source]].name.sql(&self.inputs.home),
            _ => String::new(),
        };
        let outputs: Vec<(String, Column)> =
            bound.outputs.iter().map(|column| (column.label(), column.clone())).collect();
        let printed = sql::query(&bound.relation, &outputs, &bound.order, &tables);
        match self.without_macros(|| self.describe(&printed)) {
            Ok(columns) if columns.iter().map(|(_, ty)| ty.as_str()).eq(types) => Ok(()),
            Ok(_) => Err(Unsupported("its plan, written back as SQL, has other column types".into())),
            Err(error) => {
                Err(Unsupported(format!("its plan cannot be written back as SQL ({})", first_line(&error.message))))
            }
        }
    }

    /// Runs `work`, and then brings back the copies of the macros.
    fn without_macros<T>(&self, work: impl FnOnce() -> DbResult<T>) -> DbResult<T> {
        self.scratch.execute("BEGIN")?;
        for found in self.inputs.definitions.iter().filter(|found| found.kind == "MACRO") {
            let name = found.name.sql(&self.inputs.home);
            self.scratch.execute(&format!("DROP {} IF EXISTS {name}", found.kind_to_drop()))?;
        }
        let value = work();
        self.scratch.execute("ROLLBACK").and(value)
    }

    fn plan(&self, query: &str) -> Binding<Value> {
        let text = sql::literal(&self.inputs.with_stand_ins(query));
        let serialised = |optimise: bool| {
            self.json(&format!(
                "system.main.json_serialize_plan({text}, optimize := {optimise}, skip_null := true, skip_empty := true)"
            ))
        };
        serialised(false).or_else(|failure| {
            // Some plans keep stale types, as after WITH ORDINALITY, until an optimiser works them out again.
            // This one does, and reads no statistics.
            let others = "SELECT system.main.string_agg(name) FROM system.main.duckdb_optimizers() WHERE name <> 'aggregate_reuse'";
            let disable =
                |names: &str| self.scratch.execute(&format!("SET disabled_optimizers = {}", sql::literal(names)));
            let plan = self.scratch.texts(others).ok().and_then(|mut rows| {
                let [names] = rows.pop()?;
                disable(&names?).ok()?;
                let plan = serialised(true);
                disable("").ok().and(plan.ok())
            });
            plan.ok_or(failure)
        })
    }

    fn parse_tree(&self, text: &str) -> Binding<Value> {
        self.json(&format!(
            "system.main.json_serialize_sql({}, skip_null := true, skip_empty := true)",
            sql::literal(&self.inputs.with_stand_ins(text))
        ))
    }

    /// Evaluates one of DuckDB's serialising functions.
    fn json(&self, call: &str) -> Binding<Value> {
        let failed = |cause: &str| Unsupported(format!("DuckDB cannot hand over its plan ({})", first_line(cause)));
        let rows =
            self.scratch.texts(&format!("SELECT CAST({call} AS VARCHAR)")).map_err(|error| failed(&error.message))?;
        let text = rows.first().and_then(|[text]| text.as_deref()).unwrap_or_default();
        if text.is_empty() {
            return unsupported("a constant that DuckDB does not hand over, such as a BIT or a BIGNUM");
        }
        let value = json::parse(text).map_err(|error| failed(&error.to_string()))?;
        match value["error_message"].as_str() {
            Some(message) => Err(failed(message)),
            None => Ok(value),
        }
    }
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}
