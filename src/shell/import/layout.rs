//! Finds the separator and the header of a CSV file in its first lines.

use std::collections::BTreeMap;

use engine::bind::TableColumn;

use super::column_named;

/// Of two that fit equally well the later one wins, since a comma may also be part of a number or of a text.
const SEPARATORS: [&str; 4] = [",", "|", ";", "\t"];

/// So many records at most stand above a header.
const LONGEST_TITLE: usize = 30;

/// How many fields each record has that is not blank.
pub fn field_counts(lines: &[String], separator: &str) -> Vec<usize> {
    let (mut counts, mut is_quoted): (Vec<usize>, _) = (Vec::new(), false);
    for line in lines.iter().filter(|line| !line.trim().is_empty()) {
        if !is_quoted {
            counts.push(0);
        }
        for piece in line.split(separator) {
            if let Some(count) = counts.last_mut().filter(|_| !is_quoted) {
                *count += 1;
            }
            // A quote in the middle of a field, as in 5" disk, opens nothing.
            if is_quoted || piece.trim_start().starts_with('"') {
                is_quoted ^= piece.matches('"').count() % 2 == 1;
            }
        }
    }
    counts
}

/// The most common number, and how often it comes.
fn most_common(numbers: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut times = BTreeMap::new();
    numbers.for_each(|number| *times.entry(number).or_insert(0) += 1);
    times.into_iter().max_by_key(|(_, times)| *times).unwrap_or_default()
}

/// The separator that gives the most records the same number of fields. `None` if the file has a single column.
pub fn separator(lines: &[String], table: &[TableColumn]) -> Option<&'static str> {
    let is_name = |text: &str| column_named(table, text.trim().trim_matches('"')).is_some();
    let is_in_header = |separator: &&str| {
        lines.iter().take(LONGEST_TITLE).any(|line| line.split(separator).filter(|name| is_name(name)).count() > 1)
    };
    let named = SEPARATORS.into_iter().find(is_in_header);
    if named.is_some() || lines.first().is_some_and(|line| is_name(line) && table.len() == 1) {
        return named;
    }
    let fit = |separator: &'static str| {
        let counts = field_counts(lines, separator);
        let start = counts.iter().position(|count| *count > 1)?;
        let (_, agreeing) = most_common(counts.iter().copied().filter(|count| *count > 1));
        let is_table = start == 0 || (start < LONGEST_TITLE && agreeing > 1 && agreeing * 2 > counts.len() - start);
        is_table.then_some((agreeing, separator))
    };
    SEPARATORS.into_iter().filter_map(fit).max_by_key(|(agreeing, _)| *agreeing).map(|(_, separator)| separator)
}

/// The fields of a record without their outer spaces, and without the empty ones at its end.
pub type Record = Vec<String>;

/// Where a record is given by its position among those that are not blank.
#[derive(Debug, PartialEq)]
pub enum Header {
    At(usize),
    None,
    /// This record may as well be the first row.
    InDoubt(usize),
}

/// A number, a date, a time or a truth value: something that would hardly name a column.
fn is_value(field: &str) -> bool {
    let has_digit = field.contains(|c: char| c.is_ascii_digit());
    (has_digit && field.chars().all(|c| c.is_ascii_digit() || " +-.,:/TZeE".contains(c)))
        && !field.starts_with(|c: char| c.is_ascii_alphabetic())
        || ["true", "false"].iter().any(|word| field.eq_ignore_ascii_case(word))
}

fn is_year(field: &str) -> bool {
    field.parse().is_ok_and(|year: u16| (1900..2100).contains(&year))
}

/// The first record that is no title, note or row of group names.
fn start_of_table(records: &[Record], table: &[TableColumn]) -> usize {
    let filled = |record: &Record| record.iter().filter(|field| !field.is_empty()).count();
    let known = |record: &Record| record.iter().filter(|field| column_named(table, field).is_some()).count();
    let has_value = |record: &Record| record.iter().any(|field| is_value(field));
    let (width, _) = most_common(records.iter().map(Vec::len));
    let is_title = |record: &Record| (width > 1 && record.len() == 1) || record[0].starts_with("# ");
    let leading = &records[..records.len().min(LONGEST_TITLE)];
    let first = leading.iter().position(|record| !is_title(record) || known(record) > 1).unwrap_or(0);
    // Lines such as "Exported,2024-03-05" have several fields, but fewer than the header.
    let widest = (first..leading.len()).rev().max_by_key(|&position| filled(&records[position])).unwrap_or(first);
    let names_columns = |position: usize| match table {
        [] => !has_value(&records[position]) && records.get(position + 1).is_some_and(has_value),
        _ => known(&records[position]) == filled(&records[position]),
    };
    let follows_rows = records[first..widest].iter().any(|record| record.len() >= width && has_value(record));
    if names_columns(widest) && !follows_rows && known(&records[first]) < filled(&records[first]) {
        widest
    } else {
        first
    }
}

/// `table` has no columns if it is new. `has_header` is what the user said.
pub fn header(records: &[Record], table: &[TableColumn], has_header: Option<bool>) -> Header {
    if records.is_empty() || has_header == Some(false) {
        return Header::None;
    }
    let start = start_of_table(records, table);
    let (first, below) = (&records[start], &records[start + 1..]);
    let values: Vec<usize> = (0..first.len()).filter(|&column| is_value(&first[column])).collect();
    let known = first.iter().filter(|field| column_named(table, field).is_some()).count();
    if has_header == Some(true) || values.is_empty() || known * 2 > first.len() {
        return Header::At(start);
    }
    let all_below = |column: usize, test: fn(&str) -> bool| {
        let mut fields =
            below.iter().filter_map(|record| record.get(column)).filter(|field| !field.is_empty()).peekable();
        fields.peek().is_some() && fields.all(|field| test(field))
    };
    let stands_out = |column: usize| match first[column].as_str() {
        "" => false,
        field if is_year(field) => all_below(column, |other| !is_year(other)),
        field => !is_value(field) && all_below(column, is_value),
    };
    if (0..first.len()).any(stands_out) { Header::InDoubt(start) } else { Header::None }
}
