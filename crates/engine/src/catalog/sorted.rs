//! What is stored about a view's sorted copies of its sources.

use db::DbResult;
use serde::{Deserialize, Serialize};

use super::format::{from_json, to_json};
use super::property::Note;
use super::snapshot::Catalog;
use super::store::Store;
use super::view::View;

/// A source's column by which refreshes look for a few keys. Its number is its place in the view's list.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SortedCopy {
    pub source: usize,
    pub column: String,
    /// How often all the source was read for want of the copy, since there last was one.
    pub scans: u64,
    /// If the copy exists, the source's last batch when it was sorted.
    pub sorted_at: Option<u64>,
    /// Set while it takes the source's changes, but may still lack the rows from before them.
    #[serde(default)]
    pub is_filling: bool,
}

impl SortedCopy {
    pub fn is_ready(&self) -> bool {
        self.sorted_at.is_some() && !self.is_filling
    }
}

impl View {
    pub fn sorted_name(&self, number: usize) -> String {
        format!("openivm_sorted_{}_{}", number + 1, self.key)
    }

    pub fn sorted_table(&self, number: usize) -> String {
        self.own_table(&self.sorted_name(number))
    }
}

impl Catalog {
    pub fn sorted_copies(&self, view: &View) -> DbResult<Vec<SortedCopy>> {
        self.note(view, Note::SortedCopies).map_or(Ok(Vec::new()), |json| from_json(json, "list of sorted copies"))
    }
}

impl Store<'_> {
    pub fn set_sorted_copies(&mut self, view: &View, copies: &[SortedCopy]) -> DbResult<()> {
        self.set_note(view, Note::SortedCopies, (!copies.is_empty()).then(|| to_json(&copies)).as_deref())
    }

    /// Due whenever the view's sources or plan change, or it moves past changes without applying them.
    pub fn drop_sorted_copies(&mut self, view: &View) -> DbResult<()> {
        for (number, _) in self.sorted_copies(view)?.iter().enumerate().filter(|(_, own)| own.sorted_at.is_some()) {
            self.connection.execute(&format!("DROP TABLE IF EXISTS {}", view.sorted_table(number)))?;
        }
        self.set_sorted_copies(view, &[])
    }
}
