//! A prepared statement, and the types of its parameters and columns, which a client may ask for before it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, OnceLock};

use compiler::syntax::{Token, TokenKind, tokens};
use db::{Connection, DbResult, Field};
use postgres::types::Type;

use crate::command::{self, Command};
use crate::failure::{Failure, PAST_LIMIT, Served};
use crate::inference::{infer_types, type_in_difference};
use crate::types::{Column, array_of, duckdb_type};

/// With more parameters than this, their types are not asked for one by one.
const MOST_PROBES: usize = 32;

/// What a column is called whose name would depend on the value of a parameter.
pub const UNNAMED: &str = "?column?";

pub struct Prepared {
    pub text: String,
    pub command: Command,
    /// One for each parameter; `None` where the client left the type open.
    pub declared: Vec<Option<Type>>,
    /// Once the client was told, it may rely on that for as long as it keeps the statement.
    pub told: OnceLock<Signature>,
    /// The columns of its last run that did not fail for them.
    pub last_columns: Mutex<Option<Vec<Column>>>,
    /// The types of its parameters for values of these shapes, once a value needed them.
    pub inferred: Mutex<Option<(Vec<Shape>, Vec<Type>)>>,
    /// The parameters beside an arithmetic operator, which DuckDB cannot take as text.
    pub operands: BTreeSet<usize>,
}

/// What the text of a value looks like. It chooses among the types that a statement allows for a parameter.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shape {
    Number,
    /// It starts with a date.
    Moment,
    Array,
    Other,
    /// There is no value yet, or it is NULL or binary.
    Unknown,
}

impl Shape {
    pub fn of(value: Option<&[u8]>) -> Self {
        match value {
            None => Self::Unknown,
            Some([b'{', ..]) => Self::Array,
            Some([b'0'..=b'9', _, _, _, b'-', _, _, b'-', ..]) => Self::Moment,
            Some(bytes) if str::from_utf8(bytes).is_ok_and(|text| text.trim().parse::<f64>().is_ok()) => Self::Number,
            Some(_) => Self::Other,
        }
    }

    /// The types to try, in order.
    fn types(self) -> &'static [Type] {
        match self {
            Self::Number => &[Type::NUMERIC, Type::INT4, Type::FLOAT8],
            Self::Moment => &[Type::TIMESTAMPTZ, Type::TIMESTAMP, Type::DATE],
            Self::Array => &[Type::TEXT_ARRAY, Type::NUMERIC_ARRAY],
            Self::Other => &[Type::INTERVAL, Type::BOOL, Type::UUID, Type::TIME],
            Self::Unknown => &[Type::NUMERIC, Type::INT4, Type::TIMESTAMPTZ, Type::INTERVAL, Type::DATE, Type::BOOL],
        }
    }
}

#[derive(Debug, Clone)]
pub struct Signature {
    pub parameters: Vec<Type>,
    /// `None` if it gives no rows.
    pub columns: Option<Vec<Column>>,
}

/// One `$n` of a statement.
struct Mark {
    /// From 0.
    index: usize,
    span: std::ops::Range<usize>,
    /// The `ANY` or `ALL` whose argument it is.
    quantifier: Option<std::ops::Range<usize>>,
    /// DuckDB has no such type, and a driver that asks about the types of arrays must be told this one.
    is_oid_array: bool,
    /// Its type by the words around it, for where DuckDB infers none.
    guess: Type,
}

fn guess(before: &[Token], after: &[Token]) -> Type {
    let is_operator = |token: &Token| token.is_any(&["+", "-", "*", "/", "%"]);
    let mut cast = after.iter().take_while(|token| token.is(":") || token.kind == TokenKind::Word).count();
    cast = if after.first().is_some_and(|next| next.is(":")) { cast } else { usize::MAX };
    match before {
        _ if after.get(cast).is_some_and(|next| next.is("[")) => Type::TEXT_ARRAY,
        _ if cast != usize::MAX => Type::TEXT,
        [.., word] if word.is("in") => Type::TEXT_ARRAY,
        [.., word, open] if word.is("unnest") && open.is("(") => Type::TEXT_ARRAY,
        _ if before.last().is_some_and(is_operator) || after.first().is_some_and(is_operator) => Type::NUMERIC,
        _ => Type::TEXT,
    }
}

fn marks(sql: &str) -> Vec<Mark> {
    let all: Vec<Token> = if sql.contains('$') { tokens(sql).collect() } else { Vec::new() };
    let mark = |at: usize| {
        let [dollar, number, rest @ ..] = &all[at..] else { return None };
        let index = number
            .text
            .parse::<usize>()
            .ok()
            .filter(|_| dollar.is("$") && number.kind == TokenKind::Number)?
            .checked_sub(1)?;
        let quantifier = match (&all[..at], rest) {
            ([.., word, open], [close, ..])
                if word.is_any(&["any", "all", "some"]) && open.is("(") && close.is(")") =>
            {
                Some(word.start..word.end())
            }
            _ => None,
        };
        Some(Mark {
            index,
            span: dollar.start..number.end(),
            quantifier,
            is_oid_array: sql[number.end()..].starts_with("::oid[]"),
            guess: guess(&all[..at], rest),
        })
    };
    (0..all.len()).filter_map(mark).collect()
}

pub fn parameter_spans(sql: &str) -> Vec<std::ops::Range<usize>> {
    marks(sql).into_iter().map(|mark| mark.span).collect()
}

/// With what `replacement` gives in place of each parameter, and of its quantifier if it says so.
fn with_marks(sql: &str, replacement: impl Fn(&Mark) -> (String, bool)) -> String {
    let (mut text, mut copied) = (String::new(), 0);
    for mark in marks(sql) {
        let (new, drops_quantifier) = replacement(&mark);
        if let Some(word) = mark.quantifier.filter(|_| drops_quantifier) {
            text += &sql[copied..word.start];
            copied = word.end;
        }
        text.extend([&sql[copied..mark.span.start], &new]);
        copied = mark.span.end;
    }
    text + &sql[copied..]
}

impl Prepared {
    pub fn new(text: String, oids: &[u32]) -> Served<Self> {
        let mut declared: Vec<Option<Type>> =
            oids.iter().map(|oid| Type::from_oid(*oid).filter(|ty| *ty != Type::UNKNOWN)).collect();
        let mut operands = BTreeSet::new();
        for mark in marks(&text) {
            if mark.index >= u16::MAX.into() {
                return Err(Failure::new(PAST_LIMIT, format!("a statement can have at most {} parameters", u16::MAX)));
            }
            declared.resize(declared.len().max(mark.index + 1), None);
            if mark.guess == Type::NUMERIC {
                operands.insert(mark.index);
            }
            if mark.is_oid_array {
                declared[mark.index].get_or_insert(Type::OID_ARRAY);
            }
        }
        Ok(Self {
            command: command::parse(&text)?,
            text,
            declared,
            told: OnceLock::new(),
            last_columns: Mutex::default(),
            inferred: Mutex::default(),
            operands,
        })
    }

    /// The declared types, and for the others what DuckDB infers from `sql`, or else a type with which it can bind it.
    /// Without a connection it goes by the words around them.
    pub fn parameter_types(&self, connection: Option<&Connection>, sql: &str, shapes: &[Shape]) -> Vec<Type> {
        let connection = connection.filter(|_| self.declared.contains(&None));
        // DuckDB infers the type in `x = $1`, but not in `x = ANY($1)`.
        let probe = with_marks(sql, |mark| match self.declared[mark.index].as_ref().and_then(duckdb_type) {
            Some(ty) => (format!("CAST(${} AS {ty})", mark.index + 1), false),
            None => (format!("${}", mark.index + 1), self.declared[mark.index].is_none()),
        });
        let inferred = connection.map(|connection| self.infer(connection, &probe)).unwrap_or_default();
        let mut types: Vec<Type> = self.declared.iter().map(|ty| ty.clone().unwrap_or(Type::TEXT)).collect();
        let mut guessed = BTreeSet::new();
        for mark in marks(sql).iter().rev().filter(|mark| self.declared[mark.index].is_none()) {
            // DuckDB takes `x IN $1` for a search in a text.
            let ty = inferred.get(&mark.index).filter(|ty| **ty != Type::TEXT).unwrap_or(&mark.guess);
            types[mark.index] = if mark.quantifier.is_some() { array_of(ty) } else { ty.clone() };
            if [Type::TEXT, Type::NUMERIC].contains(&types[mark.index])
                && inferred.get(&mark.index) != Some(&Type::NUMERIC)
            {
                guessed.insert(mark.index);
            }
        }
        // A number is given the narrowest type that holds it, so this guess needs no test.
        guessed.retain(|index| types[*index] != Type::NUMERIC || shapes[*index] != Shape::Number);
        if let Some(connection) = connection.filter(|_| (1..=MOST_PROBES).contains(&guessed.len()))
            && !can_bind(connection, sql, |index| Some(&types[index]))
        {
            for index in guessed {
                if let Some(ty) = fitting_type(connection, &probe, index, &types[index], shapes[index]) {
                    types[index] = ty;
                }
            }
        }
        types
    }

    fn infer(&self, connection: &Connection, sql: &str) -> BTreeMap<usize, Type> {
        let mut inferred = BTreeMap::new();
        // If DuckDB cannot infer one type it gives none, so each is then asked for by itself.
        if !infer_types(connection, sql, &mut inferred) && (2..=MOST_PROBES).contains(&self.declared.len()) {
            for index in (0..self.declared.len()).filter(|index| self.declared[*index].is_none()) {
                let mut found = BTreeMap::new();
                infer_types(connection, &with_only(sql, index), &mut found);
                inferred.extend(found.remove(&0).map(|ty| (index, ty)));
            }
        }
        inferred
    }
}

/// With one of the parameters as `$1`, and NULL for the others.
fn with_only(sql: &str, index: usize) -> String {
    with_marks(sql, |mark| ((if mark.index == index { "$1" } else { "NULL" }).to_owned(), false))
}

fn can_bind<'t>(connection: &Connection, sql: &str, type_of: impl Fn(usize) -> Option<&'t Type>) -> bool {
    let typed = |mark: &Mark| match type_of(mark.index) {
        Some(ty) => (format!("(NULL::{})", duckdb_type(ty).as_deref().unwrap_or("VARCHAR")), false),
        None => ("NULL".to_owned(), false),
    };
    connection.as_user(|user| user.describe(&with_marks(sql, typed))).is_ok()
}

/// The first type of a parameter with which the statement can be bound, starting with the guess.
fn fitting_type(connection: &Connection, sql: &str, index: usize, guess: &Type, shape: Shape) -> Option<Type> {
    let fits = |ty: &Type| can_bind(connection, sql, |own| (own == index).then_some(ty));
    if fits(guess) {
        return None;
    }
    let may_be_moment = matches!(shape, Shape::Moment | Shape::Unknown);
    let like_other = may_be_moment.then(|| type_in_difference(connection, &with_only(sql, index))).flatten();
    let mut inferred = BTreeMap::new();
    infer_types(connection, &with_only(sql, index), &mut inferred);
    like_other.iter().chain(inferred.get(&0)).chain(shape.types()).find(|ty| fits(ty)).cloned()
}

/// The columns that `sql` gives for parameters of these types.
pub fn columns_of(connection: &Connection, sql: &str, parameters: &[Type]) -> DbResult<Vec<Field>> {
    let describe = |text_type: &str| {
        let typed = |mark: &Mark| {
            duckdb_type(&parameters[mark.index]).map_or(format!("NULL{text_type}"), |ty| format!("NULL::{ty}"))
        };
        connection.as_user(|user| user.describe(&with_marks(sql, |mark| (format!("({})", typed(mark)), false))))
    };
    // Text may stand for a value of any type.
    let mut fields = describe("::VARCHAR").or_else(|_| describe(""))?;
    fields
        .iter_mut()
        .filter(|field| field.name.contains("CAST(NULL AS "))
        .for_each(|field| field.name = UNNAMED.to_owned());
    Ok(fields)
}
