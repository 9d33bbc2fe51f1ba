//! The statements that read a DuckLake table's history, and move a view's mark in it. A mark has a snapshot, the table's
//! id, and the number of its rows.

use std::collections::BTreeSet;

use compiler::delta::MULTIPLICITY;
use compiler::sql::{identifier, literal, qualified};
use db::{DbResult, Queryable, params};

use crate::bind::ObjectName;
use crate::catalog::Reason;
use crate::catalog::marks::Mark;
use crate::source::Changes;
use crate::source::follower::Follower;

pub struct Lake<'a> {
    pub follower: Follower<'a>,
    /// As the view's definition has it.
    source: &'a ObjectName,
    /// The table that has the history.
    pub table: ObjectName,
    /// For a source that is a materialized view: its query, given SQL for some rows of that table.
    pub shown: Option<Shown>,
    /// Whether the transaction may have written the table, which then differs from each snapshot.
    pub has_uncommitted: bool,
}

type Shown = Box<dyn Fn(&str) -> String>;

/// The stamp of a mark from which no history leads on.
const UNCOMMITTED: &str = "uncommitted";

/// Where a table's history stands.
struct History {
    latest: u64,
    /// Why the changes since the view's mark are not to be had, if they are not.
    gap: Option<String>,
    id: String,
    mark: Option<Mark>,
    is_uncommitted: bool,
}

/// A name, an id, and the id of the column that it is a field of.
type LakeColumn = (String, u64, Option<u64>);

/// The column of a name, and all its fields.
fn with_fields<'a>(columns: &'a [LakeColumn], name: &str) -> BTreeSet<&'a LakeColumn> {
    let (mut found, mut unread) =
        (BTreeSet::new(), Vec::from_iter(columns.iter().filter(|own| own.0 == name && own.2.is_none())));
    while let Some(column) = unread.pop() {
        unread.extend(columns.iter().filter(|field| field.2 == Some(column.1)));
        found.insert(column);
    }
    found
}

impl<'a> Lake<'a> {
    pub fn of_table(follower: Follower<'a>, source: &'a ObjectName) -> Self {
        Self { follower, source, table: source.clone(), shown: None, has_uncommitted: false }
    }

    fn as_shown(&self, rows: &str) -> String {
        format!("({})", self.shown.as_ref().map_or_else(|| format!("FROM {rows}"), |shown| shown(rows)))
    }

    fn catalog(&self) -> &str {
        self.table.catalog(self.follower.marks.home)
    }

    /// Where the lake's own tables are, as SQL. `METADATA_CATALOG` and `METADATA_SCHEMA` of its `ATTACH` say so.
    fn metadata(&self, db: &impl Queryable) -> DbResult<String> {
        let query = "SELECT coalesce(options['metadata_catalog'], '__ducklake_metadata_' || database_name), options['metadata_schema']
            FROM duckdb_databases() WHERE lower(database_name) = lower($1)";
        let (catalog, schema): (String, Option<String>) = db.one(query, &params![self.catalog()])?;
        Ok(qualified(&[&*catalog].into_iter().chain(schema.as_deref()).collect::<Vec<&str>>()))
    }

    /// The first of the view's columns that is not the one that had its name at an earlier snapshot. It was dropped and
    /// added again, or took the name of another, which no change of a row tells.
    fn replaced_column(&self, db: &impl Queryable, id: &str, [then, now]: [u64; 2]) -> DbResult<Option<String>> {
        let metadata = self.metadata(db)?;
        let columns_at = |snapshot: u64| {
            let query = format!(
                "SELECT column_name, column_id, parent_column FROM {metadata}.ducklake_column
                 WHERE begin_snapshot <= {snapshot} AND coalesce(end_snapshot > {snapshot}, true)
                 AND table_id IN (SELECT table_id FROM {metadata}.ducklake_table WHERE table_uuid::VARCHAR = $1)"
            );
            db.all::<LakeColumn>(&query, &params![id])
        };
        let (then, now) = (columns_at(then)?, columns_at(now)?);
        let mut names = self.follower.columns.iter().map(|column| &column.name);
        Ok(names.find(|name| with_fields(&then, name) != with_fields(&now, name)).cloned())
    }

    /// `wanted` of the present tables in our table's schema that meet `condition`.
    fn tables(&self, db: &impl Queryable, wanted: &str, condition: &str, value: &str) -> DbResult<Option<String>> {
        let metadata = self.metadata(db)?;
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
        let (mark, table_id, name) = (self.follower.marks.read(db)?.pop(), self.id_of_name(db)?, self.source);
        let is_uncommitted = self.has_uncommitted || table_id.is_none();
        // A view that is replaced may keep its table, and show other values of it.
        let id = table_id.unwrap_or_default() + &self.shown.as_ref().map(|shown| shown("")).unwrap_or_default();
        let cursor = mark.as_ref().map_or(0, |mark| mark.id);
        let snapshots = format!(
            "SELECT max(snapshot_id), count(*) FILTER (snapshot_id >= {cursor}) FROM ducklake_snapshots({})",
            literal(self.catalog())
        );
        let (latest, kept): (u64, u64) = db.one(&snapshots, &[])?;
        let gap = match &mark {
            _ if is_uncommitted => {
                Some(format!("this transaction has written {name}, and a lake has no history of that yet"))
            }
            Some(mark) if mark.stamp == UNCOMMITTED => {
                Some(format!("it was last refreshed in a transaction that had written {name}"))
            }
            Some(mark) if mark.name != id => Some(format!("{name} was replaced")),
            Some(_) if latest < cursor || kept <= latest - cursor => {
                Some(format!("snapshots of {name} since {cursor} have expired"))
            }
            Some(_) if cursor < latest && self.shown.is_none() => self
                .replaced_column(db, &id, [cursor, latest])?
                .map(|column| format!("the column {column} of {name} was replaced by another of that name")),
            _ => None,
        };
        Ok(History { latest, gap, id, mark, is_uncommitted })
    }

    /// `table_changes` joins these two functions, to tell updates from the rest. A refresh need not know.
    fn changes(&self, after: u64, through: u64) -> String {
        let table = [self.catalog(), &self.table.schema, &self.table.name].map(literal).join(", ");
        let columns = self.follower.as_changes(identifier);
        let part = |(function, weight): (&str, i8)| {
            let rows = self.as_shown(&format!("ducklake_table_{function}({table}, {}, {through})", after + 1));
            format!("SELECT {columns}{weight}::BIGINT AS {MULTIPLICITY} FROM {rows}")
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
        let History { latest, gap, id, mark, is_uncommitted } = self.history(db)?;
        let table = qualified(&[self.catalog(), &self.table.schema, &self.table.name]);
        let rows =
            self.as_shown(&if is_uncommitted { table } else { format!("(FROM {table} AT (VERSION => {latest}))") });
        let mut found = Changes {
            size: db.one(&format!("SELECT count(*) FROM {rows}"), &[])?,
            rows,
            reason: gap.map(Reason::Gap),
            ..Changes::default()
        };
        if let Some(mark) = mark.as_ref().filter(|mark| mark.id < latest && found.reason.is_none()) {
            let table = self.follower.scratch_table();
            found.count =
                db.write(&format!("CREATE OR REPLACE TEMP TABLE {table} AS {}", self.changes(mark.id, latest)), &[])?;
            // Insertions minus deletions is not always the change, as after a rewrite of the table's files.
            let growth: i64 = db.one(&format!("SELECT coalesce(sum({MULTIPLICITY}), 0) FROM {table}"), &[])?;
            if mark
                .stamp
                .parse::<u64>()
                .map_or(found.count > 0, |before| before.checked_add_signed(growth) != Some(found.size))
            {
                found.reason = Some(Reason::Gap(format!(
                    "the changes that the lake gives for {} do not add up to its rows",
                    self.source
                )));
            }
            (found.cleanup, found.changed_rows) = (vec![format!("DROP TABLE {table}")], table);
        }
        let next = Mark {
            id: latest,
            name: id,
            stamp: if is_uncommitted { UNCOMMITTED.to_owned() } else { found.size.to_string() },
        };
        if mark.as_ref() != Some(&next) {
            self.follower.marks.replace(db, &mark.iter().collect::<Vec<&Mark>>(), &[next])?;
            self.follower.marks.show_snapshot(db, self.source, latest)?;
        }
        Ok(found)
    }
}
