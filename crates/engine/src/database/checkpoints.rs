//! Decides when openivm's own commits checkpoint the database.
//!
//! Whichever commit takes the write-ahead log past a threshold checkpoints everything. The next load, or closing the
//! file, does that anyway, so ours wait until the log is very long or replaced tables hold much space.

use std::time::{Duration, Instant};

use compiler::sql::identifier;
use db::{Connection, DbResult, Queryable, params};

use super::shared::Shared;
use crate::transaction::locked;

/// So much of the log, or of the file, may wait for a checkpoint.
const MOST_WAITING_MIB: u64 = 64;

/// How much of the file is in use. A large table is written past the log, and once it is replaced, its blocks count as
/// used until the next checkpoint.
#[derive(Default)]
pub(crate) struct UsedSpace {
    /// The count of catalog changes at which it was last measured.
    measured_at: u64,
    time: Option<Instant>,
    /// The least since the last checkpoint.
    least_mib: Option<u64>,
    has_grown_much: bool,
}

impl Shared {
    /// Runs `commit`, under a higher threshold.
    pub(crate) fn sparing_checkpoints(
        &self,
        connection: &Connection,
        commit: impl FnOnce() -> DbResult<()>,
    ) -> DbResult<()> {
        self.with_threshold(connection, MOST_WAITING_MIB, commit)?
    }

    /// Runs work of many commits, with a checkpoint only at its end.
    pub(crate) fn without_checkpoints<T>(&self, connection: &Connection, work: impl FnOnce() -> T) -> DbResult<T> {
        self.with_threshold(connection, 1 << 20, work)
    }

    /// Checkpoints afterwards if much waits for that. A threshold of the user's own is left alone.
    fn with_threshold<T>(&self, connection: &Connection, mebibytes: u64, work: impl FnOnce() -> T) -> DbResult<T> {
        const SETTING: &str = "checkpoint_threshold";
        let is_default = connection.setting(SETTING)? == "16.0 MiB";
        let raised = is_default && connection.set(SETTING, &format!("{mebibytes} MiB")).is_ok();
        let value = work();
        if raised {
            // The outcome of the work is what the caller must learn.
            connection.set(SETTING, "16 MiB").ok();
        }
        // DuckDB sizes a commit without its long strings, and would leave their checkpoint to the next one.
        if is_default && (self.logged_bytes() >> 20 >= MOST_WAITING_MIB || self.holds_much_space(connection)) {
            // Another transaction can stand in its way. What is committed holds either way.
            connection.execute(&format!("CHECKPOINT {}", identifier(&self.name))).ok();
            *locked(&self.used_space) = UsedSpace::default();
        }
        Ok(value)
    }

    /// It goes by the measurement before this one, so a command that replaces its tables once leaves them to its close.
    fn holds_much_space(&self, connection: &Connection) -> bool {
        let (mut space, now) = (locked(&self.used_space), connection.catalog_changes());
        // No one replaces tables of that size so quickly.
        let is_recent = space.time.is_some_and(|time| time.elapsed() < Duration::from_millis(100));
        if self.file().is_none() || is_recent || std::mem::replace(&mut space.measured_at, now) == now {
            return false;
        }
        space.time = Some(Instant::now());
        let query = "SELECT used_blocks * block_size >> 20 FROM pragma_database_size() WHERE database_name = $1";
        let Ok(used) = connection.one::<u64>(query, &params![&self.name]) else { return false };
        let least = space.least_mib.map_or(used, |least| least.min(used));
        space.least_mib = Some(least);
        std::mem::replace(&mut space.has_grown_much, used - least > MOST_WAITING_MIB.max(least / 4))
    }
}
