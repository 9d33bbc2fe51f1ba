//! Sends a statement to the code that runs it.

use super::{Cascade, Detail, Error, Notice, Outcome, RefreshOptions, Result, Rows, Session};

use crate::db::{Produces, Results};

use crate::syntax::{Name, SchemaChange, Statement, route_in};

/// An [`Outcome`] that does not borrow the session yet.
pub(super) enum Ran {
    Results(Results),
    Other(Outcome<'static>),
}

const DONE: Ran = Ran::Other(Outcome::Done);

impl Session {
    /// Runs one statement. If reading its rows fails, the caller owes a call to [`Self::after_error`].
    pub(crate) fn run(&mut self, sql: &str) -> Result<Outcome<'_>> {
        if let Some(expanded) = self.with_exported_rows(sql)? {
            return self.run(&expanded).map_err(Error::without_position);
        }
        let statement = route_in(sql, &|| self.reads_spark())?;
        let ran = self
            .passed_over(sql, &statement)
            .map_or_else(|| self.dispatch(sql, statement), |outcome| Ok(Ran::Other(outcome)));
        self.activity.set(String::new());
        Ok(match ran? {
            Ran::Other(outcome) => outcome,
            Ran::Results(results) => match results.produces {
                Produces::Rows => Outcome::Rows(Rows { results, connection: &self.connection }),
                Produces::ChangedRows => Outcome::Written(results.count(&self.connection)?),
                Produces::Nothing => results.finish().map(|_| Outcome::Done)?,
            },
        })
    }

    /// Runs the user's own text to its end.
    pub(super) fn run_as_typed(&self, sql: &str) -> Result<Results> {
        self.connection.as_user(|user| user.start(sql)?.finish()).map_err(Error::typed_at(0))
    }

    fn read(&mut self, sql: &str) -> Result<Ran> {
        self.reading(|session| {
            if session.has_audience {
                session.warn_of_stale_views(sql)?;
            }
            if let Some(results) = session.answered_from_view(sql)? {
                return Ok(Ran::Results(results));
            }
            session.connection.as_user(|user| user.start(sql)).map(Ran::Results).map_err(Error::typed_at(0))
        })
    }

    fn dispatch(&mut self, sql: &str, statement: Statement) -> Result<Ran> {
        match statement {
            Statement::Empty => Ok(DONE),
            Statement::Read => self.read(sql),
            Statement::ShowTables { all } => self.read(&format!(
                "FROM (SHOW {}TABLES) WHERE NOT system.main.starts_with(name, 'openivm_')",
                if all { "ALL " } else { "" }
            )),
            Statement::Begin => self.begin(sql).map(|()| DONE),
            Statement::Commit => self.end_transaction(sql, true).map(|()| DONE),
            Statement::Rollback => self.end_transaction(sql, false).map(|()| DONE),
            Statement::Write(write) => self.writing(|session| session.write(sql, &write)).map(Ran::Results),
            Statement::Prepare { name, write } => {
                self.exclusively(|session| session.prepare(sql, name, write)).map(Ran::Results)
            }
            Statement::Execute(name) => match self.prepared.get(&name).cloned() {
                Some(write) => self.writing(|session| session.write(sql, &write)).map(Ran::Results),
                None => self.read(sql),
            },
            Statement::Schema(change) => self.writing(|session| session.run_schema_statement(sql, &change)),
            Statement::Pipeline(statement) => {
                self.writing(|session| session.run_pipeline_statement(statement)).map(Ran::Other)
            }
            Statement::CreateView(create) if self.applies()? || self.is_rehearsing() => {
                self.writing(|session| session.translated(sql, create, Self::apply_view)).map(Ran::Other)
            }
            Statement::Environment { attaches } => {
                let change = |session: &mut Self| {
                    session.memory.search_path = None;
                    if attaches {
                        session.make_way_for_attach()?;
                    }
                    let results = session.run_as_typed(sql)?;
                    session.connection.avoid_row_id_joins()?;
                    if attaches {
                        session.forget_databases();
                    }
                    Ok(Ran::Results(results))
                };
                if attaches { self.exclusively(change) } else { self.reading(change) }
            }
            Statement::Set { name, position } if name == "capture" => {
                self.exclusively(|session| session.set(sql, &name, position)).map(|()| DONE)
            }
            Statement::Set { name, position } => {
                self.reading(|session| session.set(sql, &name, position)).map(|()| DONE)
            }
            Statement::LoadExtension => {
                self.note("openivm is built in; there is no extension to install or load".into());
                Ok(DONE)
            }
            Statement::CreateView(create) => {
                let created = self.writing(|session| session.translated(sql, create, Self::create_view))?;
                Ok(Ran::Other(created.map_or(Outcome::Done, Outcome::Created)))
            }
            Statement::DropView { name, if_exists, cascade, materialized } => {
                self.writing(|session| match session.view_named(&name)? {
                    None if !materialized => {
                        session.change_schema(sql, &SchemaChange { cascade, ..SchemaChange::default() })
                    }
                    None if if_exists && session.resolve(&name)?.is_none() => Ok(DONE),
                    found => {
                        let view = found.map_or_else(|| session.find_view(&name), Ok)?;
                        let names = session.drop_view(&view, cascade)?;
                        Ok(Ran::Other(if session.is_rehearsing() {
                            session.rehearsed(sql)
                        } else {
                            Outcome::Dropped(names)
                        }))
                    }
                })
            }
            Statement::Refresh { views, shows_diff, pipeline } => {
                let shown = shows_diff && self.has_audience;
                let detail = if shown { Detail::Rows } else { Detail::Nothing };
                let options =
                    RefreshOptions { detail, cascade: pipeline.then_some(Cascade::Both), ..RefreshOptions::default() };
                let views = self.writing(|session| session.refresh_all_or_fail(&views, &options))?;
                for view in views.iter().filter(|_| !shows_diff) {
                    let warning = |reason| Notice::Warning(format!("{} is still stale, because {reason}", view.view));
                    self.notices.extend(view.stale_because.as_ref().map(warning));
                }
                Ok(Ran::Other(Outcome::Refreshed { views, shown: shows_diff }))
            }
            Statement::Report { pragma, view } => {
                let query = self.reading(|session| session.report(&pragma, &view))?;
                Ok(Ran::Results(self.connection.start(&query)?))
            }
            Statement::ExplainView(name) => {
                let explain =
                    |session: &mut Self| session.find_view(&name).and_then(|view| session.explain(&view, false));
                self.reading(explain).map(|explanation| Ran::Other(Outcome::Explained(explanation)))
            }
            Statement::ExplainCreate(create) => self
                .reading(|session| session.explain_create(sql, create, false))
                .map(|explanation| Ran::Other(Outcome::Explained(explanation))),
            Statement::MoveRegistry { catalog, schema, is_lost } => {
                self.move_registry(&catalog, &schema, is_lost).map(|action| Ran::Other(Outcome::Acted(vec![action])))
            }
            Statement::SetCapture { table, capture } => {
                self.exclusively(|session| session.set_capture(&table, &capture)).map(|()| DONE)
            }
        }
    }

    fn run_schema_statement(&mut self, sql: &str, change: &SchemaChange) -> Result<Ran> {
        let home = self.database_name();
        match (&change.created, &change.dropped_function) {
            (Some(object), _) if self.applies()? => self.apply_object(sql, object).map(Ran::Other),
            (Some(object), _) if object.options.is_some() || (object.kind == "table" && self.is_rehearsing()) => {
                self.apply_table(sql, object).map(Ran::Other)
            }
            (_, Some(name)) if self.template(&home, name)?.is_some() => self.drop_template(name).map(Ran::Other),
            _ if self.is_rehearsing() => self.change_schema(sql, change).map(|_| Ran::Other(self.rehearsed(sql))),
            _ => self.change_schema(sql, change),
        }
    }

    /// The query behind one of the pragmas that report on a view.
    fn report(&mut self, pragma: &str, name: &Name) -> Result<String> {
        let view = self.find_view(name)?;
        Ok(match pragma {
            "refresh_history" => self.catalog(|registry, connection| registry.history_query(connection, &view))?,
            "refresh_cost" => {
                let cost = self.cost_now(&view)?;
                format!(
                    "SELECT '{}' AS decision, {:e} AS incremental_cost, {:e} AS recompute_cost, {:e} AS incremental_predicted_ms,
                            {:e} AS recompute_predicted_ms, {} AS calibrated",
                    cost.decision(),
                    cost.incremental_rows,
                    cost.recompute_rows,
                    cost.incremental_ms,
                    cost.recompute_ms,
                    cost.calibrated
                )
            }
            _ => self.status_query(&view)?,
        })
    }
}
