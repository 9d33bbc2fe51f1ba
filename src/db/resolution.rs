//! Decides what the function names in a statement mean.
//!
//! A macro may take the name of any built-in function or operator, and DuckDB then prefers the macro. The user's SQL
//! must see those macros, and ours must not. So our statements run with `system.main` first on the search path.
//! Temporary macros come before any search path, and are dropped for as long as our statements run.
//!
//! The connection switches only when a statement needs it to, so a run of statements of one kind pays once.

use std::cell::{Cell, RefCell};

use super::{Connection, DbResult, Row};

/// Whose text a statement is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Author {
    /// We generated it, and it means the built-in functions.
    #[default]
    Openivm,
    /// It is a view's stored query, which means the database's macros but not this session's temporary ones.
    View,
    /// We generated it to list the macros, so it names each built-in function in full.
    Listing,
    /// The user typed it.
    User,
}

/// A temporary macro that hides another function.
#[derive(Debug, Clone)]
pub struct TemporaryMacro {
    pub drop: String,
    pub create: String,
}

#[derive(Default)]
pub(super) struct Resolution {
    author: Cell<Author>,
    /// Where our statements look for tables and triggers, if not where the user's do.
    own_schema: RefCell<Option<String>>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    displaced: Option<Displaced>,
    /// A search path of the user's, and the default schema that it leads to.
    known_default: Option<(String, String)>,
    temporary_macros: Vec<TemporaryMacro>,
    are_macros_dropped: bool,
}

/// The user's search path, while DuckDB has another.
struct Displaced {
    user_path: String,
    /// What DuckDB calls the path that it has. If that changes, the user has set a new one.
    present: String,
    /// Set if that path is ours, and leads to this schema.
    own_schema: Option<String>,
}

/// The entries of a search path, each with its parts in lower case.
fn entries(path: &str) -> Vec<(&str, Vec<String>)> {
    let split = |text, separator: char| {
        let mut is_quoted = false;
        str::split(text, move |c: char| {
            is_quoted ^= c == '"';
            c == separator && !is_quoted
        })
    };
    let unquoted = |part: &str| part.replace("\"\"", "\0").replace('"', "").replace('\0', "\"").to_lowercase();
    split(path, ',').map(|entry| (entry, split(entry, '.').map(unquoted).collect())).collect()
}

impl Connection {
    /// Runs `work`, whose statements are by `author`.
    pub fn written_by<T>(&self, author: Author, work: impl FnOnce(&Self) -> T) -> T {
        let outer = self.resolution.author.replace(author);
        let value = work(self);
        self.resolution.author.set(outer);
        value
    }

    /// Runs `work`, whose statements the user typed.
    pub fn as_user<T>(&self, work: impl FnOnce(&Self) -> T) -> T {
        self.written_by(Author::User, work)
    }

    /// Runs statements of ours that fire triggers, whose table names must be looked for in `schema`.
    pub fn in_schema<T>(&self, schema: String, work: impl FnOnce() -> T) -> T {
        let outer = self.resolution.own_schema.replace(Some(schema));
        let value = work();
        self.resolution.own_schema.replace(outer);
        value
    }

    /// Gives the user's statements another search path from the next one on, and returns the one that they had.
    pub fn replace_search_path(&self, path: String) -> DbResult<String> {
        let (previous, present) = (self.user_search_path()?, self.setting("search_path")?);
        self.resolution.state.borrow_mut().displaced = Some(Displaced { user_path: path, present, own_schema: None });
        Ok(previous)
    }

    fn user_search_path(&self) -> DbResult<String> {
        let (present, mut state) = (self.setting("search_path")?, self.resolution.state.borrow_mut());
        state.displaced.take_if(|displaced| displaced.present != present);
        Ok(state.displaced.as_ref().map_or(present, |displaced| displaced.user_path.clone()))
    }

    /// Says which temporary macros our statements must not see from now on.
    pub fn hide_temporary_macros(&self, macros: Vec<TemporaryMacro>) -> DbResult<()> {
        self.set_macros_dropped(false)?;
        self.resolution.state.borrow_mut().temporary_macros = macros;
        Ok(())
    }

    /// Runs `BEGIN` or `COMMIT`. The macros exist at both, so a rollback always leaves them in place.
    pub fn begin_or_commit(&self, sql: &str) -> DbResult<()> {
        self.set_macros_dropped(false)?;
        self.execute_unresolved(sql)
    }

    pub fn roll_back(&self, sql: &str) -> DbResult<()> {
        self.execute_unresolved(sql)?;
        self.resolution.state.borrow_mut().are_macros_dropped = false;
        Ok(())
    }

    /// Readies the connection for a statement by the present author.
    pub(super) fn resolve_names(&self) -> DbResult<()> {
        let author = self.resolution.author.get();
        self.set_macros_dropped(matches!(author, Author::Openivm | Author::View))?;
        if matches!(author, Author::Openivm | Author::Listing) { self.use_own_path() } else { self.use_user_path() }
    }

    fn set_macros_dropped(&self, dropped: bool) -> DbResult<()> {
        let mut state = self.resolution.state.borrow_mut();
        if state.are_macros_dropped == dropped {
            return Ok(());
        }
        // Counted as dropped from the first one on, so that all come back after a failure halfway.
        state.are_macros_dropped = true;
        let macros = state.temporary_macros.clone();
        drop(state);
        if !dropped && !macros.is_empty() {
            self.use_user_path()?;
        }
        macros
            .iter()
            .try_for_each(|known| self.execute_unresolved(if dropped { &known.drop } else { &known.create }))?;
        self.resolution.state.borrow_mut().are_macros_dropped = dropped;
        Ok(())
    }

    fn use_user_path(&self) -> DbResult<()> {
        if self.resolution.state.borrow().displaced.is_none() {
            return Ok(());
        }
        let user_path = self.user_search_path()?;
        // DuckDB would look for a schema without a database in the default one, which may now be `system`.
        self.displace(&user_path, "", None)?;
        let existing = self.existing_entries(&user_path)?;
        if !existing.is_empty() {
            self.displace(&user_path, &existing, None)?;
        }
        // A schema that was dropped may be created again, and is then back on the path.
        self.resolution.state.borrow_mut().displaced.take_if(|_| existing == user_path);
        Ok(())
    }

    fn use_own_path(&self) -> DbResult<()> {
        let user_path = self.user_search_path()?;
        let schema = self.resolution.own_schema.borrow().clone().map_or_else(|| self.default_schema(&user_path), Ok)?;
        let is_applied = |displaced: &Displaced| displaced.own_schema.as_ref() == Some(&schema);
        if self.resolution.state.borrow().displaced.as_ref().is_some_and(is_applied) {
            return Ok(());
        }
        // The user's schema stays on the path for the macros that generated columns call.
        let path = format!("system.main,{schema}");
        let path = if user_path.is_empty() { path } else { self.existing_entries(&path)? };
        self.displace(&user_path, &path, Some(schema))
    }

    /// DuckDB checks a search path against the catalog, which only a statement can do.
    fn displace(&self, user_path: &str, path: &str, own_schema: Option<String>) -> DbResult<()> {
        self.execute_unresolved(&format!("SET search_path = '{}'", path.replace('\'', "''")))?;
        let displaced =
            Displaced { user_path: user_path.to_owned(), present: self.setting("search_path")?, own_schema };
        self.resolution.state.borrow_mut().displaced = Some(displaced);
        Ok(())
    }

    /// A path without the schemas that are gone. DuckDB would refuse it, and abort the transaction.
    fn existing_entries(&self, path: &str) -> DbResult<String> {
        if path.is_empty() {
            return Ok(String::new());
        }
        let schemas = self.query_unresolved(
            "SELECT system.main.lower(database_name), system.main.lower(schema_name), database_name = system.main.current_database()
             FROM system.main.duckdb_schemas()",
        )?;
        let exists = |parts: &[String], row: &Row| match parts {
            [database, schema] => [row.text(0), row.text(1)] == [database, schema],
            [name] => row.text(0) == name || (row.text(1) == name && row.flag(2)),
            _ => true,
        };
        let existing = entries(path).into_iter().filter(|(_, parts)| schemas.iter().any(|row| exists(parts, row)));
        Ok(existing.map(|(entry, _)| entry).collect::<Vec<&str>>().join(","))
    }

    /// The user's default schema and the main schema of its database, as entries of a search path.
    fn default_schema(&self, user_path: &str) -> DbResult<String> {
        if let Some((_, schema)) =
            self.resolution.state.borrow().known_default.as_ref().filter(|(of, _)| of == user_path)
        {
            return Ok(schema.clone());
        }
        self.use_user_path()?;
        let query = "SELECT system.main.current_database(), system.main.current_schema()";
        let row = self.query_unresolved(query)?.pop().unwrap_or_default();
        let [database, schema] = [0, 1].map(|column| format!("\"{}\"", row.text(column).replace('"', "\"\"")));
        let entries = format!("{database}.{schema},{database}.main");
        self.resolution.state.borrow_mut().known_default = Some((user_path.to_owned(), entries.clone()));
        Ok(entries)
    }

    fn query_unresolved(&self, sql: &str) -> DbResult<Vec<Row>> {
        self.start_unresolved(&self.parse(sql)?)?.into_rows(self)
    }

    fn execute_unresolved(&self, sql: &str) -> DbResult<()> {
        self.start_unresolved(&self.parse(sql)?)?.finish().map(drop)
    }
}
