//! `SET` and `RESET` of our settings.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};

use compiler::syntax::tokens;
use db::{Connection, ErrorClass, FromValue, Queryable, Value, params};

use crate::catalog::{Property, Time, parse_time};
use crate::error::{Error, Result};
use crate::settings::{self, Declaration, EXTENSION_SWITCHES, WantedCapture, setting_names};
use crate::transaction::{Caller, ReadTransaction, Writer};

pub fn load_stored_settings(tx: &mut ReadTransaction) -> Result<()> {
    if tx.catalog()?.homes().next().is_some() {
        let (home, connection) = (tx.database_name(), tx.connection());
        let stored = tx.catalog()?.property(&home, Property::DefaultCapture);
        stored.iter().try_for_each(|capture| connection.set(&settings::CAPTURE.0.full_name(), capture))?;
    }
    Ok(())
}

/// Due before a statement that may change what the session's later ones mean.
pub fn note_setting(tx: &mut Caller, sql: &str) {
    static LAST: AtomicU64 = AtomicU64::new(0);
    // A computed value may differ from one session to the next, and a rollback may undo a setting.
    let is_unique = tx.in_transaction() || tokens(sql).any(|token| token.is_any(&["(", "$"]));
    let mut hasher = DefaultHasher::new();
    (tx.client.settings_hash, sql, is_unique.then(|| LAST.fetch_add(1, Ordering::Relaxed))).hash(&mut hasher);
    tx.client.settings_hash = hasher.finish();
}

/// `name` lacks its prefix, and stands at `position` of the statement.
pub fn set(tx: &mut ReadTransaction, sql: &str, name: &str, position: usize) -> Result<()> {
    let full_name = format!("openivm_{name}");
    if EXTENSION_SWITCHES.contains(&name) {
        if !std::mem::replace(&mut tx.client.told_of_switches, true) {
            tx.note(format!("{full_name} and the OpenIVM extension's other tuning switches do nothing here"));
        }
        return tx.run_as_typed(sql).map(drop);
    }
    let Some(setting) = settings::ALL.iter().find(|setting| setting.name == name) else {
        let names: Vec<String> = setting_names().collect();
        let error = Error::catalog(format!("there is no setting {full_name}; the settings are {}", names.join(", ")));
        return Err(error.at(position).suggesting(&full_name, names.iter().map(String::as_str)));
    };
    let (connection, expected) = (tx.connection(), setting.expected());
    let before = connection.setting(&full_name)?;
    tx.run_as_typed(sql).map_err(|error| error.context(format_args!("cannot set {full_name} ({expected})")))?;
    let value = connection.setting_value(&full_name)?;
    match checked(connection, setting, &value)? {
        Ok(tidied) => tidied.iter().try_for_each(|text| connection.set(&full_name, text))?,
        Err(expected) => {
            connection.set(&full_name, &before)?;
            let given = String::from_value(&value).map_or("NULL".to_owned(), |text| format!("'{text}'"));
            return Err(Error::of_class(
                ErrorClass::InvalidInput,
                format!("{full_name} cannot be {given}: {expected}"),
            )
            .at(position));
        }
    }
    if name == settings::METADATA_CATALOG.0.name {
        tx.allow_password_for(&connection.setting(&full_name)?);
    }
    Ok(())
}

/// The default capture is a property of the database too.
pub fn store_default_capture(tx: &mut Writer) -> Result<()> {
    if tx.database.is_read_only() {
        return Ok(());
    }
    let (home, wanted) = (tx.database_name(), settings::CAPTURE.get(tx.link())?);
    let stored = (wanted != WantedCapture::Auto).then(|| wanted.to_string());
    tx.atomically(|tx| Ok(tx.store()?.set_property(&home, Property::DefaultCapture, stored.as_deref())?))
}

/// The form in which a value is kept, if that is another one; or what the setting takes instead.
fn checked(
    connection: &Connection,
    setting: &Declaration,
    value: &Value,
) -> Result<std::result::Result<Option<String>, String>> {
    Ok(match value {
        Value::Null => Err(setting.expected()),
        Value::Text(text) if !setting.choices.is_empty() => {
            let word = text.to_ascii_lowercase();
            if setting.choices.contains(&word.as_str()) { Ok(Some(word)) } else { Err(setting.expected()) }
        }
        Value::Text(text) if setting.name == settings::CLOCK.0.name && !text.is_empty() => {
            let time = connection.one::<Value>("SELECT TRY_CAST($1 AS TIMESTAMPTZ)", &params![text])?;
            let in_utc = Time::from_value(&time)
                .map(|time| time.naive_utc().to_string())
                .filter(|text| parse_time(text).is_some());
            in_utc.map(Some).ok_or_else(|| "it takes a time such as '2030-01-31 12:00:00+00'".to_owned())
        }
        _ => Ok(None),
    })
}
