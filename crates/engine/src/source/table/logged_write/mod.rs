//! Runs a write, and logs what it changes: under snapshot capture, and where a table's triggers are in the way.
//!
//! In general we save the rows that the statement can reach, run it, and log the difference. What it inserts is found
//! by row id. A plain UPDATE or DELETE has a quicker way, in [`direct`], and so has an INSERT of listed rows.

mod direct;
mod narrow;

use std::ops::Range;

use compiler::delta::MULTIPLICITY;
use compiler::sql::{identifier, joinable_row_id};
use compiler::syntax::{Filter, Reach};
use compiler::threshold::Threshold;
use db::{Collection, DbError, DbResult, Planning, Queryable, Results, Scope};

use self::narrow::STAGED;
use super::capture::capture;
use super::changes::{column_list, difference, log, log_in_batch};
use super::held::hold_or_log;
use super::row_ids::{LAST_COMMITTED_ROW_ID, RUN_BITS, around_runs};
use super::triggers::create;
use crate::catalog::{Id, TrackedTable};
use crate::source::Tracker;

/// A statement that writes tracked tables, each with its reach; `None` where triggers can capture the write.
pub struct Written<'a, 's> {
    pub sql: &'a str,
    /// What it refers to.
    pub given: &'a Scope<'s>,
    pub prefix: Range<usize>,
    pub tables: Vec<(TrackedTable, Option<Reach>)>,
    pub repeatable: Repeatable,
    /// Whether its views may be recomputed, where that costs less than logging it.
    pub may_skip_log: bool,
    /// Whether its changes are likely to be read before they are committed.
    pub holds: bool,
    /// Whether it picks one row by a unique key.
    pub is_by_key: bool,
    /// For an upsert, a condition that picks all the rows which it may change or add.
    pub upserted: Option<String>,
}

/// What of a plain UPDATE or DELETE gives the same values when it is evaluated twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Repeatable {
    Nothing,
    Condition,
    All,
}

impl Written<'_, '_> {
    /// A plain UPDATE or DELETE with another condition in place of its own.
    fn with_condition(&self, reach: &Reach, condition: &str) -> String {
        let Reach::Filtered(Filter { clauses, .. }) = reach else { return self.sql.to_owned() };
        format!("{} WHERE {condition} {}", &self.sql[..clauses.start], &self.sql[clauses.end..])
    }

    fn binds(&self, sql: &str) -> bool {
        self.given.connection.as_user(|_| self.given.describe(sql)).is_ok()
    }
}

/// What is left to log once the statement has run.
struct Owed<'a> {
    table: &'a TrackedTable,
    /// A temporary table with the rows that it could reach, and a condition for their row ids.
    saved: Option<(String, String)>,
    only_deletes: bool,
    /// The rows that it inserts have higher ids.
    last_row_id: i64,
}

impl<Access> Tracker<'_, Access> {
    /// Whether an UPDATE may be too large for triggers. `filter` is given if its condition is repeatable.
    ///
    /// With a trigger, DuckDB updates a table that has an index by deleting and inserting rows. It fails fatally once
    /// the rows that a transaction has so inserted fill a row group.
    pub fn may_overrun_triggers(
        &self,
        (given, sql): (&Scope, &str),
        table: &TrackedTable,
        filter: Option<&Filter>,
    ) -> DbResult<bool> {
        const HALF_A_ROW_GROUP: Threshold = Threshold::of(61_440);
        let (connection, name) = (self.connection, table.sql_name());
        let reached = filter.map_or(Ok(None), |filter| direct::rows_reached(given, sql, table, filter))?;
        let reached = reached.map_or_else(|| connection.one(&format!("SELECT count(*) FROM {name}"), &[]), Ok)?;
        let inserted = self.last_row_id(table)?.abs_diff(LAST_COMMITTED_ROW_ID);
        Ok(reached + inserted >= HALF_A_ROW_GROUP.get())
    }

    /// The rows that this transaction inserts from now on have higher ids.
    fn last_row_id(&self, table: &TrackedTable) -> DbResult<i64> {
        let last = format!(
            "SELECT coalesce(max(rowid), {LAST_COMMITTED_ROW_ID}) FROM {} WHERE rowid > {LAST_COMMITTED_ROW_ID}",
            table.sql_name()
        );
        self.connection.repeated(Planning::EachTime).one(&last, &[])
    }
}

impl Tracker<'_> {
    /// Runs a plain `INSERT ... VALUES`, which is `sql` to its end, and takes in the rows that it returns. Gives their
    /// number.
    pub fn insert_values(&mut self, given: &Scope, sql: &str, table: &TrackedTable, holds: bool) -> DbResult<u64> {
        let statement = format!("{sql} RETURNING {}1::BIGINT AS {MULTIPLICITY}", column_list(table, false));
        let (planning, settings) = given.keeping;
        let insert = given.clone().repeated(planning).under(settings);
        let rows = self.connection.as_user(|_| insert.collect(self.connection, &statement))?;
        self.add_changes(table, &rows, holds).map_err(DbError::without_position)?;
        self.known.count_logged(table, rows.rows, rows.rows as i64);
        Ok(rows.rows)
    }

    fn add_changes(&mut self, table: &TrackedTable, rows: &Collection, holds: bool) -> DbResult<()> {
        let shape = if holds { self.shape_to_hold(table)? } else { None };
        hold_or_log(self.connection, table, shape.as_deref(), rows)?.map_or(Ok(()), |rows| self.hold(table, rows))
    }

    /// Runs the statement. An error has a position only if that is a place in `written.sql`.
    pub fn write<'s>(&mut self, written: &Written<'_, 's>) -> DbResult<Results<'s>> {
        let connection = self.connection;
        if let [(table, Some(reach))] = written.tables.as_slice()
            && written.may_skip_log
            && self.store.is_watched(table)
        {
            let results = connection.as_user(|_| written.given.start(written.sql)?.finish())?;
            return self
                .count_write(table, reach, results.written()?)
                .map_err(DbError::without_position)
                .map(|()| results);
        }
        if let [(table, Some(Reach::Filtered(filter)))] = written.tables.as_slice()
            && written.is_by_key
            && capture(table.capture).is_polled()
            // A transaction goes on after a syntax error, with whatever was logged.
            && connection.check_syntax(written.sql).is_ok()
            && let Some((changes, growth)) =
                self.log_directly(written, table, filter).map_err(DbError::without_position)?
        {
            self.known.count_logged(table, changes, growth);
            return connection.as_user(|_| written.given.start(written.sql)?.finish());
        }
        if let ([(table, Some(Reach::Conflicting(_)))], Some(condition)) =
            (written.tables.as_slice(), &written.upserted)
            && let Some(results) = self.upsert(written, table, condition)?
        {
            return Ok(results);
        }
        for (table, reach) in &written.tables {
            self.suspend(table).map_err(DbError::without_position)?;
            if reach.is_none() {
                // These resolve from any database, and must not be committed.
                create(connection, table, &table.delta_table()).map_err(DbError::without_position)?;
            }
        }
        // An insert is not bound twice, since its source may be a pipe.
        if written.tables.iter().any(|(_, reach)| !matches!(reach, Some(Reach::Appends))) {
            connection.as_user(|user| {
                written.given.describe(written.sql).map_err(|error| user.located(written.sql, error))
            })?;
        }
        if let [(table, Some(Reach::Filtered(filter)))] = written.tables.as_slice()
            && written.may_skip_log
            && capture(table.capture).is_polled()
            && self.may_lose_change(table)
            && direct::is_flood(written, table, filter).map_err(DbError::without_position)?
        {
            let results = connection.as_user(|_| written.given.start(written.sql)?.finish())?;
            return self.skip_write(table).map_err(DbError::without_position).map(|()| results);
        }
        let (mut statement, mut owed) = (written.sql.to_owned(), Vec::new());
        for (table, reach) in written.tables.iter().filter_map(|(table, reach)| Some((table, reach.as_ref()?))) {
            owed.extend(
                self.log_before(written, (table, reach), &mut statement, owed.len())
                    .map_err(DbError::without_position)?,
            );
        }
        let results = connection.as_user(|_| written.given.start(&statement)?.finish());
        let results =
            results.map_err(|error| if statement == written.sql { error } else { error.without_position() })?;
        self.log_after(written, &owed).map_err(DbError::without_position).map(|()| results)
    }

    /// Runs an upsert, and takes in the rows that `condition` picks before and after. `None` if it has done nothing.
    fn upsert<'s>(
        &mut self,
        written: &Written<'_, 's>,
        table: &TrackedTable,
        condition: &str,
    ) -> DbResult<Option<Results<'s>>> {
        let (connection, columns) = (self.connection, column_list(table, false));
        let [old, new] = [-1, 1].map(|weight| {
            format!("SELECT {columns}{weight}::BIGINT AS {MULTIPLICITY} FROM {} WHERE {condition}", table.sql_name())
        });
        if !written.binds(&old) {
            return Ok(None);
        }
        let read = |query: &str| {
            connection.as_user(|_| written.given.collect(connection, query)).map_err(DbError::without_position)
        };
        let old = read(&old)?;
        let results = connection.as_user(|_| written.given.start(written.sql)?.finish())?;
        let new = read(&new)?;
        for rows in [&old, &new].into_iter().filter(|rows| rows.rows > 0) {
            self.add_changes(table, rows, written.holds).map_err(DbError::without_position)?;
        }
        self.known.count_logged(table, old.rows + new.rows, new.rows as i64 - old.rows as i64);
        Ok(Some(results))
    }

    /// For a write of so many rows to a watched table.
    fn count_write(&mut self, table: &TrackedTable, reach: &Reach, rows: u64) -> DbResult<()> {
        let (changes, growth) = match reach {
            Reach::Appends => (rows, rows as i64),
            Reach::Filtered(filter) if filter.deletes => (rows, -(rows as i64)),
            _ => (2 * rows, 0),
        };
        let logged = self.open_batch(&Id::default(), table)?;
        match rows {
            0 => Ok(()),
            _ => self.close_logged(table, logged.changes + changes, logged.growth + growth),
        }
    }

    /// Logs or saves what must be known before the statement runs, and may change that statement.
    fn log_before<'t>(
        &mut self,
        written: &Written,
        (table, reach): (&'t TrackedTable, &Reach),
        statement: &mut String,
        number: usize,
    ) -> DbResult<Option<Owed<'t>>> {
        let connection = self.connection;
        let only_deletes = matches!(reach, Reach::Filtered(filter) if filter.deletes);
        let owed = |tracker: &Self, saved| {
            Ok(Some(Owed { table, saved, only_deletes, last_row_id: tracker.last_row_id(table)? }))
        };
        if matches!(reach, Reach::Appends) {
            return owed(self, None);
        }
        if let Reach::Filtered(filter) = reach
            && let Some((changes, growth)) = self.log_directly(written, table, filter)?
        {
            self.known.count_logged(table, changes, growth);
            return Ok(None);
        }
        let copy = format!("temp.main.openivm_reached_{number}");
        let save = |prefix: &str, alias: &str, reached: &str| {
            let columns: String =
                table.columns.iter().map(|column| format!("{alias}.{}, ", identifier(&column.name))).collect();
            format!(
                "CREATE OR REPLACE TEMP TABLE {copy} AS {prefix} SELECT {columns}{alias}.rowid AS rowid FROM {} {reached}",
                aliased(table, alias)
            )
        };
        let narrowed = connection.as_user(|_| self.narrow(written, table, reach))?;
        let narrowed =
            narrowed.map(|found| (save(&written.sql[written.prefix.clone()], &found.alias, &found.reached), found));
        let Some((query, narrowed)) =
            narrowed.filter(|(query, found)| written.binds(query) && written.binds(&found.statement))
        else {
            if capture(table.capture).is_polled() {
                // A scan costs less than saving every row.
                self.known.forget(&table.id());
                return Ok(None);
            }
            connection.execute(&save("", "target", ""))?;
            return owed(self, Some((copy, "true".to_owned())));
        };
        connection.as_user(|_| written.given.execute(&query))?;
        let runs: Vec<i64> = connection.all(&format!("SELECT DISTINCT rowid >> {RUN_BITS} FROM {copy}"), &[])?;
        let is_saved = |row_id: &str| {
            format!(
                "{} AND {} IN (SELECT {} FROM {copy})",
                around_runs(row_id, &runs),
                joinable_row_id(row_id),
                joinable_row_id("rowid")
            )
        };
        *statement = match reach {
            Reach::Filtered(_) if written.repeatable != Repeatable::Nothing => written.sql.to_owned(),
            Reach::Filtered(_) => written.with_condition(reach, &is_saved(&format!("{}.rowid", narrowed.alias))),
            _ => narrowed.statement,
        };
        owed(self, Some((copy.clone(), is_saved("rowid"))))
    }

    fn log_after(&mut self, written: &Written, owed: &[Owed]) -> DbResult<()> {
        let connection = self.connection;
        for Owed { table, saved, only_deletes, last_row_id } in owed {
            let rows = |condition: &str| {
                format!("SELECT {}rowid FROM {} WHERE {condition}", column_list(table, false), table.sql_name())
            };
            let inserted = rows(&format!("rowid > {last_row_id}"));
            let Some((copy, is_saved)) = saved else {
                self.log_rows(written, table, &format!("({inserted})"), 1)?;
                continue;
            };
            if *only_deletes {
                self.log_rows(written, table, copy, -1)?;
            } else {
                let after =
                    format!("({} UNION ALL {inserted})", rows(&format!("{is_saved} AND rowid <= {last_row_id}")));
                let mut changes = 0;
                let [added, removed] = difference(connection, &table.columns, [copy, &after], |scope, change| {
                    log(scope, table, change).map(|logged| changes = logged)
                })?;
                self.known.count_logged(table, changes, added as i64 - removed as i64);
            }
            connection.execute(&format!("DROP TABLE {copy}"))?;
        }
        if written.tables.iter().any(|(_, reach)| reach.as_ref().is_some_and(Reach::defeats_triggers)) {
            connection.execute(&format!("DROP TABLE IF EXISTS {STAGED}"))?;
        }
        written.tables.iter().try_for_each(|(table, _)| self.suspend(table).and_then(|()| self.resume(table)))
    }

    /// `rows` have the table's own column names.
    fn log_rows(&mut self, written: &Written, table: &TrackedTable, rows: &str, weight: i64) -> DbResult<()> {
        let values = format!("{}{weight}::BIGINT AS {MULTIPLICITY}", column_list(table, false));
        let scope = Scope { keeping: (Planning::EachTime, 0), ..Scope::plain(self.connection) };
        let changes = if written.holds {
            let rows =
                scope.repeated(Planning::EachTime).collect(self.connection, &format!("SELECT {values} FROM {rows}"))?;
            self.add_changes(table, &rows, true).map(|()| rows.rows)?
        } else {
            log_in_batch(&scope, table, [&values, rows], table.last_batch + 1)?
        };
        self.known.count_logged(table, changes, changes as i64 * weight);
        Ok(())
    }
}

/// The table under a quoted alias. Under its own name it gets none, so that columns can be named with its schema.
fn aliased(table: &TrackedTable, alias: &str) -> String {
    let is_own_name = alias.eq_ignore_ascii_case(&identifier(&table.name.name));
    if is_own_name { table.sql_name() } else { format!("{} AS {alias}", table.sql_name()) }
}
