//! The views and sources of all attached databases. Every change is made both here and in the system tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use super::format::{folder_of, prepare, properties, set_property};
use super::ledger::Controls;
use super::trigger::Jobs;
use super::view::{from_json, to_json};
use super::{Capture, Definition, Follow, Source, SourceUse, View, now, system_table, time_literal};
use crate::bind::ObjectName;
use crate::db::{Connection, DbError, DbResult, Postgres};
use crate::sql::{list, literal, optional_literal, optional_number, qualified};
use crate::syntax::{Name, normalise};

/// What is kept about a view between refreshes, among the properties. The names are part of the format.
#[derive(Debug, Clone, Copy)]
pub enum Note {
    AfterHookOwed,
    PublicationOwed,
    /// That of the last change in its feed.
    FeedPosition,
    /// The time, in UTC, at which its rows are those of its query.
    Instant,
    /// Whether its unique index can be trusted.
    Index,
}

/// The property that marks a table as a sink, and holds its options.
pub fn options_property(table: &ObjectName) -> String {
    format!("options of {}", qualified(&[&table.schema, &table.name]).to_ascii_lowercase())
}

/// A database, and a key in it: that of a source, or of something that holds cursors.
pub type Id = (String, String);

#[derive(Debug, Default)]
pub struct Registry {
    /// The databases that have system tables, with their stored settings.
    homes: BTreeMap<String, BTreeMap<String, String>>,
    pub views: Vec<Arc<View>>,
    pub sources: Vec<Source>,
    /// These two are read when first needed.
    pub(super) controls: BTreeMap<String, Controls>,
    pub(super) jobs: Option<Jobs>,
    /// By address.
    pub(super) servers: BTreeMap<String, Option<Postgres>>,
    /// The databases whose outbox may hold something.
    pub undelivered: BTreeSet<String>,
}

impl Registry {
    pub fn load(connection: &Connection) -> DbResult<Self> {
        let mut registry = Self::default();
        let homes = "SELECT database_name FROM duckdb_tables() WHERE schema_name = 'main' AND table_name = 'openivm_properties' AND NOT temporary";
        for home in connection.query(homes)? {
            registry.load_home(connection, home.text(0))?;
        }
        Ok(registry)
    }

    fn load_home(&mut self, connection: &Connection, home: &str) -> DbResult<()> {
        self.homes.insert(home.to_owned(), properties(connection, home)?);
        let read = |columns: &str, table: &str| {
            connection.query(&format!("SELECT {columns} FROM {} ORDER BY 1", system_table(home, table)))
        };
        for row in
            read("view_name, view_schema, view_sql_name, rebuild_reason, definition_json, plan_json", "openivm_plans")?
        {
            let mut definition: Definition = from_json(row.text(4), &format!("definition of {}", row.text(2)))?;
            definition.inputs.home = home.to_owned();
            if let Some(directory) = &definition.inputs.directory {
                definition.inputs.base =
                    Some(folder_of(connection, home)?.unwrap_or_default().join(directory).components().collect());
            }
            self.views.push(Arc::new(View {
                home: home.to_owned(),
                key: row.text(0).to_owned(),
                name: ObjectName::new(home, home, row.text(1), row.text(2)),
                definition,
                rebuild_reason: row.optional(3).map(String::from),
                plan_json: row.text(5).into(),
                plan: OnceLock::new(),
            }));
        }
        let cursors = read("table_name, view_name, last_batch", "openivm_delta_tables")?;
        let columns = "table_name, source_catalog, source_schema, source_table, capture, columns_json, last_batch, row_count, checksum";
        for row in read(columns, "openivm_sources")? {
            let own = cursors.iter().filter(|cursor| cursor.text(0) == row.text(0));
            self.sources.push(Source {
                home: home.to_owned(),
                key: row.text(0).to_owned(),
                name: ObjectName::new(home, row.optional(1).unwrap_or(home), row.text(2), row.text(3)),
                capture: Capture::parse(row.text(4)).ok_or_else(|| {
                    DbError::new("", format!("openivm_sources holds the unknown capture {}", row.text(4)))
                })?,
                columns: from_json(row.text(5), &format!("column list of {}", row.text(3)))?,
                last_batch: row.number(6),
                row_count: row.number(7),
                checksum: row.optional(8).map(|_| row.number(8)),
                cursors: own.map(|cursor| (cursor.text(1).to_owned(), cursor.number(2))).collect(),
            });
        }
        Ok(())
    }

    pub fn homes(&self) -> impl Iterator<Item = &str> {
        self.homes.keys().map(String::as_str)
    }

    pub fn prepare_home(&mut self, connection: &Connection, home: &str) -> DbResult<()> {
        if !self.homes.contains_key(home) {
            prepare(connection, home)?;
            self.homes.insert(home.to_owned(), BTreeMap::new());
        }
        Ok(())
    }

    /// Gives a database an id, by which a ledger elsewhere knows it.
    pub fn identify(&mut self, connection: &Connection, home: &str) -> DbResult<()> {
        let id = self
            .property(home, "id")
            .map(String::from)
            .map_or_else(|| connection.query_row("SELECT uuid()").map(|row| row.text(0).to_owned()), Ok)?;
        self.set_property(connection, home, "id", Some(&id))
    }

    pub fn property(&self, home: &str, name: &str) -> Option<&str> {
        self.homes.get(home)?.get(name).map(String::as_str)
    }

    /// Each with its database.
    pub fn tables_with_options(&self) -> Vec<(String, ObjectName)> {
        let all = self.homes.iter().flat_map(|(home, properties)| properties.keys().map(move |name| (home, name)));
        let table = |(home, property): (&String, &String)| {
            let name = Name::parse(property.strip_prefix("options of ")?);
            Some((home.clone(), ObjectName::new(home, home, name.qualifiers().first()?, name.last())))
        };
        all.filter_map(table).collect()
    }

    pub fn set_property(
        &mut self,
        connection: &Connection,
        home: &str,
        name: &str,
        value: Option<&str>,
    ) -> DbResult<()> {
        if self.property(home, name) == value {
            return Ok(());
        }
        self.prepare_home(connection, home)?;
        set_property(connection, home, name, value, self.property(home, name).is_some())?;
        let properties = self.homes.entry(home.to_owned()).or_default();
        properties.remove(name);
        properties.extend(value.map(|value| (name.to_owned(), value.to_owned())));
        Ok(())
    }

    /// The view that `name` means to a view in the database `home`.
    pub fn view_at(&self, home: &str, name: &ObjectName) -> Option<&Arc<View>> {
        self.views.iter().find(|view| view.is_at(home, name))
    }

    /// The same view, as it is now.
    pub fn current(&self, view: &View) -> Option<Arc<View>> {
        self.views.iter().find(|known| known.is(view)).cloned()
    }

    pub fn source(&self, home: &str, name: &ObjectName) -> Option<&Source> {
        self.sources.iter().find(|source| source.home == home && source.name.is(name))
    }

    /// The sources in which a view has a cursor.
    pub fn sources_of(&self, view: &View) -> Vec<Source> {
        self.followed_by(&view.id())
    }

    pub fn followed_by(&self, (home, key): &Id) -> Vec<Source> {
        self.sources.iter().filter(|source| source.home == *home && source.cursors.contains_key(key)).cloned().collect()
    }

    pub fn readers(&self, source: &Source) -> Vec<Arc<View>> {
        self.views
            .iter()
            .filter(|view| view.home == source.home && source.cursors.contains_key(&view.key))
            .cloned()
            .collect()
    }

    pub fn dependants(&self, view: &View) -> Vec<Arc<View>> {
        self.views.iter().filter(|other| other.reads(view)).cloned().collect()
    }

    pub fn upstream(&self, view: &View) -> Vec<Arc<View>> {
        view.definition.sources.iter().filter_map(|source| self.view_at(&view.home, &source.name)).cloned().collect()
    }

    /// The views that must be refreshed before this one: those that it reads, and those that write a sink that it reads.
    pub fn feeding(&self, view: &View) -> Vec<Arc<View>> {
        self.views.iter().filter(|other| view.is_fed_by(other)).cloned().collect()
    }

    pub fn fed_by(&self, view: &View) -> Vec<Arc<View>> {
        self.views.iter().filter(|other| other.is_fed_by(view)).cloned().collect()
    }

    /// Stores a view. `labels` are the descriptive columns of `openivm_views` to set, with their SQL.
    pub fn save_view(&mut self, connection: &Connection, view: View, labels: &[(&str, String)]) -> DbResult<Arc<View>> {
        let (plans, key) = (system_table(&view.home, "openivm_plans"), literal(&view.key));
        connection.execute(&format!("DELETE FROM {plans} WHERE view_name = {key}"))?;
        connection.execute(&format!(
            "INSERT INTO {plans} VALUES ({key}, {}, {}, {}, {}, {})",
            literal(&view.name.schema),
            literal(&view.name.name),
            optional_literal(view.rebuild_reason.as_deref()),
            literal(&to_json(&view.definition)),
            literal(&view.plan_json)
        ))?;
        self.list_view(connection, &view, labels, self.current(&view).is_some())?;
        let view = Arc::new(view);
        match self.views.iter_mut().find(|known| known.is(&view)) {
            Some(known) => *known = view.clone(),
            None => self.views.push(view.clone()),
        }
        Ok(view)
    }

    /// Fills an empty ledger with what the data's side knows: no labels, schedules, hooks or history.
    pub fn list_views_anew(&mut self, connection: &Connection, home: &str) -> DbResult<()> {
        let views = self.views.clone();
        views.iter().filter(|view| view.home == home).try_for_each(|view| self.list_view(connection, view, &[], false))
    }

    fn list_view(
        &mut self,
        connection: &Connection,
        view: &View,
        labels: &[(&str, String)],
        is_listed: bool,
    ) -> DbResult<()> {
        let (definition, key) = (&view.definition, literal(&view.key));
        let options: BTreeMap<&String, &String> = definition.options.iter().map(|(key, value)| (key, value)).collect();
        let source_names: Vec<String> = definition.sources.iter().map(|source| source.name.to_string()).collect();
        let mut values = vec![
            ("view_sql_name", literal(&view.name.name)),
            ("view_catalog", literal(&view.home)),
            ("view_schema", literal(&view.name.schema)),
            ("sql_string", literal(&normalise(&definition.query))),
            ("sql_as_typed", literal(definition.as_typed())),
            ("type", definition.refresh_type.code().to_string()),
            ("source_tables_json", literal(&to_json(&source_names))),
            ("options_json", literal(&to_json(&options))),
            ("full_refresh_reason", optional_literal(definition.full_refresh.as_deref())),
        ];
        values.extend(labels.iter().cloned());
        values.extend((!labels.is_empty()).then(|| ("last_update", time_literal(now(connection)))));

        self.write_ledger(connection, &view.home, "openivm_views", |table| match is_listed {
            true => format!(
                "UPDATE {table} SET {} WHERE view_name = {key}",
                list(&values, |(name, value)| format!("{name} = {value}"))
            ),
            false => format!(
                "INSERT INTO {table} (view_name, {}) VALUES ({key}, {})",
                list(&values, |(name, _)| (*name).to_owned()),
                list(&values, |(_, value)| value.clone())
            ),
        })?;
        let edges = "openivm_mv_dependencies";
        self.write_ledger(connection, &view.home, edges, |table| {
            format!("DELETE FROM {table} WHERE child_view = {key}")
        })?;
        self.upstream(view).iter().filter(|parent| parent.home == view.home).try_for_each(|parent| {
            self.write_ledger(connection, &view.home, edges, |table| {
                format!("INSERT INTO {table} VALUES ({}, {key})", literal(&parent.key))
            })
        })
    }

    pub fn remove_view(&mut self, connection: &Connection, view: &View) -> DbResult<()> {
        let (home, key) = (&view.home, literal(&view.key));
        let delete = |table: &str| format!("DELETE FROM {table} WHERE view_name = {key}");
        for table in ["openivm_plans", "openivm_changes", "openivm_consumers"] {
            connection.execute(&delete(&system_table(home, table)))?;
        }
        for table in ["openivm_views", "openivm_refresh_hooks", "openivm_refresh_history", "openivm_refresh_profile"] {
            self.write_ledger(connection, home, table, delete)?;
        }
        self.write_ledger(connection, home, "openivm_mv_dependencies", |table| {
            format!("DELETE FROM {table} WHERE {key} IN (parent_view, child_view)")
        })?;
        for note in [Note::AfterHookOwed, Note::PublicationOwed, Note::FeedPosition, Note::Instant, Note::Index] {
            self.set_note(connection, view, note, None)?;
        }
        self.controls.remove(home);
        self.views.retain(|known| !known.is(view));
        Ok(())
    }

    pub fn note(&self, view: &View, note: Note) -> Option<&str> {
        self.property(&view.home, &format!("{note:?} of {}", view.key))
    }

    pub fn set_note(&mut self, connection: &Connection, view: &View, note: Note, value: Option<&str>) -> DbResult<()> {
        self.set_property(connection, &view.home, &format!("{note:?} of {}", view.key), value)
    }

    pub fn mark_for_rebuild(&mut self, connection: &Connection, view: &View, reason: &str) -> DbResult<Arc<View>> {
        let mut marked = view.clone();
        marked.rebuild_reason.get_or_insert_with(|| reason.to_owned());
        self.save_view(connection, marked, &[])
    }

    pub fn mark_readers_for_rebuild(&mut self, connection: &Connection, source: &Source, reason: &str) -> DbResult<()> {
        self.readers(source).iter().try_for_each(|view| self.mark_for_rebuild(connection, view, reason).map(drop))
    }

    /// Stores a new source with its cursors.
    pub fn add_source(&mut self, connection: &Connection, mut source: Source) -> DbResult<()> {
        connection.execute(&format!(
            "INSERT INTO {} VALUES ({}, {}, {}, {}, '{}', {}, {}, {}, {})",
            system_table(&source.home, "openivm_sources"),
            literal(&source.key),
            optional_literal(source.name.catalog.as_deref()),
            literal(&source.name.schema),
            literal(&source.name.name),
            source.capture,
            literal(&to_json(&source.columns)),
            source.last_batch,
            source.row_count,
            optional_number(source.checksum)
        ))?;
        let cursors = std::mem::take(&mut source.cursors);
        self.sources.push(source.clone());
        cursors.iter().try_for_each(|(view, batch)| self.add_cursor(connection, &source, view, *batch))
    }

    pub fn remove_source(&mut self, connection: &Connection, source: &Source) -> DbResult<()> {
        for table in ["openivm_sources", "openivm_delta_tables"] {
            connection.execute(&format!(
                "DELETE FROM {} WHERE table_name = {}",
                system_table(&source.home, table),
                literal(&source.key)
            ))?;
        }
        self.sources.retain(|known| (&known.home, &known.key) != (&source.home, &source.key));
        Ok(())
    }

    fn edit(&mut self, source: &Source, change: impl FnOnce(&mut Source)) {
        if let Some(known) =
            self.sources.iter_mut().find(|known| (&known.home, &known.key) == (&source.home, &source.key))
        {
            change(known);
        }
    }

    /// Stores what closing a batch changed.
    pub fn save_totals(&mut self, connection: &Connection, source: &Source) -> DbResult<()> {
        connection.execute(&format!(
            "UPDATE {} SET last_batch = {}, row_count = {}, checksum = {} WHERE table_name = {}",
            system_table(&source.home, "openivm_sources"),
            source.last_batch,
            source.row_count,
            optional_number(source.checksum),
            literal(&source.key)
        ))?;
        self.edit(source, |known| *known = source.clone());
        Ok(())
    }

    pub fn add_cursor(&mut self, connection: &Connection, source: &Source, view_key: &str, batch: u64) -> DbResult<()> {
        connection.execute(&format!(
            "INSERT INTO {} VALUES ({}, {}, {}, 'duckdb', NULL, {}, {}, {batch})",
            system_table(&source.home, "openivm_delta_tables"),
            literal(view_key),
            literal(&source.key),
            time_literal(now(connection)),
            literal(source.name.catalog(&source.home)),
            literal(&source.name.schema),
        ))?;
        self.edit(source, |known| known.cursors.extend([(view_key.to_owned(), batch)]));
        Ok(())
    }

    /// Lists the files and lakes that a view follows by itself. Its marks say how far.
    pub fn list_outside_sources(&self, connection: &Connection, view: &View) -> DbResult<()> {
        for SourceUse { name, follow, .. } in
            view.definition.sources.iter().filter(|_| view.definition.full_refresh.is_none())
        {
            let (kind, place) = match follow {
                Follow::Capture => continue,
                Follow::Files(_) => ("files", "NULL, NULL".to_owned()),
                Follow::Lake | Follow::Never => {
                    ("ducklake", [name.catalog(&view.home), &name.schema].map(literal).join(", "))
                }
            };
            let (table, now) = (system_table(&view.home, "openivm_delta_tables"), time_literal(now(connection)));
            let names = [&view.key, &name.to_string()].map(|name| literal(name)).join(", ");
            connection
                .execute(&format!("INSERT INTO {table} VALUES ({names}, {now}, '{kind}', NULL, {place}, NULL)"))?;
        }
        Ok(())
    }

    /// Moves all a reader's cursors to their sources' last batches.
    pub fn advance_cursors(&mut self, connection: &Connection, reader: &Id) -> DbResult<()> {
        let (sources, (home, key)) = (self.followed_by(reader), reader);
        let moved = sources.iter().filter(|source| source.ahead_of(key) > 0);
        let batches: String =
            moved.map(|source| format!(" WHEN {} THEN {}", literal(&source.key), source.last_batch)).collect();
        if !batches.is_empty() {
            connection.execute(&format!(
                "UPDATE {} SET last_update = {}, last_batch = CASE table_name{batches} ELSE last_batch END WHERE view_name = {}",
                system_table(home, "openivm_delta_tables"),
                time_literal(now(connection)),
                literal(key)
            ))?;
        }
        sources
            .iter()
            .for_each(|source| self.edit(source, |known| known.cursors.extend([(key.clone(), known.last_batch)])));
        Ok(())
    }

    pub fn remove_cursors(&mut self, connection: &Connection, (home, key): &Id) -> DbResult<()> {
        for table in ["openivm_delta_tables", "openivm_marks"] {
            connection.execute(&format!(
                "DELETE FROM {} WHERE view_name = {}",
                system_table(home, table),
                literal(key)
            ))?;
        }
        for source in self.sources.iter_mut().filter(|source| source.home == *home) {
            source.cursors.remove(key);
        }
        Ok(())
    }
}
