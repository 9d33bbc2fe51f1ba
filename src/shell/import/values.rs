//! Gives a file's columns of text their types.
//!
//! A column is read by the [`Convention`] that fits all its values. If several fit and give other values, the file's
//! other columns decide: 3/5/2024 is in May beside 25/4/2024. If they do not, the import fails.

use compiler::sql::{identifier, literal};
use db::{Connection, Queryable};
use engine::error::{Error, Result};

use super::options::Options;
use super::spelling::{self, Convention, Spellings};

pub const FILE: &str = "openivm_file";
pub const RECORD: &str = "openivm_record";

/// An offset or a zone after a time.
const ZONE: &str = r"\d:\d\d(\.\d+)? ?[-+A-Za-z]";

/// How DuckDB writes the values of a type. Checking a column for that is many times quicker than trying the conventions.
const PLAIN: [(&str, &str); 5] = [
    ("BIGINT", r"-?(0|[1-9]\d*)"),
    ("DOUBLE", r"-?(0|[1-9]\d{0,14})(\.\d+)?(e[-+]?\d+)?"),
    ("DATE", r"\d{4}-\d\d-\d\d"),
    ("TIMESTAMP", r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?"),
    ("TIMESTAMP WITH TIME ZONE", r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d(:\d\d)?)"),
];

pub enum Column {
    Unchanged(String),
    /// It goes into a column of this type.
    Into(String, String),
    /// Its values decide its type.
    New(String),
}

pub struct Cells<'a> {
    pub connection: &'a Connection,
    /// Has the columns [`FILE`] and [`RECORD`], which number a row, and then the file's.
    pub relation: String,
    /// That of a CSV file.
    pub separator: Option<&'a str>,
    pub options: &'a Options<'a>,
    /// Where a file's record is, in words.
    pub place: &'a dyn Fn(usize, u64) -> Result<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cell {
    file: u64,
    record: u64,
    value: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Number,
    Date,
}

impl Kind {
    fn misfit(self) -> &'static str {
        match self {
            Self::Number => "is not a number, or not spelled like the others",
            Self::Date => "is not a date, or not spelled like the others",
        }
    }
}

/// The spellings that fit all the values of a column.
struct Fit {
    kind: Kind,
    spellings: Vec<(Option<Convention>, String)>,
    /// The column with its type, if it is spelled as DuckDB would write it.
    plain: Option<String>,
}

fn kind_of(type_name: &str) -> Option<Kind> {
    match type_name.split('(').next().unwrap_or_default() {
        _ if type_name.ends_with(']') => None,
        "FLOAT" | "DOUBLE" | "DECIMAL" => Some(Kind::Number),
        name if is_integer(name) => Some(Kind::Number),
        name if name == "DATE" || name.starts_with("TIMESTAMP") => Some(Kind::Date),
        _ => None,
    }
}

fn is_integer(type_name: &str) -> bool {
    type_name.ends_with("INT") || ["INTEGER", "UINTEGER", "BIGNUM"].contains(&type_name)
}

/// A column's values without their outer spaces. `trim` is slow, so it gets only those that need it.
fn trimmed(name: &str) -> String {
    let text = identifier(name);
    format!("CASE WHEN {text} < '!' OR suffix({text}, ' ') THEN nullif(trim({text}), '') ELSE {text} END")
}

impl Column {
    fn name(&self) -> &str {
        let (Self::Unchanged(name) | Self::Into(name, _) | Self::New(name)) = self;
        name
    }
}

impl Cells<'_> {
    /// A query for the rows with their types, and a warning for each new column that stays text for a few of its values.
    pub fn typed(&self, columns: &[Column]) -> Result<(String, Vec<String>)> {
        let fits: Vec<Option<Fit>> = columns.iter().map(|column| self.fit_of(column)).collect::<Result<_>>()?;
        let (mut items, mut warnings) = (Vec::new(), Vec::new());
        for (column, fit) in columns.iter().zip(&fits) {
            let name = column.name();
            let value = match (column, fit) {
                (_, Some(Fit { plain: Some(value), .. })) => value.clone(),
                (Column::Into(_, type_name), Some(fit)) => {
                    self.cast(name, &self.choose(column, fit, &fits)?, type_name)?
                }
                (Column::Into(_, type_name), None) => match type_name.as_str() {
                    "TIME" => self.cast(name, &spelling::time_of_day(&trimmed(name)), type_name)?,
                    "BOOLEAN" | "UUID" | "INTERVAL" => self.cast(name, &trimmed(name), type_name)?,
                    _ => identifier(name),
                },
                (Column::New(_), Some(fit)) => self.inferred(name, fit.kind, &self.choose(column, fit, &fits)?)?,
                (Column::New(_), None) => {
                    warnings.extend(self.why_text(name)?);
                    self.inferred_from_words(name)?
                }
                (Column::Unchanged(_), _) => identifier(name),
            };
            items.push(format!("{value} AS {}", identifier(name)));
        }
        Ok((format!("SELECT {} FROM {}", items.join(", "), self.relation), warnings))
    }

    /// The first value of a column that meets a condition.
    fn find(&self, name: &str, condition: &str) -> Result<Option<Cell>> {
        let text = trimmed(name);
        let query = format!(
            "SELECT {FILE}, {RECORD}, {text} FROM {} WHERE ({condition}) AND {text} NOTNULL LIMIT 1",
            self.relation
        );
        Ok(self.connection.first(&query, &[])?.map(|(file, record, value)| Cell { file, record, value }))
    }

    fn has(&self, name: &str, condition: &str) -> Result<bool> {
        Ok(self.find(name, condition)?.is_some())
    }

    fn failure(&self, name: &str, cell: &Cell, problem: &str) -> Result<Error> {
        let place = (self.place)(cell.file as usize, cell.record)?;
        Ok(Error::new(format!("{place}, column {name}: {} {problem}", literal(&cell.value))))
    }

    fn spellings(&self, name: &str, kind: Kind) -> Spellings {
        match kind {
            Kind::Number => spelling::numbers(&trimmed(name), self.options),
            Kind::Date => spelling::dates(&trimmed(name), self.options),
        }
    }

    /// For a column that has one of the [`PLAIN`] spellings throughout.
    fn plain_fit(&self, name: &str, wanted: Option<&str>) -> Result<Option<Fit>> {
        let text = identifier(name);
        let is_stated =
            ["dateformat", "timestampformat", "decimal_separator", "thousands"].map(|name| self.options.get(name));
        if is_stated.iter().any(Option::is_some) || !self.has(name, "true")? {
            return Ok(None);
        }
        for (own, shape) in PLAIN {
            let type_name = wanted.unwrap_or(own);
            let Some(kind) = kind_of(own).filter(|kind| kind_of(type_name) == Some(*kind)) else { continue };
            let may_lose_part = (own == "DOUBLE" && is_integer(type_name)) || (own != "DATE" && type_name == "DATE");
            if may_lose_part || (own.ends_with("ZONE") && own != type_name) {
                continue;
            }
            let value = format!("TRY_CAST({text} AS {type_name})");
            if self.has(name, &format!("NOT regexp_full_match({text}, '{shape}') OR {value} ISNULL"))? {
                continue;
            }
            // 1.234 does not show that its point is a decimal one.
            let convention = (own == "DOUBLE").then_some(Convention::DecimalPoint);
            let shows_point =
                format!(r"contains({text}, '.') AND NOT regexp_full_match({text}, '-?[1-9]\d?\d?\.\d{{3}}')");
            if convention.is_none() || self.has(name, &shows_point)? {
                return Ok(Some(Fit { kind, spellings: vec![(convention, text)], plain: Some(value) }));
            }
        }
        Ok(None)
    }

    /// If no spelling fits, the value at which the last one fails.
    fn fit(&self, name: &str, kind: Kind) -> Result<std::result::Result<Fit, Cell>> {
        let Spellings { certain, by_convention } = self.spellings(name, kind);
        let Some(mut furthest) = self.find(name, &format!("{certain} ISNULL"))? else {
            return Ok(Ok(Fit { kind, spellings: vec![(None, certain)], plain: None }));
        };
        let mut spellings = Vec::new();
        for (convention, spelling) in by_convention {
            match self.find(name, &format!("{spelling} ISNULL"))? {
                Some(misfit) => furthest = furthest.max(misfit),
                None => spellings.push((Some(convention), spelling)),
            }
        }
        Ok(if spellings.is_empty() { Err(furthest) } else { Ok(Fit { kind, spellings, plain: None }) })
    }

    /// `None` for a column of neither numbers nor dates.
    fn fit_of(&self, column: &Column) -> Result<Option<Fit>> {
        match column {
            Column::Unchanged(_) => Ok(None),
            Column::New(name) => self.plain_fit(name, None)?.map_or_else(|| self.fit_of_new(name), |fit| Ok(Some(fit))),
            Column::Into(name, type_name) => {
                let Some(kind) = kind_of(type_name) else { return Ok(None) };
                if let Some(fit) = self.plain_fit(name, Some(type_name))? {
                    return Ok(Some(fit));
                }
                let hint = match kind {
                    Kind::Number => "--nullstr TEXT reads a text as NULL",
                    Kind::Date => "--dateformat gives the spelling",
                };
                self.fit(name, kind)?
                    .map(Some)
                    .or_else(|cell| Err(self.failure(name, &cell, kind.misfit())?.with_hint(hint)))
            }
        }
    }

    fn fit_of_new(&self, name: &str) -> Result<Option<Fit>> {
        let text = trimmed(name);
        let Some(Cell { value, .. }) = self.find(name, &format!(r"regexp_matches({text}, '\d')"))? else {
            return Ok(None);
        };
        let has_format = ["dateformat", "timestampformat"].iter().any(|option| self.options.get(option).is_some());
        if (has_format || value.parse::<f64>().is_err())
            && let Ok(fit) = self.fit(name, Kind::Date)?
        {
            return Ok(Some(fit));
        }
        let Ok(fit) = self.fit(name, Kind::Number)? else { return Ok(None) };
        // Codes, telephone numbers and addresses: 007, +4930123, 555 123 456, 192.168.100.200.
        let is_grouped = self.has(name, &format!("regexp_matches({text}, '[,\u{a0}\u{202f}]')"))?
            || self.options.get("thousands").is_some();
        let is_code = format!(
            r"regexp_matches({text}, '^(\+|-?0\d)|_') OR (NOT {is_grouped} AND regexp_matches({text}, '[ '']|\..*\.'))"
        );
        Ok((!self.has(name, &is_code)?).then_some(fit))
    }

    /// The one spelling of a column, given the `fits` of all columns.
    fn choose(&self, column: &Column, fit: &Fit, fits: &[Option<Fit>]) -> Result<String> {
        let name = column.name();
        let telling = fits.iter().flatten().filter(|other| other.kind == fit.kind && other.spellings[0].0.is_some());
        let suits_file = |(convention, _): &&(Option<Convention>, String)| {
            telling.clone().all(|other| other.spellings.iter().any(|(own, _)| own == convention))
        };
        let mut open: Vec<_> = fit.spellings.iter().filter(suits_file).collect();
        if open.is_empty() {
            open = fit.spellings.iter().collect();
        }
        let (convention, first) = open[0];
        let with_comma = || self.find(name, &format!("contains({}, ',')", identifier(name)));
        // Programs that write decimal commas separate their fields by semicolons.
        if *convention == Some(Convention::DecimalPoint) && self.separator != Some(";") && with_comma()?.is_none() {
            return Ok(first.clone());
        }
        if let (Some(Convention::DecimalComma), Some(","), Column::New(_)) = (convention, self.separator, column)
            && let Some(cell) = with_comma()?
        {
            let error = self.failure(name, &cell, "may be a number or a list")?;
            return Err(
                error.with_hint("--decimal_separator , reads it as a number, and --decimal_separator . as text")
            );
        }
        for (_, other) in &open[1..] {
            if let Some(cell) = self.find(name, &format!("{first} != {other}"))? {
                let problem = match fit.kind {
                    Kind::Number => "may have decimals or thousands",
                    Kind::Date => "does not show which part is the day and which the month",
                };
                let options: Vec<String> =
                    open.iter().filter_map(|(own, _)| Some((*own)?.option(&cell.value))).collect();
                return Err(self
                    .failure(name, &cell, problem)?
                    .with_hint(format!("say which with {}", options.join(" or "))));
            }
        }
        Ok(first.clone())
    }

    /// The values of `spelled` in a type, which they must all fit.
    fn cast(&self, name: &str, spelled: &str, type_name: &str) -> Result<String> {
        self.try_cast(name, spelled, type_name)?
            .or_else(|cell| Err(self.failure(name, &cell, &format!("does not fit the type {type_name}"))?))
    }

    fn try_cast(&self, name: &str, spelled: &str, type_name: &str) -> Result<std::result::Result<String, Cell>> {
        let mut value = format!("TRY_CAST({spelled} AS {type_name})");
        if is_integer(type_name) {
            // The cast would round.
            value = format!("CASE WHEN TRY_CAST({spelled} AS DOUBLE) % 1 = 0 THEN {value} END");
        } else if type_name == "DATE" {
            // The cast would drop a time of day.
            value = format!("CASE WHEN coalesce(TRY_CAST({spelled} AS TIMESTAMP) = {value}, true) THEN {value} END");
        } else if type_name.starts_with("TIMESTAMP") && !type_name.ends_with("ZONE") && self.has_zone(name, spelled)? {
            // The cast would drop an offset, where DuckDB's readers convert to the session's time zone.
            value = format!("TRY(({spelled})::TIMESTAMPTZ::TIMESTAMP::{type_name})");
        } else if type_name.ends_with("ZONE") {
            value = format!("TRY(({spelled})::{type_name})");
        }
        Ok(self.find(name, &format!("{value} ISNULL"))?.map_or(Ok(value), Err))
    }

    fn has_zone(&self, name: &str, spelled: &str) -> Result<bool> {
        self.has(name, &format!("regexp_matches({spelled}, '{ZONE}')"))
    }

    /// The values in the first of some types that they all fit, or else as text.
    fn first_cast(&self, name: &str, spelled: &str, types: &[&str]) -> Result<String> {
        for type_name in types {
            if let Ok(value) = self.try_cast(name, spelled, type_name)? {
                return Ok(value);
            }
        }
        Ok(identifier(name))
    }

    fn inferred(&self, name: &str, kind: Kind, spelled: &str) -> Result<String> {
        let all_match =
            |shape: &str| self.has(name, &format!("NOT regexp_full_match({spelled}, '{shape}')")).map(|any| !any);
        let types: &[&str] = match kind {
            Kind::Number if all_match(r"-?\d+")? => &["BIGINT", "HUGEINT"],
            Kind::Number => &["DOUBLE"],
            Kind::Date if all_match(r"(?i)\d+-\d+-\d+|-?infinity")? => &["DATE"],
            Kind::Date if self.has_zone(name, spelled)? => &["TIMESTAMP WITH TIME ZONE"],
            Kind::Date => &["TIMESTAMP"],
        };
        self.first_cast(name, spelled, types)
    }

    /// The first value that is not a number or a date, where most of the first ones are.
    fn why_text(&self, name: &str) -> Result<Option<String>> {
        let first = format!("(FROM {} WHERE {} NOTNULL LIMIT 100)", self.relation, trimmed(name));
        let mostly = |condition: &str| {
            let query = format!("SELECT count(*) FILTER ({condition}) * 2 > count(*) FROM {first}");
            self.connection.one::<bool>(&query, &[])
        };
        if !mostly(&format!(r"regexp_matches({}, '\d')", identifier(name)))? {
            return Ok(None);
        }
        for kind in [Kind::Number, Kind::Date] {
            let Spellings { certain, by_convention } = self.spellings(name, kind);
            let others: String = by_convention.iter().map(|(_, spelling)| format!(", {spelling}")).collect();
            if mostly(&format!("coalesce({certain}{others}) NOTNULL"))?
                && let Err(cell) = self.fit(name, kind)?
            {
                return Ok(Some(format!("{}, so the column is text", self.failure(name, &cell, kind.misfit())?)));
            }
        }
        Ok(None)
    }

    /// For a column of neither numbers nor dates.
    fn inferred_from_words(&self, name: &str) -> Result<String> {
        let text = trimmed(name);
        let differs = |shape: &str| self.has(name, &format!("NOT regexp_full_match({text}, '(?i){shape}')"));
        if !self.has(name, "true")? {
            Ok(identifier(name))
        } else if !differs("true|false|t|f|yes|no")? {
            self.first_cast(name, &text, &["BOOLEAN"])
        } else if !differs(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?")? {
            self.first_cast(name, &spelling::time_of_day(&text), &["TIME"])
        } else {
            Ok(identifier(name))
        }
    }
}
