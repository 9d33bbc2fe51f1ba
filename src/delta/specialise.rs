//! Fits a step to what the steps before it turned out to hold: drops the terms over empty tables, and picks the
//! cheapest way to make each probe.

use crate::ir::{Column, Comparison, JoinKind, Need, Probe, ProbeKey, Relation, Scalar, Table, TempId};

/// Below this many rows, reading a table costs less than finding out which part of it to read.
pub const LARGE: u64 = 200_000;
/// DuckDB filters a scan by a bitmap over the span of a join's keys. Beyond this span, making it takes milliseconds.
const WIDE_SPAN: u64 = 4_000_000;

/// Where the values of a temporary table's column lie.
#[derive(Debug, Clone, Default)]
pub struct Spread {
    pub has_null: bool,
    /// Closed ranges that cover them. Empty unless they are integers.
    pub ranges: Vec<(i64, i64)>,
}

impl Spread {
    fn span(&self) -> u64 {
        self.ranges.first().zip(self.ranges.last()).map_or(0, |(first, last)| last.1.abs_diff(first.0))
    }

    fn width(&self) -> u64 {
        self.ranges.iter().map(|(low, high)| high.abs_diff(*low)).sum()
    }

    /// Whether the keys of so many rows lie in a few short runs.
    fn is_dense(&self, rows: u64) -> bool {
        self.width() <= rows.saturating_mul(16).max(LARGE)
    }

    /// Whether those are also far apart.
    fn is_bunched(&self, rows: u64) -> bool {
        self.span() >= WIDE_SPAN && self.width() <= self.span() / 16 && self.is_dense(rows)
    }
}

pub trait Facts {
    type Error;

    /// A temporary table that was never computed is empty.
    fn is_empty(&self, temp: TempId) -> bool;

    /// An estimate.
    fn rows(&mut self, table: Table) -> Result<u64, Self::Error>;

    fn spread(&mut self, temp: TempId, column: &Column) -> Result<Spread, Self::Error>;
}

pub fn specialise<F: Facts>(relation: Relation, facts: &mut F) -> Result<Relation, F::Error> {
    let mut relation = relation.transform(&mut |operator| without_empty_inputs(operator, facts));
    sharpen_probes(&mut relation, facts)?;
    Ok(relation)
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

fn sharpened<F: Facts>(mut probe: Probe, facts: &mut F) -> Result<Relation, F::Error> {
    let made = |probe: Probe| Relation::Probe(Box::new(probe));
    let (wanted, rows) = match &probe.input {
        Relation::Scan { table, .. } => (facts.rows(Table::Temp(probe.by))?, facts.rows(*table)?),
        _ => return Ok(made(probe)),
    };
    if rows < LARGE {
        let pays = probe.need == Need::Exact || (probe.need == Need::Narrowing && rows > 2 * wanted + 2000);
        return Ok(if pays { made(probe) } else { probe.input });
    }
    let (mut widest, mut dense, mut outlines): (Option<(ProbeKey, Spread)>, Vec<Scalar>, Vec<Scalar>) =
        Default::default();
    for key in &mut probe.keys {
        let spread = facts.spread(probe.by, &key.among)?;
        key.null_free |= !spread.has_null;
        let rank = |spread: &Spread| (spread.is_bunched(wanted), spread.span());
        let is_ranged = key.null_free
            && !spread.ranges.is_empty()
            && key.value.as_column().is_some_and(|column| column.ty == key.among.ty);
        dense.extend(
            key.value
                .as_column()
                .filter(|_| is_ranged && spread.is_dense(wanted))
                .map(|column| within(column, &spread.ranges)),
        );
        // One range costs nothing where it rules out no row group. Several are tested row by row.
        let outline = |column| within(column, &[(spread.ranges[0].0, spread.ranges[spread.ranges.len() - 1].1)]);
        outlines.extend(key.value.as_column().filter(|_| is_ranged).map(outline));
        if is_ranged && widest.as_ref().is_none_or(|(_, best)| rank(&spread) > rank(best)) {
            widest = Some((key.clone(), spread));
        }
    }
    let mut is_narrowed = probe.need == Need::Hint;
    match widest {
        Some((ProbeKey { value: Scalar::Column(column), .. }, spread)) if spread.is_bunched(wanted) => {
            // The plus sign hides the column from the bitmap, which the ranges make needless.
            let hidden = Scalar::call("+", [column.scalar()], column.ty.clone());
            probe.input = probe.input.filter([within(&column, &spread.ranges)]).extend([(column, hidden)]);
            is_narrowed = true;
        }
        // Which of the keys the table is sorted by is not known, so each that can gets its ranges.
        Some((_, spread)) if probe.keys.len() > 1 && spread.is_dense(wanted) => {
            probe.input = probe.input.filter(dense);
            is_narrowed = true;
        }
        // Only a join on one key filters the scan beneath it.
        Some((key, _)) if probe.keys.len() > 1 => {
            probe.input = made(Probe { input: probe.input.filter(outlines), keys: vec![key], ..probe });
            if probe.need == Need::Hint {
                // Without this limit of all rows, DuckDB would do the join above first, and hash every row's keys.
                probe.input =
                    Relation::Limit { input: Box::new(probe.input), order: Vec::new(), limit: None, offset: 0 };
            }
            is_narrowed = true;
        }
        _ => {}
    }
    Ok(if is_narrowed && probe.need != Need::Exact { probe.input } else { made(probe) })
}

fn within(column: &Column, ranges: &[(i64, i64)]) -> Scalar {
    let literal = |bound: &i64| Scalar::Literal(Some(bound.to_string()), column.ty.clone());
    if ranges.iter().all(|(low, high)| low == high) {
        return Scalar::In(Box::new(column.scalar()), ranges.iter().map(|(point, _)| literal(point)).collect());
    }
    let between = |(low, high): &(i64, i64)| {
        Scalar::And(vec![
            column.scalar().compare(Comparison::GreaterOrEqual, literal(low)),
            column.scalar().compare(Comparison::LessOrEqual, literal(high)),
        ])
    };
    Scalar::either(ranges.iter().map(between))
}
