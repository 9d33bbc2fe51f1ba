//! The statements of PostgreSQL's that the server answers itself. Everything else is DuckDB's SQL, or openivm's.

use compiler::sql::{identifier, list, qualified};
use compiler::syntax::{Cursor, Name, Token, TokenKind};

use crate::copy::Format;
use crate::failure::{Failure, NOT_SUPPORTED, Served};
use crate::{from, zone};

#[derive(Debug, Clone)]
pub enum Command {
    Empty,
    Sql(String),
    Control(Control),
    /// Without a value it resets.
    Set {
        name: String,
        values: Option<Vec<String>>,
        is_local: bool,
    },
    /// A query that only calls `set_config` with constants.
    SetConfig {
        name: String,
        value: String,
        is_local: bool,
    },
    ResetAll,
    DiscardAll,
    DiscardTemporary,
    /// With its tag. It gives up something that a session never has here, such as a channel that it listens on.
    Nothing(&'static str),
    /// With the statement as typed, for where it names no setting.
    Show {
        name: String,
        sql: String,
    },
    Declare {
        name: String,
        is_held: bool,
        query: Box<Command>,
    },
    /// Without a count, all rows.
    Fetch {
        name: String,
        count: Option<u64>,
    },
    /// Without a name, all.
    Close(Option<String>),
    Deallocate(Option<String>),
    /// The table and its columns, as SQL.
    CopyIn {
        table: String,
        columns: String,
        format: Format,
    },
    CopyOut {
        query: Box<Command>,
        format: Format,
    },
    Subscribe {
        view: Name,
        after: Option<u64>,
    },
}

#[derive(Debug, Clone)]
pub enum Control {
    Begin { is_read_only: Option<bool> },
    SetTransaction { is_read_only: Option<bool> },
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
}

/// A bare name counts in lower case.
fn name(cursor: &mut Cursor) -> Served<String> {
    let folded =
        |token: &Token| token.name().map(|name| if token.kind == TokenKind::Word { name.to_lowercase() } else { name });
    Ok(cursor.take(folded).ok_or_else(|| cursor.expected("a name"))?)
}

fn name_or_all(cursor: &mut Cursor) -> Served<Option<String>> {
    if cursor.eat("all") { Ok(None) } else { name(cursor).map(Some) }
}

fn number(cursor: &mut Cursor) -> Option<u64> {
    cursor.take(|token| token.text.parse::<i64>().ok().map(|number| number.to_string()))?.parse().ok()
}

fn eat_any(cursor: &mut Cursor, choices: &[&str]) -> bool {
    choices.iter().any(|words| cursor.eat(words))
}

/// Whether they say `READ ONLY`, if they say either. Every transaction has snapshot isolation.
fn transaction_modes(cursor: &mut Cursor) -> Served<Option<bool>> {
    let mut is_read_only = None;
    loop {
        if cursor.sees("isolation level serializable") {
            let refusal =
                Failure::new(NOT_SUPPORTED, "transactions have snapshot isolation, and cannot be serializable");
            return Err(refusal.with_hint("use REPEATABLE READ"));
        } else if cursor.eat("read only") || cursor.eat("read write") {
            is_read_only = Some(cursor.tokens[cursor.at - 1].is("only"));
        } else if !eat_any(
            cursor,
            &[
                ",",
                "deferrable",
                "not deferrable",
                "isolation level repeatable read",
                "isolation level read committed",
                "isolation level read uncommitted",
            ],
        ) {
            return Ok(is_read_only);
        }
    }
}

fn control(cursor: &mut Cursor) -> Served<Option<Control>> {
    Ok(Some(if eat_any(cursor, &["begin", "start"]) {
        eat_any(cursor, &["transaction", "work"]);
        Control::Begin { is_read_only: transaction_modes(cursor)? }
    } else if cursor.eat("set transaction") {
        Control::SetTransaction { is_read_only: transaction_modes(cursor)? }
    } else if eat_any(cursor, &["commit", "end"]) {
        eat_any(cursor, &["transaction", "work"]);
        Control::Commit
    } else if eat_any(cursor, &["rollback", "abort"]) {
        eat_any(cursor, &["transaction", "work"]);
        if eat_any(cursor, &["to savepoint", "to"]) { Control::RollbackTo(name(cursor)?) } else { Control::Rollback }
    } else if cursor.eat("savepoint") {
        Control::Savepoint(name(cursor)?)
    } else if eat_any(cursor, &["release savepoint", "release"]) {
        Control::Release(name(cursor)?)
    } else {
        return Ok(None);
    }))
}

fn setting_name(cursor: &mut Cursor) -> Option<String> {
    let spelled = [
        ("time zone", "timezone"),
        ("names", "client_encoding"),
        ("transaction isolation level", "transaction_isolation"),
        ("session authorization", "session_authorization"),
    ];
    let known = spelled.into_iter().find(|(words, _)| cursor.eat(words)).map(|(_, name)| name.to_owned());
    known.or_else(|| cursor.identifier()).map(|name| name.to_ascii_lowercase())
}

/// `None` unless the values are constants.
fn set(cursor: &mut Cursor) -> Served<Option<Command>> {
    if cursor.eat("session characteristics as transaction") {
        let values =
            transaction_modes(cursor)?.map(|is_read_only| vec![if is_read_only { "on" } else { "off" }.to_owned()]);
        let name = if values.is_some() { "default_transaction_read_only" } else { "default_transaction_isolation" };
        return Ok(Some(Command::Set { name: name.to_owned(), values, is_local: false }));
    }
    let is_local = !cursor.sees("session authorization") && !cursor.eat("session") && cursor.eat("local");
    let Some(name) = setting_name(cursor).filter(|name| !["variable", "global"].contains(&name.as_str())) else {
        return Ok(None);
    };
    eat_any(cursor, &["to", "="]);
    if eat_any(cursor, &["default", "local"]) {
        return Ok(Some(Command::Set { name, values: None, is_local }));
    }
    if name == "timezone" && cursor.eat("interval") {
        let zone = cursor.take(|token| zone::of_interval(&token.string()?));
        let zone = zone.ok_or_else(|| cursor.expected("an interval such as '+05:30'"))?;
        eat_any(cursor, &["hour to minute", "hour"]);
        return Ok(Some(Command::Set { name, values: Some(vec![zone]), is_local }));
    }
    let mut values = Vec::new();
    while values.is_empty() || cursor.eat(",") {
        let sign = if !cursor.eat("+") && cursor.eat("-") { "-" } else { "" };
        let constant = |token: &Token| {
            token.string().or_else(|| token.name()).or((token.kind == TokenKind::Number).then(|| token.text.to_owned()))
        };
        let Some(value) = cursor.take(constant) else { return Ok(None) };
        values.push(format!("{sign}{value}"));
    }
    Ok(cursor.peek().is_none().then_some(Command::Set { name, values: Some(values), is_local }))
}

/// The cursor is after `SELECT`.
fn set_config(cursor: &mut Cursor) -> Option<Command> {
    cursor.eat("pg_catalog .");
    let mut string_after = |words: &str| cursor.eat(words).then(|| cursor.take(|token| token.string())).flatten();
    let (name, value) = (string_after("set_config (")?.to_ascii_lowercase(), string_after(",")?);
    let is_local = cursor.eat(", true )");
    ((is_local || cursor.eat(", false )")) && cursor.peek().is_none()).then_some(Command::SetConfig {
        name,
        value,
        is_local,
    })
}

fn subscribe(cursor: &mut Cursor) -> Served<Command> {
    cursor.eat("to");
    let view = cursor.name().ok_or_else(|| cursor.expected("the name of a materialized view"))?;
    let after = cursor.eat("after").then(|| number(cursor).ok_or_else(|| cursor.expected("a position"))).transpose()?;
    Ok(Command::Subscribe { view, after })
}

fn for_duckdb(sql: &str, all: &[Token]) -> Command {
    let sql = zone::with_duckdb_zones(sql, all);
    Command::Sql(from::with_subqueries(&sql, all).unwrap_or(sql))
}

/// The query of a `COPY` or of a cursor.
fn query(sql: &str) -> Served<Box<Command>> {
    let mut cursor = Cursor::new(sql);
    if !cursor.eat("subscribe") {
        return Ok(Box::new(for_duckdb(sql, &cursor.tokens)));
    }
    let command = subscribe(&mut cursor).and_then(|command| Ok(cursor.expect_end().map(|()| command)?));
    command.map(Box::new).map_err(Failure::without_position)
}

/// `None` if it copies to or from a file.
fn copy(sql: &str, cursor: &mut Cursor) -> Served<Option<Command>> {
    if cursor.eat("(") {
        let (start, mut depth) = (cursor.offset(), 1);
        while let Some(token) = cursor.peek().filter(|token| depth > 1 || !token.is(")")) {
            (depth, cursor.at) = (depth + i32::from(token.is("(")) - i32::from(token.is(")")), cursor.at + 1);
        }
        let inner = &sql[start..cursor.offset()];
        return cursor
            .eat(") to stdout")
            .then(|| Ok(Command::CopyOut { query: query(inner)?, format: Format::parse(cursor)? }))
            .transpose();
    }
    let Some(Name(parts)) = cursor.name() else { return Ok(None) };
    let table = qualified(&parts.iter().map(String::as_str).collect::<Vec<&str>>());
    let columns = cursor
        .sees("(")
        .then(|| cursor.identifier_list())
        .flatten()
        .map_or("*".to_owned(), |names| list(names, |name| identifier(&name)));
    Ok(if cursor.eat("from stdin") {
        Some(Command::CopyIn { table, columns, format: Format::parse(cursor)? })
    } else if cursor.eat("to stdout") {
        Some(Command::CopyOut {
            query: query(&format!("SELECT {columns} FROM {table}"))?,
            format: Format::parse(cursor)?,
        })
    } else {
        None
    })
}

fn declare(sql: &str, cursor: &mut Cursor) -> Served<Command> {
    let name = name(cursor)?;
    while eat_any(cursor, &["no scroll", "insensitive", "asensitive"]) {}
    if cursor.sees("scroll") || cursor.sees("binary") {
        return Err(Failure::new(NOT_SUPPORTED, "a cursor cannot be SCROLL or BINARY"));
    }
    cursor.expect("cursor")?;
    let is_held = !cursor.eat("without hold") && cursor.eat("with hold");
    cursor.expect("for")?;
    let query = query(&sql[cursor.offset()..])?;
    cursor.at = cursor.tokens.len();
    Ok(Command::Declare { name, is_held, query })
}

fn fetch(cursor: &mut Cursor) -> Served<Command> {
    eat_any(cursor, &["forward", "next"]);
    let count = if cursor.eat("all") { None } else { Some(number(cursor).unwrap_or(1)) };
    if cursor
        .peek()
        .is_some_and(|token| token.is_any(&["-", "backward", "prior", "first", "last", "absolute", "relative"]))
    {
        return Err(Failure::new(NOT_SUPPORTED, "a cursor can only fetch forward"));
    }
    eat_any(cursor, &["from", "in"]);
    Ok(Command::Fetch { name: name(cursor)?, count })
}

pub fn parse(sql: &str) -> Served<Command> {
    let cursor = &mut Cursor::new(sql);
    let Some(first) = cursor.peek() else { return Ok(Command::Empty) };
    if let Some(control) = control(cursor)? {
        return Ok(cursor.expect_end().map(|()| Command::Control(control))?);
    }
    cursor.at += 1;
    let ours = match first.text.to_ascii_lowercase().as_str() {
        "set" => set(cursor)?,
        "select" => set_config(cursor),
        "reset" if cursor.eat("all") => Some(Command::ResetAll),
        "reset" => setting_name(cursor).filter(|_| cursor.peek().is_none()).map(|name| Command::Set {
            name,
            values: None,
            is_local: false,
        }),
        "show" => setting_name(cursor)
            .filter(|_| cursor.peek().is_none())
            .map(|name| Command::Show { name, sql: sql.to_owned() }),
        "discard" if cursor.eat("all") => Some(Command::DiscardAll),
        "discard" if eat_any(cursor, &["temp", "temporary"]) => Some(Command::DiscardTemporary),
        "discard" if cursor.eat("plans") => Some(Command::Nothing("DISCARD PLANS")),
        "discard" if cursor.eat("sequences") => Some(Command::Nothing("DISCARD SEQUENCES")),
        "unlisten" if cursor.eat("*") || cursor.identifier().is_some() => Some(Command::Nothing("UNLISTEN")),
        "declare" => Some(declare(sql, cursor)?),
        "fetch" => Some(fetch(cursor)?),
        "close" => Some(Command::Close(name_or_all(cursor)?)),
        "deallocate" => {
            cursor.eat("prepare");
            Some(Command::Deallocate(name_or_all(cursor)?))
        }
        "copy" => copy(sql, cursor)?,
        "subscribe" => Some(subscribe(cursor)?),
        _ => None,
    };
    match ours {
        Some(command) => Ok(cursor.expect_end().map(|()| command)?),
        None => Ok(for_duckdb(sql, &cursor.tokens)),
    }
}
