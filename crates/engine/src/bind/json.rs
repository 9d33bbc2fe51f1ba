//! Reading DuckDB's JSON, in which an empty string or list is left out.

use serde::Deserialize;
use serde_json::Value;

/// Parses JSON of any depth, in which NaN and the infinities may stand bare.
pub fn parse(text: &str) -> serde_json::Result<Value> {
    // A quote inside a JSON string is escaped, so these patterns match only real keys.
    let mut text = text.to_owned();
    for special in ["NaN", "NAN", "-NAN", "Infinity", "-Infinity", "INF", "-INF"] {
        text = text.replace(&format!(",\"value\":{special}"), &format!(",\"value\":\"{special}\""));
    }
    let mut deserializer = serde_json::Deserializer::from_str(&text);
    deserializer.disable_recursion_limit();
    Value::deserialize(&mut deserializer)
}

pub trait Json {
    fn items(&self, key: &str) -> &[Value];
    fn text(&self, key: &str) -> &str;

    fn flag(&self, key: &str) -> bool;

    fn positions(&self, key: &str) -> Vec<usize> {
        self.items(key).iter().filter_map(Value::as_u64).map(|position| position as usize).collect()
    }

    /// The bare name of the function that an expression or a scan calls.
    fn function(&self) -> &str;
}

impl Json for Value {
    fn items(&self, key: &str) -> &[Value] {
        self[key].as_array().map_or(&[], Vec::as_slice)
    }

    fn text(&self, key: &str) -> &str {
        self[key].as_str().unwrap_or_default()
    }

    fn flag(&self, key: &str) -> bool {
        self[key] == true
    }

    fn function(&self) -> &str {
        self["qname"].items("path").last().and_then(Value::as_str).unwrap_or_else(|| self.text("name"))
    }
}
