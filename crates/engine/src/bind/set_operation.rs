//! UNION ALL; and INTERSECT and EXCEPT, as a count of each row on each side.

use compiler::ir::{AggregateCall, Column, Origin, Relation, Scalar, Type};
use serde_json::Value;

use super::json::Json;
use super::operator::Node;
use super::{Binding, Reader};

impl Reader<'_> {
    pub(super) fn set_operation(&mut self, json: &Value) -> Binding<Node> {
        let sides = json.items("children").iter().map(|child| self.operator(child)).collect::<Binding<Vec<Node>>>()?;
        let mut columns: Vec<Column> =
            sides.iter().take(1).flat_map(|side| &side.columns).map(|column| self.ids.like(column)).collect();
        for (position, column) in columns.iter_mut().enumerate() {
            let mut types = sides.iter().filter_map(|side| side.columns.get(position)).map(|column| &column.ty);
            column.ty = types.find(|ty| matches!(ty, Type::Collated(_))).unwrap_or(&column.ty).clone();
        }
        let renamed = sides.into_iter().map(|side| {
            side.relation.project(
                columns.iter().zip(&side.columns).map(|(to, from)| (to.clone(), from.scalar().cast(to.ty.clone()))),
            )
        });
        let keys: Vec<(Column, Scalar)> = columns.iter().map(Column::kept).collect();
        let keeps_duplicates = json.flag("setop_all");
        if json.text("type") == "LOGICAL_UNION" {
            let all = Relation::Union { inputs: renamed.collect(), columns: columns.clone() };
            return Ok(Node::unordered(
                if keeps_duplicates { all } else { all.aggregate(keys, Vec::new(), Origin::Distinct) },
                columns,
            ));
        }

        let is_left = self.ids.fresh("is_left", Type::Boolean);
        let inputs = renamed
            .enumerate()
            .map(|(side, rows)| rows.extend([(is_left.clone(), Scalar::boolean(side == 0))]))
            .collect();
        let both = Relation::Union { inputs, columns: [columns.as_slice(), std::slice::from_ref(&is_left)].concat() };
        let (left, right) = (self.ids.fresh("left_count", Type::BigInt), self.ids.fresh("right_count", Type::BigInt));
        let count = |side: Scalar| AggregateCall::new("count_star", []).filtered(Some(side));
        let counts = vec![(left.clone(), count(is_left.scalar())), (right.clone(), count(!is_left.scalar()))];
        let counted = both.aggregate(keys, counts, Origin::SetOperation);
        let (left, right, copy) = (left.scalar(), right.scalar(), self.ids.fresh("copy", Type::BigInt));
        let relation = match (json.text("type") == "LOGICAL_EXCEPT", keeps_duplicates) {
            (true, true) => counted.repeat(left - right, copy),
            (true, false) => counted.filter([!right.is_positive()]),
            (false, true) => counted.repeat(Scalar::call("least", [left, right], Type::BigInt), copy),
            (false, false) => counted.filter([left.is_positive(), right.is_positive()]),
        };
        Ok(Node::unordered(relation, columns))
    }
}
