//! The steps of `refresh --profile`, and what to do about the slowest.

use std::time::Duration;

use engine::inspect::{Activity, TimedStep};
use engine::refresh::{Attempt, Refreshed};
use serde_json::{Value, json};

use super::report::duration;
use super::{Palette, printable};

pub fn lines(refreshed: &Refreshed, palette: Palette) -> String {
    let line = |step: &TimedStep| {
        let millis = step.duration.as_secs_f64() * 1000.0;
        format!(
            "\n{}  {}",
            palette.dim(&format!(
                "{millis:>10.1} ms {:>10} {}",
                step.rows,
                if step.rows == 1 { "row " } else { "rows" }
            )),
            printable(&step.describe())
        )
    };
    refreshed.profile().iter().map(line).collect()
}

pub fn as_json(refreshed: &Refreshed) -> Value {
    let step = |step: &TimedStep| {
        let millis = step.duration.as_secs_f64() * 1000.0;
        json!({"name": step.name, "duration_ms": millis, "rows": step.rows, "subject": step.subject, "reads": step.reads})
    };
    refreshed.profile().iter().map(step).collect()
}

fn advice(refreshed: &Refreshed, step: &TimedStep) -> String {
    let view = &refreshed.view;
    match &step.activity {
        Activity::Scanning(table) => format!(
            "{table} was scanned for changes that were not logged, such as another client's. Load it through openivm; or if its loaders only insert, \
             update and delete, use ALTER TABLE {table} SET CAPTURE TRIGGERS"
        ),
        Activity::Building => format!(
            "this was computed from all its input, because {}. Refresh after smaller loads, and see with openivm \
             explain-view {view} whether it can work from changes",
            refreshed.reason.as_deref().unwrap_or("the change rewrote most of the stage before it")
        ),
        Activity::Reevaluating => {
            "each touched group or partition is computed again. Use a key that makes those smaller, or an \
             aggregate that can be updated from changes, such as sum or count"
                .to_owned()
        }
        Activity::LookingUp(tables) => format!(
            "the changed keys are looked for in {}. Store those rows in the order of the join key, so that DuckDB can skip most of them",
            tables.join(", ")
        ),
        Activity::Writing => {
            format!(
                "writing takes longer with more rows and columns. Leave out the columns of {view} that no one reads"
            )
        }
        Activity::WorkingOnChanges => {
            "this grows with the number of changed rows. Have the loader write only the rows that really change"
                .to_owned()
        }
        Activity::Bookkeeping => {
            "most of the time went to checking the views, planning and committing, and not to computing rows. A \
             process that stays, as openivm serve does, repeats less of that"
                .to_owned()
        }
    }
}

/// `None` if no step ran.
pub fn conclusion(attempts: &[Attempt], palette: Palette) -> Option<String> {
    let refreshed =
        attempts.iter().filter_map(|attempt| if let Attempt::Refreshed(view) = attempt { Some(view) } else { None });
    let steps = refreshed.flat_map(|view| view.profile().into_iter().map(move |step| (view, step)));
    // Bookkeeping is many small things, and so is named only if it outweighs all the work on rows.
    let (fixed, others): (Vec<_>, Vec<_>) = steps.partition(|(_, step)| step.activity == Activity::Bookkeeping);
    let total = |steps: &[(&Refreshed, TimedStep)]| steps.iter().map(|(_, step)| step.duration).sum::<Duration>();
    let larger = if total(&fixed) > total(&others) { fixed } else { others };
    let (view, step) = larger.into_iter().max_by_key(|(_, step)| step.duration)?;
    Some(format!(
        "{} {} in {}, {}\n{} {}",
        palette.bold("slowest:"),
        duration(step.duration),
        printable(&view.view),
        printable(&step.describe()),
        palette.bold("advice:"),
        printable(&advice(view, &step))
    ))
}
