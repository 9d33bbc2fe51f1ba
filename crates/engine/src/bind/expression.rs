//! Reads bound expressions.

use compiler::ir::{AggregateCall, Bound, Column, Comparison, Scalar, SortKey, Type, WindowCall};
use serde_json::Value;

use super::json::Json;
use super::{Binding, Reader, literal, unsupported, volatile};

pub fn comparison(name: &str) -> Option<Comparison> {
    Some(match name {
        "COMPARE_EQUAL" => Comparison::Equal,
        "COMPARE_NOTEQUAL" => Comparison::NotEqual,
        "COMPARE_LESSTHAN" => Comparison::Less,
        "COMPARE_LESSTHANOREQUALTO" => Comparison::LessOrEqual,
        "COMPARE_GREATERTHAN" => Comparison::Greater,
        "COMPARE_GREATERTHANOREQUALTO" => Comparison::GreaterOrEqual,
        "COMPARE_NOT_DISTINCT_FROM" => Comparison::NotDistinct,
        "COMPARE_DISTINCT_FROM" => Comparison::Distinct,
        _ => return None,
    })
}

pub fn scalars(columns: &[Column]) -> Vec<Scalar> {
    columns.iter().map(Column::scalar).collect()
}

impl Reader<'_> {
    /// `row` holds what each position of the operator's input stands for.
    pub(super) fn expression(&mut self, json: &Value, row: &[Scalar]) -> Binding<Scalar> {
        let value = self.uncollated(json, row)?;
        // COLLATE leaves no trace but in the type.
        let collation = json["return_type"]["type_info"]["collation"].as_str();
        Ok(match (collation, value.ty()) {
            (Some(collation), Type::Varchar | Type::Collated(_)) => value.cast(Type::Collated(collation.into())),
            _ => value,
        })
    }

    pub(super) fn expressions(&mut self, json: &[Value], row: &[Scalar]) -> Binding<Vec<Scalar>> {
        json.iter().map(|item| self.expression(item, row)).collect()
    }

    fn optional(&mut self, json: &Value, row: &[Scalar]) -> Binding<Option<Scalar>> {
        if json.is_null() { Ok(None) } else { self.expression(json, row).map(Some) }
    }

    fn uncollated(&mut self, json: &Value, row: &[Scalar]) -> Binding<Scalar> {
        let kind = json.text("type");
        let missing = || unsupported("a column reference that DuckDB left unresolved");
        match kind {
            "BOUND_REF" => {
                return row.get(json["index"].as_u64().unwrap_or(0) as usize).cloned().map_or_else(missing, Ok);
            }
            "BOUND_COLUMN_REF" => {
                let position = |key: &str| json["binding"][key].as_u64().unwrap_or(0);
                let table = self.by_table_index.get(&position("table_index"));
                return table
                    .and_then(|columns| columns.get(position("column_index") as usize))
                    .map_or_else(missing, |column| Ok(column.scalar()));
            }
            "VALUE_CONSTANT" => return literal::constant(&json["value"], &self.ty(&json["value"]["type"])?),
            "CASE_EXPR" => {
                let mut branches = Vec::new();
                for check in json.items("case_checks") {
                    branches
                        .push((self.expression(&check["when_expr"], row)?, self.expression(&check["then_expr"], row)?));
                }
                return Ok(Scalar::Case(branches, Box::new(self.expression(&json["else_expr"], row)?)));
            }
            "BOUND_FUNCTION" => return self.call(json, row),
            _ => {}
        }
        let parts = self.expressions(json.items("children"), row)?;
        Ok(match (kind, comparison(kind), parts.as_slice()) {
            (_, Some(comparison), [left, right]) => left.clone().compare(comparison, right.clone()),
            ("CONJUNCTION_AND", ..) => Scalar::And(parts),
            ("CONJUNCTION_OR", ..) => Scalar::Or(parts),
            ("OPERATOR_COALESCE", ..) => Scalar::Coalesce(parts),
            ("OPERATOR_NOT", _, [value]) => !value.clone(),
            ("OPERATOR_IS_NULL", _, [value]) => value.clone().is_null(),
            ("OPERATOR_IS_NOT_NULL", _, [value]) => !value.clone().is_null(),
            ("OPERATOR_TRY", _, [value]) => Scalar::Try(Box::new(value.clone())),
            ("COMPARE_IN", _, [value, items @ ..]) => Scalar::In(Box::new(value.clone()), items.to_vec()),
            ("COMPARE_NOT_IN", _, [value, items @ ..]) => !Scalar::In(Box::new(value.clone()), items.to_vec()),
            ("COMPARE_BETWEEN", _, [value, low, high]) => Scalar::And(vec![
                value.clone().compare(Comparison::GreaterOrEqual, low.clone()),
                value.clone().compare(Comparison::LessOrEqual, high.clone()),
            ]),
            ("OPERATOR_CAST", _, [value]) => {
                cast(value.clone(), self.ty(&json["return_type"])?, json["function_data"].flag("try_cast"))
            }
            _ => return unsupported(format!("an expression of kind {kind}")),
        })
    }

    fn call(&mut self, json: &Value, row: &[Scalar]) -> Binding<Scalar> {
        let (function, children) = (json.function(), json.items("children"));
        volatile::check_call(function, children.len())?;
        let ty = self.ty(&json["return_type"])?;
        if let Some(position) = children.iter().position(|child| child.text("type") == "LAMBDA") {
            return Ok(Scalar::call(function, self.lambda_arguments(json, position, row)?, ty));
        }
        let mut arguments = self.expressions(children, row)?;
        let names = json.items("named_arguments");
        let first_named = arguments.len().saturating_sub(names.len());
        for (argument, name) in arguments[first_named..].iter_mut().zip(names) {
            *argument = Scalar::Named(name.as_str().unwrap_or_default().to_owned(), Box::new(argument.clone()));
        }
        let call = Scalar::call(function, arguments, ty.clone());
        Ok(match function {
            // Its type follows that of its arguments before DuckDB widened them.
            "equi_width_bins" => Scalar::Cast { value: Box::new(call), ty, or_null: false },
            _ => call,
        })
    }

    /// A lambda's body sees its parameters, last first, and then the values that follow the declared arguments.
    fn lambda_arguments(&mut self, json: &Value, position: usize, row: &[Scalar]) -> Binding<Vec<Scalar>> {
        let children = json.items("children");
        let declared = json.items("arguments").len().clamp(position + 1, children.len());
        let lambda = &children[position];
        let count = lambda["parameter_count"].as_u64().unwrap_or(1) as usize;
        let mut parameters = Vec::new();
        for index in (0..count).rev() {
            let ty = parameter_type(&lambda["lambda_expr"], index).map_or(Ok(Type::Null), |ty| self.ty(ty))?;
            parameters.push(self.ids.fresh("item", ty));
        }
        let captured = self.expressions(&children[declared..], row)?;
        let inner: Vec<Scalar> = parameters.iter().rev().map(Column::scalar).chain(captured).collect();
        let body = self.expression(&lambda["lambda_expr"], &inner)?;
        let mut arguments = self.expressions(&children[..position], row)?;
        arguments.push(Scalar::Lambda(parameters, Box::new(body)));
        arguments.extend(self.expressions(&children[position + 1..declared], row)?);
        Ok(arguments)
    }

    pub(super) fn sort_keys(&mut self, json: &[Value], row: &[Scalar]) -> Binding<Vec<SortKey>> {
        let key = |key: &Value| {
            let value = self.expression(&key["expression"], row)?;
            Ok(SortKey {
                value,
                descending: key.text("type") == "DESCENDING",
                nulls_first: key.text("null_order") == "NULLS FIRST",
            })
        };
        json.iter().map(key).collect()
    }

    pub(super) fn aggregate_call(&mut self, json: &Value, row: &[Scalar]) -> Binding<(Column, AggregateCall)> {
        if !["NONE", ""].contains(&json.text("state_export")) {
            return unsupported("EXPORT_STATE");
        }
        let call = AggregateCall {
            function: json.function().to_owned(),
            arguments: self.expressions(json.items("children"), row)?,
            distinct: json.text("aggregate_type") == "DISTINCT",
            filter: self.optional(&json["filter"], row)?,
            order: self.sort_keys(json["order_bys"].items("orders"), row)?,
        };
        Ok((self.result_column(json, &call)?, call))
    }

    fn result_column(&mut self, json: &Value, call: &AggregateCall) -> Binding<Column> {
        volatile::check_call(&call.function, call.arguments.len())?;
        // These hand back one of their arguments, whose type we may have changed (see `row_identity`).
        let ty = match call.arguments.as_slice() {
            [value] if call.function == "first" => value.ty(),
            _ => self.ty(&json["return_type"])?,
        };
        Ok(self.ids.fresh(&call.function, ty))
    }

    pub(super) fn window_call(&mut self, json: &Value, row: &[Scalar]) -> Binding<(Column, WindowCall)> {
        let function = match json.function() {
            "" => json.text("type").trim_start_matches("WINDOW_").to_ascii_lowercase(),
            name => name.to_owned(),
        };
        let call = AggregateCall {
            function,
            arguments: self.expressions(json.items("children"), row)?,
            distinct: json.flag("distinct"),
            filter: self.optional(&json["filters"], row)?,
            order: self.sort_keys(json.items("arg_orders"), row)?,
        };
        let ends = [json.text("start"), json.text("end")];
        let units =
            ["RANGE", "GROUPS"].into_iter().find(|units| ends.iter().any(|end| end.ends_with(units))).unwrap_or("ROWS");
        let exclude = Some(json.text("exclude_clause"))
            .filter(|clause| *clause != "NO_OTHER")
            .map(|clause| clause.replace('_', " "));
        let (start, end) = (self.frame_bound(json, "start", row)?, self.frame_bound(json, "end", row)?);
        let mut order = self.sort_keys(json.items("orders"), row)?;
        if let ([key], "RANGE") = (order.as_mut_slice(), units) {
            key.value = without_cast_for_offset(key.value.clone(), [&start, &end]);
        }
        let is_default = ends == ["UNBOUNDED_PRECEDING", "CURRENT_ROW_RANGE"] && exclude.is_none();
        let frame = (!is_default).then(|| (units.to_owned(), start.bound, end.bound));
        Ok((
            self.result_column(json, &call)?,
            WindowCall { call, ignore_nulls: json.flag("ignore_nulls"), order, frame, exclude },
        ))
    }

    fn frame_bound(&mut self, json: &Value, side: &str, row: &[Scalar]) -> Binding<FrameEnd> {
        let kind = json.text(side);
        let Some(mut offset) = self.optional(&json[format!("{side}_expr")], row)? else {
            let bound = match kind {
                "UNBOUNDED_PRECEDING" => Bound::UnboundedPreceding,
                "UNBOUNDED_FOLLOWING" => Bound::UnboundedFollowing,
                _ => Bound::CurrentRow,
            };
            return Ok(FrameEnd { bound, key: None });
        };
        let mut key = None;
        if kind.ends_with("RANGE") {
            // The offset arrives already added to the sort key.
            while let Scalar::Cast { value, .. } = offset {
                offset = *value;
            }
            offset = match offset {
                Scalar::Call { function, mut arguments, .. }
                    if ["+", "-"].contains(&&*function) && arguments.len() == 2 =>
                {
                    key = Some(arguments.remove(0));
                    arguments.remove(0)
                }
                _ => return unsupported("a RANGE frame whose offset DuckDB does not hand over"),
            };
        }
        let bound = if kind.contains("PRECEDING") { Bound::Preceding(offset) } else { Bound::Following(offset) };
        Ok(FrameEnd { bound, key })
    }
}

struct FrameEnd {
    bound: Bound,
    /// The sort key that a `RANGE` offset is added to.
    key: Option<Scalar>,
}

/// DuckDB widens a key to the type that it has with a frame's offsets, and will do so again. Without that cast, each
/// offset is added in the type that the query meant, and calls with and without one are seen to share their order.
fn without_cast_for_offset(key: Scalar, ends: [&FrameEnd; 2]) -> Scalar {
    let Scalar::Cast { value, ty: to, or_null: false } = &key else { return key };
    let from = value.ty();
    let widens = |offset: &Type| match from.is_integer() {
        _ if matches!((&from, to), (Type::Decimal(..), Type::Decimal(..))) => offset == to && from.widens_to(to),
        // DuckDB would fit a plain number to a narrower key.
        true => offset == to && to.is_integer() && from.widens_to(to) && Type::BigInt.widens_to(to),
        false => from.is_named("DATE") && to.is_named("TIMESTAMP") && offset.is_named("INTERVAL"),
    };
    let offsets = ends.iter().filter_map(|end| end.bound.offset());
    let is_for_all_offsets =
        offsets.map(|offset| widens(&offset.ty())).reduce(|all, next| all && next).unwrap_or(false);
    // A cast that the query wrote would be in each sum.
    let lacks_cast = |added_to: &Scalar| !added_to.any(&|part| *part == key) && added_to.any(&|part| part == &**value);
    match is_for_all_offsets || ends.iter().filter_map(|end| end.key.as_ref()).any(lacks_cast) {
        true => (**value).clone(),
        false => key,
    }
}

/// Leaves out the casts that change nothing, which DuckDB puts on every constant.
fn cast(value: Scalar, ty: Type, or_null: bool) -> Scalar {
    match value {
        _ if super::clock::is_marker(&value) => Scalar::now().cast(ty),
        Scalar::Literal(None, _) => Scalar::null(ty),
        Scalar::Literal(text, from) if from.is_integer() && ty.is_integer() && from.widens_to(&ty) => {
            Scalar::Literal(text, ty)
        }
        _ if value.ty() == ty => value,
        _ => Scalar::Cast { value: Box::new(value), ty, or_null },
    }
}

/// The type with which a lambda's body mentions position `index`, if it does.
fn parameter_type(json: &Value, index: usize) -> Option<&Value> {
    match json {
        Value::Object(_) if json.text("type") == "BOUND_REF" => (json["index"] == index).then(|| &json["return_type"]),
        Value::Object(fields) => {
            let own = fields.iter().filter(|(key, _)| !["lambda_expr", "function_data"].contains(&key.as_str()));
            own.into_iter().find_map(|(_, value)| parameter_type(value, index))
        }
        Value::Array(items) => items.iter().find_map(|item| parameter_type(item, index)),
        _ => None,
    }
}
