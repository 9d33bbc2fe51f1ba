//! Values from a client, in PostgreSQL's text or binary form, as text that DuckDB casts to the same value.

use std::borrow::Cow;
use std::iter::Peekable;
use std::str::Chars;

use bytes::Buf;
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};
use db::Value;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::Type;
use postgres_protocol::types as binary;
use postgres_protocol::types::ArrayValues;

use crate::encode::{EPOCH_DAYS, EPOCH_MICROS, clock};
use crate::failure::{Failure, Served};
use crate::types::{duckdb_type, element, is_textual};

/// As in PostgreSQL.
const MOST_DIMENSIONS: usize = 6;
const WIDEST_DECIMAL: usize = 38;

pub fn decoded<'b>(ty: &Type, bytes: &'b [u8], is_binary: bool) -> Served<Cow<'b, str>> {
    if is_binary && !is_textual(ty) {
        let refusal = || Failure::new("22P03", format!("the bytes are not the binary form of a value of type {ty}"));
        return from_binary(ty, bytes).map(Cow::from).ok_or_else(refusal);
    }
    let text = std::str::from_utf8(bytes).map_err(|_| Failure::new("22021", "the text is not valid UTF-8"))?;
    from_text(ty, text).ok_or_else(|| Failure::new("22P02", format!("the text is not a value of type {ty}")))
}

pub fn parameter(ty: &Type, bytes: Option<&[u8]>, is_binary: bool) -> Served<Value> {
    let Some(bytes) = bytes else { return Ok(Value::Null) };
    let text = decoded(ty, bytes, is_binary)?.into_owned();
    Ok(match duckdb_type(ty) {
        Some(type_name) => Value::Other { type_name: type_name.replace("DECIMAL", &number_type(&text)), text },
        None => Value::Text(text),
    })
}

/// The narrowest type that holds the number, or all the numbers of a list.
pub fn number_type(text: &str) -> String {
    let (mut whole, mut scale) = (1, 0);
    for number in text.split(['[', ']', ',', ' ', '"']).filter(|number| *number != "NULL") {
        let digits = number.trim_start_matches(['-', '+', '0']);
        let (mantissa, exponent) = digits.split_once(['e', 'E']).unwrap_or((digits, "0"));
        let (before, after) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let Some(exponent) = exponent.parse::<i16>().ok().filter(|_| !mantissa.contains(char::is_alphabetic)) else {
            return "DOUBLE".to_owned();
        };
        // DuckDB needs room for the digits before it applies the exponent.
        whole = whole.max(before.len().saturating_add_signed(exponent.max(0).into()));
        scale = scale.max(after.len().saturating_add_signed(-isize::from(exponent)));
    }
    match (whole + scale <= WIDEST_DECIMAL, scale) {
        // As a literal would be.
        (true, 0) if whole < 10 => "INTEGER".to_owned(),
        (true, _) => format!("DECIMAL({},{scale})", whole + scale),
        (false, 0) => "BIGNUM".to_owned(),
        (false, _) => "DOUBLE".to_owned(),
    }
}

/// Whether it is a number in digits, perhaps with a sign, a point and an exponent.
pub fn is_number(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit()) && text.trim().parse::<f64>().is_ok()
}

/// DuckDB would round it to fit an integer.
fn has_fraction(text: &str) -> bool {
    match text.split_once('.') {
        _ if text.contains(['e', 'E']) => text.trim().parse::<f64>().is_ok_and(|number| number.fract() != 0.0),
        point => {
            point.is_some_and(|(_, fraction)| is_number(text) && !fraction.trim_end().trim_matches('0').is_empty())
        }
    }
}

/// The bytes that a text stands for: in hex after `\x`, or else as themselves, with `\\` and octal escapes.
pub fn bytes_of(text: &str) -> Option<Vec<u8>> {
    if let Some(digits) = text.strip_prefix("\\x") {
        let groups: Option<Vec<Vec<u8>>> =
            digits.split_ascii_whitespace().map(|group| hex::decode(group).ok()).collect();
        return groups.map(|groups| groups.concat());
    }
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
    loop {
        let (byte, length) = match *rest {
            [] => return Some(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high & 7) << 6 | (middle & 7) << 3 | low & 7, 4)
            }
            [b'\\', ..] => return None,
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest.advance(length);
    }
}

fn blob(bytes: &[u8]) -> String {
    let digit = |half: u8| char::from_digit(half.into(), 16).unwrap_or('0');
    bytes.iter().flat_map(|byte| ['\\', 'x', digit(byte >> 4), digit(byte & 15)]).collect()
}

fn list_item(text: Option<&str>) -> String {
    text.map_or("NULL".to_owned(), |text| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
}

/// For a date or a time that ends in an offset such as `+01` or `-03:30`, the text before that.
pub fn without_offset(text: &str) -> Option<&str> {
    let (before, offset) = text.rsplit_once(['+', '-'])?;
    let is_time = before.starts_with(|c: char| c.is_ascii_digit()) && (before.ends_with(' ') || before.contains(':'));
    (is_time && offset.len() >= 2 && offset.chars().all(|c| c.is_ascii_digit() || c == ':')).then(|| before.trim_end())
}

/// For a timestamp with a space before its offset, the same without. DuckDB would take the offset for a zone's name.
pub fn with_joined_offset(text: &str) -> Option<String> {
    let before = without_offset(text).filter(|before| before.contains(':') && before.contains('-'))?;
    text[before.len()..].strip_prefix(' ').map(|offset| format!("{before}{}", offset.trim_start()))
}

/// An interval in the form of ISO 8601, such as `P1DT2H`, in the words that DuckDB reads.
pub fn from_iso_interval(text: &str) -> Option<String> {
    let text = text.strip_prefix('P')?;
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let of_date = [('Y', "years"), ('M', "months"), ('W', "weeks"), ('D', "days")];
    let of_time = [('H', "hours"), ('M', "minutes"), ('S', "seconds")];
    let mut parts = Vec::new();
    for (mut rest, units) in [(date, &of_date[..]), (time, &of_time[..])] {
        for (letter, unit) in units {
            if let Some((count, after)) = rest.split_once(*letter).filter(|(count, _)| is_number(count)) {
                parts.push(format!("{} {unit}", count.trim_start_matches('+')));
                rest = after;
            }
        }
        rest.is_empty().then_some(())?;
    }
    (!parts.is_empty()).then(|| parts.join(" "))
}

fn from_text<'t>(ty: &Type, text: &'t str) -> Option<Cow<'t, str>> {
    Some(match (ty, element(ty)) {
        (_, Some(item)) if text.starts_with('{') => {
            let mut rest = text.chars().peekable();
            let list = text_array(item, &mut rest, MOST_DIMENSIONS)?;
            rest.all(char::is_whitespace).then_some(list)?.into()
        }
        (&Type::INTERVAL, _) if text.starts_with('P') => from_iso_interval(text)?.into(),
        (&Type::INTERVAL, _) if text.contains('+') => text.replace('+', "").into(),
        (&Type::BYTEA, _) => blob(&bytes_of(text)?).into(),
        (&Type::INT2 | &Type::INT4 | &Type::INT8, _) if has_fraction(text) => return None,
        // PostgreSQL ignores it, and the JDBC driver always sends one.
        (&Type::DATE | &Type::TIME | &Type::TIMESTAMP, _) if without_offset(text).is_some() => {
            without_offset(text)?.into()
        }
        (&Type::TIMESTAMPTZ, _) if with_joined_offset(text).is_some() => with_joined_offset(text)?.into(),
        (&Type::DATE | &Type::TIMESTAMP | &Type::TIMESTAMPTZ, _) if text.ends_with(" BC") => {
            let (date, time) = text.strip_suffix("BC")?.split_once(' ')?;
            format!("{date} (BC) {time}").into()
        }
        _ => text.into(),
    })
}

/// From the opening brace to the closing one.
fn text_array(item: &Type, rest: &mut Peekable<Chars>, dimensions: usize) -> Option<String> {
    let skip_spaces = |rest: &mut Peekable<Chars>| while rest.next_if(|c| c.is_whitespace()).is_some() {};
    let mut items = Vec::new();
    rest.next();
    loop {
        skip_spaces(rest);
        match rest.peek()? {
            '}' if items.is_empty() => {}
            '{' => items.push(text_array(item, rest, dimensions.checked_sub(1)?)?),
            _ => {
                let (is_quoted, mut text) = (rest.next_if_eq(&'"').is_some(), String::new());
                while let Some(c) = rest.next_if(|c| if is_quoted { *c != '"' } else { !",}".contains(*c) }) {
                    text.push(if c == '\\' { rest.next()? } else { c });
                }
                let text = if is_quoted { rest.next().map(|_| text.as_str())? } else { text.trim_end() };
                let is_null = !is_quoted && text.eq_ignore_ascii_case("null");
                items.push(if is_null { list_item(None) } else { list_item(Some(&from_text(item, text)?)) });
            }
        }
        skip_spaces(rest);
        match rest.next()? {
            ',' => {}
            '}' => return Some(format!("[{}]", items.join(", "))),
            _ => return None,
        }
    }
}

/// A length and that many bytes. The outer `None` is for bytes that end too soon, and the inner one for NULL.
pub fn take_value<'b>(bytes: &mut &'b [u8]) -> Option<Option<&'b [u8]>> {
    match bytes.try_get_i32().ok()? {
        -1 => Some(None),
        length => bytes.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

fn binary_array(item: &Type, lengths: &[i32], values: &mut ArrayValues) -> Option<String> {
    let Some((length, inner)) = lengths.split_first() else {
        let text = values.next().ok()??.map(|value| decoded(item, value, true)).transpose().ok()?;
        return Some(list_item(text.as_deref()));
    };
    let items = (0..*length).map(|_| binary_array(item, inner, values)).collect::<Option<Vec<String>>>()?;
    Some(format!("[{}]", items.join(", ")))
}

fn array_text(ty: &Type, bytes: &[u8]) -> Option<String> {
    let (array, declared) = (binary::array_from_sql(bytes).ok()?, element(ty)?);
    let item = Type::from_oid(array.element_type()).filter(|item| element(item).is_none()).unwrap_or(declared.clone());
    let lengths: Vec<i32> = array.dimensions().map(|dimension| Ok(dimension.len)).collect().ok()?;
    let mut values = array.values();
    let text = match lengths.len() {
        count if count > MOST_DIMENSIONS => return None,
        count if count == 0 || lengths.contains(&0) => "[]".to_owned(),
        _ => binary_array(&item, &lengths, &mut values)?,
    };
    values.next().ok()?.is_none().then_some(text)
}

fn date_text(date: NaiveDate) -> String {
    let (is_common_era, year) = date.year_ce();
    format!("{year:04}-{:02}-{:02}{}", date.month(), date.day(), if is_common_era { "" } else { " (BC)" })
}

fn numeric_text(bytes: &mut &[u8]) -> Option<String> {
    let [count, weight, sign, scale] = [(); 4].map(|()| bytes.try_get_u16().ok());
    let groups =
        (0..count?).map(|_| bytes.try_get_u16().ok().filter(|group| *group < 10_000)).collect::<Option<Vec<u16>>>()?;
    let (weight, scale) = (i32::from(weight? as i16), usize::from(scale?));
    // A few bytes could otherwise stand for 100,000 digits.
    if weight > 250 || scale > 1000 {
        return None;
    }
    let group =
        |power: i32| format!("{:04}", usize::try_from(weight - power).ok().and_then(|at| groups.get(at)).unwrap_or(&0));
    let whole: String = (0..=weight.max(0)).rev().map(group).collect();
    let fraction: String = (1..=scale.div_ceil(4) as i32).map(|place| group(-place)).collect();
    let number =
        format!("{:0>1}{}{}", whole.trim_start_matches('0'), if scale > 0 { "." } else { "" }, &fraction[..scale]);
    Some(match sign? {
        0 => number,
        0x4000 => format!("-{number}"),
        0xC000 => "NaN".to_owned(),
        0xD000 => "Infinity".to_owned(),
        0xF000 => "-Infinity".to_owned(),
        _ => return None,
    })
}

fn from_binary(ty: &Type, mut bytes: &[u8]) -> Option<String> {
    Some(match *ty {
        Type::BOOL => binary::bool_from_sql(bytes).ok()?.to_string(),
        Type::INT2 => binary::int2_from_sql(bytes).ok()?.to_string(),
        Type::INT4 => binary::int4_from_sql(bytes).ok()?.to_string(),
        Type::INT8 => binary::int8_from_sql(bytes).ok()?.to_string(),
        Type::OID => binary::oid_from_sql(bytes).ok()?.to_string(),
        Type::FLOAT4 => format!("{:?}", binary::float4_from_sql(bytes).ok()?),
        Type::FLOAT8 => format!("{:?}", binary::float8_from_sql(bytes).ok()?),
        Type::BYTEA => blob(bytes),
        Type::JSONB => binary::text_from_sql(bytes.strip_prefix(&[1])?).ok()?.to_owned(),
        Type::UUID => uuid::Uuid::from_bytes(binary::uuid_from_sql(bytes).ok()?).to_string(),
        Type::DATE => match binary::date_from_sql(bytes).ok()? {
            i32::MAX => "infinity".to_owned(),
            i32::MIN => "-infinity".to_owned(),
            days => date_text(NaiveDate::from_epoch_days(days.checked_add(EPOCH_DAYS)?)?),
        },
        Type::TIME => clock(binary::time_from_sql(bytes).ok()? as u64),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => match binary::timestamp_from_sql(bytes).ok()? {
            i64::MAX => "infinity".to_owned(),
            i64::MIN => "-infinity".to_owned(),
            micros => {
                let time = DateTime::from_timestamp_micros(micros.checked_add(EPOCH_MICROS)?)?;
                let of_day = (time.time() - NaiveTime::MIN).num_microseconds()?.unsigned_abs();
                format!(
                    "{} {}{}",
                    date_text(time.date_naive()),
                    clock(of_day),
                    if *ty == Type::TIMESTAMP { "" } else { "+00" }
                )
            }
        },
        // The library has no form for these three.
        Type::NUMERIC => numeric_text(&mut bytes).filter(|_| bytes.is_empty())?,
        Type::TIMETZ if bytes.len() == 12 => {
            let (micros, west) = (bytes.get_u64(), bytes.get_i32());
            format!(
                "{}{}{}",
                clock(micros),
                if west > 0 { '-' } else { '+' },
                clock(u64::from(west.unsigned_abs()) * 1_000_000)
            )
        }
        Type::INTERVAL if bytes.len() == 16 => {
            let (micros, days, months) = (bytes.get_i64(), bytes.get_i32(), bytes.get_i32());
            format!("{months} months {days} days {micros} microseconds")
        }
        _ => array_text(ty, bytes)?,
    })
}
