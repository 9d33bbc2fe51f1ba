//! Readies a step over small tables to run without DuckDB's optimizer, which takes longer than such a step, and whose
//! plans cannot be kept.
//!
//! Each join then gets the conditions that are its own, in an order in which no table meets all of another.

use super::facts::Facts;
use super::sharpen::few_values;
use crate::ir::{JoinKey, JoinKind, Need, Probe, Relation, Scalar, Table};
use crate::threshold::Threshold;

/// How many values a step may hash, and how many more it may merely pass by a probe.
const MOST_HASHED: Threshold = Threshold::of(20_000);
const MOST_PROBED: Threshold = Threshold::of(150_000);
/// The same where a filter takes the probe's place.
const MOST_FILTERED: Threshold = Threshold::of(500_000);
/// Probing fewer rows saves less than it costs.
const FEW_ROWS: Threshold = Threshold::of(1000);
/// No order of a join's inputs is slow if they have at most so many combinations.
const MOST_COMBINATIONS: u64 = 1 << 24;

/// The same rows, unless they need the optimizer.
pub fn as_written<F: Facts>(rows: &Relation, facts: &mut F) -> Result<Option<Relation>, F::Error> {
    Ok(Fitting { facts, hashed: 0, probed: 0, filtered: 0 }.fit(rows, false)?.map(|(rows, _)| rows))
}

struct Fitting<'a, F> {
    facts: &'a mut F,
    hashed: u64,
    probed: u64,
    filtered: u64,
}

/// The optimizer spares such an expression the rows that a join or a filter drops, and the query may depend on that.
fn can_fail(relation: &Relation) -> bool {
    let is_stored = |scan: &&Relation| matches!(scan, Relation::Scan { table: Table::Source(_) | Table::State(_), .. });
    let computes = |operator: &&Relation| {
        !matches!(operator, Relation::Filter { .. }) && operator.scalars().into_iter().any(Scalar::can_fail)
    };
    let operators = relation.operators();
    operators.iter().any(is_stored) && operators.iter().any(computes)
}

impl<F: Facts> Fitting<'_, F> {
    /// The rows of a probe of a table, if a filter finds them.
    fn by_filter(&mut self, probe: &Probe) -> Result<Option<Relation>, F::Error> {
        let Relation::Scan { table, columns } = &probe.input else { return Ok(None) };
        let Some(rows) = self.facts.plain_rows(*table)?.filter(|rows| *rows > FEW_ROWS.get() / 4) else {
            return Ok(None);
        };
        let filtered = self.filtered + rows * columns.len() as u64;
        if filtered > MOST_FILTERED.get() || probe.keys.iter().any(|key| key.value.can_fail()) {
            return Ok(None);
        }
        let Some(condition) = few_values(probe, self.facts)? else { return Ok(None) };
        self.filtered = filtered;
        let input = probe.input.clone().filter([condition]);
        Ok(Some(if probe.need == Need::Exact {
            Relation::Probe(Box::new(Probe { input, ..probe.clone() }))
        } else {
            input
        }))
    }

    /// Also gives the size of the largest table beneath.
    fn fit(&mut self, relation: &Relation, is_probed: bool) -> Result<Option<(Relation, u64)>, F::Error> {
        if let Relation::Probe(probe) = relation
            && let Some(rows) = self.by_filter(probe)?
        {
            return Ok(Some((rows, self.facts.rows(Table::Temp(probe.by))?)));
        }
        match relation {
            Relation::Scan { table, columns } => {
                let Some(rows) = self.facts.plain_rows(*table)? else { return Ok(None) };
                *if is_probed { &mut self.probed } else { &mut self.hashed } += rows * columns.len().max(1) as u64;
                return Ok((self.hashed <= MOST_HASHED.get() && self.probed <= MOST_PROBED.get())
                    .then(|| (relation.clone(), rows)));
            }
            Relation::Join(join) if !matches!(join.kind, JoinKind::Left | JoinKind::Semi | JoinKind::Anti) => {
                return Ok(None);
            }
            Relation::Join(_) | Relation::InnerJoin { .. } | Relation::Probe(_)
                if relation.scalars().into_iter().any(Scalar::can_fail)
                    || relation.inputs().into_iter().any(can_fail) =>
            {
                return Ok(None);
            }
            Relation::Filter { input, .. } if matches!(**input, Relation::Project { .. }) && can_fail(input) => {
                return Ok(None);
            }
            Relation::Get { .. } | Relation::Let { .. } | Relation::Recursive(_) | Relation::Lateral { .. } => {
                return Ok(None);
            }
            _ => {}
        }
        let (mut inputs, mut sizes) = (Vec::new(), Vec::new());
        for input in relation.inputs() {
            let is_probed = matches!((relation, input), (Relation::Probe(_), Relation::Scan { .. }));
            let Some((input, rows)) = self.fit(input, is_probed)? else { return Ok(None) };
            inputs.push(input);
            sizes.push(rows);
        }
        let (largest, combinations) =
            (sizes.iter().copied().max().unwrap_or(1), sizes.iter().fold(1u64, |all, rows| all.saturating_mul(*rows)));
        let fitted = match relation {
            Relation::Probe(probe) if probe.need != Need::Exact && largest <= FEW_ROWS.get() => inputs.pop(),
            Relation::InnerJoin { on, .. } if inputs.len() == 2 || combinations <= MOST_COMBINATIONS => {
                joined_in_order(inputs, on.clone(), combinations <= MOST_HASHED.get())
                    .map(|rows| rows.keep(&relation.columns()))
            }
            Relation::InnerJoin { .. } => None,
            Relation::Join(join) if join.split_on().0.is_empty() && combinations > MOST_HASHED.get() => None,
            _ => {
                let mut inputs = inputs.into_iter();
                Some(relation.clone().map_inputs(|input| inputs.next().unwrap_or(input)))
            }
        };
        Ok(fitted.map(|rows| (rows, largest)))
    }
}

/// Follows the equalities out from the first input. With `may_cross`, an input may have none.
fn joined_in_order(mut inputs: Vec<Relation>, mut on: Vec<Scalar>, may_cross: bool) -> Option<Relation> {
    let mut joined = inputs.remove(0);
    while !inputs.is_empty() {
        let reached = joined.column_set();
        let links = |input: &Relation| {
            let own = input.column_set();
            on.iter().filter(|test| JoinKey::of(test, &reached, &own).is_some()).count()
        };
        let next = (0..inputs.len()).rev().max_by_key(|n| links(&inputs[*n]));
        let next = inputs.remove(next.filter(|n| may_cross || links(&inputs[*n]) > 0)?);
        let both = &reached | &next.column_set();
        joined = joined.join(JoinKind::Inner, next, on.extract_if(.., |test| test.reads_only(&both)).collect());
    }
    Some(joined)
}
