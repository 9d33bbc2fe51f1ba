//! Runs one client's commands on its session.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use compiler::sql::{identifier, literal};
use compiler::syntax::{Statement, route, tokens};
use db::{Cursor, Queryable, Value, params};
use engine::error::Notice;
use engine::inspect::with_pipeline_tables;
use engine::session::{Outcome, Session};
use engine::transaction::{Action, Caller};
use postgres::types::Type;

use crate::command::Command;
use crate::dialect::{Translated, translate};
use crate::failure::{Failure, INTERNAL, NO_PORTAL, NOT_SUPPORTED, PAST_LIMIT, Served, WRONG_STATE};
use crate::login::User;
use crate::portal::{Portal, Reply, Rows};
use crate::rewrite::{check_allowed, for_duckdb};
use crate::settings::Settings;
use crate::signature::{Prepared, Shape, Signature, columns_of};
use crate::subscribe::{Subscriber, find_view, rows_query};
use crate::supervisor::{Opening, Program};
use crate::traits::{Traits, traits};
use crate::transactions::{Block, Progress};
use crate::transfer::{copy_in, copy_out};
use crate::types::Column;
use crate::wire::Wire;
use crate::{catalog, public};

/// So many prepared statements, and so many portals, a client may have at once.
const MOST_NAMED: usize = 10_000;

/// The kind and the name of each that the client made, with those first that may depend on others.
const TEMPORARY_OBJECTS: &str = "SELECT kind, name FROM (
        SELECT 1 AS turn, view_oid AS id, 'VIEW' AS kind, view_name AS name FROM duckdb_views() WHERE database_name = 'temp' AND NOT internal
        UNION ALL SELECT 2, table_oid, 'TABLE', table_name FROM duckdb_tables() WHERE database_name = 'temp'
        UNION ALL SELECT 3, sequence_oid, 'SEQUENCE', sequence_name FROM duckdb_sequences() WHERE database_name = 'temp')
    WHERE NOT starts_with(name, 'openivm_') ORDER BY turn, id DESC";

pub struct Backend<'o> {
    // They go before the session whose rows they hold.
    pub portals: HashMap<String, Portal>,
    pub statements: HashMap<String, Arc<Prepared>>,
    pub session: Session,
    pub opening: &'o Opening,
    pub user: User,
    pub settings: Settings,
    pub transaction: Progress,
}

pub fn name_anew<T>(
    all: &mut HashMap<String, T>,
    name: String,
    item: T,
    (kind, code): (&str, &'static str),
) -> Served<()> {
    if !name.is_empty() && all.contains_key(&name) {
        return Err(Failure::new(code, format!("the {kind} {name} exists already")));
    }
    if all.len() >= MOST_NAMED {
        return Err(Failure::new(
            PAST_LIMIT,
            format!("a connection can have at most {MOST_NAMED} of each kind of {kind}"),
        ));
    }
    all.insert(name, item);
    Ok(())
}

pub fn no_portal(name: &str) -> Failure {
    Failure::new(NO_PORTAL, format!("there is no cursor or portal {name:?}"))
}

impl Backend<'_> {
    /// Due before the session runs anything.
    pub fn park_portals(&mut self) {
        self.portals.values_mut().filter_map(Portal::rows).for_each(Rows::park);
    }

    /// The reply's own rows, or those of the cursor that it fetches from.
    pub fn rows_in<'r>(&'r mut self, reply: &'r mut Reply) -> Served<Option<&'r mut Rows>> {
        match reply {
            Reply::Rows(rows, _) => Ok(Some(rows)),
            Reply::Fetch(name, _) => {
                self.portals.get_mut(name).and_then(Portal::rows).map(Some).ok_or_else(|| no_portal(name))
            }
            Reply::Done(_) | Reply::Empty => Ok(None),
        }
    }

    pub fn warn(&mut self, text: &str) {
        self.session.client().notices.push(Notice::Warning(text.to_owned()));
    }

    /// `is_alone` says that no other statement is to commit with it.
    pub fn run(&mut self, wire: &mut Wire, command: &Command, parameters: &[Value], is_alone: bool) -> Served<Reply> {
        let done = |tag: &str| Reply::Done(tag.to_owned());
        match command {
            Command::Empty => return Ok(Reply::Empty),
            Command::Control(control) => return self.control(control).map(done),
            Command::Fetch { .. } | Command::Close(_) => self.check_not_failed()?,
            _ => self.check_not_failed().map(|()| self.park_portals())?,
        }
        Ok(match command {
            Command::Sql(sql) => self.run_sql(sql, parameters, is_alone)?,
            Command::Set { name, values, is_local } => {
                if name == "openivm_capture" {
                    self.before_writing(is_alone)?;
                }
                self.settings.set(
                    &mut self.session,
                    name,
                    values.as_ref().map(|values| values.join(", ")).as_deref(),
                    *is_local,
                )?;
                done(if values.is_some() { "SET" } else { "RESET" })
            }
            Command::SetConfig { name, value, is_local } => {
                let set = Command::Set { name: name.clone(), values: Some(vec![value.clone()]), is_local: *is_local };
                self.run(wire, &set, &[], is_alone)?;
                self.run_sql(&self.sql_of(command).unwrap_or_default(), &[], is_alone)?
            }
            Command::ResetAll => self.settings.reset_all(&mut self.session).map(|()| done("RESET"))?,
            Command::DiscardAll => self.discard_all().map(|()| done("DISCARD ALL"))?,
            Command::DiscardTemporary => self.discard_temporary().map(|()| done("DISCARD TEMP"))?,
            Command::Nothing(tag) => done(tag),
            Command::Show { .. } => self.run_sql(&self.sql_of(command).unwrap_or_default(), &[], true)?,
            Command::Declare { name, is_held, query } => {
                if !is_held && self.transaction.block != Block::Explicit {
                    return Err(Failure::new("25P01", "a cursor needs a transaction, or WITH HOLD"));
                }
                let reply = Some(Reply::Rows(self.rows_of(wire, query, parameters)?, "SELECT".to_owned()));
                let cursor = Portal {
                    reply,
                    is_held: *is_held,
                    ..Portal::new(Arc::new(Prepared::new(String::new(), &[])?), Vec::new(), Vec::new())
                };
                name_anew(&mut self.portals, name.clone(), cursor, ("cursor", "42P03"))
                    .map(|()| done("DECLARE CURSOR"))?
            }
            Command::Fetch { name, count } => Reply::Fetch(name.clone(), *count),
            Command::Close(Some(name)) => {
                self.portals.remove(name).map(|_| done("CLOSE CURSOR")).ok_or_else(|| no_portal(name))?
            }
            Command::Close(None) => {
                self.portals.clear();
                done("CLOSE CURSOR ALL")
            }
            Command::Deallocate(Some(name)) if self.statements.remove(name).is_some() => done("DEALLOCATE"),
            Command::Deallocate(Some(name)) => {
                self.session.execute(&format!("DEALLOCATE {}", identifier(name))).map(|()| done("DEALLOCATE"))?
            }
            Command::Deallocate(None) => {
                self.statements.clear();
                done("DEALLOCATE ALL")
            }
            Command::CopyIn { table, columns, format } => {
                self.before_writing(false)?;
                let limit = self.settings.idle_limit();
                done(&format!("COPY {}", copy_in(wire, &mut self.session, [table, columns], format, limit)?))
            }
            Command::CopyOut { query, format } => {
                let mut rows = self.rows_of(wire, query, parameters)?;
                done(&format!("COPY {}", copy_out(wire, &mut rows, format)?))
            }
            Command::Subscribe { view, after } => {
                if self.transaction.writes > 0 {
                    return Err(Failure::new(
                        WRONG_STATE,
                        "a transaction that has written cannot subscribe: it would keep all other writers waiting",
                    ));
                }
                let (view, may_write) = (find_view(&mut self.session, view)?, self.user == User::Openivm);
                let session = self.opening.connect()?;
                session.link().set("TimeZone", &self.session.link().setting("TimeZone")?)?;
                wire.client.attach(session.interrupter());
                let started = Subscriber::start(session, view, *after, may_write, wire);
                wire.client.attach(self.session.interrupter());
                started.map(|(first, subscriber)| {
                    Reply::Rows(Box::new(Rows::of_subscriber(first, subscriber)), "SUBSCRIBE".to_owned())
                })?
            }
            Command::Empty | Command::Control(_) => Reply::Empty,
        })
    }

    fn rows_of(&mut self, wire: &mut Wire, query: &Command, parameters: &[Value]) -> Served<Box<Rows>> {
        match self.run(wire, query, parameters, false).map_err(Failure::without_position)? {
            Reply::Rows(rows, _) => Ok(rows),
            _ => Err(Failure::new(NOT_SUPPORTED, "the statement of a COPY or a cursor must give rows")),
        }
    }

    /// A new session has no temporary table, variable or setting of the client's.
    fn discard_all(&mut self) -> Served<()> {
        if self.transaction.block != Block::None {
            return Err(Failure::new("25001", "DISCARD ALL cannot run inside a transaction"));
        }
        self.portals.clear();
        self.statements.clear();
        self.settings.reset_all(&mut self.session)?;
        let kept = ["timezone", "search_path"].map(|name| (name, self.settings.get(&self.session, name)));
        self.session = self.opening.connect()?;
        kept.iter()
            .try_for_each(|(name, value)| self.settings.set(&mut self.session, name, value.as_deref(), false))?;
        self.settings.keep_as_defaults();
        Ok(())
    }

    fn discard_temporary(&mut self) -> Served<()> {
        let objects: Vec<(String, String)> =
            self.session.caller().looking(|tx| tx.connection().as_user(|user| user.all(TEMPORARY_OBJECTS, &[])))?;
        for (kind, name) in objects {
            self.run_sql(&format!("DROP {kind} IF EXISTS temp.main.{}", identifier(&name)), &[], false)?;
        }
        Ok(())
    }

    /// A client's statement with `main` for the schema `public`, unless there is one of that name.
    pub fn with_default_schema<'s>(&mut self, sql: &'s str) -> Served<Cow<'s, str>> {
        // A `FETCH` must not park the cursor that it reads.
        let is_for_cursor = || tokens(sql).next().is_some_and(|first| first.is_any(&["fetch", "close"]));
        if !public::is_mentioned(sql) || is_for_cursor() || self.transaction.block == Block::Failed {
            return Ok(sql.into());
        }
        self.park_portals();
        Ok(match public::as_main(sql, &self.session.database_name(), self.session.client().has_temporary_objects) {
            Cow::Owned(new) if public::is_free(&mut self.session)? => new.into(),
            _ => sql.into(),
        })
    }

    fn translate(&mut self, sql: &str) -> Option<Translated> {
        let mut macros: Option<Vec<String>> = None;
        let query = "SELECT DISTINCT lower(function_name) FROM system.main.duckdb_functions() WHERE NOT internal";
        translate(sql, &self.settings, &mut |name| {
            let mut read = || self.session.caller().looking(|tx| tx.connection().as_user(|user| user.all(query, &[])));
            macros.get_or_insert_with(|| read().unwrap_or_default()).iter().any(|own| own == name)
        })
    }

    /// What DuckDB is to run for a command.
    fn sql_of(&self, command: &Command) -> Option<String> {
        match command {
            Command::Sql(sql) => Some(sql.clone()),
            Command::SetConfig { value, .. } => Some(format!("SELECT {} AS set_config", literal(value))),
            Command::Show { name, .. } if name == "transaction_read_only" => {
                Some(format!("SELECT '{}' AS {name}", if self.is_read_only() { "on" } else { "off" }))
            }
            Command::Show { name, .. } if name == "search_path" => {
                Some(format!("SELECT current_setting('{name}') AS {name}"))
            }
            Command::Show { name, sql } => Some(match self.settings.get(&self.session, name) {
                Some(value) => format!("SELECT {} AS {}", literal(&value), identifier(name)),
                None => sql.clone(),
            }),
            Command::Declare { query, .. } | Command::CopyOut { query, .. } => self.sql_of(query),
            _ => None,
        }
    }

    fn run_sql(&mut self, typed: &str, parameters: &[Value], is_alone: bool) -> Served<Reply> {
        let Traits { writes, gives_rows, tag } = traits(typed)?;
        match writes {
            // These two cannot be in a transaction.
            true if ["CHECKPOINT", "VACUUM"].contains(&tag.as_str()) => self.before_writing(true)?,
            // If its rows cannot be sent, the write must not stand.
            true => self.before_writing(is_alone && !gives_rows)?,
            false => self.before_reading()?,
        }
        let translated = if writes { None } else { self.translate(typed) };
        let is_of_catalog = translated.as_ref().is_some_and(|translated| translated.reads_catalog);
        if translated.as_ref().is_some_and(|translated| translated.needs_facts) {
            catalog::inform(&mut self.session, &self.settings, typed, parameters)?;
        }
        let (mut tx, sql) = match (translated.as_ref().map_or(typed, |translated| &translated.sql), parameters) {
            (sql, []) => (self.session.caller(), sql.to_owned()),
            (sql, _) => self.session.with_parameters(sql, parameters)?,
        };
        let spelled = for_duckdb(&mut tx, &sql, &tag).map_err(Failure::without_position)?;
        let mut reply = Self::hand_on(&mut tx, self.opening.program, &spelled, tag, is_of_catalog);
        if let (Some(translated), Ok(Reply::Rows(rows, _))) = (&translated, &mut reply) {
            translated.retype(&mut rows.columns);
        }
        if translated.is_some() || spelled != sql { reply.map_err(Failure::without_position) } else { reply }
    }

    fn hand_on(tx: &mut Caller, program: Program, sql: &str, tag: String, is_of_catalog: bool) -> Served<Reply> {
        let notes = match engine::session::run(tx, sql)? {
            Outcome::Rows(results) => {
                return Ok(Reply::Rows(Box::new(Rows::of(Cursor::new(tx.link(), results), is_of_catalog)), tag));
            }
            Outcome::Explained(explanation) => {
                let text = (program.explanation)(explanation);
                let text = params![text.map_err(|error| Failure::new(INTERNAL, error.to_string()))?.trim_end()];
                let lines = tx.looking(|tx| {
                    tx.connection().with(text).start("SELECT unnest(string_split($1, chr(10))) AS \"QUERY PLAN\"")
                })?;
                return Ok(Reply::Rows(Box::new(Rows::of(Cursor::new(tx.link(), lines), false)), tag));
            }
            Outcome::Written(_) if tag == "TRUNCATE" => return Ok(Reply::Done("TRUNCATE TABLE".to_owned())),
            Outcome::Written(rows) if tag == "CREATE TABLE" => return Ok(Reply::Done(format!("SELECT {rows}"))),
            Outcome::Written(rows) => return Ok(Reply::Done(format!("{tag} {rows}"))),
            Outcome::Refreshed { views, shown: true } => views.iter().map(program.refreshed).collect(),
            Outcome::Dropped(names) if names.len() > 1 || !tag.ends_with("VIEW") => {
                vec![format!("dropped {}", names.join(", "))]
            }
            Outcome::Acted(actions) => actions
                .iter()
                .map(|Action { subject, verb, detail }| {
                    format!("{subject} {verb} {}", detail.as_deref().unwrap_or_default())
                })
                .collect(),
            _ => Vec::new(),
        };
        tx.client.notices.extend(notes.into_iter().map(Notice::Note));
        Ok(Reply::Done(tag))
    }

    pub fn parameter_types(&mut self, statement: &Prepared, shapes: &[Shape]) -> Vec<Type> {
        let sql = self.sql_of(&statement.command).unwrap_or_default();
        self.park_portals();
        let sql = self.translate(&sql).map_or(sql, |translated| translated.sql);
        let may_bind = statement.declared.contains(&None) && check_allowed(&self.session.caller(), &sql).is_ok();
        self.session.caller().looking(|tx| statement.parameter_types(may_bind.then(|| tx.connection()), &sql, shapes))
    }

    /// Finds out without running it.
    pub fn describe(&mut self, statement: &Prepared) -> Served<Signature> {
        if let (Some(sql), false) = (self.sql_of(&statement.command), self.is_read_only()) {
            engine::connector::before_naming(&mut self.session.caller(), &sql)?;
        }
        let parameters = self.parameter_types(statement, &vec![Shape::Unknown; statement.declared.len()]);
        Ok(Signature { columns: self.describe_columns(statement, &parameters)?, parameters })
    }

    pub fn describe_columns(&mut self, statement: &Prepared, parameters: &[Type]) -> Served<Option<Vec<Column>>> {
        Ok(match &statement.command {
            Command::Fetch { name, .. } => {
                Some(self.portals.get_mut(name).and_then(Portal::rows).ok_or_else(|| no_portal(name))?.columns.clone())
            }
            Command::Subscribe { view, .. } => {
                let query = rows_query(&*find_view(&mut self.session, view)?, 0);
                self.columns_of(&query, &[])?
            }
            Command::Sql(_) | Command::Show { .. } | Command::SetConfig { .. } => {
                self.columns_of(&self.sql_of(&statement.command).unwrap_or_default(), parameters)?
            }
            _ => None,
        })
    }

    fn columns_of(&mut self, typed: &str, parameters: &[Type]) -> Served<Option<Vec<Column>>> {
        self.check_not_failed()?;
        let (Traits { writes, gives_rows, tag }, statement) = (traits(typed)?, route(typed)?);
        if !gives_rows {
            return Ok(None);
        }
        if writes && self.user == User::Reader {
            self.before_writing(true)?;
        }
        if !self.session.caller().computed_paths(typed).is_empty() {
            self.before_reading()?;
        }
        let typed = &*for_duckdb(&mut self.session.caller(), typed, &tag).map_err(Failure::without_position)?;
        check_allowed(&self.session.caller(), typed)?;
        if let Some(expanded) = with_pipeline_tables(&mut self.session.caller(), typed)? {
            return self.columns_of(&expanded, parameters);
        }
        let translated = if writes { None } else { self.translate(typed) };
        let (sql, is_of_catalog) =
            translated.as_ref().map_or((typed, false), |translated| (&translated.sql, translated.reads_catalog));
        let is_ours = !matches!(statement, Statement::Read | Statement::Write(_) | Statement::Execute(_));
        match self.session.caller().looking(|tx| columns_of(tx.connection(), sql, parameters)) {
            Ok(fields) if !is_ours => {
                let mut columns: Vec<Column> = fields.iter().map(|field| Column::of(field, is_of_catalog)).collect();
                translated.inspect(|translated| translated.retype(&mut columns));
                Ok(Some(columns))
            }
            Err(error) if writes || tag == "EXECUTE" || !parameters.is_empty() => {
                Err(Failure::from(error).without_position())
            }
            // Our own reports, and a PIVOT without a list, know their columns only once they run.
            _ => Ok(if let Reply::Rows(rows, _) = self.run_sql(typed, &[], true)? { Some(rows.columns) } else { None }),
        }
    }
}
