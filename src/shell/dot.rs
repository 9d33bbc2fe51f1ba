//! The dot commands.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use clap::ValueEnum;
use engine::catalog::SERVERS_CATALOG;
use engine::error::{Error, suggestion};
use engine::inspect::Subscription;
use engine::refresh::RefreshOptions;
use engine::transaction::TransactionStatus;
use engine::view::Detail;

use super::{Console, Database, Refresh};
use crate::render::{Format, Grid, Target};
use crate::session::Session;

/// Each with its arguments, and what it does.
pub const COMMANDS: [(&str, &str, &str); 33] = [
    (".views", "[VIEW...]", "Show each materialized view: its type, freshness and pending changes"),
    (".status", "[VIEW...]", "The same"),
    (".explain", "[--sql] [VIEW...]", "Show how views are maintained"),
    (".refresh", "[VIEW...]", "Refresh views, or all of them, and show what changed"),
    (".diff", "[VIEW...]", "Show what a refresh would change, and change nothing"),
    (".verify", "[--repair] [VIEW...]", "Compare views with their queries"),
    (".graph", "[--mermaid]", "Show which views read which sources"),
    (".changes", "[--snapshot] VIEW", "Print a view's change feed"),
    (".compile", "[--spark] VIEW", "Print standalone SQL that maintains a view"),
    (".dump", "", "Print a script that recreates the tables and views, without rows"),
    (".tables", "[PATTERN]", "List tables and views; the pattern is as for LIKE"),
    (".schema", "[PATTERN]", "Show the statements that create tables and views"),
    (".databases", "", "List the attached databases"),
    (".open", "[--readonly] [FILE]", "Close this database and open another, or one in memory"),
    (".read", "FILE", "Run a script"),
    (
        ".import",
        "FILE TABLE",
        "Load a file into a table, new or not; takes --csv, --json, --parquet and --OPTION VALUE",
    ),
    (".edit", "", "Open the last statement in an editor; so does \\e"),
    (".shell", "COMMAND", "Run a command in the system's shell"),
    (".cd", "FOLDER", "Change the working directory"),
    (".mode", "[FORMAT]", "Set the format: box, csv, tsv, json, jsonl, markdown or line"),
    (".headers", "on|off", "Show or hide column names"),
    (".nullvalue", "TEXT", "Set what stands for NULL"),
    (".maxrows", "COUNT", "Set how many rows a box shows; -1 shows all"),
    (".maxwidth", "COUNT", "Set how wide a box may be; 0 is the terminal's width"),
    (".last", "", "Show the last box again, with all its rows and columns"),
    (".pager", "[on|off|automatic|COMMAND]", "Set when long results go through a pager, or which"),
    (".timer", "on|off", "Show how long each statement takes"),
    (".bail", "on|off", "Stop a script at its first error, or go on"),
    (".output", "[FILE]", "Send results to a file, or back to the terminal"),
    (".once", "FILE", "Send the next result to a file"),
    (".print", "TEXT", "Print text"),
    (".help", "[COMMAND]", "Show this list"),
    (".quit", "[CODE]", "Leave; so do .exit and Ctrl-D"),
];

/// The command that a word names, or is the only one to begin with.
fn command_named(word: &str) -> Result<&'static str> {
    let word = word.to_ascii_lowercase();
    // The short ones begin several commands, and scripts rely on what they stand for.
    let word = match word.as_str() {
        ".exit" => ".quit",
        ".system" => ".shell",
        ".e" | ".explain-view" => ".explain",
        ".c" => ".cd",
        ".s" => ".schema",
        ".p" => ".print",
        ".ma" | ".max" => ".maxrows",
        other => other,
    };
    let names = || COMMANDS.iter().map(|(name, ..)| *name);
    match names().filter(|name| name.starts_with(word)).collect::<Vec<&str>>().as_slice() {
        [name] => Ok(name),
        _ => {
            let hint = suggestion(word, names())
                .map_or_else(|| ".help lists the commands".to_owned(), |close| format!("did you mean {close}?"));
            Err(Error::new(format!("there is no command {word}")).with_hint(hint).into())
        }
    }
}

fn switch(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "on" | "true" | "yes" | "1" => Some(true),
        "off" | "false" | "no" | "0" => Some(false),
        _ => None,
    }
}

/// Whether a name matches a pattern of LIKE, in any case.
fn like(pattern: &[char], name: &[char]) -> bool {
    match (pattern.split_first(), name.split_first()) {
        (Some(('%', rest)), _) => (0..=name.len()).any(|skipped| like(rest, &name[skipped..])),
        (Some((wanted, pattern)), Some((found, name))) => {
            (*wanted == '_' || wanted.eq_ignore_ascii_case(found)) && like(pattern, name)
        }
        (wanted, found) => wanted.is_none() && found.is_none(),
    }
}

/// The commands whose words are names of views.
const TAKE_VIEWS: [&str; 8] = [".views", ".status", ".explain", ".refresh", ".diff", ".verify", ".changes", ".compile"];

/// Splits at the spaces outside quotes. `None` if a quote is not closed. A backslash is no escape, since `\N` is a
/// common NULL. In names, double quotes are SQL's, and stay.
fn quoted_words(text: &str, are_names: bool) -> Option<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    for character in text.chars() {
        if are_names && character == '"' && quote != Some('\'') {
            word.get_or_insert_default().push(character);
        }
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (None, '\'' | '"') => (quote, word) = (Some(character), Some(word.unwrap_or_default())),
            (None, _) if character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

impl Console {
    pub(super) fn dot_command(&mut self, line: &str) -> Result<()> {
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line.trim_end_matches(';'), ""));
        let command = command_named(word)?;
        let usage = || {
            anyhow!(
                "usage: {command} {}",
                COMMANDS.iter().find(|(name, ..)| *name == command).map_or("", |(_, arguments, _)| arguments)
            )
        };
        if command == ".shell" && !rest.trim().is_empty() {
            return self.run_in_system_shell(rest);
        }
        let are_names = TAKE_VIEWS.contains(&command);
        let mut words =
            quoted_words(rest, are_names).unwrap_or_else(|| rest.split_whitespace().map(String::from).collect());
        if command == ".print" {
            return Ok(self.output.line(&words.join(" "))?);
        }
        words.truncate(words.iter().position(|word| word == "--").unwrap_or(words.len()));
        let ends_in_value = command == ".nullvalue"
            || (command == ".import"
                && matches!(&words[..], [.., option, last] if option.starts_with("--") && last == ";"));
        if let Some(last) = words.pop_if(|last| !ends_in_value && last.ends_with(';')) {
            words.extend(Some(last.trim_end_matches(';').to_owned()).filter(|last| !last.is_empty()));
        }
        let mut flag = |name: &str| words.extract_if(.., |word| word == name).count() > 0;
        let flagged = match command {
            ".explain" => flag("--sql"),
            ".verify" => flag("--repair"),
            ".graph" => flag("--mermaid"),
            ".changes" => flag("--snapshot"),
            ".compile" => flag("--spark"),
            ".open" => flag("--readonly"),
            _ => false,
        };
        let refresh = |dry_run: bool| Refresh {
            options: RefreshOptions { detail: Detail::Rows, dry_run, ..RefreshOptions::default() },
            shows_steps: false,
        };
        match (command, words.as_slice()) {
            (_, names) if are_names && names.iter().any(|name| name.starts_with("--")) => return Err(usage()),
            (".views" | ".status", names) => self.status(names, false)?,
            (".explain", names) => self.explain_views(names, flagged)?,
            (".refresh" | ".diff", names) => self.refresh(names, &refresh(command == ".diff"))?,
            (".verify", names) => self.verify(names, flagged)?,
            (".graph", []) => self.graph(flagged)?,
            (".changes", [view]) => {
                let format = self.output.format;
                let printed = self.changes(view, &Subscription { snapshot: flagged, ..Subscription::default() });
                self.output.format = format;
                printed.map(drop)?
            }
            (".compile", [view]) => {
                let target = if flagged { "spark" } else { "duckdb" };
                self.compile(view, &[("target_dialect".to_owned(), target.to_owned())].into(), None)?
            }
            (".dump", []) => self.dump()?,
            (".tables", [] | [_]) => self.tables(words.first())?,
            (".schema", [] | [_]) => self.schema(words.first())?,
            (".databases", []) => {
                let rows = self.look_up(
                    &format!("SELECT database_name, path, readonly FROM duckdb_databases() WHERE NOT internal AND database_name <> '{SERVERS_CATALOG}' ORDER BY 1"),
                )?;
                self.listing("database, file, read_only BOOLEAN", rows)?;
            }
            (".open", [] | [_]) => {
                let allows_unsigned =
                    self.look_up("SELECT current_setting('allow_unsigned_extensions')")? == [["true"]];
                let path = words.first().map(Into::into);
                self.open(Database { path, read_only: flagged, allows_unsigned, ..Database::default() })?
            }
            (".read", [path]) => self.run_file(Path::new(path))?,
            (".import", words) => self.import(words).ok_or_else(usage)??,
            (".edit", []) => self.edit()?,
            (".cd", [folder]) => {
                let in_home =
                    Path::new(folder).strip_prefix("~").ok().and_then(|rest| Some(dirs::home_dir()?.join(rest)));
                std::env::set_current_dir(in_home.unwrap_or_else(|| folder.into()))
                    .with_context(|| format!("cannot change to {folder}"))?
            }
            (".maxwidth", [count]) => {
                self.output.most_width = Some(count.parse().map_err(|_| usage())?).filter(|width| *width > 0)
            }
            (".last", []) => self.output.show_last()?,
            (".pager", words) => self.set_pager(words, rest).ok_or_else(usage)??,
            (".mode", []) => {
                let mode = self.output.format.to_possible_value();
                self.output.line(mode.as_ref().map_or("", |mode| mode.get_name()))?
            }
            (".mode", [name]) => {
                self.output.format = Format::from_str(name, true).map_err(|_| {
                    anyhow!("there is no format {name}; the formats are box, csv, tsv, json, jsonl, markdown, line")
                })?;
            }
            (".headers", [value]) => self.output.has_header = switch(value).ok_or_else(usage)?,
            (".timer", [value]) => self.shows_time = switch(value).ok_or_else(usage)?,
            (".bail", [value]) => self.keep_going = !switch(value).ok_or_else(usage)?,
            (".nullvalue", [text]) => self.output.null = Some(text.clone()),
            (".maxrows", [count]) => {
                self.output.most_rows = count.parse::<i64>().map_err(|_| usage())?.try_into().unwrap_or(usize::MAX)
            }
            (".output", []) => self.output.redirect(Target::standard())?,
            (".output", [path]) if path == "stdout" => self.output.redirect(Target::standard())?,
            (".output" | ".once", [path]) => {
                if self.look_up("SELECT path FROM duckdb_databases()")?.iter().any(|row| is_same_file(&row[0], path)) {
                    bail!("{path} is an open database");
                }
                self.output
                    .redirect(Target::file(File::create(path).with_context(|| format!("cannot write {path}"))?))?;
                self.redirected_once = command == ".once";
            }
            (".help", [] | [_]) => self.help(words.first())?,
            (".quit", []) => self.quit = Some(0),
            (".quit", [code]) => self.quit = Some(code.parse().map_err(|_| usage())?),
            _ => return Err(usage()),
        }
        Ok(())
    }

    fn help(&mut self, topic: Option<&String>) -> Result<()> {
        let only = topic.map(|topic| command_named(&format!(".{}", topic.trim_start_matches('.')))).transpose()?;
        let palette = self.output.palette();
        for (name, arguments, purpose) in COMMANDS.iter().filter(|(name, ..)| only.is_none_or(|only| only == *name)) {
            self.output.line(&format!(
                "{} {}  {purpose}",
                palette.bold(&format!("{name:<10}")),
                palette.dim(&format!("{arguments:<26}"))
            ))?;
        }
        if only.is_none() {
            self.output.line("\nCREATE MATERIALIZED VIEW name AS query;   REFRESH MATERIALIZED VIEW name;   DROP MATERIALIZED VIEW name;")?;
        }
        Ok(())
    }

    fn open(&mut self, database: Database) -> Result<()> {
        if self.session.transaction() != TransactionStatus::None {
            bail!("a transaction is open; end it with COMMIT or ROLLBACK first");
        }
        self.background = None;
        let is_current = |row: &Vec<String>| {
            database.path.as_ref().is_some_and(|path| is_same_file(&row[0], &path.to_string_lossy()))
        };
        // Any other database stays open if the new one cannot be.
        if self.look_up("SELECT path FROM duckdb_databases()")?.iter().any(is_current) {
            self.session = Session::in_memory()?;
        }
        self.session = database.open()?;
        self.adopt_session()
    }

    pub(super) fn look_up(&mut self, query: &str) -> Result<Vec<Vec<String>>> {
        Ok(self.session.look_up(query.to_owned())?)
    }

    fn listing(&mut self, columns: &str, rows: Vec<Vec<String>>) -> Result<()> {
        let rows = rows
            .into_iter()
            .map(|row| row.into_iter().map(|cell| Some(cell).filter(|cell| !cell.is_empty())).collect())
            .collect();
        Ok(self.output.grid(&Grid { rows, ..Grid::new(columns) })?)
    }

    /// The name, kind and `CREATE` statement of each of the user's tables and views.
    pub(super) fn relations(&mut self, pattern: Option<&String>) -> Result<Vec<[String; 3]>> {
        let (definitions, database) = (self.session.definitions()?, self.session.database_name()?);
        let listed = self.look_up(
            "SELECT database_name, schema_name, table_name, 'table', sql FROM duckdb_tables() WHERE NOT internal
             UNION ALL SELECT database_name, schema_name, view_name, 'view', sql FROM duckdb_views() WHERE NOT internal ORDER BY 4, 1, 2, 3",
        )?;
        let mut found = Vec::new();
        for row in listed.iter().filter(|row| !row[2].starts_with("openivm_") && row[0] != SERVERS_CATALOG) {
            let parts = [
                Some(&row[0]).filter(|catalog| **catalog != database),
                Some(&row[1]).filter(|schema| *schema != "main"),
                Some(&row[2]),
            ];
            let name = parts.into_iter().flatten().cloned().collect::<Vec<String>>().join(".");
            let matches = |pattern: &String| {
                [&name, &row[2]]
                    .iter()
                    .any(|name| like(&pattern.chars().collect::<Vec<char>>(), &name.chars().collect::<Vec<char>>()))
            };
            if pattern.is_none_or(matches) {
                let position = definitions.iter().position(|(place, _)| place[..] == row[..3]);
                let (kind, sql) = position.map_or((row[3].as_str(), row[4].trim_end()), |position| {
                    ("materialized view", &definitions[position].1)
                });
                found.push((position, [name, kind.to_owned(), sql.to_owned()]));
            }
        }
        // Each materialized view comes after those that it reads.
        found.sort_by_key(|(position, _)| *position);
        Ok(found.into_iter().map(|(_, relation)| relation).collect())
    }

    fn tables(&mut self, pattern: Option<&String>) -> Result<()> {
        let mut rows: Vec<Vec<String>> =
            self.relations(pattern)?.into_iter().map(|[name, kind, _]| vec![name, kind]).collect();
        rows.sort();
        self.listing("name, kind", rows)
    }

    fn schema(&mut self, pattern: Option<&String>) -> Result<()> {
        let relations = self.relations(pattern)?;
        if let (Some(pattern), []) = (pattern, relations.as_slice()) {
            bail!("no table or view matches {pattern}");
        }
        let palette = self.output.palette();
        Ok(relations.iter().try_for_each(|[.., sql]| self.output.line(&super::editor::highlighted(sql, palette)))?)
    }
}

fn is_same_file(a: &str, b: &str) -> bool {
    Path::new(a).canonicalize().is_ok_and(|a| Path::new(b).canonicalize().is_ok_and(|b| a == b))
}
