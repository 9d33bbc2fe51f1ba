//! Writes to `openivm_refresh_hooks`. A hook must have a view, and in apply mode a script's hooks converge.

use std::collections::BTreeMap;
use std::sync::Arc;

use compiler::sql::qualified;
use compiler::syntax::{HOOKS_TABLE, Write, table_names};
use db::Queryable;

use crate::capture::{Wrote, write};
use crate::catalog::{Host, Id, View};
use crate::error::{Error, Result};
use crate::transaction::{Action, ReadTransaction, Writer};

/// How often each row is there: a view's name, a mode and a script.
type Hooks = BTreeMap<(String, String, String), u64>;

/// The database whose hooks a statement writes, and their table as SQL.
pub fn hooks_written(tx: &mut ReadTransaction, statement: &Write) -> Result<Option<(String, String)>> {
    let target = statement.targets.iter().find(|target| target.table.last().eq_ignore_ascii_case(HOOKS_TABLE));
    let Some(([home, schema, name], _)) = target.map(|target| tx.resolve(&target.table)).transpose()?.flatten() else {
        return Ok(None);
    };
    // A file that only holds another's registry does not know the views.
    let catalog = tx.catalog()?;
    let is_own = catalog.homes().any(|own| own == home) && catalog.placement(&home)?.host == Host::Home;
    Ok(is_own.then(|| qualified(&[&home, &schema, &name])).map(|table| (home, table)))
}

fn read(tx: &ReadTransaction, table: &str) -> Result<Hooks> {
    let rows = tx
        .connection()
        .all(&format!("SELECT view_name, lower(mode), hook_sql, count(*) FROM {table} GROUP BY ALL"), &[])?;
    Ok(rows.into_iter().map(|(view, mode, script, copies)| ((view, mode, script), copies)).collect())
}

fn view_of_hook(tx: &mut ReadTransaction, home: &str, name: &str) -> Result<Arc<View>> {
    let views: Vec<&Arc<View>> = tx.catalog()?.views.iter().filter(|view| view.home == home).collect();
    let names: Vec<String> = views.iter().map(|view| view.name.to_string()).collect();
    let found = views
        .iter()
        .zip(&names)
        .find(|(view, own)| view.key.eq_ignore_ascii_case(name) || own.eq_ignore_ascii_case(name));
    found.map(|(view, _)| Arc::clone(view)).ok_or_else(|| {
        let error = Error::catalog(format!("cannot add a hook for {name}, because there is no such materialized view"));
        error.suggesting(name, names.iter().map(String::as_str))
    })
}

/// In apply mode it also says what became of each hook, and keeps one row of it.
pub fn write_hooks<'s>(
    tx: &mut Writer<'_, 's>,
    sql: &str,
    statement: &Write,
    (home, table): &(String, String),
) -> Result<(Wrote<'s>, Vec<Action>)> {
    tx.for_statement(|tx| {
        // With `WHERE NOT EXISTS`, a script declares hooks that it does not insert.
        let sources =
            statement.targets.iter().filter_map(|target| Some(&sql[target.inserted.as_ref()?.source.clone()]));
        tx.client.applying.keeps_hooks |=
            sources.flat_map(table_names).any(|name| name.eq_ignore_ascii_case(HOOKS_TABLE));
        let before = read(tx, table)?;
        let (wrote, mut actions) = (write(tx, sql, statement)?, Vec::new());
        for ((name, mode, script), _) in
            read(tx, table)?.iter().filter(|(hook, copies)| before.get(*hook) < Some(*copies))
        {
            let view = view_of_hook(tx, home, name)?;
            if !tx.applies()? {
                continue;
            }
            let mut same = before.keys().filter(|(_, own_mode, own_script)| (own_mode, own_script) == (mode, script));
            let is_known = same.any(|(own, ..)| view_of_hook(tx, home, own).is_ok_and(|own| own.is(&view)));
            if is_known {
                tx.store()?.remove_hook(&view, mode, script)?;
                tx.store()?.add_hook(&view, mode, script)?;
            }
            tx.client.applying.hooks.push((view.id(), mode.clone(), script.clone()));
            actions.push(tx.action(
                format!("hook of {}", view.name),
                if is_known { "unchanged" } else { "created" },
                Some(mode.to_string()),
            ));
        }
        Ok((wrote, actions))
    })
}

/// A view for which a script inserted hooks keeps only those.
pub(super) fn drop_undeclared_hooks(tx: &mut Writer) -> Result<Vec<Action>> {
    let declared: Vec<(Id, String, String)> = std::mem::take(&mut tx.client.applying.hooks);
    let (mut views, mut actions) = (tx.catalog()?.views.clone(), Vec::new());
    views.retain(|view| !tx.client.applying.keeps_hooks && declared.iter().any(|(id, ..)| *id == view.id()));
    for view in views {
        for (mode, script) in tx.store()?.all_hooks(&view)? {
            if !declared.contains(&(view.id(), mode.to_owned(), script.clone())) {
                tx.atomically(|tx| Ok(tx.store()?.remove_hook(&view, mode, &script)?))?;
                actions.push(tx.action(format!("hook of {}", view.name), "dropped", Some(mode.to_string())));
            }
        }
    }
    Ok(actions)
}
