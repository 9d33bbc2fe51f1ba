//! What a server's clients may not do. Hooks and jobs run through the same checks, since clients can write those.
//!
//! DuckDB itself keeps statements away from files and locks its settings. The checks here cover what it would still
//! allow, such as a database in memory, a built-in extension or a secret, and what openivm does without DuckDB.

mod objects;
mod paths;

use std::borrow::Cow;
use std::ops::Range;
use std::path::PathBuf;

use compiler::sql::{identifier, list, literal};
use compiler::syntax::{Cursor, Pipeline, Statement, Token, TokenKind};
use db::{ErrorClass, Queryable, Scratch};

use self::objects::check_objects;
use self::paths::Files;
use crate::error::{Error, Result};
use crate::transaction::{Caller, ReadTransaction, Visitor, locked};

pub struct Confinement {
    files: Files,
    /// Where the registry is, and where the settings would have a new one.
    registry_schemas: [String; 2],
    has_job_runner: bool,
}

const STATEMENTS: &str = "( select with from values table describe desc show summarize pivot pivot_wider unpivot \
    pivot_longer call insert update delete merge truncate create drop alter comment begin start commit end rollback \
    abort execute deallocate copy export checkpoint vacuum analyze use set reset pragma refresh pause resume fire \
    materialized";
/// After `CREATE`, `DROP` or `UPDATE`.
const OUTSIDE_OBJECTS: &str = "secret persistent extension extensions external";
const PRAGMAS: &str = "table_info show show_tables show_tables_expanded database_list database_size storage_info \
    version platform collations";
/// DuckDB's settings that are a session's own.
const SESSION_SETTINGS: &str = "timezone calendar search_path schema integer_division";
/// These are so only with `SET SESSION`.
const SETTINGS_WITH_SCOPE: &str =
    "default_collation default_null_order default_order preserve_insertion_order explain_output";
const OPERATORS_SETTINGS: &str =
    "files_path metadata_catalog metadata_schema metadata_lease_seconds clock job_timeout_seconds";
/// Those of DuckDB's that openivm changes as it works.
const OWN_SETTINGS: &str = "checkpoint_threshold auto_checkpoint_skip_wal_threshold enable_optimizer errors_as_json \
    disabled_optimizers asof_loop_join_threshold";
/// They change the server, or run SQL that cannot be checked.
const FUNCTIONS: &str = "enable_logging disable_logging truncate_duckdb_logs enable_profiling disable_profiling \
    add_grammar_extension remove_grammar_extension create_external_resource destroy_external_resource \
    register_external_resource deregister_external_resource register_external_resource_type query \
    json_execute_serialized_sql json_serialize_plan arrow_scan arrow_scan_dumb";
/// They hold addresses, paths and jobs that openivm acts on.
const TRUSTED_TABLES: &str =
    "openivm_properties openivm_plans openivm_outbox openivm_outgoing openivm_triggers openivm_job_templates";

fn is_among(token: &Token, words: &str) -> bool {
    let name = token.name().unwrap_or_else(|| token.text.to_owned());
    words.split(' ').any(|word| name.eq_ignore_ascii_case(word))
}

fn refusal(what: impl std::fmt::Display) -> Error {
    Error::of_class(ErrorClass::Permission, format!("a client of openivm serve cannot {what}"))
}

/// Moves past `EXPLAIN` and `PREPARE`, to the statement that they are about.
pub fn innermost(mut cursor: Cursor) -> Cursor {
    loop {
        if cursor.eat("prepare") {
            cursor.skip_to(&["as"]);
            cursor.eat("as");
        } else if !cursor.eat("explain") {
            return cursor;
        } else if !cursor.eat("analyze") && !cursor.eat("analyse") && cursor.sees("(") {
            let start = cursor.at;
            cursor.at += 1;
            cursor.skip_to(&[]);
            cursor.eat(")");
            // Or the brackets were those of a query.
            if !cursor.peek().is_some_and(|next| next.is("(") || next.kind == TokenKind::Word) || cursor.sees("union") {
                cursor.at = start;
            }
        }
    }
}

impl ReadTransaction<'_, '_> {
    /// It cannot be undone while the database is open. `folders` are without links or `..` in their paths. Each
    /// [`Visitor`] has a folder in `for_visitors`.
    pub fn confine(&mut self, folders: &[PathBuf], for_visitors: Option<&PathBuf>, has_job_runner: bool) -> Result<()> {
        self.hide_passwords()?;
        let (home, files) = (self.database_name(), Files::new(self.connection(), folders.to_vec())?);
        let registry_schemas =
            [self.catalog()?.placement(&home)?.schema, crate::settings::METADATA_SCHEMA.get(self.connection())?];
        let confinement = Confinement { files, registry_schemas, has_job_runner };
        let folders = list(folders.iter().chain(for_visitors), |folder| literal(&folder.to_string_lossy()));
        let switches = crate::settings::EXTENSION_SWITCHES.map(|name| format!("openivm_{name}"));
        let ours: Vec<String> = crate::settings::setting_names().chain(switches).collect();
        let others =
            [SESSION_SETTINGS, SETTINGS_WITH_SCOPE, OWN_SETTINGS].into_iter().flat_map(|names| names.split(' '));
        let others = others.chain(crate::settings::RESULT_SETTINGS);
        let unlocked = list(others.chain(ours.iter().map(String::as_str)), literal);
        for setting in [
            format!("allowed_directories = [{folders}]::VARCHAR[]"),
            format!("allowed_configs = [{unlocked}]"),
            "autoinstall_known_extensions = false".to_owned(),
            "autoload_known_extensions = false".to_owned(),
            "enable_external_access = false".to_owned(),
            "lock_configuration = true".to_owned(),
        ] {
            self.connection().execute(&format!("SET GLOBAL {setting}"))?;
        }
        Scratch::confine_all();
        (*locked(&self.database.spare_scratch), *locked(&self.database.workbench)) = Default::default();
        self.database.confinement.set(confinement).map_err(|_| Error::new("the database is confined already"))
    }

    /// Any client can read the settings.
    fn hide_passwords(&mut self) -> Result<()> {
        self.store()?.take_password_from_setting()?;
        let query = "SELECT name FROM duckdb_settings()
            WHERE value <> '' AND regexp_matches(name, '(password|secret_access_key|_token|connection_string)$')";
        for name in self.connection().all::<String>(query, &[])? {
            self.connection().execute(&format!("RESET GLOBAL {}", identifier(&name)))?;
            self.warn(format!("the setting {name} was reset, because clients could read it: use CREATE SECRET"));
        }
        Ok(())
    }
}

impl Caller<'_> {
    /// A hook or a job may be any client's, whoever sets it off.
    fn visitor(&self) -> Option<&Visitor> {
        self.client.visitor.as_ref().filter(|_| self.client.running.is_empty())
    }

    fn is_operator(&self) -> bool {
        self.database.confinement.get().is_none() || self.visitor().is_some_and(|visitor| visitor.is_operator)
    }

    fn files<'c>(&self, confinement: &'c Confinement) -> Cow<'c, Files> {
        self.visitor().map_or(Cow::Borrowed(&confinement.files), |own| Cow::Owned(confinement.files.with(&own.folder)))
    }

    /// `verb` says what is about to be done to the file. DuckDB would let a statement reach the database's own.
    pub fn check_path(&self, verb: &str, path: &str) -> Result<()> {
        self.database.confinement.get().map_or(Ok(()), |confinement| self.files(confinement).check(verb, path))
    }

    /// The places of the expressions that give a statement's paths. It is refused unless their values stand there.
    pub fn computed_paths(&self, sql: &str) -> Vec<Range<usize>> {
        self.database.confinement.get().map_or_else(Vec::new, |confinement| confinement.files.computed_paths(sql))
    }

    /// The table functions whose first argument names files, if the database is confined.
    pub fn file_readers(&self) -> Vec<String> {
        self.database.confinement.get().map(|own| own.files.readers.clone()).unwrap_or_default()
    }

    /// The server would connect wherever a client says, and offer the operator's password there.
    pub fn check_may_publish_to_server(&self) -> Result<()> {
        if self.is_operator() { Ok(()) } else { Err(refusal("publish to PostgreSQL")) }
    }

    pub fn check_confinement(&self, sql: &str, statement: &Statement) -> Result<()> {
        let Some(confinement) = self.database.confinement.get() else { return Ok(()) };
        if self.is_operator() {
            return self.files(confinement).check_statement(sql);
        }
        let mut cursor = innermost(Cursor::new(sql));
        let Some(first) = cursor.peek() else { return Ok(()) };
        if !is_among(&first, STATEMENTS) {
            self.link().check_syntax(sql).map_err(Error::typed_at(0))?;
            return Err(refusal(format_args!("use {}", first.text.to_uppercase())));
        }
        let all = &cursor.tokens;
        if let Some(call) = all.windows(2).find(|pair| pair[1].is("(") && is_among(&pair[0], FUNCTIONS)) {
            return Err(refusal(format_args!("call {}", call[0].text)));
        }
        let only_reads = matches!(statement, Statement::Read | Statement::Prepare { write: None, .. });
        if let Some(table) = all.iter().find(|token| !only_reads && is_among(token, TRUSTED_TABLES)) {
            return Err(refusal(format_args!("name {} in a statement that writes", table.text)));
        }
        self.files(confinement).check_statement(sql)?;
        confinement.files.check_names_of_tables(sql)?;
        if !only_reads
            && !first.is_any(&["set", "reset", "use", "begin", "start", "commit", "end", "rollback", "abort"])
        {
            check_objects(sql, &self.user_search_path()?, &confinement.registry_schemas)?;
        }
        cursor.at += 1;
        match statement {
            Statement::MoveRegistry { .. } => Err(refusal("move the registry")),
            Statement::Pipeline(Pipeline::CreateTrigger(_) | Pipeline::CreateTemplate { .. })
                if confinement.has_job_runner =>
            {
                Err(refusal("define a job, because the server has a --job-runner"))
            }
            Statement::Set { name, .. } if OPERATORS_SETTINGS.split(' ').any(|kept| kept == name) => {
                Err(refusal(format_args!("set openivm_{name}")))
            }
            _ if first.is_any(&["set", "reset"]) && cursor.sees("global") => Err(refusal("change a global setting")),
            Statement::Set { .. } | Statement::Refresh { .. } | Statement::Report { .. } => Ok(()),
            _ => check_subject(&first, cursor),
        }
    }
}

/// `cursor` is at what follows the statement's first word.
fn check_subject(first: &Token, mut cursor: Cursor) -> Result<()> {
    let is_for_session = cursor.eat("session");
    while ["or replace", "temporary", "temp"].iter().any(|words| cursor.eat(words)) {}
    let Some(subject) = cursor.peek() else { return Ok(()) };
    let is_allowed = match first.text.to_ascii_lowercase().as_str() {
        "set" | "reset" if is_among(&subject, SETTINGS_WITH_SCOPE) && !is_for_session => {
            return Err(refusal(format_args!("set {} for all sessions", subject.text)).with_hint("use SET SESSION"));
        }
        "set" | "reset" => {
            is_among(&subject, SETTINGS_WITH_SCOPE)
                || is_among(&subject, SESSION_SETTINGS)
                || subject.is_any(&["variable", "time"])
        }
        "pragma" => is_among(&subject, PRAGMAS),
        "create" | "drop" => !is_among(&subject, OUTSIDE_OBJECTS),
        "update" => !subject.is("extensions") || cursor.tokens.iter().any(|token| token.is("set")),
        _ => true,
    };
    match is_allowed {
        true => Ok(()),
        false => Err(refusal(format_args!("use {} {}", first.text.to_uppercase(), subject.text))),
    }
}
