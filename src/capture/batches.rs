//! Numbering, counting and clearing the rows of the tables of changes.
//!
//! A source's `last_batch` counts all the changes that were ever closed, and a cursor is an earlier value of it.
//! New rows take their number, `last_batch + 1`, from the column's default, so closing a batch rewrites no row.

use super::{Tracker, fingerprint, row_hash};
use crate::catalog::{Capture, Id, Source};
use crate::db::{Connection, DbResult};
use crate::delta::{MULTIPLICITY, change_column};
use crate::ir::Type;
use crate::sql::identifier;

pub const BATCH: &str = "openivm_batch";
/// Hashing more changes than this costs more than the rebuild that a checksum seldom saves.
const MOST_HASHED: u64 = 2_000_000;
/// More rows than this are dropped with their table, which neither scans nor logs them.
const MOST_DELETED: u64 = 200_000;

/// The changes that are in no closed batch yet, for use in FROM.
pub fn open_rows(source: &Source) -> String {
    format!("{} WHERE {BATCH} > {}", source.delta_table(), source.last_batch)
}

/// A table or subquery with a source's changes after `cursor`.
pub fn rows_after(source: &Source, cursor: u64) -> String {
    match cursor <= source.slowest_cursor() {
        true => source.delta_table(),
        false => format!("(FROM {} WHERE {BATCH} > {cursor})", source.delta_table()),
    }
}

/// The size of an open batch.
#[derive(Debug, Clone, Copy, Default)]
pub struct Open {
    pub changes: u64,
    /// What it adds to the source's row count.
    pub growth: i64,
}

impl Open {
    /// For each of `sources`, in few statements.
    pub fn count(connection: &Connection, sources: &[Source]) -> DbResult<Vec<Self>> {
        let mut open = vec![Self::default(); sources.len()];
        for (chunk, counted) in sources.chunks(100).zip(open.chunks_mut(100)) {
            let count = |(position, source): (usize, &Source)| {
                format!("SELECT {position}, count(*), sum({MULTIPLICITY}) FROM {}", open_rows(source))
            };
            let counts: Vec<String> = chunk.iter().enumerate().map(count).collect();
            for row in connection.query(&counts.join(" UNION ALL "))? {
                counted[row.number::<usize>(0)] = Self { changes: row.number(1), growth: row.number(2) };
            }
        }
        Ok(open)
    }
}

fn checksum_of_changes(source: &Source) -> String {
    format!("sum({}::HUGEINT * {MULTIPLICITY})", row_hash(source, true))
}

/// The row count and checksum that a source has if all its changes were captured.
pub fn expected(connection: &Connection, source: &Source) -> DbResult<(u64, Option<i128>)> {
    let sums = format!("SELECT sum({MULTIPLICITY}), {} FROM {}", checksum_of_changes(source), open_rows(source));
    let sums = connection.query_row(&sums)?;
    let checksum = source.checksum.map(|closed| closed + sums.number::<i128>(1));
    Ok((source.row_count.wrapping_add_signed(sums.number(0)), checksum))
}

/// Whether some changes spell one value in two ways. DuckDB skips an update in place from 0.0 to -0.0, or from a
/// month to 30 days, and still shows it to the trigger.
fn has_respellings(source: &Source) -> String {
    // By the type's name, which has no collation: an update from 'a' to 'A' is carried out.
    let tests = source.columns.iter().filter(|column| Type::named(&column.type_name).has_spellings()).map(|column| {
        let name = identifier(&change_column(&column.name));
        match column.ty().is_float() {
            true => format!(" OR count(DISTINCT signbit({name})) FILTER ({name} = 0 OR isnan({name})) > 1"),
            false => format!(" OR count(DISTINCT {name}) < count(DISTINCT {name}::VARCHAR)"),
        }
    });
    format!("false{}", tests.collect::<String>())
}

impl Tracker<'_> {
    /// Closes the open batches of `sources`.
    pub fn close_batches(&mut self, sources: &[Source]) -> DbResult<()> {
        let open = Open::count(self.connection, sources)?;
        sources
            .iter()
            .zip(open)
            .filter(|(_, open)| open.changes > 0)
            .try_for_each(|(source, open)| self.close(source, open))
    }

    fn close(&mut self, source: &Source, open: Open) -> DbResult<()> {
        let is_hashed = match source.capture {
            Capture::Triggers => source.checksum.is_some() && open.changes <= MOST_HASHED,
            capture => capture == Capture::Snapshot,
        };
        let may_be_updates = source.capture == Capture::Triggers && open.growth.unsigned_abs() < open.changes;
        let tally = self.connection.query_row(&format!(
            "SELECT {}, {} FROM {} GROUP BY ()",
            if is_hashed { checksum_of_changes(source) } else { "NULL".to_owned() },
            if may_be_updates { has_respellings(source) } else { "false".to_owned() },
            open_rows(source)
        ))?;
        let mut closed = Source {
            last_batch: source.last_batch + open.changes,
            row_count: source.row_count.saturating_add_signed(open.growth),
            checksum: source.checksum.filter(|_| is_hashed).map(|checksum| checksum + tally.number::<i128>(0)),
            ..source.clone()
        };
        if tally.flag(1) {
            let (_, found) = fingerprint(self.connection, source)?;
            if std::mem::replace(&mut closed.checksum, found) != found {
                let reason = format!("an update of {} changed only how a value is spelled", source.name);
                self.registry.mark_readers_for_rebuild(self.connection, source, &reason)?;
            }
        }
        let next = closed.last_batch + 1;
        self.connection.execute(&format!("ALTER TABLE {} ALTER {BATCH} SET DEFAULT {next}", source.delta_table()))?;
        self.registry.save_totals(self.connection, &closed)
    }

    /// Moves a reader past all its sources' closed batches, and deletes the changes that no view needs any more.
    pub fn consume(&mut self, reader: &Id) -> DbResult<()> {
        let before = self.registry.followed_by(reader);
        self.registry.advance_cursors(self.connection, reader)?;
        for (before, source) in before.iter().zip(self.registry.followed_by(reader)) {
            match source.slowest_cursor() - before.slowest_cursor() {
                0 => {}
                applied if applied > MOST_DELETED && source.slowest_cursor() == source.last_batch => {
                    self.suspend(&source)?;
                    self.create_delta_table(&source)?;
                    self.resume(&source)?;
                }
                _ => self.forget_applied(&source)?,
            }
        }
        Ok(())
    }

    /// Deletes the changes that every view is past.
    pub(super) fn forget_applied(&self, source: &Source) -> DbResult<()> {
        let applied = format!("{} WHERE {BATCH} <= {}", source.delta_table(), source.slowest_cursor());
        self.connection.execute(&format!("DELETE FROM {applied}")).map(drop)
    }
}
