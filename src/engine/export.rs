//! Compiles a view into programs that run without openivm. Nothing here writes.

use std::collections::BTreeMap;

use super::compile::query_for_today;
use super::{Error, Result, Session};
use crate::bind::{ObjectName, Pin};
use crate::catalog::{Definition, Follow, SourceUse, View};
use crate::db::{ROW_ID_OPTIMIZERS, Scratch};
use crate::sql::{list, literal};
use crate::standalone::{self, Input, Path, Request, Target};
use crate::syntax::{Name, Token, tokens};

/// The parts of a program, in the order in which they run.
pub(crate) const PARTS: [&str; 3] = ["setup", "load", "refresh"];

const FUNCTION: &str = "openivm_compile_with_facts";

/// What is known of the place where a program will run.
pub(crate) type Facts = BTreeMap<String, String>;

/// Each with its values, the default first.
const FACTS: [(&str, [&str; 2]); 3] = [
    ("target_dialect", ["duckdb", "spark"]),
    ("changes", ["delta-table", "cdf"]),
    ("table_format", ["parquet", "delta"]),
];

pub(crate) struct Exported {
    refresh_type: crate::plan::RefreshType,
    /// Each with its part.
    pub statements: Vec<(&'static str, String)>,
}

impl Exported {
    pub fn as_query(&self) -> String {
        let (code, name) = (self.refresh_type.code(), self.refresh_type);
        let row = |(order, (part, sql)): (usize, &(&str, String))| {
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
    let usual = Scratch::new()?.query("SELECT name, value FROM duckdb_settings()")?;
    let is_usual = |(name, value): &(String, String)| {
        name != "TimeZone" && usual.iter().any(|row| row.text(0) == name && row.text(1) == value)
    };
    Ok(definition.settings.clone().into_iter().filter(|setting| !is_usual(setting)).collect())
}

/// See [`crate::db::Connection::avoid_row_id_joins`]. A program does not know which release will run it.
fn without_row_id_joins(target: Target) -> Vec<(String, String)> {
    let settings = [("disabled_optimizers", ROW_ID_OPTIMIZERS), ("asof_loop_join_threshold", "0")];
    settings
        .iter()
        .filter(|_| target == Target::DuckDb)
        .map(|(name, value)| ((*name).into(), (*value).into()))
        .collect()
}

impl Session {
    pub(crate) fn export(&mut self, name: &str, facts: &Facts) -> Result<Exported> {
        self.reading(|session| {
            let ((target, has_feed), view) = (target_of(facts)?, session.find_view(&Name::parse(name))?);
            let exported = session.with_attachments(std::slice::from_ref(&view), |session| {
                // Its stored plan may be that of a macro or a table which has changed since.
                let anew = session.diagnose(&view)?.map(|_| session.recompile(&view, None)).transpose()?;
                let anew = anew.map(|compiled| {
                    View::new(&view.home, &view.key, view.name.clone(), compiled.definition, compiled.plan)
                });
                session.export_view(anew.as_ref().unwrap_or(&view), target, has_feed)
            });
            exported.map_err(|error| error.context(format_args!("cannot compile {}", view.name)))
        })
    }

    fn export_view(&mut self, view: &View, target: Target, has_feed: bool) -> Result<Exported> {
        let definition = &view.definition;
        if let Some(ours) = definition.columns.iter().find(|name| name.to_ascii_lowercase().starts_with("openivm_")) {
            return Err(Error::new(format!("the name of its column {ours} is reserved")));
        }
        let inputs = match &definition.full_refresh {
            Some(reason) if target != Target::DuckDb => {
                return Err(Error::new(format!("it has no plan to translate, because {reason}")));
            }
            Some(_) => {
                vec![Input::Query(Definition { query: query_for_today(view), ..definition.clone() }.named_query())]
            }
            None => {
                definition.sources.iter().map(|used| self.input_for(view, used, has_feed)).collect::<Result<_>>()?
            }
        };
        let request = Request {
            plan: &*view.plan()?,
            view: path(&view.name),
            inputs,
            target,
            logs_changes: !self.registry()?.dependants(view).is_empty(),
            settings: [unusual_settings(definition)?, without_row_id_joins(target)].concat(),
        };
        let parts = standalone::compile(&request)
            .map_err(|lacked| Error::new(format!("Spark has nothing that is sure to match {lacked}")))?;
        let statements = PARTS
            .into_iter()
            .zip(parts)
            .flat_map(|(part, statements)| statements.into_iter().map(move |sql| (part, sql)));
        Ok(Exported { refresh_type: definition.refresh_type, statements: statements.collect() })
    }

    fn input_for(&mut self, view: &View, used: &SourceUse, has_feed: bool) -> Result<Input> {
        let (table, copy) = (path(&used.name), view.definition.inputs.table(&used.name));
        Ok(match (&used.follow, &used.pin) {
            (Follow::Files(_), _) => {
                return Err(Error::new(format!("it reads {}, and a program reads only tables", used.name))
                    .with_hint("define the view over a table that has the files' columns"));
            }
            (_, Some(pin)) => Input::Pinned { table, unit: pin.unit.clone(), value: self.pinned_value(pin)? },
            _ if self.registry()?.view_at(&view.home, &used.name).is_some() => Input::View(table),
            _ if has_feed => Input::Feed(table),
            _ => Input::Signed {
                table,
                columns: copy.iter().flat_map(|copy| &copy.columns).map(|column| column.name.clone()).collect(),
            },
        })
    }

    fn pinned_value(&self, pin: &Pin) -> Result<String> {
        let ty = match pin.unit.as_str() {
            "VERSION" => "UBIGINT",
            "TIMESTAMP" => "TIMESTAMPTZ",
            _ => return Err(Error::new(format!("no target has the pin {}", pin.clause()))),
        };
        let value = self.connection.query_row(&format!("SELECT TRY_CAST(({}) AS {ty})", pin.value))?;
        value
            .optional(0)
            .map(String::from)
            .ok_or_else(|| Error::new(format!("the pin {} names no snapshot", pin.clause())))
    }

    /// The statement with the rows of its first call of `openivm_compile_with_facts` in place of that, if it has one.
    pub(super) fn with_exported_rows(&mut self, sql: &str) -> Result<Option<String>> {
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
            .map_err(|error| usage().context(format_args!("the facts are no JSON object ({error})")))?;
        for unknown in given.keys().filter(|key| FACTS.iter().all(|(name, _)| name != key)) {
            self.note(format!(
                "the fact {unknown} has no effect; the facts are {}",
                list(FACTS, |(name, _)| name.to_owned())
            ));
        }
        let facts =
            given.into_iter().map(|(key, value)| (key, value.as_str().map_or_else(|| value.to_string(), String::from)));
        let rows = self.export(&name, &facts.collect())?.as_query();
        Ok(Some(format!("{}({rows}){}", &sql[..all[0].start], &sql[end..])))
    }
}
