//! `count(DISTINCT x)` and the like: count each value per group first, then aggregate the values that are there.
//!
//! Several of them share one stage, in which each row stands once for each call's arguments, with a tag. Plain
//! aggregates meet them again in one aggregate over a union.

use crate::ir::{AggregateCall, Column, ColumnIds, Comparison, Origin, Relation, Scalar, Type};
use crate::plan::accumulator::is_mergeable;

pub fn rewrite(query: Relation, ids: &mut ColumnIds) -> Relation {
    query.transform(&mut |relation| {
        let Relation::Aggregate { input, keys, mut calls, origin } = relation else { return relation };
        for (_, call) in &mut calls {
            call.distinct &=
                !["min", "max", "bool_and", "bool_or", "bit_and", "bit_or"].contains(&call.function.as_str());
        }
        match calls.iter().any(|(_, call)| call.distinct)
            && calls.iter().all(|(column, call)| is_mergeable(call, &column.ty))
        {
            true => count_values(*input, keys, calls, origin, ids),
            false => input.aggregate(keys, calls, origin),
        }
    })
}

/// The arguments of some DISTINCT calls, and their filter.
type Arguments = (Vec<Scalar>, Option<Scalar>);

/// A stage that counts the values of some arguments.
#[derive(Default)]
struct Counted {
    tags: Vec<i64>,
    /// Arguments of one type share a column, which has each one's value in the rows with its tag.
    columns: Vec<(Column, Vec<(i64, Scalar)>)>,
}

impl Counted {
    /// The column in which the rows with `tag` have `value`.
    fn column_for(&mut self, tag: i64, value: Scalar, ids: &mut ColumnIds) -> Scalar {
        let fits = |(column, values): &(Column, Vec<(i64, Scalar)>)| {
            column.ty == value.ty() && values.iter().all(|(own, known)| *own != tag || *known == value)
        };
        let position = self.columns.iter().position(fits).unwrap_or_else(|| {
            self.columns.push((ids.holding("value", value.clone()).0, Vec::new()));
            self.columns.len() - 1
        });
        let (column, values) = &mut self.columns[position];
        if values.iter().all(|(own, _)| *own != tag) {
            values.push((tag, value));
        }
        column.scalar()
    }

    /// The distinct values of each group of `input`, with their tags.
    fn rows(self, input: Relation, keys: &[(Column, Scalar)], tag: &Column, ids: &mut ColumnIds) -> Relation {
        let distinct = |input: Relation, values: Vec<(Column, Scalar)>| {
            input.aggregate([keys, &values].concat(), Vec::new(), Origin::DistinctArgument)
        };
        if let [only] = self.tags.as_slice() {
            let values = self.columns.into_iter().map(|(column, mut values)| (column, values.remove(0).1));
            return distinct(input, values.collect()).extend([(tag.clone(), Scalar::bigint(*only))]);
        }
        let each = ids.like(tag);
        let tags = Scalar::call("list_value", self.tags.iter().map(|tag| Scalar::bigint(*tag)), Type::BigInt.list());
        let by_tag = |(column, values): (Column, Vec<(i64, Scalar)>)| {
            let cases = values.into_iter().map(|(tag, value)| (has_tag(&each, tag), value)).collect();
            let value = Scalar::Case(cases, Box::new(Scalar::null(column.ty.clone())));
            (column, value)
        };
        let values = self.columns.into_iter().map(by_tag).chain([(tag.clone(), each.scalar())]).collect();
        distinct(Relation::Unnest { input: Box::new(input), lists: vec![(each.clone(), tags)] }, values)
    }
}

fn has_tag(column: &Column, tag: i64) -> Scalar {
    column.scalar().compare(Comparison::Equal, Scalar::bigint(tag))
}

/// That of the rows which the plain calls aggregate.
const PLAIN: i64 = -1;

fn count_values(
    input: Relation,
    keys: Vec<(Column, Scalar)>,
    mut calls: Vec<(Column, AggregateCall)>,
    origin: Origin,
    ids: &mut ColumnIds,
) -> Relation {
    let (tag, has_plain_calls) = (ids.fresh("branch", Type::BigInt), calls.iter().any(|(_, call)| !call.distinct));
    let mut plain: Vec<(Column, Scalar)> = Vec::new();
    // Each with its stage. A nested value has one of its own, since CASE cannot choose among all such types.
    let (mut seen, mut stages) = (Vec::<(Arguments, usize)>::new(), vec![Counted::default()]);
    for (_, call) in &mut calls {
        if !std::mem::take(&mut call.distinct) {
            for scalar in call.scalars_mut() {
                let position = plain.iter().position(|(_, value)| value == scalar).unwrap_or_else(|| {
                    plain.push(ids.holding("value", scalar.clone()));
                    plain.len() - 1
                });
                *scalar = plain[position].0.scalar();
            }
            *call = call.clone().filtered(Some(has_tag(&tag, PLAIN)));
            continue;
        }
        let arguments = (std::mem::take(&mut call.arguments), call.filter.take());
        let position = seen.iter().position(|(known, _)| *known == arguments).unwrap_or_else(|| {
            let is_apart = arguments.0.iter().any(|argument| argument.ty().is_nested());
            stages.extend(is_apart.then(Counted::default));
            let stage = if is_apart { stages.len() - 1 } else { 0 };
            stages[stage].tags.push(seen.len() as i64);
            seen.push((arguments.clone(), stage));
            seen.len() - 1
        });
        let (own_tag, stage, (values, filter)) = (position as i64, &mut stages[seen[position].1], arguments);
        // A filtered row stays, as NULL: its group must exist.
        let values = values.into_iter().map(|value| filter.iter().cloned().fold(value, Scalar::only_if));
        call.arguments = values.map(|value| stage.column_for(own_tag, value, ids)).collect();
        (call.order, call.filter) = (Vec::new(), Some(has_tag(&tag, own_tag)));
    }

    let id = ids.next_id();
    let inner_keys: Vec<(Column, Scalar)> = keys.iter().map(|(column, key)| (ids.like(column), key.clone())).collect();
    let counted = stages.iter().flat_map(|stage| &stage.columns).map(|(column, _)| column);
    let columns: Vec<Column> =
        inner_keys.iter().chain(&plain).map(|(column, _)| column).chain(counted).chain([&tag]).cloned().collect();
    let read = || Relation::read_all(id, &input);
    let tagged = [inner_keys.as_slice(), &plain, &[(tag.clone(), Scalar::bigint(PLAIN))]].concat();
    let stages = stages.into_iter().filter(|stage| !stage.tags.is_empty());
    let branches = stages.map(|stage| stage.rows(read(), &inner_keys, &tag, ids));
    let padded = |rows: Relation| {
        let own = rows.column_set();
        let absent = columns.iter().filter(|column| !own.contains(&column.id));
        rows.extend(absent.map(|column| (column.clone(), Scalar::null(column.ty.clone()))))
    };
    let branches = branches.chain(has_plain_calls.then(|| read().project(tagged))).map(padded);
    let union = Relation::union(branches, &columns).defining(id, input.clone(), false);
    let outer_keys =
        keys.into_iter().zip(&inner_keys).map(|((column, _), (inner, _))| (column, inner.scalar())).collect();
    union.aggregate(outer_keys, calls, origin)
}
