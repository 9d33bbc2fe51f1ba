//! Reads bound operators. DuckDB refers to columns by position; here each gets an identity.

use compiler::ir::{
    AggregateCall, Column, Comparison, Origin, Recursive, Relation, Scalar, SharedId, SortKey, Table, TableFunction,
    Type, WindowCall,
};
use serde_json::Value;

use super::expression::scalars;
use super::grouping_sets::{GroupingSets, MOST_SETS};
use super::json::Json;
use super::{Binding, Reader, Unsupported, literal, unsupported};

/// Table functions whose rows depend on their arguments alone.
const PURE_TABLE_FUNCTIONS: [&str; 6] = ["range", "generate_series", "unnest", "repeat", "json_each", "json_tree"];

/// The keys of a `PARTITION BY`, and the calls that share them.
type Partitioning = (Vec<Scalar>, Vec<(Column, WindowCall)>);

/// An operator as DuckDB's operators above it see it.
pub struct Node {
    /// It may have more than `columns`.
    pub relation: Relation,
    pub columns: Vec<Column>,
    /// An `ORDER BY` that still holds; a limit or the view's readers will use it.
    pub order: Vec<SortKey>,
}

impl Node {
    pub fn unordered(relation: Relation, columns: Vec<Column>) -> Self {
        Self { relation, columns, order: Vec::new() }
    }

    fn whole(relation: Relation) -> Self {
        let columns = relation.columns();
        Self::unordered(relation, columns)
    }

    pub fn row(&self) -> Vec<Scalar> {
        scalars(&self.columns)
    }

    fn map(self, change: impl FnOnce(Relation) -> Relation) -> Self {
        Self { relation: change(self.relation), ..self }
    }

    /// The columns that the order reads.
    fn order_columns(&self) -> Vec<Column> {
        let read = Scalar::columns_of(self.order.iter().map(|key| &key.value));
        self.relation.columns().into_iter().filter(|column| read.contains(&column.id)).collect()
    }
}

/// Applies one of DuckDB's projection maps, in which an empty list stands for all columns.
pub fn pick(columns: &[Column], positions: &[usize]) -> Vec<Column> {
    match positions {
        [] => columns.to_vec(),
        _ => positions.iter().filter_map(|position| columns.get(*position).cloned()).collect(),
    }
}

impl Reader<'_> {
    pub(super) fn child(&mut self, json: &Value, position: usize) -> Binding<Node> {
        self.operator(&json["children"][position])
    }

    pub(super) fn operator(&mut self, json: &Value) -> Binding<Node> {
        let node = match json.text("type").trim_start_matches("LOGICAL_") {
            "GET" if json.function() == "seq_scan" => self.table_scan(json)?,
            "GET" => self.table_function(json)?,
            // DuckDB counts a column for it.
            "DUMMY_SCAN" => Node::whole(Relation::unit().project([self.ids.holding("unused", Scalar::bigint(0))])),
            "EMPTY_RESULT" => Node::whole(Relation::empty(self.fresh_columns(json.items("return_types"))?)),
            "EXPRESSION_GET" => self.values(json)?,
            "PROJECTION" => self.projection(json)?,
            "FILTER" => {
                let input = self.child(json, 0)?;
                let predicates = self.expressions(json.items("expressions"), &input.row())?;
                Node {
                    columns: pick(&input.columns, &json.positions("projection_map")),
                    ..input.map(|rows| rows.filter(predicates))
                }
            }
            "ORDER_BY" => {
                let input = self.child(json, 0)?;
                let order = self.sort_keys(json.items("orders"), &input.row())?;
                Node { columns: pick(&input.columns, &json.positions("projections")), order, relation: input.relation }
            }
            "LIMIT" => self.limit(json)?,
            "AGGREGATE_AND_GROUP_BY" => self.aggregate(json)?,
            "DISTINCT" => self.distinct(json)?,
            "WINDOW" => self.window(json)?,
            "UNNEST" => self.unnest(json)?,
            "UNION" | "EXCEPT" | "INTERSECT" => self.set_operation(json)?,
            "CROSS_PRODUCT" | "COMPARISON_JOIN" | "ANY_JOIN" | "ASOF_JOIN" | "DELIM_JOIN" => self.join(json)?,
            "MATERIALIZED_CTE" => self.cte(json)?,
            "RECURSIVE_CTE" => self.recursive_cte(json)?,
            "CTE_REF" if json.flag("is_recurring") => return unsupported("the recurring table of a recursive CTE"),
            "CTE_REF" => self.get(self.ctes.get(&json["cte_index"].as_u64().unwrap_or(0)).cloned())?,
            "DELIM_GET" => self.get(self.domains.last().cloned())?,
            "SAMPLE" => return unsupported("sampling"),
            "POSITIONAL_JOIN" => return unsupported("a POSITIONAL JOIN"),
            other => return unsupported(format!("the operator {other}")),
        };
        self.record_table_indexes(json, &node.columns);
        Ok(node)
    }

    fn record_table_indexes(&mut self, json: &Value, columns: &[Column]) {
        let (groups, calls) = (json.items("groups").len(), json.items("expressions").len());
        let added = columns.len().saturating_sub(calls);
        for (index, first) in [
            ("table_index", 0),
            ("group_index", 0),
            ("aggregate_index", groups),
            ("groupings_index", groups + calls),
            ("window_index", added),
            ("unnest_index", added),
            ("mark_index", columns.len().saturating_sub(1)),
        ] {
            // A join that has no mark may still have a number for one.
            if let Some(number) = json[index].as_u64().filter(|_| index != "mark_index" || json["join_type"] == "MARK")
            {
                self.by_table_index.insert(number, columns.iter().skip(first).cloned().collect());
            }
        }
    }

    fn fresh_columns(&mut self, types: &[Value]) -> Binding<Vec<Column>> {
        types.iter().map(|ty| self.ty(ty).map(|ty| self.ids.fresh("value", ty))).collect()
    }

    /// A fresh column for each one that a scan can return, and the positions of those that the query reads.
    fn returned_columns(&mut self, json: &Value) -> Binding<(Vec<Column>, Vec<usize>)> {
        let mut columns = Vec::new();
        for (name, ty) in json.items("names").iter().zip(json.items("returned_types")) {
            let ty = self.ty(ty)?;
            columns.push(self.ids.fresh(name.as_str().unwrap_or_default(), ty));
        }
        let read = json.items("column_indexes").iter().map(|index| index["index"].as_u64().unwrap_or(0) as usize);
        Ok((columns, read.collect()))
    }

    fn table_scan(&mut self, json: &Value) -> Binding<Node> {
        let part = |key: &str| json["function_data"].text(key);
        let Some(table) = self.binder.inputs.position_of(part("catalog"), part("schema"), part("table")) else {
            return unsupported(format!("the table {}, whose changes cannot be followed", part("table")));
        };
        if part("catalog") == "temp" {
            return unsupported(format!("the temporary table {}", part("table")));
        }
        let source = self.sources.iter().position(|known| *known == table).unwrap_or_else(|| {
            self.sources.push(table);
            self.sources.len() - 1
        });
        let (all, read) = self.returned_columns(json)?;
        let real: Vec<Column> = read.iter().filter_map(|position| all.get(*position).cloned()).collect();
        let scan = Relation::Scan {
            table: Table::Source(source),
            columns: real.iter().map(|column| (column.name.to_string(), column.clone())).collect(),
        };
        // A scan that needs no column asks for the row id. A query that really reads it never gets this far.
        let columns: Vec<Column> = read
            .iter()
            .map(|position| all.get(*position).cloned().unwrap_or_else(|| self.ids.fresh("unused", Type::BigInt)))
            .collect();
        let unused =
            columns.iter().filter(|column| !real.contains(column)).map(|column| (column.clone(), Scalar::bigint(0)));
        Ok(Node::unordered(scan.extend(unused), columns))
    }

    fn table_function(&mut self, json: &Value) -> Binding<Node> {
        let function = json.function().to_owned();
        if !PURE_TABLE_FUNCTIONS.contains(&function.as_str()) || !json.items("named_parameters").is_empty() {
            return unsupported(format!("the table function {function}, whose changes cannot be followed"));
        }
        let (mut all, read) = self.returned_columns(json)?;
        let mut columns = Vec::new();
        for position in read {
            columns.push(
                all.get(position)
                    .or(all.first())
                    .cloned()
                    .ok_or_else(|| Unsupported(format!("{function} has no column")))?,
            );
        }
        let (input, arguments) = match json.items("children").first() {
            Some(child) => {
                let input = self.operator(child)?;
                columns.extend(
                    json.positions("projected_input")
                        .iter()
                        .filter_map(|position| input.columns.get(*position).cloned()),
                );
                let arguments = input.row().into_iter().take(json.items("input_table_types").len()).collect();
                (input.relation, arguments)
            }
            None => {
                let constant = |value: &Value| literal::constant(value, &self.ty(&value["type"])?);
                (Relation::unit(), json.items("parameters").iter().map(constant).collect::<Binding<_>>()?)
            }
        };
        let ordinality = json.text("source_ordinality") == "WITH_ORDINALITY";
        if ordinality && json["ordinality_idx"] == u64::MAX {
            // DuckDB leaves it to a `row_number() OVER ()` above, which will go by this.
            all.push(self.ids.fresh("position", Type::BigInt));
        }
        let call = TableFunction { function, arguments, ordinality, columns: all };
        Ok(Node::unordered(Relation::Lateral { input: Box::new(input), call }, columns))
    }

    fn values(&mut self, json: &Value) -> Binding<Node> {
        let input = self.child(json, 0)?;
        let columns = self.fresh_columns(json.items("expr_types"))?;
        let mut rows = Vec::new();
        for row in json.items("expressions") {
            rows.push(self.expressions(row.as_array().map_or(&[], Vec::as_slice), &input.row())?);
        }
        if json["children"][0].text("type") == "LOGICAL_DUMMY_SCAN" {
            return Ok(Node::whole(Relation::Values { columns, rows }));
        }
        // Correlated VALUES: each input row gives one row for each list.
        let (number, list) = (self.ids.fresh("row", Type::BigInt), Type::BigInt.list());
        let numbers = Scalar::call("range", [Scalar::bigint(rows.len() as i64)], list);
        let value = |(position, column): (usize, &Column)| {
            let is_row = |row: usize| number.scalar().compare(Comparison::Equal, Scalar::bigint(row as i64));
            let branches = rows.iter().enumerate().map(|(n, row)| (is_row(n), row[position].clone())).collect();
            (column.clone(), Scalar::Case(branches, Box::new(Scalar::null(column.ty.clone()))))
        };
        let values: Vec<(Column, Scalar)> = columns.iter().enumerate().map(value).collect();
        Ok(Node::whole(
            Relation::Unnest { input: Box::new(input.relation), lists: vec![(number, numbers)] }.project(values),
        ))
    }

    fn projection(&mut self, json: &Value) -> Binding<Node> {
        let mut input = self.child(json, 0)?;
        let values = self.expressions(json.items("expressions"), &input.row())?;
        if let [value] = values.as_slice() {
            self.simplify_scalar_subquery(value, &mut input.relation);
        }
        let defined: Vec<(Column, Scalar)> = values.into_iter().map(|value| self.ids.holding("value", value)).collect();
        let columns = defined.iter().map(|(column, _)| column.clone()).collect();
        let carried: Vec<(Column, Scalar)> = input.order_columns().iter().map(Column::kept).collect();
        Ok(Node { relation: input.relation.project([defined, carried].concat()), columns, order: input.order })
    }

    /// An uncorrelated scalar subquery arrives as `first` and a count that raises an error above one. So `first`
    /// only ever sees one row, and `max`, which can be merged, does as well.
    fn simplify_scalar_subquery(&mut self, value: &Scalar, input: &mut Relation) {
        let raises = value.any(&|part| matches!(part, Scalar::Call { function, arguments, .. }
            if function == "error" && matches!(arguments.as_slice(), [Scalar::Literal(Some(text), _)] if text.starts_with("More than one row"))));
        if let Relation::Aggregate { keys, calls, origin, .. } = input
            && let ([], [(_, first), _], true) = (keys.as_slice(), calls.as_mut_slice(), raises)
            && first.function == "first"
        {
            (first.function, *origin) = ("max".to_owned(), Origin::Subquery);
        }
    }

    fn limit(&mut self, json: &Value) -> Binding<Node> {
        let mut input = self.child(json, 0)?;
        let constant = |key: &str| match json[key].text("type") {
            "UNSET" | "" => Some(None),
            "CONSTANT_VALUE" => Some(json[key]["constant_integer"].as_u64()),
            _ => None,
        };
        let order = self.implied_order(&mut input);
        if let (Some(limit), Some(offset)) = (constant("limit_val"), constant("offset_val")) {
            let limit = limit.filter(|limit| *limit < 1 << 62);
            return Ok(input.map(|rows| Relation::Limit {
                input: Box::new(rows),
                order,
                limit,
                offset: offset.unwrap_or(0),
            }));
        }
        // A percentage or a subquery: number the rows, and compare.
        let (place, total) = (self.ids.fresh("place", Type::BigInt), self.ids.fresh("total", Type::BigInt));
        let mut bound = |json: &Value, unset: i64| -> Binding<Scalar> {
            let given = match json.text("type") {
                "CONSTANT_VALUE" => Scalar::bigint(json["constant_integer"].as_i64().unwrap_or(0)),
                "CONSTANT_PERCENTAGE" => Scalar::double(json["constant_percentage"].as_f64().unwrap_or(100.0)),
                "EXPRESSION_VALUE" | "EXPRESSION_PERCENTAGE" => self.expression(&json["expression"], &input.row())?,
                _ => Scalar::bigint(unset),
            };
            let rows = match json.text("type").ends_with("PERCENTAGE") {
                true => Scalar::call(
                    "floor",
                    [given.cast(Type::Double) / Scalar::double(100.0) * total.scalar().cast(Type::Double)],
                    Type::Double,
                ),
                false => given,
            };
            Ok(rows.cast(Type::BigInt).or_else(Scalar::bigint(unset)))
        };
        let (limit, offset) = (bound(&json["limit_val"], i64::MAX)?, bound(&json["offset_val"], 0)?);
        let kept = [
            (place.scalar() - offset.clone()).is_positive(),
            (place.scalar() - offset).compare(Comparison::LessOrEqual, limit),
        ];
        let count = WindowCall { call: AggregateCall::new("count_star", []), ..WindowCall::row_number(Vec::new()) };
        Ok(input.map(|rows| {
            rows.window(Vec::new(), vec![(place, WindowCall::row_number(order)), (total, count)]).filter(kept)
        }))
    }

    fn aggregate(&mut self, json: &Value) -> Binding<Node> {
        let mut input = self.child(json, 0)?;
        let row = input.row();
        let keys: Vec<(Column, Scalar)> =
            self.expressions(json.items("groups"), &row)?.into_iter().map(|key| self.ids.holding("key", key)).collect();
        let mut calls = Vec::new();
        for call in json.items("expressions") {
            calls.push(self.aggregate_call(call, &row)?);
        }
        for (_, call) in calls.iter_mut().filter(|(_, call)| call.leans_on_order()) {
            call.order = self.implied_order(&mut input);
        }
        // Inside a correlated subquery, DuckDB adds keys of its own.
        if self.domains.is_empty() && keys.iter().any(|(_, key)| ignores_collation(key, &calls)) {
            return unsupported("GROUP BY ALL of text with a collation, which DuckDB ignores there");
        }
        let nested = |key: &str| -> Vec<Vec<usize>> {
            let positions = |set: &Value| {
                set.as_array().into_iter().flatten().filter_map(Value::as_u64).map(|n| n as usize).collect()
            };
            json.items(key).iter().map(positions).collect()
        };
        let (sets, groupings) = (nested("grouping_sets"), nested("grouping_functions"));
        if sets.len() <= 1 && groupings.is_empty() {
            return Ok(Node::whole(input.relation.aggregate(keys, calls, Origin::GroupBy)));
        }
        if sets.len() > MOST_SETS {
            let reason =
                format!("it has {} grouping sets, and the limit for an incremental refresh is {MOST_SETS}", sets.len());
            return Err(Unsupported(reason));
        }
        let sets = if sets.is_empty() { vec![Vec::new()] } else { sets };
        let groupings: Vec<(Column, Vec<usize>)> =
            groupings.into_iter().map(|keys| (self.ids.fresh("grouping", Type::BigInt), keys)).collect();
        let sets = GroupingSets { keys, calls, sets, groupings };
        Ok(Node::unordered(sets.over(input.relation, &mut self.ids), sets.columns()))
    }

    fn distinct(&mut self, json: &Value) -> Binding<Node> {
        let input = self.child(json, 0)?;
        let targets = self.expressions(json.items("distinct_targets"), &input.row())?;
        if input.row().iter().all(|column| targets.contains(column))
            && targets.iter().all(|target| target.as_column().is_some())
        {
            let keys = input.columns.iter().map(Column::kept).collect();
            return Ok(Node::whole(input.relation.aggregate(keys, Vec::new(), Origin::Distinct)));
        }
        let order = self.sort_keys(json["order_by"].items("orders"), &input.row())?;
        let order = if order.is_empty() { input.order } else { order };
        Ok(Node::unordered(self.first_of_each(input.relation, targets, order), input.columns))
    }

    pub(super) fn first_of_each(&mut self, rows: Relation, partition: Vec<Scalar>, order: Vec<SortKey>) -> Relation {
        let place = self.ids.fresh("place", Type::BigInt);
        let is_first = place.scalar().compare(Comparison::Equal, Scalar::bigint(1));
        rows.window(partition, vec![(place, WindowCall::row_number(order))]).filter([is_first])
    }

    /// One `Window` for each partitioning, so that each recomputes only its own partitions.
    fn window(&mut self, json: &Value) -> Binding<Node> {
        let mut input = self.child(json, 0)?;
        let (row, mut columns) = (input.row(), input.columns.clone());
        let (mut groups, mut keeps_order): (Vec<Partitioning>, bool) = (Vec::new(), true);
        for expression in json.items("expressions") {
            let mut partition = self.expressions(expression.items("partitions"), &row)?;
            partition.retain(|key| !key.columns().is_empty());
            let (column, mut call) = self.window_call(expression, &row)?;
            keeps_order &= partition.is_empty() && call.order.is_empty();
            if call.leans_on_order() {
                self.order_window(&mut call, &mut input);
            }
            columns.push(column.clone());
            let same = |known: &[Scalar]| {
                known.iter().all(|key| partition.contains(key)) && partition.iter().all(|key| known.contains(key))
            };
            match groups.iter_mut().find(|(known, _)| same(known)) {
                Some((_, calls)) => calls.push((column, call)),
                None => groups.push((partition, vec![(column, call)])),
            }
        }
        // The finest partitioning goes first: a change then spreads as late as it can.
        groups.sort_by_key(|(partition, _)| std::cmp::Reverse(partition.len()));
        Ok(Node {
            relation: groups.into_iter().fold(input.relation, |rows, (partition, calls)| rows.window(partition, calls)),
            columns,
            order: if keeps_order { input.order } else { Vec::new() },
        })
    }

    fn unnest(&mut self, json: &Value) -> Binding<Node> {
        let input = self.child(json, 0)?;
        let mut lists = Vec::new();
        for expression in json.items("expressions") {
            let ty = self.ty(&expression["return_type"])?;
            lists.push((self.ids.fresh("item", ty), self.expression(&expression["child"], &input.row())?));
        }
        let columns = input.columns.into_iter().chain(lists.iter().map(|(column, _)| column.clone())).collect();
        Ok(Node::unordered(Relation::Unnest { input: Box::new(input.relation), lists }, columns))
    }

    fn cte(&mut self, json: &Value) -> Binding<Node> {
        let (id, index) = (self.ids.next_id(), json["table_index"].as_u64().unwrap_or(0));
        // A CTE that is read once stands in its place, which keeps its order.
        if let Some(inlined) = inline_single_use(json, index) {
            return self.operator(&inlined);
        }
        let value = self.child(json, 0)?;
        self.ctes.insert(index, (id, value.columns));
        Ok(self.child(json, 1)?.map(|body| body.defining(id, value.relation, true)))
    }

    fn recursive_cte(&mut self, json: &Value) -> Binding<Node> {
        let anchor = self.child(json, 0)?;
        let (id, columns): (SharedId, Vec<Column>) =
            (self.ids.next_id(), anchor.columns.iter().map(|column| self.ids.like(column)).collect());
        self.ctes.insert(json["table_index"].as_u64().unwrap_or(0), (id, columns.clone()));
        let step = self.child(json, 1)?;
        let [anchor, step] = [anchor, step].map(|node| node.relation.rename(&node.columns, &columns));
        Ok(Node::whole(Relation::Recursive(Box::new(Recursive {
            id,
            columns,
            anchor,
            step,
            distinct: !json.flag("union_all"),
        }))))
    }

    fn get(&mut self, shared: Option<(SharedId, Vec<Column>)>) -> Binding<Node> {
        let Some((id, columns)) = shared else { return unsupported("a CTE that DuckDB does not hand over") };
        let columns = columns.into_iter().map(|column| (column.clone(), self.ids.like(&column))).collect();
        Ok(Node::whole(Relation::Get { id, columns }))
    }
}

/// The body of a CTE operator with the definition in place of its only reference, if that ends in `ORDER BY`.
fn inline_single_use(cte: &Value, index: u64) -> Option<Value> {
    fn references<'a>(json: &'a mut Value, index: u64, found: &mut Vec<&'a mut Value>) {
        if json["cte_index"] == index {
            return found.push(json);
        }
        // Beneath these, the definition would be read with another domain or in every round.
        if ["LOGICAL_DELIM_JOIN", "LOGICAL_RECURSIVE_CTE"].contains(&json.text("type")) {
            return;
        }
        json.get_mut("children")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .for_each(|child| references(child, index, found));
    }
    fn count(json: &Value, index: u64) -> usize {
        usize::from(json["cte_index"] == index)
            + json.items("children").iter().map(|child| count(child, index)).sum::<usize>()
    }
    let mut top = &cte["children"][0];
    while ["LOGICAL_PROJECTION", "LOGICAL_LIMIT"].contains(&top.text("type")) {
        top = &top["children"][0];
    }
    if top.text("type") != "LOGICAL_ORDER_BY" || count(&cte["children"][1], index) != 1 {
        return None;
    }
    let (mut body, mut found) = (cte["children"][1].clone(), Vec::new());
    references(&mut body, index, &mut found);
    *found.pop()? = cte["children"][0].clone();
    Some(body)
}

/// Where DuckDB does apply a key's collation, it wraps the key in a function, and shows the group's `first` spelling.
fn ignores_collation(key: &Scalar, calls: &[(Column, AggregateCall)]) -> bool {
    let is_spelling = |(_, call): &(Column, AggregateCall)| {
        call.function == "first" && key.any(&|part| part != key && call.arguments.contains(part))
    };
    let compares_bytes = |name: &str| ["binary", "c", "posix"].iter().any(|own| own.eq_ignore_ascii_case(name));
    matches!(key.ty(), Type::Collated(name) if !compares_bytes(&name)) && !calls.iter().any(is_spelling)
}
