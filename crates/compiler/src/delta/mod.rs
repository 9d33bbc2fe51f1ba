//! The rules: from a [`Plan`] to the steps that refresh it. Pure.
//!
//! A change is a bag of rows with signed weights. Each rule turns the changes of an operator's inputs into its
//! own, so rules nest freely. Stages run in order and apply their change at once: whatever a rule reads from a
//! table or an earlier stage is therefore the *present* value, and an *old* value is that minus its change.

mod accumulate;
mod aggregate;
mod as_written;
mod bag;
mod check;
mod compiled;
mod facts;
mod failing;
mod first_row;
mod frames;
mod inner_join;
mod matching;
mod probe;
mod recompute;
mod recursive;
mod sharpen;
mod sorted;
mod specialise;
mod timed;
mod top_n;
mod trim;

use std::collections::HashMap;

pub use check::check;
pub use compiled::Compiled;
pub use facts::{Extent, Facts, Spread, is_ranged};
pub use failing::{Tried, failing_rows, refuses_rows};
pub use sharpen::{LARGE, alike_rows};
pub use sorted::{BUCKET, bucket};
pub use specialise::specialise;
pub use timed::has_moved;

use crate::ir::{
    AggregateCall, Column, ColumnIds, Comparison, Origin, Relation, Scalar, SharedId, Step, Table, TempId, Type,
    column_set,
};
use crate::plan::{Plan, Rule, Stage};

/// How many copies of a row a change adds; negative for those that it removes.
pub fn weight() -> Column {
    Column { id: 0, name: "weight".into(), ty: Type::BigInt }
}

/// The name of [`weight`] in a table of changes.
pub const MULTIPLICITY: &str = "openivm_multiplicity";

/// The name of a source's column in a table of changes, where it must not be taken for one of ours.
pub fn change_column(name: &str) -> String {
    let lower = name.to_ascii_lowercase();
    if lower.starts_with("openivm_") || lower == "rowid" { format!("openivm_source_{name}") } else { name.to_owned() }
}

/// The names of the columns of a change of `plan`'s rows.
pub fn change_columns(plan: &Plan) -> Vec<(String, Column)> {
    let named = plan.outputs.iter().map(|(name, column)| (change_column(name), column.clone()));
    named.chain([(MULTIPLICITY.to_owned(), weight())]).collect()
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Options {
    /// Evaluate what can fail only on rows that really were or are there. Otherwise a term may meet a row that
    /// came and went, or pair two that never coexisted, and raise an error that the query would not.
    pub careful: bool,
    /// End with the change of the view's own rows.
    pub report_change: bool,
    /// Write groups by deleting and inserting them.
    pub without_merge: bool,
    /// Whether groups must be updated in place.
    pub has_unique_index: bool,
    /// Recompute the touched partitions of a window wholly, which takes fewer and plainer statements.
    pub whole_partitions: bool,
    /// The view has so few groups that a statement may read them all to find those that it writes.
    pub has_few_groups: bool,
    /// The caller builds the remaining stages anew, if the program stops for that.
    pub may_stop: bool,
    /// The instant that the state is at, and the one to bring it to.
    pub instants: Option<[Scalar; 2]>,
}

/// What is known of a source that has changes pending.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Profile {
    /// The source's size, roughly.
    pub rows: u64,
    /// Roughly how many changes it has, or 0 if they cost less than a further statement does.
    pub changes: u64,
    /// It only gained rows or only lost some, so each of them really is or was there.
    pub has_one_sign: bool,
    /// The rows that it gained are not versions of those that it lost.
    pub is_apart: bool,
    /// The columns in which no added row has the value of a removed one.
    pub apart: Vec<String>,
    /// The columns in which few of the source's rows share a value.
    pub selective: Vec<String>,
}

#[derive(Clone)]
pub struct Program {
    pub steps: Vec<Step>,
    /// If it was asked for and there can be one: the view's columns and [`weight`], with each distinct row once.
    pub change: Option<(TempId, Relation)>,
}

/// The steps that apply the pending changes of the sources that have a profile in `changed`.
pub fn incremental(plan: &Plan, changed: &[Option<Profile>], options: Options) -> Program {
    let mut builder = Builder::new(plan, changed, options.careful);
    builder.without_merge = options.without_merge;
    builder.has_unique_index = options.has_unique_index;
    builder.whole_partitions = options.whole_partitions;
    builder.in_one_pass = options.has_few_groups && !options.report_change && !options.without_merge;
    builder.weighs_reach = options.may_stop && changed.iter().flatten().any(|own| own.changes > 0 && !own.has_one_sign);
    builder.instants = options.instants.unwrap_or(builder.instants);
    for stage in &plan.stages {
        builder.stage = stage.id;
        let change = match &stage.rule {
            Rule::Share => {
                let change = builder.change(&stage.relation);
                builder.keep(change, "change of a shared input")
            }
            Rule::Store => {
                let change = builder.change(&stage.relation);
                builder.apply(stage, change)
            }
            Rule::Merge(merged) => builder.merge(stage, merged),
            Rule::Recompute { keys } => {
                builder.finer_rule(stage, keys).unwrap_or_else(|| builder.recompute_keys(stage, keys))
            }
            Rule::TopN(top_n) => builder.top_n(stage, top_n),
            Rule::TopK { place } => builder.top_k(stage, place),
            Rule::Recurse { continues } => builder.recurse(stage, *continues),
        };
        builder.changes.insert(stage.id, change);
        builder.steps.extend((options.may_stop && plan.follows_from(stage)).then_some(Step::StopIfFlooded(stage.id)));
    }
    let change = builder.changes[&plan.root().id].clone();
    builder.finish(options.report_change.then_some(change))
}

/// The steps that build every stage afresh.
pub fn recompute(plan: &Plan) -> Program {
    recompute_at(plan, Scalar::now(), None)
}

/// With `after`, only the stages that come after that one.
pub fn recompute_at(plan: &Plan, instant: Scalar, after: Option<SharedId>) -> Program {
    let skipped = plan.stages.iter().position(|stage| Some(stage.id) == after).map_or(0, |position| position + 1);
    let mut builder = Builder { instants: [instant.clone(), instant], ..Builder::new(plan, &[], false) };
    for stage in plan.stages.iter().skip(skipped).filter(|stage| stage.rule != Rule::Share) {
        let (rows, sorted_by) = (builder.rows_to_store(stage), stage.clustered_by());
        builder.steps.push(Step::Load { stage: stage.id, columns: stage.stored.clone(), rows, sorted_by });
    }
    builder.finish(None)
}

/// The change from the rows of source 1 to those of source 0, which both have the columns of an opaque `plan`.
pub fn difference(plan: &Plan) -> Program {
    let scan = |source: usize| Relation::Scan { table: Table::Source(source), columns: plan.outputs.clone() };
    Builder::new(plan, &[], false).finish(Some(Change::between(scan(1), scan(0))))
}

/// The steps that bring the table of a one-stage `plan` in line with its input, and report what that took.
pub fn synchronise(plan: &Plan) -> Program {
    let mut builder = Builder::new(plan, &[], false);
    let change = builder.apply(plan.root(), Change::between(plan.root().scan(), plan.root().relation.clone()));
    builder.finish(Some(change))
}

/// Rows with a [`weight`].
#[derive(Clone)]
struct Change {
    rows: Relation,
    /// Set if `rows` reads this table as it is.
    kept: Option<TempId>,
    overlap: Overlap,
}

/// Whether some rows of a change may cancel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Overlap {
    Possible,
    /// Too few do to be worth looking for.
    Slight,
    /// It has each distinct row once, with a weight other than 0.
    None,
}

impl Change {
    fn of(rows: Relation) -> Self {
        Self { rows, kept: None, overlap: Overlap::Possible }
    }

    fn none(columns: &[Column]) -> Self {
        Self::of(Relation::empty(weighted(columns)))
    }

    fn sum(columns: &[Column], terms: impl IntoIterator<Item = Relation>) -> Self {
        Self::of(Relation::union(terms, &weighted(columns)))
    }

    fn between(before: Relation, after: Relation) -> Self {
        Self::sum(&after.columns(), [weigh(after, 1), weigh(before, -1)])
    }

    fn is_none(&self) -> bool {
        self.rows.is_empty()
    }

    fn columns(&self) -> Vec<Column> {
        self.rows.columns().into_iter().filter(|column| *column != weight()).collect()
    }

    /// Applies a linear operator, which must pass the weight on.
    fn map(self, columns: &[Column], operator: impl FnOnce(Relation) -> Relation) -> Self {
        match self.overlap {
            _ if self.is_none() => Self::none(columns),
            Overlap::Slight => Self { rows: operator(self.rows), kept: None, overlap: Overlap::Slight },
            _ => Self::of(operator(self.rows)),
        }
    }
}

fn weighted(columns: &[Column]) -> Vec<Column> {
    columns.iter().cloned().chain([weight()]).collect()
}

fn weigh(rows: Relation, each: i64) -> Relation {
    rows.extend([(weight(), Scalar::bigint(each))])
}

fn negate(rows: Relation) -> Relation {
    if rows.is_empty() { rows } else { rows.extend([(weight(), -weight().scalar())]) }
}

/// The value before `change`, as weighted rows. Sound only beneath an operator that is linear in this input.
fn old(present: Relation, change: &Change) -> Relation {
    Change::sum(&present.columns(), [weigh(present, 1), negate(change.rows.clone())]).rows
}

struct Builder<'a> {
    plan: &'a Plan,
    changed: &'a [Option<Profile>],
    careful: bool,
    without_merge: bool,
    has_unique_index: bool,
    whole_partitions: bool,
    /// Whether the groups of the last stage may be found and written by one statement.
    in_one_pass: bool,
    /// Whether the change may reach so much of a stage that counting that first is worth a statement.
    weighs_reach: bool,
    instants: [Scalar; 2],
    ids: ColumnIds,
    steps: Vec<Step>,
    temps: TempId,
    /// The one whose steps are being made.
    stage: SharedId,
    /// Of the stages that have run.
    changes: HashMap<SharedId, Change>,
}

impl<'a> Builder<'a> {
    fn new(plan: &'a Plan, changed: &'a [Option<Profile>], careful: bool) -> Self {
        Self {
            plan,
            changed,
            careful,
            without_merge: false,
            has_unique_index: false,
            whole_partitions: false,
            in_one_pass: false,
            weighs_reach: false,
            instants: [Scalar::now(), Scalar::now()],
            ids: plan.ids.clone(),
            steps: Vec::new(),
            temps: 0,
            stage: plan.root().id,
            changes: HashMap::new(),
        }
    }

    fn finish(mut self, change: Option<Change>) -> Program {
        let columns = self.plan.output_columns();
        let change = change.map(|change| match change.columns() == columns {
            true => change,
            false if column_set(&change.columns()) == column_set(&columns) => {
                Change { rows: change.rows.keep(&weighted(&columns)), ..change }
            }
            false => change.map(&columns, |rows| rows.keep(&weighted(&columns))),
        });
        let change = change.map(|change| self.settle(change, "change of the view"));
        let change = change.and_then(|change| Some((change.kept?, change.rows)));
        Program { steps: trim::trim(self.steps, change.as_ref().map(|(_, rows)| rows)), change }
    }

    fn step(&mut self, purpose: &'static str, rows: Relation, recomputes: bool) -> (TempId, Relation) {
        self.temps += 1;
        let read = Relation::temp(self.temps, &rows.columns());
        self.steps.push(Step::Compute { temp: self.temps, stage: self.stage, purpose, rows, recomputes });
        (self.temps, read)
    }

    /// Keeps `rows` in a temporary table, and gives that table and a read of it.
    fn compute(&mut self, purpose: &'static str, rows: Relation) -> (TempId, Relation) {
        self.step(purpose, rows, false)
    }

    /// Like [`Self::compute`], for rows that are evaluated afresh from the present inputs.
    fn evaluate(&mut self, purpose: &'static str, rows: Relation) -> Relation {
        self.step(purpose, rows, true).1
    }

    /// Keys for groups of rows that are the same in every respect, which is stricter than `GROUP BY`.
    fn exact_keys(&mut self, columns: &[Column]) -> Vec<(Column, Scalar)> {
        let mut keys: Vec<(Column, Scalar)> = columns.iter().map(Column::kept).collect();
        keys.extend(
            columns
                .iter()
                .filter_map(|column| column.scalar().spelling())
                .map(|spelling| self.ids.holding("spelling", spelling)),
        );
        keys
    }

    fn group_exactly(&mut self, rows: Relation, columns: &[Column], sums: Vec<(Column, Scalar)>) -> Relation {
        let keys = self.exact_keys(columns);
        self.group(
            rows,
            keys,
            sums.into_iter().map(|(column, value)| (column, AggregateCall::new("sum", [value]))).collect(),
        )
    }

    /// An aggregate that has no row where its input has none, also without keys.
    fn group(
        &mut self,
        rows: Relation,
        mut keys: Vec<(Column, Scalar)>,
        calls: Vec<(Column, AggregateCall)>,
    ) -> Relation {
        if keys.is_empty() {
            keys.push(self.ids.holding("all", Scalar::boolean(true)));
        }
        rows.aggregate(keys, calls, Origin::GroupBy)
    }

    fn consolidate(&mut self, change: Change) -> Relation {
        let columns = change.columns();
        let summed = self.group_exactly(change.rows, &columns, vec![weight().kept()]);
        summed.filter([weight().scalar().compare(Comparison::NotEqual, Scalar::bigint(0))]).keep(&weighted(&columns))
    }

    /// Lets equal rows cancel, and keeps the rest in a temporary table.
    fn settle(&mut self, change: Change, purpose: &'static str) -> Change {
        if change.is_none() || (change.overlap == Overlap::None && change.kept.is_some()) {
            return change;
        }
        let rows = if change.overlap == Overlap::None { change.rows } else { self.consolidate(change) };
        let (temp, rows) = self.compute(purpose, rows);
        Change { rows, kept: Some(temp), overlap: Overlap::None }
    }

    /// Keeps a change in a temporary table, settled if that is worth it.
    fn keep(&mut self, change: Change, purpose: &'static str) -> Change {
        match change.overlap {
            Overlap::Slight if change.kept.is_some() => change,
            Overlap::Slight if !change.is_none() => {
                let (temp, rows) = self.compute(purpose, change.rows);
                Change { rows, kept: Some(temp), overlap: Overlap::Slight }
            }
            _ => self.settle(change, purpose),
        }
    }

    /// The change, fit for evaluating what can fail.
    fn guarded(&mut self, change: Change) -> Change {
        if self.careful { self.settle(change, "rows that really changed") } else { change }
    }

    /// All that a stage should store, from its present inputs.
    fn rows_to_store(&mut self, stage: &Stage) -> Relation {
        match &stage.rule {
            Rule::Merge(merged) => self.load_groups(stage, merged),
            Rule::TopN(top_n) => self.load_top_n(stage, top_n),
            _ => self.present(&stage.relation),
        }
    }

    /// For a window that need not recompute its touched partitions wholly.
    fn finer_rule(&mut self, stage: &Stage, keys: &[(Column, Scalar)]) -> Option<Change> {
        match stage.first_row() {
            _ if self.whole_partitions => None,
            Some(first) => self.first_row(stage, keys, &first),
            None => self.by_frames(stage, keys, &stage.frames()?),
        }
    }

    /// The present rows of a relation inside a stage.
    fn present(&self, relation: &Relation) -> Relation {
        relation.clone().transform(&mut |operator| {
            if let Relation::Timed(mut timed) = operator {
                let input = timed.inputs_mut()[0].take();
                return timed::applied(&timed, &self.instants[1], input);
            }
            let Relation::Get { id, columns } = &operator else { return operator };
            match self.plan.stage(*id) {
                Some(stage) if stage.rule == Rule::Share => self.present(&stage.relation).project(as_read(columns)),
                Some(stage) => stage.read(columns),
                None => operator,
            }
        })
    }

    /// The change of a relation inside a stage.
    fn change(&mut self, relation: &Relation) -> Change {
        let columns = relation.columns();
        match relation {
            Relation::Scan { table: Table::Source(source), columns: scanned } => {
                let Some(Some(profile)) = self.changed.get(*source) else { return Change::none(&columns) };
                let is_apart = profile.is_apart || scanned.iter().any(|(name, _)| profile.apart.contains(name));
                let scanned = scanned.iter().map(|(name, column)| (change_column(name), column.clone()));
                let scanned = scanned.chain([(MULTIPLICITY.to_owned(), weight())]).collect();
                let rows = Relation::Scan { table: Table::Pending(*source), columns: scanned };
                let change =
                    Change { rows, kept: None, overlap: if is_apart { Overlap::Slight } else { Overlap::Possible } };
                if profile.has_one_sign { change } else { self.guarded(change) }
            }
            Relation::Get { id, columns: read } => match self.changes.get(id).cloned() {
                Some(change) if change.columns() == columns && read.iter().all(|(shared, own)| shared == own) => change,
                Some(change) => {
                    let reads_all = change.columns().iter().all(|own| read.iter().any(|(shared, _)| shared == own));
                    let overlap = Some(change.overlap).filter(|_| reads_all);
                    let renamed = change.map(&columns, |rows| rows.project(as_read(read).chain([weight().kept()])));
                    Change { overlap: overlap.unwrap_or(renamed.overlap), ..renamed }
                }
                None => Change::none(&columns),
            },
            Relation::Filter { input, predicates } => {
                self.change(input).map(&columns, |rows| rows.filter(predicates.clone()))
            }
            Relation::Project { input, columns: defined } => {
                self.change(input).map(&columns, |rows| rows.project(defined.iter().cloned().chain([weight().kept()])))
            }
            Relation::Unnest { input, lists } => self
                .change(input)
                .map(&columns, |rows| Relation::Unnest { input: Box::new(rows), lists: lists.clone() }),
            Relation::Lateral { input, call } => {
                self.change(input).map(&columns, |rows| Relation::Lateral { input: Box::new(rows), call: call.clone() })
            }
            Relation::Union { inputs, .. } => {
                let terms: Vec<Relation> = inputs.iter().map(|input| self.change(input).rows).collect();
                Change::sum(&columns, terms)
            }
            Relation::InnerJoin { inputs, on } => self.inner_join(inputs, on),
            Relation::Timed(operator) => self.timed(operator),
            Relation::Join(join) => {
                let change = self.matching_join(join);
                self.guarded(change)
            }
            // Constants and unchanged tables. Every other operator is the core of a stage.
            _ => Change::none(&columns),
        }
    }
}

fn same_keys(left: &[Column], right: &[Column]) -> Vec<Scalar> {
    left.iter().zip(right).map(|(a, b)| a.scalar().compare(Comparison::NotDistinct, b.scalar())).collect()
}

fn as_read(columns: &[(Column, Column)]) -> impl Iterator<Item = (Column, Scalar)> {
    columns.iter().map(|(shared, own)| (own.clone(), shared.scalar()))
}

/// The input of the operator that a stage's rule is for.
fn core_input(stage: &Stage) -> &Relation {
    stage.relation.core().inputs().first().copied().unwrap_or(&stage.relation)
}
