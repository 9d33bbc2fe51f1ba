//! The rough shape of a statement, for the rewrites that depend on where a token stands.

use std::ops::Range;

use compiler::syntax::{Token, TokenKind, tokens};

pub const CLAUSES: [&str; 15] = [
    "where",
    "group",
    "having",
    "window",
    "qualify",
    "order",
    "limit",
    "offset",
    "fetch",
    "union",
    "except",
    "intersect",
    "returning",
    "set",
    "values",
];
/// `FROM` separates their arguments.
const TAKE_FROM: [&str; 4] = ["extract", "substring", "trim", "overlay"];
/// A bracket after one of these is no call.
const BEFORE_OPERAND: [&str; 17] = [
    "select", "distinct", "where", "having", "on", "and", "or", "not", "in", "case", "when", "then", "else", "by",
    "between", "like", "from",
];

#[derive(Clone, Copy, PartialEq, Default)]
enum Clause {
    Select,
    From,
    #[default]
    Other,
}

#[derive(Clone, Copy, Default)]
struct Place {
    clause: Clause,
    /// The bracket that the token is inside of.
    opener: Option<usize>,
    /// For a bracket, the other one of its pair.
    partner: Option<usize>,
    starts_table: bool,
}

/// Tokens are named by their positions.
pub struct Outline<'s> {
    sql: &'s str,
    pub tokens: Vec<Token<'s>>,
    places: Vec<Place>,
}

impl<'s> Outline<'s> {
    pub fn new(sql: &'s str) -> Self {
        let tokens: Vec<Token> = tokens(sql).collect();
        let mut outline = Self { sql, places: Vec::with_capacity(tokens.len()), tokens };
        let mut next = Place::default();
        for at in 0..outline.tokens.len() {
            let (token, here) = (outline.tokens[at], next);
            outline.places.push(here);
            next.starts_table = false;
            if token.is_any(&["(", "[", "{"]) {
                let clause = if here.starts_table { Clause::From } else { Clause::Other };
                next = Place { clause, opener: Some(at), ..here };
            } else if let Some(opener) = here.opener.filter(|_| token.is_any(&[")", "]", "}"])) {
                next = Place { starts_table: false, ..outline.places[opener] };
                (outline.places[opener].partner, outline.places[at].partner) = (Some(at), Some(opener));
            } else if token.is("select") && !outline.follows(at, &["."]) && !outline.is_alias(at) {
                next.clause = Clause::Select;
            } else if outline.follows(at, &[".", "as"]) {
                continue;
            } else if token.is("join") || (token.is("from") && !outline.is_operator_from(at)) {
                (next.clause, next.starts_table) = (Clause::From, true);
            } else if token.is_any(&CLAUSES) {
                next.clause = Clause::Other;
            } else {
                next.starts_table = here.clause == Clause::From && token.is_any(&[",", "lateral", "using", "only"]);
            }
        }
        outline
    }

    fn is_alias(&self, at: usize) -> bool {
        self.follows(at, &["as"]) && self.places[at].clause == Clause::Select
    }

    fn is_operator_from(&self, at: usize) -> bool {
        self.places[at].opener.is_some_and(|opener| self.follows(opener, &TAKE_FROM))
            || (self.follows(at, &["distinct"]) && self.follows(at - 1, &["is", "not"]))
    }

    /// Whether these words start at `at`. `_` stands for any token.
    pub fn sees(&self, at: usize, words: &[&str]) -> bool {
        let is_there = |(at, word): (usize, &&str)| self.tokens.get(at).is_some_and(|own| *word == "_" || own.is(word));
        (at..).zip(words).all(is_there)
    }

    /// Whether the token before `at` is one of these.
    pub fn follows(&self, at: usize, choices: &[&str]) -> bool {
        at.checked_sub(1).and_then(|before| self.tokens.get(before)).is_some_and(|token| token.is_any(choices))
    }

    /// Without quotes and in lower case. It is empty if the token is no name.
    pub fn name(&self, at: usize) -> String {
        self.tokens.get(at).and_then(Token::name).unwrap_or_default().to_ascii_lowercase()
    }

    /// The token after the qualifier `schema.`, or `at` if there is no such qualifier.
    pub fn past(&self, at: usize, schema: &str) -> usize {
        if self.sees(at, &["_", ".", "_"]) && self.name(at) == schema { at + 2 } else { at }
    }

    /// Whether an item of a `FROM` clause starts here.
    pub fn starts_table(&self, at: usize) -> bool {
        self.places[at].starts_table
    }

    pub fn is_outermost(&self, at: usize) -> bool {
        self.places[at].opener.is_none()
    }

    /// The closing bracket of a call of the name at `at`.
    pub fn end_of_call(&self, at: usize) -> Option<usize> {
        self.sees(at, &["_", "("]).then(|| self.places[at + 1].partner).flatten()
    }

    /// The commas between the arguments of that call.
    pub fn commas(&self, at: usize) -> Vec<usize> {
        let (mut commas, mut next, end) = (Vec::new(), at + 2, self.end_of_call(at).unwrap_or(at));
        while next < end {
            commas.extend(self.tokens[next].is(",").then_some(next));
            next = self.places[next].partner.unwrap_or(next).max(next) + 1;
        }
        commas
    }

    /// Whether the tokens are a whole column of a `SELECT`, but for its alias.
    pub fn is_column(&self, first: usize, last: usize) -> bool {
        self.is_unnamed_column(first, last) || (self.starts_column(first) && self.sees(last + 1, &["as"]))
    }

    pub fn is_unnamed_column(&self, first: usize, last: usize) -> bool {
        let ends_column = |next: &Token| next.is_any(&[",", ";", ")", "from"]) || next.is_any(&CLAUSES);
        self.starts_column(first) && self.tokens.get(last + 1).is_none_or(ends_column)
    }

    fn starts_column(&self, at: usize) -> bool {
        self.places[at].clause == Clause::Select && self.follows(at, &["select", "distinct", ","])
    }

    /// The first token of what a `::` after `last` casts.
    pub fn start_of_operand(&self, last: usize) -> usize {
        let mut at = last;
        loop {
            let opener = self.places[at].partner.filter(|opener| *opener < at);
            at = opener.unwrap_or(at);
            let is_applied = opener.is_some()
                && at > 0
                && !self.follows(at, &BEFORE_OPERAND)
                && (self.tokens[at - 1].kind != TokenKind::Symbol || self.follows(at, &[")", "]"]));
            at -= match at {
                _ if is_applied || self.follows(at, &["$"]) => 1,
                2.. if self.follows(at, &["."]) => 2,
                3.. if self.sees(at - 2, &[":", ":"]) => 3,
                _ => return at,
            };
        }
    }

    pub fn edits(&self) -> Edits<'_> {
        Edits { outline: self, changes: vec![Change::default(); self.tokens.len()] }
    }
}

#[derive(Clone, Default)]
struct Change {
    before: String,
    text: Option<String>,
    after: String,
}

/// Changes to a statement, token by token, so that one may lie inside another.
pub struct Edits<'o> {
    outline: &'o Outline<'o>,
    changes: Vec<Change>,
}

impl Edits<'_> {
    pub fn replace(&mut self, tokens: Range<usize>, text: impl Into<String>) {
        let mut text = Some(text.into());
        self.changes[tokens].iter_mut().for_each(|change| change.text = Some(text.take().unwrap_or_default()));
    }

    pub fn set(&mut self, at: usize, text: impl Into<String>) {
        self.replace(at..at + 1, text);
    }

    pub fn is_replaced(&self, at: usize) -> bool {
        self.changes[at].text.is_some()
    }

    /// A later wrap goes around an earlier one.
    pub fn wrap(&mut self, first: usize, last: usize, before: &str, after: &str) {
        self.changes[first].before.insert_str(0, before);
        self.changes[last].after.push_str(after);
    }

    pub fn applied(self) -> String {
        let (sql, mut new, mut copied) = (self.outline.sql, String::new(), 0);
        for (token, Change { before, text, after }) in self.outline.tokens.iter().zip(&self.changes) {
            new.extend([&sql[copied..token.start], before, text.as_deref().unwrap_or(token.text), after]);
            copied = token.end();
        }
        new + &sql[copied..]
    }
}
