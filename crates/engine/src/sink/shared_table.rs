//! A plain table that partial views, named `"sink$suffix"`, share.
//!
//! No column says whose a row is. Equal rows cannot be told apart, so a view that removes one of its own may take
//! any copy.

use compiler::delta::{MULTIPLICITY, change_column};
use compiler::sql::{identifier, joinable_row_id, list, spelling};
use db::{Connection, DbError, DbResult, Scope};

use super::casts::{check_cast, parse_cast_mode};
use super::{Change, Sink};
use crate::bind::{ObjectName, TableColumn, columns_of};
use crate::catalog::{Catalog, Store, View};
use crate::error::{Error, Result};
use crate::settings::CastMode;
use crate::transaction::ReadTransaction;

pub struct SharedTable;

impl Sink for SharedTable {
    fn may_refuse(&self) -> bool {
        true
    }

    fn describe(&self, _: &Catalog, view: &View) -> Option<String> {
        view.sink().filter(|_| view.written_remote().is_none()).map(|table| format!("writes its rows to {table}"))
    }

    fn name(&self, view: &View) -> Option<String> {
        view.sink().map(|table| table.to_string())
    }

    fn provisions(&self, tx: &mut ReadTransaction, view: &View) -> Result<Option<&'static str>> {
        let exists = view.sink().map(|table| tx.exists(&view.home, &table)).transpose()?;
        Ok(exists.map(|exists| if exists { "a table that exists" } else { "a new table" }))
    }

    fn check(&self, connection: &Connection, view: &View) -> Result<()> {
        TableWriter::of(connection, view).map(drop)
    }

    fn table(&self, view: &View) -> Option<ObjectName> {
        view.sink()
    }

    fn take(&self, store: &mut Store, view: &View, change: &Change) -> DbResult<()> {
        let writer =
            TableWriter::of(store.connection, view).map_err(|error| DbError::new(error.class(), error.to_string()))?;
        writer.iter().try_for_each(|writer| writer.write(change.scope, change.rows))
    }
}

/// How a partial view writes its sink.
pub struct TableWriter {
    home: String,
    table: String,
    /// The sink's columns that the view writes, each with its name in the view.
    pub written: Vec<(TableColumn, String)>,
    pub others: Vec<TableColumn>,
}

impl TableWriter {
    /// Fails unless the view's columns fit its sink.
    pub fn of(connection: &Connection, view: &View) -> Result<Option<Self>> {
        let (Some(name), Some((_, mode))) = (view.sink(), &view.definition.delivery.sink) else { return Ok(None) };
        let table = name.sql(&view.home);
        let mut others =
            columns_of(connection, &table).map_err(|_| Error::catalog(format!("its sink {name} is gone")))?;
        let mut written = Vec::new();
        for own in columns_of(connection, &view.rows(&*view.plan()?))? {
            let position = others.iter().position(|column| column.name.eq_ignore_ascii_case(&own.name));
            let position = position.ok_or_else(|| Error::new(format!("the sink {name} has no column {}", own.name)))?;
            let column = others.remove(position);
            check_cast(&own, &column, &name, parse_cast_mode(mode).unwrap_or(CastMode::Strict))?;
            written.push((column, own.name));
        }
        Ok(Some(Self { home: view.home.clone(), table, written, others }))
    }

    fn write(&self, scope: &Scope, change: &str) -> DbResult<()> {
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
        scope
            .connection
            .in_schema([&self.home, "main"], || scope.execute(&delete).and_then(|_| scope.execute(&insert)).map(drop))
    }
}
