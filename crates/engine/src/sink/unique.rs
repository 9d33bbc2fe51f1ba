//! Holds a view to the unique indexes that users created on it.
//!
//! DuckDB's own check would also count hidden rows, and rows that a later step of the same refresh removes.

use compiler::delta::{MULTIPLICITY, change_column};
use compiler::sql::{identifier, list};
use db::{DbError, DbResult, ErrorClass, Queryable, Scope};

use super::{Change, Sink};
use crate::catalog::{Catalog, Store, UserIndex, View};

pub struct UniqueIndexes;

/// The unique indexes of a view whose query does not keep them true by itself.
fn to_check(catalog: &Catalog, view: &View) -> DbResult<Vec<UserIndex>> {
    let mut indexes = catalog.user_indexes(view)?;
    indexes.retain(|index| index.is_unique);
    if !indexes.is_empty() {
        let plan = view.plan()?;
        let covers = |index: &UserIndex, key: &Vec<usize>| {
            key.iter()
                .all(|position| index.columns.iter().any(|name| name.eq_ignore_ascii_case(&plan.outputs[*position].0)))
        };
        indexes.retain(|index| plan.key.as_ref().is_none_or(|key| !covers(index, key)));
    }
    Ok(indexes)
}

/// Looks at all the view's rows, or with a `change`, at those whose keys it adds.
pub fn check_unique(catalog: &Catalog, scope: &Scope, view: &View, change: Option<&str>) -> DbResult<()> {
    for index in to_check(catalog, view)? {
        let each = |term: &dyn Fn(String, String) -> String| {
            let terms = index.columns.iter().map(|name| term(identifier(name), identifier(&change_column(name))));
            terms.collect::<Vec<String>>().join(" AND ")
        };
        let rows = match change {
            Some(change) => format!(
                "SEMI JOIN (FROM {change} WHERE {MULTIPLICITY} > 0) AS added ON {}",
                each(&|own, added| format!("own.{own} = added.{added}"))
            ),
            None => format!("WHERE {}", each(&|own, _| format!("own.{own} IS NOT NULL"))),
        };
        let query = format!(
            "SELECT concat_ws(', ', {0}) FROM {1} AS own {rows} GROUP BY {0} HAVING count(*) > 1 LIMIT 1",
            list(&index.columns, |name| format!("own.{}", identifier(name))),
            view.rows(&*view.plan()?)
        );
        if let Some(values) = scope.first::<String>(&query, &[])? {
            let (name, columns) = (&index.name, index.columns.join(", "));
            let message = format!(
                "the unique index {name} allows one row of {} with ({columns}) = ({values}), and its query gives several: change the rows, or do without that index",
                view.name
            );
            return Err(DbError { class: ErrorClass::Constraint, ..DbError::other(message) });
        }
    }
    Ok(())
}

impl Sink for UniqueIndexes {
    fn may_refuse(&self) -> bool {
        true
    }

    fn needs_new_constants(&self) -> bool {
        false
    }

    fn describe(&self, catalog: &Catalog, view: &View) -> Option<String> {
        let indexes = to_check(catalog, view).ok().filter(|indexes| !indexes.is_empty())?;
        Some(format!("is checked against {}", list(indexes, |index| index.name)))
    }

    fn take(&self, store: &mut Store, view: &View, change: &Change) -> DbResult<()> {
        // A rebuild hands on rows of other columns too, and checks all rows by itself.
        match change.plan.outputs == view.plan()?.outputs {
            true => check_unique(store, change.scope, view, Some(change.rows)),
            false => Ok(()),
        }
    }
}
