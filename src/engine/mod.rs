//! The library's face: a [`Session`] runs statements, and creates, refreshes and checks views.
//! It returns values and never prints.

mod answer;
mod apply;
mod attachments;
mod audience;
mod audit;
mod casts;
mod clock;
mod compile;
mod cost;
mod database;
mod dialect;
mod diff;
mod dispatch;
mod error;
mod explain;
mod export;
mod feed;
mod graph;
mod hooks;
mod index;
mod intake;
mod job;
mod lifecycle;
mod names;
mod options;
mod outcome;
mod pending;
mod placement;
mod publish;
mod refresh;
mod rename;
mod schedule;
mod schema_change;
mod session;
mod settings;
mod sink;
mod stand_ins;
mod statistics;
mod status;
mod tables;
mod transaction;
mod triggers;
mod verify;
mod writes;

pub(crate) use diff::{Diff, DiffRow};
pub use error::{Error, ErrorKind, Result};
pub(crate) use explain::{Explanation, Node};
pub(crate) use export::{Facts, PARTS};
pub(crate) use feed::Subscription;
pub(crate) use graph::Cascade;
pub use outcome::Table;
pub(crate) use outcome::{Action, Created, Notice, Outcome, Rows};
pub(crate) use refresh::{Attempt, Detail, Mode, RefreshOptions};
pub use refresh::{Method, Refreshed};
pub(crate) use schedule::{Event, Outlook};
pub(crate) use session::Activity;
pub use session::Session;
pub(crate) use settings::setting_names;
pub(crate) use status::{Freshness, Status};
pub(crate) use transaction::Transaction;
pub(crate) use triggers::JobRun;
pub(crate) use verify::{Verdict, Verified};

pub(crate) use crate::db::{Batch, Field, Interrupter, library_version};
pub(crate) use crate::syntax::{
    Piece, Splitter, TokenKind, is_common_name, is_keyword, lex, line_breaks, may_hold_secret,
};

/// The closest of `known` to a mistyped name, if any is close.
pub(crate) fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let distances = known.into_iter().map(|name| (strsim::damerau_levenshtein(&typed, &name.to_lowercase()), name));
    distances.filter(|(distance, _)| *distance <= (typed.len() / 3).clamp(1, 3)).min().map(|(_, name)| name)
}
