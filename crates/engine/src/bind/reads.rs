//! Finds the tables that a query reads, where there is no plan to tell.
//!
//! The text alone cannot: a name may be a column's or a CTE's, and a string may name a table. So each table in turn
//! gives way to a view that does not bind, and the query reads it if it then trips over that.

use compiler::sql::{identifier, qualified};
use compiler::syntax::table_names;

use super::{Binder, ObjectName};

const MISSING: &str = "openivm_missing_table";

impl Binder<'_> {
    /// Their positions among the inputs.
    pub fn tables_read(&self, query: &str) -> Vec<usize> {
        // DuckDB does not describe a PIVOT that takes its columns from the data.
        let no_rows = format!("FROM ({}\n) LIMIT 0", self.inputs.with_stand_ins(query));
        // Binding stops at what the copies lack, such as a sequence or that PIVOT's columns. Then the text has a say.
        let suspects: Vec<String> = match self.scratch.execute(&no_rows) {
            Ok(()) => Vec::new(),
            Err(_) => {
                let texts = self.inputs.bodies().chain([query]);
                texts.flat_map(|text| table_names(&self.inputs.with_stand_ins(text))).collect()
            }
        };
        let is_read = |name: &ObjectName| {
            suspects.iter().any(|suspect| suspect.eq_ignore_ascii_case(&name.name)) || self.needs(&no_rows, name)
        };
        (0..self.inputs.tables.len()).filter(|table| is_read(&self.inputs.tables[*table].name)).collect()
    }

    fn needs(&self, query: &str, table: &ObjectName) -> bool {
        let (name, catalog) = (table.sql(&self.inputs.home), table.catalog(&self.inputs.home));
        let (missing, temporary) =
            (qualified(&[catalog, &table.schema, MISSING]), if catalog == "temp" { "TEMP " } else { "" });
        let swap = format!(
            "BEGIN; ALTER TABLE {name} RENAME TO {}; CREATE {temporary}VIEW {name} AS FROM {missing}; DROP TABLE {missing}",
            identifier(MISSING)
        );
        let may_need = self.scratch.execute(&swap).is_err()
            || self.scratch.execute(query).is_err_and(|error| error.message.contains(MISSING));
        self.scratch.execute("ROLLBACK").is_err() || may_need
    }
}
