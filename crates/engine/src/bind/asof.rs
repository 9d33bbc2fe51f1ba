//! Reads ASOF joins. The rule knows inner and left ones on equalities and one inequality; the others are built of it.

use compiler::ir::{
    Column, ColumnSet, Comparison, Domain, Join, JoinKind, Relation, Scalar, SortKey, Type, WindowCall,
};

use super::{Binding, Reader, unsupported};

/// The inequality of an ASOF join.
struct Nearness {
    left: Scalar,
    comparison: Comparison,
    right: Scalar,
}

impl Nearness {
    fn of(condition: &Scalar, left: &ColumnSet, right: &ColumnSet) -> Option<Self> {
        use Comparison::{Greater, GreaterOrEqual, Less, LessOrEqual};
        let Scalar::Compare(comparison @ (Less | LessOrEqual | Greater | GreaterOrEqual), a, b) = condition else {
            return None;
        };
        (!a.reads_only(right) && !b.reads_only(left) && a.reads_only(left) && b.reads_only(right)).then(|| Self {
            left: (**a).clone(),
            comparison: *comparison,
            right: (**b).clone(),
        })
    }

    fn condition(&self) -> Scalar {
        self.left.clone().compare(self.comparison, self.right.clone())
    }

    fn nearest_first(&self) -> SortKey {
        let descending = matches!(self.comparison, Comparison::Greater | Comparison::GreaterOrEqual);
        SortKey { value: self.right.clone(), descending, nulls_first: false }
    }
}

/// A fresh column for each of `columns`, as a read of a shared relation takes them and as a substitution.
type Copies = (Vec<(Column, Column)>, Vec<(Column, Scalar)>);

impl Reader<'_> {
    pub(super) fn asof(&mut self, mut join: Join, kind: &str) -> Binding<Relation> {
        let (left, right) = (join.left.column_set(), join.right.column_set());
        let (keys, mut further) = join.split_on();
        let found = further.iter().enumerate().find_map(|(at, test)| Some((at, Nearness::of(test, &left, &right)?)));
        let Some((position, mut nearness)) = found else { return unsupported("an ASOF join without an inequality") };
        further.remove(position);
        let keeps_right = !["INNER", "LEFT"].contains(&kind);
        if keeps_right && !further.is_empty() {
            return unsupported("a right or full ASOF join with further conditions");
        }
        join.right = join.right.filter(further.extract_if(.., |test| test.reads_only(&right)));
        for test in further.extract_if(.., |test| test.reads_only(&left)) {
            nearness.left = nearness.left.only_if(test);
        }
        let peers = keys.iter().map(|key| key.right.clone()).chain([nearness.right.clone()]).collect();
        join.on = keys.into_iter().map(|key| key.left.compare(key.comparison, key.right)).collect();
        if keeps_right {
            return Ok(self.with_unmatched_right(join, &nearness, peers, kind != "RIGHT"));
        }
        join.on.push(nearness.condition());
        if !further.is_empty() {
            join.on.extend(further);
            join.kind = if kind == "LEFT" { JoinKind::Left } else { JoinKind::Inner };
            return Ok(self.nearest_of_pairs(join, &nearness));
        }
        // Of right rows that tie, DuckDB takes any. Settling on one keeps a later retraction true to it.
        let right_columns = join.right.columns();
        join.right = self.first_of_each(join.right, peers, Vec::new()).keep(&right_columns);
        join.kind = JoinKind::Asof { keep_unmatched: kind == "LEFT" };
        Ok(join.into_relation())
    }

    /// Finds each left row's nearest time, and then joins the right rows to that by equality.
    fn with_unmatched_right(&mut self, join: Join, nearness: &Nearness, peers: Vec<Scalar>, full: bool) -> Relation {
        let (id, place) = (self.ids.next_id(), self.ids.fresh("place", Type::BigInt));
        let numbered = join.right.window(peers, vec![(place.clone(), WindowCall::row_number(Vec::new()))]);
        let (columns, copied) = self.copies(&numbered.columns());
        let is_first = place.scalar().compare(Comparison::Equal, Scalar::bigint(1));
        let times = Relation::Get { id, columns }.filter([is_first.substitute(&copied)]);
        let nearest = join.on.iter().chain([&nearness.condition()]).map(|test| test.substitute(&copied)).collect();
        let left = join.left.join(JoinKind::Asof { keep_unmatched: full }, times, nearest);
        let is_found = [nearness.right.clone(), place.scalar()]
            .map(|value| value.substitute(&copied).compare(Comparison::Equal, value));
        let kind = if full { JoinKind::Full } else { JoinKind::Left };
        Relation::read_all(id, &numbered)
            .join(kind, left, [join.on, is_found.into()].concat())
            .defining(id, numbered, true)
    }

    /// A further condition on both sides leaves nothing to sort by, for DuckDB too. This is the correlated subquery
    /// that takes the nearest of all matches.
    fn nearest_of_pairs(&mut self, join: Join, nearness: &Nearness) -> Relation {
        let read = Scalar::columns_of(&join.on);
        let mut compared = join.left.columns();
        compared.retain(|column| read.contains(&column.id));
        let spellings: Vec<(Column, Scalar)> = compared
            .iter()
            .filter_map(|column| Some(self.ids.holding("spelling", column.scalar().spelling()?)))
            .collect();
        compared.extend(spellings.iter().map(|(column, _)| column.clone()));
        let (columns, copied) = self.copies(&compared);
        let domain = Domain { id: self.ids.next_id(), columns: compared };
        let matches = join.on.iter().map(|test| test.substitute(&copied)).collect();
        let pairs = Relation::inner_join(vec![Relation::Get { id: domain.id, columns }, join.right], matches);
        let partition = copied.iter().map(|(_, copy)| copy.clone()).collect();
        Join {
            left: join.left.extend(spellings),
            right: self.first_of_each(pairs, partition, vec![nearness.nearest_first()]),
            on: copied.into_iter().map(|(own, copy)| own.scalar().compare(Comparison::NotDistinct, copy)).collect(),
            domain: Some(domain),
            ..join
        }
        .into_relation()
    }

    fn copies(&mut self, columns: &[Column]) -> Copies {
        let copy = |column: &Column| {
            let copy = self.ids.like(column);
            ((column.clone(), copy.clone()), (column.clone(), copy.scalar()))
        };
        columns.iter().map(copy).unzip()
    }
}
