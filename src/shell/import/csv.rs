//! Reads one CSV file into a temporary table of text, and checks that its rows fit its header.

use compiler::sql::{identifier, list, literal};
use db::{Connection, Queryable};
use engine::bind::columns_of;
use engine::error::{Error, Notice, Result};

use super::Import;
use super::layout::{self, Header, Record};
use super::options::Options;
use super::values::{FILE, RECORD};
use crate::render::counted;

/// The separator and the header are looked for in so many lines.
const SAMPLE: usize = 1000;

/// A separator that makes a line one field.
const NO_SEPARATOR: &str = "\u{1f}";

/// As the text for NULL, it leaves NULL to the fields that a row lacks.
const NO_NULL: &str = "\u{1e}";

/// DuckDB does not get these as the user gave them.
const OWN_OPTIONS: [&str; 14] = [
    "all_varchar",
    "dateformat",
    "decimal_separator",
    "delim",
    "escape",
    "header",
    "null_padding",
    "nullstr",
    "parallel",
    "quote",
    "skip",
    "strict_mode",
    "thousands",
    "timestampformat",
];

/// A file as numbered lines, whatever they hold.
struct Lines {
    reader: String,
    /// How many the user, or a first line such as `sep=;`, leaves out.
    skipped: u64,
    comment: Option<String>,
}

pub struct CsvFile {
    pub path: String,
    pub separator: String,
    lines: Lines,
    /// Has a row per record. Its columns `c0`, `c1` and so on are the fields.
    table: String,
    width: usize,
    /// The row id of the first record.
    first_id: u64,
    /// The number of the first record below the header.
    first_row: u64,
    /// The columns as items of a `SELECT`.
    items: Vec<String>,
}

/// What DuckDB says about a line ends in advice on options that `.import` sets itself.
fn without_advice(error: Error) -> Error {
    let message = error.to_string();
    let cause = message.split("\nPossible ").next().unwrap_or_default().split("\n\n").next().unwrap_or_default();
    match cause.len() < message.len() {
        true => error
            .reworded(cause.to_owned())
            .with_hint("--delim, --quote, --escape and --encoding say how it is written"),
        false => error,
    }
}

impl Lines {
    fn new(path: &str, options: &Options) -> Result<Self> {
        let skip = options.get("skip").unwrap_or("0");
        let given =
            options.arguments(|name| ["compression", "encoding", "max_line_size", "buffer_size"].contains(&name));
        Ok(Self {
            reader: format!(
                "read_csv({}, auto_detect = false, header = false, columns = {{line: 'VARCHAR'}}, delim = '{NO_SEPARATOR}',
                    quote = '', escape = '', strict_mode = false, hive_partitioning = false{given}",
                literal(path)
            ),
            skipped: skip.parse().map_err(|_| Error::new(format!("--skip takes a number of lines, not {skip}")))?,
            comment: options.get("comment").filter(|sign| !sign.is_empty()).map(String::from),
        })
    }

    /// Those that are neither empty nor a comment, in order.
    fn numbered(&self) -> String {
        let (reader, skipped) = (&self.reader, self.skipped);
        let no_comment = self.comment.as_ref().map(|sign| format!(" AND NOT starts_with(line, {})", literal(sign)));
        format!(
            "(FROM (SELECT row_number() OVER () AS number, line FROM {reader}, parallel = false))
              WHERE number > {skipped} AND line NOTNULL{})",
            no_comment.unwrap_or_default()
        )
    }

    /// Whether each line is a whole record of at most `width` fields, with proper quotes.
    fn are_records(&self, connection: &Connection, separator: &str, width: usize) -> Result<bool> {
        if !separator.is_ascii() || separator.len() != 1 {
            return Ok(false);
        }
        let sign = format!(r"\x{:02x}", separator.as_bytes()[0]);
        let field = format!(r#"( ?"([^"]|"")*" *|[^"{sign}]*)"#);
        let count = |text: &str| format!("strlen({text}) - strlen(replace({text}, {}, '')) + 1", literal(separator));
        let query = format!(
            r#"SELECT count(*) = 0 FROM (FROM {}) WHERE CASE WHEN contains(line, '"')
                   THEN NOT regexp_full_match(line, '{field}({sign}{field})*') OR {} > {width} ELSE {} > {width} END LIMIT 1)"#,
            self.reader,
            count(r#"regexp_replace(line, '"[^"]*"', '', 'g')"#),
            count("line"),
        );
        Ok(connection.one(&query, &[])?)
    }
}

impl CsvFile {
    pub(super) fn read(connection: &Connection, import: &mut Import, path: &str) -> Result<Self> {
        let mut file = Self::store(connection, import, path).map_err(without_advice)?;
        let (numbers, records) = file.first_records(connection)?;
        let table = import.columns.as_deref().unwrap_or_default();
        let (given, needed) = match layout::header(&records, table, import.options.flag("header")?) {
            Header::At(position) => {
                file.first_row = numbers[position] + 1;
                if position > 0 {
                    let line = file.line_of(connection, numbers[position])?;
                    import.notices.push(Notice::Note(format!(
                        "{path} has its header in line {line}; the lines above it were left out"
                    )));
                }
                (Some(&records[position]), records[position].len())
            }
            Header::InDoubt(position) => {
                let line = file.line_of(connection, numbers[position])?;
                let error =
                    Error::new(format!("line {line} may be a header or a row: {}", records[position].join(", ")));
                return Err(error.with_hint("say which with --header true or --header false"));
            }
            Header::None => (None, file.width_without_header(connection, &records, table.len())?),
        };
        file.check_rows(connection, needed, import.options.flag("null_padding")? == Some(true))?;

        let mut fields: Vec<usize> = (0..needed).collect();
        let names = match given {
            None => import.names_by_position(needed)?,
            Some(given) => {
                let mut names = Vec::new();
                for (field, name) in given.iter().enumerate() {
                    match name.is_empty() {
                        false => names.push(name.clone()),
                        true if file.find(connection, &is_filled(field..field + 1))?.is_some() => {
                            names.push(format!("column{field}"))
                        }
                        true => fields.retain(|kept| *kept != field),
                    }
                }
                import.names_in_table(&names)?
            }
        };
        let (is_spaced, null) =
            (file.is_spaced(connection, needed)?, literal(import.options.get("nullstr").unwrap_or("")));
        for (field, name) in fields.into_iter().zip(names) {
            let text = if is_spaced && field > 0 { format!("ltrim(c{field})") } else { format!("c{field}") };
            file.items.push(format!("nullif({text}, {null}) AS {}", identifier(&name)));
        }
        // Options such as `filename` add columns, and so do hive partitions.
        let added: Vec<String> =
            columns_of(connection, &file.table)?.into_iter().skip(file.width).map(|column| column.name).collect();
        for (from, to) in added.iter().zip(import.names_in_table(&added)?) {
            file.items.push(format!("{}::VARCHAR AS {}", identifier(from), identifier(&to)));
        }
        Ok(file)
    }

    /// Fills the table, without the blank records.
    fn store(connection: &Connection, import: &mut Import, path: &str) -> Result<Self> {
        let options = &import.options;
        let mut lines = Lines::new(path, options)?;
        let mut sample: Vec<String> =
            connection.all(&format!("SELECT line FROM {} LIMIT {SAMPLE}", lines.numbered()), &[])?;
        // Excel's way to name the separator.
        let named =
            sample.first().and_then(|line| line.strip_prefix("sep=")).filter(|sign| sign.len() == 1).map(String::from);
        if named.is_some() {
            sample.remove(0);
            lines.skipped = connection.one(&format!("SELECT number FROM {} LIMIT 1", lines.numbered()), &[])?;
        }
        let separator = options.get("delim").map(|sign| sign.replace("\\t", "\t")).or(named).unwrap_or_else(|| {
            layout::separator(&sample, import.columns.as_deref().unwrap_or_default()).unwrap_or(NO_SEPARATOR).to_owned()
        });
        let Some(widest) = layout::field_counts(&sample, &separator).into_iter().max() else {
            return Err(Error::new("the file is empty"));
        };
        // One more, to hold what a row has too much. But DuckDB keeps empty lines only as NULLs of one column.
        let quote = options.get("quote").unwrap_or("\"");
        let is_one_column = widest == 1 && quote == "\"" && lines.are_records(connection, &separator, 1)?;
        let width = if is_one_column { 1 } else { widest + 1 };
        let escape = options.get("escape").unwrap_or(quote);
        // Only then can DuckDB pad short rows in parallel, and take any line end without garbling a stray quote.
        let is_plain = (quote, escape) == ("\"", "\"") && lines.are_records(connection, &separator, width)?;
        let reader = format!(
            "FROM read_csv({}, auto_detect = false, header = false, columns = {{{}}}, delim = {}, quote = {}, escape = {},
                skip = {}, nullstr = '{}', null_padding = true, strict_mode = {}, parallel = {}{})",
            literal(path),
            list(0..width, |field| format!("c{field}: 'VARCHAR'")),
            literal(&separator),
            literal(quote),
            literal(escape),
            lines.skipped,
            if width == 1 { "" } else { NO_NULL },
            options.flag("strict_mode")?.unwrap_or(!is_plain),
            is_plain && connection.setting("preserve_insertion_order")? == "true",
            options.arguments(|name| !OWN_OPTIONS.contains(&name)),
        );
        let table = import.store(connection, &reader)?;
        let first_id = connection.one(&format!("SELECT coalesce(min(rowid), 0) FROM {table}"), &[])?;
        let file =
            Self { path: path.to_owned(), separator, lines, table, width, first_id, first_row: 0, items: Vec::new() };
        if !is_plain && width > 1 {
            file.check_end(connection)?;
        }
        // Spreadsheets save their empty rows as bare separators.
        let (table, is_filled) = (&file.table, is_filled(0..width));
        let mut is_record = is_filled.clone();
        // But that is how a file of one column has its NULLs.
        if width == 1 {
            connection.execute(&format!("UPDATE {table} SET c0 = '' WHERE c0 ISNULL"))?;
            let ends =
                format!("SELECT coalesce(min(rowid), 0), coalesce(max(rowid), 0) FROM {table} WHERE {is_filled}");
            let (first, last): (i64, i64) = connection.one(&ends, &[])?;
            is_record += &format!(" OR (rowid > {first} AND rowid < {last} AND c0 = '')");
        }
        connection.execute(&format!("DELETE FROM {table} WHERE NOT ({is_record})"))?;
        Ok(file)
    }

    /// DuckDB drops all that follows a quote which is never closed, without an error.
    fn check_end(&self, connection: &Connection) -> Result<()> {
        let records: u64 = connection.one(&format!("SELECT count(c0) FROM {}", self.table), &[])?;
        let Some(line) = self.start_of(connection, records)? else { return Ok(()) };
        Err(Error::new(format!("a quote in line {line} or in the line before it is never closed")))
    }

    /// With their numbers.
    fn first_records(&self, connection: &Connection) -> Result<(Vec<u64>, Vec<Record>)> {
        let (fields, table) = (list(0..self.width, |field| format!("coalesce(c{field}, '')")), &self.table);
        let query = format!("SELECT rowid - {}, [{fields}] FROM {table} ORDER BY rowid LIMIT 100", self.first_id);
        let trimmed = |(number, fields): (u64, Vec<String>)| {
            let end = fields.iter().rposition(|field| !field.trim().is_empty()).unwrap_or(0);
            (number, fields[..=end].iter().map(|field| field.trim().to_owned()).collect())
        };
        Ok(connection.all(&query, &[])?.into_iter().map(trimmed).unzip())
    }

    /// The number of fields in the first row, less any empty ones at the end of all rows that the table has no column for.
    fn width_without_header(&self, connection: &Connection, records: &[Record], columns: usize) -> Result<usize> {
        let written = self.fields_in(connection, "true")?.map_or(0, |(_, count)| count);
        let filled = records.iter().map(Vec::len).max().unwrap_or(0);
        Ok(if (filled..=written).contains(&columns) { columns } else { written.max(filled) })
    }

    /// The first row that meets a condition.
    fn find(&self, connection: &Connection, condition: &str) -> Result<Option<u64>> {
        Ok(self.fields_in(connection, condition)?.map(|(record, _)| record))
    }

    /// The same, with the number of its fields.
    fn fields_in(&self, connection: &Connection, condition: &str) -> Result<Option<(u64, usize)>> {
        let query = format!(
            "SELECT rowid - {}, list_count([{}]) FROM {} AND ({condition}) ORDER BY rowid LIMIT 1",
            self.first_id,
            list(0..self.width, |field| format!("c{field}")),
            self.rows()
        );
        Ok(connection.first::<(u64, u64)>(&query, &[])?.map(|(record, count)| (record, count as usize)))
    }

    /// What follows `FROM`, up to the end of a first condition.
    fn rows(&self) -> String {
        format!("{} WHERE rowid >= {}", self.table, self.first_id + self.first_row)
    }

    fn check_rows(&self, connection: &Connection, needed: usize, pads: bool) -> Result<()> {
        if needed > 1 {
            connection.execute(&format!("DELETE FROM {} AND starts_with(c0, '# ') AND c1 ISNULL", self.rows()))?;
        }
        let last = if pads { 0 } else { needed.saturating_sub(1) };
        let misfit = format!("c{last} ISNULL OR {}", is_filled(needed..self.width));
        let Some((record, count)) = self.fields_in(connection, &misfit)? else { return Ok(()) };
        let line = self.line_of(connection, record)?;
        let hint = match count < needed {
            true => "--skip N leaves out the first lines, and --null_padding true fills short rows with NULL",
            false => "a value that contains the separator needs double quotes around it",
        };
        Err(Error::new(format!("line {line} has {} instead of {needed}", counted(count as u64, "field")))
            .with_hint(hint))
    }

    /// Whether the header has a space after each separator, which is then no part of the values.
    fn is_spaced(&self, connection: &Connection, needed: usize) -> Result<bool> {
        let spaced: String = (1..needed).map(|field| format!(" AND starts_with(c{field}, ' ')")).collect();
        let header = self.first_id + self.first_row.saturating_sub(1);
        Ok(connection.one(&format!("SELECT count(*) > 0 FROM {} WHERE rowid = {header}{spaced}", self.table), &[])?)
    }

    /// The rows, as a part of [`Cells::relation`](super::values::Cells::relation).
    pub fn cells(&self, number: usize) -> String {
        let (first_id, items) = (self.first_id, self.items.join(", "));
        format!("SELECT {number} AS {FILE}, rowid - {first_id} AS {RECORD}, {items} FROM {}", self.rows())
    }

    /// The line in which a record starts. This reads the file again.
    pub fn line_of(&self, connection: &Connection, record: u64) -> Result<u64> {
        if self.width == 1 && self.lines.comment.is_none() {
            return Ok(self.lines.skipped + record + 1);
        }
        Ok(self.start_of(connection, record)?.unwrap_or(record + 1))
    }

    /// The first line that the records before this one do not account for.
    fn start_of(&self, connection: &Connection, record: u64) -> Result<Option<u64>> {
        let fields = list(0..self.width, |field| format!("c{field}"));
        let breaks = format!(
            r"SELECT coalesce(sum(len(regexp_extract_all(concat_ws(',', {fields}), '[\r\n]+'))), 0)::BIGINT FROM {} WHERE rowid < {}",
            self.table,
            self.first_id + record
        );
        let above = record + connection.one::<u64>(&breaks, &[])?;
        let query = format!("SELECT number FROM {} LIMIT 1 OFFSET {above}", self.lines.numbered());
        Ok(connection.first(&query, &[])?)
    }
}

/// Whether any of these fields holds more than spaces.
fn is_filled(fields: std::ops::Range<usize>) -> String {
    let cases: String =
        fields.map(|field| format!("WHEN ascii(c{field}) BETWEEN 33 AND 126 THEN true WHEN regexp_matches(c{field}, '[^\\s\u{a0}]') THEN true ")).collect();
    if cases.is_empty() { "false".to_owned() } else { format!("CASE {cases}ELSE false END") }
}
