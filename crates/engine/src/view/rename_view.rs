//! `ALTER MATERIALIZED VIEW ... RENAME TO`. The view gets the key of its new name, and takes its tables along.

use std::sync::Arc;

use compiler::sql::identifier;
use compiler::syntax::{quoted_if_needed, table_names};
use db::{Queryable, params};

use super::audit::{audit, audit_source, refuse_if_displaced};
use super::comments::publish;
use super::compile::new_view;
use super::create::{free_key, refuse_reserved};
use super::index::{create_indexes, drop_indexes};
use super::rename::follow_table_rename;
use super::schema_change::{is_broken, refusal};
use crate::bind::ObjectName;
use crate::catalog::{Trigger, View};
use crate::error::{Error, Result};
use crate::transaction::{ReadTransaction, WriteTransaction, Writer};

pub fn rename_view(tx: &mut Writer, view: &Arc<View>, to: &str) -> Result<()> {
    let name = ObjectName { name: to.to_owned(), ..view.name.clone() };
    check_new_name(tx, view, &name)?;
    tx.atomically(|tx| {
        let (old, mut working) = (audit(tx, view)?, Vec::new());
        for dependant in tx.catalog()?.dependants(&old) {
            working.extend(is_broken(tx, &dependant)?.is_none().then_some(dependant));
        }
        let mut logs = Vec::new();
        if let Some(log) = tx.catalog()?.table(&old.home, &old.name).cloned()
            && audit_source(tx, &log)?
        {
            logs.push(tx.tracker()?.bring_up_to_date(&log)?);
        }
        let new = move_view(tx, &old, name)?;
        follow_table_rename(tx, &old.place(), to, &logs)?;
        forget_former_name(tx, &old, &new)?;
        tx.forget_databases();
        let mut broken = Vec::new();
        for dependant in working {
            broken.extend(is_broken(tx, &dependant)?.map(|cause| (dependant, cause)));
        }
        match broken.is_empty() {
            true => warn_of_old_name(tx, &old),
            false => Err(refusal(tx, "this would break", &broken).with_hint(
                "a plain view, or a view in another database, still has the old name: replace or drop that first",
            )),
        }
    })
}

/// Plain views, hooks and jobs are text that no rename rewrites.
fn warn_of_old_name(tx: &mut ReadTransaction, old: &View) -> Result<()> {
    let query = "SELECT schema_name, view_name, sql FROM duckdb_views() WHERE database_name = $1 AND NOT internal";
    let plain = tx.connection().all::<(String, String, String)>(query, &params![&old.home])?.into_iter();
    let mut texts: Vec<(String, String)> = plain
        .map(|(schema, name, sql)| (format!("the view {}", ObjectName { catalog: None, schema, name }), sql))
        .collect();
    for view in tx.catalog()?.views.clone().iter().filter(|view| view.home == old.home) {
        // A registry that is out of reach costs only this warning.
        let hooks = tx.store()?.all_hooks(view).unwrap_or_default().into_iter();
        texts.extend(hooks.map(|(mode, script)| (format!("the {mode} hook of {}", view.name), script)));
    }
    texts.extend(
        tx.catalog()?
            .triggers
            .iter()
            .map(|trigger| (format!("the job of the trigger {}", trigger.name), trigger.job.clone())),
    );
    texts.retain(|(_, sql)| table_names(sql).iter().any(|name| name.eq_ignore_ascii_case(&old.name.name)));
    if !tx.exists(&old.home, &old.name)? {
        texts.into_iter().for_each(|(what, _)| {
            tx.warn(format!("{what} still names {}, and will fail until that is changed", old.name))
        });
    }
    Ok(())
}

fn check_new_name(tx: &mut ReadTransaction, view: &View, name: &ObjectName) -> Result<()> {
    refuse_if_displaced(tx, view)?;
    refuse_reserved(&name.name)?;
    let refusal = |cause: String| format!("cannot rename {} to {}, because {cause}", view.name, name.name);
    let sink = name.name.split_once('$').filter(|(sink, suffix)| !sink.is_empty() && !suffix.is_empty());
    let same_sink = |own: &ObjectName| sink.is_some_and(|(sink, _)| sink.eq_ignore_ascii_case(&own.name));
    let cause = match view.sink() {
        _ if !name.is(&view.name) && tx.exists(&view.home, name)? => {
            return Err(Error::catalog(refusal(format!("{name} already exists"))));
        }
        Some(own) if !same_sink(&own) => format!("it writes {own}, so its name must start with {}$", own.name),
        None if sink.is_some() => "a name with a $ is that of a view which writes a shared table".to_owned(),
        Some(_) => return Ok(()),
        None => match tx.catalog()?.remote_source(&view.home, &view.name)? {
            Some(source) => format!("its {} has its name", source.words().full_noun),
            None => return Ok(()),
        },
    };
    Err(Error::new(refusal(cause)).with_hint("create a view of the new name, and drop this one"))
}

/// Moves the view itself: its tables, all that is stored about it, and its triggers.
fn move_view(tx: &mut WriteTransaction, old: &View, name: ObjectName) -> Result<Arc<View>> {
    let (key, mut definition) = (free_key(tx, &old.home, &name, Some(old))?, old.definition.clone());
    // Its table on a server keeps the name that it has.
    if definition.delivery.to_server.is_some() && definition.options.iter().all(|(own, _)| own != "publish_table") {
        definition.options.push(("publish_table".to_owned(), quoted_if_needed(&old.name.name)));
    }
    let mut new = new_view(&old.home, &key, name, definition, (*old.plan()?).clone());
    new.rebuild_reason.clone_from(&old.rebuild_reason);
    tx.store()?.drop_sorted_copies(old)?;
    drop_indexes(tx, old)?;
    for (from, to) in old.definition.state_tables.iter().zip(&new.definition.state_tables) {
        tx.connection().execute(&format!(
            "ALTER TABLE IF EXISTS {} RENAME TO {}",
            old.own_table(from),
            identifier(to)
        ))?;
    }
    for trigger in tx.catalog()?.triggers_on(old) {
        tx.store()?.save_trigger(Trigger { table: new.name.clone(), ..trigger })?;
    }
    tx.store()?.rekey_view(old, &new)?;
    tx.forget_databases();
    let query = publish(tx, &new, Some(old))?;
    if new.rebuild_reason.is_none() {
        create_indexes(tx, &new, |_| true)?;
    }
    let was_outdated = tx.client.outdated.remove(&old.id());
    tx.client.outdated.extend(was_outdated.then(|| new.id()));
    tx.client.to_deliver.iter_mut().filter(|id| **id == old.id()).for_each(|id| *id = new.id());
    tx.findings().current.remove(&old.id());
    // Without labels, the time of its last build stays.
    let new = tx.store()?.save_view(new, &[])?;
    Ok(tx.store()?.save_published_query(&new, &query).map(|()| new)?)
}

/// Unlike those of a table, the readers of a view stay with it if something else takes its old name.
fn forget_former_name(tx: &mut WriteTransaction, old: &View, new: &View) -> Result<()> {
    for dependant in tx.catalog()?.dependants(new) {
        let mut dependant = (*dependant).clone();
        for source in dependant.definition.sources.iter_mut().filter(|source| source.name.is(&new.name)) {
            source.former_names.retain(|name| *name != old.name.name);
        }
        tx.store()?.save_view(dependant, &[])?;
    }
    Ok(())
}
