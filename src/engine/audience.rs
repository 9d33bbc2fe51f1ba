//! Hands the change of a view's own rows to all who follow it: the views that read it, its feed, its sink, its
//! triggers, its published file, and the person at the prompt. All of that is in the refresh's transaction.

use super::diff::summarise;
use super::feed::Feed;
use super::sink::{Sink, as_change};
use super::{Detail, Diff, Result, Session};
use crate::bind::{TableColumn, columns_of};
use crate::capture::{difference, log};
use crate::catalog::{Note, Source, Trigger, View};
use crate::db::{DbResult, Scope};
use crate::plan::Plan;

const ROWS_BEFORE: &str = "temp.main.openivm_rows_before";

pub struct Audience {
    /// The source by which other views follow this one.
    log: Option<Source>,
    feed: Option<Feed>,
    pub sink: Option<Sink>,
    /// Whether anything waits just for the fact that it changed.
    is_watched: bool,
    detail: Detail,
    has_changed: bool,
    diff: Option<Diff>,
}

/// A view's plan and columns from before it was built again. Its rows are in a temporary table.
pub struct Before(Plan, Vec<TableColumn>);

impl Audience {
    pub fn wants_change(&self) -> bool {
        self.log.is_some() || self.wants_whole_rows()
    }

    fn wants_whole_rows(&self) -> bool {
        self.feed.is_some() || self.sink.is_some() || self.is_watched || self.detail != Detail::Nothing
    }

    /// `change` is not empty.
    pub fn hand_on(&mut self, scope: &Scope, plan: &Plan, change: &str) -> DbResult<()> {
        self.has_changed = true;
        self.log.iter().try_for_each(|source| log(scope, source, change))?;
        self.feed.iter_mut().try_for_each(|feed| feed.append(scope, plan, change))?;
        self.sink.iter().try_for_each(|sink| sink.write(scope, change))?;
        if self.detail != Detail::Nothing {
            self.diff = Some(summarise(scope, plan, change, self.detail == Detail::Rows)?);
        }
        Ok(())
    }
}

impl Session {
    /// Without the sink, which a build empties and fills by itself.
    pub(super) fn audience(&mut self, view: &View, detail: Detail) -> Result<Audience> {
        let log = self.registry()?.source(&view.home, &view.name).cloned();
        self.memory.fresh.clear();
        self.memory.closed.retain(|id| log.as_ref().is_none_or(|source| source.id() != *id));
        Ok(Audience {
            log,
            feed: self.feed_of(view)?,
            sink: None,
            is_watched: view.definition.delivery.publish.is_some() || !self.triggers_on(view)?.is_empty(),
            detail,
            has_changed: false,
            diff: (detail != Detail::Nothing).then(Diff::default),
        })
    }

    /// Notes what the change leaves to be done after the commit.
    pub(super) fn dismiss(&mut self, view: &View, audience: Audience) -> Result<Option<Diff>> {
        if audience.has_changed {
            audience.feed.iter().try_for_each(|feed| self.save_feed(view, feed))?;
            self.owe_publication(view)?;
            for trigger in self.triggers_on(view)?.into_iter().filter(|trigger| !trigger.owes_run) {
                self.save_trigger(Trigger { owes_run: true, ..trigger })?;
            }
        }
        Ok(audience.diff)
    }

    pub(super) fn owe_publication(&mut self, view: &View) -> Result<()> {
        if view.definition.delivery.publish.is_some() {
            self.set_note(view, Note::PublicationOwed, Some("true"))?;
            self.to_publish.push(view.id());
        }
        Ok(())
    }

    /// Copies a view's rows, if anyone will want to know how a rebuild changes them.
    pub(super) fn keep_rows_before(&mut self, view: &View, audience: &Audience) -> Result<Option<Before>> {
        if !audience.wants_change() {
            return Ok(None);
        }
        let plan = view.plan()?;
        let rows = view.rows(&plan);
        // Its table may have been dropped.
        let Ok(columns) = columns_of(&self.connection, &rows) else { return Ok(None) };
        self.connection.execute(&format!("CREATE OR REPLACE TEMP TABLE {ROWS_BEFORE} AS FROM {rows}"))?;
        Ok(Some(Before((*plan).clone(), columns)))
    }

    /// Hands on just the rows that a rebuild really changed.
    pub(super) fn report_rows_since(
        &mut self,
        view: &View,
        before: Option<Before>,
        mut audience: Audience,
    ) -> Result<Option<Diff>> {
        let is_comparable = |columns: &[TableColumn]| {
            before.as_ref().is_some_and(|Before(_, old)| columns.iter().all(|column| old.contains(column)))
        };
        audience.log = self.registry()?.source(&view.home, &view.name).cloned();
        let tracker = self.tracker()?;
        if let Some(lost) =
            audience.log.take_if(|source| !is_comparable(&source.columns) || tracker.misshapen(source).is_some())
        {
            let reason = self.tracker()?.misshapen(&lost).unwrap_or_else(|| format!("{} was built again", view.name));
            self.abandon(&lost, &reason)?;
        }
        let Some(Before(old_plan, old_columns)) = before else { return Ok(None) };
        let plan = view.plan()?;
        let (rows, connection) = (view.rows(&plan), &self.connection);
        let columns = columns_of(connection, &rows)?;
        if columns == old_columns && audience.wants_whole_rows() {
            difference(connection, &columns, [ROWS_BEFORE, &rows], |scope, change| {
                audience.hand_on(scope, &plan, change)
            })?;
        } else {
            if let Some(source) = &audience.log {
                difference(connection, &source.columns, [ROWS_BEFORE, &rows], |scope, change| {
                    log(scope, source, change)
                })?;
            }
            // No row of other columns is the same as it was.
            for (plan, rows, weight) in [(&old_plan, ROWS_BEFORE, -1), (&*plan, &rows, 1)] {
                let names: Vec<String> = plan.outputs.iter().map(|(name, _)| name.clone()).collect();
                let change = as_change(&names, rows, weight);
                audience.feed.iter_mut().try_for_each(|feed| feed.append(&Scope::plain(connection), plan, &change))?;
            }
            (audience.has_changed, audience.diff) = (true, None);
        }
        connection.execute(&format!("DROP TABLE {ROWS_BEFORE}"))?;
        self.dismiss(view, audience)
    }
}
