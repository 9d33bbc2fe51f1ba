//! Real loaders write a file that has views. They run in the Python that `OPENIVM_TEST_LOADERS` names, which `.ci/run`
//! sets up.

use std::process::Command;

use openivm::Method;

use crate::support::*;

/// `load` runs the loader for a round. Each round changes some rows of every table, and adds others.
fn check(sandbox: &Sandbox, tables: &[&str], load: impl Fn(&mut Command)) {
    let load = |round: u32| {
        let mut python =
            Command::new(std::env::var("OPENIVM_TEST_LOADERS").expect("OPENIVM_TEST_LOADERS names a Python"));
        python.current_dir(sandbox.path("")).env("ROUND", round.to_string()).env("DLT_DATA_DIR", sandbox.path("dlt"));
        load(python.env("DO_NOT_TRACK", "1").env("RUNTIME__DLTHUB_TELEMETRY", "false"));
        let output = python.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    };
    let query = |table: &str| format!("SELECT id % 3 AS bucket, count(*), sum(amount) FROM raw.{table} GROUP BY 1");
    load(0);
    for table in tables {
        run(&mut sandbox.open(), &format!("CREATE MATERIALIZED VIEW of_{table} AS {}", query(table)));
    }
    for round in [1, 2] {
        load(round);
        let mut session = sandbox.open();
        for table in tables {
            let refreshed = session.refresh(&format!("of_{table}")).unwrap().remove(0);
            assert_eq!(refreshed.method, Method::Incremental, "{table}: {:?}", refreshed.reason);
            assert!(refreshed.changes_read <= 30, "{table} has {} changes", refreshed.changes_read);
            assert_equals_query(&mut session, &format!("of_{table}"), &query(table), table);
        }
        drop(session);
        sandbox.openivm(&["verify", "--db", "shop.db"]).assert().success();
    }
}

#[test]
#[ignore = "needs dbt"]
fn dbt_loads_tables_and_every_kind_of_incremental_model() {
    let sandbox = Sandbox::new();
    let write = |name: &str, text: &str| std::fs::write(sandbox.path(name), text).unwrap();
    std::fs::create_dir(sandbox.path("models")).unwrap();
    write("dbt_project.yml", "name: shop\nprofile: shop\nflags: {send_anonymous_usage_stats: false}");
    write("profiles.yml", "shop: {target: dev, outputs: {dev: {type: duckdb, path: shop.db, schema: raw}}}");
    // Ten rows are new in each round, and five old ones change.
    let rows = "SELECT id, id + if(id >= 85 + 10 * round, 0, 1000) AS amount, TIMESTAMP '2020-01-01' AS day
        FROM (SELECT {{ env_var('ROUND') }} AS round), range(90 + 10 * round) AS r(id)
        {% if is_incremental() and config.get('incremental_strategy') != 'microbatch' %} WHERE id >= 75 + 10 * round {% endif %}";
    let incremental = |strategy: &str| format!("materialized = 'incremental', incremental_strategy = '{strategy}'");
    let by_year = "event_time = 'day', begin = '2020-01-01', batch_size = 'year'";
    let models = [
        ("whole", "materialized = 'table'".to_owned()),
        ("appended", incremental("append")),
        ("swapped", incremental("delete+insert") + ", unique_key = 'id'"),
        ("merged", incremental("merge") + ", unique_key = 'id'"),
        ("batched", format!("{}, {by_year}", incremental("microbatch"))),
    ];
    for (name, config) in &models {
        write(&format!("models/{name}.sql"), &format!("{{{{ config({config}) }}}}\n{rows}"));
    }
    check(&sandbox, &models.map(|(name, _)| name), |python| {
        python.args([
            "-m",
            "dbt.cli.main",
            "run",
            "--event-time-start",
            "2020-01-01",
            "--event-time-end",
            "2021-01-01",
        ]);
    });
}

#[test]
#[ignore = "needs dlt"]
fn dlt_appends_replaces_merges_and_upserts() {
    const PIPELINE: &str = r#"
import dlt, os
round = int(os.environ["ROUND"])
rows = [{"id": id, "amount": id + (0 if id >= 85 + 10 * round else 1000), f"new_{round}": 1} for id in range(90 + 10 * round)]
latest = rows[-15:] if round else rows
dlt.pipeline("load", destination=dlt.destinations.duckdb("shop.db"), dataset_name="raw").run([
    dlt.resource(latest, name="appended", write_disposition="append"),
    dlt.resource(rows, name="replaced", write_disposition="replace"),
    dlt.resource(latest, name="merged", primary_key="id", write_disposition="merge"),
    dlt.resource(latest, name="upserted", primary_key="id", write_disposition={"disposition": "merge", "strategy": "upsert"}),
])
"#;
    check(&Sandbox::new(), &["appended", "replaced", "merged", "upserted"], |python| {
        python.args(["-c", PIPELINE]);
    });
}
