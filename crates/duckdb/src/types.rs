//! The columns of a result: their names, their types, and the collations that a type's name leaves out.

use libduckdb_sys::v2 as c;
use libduckdb_sys::v2::DUCKDB_V2_LOGICAL_TYPE_ID::*;

use super::error::DbResult;
use super::handle::{Borrowed, Owned, Schema, Type, ValueHandle, copy_text, output, rendered, value_text};
use openivm_quote::{identifier, literal};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub type_name: String,
    pub collation: Option<String>,
    /// A nested type with the collations inside it, if it has any. `type_name` leaves them out.
    pub collated_type: Option<String>,
}

impl Schema<'_> {
    pub fn columns(&self) -> DbResult<Vec<(String, Type<'_>)>> {
        // SAFETY: the schema is live, and owns the names and types that it hands out.
        unsafe {
            let column = |index: u64| {
                let mut name = c::duckdb_v2_str::default();
                let ty =
                    Borrowed::new(|ty, error| c::duckdb_v2_schema_get_field(self.raw, index, &mut name, ty, error))?;
                Ok((copy_text(name), ty))
            };
            (0..output(0, |out, error| c::duckdb_v2_schema_get_count(self.raw, out, error))?).map(column).collect()
        }
    }

    pub fn types(&self) -> DbResult<Vec<Type<'_>>> {
        Ok(self.columns()?.into_iter().map(|(_, ty)| ty).collect())
    }

    pub fn fields(&self) -> DbResult<Vec<Field>> {
        let field = |(name, ty): (String, Type)| {
            let type_name = ty.name()?;
            let (collation, collated_type) = match type_name.as_str() {
                "VARCHAR" => (ty.collation()?, None),
                name if name.contains("VARCHAR") => (None, ty.with_collations()?),
                _ => (None, None),
            };
            Ok(Field { name, type_name, collation, collated_type })
        };
        self.columns()?.into_iter().map(field).collect()
    }
}

impl<'a> Type<'a> {
    pub fn id(self) -> DbResult<c::DUCKDB_V2_LOGICAL_TYPE_ID> {
        // SAFETY: the type is live.
        output(DUCKDB_V2_LOGICAL_TYPE_ID_INVALID, |out, error| unsafe {
            c::duckdb_v2_logical_type_get_id(self.raw, out, error)
        })
    }

    pub fn name(self) -> DbResult<String> {
        // SAFETY: the type is live, and `rendered` owns the buffer.
        rendered(|text, size, length, error| unsafe {
            c::duckdb_v2_logical_type_to_text(self.raw, text, size, length, error)
        })
    }

    /// Such as a struct's fields with their types.
    pub fn parameters(self) -> DbResult<Vec<(String, ValueHandle<'a>)>> {
        // SAFETY: the type is live, and owns the names that it hands out.
        unsafe {
            let parameter = |index: u64| {
                let mut name = c::duckdb_v2_str::default();
                let value = Owned::new(c::duckdb_v2_value_destroy, |out, error| {
                    c::duckdb_v2_logical_type_get_param(self.raw, index, &mut name, out, error)
                })?;
                Ok((copy_text(name), value))
            };
            let count = output(0, |out, error| c::duckdb_v2_logical_type_get_param_count(self.raw, out, error))?;
            (0..count).map(parameter).collect()
        }
    }

    /// The collation of a `VARCHAR`.
    fn collation(self) -> DbResult<Option<String>> {
        self.parameters()?.first().map(|(_, collation)| value_text(collation)).transpose()
    }

    /// The type as SQL that keeps its collations, if it has any. `COLLATE` cannot stand inside a type, but a quoted
    /// `"varchar"` takes the collation as its parameter.
    fn with_collations(self) -> DbResult<Option<String>> {
        let keyword = match self.id()? {
            DUCKDB_V2_LOGICAL_TYPE_ID_VARCHAR => {
                return Ok(self.collation()?.map(|collation| format!("\"varchar\"({})", literal(&collation))));
            }
            DUCKDB_V2_LOGICAL_TYPE_ID_LIST | DUCKDB_V2_LOGICAL_TYPE_ID_ARRAY => None,
            DUCKDB_V2_LOGICAL_TYPE_ID_STRUCT => Some("STRUCT"),
            DUCKDB_V2_LOGICAL_TYPE_ID_TUPLE => Some("TUPLE"),
            DUCKDB_V2_LOGICAL_TYPE_ID_MAP => Some("MAP"),
            DUCKDB_V2_LOGICAL_TYPE_ID_UNION => Some("UNION"),
            _ => return Ok(None),
        };
        let (mut parts, mut is_collated) = (Vec::new(), false);
        for (field, parameter) in self.parameters()? {
            // SAFETY: the parameter is live.
            let child = Owned::new(c::duckdb_v2_logical_type_destroy, |out, error| unsafe {
                c::duckdb_v2_value_get_type(parameter.raw, out, error)
            });
            let Ok(child) = child else {
                // An array's length is a parameter too, but no type.
                parts.push(value_text(&parameter)?);
                continue;
            };
            let collated = child.borrow().with_collations()?;
            is_collated |= collated.is_some();
            let text = collated.map_or_else(|| child.borrow().name(), Ok)?;
            parts.push(if field.is_empty() { text } else { format!("{} {text}", identifier(&field)) });
        }
        Ok(match (keyword, parts.as_slice()) {
            (Some(keyword), _) if is_collated => Some(format!("{keyword}({})", parts.join(", "))),
            (None, [item, length @ ..]) if is_collated => Some(format!("{item}[{}]", length.concat())),
            _ => None,
        })
    }
}
