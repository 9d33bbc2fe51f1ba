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

fn reads_files(function: &str) -> bool {
    let parts = ["read", "scan", "sniff", "parquet", "iceberg", "delta"];
    function.to_ascii_lowercase().split('_').any(|part| parts.contains(&part))
}

/// In the order of the text.
pub fn paths_in(sql: &str) -> Vec<PathPlace> {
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
        let lists_files = token.is("glob") && before.is_some_and(|word| word.is_any(&["from", "join", ","]));
        if (lists_files || token.name().is_some_and(|name| reads_files(&name))) && cursor.eat("(") {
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
        } else if token.is("copy") && before.is_none_or(|word| word.is_any(&["(", "analyze"])) {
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
        if name.0.len() == 1 && name.last().contains('.') && found.iter().all(|known| known.range != range) {
            found.push(PathPlace { range, usage: PathUse::ReadIfExists });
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
        let paths =
            |sql: &'static str| Vec::from_iter(paths_in(sql).into_iter().map(|own| (&sql[own.range], own.usage)));
        assert_eq!(
            paths("COPY (FROM read_csv(['a', $1], sep = 'b') JOIN 'c.csv' ON x GLOB ('d')) TO 'e'"),
            [("'a'", Read), ("$1", Read), ("'c.csv'", ReadIfExists), ("'e'", Write)]
        );
        assert_eq!(paths("COPY t (a, b) FROM 'f.csv' (HEADER)"), [("'f.csv'", Read)]);
        assert_eq!(paths("CREATE MATERIALIZED VIEW v WITH (publish = 'g') AS SELECT publish = 'h'"), [("'g'", Kept)]);
        assert_eq!(paths("SELECT copy, 'i.csv' FROM read_csv('j' || 'k')"), []);
    }
}
