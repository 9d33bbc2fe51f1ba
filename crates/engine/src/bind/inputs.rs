//! The catalog objects that a query may use, and their copies in a scratch database.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use compiler::sql::{identifier, list, literal, qualified};
use compiler::syntax::tokens;
use db::{DbResult, Scratch};
use serde::{Deserialize, Serialize};

use super::object::{Definition, ObjectName, TableColumn};
use super::scan::StandsFor;

/// A table, or a materialized view, which its readers see as one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableCopy {
    pub name: ObjectName,
    pub columns: Vec<TableColumn>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stands_for: Option<StandsFor>,
}

/// Everything that a query names, and that those things name. Names are matched as words, so it may hold more.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    #[serde(skip)]
    pub home: String,
    pub tables: Vec<TableCopy>,
    pub definitions: Vec<Definition>,
    /// Where the query's relative paths start; if relative itself, then to the database's folder.
    pub directory: Option<String>,
    /// Where that is now.
    #[serde(skip)]
    pub base: Option<PathBuf>,
}

impl Inputs {
    pub fn position_of(&self, catalog: &str, schema: &str, name: &str) -> Option<usize> {
        let wanted = ObjectName::new(&self.home, catalog, schema, name);
        self.tables.iter().position(|table| table.name.is(&wanted))
    }

    pub fn bodies(&self) -> impl Iterator<Item = &str> {
        self.definitions.iter().flat_map(|definition| &definition.bodies).map(String::as_str)
    }

    pub fn table(&self, name: &ObjectName) -> Option<&TableCopy> {
        self.tables.iter().find(|table| table.name.is(name))
    }

    pub fn names(&self) -> impl Iterator<Item = &ObjectName> {
        self.tables.iter().map(|table| &table.name).chain(self.definitions.iter().map(|definition| &definition.name))
    }

    pub(super) fn copy_to(&self, scratch: Scratch, settings: &BTreeMap<String, String>) -> DbResult<Scratch> {
        let home = identifier(&self.home);
        let places = self.names().map(|name| (name.catalog(&self.home), name.schema.as_str()));
        for (catalog, schema) in
            places.chain([(self.home.as_str(), "main")]).filter(|place| place.0 != "temp").collect::<BTreeSet<_>>()
        {
            let schema = qualified(&[catalog, schema]);
            scratch.execute(&format!(
                "ATTACH IF NOT EXISTS ':memory:' AS {}; CREATE SCHEMA IF NOT EXISTS {schema}",
                identifier(catalog)
            ))?;
        }
        scratch.execute(&format!("USE {home}.main"))?;
        for (name, value) in settings {
            // The search path may list places that hold nothing of this query's.
            if let Some(value) =
                if name == "search_path" { existing_places(&scratch, value) } else { Some(value.clone()) }
            {
                scratch.execute(&format!("SET {} = {}", identifier(name), literal(&value)))?;
            }
        }
        let create = |kind: &str, name: &ObjectName, rest: &str| {
            let temporary = if name.is_temporary() { "TEMP " } else { "" };
            format!("CREATE {temporary}{kind} {} {rest}", name.sql(&self.home))
        };
        let tables = self
            .tables
            .iter()
            .map(|table| create("TABLE", &table.name, &format!("({})", list(&table.columns, TableColumn::definition))));
        let mut waiting: Vec<String> = tables
            .chain(
                self.definitions
                    .iter()
                    .map(|found| create(&found.kind, &found.name, &self.with_stand_ins(&found.rest))),
            )
            .collect();
        // Each round creates what the last one made possible. What never binds is missed only if the query needs it.
        loop {
            let before = waiting.len();
            waiting.retain(|statement| scratch.execute(statement).is_err());
            if waiting.len() == before {
                return Ok(scratch);
            }
        }
    }
}

fn existing_places(scratch: &Scratch, search_path: &str) -> Option<String> {
    let commas: Vec<usize> =
        tokens(search_path).filter(|token| token.is(",")).map(|token| token.start).chain([search_path.len()]).collect();
    let starts = std::iter::once(0).chain(commas.iter().map(|comma| comma + 1));
    let places = starts.zip(&commas).map(|(start, end)| &search_path[start..*end]);
    let existing: Vec<&str> =
        places.filter(|place| scratch.execute(&format!("SET search_path = {}", literal(place))).is_ok()).collect();
    (!existing.is_empty()).then(|| existing.join(","))
}
