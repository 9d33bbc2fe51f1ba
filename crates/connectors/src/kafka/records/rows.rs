//! Turns a batch of records into the rows that their table loses and gains. DuckDB casts the values.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use compiler::sql::{identifier, list, literal};
use compiler::syntax::{Token, tokens};
use db::{Collection, Connection, DbResult, Queryable, Scope};
use duckdb::arrow::array::{
    ArrayRef, BinaryArray, Int8Array, Int32Array, Int64Array, RecordBatch, StringArray, StringBuilder, UInt32Array,
};
use engine::error::{Error, Result};

use super::layout::{Effect, Layout, SignedRow, Slot};
use super::truncate::survivors;
use super::unchanged::{PLACEHOLDER, filled_in};
use crate::kafka::catalog::{Envelope, Topic};
use crate::kafka::client::Records;

/// A record's number in its batch, and why it does not fit.
pub type Misfit = (u32, String);

pub struct TableChange<'c> {
    /// Whether the table first loses all its rows.
    pub empties: bool,
    /// The table loses the rows that agree with one of these, in the columns that these have.
    pub removed: Option<(Collection<'c>, Vec<String>)>,
    pub added: Collection<'c>,
    /// In order. Without an error table there are none, since the first is an error.
    pub misfits: Vec<Misfit>,
}

/// Rows as text, with the numbers of their records.
struct Texts {
    columns: Vec<StringBuilder>,
    numbers: Vec<u32>,
    weights: Vec<i8>,
}

impl Texts {
    fn new(layout: &Layout) -> Self {
        let columns = layout.slots.iter().map(|_| StringBuilder::new()).collect();
        Self { columns, numbers: Vec::new(), weights: Vec::new() }
    }

    fn push(&mut self, number: u32, (row, weight): SignedRow) {
        self.columns.iter_mut().zip(row).for_each(|(column, text)| column.append_option(text));
        self.numbers.push(number);
        self.weights.push(weight);
    }

    /// Its columns are `c0`, `c1` and so on, `record` and `weight`.
    fn import(mut self, connection: &Connection) -> DbResult<Collection<'_>> {
        let texts = self.columns.iter_mut().enumerate();
        let texts = texts.map(|(n, column)| (format!("c{n}"), Arc::new(column.finish()) as ArrayRef));
        let others: [(String, ArrayRef); 2] = [
            ("record".into(), Arc::new(UInt32Array::from(self.numbers))),
            ("weight".into(), Arc::new(Int8Array::from(self.weights))),
        ];
        connection.import(&RecordBatch::try_from_iter(texts.chain(others))?)
    }
}

/// What the records of a batch say.
struct Parsed {
    texts: Texts,
    misfits: BTreeMap<u32, String>,
    /// The number of the last truncate.
    truncate: Option<usize>,
    /// The positions of the columns that have a [`PLACEHOLDER`].
    lacking: BTreeSet<usize>,
}

fn parse(layout: &Layout, records: &Records, is_wanted: impl Fn(usize) -> bool) -> Parsed {
    let mut parsed =
        Parsed { texts: Texts::new(layout), misfits: BTreeMap::new(), truncate: None, lacking: BTreeSet::new() };
    for (number, record) in records.iter().enumerate().filter(|(number, _)| is_wanted(*number)) {
        match layout.effect(&record) {
            Err(reason) => drop(parsed.misfits.insert(number as u32, reason)),
            Ok(Effect::Truncate) => parsed.truncate = Some(number),
            Ok(Effect::Rows(rows)) => rows.into_iter().flatten().for_each(|row| {
                if layout.envelope == Envelope::Debezium {
                    parsed.lacking.extend((0..row.0.len()).filter(|n| row.0[*n].as_deref() == Some(PLACEHOLDER)));
                }
                parsed.texts.push(number as u32, row)
            }),
        }
    }
    parsed
}

/// A cast from JSON would keep the escapes of a BLOB as they are written, so it goes by way of this type.
fn with_text_for_bytes(ty: &str) -> String {
    // A field's name is followed by a space.
    let is_bytes =
        |own: &Token| ["BLOB", "BIT"].contains(&own.text) && !ty[own.start + own.text.len()..].starts_with(' ');
    let mut replaced = ty.to_owned();
    for own in tokens(ty).filter(is_bytes).collect::<Vec<Token>>().iter().rev() {
        replaced.replace_range(own.start..own.start + own.text.len(), "VARCHAR");
    }
    replaced
}

/// The value of a column from its text; NULL where that does not fit.
fn cast(Slot { column, is_json, .. }: &Slot, text: &str) -> String {
    let ty = column.type_name.as_str();
    let plainly = format!("TRY_CAST({text} AS {ty})");
    match ty {
        _ if *is_json => format!("TRY({text}::JSON::{}::{ty})", with_text_for_bytes(ty)),
        // A cast would round a fraction.
        _ if ty.ends_with("INT") || ty.ends_with("INTEGER") => {
            format!("CASE WHEN NOT contains({text}, '.') OR TRY_CAST({text} AS DOUBLE) % 1 = 0 THEN {plainly} END")
        }
        _ => plainly,
    }
}

fn cast_failure(slot: &Slot, text: &str) -> String {
    let (name, ty) = (&slot.column.name, &slot.column.type_name);
    let advice = match ty.starts_with("TIME")
        && text.trim_matches(['[', ']']).split(',').any(|own| own.trim().parse::<f64>().is_ok())
    {
        true => format!("; to read numbers as times, give the table the option 'epoch_unit.{name}'"),
        false => String::new(),
    };
    format!("'{text}' is not a value for the column {name}, which is {ty}{advice}")
}

/// The key columns of the rows that some records are about.
pub fn keys_of<'c>(connection: &'c Connection, layout: &Layout, records: &Records) -> DbResult<Collection<'c>> {
    let mut texts = Texts::new(layout);
    records.iter().filter_map(|record| layout.key_row(&record)).for_each(|row| texts.push(0, row));
    let key = |n: &usize| {
        format!(
            "{} AS {}",
            cast(&layout.slots[*n], &format!("openivm_texts.c{n}")),
            identifier(&layout.slots[*n].column.name)
        )
    };
    let query = format!("SELECT DISTINCT {} FROM openivm_texts", list(&layout.row_key, key));
    over(connection, "openivm_texts", &texts.import(connection)?).collect(connection, &query)
}

fn over<'a>(connection: &'a Connection, name: &str, rows: &'a Collection<'a>) -> Scope<'a> {
    Scope { tables: vec![(name.to_owned(), rows)], ..Scope::plain(connection) }
}

pub fn table_change<'c>(
    connection: &'c Connection,
    (topic, layout): (&Topic, &Layout),
    records: &Records,
) -> Result<TableChange<'c>> {
    let mut parsed = parse(layout, records, |_| true);
    let empties = parsed.truncate.is_some();
    if let Some(survivors) = parsed.truncate.map(|last| survivors(records, last)) {
        parsed = parse(layout, records, |number| survivors[number]);
    }
    let Parsed { texts, mut misfits, lacking, .. } = parsed;
    let (texts, lacking) = (texts.import(connection)?, Vec::from_iter(lacking));
    let slots = || layout.slots.iter().enumerate();
    let is_left_out = |n: usize| format!("c{n} IS NOT DISTINCT FROM {}", literal(PLACEHOLDER));
    let failing = |what: fn(usize) -> String| {
        let is_given =
            |n: usize| if lacking.contains(&n) { format!("NOT ({})", is_left_out(n)) } else { "true".into() };
        let case = |(n, _)| format!(" WHEN v{n} IS NULL AND c{n} IS NOT NULL AND {} THEN {}", is_given(n), what(n));
        format!("CASE{} END", slots().map(case).collect::<String>())
    };
    let typed = format!(
        "SELECT {}{}, record, weight, {} AS failing, {} AS failing_text FROM (SELECT *, {} FROM openivm_texts)",
        list(slots(), |(n, _)| format!("v{n}")),
        lacking.iter().map(|n| format!(", {} AS u{n}", is_left_out(*n))).collect::<String>(),
        failing(|n| n.to_string()),
        failing(|n| format!("left(c{n}, 80)")),
        list(slots(), |(n, slot)| format!("{} AS v{n}", cast(slot, &format!("c{n}")))),
    );
    let typed = over(connection, "openivm_texts", &texts).collect(connection, &typed)?;
    let typed = over(connection, "openivm_typed", &typed);
    let failures = "SELECT record, failing, failing_text FROM openivm_typed WHERE failing IS NOT NULL";
    for (number, slot, text) in typed.all::<(u32, u32, String)>(failures, &[])? {
        misfits.entry(number).or_insert_with(|| cast_failure(&layout.slots[slot as usize], &text));
    }
    let table = topic.table.sql(&topic.home);
    let table = if empties { format!("(FROM {table} WHERE false)") } else { table };
    loop {
        if let Some((number, reason)) = misfits.first_key_value().filter(|_| topic.error_table.is_none()) {
            return Err(misfit_error(topic, records, *number, reason));
        }
        let fitting = match list(misfits.keys(), u32::to_string) {
            none if none.is_empty() => "openivm_typed".to_owned(),
            numbers => format!("(FROM openivm_typed WHERE record NOT IN (SELECT unnest([{numbers}])))"),
        };
        let filled = (!lacking.is_empty()).then(|| filled_in(layout, &lacking, &fitting, &table));
        let filled = filled.map(|query| typed.collect(connection, &query)).transpose()?;
        let filled = filled.as_ref().map(|rows| over(connection, "openivm_typed", rows));
        let unknown = "SELECT record, unknown FROM openivm_typed WHERE unknown IS NOT NULL";
        let unknown: Vec<(u32, u32)> = filled.as_ref().map_or(Ok(Vec::new()), |rows| rows.all(unknown, &[]))?;
        if !unknown.is_empty() {
            misfits.extend(unknown.into_iter().map(|(number, column)| (number, layout.lack_of(column as usize))));
            continue;
        }
        match change_of_rows(connection, (&table, layout), filled.as_ref().unwrap_or(&typed), &fitting)? {
            Ok(change) => return Ok(TableChange { empties, misfits: misfits.into_iter().collect(), ..change }),
            Err(unmatched) => misfits.extend(unmatched.into_iter().map(|number| (number, UNMATCHED.to_owned()))),
        }
    }
}

const UNMATCHED: &str = "the table has no row that equals its row before; if that is not whole, declare a PRIMARY KEY";

fn misfit_error(topic: &Topic, records: &Records, number: u32, reason: &str) -> Error {
    let (record, Topic { name, table, .. }) = (records.get(number as usize), topic);
    Error::new(format!(
        "the record at offset {} of partition {} of the topic {name} does not fit {table}: {reason}",
        record.offset, record.partition
    ))
    .with_hint(format!(
        "to set such records aside, run CREATE OR REPLACE TABLE {table} again, WITH ('error_table' 'bad_records')"
    ))
}

/// Or else the numbers of the records that remove a row which is not there.
fn change_of_rows<'c>(
    connection: &'c Connection,
    (table, layout): (&str, &Layout),
    typed: &Scope,
    rows: &str,
) -> DbResult<std::result::Result<TableChange<'c>, Vec<u32>>> {
    let name = |n: &usize| layout.slots[*n].column.name.clone();
    let named = |positions: &[usize]| list(positions, |n| format!("v{n} AS {}", identifier(&name(n))));
    let all: Vec<usize> = (0..layout.slots.len()).collect();
    if layout.envelope == Envelope::Append {
        let added = typed.collect(connection, &format!("SELECT {} FROM {rows}", named(&all)))?;
        return Ok(Ok(TableChange { empties: false, removed: None, added, misfits: Vec::new() }));
    }
    let key = if layout.row_key.is_empty() { &all } else { &layout.row_key };
    // Each key with the number of rows that it has after the batch.
    let outcome = match layout.row_key.is_empty() {
        false => format!(
            "SELECT *, greatest(weight, 0) AS copies, NULL::UINTEGER AS unmatched FROM {rows}
             QUALIFY row_number() OVER (PARTITION BY {} ORDER BY record DESC, weight DESC) = 1",
            list(key, |n| format!("v{n}"))
        ),
        true => format!(
            "FROM (WITH net AS MATERIALIZED (
               SELECT {values}, sum(weight) AS weight, max(record) FILTER (weight < 0) AS last_removal FROM {rows} GROUP BY ALL),
             held AS (SELECT {values}, count(*) AS held FROM (FROM {table} AS own({values}) SEMI JOIN net ON {}) GROUP BY ALL)
             SELECT net.*, (weight + coalesce(held.held, 0))::BIGINT AS copies, CASE WHEN copies < 0 THEN last_removal END AS unmatched
             FROM net LEFT JOIN held ON {})",
            same(&all, "own"),
            same(&all, "held"),
            values = list(&all, |n| format!("v{n}")),
        ),
    };
    let outcome = typed.collect(connection, &outcome)?;
    let outcome = over(connection, "openivm_outcome", &outcome);
    let unmatched: Vec<u32> = outcome.all("SELECT unmatched FROM openivm_outcome WHERE unmatched IS NOT NULL", &[])?;
    if !unmatched.is_empty() {
        return Ok(Err(unmatched));
    }
    let removed = outcome.collect(connection, &format!("SELECT {} FROM openivm_outcome", named(key)))?;
    let added = format!("SELECT {} FROM (SELECT *, unnest(range(copies)) FROM openivm_outcome)", named(&all));
    let (removed, added) = (Some((removed, key.iter().map(name).collect())), outcome.collect(connection, &added)?);
    Ok(Ok(TableChange { empties: false, removed, added, misfits: Vec::new() }))
}

fn same(positions: &[usize], side: &str) -> String {
    positions
        .iter()
        .map(|n| format!("net.v{n} IS NOT DISTINCT FROM {side}.v{n}"))
        .collect::<Vec<String>>()
        .join(" AND ")
}

/// The rows for a topic's error table.
pub fn misfits_as_rows(topic: &Topic, records: &Records, misfits: &[Misfit]) -> DbResult<RecordBatch> {
    let each = || misfits.iter().map(|(number, _)| records.get(*number as usize));
    let columns: [(&str, ArrayRef); 6] = [
        ("topic", Arc::new(StringArray::from_iter_values(misfits.iter().map(|_| &topic.name)))),
        ("record_partition", Arc::new(Int32Array::from_iter_values(each().map(|record| record.partition)))),
        ("record_offset", Arc::new(Int64Array::from_iter_values(each().map(|record| record.offset)))),
        ("record_key", Arc::new(each().map(|record| record.key).collect::<BinaryArray>())),
        ("record_value", Arc::new(each().map(|record| record.value).collect::<BinaryArray>())),
        ("error", Arc::new(StringArray::from_iter_values(misfits.iter().map(|(_, reason)| reason)))),
    ];
    Ok(RecordBatch::try_from_iter(columns)?)
}
