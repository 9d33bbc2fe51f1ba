//! Decides how a query is maintained: rewrites it, cuts it into stages, and picks each stage's rule. Pure.
//!
//! A stage ends wherever rows have to be kept: at an aggregate, a window, a limit, a recursion, a relation that
//! is read twice, and the view itself. Filters, projections, unions and joins keep nothing, and run inside the
//! stage that reads them.

mod accumulator;
mod boundary;
mod constants;
mod cut;
mod digest;
mod frames;
mod label;
mod limits;
mod matching;
mod reuse;
mod rewrite;
mod top_n;
mod unique;

use serde::{Deserialize, Serialize};

pub use accumulator::{Accumulator, Moment, is_mergeable};
pub use boundary::{Boundary, boundaries, within};
pub use constants::{Constants, Inherited};
pub use cut::place_in;
pub use digest::Digest;
pub use frames::{Frames, Reach};
pub use label::{Label, RefreshType};
pub use limits::{MOST_COLUMNS, pads_array_in_struct, past_limit, too_large_query};
pub use matching::answer;
pub use reuse::{Origin, origins};
pub use rewrite::{prune, rewrite, rewrite_without_constants};
pub use top_n::{FirstRows, TopN};

use crate::ir::column_set;
use crate::ir::{Column, ColumnIds, Relation, Scalar, SharedId, SortKey, Table, Type};

/// Everything that a refresh needs to know. It is stored with the view, since binding again under another release
/// of DuckDB might lay the state out differently.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// Each reads only those before it. The last holds the view's rows.
    pub stages: Vec<Stage>,
    /// The view's columns: their names, and the outputs of the last stage that they show.
    pub outputs: Vec<(String, Column)>,
    /// The outputs that no stage has, since they are the same in every row.
    #[serde(default, skip_serializing_if = "Constants::assumes_nothing")]
    pub constants: Constants,
    pub order: Vec<SortKey>,
    /// The positions of the outputs that tell the view's rows apart, if some do.
    pub key: Option<Vec<usize>>,
    pub ids: ColumnIds,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub id: SharedId,
    /// What it computes. Its core is the operator that the rule is for.
    pub relation: Relation,
    pub rule: Rule,
    /// The columns of its table.
    pub stored: Vec<(String, Column)>,
    /// Each column that others may read, with the stored column that holds it.
    pub outputs: Vec<(Column, Column)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Rule {
    /// Works out its change once for several readers. No state.
    Share,
    /// Applies its change to its stored rows. State: its output.
    Store,
    /// Folds the change into each group's accumulators. State: a row per group.
    Merge(Merged),
    /// Evaluates the touched keys afresh, or everything if it has no keys. State: its output. A window may evaluate less:
    /// see [`Frames`] and [`FirstRows`].
    /// A key is a stored column, with its value in terms of the core's input.
    Recompute { keys: Vec<(Column, Scalar)> },
    /// Ranks the change among each partition's first rows. State: the first 2N rows, where N are shown.
    TopN(TopN),
    /// Picks the first rows again if a change can reach them. State: those rows, each with its place in the order.
    TopK { place: (Column, Scalar) },
    /// Continues from new rows where `continues` and nothing was deleted; else recomputes. State: its output.
    Recurse { continues: bool },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Merged {
    /// The group's row count, which one of the accumulators keeps.
    pub rows: Column,
    pub accumulators: Vec<Accumulator>,
    /// Layers of columns that lead from the accumulators to the outputs.
    pub finish: Vec<Vec<(Column, Scalar)>>,
    /// With HAVING, a stored flag for the groups that pass it.
    pub shown: Option<Column>,
}

impl Stage {
    pub fn stored_name(&self, column: &Column) -> &str {
        self.stored.iter().find(|(_, stored)| stored.id == column.id).map_or("", |(name, _)| name)
    }

    pub fn stored_columns(&self) -> Vec<Column> {
        self.stored.iter().map(|(_, column)| column.clone()).collect()
    }

    pub fn scan(&self) -> Relation {
        Relation::Scan { table: Table::State(self.id), columns: self.stored.clone() }
    }

    /// The flag for the stored rows that readers see, unless they see all.
    pub fn shown(&self) -> Option<&Column> {
        match &self.rule {
            Rule::Merge(Merged { shown, .. }) | Rule::TopN(TopN { shown, .. }) => shown.as_ref(),
            _ => None,
        }
    }

    fn stores(&self, value: &Scalar) -> bool {
        value.as_column().is_some_and(|column| self.relation.showing(column).is_some())
    }

    /// For a window that shows each partition's first row, and stores its order.
    pub fn first_row(&self) -> Option<FirstRows<'_>> {
        FirstRows::of(&self.relation)
            .filter(|first| first.count == 1 && first.order.iter().all(|key| self.stores(&key.value)))
    }

    /// For any other window that stores what it takes to work by its frames.
    pub fn frames(&self) -> Option<Frames> {
        let frames = Frames::of(&self.relation).filter(|_| FirstRows::of(&self.relation).is_none());
        frames.filter(|frames| frames.needed().iter().all(|value| self.stores(value)))
    }

    /// The stored columns by which its rows are kept in order, so that a probe can skip most of them.
    pub fn clustered_by(&self) -> Vec<Column> {
        let keys: Vec<Column> = match (&self.rule, self.relation.core()) {
            (Rule::Recompute { keys }, _) | (Rule::Merge(_), Relation::Aggregate { keys, .. }) => {
                keys.iter().map(|(column, _)| column.clone()).collect()
            }
            (Rule::TopN(top_n), _) => top_n.keys.clone(),
            _ => Vec::new(),
        };
        // Changes gather at recent times and high numbers.
        let preference = |key: &Column| (!key.ty.is_time(), !key.ty.is_integer(), key.ty == Type::Boolean);
        let key = keys.into_iter().filter(|key| key.ty.is_indexable()).min_by_key(preference);
        key.into_iter()
            .chain(self.frames().and_then(|frames| self.relation.showing(frames.order.value.as_column()?)))
            .collect()
    }

    /// Its stored rows, as its readers see them. `columns` pairs an output with the reader's column for it.
    pub fn read(&self, columns: &[(Column, Column)]) -> Relation {
        self.scan()
            .filter(self.shown().map(Column::scalar))
            .project(columns.iter().map(|(output, wanted)| (wanted.clone(), self.holder(output).scalar())))
    }

    /// The stored column behind an output.
    pub fn holder<'a>(&'a self, output: &'a Column) -> &'a Column {
        self.outputs.iter().find(|(own, _)| own.id == output.id).map_or(output, |(_, stored)| stored)
    }

    pub fn reads_source(&self) -> bool {
        self.relation.operators().iter().any(|operator| matches!(operator, Relation::Scan { .. }))
    }

    /// Whether every change to its input makes it evaluate all its rows again.
    pub fn always_recomputes(&self) -> bool {
        matches!(&self.rule, Rule::Recompute { keys } if keys.is_empty())
            || self.rule == Rule::Recurse { continues: false }
    }
}

impl Plan {
    /// `relation` is a rewritten query with the columns `outputs`, and those that `order` reads.
    /// `primary_keys` gives each source's declared key, which only serves to present changes.
    pub fn new(
        relation: Relation,
        outputs: Vec<(String, Column)>,
        order: Vec<SortKey>,
        ids: ColumnIds,
        (primary_keys, has_large_source): (&[Vec<String>], bool),
    ) -> Self {
        let key = unique::shortest_key(&relation, &outputs, primary_keys);
        let (stages, ids) = cut::cut(relation, &outputs, ids, has_large_source);
        Self { stages, outputs, constants: Constants::default(), order, key, ids }
    }

    /// For a query without operators: its only source is the query itself, which has the given columns.
    pub fn opaque(columns: impl IntoIterator<Item = (String, Type)>) -> Self {
        let mut ids = ColumnIds::default();
        let outputs: Vec<(String, Column)> =
            columns.into_iter().map(|(name, ty)| (name.clone(), ids.fresh(&name, ty))).collect();
        Self::new(
            Relation::Scan { table: Table::Source(0), columns: outputs.clone() },
            outputs,
            Vec::new(),
            ids,
            (&[], false),
        )
    }

    /// The same view as its bare query, which is the only source. `None` if that would not stay right between changes
    /// of its tables, or could not be read in its order, or if no column of it is worth storing.
    pub fn without_stages(&self) -> Option<Self> {
        let mut columns: Vec<(String, Column)> = Vec::new();
        for (name, column) in self.outputs.iter().filter(|(_, column)| !self.constants.has(column)) {
            if columns.iter().all(|(_, known)| known != column) {
                columns.push((name.clone(), column.clone()));
            }
        }
        // Only the stages could tell whether another text in the place of a constant's changes any row.
        let is_shared = |part: &Scalar| {
            matches!(part, Scalar::Literal(Some(_), Type::Varchar))
                && self.constants.values.iter().any(|(_, value)| value.any(&|own| own == part))
        };
        let mut in_stages = self.stages.iter().flat_map(|stage| stage.relation.operators()).flat_map(Relation::scalars);
        let stored = column_set(columns.iter().map(|(_, column)| column));
        if columns.is_empty()
            || !self.order.iter().all(|key| key.value.reads_only(&stored))
            || !self.boundaries().is_empty()
            || in_stages.any(|value| value.any(&is_shared))
        {
            return None;
        }
        let rows = Relation::Scan { table: Table::Source(0), columns };
        let plan = Self::new(rows, self.outputs.clone(), self.order.clone(), self.ids.clone(), (&[], false));
        Some(Self { constants: self.constants.clone(), key: self.key.clone(), ..plan })
    }

    pub fn stage(&self, id: SharedId) -> Option<&Stage> {
        self.stages.iter().find(|stage| stage.id == id)
    }

    pub fn root(&self) -> &Stage {
        &self.stages[self.stages.len() - 1]
    }

    /// Whether the stages after this one, of which there are some, each read just the one before.
    pub fn follows_from(&self, stage: &Stage) -> bool {
        let chain: Vec<&Stage> = self.stages.iter().skip_while(|other| other.id != stage.id).collect();
        let reads_only = |next: &Stage, before: &Stage| {
            let is_other = |operator: &&Relation| matches!(operator, Relation::Get { id, .. } if *id != before.id);
            before.rule != Rule::Share && !next.reads_source() && !next.relation.operators().iter().any(is_other)
        };
        chain.len() > 1 && chain.windows(2).all(|pair| reads_only(pair[1], pair[0]))
    }

    /// The stage that keeps all the view's rows: beneath a top-k, that is its input.
    pub fn data_stage(&self) -> &Stage {
        let root = self.root();
        let input = root.relation.core().inputs().first().map(|input| input.core());
        match (&root.rule, input) {
            (Rule::TopK { .. }, Some(Relation::Get { id, .. })) => self.stage(*id).unwrap_or(root),
            _ => root,
        }
    }

    /// The view's rows, without its constants.
    pub fn published(&self) -> Relation {
        let root = self.root();
        root.read(&root.outputs.iter().map(|(output, _)| (output.clone(), output.clone())).collect::<Vec<_>>())
    }

    pub fn constant_outputs(&self) -> Vec<(String, Column)> {
        self.outputs.iter().filter(|(_, column)| self.constants.has(column)).cloned().collect()
    }

    /// Each constant as a read of `table`, or as NULL unless it `is_wanted` under one of its names.
    pub fn read_constants(&self, table: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<(Column, Scalar)> {
        let read = |(column, _): &(Column, Scalar)| {
            let (ty, name) =
                (column.ty.clone(), self.outputs.iter().find(|(name, own)| own == column && is_wanted(name)));
            let lookup =
                name.map(|(name, _)| Scalar::Lookup { table: table.to_owned(), column: name.clone(), ty: ty.clone() });
            (column.clone(), lookup.unwrap_or(Scalar::null(ty)))
        };
        self.constants.values.iter().map(read).collect()
    }

    /// Whether `other` differs at most in the values of its constants.
    pub fn has_state_of(&self, other: &Self) -> bool {
        (&self.stages, &self.outputs, &self.order, &self.key)
            == (&other.stages, &other.outputs, &other.order, &other.key)
            && self.constant_outputs() == other.constant_outputs()
    }

    /// The view's columns that its last stage has, each once.
    pub fn output_columns(&self) -> Vec<Column> {
        let mut columns: Vec<Column> = self.outputs.iter().map(|(_, column)| column.clone()).collect();
        columns.retain(|column| !self.constants.has(column));
        columns.sort_by_key(|column| column.id);
        columns.dedup();
        columns
    }

    /// The names of the columns that it reads from a source.
    pub fn columns_read(&self, source: usize) -> Vec<String> {
        let scans =
            self.stages.iter().flat_map(|stage| stage.relation.operators()).filter_map(|operator| match operator {
                Relation::Scan { table, columns } if *table == Table::Source(source) => Some(columns),
                _ => None,
            });
        scans.flatten().map(|(name, _)| name.clone()).collect()
    }

    pub fn rename_source_column(&mut self, source: usize, from: &str, to: &str) {
        for stage in &mut self.stages {
            stage.relation.rename_source_column(source, from, to);
        }
    }

    fn timed(&self) -> impl Iterator<Item = &Relation> {
        let operators = self.stages.iter().flat_map(|stage| stage.relation.operators());
        operators.filter_map(|operator| if let Relation::Timed(timed) = operator { Some(&**timed) } else { None })
    }

    /// All that it derives from the clock.
    pub fn boundaries(&self) -> Vec<Boundary<'_>> {
        self.timed().flat_map(boundaries).collect()
    }

    /// Those whose moving means reading all of a source again.
    pub fn boundaries_over_all_rows(&self) -> Vec<Boundary<'_>> {
        let reads_source =
            |timed: &&Relation| timed.operators().iter().any(|operator| matches!(operator, Relation::Scan { .. }));
        self.timed().filter(reads_source).flat_map(boundaries).filter(|boundary| boundary.compared.is_none()).collect()
    }

    /// Whether the sources are read only by stages that, when they recompute, do so wholly.
    pub fn sources_feed_only_whole_stages(&self) -> bool {
        self.stages.iter().filter(|stage| stage.reads_source()).all(|stage| match &stage.rule {
            Rule::Recurse { .. } => true,
            Rule::TopN(top_n) => top_n.keys.is_empty(),
            _ => stage.always_recomputes(),
        })
    }
}
