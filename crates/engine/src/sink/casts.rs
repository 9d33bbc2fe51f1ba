//! Which values may go into a column of another type. Types are as DuckDB spells them.

use compiler::sql::is_nested;
use db::FromValue;

use crate::bind::{ObjectName, TableColumn};
use crate::error::{Error, Result};
use crate::settings::CastMode;

/// Each with its bits, and the digits of its largest value.
const INTEGERS: [(&str, u32, u32); 5] =
    [("TINYINT", 8, 3), ("SMALLINT", 16, 5), ("INTEGER", 32, 10), ("BIGINT", 64, 19), ("HUGEINT", 128, 39)];

/// Whether it is signed, its bits, and its digits.
fn integer(ty: &str) -> Option<(bool, u32, u32)> {
    let signed = ty.strip_prefix('U').unwrap_or(ty);
    let (_, bits, digits) = INTEGERS.iter().find(|(name, ..)| *name == signed)?;
    Some((signed == ty, *bits, digits + u32::from(ty == "UBIGINT")))
}

/// The digits before and after the point.
fn digits(ty: &str) -> Option<(u32, u32)> {
    let Some(parameters) = ty.strip_prefix("DECIMAL(") else { return integer(ty).map(|(_, _, digits)| (digits, 0)) };
    let (width, scale) = parameters.strip_suffix(')')?.split_once(',')?;
    let (width, scale): (u32, u32) = (width.trim().parse().ok()?, scale.trim().parse().ok()?);
    Some((width - scale, scale))
}

pub fn is_lossless(from: &str, to: &str) -> bool {
    if let (Some((has_sign, bits, _)), Some((keeps_sign, room, _))) = (integer(from), integer(to)) {
        return if has_sign == keeps_sign { bits <= room } else { keeps_sign && bits < room };
    }
    match (digits(from), to) {
        _ if from == to || from.trim_matches('"') == "NULL" => true,
        (Some((whole, fraction)), "DOUBLE") => whole + fraction <= 15,
        (Some((whole, fraction)), "FLOAT") => whole + fraction <= 6,
        (Some(from), _) if integer(to).is_none() => digits(to).is_some_and(|to| from.0 <= to.0 && from.1 <= to.1),
        (_, "DOUBLE") => from == "FLOAT",
        (_, "VARCHAR") => from == "JSON" || (from.starts_with("ENUM") && !is_nested(from)),
        (_, "TIMESTAMP") => ["DATE", "TIMESTAMP_S", "TIMESTAMP_MS"].contains(&from),
        (_, "TIMESTAMP WITH TIME ZONE") => ["DATE", "TIMESTAMP"].contains(&from),
        _ => false,
    }
}

/// The strictest cast mode that allows it; `None` if none does.
fn mode_needed(from: &str, to: &str) -> Option<CastMode> {
    match () {
        _ if is_lossless(from, to) => Some(CastMode::Strict),
        _ if is_nested(from) || is_nested(to) => None,
        _ if from == "VARCHAR" => Some(CastMode::Assign),
        _ => Some(CastMode::Explicit),
    }
}

/// Whether DuckDB would refuse a whole number that does not fit, and so lose nothing.
pub fn checks_range(from: &str, to: &str) -> bool {
    integer(from).is_some() && digits(to).is_some()
}

pub fn check_cast(from: &TableColumn, to: &TableColumn, sink: &ObjectName, mode: CastMode) -> Result<()> {
    let needed = mode_needed(&from.type_name, &to.type_name);

    if needed.is_some_and(|needed| needed <= mode) {
        return Ok(());
    }
    let error = Error::new(format!(
        "the column {} of {sink} is {}, and cast mode {mode} does not let it take {}",
        to.name, to.type_name, from.type_name
    ));
    let other_way = needed.map(|needed| format!(", or use the cast mode '{needed}'")).unwrap_or_default();
    Err(error.with_hint(format!("write a CAST to {}{other_way}", to.type_name)))
}

/// The mode that an option or a stored definition names.
pub fn parse_cast_mode(word: &str) -> Option<CastMode> {
    CastMode::from_value(&word.to_ascii_lowercase().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_needs_its_mode() {
        for (from, to, mode) in [
            ("INTEGER", "BIGINT", Some(CastMode::Strict)),
            ("UINTEGER", "BIGINT", Some(CastMode::Strict)),
            ("INTEGER", "DECIMAL(12,2)", Some(CastMode::Strict)),
            ("DECIMAL(9,2)", "DOUBLE", Some(CastMode::Strict)),
            ("VARCHAR", "BIGINT", Some(CastMode::Assign)),
            ("BIGINT", "INTEGER", Some(CastMode::Explicit)),
            ("INTEGER", "UBIGINT", Some(CastMode::Explicit)),
            ("BIGINT", "DOUBLE", Some(CastMode::Explicit)),
            ("DECIMAL(9,2)", "BIGINT", Some(CastMode::Explicit)),
            ("INTEGER", "VARCHAR", Some(CastMode::Explicit)),
            ("INTEGER[]", "BIGINT[]", None),
            ("VARCHAR", "STRUCT(a INTEGER)", None),
        ] {
            assert_eq!(mode_needed(from, to), mode, "{from} to {to}");
        }
    }
}
