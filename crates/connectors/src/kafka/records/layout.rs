//! Which part of a record each column of a topic's table stands for, and what a record does to that table.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;

use compiler::sql::is_nested;
use db::{Connection, Queryable, Scope, params};
use engine::bind::{TableColumn, columns_of};
use engine::error::{Error, Result};
use engine::source::primary_key;
use serde_json::value::RawValue;

use super::encodings::{Decoder, Schema};
use super::fields::{Fitted, Names, Object, Shape, text_of};
use super::unchanged::{PLACEHOLDER, is_placeholder};
use crate::kafka::catalog::{Envelope, Topic};
use crate::kafka::client::Record;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Origin<'a> {
    /// The record's key, as text.
    Key,
    /// A field of a key that is a JSON object.
    KeyField(&'a str),
    /// A field of the value.
    Field,
}

impl<'a> Origin<'a> {
    /// `KEY_x` must be in capitals, because columns such as `key_name` are common.
    pub fn of(column: &'a str) -> Self {
        match column.strip_prefix("KEY_").filter(|field| !field.is_empty()) {
            Some(field) => Self::KeyField(field),
            None if column.eq_ignore_ascii_case("key") => Self::Key,
            None => Self::Field,
        }
    }
}

pub(super) struct Slot {
    pub column: TableColumn,
    pub is_required: bool,
    /// Whether the column's text is JSON.
    pub is_json: bool,
    shape: Shape,
    decoder: Decoder,
}

impl Slot {
    fn text<'a>(&self, value: &'a RawValue, schema: Option<&Schema>) -> Fitted<Cow<'a, str>> {
        match &self.shape {
            Shape::Plain(kind) if !self.is_json => {
                self.decoder.decode(*kind, schema, value)?.map_or_else(|| text_of(value), |text| Ok(text.into()))
            }
            shape => shape.fitted(Some(value), schema, &self.decoder),
        }
    }
}

/// The fields of a row, as a record has them.
#[derive(Clone, Copy)]
struct Image<'r, 'a> {
    fields: &'r Object<'a>,
    schema: Option<&'r Schema>,
}

/// The object in a key or a value, and the schema that came with it.
struct Payload<'a>(Object<'a>, Option<Rc<Schema>>);

impl<'a> Payload<'a> {
    fn image(&self) -> Image<'_, 'a> {
        Image { fields: &self.0, schema: self.1.as_deref() }
    }
}

pub(super) enum Effect<'a> {
    /// The row that a record removes, and the one that it adds.
    Rows([Option<SignedRow<'a>>; 2]),
    Truncate,
}

/// A row of text for each column, with 1 if it comes and -1 if it goes.
pub(super) type SignedRow<'a> = (Vec<Option<Cow<'a, str>>>, i8);

/// The value for each `KEY_` column, and the key's schema.
type KeyFields<'a> = (Vec<Option<&'a RawValue>>, Option<Rc<Schema>>);

pub struct Layout {
    pub(super) envelope: Envelope,
    pub(super) slots: Vec<Slot>,
    /// The positions of the columns by which a record replaces a row. Without any, a change names the whole row.
    pub(super) row_key: Vec<usize>,
    is_keyed_by_record: bool,
    key_fields: Names,
    fields: Names,
    /// The last few, with their JSON, which every record repeats.
    schemas: RefCell<Vec<(String, Rc<Schema>)>>,
}

impl Layout {
    /// Fails if the table cannot hold a topic of this envelope.
    pub fn of(connection: &Connection, topic: &Topic) -> Result<Self> {
        let (name, table) = (&topic.table, topic.table.sql(&topic.home));
        let columns =
            columns_of(connection, &table).map_err(|_| Error::catalog(format!("the table {name} is gone")))?;
        let schema = Scope::plain(connection).start_arrow(&format!("FROM {table} LIMIT 0"))?.schema;
        let query = "SELECT constraint_type, constraint_column_names FROM duckdb_constraints()
            WHERE database_name = $1 AND schema_name = $2 AND table_name = $3";
        let constraints: Vec<(String, Vec<String>)> =
            connection.all(query, &params![&topic.home, &name.schema, &name.name])?;
        let origins = || columns.iter().map(|column| Origin::of(&column.name));
        let of_record: Vec<usize> = origins().zip(0..).filter(|own| own.0 != Origin::Field).map(|own| own.1).collect();
        let primary = primary_key(connection, &topic.home, name)?;
        let primary: Vec<usize> = (0..columns.len()).filter(|n| primary.contains(&columns[*n].name)).collect();
        let row_key = match topic.envelope {
            Envelope::Append => Vec::new(),
            Envelope::Debezium if of_record.is_empty() => primary.clone(),
            Envelope::Upsert if of_record.is_empty() => {
                return Err(Error::new(format!("{name} has the envelope upsert, but no column for the record's key"))
                    .with_hint("add a column KEY for the key as text, or KEY_x for each field x of a JSON key"));
            }
            _ => of_record.clone(),
        };
        let is_kept = |kind: &str| kind == "NOT NULL" || (kind == "PRIMARY KEY" && primary == row_key);
        if let Some((kind, _)) = constraints.iter().find(|(kind, _)| !is_kept(kind)) {
            return Err(Error::new(format!(
                "{name} cannot have this {kind} constraint, since a topic's records need not keep it"
            )));
        }
        let is_column = |wanted: &&String| columns.iter().any(|column| column.name.eq_ignore_ascii_case(wanted));
        if let Some(other) = topic.column_units.keys().find(|wanted| !is_column(wanted)) {
            return Err(Error::new(format!("the option epoch_unit.{other} names no column of {name}")));
        }
        let slot = |(column, field): (&TableColumn, &duckdb::arrow::datatypes::FieldRef)| Slot {
            column: column.clone(),
            is_required: constraints.iter().any(|(kind, own)| kind == "NOT NULL" && own.contains(&column.name)),
            is_json: ["JSON", "VARIANT"].contains(&column.type_name.as_str()) || is_nested(&column.type_name),
            shape: Shape::of(field.data_type(), &column.type_name),
            decoder: Decoder {
                column: column.name.clone(),
                is_debezium: topic.envelope == Envelope::Debezium,
                unit: topic.column_units.get(&column.name.to_ascii_lowercase()).copied(),
                timestamp_unit: topic.epoch_unit,
                decimals_in_base64: topic.decimals_in_base64,
            },
        };
        let key_field =
            |origin: Origin| if let Origin::KeyField(field) = origin { Some(field.to_owned()) } else { None };
        let fields = columns.iter().map(|column| column.name.clone()).filter(|name| Origin::of(name) == Origin::Field);
        Ok(Self {
            envelope: topic.envelope,
            slots: columns.iter().zip(schema.fields()).map(slot).collect(),
            row_key,
            is_keyed_by_record: !of_record.is_empty(),
            key_fields: Names::new(origins().filter_map(key_field).collect()),
            fields: Names::new(fields.collect()),
            schemas: RefCell::default(),
        })
    }

    /// The names of the columns by which a record replaces a row.
    pub fn key_columns(&self) -> Vec<String> {
        self.row_key.iter().map(|n| self.slots[*n].column.name.clone()).collect()
    }

    pub(super) fn effect<'a>(&self, record: &Record<'a>) -> Fitted<Effect<'a>> {
        let value = record.value.map(|bytes| self.payload(bytes, "its value", &self.fields)).transpose()?.flatten();
        Ok(Effect::Rows(match (self.envelope, value) {
            (Envelope::Append, None) => return Err("it is a tombstone, which needs the envelope upsert".to_owned()),
            (_, None) if self.is_keyed_by_record => [Some(self.row(record, None, None, -1)?), None],
            // Debezium sends one after each delete, and compaction then leaves only the tombstone.
            (_, None) => [self.row_of_key(record), None],
            (Envelope::Append | Envelope::Upsert, Some(row)) => {
                [None, Some(self.row(record, Some(row.image()), None, 1)?)]
            }
            (Envelope::Debezium, Some(change)) => return self.effect_of_change(record, &change),
        }))
    }

    /// The row that a record is about, with at least its key columns.
    pub(super) fn key_row<'a>(&self, record: &Record<'a>) -> Option<SignedRow<'a>> {
        match (!self.is_keyed_by_record).then(|| self.effect(record)) {
            None => self.row(record, None, None, -1).ok(),
            Some(Ok(Effect::Rows([removed, added]))) => added.or(removed),
            Some(_) => self.row_of_key(record),
        }
    }

    /// The row whose primary key a record's key has, if it has all of that.
    fn row_of_key<'a>(&self, record: &Record<'a>) -> Option<SignedRow<'a>> {
        let key = self.payload(record.key.filter(|_| !self.row_key.is_empty())?, "its key", &self.fields).ok()??;
        // The columns of a primary key are NOT NULL, so a missing field is an error.
        self.row(record, Some(key.image()), None, -1).ok()
    }

    fn effect_of_change<'a>(&self, record: &Record<'a>, Payload(change, schema): &Payload<'a>) -> Fitted<Effect<'a>> {
        let object = |name: &str| change.get(name).map(|json| Object::parse(json.get().as_bytes(), name)).transpose();
        let (op, before, after) = (change.get("op").map(text_of).transpose()?, object("before")?, object("after")?);
        let schema_of = |name: &str| schema.as_ref().and_then(|own| own.field(name));
        let before = before.as_ref().map(|fields| Image { fields, schema: schema_of("before").or(schema_of("after")) });
        let after = after.as_ref().map(|fields| Image { fields, schema: schema_of("after") });
        let (removes, adds) = match op.as_deref() {
            Some("c" | "r") => (false, true),
            Some("u") => (true, true),
            Some("d") => (true, false),
            Some("t") => return Ok(Effect::Truncate),
            Some(other) => return Err(format!("its op is '{other}', and only c, r, u, d and t can be applied")),
            None => return Err("it has no field op, as a change from Debezium would".to_owned()),
        };
        let removed = match before {
            _ if !removes => None,
            _ if self.is_keyed_by_record => (!adds).then(|| self.row(record, None, None, -1)),
            Some(before) => Some(self.row(record, Some(before), None, -1)),
            None if adds && !self.row_key.is_empty() => None,
            None => {
                let lack = "it has no row before, and the table has no KEY column to find that by";
                Some(self.row_of_key(record).ok_or_else(|| lack.to_owned()))
            }
        };
        let added = adds.then(|| self.row(record, Some(after.ok_or("it has no row after")?), before, 1));
        let rows = [removed.transpose()?, added.transpose()?];
        // Only an update finds an earlier row, and only by a key that it has.
        let may_lack = |n: usize| removes && !self.row_key.is_empty() && !self.row_key.contains(&n);
        for (row, _) in rows.iter().flatten() {
            if let Some(n) = (0..row.len()).find(|n| row[*n].as_deref() == Some(PLACEHOLDER) && !may_lack(*n)) {
                return Err(self.lack_of(n));
            }
        }
        Ok(Effect::Rows(rows))
    }

    /// Why a record does not fit whose value for a column was left out, and is not known from before.
    pub(super) fn lack_of(&self, column: usize) -> String {
        format!(
            "Debezium left out its value for {}, and the table has no earlier row to take that from; set the source \
             table's REPLICA IDENTITY to FULL",
            self.slots[column].column.name
        )
    }

    /// A value that Debezium left out is taken from the image `before`, or else becomes [`PLACEHOLDER`].
    fn row<'a>(
        &self,
        record: &Record<'a>,
        image: Option<Image<'_, 'a>>,
        before: Option<Image<'_, 'a>>,
        weight: i8,
    ) -> Fitted<SignedRow<'a>> {
        if self.envelope != Envelope::Append && self.is_keyed_by_record && record.key.is_none() {
            return Err("it has no key".to_owned());
        }
        let mut values = image.map(|own| self.fields.pick(own.fields)).transpose()?.unwrap_or_default();
        let is_left_out = |value: &RawValue| self.envelope == Envelope::Debezium && is_placeholder(value);
        if let Some(before) = before.filter(|_| values.iter().flatten().any(|value| is_left_out(value))) {
            for (value, earlier) in values.iter_mut().zip(self.fields.pick(before.fields)?) {
                *value = earlier.filter(|_| value.is_some_and(is_left_out)).or(*value);
            }
        }
        let key = record.key.filter(|_| !self.key_fields.is_empty()).map(|key| self.fields_of_key(key)).transpose()?;
        let (key_values, key_schema) = key.unwrap_or_default();
        let (mut values, mut key_values) = (values.into_iter(), key_values.into_iter());
        let mut row = Vec::with_capacity(self.slots.len());
        for (position, slot) in self.slots.iter().enumerate() {
            // A row that goes by its key may hold anything in its other fields.
            let is_needed = weight > 0 || self.row_key.is_empty() || self.row_key.contains(&position);
            let text = match Origin::of(&slot.column.name) {
                Origin::Field => match values.next().flatten().filter(|_| is_needed) {
                    Some(value) if is_left_out(value) => Some(PLACEHOLDER.into()),
                    Some(value) => Some(slot.text(value, image.and_then(|own| own.schema?.field(&slot.column.name)))?),
                    None => None,
                },
                Origin::Key => record
                    .key
                    .map(std::str::from_utf8)
                    .transpose()
                    .map_err(|_| "its key is not UTF-8 text")?
                    .map(Cow::from),
                Origin::KeyField(field) => {
                    let schema = key_schema.as_ref().and_then(|own| own.field(field));
                    key_values.next().flatten().map(|value| slot.text(value, schema)).transpose()?
                }
            };
            if text.is_none() && slot.is_required && is_needed {
                return Err(format!("it has no value for {}, which is NOT NULL", slot.column.name));
            }
            row.push(text);
        }
        Ok((row, weight))
    }

    /// A key that has none of the fields would stand for the same row as every other such key.
    fn fields_of_key<'a>(&self, key: &'a [u8]) -> Fitted<KeyFields<'a>> {
        let Payload(object, schema) = self.payload(key, "its key", &self.key_fields)?.ok_or("its key is null")?;
        match self.key_fields.missing_from(&object).filter(|_| self.envelope != Envelope::Append) {
            Some(field) => Err(format!("its key has no field {field}")),
            None => Ok((self.key_fields.pick(&object)?, schema)),
        }
    }

    /// `None` for null.
    fn payload<'a>(&self, bytes: &'a [u8], what: &str, wanted: &Names) -> Fitted<Option<Payload<'a>>> {
        if bytes.trim_ascii() == b"null" {
            return Ok(None);
        }
        let object = Object::parse(bytes, what)?;
        let has_such_columns = self.envelope != Envelope::Debezium && wanted.has("schema") && wanted.has("payload");
        if !object.is_with_schema() || has_such_columns {
            return Ok(Some(Payload(object, None)));
        }
        let Some(inner) = object.get("payload") else { return Ok(None) };
        let schema = object.get("schema").filter(|own| own.get().starts_with('{'));
        let schema = schema.map(|json| self.schema(json.get(), what)).transpose()?;
        Ok(Some(Payload(Object::parse(inner.get().as_bytes(), what)?, schema)))
    }

    fn schema(&self, json: &str, what: &str) -> Fitted<Rc<Schema>> {
        const KEPT: usize = 8;
        let mut schemas = self.schemas.borrow_mut();
        if let Some((_, known)) = schemas.iter().find(|(own, _)| own == json) {
            return Ok(known.clone());
        }
        let schema = serde_json::from_str(json).map_err(|why| format!("the schema of {what} is not valid ({why})"))?;
        schemas.truncate(KEPT - 1);
        schemas.insert(0, (json.to_owned(), Rc::new(schema)));
        Ok(schemas[0].1.clone())
    }
}
