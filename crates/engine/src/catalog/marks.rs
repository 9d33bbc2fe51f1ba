//! Marks: the files, or the snapshot of a lake, that a view has taken in. They commit with its refresh.

use db::{DbResult, Queryable, Value, params};

use super::layout::own_table;
use crate::bind::ObjectName;

/// A file or a table, as the view last saw it.
#[derive(Debug, Clone, PartialEq)]
pub struct Mark {
    pub id: u64,
    pub name: String,
    pub stamp: String,
}

/// Those of one source of one view.
#[derive(Clone, Copy)]
pub struct Marks<'a> {
    pub home: &'a str,
    pub view: &'a str,
    /// Its position among the view's sources.
    pub source: usize,
}

impl Marks<'_> {
    fn table(&self) -> String {
        own_table(self.home, "openivm_marks")
    }

    fn with_owner(&self, others: Vec<Value>) -> Vec<Value> {
        [params![self.view, self.source as u64], others].concat()
    }

    pub fn read(&self, db: &impl Queryable) -> DbResult<Vec<Mark>> {
        let query = format!("SELECT id, name, stamp FROM {} WHERE view_name = $1 AND source = $2", self.table());
        Ok(db
            .all(&query, &self.with_owner(Vec::new()))?
            .into_iter()
            .map(|(id, name, stamp)| Mark { id, name, stamp })
            .collect())
    }

    pub fn replace(&self, db: &impl Queryable, old: &[&Mark], new: &[Mark]) -> DbResult<()> {
        if !old.is_empty() {
            let delete = format!(
                "DELETE FROM {} WHERE view_name = $1 AND source = $2 AND id IN (SELECT unnest($3))",
                self.table()
            );
            db.write(&delete, &self.with_owner(vec![Value::List(old.iter().map(|mark| mark.id.into()).collect())]))?;
        }
        if !new.is_empty() {
            let column = |value: fn(&Mark) -> Value| Value::List(new.iter().map(value).collect());
            let columns = vec![
                column(|mark| mark.id.into()),
                column(|mark| (&mark.name).into()),
                column(|mark| (&mark.stamp).into()),
            ];
            let insert = format!("INSERT INTO {} SELECT $1, $2, unnest($3), unnest($4), unnest($5)", self.table());
            db.write(&insert, &self.with_owner(columns))?;
        }
        Ok(())
    }

    /// Shows in `openivm_delta_tables` which snapshot of a lake's table the view is at.
    pub fn show_snapshot(&self, db: &impl Queryable, table: &ObjectName, snapshot: u64) -> DbResult<()> {
        let cursors = own_table(self.home, "openivm_delta_tables");
        let update = format!("UPDATE {cursors} SET last_snapshot_id = $3 WHERE view_name = $1 AND table_name = $2");
        db.write(&update, &params![self.view, table.to_string(), snapshot]).map(drop)
    }
}
