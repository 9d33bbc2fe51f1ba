//! A value of DuckDB's, as a parameter or in a result, and the Rust types that it converts to and from.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// A value in a row, or of a parameter.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Value {
    /// `NULL`, of any type.
    Null,
    /// `BOOLEAN`.
    Boolean(bool),
    /// Any integer type. A parameter is a `BIGINT` if it fits one.
    Integer(i128),
    /// `FLOAT` or `DOUBLE`.
    Double(f64),
    /// `DECIMAL`, whose value is `digits` / 10^`scale`.
    Decimal {
        /// All its digits, as a whole number.
        digits: i128,
        /// How many digits its type has.
        width: u8,
        /// How many of those follow the point.
        scale: u8,
    },
    /// `VARCHAR`, `JSON` or an `ENUM`.
    Text(String),
    /// `BLOB`.
    Blob(#[serde(with = "serde_bytes")] Vec<u8>),
    /// `DATE`, in days since 1970-01-01.
    Date(i32),
    /// `TIME`, in microseconds since midnight.
    Time(i64),
    /// `TIMESTAMP`, in microseconds since 1970-01-01 00:00.
    Timestamp(i64),
    /// `TIMESTAMPTZ`, in microseconds since 1970-01-01 00:00 UTC.
    TimestampTz(i64),
    /// `INTERVAL`.
    Interval {
        /// Whole months.
        months: i32,
        /// Whole days.
        days: i32,
        /// The rest, in microseconds.
        micros: i64,
    },
    /// `UUID`.
    Uuid(u128),
    /// A list, an array or a tuple.
    List(Vec<Value>),
    /// A struct's fields, in their order.
    Struct(Vec<(String, Value)>),
    /// A map's keys and values.
    Map(Vec<(Value, Value)>),
    /// A value of any other type.
    Other {
        /// As in SQL.
        type_name: String,
        /// As DuckDB spells the value.
        text: String,
    },
}

/// The parameters of a statement, from anything that converts to a [`Value`].
#[macro_export]
macro_rules! params {
    ($($value:expr),* $(,)?) => { Vec::from([$($crate::Value::from($value)),*]) };
}

/// A Rust type that some values convert to without loss.
pub trait FromValue: Sized {
    /// `None` if the value has another type, or does not fit.
    fn from_value(value: &Value) -> Option<Self>;
}

macro_rules! convertible {
    ($($rust:ty => $variant:ident),*) => {$(
        impl From<$rust> for Value {
            fn from(value: $rust) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

convertible!(bool => Boolean, f32 => Double, f64 => Double, String => Text, &String => Text, &str => Text);
convertible!(Vec<u8> => Blob, &[u8] => Blob);

macro_rules! integers {
    ($($rust:ty),*) => {$(
        convertible!($rust => Integer);

        impl FromValue for $rust {
            fn from_value(value: &Value) -> Option<Self> {
                if let Value::Integer(number) = value { Self::try_from(*number).ok() } else { None }
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, i128, u16, u32, u64);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// As a `TIMESTAMP` in UTC.
impl From<DateTime<Utc>> for Value {
    fn from(time: DateTime<Utc>) -> Self {
        Self::Timestamp(time.timestamp_micros())
    }
}

impl FromValue for Value {
    fn from_value(value: &Value) -> Option<Self> {
        Some(value.clone())
    }
}

impl FromValue for bool {
    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Boolean(flag) = value { Some(*flag) } else { None }
    }
}

impl FromValue for f64 {
    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Double(number) = value { Some(*number) } else { None }
    }
}

impl FromValue for String {
    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Text(text) = value { Some(text.clone()) } else { None }
    }
}

/// A `TIMESTAMP` is taken to be in UTC.
impl FromValue for DateTime<Utc> {
    fn from_value(value: &Value) -> Option<Self> {
        let (Value::Timestamp(micros) | Value::TimestampTz(micros)) = value else { return None };
        Self::from_timestamp_micros(*micros)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        if *value == Value::Null { Some(None) } else { T::from_value(value).map(Some) }
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: &Value) -> Option<Self> {
        if let Value::List(items) = value { items.iter().map(T::from_value).collect() } else { None }
    }
}
