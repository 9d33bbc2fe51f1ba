//! Starting, reshaping and ending the capture of a source.

use std::collections::BTreeMap;

use compiler::delta::{MULTIPLICITY, change_column};
use compiler::sql::identifier;
use db::{DbResult, Queryable};

use super::batches::{BATCH, default_batch};
use super::capture::capture;
use super::changes::{TIMESTAMP, fingerprint};
use super::triggers::set_user_triggers_aside;
use crate::bind::{ObjectName, TableColumn, columns_of};
use crate::catalog::{CaptureKind, Id, Property, TrackedTable, unique_name};
use crate::source::Tracker;

const KEPT_CHANGES: &str = "temp.main.openivm_kept_changes";

/// The names of all the tables that are kept for a tracked one.
fn our_tables(table: &TrackedTable) -> Vec<String> {
    [vec![table.key.clone()], capture(table.capture).own_tables(table)].concat()
}

impl<Access> Tracker<'_, Access> {
    pub fn latest(&self, source: &TrackedTable) -> TrackedTable {
        self.store.table(&source.home, &source.name).unwrap_or(source).clone()
    }

    /// A free name for the table of changes of `name`.
    pub fn delta_name(&self, home: &str, name: &ObjectName) -> String {
        let stem = if name.schema == "main" { name.name.clone() } else { format!("{}_{}", name.schema, name.name) };
        let is_taken = |key: &str| {
            key.eq_ignore_ascii_case("openivm_delta_tables")
                || self.store.tables.iter().any(|source| source.home == home && source.key.eq_ignore_ascii_case(key))
        };
        unique_name(&format!("openivm_delta_{stem}"), is_taken)
    }
}

impl Tracker<'_> {
    /// Has a reader follow a table from its present rows on.
    pub fn subscribe(&mut self, (home, reader): &Id, name: &ObjectName, used: &[String]) -> DbResult<()> {
        let known = self.store.table(home, name).cloned();
        let is_captured = |name: &String| {
            known.iter().flat_map(|source| &source.columns).any(|column| column.name.eq_ignore_ascii_case(name))
        };
        let mut columns = columns_of(self.connection, &name.sql(home))?;
        columns.retain(|column| {
            is_captured(&column.name) || used.iter().any(|name| name.eq_ignore_ascii_case(&column.name))
        });
        let needs_more = !used.iter().all(is_captured);
        let Some(known) = known else {
            let capture = self.choose_for_new(home, name)?;
            let (home, key, cursors) =
                (home.clone(), self.delta_name(home, name), BTreeMap::from([(reader.clone(), 0)]));
            return self.start(
                TrackedTable {
                    home,
                    key,
                    name: name.clone(),
                    capture,
                    columns,
                    last_batch: 0,
                    unnumbered: 0,
                    row_count: 0,
                    checksum: None,
                    cursors,
                    stamp: 0,
                },
                false,
            );
        };
        let mut known = self.bring_up_to_date(&known)?;
        if self.store.is_watched(&known) && !needs_more {
            known = self.stop_watching(&known)?;
        }
        if needs_more {
            self.reshape(&known, TrackedTable { columns, ..known.clone() }, None)?;
        }
        match known.cursors.contains_key(reader) {
            true => Ok(()),
            false => self.store.add_cursor(&known, reader, known.last_batch),
        }
    }

    pub fn create_delta_table(&self, source: &TrackedTable) -> DbResult<()> {
        let stored = |column: &TableColumn| {
            TableColumn { name: change_column(&column.name), ..column.clone() }.definition() + ", "
        };
        // DuckDB plans an insert anew each time if its table has this default, so only triggers get it.
        let clock = if source.capture == CaptureKind::Triggers { "DEFAULT system.main.now()" } else { "" };
        self.connection.execute(&format!(
            "CREATE OR REPLACE TABLE {} ({}{MULTIPLICITY} BIGINT, {TIMESTAMP} TIMESTAMPTZ {clock}, {BATCH} BIGINT DEFAULT {})",
            source.delta_table(),
            source.columns.iter().map(stored).collect::<String>(),
            default_batch(source)
        ))?;
        Ok(())
    }

    /// With `owes_copy`, a snapshot copy is left for later.
    fn start(&mut self, source: TrackedTable, owes_copy: bool) -> DbResult<()> {
        self.held.forget(&source);
        self.create_delta_table(&source)?;
        self.resume(&source)?;
        let kind = capture(source.capture);
        let (row_count, checksum) = match kind.keeps_checksum(0) {
            true => fingerprint(self.connection, &source)?,
            false => (self.connection.one(&format!("SELECT count(*) FROM {}", source.sql_name()), &[])?, None),
        };
        let source = TrackedTable { row_count, checksum, ..source };
        match () {
            _ if self.starts_without_copy(&source)? => self.go_without_copy(&source),
            _ if owes_copy => self.owe_copy(&source),
            _ => kind.start(self, &source),
        }?;
        self.known.forget(&source.id());
        self.known.note_polled(source.id());
        self.store.add_table(source)
    }

    /// Leaves nothing of ours on the table, and takes away its views' cursors.
    pub fn stop(&mut self, source: &TrackedTable) -> DbResult<()> {
        self.suspend(source)?;
        let theirs = set_user_triggers_aside(self.connection, source)?;
        for table in our_tables(source) {
            self.connection.execute(&format!("DROP TABLE IF EXISTS {}", source.own_table(&table)))?;
        }
        for (schema, statement) in theirs {
            self.connection.in_schema([&source.home, &schema], || self.connection.execute(&statement))?;
        }
        self.known.forget(&source.id());
        self.held.forget(source);
        self.store.remove_table(source)
    }

    /// Captures a source under another name, with other columns or in another way, and keeps its pending changes.
    /// `old` must be up to date. A new column is NULL in them; only views that are past them use it.
    pub fn reshape(
        &mut self,
        old: &TrackedTable,
        new: TrackedTable,
        renamed_column: Option<(&str, &str)>,
    ) -> DbResult<()> {
        self.log_held(old)?;
        let mut kept = String::new();
        for column in &old.columns {
            let name = renamed_column
                .filter(|(from, _)| from.eq_ignore_ascii_case(&column.name))
                .map_or(column.name.as_str(), |(_, to)| to);
            if new.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name)) {
                kept +=
                    &format!("{} AS {}, ", identifier(&change_column(&column.name)), identifier(&change_column(name)));
            }
        }
        let delta_table = new.delta_table();
        // Triggers log the time of a write, for which the time of a scan must not pass.
        let loses_times = new.capture != old.capture && self.store.last_scan(old).is_some();
        let time = if loses_times { "NULL::TIMESTAMPTZ" } else { TIMESTAMP };
        self.connection.execute(&format!(
            "CREATE OR REPLACE TEMP TABLE {KEPT_CHANGES} AS SELECT {kept}{MULTIPLICITY}, {time} AS {TIMESTAMP}, {BATCH} FROM {}",
            old.delta_table()
        ))?;
        let last_scan = self.store.property(&old.home, Property::ScanOf(&old.key)).map(String::from);
        let owes_copy = new.capture == old.capture && new.columns.len() > old.columns.len() && self.may_owe_copy(old);
        self.stop(old)?;
        self.store.set_property(
            &new.home,
            Property::ScanOf(&new.key),
            last_scan.filter(|_| new.capture == old.capture).as_deref(),
        )?;
        self.start(new, owes_copy)?;
        self.connection.execute(&format!("INSERT INTO {delta_table} BY NAME FROM {KEPT_CHANGES}"))?;
        self.connection.execute(&format!("DROP TABLE {KEPT_CHANGES}")).map(drop)
    }

    /// Has a tracked table, with its pending changes and cursors, stand for the table of another name. Under triggers
    /// that must be the same table, and `old` up to date.
    pub fn rename(&mut self, old: &TrackedTable, name: ObjectName) -> DbResult<TrackedTable> {
        let new = TrackedTable { key: self.delta_name(&old.home, &name), name, ..old.clone() };
        if !capture(old.capture).is_polled() {
            return self.reshape(old, new.clone(), None).map(|()| new);
        }
        self.log_held(old)?;
        self.held.forget(old);
        for (from, to) in our_tables(old).iter().zip(our_tables(&new)) {
            self.connection.execute(&format!(
                "ALTER TABLE IF EXISTS {} RENAME TO {}",
                old.own_table(from),
                identifier(&to)
            ))?;
        }
        [old, &new].iter().for_each(|table| self.known.forget(&table.id()));
        let no_copy = self.store.property(&old.home, Property::NoCopyOf(&old.key)).map(String::from);
        let last_scan = self.store.property(&old.home, Property::ScanOf(&old.key)).map(String::from);
        self.store.remove_table(old)?;
        self.store.set_property(&new.home, Property::ScanOf(&new.key), last_scan.as_deref())?;
        self.store.set_property(&new.home, Property::NoCopyOf(&new.key), no_copy.as_deref())?;
        self.store.add_table(new.clone()).map(|()| new)
    }

    /// After views stopped reading a source: captures no more than the others still need.
    pub fn shrink(&mut self, source: &TrackedTable) -> DbResult<()> {
        let source = self.latest(source);
        if source.cursors.is_empty() {
            return self.stop(&source);
        }
        self.forget_applied(&source)?;
        let readers = self.store.readers(&source);
        let uses = readers.iter().flat_map(|view| &view.definition.sources).filter(|used| used.name.is(&source.name));
        let used: Vec<&String> = uses.flat_map(|used| &used.columns).collect();
        let mut columns = source.columns.clone();
        columns.retain(|column| used.iter().any(|name| name.eq_ignore_ascii_case(&column.name)));
        // A trigger asks only whether anything changed, which a snapshot can tell only of its own columns.
        let are_all_needed = capture(source.capture).is_polled() && source.cursors.len() > readers.len();
        if columns.len() < source.columns.len() && !are_all_needed {
            let source = self.bring_up_to_date(&source)?;
            self.reshape(&source, TrackedTable { columns, ..source.clone() }, None)?;
        }
        self.watch_if_enough(&source)
    }
}
