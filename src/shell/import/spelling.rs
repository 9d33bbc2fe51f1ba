//! The ways in which files spell numbers and dates. Each is SQL that turns a text into the spelling that DuckDB casts,
//! and gives NULL for a text that is not spelled that way.

use compiler::sql::{list, literal};

use super::options::Options;

/// A habit of writing, which a single value need not give away.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Convention {
    DecimalPoint,
    DecimalComma,
    DayFirst,
    MonthFirst,
    YearFirst,
}

pub struct Spellings {
    /// Takes only what all the conventions read alike.
    pub certain: String,
    pub by_convention: Vec<(Convention, String)>,
}

/// The time after a date.
const TIME: &str = r"(?:,? +|T)(\d\d?:\d\d.*)$";
const AM_OR_PM: &str = r"(?i)\d\s*[ap]m\b";

impl Convention {
    /// The option that has `value` read in this way.
    pub fn option(self, value: &str) -> String {
        let mut parts = value.split(|c: char| !c.is_ascii_digit());
        let year = if parts.nth(2).is_some_and(|year| year.len() == 2) { "%y" } else { "%Y" };
        let sign = value.chars().find(|c| !c.is_ascii_digit()).unwrap_or('/');
        match self {
            Self::DecimalPoint => "--decimal_separator .".to_owned(),
            Self::DecimalComma => "--decimal_separator ,".to_owned(),
            Self::DayFirst => format!("--dateformat '%d{sign}%m{sign}{year}'"),
            Self::MonthFirst => format!("--dateformat '%m{sign}%d{sign}{year}'"),
            Self::YearFirst => format!("--dateformat '%y{sign}%m{sign}%d'"),
        }
    }
}

pub fn numbers(text: &str, options: &Options) -> Spellings {
    let text = &format!("replace({text}, '\u{2212}', '-')");
    let grouped = |marks: &str, decimal: char| {
        let marks = format!("[{marks} \u{a0}\u{202f}\u{2019}']");
        let shape = format!(r"[+-]?(\d+|[1-9]\d{{0,2}}({marks}\d{{3}})+)([{decimal}]\d+)?([eE][+-]?\d+)?");
        let digits = format!("replace(regexp_replace({text}, {}, '', 'g'), ',', '.')", literal(&marks));
        format!("WHEN regexp_full_match({text}, {}) THEN {digits}", literal(&shape))
    };
    let is_number = format!("TRY_CAST({text} AS DOUBLE) NOTNULL");
    let whole = format!("WHEN NOT contains({text}, '.') AND {is_number} THEN {text}");
    let point = format!("CASE WHEN {is_number} THEN {text} {} END", grouped(",", '.'));
    let comma = format!("CASE {whole} {} END", grouped(".", ','));
    match (options.get("decimal_separator"), options.get("thousands")) {
        (Some(","), _) | (None, Some(".")) => Spellings { certain: comma, by_convention: Vec::new() },
        (Some(_), _) | (None, Some(",")) => Spellings { certain: point, by_convention: Vec::new() },
        _ => Spellings {
            certain: format!("CASE {whole} END"),
            by_convention: vec![(Convention::DecimalPoint, point), (Convention::DecimalComma, comma)],
        },
    }
}

/// DuckDB's casts would ignore a PM.
pub fn time_of_day(text: &str) -> String {
    format!(
        r"CASE WHEN regexp_matches({text}, '{AM_OR_PM}')
            THEN try_strptime(upper(replace({text}, ' ', '')), ['%I:%M%p', '%I:%M:%S%p', '%I:%M:%S.%f%p'])::TIME::VARCHAR
            ELSE {text} END"
    )
}

/// Dates, with or without a time.
pub fn dates(text: &str, options: &Options) -> Spellings {
    let day = format!("regexp_replace({text}, '{TIME}', '')");
    let time = format!("rtrim(' ' || {})", time_of_day(&format!("regexp_extract({text}, '{TIME}', 1)")));
    let with_time = |date: String| format!("strftime({date}, '%Y-%m-%d') || {time}");
    let case = |shape: &str, formats: &[&str]| {
        let parts = format!("regexp_replace({day}, '[-/., ]+', ' ', 'g')");
        format!(
            "WHEN regexp_full_match({day}, '{shape}') THEN try_strptime({parts}, [{}])",
            list(formats, |f| literal(f))
        )
    };
    let always = [
        case(r"\d{4}[-/.]\d\d?[-/.]\d\d?", &["%Y %m %d"]),
        // Those who write a date with dots put the day first.
        case(r"\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d", &["%d %m %y", "%d %m %Y"]),
        case(r"\d\d?[-/. ]+\pL+[-/., ]+(\d\d|\d{4})", &["%d %b %y", "%d %b %Y", "%d %B %y", "%d %B %Y"]),
        case(r"\pL+[-/. ]+\d\d?[-/, ]+\d{4}", &["%b %d %Y", "%B %d %Y"]),
    ]
    .join(" ");
    let (for_dates, for_times) = (options.get("dateformat"), options.get("timestampformat"));
    let mut stated = String::new();
    if let Some(format) = for_times {
        stated += &format!("try_strptime({text}, {})::VARCHAR, ", literal(format));
    }
    if let Some(format) = for_dates {
        stated += &format!("{}, ", with_time(format!("try_strptime({day}, {})", literal(format))));
    }
    let spelling = |own: &str| {
        format!(
            r"coalesce({stated}CASE
                WHEN regexp_matches({text}, '(?i)^(\d{{4,}}-\d\d?-\d\d?|-?infinity$)') AND NOT regexp_matches({text}, '{AM_OR_PM}')
                THEN {text} ELSE {} END)",
            with_time(format!("CASE {always} {own} END"))
        )
    };
    let year_last = r"\d\d?[-/]\d\d?[-/](\d\d|\d{4})";
    let conventions = [
        (Convention::DayFirst, case(year_last, &["%d %m %y", "%d %m %Y"])),
        (Convention::MonthFirst, case(year_last, &["%m %d %y", "%m %d %Y"])),
        (Convention::YearFirst, case(r"\d\d[-/]\d\d[-/]\d\d", &["%y %m %d"])),
    ];
    let open = conventions.into_iter().filter(|_| for_dates.is_none());
    Spellings {
        certain: spelling(""),
        by_convention: open.map(|(convention, own)| (convention, spelling(&own))).collect(),
    }
}
