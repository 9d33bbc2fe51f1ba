//! What files and lakes have in common: each view follows them by itself, with marks.

use compiler::delta::change_column;
use compiler::sql::identifier;

use super::Changes;
use crate::bind::{ObjectName, TableColumn, column_changes};
use crate::catalog::View;
use crate::catalog::marks::Marks;

/// One such source of one view.
pub struct Follower<'a> {
    pub marks: Marks<'a>,
    /// Those that the view uses.
    pub columns: Vec<TableColumn>,
}

impl Follower<'_> {
    pub fn of(view: &View, position: usize) -> Follower<'_> {
        let (definition, used) = (&view.definition, &view.definition.sources[position]);
        let all = definition.inputs.table(&used.name).into_iter().flat_map(|table| &table.columns);
        let columns = all.filter(|column| used.columns.contains(&column.name)).cloned().collect();
        Follower { marks: Marks { home: &view.home, view: &view.key, source: position }, columns }
    }

    /// `value AS name, ` for each column, under its name in a table of changes.
    pub fn as_changes(&self, value: impl Fn(&str) -> String) -> String {
        let item =
            |column: &TableColumn| format!("{} AS {}, ", value(&column.name), identifier(&change_column(&column.name)));
        self.columns.iter().map(item).collect()
    }

    /// A temporary table for changes that must be read only once.
    pub fn scratch_table(&self) -> String {
        format!("temp.main.openivm_found_{}", self.marks.source)
    }

    /// What became of the columns that the view uses, unless all are among `present` with their types.
    pub fn misfit(&self, present: &[TableColumn]) -> Option<String> {
        let used = self.columns.iter().filter_map(|column| present.iter().find(|now| now.name == column.name));
        column_changes(&self.columns, &used.cloned().collect::<Vec<TableColumn>>())
    }
}

/// For a source whose changes have no table until a refresh finds them.
pub fn outline(rows: String, name: &ObjectName) -> Changes {
    Changes { rows, changed_rows: identifier(&format!("changes of {}", name.name)), ..Changes::default() }
}
