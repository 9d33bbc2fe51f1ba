//! Runs the steps of a refresh on a connection, fitting each to what the earlier ones found.

mod spread;

pub use spread::cover;

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use compiler::delta::{self, Extent, Facts, Program, Spread};
use compiler::ir::{
    Accumulate, Column, ColumnId, Merge, Relation, Removed, Scalar, SharedId, Step, Table, TempId, Type,
};
use compiler::sql::{self, Tables};
use compiler::threshold::Threshold;
use db::{Collection, Connection, DbError, DbResult, Planning, Queryable, Repeated, Scope, Value};

/// An update has the next checkpoint write its row group again, which has this many rows.
const ROW_GROUP: Threshold = Threshold::of(122_880);

/// Without the optimizer, a MERGE hashes all its target.
pub const MOST_MERGED_AS_WRITTEN: Threshold = Threshold::of(10_000);

/// Writing fewer rows of a stage is quick, whatever part of it they are.
const FLOOD: Threshold = Threshold::of(50_000);

/// Estimates of how many rows tables have, by the SQL that names them.
pub type Sizes = HashMap<String, u64>;

/// What was found out about the values of large tables. It goes by the SQL that names a table, and by columns.
#[derive(Clone, Default)]
pub struct Surveyed {
    /// See [`Facts::is_scattered`].
    scattered: HashMap<(String, String), bool>,
    /// See [`Facts::distinct`]. It holds until the table has doubled.
    distinct: HashMap<(String, String, u64), Vec<u64>>,
}

impl Surveyed {
    pub fn extend(&mut self, other: Self) {
        self.scattered.extend(other.scattered);
        self.distinct.extend(other.distinct);
    }
}

/// So many rows are copied in less time than any statement takes.
const MOST_COPIED_ROWS: u64 = 2048;

/// A smaller table is scanned in a few milliseconds.
const VERY_LARGE: Threshold = Threshold::of(2_000_000);

/// What a program did.
#[derive(Debug, Clone, Default)]
pub struct Work {
    /// Rows that were evaluated afresh, and not derived from a change.
    pub rows_recomputed: u64,
    pub rows_written: u64,
    pub reread_everything: bool,
    /// The stages whose tables grew past one of a series of sizes, each an eighth above the last.
    pub grown: Vec<SharedId>,
    /// See [`Step::StopIfFlooded`].
    pub stopped_after: Option<SharedId>,
    /// Whether it stopped before it wrote the view's rows, because the change reaches too many.
    pub is_flooded: bool,
    /// How many rows the change that it reported adds, and how many it removes.
    pub reported: [u64; 2],
    /// The sources and columns in which it looked for a few keys by reading all rows.
    pub missed_copies: Vec<(usize, String)>,
    pub steps: Vec<Timed>,
}

impl Work {
    pub fn millis(&self) -> f64 {
        self.steps.iter().map(|step| step.duration).sum::<Duration>().as_secs_f64() * 1000.0
    }
}

#[derive(Debug, Clone)]
pub struct Timed {
    pub name: &'static str,
    pub stage: SharedId,
    /// The sources, and the changes of sources, that it read.
    pub inputs: Vec<Table>,
    /// Whether it evaluated rows afresh.
    pub recomputes: bool,
    pub writes: bool,
    pub duration: Duration,
    pub rows: u64,
}

/// What it takes to keep a view's statements for its next refresh.
pub struct Reuse<'a> {
    /// See [`Repeated::under`].
    pub context: u64,
    /// The tables that are fit for [`Facts::plain_rows`].
    pub is_plain: &'a dyn Fn(Table) -> bool,
    /// The changes of some sources, by their positions. Steps that read no table need no new plan after any DDL.
    pub pending: HashMap<usize, &'a Collection<'a>>,
    /// The source and the column of each sorted copy, by its number.
    pub sorted: HashMap<usize, (usize, String)>,
    pub surveyed: &'a mut Surveyed,
}

pub struct Executor<'a> {
    connection: &'a Connection,
    tables: Tables<'a>,
    /// The stages' own tables, if they are read through a query.
    targets: Option<Tables<'a>>,
    sizes: &'a mut Sizes,
    /// Is told the name of each step as it starts.
    watcher: &'a dyn Fn(&str),
    reuse: Option<Reuse<'a>>,
    /// Those of the step under way.
    parameters: Vec<Value>,
    temps: HashMap<TempId, Collection<'a>>,
    written: HashMap<SharedId, u64>,
    extents: HashMap<(TempId, String), Extent>,
    spreads: HashMap<(TempId, ColumnId), Spread>,
    work: Work,
}

impl<'a> Executor<'a> {
    pub fn new(connection: &'a Connection, tables: Tables<'a>, sizes: &'a mut Sizes) -> Self {
        Self {
            connection,
            tables,
            targets: None,
            sizes,
            watcher: &|_| {},
            reuse: None,
            parameters: Vec::new(),
            temps: HashMap::new(),
            written: HashMap::new(),
            extents: HashMap::new(),
            spreads: HashMap::new(),
            work: Work::default(),
        }
    }

    pub fn writing(self, targets: Tables<'a>) -> Self {
        Self { targets: Some(targets), ..self }
    }

    pub fn watched_by(self, watcher: &'a dyn Fn(&str)) -> Self {
        Self { watcher, ..self }
    }

    pub fn reusing(self, reuse: Option<Reuse<'a>>) -> Self {
        Self { reuse, ..self }
    }

    /// Runs `program`. If it reports a change that is not empty, `on_change` gets a subquery for that, with the
    /// names `columns`, and the scope in which to read it.
    pub fn run(
        mut self,
        columns: &[(String, Column)],
        program: Program,
        on_change: impl FnOnce(&Scope, &str) -> DbResult<()>,
    ) -> DbResult<Work> {
        self.steps(program.steps)?;
        if let Some((temp, rows)) = program.change.filter(|(temp, _)| !self.is_empty(*temp) && !self.work.is_flooded) {
            self.work.reported = self.weights(temp)?;
            let (scope, query) = self.print(|tables| sql::query(&rows, columns, &[], tables));
            let keeping = self.reuse.as_ref().map_or(scope.keeping, |reuse| (Planning::Once, reuse.context));
            on_change(&Scope { keeping, ..scope }, &format!("({query})"))?;
        }
        Ok(self.work)
    }

    /// The sums of a change's positive weights, and of its negative ones.
    fn weights(&self, temp: TempId) -> DbResult<[u64; 2]> {
        let mut sums = [0, 0];
        let add = |weight: Option<i64>| sums[usize::from(weight < Some(0))] += weight.unwrap_or(0).unsigned_abs();
        self.temps[&temp].each_value(&delta::weight().label(), add).map(|()| sums)
    }

    /// Gives each read of an earlier step's rows a name of its own in a scope.
    fn print<T>(&self, print: impl FnOnce(Tables) -> T) -> (Scope<'_>, T) {
        let read = RefCell::new(Vec::new());
        let printed = print(&|table| {
            let name = match table {
                Table::Temp(temp) => sql::temp_name(temp),
                Table::Pending(source) if self.collection(table).is_some() => format!("openivm_pending_{source}"),
                _ => return (self.tables)(table),
            };
            let name = format!("{name}_{}", read.borrow().len());
            read.borrow_mut().extend(self.collection(table).map(|rows| (name.clone(), rows)));
            name
        });
        (Scope { tables: read.into_inner(), ..Scope::plain(self.connection) }, printed)
    }

    fn collection(&self, table: Table) -> Option<&Collection<'a>> {
        match table {
            Table::Temp(temp) => self.temps.get(&temp),
            Table::Pending(source) => self.reuse.as_ref()?.pending.get(&source).copied(),
            _ => None,
        }
    }

    fn repeated<'s>(&self, scope: Scope<'s>, planning: Planning) -> Repeated<'s> {
        let context = self.reuse.as_ref().map_or(0, |reuse| reuse.context);
        Scope { parameters: self.parameters.clone(), ..scope }
            .repeated(self.reuse.as_ref().map_or(Planning::Anew, |_| planning))
            .under(context)
    }

    /// Whether a step can find the rows that it writes without the optimizer.
    fn has_small_target(&mut self, step: &Step) -> DbResult<bool> {
        Ok(match step {
            Step::Merge(Merge { stage, .. }) | Step::Accumulate(Accumulate { stage, .. }) => {
                self.plain_rows(Table::State(*stage))?.is_some_and(|rows| rows <= MOST_MERGED_AS_WRITTEN.get())
            }
            Step::Delete { stage, .. } => {
                self.plain_rows(Table::State(*stage))?.is_some_and(|rows| rows < delta::LARGE.get())
            }
            Step::Insert { stage, .. } => self.reuse.as_ref().is_some_and(|own| (own.is_plain)(Table::State(*stage))),
            _ => self.reuse.is_some(),
        })
    }

    fn steps(&mut self, steps: Vec<Step>) -> DbResult<()> {
        steps.into_iter().try_for_each(|step| {
            if self.work.stopped_after.is_some() || self.work.is_flooded { Ok(()) } else { self.step(step) }
        })
    }

    fn step(&mut self, mut step: Step) -> DbResult<()> {
        let (started, can_keep_plan) = (Instant::now(), self.has_small_target(&step)?);
        self.parameters.clear();
        let (name, stage, rows) = match &mut step {
            Step::Branch { temp, if_any, if_none } => {
                return self.steps(std::mem::take(if self.is_empty(*temp) { if_none } else { if_any }));
            }
            Step::RereadsEverything => {
                self.work.reread_everything = true;
                return Ok(());
            }
            Step::StopIfFlooded(stage) => {
                let written = self.written.get(stage).copied().unwrap_or(0);
                self.work.stopped_after =
                    (written > FLOOD.get() && written * 3 > self.rows(Table::State(*stage))?).then_some(*stage);
                return Ok(());
            }
            Step::StopIfReaching { stage, count, column } => {
                let mut reached = 0;
                if let Some(count) = self.temps.get(count) {
                    count.each_value(&column.label(), |rows| reached = rows.unwrap_or(0).unsigned_abs())?;
                }
                self.work.is_flooded = reached > FLOOD.get() && reached * 4 > self.rows(Table::State(*stage))?;
                return Ok(());
            }
            Step::Merge(merge) => ("write groups", merge.stage, Some(&mut merge.rows)),
            Step::Accumulate(step) => ("write groups", step.stage, Some(&mut step.rows)),
            Step::Load { stage, .. } => ("build stage", *stage, None),
            Step::Compute { purpose, stage, rows, .. } => (*purpose, *stage, Some(rows)),
            Step::Insert { stage, rows, .. } => ("insert rows", *stage, Some(rows)),
            Step::Delete { stage, row_ids, .. } => ("delete rows", *stage, Some(row_ids)),
        };
        (self.watcher)(name);
        let (mut planning, mut inputs) = (Planning::Anew, Vec::new());
        if let Some(rows) = rows {
            let (fitted, is_as_written) = delta::specialise(rows.take(), self, can_keep_plan)?;
            (*rows, planning) = (fitted, if is_as_written { Planning::Once } else { Planning::EachTime });
            if Relation::is_empty(rows) {
                return Ok(());
            }
            inputs = sources_in(rows);
        } else if let Step::Load { rows, .. } = &step {
            inputs = sources_in(rows);
        }
        let row_ids = self.row_id_ranges(&mut step)?;
        if let Step::Merge(merge) = &step
            && !merge.keeps_row_ids
            && row_ids.iter().map(|(low, high)| high.abs_diff(*low)).sum::<u64>() > ROW_GROUP.get()
        {
            return self.steps(merge.delete_and_insert([merge.fixed.as_slice(), &merge.updated].concat()).into());
        }
        let rows = match &step {
            Step::Compute { temp, rows, .. } => self.collect(*temp, rows, planning)?,
            _ => {
                let mut bound = |row_id: i64| {
                    self.parameters.push(row_id.into());
                    format!("${}", self.parameters.len())
                };
                let row_ids: Vec<(String, String)> =
                    row_ids.iter().map(|(low, high)| (bound(*low), bound(*high))).collect();
                let (scope, statement) =
                    self.print(|tables| sql::statement_into(&step, tables, self.targets.unwrap_or(tables), &row_ids));
                statement.map_or(Ok(0), |statement| self.repeated(scope, planning).execute(&statement))?
            }
        };
        self.record(&step, rows);
        let recomputes = matches!(step, Step::Load { .. } | Step::Compute { recomputes: true, .. });
        let writes = !matches!(step, Step::Compute { .. });
        self.work.steps.push(Timed { name, stage, inputs, recomputes, writes, duration: started.elapsed(), rows });
        Ok(())
    }

    fn collect(&mut self, temp: TempId, rows: &Relation, planning: Planning) -> DbResult<u64> {
        if let Some(copy) = self.copied(rows)? {
            return Ok(self.temps.entry(temp).or_insert(copy).rows);
        }
        let (scope, query) = self.print(|tables| sql::step_query(rows, tables));
        let is_stored = |operator: &&Relation| matches!(operator, Relation::Scan { table, .. } if self.collection(*table).is_none());
        let names_no_table = planning == Planning::Once && !rows.operators().iter().any(is_stored);
        let planning = if names_no_table { Planning::ForGood } else { planning };
        let collected = self.repeated(scope, planning).collect(self.connection, &query)?;
        Ok(self.temps.entry(temp).or_insert(collected).rows)
    }

    /// The rows without a statement, if they are only some columns of a few rows that are in memory.
    fn copied(&self, rows: &Relation) -> DbResult<Option<Collection<'a>>> {
        let Relation::Scan { table, columns } = rows.core() else { return Ok(None) };
        let drops_rows = |operator: &&Relation| matches!(operator, Relation::Filter { predicates, .. } if predicates.iter().any(|test| *test != Scalar::boolean(true)));
        let source = self.collection(*table).filter(|source| source.rows <= MOST_COPIED_ROWS);
        let Some(source) = source.filter(|_| !rows.operators().iter().any(drops_rows)) else { return Ok(None) };
        let names = |column: &Column| {
            let origin = rows.origin(column)?;
            Some((columns.iter().find(|(_, own)| own == origin)?.0.as_str(), column.label()))
        };
        let names: Option<Vec<(&str, String)>> = rows.columns().iter().map(names).collect();
        names.map_or(Ok(None), |names| source.renamed(self.connection, &names))
    }

    /// Keeps some rows of a step in a table of their own, and gives a read of it.
    fn set_aside(&mut self, rows: &Relation) -> DbResult<(u64, Relation)> {
        // A program numbers its own tables from the other end.
        let temp = TempId::MAX - self.temps.len() as TempId;
        Ok((self.collect(temp, rows, Planning::EachTime)?, Relation::temp(temp, &rows.columns())))
    }

    /// The ids of the rows to remove, if a few of their columns are enough to find them.
    fn find_by_few_columns(&mut self, stage: SharedId, removed: &Removed) -> DbResult<Option<Relation>> {
        let Some(alike) = delta::alike_rows(stage, removed, self)? else { return Ok(None) };
        let ((found, row_ids), [_, wanted]) = (self.set_aside(&alike)?, self.weights(removed.temp)?);
        Ok((found == wanted).then_some(row_ids))
    }

    /// Where the rows lie that a step updates or deletes, if their table is large enough for that to matter.
    fn row_id_ranges(&mut self, step: &mut Step) -> DbResult<Vec<(i64, i64)>> {
        let (stage, row_id, rows, removed) = match step {
            Step::Merge(merge) => (merge.stage, Some(merge.row_id.clone()), &mut merge.rows, None),
            Step::Delete { stage, row_ids, removed } => (*stage, None, row_ids, removed.as_ref()),
            _ => return Ok(Vec::new()),
        };
        if self.rows(Table::State(stage))? < delta::LARGE.get() {
            return Ok(Vec::new());
        }
        if let Some(found) = removed.map_or(Ok(None), |removed| self.find_by_few_columns(stage, removed))? {
            *rows = found;
        }
        if !matches!(rows.core(), Relation::Scan { table: Table::Temp(_), .. }) {
            *rows = self.set_aside(rows)?.1;
        }
        let row_id = row_id.or(rows.columns().pop());
        match (rows.core(), row_id.as_ref().and_then(|row_id| rows.origin(row_id))) {
            (Relation::Scan { table: Table::Temp(temp), .. }, Some(row_id)) => Ok(self.spread(*temp, row_id)?.ranges),
            _ => Ok(Vec::new()),
        }
    }

    fn record(&mut self, step: &Step, rows: u64) {
        match step {
            Step::Compute { recomputes, .. } => {
                self.work.rows_recomputed += if *recomputes { rows } else { 0 };
                return;
            }
            Step::Load { stage, .. } => {
                self.sizes.insert((self.tables)(Table::State(*stage)), rows);
                self.work.rows_recomputed += rows;
            }
            // Deleted rows count too, since a scan meets them until a checkpoint moves the others up.
            Step::Insert { stage, .. }
            | Step::Merge(Merge { stage, .. })
            | Step::Accumulate(Accumulate { stage, .. }) => {
                *self.written.entry(*stage).or_default() += rows;
                if let Some(size) = self.sizes.get_mut(&(self.tables)(Table::State(*stage))) {
                    let level = |size: u64| (size as f64).log(1.125) as u32;
                    self.work.grown.extend((level(*size + rows) > level(*size)).then_some(*stage));
                    *size += rows;
                }
            }
            _ => {}
        }
        self.work.rows_written += rows;
    }
}

fn sources_in(rows: &Relation) -> Vec<Table> {
    let source = |operator: &Relation| match operator {
        Relation::Scan { table: table @ (Table::Source(_) | Table::Pending(_)), .. } => Some(*table),
        _ => None,
    };
    rows.operators().into_iter().filter_map(source).collect()
}

impl Facts for Executor<'_> {
    type Error = DbError;

    fn is_empty(&self, temp: TempId) -> bool {
        self.temps.get(&temp).is_none_or(|kept| kept.rows == 0)
    }

    fn rows(&mut self, table: Table) -> DbResult<u64> {
        if matches!(table, Table::Temp(_)) || self.collection(table).is_some() {
            return Ok(self.collection(table).map_or(0, |kept| kept.rows));
        }
        let name = (self.tables)(table);
        if !self.sizes.contains_key(&name) {
            let rows = self.connection.one(&format!("SELECT count(*) FROM {name}"), &[])?;
            self.sizes.insert(name.clone(), rows);
        }
        Ok(self.sizes[&name])
    }

    fn plain_rows(&mut self, table: Table) -> DbResult<Option<u64>> {
        let is_plain = self.collection(table).is_some() || self.reuse.as_ref().is_some_and(|own| (own.is_plain)(table));
        is_plain.then(|| self.rows(table)).transpose()
    }

    fn is_scattered(&mut self, table: Table, column: &str) -> DbResult<bool> {
        let Some(rows) = self.plain_rows(table)?.filter(|rows| *rows >= VERY_LARGE.get()) else { return Ok(false) };
        let (name, connection) = ((self.tables)(table), self.connection);
        let Some(reuse) = &mut self.reuse else { return Ok(false) };
        Ok(match reuse.surveyed.scattered.entry((name.clone(), column.to_owned())) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => *unknown.insert(spread::is_scattered(connection, &name, rows, column)?),
        })
    }

    fn sorted_copy(&mut self, source: usize, column: &str) -> Option<usize> {
        let wanted = (source, column.to_owned());
        let found = self.reuse.as_ref()?.sorted.iter().find(|(_, own)| **own == wanted).map(|(number, _)| *number);
        self.work.missed_copies.extend(found.is_none().then_some(wanted));
        found
    }

    fn parameter(&mut self, text: String, ty: &Type) -> Scalar {
        self.parameters.push(text.into());
        Scalar::Parameter(self.parameters.len(), ty.clone())
    }

    fn extent(&mut self, temp: TempId, column: &Column) -> DbResult<Extent> {
        let key = (temp, column.label());
        if let Some(rows) = self.temps.get(&temp).filter(|_| !self.extents.contains_key(&key)) {
            self.extents
                .extend(spread::extents(rows, column)?.into_iter().map(|(name, extent)| ((temp, name), extent)));
        }
        Ok(self.extents.get(&key).copied().unwrap_or_default())
    }

    fn distinct(&mut self, stage: SharedId, columns: &[&str]) -> DbResult<Vec<u64>> {
        let counts =
            sql::list(columns, |name| format!("coalesce(stats({}).approx_unique::BIGINT, 0)", sql::identifier(name)));
        let table = (self.tables)(Table::State(stage));
        let query = format!("SELECT [{counts}] FROM {table} LIMIT 1");
        let key = (table, counts, self.rows(Table::State(stage))?.next_power_of_two());
        if let Some(known) = self.reuse.as_ref().and_then(|reuse| reuse.surveyed.distinct.get(&key)) {
            return Ok(known.clone());
        }
        // Not every kind of table has such statistics.
        let found = self.connection.describe(&query).is_ok().then(|| self.connection.first(&query, &[])).transpose()?;
        let found = found.flatten().unwrap_or(vec![0; columns.len()]);
        self.reuse.iter_mut().for_each(|reuse| drop(reuse.surveyed.distinct.insert(key.clone(), found.clone())));
        Ok(found)
    }

    fn sample(&mut self, temp: TempId, column: &Column) -> DbResult<Vec<i64>> {
        self.temps.get(&temp).map_or(Ok(Vec::new()), |rows| spread::sample(rows, column))
    }

    fn spread(&mut self, temp: TempId, column: &Column) -> DbResult<Spread> {
        if let (Some(rows), Entry::Vacant(unknown)) = (self.temps.get(&temp), self.spreads.entry((temp, column.id))) {
            unknown.insert(spread::measure(rows, column)?);
        }
        Ok(self.spreads.get(&(temp, column.id)).cloned().unwrap_or_default())
    }
}
