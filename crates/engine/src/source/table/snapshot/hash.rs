//! Hashes and groups rows by their exact values. The rows have the columns of a table of changes.

use compiler::delta::{MULTIPLICITY, change_column};
use compiler::sql::{identifier, is_nested, spelling};

use crate::bind::TableColumn;
use crate::catalog::TrackedTable;
use crate::source::table::changes::row_hash;

/// Expressions that are all equal only for the very same value, also under a collation.
fn exact(column: &TableColumn) -> Vec<String> {
    let value = identifier(&change_column(&column.name));
    let text = format!("encode({value}::VARCHAR)");
    match spelling(&value, column.ty()) {
        Some(spelled) if column.ty().has_variant() => vec![spelled],
        Some(spelled) => vec![value, spelled],
        None if is_nested(&column.type_name) => vec![value, text],
        None => vec![value],
    }
}

/// What rows are told apart by: their captured columns, and `position` if that is given.
pub struct Key<'a> {
    pub table: &'a TrackedTable,
    pub position: Option<&'a str>,
}

impl Key<'_> {
    /// 62 bits. It is odd, so that no row adds nothing to a sum.
    pub fn hash(&self) -> String {
        format!("({} | 1)", row_hash(self.table, true, self.position))
    }

    /// A query for the values of `bucket` in which `rows` do not cancel out, each with the sum of its hashes.
    pub fn sums(&self, rows: &str, bucket: &str) -> String {
        // Multiplying each row's hash by its weight would take 128 bits.
        format!(
            "SELECT bucket, sum(weight * hashes) AS hash_sum
             FROM (SELECT {bucket}, {MULTIPLICITY}, sum({}) FROM {rows} GROUP BY 1, 2) AS sums(bucket, weight, hashes)
             GROUP BY 1 HAVING sum(weight * hashes) <> 0",
            self.hash()
        )
    }

    /// Like [`Self::sums`], for rows with a position, of which each counts once or not at all. It gives only `bucket`.
    pub fn odd_buckets(&self, rows: &str, bucket: &str) -> String {
        // Every hash is odd, so a bucket with one row too many cannot come to 0.
        format!("SELECT {bucket} AS bucket FROM {rows} GROUP BY 1 HAVING bit_xor({}) <> 0", self.hash())
    }

    /// A query for `rows` with equal ones added up, and without those that cancel out.
    pub fn consolidated(&self, rows: &str) -> String {
        let (mut keys, mut values) = (Vec::new(), String::new());
        for column in &self.table.columns {
            let name = identifier(&change_column(&column.name));
            // Taking a value from its group is slow, so each that can comes from the group's key.
            let (own, value) = match column.type_name.as_str() {
                "VARCHAR" => (vec![format!("encode({name})")], format!("decode(encode({name}))")),
                _ if column.ty().is_indexable() && !column.ty().has_spellings() => (vec![name.clone()], name.clone()),
                _ => (exact(column), format!("first({name})")),
            };
            keys.extend(own);
            values += &format!("{value} AS {name}, ");
        }
        let keys = Some(keys.join(", ")).filter(|keys| !keys.is_empty()).unwrap_or("()".to_owned());
        format!(
            "SELECT {values}sum({MULTIPLICITY})::BIGINT AS {MULTIPLICITY} FROM {rows} GROUP BY {keys} HAVING sum({MULTIPLICITY}) <> 0"
        )
    }
}
