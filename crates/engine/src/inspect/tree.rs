//! A plan as a tree of operators, in the user's words.

use std::collections::HashMap;

use compiler::ir::{Column, ColumnId, JoinKind, Origin, Relation, Scalar, SharedId, Table};
use compiler::plan::{Plan, Rule, Stage};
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
    seen: Vec<SharedId>,
}

impl<'a> Describer<'a> {
    fn new(plan: &'a Plan, state_name: &'a dyn Fn(SharedId) -> String, sources: Vec<(String, String)>) -> Self {
        let mut describer = Self { state_name, plan, sources, meanings: HashMap::new(), seen: Vec::new() };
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

    fn stage(&mut self, stage: &Stage) -> Node {
        let core = stage.relation.core();
        let mut node = match &stage.rule {
            Rule::Share | Rule::Store => {
                Node { operator: "rows".into(), inputs: self.inputs([&stage.relation]), ..Node::default() }
            }
            _ => self.operator(core),
        };
        let (rule, state) = match (&stage.rule, core) {
            (Rule::Share, _) => ("work out their change once, for several readers".to_owned(), None),
            (Rule::Store, _) => ("add and remove the changed ones".to_owned(), Some("its rows")),
            (Rule::Merge(_), Relation::Aggregate { calls, .. }) if calls.is_empty() => {
                ("count the copies".to_owned(), Some("a row per value"))
            }
            (Rule::Merge(merged), _) => {
                let mut parts: Vec<&str> = Vec::new();
                for part in merged.accumulators.iter().rev().map(|accumulator| accumulator.kind()) {
                    parts.extend(Some(part).filter(|part| !parts.contains(part)));
                }
                parts.sort_by_key(|part| *part == "count");
                (format!("merge {}", parts.join(", ")), Some("a row per group"))
            }
            (Rule::TopN(top_n), _) => {
                (format!("rank the change among the first {} rows of its partition", top_n.room()), Some("those rows"))
            }
            (Rule::Recompute { .. }, _) if stage.first_row().is_some() => {
                ("compare the change with the first row of its partition".to_owned(), Some("those rows"))
            }
            (Rule::Recompute { .. }, _) if stage.frames().is_some() => {
                let rule = match stage.frames().filter(|frames| frames.back.is_some() && frames.ahead.is_some()) {
                    Some(frames) if frames.running.is_empty() => "recompute the rows whose frames reach the change",
                    Some(_) => "go on from the stored row before the change",
                    None => "read the touched partitions, and rewrite the rows whose frames reach the change",
                };
                (rule.to_owned(), Some("its rows"))
            }
            (Rule::Recompute { keys }, Relation::Window { .. }) if keys.is_empty() => {
                ("recompute this stage wholly, since it has no PARTITION BY".to_owned(), Some("its rows"))
            }
            (Rule::Recompute { .. }, Relation::Window { .. }) => {
                ("recompute the touched partitions".to_owned(), Some("its rows"))
            }
            (Rule::Recompute { keys }, _) => {
                let scope = if keys.is_empty() { "this stage wholly" } else { "the touched groups" };
                (format!("recompute {scope}, since {} cannot be merged", unmerged(core)), Some("a row per group"))
            }
            (Rule::TopK { .. }, _) => ("pick again if a change can reach them".to_owned(), Some("those rows")),
            (Rule::Recurse { continues: true }, _) => {
                ("continue from inserts; after a delete, recompute this stage wholly".to_owned(), Some("its rows"))
            }
            (Rule::Recurse { .. }, _) => {
                ("recompute this stage wholly, since new input can remove rows".to_owned(), Some("its rows"))
            }
        };
        self.seen.push(stage.id);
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
                Some(stage) if self.seen.contains(id) => {
                    let first = if matches!(stage.rule, Rule::Share | Rule::Store) {
                        Node { operator: "rows".into(), ..Node::default() }
                    } else {
                        self.operator(stage.relation.core())
                    };
                    return Node { rule: "shared, as above".into(), inputs: Vec::new(), ..first };
                }
                Some(stage) => return self.stage(stage),
                None => ("last round".into(), Vec::new(), "read by the recursion"),
            },
            Relation::Aggregate { keys, origin, .. } => {
                let operator = match origin {
                    Origin::GroupBy | Origin::Subquery => "aggregate",
                    Origin::GroupingSet => "grouping set",
                    Origin::Distinct | Origin::DistinctArgument => "distinct",
                    Origin::SetOperation => "intersect or except",
                    Origin::MatchCount => "matches",
                    Origin::Domain => "outer values",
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
                (operator, self.keys(order.iter().map(|key| &key.value)), "inside the recursion")
            }
            Relation::InnerJoin { .. } => ("join".into(), Vec::new(), "join each changed input with the others"),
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
                let rule = if keys.is_empty() {
                    "a change on the right is tested against all left rows"
                } else {
                    "a change on the right touches the left rows with its key"
                };
                (operator.into(), keys, rule)
            }
            Relation::Timed(timed) => {
                let compared: Option<Vec<&Scalar>> =
                    compiler::plan::boundaries(timed).iter().map(|boundary| boundary.compared).collect();
                let rule = if compared.is_some() {
                    "read the rows that crossed a boundary"
                } else {
                    "evaluate all its input again when the clock matters"
                };
                let mut key = self.keys(compared.unwrap_or_default());
                key.dedup();
                ("clock".into(), key, rule)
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

fn unmerged(aggregate: &Relation) -> String {
    let Relation::Aggregate { calls, .. } = aggregate else { return String::new() };
    let mut names: Vec<&str> = calls
        .iter()
        .filter(|(column, call)| !compiler::plan::is_mergeable(call, &column.ty))
        .map(|(_, call)| call.function.as_str())
        .collect();
    names.dedup();
    names.join(", ")
}
