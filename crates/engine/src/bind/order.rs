//! The order of rows that an operator without `ORDER BY` depends on. DuckDB keeps it, but a stored stage has none.

use compiler::ir::{Bound, Column, Relation, Scalar, SortKey, Type, WindowCall};

use super::Reader;
use super::operator::Node;

impl Reader<'_> {
    /// That of an ordered subquery, or of the items that one row was expanded into. It is empty if there is none.
    pub(super) fn implied_order(&mut self, input: &mut Node) -> Vec<SortKey> {
        if input.order.is_empty()
            && let Some(position) = self.number_items(&mut input.relation)
        {
            input.order = vec![SortKey::ascending(&position)];
        }
        input.order.clone()
    }

    pub(super) fn order_window(&mut self, window: &mut WindowCall, input: &mut Node) {
        window.order = self.implied_order(input);
        if !window.order.is_empty() && !window.counts_rows() {
            // Without an order, the default frame was the whole partition.
            window.frame = Some(("ROWS".to_owned(), Bound::UnboundedPreceding, Bound::UnboundedFollowing));
        }
    }

    fn number_items(&mut self, rows: &mut Relation) -> Option<Column> {
        // The items of constants never change, so they are stored in their order.
        let varies = |row: &Relation| !matches!(row.core(), Relation::Values { .. });
        let position = match rows.core_mut() {
            Relation::Let { body, .. } => self.number_items(body),
            Relation::Lateral { input, call } if self.is_one_row(input) && (call.ordinality || varies(input)) => {
                // The JSON functions fail WITH ORDINALITY, but number their values.
                let id = call.columns.iter().find(|column| call.function.starts_with("json") && &*column.name == "id");
                id.cloned().or_else(|| {
                    if !std::mem::replace(&mut call.ordinality, true) {
                        call.columns.push(self.ids.fresh("position", Type::BigInt));
                    }
                    call.columns.last().cloned()
                })
            }
            Relation::Unnest { input, lists } if self.is_one_row(input) && varies(input) => {
                let lengths = lists.iter().map(|(_, list)| Scalar::call("len", [list.clone()], Type::BigInt));
                let longest = Scalar::call("greatest", lengths, Type::BigInt);
                let position = self.ids.fresh("position", Type::BigInt);
                lists.push((position.clone(), Scalar::call("range", [longest], Type::BigInt.list())));
                Some(position)
            }
            _ => None,
        }?;
        *rows = rows.take().carrying(std::slice::from_ref(&position));
        Some(position)
    }

    /// In a correlated subquery, that is for each outer value.
    fn is_one_row(&self, rows: &Relation) -> bool {
        match rows.core() {
            Relation::Values { rows, .. } => rows.len() == 1,
            Relation::Aggregate { keys, .. } => keys.is_empty(),
            Relation::Get { id, .. } => self.domains.iter().any(|(domain, _)| domain == id),
            Relation::Let { body, .. } => self.is_one_row(body),
            Relation::InnerJoin { inputs, .. } => inputs.iter().all(|input| self.is_one_row(input)),
            _ => false,
        }
    }
}
