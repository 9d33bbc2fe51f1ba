//! Fits a step to what the steps before it turned out to hold: drops the terms over empty tables and the tests whose
//! answer is known, and picks the cheapest way to make each probe.

use super::as_written::as_written;
use super::facts::{Extent, Facts};
use super::sharpen::sharpened;
use crate::ir::{AggregateCall, Comparison, JoinKind, Probe, Relation, Scalar, Table, Type};

/// Also says whether the step can do without DuckDB's optimizer, which it may only if `can_keep_plan`.
pub fn specialise<F: Facts>(
    mut relation: Relation,
    facts: &mut F,
    can_keep_plan: bool,
) -> Result<(Relation, bool), F::Error> {
    simplify(&mut relation, facts)?;
    let mut relation = relation.transform(&mut without_constant_key);
    if can_keep_plan && let Some(fitted) = as_written(&relation, facts)? {
        return Ok((fitted, true));
    }
    sharpen_probes(&mut relation, facts)?;
    Ok((relation, false))
}

/// An aggregate with one group at most needs no hash table, which takes longer to set up than a small step does.
fn without_constant_key(mut relation: Relation) -> Relation {
    let Relation::Aggregate { keys, calls, .. } = &mut relation else { return relation };
    if !matches!(keys.as_slice(), [(_, key)] if *key == Scalar::boolean(true)) {
        return relation;
    }
    let (has_rows, constant) = keys.remove(0);
    calls.insert(0, (has_rows.clone(), AggregateCall::new("bool_or", [constant])));
    relation.filter([has_rows.scalar()])
}

fn simplify<F: Facts>(relation: &mut Relation, facts: &mut F) -> Result<(), F::Error> {
    for input in relation.inputs_mut() {
        simplify(input, facts)?;
    }
    *relation = without_empty_inputs(relation.take(), facts);
    let (tests, inputs): (&mut Vec<Scalar>, Vec<&Relation>) = match relation {
        Relation::Filter { input, predicates } => (predicates, vec![input]),
        Relation::InnerJoin { inputs, on } => (on, inputs.iter().collect()),
        Relation::Join(join) if !matches!(join.kind, JoinKind::Asof { .. }) => {
            (&mut join.on, vec![&join.left, &join.right])
        }
        Relation::Unnest { input, lists } => {
            // Repeating each row once changes nothing.
            if let [(counter, Scalar::Call { function, arguments, .. })] = lists.as_slice()
                && let ("range", [times], Relation::Filter { predicates, .. }) =
                    (function.as_str(), arguments.as_slice(), &**input)
                && predicates.contains(&times.clone().is_positive())
                && extent_of(times, &[input], facts)?
                    .and_then(|extent| extent.bounds)
                    .is_some_and(|(_, most)| most <= 1)
            {
                *relation = input.take().extend([(counter.clone(), Scalar::bigint(0))]);
            }
            return Ok(());
        }
        _ => return Ok(()),
    };
    for test in tests.iter_mut() {
        *test = simplified(test, &inputs, facts)?;
    }
    if tests.contains(&Scalar::boolean(false)) && !matches!(relation, Relation::Join(_)) {
        *relation = Relation::empty(relation.columns());
    }
    Ok(())
}

/// What is known of a value that one of `inputs` takes unchanged from a temporary table.
fn extent_of<F: Facts>(value: &Scalar, inputs: &[&Relation], facts: &mut F) -> Result<Option<Extent>, F::Error> {
    let found = value.as_column().and_then(|column| {
        let input = inputs.iter().find(|input| input.columns().contains(column))?;
        let Relation::Scan { table: Table::Temp(temp), columns } = input.core() else { return None };
        let origin = input.origin(column)?;
        columns.iter().any(|(name, own)| own == origin && *name == own.label()).then_some((*temp, origin))
    });
    found.map(|(temp, column)| facts.extent(temp, column)).transpose()
}

/// A condition that passes the same rows.
fn simplified<F: Facts>(test: &Scalar, inputs: &[&Relation], facts: &mut F) -> Result<Scalar, F::Error> {
    let mut known = |value: &Scalar| extent_of(value, inputs, facts);
    let is_null_free = |extent: Option<Extent>| extent.is_some_and(|extent| !extent.has_null);
    Ok(match test {
        Scalar::Column(column) if column.ty == Type::Boolean => match known(test)? {
            Some(Extent { bounds: None | Some((0, 0)), .. }) => Scalar::boolean(false),
            _ => test.clone(),
        },
        Scalar::Not(value) => match known(value)? {
            Some(Extent { bounds: Some((0, 0)), has_null: false }) if value.ty() == Type::Boolean => {
                Scalar::boolean(true)
            }
            _ => test.clone(),
        },
        Scalar::IsNull(value) => match known(value)? {
            Some(Extent { has_null: false, .. }) => Scalar::boolean(false),
            Some(Extent { bounds: None, .. }) => Scalar::boolean(true),
            _ => test.clone(),
        },
        Scalar::Or(parts) => {
            let parts: Vec<Scalar> =
                parts.iter().map(|part| simplified(part, inputs, facts)).collect::<Result<_, _>>()?;
            if parts.contains(&Scalar::boolean(true)) { Scalar::boolean(true) } else { Scalar::either(parts) }
        }
        // DuckDB hands a join's keys to a scan only with `=`.
        Scalar::Compare(Comparison::NotDistinct, a, b)
            if a.ty().is_indexable() && (is_null_free(known(a)?) || is_null_free(known(b)?)) =>
        {
            Scalar::Compare(Comparison::Equal, a.clone(), b.clone())
        }
        Scalar::Compare(comparison, value, limit) if value.ty() == Type::BigInt => {
            let Some(limit) = limit.as_integer() else { return Ok(test.clone()) };
            let may_hold = known(value)?.and_then(|extent| extent.bounds).is_none_or(|(low, high)| match comparison {
                Comparison::Less => low < limit,
                Comparison::Greater => high > limit,
                Comparison::Equal => (low..=high).contains(&limit),
                _ => true,
            });
            if may_hold { test.clone() } else { Scalar::boolean(false) }
        }
        _ => test.clone(),
    })
}

fn without_empty_inputs(relation: Relation, facts: &impl Facts) -> Relation {
    let gives_nothing = match &relation {
        Relation::Scan { table: Table::Temp(temp), .. } => facts.is_empty(*temp),
        Relation::Probe(probe) => probe.input.is_empty() || facts.is_empty(probe.by),
        Relation::Aggregate { input, keys, .. } => !keys.is_empty() && input.is_empty(),
        Relation::Join(join) => match join.kind {
            JoinKind::Full => join.left.is_empty() && join.right.is_empty(),
            JoinKind::Semi | JoinKind::Asof { keep_unmatched: false } => join.left.is_empty() || join.right.is_empty(),
            _ => join.left.is_empty(),
        },
        Relation::Union { .. } | Relation::Let { .. } | Relation::Recursive(_) => false,
        _ => relation.inputs().into_iter().any(Relation::is_empty),
    };
    match relation {
        _ if gives_nothing => Relation::empty(relation.columns()),
        Relation::Union { inputs, columns } => Relation::union(inputs, &columns),
        Relation::Probe(probe) if probe.keys.is_empty() => probe.input,
        Relation::Join(join) if join.kind == JoinKind::Anti && join.right.is_empty() => join.left,
        _ => relation,
    }
}

fn sharpen_probes<F: Facts>(relation: &mut Relation, facts: &mut F) -> Result<(), F::Error> {
    for input in relation.inputs_mut() {
        sharpen_probes(input, facts)?;
    }
    if let Relation::Probe(probe) = relation {
        *relation =
            sharpened(Probe { input: probe.input.take(), keys: std::mem::take(&mut probe.keys), ..**probe }, facts)?;
    }
    Ok(())
}
