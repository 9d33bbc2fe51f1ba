//! Trees: a view's stages, and the graph of sources and views.

use std::io;

use engine::inspect::{Node, Status};
use engine::view::Freshness;
use serde_json::{Value, json};

use super::{Format, Grid, Output, Palette, printable};

/// Adds a line for each of `nodes`, and for everything beneath it.
fn draw<T>(
    nodes: Vec<T>,
    indent: &str,
    palette: Palette,
    lines: &mut Vec<String>,
    open: &mut dyn FnMut(T) -> (String, Vec<T>),
) {
    let count = nodes.len();
    for (position, node) in nodes.into_iter().enumerate() {
        let (branch, stem) = if position + 1 == count { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let (label, children) = open(node);
        lines.push(palette.dim(&format!("{indent}{branch}")) + &label);
        draw(children, &format!("{indent}{stem}"), palette, lines, open);
    }
}

pub fn stages(root: &Node, with_state: bool, palette: Palette) -> Vec<String> {
    let mut lines = Vec::new();
    draw(vec![root], "", palette, &mut lines, &mut |node| {
        let key = if node.key.is_empty() { String::new() } else { format!(" by {}", node.key.join(", ")) };
        let state =
            node.state.as_ref().filter(|_| with_state).map(|state| palette.dim(&printable(&format!("  [{state}]"))));
        (
            format!(
                "{}{}: {}{}",
                palette.accent(&printable(&node.operator)),
                printable(&key),
                node.rule,
                state.unwrap_or_default()
            ),
            node.inputs.iter().collect(),
        )
    });
    lines
}

pub fn stages_as_json(node: &Node) -> Value {
    let inputs: Vec<Value> = node.inputs.iter().map(stages_as_json).collect();
    json!({"operator": node.operator, "key": node.key, "rule": node.rule, "state": node.state, "inputs": inputs})
}

pub fn colour_of(freshness: &Freshness) -> fn(Palette, &str) -> String {
    match freshness {
        Freshness::Fresh => Palette::good,
        Freshness::Broken(_) => Palette::bad,
        _ => Palette::changed,
    }
}

/// The sources that are not views, each with its capture.
pub fn tables(views: &[Status]) -> Vec<(&str, Option<&str>)> {
    let mut tables: Vec<(&str, Option<&str>)> = views
        .iter()
        .flat_map(|view| &view.sources)
        .map(|(name, capture)| (name.as_str(), capture.as_deref()))
        .collect();
    tables.retain(|(name, _)| views.iter().all(|view| view.name != *name));
    tables.sort_by_key(|(name, capture)| (*name, capture.is_none()));
    tables.dedup_by_key(|(name, _)| *name);
    tables
}

fn edges(views: &[Status]) -> impl Iterator<Item = (&str, &str)> {
    views.iter().flat_map(|view| view.sources.iter().map(|(source, _)| (source.as_str(), view.name.as_str())))
}

impl Output {
    pub fn graph(&mut self, views: &[Status], as_mermaid: bool) -> io::Result<()> {
        match self.format {
            _ if as_mermaid => self.line(&mermaid(views)),
            Format::Box if views.is_empty() => self.line("no materialized views"),
            Format::Box => self.line(&graph_as_tree(views, self.palette())),
            Format::Json | Format::Jsonl => {
                let sources = tables(views)
                    .into_iter()
                    .map(|(name, capture)| json!({"name": name, "kind": "source", "capture": capture}));
                let nodes = views.iter().map(|view| json!({"name": view.name, "kind": "view", "type": view.refresh_type.to_string(), "state": view.freshness.word()}));
                let edges: Vec<Value> = edges(views).map(|(from, to)| json!({"from": from, "to": to})).collect();
                self.line(&json!({"nodes": sources.chain(nodes).collect::<Vec<Value>>(), "edges": edges}).to_string())
            }
            _ => self.grid(&Grid {
                rows: edges(views).map(|(from, to)| vec![Some(from.into()), Some(to.into())]).collect(),
                ..Grid::new("source, view")
            }),
        }
    }
}

fn graph_as_tree(views: &[Status], palette: Palette) -> String {
    let readers = |name: &str| -> Vec<&Status> {
        views.iter().filter(|view| view.sources.iter().any(|(source, _)| source == name)).collect()
    };
    let (mut lines, mut drawn) = (Vec::new(), Vec::new());
    let mut open = |view: &Status| {
        let (name, below) = (palette.bold(&printable(&view.name)), readers(&view.name));
        if drawn.contains(&view.name) {
            return (format!("{name}  {}", palette.dim("as above")), Vec::new());
        }
        drawn.push(view.name.clone());
        (
            format!("{name}  {}  {}", view.refresh_type, colour_of(&view.freshness)(palette, view.freshness.word())),
            below,
        )
    };
    for (table, capture) in tables(views) {
        lines.push(format!(
            "{}  {}",
            palette.accent(&printable(table)),
            palette.dim(capture.unwrap_or("not captured"))
        ));
        draw(readers(table), "", palette, &mut lines, &mut |view| open(view));
    }
    for view in views.iter().filter(|view| view.sources.is_empty()) {
        let (label, below) = open(view);
        lines.push(label);
        draw(below, "", palette, &mut lines, &mut |view| open(view));
    }
    lines.join("\n")
}

fn mermaid(views: &[Status]) -> String {
    let tables = tables(views);
    let names: Vec<&str> =
        tables.iter().map(|(name, _)| *name).chain(views.iter().map(|view| view.name.as_str())).collect();
    let id = |name: &str| format!("n{}", names.iter().position(|known| *known == name).unwrap_or(0));
    let escaped =
        |c: char| if c.is_alphanumeric() || " _.-".contains(c) { c.to_string() } else { format!("#{};", u32::from(c)) };
    let node = |(position, name): (usize, &&str)| {
        let label: String = name.chars().map(escaped).collect();
        if position < tables.len() {
            format!("  n{position}[(\"{label}\")]")
        } else {
            format!("  n{position}[\"{label}\"]")
        }
    };
    let lines = names
        .iter()
        .enumerate()
        .map(node)
        .chain(edges(views).map(|(from, to)| format!("  {} --> {}", id(from), id(to))));
    std::iter::once("flowchart LR".to_owned()).chain(lines).collect::<Vec<String>>().join("\n")
}
