"""Whole projects, as users run them."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import duckdb
import openivm
import pandas
import pytest
from dbt.tests.util import read_file, run_dbt, write_file

MODELS = {
    "sales.sql": """{{ config(materialized='table') }}
        select range as id, range % 3 as shelf, 10 as amount from range({{ var('sales', 9) }})""",
    "staged.sql": "select * from {{ ref('sales') }} where id > 0",
    "totals.sql": """{{ config(materialized='materialized_view', schema='marts') }}
        select department, sum(amount) as total from {{ ref('staged') }} join {{ ref('shelves') }} using (shelf)
        group by all -- a comment at the end""",
    "best.sql": """{{ config(materialized='materialized_view', post_hook="select 1 / count(*) from {{ this }}") }}
        select max(total) as best from {{ ref('totals') }}""",
    "schema.yml": """
models:
  - name: totals
    description: Each department's sales
    config: {persist_docs: {relation: true, columns: true}}
    columns: [{name: total, description: In cents, data_tests: [not_null]}]""",
}


def build(*arguments, sales=9, expect_pass=True):
    results = run_dbt(["build", "--vars", f"sales: {sales}", *arguments], expect_pass=expect_pass)
    return {result.node.name: result.message for result in results}


def edit(model, old, new):
    write_file(read_file("models", model).replace(old, new), "models", model)


class Shop:
    @pytest.fixture(scope="class")
    def dbt_profile_target(self, dbt_profile_target):
        return dbt_profile_target | {"settings": {"openivm_refresh_mode": "incremental"}}

    @pytest.fixture(scope="class")
    def seeds(self):
        return {"shelves.csv": "shelf,department\n0,bakery\n1,dairy\n2,dairy\n"}

    @pytest.fixture(scope="class")
    def models(self):
        return MODELS

    @pytest.fixture
    def best(self, project):
        return lambda: project.run_sql("FROM {schema}.best", fetch="one")[0]


class TestRuns(Shop):
    def test_a_view_stays_incremental_while_its_sources_are_rebuilt(self, best):
        assert build()["totals"] == "created, 2 rows"
        messages = build(sales=11)
        assert (messages["totals"], messages["best"], best()) == (
            "incremental, +0 ~2 -0 rows",
            "incremental, +0 ~1 -0 rows",
            70,
        )
        # The seed is loaded again. Whether its rows count as changes depends on the order of dbt's threads.
        assert build(sales=11)["totals"] in ("up to date", "incremental, +0 ~0 -0 rows")
        assert build("--full-refresh", sales=11)["totals"] == "rebuilt, 2 rows, because a full refresh was asked for"


class TestChangedModels(Shop):
    def test_readers_follow_a_changed_query(self, best):
        build()
        edit("totals.sql", "sum(amount)", "2 * sum(amount)")
        messages = build()
        assert messages["totals"].startswith("rebuilt, 2 rows, because its query changed")
        assert (messages["staged"], messages["best"], best()) == ("unchanged", "incremental, +0 ~1 -0 rows", 120)

        edit("staged.sql", "id > 0", "id > 1")
        assert "staged was replaced" in build()["totals"] and best() == 100

        edit("totals.sql", "as total", "as revenue")
        edit("schema.yml", "name: total,", "name: revenue,")
        assert "total" in build(expect_pass=False)["best"]
        edit("best.sql", "max(total)", "min(revenue)")
        assert build()["best"].startswith("rebuilt, 1 row, because") and best() == 40


class TestSwitching(Shop):
    def test_a_model_changes_its_kind_beneath_a_reader(self, best):
        kinds = ["materialized_view", "table", "materialized_view", "incremental", "materialized_view", "view"]
        for run, (old, new) in enumerate(zip(kinds[:1] + kinds, kinds, strict=False)):
            edit("totals.sql", f"'{old}'", f"'{new}'")
            build(sales=9 + 3 * run)
            assert best() == 60 + 20 * run, new


class TestFailures(Shop):
    def test_a_failed_run_leaves_the_view_as_it_was(self, best):
        build()
        edit("best.sql", "select 1 / count(*)", "select error('the hook failed')")
        assert "the hook failed" in build(sales=30, expect_pass=False)["best"]
        assert best() == 60
        edit("best.sql", "post_hook=", "refresh='often', meta={}, description=")
        assert "`refresh` cannot be 'often'" in build(expect_pass=False)["best"]


class TestDocs(Shop):
    def test_the_catalog_has_descriptions_and_no_internals(self, project):
        build()
        assert build(sales=11)["totals"].startswith("incremental")
        run_dbt(["docs", "generate"])
        text = read_file("target", "catalog.json")
        totals = json.loads(text)["nodes"]["model.test.totals"]
        assert (totals["metadata"]["type"], totals["metadata"]["comment"]) == (
            "MATERIALIZED VIEW",
            "Each department's sales",
        )
        assert {name: column["comment"] for name, column in totals["columns"].items()} == {
            "department": None,
            "total": "In cents",
        }
        assert "openivm_" not in text


class TestHooksAndAnotherDatabase:
    @pytest.fixture(scope="class")
    def dbt_profile_target(self, dbt_profile_target):
        return dbt_profile_target | {"attach": [{"path": dbt_profile_target["path"] + "2", "alias": "other"}]}

    @pytest.fixture(scope="class")
    def models(self):
        config = (
            "materialized='materialized_view', refresh='on commit', pre_hook='set preserve_insertion_order = false'"
        )
        views = {f"v{n}.sql": "{{ config(" + config + ") }} select count(*) from {{ ref('t') }}" for n in range(4)}
        return views | {
            "t.sql": "{{ config(materialized='table') }} select 1 as n",
            "copied.sql": "{{ config(materialized='table', database='other') }} from {{ ref('v0') }}",
        }

    def test_threads_do_not_conflict(self, project):
        for _ in range(2):
            assert len(run_dbt(["run"])) == 6


class TestPythonModelsAndFiles:
    @pytest.fixture(scope="class")
    def models(self):
        return {
            "numbers.sql": "{{ config(materialized='external') }} select range as n, uuid() as id from range(4)",
            "doubled.py": """
def model(dbt, session):
    dbt.config(pre_hook="create or replace table written_by_a_hook as select 1")
    odd = dbt.ref("numbers").filter("n % 2 = 1")
    return session.sql("select n * 2 as n, id from odd").df()""",
            "total.sql": """{{ config(materialized='materialized_view') }}
                select sum(doubled.n + numbers.n) from {{ ref('doubled') }} join {{ ref('numbers') }} using (id)""",
        }

    def test_a_view_reads_both(self, project):
        for _ in range(2):
            run_dbt(["run"])
            assert project.run_sql("FROM {schema}.total", fetch="one") == (12,)


@pytest.mark.skipif("OPENIVM_TEST_DUCKLAKE" not in os.environ, reason="needs a DuckLake extension")
class TestInALake(Shop):
    @pytest.fixture(scope="class")
    def dbt_profile_target(self, tmp_path_factory):
        folder = tmp_path_factory.mktemp("lake")
        return {
            "type": "openivm",
            "path": f"ducklake:{folder}/lake.db",
            "threads": 2,
            "extensions": [os.environ["OPENIVM_TEST_DUCKLAKE"]],
            "config_options": {"allow_unsigned_extensions": True, "extension_directory": str(folder)},
            "settings": {"openivm_refresh_mode": "incremental"},
        }

    def test_views_follow_a_load_and_a_changed_model(self, project, best):
        assert build()["totals"] == "created, 2 rows"
        project.run_sql("INSERT INTO {schema}.sales VALUES (9, 1, 5)")
        messages = build("--select", "totals+")
        assert (messages["totals"], messages["best"], best()) == (*["incremental, +0 ~1 -0 rows"] * 2, 65)
        edit("totals.sql", "sum(amount)", "2 * sum(amount)")
        assert build(sales=11)["totals"].startswith("rebuilt") and best() == 140


class Served:
    @pytest.fixture(scope="class", autouse=True)
    def server(self, served_profile):
        return served_profile

    @pytest.fixture(scope="class")
    def profiles_config_update(self, server):
        """The server must have the file before dbt opens it."""
        return {}


class TestServedRuns(Served, TestRuns):
    @pytest.fixture(scope="class")
    def dbt_profile_target(self, dbt_profile_target):
        return dbt_profile_target | {"config_options": {"autoinstall_known_extensions": False, "memory_limit": "1GB"}}


class TestServedChangedModels(Served, TestChangedModels):
    pass


class TestServedFailures(Served, TestFailures):
    pass


class TestServedDocs(Served, TestDocs):
    pass


class TestServedPythonModelsAndFiles(Served, TestPythonModelsAndFiles):
    keeps_files = True


class TestOneDatabaseForAll(Served, Shop):
    def test_no_read_fails_while_others_load_build_check_and_back_up(self, server, project):
        build("--threads", "2")
        schema, is_done, seen = project.test_schema, Event(), set()

        def read():
            with server.connect("reader") as dashboard:
                while not is_done.is_set():
                    both = f"SELECT (SELECT count(*) FROM {schema}.sales), (SELECT count(*) FROM {schema}_marts.totals)"
                    seen.add(dashboard.execute(both).fetchone())

        with ThreadPoolExecutor() as pool:
            reading = pool.submit(read)
            try:
                with openivm.connect(server.db) as loader:
                    loader.register("today", pandas.DataFrame({"page": ["a", "b", "a"]}))
                    loader.execute("CREATE TABLE visits AS FROM today")
                    loader.execute("CREATE MATERIALIZED VIEW pages REFRESH ON COMMIT AS SELECT count(*) FROM visits")
                    loader.execute("INSERT INTO visits FROM today")
                assert build("--threads", "2", sales=11)["totals"] == "incremental, +0 ~2 -0 rows"
                edit("totals.sql", "sum(amount)", "2 * sum(amount)")
                assert build("--threads", "2", sales=12)["totals"].startswith("rebuilt")
                assert server.command("status", "--check").returncode == 0
                assert server.command("backup", "copy.db").returncode == 0
            finally:
                is_done.set()
            reading.result()
        assert (12, 2) in seen and seen <= {(9, 2), (11, 2), (12, 2)}
        assert [path.name for path in Path().glob("copy.db*")] == ["copy.db"]
        with openivm.connect("copy.db") as copy:
            assert copy.execute(f"FROM pages, {schema}.best").fetchall() == [(6, 160)]
            assert {view.status for view in copy.verify()} == {"ok"}


def test_the_example_gives_what_dbt_duckdb_gives(tmp_path):
    def run(kind, *command):
        program = Path(sys.executable).with_name(command[0])
        ran = subprocess.run([program, *command[1:]], cwd=tmp_path / kind, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    def rows(kind):
        with duckdb.connect(tmp_path / kind / "shop.duckdb") as con:
            models = sorted((tmp_path / kind / "models").glob("*.sql"))
            return [con.execute(f"FROM {model.stem} ORDER BY ALL").fetchall() for model in models]

    for kind in ("openivm", "duckdb"):
        shutil.copytree(
            Path(__file__).parents[3] / "examples/dbt", tmp_path / kind, ignore=shutil.ignore_patterns("*.duckdb")
        )
    for name, old, new in [
        ("profiles.yml", "type: openivm", "type: duckdb"),
        ("dbt_project.yml", "materialized_view", "table"),
    ]:
        file = tmp_path / "duckdb" / name
        file.write_text(file.read_text().replace(old, new))
    for kind in ("duckdb", "openivm"):
        for _ in range(2):
            run(kind, "python", "load.py", "200")
            log = run(kind, "dbt", "build")
    assert "incremental, +" in log and "created," not in log
    assert rows("openivm") == rows("duckdb") and all(rows("duckdb"))
