//! The parameters of a statement: `?`, `$1` and `$name`.

use super::cursor::Cursor;
use super::lexer::{Token, TokenKind, number_parameters, tokens};

/// The statement with what `replace` gives for the name or the number of each `$` parameter.
fn replace_parameters(sql: &str, mut replace: impl FnMut(&str) -> String) -> String {
    let (all, mut replaced, mut copied): (Vec<Token>, _, _) = (tokens(sql).collect(), String::new(), 0);
    for pair in all.windows(2) {
        let (mark, name) = (pair[0], pair[1]);
        if mark.is("$") && mark.end() == name.start && matches!(name.kind, TokenKind::Word | TokenKind::Number) {
            replaced += &sql[copied..mark.start];
            replaced += &replace(name.text);
            copied = name.end();
        }
    }
    replaced + &sql[copied..]
}

/// The statement with a number in place of each `$name`, and the names in the order of their numbers.
pub fn number_named_parameters(sql: &str) -> (String, Vec<String>) {
    let mut names: Vec<String> = Vec::new();
    let numbered = replace_parameters(sql, |name| {
        let position = names.iter().position(|known| known.eq_ignore_ascii_case(name)).unwrap_or_else(|| {
            names.push(name.to_owned());
            names.len() - 1
        });
        format!("${}", position + 1)
    });
    (numbered, names)
}

/// The statement that a `PREPARE` prepares.
pub fn prepared_text(prepare: &str) -> Option<&str> {
    let mut cursor = Cursor::new(prepare);
    cursor.eat("prepare").then(|| cursor.identifier())??;
    cursor.eat("as").then(|| &prepare[cursor.offset()..cursor.end()])
}

/// The arguments of an `EXECUTE`, each with the name or the number of its parameter.
pub fn execute_arguments(execute: &str) -> Option<Vec<(String, &str)>> {
    let (mut cursor, mut arguments) = (Cursor::new(execute), Vec::new());
    cursor.eat("execute").then(|| cursor.identifier())??;
    while cursor.eat(if arguments.is_empty() { "(" } else { "," }) {
        let start = cursor.at;
        let name = cursor.identifier().filter(|_| cursor.eat(":=") || cursor.eat(": ="));
        cursor.at = if name.is_some() { cursor.at } else { start };
        arguments.push((name.unwrap_or((arguments.len() + 1).to_string()), &execute[cursor.skip_to(&[","])]));
    }
    ((arguments.is_empty() || cursor.eat(")")) && cursor.peek().is_none()).then_some(arguments)
}

/// A prepared statement with its `arguments` written in. `None` if one is missing, or a number might then be taken for
/// the position of a column.
pub fn with_arguments(prepared: &str, arguments: &[(String, &str)]) -> Option<String> {
    let all: Vec<Token> = tokens(prepared).collect();
    let mut is_same =
        !all.windows(2).any(|pair| pair[0].is_any(&["order", "group", "distinct"]) && pair[1].is_any(&["by", "on"]));
    let text = replace_parameters(&number_parameters(prepared), |name| {
        let value = arguments.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| *value);
        is_same &= value.is_some();
        match value.unwrap_or_default() {
            value if tokens(value).count() == 1 => format!(" {value} "),
            value => format!("({value})"),
        }
    });
    is_same.then_some(text)
}

/// For `INSERT INTO ... VALUES ($1, $2)` with no other clause: the same statement for so many rows, whose parameters
/// follow each other.
pub fn insert_of_rows(sql: &str, rows: usize) -> Option<String> {
    let mut count = 0;
    let mut is_in_order = true;
    let unnumbered = replace_parameters(sql, |name| {
        count += 1;
        is_in_order &= name == count.to_string();
        "?".to_owned()
    });
    let (head, width) = insert_of_parameters(&unnumbered).filter(|(_, width)| is_in_order && *width == count)?;
    let row = |row: usize| format!("({})", crate::sql::list(1..=width, |n| format!("${}", row * width + n)));
    Some(format!("{head}{}", crate::sql::list(0..rows, row)))
}

/// For `INSERT INTO ... VALUES (?, ?)` with no other clause or parameter: the text before the row, and the row's width.
pub fn insert_of_parameters(sql: &str) -> Option<(&str, usize)> {
    let all: Vec<Token> = tokens(sql.trim_end().trim_end_matches(';')).collect();
    let (head, row) = all.split_at(all.iter().rposition(|token| token.is("values"))? + 1);
    let [open, marks @ .., close] = row else { return None };
    let is_plain = head.len() > 3
        && head[0].is("insert")
        && head[1].is("into")
        && !head.iter().any(|token| token.is_any(&["?", "$", ";", "select", "from", "with"]))
        && head.iter().filter(|token| token.is("values")).count() == 1
        && open.is("(")
        && close.is(")")
        && marks.len() % 2 == 1
        && marks.iter().zip(["?", ","].iter().cycle()).all(|(token, wanted)| token.is(wanted));
    is_plain.then(|| (&sql[..open.start], marks.len().div_ceil(2)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_get_numbers_but_not_inside_text() {
        let (sql, names) = number_named_parameters("SELECT $b, '$c', $a + $B, $q$ $d $q$");
        assert_eq!((sql.as_str(), names), ("SELECT $1, '$c', $2 + $1, $q$ $d $q$", vec!["b".into(), "a".into()]));
    }

    #[test]
    fn arguments_are_written_into_a_prepared_statement() {
        let written = |prepare, execute| {
            let text = with_arguments(prepared_text(prepare)?, &execute_arguments(execute)?)?;
            Some(text.split_whitespace().collect::<Vec<&str>>().join(" "))
        };
        assert_eq!(
            written("PREPARE p AS UPDATE t SET a = 1-? WHERE b = '?' || ?;", "EXECUTE p(-1, 'x,y')").unwrap(),
            "UPDATE t SET a = 1- (-1) WHERE b = '?' || 'x,y'"
        );
        assert_eq!(
            written("PREPARE p AS DELETE FROM t WHERE a = $k", "EXECUTE p(K := 2)").unwrap(),
            "DELETE FROM t WHERE a = 2"
        );
        assert_eq!(written("PREPARE p AS INSERT INTO t FROM u ORDER BY $1 LIMIT 1", "EXECUTE p(2)"), None);
        assert_eq!(written("PREPARE p AS DELETE FROM t WHERE a = $2", "EXECUTE p(2)"), None);
    }

    #[test]
    fn a_row_of_numbered_parameters_is_repeated_with_further_numbers() {
        assert_eq!(
            insert_of_rows("INSERT INTO t VALUES ($1, $2)", 2).unwrap(),
            "INSERT INTO t VALUES ($1, $2), ($3, $4)"
        );
        assert_eq!(insert_of_rows("INSERT INTO t VALUES ($2, $1)", 2), None);
    }

    #[test]
    fn only_a_row_of_bare_parameters_can_be_repeated() {
        assert_eq!(
            insert_of_parameters("INSERT INTO t (a, b) VALUES (?, ?);"),
            Some(("INSERT INTO t (a, b) VALUES ", 2))
        );
        for other in [
            "INSERT INTO t VALUES (?, ? + 1)",
            "INSERT INTO t VALUES (?) ON CONFLICT DO NOTHING",
            "INSERT OR REPLACE INTO t VALUES (?)",
            "INSERT INTO t SELECT 1 UNION VALUES (?)",
            "INSERT INTO t VALUES (1) EXCEPT VALUES (?)",
        ] {
            assert_eq!(insert_of_parameters(other), None, "{other}");
        }
    }
}
