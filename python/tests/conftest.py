"""Connections, and real servers on loopback, each on a port that the system picks."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import openivm
import psycopg
import pytest

os.environ["DO_NOT_TRACK"] = "1"
OPENIVM = os.environ.get("OPENIVM_TEST_COMMAND", Path(sys.executable).with_name("openivm"))
PASSWORDS = {"openivm": "writer-secret", "reader": "reader-secret"}


class Server:
    def __init__(self, folder, arguments=(), passwords=PASSWORDS, name="shop.db"):
        self.folder, self.db, self.log = folder, folder / name, folder / "server.log"
        names = {"openivm": "OPENIVM_PASSWORD", "reader": "OPENIVM_READER_PASSWORD"}
        command = [OPENIVM, "serve", "--db", self.db, "--listen", "127.0.0.1:0", "--format", "json", *arguments]
        with self.log.open("w") as log:
            env = {names[user]: password for user, password in passwords.items()} | {"TZ": "UTC"}
            self.process = subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=log, text=True)
        self.until(lambda: "listening" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        listening = next(line for line in self.log.read_text().splitlines() if "listening" in line)
        self.port = int(json.loads(listening)["address"].rsplit(":", 1)[1])

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.02)

    def kill(self):
        self.process.kill()
        self.process.communicate()
        assert "panicked" not in self.log.read_text() and "-secret" not in self.log.read_text()

    def url(self, user="openivm"):
        return f"postgresql://{user}:{PASSWORDS[user]}@127.0.0.1:{self.port}/any"

    def connect(self, user="openivm", **options):
        return psycopg.connect(self.url(user), **{"autocommit": True} | options)

    def psql(self, *commands, stdin=""):
        arguments = [word for command in commands for word in ("-c", command)]
        ran = subprocess.run(
            ["psql", "-XA", self.url(), *arguments], input=stdin, capture_output=True, text=True, cwd=self.folder
        )
        return ran.stdout + ran.stderr

    def command(self, *arguments):
        return subprocess.run([OPENIVM, *arguments, "--db", self.db], capture_output=True, text=True)


@pytest.fixture
def command():
    return OPENIVM


@pytest.fixture
def serve(tmp_path):
    started = []

    def start(*arguments, passwords=PASSWORDS):
        started.append(Server(tmp_path, arguments, passwords))
        return started[-1]

    yield start
    for server in started:
        server.kill()


@pytest.fixture(scope="session")
def lasting_server(tmp_path_factory):
    # Its database has the name of one in memory.
    server = Server(tmp_path_factory.mktemp("served"), name="memory.db")
    yield server
    server.kill()


OBJECTS = """
    SELECT 'VIEW', schema_name, view_name FROM duckdb_views() WHERE database_name = 'memory' AND NOT internal
    UNION ALL SELECT 'TABLE', schema_name, table_name FROM duckdb_tables() WHERE database_name = 'memory'
    UNION ALL SELECT 'TYPE', schema_name, type_name FROM duckdb_types() WHERE database_name = 'memory' AND NOT internal
    UNION ALL SELECT 'SEQUENCE', schema_name, sequence_name FROM duckdb_sequences() WHERE database_name = 'memory'"""


@pytest.fixture(params=["local", "served"])
def con(request):
    path = request.getfixturevalue("lasting_server").db if request.param == "served" else ":memory:"
    with openivm.connect(path) as connection:
        yield connection
    if request.param == "served":
        subprocess.run([OPENIVM, "eject", "--db", path], check=True, capture_output=True)
        with openivm.connect(path) as tidy:
            for kind, *name in tidy.execute(OBJECTS).fetchall():
                tidy.execute(f"DROP {kind} IF EXISTS " + ".".join('"' + part.replace('"', '""') + '"' for part in name))


@pytest.fixture
def shop(con):
    con.execute("""
        SET openivm_refresh_mode = 'incremental';
        CREATE TABLE sales (region VARCHAR, amount INTEGER);
        INSERT INTO sales VALUES ('east', 1), ('west', 2), ('north', 3);
        CREATE MATERIALIZED VIEW by_region WITH (change_feed = true) AS
            SELECT region, sum(amount) AS total FROM sales GROUP BY region""")
    return con


@pytest.fixture(scope="class")
def dbt_profile_target(tmp_path_factory):
    return {"type": "openivm", "path": str(tmp_path_factory.mktemp("dbt") / "warehouse.duckdb"), "threads": 4}


@pytest.fixture(scope="class")
def served_profile(dbt_profile_target, project_root, request):
    """A server that holds the profile's file."""
    path = Path(dbt_profile_target["path"])
    arguments = ["--allow-path", project_root] if getattr(request.cls, "keeps_files", False) else []
    server = Server(path.parent, arguments, name=path.name)
    yield server
    server.kill()


@pytest.fixture(scope="class")
def profile_user():
    return None
