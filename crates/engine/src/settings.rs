//! Our settings, each declared once, and those of DuckDB's that a view's rows depend on.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use compiler::sql::literal;
use db::{Connection, DbError, DbResult, FromValue, Link, Value};

/// All that is known of a setting. `docs/reference.md` lists them from here.
pub struct Declaration {
    /// Without `openivm_`.
    pub name: &'static str,
    pub type_name: &'static str,
    pub default: &'static str,
    /// Empty if any value of its type will do.
    pub choices: &'static [&'static str],
    help: &'static str,
}

/// A setting whose values are `T`.
pub struct Setting<T>(pub Declaration, PhantomData<T>);

impl<T: FromValue> Setting<T> {
    pub fn get(&self, connection: &Link) -> DbResult<T> {
        let name = self.0.full_name();
        let value = T::from_value(&connection.setting_value(&name)?);
        value.ok_or_else(|| DbError::other(format!("{name} has a value that it cannot have: {}", self.0.expected())))
    }
}

impl Declaration {
    pub fn full_name(&self) -> String {
        format!("openivm_{}", self.name)
    }

    /// What a message says of its values.
    pub fn expected(&self) -> String {
        match (self.choices, self.type_name) {
            ([_, ..], _) => format!("the values are {}", self.choices.join(", ")),
            (_, "BOOLEAN") => "the values are true, false".to_owned(),
            (_, ty) => format!("it takes a value of type {ty}"),
        }
    }
}

/// A Rust type that a setting can have.
trait Typed {
    const SQL: &'static str = "VARCHAR";
    const CHOICES: &'static [&'static str] = &[];
}

impl Typed for String {}

impl Typed for bool {
    const SQL: &'static str = "BOOLEAN";
}

impl Typed for u32 {
    const SQL: &'static str = "UINTEGER";
}

macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),* })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($variant),* }

        impl Typed for $name {
            const CHOICES: &'static [&'static str] = &[$($word),*];
        }

        impl FromValue for $name {
            fn from_value(value: &Value) -> Option<Self> {
                match String::from_value(value)?.as_str() {
                    $($word => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(Self::CHOICES[*self as usize])
            }
        }
    )*};
}

choices! {
    Mode { Auto = "auto", Incremental = "incremental", Full = "full" }
    /// Which other views a refresh takes along.
    Cascade { Downstream = "downstream", Off = "off", Upstream = "upstream", Both = "both" }
    WantedCapture { Auto = "auto", Triggers = "triggers", Snapshot = "snapshot" }
    InputDialect { DuckDb = "duckdb", Spark = "spark" }
    CreateMode { Create = "create", Apply = "apply" }
    /// Each allows what those before it do.
    CastMode { Strict = "strict", Assign = "assign", Explicit = "explicit" }
}

macro_rules! settings {
    ($($constant:ident $name:literal: $ty:ty = $default:literal, $help:literal;)*) => {
        $(pub const $constant: Setting<$ty> = Setting(
            Declaration { name: $name, type_name: <$ty>::SQL, default: $default, choices: <$ty>::CHOICES, help: $help },
            PhantomData,
        );)*
        pub const ALL: &[Declaration] = &[$($constant.0),*];
    };
}

settings! {
    REFRESH_MODE "refresh_mode": Mode = "auto", "Whether a refresh works from the changes, recomputes, or picks the cheaper";
    CASCADE_REFRESH "cascade_refresh": Cascade = "downstream", "Which other views a refresh takes along";
    CAPTURE "capture": WantedCapture = "auto", "How newly tracked tables are captured; it is stored in the file";
    UNIQUE_INDEX "unique_index": bool = "false", "Whether a new grouped view gets a unique index on its keys";
    PROTECT_VIEWS "protect_views": bool = "true", "Whether views follow a rename, and a change of the schema that would break one is refused";
    LOCK_TIMEOUT_MS "lock_timeout_ms": u32 = "600000", "How long a write waits for another session's; 0 is no limit";
    PROFILE_REFRESH "profile_refresh": bool = "false", "Whether each step of a refresh goes to openivm_refresh_profile";
    PROFILE_RETENTION_DAYS "profile_retention_days": u32 = "31", "How long openivm_refresh_profile keeps its rows";
    FILES_PATH "files_path": String = "", "A folder that receives each new view's refresh as SQL";
    INPUT_DIALECT "input_dialect": InputDialect = "duckdb", "The dialect of a view's query";
    CREATE_MODE "create_mode": CreateMode = "create", "Whether CREATE fails, or brings its object up to date, if that exists";
    CAST_MODE "cast_mode": CastMode = "strict", "Which casts a write to a sink may need";
    REWRITE_QUERIES "rewrite_queries": bool = "false", "Whether a query is answered from a view that gives the same rows";
    WARN_STALE "warn_stale": bool = "false", "Whether a query that names a stale view gives a warning; Python's connect() turns it on";
    ADAPTIVE_BACKOFF "adaptive_backoff": bool = "true", "Whether a view that is slower than its interval is refreshed less often";
    DISABLE_DAEMON "disable_daemon": bool = "false", "Whether schedules and triggers stand still";
    JOB_TIMEOUT_SECONDS "job_timeout_seconds": u32 = "3600", "How long the job runner may take for one job; 0 is no limit";
    CLOCK "clock": String = "", "A time that stands in for the machine's clock, for tests and backfills";
    METADATA_CATALOG "metadata_catalog": String = "", "Where a new registry goes: an attached database, a DuckDB file or a PostgreSQL URL";
    METADATA_SCHEMA "metadata_schema": String = "main", "The schema of a new registry";
    METADATA_LEASE_SECONDS "metadata_lease_seconds": u32 = "60", "How long a lease in a PostgreSQL registry lasts unless it is renewed";
}

/// Accepted so that scripts written for the OpenIVM extension run.
pub const EXTENSION_SWITCHES: [&str; 14] = [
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
pub const RESULT_SETTINGS: [&str; 10] = [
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

pub fn setting_names() -> impl Iterator<Item = String> {
    ALL.iter().map(Declaration::full_name)
}

pub fn register(connection: &Connection) -> DbResult<()> {
    for own in ALL {
        connection.register_setting(&own.full_name(), own.type_name, own.default, own.help)?;
    }
    let help = "A switch of the OpenIVM extension, without effect";
    EXTENSION_SWITCHES
        .iter()
        .try_for_each(|name| connection.register_setting(&format!("openivm_{name}"), "VARCHAR", "", help))
}

pub fn result_settings(connection: &Link) -> DbResult<BTreeMap<String, String>> {
    RESULT_SETTINGS.iter().map(|name| Ok(((*name).to_owned(), connection.setting(name)?))).collect()
}

/// The values of our settings, for another session to adopt.
pub fn own_settings(connection: &Link) -> Vec<(String, String)> {
    setting_names().filter_map(|name| Some((name.clone(), connection.setting(&name).ok()?))).collect()
}

pub fn adopt_settings(connection: &Link, settings: &[(String, String)]) -> DbResult<()> {
    settings.iter().try_for_each(|(name, value)| connection.set(name, value))
}

/// For this session alone: most of these settings would else change for all sessions.
fn set_result_setting(connection: &Connection, name: &str, value: &str) -> DbResult<()> {
    // DuckDB looks a collation up in a transaction. A statement always has one, but cannot run in one that has failed.
    let by_statement = || connection.execute(&format!("SET SESSION {name} = {}", literal(value)));
    match (name == "default_collation").then(by_statement) {
        Some(Err(error)) if error.is_interrupt() => by_statement().and(Err(error)),
        Some(Ok(_)) => Ok(()),
        _ => connection.set_for_session(name, value),
    }
}

/// Runs `work` with some settings changed.
pub fn with_settings<T, E: From<DbError>>(
    connection: &Connection,
    settings: &BTreeMap<String, String>,
    work: impl FnOnce() -> std::result::Result<T, E>,
) -> std::result::Result<T, E> {
    let mut restore = Vec::new();
    let applied = settings.iter().try_for_each(|(name, value)| {
        let present = connection.setting(name)?;
        if present != *value {
            // DuckDB resets these two to the system's value, and not to the instance's.
            let was_own = ["TimeZone", "Calendar"].contains(&name.as_str()) || connection.has_own_setting(name)?;
            set_result_setting(connection, name, value)?;
            restore.push((name, present, was_own));
        }
        Ok::<(), DbError>(())
    });
    let result = applied.map_err(E::from).and_then(|()| work());
    let restored = restore.into_iter().try_for_each(|(name, value, was_own)| {
        let set = set_result_setting(connection, name, &value);
        if !was_own {
            connection.give_up_own_setting(name);
        }
        set
    });
    result.and_then(|value| restored.map(|()| value).map_err(E::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_lists_the_settings_as_they_are_declared() {
        const HEADER: &str = "| Setting | Default | Values | Meaning |\n|---|---|---|---|\n";
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference.md");
        let row = |own: &Declaration| {
            let values = if own.choices.is_empty() { &[own.type_name] } else { own.choices };
            let default = if own.default.is_empty() { "empty".to_owned() } else { format!("`{}`", own.default) };
            format!("| `{}` | {default} | `{}` | {} |\n", own.name, values.join("`, `"), own.help)
        };
        let page = std::fs::read_to_string(path).unwrap();
        let (before, rest) = page.split_once(HEADER).unwrap();
        let after = rest.split_once("\n\n").unwrap().1;
        let current = format!("{before}{HEADER}{}\n{after}", ALL.iter().map(row).collect::<String>());
        if std::env::var_os("OPENIVM_RECORD").is_some() {
            std::fs::write(path, &current).unwrap();
        }
        assert!(page == current, "docs/reference.md is stale: run OPENIVM_RECORD=1 cargo test");
    }
}
