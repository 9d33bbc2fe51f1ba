//! The statements that read a DuckLake table's history, and move a view's mark in it.

use crate::bind::ObjectName;
use crate::catalog::marks::Mark;
use crate::db::{DbResult, Queryable, params};
use crate::delta::MULTIPLICITY;
use crate::source::Changes;
use crate::source::follower::Follower;
use crate::sql::{identifier, literal, qualified};

pub struct Lake<'a> {
    pub follower: Follower<'a>,
    pub table: &'a ObjectName,
}

/// Where a table's history stands.
struct History {
    latest: u64,
    /// Why the changes since the view's mark are not to be had, if they are not.
    gap: Option<String>,
    id: String,
    mark: Option<Mark>,
}

impl Lake<'_> {
    fn catalog(&self) -> &str {
        self.table.catalog(self.follower.marks.home)
    }

    /// `wanted` of the present tables in our table's schema that meet `condition`.
    fn tables(&self, db: &impl Queryable, wanted: &str, condition: &str, value: &str) -> DbResult<Option<String>> {
        let metadata = identifier(&format!("__ducklake_metadata_{}", self.catalog()));
        let query = format!(
            "SELECT {wanted} FROM ducklake_table_info({}) AS tables WHERE {condition} AND schema_id IN (
               SELECT schema_id FROM {metadata}.ducklake_schema WHERE end_snapshot IS NULL AND lower(schema_name) = lower($2))",
            literal(self.catalog())
        );
        db.first(&query, &params![value, &self.table.schema])
    }

    fn id_of_name(&self, db: &impl Queryable) -> DbResult<Option<String>> {
        self.tables(db, "table_uuid::VARCHAR", "lower(table_name) = lower($1)", &self.table.name)
    }

    /// The table's new name, if it was renamed and no other took its old one.
    pub fn renamed_to(&self, db: &impl Queryable) -> DbResult<Option<String>> {
        match (self.id_of_name(db)?, self.follower.marks.read(db)?.pop()) {
            (None, Some(mark)) => self.tables(db, "table_name", "table_uuid::VARCHAR = $1", &mark.name),
            _ => Ok(None),
        }
    }

    fn history(&self, db: &impl Queryable) -> DbResult<History> {
        let (mark, id, name) =
            (self.follower.marks.read(db)?.pop(), self.id_of_name(db)?.unwrap_or_default(), self.table);
        let cursor = mark.as_ref().map_or(0, |mark| mark.id);
        let snapshots = format!(
            "SELECT max(snapshot_id), count(*) FILTER (snapshot_id >= {cursor}) FROM ducklake_snapshots({})",
            literal(self.catalog())
        );
        let (latest, kept): (u64, u64) = db.one(&snapshots, &[])?;
        let gap = match &mark {
            Some(mark) if mark.name != id => Some(format!("{name} was replaced")),
            Some(_) if latest < cursor || kept <= latest - cursor => {
                Some(format!("snapshots of {name} since {cursor} have expired"))
            }
            _ => None,
        };
        Ok(History { latest, gap, id, mark })
    }

    /// `table_changes` joins these two functions, to tell updates from the rest. A refresh need not know.
    fn changes(&self, after: u64, through: u64) -> String {
        let table = [self.catalog(), &self.table.schema, &self.table.name].map(literal).join(", ");
        let columns = self.follower.as_changes(identifier);
        let part = |(function, weight): (&str, i8)| {
            format!(
                "SELECT {columns}{weight}::BIGINT AS {MULTIPLICITY} FROM ducklake_table_{function}({table}, {}, {through})",
                after + 1
            )
        };
        [("insertions", 1), ("deletions", -1)].map(part).join(" UNION ALL ")
    }

    /// How many changes are pending, or why that is not known. It writes nothing.
    pub fn moved(&self, db: &impl Queryable) -> DbResult<std::result::Result<u64, String>> {
        Ok(match self.history(db)? {
            History { gap: Some(gap), .. } => Err(gap),
            History { latest, mark: Some(mark), .. } if mark.id < latest => {
                Ok(db.one(&format!("SELECT count(*) FROM ({})", self.changes(mark.id, latest)), &[])?)
            }
            _ => Ok(0),
        })
    }

    pub fn poll(&self, db: &impl Queryable) -> DbResult<Changes> {
        let History { latest, gap, id, mark } = self.history(db)?;
        let rows = format!(
            "(FROM {} AT (VERSION => {latest}))",
            qualified(&[self.catalog(), &self.table.schema, &self.table.name])
        );
        let mut found =
            Changes { size: db.one(&format!("SELECT count(*) FROM {rows}"), &[])?, rows, gap, ..Changes::default() };
        if let Some(mark) = mark.as_ref().filter(|mark| mark.id < latest && found.gap.is_none()) {
            let table = self.follower.scratch_table();
            found.count =
                db.write(&format!("CREATE OR REPLACE TEMP TABLE {table} AS {}", self.changes(mark.id, latest)), &[])?;
            (found.cleanup, found.changed_rows) = (vec![format!("DROP TABLE {table}")], table);
        }
        let next = Mark { id: latest, name: id, stamp: String::new() };
        if mark.as_ref() != Some(&next) {
            self.follower.marks.replace(db, &mark.iter().collect::<Vec<&Mark>>(), &[next])?;
            self.follower.marks.show_snapshot(db, self.table, latest)?;
        }
        Ok(found)
    }
}
