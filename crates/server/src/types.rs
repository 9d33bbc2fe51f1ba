//! Which of PostgreSQL's types stands for each of DuckDB's.

use postgres::types::{Kind, Type};

/// The catalog's columns of PostgreSQL's type `"char"`, which drivers read as a byte.
pub const CATALOG_CHAR: &str = "ENUM('b', 'c', 'd', 'e', 'p', ',')";

/// A type, its array, what PostgreSQL's `format_type` calls it, and the names of DuckDB's types that go as it. A
/// parameter of the type gets the first of those.
pub const TYPES: [(Type, Type, &str, &str); 21] = [
    (Type::BOOL, Type::BOOL_ARRAY, "boolean", "BOOLEAN"),
    (Type::INT2, Type::INT2_ARRAY, "smallint", "SMALLINT,TINYINT,UTINYINT"),
    (Type::INT4, Type::INT4_ARRAY, "integer", "INTEGER,USMALLINT"),
    (Type::INT8, Type::INT8_ARRAY, "bigint", "BIGINT,UINTEGER"),
    (Type::NUMERIC, Type::NUMERIC_ARRAY, "numeric", "DECIMAL,UBIGINT,HUGEINT,UHUGEINT,BIGNUM"),
    (Type::FLOAT4, Type::FLOAT4_ARRAY, "real", "FLOAT"),
    (Type::FLOAT8, Type::FLOAT8_ARRAY, "double precision", "DOUBLE"),
    (Type::TEXT, Type::TEXT_ARRAY, "text", "VARCHAR"),
    (Type::BYTEA, Type::BYTEA_ARRAY, "bytea", "BLOB"),
    (Type::DATE, Type::DATE_ARRAY, "date", "DATE"),
    (Type::TIME, Type::TIME_ARRAY, "time without time zone", "TIME,TIME_NS"),
    (Type::TIMETZ, Type::TIMETZ_ARRAY, "time with time zone", "TIME WITH TIME ZONE"),
    (
        Type::TIMESTAMP,
        Type::TIMESTAMP_ARRAY,
        "timestamp without time zone",
        "TIMESTAMP,TIMESTAMP_S,TIMESTAMP_MS,TIMESTAMP_NS",
    ),
    (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY, "timestamp with time zone", "TIMESTAMP WITH TIME ZONE,TIMESTAMPTZ_NS"),
    (Type::INTERVAL, Type::INTERVAL_ARRAY, "interval", "INTERVAL"),
    (Type::UUID, Type::UUID_ARRAY, "uuid", "UUID"),
    (Type::JSON, Type::JSON_ARRAY, "json", "JSON,STRUCT,MAP,UNION,TUPLE,VARIANT"),
    // No column has these, but a parameter may.
    (Type::JSONB, Type::JSONB_ARRAY, "jsonb", "JSON"),
    (Type::OID, Type::OID_ARRAY, "oid", "BIGINT"),
    (Type::VARCHAR, Type::VARCHAR_ARRAY, "character varying", "VARCHAR"),
    (Type::NAME, Type::NAME_ARRAY, "name", "VARCHAR"),
];

pub fn element(ty: &Type) -> Option<&Type> {
    if let Kind::Array(element) = ty.kind() { Some(element) } else { None }
}

pub fn array_of(ty: &Type) -> Type {
    TYPES.iter().find(|(own, ..)| own == ty).map_or(Type::TEXT_ARRAY, |(_, array, ..)| array.clone())
}

/// Whether its binary form is its text.
pub fn is_textual(ty: &Type) -> bool {
    [Type::TEXT, Type::VARCHAR, Type::BPCHAR, Type::NAME, Type::CHAR, Type::UNKNOWN, Type::JSON].contains(ty)
}

/// Lists of lists and of structs go as JSON: an array of PostgreSQL's must be a rectangle. What has no match is text.
pub fn postgres_type(duckdb: &str) -> Type {
    if let Some((item, _)) = duckdb.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
        let item = postgres_type(item);
        return if item == Type::JSON || element(&item).is_some() { Type::JSON } else { array_of(&item) };
    }
    let name = duckdb.split('(').next().unwrap_or(duckdb);
    TYPES.iter().find(|(.., names)| names.split(',').any(|own| own == name)).map_or(Type::TEXT, |(ty, ..)| ty.clone())
}

/// The same for the result of a query of the catalog.
pub fn catalog_type(duckdb: &str) -> Type {
    match duckdb {
        CATALOG_CHAR => Type::CHAR,
        "USMALLINT[]" | "UTINYINT[]" => Type::INT2_VECTOR,
        "BIGINT[]" => Type::OID_ARRAY,
        other => postgres_type(other),
    }
}

/// `None` for text, which DuckDB casts to whatever the statement needs.
pub fn duckdb_type(ty: &Type) -> Option<String> {
    if let Some(item) = element(ty) {
        return Some(format!("{}[]", duckdb_type(item).as_deref().unwrap_or("VARCHAR")));
    }
    // DuckDB would narrow the 3600 in `$1 * 3600` to a SMALLINT too, and overflow.
    let ty = if *ty == Type::INT2 { &Type::INT4 } else { ty };
    let (.., names) = TYPES.iter().find(|(own, ..)| own == ty)?;
    names.split(',').next().filter(|name| *name != "VARCHAR").map(String::from)
}

/// In bytes, or -1 if that varies.
pub fn size(ty: &Type) -> i16 {
    match *ty {
        Type::BOOL | Type::CHAR => 1,
        Type::INT2 => 2,
        Type::INT4 | Type::FLOAT4 | Type::DATE | Type::OID => 4,
        Type::INT8 | Type::FLOAT8 | Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ => 8,
        Type::TIMETZ => 12,
        Type::INTERVAL | Type::UUID => 16,
        Type::NAME => 64,
        _ => -1,
    }
}

/// A column as a client is told of it.
#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    /// A decimal's precision and scale, as PostgreSQL packs them, or -1.
    pub modifier: i32,
}

impl Column {
    pub fn of(field: &db::Field, is_of_catalog: bool) -> Self {
        let digits = field.type_name.strip_prefix("DECIMAL(").and_then(|rest| rest.strip_suffix(')')?.split_once(','));
        let modifier = digits.and_then(|(width, scale)| {
            Some((width.parse::<i32>().ok()? << 16 | scale.trim().parse::<i32>().ok()?) + 4)
        });
        let ty = if is_of_catalog { catalog_type(&field.type_name) } else { postgres_type(&field.type_name) };
        Self { name: field.name.replace('\0', ""), ty, modifier: modifier.unwrap_or(-1) }
    }
}
