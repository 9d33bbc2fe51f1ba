//! What a file remembers of an attached PostgreSQL and its followed tables. All of it is part of the format.

use compiler::sql::{identifier, list, qualified};
use db::{DbError, DbResult};
use easy_ext::ext;
use engine::bind::ObjectName;
use engine::catalog::{Catalog, Property, Store, from_json, to_json};
use engine::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::log::Position;
use super::shape::Shape;
use super::values::Kind;

/// How the keys of their properties start.
const ORIGIN_OF: &str = "postgres of ";
const TABLE_OF: &str = "followed table ";
const LEFT_IN: &str = "tables left in ";

/// A schema of a PostgreSQL database, which is a schema of ours.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    #[serde(skip)]
    pub home: String,
    pub name: String,
    /// Without its password.
    pub address: String,
    pub schema: String,
    /// The publication that an administrator made. Otherwise we make one with the slot's name.
    pub given_publication: Option<String>,
    /// It is stored before it is made, so that no kill leaves one that the file does not know. A backup has none.
    pub slot: Option<String>,
    /// It commits with the rows of the tables. `None` until the slot is made.
    pub position: Option<Position>,
}

impl Origin {
    pub fn publication(&self) -> &str {
        self.given_publication.as_ref().or(self.slot.as_ref()).map_or("", String::as_str)
    }

    /// As [`super::shape::statement`] takes them.
    pub fn scope(&self) -> [&str; 2] {
        [self.publication(), &self.schema]
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Followed {
    pub table: ObjectName,
    /// What its copy was made from. `None` before the first.
    pub shape: Option<Shape>,
    /// One for each of that shape's sent columns.
    pub kinds: Vec<Kind>,
    /// Why the log no longer brings it up to date, so that it must be copied again.
    pub owes_copy: Option<String>,
    /// Why that copy failed, and the hint. Meanwhile it keeps its rows, and its views cannot be refreshed.
    pub fault: Option<(String, Option<String>)>,
}

impl Followed {
    /// Its shape, if the log keeps it up to date.
    pub fn live_shape(&self) -> Option<&Shape> {
        self.shape.as_ref().filter(|_| self.owes_copy.is_none())
    }

    /// Fails if its rows are not PostgreSQL's at the origin's position.
    pub fn check(&self) -> Result<()> {
        let Some((cause, hint)) = &self.fault else { return Ok(()) };
        Err(hint.iter().fold(Error::new(cause.clone()), |error, hint| error.with_hint(hint.clone())))
    }

    pub fn columns(&self) -> impl Iterator<Item = (&str, &Kind)> {
        self.shape.iter().flat_map(Shape::sent_columns).map(|column| column.name.as_str()).zip(&self.kinds)
    }

    pub fn definition(&self) -> String {
        list(self.columns(), |(name, kind)| format!("{} {}", identifier(name), kind.sql()))
    }
}

fn key(start: &str, parts: &[&str]) -> String {
    format!("{start}{}", qualified(parts).to_ascii_lowercase())
}

fn origin_in(home: &str, json: &str) -> DbResult<Origin> {
    Ok(Origin { home: home.to_owned(), ..from_json(json, "address of a followed PostgreSQL")? })
}

#[ext(FollowCatalog)]
pub impl Catalog {
    fn origins(&self) -> DbResult<Vec<Origin>> {
        self.properties_starting(ORIGIN_OF).map(|(home, json)| origin_in(home, json)).collect()
    }

    fn origin(&self, home: &str, name: &str) -> DbResult<Option<Origin>> {
        self.property(home, Property::OfConnector(&key(ORIGIN_OF, &[name])))
            .map(|json| origin_in(home, json))
            .transpose()
    }

    /// The same one, as it is stored now.
    fn latest(&self, origin: &Origin) -> DbResult<Origin> {
        self.origin(&origin.home, &origin.name)?.ok_or_else(|| DbError::other(format!("{} was detached", origin.name)))
    }

    fn is_followed(&self, home: &str, name: &ObjectName) -> bool {
        self.property(home, Property::OfConnector(&key(TABLE_OF, &[&name.schema, &name.name]))).is_some()
    }

    fn followed(&self, home: &str, name: &ObjectName) -> DbResult<Option<Followed>> {
        let stored = self.property(home, Property::OfConnector(&key(TABLE_OF, &[&name.schema, &name.name])));
        stored.map(|json| from_json(json, "description of a followed table")).transpose()
    }

    fn followed_from(&self, origin: &Origin) -> DbResult<Vec<Followed>> {
        let start = format!("{}.", key(TABLE_OF, &[&origin.name]));
        let own = self.properties_starting(&start).filter(|(home, _)| *home == origin.home);
        own.map(|(_, json)| from_json(json, "description of a followed table")).collect()
    }

    /// The tables that were followed until a `DETACH` of this name.
    fn left_in(&self, home: &str, name: &str) -> DbResult<Vec<ObjectName>> {
        let stored = self.property(home, Property::OfConnector(&key(LEFT_IN, &[name])));
        stored.map_or(Ok(Vec::new()), |json| from_json(json, "list of detached tables"))
    }
}

#[ext(FollowStore)]
pub impl Store<'_> {
    fn save_origin(&mut self, origin: &Origin) -> DbResult<()> {
        self.set_property(&origin.home, Property::OfConnector(&key(ORIGIN_OF, &[&origin.name])), Some(&to_json(origin)))
    }

    /// Its tables become plain ones.
    fn remove_origin(&mut self, origin: &Origin) -> DbResult<()> {
        let tables: Vec<ObjectName> = self.followed_from(origin)?.into_iter().map(|own| own.table).collect();
        tables.iter().try_for_each(|table| self.remove_followed(&origin.home, table))?;
        self.set_left_in(origin, &tables)?;
        self.set_property(&origin.home, Property::OfConnector(&key(ORIGIN_OF, &[&origin.name])), None)
    }

    fn set_left_in(&mut self, origin: &Origin, tables: &[ObjectName]) -> DbResult<()> {
        let stored = (!tables.is_empty()).then(|| to_json(&tables));
        self.set_property(&origin.home, Property::OfConnector(&key(LEFT_IN, &[&origin.name])), stored.as_deref())
    }

    fn save_followed(&mut self, home: &str, own: &Followed) -> DbResult<()> {
        let key = key(TABLE_OF, &[&own.table.schema, &own.table.name]);
        self.set_property(home, Property::OfConnector(&key), Some(&to_json(own)))
    }

    fn remove_followed(&mut self, home: &str, name: &ObjectName) -> DbResult<()> {
        self.set_property(home, Property::OfConnector(&key(TABLE_OF, &[&name.schema, &name.name])), None)
    }
}
