//! `PREPARE` and `EXECUTE` of writes.

use compiler::sql::list;
use compiler::syntax::{Statement, Write, execute_arguments, prepared_text, route, with_arguments};
use db::Results;

use super::repeatable::is_repeatable;
use super::writes::tables_with_triggers_in_the_way;
use crate::error::{Error, Result};
use crate::transaction::{PreparedWrite, ReadTransaction, Writer};

pub fn prepare<'s>(tx: &mut Writer<'_, 's>, sql: &str, name: String, write: Option<Write>) -> Result<Results<'s>> {
    let sources =
        write.as_ref().map(|write| tables_with_triggers_in_the_way(tx, sql, write)).transpose()?.unwrap_or_default();
    // DuckDB binds the statement now, and would refuse it as it refuses to run it.
    let results = match sources.is_empty() {
        true => tx.run_as_typed(sql)?,
        false => tx.for_statement(|tx| {
            sources.iter().try_for_each(|(source, _)| Ok::<(), Error>(tx.tracker()?.suspend(source)?))?;
            let results = tx.run_as_typed(sql)?;
            sources.iter().try_for_each(|(source, _)| Ok(tx.tracker()?.resume(source)?)).map(|()| results)
        })?,
    };
    tx.client.prepared.remove(&name);
    let text = prepared_text(sql).map(String::from).zip(tx.user_search_path().ok().zip(Some(tx.client.settings_hash)));
    tx.client.prepared.extend(write.map(|write| (name, PreparedWrite { write, text })));
    Ok(results)
}

/// The write that the statement `execute` amounts to, with its arguments written in, so that it can be logged like any
/// other. `None` where that might not do the same.
pub fn written_out(
    tx: &mut ReadTransaction,
    execute: &str,
    prepared: &PreparedWrite,
) -> Result<Option<(String, Write)>> {
    let (Some((text, settings)), Some(arguments)) = (&prepared.text, execute_arguments(execute)) else {
        return Ok(None);
    };
    // What only appends is logged as it is. DuckDB knows whether the statement is still prepared, and for these arguments.
    let is_valid = |sql: &str| tx.connection().as_user(|user| user.describe(sql).is_ok());
    let values = list(&arguments, |(_, value)| (*value).to_owned());
    if prepared.write.targets.iter().all(|target| target.only_appends())
        || !tx.given().parameters.is_empty()
        || *settings != (tx.user_search_path()?, tx.client.settings_hash)
        || !is_valid(execute)
        || !is_repeatable(tx, &values)?
    {
        return Ok(None);
    }
    Ok(with_arguments(text, &arguments).and_then(|sql| match route(&sql) {
        Ok(Statement::Write(write)) => Some((sql, write)),
        _ => None,
    }))
}
