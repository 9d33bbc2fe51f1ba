//! Turns results and reports into text.

mod boxed;
mod diff;
mod error;
mod last;
mod log;
mod machine;
mod output;
mod pager;
mod palette;
mod profile;
mod report;
mod tree;

pub use error::{Located, Location, error_text};
pub use log::{event_json, event_line, log_line};
pub use output::{Format, Grid, Output, Target};
pub use pager::{Pager, Paging, in_system_shell};
pub use palette::{ColorChoice, Palette};
pub use report::{duration, refresh_line};

/// What formats need to know of a column.
#[derive(Debug, Clone)]
pub struct Heading {
    pub name: String,
    pub type_name: String,
}

impl Heading {
    fn is_nested(&self) -> bool {
        let name = self.type_name.as_str();
        name.ends_with(']')
            || ["STRUCT", "TUPLE", "MAP", "UNION", "JSON", "VARIANT"].iter().any(|kind| name.starts_with(kind))
    }

    fn is_number(&self) -> bool {
        let name = self.type_name.as_str();
        !self.is_nested()
            && (name.ends_with("INT")
                || name.ends_with("INTEGER")
                || ["DECIMAL", "DOUBLE", "FLOAT", "BIGNUM"].iter().any(|kind| name.starts_with(kind)))
    }
}

/// Gives a row's cell in a column; `None` is NULL.
type Cells<'a, 'text> = &'a dyn Fn(usize) -> Option<&'text str>;

/// Text that cannot move the cursor or change the terminal's state.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            // The direction overrides would reorder the rest of the line.
            _ if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') => {
                safe.extend(c.escape_default())
            }
            _ => safe.push(c),
        }
    }
    safe
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
