//! The clock as a source. A view that reads it holds its query's rows at one instant, which commits with them.

use compiler::delta::has_moved;
use compiler::ir::{ColumnIds, Relation, Scalar, Type};
use compiler::plan::Boundary;
use compiler::sql;
use db::{Connection, DbResult, Queryable};

use super::{Changes, Pending, Source, Tracker};
use crate::catalog::{Catalog, Note, Reading, Reason, Time, View, parse_time};
use crate::error::Result;
use crate::settings::{self, with_settings};

/// How the clock went on since a view's instant.
#[derive(Debug, Clone)]
pub struct Tick {
    pub before: Time,
    pub now: Time,
    /// Whether anything that the view derives from the clock differs.
    pub matters: bool,
    /// Whether that can change any row of one of its sources.
    pub reaches_all_rows: bool,
}

pub fn instant(time: Time) -> Scalar {
    Scalar::Literal(Some(format!("{}+00", time.naive_utc())), Scalar::now().ty())
}

impl Tick {
    pub fn instants(&self) -> [Scalar; 2] {
        [if self.matters { self.before } else { self.now }, self.now].map(instant)
    }
}

/// DuckDB's time, which stands still in a transaction, unless `openivm_clock` or `fixed` gives another.
pub fn present_instant(connection: &Connection, fixed: Option<Time>) -> DbResult<Time> {
    let set = parse_time(&settings::CLOCK.get(connection)?).or(fixed);
    set.map_or_else(|| connection.one("SELECT system.main.now()", &[]), Ok)
}

pub fn recorded_instant(catalog: &Catalog, view: &View) -> Option<Time> {
    catalog.note(view, Note::Instant).and_then(parse_time).filter(|_| view.definition.reads_clock)
}

pub struct Clock<'a> {
    pub view: &'a View,
}

impl Clock<'_> {
    fn tick(&self, tracker: &Tracker<Reading>) -> DbResult<Tick> {
        let (view, connection) = (self.view, tracker.connection);
        let (plan, now) = (view.plan()?, present_instant(connection, tracker.instant)?);
        let before = recorded_instant(&tracker.store, view).unwrap_or(now);
        if plan.boundaries().is_empty() {
            return Ok(Tick { before, now, matters: false, reaches_all_rows: false });
        }
        let (instants, mut ids) = ([before, now].map(instant), ColumnIds::default());
        let any_moved = |boundaries: Vec<Boundary>| {
            Scalar::either(boundaries.iter().map(|boundary| has_moved(boundary, &instants)))
        };
        let flags = [plan.boundaries(), plan.boundaries_over_all_rows()]
            .map(|found| (ids.fresh("moved", Type::Boolean), any_moved(found)));
        let columns = flags.clone().map(|(column, _)| (column.label(), column));
        let query = sql::query(&Relation::unit().project(flags), &columns, &[], &|_| String::new());
        let (matters, reaches_all_rows) =
            with_settings(connection, &view.definition.settings, || connection.one(&query, &[]))?;
        Ok(Tick { before, now, matters, reaches_all_rows })
    }
}

impl Source for Clock<'_> {
    fn kind(&self, _: &Catalog) -> Option<&'static str> {
        Some("clock")
    }

    fn describe(&self, _: &mut Tracker<Reading>) -> Result<String> {
        Ok("read once for each refresh".to_owned())
    }

    fn start(&self, _: &mut Tracker) -> Result<()> {
        Ok(())
    }

    fn pending(&self, tracker: &mut Tracker<Reading>) -> Result<Pending> {
        let Tick { before, matters, .. } = self.tick(tracker)?;
        let age = matters.then(|| format!("its rows are those of {} UTC", before.format("%Y-%m-%d %H:%M:%S")));
        Ok(Pending { age, ..Pending::default() })
    }

    fn behind_since(&self, tracker: &mut Tracker<Reading>) -> Result<Option<Time>> {
        Ok(recorded_instant(&tracker.store, self.view))
    }

    fn outline(&self, _: &mut Tracker<Reading>) -> Result<Changes> {
        Ok(Changes::default())
    }

    fn changes(&self, tracker: &mut Tracker, _: bool) -> Result<Changes> {
        let tick = self.tick(&tracker.reading())?;
        let reason = tick.reaches_all_rows.then(|| Reason::Gap("the clock reaches all its rows".to_owned()));
        Ok(Changes { reason, tick: Some(tick), ..Changes::default() })
    }

    fn trim(&self, tracker: &mut Tracker, changes: &Changes, were_applied: bool) -> Result<()> {
        let Some(tick) = changes.tick.as_ref().filter(|_| were_applied) else { return Ok(()) };
        Ok(tracker.store.set_note(self.view, Note::Instant, Some(&tick.now.naive_utc().to_string()))?)
    }
}
