//! What the dbt adapter does to a model. Each step is one call, because Python's threads take turns between calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use compiler::syntax::{CreateView, Name, Piece, Statement, Token, route_in, tokens};
use db::{Queryable, params};
use engine::apply::{Difference, difference};
use engine::bind::ObjectName;
use engine::catalog::View;
use engine::connector::before_naming;
use engine::error::{Error, Result};
use engine::refresh::{Method, RefreshOptions, Refreshed, refresh_views_or_fail};
use engine::schedule::{Reads, before_reading, before_reading_remote, reschedule, writing};
use engine::session::{Replaced, create_or_replace};
use engine::settings::{self, Cascade};
use engine::transaction::{Caller, Place, ReadTransaction, statements};
use engine::view::{Comments, Defined, Detail, Translated, in_order, schedule_for, without_passwords};
use serde::{Deserialize, Serialize};

use super::{Driver, invalid};
use crate::render::Location;

/// The descriptions that a view is to have as its only comments.
#[derive(Serialize, Deserialize)]
pub struct Docs {
    /// That of the view itself.
    pub view: Option<String>,
    /// A column's name, whether the case of that matters, and its description.
    pub columns: Vec<(String, bool, String)>,
}

/// A model that is a materialized view.
#[derive(Serialize, Deserialize)]
pub struct ModelRequest {
    /// A `CREATE OR REPLACE MATERIALIZED VIEW`.
    pub definition: String,
    /// Says whose model it is. It is stored as a comment in the query, where a change of it rebuilds nothing.
    pub label: String,
    /// Whether to build it without any of the state that it has.
    pub from_nothing: bool,
    /// Whether to refresh the view of that name as it is defined now.
    pub keeps_definition: bool,
    /// `None` leaves its comments alone.
    pub docs: Option<Docs>,
}

/// What became of a model.
#[derive(Serialize, Deserialize)]
pub struct Materialized {
    /// `CREATE`, `REPLACE`, `REFRESH`, or `ALTER` for a refresh under a new schedule.
    pub code: String,
    /// Such as `incremental, +1 ~2 -0 rows`.
    pub summary: String,
    /// How many rows were written, if they were counted.
    pub rows: Option<u64>,
    /// Those that are described, and that the view does not have.
    pub missing_columns: Vec<String>,
}

impl Docs {
    /// Gives the columns that the view does not have.
    fn put_on(&self, tx: &mut Caller, place: &Place) -> Result<Vec<String>> {
        let present = tx.reading(|tx| {
            let connection = tx.connection();
            Ok(tx.schema().description(connection, place)?)
        })?;
        let (mut comments, mut missing) = (Vec::from_iter(self.view.clone().map(|text| (None, text))), Vec::new());
        for (name, case_matters, text) in &self.columns {
            let is_meant = |own: &&String| if *case_matters { *own == name } else { own.eq_ignore_ascii_case(name) };
            match present.columns.iter().map(|(own, ..)| own).find(is_meant) {
                Some(own) => comments.push((Some(own.clone()), text.clone())),
                None => missing.push(name.clone()),
            }
        }
        Comments(comments).put_on(tx, place).map(|()| missing)
    }
}

impl Materialized {
    fn refreshed(code: &'static str, Refreshed { method, reason, stale_because, diff, .. }: Refreshed) -> Self {
        let mut summary = String::from(match method {
            Method::Idle => "up to date",
            Method::Incremental => "incremental",
            Method::Full => "recomputed",
            _ => "refreshed by its hook",
        });
        let counts = diff.filter(|_| method != Method::Idle).map(|diff| [diff.added, diff.changed, diff.removed]);
        summary.extend(counts.map(|[added, changed, removed]| format!(", +{added} ~{changed} -{removed} rows")));
        summary.extend(reason.map(|reason| format!(", because {reason}")));
        summary.extend(stale_because.map(|reason| format!("; still stale, because {reason}")));
        let rows = counts.map(|counts| counts.iter().sum()).or((method == Method::Idle).then_some(0));
        Self { code: code.to_owned(), summary, rows, missing_columns: Vec::new() }
    }

    fn built(tx: &mut Caller, Defined { view, reason }: Defined) -> Result<Self> {
        let count = format!("SELECT count(*) FROM {}", view.rows_for(&*view.plan()?, |_| false));
        let rows: u64 = tx.looking(|tx| tx.connection().one(&count, &[]))?;
        let size = format!("{rows} row{}", if rows == 1 { "" } else { "s" });
        let (code, summary) = match reason {
            Some(reason) => ("REPLACE", format!("rebuilt, {size}, because {reason}")),
            None => ("CREATE", format!("created, {size}")),
        };
        Ok(Self { code: code.to_owned(), summary, rows: Some(rows), missing_columns: Vec::new() })
    }
}

fn label_comment(label: &str) -> String {
    format!(" /* dbt: {} */ ", label.replace('%', "%25").replace('*', "%2A"))
}

fn parsed(tx: &Caller, sql: &str) -> Result<CreateView> {
    match route_in(sql, &|| tx.reads_spark())? {
        Statement::CreateView(create) => Ok(create),
        _ => Err(invalid("expected CREATE MATERIALIZED VIEW".to_owned())),
    }
}

/// `request` has one statement.
pub fn materialize(tx: &mut Caller, request: &ModelRequest) -> Result<Materialized> {
    tx.check_confinement(&request.definition, &route_in(&request.definition, &|| tx.reads_spark())?)?;
    // A transaction that looked before it had the lock would miss what others commit while it waits.
    match tx.in_transaction() {
        true => tx.exclusively(|tx| bring_up_to_date(tx, &request.definition, request)),
        false => bring_up_to_date(tx, &request.definition, request),
    }
}

fn bring_up_to_date(tx: &mut Caller, sql: &str, request: &ModelRequest) -> Result<Materialized> {
    // A comment before the query's first word would not be stored.
    let (start, comment) = (parsed(tx, sql)?.query.start, label_comment(&request.label));
    let at = start + tokens(&sql[start..]).next().map_or(0, |first| first.end());
    let sql = [&sql[..at], &comment, &sql[at..]].concat();
    let create = without_passwords(tx, parsed(tx, &sql)?)?;
    let name = create.name.clone();

    let query = &sql[create.query.clone()];
    before_naming(tx, query)?;
    before_reading_remote(tx, query)?;
    engine::refresh::refresh_for_one_state(tx, query)?;
    before_reading(tx, Reads::Query(query))?;
    let mode = request.from_nothing.then(|| (settings::REFRESH_MODE.0.full_name(), "full".to_owned()));
    let done = tx.with_settings(&BTreeMap::from_iter(mode), |tx| match request.keeps_definition {
        true => refresh_as_defined(tx, &name),
        false => Translated::of(tx, &sql, create)?.run(|sql, create| replace(tx, sql, create)),
    });
    let mut done = done.map_err(|mut error: Error| {
        error.position = error.position.map(|own| own.min(at.max(own.saturating_sub(comment.len()))));
        error
    })?;
    if let Some(docs) = &request.docs {
        let place = tx.reading(|tx| tx.find_view(&name))?.place();
        done.missing_columns = docs.put_on(tx, &place)?;
    }
    Ok(done)
}

fn refresh_as_defined(tx: &mut Caller, name: &Name) -> Result<Materialized> {
    let options = RefreshOptions { cascade: Some(Cascade::Off), detail: Detail::CheapCounts, ..Default::default() };
    let refreshed = writing(tx, |tx| {
        let view = tx.find_view(name)?;
        refresh_views_or_fail(tx, vec![view], &options)
    })?;
    let refreshed = refreshed.into_iter().next().ok_or_else(|| Error::new(format!("{name} was not refreshed")))?;
    Ok(Materialized::refreshed("REFRESH", refreshed))
}

fn replace(tx: &mut Caller, sql: &str, create: &CreateView) -> Result<Materialized> {
    // A statement with another schedule would build the view again.
    let new_schedule = |tx: &mut ReadTransaction| {
        let Some(view) = tx.view_named(&create.name)? else { return Ok(None) };
        // What the old query cannot have, the new one may.
        let Ok(wanted) = schedule_for(tx, create.timing.as_ref(), &view) else { return Ok(None) };
        Ok((wanted != tx.store()?.schedule(&view)?).then_some((view, wanted)))
    };
    let mut code = "REFRESH";
    if let Some((view, schedule)) = tx.reading(new_schedule)? {
        tx.exclusively(|tx| reschedule(tx, &view, schedule))?;
        code = "ALTER";
    }
    match create_or_replace(tx, sql, create, Detail::CheapCounts)? {
        Some(Replaced::Refreshed(refreshed)) => Ok(Materialized::refreshed(code, *refreshed)),
        Some(Replaced::Built(defined)) => tx.reading(|tx| Materialized::built(tx, defined)),
        None => Err(invalid("expected CREATE OR REPLACE MATERIALIZED VIEW".to_owned())),
    }
}

/// The place of the plain view that a name means, if creating it from `query` would make the same view.
fn same_plain_view(tx: &mut ReadTransaction, name: &Name, query: &str) -> Result<Option<Place>> {
    let connection = tx.connection();
    let Some((place, false)) = tx.resolve(name)? else { return Ok(None) };
    let Some(stored) = tx.schema().view_sql(connection, &place)? else { return Ok(None) };
    let query = format!("(\n{query}\n)");
    tx.check_confinement(&query, &Statement::Read)?;
    // Creating the view is what reports a query that does not bind.
    let Ok(columns) = connection.as_user(|user| user.describe(&format!("FROM {query}"))) else { return Ok(None) };
    let description = tx.schema().description(connection, &place)?;
    let columns = columns.iter().map(|column| (&column.name, &column.type_name));
    if !columns.eq(description.columns.iter().map(|(name, type_name, _)| (name, type_name))) {
        return Ok(None);
    }
    // DuckDB keeps a view's query only in its own spelling.
    let respell = r#"SELECT CASE WHEN starts_with(tree, '{"error":false') THEN json_deserialize_sql(tree) END
        FROM (SELECT json_serialize_sql($1::VARCHAR) AS tree)"#;
    let respelled: Option<String> = connection.one(respell, &params![&query])?;
    let Some(respelled) = respelled else { return Ok(None) };
    Ok(has_query(tx, &stored, &respelled, &place[0])?.then_some(place))
}

/// Whether the `CREATE VIEW` that DuckDB shows for a view in the database `home` has this query.
fn has_query(tx: &mut ReadTransaction, stored: &str, respelled: &str, home: &str) -> Result<bool> {
    let stored: Vec<Token> = tokens(stored).collect();
    let mut body = stored.iter().skip_while(|token| !token.is_any(&["as", "("])).skip(1);
    let wanted: Vec<Token> = tokens(respelled).collect();
    let mut rest = wanted.as_slice();
    while let [next, after @ ..] = rest {
        // DuckDB drops the name of the view's own database from the names of tables.
        if let [_, _, schema, _, table, ..] = rest
            && rest[1].is(".")
            && rest[3].is(".")
            && let [Some(database), Some(schema), Some(table)] = [next, schema, table].map(|token| token.name())
            && database.eq_ignore_ascii_case(home)
            && body.clone().take(5).map(|token| token.text).ne(rest[..5].iter().map(|token| token.text))
            && tx.resolve(&Name(vec![database, schema, table]))?.is_some()
        {
            rest = &rest[2..];
        } else if body.next().is_some_and(|token| token.text == next.text) {
            rest = after;
        } else {
            return Ok(false);
        }
    }
    Ok(body.all(|token| token.is(";")))
}

pub fn list_macros(tx: &mut Caller) -> Result<()> {
    let listing = tx.reading(|tx| Ok((!tx.catalog()?.views.is_empty()).then(|| tx.schema().clone())))?;
    listing.map(|mut listing| tx.looking(|tx| listing.has_macros(tx.connection()))).transpose()?;
    Ok(())
}

pub fn view_places(tx: &mut Caller) -> Result<Vec<Place>> {
    tx.reading(|tx| Ok(tx.catalog()?.views.iter().map(|view| view.place()).collect()))
}

/// How a `CREATE MATERIALIZED VIEW` differs from the view of its name: by `query`, `options` or `schedule`.
pub fn difference_of(tx: &mut Caller, sql: &str) -> Result<Option<String>> {
    let create = parsed(tx, sql)?;
    tx.check_confinement(&sql[create.query.clone()], &Statement::Read)?;
    let word = |difference| match difference {
        Difference::Query => "query",
        Difference::Options => "options",
        Difference::Schedule => "schedule",
    };
    let found = tx.reading(|tx| Translated::of(tx, sql, create)?.run(|sql, create| difference(tx, sql, create)))?;
    Ok(found.map(word).map(String::from))
}

/// Whether a name is that of a `table`, a `view` or a `materialized_view`, and the indexes of the last.
pub fn kind_at(tx: &mut Caller, place: Place) -> Result<(Option<String>, Vec<String>)> {
    let name = Name(place.into());
    tx.reading(|tx| {
        let (kind, indexes) = match (tx.resolve(&name)?, tx.view_named(&name)?) {
            (None, _) => (None, Vec::new()),
            (Some((_, true)), _) => (Some("table"), Vec::new()),
            (Some(_), None) => (Some("view"), Vec::new()),
            (Some(_), Some(view)) => (Some("materialized_view"), tx.catalog()?.user_indexes(&view)?),
        };
        Ok((kind.map(String::from), indexes.into_iter().map(|index| index.name).collect()))
    })
}

/// If the plain view at `place` is the one that `query` would make, sets its comments, and gives the described columns
/// that it does not have.
pub fn keep_plain_view(tx: &mut Caller, place: Place, query: &str, docs: Option<&Docs>) -> Result<Option<Vec<String>>> {
    let name = Name(place.into());
    let Some(place) = tx.reading(|tx| same_plain_view(tx, &name, query))? else { return Ok(None) };
    docs.map_or(Ok(Vec::new()), |docs| docs.put_on(tx, &place)).map(Some)
}

/// The materialized views with this label that are not among `kept`, each before those that it reads. One that must stay
/// comes with the name of a view that stays and reads it.
pub fn views_to_prune(tx: &mut Caller, label: &str, kept: &[Place]) -> Result<Vec<(Place, Option<String>)>> {
    let comment = label_comment(label);
    let is_orphan = |view: &View| {
        let typed = view.definition.spark_query.as_ref().unwrap_or(&view.definition.query);
        typed.contains(&comment) && !kept.iter().any(|own| view.is_at(&own[0], &ObjectName::at(&own[0], own)))
    };
    tx.reading(|tx| {
        let (all, mut doomed, mut found) = (tx.catalog()?.views.clone(), Vec::<Arc<View>>::new(), Vec::new());
        for view in in_order(tx.catalog()?, all).into_iter().rev().filter(|view| is_orphan(view)) {
            let readers = tx.catalog()?.dependants(&view);
            let reader = readers.iter().find(|reader| !doomed.iter().any(|own| own.is(reader)));
            found.push((view.place(), reader.map(|reader| tx.display(reader))));
            doomed.extend(reader.is_none().then_some(view));
        }
        Ok(found)
    })
}

impl Driver {
    /// Reads ahead what the first refresh would wait for.
    pub fn list_macros(&mut self) -> Result<()> {
        self.session().list_macros()
    }

    /// The database, the schema and the name of each materialized view.
    pub fn view_places(&mut self) -> Result<Vec<Place>> {
        self.session().view_places()
    }

    /// How a `CREATE MATERIALIZED VIEW` differs from the view of its name.
    pub fn difference(&mut self, sql: &str) -> Result<Option<String>> {
        self.session.anchored(sql).and_then(|sql| self.session().difference(sql))
    }

    /// The kind of object at a place, and its indexes.
    pub fn look_up(&mut self, place: Place) -> Result<(Option<String>, Vec<String>)> {
        self.session().kind_at(place)
    }

    /// `None` unless the plain view at `place` is the one that `query` would make.
    pub fn keep_plain_view(&mut self, place: Place, query: &str, docs: Option<Docs>) -> Result<Option<Vec<String>>> {
        self.session.anchored(query).and_then(|query| self.session().keep_plain_view(place, query, docs))
    }

    /// Makes a materialized view equal its model, by the least work that does so.
    pub fn materialize(&mut self, request: ModelRequest) -> Result<Materialized> {
        let mut pieces = statements(&self.session.anchored(&request.definition)?);
        let Some(Piece { text, line }) = pieces.next().filter(|_| pieces.is_exhausted()) else {
            return Err(invalid("a model must be one query, and this one has more after a semicolon".to_owned()));
        };
        let done = self.session().materialize(ModelRequest { definition: text.clone(), ..request });
        done.map_err(|error| self.failed(error, Some(Location { script: None, line, text })))
    }

    /// The views with this label that are not among `kept`, each with any view that keeps it.
    pub fn views_to_prune(&mut self, label: String, kept: Vec<Place>) -> Result<Vec<(Place, Option<String>)>> {
        self.session().views_to_prune(label, kept)
    }
}
