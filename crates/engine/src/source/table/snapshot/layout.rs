//! Finds the parts of a large table that cannot have changed, so that a scan can leave them out.
//!
//! A row's values are as they were if its row group is stored in the same blocks of the file, and those blocks hold the
//! same bytes. Block numbers alone would not do, since DuckDB uses them again; nor would its checksums, in which two
//! equal changes cancel. A delete changes no block, so the row ids that are there are compared too.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use compiler::sql::literal;
use compiler::threshold::Threshold;
use db::{Connection, DbError, DbResult, Queryable, ROW_HASH, Value, params};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::catalog::TrackedTable;
use crate::source::table::row_ids::LAST_COMMITTED_ROW_ID;

/// A chunk is 65,536 consecutive row ids.
pub const CHUNK_BITS: u32 = 16;
const LAST_COMMITTED_CHUNK: i64 = LAST_COMMITTED_ROW_ID >> CHUNK_BITS;

/// Hashing a smaller table costs less than looking at its blocks.
const LARGE_TABLE: Threshold = Threshold::of(400_000);
/// The file's three headers come before its first block.
const FIRST_BLOCK: u64 = 3 * 4096;
const LEAST_BLOCKS_PER_THREAD: usize = 64;
/// Row ids are first compared in about this many spans, which costs a fifth of grouping them by chunk.
const SPANS: usize = 16;

pub fn layout_name(table: &TrackedTable) -> String {
    table.companion("layout")
}

/// How a table was stored when the hashes of its copy were last right.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// Each row group's size with its deleted rows, and a hash of it if it is wholly in the file.
    groups: Vec<(u64, Option<u64>)>,
    /// For each chunk, how many rows it has, and a hash of their ids.
    chunks: BTreeMap<i64, (u64, u64)>,
}

/// An entry of [`Layout::chunks`].
type Chunk = (i64, (u64, u64));

/// A row group, as DuckDB lists it.
struct Listed {
    rows: u64,
    /// A hash of where and how its captured columns are stored, if they all are in the file.
    segments: Option<u64>,
    blocks: Vec<i64>,
}

impl Layout {
    pub fn stored(connection: &Connection, table: &TrackedTable) -> DbResult<Option<Self>> {
        let query = format!("FROM {}", table.own_table(&layout_name(table)));
        if table.row_count < LARGE_TABLE.get() || connection.describe(&query).is_err() {
            return Ok(None);
        }
        Ok(connection.first::<String>(&query, &[])?.and_then(|json| serde_json::from_str(&json).ok()))
    }

    pub fn store(&self, connection: &Connection, table: &TrackedTable) -> DbResult<()> {
        let name = table.own_table(&layout_name(table));
        let json = serde_json::to_string(self).map_err(|error| DbError::other(error.to_string()))?;
        connection.write(&format!("CREATE OR REPLACE TABLE {name} AS SELECT $1 AS layout"), &params![json]).map(drop)
    }

    /// Drops the stored layout. Call this whenever the hashes change without [`Self::store`].
    pub fn forget(connection: &Connection, table: &TrackedTable) -> DbResult<()> {
        connection.execute(&format!("DROP TABLE IF EXISTS {}", table.own_table(&layout_name(table)))).map(drop)
    }

    /// `None` if the table is small, or not in `file`. What is known from `before` is only checked.
    pub fn measure(
        connection: &Connection,
        file: &File,
        table: &TrackedTable,
        before: Option<&Self>,
    ) -> DbResult<Option<Self>> {
        if table.row_count < LARGE_TABLE.get() {
            return Ok(None);
        }
        let Some((block_size, has_gaps)) = storage_of(connection, file, table.name.catalog(&table.home))? else {
            return Ok(None);
        };
        let Some(listed) = row_groups(connection, table)? else { return Ok(None) };
        let (blocks, chunks) = std::thread::scope(|scope| {
            let blocks = scope.spawn(|| hash_blocks(file, block_size, &listed));
            let chunks = row_ids_by_chunk(connection, table, before);
            (blocks.join().ok().flatten(), chunks)
        });
        let (Some(blocks), chunks) = (blocks, chunks?) else { return Ok(None) };
        let (mut groups, mut rows_before) = (Vec::new(), 0);
        for group in &listed {
            // In the format of DuckDB 1.x a row group moves when one before it shrinks. One that holds only constants
            // has no blocks to tell it from another. For both, the position is hashed too.
            let place = if has_gaps && !group.blocks.is_empty() { 0 } else { rows_before };
            let hash = group.segments.map(|segments| {
                let parts = [segments, place].into_iter().chain(group.blocks.iter().map(|block| blocks[block]));
                XxHash3_64::oneshot(&parts.flat_map(u64::to_le_bytes).collect::<Vec<u8>>())
            });
            groups.push((group.rows, hash));
            rows_before += group.rows;
        }
        Ok(Some(Self { groups, chunks }))
    }

    /// The chunks whose rows may differ from those of `before`.
    pub fn chunks_unlike(&self, before: &Self) -> BTreeSet<i64> {
        let differs =
            |chunk: &&i64| **chunk > LAST_COMMITTED_CHUNK || self.chunks.get(chunk) != before.chunks.get(chunk);
        let mut unlike: BTreeSet<i64> =
            self.chunks.keys().chain(before.chunks.keys()).filter(differs).copied().collect();
        let known: HashSet<u64> = before.groups.iter().filter_map(|(_, hash)| *hash).collect();
        let (mut changed, mut stored_rows) = (Vec::new(), 0);
        for (rows, hash) in &self.groups {
            changed.extend(hash.is_none_or(|hash| !known.contains(&hash)).then_some(stored_rows..stored_rows + rows));
            stored_rows += rows;
        }
        // DuckDB does not say at which row id a row group starts, and ids have gaps. But a row is stored after all the
        // rows with a lower id, and after at most all the deleted ones besides.
        let committed = || self.chunks.range(..=LAST_COMMITTED_CHUNK);
        let deleted = stored_rows.checked_sub(committed().map(|(_, (rows, _))| rows).sum());
        let mut first = 0;
        for (chunk, (rows, _)) in committed() {
            let may_overlap = |deleted: u64| {
                let end = (first + rows + deleted).min((*chunk as u64 + 1) << CHUNK_BITS);
                changed.get(changed.partition_point(|group| group.end <= first)).is_some_and(|group| group.start < end)
            };
            unlike.extend(deleted.is_none_or(may_overlap).then_some(*chunk));
            first += rows;
        }
        unlike
    }

    /// At most how many rows differ from those of `before`, on either side.
    pub fn rows_unlike(&self, before: &Self) -> u64 {
        let rows = |chunk: &i64| [self, before].iter().filter_map(|own| Some(own.chunks.get(chunk)?.0)).max();
        self.chunks_unlike(before).iter().filter_map(rows).sum()
    }

    /// The first chunk of each stretch that is not among `unlike`. If its rows are as they were, the stretch has not
    /// moved, as it could in a table that was made anew in the same blocks.
    pub fn samples(&self, unlike: &BTreeSet<i64>) -> Vec<i64> {
        let chunks: Vec<i64> = self.chunks.keys().copied().collect();
        let stretches = chunks.chunk_by(|a, b| unlike.contains(a) == unlike.contains(b));
        stretches.map(|stretch| stretch[0]).filter(|chunk| !unlike.contains(chunk)).collect()
    }
}

/// The size of a block, and whether row ids stay when rows before them go, if `database` is in `file`.
fn storage_of(connection: &Connection, file: &File, database: &str) -> DbResult<Option<(u64, bool)>> {
    let query = "SELECT path, block_size, tags['storage_version'] >= 'v2' FROM duckdb_databases()
        JOIN pragma_database_size() USING (database_name) WHERE database_name = $1 AND type = 'duckdb' AND path IS NOT NULL";
    let Some((path, block_size, has_gaps)) =
        connection.first::<(String, u64, Option<bool>)>(query, &params![database])?
    else {
        return Ok(None);
    };
    let [own, found] =
        [file.metadata(), std::fs::metadata(path)].map(|found| found.ok().map(|it| (it.dev(), it.ino())));
    Ok((own.is_some() && own == found).then_some((block_size, has_gaps == Some(true))))
}

/// `None` if some captured column is not stored, or none has a value per row to count the rows by.
fn row_groups(connection: &Connection, table: &TrackedTable) -> DbResult<Option<Vec<Listed>>> {
    let Some(counted) = table.columns.iter().find(|column| column.ty().is_indexable()) else { return Ok(None) };
    let query = format!(
        "SELECT coalesce(sum(count) FILTER (lower(column_name) = lower($1) AND NOT contains(column_path, ',')), 0),
            count(DISTINCT column_name),
            CASE WHEN bool_and(persistent AND NOT has_updates) THEN bit_xor({ROW_HASH}(column_name, column_path, segment_id,
                segment_type, start, count, compression, block_id, block_offset, additional_block_ids,
                CASE WHEN block_id < 0 THEN stats::VARCHAR END)) END,
            list_sort(list_distinct(flatten(list(list_append(additional_block_ids, block_id)))))
         FROM pragma_storage_info({}) WHERE lower(column_name) IN (SELECT lower(unnest($2)))
         GROUP BY row_group_id ORDER BY row_group_id",
        literal(&table.sql_name())
    );
    let names = Value::List(table.columns.iter().map(|column| (&column.name).into()).collect());
    let group = |(rows, columns, segments, mut blocks): (u64, u64, Option<u64>, Vec<i64>)| {
        blocks.retain(|block| *block >= 0);
        (columns == table.columns.len() as u64).then_some(Listed { rows, segments, blocks })
    };
    Ok(connection.all(&query, &[(&counted.name).into(), names])?.into_iter().map(group).collect())
}

fn hash_blocks(file: &File, block_size: u64, groups: &[Listed]) -> Option<HashMap<i64, u64>> {
    let blocks: BTreeSet<i64> =
        groups.iter().filter(|group| group.segments.is_some()).flat_map(|group| &group.blocks).copied().collect();
    let blocks = Vec::from_iter(blocks);
    let hash_share = |share: &[i64]| -> Option<Vec<(i64, u64)>> {
        let mut bytes = vec![0; block_size as usize];
        let hash = |block: &i64| {
            file.read_exact_at(&mut bytes, FIRST_BLOCK + *block as u64 * block_size).ok()?;
            Some((*block, XxHash3_64::oneshot(&bytes)))
        };
        share.iter().map(hash).collect()
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let shares = blocks.chunks(blocks.len().div_ceil(cores).max(LEAST_BLOCKS_PER_THREAD));
        let threads: Vec<_> = shares.map(|share| scope.spawn(|| hash_share(share))).collect();
        let hashes: Option<Vec<_>> = threads.into_iter().map(|thread| thread.join().ok().flatten()).collect();
        Some(hashes?.into_iter().flatten().collect())
    })
}

fn row_ids_by_chunk(
    connection: &Connection,
    table: &TrackedTable,
    before: Option<&Layout>,
) -> DbResult<BTreeMap<i64, (u64, u64)>> {
    let summary = format!("count(*), coalesce(bit_xor(hash(rowid)), 0) FROM {}", table.sql_name());
    let between = |ids: &Range<i64>| format!("rowid BETWEEN {} AND {}", ids.start, ids.end - 1);
    let summed = |span: &[Chunk]| span.iter().fold((0, 0), |(all, hash), (_, (rows, ids))| (all + rows, hash ^ ids));
    let mut known: Vec<Chunk> =
        before.iter().flat_map(|before| before.chunks.range(..=LAST_COMMITTED_CHUNK)).map(|(a, b)| (*a, *b)).collect();
    // New rows go to the last chunk.
    known.pop();
    let (mut spans, mut start) = (Vec::new(), 0);
    for span in known.chunks(known.len().div_ceil(SPANS).max(SPANS)) {
        let end = (span[span.len() - 1].0 + 1) << CHUNK_BITS;
        spans.push((start..end, span));
        start = end;
    }
    let (mut chunks, mut unknown) = (BTreeMap::new(), vec![format!("rowid >= {start}")]);
    if !spans.is_empty() {
        let query_of = |(n, (ids, span)): (usize, &(Range<i64>, &[Chunk]))| {
            // If a span had every row id and still has as many rows, they are the same, and counting is far quicker.
            let within = between(ids);
            match summed(span).0 == ids.end.abs_diff(ids.start) {
                true => format!(
                    "SELECT {n}, count(*), {}::UBIGINT FROM {} WHERE {within}",
                    summed(span).1,
                    table.sql_name()
                ),
                false => format!("SELECT {n}, {summary} WHERE {within}"),
            }
        };
        let queries: Vec<String> = spans.iter().enumerate().map(query_of).collect();
        for (n, rows, ids) in connection.all::<(u32, u64, u64)>(&queries.join(" UNION ALL "), &[])? {
            let (span_ids, span) = &spans[n as usize];
            match summed(span) == (rows, ids) {
                true => chunks.extend(span.iter().copied()),
                false => unknown.push(between(span_ids)),
            }
        }
    }
    let query = format!("SELECT rowid >> {CHUNK_BITS}, {summary} WHERE {} GROUP BY 1", unknown.join(" OR "));
    chunks.extend(
        connection.all::<(i64, u64, u64)>(&query, &[])?.into_iter().map(|(chunk, rows, ids)| (chunk, (rows, ids))),
    );
    Ok(chunks)
}
