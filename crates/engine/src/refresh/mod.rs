//! Brings views up to date: in order, between their hooks, each by the cheaper way.

mod beside;
mod bet;
mod cluster;
mod cost;
mod estimate;
mod hooks;
mod intake;
mod observers;
mod one_commit;
mod pending_changes;
mod program;
mod report;
mod run;
mod scan;
mod side_by_side;
mod sorted;
mod statistics;
mod trial;
mod view;
mod ways;

pub use beside::refresh_beside_sessions;
pub use cluster::recluster_what_was_put_off;
pub use cost::{Cost, cost_now};
pub use intake::refresh_for_one_state;
pub use observers::{
    Observers, check_sinks, deliver, keep_rows_before, owe_deliveries, report_rows_since, switch_sinks,
};
pub use pending_changes::PendingChanges;
pub use program::{refresh_sql, run_program};
pub use report::{Attempt, Method, Pace, RefreshOptions, Refreshed};
pub use run::{refresh_all_or_fail, refresh_in_order, refresh_views_or_fail};
pub use side_by_side::is_self_contained;
pub use sorted::damaged_sorted_copy;
pub use sorted::tend_sorted_copies;
pub use statistics::{is_large_table, is_own_index};
pub use trial::{may_fail, may_refuse_rows};
pub use view::{rebuild, refresh_one};
