//! Pairs the row that went with the row that came under the same key, which people see as an update.

use compiler::delta::{MULTIPLICITY, change_column};
use compiler::ir::Type;
use compiler::plan::Plan;
use compiler::sql::{identifier, list};

pub const OLD_WEIGHT: &str = "old.openivm_multiplicity";

pub const NEW_WEIGHT: &str = "new.openivm_multiplicity";

pub fn changed_names(plan: &Plan) -> Vec<String> {
    plan.outputs.iter().map(|(name, _)| identifier(&change_column(name))).collect()
}

/// A query over pairs of rows `old` and `new`, of which one may be NULL. `rest` follows its FROM clause.
pub fn paired(plan: &Plan, change: &str, select: &str, rest: &str) -> String {
    let [old, new] = ["<", ">"].map(|sign| format!("(FROM openivm_change WHERE {MULTIPLICITY} {sign} 0)"));
    let pairs = match &plan.key {
        Some(key) => {
            let names = changed_names(plan);
            let same =
                key.iter().map(|position| format!(" AND old.{0} IS NOT DISTINCT FROM new.{0}", names[*position]));
            // A table that was replaced may have lost the key that it had, so a key can have several rows.
            let [old, new] = [old, new].map(|rows| {
                format!(
                    "(SELECT * EXCLUDE (openivm_nth) REPLACE (sign({MULTIPLICITY})::BIGINT AS {MULTIPLICITY}),
                             row_number() OVER (PARTITION BY {}true) AS openivm_nth
                      FROM (SELECT *, unnest(range(abs({MULTIPLICITY})::BIGINT)) AS openivm_nth FROM {rows}))",
                    key.iter().map(|position| format!("{}, ", names[*position])).collect::<String>()
                )
            });
            format!(
                "{old} AS old FULL JOIN {new} AS new ON old.openivm_nth = new.openivm_nth{}",
                same.collect::<String>()
            )
        }
        None => format!(
            "(SELECT openivm_row AS old, NULL AS new FROM {old} AS openivm_row
              UNION ALL SELECT NULL, openivm_row FROM {new} AS openivm_row)"
        ),
    };
    format!("FROM (WITH openivm_change AS MATERIALIZED {change} SELECT {select} FROM {pairs} {rest})")
}

/// Sorts those pairs by their key, and then by all columns.
pub fn row_order(plan: &Plan) -> String {
    let names = changed_names(plan);
    let keys = plan.key.iter().flatten().map(|position| &names[*position]);
    // Sorting copies its keys several times, so a long text counts only by its start.
    let is_text = |name: &String| {
        names.iter().zip(&plan.outputs).any(|(own, (_, column))| own == name && column.ty == Type::Varchar)
    };
    list(keys.chain(&names), |name| match is_text(name) {
        true => format!("left(coalesce(new.{name}, old.{name}), 200)"),
        false => format!("coalesce(new.{name}, old.{name})"),
    })
}
