//! Which files a server's clients may name.
//!
//! DuckDB keeps a statement inside the allowed folders, with two gaps. It must reach the database's own files, and so
//! lets any statement reach them too: the log holds rows that were dropped. And it checks a pattern, but not the links
//! that the pattern leads through. So each path in a statement is checked here, which needs it to be a plain string.

use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use compiler::syntax::{Cursor, Token, TokenKind, is_common_name, is_keyword, table_references, tokens};
use db::{Connection, DbResult, Queryable};

use super::{innermost, refusal};
use crate::error::{Error, Result};

const WILDCARDS: [char; 5] = ['*', '?', '[', ']', '\\'];

#[derive(Clone)]
pub struct Files {
    /// Without links or `..` in their paths.
    folders: Vec<PathBuf>,
    /// The databases and the temporary folder. They are closed to clients, also inside an allowed folder.
    own: Vec<PathBuf>,
    /// The one among those that a visitor has for its files.
    lent: Option<PathBuf>,
    /// The table functions whose first argument names files.
    pub readers: Vec<String>,
}

#[derive(PartialEq)]
enum Place {
    Allowed,
    Outside,
    /// DuckDB might let a statement get there.
    Forbidden,
}

/// The real path of the part that exists, and then the rest. `None` if a link that leads nowhere ends that part.
fn resolved(path: &Path) -> Option<(PathBuf, PathBuf)> {
    let absolute = std::path::absolute(path).ok()?;
    let is_plain = |part: &&Path| !part.to_string_lossy().contains(['*', '?']);
    let existing = absolute.ancestors().filter(is_plain).find(|part| part.symlink_metadata().is_ok())?;
    Some((existing.canonicalize().ok()?, absolute.strip_prefix(existing).ok()?.to_owned()))
}

/// It errs towards yes: only the text before the first wildcard and after the last is compared.
fn may_match(pattern: &str, name: &str) -> bool {
    match (pattern.split_once(WILDCARDS), pattern.rsplit_once(WILDCARDS)) {
        (Some((start, _)), Some((_, end))) => name.starts_with(start) && name.ends_with(end),
        _ => name == pattern,
    }
}

/// The value of a string that has no escapes.
fn plain_string(token: &Token) -> Option<String> {
    token.string().filter(|text| !token.text.starts_with(['e', 'E']) || !text.contains('\\'))
}

/// The paths, if the tokens are one string or a list of strings.
fn constant_paths(tokens: &[Token]) -> Option<Vec<String>> {
    let items = match tokens {
        [_] => tokens,
        [open, items @ .., close] if open.is("[") && close.is("]") => items,
        [array, rest @ ..] if array.is("array") && rest.len() > 1 => return constant_paths(rest),
        _ => return None,
    };
    let path = |item: &[Token]| if let [only] = item { plain_string(only) } else { None };
    items.split(|token| token.is(",")).filter(|item| !item.is_empty()).map(path).collect()
}

/// Whether the name after these tokens is that of a table or a CTE, whose columns follow in brackets.
fn comes_before_columns(before: &[Token]) -> bool {
    match before {
        [.., verb, kind] if kind.is_any(&["table", "view"]) => {
            verb.is_any(&["create", "replace", "temp", "temporary", "materialized"])
        }
        [.., not, exists] if not.is("not") && exists.is("exists") => true,
        [.., last] => last.is_any(&["into", "with", "recursive"]),
        [] => false,
    }
}

/// Whether no table function can follow these tokens, so that `GLOB` there is the operator.
fn ends_operand(before: &[Token]) -> bool {
    let [rest @ .., token] = before else { return false };
    match token.kind {
        TokenKind::Word if token.is_any(&["not", "end"]) => true,
        TokenKind::Word if matches!(rest, [.., first, second] if first.is(":") && second.is(":")) => true,
        TokenKind::Word if token.is_any(&["summarize", "pivot_wider", "pivot_longer"]) => false,
        TokenKind::Word => !is_keyword(token.text) || is_common_name(token.text) || token.is_any(&["path", "file"]),
        TokenKind::Symbol => token.is_any(&[")", "]"]),
        _ => true,
    }
}

/// Whether the call after these tokens may be of a table function. It errs towards yes.
fn is_after_from(before: &[Token]) -> bool {
    let mut depth = 0usize;
    let clause = before.iter().rev().find(|token| {
        depth = (depth + usize::from(token.is(")"))).saturating_sub(token.is("(").into());
        depth == 0 && token.is_any(&["select", "from"])
    });
    !clause.is_some_and(|word| word.is("select"))
}

fn not_constant(what: &str) -> Error {
    refusal(format_args!("compute the path of {what}")).with_hint("write the path as one string")
}

impl Files {
    pub fn new(connection: &Connection, folders: Vec<PathBuf>) -> DbResult<Self> {
        let mut own: Vec<String> = connection.all("SELECT path FROM duckdb_databases() WHERE path NOTNULL", &[])?;
        own.push(connection.setting("temp_directory")?);
        let own = own.iter().filter_map(|path| resolved(Path::new(path)));
        let own = own.map(|(real, rest)| real.iter().chain(&rest).collect()).collect();
        let readers = connection.all(
            "SELECT DISTINCT lower(function_name) FROM duckdb_functions()
             WHERE function_type = 'table' AND parameter_types[1] IN ('VARCHAR', 'VARCHAR[]', 'ANY', 'ANY[]')
                 AND regexp_matches(lower(function_name), '(^|_)(read|scan|glob$|sniff|parquet|iceberg|delta)')",
            &[],
        )?;
        Ok(Self { folders, own, lent: None, readers })
    }

    pub fn with(&self, lent: &Path) -> Self {
        Self { lent: Some(lent.to_owned()), ..self.clone() }
    }

    fn is_lent(&self, real: &Path) -> bool {
        self.lent.as_ref().is_some_and(|folder| real.starts_with(folder))
    }

    fn is_own(&self, real: &Path) -> bool {
        let is_part = |rest: &str| rest.is_empty() || ["/", ".wal", ".serve"].iter().any(|end| rest.starts_with(end));
        let text = real.to_string_lossy();
        !self.is_lent(real)
            && self.own.iter().any(|own| text.strip_prefix(&*own.to_string_lossy()).is_some_and(is_part))
    }

    fn is_allowed(&self, real: &Path) -> bool {
        self.is_lent(real) || (self.folders.iter().any(|folder| real.starts_with(folder)) && !self.is_own(real))
    }

    fn place_of(&self, pattern: &str) -> Place {
        let pattern = pattern
            .strip_prefix("file://")
            .filter(|path| path.starts_with('/') && !path.contains('%'))
            .unwrap_or(pattern);
        // DuckDB gives these another meaning than the system does.
        if pattern.starts_with('~') || pattern.starts_with("file:") {
            return Place::Forbidden;
        }
        let Some((real, rest)) = resolved(Path::new(pattern)) else { return Place::Outside };
        let parts: Vec<_> = rest.iter().map(|part| part.to_string_lossy()).collect();
        let parts: Vec<&str> = parts.iter().map(AsRef::as_ref).collect();
        let whole: PathBuf = real.iter().chain(&rest).collect();
        if rest.components().any(|part| part == Component::ParentDir) || self.is_own(&whole) {
            Place::Forbidden
        } else if !self.is_allowed(&real) {
            Place::Outside
        } else if pattern.contains(WILDCARDS) && self.leads_out(&real, &parts) {
            Place::Forbidden
        } else {
            Place::Allowed
        }
    }

    /// Whether a pattern, whose `parts` follow `folder`, may list a folder that is not allowed or match an own file.
    fn leads_out(&self, folder: &Path, parts: &[&str]) -> bool {
        let [part, rest @ ..] = parts else { return false };
        let is_recursive = *part == "**";
        let leads_out = |entry: std::fs::DirEntry| {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let real = if is_link { entry.path().canonicalize() } else { Ok(entry.path()) };
            let Ok(real) = real else { return false };
            match (is_recursive, rest.is_empty()) {
                (false, true) => self.is_own(&real),
                (true, true) if self.is_own(&real) => true,
                // `**` follows no links.
                (true, _) => !is_link && real.is_dir() && (self.is_own(&real) || self.leads_out(&real, parts)),
                (false, false) => real.is_dir() && (!self.is_allowed(&real) || self.leads_out(&real, rest)),
            }
        };
        let entries = folder.read_dir().into_iter().flatten().flatten();
        entries.filter(|entry| may_match(part, &entry.file_name().to_string_lossy())).any(leads_out)
            || (is_recursive && self.leads_out(folder, rest))
    }

    pub fn check(&self, verb: &str, path: &str) -> Result<()> {
        let hint = match self.place_of(path) {
            Place::Allowed => return Ok(()),
            Place::Outside => "start the server with --allow-path FOLDER",
            Place::Forbidden => {
                "name files in an --allow-path folder, other than the database's own or those behind a link"
            }
        };
        Err(refusal(format_args!("{verb} {path}")).with_hint(hint))
    }

    /// Each call of a function that reads files: its name, and the place and the tokens of its first argument.
    fn calls<'t>(&self, sql: &'t str) -> Vec<(String, Range<usize>, Vec<Token<'t>>)> {
        let (mut cursor, mut calls) = (Cursor::new(sql), Vec::new());
        for at in 0..cursor.tokens.len() {
            cursor.at = at;
            let name = cursor.identifier().filter(|name| self.readers.iter().any(|own| own.eq_ignore_ascii_case(name)));
            let is_operator = cursor.tokens[at].is("glob") && ends_operand(&cursor.tokens[..at]);
            let is_call = !is_operator && !comes_before_columns(&cursor.tokens[..at]);
            if let Some(name) = name.filter(|_| is_call && cursor.eat("(")) {
                calls.push((name, cursor.skip_to(&[","]), cursor.tokens[at + 2..cursor.at].to_vec()));
            }
        }
        calls
    }

    /// The places of the paths that are expressions, in order. Of two that are nested, it gives the outer one.
    pub fn computed_paths(&self, sql: &str) -> Vec<Range<usize>> {
        let computed = self.calls(sql).into_iter().filter(|(.., argument)| constant_paths(argument).is_none());
        let mut places: Vec<Range<usize>> = computed.map(|(_, place, _)| place).collect();
        places.dedup_by(|inner, outer| inner.start < outer.end);
        places
    }

    pub fn check_statement(&self, sql: &str) -> Result<()> {
        for (function, _, argument) in self.calls(sql) {
            let paths = constant_paths(&argument).ok_or_else(|| not_constant(&function))?;
            paths.iter().try_for_each(|path| self.check("read", path))?;
        }
        // A path in place of a table. Such a name may also be a table's, so what is outside is left to DuckDB.
        for (_, name) in table_references(sql) {
            let path = name.0.join(".");
            if path.contains('.') && self.place_of(&path) == Place::Forbidden {
                return self.check("read", &path);
            }
        }
        // DuckDB can reach the files of all visitors, so their folder must not be spelled in any place or way.
        let spelled: String =
            tokens(sql).map(|own| own.string().or(own.name()).unwrap_or(own.text.to_owned())).collect();
        let lent = self.lent.as_ref().map(|folder| format!("{}/", folder.display()));
        if lent.map_or(spelled.clone(), |own| spelled.replace(&own, "")).contains(".serve.d") {
            return Err(refusal("name the folder in which the server keeps its clients' files"));
        }
        self.check_copies(innermost(Cursor::new(sql)))
    }

    /// Some functions take the name of a table, for which DuckDB takes a path too. It must be one that can be checked.
    pub fn check_names_of_tables(&self, sql: &str) -> Result<()> {
        let mut cursor = Cursor::new(sql);
        let has_parameters = cursor.tokens.iter().take(5).any(|token| token.is_any(&["macro", "function", "prepare"]));
        for at in 0..cursor.tokens.len() {
            cursor.at = at;
            let Some(function) = cursor.identifier().filter(|_| cursor.eat("(")) else { continue };
            cursor.skip_to(&[","]);
            let argument = &cursor.tokens[at + 2..cursor.at];
            let names = match function.to_ascii_lowercase().as_str() {
                "query_table" => constant_paths(argument),
                "histogram" | "histogram_values" if cursor.sees(",") && is_after_from(&cursor.tokens[..at]) => {
                    let name = |token: &Token| token.name().or(token.is(".").then(|| ".".to_owned()));
                    let name = argument.iter().map(name).collect::<Option<String>>().filter(|_| !has_parameters);
                    constant_paths(argument).or(name.map(|name| vec![name]))
                }
                _ => continue,
            };
            // DuckDB reads the text as a name, which may be quoted.
            for name in names.ok_or_else(|| refusal(format_args!("compute the table of {function}")))? {
                let path = name.replace('"', "");
                if path.contains('/') && self.place_of(&path) != Place::Allowed {
                    return self.check("read", &path);
                }
            }
        }
        Ok(())
    }

    /// `COPY` can also stand inside a `WITH` clause.
    fn check_copies(&self, mut cursor: Cursor) -> Result<()> {
        let first = cursor.at;
        for at in first..cursor.tokens.len() {
            let starts_statement = at == first
                || matches!(&cursor.tokens[..at], [.., word, open] if word.is_any(&["as", "materialized"]) && open.is("("));
            cursor.at = at;
            if at == first && cursor.eat("export database") {
                let folder = cursor.tokens[cursor.at..].iter().position(|token| token.is("to"));
                cursor.at += folder.filter(|place| *place == 1).map_or(0, |_| 2);
                self.check_target(&mut cursor, "write", "EXPORT")?;
            } else if cursor.eat("copy") && !cursor.sees("from database") {
                cursor.skip_to(&["to", "from", "copy", ","]);
                if cursor.eat("to") {
                    self.check_target(&mut cursor, "write", "COPY")?;
                } else if starts_statement && cursor.eat("from") {
                    self.check_target(&mut cursor, "read", "COPY")?;
                }
            }
        }
        Ok(())
    }

    /// `cursor` is at the path of a `COPY` or an `EXPORT`, which its options follow.
    fn check_target(&self, cursor: &mut Cursor, verb: &str, statement: &str) -> Result<()> {
        let take_string = |cursor: &mut Cursor| {
            let goes_on = |next: Token| next.string().is_some() || next.is_any(&["|", ".", ":", "["]);
            let text = cursor.take(plain_string).filter(|_| !cursor.peek().is_some_and(goes_on));
            text.ok_or_else(|| not_constant(statement))
        };
        let path = take_string(cursor)?;
        self.check(verb, &path)?;
        while let Some(option) = cursor.peek() {
            cursor.at += 1;
            let name = option.name().or_else(|| option.string()).unwrap_or_default().to_ascii_lowercase();
            if ["filename_pattern", "file_extension"].contains(&name.as_str()) {
                let part = take_string(cursor)?;
                if part.contains("..") || part.starts_with('/') {
                    return Err(refusal(format_args!("write outside {path} by the {name} {part}")));
                }
            }
        }
        Ok(())
    }
}
