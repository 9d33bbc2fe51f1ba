//! Finds the values of columns in JSON objects. Numbers stay text, so that no digit is lost on the way to DuckDB.

use std::borrow::Cow;
use std::collections::HashMap;

use duckdb::arrow::datatypes::DataType;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::encodings::{Decoder, Kind, Schema};

/// Why some JSON does not fit.
pub type Fitted<T> = Result<T, String>;

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The fields of an object, whose values are not parsed.
pub struct Object<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields;
        impl<'a> Visitor<'a> for Fields {
            type Value = Object<'a>;

            fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Object<'a>, M::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Object)
            }
        }
        deserializer.deserialize_map(Fields)
    }
}

impl<'a> Object<'a> {
    /// `what` names the bytes in a message.
    pub fn parse(bytes: &'a [u8], what: &str) -> Fitted<Self> {
        serde_json::from_slice(bytes).map_err(|error| format!("{what} is not a JSON object ({error})"))
    }

    /// `None` also for null.
    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().rfind(|(own, _)| own.0 == name).map(|(_, value)| *value).filter(|value| value.get() != "null")
    }

    /// Kafka Connect can send each object as the `payload` beside its `schema`.
    pub fn is_with_schema(&self) -> bool {
        self.0.len() == 2 && ["schema", "payload"].iter().all(|name| self.0.iter().any(|(own, _)| own.0 == *name))
    }
}

/// The names to look for in objects. A field in another letter case counts, unless there is one with the very name.
#[derive(Default)]
pub struct Names {
    names: Vec<String>,
    in_lower_case: HashMap<String, usize>,
}

impl Names {
    pub fn new(names: Vec<String>) -> Self {
        Self { in_lower_case: names.iter().map(|name| name.to_ascii_lowercase()).zip(0..).collect(), names }
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn has(&self, name: &str) -> bool {
        self.in_lower_case.contains_key(name)
    }

    pub fn missing_from(&self, object: &Object) -> Option<&String> {
        self.names.iter().find(|name| !object.0.iter().any(|(own, _)| own.0.eq_ignore_ascii_case(name)))
    }

    /// The value for each name; `None` where that is null or missing.
    pub fn pick<'a>(&self, object: &Object<'a>) -> Fitted<Vec<Option<&'a RawValue>>> {
        let mut values: Vec<Option<&RawValue>> = vec![None; self.names.len()];
        for (usual, (Text(name), value)) in object.0.iter().enumerate() {
            let position = match self.names.get(usual) {
                Some(own) if own.eq_ignore_ascii_case(name) => Some(usual),
                _ => self.in_lower_case.get(&name.to_ascii_lowercase()).copied(),
            };
            let Some(position) = position else { continue };
            if values[position].replace(value).is_some() {
                let exact = object.0.iter().rfind(|(own, _)| own.0 == self.names[position]);
                let ambiguity = || format!("it has the field {name} twice, in different letter cases");
                values[position] = Some(exact.ok_or_else(ambiguity)?.1);
            }
        }
        Ok(values.into_iter().map(|value| value.filter(|own| own.get() != "null")).collect())
    }
}

/// How a type nests.
pub enum Shape {
    Plain(Kind),
    List(Box<Shape>),
    Map(Box<Shape>),
    Struct(Names, Vec<Shape>),
}

impl Shape {
    /// `name` is the type's, or empty if that is not known.
    pub fn of(ty: &DataType, name: &str) -> Self {
        match ty {
            _ if name == "VARIANT" => Self::Plain(Kind::Json),
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                Self::List(Self::of(item.data_type(), name.rsplit_once('[').map_or("", |(item, _)| item)).into())
            }
            DataType::Map(entry, _) => match Self::of(entry.data_type(), "") {
                Self::Struct(_, mut parts) => Self::Map(parts.pop().unwrap_or(Self::Plain(Kind::Other)).into()),
                _ => Self::Plain(Kind::Other),
            },
            DataType::Struct(fields) => Self::Struct(
                Names::new(fields.iter().map(|field| field.name().clone()).collect()),
                fields.iter().map(|field| Self::of(field.data_type(), "")).collect(),
            ),
            _ => Self::Plain(Kind::of(ty, name)),
        }
    }

    /// The value as JSON, decoded, and with just the fields that its structs have, since DuckDB's cast takes neither
    /// more nor fewer.
    pub fn fitted<'a>(
        &self,
        value: Option<&'a RawValue>,
        schema: Option<&Schema>,
        decoder: &Decoder,
    ) -> Fitted<Cow<'a, str>> {
        let Some(value) = value.filter(|own| own.get() != "null") else { return Ok("null".into()) };
        let (json, is_as_given) = (value.get(), schema.is_none() && decoder.is_idle());
        let field = |name: &str, value: Cow<str>| format!("{}:{value}", serde_json::Value::from(name));
        let (open, parts, close): (_, Fitted<Vec<String>>, _) = match self {
            Self::Plain(kind) => {
                return Ok(match decoder.decode(*kind, schema, value)? {
                    Some(document) if *kind == Kind::Json => document.into(),
                    Some(text) => serde_json::Value::from(text).to_string().into(),
                    None => json.into(),
                });
            }
            Self::List(item) if is_as_given && matches!(**item, Self::Plain(_)) => return Ok(json.into()),
            Self::List(item) if json.starts_with('[') => {
                let items: Vec<&RawValue> = serde_json::from_str(json).map_err(|error| error.to_string())?;
                let schema = schema.and_then(|own| own.items.as_deref());
                ('[', items.into_iter().map(|own| Ok(item.fitted(Some(own), schema, decoder)?.into())).collect(), ']')
            }
            Self::Map(shape) if json.starts_with('{') => {
                let entries = Object::parse(json.as_bytes(), "a map")?.0.into_iter();
                let schema = schema.and_then(|own| own.values.as_deref());
                let entry = |(name, own): (Text, _)| Ok(field(&name.0, shape.fitted(Some(own), schema, decoder)?));
                ('{', entries.map(entry).collect(), '}')
            }
            Self::Struct(names, shapes) if json.starts_with('{') => {
                let values = names.pick(&Object::parse(json.as_bytes(), "a struct")?)?;
                let entry = |((name, shape), own): ((&String, &Shape), _)| {
                    Ok(field(name, shape.fitted(own, schema.and_then(|all| all.field(name)), decoder)?))
                };
                ('{', names.names.iter().zip(shapes).zip(values).map(entry).collect(), '}')
            }
            // A document may come inside a string.
            _ => {
                let document =
                    decoder.decode(Kind::Json, schema, value)?.and_then(|own| RawValue::from_string(own).ok());
                return match document {
                    Some(own) if own.get().starts_with(['[', '{']) && json.starts_with('"') => {
                        Ok(self.fitted(Some(&own), None, &decoder.for_document())?.into_owned().into())
                    }
                    _ => Ok(json.into()),
                };
            }
        };
        Ok(format!("{open}{}{close}", parts?.join(",")).into())
    }
}

/// A string without its quotes and escapes, and anything else as it is written.
pub fn text_of(value: &RawValue) -> Fitted<Cow<'_, str>> {
    match value.get() {
        json if json.starts_with('"') => {
            serde_json::from_str(json).map(|Text(text)| text).map_err(|why| why.to_string())
        }
        json => Ok(json.into()),
    }
}
