//! Finds the tables that a statement writes, and which of their rows it can reach.

use std::ops::Range;

use super::cursor::Cursor;
use super::{Name, Token};

#[derive(Debug, Clone)]
pub struct Write {
    pub targets: Vec<Target>,
    /// The statement's leading `WITH` clause, or an empty range.
    pub prefix: Range<usize>,
}

#[derive(Debug, Clone)]
pub struct Target {
    pub table: Name,
    /// `None` for a plain UPDATE or DELETE that cannot be taken apart.
    pub reach: Option<Reach>,
    pub inserted: Option<Inserted>,
    pub is_update: bool,
}

/// The rows of an `INSERT`.
#[derive(Debug, Clone)]
pub struct Inserted {
    pub columns: Vec<String>,
    pub by_name: bool,
    /// A query.
    pub source: Range<usize>,
}

/// The rows that a write can change or delete.
#[derive(Debug, Clone)]
pub enum Reach {
    /// None: it only inserts.
    Appends,
    /// Those that a plain UPDATE or DELETE picks.
    Filtered(Filter),
    AnyRow,
    /// Those that join with `source`, a table reference, `USING` some columns or else on `condition`.
    Joined {
        alias: String,
        source: Range<usize>,
        source_alias: String,
        using: Vec<String>,
        condition: Range<usize>,
    },
    /// Those that share a unique key with one of the new rows.
    Conflicting(Inserted),
}

#[derive(Debug, Clone)]
pub struct Filter {
    pub alias: String,
    /// An UPDATE's `column = value` pairs. Empty if it has any of another form.
    pub assignments: Vec<(String, Range<usize>)>,
    pub deletes: bool,
    /// What follows `USING`.
    pub others: Option<Range<usize>>,
    pub condition: Option<Range<usize>>,
    /// Both clauses, or where they would be.
    pub clauses: Range<usize>,
}

impl Reach {
    /// True for MERGE, upserts and `UPDATE ... FROM`, which triggers refuse or miscount.
    pub fn defeats_triggers(&self) -> bool {
        !matches!(self, Self::Appends | Self::Filtered(_))
    }
}

impl Filter {
    /// The columns, in lower case, that its condition holds to one constant or parameter each. `sql` is its statement.
    pub fn fixed_columns(&self, sql: &str) -> Vec<String> {
        let condition = self.condition.clone().filter(|_| self.others.is_none()).map_or("", |range| &sql[range]);
        let (mut cursor, mut fixed) = (Cursor::new(condition), Vec::new());
        loop {
            let start = cursor.at;
            let column = cursor.name().filter(|_| cursor.eat("="));
            let is_value = |token: Token| token.is_any(&["$", "-"]) || token.name().is_none() && !token.is("(");
            fixed.extend(column.filter(|_| cursor.peek().is_some_and(is_value)).map(|name| name.last().to_lowercase()));
            cursor.at = start;
            cursor.skip_to(&["and", "or"]);
            if !cursor.eat("and") {
                return if cursor.peek().is_none() { fixed } else { Vec::new() };
            }
        }
    }
}

impl Target {
    fn new(table: Name, reach: Option<Reach>) -> Self {
        Self { table, reach, inserted: None, is_update: false }
    }

    pub fn only_appends(&self) -> bool {
        matches!(self.reach, Some(Reach::Appends))
    }
}

impl Write {
    /// For one that is part of another statement, in whose text its places mean nothing.
    pub fn without_text(mut self) -> Self {
        self.targets.iter_mut().for_each(|target| target.inserted = None);
        Self { prefix: 0..0, ..self.without_reach() }
    }

    /// For a statement whose text cannot be taken apart and run in pieces.
    pub fn without_reach(mut self) -> Self {
        for target in &mut self.targets {
            target.reach = match target.reach.take() {
                None | Some(Reach::Filtered(_)) => None,
                Some(Reach::Appends) => Some(Reach::Appends),
                Some(_) => Some(Reach::AnyRow),
            };
        }
        self
    }
}

/// Looks for writes from the cursor on, also inside CTEs.
pub fn analyse(cursor: &mut Cursor) -> Option<Write> {
    let (start, first) = (cursor.offset(), cursor.at);
    let (mut targets, mut depth, mut prefix, mut nested) = (Vec::new(), 0isize, start..start, false);
    for at in first..cursor.tokens.len() {
        let token = cursor.tokens[at];
        depth += isize::from(token.text == "(") - isize::from(token.text == ")");
        let starts_statement = at == first || cursor.tokens[at - 1].is_any(&["(", ")", "as"]);
        if !starts_statement || !token.is_any(&["insert", "update", "merge", "delete", "truncate", "copy"]) {
            continue;
        }
        cursor.at = at;
        if let Some(target) = target(cursor) {
            targets.push(target);
            prefix = start..token.start;
            nested |= depth > 0;
        }
    }
    // Row ids would mean something else in a copy of the source.
    let reads_row_ids = || cursor.tokens.iter().any(|token| token.is("rowid"));
    if targets.is_empty() {
        // These functions fill tables that the statement does not name.
        let generates =
            cursor.tokens[first..].windows(2).any(|pair| pair[0].is_any(&["dbgen", "dsdgen"]) && pair[1].is("("));
        // So may a write in a form that is not known here.
        let is_unread = cursor
            .tokens
            .get(first)
            .is_some_and(|token| token.is_any(&["insert", "update", "merge", "delete", "truncate"]));
        return (generates || is_unread).then_some(Write { targets, prefix });
    }
    let write = Write { targets, prefix };
    Some(if nested || (write.targets[0].reach.as_ref().is_some_and(Reach::defeats_triggers) && reads_row_ids()) {
        write.without_reach()
    } else {
        write
    })
}

fn target(cursor: &mut Cursor) -> Option<Target> {
    if cursor.eat("insert") {
        return insert(cursor);
    }
    if cursor.eat("update") {
        let table = cursor.name()?;
        let alias = alias(cursor, &table, "set");
        cursor.eat("set").then_some(())?;
        return Some(Target { is_update: true, ..Target::new(table, update_reach(cursor, alias)) });
    }
    if cursor.eat("merge into") {
        let table = cursor.name()?;
        let alias = alias(cursor, &table, "using");
        return Some(Target::new(table, Some(merge_reach(cursor, alias).unwrap_or(Reach::AnyRow))));
    }
    if cursor.eat("copy") {
        let table = cursor.name()?;
        cursor.identifier_list();
        return cursor.sees("from").then_some(Target::new(table, Some(Reach::Appends)));
    }
    let truncates = cursor.eat("truncate table") || cursor.eat("truncate");
    let table = (truncates || cursor.eat("delete from")).then(|| cursor.name())??;
    // The word may also be the name of a column.
    if truncates && cursor.peek().is_some_and(|next| !next.is_any(&[")", "cascade", "restrict"])) {
        return None;
    }
    let has_alias = !["using", "where", "returning"].iter().any(|word| cursor.sees(word));
    let alias = if has_alias { alias(cursor, &table, "where") } else { table.last().to_owned() };
    Some(Target::new(table, filter(cursor, alias, None)))
}

fn alias(cursor: &mut Cursor, table: &Name, follower: &str) -> String {
    let given = cursor.eat("as") || !cursor.sees(follower);
    given.then(|| cursor.identifier()).flatten().unwrap_or_else(|| table.last().to_owned())
}

fn insert(cursor: &mut Cursor) -> Option<Target> {
    let replaces = cursor.eat("or replace");
    cursor.eat("or ignore");
    let table = cursor.eat("into").then(|| cursor.name())??;
    if cursor.eat("as") {
        cursor.identifier();
    }
    let by_name = !cursor.eat("by position") && cursor.eat("by name");
    let columns = cursor.identifier_list().unwrap_or_default();
    let first = cursor.at;
    let source = cursor.skip_to(&["on conflict", "returning"]);
    let has_defaults = cursor.tokens[first..cursor.at].iter().any(|token| token.is("default"));
    cursor.skip_to(&["do update"]);
    let inserted = Inserted { columns, by_name, source };
    let reach = if has_defaults { Reach::AnyRow } else { Reach::Conflicting(inserted.clone()) };
    let reach = Some(if replaces || cursor.sees("do update") { reach } else { Reach::Appends });
    Some(Target { inserted: Some(inserted), ..Target::new(table, reach) })
}

/// One table, subquery or table function with its alias, and the name by which the statement knows it.
fn single_source(cursor: &mut Cursor, followers: &[&str]) -> Option<(Range<usize>, String)> {
    let start = cursor.offset();
    let mut name = if cursor.sees("(") { "unnamed_subquery".to_owned() } else { cursor.name()?.last().to_owned() };
    if cursor.eat("(") {
        cursor.skip_to(&[]);
        cursor.eat(")").then_some(())?;
    }
    let ends = |cursor: &Cursor| cursor.peek().is_none() || followers.iter().any(|follower| cursor.sees(follower));
    if !ends(cursor) {
        cursor.eat("as");
        name = cursor.identifier()?;
        cursor.identifier_list();
    }
    ends(cursor).then(|| (start..cursor.tokens[cursor.at - 1].end(), name))
}

/// From the `USING` or `WHERE` of a DELETE, or from the `WHERE` of an UPDATE that has these `assignments`.
fn filter(cursor: &mut Cursor, alias: String, assignments: Option<Vec<(String, Range<usize>)>>) -> Option<Reach> {
    let start = cursor.tokens[cursor.at - 1].end();
    let others = cursor.eat("using").then(|| cursor.skip_to(&["where", "returning"]));
    let condition = cursor.eat("where").then(|| cursor.skip_to(&["returning"]));
    let (clauses, deletes) = (start..cursor.tokens[cursor.at - 1].end(), assignments.is_none());
    let filter = Filter { alias, assignments: assignments.unwrap_or_default(), deletes, others, condition, clauses };
    (cursor.peek().is_none() || cursor.sees("returning")).then_some(Reach::Filtered(filter))
}

/// The text up to the next assignment or clause of an UPDATE.
fn skip_assigned_value(cursor: &mut Cursor) -> Range<usize> {
    let mut value = cursor.skip_to(&[",", "from", "where", "returning"]);
    while cursor.tokens[cursor.at - 1].is("distinct") && cursor.eat("from") {
        value.end = cursor.skip_to(&[",", "from", "where", "returning"]).end;
    }
    value
}

fn update_reach(cursor: &mut Cursor, alias: String) -> Option<Reach> {
    let mut assignments = Vec::new();
    while assignments.is_empty() || cursor.eat(",") {
        let column = cursor.identifier().filter(|_| cursor.eat("="));
        assignments.push(column.zip(Some(skip_assigned_value(cursor))));
    }
    if !cursor.eat("from") {
        return filter(cursor, alias, Some(assignments.into_iter().collect::<Option<_>>().unwrap_or_default()));
    }
    let Some((source, source_alias)) = single_source(cursor, &["where"]).filter(|_| cursor.eat("where")) else {
        return Some(Reach::AnyRow);
    };
    Some(Reach::Joined { alias, source, source_alias, using: Vec::new(), condition: cursor.skip_to(&["returning"]) })
}

fn merge_reach(cursor: &mut Cursor, alias: String) -> Option<Reach> {
    cursor.eat("using").then_some(())?;
    let (source, source_alias) = single_source(cursor, &["on", "using"])?;
    let using = if cursor.eat("using") { cursor.identifier_list()? } else { cursor.eat("on").then(Vec::new)? };
    let condition = cursor.skip_to(&["when"]);
    cursor.skip_to(&["not matched by source"]);
    cursor.peek().is_none().then_some(Reach::Joined { alias, source, source_alias, using, condition })
}
