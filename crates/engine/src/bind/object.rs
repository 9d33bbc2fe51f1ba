//! The objects of a database, as far as binding needs them: names, columns and definitions.

use compiler::ir::Type;
use compiler::sql::{column_definition, identifier, list, qualified};
use db::{Connection, DbResult, Field};
use serde::{Deserialize, Serialize};

/// The schema of the tables that stand in for file scans and pinned tables.
pub(super) const STAND_INS: &str = "openivm_scans";

/// The place of a table, view, macro or type.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectName {
    /// `None` for the view's own database, whose name changes with its file's.
    pub catalog: Option<String>,
    pub schema: String,
    pub name: String,
}

impl ObjectName {
    pub fn new(home: &str, catalog: &str, schema: &str, name: &str) -> Self {
        let catalog = (!catalog.eq_ignore_ascii_case(home)).then(|| catalog.to_owned());
        Self { catalog, schema: schema.to_owned(), name: name.to_owned() }
    }

    /// From a database, a schema and a name.
    pub fn at(home: &str, [database, schema, name]: &[String; 3]) -> Self {
        Self::new(home, database, schema, name)
    }

    pub fn catalog<'a>(&'a self, home: &'a str) -> &'a str {
        self.catalog.as_deref().unwrap_or(home)
    }

    pub fn sql(&self, home: &str) -> String {
        qualified(&[self.catalog(home), &self.schema, &self.name])
    }

    pub fn is_temporary(&self) -> bool {
        self.catalog.as_deref() == Some("temp")
    }

    /// Equal as DuckDB sees names, which is without their case.
    pub fn is(&self, other: &Self) -> bool {
        self.name.eq_ignore_ascii_case(&other.name)
            && self.schema.eq_ignore_ascii_case(&other.schema)
            && self.catalog("").eq_ignore_ascii_case(other.catalog(""))
    }
}

impl std::fmt::Display for ObjectName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let schema = Some(&self.schema).filter(|schema| !["main", STAND_INS].contains(&schema.as_str()));
        self.catalog.iter().chain(schema).try_for_each(|part| write!(f, "{part}."))?;
        f.write_str(
            self.name.rsplit_once('\n').filter(|_| self.schema == STAND_INS).map_or(&self.name, |(label, _)| label),
        )
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableColumn {
    pub name: String,
    pub type_name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// See [`Field::collated_type`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collated_type: Option<String>,
}

impl TableColumn {
    /// Enough of its type to compare its values exactly.
    pub fn ty(&self) -> Type {
        self.collation
            .as_ref()
            .map_or_else(|| Type::named(self.full_type()), |collation| Type::Collated(collation.as_str().into()))
    }

    pub fn definition(&self) -> String {
        column_definition(&self.name, self.full_type(), self.collation.as_deref())
    }

    fn full_type(&self) -> &str {
        self.collated_type.as_ref().unwrap_or(&self.type_name)
    }
}

pub fn columns_of(connection: &Connection, relation: &str) -> DbResult<Vec<TableColumn>> {
    Ok(connection.describe(&format!("FROM {relation}"))?.into_iter().map(TableColumn::from).collect())
}

/// How some columns differ from what they were, in words; `None` if they do not.
pub fn column_changes(before: &[TableColumn], now: &[TableColumn]) -> Option<String> {
    const MOST_NAMED: usize = 5;
    let named = |columns: &[TableColumn], name: &str| columns.iter().find(|column| column.name == name).cloned();
    let type_of = |column: &TableColumn| column.definition()[identifier(&column.name).len() + 1..].to_owned();
    let old = before.iter().filter_map(|old| match named(now, &old.name) {
        None => Some(format!("{} is gone", old.name)),
        Some(new) => (new != *old).then(|| format!("{} went from {} to {}", old.name, type_of(old), type_of(&new))),
    });
    let new = now.iter().filter(|new| named(before, &new.name).is_none()).map(|new| format!("{} is new", new.name));
    let mut changes: Vec<String> = old.chain(new).collect();
    if changes.len() > MOST_NAMED {
        let more = changes.split_off(MOST_NAMED).len();
        changes.push(format!("and {more} more"));
    }
    match changes.is_empty() {
        true => (before != now).then(|| format!("their order is now {}", list(now, |column| column.name.clone()))),
        false => Some(changes.join(", ")),
    }
}

impl From<Field> for TableColumn {
    fn from(Field { name, type_name, collation, collated_type }: Field) -> Self {
        Self { name, type_name, collation, collated_type }
    }
}

/// A plain view, a macro or a type.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: ObjectName,
    /// `VIEW`, `MACRO` or `TYPE`.
    pub kind: String,
    /// What follows the name in its `CREATE` statement.
    pub rest: String,
    /// Its expressions, each as a query.
    pub bodies: Vec<String>,
}

impl Definition {
    /// Its kind, as `DROP` names it.
    pub(super) fn kind_to_drop(&self) -> &str {
        let is_table_macro = self.kind == "MACRO"
            && self.bodies.first().is_some_and(|body| self.rest.contains(&format!(") AS TABLE {body}")));
        if is_table_macro { "MACRO TABLE" } else { &self.kind }
    }
}
