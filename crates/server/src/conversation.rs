//! Answers a client's messages: simple queries, and the steps of the extended protocol.

use std::collections::BTreeMap;
use std::sync::Arc;

use engine::error::Notice;
use engine::session::Runner;
use engine::transaction::{locked, statements};
use pgwire::messages::PgWireFrontendMessage as Request;
use pgwire::messages::data::{FieldDescription, NoData, ParameterDescription, RowDescription};
use pgwire::messages::extendedquery::{Bind, BindComplete, CloseComplete, Parse, ParseComplete, PortalSuspended};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::{Authentication, BackendKeyData, ParameterStatus, SecretKey};
use postgres::types::Type;

use crate::backend::{Backend, name_anew, no_portal};
use crate::clients::Phase;
use crate::command;
use crate::decode::{from_iso_interval, is_number, parameter, without_offset};
use crate::encode::Encoding;
use crate::failure::{CANCELLED, CRASHED, Failure, PROTOCOL_VIOLATION, Served};
use crate::login::User;
use crate::portal::{Description, Portal, Reply, is_binary};
use crate::settings::Settings;
use crate::signature::{Prepared, Shape};
use crate::supervisor::{Limits, Opening};
use crate::transactions::Block;
use crate::types::{Column, size};
use crate::wire::Wire;

struct Conversation<'a, 'c> {
    wire: &'a mut Wire<'c>,
    backend: Backend<'a>,
}

/// Until the client leaves, or something ends the connection.
pub fn converse(
    wire: &mut Wire,
    opening: &Opening,
    user: User,
    startup: &BTreeMap<String, String>,
    limits: Limits,
) -> Served<()> {
    let (session, settings) = (opening.connect()?, Settings::new(user, limits));
    let backend = Backend {
        portals: Default::default(),
        statements: Default::default(),
        session,
        opening,
        user,
        settings,
        transaction: Default::default(),
    };
    let mut conversation = Conversation { wire, backend };
    conversation.welcome(startup)?;
    conversation.answer_all()
}

fn row_description(columns: &[Column], formats: &[i16]) -> RowDescription {
    let field = |(position, Column { name, ty, modifier }): (usize, &Column)| {
        FieldDescription::new(name.clone(), 0, 0, ty.oid(), size(ty), *modifier, is_binary(formats, position).into())
    };
    RowDescription::new(columns.iter().enumerate().map(field).collect())
}

impl Conversation<'_, '_> {
    fn welcome(&mut self, startup: &BTreeMap<String, String>) -> Served<()> {
        self.wire.send(Authentication::Ok)?;
        let options = startup.get("options").and_then(|options| shlex::split(options)).unwrap_or_default();
        let options =
            options.iter().filter_map(|word| word.trim_start_matches("-c").trim_start_matches("--").split_once('='));
        let is_setting = |name: &str| {
            !["user", "database", "options", "openivm_capture"].contains(&name) && !name.starts_with("_pq_.")
        };
        for (name, value) in startup.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(options) {
            let (name, Backend { settings, session, .. }) = (name.to_ascii_lowercase(), &mut self.backend);
            if is_setting(&name)
                && let Err(failure) = settings.set(session, &name, Some(value), false)
            {
                // Text in another encoding would be stored wrongly.
                if failure.is_fatal || name == "client_encoding" {
                    return Err(failure);
                }
                self.wire.send_notice(&format!("the setting {name} was ignored: {}", failure.message), true)?;
            }
        }
        self.backend.settings.keep_as_defaults();
        self.backend.settings.database = startup.get("database").cloned().unwrap_or_default();
        self.wire.send(BackendKeyData::new(self.wire.client.id, SecretKey::I32(self.wire.client.key)))?;
        self.ready()
    }

    fn answer_all(&mut self) -> Served<()> {
        // After an error in the extended protocol, everything up to the next `Sync` is skipped.
        let mut is_skipping = false;
        loop {
            let is_idle = self.backend.transaction.block == Block::None
                && self.backend.portals.values().all(|portal| portal.is_held);
            self.wire.client.enter(
                if is_idle { Phase::Idle } else { Phase::IdleInTransaction },
                self.backend.settings.idle_limit(),
            );
            let request = self.wire.read()?;
            self.start_statement();
            let ends_exchange = matches!(request, Request::Query(_) | Request::Sync(_));
            let answered = match request {
                Request::Terminate(_) => return Ok(()),
                Request::Sync(_) => {
                    is_skipping = false;
                    self.backend.end_implicit_transaction()
                }
                Request::Flush(_) => self.wire.flush(),
                _ if is_skipping => continue,
                // They are the rest of a COPY that has failed.
                Request::CopyData(_) | Request::CopyDone(_) | Request::CopyFail(_) => continue,
                Request::Query(query) => self.simple_query(&query.query),
                Request::Parse(parse) => self.parse(parse),
                Request::Bind(bind) => self.bind(bind),
                Request::Describe(describe) if describe.target_type == b'S' => {
                    self.describe_statement(&describe.name.unwrap_or_default())
                }
                Request::Describe(describe) => self.describe_portal(&describe.name.unwrap_or_default()),
                Request::Execute(execute) => self.execute(
                    &execute.name.unwrap_or_default(),
                    u64::try_from(execute.max_rows).ok().filter(|most| *most > 0),
                ),
                Request::Close(close) => {
                    let name = close.name.unwrap_or_default();
                    if close.target_type == b'S' {
                        drop(self.backend.statements.remove(&name))
                    } else {
                        drop(self.backend.portals.remove(&name))
                    }
                    self.wire.send(CloseComplete::new())
                }
                _ => Err(Failure::fatal(PROTOCOL_VIOLATION, "a message came out of turn")),
            };
            if let Err(failure) = answered {
                self.report(failure)?;
                is_skipping = !ends_exchange;
            }
            if ends_exchange {
                self.ready()?;
            }
        }
    }

    fn start_statement(&mut self) {
        self.wire.client.attach(self.backend.session.interrupter());
        self.wire.client.start_statement(self.backend.settings.statement_limit());
        self.backend.session.link().forget_interrupt();
    }

    /// Gives back a failure that ends the connection.
    fn report(&mut self, failure: Failure) -> Served<()> {
        // DuckDB knows only that it was interrupted.
        let failure = self.wire.client.check().err().filter(|_| failure.code == CANCELLED).unwrap_or(failure);
        if failure.is_fatal {
            return Err(failure);
        }
        if self.backend.opening.is_broken_by(&failure) {
            return Err(Failure::fatal(CRASHED, failure.message).with_hint("connect again"));
        }
        // No more interrupts must come, since they would strike the rollback.
        self.wire.client.enter(Phase::IdleInTransaction, self.backend.settings.idle_limit());
        self.send_notices()?;
        self.backend.after_failure()?;
        self.wire.send_failure(&failure)?;
        self.wire.flush()
    }

    fn send_notices(&mut self) -> Served<()> {
        self.backend.session.client().notices.drain(..).try_for_each(|notice| match notice {
            Notice::Note(text) => self.wire.send_notice(&text, false),
            Notice::Warning(text) => self.wire.send_notice(&text, true),
        })
    }

    fn ready(&mut self) -> Served<()> {
        self.send_notices()?;
        for (name, value) in self.backend.settings.news(&self.backend.session) {
            self.wire.send(ParameterStatus::new(name, value))?;
        }
        self.wire.send(ReadyForQuery::new(match self.backend.transaction.block {
            Block::None | Block::Implicit => TransactionStatus::Idle,
            Block::Explicit => TransactionStatus::Transaction,
            Block::Failed => TransactionStatus::Error,
        }))?;
        self.wire.flush()
    }

    fn simple_query(&mut self, script: &str) -> Served<()> {
        self.backend.portals.remove("");
        let (mut splitter, mut searched) = (statements(script), 0);
        while let Some(piece) = splitter.next_in(&|| self.backend.session.reads_spark()) {
            let (start, is_last) =
                (searched + script[searched..].find(&piece.text).unwrap_or(0), splitter.is_exhausted());
            searched = script.len().min(start + piece.text.len());
            self.start_statement();
            self.simple_statement(&piece.text, is_last).map_err(|failure| failure.within(script, start))?;
        }
        if searched == 0 { self.wire.send(EmptyQueryResponse::new()) } else { Ok(()) }
    }

    fn simple_statement(&mut self, sql: &str, is_last: bool) -> Served<()> {
        let sql = self.backend.with_default_schema(sql)?;
        let mut reply = self.backend.run(self.wire, &command::parse(&sql)?, &[], is_last)?;
        if let Some(columns) = self.columns_of(&mut reply)? {
            self.wire.send(row_description(&columns, &[]))?;
        }
        let tag = self.send_reply(&mut reply, None, &[], None)?;
        drop(reply);
        // The client must not hear that the last statement worked if the commit then fails.
        if is_last {
            self.send_notices()?;
            self.backend.end_implicit_transaction()?;
        }
        self.complete(tag)
    }

    fn complete(&mut self, tag: Option<String>) -> Served<()> {
        self.send_notices()?;
        match tag {
            Some(tag) if tag.is_empty() => self.wire.send(EmptyQueryResponse::new()),
            Some(tag) => self.wire.send(CommandComplete::new(tag)),
            None => self.wire.send(PortalSuspended::new()),
        }
    }

    fn columns_of(&mut self, reply: &mut Reply) -> Served<Option<Vec<Column>>> {
        Ok(self.backend.rows_in(reply)?.map(|rows| rows.columns.clone()))
    }

    /// Gives the tag, or `None` if rows are left.
    fn send_reply(
        &mut self,
        reply: &mut Reply,
        promised: Option<&[Column]>,
        formats: &[i16],
        most: Option<u64>,
    ) -> Served<Option<String>> {
        let (tag, count) = match reply {
            Reply::Empty => return Ok(Some(String::new())),
            Reply::Done(tag) => return Ok(Some(tag.clone())),
            Reply::Rows(_, tag) => (tag.clone(), None),
            Reply::Fetch(_, count) => ("FETCH".to_owned(), *count),
        };
        let Some(rows) = self.backend.rows_in(reply)? else { return Ok(Some(tag)) };
        let encodings =
            Encoding::of(promised.unwrap_or(&rows.columns), &rows.columns, |position| is_binary(formats, position))?;
        let (sent, has_ended) =
            rows.send(self.wire, &encodings, count.or(most), &mut |wire, row| wire.send_data(b'D', row))?;
        Ok((has_ended || count.is_some()).then(|| format!("{tag} {sent}")))
    }

    fn parse(&mut self, Parse { name, query, type_oids, .. }: Parse) -> Served<()> {
        let mut pieces = statements(&query);
        let first = pieces.next_in(&|| self.backend.session.reads_spark()).map(|piece| piece.text);
        if !pieces.is_exhausted() {
            return Err(Failure::new("42601", "a prepared statement cannot hold several statements"));
        }
        let text = self.backend.with_default_schema(&first.unwrap_or_default())?.into_owned();
        let statement = Prepared::new(text, &type_oids).map_err(Failure::without_position)?;
        name_anew(
            &mut self.backend.statements,
            name.unwrap_or_default(),
            Arc::new(statement),
            ("prepared statement", "42P05"),
        )?;
        self.wire.send(ParseComplete::new())
    }

    fn statement(&self, name: &str) -> Served<Arc<Prepared>> {
        let found = self.backend.statements.get(name).cloned();
        found.ok_or_else(|| Failure::new("26000", format!("there is no prepared statement {name:?}")))
    }

    fn bind(&mut self, bind: Bind) -> Served<()> {
        let (statement, formats) =
            (self.statement(&bind.statement_name.unwrap_or_default())?, &bind.parameter_format_codes);
        let (given, wanted) = (bind.parameters.len(), statement.declared.len());
        if given != wanted {
            return Err(Failure::new(
                PROTOCOL_VIOLATION,
                format!("the statement takes {wanted} parameters, and was given {given}"),
            ));
        }
        // Most text means the same to DuckDB whatever its type, which saves finding that out.
        let needs_type = |(position, value): (usize, &Option<bytes::Bytes>)| {
            let is_special = |text: &str| {
                text.starts_with('{')
                    || text.contains('\\')
                    || is_number(text)
                    || without_offset(text).is_some()
                    || from_iso_interval(text).is_some()
                    || statement.operands.contains(&position)
            };
            let is_special =
                |bytes: &bytes::Bytes| is_binary(formats, position) || str::from_utf8(bytes).is_ok_and(is_special);
            statement.declared[position].is_none() && value.as_ref().is_some_and(is_special)
        };
        let name = bind.portal_name.unwrap_or_default();
        if name.is_empty() {
            self.backend.portals.remove("");
        }
        let types = match statement.told.get() {
            Some(told) => told.parameters.clone(),
            None if bind.parameters.iter().enumerate().any(needs_type) => {
                let shape = |(position, value): (usize, &Option<bytes::Bytes>)| {
                    Shape::of(
                        value
                            .as_deref()
                            .filter(|_| statement.declared[position].is_none() && !is_binary(formats, position)),
                    )
                };
                let shapes: Vec<Shape> = bind.parameters.iter().enumerate().map(shape).collect();
                let known = locked(&statement.inferred).take().filter(|(known, _)| *known == shapes);
                let types = known.map_or_else(|| self.backend.parameter_types(&statement, &shapes), |(_, types)| types);
                *locked(&statement.inferred) = Some((shapes, types.clone()));
                types
            }
            None => statement.declared.iter().map(|ty| ty.clone().unwrap_or(Type::TEXT)).collect(),
        };
        let value = |(position, (ty, bytes)): (usize, (&Type, &Option<bytes::Bytes>))| {
            parameter(ty, bytes.as_deref(), is_binary(formats, position)).map_err(|failure| Failure {
                message: format!("parameter ${}: {}", position + 1, failure.message),
                ..failure
            })
        };
        let parameters = types.iter().zip(&bind.parameters).enumerate().map(value).collect::<Served<_>>()?;
        name_anew(
            &mut self.backend.portals,
            name,
            Portal::new(statement, parameters, bind.result_column_format_codes),
            ("portal", "42P03"),
        )?;
        self.wire.send(BindComplete::new())
    }

    fn send_columns(&mut self, columns: Option<&[Column]>, formats: &[i16]) -> Served<()> {
        match columns {
            Some(columns) => self.wire.send(row_description(columns, formats)),
            None => self.wire.send(NoData::new()),
        }
    }

    fn describe_statement(&mut self, name: &str) -> Served<()> {
        let statement = self.statement(name)?;
        let found = statement.told.get().cloned().map_or_else(|| self.backend.describe(&statement), Ok);
        let found = found.map_err(|failure| failure.within(&statement.text, 0))?;
        let told = statement.told.get_or_init(|| found);
        self.wire.send(ParameterDescription::new(told.parameters.iter().map(Type::oid).collect()))?;
        self.send_columns(told.columns.as_deref(), &[])
    }

    /// Lends a portal to `work`. It does not come back after a failure.
    fn with_portal(&mut self, name: &str, work: impl FnOnce(&mut Self, &mut Portal) -> Served<()>) -> Served<()> {
        let mut portal = self.backend.portals.remove(name).ok_or_else(|| no_portal(name))?;
        work(self, &mut portal).map_err(|failure| failure.within(&portal.statement.text, 0))?;
        self.backend.portals.entry(name.to_owned()).or_insert(portal);
        Ok(())
    }

    /// Tests the message after `skipped` others. A client sends a `Sync` or a `Flush` before it waits, so one will come.
    fn is_ahead(&mut self, skipped: usize, test: impl FnOnce(&Request) -> bool) -> Served<bool> {
        let limit = self.backend.settings.idle_limit();
        self.wire.client.waiting(Phase::IdleInTransaction, limit, || self.wire.peek(skipped).map(test))
    }

    /// `skipped` is 1 if the portal's `Execute` has not been read yet, and else 0.
    fn run(&mut self, portal: &mut Portal, skipped: usize) -> Served<()> {
        if portal.reply.is_none() {
            let is_copy = matches!(portal.statement.command, command::Command::CopyIn { .. });
            let is_alone = !is_copy && self.is_ahead(skipped, |next| matches!(next, Request::Sync(_)))?;
            self.backend.run_portal(self.wire, portal, is_alone)?;
        }
        Ok(())
    }

    fn describe_portal(&mut self, name: &str) -> Served<()> {
        self.with_portal(name, |own, portal| {
            // Running it tells the columns for certain, and saves binding it twice.
            let runs_it = |next: &Request| matches!(next, Request::Execute(execute) if execute.name.as_deref().unwrap_or_default() == name);
            if matches!(portal.statement.command, command::Command::Sql(_)) && own.is_ahead(0, runs_it)? {
                portal.description = Description::AfterRun;
                own.run(portal, 1)?;
            }
            let columns = match (portal.statement.told.get(), &mut portal.reply) {
                (Some(told), _) => told.columns.clone(),
                (None, Some(reply)) => own.columns_of(reply)?,
                (None, None) => {
                    let signature = own.backend.describe(&portal.statement)?;
                    portal.description = Description::BeforeRun(signature.clone());
                    signature.columns
                }
            };
            own.send_columns(columns.as_deref(), &portal.formats)
        })
    }

    fn execute(&mut self, name: &str, most: Option<u64>) -> Served<()> {
        self.with_portal(name, |own, portal| {
            if portal.rows().is_some() {
                own.backend.check_not_failed()?;
            }
            own.run(portal, 0)?;
            let promised = portal.promise().and_then(|promise| promise.columns.clone());
            let Portal { formats, reply: Some(reply), .. } = portal else { return Ok(()) };
            let tag = own.send_reply(reply, promised.as_deref(), formats, most)?;
            own.complete(tag)
        })
    }
}
