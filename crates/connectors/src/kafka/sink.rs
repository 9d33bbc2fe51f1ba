//! A Kafka topic that gets a view's changes: a record for each key whose row changed, or a tombstone if it is gone.

use compiler::delta::{MULTIPLICITY, change_column};
use compiler::plan::Plan;
use compiler::sql::{identifier, is_nested, list, literal, type_name};
use db::{Connection, DbError, DbResult, Queryable, Scope};
use engine::bind::{ObjectName, TableColumn, columns_of};
use engine::catalog::{Catalog, Destination, Store, View};
use engine::error::{Error, Result};
use engine::sink::{Change, Recipient, Sink, TableWriter, as_change};
use engine::transaction::{ReadTransaction, WriteTransaction, Writer};

use super::catalog::{Envelope, KafkaCatalog, Topic};
use super::output::follow_written_topic;
use super::provision::{TopicOptions, provision_for_view};
use super::records::Origin;
use super::sending::TopicName;
use crate::kafka::client::{Cluster, FRAMING, Reader};

pub struct TopicSink;

/// How rows become records.
struct Encoding {
    /// Each column of the topic that the rows have, with its name in the rows.
    columns: Vec<(TableColumn, String)>,
}

impl Encoding {
    /// For rows with the outputs of `plan`, which are cast to the columns of the view's sink if it has one.
    fn of(connection: &Connection, view: &View, plan: &Plan) -> DbResult<Self> {
        let declared = view.sink().map(|sink| columns_of(connection, &sink.sql(&view.home))).transpose()?;
        let column = |(name, own): &(String, compiler::ir::Column)| {
            let found = declared.iter().flatten().find(|column| column.name.eq_ignore_ascii_case(name)).cloned();
            let type_name = type_name(&own.ty).to_string();
            (
                found.unwrap_or(TableColumn { name: name.clone(), type_name, collation: None, collated_type: None }),
                name.clone(),
            )
        };
        Ok(Self { columns: plan.outputs.iter().map(column).collect() })
    }

    fn key_columns(&self) -> impl Iterator<Item = &(TableColumn, String)> {
        self.columns.iter().filter(|(column, _)| Origin::of(&column.name) != Origin::Field)
    }

    /// A record's key and value, from a row whose columns `named` gives the names of. Without key columns it has no key.
    fn record(&self, named: impl Fn(&str) -> String) -> (Option<String>, String) {
        let (mut key, mut key_fields, mut fields) = (None, Vec::new(), Vec::new());
        for (column, own) in &self.columns {
            let value = format!("CAST({} AS {})", identifier(&named(own)), column.type_name);
            let json = match column.type_name.as_str() {
                // JSON has no number for NaN or infinity. A FLOAT as a DOUBLE would gain digits.
                "FLOAT" | "DOUBLE" => format!(
                    "CASE WHEN isfinite({value}) THEN to_json({value}::VARCHAR::DOUBLE) ELSE to_json({value}::VARCHAR) END"
                ),
                _ => value.clone(),
            };
            match Origin::of(&column.name) {
                Origin::Key if is_nested(&column.type_name) => key = Some(format!("to_json({value})::VARCHAR")),
                Origin::Key => key = Some(format!("{value}::VARCHAR")),
                Origin::KeyField(field) => key_fields.push((field, json)),
                Origin::Field => fields.push((column.name.as_str(), json)),
            }
        }
        let object = |fields: &[(&str, String)]| {
            format!("json_object({})::VARCHAR", list(fields, |(name, json)| format!("{}, {json}", literal(name))))
        };
        // Views that share a topic may list their columns in any order, and must spell a key alike.
        key_fields.sort();
        (key.or_else(|| (!key_fields.is_empty()).then(|| object(&key_fields))), object(&fields))
    }
}

fn topic_of(catalog: &Catalog, view: &View) -> DbResult<Topic> {
    let topic = view.written_remote().map(|name| catalog.topic(&view.home, &name)).transpose()?.flatten();
    topic.ok_or_else(|| DbError::other(format!("the topic that {} writes is gone", view.name)))
}

/// Fails if records of this topic cannot be written with these columns.
pub fn check_writable(topic: &ObjectName, envelope: Envelope, columns: &[&str]) -> Result<()> {
    let has = |test: fn(&Origin) -> bool| columns.iter().map(|name| Origin::of(name)).any(|origin| test(&origin));
    match () {
        _ if envelope == Envelope::Debezium => {
            Err(Error::new(format!("{topic} has the envelope debezium, which openivm reads but does not write")))
        }
        _ if has(|origin| *origin == Origin::Key) && has(|origin| matches!(origin, Origin::KeyField(_))) => Err(
            Error::new(format!("cannot write {topic}, because both KEY and KEY_ columns would give a record's key")),
        ),
        _ => Ok(()),
    }
}

/// Leaves records for a topic. `records` is a query for a number from 1, a key and a value.
fn leave(store: &mut Store, scope: &Scope, topic: &Topic, records: &str, needs_keys: bool) -> DbResult<()> {
    let rows = format!("SELECT n, NULL, key, value FROM ({records}) AS records(n, key, value)");
    let batch = store.add_batch(scope, &topic.home, &topic.destination(), &rows)?;
    let query = format!(
        "SELECT coalesce(max(coalesce(strlen(key), 0) + coalesce(strlen(value), 0)), 0),
           count(*) FILTER (key IS NULL) > 0, count(*) FILTER (key IS NULL AND value IS NULL) > 0 FROM {batch}"
    );
    let (size, lacks_key, removes_without_key): (u64, bool, bool) = store.connection.one(&query, &[])?;
    // The cluster would refuse such a record every time, and so hold up all that follow it.
    let cause = match exceeded_limit(&store.cluster_of(topic)?, &topic.name, size) {
        Some((name, limit)) => format!("it has {size} bytes, and {name} allows {}", limit.saturating_sub(FRAMING)),
        None if needs_keys && lacks_key => "its KEY is NULL".to_owned(),
        None if removes_without_key => "it was removed, and only a view with a KEY column can send that".to_owned(),
        None => return Ok(()),
    };
    Err(DbError::other(format!("a row cannot be sent to the topic {}, because {cause}", topic.name)))
}

/// The name and value of a limit that a record with so many bytes is over.
fn exceeded_limit(cluster: &Cluster, topic: &str, size: u64) -> Option<(&'static str, u64)> {
    let is_over = |limit: &u64| size > limit.saturating_sub(FRAMING);
    if is_over(&cluster.largest_batch()) {
        return Some(("the cluster's option message_max_bytes", cluster.largest_batch()));
    }
    let known = cluster.known(topic).config.largest_batch.filter(is_over)?;
    // It may have been raised since.
    let present = Reader::new(cluster).ok().and_then(|reader| reader.config(topic).largest_batch);
    Some(present.unwrap_or(known)).filter(is_over).map(|limit| ("the topic's max.message.bytes", limit))
}

/// Leaves the rows of a table, which has the columns of the topic's own, as records in their order.
pub fn leave_rows(store: &mut Store, topic: &Topic, table: &str) -> Result<()> {
    let columns = columns_of(store.connection, table)?;
    check_writable(&topic.table, topic.envelope, &columns.iter().map(|own| own.name.as_str()).collect::<Vec<&str>>())?;
    let encoding = Encoding { columns: columns.into_iter().map(|column| (column.clone(), column.name)).collect() };
    let (key, value) = encoding.record(str::to_owned);
    let records = format!("SELECT row_number() OVER (), {}, {value} FROM {table}", key.as_deref().unwrap_or("NULL"));
    Ok(leave(store, &Scope::plain(store.connection), topic, &records, topic.envelope == Envelope::Upsert)?)
}

impl TopicSink {
    /// For a topic that has none of the view's rows. False if the view is in no state to send them.
    pub fn send_again(&self, store: &mut Store, view: &View) -> DbResult<bool> {
        let has_rows = self.check(store.connection, view).is_ok()
            && columns_of(store.connection, &view.rows(&*view.plan()?)).is_ok();
        if has_rows { self.take_all_rows(store, view, 1).map(|()| true) } else { Ok(false) }
    }

    fn take_all_rows(&self, store: &mut Store, view: &View, weight: i8) -> DbResult<()> {
        let (plan, scope) = (&*view.plan()?, &Scope::plain(store.connection));
        self.take(
            store,
            view,
            &Change { scope, plan, rows: &as_change(&view.definition.columns, &view.rows(plan), weight) },
        )
    }
}

/// A query for the records of the other views that write a view's topic, under the keys that it has lost. A row may
/// have moved to one of them, and a tombstone must not take it from the topic then.
fn records_of_others(store: &Store, view: &View) -> DbResult<String> {
    let mut queries = vec!["SELECT NULL::VARCHAR AS key, NULL::VARCHAR AS value WHERE false".to_owned()];
    for other in view.sink().iter().flat_map(|sink| store.writers(&view.home, sink)).filter(|other| !other.is(view)) {
        let plan = other.plan()?;
        if let ((Some(key), value), Ok(_)) = (
            Encoding::of(store.connection, &other, &plan)?.record(str::to_owned),
            columns_of(store.connection, &other.rows(&plan)),
        ) {
            let lost = "SELECT openivm_own.key FROM openivm_own WHERE openivm_own.value IS NULL";
            queries.push(format!("SELECT {key}, {value} FROM {} WHERE {key} IN ({lost})", other.rows(&plan)));
        }
    }
    Ok(format!("SELECT key, max(value) AS value FROM ({}) GROUP BY key", queries.join(" UNION ALL ")))
}

impl Sink for TopicSink {
    fn may_refuse(&self) -> bool {
        true
    }

    fn describe(&self, _: &Catalog, view: &View) -> Option<String> {
        view.written_remote().map(|topic| format!("sends its changes to the topic {topic}"))
    }

    fn name(&self, view: &View) -> Option<String> {
        view.written_remote().map(|topic| topic.to_string())
    }

    fn check_new(&self, tx: &mut ReadTransaction, view: &View) -> Result<()> {
        let store = tx.store()?;
        let Some(name) = view.written_remote() else { return Ok(()) };
        let envelope = store.topic(&view.home, &name)?.map_or(Envelope::Append, |topic| topic.envelope);
        check_writable(&name, envelope, &view.definition.columns.iter().map(String::as_str).collect::<Vec<&str>>())
    }

    fn unused_options<'o>(&self, options: &'o [(String, String)]) -> Result<Vec<&'o str>> {
        Ok(TopicOptions::parse(options)?.1)
    }

    fn provisions(&self, tx: &mut ReadTransaction, view: &View) -> Result<Option<&'static str>> {
        Ok(Some(match topic_of(tx.catalog()?, view) {
            Ok(_) => "a topic that exists",
            Err(_) => "a topic that is created unless the cluster has it",
        }))
    }

    fn provision(&self, tx: &mut WriteTransaction, view: &View) -> Result<()> {
        provision_for_view(tx, view)
    }

    fn before_refresh(&self, tx: &mut Writer, view: &View) -> Result<()> {
        topic_of(tx.catalog()?, view).map_or(Ok(()), |topic| follow_written_topic(tx, &topic, None))
    }

    fn recipient(&self, to: &Destination) -> Option<Box<dyn Recipient>> {
        Some(Box::new(TopicName::of(to)?))
    }

    fn check(&self, connection: &Connection, view: &View) -> Result<()> {
        let unwritten = TableWriter::of(connection, view)?.map(|writer| writer.others).unwrap_or_default();
        match (unwritten.iter().find(|column| Origin::of(&column.name) != Origin::Field), view.sink()) {
            (Some(key), Some(sink)) => {
                Err(Error::new(format!("{} has no column {}, which the key of {sink} needs", view.name, key.name)))
            }
            _ => Ok(()),
        }
    }

    fn take(&self, store: &mut Store, view: &View, Change { scope, plan, rows }: &Change) -> DbResult<()> {
        let (key, value) = Encoding::of(store.connection, view, plan)?.record(change_column);
        let value = format!("CASE WHEN {MULTIPLICITY} > 0 THEN {value} END");
        let records = match &key {
            None => format!(
                "SELECT row_number() OVER (), NULL, {value} FROM (SELECT *, unnest(range(abs({MULTIPLICITY})::BIGINT)) FROM {rows})"
            ),
            Some(key) => format!(
                "WITH openivm_own(key, value) AS MATERIALIZED (SELECT {key}, max({value}) FROM {rows} GROUP BY 1)
                 SELECT row_number() OVER (), key, coalesce(openivm_own.value, others.value)
                 FROM openivm_own LEFT JOIN ({}) AS others USING (key)",
                records_of_others(store, view)?
            ),
        };
        leave(store, scope, &topic_of(store, view)?, &records, key.is_some())
    }

    /// A compacted topic keeps one record for a key, and so could not equal a view that has two rows for it.
    fn settle(&self, store: &Store, view: &View) -> Result<()> {
        let (plan, topic) = (view.plan()?, topic_of(store, view)?);
        let encoding = Encoding::of(store.connection, view, &plan)?;
        let is_in_key = |position: &usize| encoding.key_columns().any(|(_, own)| *own == plan.outputs[*position].0);
        let is_cast = |(column, own): &(TableColumn, String)| {
            plan.outputs.iter().any(|(name, from)| name == own && type_name(&from.ty) != column.type_name)
        };
        if plan.key.as_ref().is_some_and(|key| key.iter().all(is_in_key)) && !encoding.key_columns().any(is_cast) {
            return Ok(());
        }
        let ((Some(key), _), Some(outgoing)) =
            (encoding.record(str::to_owned), store.outgoing(&topic.home, &topic.destination())?)
        else {
            return Ok(());
        };
        let query = format!(
            "SELECT key FROM (SELECT {key} FROM {}) AS own(key) SEMI JOIN {} USING (key) GROUP BY key HAVING count(*) > 1 LIMIT 1",
            view.rows(&plan),
            outgoing.rows(),
        );
        match store.connection.first::<String>(&query, &[])? {
            None => Ok(()),
            Some(key) => Err(Error::new(format!(
                "{} would have several rows with the key '{key}', and the topic {} keeps one",
                view.name, topic.name
            ))
            .with_hint("group the view by its KEY columns, or add to them")
            .of_input()),
        }
    }

    fn destination(&self, catalog: &Catalog, view: &View) -> Option<Destination> {
        topic_of(catalog, view).ok().map(|topic| topic.destination())
    }

    fn start(&self, store: &mut Store, view: &View) -> Result<()> {
        self.take_all_rows(store, view, 1)?;
        self.settle(store, view)
    }

    /// Nothing can be taken back without keys, or from a topic that is gone or no longer fits.
    fn stop(&self, store: &mut Store, view: &View) -> Result<()> {
        let (connection, plan) = (store.connection, view.plan()?);
        let can_take_back = topic_of(store, view).is_ok()
            && self.check(connection, view).is_ok()
            && columns_of(connection, &view.rows(&plan)).is_ok()
            && Encoding::of(connection, view, &plan)?.key_columns().next().is_some();
        Ok(if can_take_back { self.take_all_rows(store, view, -1) } else { Ok(()) }?)
    }
}
