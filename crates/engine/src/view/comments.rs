//! The comments on a view and on its columns. DuckDB stores them with the plain view, and drops them with that.

use compiler::sql::{identifier, literal, qualified};
use compiler::syntax::{quoted_if_needed, tokens};
use db::{Connection, Queryable, Results, params};

use crate::catalog::View;
use crate::error::{Error, Result};
use crate::transaction::{Caller, Place, ReadTransaction, WriteTransaction};

/// Each with its column, unless it is on the view itself.
#[derive(Default)]
pub struct Comments(pub Vec<(Option<String>, String)>);

impl Comments {
    pub fn of(connection: &Connection, view: &View) -> Result<Self> {
        let query = "SELECT NULL, comment FROM duckdb_views() WHERE (database_name, schema_name, view_name) = ($1, $2, $3) AND comment NOTNULL
            UNION ALL SELECT column_name, comment FROM duckdb_columns()
            WHERE (database_name, schema_name, table_name) = ($1, $2, $3) AND comment NOTNULL";
        Ok(Self(connection.all(query, &params![&view.home, &view.name.schema, &view.name.name])?))
    }

    /// The same for one of many views, from a listing of all.
    pub fn listed(tx: &mut ReadTransaction, view: &View) -> Result<Self> {
        let connection = tx.connection();
        let found = tx.schema().description(connection, &view.place())?;
        let of_columns =
            found.columns.iter().filter_map(|(name, _, comment)| Some((Some(name.clone()), comment.clone()?)));
        Ok(Self(found.comment.iter().map(|comment| (None, comment.clone())).chain(of_columns).collect()))
    }

    /// The statements that put them on a relation of some `kind`, whose name is SQL and which has these `columns`.
    pub fn statements(&self, kind: &str, name: &str, columns: &[String]) -> Vec<String> {
        let statement = |(column, text): &(Option<String>, String)| match column {
            None => Some(format!("COMMENT ON {kind} {name} IS {}", literal(text))),
            Some(column) => {
                let column = quoted_if_needed(columns.iter().find(|own| own.eq_ignore_ascii_case(column))?);
                Some(format!("COMMENT ON COLUMN {name}.{column} IS {}", literal(text)))
            }
        };
        self.0.iter().filter_map(statement).collect()
    }

    /// The statements that leave the view at `place` with these comments and no others.
    fn changes(&self, tx: &mut ReadTransaction, place: &Place) -> Result<Vec<String>> {
        let connection = tx.connection();
        let (present, name) =
            (tx.schema().description(connection, place)?, qualified(&[&place[0], &place[1], &place[2]]));
        let columns = present.columns.iter().map(|(column, _, comment)| (Some(column), comment));
        let change = |(column, comment): (Option<&String>, &Option<String>)| {
            let wanted = self.0.iter().rfind(|(own, _)| own.as_ref() == column).map(|(_, text)| text);
            let subject =
                column.map_or(format!("VIEW {name}"), |column| format!("COLUMN {name}.{}", identifier(column)));
            let text = || wanted.map_or("NULL".to_owned(), |text| literal(text));
            (wanted != comment.as_ref()).then(|| format!("COMMENT ON {subject} IS {}", text()))
        };
        Ok([(None, &present.comment)].into_iter().chain(columns).filter_map(change).collect())
    }

    /// Makes them the only comments of a plain or a materialized view. It takes the write lock only if they differ.
    pub fn put_on(&self, tx: &mut Caller, place: &Place) -> Result<()> {
        if tx.reading(|tx| self.changes(tx, place))?.is_empty() {
            return Ok(());
        }
        let write = |tx: &mut WriteTransaction| {
            self.changes(tx, place)?.iter().try_for_each(|sql| run_comment(tx, sql).map(drop))
        };
        tx.exclusively(|tx| tx.for_statement(write)).map_err(Error::without_position)
    }
}

/// Runs a `COMMENT ON`, which changes no view's meaning and no listing but that of the comments.
pub(super) fn run_comment<'s>(tx: &mut ReadTransaction<'_, 's>, sql: &str) -> Result<Results<'s>> {
    let results = tx.run_as_typed(sql)?;
    let mut schema = tx.schema().clone();
    schema.forget_descriptions(
        &tokens(sql).filter_map(|token| Some(token.name().or_else(|| token.string())?.to_ascii_lowercase())).collect(),
    );
    // This gives the listing a new version, by which a session with temporary objects knows its own to be old.
    tx.caches().forget_relations();
    *tx.schema() = schema;
    Ok(results)
}

/// Creates the plain view that users read, with the comments of the view that it takes the place of. Gives its query.
pub fn publish(tx: &mut ReadTransaction, view: &View, previous: Option<&View>) -> Result<String> {
    let comments = previous.map_or(Ok(Comments::default()), |previous| Comments::of(tx.connection(), previous))?;
    let query =
        if view.has_no_data() { super::no_data::failing_query(view)? } else { view.published_query(&*view.plan()?) };
    if let Some(renamed) = previous.filter(|previous| previous.name != view.name) {
        tx.connection().execute(&format!("DROP VIEW IF EXISTS {}", renamed.sql_name()))?;
    }
    tx.connection().execute(&format!("CREATE OR REPLACE VIEW {} AS\n{query}", view.sql_name()))?;
    for statement in comments.statements("VIEW", &view.sql_name(), &view.definition.columns) {
        tx.connection().execute(&statement)?;
    }
    tx.caches().forget_relations();
    Ok(query)
}

/// `comment` is SQL: a string or NULL.
pub fn comment_on(tx: &mut ReadTransaction, view: &View, comment: &str) -> Result<()> {
    run_comment(tx, &format!("COMMENT ON VIEW {} IS {comment}", view.sql_name()))
        .map(drop)
        .map_err(Error::without_position)
}
