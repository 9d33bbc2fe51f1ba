//! Brings the table in PostgreSQL up to date: by a transaction for each batch that it lacks, or else by loading it anew.
//!
//! The table `openivm_published` beside it has the token of its last batch, which changes in the same transaction. So a
//! batch is applied once, whenever either side is killed.

use compiler::sql::{identifier, list, qualified};
use db::{Connection, DbError, DbResult, Queryable, params};
use engine::catalog::{Outgoing, View};
use engine::connector::Server;

use super::sink::{columns_of_plan, key_of};
use super::types::{as_json, in_postgres};

/// About so much JSON goes into one statement.
const STATEMENT_BYTES: usize = 4 << 20;

pub struct Table<'a> {
    server: &'a dyn Server,
    view: &'a View,
    /// As SQL.
    name: String,
    bare_name: &'a str,
    progress: String,
    /// Each with its type in DuckDB.
    columns: Vec<(String, String)>,
    key: Vec<String>,
}

/// Rows that are waiting for a statement of one kind.
#[derive(Default)]
struct Step {
    op: String,
    rows: String,
    count: i64,
}

impl<'a> Table<'a> {
    pub fn of(server: &'a dyn Server, view: &'a View, name: &'a [String]) -> DbResult<Self> {
        let (plan, mut parts) = (view.plan()?, name.iter().map(String::as_str).collect::<Vec<&str>>());
        let (columns, name, bare_name) = (columns_of_plan(&plan), qualified(&parts), parts.pop().unwrap_or_default());
        let key = key_of(&plan).into_iter().map(|position| identifier(&columns[position].0)).collect();
        let progress = qualified(&[parts, vec!["openivm_published"]].concat());
        Ok(Self { server, view, name, bare_name, progress, columns, key })
    }

    /// The token of its last batch, and its definition if openivm created it; `None` if openivm never wrote it.
    fn progress(&self) -> DbResult<Option<(String, Option<String>)>> {
        let query = format!("SELECT token, definition FROM {} WHERE table_name = $1 FOR UPDATE", self.progress);
        match self.server.has_table(&self.name)? && self.server.has_table(&self.progress)? {
            true => self.server.first(&query, &params![self.bare_name]),
            false => Ok(None),
        }
    }

    /// Why the table must not be loaded, if it holds someone else's rows.
    pub fn obstacle(&self) -> DbResult<Option<String>> {
        let is_taken = self.server.has_table(&self.name)?
            && self.progress()?.is_none()
            && self.server.one(&format!("SELECT EXISTS (SELECT FROM {})", self.name), &[])?;
        Ok(is_taken
            .then(|| format!("the table {} in PostgreSQL has rows that openivm did not publish", self.bare_name)))
    }

    fn definition(&self) -> String {
        let columns = list(&self.columns, |(name, ty)| format!("{} {}", identifier(name), in_postgres(ty)));
        if self.key.is_empty() { columns } else { format!("{columns}, UNIQUE ({})", self.key.join(", ")) }
    }

    fn listed(&self, prefix: &str) -> String {
        list(&self.columns, |(name, _)| format!("{prefix}{}", identifier(name)))
    }

    /// Applies the batches that the table lacks. False if that does not make it equal the view.
    pub fn catch_up(&self, connection: &Connection, outgoing: &Outgoing) -> DbResult<bool> {
        let Some((mut reached, definition)) = self.progress()? else { return Ok(false) };
        if definition.is_some_and(|own| own != self.definition()) {
            return Ok(false);
        }
        let (mut changes, mut step) = (outgoing.read(connection, 0, outgoing.position)?, None::<Step>);
        while let Some(rows) = changes.next_text(&[])? {
            for row in 0..rows.len() {
                let [follows, token, op, key, value] =
                    [0, 1, 2, 3, 4].map(|column| rows.get(row, column).unwrap_or("null"));
                if follows == reached {
                    self.commit(step.replace(Step::default()))?;
                    self.begin(follows, token)?;
                    token.clone_into(&mut reached);
                }
                if let Some(step) = step.as_mut().filter(|_| token == reached) {
                    self.add(step, op, key, value)?;
                }
            }
        }
        self.commit(step).map(|()| reached == outgoing.token)
    }

    fn begin(&self, follows: &str, token: &str) -> DbResult<()> {
        self.server.run("BEGIN")?;
        let update =
            format!("UPDATE {} SET token = $3 WHERE table_name = $1 AND token = $2 RETURNING 1", self.progress);
        match self.server.query(&update, &params![self.bare_name, follows, token])?.is_empty() {
            true => Err(DbError::other(format!("another process has just published to {}", self.bare_name))),
            false => Ok(()),
        }
    }

    fn commit(&self, step: Option<Step>) -> DbResult<()> {
        step.map_or(Ok(()), |step| self.apply(step).and_then(|()| self.server.run("COMMIT")))
    }

    fn add(&self, step: &mut Step, op: &str, key: &str, value: &str) -> DbResult<()> {
        if step.op != op || step.rows.len() >= STATEMENT_BYTES {
            self.apply(std::mem::replace(step, Step { op: op.to_owned(), ..Step::default() }))?;
        }
        step.rows.extend([if step.count == 0 { "[" } else { ",[" }, key, ",", value, "]"]);
        step.count += 1;
        Ok(())
    }

    fn apply(&self, Step { op, rows, count }: Step) -> DbResult<()> {
        let (table, all) = (&self.name, self.listed(""));
        let given = |parts: &[(&str, u8)]| {
            let record = |(name, part): &(&str, u8)| {
                format!("json_populate_record(NULL::{table}, given.pair -> {part}) AS {name}")
            };
            format!("json_array_elements($1::json) AS given(pair), {}", list(parts, record))
        };
        let each_key =
            |text: fn(&String) -> String, joint: &str| self.key.iter().map(text).collect::<Vec<String>>().join(joint);
        let same_key = each_key(|name| format!("own.{name} = gone.{name}"), " AND ");
        let statement = match op.as_str() {
            _ if count == 0 => return Ok(()),
            "insert" => format!("INSERT INTO {table} ({all}) SELECT {} FROM {}", self.listed("come."), given(&[("come", 1)])),
            "delete" => format!("DELETE FROM {table} AS own USING {} WHERE {same_key}", given(&[("gone", 0)])),
            "update" => format!(
                "UPDATE {table} AS own SET ({all}) = ROW({}) FROM {} WHERE {same_key}",
                self.listed("come."),
                given(&[("gone", 0), ("come", 1)])
            ),
            // Rows as text can be joined by a hash, also where they hold NULL.
            _ => format!(
                "DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT id FROM (
                   SELECT own.ctid AS id, counted.copies, row_number() OVER (PARTITION BY counted.whole) AS nth
                   FROM {table} AS own JOIN (SELECT ROW({})::text AS whole, count(*) AS copies FROM {} GROUP BY 1) AS counted
                   ON ROW({})::text = counted.whole AND ({}{})) AS found WHERE nth <= copies))",
                self.listed("gone."),
                given(&[("gone", 0)]),
                self.listed("own."),
                each_key(|name| format!("own.{name} IS NULL OR "), ""),
                self.key.is_empty(),
            ),
        };
        let counting = format!("WITH written AS ({statement} RETURNING 1) SELECT count(*) FROM written");
        match self.server.one::<i64>(&counting, &params![format!("[{rows}]")])? {
            written if written == count => Ok(()),
            _ => Err(DbError::other(format!("the rows of {} were changed by someone else", self.bare_name))),
        }
    }

    /// Replaces all its rows by the view's, in one transaction. The connection must see the view as of `outgoing`.
    pub fn load(&self, connection: &Connection, outgoing: &Outgoing) -> DbResult<()> {
        let (Self { server, name, progress, .. }, wanted) = (self, self.definition());
        server.run("BEGIN")?;
        self.obstacle()?.map_or(Ok(()), |obstacle| Err(DbError::other(obstacle)))?;
        if !self.server.has_table(progress)? {
            server
                .run(&format!("CREATE TABLE {progress} (table_name text PRIMARY KEY, token text, definition text)"))?;
        }
        let create = format!("CREATE TABLE {name} ({wanted})");
        let (statement, definition) = match self.progress()?.and_then(|(_, definition)| definition) {
            _ if !self.server.has_table(name)? => (create, Some(wanted)),
            Some(own) if own != wanted => (format!("DROP TABLE {name}; {create}"), Some(wanted)),
            // Unlike TRUNCATE, this lets readers go on.
            own => (format!("DELETE FROM {name}"), own),
        };
        server.run(&statement)?;
        let upsert = format!(
            "INSERT INTO {progress} VALUES ($1, $2, $3) ON CONFLICT (table_name) DO UPDATE SET token = $2, definition = $3"
        );
        server.query(&upsert, &params![self.bare_name, &outgoing.token, definition])?;
        let all = format!("SELECT {} FROM {}", as_json(&self.columns, identifier), self.view.rows(&*self.view.plan()?));
        let (mut results, mut step) = (connection.start(&all)?, Step::default());
        while let Some(rows) = results.next_text(&[])? {
            (0..rows.len())
                .try_for_each(|row| self.add(&mut step, "insert", "null", rows.get(row, 0).unwrap_or("null")))?;
        }
        self.commit(Some(step))
    }
}
