//! Changes the system tables and a copy of the catalog together: properties, tracked tables and their cursors.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use db::{Connection, DbError, DbResult, Planning, Queryable, Value, params};

use super::clock::now;
use super::format::{FORMAT_VERSION, create_tables, to_json};
use super::history::millis;
use super::layout::own_table;
use super::property::{Note, Property};
use super::remote::Registries;
use super::snapshot::{Catalog, next_revision};
use super::table::TrackedTable;
use super::view::{Id, View};
use crate::bind::ObjectName;

/// What a [`Store`] may do. Only a write transaction gives out one for writing.
pub struct Reading;
pub struct Writing;

/// It works inside the caller's transaction. The catalog is copied before its first change if others still read it.
pub struct Store<'a, Access = Writing> {
    access: PhantomData<Access>,
    pub connection: &'a Connection,
    pub(super) catalog: &'a mut Arc<Catalog>,
    pub(super) remote: &'a mut Registries,
}

impl<Access> Deref for Store<'_, Access> {
    type Target = Catalog;

    fn deref(&self) -> &Catalog {
        self.catalog
    }
}

impl<'a, Access> Store<'a, Access> {
    pub fn new(connection: &'a Connection, catalog: &'a mut Arc<Catalog>, remote: &'a mut Registries) -> Self {
        Self { access: PhantomData, connection, catalog, remote }
    }

    pub fn reading(&mut self) -> Store<'_, Reading> {
        Store::new(self.connection, self.catalog, self.remote)
    }
}

impl Store<'_> {
    pub(super) fn edit(&mut self) -> &mut Catalog {
        let catalog = self.note_progress();
        catalog.definitions = catalog.revision;
        catalog
    }

    pub(super) fn note_progress(&mut self) -> &mut Catalog {
        let catalog = Arc::make_mut(self.catalog);
        catalog.revision = next_revision();
        catalog
    }

    /// Runs a statement in which `#` stands for one of the system tables beside the data.
    pub(super) fn write(&self, home: &str, table: &str, statement: &str, parameters: &[Value]) -> DbResult<()> {
        self.connection.write(&statement.replace('#', &own_table(home, table)), parameters).map(drop)
    }

    /// The same for a statement of every refresh.
    fn write_often(&self, home: &str, table: &str, statement: &str, parameters: &[Value]) -> DbResult<()> {
        let statement = statement.replace('#', &own_table(home, table));
        self.connection.repeated(Planning::Once).write(&statement, parameters).map(drop)
    }

    /// Gives a database system tables, unless it has them.
    pub fn prepare_home(&mut self, home: &str) -> DbResult<()> {
        if self.outdated.contains_key(home) {
            return Err(DbError::other(format!(
                "the database {home} has an older format: attach it again outside a transaction, which upgrades it"
            )));
        }
        if !self.homes.contains_key(home) {
            create_tables(self.connection, home)?;
            let format = (Property::FormatVersion.key(), FORMAT_VERSION.to_string());
            self.edit().homes.insert(home.to_owned(), BTreeMap::from([format]));
        }
        Ok(())
    }

    pub fn record_scan(&mut self, table: &TrackedTable, duration: Duration) -> DbResult<()> {
        self.set_property(&table.home, Property::ScanOf(&table.key), Some(&to_json(&millis(duration))))
    }

    pub fn set_property(&mut self, home: &str, property: Property, value: Option<&str>) -> DbResult<()> {
        let statement = match (self.property(home, property), value) {
            (old, new) if old == new => return Ok(()),
            (_, None) => "DELETE FROM # WHERE name = $1",
            (None, _) => "INSERT INTO # VALUES ($1, $2)",
            _ => "UPDATE # SET value = $2 WHERE name = $1",
        };
        self.prepare_home(home)?;
        self.write(home, "openivm_properties", statement, &params![property.key(), value])?;
        let properties = self.note_progress().homes.entry(home.to_owned()).or_default();
        properties.remove(&property.key());
        properties.extend(value.map(|value| (property.key(), value.to_owned())));
        Ok(())
    }

    pub fn set_note(&mut self, view: &View, note: Note, value: Option<&str>) -> DbResult<()> {
        self.set_property(&view.home, Property::Note(note, &view.key), value)
    }

    /// Stores a newly tracked table with its cursors.
    pub fn add_table(&mut self, mut table: TrackedTable) -> DbResult<()> {
        let TrackedTable { home, key, name, capture, columns, last_batch, row_count, checksum, .. } = &table;
        let (catalog, columns) = (name.catalog.as_ref(), to_json(columns));
        let row = params![
            key,
            catalog,
            &name.schema,
            &name.name,
            capture.word(),
            columns,
            *last_batch,
            *row_count,
            *checksum
        ];
        self.write(home, "openivm_sources", "INSERT INTO # VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)", &row)?;
        let cursors = std::mem::take(&mut table.cursors);
        table.stamp = next_revision();
        self.edit().tables.push(table.clone());
        cursors.iter().try_for_each(|(reader, batch)| self.add_cursor(&table, reader, *batch))
    }

    pub fn remove_table(&mut self, table: &TrackedTable) -> DbResult<()> {
        for system in ["openivm_sources", "openivm_delta_tables"] {
            self.write(&table.home, system, "DELETE FROM # WHERE table_name = $1", &params![&table.key])?;
        }
        self.edit().tables.retain(|known| known.id() != table.id());
        [Property::ScanOf, Property::NoCopyOf]
            .iter()
            .try_for_each(|of| self.set_property(&table.home, of(&table.key), None))
    }

    pub(super) fn edit_table(&mut self, table: &TrackedTable, change: impl FnOnce(&mut TrackedTable)) {
        self.note_progress()
            .tables
            .iter_mut()
            .find(|known| (&known.home, &known.key) == (&table.home, &table.key))
            .map(change);
    }

    /// Stores what closing a batch changed.
    pub fn save_totals(&mut self, table: &TrackedTable) -> DbResult<()> {
        // A parameter of another type than its column would have the statement planned anew.
        let checksum = if table.checksum.is_some() { "$4::VARCHAR::HUGEINT" } else { "NULL" };
        let update =
            format!("UPDATE # SET last_batch = $2, row_count = $3, checksum = {checksum} WHERE table_name = $1");
        let totals = params![&table.key, table.last_batch, table.row_count, table.checksum.map(|sum| sum.to_string())];
        if !self.postpones(table) {
            self.write_often(&table.home, "openivm_sources", &update, &totals)?;
        }
        self.edit_table(table, |known| *known = TrackedTable { stamp: next_revision(), ..table.clone() });
        Ok(())
    }

    pub fn add_cursor(&mut self, table: &TrackedTable, reader: &str, batch: u64) -> DbResult<()> {
        let TrackedTable { home, key, name, .. } = table;
        let row = params![reader, key, now(self.connection), name.catalog(home), &name.schema, batch];
        self.write(
            home,
            "openivm_delta_tables",
            "INSERT INTO # (view_name, table_name, last_update, catalog_type, source_catalog, source_schema, last_batch)
             VALUES ($1, $2, $3, 'duckdb', $4, $5, $6)",
            &row,
        )?;
        self.edit();
        self.edit_table(table, |known| known.cursors.extend([(reader.to_owned(), batch)]));
        Ok(())
    }

    /// Lists a source that a view follows by its marks, and not by a cursor. `place` is a database and a schema.
    pub fn list_source(&self, view: &View, name: &ObjectName, kind: &str, place: Option<[&str; 2]>) -> DbResult<()> {
        let [database, schema] = place.map_or([None, None], |place| place.map(Some));
        let row = params![&view.key, name.to_string(), now(self.connection), kind, database, schema];
        self.write(
            &view.home,
            "openivm_delta_tables",
            "INSERT INTO # (view_name, table_name, last_update, catalog_type, source_catalog, source_schema)
             VALUES ($1, $2, $3, $4, $5, $6)",
            &row,
        )
    }

    /// Moves all a reader's cursors to their tables' last batches.
    pub fn advance_cursors(&mut self, reader: &Id) -> DbResult<()> {
        let (mut moved, (home, key)) = (self.followed_by(reader), reader);
        moved.retain(|table| table.ahead_of(key) > 0);
        if moved.is_empty() {
            return Ok(());
        }
        if !moved.iter().all(|table| self.postpones(table)) {
            let batches = moved.iter().map(|table| (&table.key, table.last_batch));
            self.write_cursors(home, ("view_name", key), "table_name", batches)?;
        }
        for table in &moved {
            self.edit_table(table, |known| known.cursors.extend([(key.clone(), known.last_batch)]));
        }
        Ok(())
    }

    pub(super) fn save_cursors(&mut self, table: &TrackedTable) -> DbResult<()> {
        let batches = table.cursors.iter().map(|(reader, batch)| (reader, *batch));
        match table.cursors.is_empty() {
            true => Ok(()),
            false => self.write_cursors(&table.home, ("table_name", &table.key), "view_name", batches),
        }
    }

    /// Sets cursors that have `key` in one column, each by what it has in the column `other`.
    fn write_cursors<'c>(
        &self,
        home: &str,
        (column, key): (&str, &str),
        other: &str,
        batches: impl Iterator<Item = (&'c String, u64)>,
    ) -> DbResult<()> {
        let (mut values, mut cases) = (params![key, now(self.connection)], String::new());
        for (name, batch) in batches {
            cases += &format!(" WHEN ${}::VARCHAR THEN ${}::BIGINT", values.len() + 1, values.len() + 2);
            values.extend(params![name, batch]);
        }
        let update = format!(
            "UPDATE # SET last_update = $2, last_batch = CASE {other}{cases} ELSE last_batch END WHERE {column} = $1"
        );
        self.write_often(home, "openivm_delta_tables", &update, &values)
    }

    /// Also forgets the reader's marks.
    pub fn remove_cursors(&mut self, (home, key): &Id) -> DbResult<()> {
        for system in ["openivm_delta_tables", "openivm_marks"] {
            self.write(home, system, "DELETE FROM # WHERE view_name = $1", &params![key])?;
        }
        for table in self.edit().tables.iter_mut().filter(|table| table.home == *home) {
            table.cursors.remove(key);
        }
        Ok(())
    }
}
