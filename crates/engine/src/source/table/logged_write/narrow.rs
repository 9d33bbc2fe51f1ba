//! Fixes which rows a statement can reach, before it runs.
//!
//! The source of a MERGE or an upsert is evaluated once, into a temporary table, so that the rows we save are those
//! that the statement meets.

use std::ops::Range;

use compiler::sql::{identifier, list};
use compiler::syntax::{Filter, Inserted, Reach};
use db::{Author, DbResult};

use super::Written;
use crate::catalog::TrackedTable;
use crate::source::Tracker;
use crate::source::table::choice::unique_keys;

pub const STAGED: &str = "temp.main.openivm_staged_source";

/// A statement over its staged source, and what follows the table's name in a query for the rows that it reaches.
pub struct Narrowed {
    pub statement: String,
    pub alias: String,
    pub reached: String,
}

impl Tracker<'_> {
    /// `None` where the statement can reach any row.
    pub(super) fn narrow(&self, written: &Written, source: &TrackedTable, reach: &Reach) -> DbResult<Option<Narrowed>> {
        let (sql, prefix) = (written.sql, &written.sql[written.prefix.clone()]);
        let replacing =
            |range: &Range<usize>, text: &str| format!("{} {text} {}", &sql[..range.start], &sql[range.end..]);
        let stage = |query: &str| {
            let create = format!("CREATE OR REPLACE TEMP TABLE {STAGED} AS {query}");
            written
                .given
                .describe(&create)
                .is_ok()
                .then(|| written.given.execute(&create))
                .transpose()
                .map(|staged| staged.is_some())
        };
        match reach {
            Reach::Joined { alias, source: rows, source_alias, using, condition } => {
                let staged = format!("{STAGED} AS {}", identifier(source_alias));
                let on = if using.is_empty() {
                    format!("ON {}", &sql[condition.clone()])
                } else {
                    format!("USING ({})", list(using, |name| identifier(name)))
                };
                let narrowed = Narrowed {
                    statement: replacing(rows, &staged),
                    alias: identifier(alias),
                    reached: format!("SEMI JOIN {staged} {on}"),
                };
                Ok(stage(&format!("{prefix} SELECT * FROM {}", &sql[rows.clone()]))?.then_some(narrowed))
            }
            Reach::Conflicting(Inserted { columns, by_name, source: rows }) => {
                let query = &sql[rows.clone()];
                let names = |relation: &str| {
                    written
                        .given
                        .describe(&format!("FROM {relation}"))
                        .map(|found| found.into_iter().map(|column| column.name).collect())
                };
                let given: Vec<String> = match (*by_name, columns.is_empty()) {
                    (true, _) => names(&format!("({prefix} FROM ({query}))")).unwrap_or_default(),
                    (false, true) => names(&source.sql_name())?,
                    (false, false) => columns.clone(),
                };
                let is_given = |part: &String| given.iter().any(|name| name.eq_ignore_ascii_case(part));
                let keys = self
                    .connection
                    .written_by(Author::Openivm, |own| unique_keys(own, &source.home, &source.name))?
                    .filter(|keys| !keys.is_empty() && keys.iter().flatten().all(is_given));
                // The rows are staged by an INSERT, which casts them just as the statement would.
                let fill = format!("{prefix} INSERT INTO {STAGED} {query}");
                let Some(keys) = keys else { return Ok(None) };
                if !stage(&format!(
                    "SELECT {} FROM {} LIMIT 0",
                    list(&given, |name| identifier(name)),
                    source.sql_name()
                ))? || written.given.describe(&fill).is_err()
                {
                    return Ok(None);
                }
                written.given.execute(&fill)?;
                let conflicts = keys.iter().map(|key| {
                    let same = key.iter().map(|part| format!("staged.{0} = target.{0}", identifier(part)));
                    format!("EXISTS (FROM {STAGED} AS staged WHERE {})", same.collect::<Vec<String>>().join(" AND "))
                });
                let reached = format!("WHERE {}", conflicts.collect::<Vec<String>>().join(" OR "));
                Ok(Some(Narrowed {
                    statement: replacing(rows, &format!("SELECT * FROM {STAGED}")),
                    alias: "target".into(),
                    reached,
                }))
            }
            Reach::Filtered(Filter { alias, others, condition, .. }) => {
                let (alias, condition) = (identifier(alias), condition.clone().map_or("true", |range| &sql[range]));
                let reached = match others.clone().map(|range| &sql[range]) {
                    Some(others) => format!(
                        ", {others} WHERE {condition} QUALIFY row_number() OVER (PARTITION BY {alias}.rowid) = 1"
                    ),
                    None => format!("WHERE {condition}"),
                };
                Ok(Some(Narrowed { statement: written.with_condition(reach, "true"), alias, reached }))
            }
            _ => Ok(None),
        }
    }
}
