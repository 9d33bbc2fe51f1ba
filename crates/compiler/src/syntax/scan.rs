//! Finds the places where a query reads tables: above all files, or a table as it once was.
//!
//! Such a scan that is missed, or taken for one by mistake, only makes the view FULL_REFRESH.

use std::ops::Range;

use super::cursor::Cursor;
use super::{Name, Token, TokenKind, mentioned_names};

const READERS: [&str; 13] = [
    "read_parquet",
    "parquet_scan",
    "read_csv",
    "read_csv_auto",
    "read_json",
    "read_json_auto",
    "read_ndjson",
    "read_ndjson_auto",
    "read_json_objects",
    "read_json_objects_auto",
    "read_ndjson_objects",
    "read_text",
    "read_blob",
];
/// Words that a table follows, outside a FROM clause too.
const LEADERS: [&str; 5] = ["join", "pivot", "unpivot", "pivot_wider", "pivot_longer"];
/// Words that can follow a table, and are not its alias.
const FOLLOWERS: [&str; 29] = [
    "where",
    "group",
    "having",
    "order",
    "limit",
    "offset",
    "qualify",
    "window",
    "union",
    "except",
    "intersect",
    "select",
    "fetch",
    "join",
    "inner",
    "left",
    "right",
    "full",
    "cross",
    "natural",
    "semi",
    "anti",
    "asof",
    "positional",
    "on",
    "using",
    "pivot",
    "unpivot",
    "tablesample",
];
/// How many of those end a FROM clause.
const CLAUSES: usize = 13;

#[derive(Debug, Clone)]
pub struct Scan {
    /// The text that names the rows, without any alias.
    pub range: Range<usize>,
    /// The name by which the query knows them, if it gives no alias.
    pub implied_alias: Option<String>,
    pub kind: ScanKind,
}

#[derive(Debug, Clone)]
pub enum ScanKind {
    /// `options` are the function's other arguments, each with a comma before it.
    Files { function: String, patterns: Vec<String>, options: String },
    /// `clause` is where `AT (unit => value)` stands.
    Pinned { table: Name, clause: Range<usize>, unit: String, value: String },
}

impl Scan {
    /// The same text for the same rows.
    pub fn label(&self) -> String {
        match &self.kind {
            ScanKind::Files { function, patterns, options } => {
                let quoted: Vec<String> = patterns.iter().map(|pattern| format!("'{pattern}'")).collect();
                format!("{function}({}{options})", quoted.join(", "))
            }
            ScanKind::Pinned { table, unit, value, .. } => format!("{table} AT ({unit} => {value})"),
        }
    }
}

/// The positions of the tokens at which a table may start.
fn table_starts(tokens: &[Token]) -> Vec<usize> {
    let mut found = Vec::new();
    // For each open bracket: whether a FROM in it starts a clause, and whether one is under way.
    let mut levels = vec![(true, false)];
    for (at, token) in tokens.iter().enumerate() {
        let follows = |words: &[&str]| at > 0 && tokens[at - 1].is_any(words);
        let depth = levels.len() - 1;
        if follows(&LEADERS) || (levels[depth].1 && follows(&["from", ","])) {
            found.push(at);
        }
        if token.is_any(&["(", "[", "{"]) {
            levels.push((!follows(&["trim", "substring", "extract", "overlay"]), false));
        } else if token.is_any(&[")", "]", "}"]) && depth > 0 {
            levels.pop();
        } else if token.is("from") && !follows(&["distinct"]) {
            levels[depth].1 = levels[depth].0;
        } else if token.is_any(&FOLLOWERS[..CLAUSES]) {
            levels[depth].1 = false;
        }
    }
    found
}

pub fn scans(sql: &str) -> Vec<Scan> {
    let mut cursor = Cursor::new(sql);
    let starts = table_starts(&cursor.tokens);
    let scan = |at: usize| {
        cursor.at = at;
        table(&mut cursor, sql)
    };
    starts.into_iter().filter_map(scan).collect()
}

/// Each name that stands where a table is read or written, with its place in the text.
pub fn table_references(sql: &str) -> Vec<(Range<usize>, Name)> {
    let mut cursor = Cursor::new(sql);
    let introduces = |token: &Token| {
        token.is_any(&["into", "update", "truncate", "references", "table", "describe", "desc", "summarize", "copy"])
    };
    let mut starts = table_starts(&cursor.tokens);
    // After a value, `DESC` is an order.
    let is_order =
        |at: usize| at > 0 && cursor.tokens[at].is("desc") && !cursor.tokens[at - 1].is_any(&["(", "from", "as"]);
    starts.extend((1..cursor.tokens.len()).filter(|at| introduces(&cursor.tokens[at - 1]) && !is_order(at - 1)));
    starts.sort_unstable();
    starts.dedup();
    let reference = |at: usize| {
        cursor.at = at;
        while ["(", "lateral", "only"].iter().any(|word| cursor.eat(word)) {}
        let (start, name) = (cursor.offset(), cursor.name()?);
        Some((start..cursor.tokens[cursor.at - 1].end(), name))
    };
    starts.into_iter().filter_map(reference).collect()
}

/// The last part of each name that stands where a table does, and every name that a table function is given.
pub fn table_names(sql: &str) -> Vec<String> {
    let (mut cursor, mut found) = (Cursor::new(sql), Vec::new());
    for at in table_starts(&cursor.tokens) {
        cursor.at = at;
        while ["(", "lateral", "only", "table", "summarize", "describe"].iter().any(|word| cursor.eat(word)) {}
        found.extend(cursor.name().map(|name| name.last().to_owned()));
        if cursor.eat("(") {
            found.extend(mentioned_names(&sql[cursor.skip_to(&[])]));
        }
    }
    found
}

/// Whether an alias follows the table whose name ends at `end`.
pub fn has_alias(sql: &str, end: usize) -> bool {
    sees_alias(&Cursor::new(&sql[end..]))
}

fn sees_alias(cursor: &Cursor) -> bool {
    cursor.peek().is_some_and(|next| next.name().is_some() && !next.is_any(&FOLLOWERS)) && !cursor.sees("at (")
}

fn table(cursor: &mut Cursor, sql: &str) -> Option<Scan> {
    let (start, first) = (cursor.offset(), cursor.peek()?);
    let name = cursor.name()?;
    let (kind, implied) = match reader_of(name.last()).filter(|_| first.kind != TokenKind::Word && name.0.len() == 1) {
        Some(function) => {
            let path = name.last();
            let file = path.rsplit(['/', '\\']).next().and_then(|file| file.split('.').find(|part| !part.is_empty()));
            let alias = file.filter(|_| !path.contains(['*', '?', '['])).unwrap_or(path).to_owned();
            (ScanKind::Files { function: function.into(), patterns: name.0, options: String::new() }, alias)
        }
        None if first.is_any(&READERS) && cursor.eat("(") => (call(cursor, sql, first)?, first.text.to_owned()),
        None => return pinned(cursor, sql, name, start),
    };
    let range = start..cursor.tokens[cursor.at - 1].end();
    Some(Scan { range, implied_alias: (!sees_alias(cursor)).then_some(implied), kind })
}

/// The function that DuckDB reads a bare path with.
fn reader_of(path: &str) -> Option<&'static str> {
    let path = path.to_ascii_lowercase();
    match path.trim_end_matches(".gz").trim_end_matches(".zst").rsplit_once('.')?.1 {
        "parquet" => Some("read_parquet"),
        "csv" | "tsv" => Some("read_csv"),
        "json" | "jsonl" | "ndjson" => Some("read_json"),
        _ => None,
    }
}

fn call(cursor: &mut Cursor, sql: &str, function: Token) -> Option<ScanKind> {
    let first = cursor.at;
    let paths = cursor.skip_to(&[","]);
    let given = &cursor.tokens[first..cursor.at];
    let patterns: Vec<String> = given.iter().filter_map(Token::string).collect();
    let is_constant = given
        .iter()
        .all(|token| token.string().is_some() || token.is_any(&["[", "]", "(", ")", ",", "main", ".", "list_value"]));
    let options = sql[paths.end..cursor.skip_to(&[]).end.max(paths.end)].trim().to_owned();
    let function = function.text.to_ascii_lowercase();
    (is_constant && !patterns.is_empty() && cursor.eat(")")).then_some(ScanKind::Files { function, patterns, options })
}

fn pinned(cursor: &mut Cursor, sql: &str, table: Name, start: usize) -> Option<Scan> {
    let (range, has_alias) = (start..cursor.tokens[cursor.at - 1].end(), sees_alias(cursor));
    if has_alias {
        cursor.eat("as");
        cursor.identifier()?;
        cursor.identifier_list();
    }
    let clause_start = cursor.offset();
    let unit = cursor.eat("at (").then(|| cursor.identifier())??.to_ascii_uppercase();
    let first = cursor.eat("= >").then_some(cursor.at)?;
    let value = sql[cursor.skip_to(&[])].to_owned();
    let is_constant = |token: &Token| {
        token.kind != TokenKind::Word || token.is_any(&["timestamp", "timestamptz", "date", "cast", "as"])
    };
    let clause = clause_start..cursor.peek().filter(|_| cursor.tokens[first..cursor.at].iter().all(is_constant))?.end();
    let implied_alias = (!has_alias).then(|| table.last().to_owned());
    Some(Scan { range, implied_alias, kind: ScanKind::Pinned { table, clause, unit, value } })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(sql: &str) -> Vec<String> {
        scans(sql)
            .iter()
            .map(|scan| format!("{} as {}", scan.label(), scan.implied_alias.as_deref().unwrap_or("?")))
            .collect()
    }

    #[test]
    fn files_and_pins_are_found_where_tables_stand() {
        assert_eq!(
            found(
                "FROM 'a/b.csv.gz', READ_JSON(['x', 'y'], n = [1, 2]) j JOIN s.t AS u AT (version => 3) ON 1, t AT (VERSION => 4)"
            ),
            [
                "read_csv('a/b.csv.gz') as b",
                "read_json('x', 'y', n = [1, 2]) as ?",
                "s.t AT (VERSION => 3) as ?",
                "t AT (VERSION => 4) as t"
            ]
        );
    }

    #[test]
    fn other_strings_and_computed_paths_are_left_alone() {
        let sql = "SELECT 1, 'a.csv', trim('a' FROM 'a.csv') FROM read_csv('a' || 'b'), t AT (TIMESTAMP => now())
                   WHERE f IS DISTINCT FROM 'a.csv' ORDER BY 1, 'a.csv'";
        assert_eq!(found(sql), [""; 0]);
    }
}
