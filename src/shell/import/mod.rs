//! `.import`: loads a file into a table, by a statement like the user's own, so that its views hear of it.
//!
//! Left to itself, DuckDB guesses which lines of a CSV file are no rows, and whether 3/5/2024 is in March or in May. So
//! the file goes into a temporary table as text. [`layout`] then finds its header, and [`values`] reads its numbers and
//! dates. Both fail where the file leaves a doubt.

mod csv;
mod layout;
mod options;
mod spelling;
mod values;

use anyhow::Result as ShellResult;
use compiler::sql::{identifier, list, literal};
use compiler::syntax::{Name, Statement};
use db::{Connection, Queryable, params};
use engine::bind::{TableColumn, columns_of};
use engine::catalog::unique_name;
use engine::error::{Error, Notice, Result};
use engine::session::{Outcome, Runner, Session};
use engine::transaction::ReadTransaction;
use serde::{Deserialize, Serialize};

use self::csv::CsvFile;
use self::options::Options;
use self::values::{Cells, Column, FILE, RECORD};
use super::Console;

/// With one of these, the user has DuckDB name and type the columns of a CSV file.
const LEFT_TO_DUCKDB: [&str; 13] = [
    "auto_detect",
    "auto_type_candidates",
    "column_names",
    "column_types",
    "columns",
    "dtypes",
    "force_not_null",
    "ignore_errors",
    "names",
    "normalize_names",
    "schema",
    "store_rejects",
    "types",
];

/// One use of the command.
struct Import<'a> {
    file: &'a str,
    format: String,
    options: Options<'a>,
    table: Name,
    /// Those of the table, if it exists.
    columns: Option<Vec<TableColumn>>,
    temporary_tables: usize,
    notices: Vec<Notice>,
}

/// A file's rows, in temporary tables.
#[derive(Serialize, Deserialize)]
pub struct Staged {
    /// The statement that takes them into their table.
    statement: Result<String>,
    temporary_tables: usize,
}

impl<'a> Import<'a> {
    /// `None` if the words are no use of the command.
    fn parse(words: &'a [String]) -> Option<Self> {
        let (mut words, mut names, mut format, mut options) = (words.iter(), Vec::new(), None, Options::default());
        while let Some(word) = words.next() {
            match word.strip_prefix("--") {
                Some(own @ ("csv" | "json" | "parquet")) => format = Some(own),
                Some(option) => options.set(option, words.next()?),
                None => names.push(word),
            }
        }
        let [file, table] = names.as_slice() else { return None };
        let name = file.to_ascii_lowercase();
        let extension = name.trim_end_matches(".gz").trim_end_matches(".zst").rsplit('.').next().unwrap_or_default();
        Some(Self {
            file,
            format: format.unwrap_or(extension).to_owned(),
            options,
            table: Name::parse(table),
            columns: None,
            temporary_tables: 0,
            notices: Vec::new(),
        })
    }

    fn statement(&mut self, tx: &mut ReadTransaction) -> Result<String> {
        let target = self.table.0.iter().map(|part| identifier(part)).collect::<Vec<String>>().join(".");
        // Its options are SQL.
        tx.check_confinement(
            &format!("FROM read_csv({}{})", literal(self.file), self.options.arguments(|_| true)),
            &Statement::Read,
        )?;
        if tx.resolve(&self.table)?.is_some() {
            self.columns = Some(tx.connection().as_user(|user| columns_of(user, &target))?);
        }
        let rows = self.rows(tx.connection())?;
        tx.client.notices.append(&mut self.notices);
        Ok(match self.columns {
            Some(_) => format!("INSERT INTO {target} BY NAME {rows}"),
            None => format!("CREATE TABLE {target} AS {rows}"),
        })
    }
}

fn temporary_table(number: usize) -> String {
    format!("temp.main.openivm_import_{number}")
}

/// `words` follow `.import`, and `file` takes the place of the one that they name.
pub fn stage(session: &mut Session, words: &[String], file: &str) -> Staged {
    let Some(mut import) = Import::parse(words).map(|import| Import { file, ..import }) else {
        return Staged { statement: Err(Error::new("usage: .import FILE TABLE")), temporary_tables: 0 };
    };
    let statement = session.caller().reading(|tx| import.statement(tx));
    Staged { statement, temporary_tables: import.temporary_tables }
}

pub fn drop_tables(session: &mut Session, count: usize) {
    for table in (0..count).map(temporary_table) {
        // This fails only in a failed transaction, whose rollback drops the table.
        session.caller().looking(|tx| tx.connection().execute(&format!("DROP TABLE IF EXISTS {table}"))).ok();
    }
}

impl Console {
    /// `None` if the words are no use of the command.
    pub(super) fn import(&mut self, words: &[String]) -> Option<ShellResult<()>> {
        let (file, mut tables) = (Import::parse(words)?.file, 0);
        let loaded = self.busy(|console| {
            let outcome = console.session.reading_files(file, |session, path| {
                let Staged { statement, temporary_tables } = session.stage_import(words.to_vec(), path.clone())?;
                tables = temporary_tables;
                let statement = statement.map_err(|error| error.replacing(&path, file))?;
                session.run_with(&statement, None).map(Outcome::without_rows)
            })?;
            console.output.outcome(outcome, &super::interrupt::check)
        });
        let dropped = self.session.end_import(tables).map_err(Into::into);
        // The statement is ours, so a place in it would mean nothing.
        Some(loaded.and(dropped).map_err(|error| match error.downcast::<Error>() {
            Ok(error) => error.without_position().context(format_args!("cannot import {file}")).into(),
            Err(other) => other,
        }))
    }
}

/// The column that a file means by `name`: "Order ID" is order_id, unless another column is spelled more like it.
fn column_named<'c>(columns: &'c [TableColumn], name: &str) -> Option<&'c TableColumn> {
    let letters = |name: &str| name.to_lowercase().replace([' ', '\u{a0}', '_', '-'], "");
    let mut alike = columns.iter().filter(|column| letters(&column.name) == letters(name));
    let exact = alike.clone().find(|column| column.name.eq_ignore_ascii_case(name.trim()));
    exact.or_else(|| alike.next().filter(|_| alike.next().is_none()))
}

impl Import<'_> {
    /// A query for the file's rows, under the names that they have in the table.
    fn rows(&mut self, connection: &Connection) -> Result<String> {
        match self.format.as_str() {
            "parquet" => self.as_duckdb_reads(connection, "read_parquet"),
            "json" | "jsonl" | "ndjson" if self.options.get("columns").is_some() => {
                self.as_duckdb_reads(connection, "read_json")
            }
            "json" | "jsonl" | "ndjson" => self.json_rows(connection),
            _ if LEFT_TO_DUCKDB.iter().any(|option| self.options.get(option).is_some()) => {
                self.as_duckdb_reads(connection, "read_csv")
            }
            _ => self.csv_rows(connection),
        }
    }

    fn as_duckdb_reads(&self, connection: &Connection, function: &str) -> Result<String> {
        let reader = format!("{function}({}{})", literal(self.file), self.options.arguments(|_| true));
        let given: Vec<String> = columns_of(connection, &reader)?.into_iter().map(|column| column.name).collect();
        let has_own_names = ["names", "column_names", "columns"].iter().any(|name| self.options.get(name).is_some());
        let names = match self.options.flag("header")? {
            Some(false) if !has_own_names => self.names_by_position(given.len())?,
            _ => self.names_in_table(&given)?,
        };
        let items = list(given.iter().zip(&names), |(from, to)| format!("{} AS {}", identifier(from), identifier(to)));
        Ok(format!("SELECT {items} FROM {reader}"))
    }

    fn json_rows(&mut self, connection: &Connection) -> Result<String> {
        let file = literal(self.file);
        let given = columns_of(connection, &format!("read_json({file}{})", self.options.arguments(|_| true)))?;
        let names = self.names_in_table(&given.iter().map(|column| column.name.clone()).collect::<Vec<String>>())?;
        let is_text = |column: &TableColumn| {
            ["VARCHAR", "DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"].contains(&column.type_name.as_str())
        };
        let types = list(&given, |column| {
            format!(
                "{}: {}",
                literal(&column.name),
                literal(if is_text(column) { "VARCHAR" } else { &column.type_name })
            )
        });
        let items =
            list(given.iter().zip(&names), |(from, to)| format!("{} AS {}", identifier(&from.name), identifier(to)));
        let options = self.options.arguments(|_| true);
        let read = format!("SELECT {items} FROM read_json({file}, auto_detect = true, columns = {{{types}}}{options})");
        let table = self.store(connection, &read)?;
        let place = |_, record: u64| Ok(format!("record {}", record + 1));
        let cells = Cells {
            connection,
            relation: format!(
                "(SELECT 0 AS {FILE}, rowid - (SELECT min(rowid) FROM {table}) AS {RECORD}, * FROM {table})"
            ),
            separator: None,
            options: &self.options,
            place: &place,
        };
        let columns = given.iter().zip(names).map(|(column, name)| match self.type_of(&name) {
            Some(type_name) if is_text(column) => Column::Into(name, type_name),
            None if is_text(column) && column.type_name != "VARCHAR" => Column::New(name),
            _ => Column::Unchanged(name),
        });
        let (typed, warnings) = cells.typed(&columns.collect::<Vec<Column>>())?;
        self.warn(warnings);
        Ok(format!("FROM {}", self.store(connection, &typed)?))
    }

    fn csv_rows(&mut self, connection: &Connection) -> Result<String> {
        let paths: Vec<String> = connection.all("FROM glob($1)", &params![self.file])?;
        if paths.is_empty() {
            // DuckDB says that there is no such file, or takes it for a folder.
            return self.as_duckdb_reads(connection, "read_csv");
        }
        let (has_several, mut files) = (paths.len() > 1, Vec::new());
        for path in paths {
            let file = CsvFile::read(connection, self, &path);
            files.push(file.map_err(|error| if has_several { error.context(&path) } else { error })?);
        }
        let place = |number: usize, record: u64| {
            let (file, line): (&CsvFile, _) = (&files[number], files[number].line_of(connection, record)?);
            Ok(if has_several { format!("line {line} of {}", file.path) } else { format!("line {line}") })
        };
        let parts: Vec<String> = files.iter().enumerate().map(|(number, file)| file.cells(number)).collect();
        let cells = Cells {
            connection,
            relation: format!("({})", parts.join(" UNION ALL BY NAME ")),
            separator: files.first().map(|file| file.separator.as_str()),
            options: &self.options,
            place: &place,
        };
        let keeps_text = self.options.flag("all_varchar")? == Some(true);
        let names = columns_of(connection, &cells.relation)?.into_iter().skip(2).map(|column| column.name);
        let columns = names.map(|name| match self.type_of(&name) {
            Some(type_name) => Column::Into(name, type_name),
            None if keeps_text => Column::Unchanged(name),
            None => Column::New(name),
        });
        let (typed, warnings) = cells.typed(&columns.collect::<Vec<Column>>())?;
        self.warn(warnings);
        // The last statement is run as the user's, whose macros must not stand in for the functions that read values.
        Ok(format!("FROM {}", self.store(connection, &typed)?))
    }

    /// Keeps the rows of a query until the import ends, and gives the name of their table.
    fn store(&mut self, connection: &Connection, query: &str) -> Result<String> {
        let table = temporary_table(self.temporary_tables);
        connection.execute(&format!("CREATE OR REPLACE TEMP TABLE {table} AS {query}"))?;
        self.temporary_tables += 1;
        Ok(table)
    }

    fn warn(&mut self, warnings: Vec<String>) {
        let file = self.file;
        self.notices.extend(warnings.into_iter().map(|warning| Notice::Warning(format!("{file}: {warning}"))));
    }

    fn type_of(&self, name: &str) -> Option<String> {
        self.columns.iter().flatten().find(|column| column.name == name).map(|column| column.type_name.clone())
    }

    /// For a file without a header.
    fn names_by_position(&self, count: usize) -> Result<Vec<String>> {
        match &self.columns {
            None => Ok((0..count).map(|position| format!("column{position}")).collect()),
            Some(own) if own.len() == count => Ok(own.iter().map(|column| column.name.clone()).collect()),
            Some(own) => Err(Error::new(format!(
                "the file has {count} columns and no header, but {} has {}",
                self.table,
                own.len()
            ))
            .with_hint("add a first line that names the file's columns")),
        }
    }

    /// What the table calls the columns that the file calls `given`.
    fn names_in_table(&self, given: &[String]) -> Result<Vec<String>> {
        let mut names: Vec<String> = Vec::new();
        let Some(own) = &self.columns else {
            for name in given {
                let is_taken = |name: &str| names.iter().any(|taken| taken.eq_ignore_ascii_case(name));
                names.push(unique_name(name, is_taken));
            }
            return Ok(names);
        };
        let unknown: Vec<&String> = given.iter().filter(|name| column_named(own, name).is_none()).collect();
        if !unknown.is_empty() {
            let error = Error::new(format!(
                "{} has no column {}; its columns are {}",
                self.table,
                list(&unknown, |name| name.to_string()),
                list(own, |column| column.name.clone())
            ));
            return Err(match self.format.as_str() {
                "parquet" | "json" | "jsonl" | "ndjson" => error,
                _ if unknown.len() < given.len() || given.len() != own.len() => error,
                _ => error
                    .with_hint("--header false loads a CSV file by position, and --skip 1 leaves out its first line"),
            });
        }
        for column in given.iter().filter_map(|name| column_named(own, name)) {
            if names.contains(&column.name) {
                return Err(Error::new(format!("the file has the column {} twice", column.name)));
            }
            names.push(column.name.clone());
        }
        Ok(names)
    }
}
