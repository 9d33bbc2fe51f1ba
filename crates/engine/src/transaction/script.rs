//! Runs SQL that a database stores: a hook, or a trigger's job.

use compiler::sql::qualified;
use compiler::syntax::{Splitter, tokens};

use super::read::AnyTransaction;
use crate::error::{Error, Result};
use crate::session::run_and_discard;
use crate::transaction::{ReadTransaction, TransactionStatus};

pub fn statements(script: &str) -> Splitter {
    let mut splitter = Splitter::default();
    splitter.push(script);
    splitter.finish();
    splitter
}

/// Names in the script are looked for in the database that stores it. Each statement takes the write lock by itself.
pub fn run_stored_script(tx: &mut ReadTransaction, home: &str, script: &str) -> Result<()> {
    let (had_transaction, path) = (tx.status() != TransactionStatus::None, qualified(&[home, "main"]));
    let run = |tx: &mut ReadTransaction| {
        let result = statements(script).try_for_each(|piece| run_stored_statement(tx, &piece.text));
        if had_transaction || tx.status() == TransactionStatus::None {
            return result;
        }
        tx.roll_back("ROLLBACK")?;
        result.and(Err(Error::new("its SQL left a transaction open, which was rolled back")))
    };
    let is_there = tx.search_path()?.text() == path;
    let result = tx.without_given(|tx| tx.unlocked(|tx| if is_there { run(tx) } else { tx.searching(&path, run) }));
    result.map_err(Error::without_position)
}

fn run_stored_statement(tx: &mut ReadTransaction, sql: &str) -> Result<()> {
    // An extension can start programs, which no file may make us do.
    let first = tokens(sql).find(|token| !token.is_any(&["explain", "analyze", "analyse", "force"]));
    if first.is_some_and(|token| token.is_any(&["load", "install"])) {
        return Err(Error::new("a hook or a job cannot install or load an extension"));
    }
    run_and_discard(tx, sql).inspect_err(|_| tx.after_error())
}
