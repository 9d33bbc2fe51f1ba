//! Errors with the SQLSTATE that PostgreSQL would give them.

use compiler::syntax::SyntaxError;
use db::{DbError, ErrorClass};
use engine::error::{Error, ErrorKind};

pub type Served<T> = Result<T, Failure>;

pub const ABORTED: &str = "25P02";
pub const BAD_COPY_DATA: &str = "22P04";
pub const BAD_VALUE: &str = "22023";
pub const CANCELLED: &str = "57014";
pub const CRASHED: &str = "57P02";
pub const DISCONNECTED: &str = "08006";
pub const INTERNAL: &str = "XX000";
const IO_ERROR: &str = "58030";
pub const NO_PORTAL: &str = "34000";
pub const NOT_ALLOWED: &str = "42501";
pub const NOT_SUPPORTED: &str = "0A000";
pub const PAST_LIMIT: &str = "54000";
pub const PROTOCOL_VIOLATION: &str = "08P01";
pub const READ_ONLY: &str = "25006";
pub const SHUTTING_DOWN: &str = "57P01";
pub const WRONG_STATE: &str = "55000";

#[derive(Debug, Clone)]
pub struct Failure {
    pub code: &'static str,
    pub message: String,
    pub hint: Option<String>,
    /// A byte offset into the statement; once [`Self::within`] has seen it, the number of a character of the script.
    pub position: Option<usize>,
    /// The function of PostgreSQL's that raises the same error, where drivers go by that.
    pub routine: Option<&'static str>,
    /// Whether the connection ends.
    pub is_fatal: bool,
}

impl Failure {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: None, position: None, routine: None, is_fatal: false }
    }

    /// It makes a driver prepare the statement again.
    pub fn changed_columns() -> Self {
        let failure = Self::new(NOT_SUPPORTED, "cached plan must not change result type");
        Self { routine: Some("RevalidateCachedQuery"), ..failure.with_hint("prepare the statement again") }
    }

    pub fn fatal(code: &'static str, message: impl Into<String>) -> Self {
        Self { is_fatal: true, ..Self::new(code, message) }
    }

    /// Whether DuckDB may have given up the database.
    pub fn may_be_fatal(&self) -> bool {
        [INTERNAL, IO_ERROR].contains(&self.code)
    }

    pub fn with_hint(self, hint: &str) -> Self {
        Self { hint: Some(hint.to_owned()), ..self }
    }

    pub fn without_position(self) -> Self {
        Self { position: None, ..self }
    }

    /// The statement starts at the byte `start` of `script`.
    pub fn within(self, script: &str, start: usize) -> Self {
        let before = self.position.and_then(|position| script.get(..start + position));
        Self { position: before.map(|before| before.chars().count() + 1), ..self }
    }

    /// Those of an `ErrorResponse`, or with another severity those of a `NoticeResponse`.
    pub fn fields(&self, severity: &str) -> Vec<(u8, String)> {
        let always = [(b'S', severity), (b'V', severity), (b'C', self.code), (b'M', &self.message)];
        let mut fields: Vec<(u8, String)> = always.iter().map(|(key, text)| (*key, text.to_string())).collect();
        fields.extend(self.hint.clone().map(|hint| (b'H', hint)));
        fields.extend(self.position.map(|position| (b'P', position.to_string())));
        fields.extend(self.routine.map(|routine| (b'R', routine.to_owned())));
        fields.into_iter().map(|(key, text)| (key, text.replace('\0', "\\0"))).collect()
    }
}

/// DuckDB's classes are wider than PostgreSQL's codes, so the message decides within a class.
fn sqlstate(error: &Error) -> &'static str {
    let message = error.first_line().to_ascii_lowercase();
    let by_words = |codes: &[(&str, &'static str)], otherwise: &'static str| {
        codes.iter().find(|(words, _)| message.contains(words)).map_or(otherwise, |(_, code)| code)
    };
    match error.class() {
        _ if error.kind() == ErrorKind::Locked => "55P03",
        ErrorClass::Parser => "42601",
        ErrorClass::Catalog => by_words(
            &[
                ("already exists", "42P07"),
                ("table with", "42P01"),
                ("view", "42P01"),
                ("function with", "42883"),
                ("schema", "3F000"),
            ],
            "42704",
        ),
        ErrorClass::Binder => by_words(
            &[("ambiguous", "42702"), ("no function", "42883"), ("group by", "42803"), ("column", "42703")],
            "42000",
        ),
        ErrorClass::Dependency => "2BP01",
        ErrorClass::Constraint | ErrorClass::Transaction if message.contains("duplicate key") => "23505",
        ErrorClass::Constraint => {
            by_words(&[("not null", "23502"), ("foreign key", "23503"), ("check", "23514")], "23000")
        }
        ErrorClass::Conversion => by_words(&[("out of range", "22003")], "22P02"),
        ErrorClass::OutOfRange => "22003",
        ErrorClass::DivideByZero => "22012",
        ErrorClass::InvalidInput => by_words(&[("read-only", READ_ONLY), ("division by zero", "22012")], BAD_VALUE),
        ErrorClass::Transaction => {
            by_words(&[("conflict", "40001"), ("read-only", READ_ONLY), ("aborted", ABORTED)], "25000")
        }
        ErrorClass::Permission => NOT_ALLOWED,
        ErrorClass::NotImplemented => NOT_SUPPORTED,
        ErrorClass::Io => IO_ERROR,
        ErrorClass::OutOfMemory => "53200",
        ErrorClass::Interrupt => CANCELLED,
        ErrorClass::Fatal => INTERNAL,
        _ => by_words(&[("internal error", INTERNAL)], WRONG_STATE),
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (code, message) = (sqlstate(&error), error.to_string());
        Self { code, message, hint: error.hint, position: error.position, routine: None, is_fatal: false }
    }
}

impl From<DbError> for Failure {
    fn from(error: DbError) -> Self {
        Error::from(error).into()
    }
}

impl From<SyntaxError> for Failure {
    fn from(error: SyntaxError) -> Self {
        Error::from(error).into()
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::fatal(DISCONNECTED, format!("the connection failed: {error}"))
    }
}

impl From<pgwire::error::PgWireError> for Failure {
    fn from(error: pgwire::error::PgWireError) -> Self {
        Self::fatal(PROTOCOL_VIOLATION, format!("malformed message: {error}"))
    }
}
