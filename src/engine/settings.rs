//! Our settings, and those of DuckDB's that a view's rows depend on.

use std::collections::BTreeMap;

use super::names::SearchPath;
use super::{Error, Result, Session, suggestion};
use crate::catalog::{Definition, parse_time};
use crate::db::{Connection, DbResult};

enum Values {
    /// The default comes first.
    OneOf(&'static [&'static str]),
    /// Any value of a type, and the default.
    Any(&'static str, &'static str),
}

use Values::{Any, OneOf};

const SETTINGS: [(&str, Values, &str); 17] = [
    ("refresh_mode", OneOf(&["auto", "incremental", "full"]), "How a refresh chooses between changes and a recompute"),
    ("cascade_refresh", OneOf(&["downstream", "off", "upstream", "both"]), "Which other views a refresh takes along"),
    ("capture", OneOf(&["auto", "triggers", "snapshot"]), "How newly tracked tables are captured; stored in the file"),
    ("unique_index", Any("BOOLEAN", "false"), "Whether a new grouped view gets a unique index on its keys"),
    ("profile_refresh", Any("BOOLEAN", "false"), "Whether each step of a refresh goes to openivm_refresh_profile"),
    ("profile_retention_days", Any("UINTEGER", "31"), "How long openivm_refresh_profile keeps its rows"),
    ("files_path", Any("VARCHAR", ""), "A folder that receives each new view's compiled SQL"),
    ("input_dialect", OneOf(&["duckdb", "spark"]), "The dialect of a view's query"),
    ("create_mode", OneOf(&["create", "apply"]), "Whether CREATE fails or converges when its object exists"),
    ("cast_mode", OneOf(&["strict", "assign", "explicit"]), "Which casts a write to a sink may need"),
    ("rewrite_queries", Any("BOOLEAN", "false"), "Whether a query is answered from a view that gives the same rows"),
    (
        "adaptive_backoff",
        Any("BOOLEAN", "true"),
        "Whether a view that is slower than its interval is refreshed less often",
    ),
    ("disable_daemon", Any("BOOLEAN", "false"), "Whether schedules and triggers stand still"),
    ("clock", Any("VARCHAR", ""), "A time that stands in for the machine's clock"),
    (
        "metadata_catalog",
        Any("VARCHAR", ""),
        "Where a new registry goes: an attached database, a DuckDB file or a PostgreSQL URL",
    ),
    ("metadata_schema", Any("VARCHAR", "main"), "The schema of a new registry"),
    (
        "metadata_lease_seconds",
        Any("UINTEGER", "60"),
        "How long a lease in a PostgreSQL registry lasts unless it is renewed",
    ),
];

/// Accepted so that scripts written for the OpenIVM extension run.
const EXTENSION_SWITCHES: [&str; 14] = [
    "adaptive_refresh",
    "cost_decay",
    "skip_empty_deltas",
    "compact_deltas",
    "fk_pruning",
    "skip_aggregate_delete",
    "skip_projection_delete",
    "minmax_incremental",
    "ducklake_nterm",
    "having_merge",
    "left_join_merge",
    "full_outer_merge",
    "distinct_aux_state",
    "stateful_auxstate",
];

/// A view is refreshed under the values that these had when it was created.
const RESULT_SETTINGS: [&str; 10] = [
    "TimeZone",
    "Calendar",
    "default_collation",
    "default_null_order",
    "default_order",
    "integer_division",
    "ieee_floating_point_ops",
    "error_on_division_by_zero",
    "scalar_subquery_error_on_multiple_rows",
    "regex_match_operator_semantics",
];

pub(crate) fn setting_names() -> impl Iterator<Item = String> {
    SETTINGS.iter().map(|(name, ..)| format!("openivm_{name}"))
}

pub fn register(connection: &Connection) -> DbResult<()> {
    for (name, values, description) in SETTINGS {
        let (ty, default) = match values {
            OneOf(choices) => ("VARCHAR", choices[0]),
            Any(ty, default) => (ty, default),
        };
        connection.register_setting(&format!("openivm_{name}"), ty, default, description)?;
    }
    let ignored = |name: &&str| {
        connection.register_setting(
            &format!("openivm_{name}"),
            "VARCHAR",
            "",
            "A switch of the OpenIVM extension, without effect",
        )
    };
    EXTENSION_SWITCHES.iter().try_for_each(ignored)
}

impl Session {
    /// One of ours, by its name without the prefix.
    pub(super) fn setting(&self, name: &str) -> Result<String> {
        Ok(self.connection.setting(&format!("openivm_{name}"))?)
    }

    pub(super) fn load_stored_settings(&mut self) -> Result<()> {
        if self.registry()?.homes().next().is_some() {
            let home = self.database_name();
            if let Some(capture) = self.registry()?.property(&home, "capture").map(String::from) {
                self.connection.set("openivm_capture", &capture)?;
            }
        }
        Ok(())
    }

    /// Runs a `SET` or `RESET` of one of our settings.
    pub(super) fn set(&mut self, sql: &str, name: &str, position: usize) -> Result<()> {
        let full_name = format!("openivm_{name}");
        if EXTENSION_SWITCHES.contains(&name) {
            if !std::mem::replace(&mut self.memory.told_of_switches, true) {
                self.note(format!("{full_name} and the OpenIVM extension's other tuning switches do nothing here"));
            }
            return self.connection.as_user(|user| user.execute(sql)).map(drop).map_err(Error::typed_at(0));
        }
        let Some((_, values, _)) = SETTINGS.iter().find(|(known, ..)| *known == name) else {
            let names: Vec<String> = setting_names().collect();
            let error = Error::new(format!("there is no setting {full_name}; the settings are {}", names.join(", ")))
                .at(position);
            return Err(suggestion(&full_name, names.iter().map(String::as_str))
                .into_iter()
                .fold(error, |error, close| error.with_hint(format!("did you mean {close}?"))));
        };
        let before = self.setting(name)?;
        let expected = match values {
            OneOf([only]) => format!("only '{only}' is supported"),
            OneOf(choices) => format!("the values are {}", choices.join(", ")),
            Any("BOOLEAN", _) => "the values are true, false".to_owned(),
            Any(ty, _) => format!("it takes a value of type {ty}"),
        };
        self.connection
            .as_user(|user| user.execute(sql))
            .map_err(|error| Error::typed_at(0)(error).context(format_args!("cannot set {full_name} ({expected})")))?;
        if let OneOf(choices) = values {
            let value = self.setting(name)?.to_ascii_lowercase();
            let is_valid = choices.contains(&value.as_str());
            self.connection.set(&full_name, if is_valid { &value } else { &before })?;
            if !is_valid {
                return Err(Error::new(format!("{full_name} cannot be '{value}': {expected}")).at(position));
            }
        }
        if name == "clock" && !self.setting(name)?.is_empty() {
            let given = self.setting(name)?;
            let time = self.in_utc(&given)?;
            self.connection.set(&full_name, time.as_ref().unwrap_or(&before))?;
            let example = "it takes a time such as '2030-01-31 12:00:00+00'";
            time.ok_or_else(|| Error::new(format!("{full_name} cannot be '{given}': {example}")).at(position))?;
        }
        if name == "capture" && !self.database.read_only {
            let (home, value) = (self.database_name(), self.setting(name)?);
            self.atomically(|session| {
                let tracker = session.tracker()?;
                Ok(tracker.registry.set_property(
                    tracker.connection,
                    &home,
                    "capture",
                    Some(value.as_str()).filter(|value| *value != "auto"),
                )?)
            })?;
        }
        Ok(())
    }

    pub(super) fn result_settings(&self) -> Result<BTreeMap<String, String>> {
        RESULT_SETTINGS.iter().map(|name| Ok(((*name).to_owned(), self.connection.setting(name)?))).collect()
    }

    /// Runs `work` under the settings that a view was created with. `reads_text` adds its search path.
    pub(super) fn as_defined<T>(
        &mut self,
        definition: &Definition,
        reads_text: bool,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let search_path = search_path_of(definition).text();
        let is_elsewhere = reads_text && search_path != self.search_path()?.text();
        let mut restore = Vec::new();
        // The paths of a plain view beneath cannot be rewritten, but they can be looked for elsewhere.
        let base = definition.inputs.base.as_ref().filter(|_| reads_text && !definition.inputs.definitions.is_empty());
        let base = base.map(|base| ("file_search_path".to_owned(), base.to_string_lossy().into_owned()));
        let applied = definition.settings.iter().chain(base.iter().map(|(name, value)| (name, value))).try_for_each(
            |(name, value)| {
                let present = self.connection.setting(name)?;
                if present != *value {
                    self.connection.set(name, value)?;
                    restore.push((name, present));
                }
                Ok(())
            },
        );
        let result = match is_elsewhere {
            true => applied.and_then(|()| self.searching(&search_path, work)),
            false => applied.and_then(|()| work(self)),
        };
        let restored = restore.into_iter().try_for_each(|(name, value)| self.connection.set(name, &value));
        result.and_then(|value| restored.map(|()| value).map_err(Error::from))
    }

    pub(super) fn searching<T>(&mut self, search_path: &str, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let previous = self.connection.replace_search_path(search_path.to_owned())?;
        self.memory.search_path = None;
        let result = work(self);
        self.connection.replace_search_path(previous)?;
        self.memory.search_path = None;
        result
    }

    /// The values of our settings, for another session to adopt.
    pub(crate) fn own_settings(&self) -> Vec<(String, String)> {
        setting_names().filter_map(|name| Some((name.clone(), self.connection.setting(&name).ok()?))).collect()
    }

    pub(crate) fn adopt_settings(&self, settings: &[(String, String)]) -> Result<()> {
        settings.iter().try_for_each(|(name, value)| Ok(self.connection.set(name, value)?))
    }

    /// Puts a time that the user gave into UTC.
    fn in_utc(&self, time: &str) -> Result<Option<String>> {
        let query = format!("SELECT timezone('UTC', TRY_CAST({} AS TIMESTAMPTZ))", crate::sql::literal(time));
        Ok(parse_time(self.connection.query_row(&query)?.text(0)).map(|time| time.naive_utc().to_string()))
    }
}

pub fn search_path_of(definition: &Definition) -> SearchPath {
    SearchPath(
        definition
            .search_path
            .iter()
            .map(|(catalog, schema)| (catalog.as_ref().unwrap_or(&definition.inputs.home).clone(), schema.clone()))
            .collect(),
    )
}
