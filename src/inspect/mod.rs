//! Answers questions about views: their state, their plans, their changes, and whether they are right.

mod answer;
mod explain;
mod export;
mod feed;
mod pragmas;
mod status;
mod tree;
mod verify;

pub use answer::answered_from_view;
pub use explain::{Explanation, describe, explain, explain_create, explain_query, explain_views};
pub use export::{Facts, PARTS, export, with_exported_rows};
pub use feed::{Subscription, read_feed};
pub use pragmas::report;
pub use status::{Status, definitions, status};
pub use tree::Node;
pub use verify::{Verdict, Verified, verify};
