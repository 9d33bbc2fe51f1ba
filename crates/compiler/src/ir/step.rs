//! The steps of a refresh.

use super::{Column, Relation, Scalar, SharedId, TempId};

#[derive(Debug, Clone)]
pub enum Step {
    /// Keeps `rows` in a temporary table for later steps. `recomputes` marks rows that were evaluated afresh from
    /// the present inputs, and not derived from a change.
    Compute {
        temp: TempId,
        /// The stage that it works for.
        stage: SharedId,
        purpose: &'static str,
        rows: Relation,
        recomputes: bool,
    },
    /// Makes a stage's table anew from `rows`, under the given column names.
    Load {
        stage: SharedId,
        columns: Vec<(String, Column)>,
        rows: Relation,
        sorted_by: Vec<Column>,
    },
    Insert {
        stage: SharedId,
        columns: Vec<(String, Column)>,
        rows: Relation,
    },
    /// Deletes the rows whose ids are the only column of `row_ids`.
    Delete {
        stage: SharedId,
        row_ids: Relation,
        /// Set if those are the rows that a temporary table removes.
        removed: Option<Removed>,
    },
    Merge(Merge),
    Accumulate(Accumulate),
    /// Runs one list of steps or the other, by whether `temp` has a row.
    Branch {
        temp: TempId,
        if_any: Vec<Step>,
        if_none: Vec<Step>,
    },
    /// Does nothing but record that this refresh rereads all the view's input.
    RereadsEverything,
    /// Ends the program if it has rewritten most of this stage, since the later ones are then quicker to build anew.
    StopIfFlooded(SharedId),
    /// Ends the program before it writes a stage, if the number in `count` is much of that stage's rows.
    StopIfReaching {
        stage: SharedId,
        count: TempId,
        column: Column,
    },
}

/// Writes rows to a stage: over the row with their id, or as new rows where they have none.
#[derive(Debug, Clone)]
pub struct Merge {
    pub stage: SharedId,
    pub rows: Relation,
    pub row_id: Column,
    /// False where the row is to be deleted.
    pub alive: Column,
    /// Written only to new rows.
    pub fixed: Vec<(String, Column)>,
    pub updated: Vec<(String, Column)>,
    /// Under a unique index, a row must not be deleted and inserted again.
    pub keeps_row_ids: bool,
}

/// Finds the groups of a stage that `rows` change, and writes them, in one pass.
#[derive(Debug, Clone)]
pub struct Accumulate {
    pub stage: SharedId,
    /// Has a row for each of those groups.
    pub rows: Relation,
    /// The stage's columns as they are before. The expressions below read these, and those of `rows`.
    pub old: Vec<(String, Column)>,
    pub on: Scalar,
    /// For a group that is there: whether it stays, and its new values.
    pub updated: (Scalar, Vec<(String, Scalar)>),
    /// The same for one that is not.
    pub inserted: (Scalar, Vec<(String, Scalar)>),
}

impl Merge {
    /// The same write in two steps. `columns` are all those of the stage.
    pub fn delete_and_insert(&self, columns: Vec<(String, Column)>) -> [Step; 2] {
        let Self { stage, rows, row_id, alive, .. } = self.clone();
        [
            Step::Delete { stage, row_ids: rows.clone().keep(&[row_id]), removed: None },
            Step::Insert { stage, columns, rows: rows.filter([alive.scalar()]) },
        ]
    }
}

/// Rows to take out of a stage, each with a negative weight. They are all there, so if just as many stored rows agree
/// with them in a few columns, the other columns need not be read.
#[derive(Debug, Clone)]
pub struct Removed {
    pub temp: TempId,
    /// The whole change, of which they are a part.
    pub change: TempId,
    /// The stage's columns, as both temporary tables have them too.
    pub columns: Vec<(String, Column)>,
}
