//! Finds the rows on which a plan's expressions would fail, without failing. Any error ends a transaction of DuckDB's.

use super::change_column;
use crate::ir::{Comparison, Relation, Scalar, Table, Type};
use crate::plan::Plan;

/// Which expressions to try.
#[derive(Clone, Copy, PartialEq)]
pub enum Tried {
    All,
    /// Those that a stage may evaluate for rows which DuckDB's plan of the whole query skips.
    Skippable,
}

/// An operator with an expression that can fail.
struct Fallible<'a> {
    operator: &'a Relation,
    is_skippable: bool,
}

fn fallible(plan: &Plan) -> Vec<Fallible<'_>> {
    fn visit<'a>(operator: &'a Relation, is_skippable: bool, found: &mut Vec<Fallible<'a>>) {
        found.extend(
            operator.scalars().into_iter().any(Scalar::can_fail).then_some(Fallible { operator, is_skippable }),
        );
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

/// The rows that an operator's expressions are evaluated for, if those follow from the sources' rows alone.
fn input_of(operator: &Relation) -> Option<Relation> {
    let input = match operator {
        Relation::InnerJoin { inputs, on } => {
            // Each side of an equality is evaluated for all the rows of its own input, and no join is needed to see it.
            let (fallible, safe): (Vec<Scalar>, Vec<Scalar>) = on.iter().cloned().partition(Scalar::can_fail);
            let is_key = |condition: &Scalar| matches!(condition, Scalar::Compare(Comparison::Equal, ..));
            (!fallible.iter().any(is_key) && !safe.is_empty()).then(|| Relation::inner_join(inputs.clone(), safe))?
        }
        Relation::Filter { input, predicates } => {
            input.clone().filter(predicates.iter().filter(|own| !own.can_fail()).cloned())
        }
        Relation::Project { input, .. } | Relation::Aggregate { input, .. } | Relation::Window { input, .. } => {
            (**input).clone()
        }
        Relation::Unnest { input, .. } | Relation::Limit { input, .. } => (**input).clone(),
        _ => return None,
    };
    let goes_by_rows = |operator: &&Relation| match operator {
        Relation::Scan { table, .. } => matches!(table, Table::Source(_)),
        Relation::Join(join) => join.domain.is_none(),
        other => matches!(
            other,
            Relation::Filter { .. }
                | Relation::Project { .. }
                | Relation::Unnest { .. }
                | Relation::Union { .. }
                | Relation::InnerJoin { .. }
                | Relation::Values { .. }
        ),
    };
    input.operators().iter().all(goes_by_rows).then_some(input)
}

/// NULL where `value` would fail.
fn tried(value: &Scalar) -> Scalar {
    fn replace_errors(value: &mut Scalar, failure: &Scalar) {
        match value {
            Scalar::Call { function, ty, .. } if function == "error" => {
                *value = Scalar::null(ty.clone()).only_if(failure.clone());
            }
            _ => value.parts_mut().into_iter().for_each(|part| replace_errors(part, failure)),
        }
    }
    // `TRY` takes no volatile function, so a cast that always fails stands in for `error`. It must read a column, or
    // it would fail when it is bound.
    let mut column = None;
    value.each_column(&mut |own| column = Some(own.scalar()));
    let Some(column) = column else { return Scalar::null(value.ty()) };
    let failure = Scalar::call("concat", [Scalar::text("error"), column.is_null()], Type::Varchar).cast(Type::Boolean);
    let mut value = value.clone();
    replace_errors(&mut value, &failure);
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
    rows.scalars_mut().into_iter().filter(|value| value.can_fail()).for_each(|value| *value = tried(value));
    rows.inputs_mut().into_iter().fold(false, |found, input| prepare(input, wanted, has_added) || found)
}

/// Relations that have rows if an expression fails. They read [`Table::Pending`] as the rows that a source has gained,
/// for the sources of which `has_added` holds. Without that they try all rows.
pub fn failing_rows(plan: &Plan, which: Tried, has_added: Option<&dyn Fn(usize) -> bool>) -> Vec<Relation> {
    let mut found = Vec::new();
    for Fallible { operator, .. } in fallible(plan).iter().filter(|own| own.is_skippable || which == Tried::All) {
        let Some(input) = input_of(operator) else { continue };
        let values = operator.scalars().into_iter().filter(|value| value.can_fail());
        let fails = Scalar::either(values.map(|value| tried(&value.clone().is_null()).is_null()));
        let scans = input.operators().iter().filter(|own| matches!(own, Relation::Scan { .. })).count();
        for mut wanted in if has_added.is_some() { (0..scans).map(Some).collect() } else { vec![None] } {
            let mut rows = input.clone();
            if prepare(&mut rows, &mut wanted, has_added.unwrap_or(&|_| true)) || has_added.is_none() {
                found.push(rows.filter([fails.clone()]));
            }
        }
    }
    found
}

/// Whether the plan has an expression that refuses ordinary values, such as a call of `error` or a cast of text. Those
/// that [`failing_rows`] can try count only `with_tried`.
pub fn refuses_rows(plan: &Plan, with_tried: bool) -> bool {
    let refuses = |value: &Scalar| match value {
        Scalar::Call { function, .. } => ["error", "strptime"].contains(&function.as_str()),
        Scalar::Cast { value: text, .. } => text.ty() == Type::Varchar && value.can_fail(),
        _ => false,
    };
    let untried = fallible(plan).into_iter().filter(|own| with_tried || input_of(own.operator).is_none());
    untried.flat_map(|own| own.operator.scalars()).any(|value| value.can_fail() && value.any(&refuses))
}
