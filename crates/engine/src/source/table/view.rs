//! A materialized view as a source. Its own refresh logs its change, so there is nothing to capture.

use super::capture::Capture;

pub struct ByRefresh;

impl Capture for ByRefresh {
    fn describe(&self) -> &'static str {
        "changes logged by its refresh"
    }

    fn keeps_checksum(&self, _: u64) -> bool {
        false
    }
}
