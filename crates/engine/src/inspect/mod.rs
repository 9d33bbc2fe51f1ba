//! Answers questions about views: their state, their plans, their changes, and whether they are right.

mod answer;
mod elements;
mod explain;
mod export;
mod feed;
mod k8s;
mod lag;
mod pragmas;
mod show;
mod status;
mod steps;
mod tree;
mod verify;

pub use answer::answered_from_view;
pub use explain::{Explanation, describe, explain, explain_create, explain_query, explain_views};
pub use export::{Exported, Facts, PARTS, export, with_exported_rows};
pub use feed::{FeedEnd, Subscription, confirm_feed, read_feed};
pub use k8s::with_pipeline_tables;
pub use lag::Lag;
pub use pragmas::report;
pub use show::{SHOW_CREATE_COLUMNS, create_statement, definitions, show_create, show_views, typed_name, with_clause};
pub use status::{Status, Survey, status, status_with_lags, survey};
pub use steps::{Activity, TimedStep};
pub use tree::Node;
pub use verify::{Verdict, Verified, verify};
