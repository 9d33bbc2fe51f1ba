//! PostgreSQL leaves a large value out of an update that did not change it, and Debezium puts a placeholder there. The
//! row keeps the value that it had.

use compiler::sql::{identifier, list};
use serde_json::value::RawValue;

use super::layout::Layout;

/// Also stands for any of its other forms among the texts of a batch.
pub const PLACEHOLDER: &str = "__debezium_unavailable_value";
const IN_BASE64: &str = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
/// Made from the placeholder's MD5, for an array of UUIDs.
const AS_UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// Whether this is the placeholder, in the form that it has for any type.
pub fn is_placeholder(value: &RawValue) -> bool {
    use serde_json::Value;
    const LONGEST: usize = 400;
    let json = value.get();
    let could_be = json.len() < LONGEST
        && json.len() > PLACEHOLDER.len()
        && [PLACEHOLDER, &IN_BASE64[..38], AS_UUID, "122"].iter().any(|part| json.contains(part));
    let is_text = |own: &Value| *own == PLACEHOLDER || *own == IN_BASE64;
    let is_hstore = |own: &Value| *own == serde_json::json!({PLACEHOLDER: PLACEHOLDER});
    could_be
        && serde_json::from_str(json).is_ok_and(|parsed: Value| match &parsed {
            Value::String(text) => is_text(&parsed) || serde_json::from_str(text).is_ok_and(|own| is_hstore(&own)),
            Value::Array(items) if items.len() == 1 => is_text(&items[0]) || items[0] == AS_UUID,
            // An array of numbers has one for each byte.
            Value::Array(items) => items.iter().map(Value::as_f64).eq(PLACEHOLDER.bytes().map(|own| Some(own.into()))),
            other => is_hstore(other),
        })
}

/// `rows` has the values `v0`, `v1` and so on, and for each column of `lacking` a flag such as `u1` where the value is
/// left out. The result has those values filled in, from the key's earlier rows or else from `table`, and a column
/// `unknown` with the position of one that neither has.
pub fn filled_in(layout: &Layout, lacking: &[usize], rows: &str, table: &str) -> String {
    let column = |n: &usize| format!("own.{}", identifier(&layout.slots[*n].column.name));
    let same_key: Vec<String> = layout.row_key.iter().map(|n| format!("v{n} IS NOT DISTINCT FROM key{n}")).collect();
    // A struct tells a NULL that was given from a value that was not.
    let latest = |n: &usize| {
        format!(
            "coalesce(last_value(CASE WHEN weight > 0 AND NOT u{n} THEN {{'value': v{n}}} END IGNORE NULLS) OVER earlier,
               held{n}) AS latest{n}"
        )
    };
    let unknown: String = lacking.iter().map(|n| format!(" WHEN u{n} AND latest{n} IS NULL THEN {n}")).collect();
    format!(
        "SELECT * REPLACE ({}), CASE{unknown} END AS unknown FROM (
           SELECT *, {} FROM (
             FROM {rows} AS batch LEFT JOIN (SELECT {}, {} FROM {table} AS own) AS held ON {})
           WINDOW earlier AS (PARTITION BY {} ORDER BY record, weight ROWS UNBOUNDED PRECEDING))",
        list(lacking, |n| format!("CASE WHEN u{n} THEN latest{n}.value ELSE v{n} END AS v{n}")),
        list(lacking, latest),
        list(&layout.row_key, |n| format!("{} AS key{n}", column(n))),
        list(lacking, |n| format!("{{'value': {}}} AS held{n}", column(n))),
        same_key.join(" AND "),
        list(&layout.row_key, |n| format!("v{n}")),
    )
}
