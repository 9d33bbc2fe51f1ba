//! A materialized view, as it is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use compiler::ir::{SharedId, Table};
use compiler::plan::{Digest, Plan, RefreshType, Rule};
use compiler::sql::{self, identifier, list, qualified};
use db::{Author, DbResult};
use serde::{Deserialize, Serialize};

use super::format::{from_json, to_json};
use super::layout::{INTERNAL_SCHEMA, own_table};
use super::reason::Reason;
use super::snapshot::next_revision;
use crate::bind::{FileScan, Inputs, ObjectName, Pin};

/// A database, and a key in it: that of a tracked table, or of a view or trigger that holds cursors.
pub type Id = (String, String);

#[derive(Debug, Clone)]
pub struct View {
    /// The database that holds it.
    pub home: String,
    /// Unique in that database; its tables are named after it.
    pub key: String,
    pub name: ObjectName,
    pub definition: Definition,
    /// Set when its state can no longer be brought up to date from changes.
    pub rebuild_reason: Option<Reason>,
    pub(super) plan_json: Arc<str>,
    /// Parsed when first needed: an idle view never does.
    pub(super) plan: OnceLock<Arc<Plan>>,
    /// Differs between any two views whose plans or settings may differ. It is not stored.
    pub stamp: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// As typed, but for renames since.
    pub query: String,
    /// What `query` was translated from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spark_query: Option<String>,
    /// What the query calls the columns that the view shows.
    pub query_columns: Vec<String>,
    pub columns: Vec<String>,
    pub has_column_list: bool,
    /// A `PIVOT` makes columns of the values that it finds, so every refresh builds the view again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_columns_from_data: bool,
    pub options: Vec<(String, String)>,
    pub delivery: Delivery,
    /// Those that results depend on, as they were at creation.
    pub settings: BTreeMap<String, String>,
    /// Where the query's names are looked for: a database, `None` for the view's own, and a schema.
    pub search_path: Vec<(Option<String>, String)>,
    /// What the view's database was called when the query was typed.
    pub typed_in: String,
    pub inputs: Inputs,
    /// In the order of the plan's sources. Without a plan of operators, the tables that the query names.
    pub sources: Vec<SourceUse>,
    pub refresh_type: RefreshType,
    /// Why it is FULL_REFRESH.
    pub full_refresh: Option<String>,
    /// Set while it has given up its stages, and runs as its bare query. Its sources are still followed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub without_state: Option<WithoutState>,
    pub reads_clock: bool,
    /// The columns that are the same in every row, and are stored once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub constants: Vec<String>,
    /// For a plan that runs without openivm, whose stages must have every column.
    #[serde(skip)]
    pub stores_constants_in_rows: bool,
    pub unique_index: bool,
    /// A DuckLake has no indexes, and lets a MERGE either update or delete.
    pub is_in_lake: bool,
    /// The tables of its stages and sources, so that they can be checked without parsing the plan.
    pub state_tables: Vec<String>,
    /// Releases round differently, so state is never merged across them.
    pub duckdb_version: String,
    /// How long its last build took.
    pub build_ms: f64,
}

/// Why a view runs as its bare query, and what it knows of the state that it had.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WithoutState {
    pub why: String,
    /// What a refresh from the changes would take: at the least, and more for each change.
    pub fixed_ms: f64,
    pub ms_per_change: f64,
}

/// Where a view's rows and changes go, other than to the views that read it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// How many changes its feed keeps, if it has one.
    pub feed_rows: Option<u64>,
    /// A file; if relative, then to the database's folder.
    pub publish: Option<String>,
    /// For a partial view: the table in its schema that it writes, and the mode by which its columns are cast.
    pub sink: Option<(String, String)>,
    /// Whether its changes go to a remote source: that of its sink, or else one of its own.
    #[serde(rename = "to_topic", default, skip_serializing_if = "std::ops::Not::not")]
    pub to_remote: bool,
    /// A server's address without the password, and the name of a table there in one or two parts.
    #[serde(rename = "to_postgres", default, skip_serializing_if = "Option::is_none")]
    pub to_server: Option<(String, Vec<String>)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SourceUse {
    pub name: ObjectName,
    /// Those that the view's stages read.
    pub columns: Vec<String>,
    /// The columns of it that the view takes to be the same in every row.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inherited: Vec<String>,
    /// Names that it was renamed from. A table that takes one of them takes its place.
    pub former_names: Vec<String>,
    pub follow: Follow,
    pub pin: Option<Pin>,
    /// For files, where less than their rows is kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
}

/// How a view learns of a source's changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Follow {
    /// From a table of changes that the source's readers share.
    Capture,
    /// The same, for what was the table of a [remote source](crate::connector::RemoteSource) when the view was built.
    #[serde(rename = "Topic")]
    Remote,
    Files(FileScan),
    Lake,
    /// It is pinned to a snapshot.
    Never,
}

impl Definition {
    /// Whether its plan is just its query.
    pub fn runs_query(&self) -> bool {
        self.full_refresh.is_some() || self.without_state.is_some()
    }

    pub fn as_typed(&self) -> &str {
        self.spark_query.as_ref().unwrap_or(&self.query)
    }

    /// Whose text its query is. It sees a session's temporary objects only if it was defined over some.
    pub fn author(&self) -> Author {
        if self.inputs.names().any(ObjectName::is_temporary) { Author::User } else { Author::View }
    }

    pub fn is_append_only(&self) -> bool {
        let given = self.options.iter().rfind(|(option, _)| option == "append_only");
        given.is_some_and(|(_, value)| value.eq_ignore_ascii_case("true"))
    }

    /// A rename rewrites only the translation, after which the original would no longer run.
    pub fn spark_query_for(&self, query: &str) -> Option<String> {
        self.spark_query.clone().filter(|_| query == self.query)
    }

    /// The query, with the view's columns under their names.
    pub fn named_query(&self) -> String {
        let columns = list(self.query_columns.iter().zip(&self.columns), |(inner, name)| {
            format!("{} AS {}", identifier(inner), identifier(name))
        });
        format!("(SELECT {columns} FROM ({}\n))", self.inputs.runnable(&self.query))
    }
}

impl View {
    pub fn new(home: &str, key: &str, name: ObjectName, definition: Definition, plan: Plan) -> Self {
        let (home, key, plan_json) = (home.to_owned(), key.to_owned(), to_json(&plan).into());
        let plan = Arc::new(plan);
        let mut view = Self {
            home,
            key,
            name,
            definition,
            rebuild_reason: None,
            plan_json,
            plan: OnceLock::from(plan.clone()),
            stamp: next_revision(),
        };
        let stored = plan.stages.iter().filter(|stage| stage.rule != Rule::Share);
        view.definition.state_tables = stored.map(|stage| view.state_name(&plan, stage.id)).collect();
        let constants = (!plan.constants.is_empty()).then(|| view.constants_name());
        view.definition.state_tables.extend(constants);
        view
    }

    pub fn plan(&self) -> DbResult<Arc<Plan>> {
        if let Some(plan) = self.plan.get() {
            return Ok(plan.clone());
        }
        let plan: Plan = from_json(&self.plan_json, &format!("plan of {}", self.name))?;
        Ok(self.plan.get_or_init(|| Arc::new(plan)).clone())
    }

    /// The plan as it would read without digests: see [`Digest::look_through`].
    pub fn plan_over_sources(&self) -> DbResult<Arc<Plan>> {
        let mut plan = self.plan()?;
        for (source, used) in self.definition.sources.iter().enumerate() {
            used.digest.iter().for_each(|digest| digest.look_through(Arc::make_mut(&mut plan), source));
        }
        Ok(plan)
    }

    /// Whether it is an error to read until its next refresh. Such a view has no tables.
    pub fn has_no_data(&self) -> bool {
        self.rebuild_reason == Some(Reason::NoData)
    }

    pub fn is(&self, other: &View) -> bool {
        self.home == other.home && self.key == other.key
    }

    pub fn id(&self) -> Id {
        (self.home.clone(), self.key.clone())
    }

    /// The database, schema and name of the plain view that users read.
    pub fn place(&self) -> [String; 3] {
        [self.home.clone(), self.name.schema.clone(), self.name.name.clone()]
    }

    /// That plain view, as SQL.
    pub fn sql_name(&self) -> String {
        self.name.sql(&self.home)
    }

    /// Whether this view is what `name` means to a view in the database `home`.
    pub fn is_at(&self, home: &str, name: &ObjectName) -> bool {
        self.name.name.eq_ignore_ascii_case(&name.name)
            && self.name.schema.eq_ignore_ascii_case(&name.schema)
            && name.catalog(home).eq_ignore_ascii_case(&self.home)
    }

    pub fn reads(&self, other: &View) -> bool {
        self.definition.sources.iter().any(|source| other.is_at(&self.home, &source.name))
    }

    /// Whether it, or anything that its query uses, has or had one of some names, which are in lower case.
    pub fn names_any(&self, names: &BTreeSet<String>) -> bool {
        let former = self.definition.sources.iter().flat_map(|source| &source.former_names);
        let own = self.definition.inputs.names().chain([&self.name]);
        let own =
            own.flat_map(|name| [&name.name].into_iter().chain(Some(&name.schema).filter(|schema| *schema != "main")));
        own.chain(former).any(|name| names.contains(&name.to_ascii_lowercase()))
    }

    pub fn sink(&self) -> Option<ObjectName> {
        self.definition.delivery.sink.as_ref().map(|(name, _)| ObjectName { name: name.clone(), ..self.name.clone() })
    }

    /// Of the tables whose changes it captures. Another system may come to fill one, or cease to, while the view stands.
    pub fn table_names(&self) -> impl Iterator<Item = &ObjectName> {
        let is_table = |used: &&SourceUse| matches!(used.follow, Follow::Capture | Follow::Remote);
        self.definition.sources.iter().filter(is_table).map(|used| &used.name)
    }

    /// The name of the remote source that it writes.
    pub fn written_remote(&self) -> Option<ObjectName> {
        self.definition.delivery.to_remote.then(|| self.sink().unwrap_or_else(|| self.name.clone()))
    }

    /// Whether it reads `other`, or a sink that `other` writes.
    pub fn is_fed_by(&self, other: &View) -> bool {
        let reads_sink = |sink: ObjectName| self.definition.sources.iter().any(|source| source.name.is(&sink));
        self.reads(other) || (self.home == other.home && other.sink().is_some_and(reads_sink))
    }

    /// The bare name of a stage's table.
    pub fn state_name(&self, plan: &Plan, stage: SharedId) -> String {
        match plan.stages.iter().position(|known| known.id == stage) {
            _ if stage == plan.data_stage().id => format!("openivm_data_{}", self.key),
            _ if stage == plan.root().id => format!("openivm_visible_{}", self.key),
            position => format!("openivm_state_{}_{}", self.key, position.unwrap_or(0) + 1),
        }
    }

    pub fn state_table(&self, plan: &Plan, stage: SharedId) -> String {
        self.own_table(&self.state_name(plan, stage))
    }

    /// The rows of a stage with their ids, for use in FROM.
    pub fn state_rows(&self, plan: &Plan, stage: SharedId) -> String {
        self.with_own_types(plan, stage, self.state_table(plan, stage), ", rowid")
    }

    /// A lake keeps some columns of a stage in other types. `more` are further columns to read.
    pub fn with_own_types(&self, plan: &Plan, stage: SharedId, table: String, more: &str) -> String {
        let stored = plan.stage(stage).filter(|_| self.definition.is_in_lake).map_or(&[][..], |stage| &stage.stored);
        let others = stored.iter().filter(|(_, column)| column.ty.exact_in_parquet() != column.ty);
        let casts = sql::list(others, |(name, column)| {
            format!("CAST({0} AS {1}) AS {0}", sql::identifier(name), sql::type_name(&column.ty))
        });
        if casts.is_empty() { table } else { format!("(SELECT * REPLACE ({casts}){more} FROM {table})") }
    }

    /// The bare name of the table of one row that has its constant columns.
    pub fn constants_name(&self) -> String {
        format!("openivm_constants_{}", self.key)
    }

    pub fn constants_table(&self) -> String {
        self.own_table(&self.constants_name())
    }

    /// One of our tables in its database, as SQL.
    pub fn own_table(&self, name: &str) -> String {
        own_table(&self.home, name)
    }

    /// The body of the plain view. It names no database, so that it survives a rename of the file.
    pub fn published_query(&self, plan: &Plan) -> String {
        let table = qualified(&["main", &self.state_name(plan, plan.root().id)]);
        let constants = plan.read_constants(&qualified(&[INTERNAL_SCHEMA, &self.constants_name()]), |_| true);
        let rows = self.with_own_types(plan, plan.root().id, table, "");
        sql::query(&plan.published().extend(constants), &plan.outputs, &plan.order, &|_: Table| rows.clone())
    }

    /// Its rows in no order, for use in FROM.
    pub fn rows(&self, plan: &Plan) -> String {
        self.rows_for(plan, |_| true)
    }

    /// The same for a reader that needs only some of its constants. The others are NULL.
    pub fn rows_for(&self, plan: &Plan, is_read: impl Fn(&str) -> bool) -> String {
        let rows = plan.published().extend(plan.read_constants(&self.constants_table(), is_read));
        format!("({})", sql::query(&rows, &plan.outputs, &[], &|_: Table| self.state_rows(plan, plan.root().id)))
    }
}
