//! `ATTACH` and `DETACH` of a Kafka cluster, and `CREATE TABLE` in its schema. No form of `CREATE` deletes anything.

use compiler::sql::qualified;
use compiler::syntax::{Attach, Body, CreateObject, IfExists, Name};
use db::ErrorClass;
use engine::apply::{change_schema_as_given, define_table};
use engine::bind::{ObjectName, columns_of};
use engine::catalog::database_type;
use engine::error::{Error, Result};
use engine::transaction::{Action, ReadTransaction, Writer};

use super::Clients;
use super::catalog::{KafkaCatalog, KafkaStore, Topic};
use super::provision::{TopicOptions, provision};
use super::records::Layout;
use super::sending::TopicName;
use crate::kafka::client::{Cluster, SECRET_OPTIONS, STORED_OPTIONS};

const ERROR_COLUMNS: &str =
    "topic VARCHAR, record_partition INTEGER, record_offset BIGINT, record_key BLOB, record_value BLOB, error VARCHAR";

fn cluster_of(Attach { address: servers, name, options, .. }: &Attach) -> Result<Cluster> {
    let options = options.iter().map(|(option, value)| (option.replace('.', "_"), value.clone())).collect();
    let cluster = Cluster { name: name.clone(), servers: servers.trim().to_owned(), options, ..Cluster::default() };
    let secret = |option: &str| {
        Error::new("a password cannot be part of ATTACH, because that is stored in the database")
            .with_hint(format!("put it in the environment variable {}", cluster.variable(option)))
    };
    if cluster.servers.contains('@') {
        return Err(secret(SECRET_OPTIONS[0]));
    }
    match cluster.options.keys().find(|option| !STORED_OPTIONS.contains(&option.as_str())) {
        Some(option) if SECRET_OPTIONS.contains(&option.as_str()) => Err(secret(option)),
        Some(option) if option.contains("password") => Err(secret(SECRET_OPTIONS[0])),
        Some(option) => Err(Error::new(format!(
            "a Kafka cluster has no option {option}: its options are {}",
            STORED_OPTIONS.join(", ")
        ))),
        None => Ok(cluster.check_options().map(|()| cluster.clone())?),
    }
}

/// The file remembers it, so the same statement in a later run changes nothing.
pub fn attach_cluster(tx: &mut Writer, attach: &Attach) -> Result<Vec<Action>> {
    let (mut cluster, home, name) = (cluster_of(attach)?, tx.database_name(), &attach.name);
    if tx.may_direct_passwords() {
        cluster.allow_password();
    }
    let (known, replaces) =
        (tx.catalog()?.cluster(&home, name)?, attach.if_exists == IfExists::Replace || tx.applies()?);
    match &known {
        Some(known) if known.is_reached_as(&cluster) || (attach.if_exists == IfExists::Keep && !replaces) => {
            return Ok(tx.acted(name.clone(), "unchanged", None));
        }
        Some(known) if !replaces => {
            return Err(Error::catalog(format!(
                "{name} is attached already, to {} and with other options or brokers",
                known.servers
            ))
            .with_hint("use ATTACH OR REPLACE"));
        }
        None if database_type(tx.connection(), name)?.is_some()
            || ["main", "k8s"].contains(&name.to_lowercase().as_str()) =>
        {
            return Err(Error::catalog(format!(
                "a Kafka cluster cannot be called {name}, because a database or a schema of openivm's is"
            ))
            .with_hint("attach it AS another name"));
        }
        _ if database_type(tx.connection(), &home)?.is_none_or(|kind| kind != "duckdb") => {
            return Err(Error::new(format!(
                "a Kafka cluster can be attached only to a DuckDB database, and {home} is none"
            )));
        }
        _ => {}
    }
    cluster.topics = known.as_ref().map(|known| known.topics.clone()).unwrap_or_default();
    tx.atomically(|tx| {
        change_schema_as_given(tx, &format!("CREATE SCHEMA IF NOT EXISTS {}", qualified(&[&home, name])))?;
        Ok(tx.store()?.set_cluster(&home, name, Some(&cluster))?)
    })?;
    let (clients, connection) = (tx.database.state::<Clients>(), tx.connection());
    match tx.unlocked(|_| Ok(clients.with_reader(&cluster, |reader| reader.greet(&|| connection.check_interrupt()))))? {
        Err(error) if error.is_interrupt() => return Err(error.into()),
        answer => answer.unwrap_or_else(|error| tx.warn(error.to_string())),
    }
    let verb = if known.is_some() { "replaced" } else { "attached" };
    Ok(tx.acted(name.clone(), verb, Some(format!("Kafka at {}", cluster.servers))))
}

/// Its topics stay as they are, and their tables become plain ones.
pub fn detach_cluster(tx: &mut Writer, name: &str) -> Result<Vec<Action>> {
    let (home, is_own) = (tx.database_name(), |table: &ObjectName| table.schema.eq_ignore_ascii_case(name));
    let catalog = tx.catalog()?;
    let users = catalog.views.iter().filter(|view| view.home == home);
    let is_topic = |table: &&ObjectName| catalog.topic(&home, table).is_ok_and(|topic| topic.is_some());
    let users = users.filter(|view| view.table_names().filter(is_topic).chain(&view.written_remote()).any(is_own));
    let users: Vec<String> = users.map(|view| view.name.to_string()).collect();
    if !users.is_empty() {
        let message = format!("cannot detach {name}, because materialized views use its topics: {}", users.join(", "));
        return Err(Error::of_class(ErrorClass::Dependency, message).with_hint("drop them first"));
    }
    let topics: Vec<Topic> =
        catalog.topics()?.into_iter().filter(|own| own.home == home && is_own(&own.table)).collect();
    tx.atomically(|tx| {
        for outgoing in tx.catalog()?.all_outgoing()?.iter().filter(|outgoing| outgoing.home == home) {
            if let Some(TopicName { cluster, name: topic }) = TopicName::of(&outgoing.to)
                && cluster.eq_ignore_ascii_case(name)
            {
                if outgoing.is_owed {
                    tx.warn(format!("what was waiting for the topic {topic} is not sent"));
                }
                tx.store()?.remove_outgoing(outgoing)?;
            }
        }
        let mut store = tx.store()?;
        topics.iter().try_for_each(|topic| store.remove_topic(topic))?;
        Ok(store.set_cluster(&home, name, None)?)
    })?;
    Ok(tx.acted(name.to_owned(), "detached", (!topics.is_empty()).then(|| "its tables keep their rows".to_owned())))
}

/// Whether a statement creates a table in the schema of a cluster, other than one that is plain from before.
pub fn creates_topic(tx: &mut ReadTransaction, object: &CreateObject) -> Result<bool> {
    if object.kind != "table" || !tx.catalog().is_ok_and(|catalog| catalog.clusters().is_ok_and(|all| !all.is_empty()))
    {
        return Ok(false);
    }
    let Ok(place) = tx.place_for_new(&object.name) else { return Ok(false) };
    let (home, name) = (&place[0], ObjectName::at(&place[0], &place));
    let is_plain = tx.exists(home, &name)? && tx.catalog()?.topic(home, &name)?.is_none_or(|topic| !topic.has_table);
    Ok(!is_plain && tx.catalog()?.cluster(home, &name.schema)?.is_some())
}

pub fn create_topic(tx: &mut Writer, sql: &str, object: &CreateObject) -> Result<Vec<Action>> {
    let place = tx.place_for_new(&object.name)?;
    let (home, name) = (&place[0], ObjectName::at(&place[0], &place));
    if matches!(object.body, Body::Query(..)) {
        return Err(Error::new(format!("the topic {name} cannot be created from a query"))
            .with_hint("declare its columns and INSERT, or use CREATE MATERIALIZED VIEW"));
    }
    let object = &CreateObject { options: Some(object.options.clone().unwrap_or_default()), ..object.clone() };
    let (options, unused) = TopicOptions::parse(object.options.as_deref().unwrap_or_default())?;
    let converges = tx.applies()? || object.if_exists == IfExists::Replace;
    let before = columns_of(tx.connection(), &name.sql(home)).ok();
    if before.is_some() && !converges {
        return define_table(tx, sql, object, false);
    }
    tx.atomically(|tx| {
        // Another client may have dropped the table, whose offsets then count for nothing.
        let known = tx.catalog()?.topic(home, &name)?;
        known.iter().filter(|_| before.is_none()).try_for_each(|stale| tx.store()?.remove_topic(stale))?;
        let known = known.filter(|_| before.is_some());
        let name = known.as_ref().map_or(&name, |known| &known.table);
        let mut topic = options.topic(home, name, known.as_ref())?;
        let mut actions = define_table(tx, sql, object, converges)?;
        topic.error_table = options.error_table.as_ref().map(|errors| error_table(tx, home, errors)).transpose()?;
        Layout::of(tx.connection(), &topic)?;
        let has_grown = before.as_ref().map(Vec::len) < Some(columns_of(tx.connection(), &name.sql(home))?.len());
        if known.is_some() && has_grown {
            tx.warn(format!("the rows that {name} has already read are NULL in its new columns"));
        }
        unused.iter().for_each(|option| tx.note(format!("the option {option} has no effect on a topic")));
        let done = match provision(tx, topic.clone(), &options, converges) {
            Err(error) if error.class() == ErrorClass::Io && known.is_some() => {
                tx.warn(format!("the topic {} was not checked: {error}", topic.name));
                tx.store()?.save_topic(&topic).map(|()| Vec::new())?
            }
            done => done?,
        };
        if let Some(action) = actions.pop_if(|_| !done.is_empty()) {
            let own = action.detail.filter(|_| known.is_some());
            let detail = own.into_iter().chain(done).collect::<Vec<String>>().join(", ");
            actions.push(tx.action(action.subject, if known.is_some() { "altered" } else { "created" }, Some(detail)));
        }
        Ok(actions)
    })
}

/// Creates it if need be.
fn error_table(tx: &mut Writer, home: &str, given: &Name) -> Result<ObjectName> {
    let place = tx.place_for_new(given)?;
    let name = ObjectName::at(home, &place);
    if name.catalog.is_some() || tx.catalog()?.cluster(home, &name.schema)?.is_some() {
        return Err(Error::new(format!("the error table {name} must be a plain table in the database {home}")));
    }
    change_schema_as_given(tx, &format!("CREATE TABLE IF NOT EXISTS {} ({ERROR_COLUMNS})", name.sql(home)))?;
    let columns = columns_of(tx.connection(), &name.sql(home))?;
    let wanted = ERROR_COLUMNS.split(", ").filter_map(|column| column.split(' ').next());
    match wanted.into_iter().find(|wanted| !columns.iter().any(|column| column.name.eq_ignore_ascii_case(wanted))) {
        Some(missing) => {
            Err(Error::new(format!("{name} cannot be an error table, because it has no column {missing}")))
        }
        None => Ok(name),
    }
}
