//! Compares views with their queries, and the state of each stage with its input.
//!
//! Pending changes are no fault, so a stale view is refreshed first, in a transaction that is then undone.

use std::sync::Arc;
use std::time::Instant;

use compiler::delta::{self, MULTIPLICITY, change_column};
use compiler::ir::{Column, Scalar};
use compiler::plan::Rule;
use compiler::sql::{identifier, list};
use db::Queryable;
use serde::{Deserialize, Serialize};

use crate::bind::{columns_of, stopped_clock};
use crate::catalog::{CaptureKind, Definition, Note, Reason, TrackedTable, View};
use crate::error::Result;
use crate::refresh::{PendingChanges, damaged_sorted_copy, deliver, rebuild, refresh_one, run_program};
use crate::settings::Mode;
use crate::source::{difference, instant, recorded_instant, rows_unlike_copy};
use crate::transaction::{AnyTransaction, Caller, ReadTransaction, Writer};
use crate::view::{
    Detail, Diff, Freshness, abandon, audit, in_order, own_freshness, query_for_today, summarise, with_attachments,
};

#[derive(Serialize, Deserialize)]
pub struct Verified {
    pub view: String,
    pub verdict: Verdict,
    pub repaired: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Verdict {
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

pub fn verify(tx: &mut Caller, names: &[String], repair: bool) -> Result<Vec<Verified>> {
    tx.exclusively(|tx| {
        let views = tx.find_views(names)?;
        let mut verified = Vec::new();
        for view in in_order(tx.catalog()?, views) {
            let view = tx.catalog()?.current(&view).unwrap_or(view);
            let verdict = match with_attachments(tx, std::slice::from_ref(&view), |tx| judge(tx, &view)) {
                Err(error) if !error.is_final() && !tx.in_transaction() => Verdict::Failed(error.to_string()),
                verdict => verdict?,
            };
            let repaired = repair
                && verdict.is_fault()
                && with_attachments(tx, std::slice::from_ref(&view), |tx| repair_view(tx, &view)).is_ok();
            verified.push(Verified { view: tx.display(&view), verdict, repaired });
        }
        Ok(verified)
    })
}

fn repair_view(tx: &mut Writer, view: &Arc<View>) -> Result<()> {
    let view = audit(tx, view)?;
    for source in snapshot_sources(tx, &view)?.iter().filter(|_| view.rebuild_reason.is_none()) {
        // A damaged copy may have given its other readers false changes too.
        let source = &tx.atomically(|tx| Ok(tx.tracker()?.bring_up_to_date(source)?))?;
        // Closing its batch may have dropped the copy.
        if !tx.catalog()?.has_no_copy(source) && rows_unlike_copy(tx.connection(), source)? > 0 {
            tx.atomically(|tx| abandon(tx, source, &format!("the copy of {} was damaged", source.name)))?;
        }
    }
    rebuild(tx, &view, Reason::Unfit("verify repaired it".into()), None, Detail::Nothing, Instant::now())?;
    deliver(tx, &view)
}

fn judge(tx: &mut Writer, view: &Arc<View>) -> Result<Verdict> {
    match own_freshness(tx, view)?.0 {
        Freshness::Stale(Some(reason)) if view.has_no_data() => Ok(Verdict::NotChecked(reason)),
        Freshness::Fresh | Freshness::Aged(_) => compare(tx, view),
        Freshness::Broken(reason) => Ok(Verdict::Failed(format!("it is broken: {reason}"))),
        Freshness::Untracked => Ok(match compare(tx, view)? {
            Verdict::Differs { .. } => {
                Verdict::NotChecked("its query gives other rows now, and its changes are not tracked".into())
            }
            verdict => verdict,
        }),
        // A trial refresh would replace the stored rows, and so say nothing about them.
        Freshness::Stale(Some(reason)) if awaits_recompute(tx, view)? => Ok(match compare(tx, view)? {
            Verdict::Equal => Verdict::Equal,
            _ => Verdict::NotChecked(format!("its next refresh recomputes it, because {reason}")),
        }),
        Freshness::Stale(_) if view.definition.without_state.is_some() => Ok(match compare(tx, view)? {
            Verdict::Equal => Verdict::Equal,
            _ => Verdict::NotChecked("it has changes pending, and its next refresh runs its query again".into()),
        }),
        Freshness::Stale(_) if tx.database.is_read_only() || tx.in_transaction() => Ok(Verdict::NotChecked(
            "it has changes pending, which cannot be tried read-only or inside a transaction".into(),
        )),
        Freshness::Stale(_) => tx.tentatively(|tx| {
            refresh_one(tx, view, Mode::Incremental, Detail::Nothing)?;
            let view = tx.catalog()?.current(view).unwrap_or_else(|| view.clone());
            compare(tx, &view)
        }),
    }
}

fn awaits_recompute(tx: &mut ReadTransaction, view: &View) -> Result<bool> {
    let tracker = tx.tracker()?;
    let is_unknown = |table: &TrackedTable| tracker.reason_change_is_unknown(table).is_some();
    Ok(tracker.store.note(view, Note::Gap).is_some() || tracker.store.followed_by(&view.id()).iter().any(is_unknown))
}

fn compare(tx: &mut ReadTransaction, view: &View) -> Result<Verdict> {
    let verdict = at_instant_of(tx, view, |tx| compare_now(tx, view));
    // After a failure inside a transaction, the rollback takes it.
    let dropped = tx.connection().execute(&format!("DROP TABLE IF EXISTS {EXPECTED}"));
    match verdict? {
        Verdict::Equal if !view.definition.runs_query() => dropped.map_err(Into::into).and(check_state(tx, view)),
        verdict => Ok(verdict),
    }
}

fn snapshot_sources(tx: &mut ReadTransaction, view: &View) -> Result<Vec<TrackedTable>> {
    let catalog = tx.catalog()?;
    let mut sources = catalog.followed_by(&view.id());
    sources.retain(|source| source.capture == CaptureKind::Snapshot && !catalog.has_no_copy(source));
    Ok(sources)
}

/// Hidden state can be wrong while the view is still right, and spoil a later refresh.
fn check_state(tx: &mut ReadTransaction, view: &View) -> Result<Verdict> {
    let damaged = |table: String, rows: u64| {
        Ok(Verdict::Damaged(format!(
            "its stored state is damaged: {table} differs from its input in {rows} row{}",
            if rows == 1 { "" } else { "s" }
        )))
    };
    for source in snapshot_sources(tx, view)? {
        if let rows @ 1.. = rows_unlike_copy(tx.connection(), &source)? {
            return damaged(source.companion("snapshot"), rows);
        }
    }
    let (plan, changes) = (view.plan()?, PendingChanges::outline(tx, view)?);
    if let Some((table, rows)) = damaged_sorted_copy(tx, view, &changes)? {
        return damaged(table, rows);
    }
    let instant = recorded_instant(tx.catalog()?, view).map_or_else(Scalar::now, instant);
    for stage in plan.stages.iter().filter(|stage| stage.rule != Rule::Share) {
        let ((columns, program), mut rows) = (delta::check(&plan, stage, instant.clone()), 0);
        let named: Vec<(String, Column)> = columns.into_iter().map(|column| (column.label(), column)).collect();
        let with_weight = [named.clone(), vec![(MULTIPLICITY.to_owned(), delta::weight())]].concat();
        run_program(tx, view, &changes, (program, &with_weight), |_, scope, change| {
            let [missing, extra] =
                [">", "<"].map(|sign| format!("sum(abs({MULTIPLICITY})) FILTER ({MULTIPLICITY} {sign} 0)"));
            let count = format!("SELECT greatest({missing}, {extra}) FROM {}", beyond_rounding(&named, change));
            scope.one(&count, &[]).map(|count: Option<u64>| rows = count.unwrap_or(0))
        })?;
        if rows > 0 {
            return damaged(view.state_name(&plan, stage.id), rows);
        }
    }
    Ok(Verdict::Equal)
}

fn compare_now(tx: &mut ReadTransaction, view: &View) -> Result<Verdict> {
    let (plan, expected) = (view.plan()?, query_as_created(tx, view)?);
    let author = view.definition.author();
    tx.as_defined(&view.definition, true, |tx| {
        let (connection, mut verdict) = (tx.connection(), Verdict::Equal);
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
            let diff = summarise(scope, &plan, &beyond_rounding(&plan.outputs, change), true)?;
            if diff.added + diff.changed + diff.removed > 0 {
                let may_be_ties = plan
                    .stages
                    .iter()
                    .any(|stage| matches!(stage.rule, Rule::TopK { .. } | Rule::Recompute { .. } | Rule::TopN(_)));
                verdict = Verdict::Differs { diff, may_be_ties };
            }
            Ok(())
        })?;
        Ok(verdict)
    })
}

/// The view's query, over its tables without the columns that were added to them since.
fn query_as_created(tx: &mut ReadTransaction, view: &View) -> Result<String> {
    let definition = Definition { query: query_for_today(view), ..view.definition.clone() };
    let mut narrowed = Vec::new();
    for table in definition
        .inputs
        .tables
        .iter()
        .filter(|table| table.stands_for.is_none())
        .filter(|table| definition.sources.iter().filter(|source| source.name.name == table.name.name).count() == 1)
    {
        let present = columns_of(tx.connection(), &table.name.sql(&view.home)).unwrap_or_default();
        let (kept, added): (Vec<_>, Vec<_>) =
            present.iter().partition(|column| table.columns.iter().any(|known| known.name == column.name));
        if !added.is_empty() && definition.sources.iter().any(|source| source.name.is(&table.name)) {
            // The query may only count its rows.
            let columns = if kept.is_empty() {
                "NULL AS openivm_none".to_owned()
            } else {
                list(kept, |column| identifier(&column.name))
            };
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

/// Runs `work` with the clock stopped at the view's instant.
fn at_instant_of<'s, Tx: AnyTransaction<'s>, T>(
    tx: &mut Tx,
    view: &View,
    work: impl FnOnce(&mut Tx) -> Result<T>,
) -> Result<T> {
    let Some(time) = recorded_instant(tx.reader().catalog()?, view) else { return work(tx) };
    let connection = tx.reader().connection();
    let [stop, start] = stopped_clock(&format!("TIMESTAMPTZ '{}+00'", time.naive_utc()));
    let run = |statements: &[String]| statements.iter().try_for_each(|sql| connection.execute(sql).map(drop));
    let result = run(&stop).map_err(Into::into).and_then(|()| work(tx));
    // The first try may use up an interrupt.
    let started = run(&start).or_else(|_| run(&start));
    result.and_then(|value| Ok(started.map(|()| value)?))
}
