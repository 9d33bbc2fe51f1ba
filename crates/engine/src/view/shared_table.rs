//! The tables that partial views share: filling and emptying them, and the user's own inserts into them.

use compiler::syntax::{Inserted, Name, Write, tokens};
use db::Scope;

use super::options::cast_mode;
use crate::bind::{ObjectName, TableColumn, columns_of};
use crate::catalog::{Property, View};
use crate::error::{Error, Result};
use crate::refresh::check_sinks;
use crate::settings;
use crate::sink::{self, Change, as_change, check_cast, checks_range};
use crate::transaction::{ReadTransaction, WriteTransaction};

/// `rows` has the view's columns.
pub fn create_sink_if_missing(tx: &mut WriteTransaction, view: &View, rows: &str) -> Result<()> {
    create_table_if_missing(tx, view, rows)?;
    sink::of(tx.catalog()?, view).iter().try_for_each(|sink| sink.provision(tx, view))
}

fn create_table_if_missing(tx: &mut WriteTransaction, view: &View, rows: &str) -> Result<()> {
    let Some(name) = view.sink() else { return Ok(()) };
    match tx.resolve(&Name(vec![view.home.clone(), name.schema.clone(), name.name.clone()]))? {
        Some((_, true)) => return Ok(()),
        Some(_) => return Err(Error::new(format!("{name} is a view, and cannot be the sink of {}", view.name))),
        None => tx.connection().execute(&format!("CREATE TABLE {} AS FROM {rows} LIMIT 0", name.sql(&view.home)))?,
    };
    tx.caches().forget_relations();
    let others = tx.catalog()?.writers(&view.home, &name).into_iter().filter(|other| !other.is(view));
    others.into_iter().try_for_each(|other| {
        Ok(tx.store()?.mark_for_rebuild(&other, &format!("its sink {name} was dropped")).map(drop)?)
    })
}

/// Adds all a view's rows to the sinks that hold them.
pub fn deposit(tx: &mut WriteTransaction, view: &View) -> Result<()> {
    create_sink_if_missing(tx, view, &view.rows(&*view.plan()?))?;
    check_sinks(tx, view)?;
    hand_over_all_rows(tx, view, 1)
}

/// Takes them out again. Nothing can be found in a sink that is gone, or no longer fits.
pub fn withdraw(tx: &mut WriteTransaction, view: &View) -> Result<()> {
    check_sinks(tx, view).map_or(Ok(()), |()| hand_over_all_rows(tx, view, -1))
}

fn hand_over_all_rows(tx: &mut WriteTransaction, view: &View, weight: i8) -> Result<()> {
    for (sink, table) in sink::of(tx.catalog()?, view).into_iter().filter_map(|sink| Some((sink, sink.table(view)?))) {
        tx.note_write(&table.name, weight > 0, None)?;
        let (plan, scope) = (&*view.plan()?, &Scope::plain(tx.connection()));
        let rows = &as_change(&view.definition.columns, &view.rows(plan), weight);
        sink.take(&mut tx.store()?, view, &Change { scope, plan, rows })?;
    }
    Ok(())
}

/// Holds the rows that a statement inserts into sinks to the cast mode.
pub fn check_inserts_into_sinks(tx: &mut ReadTransaction, sql: &str, write: &Write) -> Result<()> {
    if tx.catalog()?.homes().next().is_none() {
        return Ok(());
    }
    for (target, inserted) in write.targets.iter().filter_map(|target| Some((target, target.inserted.as_ref()?))) {
        let Some((place, true)) = tx.resolve(&target.table)? else { continue };
        let (home, table) = (&place[0], ObjectName::at(&place[0], &place));
        let options = tx.catalog()?.property(home, Property::OptionsOf(&table)).map(String::from);
        if options.is_some() || !tx.catalog()?.writers(home, &table).is_empty() {
            let options: Vec<(String, String)> = serde_json::from_str(&options.unwrap_or_default()).unwrap_or_default();
            let mode = cast_mode(&options)?.map_or_else(|| settings::CAST_MODE.get(tx.link()), Ok)?;
            let query = format!("({} FROM ({}\n))", &sql[write.prefix.clone()], &sql[inserted.source.clone()]);
            let is_values = tokens(&sql[inserted.source.clone()]).next().is_some_and(|token| token.is("values"));
            for (from, to) in inserted_columns(tx, &query, inserted, &table.sql(home))? {
                // A number has no type of its own as the user sees it.
                if !is_values || !checks_range(&from.type_name, &to.type_name) {
                    check_cast(&from, &to, &table, mode).map_err(|error| error.at(inserted.source.start))?;
                }
            }
        }
    }
    Ok(())
}

/// Each column of `query` with the one that it goes to. What does not bind is left for DuckDB to report.
fn inserted_columns(
    tx: &ReadTransaction,
    query: &str,
    inserted: &Inserted,
    table: &str,
) -> Result<Vec<(TableColumn, TableColumn)>> {
    let (given, columns) = (
        tx.connection().as_user(|_| tx.given().describe(&format!("FROM {query}"))).unwrap_or_default(),
        columns_of(tx.connection(), table)?,
    );
    let named = |name: &String| columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
    let pair = |(position, from): (usize, TableColumn)| {
        let to = match inserted.columns.as_slice() {
            _ if inserted.by_name => named(&from.name),
            [] => columns.get(position),
            names => names.get(position).and_then(named),
        };
        Some((from.clone(), to?.clone()))
    };
    Ok(given.into_iter().map(TableColumn::from).enumerate().filter_map(pair).collect())
}
