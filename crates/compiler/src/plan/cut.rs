//! Cuts a rewritten query into stages.

use std::collections::{HashMap, HashSet};

use super::accumulator::Accumulators;
use super::rewrite::is_connected;
use super::top_n::MOST_ROWS;
use super::{Accumulator, FirstRows, Frames, Merged, Rule, Stage, TopN};
use crate::ir::{Column, ColumnIds, Relation, Scalar, SharedId, SortKey, Type};
use crate::ir::{Comparison, WindowCall};

struct Cutter {
    /// Whether storing all the rows beneath a limit would cost much.
    has_large_source: bool,
    ids: ColumnIds,
    stages: Vec<Stage>,
    /// The definitions that no stage has read yet, and whether each may be stored.
    uncut: HashMap<SharedId, (Relation, bool)>,
    stage_of: HashMap<SharedId, SharedId>,
    /// The recursions under way, and the definitions that read them. None of that can be a stage.
    recursive: HashSet<SharedId>,
}

/// When fewer than this are left of all rows' first ones, the whole input is read again.
const LEAST_BUFFERED: i64 = 200;

pub fn cut(
    query: Relation,
    outputs: &[(String, Column)],
    ids: ColumnIds,
    has_large_source: bool,
) -> (Vec<Stage>, ColumnIds) {
    let mut cutter = Cutter {
        ids,
        has_large_source,
        stages: Vec::new(),
        uncut: HashMap::new(),
        stage_of: HashMap::new(),
        recursive: HashSet::new(),
    };
    let query = cutter.lift_definitions(query);
    let rows = cutter.cut(query);
    let is_last = |id: SharedId| cutter.stages.last().is_some_and(|stage| stage.id == id && stage.rule != Rule::Share);
    if !matches!(&rows, Relation::Get { id, columns } if is_last(*id) && columns.iter().all(|(shared, own)| shared == own))
    {
        cutter.add(rows, Rule::Store);
    }
    let mut stages = cutter.stages;
    // Where they hold the view's columns, the last two tables use its names: beneath a top-k, the data table is second.
    stages.iter_mut().rev().take(2).for_each(|stage| name_after_outputs(stage, outputs));
    (stages, cutter.ids)
}

fn name_after_outputs(stage: &mut Stage, outputs: &[(String, Column)]) {
    for (name, output) in outputs.iter().rev() {
        let holder = stage.holder(output).id;
        let is_free = !name.eq_ignore_ascii_case("rowid")
            && stage.stored.iter().all(|(taken, _)| !taken.eq_ignore_ascii_case(name));
        if let Some((stored, _)) = stage.stored.iter_mut().find(|(_, column)| column.id == holder && is_free) {
            stored.clone_from(name);
        }
    }
}

fn has_join(relation: &Relation) -> bool {
    relation.operators().iter().any(|operator| matches!(operator, Relation::InnerJoin { .. } | Relation::Join(_)))
}

/// Whether the operator leans on the order of unnested items, which storing them would lose.
fn needs_items_in_order(operator: &Relation) -> bool {
    let (input, leans) = match operator {
        Relation::Aggregate { input, calls, .. } => (input, calls.iter().any(|(_, call)| call.leans_on_order())),
        Relation::Window { input, calls, .. } => (input, calls.iter().any(|(_, call)| call.leans_on_order())),
        _ => return false,
    };
    leans && matches!(input.core(), Relation::Unnest { .. } | Relation::Lateral { .. }) && !has_join(input)
}

impl Cutter {
    fn reads_recursion(&self, relation: &Relation) -> bool {
        let operators = relation.operators();
        let is_inside = |wanted: SharedId| {
            operators.iter().any(|operator| match operator {
                Relation::Recursive(recursive) => recursive.id == wanted,
                Relation::Let { id, .. } => *id == wanted,
                _ => false,
            })
        };
        !self.recursive.is_empty()
            && operators.iter().any(|operator| matches!(operator, Relation::Get { id, .. } if self.recursive.contains(id) && !is_inside(*id)))
    }

    fn lift_definitions(&mut self, relation: Relation) -> Relation {
        match relation {
            Relation::Let { id, value, body, stored } if !self.reads_recursion(&value) => {
                let value = self.lift_definitions(*value);
                self.uncut.insert(id, (value, stored));
                self.lift_definitions(*body)
            }
            _ => {
                match &relation {
                    Relation::Let { id, .. } => self.recursive.insert(*id),
                    Relation::Recursive(recursive) => self.recursive.insert(recursive.id),
                    _ => false,
                };
                relation.map_inputs(|input| self.lift_definitions(input))
            }
        }
    }

    /// The same rows, with every operator that needs state replaced by a read of its stage.
    fn cut(&mut self, mut relation: Relation) -> Relation {
        if self.reads_recursion(&relation) {
            return relation.map_inputs(|input| self.cut(input));
        }
        if let Relation::Get { id, columns } = relation {
            return Relation::Get { id: self.shared_stage(id), columns };
        }
        if let Relation::Timed(operator) = &mut relation {
            // No stage beneath takes it in. If it has to read all its input again, that at least repeats no join.
            let reaches_all = super::boundaries(operator).iter().any(|boundary| boundary.compared.is_none());
            for input in operator.inputs_mut() {
                *input = self.cut(input.take());
                if reaches_all && has_join(input) && input.operators().into_iter().all(is_connected) {
                    *input = self.add(input.take(), Rule::Store);
                }
            }
            return relation;
        }
        // A stage takes in the filters and projections above its operator, and so stores only what they leave.
        let starts_stage = match relation.core() {
            Relation::Aggregate { .. } | Relation::Window { .. } => true,
            Relation::Limit { .. } => !relation.filters_its_core(),
            Relation::Recursive(_) => matches!(relation, Relation::Recursive(_)),
            _ => false,
        };
        if !starts_stage {
            return relation.map_inputs(|input| self.cut(input));
        }
        let core = relation.core_mut();
        *core = core.take().map_inputs(|input| self.cut(input));
        match relation.core() {
            Relation::Aggregate { .. } => self.aggregate(relation),
            Relation::Window { .. } => self.window(relation),
            Relation::Limit { order, .. } => {
                let place = self.ids.holding("place", place_in(order));
                self.top_k(relation, place)
            }
            _ => {
                let continues = is_monotone(&relation);
                self.add(relation, Rule::Recurse { continues })
            }
        }
    }

    fn shared_stage(&mut self, id: SharedId) -> SharedId {
        if let Some((value, may_store)) = self.uncut.remove(&id) {
            let mut rows = self.cut(value);
            if !matches!(&rows, Relation::Get { columns, .. } if columns.iter().all(|(shared, own)| shared == own)) {
                // Reading several shared relations is stored too, or a chain of them would double at every link.
                let reads = rows.operators().iter().filter(|operator| matches!(operator, Relation::Get { .. })).count();
                let stores =
                    may_store && (has_join(&rows) || reads > 1) && rows.operators().into_iter().all(is_connected);
                rows = self.add(rows, if stores { Rule::Store } else { Rule::Share });
            }
            if let Relation::Get { id: stage, .. } = rows {
                self.stage_of.insert(id, stage);
            }
        }
        self.stage_of.get(&id).copied().unwrap_or(id)
    }

    fn add(&mut self, mut relation: Relation, rule: Rule) -> Relation {
        let outputs = relation.columns();
        if outputs.is_empty() {
            // A table needs a column.
            relation = relation.extend([self.ids.holding("present", Scalar::boolean(true))]);
        }
        let stored = if rule == Rule::Share { Vec::new() } else { relation.columns() };
        self.push(relation, rule, stored, outputs.iter().map(|column| (column.clone(), column.clone())).collect())
    }

    fn push(
        &mut self,
        relation: Relation,
        rule: Rule,
        stored: Vec<Column>,
        outputs: Vec<(Column, Column)>,
    ) -> Relation {
        let (id, columns) =
            (self.ids.next_id(), outputs.iter().map(|(column, _)| (column.clone(), column.clone())).collect());
        let stored = stored.into_iter().map(|column| (format!("openivm_{}", column.label()), column)).collect();
        self.stages.push(Stage { id, relation, rule, stored, outputs });
        Relation::Get { id, columns }
    }

    fn is_stored(&self, rows: &Relation) -> bool {
        matches!(rows.core(), Relation::Get { id, .. } if self.stages.iter().any(|stage| stage.id == *id && stage.rule != Rule::Share))
    }

    /// Gives the core a stored input, so that reading all of that again repeats no join.
    fn store_input(&mut self, relation: &mut Relation, table_will_do: bool) {
        for input in relation.core_mut().inputs_mut() {
            if !(self.is_stored(input) || table_will_do && matches!(input.core(), Relation::Scan { .. })) {
                *input = self.add(input.take(), Rule::Store);
            }
        }
    }

    /// `keys` and `needed` are columns of the core. Each is stored once, under the name of an output that shows it.
    fn recompute(&mut self, mut relation: Relation, keys: Vec<(Column, Scalar)>, needed: &[Column]) -> Relation {
        if keys.is_empty() && !needs_items_in_order(relation.core()) {
            self.store_input(&mut relation, true);
        }
        let outputs = relation.columns();
        for column in keys.iter().map(|(column, _)| column).chain(needed) {
            if relation.showing(column).is_none() {
                relation = relation.carrying(std::slice::from_ref(column));
            }
        }
        let keys = keys.into_iter().map(|(column, key)| (relation.showing(&column).unwrap_or(column), key)).collect();
        narrowed(self.add(relation, Rule::Recompute { keys }), &outputs)
    }

    /// Has the input of a window compute `values`, and gives their columns.
    fn window_inputs(&mut self, relation: &mut Relation, values: Vec<Scalar>) -> Vec<Column> {
        let Relation::Window { input, partition, calls } = relation.core_mut() else { return Vec::new() };
        let mut made: Vec<(Column, Scalar)> = Vec::new();
        for value in values {
            if made.iter().all(|(_, known)| *known != value) {
                made.push(value.as_column().map_or_else(|| self.ids.holding("key", value.clone()), Column::kept));
            }
        }
        let order = calls.iter_mut().flat_map(|(_, call)| &mut call.order).map(|key| &mut key.value);
        for key in partition.iter_mut().chain(order) {
            *key = made.iter().find(|(_, value)| value == key).map_or(key.clone(), |(column, _)| column.scalar());
        }
        **input = input.take().extend(made.iter().filter(|(_, value)| value.as_column().is_none()).cloned());
        made.into_iter().map(|(column, _)| column).collect()
    }

    fn window(&mut self, mut relation: Relation) -> Relation {
        let Relation::Window { partition, .. } = relation.core() else { return relation };
        let partition = partition.clone();
        let keys = self.window_inputs(&mut relation, partition);
        let needed = match FirstRows::of(&relation).filter(|_| !needs_items_in_order(relation.core())) {
            Some(FirstRows { count: count @ 2.., .. }) => return self.top_n(relation, keys, count),
            Some(FirstRows { order, .. }) => order.iter().map(|key| key.value.clone()).collect(),
            None => Frames::of(&relation).map(|frames| frames.needed()).unwrap_or_default(),
        };
        let needed = self.window_inputs(&mut relation, needed);
        self.recompute(relation, keys.iter().map(Column::kept).collect(), &needed)
    }

    fn top_n(&mut self, mut relation: Relation, keys: Vec<Column>, wanted: i64) -> Relation {
        if keys.is_empty() && !self.has_large_source {
            self.store_input(&mut relation, true);
        }
        let wanted = if keys.is_empty() && self.has_large_source { wanted.max(LEAST_BUFFERED) } else { wanted };
        let Relation::Window { input, calls, .. } = relation.core() else { return relation };
        let (rank, is_last_kept) = (calls[0].0.clone(), self.ids.fresh("is_last_kept", Type::Boolean));
        let (mut finish, mut shown) =
            (vec![calls[1..].iter().map(|(twin, _)| (twin.clone(), rank.scalar())).collect()], None);
        self.finish(&relation, &Scalar::boolean(true), &mut finish, &mut shown);
        let stored = [input.columns(), vec![rank.clone(), is_last_kept.clone()]].concat();
        let (stored, outputs) = with_outputs(stored, &relation, &finish, &shown);
        self.push(relation, Rule::TopN(TopN { keys, wanted, rank, is_last_kept, finish, shown }), stored, outputs)
    }

    fn top_k(&mut self, mut relation: Relation, place: (Column, Scalar)) -> Relation {
        if let Relation::Limit { input, order, limit: Some(limit), offset } = relation.core_mut()
            && let Ok(wanted @ 1..=MOST_ROWS) = i64::try_from(limit.saturating_add(*offset))
            && self.has_large_source
            && !order.is_empty()
            && !self.is_stored(input)
        {
            let (rank, columns) = (self.ids.fresh("rank", Type::BigInt), input.columns());
            let is_wanted = rank.scalar().compare(Comparison::LessOrEqual, Scalar::bigint(wanted));
            let ranked = input.take().window(Vec::new(), vec![(rank, WindowCall::row_number(order.clone()))]);
            **input = narrowed(self.top_n(ranked.filter([is_wanted]), Vec::new(), wanted), &columns);
        }
        self.store_input(&mut relation, false);
        let outputs = relation.columns();
        let limit = relation.core_mut().take();
        let relation = relation.carrying(std::slice::from_ref(&place.0)).with_core(limit.extend([place.clone()]));
        narrowed(self.add(relation, Rule::TopK { place }), &outputs)
    }

    fn aggregate(&mut self, relation: Relation) -> Relation {
        let Relation::Aggregate { keys, calls, .. } = relation.core() else { return relation };
        let mut accumulators = Accumulators::new(&mut self.ids);
        let rows = accumulators.count(None);
        let merged = calls.iter().map(|(column, call)| {
            Some((column.clone(), accumulators.result(call, &column.ty).filter(|_| !call.distinct)?))
        });
        let Some(results) = merged.collect::<Option<Vec<(Column, Scalar)>>>() else {
            let keys = keys.clone();
            return self.recompute(relation, keys, &[]);
        };
        let accumulators = accumulators.all;
        let stored: Vec<Column> = keys
            .iter()
            .map(|(column, _)| column.clone())
            .chain(accumulators.iter().flat_map(Accumulator::columns))
            .collect();
        let mut merged = Merged { rows, accumulators, finish: vec![results], shown: None };
        let exists = if keys.is_empty() { Scalar::boolean(true) } else { merged.rows.scalar().is_positive() };
        self.finish(&relation, &exists, &mut merged.finish, &mut merged.shown);
        let (stored, outputs) = with_outputs(stored, &relation, &merged.finish, &merged.shown);
        self.push(relation, Rule::Merge(merged), stored, outputs)
    }

    /// Turns the filters and projections above the core into columns, since hidden rows are stored too.
    /// Nothing that can fail is evaluated for a row that the query would not evaluate it for.
    fn finish(&mut self, relation: &Relation, exists: &Scalar, layers: &mut Vec<Layer>, shown: &mut Option<Column>) {
        let (Relation::Filter { input, .. } | Relation::Project { input, .. }) = relation else { return };
        self.finish(input, exists, layers, shown);
        let passed = shown.as_ref().map_or_else(|| exists.clone(), Column::scalar);
        match relation {
            Relation::Filter { predicates, .. } => {
                let passes = predicates
                    .iter()
                    .fold(passed, |so_far, next| so_far.choose(next.clone().is_true(), Scalar::boolean(false)));
                let flag = self.ids.holding("shown", passes);
                *shown = Some(flag.0.clone());
                layers.push(vec![flag]);
            }
            Relation::Project { columns, .. } => {
                let guarded = |value: &Scalar| {
                    if value.can_fail() { value.clone().only_if(passed.clone()) } else { value.clone() }
                };
                let computed = columns.iter().filter(|(column, value)| value.as_column() != Some(column));
                layers.push(computed.map(|(column, value)| (column.clone(), guarded(value))).collect());
            }
            _ => {}
        }
    }
}

type Layer = Vec<(Column, Scalar)>;

/// `stored` with what the layers add to it, and each output with the stored column that holds it.
fn with_outputs(
    mut stored: Vec<Column>,
    relation: &Relation,
    layers: &[Layer],
    shown: &Option<Column>,
) -> (Vec<Column>, Vec<(Column, Column)>) {
    let outputs: Vec<(Column, Column)> =
        relation.columns().into_iter().map(|column| (column.clone(), original(column, layers))).collect();
    for column in outputs.iter().map(|(_, holder)| holder).chain(shown) {
        if !stored.contains(column) {
            stored.push(column.clone());
        }
    }
    (stored, outputs)
}

/// Follows a column back through the layers that only rename it.
fn original(column: Column, layers: &[Layer]) -> Column {
    layers.iter().rev().fold(column, |column, layer| {
        let value = layer.iter().find(|(defined, _)| defined.id == column.id).and_then(|(_, value)| value.as_column());
        value.cloned().unwrap_or(column)
    })
}

/// Bytes that sort as the row does.
pub fn place_in(order: &[SortKey]) -> Scalar {
    let direction = |key: &SortKey| {
        format!(
            "{} NULLS {}",
            if key.descending { "DESC" } else { "ASC" },
            if key.nulls_first { "FIRST" } else { "LAST" }
        )
    };
    match order {
        [] => Scalar::boolean(true),
        // Without a text at its end, a short key would be a BIGINT.
        _ => Scalar::call(
            "create_sort_key",
            order
                .iter()
                .flat_map(|key| [key.value.clone(), Scalar::text(&direction(key))])
                .chain(["", "ASC NULLS LAST"].map(Scalar::text)),
            Type::named("BLOB"),
        ),
    }
}

/// Whether more input can only give a recursion more rows, each of which follows from one earlier row.
fn is_monotone(relation: &Relation) -> bool {
    let Relation::Recursive(recursive) = relation else { return false };
    let is_linear = |operator: &&Relation| {
        !matches!(
            operator,
            Relation::Join(_)
                | Relation::Aggregate { .. }
                | Relation::Window { .. }
                | Relation::Limit { .. }
                | Relation::Let { .. }
                | Relation::Recursive(_)
        )
    };
    let step = recursive.step.operators();
    // A branch of the step that does not read the last round would be added again in every round.
    let every_branch_recurs =
        step.iter().all(|operator| !matches!(operator, Relation::Union { .. }) || operator.uses(recursive.id) == 0);
    recursive.step.uses(recursive.id) == 1
        && every_branch_recurs
        && step.iter().chain(&recursive.anchor.operators()).all(is_linear)
}

/// Narrows a read of a stage to `wanted`.
fn narrowed(mut read: Relation, wanted: &[Column]) -> Relation {
    if let Relation::Get { columns, .. } = &mut read {
        columns.retain(|(_, column)| wanted.contains(column));
    }
    read
}
