//! Writes the parameters of a statement into its text, for a system that is sent whole scripts.

use compiler::sql::{list, literal};
use db::Value;

fn constant(value: &Value) -> String {
    match value {
        Value::Boolean(flag) => flag.to_string(),
        Value::Integer(number) => number.to_string(),
        Value::Double(number) => number.to_string(),
        // PostgreSQL can store no NUL, and an error message may quote one.
        Value::Text(text) => literal(&text.replace('\0', "\\0")),
        Value::Timestamp(micros) => {
            literal(&chrono::DateTime::from_timestamp_micros(*micros).unwrap_or_default().naive_utc().to_string())
        }
        Value::List(items) => format!("ARRAY[{}]", list(items, constant)),
        _ => "NULL".to_owned(),
    }
}

/// A statement of ours with constants in place of its parameters, in SQL that both DuckDB and PostgreSQL read.
/// It has only the types of our system tables, and no `$` but those of its parameters.
pub fn with_constants(sql: &str, parameters: &[Value]) -> String {
    let (mut text, mut rest, mut is_quoted) = (String::new(), sql, false);
    while let Some(at) = rest.find(['$', '"']) {
        let (before, after) = (&rest[..at], &rest[at + 1..]);
        let digits = after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len());
        is_quoted ^= rest[at..].starts_with('"');
        let number = after[..digits].parse::<usize>().ok().filter(|_| !is_quoted && rest[at..].starts_with('$'));
        (text, rest) = match number.and_then(|number| parameters.get(number.checked_sub(1)?)) {
            Some(value) => (text + before + &constant(value), &after[digits..]),
            None => (text + &rest[..=at], after),
        };
    }
    text + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_become_constants_outside_quoted_names() {
        let filled = with_constants(r#"UPDATE "a$1" SET x = $2, y = $1"#, &["it's $2".into(), Value::Null]);
        assert_eq!(filled, r#"UPDATE "a$1" SET x = NULL, y = 'it''s $2'"#);
    }
}
