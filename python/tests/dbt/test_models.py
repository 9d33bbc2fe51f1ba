"""What a run leaves alone, what it enforces, and what it cleans up."""

import openivm
import pytest
from dbt.tests.util import read_file, rm_file, run_dbt, run_dbt_and_capture, write_file

STORED = "{{ config(materialized='materialized_view') }} "


def run(*arguments, expect_pass=True):
    return {result.node.name: result.message for result in run_dbt(["run", *arguments], expect_pass=expect_pass)}


def edit(model, old, new):
    text = read_file("models", model)
    assert old in text
    write_file(text.replace(old, new), "models", model)


class Orders:
    @pytest.fixture(scope="class")
    def dbt_profile_target(self, dbt_profile_target):
        return dbt_profile_target | {"settings": {"openivm_refresh_mode": "incremental"}}

    @pytest.fixture
    def sql(self, project):
        project.run_sql("CREATE TABLE main.orders AS SELECT range AS id, 10 * range AS amount FROM range(1, 4)")
        return lambda statement: project.run_sql(statement, fetch="all" if statement.startswith("SELECT") else None)


class TestUnchangedModels(Orders):
    @pytest.fixture(scope="class")
    def project_config_update(self):
        return {"models": {"+persist_docs": {"relation": True, "columns": True}}}

    @pytest.fixture(scope="class")
    def models(self):
        return {
            "staged.sql": """{{ config(pre_hook="insert into main.hooks values ('pre')",
                post_hook="insert into main.hooks values ('post')") }} select * from main.orders -- all of them""",
            "stamped.sql": STORED + "select id, '{{ invocation_id }}' as run from {{ ref('staged') }};",
            "schema.yml": """
models:
  - {name: staged, description: It's staged, columns: [{name: ID, description: Its key}]}
  - {name: stamped, description: Stamped, columns: [{name: run, description: A run}]}""",
        }

    def test_only_what_differs_is_written(self, sql):
        def comments():
            listings = "SELECT comment FROM duckdb_views() UNION ALL SELECT comment FROM duckdb_columns()"
            return {text for (text,) in sql(f"SELECT * FROM ({listings}) WHERE comment NOTNULL")}

        sql("CREATE TABLE main.hooks (kind VARCHAR)")
        run()
        first = sql("SELECT DISTINCT run FROM {schema}.stamped")
        sql("CALL enable_logging('QueryLog', storage = 'memory')")
        assert run() == {"staged": "unchanged", "stamped": "incremental, +0 ~0 -0 rows"}
        assert not sql(
            "SELECT message FROM duckdb_logs WHERE regexp_matches(message, '(?i)comment[ ]on|create[ ]schema')"
        )
        assert sql("SELECT DISTINCT run FROM {schema}.stamped") != first
        assert sql("SELECT kind, count(*) FROM main.hooks GROUP BY 1 ORDER BY 1") == [("post", 2), ("pre", 2)]
        assert comments() == {"It's staged", "Its key", "Stamped", "A run"}

        edit("schema.yml", "description: It's staged, ", "")
        edit("schema.yml", ", columns: [{name: run, description: A run}]", "")
        sql("COMMENT ON COLUMN {schema}.staged.id IS 'by hand'")
        assert (run()["staged"], comments()) == ("unchanged", {"Its key", "Stamped"})

        sql("CREATE OR REPLACE VIEW {schema}.staged AS SELECT * FROM main.orders WHERE id > 1")
        assert run()["staged"] == "OK" and sql("SELECT count(*) FROM {schema}.stamped") == [(3,)]
        sql("ALTER TABLE main.orders ADD COLUMN note VARCHAR")
        assert run("-s", "staged")["staged"] == "OK"
        sql("DROP TABLE main.orders")
        assert "orders does not exist" in run(expect_pass=False)["staged"]


class TestContractsAndIndexes(Orders):
    @pytest.fixture(scope="class")
    def models(self):
        return {
            "paid.sql": STORED + "{{ config(indexes=[{'columns': ['id']}]) }} from main.orders",
            "schema.yml": """
models:
  - name: paid
    config: {contract: {enforced: true}}
    constraints: [{type: primary_key, columns: [id]}, {type: check, name: small, expression: id + amount < 1000}]
    columns:
      - {name: id, data_type: bigint}
      - {name: amount, data_type: bigint, constraints: [{type: not_null}, {type: unique}]}""",
        }

    def test_a_broken_constraint_leaves_the_old_rows(self, sql):
        run()
        for row, words in [
            ("NULL, 1", "id is NULL"),
            ("1, 1", "several rows have (id) = (1)"),
            ("4, NULL", "amount is NULL"),
            ("4, 10", "several rows have (amount) = (10)"),
            ("4, 999", "check constraint small"),
        ]:
            sql(
                f"DELETE FROM main.orders WHERE amount IS DISTINCT FROM 10 * id; INSERT INTO main.orders VALUES ({row})"
            )
            assert words in run(expect_pass=False)["paid"]
            assert sql("SELECT count(*) FROM {schema}.paid") == [(3,)]

        indexes = "SELECT expressions::VARCHAR FROM duckdb_indexes() WHERE contains(index_name, '__dbt_')"
        assert sql(indexes) == [("[id]",)]
        sql("UPDATE main.orders SET amount = 40 WHERE id = 4")
        edit("paid.sql", "['id']}", "['amount'], 'unique': true}")
        assert (run()["paid"], sql(indexes)) == ("incremental, +1 ~0 -0 rows", [("[amount]",)])


class TestBranchesAndPruning(Orders):
    @pytest.fixture(scope="class")
    def project_config_update(self):
        return {"models": {"+materialized": "{{ 'materialized_view' if target.type == 'duckdb' else 'view' }}"}}

    @pytest.fixture(scope="class")
    def models(self):
        tests = "target.type | lower == 'duckdb', target.type == 'openivm', adapter.type() in ['duckdb']"
        return {
            "branches.sql": "select {{ [" + tests + ", target.type != 'duckdb'] }} as taken",
            "base.sql": "{{ config(schema='marts') }} from main.orders",
            "reader.sql": "from {{ ref('base') }}",
            "wanted.sql": "from main.orders",
        }

    def test_only_views_whose_models_are_gone_are_dropped(self, sql):
        def prune(*arguments):
            log = run_dbt_and_capture(["run-operation", "openivm_prune", *arguments])[1]
            return log, {name for (name,) in sql("SELECT view_sql_name FROM main.openivm_views")}

        run()
        assert sql("SELECT taken FROM {schema}.branches") == [([True, True, True, False],)]
        sql("CREATE MATERIALIZED VIEW {schema}.by_hand AS FROM {schema}.wanted")
        for model in ("base", "reader", "wanted"):
            rm_file("models", f"{model}.sql")
        log, views = prune("--args", "dry_run: true")
        assert log.count("would drop") == 2 and len(views) == 5
        log, views = prune()
        assert "by_hand reads it" in log and views == {"branches", "by_hand", "wanted"}


class TestOtherKindsOfModel(Orders):
    @pytest.fixture(scope="class")
    def models(self):
        return {
            "large.sql": STORED + "from main.orders where amount > 10",
            "appended.sql": """{{ config(materialized='incremental', unique_key='id') }} from {{ ref('large') }}""",
            "total.sql": STORED + "select sum(amount) as n from (from {{ ref('appended') }} union all "
            "select id, amount from {{ ref('history') }})",
        }

    @pytest.fixture(scope="class")
    def snapshots(self):
        config = "{{ config(strategy='check', check_cols='all', unique_key='id') }}"
        return {"history.sql": "{% snapshot history %}" + config + "select * from {{ ref('large') }}{% endsnapshot %}"}

    def test_they_read_views_and_are_read_by_them(self, sql):
        run_dbt(["build"])
        sql("UPDATE main.orders SET amount = 300 WHERE id = 3")
        messages = {result.node.name: result.message for result in run_dbt(["build"])}
        assert messages["total"] == "incremental, +0 ~1 -0 rows"
        assert sql("SELECT n FROM {schema}.total") == [(320 + 350,)]


@pytest.mark.parametrize("con", ["local"], indirect=True)
def test_statements_about_other_objects_list_nothing(con):
    con.execute("""
        CREATE SCHEMA s; CREATE TABLE s.t (n INTEGER); CREATE VIEW s.v AS FROM s.t;
        CREATE MATERIALIZED VIEW s.m AS SELECT count(*) FROM s.v;
        CALL enable_logging('QueryLog', storage = 'memory');
        COMMENT ON VIEW s.v IS 'a type of schema'; COMMENT ON COLUMN s.t.n IS 'n'; CREATE SCHEMA IF NOT EXISTS s;
        CREATE TABLE s.other (type INTEGER); ALTER TABLE s.other ALTER type TYPE BIGINT; DROP TABLE s.other""")
    listings = "SELECT message FROM duckdb_logs WHERE regexp_matches(message, 'duckdb_(' || ? || ')')"
    assert con.execute(listings, ["views|tables"]).fetchall() == []
    con.execute("INSERT INTO s.t VALUES (1); REFRESH ALL")
    assert con.execute(listings, ["functions"]).fetchall() == []
    with pytest.raises(openivm.Error, match=r"would break the materialized view s\.m"):
        con.execute("DROP VIEW s.v")


class TestModelsThatRunStatements(Orders):
    @pytest.fixture(scope="class")
    def models(self):
        asks = "{% call statement('top', fetch_result=true) %} select max(id) from main.orders {% endcall %}"
        notes = "{% call statement('note') %} insert into main.notes values ('{{ this.name }}') {% endcall %}"
        return {
            "asks.sql": STORED + asks + "select sum(amount) as total from main.orders",
            "notes.sql": STORED + notes + "select total from {{ ref('asks') }}",
            "plain.sql": notes + "select total from {{ ref('notes') }}",
        }

    def test_the_model_and_its_statements_are_committed(self, sql):
        sql("CREATE TABLE main.notes (model VARCHAR)")
        run()
        sql("INSERT INTO main.orders VALUES (4, 40)")
        assert run()["plain"] == "unchanged"
        assert sql("SELECT total FROM {schema}.plain") == [(100,)]
        assert sql("SELECT model, count(*) FROM main.notes GROUP BY ALL ORDER BY ALL") == [("notes", 2), ("plain", 2)]
