//! Upgrades a database that the user has just attached.

use std::fs::File;
use std::path::Path;

use compiler::sql::{identifier, literal};
use db::{Queryable, params};

use super::{UpgradedCopy, upgrade};
use crate::error::{Error, Result};
use crate::transaction::{ReadTransaction, locked};

/// One that keeps its format is read as any other client reads it.
pub fn upgrade_attached(tx: &mut ReadTransaction) -> Result<()> {
    let outdated = tx.catalog().map(|catalog| catalog.outdated.clone()).unwrap_or_default();
    for (home, properties) in outdated {
        let query = "SELECT readonly, CASE WHEN type = 'duckdb' AND NOT encrypted THEN path END
            FROM duckdb_databases() WHERE database_name = $1";
        match tx.connection().one::<(bool, Option<String>)>(query, &params![&home])? {
            (false, _) if !tx.in_transaction() => upgrade(tx.connection(), &home, &properties)?,
            (true, Some(path)) if !tx.in_transaction() && Path::new(&path).is_file() => attach_copy(tx, &home, &path)?,
            _ => tx.warn(format!(
                "{home} has an older format, so its materialized views are read as plain views: \
                 attach it for writing, outside a transaction, to upgrade it"
            )),
        }
        tx.forget_databases();
    }
    Ok(())
}

fn attach_copy(tx: &mut ReadTransaction, home: &str, path: &str) -> Result<()> {
    let file = File::open(path).map_err(|error| Error::new(format!("cannot read {path}: {error}")))?;
    let attach = |copy: &str| {
        tx.connection().execute(&format!("DETACH {}", identifier(home)))?;
        Ok(tx.connection().execute(&format!("ATTACH {} AS {} (READ_ONLY)", literal(copy), identifier(home)))?)
    };
    let (copy, _) = UpgradedCopy::open(&file, path.as_ref(), attach)?;
    locked(&tx.database.upgraded_copies).push(copy);
    Ok(())
}
