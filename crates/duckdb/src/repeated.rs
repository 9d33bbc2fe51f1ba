//! Statements that run again and again. A connection keeps them parsed, and where it can also planned.
//!
//! DuckDB reuses a plan that reads a table only if it was made without the optimizer. Such a plan holds nothing that
//! depends on the rows, so no write makes it stale. After any change of a database's catalog, DuckDB itself refuses it
//! and binds the statement anew. A plan does hold the settings under which it was bound: see [`Repeated::under`].

use std::collections::HashMap;

use super::collection::Collection;
use super::connection::Connection;
use super::error::DbResult;
use super::handle::{Prepared, Statement};
use super::link::Link;
use super::result::Results;
use super::row::{Queryable, Row};
use super::scope::Scope;
use super::value::Value;

/// A connection keeps at most so many statements, with so much text between them. A plan holds some 200 kB.
const MOST_STATEMENTS: usize = 1024;
const MOST_TEXT: usize = 1 << 20;

/// A kept statement reads copies of the scope's collections. Copying more values costs more than parsing.
const MOST_COPIED_VALUES: u64 = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Planning {
    /// Just as it is written: no filter moves, and each join hashes its right side. It is for small tables.
    Once,
    /// The same for a statement that names no table, whose plan outlasts any change of a catalog.
    ForGood,
    /// With the optimizer.
    EachTime,
    /// Nothing is kept, since the statement will not come again.
    Anew,
}

struct Kept {
    // These two borrow the collections, and so go first.
    /// With the count of catalog changes at which it was made.
    plan: Option<(u64, Prepared<'static>)>,
    /// The count of catalog changes at its last run.
    ran_at: Option<u64>,
    statement: Statement<'static>,
    /// They are empty between runs.
    tables: Vec<(String, Collection<'static>)>,
    last_use: u64,
}

#[derive(Default)]
pub(super) struct KeptStatements {
    by_text: HashMap<(u64, Planning, String), Kept>,
    text: usize,
    uses: u64,
}

// SAFETY: DuckDB ties none of the handles to a thread, and they move only with their connection.
unsafe impl Send for KeptStatements {}

impl KeptStatements {
    fn take(&mut self, key: &(u64, Planning, String)) -> Option<Kept> {
        self.by_text.remove(key).inspect(|_| self.text -= key.2.len())
    }

    /// Past a limit, the half that was used longest ago goes.
    fn put(&mut self, key: (u64, Planning, String), kept: Kept) {
        (self.uses, self.text) = (self.uses + 1, self.text + key.2.len());
        self.by_text.insert(key, Kept { last_use: self.uses, ..kept });
        while self.by_text.len() > MOST_STATEMENTS || self.text > MOST_TEXT {
            let mut uses: Vec<u64> = self.by_text.values().map(|kept| kept.last_use).collect();
            let middle = *uses.select_nth_unstable((self.by_text.len() - 1) / 2).1;
            self.by_text.retain(|_, kept| kept.last_use > middle);
            self.text = self.by_text.keys().map(|(.., sql)| sql.len()).sum();
        }
    }
}

/// Runs a scope's statements through the kept ones.
pub struct Repeated<'a> {
    scope: Scope<'a>,
    planning: Planning,
    context: u64,
}

impl Connection {
    pub fn repeated(&self, planning: Planning) -> Repeated<'_> {
        Scope::plain(self).repeated(planning)
    }
}

impl<'a> Scope<'a> {
    pub fn repeated(self, planning: Planning) -> Repeated<'a> {
        Repeated { scope: self, planning, context: 0 }
    }
}

impl Queryable for Repeated<'_> {
    /// `parameters` take the place of the scope's own.
    fn query(&self, sql: &str, parameters: &[Value]) -> DbResult<Vec<Row>> {
        self.run(self.scope.connection, sql, parameters, Results::into_rows)
    }
}

impl Repeated<'_> {
    /// For statements whose meaning depends on settings. Those must be the same whenever `context` is.
    pub fn under(self, context: u64) -> Self {
        Self { context, ..self }
    }

    /// See [`Scope::execute`].
    pub fn execute(&self, sql: &str) -> DbResult<u64> {
        self.run(self.scope.connection, sql, &self.scope.parameters, Results::count)
    }

    /// See [`Scope::collect`].
    pub fn collect<'c>(&self, connection: &'c Connection, query: &str) -> DbResult<Collection<'c>> {
        self.run(connection, query, &self.scope.parameters, Collection::of)
    }

    /// `read` must take the results to their end.
    fn run<'c, T>(
        &self,
        connection: &'c Connection,
        sql: &str,
        parameters: &[Value],
        read: impl FnOnce(Results<'c>) -> DbResult<T>,
    ) -> DbResult<T> {
        let lent = &self.scope.tables;
        if self.planning == Planning::Anew
            || lent.iter().map(|(_, rows)| rows.values()).sum::<u64>() > MOST_COPIED_VALUES
        {
            let statement = connection.prepare(sql)?;
            lent.iter().try_for_each(|(name, rows)| rows.lend_to(&statement, name))?;
            return read(Link::start(connection, &statement, parameters)?);
        }
        let key = (self.context, self.planning, sql.to_owned());
        let fits = |kept: &Kept| {
            let same = |((name, own), (other, rows)): (&(String, Collection), &(String, &Collection))| {
                name == other && own.fields == rows.fields
            };
            kept.tables.len() == lent.len() && kept.tables.iter().zip(lent).all(same)
        };
        let known = connection.kept.borrow_mut().take(&key).filter(fits);
        let mut kept = known.map_or_else(|| self.parse(connection, sql), Ok)?;
        connection.resolve_names()?;
        kept.tables.iter_mut().zip(lent).try_for_each(|((_, own), (_, rows))| own.append_all(rows))?;
        let results = match self.planning {
            Planning::EachTime | Planning::Anew => Link::start(connection, &kept.statement, parameters)?,
            Planning::Once | Planning::ForGood => {
                // DuckDB would bind an outdated plan's statement again at every run, and never keep the result.
                let changes = if self.planning == Planning::Once { connection.catalog_changes() } else { 0 };
                let current = kept.plan.take().filter(|(made_at, _)| *made_at == changes).map(|(_, plan)| plan);
                // Making a plan takes half as long as a run, so only a statement that has come twice gets one.
                let has_come_before = kept.ran_at.replace(changes) == Some(changes);
                connection.frames.withheld(|| {
                    if !has_come_before {
                        return connection.start_as_written(&kept.statement, parameters);
                    }
                    let plan = current.map_or_else(|| connection.plan_as_written(&kept.statement), Ok)?;
                    connection.start_planned(&kept.statement, &kept.plan.insert((changes, plan)).1, parameters)
                })?
            }
        };
        let value = read(results)?;
        kept.tables.iter_mut().try_for_each(|(_, own)| own.clear())?;
        connection.kept.borrow_mut().put(key, kept);
        Ok(value)
    }

    fn parse(&self, connection: &Connection, sql: &str) -> DbResult<Kept> {
        let empty = |(name, rows): &(String, &Collection)| Ok((name.clone(), rows.empty_like(connection)?));
        let tables: Vec<(String, Collection)> = self.scope.tables.iter().map(empty).collect::<DbResult<_>>()?;
        let statement = connection.parse(sql)?;
        tables.iter().try_for_each(|(name, rows)| rows.lend_to(&statement, name))?;
        type Parts<'a> = (Statement<'a>, Vec<(String, Collection<'a>)>);
        // SAFETY: they borrow only from the connection, which drops its kept statements before its link.
        let (statement, tables) = unsafe { std::mem::transmute::<Parts<'_>, Parts<'static>>((statement, tables)) };
        Ok(Kept { plan: None, ran_at: None, statement, tables, last_use: 0 })
    }
}

/// These pin what the module relies on DuckDB to do.
#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use libduckdb_sys::v2 as c;

    use super::super::handle::output;
    use super::super::{Instance, params};
    use super::*;

    fn connection(script: &[&str]) -> Connection {
        let connection = Connection::new(&Arc::new(Instance::open(":memory:", false, &[]).unwrap())).unwrap();
        for statement in script {
            connection.execute(statement).unwrap();
        }
        connection
    }

    #[test]
    fn a_plan_without_the_optimizer_is_reused_and_sees_later_rows() {
        let db = connection(&["CREATE TABLE memory.t AS SELECT 1 AS n"]);
        let query = "SELECT count(*) FROM t WHERE n > $1::BIGINT";
        let plan = db.plan_as_written(&db.parse(query).unwrap()).unwrap();
        // SAFETY: the plan is live.
        let is_reused =
            output(false, |out, error| unsafe { c::duckdb_v2_prepared_statement_reuses_plan(plan.raw, out, error) });
        assert!(is_reused.unwrap());
        let count = || db.repeated(Planning::Once).one::<u64>(query, &params![5u64]).unwrap();
        assert_eq!(count(), 0);
        db.execute("INSERT INTO t FROM range(300000)").unwrap();
        assert_eq!(count(), 299_994);
        db.execute("SET enable_optimizer = false").unwrap();
        assert_eq!(db.setting("enable_optimizer").unwrap(), "false");
    }

    #[test]
    fn duckdb_refuses_a_plan_from_before_a_change_of_the_catalog() {
        let db = connection(&["CREATE TABLE memory.t AS SELECT 1 AS n"]);
        // With this planning we never notice the change ourselves.
        let read = || db.repeated(Planning::ForGood).one::<String>("SELECT max(n)::VARCHAR FROM t", &[]).unwrap();
        assert_eq!(read(), "1");
        db.begin_or_commit("BEGIN").unwrap();
        db.execute("CREATE OR REPLACE TABLE memory.t AS SELECT 0 AS other, 'two' AS n").unwrap();
        assert_eq!(read(), "two");
        db.roll_back("ROLLBACK").unwrap();
        assert_eq!(read(), "1");
    }

    #[test]
    fn a_plan_reads_each_collection_as_it_is_now() {
        let db = connection(&[]);
        let query = "SELECT (SELECT max(n) FROM a)::VARCHAR || ' ' || (SELECT max(n) FROM b)";
        for planning in [Planning::ForGood, Planning::EachTime] {
            for (a, b) in [("1", "1"), ("2", "3"), ("4.5", "6")] {
                let rows = [a, b].map(|n| Scope::plain(&db).collect(&db, &format!("SELECT {n} AS n")).unwrap());
                let tables = vec![("a".to_owned(), &rows[0]), ("b".to_owned(), &rows[1])];
                let found: String = Scope { tables, ..Scope::plain(&db) }.repeated(planning).one(query, &[]).unwrap();
                assert_eq!(found, format!("{a} {b}"));
            }
        }
    }

    #[test]
    fn a_kept_plan_does_not_hold_a_detached_file() {
        let folder = tempfile::tempdir().unwrap();
        let attach = format!("ATTACH '{}' AS other", folder.path().join("other.db").display());
        let db = connection(&[&attach, "CREATE TABLE other.t (n BIGINT)"]);
        let insert = || db.repeated(Planning::Once).write("INSERT INTO other.t VALUES ($1)", &params![1u64]);
        insert().unwrap();
        db.execute("DETACH other").unwrap();
        assert!(!folder.path().join("other.db.wal").exists());
        db.execute(&attach).unwrap();
        insert().unwrap();
        assert_eq!(db.one::<u64>("SELECT count(*) FROM other.t", &[]).unwrap(), 2);
    }

    #[test]
    fn statements_that_are_not_used_make_room() {
        let db = connection(&[]);
        let run = |sql: &str| db.repeated(Planning::ForGood).execute(sql).unwrap();
        let padding = " ".repeat(MOST_TEXT / 10);
        for n in 0..30 {
            run("SELECT 'often'");
            // The second run makes a plan.
            let rare = format!("SELECT {n}{padding}");
            assert_eq!(run(&rare), run(&rare));
        }
        let kept = db.kept.borrow();
        assert!(kept.text <= MOST_TEXT && kept.by_text.keys().any(|(.., sql)| sql.contains("often")));
        assert_eq!(
            db.one::<u64>("SELECT count(*) FROM duckdb_prepared_statements()", &[]).unwrap(),
            kept.by_text.len() as u64
        );
    }
}
