//! The type in PostgreSQL for each of DuckDB's, and rows as the JSON from which PostgreSQL makes its own.

use compiler::sql::{is_nested, list, literal};

/// A list of plain values is an array. Anything else that nests is JSON.
fn item_of_array(ty: &str) -> Option<&str> {
    ty.strip_suffix("[]").filter(|item| !is_nested(item) && !["JSON", "VARIANT", "BLOB"].contains(item))
}

pub fn in_postgres(ty: &str) -> String {
    if let Some(item) = item_of_array(ty) {
        return format!("{}[]", in_postgres(item));
    }
    match ty {
        "TINYINT" | "UTINYINT" | "SMALLINT" => "smallint",
        "USMALLINT" | "INTEGER" => "integer",
        "UINTEGER" | "BIGINT" => "bigint",
        "UBIGINT" | "HUGEINT" | "UHUGEINT" | "BIGNUM" => "numeric",
        "FLOAT" => "real",
        "DOUBLE" => "double precision",
        "BLOB" => "bytea",
        "TIMESTAMP_S" | "TIMESTAMP_MS" | "TIMESTAMP_NS" => "timestamp",
        "BOOLEAN" | "DATE" | "TIME" | "TIMESTAMP" | "INTERVAL" | "UUID" => ty,
        "TIME WITH TIME ZONE" | "TIMESTAMP WITH TIME ZONE" => ty,
        _ if is_nested(ty) || ["JSON", "VARIANT"].contains(&ty) => "jsonb",
        _ if ty.starts_with("DECIMAL") => ty,
        _ => "text",
    }
    .to_ascii_lowercase()
}

/// An object with a field for each column, which has a name and a type. A plain value is text, and so loses no digit.
pub fn as_json(columns: &[(String, String)], value: impl Fn(&str) -> String) -> String {
    let field = |(name, ty): &(String, String)| {
        let value = value(name);
        let json = match in_postgres(ty).as_str() {
            "jsonb" => format!("to_json({value})"),
            "bytea" => format!(r"'\x' || hex({value})"),
            "date" | "timestamp" | "timestamp with time zone" => {
                format!(r"regexp_replace({value}::VARCHAR, ' \(BC\)(.*)', '\1 BC')")
            }
            array if array.ends_with("[]") => format!("{value}::VARCHAR[]"),
            _ => format!("{value}::VARCHAR"),
        };
        format!("{}, {json}", literal(name))
    };
    format!("json_object({})::VARCHAR", list(columns, field))
}
