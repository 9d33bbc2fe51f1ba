//! `INSERT` into a topic's table sends records. The table gets its rows when it next reads the topic.

use compiler::sql::{identifier, list};
use compiler::syntax::{Write, tokens};
use engine::error::{Error, Result};
use engine::transaction::Writer;

use super::catalog::Topic;
use super::output::follow_written_topic;
use super::sink::leave_rows;

const ROWS: &str = "temp.main.openivm_to_send";

/// Gives the number of rows. Any other write is refused.
pub fn insert_into_topic(tx: &mut Writer, sql: &str, write: &Write, topic: &Topic) -> Result<u64> {
    let only = write.targets.first().filter(|target| write.targets.len() == 1 && target.only_appends());
    let inserted = only.and_then(|target| target.inserted.as_ref());
    let Some(inserted) = inserted.filter(|own| tokens(&sql[own.source.end..]).all(|token| token.is(";"))) else {
        return Err(Error::new(format!("{} is a Kafka topic, and takes no write but a plain INSERT", topic.table)));
    };
    let columns = match list(&inserted.columns, |name| identifier(name)) {
        _ if inserted.by_name => "BY NAME".to_owned(),
        none if none.is_empty() => none,
        names => format!("({names})"),
    };
    let start = format!("{} INSERT INTO {ROWS} {columns} ", &sql[write.prefix.clone()]);
    follow_written_topic(tx, topic, None)?;
    tx.atomically(|tx| {
        let table = topic.table.sql(&topic.home);
        tx.connection().execute(&format!("CREATE OR REPLACE TEMP TABLE {ROWS} AS FROM {table} LIMIT 0"))?;
        let rows = tx.run_as_typed(&format!("{start}{}", &sql[inserted.source.clone()]));
        let rows = rows.map_err(|error| error.shifted(start.len(), inserted.source.start))?.count()?;
        leave_rows(&mut tx.store()?, topic, ROWS)?;
        tx.connection().execute(&format!("DROP TABLE {ROWS}"))?;
        Ok(rows)
    })
}
