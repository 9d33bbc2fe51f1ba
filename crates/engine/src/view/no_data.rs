//! Views `WITH NO DATA`: they have a definition, but no tables and no cursors, until a refresh builds them.

use std::sync::Arc;

use compiler::plan::Label;
use compiler::sql::{identifier, list, literal, type_name};

use super::attachments::remember_attachments;
use super::audit::{abandon, refuse_if_displaced};
use super::build::{demolish, label_columns};
use super::comments::publish;
use crate::capture::shrink;
use crate::catalog::{Delivery, Reason, View};
use crate::error::{Error, Result};
use crate::transaction::Writer;

/// A query with the view's columns that fails, also in other clients, and whatever is asked of it.
pub(super) fn failing_query(view: &View) -> Result<String> {
    let message = format!("the materialized view {} has not been populated: use REFRESH MATERIALIZED VIEW", view.name);
    let columns = list(&view.plan()?.outputs, |(name, column)| {
        format!("CAST(nothing AS {}) AS {}", type_name(&column.ty), identifier(name))
    });
    Ok(format!("SELECT {columns} FROM (SELECT error({0})::VARCHAR AS nothing WHERE error({0}))", literal(&message)))
}

/// Stores `draft` without rows, in the place of the view of its key if there is one. A new plan comes with its `label`.
pub fn leave_without_data(tx: &mut Writer, draft: &View, label: Option<&Label>) -> Result<Arc<View>> {
    let previous = tx.catalog()?.current(draft);
    if let Some(previous) = &previous {
        refuse_if_displaced(tx, previous)?;
        if !previous.has_no_data() && previous.definition.delivery != Delivery::default() {
            let error = Error::new(format!(
                "{} cannot be left WITH NO DATA, because a feed, a file or a sink has its rows",
                previous.name
            ));
            return Err(error.with_hint("drop the view, or PAUSE it"));
        }
    }
    let mut view = draft.clone();
    view.rebuild_reason = Some(Reason::NoData);
    tx.atomically(|tx| {
        tx.store()?.prepare_home(&view.home)?;
        let left_behind = tx.catalog()?.followed_by(&view.id());
        if let Some(log) = tx.catalog()?.table(&view.home, &view.name).cloned() {
            abandon(tx, &log, &format!("{} was left WITH NO DATA", view.name))?;
        }
        previous.iter().try_for_each(|previous| demolish(tx, previous))?;
        remember_attachments(tx, &view)?;
        let query = publish(tx, &view, previous.as_deref())?;
        let labels =
            label.map_or_else(|| vec![("published_query", (&query).into())], |label| label_columns(label, &query));
        tx.note_change(&view.id());
        tx.note_outdated(|other| other.is(&view) || other.reads(&view))?;
        tx.findings().audited.remove(&view.id());
        let view = tx.store()?.save_view(view, &labels)?;
        left_behind.iter().try_for_each(|source| shrink(tx, source)).map(|()| view)
    })
}
