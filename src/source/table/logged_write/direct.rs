//! Logs a plain UPDATE or DELETE before it runs, by one scan with its own condition and values.

use super::{Repeatable, Written, aliased};
use crate::bind::TableColumn;
use crate::catalog::TrackedTable;
use crate::db::DbResult;
use crate::delta::MULTIPLICITY;
use crate::source::table::changes::column_list;
use crate::sql::identifier;
use crate::syntax::Filter;

/// Says whether it could.
pub fn log(written: &Written, table: &TrackedTable, filter: &Filter) -> DbResult<bool> {
    let (sql, alias) = (written.sql, identifier(&filter.alias));
    if written.repeatable != Repeatable::All || (!filter.deletes && filter.assignments.is_empty()) {
        return Ok(false);
    }
    let assigned =
        |column: &TableColumn| filter.assignments.iter().find(|(own, _)| own.eq_ignore_ascii_case(&column.name));
    if !filter.deletes && table.columns.iter().all(|column| assigned(column).is_none()) {
        return Ok(true);
    }
    let (mut values, mut old, mut new) = (String::new(), String::new(), String::new());
    for (n, column) in table.columns.iter().enumerate() {
        values += &format!("{alias}.{} AS openivm_old_{n}, ", identifier(&column.name));
        old += &format!("openivm_old_{n}, ");
        new += &format!("openivm_{}_{n}, ", if assigned(column).is_some() { "new" } else { "old" });
        if let Some((_, value)) = assigned(column) {
            values += &format!("CAST(({}) AS {}) AS openivm_new_{n}, ", &sql[value.clone()], column.type_name);
        }
    }
    let condition = filter.condition.clone().map_or("true", |range| &sql[range]);
    let picked = format!("SELECT {values}-1 FROM {} WHERE {condition}", aliased(table, &alias));
    let rows = match filter.deletes {
        true => picked,
        false => format!(
            "WITH openivm_picked AS MATERIALIZED ({picked}) SELECT {old}-1 FROM openivm_picked UNION ALL SELECT {new}1 FROM openivm_picked"
        ),
    };
    let insert = format!("INSERT INTO {} ({}{MULTIPLICITY}) {rows}", table.delta_table(), column_list(table, true));
    let binds = written.binds(&insert);
    if binds {
        written.given.connection.as_user(|_| written.given.execute(&insert))?;
    }
    Ok(binds)
}
