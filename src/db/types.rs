//! A type's name, and the collations in it, which that name leaves out.

use libduckdb_sys::v2 as c;

use super::DbResult;
use super::handle::{Owned, copy_text, output, rendered, value_text};
use crate::sql::{identifier, literal};

type Handle = c::duckdb_v2_logical_type_handle;

/// # Safety
/// `ty` must be live.
pub unsafe fn name(ty: Handle) -> DbResult<String> {
    rendered(|text, size, length, error| unsafe { c::duckdb_v2_logical_type_to_text(ty, text, size, length, error) })
}

/// The collation of a `VARCHAR`.
///
/// # Safety
/// `ty` must be live.
pub unsafe fn collation(ty: Handle) -> DbResult<Option<String>> {
    unsafe { parameters(ty) }?.first().map(|(_, collation)| value_text(collation)).transpose()
}

/// The type as SQL that keeps its collations, if it has any. `COLLATE` cannot stand inside a type, but a quoted
/// `"varchar"` takes the collation as its parameter.
///
/// # Safety
/// `ty` must be live.
pub unsafe fn with_collations(ty: Handle) -> DbResult<Option<String>> {
    use c::DUCKDB_V2_LOGICAL_TYPE_ID::*;
    unsafe {
        let id =
            output(DUCKDB_V2_LOGICAL_TYPE_ID_INVALID, |out, error| c::duckdb_v2_logical_type_get_id(ty, out, error))?;
        let keyword = match id {
            DUCKDB_V2_LOGICAL_TYPE_ID_VARCHAR => {
                return Ok(collation(ty)?.map(|collation| format!("\"varchar\"({})", literal(&collation))));
            }
            DUCKDB_V2_LOGICAL_TYPE_ID_LIST | DUCKDB_V2_LOGICAL_TYPE_ID_ARRAY => None,
            DUCKDB_V2_LOGICAL_TYPE_ID_STRUCT => Some("STRUCT"),
            DUCKDB_V2_LOGICAL_TYPE_ID_TUPLE => Some("TUPLE"),
            DUCKDB_V2_LOGICAL_TYPE_ID_MAP => Some("MAP"),
            DUCKDB_V2_LOGICAL_TYPE_ID_UNION => Some("UNION"),
            _ => return Ok(None),
        };
        let (mut parts, mut is_collated) = (Vec::new(), false);
        for (field, parameter) in parameters(ty)? {
            let child = Owned::new(c::duckdb_v2_logical_type_destroy, |out, error| {
                c::duckdb_v2_value_get_type(parameter.raw, out, error)
            });
            let Ok(child) = child else {
                // An array's length is a parameter too, but no type.
                parts.push(value_text(&parameter)?);
                continue;
            };
            let collated = with_collations(child.raw)?;
            is_collated |= collated.is_some();
            let text = collated.map_or_else(|| name(child.raw), Ok)?;
            parts.push(if field.is_empty() { text } else { format!("{} {text}", identifier(&field)) });
        }
        Ok(match (keyword, parts.as_slice()) {
            (Some(keyword), _) if is_collated => Some(format!("{keyword}({})", parts.join(", "))),
            (None, [item, length @ ..]) if is_collated => Some(format!("{item}[{}]", length.concat())),
            _ => None,
        })
    }
}

unsafe fn parameters(ty: Handle) -> DbResult<Vec<(String, Owned<c::_duckdb_v2_value>)>> {
    let count = output(0, |out, error| unsafe { c::duckdb_v2_logical_type_get_param_count(ty, out, error) })?;
    let parameter = |index: u64| unsafe {
        let mut name = c::duckdb_v2_str::default();
        let value = Owned::new(c::duckdb_v2_value_destroy, |out, error| {
            c::duckdb_v2_logical_type_get_param(ty, index, &mut name, out, error)
        })?;
        Ok((copy_text(name), value))
    };
    (0..count).map(parameter).collect()
}
