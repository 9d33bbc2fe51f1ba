//! The parts of pipelines, and how each is doing. A materialized view with its sources, sinks and triggers is a pipeline.

use super::status::{Status, status_given};
use crate::bind::ObjectName;
use crate::catalog::{Trigger, View};
use crate::connector::{Backlog, Backlogs, backlogs};
use crate::error::Result;
use crate::transaction::ReadTransaction;
use crate::view::{Freshness, in_order};
use crate::{sink, source};

#[derive(Debug, Clone, PartialEq)]
pub enum Health {
    Ready(String),
    /// Nothing is wrong, but it does not do its work at present.
    Waiting(String),
    Failed(String),
}

#[derive(Debug, Clone)]
pub struct Element {
    pub name: String,
    /// `view`, `source`, `sink` or `trigger`.
    pub kind: &'static str,
    pub health: Health,
    /// The names of those that it is a part of.
    pub pipelines: Vec<String>,
}

/// `kafka."audience$members"` is `kafka-audience-members`.
pub fn pipeline_name(schema: &str, view: &str) -> String {
    Some(schema)
        .filter(|schema| *schema != "main")
        .into_iter()
        .chain(view.split('$'))
        .collect::<Vec<&str>>()
        .join("-")
        .to_lowercase()
}

fn health_of_view(tx: &mut ReadTransaction, view: &View, status: &Status) -> Result<Health> {
    let message = match (&status.freshness, status.pending) {
        (Freshness::Stale(None), 1) => "stale: 1 change pending".to_owned(),
        (Freshness::Stale(None), pending) => format!("stale: {pending} changes pending"),
        (other, _) => [other.word()].into_iter().chain(other.reason()).collect::<Vec<&str>>().join(": "),
    };
    Ok(match status.has_failed {
        true => Health::Failed(message),
        false if tx.store()?.schedule(view)?.paused => Health::Waiting(format!("paused, and {message}")),
        false => Health::Ready(message),
    })
}

fn health_of_remote(answer: &Result<Backlog>) -> Health {
    match answer.as_ref().map(|backlog| backlog.changes) {
        Ok(0) => Health::Ready("read to its end".to_owned()),
        Ok(unread) => Health::Ready(format!("{unread} unread")),
        Err(error) => Health::Failed(error.to_string()),
    }
}

fn health_of_trigger(tx: &mut ReadTransaction, trigger: &Trigger) -> Result<Health> {
    Ok(match tx.store()?.last_run_error(trigger)? {
        Some(error) => Health::Failed(format!("its last run failed: {error}")),
        None if trigger.paused => Health::Waiting("paused".to_owned()),
        None if trigger.owes_run => Health::Ready("a run is due".to_owned()),
        None => Health::Ready(format!("waiting for a change of {}", trigger.table)),
    })
}

fn parts_of(
    tx: &mut ReadTransaction,
    view: &View,
    status: &Status,
    backlogs: &Backlogs,
) -> Result<Vec<(&'static str, String, Health)>> {
    let mut parts = vec![("view", status.name.clone(), health_of_view(tx, view, status)?)];
    let answer_for =
        |name: &ObjectName| backlogs.iter().find(|(own, _)| own.home() == view.home && own.name().is(name));
    for (source, (name, capture)) in source::all(view).zip(&status.sources) {
        let health = match (source.table(), source.table().and_then(answer_for)) {
            (Some(table), _) if table.catalog.is_none() && !tx.exists(&view.home, table)? => {
                Health::Failed("it does not exist".to_owned())
            }
            (_, Some((_, answer))) => health_of_remote(answer),
            _ => Health::Ready(
                capture.as_ref().map_or("read at each refresh".to_owned(), |kind| format!("followed by {kind}")),
            ),
        };
        parts.push(("source", name.clone(), health));
    }
    for name in sink::of(tx.catalog()?, view).iter().filter_map(|sink| sink.name(view)) {
        let remote = view.written_remote().filter(|remote| remote.to_string() == name);
        let health =
            match (status.undelivered.iter().find(|own| own.sink == name), remote.as_ref().and_then(answer_for)) {
                (Some(waiting), _) if waiting.error.is_some() => Health::Failed(waiting.to_string()),
                (Some(waiting), _) => Health::Waiting(waiting.to_string()),
                (None, Some((_, Err(error)))) if error.hint().is_none() => Health::Failed(error.to_string()),
                (None, _) => Health::Ready("nothing is waiting".to_owned()),
            };
        parts.push(("sink", name, health));
    }
    for trigger in tx.catalog()?.triggers_on(view) {
        parts.push(("trigger", trigger.name.clone(), health_of_trigger(tx, &trigger)?));
    }
    Ok(parts)
}

/// All of them, also the remote sources and triggers that are part of no pipeline. It asks the other systems.
pub fn elements(tx: &mut ReadTransaction) -> Result<Vec<Element>> {
    let (views, sources) = (tx.catalog()?.views.clone(), tx.catalog()?.remote_sources()?);
    let (views, backlogs, mut all) = (in_order(tx.catalog()?, views), backlogs(tx, sources)?, Vec::<Element>::new());
    let mut add = |(kind, name, health): (&'static str, String, Health), pipeline: Option<String>| match all
        .iter_mut()
        .find(|known| known.kind == kind && known.name == name)
    {
        Some(known) => known.pipelines.extend(pipeline.filter(|own| !known.pipelines.contains(own))),
        None => all.push(Element { name, kind, health, pipelines: pipeline.into_iter().collect() }),
    };
    for (view, status) in views.iter().zip(status_given(tx, views.clone(), backlogs.clone())?) {
        parts_of(tx, view, &status, &backlogs)?
            .into_iter()
            .for_each(|part| add(part, Some(pipeline_name(&view.name.schema, &view.name.name))));
    }
    let is_written =
        |table: &ObjectName| views.iter().any(|view| view.written_remote().is_some_and(|own| own.is(table)));
    for (remote, answer) in backlogs.iter().filter(|(own, _)| !is_written(own.name())) {
        add(("source", tx.display_object(remote.home(), remote.name()), health_of_remote(answer)), None);
    }
    for trigger in tx.catalog()?.triggers.clone() {
        add(("trigger", trigger.name.clone(), health_of_trigger(tx, &trigger)?), None);
    }
    Ok(all)
}

/// What creating a view would make, and what it would use that exists. It does not ask any other system.
pub fn provisions(tx: &mut ReadTransaction, view: &View) -> Result<Vec<String>> {
    let mut lines = vec![format!(
        "view {}, as the pipeline {}",
        tx.display(view),
        pipeline_name(&view.name.schema, &view.name.name)
    )];
    lines.extend(view.definition.state_tables.iter().map(|table| format!("table {table}, for its state")));
    for (used, source) in view.definition.sources.iter().zip(source::all(view)) {
        let is_new = source.is_tracked()
            && view.definition.full_refresh.is_none()
            && tx.catalog()?.table(&view.home, &used.name).is_none();
        let name = tx.display_object(&view.home, &used.name);
        lines.push(format!("source {name}{}", if is_new { ", whose changes are not captured yet" } else { "" }));
    }
    for sink in sink::of(tx.catalog()?, view) {
        let Some(name) = sink.name(view) else { continue };
        let detail = sink.provisions(tx, view)?.map(|detail| format!(", {detail}"));
        lines.push(format!("sink {name}{}", detail.unwrap_or_default()));
    }
    Ok(lines)
}
