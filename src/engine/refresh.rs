//! Refreshing: one transaction per view, in which its state, its cursors and its history move together.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::audience::Audience;
use super::intake::Intake;
use super::{Cascade, Diff, Error, ErrorKind, Result, Session};
use crate::bind::Unsupported;

use crate::catalog::{HistoryEntry, Note, View};
use crate::db::{Author, DbResult, Scope};
use crate::delta::{self, Options, Program};
use crate::execute::{Executor, Timed, Work};
use crate::ir::{Column, Table};
use crate::sql;
use crate::syntax::Name;

/// The history is trimmed at a session's first refresh, and then after this many.
const TRIM_EVERY: u64 = 500;

/// How a refresh went about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// Nothing was pending.
    Idle,
    /// It worked from the changes.
    Incremental,
    /// It read all the view's input again.
    Full,
    /// A `replace` hook ran in its place.
    Hook,
}

/// The report of one view's refresh.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Refreshed {
    /// The view's name.
    pub view: String,
    /// How it was refreshed.
    pub method: Method,
    /// Why it was recomputed, if it was.
    pub reason: Option<String>,
    /// Why it still differs from its query over the tables, if it does: a view that it reads is behind.
    pub stale_because: Option<String>,
    /// How many changed rows of its sources it took in.
    pub changes_read: u64,
    /// How long it took.
    pub duration: Duration,
    pub(crate) diff: Option<Diff>,
    pub(crate) steps: Vec<Timed>,
}

impl Refreshed {
    pub(super) fn without_work(view: String, method: Method, started: Instant) -> Self {
        let done = Done { work: Work::default(), diff: None };
        Self { view, duration: started.elapsed(), ..refreshed(done, method, None, 0) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Auto,
    Incremental,
    Full,
}

/// How much to find out about the rows that a refresh changes. Each step up costs more.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Detail {
    #[default]
    Nothing,
    Counts,
    Rows,
}

/// `None` leaves a choice to the settings.
#[derive(Debug, Clone, Default)]
pub(crate) struct RefreshOptions {
    pub mode: Option<Mode>,
    pub cascade: Option<Cascade>,
    pub detail: Detail,
    /// Undo it all afterwards.
    pub dry_run: bool,
}

pub(crate) enum Attempt {
    Refreshed(Refreshed),
    Failed {
        view: String,
        error: Error,
    },
    /// A view that it reads failed.
    Skipped {
        view: String,
        because_of: String,
    },
    Paused {
        view: String,
    },
}

/// What bringing a view's state up to date did.
pub struct Done {
    pub work: Work,
    pub diff: Option<Diff>,
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Fast,
    Careful,
    Recompute,
}

impl Session {
    /// Refreshes the named views, or all, and tells `report` of each. A failure skips only its dependants.
    pub(crate) fn refresh_views(
        &mut self,
        names: &[String],
        options: &RefreshOptions,
        report: &mut dyn FnMut(Attempt),
    ) -> Result<()> {
        let result = self.exclusively(|session| {
            let (views, are_named) = (session.find_views(names)?, !names.is_empty());
            match options.dry_run {
                true => {
                    let all = session.cascading(views.clone(), Cascade::Both)?;
                    session.with_attachments(&all, |session| {
                        session.tentatively(|session| session.refresh_in_order(views, are_named, options, report))
                    })
                }
                false => session.refresh_in_order(views, are_named, options, report).map(|()| session.follow_up()),
            }
        });
        self.activity.set(String::new());
        result
    }

    /// The same for a statement, which has one result.
    pub(super) fn refresh_all_or_fail(&mut self, names: &[Name], options: &RefreshOptions) -> Result<Vec<Refreshed>> {
        let views = names.iter().map(|name| self.find_view(name)).collect::<Result<_>>()?;
        let (mut refreshed, mut failure) = (Vec::new(), None);
        self.refresh_in_order(views, true, options, &mut |attempt| match attempt {
            Attempt::Refreshed(view) => refreshed.push(view),
            Attempt::Failed { view, error } => {
                failure.get_or_insert(error.context(format_args!("cannot refresh {view}")));
            }
            Attempt::Skipped { .. } | Attempt::Paused { .. } => {}
        })?;
        failure.map_or(Ok(refreshed), Err)
    }

    /// A paused view is left out, unless it is one of `views` and those `are_named`.
    pub(super) fn refresh_in_order(
        &mut self,
        views: Vec<Arc<View>>,
        are_named: bool,
        options: &RefreshOptions,
        report: &mut dyn FnMut(Attempt),
    ) -> Result<()> {
        self.at_one_instant(|session| session.refresh_each(&views, (are_named, options), report))
    }

    fn refresh_each(
        &mut self,
        views: &[Arc<View>],
        (are_named, options): (bool, &RefreshOptions),
        report: &mut dyn FnMut(Attempt),
    ) -> Result<()> {
        let cascade =
            options.cascade.map_or_else(|| self.setting("cascade_refresh").map(|name| Cascade::parse(&name)), Ok)?;
        let mode = options.mode.unwrap_or(match self.setting("refresh_mode")?.as_str() {
            "incremental" => Mode::Incremental,
            "full" => Mode::Full,
            _ => Mode::Auto,
        });
        if self.database.read_only {
            return Err(Error::new("a database that is open read-only cannot be refreshed"));
        }
        self.catch_up_with_ledgers()?;
        // Each view that is not refreshed, with the failure that it goes back to.
        let mut held_up: Vec<(Arc<View>, String)> = Vec::new();
        let (reached, mut caught_up) = (self.cascading(views.to_vec(), cascade)?, Vec::new());
        for view in reached {
            let name = self.display(&view);
            if !(are_named && views.iter().any(|named| named.is(&view))) && self.schedule_of(&view)?.paused {
                report(Attempt::Paused { view: name });
                continue;
            }
            if let Some((_, cause)) = held_up.iter().find(|(other, _)| view.is_fed_by(other)).cloned() {
                report(Attempt::Skipped { view: name, because_of: cause.clone() });
                held_up.push((view, cause));
                continue;
            }
            let refresh = if options.dry_run { Self::refresh_one } else { Self::refresh_with_hooks };
            let attached = |session: &mut Self| {
                session.with_attachments(std::slice::from_ref(&view), |session| {
                    refresh(session, &view, mode, options.detail)
                })
            };
            match if options.dry_run {
                attached(self)
            } else {
                self.under_lease(&view, attached).and_then(|leased| leased)
            } {
                Ok(refreshed) => {
                    let stale_because = self.stale_upstream(&view, &mut caught_up)?;
                    caught_up.extend(stale_because.is_none().then(|| view.id()));
                    report(Attempt::Refreshed(Refreshed { stale_because, ..refreshed }));
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
                // The transaction is lost, and with it all that was reported so far.
                Err(error) if self.in_transaction() => return Err(error.context(format_args!("cannot refresh {name}"))),
                Err(error) => {
                    report(Attempt::Failed { view: name.clone(), error });
                    held_up.push((view, name));
                }
            }
        }
        Ok(())
    }

    pub(super) fn refresh_one(&mut self, view: &Arc<View>, mode: Mode, detail: Detail) -> Result<Refreshed> {
        let started = Instant::now();
        let view = self.registry()?.current(view).unwrap_or_else(|| view.clone());
        let name = self.display(&view);
        self.activity.set(format!("refreshing {name}"));
        let result = self.audit(&view).and_then(|view| match self.reason_to_rebuild(&view)? {
            Some(reason) => self.rebuild(&view, reason, None, detail, started),
            None if mode != Mode::Full && self.is_known_idle(&view)? => {
                Ok(Refreshed::without_work(String::new(), Method::Idle, started))
            }
            None => self.update(&view, mode, detail, started),
        });
        let result = result.inspect_err(|error| self.record_failure(&view, mode == Mode::Full, error, started));
        result.map(|refreshed| Refreshed { view: name, duration: started.elapsed(), ..refreshed })
    }

    fn reason_to_rebuild(&mut self, view: &View) -> Result<Option<String>> {
        if view.rebuild_reason.is_some() {
            return Ok(view.rebuild_reason.clone());
        }
        match self.mend_index(view) {
            Err(error) if !error.is_final && !self.in_transaction() => Ok(Some("its stored groups are damaged".into())),
            mended => mended.map(|()| None),
        }
    }

    pub(super) fn record_failure(&mut self, view: &View, is_full: bool, error: &Error, started: Instant) {
        if !self.in_transaction() && !error.is_final {
            let message = error.to_string();
            let entry =
                HistoryEntry { is_full, duration: started.elapsed(), error: Some(&message), ..Default::default() };
            // The refresh's own error is the one to report.
            let _ =
                self.atomically(|session| session.catalog(|registry, db| registry.record_history(db, view, &entry)));
        }
    }

    /// Binds the view again and builds it from nothing.
    pub(super) fn rebuild(
        &mut self,
        view: &View,
        reason: String,
        unsupported: Option<Unsupported>,
        detail: Detail,
        started: Instant,
    ) -> Result<Refreshed> {
        self.refuse_if_displaced(view)?;
        let compiled = self
            .recompile(view, unsupported)
            .map_err(|error| error.context(format_args!("it is broken ({reason})")))?;
        self.refuse_cycle(&View::new(
            &view.home,
            &view.key,
            view.name.clone(),
            compiled.definition.clone(),
            compiled.plan.clone(),
        ))?;
        let record = |session: &mut Self, view: &View, done: &Done| {
            session.record(view, done, Method::Full, Some(&reason), 0, started).map(drop)
        };
        let (_, done) = self.build_or_fall_back(view, compiled, detail, &record)?;
        Ok(refreshed(done, Method::Full, Some(reason), 0))
    }

    fn update(&mut self, view: &View, mode: Mode, detail: Detail, started: Instant) -> Result<Refreshed> {
        // After an error, only a transaction of our own can start again.
        let can_retry = !self.in_transaction();
        let mut way = if can_retry { Way::Fast } else { Way::Careful };
        let mut reason = view
            .definition
            .full_refresh
            .clone()
            .or((mode == Mode::Full).then(|| "a full refresh was asked for".to_owned()));
        loop {
            let error = match self
                .atomically(|session| session.apply_changes(view, (mode, &mut way, &mut reason), detail, started))
            {
                Err(error) if can_retry && !error.is_final && !error.is_about_input => error,
                result => return result,
            };
            let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
            match way {
                Way::Fast if error.is_about_values() => way = Way::Careful,
                Way::Fast | Way::Careful => {
                    way = Way::Recompute;
                    reason.get_or_insert(format!("working from its changes failed ({cause})"));
                }
                Way::Recompute if view.definition.full_refresh.is_none() && error.is_about_values() => {
                    let unsupported = Unsupported(format!("its stages fail where its query does not ({cause})"));
                    return self
                        .rebuild(view, unsupported.0.clone(), Some(unsupported), detail, started)
                        .map_err(|_| error);
                }
                Way::Recompute => return Err(error),
            }
        }
    }

    /// Recomputes if there is a `reason` to, or if that is cheaper. `way` is left as the one that was taken.
    fn apply_changes(
        &mut self,
        view: &View,
        (mode, way, reason): (Mode, &mut Way, &mut Option<String>),
        detail: Detail,
        started: Instant,
    ) -> Result<Refreshed> {
        let changes = self.intake(view)?;
        let view = &*self.registry()?.current(view).unwrap_or_else(|| Arc::new(view.clone()));
        let misfit = || changes.found.values().find_map(|found| found.misfit.clone());
        let new_columns = || view.definition.full_refresh.clone().filter(|_| view.definition.has_columns_from_data);
        if let Some(reason) = view.rebuild_reason.clone().or_else(misfit).or_else(new_columns) {
            return self.rebuild(view, reason, None, detail, started).map_err(|error| error.of_source());
        }
        *reason = reason.take().or_else(|| changes.found.values().find_map(|found| found.gap.clone()));
        let changes_read = changes.total();
        if changes.tick.as_ref().is_some_and(|tick| tick.reaches_all_rows) {
            reason.get_or_insert("the clock reaches all its rows".to_owned());
        }
        if reason.is_none() && changes_read == 0 && changes.tick.as_ref().is_none_or(|tick| !tick.matters) {
            self.finish_intake(view, &changes)?;
            return Ok(Refreshed::without_work(String::new(), Method::Idle, started));
        }
        if reason.is_none() && mode == Mode::Auto && self.prefers_recompute(view, &changes)? {
            *reason = Some("that is cheaper than working through so many changes".to_owned());
        }
        self.record_instant(view, changes.tick.as_ref())?;
        let mut audience = self.audience(view, detail)?;
        audience.sink = self.sink_of(view)?;
        let done = if reason.is_some() {
            *way = Way::Recompute;
            let before = self.keep_rows_before(view, &audience)?;
            let work = self.load_state(view, &changes)?;
            Done { work, diff: self.report_rows_since(view, before, audience)? }
        } else {
            self.work_from_changes(view, &changes, *way == Way::Careful, audience)?
        };
        self.finish_intake(view, &changes)?;
        let reason =
            reason.clone().or(done.work.reread_everything.then(|| "every change reaches all its rows".to_owned()));
        let method = if reason.is_some() { Method::Full } else { Method::Incremental };
        self.record(view, &done, method, reason.as_deref(), changes_read, started)?;
        Ok(refreshed(done, method, reason, changes_read))
    }

    fn work_from_changes(
        &mut self,
        view: &View,
        changes: &Intake,
        careful: bool,
        mut audience: Audience,
    ) -> Result<Done> {
        let plan = view.plan()?;
        self.note_index_change(view)?;
        let changed = self.profiles(view, &plan, changes)?;
        let program = delta::incremental(
            &plan,
            &changed,
            Options {
                careful,
                report_change: audience.wants_change(),
                without_merge: view.definition.is_in_lake,
                instants: changes.tick.as_ref().map(super::clock::Tick::instants),
            },
        );
        let work = self.run_program(view, changes, (program, &delta::change_columns(&plan)), |scope, change| {
            audience.hand_on(scope, &plan, change)
        })?;
        Ok(Done { work, diff: self.dismiss(view, audience)? })
    }

    pub(super) fn run_program(
        &mut self,
        view: &View,
        changes: &Intake,
        (program, columns): (Program, &[(String, Column)]),
        on_change: impl FnOnce(&Scope, &str) -> DbResult<()>,
    ) -> Result<Work> {
        let (plan, sources, name, activity) =
            (view.plan()?, self.source_tables(view, changes)?, self.display(view), self.activity());
        let tables = |table: Table| table_sql(view, &plan, &sources, table);
        let watcher = |step: &str| activity.set(format!("{name}: {step}"));
        self.as_defined(&view.definition, view.definition.full_refresh.is_some(), |session| {
            let connection = &session.connection;
            let executor = Executor::new(connection, &tables, &mut session.memory.sizes).watched_by(&watcher);
            // The only step of a FULL_REFRESH view is its query.
            let author =
                if view.definition.full_refresh.is_some() { view.definition.author() } else { Author::Openivm };
            Ok(connection.written_by(author, |_| executor.run(columns, program, on_change))?)
        })
    }

    fn record(
        &mut self,
        view: &View,
        done: &Done,
        method: Method,
        reason: Option<&str>,
        changes_read: u64,
        started: Instant,
    ) -> Result<()> {
        let Work { rows_recomputed, rows_written, ref steps, .. } = done.work;
        let duration = started.elapsed();
        let is_full = method == Method::Full;
        let entry =
            HistoryEntry { is_full, duration, changes_read, rows_recomputed, rows_written, reason, error: None };
        self.catalog(|registry, connection| registry.record_history(connection, view, &entry))?;
        if !self.hooks(view, "after")?.is_empty() {
            self.set_note(view, Note::AfterHookOwed, Some("true"))?;
        }
        if self.refreshes.is_multiple_of(TRIM_EVERY) {
            self.catalog(|registry, connection| registry.trim_history(connection, &view.home))?;
        }
        self.refreshes += 1;
        if self.setting("profile_refresh")? == "true" {
            let rest = duration.saturating_sub(steps.iter().map(|step| step.duration).sum());
            let steps: Vec<(&str, Duration, u64)> = steps
                .iter()
                .map(|step| (step.name.as_str(), step.duration, step.rows))
                .chain([("bookkeeping", rest, changes_read)])
                .collect();
            let days = self.setting("profile_retention_days")?.parse().unwrap_or(0);
            self.catalog(|registry, connection| registry.record_profile(connection, view, &steps, days))?;
        }
        Ok(())
    }
}

/// `sources` are as [`Session::source_tables`] gives them.
pub fn table_sql(view: &View, plan: &crate::plan::Plan, sources: &[[String; 2]], table: Table) -> String {
    match table {
        Table::Source(source) => sources[source][0].clone(),
        Table::Pending(source) => sources[source][1].clone(),
        Table::State(stage) => view.state_table(plan, stage),
        Table::Temp(temp) => sql::temp_name(temp),
    }
}

fn refreshed(done: Done, method: Method, reason: Option<String>, changes_read: u64) -> Refreshed {
    Refreshed {
        view: String::new(),
        method,
        reason,
        stale_because: None,
        changes_read,
        duration: Duration::ZERO,
        diff: done.diff,
        steps: done.work.steps,
    }
}
