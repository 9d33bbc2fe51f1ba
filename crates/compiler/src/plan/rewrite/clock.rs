//! Moves every use of the clock into a filter or a projection, and marks those as [`Relation::Timed`].

use crate::ir::{Column, ColumnIds, Relation, Scalar};

/// Leaves the clock in filters and projections only.
pub fn hoist(query: Relation, ids: &mut ColumnIds) -> Relation {
    query.transform(&mut |mut relation| {
        let columns = relation.columns();
        if !relation_reads_clock(&relation) {
            return relation;
        }
        match &mut relation {
            Relation::Filter { .. } | Relation::Project { .. } => return relation,
            Relation::InnerJoin { on, .. } => {
                let timed: Vec<Scalar> = on.extract_if(.., |condition| condition.reads_clock()).collect();
                return relation.filter(timed);
            }
            Relation::Values { rows, .. } => {
                let row = |row: &Vec<Scalar>| Relation::unit().project(columns.iter().cloned().zip(row.clone()));
                return Relation::union(rows.iter().map(row), &columns);
            }
            _ => {}
        }
        let sides: Vec<_> = relation.inputs().into_iter().map(Relation::column_set).collect();
        let mut computed: Vec<Vec<(Column, Scalar)>> = vec![Vec::new(); sides.len()];
        let mut waiting = relation.scalars_mut();
        while let Some(value) = waiting.pop() {
            match sides.iter().position(|side| value.reads_only(side)) {
                _ if !value.reads_clock() => {}
                Some(side) => {
                    let (column, definition) = ids.holding("timed", value.clone());
                    *value = column.scalar();
                    computed[side].push((column, definition));
                }
                None => waiting.extend(value.parts_mut()),
            }
        }
        for (input, computed) in relation.inputs_mut().into_iter().zip(computed) {
            *input = input.take().extend(computed);
        }
        relation.keep(&columns)
    })
}

pub fn mark(query: Relation) -> Relation {
    query.transform(&mut |relation| {
        if relation_reads_clock(&relation) { Relation::Timed(Box::new(relation)) } else { relation }
    })
}

fn relation_reads_clock(relation: &Relation) -> bool {
    relation.scalars().into_iter().any(Scalar::reads_clock)
}
