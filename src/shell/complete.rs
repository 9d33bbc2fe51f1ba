//! Tab completion. It offers what can stand at the cursor, and nothing that is openivm's own.

use compiler::sql::literal;
use compiler::syntax::{Token, is_keyword, lex, quoted_if_needed, table_references, tokens};
use engine::settings::setting_names;

use super::Console;
use super::dot::COMMANDS;

/// The words of our own statements, which DuckDB does not know to offer, by the words before them. `*` is a name.
const FOLLOWERS: [(&str, &[&str]); 24] = [
    ("", &["REFRESH", "PAUSE", "RESUME", "FIRE"]),
    ("alter", &["MATERIALIZED VIEW"]),
    ("alter materialized view *", &["RENAME TO", "SET REFRESH"]),
    ("alter materialized view * set", &["REFRESH"]),
    ("alter materialized view * set refresh", &["EVERY", "ON COMMIT", "ON CHANGE", "MANUAL"]),
    ("pause", &["MATERIALIZED VIEW", "TRIGGER"]),
    ("resume", &["MATERIALIZED VIEW", "TRIGGER"]),
    ("fire", &["MATERIALIZED VIEW", "TRIGGER", "TABLE", "VIEW"]),
    ("create", &["MATERIALIZED VIEW"]),
    ("create or replace", &["MATERIALIZED VIEW"]),
    ("create materialized view *", &["AS", "REFRESH", "WITH"]),
    ("create materialized view * refresh", &["EVERY", "ON COMMIT", "ON CHANGE"]),
    ("drop", &["MATERIALIZED VIEW"]),
    ("explain", &["MATERIALIZED VIEW"]),
    ("refresh", &["MATERIALIZED VIEW", "ALL"]),
    ("show", &["MATERIALIZED VIEWS", "CREATE MATERIALIZED VIEW"]),
    ("show create", &["MATERIALIZED VIEW"]),
    ("comment on", &["MATERIALIZED VIEW"]),
    ("pragma", &["refresh", "refresh_cost", "refresh_history", "refresh_pipeline", "refresh_status"]),
    (".mode", &["box", "csv", "tsv", "json", "jsonl", "markdown", "line"]),
    (".pager", &["on", "off", "automatic"]),
    (".headers", &["on", "off"]),
    (".timer", &["on", "off"]),
    (".bail", &["on", "off"]),
];

/// Statements that DuckDB knows nothing of.
const ONLY_OURS: [&str; 5] = ["refresh", "pause", "resume", "fire", "alter materialized"];

const VIEW_COMMANDS: [&str; 6] = [".views", ".explain", ".refresh", ".diff", ".verify", "pragma refresh"];

/// What can stand at the cursor.
enum Slot {
    Words(Vec<String>),
    MaterializedView,
    Trigger,
    /// With `true`, one that can be written.
    Relation(bool),
    Setting,
    /// A column of this table or alias, or a table of this schema.
    Member(String),
    Expression,
    /// Whatever DuckDB's grammar has next.
    Other,
}

/// Whether the words are those of a pattern in [`FOLLOWERS`].
fn is_like(words: &[&str], pattern: &str) -> bool {
    let pattern: Vec<&str> = pattern.split_whitespace().collect();
    words.len() == pattern.len() && words.iter().zip(pattern).all(|(word, wanted)| wanted == "*" || *word == wanted)
}

/// `before` is the statement up to the word at the cursor.
fn slot_after(before: &str) -> Slot {
    let lower = before.split_whitespace().collect::<Vec<&str>>().join(" ").to_lowercase();
    let all: Vec<Token> = tokens(before).collect();
    let ends = |endings: &[&str]| endings.iter().any(|end| lower == *end || lower.ends_with(&format!(" {end}")));
    // A name stands in for what is about to be typed.
    let is_table = table_references(&format!("{before} x")).last().is_some_and(|(place, _)| place.end > before.len());
    match all.as_slice() {
        _ if VIEW_COMMANDS.iter().any(|command| lower.starts_with(command)) => Slot::MaterializedView,
        _ if [".tables", ".schema"].contains(&lower.as_str()) => Slot::Relation(false),
        _ if lower.starts_with(".import ") => Slot::Relation(true),
        _ if lower.starts_with('.') => Slot::Words(Vec::new()),
        _ if ends(&["materialized"]) => {
            Slot::Words(vec![if lower == "show materialized" { "VIEWS" } else { "VIEW" }.into()])
        }
        _ if lower.starts_with("create") && ends(&["view", "table", "if not exists"]) => Slot::Words(Vec::new()),
        _ if ends(&["materialized view", "concurrently", "view if exists"]) => Slot::MaterializedView,
        [first, .., last] if first.is("refresh") && last.is(",") => Slot::MaterializedView,
        [_, kind] if kind.is("trigger") && !lower.starts_with("create") => Slot::Trigger,
        [first] if first.is_any(&["set", "reset"]) => Slot::Setting,
        [.., owner, dot] if dot.is(".") => Slot::Member(owner.name().unwrap_or_default()),
        _ if is_table => {
            Slot::Relation(ends(&["into", "update", "truncate", "delete from", "alter table", "drop table"]))
        }
        _ if ends(&["summarize", "fire view", "drop view"])
            || (lower.starts_with("create") && lower.contains(" index ") && ends(&["on"])) =>
        {
            Slot::Relation(false)
        }
        _ if ONLY_OURS.iter().any(|start| lower.starts_with(start)) => Slot::Words(Vec::new()),
        [.., last]
            if last.is_any(&[
                "select", "where", "on", "by", "and", "or", "having", "set", "when", "then", "distinct", ",", "(", "=",
            ]) =>
        {
            Slot::Expression
        }
        _ => Slot::Other,
    }
}

impl Console {
    /// Where the word before the cursor starts, and what it may become.
    pub(super) fn completions(&mut self, line: &str, cursor: usize) -> (usize, Vec<String>) {
        let typed = &line[..cursor];
        let is_dot_command = typed.trim_start().starts_with('.');
        let start =
            typed.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_' || (c == '.' && is_dot_command)).len();
        let first = lex(typed).filter(|token| token.is(";")).last().map_or(0, |token| token.end()).min(start);
        let (prefix, before) = (typed[start..].to_lowercase(), &typed[first..start]);
        let lower = before.to_lowercase();
        let words: Vec<&str> = lower.split_whitespace().collect();

        let followers = FOLLOWERS.iter().filter(|(pattern, _)| is_like(&words, pattern));
        let mut found: Vec<String> =
            followers.flat_map(|(_, next)| next.iter().map(|word| (*word).to_owned())).collect();
        match slot_after(before) {
            _ if is_dot_command && words.is_empty() => {
                found = COMMANDS.iter().map(|(name, ..)| (*name).to_owned()).collect()
            }
            Slot::Words(words) => found.extend(words),
            Slot::MaterializedView => found.extend(self.relation_names(|kind| kind == "materialized view")),
            Slot::Trigger => {
                found.extend(self.session.trigger_names().iter().flatten().map(|own| quoted_if_needed(own)))
            }
            Slot::Relation(is_written) => {
                found.extend(self.relation_names(|kind| !is_written || kind == "table"));
                if !is_written && !is_dot_command && !found.iter().any(|name| name.to_lowercase().starts_with(&prefix))
                {
                    found = self.looked_up(
                        "SELECT DISTINCT function_name FROM duckdb_functions() WHERE function_type LIKE 'table%'",
                    );
                }
            }
            Slot::Setting => {
                found = self.looked_up("SELECT name FROM duckdb_settings()");
                found.extend(setting_names());
            }
            Slot::Member(owner) => found.extend(self.members_of(&owner, &line[first..])),
            slot @ (Slot::Expression | Slot::Other) => {
                if matches!(slot, Slot::Expression) {
                    found.extend(self.columns_in(&line[first..], None));
                }
                let fits = |name: &String| name.trim_start_matches('"').to_lowercase().starts_with(&prefix);
                // Where a column fits, thousands of functions would only hide it.
                if !matches!(slot, Slot::Expression) || !found.iter().any(fits) {
                    found.extend(self.suggested_by_duckdb(&typed[first..]));
                }
            }
        }
        found.retain(|word| word.trim_start_matches('"').to_lowercase().starts_with(&prefix));
        // Keywords follow the case of what is typed.
        let is_lower = typed[start..].chars().any(char::is_lowercase);
        let is_keywords = |word: &str| {
            word == word.to_uppercase() && (word.contains(' ') || is_keyword(word) || FOLLOWERS[0].1.contains(&word))
        };
        found.iter_mut().filter(|word| is_lower && is_keywords(word)).for_each(|word| *word = word.to_lowercase());
        found.sort_by_key(|word| word.to_lowercase());
        found.dedup_by_key(|word| word.to_lowercase());
        (start, found)
    }

    /// The names that a query gives, without ours.
    fn looked_up(&mut self, query: &str) -> Vec<String> {
        let mut found = self.look_up(query).unwrap_or_default().concat();
        found.retain(|word| !word.trim_start_matches('"').starts_with("openivm_"));
        found
    }

    fn relation_names(&mut self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let relations = self.relations(None).unwrap_or_default().into_iter().filter(|[_, kind, _]| is_wanted(kind));
        relations.map(|[name, ..]| name.split('.').map(quoted_if_needed).collect::<Vec<String>>().join(".")).collect()
    }

    /// The columns of the tables that a statement names, or of just the one that is called `only` there.
    fn columns_in(&mut self, statement: &str, only: Option<&str>) -> Vec<String> {
        let mut tables = Vec::new();
        for (place, name) in table_references(statement) {
            let alias = tokens(&statement[place.end..]).find(|token| !token.is("as")).and_then(|token| token.name());
            let is_called = |own: &str| only.is_none_or(|only| only.eq_ignore_ascii_case(own));
            tables.extend(
                (is_called(name.last()) || alias.is_some_and(|alias| is_called(&alias)))
                    .then(|| name.last().to_lowercase()),
            );
        }
        // An index names its table after ON.
        let indexed =
            tokens(statement).skip_while(|token| !token.is("index")).skip_while(|token| !token.is("on")).nth(1);
        tables.extend(indexed.and_then(|token| token.name()).map(|name| name.to_lowercase()));
        let tables: String = tables.iter().map(|name| format!(", {}", literal(name))).collect();
        let query = format!("SELECT column_name FROM duckdb_columns() WHERE lower(table_name) IN (''{tables})");
        self.looked_up(&query).iter().map(|name| quoted_if_needed(name)).collect()
    }

    fn members_of(&mut self, owner: &str, statement: &str) -> Vec<String> {
        let query = format!(
            "SELECT table_name FROM information_schema.tables WHERE lower({}) IN (lower(table_schema), lower(table_catalog))",
            literal(owner)
        );
        self.looked_up(&query)
            .iter()
            .map(|name| quoted_if_needed(name))
            .chain(self.columns_in(statement, Some(owner)))
            .collect()
    }

    /// Its keywords, functions and types. The names that it offers come from any table, also from ours.
    fn suggested_by_duckdb(&mut self, statement: &str) -> Vec<String> {
        // DuckDB does not know our statement, but it knows the query in it.
        let mut after_name = lex(statement).skip_while(|token| !token.is("materialized"));
        let body = after_name.find(|token| token.is("as") && token.end() < statement.len());
        self.looked_up(&format!(
            "SELECT trim(suggestion) FROM sql_auto_complete({}, max_exact_suggestion_count := 500)
             WHERE suggestion_type NOT IN ('column', 'table', 'schema', 'catalog', 'file_name', 'directory')",
            literal(body.map_or(statement, |token| &statement[token.end()..]))
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::{ColorChoice, Format};

    #[test]
    fn each_place_gets_what_fits_it_and_nothing_of_ours() {
        let mut session = crate::session::Session::in_memory().unwrap();
        let shop =
            "CREATE TABLE sales (region VARCHAR, amount INT); CREATE SCHEMA crm; CREATE TABLE crm.shops (rent INT);
            CREATE MATERIALIZED VIEW summary AS SELECT region, avg(amount) AS mean FROM sales GROUP BY region;
            CREATE TRIGGER noticed ON summary AS 'SELECT 1'";
        session.execute(shop).unwrap();
        let mut console = Console::new(session, Format::Box, ColorChoice::Never, true).unwrap();
        // The cursor is at the bar.
        for (line, wanted) in [
            ("SELECT * FROM |", "crm.shops sales summary"),
            ("FROM sales JOIN s|", "sales summary"),
            ("FROM crm.|", "shops"),
            ("FROM read_parq|", "read_parquet"),
            ("INSERT INTO |", "crm.shops sales"),
            ("SELECT | FROM summary", "mean region"),
            ("SELECT h.| FROM sales s, crm.shops AS h", "rent"),
            ("FROM sales WHERE re|", "region"),
            ("SELECT regexp_full| FROM sales", "regexp_full_match"),
            ("FROM sales WHE|", "WHERE"),
            ("CREATE INDEX i ON summary (|", "mean region"),
            ("REFRESH |", "ALL MATERIALIZED VIEW"),
            ("REFRESH MATERIALIZED VIEW summary, |", "summary"),
            ("SHOW CREATE MATERIALIZED VIEW |", "summary"),
            ("ALTER MATERIALIZED VIEW summary r|", "rename to"),
            ("PAUSE TRIGGER |", "noticed"),
            (".import day.csv s|", "sales"),
            ("FROM openivm_|", ""),
            ("FROM openivm_internal.|", ""),
            ("SELECT view_n|", ""),
        ] {
            let (_, found) = console.completions(&line.replace('|', ""), line.find('|').unwrap());
            assert_eq!(found.join(" "), wanted, "{line}");
        }
    }
}
