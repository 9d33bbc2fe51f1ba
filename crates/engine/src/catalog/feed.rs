//! The stored changes of views' feeds, and how far each consumer has read.

use compiler::sql::qualified;
use compiler::syntax::{Token, replace_tokens, tokens};
use db::{DbResult, Queryable, Scope, params};

use super::clock::now;
use super::format::from_json;
use super::property::{Note, Property};
use super::snapshot::Catalog;
use super::store::Store;
use super::view::View;

fn changes(view: &View) -> String {
    view.own_table("openivm_changes")
}

/// The key under which [`Catalog::feed_origin`] is noted. It goes by the name, and so outlives the view.
fn predecessors(view: &View) -> String {
    format!("earlier views named {}", qualified(&[&view.name.schema, &view.name.name]).to_ascii_lowercase())
}

/// A stored row as consumers get it. See [`with_texts`].
pub fn shown(stored: &str) -> String {
    format!("CASE WHEN starts_with({stored}, '[') THEN ({stored} ->> 0)::JSON ELSE {stored} END")
}

/// The stored form of a row that has JSON values. In `image` they lose their spaces, and `null` is the same as NULL, so
/// `texts` is the row again with those values as strings. Any other row is stored as its image, which is an object.
pub fn with_texts(image: &str, texts: &str) -> String {
    format!("to_json([{image}::VARCHAR, {texts}::VARCHAR])")
}

/// A type with text in place of each of the types `names` inside it.
pub fn with_text_for(names: &[&str], type_name: &str) -> String {
    // A space follows the name of a field.
    let is_type = |token: &Token| !type_name[token.end()..].starts_with(' ');
    let found: Vec<Token> = tokens(type_name).filter(|token| token.is_any(names) && is_type(token)).collect();
    replace_tokens(type_name, &found, "VARCHAR")
}

/// The second part of a row that was stored [`with_texts`], or else NULL.
pub fn texts(stored: &str) -> String {
    format!("CASE WHEN starts_with({stored}, '[') THEN ({stored} ->> 1)::JSON END")
}

/// A row that was stored as its image alone, or else NULL.
pub fn without_texts(stored: &str) -> String {
    format!("CASE WHEN NOT starts_with({stored}, '[') THEN {stored} END")
}

/// Adds to a view's feed, and gives the number of changes. `rows` is a query for them, whose columns are a number
/// from 1, the operation, the row before and the row after. They follow `position`.
pub fn append(scope: &Scope, view: &View, position: u64, rows: &str) -> DbResult<u64> {
    let select = format!(
        "SELECT $1::VARCHAR, $2::BIGINT + n, $3::TIMESTAMP, op, before, after FROM ({rows}) AS rows(n, op, before, after)"
    );
    let (planning, context) = scope.keeping;
    scope
        .clone()
        .repeated(planning)
        .under(context)
        .write(&format!("INSERT INTO {} {select}", changes(view)), &params![&view.key, position, now(scope.connection)])
}

impl Catalog {
    /// That of the last change in a view's feed.
    pub fn feed_position(&self, view: &View) -> DbResult<u64> {
        self.note(view, Note::FeedPosition).map_or(Ok(0), |text| from_json(text, "position of a change feed"))
    }

    /// The number from which subscribers count a view's changes, two for each. It is above every position that they
    /// had from an earlier view of that name, or from this one with other columns, so none of those leads on.
    pub fn feed_origin(&self, view: &View) -> DbResult<u64> {
        let stored = self.property(&view.home, Property::Note(Note::FeedPosition, &predecessors(view)));
        stored.map_or(Ok(0), |text| from_json(text, "origin of a change feed"))
    }

    /// The lowest number that no subscriber has had from a view, if it has ever had a feed.
    fn first_unused_position(&self, view: &View) -> DbResult<Option<u64>> {
        let had_feed = view.definition.delivery.feed_rows.is_some() || self.note(view, Note::FeedPosition).is_some();
        had_feed.then(|| Ok(self.feed_origin(view)? + 2 * self.feed_position(view)? + 1)).transpose()
    }
}

impl<Access> Store<'_, Access> {
    /// The last position that a feed has forgotten, and the last that a consumer has had if it is known.
    pub fn feed_places(&self, view: &View, consumer: Option<&str>) -> DbResult<(u64, Option<u64>)> {
        let query = format!(
            "SELECT coalesce((SELECT min(position) - 1 FROM {} WHERE view_name = $1), $3),
                    (SELECT position FROM {} WHERE view_name = $1 AND consumer = $2)",
            changes(view),
            view.own_table("openivm_consumers"),
        );
        self.connection.one(&query, &params![&view.key, consumer, self.feed_position(view)?])
    }

    /// Where a feed ends for the connection's transaction, which may be ahead of the catalog.
    pub fn last_change(&self, view: &View) -> DbResult<u64> {
        let query = format!("SELECT coalesce(max(position), 0) FROM {} WHERE view_name = $1", changes(view));
        Ok(self.feed_position(view)?.max(self.connection.one(&query, &params![&view.key])?))
    }

    /// [`Catalog::feed_origin`] for the connection's transaction, which may be ahead of the catalog.
    pub fn stored_feed_origin(&self, view: &View) -> DbResult<u64> {
        let query = format!(
            "SELECT coalesce(max(value), '0')::BIGINT FROM {} WHERE name = $1",
            view.own_table("openivm_properties")
        );
        self.connection.one(&query, &params![Property::Note(Note::FeedPosition, &predecessors(view)).key()])
    }
}

impl Store<'_> {
    fn set_feed_origin(&mut self, view: &View, origin: u64) -> DbResult<()> {
        let origin = (origin > 0).then(|| origin.to_string());
        self.set_property(&view.home, Property::Note(Note::FeedPosition, &predecessors(view)), origin.as_deref())
    }

    /// Makes the positions that subscribers had under a view's name invalid.
    pub(super) fn retire_positions(&mut self, view: &View) -> DbResult<()> {
        self.first_unused_position(view)?.map_or(Ok(()), |unused| self.set_feed_origin(view, unused))
    }

    /// The same if the view that is to replace it has other columns.
    pub(super) fn retire_positions_unless_alike(&mut self, old: &View, new: &View) -> DbResult<()> {
        let columns = |view: &View| {
            let plan = view.plan().ok()?;
            Some(plan.outputs.iter().map(|(name, column)| (name.clone(), column.ty.clone())).collect::<Vec<_>>())
        };
        let may_matter = self.first_unused_position(old)?.is_some() && old.plan_json != new.plan_json;
        if may_matter && columns(old) != columns(new) { self.retire_positions(old) } else { Ok(()) }
    }

    /// For a view that is renamed. Its positions stay valid, unless an earlier view of the new name had them too.
    pub(super) fn move_positions(&mut self, old: &View, new: &View) -> DbResult<()> {
        let Some(unused) = self.first_unused_position(old)? else { return Ok(()) };
        let (own, taken) = (self.feed_origin(old)?, self.feed_origin(new)?);
        self.set_feed_origin(old, unused)?;
        self.set_feed_origin(new, if taken <= own { own } else { taken.max(unused) })
    }

    /// Stores where a feed ends now, and forgets all but its last `kept` changes.
    pub fn end_feed_at(&mut self, view: &View, position: u64, kept: u64) -> DbResult<()> {
        self.set_note(view, Note::FeedPosition, Some(&position.to_string()))?;
        let Some(forgotten) = position.checked_sub(kept) else { return Ok(()) };
        let delete = "DELETE FROM # WHERE view_name = $1 AND position <= $2";
        self.write(&view.home, "openivm_changes", delete, &params![&view.key, forgotten])
    }

    pub fn move_consumer(&self, view: &View, consumer: &str, position: u64) -> DbResult<()> {
        let (table, row) = ("openivm_consumers", params![&view.key, consumer, position]);
        self.write(&view.home, table, "DELETE FROM # WHERE view_name = $1 AND consumer = $2", &row)?;
        self.write(&view.home, table, "INSERT INTO # VALUES ($1, $2, $3)", &row)
    }
}

/// A subquery for the changes after the position `$2` and up to `$3` of the view whose key is `$1`.
pub fn changes_between(view: &View) -> String {
    format!(
        "(SELECT position, change_timestamp, op, before, after FROM {} WHERE view_name = $1 AND position > $2 AND position <= $3)",
        changes(view)
    )
}
