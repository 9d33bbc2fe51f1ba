//! Compiles a view into programs that run without openivm. Nothing here writes.

use std::borrow::Cow;
use std::collections::BTreeMap;

use compiler::sql::{list, literal};
use compiler::standalone::{self, Input, Path, Request, Target};
use compiler::syntax::{Name, Token, tokens};
use db::{Queryable, ROW_ID_OPTIMIZERS, Scratch};
use serde::{Deserialize, Serialize};

use crate::bind::{ObjectName, Pin};
use crate::catalog::{Definition, View};
use crate::error::{Error, Result};
use crate::source;
use crate::transaction::{Caller, ReadTransaction};
use crate::view::{diagnose, new_view, query_for_today, recompile, with_attachments};

/// The parts of a program, in the order in which they run.
pub const PARTS: [&str; 3] = ["setup", "load", "refresh"];

const FUNCTION: &str = "openivm_compile_with_facts";

/// What is known of the place where a program will run.
pub type Facts = BTreeMap<String, String>;

/// Each with its values, the default first.
const FACTS: [(&str, [&str; 2]); 3] = [
    ("target_dialect", ["duckdb", "spark"]),
    ("changes", ["delta-table", "cdf"]),
    ("table_format", ["parquet", "delta"]),
];

#[derive(Serialize, Deserialize)]
pub struct Exported {
    refresh_type: compiler::plan::RefreshType,
    /// Each with its part.
    pub statements: Vec<(Cow<'static, str>, String)>,
}

impl Exported {
    pub fn as_query(&self) -> String {
        let (code, name) = (self.refresh_type.code(), self.refresh_type);
        let row = |(order, (part, sql)): (usize, &(Cow<str>, String))| {
            format!("({code}, '{name}', {order}, '{part}', {})", literal(sql))
        };
        format!(
            "FROM (VALUES {}) AS statements(refresh_type, refresh_type_name, stmt_order, stmt_kind, sql)",
            list(self.statements.iter().enumerate(), row)
        )
    }
}

fn path(name: &ObjectName) -> Path {
    let schema = Some(&name.schema).filter(|schema| *schema != "main" || name.catalog.is_some());
    name.catalog.iter().chain(schema).chain([&name.name]).cloned().collect()
}

/// The target, and whether changes come from Delta Lake's feed.
fn target_of(facts: &Facts) -> Result<(Target, bool)> {
    let is_other = |(name, values): (&str, [&str; 2])| match facts.get(name).map(|given| given.to_ascii_lowercase()) {
        Some(given) if !values.contains(&given.as_str()) => {
            Err(Error::new(format!("{name} cannot be '{given}': the values are {}", values.join(", "))))
        }
        given => Ok(given.map(|given| given == values[1])),
    };
    let [is_spark, has_feed, is_delta] = FACTS.map(is_other);
    match (is_spark?.unwrap_or(false), has_feed?.unwrap_or(false), is_delta?) {
        (false, false, None) => Ok((Target::DuckDb, false)),
        (false, ..) => Err(Error::new("a change feed and a table format are for the target spark")),
        (true, has_feed, is_delta) => {
            Ok((if is_delta.unwrap_or(has_feed) { Target::SparkDelta } else { Target::SparkParquet }, has_feed))
        }
    }
}

/// The time zone, and those that a new DuckDB has otherwise. It warns of some whenever they are set.
fn unusual_settings(definition: &Definition) -> Result<Vec<(String, String)>> {
    let usual = Scratch::new()?.texts("SELECT name, value FROM duckdb_settings()")?;
    let is_usual = |(name, value): &(String, String)| {
        name != "TimeZone"
            && usual
                .iter()
                .any(|[own, usual]| own.as_ref() == Some(name) && usual.as_deref().unwrap_or_default() == value)
    };
    Ok(definition.settings.clone().into_iter().filter(|setting| !is_usual(setting)).collect())
}

/// See [`ROW_ID_OPTIMIZERS`]. A program does not know which release will run it.
fn without_row_id_joins(target: Target) -> Vec<(String, String)> {
    let settings = [("disabled_optimizers", ROW_ID_OPTIMIZERS), ("asof_loop_join_threshold", "0")];
    settings
        .iter()
        .filter(|_| target == Target::DuckDb)
        .map(|(name, value)| ((*name).into(), (*value).into()))
        .collect()
}

pub fn export(tx: &mut Caller, name: &str, facts: &Facts) -> Result<Exported> {
    tx.reading(|tx| {
        let ((target, has_feed), view) = (target_of(facts)?, tx.find_view(&Name::parse(name))?);
        let exported = with_attachments(tx, std::slice::from_ref(&view), |tx| {
            // Its stored plan may be that of a macro or a table which has changed since.
            let is_fit = diagnose(tx, &view)?.is_none()
                && view.definition.constants.is_empty()
                && view.definition.without_state.is_none();
            let mut whole = (*view).clone();
            whole.definition.stores_constants_in_rows = true;
            let anew = (!is_fit).then(|| recompile(tx, &whole, None)).transpose()?;
            let anew = anew
                .map(|compiled| new_view(&view.home, &view.key, view.name.clone(), compiled.definition, compiled.plan));
            export_view(tx, anew.as_ref().unwrap_or(&view), target, has_feed)
        });
        exported.map_err(|error| error.context(format_args!("cannot compile {}", view.name)))
    })
}

fn export_view(tx: &mut ReadTransaction, view: &View, target: Target, has_feed: bool) -> Result<Exported> {
    let definition = &view.definition;
    if let Some(ours) = definition.columns.iter().find(|name| name.to_ascii_lowercase().starts_with("openivm_")) {
        return Err(Error::new(format!("the name of its column {ours} is reserved")));
    }
    let inputs = match &definition.full_refresh {
        Some(reason) if target != Target::DuckDb => {
            return Err(Error::new(format!("it cannot be translated for Spark, because {reason}")));
        }
        Some(_) => {
            vec![Input::Query(Definition { query: query_for_today(view), ..definition.clone() }.named_query())]
        }
        None => (0..definition.sources.len())
            .map(|position| input_for(tx, view, position, has_feed))
            .collect::<Result<_>>()?,
    };
    let request = Request {
        plan: &*view.plan()?,
        view: path(&view.name),
        inputs,
        target,
        logs_changes: !tx.catalog()?.dependants(view).is_empty(),
        settings: [unusual_settings(definition)?, without_row_id_joins(target)].concat(),
    };
    let parts = standalone::compile(&request)
        .map_err(|lacked| Error::new(format!("Spark has no exact equivalent of {lacked}")))?;
    let statements = PARTS
        .into_iter()
        .zip(parts)
        .flat_map(|(part, statements)| statements.into_iter().map(move |sql| (part.into(), sql)));
    Ok(Exported { refresh_type: definition.refresh_type, statements: statements.collect() })
}

fn input_for(tx: &mut ReadTransaction, view: &View, position: usize, has_feed: bool) -> Result<Input> {
    let (used, is_table) = (&view.definition.sources[position], source::of(view, position).table().is_some());
    let (table, copy) = (path(&used.name), view.definition.inputs.table(&used.name));
    Ok(match &used.pin {
        _ if !is_table => {
            return Err(Error::new(format!("it reads {}, and a program reads only tables", used.name))
                .with_hint("define the view over a table that has the files' columns"));
        }
        Some(pin) => Input::Pinned { table, unit: pin.unit.clone(), value: pinned_value(tx, pin)? },
        _ if tx.catalog()?.view_at(&view.home, &used.name).is_some() => Input::View(table),
        _ if has_feed => Input::Feed(table),
        _ => Input::Signed {
            table,
            columns: copy.iter().flat_map(|copy| &copy.columns).map(|column| column.name.clone()).collect(),
        },
    })
}

fn pinned_value(tx: &ReadTransaction, pin: &Pin) -> Result<String> {
    let ty = match pin.unit.as_str() {
        "VERSION" => "UBIGINT",
        "TIMESTAMP" => "TIMESTAMPTZ",
        _ => return Err(Error::new(format!("the pin {} is not supported: use VERSION or TIMESTAMP", pin.clause()))),
    };
    let value: Option<String> =
        tx.connection().one(&format!("SELECT TRY_CAST(({}) AS {ty})::VARCHAR", pin.value), &[])?;
    value.ok_or_else(|| Error::new(format!("the pin {} is not a valid version or time", pin.clause())))
}

/// The statement with the rows of its first call of `openivm_compile_with_facts` in place of that, if it has one.
pub fn with_exported_rows(tx: &mut Caller, sql: &str) -> Result<Option<String>> {
    // Most statements are not worth a second lexing.
    if !sql.contains("_with_facts") && !sql.contains("_WITH_FACTS") {
        return Ok(None);
    }
    let all: Vec<Token> = tokens(sql).skip_while(|token| !token.is(FUNCTION)).take(6).collect();
    let (name, facts, end) = match all.as_slice() {
        [_, open, name, close, ..] if open.is("(") && close.is(")") => {
            (name.string(), Some("{}".to_owned()), close.end())
        }
        [_, open, name, comma, facts, close] if open.is("(") && comma.is(",") && close.is(")") => {
            (name.string(), facts.string(), close.end())
        }
        [_, open, ..] if open.is("(") => (None, None, 0),
        _ => return Ok(None),
    };
    let usage =
        || Error::new(format!(r#"expected {FUNCTION}('view', '{{"target_dialect": "spark"}}')"#)).at(all[0].start);
    let (name, facts) = name.zip(facts).ok_or_else(usage)?;
    let given: BTreeMap<String, serde_json::Value> = serde_json::from_str(&facts)
        .map_err(|error| usage().context(format_args!("the facts are not a JSON object ({error})")))?;
    for unknown in given.keys().filter(|key| FACTS.iter().all(|(name, _)| name != key)) {
        tx.note(format!(
            "the fact {unknown} has no effect; the facts are {}",
            list(FACTS, |(name, _)| name.to_owned())
        ));
    }
    let facts =
        given.into_iter().map(|(key, value)| (key, value.as_str().map_or_else(|| value.to_string(), String::from)));
    let rows = export(tx, &name, &facts.collect())?.as_query();
    Ok(Some(format!("{}({rows}){}", &sql[..all[0].start], &sql[end..])))
}
