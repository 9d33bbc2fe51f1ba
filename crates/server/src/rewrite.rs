//! Turns a client's statement into the text that DuckDB runs.

use compiler::sql::{list, literal};
use compiler::syntax::route;
use engine::session::Table;
use engine::transaction::Caller;

use crate::failure::{BAD_VALUE, Failure, Served};
use crate::inference::replaced;
use crate::literals::{doubtful, respelled};

/// Binding a statement already calls its table functions, so only one that the client may run is bound.
pub fn check_allowed(tx: &Caller, sql: &str) -> Served<()> {
    Ok(tx.check_confinement(sql, &route(sql)?)?)
}

/// The statement with the values of its computed paths, which can then be checked.
fn with_known_paths(tx: &mut Caller, sql: &str) -> Served<String> {
    let mut values = Vec::new();
    for place in tx.computed_paths(sql) {
        let query = format!("SELECT system.main.to_json(({}))", &sql[place.clone()]);
        let rows = engine::session::run(tx, &query)?.rows().map(Table::of).transpose()?.unwrap_or_default().rows;
        let json = rows.concat().into_iter().flatten().next().unwrap_or_default();
        let paths =
            serde_json::from_str::<Vec<String>>(&json).map(|all| format!("[{}]", list(&all, |own| literal(own))));
        let value = paths.or_else(|_| serde_json::from_str::<String>(&json).map(|path| literal(&path)));
        let refusal = || Failure::new(BAD_VALUE, format!("{} is not a path or a list of paths", &sql[place.clone()]));
        values.push((place.clone(), value.map_err(|_| refusal())?));
    }
    Ok(replaced(sql, 0, values))
}

/// The text to run for a client's statement with this tag.
pub fn for_duckdb(tx: &mut Caller, sql: &str, tag: &str) -> Served<String> {
    // A view, a macro or a prepared statement would compute its paths anew each time.
    let is_kept = tag == "PREPARE" || (tag.starts_with("CREATE") && tag != "CREATE TABLE");
    let sql = if is_kept { sql.to_owned() } else { with_known_paths(tx, sql)? };
    match doubtful(&sql) {
        literals if literals.is_empty() || (tag == "CREATE MATERIALIZED VIEW" && tx.reads_spark()) => Ok(sql),
        literals => check_allowed(tx, &sql).and_then(|()| tx.looking(|tx| respelled(tx.connection(), &sql, literals))),
    }
}
