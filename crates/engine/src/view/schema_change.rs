//! DuckDB's own `CREATE`, `ALTER` and `DROP`, where they touch something that a view uses.
//!
//! The statement runs, and then each view that it may concern is checked, all in one transaction. So no kind of
//! statement needs a rule of its own, except the renames, which views follow.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use compiler::syntax::{Alteration, Cursor, IfExists, Name, SchemaChange, Token, has_write, mentioned_names, tokens};
use db::{ErrorClass, Results};

use super::audit::{abandon, audit, audit_source, give_up_triggers_if_need_be};
use super::comments::run_comment;
use super::compile::recompile;
use super::drop::{drop_alone, drop_views};
use super::graph::{in_order, with_dependants};
use super::rename::{follow_column_rename, follow_table_rename};
use crate::bind::ObjectName;
use crate::catalog::{CaptureKind, Follow, Id, Property, SourceUse, TrackedTable, View};
use crate::connector::releasing_sources;
use crate::error::{Error, Result};
use crate::refresh::check_sinks;
use crate::settings;
use crate::transaction::{Place, ReadTransaction, TransactionStatus, WriteTransaction, Writer};

/// What became of a statement.
pub enum Changed<'s> {
    Ran(Results<'s>),
    /// It took the views of these names with it.
    Dropped(Vec<String>),
}

const MEND_FIRST: &str = "drop or replace the views first, or add CASCADE to a DROP";

pub fn change_schema<'s>(tx: &mut Writer<'_, 's>, sql: &str, change: &SchemaChange) -> Result<Changed<'s>> {
    let cursor = Cursor::new(sql);
    if cursor.sees("comment on") {
        return run_comment(tx, sql).map(Changed::Ran);
    }
    // A new schema is empty, so it concerns no view and no listing.
    if cursor.sees("create schema") {
        return tx.run_as_typed(sql).map(Changed::Ran);
    }
    releasing_sources(tx, &sql[..change.subject_end.unwrap_or(sql.len())], |tx| change_objects(tx, sql, change))
}

/// Where the name is of the one table or plain view that a statement creates, alters or drops.
fn relation_name(sql: &str) -> Option<(Name, Range<usize>)> {
    let mut cursor = Cursor::new(sql);
    let mut eat_any = |all: &[&str]| all.iter().any(|words| cursor.eat(words));
    let has_verb = eat_any(&["create or replace", "create", "alter", "drop"]);
    eat_any(&["temporary", "temp"]);
    if !has_verb || !eat_any(&["table", "view"]) {
        return None;
    }
    eat_any(&["if not exists", "if exists"]);
    let start = cursor.offset();
    let name = cursor.name()?;
    Some((name, start..cursor.peek().map_or(sql.len(), |next| next.start)))
}

/// The names in a statement, but for the schema of its table or view, whose other objects it leaves alone.
fn names_concerned(subject: &str) -> BTreeSet<String> {
    let Some((name, range)) = relation_name(subject) else { return mentioned_names(subject) };
    let mut names = mentioned_names(&format!("{} {}", &subject[..range.start], &subject[range.end..]));
    let is_special = |part: &String| part == "temp" || part.starts_with("openivm_");
    names.extend(name.qualifiers().iter().map(|part| part.to_ascii_lowercase()).filter(is_special));
    names.insert(name.last().to_ascii_lowercase());
    names
}

fn change_objects<'s>(tx: &mut Writer<'_, 's>, sql: &str, change: &SchemaChange) -> Result<Changed<'s>> {
    let mentioned = names_concerned(&sql[..change.subject_end.unwrap_or(sql.len())]);
    let writes_it =
        |view: &&Arc<View>| view.sink().is_some_and(|sink| mentioned.contains(&sink.name.to_ascii_lowercase()));
    let writers: Vec<Arc<View>> = tx.catalog()?.views.iter().filter(writes_it).cloned().collect();
    let ran = match writers.is_empty() {
        true => change_among_views(tx, sql, change, &mentioned)?,
        false => tx.atomically(|tx| change_sinks(tx, sql, change, &mentioned, writers))?,
    };
    forget_options_of_lost_tables(tx, &mentioned).map(|()| ran)
}

/// A statement that may take a sink, or its columns, from the partial views that write it.
fn change_sinks<'s>(
    tx: &mut WriteTransaction<'_, 's>,
    sql: &str,
    change: &SchemaChange,
    mentioned: &BTreeSet<String>,
    mut writers: Vec<Arc<View>>,
) -> Result<Changed<'s>> {
    writers.retain(|view| check_sinks(tx, view).is_ok());
    let replaced = change.created.as_ref().filter(|new| new.kind == "table" && new.if_exists == IfExists::Replace);
    let replaced = replaced.map(|new| tx.place_for_new(&new.name)).transpose()?;
    let (ran, mut broken) = (change_among_views(tx, sql, change, mentioned)?, Vec::new());
    for view in writers {
        if replaced
            .as_ref()
            .is_some_and(|place| view.sink().is_some_and(|sink| sink.is(&ObjectName::at(&view.home, place))))
        {
            broken.push((view, "its sink would lose its rows".to_owned()));
        } else if tx.catalog()?.current(&view).is_some() {
            broken.extend(check_sinks(tx, &view).err().map(|error| (view, error.to_string())));
        }
    }
    match broken.is_empty() {
        true => Ok(ran),
        false if change.cascade => drop_broken(tx, broken),
        false => Err(refusal(tx, "this would break", &broken).with_hint(MEND_FIRST)),
    }
}

fn forget_options_of_lost_tables(tx: &mut Writer, mentioned: &BTreeSet<String>) -> Result<()> {
    if mentioned.contains("drop") || mentioned.contains("rename") {
        for (home, table) in tx.catalog()?.tables_with_options() {
            if !tx.exists(&home, &table)? {
                tx.atomically(|tx| Ok(tx.store()?.set_property(&home, Property::OptionsOf(&table), None)?))?;
            }
        }
    }
    Ok(())
}

/// As when another client drops them, their readers stay.
fn drop_without_readers<'s>(
    tx: &mut WriteTransaction<'_, 's>,
    broken: Vec<(Arc<View>, String)>,
) -> Result<Changed<'s>> {
    let doomed = in_order(tx.catalog()?, broken.into_iter().map(|(view, _)| view).collect());
    let names = doomed.iter().map(|view| tx.display(view)).collect();
    for view in doomed.iter().rev() {
        let view = tx.catalog()?.current(view).unwrap_or_else(|| view.clone());
        drop_alone(tx, &view, &format!("the materialized view {} was dropped", view.name))?;
    }
    Ok(Changed::Dropped(names))
}

fn drop_broken<'s>(tx: &mut WriteTransaction<'_, 's>, broken: Vec<(Arc<View>, String)>) -> Result<Changed<'s>> {
    let doomed = with_dependants(tx, broken.into_iter().map(|(view, _)| view).collect())?;
    let names = doomed.iter().map(|view| tx.display(view)).collect();
    drop_views(tx, &doomed).map(|()| Changed::Dropped(names))
}

fn change_among_views<'s>(
    tx: &mut Writer<'_, 's>,
    sql: &str,
    change: &SchemaChange,
    mentioned: &BTreeSet<String>,
) -> Result<Changed<'s>> {
    let concerned: Vec<Arc<View>> =
        tx.catalog()?.views.iter().filter(|view| view.names_any(mentioned)).cloned().collect();
    // A table that only our triggers follow has no view.
    let is_named = |source: &TrackedTable| mentioned.contains(&source.name.name.to_ascii_lowercase());
    let named: Vec<Id> = tx.catalog()?.tables.iter().filter(|source| is_named(source)).map(TrackedTable::id).collect();
    if concerned.is_empty() && named.is_empty() {
        let results = tx.run_as_typed(sql);
        return results.and_then(|results| forget_schema(tx, sql, mentioned).map(|()| Changed::Ran(results)));
    }
    let has_views = !concerned.is_empty();
    tx.take_owed_copies(is_named)?;
    let ran = tx.atomically(|tx| change_beneath(tx, sql, change, mentioned, concerned));
    tx.findings().audited.retain(|id| has_views || !named.contains(id));
    ran
}

/// The kind of object that a statement creates, alters or drops, in lower case, and whether that is temporary. `None`
/// for a statement that copies or imports a database.
fn object_kind(sql: &str) -> Option<(String, bool)> {
    let all: Vec<Token> = tokens(sql).collect();
    let verb = all.iter().position(|token| token.is_any(&["create", "alter", "drop"]))?;
    let is_temp =
        |token: &Token| token.name().is_some_and(|name| name.eq_ignore_ascii_case("temp")) || token.is("temporary");
    let kind = verb
        + 1
        + all[verb + 1..]
            .iter()
            .position(|token| !is_temp(token) && !token.is_any(&["or", "replace", "local", "unique", "recursive"]))?;
    let is_temporary =
        all[..kind].iter().any(is_temp) || all.windows(2).any(|pair| is_temp(&pair[0]) && pair[1].is("."));
    Some((all[kind].text.to_ascii_lowercase(), is_temporary))
}

fn forget_schema(tx: &mut Writer, sql: &str, mentioned: &BTreeSet<String>) -> Result<()> {
    let (kind, is_temporary) = object_kind(sql).unwrap_or(("database".to_owned(), false));
    let (is_about, before) = (|kinds: &[&str]| kinds.contains(&kind.as_str()), tx.schema().clone());
    mentioned.iter().for_each(|name| tx.note_uncommitted(name));
    tx.caches().forget_relations();
    if relation_name(sql).is_some() {
        tx.schema().take_descriptions_of(before);
        tx.schema().forget_descriptions(mentioned);
    }
    let may_redefine = is_about(&["macro", "function", "type", "schema"]);
    tx.note_outdated(|view| may_redefine || view.names_any(mentioned))?;
    tx.client.has_temporary_objects |= is_temporary;
    if may_redefine {
        tx.caches().forget_schema();
        // Any view's query may mean something else now.
        let views: Vec<Id> = tx.catalog()?.views.iter().map(|view| view.id()).collect();
        tx.findings().audited.retain(|id| !views.contains(id));
    }
    if is_about(&["macro", "function"]) {
        tx.client.may_have_temporary_macros |= is_temporary;
        tx.hide_temporary_macros()?;
    }
    let takes_others = !is_about(&["table", "view"])
        && tokens(sql).filter(|token| !token.is(";")).last().is_some_and(|last| last.is("cascade"));
    if takes_others || is_about(&["schema", "database"]) || (is_about(&["table"]) && has_write(sql)) {
        tx.note_unknown_write()?;
    }
    let named: Vec<Id> = tx
        .catalog()?
        .tables
        .iter()
        .filter(|table| mentioned.contains(&table.name.name.to_ascii_lowercase()))
        .map(TrackedTable::id)
        .collect();
    named.iter().for_each(|id| tx.note_change(id));
    if is_about(&["database"]) || mentioned.iter().any(|name| name.starts_with("openivm_")) {
        tx.forget_catalog();
    }

    Ok(())
}

fn change_beneath<'s>(
    tx: &mut WriteTransaction<'_, 's>,
    sql: &str,
    change: &SchemaChange,
    mentioned: &BTreeSet<String>,
    concerned: Vec<Arc<View>>,
) -> Result<Changed<'s>> {
    // Without protection we act as another client would. DuckDB lets none alter a table that has triggers.
    let has_triggers = |table: &TrackedTable| {
        table.capture == CaptureKind::Triggers && mentioned.contains(&table.name.name.to_ascii_lowercase())
    };
    let protects = settings::PROTECT_VIEWS.get(tx.link())? && !tx.client.is_unprotected;
    let follows = protects || tx.catalog()?.tables.iter().any(has_triggers);
    // A view that is broken already must not block the statement that would mend it.
    let mut working = Vec::new();
    for view in concerned.iter().filter(|_| protects) {
        if is_broken(tx, view)?.is_none() || tx.client.must_check_at_commit.contains(&view.id()) {
            working.push(view.clone());
        }
    }
    // Reading a body lists the catalog, which only a statement that may replace the view makes necessary.
    let reaches_unnamed = change.cascade || relation_name(sql).is_none();
    let watched_body = |tx: &mut ReadTransaction, view: &View| {
        let may_change = reaches_unnamed || mentioned.contains(&view.name.name.to_ascii_lowercase());
        if may_change { tx.body_of(view) } else { Ok(None) }
    };
    let bodies = concerned.iter().map(|view| watched_body(tx, view)).collect::<Result<Vec<Option<String>>>>()?;
    let altered = match change.altered.as_ref().filter(|_| follows) {
        Some((name, alteration)) => tx.resolve(name)?.map(|(place, is_table)| (place, is_table, alteration)),
        None => None,
    };
    // A table in the place of a materialized view is not what the readers of that view follow.
    let is_view = |place: &Place| concerned.iter().any(|view| view.is_at(&place[0], &ObjectName::at(&place[0], place)));
    let altered = altered.filter(|(place, is_table, _)| !(*is_table && is_view(place)));
    let altered = altered.map(|(place, _, alteration)| (place, alteration));
    let paused = altered
        .as_ref()
        .map(|(place, alteration)| pause_capture(tx, place, alteration))
        .transpose()?
        .unwrap_or_default();

    let results = tx.run_as_typed(sql)?;
    forget_schema(tx, sql, mentioned)?;
    if let Some((place, alteration)) = &altered {
        follow_alteration(tx, place, alteration, &paused)?;
    }
    // A transaction writes one database. A view in another finds a lake's table by its id, once this has committed.
    let follows_later = |view: &View| {
        let Some((place, Alteration::RenameTo(_))) = &altered else { return false };
        let (table, definition) = (ObjectName::at(&view.home, place), &view.definition);
        definition.sources.iter().any(|used| used.follow == Follow::Lake && used.name.is(&table))
            && view.home != place[0]
            && !definition.runs_query()
            && !definition.inputs.bodies().any(|body| mentioned_names(body).contains(&table.name.to_ascii_lowercase()))
    };
    let mut broken = Vec::new();
    for (view, body) in concerned.iter().zip(bodies) {
        let Some(view) = tx.catalog()?.current(view) else { continue };
        let sources = tx.catalog()?.followed_by(&view.id());
        for key in sources
            .iter()
            .filter(|source| mentioned.contains(&source.name.name.to_ascii_lowercase()))
            .map(|source| &source.key)
            .chain([&view.key])
        {
            tx.findings().audited.remove(&(view.home.clone(), key.clone()));
        }
        if watched_body(tx, &view)? != body {
            if !change.cascade {
                let error = Error::new(format!("this would replace or rename the materialized view {}", view.name));
                return Err(error.with_hint("use CREATE OR REPLACE MATERIALIZED VIEW, or drop the view first"));
            }
            broken.push((view, String::new()));
        } else if protects
            && !follows_later(&view)
            && let Some(cause) =
                is_broken(tx, &view)?.filter(|_| change.cascade || working.iter().any(|known| known.is(&view)))
        {
            broken.push((view, cause));
        }
    }
    if broken.is_empty() {
        return Ok(Changed::Ran(results));
    }
    if change.cascade {
        return if protects { drop_broken(tx, broken) } else { drop_without_readers(tx, broken) };
    }
    if tx.status() == TransactionStatus::None {
        return Err(refusal(tx, "this would break", &broken).with_hint(MEND_FIRST));
    }
    // A loader may be about to create the table again.
    tx.client.must_check_at_commit.extend(broken.iter().map(|(view, _)| view.id()));
    Ok(Changed::Ran(results))
}

/// Why a view cannot be bound any more, if it cannot.
pub(super) fn is_broken(tx: &mut Writer, view: &Arc<View>) -> Result<Option<String>> {
    let view = tx.catalog()?.current(view).unwrap_or_else(|| view.clone());
    let view = audit(tx, &view)?;
    // A view that it reads may have lost its name to a table, or to nothing. The next refresh restores that one.
    for upstream in tx.catalog()?.upstream(&view) {
        if tx.body_of(&upstream)?.is_none() {
            return Ok(None);
        }
    }
    let Some(reason) = &view.rebuild_reason else { return Ok(None) };
    // Binding it again takes long, and a table may have a thousand views.
    let connection = tx.connection();
    let named = mentioned_names(&view.definition.query);
    let is_named =
        |used: &&SourceUse| used.follow == Follow::Capture && named.contains(&used.name.name.to_ascii_lowercase());
    for used in view.definition.sources.iter().filter(is_named).filter(|used| used.name.catalog.is_none()) {
        if tx.schema().named(connection, &used.name.name)?.is_empty() {
            return Ok(Some(reason.to_string()));
        }
    }
    Ok(recompile(tx, &view, None).is_err().then(|| reason.to_string()))
}

pub(super) fn refusal(tx: &mut ReadTransaction, verb: &str, broken: &[(Arc<View>, String)]) -> Error {
    let names: Vec<String> = broken.iter().map(|(view, _)| tx.display(view)).collect();
    let cause = broken.first().map_or("", |(_, cause)| cause);
    Error::of_class(
        ErrorClass::Dependency,
        format!(
            "{verb} the materialized view{} {} ({cause})",
            if names.len() == 1 { "" } else { "s" },
            names.join(", ")
        ),
    )
}

pub fn check_before_commit(tx: &mut Writer) -> Result<()> {
    let (suspects, mut broken) = (std::mem::take(&mut tx.client.must_check_at_commit), Vec::new());
    if suspects.is_empty() {
        return Ok(());
    }
    for view in tx.catalog()?.views.clone().iter().filter(|view| suspects.contains(&view.id())) {
        broken.extend(is_broken(tx, view)?.map(|cause| (view.clone(), cause)));
    }
    match broken.is_empty() {
        true => Ok(()),
        false => Err(refusal(tx, "the transaction was rolled back, because it would break", &broken)),
    }
}

/// Readies a table for `ALTER TABLE`: numbers its changes, and drops its triggers.
fn pause_capture(tx: &mut WriteTransaction, place: &Place, alteration: &Alteration) -> Result<Vec<TrackedTable>> {
    if let Some(view) = tx.view_named(&Name(place.to_vec()))? {
        return Err(Error::new(format!("{} is a materialized view, and cannot be altered", view.name))
            .with_hint("use ALTER MATERIALIZED VIEW to rename it, or CREATE OR REPLACE MATERIALIZED VIEW"));
    }
    let Some(source) = tx.catalog()?.table(&place[0], &ObjectName::at(&place[0], place)).cloned() else {
        return Ok(Vec::new());
    };
    if !audit_source(tx, &source)? {
        return Ok(Vec::new());
    }
    // A copy that is only renamed, or left as it is, need not be up to date.
    if source.capture == CaptureKind::Snapshot && !matches!(alteration, Alteration::RenameColumn { .. }) {
        return Ok(vec![source]);
    }
    let mut tracker = tx.tracker()?;
    let source = tracker.bring_up_to_date(&source)?;
    tracker.suspend(&source)?;
    Ok(vec![source])
}

fn follow_alteration(
    tx: &mut WriteTransaction,
    place: &Place,
    alteration: &Alteration,
    paused: &[TrackedTable],
) -> Result<()> {
    match alteration {
        Alteration::RenameTo(name) => return follow_table_rename(tx, place, name, paused),
        Alteration::RenameColumn { from, to } => return follow_column_rename(tx, place, from, to, paused),
        _ => {}
    }
    for source in paused {
        let rewritten = |name: &String| source.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
        let fault = match alteration {
            Alteration::Retype(column) if rewritten(column) && source.capture == CaptureKind::Triggers => {
                Some(format!("the column {column} of {} was altered", source.name))
            }
            _ => tx.tracker()?.misshapen(source),
        };
        match fault {
            Some(fault) => abandon(tx, source, &fault)?,
            None if give_up_triggers_if_need_be(tx, source)? => {}
            None => tx.tracker()?.resume(source)?,
        }
    }
    Ok(())
}
