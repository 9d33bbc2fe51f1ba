//! What a view's sources have for a refresh, of whichever kind they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::pending::{Pending, total};
use super::{Error, Notice, Result, Session};
use crate::bind::columns_of;
use crate::capture::{Files, Follower, Found, Lake, rows_after};
use crate::catalog::{Follow, SourceUse, View};

#[derive(Default)]
pub struct Intake {
    pub captured: Pending,
    /// By the position of the source.
    pub found: BTreeMap<usize, Found>,
    pub tick: Option<super::clock::Tick>,
}

impl Intake {
    /// For each source, its pending changes and its size.
    pub fn sizes(&self) -> Vec<(u64, u64)> {
        let captured = self.captured.iter().map(|(source, pending)| (*pending, source.row_count));
        captured.chain(self.found.values().map(|found| (found.pending, found.size))).collect()
    }

    pub fn total(&self) -> u64 {
        total(&self.captured) + self.found.values().map(|found| found.pending).sum::<u64>()
    }
}

enum Outside<'a> {
    Files(Files<'a>),
    Lake(Lake<'a>),
}

/// The sources that a view follows by itself, each with its position.
fn outside_sources(view: &View) -> impl Iterator<Item = (usize, Outside<'_>)> {
    let definition = &view.definition;
    let sources = definition.sources.iter().enumerate().filter(|_| definition.full_refresh.is_none());
    sources.filter_map(move |(source, used): (usize, &SourceUse)| {
        let bound_to = &definition.inputs.table(&used.name)?.columns;
        let mut columns = bound_to.clone();
        columns.retain(|column| used.columns.contains(&column.name));
        let follower = Follower { home: &view.home, view: &view.key, source, columns };
        let outside = match &used.follow {
            Follow::Files(scan) => {
                let (base, keeps_rows) = (definition.inputs.base.as_deref(), view.keeps_file_rows());
                Outside::Files(Files {
                    follower,
                    scan,
                    base,
                    bound_to,
                    keeps_rows,
                    digest: used.digest.as_ref(),
                    is_first_load: false,
                })
            }
            Follow::Lake => Outside::Lake(Lake { follower, table: &used.name }),
            Follow::Capture | Follow::Never => return None,
        };
        Some((source, outside))
    })
}

impl Session {
    /// Puts all that has happened to a view's sources before it. The caller's transaction must take that in.
    pub(super) fn intake(&mut self, view: &View) -> Result<Intake> {
        Ok(Intake { captured: self.close_pending(&view.id())?, ..self.outside_intake(view, false)? })
    }

    pub(super) fn outside_intake(&mut self, view: &View, is_first_load: bool) -> Result<Intake> {
        let tick = self.tick(view)?;
        self.as_defined(&view.definition, false, |session| {
            let connection = &session.connection;
            let poll = |outside: Outside| match outside {
                Outside::Files(files) => Files { is_first_load, ..files }.poll(connection),
                Outside::Lake(lake) => {
                    match lake.follower.misfit(&columns_of(connection, &lake.table.sql(&view.home))?) {
                        Some(changes) => Ok(Found {
                            misfit: Some(format!("the columns of {} changed: {changes}", lake.table)),
                            ..Found::default()
                        }),
                        None => lake.poll(connection),
                    }
                }
            };
            let found = outside_sources(view).map(|(source, outside)| {
                let mut found = poll(outside).map_err(Error::of_input)?;
                found.failure.take().map_or(Ok((source, found)), |error| Err(error.into()))
            });
            let found: BTreeMap<usize, Found> = found.collect::<Result<_>>()?;
            let warnings = found.values().flat_map(|found| &found.warnings);
            session.notices.extend(warnings.map(|warning| Notice::Warning(format!("{}: {warning}", view.name))));
            Ok(Intake { tick, captured: Vec::new(), found })
        })
    }

    /// Where the rows are that a fresh view was made from. It writes nothing.
    pub(super) fn rows_taken_in(&self, view: &View) -> Intake {
        let kept = outside_sources(view).filter_map(|(source, outside)| match outside {
            Outside::Files(files) => Some((source, Found { rows: files.rows_taken_in(), ..Found::default() })),
            Outside::Lake(_) => None,
        });
        Intake { found: kept.collect(), ..Intake::default() }
    }

    pub(super) fn finish_intake(&mut self, view: &View, intake: &Intake) -> Result<()> {
        for statement in intake.found.values().flat_map(|found| &found.cleanup) {
            self.connection.execute(statement)?;
        }
        Ok(self.tracker()?.consume(&view.id())?)
    }

    /// How many changes a view's files and lakes have for it, a file counting as one, and in words what is behind.
    pub(super) fn outside_pending(&self, view: &View) -> Result<(u64, Option<String>)> {
        let (mut pending, mut reason) = (0, None);
        for (_, outside) in outside_sources(view) {
            match outside {
                Outside::Files(files) => {
                    let moved = files.moved(&self.connection).map_err(Error::of_input)?;
                    pending += moved;
                    reason = reason.or((moved > 0).then(|| format!("{moved} of its files came, changed or went")));
                }
                Outside::Lake(lake) => match lake.moved(&self.connection)? {
                    Ok(changes) => pending += changes,
                    Err(gap) => reason = Some(gap),
                },
            }
        }
        Ok((pending, reason))
    }

    /// Has a view follow the lake tables that another client renamed.
    pub(super) fn follow_lake_renames(&mut self, view: &Arc<View>) -> Result<Arc<View>> {
        let mut followed = view.clone();
        for (_, outside) in outside_sources(view) {
            if let Outside::Lake(lake) = outside
                && self.database_type(lake.table.catalog(&view.home))?.is_some()
                && let Some(name) = lake.renamed_to(&self.connection)?
            {
                followed = self.atomically(|session| session.follow_rename(&followed, lake.table, &name))?;
            }
        }
        Ok(followed)
    }

    /// How a view's SQL names its sources: their rows, and their changes.
    pub(super) fn source_tables(&mut self, view: &View, intake: &Intake) -> Result<Vec<[String; 2]>> {
        if view.definition.full_refresh.is_some() {
            let definition =
                crate::catalog::Definition { query: super::compile::query_for_today(view), ..view.definition.clone() };
            return Ok(vec![[definition.named_query(), String::new()]]);
        }
        let mut tables = Vec::new();
        for (position, used) in view.definition.sources.iter().enumerate() {
            let (table, captured) =
                (used.name.sql(&view.home), intake.captured.iter().find(|(source, _)| source.name.is(&used.name)));
            let rows = match (self.registry()?.view_at(&view.home, &used.name), &used.follow, &used.pin) {
                // An upstream view is read beneath its ORDER BY.
                (Some(upstream), ..) => upstream.rows(&*upstream.plan()?),
                (_, Follow::Never, Some(pin)) => format!("(FROM {table} {})", pin.clause()),
                (_, Follow::Files(scan), _) => scan.call(view.definition.inputs.base.as_deref()),
                _ => table,
            };
            let (rows, changes, size) = match (intake.found.get(&position), captured) {
                (Some(found), _) => (found.rows.clone(), found.changes.clone(), Some(found.size)),
                (_, Some((source, _))) => (rows, rows_after(source, source.cursors[&view.key]), Some(source.row_count)),
                _ => (rows, String::new(), None),
            };
            self.memory.sizes.extend(size.filter(|size| *size > 0).map(|size| (rows.clone(), size)));
            tables.push([rows, changes]);
        }
        Ok(tables)
    }
}
