//! Turns views into plain tables, and takes all else of ours out of a database.

use std::sync::Arc;

use compiler::sql::qualified;
use db::{Queryable, params};

use crate::capture::remove_trigger;
use crate::catalog::{Delivery, Host, INTERNAL_SCHEMA, View, own_place};
use crate::error::{Error, Result};
use crate::refresh::{Attempt, RefreshOptions, refresh_in_order};
use crate::settings::Cascade;
use crate::sink::outgoing_of;
use crate::transaction::{Action, AnyTransaction, Caller, ReadTransaction, WriteTransaction, Writer};
use crate::view::{Comments, drop_alone, in_order, is_displaced};

/// Without `names`, nothing of ours stays. All of it happens in one transaction, after a last refresh.
pub fn eject(tx: &mut Caller, names: &[String], is_dry_run: bool) -> Result<Vec<Action>> {
    tx.exclusively(|tx| {
        if !is_dry_run && tx.database.is_read_only() {
            return Err(Error::new("views cannot be ejected from a database that is open read-only"));
        }
        let (home, mut views) = (tx.database_name(), tx.find_views(names)?);
        views.retain(|view| !names.is_empty() || view.home == home);
        let views = in_order(tx.catalog()?, views);
        if !is_dry_run {
            refresh_for_last_time(tx, &views)?;
        }
        let actions = what_goes(tx, &views, names.is_empty().then_some(&home), is_dry_run)?;
        if !is_dry_run && names.is_empty() {
            tx.database.connectors.iter().try_for_each(|connector| connector.before_eject(tx, &home))?;
        }
        if !is_dry_run {
            tx.atomically(|tx| {
                views.iter().rev().try_for_each(|view| {
                    into_table(tx, view).map_err(|error| error.context(format_args!("cannot eject {}", view.name)))
                })?;
                if names.is_empty() { remove_all_else(tx, &home) } else { Ok(()) }
            })?;
        }
        Ok(actions)
    })
}

/// Their pending changes would be lost otherwise. A view that cannot take them in still has a way out.
fn refresh_for_last_time(tx: &mut Writer, views: &[Arc<View>]) -> Result<()> {
    let (options, mut behind) =
        (RefreshOptions { cascade: Some(Cascade::Upstream), ..RefreshOptions::default() }, Vec::new());
    let refreshed = refresh_in_order(tx, views.to_vec(), false, &options, &mut |attempt| match attempt {
        Attempt::Refreshed(_) => {}
        Attempt::Failed { view, error } => behind.push((view, format!("its refresh failed: {}", error.first_line()))),
        Attempt::Skipped { view, because_of } => behind.push((view, format!("the refresh of {because_of} failed"))),
        Attempt::Paused { view } => behind.push((view, "it is paused".to_owned())),
    });
    behind.into_iter().for_each(|(view, cause)| tx.warn(format!("{view} keeps the rows that it had, because {cause}")));
    refreshed
}

/// With a `home`, all of ours in that goes. A dry run names each of our tables, where a real one counts them.
fn what_goes(
    tx: &mut ReadTransaction,
    views: &[Arc<View>],
    home: Option<&String>,
    is_dry_run: bool,
) -> Result<Vec<Action>> {
    let action = |subject: String, verb: &str, detail: &str| Action {
        subject,
        verb: if is_dry_run { format!("would be {verb}") } else { verb.to_owned() },
        detail: Some(detail.to_owned()),
    };
    let mut actions: Vec<Action> =
        views.iter().map(|view| action(tx.display(view), "ejected", "to a plain table")).collect();
    let (connection, catalog) = (tx.connection(), tx.catalog()?);
    let goes = |own: &String, is_on_view: bool| is_on_view || home == Some(own);
    let triggers = catalog
        .triggers
        .iter()
        .filter(|own| goes(&own.home, views.iter().any(|view| view.is_at(&own.home, &own.table))));
    actions.extend(triggers.map(|trigger| action(trigger.name.clone(), "dropped", "trigger")));
    let mut tables = Vec::new();
    for view in views.iter().filter(|view| !view.has_no_data()) {
        tables.extend(view.definition.state_tables.iter().map(|name| own_place(name)));
    }
    for table in &catalog.tables {
        let is_ejected = |reader: &String| views.iter().any(|view| (&view.home, &view.key) == (&table.home, reader));
        tables.extend(goes(&table.home, table.cursors.keys().all(is_ejected)).then(|| own_place(&table.key)));
    }
    if let Some(home) = home {
        actions.extend(catalog.templates_in(home).map(|(name, _)| action(name.clone(), "dropped", "job template")));
        let systems = catalog.systems()?.into_iter().filter(|system| system.home == *home);
        actions.extend(systems.map(|system| action(system.name, "detached", system.remains)));
        tables.extend(catalog.system_objects(connection, home)?.into_iter().map(|(_, place)| place));
    }
    tables.sort();
    tables.dedup();
    match is_dry_run {
        true => actions.extend(tables.iter().map(|table| action(table.to_string(), "dropped", "table"))),
        false if home.is_some() && !tables.is_empty() => {
            actions.push(action("openivm's own tables".to_owned(), "removed", &format!("{} in all", tables.len())))
        }
        false => {}
    }
    Ok(actions)
}

fn into_table(tx: &mut WriteTransaction, view: &View) -> Result<()> {
    let Some(view) = tx.catalog()?.current(view) else { return Ok(()) };
    let (name, mut finishing) = (view.sql_name(), Vec::new());
    if !is_displaced(tx, &view)? {
        finishing = Comments::of(tx.connection(), &view)?.statements("TABLE", &name, &view.definition.columns);
        finishing.extend(tx.catalog()?.user_indexes(&view)?.iter().map(|index| index.statement(&name)));
        let (interim, limit) = (
            qualified(&[&view.home, &view.name.schema, "openivm_ejected"]),
            if view.has_no_data() { "LIMIT 0" } else { "" },
        );
        // The plain view has the order, unless another client dropped it.
        let rows = if tx.body_of(&view)?.is_some() { name.clone() } else { view.rows(&*view.plan()?) };
        tx.as_defined(&view.definition, false, |tx| {
            Ok(tx.connection().execute(&format!("CREATE TABLE {interim} AS FROM {rows} {limit}"))?)
        })?;
        tx.connection().execute(&format!("DROP VIEW IF EXISTS {name}"))?;
        tx.connection()
            .execute(&format!("ALTER TABLE {interim} RENAME TO {}", compiler::sql::identifier(&view.name.name)))?;
    }
    for (sink, outgoing) in outgoing_of(tx, &view)? {
        if outgoing.is_owed {
            tx.warn(format!("the last changes of {} were not sent to {sink}", view.name));
        }
        if crate::sink::recipient(tx.catalog()?, &outgoing.to)?.ends_with_view() {
            tx.store()?.remove_outgoing(&outgoing)?;
        }
    }
    // What the view wrote stays where it is: in a shared table, a file or another system.
    let mut store = tx.store()?;
    store.remote_source(&view.home, &view.name)?.iter().try_for_each(|own| own.forget(&mut store))?;
    let mut without_sinks = (*view).clone();
    without_sinks.definition.delivery = Delivery::default();
    drop_alone(tx, &Arc::new(without_sinks), &format!("{} is a table now", view.name))?;
    finishing.iter().try_for_each(|statement| Ok(tx.connection().execute(statement).map(drop)?))
}

fn remove_all_else(tx: &mut WriteTransaction, home: &str) -> Result<()> {
    for trigger in tx.catalog()?.triggers.clone().iter().filter(|trigger| trigger.home == home) {
        remove_trigger(tx, trigger)?;
    }
    for table in tx.catalog()?.tables.clone().iter().filter(|table| table.home == home) {
        tx.tracker()?.stop(table)?;
    }
    let registry = tx.catalog()?.placement(home)?;
    if registry.host != Host::Home {
        tx.note(format!("the tables in {registry} are no longer used, and are yours to drop"));
    }
    let connection = tx.connection();
    for (kind, place) in tx.catalog()?.system_objects(connection, home)? {
        connection.execute(&format!("DROP {kind} {}", place.sql(home)))?;
    }
    let left = "SELECT count(*) FROM (SELECT database_name, schema_name FROM duckdb_tables()
        UNION ALL SELECT database_name, schema_name FROM duckdb_views()) WHERE database_name = $1 AND schema_name = $2";
    match connection.one::<u64>(left, &params![home, INTERNAL_SCHEMA])? {
        0 => connection.execute(&format!("DROP SCHEMA IF EXISTS {}", qualified(&[home, INTERNAL_SCHEMA]))).map(drop)?,
        _ => tx.note(format!(
            "the schema {INTERNAL_SCHEMA} stays, because it holds tables or views that are not openivm's"
        )),
    }
    tx.client.remote.undelivered.remove(home);
    tx.forget_catalog();
    Ok(())
}
