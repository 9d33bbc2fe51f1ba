//! Decodes the types and folded constants of a serialised plan.

use std::sync::Arc;

use compiler::ir::{Scalar, Type};
use serde_json::Value;

use super::json::Json;
use super::{Binding, Reader, unsupported};

const MICROS_PER_DAY: i64 = 86_400_000_000;

impl Reader<'_> {
    pub(super) fn ty(&self, json: &Value) -> Binding<Type> {
        let info = &json["type_info"];
        let fields = || -> Binding<Vec<(String, Type)>> {
            let field = |field: &Value| Ok((field.text("first").to_owned(), self.ty(&field["second"])?));
            info.items("child_types").iter().map(field).collect()
        };
        let number = |key: &str| info[key].as_u64().unwrap_or(0);
        Ok(match json.text("id") {
            "VARCHAR" if info.text("alias") == "JSON" => Type::named("JSON"),
            "VARCHAR" => match info["collation"].as_str().or(self.binder.default_collation.as_deref()) {
                Some(collation) => Type::Collated(collation.into()),
                None => Type::Varchar,
            },
            "DECIMAL" => Type::Decimal(number("width") as u8, number("scale") as u8),
            "ENUM" => {
                Type::Enum(info.items("values").iter().map(|label| label.as_str().unwrap_or_default().into()).collect())
            }
            "LIST" => self.ty(&info["child_type"])?.list(),
            "ARRAY" => Type::Array(Arc::new(self.ty(&info["child_type"])?), number("size") as u32),
            "MAP" => match self.ty(&info["child_type"])? {
                Type::Struct(entry) if entry.len() == 2 => {
                    Type::Map(Arc::new(entry[0].1.clone()), Arc::new(entry[1].1.clone()))
                }
                _ => return unsupported("a MAP of unknown shape"),
            },
            "STRUCT" => Type::Struct(fields()?.into()),
            "TUPLE" => Type::Tuple(fields()?.into_iter().map(|(_, ty)| ty).collect()),
            "UNION" => Type::Union(fields()?.into_iter().skip(1).collect()),
            name => Type::named(name),
        })
    }
}

/// A constant of type `ty`, from its serialised storage.
pub fn constant(json: &Value, ty: &Type) -> Binding<Scalar> {
    if json.flag("is_null") {
        return Ok(Scalar::null(ty.clone()));
    }
    let value = &json["value"];
    let children = value.items("children");
    let items = |item: &Type| children.iter().map(|child| constant(child, item)).collect::<Binding<Vec<Scalar>>>();
    // Cast, since an empty list or a NULL item does not carry its type.
    let built = |function: &str, arguments: Vec<Scalar>| Scalar::Cast {
        value: Box::new(Scalar::call(function, arguments, ty.clone())),
        ty: ty.clone(),
        or_null: false,
    };
    let named =
        |child: &Value, (name, ty): &(String, Type)| Ok(Scalar::Named(name.clone(), Box::new(constant(child, ty)?)));
    Ok(match ty {
        Type::List(item) | Type::Array(item, _) => built("list_value", items(item)?),
        Type::Struct(fields) => {
            built("struct_pack", children.iter().zip(fields.iter()).map(|(c, f)| named(c, f)).collect::<Binding<_>>()?)
        }
        Type::Tuple(types) => {
            built("row", children.iter().zip(types.iter()).map(|(c, ty)| constant(c, ty)).collect::<Binding<_>>()?)
        }
        Type::Map(key, item) => {
            let side = |side: usize, ty: &Type| -> Binding<Scalar> {
                let items = children.iter().map(|entry| constant(&entry["value"]["children"][side], ty));
                Ok(Scalar::call("list_value", items.collect::<Binding<Vec<Scalar>>>()?, ty.clone().list()))
            };
            built("map", vec![side(0, key)?, side(1, item)?])
        }
        Type::Union(members) => {
            let tag = value["children"][0]["value"].as_u64().unwrap_or(0) as usize;
            match children.get(tag + 1).zip(members.get(tag)) {
                Some((child, member)) => built("union_value", vec![named(child, member)?]),
                None => return unsupported("a UNION constant without its member"),
            }
        }
        _ => match text(value, ty) {
            Some(text) => Scalar::Literal(Some(text), ty.clone()),
            None => {
                return unsupported(format!(
                    "a constant of type {} that DuckDB does not hand over",
                    compiler::sql::type_name(ty)
                ));
            }
        },
    })
}

fn integer(value: &Value) -> Option<i128> {
    let plain = |value: &Value| value.as_i64().map(i128::from).or(value.as_u64().map(i128::from));
    plain(value).or_else(|| Some(plain(&value["upper"])? << 64 | plain(&value["lower"])?))
}

/// Text that casts to the value.
fn text(value: &Value, ty: &Type) -> Option<String> {
    let string = || Some(value.as_str().unwrap_or_default().to_owned());
    let name = match ty {
        Type::Boolean => return Some(value.as_bool()?.to_string()),
        Type::Varchar | Type::Collated(_) => return string(),
        Type::Enum(labels) => return labels.get(value.as_u64()? as usize).cloned(),
        Type::Decimal(_, scale) => return Some(decimal(integer(value)?, usize::from(*scale))),
        _ if ty.is_integer() => return Some(integer(value)?.to_string()),
        _ if ty.is_float() => return value.as_f64().map(|number| format!("{number:?}")).or_else(string),
        Type::Named(name) => &**name,
        _ => return None,
    };
    match name {
        "JSON" | "BLOB" => string(),
        "UHUGEINT" => Some((integer(value)? as u128).to_string()),
        "UUID" => Some(format!("{:032x}", integer(value)? as u128 ^ 1 << 127)),
        "DATE" => infinity(value.as_i64()?, i32::MAX.into()).or_else(|| Some(date(value.as_i64()?))),
        "TIME" => Some(time(i128::from(value.as_i64()?) * 1000)),
        "TIME_NS" => Some(time(value.as_i64()?.into())),
        "TIME WITH TIME ZONE" => Some(time_with_zone(value.as_u64()?)),
        "TIMESTAMP_S" => timestamp(value.as_i64()?, 1_000_000_000, ""),
        "TIMESTAMP_MS" => timestamp(value.as_i64()?, 1_000_000, ""),
        "TIMESTAMP" => timestamp(value.as_i64()?, 1000, ""),
        "TIMESTAMP_NS" => timestamp(value.as_i64()?, 1, ""),
        "TIMESTAMP WITH TIME ZONE" => timestamp(value.as_i64()?, 1000, "+00"),
        "INTERVAL" => {
            let parts = [("months", "months"), ("days", "days"), ("micros", "microseconds")];
            let given =
                parts.iter().filter(|(key, _)| value[key] != 0).map(|(key, unit)| format!("{} {unit}", value[key]));
            Some(given.reduce(|all, next| format!("{all} {next}")).unwrap_or_else(|| "0 days".into()))
        }
        _ => None,
    }
}

fn decimal(unscaled: i128, scale: usize) -> String {
    let digits = format!("{:0>width$}", unscaled.unsigned_abs(), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!("{}{whole}{}{fraction}", if unscaled < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}

fn infinity(value: i64, largest: i64) -> Option<String> {
    (value.unsigned_abs() == largest.unsigned_abs())
        .then(|| if value > 0 { "infinity" } else { "-infinity" }.to_owned())
}

/// The Gregorian date `days` after 1970-01-01. Its years reach further than any date crate's.
fn date(days: i64) -> String {
    const DAYS_PER_400_YEARS: i64 = 146_097;
    let is_leap = |year: i64| year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    let (mut year, mut day) = (1970 + 400 * days.div_euclid(DAYS_PER_400_YEARS), days.rem_euclid(DAYS_PER_400_YEARS));
    while day >= 365 + i64::from(is_leap(year)) {
        day -= 365 + i64::from(is_leap(year));
        year += 1;
    }
    let mut month = 1;
    for length in [31, 28 + i64::from(is_leap(year)), 31, 30, 31, 30, 31, 31, 30, 31, 30] {
        if day < length {
            break;
        }
        (day, month) = (day - length, month + 1);
    }
    match year > 0 {
        true => format!("{year:04}-{month:02}-{:02}", day + 1),
        false => format!("{:04}-{month:02}-{:02} (BC)", 1 - year, day + 1),
    }
}

fn time(nanos: i128) -> String {
    let (seconds, fraction) = (nanos / 1_000_000_000, format!(".{:09}", nanos % 1_000_000_000));
    format!(
        "{:02}:{:02}:{:02}{}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60,
        fraction.trim_end_matches('0').trim_end_matches('.')
    )
}

/// The low 24 bits count the offset's seconds down from the largest, and the others are microseconds.
fn time_with_zone(bits: u64) -> String {
    const LARGEST_OFFSET: i128 = 16 * 3600 - 1;
    let offset = LARGEST_OFFSET - i128::from(bits & 0xFF_FFFF);
    let sign = if offset < 0 { '-' } else { '+' };
    format!("{}{sign}{}", time(i128::from(bits >> 24) * 1000), time(offset.abs() * 1_000_000_000))
}

fn timestamp(ticks: i64, nanos_per_tick: i128, zone: &str) -> Option<String> {
    let (nanos, per_day) = (i128::from(ticks) * nanos_per_tick, i128::from(MICROS_PER_DAY) * 1000);
    infinity(ticks, i64::MAX).or_else(|| {
        Some(format!("{} {}{zone}", date(nanos.div_euclid(per_day) as i64), time(nanos.rem_euclid(per_day))))
    })
}
