//! A change of a view's rows as people see it: rows that came, went, or under one key did both.

use compiler::delta::MULTIPLICITY;
use compiler::plan::Plan;
use compiler::sql::{list, type_name};
use db::{DbResult, Queryable, Scope};
use serde::{Deserialize, Serialize};

use crate::sink::{NEW_WEIGHT, OLD_WEIGHT, changed_names, paired, row_order};

/// How much to find out about the rows that a refresh changes. Each step up costs more.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    #[default]
    Nothing,
    /// The counts, unless they would take comparing all the rows of a large view.
    CheapCounts,
    Counts,
    Rows,
}

/// How many rows a diff shows.
const SHOWN: usize = 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Diff {
    pub added: u64,
    pub changed: u64,
    pub removed: u64,
    /// Names and types.
    pub columns: Vec<(String, String)>,
    /// The positions of the columns that tell rows apart, if some do.
    pub key: Vec<usize>,
    /// The first few.
    pub rows: Vec<DiffRow>,
}

/// A row that came, went, or under one key did both.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DiffRow {
    pub before: Option<Vec<Option<String>>>,
    pub after: Option<Vec<Option<String>>>,
}

pub fn summarise(scope: &Scope, plan: &Plan, change: &str, with_rows: bool) -> DbResult<Diff> {
    let (was, is, names) = (OLD_WEIGHT, NEW_WEIGHT, changed_names(plan));
    let [came, went] =
        [">", "<"].map(|sign| format!("coalesce(sum(abs({MULTIPLICITY})) FILTER ({MULTIPLICITY} {sign} 0), 0)"));
    let totals = match &plan.key {
        None => format!("SELECT {came}, 0, {went} FROM {change}"),
        Some(key) => format!(
            "SELECT coalesce(sum(came - least(came, went)), 0), coalesce(sum(least(came, went)), 0), coalesce(sum(went - least(came, went)), 0)
             FROM (SELECT {came}, {went} FROM {change} GROUP BY ({})) AS keys(came, went)",
            list(key, |position| names[*position].clone())
        ),
    };
    let (added, changed, removed) = scope.clone().repeated(scope.keeping.0).under(scope.keeping.1).one(&totals, &[])?;
    let mut diff = Diff {
        added,
        changed,
        removed,
        columns: plan.outputs.iter().map(|(name, column)| (name.clone(), type_name(&column.ty))).collect(),
        key: plan.key.clone().unwrap_or_default(),
        rows: Vec::new(),
    };
    if with_rows {
        let values = ["old", "new"]
            .map(|side| format!("[{}]", list(&names, |name| format!("{side}.{name}::VARCHAR"))))
            .join(", ");
        let first = format!("ORDER BY {} LIMIT {SHOWN}", row_order(plan));
        for (was, is, before, after) in scope.all::<(Option<i64>, Option<i64>, _, _)>(
            &paired(plan, change, &format!("{was}, {is}, {values}"), &first),
            &[],
        )? {
            let copies = was.unwrap_or(0).abs().max(is.unwrap_or(0)) as usize;
            let shown = DiffRow { before: was.and(Some(before)), after: is.and(Some(after)) };
            diff.rows.extend(std::iter::repeat_n(shown, copies.min(SHOWN - diff.rows.len())));
        }
    }
    Ok(diff)
}
