//! Empty tables that stand in for file scans and for pinned tables while a query is bound.
//!
//! DuckDB's plans do not serialise the first, and do not say which scan the second belongs to.

use compiler::sql::{identifier, list};
use compiler::syntax::{Scan, ScanKind, scans};

use super::object::STAND_INS;
use super::scan::StandsFor;
use super::{Inputs, ObjectName, TableColumn, TableCopy};

impl ObjectName {
    pub fn of_scan(scan: &Scan) -> Self {
        // Names are alike in any case and paths are not, so a last line says where the capitals are.
        let label = scan.label();
        let capitals = list(label.char_indices().filter(|(_, letter)| letter.is_uppercase()), |(at, _)| at.to_string());
        Self { catalog: None, schema: STAND_INS.into(), name: format!("{label}\n{capitals}") }
    }
}

impl Inputs {
    /// `replacement` gives `None` to leave a scan alone. Else it loses any pin, and gets the new text if there is one.
    fn replace_scans(&self, sql: &str, replacement: impl Fn(&TableCopy) -> Option<Option<String>>) -> String {
        let (mut text, mut copied) = (String::new(), 0);
        for scan in scans(sql).into_iter().filter(|_| self.tables.iter().any(|table| table.stands_for.is_some())) {
            let Some(rows) =
                self.table(&ObjectName::of_scan(&scan)).and_then(&replacement).filter(|_| scan.range.start >= copied)
            else {
                continue;
            };
            if let Some(rows) = rows {
                let alias = scan.implied_alias.map(|alias| format!(" AS {}", identifier(&alias)));
                text.extend([&sql[copied..scan.range.start], &rows, &alias.unwrap_or_default()]);
                copied = scan.range.end;
            }
            if let ScanKind::Pinned { clause, .. } = scan.kind {
                text.extend([&sql[copied..clause.start], &" ".repeat(clause.len())]);
                copied = clause.end;
            }
        }
        text + &sql[copied..]
    }

    /// For the scratch database.
    pub(super) fn with_stand_ins(&self, sql: &str) -> String {
        self.replace_scans(sql, |table| Some(Some(table.name.sql(&self.home))))
    }

    /// For the real one: without the pins that it cannot honour, and right from the present working directory.
    pub fn runnable(&self, sql: &str) -> String {
        let base = self.base.as_deref().filter(|base| std::env::current_dir().is_ok_and(|here| here != *base));
        self.replace_scans(sql, |table| match table.stands_for.as_ref()? {
            StandsFor::Pinned(_, pin) => (!pin.has_history).then_some(None),
            StandsFor::Files(files) => {
                let value = |column: &TableColumn| {
                    format!("{} AS {}", files.value(&column.name, base), identifier(&column.name))
                };
                base.map(|_| Some(format!("(SELECT {} FROM {})", list(&table.columns, value), files.call(base))))
            }
        })
    }
}
