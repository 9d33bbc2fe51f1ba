//! A registry that is kept elsewhere: choosing its place, delivering to it, and the leases of a shared one.

use compiler::syntax::may_hold_secret;
use db::{Queryable, Row, params};

use super::server::parse_address;
use crate::catalog::{Host, Placement, View, anchored_file, database_path};
use crate::error::{Error, Result};
use crate::settings::{self, adopt_settings, own_settings};
use crate::source::look_at_lakes;
use crate::transaction::{Action, Caller, ReadTransaction, Writer, locked};

/// `catalog` is empty, an attached database, the path of a DuckDB file, or the address of a PostgreSQL server.
fn placement_named(tx: &mut ReadTransaction, home: &str, catalog: &str, schema: &str) -> Result<Placement> {
    tx.allow_password_for(catalog);
    let is_setting = catalog == settings::METADATA_CATALOG.get(tx.link())?;
    let attached = "SELECT path, type FROM duckdb_databases() WHERE lower(database_name) = lower($1)";
    let host = match (
        parse_address(tx.database.connectors, catalog),
        tx.connection().first::<(Option<String>, String)>(attached, &params![catalog])?,
    ) {
        _ if catalog.is_empty() || catalog.eq_ignore_ascii_case(home) => Host::Home,
        (Err(error), _) => return Err(error.into()),
        (Ok(Some(address)), _) => match (address, tx.catalog()?.placement(home)?.host) {
            (address, Host::Server(stored)) if address.is_stored_as(&stored) && is_setting => Host::Server(stored),
            (address, _) => Host::Server(address.without_password()),
        },
        (_, Some((Some(path), kind))) if kind == "duckdb" => Host::File(anchored_file(tx.connection(), &path, home)?),
        // It is not quoted, since it may hold a password.
        (_, None) if catalog.contains("://") || (catalog.contains('=') && may_hold_secret(catalog)) => {
            return Err(Error::new("a registry can be kept only in a DuckDB file or in PostgreSQL")
                .with_hint("give a path such as 'meta.db', or a URL such as 'postgresql://user@host/db'"));
        }
        (_, None) if catalog.contains(['.', '/']) => Host::File(anchored_file(tx.connection(), catalog, home)?),
        _ => {
            return Err(Error::new(format!(
                "{catalog} cannot hold a registry, since it is not an attached DuckDB file"
            ))
            .with_hint("name one, or give a path such as 'meta.db', or a URL such as 'postgresql://user@host/db'"));
        }
    };
    let is_home = database_path(tx.connection(), home)?
        .is_some_and(|path| anchored_file(tx.connection(), &path, home).is_ok_and(|own| host == Host::File(own)));
    let schema = if schema.is_empty() { "main" } else { schema }.to_owned();
    Ok(Placement { host: if is_home { Host::Home } else { host }, schema })
}

/// The settings say where a new registry goes. One that lists views moves only when told to.
pub fn place_registry_of_first_view(tx: &mut Writer, home: &str) -> Result<()> {
    let (catalog, schema) = (settings::METADATA_CATALOG.get(tx.link())?, settings::METADATA_SCHEMA.get(tx.link())?);
    let asked = placement_named(tx, home, &catalog, &schema)?;
    let present = tx.catalog()?.placement(home)?;
    if asked == Placement::default() || asked == present || tx.is_rehearsing() {
        return Ok(());
    }
    if tx.catalog()?.views.iter().any(|view| view.home == home) {
        return Err(Error::new(format!(
            "the settings ask for a registry in {asked}, but {home} has its own in {present}"
        ))
        .with_hint("openivm move-registry moves it"));
    }
    let rows = registry_to_move(tx, home, &asked, false)?;
    settle_registry(tx, home, &asked, rows)
}

/// With `is_lost`, the old place is not read.
pub fn move_registry(tx: &mut Caller, catalog: &str, schema: &str, is_lost: bool) -> Result<Action> {
    tx.exclusively(|tx| move_own_registry(tx, catalog, schema, is_lost))
}

fn move_own_registry(tx: &mut Writer, catalog: &str, schema: &str, is_lost: bool) -> Result<Action> {
    let home = tx.database_name();
    let (from, to) = (tx.catalog()?.placement(&home)?, placement_named(tx, &home, catalog, schema)?);
    if from == to && !is_lost {
        return Ok(tx.action("registry".to_owned(), "unchanged", Some(format!("in {to}"))));
    }
    // The settings lend the password: first to the old place, and from then on to the new one.
    let rows = registry_to_move(tx, &home, &to, is_lost)?;
    let settings = own_settings(tx.link());
    tx.link().set("openivm_metadata_catalog", catalog)?;
    tx.link().set("openivm_metadata_schema", &to.schema)?;
    settle_registry(tx, &home, &to, rows)
        .or_else(|error| adopt_settings(tx.link(), &settings).map_err(Error::from).and(Err(error)))?;
    if from.host != Host::Home && !is_lost {
        tx.note(format!("the old tables in {from} are no longer used, and are yours to drop"));
    }
    Ok(tx.action("registry".to_owned(), "moved", Some(format!("to {to}"))))
}

fn registry_to_move(tx: &mut Writer, home: &str, to: &Placement, is_lost: bool) -> Result<Option<Vec<Vec<Row>>>> {
    if tx.in_transaction() && [to, &tx.catalog()?.placement(home)?].iter().any(|place| place.host != Host::Home) {
        return Err(Error::new("a registry cannot move to or from another database inside a transaction"));
    }
    tx.atomically(|tx| Ok(tx.store()?.identify(home)?))?;
    let read = |tx: &mut ReadTransaction| {
        let _turn = locked(&tx.database.delivery);
        let mut store = tx.store()?;
        Ok::<_, Error>(store.deliver(home).and_then(|_| store.registry_rows(home))?)
    };
    let hint = "if it is gone for good, openivm move-registry --lost does without it";
    (!is_lost).then(|| read(tx)).transpose().map_err(|error| error.with_hint(hint))
}

/// The copy commits before the switch does, so a crash between the two leaves the old place in use.
fn settle_registry(tx: &mut Writer, home: &str, to: &Placement, rows: Option<Vec<Vec<Row>>>) -> Result<()> {
    let rows = rows.as_deref();
    let lists_views = match to.host {
        Host::Home => rows.is_some(),
        _ => tx.store()?.copy_registry(home, to, rows)?,
    };
    tx.atomically(|tx| {
        let mut store = tx.store()?;
        store.switch_registry(home, to, rows)?;
        if lists_views { Ok(()) } else { Ok(store.register_views_anew(home)?) }
    })?;
    tx.caches().forget_relations();
    Ok(())
}

/// Before schedules and hooks are consulted: other processes edit a registry that is elsewhere.
pub fn reread_registries(tx: &mut ReadTransaction) -> Result<()> {
    look_at_lakes(tx)?;
    let homes = tx.catalog()?.homes_with_remote_registry();
    if homes.is_empty() {
        return Ok(());
    }
    tx.store()?.forget_remote_registries();
    tx.unlocked(|tx| {
        tx.deliver_outbox();
        // Whoever needs a registry that is out of reach will report that.
        homes.iter().for_each(|home| drop(tx.store().and_then(|mut store| store.read_controls(home))));
        Ok(())
    })
}

/// Runs `work` as the only worker on `view`. The inner error names the one that has it instead.
pub fn under_lease<T>(tx: &mut Writer, view: &View, work: impl FnOnce(&mut Writer) -> Result<T>) -> Result<Result<T>> {
    if tx.client.leases.iter().any(|lease| *lease.view() == view.id()) {
        return work(tx).map(Ok);
    }
    let seconds = settings::METADATA_LEASE_SECONDS.get(tx.link())?.max(1);
    let Placement { host: Host::Server(address), schema } = tx.catalog()?.placement(&view.home)? else {
        return work(tx).map(Ok);
    };
    let lease = match tx.unlocked(|tx| Ok(tx.store()?.claim(view, [&address, &schema], seconds)?))? {
        Err(holder) => return Ok(Err(Error::locked(format!("{holder} holds the lease on {}", view.name)))),
        Ok(_) if tx.in_transaction() => {
            return Err(Error::new("a view with a shared registry cannot be refreshed inside a transaction"));
        }
        Ok(lease) => lease,
    };
    tx.client.leases.push(lease);
    let result = reread_registries(tx).and_then(|()| work(tx));
    // The next holder must find the schedule as this one left it.
    tx.deliver_outbox();
    tx.client.leases.pop();
    result.map(Ok)
}
