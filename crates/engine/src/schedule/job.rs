//! A trigger's job: SQL, or text for the operator's job runner.

use compiler::syntax::{FillError, Filling, Statement, Template, route};

use super::runner::hand_over;
use crate::catalog::Trigger;
use crate::error::{Error, Result};
use crate::transaction::{Caller, ReadTransaction, run_stored_script, statements};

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
        .with_hint(format!(
            "put the placeholder in other quotes, or write {{{{{key}|raw}}}} to insert the value as it is"
        )),
    }
}

fn fill(tx: &Caller, text: &str, trigger: &Trigger) -> Result<Job> {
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
        Ok(match why_not_sql(tx, &sql) {
            None => Job::Sql(sql),
            Some(reason) => Job::Other { text: template.as_text()?, reason },
        })
    };
    fill().map_err(|error| refusal(trigger, error))
}

/// Why a job is not SQL, if it is not.
fn why_not_sql(tx: &Caller, job: &str) -> Option<String> {
    statements(job).find_map(|piece| match route(&piece.text) {
        Err(error) => Some(error.message),
        Ok(Statement::Schema(change)) if change.created.as_ref().is_some_and(|new| new.options.is_some()) => None,
        Ok(Statement::Read | Statement::Write(_) | Statement::Schema(_) | Statement::Environment { .. }) => {
            tx.link().check_syntax(&piece.text).err().map(|error| error.message)
        }
        Ok(_) => None,
    })
}

pub fn job_of(tx: &mut ReadTransaction, trigger: &Trigger) -> Result<Job> {
    let template = tx.catalog()?.template(&trigger.home, &trigger.job).map(String::from);
    fill(tx, template.as_ref().unwrap_or(&trigger.job), trigger)
}

pub fn run_job(tx: &mut ReadTransaction, trigger: &Trigger, job: &Job) -> Result<()> {
    let (job, reason) = match job {
        Job::Sql(script) => return run_stored_script(tx, &trigger.home, script),
        Job::Other { text, reason } => (text, reason),
    };
    let runner = tx.client.job_runner.clone();
    let missing = || Error::new(format!("its job is not SQL ({reason}), and no --job-runner was named"));
    let runner = runner.split_first().ok_or_else(missing)?;
    tx.unlocked(|tx| hand_over(tx.connection(), runner, trigger, job))
}
