//! Says how a view is maintained, from the very plan that its refresh runs.

use std::collections::HashMap;
use std::sync::Arc;

use super::graph::in_order;
use super::intake::Intake;
use super::names::object_name;
use super::refresh::table_sql;
use super::{Freshness, Result, Session};
use crate::catalog::{Capture, Follow, SourceUse, View, file_rows_name, system_table};
use crate::delta::{self, Options};
use crate::ir::{Column, ColumnId, JoinKind, Origin, Relation, Scalar, SharedId, Step, Table};
use crate::plan::{Plan, RefreshType, Rule, Stage};
use crate::sql::{self, list};
use crate::syntax::{CreateView, IfExists, Name};

pub(crate) struct Explanation {
    pub name: String,
    pub refresh_type: RefreshType,
    /// Why every refresh recomputes it.
    pub recomputes: Option<String>,
    /// For a view that exists: how fresh it is, and how many changes it has pending.
    pub freshness: Option<(Freshness, u64)>,
    /// What the next refresh would choose, if there is a choice.
    pub next_refresh: Option<String>,
    pub tree: Node,
    pub sql: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Node {
    pub operator: String,
    /// What the rule works by, if anything.
    pub key: Vec<String>,
    pub rule: String,
    /// The table of a stage that keeps one, and what that holds.
    pub state: Option<String>,
    pub inputs: Vec<Node>,
}

struct Describer<'a> {
    view: &'a View,
    plan: &'a Plan,
    /// Each source's name, and how it is captured.
    sources: Vec<(String, String)>,
    /// What a column is, in the user's words.
    meanings: HashMap<ColumnId, String>,
    seen: Vec<SharedId>,
}

impl Describer<'_> {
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
        node.state = state.map(|state| format!("{state} in {}", self.view.state_name(self.plan, stage.id)));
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
                let (operator, rule) = self.sources[*source].clone();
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
                    crate::plan::boundaries(timed).iter().map(|boundary| boundary.compared).collect();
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
        .filter(|(column, call)| !crate::plan::is_mergeable(call, &column.ty))
        .map(|(_, call)| call.function.as_str())
        .collect();
    names.dedup();
    names.join(", ")
}

fn print_steps(steps: &[Step], tables: sql::Tables, condition: &str, statements: &mut Vec<String>) {
    for step in steps {
        if let Step::Branch { temp, if_any, if_none } = step {
            print_steps(if_any, tables, &format!("-- only if {} has a row\n", sql::temp_name(*temp)), statements);
            print_steps(if_none, tables, &format!("-- only if {} is empty\n", sql::temp_name(*temp)), statements);
        }
        let purpose = if let Step::Compute { purpose, .. } = step { format!("-- {purpose}\n") } else { String::new() };
        statements
            .extend(sql::statement(step, tables, &[]).map(|statement| format!("{condition}{purpose}{statement}")));
    }
}

impl Session {
    /// Of the named views, or of all.
    pub(crate) fn explain_views(&mut self, names: &[String], with_sql: bool) -> Result<Vec<Explanation>> {
        self.reading(|session| {
            let views = session.find_views(names)?;
            let views = in_order(session.registry()?, views);
            session
                .with_attachments(&views, |session| views.iter().map(|view| session.explain(view, with_sql)).collect())
        })
    }

    /// Of the view that a query would be. An error's position is one in `query`.
    pub(crate) fn explain_query(&mut self, query: &str, with_sql: bool) -> Result<Explanation> {
        let query = query.trim_end().trim_end_matches(';');
        let (name, options) = (Name(vec!["query".into()]), Vec::new());
        let create = CreateView {
            name,
            if_exists: IfExists::Fail,
            timing: None,
            columns: Vec::new(),
            options,
            query: 0..query.len(),
            spark_query: None,
        };
        self.reading(|session| session.explain_create(query, create, with_sql))
    }

    pub(super) fn explain_create(&mut self, sql: &str, create: CreateView, with_sql: bool) -> Result<Explanation> {
        let place = self.place_for_new(&create.name)?;
        let compiled =
            self.translated(sql, create, |session, sql, create| session.compile_new(sql, create, &place[0]))?;
        let name = object_name(&place[0], &place);
        let key = self.free_key(&place[0], &name)?;
        self.describe(&View::new(&place[0], &key, name, compiled.definition, compiled.plan), with_sql)
    }

    pub(super) fn explain(&mut self, view: &Arc<View>, with_sql: bool) -> Result<Explanation> {
        let freshness = self.freshness(std::slice::from_ref(view))?.pop();
        let mut next_refresh = None;
        if matches!(freshness, Some((Freshness::Stale(None), _))) {
            let cost = self.cost_now(view)?;
            next_refresh = Some(format!(
                "{} (about {:.0} ms from the changes, {:.0} ms to recompute)",
                cost.decision(),
                cost.incremental_ms,
                cost.recompute_ms
            ));
        }
        let described = self.describe(view, with_sql)?;
        Ok(Explanation {
            freshness,
            next_refresh: next_refresh.filter(|_| described.recomputes.is_none()),
            ..described
        })
    }

    /// The capture that a source has, or would get.
    fn capture_of(&mut self, view: &View, used: &SourceUse) -> Result<Capture> {
        let default = self.default_capture(&view.home)?;
        let tracked = self.registry()?.source(&view.home, &used.name).map(|source| source.capture);
        Ok(tracked
            .or_else(|| Some(self.tracker().ok()?.choose(&view.home, &used.name, default).ok()?.0))
            .unwrap_or(default))
    }

    pub(super) fn describe(&mut self, view: &View, with_sql: bool) -> Result<Explanation> {
        let (plan, definition) = (view.plan_over_sources()?, &view.definition);
        let mut sources = Vec::new();
        for used in &definition.sources {
            let how = match (&used.follow, self.capture_of(view, used)?) {
                _ if definition.full_refresh.is_some() => "not captured".to_owned(),
                (Follow::Files(_), _) if view.keeps_file_rows() => match &used.digest {
                    Some(digest) if digest.is_aggregate() => "changes found by file; a row per file and group is kept",
                    Some(_) => "changes found by file; the used columns of the rows that pass are kept",
                    None => "changes found by file; the used columns are kept",
                }
                .to_owned(),
                (Follow::Files(_), _) => "new files are read; no rows are kept".to_owned(),
                (Follow::Lake, _) => "changes read from the lake's snapshots".to_owned(),
                (Follow::Never, _) => "never changes".to_owned(),
                (_, Capture::View) => "changes logged by its refresh".to_owned(),
                (_, capture) => format!("changes captured by {capture}"),
            };
            let pin = used.pin.as_ref().map(|pin| format!(" {}", pin.clause())).unwrap_or_default();
            sources.push((self.display_object(&view.home, &used.name) + &pin, how));
        }
        let tree = match &definition.full_refresh {
            Some(_) => Node {
                operator: "query".into(),
                rule: "run it again".into(),
                state: Some(format!("its rows in {}", view.state_name(&plan, plan.root().id))),
                inputs: sources
                    .into_iter()
                    .map(|(operator, rule)| Node { operator, rule, ..Node::default() })
                    .collect(),
                key: Vec::new(),
            },
            None => {
                let mut describer =
                    Describer { view, plan: &plan, sources, meanings: HashMap::new(), seen: Vec::new() };
                plan.stages.iter().for_each(|stage| describer.learn(&stage.relation));
                describer.stage(plan.root())
            }
        };
        let mut reading = plan.stages.iter().filter(|stage| stage.reads_source()).peekable();
        let rereads = reading.peek().is_some() && reading.all(Stage::always_recomputes);
        Ok(Explanation {
            name: self.display(view),
            refresh_type: definition.refresh_type,
            recomputes: definition
                .full_refresh
                .clone()
                .or(rereads.then(|| "every change reaches all its rows".to_owned())),
            freshness: None,
            next_refresh: None,
            tree,
            sql: if with_sql { self.refresh_sql(view)? } else { Vec::new() },
        })
    }

    /// The statements of a refresh in which every source changed. A real one leaves out those over empty changes.
    pub(super) fn refresh_sql(&mut self, view: &View) -> Result<Vec<String>> {
        let (plan, mut sources) = (view.plan()?, self.source_tables(view, &Intake::default())?);
        for (source, (used, [rows, changes])) in view.definition.sources.iter().zip(&mut sources).enumerate() {
            if matches!(used.follow, Follow::Files(_)) && view.keeps_file_rows() {
                *rows = system_table(&view.home, &file_rows_name(&view.key, source));
            }
            if used.follow != Follow::Capture {
                *changes = sql::identifier(&format!("changes of {}", used.name.name));
                continue;
            }

            let tracker = self.tracker()?;
            let key = tracker
                .registry
                .source(&view.home, &used.name)
                .map_or_else(|| tracker.delta_name(&view.home, &used.name), |source| source.key.clone());
            *changes = system_table(&view.home, &key);
        }
        let program = match view.definition.full_refresh {
            Some(_) => delta::recompute(&plan),
            None => {
                let instants =
                    self.recorded_instant(view)?.map(|before| [super::clock::instant(before), Scalar::now()]);
                delta::incremental(
                    &plan,
                    &vec![Some(delta::Profile::default()); sources.len()],
                    Options { instants, ..Options::default() },
                )
            }
        };
        let mut statements = Vec::new();
        print_steps(&program.steps, &|table| table_sql(view, &plan, &sources, table), "", &mut statements);
        Ok(statements)
    }
}
