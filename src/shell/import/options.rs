//! The `--OPTION VALUE` pairs of `.import`, which are those of DuckDB's readers.

use std::collections::BTreeMap;

use compiler::sql::{identifier, literal};
use engine::error::{Error, Result};

#[derive(Default)]
pub struct Options<'a>(BTreeMap<String, &'a str>);

impl<'a> Options<'a> {
    /// An option that has several names is kept under one.
    pub fn set(&mut self, name: &str, value: &'a str) {
        let name = name.to_ascii_lowercase();
        let usual = match name.as_str() {
            "sep" | "separator" | "delimiter" => "delim",
            "null" => "nullstr",
            "date_format" => "dateformat",
            "timestamp_format" => "timestampformat",
            "maximum_line_size" => "max_line_size",
            other => other,
        };
        self.0.insert(usual.to_owned(), value);
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).copied()
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        match self.get(name).map(str::to_ascii_lowercase).as_deref() {
            None => Ok(None),
            Some("true" | "t" | "yes" | "y" | "1") => Ok(Some(true)),
            Some("false" | "f" | "no" | "n" | "0") => Ok(Some(false)),
            Some(other) => Err(Error::new(format!("--{name} takes true or false, not {other}"))),
        }
    }

    /// The wanted options as further arguments of a reader, each after a comma.
    pub fn arguments(&self, is_wanted: impl Fn(&str) -> bool) -> String {
        let wanted = self.0.iter().filter(|(name, _)| is_wanted(name));
        wanted.map(|(name, value)| format!(", {} = {}", identifier(name), literal(value))).collect()
    }
}
