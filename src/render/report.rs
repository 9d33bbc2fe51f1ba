//! What openivm says of views: on creating, refreshing, explaining and verifying them.

use std::io;
use std::time::Duration;

use engine::inspect::{Explanation, Status, Verdict, Verified};
use engine::refresh::{Attempt, Method, Refreshed};
use engine::session::Created;
use engine::transaction::Action;
use engine::view::Diff;
use serde_json::{Value, json};

use super::boxed::{self, Column, Painted, plain};
use super::{Format, Grid, Output, Palette, counted, printable, profile, tree};

type Paint = fn(Palette, &str) -> String;

pub fn duration(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds if seconds < 1.0 => format!("{:.0} ms", seconds * 1000.0),
        seconds => format!("{seconds:.2} s"),
    }
}

pub(super) fn method_name(method: Method) -> &'static str {
    match method {
        Method::Idle => "none",
        Method::Incremental => "incremental",
        Method::Full => "full",
        _ => "hook",
    }
}

fn cell(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

fn millis(duration: Duration) -> Option<String> {
    cell(format!("{:.3}", duration.as_secs_f64() * 1000.0))
}

fn totals(diff: &Diff, palette: Palette) -> String {
    let part = |sign: char, count: u64, paint: fn(Palette, &str) -> String| {
        (if count == 0 { Palette::dim } else { paint })(palette, &format!("{sign}{count}"))
    };
    format!(
        "{} {} {} rows",
        part('+', diff.added, Palette::good),
        part('~', diff.changed, Palette::changed),
        part('-', diff.removed, Palette::bad)
    )
}

fn diff_as_json(diff: &Diff) -> Value {
    let object = |row: &Option<Vec<Option<String>>>| {
        row.as_ref().map(|cells| {
            diff.columns.iter().zip(cells).map(|((name, _), cell)| (name.clone(), json!(cell))).collect::<Value>()
        })
    };
    diff.rows.iter().map(|row| json!({"before": object(&row.before), "after": object(&row.after)})).collect()
}

pub fn refresh_line(refreshed: &Refreshed, is_dry_run: bool, palette: Palette) -> String {
    let mut parts = vec![palette.bold(&printable(&refreshed.view))];
    if refreshed.method == Method::Idle {
        parts.extend(refreshed.stale_because.is_none().then(|| palette.dim("up to date")));
    } else {
        parts.extend([
            palette.good(if is_dry_run { "would be refreshed" } else { "refreshed" }),
            method_name(refreshed.method).to_owned(),
        ]);
        parts.extend(refreshed.diff.iter().map(|diff| totals(diff, palette)));
        parts.extend(
            (refreshed.changes_read > 0).then(|| format!("from {}", counted(refreshed.changes_read, "change"))),
        );
        parts.push(palette.dim(&duration(refreshed.duration)));
        parts.extend(refreshed.reason.iter().map(|reason| palette.dim(&printable(&format!("because {reason}")))));
    }
    if let Some(reason) = &refreshed.stale_because {
        parts.extend([palette.changed("stale"), printable(&format!("because {reason}"))]);
    }
    parts.join("  ")
}

/// The status and the reason of a refresh, for machines.
pub(super) fn status_and_reason(refreshed: &Refreshed) -> (&'static str, Option<String>) {
    match &refreshed.stale_because {
        Some(reason) => ("stale", Some(reason.clone())),
        None if refreshed.method == Method::Idle => ("up to date", None),
        None => ("refreshed", refreshed.reason.clone()),
    }
}

impl Output {
    pub fn created(&mut self, Created { explanation, replaced, rows, duration: took }: &Created) -> io::Result<()> {
        let palette = self.aside_palette();
        let (name, verb) =
            (palette.bold(&printable(&explanation.name)), palette.good(if *replaced { "replaced" } else { "created" }));
        let heading = format!(
            "{name}  {verb}  {}  {}  {}",
            explanation.refresh_type,
            rows.map_or_else(|| "no data".to_owned(), |rows| counted(rows, "row")),
            palette.dim(&duration(*took))
        );
        self.aside(&[vec![heading], tree::stages(&explanation.tree, false, palette)].concat().join("\n"))
    }

    pub fn actions(&mut self, actions: &[Action]) -> io::Result<()> {
        let palette = self.aside_palette();
        actions.iter().try_for_each(|Action { subject, verb, detail }| {
            let verb = if verb == "unchanged" { palette.dim(verb) } else { palette.good(verb) };
            let detail = detail.as_ref().map(|detail| palette.dim(&format!("  {}", printable(detail))));
            self.aside(&format!("{}  {verb}{}", palette.bold(&printable(subject)), detail.unwrap_or_default()))
        })
    }

    pub fn dropped(&mut self, names: &[String]) -> io::Result<()> {
        names
            .iter()
            .try_for_each(|name| self.aside(&format!("{}  dropped", self.aside_palette().bold(&printable(name)))))
    }

    fn refresh_report(&self, refreshed: &Refreshed, is_dry_run: bool, palette: Palette) -> String {
        let table = refreshed.diff.as_ref().and_then(|diff| self.diff_table(diff, palette));
        std::iter::once(refresh_line(refreshed, is_dry_run, palette)).chain(table).collect::<Vec<String>>().join("\n")
    }

    /// For a statement, whose report is not a result.
    pub fn refreshed(&mut self, refreshed: &Refreshed) -> io::Result<()> {
        self.aside(&self.refresh_report(refreshed, false, self.aside_palette()))
    }

    /// For the `refresh` command, as each view is done. The other formats wait for [`Self::attempts`].
    pub fn attempt(&mut self, attempt: &Attempt, is_dry_run: bool, with_steps: bool) -> io::Result<()> {
        let palette = self.palette();
        let text = match attempt {
            Attempt::Failed { view, error } => {
                self.error(&anyhow::Error::new(error.clone()).context(format!("cannot refresh {view}")));
                format!("{}  {}", palette.bold(&printable(view)), palette.bad("failed"))
            }
            Attempt::Skipped { view, because_of } => format!(
                "{}  {}  {} failed",
                palette.bold(&printable(view)),
                palette.changed("skipped"),
                printable(because_of)
            ),
            Attempt::Paused { view } => format!("{}  {}", palette.bold(&printable(view)), palette.dim("paused")),
            Attempt::Refreshed(refreshed) => {
                let steps = if with_steps { profile::lines(refreshed, palette) } else { String::new() };
                self.refresh_report(refreshed, is_dry_run, palette) + &steps
            }
        };
        if self.format == Format::Box { self.line(&text) } else { Ok(()) }
    }

    pub fn attempts(&mut self, attempts: &[Attempt], with_diff: bool, with_steps: bool) -> io::Result<()> {
        let conclusion = with_steps.then(|| profile::conclusion(attempts, self.aside_palette())).flatten();
        conclusion.iter().try_for_each(|text| self.aside(text))?;
        if self.format == Format::Box {
            return if attempts.is_empty() { self.line("no materialized views") } else { Ok(()) };
        }
        let extras = [(with_diff, ", diff JSON"), (with_steps, ", steps JSON")]
            .iter()
            .filter(|(wanted, _)| *wanted)
            .map(|(_, column)| *column)
            .collect::<String>();
        let columns = "view, status, method, added BIGINT, changed BIGINT, removed BIGINT, changes_read BIGINT, duration_ms DOUBLE, reason";
        let mut grid = Grid::new(&format!("{columns}{extras}"));
        for attempt in attempts {
            let not_done = |view: &str, status: &str, reason: String| {
                [vec![cell(view), cell(status)], vec![None; 6], vec![Some(reason)]].concat()
            };
            let mut row = match attempt {
                Attempt::Failed { view, error } => not_done(view, "failed", error.to_string()),
                Attempt::Skipped { view, because_of } => not_done(view, "skipped", format!("{because_of} failed")),
                Attempt::Paused { view } => vec![cell(view), cell("paused")],
                Attempt::Refreshed(refreshed @ Refreshed { view, method, changes_read, duration, diff, .. }) => {
                    let count = |pick: fn(&Diff) -> u64| {
                        diff.as_ref().map(pick).or((*method == Method::Idle).then_some(0)).and_then(cell)
                    };
                    let (status, reason) = status_and_reason(refreshed);
                    let mut row = vec![
                        cell(view),
                        cell(status),
                        cell(method_name(*method)),
                        count(|diff| diff.added),
                        count(|diff| diff.changed),
                    ];
                    row.extend([count(|diff| diff.removed), cell(changes_read), millis(*duration), reason]);
                    row.extend(with_diff.then(|| diff.as_ref().map(diff_as_json).and_then(cell)));
                    row.extend(with_steps.then(|| cell(profile::as_json(refreshed))));
                    row
                }
            };
            row.resize(grid.headings.len(), None);
            grid.rows.push(row);
        }
        self.grid(&grid)
    }

    pub fn explanations(&mut self, explanations: &[Explanation]) -> io::Result<()> {
        if self.format == Format::Box {
            let texts: Vec<String> =
                explanations.iter().map(|explanation| explained(explanation, self.palette())).collect();
            return self.line(&if texts.is_empty() { "no materialized views".to_owned() } else { texts.join("\n\n") });
        }
        let (nested, plain) =
            (if self.format.is_json() { "JSON" } else { "VARCHAR" }, Palette::new(super::ColorChoice::Never, false));
        let mut grid = Grid::new(&format!(
            "view, type, type_code INTEGER, state, pending BIGINT, recomputes_because, next_refresh, stages {nested}, sql {nested}, provisions {nested}"
        ));
        for explanation in explanations {
            let Explanation { name, refresh_type, recomputes, freshness, next_refresh, tree: root, sql, provisions } =
                explanation;
            let (stages, sql) = match self.format.is_json() {
                true => (tree::stages_as_json(root).to_string(), json!(sql).to_string()),
                false => (
                    tree::stages(root, true, plain).join("\n"),
                    sql.iter().map(|statement| format!("{statement};\n")).collect(),
                ),
            };
            let (state, pending) = (
                freshness.as_ref().and_then(|(state, _)| cell(state.word())),
                freshness.as_ref().and_then(|(_, pending)| cell(pending)),
            );
            let reason = recomputes.clone().or_else(|| freshness.as_ref()?.0.reason().map(String::from));
            grid.rows.push(vec![
                cell(name),
                cell(refresh_type),
                cell(refresh_type.code()),
                state,
                pending,
                reason,
                next_refresh.clone(),
                Some(stages),
                Some(sql),
                (!provisions.is_empty())
                    .then(|| if self.format.is_json() { json!(provisions).to_string() } else { provisions.join("\n") }),
            ]);
        }
        self.grid(&grid)
    }

    pub fn status(&mut self, views: &[Status]) -> io::Result<()> {
        let sources = |view: &Status| {
            view.sources
                .iter()
                .map(|(name, capture)| format!("{name} ({})", capture.as_deref().unwrap_or("not captured")))
                .collect::<Vec<String>>()
                .join(", ")
        };
        if self.format == Format::Box {
            return self.line(&if views.is_empty() {
                "no materialized views".to_owned()
            } else {
                self.status_for_people(views)
            });
        }
        let nested = if self.format.is_json() { "JSON" } else { "VARCHAR" };
        let mut grid = Grid::new(&format!(
            "view, type, state, pending BIGINT, last_refresh, schedule, rows BIGINT, state_rows BIGINT, sources {nested}, reason, undelivered, without_state"
        ));
        for view in views {
            let scan_ms = |name: &String| view.scans.iter().find(|scan| scan.source == *name).map(|scan| scan.millis);
            let source = |(name, capture): &(String, _)| {
                let mut source = json!({"name": name, "capture": capture, "scan_ms": scan_ms(name)});
                if let Some(log) = view.logs.iter().find(|log| log.source == *name) {
                    (source["lag_seconds"], source["held_log_bytes"]) = (log.lag_seconds.into(), log.held_bytes.into());
                }
                source
            };
            let as_json = view.sources.iter().map(source).collect::<Value>();
            let mut row = vec![
                cell(&view.name),
                cell(view.refresh_type),
                cell(view.freshness.word()),
                cell(view.pending),
                cell(&view.last_refresh),
                view.schedule.clone(),
            ];
            row.extend([view.rows.and_then(cell), view.state_rows.and_then(cell)]);
            row.extend([
                if self.format.is_json() { cell(as_json) } else { cell(sources(view)) },
                view.freshness.reason().and_then(cell),
                view.undelivered.iter().map(ToString::to_string).reduce(|all, next| format!("{all}; {next}")),
                view.without_state.clone(),
            ]);
            grid.rows.push(row);
        }
        self.grid(&grid)
    }

    fn status_for_people(&self, views: &[Status]) -> String {
        let palette = self.palette();
        let column = |name: &str, is_number: bool, value: &dyn Fn(&Status) -> Painted| Column {
            header: vec![(name.to_owned(), Palette::bold)],
            is_number,
            cells: views.iter().map(value).collect(),
        };
        let number = |count: Option<u64>| plain(&count.and_then(cell).unwrap_or_default());
        let columns = vec![
            column("view", false, &|view| plain(&view.name)),
            column("state", false, &|view| (view.freshness.word().to_owned(), tree::colour_of(&view.freshness))),
            column("pending", true, &|view| number(Some(view.pending))),
            column("type", false, &|view| plain(&view.refresh_type.to_string())),
            column("schedule", false, &|view| {
                view.schedule.as_deref().map_or(("manual".to_owned(), Palette::dim), plain)
            }),
            column("rows", true, &|view| number(view.rows)),
            column("last refresh (UTC)", false, &|view| plain(&view.last_refresh)),
        ];
        let mut lines = vec![boxed::draw(columns, self.width(), true, palette).0];
        lines.extend(views.iter().filter_map(|view| {
            Some(printable(&format!("{} is {}: {}", view.name, view.freshness.word(), view.freshness.reason()?)))
        }));
        lines.extend(views.iter().filter_map(|view| {
            Some(printable(&format!(
                "{} keeps no state and runs its whole query at each refresh, since {}",
                view.name,
                view.without_state.as_ref()?
            )))
        }));
        let waiting = |view: &Status| {
            view.undelivered.iter().map(|own| printable(&format!("{}: {own}", view.name))).collect::<Vec<String>>()
        };
        lines.extend(views.iter().flat_map(waiting));
        let scan_of = |name: &str| views.iter().flat_map(|view| &view.scans).find(|scan| scan.source == name);
        let source = |(name, capture): &(&str, Option<&str>)| {
            let scan = scan_of(name)
                .map(|scan| format!(", last scan {}", duration(Duration::from_secs_f64(scan.millis / 1000.0))));
            let log = views.iter().flat_map(|view| &view.logs).find(|log| log.source == *name).map(|log| {
                let lag = log.lag_seconds.map(|lag| format!(", lag {}", duration(Duration::from_secs_f64(lag))));
                format!("{}, its slot holds {:.1} MB of log", lag.unwrap_or_default(), log.held_bytes as f64 / 1e6)
            });
            format!("{name} ({}{})", capture.unwrap_or("not captured"), log.or(scan).unwrap_or_default())
        };
        let sources: Vec<String> = tree::tables(views).iter().map(source).collect();
        lines.extend(
            (!sources.is_empty()).then(|| palette.dim(&printable(&format!("sources: {}", sources.join(", "))))),
        );
        for (name, _) in
            tree::tables(views).iter().filter(|(name, _)| scan_of(name).is_some_and(|scan| scan.suggests_triggers))
        {
            lines.push(printable(&format!(
                "scanning {name} was most of its last refresh; if its loaders only insert, update and delete, \
                 ALTER TABLE {name} SET CAPTURE TRIGGERS saves that"
            )));
        }
        lines.join("\n")
    }

    pub fn verified(&mut self, views: &[Verified]) -> io::Result<()> {
        let (palette, mut grid) = (
            self.palette(),
            Grid::new(
                "view, status, missing BIGINT, changed BIGINT, extra BIGINT, repaired BOOLEAN, reason, diff JSON",
            ),
        );
        for Verified { view, verdict, repaired } in views {
            let (status, paint, reason, diff): (&str, Paint, Option<&str>, Option<&Diff>) = match verdict {
                Verdict::Equal => ("ok", Palette::good, None, None),
                Verdict::Differs { diff, may_be_ties } => (
                    "differs",
                    Palette::bad,
                    may_be_ties.then_some("if its query has ties or an unordered list, both may be right"),
                    Some(diff),
                ),
                Verdict::Damaged(reason) => ("differs", Palette::bad, Some(reason), None),
                Verdict::NotChecked(reason) => ("not checked", Palette::changed, Some(reason), None),
                Verdict::Failed(reason) => ("failed", Palette::bad, Some(reason), None),
            };
            let count = |pick: fn(&Diff) -> u64| diff.map(pick).or((status == "ok").then_some(0)).and_then(cell);
            let counts = [count(|diff| diff.added), count(|diff| diff.changed), count(|diff| diff.removed)];
            grid.rows.push(
                [
                    &[cell(view), cell(status)][..],
                    &counts,
                    &[cell(repaired), reason.and_then(cell), diff.map(diff_as_json).and_then(cell)],
                ]
                .concat(),
            );
            if self.format == Format::Box {
                let mut parts = vec![palette.bold(&printable(view)), paint(palette, status)];
                parts.extend(
                    diff.map(|diff| format!("{} from its query", totals(diff, palette)))
                        .into_iter()
                        .chain(repaired.then(|| palette.good("repaired"))),
                );
                parts.extend(reason.map(|reason| palette.dim(&printable(reason))));
                self.line(&parts.join("  "))?;
                diff.and_then(|diff| self.diff_table(diff, palette)).map_or(Ok(()), |table| self.line(&table))?;
            }
        }
        match self.format {
            Format::Box if views.is_empty() => self.line("no materialized views"),
            Format::Box => Ok(()),
            _ => self.grid(&grid),
        }
    }
}

fn explained(explanation: &Explanation, palette: Palette) -> String {
    let Explanation { name, refresh_type, recomputes, freshness, next_refresh, tree: root, sql, provisions } =
        explanation;
    let mut heading = format!("{}  {refresh_type}", palette.bold(&printable(name)));
    if let Some((freshness, pending)) = freshness {
        heading += &format!(
            "  {}  {} pending",
            tree::colour_of(freshness)(palette, freshness.word()),
            counted(*pending, "change")
        );
    }
    let mut lines = [vec![heading], tree::stages(root, true, palette)].concat();
    lines.extend(recomputes.iter().map(|reason| printable(&format!("recomputed on every refresh, because {reason}"))));
    let behind = freshness
        .iter()
        .filter(|_| recomputes.is_none())
        .filter_map(|(freshness, _)| Some(format!("{}, because {}", freshness.word(), freshness.reason()?)));
    lines.extend(
        behind.map(|line| printable(&line)).chain(next_refresh.iter().map(|choice| format!("next refresh: {choice}"))),
    );
    lines.extend((!provisions.is_empty()).then(|| "it would provision:".to_owned()));
    lines.extend(provisions.iter().map(|element| printable(&format!("  {element}"))));
    lines.extend(sql.iter().map(|statement| format!("\n{statement};")));
    lines.join("\n")
}
