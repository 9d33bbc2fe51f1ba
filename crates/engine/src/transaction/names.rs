//! Finds what a name in one of our statements means, by DuckDB's search path.

use std::sync::Arc;

use compiler::sql::qualified;
use compiler::syntax::{Name, quoted_if_needed, tokens};
use db::{Queryable, params};

use crate::bind::ObjectName;
use crate::catalog::{Definition, View};
use crate::error::{Error, Result};
use crate::transaction::ReadTransaction;

/// A database, a schema and a name.
pub type Place = [String; 3];

/// The databases and schemas in which names are looked for. New objects go to the first.
#[derive(Debug, Clone)]
pub struct SearchPath(pub Vec<(String, String)>);

impl SearchPath {
    pub fn database(&self) -> &str {
        &self.0[0].0
    }

    /// As the value of the setting.
    pub fn text(&self) -> String {
        self.0.iter().map(|(catalog, schema)| qualified(&[catalog, schema])).collect::<Vec<String>>().join(",")
    }

    /// The places that a name's qualifiers allow, in the order in which DuckDB tries them.
    fn candidates(&self, name: &Name) -> Vec<(String, String)> {
        match name.qualifiers() {
            [] => [("temp".to_owned(), "main".to_owned())].into_iter().chain(self.0.clone()).collect(),
            [one] => {
                let as_schema = self.0.iter().map(|(catalog, _)| (catalog.clone(), one.clone()));
                let as_catalog = self.0.iter().filter(|(catalog, _)| catalog.eq_ignore_ascii_case(one)).cloned();
                as_schema.chain(as_catalog).chain([(one.clone(), "main".to_owned())]).collect()
            }
            [catalog, schema, ..] => vec![(catalog.clone(), schema.clone())],
        }
    }
}

fn is_at(place: &Place, (catalog, schema): &(String, String)) -> bool {
    place[0].eq_ignore_ascii_case(catalog) && place[1].eq_ignore_ascii_case(schema)
}

pub fn search_path_of(definition: &Definition) -> SearchPath {
    SearchPath(
        definition
            .search_path
            .iter()
            .map(|(catalog, schema)| (catalog.as_ref().unwrap_or(&definition.inputs.home).clone(), schema.clone()))
            .collect(),
    )
}

impl ReadTransaction<'_, '_> {
    pub fn search_path(&mut self) -> Result<SearchPath> {
        if let Some(path) = &self.client.search_path {
            return Ok(path.clone());
        }
        let query = "SELECT system.main.current_database(), system.main.current_schema(),
        system.main.current_setting('search_path')";
        let (database, schema, path): (String, Option<String>, String) =
            self.connection().as_user(|user| user.one(query, &[]))?;
        let mut places = vec![(database.to_owned(), schema.unwrap_or_default())];
        let words: Vec<_> = tokens(&path).collect();
        for entry in words.split(|token| token.is(",")) {
            match entry.iter().filter_map(|token| token.name()).collect::<Vec<String>>().as_slice() {
                [schema] => places.push((database.to_owned(), schema.clone())),
                [catalog, schema] => places.push((catalog.clone(), schema.clone())),
                _ => {}
            }
        }
        places.push((database.to_owned(), "main".to_owned()));
        places.dedup();
        Ok(self.client.search_path.insert(SearchPath(places)).clone())
    }

    /// The name of the default database, for a prompt.
    pub fn database_name(&mut self) -> String {
        self.search_path().map(|path| path.database().to_owned()).unwrap_or_default()
    }

    /// The table or view that a name means, and whether it is a table.
    pub fn resolve(&mut self, name: &Name) -> Result<Option<(Place, bool)>> {
        let connection = self.connection();
        let named = self.schema().named(connection, name.last())?;
        Ok(self
            .search_path()?
            .candidates(name)
            .iter()
            .find_map(|candidate| named.iter().find(|(place, _)| is_at(place, candidate)))
            .cloned())
    }

    /// Where an object of this name would be created.
    pub fn place_for_new(&mut self, name: &Name) -> Result<Place> {
        for (catalog, schema) in
            self.search_path()?.candidates(name).into_iter().filter(|(catalog, _)| catalog != "temp")
        {
            let query = "SELECT database_name, schema_name FROM duckdb_schemas() WHERE lower(database_name) = lower($1) AND lower(schema_name) = lower($2)";
            if let Some((database, schema)) = self.connection().first(query, &params![catalog, schema])? {
                return Ok([database, schema, name.last().to_owned()]);
            }
        }
        Err(Error::catalog(format!("cannot create {name}: there is no schema {}", name.qualifiers().join("."))))
    }

    pub fn view_named(&mut self, name: &Name) -> Result<Option<Arc<View>>> {
        let candidates = self.search_path()?.candidates(name);
        let views = &self.catalog()?.views;
        let at = |(catalog, schema): &(String, String)| {
            views.iter().find(|view| view.is_at(catalog, &ObjectName::new(catalog, catalog, schema, name.last())))
        };
        Ok(candidates.iter().find_map(at).cloned())
    }

    /// A view by its name; failing that, by a bare name that only one view has, or by its key.
    pub fn find_view(&mut self, name: &Name) -> Result<Arc<View>> {
        if let Some(view) = self.view_named(name)? {
            return Ok(view);
        }
        if let Some((_, is_table)) = self.resolve(name)? {
            return Err(Error::catalog(format!(
                "{name} is a {}, not a materialized view",
                if is_table { "table" } else { "plain view" }
            )));
        }
        let (views, text) = (&self.catalog()?.views, name.to_string());
        let mut matching = views
            .iter()
            .filter(|view| view.name.name.eq_ignore_ascii_case(&text) || view.key.eq_ignore_ascii_case(&text));
        if let (Some(view), None) = (matching.next(), matching.next()) {
            return Ok(view.clone());
        }
        let error = Error::catalog(format!("there is no materialized view {name}"));
        let names: Vec<String> = views.iter().map(|view| view.name.to_string()).collect();
        Err(error.suggesting(&text, names.iter().map(String::as_str)))
    }

    /// The named views, or all of them.
    pub fn find_views(&mut self, names: &[String]) -> Result<Vec<Arc<View>>> {
        match names {
            [] => Ok(self.catalog()?.views.clone()),
            _ => names.iter().map(|name| self.find_view(&Name::parse(name))).collect(),
        }
    }

    /// A view's name for messages: with its database, unless that is the default one.
    pub fn display(&mut self, view: &View) -> String {
        self.display_object(&view.home, &view.name)
    }

    /// A view's name as it stands in a statement.
    pub fn name_to_type(&mut self, view: &View) -> String {
        let database = Some(&view.home).filter(|home| **home != self.database_name());
        let schema = Some(&view.name.schema).filter(|schema| *schema != "main");
        database
            .into_iter()
            .chain(schema)
            .chain([&view.name.name])
            .map(|part| quoted_if_needed(part))
            .collect::<Vec<String>>()
            .join(".")
    }

    pub fn display_object(&mut self, home: &str, name: &ObjectName) -> String {
        ObjectName::new(&self.database_name(), name.catalog(home), &name.schema, &name.name).to_string()
    }

    pub fn exists(&mut self, home: &str, name: &ObjectName) -> Result<bool> {
        let connection = self.connection();
        let named = self.schema().named(connection, &name.name)?;
        Ok(named.iter().any(|(place, _)| ObjectName::at(home, place).is(name)))
    }

    /// The text of the plain view through which a materialized one is read.
    pub fn body_of(&mut self, view: &View) -> Result<Option<String>> {
        let connection = self.connection();
        Ok(self.schema().view_sql(connection, &view.place())?)
    }

    /// Gives the one that it had.
    pub(super) fn replace_search_path(&mut self, path: String) -> Result<String> {
        self.client.search_path = None;
        Ok(self.connection().replace_search_path(path)?)
    }
}
