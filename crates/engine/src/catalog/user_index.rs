//! What is stored about the indexes that users create on views.

use compiler::sql::list;
use compiler::syntax::quoted_if_needed;
use db::DbResult;
use serde::{Deserialize, Serialize};

use super::format::{from_json, to_json};
use super::property::Note;
use super::snapshot::Catalog;
use super::store::Store;
use super::view::View;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UserIndex {
    pub name: String,
    /// As the view shows them.
    pub columns: Vec<String>,
    pub is_unique: bool,
}

impl UserIndex {
    /// The statement that creates it on a relation, whose name is SQL.
    pub fn statement(&self, on: &str) -> String {
        let (unique, name) = (if self.is_unique { "UNIQUE " } else { "" }, quoted_if_needed(&self.name));
        format!("CREATE {unique}INDEX {name} ON {on} ({})", list(&self.columns, |column| quoted_if_needed(column)))
    }
}

impl Catalog {
    pub fn user_indexes(&self, view: &View) -> DbResult<Vec<UserIndex>> {
        self.note(view, Note::UserIndexes).map_or(Ok(Vec::new()), |json| from_json(json, "list of indexes"))
    }
}

impl Store<'_> {
    pub fn set_user_indexes(&mut self, view: &View, indexes: &[UserIndex]) -> DbResult<()> {
        self.set_note(view, Note::UserIndexes, (!indexes.is_empty()).then(|| to_json(&indexes)).as_deref())
    }
}
