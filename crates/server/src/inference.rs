//! Asks DuckDB for the types of a statement's parameters.

use std::collections::BTreeMap;
use std::ops::Range;

use compiler::sql::list;
use compiler::syntax::{Cursor, Token, TokenKind};
use db::{Connection, Field};
use postgres::types::Type;

use crate::types::{element, postgres_type};

const AFTER_SELECT_LIST: [&str; 9] =
    [",", "from", "where", "union", "except", "intersect", "limit", "on conflict", "returning"];

/// The text from `from` on, with each of the spans exchanged. They are in order.
pub fn replaced(sql: &str, from: usize, replacements: impl IntoIterator<Item = (Range<usize>, String)>) -> String {
    let (mut text, mut copied) = (String::new(), from);
    for (span, new) in replacements {
        text.extend([&sql[copied..span.start], &new]);
        copied = span.end;
    }
    text + &sql[copied..]
}

/// Where a parameter stands, and how it is written.
type Parameter<'s> = (Range<usize>, &'s str);

/// For the `SELECT` at the cursor and each that a set operation joins to it, the columns that are just a parameter.
fn select_lists<'s>(cursor: &mut Cursor<'s>) -> Vec<Vec<Option<Parameter<'s>>>> {
    let is_alias = |rest: &[Token]| rest.len() <= 2 && rest.iter().all(|token| token.name().is_some());
    let mut lists = Vec::new();
    while cursor.eat("select") {
        let mut items = Vec::new();
        while items.is_empty() || cursor.eat(",") {
            let first = cursor.at;
            cursor.skip_to(&AFTER_SELECT_LIST);
            items.push(match &cursor.tokens[first..cursor.at] {
                [dollar, number, rest @ ..] if dollar.is("$") && is_alias(rest) => {
                    Some((dollar.start..number.end(), number.text))
                }
                _ => None,
            });
        }
        lists.push(items);
        cursor.skip_to(&["select"]);
    }
    lists
}

/// An `INSERT ... SELECT` as an insert of the parameters that are whole columns of it.
fn as_values(sql: &str) -> Option<String> {
    let mut cursor = Cursor::new(sql);
    cursor.skip_to(&["insert"]);
    let start = cursor.peek().filter(|word| word.is("insert"))?.start;
    cursor.skip_to(&["select", "( select", "values"]);
    let target = &sql[start..cursor.offset()];
    cursor.eat("(");
    let lists = Some(select_lists(&mut cursor)).filter(|lists| !lists.is_empty())?;
    let value = |item: Option<(Range<usize>, &str)>| item.map_or("NULL".to_owned(), |(_, number)| format!("${number}"));
    Some(format!("{target} VALUES {}", list(lists, |items| format!("({})", list(items, value)))))
}

/// The parameters that are whole columns of a set operation, with the types that its other branches give those.
fn types_in_branches(connection: &Connection, sql: &str) -> Option<Vec<(usize, Type)>> {
    let mut cursor = Cursor::new(sql);
    cursor.skip_to(&["select", "insert"]);
    let lists = Some(select_lists(&mut cursor)).filter(|lists| lists.len() > 1)?;
    let blanks = lists.iter().flatten().flatten().map(|(span, _)| (span.clone(), "NULL".to_owned()));
    let columns = connection.as_user(|user| user.describe(&replaced(sql, 0, blanks))).ok()?;
    let typed = lists.iter().flat_map(|items| items.iter().zip(&columns));
    Some(typed.filter_map(|(item, column)| position_and_type(item.as_ref()?.1, column)).collect())
}

fn position_and_type(number: &str, field: &Field) -> Option<(usize, Type)> {
    Some((number.parse::<usize>().ok()?.checked_sub(1)?, postgres_type(&field.type_name)))
}

/// With what `rephrase` makes of `coalesce(column, $1)` in place of `column || $1` and `$1 || column`, or the same for
/// another operator. DuckDB then gives the parameter the type of the column.
fn with_like_operands(sql: &str, operator: &[&str], rephrase: fn(String) -> String) -> Option<String> {
    let all = Cursor::new(sql).tokens;
    let is_operand =
        |token: &&Token| token.name().is_some() || token.is_any(&[".", "$"]) || token.kind == TokenKind::Number;
    // The tokens of an operand touch each other.
    let extent = |side: &mut dyn Iterator<Item = &Token>| {
        let mut side = side.take_while(is_operand);
        let mut span = side.next().map(|token| token.start..token.end())?;
        for token in side {
            if token.start != span.end && token.end() != span.start {
                break;
            }
            span = span.start.min(token.start)..span.end.max(token.end());
        }
        Some(span)
    };
    let mut found: Vec<(Range<usize>, String)> = Vec::new();
    let is_operator = |symbols: &[Token]| symbols.iter().map(|token| token.text).eq(operator.iter().copied());
    for (at, _) in all.windows(operator.len()).enumerate().filter(|(_, symbols)| is_operator(symbols)) {
        let sides = extent(&mut all[..at].iter().rev()).zip(extent(&mut all[at + operator.len()..].iter()));
        if let Some((left, right)) = sides
            && sql[left.clone()].starts_with('$') != sql[right.clone()].starts_with('$')
            && found.last().is_none_or(|(last, _)| last.end <= left.start)
        {
            found.push((left.start..right.end, rephrase(format!(" coalesce({}, {})", &sql[left], &sql[right]))));
        }
    }
    (!found.is_empty()).then(|| replaced(sql, 0, found))
}

fn ask(connection: &Connection, sql: &str) -> Option<Vec<(usize, Type)>> {
    let [_, found] = connection.as_user(|user| user.describe_with_parameters(sql)).ok()?;
    Some(found.iter().filter_map(|field| position_and_type(&field.name, field)).collect())
}

/// In `column - $1`, PostgreSQL gives the parameter the type of the column. `sql` has no other parameter.
pub fn type_in_difference(connection: &Connection, sql: &str) -> Option<Type> {
    let rephrased = with_like_operands(sql, &["-"], |operand| format!("({operand} - {operand})"))?;
    ask(connection, &rephrased)?.pop().map(|(_, ty)| ty)
}

/// Adds the types that it finds, by the parameters' positions from 0. Says whether DuckDB could tell them all: it gives
/// none if it cannot tell one.
pub fn infer_types(connection: &Connection, sql: &str, types: &mut BTreeMap<usize, Type>) -> bool {
    let ask = |sql: &str| ask(connection, sql);
    let is_complete = ask(sql).map(|found| types.extend(found)).is_some();
    // In these places DuckDB takes text, and would cast it to other bytes than PostgreSQL, or not to a list.
    let rephrased = [as_values(sql), with_like_operands(sql, &["|", "|"], |operand| operand)].into_iter().flatten();
    let found = rephrased.filter_map(|sql| ask(&sql)).chain(types_in_branches(connection, sql));
    types.extend(found.flatten().filter(|(_, ty)| *ty == Type::BYTEA || element(ty).is_some()));
    is_complete
}
