//! Time zones that are an offset. As in POSIX, PostgreSQL's `GMT-08:00` is east of Greenwich. DuckDB's is west of it.

use compiler::sql::literal;
use compiler::syntax::Token;

const HOUR: i32 = 3600;

/// Of an offset such as `-8` or `+05:30`.
fn seconds_of(offset: &str) -> Option<i32> {
    let parts: Vec<&str> = offset.strip_prefix(['+', '-']).unwrap_or(offset).split(':').collect();
    let mut seconds = 0;
    for (part, (unit, limit)) in parts.iter().zip([(HOUR, 24), (60, 60), (1, 60)]) {
        let is_plain = part.bytes().all(|byte| byte.is_ascii_digit());
        seconds += unit * part.parse::<i32>().ok().filter(|count| is_plain && *count < limit)?;
    }
    (parts.len() <= 3).then_some(if offset.starts_with('-') { -seconds } else { seconds })
}

fn spelled(seconds: i32) -> String {
    let (sign, size) = (if seconds < 0 { '-' } else { '+' }, seconds.abs());
    let rest = if size % 60 == 0 { String::new() } else { format!(":{:02}", size % 60) };
    format!("GMT{sign}{:02}:{:02}{rest}", size / HOUR, size / 60 % 60)
}

/// The other system's name for a zone such as `UTC+3`, `+05:30` or `<+08>-08`. `None` for any other zone.
pub fn with_other_sign(zone: &str) -> Option<String> {
    let offset = match zone.strip_prefix('<') {
        Some(rest) => rest.split_once('>')?.1,
        None => zone.trim_start_matches(|c: char| c.is_ascii_alphabetic()),
    };
    seconds_of(offset).map(|seconds| spelled(-seconds))
}

/// PostgreSQL's name for a zone that is set as an interval such as `+05:30`, which counts eastwards.
pub fn of_interval(interval: &str) -> Option<String> {
    seconds_of(interval).map(|east| spelled(-east))
}

/// The same for one that is set as a number of hours.
pub fn of_hours(hours: &str) -> Option<String> {
    let hours = hours.parse::<f64>().ok().filter(|hours| hours.abs() < 24.0)?;
    Some(spelled(-(hours * f64::from(HOUR)).round() as i32))
}

/// Whether DuckDB would take it for an offset, though to PostgreSQL it is none or has daylight saving time.
pub fn is_misread(zone: &str) -> bool {
    let is_offset = |start: &str| zone.to_ascii_uppercase().starts_with(start);
    ["GMT+", "GMT-", "UTC+", "UTC-"].into_iter().any(is_offset) && with_other_sign(zone).is_none()
}

/// The statement with DuckDB's names for the zones after `AT TIME ZONE` and in `timezone(...)`.
pub fn with_duckdb_zones(sql: &str, all: &[Token]) -> String {
    let (mut text, mut copied) = (String::new(), 0);
    for words in all.windows(4) {
        let zone = match words {
            [at, time, zone, name] if at.is("at") && time.is("time") && zone.is("zone") => name,
            [function, open, name, comma] if function.is("timezone") && open.is("(") && comma.is(",") => name,
            _ => continue,
        };
        if let Some(name) = zone.string().as_deref().and_then(with_other_sign) {
            text.extend([&sql[copied..zone.start], &literal(&name)]);
            copied = zone.end();
        }
    }
    text + &sql[copied..]
}
