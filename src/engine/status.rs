//! How fresh each view is. Nothing here writes.

use std::sync::Arc;

use super::attachments::catalogs_of;
use super::dialect::in_spark_dialect;
use super::graph::in_order;
use super::pending::total;
use super::{Cascade, Result, Session, Transaction};
use crate::catalog::{Capture, Follow, Id, View, system_table};
use crate::plan::RefreshType;
use crate::sql::{list, literal};
use crate::syntax::quoted_if_needed;
use crate::syntax::tokens;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Freshness {
    Fresh,
    /// With what makes it so, unless that is its own pending changes.
    Stale(Option<String>),
    /// Only the clock went on since its instant.
    Aged(String),
    Broken(String),
    /// What it reads is not captured, so only a refresh can tell.
    Untracked,
}

impl Freshness {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Fresh => "fresh",
            Self::Stale(_) | Self::Aged(_) | Self::Untracked => "stale",
            Self::Broken(_) => "broken",
        }
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Stale(Some(reason)) | Self::Aged(reason) | Self::Broken(reason) => Some(reason),
            Self::Untracked => Some("its changes are not tracked"),
            _ => None,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Status {
    pub name: String,
    pub refresh_type: RefreshType,
    pub freshness: Freshness,
    pub pending: u64,
    /// In UTC; when it was built, if it was never refreshed.
    pub last_refresh: String,
    pub schedule: Option<String>,
    pub rows: Option<u64>,
    /// Those of all its stages.
    pub state_rows: Option<u64>,
    /// Each with its capture, if it has one.
    pub sources: Vec<(String, Option<String>)>,
}

impl Session {
    /// Of the named views or of all, each after those that it reads.
    pub(crate) fn status(&mut self, names: &[String]) -> Result<Vec<Status>> {
        self.reading(|session| {
            let views = session.find_views(names)?;
            let views = in_order(session.registry()?, views);
            let all = session.cascading(views.clone(), Cascade::Upstream)?;
            let freshness = session.with_attachments(&all, |session| session.freshness(&views))?;
            views
                .iter()
                .zip(freshness)
                .map(|(view, (freshness, pending))| session.status_of(view, freshness, pending))
                .collect()
        })
    }

    fn status_of(&mut self, view: &View, freshness: Freshness, pending: u64) -> Result<Status> {
        let table = |name: &str| system_table(&view.home, name);
        let freshness = match (freshness, self.catalog(|registry, connection| registry.last_error(connection, view))?) {
            (Freshness::Stale(_) | Freshness::Aged(_) | Freshness::Untracked, Some(error)) => {
                Freshness::Stale(Some(format!("its last refresh failed: {error}")))
            }
            (freshness, _) => freshness,
        };
        let last_refresh = self.catalog(|registry, connection| registry.last_refresh(connection, view))?;
        let state = list(&view.definition.state_tables, |name| format!("(SELECT count(*) FROM {})", table(name)));
        let sizes = format!("SELECT count(*), list_sum([{state}]) FROM {}", view.rows(&*view.plan()?));
        let sizes = self.connection.describe(&sizes).is_ok().then(|| self.connection.query_row(&sizes)).transpose()?;
        let mut sources = Vec::new();
        for used in &view.definition.sources {
            let capture = self
                .registry()?
                .source(&view.home, &used.name)
                .filter(|source| source.cursors.contains_key(&view.key))
                .map(|source| source.capture.to_string());
            let capture = match used.follow {
                _ if view.definition.full_refresh.is_some() => None,
                Follow::Capture => capture,
                Follow::Files(_) => Some("files".to_owned()),
                Follow::Lake => Some("ducklake".to_owned()),
                Follow::Never => Some("pinned".to_owned()),
            };
            sources.push((self.display_object(&view.home, &used.name), capture));
        }
        Ok(Status {
            name: self.display(view),
            refresh_type: view.definition.refresh_type,
            freshness,
            pending,
            last_refresh: last_refresh.map(|time| time.format("%Y-%m-%d %H:%M:%S").to_string()).unwrap_or_default(),
            schedule: self.schedule_of(view)?.describe(),
            rows: sizes.as_ref().map(|sizes| sizes.number(0)),
            state_rows: sizes.map(|sizes| sizes.number(1)),
            sources,
        })
    }

    /// For each view, also how many changes it has pending. A view is no fresher than those that it reads.
    pub(super) fn freshness(&mut self, views: &[Arc<View>]) -> Result<Vec<(Freshness, u64)>> {
        let mut known: Vec<(Arc<View>, Freshness, u64)> = Vec::new();
        for view in self.cascading(views.to_vec(), Cascade::Upstream)? {
            let (mut freshness, pending) = self.own_freshness(&view)?;
            let behind =
                known.iter().find(|(other, freshness, _)| view.is_fed_by(other) && *freshness != Freshness::Fresh);
            if let Some((other, theirs, _)) = behind.filter(|_| freshness == Freshness::Fresh) {
                freshness = Freshness::Stale(Some(format!("{} is {}", other.name, theirs.word())));
            }
            known.push((view, freshness, pending));
        }
        let of = |view: &Arc<View>| {
            known.iter().find(|(other, ..)| other.is(view)).map(|(_, freshness, pending)| (freshness.clone(), *pending))
        };
        Ok(views.iter().filter_map(of).collect())
    }

    pub(super) fn own_freshness(&mut self, view: &View) -> Result<(Freshness, u64)> {
        if let Some(reason) = self.diagnose(view)? {
            let is_broken = self.is_displaced(view)? || self.recompile(view, None).is_err();
            return Ok((if is_broken { Freshness::Broken(reason) } else { Freshness::Stale(Some(reason)) }, 0));
        }
        let changes = self.pending(&view.id())?;
        let mut pending = total(&changes);
        for (source, _) in changes.iter().filter(|(source, _)| source.capture == Capture::Snapshot) {
            let id = source.id();
            if !self.memory.polled.contains(&id) {
                let unpolled = self.tracker()?.unpolled_rows(source)?;
                self.memory.polled.extend((unpolled == 0 && source.name.catalog.is_none()).then_some(id));
                pending += unpolled;
            }
        }
        let (outside, reason) = match self.outside_pending(view) {
            Err(error) if error.is_about_input && !error.is_final => {
                return Ok((Freshness::Broken(error.to_string()), pending));
            }
            found => found?,
        };
        pending += outside;
        let freshness = match pending {
            _ if reason.is_some() => Freshness::Stale(reason),
            _ if view.definition.full_refresh.is_some() => Freshness::Untracked,
            0 => match self.tick(view)?.filter(|tick| tick.matters) {
                Some(tick) => {
                    Freshness::Aged(format!("its rows are those of {} UTC", tick.before.format("%Y-%m-%d %H:%M:%S")))
                }
                None => Freshness::Fresh,
            },
            _ => Freshness::Stale(None),
        };
        Ok((freshness, pending))
    }

    /// Adds a notice for each view that a query names, and that is known to be behind.
    pub(super) fn warn_of_stale_views(&mut self, sql: &str) -> Result<()> {
        if self.transaction == Transaction::Failed || self.registry()?.views.is_empty() {
            return Ok(());
        }
        let mentioned: Vec<String> = tokens(sql).filter_map(|token| Some(token.name()?.to_ascii_lowercase())).collect();
        let mut views = self.registry()?.views.clone();
        views.retain(|view| mentioned.contains(&view.name.name.to_ascii_lowercase()));
        // A mere query attaches nothing.
        views.retain(|view| {
            catalogs_of(view).all(|catalog| self.database_type(catalog).is_ok_and(|kind| kind.is_some()))
        });
        for (view, (freshness, pending)) in views.iter().zip(self.freshness(&views)?) {
            let cause = match &freshness {
                Freshness::Fresh | Freshness::Aged(_) | Freshness::Untracked => continue,
                Freshness::Stale(None) => format!("{pending} change{} pending", if pending == 1 { "" } else { "s" }),
                _ => freshness.reason().unwrap_or_default().to_owned(),
            };
            let name = self.display(view);
            self.note(format!("{name} is {} ({cause})", freshness.word()));
        }
        Ok(())
    }

    /// Why a view that was just refreshed is still stale, if it is. `caught_up` are the views that are known to be
    /// fresh, or were refreshed with it, and gains those that turn out to be fresh.
    pub(super) fn stale_upstream(&mut self, view: &View, caught_up: &mut Vec<Id>) -> Result<Option<String>> {
        for other in self.registry()?.feeding(view) {
            if caught_up.contains(&other.id()) {
                continue;
            }
            if let Some(reason) = self.stale_upstream(&other, caught_up)? {
                return Ok(Some(reason));
            }
            let own = self.with_attachments(std::slice::from_ref(&other), |session| session.own_freshness(&other))?;
            let name = self.display(&other);
            match own {
                (Freshness::Fresh, _) => caught_up.push(other.id()),
                (Freshness::Stale(None), 1) => return Ok(Some(format!("{name} has 1 change pending"))),
                (Freshness::Stale(None), pending) => return Ok(Some(format!("{name} has {pending} changes pending"))),
                (behind, _) => {
                    return Ok(Some(format!("{name} is {} ({})", behind.word(), behind.reason().unwrap_or_default())));
                }
            }
        }
        Ok(None)
    }

    /// The schema and name of each view, with the statement that would create it.
    pub(crate) fn definitions(&mut self) -> Result<Vec<([String; 3], String)>> {
        self.reading(|session| {
            let views = session.registry()?.views.clone();
            let views = in_order(session.registry()?, views);
            let statement = |view: &Arc<View>| {
                let schedule =
                    session.schedule_of(view)?.clause().map(|clause| format!(" {clause}")).unwrap_or_default();
                let (definition, name) = (&view.definition, &view.name);
                let schema = if name.schema == "main" { String::new() } else { quoted_if_needed(&name.schema) + "." };
                let columns = if definition.has_column_list {
                    format!(" ({})", list(&definition.columns, |name| quoted_if_needed(name)))
                } else {
                    String::new()
                };
                let options = list(&definition.options, |(key, value)| format!("{} {}", literal(key), literal(value)));
                let options = if options.is_empty() { options } else { format!(" WITH ({options})") };
                let sql = format!(
                    "CREATE MATERIALIZED VIEW {schema}{}{columns}{schedule}{options} AS {};",
                    quoted_if_needed(&name.name),
                    definition.as_typed()
                );
                let sql = if definition.spark_query.is_some() { in_spark_dialect(&sql) } else { sql };
                Ok(([view.home.clone(), name.schema.clone(), name.name.clone()], sql))
            };
            views.iter().map(statement).collect()
        })
    }
}
