//! PostgreSQL's settings, which drivers send and ask for. The others go to DuckDB.

use std::collections::BTreeMap;
use std::time::Duration;

use compiler::sql::{identifier, literal};
use engine::session::Session;

use crate::failure::{BAD_VALUE, Failure, Served};
use crate::login::User;
use crate::supervisor::Limits;
use crate::{public, zone};

/// Drivers choose their catalog queries by it.
pub const SERVER_VERSION: &str = "15.0";

/// A name, its value, and the starts of the other spellings that it may be set to. None of them changes anything.
const FIXED: [(&str, &str, &str); 21] = [
    ("server_version", SERVER_VERSION, ""),
    ("server_version_num", "150000", ""),
    ("server_encoding", "UTF8", ""),
    ("client_encoding", "UTF8", "utf-8,'utf,unicode,sql_ascii,auto"),
    ("DateStyle", "ISO, MDY", "iso"),
    ("IntervalStyle", "postgres", ""),
    ("integer_datetimes", "on", ""),
    ("standard_conforming_strings", "on", "true"),
    ("bytea_output", "hex", ""),
    ("is_superuser", "off", ""),
    ("in_hot_standby", "off", ""),
    ("max_identifier_length", "255", ""),
    ("lc_collate", "C", ""),
    ("lc_ctype", "C", ""),
    ("role", "none", ""),
    ("check_function_bodies", "on", "true,off,false"),
    ("escape_string_warning", "off", "on,true,false"),
    ("max_index_keys", "32", ""),
    ("default_table_access_method", "heap", ""),
    ("transaction_isolation", "repeatable read", "read"),
    ("default_transaction_isolation", "repeatable read", "read"),
];

/// These are kept, and mean nothing here.
const KEPT: [(&str, &str); 8] = [
    ("application_name", ""),
    ("client_min_messages", "notice"),
    ("extra_float_digits", "1"),
    ("jit", "off"),
    ("lc_messages", "C"),
    ("row_security", "on"),
    ("synchronous_commit", "on"),
    ("work_mem", "4MB"),
];

const STATEMENT_TIMEOUT: &str = "statement_timeout";
const IDLE_TIMEOUT: &str = "idle_in_transaction_session_timeout";
/// It is among the values only while it is an offset, which DuckDB spells otherwise.
const TIME_ZONE: &str = "timezone";
const READ_ONLY: &str = "default_transaction_read_only";

/// A client is told of these when it connects, and when they change.
const REPORTED: [&str; 13] = [
    "server_version",
    "server_encoding",
    "client_encoding",
    "DateStyle",
    "IntervalStyle",
    "integer_datetimes",
    "standard_conforming_strings",
    "is_superuser",
    "in_hot_standby",
    "session_authorization",
    "application_name",
    READ_ONLY,
    "TimeZone",
];

pub struct Settings {
    /// By their names in lower case.
    pub values: BTreeMap<String, String>,
    /// The name of the database that the client connected to, which may be any.
    pub database: String,
    /// What `RESET` goes back to, for each that was changed. DuckDB's are among them.
    before_session: BTreeMap<String, String>,
    /// What the transaction's end goes back to, for each that `SET LOCAL` changed.
    before_local: BTreeMap<String, String>,
    /// What its rollback goes back to.
    before_transaction: BTreeMap<String, String>,
    reported: BTreeMap<&'static str, String>,
    limits: Limits,
}

/// Without a unit it counts milliseconds.
fn duration(text: &str) -> Option<Duration> {
    text.parse().map(Duration::from_millis).ok().or_else(|| humantime::parse_duration(text).ok())
}

/// PostgreSQL's default schema is `public`, and DuckDB's is `main`.
fn search_path(session: &mut Session, given: &str) -> Served<String> {
    let has_public = !public::is_free(session)?;
    let entries = given.split(',').map(str::trim).filter_map(|entry| match entry.trim_matches('"') {
        "$user" | "pg_catalog" | "pg_temp" => None,
        "public" => Some(if has_public { entry } else { "main" }),
        _ => Some(entry),
    });
    Ok(entries.collect::<Vec<&str>>().join(","))
}

impl Settings {
    pub fn new(user: User, limits: Limits) -> Self {
        let millis = |limit: Duration| limit.as_millis().to_string();
        let (statement, idle) = (millis(limits.statement), millis(limits.idle));
        let own = [
            (STATEMENT_TIMEOUT, &*statement),
            (IDLE_TIMEOUT, &idle),
            (READ_ONLY, "off"),
            ("transaction_read_only", "off"),
            ("session_authorization", user.name()),
        ];
        let all = FIXED.iter().map(|(name, value, _)| (*name, *value)).chain(KEPT).chain(own);
        let values = all.map(|(name, value)| (name.to_ascii_lowercase(), value.to_owned())).collect();
        Self {
            values,
            database: String::new(),
            before_session: BTreeMap::new(),
            before_local: BTreeMap::new(),
            before_transaction: BTreeMap::new(),
            reported: BTreeMap::new(),
            limits,
        }
    }

    /// `name` is in lower case.
    pub fn get(&self, session: &Session, name: &str) -> Option<String> {
        match name {
            "lock_timeout" => self.get(session, "openivm_lock_timeout_ms"),
            "search_path" | "schema" => session.user_search_path().ok(),
            TIME_ZONE => {
                let present = session.link().setting(name).ok()?;
                let given =
                    self.values.get(name).filter(|given| zone::with_other_sign(given).as_ref() == Some(&present));
                Some(given.cloned().or_else(|| zone::with_other_sign(&present)).unwrap_or(present))
            }
            _ => self.values.get(name).cloned().or_else(|| session.link().setting(name).ok()),
        }
    }

    pub fn statement_limit(&self) -> Duration {
        duration(&self.values[STATEMENT_TIMEOUT]).unwrap_or_default()
    }

    pub fn idle_limit(&self) -> Duration {
        duration(&self.values[IDLE_TIMEOUT]).unwrap_or_default()
    }

    pub fn is_read_only(&self) -> bool {
        self.values[READ_ONLY] == "on"
    }

    /// Without a value it resets.
    pub fn set(&mut self, session: &mut Session, name: &str, value: Option<&str>, is_local: bool) -> Served<()> {
        let before = self.get(session, name);
        let original = self.before_session.get(name).or(before.as_ref()).cloned();
        self.store(session, name, value.or(original.as_deref()).unwrap_or_default())?;
        if let Some(before) = before {
            self.before_session.entry(name.to_owned()).or_insert_with(|| before.clone());
            self.before_transaction.entry(name.to_owned()).or_insert_with(|| before.clone());
            match is_local {
                true => drop(self.before_local.entry(name.to_owned()).or_insert(before)),
                false => drop(self.before_local.remove(name)),
            }
        }
        Ok(())
    }

    fn store(&mut self, session: &mut Session, name: &str, value: &str) -> Served<()> {
        let (refusal, lower) = (
            |why: &str| Failure::new(BAD_VALUE, format!("{name} cannot be '{value}': {why}")),
            value.to_ascii_lowercase(),
        );
        let time = || duration(value).ok_or_else(|| refusal("it takes milliseconds, or a time such as '30s'"));
        if let Some((_, fixed, spellings)) = FIXED.iter().find(|(own, ..)| own.eq_ignore_ascii_case(name)) {
            let is_same = value.eq_ignore_ascii_case(fixed)
                || spellings.split_terminator(',').any(|start| lower.starts_with(start));
            return if is_same { Ok(()) } else { Err(refusal(&format!("this server has only '{fixed}'"))) };
        }
        let mut in_duckdb = |name: &str, value: &str| {
            let set = session.execute(&format!("SET SESSION {} = {}", identifier(name), literal(value)));
            set.map_err(|error| Failure::from(error).without_position())
        };
        let stored = match name {
            // A client can only shorten the server's limits.
            STATEMENT_TIMEOUT | IDLE_TIMEOUT => {
                let limit = if name == IDLE_TIMEOUT { self.limits.idle } else { self.limits.statement };
                [time()?, limit]
                    .into_iter()
                    .filter(|time| !time.is_zero())
                    .min()
                    .unwrap_or_default()
                    .as_millis()
                    .to_string()
            }
            READ_ONLY => if ["on", "true", "yes", "1"].contains(&lower.as_str()) { "on" } else { "off" }.to_owned(),
            TIME_ZONE if zone::is_misread(value) => {
                return Err(refusal("it takes a name such as 'Europe/Paris', or an offset such as 'GMT-05:30'"));
            }
            TIME_ZONE => {
                let given = zone::of_hours(value).unwrap_or_else(|| value.to_owned());
                let Some(offset) = zone::with_other_sign(&given) else {
                    return in_duckdb(name, value).map(|()| drop(self.values.remove(name)));
                };
                in_duckdb(name, &offset).map(|()| given)?
            }
            "session_authorization" if value == self.values[name] => return Ok(()),
            "session_authorization" => return Err(refusal("connect as that user instead")),
            "lock_timeout" => return in_duckdb("openivm_lock_timeout_ms", &time()?.as_millis().to_string()),
            "search_path" | "schema" => {
                return search_path(session, value)
                    .and_then(|path| Ok(session.execute(&format!("SET search_path = {}", literal(&path)))?))
                    .map_err(Failure::without_position);
            }
            _ if KEPT.iter().any(|(own, _)| *own == name) => value.chars().filter(|c| *c != '\0').take(255).collect(),
            _ => return in_duckdb(name, value),
        };
        self.values.insert(name.to_owned(), stored);
        Ok(())
    }

    /// What the client sent when it connected is what `RESET` goes back to.
    pub fn keep_as_defaults(&mut self) {
        self.before_session.clear();
        self.before_transaction.clear();
    }

    pub fn reset_all(&mut self, session: &mut Session) -> Served<()> {
        std::mem::take(&mut self.before_session).iter().try_for_each(|(name, value)| self.store(session, name, value))
    }

    pub fn end_transaction(&mut self, session: &mut Session, has_committed: bool) -> Served<()> {
        let (local, all) = (std::mem::take(&mut self.before_local), std::mem::take(&mut self.before_transaction));
        if has_committed { local } else { all }.iter().try_for_each(|(name, value)| self.store(session, name, value))
    }

    /// Those that the client has not been told yet.
    pub fn news(&mut self, session: &Session) -> Vec<(String, String)> {
        // A statement that only DuckDB could read may have set another zone.
        if self.values.get(TIME_ZONE).is_some_and(|given| Some(given) != self.get(session, TIME_ZONE).as_ref()) {
            self.values.remove(TIME_ZONE);
        }
        let present = REPORTED.map(|name| (name, self.get(session, &name.to_ascii_lowercase()).unwrap_or_default()));
        let changed = present
            .into_iter()
            .filter(|(name, value)| self.reported.insert(name, value.clone()).as_ref() != Some(value));
        changed.map(|(name, value)| (name.to_owned(), value)).collect()
    }
}
