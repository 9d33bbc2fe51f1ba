//! Tries a view's expressions on new rows, inside a transaction that an error would end.

use compiler::delta::{self, MULTIPLICITY, Tried, change_column};
use compiler::ir::{Relation, Table};
use compiler::sql::{self, identifier};
use compiler::syntax::{Token, tokens};
use db::{Planning, Queryable, Scope};

use super::pending_changes::PendingChanges;
use crate::catalog::{CaptureKind, Reason, View};
use crate::error::Result;
use crate::source;
use crate::source::table::batches::rows_after;
use crate::transaction::{AnyTransaction, ReadTransaction};

/// Whether some expression of the view's plan fails on the rows that `changes` add.
pub fn fails_on(tx: &mut ReadTransaction, view: &View, changes: &PendingChanges, which: Tried) -> Result<bool> {
    let (plan, connection) = (view.plan()?, tx.connection());
    let has_added: &dyn Fn(usize) -> bool = &|source| changes.0[source].count > 0;
    for rows in delta::failing_rows(&plan, which, changes.reason().is_none().then_some(has_added)) {
        let scanned = rows.operators().into_iter().find_map(|operator| match operator {
            Relation::Scan { table: Table::Pending(source), .. } => Some(changes.0[*source].reading(connection)),
            _ => None,
        });
        let (scope, changed) = scanned.unwrap_or((Scope::plain(connection), ""));
        let tables = |table: Table| {
            match table {
                Table::Source(source) => changes.0[source].rows.clone(),
                // A row that came and went again is never evaluated.
                Table::Pending(source) => {
                    let columns =
                        plan.columns_read(source).into_iter().map(|name| identifier(&change_column(&name)) + ", ");
                    let columns: String = columns.collect();
                    format!(
                        "(SELECT {columns}sum({MULTIPLICITY}) AS openivm_net FROM {changed} GROUP BY ALL HAVING openivm_net > 0)"
                    )
                }
                _ => String::new(),
            }
        };
        let query = format!("SELECT count(*) > 0 FROM ({})", sql::query(&rows, &[], &[], &tables));
        let repeated = scope.repeated(Planning::EachTime).under(view.stamp);
        if tx.as_defined(&view.definition, false, |_| Ok(repeated.one(&query, &[])?))? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the view might fail on what is logged for it. It writes nothing.
pub fn may_fail(tx: &mut ReadTransaction, view: &View) -> Result<bool> {
    if view.definition.runs_query() {
        return may_refuse_rows(view);
    }
    let (mut changes, mut reads_view) = (PendingChanges::outline(tx, view)?, false);
    for (own, source) in changes.0.iter_mut().zip(source::followed(view)) {
        let tracker = tx.tracker()?;
        let Some(table) = source.table().and_then(|name| tracker.store.table(&view.home, name)) else { continue };
        // Another view's new rows are not known before its refresh.
        reads_view |= table.capture == CaptureKind::View;
        own.changed_rows = rows_after(table, table.last_batch);
        own.count = u64::from(tracker.known.open(&table.id()).is_none_or(|open| open.changes > 0));
        own.reason = (!tracker.is_all_logged(table)).then(|| Reason::Gap(String::new()));
    }
    Ok(delta::refuses_rows(&*view.plan()?, reads_view) || fails_on(tx, view, &changes, Tried::All)?)
}

/// Whether the view might fail on some rows, by its text or its plan alone.
pub fn may_refuse_rows(view: &View) -> Result<bool> {
    if !view.definition.runs_query() {
        return Ok(delta::refuses_rows(&*view.plan()?, true));
    }
    let refuses = |token: Token| token.is_any(&["error", "cast", "::", "strptime", "->", "->>"]);
    Ok(view.definition.inputs.bodies().chain([&*view.definition.query]).flat_map(tokens).any(refuses))
}
