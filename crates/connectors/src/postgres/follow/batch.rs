//! The changes of one table, netted by key, and how they are written to our copy of it.

use std::sync::Arc;

use compiler::sql::{identifier, joinable_row_id, list};
use db::Scope;
use duckdb::arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use engine::error::Error;
use engine::transaction::Writer;
use indexmap::IndexMap;

use super::log::{Cell, Change, Relation, Tuple};
use super::shape::Shape;
use super::state::Followed;
use super::values::{ColumnBuilder, Kind};
use crate::writes::{RECORDS, write, write_rows};

pub enum Halt {
    /// The log cannot bring the table of this position up to date, for this cause. Nothing of the intake may stand.
    OwesCopy(usize, String),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

const NO_LONGER_FITS: &str = "its changes do not fit its copy";

/// What became of the row of one key.
struct Netted {
    /// Whether our table has a row of it.
    is_stored: bool,
    row: Option<Tuple>,
    /// The key of the stored row that has its unchanged values.
    source: Option<Tuple>,
}

pub struct Batch<'a> {
    /// Among the tables of the intake.
    position: usize,
    followed: &'a Followed,
    shape: &'a Shape,
    /// The positions of its key's columns.
    key: Option<Vec<usize>>,
    /// Where our columns are in the rows of each relation that was seen.
    layouts: Vec<(Arc<Relation>, Vec<usize>)>,
    empties: bool,
    by_key: IndexMap<Tuple, Netted>,
    /// Without a key: how many of each row come, or go.
    counts: IndexMap<Tuple, i64>,
}

/// The rows of the columns `c0`, `c1` and so on.
pub fn as_records(columns: impl IntoIterator<Item = ArrayRef>) -> Result<RecordBatch, Error> {
    let named = columns.into_iter().enumerate().map(|(n, column)| (format!("c{n}"), column, true));
    RecordBatch::try_from_iter_with_nullable(named).map_err(|error| Error::new(error.to_string()))
}

/// The column of this number in [`as_records`], with its own type.
fn typed(number: usize, kind: &Kind) -> String {
    format!("CAST(other.c{number} AS {})", kind.sql())
}

impl<'a> Batch<'a> {
    /// `None` unless the log keeps the table up to date.
    pub fn new(position: usize, followed: &'a Followed) -> Option<Self> {
        let shape = followed.live_shape()?;
        let place = |name: &String| followed.columns().position(|(own, _)| own == name);
        let key = shape.key().and_then(|names| names.iter().map(place).collect());
        let (by_key, counts) = Default::default();
        Some(Self { position, followed, shape, key, layouts: Vec::new(), empties: false, by_key, counts })
    }

    pub fn is_for(&self, relation: &Relation) -> bool {
        self.shape.has_relation(relation.oid)
    }

    fn halt(&self, cause: impl Into<String>) -> Halt {
        Halt::OwesCopy(self.position, cause.into())
    }

    fn layout(&mut self, relation: &Arc<Relation>) -> Result<usize, Halt> {
        if let Some(known) = self.layouts.iter().position(|(known, _)| Arc::ptr_eq(known, relation)) {
            return Ok(known);
        }
        let places = self.shape.sent_columns().enumerate().map(|(n, own)| {
            let needs_old_value = self.key.as_ref().is_none_or(|key| key.contains(&n));
            relation.columns.iter().position(|sent| {
                (&sent.name, sent.declared) == (&own.name, own.declared) && (sent.is_identity || !needs_old_value)
            })
        });
        let places = places.collect::<Option<_>>().ok_or_else(|| self.halt("its columns changed"))?;
        self.layouts.retain(|(known, _)| known.oid != relation.oid);
        self.layouts.push((relation.clone(), places));
        Ok(self.layouts.len() - 1)
    }

    pub fn add(&mut self, relation: &Arc<Relation>, change: &Change) -> Result<(), Halt> {
        let (old, new) = match change {
            Change::Truncate if self.shape.is_partitioned() => return Err(self.halt("a partition was emptied")),
            Change::Truncate => {
                (self.empties, self.by_key, self.counts) = (true, IndexMap::new(), IndexMap::new());
                return Ok(());
            }
            Change::Insert(new) => (None, Some(new)),
            Change::Update(old, new) => (old.as_ref().or(Some(new)), Some(new)),
            Change::Delete(old) => (Some(old), None),
        };
        let layout = self.layout(relation)?;
        let places = &self.layouts[layout].1;
        let cell = |row: &Tuple, n: usize| row.get(places[n]).cloned().unwrap_or(Cell::Unchanged);
        let filled = |new: &Tuple, n: usize| match (cell(new, n), old) {
            (Cell::Unchanged, Some(old)) if relation.columns[places[n]].is_identity => cell(old, n),
            (own, _) => own,
        };
        let new: Option<Tuple> = new.map(|new| (0..places.len()).map(|n| filled(new, n)).collect());
        let old: Option<Tuple> = old.map(|old| match &self.key {
            Some(key) => key.iter().map(|n| cell(old, *n)).collect(),
            None => (0..places.len()).map(|n| cell(old, n)).collect(),
        });
        self.net(old, new).ok_or_else(|| self.halt(NO_LONGER_FITS))
    }

    /// `old` is a key, if there is one. `None` if the change cannot follow the earlier ones.
    fn net(&mut self, old: Option<Tuple>, mut new: Option<Tuple>) -> Option<()> {
        let is_whole = |row: &Tuple| !row.contains(&Cell::Unchanged);
        old.iter().all(is_whole).then_some(())?;
        let Some(key) = &self.key else {
            new.iter().all(is_whole).then_some(())?;
            old.into_iter().for_each(|row| *self.counts.entry(row).or_default() -= 1);
            new.into_iter().for_each(|row| *self.counts.entry(row).or_default() += 1);
            return Some(());
        };
        let mut source = None;
        if let Some(old) = old {
            source = Some(old.clone());
            match self.by_key.get_mut(&old) {
                Some(netted) => {
                    let earlier = netted.row.take()?;
                    source = netted.source.take();
                    let unchanged = new.iter_mut().flatten().zip(earlier).filter(|(own, _)| **own == Cell::Unchanged);
                    unchanged.for_each(|(own, earlier)| *own = earlier);
                }
                None => drop(self.by_key.insert(old, Netted { is_stored: true, row: None, source: None })),
            }
        }
        let Some(new) = new else { return Some(()) };
        let own: Tuple = key.iter().map(|n| new[*n].clone()).collect();
        let source = if is_whole(&new) { None } else { Some(source.filter(|_| is_whole(&own))?) };
        let netted = self.by_key.entry(own).or_insert(Netted { is_stored: false, row: None, source: None });
        netted.source = source;
        netted.row.replace(new).is_none().then_some(())
    }

    /// Each of `rows` has the columns of these positions.
    fn arrays<'r>(
        &self,
        positions: &[usize],
        rows: impl Iterator<Item = Option<&'r Tuple>> + Clone,
    ) -> Result<Vec<ArrayRef>, Halt> {
        let array = |(place, n): (usize, &usize)| {
            let mut builder = ColumnBuilder::new(&self.followed.kinds[*n]);
            for row in rows.clone() {
                builder.push(if let Some(Cell::Text(text)) = row.map(|row| &row[place]) { Some(text) } else { None });
            }
            match builder.seen.misfit {
                Some(_) => Err(self.halt(format!("a new value does not fit its column {}", self.name_at(*n)))),
                None => Ok(builder.finish()),
            }
        };
        positions.iter().enumerate().map(array).collect()
    }

    fn name_at(&self, position: usize) -> String {
        self.followed.columns().nth(position).map(|(name, _)| identifier(name)).unwrap_or_default()
    }

    /// Writes what it has, and is empty then.
    pub fn apply(&mut self, tx: &mut Writer, home: &str) -> Result<(), Halt> {
        let table = self.followed.table.sql(home);
        if std::mem::take(&mut self.empties) {
            write(tx, &format!("DELETE FROM {table}"), Vec::new())?;
        }
        match &self.key {
            Some(key) if !self.by_key.is_empty() => self.apply_by_key(tx, &table, key)?,
            None if !self.counts.is_empty() => self.apply_counts(tx, &table)?,
            _ => {}
        }
        (self.by_key, self.counts) = Default::default();
        Ok(())
    }

    fn apply_by_key(&self, tx: &mut Writer, table: &str, key: &[usize]) -> Result<(), Halt> {
        let (connection, kinds) = (tx.connection(), &self.followed.kinds);
        let added = self.by_key.values().filter(|netted| netted.row.is_some());
        let mut columns =
            self.arrays(&Vec::from_iter(0..kinds.len()), added.clone().map(|netted| netted.row.as_ref()))?;
        let new_rows = if added.clone().any(|netted| netted.source.is_some()) {
            columns.extend(self.arrays(key, added.clone().map(|netted| netted.source.as_ref()))?);
            let values = list(kinds.iter().enumerate(), |(n, kind)| {
                let is_unchanged = added.clone().map(|netted| netted.row.as_ref().map(|row| row[n] == Cell::Unchanged));
                let is_unchanged: BooleanArray = is_unchanged.collect();
                if is_unchanged.true_count() == 0 {
                    return typed(n, kind);
                }
                columns.push(Arc::new(is_unchanged));
                // DuckDB has no CASE for some types, but lists of them all.
                format!("[{}, own.{}][1 + other.c{}::INTEGER]", typed(n, kind), self.name_at(n), columns.len() - 1)
            });
            let same = |(place, n): (usize, &usize)| {
                format!("own.{} = {}", self.name_at(*n), typed(kinds.len() + place, &kinds[*n]))
            };
            let same = key.iter().enumerate().map(same).collect::<Vec<String>>().join(" AND ");
            let given = connection.import(&as_records(columns)?)?;
            let scope = Scope { tables: vec![(RECORDS.to_owned(), &given)], ..Scope::plain(connection) };
            // An outer join would read the large values of all rows.
            let stored = format!("(FROM {table} AS own SEMI JOIN {RECORDS} AS other ON {same})");
            scope.collect(
                connection,
                &format!("SELECT {values} FROM {RECORDS} AS other LEFT JOIN {stored} AS own ON {same}"),
            )?
        } else {
            connection.import(&as_records(columns)?)?
        };
        let removed = self.by_key.iter().filter(|(_, netted)| netted.is_stored).map(|(key, _)| Some(key));
        let removed = connection.import(&as_records(self.arrays(key, removed)?)?)?;
        let (names, values) =
            (list(key, |n| self.name_at(*n)), list(key.iter().enumerate(), |(place, n)| typed(place, &kinds[*n])));
        let delete = format!("DELETE FROM {table} WHERE ({names}) IN (SELECT {values} FROM {RECORDS} AS other)");
        if write_rows(tx, &delete, &removed)? != removed.rows {
            return Err(self.halt(NO_LONGER_FITS));
        }
        Ok(write_rows(tx, &format!("INSERT INTO {table} FROM {RECORDS}"), &new_rows).map(drop)?)
    }

    fn apply_counts(&self, tx: &mut Writer, table: &str) -> Result<(), Halt> {
        let (connection, kinds) = (tx.connection(), &self.followed.kinds);
        let all = Vec::from_iter(0..kinds.len());
        let added = self.counts.iter().flat_map(|(row, count)| (0..*count).map(move |_| Some(row)));
        let added = connection.import(&as_records(self.arrays(&all, added)?)?)?;
        // Two spellings in PostgreSQL can be one value here, so what goes may be what has just come.
        write_rows(tx, &format!("INSERT INTO {table} FROM {RECORDS}"), &added)?;
        let removed = self.counts.iter().filter(|(_, count)| **count < 0);
        let counts: UInt64Array = removed.clone().map(|(_, count)| count.unsigned_abs()).collect();
        let wanted: u64 = counts.values().iter().sum();
        if wanted == 0 {
            return Ok(());
        }
        let mut columns = self.arrays(&all, removed.map(|(row, _)| Some(row)))?;
        columns.push(Arc::new(counts));
        // Equal values of these types may be spelled differently, as one month and 30 days.
        let exact = |n: usize, value: String| match ["FLOAT", "DOUBLE", "INTERVAL"]
            .iter()
            .any(|ty| kinds[n].sql().starts_with(ty))
        {
            true => format!("CAST({value} AS VARCHAR)"),
            false => value,
        };
        let values = list(&all, |n| format!("{} AS v{n}", exact(*n, typed(*n, &kinds[*n]))));
        let same =
            |n: &usize| format!("{} IS NOT DISTINCT FROM gone.v{n}", exact(*n, format!("own.{}", self.name_at(*n))));
        let (same, groups) =
            (all.iter().map(same).collect::<Vec<String>>().join(" AND "), list(&all, |n| format!("gone.v{n}")));
        let row_ids = format!(
            "SELECT {} FROM {table} AS own JOIN (SELECT {values}, sum(other.c{}) AS n FROM {RECORDS} AS other GROUP BY ALL) AS gone
             ON {same} QUALIFY row_number() OVER (PARTITION BY {groups}) <= gone.n",
            joinable_row_id("own.rowid"),
            kinds.len()
        );
        let given = connection.import(&as_records(columns)?)?;
        let scope = Scope { tables: vec![(RECORDS.to_owned(), &given)], ..Scope::plain(connection) };
        let delete = format!("DELETE FROM {table} WHERE {} IN (SELECT * FROM {RECORDS})", joinable_row_id("rowid"));
        match write_rows(tx, &delete, &scope.collect(connection, &row_ids)?)? == wanted {
            true => Ok(()),
            false => Err(self.halt(NO_LONGER_FITS)),
        }
    }
}
