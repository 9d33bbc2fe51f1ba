//! PostgreSQL's values, which come as text, as DuckDB's. One that its column cannot hold is noticed, and never rounded.

use std::borrow::Cow;
use std::sync::Arc;

use chrono::{NaiveDate, NaiveTime};
use compiler::sql::{list, literal};
use duckdb::arrow::array::{
    ArrayBuilder, ArrayRef, Date32Builder, LargeBinaryBuilder, LargeListArray, LargeStringBuilder, NullBufferBuilder,
    TimestampMicrosecondBuilder,
};
use duckdb::arrow::buffer::OffsetBuffer;
use duckdb::arrow::datatypes::Field;
use postgres::types::Type;
use serde::{Deserialize, Serialize};

use super::shape::Column;

const MOST_DIGITS: u32 = 38;

/// The decimals of a `numeric` that names none, until a value has more.
const USUAL_SCALE: u32 = 9;

/// The type of a column of ours. It is part of the format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Text,
    /// `char(n)`, whose trailing blanks do not count.
    Padded,
    /// A type to which DuckDB casts each of PostgreSQL's spellings exactly.
    Cast(String),
    Decimal(u32, u32),
    Date,
    /// With whether it has a time zone.
    Timestamp(bool),
    Interval,
    Json,
    Bytes,
    Enum(Vec<String>),
    List(Box<Kind>),
}

impl Kind {
    pub fn of(column: &Column) -> Self {
        let cast = |name: &str| Self::Cast(name.to_owned());
        let item = match (&column.labels, Type::from_oid(column.base)) {
            (Some(labels), _) => Self::Enum(labels.clone()),
            (_, Some(Type::BOOL)) => cast("BOOLEAN"),
            (_, Some(Type::INT2)) => cast("SMALLINT"),
            (_, Some(Type::INT4)) => cast("INTEGER"),
            (_, Some(Type::INT8)) => cast("BIGINT"),
            (_, Some(Type::OID)) => cast("UINTEGER"),
            (_, Some(Type::FLOAT4)) => cast("FLOAT"),
            (_, Some(Type::FLOAT8)) => cast("DOUBLE"),
            (_, Some(Type::UUID)) => cast("UUID"),
            (_, Some(Type::TIME)) => cast("TIME"),
            (_, Some(Type::TIMETZ)) => cast("TIME WITH TIME ZONE"),
            (_, Some(Type::NUMERIC)) => {
                match u32::try_from(column.modifier - 4).map(|both| (both >> 16, both & 0xffff)) {
                    Ok((width, scale)) if width <= MOST_DIGITS && scale <= width => Self::Decimal(width, scale),
                    _ => Self::Decimal(MOST_DIGITS, USUAL_SCALE),
                }
            }
            (_, Some(Type::DATE)) => Self::Date,
            (_, Some(Type::TIMESTAMP)) => Self::Timestamp(false),
            (_, Some(Type::TIMESTAMPTZ)) => Self::Timestamp(true),
            (_, Some(Type::INTERVAL)) => Self::Interval,
            (_, Some(Type::JSON | Type::JSONB)) => Self::Json,
            (_, Some(Type::BYTEA)) => Self::Bytes,
            (_, Some(Type::BPCHAR)) => Self::Padded,
            _ => Self::Text,
        };
        match column.dimensions {
            Some(dimensions) => (0..dimensions).fold(item, |item, _| Self::List(Box::new(item))),
            None => Self::Text,
        }
    }

    pub fn sql(&self) -> String {
        match self {
            Self::Text | Self::Padded => "VARCHAR".to_owned(),
            Self::Cast(name) => name.clone(),
            Self::Decimal(width, scale) => format!("DECIMAL({width},{scale})"),
            Self::Date => "DATE".to_owned(),
            Self::Timestamp(has_zone) => if *has_zone { "TIMESTAMP WITH TIME ZONE" } else { "TIMESTAMP" }.to_owned(),
            Self::Interval => "INTERVAL".to_owned(),
            Self::Json => "JSON".to_owned(),
            Self::Bytes => "BLOB".to_owned(),
            Self::Enum(labels) => format!("ENUM({})", list(labels, |label| literal(label))),
            Self::List(item) => format!("{}[]", item.sql()),
        }
    }

    /// One that holds all the values that were seen.
    pub fn widened(&self, seen: &Seen) -> Self {
        match self {
            Self::Decimal(..) if !seen.has_other && seen.whole + seen.scale <= MOST_DIGITS => {
                Self::Decimal(MOST_DIGITS, seen.scale.max(USUAL_SCALE.min(MOST_DIGITS - seen.whole)))
            }
            Self::List(item) if item.widened(seen) != Self::Text => Self::List(Box::new(item.widened(seen))),
            _ => Self::Text,
        }
    }
}

/// What is known of a column's values.
#[derive(Default)]
pub struct Seen {
    /// The start of the first that did not fit.
    pub misfit: Option<String>,
    /// The most digits before and after a number's point.
    whole: u32,
    scale: u32,
    /// Whether one did not fit for another cause than its digits.
    has_other: bool,
}

enum Values {
    Text(LargeStringBuilder),
    Days(Date32Builder),
    Micros(TimestampMicrosecondBuilder),
    Bytes(LargeBinaryBuilder),
    Lists(Vec<usize>, NullBufferBuilder, Box<Values>),
}

/// Collects a column, as an array that DuckDB casts exactly to the column's type.
pub struct ColumnBuilder<'a> {
    kind: &'a Kind,
    values: Values,
    pub seen: Seen,
}

impl<'a> ColumnBuilder<'a> {
    pub fn new(kind: &'a Kind) -> Self {
        Self { kind, values: Values::new(kind), seen: Seen::default() }
    }

    /// Once a value has not fitted, the arrays are of no use.
    pub fn push(&mut self, value: Option<&[u8]>) {
        let text = value.map(str::from_utf8).transpose().ok();
        if text.and_then(|text| self.values.push(self.kind, text, &mut self.seen)).is_none() {
            self.seen.has_other = true;
        } else if !matches!(self.seen.misfit.as_deref(), Some("")) {
            return;
        }
        if self.seen.misfit.as_ref().is_none_or(String::is_empty) {
            self.seen.misfit = Some(String::from_utf8_lossy(value.unwrap_or_default()).chars().take(60).collect());
        }
    }

    /// Leaves it empty.
    pub fn finish(&mut self) -> ArrayRef {
        let mut values = std::mem::replace(&mut self.values, Values::new(self.kind));
        if self.seen.misfit.is_some() { Values::new(self.kind).finish() } else { values.finish() }
    }
}

impl Values {
    fn new(kind: &Kind) -> Self {
        match kind {
            Kind::Date => Self::Days(Date32Builder::new()),
            Kind::Timestamp(has_zone) => {
                Self::Micros(TimestampMicrosecondBuilder::new().with_timezone_opt(has_zone.then_some("UTC")))
            }
            Kind::Bytes => Self::Bytes(LargeBinaryBuilder::new()),
            Kind::List(item) => Self::Lists(Vec::new(), NullBufferBuilder::new(0), Box::new(Self::new(item))),
            _ => Self::Text(LargeStringBuilder::new()),
        }
    }

    fn push(&mut self, kind: &Kind, text: Option<&str>, seen: &mut Seen) -> Option<()> {
        fn read<'a, T>(text: Option<&'a str>, parse: impl FnOnce(&'a str) -> Option<T>) -> Option<Option<T>> {
            text.map_or(Some(None), |text| parse(text).map(Some))
        }
        match (self, kind) {
            (Self::Text(own), _) => own.append_option(read(text, |text| spelled(kind, text, seen))?),
            (Self::Days(own), _) => own.append_option(read(text, days_of)?),
            (Self::Micros(own), _) => own.append_option(read(text, micros_of)?),
            (Self::Bytes(own), _) => own.append_option(read(text, |text| hex::decode(text.strip_prefix("\\x")?).ok())?),
            (Self::Lists(lengths, present, values), Kind::List(item)) => {
                let items = read(text, |text| items_of(text, matches!(**item, Kind::List(_))))?;
                present.append(items.is_some());
                lengths.push(items.as_ref().map_or(0, Vec::len));
                items.iter().flatten().try_for_each(|own| values.push(item, own.as_deref(), seen))?
            }
            (Self::Lists(..), _) => return None,
        }
        Some(())
    }

    fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Text(own) => ArrayBuilder::finish(own),
            Self::Days(own) => ArrayBuilder::finish(own),
            Self::Micros(own) => ArrayBuilder::finish(own),
            Self::Bytes(own) => ArrayBuilder::finish(own),
            Self::Lists(lengths, present, values) => {
                let (offsets, values) = (OffsetBuffer::from_lengths(lengths.drain(..)), values.finish());
                let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
                Arc::new(LargeListArray::new(field, offsets, values, present.finish()))
            }
        }
    }
}

/// As DuckDB reads it. A number with too many digits is noted in `seen`, by an empty misfit if it is the first.
fn spelled<'a>(kind: &Kind, text: &'a str, seen: &mut Seen) -> Option<Cow<'a, str>> {
    let fits = match kind {
        Kind::Padded => return Some(text.trim_end_matches(' ').into()),
        Kind::Interval => return interval_of(text).map(Cow::Owned),
        Kind::Decimal(width, scale) => {
            let (whole, decimals) = text.split_once('.').unwrap_or((text, ""));
            let own =
                [whole.trim_start_matches(['-', '0']), decimals.trim_end_matches('0')].map(|part| part.len() as u32);
            (seen.whole, seen.scale) = (seen.whole.max(own[0]), seen.scale.max(own[1]));
            if own[0] > width - scale || own[1] > *scale {
                seen.misfit.get_or_insert_default();
            }
            text.ends_with(|last: char| last.is_ascii_digit())
        }
        Kind::Enum(labels) => labels.iter().any(|label| label == text),
        Kind::Json => !text.contains("\\u") || has_whole_characters(text),
        _ => true,
    };
    fits.then_some(text.into())
}

/// PostgreSQL's `json` takes half of a surrogate pair, and DuckDB's does not.
fn has_whole_characters(json: &str) -> bool {
    let json = json.replace("\\\\", " ");
    let units = json.split("\\u").skip(1).flat_map(|rest| {
        let unit = rest.get(..4).and_then(|digits| u16::from_str_radix(digits, 16).ok());
        unit.into_iter().chain((rest.len() > 4).then_some(0))
    });
    char::decode_utf16(units).all(|character| character.is_ok())
}

fn date_of(text: &str, is_before_christ: bool) -> Option<NaiveDate> {
    let mut parts = text.split('-').map(str::parse::<u32>);
    let (year, month, day) = (parts.next()?.ok()? as i32, parts.next()?.ok()?, parts.next()?.ok()?);
    NaiveDate::from_ymd_opt(if is_before_christ { 1 - year } else { year }, month, day)
}

fn days_of(text: &str) -> Option<i32> {
    match text {
        "infinity" => Some(i32::MAX),
        "-infinity" => Some(-i32::MAX),
        _ => Some(date_of(text.trim_end_matches(" BC"), text.ends_with(" BC"))?.to_epoch_days()),
    }
}

fn micros_of(text: &str) -> Option<i64> {
    let (date, time) = match text {
        "infinity" => return Some(i64::MAX),
        "-infinity" => return Some(-i64::MAX),
        _ => text.trim_end_matches(" BC").trim_end_matches("+00").split_once(' ')?,
    };
    let time: NaiveTime = time.parse().ok()?;
    Some(date_of(date, text.ends_with(" BC"))?.and_time(time).and_utc().timestamp_micros())
}

/// From ISO 8601, in which each field has its own sign.
fn interval_of(text: &str) -> Option<String> {
    let (mut months, mut days, mut micros, mut is_time) = (0, 0, 0, false);
    for field in text.strip_prefix('P')?.split_inclusive(char::is_alphabetic) {
        let (number, unit) = field.split_at_checked(field.len() - 1)?;
        let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
        let millionths = || format!("{whole}{decimals:0<6}").parse::<i128>().ok();
        match (unit, is_time) {
            ("T", _) => is_time = true,
            ("Y", _) => months += whole.parse::<i64>().ok()? * 12,
            ("M", false) => months += whole.parse::<i64>().ok()?,
            ("D", _) => days += whole.parse::<i64>().ok()?,
            ("H", _) => micros += millionths()? * 3600,
            ("M", true) => micros += millionths()? * 60,
            _ => micros += millionths()?,
        }
    }
    (micros > i64::MIN.into()).then(|| format!("{months} months {days} days {micros} microseconds"))
}

/// The items of an array, which must be arrays themselves if `is_nested`. `None` also if it does not start at 1.
fn items_of(text: &str, is_nested: bool) -> Option<Vec<Option<String>>> {
    let (mut rest, mut items) = (text.strip_prefix('{')?.strip_suffix('}')?, Vec::new());
    while !rest.is_empty() {
        let (mut depth, mut is_quoted, mut is_escaped, mut plain) = (0, false, false, String::new());
        let end = rest.find(|c| {
            match c {
                _ if std::mem::take(&mut is_escaped) => plain.push(c),
                '\\' => is_escaped = true,
                '"' => is_quoted = !is_quoted,
                '{' if !is_quoted => depth += 1,
                '}' if !is_quoted => depth -= 1,
                ',' if !is_quoted && depth == 0 => return true,
                _ => plain.push(c),
            }
            false
        });
        let item = &rest[..end.unwrap_or(rest.len())];
        (item.starts_with('{') == is_nested).then_some(())?;
        items.push((item != "NULL").then(|| if is_nested { item.to_owned() } else { plain }));
        rest = end.map_or("", |end| &rest[end + 1..]);
    }
    Some(items)
}
