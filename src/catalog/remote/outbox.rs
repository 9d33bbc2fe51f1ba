//! A transaction writes one database only. So what is meant for a registry elsewhere commits with the data, in an
//! outbox, and is delivered afterwards, once.

use chrono::{TimeDelta, Utc};

use crate::catalog::format::{from_json, system_table, to_json};
use crate::catalog::store::Store;
use crate::db::{DbResult, Queryable, Value, params, with_constants};
use crate::sql::{list, literal};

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

    /// Empties the outbox into the registry. No transaction may be open, and no other session may be delivering.
    pub fn deliver(&mut self, home: &str) -> DbResult<()> {
        let (connection, outbox) = (self.connection, system_table(home, "openivm_outbox"));
        let waiting: Vec<(String, String)> =
            connection.all(&format!("SELECT id, statement FROM {outbox} ORDER BY position"), &[])?;
        if waiting.is_empty() {
            return Ok(());
        }
        let (registry, now) = (self.registry(home)?, Utc::now());
        let (delivered, ids) = (registry.table("openivm_delivered"), list(&waiting, |(id, _)| literal(id)));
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
