//! Finds the rows on which a plan's expressions would fail, without failing. Any error ends a transaction of DuckDB's.

use super::change_column;
use crate::ir::{JoinKind, Relation, Scalar, Table, Type};
use crate::plan::Plan;

/// Which expressions to try.
#[derive(Clone, Copy, PartialEq)]
pub enum Tried {
    All,
    /// Those that a stage may evaluate for rows which DuckDB's plan of the whole query skips.
    Skippable,
}

/// An expression that can fail.
struct Fallible<'a> {
    value: &'a Scalar,
    /// The rows that it is evaluated for, if those follow from the sources' rows alone.
    input: Option<Relation>,
    is_skippable: bool,
}

fn fallible(plan: &Plan) -> Vec<Fallible<'_>> {
    fn visit<'a>(operator: &'a Relation, is_skippable: bool, found: &mut Vec<Fallible<'a>>) {
        let is_join = matches!(operator, Relation::InnerJoin { .. } | Relation::Join(_));
        for value in operator.scalars().into_iter().filter(|value| value.can_fail()) {
            // A side of a join's comparison is evaluated for all the rows of its own input.
            let input_for =
                |side: &Scalar| operator.inputs().into_iter().find(|input| side.reads_only(&input.column_set()));
            let parts: Vec<(&Scalar, Option<Relation>)> = match value {
                Scalar::Compare(_, a, b) if is_join && input_for(a).is_some() && input_for(b).is_some() => [&**a, &**b]
                    .into_iter()
                    .filter(|side| side.can_fail())
                    .map(|side| (side, input_for(side).cloned()))
                    .collect(),
                _ => vec![(value, input_of(operator))],
            };
            for (value, input) in parts {
                // What reads no column is the same for all rows, so no write makes it fail.
                let input = input.filter(|input| input.operators().into_iter().all(goes_by_rows));
                found.extend((!value.columns().is_empty()).then_some(Fallible {
                    value,
                    input,
                    is_skippable: is_skippable || is_join,
                }));
            }
        }
        let keeps_all_rows = matches!(
            operator,
            Relation::Project { .. } | Relation::Union { .. } | Relation::Aggregate { .. } | Relation::Window { .. }
        );
        operator.inputs().into_iter().for_each(|input| visit(input, is_skippable || !keeps_all_rows, found));
    }
    let mut found = Vec::new();
    plan.stages.iter().for_each(|stage| visit(&stage.relation, stage.id != plan.root().id, &mut found));
    found
}

/// The rows that an operator's expressions are evaluated for.
fn input_of(operator: &Relation) -> Option<Relation> {
    let safe: Vec<Scalar> = operator.scalars().into_iter().filter(|own| !own.can_fail()).cloned().collect();
    let inputs: Vec<Relation> = operator.inputs().into_iter().cloned().collect();
    match operator {
        Relation::Join(join) if join.domain.is_some() || matches!(join.kind, JoinKind::Any { .. }) => None,
        Relation::InnerJoin { .. } | Relation::Join(_) => {
            (!safe.is_empty()).then(|| Relation::inner_join(inputs, safe))
        }
        Relation::Filter { input, .. } => Some(input.clone().filter(safe)),
        _ => <[Relation; 1]>::try_from(inputs).ok().map(|[input]| input),
    }
}

fn goes_by_rows(operator: &Relation) -> bool {
    let is_plain = match operator {
        Relation::Scan { table, .. } => matches!(table, Table::Source(_)),
        Relation::Join(join) => join.domain.is_none(),
        Relation::Filter { .. } | Relation::Project { .. } | Relation::Unnest { .. } => true,
        other => matches!(other, Relation::Union { .. } | Relation::InnerJoin { .. } | Relation::Values { .. }),
    };
    is_plain && !operator.scalars().into_iter().any(Scalar::reads_clock)
}

fn scans_in(rows: &Relation) -> usize {
    rows.operators().iter().filter(|own| matches!(own, Relation::Scan { .. })).count()
}

/// NULL where `value` would fail. It must read a column.
fn tried(value: &Scalar) -> Scalar {
    fn replace_errors(value: &mut Scalar, failure: &Scalar) {
        match value {
            Scalar::Call { function, ty, .. } if function == "error" => {
                *value = Scalar::null(ty.clone()).only_if(failure.clone());
            }
            _ => value.parts_mut().into_iter().for_each(|part| replace_errors(part, failure)),
        }
    }
    // `TRY` takes no volatile function, so a cast that always fails stands in for `error`. It reads a column, or it
    // would fail when it is bound.
    let mut parts = vec![Scalar::text("error")];
    value.each_column(&mut |column| parts.push(column.scalar().is_null()));
    let mut value = value.clone();
    replace_errors(&mut value, &Scalar::call("concat", parts, Type::Varchar).cast(Type::Boolean));
    Scalar::Try(Box::new(value))
}

/// Makes no expression fail, and has the `wanted`th scan read its source's added rows. Says if that source has any.
fn prepare(rows: &mut Relation, wanted: &mut Option<usize>, has_added: &dyn Fn(usize) -> bool) -> bool {
    if let Relation::Scan { table: table @ Table::Source(_), columns } = rows {
        let (Table::Source(source), is_wanted) = (*table, *wanted == Some(0)) else { return false };
        *wanted = wanted.and_then(|left| left.checked_sub(1));
        if is_wanted {
            *table = Table::Pending(source);
            columns.iter_mut().for_each(|(name, _)| *name = change_column(name));
        }
        return is_wanted && has_added(source);
    }
    rows.scalars_mut()
        .into_iter()
        .filter(|value| value.can_fail() && !value.columns().is_empty())
        .for_each(|value| *value = tried(value));
    let found: Vec<bool> = rows.inputs_mut().into_iter().map(|input| prepare(input, wanted, has_added)).collect();
    found.contains(&true)
}

/// Relations that have rows if an expression fails. They read [`Table::Pending`] as the rows that a source has gained,
/// for the sources of which `has_added` holds. Without that they try all rows.
pub fn failing_rows(plan: &Plan, which: Tried, has_added: Option<&dyn Fn(usize) -> bool>) -> Vec<Relation> {
    let mut by_input: Vec<(Relation, Vec<Scalar>)> = Vec::new();
    for Fallible { value, input, .. } in
        fallible(plan).into_iter().filter(|own| own.is_skippable || which == Tried::All)
    {
        let (Some(input), false) = (input, value.reads_clock()) else { continue };
        let fails = tried(&value.clone().is_null()).is_null();
        match by_input.iter_mut().find(|(known, _)| *known == input) {
            Some((_, all)) => all.push(fails),
            None => by_input.push((input, vec![fails])),
        }
    }
    let mut found = Vec::new();
    for (input, fails) in by_input {
        let (fails, scans) = (Scalar::either(fails), scans_in(&input));
        for mut wanted in if has_added.is_some() { (0..scans).map(Some).collect() } else { vec![None] } {
            let mut rows = input.clone();
            if prepare(&mut rows, &mut wanted, has_added.unwrap_or(&|_| true)) || has_added.is_none() {
                found.push(rows.filter([fails.clone()]));
            }
        }
    }
    found
}

/// Whether the plan has an expression that refuses ordinary values: a cast, a call of `error`, or one that parses text.
/// Without `all`, it passes over those that [`failing_rows`] can try on one source's rows alone.
pub fn refuses_rows(plan: &Plan, all: bool) -> bool {
    let refuses = |value: &Scalar| match value {
        Scalar::Call { function, .. } => ["error", "strptime", "json", "->"].iter().any(|word| function.contains(word)),
        Scalar::Cast { value: from, ty, or_null } => {
            !(*or_null || from.ty().widens_to(ty) || from.columns().is_empty() || (from.ty().is_time() && ty.is_time()))
        }
        _ => false,
    };
    let is_tried =
        |own: &Fallible| !own.value.reads_clock() && own.input.as_ref().is_some_and(|rows| scans_in(rows) == 1);
    fallible(plan).iter().any(|own| (all || !is_tried(own)) && own.value.any(&refuses))
}
