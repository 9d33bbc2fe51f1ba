//! A month equals 30 days, yet moves a date differently. DuckDB 2.0.0 takes two expressions that differ only in such
//! intervals for one, so a query and the steps that maintain it could each keep another of the two.

use compiler::ir::{Bound, ColumnIds, Relation, Scalar};
use compiler::sql;

use super::{Binder, Binding, Unsupported, unsupported};

/// An operation, and those of its operands that read a column.
type Place<'a> = (&'a str, Vec<&'a Scalar>);

/// The constant intervals of a query, by where they stand.
#[derive(Default)]
struct Intervals<'a>(Vec<(Place<'a>, Vec<&'a Scalar>)>);

impl<'a> Intervals<'a> {
    fn add(&mut self, place: Place<'a>, value: &'a Scalar) {
        if !value.ty().is_named("INTERVAL") || !value.columns().is_empty() || value.reads_clock() {
            return;
        }
        match self.0.iter_mut().find(|(known, _)| *known == place) {
            Some((_, values)) if values.contains(&value) => {}
            Some((_, values)) => values.push(value),
            None => self.0.push((place, vec![value])),
        }
    }

    fn add_arguments(&mut self, value: &'a Scalar) {
        if let Scalar::Call { function, arguments, .. } = value {
            let read: Vec<&Scalar> = arguments.iter().filter(|argument| !argument.columns().is_empty()).collect();
            if !read.is_empty() {
                arguments.iter().for_each(|argument| self.add((function, read.clone()), argument));
            }
        }
        value.parts().into_iter().for_each(|part| self.add_arguments(part));
    }

    fn add_offsets(&mut self, operator: &'a Relation) {
        let Relation::Window { calls, .. } = operator else { return };
        for (_, window) in calls {
            let order: Vec<&Scalar> = window.order.iter().map(|key| &key.value).collect();
            for bound in window.frame.iter().flat_map(|(_, start, end)| [start, end]) {
                match bound {
                    Bound::Preceding(offset) => self.add(("PRECEDING", order.clone()), offset),
                    Bound::Following(offset) => self.add(("FOLLOWING", order.clone()), offset),
                    _ => {}
                }
            }
        }
    }
}

pub(super) fn check(binder: &Binder, relation: &Relation) -> Binding<()> {
    if db::library_version() != "v2.0.0" {
        return Ok(());
    }
    let mut intervals = Intervals::default();
    for operator in relation.operators() {
        operator.scalars().into_iter().for_each(|value| intervals.add_arguments(value));
        intervals.add_offsets(operator);
    }
    for (_, values) in intervals.0.iter().filter(|(_, values)| values.len() > 1) {
        if are_confused(binder, values)? {
            return unsupported(
                "intervals such as 1 month and 30 days on one value, which DuckDB 2.0.0 takes for each other",
            );
        }
    }
    Ok(())
}

/// Whether two of the intervals are equal, but made of other units.
fn are_confused(binder: &Binder, values: &[&Scalar]) -> Binding<bool> {
    let column = ColumnIds::default().fresh("span", values[0].ty());
    let rows = values.iter().map(|value| vec![Scalar::Try(Box::new((*value).clone()))]).collect();
    let spans = Relation::Values { rows, columns: vec![column.clone()] };
    let spans = sql::query(&spans, &[("span".to_owned(), column)], &[], &|_| String::new());
    let question = format!(
        "SELECT 'confused' FROM ({spans})
         HAVING system.main.count(DISTINCT span) < system.main.count(DISTINCT CAST(span AS VARCHAR))"
    );
    let answers = binder.without_macros(|| binder.scratch.texts::<1>(&question));
    Ok(!answers.map_err(|error| Unsupported(error.to_string()))?.is_empty())
}
