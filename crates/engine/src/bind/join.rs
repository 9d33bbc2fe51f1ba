//! Reads joins, which is also what DuckDB turns subqueries into.

use compiler::ir::{AggregateCall, Column, Comparison, Domain, Join, JoinKind, Origin, Relation, Scalar, Type};
use serde_json::Value;

use super::expression::comparison;
use super::json::Json;
use super::operator::{Node, pick};
use super::{Binding, Reader, unsupported};

const TOO_MANY_ROWS: &str =
    "More than one row returned by a subquery used as an expression - scalar subqueries can only return a single row.";

impl Reader<'_> {
    pub(super) fn join(&mut self, json: &Value) -> Binding<Node> {
        let (left, right, domain) = self.sides(json)?;
        let on = self.conditions(json, &left, &right)?;
        let left_columns = pick(&left.columns, &json.positions("left_projection_map"));
        let mut columns =
            [left_columns.clone(), pick(&right.columns, &json.positions("right_projection_map"))].concat();
        let mut join =
            Join { kind: JoinKind::Inner, left: left.relation, right: right.relation, on, domain, unique_right: false };
        let kind = json.text("join_type");
        // A left row has a nearest match if it has any, so semi and anti joins need not know of ASOF.
        if json.text("type") == "LOGICAL_ASOF_JOIN" && !["SEMI", "ANTI"].contains(&kind) {
            return Ok(Node::unordered(self.asof(join, kind)?, columns));
        }
        join.kind = match kind {
            "INNER" | "" if join.domain.is_none() => {
                return Ok(Node::unordered(Relation::inner_join(vec![join.left, join.right], join.on), columns));
            }
            "INNER" => JoinKind::Inner,
            "LEFT" => JoinKind::Left,
            "RIGHT" if join.domain.is_none() => {
                std::mem::swap(&mut join.left, &mut join.right);
                JoinKind::Left
            }
            "FULL" | "OUTER" => JoinKind::Full,
            "SEMI" | "ANTI" => {
                columns = left_columns;
                if kind == "SEMI" { JoinKind::Semi } else { JoinKind::Anti }
            }
            "RIGHT_SEMI" | "RIGHT_ANTI" if join.domain.is_none() => {
                std::mem::swap(&mut join.left, &mut join.right);
                columns.drain(..left_columns.len());
                if kind == "RIGHT_SEMI" { JoinKind::Semi } else { JoinKind::Anti }
            }
            "MARK" => {
                let mark = self.ids.fresh("matched", Type::Boolean);
                columns = [left_columns, vec![mark.clone()]].concat();
                // The comparisons that can be NULL are those of IN or ANY; the others correlate.
                let two_valued = |condition: &Scalar| matches!(condition, Scalar::Compare(Comparison::NotDistinct, ..));
                let tests: Vec<Scalar> = join.on.extract_if(.., |condition| !two_valued(condition)).collect();
                if tests.is_empty() { JoinKind::Exists(mark) } else { JoinKind::Any { mark, test: Scalar::all(tests) } }
            }
            "SINGLE" => return Ok(Node::unordered(self.single(join)?, columns)),
            other => return unsupported(format!("a join of kind {other}")),
        };
        Ok(Node::unordered(join.into_relation(), columns))
    }

    fn sides(&mut self, json: &Value) -> Binding<(Node, Node, Option<Domain>)> {
        if json.text("type") != "LOGICAL_DELIM_JOIN" {
            return Ok((self.child(json, 0)?, self.child(json, 1)?, None));
        }
        if json.flag("delim_flipped") {
            return unsupported("a correlated subquery that DuckDB turned around");
        }
        let correlated = json.items("duplicate_eliminated_columns");
        let left = match self.row_identity(&json["children"][0], correlated)? {
            Some(left) => left,
            None => self.child(json, 0)?,
        };
        let values = self.expressions(correlated, &left.row())?;
        let (mut domain, mut defined) = (Domain { id: self.ids.next_id(), columns: Vec::new() }, Vec::new());
        for value in values {
            match value.as_column().filter(|column| !domain.columns.contains(column)) {
                Some(column) => domain.columns.push(column.clone()),
                None => {
                    let (column, value) = self.ids.holding("outer", value);
                    domain.columns.push(column.clone());
                    defined.push((column, value));
                }
            }
        }
        self.domains.push((domain.id, domain.columns.clone()));
        let right = self.child(json, 1)?;
        self.domains.pop();
        Ok((Node::unordered(left.relation.extend(defined), left.columns), right, Some(domain)))
    }

    /// Where a subquery is correlated by a list, DuckDB numbers the outer rows in no order, and joins on that.
    /// A key made of the correlated values tells them apart as well, and stays the same from one run to the next.
    fn row_identity(&mut self, left: &Value, correlated: &[Value]) -> Binding<Option<Node>> {
        let is_injected = matches!(left.items("expressions"), [window] if window.text("alias") == "limit_rownum"
            && window.items("partitions").is_empty() && window.items("orders").is_empty());
        if left.text("type") != "LOGICAL_WINDOW" || !is_injected || correlated.len() < 2 {
            return Ok(None);
        }
        let mut input = self.child(left, 0)?;
        let values = self.expressions(&correlated[1..], &input.row())?;
        let exact = values.into_iter().flat_map(|value| value.spelling().into_iter().chain([value]));
        let key = Scalar::call(
            "create_sort_key",
            exact.flat_map(|value| [value, Scalar::text("ASC NULLS LAST")]),
            Type::named("BLOB"),
        );
        let identity = self.ids.holding("identity", key);
        input.columns.push(identity.0.clone());
        Ok(Some(Node::unordered(input.relation.extend([identity]), input.columns)))
    }

    fn conditions(&mut self, json: &Value, left: &Node, right: &Node) -> Binding<Vec<Scalar>> {
        let both = [left.row(), right.row()].concat();
        let mut on = Vec::new();
        for condition in json.items("conditions") {
            on.push(match comparison(condition.text("comparison")) {
                Some(comparison) => self
                    .expression(&condition["left"], &left.row())?
                    .compare(comparison, self.expression(&condition["right"], &right.row())?),
                None => self.expression(&condition["left"], &both)?,
            });
        }
        if !json["condition"].is_null() {
            on.push(self.expression(&json["condition"], &both)?);
        }
        Ok(on)
    }

    /// A correlated scalar subquery: a left join onto one row per key, which fails where it stood for several.
    fn single(&mut self, mut join: Join) -> Binding<Relation> {
        let (keys, others) = join.split_on();
        let key_columns: Option<Vec<Column>> = keys.iter().map(|key| key.right.as_column().cloned()).collect();
        let (Some(mut key_columns), []) = (key_columns, others.as_slice()) else {
            return unsupported("a scalar subquery that is not joined by its keys");
        };
        key_columns.sort_by_key(|column| column.id);
        key_columns.dedup();
        let values: Vec<Column> =
            join.right.columns().into_iter().filter(|column| !key_columns.contains(column)).collect();
        let only: Vec<Column> = values.iter().map(|column| self.ids.like(column)).collect();
        let count = self.ids.fresh("rows", Type::BigInt);
        let calls =
            only.iter().zip(&values).map(|(only, value)| (only.clone(), AggregateCall::new("max", [value.scalar()])));
        let calls = calls.chain([(count.clone(), AggregateCall::new("count_star", []))]).collect();
        join.right = join.right.aggregate(key_columns.iter().map(Column::kept).collect(), calls, Origin::Subquery);
        join.kind = JoinKind::Left;
        let checked = values.iter().zip(&only).map(|(value, only)| {
            let error = Scalar::call("error", [Scalar::text(TOO_MANY_ROWS)], value.ty.clone());
            (value.clone(), count.scalar().compare(Comparison::Greater, Scalar::bigint(1)).choose(error, only.scalar()))
        });
        Ok(join.into_relation().extend(checked))
    }
}
