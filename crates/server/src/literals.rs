//! Strings in a statement that stand for bytes, a number, or a time in a form that DuckDB does not read.
//!
//! PostgreSQL reads a string as a value of the type that its place asks for, and so does DuckDB, but to another value:
//! its `'\x0102'` is three bytes, and it rounds `'1.004'` to the scale of the column that it is compared with. So DuckDB
//! is asked which type each such string has, as if it were a parameter, and the string is then spelled without doubt.

use std::collections::BTreeMap;
use std::ops::Range;

use compiler::sql::literal;
use compiler::syntax::{Cursor, Token};
use db::Connection;
use postgres::types::Type;

use crate::copy::string_value;
use crate::decode::{bytes_of, decoded, from_iso_interval, is_number, number_type, with_joined_offset};
use crate::failure::{Failure, PAST_LIMIT, Served};
use crate::inference::{infer_types, replaced};
use crate::signature::parameter_spans;

/// How often DuckDB is asked about one statement.
const MOST_PROBES: usize = 256;

pub struct Literal {
    span: Range<usize>,
    text: String,
    /// `None` until it is known.
    ty: Option<Type>,
}

/// The type that the statement gives the string at `at` in so many words, or text if that is not `bytea`.
fn stated_type(all: &[Token], at: usize) -> Option<Type> {
    let (before, after) = (&all[..at], &all[at + 1..]);
    let name = match (before, after) {
        (_, [first, second, name, ..]) if first.is(":") && second.is(":") => name,
        ([.., cast, _], [word, name, ..]) if cast.is_any(&["cast", "try_cast"]) && word.is("as") => name,
        ([.., name], _) if name.is_any(&["bytea", "blob", "interval", "decimal", "numeric"]) => name,
        ([column @ .., word], _) if word.is("default") => {
            column.iter().rev().take_while(|token| !token.is_any(&[",", "("])).find(|token| token.is("bytea"))?
        }
        _ => return None,
    };
    Some(if name.is("bytea") { Type::BYTEA } else { Type::TEXT })
}

/// The type of a time that these tokens end in, as in `INTERVAL 'P1D'`, where no parameter could stand.
fn time_type_before(before: &[Token]) -> Option<Type> {
    match before {
        [.., with, _, zone] if zone.is("zone") && with.is("with") => Some(Type::TIMESTAMPTZ),
        [.., name] if name.is("timestamptz") => Some(Type::TIMESTAMPTZ),
        [.., name] if name.is_any(&["timestamp", "zone"]) => Some(Type::TIMESTAMP),
        [.., name] if name.is("interval") => Some(Type::INTERVAL),
        _ => None,
    }
}

/// The strings of a statement that DuckDB may read otherwise than PostgreSQL.
pub fn doubtful(sql: &str) -> Vec<Literal> {
    let all = if sql.contains(['\'', '$']) { Cursor::new(sql).tokens } else { Vec::new() };
    // A number that is only stored is rounded alike by both.
    let compares = all.iter().any(|token| token.is_any(&["select", "from", "where", "set"]));
    let literal = |(at, token): (usize, &Token)| {
        let text = string_value(token)?;
        if with_joined_offset(&text).is_some() || from_iso_interval(&text).is_some() {
            return Some(Literal { span: token.start..token.end(), text, ty: time_type_before(&all[..at]) });
        }
        let is_bytes = text.contains('\\') && bytes_of(&text).is_some();
        let is_fraction = compares && text.contains(['.', 'e', 'E']) && is_number(&text);
        let ty = (is_bytes || is_fraction || !text.is_ascii()).then(|| stated_type(&all, at))?;
        let is_doubtful = ty.as_ref().map_or(is_bytes || is_fraction, |ty| *ty == Type::BYTEA);
        // The type's name before the string goes with it.
        let start = all[..at].last().filter(|before| before.is("bytea")).unwrap_or(token).start;
        is_doubtful.then(|| Literal { span: start..token.end(), text, ty })
    };
    all.iter().enumerate().filter_map(literal).collect()
}

/// Where the part of a statement that can have parameters starts.
fn start_of_query(sql: &str) -> usize {
    let mut cursor = engine::database::innermost(Cursor::new(sql));
    if cursor.eat("create") {
        cursor.skip_to(&["as"]);
        cursor.eat("as");
    }
    cursor.offset()
}

/// Finds the types of the literals that have none yet. A group is halved until DuckDB can tell all of its types.
fn infer(connection: &Connection, sql: &str, literals: &mut [Literal]) -> Served<()> {
    let start = start_of_query(sql);
    let parameters = parameter_spans(sql).into_iter().filter(|span| span.start >= start);
    let blanks: Vec<(Range<usize>, String)> = parameters.map(|span| (span, "NULL".to_owned())).collect();
    let mut open: Vec<&mut Literal> =
        literals.iter_mut().filter(|own| own.ty.is_none() && own.span.start >= start).collect();
    let mut groups = vec![open.as_mut_slice()];
    let can_be_bound = || connection.as_user(|user| user.describe(&replaced(sql, start, blanks.clone()))).is_ok();
    for probe in 0..MOST_PROBES {
        let Some(group) = groups.pop().filter(|group| !group.is_empty()) else { return Ok(()) };
        let marks = (1..).zip(group.iter()).map(|(number, own)| (own.span.clone(), format!(" ${number} ")));
        let mut marks: Vec<(Range<usize>, String)> = marks.chain(blanks.clone()).collect();
        marks.sort_by_key(|(span, _)| span.start);
        let mut types = BTreeMap::new();
        let is_complete = infer_types(connection, &replaced(sql, start, marks), &mut types);
        group.iter_mut().enumerate().for_each(|(position, own)| own.ty = types.remove(&position).or(own.ty.take()));
        // A statement that cannot be bound will fail with an error of its own.
        if !is_complete && group.len() > 1 && group.iter().any(|own| own.ty.is_none()) && (probe > 0 || can_be_bound())
        {
            let (first, second) = group.split_at_mut(group.len() / 2);
            groups.extend([second, first]);
        }
    }
    match groups.into_iter().flatten().find(|own| own.ty.is_none() && own.text.starts_with("\\x")) {
        Some(own) => {
            Err(Failure::new(PAST_LIMIT, format!("cannot tell whether {} is text or bytes", literal(&own.text)))
                .with_hint("cast the statement's strings with ::text or ::bytea"))
        }
        None => Ok(()),
    }
}

/// The statement with its [`doubtful`] strings spelled so that DuckDB reads PostgreSQL's values.
pub fn respelled(connection: &Connection, sql: &str, mut literals: Vec<Literal>) -> Served<String> {
    infer(connection, sql, &mut literals)?;
    let mut replacements = Vec::new();
    for Literal { span, text, ty } in literals {
        let new = match ty {
            Some(Type::BYTEA) if bytes_of(&text).is_some() => {
                format!("({}::BLOB)", literal(&decoded(&Type::BYTEA, text.as_bytes(), false)?))
            }
            Some(Type::NUMERIC) if is_number(&text) => format!("({}::{})", literal(&text), number_type(text.trim())),
            Some(
                ty @ (Type::INT2
                | Type::INT4
                | Type::INT8
                | Type::TIMESTAMPTZ
                | Type::TIMESTAMP
                | Type::DATE
                | Type::INTERVAL),
            ) => literal(&decoded(&ty, text.as_bytes(), false)?),
            _ => continue,
        };
        replacements.push((span, new));
    }
    Ok(replaced(sql, 0, replacements))
}
