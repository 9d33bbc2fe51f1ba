//! What can go wrong, and what else the user should hear of.

use compiler::syntax::SyntaxError;
use db::{DbError, ErrorClass};
use serde::{Deserialize, Serialize};

/// The result of anything that a [`Session`](crate::Session) does.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure, with a message that names its cause.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    class: ErrorClass,
    message: String,
    /// A byte offset into the statement as the user typed it.
    #[doc(hidden)]
    pub position: Option<usize>,
    #[doc(hidden)]
    pub hint: Option<String>,
    /// A source could not be read, which no other way of refreshing would mend.
    #[doc(hidden)]
    pub is_about_input: bool,
}

/// The failures after which a caller may want to try again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Another process holds the database file, or another session held the write lock for too long.
    Locked,
    /// The statement was cancelled.
    Interrupted,
    /// Anything else.
    Failed,
}

/// Something that the user should know, beside a statement's result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    Note(String),
    Warning(String),
}

impl Error {
    #[doc(hidden)]
    pub fn new(message: impl Into<String>) -> Self {
        Self::of_class(ErrorClass::Other, message)
    }

    #[doc(hidden)]
    pub fn of_class(class: ErrorClass, message: impl Into<String>) -> Self {
        Self {
            kind: ErrorKind::Failed,
            class,
            message: message.into(),
            position: None,
            hint: None,
            is_about_input: false,
        }
    }

    /// For an object that does not exist, exists already, or is of another kind.
    #[doc(hidden)]
    pub fn catalog(message: impl Into<String>) -> Self {
        Self::of_class(ErrorClass::Catalog, message)
    }

    #[doc(hidden)]
    pub fn interrupted() -> Self {
        Self { kind: ErrorKind::Interrupted, ..Self::of_class(ErrorClass::Interrupt, "interrupted") }
    }

    #[doc(hidden)]
    pub fn locked(message: String) -> Self {
        Self { kind: ErrorKind::Locked, ..Self::new(message) }
    }

    /// For an error in text that the user typed, which starts at `offset` of their statement.
    #[doc(hidden)]
    pub fn typed_at(offset: usize) -> impl Fn(DbError) -> Self {
        move |error| Self { position: error.position.map(|position| position + offset), ..error.into() }
    }

    #[doc(hidden)]
    pub fn of_input(self) -> Self {
        Self { is_about_input: true, ..self }
    }

    #[doc(hidden)]
    pub fn at(self, position: usize) -> Self {
        Self { position: Some(position), ..self }
    }

    /// For an error in a statement of ours, whose text from `from` on is the user's from `to` on.
    #[doc(hidden)]
    pub fn shifted(self, from: usize, to: usize) -> Self {
        Self { position: self.position.and_then(|position| Some(position.checked_sub(from)? + to)), ..self }
    }

    #[doc(hidden)]
    pub fn without_position(self) -> Self {
        Self { position: None, ..self }
    }

    #[doc(hidden)]
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Adds the closest of `known` to a mistyped name as a hint, if any is close.
    #[doc(hidden)]
    pub fn suggesting<'a>(self, typed: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self { hint: suggestion(typed, known).map(|close| format!("did you mean {close}?")), ..self }
    }

    /// With a message that holds the place and the hint.
    #[doc(hidden)]
    pub fn reworded(self, message: String) -> Self {
        Self { message, position: None, hint: None, ..self }
    }

    /// With other words for a part of its message.
    #[doc(hidden)]
    pub fn replacing(self, old: &str, new: &str) -> Self {
        Self { message: self.message.replace(old, new), ..self }
    }

    #[doc(hidden)]
    pub fn context(self, doing: impl std::fmt::Display) -> Self {
        Self { message: format!("{doing}: {}", self.message), ..self }
    }

    /// Whether one of a view's expressions failed on some row's values.
    #[doc(hidden)]
    pub fn is_about_values(&self) -> bool {
        self.class.is_about_values() && !self.is_about_input
    }

    /// Whether the machine failed or the user interrupted, so that computing the rows another way would not help.
    #[doc(hidden)]
    pub fn is_final(&self) -> bool {
        self.kind != ErrorKind::Failed || (self.class.is_environmental() && !self.is_about_input)
    }

    #[doc(hidden)]
    pub fn first_line(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }

    /// Whether trying again may help.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What sort of thing went wrong, in DuckDB's terms.
    pub fn class(&self) -> ErrorClass {
        self.class
    }

    /// What to do about it, where that is known.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }
}

/// The position is dropped, since it is one in SQL that we generated.
impl From<DbError> for Error {
    fn from(error: DbError) -> Self {
        if error.is_interrupt() {
            Self::interrupted()
        } else {
            Self::of_class(error.class, error.to_string().trim_end())
        }
    }
}

impl From<SyntaxError> for Error {
    fn from(error: SyntaxError) -> Self {
        Self::of_class(ErrorClass::Parser, error.message).at(error.position)
    }
}

/// The closest of `known` to a mistyped name, if any is close.
#[doc(hidden)]
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let distances = known.into_iter().map(|name| (strsim::damerau_levenshtein(&typed, &name.to_lowercase()), name));
    distances.filter(|(distance, _)| *distance <= (typed.len() / 3).clamp(1, 3)).min().map(|(_, name)| name)
}
