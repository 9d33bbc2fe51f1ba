//! Picks the cheapest way to make a probe, from the size of its table and from where its keys lie.
//!
//! DuckDB skips row groups by a literal range, and by the least and greatest key of a join with `=`. A join on one key
//! also tests each row against its keys inside the scan, and for a few keys skips the row groups that have none.

use std::collections::HashSet;

use super::facts::{Facts, Spread, value_at};
use super::{probe, sorted, weight};
use crate::ir::{Column, Comparison, Need, Probe, ProbeKey, Relation, Removed, Scalar, SharedId, Table, TempId, Type};
use crate::threshold::Threshold;

/// Below this many rows, reading a table costs less than finding out which part of it to read.
pub const LARGE: Threshold = Threshold::of(200_000);
/// DuckDB filters a scan by a bitmap over the span of a join's keys. Beyond this span, making it takes milliseconds.
const WIDE_SPAN: Threshold = Threshold::of(4_000_000);
/// Of so many rows, [`Spread::variety`] counts all.
const MOST_SAMPLED: u64 = 2000;
/// How many columns a stage's rows are told apart by, at the least and at the most.
const SELECTIVE_COLUMNS: [usize; 2] = [3, 5];

impl Spread {
    fn span(&self) -> u64 {
        self.ranges.first().zip(self.ranges.last()).map_or(0, |(first, last)| last.1.abs_diff(first.0))
    }

    fn width(&self) -> u64 {
        self.ranges.iter().map(|(low, high)| high.abs_diff(*low)).sum()
    }

    /// Whether the keys of so many rows lie in a few short runs.
    fn is_dense(&self, rows: u64) -> bool {
        self.width() <= rows.saturating_mul(16).max(LARGE.get())
    }

    /// Whether a few ranges leave out most of the span of the keys.
    fn has_gaps(&self) -> bool {
        self.ranges.len() > 1 && self.width() <= self.span() / 16
    }
}

/// A key of a probe that is a plain column without NULLs to match, with what is known of the wanted values.
struct Candidate {
    key: ProbeKey,
    spread: Spread,
    /// Conditions that all the wanted values meet, by their ranges and by one range.
    within: Option<(Scalar, Scalar)>,
}

impl Candidate {
    fn is_dense(&self, wanted: u64) -> bool {
        self.within.is_some() && self.key.among.ty.is_integer() && self.spread.is_dense(wanted)
    }

    /// Whether it is whole numbers in a few short runs that are far apart.
    fn is_bunched(&self, wanted: u64) -> bool {
        self.is_dense(wanted) && self.spread.span() >= WIDE_SPAN.get() && self.spread.has_gaps()
    }

    /// Text is the slowest to scan, so it must be far more selective than a number to be preferred.
    fn speed(&self) -> u64 {
        if self.spread.ranges.is_empty() { 1 } else { 4 }
    }

    fn merit(&self) -> u64 {
        self.spread.variety * self.speed()
    }
}

fn candidates<F: Facts>(probe: &mut Probe, facts: &mut F) -> Result<Vec<Candidate>, F::Error> {
    let mut found = Vec::new();
    for key in &mut probe.keys {
        key.null_free |= !facts.extent(probe.by, &key.among)?.has_null;
        let is_plain = |column: &&Column| key.null_free && column.ty == key.among.ty && column.ty.is_indexable();
        let Some(column) = key.value.as_column().filter(is_plain) else { continue };
        let spread = facts.spread(probe.by, &key.among)?;
        let outline = spread.ranges.first().zip(spread.ranges.last()).map(|(first, last)| [(first.0, last.1)]);
        let within =
            outline.and_then(|outline| within(column, &spread.ranges, facts).zip(within(column, &outline, facts)));
        found.push(Candidate { key: key.clone(), spread, within });
    }
    Ok(found)
}

/// A condition that the rows which a probe wants all meet, if it wants only a few values of a key.
pub fn few_values<F: Facts>(probe: &Probe, facts: &mut F) -> Result<Option<Scalar>, F::Error> {
    const MOST_WANTED: u64 = 32;
    if facts.rows(Table::Temp(probe.by))? > MOST_WANTED {
        return Ok(None);
    }
    let candidates = candidates(&mut probe.clone(), facts)?;
    let narrow = candidates.into_iter().filter(|own| own.within.is_some() && own.spread.width() <= 4096);
    Ok(narrow.max_by_key(Candidate::merit).and_then(|own| own.within).map(|(several, _)| several))
}

/// For few keys in a very large source. Leaves only the candidates that it is stored by, if there are any. If not, it
/// gives the rows from a sorted copy, if there is one.
fn by_few_keys<F: Facts>(
    probe: &Probe,
    candidates: &mut Vec<Candidate>,
    facts: &mut F,
) -> Result<Option<Relation>, F::Error> {
    let Relation::Scan { table: table @ Table::Source(source), columns } = &probe.input else { return Ok(None) };
    let (wanted, variety) = (facts.rows(Table::Temp(probe.by))?, candidates.iter().map(|own| own.spread.variety).max());
    // With several keys, the right one is worth knowing for some more.
    let most = sorted::MOST_KEYS * if candidates.len() > 1 { 8 } else { 1 };
    if wanted > MOST_SAMPLED
        || variety.is_none_or(|keys| keys > most)
        || candidates.iter().any(|own| own.is_bunched(wanted))
    {
        return Ok(None);
    }
    let name = |own: &Candidate| {
        columns
            .iter()
            .find(|(_, column)| own.key.value.as_column() == Some(column))
            .map_or("", |(name, _)| name.as_str())
    };
    let mut scattered = Vec::new();
    for own in candidates.iter() {
        scattered.push(facts.is_scattered(*table, name(own))?);
    }
    if scattered.contains(&false) {
        let mut scattered = scattered.into_iter();
        candidates.retain(|_| scattered.next() == Some(false));
        return Ok(None);
    }
    let best =
        candidates.iter().filter(|own| own.spread.variety <= sorted::MOST_KEYS).max_by_key(|own| own.spread.variety);
    Ok(best
        .and_then(|own| Some(sorted::rows_near(facts.sorted_copy(*source, name(own))?, columns, probe.by, &own.key))))
}

/// For each key that is the day, the month or the like of a time: that the time is not before the first wanted one.
fn since_first_period<F: Facts>(probe: &Probe, facts: &mut F) -> Result<Vec<Scalar>, F::Error> {
    const PERIODS: [&str; 8] = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"];
    fn rounded_down(value: &Scalar) -> Option<&Column> {
        let time = match value {
            Scalar::Column(time) => Some(time),
            Scalar::Cast { value, .. } => rounded_down(value),
            Scalar::Call { function, arguments, .. } if function == "date_trunc" => match arguments.as_slice() {
                [Scalar::Literal(Some(period), _), time] if PERIODS.contains(&period.as_str()) => rounded_down(time),
                _ => None,
            },
            _ => None,
        };
        time.filter(|_| value.ty().is_named("DATE") || value.ty().is_named("TIMESTAMP"))
    }
    let mut conditions = Vec::new();
    for key in probe.keys.iter().filter(|key| key.null_free && key.value.as_column().is_none()) {
        let Some(time) = rounded_down(&key.value).filter(|_| key.value.ty() == key.among.ty) else { continue };
        let first =
            facts.extent(probe.by, &key.among)?.bounds.and_then(|(first, _)| value_at(first, &key.among.ty, false));
        // As a date it is rounded down too.
        let first = first.map(|first| facts.parameter(first, &key.among.ty).cast(time.ty.clone()));
        conditions.extend(first.map(|first| time.scalar().compare(Comparison::GreaterOrEqual, first)));
    }
    Ok(conditions)
}

pub fn sharpened<F: Facts>(mut probe: Probe, facts: &mut F) -> Result<Relation, F::Error> {
    let made = |probe: Probe| Relation::Probe(Box::new(probe));
    let (wanted, rows) = match &probe.input {
        Relation::Scan { table, .. } => (facts.rows(Table::Temp(probe.by))?, facts.rows(*table)?),
        _ => return Ok(made(probe)),
    };
    if rows < LARGE.get() || wanted > rows / 16 {
        for key in &mut probe.keys {
            key.null_free |= !facts.extent(probe.by, &key.among)?.has_null;
        }
        let pays = probe.need == Need::Exact || (probe.need == Need::Narrowing && rows > 2 * wanted + 2000);
        return Ok(if pays { made(probe) } else { probe.input });
    }
    let mut candidates = candidates(&mut probe, facts)?;
    if let Some(near) = by_few_keys(&probe, &mut candidates, facts)? {
        return Ok(made(Probe { input: near, ..probe }));
    }
    let since = since_first_period(&probe, facts)?;
    probe.input = probe.input.filter(since);
    // One range costs nothing where it rules out no row group. Several are tested row by row.
    let ranges = |is_worth_several: &dyn Fn(&Candidate) -> bool| -> Vec<Scalar> {
        let test = |own: &Candidate| {
            own.within.clone().map(|(several, one)| if is_worth_several(own) { several } else { one })
        };
        candidates.iter().filter_map(test).collect()
    };
    let has_gaps = |own: &Candidate| !own.key.among.ty.is_integer() && own.spread.has_gaps();
    let mut is_narrowed = probe.need == Need::Hint;
    match candidates.iter().rev().max_by_key(|own| (own.is_bunched(wanted), own.merit())) {
        Some(
            best @ Candidate { key: ProbeKey { value: Scalar::Column(column), .. }, within: Some((several, _)), .. },
        ) if best.is_bunched(wanted) => {
            // The plus sign hides the column from the bitmap, which the ranges make needless.
            let hidden = Scalar::call("+", [column.scalar()], column.ty.clone());
            probe.input = probe.input.filter([several.clone()]).extend([(column.clone(), hidden)]);
            is_narrowed = true;
        }
        // Which of the keys the table is sorted by is not known, so each that can gets its ranges.
        Some(best)
            if probe.keys.len() > 1 && best.is_dense(wanted) && best.spread.width() <= wanted.saturating_mul(4) =>
        {
            probe.input = probe.input.filter(ranges(&|own| own.is_dense(wanted) || has_gaps(own)));
            is_narrowed = true;
        }
        // Only a join on one key filters the scan beneath it.
        Some(best) if probe.keys.len() > 1 => {
            let input = probe.input.filter(ranges(&has_gaps));
            probe.input = made(Probe { input, keys: vec![best.key.clone()], ..probe });
            if probe.need == Need::Hint {
                probe.input = all_rows_of(probe.input);
            }
            is_narrowed = true;
        }
        Some(best) if has_gaps(best) => probe.input = probe.input.filter(ranges(&has_gaps)),
        _ => {}
    }
    Ok(if is_narrowed && probe.need != Need::Exact { probe.input } else { made(probe) })
}

/// A few of `candidates` that together tell apart the rows of a change, and so most likely those of its table.
/// The last candidate is the most selective.
fn selective_keys<F: Facts>(
    candidates: Vec<Candidate>,
    change: TempId,
    facts: &mut F,
) -> Result<Vec<ProbeKey>, F::Error> {
    let mut open = Vec::new();
    for own in candidates {
        open.push((facts.sample(change, &own.key.among)?, own.key));
    }
    // A row's old and new version differ by their weights.
    let (mut rows, mut keys) = (facts.sample(change, &weight())?, Vec::new());
    let with = |rows: &[i64], values: &[i64]| -> Vec<i64> {
        rows.iter()
            .zip(values)
            .map(|(row, value)| row.wrapping_mul(0x2545_F491_4F6C_DD1D).rotate_left(29) ^ value)
            .collect()
    };
    let distinct = |rows: &[i64]| rows.iter().collect::<HashSet<_>>().len();
    // Rows that agree in the keys so far may lie outside a small sample.
    let is_sparse = facts.rows(Table::Temp(change))? > 16 * rows.len() as u64;
    while keys.len() < SELECTIVE_COLUMNS[usize::from(is_sparse)]
        || (keys.len() < SELECTIVE_COLUMNS[1] && distinct(&rows) < rows.len())
    {
        // The first is the one to probe by.
        let gain = |position: &usize| if keys.is_empty() { 0 } else { distinct(&with(&rows, &open[*position].0)) };
        let Some(best) = (0..open.len()).max_by_key(gain) else { break };
        let (values, key) = open.remove(best);
        rows = with(&rows, &values);
        keys.push(key);
    }
    Ok(keys)
}

/// The ids of a stage's rows that agree with `removed` in a few selective columns, if that leaves out any columns.
pub fn alike_rows<F: Facts>(stage: SharedId, removed: &Removed, facts: &mut F) -> Result<Option<Relation>, F::Error> {
    if facts.rows(Table::Temp(removed.temp))? > facts.rows(Table::State(stage))? / 16 {
        return Ok(None);
    }
    let (by, keys) = (removed.temp, probe::keys(removed.columns.iter().map(|(_, column)| (column.scalar(), column))));
    let candidates = candidates(&mut Probe { input: Relation::unit(), by, keys, need: Need::Exact }, facts)?;
    let name = |own: &Candidate| {
        removed.columns.iter().find(|(_, column)| *column == own.key.among).map(|(name, _)| name.as_str())
    };
    let distinct = facts.distinct(stage, &candidates.iter().filter_map(name).collect::<Vec<&str>>())?;
    let mut ranked: Vec<(u64, Candidate)> = distinct.into_iter().zip(candidates).collect();
    ranked.sort_by_key(|(distinct, own)| (distinct * own.speed() / own.spread.variety.max(1), own.merit()));
    let keys = selective_keys(ranked.into_iter().map(|(_, own)| own).collect(), removed.change, facts)?;
    if keys.is_empty() || keys.len() == removed.columns.len() {
        return Ok(None);
    }
    // The scan has no weight, whose id is thus free.
    let row_id = Column { name: "row_id".into(), ..weight() };
    let compared = removed.columns.iter().filter(|(_, column)| keys.iter().any(|key| key.among == *column));
    let columns = compared.cloned().chain([("rowid".to_owned(), row_id.clone())]).collect();
    let near = sharpened(
        Probe {
            input: Relation::Scan { table: Table::State(stage), columns },
            by,
            keys: keys[..1].to_vec(),
            need: Need::Exact,
        },
        facts,
    )?;
    let near = all_rows_of(near);
    Ok(Some(Relation::Probe(Box::new(Probe { input: near, by, keys, need: Need::Exact })).keep(&[row_id])))
}

/// Beneath this limit, a probe is done before the joins above it, which would else hash every row's keys.
fn all_rows_of(rows: Relation) -> Relation {
    Relation::Limit { input: Box::new(rows), order: Vec::new(), limit: None, offset: 0 }
}

fn within(column: &Column, ranges: &[(i64, i64)], facts: &mut impl Facts) -> Option<Scalar> {
    let mut literal =
        |bound: i64, greatest: bool| Some(facts.parameter(value_at(bound, &column.ty, greatest)?, &column.ty));
    // The fewer forms a step has, the more often it is found parsed.
    if ranges.len() != 2 && ranges.iter().all(|(low, high)| low == high) && column.ty != Type::named("UUID") {
        let padded = ranges.iter().cycle().take(ranges.len().next_power_of_two());
        let points = padded.map(|(point, _)| literal(*point, false)).collect::<Option<_>>()?;
        return Some(Scalar::In(Box::new(column.scalar()), points));
    }
    let between = |(low, high): &(i64, i64)| {
        Some(Scalar::And(vec![
            column.scalar().compare(Comparison::GreaterOrEqual, literal(*low, false)?),
            column.scalar().compare(Comparison::LessOrEqual, literal(*high, true)?),
        ]))
    };
    ranges.iter().map(between).collect::<Option<Vec<Scalar>>>().map(Scalar::either)
}
