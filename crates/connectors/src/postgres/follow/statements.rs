//! `ATTACH` and `DETACH` of a PostgreSQL, and how a table comes to be followed.

use std::collections::BTreeSet;

use compiler::sql::{list, literal, qualified};
use compiler::syntax::{Attach, IfExists, Token, quoted_if_needed, tokens};
use db::{ErrorClass, Queryable, params};
use engine::apply::{change_schema_as_given, change_schema_unprotected};
use engine::bind::ObjectName;
use engine::catalog::database_type;
use engine::connector::ServerAddress;
use engine::error::{Error, Result};
use engine::schedule::writing;
use engine::transaction::{Action, Caller, ReadTransaction, Writer};

use super::intake::{Intake, take_in};
use super::links::SharedLinks;
use super::slot;
use super::state::{FollowCatalog, FollowStore, Followed, Origin};
use super::values::Kind;
use super::wire::Meanwhile;
use crate::postgres::address::Address;

pub fn statement_of(origin: &Origin) -> String {
    let schema = (origin.schema != "public").then_some(("SCHEMA", &origin.schema));
    let options = schema.into_iter().chain(origin.given_publication.iter().map(|name| ("PUBLICATION", name)));
    let options: String = options.map(|(option, value)| format!(", {option} {}", literal(value))).collect();
    format!("ATTACH {} AS {} (TYPE postgres_cdc{options})", literal(&origin.address), quoted_if_needed(&origin.name))
}

fn origin_of(tx: &Caller, home: String, Attach { address, name, options, .. }: &Attach) -> Result<Origin> {
    let address = Address::parse(address).ok_or_else(|| {
        Error::new("the address of the PostgreSQL server is not valid")
            .with_hint("write it as 'postgresql://user@host/database'")
    })??;
    if let Some((option, _)) = options.iter().find(|(option, _)| !["schema", "publication"].contains(&option.as_str()))
    {
        return Err(Error::new(format!("postgres_cdc has no option {option}: its options are SCHEMA and PUBLICATION")));
    }
    if tx.may_direct_passwords() {
        address.allow_password();
    }
    let option = |name: &str| options.iter().find(|(own, _)| own == name).map(|(_, value)| value.clone());
    let (schema, given_publication) = (option("schema").unwrap_or("public".to_owned()), option("publication"));
    let address = tx.database.remember(std::sync::Arc::new(address));
    Ok(Origin { home, name: name.clone(), address, schema, given_publication, slot: None, position: None })
}

fn check_name_is_free(tx: &mut ReadTransaction, Origin { home, name, .. }: &Origin) -> Result<()> {
    let refusal = |cause: &str| {
        Err(Error::catalog(format!("PostgreSQL cannot be attached as {name}, because {cause}"))
            .with_hint("attach it AS another name"))
    };
    let is_system = tx.catalog()?.systems()?.iter().any(|own| own.home == *home && own.name.eq_ignore_ascii_case(name));
    let is_ours =
        ["main", "k8s"].contains(&name.to_lowercase().as_str()) || name.to_lowercase().starts_with("openivm_");
    if is_system || is_ours || database_type(tx.connection(), name)?.is_some() {
        return refusal("a database or another system has that name");
    }
    if database_type(tx.connection(), home)?.is_none_or(|kind| kind != "duckdb") {
        return refusal(&format!("{home} is no DuckDB database"));
    }
    let query = "SELECT table_name FROM duckdb_tables() WHERE database_name = $1 AND lower(schema_name) = lower($2)";
    let (tables, left) =
        (tx.connection().all::<String>(query, &params![home, name])?, tx.catalog()?.left_in(home, name)?);
    match tables.iter().find(|table| !left.iter().any(|own| own.name == **table)) {
        Some(table) => refusal(&format!("that schema has the table {table}")),
        None => Ok(()),
    }
}

fn refuse_transaction(tx: &Caller, verb: &str) -> Result<()> {
    match tx.in_transaction() && !tx.is_rehearsing() {
        true => Err(Error::new(format!(
            "PostgreSQL cannot be {verb} inside a transaction, because its slot would not roll back"
        ))),
        false => Ok(()),
    }
}

fn new_table(table: ObjectName) -> Followed {
    Followed { table, shape: None, kinds: Vec::new(), owes_copy: None, fault: None }
}

/// The file remembers it, so the same statement in a later run only supplies the password.
pub fn attach(tx: &mut Writer, attach: &Attach) -> Result<Vec<Action>> {
    let (home, name) = (tx.database_name(), attach.name.clone());
    let (mut origin, known) = (origin_of(tx, home.clone(), attach)?, tx.catalog()?.origin(&home, &name)?);
    let replaces = attach.if_exists == IfExists::Replace || tx.applies()?;
    match &known {
        Some(known) if statement_of(known) == statement_of(&Origin { name: known.name.clone(), ..origin.clone() }) => {
            return Ok(tx.acted(name, "unchanged", None));
        }
        Some(_) if attach.if_exists == IfExists::Keep && !replaces => return Ok(tx.acted(name, "unchanged", None)),
        Some(_) if !replaces => {
            let error = Error::catalog(format!("{name} is attached already, with another address or other options"));
            return Err(error.with_hint("use ATTACH OR REPLACE"));
        }
        Some(_) => {}
        None => check_name_is_free(tx, &origin)?,
    }
    refuse_transaction(tx, "attached")?;
    let (shared, connection) = (SharedLinks::of(tx, &origin), tx.connection());
    let meanwhile: Meanwhile = &|| connection.check_interrupt();
    let links = &mut *shared.wait_for(tx, &origin)?;
    let place = links.connect(false, meanwhile).map(|wire| wire.to_string())?;
    if let Some(known) = &known {
        // The server may only have moved. If not, the next intake finds no slot there, and starts anew.
        let is_same = (&known.schema, &known.given_publication) == (&origin.schema, &origin.given_publication);
        (origin.slot, origin.position) = (known.slot.clone(), known.position.filter(|_| is_same));
        if links.asking(meanwhile, |wire| slot::loss(wire, known, meanwhile))?.is_some()
            && known.address != origin.address
        {
            tx.warn(left_behind(known));
        }
        tx.atomically(|tx| Ok(tx.store()?.save_origin(&origin)?))?;
        return Ok(tx.acted(name, "replaced", Some(place)));
    }
    links.asking(meanwhile, |wire| slot::check_server(wire, &origin, meanwhile))?;
    links.connect(true, meanwhile)?;
    tx.atomically(|tx| {
        change_schema_as_given(tx, &format!("CREATE SCHEMA IF NOT EXISTS {}", qualified(&[&home, &name])))?;
        for table in tx.catalog()?.left_in(&home, &name)? {
            if tx.exists(&home, &table)? {
                tx.store()?.save_followed(&home, &new_table(table))?;
            }
        }
        tx.store()?.set_left_in(&origin, &[])?;
        Ok(tx.store()?.save_origin(&origin)?)
    })?;
    let mut intake = Intake::new(links, &origin);
    if !tx.is_rehearsing()
        && let Err(error) = intake.renew_slot(tx, None)
    {
        // What cannot be dropped stays attached, so that DETACH finds it.
        let origin = intake.origin;
        tx.link().forget_interrupt();
        if links.asking(meanwhile, |wire| slot::remove(wire, &origin, meanwhile)).is_ok() {
            tx.atomically(|tx| Ok(tx.store()?.remove_origin(&origin)?))?;
        }
        return Err(error);
    }
    Ok(tx.acted(name, "attached", Some(place)))
}

fn left_behind(origin: &Origin) -> String {
    let slot = origin.slot.as_deref().unwrap_or_default();
    format!(
        "if the server at {} still exists, it keeps its log until you run there: SELECT pg_drop_replication_slot('{slot}'); DROP PUBLICATION IF EXISTS {slot}",
        origin.address.trim_start_matches("postgres:")
    )
}

/// Its tables become plain ones. With `is_forced`, the server need not answer.
pub fn detach(tx: &mut Writer, origin: &Origin, is_forced: bool) -> Result<Vec<Action>> {
    refuse_transaction(tx, "detached")?;
    let (shared, connection) = (SharedLinks::of(tx, origin), tx.connection());
    let meanwhile: Meanwhile = &|| connection.check_interrupt();
    let links = &mut *shared.wait_for(tx, origin)?;
    links.stream = None;
    let mut is_dropped = false;
    if origin.slot.is_some() && !tx.is_rehearsing() {
        match links.asking(meanwhile, |wire| slot::remove(wire, origin, meanwhile)) {
            Err(error) if error.is_interrupt() => return Err(error.into()),
            Err(_) if is_forced => tx.warn(left_behind(origin)),
            Err(error) => {
                let hint =
                    format!("if that server is gone for good, use DETACH {} FORCE", quoted_if_needed(&origin.name));
                return Err(Error::from(error)
                    .context(format_args!("cannot drop the slot of {}", origin.name))
                    .with_hint(hint));
            }
            Ok(()) => is_dropped = true,
        }
        links.ends_with_process = None;
        links.disconnect();
    }
    let has_tables = !tx.catalog()?.followed_from(origin)?.is_empty();
    let remains = [is_dropped.then_some("its slot was dropped"), has_tables.then_some("its tables keep their rows")];
    let remains = remains.into_iter().flatten().map(String::from).reduce(|one, other| format!("{one}, and {other}"));
    tx.atomically(|tx| Ok(tx.store()?.remove_origin(origin)?))?;
    Ok(tx.acted(origin.name.clone(), "detached", remains))
}

/// The names in a statement that might be of tables of `origin` which we lack.
fn unknown_names(tx: &mut ReadTransaction, origin: &Origin, sql: &str) -> Result<BTreeSet<String>> {
    let all: Vec<Token> = tokens(sql).collect();
    let is_origin = |token: &Token| token.name().is_some_and(|name| name.eq_ignore_ascii_case(&origin.name));
    let qualified = all.windows(3).filter(|parts| is_origin(&parts[0]) && parts[1].is(".")).map(|parts| &parts[2]);
    let mut names: BTreeSet<String> = qualified.filter_map(Token::name).collect();
    if tx
        .search_path()?
        .0
        .iter()
        .any(|(home, schema)| *home == origin.home && schema.eq_ignore_ascii_case(&origin.name))
    {
        let bare =
            all.windows(2).filter(|pair| pair[0].is_any(&["from", "join", ",", "describe", "summarize", "table"]));
        names.extend(bare.filter_map(|pair| pair[1].name()));
    }
    let mut unknown = BTreeSet::new();
    for name in names {
        let table = ObjectName::new(&origin.home, &origin.home, &origin.name, &name);
        unknown.extend((!tx.exists(&origin.home, &table)?).then_some(name));
    }
    Ok(unknown)
}

/// Starts to follow the tables that a statement is the first to name.
pub fn follow_named(tx: &mut Caller, sql: &str) -> Result<()> {
    for origin in tx.looking(|tx| tx.catalog().map_or(Ok(Vec::new()), |catalog| catalog.origins()))? {
        let names = tx.looking(|tx| unknown_names(tx, &origin, sql))?;
        if !names.is_empty() && !tx.database.is_read_only() {
            writing(tx, |tx| follow(tx, &origin, &names))?;
        }
    }
    Ok(())
}

fn follow(tx: &mut Writer, origin: &Origin, names: &BTreeSet<String>) -> Result<()> {
    let (shared, connection, home) = (SharedLinks::of(tx, origin), tx.connection(), &origin.home);
    let meanwhile: Meanwhile = &|| connection.check_interrupt();
    let query = format!(
        "SELECT DISTINCT relname, lower(relname) FROM pg_class, unnest(ARRAY[{}]) AS given
         WHERE lower(relname) = lower(given) AND relkind IN ('r', 'p', 'v', 'm', 'f')
         AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = {}) ORDER BY 2, 1",
        list(names, |name| literal(name)),
        literal(&origin.schema)
    );
    let found = shared.wait_for(tx, origin)?.asking(meanwhile, |wire| wire.query(&query, meanwhile))?;
    if let Some(twins) = found.windows(2).find(|pair| pair[0][1] == pair[1][1]) {
        let [one, other] = [0, 1].map(|n| twins[n][0].clone().unwrap_or_default());
        return Err(Error::new(format!("DuckDB cannot tell apart the tables {one} and {other} of {}", origin.name)));
    }
    let found = found
        .into_iter()
        .filter_map(|row| row.into_iter().next()?)
        .map(|name| ObjectName::new(home, home, &origin.name, &name));
    let tables: Vec<ObjectName> = found.collect();
    if tables.is_empty() {
        return Ok(());
    }
    if tx.is_rehearsing() {
        let sight = shared.wait_for(tx, origin)?.look(origin, tables.iter().map(|own| own.name.as_str()), meanwhile)?;
        for (table, shape) in tables.iter().filter_map(|own| Some((own, sight.shape(&own.name)?))) {
            shape.check_can_be_published(&table.to_string())?;
            let kinds = shape.sent_columns().map(Kind::of).collect();
            let empty = Followed { shape: Some(shape.clone()), kinds, ..new_table(table.clone()) };
            change_schema_unprotected(tx, &format!("CREATE TABLE {} ({})", table.sql(home), empty.definition()))?;
        }
        return Ok(());
    }
    tx.atomically(|tx| {
        tables.iter().try_for_each(|own| Ok(tx.store()?.save_followed(home, &new_table(own.clone()))?))
    })?;
    let mut result = take_in(tx, origin, tables.first());
    if result.is_err() && tx.in_transaction() {
        return result;
    }
    tx.link().forget_interrupt();
    for table in &tables {
        if let Some(failed) = tx.catalog()?.followed(home, table)?.filter(|own| own.shape.is_none()) {
            result = result.and(failed.check());
            tx.atomically(|tx| Ok(tx.store()?.remove_followed(home, table)?))?;
            shared.wait_for(tx, origin)?.retries.remove(&table.name);
        }
    }
    // The first error is the one to report.
    result.inspect_err(|error| drop((error.class() != ErrorClass::Io).then(|| unpublish_others(tx, origin))))
}

/// Takes the tables that are not followed out of our own publication.
pub fn unpublish_others(tx: &mut Writer, origin: &Origin) -> Result<()> {
    let (shared, connection) = (SharedLinks::of(tx, origin), tx.connection());
    let meanwhile: Meanwhile = &|| connection.check_interrupt();
    let (origin, tables) = (tx.catalog()?.latest(origin)?, tx.catalog()?.followed_from(origin)?);
    let (links, shapes) = (&mut shared.wait_for(tx, &origin)?, tables.iter().filter_map(Followed::live_shape));
    Ok(links.asking(meanwhile, |wire| slot::publish_only(wire, &origin, shapes, meanwhile))?)
}
