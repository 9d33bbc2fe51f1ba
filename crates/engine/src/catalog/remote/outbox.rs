//! A transaction writes one database only. So what is meant for a registry elsewhere commits with the data, in an
//! outbox, and is delivered afterwards, once.

use std::collections::BTreeMap;

use chrono::{TimeDelta, Utc};
use compiler::sql::{list, literal};
use db::{DbError, DbResult, ErrorClass, Queryable, Value, params};

use super::constants::with_constants;
use crate::catalog::format::{from_json, to_json};
use crate::catalog::own_table;
use crate::catalog::store::Store;

/// A statement's id, and its pieces as JSON.
type Waiting = (String, String);

/// Tells a failure that is about a statement's values from any other.
fn refusal(outcome: DbResult<()>) -> DbResult<Option<DbError>> {
    match outcome {
        Err(error) if error.class == ErrorClass::Constraint => Ok(Some(error)),
        other => other.map(|()| None),
    }
}

impl<Access> Store<'_, Access> {
    /// Empties the outbox into the registry, and says what that refused. No transaction may be open, and no other
    /// session may be delivering.
    pub fn deliver(&mut self, home: &str) -> DbResult<Vec<String>> {
        let query = format!("SELECT id, statement FROM {} ORDER BY position", own_table(home, "openivm_outbox"));
        let waiting: Vec<Waiting> = self.connection.all(&query, &[])?;
        if waiting.is_empty() || refusal(self.deliver_all(home, &waiting))?.is_none() {
            return Ok(Vec::new());
        }
        // One statement that the server will never take must not hold up the others for ever.
        let (mut refusals, mut stand_ins) = (Vec::new(), BTreeMap::new());
        for (id, statement) in waiting {
            let Some(reason) = refusal(self.deliver_all(home, &[(id.clone(), statement.clone())]))? else { continue };
            let storable =
                statement.chars().map(|c| self.storable(home, c, &mut stand_ins)).collect::<DbResult<String>>()?;
            refusals.push(match refusal(self.deliver_all(home, &[(id.clone(), storable)]))? {
                None => format!("the registry has ? in place of characters that it cannot store: {reason}"),
                Some(reason) => {
                    let delete = format!("DELETE FROM {} WHERE id = $1", own_table(home, "openivm_outbox"));
                    self.connection.write(&delete, &params![id])?;
                    format!("the registry refused a change, and goes on without it: {reason}")
                }
            });
        }
        refusals.dedup();
        Ok(refusals)
    }

    /// The character itself if the registry's encoding has it, and else `?`.
    fn storable(&mut self, home: &str, character: char, known: &mut BTreeMap<char, char>) -> DbResult<char> {
        if !character.is_ascii() && !known.contains_key(&character) {
            let tried = self.registry(home)?.query("SELECT $1", &params![character.to_string()]);
            known.insert(character, refusal(tried.map(drop))?.map_or(character, |_| '?'));
        }
        Ok(known.get(&character).copied().unwrap_or(character))
    }

    /// All or none.
    fn deliver_all(&mut self, home: &str, waiting: &[Waiting]) -> DbResult<()> {
        let (connection, outbox) = (self.connection, own_table(home, "openivm_outbox"));
        let (registry, now) = (self.registry(home)?, Utc::now());
        let (delivered, ids) = (registry.table("openivm_delivered"), list(waiting, |(id, _)| literal(id)));
        let had: Vec<String> = registry.all(&format!("SELECT id FROM {delivered} WHERE id IN ({ids})"), &[])?;
        let forget = format!("DELETE FROM {delivered} WHERE delivered_at < $1 AND id NOT IN ({ids})");
        let mut statements = vec![with_constants(&forget, &params![now - TimeDelta::days(1)])];
        for (id, pieces) in waiting.iter().filter(|(id, _)| !had.contains(id)) {
            statements.push(from_json::<Vec<String>>(pieces, "outbox")?.join(&registry.table("")));
            statements.push(with_constants(&format!("INSERT INTO {delivered} VALUES ($1, $2)"), &params![id, now]));
        }
        registry.commit(&statements)?;
        connection.execute(&format!("DELETE FROM {outbox} WHERE id IN ({ids})")).map(drop)
    }
}

impl Store<'_> {
    /// The statement is stored in pieces, since the SQL name of the registry's schema is known only on delivery.
    pub(in crate::catalog) fn add_to_outbox(
        &mut self,
        home: &str,
        table: &str,
        statement: &str,
        parameters: &[Value],
    ) -> DbResult<()> {
        let piece = |(n, piece): (usize, &str)| if n == 0 { String::new() } else { table.to_owned() } + &with_constants(piece, parameters);
        let pieces: Vec<String> = statement.split('#').enumerate().map(piece).collect();
        self.remote.undelivered.insert(home.to_owned());
        let insert = "INSERT INTO # SELECT coalesce(max(position), 0) + 1, uuid(), $1 FROM #";
        self.write(home, "openivm_outbox", insert, &params![to_json(&pieces)])
    }
}
