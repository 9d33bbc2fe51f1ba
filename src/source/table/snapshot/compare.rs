//! Finds the rows in which a table differs from its copy, and brings the copy up to date.
//!
//! The change is always found by value, so rows that only moved are no part of it. Row ids just narrow the search.

use super::copy::{POSITION, TableCopy};
use super::hash::Key;
use crate::db::{Collection, DbResult, Queryable, Scope, Value};
use crate::delta::MULTIPLICITY;
use crate::source::table::changes::{column_list, log};
use crate::source::table::row_ids::{RUN_BITS, within_runs};

/// A run's number, and by how much its hash differs from the stored one.
pub type Run = (i64, i128);

/// Up to this many rows are grouped by value at once, without a pass that narrows them down.
const FEW_ROWS: u64 = 20_000;
/// The second pass hashes runs of 8 rows.
const SHORT_RUN_BITS: u32 = 3;
/// Where rows moved, they are hashed into a bucket for every so many.
const ROWS_PER_BUCKET: u64 = 64;

const BUCKETS: &str = "openivm_buckets";
const FOUND: &str = "openivm_found";

/// How the copy comes to equal the table.
enum Repair<'a> {
    /// Few rows of the runs differ: these are appended.
    Patch(Collection<'a>),
    /// Most do: the rows that meet this condition are copied again.
    Replace(String),
    /// There are no row ids: the change is appended.
    Append,
    Retake,
}

pub struct Comparison<'a> {
    copy: &'a TableCopy<'a>,
    runs: &'a [Run],
    /// With the columns of a table of changes, and each distinct row once.
    changes: Collection<'a>,
    repair: Repair<'a>,
}

impl<'a> TableCopy<'a> {
    /// The rows of the copy that meet a condition, with the opposite sign.
    fn negated(&self, condition: &str) -> String {
        format!(
            "SELECT {POSITION}, {}-{MULTIPLICITY} FROM {} WHERE {condition}",
            column_list(self.table, true),
            self.rows
        )
    }

    fn has_row(&self, condition: &str) -> DbResult<bool> {
        self.connection.one(&format!("SELECT EXISTS (FROM {} WHERE {condition})", self.rows), &[])
    }

    /// Runs a query that may read `lent` once, under `name`.
    fn collect(&self, lent: Option<(&str, &Collection)>, query: &str) -> DbResult<Collection<'a>> {
        let tables = lent.map(|(name, rows)| (name.to_owned(), rows)).into_iter().collect();
        Scope { tables, ..Scope::plain(self.connection) }.collect(self.connection, query)
    }

    /// What is left of `rows` when equal ones cancel, looking only in the `buckets` that are known to differ.
    fn consolidate_in(&self, key: &Key, rows: &str, bucket: &str, buckets: &Collection) -> DbResult<Collection<'a>> {
        self.collect(
            Some((BUCKETS, buckets)),
            &key.consolidated(&format!("{rows} WHERE {bucket} IN (SELECT bucket FROM {BUCKETS})")),
        )
    }

    /// The net change in `rows`, of which there are about `size`, wherever they lie.
    fn net_by_value(&self, rows: &str, size: u64) -> DbResult<Collection<'a>> {
        let key = Key { table: self.table, position: None };
        if size <= FEW_ROWS {
            return self.collect(None, &key.consolidated(rows));
        }
        let bucket = format!("({} >> 1) & {}", key.hash(), (size / ROWS_PER_BUCKET).next_power_of_two() - 1);
        self.consolidate_in(&key, rows, &format!("({bucket})"), &self.collect(None, &key.sums(rows, &bucket))?)
    }

    /// The net change in `rows` by row id, unless many of them differ.
    fn net_by_position(&self, rows: &str, size: u64) -> DbResult<Option<Collection<'a>>> {
        let (key, bucket) = (self.by_position(), format!("({POSITION} >> {SHORT_RUN_BITS})"));
        if size <= FEW_ROWS {
            return self.collect(None, &key.consolidated(rows)).map(Some);
        }
        let buckets = self.collect(None, &key.sums(rows, &bucket))?;
        ((buckets.rows << SHORT_RUN_BITS) < FEW_ROWS.max(size / 3))
            .then(|| self.consolidate_in(&key, rows, &bucket, &buckets))
            .transpose()
    }
}

impl<'a> Comparison<'a> {
    pub fn of_all_rows(copy: &'a TableCopy<'a>) -> DbResult<Self> {
        let rows = format!("(FROM {} UNION ALL {})", copy.present_rows(), copy.negated("true"));
        Ok(Self { copy, runs: &[], changes: copy.net_by_value(&rows, copy.table.row_count)?, repair: Repair::Retake })
    }

    /// `None` if the copy is as it should be. `runs` are those whose hashes differ.
    pub fn of(copy: &'a TableCopy<'a>, runs: &'a [Run]) -> DbResult<Option<Self>> {
        let logged = format!("{POSITION} IS NULL");
        if copy.is_hashed && runs.is_empty() && !copy.has_row(&logged)? {
            return Ok(None);
        }
        if !copy.is_hashed || !copy.has_row_ids {
            let can_append = copy.is_hashed && !copy.has_row(&format!("{POSITION} IS DISTINCT FROM 0"))?;
            return Ok(Some(Self {
                runs,
                repair: if can_append { Repair::Append } else { Repair::Retake },
                ..Self::of_all_rows(copy)?
            }));
        }
        let (region, size) = (
            within_runs(POSITION, &runs.iter().map(|(run, _)| *run).collect::<Vec<i64>>()),
            (runs.len() as u64) << RUN_BITS,
        );
        let both = format!("FROM {} WHERE {region} UNION ALL {}", copy.present_rows(), copy.negated(&region));
        let Some(patch) = copy.net_by_position(&format!("({both})"), size)? else {
            let changes = copy.net_by_value(&format!("({both} UNION ALL {})", copy.negated(&logged)), size)?;
            let repair = if size > copy.table.row_count / 2 { Repair::Retake } else { Repair::Replace(region) };
            return Ok(Some(Self { copy, runs, changes, repair }));
        };
        let rows = format!("(FROM {FOUND} UNION ALL {})", copy.negated(&logged));
        let changes =
            copy.collect(Some((FOUND, &patch)), &Key { table: copy.table, position: None }.consolidated(&rows))?;
        Ok(Some(Self { copy, runs, changes, repair: Repair::Patch(patch) }))
    }

    pub fn changed_rows(&self) -> DbResult<u64> {
        let mut rows = 0;
        self.changes.each_value(MULTIPLICITY, |weight| rows += weight.unwrap_or(0).unsigned_abs()).map(|()| rows)
    }

    /// Logs the change, and makes the copy equal the table.
    pub fn apply(&self) -> DbResult<()> {
        let TableCopy { connection, table, name, hashes, .. } = self.copy;
        let reading = |rows| Scope { tables: vec![(FOUND.to_owned(), rows)], ..Scope::plain(connection) };
        // A row for each copy, as a write logs them, so that the number of changes is that of the rows.
        let copies = format!(
            "(SELECT * REPLACE (sign({MULTIPLICITY}) AS {MULTIPLICITY}), unnest(range(abs({MULTIPLICITY}))) AS openivm_copy FROM {FOUND})"
        );
        log(&reading(&self.changes), table, &copies)?;
        let forget = |condition: &str| connection.execute(&format!("DELETE FROM {name} WHERE {condition}"));
        match &self.repair {
            Repair::Retake => return TableCopy::take(connection, table),
            Repair::Patch(rows) => reading(rows).execute(&format!("INSERT INTO {name} FROM {FOUND}"))?,
            Repair::Append => {
                reading(&self.changes).execute(&format!("INSERT INTO {name} SELECT 0, * FROM {FOUND}"))?
            }
            Repair::Replace(region) => {
                forget(region)?;
                connection.execute(&format!("INSERT INTO {name} FROM {} WHERE {region}", self.copy.present_rows()))?
            }
        };
        forget(&format!("{POSITION} IS NULL"))?;
        let (numbers, sums): (Vec<Value>, Vec<Value>) =
            self.runs.iter().map(|(run, sum)| ((*run).into(), (*sum).into())).unzip();
        connection.write(
            &format!("INSERT INTO {hashes} SELECT unnest($1), unnest($2)"),
            &[Value::List(numbers), Value::List(sums)],
        )?;
        let table_rows = connection.one(&format!("SELECT count(*) FROM {}", table.sql_name()), &[])?;
        if self.copy.is_bloated(table_rows)? { TableCopy::take(connection, table) } else { Ok(()) }
    }
}
