//! `CREATE MATERIALIZED VIEW` in apply mode, or in a rehearsal.

use std::collections::BTreeMap;
use std::sync::Arc;

use compiler::syntax::{CreateIndex, CreateView, IfExists, normalise, table_names, tokens};

use super::hooks::drop_undeclared_hooks;
use super::replace::{define, old_and_new, replace_by_refresh};
use crate::bind::{ObjectName, columns_of};
use crate::catalog::View;
use crate::error::Result;
use crate::refresh::refresh_one;
use crate::schedule::{reschedule, writing};
use crate::settings::{Cascade, Mode, result_settings};
use crate::transaction::{Action, Applying, Caller, ReadTransaction, Writer};
use crate::view::{Defined, Detail, cascading, compile_new, diagnose, drop_index, restate, schedule_for};

/// The greatest way in which a definition differs from the view that has its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Difference {
    /// The view does not exist, its query differs, or it must be built again anyway.
    Query,
    /// The options after `WITH`.
    Options,
    /// Only when it is refreshed.
    Schedule,
}

pub fn difference(tx: &mut ReadTransaction, sql: &str, create: &CreateView) -> Result<Option<Difference>> {
    let place = tx.place_for_new(&create.name)?;
    let view = tx.catalog()?.view_at(&place[0], &ObjectName::at(&place[0], &place)).cloned();
    let sorted = |options: &[(String, String)]| options.iter().cloned().collect::<BTreeMap<String, String>>();
    Ok(match view {
        None => Some(Difference::Query),
        Some(view) if !has_query(tx, &view, sql, create)? => Some(Difference::Query),
        Some(view) if sorted(&create.options) != sorted(&view.definition.options) => Some(Difference::Options),
        Some(view) => (schedule_for(tx, create.timing.as_ref(), &view)? != tx.store()?.schedule(&view)?)
            .then_some(Difference::Schedule),
    })
}

pub fn apply_view(tx: &mut Writer, sql: &str, create: &CreateView) -> Result<Vec<Action>> {
    let place = tx.place_for_new(&create.name)?;
    let (home, name) = (&place[0], ObjectName::at(&place[0], &place));
    let (shown, applies) = (tx.display_object(home, &name), tx.applies()?);
    let previous = tx.catalog()?.view_at(home, &name).cloned();
    let own_debt =
        tx.client.applying.owed.extract_if(.., |(id, _)| previous.as_ref().is_some_and(|view| view.id() == *id)).last();
    let mut actions = catch_up_named(tx, &sql[create.query.clone()])?;
    if let Some(view) = previous.as_ref().filter(|_| applies) {
        match difference(tx, sql, create)? {
            difference @ (None | Some(Difference::Schedule)) => {
                let mut was_reported = tx.client.applying.taken_along.extract_if(.., |id| *id == view.id()).count() > 0;
                if let Some((_, cause)) = own_debt {
                    actions.push(follow(tx, view, &cause)?);
                    was_reported = true;
                }
                let schedule = schedule_for(tx, create.timing.as_ref(), view)?;
                actions.extend(match difference {
                    Some(_) => reschedule(tx, view, schedule)?,
                    None if was_reported => Vec::new(),
                    None => tx.acted(shown, "unchanged", None),
                });
                return Ok(actions);
            }
            Some(Difference::Query | Difference::Options) => {}
        }
    }
    if let Some(view) = previous.as_ref().filter(|_| applies && !tx.is_rehearsing()) {
        drop_outdated_indexes(tx, view)?;
    }
    let if_exists = if applies { IfExists::Replace } else { create.if_exists };
    let keeps_rows = if_exists == IfExists::Replace
        && match tx.is_rehearsing() {
            true => old_and_new(tx, sql, create)?.is_some(),
            false => replace_by_refresh(tx, sql, create, Detail::Nothing)?.is_some(),
        };
    if keeps_rows {
        actions.push(tx.action(shown.clone(), "updated", Some("it keeps its rows".to_owned())));
    } else {
        let Some(Defined { view, .. }) = define(tx, sql, create, if_exists)? else {
            return Ok(tx.acted(shown, "unchanged", None));
        };
        // In a rehearsal, a plain view beneath may stand for a materialized one.
        let is_known =
            !tx.is_rehearsing() || view.definition.inputs.definitions.iter().all(|beneath| beneath.kind != "VIEW");
        let kind = is_known.then(|| view.definition.refresh_type.to_string());
        actions.push(tx.action(shown.clone(), if previous.is_some() { "rebuilt" } else { "created" }, kind));
    }
    for dependant in cascading(tx, previous.into_iter().collect(), Cascade::Downstream)?.iter().skip(1) {
        let (id, applying) = (dependant.id(), &mut tx.client.applying);
        if applying.left_broken.contains(&id) || dependant.has_no_data() || create.has_no_data {
            continue;
        }
        if applies && applying.is_script {
            applying.owed.retain(|(owed, _)| *owed != id);
            applying.owed.push((id, shown.clone()));
            continue;
        }
        let is_news = !applying.taken_along.contains(&id);
        applying.taken_along.extend(is_news.then_some(id));
        actions.extend(Some(follow(tx, dependant, &shown)?).filter(|_| is_news));
    }
    Ok(actions)
}

/// A unique index that the script defines anew must not stand in the way of the view's new rows.
fn drop_outdated_indexes(tx: &mut Writer, view: &View) -> Result<()> {
    for index in tx.catalog()?.user_indexes(view)?.iter().filter(|index| index.is_unique) {
        let lower = |columns: &[String]| columns.iter().map(|name| name.to_ascii_lowercase()).collect::<Vec<String>>();
        let redefines = |new: &CreateIndex| {
            new.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(&index.name))
                && new.on.last().eq_ignore_ascii_case(&view.name.name)
                && (!new.is_unique || new.columns.as_deref().map(lower) != Some(lower(&index.columns)))
        };
        if tx.client.applying.indexes.iter().any(redefines) {
            drop_index(tx, view, index)?;
        }
    }
    Ok(())
}

fn has_query(tx: &mut ReadTransaction, view: &Arc<View>, sql: &str, create: &CreateView) -> Result<bool> {
    let (old, query) = (&view.definition, &sql[create.query.clone()]);
    let is_usable = ((create.has_no_data && view.has_no_data()) || diagnose(tx, view)?.is_none())
        && old.settings == result_settings(tx.link())?;
    if !is_usable {
        return Ok(false);
    }
    if normalise(query) != normalise(&old.query) || old.has_column_list == create.columns.is_empty() {
        // A dump spells out what the view has kept through changes of its tables.
        let dumped = restate(tx, view, true)?;
        return Ok(dumped.query == query && dumped.columns == create.columns);
    }
    let width = tx
        .connection()
        .as_user(|user| columns_of(user, &format!("({}\n)", old.inputs.runnable(query))))
        .map(|columns| columns.len());
    let is_alike = old.columns.starts_with(&create.columns)
        && (old.has_columns_from_data || width.is_ok_and(|width| width == old.columns.len()));
    if !is_alike || tokens(query).map(|token| token.text).eq(tokens(&old.query).map(|token| token.text)) {
        return Ok(is_alike);
    }
    // The case of a word matters where it names an output, or a field of a JSON value.
    let compiled = compile_new(tx, sql, create, &view.home)?;
    Ok(!old.runs_query() && compiled.plan == *view.plan()?)
}

/// Brings a view in line with one that it depends on, which was replaced.
fn follow(tx: &mut Writer, view: &Arc<View>, replaced: &str) -> Result<Action> {
    if !tx.is_rehearsing() {
        let refreshed = refresh_one(tx, view, Mode::Auto, Detail::Nothing);
        refreshed.map_err(|error| error.context(format_args!("cannot refresh {}", view.name)))?;
    }
    let name = tx.display(view);
    Ok(tx.action(name, "rebuilt", Some(format!("it depends on {replaced}"))))
}

/// Has `views`, and those that they read, follow the views that were replaced so far.
fn catch_up(tx: &mut Writer, views: Vec<Arc<View>>) -> Result<Vec<Action>> {
    let mut actions = Vec::new();
    for view in cascading(tx, views, Cascade::Upstream)? {
        let debt = tx.client.applying.owed.extract_if(.., |(id, _)| *id == view.id()).last();
        actions.extend(debt.map(|(_, cause)| follow(tx, &view, &cause)).transpose()?);
    }
    Ok(actions)
}

/// The same for the views that some SQL may read.
pub fn catch_up_named(tx: &mut Caller, sql: &str) -> Result<Vec<Action>> {
    if tx.client.applying.owed.is_empty() {
        return Ok(Vec::new());
    }
    writing(tx, |tx| {
        let (connection, named) =
            (tx.connection(), table_names(sql).iter().map(|name| name.to_ascii_lowercase()).collect());
        let (names, mut views) = (tx.schema().names_reached(connection, named)?, tx.catalog()?.views.clone());
        views.retain(|view| names.contains(&view.name.name.to_ascii_lowercase()));
        catch_up(tx, views)
    })
}

/// Does what was put off. It fails if a replaced view left others broken, and the script did not mend them.
pub fn finish_applying(tx: &mut Caller) -> Result<Vec<Action>> {
    let Applying { left_broken, owed, hooks, .. } = &mut tx.client.applying;
    owed.extend(left_broken.drain(..).map(|id| (id, "a view that was replaced".to_owned())));
    let finish = |tx: &mut Writer| {
        let mut views = tx.catalog()?.views.clone();
        views.retain(|view| tx.client.applying.owed.iter().any(|(id, _)| *id == view.id()));
        let views = cascading(tx, views, Cascade::Downstream)?;
        Ok([drop_undeclared_hooks(tx)?, catch_up(tx, views)?].into_iter().flatten().collect())
    };
    let actions = if owed.is_empty() && hooks.is_empty() { Ok(Vec::new()) } else { writing(tx, finish) };
    if std::mem::take(&mut tx.client.applying).is_rehearsal {
        tx.roll_back("ROLLBACK")?;
    }
    actions
}
