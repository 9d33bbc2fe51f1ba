//! The time, as the system tables hold it: in UTC, to the microsecond.

use chrono::{DateTime, NaiveDateTime, SubsecRound, Utc};
use db::Link;

pub type Time = DateTime<Utc>;

/// The setting `openivm_clock`, where that is set, stands in for the machine's clock.
pub fn now(connection: &Link) -> Time {
    let set = connection.setting("openivm_clock").ok().and_then(|text| parse_time(&text));
    set.unwrap_or_else(|| Utc::now().trunc_subsecs(6))
}

/// Reads a TIMESTAMP as DuckDB spells it.
pub fn parse_time(text: &str) -> Option<Time> {
    NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f").ok().map(|time| time.and_utc())
}
