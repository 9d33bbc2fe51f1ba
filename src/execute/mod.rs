//! Runs the steps of a refresh on a connection, fitting each to what the earlier ones found.

mod spread;

pub use spread::cover;

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use crate::db::{Collection, Connection, DbError, DbResult, Queryable, Scope};
use crate::delta::{self, Facts, Program, Spread};
use crate::ir::{Column, ColumnId, Relation, Step, Table, TempId};
use crate::sql::{self, Tables};

/// Estimates of how many rows tables have, by the SQL that names them.
pub type Sizes = HashMap<String, u64>;

/// What a program did.
#[derive(Debug, Clone, Default)]
pub struct Work {
    /// Rows that were evaluated afresh, and not derived from a change.
    pub rows_recomputed: u64,
    pub rows_written: u64,
    pub reread_everything: bool,
    pub steps: Vec<Timed>,
}

#[derive(Debug, Clone)]
pub struct Timed {
    pub name: String,
    pub duration: Duration,
    pub rows: u64,
}

pub struct Executor<'a> {
    connection: &'a Connection,
    tables: Tables<'a>,
    sizes: &'a mut Sizes,
    /// Is told the name of each step as it starts.
    watcher: &'a dyn Fn(&str),
    temps: HashMap<TempId, Collection<'a>>,
    spreads: HashMap<(TempId, ColumnId), Spread>,
    work: Work,
}

impl<'a> Executor<'a> {
    pub fn new(connection: &'a Connection, tables: Tables<'a>, sizes: &'a mut Sizes) -> Self {
        Self {
            connection,
            tables,
            sizes,
            watcher: &|_| {},
            temps: HashMap::new(),
            spreads: HashMap::new(),
            work: Work::default(),
        }
    }

    pub fn watched_by(self, watcher: &'a dyn Fn(&str)) -> Self {
        Self { watcher, ..self }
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
        if let Some((_, rows)) = program.change.filter(|(temp, _)| !self.is_empty(*temp)) {
            let (scope, query) = self.print(|tables| sql::query(&rows, columns, &[], tables));
            on_change(&scope, &format!("({query})"))?;
        }
        Ok(self.work)
    }

    /// Gives each read of an earlier step's rows a name of its own in a scope.
    fn print<T>(&self, print: impl FnOnce(Tables) -> T) -> (Scope<'_>, T) {
        let read = RefCell::new(Vec::new());
        let printed = print(&|table| match table {
            Table::Temp(temp) => {
                let name = format!("{}_{}", sql::temp_name(temp), read.borrow().len());
                read.borrow_mut().extend(self.temps.get(&temp).map(|rows| (name.clone(), rows)));
                name
            }
            _ => (self.tables)(table),
        });
        (Scope { tables: read.into_inner(), ..Scope::plain(self.connection) }, printed)
    }

    fn steps(&mut self, steps: Vec<Step>) -> DbResult<()> {
        steps.into_iter().try_for_each(|step| self.step(step))
    }

    fn step(&mut self, mut step: Step) -> DbResult<()> {
        let started = Instant::now();
        let (name, rows) = match &mut step {
            Step::Branch { temp, if_any, if_none } => {
                return self.steps(std::mem::take(if self.is_empty(*temp) { if_none } else { if_any }));
            }
            Step::RereadsEverything => {
                self.work.reread_everything = true;
                return Ok(());
            }
            Step::Merge(merge) => ("write groups", Some(&mut merge.rows)),
            Step::Load { .. } => ("build stage", None),
            Step::Compute { purpose, rows, .. } => (*purpose, Some(rows)),
            Step::Insert { rows, .. } => ("insert rows", Some(rows)),
            Step::Delete { row_ids, .. } => ("delete rows", Some(row_ids)),
        };
        (self.watcher)(name);
        if let Some(rows) = rows {
            *rows = delta::specialise(rows.take(), self)?;
            if Relation::is_empty(rows) {
                return Ok(());
            }
        }
        let rows = match &step {
            Step::Compute { temp, rows, .. } => self.collect(*temp, rows)?,
            _ => {
                let row_ids = self.row_id_ranges(&mut step)?;
                let (scope, statement) = self.print(|tables| sql::statement(&step, tables, &row_ids));
                statement.map_or(Ok(0), |statement| scope.execute(&statement))?
            }
        };
        self.record(&step, rows);
        self.work.steps.push(Timed { name: name.to_owned(), duration: started.elapsed(), rows });
        Ok(())
    }

    fn collect(&mut self, temp: TempId, rows: &Relation) -> DbResult<u64> {
        let (scope, query) = self.print(|tables| sql::step_query(rows, tables));
        let collected = scope.collect(self.connection, &query)?;
        Ok(self.temps.entry(temp).or_insert(collected).rows)
    }

    /// Where the rows lie that a step updates or deletes, if their table is large enough for that to matter.
    fn row_id_ranges(&mut self, step: &mut Step) -> DbResult<Vec<(i64, i64)>> {
        let (stage, row_id, rows) = match step {
            Step::Merge(merge) => (merge.stage, Some(merge.row_id.clone()), &mut merge.rows),
            Step::Delete { stage, row_ids } => (*stage, row_ids.columns().pop(), row_ids),
            _ => return Ok(Vec::new()),
        };
        let (Some(row_id), delta::LARGE..) = (row_id, self.rows(Table::State(stage))?) else { return Ok(Vec::new()) };
        let temp = match rows {
            Relation::Scan { table: Table::Temp(temp), .. } => *temp,
            _ => {
                // A program numbers its own tables from the other end.
                let temp = TempId::MAX - self.temps.len() as TempId;
                self.collect(temp, rows)?;
                *rows = Relation::temp(temp, &rows.columns());
                temp
            }
        };
        Ok(self.spread(temp, &row_id)?.ranges)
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
            // A table that may have grown by much is counted again.
            Step::Insert { stage, .. } | Step::Merge(crate::ir::Merge { stage, .. }) => {
                let table = (self.tables)(Table::State(*stage));
                if self.sizes.get(&table).is_some_and(|size| rows > *size) {
                    self.sizes.remove(&table);
                } else if let Some(size) = self.sizes.get_mut(&table) {
                    *size += rows / 2;
                }
            }
            _ => {}
        }
        self.work.rows_written += rows;
    }
}

impl Facts for Executor<'_> {
    type Error = DbError;

    fn is_empty(&self, temp: TempId) -> bool {
        self.temps.get(&temp).is_none_or(|kept| kept.rows == 0)
    }

    fn rows(&mut self, table: Table) -> DbResult<u64> {
        if let Table::Temp(temp) = table {
            return Ok(self.temps.get(&temp).map_or(0, |kept| kept.rows));
        }
        let name = (self.tables)(table);
        if !self.sizes.contains_key(&name) {
            let rows = self.connection.one(&format!("SELECT count(*) FROM {name}"), &[])?;
            self.sizes.insert(name.clone(), rows);
        }
        Ok(self.sizes[&name])
    }

    fn spread(&mut self, temp: TempId, column: &Column) -> DbResult<Spread> {
        if let (Some(rows), Entry::Vacant(unknown)) = (self.temps.get(&temp), self.spreads.entry((temp, column.id))) {
            unknown.insert(spread::measure(rows, column)?);
        }
        Ok(self.spreads.get(&(temp, column.id)).cloned().unwrap_or_default())
    }
}
