//! Finds the rows in which a table differs from its copy, and brings the copy up to date.
//!
//! The change is always found by value, so rows that only moved are no part of it. Row ids just narrow the search.

use compiler::delta::MULTIPLICITY;
use compiler::threshold::Threshold;
use db::{Collection, DbResult, Queryable, Scope};

use super::copy::{POSITION, TableCopy, is_bloated};
use super::hash::Key;
use crate::source::table::batches::Open;
use crate::source::table::changes::{column_list, log};
use crate::source::table::row_ids::{RUN_BITS, around_runs, within_runs};

/// A run's number, and by how much its hash differs from the stored one.
pub type Run = (i64, i128);

/// Up to this many rows are compared without a pass that narrows them down by their place, and by their hash.
const FEW_ROWS: Threshold = Threshold::of(20_000);
const MANY_ROWS: Threshold = Threshold::of(200_000);
/// The second pass hashes runs of 8 rows, or single rows if hardly a run is unchanged.
const SHORT_RUN_BITS: u32 = 3;
/// Where rows may have moved, they are hashed into a bucket for every so many, or into this many if that is more.
const ROWS_PER_BUCKET: u64 = 32;
const LEAST_BUCKETS: u64 = 1 << 18;

/// How many runs, or what part of all rows by their hash, a sample has.
const SAMPLE: u64 = 64;

const BUCKETS: &str = "openivm_buckets";
const FOUND: &str = "openivm_found";

/// How the copy comes to equal the table.
enum Repair<'a> {
    /// The rows that meet this condition are copied again. It may read the buckets.
    Replace(String, Option<Collection<'a>>),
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
    census: Census,
}

/// What a copy holds before it is repaired.
#[derive(Clone, Copy, Default)]
struct Census {
    rows: u64,
    /// Whether some rows come from logged writes.
    has_logged: bool,
}

impl<'a> TableCopy<'a> {
    /// The rows of the copy that meet a condition, with the opposite sign.
    fn negated(&self, condition: &str) -> String {
        format!(
            "SELECT {POSITION}, {}-{MULTIPLICITY} FROM {} WHERE {condition}",
            column_list(self.table, true),
            self.name
        )
    }

    fn has_row(&self, condition: &str) -> DbResult<bool> {
        self.connection.one(&format!("SELECT EXISTS (FROM {} WHERE {condition})", self.name), &[])
    }

    /// Runs a query that may read each of `lent` once.
    fn collect(&self, lent: &[(String, &Collection)], query: &str) -> DbResult<Collection<'a>> {
        Scope { tables: lent.to_vec(), ..Scope::plain(self.connection) }.collect(self.connection, query)
    }

    /// The net change in `rows`, of which there are about `size`, wherever they lie.
    fn net_by_value(&self, lent: &[(String, &Collection)], rows: &str, size: u64) -> DbResult<Collection<'a>> {
        let key = Key { table: self.table, position: None };
        if size <= MANY_ROWS.get() {
            return self.collect(lent, &key.consolidated(rows));
        }
        let bucket = format!(
            "(({} >> 1) & {})",
            key.hash(),
            (size / ROWS_PER_BUCKET).max(LEAST_BUCKETS).next_power_of_two() - 1
        );
        let differing = self.collect(lent, &key.sums(rows, &bucket))?;
        self.collect(
            &[lent, &[(FOUND.to_owned(), &differing)]].concat(),
            &key.consolidated(&format!("{rows} WHERE {bucket} IN (SELECT bucket FROM {FOUND})")),
        )
    }

    /// The rows of the table and the negated ones of the copy, in some runs.
    fn both_within(&self, runs: &[i64]) -> String {
        let region = within_runs(POSITION, runs);
        format!("FROM {} WHERE {region} UNION ALL {}", self.present_rows(), self.negated(&region))
    }

    /// About how many changes lie in `runs`, unless those are too few for more than `few`.
    pub fn sampled_changes(&self, runs: &[Run], few: u64) -> DbResult<Option<u64>> {
        let runs: Vec<i64> = runs.iter().map(|(run, _)| *run).collect();
        if !self.has_row_ids || (runs.len() as u64) << (RUN_BITS + 1) <= few {
            return Ok(None);
        }
        let count = |key: &Key, rows: String| -> DbResult<u64> {
            let net = format!("SELECT abs(sum({MULTIPLICITY})) AS net FROM {rows} GROUP BY {}", key.hash());
            self.connection.one(&format!("SELECT coalesce(sum(net), 0) FROM ({net})"), &[])
        };
        // Neighbouring runs cost less to read than spread ones, so the sample has four stretches.
        let stretches = runs.chunks(runs.len().div_ceil(4));
        let sample: Vec<i64> =
            stretches.flat_map(|stretch| stretch.iter().take(SAMPLE as usize / 4)).copied().collect();
        let differing = count(&self.by_position(), format!("({})", self.both_within(&sample)))?;
        if differing < (sample.len() as u64) << RUN_BITS {
            return Ok(Some(differing * runs.len() as u64 / sample.len() as u64));
        }
        // So many may only have moved.
        let key = Key { table: self.table, position: None };
        let sample = format!("({}) WHERE ({} >> 1) % {SAMPLE} = 0", self.both_within(&runs), key.hash());
        Ok(Some(count(&key, sample)? * SAMPLE))
    }

    /// A condition for the rows of some runs that lie near a difference, with the buckets that it reads, and about how
    /// many rows of the table meet it.
    fn near_differences(&self, runs: &[i64]) -> DbResult<(String, Option<Collection<'a>>, u64)> {
        let size = (runs.len() as u64) << RUN_BITS;
        if size <= FEW_ROWS.get() {
            return Ok((within_runs(POSITION, runs), None, size));
        }
        let bits = if size > self.table.row_count / 10 * 9 { 0 } else { SHORT_RUN_BITS };
        let (bucket, rows) = (format!("({POSITION} >> {bits})"), format!("({})", self.both_within(runs)));
        let buckets = self.collect(&[], &self.by_position().odd_buckets(&rows, &bucket))?;
        let (condition, size) =
            (format!("{} AND {bucket} IN (FROM {BUCKETS})", around_runs(POSITION, runs)), buckets.rows << bits);
        Ok((condition, Some(buckets), size))
    }
}

impl<'a> Comparison<'a> {
    pub fn of_all_rows(copy: &'a TableCopy<'a>) -> DbResult<Self> {
        let rows = format!("(FROM {} UNION ALL {})", copy.present_rows(), copy.negated("true"));
        let changes = copy.net_by_value(&[], &rows, copy.table.row_count)?;
        Ok(Self { copy, runs: &[], changes, repair: Repair::Retake, census: Census::default() })
    }

    /// `None` if the copy is as it should be. `runs` are those whose hashes differ.
    pub fn of(copy: &'a TableCopy<'a>, runs: &'a [Run]) -> DbResult<Option<Self>> {
        let logged = format!("{POSITION} IS NULL");
        let query = format!("SELECT (SELECT count(*) FROM {0}), EXISTS (FROM {0} WHERE {logged})", copy.name);
        let census = copy.connection.one(&query, &[]).map(|(rows, has_logged)| Census { rows, has_logged })?;
        if runs.is_empty() && !census.has_logged {
            return Ok(None);
        }
        if !copy.has_row_ids {
            let can_append = !copy.has_row(&format!("{POSITION} IS DISTINCT FROM 0"))?;
            return Ok(Some(Self {
                runs,
                census,
                repair: if can_append { Repair::Append } else { Repair::Retake },
                ..Self::of_all_rows(copy)?
            }));
        }
        let numbers: Vec<i64> = runs.iter().map(|(run, _)| *run).collect();
        let (near, buckets, size) = copy.near_differences(&numbers)?;
        let lent: Vec<(String, &Collection)> =
            buckets.iter().flat_map(|rows| [(BUCKETS.to_owned(), rows), (format!("{BUCKETS}_2"), rows)]).collect();
        let mut parts = vec![
            format!("FROM {} WHERE {near}", copy.present_rows()),
            copy.negated(&near.replace(BUCKETS, &format!("{BUCKETS}_2"))),
        ];
        parts.extend(census.has_logged.then(|| copy.negated(&logged)));
        let changes = copy.net_by_value(&lent, &format!("({})", parts.join(" UNION ALL ")), size)?;
        let repair = if size > FEW_ROWS.get().max(copy.table.row_count / 2) {
            Repair::Retake
        } else {
            Repair::Replace(near, buckets)
        };
        Ok(Some(Self { copy, runs, changes, repair, census }))
    }

    pub fn size(&self) -> DbResult<Open> {
        let mut size = Open::default();
        let add = |weight: Option<i64>| {
            size.changes += weight.unwrap_or(0).unsigned_abs();
            size.growth += weight.unwrap_or(0);
        };
        self.changes.each_value(MULTIPLICITY, add).map(|()| size)
    }

    /// Logs the change, and makes the copy equal the table.
    pub fn apply(&self) -> DbResult<()> {
        let TableCopy { connection, table, name, .. } = self.copy;
        let reading = |rows| Scope { tables: vec![(FOUND.to_owned(), rows)], ..Scope::plain(connection) };
        // A row for each copy, as a write logs them, so that the number of changes is that of the rows.
        let copies = format!(
            "(SELECT * REPLACE (sign({MULTIPLICITY}) AS {MULTIPLICITY}), unnest(range(abs({MULTIPLICITY}))) AS openivm_copy FROM {FOUND})"
        );
        let size = self.size()?;
        log(&reading(&self.changes), table, if size.changes == self.changes.rows { FOUND } else { &copies })?;
        let forget = |condition: &str| connection.execute(&format!("DELETE FROM {name} WHERE {condition}"));
        // Rows that are copied again go to the end, out of the order of their ids.
        let (rows_after, step) = (
            table.row_count.saturating_add_signed(size.growth),
            table.row_count.max(MANY_ROWS.get()).next_power_of_two(),
        );
        let is_worn = is_bloated(self.census.rows, rows_after.max(table.row_count))
            || (table.last_batch + size.changes) / step > table.last_batch / step;
        match &self.repair {
            _ if is_worn => return self.copy.retake(self.runs),
            Repair::Retake => return self.copy.retake(self.runs),
            Repair::Append => {
                reading(&self.changes).execute(&format!("INSERT INTO {name} SELECT 0, * FROM {FOUND}"))?
            }
            Repair::Replace(near, buckets) => {
                let tables = buckets.iter().map(|rows| (BUCKETS.to_owned(), rows)).collect();
                let scope = Scope { tables, ..Scope::plain(connection) };
                scope.execute(&format!("DELETE FROM {name} WHERE {near}"))?;
                scope.execute(&format!("INSERT INTO {name} FROM {} WHERE {near}", self.copy.present_rows()))?
            }
        };
        if self.census.has_logged {
            forget(&format!("{POSITION} IS NULL"))?;
        }
        self.copy.add_hashes(self.runs)
    }
}
