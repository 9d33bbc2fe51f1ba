//! Columns, and expressions over one row.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Type;

pub type ColumnId = u32;
pub type ColumnSet = BTreeSet<ColumnId>;

/// A column is its id, which is fresh for each use of a table. The name only makes SQL readable.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "(ColumnId, Arc<str>, Type)", into = "(ColumnId, Arc<str>, Type)")]
pub struct Column {
    pub id: ColumnId,
    pub name: Arc<str>,
    pub ty: Type,
}

impl From<(ColumnId, Arc<str>, Type)> for Column {
    fn from((id, name, ty): (ColumnId, Arc<str>, Type)) -> Self {
        Self { id, name, ty }
    }
}

impl From<Column> for (ColumnId, Arc<str>, Type) {
    fn from(column: Column) -> Self {
        (column.id, column.name, column.ty)
    }
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.ty == other.ty
    }
}

impl Column {
    pub fn scalar(&self) -> Scalar {
        Scalar::Column(self.clone())
    }

    /// This column, passed through a projection or a grouping.
    pub fn kept(&self) -> (Column, Scalar) {
        (self.clone(), self.scalar())
    }

    /// Its name in generated SQL and in temporary tables.
    pub fn label(&self) -> String {
        let stem: String = self.name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(24).collect();
        let stem = stem.trim_start_matches(|c: char| !c.is_ascii_alphabetic()).to_ascii_lowercase();
        format!("{}_{}", if stem.is_empty() { "c" } else { &stem }, self.id)
    }
}

pub fn column_set<'a>(columns: impl IntoIterator<Item = &'a Column>) -> ColumnSet {
    columns.into_iter().map(|column| column.id).collect()
}

/// Hands out fresh ids, for columns and for shared relations.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnIds(u32);

impl ColumnIds {
    /// Ids that none of a relation's columns has.
    pub fn after(relation: &super::Relation) -> Self {
        Self(relation.operators().iter().flat_map(|operator| operator.column_set()).max().unwrap_or(0))
    }

    pub fn next_id(&mut self) -> u32 {
        self.0 += 1;
        self.0
    }

    pub fn fresh(&mut self, name: &str, ty: Type) -> Column {
        Column { id: self.next_id(), name: name.into(), ty }
    }

    pub fn like(&mut self, column: &Column) -> Column {
        Column { id: self.next_id(), ..column.clone() }
    }

    /// A fresh column to hold `scalar`.
    pub fn holding(&mut self, name: &str, scalar: Scalar) -> (Column, Scalar) {
        match &scalar {
            Scalar::Column(column) => (self.like(column), scalar),
            _ => (self.fresh(name, scalar.ty()), scalar),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    NotDistinct,
    Distinct,
}

impl Comparison {
    /// For its operands the other way round.
    pub fn turned(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            _ => self,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Scalar {
    Column(Column),
    /// A constant, as text that casts to its type; `None` is NULL.
    Literal(Option<String>, Type),
    /// A constant that differs from one refresh to the next, by its number among a statement's. No plan has one.
    Parameter(usize, Type),
    /// A column of a table that has one row. The table is given as SQL, so no plan has one.
    Lookup {
        table: String,
        column: String,
        ty: Type,
    },
    Call {
        function: String,
        arguments: Vec<Scalar>,
        ty: Type,
    },
    /// An argument passed by name, as in `struct_pack(a := 1)`.
    Named(String, Box<Scalar>),
    /// The parameters are columns that no relation provides.
    Lambda(Vec<Column>, Box<Scalar>),
    Cast {
        value: Box<Scalar>,
        ty: Type,
        or_null: bool,
    },
    Compare(Comparison, Box<Scalar>, Box<Scalar>),
    In(Box<Scalar>, Vec<Scalar>),
    And(Vec<Scalar>),
    Or(Vec<Scalar>),
    Not(Box<Scalar>),
    IsNull(Box<Scalar>),
    Coalesce(Vec<Scalar>),
    Case(Vec<(Scalar, Scalar)>, Box<Scalar>),
    /// NULL where the expression would fail.
    Try(Box<Scalar>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    pub value: Scalar,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn ascending(column: &Column) -> Self {
        Self { value: column.scalar(), descending: false, nulls_first: false }
    }
}

/// Functions that accept every value of their argument types.
const TOTAL_FUNCTIONS: [&str; 27] = [
    "create_sort_key",
    "~~",
    "!~~",
    "~~*",
    "!~~*",
    "||",
    "concat",
    "contains",
    "prefix",
    "suffix",
    "starts_with",
    "ends_with",
    "lower",
    "upper",
    "length",
    "len",
    "trim",
    "ltrim",
    "rtrim",
    "substring",
    "substr",
    "year",
    "month",
    "day",
    "least",
    "greatest",
    "struct_extract",
];

/// The direct parts of a scalar, shared by reference or mutably: the two differ only in how they iterate.
macro_rules! parts {
    ($scalar:expr, $iter:ident) => {
        match $scalar {
            Scalar::Column(_) | Scalar::Literal(..) | Scalar::Parameter(..) | Scalar::Lookup { .. } => Vec::new(),
            Scalar::Call { arguments: parts, .. }
            | Scalar::And(parts)
            | Scalar::Or(parts)
            | Scalar::Coalesce(parts) => parts.$iter().collect(),
            Scalar::Named(_, part)
            | Scalar::Lambda(_, part)
            | Scalar::Cast { value: part, .. }
            | Scalar::Not(part)
            | Scalar::IsNull(part)
            | Scalar::Try(part) => vec![part],
            Scalar::Compare(_, left, right) => vec![left, right],
            Scalar::In(value, list) => {
                let mut parts: Vec<_> = list.$iter().collect();
                parts.insert(0, value);
                parts
            }
            Scalar::Case(branches, otherwise) => {
                let mut parts: Vec<_> = branches.$iter().flat_map(|(when, then)| [when, then]).collect();
                parts.push(otherwise);
                parts
            }
        }
    };
}

#[allow(clippy::wrong_self_convention, reason = "`is_null` and its kin build the SQL test of that name")]
impl Scalar {
    pub fn ty(&self) -> Type {
        match self {
            Self::Column(Column { ty, .. })
            | Self::Literal(_, ty)
            | Self::Parameter(_, ty)
            | Self::Lookup { ty, .. }
            | Self::Call { ty, .. }
            | Self::Cast { ty, .. } => ty.clone(),
            Self::Named(_, value) | Self::Lambda(_, value) | Self::Try(value) => value.ty(),
            Self::Coalesce(_) | Self::Case(..) => {
                let mut types: Vec<Type> = match self {
                    Self::Case(branches, last) => {
                        branches.iter().map(|(_, then)| then).chain([&**last]).map(Self::ty).collect()
                    }
                    _ => self.parts().into_iter().map(Self::ty).collect(),
                };
                // A collation on any branch carries over to the result.
                types.sort_by_key(|ty| (*ty == Type::Null, !matches!(ty, Type::Collated(_))));
                types.into_iter().next().unwrap_or(Type::Null)
            }
            Self::Compare(..) | Self::In(..) | Self::And(_) | Self::Or(_) | Self::Not(_) | Self::IsNull(_) => {
                Type::Boolean
            }
        }
    }

    pub fn parts(&self) -> Vec<&Scalar> {
        parts!(self, iter)
    }

    pub fn parts_mut(&mut self) -> Vec<&mut Scalar> {
        parts!(self, iter_mut)
    }

    pub fn any(&self, test: &impl Fn(&Scalar) -> bool) -> bool {
        test(self) || self.parts().into_iter().any(|part| part.any(test))
    }

    pub fn as_column(&self) -> Option<&Column> {
        match self {
            Self::Column(column) => Some(column),
            _ => None,
        }
    }

    /// Its value, if it is a constant whole number.
    pub fn as_integer(&self) -> Option<i64> {
        match self {
            Self::Literal(text, ty) if ty.is_integer() => text.as_ref()?.parse().ok(),
            Self::Cast { value, ty, .. } if value.ty().widens_to(ty) && ty.is_integer() => value.as_integer(),
            _ => None,
        }
    }

    /// Calls `visit` for each mention of a column of the input row.
    pub fn each_column(&self, visit: &mut dyn FnMut(&Column)) {
        match self {
            Self::Column(column) => visit(column),
            Self::Lambda(parameters, body) => body.each_column(&mut |column| {
                if !parameters.contains(column) {
                    visit(column);
                }
            }),
            _ => self.parts().into_iter().for_each(|part| part.each_column(visit)),
        }
    }

    pub fn columns(&self) -> ColumnSet {
        Self::columns_of([self])
    }

    pub fn columns_of<'a>(scalars: impl IntoIterator<Item = &'a Scalar>) -> ColumnSet {
        let mut set = ColumnSet::new();
        for scalar in scalars {
            scalar.each_column(&mut |column| set.extend([column.id]));
        }
        set
    }

    pub fn reads_only(&self, columns: &ColumnSet) -> bool {
        self.columns().is_subset(columns)
    }

    /// This expression with the given columns replaced by their definitions.
    pub fn substitute(&self, definitions: &[(Column, Scalar)]) -> Scalar {
        fn replace(scalar: &mut Scalar, definitions: &[(Column, Scalar)]) {
            match scalar {
                Scalar::Column(column) => {
                    if let Some((_, value)) = definitions.iter().find(|(defined, _)| defined.id == column.id) {
                        *scalar = value.clone();
                    }
                }
                Scalar::Lambda(parameters, body)
                    if definitions.iter().any(|(defined, _)| parameters.contains(defined)) =>
                {
                    let outer: Vec<(Column, Scalar)> =
                        definitions.iter().filter(|(defined, _)| !parameters.contains(defined)).cloned().collect();
                    replace(body, &outer);
                }
                _ => scalar.parts_mut().into_iter().for_each(|part| replace(part, definitions)),
            }
        }
        let mut copy = self.clone();
        replace(&mut copy, definitions);
        copy
    }

    /// Whether some row could make this expression raise an error. A constant fails for all rows or none.
    pub fn can_fail(&self) -> bool {
        !matches!(self, Self::Try(_)) && (self.can_fail_itself() || self.parts().into_iter().any(Self::can_fail))
    }

    /// The same, whatever its parts do.
    pub fn can_fail_itself(&self) -> bool {
        let fails_for_some = match self {
            Self::Call { function, .. } if function == "error" => return true,
            Self::Call { function, .. } => !TOTAL_FUNCTIONS.contains(&function.as_str()),
            Self::Cast { value, ty, or_null } => {
                !(*or_null || value.ty().widens_to(ty) || (value.ty().is_time() && ty.is_time()))
            }
            _ => false,
        };
        fails_for_some && !self.columns().is_empty()
    }

    /// What to compare beside this value to tell its spellings apart (see [`Type::has_spellings`]).
    pub fn spelling(&self) -> Option<Scalar> {
        match self.ty() {
            ty if ty.is_float() => Some(Self::call("signbit", [self.clone()], Type::Boolean)),
            ty if ty.has_spellings() => {
                let blob =
                    |function: &str, arguments: Vec<Scalar>| Self::call(function, arguments, Type::named("BLOB"));
                let (text, variant) = (self.clone().cast(Type::Varchar), Type::named("VARIANT"));
                if !ty.has_variant() {
                    return Some(blob("encode", vec![text]));
                }
                // A variant's text leaves out the types of its values, and its normal form the order of its keys.
                let normal = Self::call("variant_normalize", [self.clone().cast(variant.clone())], variant);
                let order = Self::text("ASC NULLS LAST");
                Some(blob("create_sort_key", vec![blob("encode", vec![text]), order.clone(), normal, order]))
            }
            _ => None,
        }
    }

    /// Whether two values are the same in every respect; never NULL.
    pub fn identical(self, other: Scalar) -> Vec<Scalar> {
        let spellings = self.spelling().zip(other.spelling());
        [(self, other)].into_iter().chain(spellings).map(|(a, b)| a.compare(Comparison::NotDistinct, b)).collect()
    }

    /// The clock. No refresh asks DuckDB for it: see [`Self::at`].
    pub fn now() -> Self {
        Self::call("now", [], Type::named("TIMESTAMP WITH TIME ZONE"))
    }

    fn is_now(&self) -> bool {
        matches!(self, Self::Call { function, arguments, .. } if function == "now" && arguments.is_empty())
    }

    pub fn reads_clock(&self) -> bool {
        self.any(&Self::is_now)
    }

    /// This expression with `instant` for the clock.
    pub fn at(&self, instant: &Scalar) -> Scalar {
        fn replace(scalar: &mut Scalar, instant: &Scalar) {
            if scalar.is_now() {
                *scalar = instant.clone()
            } else {
                scalar.parts_mut().into_iter().for_each(|part| replace(part, instant))
            }
        }
        let mut copy = self.clone();
        replace(&mut copy, instant);
        copy
    }

    pub fn boolean(value: bool) -> Self {
        Self::Literal(Some(value.to_string()), Type::Boolean)
    }

    pub fn bigint(value: i64) -> Self {
        Self::Literal(Some(value.to_string()), Type::BigInt)
    }

    pub fn double(value: f64) -> Self {
        Self::Literal(Some(format!("{value:e}")), Type::Double)
    }

    pub fn text(value: &str) -> Self {
        Self::Literal(Some(value.to_owned()), Type::Varchar)
    }

    pub fn null(ty: Type) -> Self {
        Self::Literal(None, ty)
    }

    pub fn call(function: &str, arguments: impl IntoIterator<Item = Scalar>, ty: Type) -> Self {
        Self::Call { function: function.to_owned(), arguments: arguments.into_iter().collect(), ty }
    }

    pub fn cast(self, ty: Type) -> Self {
        if self.ty() == ty { self } else { Self::Cast { value: Box::new(self), ty, or_null: false } }
    }

    pub fn compare(self, comparison: Comparison, other: Scalar) -> Self {
        Self::Compare(comparison, Box::new(self), Box::new(other))
    }

    pub fn is_positive(self) -> Self {
        let zero = Self::Literal(Some("0".into()), self.ty());
        self.compare(Comparison::Greater, zero)
    }

    pub fn is_negative(self) -> Self {
        let zero = Self::Literal(Some("0".into()), self.ty());
        self.compare(Comparison::Less, zero)
    }

    pub fn is_null(self) -> Self {
        Self::IsNull(Box::new(self))
    }

    pub fn is_true(self) -> Self {
        self.or_else(Self::boolean(false))
    }

    pub fn or_else(self, other: Scalar) -> Self {
        Self::Coalesce(vec![self, other])
    }

    pub fn or_zero(self) -> Self {
        let zero = Self::Literal(Some("0".into()), self.ty());
        self.or_else(zero)
    }

    pub fn choose(self, then: Scalar, otherwise: Scalar) -> Self {
        Self::Case(vec![(self, then)], Box::new(otherwise))
    }

    /// This value where `condition` holds, and NULL elsewhere without evaluating it.
    pub fn only_if(self, condition: Scalar) -> Self {
        let null = Self::null(self.ty());
        condition.choose(self, null)
    }

    pub fn all(conditions: impl IntoIterator<Item = Scalar>) -> Self {
        Self::connect(conditions.into_iter().collect(), Self::And, true)
    }

    pub fn either(conditions: impl IntoIterator<Item = Scalar>) -> Self {
        Self::connect(conditions.into_iter().collect(), Self::Or, false)
    }

    fn connect(mut conditions: Vec<Scalar>, connective: fn(Vec<Scalar>) -> Scalar, neutral: bool) -> Self {
        conditions.retain(|condition| *condition != Self::boolean(neutral));
        match conditions.len() {
            0 | 1 => conditions.pop().unwrap_or(Self::boolean(neutral)),
            _ => connective(conditions),
        }
    }
}

impl std::ops::Not for Scalar {
    type Output = Scalar;

    fn not(self) -> Scalar {
        match self {
            Self::Not(inner) => *inner,
            _ => Self::Not(Box::new(self)),
        }
    }
}

impl std::ops::Neg for Scalar {
    type Output = Scalar;

    fn neg(self) -> Scalar {
        let ty = self.ty();
        Self::call("-", [self], ty)
    }
}

/// Arithmetic in the type of the left operand.
macro_rules! arithmetic {
    ($($operation:ident $method:ident $symbol:literal),*) => {$(
        impl std::ops::$operation for Scalar {
            type Output = Scalar;

            fn $method(self, other: Scalar) -> Scalar {
                let ty = self.ty();
                Self::call($symbol, [self, other], ty)
            }
        }
    )*};
}

arithmetic!(Add add "+", Sub sub "-", Mul mul "*", Div div "/");
