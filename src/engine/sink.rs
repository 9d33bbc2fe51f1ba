//! Sinks: plain tables that partial views, named `"sink$suffix"`, share.
//!
//! No column says whose a row is. Equal rows cannot be told apart, so a view that removes one of its own may take
//! any copy.

use std::sync::Arc;

use super::casts::{checks_range, mode_needed};
use super::names::object_name;
use super::options::cast_mode;
use super::{Error, Result, Session};
use crate::bind::{ObjectName, TableColumn, columns_of};
use crate::capture::in_schema;
use crate::catalog::{View, options_property};
use crate::db::{DbResult, Scope};
use crate::delta::{MULTIPLICITY, change_column};
use crate::sql::{identifier, joinable_row_id, list, spelling};
use crate::syntax::{Inserted, Name, Write, tokens};

/// How a partial view writes its sink.
pub struct Sink {
    home: String,
    table: String,
    /// The sink's columns that the view writes, each with its name in the view.
    written: Vec<(TableColumn, String)>,
    others: Vec<TableColumn>,
}

/// All the rows of a view, as a change that adds or removes them.
pub fn as_change(columns: &[String], rows: &str, weight: i8) -> String {
    let columns = list(columns, |name| format!("{} AS {}", identifier(name), identifier(&change_column(name))));
    format!("(SELECT {columns}, {weight} AS {MULTIPLICITY} FROM {rows})")
}

fn check_cast(from: &TableColumn, to: &TableColumn, sink: &ObjectName, mode: &str) -> Result<()> {
    let needed = mode_needed(&from.type_name, &to.type_name);
    let rank = |mode: &str| ["strict", "assign", "explicit"].iter().position(|known| *known == mode);
    if needed.is_some_and(|needed| rank(needed) <= rank(mode)) {
        return Ok(());
    }
    let error = Error::new(format!(
        "the column {} of {sink} is {}, and cast mode {mode} does not let it take {}",
        to.name, to.type_name, from.type_name
    ));
    let other_way = needed.map(|needed| format!(", or use the cast mode '{needed}'")).unwrap_or_default();
    Err(error.with_hint(format!("write a CAST to {}{other_way}", to.type_name)))
}

impl Sink {
    pub fn write(&self, scope: &Scope, change: &str) -> DbResult<()> {
        let Self { table, written, others, .. } = self;
        let name = |column: &TableColumn| identifier(&column.name);
        let values = list(written, |(column, own)| {
            format!("CAST({} AS {}) AS {}", identifier(&change_column(own)), column.type_name, name(column))
        });
        let exactly = |(column, _): &(TableColumn, String), side: &str| {
            let value = format!("{side}.{}", name(column));
            match spelling(&value, column.ty()) {
                Some(sign) if column.ty().is_float() => format!("({value}, {sign})"),
                spelling => spelling.unwrap_or(value),
            }
        };
        let gone = format!(
            "SELECT {}, row_number() OVER () AS openivm_row, -sum({MULTIPLICITY}) AS openivm_copies
             FROM (SELECT {values}, {MULTIPLICITY} FROM {change} WHERE {MULTIPLICITY} < 0) AS own GROUP BY {}",
            list(written.iter().enumerate(), |(n, column)| format!("{} AS key_{n}", exactly(column, "own"))),
            list(1..=written.len(), |position| position.to_string()),
        );
        let same = written
            .iter()
            .enumerate()
            .map(|(n, column)| format!(" AND {} IS NOT DISTINCT FROM gone.key_{n}", exactly(column, "sink")));
        // Its own rows are NULL in the other columns, unless one was added with a default since.
        let foreign: String =
            others.iter().map(|column| format!(" + (sink.{} IS NOT NULL)::INT", name(column))).collect();
        let delete = format!(
            "DELETE FROM {table} WHERE {} IN (
               SELECT sink.rowid FROM {table} AS sink JOIN ({gone}) AS gone ON true{}
               QUALIFY row_number() OVER (PARTITION BY gone.openivm_row ORDER BY 0::INT{foreign}) <= gone.openivm_copies)",
            joinable_row_id("rowid"),
            same.collect::<String>()
        );
        let nulls: String = others.iter().map(|column| format!(", NULL AS {}", name(column))).collect();
        let insert = format!(
            "INSERT INTO {table} BY NAME SELECT {values}{nulls}
             FROM (SELECT *, unnest(range({MULTIPLICITY})) AS openivm_copy FROM {change} WHERE {MULTIPLICITY} > 0)"
        );
        in_schema(scope.connection, [&self.home, "main"], || {
            scope.execute(&delete).and_then(|_| scope.execute(&insert)).map(drop)
        })
    }
}

impl Session {
    /// Fails unless the view's columns fit its sink. The caller may write to that.
    pub(super) fn sink_of(&mut self, view: &View) -> Result<Option<Sink>> {
        let (Some(name), Some((_, mode))) = (view.sink(), &view.definition.delivery.sink) else { return Ok(None) };
        self.memory.forget_writes();
        let table = name.sql(&view.home);
        let mut others =
            columns_of(&self.connection, &table).map_err(|_| Error::new(format!("its sink {name} is gone")))?;
        let mut written = Vec::new();
        for own in columns_of(&self.connection, &view.rows(&*view.plan()?))? {
            let position = others.iter().position(|column| column.name.eq_ignore_ascii_case(&own.name));
            let position = position.ok_or_else(|| Error::new(format!("the sink {name} has no column {}", own.name)))?;
            let column = others.remove(position);
            check_cast(&own, &column, &name, mode)?;
            written.push((column, own.name));
        }
        Ok(Some(Sink { home: view.home.clone(), table, written, others }))
    }

    /// `rows` has the view's columns.
    pub(super) fn create_sink_if_missing(&mut self, view: &View, rows: &str) -> Result<()> {
        let Some(name) = view.sink() else { return Ok(()) };
        match self.resolve(&Name(vec![view.home.clone(), name.schema.clone(), name.name.clone()]))? {
            Some((_, true)) => return Ok(()),
            Some(_) => return Err(Error::new(format!("{name} is a view, and cannot be the sink of {}", view.name))),
            None => {
                self.connection.execute(&format!("CREATE TABLE {} AS FROM {rows} LIMIT 0", name.sql(&view.home)))?
            }
        };
        self.memory.schema.forget_relations();
        let others = self.writers_of(&view.home, &name)?.into_iter().filter(|other| !other.is(view));
        others
            .into_iter()
            .try_for_each(|other| self.mark_for_rebuild(&other, &format!("its sink {name} was dropped")).map(drop))
    }

    /// Adds all a view's rows to its sink.
    pub(super) fn deposit(&mut self, view: &View) -> Result<()> {
        let rows = view.rows(&*view.plan()?);
        self.create_sink_if_missing(view, &rows)?;
        let Some(sink) = self.sink_of(view)? else { return Ok(()) };
        Ok(sink.write(&Scope::plain(&self.connection), &as_change(&view.definition.columns, &rows, 1))?)
    }

    /// Takes them out again. Nothing can be found in a sink that is gone, or no longer fits.
    pub(super) fn withdraw(&mut self, view: &View) -> Result<()> {
        let Ok(Some(sink)) = self.sink_of(view) else { return Ok(()) };
        let change = as_change(&view.definition.columns, &view.rows(&*view.plan()?), -1);
        Ok(sink.write(&Scope::plain(&self.connection), &change)?)
    }

    pub(super) fn writers_of(&mut self, home: &str, table: &ObjectName) -> Result<Vec<Arc<View>>> {
        let writes = |view: &&Arc<View>| view.home == home && view.sink().is_some_and(|sink| sink.is(table));
        Ok(self.registry()?.views.iter().filter(writes).cloned().collect())
    }

    /// Holds the rows that a statement inserts into sinks to the cast mode.
    pub(super) fn check_inserts_into_sinks(&mut self, sql: &str, write: &Write) -> Result<()> {
        if self.registry()?.homes().next().is_none() {
            return Ok(());
        }
        for (target, inserted) in write.targets.iter().filter_map(|target| Some((target, target.inserted.as_ref()?))) {
            let Some((place, true)) = self.resolve(&target.table)? else { continue };
            let (home, table) = (&place[0], object_name(&place[0], &place));
            let options = self.registry()?.property(home, &options_property(&table)).map(String::from);
            if options.is_some() || !self.writers_of(home, &table)?.is_empty() {
                let options: Vec<(String, String)> =
                    serde_json::from_str(&options.unwrap_or_default()).unwrap_or_default();
                let mode = cast_mode(&options)?.map_or_else(|| self.setting("cast_mode"), Ok)?;
                let query = format!("({} FROM ({}\n))", &sql[write.prefix.clone()], &sql[inserted.source.clone()]);
                let is_values = tokens(&sql[inserted.source.clone()]).next().is_some_and(|token| token.is("values"));
                for (from, to) in self.inserted_columns(&query, inserted, &table.sql(home))? {
                    // A number has no type of its own as the user sees it.
                    if !is_values || !checks_range(&from.type_name, &to.type_name) {
                        check_cast(&from, &to, &table, &mode).map_err(|error| error.at(inserted.source.start))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Each column of `query` with the one that it goes to. What does not bind is left for DuckDB to report.
    fn inserted_columns(
        &self,
        query: &str,
        inserted: &Inserted,
        table: &str,
    ) -> Result<Vec<(TableColumn, TableColumn)>> {
        let (given, columns) = (
            self.connection.as_user(|user| columns_of(user, query)).unwrap_or_default(),
            columns_of(&self.connection, table)?,
        );
        let named = |name: &String| columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
        let pair = |(position, from): (usize, TableColumn)| {
            let to = match inserted.columns.as_slice() {
                _ if inserted.by_name => named(&from.name),
                [] => columns.get(position),
                names => names.get(position).and_then(named),
            };
            Some((from.clone(), to?.clone()))
        };
        Ok(given.into_iter().enumerate().filter_map(pair).collect())
    }
}
