//! Sends a query that names PostgreSQL's catalog or functions to the views and macros of [`crate::catalog`].
//!
//! In a query of the catalog, PostgreSQL's meaning of a name wins. In any other query, DuckDB's and the user's do.

use compiler::sql::{identifier, literal};
use compiler::syntax::{Token, TokenKind};
use postgres::types::Type;

use crate::catalog::{DATABASE, call, has_macro, has_view};
use crate::decode::decoded;
use crate::outline::{Edits, Outline};
use crate::settings::Settings;
use crate::template::{format_arguments, strftime_template};
use crate::types::Column;

/// psql asks about these features in SQL that DuckDB cannot bind. There are none of any.
const ABSENT: [&str; 3] = ["pg_policy", "pg_statistic_ext", "pg_publication"];
/// DuckDB lacks these, so any query may call them.
const ADDED: [&str; 12] = [
    "quote_ident",
    "quote_literal",
    "quote_nullable",
    "parse_ident",
    "array_lower",
    "array_upper",
    "array_ndims",
    "array_dims",
    "array_remove",
    "array_replace",
    "array_positions",
    "btrim",
];
/// The types whose values are ids, and are written as names.
const ID_TYPES: [&str; 3] = ["regclass", "regtype", "regnamespace"];
/// Some of the catalog's columns of the type `name`.
const NAMES: [&str; 7] = ["attname", "enumlabel", "relname", "nspname", "conname", "typname", "rolname"];

pub struct Translated {
    pub sql: String,
    /// Whether its columns get the types of PostgreSQL's catalog.
    pub reads_catalog: bool,
    /// Whether it needs [`crate::catalog::inform`].
    pub needs_facts: bool,
    aggregates_names: bool,
}

impl Translated {
    /// node-postgres parses a `text[]` but not a `name[]`, and Sequelize relies on that.
    pub fn retype(&self, columns: &mut [Column]) {
        let lists = columns.iter_mut().filter(|column| self.aggregates_names && column.ty == Type::TEXT_ARRAY);
        lists.for_each(|column| column.ty = Type::NAME_ARRAY);
    }
}

/// `None` if the query has nothing of PostgreSQL's. `is_users` tells whether the user has a macro of a name.
pub fn translate(sql: &str, settings: &Settings, is_users: &mut dyn FnMut(&str) -> bool) -> Option<Translated> {
    let outline = Outline::new(sql);
    let names: Vec<String> = (0..outline.tokens.len()).map(|at| outline.name(at)).collect();
    let is_catalog = |(at, name): (usize, &String)| match name.as_str() {
        "information_schema" | "pg_catalog" => !outline.follows(at, &["."]),
        name => {
            (name.starts_with("pg_") && has_view(name)) || ID_TYPES.contains(&name.strip_prefix("to_").unwrap_or(name))
        }
    };
    let reads_catalog = names.iter().enumerate().any(is_catalog);
    if reads_catalog && names.iter().any(|name| ABSENT.contains(&name.as_str())) {
        let sql = "SELECT NULL AS nothing WHERE false".to_owned();
        return Some(Translated { sql, reads_catalog: false, needs_facts: false, aggregates_names: false });
    }
    let is_duckdbs = |name: &String| name.starts_with("duckdb_") || name == "information_schema";
    let shows_main = !reads_catalog && names.iter().any(is_duckdbs);
    let (edits, settings) = (outline.edits(), Some(settings));
    let mut rewriter = Rewriter { outline: &outline, edits, settings, reads_catalog, shows_main, needs_facts: false };
    rewriter.rewrite(is_users);
    let aggregates_names = reads_catalog && (0..names.len()).any(|at| aggregates_names(&outline, at));
    let (needs_facts, new) = (reads_catalog || rewriter.needs_facts, rewriter.edits.applied());
    (new != sql).then_some(Translated { sql: new, reads_catalog, needs_facts, aggregates_names })
}

/// The same for a statement of `catalog.sql`.
pub fn translate_definition(sql: &str) -> String {
    let outline = Outline::new(sql);
    let edits = outline.edits();
    let mut rewriter = Rewriter {
        outline: &outline,
        edits,
        settings: None,
        reads_catalog: true,
        shows_main: false,
        needs_facts: true,
    };
    rewriter.rewrite(&mut |_| false);
    rewriter.edits.applied()
}

/// If the column at `at` holds a database's name and is compared with a string or a parameter, the last token of that.
fn compared_database(outline: &Outline, at: usize) -> Option<usize> {
    let name = outline.name(at);
    if !(["datname", "catalog_name"].contains(&name.as_str()) || name.ends_with("_catalog"))
        || !outline.sees(at + 1, &["="])
    {
        return None;
    }
    let is_string = outline.tokens.get(at + 2)?.kind == TokenKind::String;
    is_string.then_some(at + 2).or(outline.sees(at + 2, &["$", "_"]).then_some(at + 3))
}

fn aggregates_names(outline: &Outline, at: usize) -> bool {
    let column = at + if outline.sees(at + 3, &["."]) { 4 } else { 2 };
    outline.sees(at, &["array_agg", "("])
        && NAMES.contains(&outline.name(column).as_str())
        && !outline.sees(column + 1, &[":"])
}

struct Rewriter<'r> {
    outline: &'r Outline<'r>,
    edits: Edits<'r>,
    settings: Option<&'r Settings>,
    reads_catalog: bool,
    /// The query reads DuckDB's own catalog, in which the default schema is `main`.
    shows_main: bool,
    needs_facts: bool,
}

impl Rewriter<'_> {
    fn rewrite(&mut self, is_users: &mut dyn FnMut(&str) -> bool) {
        let outline = self.outline;
        for first in 0..outline.tokens.len() {
            if self.reads_catalog {
                self.database(first);
            }
            if self.edits.is_replaced(first) || outline.follows(first, &["."]) {
                continue;
            }
            // Every rule looks past the schema's name.
            let at = if self.reads_catalog { outline.past(first, "pg_catalog") } else { first };
            self.edits.replace(first..at, "");
            if let Some(last) = self.function(at, is_users) {
                if outline.is_unnamed_column(first, last) {
                    self.edits.wrap(first, last, "", &format!(" AS {}", identifier(&outline.name(at))));
                }
            } else if self.reads_catalog {
                self.relation(at).or_else(|| self.cast(first, at)).or_else(|| self.syntax(at));
            }
        }
    }

    /// If a function of PostgreSQL's is at `at`, rewrites it and gives its last token.
    fn function(&mut self, at: usize, is_users: &mut dyn FnMut(&str) -> bool) -> Option<usize> {
        let (outline, name) = (self.outline, self.outline.name(at));
        let Some(end) = outline.end_of_call(at) else { return self.keyword(at, &name) };
        let first_string = outline.tokens[at + 2].string();
        let setting = first_string.as_ref().filter(|_| end == at + 3).map(|name| name.to_ascii_lowercase());
        let is_ours = match name.as_str() {
            "current_setting" => {
                if let Some(value) = setting.as_ref().and_then(|name| self.settings?.values.get(name)) {
                    self.edits.replace(at..end + 1, literal(value));
                    return Some(end);
                }
                // Unlike `current_setting`, this macro has no subquery, and so can be an argument of a table function.
                if setting.as_deref() == Some("search_path") && !self.shows_main {
                    self.edits.replace(at..end + 1, call("pg_our_search_path()"));
                    self.needs_facts = true;
                    return Some(end);
                }
                self.reads_catalog
            }
            "format" if self.settings.is_some() => {
                let commas = Some(outline.commas(at)).filter(|commas| commas.first() == Some(&(at + 3)))?;
                self.edits.set(at + 2, format_arguments(&first_string?, commas.len())?);
                self.edits.set(commas[0], ", [CAST(");
                commas[1..].iter().for_each(|comma| self.edits.set(*comma, " AS VARCHAR), CAST("));
                self.edits.set(end, " AS VARCHAR)])");
                true
            }
            "to_char" | "to_date" | "to_timestamp" if outline.commas(at) == [end - 2] => {
                let template = strftime_template(&outline.tokens[end - 1].string()?).filter(|_| !is_users(&name))?;
                self.edits.set(end - 1, literal(&template));
                self.edits.set(at, call(&format!("pg_our_{name}")));
                return Some(end);
            }
            "json_build_object" | "json_build_array" if self.reads_catalog => {
                self.edits.set(at, name.replace("_build", ""));
                return Some(end);
            }
            "current_schema" | "current_schemas" => !self.shows_main,
            "version" => end == at + 2,
            name if !has_macro(name) => false,
            name => {
                self.reads_catalog
                    || name.starts_with("pg_")
                    || name == "set_config"
                    || (name.starts_with("has_") && name.ends_with("_privilege"))
                    || (ADDED.contains(&name) && !is_users(name))
            }
        };
        is_ours.then(|| {
            self.needs_facts |= !ADDED.contains(&name.as_str()) && !["format", "version"].contains(&name.as_str());
            self.edits.set(at, call(&name));
            end
        })
    }

    /// The same for those that are called without brackets.
    fn keyword(&mut self, at: usize, name: &str) -> Option<usize> {
        let is_label = self.outline.sees(at + 1, &[":"]) && !self.outline.sees(at + 2, &[":"]);
        if self.outline.tokens[at].kind != TokenKind::Word || self.outline.follows(at, &["as"]) || is_label {
            return None;
        }
        match name {
            "current_user" | "session_user" | "current_role" => {
                self.edits.set(at, literal(self.settings?.values.get("session_authorization")?));
            }
            "current_schema" if !self.shows_main => {
                self.needs_facts = true;
                self.edits.set(at, call("current_schema()"));
            }
            _ => return None,
        }
        Some(at)
    }

    /// A tool looks for the database under the name that it connected to.
    fn database(&mut self, at: usize) {
        if let Some((last, settings)) = compared_database(self.outline, at).zip(self.settings) {
            let start = format!(" {}({}, ", call("pg_our_database"), literal(&settings.database));
            self.edits.wrap(at + 2, last, &start, ")");
        }
    }

    fn relation(&mut self, at: usize) -> Option<()> {
        let (outline, name) = (self.outline, self.outline.name(at));
        let member = outline.past(at, "information_schema");
        if member > at {
            let own = format!("standard_{}", outline.name(member).trim_start_matches('_'));
            let view = || format!("{DATABASE}.standard.{}", outline.tokens[member].text);
            let new = has_view(&own).then(view).or_else(|| has_macro(&own).then(|| call(&own)))?;
            self.edits.replace(at..member + 1, new);
        } else {
            // Only our own definitions know the views of `information_schema` by their inner names.
            let is_known = has_view(&name) && (name.starts_with("pg_") || self.settings.is_none());
            if !is_known || outline.follows(at, &["as"]) || outline.sees(at + 1, &["."]) || outline.sees(at + 1, &["("])
            {
                return None;
            }
            let place = name.strip_prefix("standard_").map_or(("main", &*name), |name| ("standard", name));
            self.edits.set(at, format!("{DATABASE}.{}.{}", place.0, place.1));
        }
        Some(())
    }

    /// For a cast to the type at `at`, whose name starts at `first`.
    fn cast(&mut self, first: usize, at: usize) -> Option<()> {
        let (outline, name) = (self.outline, self.outline.name(at));
        let is_id = ID_TYPES.contains(&name.as_str());
        if !is_id && !["regproc", "name", "char"].contains(&name.as_str()) {
            return None;
        }
        let is_postfix = first > 2 && outline.sees(first - 2, &[":", ":"]);
        let is_in_call = outline.follows(first, &["as"]) && outline.sees(at + 1, &[")"]);
        let (start, last) = match (is_postfix, is_in_call) {
            (true, _) => (outline.start_of_operand(first - 3), at),
            (_, true) => (Some(outline.start_of_operand(at + 1)).filter(|at| outline.sees(*at, &["cast"]))?, at + 1),
            _ => return None,
        };
        if !is_id || outline.sees(at + 1, &["["]) {
            self.edits.set(at, if is_id { "BIGINT" } else { "VARCHAR" });
            return Some(());
        }
        if is_postfix {
            self.edits.replace(first - 2..at + 1, "");
            self.edits.wrap(start, last, &format!(" {}(", call(&format!("to_{name}"))), ")");
        } else {
            self.edits.replace(first - 1..at + 1, "");
            self.edits.set(start, call(&format!("to_{name}")));
        }
        let is_text = |at: usize| ["text", "varchar", "name"].contains(&&*outline.name(outline.past(at, "pg_catalog")));
        let is_shown = (outline.is_outermost(start) && outline.is_column(start, last))
            || (outline.sees(last + 1, &[":", ":"]) && is_text(last + 3))
            || (outline.sees(last + 1, &["as"]) && is_text(last + 2) && outline.sees(last + 3, &[")"]));
        if is_shown {
            self.edits.wrap(start, last, &format!(" {}(", call(&format!("pg_our_{name}_name"))), ")");
        }
        if outline.is_unnamed_column(start, last) {
            let column = Some(outline.name(first - 2 - usize::from(is_postfix))).filter(|name| !name.is_empty());
            self.edits.wrap(start, last, "", &format!(" AS {}", identifier(&column.unwrap_or(name))));
        }
        Some(())
    }

    fn syntax(&mut self, at: usize) -> Option<()> {
        let outline = self.outline;
        if outline.sees(at, &["operator", "(", "pg_catalog", "."]) {
            let end = outline.end_of_call(at)?;
            let symbols = outline.tokens.get(at + 4..end)?.iter().map(|token| token.text);
            self.edits.replace(at..end + 1, symbols.collect::<String>());
        } else if outline.sees(at, &["collate", "pg_catalog", ".", "_"]) {
            self.edits.replace(at..at + 4, "");
        } else {
            let text = outline.tokens.get(at).and_then(Token::string).filter(|text| text.starts_with('{'))?;
            let is_cast =
                outline.sees(at + 1, &[":", ":"]) && outline.sees(outline.past(at + 3, "pg_catalog") + 1, &["["]);
            let is_quantified = outline.follows(at, &["("]) && outline.follows(at - 1, &["any", "all", "some"]);
            let items = decoded(&Type::TEXT_ARRAY, text.as_bytes(), false).ok().filter(|_| is_cast || is_quantified)?;
            let is_numbers = !is_cast && text.chars().all(|c| c.is_ascii_digit() || "{}, ".contains(c));
            let ty = if is_numbers && text != "{}" { "BIGINT" } else { "VARCHAR" };
            self.edits.set(at, format!("{}::{ty}[]", literal(&items)));
        }
        Some(())
    }
}
