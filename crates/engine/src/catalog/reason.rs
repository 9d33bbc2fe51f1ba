//! Why a view is recomputed.

use std::fmt;

#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    NoData,
    /// Its plan or its state no longer fits its sources.
    Unfit(String),
    /// It has no incremental plan.
    NoPlan(String),
    /// Some changes of its sources are not known.
    Gap(String),
    Asked,
    Cheaper,
    ReachesAllRows,
    /// Working from its changes ended with this error.
    Failed(String),
}

const NO_DATA: &str = "it was left WITH NO DATA";

impl Reason {
    /// Whether the view must be bound again too, and built from nothing.
    pub fn needs_rebuild(&self) -> bool {
        matches!(self, Self::NoData | Self::Unfit(_))
    }

    /// The system tables hold the text of a reason to rebuild.
    pub(super) fn from_stored(text: String) -> Self {
        if text == NO_DATA { Self::NoData } else { Self::Unfit(text) }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoData => f.write_str(NO_DATA),
            Self::Unfit(text) | Self::NoPlan(text) | Self::Gap(text) => f.write_str(text),
            Self::Asked => f.write_str("a full refresh was asked for"),
            Self::Cheaper => f.write_str("that is cheaper than working through so many changes"),
            Self::ReachesAllRows => f.write_str("every change reaches all its rows"),
            Self::Failed(error) => write!(f, "working from its changes failed ({error})"),
        }
    }
}
