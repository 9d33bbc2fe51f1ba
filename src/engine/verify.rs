//! Compares views with their queries, and the state of each stage with its input.
//!
//! Pending changes are no fault, so a stale view is refreshed first, in a transaction that is then undone.

use std::sync::Arc;
use std::time::Instant;

use super::compile::query_for_today;
use super::graph::in_order;
use super::{Detail, Diff, Freshness, Mode, Result, Session};
use crate::bind::columns_of;
use crate::capture::difference;
use crate::catalog::{Capture, Definition, Source, View};
use crate::delta::{self, MULTIPLICITY, change_column};
use crate::ir::{Column, Scalar};
use crate::plan::Rule;
use crate::sql::{identifier, list};

pub(crate) struct Verified {
    pub view: String,
    pub verdict: Verdict,
    pub repaired: bool,
}

pub(crate) enum Verdict {
    Equal,
    /// The change that would make the view equal its query, and whether ties in the query might explain it.
    Differs {
        diff: Diff,
        may_be_ties: bool,
    },
    /// Its rows are right, but not what is kept to refresh them. The text says which table that is.
    Damaged(String),
    NotChecked(String),
    Failed(String),
}

impl Verdict {
    pub fn is_fault(&self) -> bool {
        !matches!(self, Self::Equal | Self::NotChecked(_))
    }
}

const EXPECTED: &str = "temp.main.openivm_expected";

impl Session {
    pub(crate) fn verify(&mut self, names: &[String], repair: bool) -> Result<Vec<Verified>> {
        self.exclusively(|session| {
            let views = session.find_views(names)?;
            let mut verified = Vec::new();
            for view in in_order(session.registry()?, views) {
                let view = session.registry()?.current(&view).unwrap_or(view);
                let verdict = match session
                    .with_attachments(std::slice::from_ref(&view), |session| session.judge(&view))
                {
                    Err(error) if !error.is_final && !session.in_transaction() => Verdict::Failed(error.to_string()),
                    verdict => verdict?,
                };
                let repaired = repair
                    && verdict.is_fault()
                    && session.with_attachments(std::slice::from_ref(&view), |session| session.repair(&view)).is_ok();
                verified.push(Verified { view: session.display(&view), verdict, repaired });
            }
            Ok(verified)
        })
    }

    fn repair(&mut self, view: &Arc<View>) -> Result<()> {
        let view = self.audit(view)?;
        for source in self.snapshot_sources(&view)?.iter().filter(|_| view.rebuild_reason.is_none()) {
            // A damaged copy may have given its other readers false changes too.
            if !self.tracker()?.has_moved(source)? && self.tracker()?.rows_unlike_copy(source)? > 0 {
                self.atomically(|session| {
                    session.abandon(source, &format!("the copy of {} was damaged", source.name))
                })?;
            }
        }
        self.rebuild(&view, "verify repaired it".into(), None, Detail::Nothing, Instant::now())?;
        self.publish_if_owed(&view)
    }

    fn judge(&mut self, view: &Arc<View>) -> Result<Verdict> {
        match self.own_freshness(view)?.0 {
            Freshness::Fresh | Freshness::Aged(_) => self.compare(view),
            Freshness::Broken(reason) => Ok(Verdict::Failed(format!("it is broken: {reason}"))),
            Freshness::Untracked => Ok(match self.compare(view)? {
                Verdict::Differs { .. } => {
                    Verdict::NotChecked("its query gives other rows now, and its changes are not tracked".into())
                }
                verdict => verdict,
            }),
            Freshness::Stale(_) if self.database.read_only || self.in_transaction() => Ok(Verdict::NotChecked(
                "it has changes pending, which cannot be tried read-only or inside a transaction".into(),
            )),
            Freshness::Stale(_) => self.tentatively(|session| {
                session.refresh_one(view, Mode::Incremental, Detail::Nothing)?;
                let view = session.registry()?.current(view).unwrap_or_else(|| view.clone());
                session.compare(&view)
            }),
        }
    }

    fn compare(&mut self, view: &View) -> Result<Verdict> {
        let verdict = self.at_instant_of(view, |session| session.compare_now(view));
        // After a failure inside a transaction, the rollback takes it.
        let dropped = self.connection.execute(&format!("DROP TABLE IF EXISTS {EXPECTED}"));
        match verdict? {
            Verdict::Equal if view.definition.full_refresh.is_none() => {
                dropped.map_err(Into::into).and(self.check_state(view))
            }
            verdict => Ok(verdict),
        }
    }

    fn snapshot_sources(&mut self, view: &View) -> Result<Vec<Source>> {
        Ok(self.registry()?.sources_of(view).into_iter().filter(|source| source.capture == Capture::Snapshot).collect())
    }

    /// Hidden state can be wrong while the view is still right, and spoil a later refresh.
    fn check_state(&mut self, view: &View) -> Result<Verdict> {
        let damaged = |table: String, rows: u64| {
            Ok(Verdict::Damaged(format!(
                "its stored state is damaged: {table} differs from its input in {rows} row{}",
                if rows == 1 { "" } else { "s" }
            )))
        };
        for source in self.snapshot_sources(view)? {
            if let rows @ 1.. = self.tracker()?.rows_unlike_copy(&source)? {
                return damaged(source.companion("snapshot"), rows);
            }
        }
        let (plan, intake) = (view.plan()?, self.rows_taken_in(view));
        let instant = self.recorded_instant(view)?.map_or_else(Scalar::now, super::clock::instant);
        for stage in plan.stages.iter().filter(|stage| stage.rule != Rule::Share) {
            let ((columns, program), mut rows) = (delta::check(&plan, stage, instant.clone()), 0);
            let named: Vec<(String, Column)> = columns.into_iter().map(|column| (column.label(), column)).collect();
            let with_weight = [named.clone(), vec![(MULTIPLICITY.to_owned(), delta::weight())]].concat();
            self.run_program(view, &intake, (program, &with_weight), |scope, change| {
                let [missing, extra] =
                    [">", "<"].map(|sign| format!("sum(abs({MULTIPLICITY})) FILTER ({MULTIPLICITY} {sign} 0)"));
                let count = format!("SELECT greatest({missing}, {extra}) FROM {}", beyond_rounding(&named, change));
                scope.query_row(&count).map(|row| rows = row.number(0))
            })?;
            if rows > 0 {
                return damaged(view.state_name(&plan, stage.id), rows);
            }
        }
        Ok(Verdict::Equal)
    }

    fn compare_now(&mut self, view: &View) -> Result<Verdict> {
        let (plan, expected) = (view.plan()?, self.query_as_created(view)?);
        let author = view.definition.author();
        self.as_defined(&view.definition, true, |session| {
            let (connection, mut verdict) = (&session.connection, Verdict::Equal);
            let columns = columns_of(connection, &view.sql_name())?;
            let types = |columns: &[crate::bind::TableColumn]| list(columns, |column| column.type_name.clone());
            // The query must see the macros that it means, and the comparison must not.
            let keep = format!("CREATE OR REPLACE TEMP TABLE {EXPECTED} AS FROM {expected}");
            connection.written_by(author, |connection| connection.execute(&keep))?;
            let wanted = columns_of(connection, EXPECTED)?;
            if types(&columns) != types(&wanted) {
                return Ok(Verdict::Failed(format!(
                    "its columns are {}, but those of its query are {}",
                    types(&columns),
                    types(&wanted)
                )));
            }
            difference(connection, &columns, [&view.sql_name(), EXPECTED], |scope, change| {
                let diff = super::diff::summarise(scope, &plan, &beyond_rounding(&plan.outputs, change), true)?;
                if diff.added + diff.changed + diff.removed > 0 {
                    let may_be_ties = plan
                        .stages
                        .iter()
                        .any(|stage| matches!(stage.rule, Rule::TopK { .. } | Rule::Recompute { .. }));
                    verdict = Verdict::Differs { diff, may_be_ties };
                }
                Ok(())
            })?;
            Ok(verdict)
        })
    }

    /// The view's query, over its tables without the columns that were added to them since.
    fn query_as_created(&mut self, view: &View) -> Result<String> {
        let definition = Definition { query: query_for_today(view), ..view.definition.clone() };
        let mut narrowed = Vec::new();
        for table in
            definition.inputs.tables.iter().filter(|table| table.stands_for.is_none()).filter(|table| {
                definition.sources.iter().filter(|source| source.name.name == table.name.name).count() == 1
            })
        {
            let present = columns_of(&self.connection, &table.name.sql(&view.home)).unwrap_or_default();
            let (kept, added): (Vec<_>, Vec<_>) =
                present.iter().partition(|column| table.columns.iter().any(|known| known.name == column.name));
            if !added.is_empty() && definition.sources.iter().any(|source| source.name.is(&table.name)) {
                let columns = list(kept, |column| identifier(&column.name));
                narrowed.push(format!(
                    "{} AS (SELECT {columns} FROM {})",
                    identifier(&table.name.name),
                    table.name.sql(&view.home)
                ));
            }
        }
        Ok(if narrowed.is_empty() {
            definition.named_query()
        } else {
            format!("(WITH {} FROM {})", narrowed.join(", "), definition.named_query())
        })
    }
}

/// A change without the pairs of rows that differ only in the order in which floats were added.
fn beyond_rounding(columns: &[(String, Column)], change: &str) -> String {
    let (floats, exact): (Vec<_>, Vec<_>) = columns.iter().partition(|(_, column)| column.ty.is_float());
    if floats.is_empty() {
        return change.to_owned();
    }
    let name = |(name, _): &&(String, Column)| identifier(&change_column(name));
    let group: String = exact.iter().map(|column| name(column) + ", ").collect();
    let numbered = format!(
        "(SELECT * EXCLUDE (openivm_copy) REPLACE (sign({MULTIPLICITY}) AS {MULTIPLICITY}),
                 row_number() OVER (PARTITION BY {group}sign({MULTIPLICITY}) ORDER BY {}) AS openivm_place
          FROM (SELECT *, unnest(range(abs({MULTIPLICITY}))) AS openivm_copy FROM {change}))",
        list(&floats, name)
    );
    let same = exact.iter().map(|column| format!(" AND a.{0} IS NOT DISTINCT FROM b.{0}", name(column)));
    let close = floats.iter().map(|column| {
        format!(" AND (a.{0} IS NOT DISTINCT FROM b.{0} OR isfinite(a.{0} - b.{0}) AND abs(a.{0} - b.{0}) <= 1e-9 * greatest(abs(a.{0}), abs(b.{0})) + 1e-12)", name(column))
    });
    let on: String = same.chain(close).collect();
    format!(
        "(WITH openivm_numbered AS MATERIALIZED {numbered}
          SELECT a.* EXCLUDE (openivm_place) FROM openivm_numbered AS a ANTI JOIN openivm_numbered AS b ON a.openivm_place = b.openivm_place AND a.{MULTIPLICITY} = -b.{MULTIPLICITY}{on})"
    )
}
