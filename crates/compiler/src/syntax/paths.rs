//! Finds the paths of files in a statement.

use std::ops::Range;

use super::cursor::Cursor;
use super::{Token, table_references};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PathUse {
    Read,
    /// It stands where a table can, and may be the name of one.
    ReadIfExists,
    Write,
    /// It is opened or written again later, as by `ATTACH`.
    Kept,
}

/// A string, a quoted name or a parameter such as `$1` that gives a path, or a list of paths.
#[derive(Debug, PartialEq)]
pub struct PathPlace {
    pub range: Range<usize>,
    pub usage: PathUse,
}

/// DuckDB takes a table's name that ends in one of these for a file, if there is no such table.
const ENDINGS: [&str; 12] =
    ["csv", "tsv", "parquet", "json", "jsonl", "ndjson", "gz", "zst", "xlsx", "avro", "db", "duckdb"];

fn is_file_name(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, ending)| ENDINGS.iter().any(|own| own.eq_ignore_ascii_case(ending)))
}

/// In the order of the text. `readers` are the table functions whose first argument names files.
pub fn paths_in(sql: &str, readers: &[String]) -> Vec<PathPlace> {
    let (mut cursor, mut found) = (Cursor::new(sql), Vec::new());
    let all = cursor.tokens.clone();
    let mut add = |tokens: &[Token], usage: PathUse| match tokens {
        [mark, number, ..] if mark.is("$") => found.push(PathPlace { range: mark.start..number.end(), usage }),
        [text, ..] if text.string().is_some() => found.push(PathPlace { range: text.start..text.end(), usage }),
        _ => {}
    };
    for (at, token) in all.iter().enumerate() {
        cursor.at = at + 1;
        let before = at.checked_sub(1).map(|at| all[at]);
        let is_operator = token.is("glob") && !before.is_some_and(|word| word.is_any(&["from", "join", ","]));
        let is_reader = token.name().is_some_and(|name| readers.iter().any(|own| own.eq_ignore_ascii_case(&name)));
        if token.is("query_table")
            && cursor.eat("(")
            && cursor.peek().and_then(|own| own.string()).is_some_and(|name| is_file_name(&name))
        {
            add(&all[cursor.at..], PathUse::ReadIfExists);
        } else if is_reader && !is_operator && cursor.eat("(") {
            cursor.eat("array");
            let is_list = cursor.eat("[");
            let mut is_first = true;
            while std::mem::take(&mut is_first) || (is_list && cursor.eat(",")) {
                let start = cursor.at;
                cursor.skip_to(&[","]);
                if cursor.at - start == 1 + usize::from(all.get(start).is_some_and(|first| first.is("$"))) {
                    add(&all[start..], PathUse::Read);
                }
            }
        } else if token.is("copy") && before.is_none_or(|word| word.is_any(&["(", "explain", "analyze"])) {
            cursor.skip_to(&["to", "from"]);
            let usage = if cursor.eat("to") { PathUse::Write } else { PathUse::Read };
            cursor.eat("from");
            add(&all[cursor.at..], usage);
        } else if at == 0 && token.is("export") {
            add(&all[all.iter().position(|own| own.string().is_some()).unwrap_or(0)..], PathUse::Write);
        } else if at == 0 && token.is_any(&["attach", "import"]) {
            add(&all[all.iter().position(|own| own.string().is_some()).unwrap_or(0)..], PathUse::Kept);
        } else if token.name().or_else(|| token.string()).is_some_and(|name| name.eq_ignore_ascii_case("publish"))
            && all.iter().take(5).any(|word| word.is("materialized"))
            && !all[..at].iter().any(|word| word.is("as"))
        {
            cursor.eat("=");
            add(&all[cursor.at..], PathUse::Kept);
        }
    }
    for (range, name) in table_references(sql) {
        let is_defined = |pair: &[Token]| {
            pair[0].start < range.start
                && pair[0].name().as_deref() == Some(name.last())
                && pair[1].is_any(&["as", "("])
                && all
                    .iter()
                    .take_while(|own| own.start < pair[0].start)
                    .last()
                    .is_some_and(|own| own.is_any(&["with", "recursive", ","]))
        };
        if is_file_name(&name.0.join("."))
            && !all.windows(2).any(is_defined)
            && found.iter().all(|known| known.range != range)
        {
            let is_string = sql[range.clone()].starts_with('\'');
            found.push(PathPlace { range, usage: if is_string { PathUse::Read } else { PathUse::ReadIfExists } });
        }
    }
    found.sort_by_key(|place| place.range.start);
    found.dedup_by(|next, first| next.range.start < first.range.end);
    found
}

#[cfg(test)]
mod tests {
    use super::PathUse::*;
    use super::*;

    #[test]
    fn only_the_strings_that_are_paths_are_found() {
        let paths = |sql: &'static str| {
            Vec::from_iter(
                paths_in(sql, &["read_csv".into(), "glob".into()]).into_iter().map(|own| (&sql[own.range], own.usage)),
            )
        };
        assert_eq!(
            paths("COPY (FROM read_csv(['a', $1], sep = 'b') JOIN 'c.csv' ON x GLOB ('d')) TO 'e'"),
            [("'a'", Read), ("$1", Read), ("'c.csv'", Read), ("'e'", Write)]
        );
        assert_eq!(paths("COPY t (a, b) FROM 'f.csv' (HEADER)"), [("'f.csv'", Read)]);
        assert_eq!(paths("CREATE MATERIALIZED VIEW v WITH (publish = 'g') AS SELECT publish = 'h'"), [("'g'", Kept)]);
        assert_eq!(paths("SELECT copy, 'i.csv' FROM read_csv('j' || 'k')"), []);
        assert_eq!(paths("SUMMARIZE l.csv"), [("l.csv", ReadIfExists)]);
        assert_eq!(paths(r#"WITH "m.csv" AS (SELECT price_delta('n')) FROM "m.csv", o.p"#), []);
    }
}
