//! Stores and removes views.

use std::collections::BTreeMap;
use std::sync::Arc;

use compiler::sql::list;
use compiler::syntax::normalise;
use db::{DbResult, Value, params};

use super::clock::now;
use super::format::to_json;
use super::property::NOTES;
use super::reason::Reason;
use super::store::Store;
use super::table::TrackedTable;
use super::view::View;

impl Store<'_> {
    /// Stores a view. `labels` are the descriptive columns of `openivm_views` to set, with their values.
    pub fn save_view(&mut self, view: View, labels: &[(&str, Value)]) -> DbResult<Arc<View>> {
        self.drop_sorted_copies(&view)?;
        self.current(&view).map_or(Ok(()), |old| self.retire_positions_unless_alike(&old, &view))?;
        let View { home, key, name, definition, rebuild_reason, plan_json, .. } = &view;
        let row = params![
            key,
            &name.schema,
            &name.name,
            rebuild_reason.as_ref().map(Reason::to_string),
            to_json(definition),
            &**plan_json
        ];
        self.write(home, "openivm_plans", "DELETE FROM # WHERE view_name = $1", &row)?;
        self.write(home, "openivm_plans", "INSERT INTO # VALUES ($1, $2, $3, $4, $5, $6)", &row)?;
        self.register_view(&view, labels, self.current(&view).is_some())?;
        let view = Arc::new(view);
        self.put_view(&view);
        Ok(view)
    }

    /// Stores another definition of a view, with the same stages and sources.
    pub fn save_definition(&mut self, view: &Arc<View>) -> DbResult<()> {
        let View { home, key, definition, plan_json, .. } = &**view;
        let update = "UPDATE # SET definition_json = $2, plan_json = $3 WHERE view_name = $1";
        self.write(home, "openivm_plans", update, &params![key, to_json(definition), &**plan_json])?;
        let update = "UPDATE # SET sql_string = $2, sql_as_typed = $3 WHERE view_name = $1";
        self.write_registry(
            home,
            "openivm_views",
            update,
            &params![key, normalise(&definition.query), definition.as_typed()],
        )?;
        self.put_view(view);
        Ok(())
    }

    fn put_view(&mut self, view: &Arc<View>) {
        let catalog = self.edit();
        catalog.index = Arc::default();
        match catalog.views.iter_mut().find(|known| known.is(view)) {
            Some(known) => *known = view.clone(),
            None => catalog.views.push(view.clone()),
        }
    }

    /// Fills an empty registry with what the data's side knows: no labels, schedules, hooks or history.
    pub fn register_views_anew(&mut self, home: &str) -> DbResult<()> {
        self.views
            .clone()
            .iter()
            .filter(|view| view.home == home)
            .try_for_each(|view| self.register_view(view, &[], false))
    }

    fn register_view(&mut self, view: &View, labels: &[(&str, Value)], is_registered: bool) -> DbResult<()> {
        let View { home, key, name, definition, .. } = view;
        let options: BTreeMap<&String, &String> = definition.options.iter().map(|(key, value)| (key, value)).collect();
        let source_names: Vec<String> = definition.sources.iter().map(|source| source.name.to_string()).collect();
        let mut columns: Vec<(&str, Value)> = vec![
            ("view_name", key.into()),
            ("view_sql_name", (&name.name).into()),
            ("view_catalog", home.into()),
            ("view_schema", (&name.schema).into()),
            ("sql_string", normalise(&definition.query).into()),
            ("sql_as_typed", definition.as_typed().into()),
            ("type", u16::from(definition.refresh_type.code()).into()),
            ("source_tables_json", to_json(&source_names).into()),
            ("options_json", to_json(&options).into()),
            ("full_refresh_reason", definition.full_refresh.as_ref().into()),
        ];
        columns.extend(labels.iter().cloned());
        columns.extend((!labels.is_empty()).then(|| ("last_update", now(self.connection).into())));
        let (names, values): (Vec<&str>, Vec<Value>) = columns.into_iter().unzip();
        let statement = match is_registered {
            true => format!(
                "UPDATE # SET {} WHERE view_name = $1",
                list((1..).zip(&names).skip(1), |(n, name)| format!("{name} = ${n}"))
            ),
            false => {
                format!("INSERT INTO # ({}) VALUES ({})", names.join(", "), list(1..=names.len(), |n| format!("${n}")))
            }
        };
        self.write_registry(home, "openivm_views", &statement, &values)?;
        let edges = "openivm_mv_dependencies";
        self.write_registry(home, edges, "DELETE FROM # WHERE child_view = $1", &params![key])?;
        let parents = self.upstream(view).into_iter().filter(|parent| parent.home == *home);
        parents.into_iter().try_for_each(|parent| {
            self.write_registry(home, edges, "INSERT INTO # VALUES ($1, $2)", &params![&parent.key, key])
        })
    }

    pub fn remove_view(&mut self, view: &View) -> DbResult<()> {
        let (home, key, delete) = (&view.home, params![&view.key], "DELETE FROM # WHERE view_name = $1");
        for table in ["openivm_plans", "openivm_changes", "openivm_consumers"] {
            self.write(home, table, delete, &key)?;
        }
        for table in ["openivm_views", "openivm_refresh_hooks", "openivm_refresh_history", "openivm_refresh_profile"] {
            self.write_registry(home, table, delete, &key)?;
        }
        self.write_registry(
            home,
            "openivm_mv_dependencies",
            "DELETE FROM # WHERE $1 IN (parent_view, child_view)",
            &key,
        )?;
        self.drop_sorted_copies(view)?;
        self.retire_positions(view)?;
        NOTES.iter().try_for_each(|(note, _)| self.set_note(view, *note, None))?;
        let catalog = self.edit();
        catalog.controls.remove(home);
        catalog.views.retain(|known| !known.is(view));
        catalog.index = Arc::default();
        Ok(())
    }

    /// Moves all that is stored under a view's key to that of `new`. The catalog must then be read again.
    pub fn rekey_view(&mut self, old: &View, new: &View) -> DbResult<()> {
        let (home, keys) = (&old.home, params![&old.key, &new.key, old.name.to_string()]);
        let update = |column: &str| format!("UPDATE # SET {column} = $2 WHERE {column} = $1");
        for table in ["openivm_plans", "openivm_delta_tables", "openivm_marks", "openivm_changes", "openivm_consumers"]
        {
            self.write(home, table, &update("view_name"), &keys[..2])?;
        }
        for (table, column) in [
            ("openivm_views", "view_name"),
            ("openivm_refresh_history", "view_name"),
            ("openivm_refresh_profile", "view_name"),
            ("openivm_mv_dependencies", "parent_view"),
            ("openivm_mv_dependencies", "child_view"),
        ] {
            self.write_registry(home, table, &update(column), &keys[..2])?;
        }
        let hooks = "UPDATE # SET view_name = $2 WHERE lower(view_name) IN (lower($1), lower($3))";
        self.write_registry(home, "openivm_refresh_hooks", hooks, &keys)?;
        self.move_positions(old, new)?;
        for (note, _) in NOTES {
            let value = self.note(old, note).map(String::from);
            self.set_note(old, note, None)?;
            self.set_note(new, note, value.as_deref())?;
        }
        for sink in crate::sink::of(self, old) {
            if let (Some(from), Some(to)) = (sink.destination(self, old), sink.destination(self, new))
                && from != to
            {
                self.redirect_outgoing(home, &from, to)?;
            }
        }
        Ok(())
    }

    pub fn mark_for_rebuild(&mut self, view: &View, reason: &str) -> DbResult<Arc<View>> {
        let mut marked = view.clone();
        marked.rebuild_reason.get_or_insert_with(|| Reason::Unfit(reason.to_owned()));
        self.save_view(marked, &[])
    }

    pub fn mark_readers_for_rebuild(&mut self, table: &TrackedTable, reason: &str) -> DbResult<()> {
        self.readers(table).iter().try_for_each(|view| self.mark_for_rebuild(view, reason).map(drop))
    }

    /// For a table whose change was not worked out.
    pub fn mark_readers_for_recompute(&mut self, table: &TrackedTable, reason: &Reason) -> DbResult<()> {
        self.readers(table).iter().try_for_each(|view| self.set_gap(view, reason))
    }
}
