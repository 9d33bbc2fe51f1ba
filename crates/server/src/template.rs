//! The templates of PostgreSQL's `format`, `to_char`, `to_date` and `to_timestamp`.

use compiler::sql::{list, literal};

/// PostgreSQL's patterns for dates and times, and DuckDB's. A pattern comes before any that it starts with.
const PATTERNS: [(&str, &str); 28] = [
    ("YYYY", "%Y"),
    ("IYYY", "%G"),
    ("YY", "%y"),
    ("FMMonth", "%B"),
    ("FMMM", "%-m"),
    ("FMDay", "%A"),
    ("FMDD", "%-d"),
    ("FMHH24", "%-H"),
    ("FMHH12", "%-I"),
    ("Mon", "%b"),
    ("MM", "%m"),
    ("MI", "%M"),
    ("MS", "%g"),
    ("DDD", "%j"),
    ("DD", "%d"),
    ("Dy", "%a"),
    ("IW", "%V"),
    ("ID", "%u"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("HH", "%I"),
    ("SS", "%S"),
    ("US", "%f"),
    ("FF3", "%g"),
    ("FF6", "%f"),
    ("AM", "%p"),
    ("PM", "%p"),
    ("OF", "%z"),
];
/// Patterns that DuckDB lacks, and that would be read as several others.
const MISSING: [&str; 2] = ["SSSS", "IDDD"];

/// The same template for `strftime` and `strptime`. `None` if it has a pattern that those lack.
pub fn strftime_template(template: &str) -> Option<String> {
    let (mut new, mut rest) = (String::new(), template);
    while let Some(first) = rest.chars().next() {
        // The case of a pattern for a word is that of the word.
        let is_next = |(pattern, ours): &&(&str, &str)| match rest.get(..pattern.len()) {
            Some(start) if ["%B", "%A", "%b", "%a", "%p"].contains(ours) => start == *pattern,
            start => start.is_some_and(|start| start.eq_ignore_ascii_case(pattern)),
        };
        if MISSING.iter().any(|pattern| rest.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(pattern))) {
            return None;
        } else if let Some((pattern, ours)) = PATTERNS.iter().find(is_next) {
            new.push_str(ours);
            rest = &rest[pattern.len()..];
        } else {
            let text;
            (text, rest) = match first {
                '"' => rest[1..].split_once('"')?,
                _ if first.is_ascii_alphanumeric() && (first != 'T' || !rest[1..].starts_with("HH")) => return None,
                _ => rest.split_at(first.len_utf8()),
            };
            new.push_str(&text.replace('%', "%%"));
        }
    }
    Some(new)
}

/// A template of PostgreSQL's `format` as the first arguments of our macro: its pieces, each a text and then a
/// conversion, the position of the value for each, and the text after the last. `None` if it converts nothing, is not
/// valid for so many values, or has a placeholder of DuckDB's `format`.
pub fn format_arguments(template: &str, values: usize) -> Option<String> {
    let is_placeholder = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit() || c == '}' || c == ':');
    if template.split('{').skip(1).any(is_placeholder) {
        return None;
    }
    let (mut pieces, mut positions, mut text, mut rest) = (Vec::new(), Vec::new(), String::new(), template);
    while let Some((before, after)) = rest.split_once('%') {
        text.push_str(before);
        let (options, after) = after.split_at(after.find(['s', 'I', 'L', '%'])?);
        let kind;
        (kind, rest) = after.split_at(1);
        if kind == "%" {
            text.push(options.is_empty().then_some('%')?);
            continue;
        }
        let (position, width) = match options.split_once('$') {
            Some((position, width)) => (position.parse().ok()?, width),
            None => (positions.last().unwrap_or(&0) + 1, options),
        };
        let width: i16 = if ["", "-"].contains(&width) { 0 } else { width.parse().ok()? };
        positions.push(Some(position).filter(|position| (1..=values).contains(position))?);
        pieces.push(format!("{{text: {}, kind: '{kind}', width: {width}}}", literal(&std::mem::take(&mut text))));
    }
    let ending = literal(&(text + rest));
    (!pieces.is_empty()).then(|| format!("[{}], [{}], {ending}", pieces.join(", "), list(positions, |n| n.to_string())))
}
