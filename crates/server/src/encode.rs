//! DuckDB's values in PostgreSQL's text and binary forms.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};
use db::{Builder, Cursor, Scalar};
use postgres::types::Type;
use postgres_protocol::types::ArrayDimension;
use postgres_protocol::{IsNull, types as binary};

use crate::failure::{Failure, Served};
use crate::types::{Column, element, is_textual};

/// PostgreSQL counts from 2000-01-01.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

/// One value; `None` is NULL.
type Cell = Option<Vec<u8>>;

/// A chunk's rows, each as the body of a `DataRow`, which is also a row of a binary `COPY`.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    taken: usize,
}

impl Batch {
    pub fn take_row(&mut self) -> Option<&[u8]> {
        let end = *self.ends.get(self.taken)?;
        let start = self.taken.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.taken += 1;
        Some(&self.bytes[start..end])
    }
}

fn put_value(bytes: &mut Vec<u8>, value: Option<&[u8]>) {
    bytes.put_i32(value.map_or(-1, |value| value.len() as i32));
    bytes.put_slice(value.unwrap_or_default());
}

/// DuckDB's text for a value, as PostgreSQL spells it.
fn respelled<'t>(ty: &Type, text: &'t str) -> Cow<'t, str> {
    match (ty, text) {
        (&Type::BOOL, _) => text.get(..1).unwrap_or(text).into(),
        (&Type::FLOAT4 | &Type::FLOAT8, "inf") => "Infinity".into(),
        (&Type::FLOAT4 | &Type::FLOAT8, "-inf") => "-Infinity".into(),
        (&Type::FLOAT4 | &Type::FLOAT8, "nan" | "-nan") => "NaN".into(),
        (&Type::DATE | &Type::TIMESTAMP | &Type::TIMESTAMPTZ, _) if text.contains('(') => {
            (text.replace(" (BC)", "") + " BC").into()
        }
        (&Type::TIME | &Type::TIMESTAMP | &Type::TIMESTAMPTZ, _) => {
            let Some((whole, rest)) = text.split_once('.') else { return text.into() };
            let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
            if digits > 6 { format!("{whole}.{}{}", &rest[..6], &rest[digits..]).into() } else { text.into() }
        }
        // DuckDB leaves out the zero where a decimal has no digit before its point.
        (&Type::NUMERIC, _) if text.trim_start_matches('-').starts_with('.') => text.replacen('.', "0.", 1).into(),
        _ => text.into(),
    }
}

/// Such as `01:02:03.5`. The hours may exceed a day.
pub fn clock(micros: u64) -> String {
    let (seconds, fraction) = (micros / 1_000_000, format!(".{:06}", micros % 1_000_000));
    format!(
        "{:02}:{:02}:{:02}{}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60,
        fraction.trim_end_matches('0').trim_end_matches('.')
    )
}

fn interval_text(months: i32, days: i32, micros: i64) -> String {
    let (mut parts, mut follows_negative) = (Vec::new(), false);
    for (count, unit) in
        [(months / 12, "year"), (months % 12, "mon"), (days, "day")].into_iter().filter(|part| part.0 != 0)
    {
        let sign = if follows_negative && count > 0 { "+" } else { "" };
        parts.push(format!("{sign}{count} {unit}{}", if count == 1 { "" } else { "s" }));
        follows_negative = count < 0;
    }
    if micros != 0 || parts.is_empty() {
        let sign = if micros < 0 {
            "-"
        } else if follows_negative {
            "+"
        } else {
            ""
        };
        parts.push(format!("{sign}{}", clock(micros.unsigned_abs())));
    }
    parts.join(" ")
}

/// Groups of four digits, counted from the point. `scale` of `digits` follow that.
pub fn numeric(is_negative: bool, digits: &str, scale: usize) -> Vec<u8> {
    let whole = digits.len().saturating_sub(scale).div_ceil(4);
    let padded = "0".repeat(whole * 4 + scale - digits.len()) + digits + &"0".repeat(scale.next_multiple_of(4) - scale);
    let group = |four: &[u8]| four.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit & 0xf));
    let groups: Vec<u16> = padded.as_bytes().chunks(4).map(group).collect();
    let end = groups.iter().rposition(|group| *group != 0).map_or(0, |last| last + 1);
    let start = groups[..end].iter().take_while(|group| **group == 0).count();
    let weight = if end == 0 { 0 } else { whole as i64 - 1 - start as i64 };
    let header = [(end - start) as u16, weight as u16, if is_negative { 0x4000 } else { 0 }, scale as u16];
    header.iter().chain(&groups[start..end]).flat_map(|word| word.to_be_bytes()).collect()
}

struct Encoder<'t> {
    ty: &'t Type,
    is_binary: bool,
}

impl Encoder<'_> {
    fn item(&self) -> &Type {
        element(self.ty).unwrap_or(self.ty)
    }

    /// `None` leaves it to DuckDB's text.
    fn text(&self, value: Scalar) -> Option<String> {
        Some(match value {
            Scalar::Boolean(flag) => if flag { "t" } else { "f" }.to_owned(),
            Scalar::Integer(number) => number.to_string(),
            Scalar::Text(text) | Scalar::Json(text) => respelled(self.item(), text).into_owned(),
            Scalar::Blob(bytes) if *self.item() == Type::BYTEA => format!("\\x{}", hex::encode(bytes)),
            Scalar::Interval { months, days, micros } => interval_text(months, days, micros),
            _ => return None,
        })
    }

    /// `None` if the value is not of the type.
    fn binary(&self, value: Scalar) -> Option<Vec<u8>> {
        let whole = match value {
            Scalar::Integer(number) => Some(number.into()),
            Scalar::Huge(number) => Some(number),
            _ => None,
        };
        let decimal = |digits: i128, scale: u8| numeric(digits < 0, &digits.unsigned_abs().to_string(), scale.into());
        let mut bytes = BytesMut::new();
        let out = &mut bytes;
        match (self.item(), value) {
            (&Type::BOOL, Scalar::Boolean(flag)) => binary::bool_to_sql(flag, out),
            (&Type::INT2 | &Type::INT2_VECTOR, _) => binary::int2_to_sql(whole?.try_into().ok()?, out),
            (&Type::INT4, _) => binary::int4_to_sql(whole?.try_into().ok()?, out),
            (&Type::OID, _) => binary::oid_to_sql(whole?.try_into().ok()?, out),
            (&Type::INT8, _) => binary::int8_to_sql(whole?.try_into().ok()?, out),
            (&Type::FLOAT4, Scalar::Double(number)) => binary::float4_to_sql(number as f32, out),
            (&Type::FLOAT8, Scalar::Double(number)) => binary::float8_to_sql(number, out),
            (&Type::BYTEA, Scalar::Blob(bytes)) => binary::bytea_to_sql(bytes, out),
            (&Type::UUID, Scalar::Uuid(id)) => binary::uuid_to_sql(id.to_be_bytes(), out),
            (&Type::DATE, Scalar::Date(days @ (i32::MIN | i32::MAX))) => binary::date_to_sql(days, out),
            (&Type::DATE, Scalar::Date(days)) => binary::date_to_sql(days.saturating_sub(EPOCH_DAYS), out),
            (&Type::TIME, Scalar::Time { micros, .. }) => binary::time_to_sql(micros, out),
            (&Type::TIMESTAMP | &Type::TIMESTAMPTZ, Scalar::Timestamp { micros, .. }) => binary::timestamp_to_sql(
                if micros == i64::MAX { micros } else { micros.saturating_sub(EPOCH_MICROS) },
                out,
            ),
            // The library has no form for the rest.
            (&Type::NUMERIC, Scalar::Decimal { digits, scale }) => return Some(decimal(digits, scale)),
            (&Type::NUMERIC, Scalar::UnsignedHuge(number)) => return Some(numeric(false, &number.to_string(), 0)),
            (&Type::NUMERIC, Scalar::Text(text)) => {
                return Some(numeric(text.starts_with('-'), text.trim_start_matches('-'), 0));
            }
            (&Type::NUMERIC, _) => return Some(decimal(whole?, 0)),
            (&Type::TIMETZ, Scalar::Time { micros, offset_seconds }) => {
                out.put_i64(micros);
                out.put_i32(-offset_seconds?);
            }
            (&Type::INTERVAL, Scalar::Interval { months, days, micros }) => {
                out.put_i64(micros);
                [days, months].into_iter().for_each(|count| out.put_i32(count));
            }
            _ => return None,
        }
        Some(bytes.into())
    }
}

impl Builder for Encoder<'_> {
    type Cell = Cell;
    type Error = Failure;

    fn failure(&self, message: String) -> Failure {
        Failure::new("22000", message)
    }

    fn scalar(&self, value: Scalar) -> Served<Option<Cell>> {
        match value {
            Scalar::Null => Ok(Some(None)),
            _ if !self.is_binary || is_textual(self.item()) => Ok(self.text(value).map(|text| Some(text.into_bytes()))),
            _ => self.binary(value).map(|bytes| Some(Some(bytes))).ok_or_else(Failure::changed_columns),
        }
    }

    fn list(&self, items: Vec<Cell>) -> Served<Cell> {
        if self.is_binary {
            let (item, mut bytes) = (element(self.ty).ok_or_else(Failure::changed_columns)?, BytesMut::new());
            let dimension = (!items.is_empty()).then_some(ArrayDimension { len: items.len() as i32, lower_bound: 1 });
            let write = |item: Cell, out: &mut BytesMut| {
                Ok(item.map_or(IsNull::Yes, |value| {
                    out.put_slice(&value);
                    IsNull::No
                }))
            };
            binary::array_to_sql(dimension, item.oid(), items, write, &mut bytes)
                .map_err(|error| self.failure(error.to_string()))?;
            return Ok(Some(bytes.into()));
        }
        if *self.ty == Type::INT2_VECTOR {
            return Ok(Some(items.into_iter().flatten().collect::<Vec<_>>().join(&b' ')));
        }
        let mut bytes = Vec::new();
        let is_special = |byte: &u8| b"{},\"\\\x0b".contains(byte) || byte.is_ascii_whitespace();
        for item in items {
            bytes.push(b',');
            match item {
                Some(text) if text.is_empty() || text.eq_ignore_ascii_case(b"null") || text.iter().any(is_special) => {
                    let escaped =
                        text.iter().flat_map(|byte| b"\"\\".contains(byte).then_some(b'\\').into_iter().chain([*byte]));
                    bytes.extend([b'"'].into_iter().chain(escaped).chain([b'"']));
                }
                plain => bytes.put_slice(plain.as_deref().unwrap_or(b"NULL")),
            }
        }
        Ok(Some([b"{", bytes.get(1..).unwrap_or_default(), b"}"].concat()))
    }

    fn tuple(&self, items: Vec<Cell>) -> Served<Cell> {
        self.list(items)
    }

    fn pairs(&self, _: &[Cell], _: Vec<Cell>) -> Served<Cell> {
        Err(Failure::changed_columns())
    }
}

/// How one column is sent.
pub struct Encoding {
    ty: Type,
    is_binary: bool,
}

impl Encoding {
    /// `promised` is what the client was told before the statement ran, and may have kept since.
    pub fn of(promised: &[Column], actual: &[Column], is_binary: impl Fn(usize) -> bool) -> Served<Vec<Self>> {
        let each = promised.iter().zip(actual).enumerate().map(|(position, (promised, actual))| {
            let is_binary = is_binary(position) && !is_textual(&promised.ty);
            Self { ty: if is_binary { &promised.ty } else { &actual.ty }.clone(), is_binary }
        });
        if promised.len() == actual.len() { Ok(each.collect()) } else { Err(Failure::changed_columns()) }
    }
}

/// Encodes the cursor's first chunk, which has `rows` rows.
pub fn encode(cursor: &Cursor, rows: usize, encodings: &[Encoding]) -> Served<Batch> {
    let mut columns = Vec::new();
    for (position, Encoding { ty, is_binary }) in encodings.iter().enumerate() {
        // DuckDB casts a whole column to text much faster than it gives the values one by one.
        columns.push(match *is_binary || element(ty).is_some() || [Type::BYTEA, Type::INTERVAL].contains(ty) {
            true => (None, cursor.cells(&Encoder { ty, is_binary: *is_binary }, 0, position)?),
            false => (Some(cursor.texts(position, *ty == Type::JSON)?), Vec::new()),
        });
    }
    let mut batch = Batch::default();
    for row in 0..rows {
        batch.bytes.put_i16(columns.len() as i16);
        for ((texts, cells), Encoding { ty, .. }) in columns.iter().zip(encodings) {
            match texts {
                Some(texts) => put_value(
                    &mut batch.bytes,
                    texts.get(row, 0).map(|text| respelled(ty, text)).as_deref().map(str::as_bytes),
                ),
                None => put_value(&mut batch.bytes, cells[row].as_deref()),
            }
        }
        batch.ends.push(batch.bytes.len());
    }
    Ok(batch)
}
