//! Brings a database of an earlier format to the present one. No other code knows the earlier formats.

mod attached;
mod copy;

pub use attached::upgrade_attached;
pub use copy::UpgradedCopy;

use compiler::delta::MULTIPLICITY;
use compiler::plan::{Plan, pads_array_in_struct};
use compiler::sql::{self, qualified};
use compiler::syntax::mentioned_names;
use db::{Connection, DbResult, Queryable, params};

use crate::catalog::{
    CaptureKind, Catalog, FORMAT_VERSION, INTERNAL_SCHEMA, OUTGOING, Property, TABLES, TrackedTable, add_guard,
    definition, is_internal, own_table,
};
use crate::source::table::batches::{BATCH, default_batch, open_rows};
use crate::source::table::snapshot::{POSITION, copy_name, hash_copy, renamed_columns};
use crate::transaction::with_stack;

/// Upgrades a database in a transaction of its own. `properties` is its table of that name.
pub fn upgrade(connection: &Connection, home: &str, properties: &str) -> DbResult<()> {
    connection.begin_or_commit("BEGIN")?;
    let upgraded = with_stack(|| migrate(connection, home, properties));
    upgraded.and_then(|()| connection.begin_or_commit("COMMIT")).map_err(|error| {
        // A failed commit has ended the transaction already.
        connection.roll_back("ROLLBACK").ok();
        error.context(format_args!("cannot upgrade {home}, which stays as it was"))
    })
}

fn migrate(connection: &Connection, home: &str, old_properties: &str) -> DbResult<()> {
    let [properties, sources, plans] =
        ["openivm_properties", "openivm_sources", "openivm_plans"].map(|name| own_table(home, name));
    let moved = if old_properties == properties { Vec::new() } else { move_to_internal_schema(connection, home)? };
    let set_version = format!("UPDATE {properties} SET value = $1 WHERE name = $2");
    connection.write(&set_version, &params![FORMAT_VERSION.to_string(), Property::FormatVersion.key()])?;
    // The old hashes and the old seal may have missed a change. The next scan finds it, since the copy lacks it.
    let forget = format!("DELETE FROM {properties} WHERE name = $1 OR starts_with(name, 'closed batches of ')");
    connection.write(&forget, &params![Property::Seal.key()])?;
    connection.execute(&format!("UPDATE {sources} SET checksum = NULL WHERE checksum NOTNULL"))?;
    // Format 2 read a decimal without a schema as digits.
    connection.execute(&format!(
        r#"UPDATE {properties} SET value = json_merge_patch(value, '{{"decimals_in_base64": false}}')
           WHERE starts_with(name, 'topic of ')"#
    ))?;

    // Format 2 stored a destination without its key.
    connection.execute(&format!(
        "UPDATE {properties} SET value = json_merge_patch(json_merge_patch(value, json_object('to', NULL)),
             json_object('to', json_object('key', name[len('outgoing to ') + 1:], 'address', value -> 'to')))
         WHERE starts_with(name, 'outgoing to ')"
    ))?;

    let catalog = Catalog::load(connection, &[])?;
    for table in catalog.tables.iter().filter(|table| table.home == home) {
        migrate_tracked_table(connection, table)?;
    }
    for view in catalog.views.iter().filter(|view| view.home == home && view.rebuild_reason.is_none()) {
        if let Some(reason) = view.plan()?.stages.iter().find_map(|stage| pads_array_in_struct(&stage.relation)) {
            let update = format!("UPDATE {plans} SET rebuild_reason = $1 WHERE view_name = $2");
            connection.write(&update, &params![reason, &view.key])?;
        }
    }
    keep_names_in_use(connection, &catalog, home, &moved)
}

/// Format 1 has all its tables in `main`. DuckDB cannot move a table to another schema, so each is copied. Gives their
/// names.
fn move_to_internal_schema(connection: &Connection, home: &str) -> DbResult<Vec<String>> {
    let run = |sql: String| connection.execute(&sql).map(drop);
    let query = "SELECT table_name FROM duckdb_tables() WHERE database_name = $1 AND schema_name = 'main'";
    let mut moved: Vec<String> = connection.all(query, &params![home])?;
    moved.retain(|name| is_internal(name));

    run(format!("CREATE SCHEMA IF NOT EXISTS {}", qualified(&[home, INTERNAL_SCHEMA])))?;
    for name in &moved {
        let (from, to) = (qualified(&[home, "main", name]), own_table(home, name));
        match TABLES.iter().chain([&OUTGOING]).find(|(own, _)| own == name) {
            Some(table) => {
                run(definition(table, &to, false)).and_then(|()| run(format!("INSERT INTO {to} FROM {from}")))?
            }
            None => run(format!("CREATE TABLE {to} AS FROM {from}"))?,
        }
        run(format!("DROP TABLE {from}"))?;
    }
    add_guard(connection, home).map(|()| moved)
}

/// Leaves a view in `main` for each moved table that the user's views or macros name.
fn keep_names_in_use(connection: &Connection, catalog: &Catalog, home: &str, moved: &[String]) -> DbResult<()> {
    if moved.is_empty() {
        return Ok(());
    }
    let query = "SELECT sql FROM duckdb_views() WHERE database_name = $1 AND NOT internal
        UNION ALL SELECT macro_definition FROM duckdb_functions() WHERE database_name = $1 AND macro_definition NOTNULL";
    let mut definitions: Vec<String> = connection.all(query, &params![home])?;
    definitions.extend(catalog.views.iter().map(|view| view.definition.query.clone()));
    let named = mentioned_names(&definitions.join("\n;\n"));
    for name in moved.iter().filter(|name| named.contains(&name.to_ascii_lowercase())) {
        let [view, table] = [qualified(&[home, "main", name]), qualified(&[INTERNAL_SCHEMA, name])];
        connection.execute(&format!("CREATE VIEW {view} AS FROM {table}"))?;
    }
    Ok(())
}

/// What another client has dropped is left for the audit to find.
fn migrate_tracked_table(connection: &Connection, table: &TrackedTable) -> DbResult<()> {
    let binds = |query: String| connection.describe(&query).is_ok();
    let (log, copy) = (table.delta_table(), table.own_table(&copy_name(table)));
    let statement = match table.capture {
        CaptureKind::Snapshot if binds(format!("FROM {copy}")) => {
            if !binds(format!("SELECT {POSITION} FROM {copy}")) {
                // Format 1 stored the copy as the state of the view `SELECT columns FROM table`.
                let plan = Plan::opaque(table.columns.iter().map(|column| (column.name.clone(), column.ty())));
                let rows = sql::query(&plan.published(), &plan.outputs, &[], &|_| copy.clone());
                connection.execute(&format!(
                    "CREATE OR REPLACE TABLE {copy} AS
                     SELECT NULL::BIGINT AS {POSITION}, {}1::BIGINT AS {MULTIPLICITY} FROM ({rows})",
                    renamed_columns(table)
                ))?;
            }
            return hash_copy(connection, table);
        }
        // Format 1 numbered the rows of triggers by a default of `last_batch + 1`.
        CaptureKind::Triggers if binds(format!("FROM {log}")) => {
            format!("ALTER TABLE {log} ALTER {BATCH} SET DEFAULT {}", default_batch(table))
        }
        // Format 1 left a view's batch open until it was read.
        CaptureKind::View if binds(format!("FROM {log}")) => format!(
            "UPDATE {} SET last_batch = last_batch + changes, row_count = row_count + growth
             FROM (SELECT count(*) AS changes, coalesce(sum({MULTIPLICITY}), 0) AS growth FROM {})
             WHERE table_name = {}",
            table.own_table("openivm_sources"),
            open_rows(table),
            sql::literal(&table.key)
        ),
        _ => return Ok(()),
    };
    connection.execute(&statement).map(drop)
}
