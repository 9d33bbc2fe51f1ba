//! The rows that a refresh changed, as a table.

use engine::view::{Diff, DiffRow};

use super::boxed::{self, Column, Painted, plain};
use super::{Heading, Output, Palette, counted, printable};

/// Where there is no terminal, a wider diff still has its columns sorted by how much they tell.
const USUAL_WIDTH: usize = 120;

/// The positions of the columns: the key, those that changed, and the others. Without a key, the first stands in for it.
fn most_telling_first(diff: &Diff) -> Vec<usize> {
    let values = |position: usize, side: fn(&DiffRow) -> &Option<Vec<Option<String>>>| {
        let rows = diff.rows.iter().filter(|row| diff.key.is_empty() || (row.before.is_some() && row.after.is_some()));
        let mut values: Vec<&Option<String>> = rows.flat_map(side).map(|cells| &cells[position]).collect();
        values.sort_by_key(|value| value.as_ref().filter(|_| diff.key.is_empty()));
        values
    };
    let rank = |position: &usize| {
        let is_key = diff.key.contains(position) || (diff.key.is_empty() && *position == 0);
        (!is_key, values(*position, |row| &row.before) == values(*position, |row| &row.after))
    };
    let mut positions: Vec<usize> = (0..diff.columns.len()).collect();
    positions.sort_by_cached_key(rank);
    positions
}

impl Output {
    /// `None` if it has no rows to show.
    pub(super) fn diff_table(&self, diff: &Diff, palette: Palette) -> Option<String> {
        let mark = |row: &DiffRow| -> Painted {
            match (&row.before, &row.after) {
                (None, _) => ("+".into(), Palette::good),
                (_, None) => ("-".into(), Palette::bad),
                _ => ("~".into(), Palette::changed),
            }
        };
        let column = |(position, (name, type_name)): (usize, &(String, String))| {
            let text = |row: &Vec<Option<String>>| printable(row[position].as_deref().unwrap_or("NULL"));
            let cell = |row: &DiffRow| match (&row.before, &row.after) {
                (Some(before), Some(after)) if before[position] == after[position] => plain(&text(after)),
                (before, after) => {
                    (before.iter().chain(after).map(text).collect::<Vec<String>>().join(" → "), mark(row).1)
                }
            };
            let is_number = Heading { name: String::new(), type_name: type_name.clone() }.is_number();
            Column {
                header: vec![(printable(name), Palette::bold)],
                is_number,
                cells: diff.rows.iter().map(cell).collect(),
            }
        };
        let marks = Column { header: vec![plain("")], is_number: false, cells: diff.rows.iter().map(mark).collect() };
        diff.rows.first()?;
        let mut columns: Vec<Column> = diff.columns.iter().enumerate().map(column).collect();
        if boxed::width_of(columns.iter().chain([&marks])) > self.width().unwrap_or(USUAL_WIDTH) {
            columns = most_telling_first(diff)
                .into_iter()
                .map(|position| column((position, &diff.columns[position])))
                .collect();
        }
        columns.insert(0, marks);
        let (table, shown) = boxed::draw_first_columns(columns, self.width(), palette);
        let (more_rows, more_columns) = (
            (diff.added + diff.changed + diff.removed).saturating_sub(diff.rows.len() as u64),
            (diff.columns.len() + 1 - shown) as u64,
        );
        let left_out: Vec<String> = [(more_rows, "more row"), (more_columns, "more column")]
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, noun)| counted(*count, noun))
            .collect();
        Some(if left_out.is_empty() {
            table
        } else {
            format!("{table}\n{}", palette.dim(&format!("and {}", left_out.join(" and "))))
        })
    }
}
