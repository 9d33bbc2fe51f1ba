//! A script that recreates the definitions in a database, without its rows.
//!
//! DuckDB's own objects are created only if they are missing, so it also runs where the tables are loaded already.

use std::collections::BTreeSet;

use compiler::sql::literal;
use compiler::syntax::{HOOKS_TABLE, in_dependency_order, pieces_of, quoted_if_needed};

use super::plain::PlainObjects;
use crate::catalog::{Host, Property, Trigger, View};
use crate::error::Result;
use crate::inspect::{create_statement, typed_name, with_clause};
use crate::settings::result_settings;
use crate::transaction::{Caller, ReadTransaction, search_path_of};
use crate::view::{Comments, attach_options, catalogs_of, in_order, is_displaced, with_attachments};

/// Its statements, without their semicolons.
pub fn dump(tx: &mut Caller) -> Result<Vec<String>> {
    tx.reading(|tx| {
        let home = tx.database_name();
        let mut views = tx.catalog()?.views.clone();
        views.retain(|view| view.home == home);
        let views = in_order(tx.catalog()?, views);
        let plain = PlainObjects::of(tx, &home)?;
        let mut scripts = surroundings(tx, &home, &views)?;
        with_attachments(tx, &views, |tx| {
            scripts.extend(plain.scripts(tx)?);
            for view in &views {
                if !is_displaced(tx, view)? {
                    scripts.extend(view_scripts(tx, view, &plain)?);
                }
            }
            Ok(())
        })?;
        let catalog = tx.catalog()?;
        for (name, job) in catalog.templates_in(&home) {
            scripts.push(format!("CREATE FUNCTION {} AS {}", quoted_if_needed(name), literal(&plain.portable(job))));
        }
        let triggers = catalog.triggers.iter().filter(|trigger| trigger.home == home);
        scripts.extend(triggers.map(|trigger| trigger_script(trigger, &plain)));
        let registry = catalog.placement(&home)?;
        if registry != Default::default() {
            let whose = if registry.host == Host::Home { "" } else { ", which belongs to this database" };
            tx.note(format!("the script keeps its registry in main, and not in {registry}{whose}"));
        }
        let scripts = scripts.iter().map(|script| pieces_of(script, false)).collect();
        Ok(in_dependency_order(scripts, &home).into_iter().map(|(_, piece)| piece.text).collect())
    })
}

/// The stored settings, and the databases and other systems that views read.
fn surroundings(tx: &mut ReadTransaction, home: &str, views: &[std::sync::Arc<View>]) -> Result<Vec<String>> {
    let (connection, catalog, mut scripts, mut unknown) = (tx.connection(), tx.catalog()?, Vec::new(), Vec::new());
    scripts.extend(
        catalog.property(home, Property::DefaultCapture).map(|kind| format!("SET openivm_capture = {}", literal(kind))),
    );
    for other in views.iter().flat_map(|view| catalogs_of(view)).collect::<BTreeSet<&String>>() {
        match catalog.property(home, Property::AttachmentOf(other)).and_then(|stored| stored.split_once(' ')) {
            Some((kind, path)) => scripts.push(format!(
                "ATTACH IF NOT EXISTS {} AS {} {}",
                literal(path),
                quoted_if_needed(other),
                attach_options(catalog, connection, [home, other, kind])?
            )),
            None => unknown.push(format!("{other} is not a plain file: attach it before you run the script")),
        }
    }
    scripts.extend(catalog.systems()?.into_iter().filter(|system| system.home == home).map(|system| system.statement));
    unknown.into_iter().for_each(|note| tx.note(note));
    Ok(scripts)
}

/// The view under the settings that it was created with, and then what belongs to it.
fn view_scripts(tx: &mut ReadTransaction, view: &View, plain: &PlainObjects) -> Result<Vec<String>> {
    let (name, definition, usual) = (typed_name(&view.name), &view.definition, result_settings(tx.link())?);
    let mut settings: Vec<(&str, String)> = definition
        .settings
        .iter()
        .filter(|(own, value)| usual.get(*own) != Some(value))
        .map(|(own, value)| (own.as_str(), value.clone()))
        .collect();
    let mut path = search_path_of(definition);
    // DuckDB refuses a search path with a schema that has been dropped since.
    path.0.retain(|(database, schema)| *database != view.home || plain.has_schema(schema));
    if !path.0.is_empty() && path.0 != [(view.home.clone(), "main".to_owned())] {
        let entry = |(database, schema): &(String, String)| match *database == view.home {
            true => quoted_if_needed(schema),
            false => format!("{}.{}", quoted_if_needed(database), quoted_if_needed(schema)),
        };
        settings.push(("search_path", path.0.iter().map(entry).collect::<Vec<String>>().join(",")));
    }
    settings.extend(definition.unique_index.then(|| ("openivm_unique_index", "true".to_owned())));
    let cast_mode = definition.delivery.sink.iter().map(|(_, mode)| ("openivm_cast_mode", mode.clone()));
    settings.extend(cast_mode.filter(|(_, mode)| mode != "strict"));
    let set: String = settings.iter().map(|(own, value)| format!("SET {own} = {};\n", literal(value))).collect();
    let reset: String = settings.iter().map(|(own, _)| format!("\nRESET {own};")).collect();
    // Under another search path, a bare name would put the view in that.
    let schema = if view.name.schema == "main" && path.0.first().is_some_and(|(_, first)| first != "main") {
        "main."
    } else {
        ""
    };
    let create = create_statement(tx, view, &format!("{schema}{name}"), true)?;
    let mut scripts = vec![format!("{set}{create}{reset}")];
    scripts.extend(Comments::listed(tx, view)?.statements("MATERIALIZED VIEW", &name, &definition.columns));
    let mut store = tx.store()?;
    scripts.extend(store.user_indexes(view)?.iter().map(|index| index.statement(&name)));
    scripts.extend(store.schedule(view)?.paused.then(|| format!("PAUSE MATERIALIZED VIEW {name}")));
    for (mode, script) in store.all_hooks(view)? {
        scripts.push(format!(
            "INSERT INTO {HOOKS_TABLE} VALUES ({}, {}, '{mode}')",
            literal(&view.name.to_string()),
            literal(&plain.portable(&script))
        ));
    }
    Ok(scripts)
}

fn trigger_script(trigger: &Trigger, plain: &PlainObjects) -> String {
    let clause = |word: &str, text: &Option<String>| {
        text.iter().map(|text| format!(" {word} {}", literal(text))).collect::<String>()
    };
    let name = quoted_if_needed(&trigger.name);
    format!(
        "CREATE TRIGGER {name} ON {} AS {}{}{}{};{}",
        typed_name(&trigger.table),
        literal(&plain.portable(&trigger.job)),
        clause("IN", &trigger.namespace),
        clause("SCHEDULED", &trigger.schedule),
        with_clause(&trigger.options),
        if trigger.paused { format!("PAUSE TRIGGER {name}") } else { String::new() }
    )
}
