//! A connection, whose statements see the functions that their author means.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::Arc;

use duckdb::arrow::array::{RecordBatch, RecordBatchIterator};

use super::arrow::import;
use super::collection::Collection;
use super::error::{DbError, DbResult};
use super::frames::{FindFrame, Frames};
use super::handle::Statement;
use super::instance::Instance;
use super::link::Link;
use super::repeated::KeptStatements;
use super::resolution::{Author, Resolution, TemporaryMacro};
use super::result::Results;
use super::row::{Queryable, Row};
use super::types::Field;
use super::value::Value;

pub struct Connection {
    // These three hold memory of the link's database, and so go before it.
    pub(super) kept: RefCell<KeptStatements>,
    pub(super) frames: Frames,
    link: Link,
    resolution: Resolution,
}

impl Deref for Connection {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

impl Queryable for Connection {
    fn query(&self, sql: &str, parameters: &[Value]) -> DbResult<Vec<Row>> {
        self.link.start(&self.prepare(sql)?, parameters)?.into_rows()
    }
}

impl Connection {
    pub fn new(instance: &Arc<Instance>) -> DbResult<Self> {
        Ok(Self {
            kept: RefCell::default(),
            link: Link::new(instance)?,
            resolution: Resolution::default(),
            frames: Frames::default(),
        })
    }

    /// Parses a statement, and readies the connection to run it.
    pub(super) fn prepare(&self, sql: &str) -> DbResult<Statement<'_>> {
        let statement = self.link.parse(sql)?;
        self.link.make_way_for(&statement, sql)?;
        self.resolve_names().map(|()| statement)
    }

    pub(super) fn resolve_names(&self) -> DbResult<()> {
        self.resolution.apply(&self.link)
    }

    /// Runs `work`, in which nothing creates a macro or a type. With `has_none` there are none so far either, and our
    /// statements can keep the user's search path.
    pub fn knowing_macros<T>(&self, has_none: bool, work: impl FnOnce() -> T) -> T {
        let outer = self.resolution.has_no_macros.replace(has_none);
        let value = work();
        self.resolution.has_no_macros.set(outer);
        value
    }

    /// Starts one statement. It has no lasting effect until its results are read to the end.
    pub fn start(&self, sql: &str) -> DbResult<Results<'_>> {
        super::Scope::plain(self).start(sql)
    }

    /// Runs one statement, and gives the number of rows that it wrote.
    pub fn execute(&self, sql: &str) -> DbResult<u64> {
        self.start(sql)?.count()
    }

    /// The columns that a statement would give. Nothing runs, and a failure leaves the transaction usable.
    pub fn describe(&self, sql: &str) -> DbResult<Vec<Field>> {
        self.link.bind(&self.prepare(sql)?)
    }

    /// The same, and its parameters.
    pub fn describe_with_parameters(&self, sql: &str) -> DbResult<[Vec<Field>; 2]> {
        self.link.bind_with_parameters(&self.prepare(sql)?)
    }

    /// An error of [`Self::describe`] with its position, which costs any open transaction its life.
    pub fn located(&self, sql: &str, error: DbError) -> DbError {
        const EXPLAIN: &str = "EXPLAIN ";
        let again = error.position.is_none().then(|| self.execute(&format!("{EXPLAIN}{sql}")).err()).flatten();
        DbError {
            position: again.and_then(|again| again.position?.checked_sub(EXPLAIN.len())).or(error.position),
            ..error
        }
    }

    pub fn import(&self, batch: &RecordBatch) -> DbResult<Collection<'_>> {
        let (factory, batches) = (self.factory()?, RecordBatchIterator::new([Ok(batch.clone())], batch.schema()));
        self.frames.with_context(self, |context| import(context, factory, batches))
    }

    /// Has `find` asked for the tables that DuckDB cannot find, from now on.
    pub fn offer_frames(&self, find: Option<FindFrame>) -> DbResult<()> {
        self.frames.offer(self, find)
    }

    /// Frees the frames that were read. No [`Cursor`](super::Cursor) over one may be left.
    pub fn forget_frames(&mut self) {
        self.frames.forget();
    }

    /// Runs `work`, whose statements are by `author`.
    pub fn written_by<'a, T>(&'a self, author: Author, work: impl FnOnce(&'a Self) -> T) -> T {
        let outer = self.resolution.author.replace(author);
        let value = work(self);
        self.resolution.author.set(outer);
        value
    }

    /// Runs `work`, whose statements the user typed.
    pub fn as_user<'a, T>(&'a self, work: impl FnOnce(&'a Self) -> T) -> T {
        self.written_by(Author::User, work)
    }

    /// Runs statements of ours that fire triggers, whose table names must be looked for in this database and schema.
    pub fn in_schema<T>(&self, place: [&str; 2], work: impl FnOnce() -> T) -> T {
        let outer = self.resolution.own_schema.replace(Some(openivm_quote::qualified(&place)));
        let value = work();
        self.resolution.own_schema.replace(outer);
        value
    }

    /// Gives the user's statements another search path from the next one on, and returns the one that they had.
    pub fn replace_search_path(&self, path: String) -> DbResult<String> {
        self.resolution.replace_search_path(&self.link, path)
    }

    /// As the user set it. The setting itself may hold ours.
    pub fn user_search_path(&self) -> DbResult<String> {
        self.resolution.user_search_path(&self.link)
    }

    /// Says which temporary macros our statements must not see from now on.
    pub fn hide_temporary_macros(&self, macros: Vec<TemporaryMacro>) -> DbResult<()> {
        self.resolution.hide_temporary_macros(&self.link, macros)
    }

    /// Runs `BEGIN` or `COMMIT`.
    pub fn begin_or_commit(&self, sql: &str) -> DbResult<()> {
        self.link.note_end_of_transaction();
        self.link.shielded(|| self.resolution.begin_or_commit(&self.link, sql))
    }

    /// Runs `ROLLBACK`, again if an interrupt strikes it.
    pub fn roll_back(&self, sql: &str) -> DbResult<()> {
        self.link.note_end_of_transaction();
        loop {
            match self.resolution.roll_back(&self.link, sql) {
                Err(error) if error.is_interrupt() => {}
                ended => return ended.inspect(|()| self.link.reset_settings()),
            }
        }
    }
}
