//! Says how a view is maintained, from the very plan that its refresh runs.

use std::sync::Arc;

use compiler::plan::RefreshType;
use compiler::syntax::{CreateView, IfExists, Name};
use serde::{Deserialize, Serialize};

use super::elements::provisions;
use super::tree::{Node, tree};
use crate::bind::ObjectName;
use crate::catalog::{Reason, View};
use crate::error::Result;
use crate::refresh::{cost_now, refresh_sql};
use crate::source;
use crate::transaction::{Caller, ReadTransaction};
use crate::view::{Freshness, Translated, compile_new, free_key, freshness, in_order, new_view, with_attachments};

#[derive(Serialize, Deserialize)]
pub struct Explanation {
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
    /// For a view that does not exist yet: what creating it would make or use, a line each.
    pub provisions: Vec<String>,
}

/// Of the named views, or of all.
pub fn explain_views(tx: &mut Caller, names: &[String], with_sql: bool) -> Result<Vec<Explanation>> {
    tx.reading(|tx| {
        let views = tx.find_views(names)?;
        let views = in_order(tx.catalog()?, views);
        with_attachments(tx, &views, |tx| views.iter().map(|view| explain(tx, view, with_sql)).collect())
    })
}

/// Of the view that a query would be. An error's position is one in `query`.
pub fn explain_query(tx: &mut Caller, query: &str, with_sql: bool) -> Result<Explanation> {
    let query = query.trim_end().trim_end_matches(';');
    crate::connector::before_naming(tx, query)?;
    let (name, options) = (Name(vec!["query".into()]), Vec::new());
    let create = CreateView {
        name,
        if_exists: IfExists::Fail,
        timing: None,
        columns: Vec::new(),
        options,
        query: 0..query.len(),
        spark_query: None,
        has_no_data: false,
    };
    Ok(Explanation { provisions: Vec::new(), ..tx.reading(|tx| explain_create(tx, query, create, with_sql))? })
}

pub fn explain_create(tx: &mut ReadTransaction, sql: &str, create: CreateView, with_sql: bool) -> Result<Explanation> {
    let place = tx.place_for_new(&create.name)?;
    let compiled = Translated::of(tx, sql, create)?.run(|sql, create| compile_new(tx, sql, create, &place[0]))?;
    let name = ObjectName::at(&place[0], &place);
    let key = free_key(tx, &place[0], &name, None)?;
    let view = new_view(&place[0], &key, name, compiled.definition, compiled.plan);
    Ok(Explanation { provisions: provisions(tx, &view)?, ..describe(tx, &view, with_sql)? })
}

pub fn explain(tx: &mut ReadTransaction, view: &Arc<View>, with_sql: bool) -> Result<Explanation> {
    let freshness = freshness(tx, std::slice::from_ref(view))?.pop();
    let mut next_refresh = None;
    if matches!(freshness, Some((Freshness::Stale(None), _))) {
        let cost = cost_now(tx, view)?;
        next_refresh = Some(format!(
            "{} (about {:.0} ms from the changes, {:.0} ms to recompute)",
            cost.decision(),
            cost.incremental_ms,
            cost.recompute_ms
        ));
    }
    let described = describe(tx, view, with_sql)?;
    Ok(Explanation { freshness, next_refresh: next_refresh.filter(|_| described.recomputes.is_none()), ..described })
}

pub fn describe(tx: &mut ReadTransaction, view: &View, with_sql: bool) -> Result<Explanation> {
    let (plan, definition) = (view.plan_over_sources()?, &view.definition);
    let mut sources = Vec::new();
    let copies = tx.catalog()?.sorted_copies(view)?;
    for (position, (used, source)) in definition.sources.iter().zip(source::all(view)).enumerate() {
        let mut how = if definition.full_refresh.is_some() {
            "not captured".to_owned()
        } else if definition.without_state.is_some() {
            "only checked for whether it changed".to_owned()
        } else {
            source.describe(&mut tx.tracker()?)?
        };
        for (number, copy) in
            copies.iter().enumerate().filter(|(_, own)| own.source == position && own.sorted_at.is_some())
        {
            how += &format!("; a copy sorted by {} is kept in {}", copy.column, view.sorted_name(number));
        }
        let pin = used.pin.as_ref().map(|pin| format!(" {}", pin.clause())).unwrap_or_default();
        sources.push((tx.display_object(&view.home, &used.name) + &pin, how));
    }
    let tree = match definition.runs_query() {
        true => Node {
            operator: "query".into(),
            rule: "run it again".into(),
            state: Some(format!("its rows in {}", view.state_name(&plan, plan.root().id))),
            inputs: sources.into_iter().map(|(operator, rule)| Node { operator, rule, ..Node::default() }).collect(),
            key: Vec::new(),
        },
        false => tree(view, &plan, sources),
    };
    let mut reading = plan.stages.iter().filter(|stage| stage.reads_source()).peekable();
    let rereads =
        reading.peek().is_some() && reading.all(|stage| stage.always_recomputes() && stage.frames().is_none());
    Ok(Explanation {
        name: tx.display(view),
        refresh_type: definition.refresh_type,
        recomputes: (definition.full_refresh.clone().map(Reason::NoPlan))
            .or(definition.without_state.as_ref().map(|known| Reason::NoState(known.why.clone())))
            .or(rereads.then_some(Reason::ReachesAllRows))
            .as_ref()
            .map(Reason::to_string),
        freshness: None,
        next_refresh: None,
        tree,
        provisions: Vec::new(),
        sql: if with_sql { refresh_sql(tx, view)? } else { Vec::new() },
    })
}
