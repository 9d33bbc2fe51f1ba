//! A throw-away database in memory, where a statement may fail without harming the user's transaction.

use super::error::{DbError, DbResult};

pub struct Scratch(duckdb::Connection);

impl From<duckdb::Error> for DbError {
    fn from(error: duckdb::Error) -> Self {
        Self::parse(&error.to_string())
    }
}

impl Scratch {
    pub fn new() -> DbResult<Self> {
        let config = duckdb::Config::default().threads(1)?.with("autoinstall_known_extensions", "false")?;
        Ok(Self(duckdb::Connection::open_in_memory_with_flags(config)?))
    }

    pub fn execute(&self, sql: &str) -> DbResult<()> {
        Ok(self.0.execute_batch(sql)?)
    }

    /// The rows of a query that has `N` columns of text.
    pub fn texts<const N: usize>(&self, sql: &str) -> DbResult<Vec<[Option<String>; N]>> {
        let read = |row: &duckdb::Row| {
            let mut cells = [const { None }; N];
            cells.iter_mut().enumerate().try_for_each(|(column, cell)| row.get(column).map(|text| *cell = text))?;
            Ok(cells)
        };
        Ok(self.0.prepare(sql)?.query_map([], read)?.collect::<Result<_, _>>()?)
    }
}
