//! Why a view is recomputed.

use std::fmt;

use db::DbResult;

use super::{Catalog, Note, Store, View};

#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    NoData,
    /// Its plan or its state no longer fits its sources.
    Unfit(String),
    /// It has no incremental plan.
    NoPlan(String),
    /// Some changes of its sources are not known.
    Gap(String),
    /// The same, because they were too many to be worth finding.
    Flood(String),
    /// It runs as its bare query, for this cause.
    NoState(String),
    /// It has run as its bare query, and gets its stages back.
    StateIsDue,
    Asked,
    Cheaper,
    ReachesAllRows,
    /// Working from its changes ended with this error.
    Failed(String),
}

const NO_DATA: &str = "it was left WITH NO DATA";

const FLOOD: &str = "flood: ";

impl Reason {
    /// Whether the view must be bound again too, and built from nothing.
    pub fn needs_rebuild(&self) -> bool {
        matches!(self, Self::NoData | Self::Unfit(_) | Self::StateIsDue)
    }

    /// The system tables hold the text of a reason to rebuild.
    pub(super) fn from_stored(text: String) -> Self {
        if text == NO_DATA { Self::NoData } else { Self::Unfit(text) }
    }
}

impl Catalog {
    /// Why a view cannot work from its changes, if some were not found.
    pub fn gap(&self, view: &View) -> Option<Reason> {
        let text = self.note(view, Note::Gap)?;
        Some(text.strip_prefix(FLOOD).map_or_else(|| Reason::Gap(text.to_owned()), |own| Reason::Flood(own.to_owned())))
    }
}

impl Store<'_> {
    pub fn set_gap(&mut self, view: &View, reason: &Reason) -> DbResult<()> {
        let kind = if matches!(reason, Reason::Flood(_)) { FLOOD } else { "" };
        self.set_note(view, Note::Gap, Some(&format!("{kind}{reason}")))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoData => f.write_str(NO_DATA),
            Self::Unfit(text) | Self::NoPlan(text) | Self::Gap(text) | Self::Flood(text) => f.write_str(text),
            Self::NoState(why) => write!(f, "it keeps no state, since {why}"),
            Self::StateIsDue => f.write_str("it takes up state again, to work from its changes"),
            Self::Asked => f.write_str("a full refresh was asked for"),
            Self::Cheaper => f.write_str("that is cheaper than working through so many changes"),
            Self::ReachesAllRows => f.write_str("a change reaches all its rows"),
            Self::Failed(error) => write!(f, "working from its changes failed ({error})"),
        }
    }
}
