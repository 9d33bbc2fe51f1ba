//! Runs what a database stores: a hook's or a trigger's SQL, or a job for the operator's runner.

use std::io::Write;
use std::process::{Command, Stdio};

use super::{Error, Outcome, Piece, Result, Session, Splitter, Transaction};
use crate::catalog::Trigger;
use crate::sql::qualified;
use crate::syntax::{FillError, Filling, Statement, Template, route, tokens};

/// A trigger's job, with its holes filled.
pub enum Job {
    Sql(String),
    /// For the job runner, with the reason why it is not SQL.
    Other {
        text: String,
        reason: String,
    },
}

fn refusal(trigger: &Trigger, error: FillError) -> Error {
    match error {
        FillError::NoValue { key } => {
            Error::new(format!("the trigger {} has no value for {{{{{key}}}}}", trigger.name))
                .with_hint(format!("add WITH ('{key}' '...')"))
        }
        FillError::Unquotable { key } => Error::new(format!(
            "the value of {{{{{key}}}}} cannot be quoted where it stands in the job of {}",
            trigger.name
        ))
        .with_hint(format!("put the hole in other quotes, or write {{{{{key}|raw}}}} to insert the value as it is")),
    }
}

fn statements(script: &str) -> impl Iterator<Item = Piece> {
    let mut splitter = Splitter::default();
    splitter.push(script);
    splitter.finish();
    splitter
}

impl Session {
    pub(super) fn fill(&self, text: &str, trigger: &Trigger) -> Result<Job> {
        let value_of = |key: &str| match (trigger.options.get(key), key) {
            (Some(value), _) => Some(Filling::Option(value)),
            (_, "namespace") => trigger.namespace.as_deref().map(Filling::Option),
            (_, "name") => Some(Filling::Name(&trigger.name)),
            (_, "schema") => Some(Filling::Name(&trigger.table.schema)),
            (_, "table") => Some(Filling::Name(&trigger.table.name)),
            _ => None,
        };
        let fill = || {
            let template = Template::parse(text, value_of)?;
            let sql = template.as_sql()?;
            Ok(match self.why_not_sql(&sql) {
                None => Job::Sql(sql),
                Some(reason) => Job::Other { text: template.as_text()?, reason },
            })
        };
        fill().map_err(|error| refusal(trigger, error))
    }

    /// Why a job is not SQL, if it is not.
    fn why_not_sql(&self, job: &str) -> Option<String> {
        statements(job).find_map(|piece| match route(&piece.text) {
            Err(error) => Some(error.message),
            Ok(Statement::Schema(change)) if change.created.as_ref().is_some_and(|new| new.options.is_some()) => None,
            Ok(Statement::Read | Statement::Write(_) | Statement::Schema(_) | Statement::Environment { .. }) => {
                self.connection.check_syntax(&piece.text).err().map(|error| error.message)
            }
            Ok(_) => None,
        })
    }

    /// Names in the script are looked for in the database that stores it.
    pub(super) fn run_stored_script(&mut self, home: &str, script: &str) -> Result<()> {
        let (had_transaction, path) = (self.transaction != Transaction::None, qualified(&[home, "main"]));
        let run = |session: &mut Self| {
            let result = statements(script).try_for_each(|piece| session.run_stored_statement(&piece.text));
            if had_transaction || session.transaction == Transaction::None {
                return result;
            }
            session.end_transaction("ROLLBACK", false)?;
            result.and(Err(Error::new("it left a transaction open, which was rolled back")))
        };
        let result = if self.search_path()?.text() == path { run(self) } else { self.searching(&path, run) };
        result.map_err(Error::without_position)
    }

    fn run_stored_statement(&mut self, sql: &str) -> Result<()> {
        // An extension can start programs, which no file may make us do.
        let first = tokens(sql).find(|token| !token.is_any(&["explain", "analyze", "analyse", "force"]));
        if first.is_some_and(|token| token.is_any(&["load", "install"])) {
            return Err(Error::new("a hook or a job cannot install or load an extension"));
        }
        let result = self.run(sql).and_then(|outcome| match outcome {
            Outcome::Rows(rows) => rows.discard(),
            _ => Ok(()),
        });
        result.inspect_err(|_| self.after_error())
    }

    pub(super) fn run_job(&mut self, trigger: &Trigger, job: &Job) -> Result<()> {
        let (job, reason) = match job {
            Job::Sql(script) => return self.run_stored_script(&trigger.home, script),
            Job::Other { text, reason } => (text, reason),
        };
        let Some((program, arguments)) = self.job_runner.split_first() else {
            return Err(Error::new(format!("its job is not SQL ({reason}), and no --job-runner was named")));
        };
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env("OPENIVM_TRIGGER", &trigger.name).env("OPENIVM_TABLE", trigger.table.to_string());
        command.envs(trigger.namespace.iter().map(|namespace| ("OPENIVM_NAMESPACE", namespace)));
        let output = command.spawn().and_then(|mut child| {
            let input = child.stdin.take();
            std::thread::scope(|scope| {
                // A runner need not read its input. Its exit code tells how it went.
                scope.spawn(|| input.map(|mut input| input.write_all(job.as_bytes())));
                child.wait_with_output()
            })
        });
        let output = output.map_err(|error| Error::new(format!("cannot start the job runner {program}: {error}")))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        let last_line = complaint.trim().lines().last().map(|line| format!(": {line}")).unwrap_or_default();
        match output.status.success() {
            true => Ok(()),
            false => Err(Error::new(format!("the job runner {program} ended with {}{last_line}", output.status))),
        }
    }
}
