//! Relational operators. Every relation is a bag of rows, without order.

use serde::{Deserialize, Serialize};

use super::{Column, ColumnSet, Comparison, Scalar, SortKey, Type, column_set};

/// Names a relation that is defined once and read through [`Relation::Get`]: a CTE, a domain or a stage.
pub type SharedId = u32;
pub type TempId = u32;

/// Something stored. Names are given only when SQL is printed, so a plan survives renames.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Table {
    /// The present rows of the plan's n-th source.
    Source(usize),
    /// That source's changes since the view's cursor.
    Pending(usize),
    /// The rows that a stage keeps.
    State(SharedId),
    /// A result of an earlier step of this refresh.
    Temp(TempId),
    /// The view's n-th sorted copy of a source.
    Sorted(usize),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Relation {
    /// Each column is given with its name in the table.
    Scan {
        table: Table,
        columns: Vec<(String, Column)>,
    },
    /// Pairs a column of the shared relation with the column that stands for it here.
    Get {
        id: SharedId,
        columns: Vec<(Column, Column)>,
    },
    Values {
        columns: Vec<Column>,
        rows: Vec<Vec<Scalar>>,
    },
    Filter {
        input: Box<Relation>,
        predicates: Vec<Scalar>,
    },
    Project {
        input: Box<Relation>,
        columns: Vec<(Column, Scalar)>,
    },
    /// Adds the items of lists, side by side, to each row.
    Unnest {
        input: Box<Relation>,
        lists: Vec<(Column, Scalar)>,
    },
    /// Adds the rows of a table function to each row that supplies its arguments.
    Lateral {
        input: Box<Relation>,
        call: TableFunction,
    },
    /// UNION ALL. Every input has all of `columns`.
    Union {
        inputs: Vec<Relation>,
        columns: Vec<Column>,
    },
    InnerJoin {
        inputs: Vec<Relation>,
        on: Vec<Scalar>,
    },
    Join(Box<Join>),
    /// Without keys it gives exactly one row.
    Aggregate {
        input: Box<Relation>,
        keys: Vec<(Column, Scalar)>,
        calls: Vec<(Column, AggregateCall)>,
        origin: Origin,
    },
    /// All its calls share one partitioning.
    Window {
        input: Box<Relation>,
        partition: Vec<Scalar>,
        calls: Vec<(Column, WindowCall)>,
    },
    Limit {
        input: Box<Relation>,
        order: Vec<SortKey>,
        limit: Option<u64>,
        offset: u64,
    },
    /// `stored` allows the planner to keep the rows of `value`, where that saves joining them again.
    Let {
        id: SharedId,
        value: Box<Relation>,
        body: Box<Relation>,
        stored: bool,
    },
    Recursive(Box<Recursive>),
    Probe(Box<Probe>),
    /// A filter or a projection that reads the clock. No other operator does.
    Timed(Box<Relation>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableFunction {
    pub function: String,
    pub arguments: Vec<Scalar>,
    pub ordinality: bool,
    /// Every column that the function returns, in order.
    pub columns: Vec<Column>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    pub left: Relation,
    pub right: Relation,
    pub on: Vec<Scalar>,
    /// Set while the right side is a correlated subquery.
    pub domain: Option<Domain>,
    /// At most one right row has any one value of the join keys.
    pub unique_right: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum JoinKind {
    /// Only with a domain, or where the order of joins is fixed; else it is a [`Relation::InnerJoin`].
    Inner,
    Left,
    Full,
    Semi,
    Anti,
    /// Adds a column that says whether the left row has a match.
    Exists(Column),
    /// Adds the three-valued answer of `IN` or `ANY`: whether `test` holds for some match.
    Any {
        mark: Column,
        test: Scalar,
    },
    /// Takes the nearest match by the last condition of `on`.
    Asof {
        keep_unmatched: bool,
    },
}

/// The distinct values of some left columns, which a correlated right side reads through [`Relation::Get`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Domain {
    pub id: SharedId,
    pub columns: Vec<Column>,
}

/// An equality between the two sides of a join.
#[derive(Debug, Clone)]
pub struct JoinKey {
    pub left: Scalar,
    pub right: Scalar,
    pub comparison: Comparison,
}

/// What the user wrote that became an aggregate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    GroupBy,
    GroupingSet,
    Distinct,
    DistinctArgument,
    SetOperation,
    Subquery,
    /// Counts the rows that a subquery or a semi or anti join has for each key.
    MatchCount,
    /// The distinct values that a correlated subquery is asked about.
    Domain,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AggregateCall {
    pub function: String,
    pub arguments: Vec<Scalar>,
    pub distinct: bool,
    pub filter: Option<Scalar>,
    pub order: Vec<SortKey>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WindowCall {
    pub call: AggregateCall,
    pub ignore_nulls: bool,
    pub order: Vec<SortKey>,
    /// `ROWS`, `RANGE` or `GROUPS`, with the frame's start and end; `None` for the default frame.
    pub frame: Option<(String, Bound, Bound)>,
    /// `CURRENT ROW`, `GROUP` or `TIES`.
    pub exclude: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Bound {
    UnboundedPreceding,
    Preceding(Scalar),
    CurrentRow,
    Following(Scalar),
    UnboundedFollowing,
}

/// `anchor` and `step` both have all of `columns`; `step` reads the rows of the last round through `id`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Recursive {
    pub id: SharedId,
    pub columns: Vec<Column>,
    pub anchor: Relation,
    pub step: Relation,
    pub distinct: bool,
}

/// Keeps the rows whose keys occur in a temporary table. NULL matches NULL.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub input: Relation,
    pub by: TempId,
    pub keys: Vec<ProbeKey>,
    pub need: Need,
}

/// Why a [`Probe`] is there, and so what may take its place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Need {
    /// No other rows may pass.
    Exact,
    /// Other rows do no harm, but make work.
    Narrowing,
    /// A join above drops the other rows, and DuckDB mostly pushes its keys down by itself.
    Hint,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ProbeKey {
    pub value: Scalar,
    /// The column of the temporary table.
    pub among: Column,
    /// NULL need not match, so `=` will do, which DuckDB pushes into a scan.
    pub null_free: bool,
}

impl AggregateCall {
    pub fn new(function: &str, arguments: impl IntoIterator<Item = Scalar>) -> Self {
        let arguments = arguments.into_iter().collect();
        Self { function: function.to_owned(), arguments, distinct: false, filter: None, order: Vec::new() }
    }

    /// Whether its result shows the order in which the rows arrive.
    pub fn leans_on_order(&self) -> bool {
        let in_order = ["list", "array_agg", "string_agg", "group_concat", "listagg"];
        let at_an_end = ["first", "arbitrary", "any_value", "last", "first_value", "last_value", "nth_value"];
        self.order.is_empty() && !self.distinct && in_order.iter().chain(&at_an_end).any(|name| *name == self.function)
    }

    /// The same call over only the rows that also meet `condition`.
    pub fn filtered(mut self, condition: Option<Scalar>) -> Self {
        let conditions: Vec<Scalar> = self.filter.take().into_iter().chain(condition).collect();
        self.filter = (!conditions.is_empty()).then(|| Scalar::all(conditions));
        self
    }

    pub fn scalars(&self) -> impl Iterator<Item = &Scalar> {
        self.arguments.iter().chain(&self.filter).chain(self.order.iter().map(|key| &key.value))
    }

    pub fn scalars_mut(&mut self) -> impl Iterator<Item = &mut Scalar> {
        self.arguments.iter_mut().chain(&mut self.filter).chain(self.order.iter_mut().map(|key| &mut key.value))
    }
}

impl Bound {
    pub fn offset(&self) -> Option<&Scalar> {
        match self {
            Self::Preceding(offset) | Self::Following(offset) => Some(offset),
            _ => None,
        }
    }

    pub fn offset_mut(&mut self) -> Option<&mut Scalar> {
        match self {
            Self::Preceding(offset) | Self::Following(offset) => Some(offset),
            _ => None,
        }
    }
}

impl WindowCall {
    pub fn row_number(order: Vec<SortKey>) -> Self {
        Self { call: AggregateCall::new("row_number", []), ignore_nulls: false, order, frame: None, exclude: None }
    }

    /// Whether it goes by the positions of rows and never asks which are peers, so that a finer order will do.
    pub fn counts_rows(&self) -> bool {
        let function = self.call.function.as_str();
        match &self.frame {
            None => ["row_number", "ntile", "lag", "lead"].contains(&function) && self.call.order.is_empty(),
            Some((units, ..)) => {
                units == "ROWS"
                    && matches!(self.exclude.as_deref(), None | Some("CURRENT ROW"))
                    && !["rank", "dense_rank", "rank_dense", "percent_rank", "cume_dist", "fill"].contains(&function)
            }
        }
    }

    /// Whether its result shows the order in which the rows arrive.
    pub fn leans_on_order(&self) -> bool {
        self.order.is_empty() && (self.counts_rows() || self.frame.is_none() && self.call.leans_on_order())
    }

    pub fn scalars(&self) -> impl Iterator<Item = &Scalar> {
        let offsets = self.frame.iter().flat_map(|(_, start, end)| [start, end]).filter_map(Bound::offset);
        self.call.scalars().chain(self.order.iter().map(|key| &key.value)).chain(offsets)
    }

    pub fn scalars_mut(&mut self) -> impl Iterator<Item = &mut Scalar> {
        let offsets = self.frame.iter_mut().flat_map(|(_, start, end)| [start, end]).filter_map(Bound::offset_mut);
        self.call.scalars_mut().chain(self.order.iter_mut().map(|key| &mut key.value)).chain(offsets)
    }
}

impl JoinKey {
    /// Reads `condition` as an equality between an expression of `left` and one of `right`.
    pub fn of(condition: &Scalar, left: &ColumnSet, right: &ColumnSet) -> Option<Self> {
        let Scalar::Compare(comparison @ (Comparison::Equal | Comparison::NotDistinct), a, b) = condition else {
            return None;
        };
        let within = |scalar: &Scalar, side: &ColumnSet| {
            let columns = scalar.columns();
            !columns.is_empty() && columns.is_subset(side)
        };
        let (a, b) = [(a, b), (b, a)].into_iter().find(|(a, b)| within(a, left) && within(b, right))?;
        Some(Self { left: (**a).clone(), right: (**b).clone(), comparison: *comparison })
    }
}

impl Join {
    /// The join's equalities, and its other conditions.
    pub fn split_on(&self) -> (Vec<JoinKey>, Vec<Scalar>) {
        let (left, right) = (self.left.column_set(), self.right.column_set());
        let (mut keys, mut others) = (Vec::new(), Vec::new());
        for condition in &self.on {
            match JoinKey::of(condition, &left, &right) {
                Some(key) => keys.push(key),
                None => others.push(condition.clone()),
            }
        }
        (keys, others)
    }

    /// Whether the keys are all that the conditions ask of a right row.
    pub fn matches_by_keys_alone(&self) -> bool {
        let left = self.left.column_set();
        self.split_on().1.iter().all(|condition| condition.reads_only(&left))
    }

    pub fn into_relation(self) -> Relation {
        Relation::Join(Box::new(self))
    }
}

/// The direct inputs of a relation, shared or mutable.
macro_rules! inputs {
    ($relation:expr, $iter:ident, $($mutable:tt)?) => {
        match $relation {
            Relation::Scan { .. } | Relation::Get { .. } | Relation::Values { .. } => Vec::new(),
            Relation::Filter { input, .. }
            | Relation::Project { input, .. }
            | Relation::Unnest { input, .. }
            | Relation::Lateral { input, .. }
            | Relation::Aggregate { input, .. }
            | Relation::Window { input, .. }
            | Relation::Timed(input)
            | Relation::Limit { input, .. } => vec![input],
            Relation::Union { inputs, .. } | Relation::InnerJoin { inputs, .. } => inputs.$iter().collect(),
            Relation::Join(join) => vec![&$($mutable)? join.left, &$($mutable)? join.right],
            Relation::Let { value, body, .. } => vec![value, body],
            Relation::Recursive(recursive) => vec![&$($mutable)? recursive.anchor, &$($mutable)? recursive.step],
            Relation::Probe(probe) => vec![&$($mutable)? probe.input],
        }
    };
}

impl Relation {
    pub fn columns(&self) -> Vec<Column> {
        fn firsts<T>(pairs: &[(Column, T)]) -> Vec<Column> {
            pairs.iter().map(|(column, _)| column.clone()).collect()
        }
        match self {
            Self::Scan { columns, .. } => columns.iter().map(|(_, column)| column.clone()).collect(),
            Self::Get { columns, .. } => columns.iter().map(|(_, column)| column.clone()).collect(),
            Self::Values { columns, .. } | Self::Union { columns, .. } => columns.clone(),
            Self::Filter { input, .. }
            | Self::Limit { input, .. }
            | Self::Timed(input)
            | Self::Let { body: input, .. } => input.columns(),
            Self::Project { columns, .. } => firsts(columns),
            Self::Unnest { input, lists } => [input.columns(), firsts(lists)].concat(),
            Self::Lateral { input, call } => [input.columns(), call.columns.clone()].concat(),
            Self::InnerJoin { inputs, .. } => inputs.iter().flat_map(Self::columns).collect(),
            Self::Join(join) => match &join.kind {
                JoinKind::Semi | JoinKind::Anti => join.left.columns(),
                JoinKind::Exists(mark) | JoinKind::Any { mark, .. } => {
                    [join.left.columns(), vec![mark.clone()]].concat()
                }
                _ => [join.left.columns(), join.right.columns()].concat(),
            },
            Self::Aggregate { keys, calls, .. } => [firsts(keys), firsts(calls)].concat(),
            Self::Window { input, calls, .. } => [input.columns(), firsts(calls)].concat(),
            Self::Recursive(recursive) => recursive.columns.clone(),
            Self::Probe(probe) => probe.input.columns(),
        }
    }

    pub fn column_set(&self) -> ColumnSet {
        column_set(&self.columns())
    }

    pub fn inputs(&self) -> Vec<&Relation> {
        inputs!(self, iter,)
    }

    pub fn inputs_mut(&mut self) -> Vec<&mut Relation> {
        inputs!(self, iter_mut, mut)
    }

    pub fn map_inputs(mut self, mut rewrite: impl FnMut(Relation) -> Relation) -> Relation {
        for input in self.inputs_mut() {
            *input = rewrite(input.take());
        }
        self
    }

    /// Rewrites every operator, inputs first.
    pub fn transform(self, rewrite: &mut impl FnMut(Relation) -> Relation) -> Relation {
        let relation = self.map_inputs(|input| input.transform(rewrite));
        rewrite(relation)
    }

    pub fn take(&mut self) -> Relation {
        std::mem::replace(self, Self::empty(Vec::new()))
    }

    /// Every operator, from the top.
    pub fn operators(&self) -> Vec<&Relation> {
        let (mut found, mut waiting) = (Vec::new(), vec![self]);
        while let Some(relation) = waiting.pop() {
            found.push(relation);
            waiting.extend(relation.inputs().into_iter().rev());
        }
        found
    }

    pub fn rename_source_column(&mut self, source: usize, from: &str, to: &str) {
        match self {
            Self::Scan { table, columns } if *table == Table::Source(source) => {
                columns
                    .iter_mut()
                    .filter(|(name, _)| name.eq_ignore_ascii_case(from))
                    .for_each(|(name, _)| *name = to.to_owned());
            }
            _ => self.inputs_mut().into_iter().for_each(|input| input.rename_source_column(source, from, to)),
        }
    }

    /// How many times the shared relation `wanted` is read.
    pub fn uses(&self, wanted: SharedId) -> usize {
        self.operators()
            .into_iter()
            .filter(|operator| matches!(operator, Self::Get { id, .. } if *id == wanted))
            .count()
    }

    /// The expressions of this operator alone.
    pub fn scalars_mut(&mut self) -> Vec<&mut Scalar> {
        fn values(pairs: &mut [(Column, Scalar)]) -> impl Iterator<Item = &mut Scalar> {
            pairs.iter_mut().map(|(_, value)| value)
        }
        match self {
            Self::Project { columns, .. } | Self::Unnest { lists: columns, .. } => values(columns).collect(),
            Self::Lateral { call, .. } => call.arguments.iter_mut().collect(),
            Self::Join(join) => {
                let test = if let JoinKind::Any { test, .. } = &mut join.kind { Some(test) } else { None };
                join.on.iter_mut().chain(test).collect()
            }
            Self::Aggregate { keys, calls, .. } => {
                values(keys).chain(calls.iter_mut().flat_map(|(_, call)| call.scalars_mut())).collect()
            }
            Self::Window { partition, calls, .. } => {
                partition.iter_mut().chain(calls.iter_mut().flat_map(|(_, call)| call.scalars_mut())).collect()
            }
            Self::Limit { order, .. } => order.iter_mut().map(|key| &mut key.value).collect(),
            Self::Values { rows, .. } => rows.iter_mut().flatten().collect(),
            Self::Filter { predicates, .. } | Self::InnerJoin { on: predicates, .. } => predicates.iter_mut().collect(),
            Self::Probe(probe) => probe.keys.iter_mut().map(|key| &mut key.value).collect(),
            Self::Scan { .. }
            | Self::Get { .. }
            | Self::Union { .. }
            | Self::Let { .. }
            | Self::Recursive(_)
            | Self::Timed(_) => Vec::new(),
        }
    }

    /// The same, to read.
    pub fn scalars(&self) -> Vec<&Scalar> {
        match self {
            Self::Values { rows, .. } => rows.iter().flatten().collect(),
            Self::Filter { predicates, .. } | Self::InnerJoin { on: predicates, .. } => predicates.iter().collect(),
            Self::Project { columns, .. } | Self::Unnest { lists: columns, .. } => {
                columns.iter().map(|(_, value)| value).collect()
            }
            Self::Lateral { call, .. } => call.arguments.iter().collect(),
            Self::Join(join) => match &join.kind {
                JoinKind::Any { test, .. } => join.on.iter().chain([test]).collect(),
                _ => join.on.iter().collect(),
            },
            Self::Aggregate { keys, calls, .. } => {
                keys.iter().map(|(_, key)| key).chain(calls.iter().flat_map(|(_, call)| call.scalars())).collect()
            }
            Self::Window { partition, calls, .. } => {
                partition.iter().chain(calls.iter().flat_map(|(_, call)| call.scalars())).collect()
            }
            Self::Limit { order, .. } => order.iter().map(|key| &key.value).collect(),
            Self::Probe(probe) => probe.keys.iter().map(|key| &key.value).collect(),
            Self::Scan { .. }
            | Self::Get { .. }
            | Self::Union { .. }
            | Self::Let { .. }
            | Self::Recursive(_)
            | Self::Timed(_) => Vec::new(),
        }
    }

    /// The first operator beneath any filters and projections.
    pub fn core(&self) -> &Relation {
        match self {
            Self::Filter { input, .. } | Self::Project { input, .. } => input.core(),
            _ => self,
        }
    }

    pub fn core_mut(&mut self) -> &mut Relation {
        match self {
            Self::Filter { input, .. } | Self::Project { input, .. } => input.core_mut(),
            _ => self,
        }
    }

    /// The same filters and projections above another core.
    pub fn with_core(mut self, core: Relation) -> Relation {
        *self.core_mut() = core;
        self
    }

    /// Whether there is a filter above the core.
    pub fn filters_its_core(&self) -> bool {
        match self {
            Self::Project { input, .. } => input.filters_its_core(),
            _ => matches!(self, Self::Filter { .. }),
        }
    }

    /// The column that shows one of the core's unchanged, if one does.
    pub fn showing(&self, column: &Column) -> Option<Column> {
        self.columns().into_iter().find(|own| self.origin(own) == Some(column))
    }

    /// The column of the core that one of this relation's shows unchanged.
    pub fn origin<'a>(&'a self, column: &'a Column) -> Option<&'a Column> {
        match self {
            Self::Filter { input, .. } => input.origin(column),
            Self::Project { input, columns } => {
                input.origin(columns.iter().find(|(own, _)| own == column)?.1.as_column()?)
            }
            _ => Some(column),
        }
    }

    /// Passes `extra`, columns of the core, up through the projections above it.
    pub fn carrying(self, extra: &[Column]) -> Relation {
        match self {
            Self::Project { input, mut columns } => {
                let missing = extra.iter().filter(|column| columns.iter().all(|(own, _)| own.id != column.id));
                columns.extend(missing.map(Column::kept).collect::<Vec<_>>());
                input.carrying(extra).project(columns)
            }
            Self::Filter { input, predicates } => input.carrying(extra).filter(predicates),
            _ => self,
        }
    }

    pub fn empty(columns: Vec<Column>) -> Self {
        Self::Values { columns, rows: Vec::new() }
    }

    /// One row without columns.
    pub fn unit() -> Self {
        Self::Values { columns: Vec::new(), rows: vec![Vec::new()] }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Values { rows, .. } if rows.is_empty())
    }

    pub fn temp(id: TempId, columns: &[Column]) -> Self {
        let columns = columns.iter().map(|column| (column.label(), column.clone())).collect();
        Self::Scan { table: Table::Temp(id), columns }
    }

    /// Reads all of `value`, which is shared as `id`, under its own columns.
    pub fn read_all(id: SharedId, value: &Relation) -> Self {
        Self::Get { id, columns: value.columns().into_iter().map(|column| (column.clone(), column)).collect() }
    }

    /// This relation, in which `id` stands for `value`.
    pub fn defining(self, id: SharedId, value: Relation, stored: bool) -> Self {
        Self::Let { id, value: Box::new(value), body: Box::new(self), stored }
    }

    pub fn filter(self, predicates: impl IntoIterator<Item = Scalar>) -> Self {
        let added: Vec<Scalar> =
            predicates.into_iter().filter(|predicate| *predicate != Scalar::boolean(true)).collect();
        match self {
            _ if added.is_empty() => self,
            Self::Filter { input, predicates } => Self::Filter { input, predicates: [predicates, added].concat() },
            _ => Self::Filter { input: Box::new(self), predicates: added },
        }
    }

    pub fn project(self, columns: impl IntoIterator<Item = (Column, Scalar)>) -> Self {
        Self::Project { input: Box::new(self), columns: columns.into_iter().collect() }
    }

    pub fn keep(self, columns: &[Column]) -> Self {
        if self.columns() == columns { self } else { self.project(columns.iter().map(Column::kept)) }
    }

    /// Adds columns, or redefines those that are there.
    pub fn extend(self, added: impl IntoIterator<Item = (Column, Scalar)>) -> Self {
        let added: Vec<(Column, Scalar)> = added.into_iter().collect();
        if added.is_empty() {
            return self;
        }
        let kept = self.columns().into_iter().filter(|column| added.iter().all(|(new, _)| new.id != column.id));
        let columns: Vec<(Column, Scalar)> = kept.map(|column| column.kept()).collect();
        self.project([columns, added].concat())
    }

    /// Gives the columns `from` the identities `to`, and drops the rest.
    pub fn rename(self, from: &[Column], to: &[Column]) -> Self {
        self.project(to.iter().cloned().zip(from.iter().map(Column::scalar)))
    }

    pub fn union(inputs: impl IntoIterator<Item = Relation>, columns: &[Column]) -> Self {
        let mut inputs: Vec<Relation> = inputs.into_iter().filter(|input| !input.is_empty()).collect();
        match inputs.len() {
            0 => Self::empty(columns.to_vec()),
            1 => inputs.remove(0).keep(columns),
            _ => Self::Union { inputs, columns: columns.to_vec() },
        }
    }

    pub fn inner_join(mut inputs: Vec<Relation>, on: Vec<Scalar>) -> Self {
        match inputs.len() {
            0 | 1 => inputs.pop().unwrap_or_else(Self::unit).filter(on),
            _ => Self::InnerJoin { inputs, on },
        }
    }

    pub fn join(self, kind: JoinKind, right: Relation, on: Vec<Scalar>) -> Self {
        Join { kind, left: self, right, on, domain: None, unique_right: false }.into_relation()
    }

    pub fn aggregate(self, keys: Vec<(Column, Scalar)>, calls: Vec<(Column, AggregateCall)>, origin: Origin) -> Self {
        Self::Aggregate { input: Box::new(self), keys, calls, origin }
    }

    pub fn window(self, partition: Vec<Scalar>, calls: Vec<(Column, WindowCall)>) -> Self {
        Self::Window { input: Box::new(self), partition, calls }
    }

    /// Repeats each row `times` times, and drops it where that is not positive. `counter` is a fresh column.
    pub fn repeat(self, times: Scalar, counter: Column) -> Self {
        let columns = self.columns();
        let range = Scalar::call("range", [times.clone()], Type::BigInt.list());
        Self::Unnest { input: Box::new(self.filter([times.is_positive()])), lists: vec![(counter, range)] }
            .keep(&columns)
    }
}
