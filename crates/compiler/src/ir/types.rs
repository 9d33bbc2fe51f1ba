//! Column types.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    Boolean,
    Integer,
    BigInt,
    HugeInt,
    Double,
    Varchar,
    /// The type of an untyped NULL.
    Null,
    /// Any other type, by DuckDB's name for it.
    Named(Arc<str>),
    Decimal(u8, u8),
    /// Text that compares under a collation.
    Collated(Arc<str>),
    Enum(Arc<[String]>),
    List(Arc<Type>),
    Array(Arc<Type>, u32),
    Map(Arc<Type>, Arc<Type>),
    Struct(Arc<[(String, Type)]>),
    Tuple(Arc<[Type]>),
    Union(Arc<[(String, Type)]>),
}

impl Type {
    pub fn named(name: &str) -> Self {
        match name {
            "BOOLEAN" => Self::Boolean,
            "INTEGER" => Self::Integer,
            "BIGINT" => Self::BigInt,
            "HUGEINT" => Self::HugeInt,
            "DOUBLE" => Self::Double,
            "VARCHAR" => Self::Varchar,
            "NULL" => Self::Null,
            _ => Self::Named(name.into()),
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        matches!(self, Self::Named(own) if **own == *name)
    }

    pub fn list(self) -> Self {
        Self::List(Arc::new(self))
    }

    /// For a signed integer, the decimal digits that its largest value needs.
    pub fn integer_digits(&self) -> Option<u8> {
        match self {
            Self::Named(name) if **name == *"TINYINT" => Some(3),
            Self::Named(name) if **name == *"SMALLINT" => Some(5),
            Self::Integer => Some(10),
            Self::BigInt => Some(19),
            Self::HugeInt => Some(39),
            _ => None,
        }
    }

    pub fn is_nested(&self) -> bool {
        matches!(
            self,
            Self::List(_) | Self::Array(..) | Self::Map(..) | Self::Struct(_) | Self::Tuple(_) | Self::Union(_)
        )
    }

    pub fn is_integer(&self) -> bool {
        self.integer_digits().is_some()
            || ["UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT"].iter().any(|name| self.is_named(name))
    }

    pub fn is_time(&self) -> bool {
        ["DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"].iter().any(|name| self.is_named(name))
    }

    pub fn is_float(&self) -> bool {
        *self == Self::Double || self.is_named("FLOAT")
    }

    /// Whether DuckDB can keep a unique index on it that agrees with `GROUP BY`.
    pub fn is_indexable(&self) -> bool {
        let named = ["DATE", "TIME", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE", "UUID", "BLOB"]
            .iter()
            .any(|name| self.is_named(name));
        named
            || self.is_integer()
            || self.is_float()
            || matches!(self, Self::Boolean | Self::Varchar | Self::Decimal(..) | Self::Enum(_))
    }

    /// Whether two values can compare equal and still differ: 0.0 and -0.0, a month and 30 days, 'a' and 'A'.
    pub fn has_spellings(&self) -> bool {
        self.any(&|ty| match ty {
            Self::Double | Self::Collated(_) => true,
            Self::Named(name) => ["FLOAT", "DOUBLE", "INTERVAL", "VARIANT", "TIME WITH", "\"varchar\"("]
                .iter()
                .any(|part| name.contains(part)),
            _ => false,
        })
    }

    pub fn has_variant(&self) -> bool {
        self.any(&|ty| matches!(ty, Self::Named(name) if name.contains("VARIANT")))
    }

    /// Whether it is, or holds, a struct or a union with a fixed-size array somewhere inside.
    pub fn has_array_in_struct(&self) -> bool {
        let is_sized =
            |name: &str| name.match_indices(']').any(|(end, _)| name[..end].ends_with(|c: char| c.is_ascii_digit()));
        self.any(&|ty| match ty {
            Self::Struct(_) | Self::Tuple(_) | Self::Union(_) => ty.any(&|part| matches!(part, Self::Array(..))),
            Self::Named(name) => {
                ["STRUCT(", "TUPLE(", "UNION("].iter().any(|kind| name.contains(kind)) && is_sized(name)
            }
            _ => false,
        })
    }

    /// The same type after `change` of each of its parts, from the innermost outwards.
    fn changed(&self, change: &dyn Fn(Self) -> Self) -> Self {
        let inner = |ty: &Self| Arc::new(ty.changed(change));
        let members =
            |fields: &[(String, Self)]| fields.iter().map(|(name, ty)| (name.clone(), ty.changed(change))).collect();
        change(match self {
            Self::List(item) => Self::List(inner(item)),
            Self::Array(item, size) => Self::Array(inner(item), *size),
            Self::Map(key, value) => Self::Map(inner(key), inner(value)),
            Self::Struct(fields) => Self::Struct(members(fields)),
            Self::Union(fields) => Self::Union(members(fields)),
            Self::Tuple(items) => Self::Tuple(items.iter().map(|item| item.changed(change)).collect()),
            _ => self.clone(),
        })
    }

    /// The same type with a list in place of each fixed-size array.
    pub fn with_lists_for_arrays(&self) -> Self {
        self.changed(&|ty| if let Self::Array(item, _) = ty { Self::List(item) } else { ty })
    }

    /// The type in which Parquet keeps its values exactly. It rounds 128-bit integers and intervals, and moves a time
    /// with a zone to UTC.
    pub fn exact_in_parquet(&self) -> Self {
        self.changed(&|ty| match ty {
            Self::HugeInt => Self::Decimal(38, 0),
            _ if ["UHUGEINT", "INTERVAL", "TIME WITH TIME ZONE"].iter().any(|name| ty.is_named(name)) => Self::Varchar,
            _ => ty,
        })
    }

    pub fn has_collation(&self) -> bool {
        self.any(&|ty| matches!(ty, Self::Collated(_)))
    }

    /// Whether it passes the test, or a type inside it does.
    fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::List(item) | Self::Array(item, _) => item.any(test),
                Self::Map(key, value) => key.any(test) || value.any(test),
                Self::Struct(fields) | Self::Union(fields) => fields.iter().any(|(_, ty)| ty.any(test)),
                Self::Tuple(items) => items.iter().any(|ty| ty.any(test)),
                _ => false,
            }
    }

    /// Whether every value of this type has a value in `target`.
    pub fn widens_to(&self, target: &Self) -> bool {
        let digits = |ty: &Self| match ty {
            Self::Decimal(width, scale) => Some((width - scale, *scale)),
            _ => ty.integer_digits().map(|digits| (digits, 0)),
        };
        match (self, target) {
            _ if self == target => true,
            (Self::Null, _) | (_, Self::Varchar | Self::Collated(_)) => true,
            (_, Self::Double) => digits(self).is_some() || self.is_float(),
            (Self::Decimal(..), _) if target.is_integer() => false,
            _ => matches!((digits(self), digits(target)), (Some(from), Some(to)) if from.0 <= to.0 && from.1 <= to.1),
        }
    }
}
