//! Turns the values that Debezium and Kafka Connect encode into text that DuckDB casts. A record's schema says what a
//! value means. Without one, the column's type and the table's options do.

use std::fmt::Write;

use chrono::{DateTime, Datelike};
use duckdb::arrow::datatypes::DataType;
use openssl::base64;
use openssl::bn::BigNum;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::fields::{Fitted, text_of};

/// The units of time, in nanoseconds.
const MICRO: i128 = 1000;
const MILLI: i128 = 1000 * MICRO;
const SECOND: i128 = 1000 * MILLI;
const DAY: i128 = 86_400 * SECOND;

/// What Kafka Connect says of a value.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Schema {
    #[serde(rename = "type")]
    literal: String,
    name: Option<String>,
    /// Its name in the struct that it is a field of.
    field: String,
    parameters: Option<serde_json::Map<String, serde_json::Value>>,
    fields: Vec<Schema>,
    pub items: Option<Box<Schema>>,
    pub values: Option<Box<Schema>>,
}

impl Schema {
    pub fn field(&self, name: &str) -> Option<&Self> {
        let exact = self.fields.iter().find(|own| own.field == name);
        exact.or_else(|| self.fields.iter().find(|own| own.field.eq_ignore_ascii_case(name)))
    }

    fn parameter(&self, name: &str) -> Option<i32> {
        let value = self.parameters.as_ref()?.get(name)?;
        value.as_str().map_or_else(|| value.as_i64()?.try_into().ok(), |text| text.parse().ok())
    }

    fn encoding(&self) -> Option<Encoding> {
        let name = self.name.as_deref().unwrap_or_default();
        let name = name.strip_prefix("io.debezium.").or(name.strip_prefix("org.apache.kafka.connect."));
        Some(match name.unwrap_or_default() {
            "time.Date" | "data.Date" => Encoding::Date,
            "time.Timestamp" | "data.Timestamp" => Encoding::Timestamp(MILLI),
            "time.MicroTimestamp" => Encoding::Timestamp(MICRO),
            "time.NanoTimestamp" => Encoding::Timestamp(1),
            "time.Time" | "data.Time" => Encoding::Time(MILLI),
            "time.MicroTime" => Encoding::Time(MICRO),
            "time.NanoTime" => Encoding::Time(1),
            "time.ZonedTime" | "time.IsoTime" => Encoding::TimeInUtc,
            "time.MicroDuration" | "time.Interval" => Encoding::Duration(MICRO),
            "time.NanoDuration" => Encoding::Duration(1),
            "data.Decimal" => Encoding::Decimal(self.parameter("scale")?),
            "data.VariableScaleDecimal" => Encoding::ScaledDecimal,
            "data.Bits" => Encoding::Bits(self.parameter("length")),
            "data.Json" => Encoding::Json,
            _ if self.literal == "bytes" => Encoding::Bytes,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy)]
enum Encoding {
    /// Days since 1970.
    Date,
    /// Units since 1970.
    Timestamp(i128),
    /// Units since midnight.
    Time(i128),
    /// Text that ends in `Z`, which DuckDB takes only after a date.
    TimeInUtc,
    /// So many units, or else ISO 8601.
    Duration(i128),
    /// Base64 of a two's complement integer, with this scale.
    Decimal(i32),
    /// An object with such a `value` and its `scale`.
    ScaledDecimal,
    /// Base64 of so many bits, the lowest byte first.
    Bits(Option<i32>),
    /// Base64.
    Bytes,
    /// A document inside a string.
    Json,
}

/// The class of a column's type, or of a type inside it.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Date,
    Timestamp {
        has_zone: bool,
    },
    Time {
        has_zone: bool,
    },
    Interval,
    Decimal {
        scale: i32,
    },
    Number,
    Blob,
    Bits,
    /// Its text is JSON.
    Json,
    Other,
}

impl Kind {
    /// The name tells apart the types that Arrow does not.
    pub fn of(ty: &DataType, name: &str) -> Self {
        match (ty, name) {
            (_, "JSON" | "VARIANT") => Self::Json,
            (_, "BIT") => Self::Bits,
            (_, "HUGEINT" | "UHUGEINT" | "BIGNUM") => Self::Number,
            (_, "TIME WITH TIME ZONE") => Self::Time { has_zone: true },
            (DataType::Date32, _) => Self::Date,
            (DataType::Timestamp(_, zone), _) => Self::Timestamp { has_zone: zone.is_some() },
            (DataType::Time64(_), _) => Self::Time { has_zone: false },
            (DataType::Interval(_), _) => Self::Interval,
            (DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) | DataType::Decimal128(_, scale), _) => {
                Self::Decimal { scale: (*scale).into() }
            }
            (DataType::Binary | DataType::LargeBinary | DataType::BinaryView, "BLOB" | "") => Self::Blob,
            _ if ty.is_numeric() => Self::Number,
            _ => Self::Other,
        }
    }
}

/// Reads the values of one column.
pub struct Decoder {
    pub column: String,
    /// Whether values without a schema are encoded as Debezium does by default.
    pub is_debezium: bool,
    /// In microseconds, as stated for this column and for all timestamps.
    pub unit: Option<f64>,
    pub timestamp_unit: Option<f64>,
    pub decimals_in_base64: Option<bool>,
}

impl Decoder {
    /// Whether a value without a schema is left as it is.
    pub fn is_idle(&self) -> bool {
        !self.is_debezium && self.unit.is_none() && self.timestamp_unit.is_none()
    }

    /// For the values inside a JSON document, which Debezium passes on as they are.
    pub fn for_document(&self) -> Self {
        Self { column: self.column.clone(), is_debezium: false, ..*self }
    }

    /// `None` if the value is not encoded. For [`Kind::Json`] the text is JSON.
    pub fn decode(&self, kind: Kind, schema: Option<&Schema>, value: &RawValue) -> Fitted<Option<String>> {
        let encoding = match schema.and_then(Schema::encoding) {
            None if self.is_idle() => None,
            None => self.presumed(kind, schema.is_some(), value)?,
            stated => stated,
        };
        let Some(encoding) = encoding else { return Ok(None) };
        let (text, is_string) = (text_of(value)?, value.get().starts_with('"'));
        let zone = matches!(kind, Kind::Timestamp { has_zone: true } | Kind::Time { has_zone: true });
        let zone = if zone { "+00" } else { "" };
        let is_count = text.parse::<f64>().is_ok_and(f64::is_finite);
        let decoded = match (encoding, kind) {
            (Encoding::Json, Kind::Json) if is_string && serde_json::from_str::<&RawValue>(&text).is_ok() => {
                return Ok(Some(text.into_owned()));
            }
            (Encoding::Decimal(scale), _) if is_string && kind != Kind::Blob => decimal(&text, scale),
            (Encoding::ScaledDecimal, _) if value.get().starts_with('{') && kind != Kind::Json => scaled_decimal(&text),
            (Encoding::Bits(length), Kind::Bits | Kind::Other) if is_string => bits(&text, length),
            (Encoding::Bytes | Encoding::Bits(_) | Encoding::Decimal(_), Kind::Blob) if is_string => blob(&text),
            // Such a column asks for the count itself.
            (_, Kind::Number | Kind::Decimal { .. } | Kind::Json) => return Ok(None),
            (Encoding::Duration(_), Kind::Interval) if text.starts_with('P') => iso_interval(&text),
            (Encoding::TimeInUtc, Kind::Time { .. }) => {
                return Ok(text.strip_suffix('Z').map(|time| time.to_owned() + zone));
            }
            _ if !is_count => return Ok(None),
            (Encoding::Date, _) => nanoseconds(&text, DAY).and_then(date_and_time).map(|(date, _)| date),
            (Encoding::Timestamp(unit), _) => timestamp(&text, unit, zone),
            (Encoding::Duration(unit), _) | (Encoding::Time(unit), Kind::Interval) => {
                nanoseconds(&text, unit).map(interval)
            }
            (Encoding::Time(unit), _) => {
                nanoseconds(&text, unit).filter(|time| (0..=DAY).contains(time)).map(|time| clock(time) + zone)
            }
            _ => return Ok(None),
        };
        let refusal = || format!("'{text:.80}' is not a value for the column {}{}", self.column, expected(encoding));
        let decoded = decoded.ok_or_else(refusal)?;
        Ok(Some(if kind == Kind::Json { serde_json::Value::from(decoded).to_string() } else { decoded }))
    }

    /// The encoding of a value whose schema, if it has one, names none.
    fn presumed(&self, kind: Kind, has_schema: bool, value: &RawValue) -> Fitted<Option<Encoding>> {
        let in_nanoseconds = |micros: f64| (micros * 1000.0).round() as i128;
        let unit = self.unit.map(in_nanoseconds);
        Ok(match (kind, unit) {
            (Kind::Timestamp { .. }, _) => unit.or(self.timestamp_unit.map(in_nanoseconds)).map(Encoding::Timestamp),
            (Kind::Time { .. }, _) if self.is_debezium && value.get().ends_with("Z\"") => Some(Encoding::TimeInUtc),
            (Kind::Time { .. }, Some(unit)) => Some(Encoding::Time(unit)),
            (Kind::Interval, Some(unit)) => Some(Encoding::Duration(unit)),
            _ if !self.is_debezium => None,
            (Kind::Date, _) => Some(Encoding::Date),
            (Kind::Json, _) => Some(Encoding::Json),
            _ if has_schema => None,
            (Kind::Interval, _) => Some(Encoding::Duration(MICRO)),
            (Kind::Blob, _) => Some(Encoding::Bytes),
            // The source's precision decides between milliseconds and microseconds, and a small number may be either.
            (Kind::Time { .. }, _) => {
                let is_sure = value.get().parse().is_ok_and(|count: i128| count == 0 || count > DAY / MILLI);
                is_sure.then_some(Encoding::Time(MICRO))
            }
            (Kind::Decimal { .. } | Kind::Number, _) if value.get().starts_with('{') => Some(Encoding::ScaledDecimal),
            (Kind::Decimal { scale }, _) if value.get().starts_with('"') => {
                self.is_base64(&text_of(value)?)?.then_some(Encoding::Decimal(scale))
            }
            _ => None,
        })
    }

    fn is_base64(&self, text: &str) -> Fitted<bool> {
        match self.decimals_in_base64 {
            Some(stated) => Ok(stated),
            None => match (bytes(text).is_some(), text.parse::<f64>().is_ok()) {
                (true, true) => Err(format!(
                    "'{text:.80}' in the column {} may be a number or base64; give the table the option \
                     decimal_encoding, as 'text' or 'base64'",
                    self.column
                )),
                (is_base64, _) => Ok(is_base64),
            },
        }
    }
}

fn expected(encoding: Encoding) -> &'static str {
    match encoding {
        Encoding::Date | Encoding::Timestamp(_) | Encoding::Time(_) => ": it is out of range",
        Encoding::Decimal(_) | Encoding::ScaledDecimal => ", which takes a decimal in base64",
        Encoding::Bits(_) | Encoding::Bytes => ", which takes base64",
        Encoding::TimeInUtc | Encoding::Duration(_) | Encoding::Json => "",
    }
}

/// OpenSSL passes over some faults, so the bytes must also encode to the same text.
fn bytes(text: &str) -> Option<Vec<u8>> {
    base64::decode_block(text).ok().filter(|bytes| base64::encode_block(bytes) == text)
}

fn blob(text: &str) -> Option<String> {
    let mut escaped = String::new();
    bytes(text)?.iter().try_for_each(|byte| write!(escaped, "\\x{byte:02X}")).ok()?;
    Some(escaped)
}

/// A varying length is declared as the largest integer.
fn bits(text: &str, length: Option<i32>) -> Option<String> {
    const LONGEST: usize = 83_886_080;
    let all: String = bytes(text)?.iter().rev().map(|byte| format!("{byte:08b}")).collect();
    let length = length.and_then(|length| usize::try_from(length).ok()).filter(|length| *length <= LONGEST);
    let significant = all.trim_start_matches('0');
    Some("0".repeat(length.unwrap_or(1).saturating_sub(significant.len())) + significant)
}

fn decimal(text: &str, scale: i32) -> Option<String> {
    /// PostgreSQL's limit, which also bounds the zeros that a record can ask for.
    const MOST_DIGITS: u32 = 131_072;
    let mut bytes = bytes(text).filter(|bytes| !bytes.is_empty() && scale.unsigned_abs() <= MOST_DIGITS)?;
    let is_negative = bytes[0] >= 0x80;
    if is_negative {
        bytes.iter_mut().for_each(|byte| *byte = !*byte);
    }
    let mut magnitude = BigNum::from_slice(&bytes).ok()?;
    magnitude.add_word(is_negative.into()).ok()?;
    let (mut digits, places) = (magnitude.to_dec_str().ok()?.to_string(), scale.unsigned_abs() as usize);
    if scale > 0 {
        digits.insert_str(0, &"0".repeat((places + 1).saturating_sub(digits.len())));
        digits.insert(digits.len() - places, '.');
    } else {
        digits += &"0".repeat(places);
    }
    Some(if is_negative { format!("-{digits}") } else { digits })
}

fn scaled_decimal(json: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Scaled {
        scale: i32,
        value: String,
    }
    serde_json::from_str(json).ok().and_then(|Scaled { scale, value }| decimal(&value, scale))
}

/// Whole units are counted exactly, since a float has too few digits for nanoseconds since 1970.
fn nanoseconds(count: &str, unit: i128) -> Option<i128> {
    let (whole, fraction) = count.split_once('.').unwrap_or((count, ""));
    let Some(whole) = whole.parse::<i128>().ok().filter(|_| !fraction.contains(['e', 'E'])) else {
        return Some((count.parse::<f64>().ok()? * unit as f64).round() as i128);
    };
    let fraction = (format!("0.{fraction}").parse::<f64>().ok()? * unit as f64).round() as i128;
    whole.checked_mul(unit)?.checked_add(if count.starts_with('-') { -fraction } else { fraction })
}

fn clock(time: i128) -> String {
    let (seconds, fraction) = (time / SECOND, time % SECOND);
    let fraction = format!(".{fraction:09}");
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn date_and_time(since_1970: i128) -> Option<(String, String)> {
    let date = DateTime::from_timestamp(since_1970.div_euclid(SECOND).try_into().ok()?, 0)?;
    let (year, era) = if date.year() > 0 { (date.year(), "") } else { (1 - date.year(), " (BC)") };
    Some((format!("{year:04}-{:02}-{:02}{era}", date.month(), date.day()), clock(since_1970.rem_euclid(DAY))))
}

fn timestamp(count: &str, unit: i128, zone: &str) -> Option<String> {
    match count {
        // As PostgreSQL's JDBC driver has them, whatever the unit.
        "9223372036825200000" => Some("infinity".to_owned()),
        "-9223372036832400000" => Some("-infinity".to_owned()),
        _ => date_and_time(nanoseconds(count, unit)?).map(|(date, time)| format!("{date} {time}{zone}")),
    }
}

fn interval(length: i128) -> String {
    format!("{} days {} microseconds", length / DAY, length % DAY / MICRO)
}

/// From `P1Y2M3DT4H5M6.78S`.
fn iso_interval(text: &str) -> Option<String> {
    let (mut parts, mut is_time) = (Vec::new(), false);
    for part in text[1..].split_inclusive(|c: char| c.is_ascii_uppercase()) {
        let (count, letter) = part.split_at_checked(part.len() - 1)?;
        match (letter, is_time) {
            ("T", false) if count.is_empty() => is_time = true,
            ("Y", false) => parts.push(format!("{count} years")),
            ("M", false) => parts.push(format!("{count} months")),
            ("D", false) => parts.push(format!("{count} days")),
            ("H", true) => parts.push(format!("{count} hours")),
            ("M", true) => parts.push(format!("{count} minutes")),
            ("S", true) => parts.push(format!("{} microseconds", nanoseconds(count, SECOND)? / MICRO)),
            _ => return None,
        }
    }
    Some(parts.join(" "))
}
