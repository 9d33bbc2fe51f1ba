//! DuckDB's errors, with their class and position.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type DbResult<T> = Result<T, DbError>;

/// What sort of thing went wrong. These are DuckDB's own classes, and openivm's errors take the one that fits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorClass {
    /// The statement is not valid SQL.
    Parser,
    /// A column, a function or a type does not fit.
    Binder,
    /// An object does not exist, or exists already.
    Catalog,
    /// Other objects depend on the one that was to go.
    Dependency,
    /// A row violates a constraint.
    Constraint,
    /// A value cannot be cast.
    Conversion,
    /// A number overflows its type.
    OutOfRange,
    /// A number was divided by zero.
    DivideByZero,
    /// A function or a statement was given a value that it refuses.
    InvalidInput,
    /// The transaction conflicts with another, or has failed.
    Transaction,
    /// The database is read-only, or a setting forbids the access.
    Permission,
    /// DuckDB does not have this feature.
    NotImplemented,
    /// A file or a server could not be read or written.
    Io,
    /// The memory limit was reached.
    OutOfMemory,
    /// The statement was cancelled.
    Interrupt,
    /// The database must be opened again.
    Fatal,
    /// Anything else.
    Other,
}

/// As DuckDB calls each class.
const LABELS: [(&str, ErrorClass); 17] = [
    ("Parser", ErrorClass::Parser),
    ("Binder", ErrorClass::Binder),
    ("Catalog", ErrorClass::Catalog),
    ("Dependency", ErrorClass::Dependency),
    ("Constraint", ErrorClass::Constraint),
    ("Conversion", ErrorClass::Conversion),
    ("Out of Range", ErrorClass::OutOfRange),
    ("Decimal", ErrorClass::OutOfRange),
    ("Divide by Zero", ErrorClass::DivideByZero),
    ("Invalid Input", ErrorClass::InvalidInput),
    ("TransactionContext", ErrorClass::Transaction),
    ("Permission", ErrorClass::Permission),
    ("Not implemented", ErrorClass::NotImplemented),
    ("IO", ErrorClass::Io),
    ("Out of Memory", ErrorClass::OutOfMemory),
    ("INTERRUPT", ErrorClass::Interrupt),
    ("FATAL", ErrorClass::Fatal),
];

impl ErrorClass {
    /// Whether an expression failed on some row's values.
    #[doc(hidden)]
    pub fn is_about_values(self) -> bool {
        matches!(self, Self::Conversion | Self::OutOfRange | Self::InvalidInput | Self::DivideByZero)
    }

    /// Whether the machine failed or the user interrupted, so that no other way to the same rows is worth trying.
    #[doc(hidden)]
    pub fn is_environmental(self) -> bool {
        matches!(self, Self::Interrupt | Self::Io | Self::Fatal | Self::Transaction)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DbError {
    pub class: ErrorClass,
    /// What DuckDB calls the class, such as `Binder`. Empty for an error of ours.
    pub label: String,
    pub message: String,
    /// A byte offset into the statement that failed.
    pub position: Option<usize>,
}

impl DbError {
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        Self { class, label: String::new(), message: message.into(), position: None }
    }

    pub fn other(message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Other, message)
    }

    fn labelled(label: &str, message: &str) -> Self {
        let class = LABELS.iter().find(|(known, _)| known.eq_ignore_ascii_case(label));
        let message = message.split("\n\nStack Trace:").next().unwrap_or(message);
        let message = super::side_door::explained(message);
        Self { label: label.to_owned(), ..Self::new(class.map_or(ErrorClass::Other, |(_, class)| *class), message) }
    }

    pub fn interrupted() -> Self {
        Self::labelled("INTERRUPT", "Interrupted!")
    }

    /// Reads what DuckDB reports, with `errors_as_json` on or off.
    pub fn parse(text: &str) -> Self {
        let json = text.find('{').and_then(|start| serde_json::from_str::<serde_json::Value>(&text[start..]).ok());
        if let Some(json) = json
            && let (Some(label), Some(message)) = (json["exception_type"].as_str(), json["exception_message"].as_str())
        {
            let position = json["position"].as_str().and_then(|position| position.parse().ok());
            return Self { position, ..Self::labelled(label, message) };
        }
        match text.split_once(" Error: ") {
            Some((label, message)) if !label.contains('\n') => Self::labelled(label, message),
            _ => Self::labelled("", text),
        }
    }

    pub fn is_interrupt(&self) -> bool {
        self.class == ErrorClass::Interrupt
    }

    pub fn without_position(self) -> Self {
        Self { position: None, ..self }
    }

    /// Puts what was being done before the message.
    pub fn context(self, doing: impl fmt::Display) -> Self {
        Self { message: format!("{doing}: {}", self.message), ..self }
    }
}

impl fmt::Display for DbError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.label.as_str() {
            "" => f.write_str(&self.message),
            label => write!(f, "{label} Error: {}", self.message),
        }
    }
}

impl std::error::Error for DbError {}
