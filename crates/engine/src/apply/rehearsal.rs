//! Which statements a rehearsal runs, and what it says of the others.

use compiler::syntax::{Pipeline, Statement, Verb, tokens};

use crate::error::Result;
use crate::transaction::{Action, Caller};

/// The start of a statement, to name it by.
pub fn excerpt(sql: &str) -> String {
    let words = sql.split_whitespace().take(20).collect::<Vec<&str>>().join(" ");
    if words.chars().count() > 60 { words.chars().take(59).chain(['…']).collect() } else { words }
}

pub fn start_rehearsal(tx: &mut Caller) -> Result<()> {
    tx.begin("BEGIN").map(|()| tx.client.applying.is_rehearsal = true)
}

/// What a rehearsal says in place of running a statement, if it does not run it.
pub fn passed_over(tx: &Caller, sql: &str, statement: &Statement) -> Option<Vec<Action>> {
    match statement {
        _ if !tx.is_rehearsing() => None,
        Statement::Begin | Statement::Commit | Statement::Rollback => Some(Vec::new()),
        Statement::Read if !tokens(sql).next().is_some_and(|first| first.is_any(&["copy", "export", "call"])) => {
            Some(Vec::new())
        }
        Statement::Pipeline(
            Pipeline::Schedule { .. }
            | Pipeline::ControlView(..)
            | Pipeline::FireOn(_)
            | Pipeline::ControlTrigger(Verb::Fire, _),
        )
        | Statement::Read
        | Statement::Write(_)
        | Statement::Execute(_)
        | Statement::Refresh { .. }
        | Statement::ChangeView(_)
        | Statement::MoveRegistry { .. }
        | Statement::SetCapture { .. } => Some(tx.acted(excerpt(sql), "run", None)),
        _ => None,
    }
}

/// Reports a statement that a rehearsal has run.
pub fn rehearsed(tx: &Caller, sql: &str) -> Vec<Action> {
    tx.acted(excerpt(sql), "run", None)
}
