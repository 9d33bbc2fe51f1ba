//! Sources that keep their own record of changes, or have none: files, and DuckLake tables. Each view follows them
//! by itself, with marks that commit with its refresh.

use crate::bind::{TableColumn, column_changes};
use crate::catalog::system_table;
use crate::db::{Connection, DbError, DbResult, Row};
use crate::delta::change_column;
use crate::sql::{identifier, list, literal};

/// A database to put statements to.
pub trait Ask {
    fn ask(&self, sql: &str) -> DbResult<Vec<Row>>;

    /// The number that a query gives, or the rows that a statement wrote.
    fn count(&self, sql: &str) -> DbResult<u64> {
        Ok(self.ask(sql)?.first().map_or(0, |row| row.number(0)))
    }
}

impl Ask for Connection {
    fn ask(&self, sql: &str) -> DbResult<Vec<Row>> {
        self.query(sql)
    }
}

/// One source of one view.
pub struct Follower<'a> {
    pub home: &'a str,
    pub view: &'a str,
    /// Its position among the view's sources.
    pub source: usize,
    /// Those that the view uses.
    pub columns: Vec<TableColumn>,
}

/// A file or a table, as the view last saw it.
#[derive(Debug, Clone, PartialEq)]
pub struct Mark {
    pub id: u64,
    pub name: String,
    pub stamp: String,
}

/// What a source has for a refresh.
#[derive(Debug, Default)]
pub struct Found {
    /// Its present rows, for use in FROM.
    pub rows: String,
    /// Its changes, with the columns of a table of changes.
    pub changes: String,
    pub pending: u64,
    /// An estimate of its rows.
    pub size: u64,
    /// Whether it only gained rows.
    pub has_grown: bool,
    /// Why its changes are not known, if they are not.
    pub gap: Option<String>,
    /// Why the view must be bound again, if it must.
    pub misfit: Option<String>,
    /// The error of one of the view's own expressions on the new rows. The source is not at fault.
    pub failure: Option<DbError>,
    /// What the user should know of how its rows are read.
    pub warnings: Vec<String>,
    /// To be run once the view has taken in the changes.
    pub cleanup: Vec<String>,
}

impl Follower<'_> {
    fn own_marks(&self) -> String {
        let table = system_table(self.home, "openivm_marks");
        format!("{table} WHERE view_name = {} AND source = {}", literal(self.view), self.source)
    }

    pub fn marks(&self, db: &dyn Ask) -> DbResult<Vec<Mark>> {
        let mark = |row: &Row| Mark { id: row.number(0), name: row.text(1).to_owned(), stamp: row.text(2).to_owned() };
        Ok(db.ask(&format!("SELECT id, name, stamp FROM {}", self.own_marks()))?.iter().map(mark).collect())
    }

    pub(super) fn replace_marks(&self, db: &dyn Ask, old: &[&Mark], new: &[Mark]) -> DbResult<()> {
        if !old.is_empty() {
            db.ask(&format!("DELETE FROM {} AND id IN ({})", self.own_marks(), list(old, |mark| mark.id.to_string())))?;
        }
        let row = |Mark { id, name, stamp }: &Mark| {
            format!("({}, {}, {id}, {}, {})", literal(self.view), self.source, literal(name), literal(stamp))
        };
        let table = system_table(self.home, "openivm_marks");
        new.chunks(1000)
            .try_for_each(|marks| db.ask(&format!("INSERT INTO {table} VALUES {}", list(marks, row))).map(drop))
    }

    /// `value AS name, ` for each column, under its name in a table of changes.
    pub(super) fn as_changes(&self, value: impl Fn(&str) -> String) -> String {
        let item =
            |column: &TableColumn| format!("{} AS {}, ", value(&column.name), identifier(&change_column(&column.name)));
        self.columns.iter().map(item).collect()
    }

    /// A temporary table for changes that must be read only once.
    pub(super) fn scratch_table(&self) -> String {
        format!("temp.main.openivm_found_{}", self.source)
    }

    /// What became of the columns that the view uses, unless all are among `present` with their types.
    pub fn misfit(&self, present: &[TableColumn]) -> Option<String> {
        let used = self.columns.iter().filter_map(|column| present.iter().find(|now| now.name == column.name));
        column_changes(&self.columns, &used.cloned().collect::<Vec<TableColumn>>())
    }
}
