//! Tab completion.

use super::Console;
use super::dot::COMMANDS;
use crate::settings::setting_names;
use crate::syntax::{TokenKind, is_keyword, lex};

/// The words of our own statements, which DuckDB does not know to offer, by the words before them.
const FOLLOWERS: [(&str, &[&str]); 15] = [
    ("", &["REFRESH MATERIALIZED VIEW", "PAUSE", "RESUME", "FIRE"]),
    ("alter", &["MATERIALIZED VIEW"]),
    ("pause", &["MATERIALIZED VIEW", "TRIGGER"]),
    ("resume", &["MATERIALIZED VIEW", "TRIGGER"]),
    ("fire", &["MATERIALIZED VIEW", "TRIGGER", "TABLE", "VIEW"]),
    ("create", &["MATERIALIZED VIEW"]),
    ("create or replace", &["MATERIALIZED VIEW"]),
    ("drop", &["MATERIALIZED VIEW"]),
    ("explain", &["MATERIALIZED VIEW"]),
    ("refresh", &["MATERIALIZED VIEW"]),
    ("pragma", &["refresh", "refresh_cost", "refresh_history", "refresh_pipeline", "refresh_status"]),
    (".mode", &["box", "csv", "tsv", "json", "jsonl", "markdown", "line"]),
    (".headers", &["on", "off"]),
    (".timer", &["on", "off"]),
    (".bail", &["on", "off"]),
];

impl Console {
    /// Where the word before the cursor starts, and what it may become.
    pub(super) fn completions(&mut self, line: &str, cursor: usize) -> (usize, Vec<String>) {
        let typed = &line[..cursor];
        let is_dot_command = typed.trim_start().starts_with('.');
        let start =
            typed.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_' || (c == '.' && is_dot_command)).len();
        let statement_start = lex(typed).filter(|token| token.is(";")).last().map_or(0, |token| token.end());
        let (prefix, statement) = (typed[start..].to_lowercase(), &typed[statement_start.min(start)..]);
        let before =
            typed[statement_start.min(start)..start].split_whitespace().collect::<Vec<&str>>().join(" ").to_lowercase();

        let mut found: Vec<String> = FOLLOWERS
            .iter()
            .filter(|(words, _)| *words == before)
            .flat_map(|(_, next)| next.iter().map(|word| (*word).to_owned()))
            .collect();
        let names = |console: &mut Self, only_materialized: bool| -> Vec<String> {
            let relations = console.relations(None).unwrap_or_default().into_iter();
            relations
                .filter(|[_, kind, _]| !only_materialized || kind == "materialized view")
                .map(|[name, ..]| name)
                .collect()
        };
        let wants_view = [
            ".views",
            ".explain",
            ".refresh",
            ".diff",
            ".verify",
            "refresh materialized view",
            "drop materialized view",
            "explain materialized view",
            "pause materialized view",
            "resume materialized view",
            "fire materialized view",
            "pragma refresh",
        ];
        match before.as_str() {
            "" if is_dot_command => found = COMMANDS.iter().map(|(name, ..)| (*name).to_owned()).collect(),
            _ if wants_view.iter().any(|words| before.starts_with(words)) => found = names(self, true),
            ".tables" | ".schema" => found = names(self, false),
            _ if is_dot_command || ["refresh", "pause", "resume", "fire"].contains(&before.as_str()) => {}
            _ if before.ends_with(" materialized") => found.push("VIEW".into()),
            "set" | "reset" => {
                let theirs = self
                    .session
                    .look_up("SELECT name FROM duckdb_settings() WHERE NOT starts_with(name, 'openivm_')")
                    .unwrap_or_default();
                found.extend(theirs.concat().into_iter().chain(setting_names()));
            }
            _ => found.extend(self.suggested_by_duckdb(statement, line)),
        }
        found.retain(|word| word.trim_start_matches('"').to_lowercase().starts_with(&prefix));
        // Keywords follow the case of what is typed.
        let is_lower = typed[start..].chars().any(char::is_lowercase);
        found
            .iter_mut()
            .filter(|word| is_lower && word.split(' ').all(|part| is_keyword(part) && *part == part.to_uppercase()))
            .for_each(|word| *word = word.to_lowercase());
        found.sort_by_key(|word| word.to_lowercase());
        found.dedup_by_key(|word| word.to_lowercase());
        (start, found)
    }

    /// DuckDB's own suggestions, and the columns of the tables that the whole line names.
    fn suggested_by_duckdb(&mut self, statement: &str, line: &str) -> Vec<String> {
        let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
        // DuckDB does not know our statement, but it knows the query in it.
        let tokens: Vec<_> = lex(statement).collect();
        let body = tokens
            .iter()
            .position(|token| token.is("materialized"))
            .and_then(|at| tokens[at..].iter().find(|token| token.is("as") && token.end() < statement.len()));
        let query = body.map_or(statement, |token| &statement[token.end()..]);
        let words: Vec<String> = lex(line)
            .filter(|token| token.kind != TokenKind::Comment)
            .filter_map(|token| token.name())
            .map(|name| quoted(&name.to_lowercase()))
            .collect();
        let suggestions = format!(
            "SELECT trim(suggestion) FROM sql_auto_complete({}, max_exact_suggestion_count := 500)",
            quoted(query)
        );
        let columns = format!(
            "SELECT column_name FROM duckdb_columns() WHERE NOT internal AND lower(table_name) IN ('', {})",
            words.join(", ")
        );
        let mut found = [suggestions, columns]
            .iter()
            .flat_map(|sql| self.session.look_up(sql).unwrap_or_default().concat())
            .collect::<Vec<String>>();
        found.retain(|word| !word.trim_start_matches('"').starts_with("openivm_"));
        found
    }
}
