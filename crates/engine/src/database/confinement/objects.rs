//! Keeps a server's clients from changing the schema and the tables that openivm keeps for the views.

use compiler::syntax::Cursor;

use super::{innermost, refusal};
use crate::catalog::{INTERNAL_SCHEMA, SERVERS_CATALOG};
use crate::error::Result;

const OWN_PLACES: [&str; 2] = [INTERNAL_SCHEMA, SERVERS_CATALOG];
/// People edit their rows.
const REGISTRY: [&str; 5] = [
    "openivm_views",
    "openivm_mv_dependencies",
    "openivm_refresh_hooks",
    "openivm_refresh_history",
    "openivm_refresh_profile",
];
/// What comes before the name of a table whose rows change.
const BEFORE_ROWS: [&str; 6] = ["into", "update", "delete from", "truncate table", "truncate", "copy"];
/// What comes before the name of an object that is created, altered, dropped or tied to another.
const BEFORE_OBJECT: [&str; 11] =
    ["table", "view", "macro", "function", "type", "schema", "index", "trigger", "sequence", "rename to", "references"];

/// For a statement that may write. `registry_schemas` are those in which the registry is or will be.
pub fn check_objects(sql: &str, search_path: &str, registry_schemas: &[String]) -> Result<()> {
    if let Some(place) = OWN_PLACES.iter().find(|place| search_path.to_ascii_lowercase().contains(**place)) {
        return Err(refusal(format_args!("write while {place} is on the search path")));
    }
    let mut cursor = innermost(Cursor::new(sql));
    let (first, is_drop) = (cursor.at, cursor.sees("drop"));
    let is_on_table = cursor.tokens[first..].iter().take(6).any(|token| token.is_any(&["index", "trigger"]));
    let takes_schema_away =
        ["drop schema", "alter schema", "create or replace schema"].iter().any(|own| cursor.sees(own));
    let mut at = first;
    while at < cursor.tokens.len() {
        cursor.at = at;
        let changes_rows = BEFORE_ROWS.iter().any(|words| cursor.eat(words));
        let names_target = changes_rows
            || BEFORE_OBJECT.iter().any(|words| cursor.eat(words))
            || (is_on_table && cursor.eat("on"))
            || (is_drop && cursor.eat(","));
        at = cursor.at.max(at + 1);
        while ["if exists", "if not exists", "only"].iter().any(|words| cursor.eat(words)) {}
        let Some(name) = names_target.then(|| dotted_name(&mut cursor)).flatten() else { continue };
        let (last, qualifiers) = (&name[name.len() - 1], &name[..name.len() - 1]);
        let is_ours = (last.starts_with("openivm_") && !(changes_rows && REGISTRY.contains(&last.as_str())))
            || qualifiers.iter().any(|part| OWN_PLACES.contains(&part.as_str()))
            || (takes_schema_away && registry_schemas.iter().any(|schema| schema.eq_ignore_ascii_case(last)));
        if is_ours {
            return Err(refusal(format_args!("change {}, which is openivm's own", name.join("."))));
        }
    }
    Ok(())
}

/// Its parts in lower case, of which there is at least one. DuckDB also takes a string for a name.
fn dotted_name(cursor: &mut Cursor) -> Option<Vec<String>> {
    let mut parts = Vec::new();
    while parts.is_empty() || cursor.eat(".") {
        parts.push(cursor.take(|token| token.name().or_else(|| token.string()))?.to_ascii_lowercase());
    }
    Some(parts)
}
