//! File scans and pinned tables, as a view stores them.

use std::path::Path;

use compiler::sql::{identifier, list, literal};
use compiler::syntax::{Token, tokens};
use serde::{Deserialize, Serialize};

use super::object::{ObjectName, TableColumn};
use super::volatile::check_call;

/// What the column with a row's file is called where the files have a `filename` of their own.
const OWN_PATH_COLUMN: &str = "openivm_path";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum StandsFor {
    Files(FileScan),
    Pinned(ObjectName, Pin),
}

/// `AT (unit => value)`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub unit: String,
    /// A constant, as DuckDB's SQL.
    pub value: String,
    /// If not, the table's present rows stand in for the snapshot.
    pub has_history: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileScan {
    pub function: String,
    pub patterns: Vec<String>,
    options: String,
    path_column: String,
}

impl Pin {
    pub fn clause(&self) -> String {
        format!("AT ({} => {})", self.unit, self.value)
    }
}

fn without_wildcards(path: &str) -> String {
    path.chars().map(|c| if "*?[".contains(c) { format!("[{c}]") } else { c.to_string() }).collect()
}

fn is_relative(pattern: &str) -> bool {
    Path::new(pattern).is_relative()
        && !pattern.starts_with('~')
        && !pattern.contains("://")
        && !pattern.starts_with("file:/")
}

impl FileScan {
    /// `None` if its options can mean something else next time.
    pub fn new(function: &str, patterns: &[String], options: &str) -> Option<Self> {
        let words: Vec<String> = tokens(options).filter_map(|token| token.name().or_else(|| token.string())).collect();
        let is_constant =
            |word: &String| check_call(&word.to_ascii_lowercase(), 1).is_ok() && !word.eq_ignore_ascii_case("select");
        let mut value = words.iter().skip_while(|word| !word.eq_ignore_ascii_case("filename")).skip(1);
        let is_flag =
            |word: &&String| ["true", "false", "t", "f", "cast"].iter().any(|flag| word.eq_ignore_ascii_case(flag));
        let path_column =
            value.next().filter(|word| !is_flag(word) && !function.ends_with("_text") && !function.ends_with("_blob"));
        let path_column =
            path_column.filter(|word| options.contains(&literal(word))).map_or("filename", String::as_str).to_owned();
        // A file under both an absolute and a relative name could not be told apart.
        let is_mixed = patterns.iter().any(|pattern| is_relative(pattern) != is_relative(&patterns[0]));
        (words.iter().all(is_constant) && !is_mixed).then(|| Self {
            function: function.into(),
            patterns: patterns.into(),
            options: options.into(),
            path_column,
        })
    }

    /// Takes in what the scan's columns are, and adds `filename` to them if the query may want that hidden one.
    pub fn settle_columns(&mut self, columns: &mut Vec<TableColumn>, wants_filename: bool) {
        let has_it = columns.iter().any(|column| column.name.eq_ignore_ascii_case("filename"));
        let is_asked_for = tokens(&self.options).any(|token| token.is("filename"))
            || ["read_text", "read_blob"].contains(&&*self.function);
        if has_it && !is_asked_for {
            self.path_column = OWN_PATH_COLUMN.to_owned();
        } else if wants_filename && !has_it && self.path_column == "filename" {
            columns.push(TableColumn {
                name: "filename".into(),
                type_name: "VARCHAR".into(),
                collation: None,
                collated_type: None,
            });
        }
    }

    /// Each option's name in lower case, with its whole text and the text of its value.
    fn each_option(&self) -> Vec<(String, &str, &str)> {
        let (all, mut depth): (Vec<Token>, usize) = (tokens(&self.options).collect(), 0);
        let options = all.split(|token| {
            depth += usize::from(token.is_any(&["(", "[", "{"]));
            depth = depth.saturating_sub(usize::from(token.is_any(&[")", "]", "}"])));
            depth == 0 && token.is(",")
        });
        let option = |words: &[Token]| {
            let (name, end) = (words.first()?, words.last()?.end());
            let value = words.iter().skip(1).find(|word| !word.is_any(&["=", ":", ">"])).map_or(end, |word| word.start);
            Some((name.name()?.to_ascii_lowercase(), &self.options[name.start..end], &self.options[value..end]))
        };
        options.filter_map(option).collect()
    }

    pub fn has_option(&self, name: &str) -> bool {
        self.each_option().iter().any(|(own, ..)| own == name)
    }

    /// The value of a Boolean option, if it is given.
    pub fn flag(&self, name: &str) -> Option<bool> {
        let (.., value) = self.each_option().into_iter().find(|(own, ..)| own == name)?;
        let is_false =
            |token: Token| ["false", "f", "0"].contains(&token.text.trim_matches('\'').to_ascii_lowercase().as_str());
        Some(!tokens(value).any(is_false))
    }

    /// The options that say how a file is read, and not which files, each with a comma before it.
    pub fn options_for_one_file(&self) -> String {
        let is_for_one = |name: &str| {
            !name.starts_with("hive_")
                && !["filename", "allow_empty", "union_by_name", "store_rejects"].contains(&name)
                && !name.starts_with("rejects_")
        };
        self.each_option()
            .iter()
            .filter(|(name, ..)| is_for_one(name))
            .map(|(_, text, _)| format!(", {text}"))
            .collect()
    }

    /// For a scan that guesses its columns from the text of its first files: the option that says of how many, and that
    /// number. `None` for a scan of another kind of file.
    pub fn sampled_files(&self) -> Option<(&'static str, usize)> {
        let (option, default) = match &self.function {
            function if function.contains("csv") => ("files_to_sniff", 10),
            function if function.contains("json") && !function.contains("objects") => ("maximum_sample_files", 32),
            _ => return None,
        };
        let given = self.each_option().into_iter().find(|(own, ..)| own == option);
        Some((option, given.map_or(default, |(.., value)| value.trim().parse().unwrap_or(usize::MAX))))
    }

    /// The same scan of just some files, by their paths, in which a filter on the path leaves files out. With `sampled`,
    /// it guesses its columns from so many of them.
    pub fn call_for(&self, paths: &[&String], sampled: Option<usize>) -> String {
        let sampling = self.sampled_files().map(|(option, _)| option).zip(sampled);
        let kept =
            self.each_option().into_iter().filter(|(name, ..)| sampling.is_none_or(|(option, _)| name != option));
        let mut options: Vec<String> = kept.map(|(_, text, _)| text.to_owned()).collect();
        options.extend(sampling.map(|(option, count)| format!("{option} = {count}")));
        options.extend((!self.has_option("filename")).then(|| format!("filename = {}", literal(&self.path_column))));
        format!(
            "{}([{}], {}\n)",
            self.function,
            list(paths, |path| literal(&without_wildcards(path))),
            options.join("\n, ")
        )
    }

    pub fn has_relative_pattern(&self) -> bool {
        self.patterns.iter().any(|pattern| is_relative(pattern))
    }

    /// The patterns, with `base` in front of the relative ones.
    pub fn patterns_from(&self, base: Option<&Path>) -> Vec<String> {
        let located = |pattern: &String| match prefix(base).filter(|_| is_relative(pattern)) {
            // DuckDB drops the dot from what a glob finds.
            Some(prefix) if pattern.contains(['*', '?', '[']) => {
                without_wildcards(&prefix) + pattern.trim_start_matches("./")
            }
            Some(prefix) => without_wildcards(&prefix) + pattern,
            None => pattern.clone(),
        };
        self.patterns.iter().map(located).collect()
    }

    /// For use in FROM.
    pub fn call(&self, base: Option<&Path>) -> String {
        let own_option = if self.path_column == OWN_PATH_COLUMN {
            format!(", filename = '{OWN_PATH_COLUMN}'")
        } else {
            String::new()
        };
        format!(
            "{}([{}]{}\n{own_option})",
            self.function,
            list(self.patterns_from(base), |path| literal(&path)),
            self.options
        )
    }

    pub fn is_path(&self, column: &TableColumn) -> bool {
        column.name.eq_ignore_ascii_case(&self.path_column)
    }

    /// A row's file, as [`Self::call`] names it.
    pub fn path(&self) -> String {
        identifier(&self.path_column)
    }

    /// A column of [`Self::call`], as the query would see it from the folder `base`.
    pub fn value(&self, column: &str, base: Option<&Path>) -> String {
        let name = identifier(column);
        match prefix(base).filter(|_| column.eq_ignore_ascii_case(&self.path_column) && self.has_relative_pattern()) {
            Some(prefix) => {
                let rest = prefix.chars().count() + 1;
                format!(
                    "CASE WHEN starts_with({name}, {}) THEN substr({name}, {rest}) ELSE {name} END",
                    literal(&prefix)
                )
            }
            None => name,
        }
    }
}

/// What stands before a relative path that starts from `base`.
pub fn prefix(base: Option<&Path>) -> Option<String> {
    base.map(|base| format!("{}/", base.to_string_lossy().trim_end_matches('/')))
}
