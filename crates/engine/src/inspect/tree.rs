//! A plan as a tree of operators, in the user's words.

use std::collections::{BTreeSet, HashMap};

use compiler::ir::{
    AggregateCall, Column, ColumnId, Comparison, JoinKind, Origin, Relation, Scalar, SharedId, SortKey, Table, Type,
};
use compiler::plan::{Plan, Rule, Stage, is_mergeable};
use compiler::sql::{self, list};
use serde::{Deserialize, Serialize};

use crate::catalog::View;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Node {
    pub operator: String,
    /// What the rule works by, if anything.
    pub key: Vec<String>,
    pub rule: String,
    /// The table of a stage that keeps one, and what that holds.
    pub state: Option<String>,
    pub inputs: Vec<Node>,
}

/// `sources` are each source's name, and how its changes are found.
pub fn tree(view: &View, plan: &Plan, sources: Vec<(String, String)>) -> Node {
    let rows = Describer::new(plan, &|stage| view.state_name(plan, stage), sources).stage(plan.root());
    match view.definition.constants.as_slice() {
        [] => rows,
        names => Node {
            operator: format!("add {}", names.join(", ")),
            rule: "the same in every row, so stored once".to_owned(),
            state: Some(format!("one row in {}", view.constants_name())),
            inputs: vec![rows],
            ..Node::default()
        },
    }
}

/// What a stage computes, as its line of the tree starts.
pub fn stage_title(plan: &Plan, stage: &Stage) -> String {
    let Node { operator, key, .. } = Describer::new(plan, &|_| String::new(), Vec::new()).stage(stage);
    match stage.rule {
        Rule::Store if stage.id == plan.root().id => "the view's rows".to_owned(),
        Rule::Store | Rule::Share => "a subquery's rows".to_owned(),
        _ if key.is_empty() => operator,
        _ => format!("{operator} by {}", key.join(", ")),
    }
}

struct Describer<'a> {
    state_name: &'a dyn Fn(SharedId) -> String,
    plan: &'a Plan,
    /// Each source's name, and how it is captured.
    sources: Vec<(String, String)>,
    /// What a column is, in the user's words.
    meanings: HashMap<ColumnId, String>,
    /// The stages that have a line already, with its operator and key.
    seen: HashMap<SharedId, (String, Vec<String>)>,
}

impl<'a> Describer<'a> {
    fn new(plan: &'a Plan, state_name: &'a dyn Fn(SharedId) -> String, sources: Vec<(String, String)>) -> Self {
        let mut describer = Self { state_name, plan, sources, meanings: HashMap::new(), seen: HashMap::new() };
        plan.stages.iter().for_each(|stage| describer.learn(&stage.relation));
        describer
    }

    fn learn(&mut self, relation: &Relation) {
        relation.inputs().into_iter().for_each(|input| self.learn(input));
        let learned: Vec<(&Column, String)> = match relation {
            Relation::Project { columns, .. } => {
                columns.iter().map(|(column, value)| (column, self.text(value))).collect()
            }
            Relation::Get { columns, .. } => {
                columns.iter().map(|(shared, own)| (own, self.text(&shared.scalar()))).collect()
            }
            Relation::Aggregate { keys, calls, .. } => {
                let calls = calls
                    .iter()
                    .map(|(column, call)| (column, sql::describe_call(call, &|column| self.text(&column.scalar()))));
                keys.iter().map(|(column, key)| (column, self.text(key))).chain(calls).collect()
            }
            _ => Vec::new(),
        };
        for (column, meaning) in learned {
            let meaning =
                if meaning.chars().count() > 48 { meaning.chars().take(47).chain(['…']).collect() } else { meaning };
            self.meanings.entry(column.id).or_insert(meaning);
        }
    }

    fn text(&self, value: &Scalar) -> String {
        sql::describe(value, &|column| {
            self.meanings.get(&column.id).cloned().unwrap_or_else(|| column.name.to_string())
        })
    }

    fn keys<'s>(&self, values: impl IntoIterator<Item = &'s Scalar>) -> Vec<String> {
        values.into_iter().filter(|value| !value.columns().is_empty()).map(|value| self.text(value)).collect()
    }

    /// The names of the sources that it reads by itself.
    fn sources_of(&self, relation: &Relation) -> BTreeSet<&str> {
        let name = |operator: &Relation| match operator {
            Relation::Scan { table: Table::Source(source), .. } => self.sources.get(*source),
            _ => None,
        };
        relation.operators().into_iter().filter_map(name).map(|(name, _)| name.as_str()).collect()
    }

    fn stage(&mut self, stage: &Stage) -> Node {
        let core = stage.relation.core();
        let mut node = match &stage.rule {
            Rule::Share | Rule::Store => {
                let operator = match self.sources_of(&stage.relation) {
                    names if names.is_empty() || stage.id == self.plan.root().id => "rows".to_owned(),
                    names => format!("rows from {}", Vec::from_iter(names).join(", ")),
                };
                Node { operator, inputs: self.inputs([&stage.relation]), ..Node::default() }
            }
            _ => self.operator(core),
        };
        let (rule, state) = match (&stage.rule, core) {
            (Rule::Share, _) => ("used in several places, so their change is worked out once".to_owned(), None),
            (Rule::Store, _) => ("add and remove the changed ones".to_owned(), Some("its rows")),
            (Rule::Merge(_), Relation::Aggregate { calls, .. }) if calls.is_empty() => {
                ("count the rows of each value".to_owned(), Some("a row per value"))
            }
            (Rule::Merge(_), _) => {
                (format!("update {} from the changed rows", functions(core, |_, _| true)), Some("a row per group"))
            }
            (Rule::TopN(top_n), _) => (
                format!(
                    "rank the changed rows among the first {} of their partition, and as many spare ones",
                    top_n.wanted
                ),
                Some("those rows"),
            ),
            (Rule::Recompute { .. }, _) if stage.first_row().is_some() => {
                ("compare the changed rows with the first row of their partition".to_owned(), Some("those rows"))
            }
            (Rule::Recompute { .. }, _) if stage.frames().is_some() => {
                let rule = match stage.frames().filter(|frames| frames.back.is_some() && frames.ahead.is_some()) {
                    Some(frames) if frames.running.is_empty() => "recompute the rows whose frames reach the change",
                    Some(_) => "recompute the rows from the earliest change onward",
                    None => "read the touched partitions, and rewrite the rows whose frames reach the change",
                };
                (rule.to_owned(), Some("its rows"))
            }
            (Rule::Recompute { keys }, Relation::Window { .. }) if keys.is_empty() => {
                ("recompute all its rows, since it has no PARTITION BY".to_owned(), Some("its rows"))
            }
            (Rule::Recompute { .. }, Relation::Window { .. }) => {
                ("recompute the touched partitions".to_owned(), Some("its rows"))
            }
            (Rule::Recompute { keys }, _) => {
                let scope = if keys.is_empty() { "it from all its input" } else { "the touched groups" };
                (
                    format!(
                        "recompute {scope}, since {} cannot be updated from changes alone",
                        functions(core, |call, ty| !is_mergeable(call, ty))
                    ),
                    Some("a row per group"),
                )
            }
            (Rule::TopK { .. }, _) => ("pick again if a change can reach them".to_owned(), Some("those rows")),
            (Rule::Recurse { continues: true }, _) => {
                ("continue from inserts; after a delete, start over".to_owned(), Some("its rows"))
            }
            (Rule::Recurse { .. }, _) => ("start over, since new input can remove rows".to_owned(), Some("its rows")),
        };
        self.seen.insert(stage.id, (node.operator.clone(), node.key.clone()));
        node.state = state.map(|state| format!("{state} in {}", (self.state_name)(stage.id)));
        Node { rule, ..node }
    }

    fn inputs<'r>(&mut self, inputs: impl IntoIterator<Item = &'r Relation>) -> Vec<Node> {
        let cores = inputs.into_iter().map(Relation::core).filter(|core| **core != Relation::unit());
        cores.map(|core| self.operator(core)).collect()
    }

    fn operator(&mut self, relation: &Relation) -> Node {
        let linear = "applied to the change";
        let (operator, key, rule): (String, Vec<String>, &str) = match relation {
            Relation::Scan { table: Table::Source(source), .. } => {
                let (operator, rule) = self.sources.get(*source).cloned().unwrap_or_default();
                return Node { operator, rule, ..Node::default() };
            }
            Relation::Get { id, .. } => match self.plan.stage(*id) {
                Some(_) if self.seen.contains_key(id) => {
                    let (operator, key) = self.seen[id].clone();
                    return Node { operator, key, rule: "the same as above".into(), ..Node::default() };
                }
                Some(stage) => return self.stage(stage),
                None => ("previous iteration".into(), Vec::new(), "read by the recursion"),
            },
            Relation::Aggregate { keys, origin, .. } => {
                let operator = match origin {
                    Origin::GroupBy | Origin::Subquery => "aggregate",
                    Origin::GroupingSet => "grouping set",
                    Origin::Distinct | Origin::DistinctArgument => "distinct",
                    Origin::SetOperation => "intersect or except",
                    Origin::MatchCount => "number of matches",
                    Origin::Domain => "values that the subquery is run for",
                };
                (operator.into(), self.keys(keys.iter().map(|(_, key)| key)), "inside the recursion")
            }
            Relation::Window { partition, calls, .. } => (
                format!("window {}", list(calls, |(_, window)| window.call.function.clone())),
                self.keys(partition),
                "inside the recursion",
            ),
            Relation::Limit { order, limit, offset, .. } => {
                let skipped = if *offset > 0 { format!(" after {offset}") } else { String::new() };
                let operator =
                    limit.map_or_else(|| format!("rows{skipped}"), |limit| format!("first {limit}{skipped}"));
                let key =
                    |key: &SortKey| Some(self.keys([&key.value]).pop()? + if key.descending { " DESC" } else { "" });
                (operator, order.iter().filter_map(key).collect(), "inside the recursion")
            }
            Relation::InnerJoin { on, .. } => {
                let mut keys = Vec::new();
                for test in on {
                    if let Scalar::Compare(Comparison::Equal | Comparison::NotDistinct, one, other) = test {
                        let key = if self.text(one) == self.text(other) { self.text(one) } else { self.text(test) };
                        keys.extend(Some(key).filter(|key| !keys.contains(key)));
                    }
                }
                ("join".into(), keys, "look up the matches of the changed rows")
            }
            Relation::Join(join) => {
                let operator = match join.kind {
                    JoinKind::Left => "left join",
                    JoinKind::Full => "full join",
                    JoinKind::Semi => "semi join",
                    JoinKind::Anti => "anti join",
                    JoinKind::Asof { .. } => "asof join",
                    _ => "exists",
                };
                let keys = self.keys(join.split_on().0.iter().map(|key| &key.left));
                let rule = match join.kind {
                    _ if keys.is_empty() => "test the changed rows against all rows of the other side",
                    JoinKind::Full => "redo the rows of both sides that have the key of a changed row",
                    _ => "redo the left rows that changed, or whose matches did",
                };
                (operator.into(), keys, rule)
            }
            Relation::Timed(timed) => {
                let compared: Option<Vec<&Scalar>> =
                    compiler::plan::boundaries(timed).iter().map(|boundary| boundary.compared).collect();
                let rule = if compared.is_some() {
                    "read the rows that entered or left the period"
                } else {
                    "recompute it from all its input when the time has moved"
                };
                let mut key = self.keys(compared.unwrap_or_default());
                key.dedup();
                (if key.is_empty() { "use of the time" } else { "time filter" }.into(), key, rule)
            }
            Relation::Union { .. } => ("union all".into(), Vec::new(), linear),
            Relation::Unnest { .. } => ("unnest".into(), Vec::new(), linear),
            Relation::Lateral { input, call } => {
                (call.function.clone(), Vec::new(), if **input == Relation::unit() { "constant" } else { linear })
            }
            Relation::Recursive(_) | Relation::Let { .. } => ("recursion".into(), Vec::new(), "inside the recursion"),
            _ => ("values".into(), Vec::new(), "constant"),
        };
        Node { operator, key, rule: rule.into(), state: None, inputs: self.inputs(relation.inputs()) }
    }
}

/// The names of those of an aggregate's functions that are wanted.
fn functions(aggregate: &Relation, is_wanted: impl Fn(&AggregateCall, &Type) -> bool) -> String {
    let Relation::Aggregate { calls, .. } = aggregate else { return String::new() };
    let mut names: Vec<&str> = Vec::new();
    for (_, call) in calls.iter().filter(|(column, call)| is_wanted(call, &column.ty)) {
        names.extend(Some(call.function.trim_end_matches("_star")).filter(|name| !names.contains(name)));
    }
    names.join(", ")
}
